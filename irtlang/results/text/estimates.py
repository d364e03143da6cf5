"""The tables of parameters: items, each other term, and the population."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from irtlang.coding.schema import Schema, Term
from irtlang.families import ASYMPTOTES
from irtlang.graph.arrays import batches
from irtlang.model.constraints.defaults import with_own_means
from irtlang.model.facets import terms_of
from irtlang.render.text import number, paragraph, section, table

Row = Mapping[str, Any]
Grid = dict[tuple[str, ...], dict[str, Row]]  # a line's labels → a column → its parameter
MARKS = {"constrained": "*", "fixed": "!", "boundary": "^"}
LEGEND = {"*": "* follows from a constraint", "!": "! fixed", "^": "^ on a boundary"}
_WIDEST = 7  # levels side by side; more go one below the other
_MOST_COEFFICIENTS = 200  # lines of a latent regression
_FIT = {"infit": 2, "infit_t": 1, "outfit": 2, "outfit_t": 1}  # and their decimals
_ITEM_COLUMNS = {"item": "location", "slope": "slope", "difficulty": "difficulty"}
_ITEM_COLUMNS |= {name: name for name in ASYMPTOTES}


def by_kind(summary: Row) -> dict[str, list[Row]]:
    """The rows of the parameters, by their kind."""
    rows: dict[str, list[Row]] = {}
    for row in summary["parameters"]:
        rows.setdefault(row["kind"], []).append(row)
    return rows


def estimate(row: Row | None) -> str:
    """An estimate with the mark of its status, or a blank in its place."""
    if row is None:
        return ""
    if row["status"] == "not estimable":
        return "n.e. "
    decimals = 5 if row["kind"] == "regression" and abs(row["se"] or 1) < 0.002 else 3
    shown = number(row["estimate"], decimals) if row["estimate"] is not None else "."
    return shown + MARKS.get(row["status"], " ")


def error(row: Row | None) -> str:
    """A standard error, to as many decimals as the `estimate`."""
    if row is None or row["se"] is None:
        return ""
    return number(row["se"], 5 if row["kind"] == "regression" and row["se"] < 0.002 else 3)


def estimate_cells(rows: Mapping[str, Row], columns: Iterable[str]) -> list[str]:
    """An estimate and its standard error for each column."""
    return [cell for c in columns for cell in (estimate(rows.get(c)), error(rows.get(c)))]


def estimate_headings(columns: Iterable[str]) -> list[str]:
    """The headings of `estimate_cells`. The blank stands above the mark of the status."""
    return [cell for column in columns for cell in (f"{column} ", "se")]


def grid_table(names: Sequence[str], grid: Grid, across: int | None = None) -> list[str]:
    """A line for each label of the grid, in one table for every `across` columns."""
    columns, lines = list(dict.fromkeys(c for rows in grid.values() for c in rows)), list[str]()
    for part in batches(len(columns), across or len(columns)):
        cells = [[*label, *estimate_cells(rows, columns[part])] for label, rows in grid.items()]
        header = [*names, *estimate_headings(columns[part])]
        lines += [""] * bool(lines) + table(header, cells, range(len(names)))
    return lines


def _label(levels: Sequence[str], group: str | None) -> list[str]:
    return (
        [*levels[:-1], levels[-1] + f" @{group}" * (group is not None)] if levels else [group or ""]
    )


def item_table(summary: Row, schema: Schema) -> list[str]:
    """A line for each item, and one more for each group in which it has its own values."""
    nominal = {item.name for item in schema.items if not item.model.ordered}
    several = {item.name for item in schema.items if len(item.dimensions) > 1}
    testlets = {dimension.name for dimension in schema.dimensions if dimension.nested}
    by_item: dict[str, dict[str | None, dict[str, Row]]] = {
        item.name: {None: {}} for item in schema.items
    }
    columns: dict[str, None] = {}
    for row in summary["parameters"]:
        if row["kind"] in _ITEM_COLUMNS and row["levels"][0] not in nominal:
            name, *dimensions = row["levels"]
            dimensions = ["testlet" if d in testlets else d for d in dimensions if several]
            columns[column := " ".join([_ITEM_COLUMNS[row["kind"]], *dimensions])] = None
            by_item[name].setdefault(row["group"], {})[column] = row
    mixed = len({item.family for item in schema.items}) > 1
    lines = []
    for item in summary["items"]:
        for group, rows in by_item[item["item"]].items():
            classical = [f"{item['n']:,}", number(item["mean"], 2), number(item["item_rest"], 2)]
            lines.append(
                [
                    *_label([item["item"]], group),
                    item["family"] * (mixed and group is None),
                    item["dimension"] * (len(schema.dimensions) > 1 and group is None),
                    *(classical if group is None else ["", "", ""]),
                    *estimate_cells(rows, columns),
                    *(number(item.get(c) if group is None else None, d) for c, d in _FIT.items()),
                    (item["flag"] or "") * (group is None),
                ]
            )
    header = ["item", "family", "dimension", "n", "mean", "r(rest)"]
    header += [*estimate_headings(columns), "infit", "t", "outfit", "t", ""]
    return section("Items", table(header, lines, (0, 1, 2, len(header) - 1)))


def term_table(term: Term, rows: Sequence[Row], schema: Schema) -> list[str]:
    """The table of one term of the model. Steps, or a facet of few levels, go side by side."""
    names = [factor.name for factor in term.factors if not factor.numeric]
    sources = [factor.source for factor in term.factors if not factor.numeric]
    title = f"{'-' * (term.sign < 0)}{term.kind}"
    if not term.has_steps and names:
        title += f" (higher is {'harder' if term.sign > 0 else 'easier'})"
    across = sources.index("step") if term.has_steps else _fewest_levels(rows, sources)
    levels = (
        list(dict.fromkeys(row["levels"][across] for row in rows)) if across is not None else []
    )
    if across is None or len(names) == 1 or len(levels) > _WIDEST:
        return section(title, long_table(names, rows))
    if term.has_steps:
        levels.sort(key=lambda label: (int(label.rpartition("-")[2]), label))
    grid: Grid = {}
    for row in rows:
        others = [level for k, level in enumerate(row["levels"]) if k != across]
        grid.setdefault(tuple(_label(others, row["group"])), {})[row["levels"][across]] = row
    header = [name for k, name in enumerate(names) if k != across]
    header += estimate_headings(f"{names[across]} {level}" for level in levels)
    lines = [[*label, *estimate_cells(by_level, levels)] for label, by_level in grid.items()]
    left, remark = list(range(len(names) - 1)), []
    if len(levels) == 2 and len(names) == 2 and not term.has_steps:
        left.append(len(header) + 2)
        header += ["whole gap", "se", "harder for"]
        lines = [
            [*line, *_gap(by_level, levels, term.sign)]
            for line, by_level in zip(lines, grid.values())
        ]
        remark = paragraph(_gap_note(list(grid.values()), names[across], schema))
    return section(title, table(header, lines, left) + remark)


def _gap_note(pairs: Sequence[Mapping[str, Row]], facet: str, schema: Schema) -> str:
    halved = all(abs(sum(row["estimate"] or 0 for row in pair.values())) < 1e-9 for pair in pairs)
    main_effects = {*(term.kind for term in schema.terms), *with_own_means(schema)}
    return ("Each value is half the gap between the two levels. " if halved else "") + (
        "The gaps are net of their overall difference."
        if facet in main_effects
        else f"The model has no main effect of {facet}, so the gaps include any overall difference."
    )


def _fewest_levels(rows: Sequence[Row], sources: Sequence[str]) -> int | None:
    """The position of the facet with the fewest levels, if the term has a facet."""
    facets = [k for k, source in enumerate(sources) if source != "item"]
    return min(facets, key=lambda k: len({row["levels"][k] for row in rows}), default=None)


def _gap(by_level: Mapping[str, Row], levels: Sequence[str], sign: int) -> list[str]:
    """The difference between two levels, its standard error, and the harder level."""
    first, second = (by_level.get(level, {}).get("estimate") for level in levels)
    if first is None or second is None or first == second:
        return ["", "", ""]
    se = by_level[levels[0]]["se"]
    mirrored = se is not None and abs(first + second) < 1e-9
    return [
        number(abs(first - second)),
        number(2 * se) if mirrored else "",
        levels[(first - second) * sign < 0],
    ]


def long_table(names: Sequence[str], rows: Sequence[Row]) -> list[str]:
    """A line for each parameter."""
    lines = [[*_label(row["levels"], row["group"]), estimate(row), error(row)] for row in rows]
    return table([*(names or [""]), "estimate ", "se"], lines, range(max(1, len(names))))


def nominal_table(summary: Row, schema: Schema) -> list[str]:
    nominal = {item.name for item in schema.items if not item.model.ordered}
    rows = [
        r
        for r in summary["parameters"]
        if r["kind"] in ("slope", "intercept") and r["levels"][0] in nominal
    ]
    grid: Grid = {}
    for row in (row for row in rows if len(row["levels"]) > 1):
        column = " ".join([row["kind"], *row["levels"][2:]])
        grid.setdefault(tuple(_label(row["levels"][:2], row["group"])), {})[column] = row
    return section(
        "Nominal categories, against each item's first", grid_table(["item", "category"], grid)
    )


def population_tables(summary: Row, schema: Schema) -> list[str]:
    """The means, variances, covariances and regression coefficients."""
    sizes = {group["name"]: f"{group['n_persons']:,}" for group in summary["groups"]}
    is_partial = schema.covariates or (schema.kind == "irt" and terms_of(schema, "persons"))
    words = {"mean": "intercept", "variance": "residual variance"} if is_partial else {}
    moments: Grid = {}
    pairs: Grid = {}
    slopes: Grid = {}
    for row in summary["parameters"]:
        kind, group = row["kind"], row["group"] or ""
        if kind in ("mean", "variance"):
            label = group, "".join(row["levels"]), sizes[row["group"]]
            moments.setdefault(label, {})[words.get(kind, kind)] = row
        elif kind in ("covariance", "correlation"):
            pairs.setdefault((group, *row["levels"]), {})[kind] = row
        elif kind == "regression":
            slopes.setdefault((row["levels"][0], group), {})[
                "".join(row["levels"][1:]) or "estimate"
            ] = row
    order = {group["name"] or "": k for k, group in enumerate(summary["groups"])}
    moments, pairs = (
        dict(sorted(x.items(), key=lambda pair: order[pair[0][0]])) for x in (moments, pairs)
    )
    shown = {label: rows for label, rows in slopes.items() if not label[0].startswith("component(")}
    shown = shown if len(shown) <= _MOST_COEFFICIENTS else {}
    hidden = sum(map(len, slopes.values())) - sum(map(len, shown.values()))
    rest = f"The table of parameters holds {hidden:,} coefficients that are not shown here."
    return [
        *section("Population", grid_table(["group", "dimension", "persons"], moments)),
        *section("Between dimensions", grid_table(["group", "dimension", "with"], pairs)),
        *section("Latent regression", grid_table(["covariate", "within"], shown)),
        *section("Variance explained", _explained(summary) + paragraph(rest) * (hidden > 0)),
    ]


def _explained(summary: Row) -> list[str]:
    if not (rows := summary.get("regressions")):
        return []
    counts = "covariates", "columns", "components"
    lines = [
        [
            row["group"] or "",
            *("" if row[name] is None else f"{row[name]:,}" for name in counts),
            *map(number, (row["share"], *row["explained"].values())),
        ]
        for row in rows
    ]
    header = ["group", *counts, "their share", *(f"R² {name}" for name in rows[0]["explained"])]
    return table(header, lines, (0,))

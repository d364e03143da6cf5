"""The text of `irtlang itanal`, and that of missing responses."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from irtlang.grammar.diagnostics import counted, listed, printable
from irtlang.render.text import bullets, number, paragraph, percent, section, table

Row = Mapping[str, Any]
_INCOMPLETE = (
    "Some responses are missing, and add nothing to a total. The correlations with the total and "
    "the upper-lower index compare persons on the items that they answered. The flags rest on "
    "the correlations with ability, which hold however the items were chosen."
)
_AVERAGE_LENGTH = "Alpha and the error of measurement are those of a test of average length."
TARGETED = (
    "Abler persons answered other items than the less able did, so totals do not compare them. "
    "Alpha and the error of measurement are left out; a fit's EAP reliability takes their place. "
    "p does not rank the items, and even sound items correlate little with the total."
)
_ITEM_COLUMNS = {
    "p": "p",
    "item_total": "item-total",
    "item_rest": "item-rest",
    "upper_lower": "upper-lower",
    "alpha_without": "alpha without",
    "item_ability": "r ability",
    "item_ability_expected": "expected",
}


def item_analysis(analysis: Row) -> str:
    """The text of an item analysis, from the content of `itanal.json`."""
    several = len({row["dimension"] for row in analysis["summary"]}) > 1

    def part(row: Row) -> str:
        group = [f"{analysis['by']} {row['group']}"] if "group" in row else []
        return ", ".join(group + [row["dimension"]] * several)

    by_part: dict[str, tuple[list[Row], list[Row]]] = {}
    for k, name in enumerate(("items", "codes")):
        for row in analysis[name]:
            by_part.setdefault(part(row), ([], []))[k].append(row)
    flags = [
        f"{_name(row)}{f' ({part(row)})' * bool(part(row))}: {row['flag']}{_key(row)}."
        for row in analysis["items"]
        if row["flag"]
    ]
    incomplete = any(
        row["n_items"] - (row["mean_responses"] or 0) > 1e-6 for row in analysis["summary"]
    )

    targeted = [row for row in analysis["summary"] if row["targeted"]]
    notes = [*analysis["notes"], *[_INCOMPLETE] * incomplete]
    notes += [_AVERAGE_LENGTH] * (incomplete and len(targeted) < len(analysis["summary"]))
    where = f"{listed(map(part, targeted))}: " if targeted and len(analysis["summary"]) > 1 else ""

    lines = [printable(analysis["title"] or "Item analysis")]
    lines += section("Needs attention", bullets([*analysis["cautions"], *flags]))
    lines += section("Total score", _totals(analysis["summary"], part))
    lines += paragraph(where + TARGETED) if targeted else []
    if bands := analysis["bands"]:
        lines += section(f"Cut score {bands[0]['cut']:g}", _bands(bands, part))
    for name, (items, codes) in by_part.items():
        lines += section(f"Items{f': {name}' * bool(name)}", _items(items))
        lines += section(
            f"Codes{f': {name}' * bool(name)}", _codes(codes, analysis["has_abilities"])
        )
    lines += ["", "  p: the proportion correct, or the mean over the range"]
    if any(row["item_ability"] is not None for row in analysis["items"]):
        lines += paragraph(
            "r ability: the correlation with ability as the person's other items show it; "
            "expected: that of a sound item among the same persons"
        )
    lines += ["  * the key"] * any(row["key"] for row in analysis["items"])
    lines += section("Notes", bullets(notes))
    return "\n".join(lines)


def missing_summary(rows: Sequence[Row], notes: Sequence[str]) -> str:
    header = ["group", "reason", "scored", "count", "%", "per person", "SD", "% of persons"]
    cells = [
        [
            row.get("group", ""),
            row["reason"],
            "wrong" * row["scored_wrong"],
            f"{row['count']:,}",
            percent(row["share"]),
            *(number(row[name], 2) for name in ("mean_per_person", "sd_per_person")),
            percent(row["persons_with_any"]),
        ]
        for row in rows
    ]
    body = table(header, cells, (0, 1, 2)) or ["  None."]
    return "\n".join(["Missing responses", *body, *section("Notes", bullets(notes))])


def _score(score: float | None) -> str:
    return "" if score is None else f"{round(score, 3):g}"


def _key(row: Row) -> str:
    return f", and the key is {row['key']}" if row["suggested_key"] else ""


def _name(row: Row) -> str:
    """An item's name with its facets' levels, which stand between `item` and `part_of`."""
    columns = list(row)
    facets = columns[columns.index("item") + 1 : columns.index("part_of")]
    return " ".join([row["item"], *(f"{facet}={row[facet]}" for facet in facets)])


def _indented(row: Row) -> str:
    return "  " * bool(row["part_of"]) + _name(row)


def _totals(rows: Sequence[Row], part: Callable[[Row], str]) -> list[str]:
    if len(rows) > 1:
        columns = {"mean": "mean", "sd": "SD", "skewness": "skewness", "kurtosis": "kurtosis"}
        cells = [
            [
                part(row),
                *(f"{row[name]:,}" for name in ("n_persons", "n_items")),
                percent(row["missing_share"] or None),
                *(number(row[name], 2) for name in columns),
                number(row["alpha"]),
                number(row["sem"], 2),
            ]
            for row in rows
        ]
        return table(
            ["", "persons", "items", "% missing", *columns.values(), "alpha", "SEM"], cells
        )
    row = rows[0]
    size = f"{counted(row['n_persons'], 'person')}, {counted(row['n_items'], 'item')}"
    size += f", {percent(row['missing_share'])}% missing" if row["missing_share"] else ""
    mean, error = number(row["mean"], 2), number(row["se_mean"], 2)
    facts = {
        "Size": size,
        "Mean": mean + f" (standard error {error})" * bool(error),
        "Standard deviation": number(row["sd"], 2),
        "Range": f"{_score(row['minimum'])} to {_score(row['maximum'])}" * bool(mean),
        "Skewness": number(row["skewness"], 2),
        "Excess kurtosis": number(row["kurtosis"], 2),
        "Alpha": number(row["alpha"]),
        "Error of measurement": number(row["sem"], 2),
    }
    if row["targeted"]:
        facts |= dict.fromkeys(("Alpha", "Error of measurement"), "left out")
    return table(["", ""], ([name, x or "undefined"] for name, x in facts.items()), (0, 1))[1:]


def _bands(rows: Sequence[Row], part: Callable[[Row], str]) -> list[str]:
    header = ["", "% passing", "band", "from", "to", "% below", "% within", "% above"]
    cells = [
        [
            part(row),
            percent(row["passing"]),
            f"{row['confidence']:.0%}",
            *(number(row[name], 2) for name in ("low", "high")),
            *(percent(row[name]) for name in ("below", "within", "above")),
        ]
        for row in rows
    ]
    words = "A total within a band is too near the cut to tell which side the person belongs on."
    return table(header, cells) + paragraph(words)


def _items(rows: Sequence[Row]) -> list[str]:
    polytomous = any(row["mean"] is not None and row["max_score"] != 1 for row in rows)
    cells = [
        [
            _indented(row),
            row["key"] or "",
            f"{row['n']:,}",
            number(row["mean"], 2) * polytomous,
            _score(row["max_score"]) * polytomous,
            *(number(row[name]) for name in _ITEM_COLUMNS),
            "<- check" * bool(row["flag"]),
        ]
        for row in rows
    ]
    return table(["item", "key", "n", "mean", "max", *_ITEM_COLUMNS.values(), ""], cells, (0, 1))


def _codes(rows: Sequence[Row], has_abilities: bool) -> list[str]:
    keyed = {row["item"] for row in rows if row["distractor"]}
    cells = []
    for before, row in zip([None, *rows], rows):
        code, reason = row["code"] or "blank", row["missing"]
        code += f" ({reason})" if reason and reason not in code else ""
        cells.append(
            [
                _indented(row) * (before is None or _name(before) != _name(row)),
                code + " *" * (row["item"] in keyed and bool(row["score"])),
                _score(row["score"]),
                f"{row['count']:,}",
                *(percent(row[name]) for name in ("share", "share_valid")),
                *(number(row[name]) for name in ("point_biserial", "point_biserial_rest")),
                number(row["point_biserial_ability"]),
                number(row["mean_ability"], 2),
            ]
        )
    if all(row["share"] == row["share_valid"] for row in rows):
        cells = [[*row[:5], "", *row[6:]] for row in cells]
    header = ["item", "code", "score", "count", "%", "% valid", "r total", "r rest", "r ability"]
    return table([*header, "mean ability" if has_abilities else "mean total"], cells, (0, 1))

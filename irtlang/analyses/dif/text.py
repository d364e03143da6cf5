"""The text of `irtlang dif`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from irtlang.analyses.dif import discrete_text
from irtlang.analyses.dif.homogeneity_text import Row, Tables, homogeneity_sections
from irtlang.grammar.diagnostics import counted, listed, printable
from irtlang.render.text import bullets, number, p_value, paragraph, section, table
from irtlang.results.flagging import CHANCE

_DISTANT = 0.3  # logits between two levels, from which a slope can matter
_MOST_LISTED = 12  # findings of one sort for a variable
PURIFIED = "se", "p_adjusted", "p_negligible_adjusted", "mh_delta", "mh_delta_se", "ets"
_MOST_PAIRS = 3  # beyond this, only the pairs that differ are printed
_MOST_ROWS = 200  # of relative differences, beyond which only the items that differ are printed


def dif_text(summary: Row) -> str:
    negligible, variables = summary["negligible"], [r["variable"] for r in summary["variables"]]
    of_variable = {
        variable: {
            name: [row for row in rows if row["variable"] == variable]
            for name, rows in summary.items()
            if isinstance(rows, list)
        }
        for variable in variables
    }
    title = f"DIF by {listed(variables, 20)}"
    lines = [printable(f"{summary['title']}: {title}" if summary["title"] else title)]
    findings = bullets(
        f"{variable}: {words}"
        for variable, tables in of_variable.items()
        for words in _findings(tables, negligible)
    )
    is_discrete = "item_tests" in summary
    unit = "in probability" if is_discrete else "logits"
    nothing = f"Nothing: no item is shown to differ by over {negligible:g} {unit}."
    lines += section("Needs attention", findings or paragraph(nothing))
    for variable, tables in of_variable.items():
        if tables["models"]:
            lines += _persons_and_models(variable, tables)
            lines += (_discrete if is_discrete else _ability)(variable, tables, negligible)
            lines += homogeneity_sections(variable, tables)
    legend = discrete_text.legend(negligible) if is_discrete else _legend(summary, negligible)
    if analysed := {name: tables for name, tables in of_variable.items() if tables["models"]}:
        lines += section("How to read this", bullets([*legend, *_methods(analysed)]))
    return "\n".join(lines)


def _is_significant(p: float | None) -> bool:
    return p is not None and p < CHANCE


def _purified(row: Row) -> Row:
    """An item's row as measured against the items without DIF."""
    if row["purified_se"] is None:
        return row
    figures = {name: row[f"purified_{name}"] for name in PURIFIED}
    harder = row["focal"] if row["purified"] > 0 else row["reference"]
    return {**row, **figures, "difference": row["purified"], "harder": harder}


def _mark(row: Row, negligible: float) -> str:
    if _is_significant(row["p_negligible_adjusted"]):
        return "**"
    return "*" * (_is_significant(row["p_adjusted"]) and abs(row["difference"]) > negligible)


def _stands_out(row: Row, negligible: float) -> bool:
    """Whether an item needs attention. Without a finite difference, Mantel-Haenszel decides."""
    if row["difference"] is None:
        return row["harder"] is not None and _is_significant(row["mh_p"])
    is_confirmed = row["anchor"] or _is_significant(row["p_adjusted"])
    return bool(_mark(row, negligible)) or (row["ets"] == "C" and is_confirmed)


def _findings(tables: Tables, negligible: float) -> Iterator[str]:
    """The sentences under "Needs attention" for one variable."""
    if failure := tables["variables"][0]["failure"]:
        yield f"no results. {failure[0].upper()}{failure[1:]}."
    worst: dict[str, Row] = {}
    distant = {
        (r["reference"], r["focal"]) for r in tables["effects"] if abs(r["difference"]) > _DISTANT
    }
    for row in sorted(
        map(_purified, tables["items"]), key=lambda row: -abs(row["difference"] or 0)
    ):
        # An anchor has only Mantel-Haenszel's word, which takes an unusual slope for DIF.
        misled = row["anchor"] and row["free_slope"] and (row["reference"], row["focal"]) in distant
        if _stands_out(row, negligible) and not misled:
            worst.setdefault(row["item"], row)
    steeper: dict[str, Row] = {}
    for row in sorted(tables["slopes"], key=lambda row: row["p"]):
        if _is_significant(row["p_adjusted"]):
            steeper.setdefault(row["item"], row)
    for sentences in (
        [_harder(row, negligible) for row in worst.values()],
        [_steeper(row) for row in steeper.values()],
        list(discrete_text.item_findings(tables, negligible)),
    ):
        yield from sentences[:_MOST_LISTED]
        if rest := sentences[_MOST_LISTED:]:
            yield f"and {counted(len(rest), 'more item')}, below."
    if any(not r["free_slope"] and (r["reference"], r["focal"]) in distant for r in worst.values()):
        yield (
            "The levels differ in ability, so an item that is flatter or steeper than the rest can "
            "pass for DIF. `family gpcm;` allows for that."
        )
    yield from (note["text"] for note in tables["notes"] if note["topic"] == "caution")


def _other(row: Row, level: str) -> str:
    return str(row["focal"] if level == row["reference"] else row["reference"])


def _harder(row: Row, negligible: float) -> str:
    if row["harder"] is None:
        kind = "is an anchor, but " * row["anchor"]
        return f"{row['item']} {kind}is in class C for {row['reference']} and {row['focal']}."
    groups = f"harder for {row['harder']} than for {_other(row, row['harder'])}"
    if row["difference"] is None:
        return f"{row['item']} is {groups}: {row['note']}."
    details = [f"se {row['se']:.2f}"]
    details += [f"clearly over {negligible:g}"] * (_mark(row, negligible) == "**")
    details += [f"class {row['ets']}"] * (row["ets"] is not None)
    return f"{row['item']} is {abs(row['difference']):.2f} logits {groups} ({', '.join(details)})."


def _steeper(row: Row) -> str:
    low, high = sorted((row["reference_slope"], row["focal_slope"]), key=abs)
    return (
        f"{row['item']} is steeper for {row['steeper']} than for {_other(row, row['steeper'])} "
        f"(slope {high:.2f} against {low:.2f}, se {row['se']:.2f})."
    )


def _persons_and_models(name: str, tables: Tables) -> list[str]:
    about = tables["variables"][0]
    sizes = listed((f"{row['level']} ({row['n_persons']:,})" for row in tables["groups"]), 100)
    left_out = [
        f"{about[key]:,} {words}"
        for key, words in (
            ("n_missing", "without a value"),
            ("n_in_small_levels", "in small levels"),
        )
        if about[key]
    ]
    persons = f"{counted(about['n_persons'], 'person')}: {sizes}."
    persons += f" Left out: {listed(left_out)}." if left_out else ""
    return ["", "", printable(f"By {name}"), *paragraph(persons), "", *_models(tables["models"])]


def _discrete(name: str, tables: Tables, negligible: float) -> list[str]:
    tests = tables["item_tests"]
    probabilities = discrete_text.flagged_probabilities(tables, negligible)
    return [
        *section(f"Differences between the levels of {name}", _effects(tables["effects"], "of")),
        *section(f"Items by {name}", discrete_text.item_tests(tests, negligible)),
        *section(f"Not tested in full by {name}", _untested(tests)),
        *section(f"Probabilities of the marked items by {name}", probabilities),
    ]


def _ability(name: str, tables: Tables, negligible: float) -> list[str]:
    many = len(tables["groups"]) > 2
    lines = section(f"Ability by {name}", _effects(tables["effects"], "dimension"))
    lines += section(f"Items over all levels of {name}", _joint(tables["joint"]))

    is_cut = len(tables["groups"]) * (len(tables["groups"]) - 1) > 2 * _MOST_PAIRS
    first = tables["items"][0]
    pairs = "" if many else f": {first['focal']} less {first['reference']}"
    pairs += ", for the pairs that stand out (`--out` and `--json` give all)" * is_cut
    items = [
        row for row in tables["items"] if not is_cut or _stands_out(_purified(row), negligible)
    ]
    slopes = [row for row in tables["slopes"] if not is_cut or _is_significant(row["p_adjusted"])]
    is_purified = any(row["left_out"] for row in tables["items"])
    lines += section(f"Difficulty by {name}{pairs}", _items(items, negligible, many, is_purified))
    lines += section(f"Not tested by {name}", _untested(tables["items"]))
    lines += section(f"Slopes by {name}{pairs}", _slopes(slopes, many))
    relative = _relative(tables.get("relative", ()))
    return lines + section(f"Absolute and relative invariance by {name}", relative)


def _pair(row: Row) -> str:
    return f"{row['focal']} less {row['reference']}"


def _models(rows: Sequence[Row]) -> list[str]:
    best = {name: min(row[name] for row in rows) for name in ("aic", "bic")}
    cells = [
        [
            row["model"],
            f"{row['n_parameters']:,}",
            number(row["deviance"], 2),
            *(number(row[name], 2) + ("<" if row[name] == best[name] else " ") for name in best),
            *_test(row["chi2"], row["df"], row["p"]),
            *_test(None if row["df"] else row["wald"], row["wald_df"], row["wald_p"]),
        ]
        for row in rows
    ]
    header = ["model", "parameters", "deviance", "AIC ", "BIC "]
    header += ["LR chi-square", "df", "p", "Wald chi-square", "df", "p"]
    notes = dict.fromkeys(row["note"] for row in rows if row["note"])
    lacking = [line for note in notes for line in paragraph(f"The likelihood ratio gives {note}.")]
    return table(header, cells) + lacking


def _test(chi2: float | None, df: int, p: float) -> list[str]:
    return ["", "", ""] if chi2 is None else [number(chi2, 2), str(df), p_value(p)]


def _dimension(row: Row, rows: Sequence[Row]) -> str:
    return row["dimension"] if rows[0]["dimension"] != rows[-1]["dimension"] else ""


def _effects(rows: Sequence[Row], subject: str) -> list[str]:
    """The main effects. Of very many pairs, only those with the first level."""
    is_purified = any(row["purified"] not in (None, row["difference"]) for row in rows)
    shown = [r for r in rows if len(rows) <= 60 or r["reference"] == rows[0]["reference"]]
    cells = [
        [
            row["model"],
            _dimension(row, rows),
            _pair(row),
            *(number(row[name]) for name in ("difference", "se")),
            p_value(row["p"]),
            *(number(row[name]) for name in ("d", "d_se")),
            *(number(row[name]) * is_purified for name in ("purified", "purified_se")),
        ]
        for row in shown
    ]
    header = ["model", subject, "levels", "difference", "se", "p", "Cohen's d", "se"]
    return table([*header, "purified", "se"], cells, (0, 1, 2))


def _joint(rows: Sequence[Row]) -> list[str]:
    cells = [
        [row["item"], row["kind"], *_test(row["chi2"], row["df"], row["p_adjusted"])]
        for row in rows
    ]
    return table(["item", "in", "chi-square", "df", "p"], cells, (0, 1))


def _items(rows: Sequence[Row], negligible: float, many: bool, is_purified: bool) -> list[str]:
    """The items' table. Its tests are of the purified differences."""
    cells = [
        [
            row["item"],
            _pair(row) * many,
            number(summed["difference"]) * is_purified,
            "anchor" if row["anchor"] else number(row["difference"]),
            number(row["se"]),
            _mark(row, negligible),
            row["harder"] or "",
            p_value(row["p_adjusted"]),
            p_value(row["p_negligible_adjusted"]),
            number(row["mh_delta"], 2),
            number(row["mh_delta_se"], 2),
            row["ets"] or "",
        ]
        for summed, row in zip(rows, map(_purified, rows))
    ]
    header = ["item", "levels", "difference", "purified" if is_purified else "difference", "se", ""]
    header += ["harder for", "p", f"p over {negligible:g}", "MH delta", "se", "class"]
    return table(header, cells, (0, 1, 5, 6, 11))


def _untested(rows: Sequence[Row]) -> list[str]:
    items: dict[str, dict[str, None]] = {}
    for row in rows:
        if row["note"] and row["note"] != "anchor":
            items.setdefault(row["note"], {})[row["item"]] = None
    return bullets(f"{listed(names, 12)}: {reason}." for reason, names in items.items())


def _slopes(rows: Sequence[Row], many: bool) -> list[str]:
    if not rows:
        return []
    cells = [
        [
            row["item"],
            _dimension(row, rows),
            _pair(row) * many,
            *(number(row[x]) for x in ("focal_slope", "reference_slope", "difference", "se")),
            row["steeper"],
            p_value(row["p_adjusted"]),
        ]
        for row in rows
    ]
    levels = ("first", "second") if many else (rows[0]["focal"], rows[0]["reference"])
    header = ["item", "dimension", "levels", *(f"slope, {x}" for x in levels), "difference", "se"]
    return table([*header, "steeper for", "p"], cells, (0, 1, 2, 7))


def _relative(rows: Sequence[Row]) -> list[str]:
    if not rows:
        return []
    many, is_cut = len({row["focal"] for row in rows}) > 1, len(rows) > _MOST_ROWS
    kinds = "absolute", "relative", "steepness"
    body = [
        [
            row["item"],
            _pair(row) * many,
            *(
                cell
                for kind in kinds
                for cell in (number(row[kind], 2), number(row[f"{kind}_se"], 2))
            ),
            row["differs"] or "",
        ]
        for row in rows
        if row["differs"] or not is_cut
    ]
    header = ["item", "pair", *(word for kind in kinds for word in (kind, "se")), "differs"]
    note = (
        f"How much harder an item is for {'the first level' if many else rows[0]['focal']}, in "
        "log-odds: absolute at equal ability, and relative at the mean of one's own group. "
        "Steepness is the difference in log-odds per SD of one's own group. `differs` is by "
        "Holm's adjusted p under 0.05. An item that differs only absolutely may be answered by "
        "comparison with one's own group; a gap in ability makes ordinary items differ relatively."
    )
    note += " Only those that differ are printed." * is_cut
    return [*table(header, body, left=(0, 1, 8)), *paragraph(note)]


def _methods(analysed: Mapping[str, Tables]) -> Iterator[str]:
    """The notes on method. One that holds for only some variables names them."""
    methods: dict[str, list[str]] = {}
    for name, tables in analysed.items():
        for note in (note for note in tables["notes"] if note["topic"] == "method"):
            methods.setdefault(note["text"], []).append(name)
    for words, variables in methods.items():
        yield words if len(variables) == len(analysed) else f"{listed(variables)}: {words}"


def _legend(summary: Row, negligible: float) -> list[str]:
    return [
        "A difference is the whole gap between two levels, in logits on the ability scale. Each "
        "model is tested against the one above it; < marks the lowest AIC and BIC.",
        f"The items' p-values have Holm's adjustment. * is a significant difference of over "
        f"{negligible:g}, and ** one that is significantly over {negligible:g}.",
        *[
            "The differences spread the items' DIF over the other items and the gap in ability. "
            "The purified ones are measured against the items that show no DIF, and the items' "
            "tests and the findings rest on them."
        ]
        * any(row["left_out"] for row in summary["items"]),
        "Mantel-Haenszel delta is negative where the level named first finds the item harder. The "
        "ETS classes are A (negligible), B (moderate) and C (large).",
    ]

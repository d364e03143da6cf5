"""The text of `irtlang fit` and `irtlang check`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from irtlang import text
from irtlang.coding import names
from irtlang.coding.schema import Item, Schema
from irtlang.grammar.diagnostics import counted, listed, printable
from irtlang.render.text import bullets, number, paragraph, section, table
from irtlang.results.text import anchors_and_scale, discrete, estimates
from irtlang.results.text.estimates import Row

_ERRORS = {
    "observed": "from the observed information",
    "sandwich": "sandwich estimates",
    "none": "not computed",
}
_LOW_RESTS = (
    "r(rest) can be near 0 or below for a sound item that few persons took, or persons of like "
    "ability, as in an adaptive test. The flags allow for that, and `irtlang itanal` shows how."
)


def report(summary: Row, schema: Schema) -> str:
    """The whole text of a fit, or of a model that has only been checked."""
    fitted = "deviance" in summary
    lines = [printable(summary["title"] or summary["model"]), *_overview(summary)]
    lines += discrete.enumeration(summary)
    lines += section("Needs attention", _notes(summary, "caution"))
    lines += section("Model", _notes(summary, "model"))
    lines += _estimates(summary, schema) if fitted else _parameter_list(summary, schema)
    lines += anchors_and_scale.fit_sections(summary, schema)
    lines += section("Not estimable", _not_estimable(summary["parameters"]))
    lines += section("Constraints", _notes(summary, "constraint"))
    lines += section("Coding", _coding(summary, schema) + _notes(summary, "coding"))
    return "\n".join(lines)


def size(summary: Row) -> str:
    """The numbers of persons, items and responses, in words."""
    nouns = "person", "item", "response"
    return ", ".join(counted(summary[f"n_{noun}s"], noun) for noun in nouns)


def _overview(summary: Row) -> list[str]:
    rows = [["Size", f"{size(summary)}, {counted(summary['n_parameters'], 'free parameter')}"]]
    rows += [["Sample", summary["sample"]["design"]]] if summary.get("sample") else []
    if "deviance" in summary:
        rule, error = summary["integration"], summary["integration_error"]
        nodes = f"{rule['nodes']:,} {'adaptive ' * rule['adaptive']}nodes"
        nodes += f", and {rule['testlet_nodes']} for each testlet" if rule["testlet_nodes"] else ""
        nodes += "" if error is None else f"; a finer rule moves the deviance by {error:.1g}"
        fit = f"{summary['deviance']:.3f}   AIC {summary['aic']:.3f}   BIC {summary['bic']:.3f}"
        if summary["converged"]:
            rows.append(["Converged", f"after {counted(summary['iterations'], 'iteration')}"])
        else:
            rows.append(["NOT CONVERGED", "the values below are not estimates"])
        rows.append(["Deviance", fit])
        if (prior := summary["prior_penalty"]) is not None:
            words = f"add {prior:.3f} to what was minimised; it is no part of the deviance"
            rows.append(["Priors", words])
        if "starts" in summary:
            rows += discrete.overview(summary)
        if rule["nodes"] > 1 or "starts" not in summary:
            rows.append(["Integration", nodes])
        rows.append(["Standard errors", standard_errors(summary)])
    lines = table(["", ""], rows, (0, 1))[1:]
    return lines + (
        paragraph(f"Not converged: {summary['failure']}.") if summary.get("failure") else []
    )


def standard_errors(summary: Row) -> str:
    """Says how the standard errors were computed."""
    words, design = _ERRORS[summary["stderr"]], summary.get("sample")
    if summary["stderr"] == "none":
        return words
    if design and summary["stderr"] == "sandwich":
        return f"by the sample design, on {counted(design['df'], 'degree')} of freedom"
    return f"{words}; persons are taken as independent"


def _notes(summary: Row, topic: str) -> list[str]:
    return bullets(note["text"] for note in summary["notes"] if note["topic"] == topic)


def _tables(summary: Row, schema: Schema) -> list[str]:
    by_kind = estimates.by_kind(summary)
    lines = estimates.item_table(summary, schema)
    for term in schema.terms:
        if term.kind != "item" and term.kind in by_kind:
            lines += estimates.term_table(term, by_kind[term.kind], schema)
    if "design" in by_kind:
        lines += section(
            "Design parameters", estimates.long_table(["parameter"], by_kind["design"])
        )
    lines += estimates.nominal_table(summary, schema)
    return lines + estimates.population_tables(summary, schema)


def _estimates(summary: Row, schema: Schema) -> list[str]:
    lines = (_tables if schema.kind == "irt" else discrete.tables)(summary, schema)
    marks = {estimates.MARKS.get(row["status"]) for row in summary["parameters"]}
    marks -= {"*"} if schema.n_classes and not re.search(r"\d\* ", " ".join(lines)) else set()
    legend = [words for mark, words in estimates.LEGEND.items() if mark in marks]
    legend += ["n.e. not estimable"] * any(
        r["status"] == "not estimable" for r in summary["parameters"]
    )
    lines += ["", "  " + "    ".join(legend)] if legend else []
    if summary["n_responses"] < summary["n_persons"] * summary["n_items"] and any(
        (row["item_rest"] or 0) < 0 and not row["flag"] for row in summary["items"]
    ):
        lines += ["", *paragraph(_LOW_RESTS)]

    several = len(schema.dimensions) > 1
    rows = [
        [r["dimension"] * several, number(r["eap"]), number(r["wle"])]
        for r in summary["reliability"]
    ]
    return lines + section("Reliability", table(["dimension", "EAP", "WLE"], rows))


def _parameter_list(summary: Row, schema: Schema) -> list[str]:
    statuses = ("free", "constrained", "fixed", "not estimable")
    rows = []
    for kind, of_kind in estimates.by_kind(summary).items():
        counts, shown = Counter(row["status"] for row in of_kind), [row["name"] for row in of_kind]
        shown = shown if len(shown) <= 3 else [*shown[:2], "...", shown[-1]]
        rows.append(
            [kind, *(f"{counts[s]:,}" if counts[s] else "" for s in statuses), ", ".join(shown)]
        )
    return section("Parameters", table(["kind", *statuses, "names"], rows, (0, 5)))


def _not_estimable(parameters: Sequence[Row]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for row in parameters:
        if row["status"] == "not estimable":
            by_reason.setdefault(row["note"], []).append(row["name"])
    return bullets(f"{listed(parameters, 8)}: {why}." for why, parameters in by_reason.items())


def _coding(summary: Row, schema: Schema) -> list[str]:
    """One line for each way of coding, then how often each code occurs."""
    valid: dict[str, list[Row]] = {}
    missing: Counter[str] = Counter()
    responses: Counter[str] = Counter()
    for row in summary["codes"]:
        if row["category"] is None:
            code, reason = row["code"], f"({row['missing']})"
            words = row["missing"] if code == reason else f"{code} {reason}"
            missing[words if code else "blank"] += row["count"]
        else:
            valid.setdefault(row["item"], []).append(row)
            responses[row["code"] or "blank"] += row["count"]
    by_scoring: dict[str, list[str]] = {}
    for item in schema.items:
        if item.name in valid:
            by_scoring.setdefault(_scoring(item, valid[item.name]), []).append(item.name)
    items = [item.name for item in schema.items]
    sentences = [f"{names.runs(members, items)}: {words}." for words, members in by_scoring.items()]
    by_code = {code: responses[code] for code in text.in_level_order(responses)}
    for title, counts in (("Responses", by_code), ("No response", missing)):
        if counts:
            sentences.append(
                f"{title}: {listed((f'{n:,} × {code}' for code, n in counts.items()), 12)}."
            )
    return bullets(sentences)


def _scoring(item: Item, rows: Sequence[Row]) -> str:
    """Says how an item's codes are scored."""
    groups: dict[int, list[str]] = {}
    for row in sorted(rows, key=lambda row: row["category"]):
        groups.setdefault(row["category"], []).append(row["code"] or "blank")
    codes = ", ".join("/".join(of_category) for of_category in groups.values())
    if not item.model.ordered:
        return f"unordered codes {codes}"

    def scores(values: Sequence[float]) -> str:
        return ", ".join(text.code(str(values[category])) for category in groups)

    by_dimension = [
        f"; on {name}, {scores(values)}"
        for name, values in item.coding.dimension_scores.items()
        if values != item.coding.scores
    ]
    return f"codes {codes} score {scores(item.coding.scores)}{''.join(by_dimension)}"

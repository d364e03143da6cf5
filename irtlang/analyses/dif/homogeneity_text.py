"""The text of `irtlang dif --classes`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from irtlang.render.text import number, p_value, paragraph, section, table

Row = Mapping[str, Any]
Tables = Mapping[str, Sequence[Row]]

_EVERYONE = "everyone"
_MEANINGS = {
    "same classes": "the levels have the same classes in the same shares",
    "shares by group": "the levels have the same classes, in different shares",
    "classes by group": "the classes themselves differ between the levels",
}
_MOST_COLUMNS = 10  # of profiles in one table


def homogeneity_sections(variable: str, tables: Tables) -> list[str]:
    if not tables.get("class_models"):
        return []
    membership = _membership(tables["classes"], tables["odds_ratios"])
    profiles = list(_profiles(tables["profiles"]))
    return [
        *section(f"Classes within the levels of {variable}", _enumeration(tables["enumeration"])),
        *section("Do the levels have the same classes?", _models(tables["class_models"])),
        *section(f"Class by {variable}", membership),
        *section("Aligned profiles: expected share of the score", profiles),
    ]


def _enumeration(rows: Sequence[Row]) -> list[str]:
    counts, body = sorted({row["n_classes"] for row in rows}), []
    for level in dict.fromkeys(row["level"] for row in rows):
        bic = {row["n_classes"]: row["bic"] for row in rows if row["level"] == level}
        best = min(bic, key=bic.__getitem__)
        words = f"{best}{' or more' * (best == counts[-1])}"
        body.append([level or _EVERYONE, *(number(bic.get(k), 1) for k in counts), words])
    return table(["BIC for classes:", *map(str, counts), "best"], body, left=(0, len(counts) + 1))


def _models(rows: Sequence[Row]) -> list[str]:
    body = [
        [
            row["model"],
            f"{row['n_parameters']:,}",
            *(number(row[name], 1) for name in ("deviance", "aic", "bic", "chi2")),
            number(row["df"], 0),
            p_value(row["p"]),
        ]
        for row in rows
    ]
    lines = table(["model", "parameters", "deviance", "AIC", "BIC", "chi2", "df", "p"], body)
    notes = dict.fromkeys(row["note"] for row in rows if row["note"])
    lines += paragraph(f"By BIC, {_MEANINGS[min(rows, key=lambda row: row['bic'])['model']]}.")
    return lines + paragraph("".join(f"{note[0].upper()}{note[1:]}. " for note in notes))


def _membership(classes: Sequence[Row], ratios: Sequence[Row]) -> list[str]:
    ratio, body = {(row["class"], row["focal"]): row for row in ratios}, []
    for row in sorted(classes, key=lambda row: row["class"]):
        odds = ratio.get((row["class"], row["level"]), {})
        interval = " to ".join(number(odds[end], 2) for end in ("lower", "upper") if odds.get(end))
        body.append(
            [
                str(row["class"]),
                row["level"],
                number(row["share"]),
                number(odds.get("odds_ratio"), 2),
                interval,
                p_value(odds.get("p")),
                number(row["share_within"]),
                number(row["distance"]),
            ]
        )
    header = ["class", "level", "share", "odds ratio", "95% interval", "p", "within", "distance"]
    note = (
        f"The odds are of a class against class 1, and the ratio is to those in "
        f"{classes[0]['level']}. `within` is the share of the matching class when the level is "
        "fitted alone, and `distance` how far its probabilities lie from everyone's."
    )
    return table(header, body, left=(0, 1)) + paragraph(note)


def _profiles(rows: Sequence[Row]) -> Iterator[str]:
    value = {(row["class"], row["level"], row["item"]): row["value"] for row in rows}
    classes, levels, items = (list(dict.fromkeys(key[k] for key in value)) for k in range(3))
    columns = [(c, level) for c in classes for level in levels]
    size = _MOST_COLUMNS // len(levels) * len(levels) or _MOST_COLUMNS
    for start in range(0, len(columns), size):
        shown = columns[start : start + size]
        above = [f"class {c}" * (level is None or k == 0) for k, (c, level) in enumerate(shown)]
        body = [
            [item, *(number(value.get((*column, item)), 2) for column in shown)] for item in items
        ]
        yield from [""] * bool(start)
        yield from table(["", *above], [["item", *(x or _EVERYONE for _, x in shown)], *body])

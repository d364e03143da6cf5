"""The further parts of `irtlang dif`: latent classes, and relative invariance."""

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
_MOST_ROWS = 200  # beyond which only the items that differ are printed


def further(variable: str, own: Tables) -> list[str]:
    lines = section(
        f"Absolute and relative invariance by {variable}", _relative(own.get("relative", ()))
    )
    if own.get("class_models"):
        lines += section(
            f"Classes within the levels of {variable}", _enumeration(own["enumeration"])
        )
        lines += section("Do the levels have the same classes?", _models(own["class_models"]))
        lines += section(f"Class by {variable}", _membership(own["classes"], own["odds_ratios"]))
        lines += section(
            "Aligned profiles: expected share of the score", list(_profiles(own["profiles"]))
        )
    return lines


def _relative(rows: Sequence[Row]) -> list[str]:
    if not rows:
        return []
    many, is_cut = len({row["focal"] for row in rows}) > 1, len(rows) > _MOST_ROWS
    kinds = "absolute", "relative", "steepness"
    body = [
        [
            row["item"],
            f"{row['focal']} less {row['reference']}" * many,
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
    return [*(table(header, body, left=(0, 1, 8)) if body else []), *paragraph(note)]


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
        some = columns[start : start + size]
        above = [f"class {c}" * (level is None or k == 0) for k, (c, level) in enumerate(some)]
        body = [[item, *(number(value.get((*own, item)), 2) for own in some)] for item in items]
        yield from [""] * bool(start)
        yield from table(["", *above], [["item", *(x or _EVERYONE for _, x in some)], *body])

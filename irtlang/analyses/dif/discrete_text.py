"""The parts of the text of `irtlang dif` that are about classes, mixtures and skills."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from irtlang.analyses.dif.homogeneity_text import Row, Tables
from irtlang.render.text import number, p_value, table
from irtlang.results.flagging import CHANCE

AREA = (
    "An item's area is the mean absolute difference in the probability of a response, between "
    "persons of two levels in the same state: a class, or a pattern of the item's skills, with 1 "
    "for each that is mastered."
)


def is_flagged(row: Row, negligible: float) -> bool:
    """Whether a row of `item_tests` is significant, and over the negligible size."""
    return row["p_adjusted"] is not None and row["p_adjusted"] < CHANCE and row["area"] > negligible


def item_findings(tables: Tables, negligible: float) -> Iterator[str]:
    """A sentence for each flagged item, the largest first, with the difference that weighs most."""
    flagged = (row for row in tables.get("item_tests", ()) if is_flagged(row, negligible))
    for row in sorted(flagged, key=lambda row: -row["area"]):
        rows = (x for x in tables["probabilities"] if x["item"] == row["item"])
        most = max(rows, key=lambda x: x["share"] * abs(x["difference"] or 0))
        yield (
            f"{row['item']} differs by {row['area']:.2f} in probability. In the state "
            f"`{most['state']}`, the response {most['category']} has "
            f"{most['focal_probability']:.2f} for {most['focal']} against "
            f"{most['reference_probability']:.2f} for {most['reference']}."
        )


def item_tests(rows: Sequence[Row], negligible: float) -> list[str]:
    cells = [
        [
            row["item"],
            "anchor" if row["anchor"] else number(row["area"]),
            "*" * is_flagged(row, negligible),
            *(number(row[name], digits) for name, digits in (("chi2", 2), ("df", 0))),
            *(number(row[name], digits) for name, digits in (("wald", 2), ("wald_df", 0))),
            p_value(row["p_adjusted"]),
        ]
        for row in rows
    ]
    header = ["item", "area", "", "LR chi-square", "df", "Wald chi-square", "df", "adjusted p"]
    return table(header, cells, (0, 2))


def flagged_probabilities(tables: Tables, negligible: float) -> list[str]:
    flagged = {row["item"] for row in tables["item_tests"] if is_flagged(row, negligible)}
    figures = "share", "focal_probability", "reference_probability", "difference", "se"
    cells = [
        [
            *(row[name] for name in ("item", "state", "category")),
            f"{row['focal']} less {row['reference']}",
            *(number(row[name]) for name in figures),
        ]
        for row in tables["probabilities"]
        if row["item"] in flagged
    ]
    header = ["item", "state", "response", "focal less reference", "share", "focal", "reference"]
    return table([*header, "difference", "se"], cells, (0, 1, 2, 3))


def legend(negligible: float) -> list[str]:
    return [
        AREA,
        "The DIF model is tested against the one above it; < marks the lowest AIC and BIC.",
        "Each item is tested in the DIF model. Its p is that of the likelihood ratio, or under "
        "priors or weights alone Wald's, with Holm's adjustment. "
        f"* is a significant area of over {negligible:g}.",
    ]

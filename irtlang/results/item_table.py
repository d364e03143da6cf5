"""The table of items, and that of their codes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from irtlang import text
from irtlang.coding import names
from irtlang.families import ASYMPTOTES
from irtlang.graph.arrays import Floats
from irtlang.model.build import Bound
from irtlang.results.flagging import critical
from irtlang.results.parameter_table import ParameterRow

Row = dict[str, Any]
NEGATIVE_REST, NEGATIVE_SLOPE = "negative item-rest correlation", "negative slope"
NEGATIVE_WITH_ABILITY = "negative correlation with ability"
_COLUMNS = {"item": "location", "slope": "slope", "difficulty": "difficulty"}
_COLUMNS |= {name: name for name in (*ASYMPTOTES, "slip")}
# By column, for each item: the classical statistics, and the mean squares of a fit.
Figures = tuple[Mapping[str, Floats], Mapping[str, Floats]]


def item_rows(bound: Bound, parameters: Sequence[ParameterRow], figures: Figures) -> list[Row]:
    """An item's common values. `parameters` has those of steps, categories and groups."""
    classical, squares = figures
    own: dict[str, Row] = {item.name: {} for item in bound.schema.items}
    nominal = {item.name for item in bound.schema.items if item.model.has_category_slopes}
    falling = _falling(bound, parameters)
    for row in parameters:
        if row["kind"] in _COLUMNS and row["levels"][0] not in nominal:
            if row["kind"] == "slope" and bound.schema.diagnosis:
                continue  # a skill's, in the higher-order structure
            name, column = row["levels"][0], "_".join([_COLUMNS[row["kind"]], *row["levels"][1:]])
            if row["group"] is None:
                own[name] |= {column: row["estimate"], f"{column}_se": row["se"]}
            elif row["group"] in bound.schema.classes:
                at = row["group"]
                own[name] |= {f"{column}_{at}": row["estimate"], f"{column}_se_{at}": row["se"]}
    columns = dict.fromkeys(column for found in own.values() for column in found)
    testlets = {dimension.name for dimension in bound.schema.dimensions if dimension.nested}
    rows = []
    for i, item in enumerate(bound.schema.items):
        count, mean, rest = (float(classical[name][i]) for name in ("n", "mean", "item_rest"))
        if item.model.of_classes:  # its categories have no direction
            mean = rest = np.nan
        is_reversed = classical["direction"][i] < 0 and not np.isnan(rest)
        reversed_slope = item.name in falling and testlets.isdisjoint(item.dimensions)
        if len(item.dimensions) == 1 and classical["direction"][i] > 0:
            reversed_slope = False  # on adaptive data, another item's wrong key can turn a slope
        flags = [
            bound.schema.dropped.get(item.name),
            NEGATIVE_SLOPE if reversed_slope else None,
            reversal(rest) if is_reversed else None,
        ]
        rows.append(
            {
                "item": item.name,
                "family": item.family,
                "dimension": ", ".join(
                    item.skills or item.dimensions * (not item.model.of_classes)
                ),
                "n": round(count),
                "mean": plain(mean),
                "item_rest": plain(rest),
                **{column: own[item.name].get(column) for column in columns},
                **{column: plain(values[i]) for column, values in squares.items()},
                "flag": "; ".join(filter(None, flags)) or None,
            }
        )
    return rows


def reversal(item_rest: float) -> str:
    """The flag of an item on which abler persons score lower."""
    return NEGATIVE_REST if item_rest < 0 else NEGATIVE_WITH_ABILITY


def item_cautions(
    items: Sequence[Row],
    flags: Sequence[str] = (NEGATIVE_REST, NEGATIVE_WITH_ABILITY, NEGATIVE_SLOPE),
) -> Iterator[str]:
    """A sentence for each flag that points to a wrong key."""
    every = [row["item"] for row in items]
    for flag in flags:
        if chosen := [row["item"] for row in items if flag in (row["flag"] or "")]:
            where = names.runs(chosen, every)
            yield f"{flag.capitalize()}: {where}. Abler persons score lower there; check the key."


def _falling(bound: Bound, parameters: Sequence[ParameterRow]) -> set[str]:
    """The items with a slope that is negative, and under the usual one by more than chance.

    The few and like persons who take an item of an adaptive test leave its slope wide open.
    """
    nominal = {item.name for item in bound.schema.items if item.model.has_category_slopes}
    slopes = [
        (row["levels"][0], row["estimate"], row["se"] or 0.0)
        for row in parameters
        if row["kind"] == "slope" and row["estimate"] is not None and not bound.schema.diagnosis
        if row["levels"][0] not in nominal
    ]
    usual = np.median([abs(slope) for _, slope, _ in slopes] or 0.0)
    errors = critical(len(slopes), bound.design.df if bound.design else np.inf)
    return {item for item, slope, se in slopes if slope < min(0, usual - errors * se)}


def plain(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def code_rows(bound: Bound) -> list[Row]:
    """What became of each code that each item shows."""
    rows = []
    for item in bound.schema.items:
        counts, coding = bound.code_counts[item.name], item.coding
        for code in [*text.in_level_order(c for c in counts if c), *[""] * ("" in counts)]:
            category = coding.categories.get(code)
            rows.append(
                {
                    "item": item.name,
                    "code": code,
                    "count": counts[code],
                    "category": category,
                    "score": None
                    if category is None or not item.model.ordered
                    else coding.scores[category],
                    "missing": None
                    if category is not None
                    else coding.missing.get(code, "not used"),
                }
            )
    return rows

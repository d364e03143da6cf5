"""The parameters that a reader would look for but that the data cannot give, with the reasons."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from irtlang.coding.cells import Cell, step_label
from irtlang.coding.class_names import split_group
from irtlang.coding.encoding import Encoded
from irtlang.coding.schema import Item, Schema
from irtlang.graph.parameters import Key, Parameter, Status
from irtlang.model.design import dimension_levels, term_parameter

_MOST_CROSSINGS = 20_000  # beyond this, empty cells of an interaction are the rule and not news


def absent_parameters(
    schema: Schema, encoded: Encoded, parameters: Sequence[Parameter], statuses: Sequence[Status]
) -> dict[Parameter, str]:
    """Each parameter that is not estimable, with the reason."""
    reasons = {
        parameter: "it has no counterpart to be compared with"
        for parameter, status in zip(parameters, statuses)
        if status == "not estimable"
    }
    if schema.kind in ("classes", "diagnostic"):
        return reasons
    present, classes = set(parameters), schema.classes
    if classes:
        present = {
            replace(p, key=replace(p.key, group=split_group(p.key.group, classes)[1]))
            for p in present
        }
    steps = () if schema.by_cell else _steps(schema, encoded)  # there, none is expected
    for parameter, reason in itertools.chain(_locations(schema), steps):
        if parameter not in present:
            reasons.setdefault(parameter, reason)
    return reasons


def _locations(schema: Schema) -> Iterator[tuple[Parameter, str]]:
    ordered = [item for item in schema.items if not item.model.has_category_slopes]
    for term in schema.location_terms:
        facets = [
            f
            for f in schema.facets
            if any(x.name == f.name and not x.numeric for x in term.factors)
        ]
        items = ordered if term.sources != {"column"} else ordered[:1]
        if len(items) * math.prod(len(facet.levels) for facet in facets) > _MOST_CROSSINGS:
            continue
        for item, levels in itertools.product(
            items, itertools.product(*(f.levels for f in facets))
        ):
            cell = Cell(item, {facet.name: level for facet, level in zip(facets, levels)})
            parameter = term_parameter(cell, term)
            reason = schema.dropped.get(parameter.item or "") or schema.extreme.get(
                str(parameter.key)
            )
            if reason or not item.own_levels or item.own_slopes_only:
                lack = "its responses do not vary" if schema.by_cell else "it has no responses"
                yield parameter, reason or lack
    for item in schema.items:
        if item.name in schema.dropped and item.model.has_slopes:
            for name in item.dimensions:
                key = Key("slope", (item.name, *dimension_levels(schema, name)))
                yield Parameter(key, "slope", item.name), schema.dropped[item.name]


def _steps(schema: Schema, encoded: Encoded) -> Iterator[tuple[Parameter, str]]:
    tops: dict[str, int] = {}
    for cell, steps in zip(encoded.cells, encoded.steps):
        tops[cell.item.name] = max(steps.categories[-1], tops.get(cell.item.name, 0))
    common_top, count = Counter(tops.values()).most_common(1)[0]

    def expected_top(item: Item, top: int) -> int:
        """Items differ in length, so a missing top is news only where the range is known."""
        if item.coding.stated:
            return len(item.coding.scores) - 1
        known = 2 * count > len(tops) and (top > 1 or count == len(tops) - 1)
        return min(common_top, len(item.coding.scores) - 1) if known else top

    for cell, steps in zip(encoded.cells, encoded.steps):
        labels = cell.item.coding.labels
        for term in schema.step_terms:
            if term in steps.sets:
                low, high = steps.sets[term][0], steps.sets[term][-1]
                top = tops[cell.item.name]
                top = max(top, expected_top(cell.item, top)) if "item" in term.sources else top
                for k in (*range(low), *range(high + 1, top + 1)):
                    step = str(k + 1 if k < low else k)
                    yield term_parameter(cell, term, step), f"nobody is in category {labels[k]}"
            elif len(steps.categories) > 2 and steps.sets and "column" in term.sources:
                for pair in itertools.pairwise(steps.categories):
                    yield term_parameter(cell, term, step_label(*pair)), "it lacks a category"

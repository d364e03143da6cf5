"""The parts of `fit.json` about groups, the reporting scale and the anchors."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import numpy as np

from irtlang.coding.schema import SCALE_ROWS, Schema
from irtlang.graph.arrays import Floats, distinct_rows
from irtlang.graph.parameters import Key
from irtlang.model.build import Bound
from irtlang.model.design import dimension_levels
from irtlang.model.facets import unstated
from irtlang.results.facet_effects import facet_shifts, named_values
from irtlang.results.item_table import Row
from irtlang.results.parameter_table import ParameterRow, parameter_row
from irtlang.results.reporting_scale import group_moments, settled_scale


def on_scale(bound: Bound, point: Floats) -> tuple[Schema, list[Row]]:
    """The schema with its reporting scales, and the groups' moments as the scores have them."""
    schema, graph = bound.schema, bound.graph
    shifts = facet_shifts(schema, bound.encoded, named_values(graph, point))

    def moments(*parts: Floats | None) -> tuple[Floats, Floats]:
        present = [part[bound.calibrating] for part in parts if part is not None]
        shift = np.sum(present, axis=0) if present else None
        return group_moments(graph.latent, bound.sample, point, shift)

    reported = moments(shifts.kept)
    # `fit` refuses to set a scale while a role is unstated; `dif` and `report` do without it.
    plans = (plan for plan in bound.scales if not (plan.groups and unstated(schema)))
    scales = tuple(settled_scale(plan, schema, reported) for plan in plans)
    schema = dataclasses.replace(schema, scales=scales)
    rows = list(population_rows(schema, reported))
    if shifts.unstated is not None:
        totals = population_rows(schema, moments(shifts.kept, shifts.unstated), "_total")
        rows = [row | total for row, total in zip(rows, totals)]
    return schema, rows


def population_rows(
    schema: Schema, moments: tuple[Floats, Floats], suffix: str = ""
) -> Iterator[Row]:
    scales = {scale.dimension: scale for scale in schema.scales}
    for group, means, variances in zip(schema.groups.names, *moments):
        for dimension, mean, sd in zip(schema.dimensions, means, np.sqrt(variances)):
            row = {"group": group, "dimension": dimension.name}
            figures = {f"mean{suffix}": mean, f"sd{suffix}": sd}
            if scale := scales.get(dimension.name):
                figures[f"mean{suffix}_scaled"] = scale.points(mean)
                figures[f"sd{suffix}_scaled"] = scale.slope * sd
            if not dimension.nested:
                yield row | {name: float(value) for name, value in figures.items()}


def scale_rows(schema: Schema) -> Iterator[Row]:
    for scale in schema.scales:
        row = dataclasses.asdict(scale).items()
        yield {name: list(value) if isinstance(value, tuple) else value for name, value in row}


def scale_parameters(schema: Schema) -> Iterator[ParameterRow]:
    """With these, `parameters.csv` alone puts an anchored fit on the same scale."""
    for scale in schema.scales:
        for kind, value in zip(SCALE_ROWS, (scale.intercept, scale.slope)):
            key = Key(kind, dimension_levels(schema, scale.dimension))
            yield parameter_row(key, value, np.nan, "derived", None)


def share_rows(bound: Bound) -> Iterator[Row]:
    """For each group, how many of the items that it took have common, shared or unique values."""
    tally, cells = bound.sample.tally, bound.encoded.cells
    if not (bound.schema.groups.columns and any(cell.own_level is not None for cell in cells)):
        return
    number = {item.name: i for i, item in enumerate(bound.schema.items)}
    item = np.array([number[cell.item.name] for cell in cells])[tally.cell]
    kinds = [
        0 if c.own_level is None else 1 if len(c.item.sharing(c.own_level)) > 1 else 2
        for c in cells
    ]
    pair, first = distinct_rows(tally.group, item)
    kind, counts = np.zeros(len(first), int), np.zeros((bound.sample.n_groups, 3), int)
    np.maximum.at(kind, pair, np.array(kinds)[tally.cell])
    np.add.at(counts, (tally.group[first], kind), 1)
    for group, own in zip(bound.schema.groups.names, counts.tolist()):
        row = dict(zip(("common", "shared", "unique"), own))
        yield {"group": group, "items": sum(own), **row, "share_common": own[0] / max(1, sum(own))}

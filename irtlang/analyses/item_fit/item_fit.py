"""`item_fit`, `person_fit` and `q3`: what the residuals say about a fit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import pandas as pd

from irtlang import text
from irtlang.analyses.inputs import DataSource
from irtlang.analyses.item_fit import infit_outfit
from irtlang.analyses.item_fit import q3 as dependence
from irtlang.coding.encoding import Encoded, encode
from irtlang.coding.persons.covariates import refuse_new_missing_codes
from irtlang.coding.persons.sample_design import design_in
from irtlang.coding.persons.weights import read_weights
from irtlang.coding.schema import Schema
from irtlang.data.reading import read_table
from irtlang.data.table import Table
from irtlang.grammar.diagnostics import refusal
from irtlang.graph.arrays import Floats
from irtlang.graph.model import ModelGraph
from irtlang.model.fitted import fitted_graph
from irtlang.results.calibration import Calibration, calibrated_on
from irtlang.results.fit import Fit, load
from irtlang.results.fit import FitSource as FitSource


def item_fit(
    fit: FitSource, data: DataSource | None = None, *, by: str | Sequence[str] | None = None
) -> pd.DataFrame:
    """Each item's weighted (infit) and unweighted (outfit) mean square, with t and an interval.

    `fit` is a `Fit` or its folder; a saved one needs `data`. `by` names facets to give the rows in
    place of the items, as in `by="rater"` or `by=["item", "rater"]`.

    Classes and skills add `rmsd`. Where an item has a free probability for each class or pattern of
    skills, its mean squares on the fit's own data are 1 whatever the responses.
    """
    return infit_outfit.item_fit(calibration_of(fit, data), by)


def person_fit(fit: FitSource, data: DataSource | None = None) -> pd.DataFrame:
    """Each person's infit and outfit, in the order of the data."""
    return infit_outfit.person_fit(calibration_of(fit, data, in_design=False))


def q3(
    fit: FitSource, data: DataSource | None = None, *, per: Literal["pair", "item"] = "pair"
) -> pd.DataFrame:
    """Yen's, the adjusted and the posterior Q3 of each pair, or each item's mean absolute ones."""
    if per not in ("pair", "item"):
        raise refusal("invalid-value", f"`per` is `pair` or `item`, not `{per}`")
    pairs = dependence.q3_pairs(calibration_of(fit, data))
    return pairs if per == "pair" else dependence.q3_items(pairs)


def calibration_of(
    fit: FitSource, data: DataSource | None = None, in_design: bool = True
) -> Calibration:
    """The fit with its own data, or with these `data` under its estimates and sample design."""
    fit = load(fit)
    fit.require_converged("statistics")
    if data is None:
        if fit.calibration is None:
            hint = "pass the data too, as in `item_fit(folder, 'responses.csv')`"
            raise refusal("needs-data", "a saved fit holds no responses", hint=hint)
        return fit.calibration
    backend = fit.calibration.backend if fit.calibration else "jax"
    table = read_table(data, fit.schema.headers)
    encoded, graph, point = under_estimates(fit, table)
    calibration = calibrated_on(fit.schema, encoded, graph, point, backend)
    if not in_design:
        return calibration
    design = design_in(fit.schema.rows, encoded.persons, encoded.everyone.weights, table)
    return replace(calibration, design=design and design.take(calibration.calibrating))


def under_estimates(fit: Fit, data: DataSource) -> tuple[Encoded, ModelGraph, Floats]:
    """New data as the fit codes them, with their weights, and its graph and point for them."""
    schema, table = fit.schema, read_table(data, fit.schema.headers)
    encoded = encode(schema, table)
    refuse_new_missing_codes(schema, encoded.persons)
    graph, point = fitted_graph(schema, encoded, fit.values)
    return _weighted(schema, encoded, table), graph, point


def _weighted(schema: Schema, encoded: Encoded, table: Table) -> Encoded:
    """Adds the weights, and the other columns that scoring has no use for."""
    persons, everyone, column = encoded.persons, encoded.everyone, schema.rows.weight
    table = table if persons.selected is None else table.take(persons.selected)
    persons = replace(persons, table=replace(table, cells={**table.cells, **persons.table.cells}))
    if column is not None:
        where = f" in {table.name}, and the fit was weighted by it"
        column = replace(column, name=text.find(column.name, table.columns, "column", where=where))
    weights = read_weights(persons, column, schema.rows.frequencies, everyone.lengths > 0)
    if not weights.any():
        hint = "check the weights and the missing codes"
        raise refusal(
            "no-responses", f"no person in {table.name} has a response that counts", hint=hint
        )
    return replace(encoded, persons=persons, everyone=replace(everyone, weights=weights))

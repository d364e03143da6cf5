"""`Bank`: the fitted items without any data, so that a saved fit can describe them too."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from irtlang import text
from irtlang.coding.cells import MOST_CELLS, Cell, Steps, is_used, steps_of
from irtlang.coding.schema import Schema
from irtlang.grammar.diagnostics import listed, refusal
from irtlang.graph.arrays import Floats, Ints
from irtlang.graph.model import Cells
from irtlang.model.design import predictors


@dataclass(frozen=True, eq=False)
class Bank:
    """The items at their estimates. One has several cells where it differs by the `facets`."""

    schema: Schema
    facets: tuple[str, ...]
    cells: Sequence[Cell]
    steps: Sequence[Steps]
    families: Cells
    coefficients: Floats  # (cells, predictors, 1 + dimensions)
    spreads: Floats  # (dimensions,): the SD in the reference group

    @cached_property
    def scores(self) -> Floats:
        return scores_of(self.cells, self.steps, self.families.width)

    @cached_property
    def slopes(self) -> Floats:
        """(cells, predictors): along θ, where the dimensions are equal and testlets are 0."""
        is_primary = np.array([not dimension.nested for dimension in self.schema.dimensions], float)
        return np.asarray(self.coefficients[:, :, 1:] @ is_primary)

    @property
    def steepest_loadings(self) -> Floats:
        """(cells, dimensions): the slopes of each cell's steepest predictor."""
        loadings = self.coefficients[:, :, 1:]
        steepest = (loadings**2).sum(axis=2).argmax(axis=1)
        return np.asarray(loadings[np.arange(len(loadings)), steepest])

    def predictors(self, theta: Floats, which: Ints) -> Floats:
        """(predictors, those cells, values) for θ as (values,) or (those cells, values)."""
        intercepts, slopes = self.coefficients[which, :, 0], self.slopes[which]
        return np.asarray(intercepts.T[:, :, None] + slopes.T[:, :, None] * theta)

    def probabilities(self, theta: Floats, which: Ints) -> Floats:
        """(categories, those cells, values)."""
        return np.asarray(np.exp(self.families.table(self.predictors(theta, which), which)))


def scores_of(cells: Sequence[Cell], steps: Sequence[Steps], width: int) -> Floats:
    """(cells, categories): the score of each category; all 0 for a nominal item."""
    scores = np.zeros((len(cells), width))
    for c, (cell, of_cell) in enumerate(zip(cells, steps)):
        if not cell.item.model.has_category_slopes:
            scores[c, : len(of_cell.categories)] = [
                cell.item.coding.scores[k] for k in of_cell.categories
            ]
    return scores


def facets_named(schema: Schema, by: str | Sequence[str], also: Sequence[str] = ()) -> list[str]:
    """The facets that `by` names, as the model spells them. It may `also` name others."""
    names = [*also, *(facet.name for facet in schema.facets)]
    wanted = [by] if isinstance(by, str) else by
    if wanted and not names:
        raise refusal(
            "unknown-name",
            f"the model has no facet `{wanted[0]}`, nor any other",
            hint="leave `by` out",
        )
    return list(dict.fromkeys(text.find(x, names, "facet", where=" in the model") for x in wanted))


def bank_of(schema: Schema, values: Mapping[str, float], by: str | Sequence[str] = ()) -> Bank:
    """The items under these parameter values, with effects of 0 for the facets not in `by`."""
    crossed = _inseparable(schema, set(facets_named(schema, by)))
    terms = [
        t for t in schema.terms if all(f.source != "column" or f.name in crossed for f in t.factors)
    ]
    schema = replace(schema, terms=tuple(terms))
    used = [(c, steps_of(schema, c)) for c in _cells(schema, crossed) if is_used(schema, c)]
    cells, steps = zip(*((cell, steps) for cell, steps in used if len(steps.categories) > 1))
    model = predictors(schema, cells, steps)

    # An interaction that was not estimable is 0. Any other gap is a cell that nobody took.
    interactions = {term.kind for term in schema.terms if schema.parents[term]}
    gaps = [0.0 if p.key.kind in interactions else np.nan for p in model.parameters]
    point = np.array([values.get(str(p.key), gap) for p, gap in zip(model.parameters, gaps)])
    coefficients = model.cells.coefficients(point)
    estimated = np.flatnonzero(np.isfinite(coefficients).all(axis=(1, 2)))
    fixed = coefficients[estimated], sparse.csr_array((coefficients[estimated].size, 0))
    families = Cells(model.cells.link[estimated], model.cells.n_categories[estimated], *fixed)
    facets = [f.name for f in schema.facets if any(f.name in cells[c].levels for c in estimated)]
    variances = np.diag(model.latent.factors(point)[schema.groups.reference])
    return Bank(
        schema,
        tuple(facets),
        [cells[c] for c in estimated],
        [steps[c] for c in estimated],
        families,
        coefficients[estimated],
        np.sqrt(variances),
    )


def _inseparable(schema: Schema, asked: set[str]) -> set[str]:
    """The facets `asked` for, and those whose effects cannot be set to 0.

    That takes effects which are deviations from the item's own values.
    """
    if schema.by_cell:
        return {facet.name for facet in schema.facets}
    present = {frozenset(), *(frozenset(term.factors) for term in schema.terms)}
    needed = {
        factor.name
        for term in schema.terms
        for factor in term.factors
        if factor.source == "column" and frozenset(term.factors) - {factor} not in present
    }
    return asked | needed | {facet for row in schema.design for facet in row.levels}


def _cells(schema: Schema, crossed: set[str]) -> list[Cell]:
    """Each item at every level of the `crossed` facets, and where it has its own values."""
    levels = {facet.name: facet.levels for facet in schema.facets if facet.name in crossed}
    if (count := len(schema.items) * math.prod(map(len, levels.values()))) > MOST_CELLS:
        raise refusal(
            "too-large",
            f"the items meet {listed(levels)} in {count:,} ways, and the most is {MOST_CELLS:,}",
            hint="name fewer facets in `by`",
        )
    contexts = [
        dict(zip(levels, combination)) for combination in itertools.product(*levels.values())
    ]
    cells = []
    for item, context in itertools.product(schema.items, contexts):
        cells.append(Cell(item, context))
        if item.own_column is not None and item.own_column not in crossed:
            cells += [Cell(item, {**context, item.own_column: level}) for level in item.own_levels]
    return cells

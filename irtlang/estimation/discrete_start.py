"""Where the search for classes or skills starts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse, special

from irtlang.estimation.bounds import LARGEST_LOGIT
from irtlang.estimation.discrete import DiscreteObjective
from irtlang.families import LINKS
from irtlang.families.categorical import IDENTITY
from irtlang.graph.arrays import Floats, Sparse
from irtlang.graph.latent.structures import Shares
from irtlang.graph.linear import factor_damped
from irtlang.graph.model import ModelGraph
from irtlang.graph.parameters import ADDITIVE

_CLASS_STARTS, _SPARSE_STARTS = 20, 5
_AMPLE = 20  # persons for each parameter, from which skills seldom have a second maximum
_MARGIN = 0.01  # between a start and any bound


def usual_count(objective: DiscreteObjective) -> int:
    """The number of starts, where the spec states none."""
    space, n_free = objective.space, len(objective.graph.constraints.free)
    if not space.discrete.n_skills:
        return _CLASS_STARTS if space.shape[2] > 1 else 1
    sparse_data = objective.sample.weights.sum() < _AMPLE * n_free
    return _SPARSE_STARTS if sparse_data else 1


def on_probabilities(graph: ModelGraph) -> ModelGraph | None:
    """The same LCDM with the identity link, or None if the spec says more about its effects.

    A probability leaves 0 or 1 in a step, while a logit that has run off hardly comes back.
    """
    assert graph.discrete is not None
    cells, constraints = graph.cells, graph.constraints
    logistic = np.flatnonzero(~cells.identity)
    if not (graph.discrete.n_skills and len(logistic)) or len(graph.priors) or graph.starts:
        return None
    effects = np.unique(cells.design[logistic].indices)
    if not np.isin(effects, constraints.free).all():
        return None
    if constraints.matrix[:, np.flatnonzero(np.isin(constraints.free, effects))].nnz > len(effects):
        return None
    return replace(graph, cells=replace(cells, link=np.full(len(cells), LINKS.index(IDENTITY))))


def on_logits(objective: DiscreteObjective, values: Floats) -> Floats:
    """The coordinates for these values of the model `on_probabilities`."""
    cells = objective.graph.cells
    logistic = np.flatnonzero(~cells.identity)
    p = cells.coefficients(values)[logistic, 0, 0]
    logits = special.logit(p.clip(*special.expit([-LARGEST_LOGIT, LARGEST_LOGIT])))
    moved = values + least_squares(cells.design[logistic], logits - p)
    return objective.bounds.nearest(objective.coordinates.of(moved))


def starts(objective: DiscreteObjective, count: int, seed: int) -> Iterator[Floats]:
    """Starting coordinates for `count` searches.

    The first orders the states from low to high and takes the stated values; others are random.
    A start is the same however many follow it.
    """
    graph, space = objective.graph, objective.space
    constraints, rng = graph.constraints, np.random.default_rng(seed)
    usual = np.array([parameter.usual_value for parameter in graph.parameters])
    usual = constraints.offset + constraints.matrix @ usual[constraints.free]
    usual = _with_category_slopes(graph, usual)
    solved = np.isin(graph.roles[constraints.free], (*ADDITIVE, "probability", "share", "effect"))
    moves = constraints.matrix[:, np.flatnonzero(solved)]
    parts = space.responses.cells, space.priors.cells
    design = sparse.vstack([c.design[:: c.constant.shape[2]] for c in parts], format="csr") @ moves
    current = np.concatenate([cells.coefficients(usual)[:, :, 0].ravel() for cells in parts])
    height = np.arange(parts[0].width) / np.maximum(parts[0].n_categories[:, None] - 1, 1)
    rising = 3 * (_levels(objective)[:, None] - 0.5) * np.minimum(height, 1)
    margin, priors = min(_MARGIN, 0.2 / space.shape[2]), _even_priors(objective)
    for k in range(count):
        noise = rng.normal(size=rising.shape)
        if k == 0:
            tilt = 0.7 * rising + 0.05 * noise * (not space.discrete.n_skills)
        elif space.discrete.n_skills:  # still rising, so that a skill keeps its meaning
            tilt = rng.uniform(0.3, 1.3, (len(rising), 1)) * rising + 0.3 * noise
        else:
            tilt = rng.uniform(0, 0.7) * (k % 2) * rising + 0.6 * noise
        target = np.append(_predictors(objective, tilt), priors)
        values = usual + moves @ least_squares(design, target - current)
        if k == 0 and graph.warm is not None:
            values = np.where(np.isnan(graph.warm), values, graph.warm)
        if k == 0:
            values[list(graph.starts)] = list(graph.starts.values())
        yield objective.bounds.nearest(objective.coordinates.of(values), margin)


def _with_category_slopes(graph: ModelGraph, values: Floats) -> Floats:
    """Starts the slopes of a mixture's nominal items in the order of their categories."""
    entries, values = graph.cells.design.tocoo(), values.copy()
    cell, predictor, term = np.unravel_index(entries.row, graph.cells.constant.shape)
    nominal = np.isin(cell, cell[graph.roles[entries.col] == "intercept"]) & (term > 0)
    values[entries.col[nominal]] = 0.5 * (predictor[nominal] + 1)
    return np.asarray(
        graph.constraints.offset + graph.constraints.matrix @ values[graph.constraints.free]
    )


def _levels(objective: DiscreteObjective) -> Floats:
    """(curves,): the rank of each, from 0 for a cell's lowest version to 1 for its highest."""
    space = objective.space
    level = np.zeros(len(space.responses))
    for block in space.discrete.blocks:
        rank = block.mastery.sum(axis=1) if len(block.skills) else -np.arange(block.n_states)
        curves = space.curve_of[block.cells, : block.n_states]
        totals = np.bincount(curves.ravel(), np.tile(rank, len(curves)), len(level))
        mean = totals[curves] / np.bincount(curves.ravel())[curves]
        span = np.ptp(mean, axis=1, keepdims=True)
        level[curves] = (mean - mean.min(axis=1, keepdims=True)) / np.maximum(span, 1e-9)
    return level


def _predictors(objective: DiscreteObjective, tilt: Floats) -> Floats:
    """(curves, predictors) for each cell's observed shares, with `tilt` added to their logs."""
    space, tally = objective.space, objective.sample.tally
    cells = space.responses.cells
    observed, counts = np.zeros((len(space.curve_of), cells.width)), np.zeros(tilt.shape)
    np.add.at(observed, tally.cell, tally.counts)
    counts[space.curve_of] = observed[:, None] + 1.0
    exists = np.arange(cells.width) < cells.n_categories[:, None]
    p = counts * np.exp(tilt) * exists + 1e-12
    p /= p.sum(axis=1, keepdims=True)
    return np.asarray(cells.predictors_for(p) * exists[:, 1:])


def _even_priors(objective: DiscreteObjective) -> Floats:
    """The predictors of the priors' factors that give equal shares, and even odds of mastery."""
    space = objective.space
    even = np.where(space.priors.cells.identity, 0.5, 0.0)
    for block in space.discrete.blocks:
        if isinstance(block.structure, Shares):
            entries = space.priors.cells.design[:: space.priors.cells.constant.shape[2]].tocoo()
            even[entries.row[np.isin(entries.col, block.structure.index)]] = 1 / block.n_states
    return even


def least_squares(design: Sparse, target: Floats) -> Floats:
    """Solves a least squares problem, and leaves at 0 whatever the design does not determine."""
    gram = (design.T @ design).toarray()
    factored = factor_damped(gram + 1e-9 * np.eye(len(gram)))
    first = factored.solve(design.T @ target)
    return first + factored.solve(design.T @ (target - design @ first))

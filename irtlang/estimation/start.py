"""Starting values from the counts of categories, and the direction of the scale."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from irtlang.estimation.units import rises, rounded, units
from irtlang.graph.arrays import Floats, Sparse
from irtlang.graph.linear import solver
from irtlang.graph.locations import locations
from irtlang.graph.model import ModelGraph
from irtlang.graph.parameters import ADDITIVE
from irtlang.graph.sample import Sample, indicators
from irtlang.graph.structured import Structured

_CORRELATION = 0.7
_PERSONS_INSPECTED = 20_000


def starting_values(graph: ModelGraph, sample: Sample, correlation: float = _CORRELATION) -> Floats:
    """Values that keep the constraints and roughly give each cell's observed shares."""
    constraints, latent = graph.constraints, graph.latent
    values = np.array([parameter.usual_value for parameter in graph.parameters])
    for d in range(latent.n_dimensions):
        if d in latent.specific:
            values[latent.factor_index[:, d, d]] = 0.4
        slopes = slopes_on(graph, d)
        values[slopes] = 1 / np.sqrt(graph.cells.loads.sum(axis=1).mean())
    if (graph.roles == "intercept").any():
        values = _with_category_slopes(graph, sample, values)
    values = _on_stated_scale(graph, sample, values)
    given = list(graph.starts)
    values[given] = list(graph.starts.values())
    variances = np.flatnonzero(graph.roles == "variance")
    wanted = values[variances] - constraints.offset[variances]
    values = constraints.offset + constraints.matrix @ values[constraints.free]
    if (values[variances] <= 0).any():  # a sum of variances is fixed, so share it out
        depends = constraints.matrix[variances].toarray()
        values[variances] = (
            constraints.offset[variances] + depends @ np.linalg.lstsq(depends, wanted)[0]
        )

    values = _with_room_for_covariances(graph, values)
    for index in latent.factor_index:
        sd = np.sqrt(np.abs(values[np.diag(index)]))
        for i, j in zip(*np.nonzero(np.tril(index >= 0, -1))):
            both = graph.cells.loads[:, i] & graph.cells.loads[:, j]
            usual = 0.0 if both.any() else correlation * sd[i] * sd[j]
            values[index[i, j]] = graph.starts.get(index[i, j], usual)

    roles = graph.roles[constraints.free]
    solved = np.isin(roles, ADDITIVE) & (roles != "regression") & ~np.isin(constraints.free, given)
    moves = constraints.matrix[:, np.flatnonzero(solved)]
    return np.asarray(values + moves @ _least_squares(graph, sample, values, moves))


def _with_room_for_covariances(graph: ModelGraph, values: Floats) -> Floats:
    """Raises the free variances until the covariances that are fixed leave a valid matrix."""
    constraints, values = graph.constraints, values.copy()
    fixed = np.append(np.abs(constraints.offset) * (graph.roles == "covariance"), 0.0)
    fixed[list(constraints.correlations)] = 0.0
    for lower in graph.latent.factor_index if fixed.any() else ():
        variances, off = np.diag(lower), fixed[np.maximum(lower, lower.T)]
        held = np.where(np.diff(constraints.matrix.indptr)[variances] > 0, 0.0, values[variances])
        against = np.where(held > 0, off**2 / np.maximum(held, 1e-300), off)
        values[variances] = np.maximum(values[variances], 2 * against.sum(axis=1))
    return np.asarray(constraints.offset + constraints.matrix @ values[constraints.free])


def _on_stated_scale(graph: ModelGraph, sample: Sample, values: Floats) -> Floats:
    """Slopes and variances in the unit and the direction that scores and fixed values set."""
    values, fixed = values.copy(), np.where(graph.varies, 0.0, graph.constraints.offset)
    of_fixed = rises(graph, fixed)
    per_slope = rises(graph, fixed + graph.varies) - of_fixed
    of_free = rises(graph, fixed + graph.varies * values) - of_fixed
    for d, unit in enumerate(units(graph)):
        values[graph.latent.factor_index[:, d, d]] *= unit**2
        opposed = _are_opposed(sample, of_fixed[:, :, d], of_free[:, :, d])
        entries = graph.cells.design[1 + d :: 1 + graph.latent.n_dimensions].tocoo()
        slopes, first = np.unique(entries.col, return_index=True)
        scores = np.abs(per_slope[:, :, d]).max(axis=1)[entries.row[first] // per_slope.shape[1]]
        values[slopes] /= (-unit if opposed else unit) * rounded(scores)
    return values


def _are_opposed(sample: Sample, first: Floats, second: Floats) -> bool:
    """Whether the persons' totals under two sets of (cells, steps) scores correlate negatively."""
    if not (first.any() and second.any()):
        return False
    some = slice(None, None, 1 + len(sample) // _PERSONS_INSPECTED)
    chosen, weights = indicators(sample.responses[some], sample.width), sample.weights[some]
    counts = (weights @ chosen).reshape(len(first), -1)
    shares = counts / (counts.sum(axis=1, keepdims=True) + 1e-300)

    def totals(steps: Floats) -> Floats:
        scores = np.pad(np.cumsum(steps, axis=1), ((0, 0), (1, 0)))
        return np.asarray(chosen @ (scores - (shares * scores).sum(axis=1, keepdims=True)).ravel())

    return bool(weights @ (totals(first) * totals(second)) < 0)


def _least_squares(graph: ModelGraph, sample: Sample, values: Floats, moves: Sparse) -> Floats:
    """The additive parameters that best give each cell's observed log odds."""
    cells, tally = graph.cells, sample.tally
    at = locations(cells, graph.latent, sample, values)
    exists = np.arange(cells.width) < cells.n_categories[tally.cell, None]
    counts = (tally.counts + 0.5) * exists + 1e-12
    odds = cells.predictors_for(counts / counts.sum(axis=1, keepdims=True), tally.cell)
    target = 1.2 * odds[at.pair, at.predictor]  # a population's odds are flatter than a person's
    weighted = at.design.T @ sparse.diags_array(tally.counts.sum(axis=1)[at.pair])
    gram = Structured.of(weighted @ at.design).over(moves)
    gram += sparse.diags_array(1e-6 * np.clip(gram.diagonal(), 1e-12, 1.0))
    return solver(gram).solve(moves.T @ (weighted @ (target - at.design @ values)))


def _with_category_slopes(graph: ModelGraph, sample: Sample, values: Floats) -> Floats:
    """Starts the slopes of nominal categories, which have no order, by reciprocal averaging."""
    cells = graph.cells
    chosen = indicators(sample.responses[:: 1 + len(sample) // _PERSONS_INSPECTED], sample.width)
    place = np.tile(np.arange(cells.width, dtype=float), len(cells))
    counts = chosen.sum(axis=0).reshape(len(cells), -1) + 1e-12
    for _ in range(30):
        # Centred within each cell, or the averaging would only tell unlinked forms apart.
        centre = np.average(place.reshape(counts.shape), axis=1, weights=counts)
        theta = chosen @ (place - centre.repeat(cells.width)) / np.maximum(chosen.sum(axis=1), 1)
        theta = (theta - theta.mean()) / (theta.std() + 1e-12)
        place = chosen.T @ theta / (chosen.sum(axis=0) + 1)
    contrasts = place.reshape(len(cells), -1)[:, 1:] - place[:: cells.width, None]
    entries = cells.design.tocoo()
    cell, predictor, term = np.unravel_index(entries.row, cells.constant.shape)
    nominal = np.isin(cell, cell[graph.roles[entries.col] == "intercept"])
    ordered = contrasts[np.setdiff1d(cell, cell[nominal])]
    sign = np.sign(ordered[:, 0].sum() if len(ordered) else contrasts.sum()) or 1.0
    is_slope = nominal & (term > 0)
    values = values.copy()
    values[entries.col[is_slope]] = sign * contrasts[cell[is_slope], predictor[is_slope]]
    return values


def slopes_on(graph: ModelGraph, dimension: int) -> list[int]:
    """The parameters in the loadings on a dimension."""
    loadings = graph.cells.design[1 + dimension :: 1 + graph.latent.n_dimensions]
    return np.unique(loadings.indices).tolist()  # type: ignore[no-any-return]


def reoriented(graph: ModelGraph, values: Floats) -> Floats | None:
    """The mirror image in which each dimension's slopes have a positive sum.

    None where they already do, or where a fixed loading or a constraint sets the direction.
    """
    constraints, latent = graph.constraints, graph.latent
    sign = np.ones(len(values) + 1)
    for d in range(latent.n_dimensions):
        slopes = slopes_on(graph, d)
        if values[slopes].sum() < 0 and not graph.cells.constant[:, :, 1 + d].any():
            flipped = np.ones_like(sign)
            flipped[slopes] = flipped[latent.mean_index[:, :, d]] = -1
            flipped[latent.factor_index[:, d, :]] *= -1
            flipped[latent.factor_index[:, :, d]] *= -1
            mirror = flipped[:-1] * values
            implied = constraints.offset + constraints.matrix @ mirror[constraints.free]
            if np.allclose(implied, mirror):
                sign *= flipped
    return sign[:-1] * values if (sign[:-1] < 0).any() else None

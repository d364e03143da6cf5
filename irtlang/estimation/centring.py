"""Fits on centred covariates, and reports on the user's.

With a covariate such as a year, θ lies far from 0 and each item's location is its slope times that
distance: a long curved valley that no optimiser should have to follow. Where the constraints let
the origin of θ move, the centred model is the same model, and its estimates carry over exactly.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from irtlang.graph.arrays import Floats, Sparse, membership
from irtlang.graph.model import ModelGraph
from irtlang.graph.sample import Sample


@dataclass(frozen=True)
class Origin:
    """reported = values − `uncentre` @ values + Σ_d (`distance[d]` @ values) × shift_d(values)."""

    sample: Sample
    uncentre: Sparse
    distance: Floats  # (dimensions, parameters): how far θ moves
    shifts: tuple[tuple[Floats, Sparse], ...]  # constant and matrix: what a unit move adds

    def reported(self, values: Floats) -> Floats:
        moved = values - self.uncentre @ values
        for distance, (constant, matrix) in zip(self.distance, self.shifts):
            moved += (distance @ values) * (constant + matrix @ values)
        return np.asarray(moved)

    def centred(self, reported: Floats) -> Floats:
        """The inverse. The move depends only on coefficients and slopes, which it leaves alone."""
        return 2 * reported - self.reported(reported)

    def jacobian(self, values: Floats) -> Sparse:
        jacobian = sparse.eye_array(len(values)) - self.uncentre
        for distance, (constant, matrix) in zip(self.distance, self.shifts):
            shift = sparse.csr_array((constant + matrix @ values)[:, None])
            jacobian += (distance @ values) * matrix + shift @ sparse.csr_array(distance[None])
        return jacobian


def choose_origin(graph: ModelGraph, sample: Sample) -> Origin:
    n_parameters = len(graph.parameters)
    unmoved = Origin(sample, sparse.csr_array((n_parameters,) * 2), np.zeros((0, n_parameters)), ())
    stated = [*(prior.parameter for prior in graph.priors), *graph.starts]
    if (
        not sample.covariates.shape[1]
        or graph.discrete is not None
        or np.isin(graph.roles[stated], ("location", "intercept", "mean")).any()
    ):
        return unmoved
    centre = np.average(sample.covariates, axis=0, weights=sample.weights)
    origin = _centred(graph, sample, centre)
    return origin if _is_same_model(graph, origin, centre) else unmoved


def _centred(graph: ModelGraph, sample: Sample, centre: Floats) -> Origin:
    uncentre, shifts = _onto_means(graph, np.tile(centre, (sample.n_groups, 1))), _shifts(graph)
    distance = uncentre[list(shifts)].toarray()
    centred = replace(sample, covariates=sample.covariates - centre)
    return Origin(centred, uncentre, distance, tuple(shifts.values()))


def narrow_moves(graph: ModelGraph, sample: Sample, values: Floats) -> Sparse:
    """(values, values): for each parameter, a change that affects as few persons as it can.

    A coefficient turns about its covariate's median, so an indicator's moves only those it marks.
    A mean that is held moves against the origin.
    """
    moves = sparse.eye_array(len(values), format="csr")
    if graph.discrete is not None:
        return moves
    medians = [np.median(sample.covariates[own if len(own) else [0]], 0) for own in sample.members]
    moves = moves - _onto_means(graph, np.array(medians))
    for mean, (constant, matrix) in _shifts(graph).items():
        moves = moves - sparse.csr_array((constant + matrix @ values)[:, None]) @ moves[[mean]]
    return moves


def _onto_means(graph: ModelGraph, centres: Floats) -> Sparse:
    """What the coefficients add to each group's mean, at its (groups, covariates) `centres`."""
    index = graph.latent.mean_index
    group, covariate, dimension = np.nonzero(index[:, 1:] >= 0)
    places = index[group, 0, dimension], index[group, covariate + 1, dimension]
    return sparse.csr_array((centres[group, covariate], places), shape=(len(graph.parameters),) * 2)


def _shifts(graph: ModelGraph) -> dict[int, tuple[Floats, Sparse]]:
    """For the mean that holds each dimension's origin: what moving that by 1 adds to the values."""
    latent, cells, n_parameters = graph.latent, graph.cells, len(graph.parameters)
    # The first location of each predictor takes up the move.
    n_terms = cells.constant.shape[2]
    entries = cells.design[::n_terms].sorted_indices().tocoo()
    carries = np.flatnonzero(np.isin(graph.roles[entries.col], ("location", "intercept")))
    carries = carries[np.unique(entries.row[carries], return_index=True)[1]]
    carries = carries[np.unique(entries.col[carries], return_index=True)[1]]
    carriers = membership(entries.col[carries], n_parameters, -1 / entries.data[carries]).T

    shifts = {}
    for d in latent.primary:
        means = latent.mean_index[:, 0, d]
        if len(pinned := means[~graph.varies[means]]):
            loadings = entries.row[carries] * n_terms + 1 + d
            constant = carriers @ cells.constant.ravel()[loadings]
            constant[means] = 1.0
            shifts[int(pinned[0])] = constant, carriers @ cells.design[loadings]
    return shifts


def _is_same_model(graph: ModelGraph, origin: Origin, centre: Floats) -> bool:
    """Tries arbitrary values: the reported ones must obey the constraints and predict alike."""
    constraints = graph.constraints
    free = np.random.default_rng(0).uniform(0.5, 1.5, len(constraints.free))
    values = constraints.offset + constraints.matrix @ free
    reported = origin.reported(values)

    def predictors(values: Floats, covariates: Floats) -> Floats:
        means = np.append(1.0, covariates) @ graph.latent.regression(values)
        return graph.cells.coefficients(values) @ np.column_stack([np.ones(len(means)), means]).T

    tolerance = 1e-10 * (1 + np.abs(reported).max())
    implied = constraints.offset + constraints.matrix @ reported[constraints.free]
    change = predictors(reported, centre) - predictors(values, 0 * centre)
    return bool(max(np.abs(implied - reported).max(), np.abs(change).max()) < tolerance)

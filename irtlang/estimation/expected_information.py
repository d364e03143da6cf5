"""The information that the model expects, from the counts of responses and no pass over persons.

It steers the optimiser and sizes the integration rule. It is never reported.

The complete-data information at a few probe values of θ is too stiff along directions that move
every θ at once, since the posteriors follow such a move. Letting each group's latent space shift
and stretch, at the price its prior asks, takes that stiffness out, and Newton steps on what is
left converge in a handful of passes.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import linalg, sparse, special

from irtlang.graph.arrays import Floats, Ints, Sparse, batches, block_diagonal, membership
from irtlang.graph.linear import factor_damped
from irtlang.graph.locations import mean_design
from irtlang.graph.model import ModelGraph
from irtlang.graph.sample import Sample
from irtlang.graph.structured import Structured
from irtlang.threads import on_threads

_VALUES_AT_A_TIME = 2_000_000


@dataclass(frozen=True, slots=True)
class _Probed:
    """Some pairs of the tally, at every probe."""

    group: Ints
    cell: Ints
    terms: Floats  # (pairs, probes, 1 + dimensions): 1, then θ
    loadings: Floats  # (pairs, predictors, dimensions)
    information: Floats  # (pairs, probes, predictors, predictors), over all who answered


@dataclass(frozen=True, slots=True)
class Expected:
    precision: Floats  # (groups, probes, dimensions, dimensions): a person's information on u
    complete: Sparse  # (parameters, parameters)
    between: Floats  # (groups, dimensions, dimensions): a person's information on their mean


def precision_on_u(graph: ModelGraph, sample: Sample, point: Floats) -> Floats:
    """`Expected.precision` alone."""
    return expected(graph, sample, point, with_complete=False).precision


def expected(
    graph: ModelGraph, sample: Sample, point: Floats, with_complete: bool = True
) -> Expected:
    latent, n_parameters = graph.latent, len(point)
    n_dimensions, size = latent.n_dimensions, graph.cells.constant[0].size
    probes = _probes(n_dimensions)
    d, e = _affine_entries(graph)
    standard = np.column_stack([np.ones(len(probes)), probes])[:, e]
    means = mean_design(latent, sample, n_parameters)
    factors = membership(latent.factor_index.ravel(), n_parameters)
    source = sparse.vstack([graph.cells.design, means, factors], format="csr")
    first_mean = graph.cells.constant.size
    first_factor = first_mean + means.shape[0]

    coefficients, none = graph.cells.coefficients(point), sparse.csr_array((n_parameters,) * 2)

    def of_pairs(batch: slice) -> tuple[Floats, Sparse]:
        at = _probe(graph, sample, point, coefficients, batch)
        n_pairs, n_predictors = at.loadings.shape[:2]
        by_pair = at.loadings.mT[:, None] @ at.information @ at.loadings[:, None]
        by_group = membership(at.group, latent.n_groups).T @ by_pair.reshape(n_pairs, -1)
        if not with_complete:
            return by_group, none
        by_own = np.einsum("wv,pqf->pqwvf", np.eye(n_predictors), at.terms)
        by_affine = at.loadings[:, None, :, d] * standard[:, None, :]
        slopes = np.concatenate([by_own.reshape(*by_affine.shape[:3], size), by_affine], axis=3)
        weighted = (at.information @ slopes).reshape(n_pairs, -1, slopes.shape[3])
        local = slopes.reshape(weighted.shape).mT @ weighted / len(probes)
        row = at.group[:, None] * n_dimensions + d
        affine = np.where(e == 0, first_mean + row, first_factor + row * n_dimensions + e - 1)
        chosen = source[np.hstack([at.cell[:, None] * size + np.arange(size), affine]).ravel()]
        return by_group, chosen.T.tocsr() @ (block_diagonal(local) @ chosen)

    on_theta, complete = np.zeros((latent.n_groups, len(probes) * n_dimensions**2)), none
    per_pair = len(probes) * max((size + len(d)) * graph.cells.width, n_dimensions**2)
    parts = batches(len(sample.tally.cell), _VALUES_AT_A_TIME // per_pair)
    for by_group, part in on_threads(of_pairs, parts):
        on_theta, complete = on_theta + by_group, complete + part

    on_theta /= np.maximum(sample.group_sizes, 1e-300)[:, None]
    per_person = on_theta.reshape(latent.n_groups, len(probes), n_dimensions, n_dimensions)
    factor, typical = latent.factors(point), per_person.mean(axis=1)
    between = np.linalg.solve(np.eye(n_dimensions) + typical @ factor @ factor.mT, typical)
    return Expected(factor.mT[:, None] @ per_person @ factor[:, None], complete, between)


def expected_information(
    graph: ModelGraph, sample: Sample, point: Floats, at: Expected
) -> Structured:
    """Over the point."""
    latent = graph.latent
    d, e = _affine_entries(graph)
    index = np.concatenate([latent.mean_index[:, 0, :, None], latent.factor_index], axis=2)
    target, amount = index[:, :, e], latent.factors(point)[:, :, d]
    group, row, move = np.nonzero((target >= 0) & (amount != 0))
    moves = sparse.csr_array(
        (amount[group, row, move], (target[group, row, move], group * len(d) + move)),
        shape=(len(point), latent.n_groups * len(d)),
    )
    price = np.outer(sample.group_sizes, np.where(e == d + 1, 2.0, 1.0)).ravel()
    pulled = at.complete @ moves
    stiffness = (moves.T @ pulled).toarray() + np.diag(price + 1e-9)
    less = linalg.solve_triangular(factor_damped(stiffness).lower, pulled.T.toarray(), lower=True)

    inner = at.complete
    for g, members in enumerate(sample.members if sample.covariates.shape[1] else ()):
        centred = sample.covariates[members] - sample.centres[g, 1:]
        scatter = (centred.T * sample.weights[members]) @ centred
        index = latent.mean_index[g, 1:].ravel()
        chosen = membership(index[index >= 0], len(point))
        block = np.kron(scatter, at.between[g])[np.ix_(index >= 0, index >= 0)]
        inner = inner + chosen.T @ sparse.csr_array(block) @ chosen
    return Structured.of(inner, less)


def _affine_entries(graph: ModelGraph) -> tuple[Ints, Ints]:
    """(dimension, 0 for its mean or else 1 + a column of the factor) of what the model has."""
    present = graph.latent.factor_index[0] >= 0
    d, e = np.nonzero(np.column_stack([np.ones(len(present), bool), present]))
    return d, e


def _probe(
    graph: ModelGraph, sample: Sample, point: Floats, of_cells: Floats, batch: slice
) -> _Probed:
    latent, tally = graph.latent, sample.tally
    group, cell = tally.group[batch], tally.cell[batch]
    mean = np.einsum("gj,gjd->gd", sample.centres, latent.regression(point))
    theta = mean[:, None] + _probes(latent.n_dimensions) @ latent.factors(point).mT
    terms = np.concatenate([np.ones_like(theta[..., :1]), theta], axis=2)[group]
    coefficients = of_cells[cell]
    predictors = np.moveaxis(coefficients @ terms.mT, 1, 0)
    root = np.exp(graph.cells.table(predictors, cell) / 2)
    nudges = 1e-7 * np.eye(len(predictors))[:, :, None, None]
    with np.errstate(invalid="ignore"):  # a nudge can cross a neighbouring graded threshold
        slopes = [np.exp(graph.cells.table(predictors + n, cell) / 2) - root for n in nudges]
    scaled = np.nan_to_num(np.moveaxis(np.array(slopes), (0, 1), (2, 3))) * 2e7
    answered = tally.counts[batch].sum(axis=1)[:, None, None, None]
    return _Probed(group, cell, terms, coefficients[:, :, 1:], answered * (scaled @ scaled.mT))


@cache
def _probes(n_dimensions: int) -> Floats:
    """A few points with exactly the mean and covariance of u."""
    half = max(6, 2 * n_dimensions)
    quantiles = special.ndtri(0.5 + (np.arange(half) + 0.5) / (2 * half))
    rng = np.random.default_rng(0)
    points = rng.permuted(np.tile(quantiles, (n_dimensions, 1)), axis=1).T
    points = points * rng.choice([-1, 1], points.shape)
    left, _, right = np.linalg.svd(points, full_matrices=False)
    return np.asarray(np.sqrt(half) * np.vstack([left @ right, -left @ right]))

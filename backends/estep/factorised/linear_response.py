"""The observed information under expectation propagation, for some persons of one group.

The approximation is stationary in its sites. So its Hessian is that at fixed sites, plus the
*linear response* of the sites, which passes through each dimension's posterior mean and variance.
Those 2 × dimensions moments are taken in standard units.

Local parameters are the items' slots, dimension by dimension, and then the entries (i, j) of the
population's affine map: the mean of dimension i for j = 0, and else column j − 1 of its factor.
Axes: v person, d dimension, k moment, n slot, p entry, q node.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from irtlang.backends.estep.factorised.propagation import Approximation
from irtlang.backends.estep.quadrature.layout import Form, affine_entries
from irtlang.graph.arrays import Floats, Ints


class Sums(NamedTuple):
    observed: Form  # without the items' complete-data Hessian
    scores: Floats  # (v, local parameters)


class _Items(NamedTuple):
    """Of one dimension's slots."""

    scores: Floats  # (v, n)
    moved: Floats  # (v, k, n): how far each slot moves the moments
    covariance: Floats  # (n, n), summed over persons


class _Population(NamedTuple):
    scores: Floats  # (v, p)
    moved: Floats  # (v, d × k, p)
    hessian: Floats  # (p, p), summed over persons
    mean_rows: Floats  # (v, d, p): each person's rows of it for the means


def sums(
    at: Approximation,
    factor: Floats,
    item_scores: Iterable[Floats],
    weights: Floats,
    regressed: bool,
) -> Sums:
    """`item_scores` has each dimension's complete-data scores, (n, v, q)."""
    n_dimensions, count = at.normal.mean.shape
    mass = np.ascontiguousarray(at.mass.mT)
    moments = np.stack([at.hermite[1].mT, at.hermite[2].mT / math.sqrt(2)], axis=2)  # (d, v, k, q)
    items = [_items(*parts, weights) for parts in zip(item_scores, mass, moments)]
    population = _population(at, factor, weights)

    # The moments' covariances beyond the identity: under the normal, and under each true curve.
    between = np.zeros((count, n_dimensions, 2, n_dimensions, 2))
    between[:, :, 0, :, 0], between[:, :, 1, :, 1] = at.correlation.T, at.correlation.T**2
    within, d = np.zeros_like(between), np.arange(n_dimensions)
    within[:, d, :, d] = (moments * mass[:, :, None]) @ moments.mT - np.eye(2)
    between, within = (x.reshape(count, 2 * n_dimensions, -1) for x in (between, within))
    echo = np.linalg.inv(np.eye(2 * n_dimensions) - between @ within)
    echoed, among_items = echo @ population.moved, echo @ between

    of_slot = np.repeat(d, [x.scores.shape[1] for x in items])
    moved = np.concatenate([x.moved for x in items], axis=2)
    hessian = np.zeros((len(of_slot) + echoed.shape[2],) * 2)
    for dimension, of_items in enumerate(items):
        slots, rows = np.flatnonzero(of_slot == dimension), slice(2 * dimension, 2 * dimension + 2)
        right = [_through(among_items[:, rows], of_slot, moved), echoed[:, rows]]
        hessian[slots] = _summed(of_items.moved, np.concatenate(right, axis=2), weights)
        hessian[np.ix_(slots, slots)] += of_items.covariance
    n_slots, responded = len(of_slot), within @ echoed
    hessian[n_slots:, :n_slots] = hessian[:n_slots, n_slots:].T
    hessian[n_slots:, n_slots:] = population.hessian + _summed(population.moved, responded, weights)

    mean_rows = None
    if regressed:
        with_population = population.mean_rows + population.moved[:, :, d].mT @ responded
        with_items = _through(echoed[:, :, d].mT, of_slot, moved)
        mean_rows = -weights[:, None, None] * np.concatenate([with_items, with_population], axis=2)
    scores = np.hstack([*(x.scores for x in items), population.scores])
    return Sums(Form(-hessian, mean_rows), scores)


def _items(scores: Floats, mass: Floats, moments: Floats, weights: Floats) -> _Items:
    """It overwrites the `scores`, which are the largest array here."""
    basis = np.concatenate([mass[:, None], moments * mass[:, None]], axis=1)
    products = basis @ scores.transpose(1, 2, 0)
    mean = products[:, 0]
    moved = products[:, 1:] - basis[:, 1:].sum(axis=2, keepdims=True) * mean[:, None]
    scores *= np.sqrt(mass * weights[:, None])
    flat = scores.reshape(len(scores), mass.size)
    return _Items(mean, moved, flat @ flat.T - (mean.T * weights) @ mean)


def _population(at: Approximation, factor: Floats, weights: Floats) -> _Population:
    """The derivatives of the normal's log integral, at fixed sites."""
    mean, covariance, precision = at.normal.mean.T, at.normal.covariance.T, at.sites.precision.T
    size, count = len(factor), len(weights)
    i, j = affine_entries(size)
    follows = np.eye(size) - covariance * precision[:, None]  # the posterior mean, the prior's
    stiffness = precision[:, :, None] * follows  # minus the Hessian in the prior's mean
    slope = at.sites.slope.T - precision * mean  # the gradient in it
    columns = np.pad(factor, ((0, 0), (1, 0)))
    terms = np.column_stack([np.ones(count), slope @ factor])

    # To first order an entry acts as a shift of the prior's mean, and a change of its covariance.
    shifts = np.eye(size)[:, i] * terms[:, None, j] + columns[:, j] * slope[:, None, i]
    stiff_columns, stiff_shifts = stiffness @ columns, stiffness @ shifts
    scores = slope[:, i] * terms[:, j] - stiff_columns[:, i, j]
    variance = np.einsum("vdd->vd", covariance)[:, :, None]
    of_variance = math.sqrt(2) * follows[:, :, i] * (follows @ columns)[:, :, j] / variance
    moved = np.stack([follows @ shifts / np.sqrt(variance), of_variance], axis=2)

    def products(left: Floats, right: Floats) -> Floats:
        return np.tensordot(left * weights[:, None, None], right, (0, 0))

    i1, j1 = i[:, None], j[:, None]
    by_covariance = np.tensordot(weights, slope[:, :, None] * slope[:, None] - stiffness, 1)
    hessian = (
        products(stiffness, columns.T @ stiff_columns)[i1, i, j1, j]
        + products(stiff_columns, stiff_columns)[i1, j, i, j1]
        + by_covariance[i1, i] * ((j1 == j) & (j > 0))
        - _summed(shifts, stiff_shifts, weights)
    )
    return _Population(scores, moved.reshape(count, 2 * size, -1), hessian, -stiff_shifts)


def _through(rows: Floats, of_slot: Ints, moved: Floats) -> Floats:
    """(v, r, d × k) times the slots' moves, each of which is of its own dimension's moments."""
    first, second = (rows[:, :, k::2].take(of_slot, 2) * moved[:, None, k] for k in range(2))
    return np.asarray(first + second)


def _summed(left: Floats, right: Floats, weights: Floats) -> Floats:
    """Σ over persons of weight × left' @ right."""
    return np.tensordot(left * weights[:, None, None], right, ((0, 1), (0, 1)))

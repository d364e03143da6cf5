"""Rules for the standard normal distribution, in one and in many dimensions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy import linalg

from irtlang.graph.arrays import Floats
from irtlang.graph.rule import Nodes

_MOST_HERMITE = 15  # beyond this, equal spacing needs fewer nodes or follows steep items better


@cache
def hermite(count: int) -> Nodes:
    points, weights = np.polynomial.hermite_e.hermegauss(count)
    return _normalised(points[:, None], np.log(weights))


def equally_spaced(count: int, reach: float) -> Nodes:
    points = np.linspace(-reach, reach, count)
    return _normalised(points[:, None], -(points**2) / 2)


def for_precision(
    precision: float, error: float, reach: float, fineness: float, least: int
) -> Nodes:
    """The smaller of two rules that integrate a normal likelihood of this precision to `error`.

    Gauss-Hermite errs by (λ / (2 + λ))ⁿ, and spacing h by 2 exp(−2π² σ² / h²) at posterior SD σ.
    """
    precision = max(precision, 1e-9)
    by_hermite = math.log(error) / math.log(precision / (2 + precision))
    spacing = math.pi * math.sqrt(2 / (1 + precision) / math.log(2 / error))
    n_hermite = max(least, math.ceil(max(by_hermite, 2.5) * fineness))
    n_spaced = max(least, math.ceil(2 * reach / spacing * fineness) + 1)
    if n_hermite <= min(n_spaced, _MOST_HERMITE):
        return hermite(n_hermite)
    return equally_spaced(n_spaced, reach)


def product(axes: Sequence[Nodes], radius: float, most: int) -> Nodes | None:
    """The product rule without its corners, or None if that has over `most` nodes."""
    points, log_weights = np.zeros((1, 0)), np.zeros(1)
    for axis in axes:
        if len(points) * len(axis) > 4 * most:
            return None
        points = np.hstack(
            [np.repeat(points, len(axis), axis=0), np.tile(axis.points, (len(points), 1))]
        )
        log_weights = np.add.outer(log_weights, axis.log_weights).ravel()
        inside = (points**2).sum(axis=1) <= radius**2 + 1e-9
        points, log_weights = points[inside], log_weights[inside]
    return _normalised(points, log_weights) if len(points) <= most else None


@cache
def spherical(n_dimensions: int, n_radii: int, copies: int) -> Nodes:
    """Gauss rule in the radius, times turned copies of a rule of degree 5 on the sphere.

    The sphere's rule has the ends of the axes and the corners of the cube (half of them above five
    dimensions). All its weights are positive, and its size grows far more slowly than a product's.
    """
    corners = np.array(list(itertools.product((-1.0, 1.0), repeat=n_dimensions)))
    if n_dimensions > 5:
        corners = corners[corners.prod(axis=1) > 0]
    ends = np.vstack([np.eye(n_dimensions), -np.eye(n_dimensions)])
    sphere = np.vstack([ends, corners / math.sqrt(n_dimensions)])
    on_sphere = np.repeat([2 / len(ends), n_dimensions / len(corners)], [len(ends), len(corners)])

    # Golub-Welsch for r²/2, which has a gamma distribution.
    shape, k = n_dimensions / 2, np.arange(n_radii)
    roots, vectors = linalg.eigh_tridiagonal(2 * k + shape, np.sqrt(k * (k + shape - 1))[1:])
    turns = iter(rotations(n_dimensions, n_radii * copies, seed=n_radii * copies))
    points, weights = [], []
    for root, share in zip(roots, vectors[0] ** 2):
        repeats = copies if share > 0.002 else max(1, copies // 4)
        points += [math.sqrt(2 * root) * sphere @ next(turns) for _ in range(repeats)]
        weights += [share / repeats * on_sphere] * repeats
    return _normalised(np.vstack(points), np.log(np.concatenate(weights)))


def rotations(n_dimensions: int, count: int, seed: int) -> Floats:
    """(count, dimensions, dimensions), uniformly distributed."""
    normal = np.random.default_rng(seed).normal(size=(count, n_dimensions, n_dimensions))
    turned, upper = np.linalg.qr(normal)
    return np.asarray(turned * np.sign(np.einsum("cdd->cd", upper))[:, None, :])


def _normalised(points: Floats, log_weights: Floats) -> Nodes:
    return Nodes(points, log_weights - np.log(np.exp(log_weights).sum()))

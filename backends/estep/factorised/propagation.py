"""Integrates a normal prior times one likelihood curve for each dimension, in many dimensions.

Expectation propagation (Minka, 2001) replaces each curve by a normal *site*, chosen so that the
curve and the site give that dimension the same posterior mean and variance. With q the normal
posterior under the sites, and 1 + ε_d the ratio of curve to site scaled to a mean of 1,

    integral = (that of the sites) × (the scales) × E_q[Π (1 + ε_d)]

exactly. Each ε_d is small, and is expanded in Hermite polynomials. Mehler's formula then gives the
terms of the pairs of dimensions, and Kibble's those of larger sets (Opper, Paquet & Winther, 2013).
No grid spans two dimensions, and nothing inverts the prior's covariance.

The code serves NumPy and JAX. Axes: d and e dimension, q node, v person.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from irtlang.backends.libraries import scan, without_gradient
from irtlang.graph.arrays import Tensor, library

_DEGREE = 6
# The powers of a triple's three correlations. Each dimension's two sum to a degree from 3 to 6.
_TRIPLES = [
    (a, b, c)
    for c in range(_DEGREE)
    for b in range(c + 1)
    for a in range(b + 1)
    if a + b >= 3 and b + c <= _DEGREE
]


class Integrand(NamedTuple):
    nodes: Tensor  # (d, q), equally spaced
    curves: Tensor  # (d, q, v): log-likelihoods
    mean: Tensor  # (d, v), of the prior
    covariance: Tensor  # (d, e, v)


class Normal(NamedTuple):
    """The prior times the sites."""

    mean: Tensor  # (d, v)
    covariance: Tensor  # (d, e, v)
    log_integral: Tensor  # (v,)


class Sites(NamedTuple):
    """Each is exp(slope × θ − precision × θ² / 2)."""

    slope: Tensor  # (d, v)
    precision: Tensor  # (d, v)


class Approximation(NamedTuple):
    normal: Normal
    sites: Sites
    log_scales: Tensor  # (d, v)
    mass: Tensor  # (d, q, v): the posterior with that one dimension's curve in its site's place
    hermite: list[Tensor]  # by degree, (d, q, v): of θ in the standard units of `normal`
    correlation: Tensor  # (d, e, v), with 0 on the diagonal

    @property
    def coefficients(self) -> list[Tensor]:
        """By degree, (d, v): the means of `hermite`, which are 0 where a curve is normal."""
        return [(self.mass * polynomial).sum(axis=1) for polynomial in self.hermite]


def approximate(integrand: Integrand, n_sweeps: int) -> Approximation:
    """Fits each site in turn, `n_sweeps` times over. A sweep cuts the error about 30-fold."""
    xp, (nodes, curves, mean, covariance) = library(integrand.curves), integrand
    dimensions = xp.arange(len(nodes))

    def sweep(state: tuple[Normal, Sites], _: Tensor) -> tuple[tuple[Normal, Sites], None]:
        return scan(_fit_site, state[0], (dimensions, nodes, curves, state[1])), None

    start = Normal(mean, covariance, xp.zeros_like(mean[0])), Sites(*[xp.zeros_like(mean)] * 2)
    normal, sites = scan(sweep, start, xp.arange(n_sweeps))[0]

    variance = normal.covariance[dimensions, dimensions]
    sd, x = xp.sqrt(variance), nodes[:, :, None]
    z = (x - normal.mean[:, None]) / sd[:, None]
    log_site = x * (sites.slope[:, None] - x * sites.precision[:, None] / 2)
    log_mass = curves - log_site - z**2 / 2
    peak = without_gradient(log_mass.max(axis=1, keepdims=True))
    total = (mass := xp.exp(log_mass - peak)).sum(axis=1)
    step = (nodes[:, 1:2] - nodes[:, :1]) / math.sqrt(math.tau)
    hermite = [xp.ones_like(z), z]
    for degree in range(1, _DEGREE):
        hermite.append(z * hermite[-1] - degree * hermite[-2])
    correlation = normal.covariance / sd / sd[:, None] * (1 - xp.eye(len(nodes)))[..., None]
    log_scales = peak[:, 0] + xp.log(total * step / sd)
    return Approximation(normal, sites, log_scales, mass / total[:, None], hermite, correlation)


def _fit_site(normal: Normal, of_dimension: tuple[Tensor, ...]) -> tuple[Normal, Sites]:
    d, nodes, curve, site = of_dimension
    xp, column = library(curve), normal.covariance[d]
    mean, variance, x = normal.mean[d], column[d], nodes[:, None]
    log_mass = curve + x * (mean / variance - site.slope - x * (1 / variance - site.precision) / 2)
    mass = xp.exp(log_mass - without_gradient(log_mass.max(axis=0)))
    total, first, second = xp.stack([xp.ones_like(nodes), nodes, nodes**2]) @ mass
    new_mean = first / total
    new_variance = second / total - new_mean**2
    gain = xp.log(new_variance / variance) + new_mean**2 / new_variance - mean**2 / variance
    regression = column / variance
    moved = Normal(
        normal.mean + regression * (new_mean - mean),
        normal.covariance + regression[:, None] * (regression * (new_variance - variance)),
        normal.log_integral + gain / 2,
    )
    slope = site.slope + new_mean / new_variance - mean / variance
    return moved, Sites(slope, site.precision + 1 / new_variance - 1 / variance)


def log_integral(at: Approximation, beyond_pairs: bool) -> Tensor:
    """(v,): each person's marginal log-likelihood."""
    xp, coefficients, powers = library(at.mass), at.coefficients, _powers(at.correlation)
    pairs = xp.asarray(sum(c[:, None] * c * x for c, x in zip(coefficients[1:], powers[1:])))
    total = at.normal.log_integral + at.log_scales.sum(axis=0) + pairs.sum(axis=(0, 1)) / 2
    if not beyond_pairs:
        return total
    # The logarithm takes out the products of pairs, but those that overlap were never in the sum.
    overlap = (pairs.sum(axis=1) ** 2).sum(axis=0) / 2 - (pairs**2).sum(axis=(0, 1)) / 4
    by_person = xp.moveaxis(xp.stack(coefficients), 2, 1), xp.moveaxis(xp.stack(powers), 3, 1)
    return total - overlap + _triples(*by_person) + _quadruples(by_person[0][3], by_person[1])


def _triples(coefficients: Tensor, powers: Tensor) -> Tensor:
    """From (degrees, v, d) and (degrees, v, d, e)."""
    a, b, c = np.transpose(_TRIPLES)
    orders = np.where(a == c, 1, np.where((a == b) | (b == c), 3, 6))
    through = (powers[b] * coefficients[b + c, :, None]) @ powers[c]
    ends = powers[a] * coefficients[a + b, :, :, None] * coefficients[a + c, :, None]
    return orders / 6 @ (through * ends).sum(axis=(2, 3))


def _quadruples(skew: Tensor, powers: Tensor) -> Tensor:
    """The terms of four skewnesses (v, d): in a ring, and each linked with every other."""
    single, double = (skew[:, :, None] * powers[degree] for degree in (1, 2))
    path, back = double @ single, double * single.mT
    folded = 2 * (back.sum(axis=2) ** 2).sum(axis=1) - (back**2).sum(axis=(1, 2))
    ring = (path * path.mT).sum(axis=(1, 2)) - folded
    fork = (single.mT[:, :, None] * powers[1][:, None]).reshape(len(skew), -1, skew.shape[1])
    closed = ((fork @ powers[1]) * fork).sum(axis=2).reshape(single.shape)
    return ring / 4 + (closed * single * skew[:, None]).sum(axis=(1, 2)) / 24


def marginals(at: Approximation) -> Tensor:
    """(d, q, v): each dimension's posterior, with the terms of its pairs."""
    terms = zip(at.coefficients[3:], _powers(at.correlation)[3:], at.hermite[3:])
    mass = at.mass * (1 + sum((power * c).sum(axis=1)[:, None] * h for c, power, h in terms))
    mass = library(mass).maximum(mass, 0.0)
    return mass / mass.sum(axis=1, keepdims=True)


def _powers(correlation: Tensor) -> list[Tensor]:
    """By degree n, correlationⁿ / n!, with 0 on the diagonal."""
    xp = library(correlation)
    powers = [xp.broadcast_to((1 - xp.eye(len(correlation)))[..., None], correlation.shape)]
    for degree in range(1, _DEGREE + 1):
        powers.append(powers[-1] * correlation / degree)
    return powers

"""Agreement between two classifications, from their cross table of counts or weights.

A figure that the table does not define is NaN, as where everyone is in one category.
"""

from __future__ import annotations

import numpy as np
from scipy import optimize, special

from irtlang.graph.arrays import Floats

_FAR = 9.0  # standard deviations, which stand for an infinite threshold


@np.errstate(divide="ignore", invalid="ignore")
def correct_rate(tables: Floats) -> Floats:
    """The share on the diagonal of each of (..., categories, categories)."""
    return np.asarray(np.trace(tables, axis1=-2, axis2=-1) / tables.sum(axis=(-2, -1)))


@np.errstate(divide="ignore", invalid="ignore")
def kappa(tables: Floats) -> Floats:
    """Cohen's unweighted kappa for each of (..., categories, categories)."""
    rows, columns = tables.sum(axis=-1), tables.sum(axis=-2)
    chance = (rows * columns).sum(axis=-1) / rows.sum(axis=-1) ** 2
    return np.where(chance < 1 - 1e-12, (correct_rate(tables) - chance) / (1 - chance), np.nan)


def pearson(table: Floats) -> float:
    """The correlation between the numbers of the rows and those of the columns."""
    if min(_occupied(table).shape) < 2:
        return np.nan
    values = np.indices(table.shape).reshape(2, -1)
    covariance = np.cov(values, aweights=table.ravel(), ddof=0)
    return float(covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]))


def polychoric(table: Floats) -> float:
    """The likeliest correlation of two normal variables that are cut where the margins say.

    For a 2 × 2 table this is the tetrachoric correlation. Empty cells get no correction.
    """
    table = _occupied(table)
    if min(table.shape) < 2:
        return np.nan
    for sign, columns in ((1.0, table), (-1.0, table[:, ::-1])):
        if (np.diff(np.nonzero(columns)[1]) >= 0).all():  # a staircase: no pair is out of order
            return sign
    table = table / table.sum()
    h, k = (_thresholds(table.sum(axis=axis)) for axis in (1, 0))

    def loss(rho: float) -> float:
        cells = np.diff(np.diff(_bivariate_normal(h[:, None], k, rho), axis=0), axis=1)
        return -float((table * np.log(np.maximum(cells, 1e-15))).sum())

    best = optimize.minimize_scalar(loss, bounds=(-1, 1), options={"xatol": 1e-9})
    return float(best.x)


def _occupied(table: Floats) -> Floats:
    return table[np.ix_(table.any(axis=1), table.any(axis=0))]


def _thresholds(margin: Floats) -> Floats:
    """The normal quantiles of a margin. None is quite 0, as Owen's formula divides by them."""
    quantiles = special.ndtri(np.append(0.0, np.cumsum(margin)).clip(0, 1)).clip(-_FAR, _FAR)
    return np.where(np.abs(quantiles) < 1e-12, 1e-12, quantiles)


def _bivariate_normal(h: Floats, k: Floats, rho: float) -> Floats:
    """P(X < h, Y < k), by Owen's T function."""
    root = np.sqrt(1 - rho**2)
    owen = sum(special.owens_t(x, (y - rho * x) / (x * root)) for x, y in ((h, k), (k, h)))
    return np.asarray((special.ndtr(h) + special.ndtr(k) - (h * k < 0)) / 2 - owen)

"""Mean squares of residuals and their t values, for whatever the residuals are summed over."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from irtlang.graph.arrays import Floats, Tensor

N_TERMS = 6
_CERTAIN = 1e-30  # a variance below which only rounding is left of a residual


@dataclass(frozen=True, slots=True)
class MeanSquares:
    """Infit and outfit, each with its standard deviation q; NaN for a row without responses."""

    n: Floats  # the sum of the weights
    infit: Floats
    infit_q: Floats
    outfit: Floats
    outfit_q: Floats
    variance: Floats  # Σ V


def expected_score(p: Sequence[Tensor], scores: Sequence[Tensor]) -> Tensor:
    return sum(share * score for share, score in zip(p, scores))


def moments(p: Sequence[Tensor], scores: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the variance and the fourth central moment of a score."""
    mean = expected_score(p, scores)
    squares = [(score - mean) ** 2 for score in scores]
    return mean, expected_score(p, squares), expected_score(p, [x**2 for x in squares])


def terms(residual: Tensor, variance: Tensor, fourth: Tensor) -> list[Tensor]:
    """One residual's terms in the sums: three for infit, then three for outfit.

    They are r², V and the variance of r²; then r² / V, a 1 to count by, and the variance of r² / V.
    """
    square, excess, inverse = residual**2, fourth - variance**2, 1 / (variance + _CERTAIN)
    return [square, variance, excess, square * inverse, 0 * variance + 1, excess * inverse**2]


def response_terms(
    xp: Any, p: Sequence[Tensor], scores: Sequence[Tensor], observed: Tensor
) -> list[Tensor]:
    """The `terms` of a single response, as a `Statistic`."""
    mean, variance, fourth = moments(p, scores)
    return terms(observed - mean, variance, fourth)


def weightings(weights: Floats, frequencies: bool) -> Floats:
    """(1 or 2, persons): the weights of the sums, and last those of their variances.

    A person with a sampling weight is one draw, and so adds its square to a variance.
    """
    return weights[None] if frequencies or (weights == 1).all() else np.array([weights, weights**2])


def mean_squares(sums: Floats) -> MeanSquares:
    """Infit and outfit from the `terms`, summed as (rows, weightings, terms)."""
    square, variance, _, standardised, n, _ = sums[:, 0].T
    excess, standardised_excess = np.maximum(sums[:, -1, 2::3].T, 0.0)
    by_variance, by_n = (1 / np.where(x > 0, x, np.nan) for x in (variance, n))
    infit = square * by_variance, np.sqrt(excess) * by_variance
    outfit = standardised * by_n, np.sqrt(standardised_excess) * by_n
    return MeanSquares(np.round(n, 6), *infit, *outfit, variance)


def t_value(mean_square: Floats, q: Floats) -> Floats:
    """Standardises a mean square by Wilson and Hilferty's cube root.

    It is NaN for a mean square that cannot vary, and where t would be mostly the correction q / 3
    and that alone would show misfit.
    """
    correction = np.where(q > 1e-7, q, np.nan) / 3
    departure = (np.cbrt(mean_square) - 1) / correction
    return np.where(correction > np.maximum(departure, 2), np.nan, departure + correction)

"""Item families: from a cell's linear predictors to the log-probabilities of its categories.

Each is written once, for NumPy and JAX alike (`xp`), and is analytic in the predictors, so that
both automatic differentiation and the complex step apply. Predictors and categories are lists of
arrays of one shape, which lets XLA fuse a whole family into few loops.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

from irtlang.graph.arrays import Tensor

IMPOSSIBLE = -1e4  # stands in for log 0, and stays finite when multiplied by 0
FLOOR = 1e-10  # of a probability under the identity link, which keeps a slope at the boundary
_LONG = 12  # predictors


class Link(IntEnum):
    ADJACENT = 0  # Rasch, partial credit, 2PL, GPCM and nominal: one exponent for each category
    GUESSING = 1  # 3PL: the logit, then the lower asymptote
    CUMULATIVE = 2  # graded: the logit of reaching each category
    IDENTITY = 3  # classes and most diagnostic models: the probability of each category above 0


def log_probabilities(
    xp: Any,
    predictors: Sequence[Tensor],
    link: Tensor,
    n_categories: Tensor,
    links: tuple[Link, ...],
) -> list[Tensor]:
    """`link` and `n_categories` broadcast against a predictor; `links` lists those in use."""
    if links == (Link.ADJACENT,) and len(predictors) > _LONG:
        return _long_adjacent(xp, predictors, n_categories)
    table = [IMPOSSIBLE] * (len(predictors) + 1)
    for kind in links:
        exists = [(k < n_categories) & (link == kind) for k in range(len(table))]
        for k, log_p in enumerate(_FAMILIES[kind](xp, predictors, exists)):
            table[k] = xp.where(exists[k], log_p, table[k])
    return table


def _adjacent(xp: Any, predictors: Sequence[Tensor], exists: Sequence[Tensor]) -> list[Tensor]:
    exponents = [xp.where(real, x, IMPOSSIBLE) for x, real in zip(predictors, exists[1:])]
    total = _log_one_plus_exps(xp, exponents)
    return [-total, *(exponent - total for exponent in predictors)]


def _long_adjacent(xp: Any, predictors: Sequence[Tensor], n_categories: Tensor) -> list[Tensor]:
    """As one array, since XLA takes a minute to compile a hundred categories one by one."""
    exponents = xp.stack([xp.zeros_like(predictors[0]), *predictors])
    exists = xp.arange(len(exponents)).reshape(-1, *[1] * predictors[0].ndim) < n_categories
    exponents = xp.where(exists, exponents, IMPOSSIBLE)
    shift = xp.ceil(xp.real(exponents).max(axis=0))
    total = shift + xp.log(xp.exp(exponents - shift).sum(axis=0))
    return list(xp.unstack(xp.where(exists, exponents - total, IMPOSSIBLE)))


def _guessing(xp: Any, predictors: Sequence[Tensor], exists: Sequence[Tensor]) -> list[Tensor]:
    fails = -_log_one_plus_exps(xp, predictors[:1])
    guess = xp.where(exists[1], predictors[1], 0.0)
    right = xp.log(guess + (1 - guess) * xp.exp(fails + predictors[0]) + 1e-150)
    return [xp.log(1 - guess) + fails] + [right] * len(predictors)


def _cumulative(xp: Any, predictors: Sequence[Tensor], exists: Sequence[Tensor]) -> list[Tensor]:
    # σ(a) − σ(b) = σ(a) σ(−b) (1 − exp(b − a)), which loses no digits in the tails.
    stops = [-_log_one_plus_exps(xp, [logit]) for logit in predictors]
    table = [stops[0], *(stop + logit for stop, logit in zip(stops, predictors))]
    for k in range(1, len(predictors)):
        gap = xp.where(exists[k + 1], predictors[k] - predictors[k - 1], -1.0)
        table[k] = table[k] + xp.where(exists[k + 1], stops[k] + xp.log(1 - xp.exp(gap)), 0.0)
    return table


def _identity(xp: Any, predictors: Sequence[Tensor], exists: Sequence[Tensor]) -> list[Tensor]:
    above = [xp.where(real, p, 0.0) for p, real in zip(predictors, exists[1:])]
    total = 1 + FLOOR * sum(exists)
    inside = (p - xp.minimum(xp.real(p), 0.0) for p in (1 - sum(above), *above))  # for rounding
    return [xp.log((p + FLOOR) / total) for p in inside]


def _log_one_plus_exps(xp: Any, exponents: Sequence[Tensor]) -> Tensor:
    shift = 0.0
    for exponent in exponents:
        shift = xp.maximum(shift, xp.real(exponent))
    shift = xp.ceil(shift)  # any shift is exact, and a whole one has no derivative to carry
    return shift + xp.log(sum((xp.exp(x - shift) for x in exponents), xp.exp(-shift)))


_FAMILIES = {
    Link.ADJACENT: _adjacent,
    Link.GUESSING: _guessing,
    Link.CUMULATIVE: _cumulative,
    Link.IDENTITY: _identity,
}

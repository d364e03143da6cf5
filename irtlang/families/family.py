"""What an item family is: a link from linear predictors to probabilities, and some traits.

Code asks a family about its traits, and never compares its name.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

Tensor = Any  # a NumPy or a JAX array; `xp` is its library

IMPOSSIBLE = -1e4  # stands in for log 0, and stays finite when multiplied by 0


@dataclass(frozen=True, slots=True)
class Link:
    """Turns an item's linear predictors into the log-probabilities of its categories.

    `log_probabilities(xp, predictors, exists)` takes and returns lists of arrays of one shape,
    which XLA fuses into few loops. Short items are padded, and `exists[k]` says where category k
    is real. It must be analytic in the predictors; no family writes a derivative.

    `predictors(xp, shares)` is a rough inverse for starting values, from (..., categories) to
    (..., categories - 1).
    """

    log_probabilities: Callable[[Any, Sequence[Tensor], Sequence[Tensor]], list[Tensor]]
    predictors: Callable[[Any, Tensor], Tensor]
    # Predictor k is the log odds of category k against the lowest, so it sums the steps up to k,
    # and a weighted total is a sufficient statistic. Otherwise it belongs to step k alone.
    multinomial: bool = False
    decreasing: bool = False  # each predictor must lie below the one before
    identity: bool = False  # the predictors are probabilities, and not logits


@dataclass(frozen=True, slots=True)
class Asymptote:
    """A bound on the probability of a right answer. It is a predictor, after the item's logit."""

    name: str
    absent: float  # the value, 0 or 1, at which it bounds nothing; it cannot be the other
    start: float
    beta_prior: tuple[float, float]  # the default


@dataclass(frozen=True, slots=True)
class Family:
    name: str  # as `family` spells it
    title: str  # as results print it
    link: Link
    has_slopes: bool = True
    ordered: bool = True  # its categories have scores, and it has locations and steps
    asymptotes: tuple[Asymptote, ...] = ()  # only an item with two categories can have any
    diagnostic: bool = False  # it depends on skills, and not on θ


def log_one_plus_exps(xp: Any, exponents: Sequence[Tensor]) -> Tensor:
    """log(1 + Σ exp(x)), without overflow."""
    shift = 0.0
    for exponent in exponents:
        shift = xp.maximum(shift, xp.real(exponent))
    shift = xp.ceil(shift)  # any shift is exact, and a whole one has no derivative to carry
    return shift + xp.log(sum((xp.exp(x - shift) for x in exponents), xp.exp(-shift)))

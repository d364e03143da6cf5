"""The divide-by-total models: Rasch and partial credit, 2PL and GPCM, and the nominal model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from irtlang.families.family import IMPOSSIBLE, Family, Link, Tensor, log_one_plus_exps


def _log_probabilities(
    xp: Any, predictors: Sequence[Tensor], exists: Sequence[Tensor]
) -> list[Tensor]:
    exponents = [xp.where(real, x, IMPOSSIBLE) for x, real in zip(predictors, exists[1:])]
    total = log_one_plus_exps(xp, exponents)
    return [-total, *(exponent - total for exponent in predictors)]


def long_scale(xp: Any, predictors: Sequence[Tensor], n_categories: Tensor) -> list[Tensor]:
    """The same in one array, since XLA takes a minute to compile a hundred categories singly."""
    exponents = xp.stack([xp.zeros_like(predictors[0]), *predictors])
    exists = xp.arange(len(exponents)).reshape(-1, *[1] * predictors[0].ndim) < n_categories
    exponents = xp.where(exists, exponents, IMPOSSIBLE)
    shift = xp.ceil(xp.real(exponents).max(axis=0))
    total = shift + xp.log(xp.exp(exponents - shift).sum(axis=0))
    return list(xp.unstack(xp.where(exists, exponents - total, IMPOSSIBLE)))


def log_odds(xp: Any, shares: Tensor) -> Tensor:
    """The log odds of each category against the lowest."""
    return xp.log(shares[..., 1:] / shares[..., :1])


MULTINOMIAL = Link(_log_probabilities, log_odds, multinomial=True)

RASCH = Family("rasch", "Rasch", MULTINOMIAL, has_slopes=False)
TWO_PL = Family("2pl", "2PL", MULTINOMIAL, special_cases=(RASCH,))
GPCM = replace(TWO_PL, name="gpcm", title="GPCM")
NOMINAL = Family("nominal", "nominal", MULTINOMIAL, ordered=False, special_cases=(RASCH, TWO_PL))

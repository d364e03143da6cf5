"""Samejima's graded response model: predictor k is the logit of reaching category k."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irtlang.families.family import Family, Link, Tensor, log_one_plus_exps


def _log_probabilities(
    xp: Any, predictors: Sequence[Tensor], exists: Sequence[Tensor]
) -> list[Tensor]:
    # σ(a) − σ(b) = σ(a) σ(−b) (1 − exp(b − a)), which loses no digits in the tails.
    stops = [-log_one_plus_exps(xp, [logit]) for logit in predictors]
    table = [stops[0], *(stop + logit for stop, logit in zip(stops, predictors))]
    for k in range(1, len(predictors)):
        gap = xp.where(exists[k + 1], predictors[k] - predictors[k - 1], -1.0)
        table[k] = table[k] + xp.where(exists[k + 1], stops[k] + xp.log(1 - xp.exp(gap)), 0.0)
    return table


def _cumulative_logits(xp: Any, shares: Tensor) -> Tensor:
    below = xp.cumsum(shares, axis=-1)[..., :-1]
    above = xp.cumsum(shares[..., ::-1], axis=-1)[..., -2::-1]
    return xp.log(above / below)


CUMULATIVE = Link(_log_probabilities, _cumulative_logits, per_step=True, decreasing=True)

GRADED = Family("graded", "graded", CUMULATIVE, step_location="threshold")

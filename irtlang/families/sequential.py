"""Tutz's sequential model: predictor k is the logit of reaching category k, given k − 1."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irtlang.families.family import Family, Link, Tensor, log_one_plus_exps


def _log_probabilities(
    xp: Any, predictors: Sequence[Tensor], exists: Sequence[Tensor]
) -> list[Tensor]:
    table, reaches = [], 0.0
    for logit, has_next in zip(predictors, exists[1:]):
        stops = -log_one_plus_exps(xp, [logit])
        table.append(reaches + xp.where(has_next, stops, 0.0))
        reaches = reaches + stops + logit
    return [*table, reaches]


def _continuation_logits(xp: Any, shares: Tensor) -> Tensor:
    above = xp.cumsum(shares[..., ::-1], axis=-1)[..., -2::-1]
    return xp.log(above / shares[..., :-1])


CONTINUATION = Link(_log_probabilities, _continuation_logits, per_step=True)

SEQUENTIAL = Family("sequential", "sequential", CONTINUATION, step_location="transition")

"""Birnbaum's three-parameter logistic model: the predictors are the logit, then the guessing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irtlang.families.family import Asymptote, Family, Link, Tensor, log_one_plus_exps
from irtlang.families.partial_credit import RASCH, TWO_PL, log_odds


def _log_probabilities(
    xp: Any, predictors: Sequence[Tensor], exists: Sequence[Tensor]
) -> list[Tensor]:
    fails = -log_one_plus_exps(xp, predictors[:1])
    guess = xp.where(exists[1], predictors[1], 0.0)
    right = xp.log(guess + (1 - guess) * xp.exp(fails + predictors[0]) + 1e-150)
    return [xp.log(1 - guess) + fails] + [right] * len(predictors)


def _logit(xp: Any, shares: Tensor) -> Tensor:
    return log_odds(xp, shares) - 0.5  # some of the right answers are guesses


GUESSING = Link(_log_probabilities, _logit)
GUESS = Asymptote("guess", "guessing", absent=0.0, start=0.2, beta_prior=(5.0, 17.0))

THREE_PL = Family("3pl", "3PL", GUESSING, asymptotes=(GUESS,), special_cases=(RASCH, TWO_PL))

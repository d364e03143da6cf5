"""Barton and Lord's four-parameter logistic model: the logit, then the lower and upper bounds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irtlang.families.family import Asymptote, Family, Link, Tensor, log_one_plus_exps
from irtlang.families.partial_credit import log_odds
from irtlang.families.three_pl import GUESS, THREE_PL


def _log_probabilities(
    xp: Any, predictors: Sequence[Tensor], exists: Sequence[Tensor]
) -> list[Tensor]:
    log_fails = -log_one_plus_exps(xp, predictors[:1])
    fails, knows = xp.exp(log_fails), xp.exp(log_fails + predictors[0])
    guess, upper = xp.where(exists[1], predictors[1], 0.0), xp.where(exists[1], predictors[2], 1.0)
    wrong = xp.log((1 - guess) * fails + (1 - upper) * knows + 1e-150)
    right = xp.log(guess * fails + upper * knows + 1e-150)
    return [wrong] + [right] * len(predictors)


BOUNDED = Link(_log_probabilities, log_odds)
UPPER = Asymptote("upper", "slipping", absent=1.0, start=0.8, beta_prior=(17.0, 5.0))

FOUR_PL = Family(
    "4pl",
    "4PL",
    BOUNDED,
    asymptotes=(GUESS, UPPER),
    special_cases=(*THREE_PL.special_cases, THREE_PL),
)

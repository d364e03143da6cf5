"""The item families. A new one is a file here, and an entry in `FAMILIES`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irtlang.families import (
    categorical,
    diagnostic,
    four_pl,
    graded,
    partial_credit,
    sequential,
    three_pl,
)
from irtlang.families.family import IMPOSSIBLE, Link, Tensor

FAMILIES = {
    family.name: family
    for family in (
        partial_credit.RASCH,
        partial_credit.TWO_PL,
        partial_credit.GPCM,
        three_pl.THREE_PL,
        four_pl.FOUR_PL,
        graded.GRADED,
        sequential.SEQUENTIAL,
        partial_credit.NOMINAL,
        diagnostic.DINA,
        diagnostic.DINO,
        diagnostic.ACDM,
        diagnostic.GDINA,
        diagnostic.LCDM,
        categorical.CATEGORICAL,
    )
}

ASYMPTOTES = {each.name: each for family in FAMILIES.values() for each in family.asymptotes}
# The family that each name for location + step belongs to.
STEP_LOCATIONS = {each.step_location: each for each in FAMILIES.values() if each.step_location}

# Arrays hold a link as its position here.
LINKS = tuple(dict.fromkeys(family.link for family in FAMILIES.values()))

_LONG_SCALE = 12  # predictors


def log_probabilities(
    xp: Any,
    predictors: Sequence[Tensor],
    link: Tensor,
    n_categories: Tensor,
    links: tuple[Link, ...],
) -> list[Tensor]:
    """The log-probability of each category, for items of any mixture of `links`.

    `link` and `n_categories` broadcast against a predictor.
    """
    if links == (partial_credit.MULTINOMIAL,) and len(predictors) > _LONG_SCALE:
        return partial_credit.long_scale(xp, predictors, n_categories)
    table = [IMPOSSIBLE] * (len(predictors) + 1)
    for each in links:
        exists = [(k < n_categories) & (link == LINKS.index(each)) for k in range(len(table))]
        for k, log_p in enumerate(each.log_probabilities(xp, predictors, exists)):
            table[k] = xp.where(exists[k], log_p, table[k])
    return table

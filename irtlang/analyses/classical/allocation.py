"""Tells targeted designs, such as adaptive tests, from items that were given at random.

Alpha over incomplete data takes each item's takers for a random sample of everyone. A small
departure is usual, as the less able omit more, and does no harm.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from irtlang.analyses.classical.screening import Scores
from irtlang.graph.arrays import Floats
from irtlang.results.flagging import critical

_HARMLESS = 0.05  # of the variance of ability, between takers; it moves alpha by about 0.01
_DRAWS = 100
_COMPANIONS = 60  # items whose takers are looked at


def is_targeted(scores: Scores, counts: Floats, moments: Floats) -> bool:
    """Whether who answered which item depends on ability, so much that alpha cannot be pooled.

    `counts` is how many persons each one stands for, and `moments` has their posterior mean and
    variance. Routing on responses shows in the posteriors. Forms that were given by grade need not,
    but they show in the items that link them.
    """
    return _abilities_differ(scores, counts, *moments) or _links_differ(scores, counts)


def _abilities_differ(
    scores: Scores, counts: Floats, ability: Floats, error_variance: Floats
) -> bool:
    """Whether the takers of different items differ in ability by more than is harmless."""
    answered, weights = scores.answered, scores.weights
    spread = float(np.cov(ability, aweights=weights, ddof=0))
    sizes, rng = answered.T @ weights, np.random.default_rng(0)

    def between(values: Floats) -> float:
        totals = (answered.T @ (weights * values))[sizes > 0]
        return float(totals**2 @ (1 / sizes[sizes > 0]) - totals.sum() ** 2 / sizes.sum())

    harmless = _HARMLESS * (spread + np.average(error_variance, weights=weights)) * sizes.sum()
    if (observed := between(ability)) <= harmless:
        return False
    by_chance = [between(rng.normal(0, np.sqrt(spread / counts))) for _ in range(_DRAWS)]
    return bool(observed > max(*by_chance, np.mean(by_chance) + harmless))


def _links_differ(scores: Scores, counts: Floats) -> bool:
    """Whether the mean score on one item depends on which other item a person got."""
    answered, x, weights = scores.answered, scores.scores, scores.weights
    taken = np.flatnonzero(answered.T @ weights)
    chosen = np.random.default_rng(0).permutation(taken)[:_COMPANIONS]
    companions = sparse.diags_array(weights) @ answered[:, chosen]
    sizes, totals = ((table.T @ companions).toarray() for table in (answered, x))
    noise = (x.power(2).T @ (sparse.diags_array(weights / counts) @ companions)).toarray()
    varies = noise > 0
    sizes, totals, noise = sizes[varies], totals[varies], noise[varies]
    if not (totals**2 > noise * critical(2 * len(noise)) ** 2).any():
        return False
    lengths = answered.sum(axis=1)
    products = weights @ (x.sum(axis=1) ** 2 - x.power(2).sum(axis=1))
    covariance = products / (weights @ (lengths * (lengths - 1)))
    return bool(((totals**2 - noise) / sizes).sum() / sizes.sum() > _HARMLESS * covariance)

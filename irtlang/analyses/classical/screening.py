"""A small model that gives each person's ability apart from one item, to screen that item against.

A total compares persons only if their items were given at random. A likelihood does so whenever
the choice of items follows from earlier responses, as in adaptive and multistage tests.

The spec's own model cannot serve. `check` and `itanal` have none, and on adaptive data one
miskeyed item can take a fitted variance to almost 0, where every item seems to fit. This one is a
partial credit model whose items share a slope, and that slope has a floor.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from irtlang.graph.arrays import Flags, Floats, Ints, Sparse, batches, distinct_rows, membership

LEAST_SLOPE = 0.6  # logits for each SD; right/wrong items with less correlate under 0.08
_STEEPEST = 6.0
_MOST_STEPS = 4  # a longer scale is finer, but no more telling
_NODES = np.linspace(-4.5, 4.5, 41)
_LOG_PRIOR = -(_NODES**2) / 2
_AT_A_TIME = 4000  # rows of nodes


@dataclass(frozen=True)
class Scores:
    """Who scored what, in each item's `units`. Several ratings of one item count as their mean."""

    answered: Sparse  # (persons, items), CSR
    scores: Sparse  # the same shape
    weights: Floats  # (persons,)
    item: Ints  # (categories,), sorted
    score: Floats  # (categories,)
    counts: Floats  # (categories,): weighted, and above 0


@dataclass(frozen=True)
class Screen:
    """P(category) ∝ exp(intercept + slope × score × θ), where θ is standard normal."""

    data: Scores
    intercepts: Floats  # (categories,)
    common: float  # the slope of a sound item
    slopes: Floats  # (items,)

    @cached_property
    def curves(self) -> tuple[Floats, Floats]:
        """(categories, nodes): the probabilities; (items, nodes): the log of their divisor."""
        item, score = self.data.item, self.data.score
        logits = self.intercepts[:, None] + (self.slopes[item] * score)[:, None] * _NODES
        present, starts = np.unique(item, return_index=True)
        divisors = np.zeros((len(self.slopes), len(_NODES)))
        divisors[present] = np.logaddexp.reduceat(logits, starts)
        return np.exp(logits - divisors[item]), divisors

    def log_joint(self, data: Scores) -> Floats:
        """(persons, nodes), but for the intercepts, which are the same at every node."""
        totals = data.scores @ self.slopes
        return np.asarray(totals[:, None] * _NODES - data.answered @ self.curves[1] + _LOG_PRIOR)

    def leave_one_out(self, log_joint: Floats, person: Ints, item: Ints, score: Floats) -> Floats:
        """(2, entries): each person's posterior mean and variance without their `score` on `item`.

        A score of NaN is none, and takes nothing out.
        """
        moments = np.empty((2, len(person)))
        for batch in batches(len(person), _AT_A_TIME):
            of_item = (self.slopes[item[batch]] * score[batch])[:, None] * _NODES
            of_item -= self.curves[1][item[batch]]
            of_item[np.isnan(score[batch])] = 0.0
            moments[:, batch] = posterior_moments(log_joint[person[batch]] - of_item)
        return moments


def units(variances: Floats, n_categories: Ints) -> Floats:
    """For each item, the difference of scores that the common slope applies to.

    It is about one step of an ordinary partial credit item, whatever numbers its scores are.
    """
    return np.asarray(2 * np.sqrt(variances / np.clip(n_categories - 1, 1, _MOST_STEPS)))


def tally(shares: Sparse, weights: Floats, item: Ints, score: Floats, n_items: int) -> Scores:
    """Pools outcomes into items. `shares` has each response's share in its item's score."""
    counts = shares.T @ weights
    occurs = np.flatnonzero(counts > 0)
    category, first = distinct_rows(item[occurs], score[occurs])
    return Scores(
        sparse.csr_array(shares @ membership(item, n_items)),
        sparse.csr_array(shares @ membership(item, n_items, score)),
        weights,
        item[occurs][first],
        score[occurs][first],
        np.bincount(category, counts[occurs]).astype(float),
    )


def posterior_moments(log_joint: Floats) -> Floats:
    """(2, rows): the posterior mean and variance."""
    mass = np.exp(log_joint - log_joint.max(axis=1, keepdims=True))
    total, first, second = (mass @ _NODES[:, None] ** np.arange(3)).T
    return np.array([first / total, second / total - (first / total) ** 2])


def start(data: Scores) -> Screen:
    return Screen(data, np.log(data.counts), 1.0, np.ones(data.answered.shape[1]))


def fit(initial: Screen, suspect: Flags) -> Screen:
    """Fits by marginal maximum likelihood. A `suspect` item has a slope of its own."""
    from scipy import optimize  # slow to import, and most fits have no item to screen

    data, size = initial.data, len(initial.intercepts)
    kind = np.cumsum(suspect) * suspect  # which slope each item has; 0 is the common one
    by_item = membership(data.item, len(kind)).T
    # Roughly the root of the information, which spares the search most of its steps.
    sizes = np.bincount(kind, by_item @ data.counts, kind.max() + 1)
    scale = np.sqrt(np.append(data.counts, 0.05 * sizes + 1))

    def at(x: Floats) -> Screen:
        intercepts, slopes = np.split(x / scale, [size])
        return replace(initial, intercepts=intercepts, common=slopes[0], slopes=slopes[kind])

    def loss(x: Floats) -> tuple[float, Floats]:
        screen = at(x)
        log_joint = screen.log_joint(data)
        peak = log_joint.max(axis=1)
        mass = np.exp(log_joint - peak[:, None])
        total = mass.sum(axis=1)
        mass *= (data.weights / total)[:, None]
        expected = (data.answered.T @ mass)[data.item] * screen.curves[0]
        by_slope = data.scores.T @ (mass @ _NODES) - by_item @ (data.score * (expected @ _NODES))
        gradient = data.counts - expected.sum(axis=1), np.bincount(kind, by_slope)
        value = data.weights @ (peak + np.log(total)) + data.counts @ screen.intercepts
        return -value, -np.concatenate(gradient) / scale

    slopes = initial.common * np.append(1.0, np.full(suspect.sum(), -0.5))
    x = np.append(initial.intercepts, slopes) * scale
    low, high = np.full(len(x), -np.inf), np.full(len(x), np.inf)
    low[size:], high[size:], low[size] = -_STEEPEST, _STEEPEST, LEAST_SLOPE
    bounds = optimize.Bounds(low * scale, high * scale)
    options = {"gtol": 0.01, "ftol": 0.0, "maxiter": 200}  # the gradient is in standard errors
    return at(optimize.minimize(loss, x, jac=True, bounds=bounds, options=options).x)

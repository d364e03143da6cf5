"""Whether abler persons do better on an item, by as much as is expected of those who were given it.

Ability is the `screening` model's, from the person's other items. Those who take an item of an
adaptive test are much alike, so a sound item is expected to correlate little with it there.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from irtlang.analyses.classical import screening
from irtlang.analyses.classical.allocation import is_targeted
from irtlang.analyses.classical.screening import Scores, Screen
from irtlang.analyses.classical.statistics import (
    TIE,
    Responses,
    correlation,
    entry_batches,
    mean_score,
    score_correlation,
)
from irtlang.graph.arrays import Flags, Floats, Ints, Sparse, distinct_rows, ratio
from irtlang.graph.design import SampleDesign
from irtlang.graph.sample import category_counts, indicator_batches, indicators
from irtlang.results.flagging import CLEARLY, critical
from irtlang.threads import serial_blas

# About so many of each item's responses fit the model, and so many give its correlations.
_TO_FIT, _TO_CORRELATE = 1000, 10_000
_NO_SPREAD = 0.01  # a variance of estimates, over their error variance, that tells no persons apart


@dataclass(frozen=True, slots=True)
class Correlations:
    """Correlations with ability. NaN stands for what is undefined."""

    observed: Floats
    expected: Floats  # of a sound item, among the same persons
    n_effective: Floats
    df: float  # of the sample design

    @property
    def z(self) -> Floats:
        """Standard errors from 0."""
        return np.asarray(self.observed * np.sqrt(self.n_effective))

    def departs(self, sign: int) -> Flags:
        """Whether each is over its expected value (under, for -1) by more than chance."""
        gaps = sign * (self.observed - self.expected) * np.sqrt(self.n_effective)
        return np.asarray(gaps > critical(int(np.isfinite(gaps).sum()), self.df))


@dataclass(frozen=True, slots=True)
class Discrimination:
    lines: Correlations  # of the score
    codes: Correlations  # (cells, codes): of giving the code
    targeted: bool  # who answered which item depends on ability

    @classmethod
    def undefined(cls, responses: Responses) -> Discrimination:
        blanks = (
            np.full(shape, np.nan) for shape in (responses.item.shape, responses.scores.shape)
        )
        lines, codes = (Correlations(blank, blank, blank, np.inf) for blank in blanks)
        return cls(lines, codes, False)

    @property
    def reversed(self) -> Flags:
        """(lines,): whether abler persons score lower, by more than chance."""
        return (self.lines.observed < 0) & self.lines.departs(-1)


@dataclass(frozen=True)
class _Entries:
    """One for each response of a person who has a score on some other item."""

    responses: Responses  # of the persons who were drawn
    drawn: Ints  # (persons,): their numbers among everyone
    chance: Floats  # (persons,): that each had of being drawn
    person: Ints
    outcome: Ints
    score: Floats  # the person's on the entry's item, as in `scores`; NaN without one
    scores: Scores

    @property
    def head_counts(self) -> Floats:
        """(persons,): how many persons each one is."""
        counted = self.responses.weights * self.chance
        return counted if self.responses.frequencies else np.ones(len(counted))


def discrimination(
    responses: Responses, design: SampleDesign | None = None
) -> Discrimination | None:
    """Correlates each line and code with ability; None if nobody has two items that vary."""
    score = _standardised_scores(responses)
    if not np.nan_to_num(score).any():
        return None
    rarest = _rarest(responses)
    entries = _entries(responses, score, _TO_CORRELATE / rarest)
    if not len(entries.person):
        return None
    is_item = responses.item == np.arange(len(responses.item))
    with serial_blas():
        start = screening.start(_entries(responses, score, _TO_FIT / rarest).scores)
        screen = screening.fit(start, np.zeros(len(is_item), bool))
        result = _correlations(screen, entries, score, design)
        # A reversed item misleads about everyone who took it, and flattens the common slope.
        if (suspect := is_item & (result.lines.z < -CLEARLY)).any():
            result = _correlations(screening.fit(screen, suspect), entries, score, design)
    return result


def _standardised_scores(responses: Responses) -> Floats:
    """For each outcome, its score less its line's mean, in the unit of the common slope."""
    line, scores = responses.line_of, responses.scores.ravel()
    mass = category_counts(responses.chosen, responses.scores.shape[1], responses.weights).ravel()
    centred = np.where(mass > 0, scores - mean_score(responses, mass)[line], np.nan)
    occurs = ~np.isnan(centred)
    if not occurs.any():
        return centred
    distinct = np.zeros(len(line), bool)
    distinct[np.flatnonzero(occurs)[distinct_rows(line[occurs], scores[occurs])[1]]] = True
    sizes = np.bincount(line[distinct], minlength=len(responses.item))
    variances = ratio(*(responses.by_line(mass * centred**k, occurs) for k in (2, 0)))
    # Two scores lie one unit apart, so that right/wrong items follow the Rasch model.
    span = responses.by_line(abs(centred), distinct)
    unit = np.where(sizes == 2, span, screening.units(variances, sizes))
    return np.asarray(centred / np.where(sizes > 1, unit, np.inf)[line])


def _rarest(responses: Responses) -> Floats:
    """(persons,): the number of takers of each one's least taken line; infinite without any."""
    width, scored = responses.scores.shape[1], ~np.isnan(responses.scores.ravel())
    counting = 1.0 * (responses.weights > 0)
    counts = category_counts(responses.chosen, width, counting).ravel()
    rarity = scored / np.maximum(responses.by_line(counts, scored), 1)[responses.line_of]
    highest = np.zeros(len(counting))
    for persons, ones in indicator_batches(responses.chosen, width):
        highest[persons] = (ones @ sparse.diags_array(rarity)).max(axis=1).toarray().ravel()
    return np.nan_to_num(ratio(1.0, highest * counting), nan=np.inf)


def _entries(everyone: Responses, score: Floats, chances: Floats) -> _Entries:
    """The entries of persons drawn with these chances, and weighted to stand for everyone."""
    persons = np.flatnonzero(np.random.default_rng(0).random(len(chances)) < chances)
    weights, chance = everyone.weights[persons], np.minimum(chances[persons], 1)
    weights = weights if everyone.frequencies else weights / weights.mean()
    responses = replace(everyone, chosen=everyone.chosen[persons], weights=weights / chance)
    ones = indicators(responses.chosen, responses.scores.shape[1])
    adds = responses.adds & ~np.isnan(score)
    values, shares, item_scores, has_score = np.where(adds, score, 0.0), [], [], []
    for batch in entry_batches(responses):
        shares.append(batch.shares @ sparse.diags_array(1.0 * adds))
        item_scores.append(batch.pooled(values))
        has_score.append(batch.pooled(1.0 * adds) > 0.5)
    item, n_lines = responses.item[responses.line_of], len(responses.item)
    scores = screening.tally(sparse.vstack(shares), responses.weights, item, values, n_lines)
    person = np.repeat(np.arange(len(persons)), np.diff(ones.indptr))
    scored = np.concatenate(has_score)
    score_of_entry = np.where(scored, np.concatenate(item_scores), np.nan)
    usable = responses.valid.ravel()[ones.indices]
    usable &= scores.answered.sum(axis=1)[person] - scored > 0.5
    entries = person[usable], ones.indices[usable], score_of_entry[usable]
    return _Entries(responses, persons, chance, *entries, scores)


def _correlations(
    screen: Screen, entries: _Entries, score: Floats, design: SampleDesign | None
) -> Discrimination:
    responses, outcome = entries.responses, entries.outcome
    line, log_joint = responses.line_of, screen.log_joint(entries.scores)
    item, weights = responses.item[line[outcome]], responses.weights[entries.person]
    ability, error_variance = screen.leave_one_out(log_joint, entries.person, item, entries.score)
    terms = weights, weights * ability, weights * ability**2, weights * error_variance
    by_outcome = [np.bincount(outcome, x, len(line)).astype(float) for x in terms]
    w, m, mm, v = (responses.by_line(x, responses.valid.ravel()) for x in by_outcome)
    share, scored = ratio(by_outcome[0], w[line]), ~np.isnan(score)
    centred = score - responses.by_line(share * score, scored)[line]
    variance = responses.by_line(share * centred**2, scored)
    spread = ratio(mm, w) - ratio(m, w) ** 2
    spread[~(spread > _NO_SPREAD * ratio(v, w))] = np.nan  # as for an item that one path leads to
    undefined = 0 * spread

    observed = score_correlation(responses, *by_outcome[:3]) + undefined
    expected = _expected(screen.common, variance, spread, ratio(v, w))
    expected = _calibrated(expected, observed, entries.scores)
    chose = correlation(w[line], by_outcome[0], by_outcome[0], m[line], mm[line], by_outcome[1])
    # A sound item's codes go with ability only through their scores.
    with_score = ratio(centred, np.sqrt(variance)[line]) * np.sqrt(ratio(share, 1 - share))

    n, df = _n_effective(entries), design.df if design else np.inf
    if design:
        x = ratio(centred, np.sqrt(variance)[line])[outcome]
        y = ratio(ability - ratio(m, w)[line[outcome]], np.sqrt(spread)[line[outcome]])
        influence = weights * (x * y - observed[line[outcome]] * (x**2 + y**2) / 2)
        by_person = _by_person(entries, np.nan_to_num(influence))
        effect = ratio(
            design.variances(by_person, entries.drawn),
            by_person.power(2).T @ (1 / entries.head_counts),
        )
        n = n / np.fmax(effect, 1)
    of_codes = chose + undefined[line], expected[line] * with_score, n[line]
    chose, expected_of_codes, n_of_codes = np.reshape(of_codes, (3, *responses.scores.shape))
    return Discrimination(
        Correlations(observed, expected, n, df),
        Correlations(chose, expected_of_codes, n_of_codes, df),
        is_targeted(entries.scores, entries.head_counts, screening.posterior_moments(log_joint)),
    )


def _expected(slope: float, variance: Floats, spread: Floats, error_variance: Floats) -> Floats:
    """The correlation of a score with posterior means, whose variance is `spread`.

    Let V be the score's variance given θ, and var(θ) be `spread` + `error_variance`. To first order
    the score's whole `variance` is V + (slope·V)²·var(θ), and its covariance is slope·V·`spread`.
    """
    within = 2 * variance / (1 + np.sqrt(1 + 4 * slope**2 * variance * (spread + error_variance)))
    return ratio(slope * within * np.sqrt(spread), np.sqrt(variance))


def _calibrated(expected: Floats, observed: Floats, scores: Scores) -> Floats:
    """Lowers `expected` as far as the other items of the same persons fall short too.

    Forms that are given by grade or by an earlier result have takers who are more alike than their
    responses can tell the model.
    """
    answered, weights = scores.answered, scores.weights[:, None]
    both = np.nan_to_num(np.column_stack([observed.clip(0), expected + 0 * observed]))
    observed_sum, expected_sum = (
        answered.T @ (weights * (answered @ both)) - (answered.T @ weights) * both
    ).T
    return np.asarray(
        expected * np.fmin(ratio(observed_sum, np.where(expected_sum > TIE, expected_sum, 0)), 1)
    )


def _by_person(entries: _Entries, values: Floats) -> Sparse:
    """(persons, lines): the sums of a value of each entry."""
    places = entries.person, entries.responses.line_of[entries.outcome]
    return sparse.csr_array((values, places), (len(entries.drawn), len(entries.responses.item)))


def _n_effective(entries: _Entries) -> Floats:
    """(lines,): Kish's number of persons. Several ratings of one person are no more than one."""
    counts, weights = _by_person(entries, np.ones(len(entries.person))), entries.responses.weights
    return ratio((counts.T @ weights) ** 2, counts.power(2).T @ (weights**2 / entries.head_counts))

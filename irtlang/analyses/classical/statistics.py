"""Classical item and test statistics, for complete and incomplete data alike.

Persons are compared by their *standing*: the mean of their item scores, each less that item's mean.
With complete data it is the total in another unit, so every statistic is the usual one. With
booklets given at random it depends neither on how many items a person got nor on how hard they
were. `discrimination` has the statistics that hold when they were not.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from irtlang.graph.arrays import Flags, Floats, Ints, Sparse, ratio
from irtlang.graph.sample import indicator_batches

EXTREME_SHARE = 0.27
TIE = 1e-9  # sums of equal scores differ by less


@dataclass(frozen=True)
class Responses:
    """Who gave which code. A *line* is what gets statistics: an item, or a subtask of one.

    A person may have several entries for a line, as from raters, if `repeats` is set. Their score
    on the item is then the mean of those.
    """

    chosen: Sparse  # (persons, cells), CSR: the code's number + 1
    scores: Floats  # (cells, codes): NaN for a code without a score
    valid: Flags  # (cells, codes): False for a code that means no response
    line: Ints  # (cells,): cells of one line are pooled
    item: Ints  # (lines,): the line itself, or for a subtask the line of its item
    weights: Floats  # (persons,)
    frequencies: bool = False
    repeats: bool = False
    implies_last: bool = False  # whoever has no entry for a cell has its last code, a missing one

    @cached_property
    def line_of(self) -> Ints:
        """For each outcome, which is a cell with one of its codes."""
        return np.repeat(self.line, self.scores.shape[1])

    @cached_property
    def adds(self) -> Flags:
        """For each outcome, whether it counts towards the total."""
        return np.asarray(
            ~np.isnan(self.scores.ravel()) & (self.item[self.line_of] == self.line_of)
        )

    @property
    def pools(self) -> bool:
        """Whether a person can have several entries for one item."""
        return self.repeats or bool((self.item[self.line] != self.line).any())

    @property
    def head_counts(self) -> Floats:
        """(persons,): how many persons each one is."""
        return self.weights if self.frequencies else 1.0 * (self.weights > 0)

    @property
    def design_effect(self) -> float:
        """Kish's: by how much unequal sampling weights shrink the sample."""
        weights = self.weights[self.weights > 0]
        return 1.0 if self.frequencies else float(np.mean(weights**2) / np.mean(weights) ** 2)

    @cached_property
    def is_complete(self) -> bool:
        """Whether all who have a score have one on the same items, so that totals compare them."""
        answered, n_scored = np.zeros(len(self.adds)), []
        for batch in entry_batches(self):
            counting = self.weights[batch.persons] > 0
            answered += batch.shares.T @ counting
            lengths = np.round(batch.shares @ self.adds)[counting]
            n_scored.append(lengths[lengths > 0])
        return bool(
            (np.concatenate(n_scored) == (self.by_line(answered, self.adds) > 0).sum()).all()
        )

    def by_line(self, values: Floats, among: Flags) -> Floats:
        """Sums a value of each outcome within each line, over the outcomes `among`."""
        return np.bincount(self.line_of[among], values[among], len(self.item)).astype(float)


@dataclass(frozen=True, slots=True)
class Analysis:
    """NaN stands for what is undefined.

    `lines`: n, mean, sd, item_total, item_rest, upper and lower (the mean scores of the extreme
    groups) and alpha_without; each (lines,).

    `codes`: count, share (of all), share_valid, point_biserial, point_biserial_rest, mean_ability
    and sd_ability; each (cells, codes).

    `test`: n_persons, mean_responses, mean, sd, skewness, kurtosis (excess), minimum, maximum,
    se_mean, alpha and sem.
    """

    lines: dict[str, Floats]
    codes: dict[str, Floats]
    test: dict[str, float]
    totals: Floats  # (persons,): the sum of their scores; NaN without any


@dataclass(frozen=True, slots=True)
class Entries:
    """Some persons, and one entry for each of their responses."""

    persons: slice
    ones: Sparse  # (persons, outcomes)
    share: Floats | None  # of the entry in its item's score; None where each is the whole
    place: Ints | None  # equal for the entries of one person and item

    def spread(self, by_person: Floats) -> Floats:
        """Repeats each person's value for their entries."""
        return np.repeat(by_person, np.diff(self.ones.indptr))

    def with_values(self, entries: Floats) -> Sparse:
        return sparse.csr_array((entries, self.ones.indices, self.ones.indptr), self.ones.shape)

    @property
    def shares(self) -> Sparse:
        return self.ones if self.share is None else self.with_values(self.share)

    def pooled(self, by_outcome: Floats) -> Floats:
        """For each entry, the person's mean of these values on its item."""
        values = by_outcome.take(self.ones.indices)
        if self.place is not None:
            values = np.bincount(self.place, values * self.share).astype(float)[self.place]
        return np.asarray(values)


def entry_batches(responses: Responses) -> Iterator[Entries]:
    """The responses in batches of persons."""
    width = responses.scores.shape[1]
    for persons, ones in indicator_batches(responses.chosen, width):
        share = place = None
        if responses.pools:
            person = np.repeat(np.arange(ones.shape[0]), np.diff(ones.indptr))
            item, adds = (
                responses.item[responses.line_of[ones.indices]],
                responses.adds[ones.indices],
            )
            place = np.unique(person * len(responses.item) + item, return_inverse=True)[1]
            share = adds / np.maximum(np.bincount(place, adds), 1)[place]
        yield Entries(persons, ones, share, place)


@dataclass(frozen=True, slots=True)
class _Standing:
    """A batch's scores, each less its item's mean."""

    batch: Entries
    n: Floats  # (persons,): their scored items
    total: Floats  # (persons,)
    score: Floats  # (entries,): the score on the entry's item, or 0 without one
    others: Floats  # (entries,): the number of other scored items


def centred_scores(responses: Responses) -> Floats:
    """For each outcome that adds, its score less its item's mean."""
    adds, scores = responses.adds, np.nan_to_num(responses.scores.ravel())
    mass = np.zeros(len(adds))
    for batch in entry_batches(responses):
        mass += batch.shares.T @ responses.weights[batch.persons]
    means = ratio(responses.by_line(mass * scores, adds), responses.by_line(mass, adds))
    return np.asarray(adds * (scores - np.nan_to_num(means)[responses.line_of]))


def _standings(responses: Responses) -> Iterator[_Standing]:
    centred, counts = centred_scores(responses), 1.0 * responses.adds
    for batch in entry_batches(responses):
        n, total = np.round(batch.shares @ counts), batch.shares @ centred
        others = batch.spread(n)
        others -= batch.pooled(counts)
        yield _Standing(batch, n, total, batch.pooled(centred), others)


def _rest_sums(standing: _Standing, responses: Responses) -> Floats:
    """(5, outcomes): count, weight, and weighted powers 0 to 2 of the standing on the rest."""
    batch, has_rest = standing.batch, standing.others > 0.5
    weights = responses.weights[batch.persons]
    head_counts = weights if responses.frequencies else 1.0 * (weights > 0)
    rest = batch.spread(standing.total)
    rest -= standing.score
    rest /= np.where(has_rest, standing.others, np.inf)
    mass = batch.ones.T @ weights
    with_rest = mass if has_rest.all() else batch.with_values(1.0 * has_rest).T @ weights
    powers = (batch.with_values(values).T @ weights for values in (rest, rest * rest))
    return np.array([batch.ones.T @ head_counts, mass, with_rest, *powers])


def item_rests(responses: Responses) -> dict[str, Floats]:
    """n, mean, sd and item_rest of each line: the part of `analyse` that every fit prints."""
    if responses.pools:
        return _basics(
            responses, np.asarray(sum(_rest_sums(x, responses) for x in _standings(responses)))
        )
    # The rest is (total − score) / others, so no sum needs single entries.
    score, counts, head_counts = (
        centred_scores(responses),
        1.0 * responses.adds,
        responses.head_counts,
    )
    sums = np.zeros((len(score), 8))
    for batch in entry_batches(responses):
        others = np.diff(batch.ones.indptr) - 1 if counts.all() else batch.ones @ counts - 1
        t, w = batch.ones @ score, responses.weights[batch.persons]
        once = w * (others > 0) / np.maximum(others, 1)
        twice = once / np.maximum(others, 1)
        powers = w * (others > 0), once, once * t, twice, twice * t, twice * t * t
        sums += batch.ones.T @ np.column_stack([head_counts[batch.persons], w, *powers])
    *sizes, a, at, b, bt, btt = sums.T
    squares = btt - score * (2 * bt - score * b)
    squares *= squares > 1e-12 * btt  # a rest that never varies leaves only rounding
    return _basics(responses, np.array([*sizes, at - score * a, squares]))


def _basics(responses: Responses, sums: Floats) -> dict[str, Floats]:
    head_counts, mass, *rest = sums
    n = np.round(responses.by_line(head_counts, responses.valid.ravel()))
    mean = mean_score(responses, mass)
    variance = mean_score(responses, mass, power=2) - mean**2
    return {
        "n": n,
        "mean": mean,
        "sd": np.sqrt(np.maximum(variance, 0) * ratio(n, n - 1)),
        "item_rest": score_correlation(responses, *rest),
    }


def analyse(responses: Responses, abilities: Floats | None = None) -> Analysis:
    """All classical statistics. `abilities` has each person's or NaN, by default their total."""
    weights, adds = responses.weights, responses.adds
    scores = adds * np.nan_to_num(responses.scores.ravel())
    rests, pairs = np.zeros((5, len(adds))), np.zeros((4, len(adds)))
    n, standing, totals = np.zeros((3, len(weights)))
    for each in _standings(responses):
        batch, persons = each.batch, each.batch.persons
        n[persons], totals[persons] = each.n, batch.shares @ scores
        standing[persons] = ratio(each.total, each.n)
        rests += _rest_sums(each, responses)
        share = 1.0 if batch.share is None else batch.share
        cross = each.score * (batch.spread(each.total) - each.score)
        for k, entries in enumerate((np.ones(len(cross)), each.score**2, each.others, cross)):
            pairs[k] += batch.with_values(share * entries).T @ weights[persons]
    totals[n == 0] = np.nan
    abilities = totals if abilities is None else abilities
    centre = float(np.mean(abilities[known])) if (known := np.isfinite(abilities)).any() else 0.0

    low, high = quantiles(standing, weights, [EXTREME_SHARE, 1 - EXTREME_SHARE])
    extremes = weights * [standing >= high - TIE, standing <= low + TIE]
    by_person = np.array([*_powers(standing, weights), *_powers(abilities - centre, weights)])
    by_person = np.vstack([by_person, extremes, responses.head_counts * known])
    # Rows 0-2 are powers of standing, 3-5 of ability, 6-7 the extremes, 8 who has an ability.
    sums = np.zeros((len(by_person), len(adds)))
    for batch in entry_batches(responses):
        sums += (batch.ones.T @ by_person[:, batch.persons].T).T
    if responses.implies_last:
        unlisted = _unlisted(responses, sums, by_person)
        sizes = _unlisted(responses, rests[:2], np.array([responses.head_counts, weights]))
        sums, rests = sums + unlisted, rests + np.vstack([sizes, unlisted[:3]])

    by_item = np.array([responses.by_line(values, adds) for values in pairs])
    everything, mass = by_item.sum(axis=1), float(weights @ (n > 0))
    alpha, error = _alpha(everything, mass)
    without = _alpha(everything[:, None] - by_item * np.c_[[1, 1, 2, 2]], mass)[0]
    lines = _basics(responses, rests) | {
        "item_total": score_correlation(responses, *sums[:3]),
        "upper": mean_score(responses, sums[6]),
        "lower": mean_score(responses, sums[7]),
        "alpha_without": np.where(by_item[0] > 0, without, np.nan),
    }
    test = _moments(totals, weights, float(responses.head_counts @ (n > 0)))
    bessel = ratio(test["n_persons"], test["n_persons"] - 1)
    test |= {"mean_responses": float(ratio(everything[0], mass)), "alpha": float(alpha)}
    test["sem"] = float(np.sqrt(np.maximum(error, 0) * bessel))
    return Analysis(lines, _code_statistics(responses, rests, sums, centre), test, totals)


def _unlisted(responses: Responses, sums: Floats, by_person: Floats) -> Floats:
    """What the listed codes leave of the sums over everyone, under each cell's last code."""
    unlisted = np.zeros((len(sums), *responses.scores.shape))
    everyone = by_person.sum(axis=1, keepdims=True)
    left = everyone - sums.reshape(unlisted.shape).sum(axis=2)
    unlisted[:, :, -1] = np.where(abs(left) > 1e-11 * abs(everyone), left, 0)
    return unlisted.reshape(sums.shape)


def _code_statistics(
    responses: Responses, rests: Floats, sums: Floats, centre: float
) -> dict[str, Floats]:
    valid, line = responses.valid.ravel(), responses.line_of
    head_counts, mass = np.round(rests[0]), rests[1]

    def of_valid(values: Floats) -> Floats:
        return responses.by_line(values, valid)[line]

    def of_all(values: Floats) -> Floats:
        return responses.by_line(values, valid | ~valid)[line]

    def point_biserial(powers: Floats) -> Floats:
        """A response is set against the other responses, and a missing code against all."""
        w, y, yy = (np.where(valid, of_valid(values), of_all(values)) for values in powers)
        return correlation(w, powers[0], powers[0], y, yy, powers[1])

    mean = ratio(sums[4], sums[3])
    variance = np.maximum(ratio(sums[5], sums[3]) - mean**2, 0) * ratio(sums[8], sums[8] - 1)
    statistics = {
        "count": head_counts,
        "share": ratio(mass, of_all(mass)),
        "share_valid": np.where(valid, ratio(mass, of_valid(mass)), np.nan),
        "point_biserial": point_biserial(sums[:3]),
        "point_biserial_rest": point_biserial(rests[2:]),
        "mean_ability": mean + centre,
        "sd_ability": np.sqrt(variance),
    }
    return {name: values.reshape(responses.scores.shape) for name, values in statistics.items()}


def _alpha(sums: Floats, n_persons: float) -> tuple[Floats, Floats]:
    """Alpha and the error variance of a test of average length.

    `sums` are the number of scores and their squares, then the number of pairs of one person's
    scores and their products. So no two items need to have been given together.
    """
    count, squares, n_pairs, products = sums
    variance = ratio(squares, count)
    covariance = ratio(products, np.where(n_pairs > TIE * count, n_pairs, 0))
    length = ratio(count, n_persons)
    spread = variance + (length - 1) * covariance
    alpha = ratio(length * covariance, np.where(spread > TIE * variance, spread, 0))
    return alpha, length * (variance - covariance)


def _moments(totals: Floats, weights: Floats, n: float) -> dict[str, float]:
    counted = ~np.isnan(totals) & (weights > 0)
    x, w = (
        (totals[counted], weights[counted]) if counted.any() else (np.full(1, np.nan), np.ones(1))
    )
    mean = np.average(x, weights=w)
    m2, m3, m4 = (np.average((x - mean) ** k, weights=w) for k in (2, 3, 4))
    m2 *= m2 > TIE**2
    sd = np.sqrt(m2 * ratio(n, n - 1))
    statistics = {
        "n_persons": round(n),
        "mean": mean,
        "sd": sd,
        "skewness": ratio(m3, m2**1.5),
        "kurtosis": ratio(m4, m2**2) - 3,
        "minimum": x.min(),
        "maximum": x.max(),
        "se_mean": ratio(sd, np.sqrt(n)),
    }
    return {name: float(value) for name, value in statistics.items()}


def quantiles(values: Floats, weights: Floats, shares: list[float]) -> Floats:
    """Weighted quantiles: the least values that these shares of the weight do not exceed."""
    counted = ~np.isnan(values) & (weights > 0)
    if not counted.any():
        return np.full(len(shares), np.nan)
    distinct, index = np.unique(values[counted], return_inverse=True)
    cumulative = np.cumsum(np.bincount(index, weights[counted]))
    return distinct[np.searchsorted(cumulative / cumulative[-1], np.subtract(shares, 1e-12))]


def _powers(values: Floats, weights: Floats) -> list[Floats]:
    known = np.isfinite(values)
    w, x = weights * known, np.where(known, values, 0)
    return [w, w * x, w * x * x]


def mean_score(responses: Responses, mass: Floats, power: int = 1) -> Floats:
    """Each line's mean score, or mean power of it, from the weight of each outcome."""
    scores = responses.scores.ravel()
    scored = ~np.isnan(scores)
    return ratio(responses.by_line(mass * scores**power, scored), responses.by_line(mass, scored))


def score_correlation(responses: Responses, w: Floats, y: Floats, yy: Floats) -> Floats:
    """Correlates each line's score with y, from the sums of w, wy and wy² for each outcome."""
    x = responses.scores.ravel()
    sums = (responses.by_line(v, ~np.isnan(x)) for v in (w, w * x, w * x * x, y, yy, x * y))
    return correlation(*sums)


def correlation(w: Floats, x: Floats, xx: Floats, y: Floats, yy: Floats, xy: Floats) -> Floats:
    """Pearson's correlation from weighted sums; NaN where either side does not vary."""
    spread_x, spread_y = w * xx - x * x, w * yy - y * y
    varies = (spread_x > 1e-12 * w * xx) & (spread_y > 1e-12 * w * yy + (TIE * w) ** 2)
    return np.clip(ratio(w * xy - x * y, np.sqrt(np.where(varies, spread_x * spread_y, 0))), -1, 1)

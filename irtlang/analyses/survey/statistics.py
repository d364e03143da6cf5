"""Means, SDs, percentiles and shares of a group over its plausible values, with their errors.

Arrays of statistics hold the mean, the SD, each percentile, and the percentage in each level.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from irtlang.analyses.survey.replication import Replicates
from irtlang.graph.arrays import Floats, Ints, batches, distinct_rows, membership
from irtlang.graph.design import VALUES_AT_A_TIME

_Z = 1.959964
_TIE = 1 - 1e-12  # a running sum that reaches its target but for rounding has reached it


@dataclass(frozen=True)
class Thresholds:
    """Where the percentiles and the proficiency levels divide a distribution."""

    shares: Floats  # below each percentile, from 0 to 1
    cuts: Floats  # a value at a cut point is in the level above


@dataclass(frozen=True)
class Estimates:
    """The statistics of one group, or of a difference, for each plausible value."""

    values: Floats  # (plausible values, statistics)
    variances: Floats  # the same: of sampling
    deviations: Floats | None  # (replicates, ...): their squares sum to `variances`
    df: float  # of `variances`

    def minus(self, other: Estimates) -> Estimates:
        """The difference of two groups of one sample. Without replicates they are uncorrelated."""
        values, df = self.values - other.values, min(self.df, other.df)
        if self.deviations is None or other.deviations is None:
            return Estimates(values, self.variances + other.variances, None, df)
        deviations = self.deviations - other.deviations
        return Estimates(values, (deviations**2).sum(axis=0), deviations, df)

    def pooled(self) -> Pooled:
        """Combines the plausible values by Rubin's rules."""
        count, sampling = len(self.values), self.variances.mean(axis=0)
        imputation = (1 + 1 / count) * self.values.var(axis=0, ddof=1)
        df_terms = sampling**2 / self.df + imputation**2 / (count - 1)
        return Pooled(
            self.values.mean(axis=0), np.array([sampling, imputation, 0 * df_terms]), df_terms
        )


@dataclass(frozen=True)
class Pooled:
    """Statistics over all plausible values, with the parts of their variance."""

    estimate: Floats  # (statistics,)
    parts: Floats  # (3, statistics): the variance from sampling, imputation and linking
    df_terms: Floats  # the sum of each part's square over its degrees of freedom

    def minus(self, other: Pooled) -> Pooled:
        """The difference of independent samples."""
        return Pooled(
            self.estimate - other.estimate, self.parts + other.parts, self.df_terms + other.df_terms
        )

    def linked(self, variance: Floats, df: float) -> Pooled:
        """Adds the variance of a link."""
        parts = self.parts + np.outer([0, 0, 1], variance)
        return Pooled(self.estimate, parts, self.df_terms + variance**2 / df)


def inference(estimate: Floats, parts: Floats, df_terms: Floats) -> dict[str, Floats]:
    """The columns of a table, with Satterthwaite's degrees of freedom and a 95% interval."""
    total = parts.sum(axis=0)
    total = np.where(total > 1e-20 * (1 + estimate**2), total, np.nan)
    se, df = np.sqrt(total), total**2 / np.maximum(df_terms, total**2 / 1e9)
    margin = special.stdtrit(df, 0.975) * se
    return {
        "estimate": estimate,
        "se": se,
        "df": df,
        "lower": estimate - margin,
        "upper": estimate + margin,
        "p": 2 * special.stdtr(df, -np.abs(estimate) / se),
        **dict(zip(("sampling_share", "imputation_share", "link_share"), parts / total)),
    }


class Group:
    """The `persons` of one group, with (persons, plausible values) and positive weights."""

    def __init__(
        self, persons: Ints, values: Floats, weights: Floats, thresholds: Thresholds
    ) -> None:
        self.persons, self.weights, self.thresholds = persons, weights, thresholds
        self.total = float(weights.sum())
        self.values = np.ascontiguousarray(values.T)
        self.order = np.argsort(self.values, axis=1)
        self.below = np.cumsum(weights[self.order], axis=1) / self.total
        self.mean = self.values @ weights / self.total
        self.sd = np.sqrt((self.values - self.mean[:, None]) ** 2 @ weights / self.total)
        self.percentiles = self._quantiles(np.tile(thresholds.shares, (len(self.mean), 1)))
        self.statistics = np.column_stack(
            [self.mean, self.sd, self.percentiles, self._levels(thresholds.cuts)]
        )

    def independent(self, frequencies: bool) -> Estimates:
        """The estimates with variances by linearisation, as if each person were drawn alone."""
        size = self.total if frequencies else len(self.weights)
        squared = self.weights if frequencies else self.weights**2
        centre = sum(self._terms(batch) @ self.weights[batch] for batch in self._batches(1))
        centre = np.asarray(centre)[..., None] / self.total
        sums = sum(
            (self._terms(batch) - centre) ** 2 @ squared[batch] for batch in self._batches(1)
        )
        variances = np.asarray(sums) / self.total**2 * (size / (size - 1) if size > 1 else np.nan)
        variances[:, 1] /= np.maximum(2 * self.sd, 1e-100) ** 2
        variances[:, self._of_percentiles] *= self._sparsity(variances) ** 2
        effective = self.total**2 / squared.sum()
        return Estimates(self.statistics, variances, None, max(1.0, effective - 1))

    def replicated(self, replicates: Replicates) -> Estimates:
        """The estimates with variances from replicate weights."""
        count, shape = replicates.count, self.statistics.shape
        sums, totals = np.zeros((count, self.statistics.size)), np.zeros(count)
        products = np.zeros((count + 1, count + 1))
        for persons, terms, weights, squares in self._replicate_sets(replicates):
            ratios = replicates.ratios(persons)
            sums += (terms @ ratios).T
            totals += weights @ ratios
            with_full = np.column_stack([ratios, np.ones(len(ratios))]) * np.sqrt(squares)[:, None]
            products += with_full.T @ with_full
        # A resample may miss a small group, and the others then stand for it.
        empty = totals <= 0
        factors = replicates.factors * ~empty * count / max(1, count - empty.sum())
        if empty.all() or (empty.any() and replicates.at is None):  # the group is in one cluster
            unknown = np.full((count, *shape), np.nan)
            return Estimates(self.statistics, unknown[0], unknown, np.nan)

        totals[empty] = self.total
        moved = (sums / totals[:, None]).reshape(count, *shape)
        moved[..., 1] = np.sqrt(np.abs(moved[..., 1] - moved[..., 0] ** 2)) - self.sd
        moved[..., self._of_percentiles] -= self._share_up_to(self.percentiles, "right")
        moved[..., self._of_percentiles.stop :] -= self.statistics[:, self._of_percentiles.stop :]
        if replicates.at is None:
            # A jackknife moves a percentile past too few persons, and would overstate its error.
            moved[..., self._of_percentiles] *= -self._sparsity(np.tensordot(factors, moved**2, 1))
        elif len(self.thresholds.shares):
            moved[..., self._of_percentiles] = self._percentiles(replicates) - self.percentiles
        deviations = np.sqrt(factors)[:, None, None] * moved

        # What the replicates' variance of a mean would have, were the persons alike and normal.
        of_full = products[:-1, -1] / totals / self.total
        gram = products[:-1, :-1] / np.outer(totals, totals) + products[-1, -1] / self.total**2
        roots = np.sqrt(factors / factors.max())
        gram = (gram - of_full - of_full[:, None]) * np.outer(roots, roots)
        varies = np.trace(gram) > 1e-10 * products[-1, -1] / self.total**2
        df = np.trace(gram) ** 2 / (gram**2).sum() if varies else np.nan
        deviations = deviations if varies else deviations * np.nan
        return Estimates(self.statistics, (deviations**2).sum(axis=0), deviations, df)

    def link_variance(self, covariance: Floats) -> Floats:
        """(statistics,): their variance under this covariance of a line's (slope, shift).

        A share moves by half of what it does when its cut points go one error down and one up.
        """
        sizes, directions = np.linalg.eigh(covariance)
        variance, estimates = np.zeros(self.statistics.shape[1]), self.statistics.mean(axis=0)
        for slope, shift in (directions * np.sqrt(sizes.clip(0))).T:
            moved, cuts = slope * estimates + shift, self.thresholds.cuts
            moved[1] -= shift
            down, up = (self._levels(cuts + sign * (slope * cuts + shift)) for sign in (-1, 1))
            moved[self._of_percentiles.stop :] = (down - up).mean(axis=0) / 2
            variance += moved**2
        return variance

    @property
    def _of_percentiles(self) -> slice:
        return slice(2, 2 + len(self.thresholds.shares))

    def _replicate_sets(
        self, replicates: Replicates
    ) -> Iterator[tuple[Ints, Floats, Floats, Floats]]:
        """Sets of persons whose weights vary alike, in batches.

        Each has one of its persons, and its sums of weighted terms, weights and squared weights.
        """
        size = self.statistics.size
        if replicates.clusters is None:
            for batch in self._batches(replicates.count):
                weights = self.weights[batch]
                terms = self._terms(batch).reshape(size, -1) * weights
                yield self.persons[batch], terms, weights, weights**2
            return
        cluster, first = distinct_rows(replicates.clusters[self.persons])
        sums = np.zeros((size, len(first)))
        for batch in self._batches(1):
            members = membership(cluster[batch], len(first), self.weights[batch])
            sums += self._terms(batch).reshape(size, -1) @ members
        totals, squares = (np.bincount(cluster, self.weights**k).astype(float) for k in (1, 2))
        for batch in batches(len(first), VALUES_AT_A_TIME // replicates.count):
            yield self.persons[first[batch]], sums[:, batch], totals[batch], squares[batch]

    def _batches(self, width: int) -> list[slice]:
        size = VALUES_AT_A_TIME // max(width, self.statistics.size)
        return list(batches(len(self.weights), size))

    def _terms(self, batch: slice) -> Floats:
        """(plausible values, statistics, persons): each statistic follows from their means."""
        values, cuts = self.values[:, None, batch], self.thresholds.cuts
        centred = values - self.mean[:, None, None]
        levels = np.arange(len(cuts) + 1 if len(cuts) else 0)[:, None]
        within = 100.0 * (np.searchsorted(cuts, values, "right") == levels)
        return np.hstack([centred, centred**2, values <= self.percentiles[..., None], within])

    def _quantiles(self, shares: Floats) -> Floats:
        """The least value with at least this share at or below it, for (plausible values, any)."""
        places = [
            np.searchsorted(below, wanted * _TIE) for below, wanted in zip(self.below, shares)
        ]
        at = np.minimum(places, len(self.weights) - 1)
        return np.take_along_axis(self.values, np.take_along_axis(self.order, at, 1), 1)

    def _share_up_to(self, points: Floats, side: str) -> Floats:
        rows = zip(self.values, self.order, points)
        places = np.array([np.searchsorted(x, at, side, order) for x, order, at in rows])  # type: ignore[call-overload]
        return np.where(places > 0, np.take_along_axis(self.below, places - 1, 1), 0.0)

    def _levels(self, cuts: Floats) -> Floats:
        below = self._share_up_to(np.tile(cuts, (len(self.mean), 1)), "left")
        return 100 * np.diff(below, prepend=0, append=1) if len(cuts) else below

    def _sparsity(self, variances: Floats) -> Floats:
        """How far a percentile moves for each unit of the share below it, by Woodruff's method."""
        margin = _Z * np.sqrt(np.nan_to_num(variances[:, self._of_percentiles]))
        low, high = ((self.thresholds.shares + sign * margin).clip(0, 1) for sign in (-1, 1))
        widths = self._quantiles(high) - self._quantiles(low)
        return np.asarray(widths / np.maximum(high - low, 1e-100))

    def _percentiles(self, replicates: Replicates) -> Floats:
        """(replicates, plausible values, percentiles), found first by run, then by person."""
        assert replicates.at is not None
        size, length = len(self.weights), int(np.sqrt(len(self.weights) / 4)) + 1
        n_runs, each = -(-size // length), np.arange(replicates.count)[:, None]
        run = np.empty(self.order.shape, np.int32)
        np.put_along_axis(run, self.order, np.arange(size) // length, 1)
        totals = np.zeros((len(run), n_runs + 1, replicates.count))
        for batch in self._batches(replicates.count):
            weights = replicates.ratios(self.persons[batch]) * self.weights[batch, None]
            for m, of_person in enumerate(run):
                totals[m, 1:] += membership(of_person[batch], n_runs).T @ weights
        percentiles = []
        for values, order, before in zip(self.values, self.order, totals.cumsum(axis=1)):
            target = before[-1, :, None] * self.thresholds.shares * _TIE
            first = (before[1:, :, None] < target).sum(axis=0)
            inside = order[np.minimum(first[..., None] * length + np.arange(length), size - 1)]
            ratios = replicates.at(self.persons[inside], each[..., None])
            running = (ratios * self.weights[inside]).cumsum(axis=2)
            place = (running < (target - before[first, each])[..., None]).sum(axis=2, keepdims=True)
            percentiles.append(
                values[np.take_along_axis(inside, place.clip(0, length - 1), 2)[..., 0]]
            )
        return np.stack(percentiles, axis=1)

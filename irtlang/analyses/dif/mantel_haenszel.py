"""Mantel-Haenszel statistics of one item, with Mantel's and Liu and Agresti's for more categories.

Each is a sum over the pairs of a reference and a focal person in one stratum. The variance of such
a sum has an unbiased estimate that holds for any weights, in large strata and in sparse ones. It
serves wherever the classical formulas do not apply. Under a sample design, each person's share
of the sum is totalled by cluster.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from irtlang.graph.arrays import Flags, Floats, Ints, distinct_rows, members_of, membership
from irtlang.graph.design import SampleDesign
from irtlang.results.flagging import CHANCE

_DELTA = -2.35  # from a log odds ratio to the delta scale of ETS


@dataclass(frozen=True, slots=True)
class CountTables:
    """The weighted counts of one side of each pair of levels: (pairs, strata, scores)."""

    weights: Floats
    squares: Floats  # of sampling weights; otherwise the counts again


@dataclass(frozen=True, slots=True)
class DesignedSample:
    """The persons behind the tables, in their sample design."""

    design: SampleDesign
    persons: Ints
    weights: Floats
    level: Ints
    cell: Ints  # among the strata × scores
    pairs: tuple[Ints, Ints]  # the reference and the focal level of each
    df: Floats  # (pairs,)

    @property
    def confined(self) -> Flags:
        """(pairs,): whether a level lies within one cluster, and so varies only by its persons."""
        first = distinct_rows(self.level, self.design.clusters[self.persons])[1]
        counts = np.bincount(self.level[first], minlength=int(np.max(self.pairs)) + 1)
        return np.asarray(np.minimum(*(counts[side] for side in self.pairs)) < 2)

    def variances(self, by_reference: Floats, by_focal: Floats) -> Floats:
        """(pairs,): the variance of a sum to which a unit of weight adds these amounts.

        Both are (pairs, strata, scores).
        """
        contrasts = np.zeros((self.design.n_totals, len(self.df)))
        for level, members in enumerate(members_of(self.level, int(self.level.max()) + 1)):
            cells, place = np.unique(self.cell[members], return_inverse=True)
            terms = membership(place, len(cells), self.weights[members])
            rows, totals = self.design.sums(self.persons[members], terms)
            for side, shares in zip(self.pairs, (by_reference, by_focal)):
                pairs = np.flatnonzero(side == level)
                added = shares.reshape(len(side), -1)[np.ix_(pairs, cells)]
                contrasts[np.ix_(rows, pairs)] += totals @ added.T
        return np.asarray((self.design.finished(contrasts) ** 2).sum(axis=0))


@np.errstate(divide="ignore", invalid="ignore")
def mantel_haenszel(
    reference: CountTables,
    focal: CountTables,
    scores: Floats,
    weighted: bool,
    sampled: DesignedSample | None = None,
) -> dict[str, Floats]:
    """The columns of `Dif.items`, for each pair. An odds ratio over 1 favours the reference."""
    a, b = reference.weights, focal.weights
    n_a, n_b = a.sum(axis=2), b.sum(axis=2)
    per_person = np.where(n_a * n_b > 0, 1 / (n_a + n_b), 0.0)
    gaps = scores[:, None] - scores
    lead, lag = gaps.clip(0), (-gaps).clip(0)
    ahead, behind = (per_person * ((a @ x) * b).sum(axis=2) for x in (lead, lag))
    ratio = ahead.sum(axis=1) / behind.sum(axis=1)
    ratio[~np.isfinite(np.log(ratio))] = np.nan
    weighted, df = weighted or sampled is not None, sampled.df if sampled else np.inf
    is_classical = len(scores) == 2 and not weighted

    if is_classical:  # Robins, Breslow and Greenland
        concordant = per_person * (a[:, :, 1] + b[:, :, 0])
        shares = sum(x / x.sum(axis=1, keepdims=True) for x in (ahead, behind))
        of_log = (shares * concordant).sum(axis=1) / ahead.sum(axis=1)
        of_log += (shares * (1 - concordant)).sum(axis=1) / behind.sum(axis=1)
        of_log *= np.ptp(scores) / 2
    else:
        kernel = lead - ratio[:, None, None] * lag
        of_log = _variance(reference, focal, kernel, per_person, sampled) / ahead.sum(axis=1) ** 2

    excess = np.abs((ahead - behind).sum(axis=1))
    if weighted:
        variance = _variance(reference, focal, gaps[None], per_person, sampled)
    else:
        spread = (((a + b) @ gaps**2) * (a + b)).sum(axis=2) / 2 * per_person**2
        variance = (n_a * n_b * spread / np.maximum(n_a + n_b - 1, 1)).sum(axis=1)
    if is_classical:  # the continuity correction, which is not to overshoot
        excess -= np.ptp(scores) / 2 * (excess >= np.ptp(scores) / 2)
    chi2 = np.where(variance > 1e-12, excess**2 / variance, np.nan)

    delta, error = _DELTA * np.log(ratio), -_DELTA * np.sqrt(of_log)
    p, smd = 2 * special.stdtr(df, -np.sqrt(chi2)), _standardised_difference(a, b, scores)
    if len(scores) == 2:
        size = np.abs(delta)
        large = (size >= 1.5) & ((size - 1) / error > special.stdtrit(df, 1 - CHANCE))
        ets = _ets_classes(p, size, size >= 1, large)
    else:
        ets = _ets_classes(p, smd, np.abs(smd) > 0.17, np.abs(smd) > 0.25)
    names = "mh_odds_ratio", "mh_delta", "mh_delta_se", "mh_chi2", "mh_p", "mh_smd", "ets"
    return dict(zip(names, (ratio, delta, error, chi2, p, smd, ets)))


def _variance(
    reference: CountTables,
    focal: CountTables,
    kernel: Floats,
    per_person: Floats,
    sampled: DesignedSample | None,
) -> Floats:
    """The variance of Σ weight × weight × kernel / stratum size, where the kernel has mean 0."""
    by_reference = focal.weights @ kernel.mT * per_person[:, :, None]
    by_focal = reference.weights @ kernel * per_person[:, :, None]
    # The two persons' shares each hold the pair's own variance.
    counted_twice = (
        ((reference.squares @ kernel**2) * focal.squares).sum(axis=2) * per_person**2
    ).sum(1)
    independent = (reference.squares * by_reference**2 + focal.squares * by_focal**2).sum(
        axis=(1, 2)
    )
    if sampled is None:
        return np.asarray(independent - counted_twice)
    in_design = sampled.variances(by_reference, by_focal)
    in_design = np.maximum(in_design - counted_twice, in_design / 2)
    return np.asarray(np.where(sampled.confined, independent - counted_twice, in_design))


def _standardised_difference(a: Floats, b: Floats, scores: Floats) -> Floats:
    """The focal mean less that of the reference reweighted to the focal strata, in pooled SDs."""
    n_a, n_b = a.sum(axis=2), b.sum(axis=2)
    gap = np.where(n_a > 0, b @ scores - n_b * (a @ scores) / n_a, 0.0).sum(axis=1)
    totals = np.array([a.sum(axis=1), b.sum(axis=1)])
    sizes = totals.sum(axis=2)
    within = (totals @ scores**2 - (totals @ scores) ** 2 / sizes).sum(axis=0) / sizes.sum(axis=0)
    smd = gap / (n_b * (n_a > 0)).sum(axis=1) / np.sqrt(within)
    return np.where(np.isfinite(smd), smd, np.nan)


def _ets_classes(p: Floats, size: Floats, moderate: Flags, large: Flags) -> Floats:
    classes = np.select([p >= CHANCE, large, moderate], ["A", "C", "B"], "A").astype(object)
    classes[np.isnan(p) | (np.isnan(size) & (p < CHANCE))] = None
    return classes

"""Sample designs, as the linear maps that give the sampling variance of any weighted total.

Each design has contrasts L of the persons such that, for their weighted values x, the variance of
the total of x is (Lx)'(Lx). L is applied in two steps: `sums` can be added up over batches of
persons, and `finished` turns their totals into the contrasts.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from irtlang.graph.arrays import Floats, Ints, Sparse, batches, distinct_rows, membership

VALUES_AT_A_TIME = 2_000_000
MOVED = 0.3  # of a person's largest change of weight; less is an adjustment for non-response


class SampleDesign(ABC):
    """How persons were sampled, as far as the variance of a total depends on it."""

    words: str  # what it is, as in "50 clusters (school)"

    @property
    @abstractmethod
    def clusters(self) -> Ints:
        """(persons,): each one's cluster, which is equal for those who were sampled together."""

    @property
    @abstractmethod
    def df(self) -> int:
        """The degrees of freedom of a variance."""

    @property
    @abstractmethod
    def n_totals(self) -> int: ...

    @abstractmethod
    def take(self, persons: Ints) -> SampleDesign:
        """The design of a domain: the other persons stay in it, with values of 0."""

    @abstractmethod
    def sums(self, persons: Ints, terms: Floats | Sparse) -> tuple[Ints, Floats]:
        """The distinct totals that these (persons, k) `terms` add to, and what they add."""

    @abstractmethod
    def finished(self, totals: Floats) -> Floats:
        """Turns (totals, k) into contrasts of the same shape."""

    def within(self, most: int) -> SampleDesign:
        """The same design, or one with fewer totals whose variances have the same expectation."""
        return self

    def contrasts(self, terms: Floats | Sparse, persons: Ints | None = None) -> Floats:
        """C, such that C'C is the covariance of the column sums of the weighted `terms`."""
        totals = np.zeros((self.n_totals, terms.shape[1]))
        rows, sums = self.sums(np.arange(terms.shape[0]) if persons is None else persons, terms)
        totals[rows] = sums
        return self.finished(totals)

    def variances(self, terms: Floats | Sparse, persons: Ints | None = None) -> Floats:
        """(k,): the sampling variances of the column sums of the weighted `terms`."""
        terms = terms.tocsc() if sparse.issparse(terms) else terms  # type: ignore[union-attr]
        some = batches(terms.shape[1], 10 * VALUES_AT_A_TIME // self.n_totals)
        return np.hstack([(self.contrasts(terms[:, k], persons) ** 2).sum(axis=0) for k in some])


@dataclass(frozen=True, eq=False)
class Clustered(SampleDesign):
    """Clusters drawn with replacement within strata. Some clusters may hold none of the persons.

    The one cluster of a stratum is compared with the whole sample, whose mean is 0 for scores and
    residuals. That errs on the safe side.
    """

    words: str
    cluster: Ints  # (persons,); any for those who do not count
    stratum: Ints  # (clusters,), rising
    sample: Ints  # (clusters,): strata lie within independent samples
    copies: Floats  # (clusters,): how many alike each one stands for, under frequency weights
    pooled: bool = False  # the copies are different clusters, of which only the total is known

    @property
    def clusters(self) -> Ints:
        return self.cluster

    @cached_property
    def sizes(self) -> Floats:
        """(clusters,): the number of clusters in each one's stratum."""
        return np.bincount(self.stratum, self.copies).astype(float)[self.stratum]

    @property
    def shuffled(self) -> Ints:
        """(clusters,): their numbers, shuffled within each stratum, by which to deal them out.

        Dealt in a file's order, sorted clusters would make pools that are too much alike.
        """
        return np.lexsort((np.random.default_rng(0).random(self.n_totals), self.stratum))

    @cached_property
    def df(self) -> int:
        used = np.flatnonzero(np.bincount(self.cluster))
        centred = np.unique(self.stratum[used[self.sizes[used] > 1]])
        return max(1, round(self.copies[used].sum()) - len(centred))

    @property
    def n_totals(self) -> int:
        return len(self.stratum)

    def take(self, persons: Ints) -> Clustered:
        return replace(self, cluster=self.cluster[persons])

    def sums(self, persons: Ints, terms: Floats | Sparse) -> tuple[Ints, Floats]:
        rows, place = np.unique(self.cluster[persons], return_inverse=True)
        sums = membership(place, len(rows)).T @ terms
        return rows, sums.toarray() if sparse.issparse(sums) else sums

    def finished(self, totals: Floats) -> Floats:
        sizes, copies = self.sizes[:, None], self.copies[:, None]
        of_strata = membership(self.stratum, int(self.stratum.max()) + 1).T @ totals
        centred = totals / copies - of_strata[self.stratum] * ((sizes > 1) / sizes)
        if not self.pooled:
            return np.asarray(centred * np.sqrt(copies * sizes / np.maximum(sizes - 1, 1)))
        squares = np.bincount(self.stratum, self.copies**2)[self.stratum, None]
        return np.asarray(centred * copies * sizes / np.sqrt(np.maximum(sizes**2 - squares, 1)))

    def within(self, most: int) -> Clustered:
        """Deals each stratum's clusters into as many pools as make about the `most` totals."""
        if self.n_totals <= most or (self.copies > 1).any():
            return self
        rank = self.shuffled - np.searchsorted(self.stratum, self.stratum)
        n_pools = np.maximum(2, self.sizes * most // self.n_totals).astype(int)
        pool, first = distinct_rows(self.stratum, rank % n_pools)
        parts = self.stratum[first], self.sample[first], 1.0 * np.bincount(pool)
        return Clustered(self.words, pool[self.cluster], *parts, pooled=True)


@dataclass(frozen=True, eq=False)
class Replicated(SampleDesign):
    """A design given by replicate weights.

    A variance is the sum of each factor times its replicate's squared change of the total.
    """

    words: str
    changes: Floats  # (persons, replicates): each replicate weight over the full weight, less 1
    sample: Ints  # (persons,): samples use the same columns, but were drawn independently
    factors: Floats  # (samples, replicates)
    methods: tuple[str, ...]  # of each sample, in words
    jackknife: bool

    @cached_property
    def clusters(self) -> Ints:
        """Numbers the sets of persons whom the replicates move together, as a school's students."""
        count = self.changes.shape[1]
        mixer = np.random.default_rng(0).integers(1 << 40, size=count).astype(float)
        keys = np.empty(len(self.sample))
        for some in batches(len(keys), VALUES_AT_A_TIME // count):
            change = self.changes[some]
            if self.jackknife:
                moved = np.abs(change) > MOVED * np.abs(change).max(axis=1, keepdims=True)
                keys[some] = (np.sign(change) * moved) @ mixer
            else:  # a bootstrap's other weights may be near the full one
                keys[some] = (change < MOVED * change.min(axis=1, keepdims=True)) @ mixer
        return distinct_rows(self.sample, keys)[0]

    @cached_property
    def df(self) -> int:
        """The rank of the changes, over one person of each cluster."""
        first, rank = distinct_rows(self.clusters)[1], 0
        for s in np.unique(self.sample):
            change = self.changes[first[self.sample[first] == s]]
            sizes = np.linalg.eigvalsh(change.T @ change)
            rank += min(int((sizes > 1e-4 * sizes[-1]).sum()), len(change) - 1)
        return max(1, rank)

    @property
    def n_totals(self) -> int:
        return self.factors.size

    def take(self, persons: Ints) -> Replicated:
        if np.array_equal(persons, np.arange(len(self.sample))):
            return self
        return replace(self, changes=self.changes[persons], sample=self.sample[persons])

    def sums(self, persons: Ints, terms: Floats | Sparse) -> tuple[Ints, Floats]:
        sample, count = self.sample[persons], self.changes.shape[1]
        terms = terms.tocsr() if sparse.issparse(terms) else terms  # type: ignore[union-attr]
        samples = np.unique(sample)
        members = (np.flatnonzero(sample == s) for s in samples)
        sums = [(terms[within].T @ self.changes[persons[within]]).T for within in members]
        rows = (samples[:, None] * count + np.arange(count)).ravel()
        return rows, np.vstack([np.zeros((0, terms.shape[1])), *sums])

    def finished(self, totals: Floats) -> Floats:
        return np.asarray(totals * np.sqrt(self.factors.reshape(-1, 1)))

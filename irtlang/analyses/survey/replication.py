"""A sample design as replicate weights, for statistics that are computed anew under each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from irtlang.coding.persons.design_columns import MOST_REPLICATES
from irtlang.graph.arrays import Floats, Ints
from irtlang.graph.design import Clustered, Replicated, SampleDesign


@dataclass(frozen=True)
class Replicates:
    """Replicate weights. A variance sums each factor times its replicate's squared change."""

    names: tuple[str, ...]
    factors: Floats  # (replicates,)
    ratios: Callable[[Ints], Floats]  # (persons, replicates): each weight over the full one
    # Unless it is a jackknife, the ratios of (persons, replicates) that are given in pairs.
    at: Callable[[Ints, Ints], Floats] | None = None
    clusters: Ints | None = None  # (persons,), where those of one cluster have the same ratios

    @property
    def count(self) -> int:
        return len(self.factors)


def replicates_of(design: SampleDesign, persons: Ints) -> Replicates:
    """The replicates for these persons, who make up whole samples.

    Where several samples or clusters share a replicate, one whose factor is below the shared one
    has its changes shrunk to match.
    """
    if isinstance(design, Replicated):
        return _as_given(design, persons)
    assert isinstance(design, Clustered)
    return _jackknife(design, persons)


def _as_given(design: Replicated, persons: Ints) -> Replicates:
    samples = np.unique(design.sample[persons])
    factors = design.factors[samples].max(axis=0)
    shrunk = np.sqrt(design.factors / np.where(factors > 0, factors, 1.0))

    def of(rows: Ints) -> Floats:
        change = design.changes[rows] * shrunk[design.sample[rows]]
        return np.asarray(1 + change)

    def at(rows: Ints, replicate: Ints) -> Floats:
        change = design.changes[rows, replicate] * shrunk[design.sample[rows], replicate]
        return np.asarray(1 + change)

    names = tuple(dict.fromkeys(design.methods[s] for s in samples))
    return Replicates(names, factors, of, None if design.jackknife else at)


def _jackknife(design: Clustered, persons: Ints) -> Replicates:
    """One replicate without each cluster; beyond the most, one leaves out several."""
    used = np.flatnonzero(np.isin(design.sample, design.sample[design.cluster[persons]]))
    sizes, slot = design.sizes, np.zeros(design.n_totals, int)
    # Samples share the replicates of their zones, as the studies' own weights have it.
    is_paired = (sizes[used] == 2).all()
    slot[used] = used - np.searchsorted(design.sample, design.sample[used])
    if not is_paired or slot.max() >= MOST_REPLICATES:
        slot[used] = np.searchsorted(used, design.shuffled[used]) % MOST_REPLICATES
    count = int(slot.max()) + 1
    others = np.maximum(sizes - 1, 1)
    cluster_factors, factors = design.copies * others / sizes, np.full(count, 1e-300)
    np.maximum.at(factors, slot[used], cluster_factors[used])
    step = np.sqrt(cluster_factors / factors[slot]) / others
    places = design.stratum[used], slot[used]
    shape = int(design.stratum.max()) + 1, count
    raised = sparse.csr_array(((step * (sizes > 1))[used], places), shape=shape)
    # Where a stratum has one cluster, raising it shows as much as leaving it out.
    left_out_change = np.where(sizes > 1, -step * sizes / design.copies, step)

    def of(rows: Ints) -> Floats:
        cluster = design.cluster[rows]
        change = raised[design.stratum[cluster]].toarray()
        change[np.arange(len(rows)), slot[cluster]] += left_out_change[cluster]
        return np.where(change < -1 + 1e-12, 0.0, 1 + change)

    name = "the stratified jackknife (JKn)"
    if len(np.unique(design.stratum[used])) == len(np.unique(design.sample[used])):
        name = "JK1"
    elif is_paired:
        name = "JK2 with both halves of each zone"
    return Replicates((name,), factors, of, clusters=design.cluster)

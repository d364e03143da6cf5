"""Matches persons on their total score, whatever items they answered, and tabulates each item.

Under the Rasch model, persons with the same total on the same items have the same chances on each
of them, whatever their ability. So those who answered a common set of items are matched on that set
and their total. The rest are matched on the total that theirs is equivalent to, among persons who
answered about as many.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from irtlang.analyses.dif.mantel_haenszel import Sampled, Tables, mantel_haenszel
from irtlang.analyses.dif.models import Split
from irtlang.graph.arrays import Flags, Floats, Ints, Sparse, batches, distinct_rows, membership
from irtlang.graph.model import ModelGraph
from irtlang.graph.sample import outcomes

_COMMON = 200  # persons with one set of items, from which they are matched among themselves
_BAND = 20  # responses to an item in a band of equivalent totals
_GRID = np.linspace(-6, 6, 49)  # in standard deviations


@dataclass(frozen=True, slots=True)
class _Scored:
    """Several ratings of one item count as their mean."""

    answered: Sparse  # (persons, items), CSC
    scores: Sparse  # with the same entries, counted from the item's lowest
    curves: Floats  # (items, grid): the expected score


def matched_statistics(
    split: Split, graph: ModelGraph, point: Floats, pairs: tuple[Ints, Ints]
) -> Iterator[tuple[int, dict[str, Floats]]]:
    """For each item, its statistics for the pairs of levels. `graph` has the common cells."""
    bound, scored = split.bound, _scored(split, graph, point)
    weights, weighted = bound.sample.weights, bound.has_sampling_weights
    frequencies = weights if bound.schema.rows.frequencies else np.ones(len(weights))
    known = b"", np.zeros(0, int)
    for criterion, i in sorted(_criteria(split)):
        if criterion != known[0]:
            known = criterion, _strata(scored, np.frombuffer(criterion, bool), frequencies)
        own = slice(*scored.scores.indptr[i : i + 2])
        persons = scored.scores.indices[own]
        scores, score = np.unique(scored.scores.data[own].round(9), return_inverse=True)
        stratum = np.unique(known[1][persons], return_inverse=True)[1]
        shape = len(split.shares), stratum.max() + 1, len(scores)
        place = np.ravel_multi_index((split.grouping.index[persons], stratum, score), shape)
        tables = [
            np.bincount(place, weights[persons] ** power, np.prod(shape)).reshape(shape)
            for power in (1, 1 + weighted)
        ]
        reference, focal = (Tables(*(table[side] for table in tables)) for side in pairs)
        cells = split.grouping.index[persons], stratum * len(scores) + score
        drawn = None
        if design := split.design:
            drawn = Sampled(design, persons, weights[persons], *cells, pairs, split.df(*pairs))
        yield i, mantel_haenszel(reference, focal, scores, weighted, drawn)


def _criteria(split: Split) -> Iterator[tuple[bytes, int]]:
    """Each item, after the flags of the items whose total it is matched on.

    Those are the item itself and the ones that share a dimension with it, or else their anchors, as
    far as its levels were all given them. A small level misses items by chance, and has no say.
    """
    loads = split.loads[:, list(split.bound.graph.latent.primary)] & split.is_ordered[:, None]
    rates = split.answered / np.bincount(split.grouping.index)
    given = rates > 0.1 * rates.max(axis=1, keepdims=True)
    has_say = split.grouping.sizes >= min(_COMMON / 2, np.sort(split.grouping.sizes)[-2])
    for i in np.flatnonzero(loads.any(axis=1)).tolist():
        chosen = np.array(loads[:, loads[i]].any(axis=1) & given[:, given[i] & has_say].all(axis=1))
        chosen &= split.is_anchor if (chosen & split.is_anchor).any() else True
        chosen[i] = True
        yield chosen.tobytes(), i


def _scored(split: Split, graph: ModelGraph, point: Floats) -> _Scored:
    encoded, responses, n_items = (
        split.bound.encoded,
        split.bound.sample.responses,
        len(split.items),
    )
    values = np.zeros((len(graph.cells), graph.cells.width))
    for row, i, own in zip(values, split.item_of, encoded.steps):
        scores = np.subtract(every := split.items[i].coding.scores, min(every))
        row[: len(own.categories)] = scores[list(own.categories)]

    parts = (
        outcomes(responses, graph.cells.width),
        split.item_of.astype(np.int32)[responses.indices],
    )
    given = sparse.csr_array((*parts, responses.indptr), (responses.shape[0], n_items)).tocsc()
    counts, totals = (
        sparse.csc_array((x, given.indices.copy(), given.indptr.copy()), given.shape)
        for x in (np.ones(given.nnz), values.take(given.data))
    )
    counts.sum_duplicates()
    totals.sum_duplicates()
    totals.data /= counts.data
    counts.data[:] = 1.0

    # Raters are averaged: the score at stake carries their severity, so the total must too.
    sample, latent = split.bound.sample, split.bound.graph.latent
    mean = np.average(latent.means(point, sample.group, sample.covariates), 0, sample.weights)
    sd = np.linalg.norm(latent.factors(point), axis=2).mean(axis=0)
    sd[list(latent.specific)] = 0.0
    terms = np.vstack([np.ones_like(_GRID), mean[:, None] + sd[:, None] * _GRID])
    chances = np.exp(graph.cells.table(np.moveaxis(graph.cells.coefficients(point) @ terms, 1, 0)))
    sizes = split.counts.sum(axis=(1, 2))
    shares = sizes / np.bincount(split.item_of, sizes)[split.item_of]
    curves = membership(split.item_of, n_items, shares).T @ np.einsum("kcq,ck->cq", chances, values)
    return _Scored(counts, totals, curves)


def _strata(scored: _Scored, criterion: Flags, frequencies: Floats) -> Ints:
    items = np.flatnonzero(criterion)
    answered, total = scored.answered[:, items].tocsr(), scored.scores[:, items].sum(axis=1)
    signature = answered @ np.random.default_rng(0).integers(1 << 36, size=len(items))
    booklet, lengths = np.unique(signature, return_inverse=True)[1], np.diff(answered.indptr)
    rare = np.flatnonzero((np.bincount(booklet, frequencies)[booklet] < _COMMON) & (lengths > 0))
    if len(rare) and np.ptp(booklet[rare]):
        curves = scored.curves[items]
        whole = np.maximum.accumulate(curves.sum(axis=0))
        # Within a wide band the abler group is still abler, so bands are as thin as the data allow.
        n_bands = np.clip(frequencies[rare] @ lengths[rare] / len(items) / _BAND, 10, 400)
        for some in (rare[batch] for batch in batches(len(rare), 50_000)):
            expected = np.maximum.accumulate(answered[some] @ curves, axis=1)
            # How far along the grid the person's expected total reaches the observed one.
            rise = np.diff(expected, axis=1) + 1e-300
            reached = ((total[some, None] - expected[:, :-1]).clip(0, rise) / rise).sum(axis=1)
            share = np.interp(reached, np.arange(len(_GRID)), whole / whole[-1])
            total[some] = np.round(share * n_bands)
        booklet[rare] = -1 - np.log2(lengths[rare].max() / lengths[rare]).astype(int)
    return distinct_rows(booklet, total.round(6))[0]

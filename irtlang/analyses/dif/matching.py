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

from irtlang.analyses.dif.groups import GroupedModel
from irtlang.analyses.dif.mantel_haenszel import CountTables, DesignedSample, mantel_haenszel
from irtlang.graph.arrays import Flags, Floats, Ints, Sparse, batches, distinct_rows, membership
from irtlang.graph.model import ModelGraph
from irtlang.graph.sample import outcomes

_COMMON = 200  # persons with one set of items, from which they are matched among themselves
_BAND = 20  # responses to an item in a band of equivalent totals
_GRID = np.linspace(-6, 6, 49)  # in standard deviations


@dataclass(frozen=True, slots=True)
class _Scored:
    """Each person's score on each item. Several ratings of one item count as their mean."""

    answered: Sparse  # (persons, items), CSC
    scores: Sparse  # with the same entries, counted from the item's lowest
    curves: Floats  # (items, grid): the expected score


def matched_statistics(
    grouped: GroupedModel, graph: ModelGraph, point: Floats
) -> Iterator[tuple[int, dict[str, Floats]]]:
    """For each item, its statistics for the pairs of levels. `graph` has the common cells."""
    bound, pairs, scored = grouped.bound, grouped.pairs, _scored(grouped, graph, point)
    weights, weighted = bound.sample.weights, bound.has_sampling_weights
    frequencies = weights if bound.schema.rows.frequencies else np.ones(len(weights))
    last_criterion, strata = b"", np.zeros(0, int)
    for criterion, i in sorted(_criteria(grouped)):
        if criterion != last_criterion:
            last_criterion = criterion
            strata = _strata(scored, np.frombuffer(criterion, bool), frequencies)
        entries = slice(*scored.scores.indptr[i : i + 2])
        persons = scored.scores.indices[entries]
        scores, score = np.unique(scored.scores.data[entries].round(9), return_inverse=True)
        stratum = np.unique(strata[persons], return_inverse=True)[1]
        shape = len(grouped.shares), stratum.max() + 1, len(scores)
        place = np.ravel_multi_index((grouped.grouping.index[persons], stratum, score), shape)
        tables = [
            np.bincount(place, weights[persons] ** power, np.prod(shape)).reshape(shape)
            for power in (1, 1 + weighted)
        ]
        reference, focal = (CountTables(*(table[side] for table in tables)) for side in pairs)
        cells = grouped.grouping.index[persons], stratum * len(scores) + score
        in_design = None
        if design := grouped.design:
            in_design = DesignedSample(
                design, persons, weights[persons], *cells, pairs, grouped.df(*pairs)
            )
        yield i, mantel_haenszel(reference, focal, scores, weighted, in_design)


def _criteria(grouped: GroupedModel) -> Iterator[tuple[bytes, int]]:
    """The matching criterion of each item, as the bytes of its flags, and the item's number.

    A criterion is the items whose total is matched: the item itself and the ones that share a
    dimension with it, or else their anchors, as far as its levels were all given them. A small
    level misses items by chance, and has no say.

    Those are the item itself and the ones that share a dimension with it, or else their anchors, as
    far as its levels were all given them. A small level misses items by chance, and has no say.
    """
    loads = grouped.loads[:, list(grouped.bound.graph.latent.primary)] & grouped.is_ordered[:, None]
    rates = grouped.answered / np.bincount(grouped.grouping.index)
    presented = rates > 0.1 * rates.max(axis=1, keepdims=True)
    has_say = grouped.grouping.sizes >= min(_COMMON / 2, np.sort(grouped.grouping.sizes)[-2])
    for i in np.flatnonzero(loads.any(axis=1)).tolist():
        criterion = np.array(
            loads[:, loads[i]].any(axis=1) & presented[:, presented[i] & has_say].all(axis=1)
        )
        criterion &= grouped.is_anchor if (criterion & grouped.is_anchor).any() else True
        criterion[i] = True
        yield criterion.tobytes(), i


def _scored(grouped: GroupedModel, graph: ModelGraph, point: Floats) -> _Scored:
    encoded, responses = grouped.bound.encoded, grouped.bound.sample.responses
    n_items = len(grouped.items)
    values = np.zeros((len(graph.cells), graph.cells.width))
    for row, i, steps in zip(values, grouped.item_of, encoded.steps):
        scores = np.subtract(all_scores := grouped.items[i].coding.scores, min(all_scores))
        row[: len(steps.categories)] = scores[list(steps.categories)]

    parts = (
        outcomes(responses, graph.cells.width),
        grouped.item_of.astype(np.int32)[responses.indices],
    )
    observed = sparse.csr_array((*parts, responses.indptr), (responses.shape[0], n_items)).tocsc()
    counts, totals = (
        sparse.csc_array((x, observed.indices.copy(), observed.indptr.copy()), observed.shape)
        for x in (np.ones(observed.nnz), values.take(observed.data))
    )
    counts.sum_duplicates()
    totals.sum_duplicates()
    totals.data /= counts.data
    counts.data[:] = 1.0

    # Raters are averaged: the score at stake carries their severity, so the total must too.
    sample, latent = grouped.bound.sample, grouped.bound.graph.latent
    mean = np.average(latent.means(point, sample.group, sample.covariates), 0, sample.weights)
    sd = np.linalg.norm(latent.factors(point), axis=2).mean(axis=0)
    sd[list(latent.specific)] = 0.0
    terms = np.vstack([np.ones_like(_GRID), mean[:, None] + sd[:, None] * _GRID])
    chances = np.exp(graph.cells.table(np.moveaxis(graph.cells.coefficients(point) @ terms, 1, 0)))
    cells = membership(grouped.item_of, n_items, grouped.cell_shares)
    curves = cells.T @ np.einsum("kcq,ck->cq", chances, values)
    return _Scored(counts, totals, curves)


def _strata(scored: _Scored, criterion: Flags, frequencies: Floats) -> Ints:
    """Each person's stratum, by the total over the `criterion` items."""
    items = np.flatnonzero(criterion)
    answered, total = scored.answered[:, items].tocsr(), scored.scores[:, items].sum(axis=1)
    signature = answered @ np.random.default_rng(0).integers(1 << 36, size=len(items))
    booklet, lengths = np.unique(signature, return_inverse=True)[1], np.diff(answered.indptr)
    rare = np.flatnonzero((np.bincount(booklet, frequencies)[booklet] < _COMMON) & (lengths > 0))
    if len(rare) and np.ptp(booklet[rare]):
        curves = scored.curves[items]
        test_curve = np.maximum.accumulate(curves.sum(axis=0))
        # Within a wide band the abler group is still abler, so bands are as thin as the data allow.
        n_bands = np.clip(frequencies[rare] @ lengths[rare] / len(items) / _BAND, 10, 400)
        for persons in (rare[batch] for batch in batches(len(rare), 50_000)):
            expected = np.maximum.accumulate(answered[persons] @ curves, axis=1)
            # How far along the grid the person's expected total reaches the observed one.
            rise = np.diff(expected, axis=1) + 1e-300
            reached = ((total[persons, None] - expected[:, :-1]).clip(0, rise) / rise).sum(axis=1)
            share = np.interp(reached, np.arange(len(_GRID)), test_curve / test_curve[-1])
            total[persons] = np.round(share * n_bands)
        booklet[rare] = -1 - np.log2(lengths[rare].max() / lengths[rare]).astype(int)
    return distinct_rows(booklet, total.round(6))[0]

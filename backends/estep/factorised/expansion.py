"""The posterior covariance of the scores on one dimension, from a few terms for each person.

A score is smooth in θ, so its coefficients on a person's first few orthonormal polynomials carry
its covariance with the others. What they miss lies mostly in a steep item's own variance, and that
is known exactly from the expected counts.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from irtlang.graph.arrays import Flags, Floats, Ints, Sparse, batches

if TYPE_CHECKING:
    from irtlang.backends.estep.factorised.item_derivatives import Slots

_VALUES_AT_A_TIME = 100_000
_LEAST_DEGREE, _MOST_DEGREE = 3, 24
_MOST_MISSED = 2e-3  # for each person, of the pooled scores' variance


def polynomials(mass: Floats, u: Floats, slope: Floats) -> Floats:
    """(persons, degrees, nodes): the posterior times each of its orthonormal polynomials.

    They go on until they carry the variance of the log-likelihood's `slope` in u, and of u times
    that. Those are the scores of a shift and a stretch of all items, which pool every item's.
    """
    pooled, basis = (slope, slope * u), []
    missed = sum(np.vecdot(mass * curve, curve) for curve in pooled)
    for degree, polynomial in enumerate(_recurrence(mass, u)):
        basis.append(mass * polynomial)
        missed -= sum(np.vecdot(basis[-1], curve) ** 2 for curve in pooled)
        if degree >= _MOST_DEGREE or (degree >= _LEAST_DEGREE and np.mean(missed) < _MOST_MISSED):
            break
    return np.stack(basis, axis=1)


def _recurrence(mass: Floats, u: Floats) -> Iterator[Floats]:
    """By the three-term recurrence. They are 0 once a posterior has no more nodes to tell apart."""
    previous, current, size = np.zeros_like(mass), np.ones_like(mass), np.zeros((len(mass), 1))
    while True:
        yield current
        raised = u * current
        raised -= np.vecdot(raised, mass * current)[:, None] * current + size * previous
        size = np.sqrt(np.vecdot(mass * raised, raised))[:, None]
        previous, current = current, raised * (size > 1e-7) / np.maximum(size, 1e-7)


def coefficients(scores: Floats, rows: Sparse, basis: Floats) -> Floats:
    """(entries of `rows`, degrees): each person's rows of `scores`, on that person's basis."""
    lengths, parts = np.diff(rows.indptr), [np.zeros((0, basis.shape[1]))]
    for some in batches(len(lengths), _VALUES_AT_A_TIME // (lengths.max() * len(scores.T) + 1)):
        places: Ints = np.arange(lengths[some].max())
        if len(places):
            taken = rows.indices.take(rows.indptr[some, None] + places, mode="clip")
            parts.append(
                (scores.take(taken, axis=0) @ basis[some].mT)[places < lengths[some, None]]
            )
    return np.concatenate(parts)


def gram(spread: Sparse) -> Floats:
    """spread' @ spread as a dense matrix, from each person's own. SciPy takes thrice as long."""
    size, lengths = spread.shape[1], np.diff(spread.indptr)
    if lengths.mean() > size / 16:
        rows = spread.tocsr()
        parts = (rows[some].toarray() for some in batches(rows.shape[0], 1000))
        return np.asarray(sum(part.T @ part for part in parts))
    half = np.zeros(size**2)
    for length in np.unique(lengths[lengths > 0]):
        starts, (i, j) = spread.indptr[:-1][lengths == length], np.triu_indices(length)
        for some in batches(len(starts), _VALUES_AT_A_TIME // length**2):
            places = starts[some, None] + np.arange(length)
            values, columns = spread.data[places, :, 0], spread.indices[places].T.astype(np.int64)
            products = (values @ values.mT.copy()).reshape(len(values), -1).T[i * length + j]
            np.add.at(half, ((columns * size)[i] + columns[j]).ravel(), products.ravel())
    half = half.reshape(size, size)
    whole = half + half.T
    np.fill_diagonal(whole, half.diagonal())
    return whole


def times(values: Floats, columns: Ints, starts: Ints, right: Sparse) -> Sparse:
    """A matrix with a column of `values` for each entry of a CSR pattern, times `right`."""
    height = values.shape[-1]
    shape = (len(starts) - 1) * height, right.shape[0]
    left = sparse.bsr_array((values.reshape(-1, height, 1), columns, starts), shape=shape)
    return left @ right.tobsr((1, 1))


def within_cells(cell_of: Ints, slot: Ints, values: Floats, weights: Floats) -> Floats:
    """The bands (offsets, slots) of Σ weight × values · values, over pairs of one response's slots.

    `values` is (entries, degrees). A response has an entry for each `slot` of its cell, in order.
    """
    bands = np.zeros((_widest(cell_of), len(cell_of)))
    for offset, band in enumerate(bands):
        end = len(slot) - offset
        products = np.vecdot(values[:end], values[offset:]) * weights[:end]
        band[:] = np.bincount(slot[:end], products, len(band)) * _in_one_cell(cell_of, offset)
    return bands


def exactly_within_cells(slots: Slots, counts: Floats) -> Floats:
    """`within_cells` for all degrees, from the expected counts (cells, categories, nodes)."""
    bands = np.zeros((_widest(slots.cell), len(slots.cell)))
    for offset, band in enumerate(bands):
        paired = np.flatnonzero(_in_one_cell(slots.cell, offset))
        for some in batches(len(paired), _VALUES_AT_A_TIME // counts[0].size):
            at = paired[some]
            factors = counts[slots.cell[at]], slots.scores[at], slots.scores[at + offset]
            band[at] = np.einsum("skq,skq,skq->s", *factors)
    return bands


def banded(bands: Floats) -> Sparse:
    """The symmetric matrix with these (offsets, rows) above its diagonal."""
    size, (offset, row) = bands.shape[1], np.nonzero(bands)
    upper = sparse.csr_array((bands[offset, row], (row, row + offset)), (size, size))
    return upper + sparse.triu(upper, 1).T


def _widest(cell_of: Ints) -> int:
    return int(np.bincount(cell_of).max(initial=0))


def _in_one_cell(cell_of: Ints, offset: int) -> Flags:
    return np.asarray(cell_of == np.append(cell_of[offset:], np.full(offset, -1)))

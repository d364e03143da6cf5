"""Cuts a sample into blocks of one padded shape, so that one compiled kernel serves them all."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from irtlang.backends.estep.quadrature.sums import Responses
from irtlang.graph.arrays import Flags, Ints, Sparse, Tensor, membership, padded_size, rows_of
from irtlang.graph.model import ModelGraph
from irtlang.graph.sample import Sample, person_batches

# Padding lets other models and files reuse compiled kernels. Small samples can afford much of it.
_FEW_RESPONSES, _MANY_RESPONSES = 50_000, 1_000_000


class Slots(NamedTuple):
    """The coefficients that can vary, with the loadings first."""

    cell: Tensor  # (s, n)
    predictor: Tensor  # (s, n)
    term: Tensor  # (s, n)


class Form(NamedTuple):
    """A symmetric matrix over the local parameters.

    Covariates differ from unit to unit, so the rows of the means are also kept for each unit.
    """

    matrix: Tensor  # (s × m, s × m)
    mean_rows: Tensor | None  # (u, d, s × m)


@dataclass(frozen=True, slots=True)
class Answers:
    """The responses by their place in the booklet. The other fields are those of `Responses`."""

    cells: Ints  # (booklets, s, c); -1 pads
    given: Ints  # (persons, s, c)
    cell: Ints  # (booklets, s, o)
    code: Ints
    row: Ints
    implied: Flags | None

    def of(self, persons: Ints, booklet: Ints) -> Responses:
        """`persons` is (..., u, v), and `booklet` has its other axes."""
        given = self.given.take(persons, axis=0)
        given[persons < 0] = 0
        given = np.moveaxis(given, (-2, -1), (-4, -3))
        implied = None if self.implied is None else self.implied[booklet]
        own = self.cell[booklet], self.code[booklet], self.row[booklet]
        return Responses(np.ascontiguousarray(given), *own, implied)


@dataclass(frozen=True, slots=True)
class Layout:
    """Where each booklet's cells, and the numbers that describe them, lie.

    All that a kernel needs from the parameters is gathered from one vector, `constant` + `source`
    @ point: every coefficient, then the point itself, then a 0 that the index -1 picks for padding.
    """

    constant: np.ndarray
    source: Sparse
    answers: Answers
    testlets: Ints  # (s,): the position among the specific dimensions, or -1
    coefficients: Ints  # (booklets, s, c, w, f)
    affine: Ints  # (groups, s, d, e)


def lay_out(graph: ModelGraph, sample: Sample) -> Layout:
    latent, (_, n_predictors, n_terms) = graph.latent, graph.cells.constant.shape
    strand, testlets = _strands(graph.testlet, len(latent.specific))
    answers = arrange(sample, strand, len(testlets), graph.cells.n_categories, graph.cells.width)
    cells = answers.cells

    dimensions = np.tile(latent.primary, (len(testlets), 1))
    if latent.specific:
        dimensions = np.column_stack([dimensions, np.append(latent.specific, -1)[testlets]])
    terms = np.column_stack(
        [np.zeros(len(testlets), int), np.where(dimensions < 0, -1, dimensions + 1)]
    )
    entry = (cells[..., None] * n_predictors + np.arange(n_predictors))[..., None] * n_terms
    real = (cells >= 0)[..., None, None] & (terms >= 0)[:, None, None, :]
    coefficients = np.where(real, entry + terms[:, None, None, :], -1).astype(np.int32)

    index = latent.affine_index[:, dimensions[:, :, None], terms[:, None, :]]
    real = (index >= 0) & (dimensions >= 0)[:, :, None] & (terms >= 0)[:, None, :]
    affine = np.where(real, index + graph.cells.constant.size, -1)

    n_parameters = len(graph.parameters)
    own = membership(np.append(np.arange(n_parameters), -1), n_parameters)
    return Layout(
        np.append(graph.cells.constant, np.zeros(n_parameters + 1)),
        sparse.vstack([graph.cells.design, own], format="csr"),
        answers,
        testlets,
        coefficients,
        affine,
    )


def arrange(
    sample: Sample, strand: Ints, n_strands: int, n_categories: Ints, width: int
) -> Answers:
    """`strand` is each cell's row s."""
    booklets, n_cells = sample.booklets, sample.responses.shape[1]
    booklet = np.repeat(np.arange(booklets.cells.shape[0]), np.diff(booklets.cells.indptr))
    cell = booklets.cells.indices
    position = _rank_within(booklet * n_strands + strand[cell])
    longest = padded(sample, position.max(initial=0) + 1)
    cells = np.full((booklets.cells.shape[0], n_strands, longest), -1)
    cells[booklet, strand[cell], position] = cell
    place = strand[cell] * longest + position
    responses = _local_responses(sample, booklet * n_cells + cell, place, cells[0].size)

    few = sample.responses.nnz < _FEW_RESPONSES
    complete = not few and sample.responses.nnz == np.bincount(booklets.of_person)[booklet].sum()
    category = np.arange(width)[:, None]
    has_row = (category >= complete) & (category < np.append(n_categories, 0)[cells][:, :, None])
    flat = has_row.reshape(*cells.shape[:2], -1)
    count = flat.shape[2] if few else min(flat.shape[2], padded(sample, flat.sum(axis=2).max()))
    order = np.argsort(~flat, axis=2, kind="stable")[:, :, :count]
    return Answers(
        cells,
        responses.reshape(-1, *cells.shape[1:]),
        (order % longest).astype(np.int32),
        np.where(np.take_along_axis(flat, order, axis=2), order // longest + 1, -1).astype(np.int8),
        np.where(flat, flat.cumsum(axis=2) - 1, count).astype(np.int32).reshape(has_row.shape),
        cells >= 0 if complete else None,
    )


def is_large(sample: Sample) -> bool:
    return bool(sample.responses.nnz > _MANY_RESPONSES)


def padded(sample: Sample, count: int) -> int:
    return max(1, int(count)) if is_large(sample) else padded_size(int(count))


def _strands(testlet: Ints, n_testlets: int) -> tuple[Ints, Ints]:
    """Each cell's row s, and each row's testlet. Cells in no testlet fill rows of their own."""
    loose = testlet < 0
    length = np.bincount(testlet[~loose]).max() if n_testlets else len(testlet)
    strand = np.where(loose, n_testlets + (np.cumsum(loose) - 1) // length, testlet)
    rows = np.arange(max(n_testlets, strand.max() + 1))
    return strand, np.where(rows < n_testlets, rows, -1)


def _rank_within(label: Ints) -> Ints:
    """How many earlier entries have the same label."""
    order = np.argsort(label, kind="stable")
    counts = np.bincount(label)
    rank = np.empty_like(order)
    rank[order] = np.arange(len(label)) - (np.cumsum(counts) - counts)[label[order]]
    return rank


def _local_responses(sample: Sample, pairs: Ints, place: Ints, width: int) -> Ints:
    """(persons, width), given the place in its booklet of each sorted (booklet, cell) pair."""
    n_cells = sample.responses.shape[1]
    n_pairs = sample.booklets.cells.shape[0] * n_cells
    lookup = None
    if n_pairs <= max(sample.responses.nnz, 10_000_000):
        lookup = np.zeros(n_pairs, np.int32)
        lookup[pairs] = place
    unmoved = np.array_equal(place, pairs % n_cells)
    if unmoved and width == n_cells and sample.responses.nnz == len(sample) * n_cells:
        return np.asarray(sample.responses.data, np.int8).reshape(-1, width)
    local = np.zeros((len(sample), width), np.int8)
    for batch in person_batches(sample.responses):
        part = rows_of(sample.responses, batch)
        columns = part.indices
        if not unmoved:
            pair = np.repeat(sample.booklets.of_person[batch] * n_cells, np.diff(part.indptr))
            pair += columns
            columns = place[np.searchsorted(pairs, pair)] if lookup is None else lookup[pair]
        shape = (part.shape[0], width)
        sparse.csr_array((part.data, columns, part.indptr), shape=shape).toarray(out=local[batch])
    return local


def block_size(counts: Ints, sizes: list[int], overhead: float) -> int:
    """Weighs padding against `overhead`, a block's fixed cost counted in persons."""
    distinct, times = np.unique(counts, return_counts=True)
    return min(sizes, key=lambda size: times @ -(-distinct // size) * (size + overhead))


def blocks_of_persons(label: Ints, size: int) -> Ints:
    """(blocks, size): persons of one label, and -1 for padding."""
    counts = np.bincount(label)
    spare = -counts % size
    persons = np.full(len(label) + spare.sum(), -1)
    places = np.arange(len(label)) + np.repeat(np.cumsum(spare) - spare, counts)
    persons[places] = np.argsort(label, kind="stable")
    return persons.reshape(-1, size)


def affine_entries(n_local: int) -> tuple[Ints, Ints]:
    """(d, e) of the means, and then of the lower triangle of the factor."""
    row, column = np.tril_indices(n_local)
    return np.append(np.arange(n_local), row), np.append(np.zeros(n_local, int), column + 1)


def varying_slots(layout: Layout, varies: Flags, sample: Sample) -> tuple[Slots, Ints, int]:
    """Each booklet's slots, their entries (booklets, s, n), and a bound on the loadings."""
    moves = (abs(layout.source) @ varies.astype(float) > 0)[layout.coefficients]
    is_loading = (moves & (np.arange(moves.shape[-1]) > 0)).reshape(*moves.shape[:2], -1)
    moves = moves.reshape(is_loading.shape)
    count = min(padded(sample, moves.sum(axis=2).max()), moves.shape[2])
    order = np.lexsort((~is_loading, ~moves), axis=2)[:, :, :count]
    entries = np.take_along_axis(layout.coefficients.reshape(moves.shape), order, axis=2)
    slots = (x.astype(np.int32) for x in np.unravel_index(order, layout.coefficients.shape[2:]))
    n_loadings = min(count, padded(sample, is_loading.sum(axis=2).max())) * int(is_loading.any())
    varying = np.where(np.take_along_axis(moves, order, axis=2), entries, -1)
    return Slots(*slots), varying, n_loadings


def local_entries(layout: Layout, slot_entries: Ints, group: Ints) -> Ints:
    """(blocks, s × m): the entry behind each local parameter of `louis.information`."""
    d, e = affine_entries(layout.affine.shape[2])
    both = np.concatenate([slot_entries, layout.affine[group][:, :, d, e]], axis=2)
    return both.reshape(len(group), -1)

"""A batch of persons' responses, and the derivatives of the families that scores need."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
from scipy import sparse

from irtlang.graph.arrays import Floats, Ints, Sparse, batches, complex_step, rows_of
from irtlang.graph.model import Cells
from irtlang.graph.sample import Sample, indicators
from irtlang.threads import WORKERS, serial_blas

_STEP = 1e-5


@dataclass(frozen=True)
class Batch:
    """Some persons of a sample, with their responses."""

    persons: Ints
    responses: Sparse  # (persons, cells)

    @cached_property
    def owner(self) -> Ints:
        """(responses,): the position in the batch of who gave each."""
        return np.repeat(np.arange(len(self.persons)), np.diff(self.responses.indptr))

    def take(self, positions: Ints) -> Batch:
        return Batch(self.persons[positions], _rows(self.responses, positions))

    def totals(self, by_response: Floats) -> Floats:
        """Sums (..., responses) to (persons, ...). Every person must have a response."""
        sums = np.add.reduceat(by_response, self.responses.indptr[:-1], axis=-1)
        return np.moveaxis(sums, -1, 0)

    def sum_chosen(self, table: Floats) -> Floats:
        """Sums (cells, categories, nodes) over each person's responses, to (nodes, persons)."""
        used, dense = self._dense
        _, width, n_nodes = table.shape
        if dense is None:
            sums = indicators(self.responses, width) @ table.reshape(-1, n_nodes)
            return np.ascontiguousarray(sums.T)
        codes = np.arange(1, dense.max() + 1, dtype=np.int8)
        chosen = (dense[:, None] == codes[:, None]).reshape(-1, len(self.persons)).astype(float)
        return np.asarray(table[used, : len(codes)].reshape(-1, n_nodes).T @ chosen)

    def sum_answered(self, table: Floats) -> Floats:
        """Sums (cells, nodes) over the cells that each person answered, to (nodes, persons)."""
        used, dense = self._dense
        if dense is None:
            return np.ascontiguousarray((self.responses.astype(bool) @ table).T)
        return np.asarray(table[used].T @ (dense > 0).astype(float))

    @cached_property
    def _dense(self) -> tuple[Ints, Ints | None]:
        """The cells in use, and the responses as (those cells, persons) unless they are sparse."""
        n_persons, n_cells = self.responses.shape
        if self.responses.nnz > 0.5 * n_persons * n_cells:
            return np.arange(n_cells), np.ascontiguousarray(self.responses.toarray().T)
        in_use = np.bincount(self.responses.indices, minlength=n_cells) > 0
        used = np.flatnonzero(in_use)
        if self.responses.nnz < 0.1 * n_persons * len(used):
            return used, None
        parts = (
            self.responses.data,
            (np.cumsum(in_use) - 1)[self.responses.indices],
            self.responses.indptr,
        )
        return used, np.ascontiguousarray(
            sparse.csr_array(parts, (n_persons, len(used))).toarray().T
        )


def over_batches(
    sample: Sample, size: int, function: Callable[[Batch], Floats], by_group: bool = False
) -> Floats:
    """Applies a function to batches of persons on all cores, and joins the results in order.

    Results have persons on their first axis. A batch holds few booklets, and those with the same
    cells lie together, unless `by_group`.
    """
    place, cells = sample.booklets.of_person, sample.booklets.cells
    if not by_group and sample.n_groups > 1:
        place = (cells @ np.random.default_rng(0).integers(1 << 44, size=cells.shape[1]))[place]
    order = np.argsort(place, kind="stable")
    parts = [order[batch] for batch in batches(len(sample), size)]

    def run(persons: Ints) -> Floats:
        return function(Batch(persons, _rows(sample.responses, persons)))

    def gathered(by_batch: Iterator[Floats]) -> Floats:
        first = next(by_batch)
        results = np.empty((len(sample), *first.shape[1:]))
        for persons, values in zip(parts, chain([first], by_batch)):
            results[persons] = values
        return results

    if len(parts) == 1:
        return gathered(map(run, parts))
    with serial_blas(), ThreadPoolExecutor(WORKERS) as pool:
        return gathered(pool.map(run, parts))


def _rows(responses: Sparse, rows: Ints) -> Sparse:
    if (np.diff(rows) == 1).all():
        return rows_of(responses, slice(rows[0], rows[-1] + 1))
    return responses[rows]


def slope(cells: Cells, which: Ints | slice, predictors: Floats, direction: Floats) -> Floats:
    """The derivative of every category's log-probability, along a direction of the predictors."""
    return complex_step(lambda x: cells.table(x, which), predictors, direction)


def bend(
    cells: Cells, which: Ints | slice, predictors: Floats, first: Floats, second: Floats
) -> Floats:
    """The second derivative of every category's log-probability, along two directions."""
    below, above = (slope(cells, which, predictors + s * second, first) for s in (-_STEP, _STEP))
    return (above - below) / (2 * _STEP)

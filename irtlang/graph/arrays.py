"""Array types, and the few array idioms that several stages share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.signedinteger[Any]]
Flags = NDArray[np.bool_]
Sparse = Any  # a scipy.sparse array
Tensor = Any  # a NumPy or a JAX array, in code that serves both

COMPLEX_STEP = 1e-30


def library(array: Tensor) -> Any:
    """`numpy` or `jax.numpy`, whichever the array belongs to."""
    return array.__array_namespace__()


def times(matrix: Sparse, dense: Tensor) -> Tensor:
    """`matrix @ dense`, for a SciPy matrix and either library."""
    if isinstance(dense, np.ndarray):
        return matrix @ dense
    entries, zeros = matrix.tocoo(), library(dense).zeros((matrix.shape[0], *dense.shape[1:]))
    return zeros.at[entries.row].add((dense[entries.col].T * entries.data).T)


def put(array: Tensor, index: Any, values: Tensor) -> Tensor:
    """The array with these values at the index. NumPy's is changed in place."""
    if isinstance(array, np.ndarray):
        array[index] = values
        return array
    return array.at[index].set(values)


def complex_step(function: Callable[[Tensor], Tensor], at: Floats, direction: Tensor) -> Floats:
    """The derivative of an analytic NumPy function along a direction, exact to rounding."""
    return np.asarray(function(at + 1j * COMPLEX_STEP * direction).imag / COMPLEX_STEP)


def batches(count: int, size: int) -> Iterator[slice]:
    size = max(1, size)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def padded_size(count: int) -> int:
    """The next of 1 to 8, 10, 12, 14, 16, 20, ...: few sizes let compiled code be reused."""
    step = 1 << max(0, int(count).bit_length() - 3)
    return max(1, -(-count // step) * step)


def ratio(above: Floats | float, below: Floats | float) -> Floats:
    """The quotient, or NaN where `below` is not positive."""
    return np.asarray(above / np.where(np.greater(below, 0), below, np.nan))


def distinct_rows(*columns: NDArray[Any]) -> tuple[Ints, Ints]:
    """For each row the number of its combination of values, and the first row of each."""
    n_rows = len(columns[0])
    index: Ints = np.zeros(n_rows, np.int64)
    count = min(1, n_rows)
    for column in columns:
        if count < n_rows and (column != column[0]).any():
            rank, size = _ranks(column)
            index, count = (rank, size) if count == 1 else _ranks(index * size + rank)
    first = np.full(count, n_rows * (count > 1))
    if count > 1:
        np.minimum.at(first, index, np.arange(n_rows))
    return index, first


def _ranks(values: NDArray[Any]) -> tuple[Ints, int]:
    """Each value's position among the distinct ones, and their number."""
    if values.dtype.kind == "i" and int(values.max()) - int(values.min()) < 4 * len(values):
        above = np.subtract(values, values.min(), dtype=np.int64)  # close together, so no sort
        rank = np.cumsum(np.bincount(above) > 0) - 1
        return rank.take(above), int(rank[-1]) + 1
    distinct, rank = np.unique(values, return_inverse=True)
    return rank, len(distinct)


def members_of(group: Ints, n_groups: int) -> list[Ints]:
    """For each group, its rows in order."""
    ends = np.cumsum(np.bincount(group, minlength=n_groups))
    return np.split(np.argsort(group, kind="stable"), ends[:-1])


def stored(matrix: Sparse, rows: slice) -> slice:
    """Where a CSR matrix keeps the entries of these rows."""
    return slice(matrix.indptr[rows.start], matrix.indptr[rows.stop])


def rows_of(matrix: Sparse, rows: slice) -> Sparse:
    """`matrix[rows]`, in a tenth of the time. It may share memory with `matrix`."""
    entries, starts = stored(matrix, rows), matrix.indptr[rows.start : rows.stop + 1]
    parts = matrix.data[entries], matrix.indices[entries], starts - starts[0]
    return sparse.csr_array(parts, shape=(len(starts) - 1, matrix.shape[1]))


def block_diagonal(blocks: Floats) -> Sparse:
    count, height, width = blocks.shape
    diagonal = np.arange(count + 1)
    shape = (count * height, count * width)
    return sparse.bsr_array((blocks, diagonal[:-1], diagonal), shape=shape).tocsr()


def membership(index: Ints, count: int, weights: Floats | None = None) -> Sparse:
    """A (rows, count) matrix with a row's weight in the column of its index; -1 gives none."""
    present = index >= 0
    values = np.ones(present.sum()) if weights is None else weights[present]
    starts = np.concatenate([[0], np.cumsum(present)])
    return sparse.csr_array((values, index[present], starts), shape=(len(index), count))


def components(count: int, left: Ints, right: Ints) -> Ints:
    """For each of `count` things, the lowest one that the links `left`–`right` connect it to."""
    label = np.arange(count)
    while (apart := label[left] != label[right]).any():
        left, right = left[apart], right[apart]
        low, high = np.minimum(label[left], label[right]), np.maximum(label[left], label[right])
        np.minimum.at(label, high, low)
        while (label != label[label]).any():
            label = label[label]
    return label

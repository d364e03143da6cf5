"""Symmetric matrices that are too large to form, and systems in them by conjugate gradients.

A marginal likelihood's information is close to block diagonal, but for a few directions such as a
shift of all items. So conjugate gradients need some tens of products, whatever the size.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from irtlang.graph.arrays import Floats, Ints, Sparse, batches, components, membership, rows_of
from irtlang.threads import on_threads

MOST_DENSE = 3000  # parameters, up to which the observed information is a plain matrix
_LONG_ROW = 64  # entries, as a level has that is minus the sum of all others
_LARGEST_BLOCK = 64
_MOST_STEPS = 2000
_MANY_ENTRIES = 4_000_000
_WEAK = 0.008  # of a correlation between columns


@dataclass(frozen=True, eq=False)
class Structured:
    """outer' (inner − less' less) outer + plus. All four are sparse."""

    inner: Sparse
    less: Sparse
    outer: Sparse
    plus: Sparse

    __array_ufunc__ = None  # so that NumPy leaves `@` and `+` to this class

    @classmethod
    def of(cls, inner: Sparse, less: Sparse | None = None) -> Structured:
        size = inner.shape[0]
        less = sparse.csr_array((0, size) if less is None else less)
        none = sparse.csr_array((size, size))
        return cls(sparse.csr_array(inner), less, sparse.eye_array(size, format="csr"), none)

    def __len__(self) -> int:
        return int(self.outer.shape[1])

    def __add__(self, other: Sparse | Structured) -> Structured:
        """Another `Structured` must have the same `outer`."""
        if not isinstance(other, Structured):
            return replace(self, plus=sparse.csr_array(self.plus + other))
        less = sparse.vstack([self.less, other.less], "csr")
        return Structured(self.inner + other.inner, less, self.outer, self.plus + other.plus)

    def __matmul__(self, right: Floats) -> Floats:
        moved = self.outer @ right
        product = self.inner @ moved
        for less in on_threads(lambda part: part.T @ (part @ moved), self._parts):
            product -= less
        return np.asarray(self._back @ product + self.plus @ right)

    def over(self, jacobian: Sparse) -> Structured:
        """jacobian' @ self @ jacobian."""
        plus = sparse.csr_array(jacobian.T @ self.plus @ jacobian)
        return replace(self, outer=sparse.csr_array(self.outer @ jacobian), plus=plus)

    def forms(self, rows: Sparse) -> Floats:
        """The diagonal of rows @ self @ rows'."""
        parts = [np.zeros(0)]
        for some in batches(rows.shape[0], 2000):
            moved = (part := rows[some]) @ self._back
            form = (moved @ self.inner * moved).sum(axis=1) + (part @ self.plus * part).sum(axis=1)
            parts.append(form - (moved @ self._by_column).power(2).sum(axis=1))
        return np.concatenate(parts)

    def diagonal(self) -> Floats:
        return self.forms(sparse.eye_array(len(self), format="csr"))

    def toarray(self) -> Floats:
        less = self.less @ self.outer
        if less.nnz > 0.05 * np.prod(less.shape):
            less = less.toarray()
        matrix = (self._back @ self.inner @ self.outer + self.plus).toarray()
        return np.asarray(matrix - less.T @ less)

    @cached_property
    def far_reaching(self) -> Sparse:
        """(some, columns): what ties many columns together, as a sum that is held at 0 does."""
        long = np.flatnonzero(np.diff(self.outer.indptr) > _LONG_ROW)
        met = self.inner[long] - self._by_column[long] @ self.less
        parts = self.outer[long], met @ self.outer, membership(self._long_columns, len(self))
        return sparse.vstack(parts, "csr")

    @cached_property
    def _long_columns(self) -> Ints:
        """Those that meet many others, as an item does that all raters mark. The longest first."""
        lengths = np.bincount(self._near[0].col, minlength=len(self))
        order = np.argsort(-lengths, kind="stable")
        return order[lengths[order] > max(_LONG_ROW, 8 * np.median(lengths))]

    @cached_property
    def _near(self) -> tuple[Sparse, Floats]:
        """The sparse part of this matrix, and each entry's size as a correlation."""
        is_short = np.diff(self.outer.indptr) <= _LONG_ROW
        outer = sparse.diags_array(1.0 * is_short) @ self.outer
        near = sparse.coo_array(outer.T @ self.inner @ outer + self.plus)
        size = np.sqrt(np.abs(near.diagonal())) + 1e-100
        return near, np.abs(near.data) / size[near.row] / size[near.col]

    @cached_property
    def blocks(self) -> Sparse:
        """A block diagonal matrix near this one, which keeps the columns that go together most."""
        near, strength = self._near
        for least in (0.05, 0.15, 0.3, 0.6, np.inf):
            label = components(len(self), near.row[strength > least], near.col[strength > least])
            if np.bincount(label).max() <= _LARGEST_BLOCK:
                break
        kept = label[near.row] == label[near.col]
        return sparse.csr_array((near.data[kept], (near.row[kept], near.col[kept])), near.shape)

    @cached_property
    def roots(self) -> tuple[Sparse, Sparse]:
        """R and its inverse's transpose W: R R' is about `blocks`, and W W' its inverse."""
        size = np.sqrt(np.abs(self.blocks.diagonal()))
        size[size < 1e-50] = 1.0
        up, down = sparse.diags_array(size), sparse.diags_array(1 / size)
        scaled = down @ self.blocks @ down
        return (
            sparse.csr_array(up @ by_eigenvalues(scaled, lambda x: (abs(x) + 1e-9) ** 0.5)),
            sparse.csr_array(down @ by_eigenvalues(scaled, lambda x: (abs(x) + 1e-9) ** -0.5)),
        )

    @cached_property
    def rough_inverse(self) -> Sparse:
        return sparse.csr_array(self.roots[1] @ self.roots[1].T)

    @cached_property
    def better_inverse(self) -> Sparse:
        """`rough_inverse` after one Newton step, which brings in each column's neighbours."""
        (near, strength), rough = self._near, self.rough_inverse
        is_long = np.bincount(self._long_columns, minlength=len(self)) > 0
        kept = (strength > _WEAK) & ~is_long[near.row] & ~is_long[near.col]
        some = sparse.csr_array((near.data[kept], (near.row[kept], near.col[kept])), near.shape)
        return sparse.csr_array(rough - rough @ (some - some * (self.blocks != 0)) @ rough)

    @cached_property
    def _back(self) -> Sparse:
        return self.outer.T.tocsr()

    @cached_property
    def _parts(self) -> list[Sparse]:
        """`less`, in enough pieces to share among the cores if it is large."""
        count = 8 if self.less.nnz > _MANY_ENTRIES else 1
        size = -(-self.less.shape[0] // count)
        return [rows_of(self.less, some) for some in batches(self.less.shape[0], size)]

    @cached_property
    def _by_column(self) -> Sparse:
        return self.less.T.tocsr()

    def solve(self, right: Floats, tolerance: float = 1e-10) -> Floats:
        """Preconditioned conjugate gradients on all columns at once. SciPy's takes one at a time.

        A column stops where the matrix has no curvature.
        """
        residual = np.array(right.reshape(len(right), -1), order="C")
        solution, direction = np.zeros_like(residual), self.rough_inverse @ residual
        size = _dots(residual, direction)
        small = tolerance**2 * size
        for _ in range(_MOST_STEPS):
            curvature = _dots(direction, product := self @ direction)
            if not (goes_on := (size > small) & (curvature > 0)).any():
                break
            length = np.divide(size, curvature, out=np.zeros_like(size), where=goes_on)
            solution += length * direction
            residual -= length * product
            previous, size = size, goes_on * _dots(residual, step := self.rough_inverse @ residual)
            direction *= np.divide(size, previous, out=np.zeros_like(size), where=goes_on)
            direction += step
        return solution.reshape(right.shape)

    def least_ratios(self, other: Structured, count: int = 2) -> tuple[Floats, Floats]:
        """The lowest generalised eigenvalues against a positive definite matrix, and vectors."""
        from scipy.sparse.linalg import lobpcg

        whiten = other.roots[1]
        left, right = (lambda x, m=m: whiten.T @ (m @ (whiten @ x)) for m in (self, other))
        start = np.random.default_rng(0).normal(size=(len(self), count))
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of the tolerance
            ratios, vectors = lobpcg(left, start, right, tol=2e-4, maxiter=60, largest=False)
        return ratios, whiten @ vectors


def by_eigenvalues(matrix: Sparse, function: Callable[[Floats], Floats]) -> Sparse:
    """A function of a symmetric matrix whose columns fall into small, unrelated sets."""
    entries = sparse.coo_array(matrix)
    entries.sum_duplicates()
    label = components(matrix.shape[0], entries.row, entries.col)
    size = np.bincount(label)[label]
    order = np.lexsort((label, size))
    total = sparse.csr_array(matrix.shape)
    for width in np.unique(size):
        members, place = order[size[order] == width].reshape(-1, width), np.zeros_like(label)
        place[members.ravel()] = np.arange(members.size)
        blocks, own = np.zeros((members.size, width)), size[entries.row] == width
        blocks[place[entries.row[own]], place[entries.col[own]] % width] = entries.data[own]
        values, vectors = np.linalg.eigh(blocks.reshape(-1, width, width))
        result = (vectors * function(values)[:, None]) @ vectors.mT
        places = np.repeat(members, width), np.tile(members, width).ravel()
        total += sparse.csr_array((result.ravel(), places), matrix.shape)
    return total


def _dots(left: Floats, right: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->j", left, right))

"""Symmetric systems and null spaces, scaled so that the units of a parameter do not matter."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy import linalg, sparse

from irtlang.graph.arrays import Floats, Sparse, membership
from irtlang.graph.structured import Structured

_DEPENDENT = 1e-11  # the share of a column's square that the others leave unexplained
_CANCELLED = 1e-8  # of the sizes of its terms, a sum is 0
_FEW_UNKNOWNS = 300  # that a dense factorisation takes in no time
_SHORT_ROW = 16
_FEW_COLUMNS = 1000


@dataclass(frozen=True, slots=True)
class Factored:
    """A positive definite matrix, as `lower` @ `lower`'."""

    lower: Floats

    @property
    def direct(self) -> Factored:
        return self

    def diagonal(self) -> Floats:
        return np.asarray((self.lower**2).sum(axis=1))

    def toarray(self) -> Floats:
        return np.asarray(self.lower @ self.lower.T)

    def solve(self, right: Floats) -> Floats:
        return np.asarray(linalg.cho_solve((self.lower, True), right, check_finite=False))

    def inverse(self) -> Floats:
        if not self.lower.size:
            return self.lower
        half = np.tril(linalg.lapack.dpotri(self.lower, lower=True)[0])
        return np.asarray(half + np.tril(half, -1).T)

    def whiten(self, matrix: Floats) -> Floats:
        half = linalg.solve_triangular(self.lower, matrix, lower=True, check_finite=False)
        return np.asarray(
            linalg.solve_triangular(self.lower, half.T, lower=True, check_finite=False)
        )

    def unwhiten(self, directions: Floats) -> Floats:
        return np.asarray(linalg.solve_triangular(self.lower, directions, lower=True, trans="T"))


@dataclass(frozen=True)
class Iterative:
    """As `Factored`, for a matrix whose factor would cost more than many solves without it."""

    matrix: Structured

    @cached_property
    def direct(self) -> Factored:
        return factor_damped(self.toarray())

    def diagonal(self) -> Floats:
        return self.matrix.diagonal()

    def toarray(self) -> Floats:
        return self.matrix.toarray()

    def solve(self, right: Floats) -> Floats:
        return self.matrix.solve(right)


Solver: TypeAlias = Factored | Iterative


def solver(matrix: Structured) -> Solver:
    """For a matrix that is semi-definite but for rounding."""
    is_cheap = len(matrix) > _FEW_COLUMNS and matrix.inner.nnz < 0.02 * len(matrix) ** 2
    return Iterative(matrix) if is_cheap else factor_damped(matrix.toarray())


def factor(matrix: Floats) -> Factored | None:
    """None unless the matrix is positive definite."""
    try:
        return Factored(linalg.cholesky(matrix, lower=True))
    except (linalg.LinAlgError, ValueError):
        return None


def factor_damped(matrix: Floats) -> Factored:
    """For a matrix that is semi-definite but for rounding."""
    diagonal = np.abs(np.diag(matrix)) + 1e-100
    for damping in (1e-13, 1e-10, 1e-6, 1e-2):
        if (factored := factor(matrix + np.diag(damping * diagonal + 1e-30))) is not None:
            return factored
    return Factored(np.diag(np.sqrt(diagonal)))


def null_space(gram: Floats) -> Floats:
    """(columns, nullity): a basis of the combinations of a design's columns that vanish."""
    if not len(gram):
        return np.zeros((0, 0))
    size = np.sqrt(np.maximum(np.diag(gram), 0.0))
    size[size < 1e-150] = 1.0
    upper, order, rank, _ = linalg.lapack.dpstrf(gram / np.outer(size, size), tol=_DEPENDENT)
    basis = np.zeros((len(gram), len(gram) - rank))
    basis[order[rank:] - 1] = np.eye(len(gram) - rank)
    if 0 < rank < len(gram):
        basis[order[:rank] - 1] = -linalg.solve_triangular(upper[:rank, :rank], upper[:rank, rank:])
    basis[np.abs(basis) < 1e-7] = 0.0
    return np.asarray(basis / size[:, None])


def sparse_null_space(design: Sparse) -> Floats:
    """`null_space`, from the design itself. Elimination first leaves few columns of many."""
    substitutions, rng = [], np.random.default_rng(0)
    design = sparse.csr_array(design, copy=True)
    design.eliminate_zeros()
    while design.shape[1] > _FEW_UNKNOWNS and design.nnz:
        substitutions.append(last := _substitution(design, rng))
        design = without_rounding(design, last)
        if last.shape[1] > 0.97 * last.shape[0]:
            break
    basis = null_space(_gram(design))
    for substitution in reversed(substitutions):
        size = abs(substitution) @ np.abs(basis)
        basis = substitution @ basis
        basis[np.abs(basis) < _CANCELLED * size] = 0.0
    return basis


def without_rounding(left: Sparse, right: Sparse) -> Sparse:
    """The product, with 0 wherever its terms cancel but for rounding."""
    product = sparse.csr_array(left @ right)
    is_real = abs(product) - _CANCELLED * (abs(left) @ abs(right)) > 0
    return sparse.csr_array(product * is_real)


def _gram(design: Sparse) -> Floats:
    """A level that is minus the sum of all others makes full rows, which multiply best as such."""
    is_full = np.diff(design.indptr) > design.shape[1] / 4
    full, rest = design[is_full].toarray(), design[~is_full]
    return np.asarray(full.T @ full + (rest.T @ rest).toarray())


def _substitution(design: Sparse, rng: np.random.Generator) -> Sparse:
    """(columns, fewer): a round of Gaussian elimination, as all unknowns in terms of the others.

    Each short row is solved for its rarest unknown, such as a rater beside an item and a step.
    """
    size, entries, lengths = design.shape[1], design.tocoo(), np.diff(design.indptr)
    rarity = (np.bincount(entries.col, minlength=size) + rng.random(size))[entries.col]
    starts, taken = design.indptr[:-1][lengths > 0], lengths[lengths > 0]
    rarest = np.minimum.reduceat(rarity, starts).repeat(taken)
    largest = np.maximum.reduceat(np.abs(entries.data), starts).repeat(taken)
    is_sound = (np.abs(entries.data) > 0.01 * largest) & (lengths[entries.row] <= _SHORT_ROW)
    pivots = np.flatnonzero((rarity == rarest) & is_sound)
    pivots = pivots[np.argsort(lengths[entries.row[pivots]], kind="stable")]
    pivots = pivots[np.unique(entries.col[pivots], return_index=True)[1]]
    # No row may hold another's unknown. Half of those that do give way first, which frees others.
    for share in (0.5, 1.0):
        is_solved = np.bincount(entries.col[pivots], minlength=size)
        clashes = design[entries.row[pivots]].astype(bool) @ is_solved > 1
        pivots = pivots[~(clashes & (rng.random(len(pivots)) < share))]
    rows = membership(entries.col[pivots], size, 1 / entries.data[pivots]).T
    others = np.setdiff1d(np.arange(size), entries.col[pivots])
    return sparse.csr_array(sparse.eye_array(size) - rows @ design[entries.row[pivots]])[:, others]

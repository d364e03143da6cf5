"""Symmetric systems and null spaces, scaled so that the units of a parameter do not matter."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from irtlang.graph.arrays import Floats, Ints, Sparse

_DEPENDENT = 1e-11  # the share of a column's square that the others leave unexplained
_CANCELLED = 1e-8  # of the sizes of its terms, a sum is 0
_MOST_TURNS = 20


@dataclass(frozen=True, slots=True)
class Factored:
    """A positive definite matrix, as `lower` @ `lower`'."""

    lower: Floats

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
    """`null_space`, from the design itself."""
    left = _open_columns(design)
    some = null_space(_gram(design[:, left].tocsr()))
    basis = np.zeros((design.shape[1], some.shape[1]))
    basis[left] = some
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


def _open_columns(design: Sparse) -> Ints:
    """A row with one unknown settles it. In turn, that leaves few for the dense factorisation."""
    size, left = abs(design), np.ones(design.shape[1], bool)
    present, clear = size > 0, 1e-4 * np.sqrt((size**2).sum(axis=0))
    for _ in range(_MOST_TURNS):
        if not (settled := left & (size.T @ (present @ (1.0 * left) == 1) > clear)).any():
            break
        left &= ~settled
    return np.flatnonzero(left)

"""The covariance of estimates under a sample design: H⁻¹ C'C H⁻¹, for the scores' contrasts C."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import sparse

from irtlang.estimation.large_covariance import LargeCovariance
from irtlang.graph.arrays import Floats, Ints, Sparse, batches

_CANCELLED = 1e-3  # a score's variance over its information, where one cluster has all of it


@dataclass(frozen=True, slots=True)
class Meat:
    """Rows over the coordinates, whose squares sum to the variance of the total score.

    The scores of a parameter that one cluster alone informs, such as a school's own mean, cancel
    at the maximum. Such `confined` parameters get the model's variance `within` that cluster.
    """

    between: Floats
    within: Floats
    confined: Ints


def meat_of(contrasts: Floats, observed: Floats, moves: Sparse, d_point: Sparse) -> Meat:
    """From the scores' contrasts, the information and each parameter's move, over the point."""
    along = moves.T @ observed
    information = np.asarray(moves.T.multiply(along).sum(axis=1))
    confined = np.flatnonzero(((contrasts @ moves) ** 2).sum(axis=0) < _CANCELLED * information)
    sizes, axes = np.linalg.eigh(along[confined] @ moves[:, confined])
    kept = sizes > 1e-9 * sizes.max(initial=0.0)
    within = (axes[:, kept] / np.sqrt(sizes[kept])).T @ along[confined]
    return Meat(contrasts @ d_point, within @ d_point, confined)


@dataclass(frozen=True, eq=False)
class Sandwich:
    """Stands for the covariance on the right of `@`. Its factors are smaller, and can be joined."""

    between: Floats | Sparse  # (the design's contrasts, coordinates)
    within: Floats | Sparse
    model: Floats | Sparse  # H⁻¹: the covariance for independent persons of equal weight
    effects: Floats  # the sum of the design effects, H⁻¹ C'C's eigenvalues, and of their squares
    confined: Ints

    __array_ufunc__ = None  # so that NumPy leaves `@` to this class

    def __rmatmul__(self, rows: Floats | Sparse) -> Floats | Sparse:
        between, within = ((rows @ root.T) @ root for root in (self.between, self.within))
        return between + within


Covariance: TypeAlias = "Floats | Sparse | Sandwich | LargeCovariance"


def variances(covariance: Covariance, rows: Sparse) -> Floats:
    """The diagonal of rows @ covariance @ rows'."""
    if isinstance(covariance, LargeCovariance):
        return covariance.variances(rows)
    parts = (rows[batch] for batch in batches(rows.shape[0], 1000))
    return np.concatenate([part.multiply(part @ covariance).sum(axis=1) for part in parts])


def sandwich(bread: Floats, meat: Meat) -> Sandwich:
    between, within = meat.between @ bread, meat.within @ bread
    ratios = between.T @ meat.between + within.T @ meat.within
    effects = np.array([np.trace(ratios), np.vdot(ratios, ratios.T)])
    return Sandwich(between, within, bread, effects, meat.confined)


def joined(parts: Sequence[Sandwich], parameters: Sequence[Ints], model: Sparse) -> Sandwich:
    """Of parts that were fitted apart, with `between` sparse. Shared clusters make them covary."""
    return Sandwich(
        sparse.hstack([part.between for part in parts], format="csr"),
        sparse.block_diag([sparse.csr_array(part.within) for part in parts], format="csr"),
        model,
        np.sum([part.effects for part in parts], axis=0),
        np.concatenate([own[part.confined] for part, own in zip(parts, parameters)]),
    )

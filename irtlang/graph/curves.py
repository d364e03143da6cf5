"""Cells along one standard normal trait u, with their derivatives in the point.

These tables are small, and their families analytic, so the complex step differentiates them.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from irtlang.graph.arrays import COMPLEX_STEP, Floats, Ints, Sparse, block_diagonal, membership
from irtlang.graph.model import Cells

ZERO, ONE = -1, -2  # indices of the constants, in the place of a parameter's
_STEP = 1e-5


@dataclass(frozen=True)
class Curves:
    """Curve c is cell c at θ = point[mean[c]] + point[sd[c]] × u, where the cells have a θ.

    Tables and counts are (curves, nodes, categories).
    """

    cells: Cells
    mean: Ints
    sd: Ints

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def sloped(self) -> bool:
        return bool(self.cells.constant.shape[2] > 1)

    def at(self, point: Floats, u: Floats) -> Traced:
        """Without a θ there is one node, whatever `u` is."""
        coefficients = self.cells.coefficients(point)
        if not self.sloped:
            return Traced(self, np.zeros(1), coefficients, np.ones((len(self), 1, 1)))
        values = np.append(point, [1.0, 0.0])
        theta = values[self.mean, None] + values[self.sd, None] * u
        return Traced(self, u, coefficients, np.stack([np.ones_like(theta), theta], axis=1))

    @cached_property
    def transposed_design(self) -> Sparse:
        return self.cells.design.T.tocsr()


@dataclass(frozen=True)
class Traced:
    """Curves at one point, on some nodes."""

    curves: Curves
    u: Floats
    coefficients: Floats  # (curves, predictors, terms)
    terms: Floats  # (curves, terms, nodes): 1, then θ

    @cached_property
    def log_p(self) -> Floats:
        return self._table(self._predictors)

    @cached_property
    def slopes(self) -> Floats:
        """(curves, nodes, categories, predictors)."""
        return self._slopes(self._predictors)

    def gradient(self, counts: Floats) -> Floats:
        """Of Σ counts × log_p."""
        residuals = np.einsum("cqk,cqkw->cwq", counts, self.slopes)
        gradient = self.curves.transposed_design @ (residuals @ self.terms.mT).ravel()
        if self.curves.sloped:
            by_theta = np.einsum("cwq,cw->cq", residuals, self.coefficients[:, :, 1])
            gradient = np.append(gradient, [0.0, 0.0])
            np.add.at(gradient, self.curves.mean, by_theta.sum(axis=1))
            np.add.at(gradient, self.curves.sd, by_theta @ self.u)
            gradient = gradient[:-2]
        return np.asarray(gradient)

    @cached_property
    def jacobian(self) -> Sparse:
        """(log_p.size, parameters)."""
        return block_diagonal(self.slopes.reshape(-1, *self.slopes.shape[2:])) @ self._d_predictors

    def hessian(self, counts: Floats) -> Sparse:
        """Of Σ counts × log_p."""
        n_predictors = self.slopes.shape[3]
        linear = self.curves.cells.identity[:, None, None, None]
        steps = _STEP * np.eye(n_predictors)[:, :, None, None] * ~linear[..., 0, 0]
        changes = [
            self._slopes(self._predictors + step) - self._slopes(self._predictors - step)
            for step in steps
        ]
        bends = np.einsum("cqk,vcqkw->cqvw", counts, np.array(changes) / (2 * _STEP))
        bends -= linear * ((self.slopes.mT * counts[:, :, None]) @ self.slopes)
        d = self._d_predictors
        hessian = d.T @ (block_diagonal(bends.reshape(-1, n_predictors, n_predictors)) @ d)
        if self.curves.sloped:  # a loading multiplies θ
            residuals = np.einsum("cqk,cqkw->cqw", counts, self.slopes).ravel()
            cross = self._d_coefficients(1).T @ sparse.diags_array(residuals) @ self._d_theta
            hessian += cross + cross.T
        return hessian

    @cached_property
    def information_on_u(self) -> Floats:
        """(curves, nodes): Fisher's, from one response."""
        sd = np.ptp(self.terms[:, 1], axis=1) / np.ptp(self.u)
        along = np.einsum("cqkw,cw->cqk", self.slopes, self.coefficients[:, :, 1] * sd[:, None])
        return np.asarray((np.exp(self.log_p) * along**2).sum(axis=2))

    @cached_property
    def _predictors(self) -> Floats:
        """(predictors, curves, nodes)."""
        return np.moveaxis(self.coefficients @ self.terms, 1, 0)

    def _table(self, predictors: Floats) -> Floats:
        return np.asarray(np.moveaxis(self.curves.cells.table(predictors), 0, 2))

    def _slopes(self, predictors: Floats) -> Floats:
        nudges = 1j * COMPLEX_STEP * np.eye(len(predictors))[:, :, None, None]
        return np.stack([self._table(predictors + n).imag / COMPLEX_STEP for n in nudges], axis=3)

    @cached_property
    def _rows(self) -> Ints:
        """The curve, node and predictor of each row of the derivatives below."""
        shape = len(self.curves), len(self.u), self.coefficients.shape[1]
        rows: Ints = np.indices(shape).reshape(3, -1)
        return rows

    def _d_coefficients(self, term: int) -> Sparse:
        curve, _, predictor = self._rows
        entry = np.ravel_multi_index((curve, predictor, term), self.coefficients.shape)
        return self.curves.cells.design[entry]

    @cached_property
    def _d_theta(self) -> Sparse:
        (curve, node, _), n_parameters = self._rows, self.curves.cells.design.shape[1]
        by_sd = membership(self.curves.sd[curve], n_parameters, self.u[node])
        return membership(self.curves.mean[curve], n_parameters) + by_sd

    @cached_property
    def _d_predictors(self) -> Sparse:
        if not self.curves.sloped:
            return self.curves.cells.design
        curve, node, predictor = self._rows
        return (
            self._d_coefficients(0)
            + sparse.diags_array(self.terms[curve, 1, node]) @ self._d_coefficients(1)
            + sparse.diags_array(self.coefficients[curve, predictor, 1]) @ self._d_theta
        )

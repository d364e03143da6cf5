"""The unbounded coordinates that the optimiser moves, one for each free parameter.

A variance is a square, an asymptote a squared sine, and correlations come from angles. Each
bound is then an ordinary stationary point, which Newton's method reaches as quickly as any other.
Those coordinates are *curved*; all others are the parameter's own value.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from irtlang.estimation.units import parameter_units
from irtlang.graph.arrays import (
    COMPLEX_STEP,
    Flags,
    Floats,
    Ints,
    Sparse,
    Tensor,
    batches,
    components,
    library,
    put,
    times,
)
from irtlang.graph.model import ModelGraph

# The roles whose coordinates are curved, and a range in which those give each value once.
CURVED = {
    "asymptote": (0, np.pi / 2),
    "variance": (0, np.inf),
    "covariance": (-np.pi / 2, np.pi / 2),
}
_VALUES_AT_A_TIME = 500_000


@dataclass(frozen=True, slots=True)
class Position:
    """Parameter values and the backend's point, with their Jacobians in the coordinates."""

    values: Floats
    point: Floats
    d_values: Sparse
    d_point: Sparse


class _Covariance(NamedTuple):
    """That of one pair of dimensions, in every group."""

    other: int  # the earlier dimension
    entries: Ints
    column: Ints  # its coordinate; -1 where it is not free
    as_correlation: Flags
    depends: Sparse | None  # its rows of the constraints, unless it is free in every group


class Coordinates:
    def __init__(self, graph: ModelGraph) -> None:
        self._graph = graph
        self._matrix = graph.constraints.matrix
        self._free_roles = graph.roles[graph.constraints.free]
        curved_rows = np.isin(graph.roles, list(CURVED))
        self.curved = np.flatnonzero(np.isin(self._free_roles, list(CURVED)))
        self.units = parameter_units(graph)
        own = self.units[graph.constraints.free]
        self._stretch = np.where(self._free_roles == "variance", np.sqrt(own), 1.0)
        self._straight = (sparse.diags_array(1.0 * ~curved_rows) @ self._matrix).tocoo()
        self._column = np.full(len(graph.parameters), -1)
        self._column[graph.constraints.free] = np.arange(len(self))
        self._rows = np.flatnonzero(curved_rows)
        self.nudges, self._nudged = self._colours()
        index = graph.latent.factor_index
        self._of_variances = self._matrix[np.einsum("gdd->dg", index).ravel()]
        self._of_sds = abs(self._of_variances).sqrt()  # for variances tied to one coordinate

    def __len__(self) -> int:
        return len(self._free_roles)

    @cached_property
    def _covariances(self) -> list[list[_Covariance]]:
        """Row by row. Slicing a sparse matrix costs more than all the arithmetic of a search."""
        index, correlations = self._graph.latent.factor_index, self._graph.constraints.correlations

        def covariance(j: int, entries: Ints) -> _Covariance:
            column, as_correlation = self._column[entries], np.isin(entries, list(correlations))
            depends = None if (column >= 0).all() else self._matrix[entries]
            return _Covariance(j, entries, column, as_correlation[:, None], depends)

        return [
            [covariance(j, index[:, i, j]) for j in range(i) if index[0, i, j] >= 0]
            for i in range(index.shape[1])
        ]

    def at(self, x: Floats) -> Position:
        if not len(self.curved):
            (values, point), moved = self._at_zero, self._matrix @ x
            return Position(values[:, 0] + moved, point[:, 0] + moved, self._matrix, self._matrix)
        values, point = self.expand(x[:, None])
        slopes = self.expand(x[:, None] + 1j * COMPLEX_STEP * self.nudges)
        d_values, d_point = (self._jacobian(s.imag / COMPLEX_STEP) for s in slopes)
        return Position(values[:, 0], point[:, 0], d_values, d_point)

    def curvature(self, x: Floats, by_values: Floats, by_point: Floats) -> Sparse:
        """The Hessian of by_values · values + by_point · point."""
        count, rows = self.nudges.shape[1], self._rows
        hessian = sparse.csr_array((len(x), len(x)))
        for some in batches(count, _VALUES_AT_A_TIME // (2 * count * len(by_values) + 1)):
            steps = np.multiply.outer(self.nudges[:, some], [-1e-6, 1e-6])[..., None]
            around = x[:, None, None, None] + steps + 1j * COMPLEX_STEP * self.nudges[:, None, None]
            values, point = (y[rows].imag for y in self.expand(around.reshape(len(x), -1)))
            slopes = by_values[rows, None] * values + by_point[rows, None] * point
            change = np.diff(slopes.reshape(len(rows), -1, 2, count), axis=2)[:, :, 0]
            first, second = np.broadcast_arrays(self._nudged[:, some, None], self._nudged[:, None])
            real = (first >= 0) & (second >= 0)
            entries = change[real] / (2e-6 * COMPLEX_STEP)
            hessian += sparse.csr_array((entries, (first[real], second[real])), hessian.shape)
        return (hessian + hessian.T) / 2

    def of(self, values: Floats) -> Floats:
        """The coordinates of these values, as far as the constraints allow them."""
        x = values[self._graph.constraints.free].copy()
        variance = self._free_roles == "variance"
        asymptote = self._free_roles == "asymptote"
        x[variance], x[asymptote] = np.sqrt(x[variance]), np.arcsin(np.sqrt(x[asymptote]))
        for index in self._graph.latent.factor_index:
            covariance = np.append(values, 0.0)[np.maximum(index, index.T)]
            sd = np.sqrt(np.maximum(np.diag(covariance), 1e-12))
            size, axes = np.linalg.eigh(covariance / np.outer(sd, sd))
            rows = np.linalg.cholesky((axes * np.maximum(size, 1e-4)) @ axes.T)
            left = np.sqrt(np.cumsum(rows[:, ::-1] ** 2, axis=1)[:, ::-1])
            for i, j in zip(*np.nonzero(np.tril(index >= 0, -1))):
                if (column := self._column[index[i, j]]) >= 0:
                    x[column] = np.arcsin(rows[i, j] / left[i, j])
        return np.asarray(x / self._stretch)

    @cached_property
    def _at_zero(self) -> tuple[Floats, Floats]:
        return self.expand(np.zeros((len(self), 1)))

    @np.errstate(invalid="ignore", divide="ignore")  # NaN tells the line search to turn back
    def expand(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Values and points (parameters, batch) for coordinates (free, batch).

        They may be NumPy's, real or complex, or JAX's.
        """
        xp, constraints, index = (
            library(x),
            self._graph.constraints,
            self._graph.latent.factor_index,
        )
        roles, x = self._free_roles, x * self._stretch[:, None]
        squared, bounded = (np.flatnonzero(roles == role) for role in ("variance", "asymptote"))
        free = put(put(x.copy(), squared, x[squared] ** 2), bounded, xp.sin(x[bounded]) ** 2)
        values = constraints.offset[:, None] + times(self._matrix, free)
        point = values.copy()

        # A standard deviation keeps its coordinate's sign, so that it passes smoothly through 0.
        variances = np.einsum("gdd->dg", index)
        depends = self._of_variances
        tied = (np.diff(depends.indptr) == 1) & (constraints.offset[variances.ravel()] == 0)
        roots = xp.sqrt(xp.where(tied[:, None], 1.0, values[variances.ravel()]))
        sd = xp.where(tied[:, None], times(self._of_sds, x), roots)
        sd = sd.reshape(*variances.shape, x.shape[1])

        unit = xp.zeros((len(sd), *sd.shape), x.dtype)  # rows of the correlations' factor
        angles = xp.concat([x[self.curved], xp.zeros((1, x.shape[1]))])
        sines, cosines = xp.sin(angles), xp.cos(angles)
        for i, covariances in enumerate(self._covariances):
            left = xp.ones_like(sd[i])
            for j, entries, column, as_correlation, depends in covariances:
                angle, is_free = np.searchsorted(self.curved, column), (column >= 0)[:, None]
                sine, cosine, scale = sines[angle], cosines[angle], sd[i] * sd[j]
                stated = xp.where(as_correlation, xp.where(scale.real < 0, -1, 1), scale)
                known = (unit[i, :j] * unit[j, :j]).sum(axis=0)
                value = stated * (known + sine * left * unit[j, j])
                free = put(free, column[column >= 0], value[column >= 0])
                if depends is not None:
                    value = constraints.offset[entries, None] + times(depends, free)
                    rest = _ratio(value, stated, is_free) - known
                    needed = _ratio(rest, left * unit[j, j], is_free)
                    sine = xp.where(is_free, sine, needed)
                    cosine = xp.where(is_free, cosine, xp.sqrt(1 - needed**2))
                unit, left = put(unit, (i, j), left * sine), left * cosine
                values = put(values, entries, scale * (known + unit[i, j] * unit[j, j]))
                point = put(point, entries, sd[i] * unit[i, j])
            unit, point = put(unit, (i, i), left), put(point, variances[i], sd[i] * left)
        return values, point

    def _parts(self) -> Ints:
        """A label for each parameter; curved ones with different labels are unrelated."""
        constraints, index = self._graph.constraints, self._graph.latent.factor_index
        depends = self._matrix[self._rows].tocoo()
        group, row, column = np.nonzero(index >= 0)
        entry = index[group, row, column]
        return components(
            len(self._graph.parameters),
            np.concatenate([self._rows[depends.row], entry, entry]),
            np.concatenate(
                [
                    constraints.free[depends.col],
                    index[group, row, row],
                    index[group, column, column],
                ]
            ),
        )

    def _colours(self) -> tuple[Floats, Ints]:
        """Unrelated coordinates are nudged together, so a Jacobian costs a few evaluations.

        Returns the nudges (free, colours), and the coordinate behind each (curved row, colour).
        """
        part = self._parts()
        members: dict[int, list[int]] = {}
        for column in self.curved.tolist():
            members.setdefault(part[self._graph.constraints.free[column]], []).append(column)
        n_colours = max(map(len, members.values()), default=0)
        nudges = np.zeros((len(self), n_colours))
        nudged = np.full((len(part), n_colours), -1)
        for label, columns in members.items():
            nudges[columns, np.arange(len(columns))] = 1.0
            nudged[label, : len(columns)] = columns
        return nudges, nudged[part[self._rows]]

    def _jacobian(self, by_colour: Floats) -> Sparse:
        order, rows, colours, columns, starts = self._pattern
        entries = np.append(self._straight.data, by_colour[rows, colours])[order]
        jacobian = sparse.csr_array((entries, columns, starts), self._matrix.shape, copy=True)
        jacobian.eliminate_zeros()
        return jacobian

    @cached_property
    def _pattern(self) -> tuple[Ints, ...]:
        """How the straight entries and then the nudged ones make up a CSR matrix."""
        row, colours = np.nonzero(self._nudged >= 0)
        rows = np.append(self._straight.row, self._rows[row])
        columns = np.append(self._straight.col, self._nudged[row, colours])
        order = np.lexsort((columns, rows))
        starts = np.searchsorted(rows[order], np.arange(self._matrix.shape[0] + 1))
        return order, self._rows[row], colours, columns[order], starts


def _ratio(top: Tensor, bottom: Tensor, unused: Tensor) -> Tensor:
    """top / bottom, or 0 where it is `unused`.

    0 / 0 is 0 too: a covariance fixed at 0 asks nothing of a dimension without variance.
    """
    xp = library(top)
    return xp.where(unused, 0, top) / xp.where(unused | ((top == 0) & (bottom == 0)), 1, bottom)

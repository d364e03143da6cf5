"""Item curves at some nodes: the tables of the discrete and the factorised E-steps."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from irtlang.families import log_probabilities
from irtlang.families.family import Link
from irtlang.graph.arrays import (
    Floats,
    Ints,
    Sparse,
    Tensor,
    block_diagonal,
    complex_step,
    library,
    membership,
    times,
)
from irtlang.graph.model import Cells

ZERO, ONE = -1, -2  # indices of the constants, in the place of a parameter's


class Shapes(NamedTuple):
    """What a family needs to know of each curve."""

    link: Tensor  # (curves,)
    n_categories: Tensor  # (curves,)


def at_theta(
    coefficients: Tensor,  # (curves, predictors, 1 + dimensions)
    theta: Tensor,  # (curves, dimensions, nodes)
    shapes: Shapes,
    links: tuple[Link, ...],
) -> Tensor:  # (curves, categories, nodes)
    """The log-probability of each category."""
    xp = library(coefficients)
    predictors = xp.unstack(_affine(coefficients, theta), axis=1)
    link, n_categories = (x[:, None] for x in shapes)
    table = log_probabilities(xp, predictors, link, n_categories, links)
    return xp.stack(table, axis=1)


def at_nodes(values: Tensor, u: Tensor, shapes: Shapes, links: tuple[Link, ...]) -> Tensor:
    """`at_theta`, for the `values` of `Curves` and standard normal nodes u (nodes, dimensions)."""
    n_dimensions = u.shape[1]
    rows = values.reshape(len(values), -1, 1 + n_dimensions)
    n_predictors = rows.shape[1] - n_dimensions
    theta = _affine(rows[:, n_predictors:], u.T[None])
    return at_theta(rows[:, :n_predictors], theta, shapes, links)


def _affine(matrices: Tensor, x: Tensor) -> Tensor:
    """matrices @ (1, x), written out: XLA is slow on many tiny products."""
    terms = (matrices[:, :, 1 + d, None] * x[:, None, d] for d in range(x.shape[1]))
    return sum(terms, matrices[:, :, :1])


@dataclass(frozen=True)
class Curves:
    """Cells that each have a population of their own: θ = point[population] @ (1, u).

    A curve depends on the point only through a few `values`, which are linear in it: its
    coefficients, and then its population's means and factor.
    """

    cells: Cells
    population: Ints  # (curves, dimensions, 1 + dimensions)

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def n_dimensions(self) -> int:
        return int(self.population.shape[1])

    @property
    def shapes(self) -> Shapes:
        return Shapes(self.cells.link, self.cells.n_categories)

    def values(self, point: Tensor) -> Tensor:
        """(curves, m)."""
        return (self._constant + times(self.source, point)).reshape(len(self), -1)

    def log_p(self, point: Floats, u: Floats) -> Floats:
        """(curves, categories, nodes)."""
        return self._table(self.values(point), u)

    def over_point(self, jacobian: Floats) -> Sparse:
        """From (curves, categories, nodes, m) to (entries of `log_p`, parameters)."""
        by_value = block_diagonal(jacobian.reshape(len(self), -1, jacobian.shape[-1]))
        by_value.eliminate_zeros()
        return by_value @ self.source

    def jacobian(self, point: Floats, u: Floats) -> Sparse:
        """That of `log_p` without JAX, to steer a search or to check JAX's."""
        values = self.values(point)
        directions = np.eye(values.shape[1])
        slopes = [complex_step(lambda x: self._table(x, u), values, e) for e in directions]
        return self.over_point(np.stack(slopes, axis=-1))

    def information_on_u(self, point: Floats, u: Floats) -> Floats:
        """(curves, nodes, dimensions, dimensions): Fisher's, from one response."""
        values, axes = self.values(point), np.eye(self.n_dimensions)
        slopes = np.array([complex_step(lambda x: self._table(values, x), u, e) for e in axes])
        p = np.exp(self._table(values, u))
        return np.asarray(np.einsum("ckq,dckq,eckq->cqde", p, slopes, slopes))

    @cached_property
    def source(self) -> Sparse:
        """(curves × m, parameters)."""
        design = self.cells.design
        both = sparse.vstack([design, membership(self.population.ravel(), design.shape[1])], "csr")
        return both[self._order]

    @cached_property
    def _constant(self) -> Floats:
        return np.append(self.cells.constant, self.population == ONE)[self._order]

    @cached_property
    def _order(self) -> Ints:
        """Brings each curve's coefficients and population together."""
        size = self.cells.constant.size
        parts = np.split(np.arange(size + self.population.size), [size])
        return np.hstack(
            [part.reshape(len(self), len(part) // len(self)) for part in parts]
        ).ravel()

    def _table(self, values: Tensor, u: Tensor) -> Floats:
        return np.asarray(at_nodes(values, u, self.shapes, self.cells.links))

"""`ModelGraph`: cells, a latent space, and the parameters that both are linear in.

A *cell* is what ConQuest calls a generalised item: an item with one level of every facet.

A *point* is the vector of all parameter values, except that the places of variances and
covariances hold the entries of a Cholesky factor. So θ = mean + factor @ u with u standard normal:
nodes follow the population, and a variance of 0 or a correlation of 1 is an ordinary point.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from irtlang.families import LINKS, log_probabilities
from irtlang.families.family import Link
from irtlang.graph.arrays import Flags, Floats, Ints, Sparse, Tensor, library, members_of, put
from irtlang.graph.discrete import Discrete
from irtlang.graph.parameters import Constraints, Parameter, Prior


@dataclass(frozen=True)
class Cells:
    """Predictor w of cell c is coefficients[c, w] @ (1, θ)."""

    link: Ints  # (cells,): positions in `LINKS`
    n_categories: Ints  # (cells,)
    constant: Floats  # (cells, predictors, 1 + dimensions)
    design: Sparse  # (constant.size, parameters)

    def __len__(self) -> int:
        return len(self.link)

    @property
    def width(self) -> int:
        """The number of categories that every table is padded to."""
        return int(self.constant.shape[1]) + 1

    @cached_property
    def links(self) -> tuple[Link, ...]:
        return tuple(LINKS[link] for link in np.flatnonzero(np.bincount(self.link)))

    @cached_property
    def multinomial(self) -> Flags:
        """(cells,): this trait of each cell's link. So are the next two."""
        return np.array([link.multinomial for link in LINKS])[self.link]

    @cached_property
    def decreasing(self) -> Flags:
        return np.array([link.decreasing for link in LINKS])[self.link]

    @cached_property
    def identity(self) -> Flags:
        return np.array([link.identity for link in LINKS])[self.link]

    @cached_property
    def loads(self) -> Flags:
        """(cells, dimensions): whether the cell measures the dimension."""
        used = (self.constant != 0) | (np.diff(self.design.indptr) > 0).reshape(self.constant.shape)
        return np.asarray(used[:, :, 1:].any(axis=1))

    def coefficients(self, point: Floats) -> Floats:
        return np.asarray(self.constant + (self.design @ point).reshape(self.constant.shape))

    def take(self, cells: Ints) -> Cells:
        size = self.constant[0].size
        design = self.design[(cells[:, None] * size + np.arange(size)).ravel()]
        return Cells(self.link[cells], self.n_categories[cells], self.constant[cells], design)

    def predictors_for(self, shares: Floats, cells: Ints | slice = slice(None)) -> Floats:
        """(cells, predictors) that roughly give these (cells, categories) shares."""
        predictors = np.zeros_like(shares[:, 1:])
        for link in self.links:
            chosen = self.link[cells] == LINKS.index(link)
            predictors[chosen] = link.predictors(np, shares[chosen])
        return predictors

    def table(self, predictors: Tensor, cells: Ints | slice = slice(None)) -> Tensor:
        """(predictors, cells, ...) to log-probabilities (categories, cells, ...), in NumPy."""
        shape = (-1,) + (1,) * (predictors.ndim - 2)
        link, n_categories = (x[cells].reshape(shape) for x in (self.link, self.n_categories))
        return np.array(log_probabilities(np, predictors, link, n_categories, self.links))


@dataclass(frozen=True)
class LatentSpace:
    """A tree of two levels: the `primary` dimensions, and below them the `specific` ones.

    Specific dimensions (testlets) are independent of all others, and a cell measures at most one,
    so they are integrated one at a time. An index of -1 stands for the constant 0.
    """

    mean_index: Ints  # (groups, 1 + covariates, dimensions)
    factor_index: Ints  # (groups, dimensions, dimensions), lower triangular
    specific: tuple[int, ...] = ()

    @property
    def n_groups(self) -> int:
        return int(self.factor_index.shape[0])

    @property
    def n_dimensions(self) -> int:
        return int(self.factor_index.shape[1])

    @property
    def primary(self) -> tuple[int, ...]:
        return tuple(d for d in range(self.n_dimensions) if d not in self.specific)

    def regression(self, point: Tensor) -> Floats:
        """(groups, 1 + covariates, dimensions)."""
        return gathered(point, self.mean_index)

    def factors(self, point: Tensor) -> Floats:
        """(groups, dimensions, dimensions): the Cholesky factors of the covariances."""
        return gathered(point, self.factor_index)

    @property
    def affine_index(self) -> Ints:
        """(groups, dimensions, 1 + dimensions): θ = point[this] @ (1, u), but for covariates."""
        return np.concatenate([self.mean_index[:, 0, :, None], self.factor_index], axis=2)

    def with_covariances(self, point: Floats) -> Floats:
        """The parameters' values: the point, with covariances in the place of their factors."""
        values, factors = np.append(point, 0.0), self.factors(point)
        values[self.factor_index] = factors @ factors.mT
        return values[:-1]

    def at_nodes(self, point: Floats, u: Floats) -> Floats:
        """(groups, nodes, dimensions): θ at standard normal nodes, but for covariates."""
        return np.asarray(self.regression(point)[:, :1] + u @ self.factors(point).mT)

    def means(self, point: Floats, group: Ints, covariates: Floats) -> Floats:
        """(persons, dimensions): the mean of each person's prior."""
        return np.asarray(self.regression(point)[group, 0] + self.shifts(point, group, covariates))

    def shifts(self, point: Tensor, group: Ints, covariates: Floats) -> Floats:
        """(persons, dimensions): the covariates' part of `means`."""
        slopes = self.regression(point)[:, 1:]
        if (self.mean_index[:, 1:] == self.mean_index[0, 1:]).all():
            return covariates @ slopes[0]  # type: ignore[no-any-return]
        shifts: Floats = library(point).zeros((len(group), self.n_dimensions))
        for g, members in enumerate(members_of(group, self.n_groups)):
            shifts = put(shifts, members, covariates[members] @ slopes[g])
        return shifts


def gathered(point: Tensor, index: Ints) -> Floats:
    """`point[index]`, where -1 stands for the constant 0."""
    return library(point).append(point, 0.0)[index]  # type: ignore[no-any-return]


NO_DIMENSIONS = LatentSpace(np.zeros((1, 1, 0), int), np.zeros((1, 0, 0), int))


@dataclass(frozen=True)
class ModelGraph:
    parameters: tuple[Parameter, ...]
    cells: Cells
    latent: LatentSpace
    constraints: Constraints
    priors: tuple[Prior, ...] = ()
    starts: Mapping[int, float] = field(default_factory=dict)
    warm: Floats | None = None  # a related model's estimates to start from; NaN where it has none
    discrete: Discrete | None = None  # classes or skills; `cells` then holds the cells' versions

    @cached_property
    def roles(self) -> Tensor:
        return np.array([parameter.role for parameter in self.parameters])

    @cached_property
    def varies(self) -> Flags:
        """Whether an entry of the point can move. A factor entry may, though its value is fixed."""
        moved = np.diff(self.constraints.matrix.indptr) > 0
        spread = np.isin(self.roles, ("variance", "covariance"))
        return np.asarray(moved | (spread & moved[spread].any()))

    @cached_property
    def has_free_items(self) -> bool:
        return bool(self.varies[self.cells.design.indices].any())

    @cached_property
    def testlet(self) -> Ints:
        """(cells,): the position in `latent.specific` of the cell's testlet, or -1."""
        loads = self.cells.loads[:, list(self.latent.specific)]
        return np.asarray(loads @ np.arange(1, loads.shape[1] + 1) - 1)

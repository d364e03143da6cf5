"""`ModelGraph`: cells, latent variables, and the parameters that both are linear in.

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
from irtlang.graph.arrays import Flags, Floats, Ints, Sparse, Tensor
from irtlang.graph.latent.discrete import Discrete
from irtlang.graph.latent.space import Latent
from irtlang.graph.parameters import Constraints, Parameter, Prior


@dataclass(frozen=True)
class Cells:
    """The response model of each cell, as predictors that are linear in the point and in θ.

    Predictor w of cell c is coefficients[c, w] @ (1, θ).
    """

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
        """(cells,): whether each cell's link has this trait. So too for the next two."""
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
        """(cells, predictors, 1 + dimensions): the intercepts and loadings at a point."""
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
        """Log-probabilities (categories, cells, ...) of (predictors, cells, ...), in NumPy."""
        shape = (-1,) + (1,) * (predictors.ndim - 2)
        link, n_categories = (x[cells].reshape(shape) for x in (self.link, self.n_categories))
        return np.array(log_probabilities(np, predictors, link, n_categories, self.links))


@dataclass(frozen=True)
class ModelGraph:
    """A whole model: its parameters, items, latent variables, constraints and priors."""

    parameters: tuple[Parameter, ...]
    cells: Cells
    latent: Latent
    constraints: Constraints
    priors: tuple[Prior, ...] = ()
    starts: Mapping[int, float] = field(default_factory=dict)
    warm: Floats | None = None  # a related model's estimates to start from; NaN where it has none

    @property
    def discrete(self) -> Discrete | None:
        """The classes or skills, if any. `cells` then holds the cells' versions."""
        return self.latent.discrete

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
    def in_cells(self) -> Flags:
        """Whether a parameter belongs to the responses, and not to the population."""
        return np.bincount(self.cells.design.indices, minlength=len(self.parameters)) > 0

    @cached_property
    def has_free_items(self) -> bool:
        return bool((self.in_cells & self.varies).any())

    @cached_property
    def testlet(self) -> Ints:
        """(cells,): the position in `latent.specific` of the cell's testlet, or -1."""
        loads = self.cells.loads[:, list(self.latent.specific)]
        return np.asarray(loads @ np.arange(1, loads.shape[1] + 1) - 1)

"""`Latent`, and the means and covariances of its normal dimensions at a point."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from irtlang.graph.arrays import Floats, Ints, Tensor, library, members_of, put
from irtlang.graph.latent.discrete import Discrete


@dataclass(frozen=True)
class Latent:
    """The latent variables of a model: normal dimensions, discrete states, or both (a mixture).

    Dimensions are `primary` or `specific`. Specific ones (testlets) are independent of all others,
    and a cell measures at most one, so they are integrated one at a time. An index is a position
    in the point, or -1 for the constant 0.
    """

    mean_index: Ints  # (groups, 1 + covariates, dimensions)
    factor_index: Ints  # (groups, dimensions, dimensions), lower triangular
    specific: tuple[int, ...] = ()
    discrete: Discrete | None = None  # classes or skills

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
        """(groups, 1 + covariates, dimensions): the intercepts and regression coefficients."""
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


NO_DIMENSIONS = Latent(np.zeros((1, 1, 0), int), np.zeros((1, 0, 0), int))

"""Changes of the parameters that no data of a design could show: shifts, stretches and rotations.

The default constraints give way, and a model is refused, by this one calculation.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from irtlang.graph.arrays import Floats, Ints, Sparse, membership
from irtlang.graph.linear import sparse_null_space, without_rounding
from irtlang.graph.locations import locations
from irtlang.graph.model import Cells
from irtlang.graph.parameters import Constraints, Role
from irtlang.graph.sample import Sample
from irtlang.model.design import Predictors
from irtlang.model.identification.correlations import Correlations, arbitrary_values

_LOCATIONS: tuple[Role, ...] = ("location", "step", "intercept", "mean")
_SCALES: tuple[Role, ...] = ("slope", "variance", "covariance")
_COVARIATES_TRIED = 3


@dataclass(frozen=True)
class Symmetries:
    """The changes that a model and who answered what leave undetermined.

    Each method gives a (parameters, nullity) basis. Its changes keep the `constraints`, and leave
    the `fixed` parameters where they are.
    """

    model: Predictors
    sample: Sample

    def null_space(
        self, constraints: Constraints, slopes_alike: bool = False, fixed: Collection[int] = ()
    ) -> Floats:
        """The changes of locations and means that move no cell for any group that took it.

        With `slopes_alike`, also those that only differences between slopes would show, weakly.
        """
        moves = self._moves(constraints, _LOCATIONS, fixed)
        slopes = arbitrary_values(constraints)
        slopes = 1.0 * (slopes != 0) if slopes_alike else slopes
        design = locations(self.model.cells, self.model.latent, self.sample, slopes).design
        return np.asarray(moves @ sparse_null_space(without_rounding(design, moves)))

    def scale_null_space(self, constraints: Constraints, fixed: Collection[int] = ()) -> Floats:
        """The changes of slopes, variances and covariances that move no correlation."""
        moves = self._moves(constraints, _SCALES, fixed)
        return self._correlations(constraints).null_space(moves)

    def undetermined(self, constraints: Constraints, fixed: Collection[int] = ()) -> Floats:
        """The changes that nothing shows. Those of locations alone are given if there are any."""
        if (shifts := self.null_space(constraints, fixed=fixed)).size:
            return shifts
        if not (stretches := self.scale_null_space(constraints, fixed)).size:
            return stretches
        # The means can still tell: by fixed locations, or by how groups and covariates move them.
        changes = sparse.hstack(
            [self._moves(constraints, (*_LOCATIONS, "regression"), fixed), stretches], format="csr"
        )
        all_terms = range(self.model.latent.mean_index.shape[1])
        terms = sorted(
            {*all_terms[: 1 + _COVARIATES_TRIED], *self._tied(constraints)[:_COVARIATES_TRIED]}
        )
        means = sparse.vstack([self._standardised_means(constraints, term) for term in terms])
        design = without_rounding(means, changes).tocsc()
        used = np.diff(design.indptr) > 0
        used[-stretches.shape[1] :] = True
        null = sparse_null_space(design[:, used].tocsr())[-stretches.shape[1] :]
        null = sparse.csr_array(null[:, null.any(axis=0)])
        return np.asarray(without_rounding(sparse.csr_array(stretches), null).toarray())

    def keeping_variances(self, constraints: Constraints, changes: Floats) -> Floats:
        """The combinations that keep each cell's variance too: no number of items shows these."""
        tally = self.sample.tally
        log_sd = self._correlations(constraints).log_sd(tally.group, tally.cell)
        moves = sparse.csr_array(changes)
        null = sparse.csr_array(sparse_null_space(without_rounding(log_sd, moves)))
        return np.asarray(without_rounding(moves, null).toarray())

    def _correlations(self, constraints: Constraints) -> Correlations:
        values = arbitrary_values(constraints)
        cells, latent = self.model.cells, self.model.latent
        return Correlations(cells, latent, self.sample, values, constraints.correlations)

    def _moves(
        self, constraints: Constraints, roles: Collection[Role], fixed: Collection[int]
    ) -> Sparse:
        """(parameters, some): a basis of the changes that are allowed in these roles."""
        chosen = [self.model.parameters[i].role in roles for i in constraints.free.tolist()]
        moves = constraints.matrix[:, np.flatnonzero(chosen)]
        if not (touching := np.unique(moves[list(fixed)].indices)).size:
            return moves
        rest = np.setdiff1d(np.arange(moves.shape[1]), touching)
        balanced = sparse.csr_array(sparse_null_space(moves[list(fixed)][:, touching]))
        return sparse.hstack([moves[:, rest], moves[:, touching] @ balanced], format="csr")

    def _tied(self, constraints: Constraints) -> list[int]:
        """Covariates whose coefficients cannot follow the unit of each group and dimension."""
        index = self.model.latent.mean_index
        is_tied = np.append(
            (constraints.offset != 0) | (np.diff(constraints.matrix.indptr) > 0), False
        )
        is_tied[constraints.free] = (
            np.bincount(index[index >= 0], None, len(is_tied))[constraints.free] > 1
        )
        return [j for j in range(1, index.shape[1]) if is_tied[index[:, j]].any()]

    def _standardised_means(self, constraints: Constraints, term: int) -> Sparse:
        """The gradient of each predictor's mean, or of its slope on a covariate, over its SD."""
        cells, tally = self.model.cells, self.sample.tally
        values = arbitrary_values(constraints)
        pair, w = np.nonzero(np.arange(1, cells.width) < cells.n_categories[tally.cell, None])
        cell, index = tally.cell[pair], self.model.latent.mean_index[tally.group[pair], term]
        theta = np.column_stack([np.full(len(pair), term == 0), np.append(values, 0.0)[index]])
        coefficients = cells.coefficients(values)[cell, w]
        places = np.arange(cells.constant.size).reshape(cells.constant.shape)[cell, w]
        by_cells = membership(places.ravel(), cells.constant.size, theta.ravel()) @ cells.design
        by_means = membership(index.ravel(), len(values), coefficients[:, 1:].ravel())
        of_row = np.arange(len(pair))
        gradient = membership(of_row.repeat(theta.shape[1]), len(pair)).T @ by_cells
        gradient += membership(of_row.repeat(index.shape[1]), len(pair)).T @ by_means
        log_sd = self._correlations(constraints).log_sd(tally.group, tally.cell)[pair]
        return gradient - sparse.diags_array((coefficients * theta).sum(axis=1)) @ log_sd


def slope_design(cells: Cells, dimension: int, chosen: Ints | slice) -> Sparse:
    """The rows of the design matrix that give the chosen cells' slopes on a dimension."""
    rows = np.arange(cells.constant.size).reshape(cells.constant.shape)
    return cells.design[rows[chosen, :, 1 + dimension].ravel()]

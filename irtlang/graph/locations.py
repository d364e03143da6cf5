"""Where each cell lies for each group that took it: the linear part of the model.

Identification and starting values are both questions about this one design matrix.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from irtlang.graph.arrays import Floats, Ints, Sparse
from irtlang.graph.latent.space import Latent
from irtlang.graph.model import Cells
from irtlang.graph.sample import Sample


@dataclass(frozen=True, slots=True)
class Locations:
    """The predictors at each group's mean θ, as a linear function of the parameters.

    Row r is predictor `predictor[r]` of the tally's pair `pair[r]`, for its group.
    """

    pair: Ints
    predictor: Ints
    design: Sparse  # (rows, parameters)


def mean_design(latent: Latent, sample: Sample, n_parameters: int) -> Sparse:
    """(groups × dimensions, parameters): each group's mean θ, at its mean covariates."""
    group, covariate, dimension = np.nonzero(latent.mean_index >= 0)
    rows = group * latent.n_dimensions + dimension
    entries = (
        sample.centres[group, covariate],
        (rows, latent.mean_index[group, covariate, dimension]),
    )
    return sparse.csr_array(entries, shape=(latent.n_groups * latent.n_dimensions, n_parameters))


def locations(cells: Cells, latent: Latent, sample: Sample, slopes: Floats) -> Locations:
    """The design of the predictors of each cell, in each group that took it.

    `slopes` is a point that gives the loadings; its other entries do not matter.
    """
    tally, (_, n_predictors, n_terms) = sample.tally, cells.constant.shape
    pair, predictor = np.nonzero(np.arange(1, cells.width) < cells.n_categories[tally.cell, None])
    cell, n_dimensions = tally.cell[pair], latent.n_dimensions
    loadings = cells.coefficients(slopes)[cell, predictor, 1:]
    row, dimension = np.nonzero(loadings)
    on_means = sparse.csr_array(
        (loadings[row, dimension], (row, tally.group[pair[row]] * n_dimensions + dimension)),
        shape=(len(pair), latent.n_groups * n_dimensions),
    )
    intercepts = cells.design[(cell * n_predictors + predictor) * n_terms]
    return Locations(
        pair, predictor, intercepts + on_means @ mean_design(latent, sample, len(slopes))
    )

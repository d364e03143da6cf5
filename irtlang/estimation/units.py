"""The unit of each dimension, so that the search is the same however θ is scaled."""

from __future__ import annotations

import numpy as np

from irtlang.graph.arrays import Floats
from irtlang.graph.model import ModelGraph

_ORDINARY = 2.5  # a size within this ratio of 1 counts as 1


def units(graph: ModelGraph) -> Floats:
    """(dimensions,): a usual SD of θ, from its fixed loadings or else its fixed variance."""
    fixed = rises(graph, np.where(graph.varies, 0.0, graph.constraints.offset))
    sds = np.ones(graph.latent.n_dimensions)
    for d in range(len(sds)):
        variances = graph.latent.factor_index[:, d, d]
        stated = graph.constraints.offset[variances[~graph.varies[variances]]]
        if (stated > 0).any() and not fixed[:, :, d].any():
            sds[d] = typical(np.sqrt(stated[stated > 0]))
        else:
            sds[d] = 1 / typical(fixed[:, :, d])
    return sds


def rises(graph: ModelGraph, values: Floats) -> Floats:
    """(cells, steps, dimensions): the logits that a unit of θ adds to each step."""
    cells = graph.cells
    loadings = cells.coefficients(values)[:, :, 1:]
    adjacent = cells.multinomial[:, None, None]
    real = np.arange(1, cells.width)[:, None] < cells.n_categories[:, None, None]
    return np.asarray(real * np.where(adjacent, np.diff(loadings, axis=1, prepend=0.0), loadings))


def typical(sizes: Floats) -> float:
    """The median size of those that are not 0, or 1 if it is about that."""
    return float(rounded(np.median(np.abs(sizes[sizes != 0])))) if sizes.any() else 1.0


def rounded(sizes: Floats) -> Floats:
    """Puts 1 in the place of ordinary sizes, and of 0."""
    return np.where((sizes > _ORDINARY) | ((sizes > 0) & (sizes < 1 / _ORDINARY)), sizes, 1.0)


def parameter_units(graph: ModelGraph) -> Floats:
    """(parameters,): the usual size of each variance and covariance, and 1 for all others."""
    unit, sizes = units(graph), np.ones(len(graph.parameters) + 1)
    sizes[graph.latent.factor_index] = np.outer(unit, unit)
    return sizes[:-1]

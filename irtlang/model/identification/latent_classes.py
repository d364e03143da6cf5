"""Whether the probabilities of all response patterns determine a small latent class model.

Counting is not enough: three classes on four binary items have 14 parameters for 15 degrees of
freedom, and yet only 13 can be known. After the fit, estimates on a boundary would hide that.
"""

from __future__ import annotations

import math

import numpy as np

from irtlang.graph.arrays import COMPLEX_STEP, Tensor, distinct_rows
from irtlang.graph.discrete import Logits, Shares
from irtlang.graph.model import ModelGraph
from irtlang.graph.sample import Sample

_MOST_PATTERNS, _MOST_DERIVATIVES = 1024, 2_000_000


def undetermined(graph: ModelGraph, sample: Sample) -> int:
    """The free parameters, less the rank of the patterns' Jacobian; 0 if it is too large to tell.

    The rank is the same at almost all values, whether or not they are probabilities.
    """
    assert graph.discrete is not None
    block, constraints, cells = graph.discrete.blocks[0], graph.constraints, graph.cells
    structure, sizes = block.structure, cells.n_categories[block.versions[:, 0]].tolist()
    assert isinstance(structure, Shares | Logits)
    free = np.flatnonzero(~np.isin(constraints.free, [prior.parameter for prior in graph.priors]))
    if math.prod(sizes) > _MOST_PATTERNS or not len(free):
        return 0
    x = sample.covariates[distinct_rows(sample.group, *sample.covariates.T)[1]]
    if len(x) * math.prod(sizes) * len(free) > _MOST_DERIVATIVES:
        return 0
    x = np.column_stack(
        [np.ones(len(x)), (x - x.mean(axis=0)) / np.maximum(np.ptp(x, axis=0), 1e-300)]
    )

    def probabilities(moved: Tensor) -> Tensor:
        values = constraints.offset + constraints.matrix @ moved
        above = cells.constant[:, :, 0] + (cells.design @ values).reshape(len(cells), -1)
        table = np.column_stack([1 - above.sum(axis=1), above])
        joint = np.ones((block.n_states, 1))
        for versions, size in zip(block.versions, sizes):
            joint = (joint[:, :, None] * table[versions, None, :size]).reshape(len(joint), -1)
        shares = np.append(values, 0.0)[structure.index]
        if isinstance(structure, Logits):
            odds = np.exp(x @ shares)
            shares = odds / odds.sum(axis=1, keepdims=True)
        return (shares @ joint).ravel()

    at = np.random.default_rng(0).uniform(0.05, 0.95, len(constraints.free))
    jacobian = np.array(
        [probabilities(at + 1j * COMPLEX_STEP * (np.arange(len(at)) == j)).imag for j in free]
    )
    jacobian /= np.maximum(np.abs(jacobian).max(axis=1, keepdims=True), 1e-300)
    return len(free) - int(np.linalg.matrix_rank(jacobian, rtol=1e-13))

"""Null spaces of large designs, against graph theory and the singular values."""

import numpy as np
import pytest
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from irtlang.graph.linear import sparse_null_space


def crossed(rng, sizes, n_rows):
    """Each row has one level of each factor."""
    levels = np.column_stack([rng.integers(size, size=n_rows) for size in sizes])
    columns = levels + np.cumsum([0, *sizes[:-1]])
    places = np.arange(n_rows).repeat(len(sizes)), columns.ravel()
    return sparse.csr_array((np.ones(columns.size), places), (n_rows, sum(sizes)))


@pytest.mark.parametrize(
    ("sizes", "n_rows"), [((4, 30_000), 300_000), ((20_000, 20_000), 130_000), ((500, 900), 1500)]
)
def test_two_crossed_factors_have_one_shift_for_each_linked_set(sizes, n_rows):
    design = crossed(np.random.default_rng(1), sizes, n_rows)
    basis = sparse_null_space(design)
    assert basis.shape[1] == connected_components(design.T @ design)[0]
    assert np.linalg.matrix_rank(basis) == basis.shape[1]
    assert np.abs(design @ basis).max() < 1e-10


@pytest.mark.parametrize("seed", range(6))
def test_any_sparse_design_has_the_null_space_of_its_singular_values(seed):
    rng = np.random.default_rng(seed)
    design = crossed(rng, [(3, 200, 400), (150, 200, 250), (5, 5, 600)][seed % 3], 700)
    if seed > 2:
        design.data *= rng.uniform(0.5, 2, design.nnz)
    design = sparse.vstack([design, np.ones((1, design.shape[1]))], "csr")
    basis, expected = sparse_null_space(design), linalg.null_space(design.toarray(), 1e-10)
    assert basis.shape == expected.shape
    assert linalg.subspace_angles(basis, expected).max() < 1e-7

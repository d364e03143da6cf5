"""The estimates on a given grid, judged by a plain EM algorithm on that grid."""

import numpy as np
import pytest
from scipy.special import expit, log_softmax, logsumexp

from irtlang.analyses.calibration.fit import estimate
from irtlang.analyses.inputs import read_spec
from irtlang.data.reading import read_table
from irtlang.estimation.fixed_grid import FixedGrid, grid_effect, on_grid
from irtlang.model.build import bind
from tests.support import base_data


def plain_em(data, grid, covariate=None):
    """Deviance, difficulties, regression coefficient and variance, with a constant of 0."""
    x = data.filter(like="q").to_numpy()
    y = np.zeros(len(x)) if covariate is None else data[covariate].to_numpy()
    difficulty, slope, variance = np.zeros(x.shape[1]), 0.0, 1.0
    z, w = np.polynomial.hermite_e.hermegauss(grid.nodes)
    for _ in range(500):
        if grid.method == "gauss":
            theta, prior = np.sqrt(variance) * z, np.log(w / w.sum())
        else:
            theta = np.linspace(grid.low, grid.high, grid.nodes)
            prior = log_softmax(-((theta - slope * y[:, None]) ** 2) / (2 * variance), axis=1)
        p = expit(theta[:, None] - difficulty)
        joint = prior + x @ np.log(p).T + (1 - x) @ np.log1p(-p).T
        marginal = logsumexp(joint, axis=1)
        posterior = np.exp(joint - marginal[:, None])
        mass = posterior.sum(axis=0)
        difficulty = difficulty + (mass @ p - x.sum(axis=0)) / (mass @ (p * (1 - p)))
        slope = y @ posterior @ theta / (y @ y) if covariate else 0.0
        variance = (posterior * (theta - slope * y[:, None]) ** 2).sum() / len(x)
    return -2 * marginal.sum(), [*difficulty, 0.0, *[slope] * bool(covariate), variance]


def fitted(data, more=""):
    bound = bind(read_spec(f"items q1 to q10; {more}"), read_table(data))
    return bound.graph, bound.sample, estimate(bound, "numpy")


@pytest.mark.parametrize(
    ("grid", "covariate"),
    [(FixedGrid("gauss", 7), None), (FixedGrid("quadrature", 9, -4, 5), "x")],
)
def test_the_fixed_point_is_that_of_em(grid, covariate):
    data = base_data(sd=1.5)
    data["x"] = data.sum(axis=1) / 10 + np.random.default_rng(1).normal(size=len(data))
    graph, sample, accurate = fitted(data, "regression x;" * bool(covariate))
    found, settled = on_grid(graph, sample, accurate, grid, "numpy")
    deviance, values = plain_em(data, grid, covariate)
    assert settled and abs(deviance - accurate.deviance) > 0.1
    assert found.deviance == pytest.approx(deviance, abs=1e-4)
    np.testing.assert_allclose(found.values, values, atol=1e-5)

    effect = grid_effect(graph, sample, accurate, grid, "numpy")
    moved = np.subtract(values, accurate.values)
    assert np.abs(effect.shift - moved).max() < 0.5 * np.abs(moved).max()


@pytest.mark.parametrize("grid", [FixedGrid("gauss", 1000), FixedGrid("quadrature", 81, -9, 9)])
def test_a_fine_grid_has_no_effect(grid):
    effect = grid_effect(*fitted(base_data()), grid, "numpy")
    assert abs(effect.deviance) < 0.005 and np.abs(effect.shift).max() < 1e-4


def test_a_hopeless_grid_gives_finite_estimates_that_are_no_worse():
    # The nodes are 3 apart, and the standard deviation is a sixth of that.
    graph, sample, accurate = fitted(base_data(sd=0.5))
    grid = FixedGrid("quadrature", 5)
    found, _ = on_grid(graph, sample, accurate, grid, "numpy")
    start = accurate.deviance + grid_effect(graph, sample, accurate, grid, "numpy").deviance
    assert np.isfinite(found.values).all() and found.deviance <= start + 1e-6

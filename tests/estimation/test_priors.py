"""Priors' derivatives, and maxima under priors that vanish at the end of a range."""

import numpy as np
import pytest
from scipy import special, stats

import irtlang
from irtlang.estimation.priors import penalty
from irtlang.graph.parameters import Prior
from tests.support import base_data, by_name

LOG_DENSITIES = {
    "normal": lambda x, a, b: stats.norm.logpdf(x, a, b),
    "lognormal": lambda x, a, b: stats.lognorm.logpdf(x, b, scale=np.exp(a)),
    "logitnormal": lambda x, a, b: stats.norm.logpdf(special.logit(x), a, b),
    "beta": lambda x, a, b: stats.beta.logpdf(x, a, b),
}


@pytest.mark.parametrize(
    ("name", "x"),
    [(name, 0.3) for name in LOG_DENSITIES]
    + [(name, 2.0**-44) for name in ("lognormal", "logitnormal", "beta")]
    + [(name, 1 - 2.0**-24) for name in ("logitnormal", "beta")],
)
def test_the_derivatives_are_those_of_scipys_densities(name, x):
    step = min(x, 1 - x) / 2**10
    below, at, above = -LOG_DENSITIES[name](x + step * np.arange(-1, 2), 3.0, 2.0)
    found = penalty([Prior(0, name, (3.0, 2.0))], np.array([x]))
    assert found.gradient[0] == pytest.approx((above - below) / (2 * step), rel=1e-4)
    assert found.curvature[0] == pytest.approx((above - 2 * at + below) / step**2, rel=1e-4)


def test_an_asymptote_leaves_a_bound_at_which_its_prior_has_no_density():
    spec = "items q1 to q10; family 4pl; prior upper ~ beta(20, 2);"
    usual, from_bound = (
        irtlang.fit(spec + start, base_data(n=2000))
        for start in ("", "start upper[q3] = 0.9999999;")
    )
    assert from_bound.converged
    np.testing.assert_allclose(by_name(from_bound).estimate, by_name(usual).estimate, atol=1e-3)

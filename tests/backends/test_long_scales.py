"""Items with many categories, whose probabilities are computed as one array."""

import numpy as np
import pytest

import irtlang
from tests.support import dense_posterior, responses


@pytest.mark.parametrize("backend", ["jax", "numpy"])
def test_an_essay_marked_0_to_15_has_the_likelihood_of_a_dense_grid(backend):
    rng = np.random.default_rng(0)
    steps = [[-0.5], [0.5], [-0.4, 0.4], list(np.linspace(-1.5, 1.5, 15))]
    data = responses(rng, rng.normal(0, 0.8, 600), steps)
    fit = irtlang.fit("items q1 to q4; fix variance = 1;", data, backend=backend)
    value = fit.values
    thresholds = [
        [value[f"item[q{i}]"] + value.get(f"item*step[q{i},{k + 1}]", 0) for k in range(len(own))]
        for i, own in enumerate(steps, 1)
    ]
    deviance, eap, _ = dense_posterior(data, thresholds)
    assert fit.deviance == pytest.approx(deviance, abs=0.01)
    assert fit.deviance < dense_posterior(data, steps)[0]
    np.testing.assert_allclose(fit.persons.eap, eap, atol=2e-3)
    assert (fit.parameters.query("status == 'free'").se > 0).all()

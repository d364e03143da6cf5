"""Five or more dimensions whose items each measure one, by expectation propagation."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_expit, logsumexp

import irtlang
from irtlang import backends
from irtlang.analyses.inputs import read_spec
from irtlang.data.reading import read_table
from irtlang.estimation.lattice import adaptive_rule, at_level
from irtlang.estimation.start import starting_values
from irtlang.estimation.transforms import Coordinates
from irtlang.model.build import bind
from tests.support import by_name, responses

pytestmark = pytest.mark.slow


def dimensions(count, each):
    items = [f"q{each * d + 1} to q{each * (d + 1)}" for d in range(count)]
    named = (f"dimension d{d + 1} ! items({some});" for d, some in enumerate(items))
    return f"items q1 to q{count * each};" + "".join(named)


def simulated(theta, each, thresholds=(0.0,), slope=1.0, seed=0):
    rng, locations = np.random.default_rng(seed), np.linspace(-1, 1, each)
    steps = [x + np.array(thresholds) for x in locations]
    parts = [responses(rng, x, steps, [slope] * each) for x in theta.T]
    names = [f"q{i + 1}" for i in range(each * len(parts))]
    return pd.concat(parts, axis=1).set_axis(names, axis=1)


def one_factor(n, count, correlation, seed=0):
    rng = np.random.default_rng(seed)
    common, unique = rng.normal(size=(n, 1)), rng.normal(size=(n, count))
    return np.sqrt(correlation) * common + np.sqrt(1 - correlation) * unique


def exact(data, locations, slopes, count, correlation):
    """Log-likelihoods and posterior means. Equal correlations reduce any count to two integrals."""
    x = np.linspace(-6.5, 6.5, 81)
    log_weights = -(x**2) / 2 - logsumexp(-(x**2) / 2)
    theta = np.sqrt(correlation) * x[:, None] + np.sqrt(1 - correlation) * x
    eta = (np.multiply.outer(slopes, theta).T - locations).T.reshape(count, -1, theta.size)
    y = data.to_numpy(float).reshape(len(data), count, -1).swapaxes(0, 1)
    curves = (y @ log_expit(eta) + (1 - y) @ log_expit(-eta)).reshape(count, -1, *theta.shape)
    given_common = logsumexp(curves + log_weights, axis=3)
    means = (np.exp(curves + log_weights - given_common[..., None]) * theta).sum(axis=3)
    joint = given_common.sum(axis=0) + log_weights
    total = logsumexp(joint, axis=1)
    return total, (means * np.exp(joint - total[:, None])).sum(axis=2).T


@pytest.mark.parametrize(("count", "correlation", "slope"), [(12, 0.6, 1), (5, 0.9, 2), (5, 1, 1)])
def test_the_deviance_and_the_eaps_are_those_of_the_exact_integral(count, correlation, slope):
    data = simulated(one_factor(200, count, correlation), 5, slope=slope)
    held = f"family 2pl; fix slope = {slope}; fix variance = 1; fix covariance = {correlation};"
    fit = irtlang.fit(dimensions(count, 5) + held, data)
    locations = by_name(fit).estimate[[f"item[{name}]" for name in data]].to_numpy()
    log_likelihoods, means = exact(data, locations, np.full(5 * count, slope), count, correlation)
    assert fit.summary["converged"] and not fit.summary["integration"]["adaptive"]
    assert fit.deviance == pytest.approx(-2 * log_likelihoods.sum(), abs=0.005)
    eaps = fit.persons[[f"eap_d{d + 1}" for d in range(count)]]
    np.testing.assert_allclose(eaps, means, atol=1e-3)


@pytest.fixture(scope="module")
def survey():
    """Graded items with gaps, in two groups with a covariate and weights."""
    rng, n = np.random.default_rng(1), 300
    x, group = rng.normal(size=n), np.resize(["a", "b"], n)
    theta = one_factor(n, 5, 0.5) + (0.4 * x + 0.3 * (group == "b"))[:, None]
    data = simulated(theta, 3, thresholds=(-0.6, 0.6))
    data = data.mask(rng.random(data.shape) < 0.1).assign(x=x, g=group, w=rng.uniform(0.5, 2, n))
    text = dimensions(5, 3) + "family graded; population g; regression x; weight w;"
    bound = bind(read_spec(text), read_table(data))
    graph, sample = bound.graph, bound.sample
    coordinates = Coordinates(graph)
    point = coordinates.at(coordinates.of(starting_values(graph, sample, 0.5))).point
    return graph, sample, point, backends.load("jax", graph, sample, lattice=True)


def test_the_gradient_and_the_information_are_the_derivatives(survey):
    graph, _, point, backend = survey
    observed = backend.information(point, at_level(0)).observed
    size = np.sqrt(np.abs(np.diag(observed)))
    for direction in np.random.default_rng(0).normal(size=(3, len(point))) * graph.varies:
        below, at, above = (
            backend.evaluate(point + step * direction, at_level(0)) for step in (-1e-5, 0, 1e-5)
        )
        slope = (above.log_likelihood - below.log_likelihood) / 2e-5
        assert at.gradient @ direction == pytest.approx(slope, rel=1e-6)
        curvature = (below.gradient - above.gradient) / 2e-5 * graph.varies
        missed = np.abs(observed @ direction - curvature)[graph.varies] / size[graph.varies] ** 2
        assert missed.max() < 0.01


def test_it_agrees_with_adaptive_quadrature(survey):
    graph, sample, point, backend = survey
    ours, weights = backend.evaluate(point, at_level(1)), sample.weights**2
    rule = adaptive_rule(graph, sample, point, ours.posterior, least=1000)
    general = backends.load("jax", graph, sample)
    theirs = general.evaluate(point, rule)
    assert ours.log_likelihood == pytest.approx(theirs.log_likelihood, abs=0.01)
    np.testing.assert_allclose(
        ours.gradient * graph.varies, theirs.gradient * graph.varies, atol=0.02
    )
    np.testing.assert_allclose(ours.posterior.covariance, theirs.posterior.covariance, atol=0.005)
    first, second = (
        x.information(point, r, weights) for x, r in ((backend, at_level(0)), (general, rule))
    )
    for a, b in ((first.observed, second.observed), (first.score_sums, second.score_sums)):
        size = np.sqrt(np.abs(np.diag(b))) + 1e-9
        assert np.abs((a - b) / size / size[:, None]).max() < 0.01


def test_a_dimension_without_variance_is_still_fitted():
    theta = one_factor(300, 5, 0.5) * [1, 1, 1, 1, 0]
    data = simulated(theta, 4)
    data["q18"] = 1 - data.q17.mask(data.index % 3 == 0, data.q19)  # so that they covary negatively
    text = dimensions(5, 4).replace("q20);", "q20), independent;")
    fit = irtlang.fit(text, data)
    assert fit.summary["converged"] and by_name(fit).status["variance[d5]"] == "boundary"
    others = irtlang.fit(dimensions(4, 4), data).deviance
    shares = data.iloc[:, 16:].mean()
    alone = -2 * len(data) * (shares * np.log(shares) + (1 - shares) * np.log1p(-shares)).sum()
    assert fit.deviance == pytest.approx(others + alone, abs=0.05)

"""Designs on which a fixed grid is silently wrong."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from scipy.special import log_expit, log_softmax, logsumexp

import irtlang
from tests.support import base_data, by_name, dense_posterior, draw, responses

pytestmark = pytest.mark.slow

BACKENDS = ["jax", "numpy"]


def reference(fit, data, **changes):
    locations = [fit.values[f"item[{item}]"] for item in data]
    return dense_posterior(data, locations, **{"sd": fit.values["variance"] ** 0.5, **changes})


def correlated(n_dimensions, n_items, correlation, n=500, seed=0):
    """A spec and its data: equally correlated dimensions of Rasch items."""
    rng = np.random.default_rng(seed)
    theta = correlation**0.5 * rng.normal(size=(n, 1))
    theta = theta + (1 - correlation) ** 0.5 * rng.normal(size=(n, n_dimensions))
    locations = np.linspace(-1.5, 1.5, n_items)
    data = pd.DataFrame(
        {
            f"d{d}_{i}": draw(rng, theta[:, d], b)
            for d in range(n_dimensions)
            for i, b in enumerate(locations)
        }
    )
    spec = f"items d0_0 to {data.columns[-1]};"
    for d in range(n_dimensions):
        spec += f"dimension d{d} ! items(d{d}_0 to d{d}_{n_items - 1});"
    return spec, data


def log_likelihood(fit, data, prefix, theta):
    """(persons, *theta.shape) for the items whose names start with `prefix`."""
    items = [item for item in data if item.startswith(prefix)]
    logits = theta.ravel() - np.array([[fit.values[f"item[{item}]"]] for item in items])
    x = data[items].to_numpy()
    return (x @ log_expit(logits) + (1 - x) @ log_expit(-logits)).reshape(len(data), *theta.shape)


def nested_deviance(fit, data, loadings, spreads):
    """θ_d = loading_d × general + spread_d × own, which a dense grid in two dimensions sums."""
    z = np.linspace(-7, 7, 71)
    prior = log_softmax(-(z**2) / 2)
    joint = prior
    for d, (loading, spread) in enumerate(zip(loadings, spreads)):
        own = log_likelihood(fit, data, f"d{d}_", loading * z[:, None] + spread * z)
        joint = joint + logsumexp(own + prior, axis=2)
    return -2 * logsumexp(joint, axis=1).sum()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("sd", [3, 4])
def test_a_wide_population_keeps_its_variance(sd, backend):
    rng = np.random.default_rng(sd)
    data = responses(rng, sd * rng.normal(size=500), np.linspace(-4, 4, 30))
    fit = irtlang.fit("items q1 to q30;", data, backend=backend)
    assert fit.deviance == pytest.approx(reference(fit, data)[0], abs=0.005)
    best = optimize.minimize_scalar(lambda s: reference(fit, data, sd=s)[0], bounds=(1, 8))
    assert fit.values["variance"] == pytest.approx(best.x**2, rel=1e-3)


@pytest.mark.parametrize(("n", "n_items"), [(500, 300), (200, 1500)])
def test_a_long_test_has_narrow_and_honest_posteriors(n, n_items):
    rng = np.random.default_rng(0)
    theta = rng.normal(size=n)
    data = responses(rng, theta, np.linspace(-1.5, 1.5, n_items))
    fit = irtlang.fit(f"items q1 to q{n_items};", data)
    deviance, eap, sd = reference(fit, data)
    assert fit.deviance == pytest.approx(deviance, abs=0.005)
    np.testing.assert_allclose(fit.persons[["eap", "eap_se"]], np.c_[eap, sd], atol=1e-4)
    # The scale's origin is this sample's mean.
    covered = abs(fit.persons.eap - (theta - theta.mean())) < 1.96 * fit.persons.eap_se
    assert covered.mean() == pytest.approx(0.95, abs=3 * (0.95 * 0.05 / n) ** 0.5)
    assert fit.persons.eap.round(5).nunique() == data.sum(axis=1).nunique()
    drawn = irtlang.score(fit, data, plausible=1).pv1
    assert drawn.nunique() == n
    assert ((drawn - eap) / sd).std() == pytest.approx(1, abs=3 / (2 * n) ** 0.5)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("correlation", "seed"), [(0.0, 0), (0.95, 0), (1.0, 0), (1.0, 1)])
def test_two_dimensions_match_a_dense_grid_at_any_correlation(correlation, seed, backend):
    spec, data = correlated(2, 10, correlation, seed=seed)
    fit = irtlang.fit(spec, data, backend=backend)
    r = fit.values["correlation[d0,d1]"]
    a, b = (fit.values[f"variance[d{d}]"] ** 0.5 for d in range(2))
    exact = nested_deviance(fit, data, [a, b * r], [0.0, b * (1 - r**2) ** 0.5])
    assert fit.deviance == pytest.approx(exact, abs=0.005)
    assert abs(r) <= 1
    assert r == pytest.approx(correlation, abs=0.15)


def test_a_correlation_of_one_is_a_boundary_and_gains_nothing():
    spec, data = correlated(2, 10, 1.0, seed=1)
    two = irtlang.fit(spec + "equal variance;", data)
    one = irtlang.fit("items d0_0 to d1_9;", data)
    assert two.deviance == pytest.approx(one.deviance, abs=0.005)
    row = by_name(two).loc["covariance[d0,d1]"]
    assert row.status == "boundary"
    assert np.isnan(row.se)
    assert "one dimension" in str(two)


@pytest.mark.parametrize("n_dimensions", [3, 4, 6, 8])
def test_many_dimensions_match_an_exact_reduction(n_dimensions):
    spec, data = correlated(n_dimensions, 5, 0.5, n=400)
    fit = irtlang.fit(spec + "equal correlation;", data)
    r = fit.values["correlation[d0,d1]"]
    sd = np.array([fit.values[f"variance[d{d}]"] ** 0.5 for d in range(n_dimensions)])
    allowed = 0.005 if n_dimensions == 3 else 0.05
    exact = nested_deviance(fit, data, sd * r**0.5, sd * (1 - r) ** 0.5)
    assert fit.deviance == pytest.approx(exact, abs=allowed)
    assert fit.integration_error < allowed
    assert r == pytest.approx(0.5, abs=3 * by_name(fit).se["correlation[d0,d1]"])


def test_six_free_dimensions_report_their_integration_error():
    fit = irtlang.fit(*correlated(6, 5, 0.5))
    assert fit.n_parameters == 30 + 21
    assert fit.integration_error < 0.05
    rows = fit.parameters[fit.parameters.name.str.startswith("correlation")]
    assert (abs(rows.estimate - 0.5) < 3.5 * rows.se).all()


def test_twelve_testlets_match_an_exact_reduction():
    spec, data = correlated(12, 4, 0.7, n=300)
    fit = irtlang.fit(spec.replace(");", "), independent;") + "dimension general;", data)
    spreads = [fit.values[f"variance[d{d}]"] ** 0.5 for d in range(12)]
    exact = nested_deviance(fit, data, [fit.values["variance[general]"] ** 0.5] * 12, spreads)
    assert fit.deviance == pytest.approx(exact, abs=0.005)


def test_too_many_dimensions_are_refused_at_once():
    with pytest.raises(irtlang.Refusal, match=r"(?s)20 dimensions.*smaller sets"):
        irtlang.fit(*correlated(20, 3, 0.5, n=50))


@pytest.mark.parametrize("backend", BACKENDS)
def test_responses_without_ability_give_a_variance_on_its_bound(backend):
    data = base_data(seed=1, sd=0.0)
    fit = irtlang.fit("items q1 to q10;", data, backend=backend)
    p = data.mean()
    independent = -2 * len(data) * (p * np.log(p) + (1 - p) * np.log(1 - p)).sum()
    assert fit.deviance == pytest.approx(independent, abs=0.005)
    assert tuple(by_name(fit).loc["variance", ["estimate", "status"]]) == (0.0, "boundary")

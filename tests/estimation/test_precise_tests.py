"""Very precise tests and steep items, where small errors in the sums would be magnified."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import block_diag
from scipy.special import expit, log_expit, log_softmax, softmax

import irtlang
from irtlang.backends.estep.quadrature import layout
from irtlang.results import calibration

pytestmark = pytest.mark.slow


def test_the_standard_error_of_the_mean_matches_a_dense_sum():
    rng = np.random.default_rng(0)
    n_persons, n_items, sd, scores = 300, 100, 1.5, np.array([0, 3, 6])
    exponents = sd * rng.normal(size=(n_persons, 1, 1)) * scores
    chosen = (exponents + rng.gumbel(size=(n_persons, n_items, 3))).argmax(axis=2)
    fit = irtlang.fit(
        f"items q0 to q{n_items - 1}; score (0, 1, 2) (0, 3, 6); fix item = 0; fix item*step = 0;"
        f"fix variance = {sd**2};",
        pd.DataFrame(chosen).add_prefix("q"),
    )
    mean = fit.parameters.set_index("name").loc["mean"]

    theta = np.linspace(-12, 12, 12_001)
    counts = (chosen[:, :, None] == np.arange(3)).sum(axis=1)
    log_likelihood = counts @ log_softmax(scores[:, None] * theta, axis=0)
    posterior = softmax(log_likelihood - (theta - mean.estimate) ** 2 / (2 * sd**2), axis=1)
    variance = posterior @ theta**2 - (posterior @ theta) ** 2
    information = (1 / sd**2 - variance / sd**4).sum()
    np.testing.assert_allclose(mean.se, information**-0.5, rtol=1e-4)


def test_standard_errors_of_a_regression_with_a_free_item_match_a_dense_sum():
    rng = np.random.default_rng(0)
    n_persons, n_items, sd, scores = 300, 100, 1.5, np.array([0, 3, 6])
    x = rng.normal(size=n_persons)
    exponents = (0.5 * x + sd * rng.normal(size=n_persons))[:, None, None] * scores
    chosen = (exponents + rng.gumbel(size=(n_persons, n_items, 3))).argmax(axis=2)
    right = exponents[:, 0, 1] / 3 > rng.logistic(size=n_persons)
    fit = irtlang.fit(
        f"items q0 to q{n_items - 1}, own; score (0, 1, 2) (0, 3, 6) ! items(q0 to q{n_items - 1});"
        f"fix item = 0 ! items(q0 to q{n_items - 1}); fix item*step = 0; fix variance = {sd**2};"
        "regression x;",
        pd.DataFrame(chosen).add_prefix("q").assign(own=1 * right, x=x),
    )
    free = fit.parameters[fit.parameters.se > 0]
    assert len(free) == 3  # the item, the intercept and the coefficient
    difficulty, intercept, coefficient = free.estimate

    theta = np.linspace(-12, 12, 12_001)
    counts = (chosen[:, :, None] == np.arange(3)).sum(axis=1)
    away = theta - (intercept + coefficient * x)[:, None]
    joint = counts @ log_softmax(scores[:, None] * theta, axis=0) - away**2 / (2 * sd**2)
    joint += log_expit((2 * right[:, None] - 1) * (theta - difficulty))
    posterior, p = softmax(joint, axis=1), expit(theta - difficulty)
    complete = np.array([p - right[:, None], away / sd**2, away * x[:, None] / sd**2])
    centred = complete - (complete * posterior).sum(axis=2, keepdims=True)
    design = np.array([np.ones(n_persons), x])
    information = block_diag((posterior @ (p * (1 - p))).sum(), design @ design.T / sd**2)
    information -= np.einsum("ipq,jpq->ij", centred * posterior, centred)
    np.testing.assert_allclose(free.se, np.diag(np.linalg.inv(information)) ** 0.5, rtol=1e-4)


def test_outfit_of_a_steep_item_in_complete_data_matches_a_dense_sum(monkeypatch):
    """An outfit divides by probabilities so small that they would magnify any rounding."""
    monkeypatch.setattr(layout, "_FEW_RESPONSES", 0)
    monkeypatch.setattr(calibration, "_FEW_RESPONSES", 0)
    rng = np.random.default_rng(0)
    slopes = np.r_[10.0, np.ones(9)]
    right = slopes * rng.normal(size=(2000, 1)) > rng.logistic(size=(2000, 10))
    fit = irtlang.fit(
        "items q0 to q9; family 2pl; fix item = 0; fix slope = 1; fix slope[q0] = 10;"
        "fix mean = 0; fix variance = 1;",
        pd.DataFrame(1 * right).add_prefix("q"),
    )

    theta = np.linspace(-12, 12, 1201)
    logits = slopes[:, None] * theta
    log_joint = right @ log_expit(logits) + ~right @ log_expit(-logits) - theta**2 / 2
    posterior = softmax(log_joint, axis=1)
    squares = np.where(right, posterior @ np.exp(-logits.T), posterior @ np.exp(logits.T))
    np.testing.assert_allclose(fit.items.outfit, squares.mean(axis=0), rtol=1e-3)

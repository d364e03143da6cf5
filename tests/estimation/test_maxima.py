"""Adaptive tests, whose likelihood has several maxima, and items that each have few responses."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit, log_expit, log_softmax, logsumexp

import irtlang
from tests.support import base_data, responses

pytestmark = pytest.mark.slow


def adaptive_test(seed, n=1000, bank=300, length=25, sd=1.0):
    """Each next item is one of the five that lie closest to the person's EAP so far."""
    rng = np.random.default_rng(seed)
    locations, theta = rng.normal(0, 1.2 * sd, bank), rng.normal(0, sd, n)
    grid, everyone = np.linspace(-5, 5, 61), np.arange(n)
    posterior, given = np.tile(-((grid / sd) ** 2) / 2, (n, 1)), np.full((n, bank), np.nan)
    for _ in range(length):
        eap = np.exp(log_softmax(posterior, axis=1)) @ grid
        distance = np.where(np.isnan(given), np.abs(eap[:, None] - locations), np.inf)
        item = np.argsort(distance, axis=1)[everyone, rng.integers(5, size=n)]
        given[everyone, item] = right = rng.random(n) < expit(theta - locations[item])
        posterior += log_expit((2 * right[:, None] - 1) * (grid - locations[item, None]))
    varies = (given == 0).any(axis=0) & (given == 1).any(axis=0)
    return pd.DataFrame(given[:, varies]).add_prefix("q"), locations[varies]


def profile(data, locations, sd):
    """The least Rasch deviance at this SD of ability."""
    right, wrong = (sparse.csr_array(1.0 * (data == k)) for k in (1, 0))
    z, unit = np.linspace(-5.5, 5.5, 61), 2 / np.sqrt(data.count().to_numpy())

    def deviance(x):
        logit = sd * z - (unit * x)[:, None]
        joint = right @ log_expit(logit) + wrong @ log_expit(-logit) + log_softmax(-(z**2) / 2)
        marginal = logsumexp(joint, axis=1)
        posterior = np.exp(joint - marginal[:, None])
        residuals = right.T @ posterior * expit(-logit) - wrong.T @ posterior * expit(logit)
        return -2 * marginal.sum(), 2 * unit * residuals.sum(axis=1)

    return minimize(deviance, sd * locations / unit, jac=True, method="L-BFGS-B").fun


@pytest.mark.parametrize("seed", [2, 5, 9])
def test_the_maximum_is_the_best_along_the_profile_over_the_variance(seed):
    data, locations = adaptive_test(seed)
    deviances = np.array([profile(data, locations, sd) for sd in (0.05, 0.45, 0.9, 1.0, 1.1)])
    assert deviances[0] < deviances[1] > deviances[2:].min()  # two maxima
    fit = irtlang.fit(f"items {', '.join(data)};", data)
    assert fit.deviance < deviances.min() + 0.01
    assert 0.7 < fit.values["variance"] < 1.4


@pytest.mark.parametrize(
    ("seed", "shape", "sds"),
    [(12, (400, 120, 12), (0.2, 0.9)), (16, (800, 150, 20, 0.6), (0, 0.5))],
)
def test_a_ridge_too_flat_to_tell_the_spread_is_pointed_out(seed, shape, sds):
    data, locations = adaptive_test(seed, *shape)
    narrow, wide = (profile(data, locations, sd) for sd in sds)
    assert abs(narrow - wide) < 4
    notes = irtlang.fit(f"items {', '.join(data)};", data).notes
    assert any("barely tell the spread" in note for note in notes[:2])


def test_complete_data_and_fixed_booklets_need_no_second_search():
    booklets = base_data(n=900, n_items=12)
    for k in range(3):
        booklets.iloc[k::3, 4 * k : 4 * k + 4] = np.nan
    for data in (base_data(n_items=12), booklets):
        said = []
        irtlang.fit("items q1 to q12;", data, progress=said.append)
        assert said and not any("profile" in words for words in said)


def few_answers(each, n=400, responses_in_all=4000):
    rng = np.random.default_rng(0)
    item, person = np.arange(responses_in_all) // each, np.arange(responses_in_all) % n
    person = np.concatenate([rng.permutation(part) for part in np.split(person, len(item) // n)])
    logit = rng.normal(size=n)[person] - rng.normal(size=item[-1] + 1)[item]
    right = 1 * (rng.random(len(item)) < expit(logit))
    return pd.DataFrame({"p": person, "q": item, "y": right})


LONG = "id p; responses y ! item=q;"


@pytest.mark.parametrize("each", [5, 10])
def test_fixed_items_with_a_few_responses_each_are_refused(each):
    with pytest.raises(irtlang.Refusal, match=r"(?s)responses for each `item`.*random item;"):
        irtlang.check(LONG, few_answers(each))


def test_the_offered_prior_gives_the_spread_back():
    fit = irtlang.fit(LONG + "prior item ~ normal(0, 1); free mean;", few_answers(5))
    assert fit.values["variance"] == pytest.approx(1, abs=0.3)


def test_a_small_class_and_a_thin_bank_are_fitted():
    assert irtlang.check("items q1 to q10;", base_data(n=12)).n_parameters > 5
    assert irtlang.check(LONG, few_answers(40)).n_parameters > 90


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(0)
    slopes = rng.lognormal(0, 0.3, 400)
    return responses(rng, rng.normal(size=50), rng.normal(-1, 0.7, 400), slopes)


@pytest.mark.parametrize(
    ("model", "remedy"),
    [
        ("family 2pl; prior slope ~ lognormal(-0.4, 0.3);", "variance"),
        ("prior item ~ normal(0, 0.7);", "mean"),
    ],
)
def test_priors_on_many_items_may_not_move_the_scale(wide, model, remedy):
    spec = "items q1 to q400;" + model
    with pytest.raises(irtlang.Refusal, match=f"(?s)outweigh the persons.*free {remedy};"):
        irtlang.fit(spec, wide)
    fit = irtlang.fit(spec + f"free {remedy};", wide)
    eap, sd = fit.persons.eap, fit.values["variance"] ** 0.5
    assert abs(eap.mean() - fit.values["mean"]) < 0.2 * sd
    assert eap.std() == pytest.approx(sd, rel=0.1)

"""Standard errors, small samples, and estimates that do not exist."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import irtlang
from tests import judging
from tests.judging import TEN
from tests.support import base_data, by_name, dense_posterior, responses

pytestmark = pytest.mark.slow


def test_standard_errors_match_the_spread_over_samples():
    rng, locations = np.random.default_rng(30), np.linspace(-2, 2, 20)
    group, x = np.repeat([0.0, 1.0], 250), rng.normal(size=500)
    truth = pd.Series(
        {f"item[q{i + 1}]": b for i, b in enumerate(locations)}
        | {"regression[x]": 0.5, "regression[group]": 0.8, "variance": 4.0}
    )
    tables = []
    for _ in range(250):
        data = responses(rng, 0.8 * group + 0.5 * x + 2 * rng.normal(size=500), locations)
        fit = irtlang.fit("items q1 to q20; regression group, x;", data.assign(group=group, x=x))
        tables.append(by_name(fit).loc[truth.index])
    estimates, errors = (
        np.array([table[column] for table in tables]) for column in ("estimate", "se")
    )
    # The SD of 250 estimates is itself uncertain by 4.5%.
    np.testing.assert_allclose(errors.mean(axis=0) / estimates.std(axis=0, ddof=1), 1, atol=0.15)
    assert (abs(estimates - truth.to_numpy()) < 1.96 * errors).mean() == pytest.approx(
        0.95, abs=0.02
    )


@pytest.mark.parametrize("backend", ["jax", "numpy"])
def test_a_small_3pl_sample_is_held_by_a_stated_prior(backend):
    fit = irtlang.fit("items q1 to q10; family 3pl;", base_data(n=300), backend=backend)
    guess, slope = fit.items.guess, fit.items.slope
    assert guess.between(0.05, 0.4).all()
    assert slope.between(0.3, 4).all()
    assert "guess ~ beta(5, 17)" in str(fit)
    log_prior = stats.beta(5, 17).logpdf(guess) - stats.beta(5, 17).logpdf(0.5) + 20 * np.log(0.5)
    expected = -2 * log_prior.sum() + (((slope - 1) / 2) ** 2).sum()
    assert fit.summary["prior_penalty"] == pytest.approx(expected)


def test_without_priors_asymptotes_at_zero_are_named_and_have_no_error():
    spec = "items q1 to q10; family 3pl; prior guess ~ flat; prior slope ~ flat;"
    fit = irtlang.fit(spec, base_data(n=300))
    bounded = fit.parameters.query("status == 'boundary'")
    assert len(bounded)
    assert (bounded.estimate == 0).all()
    assert bounded.se.isna().all()
    assert bounded.name.iloc[0] in " ".join(fit.notes)
    assert fit.n_parameters == 30
    assert fit.deviance <= irtlang.fit("items q1 to q10; family 2pl;", base_data(n=300)).deviance


def test_an_item_that_repeats_another_has_no_finite_slope():
    data = base_data().assign(q11=lambda frame: frame.q5)
    with pytest.raises(
        irtlang.Refusal, match=r"no finite estimate of `slope\[q5\]` and `slope\[q11\]`"
    ):
        irtlang.fit("items q1 to q11; family 2pl;", data)


def test_a_covariate_that_marks_perfect_scores_has_no_finite_coefficient():
    data = base_data().assign(star=0)
    data.iloc[:6] = 1
    with pytest.raises(irtlang.Refusal, match=r"regression\[star\]"):
        irtlang.fit("items q1 to q10; regression star;", data)


def test_dimensions_that_can_turn_freely_are_refused():
    rng = np.random.default_rng(0)
    halves = [responses(rng, rng.normal(size=500), np.zeros(5)) for _ in range(2)]
    data = pd.concat([halves[0], halves[1].add_prefix("r")], axis=1)
    with pytest.raises(irtlang.Refusal, match="slope"):
        irtlang.fit("items q1 to rq5; family 2pl; dimension a; dimension b;", data)


def test_several_starts_reach_the_same_maximum():
    one, several = (
        irtlang.fit(f"items q1 to q10; family 2pl; estimate ! starts={n};", base_data())
        for n in (1, 4)
    )
    assert several.deviance == pytest.approx(one.deviance, abs=0.005)


def test_the_scale_points_the_way_of_most_slopes_wherever_the_search_starts():
    plain, turned = (
        irtlang.fit(f"items q1 to q10; family 2pl; {s}", base_data())
        for s in ("", "start slope = -1;")
    )
    np.testing.assert_allclose(turned.items.slope, plain.items.slope, atol=1e-3)
    assert (plain.items.slope > 0).all()


@pytest.mark.parametrize("family", ["rasch", "2pl"])
@pytest.mark.parametrize("score", [0.001, 1000])
def test_the_size_of_the_scores_changes_only_the_unit(family, score):
    halves = "dimension a ! items(q1 to q5); dimension b ! items(q6 to q10);"
    plain, scaled = (
        judging.fit(
            f"{TEN} family {family}; {halves} score ! per_step={s};", base_data(seed=1, n=200)
        )
        for s in (1, score)
    )
    assert scaled.deviance == pytest.approx(plain.deviance, abs=0.005)
    a, b = by_name(plain), by_name(scaled)
    assert a.status.to_dict() == b.status.to_dict()
    np.testing.assert_allclose(b.estimate / b.se, a.estimate / a.se, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    "statement",
    [
        "fix slope[q1] = -1;",
        "fix slope[q1] = 1000;",
        "fix mean = 500; fix variance = 10000;",
        "score (0, 1) (0, 100) ! items(q1);",
    ],
)
def test_any_way_to_set_the_scale_reaches_the_same_maximum(statement):
    plain, stated = (
        judging.fit(f"{TEN} family 2pl; {s}", base_data(n=200)) for s in ("", statement)
    )
    assert stated.deviance == pytest.approx(plain.deviance, abs=0.005)


def test_a_miskeyed_item_can_set_the_direction():
    plain = judging.fit(f"{TEN} family 2pl;", data := base_data(n=200))
    turned = judging.fit(f"{TEN} family 2pl; fix slope[q1] = 1;", data.assign(q1=1 - data.q1))
    assert turned.deviance == pytest.approx(plain.deviance, abs=0.005)
    assert (turned.items.slope.iloc[1:] < 0).all()


def test_one_steep_item_leaves_the_variance_finite():
    result = judging.fit(f"{TEN} score (0, 1) (0, 100) ! items(q1);", data := base_data(n=200))
    values, scores = result.values, np.array([100] + [1] * 9)
    locations = scores * [values[f"item[{item}]"] for item in data]
    expected = dense_posterior(data, locations, scores, sd=values["variance"] ** 0.5)[0]
    assert result.deviance == pytest.approx(expected, abs=0.005)

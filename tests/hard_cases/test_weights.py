"""Sampling and frequency weights."""

import numpy as np
import pandas as pd
import pytest

import irtlang
from tests.judging import SIX, TEN, both_backends, changed, fit, refused, says
from tests.support import assert_same_fit, base_data, by_name, polytomous_data, two_groups

pytestmark = pytest.mark.slow

WEIGHTED = TEN + "weight w;"


def weighted(data, log_sd=0.5, seed=99):
    return data.assign(w=np.random.default_rng(seed).lognormal(0, log_sd, len(data)))


@both_backends
def test_the_scale_of_sampling_weights_does_not_matter(backend):
    data = weighted(base_data())
    assert_same_fit(fit(WEIGHTED, data, backend), fit(WEIGHTED, data.eval("w = 100 * w"), backend))


def test_comparisons_ignore_the_scale_of_weights_and_give_no_test():
    data = weighted(two_groups(), 1.2)
    small, large = (
        irtlang.compare(fit(WEIGHTED, x), fit(WEIGHTED + "population g;", x))
        for x in (data, data.eval("w = 100 * w"))
    )
    pd.testing.assert_frame_equal(small, large)
    assert small.p.isna().all() and small.chi2.isna().all()
    says(small.note[1], "sampling weights")


def test_equal_sampling_weights_are_no_weights():
    assert_same_fit(fit(WEIGHTED, base_data().assign(w=250.5)), fit(TEN, base_data()))


@both_backends
def test_frequencies_equal_the_expanded_file(backend):
    data = two_groups().assign(w=np.random.default_rng(0).integers(0, 5, 500))
    result = fit(TEN + "population g; weight w ! kind=frequency;", data, backend)
    expanded = fit(TEN + "population g;", data.loc[data.index.repeat(data.w)], backend)
    assert_same_fit(result, expanded)
    assert result.bic == pytest.approx(expanded.bic, abs=0.005)
    pd.testing.assert_frame_equal(result.items, expanded.items, atol=1e-4)
    pd.testing.assert_frame_equal(result.reliability, expanded.reliability, atol=1e-4)
    pd.testing.assert_frame_equal(result.codes, expanded.codes)


def test_frequencies_are_whole_numbers():
    refused(TEN + "weight w ! kind=frequency;", weighted(base_data()), "whole number", "row 1")


def test_sandwich_errors_match_the_spread_over_simulations():
    fits = [fit(WEIGHTED, weighted(base_data(seed), 1.2, 1000 + seed)) for seed in range(60)]
    says(fits[0], "sandwich")
    tables = [by_name(result).filter(like="item[", axis=0) for result in fits]
    spread = np.var([table.estimate for table in tables], axis=0, ddof=1).mean() ** 0.5
    reported = np.mean([table.se**2 for table in tables]) ** 0.5
    assert reported == pytest.approx(spread, rel=0.12)
    naive = by_name(fit(TEN, base_data())).filter(like="item[", axis=0).se.mean()
    assert reported / naive == pytest.approx(np.exp(1.2**2 / 2), rel=0.15)


@pytest.mark.parametrize(
    ("value", "problem"), [(-99, "negative"), (np.nan, "missing"), ("x", "`x`"), (np.inf, "inf")]
)
def test_an_unusable_weight_is_refused_by_row(value, problem):
    refused(WEIGHTED, changed(weighted(base_data()), "w", 41, value), "`w`", problem, "row 42")


def test_many_unusable_weights_are_counted():
    refused(WEIGHTED, base_data().assign(w=[-1] * 400 + [1] * 100), "400 rows", "row 1,")


def test_all_weights_zero_are_refused():
    refused(WEIGHTED, base_data().assign(w=0), "weights")


@both_backends
def test_persons_of_weight_zero_are_scored_but_not_counted(backend):
    data = changed(weighted(base_data()), "w", slice(0, 99), 0)
    result, without = fit(WEIGHTED, data, backend), fit(WEIGHTED, data[100:], backend)
    assert_same_fit(result, without)
    assert (result.n_persons, result.bic) == (400, pytest.approx(without.bic))
    pd.testing.assert_frame_equal(result.reliability, without.reliability)
    scores = ["eap", "eap_se", "wle", "wle_se"]
    assert np.isfinite(result.persons[scores]).all().all()
    expected = irtlang.score(without, data)[scores]
    np.testing.assert_allclose(result.persons[scores], expected, atol=1e-3)


@pytest.mark.parametrize("others_reach", [2, 3])
def test_a_category_that_only_weightless_persons_reach_is_not_estimated(others_reach):
    data = polytomous_data().clip(upper=others_reach).assign(q6=polytomous_data().q6)
    data = data.assign(w=(data.q6 < 3).astype(int))
    result = fit(SIX + "weight w;", data)
    assert_same_fit(result, fit(SIX, data[data.w > 0]))
    assert list(result.persons.n_responses) == list(5 + data.w)
    says(result, "q6", "left out of their scores")


def test_a_group_of_weight_zero_is_no_group():
    data = changed(two_groups().assign(w=1), "g", slice(0, 19), "c")
    data = changed(data, "w", slice(0, 19), 0)
    result = fit(WEIGHTED + "population g;", data)
    assert_same_fit(result, fit(TEN + "population g;", data[20:]))
    says(result, "not scored: 20 rows, first row 1")
    assert result.persons.eap[:20].isna().all()

"""Plausible values keep their relations with the columns beside them, and with the clusters."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import hadamard

import irtlang
from tests.support import responses

pytestmark = pytest.mark.slow

LOCATIONS = np.linspace(-1.2, 1.2, 8)


def known_items(count=8):
    """On the scale of the truth. Their reliability is about 0.6, so unknown gaps shrink much."""
    fixes = "".join(f"fix item[q{k + 1}] = {LOCATIONS[k % 8]};" for k in range(count))
    return f"items q1 to q{count}; estimate ! stderr=none; {fixes}"


def schools(seed=0, count=600, size=10):
    rng = np.random.default_rng(seed)
    school, girl = np.repeat(np.arange(count), size), rng.random(count * size) < 0.5
    home = 0.6 * rng.normal(size=count)[school] + 0.8 * rng.normal(size=len(school))
    theta = 0.5 * girl + 0.3 * home + 0.4 * (school % 2) - 0.45
    theta += 0.5 * rng.normal(size=count)[school] + 0.8 * rng.normal(size=len(school))
    data = responses(rng, theta, LOCATIONS).assign(school=school, home=home, track=school % 2)
    data["sex"], data["w"] = np.where(girl, "f", "m"), rng.uniform(0.5, 2, len(school))
    return data.assign(student=[f"s{k}" for k in range(len(data))]), theta


def figures(x, data):
    """The SD, the regression on sex, home and track, and the intraclass correlation."""
    design = np.column_stack([np.ones(len(x)), data["sex"] == "f", data["home"], data["track"]])
    by_school = pd.Series(x).groupby(data["school"])
    within = by_school.var().mean()
    between = by_school.mean().var() - within / by_school.size().mean()
    return np.array([x.std(), *np.linalg.lstsq(design, x)[0][1:], between / (between + within)])


def assert_recovered(scores, data, theta):
    """The limits allow for errors of measurement. Unconditioned values miss by 0.1 to 0.2."""
    found = np.mean([figures(x, data) for x in scores.filter(regex="^pv").to_numpy().T], axis=0)
    np.testing.assert_array_less(abs(found - figures(theta, data)), [0.05, 0.07, 0.04, 0.07, 0.04])


@pytest.mark.parametrize(
    ("spec", "keep"),
    [
        ("", ["student", "school", "sex", "home", "track", "w"]),
        ("sample ! clusters=school;", ["sex", "home", "track"]),
        ("regression home;", ["sex", "school", "track"]),
        ("population sex; weight w;", ["home", "school", "track"]),
    ],
)
def test_gaps_slopes_and_the_intraclass_correlation_are_kept(spec, keep):
    data, theta = schools()
    fit = irtlang.fit(known_items() + spec, data)
    scores = irtlang.score(fit, data, estimators=["eap"], plausible=10, keep=keep)
    assert_recovered(scores, data, theta)
    np.testing.assert_allclose(scores["eap"], fit.persons["eap"], atol=1e-4)
    assert set(keep) <= set(scores.attrs["conditioning"])


def test_a_kept_column_does_not_take_over_the_slope_of_a_covariate():
    data, theta = schools()
    data["rough"] = data["home"] + np.random.default_rng(1).normal(size=len(data))
    fit = irtlang.fit(known_items() + "regression rough;", data)
    drawn = irtlang.score(fit, data, estimators=(), plausible=10, keep="home").filter(regex="^pv")
    design = data[["rough", "home"]].assign(constant=1.0)
    found, truth = (np.linalg.lstsq(design, x)[0] for x in (drawn.mean(axis=1), theta))
    np.testing.assert_allclose(found, truth, atol=0.04)


def test_untidy_and_idle_columns_do_no_harm():
    data, theta = schools()
    rng, total = np.random.default_rng(1), data.filter(regex="^q").sum(axis=1)
    given = data.join(pd.DataFrame(rng.normal(size=(len(data), 15))).add_prefix("x"))
    given["home"] = data["home"].mask(rng.random(len(data)) < 0.03, -99).mask(data.index % 40 == 0)
    given["school"] = [f"school {k}" for k in data["school"]]
    given = given.assign(constant=1, empty=np.nan, total=total, part=data["q1"] + data["q2"])
    given["verdict"] = np.where(total > 4, "pass", "fail")
    scores = irtlang.score(irtlang.fit(known_items(), given), given, plausible=10, keep="*")
    assert_recovered(scores, data, theta)
    assert {"total", "part", "verdict", "q1"}.isdisjoint(scores.attrs["conditioning"])


def test_the_route_of_a_two_stage_test_is_not_counted_twice():
    data, theta = schools(count=300)
    data["route"] = np.where(data["q1"] + data["q3"] + data["q6"] + data["q8"] > 2, "hard", "easy")
    data.loc[is_hard := data["route"] == "hard", ["q2", "q4"]] = np.nan
    data.loc[~is_hard, ["q5", "q7"]] = np.nan
    scores = irtlang.score(irtlang.fit(known_items(), data), data, plausible=10, keep="route")
    drawn = scores.filter(regex="^pv").to_numpy()
    assert drawn[is_hard].mean() == pytest.approx(theta[is_hard].mean(), abs=0.08)
    assert scores.attrs["conditioning"] == []
    assert "not conditioned on route" in " ".join(scores.attrs["notes"])


def test_a_column_that_tells_much_about_a_wider_population_is_not_taken_for_a_score():
    rng, locations = np.random.default_rng(0), np.linspace(-2, 2, 12)
    fit = irtlang.fit("items q1 to q12;", responses(rng, rng.normal(0, 0.5, 3000), locations))
    grade = rng.integers(2, size=3000)
    data = responses(rng, rng.normal(3 * grade - 1.5, 0.5), locations).assign(grade=grade)
    drawn = irtlang.score(fit, data, plausible=5, keep="grade").filter(regex="^pv").mean(axis=1)
    assert np.diff(drawn.groupby(grade).mean())[0] == pytest.approx(3, abs=0.15)


def test_kept_replicate_weights_stand_for_their_clusters():
    data, theta = schools(count=120, size=50)
    school = data["school"].to_numpy()
    signs = hadamard(64)[1 + school // 2] * (2 * (school % 2) - 1)[:, None]
    data = data.join(pd.DataFrame(data[["w"]].to_numpy() * (1 + signs / 2)).add_prefix("rep"))
    keep = ["rep*", "w", "sex", "home", "track"]
    scores = irtlang.score(irtlang.fit(known_items(), data), data, plausible=10, keep=keep)
    assert_recovered(scores, data, theta)


def test_several_dimensions_where_each_booklet_lacks_one():
    rng, n = np.random.default_rng(0), 3000
    girl, booklet = rng.integers(2, size=n), rng.integers(3, size=n)
    theta = np.outer(girl, [1.0, -0.6]) + 0.7 * rng.normal(size=(n, 1))
    theta += 0.5 * rng.normal(size=(n, 2))
    parts = [responses(rng, theta[:, d], LOCATIONS) for d in range(2)]
    for d, part in enumerate(parts):
        part[booklet == d] = np.nan
    data = pd.concat(parts, axis=1).set_axis([f"q{k + 1}" for k in range(16)], axis=1)
    data = data.assign(girl=girl, booklet=booklet, region=np.arange(n) % 2)
    spec = "dimension a ! items(q1 to q8); dimension b ! items(q9 to q16); population region;"
    fit = irtlang.fit(known_items(16) + spec, data)
    scores = irtlang.score(fit, data, estimators=(), plausible=10, keep=["girl", "booklet"])
    for d, name in enumerate("ab"):
        drawn, truth = scores.filter(regex=f"^pv.*_{name}").to_numpy(), theta[:, d]
        for among in (girl == 0, girl == 1, booklet == d):
            assert drawn[among].mean() == pytest.approx(truth[among].mean(), abs=0.1)
            assert drawn[among].std() == pytest.approx(truth[among].std(), abs=0.1)


def test_the_errors_of_a_gap_are_those_of_its_maximum_likelihood_estimate():
    """With the gap held at its estimate, the variance would be ρ(2 − ρ) of that: 84% here."""
    data, _ = schools(count=200)
    row = irtlang.fit("items q1 to q8; regression sex;", data).parameters.set_index("name")
    fit = irtlang.fit("items q1 to q8;", data)
    drawn = irtlang.score(fit, data, estimators=(), plausible=400, keep="sex")
    for sources in ([drawn], [fit, data]):
        options = {"compare": "sex", "weight": "none", "percentiles": (), "plausible": 100}
        gap = irtlang.summarise(*sources, **options).differences.iloc[0]
        assert gap["estimate"] == pytest.approx(row["estimate"]["regression[sex=m]"], abs=0.015)
        assert gap["se"] == pytest.approx(row["se"]["regression[sex=m]"], rel=0.06)


def test_small_clusters_get_the_error_of_their_means():
    """The fit has it from the sandwich over the schools, with no plausible values."""
    data, _ = schools(size=4)
    fit = irtlang.fit(known_items() + "sample ! clusters=school;", data)
    found = irtlang.summarise(fit, data, weight="none", plausible=100).estimates.iloc[0]
    row = irtlang.fit(fit.spec_text.replace("estimate ! stderr=none;", ""), data).parameters
    assert found["se"] == pytest.approx(row.set_index("name")["se"]["mean"], rel=0.06)


def test_informative_weights_give_the_weighted_mean_of_the_fit():
    data, theta = schools()
    data["w"] = np.exp(0.5 * (theta + np.random.default_rng(1).normal(size=len(theta))))
    fit = irtlang.fit(known_items() + "weight w; population track; sample ! clusters=school;", data)
    expected = fit.populations["mean"]
    for sources in ([fit, data], [irtlang.score(fit, data, plausible=10, keep=["w", "track"])]):
        means = irtlang.summarise(*sources, by="track").estimates.query("statistic == 'mean'")
        np.testing.assert_allclose(means["estimate"], expected, atol=0.03)


@pytest.mark.parametrize("count", [1, 2, 12])
def test_a_few_persons_keep_about_the_posterior_of_the_fit(count):
    data, _ = schools(count=40)
    fit = irtlang.fit(known_items() + "sample ! clusters=school;", data)
    few = data.head(count).copy()
    few.iloc[1:2, :8] = np.nan
    scores = irtlang.score(fit, few, plausible=200, keep=["sex", "home", "school"])
    drawn = scores.filter(regex="^pv")
    np.testing.assert_array_less(abs(drawn.mean(axis=1) - scores["eap"]), scores["eap_se"])
    np.testing.assert_allclose(drawn.std(axis=1), scores["eap_se"], rtol=0.4)
    assert "pv1" in irtlang.score(fit, few.drop(columns="school"), plausible=1)


def test_frequencies_count_as_persons():
    data, _ = schools(count=300)
    patterns = data.value_counts([f"q{k + 1}" for k in range(8)] + ["sex"]).reset_index()
    fit = irtlang.fit(known_items() + "weight count ! kind=frequency;", patterns)
    drawn = irtlang.score(fit, patterns, plausible=50, keep=["sex", "count"])
    means = [
        np.average(own.filter(regex="^pv").mean(axis=1), weights=own["count"].astype(int))
        for _, own in drawn.groupby("sex")
    ]
    expected = irtlang.fit(known_items() + "population sex;", data).populations["mean"]
    np.testing.assert_allclose(means, expected, atol=0.03)

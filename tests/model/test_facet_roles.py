"""What `facet ... ! of=test|persons` means for scores, group means and population results."""

import numpy as np
import pandas as pd
import pytest

import irtlang
from tests.support import responses

pytestmark = pytest.mark.slow

ITEMS = "items q1 to q12;"
SCALE = "scale ! mean=500, sd=100;"
MODE, SEX = 0.8, 0.6  # how much harder the screen is, and how much abler the girls are


def sample(n=2400, slopes=None):
    """The regions differ only in their shares of screens and girls."""
    rng = np.random.default_rng(0)
    in_b = np.arange(n) % 2 == 1
    screen, girl = rng.random((2, n)) < np.where(in_b, 0.8, 0.2)
    theta = rng.normal(size=n) + SEX * girl
    data = responses(rng, theta - MODE * screen, np.linspace(-1.5, 1.5, 12), slopes)
    data["region"], data["sex"] = np.where(in_b, "B", "A"), np.where(girl, "f", "m")
    return data.assign(mode=np.where(screen, "screen", "paper")), theta


def gap(values, among):
    return values[among].mean() - values[~among].mean()


@pytest.mark.parametrize("scale", ["", SCALE])
@pytest.mark.parametrize("mode", ["test", "persons"])
def test_each_role_gives_its_gap_and_summarise_agrees_with_the_fit(mode, scale):
    data, theta = sample()
    spec = f"model item + mode + sex; facet mode ! of={mode}; facet sex ! of=persons;"
    fit = irtlang.fit(ITEMS + spec + "population region;" + scale, data)
    truth = theta - MODE * (data["mode"] == "screen") * (mode == "persons")
    in_b, means = data["region"] == "B", fit.populations["mean"]
    assert means[1] - means[0] == pytest.approx(gap(truth, in_b), abs=0.1)

    found = irtlang.summarise(fit, data, by="region", plausible=20).estimates
    for name in ("mean", "sd"):
        rows, stated = (
            found[found["statistic"] == name],
            fit.populations[name + "_scaled" * bool(scale)],
        )
        np.testing.assert_array_less(abs(rows["estimate"].to_numpy() - stated), 0.5 * rows["se"])
    assert f"{fit.populations['mean'][1]:.3f}" in str(fit)

    scores = irtlang.score(fit, data, plausible=2)
    assert not any("total" in name for name in scores)
    np.testing.assert_allclose(scores["eap"].groupby(in_b).mean(), means, atol=1e-3)
    np.testing.assert_allclose(scores["eap"], fit.persons["eap"], atol=1e-3)
    for name in ("wle", "map", "pv1"):
        for among in (data["sex"] == "f", data["mode"] == "screen"):
            assert gap(scores[name], among) == pytest.approx(gap(truth, among), abs=0.13)
    if scale:
        assert scores["pv1_scaled"].mean() == pytest.approx(500, abs=4)
        assert scores["pv1_scaled"].std() == pytest.approx(100, abs=4)


def test_a_facet_of_the_persons_gives_the_results_of_a_regression():
    data, _ = sample(800)
    facet = irtlang.fit(ITEMS + "model item + sex; facet sex ! of=persons;" + SCALE, data)
    regression = irtlang.fit(ITEMS + "regression sex;" + SCALE, data)
    columns = ["eap_scaled", "eap_se_scaled", "wle_scaled"]
    pd.testing.assert_frame_equal(facet.persons[columns], regression.persons[columns], atol=0.1)
    pd.testing.assert_frame_equal(facet.reliability, regression.reliability, atol=1e-3)
    np.testing.assert_allclose(
        facet.item_map()["scaled"], regression.item_map()["scaled"], atol=0.1
    )
    drawn = irtlang.simulate(facet, like=data, abilities=True)
    expected = facet.values["sex[m]"] - facet.values["sex[f]"]
    assert gap(drawn["theta"], data["sex"] == "f") == pytest.approx(expected, abs=0.2)


def test_with_free_slopes_a_score_does_not_depend_on_the_rest_of_the_file():
    data, theta = sample(slopes=np.linspace(0.8, 2, 12))
    spec = "family 2pl; model item + mode + sex + item*mode + mode*sex;"
    fit = irtlang.fit(ITEMS + spec + "facet sex ! of=persons; facet mode ! of=test;", data)
    girls, unit = data["sex"] == "f", np.std(theta - SEX * (data["sex"] == "f"))
    assert gap(fit.persons["eap"], girls) == pytest.approx(gap(theta, girls) / unit, abs=0.12)
    short = data.drop(columns=["q10", "q11", "q12"]).head(5)
    alone, among = (irtlang.score(fit, x)["wle"][:5] for x in (short, pd.concat([short, data])))
    np.testing.assert_allclose(alone, among, atol=1e-4)


def test_a_facet_of_the_persons_that_varies_within_them_counts_by_its_responses():
    data, _ = sample(400)
    late = data.head(200).assign(wave="late", q1=1.0, q2=1.0, q3=np.nan).iloc[1:]
    both = pd.concat([data.assign(wave="early"), late]).rename_axis("pid").reset_index()
    spec = ITEMS + "id pid ! per=wave; model item + wave;"
    net, kept = (irtlang.fit(spec + more, both) for more in ("", "facet wave ! of=persons;"))
    early, later = net.values["wave[early]"], net.values["wave[late]"]
    expected = [-early, -(12 * early + 11 * later) / 23]
    np.testing.assert_allclose((kept.persons["eap"] - net.persons["eap"])[:2], expected, atol=1e-5)


def test_an_unstated_role_gives_both_readings_or_a_refusal(tmp_path):
    data, _ = sample(800)
    spec = ITEMS + "model item + mode; population region;"
    (fit := irtlang.fit(spec + "scale ! intercept=500, slope=100;", data)).save(tmp_path / "fit")
    for role, suffix in (("test", ""), ("persons", "_total")):
        stated = irtlang.fit(spec + f"facet mode ! of={role};", data)
        np.testing.assert_allclose(fit.persons[f"eap{suffix}"], stated.persons["eap"])
        np.testing.assert_allclose(fit.populations[f"mean{suffix}"], stated.populations["mean"])
    assert "total mean (points)" in str(fit)
    for choosing in (
        lambda: irtlang.summarise(tmp_path / "fit", data, compare="region"),
        lambda: irtlang.summarise(irtlang.score(fit, data, plausible=2)),
        lambda: irtlang.summarise(irtlang.fit(ITEMS + "model item + item*mode;", data), data),
        lambda: irtlang.check(spec + SCALE, data),
        lambda: irtlang.fit(spec + SCALE, data),
    ):
        with pytest.raises(irtlang.Refusal, match=r"(?s)of=test.*of=persons"):
            choosing()


def test_what_does_not_choose_needs_no_role():
    data, _ = sample(600)
    grouped = irtlang.fit(ITEMS + "population sex; model item + item*sex;" + SCALE, data)
    assert len(irtlang.summarise(grouped, data, compare="sex").differences)
    spec = ITEMS + "model item + mode + sex + item*sex;" + SCALE
    assert len(irtlang.dif(spec, data, by="sex").items) == 12
    scores = irtlang.report(spec, data).evidence.fit.persons
    assert "eap_total" in scores and "eap_scaled" not in scores


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("model item + item*sex; facet sex ! of=persons;", "no main effect of `sex`"),
        ("model item + item*mode; population mode; facet mode ! of=test;", "a mean ability"),
        ("model item + item*mode; regression mode; facet mode ! of=test;", "a mean ability"),
        ("classes 2; model item + sex; facet sex ! of=persons;", "no one ability"),
    ],
)
def test_a_role_that_the_scores_could_not_follow_is_refused(spec, words):
    with pytest.raises(irtlang.Refusal, match=words):
        irtlang.check(ITEMS + spec, sample(300)[0])

"""Simulation of classes, mixtures and skills."""

import numpy as np
import pytest
from scipy.special import expit

import irtlang

N = 40_000
SKILLS = "items q1 to q3; attribute a ! items(q1, q3); attribute b ! items(q2, q3);"


def test_latent_classes_follow_their_values():
    spec = """items q1, q2, q3; classes 3; fix share@class1 = 0.7;
        fix prob[q1,2]@class1 = 0.9; fix prob[q1,2]@class3 = 0.3;
        fix prob[q2,1]@class1 = 0.2; fix prob[q2,2]@class1 = 0.5; fix prob[q2,3]@class1 = 0.3;"""
    data = irtlang.simulate(spec, N, abilities=True)
    shares = data["true_class"].value_counts(normalize=True).sort_index()
    np.testing.assert_allclose(shares, [0.7, 0.15, 0.15], atol=0.01)
    np.testing.assert_allclose(
        data.groupby("true_class")["q1"].mean()[[1, 3]], [1.9, 1.3], atol=0.02
    )
    first = data["q2"][data["true_class"] == 1].value_counts(normalize=True)
    assert first.to_dict() == pytest.approx({1: 0.2, 2: 0.5, 3: 0.3}, abs=0.01)


def test_groups_and_covariates_predict_the_class():
    spec = "items q1 to q4; classes 2; population g;"
    spec += "fix share[x]@class2 = .2; fix share[y]@class2 = .6;"
    shares = irtlang.simulate(spec, N, abilities=True).groupby("g")["true_class"].mean() - 1
    assert shares.to_dict() == pytest.approx({"x": 0.2, "y": 0.6}, abs=0.015)
    spec = "items q1 to q4; classes 2; regression age; fix regression[age]@class2 = 1.5;"
    old = irtlang.simulate(spec, N, abilities=True).query("age > 0")
    assert (old["true_class"] == 2).mean() == pytest.approx(
        expit(1.5 * old["age"]).mean(), abs=0.01
    )


def test_a_mixture_has_an_ability_within_each_class():
    spec = (
        "items q1 to q3; classes 2; family rasch; fix item[q1]@class2 = 1; fix variance@class2 = 4;"
    )
    data = irtlang.simulate(spec, N, abilities=True)
    np.testing.assert_allclose(data.groupby("true_class")["theta"].std(), [1, 2], atol=0.04)
    residual = data["q1"] - expit(data["theta"] - (data["true_class"] == 2))
    assert residual.groupby([data["true_class"], data["theta"] > 0]).mean().abs().max() < 0.015


@pytest.mark.parametrize(
    ("family", "values", "wanted"),
    [
        ("dina", {"guess[q3]": 0.1, "slip[q3]": 0.3}, [0.1, 0.1, 0.1, 0.7]),
        ("dino", {"guess[q3]": 0.1, "slip[q3]": 0.3}, [0.1, 0.7, 0.7, 0.7]),
        ("gdina", {"prob[q3,10]": 0.65}, [0.2, 0.5, 0.65, 0.8]),
        ("acdm", {"effect[q3,b]": 0.1}, [0.2, 0.3, 0.5, 0.6]),
        (
            "lcdm",
            {"intercept[q3]": -1, "effect[q3,a*b]": 1},
            expit(np.log([1, 4, 4, 16 * np.e]) - 1),
        ),
    ],
)
def test_diagnostic_items_follow_their_values(family, values, wanted):
    data = irtlang.simulate(f"{SKILLS} family {family};", N, values=values, abilities=True)
    np.testing.assert_allclose(data.groupby(["true_a", "true_b"])["q3"].mean(), wanted, atol=0.02)


def test_profiles_that_no_item_tells_apart_are_equally_likely():
    spec = "items q1, q2; attribute a ! items(q1, q2); attribute b ! items(q2); family dina;"
    data = irtlang.simulate(spec, N, values={"share[00]": 0.6}, abilities=True)
    shares = data.groupby(["true_a", "true_b"]).size() / N
    np.testing.assert_allclose(shares, [0.3, 0.3, 0.2, 0.2], atol=0.01)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("items q1 to q4; classes 1 to 3;", "one number of classes"),
        (SKILLS + "family acdm; fix effect[q3,a] = 0.7;", "`q3` no probabilities"),
        ("items q1 to q4; classes 3; start share@class1 = .7; start share@class2 = .7;", "probab"),
    ],
)
def test_impossible_values_are_refused(spec, words):
    with pytest.raises(irtlang.Refusal, match=words):
        irtlang.simulate(spec)

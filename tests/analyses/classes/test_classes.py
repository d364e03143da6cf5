"""Latent classes and mixtures, from the spec to the saved fit."""

import io
import itertools
import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logsumexp

import irtlang
from irtlang import Refusal
from tests.cli.test_cli import run
from tests.support import ROOT, by_name, responses

pytestmark = pytest.mark.slow

ITEMS = "items q1 to q8;"
PROFILES = np.array(
    [[0.9] * 8, [0.85] * 4 + [0.1] * 4, [0.1] * 4 + [0.85] * 4, [0.1] * 8],
)


def answers(rng, classes):
    drawn = rng.random((len(classes), 8)) < PROFILES[classes]
    return pd.DataFrame(1.0 * drawn, columns=[f"q{i + 1}" for i in range(8)])


def class_data(shares, n, seed=0):
    rng = np.random.default_rng(seed)
    return answers(rng, rng.choice(len(shares), n, p=shares))


def fit(spec, data):
    return irtlang.fit(spec, data)


@pytest.fixture(scope="module")
def four():
    data = class_data([0.45, 0.30, 0.15, 0.10], 3000)
    data = data.mask(np.random.default_rng(1).random(data.shape) < 0.05)
    return data, fit(ITEMS + "classes 4;", data)


def test_four_classes_are_recovered_largest_first_from_many_starts(four):
    _, found = four
    shares, p = found.classes, found.probabilities
    assert (abs(shares["share"] - [0.45, 0.30, 0.15, 0.10]) < 3.5 * shares["se"]).all()
    assert (abs(p["estimate"] - PROFILES.T.ravel()) < 4 * p["se"]).all()
    starts = found.summary["starts"]
    assert 1 < starts["recurred"] <= starts["tried"]
    assert f"{starts['recurred']} of {starts['tried']} reached" in str(found)
    assert "Classes, largest first" in str(found)


def test_deviance_posteriors_and_entropy_follow_from_the_estimates(four):
    data, found = four
    p, x = found.probabilities["estimate"].to_numpy().reshape(8, 4), data.to_numpy()
    joint = (
        np.log(found.classes["share"].to_numpy()) + (x == 1) @ np.log(p) + (x == 0) @ np.log(1 - p)
    )
    posterior = np.exp(joint - logsumexp(joint, axis=1, keepdims=True))
    assert found.deviance == pytest.approx(-2 * logsumexp(joint, axis=1).sum(), abs=1e-3)
    np.testing.assert_allclose(found.persons.filter(like="p_class"), posterior, atol=1e-6)
    assert found.persons["class"].tolist() == (1 + posterior.argmax(axis=1)).tolist()
    entropy = 1 + (posterior * np.log(posterior)).sum(axis=1).mean() / np.log(4)
    assert found.summary["entropy"] == pytest.approx(entropy, abs=1e-6)


def test_a_saved_fit_scores_new_persons_one_at_a_time(four, tmp_path):
    data, found = four
    found.save(tmp_path / "fit")
    saved = irtlang.load(tmp_path / "fit")
    assert str(saved) == str(found)
    pd.testing.assert_frame_equal(saved.classes, pd.read_csv(tmp_path / "fit/classes.csv"))
    alone = irtlang.score(tmp_path / "fit", data.iloc[[7]]).filter(like="p_class")
    np.testing.assert_allclose(alone, found.persons.filter(like="p_class").iloc[[7]], atol=1e-9)


def test_a_person_without_responses_has_the_prior_and_no_class(four):
    data, found = four
    blank = irtlang.score(found, data.reindex([0, -1]).assign(other=1)).iloc[1]
    assert pd.isna(blank["class"])
    assert blank["p_class1"] == pytest.approx(found.values["share@class1"])


def test_saving_again_removes_only_the_tables_of_the_earlier_fit(four, tmp_path):
    four[1].save(tmp_path)
    (tmp_path / "skills.csv").write_text("mine")
    fit(ITEMS, four[0].head(200)).save(tmp_path)
    assert not (tmp_path / "classes.csv").exists()
    assert (tmp_path / "skills.csv").read_text() == "mine"


def test_more_parameters_than_the_responses_support_are_refused(four):
    with pytest.raises(Refusal, match=r"11 free parameters for 3 classes.* only 7 degrees"):
        irtlang.check("items q1 to q3; classes 3;", four[0])


@pytest.mark.parametrize(
    "call",
    [
        lambda found, data: irtlang.thresholds(found),
        lambda found, data: irtlang.information(found),
        lambda found, data: irtlang.score(found, data, estimators=["wle"]),
        lambda found, data: irtlang.score(found, data, plausible=5),
        lambda found, data: irtlang.summarise(found, data),
        lambda found, data: irtlang.link(found, found),
        lambda found, data: found.plot_wright_map(),
        lambda found, data: found.plot_information(),
    ],
)
def test_what_needs_an_ability_scale_is_refused(four, call):
    with pytest.raises(Refusal, match="no single ability scale"):
        call(four[1], four[0])


def test_what_counting_allows_but_no_data_can_determine_is_refused(grouped):
    """Goodman's case. A binary covariate or group is no more than a fourth item."""
    for spec in (
        "items q1 to q4;",
        "items q1 to q3; regression g;",
        "items q1 to q3; population g;",
    ):
        with pytest.raises(Refusal, match=r"any data can determine 1[23]"):
            irtlang.check(spec + "classes 3;", grouped)
    assert irtlang.check("items q1 to q5; classes 5;", grouped).n_parameters == 29
    assert irtlang.check("items q1 to q3; classes 2; regression age;", grouped).n_parameters == 8


def test_one_class_gives_the_proportions_of_categories_in_words():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": rng.choice(["no", "so", "yes"], 200), "b": rng.integers(1, 3, 200)})
    table = by_name(fit("items a, b; classes 1;", data))
    for name, p in (("a,so", (data["a"] == "so").mean()), ("b,2", (data["b"] == 2).mean())):
        row = table.loc[f"prob[{name}]@class1"]
        assert (row.estimate, row.se) == pytest.approx((p, np.sqrt(p * (1 - p) / 200)), abs=1e-5)


@pytest.fixture(scope="module")
def grouped():
    rng = np.random.default_rng(2)
    age, group = rng.normal(size=2000), rng.choice(["a", "b"], 2000)
    second = rng.random(2000) < expit(-1.2 + 0.8 * age + 0.7 * (group == "b"))
    return answers(rng, 1 * second).assign(age=age, g=group)


def test_covariates_and_groups_predict_the_class(grouped):
    ratios = fit(ITEMS + "classes 2; regression age; population g;", grouped).odds_ratios
    assert ratios["covariate"].tolist() == ["g=b", "age"]
    spread = ratios["se"] / ratios["odds_ratio"]
    assert (abs(np.log(ratios["odds_ratio"]) - [0.7, 0.8]) < 3 * spread).all()
    np.testing.assert_allclose(np.log(ratios["upper"] / ratios["lower"]), 3.919928 * spread)


def test_groups_and_a_factor_are_one_model(grouped):
    first, second = (
        fit(f"{ITEMS} classes 2; {x} g;", grouped) for x in ("population", "regression")
    )
    assert first.deviance == pytest.approx(second.deviance, abs=1e-3)
    pd.testing.assert_frame_equal(first.odds_ratios, second.odds_ratios, rtol=2e-3, atol=1e-6)
    np.testing.assert_allclose(first.classes["share"], second.classes["share"], atol=1e-4)
    np.testing.assert_allclose(first.classes["se"], second.classes["se"], rtol=1e-2)
    rows = irtlang.compare(
        fit(ITEMS + "classes 2;", grouped),
        first,
        fit(ITEMS + "classes 3; estimate ! starts=1;", grouped),
    )
    assert rows["df"][1] == 1
    assert np.isnan(rows["p"][2]) and "bootstrap" in rows["note"][2]


def test_collinear_covariates_are_refused(grouped):
    with pytest.raises(Refusal, match="`age` and `twice` are linearly dependent"):
        irtlang.check(ITEMS + "classes 2; regression age, twice;", grouped.eval("twice = 2 * age"))


def test_frequencies_count_as_persons(grouped):
    data = grouped.filter(like="q")
    counted = fit(
        ITEMS + "classes 2; weight count ! kind=frequency;", data.value_counts().reset_index()
    )
    whole = fit(ITEMS + "classes 2;", data)
    pd.testing.assert_frame_equal(counted.classes, whole.classes, atol=1e-4)
    assert counted.summary["entropy"] == pytest.approx(whole.summary["entropy"], abs=1e-4)


def test_parameters_are_constrained_by_name(grouped):
    stated = "fix prob[q1]@class2 = 0.8; equal prob[q2]; start share@class1 = 0.7;"
    found = fit(f"{ITEMS} classes 2; {stated} prior prob[q8] ~ beta(2, 2);", grouped)
    assert (found.n_parameters, found.values["prob[q1,1]@class2"]) == (15, 0.8)
    assert found.values["prob[q2,1]@class1"] == found.values["prob[q2,1]@class2"]
    assert found.summary["prior_penalty"] is not None
    for wrong, message in (
        ("fix share@class1 = 1.2;", "between 0 and 1"),
        ("fix share@class1 = 0.7; fix share@class2 = 0.6;", "add up to 1.3"),
        ("fix item[q1] = 0;", "no parameter `item`"),
        ("fix prob[q1]@class4 = 0.5;", "no parameter"),
    ):
        with pytest.raises(Refusal, match=message):
            irtlang.check(f"{ITEMS} classes 3; {wrong}", grouped)


def test_enumeration_keeps_the_lowest_bic_and_bootstraps_each_step():
    spec = ITEMS + "classes 1 to 3 ! bootstrap=19; estimate ! starts=1;"
    found = fit(spec, class_data([0.6, 0.4], 300))
    table = found.enumeration
    assert table["n_parameters"].tolist() == [8, 17, 26]
    assert table["chosen"].tolist() == [False, True, False]
    assert found.bic == table["bic"].min()
    adjusted = table["deviance"] + table["n_parameters"] * np.log(302 / 24)
    np.testing.assert_allclose(table["adjusted_bic"], adjusted)
    assert table["bootstrap_p"][1] == 1 / 20 < table["bootstrap_p"][2]
    assert "The fit with 2 classes has the lowest BIC" in str(found)


def test_enumeration_says_why_a_number_cannot_be_fitted(four):
    table = fit("items q1, q2, q5; classes 1 to 3;", four[0]).enumeration
    assert table["deviance"].isna().tolist() == [False, False, True]
    assert "7 degrees of freedom" in table["note"][2]


@pytest.fixture(scope="module")
def mixed():
    rng, difficulty = np.random.default_rng(3), np.linspace(-2, 2, 8)
    steps = [np.add.outer(sign * difficulty, [-0.5, 0.5]) for sign in (1, -1)]
    parts = [responses(rng, rng.normal(size=n), own) for n, own in zip((700, 400), steps)]
    return pd.concat(parts, ignore_index=True), difficulty


def test_a_partial_credit_mixture_is_recovered(mixed):
    data, difficulty = mixed
    found = fit(ITEMS + "classes 2; family rasch; estimate ! starts=3;", data)
    truth = {"share@class1": 7 / 11, "variance@class1": 1.0, "variance@class2": 1.0}
    for i, (name, sign) in itertools.product(range(8), (("class1", 1), ("class2", -1))):
        truth[f"item[q{i + 1}]@{name}"] = sign * difficulty[i]
        truth[f"item*step[q{i + 1},1]@{name}"] = -0.5
    rows = by_name(found).loc[list(truth)]
    assert (abs(rows["estimate"] - list(truth.values())) < 4 * rows["se"]).all()
    persons = found.persons
    average = sum(persons[f"p_class{c}"] * persons[f"eap_class{c}"] for c in (1, 2))
    np.testing.assert_allclose(persons["eap"], average, atol=1e-9)


def test_a_common_item_frees_a_class_mean_and_lifting_it_alone_is_refused(mixed):
    spec = ITEMS + "classes 2; family gpcm;"
    status = by_name(irtlang.check(spec + "equal item[q4]; equal slope[q4];", mixed[0]))["status"]
    names = ["mean@class1", "variance@class1", "mean@class2", "variance@class2"]
    assert status[names].tolist() == ["fixed", "fixed", "free", "free"]
    for lifted in ("mean", "variance"):
        with pytest.raises(Refusal, match=f"{lifted}@class2"):
            irtlang.check(f"{spec} free {lifted}@class2;", mixed[0])


def test_the_commands_print_json_and_scores(tmp_path):
    spec, data = (ROOT / "specs/types" / name for name in ("classes.irt", "data.csv"))
    printed = run("fit", spec, data, "--json", "--backend", "numpy", "--out", tmp_path / "fit")
    assert json.loads(printed.stdout, parse_constant=pytest.fail)["kind"] == "classes"
    scored = pd.read_csv(io.StringIO(run("score", tmp_path / "fit", data).stdout))
    assert scored["class"].tolist() == irtlang.load(tmp_path / "fit").persons["class"].tolist()

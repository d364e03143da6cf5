"""Mixtures of every family, and of several dimensions."""

import numpy as np
import pandas as pd
import pytest
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import expit, softmax

import irtlang
from irtlang import Refusal
from tests.support import ROOT

pytestmark = pytest.mark.slow

SPEC, DATA = ROOT / "specs/styles/graded_mixture.irt", ROOT / "specs/styles/data.csv"
CLASSES, TRAITS = ("class1", "class2"), {"o": "order", "w": "warmth"}
NODES, WEIGHTS = hermegauss(61)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


@pytest.fixture(scope="module")
def graded():
    return irtlang.fit(SPEC, DATA)


def graded_joint(values, data):
    """(classes, persons, nodes): prior × likelihood; and θ as (classes, traits, nodes)."""
    u, v = (x.ravel() for x in np.meshgrid(NODES, NODES))
    joints, thetas = [], []
    for c in CLASSES:
        r = values[f"covariance[order,warmth]@{c}"]
        theta = {"o": u, "w": r * u + np.sqrt(1 - r**2) * v}
        joint = values[f"share@{c}"] * np.outer(WEIGHTS, WEIGHTS).ravel()
        for item in data.columns[1:]:
            logit = values[f"slope[{item},{TRAITS[item[0]]}]@{c}"] * theta[item[0]]
            logit = logit - values[f"item[{item}]@{c}"]
            reached = [expit(logit - values[f"item*step[{item},{k}]@{c}"]) for k in (1, 2, 3)]
            joint = joint * -np.diff([np.ones_like(u), *reached, 0 * u], axis=0)[data[item] - 1]
        joints.append(joint)
        thetas.append(list(theta.values()))
    return np.array(joints), np.array(thetas)


def test_a_graded_mixture_on_two_dimensions_has_the_plain_likelihood_and_posteriors(graded):
    joint, theta = graded_joint(graded.values, pd.read_csv(DATA))
    total, persons = joint.sum(axis=(0, 2)), graded.persons
    assert graded.deviance == pytest.approx(-2 * np.log(total).sum(), abs=0.05)
    assert graded.n_parameters == 2 * (10 * 4 + 1) + 1
    np.testing.assert_allclose(persons["p_class2"], joint[1].sum(axis=1) / total, atol=1e-3)
    for d, name in enumerate(TRAITS.values()):
        mean, square = (np.einsum("cpn,cn->p", joint, theta[:, d] ** k) / total for k in (1, 2))
        np.testing.assert_allclose(persons[f"eap_{name}"], mean, atol=2e-3)
        np.testing.assert_allclose(persons[f"eap_se_{name}"], np.sqrt(square - mean**2), atol=2e-3)
        within = joint[0] @ theta[0, d] / joint[0].sum(axis=1)
        np.testing.assert_allclose(persons[f"eap_{name}_class1"], within, atol=5e-3)


def test_it_recovers_the_values_that_made_the_data(graded):
    truth = {"share@class2": 0.35}
    for c, step in zip(CLASSES, (2.8, 0.4)):
        truth[f"correlation[order,warmth]@{c}"] = 0.4
        for letter, trait in TRAITS.items():
            for i, location in enumerate(np.linspace(-0.8, 0.8, 5), start=1):
                truth[f"item[{letter}{i}]@{c}"] = location
                truth[f"slope[{letter}{i},{trait}]@{c}"] = 1.4
                truth[f"item*step[{letter}{i},3]@{c}"] = step
    table = graded.parameters.set_index("name").loc[list(truth)]
    z = (table["estimate"] - pd.Series(truth)) / table["se"]
    assert z.abs().max() < 3.5 and 0.6 < z.std() < 1.4


def test_it_is_saved_scored_and_drawn(graded, tmp_path):
    graded.save(tmp_path / "fit")
    saved = irtlang.load(tmp_path / "fit")
    assert str(saved) == str(graded) and "correlation  order" in str(saved)
    scored = irtlang.score(saved, pd.read_csv(DATA).head(20)).filter(regex="^(eap|p_)")
    np.testing.assert_allclose(scored, graded.persons[scored.columns].head(20), atol=1e-6)
    drawn = [line.get_xdata()[0] for line in saved.plot_profiles("o1").axes[0].lines]
    assert drawn == pytest.approx([graded.values[f"difficulty[o1]@{c}"] for c in CLASSES])


def test_its_simulated_data_have_its_abilities_and_fit_it(graded):
    data = irtlang.simulate(graded, 6000, abilities=True)
    for c, persons in data.groupby("true_class"):
        r = persons["theta_order"].corr(persons["theta_warmth"])
        assert r == pytest.approx(graded.values[f"correlation[order,warmth]@class{c}"], abs=0.06)
    assert irtlang.item_fit(graded, data)["infit_t"].abs().max() < 3.3
    assert irtlang.q3(graded, data)["q3_posterior"].abs().max() < 0.05


def category_probabilities(family, value, theta):
    """(categories, nodes), from `value(kind, *further levels)` of one item in one class."""
    if family == "nominal":
        above = [value("intercept", k) + value("slope", k) * theta for k in (1, 2)]
        return softmax([0 * theta, *above], axis=0)
    logit = value("slope") * theta - value("item")
    if family == "sequential":
        first, second = (expit(logit - value("item*step", k)) for k in (1, 2))
        return np.array([1 - first, first * (1 - second), first * second])
    upper = value("upper") if family == "4pl" else 1
    right = value("guess") + (upper - value("guess")) * expit(logit)
    return np.array([1 - right, right])


@pytest.mark.parametrize("family", ["3pl", "4pl", "nominal", "sequential"])
def test_each_family_has_its_plain_likelihood_in_a_mixture(family):
    spec, names = f"items q1 to q10; classes 2; family {family};", [f"q{i + 1}" for i in range(10)]
    sign = {(i, c): (-1) ** (k + j) for k, i in enumerate(names) for j, c in enumerate(CLASSES)}
    truth = {f"item[{i}]@{c}": 1.5 * x for (i, c), x in sign.items()}
    if family == "nominal":
        truth = {f"intercept[{i},{k}]@{c}": k * x for (i, c), x in sign.items() for k in (1, 2)}
    truth["share@class1"] = 0.6
    data = irtlang.simulate(spec, 2500, values=truth, categories=2 if "pl" in family else 3)
    found = irtlang.fit(spec + "estimate ! starts=3;", data)
    values, total = found.values, 0
    for c in CLASSES:
        joint = values[f"share@{c}"] * WEIGHTS
        for item in names:

            def value(kind, *levels, item=item, c=c):
                return values[f"{kind}[{','.join(map(str, (item, *levels)))}]@{c}"]

            joint = joint * category_probabilities(family, value, NODES)[data[item]]
        total += joint.sum(axis=1)
    assert found.deviance == pytest.approx(-2 * np.log(total).sum(), abs=0.05)
    assert values["share@class1"] == pytest.approx(0.6, abs=0.06)
    assert (found.summary["prior_penalty"] is not None) == ("pl" in family)
    assert "class2" in str(found)


def statuses(statements):
    spec = "items o1 to o5, w1 to w5; classes 2; family gpcm;" + statements
    return irtlang.check(spec, DATA).parameters.set_index("name")["status"]


def test_common_items_free_the_origin_and_unit_of_their_own_dimension():
    two = "dimension a ! items(o1 to o5); dimension b ! items(w1 to w5);"
    status = statuses(two + "equal item[o1]; equal slope[o1];")
    free = {x for x in status.index[status == "free"] if x.startswith(("mean", "variance"))}
    assert free == {"mean[a]@class2", "variance[a]@class2"}


def test_dimensions_may_share_items_unless_they_can_be_rotated():
    status = statuses("dimension a ! items(o1 to o5, w1); dimension b ! items(w1 to w5);")
    assert status[["slope[w1,a]@class2", "slope[w1,b]@class2"]].tolist() == ["free", "free"]
    with pytest.raises(Refusal, match="can be rotated"):
        statuses("dimension a; dimension b;")


def test_a_testlet_keeps_a_mean_of_0_in_each_class():
    status = statuses("dimension g; dimension t ! items(o1 to o4), independent; equal item[o1];")
    assert status[["mean[t]@class2", "mean[g]@class2"]].tolist() == ["fixed", "free"]


def test_all_the_components_of_covariates_predict_the_class_as_they_do():
    data = pd.read_csv(ROOT / "specs/types/data.csv")
    spec = "items h1 to h8; classes 2; population sex; estimate ! starts=3; regression age, m1"
    direct, reduced = (irtlang.fit(spec + x, data) for x in (";", " ! components=1;"))
    assert reduced.deviance == pytest.approx(direct.deviance, abs=1e-3)

"""Each link against mathematics, and the sequential and 4PL models against mirt."""

import numpy as np
import pandas as pd
import pytest

import irtlang
from irtlang.families import FAMILIES, LINKS, log_probabilities
from tests.families.samples import four_pl_data, sequential_data

SEQUENTIAL = "items q1 to q5; family sequential;"
FOUR_PL = "items q1 to q12; family 4pl;"


@pytest.mark.parametrize("name", FAMILIES)
def test_probabilities_sum_to_one_beside_padding_and_other_links(name):
    family = FAMILIES[name]
    n_categories = np.array([[2]] if family.asymptotes else [[2], [3], [5]])
    logits = np.array([1.5, 0.2, -0.4, -2.0])[:, None, None] + np.array([-800, -3, 0, 2, 800.0])
    predictors = np.full_like(logits, 0.15) if family.link.identity else logits
    for w, asymptote in enumerate(family.asymptotes, 1):
        predictors[w] = asymptote.start
    link = np.full_like(n_categories, LINKS.index(family.link))
    with np.errstate(all="ignore"):  # the other links meet predictors that are not theirs
        table = log_probabilities(np, list(predictors), link, n_categories, LINKS)
    assert np.isfinite(table).all()
    assert np.exp(table).sum(axis=0) == pytest.approx(1.0, abs=1e-10)


def transitions(fit, item, count):
    if count == 1:
        return [fit.values[f"item[{item}]"]]
    estimates = fit.parameters.set_index("name")["estimate"]
    return [estimates[f"transition[{item},{k + 1}]"] for k in range(count)]


def test_the_sequential_model_agrees_with_mirt():
    # mirt 1.46.1: mirt(data, 1, c("sequential", "sequential", "sequential", "2PL", "sequential"),
    #                   quadpts = 121, TOL = 1e-8), then fscores(model, quadpts = 121)
    slopes_and_intercepts = {
        "q1": (1.1879, 1.5444, 0.0125, -0.9445),
        "q2": (0.7830, -0.4823, 0.9750, -0.3997),
        "q3": (1.6014, 0.8861, -0.8288),
        "q4": (0.9956, -0.2885),
        "q5": (1.4170, 2.0767, 0.4721, -0.0131, -1.2036),
    }
    data = sequential_data()
    fit = irtlang.fit(SEQUENTIAL, data)
    assert fit.deviance == pytest.approx(16444.1655, abs=0.005)
    for item, (slope, *intercepts) in slopes_and_intercepts.items():
        assert fit.values[f"slope[{item}]"] == pytest.approx(slope, abs=1e-3)
        expected = np.negative(intercepts)
        assert transitions(fit, item, len(intercepts)) == pytest.approx(expected, abs=1e-3)
    scores = irtlang.score(fit, data.head(3))
    assert list(scores["eap"]) == pytest.approx([0.132740, 0.506450, -0.010134], abs=1e-3)
    assert list(scores["eap_se"]) == pytest.approx([0.506170, 0.490597, 0.485751], abs=1e-3)


def test_the_sequential_model_with_fixed_slopes_agrees_with_mirt():
    # mirt 1.46.1: mirt(data, 1, c("Tutz", "Tutz", "Tutz", "Rasch", "Tutz"), quadpts = 121,
    #                   TOL = 1e-8, technical = list(theta_lim = c(-8, 8)))
    fit = irtlang.fit(SEQUENTIAL + "fix slope = 1;", sequential_data())
    assert fit.deviance == pytest.approx(16498.1667, abs=0.005)
    assert fit.values["variance"] == pytest.approx(1.383592, abs=1e-3)
    assert transitions(fit, "q2", 3) == pytest.approx([0.5443, -0.8485, 0.7222], abs=1e-3)


def test_a_sequential_item_is_a_2pl_item_for_each_step_that_was_tried():
    data = sequential_data(seed=1, n=600)
    steps = {item: [f"{item}_{k + 1}" for k in range(data[item].max())] for item in data}
    expanded = pd.DataFrame(
        {
            name: (1.0 * (data[item] > k)).where(data[item] >= k)
            for item, names in steps.items()
            for k, name in enumerate(names)
        }
    )
    spec = f"items {', '.join(expanded)}; family 2pl;"
    spec += "".join(f"equal slope ! items({', '.join(x)});" for x in steps.values() if x[1:])
    whole, by_step = irtlang.fit(SEQUENTIAL, data), irtlang.fit(spec, expanded)
    assert whole.deviance == pytest.approx(by_step.deviance, abs=0.005)
    assert whole.n_parameters == by_step.n_parameters
    ours, theirs = (
        fit.parameters.set_index("name")[["estimate", "se"]] for fit in (whole, by_step)
    )
    for name, other in (("transition[q5,3]", "item[q5_3]"), ("slope[q2]", "slope[q2_1]")):
        assert list(ours.loc[name]) == pytest.approx(list(theirs.loc[other]), abs=1e-3)


def test_the_4pl_agrees_with_mirt():
    # mirt 1.46.1: mirt(data, "F = 1-12 \n PRIOR = (1-12, a1, norm, 1, 2),
    #   (1-12, g, norm, -1.4, 0.5), (1-12, u, norm, 2, 0.5)", "4PL", quadpts = 121, TOL = 1e-7)
    # Its beta prior is no standard: the gradient lacks the chain rule, so EM stops off the mode.
    expected = {  # a1, d, g, u
        "q1": (2.2281, 2.3582, 0.1803, 0.8086),
        "q3": (3.2126, 1.9085, 0.2002, 0.9122),
        "q6": (2.3183, 0.1545, 0.2449, 0.9101),
        "q9": (1.9466, -1.4032, 0.1439, 0.8872),
        "q12": (2.8447, -3.4702, 0.2354, 0.8974),
    }
    priors = "prior guess ~ logitnormal(-1.4, 0.5); prior upper ~ logitnormal(2, 0.5);"
    fit = irtlang.fit(FOUR_PL + priors, four_pl_data())
    assert fit.deviance == pytest.approx(58593.1682, abs=0.005)
    for item, values in expected.items():
        slope, location, *bounds = (
            fit.values[f"{kind}[{item}]"] for kind in ("slope", "item", "guess", "upper")
        )
        assert (slope, -location, *bounds) == pytest.approx(values, abs=1e-3)


def test_a_4pl_whose_upper_asymptote_is_1_is_the_3pl():
    data = four_pl_data(n=800)
    four = irtlang.fit(FOUR_PL + "fix upper = 1;", data)
    three = irtlang.fit("items q1 to q12; family 3pl;", data)
    assert four.deviance == pytest.approx(three.deviance, abs=0.005)
    assert {name: four.values[name] for name in three.values} == pytest.approx(
        three.values, abs=1e-3
    )


def test_the_default_priors_of_the_4pl_treat_right_and_wrong_alike():
    data = four_pl_data(n=800)
    fit, mirror = (irtlang.fit(FOUR_PL, responses).values for responses in (data, 1 - data))
    for item in data:
        assert mirror[f"upper[{item}]"] == pytest.approx(1 - fit[f"guess[{item}]"], abs=1e-3)
        assert mirror[f"item[{item}]"] == pytest.approx(-fit[f"item[{item}]"], abs=2e-3)


@pytest.mark.parametrize("spec, draw", [(SEQUENTIAL, sequential_data), (FOUR_PL, four_pl_data)])
def test_a_link_finds_the_shift_from_fits_and_from_their_tables(spec, draw):
    base, new = irtlang.fit(spec, draw()), irtlang.fit(spec, draw(seed=1, mean=0.5))
    of_fits, of_tables = irtlang.link(base, new), irtlang.link(base.parameters, new.parameters)
    lines = [link.constants[["slope", "shift"]].to_numpy() for link in (of_fits, of_tables)]
    assert lines[0] == pytest.approx(np.tile([1.0, 0.5], (4, 1)), abs=0.12)
    assert lines[1] == pytest.approx(lines[0], abs=1e-6)


def test_sequential_steps_do_not_anchor_a_graded_item(tmp_path):
    data = sequential_data(n=300)
    irtlang.fit(SEQUENTIAL, data).save(tmp_path / "old")
    with pytest.raises(irtlang.Refusal, match="calibrated as sequential"):
        irtlang.check(f'items q1 to q5; family graded; anchor "{tmp_path}/old";', data)


def test_an_upper_asymptote_of_1_is_a_boundary_for_a_comparison():
    spec = FOUR_PL + "equal guess; equal upper;"
    spec += "".join(f"prior {kind} ~ flat;" for kind in ("slope", "guess", "upper"))
    data = four_pl_data(n=800)
    test = irtlang.compare(irtlang.fit(spec + "fix upper = 1;", data), irtlang.fit(spec, data))
    assert test.df[1] == 1 and "conservative" in test.note[1]


@pytest.mark.parametrize(
    "spec, message",
    [
        ("family 4pl;", "4PL items have two"),
        ("family sequential; score (0, 1, 2) (0, 1, 3) ! items(q3);", "has no category scores"),
        ("family 4pl ! items(q4); fix upper = 0;", "cannot be 0"),
        ("family 4pl ! items(q4); fix guess = 0.6; fix upper = 0.4;", "must lie above"),
        ("family 3pl ! items(q4); fix upper = 0.9;", "no parameter"),
    ],
)
def test_mistakes(spec, message):
    with pytest.raises(irtlang.Refusal, match=message):
        irtlang.check("items q1 to q5;" + spec, sequential_data(n=200))

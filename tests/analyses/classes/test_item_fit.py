"""Item fit, person fit, Q3 and RMSD of latent classes, mixtures and diagnostic models."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import irtlang
from tests.analyses.classes.test_groups_and_anchors import (
    CLASSES,
    DINA,
    MIXTURE,
    NAMES,
    class_data,
    drawn,
    fit,
    likelihoods,
    mixture_data,
    skill_data,
)

pytestmark = pytest.mark.slow

# Each with data that fit it, but for q1 in the group B.
MODELS = {
    "classes": (CLASSES, class_data),
    "mixture": (MIXTURE, mixture_data),
    "skills": (DINA, skill_data),
}
THREE_SKILLS = (
    "items q1 to q9; family dina; structure higher_order; attribute a ! items(q1 to q3);"
    "attribute b ! items(q4 to q6); attribute c ! items(q7 to q9);"
)


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    spec, make = MODELS[request.param]
    data = make(3000).query("g != 'C'").reset_index(drop=True)
    return spec, data, fit(spec, data)


def test_data_from_the_model_have_mean_squares_of_1_and_no_dependence(model):
    *_, found = model
    data = irtlang.simulate(found, 4000, seed=2)
    items, pairs = irtlang.item_fit(found, data), irtlang.q3(found, data)
    assert items[["infit_t", "outfit_t"]].abs().max(axis=None) < 3.3
    assert items["rmsd"].max() < 0.03 and items["infit_wle"].isna().all()
    assert abs(pairs["q3_posterior"].mean()) < 0.01 and pairs["p"].min() > 0.05 / len(pairs)
    assert irtlang.person_fit(found, data)["outfit"].mean() == pytest.approx(1, abs=0.05)


def test_an_item_answered_at_random_misfits_and_so_do_such_persons(model):
    *_, found = model
    data, rng = irtlang.simulate(found, 2000, seed=3), np.random.default_rng(0)
    items = irtlang.item_fit(found, data.assign(q4=rng.integers(2, size=2000))).set_index("item")
    assert items["infit"].idxmax() == items["rmsd"].idxmax() == "q4"
    assert items.loc["q4", "infit_t"] > 6
    data.loc[:199, NAMES] = rng.integers(2, size=(200, 8))
    infit = irtlang.person_fit(found, data)["infit"]
    assert infit[:200].mean() > infit[200:].mean() + 0.3


def test_a_copied_item_is_the_most_dependent_pair(model):
    spec, data, _ = model
    copies = np.random.default_rng(0).random(len(data)) < 0.35
    pairs = irtlang.q3(fit(spec, data.assign(q6=data["q6"].mask(copies, data["q2"]))))
    top = pairs.loc[pairs["q3_posterior"].idxmax()]
    assert (top["item"], top["other"]) == ("q2", "q6") and top["p"] < 1e-6


def test_rmsd_flags_the_item_that_differs_in_a_group(model):
    *_, found = model
    table = irtlang.group_fit(found, by="g", limit=0.08)
    assert table.query("flagged")["item"].unique().tolist() == ["q1"]
    assert table.loc[table["gap"].idxmax(), ["group", "item"]].tolist() == ["B", "q1"]
    np.testing.assert_allclose(
        irtlang.group_fit(found)["rmsd"], irtlang.item_fit(found)["rmsd"], atol=1e-8
    )


def test_misfit_frees_that_item_and_no_other(model):
    spec, data, _ = model
    found = fit(spec + "population g; free ! misfit, rmsd=0.08;", data)
    assert found.released[["item", "group"]].to_numpy().tolist() == [["q1", "B"]]
    stated = fit(spec + "population g; free ! items(q1), by=g;", data)
    assert found.deviance == pytest.approx(stated.deviance, abs=0.02)


def test_an_anchor_that_has_drifted_is_flagged_and_released(model, tmp_path):
    spec, _, earlier = model
    earlier.save(tmp_path / "fit")
    data = irtlang.simulate(earlier, 2000, seed=4)
    data["q5"] |= np.random.default_rng(0).random(2000) < 0.5
    anchor = f'anchor "{tmp_path / "fit"}"'
    assert fit(f"{spec}{anchor};", data).drift.query("drifted")["item"].tolist() == ["q5"]
    found = fit(f"{spec}{anchor} ! release;", data)
    assert found.drift.dropna(subset="round")["item"].tolist() == ["q5"]
    free = found.parameters.query("status == 'free'")["name"]
    assert free.str.contains("q5").sum() == free.str.contains(r"\[q").sum() == 2


def test_statistics_of_classes_are_sums_over_the_posterior():
    data = class_data(600)
    found = fit(CLASSES + "fix prob[q1]@class1 = 0.9; fix prob[q1]@class2 = 0.3;", data)
    p = found.probabilities["estimate"].to_numpy().reshape(8, 2).T
    posterior = likelihoods(data, p[None]) * found.classes["share"].to_numpy()
    posterior /= posterior.sum(axis=1, keepdims=True)
    x = data[NAMES].to_numpy()
    residuals, variances = x[:, None] - p, p * (1 - p)
    squares = np.einsum("nc,nci->ni", posterior, residuals**2)
    observed = posterior.T @ x / posterior.sum(axis=0)[:, None]
    products = np.einsum("nc,nci,ncj->ij", posterior, residuals, residuals)
    q3 = products / np.sqrt(np.outer(*[np.diag(products)] * 2))

    items = irtlang.item_fit(found)
    np.testing.assert_allclose(
        items["infit"], squares.sum(0) / (posterior @ variances).sum(0), atol=1e-6
    )
    np.testing.assert_allclose(
        items["rmsd"], np.sqrt(posterior.mean(0) @ (observed - p) ** 2), atol=1e-6
    )
    np.testing.assert_allclose(
        irtlang.person_fit(found)["infit"],
        squares.sum(1) / (posterior @ variances).sum(1),
        atol=1e-6,
    )
    np.testing.assert_allclose(
        irtlang.q3(found)["q3_posterior"], q3[np.triu_indices(8, 1)], atol=1e-6
    )


def test_q3_of_skills_under_a_trait_is_a_sum_over_whole_profiles():
    data = irtlang.simulate(THREE_SKILLS + "fix slope = 1.5;", 800)
    found = fit(THREE_SKILLS + "fix slope = 1.5;", data)
    values, names = found.values, [f"q{i + 1}" for i in range(9)]
    profiles = np.array(list(itertools.product((0, 1), repeat=3)))
    shares = [values[f"share[{''.join(map(str, profile))}]"] for profile in profiles]
    guess, slip = (np.array([values[f"{kind}[{x}]"] for x in names]) for kind in ("guess", "slip"))
    p, x = np.where(profiles.repeat(3, axis=1), 1 - slip, guess), data[names].to_numpy(float)
    posterior = np.where(x[:, None] == 1, p, 1 - p).prod(axis=2) * shares
    posterior /= posterior.sum(axis=1, keepdims=True)
    products = np.einsum("nc,nci,ncj->ij", posterior, x[:, None] - p, x[:, None] - p)
    q3 = products / np.sqrt(np.outer(*[np.diag(products)] * 2))
    np.testing.assert_allclose(
        irtlang.q3(found)["q3_posterior"], q3[np.triu_indices(9, 1)], atol=1e-4
    )


def test_the_fit_lists_the_item_whose_row_of_the_q_matrix_is_wrong():
    wrong = DINA.replace("items(q4 to q8)", "items(q4 to q7)")
    found = fit(wrong, skill_data(3000).query("g == 'A'"))
    rmsd = found.items.set_index("item")["rmsd"]
    assert rmsd["q8"] > 0.15 and rmsd.drop("q8").max() < 0.06
    assert "RMSD over the profiles" in str(found)


def test_the_fit_of_a_rasch_mixture_lists_the_item_that_ignores_ability():
    rng = np.random.default_rng(0)
    location = np.where(rng.random((4000, 1)) > 0.65, -1, 1) * np.repeat([-1.6, 1.6], 4)
    slopes = np.array([1.5, 1.5, 0, 1.5, 1.5, 1.5, 1.5, 1.5])
    found = fit(MIXTURE, drawn(rng, expit(slopes * rng.normal(size=(4000, 1)) - location)))
    items = found.items.set_index("item")
    assert items["infit"].idxmax() == "q3" and items.loc["q3", "infit_t"] > 4
    pd.testing.assert_series_equal(found.items["infit"], irtlang.item_fit(found)["infit"])


def test_under_a_sample_design_with_gaps_only_the_planted_item_is_flagged(model):
    spec, data, _ = model
    rng = np.random.default_rng(0)
    data = data.assign(w=rng.uniform(0.5, 1.5, len(data)), school=data.index // 20)
    data[NAMES[1:]] = data[NAMES[1:]].mask(rng.random((len(data), 7)) < 0.15)
    found = fit(spec + "weight w; sample ! clusters=school; population g;", data)
    assert set(irtlang.group_fit(found, limit=0.08).query("flagged")["item"]) == {"q1"}
    assert irtlang.q3(found)["p"].min() > 0.05 / 28


def test_the_report_flags_a_misfitting_item():
    wrong = DINA.replace("items(q1 to q3, q7, q8)", "items(q1 to q3, q7)")
    report = irtlang.report(wrong, skill_data(3000).query("g == 'A'"))
    assert report.flags.query("check == 'rmsd'")["item"].tolist() == ["q8"]
    assert {"item_fit", "person_fit", "q3"} <= report.tables.keys()


def test_the_report_flags_a_dependent_pair_over_the_limit_given():
    data = class_data(1500)
    data["q6"] = data["q6"].mask(data.index % 2 == 0, data["q5"])
    assert irtlang.report(CLASSES, data).flags["item"].tolist() == ["q5 with q6"]
    assert irtlang.report(CLASSES, data, limits={"q3": 0.9}).flags.empty

"""Classes and skills with more parameters than the sample can support."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import special

import irtlang
from tests.support import SHARED, needs_shared

pytestmark = pytest.mark.slow


def chain(n_skills):
    """Each item needs two neighbouring skills, so that all are linked."""
    items = (f"attribute a{k} ! items(i{k}, i{k + 1});" for k in range(n_skills))
    data = np.random.default_rng(0).integers(2, size=(50, n_skills + 1))
    return f"items i0 to i{n_skills};" + "".join(items), pd.DataFrame(data).add_prefix("i")


@pytest.mark.parametrize(("n_skills", "offered"), [(12, True), (13, False)])
def test_too_many_skills_are_offered_another_structure_only_where_it_helps(n_skills, offered):
    spec, data = chain(n_skills)
    with pytest.raises(irtlang.Refusal, match="more than 1,024 profiles") as refused:
        irtlang.check(spec + "structure saturated;", data)
    assert ("higher_order" in str(refused.value)) == offered


def test_a_mixture_holds_a_slope_that_runs_off():
    rng = np.random.default_rng(3)
    theta, second = rng.normal(size=(600, 1)), np.arange(600)[:, None] >= 400
    locations = np.where(second, -1, 1) * np.linspace(-2, 2, 10)
    right = rng.random((600, 10)) < special.expit(theta - locations)
    right[:, 0] &= ~second[:, 0]
    right[:400, 5] = right[:400, 4]
    spec = "items i0 to i9; classes 2; family 2pl; estimate ! starts=2;"
    fit = irtlang.fit(spec, pd.DataFrame(1 * right).add_prefix("i"), backend="numpy")
    rows = {row["name"]: row for row in fit.summary["parameters"]}
    assert fit.summary["converged"]
    assert rows["slope[i5]@class1"]["estimate"] == pytest.approx(8)
    assert rows["slope[i5]@class1"]["status"] == "boundary"
    assert fit.classes["share"][0] == pytest.approx(2 / 3, abs=0.05)


@needs_shared
def test_an_lcdm_of_the_fraction_data_is_monotone_and_names_what_it_leaves_open():
    case = json.loads((SHARED / "reference" / "cases" / "dina_fraction.json").read_text())
    spec = "items Item1 to Item20; family lcdm; estimate ! starts=1;"
    for k, skill in enumerate(case["attributes"]):
        needing = [item for item, row in case["q_matrix"].items() if row[k]]
        spec += f"attribute {skill} ! items({', '.join(needing)});"
    fit = irtlang.fit(spec, SHARED / "reference" / "data" / "fraction.csv")
    assert fit.summary["converged"] and fit.summary["deviance"] < case["deviance"]  # DINA is nested
    assert any("Do not interpret" in note["text"] for note in fit.summary["notes"])
    for _, own in fit.probabilities.groupby("item"):
        held = np.array([int(state, 2) for state in own["state"]])
        p, within = own["estimate"].to_numpy(), held[:, None] & held == held[:, None]
        assert ((p[:, None] - p)[within] < 1e-6).all()


def test_skills_get_several_starts_in_a_small_sample():
    rng = np.random.default_rng(1)
    right = rng.random((300, 4)) < np.where(rng.random((300, 1)) < 0.5, 0.85, 0.15)
    data = pd.DataFrame(1 * right).add_prefix("i")
    spec = "items i0 to i3; attribute a ! items(i0 to i3);"
    fits = (irtlang.fit(spec, data.head(n), backend="numpy") for n in (100, 300))
    assert [fit.summary["starts"]["tried"] for fit in fits] == [5, 1]


def test_a_derived_probability_of_a_profile_that_nobody_has_is_left_open():
    rng = np.random.default_rng(2)
    held = np.array([[0, 0], [1, 0], [1, 1]])[rng.integers(3, size=800)]
    p = 0.15 + 0.7 * np.column_stack([np.repeat(held, 3, axis=1), held.mean(axis=1)])
    spec = """items i0 to i6; family lcdm; fix share[01] = 0;
        attribute a ! items(i0 to i2, i6); attribute b ! items(i3 to i6);"""
    fit = irtlang.fit(spec, pd.DataFrame(1 * (rng.random(p.shape) < p)).add_prefix("i"))
    errors = fit.probabilities.query("item == 'i6'").set_index("state")["se"]
    assert list(errors.index[errors.isna()]) == ["01"]

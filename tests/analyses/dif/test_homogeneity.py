"""Classes within the groups of a DIF study, and relative invariance."""

import numpy as np
import pandas as pd
import pytest

import irtlang
from tests.support import base_data, responses

pytestmark = pytest.mark.slow

SPEC = "items q1 to q10; estimate ! starts=4;"
PROFILES = np.array([[0.9] * 5 + [0.1] * 5, [0.1] * 5 + [0.9] * 5])


@pytest.fixture(scope="module")
def kinds():
    """Two kinds, of which each group has a different majority. In b, the second finds q1 easy."""
    rng = np.random.default_rng(1)
    kind = np.repeat([0, 1, 0, 1], [640, 160, 200, 400])
    group = np.repeat(["a", "b"], [800, 600])
    p = PROFILES[kind]
    p[(kind == 1) & (group == "b"), 0] = 0.8
    answers = 1 * (rng.random(p.shape) < p)
    return pd.DataFrame(answers, columns=[f"q{j + 1}" for j in range(10)]).assign(g=group)


@pytest.fixture(scope="module")
def study(kinds):
    return irtlang.dif(SPEC, kinds, "g", classes=2)


def test_class_is_regressed_on_group(study):
    """The classes are so far apart that the figures are those of the true 2 × 2 table."""
    row, counts = study.odds_ratios.iloc[0], np.array([640, 160, 200, 400])
    assert row["odds_ratio"] == pytest.approx(8, rel=0.06)
    assert row["se"] / row["odds_ratio"] == pytest.approx(np.sqrt((1 / counts).sum()), rel=0.04)
    assert row["lower"] < 8 < row["upper"]


def test_profiles_are_aligned_although_the_sizes_are_reversed(study):
    within = study.classes.pivot(index="level", columns="class", values="share_within")
    np.testing.assert_allclose(within, [[0.8, 0.2], [1 / 3, 2 / 3]], atol=0.02)
    profiles = study.profiles.set_index(["level", "class", "item"])["value"].sort_index()
    assert profiles["a", 2, "q1"] == pytest.approx(0.1, abs=0.06)
    assert profiles["b", 2, "q1"] == pytest.approx(0.8, abs=0.06)
    assert profiles["b", 1, "q2"] == pytest.approx(0.9, abs=0.06)
    assert study.class_models["n_parameters"].tolist() == [21, 22, 42]
    assert "the classes themselves differ" in str(study)


def test_a_group_is_fitted_as_it_would_be_alone(study, kinds):
    alone = irtlang.fit(SPEC + "classes 2;", kinds[kinds["g"] == "b"])
    row = study.enumeration.query("level == 'b' and n_classes == 2").iloc[0]
    assert row["bic"] == pytest.approx(alone.bic, abs=0.01)


def test_the_figure_is_saved_and_leaves_with_its_tables(study, kinds, tmp_path):
    study.save(tmp_path / "out")
    assert "Class 2" in (tmp_path / "out" / "profiles.svg").read_text()
    plain = irtlang.dif(SPEC, kinds, "g")
    plain.save(tmp_path / "out")
    assert not list((tmp_path / "out").glob("profiles.*"))
    with pytest.raises(irtlang.Refusal, match="no classes"):
        plain.plot_profiles()


def test_a_mixture_does_not_take_levels_of_ability_for_classes():
    data = base_data(n=600, sd=1.5).assign(g=["a", "b"] * 300)
    best = {}
    for mixture in (False, True):
        found = irtlang.dif(SPEC, data, "g", classes=2, mixture=mixture)
        rows = found.enumeration[found.enumeration["level"].isna()]
        best[mixture] = rows["n_classes"][rows["bic"].idxmin()]
    assert best == {False: 2, True: 1}


def test_too_many_classes_leave_the_rest_of_the_study(kinds):
    found = irtlang.dif("items q1 to q3;", kinds, "g", classes=4)
    assert len(found.items) == 3
    assert found.classes.empty
    assert "No classes could be fitted" in str(found)


@pytest.mark.parametrize(
    ("spec", "options", "words"),
    [
        (SPEC, {"classes": 1}, "from 2 to"),
        (SPEC, {"mixture": True}, "from 2 to"),
        (SPEC + "classes 2;", {"classes": 2}, "single ability scale"),
    ],
)
def test_refusals(kinds, spec, options, words):
    with pytest.raises(irtlang.Refusal, match=words):
        irtlang.dif(spec, kinds, "g", **options)


@pytest.mark.parametrize(("family", "sd"), [("rasch", 1.0), ("2pl", 1.6)])
def test_an_item_that_measures_position_differs_only_absolutely(family, sd):
    rng, second = np.random.default_rng(5), np.repeat([False, True], 2500)
    position = rng.normal(size=5000)
    data = responses(rng, np.where(second, 1 + sd * position, position), np.linspace(-1, 2, 10))
    data = data.assign(q10=responses(rng, position, [0.0])["q1"], g=np.where(second, "b", "a"))
    spec, anchors = f"items q1 to q10; family {family};", [f"q{j}" for j in range(1, 10)]
    found = irtlang.dif(spec, data, "g", anchor=anchors[:5], relative=True).relative
    assert found["differs"].tolist() == ["relatively"] * 9 + ["absolutely"]
    z = (found["relative"] - ([-1] * 9 + [0])) / found["relative_se"]
    assert z.abs().max() < 3
    if family == "2pl":
        z = (found["steepness"] - ([0.6] * 9 + [0])) / found["steepness_se"]
        assert z.abs().max() < 3


def test_relative_differences_are_those_of_separate_calibrations():
    rng = np.random.default_rng(5)
    theta = np.append(rng.normal(size=900), rng.normal(0.7, 1.3, 700))
    data = responses(rng, theta, np.linspace(-1, 1.5, 10)).assign(
        g=np.repeat(["a", "b"], [900, 700])
    )
    spec = "items q1 to q10; family 2pl;"
    found = irtlang.dif(spec, data, "g", relative=True).relative
    a, b = (irtlang.fit(spec, own).parameters.set_index("name") for _, own in data.groupby("g"))
    for ours, kind in (("relative", "item"), ("steepness", "slope")):
        names = [f"{kind}[{item}]" for item in found["item"]]
        np.testing.assert_allclose(found[ours], (b["estimate"] - a["estimate"])[names], atol=2e-3)
        np.testing.assert_allclose(
            found[f"{ours}_se"], np.hypot(a["se"], b["se"])[names], rtol=0.01
        )


@pytest.mark.parametrize(("more", "is_tested"), [("regression x;", False), ("population g;", True)])
def test_steepness_is_compared_only_where_the_levels_may_differ_in_it(more, is_tested):
    data = base_data(n=600).assign(g=["a", "b"] * 300, x=np.arange(600) % 7 - 3)
    found = irtlang.dif(f"items q1 to q10; {more}", data, "g", relative=True)
    assert found.relative["steepness"].notna().tolist() == [is_tested] * 10

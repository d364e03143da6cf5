"""Group-specific items and anchors, in latent classes, mixtures and diagnostic models."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from scipy.special import expit

import irtlang
from irtlang import Refusal

pytestmark = pytest.mark.slow

NAMES = [f"q{i + 1}" for i in range(8)]
ITEMS = "items q1 to q8;"
CLASSES = ITEMS + "classes 2;"
MIXTURE = ITEMS + "classes 2; family rasch; estimate ! starts=3;"
SKILLS = ITEMS + "attribute a ! items(q1 to q3, q7, q8); attribute b ! items(q4 to q8);"
DINA = SKILLS + "family dina;"
PROFILES = np.array([[0.85] * 4 + [0.2] * 4, [0.2] * 4 + [0.8] * 4])


def fit(spec, data):
    return irtlang.fit(spec, data)


def drawn(rng, p, **columns):
    return pd.DataFrame(1 * (rng.random(p.shape) < p), columns=NAMES).assign(**columns)


def class_data(n=2000, first=0.65, seed=0):
    """In B and C, the first class finds q1 much harder."""
    rng = np.random.default_rng(seed)
    group, second = rng.choice(["A", "B", "C"], n), rng.random(n) > first
    p = PROFILES[1 * second]
    p[(group != "A") & ~second, 0] = 0.45
    return drawn(rng, p, g=group)


def skill_data(n=2000, prevalence=0.6, seed=0):
    """In B, q1 is guessed far more often."""
    rng = np.random.default_rng(seed)
    group, (a, b) = rng.choice(["A", "B"], n), rng.random((2, n)) < prevalence
    p = np.where(np.column_stack([a] * 3 + [b] * 3 + [a & b] * 2), 0.9, 0.15)
    p[(group == "B") & ~a, 0] = 0.5
    return drawn(rng, p, g=group)


def mixture_data(n=2500, mean=0.0, seed=0):
    """In B, q1 is harder by 1 in both classes."""
    rng = np.random.default_rng(seed)
    group, second = rng.choice(["A", "B"], n), rng.random(n) > 0.65
    location = np.where(second[:, None], -1, 1) * np.repeat([-1.6, 1.6], 4)
    location[group == "B", 0] += 1
    return drawn(rng, expit(rng.normal(mean, 1, (n, 1)) - location), g=group)


def is_near(found, name, truth):
    row = found.parameters.set_index("name").loc[name]
    return abs(row["estimate"] - truth) < 3.5 * row["se"]


def likelihoods(data, p):
    """(persons, states), from the probabilities (persons, states, items) of a right answer."""
    return np.where(data[NAMES].to_numpy()[:, None] == 1, p, 1 - p).prod(axis=2)


@pytest.fixture(scope="module")
def by_group():
    data = class_data()
    return data, fit(CLASSES + "population g; free ! items(q1), by=g;", data)


def test_classes_with_a_freed_item_have_the_likelihood_of_their_parameters(by_group):
    data, found = by_group
    values, classes = found.values, ("class1", "class2")

    def right(item, name, group):
        return values.get(f"prob[{item},1]@{name}*{group}", values[f"prob[{item},1]@{name}"])

    p = {g: [[right(i, c, g) for i in NAMES] for c in classes] for g in "ABC"}
    shares = np.array([[values[f"share[{g}]@{c}"] for c in classes] for g in data["g"]])
    joint = shares * likelihoods(data, np.array([p[g] for g in data["g"]]))
    assert found.deviance == pytest.approx(-2 * np.log(joint.sum(axis=1)).sum(), abs=1e-4)
    assert found.n_parameters == 16 + 3 + 4
    assert is_near(found, "prob[q1,1]@class1", 0.85) and is_near(found, "prob[q1,1]@class1*B", 0.45)
    assert found.probabilities["group"].dropna().tolist() == ["B", "B", "C", "C"]
    assert "q1 @B" in str(found)
    assert "q1 @C" in [label.get_text() for label in found.plot_profiles().findobj(Text)]


def test_a_saved_fit_scores_one_group_by_its_own_values(by_group, tmp_path):
    data, found = by_group
    found.save(tmp_path / "fit")
    in_b = data["g"] == "B"
    scored = irtlang.score(tmp_path / "fit", data[in_b])
    np.testing.assert_allclose(scored["p_class1"], found.persons["p_class1"][in_b], atol=1e-9)


def test_shared_levels_nest_between_common_and_separate_values(by_group):
    data, separate = by_group
    common = fit(CLASSES + "population g;", data)
    shared = fit(CLASSES + "population g; free ! items(q1), by=g, levels(B, C), shared;", data)
    values = shared.values
    assert values["prob[q1,1]@class1*B"] == values["prob[q1,1]@class1*C"]
    assert values["prob[q1,1]@class1*B"] != values["prob[q1,1]@class2*B"]
    table = irtlang.compare(common, shared, separate)
    assert table["df"].tolist()[1:] == [2, 2]
    assert table["p"].iloc[1] < 1e-6 and table["p"].iloc[2] > 0.01


def test_freeing_every_item_fits_each_group_alone():
    data = class_data().query("g != 'C'")
    together = fit(CLASSES + "population g; free ! by=g;", data)
    alone = sum(fit(CLASSES, part).deviance for _, part in data.groupby("g"))
    assert together.deviance == pytest.approx(alone, abs=1e-3)
    assert any("No item is common to B" in note for note in together.notes)


def test_freed_items_count_against_the_patterns_that_each_group_can_show():
    with pytest.raises(Refusal, match="not identified"):
        irtlang.check("items q1 to q4; classes 3; population g; free ! by=g;", class_data())


def test_a_name_with_a_level_means_every_class_there():
    spec = CLASSES + "free ! items(q1), by=g; fix prob[q1]@B = 0.3; fix prob[q1]@class2*B = 0.1;"
    table = irtlang.check(spec, class_data()).parameters.dropna(subset="estimate")
    assert dict(zip(table["name"], table["estimate"])) == {
        "prob[q1,1]@class1*B": 0.3,
        "prob[q1,1]@class2*B": 0.1,
    }


def test_a_dina_item_has_its_own_guessing_in_a_group():
    data = skill_data()
    found = fit(DINA + "free ! items(q1), by=g;", data)
    values, profiles = found.values, ("00", "10", "01", "11")
    needs = ["10"] * 3 + ["01"] * 3 + ["11"] * 2

    def right(item, need, profile, group):
        at = "@B" * (item == "q1" and group == "B")
        is_able = profile in (need, "11")
        return 1 - values[f"slip[{item}]{at}"] if is_able else values[f"guess[{item}]{at}"]

    p = {g: [[right(*x, t, g) for x in zip(NAMES, needs)] for t in profiles] for g in "AB"}
    total = likelihoods(data, np.array([p[g] for g in data["g"]])) @ [
        values[f"share[{t}]"] for t in profiles
    ]
    assert found.deviance == pytest.approx(-2 * np.log(total).sum(), abs=1e-4)
    assert is_near(found, "guess[q1]", 0.15) and is_near(found, "guess[q1]@B", 0.5)
    assert "q1 @B" in str(found)


def test_an_lcdm_reports_the_probabilities_of_a_group():
    found = fit(SKILLS + "family lcdm; free ! items(q1), by=g;", skill_data())
    assert found.values["prob[q1,0]@B"] == pytest.approx(expit(found.values["intercept[q1]@B"]))
    assert is_near(found, "prob[q1,0]@B", 0.5)


@pytest.fixture(scope="module")
def mixture():
    return fit(MIXTURE + "free ! items(q1), by=g;", mixture_data())


def test_a_mixture_item_is_harder_in_a_group_within_each_class(mixture):
    for name, truth in (("class1", -1.6), ("class2", 1.6)):
        assert is_near(mixture, f"item[q1]@{name}", truth)
        assert is_near(mixture, f"item[q1]@{name}*B", truth + 1)
    assert not (mixture.parameters["status"] == "not estimable").any()


def test_anchors_keep_the_labels_of_classes_whatever_their_sizes(by_group, tmp_path):
    _, earlier = by_group
    earlier.save(tmp_path / "fit")
    data = class_data(first=0.25, seed=1).query("g != 'C'")
    found = fit(CLASSES + f'anchor "{tmp_path / "fit"}";', data)
    assert found.n_parameters == 1 and is_near(found, "share@class1", 0.25)
    assert found.values["prob[q1,1]@class1*B"] == earlier.values["prob[q1,1]@class1*B"]
    some = fit(CLASSES + f'anchor "{tmp_path / "fit"}" ! items(q3, q4);', data)
    assert is_near(some, "share@class1", 0.25) and is_near(some, "prob[q8,1]@class2", 0.8)
    with pytest.raises(Refusal, match="the anchors have `class2`"):
        irtlang.check(ITEMS + f'classes 1; anchor "{tmp_path / "fit"}";', data)
    with pytest.raises(Refusal, match="come from latent class analysis"):
        irtlang.check(ITEMS + f'anchor "{tmp_path / "fit"}";', data)


@pytest.mark.parametrize(("codes", "extra"), [((1, 2, 3), 4), (("high", "low", "mid"), "top")])
def test_anchors_bring_the_categories_that_new_data_lack(codes, extra, tmp_path):
    rows = [
        (f"prob[q8,{code}]@class{c + 1}", p)
        for c, shares in enumerate([(0.333, 0.333, 0.335), (0.1, 0.2, 0.7)])
        for code, p in zip(codes, shares)
    ]
    pd.DataFrame(rows, columns=["name", "estimate"]).to_csv(tmp_path / "a.csv", index=False)
    spec, data = CLASSES + f'anchor "{tmp_path / "a.csv"}";', class_data(500)
    data[NAMES[:7]] += 1
    for shown in (codes[:2], codes[1:]):
        found = fit(spec, data.assign(q8=np.array(shown)[data["q8"]]))
        assert found.probabilities.query("item == 'q8'")["estimate"].tolist() == [
            p for _, p in rows
        ]
    other = np.array([*codes, extra])[np.arange(500) % 4]
    with pytest.raises(Refusal, match=rf"the anchors lack `prob\[q8,{extra}"):
        irtlang.check(spec, data.assign(q8=other))


def test_anchored_items_give_a_mixture_the_means_of_new_persons(mixture, tmp_path):
    mixture.save(tmp_path / "fit")
    found = fit(MIXTURE + f'anchor "{tmp_path / "fit"}";', mixture_data(mean=0.7, seed=1))
    assert found.n_parameters == 5
    assert [found.values[f"mean@class{c}"] for c in (1, 2)] == pytest.approx([0.7, 0.7], abs=0.2)
    assert not any("own origin" in note for note in found.notes)


def test_the_anchors_of_an_ability_model_hold_in_every_class(tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.binomial(2, expit(rng.normal(size=(400, 1))), (400, 8)), columns=NAMES)
    (earlier := fit(ITEMS, data)).save(tmp_path / "fit")
    table = irtlang.check(MIXTURE + f'anchor "{tmp_path / "fit"}" ! items(q1);', data).parameters
    table = table.set_index("name")
    for name in ("class1", "class2"):
        assert table.loc[f"item*step[q1,1]@{name}", "estimate"] == earlier.values["item*step[q1,1]"]
        assert table.loc[f"mean@{name}", "status"] == "free"


@pytest.mark.parametrize("family", ["dina", "gdina", "acdm"])
def test_anchored_items_give_the_prevalence_of_skills_among_new_persons(family, tmp_path):
    spec = SKILLS + f"family {family}; free ! items(q1), by=g;"
    fit(spec, skill_data()).save(tmp_path / "fit")
    spec = SKILLS + f'family {family}; anchor "{tmp_path / "fit"}" ! items(q1 to q6);'
    found = fit(spec, skill_data(prevalence=0.3, seed=1))
    assert found.n_parameters == 3 + 2 * {"dina": 2, "gdina": 4, "acdm": 3}[family]
    assert found.skills["prevalence"].tolist() == pytest.approx([0.3, 0.3], abs=0.05)
    with pytest.raises(Refusal, match="`q3` was calibrated with the attributes a"):
        irtlang.check(spec.replace("items(q4 to q8)", "items(q3 to q8)"), skill_data(300))


@pytest.mark.parametrize(("spec", "data"), [(CLASSES, class_data), (DINA, skill_data)])
def test_the_report_lists_the_values_of_each_group(spec, data):
    report = irtlang.report(spec + "free ! items(q1), by=g;", data(400))
    assert "q1 @B" in report.tables["items"]["item"].tolist()


def test_data_are_simulated_with_the_values_of_each_group(by_group):
    _, found = by_group
    means = irtlang.simulate(found, 30_000).groupby("g")["q1"].mean()
    for group, at in (("A", ""), ("B", "*B")):
        parts = [(f"share[{group}]@class{c}", f"prob[q1,1]@class{c}{at}") for c in (1, 2)]
        expected = sum(found.values[share] * found.values[p] for share, p in parts)
        assert means[group] == pytest.approx(expected, abs=0.02)

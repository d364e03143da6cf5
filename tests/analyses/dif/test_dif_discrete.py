"""DIF within latent classes, mixtures and skills, against explicit fits and planted differences."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.text import Text
from scipy import stats
from scipy.special import expit

import irtlang
from irtlang.cli import main
from tests.support import by_name

pytestmark = pytest.mark.slow

NAMES = [f"q{i + 1}" for i in range(8)]
ITEMS = "items q1 to q8; estimate ! starts=3;"
CLASSES = ITEMS + "classes 2;"
SKILLS = ITEMS + "attribute a ! items(q1 to q3, q7, q8); attribute b ! items(q4 to q8);"
DINA = SKILLS + "family dina;"
MIXTURE = CLASSES + "family rasch;"


def dif(spec, data, **options):
    return irtlang.dif(spec, data, "g", **options)


def fit(spec, data):
    return irtlang.fit(spec, data)


def answers(rng, p, focal):
    table = pd.DataFrame(1 * (rng.random(p.shape) < p), columns=NAMES)
    return table.assign(g=np.where(focal, "B", "A"))


def class_data(seed=0, gap=0.3, n=1500):
    """The first class is 80% of A and 50% of B, where it solves q1 less often by `gap`."""
    rng, focal = np.random.default_rng(seed), np.arange(n) % 2 == 1
    first = rng.random(n) < np.where(focal, 0.5, 0.8)
    p = np.where(first[:, None], np.repeat([0.8, 0.25], 4), np.repeat([0.2, 0.75], 4))
    p[focal & first, 0] -= gap
    return answers(rng, p, focal)


def skill_data(seed=0, gap=0.3, n=1500, rule=np.logical_and):
    """Each skill is mastered by 65% of A and 40% of B, where q1 is guessed more often by `gap`."""
    rng, focal = np.random.default_rng(seed), np.arange(n) % 2 == 1
    a, b = rng.random((2, n)) < np.where(focal, 0.4, 0.65)
    p = np.where(np.column_stack([a] * 3 + [b] * 3 + [rule(a, b)] * 2), 0.85, 0.2)
    p[focal & ~a, 0] += gap
    return answers(rng, p, focal)


def mixture_data(seed=0, gap=1.0, n=3000, slopes=1.0):
    """B is abler by 0.7 in the first class, and finds q1 harder by `gap` there."""
    rng, focal = np.random.default_rng(seed), np.arange(n) % 2 == 1
    first = rng.random(n) < 0.6
    theta = rng.normal(size=n) + 0.7 * (focal & first)
    location = np.where(first[:, None], 1, -1) * np.tile([1.4, -1.4], 4)
    location[focal & first, 0] += gap
    return answers(rng, expit(slopes * theta[:, None] - location), focal)


def flagged(study):
    return study.item_tests.query("p_adjusted < 0.05 and area > 0.05")["item"].tolist()


@pytest.mark.parametrize("anchor", [(), ("q3", "q4", "q8")])
@pytest.mark.parametrize(
    ("spec", "data"),
    [(CLASSES, class_data), (DINA, skill_data), (SKILLS + "family acdm;", skill_data)],
)
def test_the_likelihood_ratios_are_those_of_explicit_fits(spec, data, anchor):
    study, tested = dif(spec, data(), anchor=anchor), [x for x in NAMES if x not in anchor]

    def freed(items):
        return fit(f"{spec} population g; free ! items({', '.join(items)}), by=g;", data())

    fits = fit(spec + "population g;", data()), freed(tested)
    np.testing.assert_allclose(study.models["deviance"], [x.deviance for x in fits], atol=0.01)
    assert study.models["n_parameters"].tolist() == [x.n_parameters for x in fits]
    for item in ("q1", "q7"):
        smaller = freed([x for x in tested if x != item])
        row = study.item_tests.set_index("item").loc[item]
        assert row["chi2"] == pytest.approx(smaller.deviance - fits[1].deviance, abs=0.01)
        assert row["df"] == fits[1].n_parameters - smaller.n_parameters
    assert flagged(study) == ["q1"]


def test_without_anchors_the_figures_are_those_of_each_level_fitted_alone():
    data = skill_data()
    study = dif(DINA, data)
    a, b = (by_name(fit(DINA, part)) for _, part in data.groupby("g"))
    gaps, errors = b["estimate"] - a["estimate"], np.hypot(a["se"], b["se"])
    rows = study.probabilities.query("item == 'q7'").set_index("state").loc[["not all", "11"]]
    names = ["guess[q7]", "slip[q7]"]
    np.testing.assert_allclose(rows["difference"], gaps[names] * [1, -1], atol=1e-3)
    np.testing.assert_allclose(rows["se"], errors[names], rtol=0.01)
    effect = study.effects.query("model == 'DIF' and dimension == 'a'").iloc[0]
    assert effect["difference"] == pytest.approx(gaps["prevalence[a]"], abs=1e-3)
    assert effect["se"] == pytest.approx(errors["prevalence[a]"], rel=0.01)
    masters = (a["estimate"] + b["estimate"])["prevalence[a]"] / 2
    area = np.abs(gaps[["guess[q1]", "slip[q1]"]]) @ [1 - masters, masters]
    assert study.item_tests["area"][0] == pytest.approx(area, abs=1e-3)


@pytest.mark.parametrize(
    ("spec", "data"), [(CLASSES, class_data), (DINA, skill_data), (MIXTURE, mixture_data)]
)
def test_the_tests_hold_their_level_where_only_shares_and_abilities_differ(spec, data):
    tests = pd.concat(dif(spec, data(seed, gap=0.0)).item_tests for seed in range(8))
    for p in (tests["p"], tests["wald_p"]):
        assert (p < 0.05).sum() <= stats.binom.ppf(0.99, len(p), 0.05)
        assert stats.kstest(p, "uniform").pvalue > 0.01


def test_a_rasch_mixture_is_that_with_a_facet_and_freed_items():
    data = mixture_data().assign(h=lambda d: d["g"])  # one column cannot have both roles
    study = dif(MIXTURE, data, anchor=NAMES[3:])
    facets = CLASSES + "population h; model item + g;"
    fits = [fit(facets + more, data) for more in ("", "free ! items(q1 to q3), by=g;")]
    np.testing.assert_allclose(study.models["deviance"], [x.deviance for x in fits], atol=0.02)
    assert study.models["n_parameters"].tolist() == [x.n_parameters for x in fits]


@pytest.mark.parametrize(("family", "slopes"), [("rasch", 1.0), ("2pl", np.repeat([0.7, 1.5], 4))])
def test_in_a_mixture_dif_is_told_from_a_higher_ability_within_the_class(family, slopes):
    study = dif(f"{CLASSES} family {family};", mixture_data(gap=1.5, n=5000, slopes=slopes))
    assert flagged(study) == study.item_tests.query("left_out")["item"].tolist() == ["q1"]
    effects = study.effects.query("model == 'DIF'").set_index("dimension")
    for name, truth in (("ability in class1", 0.7), ("ability in class2", 0.0)):
        assert abs(effects["difference"][name] - truth) < 3 * effects["se"][name]
    theta, slope = stats.norm(0.35).ppf(np.arange(0.5, 1000) / 1000), np.ravel(slopes)[0]
    truth = np.mean(expit(slope * theta - 2.9) - expit(slope * theta - 1.4))
    row = study.probabilities.query("item == 'q1' and state == 'class1'").iloc[0]
    assert abs(row["difference"] - truth) < 3 * row["se"]


@pytest.mark.parametrize(
    ("model", "rule"),
    [
        ("", np.logical_and),
        ("family lcdm;", np.logical_and),
        ("family dino; structure independent;", np.logical_or),
    ],
)
def test_other_families_and_structures_find_the_planted_item(model, rule):
    study = dif(SKILLS + model, skill_data(n=2500, rule=rule))
    assert flagged(study) == ["q1"]
    row = study.probabilities.query("item == 'q1' and state == '0'").iloc[0]
    assert abs(row["difference"] - 0.3) < 3 * row["se"]


def test_skills_keep_their_meaning_where_their_mirror_image_fits_better():
    """With its skills reversed, DINO is the DINA that these data come from."""
    spec, data = SKILLS + "family dino; structure independent;", skill_data(n=2500)
    study, alone = dif(spec, data), [fit(spec, part) for _, part in data.groupby("g")]
    assert study.models["deviance"][1] == pytest.approx(sum(x.deviance for x in alone), abs=0.01)
    row = study.probabilities.query("item == 'q1' and state == '0'").iloc[0]
    assert abs(row["difference"] - 0.3) < 3 * row["se"]
    assert (study.effects["difference"] < 0).all() and "do worse" not in str(study)


def test_an_item_with_a_wrong_key_in_one_level_is_named():
    data = skill_data(gap=0.0)
    data.loc[data["g"] == "B", "q7"] = 1 - data["q7"]
    assert "masters do worse than others on q7;" in " ".join(dif(DINA, data).notes["text"])


def test_an_item_that_a_level_always_solves_leaves_the_others_alone():
    data = skill_data(gap=0.0)
    data.loc[data["g"] == "B", "q2"] = 1
    assert flagged(dif(DINA, data)) == ["q2"]


def test_an_item_of_several_categories_differs_in_each():
    data = class_data(gap=0.0)
    is_moved = (data["g"] == "B") & (data["q2"] == 1) & (data.index % 4 == 1)
    data["q2"] = np.where(
        data["q2"] == 0, "no", np.where(is_moved | (data.index % 10 < 2), "maybe", "yes")
    )
    study = dif(CLASSES, data)
    rows = study.probabilities.query("item == 'q2'")
    assert flagged(study) == ["q2"] and study.item_tests["df"][1] == 4
    np.testing.assert_allclose(rows.groupby("state")["difference"].sum(), 0, atol=1e-9)
    assert "q2=maybe, class1" in [label.get_text() for label in study.plot().findobj(Text)]


def test_the_specs_own_free_and_regression_give_way():
    data = class_data().assign(x=lambda d: d.index % 7)
    spec = CLASSES + "regression x; prior regression ~ normal(0, 1); free ! items(q1), by=g;"
    fixed = "fix prob[q8]@class2 = 0.75;"
    tables = (dif(x + fixed, data).item_tests for x in (spec, CLASSES))
    pd.testing.assert_frame_equal(*tables, atol=1e-3)


def test_other_groups_stay_and_those_without_a_level_or_a_response_are_left_out():
    data = class_data(n=2400).assign(school=lambda d: np.where(d.index % 3, "x", "y"))
    data.loc[:99, "g"] = None
    data["q8"] = data["q8"].where(data["g"] != "B")
    study = dif(CLASSES + "population school;", data)
    assert study.variables["n_missing"][0] == 100 and study.models["n_parameters"][0] == 16 + 4
    assert flagged(study) == ["q1"] and study.item_tests["note"][7] == "only one level answered it"
    effect = study.effects.query("model == 'DIF'").iloc[0]
    assert abs(effect["difference"] + 0.3) < 3 * effect["se"]


@pytest.mark.parametrize("more", ["weight w;", "prior guess ~ beta(2, 6);"])
def test_walds_test_decides_where_no_likelihood_ratio_holds(more):
    study = dif(DINA + more, skill_data().assign(w=lambda d: 1 + d.index % 3))
    assert study.item_tests["chi2"].isna().all() and flagged(study) == ["q1"]


@pytest.mark.parametrize(
    ("spec", "options", "words"),
    [
        (ITEMS + "classes 1 to 3;", {}, "one number of classes"),
        (CLASSES, {"relative": True}, "need a single ability scale"),
        (DINA, {"classes": 2}, "need a single ability scale"),
        (DINA, {"negligible": 1.0}, "negligible size cannot be 1"),
    ],
)
def test_refusals(spec, options, words):
    with pytest.raises(irtlang.Refusal, match=words):
        dif(spec, class_data(), **options)


def test_the_command_prints_and_saves(tmp_path):
    (tmp_path / "dina.irt").write_text(DINA)
    skill_data().to_csv(tmp_path / "data.csv", index=False)
    spec, data, out = (str(tmp_path / name) for name in ("dina.irt", "data.csv", "out"))
    result = CliRunner().invoke(main, ["dif", spec, data, "--by", "g", "--out", out])
    assert result.exit_code == 0 and "g: q1 differs by" in result.output
    assert json.loads((tmp_path / "out" / "dif.json").read_text())["negligible"] == 0.05
    assert len(pd.read_csv(tmp_path / "out" / "probabilities.csv")) == 16


def test_the_report_holds_the_study(tmp_path):
    report = irtlang.report(CLASSES, class_data(), tmp_path / "report", dif="g")
    assert "q1: DIF by g" in str(report) and len(report.tables["dif_item_tests"]) == 8
    assert (tmp_path / "report" / "figures" / "dif_g.svg").is_file()

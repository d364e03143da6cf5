"""Faults that showed on public data sets, each on simulated data of the same shape."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import irtlang
from tests.judging import TEN, fit, refused, says

LOCATIONS = np.linspace(-1.5, 1.5, 10)


def answers(ability, seed):
    right = np.random.default_rng(seed).random((len(ability), 10)) < expit(
        ability[:, None] - LOCATIONS
    )
    return pd.DataFrame(right * 1, columns=[f"q{k}" for k in range(1, 11)])


def essays():
    """Each of 150 persons writes on two topics, and two raters mark both."""
    rows = pd.MultiIndex.from_product([range(150), ["ann", "bo"], ["sport", "work"]])
    rows = rows.to_frame(index=False, name=["pid", "rater", "topic"])
    ability = np.random.default_rng(1).normal(size=150)[rows.pid] - (rows.topic == "work")
    return rows.join(answers(ability.to_numpy(), 2))


def test_init_finds_a_task_beside_the_rater():
    starter = irtlang.init(essays())
    assert not starter.needs and "population topic" not in starter
    says(starter.cautions, "Check topic")
    result = fit(starter, essays())
    assert result.n_persons == 150
    assert result.values["topic[work]"] == pytest.approx(0.5, abs=0.1)


def test_rows_that_repeat_under_per_are_told_how_to_name_a_second_column():
    refused(TEN + "id pid ! per=rater;", essays(), "`id pid ! per(rater, task);`")


def test_an_anchor_that_everyone_solves_has_no_displacement(tmp_path):
    anchors = pd.DataFrame({"name": [f"item[q{k}]" for k in range(1, 11)], "estimate": LOCATIONS})
    data = answers(np.random.default_rng(3).normal(size=60), 4).assign(q9=1, q2=0)
    anchors.to_csv(path := tmp_path / "anchors.csv", index=False)
    drift = fit(TEN + f'anchor "{path.as_posix()}";', data).drift.set_index("item")
    assert list(drift.index[drift.displacement.isna()]) == ["q2", "q9"]
    assert drift.drifted[["q2", "q9"]].all()


def test_the_report_says_that_its_overview_of_dif_is_purified(tmp_path):
    rng = np.random.default_rng(5)
    data = answers(rng.normal(size=1200), 6).assign(sex=np.resize([0, 1], 1200))
    data["home"] = rng.integers(2, size=1200)
    data["q3"] *= (data.sex == 0) | (rng.random(1200) < 0.5)
    irtlang.report(TEN, data, tmp_path / "report", dif=["sex", "home"])
    says((tmp_path / "report" / "report.html").read_text("utf-8"), "These are purified")


def test_ratings_that_lack_an_end_are_told_of_one_list_of_codes_for_all():
    rng = np.random.default_rng(8)
    level = rng.normal(size=(600, 1)) + rng.logistic(size=(600, 10))
    data = pd.DataFrame(1 + np.digitize(level, [-1.5, -0.5, 0.5, 1.5])).rename(
        columns=lambda k: f"q{k + 1}"
    )
    data[["q3", "q7"]] = data[["q3", "q7"]].clip(lower=2)
    spec = TEN + "model item + step;"
    refused(spec, data, "list its `codes` once for all")
    assert irtlang.check(spec + "codes 1 to 5;", data).n_parameters == 10 + 3 + 1


def test_init_doubts_two_columns_that_share_no_scale():
    rng = np.random.default_rng(9)
    level = rng.normal(size=(400, 1)) + rng.normal(size=(400, 2))
    left = 1 + np.digitize(level[:, 0], np.linspace(-2, 2, 6))
    party = 1 + np.digitize(level[:, 1], [-0.5, 0.5])
    starter = irtlang.init(pd.DataFrame({"ideology": left, "party": party}))
    says(starter.cautions, "may be no test at all")

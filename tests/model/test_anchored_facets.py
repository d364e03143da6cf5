"""Anchored items keep their scale whichever of the earlier raters are at work."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import irtlang
from tests.judging import fit, says

SEVERITY = {"A": 1.2, "B": 0.8, "C": -0.2, "D": -0.8, "E": -1.0, "X": 1.5, "Y": 0.3}
HEAD = "id pid ! per=rater; items q1 to q6;"


def rated(raters, n, seed):
    """Two of these raters for each person, or the only one. Abilities have the mean 0."""
    rng = np.random.default_rng(seed)
    each = min(2, len(raters))
    who = np.concatenate([rng.choice(list(raters), each, replace=False) for _ in range(n)])
    net = np.repeat(rng.normal(size=n), each) - [SEVERITY[x] for x in who]
    right = rng.random((len(who), 6)) < expit(net[:, None] - np.linspace(-1.5, 1, 6))
    data = pd.DataFrame(right * 1, columns=[f"q{k}" for k in range(1, 7)])
    return data.assign(pid=np.repeat(np.arange(n), each), rater=who)


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    result = fit(HEAD + "model item + rater;", rated("ABCDE", 1000, 1))
    result.save(folder := tmp_path_factory.mktemp("anchors") / "pool")
    return result.values, HEAD + f'anchor "{folder.as_posix()}"'


@pytest.mark.parametrize(
    ("raters", "model"),
    [
        ("AB", "item + rater"),
        ("AB", "rater + item"),
        ("AB", "item - rater"),
        ("ABX", "item + rater"),
        ("A", "item + rater"),
    ],
)
def test_harsh_raters_of_the_pool_do_not_lower_the_scores(pool, raters, model):
    earlier, spec = pool
    result = fit(f"{spec}; model {model};", rated(raters, 800, 2))
    known, sign = [f"rater[{x}]" for x in raters if x != "X"], -1 if "-" in model else 1
    assert sum(sign * result.values[x] - earlier[x] for x in known) == pytest.approx(0, abs=1e-9)
    assert result.values["mean"] == pytest.approx(0, abs=0.2)  # -1 or less under a sum of 0
    assert "adds nothing" not in says(result, "as in the anchors' calibration")


def test_the_whole_pool_sums_to_zero(pool):
    says(irtlang.check(f"{pool[1]}; model item + rater;", rated("ABCDE", 200, 3)), "sums to 0")


def test_new_raters_count_as_average_and_the_output_says_so(pool):
    result = fit(f"{pool[1]}; model item + rater;", rated("XY", 300, 4))
    assert result.values["rater[X]"] + result.values["rater[Y]"] == pytest.approx(0, abs=1e-9)
    says(result, "no level links the two")


@pytest.mark.parametrize("stated", ["fix rater[A] + rater[B] = 0;", "fix mean = 0.5;"])
def test_a_stated_origin_takes_its_place(pool, stated):
    spec, data = f"{pool[1]}; model item + rater;", rated("AB", 300, 5)
    usual, moved = fit(spec, data), fit(spec + stated, data)
    assert moved.n_parameters == usual.n_parameters
    assert moved.deviance == pytest.approx(usual.deviance, abs=0.01)


def test_the_origin_holds_through_the_rounds_of_release(pool):
    earlier, spec = pool
    data = rated("AB", 600, 6)
    data["q2"] *= np.random.default_rng(7).random(len(data)) < 0.4
    result = fit(f"{spec} ! release; model item + rater;", data)
    assert list(result.drift.dropna(subset="round")["item"]) == ["q2"]
    moved = sum(result.values[x] - earlier[x] for x in ("rater[A]", "rater[B]"))
    assert moved == pytest.approx(0, abs=1e-9)


def test_a_saved_fit_scores_on_the_anchors_scale(pool, tmp_path):
    data = rated("AB", 300, 8)
    result = fit(f"{pool[1]}; model item + rater;", data)
    result.save(tmp_path / "harsh")
    again = irtlang.score(tmp_path / "harsh", data)
    assert again.wle.to_numpy() == pytest.approx(result.persons.wle.to_numpy(), abs=1e-6)

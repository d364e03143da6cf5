"""RMSD and MD of each item in each group."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import irtlang
from irtlang.cli import main
from tests.cycles import ITEMS, SLOPES, plain_group_fit, sample, thresholds
from tests.support import responses

pytestmark = pytest.mark.slow

SPEC = ITEMS + "population country; weight w;"


@pytest.fixture(scope="module")
def data():
    found = sample(3, {"A": 0.0, "B": 0.6, "C": -0.5}, {"B": {6: 1.3}, "C": {3: -1.4}}, n=700)
    rng = np.random.default_rng(0)
    found.loc[::2, ["q1", "q2", "q14"]] = np.nan
    return found.assign(w=rng.lognormal(0, 0.4, len(found)), sex=rng.choice(["f", "m"], len(found)))


@pytest.fixture(scope="module")
def fit(data):
    return irtlang.fit(SPEC, data)


def assert_as_plain(table, expected, atol):
    found = table.set_index("item").loc[list(expected), ["rmsd", "md"]]
    np.testing.assert_allclose(found, list(expected.values()), atol=atol)


def test_each_group_agrees_with_a_plain_computation(data, fit):
    table, values = irtlang.group_fit(fit), fit.values
    for name, own in data.groupby("country"):
        prior = values[f"mean@{name}"], values[f"variance@{name}"] ** 0.5
        assert_as_plain(
            table[table.group == name], plain_group_fit(own, values, *prior, own.w), 5e-4
        )
    assert table[table.flagged][["group", "item"]].values.tolist() == [["B", "q6"], ["C", "q3"]]
    assert table.groupby("item").n.sum().to_dict() == data.filter(like="q").count().to_dict()


@pytest.mark.parametrize("backend", ["jax", "numpy"])
def test_covariates_and_any_column(data, backend):
    data = data.assign(x=data.filter(like="q").mean(axis=1).rank(pct=True) + data.w)
    fit = irtlang.fit(ITEMS + "regression x;", data, backend=backend)
    table, values = irtlang.group_fit(fit, by="sex"), fit.values
    for name, own in data.groupby("sex"):
        expected = plain_group_fit(own, values, values["regression[x]"] * own.x, 1, 1 + 0 * own.w)
        assert_as_plain(table[table.group == name], expected, 1.5e-3)


def test_an_item_is_judged_along_its_own_dimension(data):
    halves = "dimension a ! items(q1 to q8); dimension b ! items(q9 to q16); fix covariance = 0;"
    fit = irtlang.fit(ITEMS + halves, data)
    table = irtlang.group_fit(fit, by="country")
    for name, own in data.groupby("country"):
        for half in (own.iloc[:, :8], own.iloc[:, 8:16]):
            expected = plain_group_fit(half, fit.values, 0, 1, np.ones(len(own)))
            assert_as_plain(table[table.group == name], expected, 2e-3)


def test_small_cells_are_not_flagged_for_noise():
    rng = np.random.default_rng(1)
    data = responses(rng, rng.normal(size=6000), thresholds(), SLOPES)
    sizes = np.repeat([10, 20, 50, 120], 30)
    data = data.assign(school=np.repeat(np.arange(120), sizes), w=rng.lognormal(0, 0.7, 6000))
    table = irtlang.group_fit(irtlang.fit(ITEMS + "weight w;", data), by="school")
    assert (table.rmsd > 0.12).mean() > 0.3
    assert table.flagged.mean() < 0.003
    assert 0.7 < (table.rmsd**2 / table.noise**2).mean() < 1.1


def test_a_saved_fit_on_the_command_line(data, fit, tmp_path):
    fit.save(tmp_path / "fit")
    data.to_csv(tmp_path / "data.csv", index=False)

    def run(*options):
        given = ["groupfit", tmp_path / "fit", tmp_path / "data.csv", *options]
        return CliRunner().invoke(main, list(map(str, given)), catch_exceptions=False)

    shown = run("--out", tmp_path / "fit.csv", "--figure", tmp_path / "fit.svg").stdout
    assert [line.split()[:2] for line in shown.splitlines() if line.startswith("  q")] in (
        [["q6", "B"], ["q3", "C"]],
        [["q3", "C"], ["q6", "B"]],
    )
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "fit.csv"), irtlang.group_fit(fit), atol=1e-4
    )
    assert all(
        f">{x}<" in (tmp_path / "fit.svg").read_text() for x in ("q16", "C", "RMSD over 0.12")
    )
    crossed = json.loads(run("--by", "country", "sex", "--json").stdout)
    assert {row["group"] for row in crossed} == {f"{c}*{s}" for c in "ABC" for s in "fm"}
    assert "did you mean `sex`" in run("--by", "sexx").stderr
    assert "is an input" in run("--out", tmp_path / "data.csv").stderr
    assert run("--figure", tmp_path / "a.gif").exit_code == 2

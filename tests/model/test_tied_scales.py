"""Dimensions that items tie share one reporting scale, and others do not."""

import numpy as np
import pandas as pd
import pytest

import irtlang
from tests.support import responses

LOCATIONS, GROWTH = np.linspace(-1.2, 1.2, 6), 0.7
WAVES = """items q1 to q12; dimension t1 ! items(q1 to q6); dimension t2 ! items(q7 to q12);
estimate ! stderr=none;"""
SCALE = "scale ! mean=500, sd=100, cuts(550);"


@pytest.fixture(scope="module")
def panel():
    rng = np.random.default_rng(0)
    first = rng.normal(size=1500)
    second = GROWTH + 0.8 * first + 0.6 * rng.normal(size=1500)
    waves = [responses(rng, theta, LOCATIONS) for theta in (first, second)]
    return pd.concat(waves, axis=1).set_axis([f"q{k + 1}" for k in range(12)], axis=1)


def equal(name, count=6):
    return "".join(f"equal {name.format(k + 1)}, {name.format(k + 7)};" for k in range(count))


def fixed(places):
    return "".join(f"fix item[q{k + 1}] = {LOCATIONS[k % 6]};" for k in places)


SLOPES = "".join(f"equal slope[q{k + 1},t1], slope[q{k + 7},t2];" for k in range(6))


def tied(spec, data):
    notes = irtlang.check(WAVES + spec + SCALE, data).notes
    return any("is that of t1, since items tie" in note for note in notes)


def test_growth_shows_in_every_output(panel):
    fit = irtlang.fit(WAVES + equal("item[q{}]") + SCALE, panel)
    first, second = fit.populations["mean_scaled"]
    assert first == pytest.approx(500)
    assert second == pytest.approx(500 + 100 * GROWTH, abs=10)
    scores = irtlang.score(fit, panel)
    assert scores["eap_scaled_t2"].mean() == pytest.approx(second, abs=0.1)
    means = irtlang.summarise(fit, panel).estimates.query("statistic == 'mean'")
    np.testing.assert_allclose(means["estimate"], [first, second], atol=2.5)
    places = fit.item_map().set_index("item")
    assert places["scaled"]["q1"] == pytest.approx(places["scaled"]["q7"])
    assert places["level"]["q6"] == places["level"]["q12"] == "1"


@pytest.mark.parametrize(
    "spec",
    [
        equal("item[q{}]", 1),
        equal("item[q{}]") + "constraint items;",
        *(f"family {x};" + equal("item[q{}]") + SLOPES for x in ("2pl", "3pl", "graded")),
        "family nominal;" + equal("intercept[q{},1]"),
        "fix item[q1] + item[q2] - item[q7] - item[q8] = 0;",
        "property task = (1 2 3 4 5 6 1 2 3 4 5 6); model task; free mean[t2];",
        fixed([0, 1, 2, 6, 7]),
    ],
)
def test_what_ties(spec, panel):
    assert tied(spec, panel)


@pytest.mark.parametrize(
    "spec",
    [
        "",
        "constraint items;",
        "model item + g + item*g; facet g ! of=test;",
        "family 2pl;" + SLOPES,
        fixed([0, 6]),
        fixed([0, 1, 2, 8, 9]),
    ],
)
def test_what_does_not_tie(spec, panel):
    assert not tied(spec, panel.assign(g=np.arange(len(panel)) % 2))


def test_anchors_from_one_dimension_tie_and_a_scale_that_they_bring_is_shared(panel, tmp_path):
    irtlang.fit("items q1 to q12;", panel).save(tmp_path / "whole")
    assert tied(f'anchor "{tmp_path / "whole"}";', panel)
    irtlang.fit(WAVES, panel).save(tmp_path / "apart")
    assert not tied(f'anchor "{tmp_path / "apart"}";', panel)

    (later := irtlang.fit("items q7 to q12;" + SCALE, panel)).save(tmp_path / "later")
    fit = irtlang.fit(WAVES + equal("item[q{}]") + f'anchor "{tmp_path / "later"}";', panel)
    (line,) = later.schema.scales
    assert {(x.intercept, x.slope, x.cuts) for x in fit.schema.scales} == {
        (line.intercept, line.slope, (550,))
    }
    assert fit.populations["mean_scaled"][0] == pytest.approx(500 - 100 * GROWTH, abs=12)


def test_the_spec_may_choose_the_dimension_that_sets_the_line(panel):
    spec = WAVES + equal("item[q{}]") + "scale ! dimension=t2, mean=500, sd=100;"
    first, second = irtlang.fit(spec, panel).populations["mean_scaled"]
    assert (first, second) == (pytest.approx(500 - 100 * GROWTH, abs=12), pytest.approx(500))
    notes = irtlang.check(spec + "scale ! dimension=t1, mean=50, sd=10;", panel).notes
    assert any("although items tie the two" in note for note in notes)

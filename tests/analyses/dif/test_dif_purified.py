"""Without anchors, a DIF study also measures against the items that show no DIF."""

import numpy as np
import pytest

import irtlang
from tests.analyses.calibration.test_few_groups import HARDER, MEANS, sample

ITEMS = "items q1 to q12;"
TWO = "dimension x ! items(q1 to q6); dimension y ! items(q7 to q12);"
PLANTED = [f"q{k}" for k in HARDER]


def study(spec, data, **options):
    return irtlang.dif(ITEMS + spec, data, "g", **options)


def test_items_that_differ_alike_bias_neither_the_others_nor_the_gap_in_ability():
    shifts = dict.fromkeys((2, 4, 9, 10, 11), 1.2)  # the sound items then show -0.5
    found = study("", sample(0, (3000, 3000), {"B": shifts}))
    items, effect = found.items, found.effects.iloc[1]
    assert list(items.query("left_out")["item"]) == [f"q{k}" for k in shifts]
    true = [shifts.get(k, 0.0) for k in range(1, 13)]
    assert ((items.purified - true).abs() < 3 * items.purified_se).all()
    assert (
        abs(effect.purified - MEANS["B"]) < 3 * effect.purified_se < MEANS["B"] - effect.difference
    )
    assert list(items.purified_ets) == ["C" if x else "A" for x in true]
    findings = str(found).split("By g")[0]
    assert "harder for B" in findings
    assert "harder for A" not in findings


@pytest.mark.parametrize("model", ["family 2pl;", TWO + "fix covariance = 0;"])
def test_the_purified_origin_is_that_of_the_sound_items(model):
    found = study(model, sample(0, (2000, 2000), {"B": HARDER}))
    items = found.items.set_index("item")
    assert list(items.query("left_out").index) == PLANTED
    sound = items.drop(PLANTED)
    assert (sound.purified * sound.log_odds / sound.difference).sum() == pytest.approx(0, abs=1e-8)
    assert ((items.purified[PLANTED] - 1).abs() < 3 * items.purified_se[PLANTED]).all()


def test_purified_values_and_errors_are_those_of_a_fit_with_that_constraint():
    data = sample(0, (2000, 2000), {"B": HARDER})
    found = study("", data)
    total = " + ".join(f"item*g[q{k},B]" for k in range(1, 13) if k not in HARDER)
    spec = ITEMS + f"model item + g + item*g; fix {total} = 0;"
    halves = irtlang.fit(spec, data).parameters.set_index("name")
    expected = 2 * halves.loc[[f"item*g[q{k},B]" for k in range(1, 13)], ["estimate", "se"]]
    np.testing.assert_allclose(found.items[["purified", "purified_se"]], expected, atol=1e-3)
    effect = found.effects.iloc[1][["purified", "purified_se"]].astype(float)
    np.testing.assert_allclose(
        effect, 2 * halves.loc["g[A]", ["estimate", "se"]].astype(float), atol=1e-3
    )


def test_each_pair_of_levels_has_its_own_sound_items():
    found = study("", sample(0, (1500, 1500, 1500), {"C": HARDER})).items.query("left_out")
    assert set(zip(found["item"], found["reference"], found["focal"])) == {
        (item, level, "C") for item in PLANTED for level in "AB"
    }


@pytest.mark.parametrize(("shifts", "anchor"), [({}, ()), ({"B": HARDER}, ("q1", "q2"))])
def test_nothing_moves_without_dif_or_beside_stated_anchors(shifts, anchor):
    found = study("", sample(0, (1000, 1000), shifts), anchor=anchor)
    np.testing.assert_array_equal(found.items.purified, found.items.difference)
    assert "purified" not in str(found)

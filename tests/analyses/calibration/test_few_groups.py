"""Misfit among two or a few groups, where the common curve moves towards a group that deviates."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import irtlang
from tests.support import responses

pytestmark = pytest.mark.slow

PLACES = np.tile([-1.2, -0.6, -0.3, 0.0, 0.4, 1.0], 2)
MEANS = {"A": 0.0, "B": 0.4, "C": -0.4, "D": 0.2}
HARDER = {2: 1.0, 4: 1.0, 9: 1.0}
GROUPS = "items q1 to q12; population g;"


def sample(seed, sizes, shifts=None, slopes=None):
    """`shifts` and `slopes` give some groups other values for some items, by their number."""
    rng, parts = np.random.default_rng(seed), []
    for (name, mean), n in zip(MEANS.items(), sizes):
        moved, own = ((x or {}).get(name, {}) for x in (shifts, slopes))
        a = np.array([own.get(k, 1.0) for k in range(1, 13)])
        b = PLACES + [moved.get(k, 0.0) for k in range(1, 13)]
        parts.append(responses(rng, rng.normal(mean, 1, n), a * b, a).assign(g=name))
    return pd.concat(parts, ignore_index=True)


def fitted(spec, data):
    return irtlang.fit(spec, data)


def pairs(table):
    return set(zip(table["item"], table["group"]))


@pytest.mark.parametrize(
    ("sizes", "deviating", "family"),
    [
        ((2000, 2000), "B", "rasch"),
        ((2000, 2000), "B", "2pl"),
        ((600, 5000), "B", "rasch"),
        ((5000, 600), "B", "rasch"),
        ((1500, 1500, 1500), "C", "rasch"),
        ((6000, 1000, 1000), "A", "rasch"),
        ((1500, 1500, 1500, 1500), "BD", "rasch"),
    ],
)
def test_the_deviating_pairs_are_freed_and_the_means_recovered(sizes, deviating, family):
    data = sample(0, sizes, dict.fromkeys(deviating, HARDER))
    fit = fitted(GROUPS + f"family {family}; free ! misfit;", data)
    assert pairs(fit.released) == {(f"q{k}", name) for k in HARDER for name in deviating}
    mean = fit.parameters.set_index("name").loc["mean@B"]
    assert abs(mean.estimate - MEANS["B"]) < 3 * mean.se


def test_the_gap_is_that_between_the_true_curves():
    table = irtlang.group_fit(fitted(GROUPS, sample(0, (20_000, 20_000), {"B": HARDER})))
    theta = MEANS["B"] + np.random.default_rng(0).normal(size=(20_000, 1))
    moved = [HARDER.get(k, 0.0) for k in range(1, 13)]
    true = np.sqrt(((expit(theta - PLACES) - expit(theta - PLACES - moved)) ** 2).mean(axis=0))
    np.testing.assert_allclose(table.query("group == 'B'").gap, true, atol=0.02)
    assert table.rmsd.max() < 0.1
    assert pairs(table[table.flagged]) == {(f"q{k}", "B") for k in HARDER}


def test_another_slope_is_freed_too():
    data = sample(0, (3000, 3000), slopes={"A": {4: 2.2}, "B": {4: 0.5}})
    assert pairs(fitted(GROUPS + "family 2pl; free ! misfit;", data).released) == {("q4", "B")}


def test_of_two_groups_the_one_that_may_be_freed_is():
    fit = fitted(GROUPS + "free ! misfit, levels(A);", sample(0, (2000, 2000), {"B": HARDER}))
    assert pairs(fit.released) == {(f"q{k}", "A") for k in HARDER}


def test_an_item_that_changed_between_the_cycles_of_a_concurrent_fit_is_freed():
    sizes, later = (1000,) * 4, {name: {4: -1.0} for name in MEANS}
    data = pd.concat([sample(0, sizes).assign(year=1), sample(1, sizes, later).assign(year=2)])
    fit = fitted("items q1 to q12; population g*year; free ! misfit;", data)
    assert pairs(fit.released) == {("q4", f"{name}*2") for name in MEANS}


def test_means_that_the_spec_holds_together_are_not_moved():
    """Most items are harder in B, which a free mean would take for lower ability."""
    data = sample(0, (3000, 3000), {"B": {k: 0.4 + 1.0 * (k <= 7) for k in range(1, 13)}})
    for held in ("", "fix mean = 0;"):
        table = irtlang.group_fit(fitted(GROUPS + held, data))
        gaps = table.query("group == 'B'").gap.to_numpy()
        assert (gaps[:7].mean() > gaps[7:].mean()) == bool(held)


@pytest.mark.parametrize("sizes", [(100, 100), (60, 2000), (2000, 60), (100, 100, 100)])
def test_sound_items_are_hardly_ever_flagged(sizes):
    tables = [irtlang.group_fit(fitted(GROUPS, sample(seed, sizes))) for seed in range(5)]
    assert pd.concat(tables).flagged.mean() < 0.01


def schools(seed, n_schools=8, size=100):
    """Each school has its own curriculum, which moves every item by an SD of one logit."""
    rng = np.random.default_rng(seed)
    school = np.arange(2 * n_schools).repeat(size)
    places = PLACES + rng.normal(size=(2 * n_schools, 12))[school]
    right = rng.random(places.shape) < expit(rng.normal(size=(len(school), 1)) - places)
    data = pd.DataFrame(1 * right, columns=[f"q{k}" for k in range(1, 13)])
    return data.assign(school=school, g=np.where(school < n_schools, "A", "B"))


def test_what_differs_by_chance_between_the_sampled_schools_is_not_flagged():
    flagged = np.zeros(2)
    for seed in range(6):
        for k, design in enumerate(("", "sample ! clusters=school;")):
            flagged[k] += irtlang.group_fit(fitted(GROUPS + design, schools(seed))).flagged.sum()
    assert flagged[0] >= 5
    assert flagged[1] <= 1


def test_the_error_of_a_displacement_follows_the_sample_design(tmp_path):
    fitted("items q1 to q12;", schools(99, 1500, 4)).save(tmp_path / "bank")
    spec = f'items q1 to q12; anchor "{tmp_path}/bank"; sample ! clusters=school;'
    drift = pd.concat(fitted(spec, schools(seed, 15, 40)).drift for seed in range(10))
    assert (drift.displacement / drift.se).std() == pytest.approx(1, abs=0.2)
    assert (drift.displacement.abs() > 0.3).sum() >= 5
    assert drift.drifted.sum() <= 1

"""Raters who differ between two calibrations do not pass for a difference in ability."""

import numpy as np
import pytest

import irtlang
from tests.model.test_anchored_facets import HEAD, SEVERITY, rated


def calibrate(raters, model, seed):
    return irtlang.fit(f"{HEAD} model {model};", rated(raters, 1000, seed), backend="numpy")


@pytest.fixture(scope="module")
def base():
    return calibrate("ABCDE", "item + rater", 1)


@pytest.mark.parametrize(
    ("raters", "model"),
    [
        ("ABX", "item + rater"),
        ("ABX", "item - rater"),
        ("AB", "rater + item"),
        ("A", "item + rater"),
    ],
)
def test_equal_populations_are_linked_as_equal_through_the_common_raters(base, raters, model):
    link = irtlang.link(base, calibrate(raters, model, 2))
    np.testing.assert_allclose(link.constants["mean"], 0, atol=0.15)
    assert "rater levels that both calibrations have: A" in " ".join(link.notes)


def test_without_a_common_rater_the_link_says_what_it_assumes(base):
    link = irtlang.link(base, calibrate("XY", "item + rater", 2))
    harsher = (SEVERITY["X"] + SEVERITY["Y"]) / 2
    np.testing.assert_allclose(link.constants["mean"], -harsher, atol=0.15)
    assert "share no rater" in " ".join(link.cautions)

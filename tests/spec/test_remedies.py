"""A spec that is not identified becomes so when the statement in each hint is added."""

import re

import pytest

import irtlang
from tests.support import base_data

TEN = "items q1 to q10; family 2pl;"


def followed(spec):
    """The statements that the hints ask for, and the model with them."""
    added = []
    for _ in range(7):
        try:
            return added, irtlang.check(spec + "".join(added), base_data())
        except irtlang.Refusal as refused:
            added.append(re.findall(r"`([^`]*;)`", refused.diagnostics[0].hint)[-1])
    pytest.fail(f"still refused with {added}")


def test_a_testlet_of_two_items_is_offered_equal_slopes_of_its_own():
    added, _ = followed(TEN + "dimension g; dimension t ! items(q9, q10), independent;")
    assert added == ["equal slope[q9,t], slope[q10,t];"]


@pytest.mark.parametrize("others", ["b", "bc"])
@pytest.mark.parametrize("option", ["", " ! independent"])
def test_exploratory_factors_end_with_the_textbook_count_of_parameters(others, option):
    spec = TEN + "dimension a;" + "".join(f"dimension {x}{option};" for x in others)
    k = 1 + len(others)
    assert followed(spec)[1].n_parameters == 10 * (k + 1) - k * (k - 1) // 2

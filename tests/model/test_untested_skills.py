"""`check` refuses the parts of a structure of skills on which no responses bear, as `fit` does."""

import numpy as np
import pandas as pd
import pytest

import irtlang
from tests.judging import refused

SPEC = "items q1 to q12; family dina;" + "".join(
    f"attribute {skill} ! items(q{3 * k + 1} to q{3 * k + 3});" for k, skill in enumerate("ABCD")
)
STRUCTURES = ["saturated", "higher_order", "correlated", "independent", "blocks"]


def forms(lacked_by_u, lacked_by_v, n=1200):
    """Two groups, each without the items of some skills."""
    rng = np.random.default_rng(0)
    mastered = rng.normal(size=(n, 1)) + rng.normal(size=(n, 4)) > 0
    right = 1.0 * (rng.random((n, 12)) < 0.15 + 0.7 * mastered.repeat(3, axis=1))
    for g, lacked in enumerate((lacked_by_u, lacked_by_v)):
        right[g::2, np.repeat([skill in lacked for skill in "ABCD"], 3)] = np.nan
    data = pd.DataFrame(right, columns=[f"q{k}" for k in range(1, 13)])
    return data.assign(g=np.resize(["u", "v"], n))


@pytest.mark.parametrize("structure", STRUCTURES)
def test_a_group_that_was_not_tested_on_a_skill_is_refused_before_fitting(structure):
    spec, data = f"{SPEC} structure {structure};", forms("", "B")
    with pytest.raises(irtlang.Refusal, match="mastery of `B`, as nobody in the group `v`"):
        irtlang.check(spec + "population g;", data)
    assert irtlang.check(spec, data).n_persons == len(data)


def test_a_skill_that_is_tied_across_the_groups_needs_only_one_of_them():
    spec = SPEC + "structure independent; population g; equal prevalence[B];"
    assert irtlang.check(spec, forms("", "B")).n_parameters == 24 + 7


def test_two_skills_that_nobody_took_together_need_a_structure():
    data = forms("C", "B")
    refused(SPEC, data, "how `B` and `C` go together", "`structure higher_order;`")
    skills = irtlang.fit(SPEC + "structure higher_order;", data).skills
    np.testing.assert_allclose(skills.prevalence, 0.5, atol=0.08)

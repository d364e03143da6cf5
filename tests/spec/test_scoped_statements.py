"""A statement with `! items(...)` does to its items what it does without."""

import numpy as np
import pandas as pd
import pytest

import irtlang
from tests.judging import fit, refused
from tests.support import polytomous_data, responses

pytestmark = pytest.mark.slow

ITEMS = [f"q{i}" for i in range(1, 7)]
SPELLINGS = [(0, 1, 2, 3), (1, 2, 3, 4), (70, 10, 20, 30), ("d", "b", "a", "c")]


def listed(values):
    return ", ".join(map(str, values))


def random_case(rng):
    """Items of unequal length, so that a statement names codes which some never show."""
    lengths = rng.permutation([3, *rng.integers(1, 4, 5)])
    thresholds = [np.linspace(-0.7, 0.7, n) + rng.normal(0, 0.4) for n in lengths]
    codes = SPELLINGS[rng.integers(len(SPELLINGS))]
    data = responses(rng, rng.normal(size=120), thresholds).map(lambda k: codes[int(k)])
    statements, values = [], codes
    if rng.random() < 0.5:
        data = data.mask(rng.random(data.shape) < 0.05, 99)
        statements.append("missing 99 ! " + rng.choice(["wrong", 'reason="omitted"']))
    if is_listed := rng.random() < 0.5:
        statements.append(f"codes {listed(codes)}")
    if is_listed and rng.random() < 0.3:
        return data, [*statements, f"key ({codes[1]})"]
    if codes[0] not in (0, 1) or rng.random() < 0.4:
        values = [(0, 1, 2, 3), (0, 1, 2, 2), (0, 1, 1, 1), (1, 2, 3, 4)][rng.integers(4)]
        statements.append(f"recode ({listed(codes)}) ({listed(values)})")
    values = sorted(set(values))
    if len(values) > 2 and rng.random() < 0.4:
        statements.append(rng.choice([f"collapse ({listed(values[1:3])})", "collapse ! below=15"]))
    elif rng.random() < 0.4:
        scores = listed(np.cumsum([0, *rng.choice([0.5, 1], len(values) - 1)]))
        statements.append(f"score ({listed(values)}) ({scores})")
    if rng.random() < 0.2 and not any(s.startswith("score") for s in statements):
        statements.append("score ! per_step=0.5")
    return data, statements


def scoped(statement, rng):
    """The same for each part of a random split of the items."""
    part = rng.integers(rng.integers(1, 5), size=len(ITEMS))
    joint = ", " if "!" in statement else " ! "
    chosen = (listed(np.array(ITEMS)[part == k]) for k in np.unique(part))
    return "".join(f"{statement}{joint}items({items});" for items in chosen)


def outcome(analysis, spec, data):
    try:
        return analysis(spec, data)
    except irtlang.Refusal as refused:
        return refused.diagnostics[0].message


@pytest.mark.parametrize("seed", range(40))
def test_scoping_changes_nothing(seed):
    rng = np.random.default_rng(seed)
    data, statements = random_case(rng)
    head = "items q1 to q6;" + "model item + step;" * (seed % 4 == 0)
    specs = [
        head + "".join(f"{s};" for s in statements),
        head + "".join(scoped(s, rng) for s in statements),
    ]
    plain, limited = (irtlang.itanal(spec, data) for spec in specs)
    for table in ("items", "codes", "summary"):
        pd.testing.assert_frame_equal(getattr(plain, table), getattr(limited, table))
    plain, limited = (outcome(fit, spec, data) for spec in specs)
    if isinstance(plain, str) and "step" in head:  # such items may not suit a rating scale
        assert plain == limited
        return
    for table in ("parameters", "codes", "persons"):
        pd.testing.assert_frame_equal(getattr(plain, table), getattr(limited, table))


@pytest.mark.parametrize("scope", ["", " ! items(q1 to q6)", " ! items(q1 to q3, q5)"])
def test_a_recode_gives_no_item_a_score_that_it_lacks(scope):
    rng = np.random.default_rng(0)
    scores = responses(rng, rng.normal(size=200), [0.0, 0.3, -0.3, 0.1, [-0.5, 0.5], 0.6])
    chosen = ["q1", "q2", "q3", "q5"] if "q5" in scope else ITEMS
    data = scores.assign(**scores[chosen].replace({0: 70, 1: 10, 2: 20}))
    items = irtlang.itanal(f"items q1 to q6; recode (70, 10, 20) (0, 1, 2){scope};", data).items
    assert list(items.max_score) == list(scores.max())
    np.testing.assert_allclose(items.p, scores.mean() / scores.max())


@pytest.mark.parametrize("scope", ["", " ! items(q1 to q6)"])
def test_the_tests_alphabet_lays_no_rating_scale_over_an_item_of_right_and_wrong(scope):
    data = polytomous_data(n=200).assign(q6=np.resize([0, 1], 200))
    spec = f"items q1 to q6; model item + step; codes 0 to 3{scope};"
    refused(spec, data, "`q6` shows only 0 and 1", "`codes ... ! items(q6);`")
    assert irtlang.check(spec + "codes 0 to 3 ! items(q6);", data).n_parameters == 6 + 2 + 1


@pytest.mark.parametrize("scope", ["", " ! items(q1 to q4)"])
def test_a_list_for_a_few_items_is_their_range_beside_the_tests_alphabet(scope):
    data = polytomous_data(n=100).clip(upper=2).assign(q1=np.resize([0, 1], 100))
    spec = f"items q1 to q6; codes 0 to 2{scope}; codes 0 to 3 ! items(q5, q6);"
    assert list(irtlang.itanal(spec, data).items.max_score) == [1, 2, 2, 2, 3, 3]

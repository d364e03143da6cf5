"""One rule says what looks like a missing code, in every role, and the spec overrules it."""

import re

import numpy as np
import pytest

import irtlang
from irtlang.coding.validation.missing_codes import missing_codes
from tests.judging import TEN, changed, fit, refused
from tests.support import base_data

N = 300
SOUND = [
    [4, 8],
    [3, 9],
    [4, 8, 12],
    [3, 5, 8],
    [3, 4, 5, 8],
    [8, 10, 11, 12],
    [0, 1, 2, 4, 8],
    [30, 45, 90],
    [*range(1, 10)],
    [*range(8, 20)],
    [0, *range(9, 17)],
    [*range(0, 101, 10)],
    [*range(88, 100)],
]
CODED = [
    ([0, 1], 9),
    ([1, 2], 99),
    ([1, 2], -1),
    ([0, 1, 2], -97),
    ([1, 2, 3, 4, 5], 9),
    ([1, 2, 3, 4, 5, 6, 7], 9),
    ([4, 8], 99),
    ([12, 13, 14], -9),
    ([2014, 2015], 9999),
]
CONFIRMING = "recode ({0}) ({0}) ! columns(x);"
NAMING = ("population x;", "model item + x;")
# A use of `x`, and what says that its odd value is real.
ROLES = [
    ("regression x;", "regression x ! valid({0});"),
    ("regression x;", "regression factor(x);"),
    ("regression x;", "regression x;" + CONFIRMING),
    ("population x;", "population x;" + CONFIRMING),
    ("model item + x;", "model item + x;" + CONFIRMING),
    ("model item + numeric(x);", "model item + numeric(x);" + CONFIRMING),
]


@pytest.mark.parametrize("values", [[-1, 1], [-2, -1, 1, 2], [-3, 0, 3], [*range(-9, 4)]], ids=str)
def test_a_scale_may_run_below_zero(values):
    assert missing_codes(np.resize(values, N)) == []


def with_column(values):
    return base_data(n=N).assign(x=np.resize(values, N))


@pytest.mark.parametrize("values", SOUND, ids=str)
def test_sound_values_pass_in_every_role(values):
    data = with_column(values)
    for use in {use for use, _ in ROLES}:
        assert irtlang.check(TEN + use, data).n_persons == N
    assert irtlang.check(TEN + "weight x;", data).n_persons == np.count_nonzero(data.x)


@pytest.mark.parametrize(("values", "code"), CODED, ids=str)
def test_a_code_is_refused_in_every_role_until_the_spec_settles_it(values, code):
    data = with_column([*values, code])
    is_near = 0 < code - values[-1] < values[-1] - values[0]
    for use, settled in ROLES:
        if is_near and use in NAMING:
            continue
        refused(TEN + use, data, "missing code", f"`missing {code} ! columns(x);`")
        assert irtlang.check(TEN + settled.format(code), data).n_persons == N
    refused("items q1 to x;", data, f"`missing {code};`")
    scores = fit(TEN + "regression x;", data[data.x != code])
    with pytest.raises(irtlang.Refusal, match=f"{code} in `x` looks like a missing code"):
        irtlang.score(scores, data[data.x == code][: 1 + 9 * (len(values) > 5)])


@pytest.mark.parametrize(
    "values", [[1, 2, 3, 4, 6], [1, 2, 3, 4, 5, 7], [*range(1, 8), 9], [8, 36, 40]], ids=str
)
def test_raters_booklets_and_countries_may_skip_numbers(values):
    for use in NAMING:
        assert irtlang.check(TEN + use, with_column(values)).n_persons == N


def test_a_weight_that_looks_like_a_code_can_be_confirmed():
    data, remedy = with_column([1, 2, 3, 999]), CONFIRMING.format(999)
    refused(TEN + "weight x;", data, remedy)
    confirmed, rescaled = fit(TEN + "weight x;" + remedy, data), data.assign(x=data.x / 10)
    assert confirmed.deviance == pytest.approx(fit(TEN + "weight x;", rescaled).deviance)
    assert irtlang.check(TEN + "weight x;", with_column([1, 2, 9])).n_persons == N


@pytest.mark.parametrize(("top", "mean", "sd"), [(20, 13, 2.5), (100, 65, 14), (100, 85, 8)])
@pytest.mark.parametrize("n", [30, 120, 1000])
def test_marks_on_a_long_scale_pass_whatever_they_skip(top, mean, sd, n):
    rng = np.random.default_rng(n)
    for _ in range(10):
        marks = rng.normal(mean, sd, n).round().clip(0, top)
        marks[rng.random(n) < 0.03] = 0  # nothing handed in
        data = base_data(n=n, n_items=3).assign(essay=marks)
        assert missing_codes(marks, real=[0]) == []
        codes = irtlang.itanal("items q1 to essay;", data).codes.query("item == 'essay'")
        assert list(codes.score) == sorted(set(marks))


@pytest.mark.parametrize(("top", "code"), [(20, 99), (20, 120), (100, 999), (100, -9)])
def test_a_code_is_still_found_beside_a_long_scale(top, code):
    data = changed(with_column(range(top // 2, top + 1)), "x", 5, code)
    assert not re.search("`q", refused("items q1 to x;", data, f"`missing {code};`"))


@pytest.mark.parametrize(
    "values", [[0, 1, 3], [0, 1, 2, 3, 5], [0, 1, 6, 9], [0, 9], [10, 20, 70], [10, 11, 70, 79]]
)
def test_a_break_in_an_items_scores_is_refused_until_they_are_listed(values):
    data = base_data(n=N)
    data[:] = np.random.default_rng(0).choice(values, data.shape)
    refused(TEN, data, "lies apart", "`codes`")
    listed = irtlang.itanal(f"{TEN} codes {', '.join(map(str, values))};", data)
    assert set(listed.items.max_score) == {values[-1] - values[0]}

"""Item properties and design matrices, each against the ordinary model that it equals."""

import numpy as np
import pandas as pd
import pytest

import irtlang
from tests.support import base_data, polytomous_data, two_groups

ITEMS, SIX = "items q1 to q10;", "items q1 to q6;"
NAMES = [f"q{i}" for i in range(1, 11)]
FORMATS = "property format = mc; property format = open ! items(q6 to q10);"


def assert_equivalent(first, second, data, pairs):
    a, b = irtlang.fit(first, data), irtlang.fit(second, data)
    assert (a.deviance, a.n_parameters) == (pytest.approx(b.deviance, abs=1e-3), b.n_parameters)
    a, b = (fit.parameters.set_index("name")[["estimate", "se"]] for fit in (a, b))
    np.testing.assert_allclose(a.loc[list(pairs)], b.loc[list(pairs.values())], atol=1e-3)


def written(tmp_path, keyword, rows):
    pd.DataFrame(rows).to_csv(tmp_path / "table.csv", index=False)
    return f'{keyword} "{tmp_path}/table.csv";'


def test_a_property_makes_its_items_equal():
    equal = "equal item ! items(q1 to q5); equal item ! items(q6 to q10);"
    pairs = {"format[mc]": "item[q1]", "format[open]": "item[q6]"}
    assert_equivalent(ITEMS + FORMATS + "model format;", ITEMS + equal, base_data(), pairs)


def test_a_numeric_property_from_a_file_puts_the_items_on_a_line(tmp_path):
    rows = {"item": ["unused", *NAMES[::-1]], "length": range(11, 0, -1)}
    spec = ITEMS + written(tmp_path, "properties", rows) + "model numeric(length);"
    line = "".join(f"fix item[q{i}] = {i}*item[q1];" for i in range(2, 11))
    assert any("`free mean;`" in note for note in irtlang.check(spec, base_data()).notes)
    pairs = {"numeric(length)": "item[q1]", "mean": "mean"}
    assert_equivalent(spec + "free mean;", ITEMS + line, base_data(), pairs)


def test_steps_by_property_are_rating_scales():
    scales = "property scale = (x, x, x, y, y, y); model item + scale*step;"
    equal = "".join(
        f"equal item*step[q{a},{k}], item*step[q{a + 1},{k}], item*step[q{a + 2},{k}];"
        for a in (1, 4)
        for k in (1, 2)
    )
    pairs = {"scale*step[y,3]": "item*step[q5,3]"}
    assert_equivalent(SIX + scales, SIX + equal, polytomous_data(), pairs)


def test_a_design_for_the_rating_scale(tmp_path):
    rows = [
        {"item": q, "category": k, f"b_{q}": -k, "t1": -(k in (1, 2)), "t2": -(k == 2)}
        for q in NAMES[:6]
        for k in range(4)
    ]
    pairs = {"design[b_q2]": "item[q2]", "design[t1]": "step[1]", "design[t2]": "step[2]"}
    spec = SIX + written(tmp_path, "design", rows)
    assert_equivalent(spec, SIX + "model item + step;", polytomous_data(), pairs)


def test_a_design_with_a_facet(tmp_path):
    rows = [
        {"item": q, "category": 1, "g": g, f"b_{q}": -1, "gap": sign}
        for q in NAMES
        for g, sign in (("a", -1), ("b", 1))
    ]
    spec = ITEMS + written(tmp_path, "design", rows)
    pairs = {"design[b_q2]": "item[q2]", "design[gap]": "g[a]"}
    assert_equivalent(spec, ITEMS + "model item + g;", two_groups(), pairs)


ROWS = [{"item": q, "category": 1, q: -1} for q in NAMES]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (ROWS[:-1], "no rows for `q10`"),
        (ROWS + ROWS[:1], "again on line 12"),
        ([row | {"category": 0.5} for row in ROWS], "line 2"),
        ([row | {"category": 2} for row in ROWS], "category 2"),
        ([row | {"idle": 0} for row in ROWS], "`idle`"),
        ([row | {"all": 1} for row in ROWS], r"not identified"),
        ([row | {"g": "a"} for row in ROWS], "no rows for `q1` where g is b"),
    ],
)
def test_mistakes_in_a_design(tmp_path, rows, message):
    with pytest.raises(irtlang.Refusal, match=message):
        irtlang.check(ITEMS + written(tmp_path, "design", rows), two_groups())


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("property n = 1 ! items(q1 to q8); model n;", "no `n` for q9, q10"),
        ("property n = (1, 2); model n;", "2 values for 10 items"),
        (FORMATS + "model numeric(format);", "not a number"),
        (FORMATS + "model item + format;", "not identified"),
        (FORMATS + "model fromat;", "`format`"),
        ("property g = 1; model g;", "both an item property and a column"),
    ],
)
def test_mistakes_in_properties(statements, message):
    with pytest.raises(irtlang.Refusal, match=message):
        irtlang.check(ITEMS + statements, two_groups())


@pytest.mark.parametrize(
    ("statements", "words"),
    [(FORMATS, "uses the item property format"), ("family nominal; model item;", "has no effect")],
)
def test_a_statement_without_effect_is_pointed_out(statements, words):
    assert any(words in note for note in irtlang.check(ITEMS + statements, base_data()).notes)

"""`compare` gives the likelihood-ratio tests that are valid, and no others."""

import functools
import json

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

import irtlang
from irtlang.cli import main
from tests.support import two_groups

pytestmark = pytest.mark.slow

ITEMS = "items q1 to q10;"
DIF = "model item + g + item*g;"
DATA = two_groups().assign(x=np.sin(range(500)), z=np.cos(range(500)), w=np.resize([1, 3], 500))


@functools.cache
def fitted(statements):
    return irtlang.fit(ITEMS + statements, DATA)


def last_row(smaller, larger):
    return irtlang.compare({"larger": fitted(larger), "smaller": fitted(smaller)}).iloc[-1]


@pytest.mark.parametrize(
    ("smaller", "larger", "df"),
    [
        ("", "family 2pl;", 9),
        ("", "population g;", 2),
        ("", "regression x;", 1),
        ("", "fix item[q1] = 0; regression x;", 1),
        ("regression x;", "regression x, z;", 1),
        ("model item + g;", DIF, 9),
        ("model item + g;", DIF + "fix item*g[q1] = 0;", 9),
        ("model item + g;", "population g;", 1),
        ("regression g;", "population g;", 1),
        ("population g;", "population g; free ! items(q7), by=g;", 1),
        ("equal item[q1], item[q2];", "", 1),
        ("", "family 2pl; fix slope[q1] = 1;", 9),
        ("family 2pl; equal slope;", "family 2pl;", 9),
    ],
)
def test_nested_fits_are_tested(smaller, larger, df):
    row, chi2 = last_row(smaller, larger), fitted(smaller).deviance - fitted(larger).deviance
    assert (row.fit, row.against, row.df) == ("larger", "smaller", df)
    assert (row.chi2, row.p) == pytest.approx((chi2, stats.chi2.sf(chi2, df)))
    assert row.bic == pytest.approx(row.deviance + np.log(500) * row.n_parameters)


@pytest.mark.parametrize(
    ("smaller", "larger", "why"),
    [
        ("regression x;", "family 2pl;", "nested"),
        ("regression x;", "regression z, g;", "nested"),
        ("population g;", "family 2pl;", "nested"),
        ("", "family 2pl; equal item[q1], item[q2];", "nested"),
        ("", "family 2pl; fix slope[q1] = 1; fix variance = 1;", "nested"),
        ("model item + g;", "population g; equal mean;", "nested"),
        (
            "fix item[q1] = -2; fix item[q2] = -2;",
            "fix item[q1] = -2; fix item[q2] = -2; constraint cases; regression g, x;",
            "nested",
        ),
        ("", "family 2pl; prior slope ~ normal(1, 1);", "priors"),
        ("weight w;", "weight w; family 2pl;", "sampling weights"),
        ("", "constraint items;", "as many parameters"),
    ],
)
def test_an_invalid_test_is_withheld(smaller, larger, why):
    row = last_row(smaller, larger)
    assert np.isnan(row.p) and why in row.note


def test_a_test_on_a_boundary_says_so():
    assert "conservative" in last_row("fix variance = 0;", "").note


@pytest.mark.parametrize(
    ("spec", "data"),
    [
        (ITEMS, DATA[1:]),
        (ITEMS, two_groups(seed=1)),
        ("items q1 to q9;", DATA),
        (ITEMS + "weight w;", DATA),
    ],
)
def test_different_responses_are_refused(spec, data):
    with pytest.raises(irtlang.Refusal, match="same responses"):
        irtlang.compare(fitted(""), irtlang.fit(spec, data))


def test_saved_fits_on_the_command_line(tmp_path):
    fitted("").save(tmp_path / "a")
    irtlang.fit(ITEMS + "family 2pl;", DATA[::-1]).save(tmp_path / "b")
    arguments = ["compare", str(tmp_path / "b"), str(tmp_path / "a")]
    rows = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)
    assert [row["df"] for row in rows] == [None, 9]
    assert f"{rows[1]['deviance']:.2f}"[:-1] in CliRunner().invoke(main, arguments).stdout

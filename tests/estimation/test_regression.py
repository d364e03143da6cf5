"""Latent regression: its coding, and its indifference to a covariate's scale."""

import numpy as np
import pytest

import irtlang
from tests.support import assert_same_fit, by_name, responses

ITEMS = "items q1 to q10;"


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=500), rng.choice(["a", "b"], 500)
    theta = 0.5 * x + (g == "b") * (0.6 + 0.3 * x) + rng.normal(size=500)
    frame = responses(rng, theta, np.linspace(-1.5, 1.5, 10))
    return frame.assign(x=x, g=g, b=1 * (g == "b"), xb=x * (g == "b"), xa=x * (g == "a"))


def estimates(fit, *names):
    return by_name(fit).loc[list(names), ["estimate", "se"]].to_numpy()


@pytest.mark.parametrize(
    ("statements", "name", "by_hand", "column"),
    [
        ("regression g;", "regression[g=b]", "b", "b"),
        ("regression factor(b);", "regression[b=1]", "b", "b"),
        ("regression x + g + x*g;", "regression[x*g=b]", "x, b, xb", "xb"),
        ("regression g + x*g;", "regression[x*g=a]", "xa, b, xb", "xa"),
        ("population g; equal variance; regression x ! by=g;", "regression[x]@b", "xa b xb", "xb"),
        ("population g; equal variance; regression x;", "mean@b", "x, b", "b"),
    ],
)
def test_coding_equals_columns_made_by_hand(data, statements, name, by_hand, column):
    fit, other = (irtlang.fit(ITEMS + s, data) for s in (statements, f"regression {by_hand};"))
    assert fit.n_parameters == other.n_parameters
    assert fit.deviance == pytest.approx(other.deviance, abs=1e-3)
    expected = estimates(other, f"regression[{column}]")
    np.testing.assert_allclose(estimates(fit, name), expected, atol=1e-3)


def test_crossed_factors_alone_have_one_baseline_cell(data):
    data["h"] = np.resize(["u", "v"], 500)
    cells, full = (irtlang.fit(ITEMS + f"regression {x};", data) for x in ("g*h", "g + h + g*h"))
    assert (cells.deviance, cells.n_parameters) == (pytest.approx(full.deviance, abs=1e-3), 14)


def test_dropping_equals_the_file_without_those_rows(data):
    data.loc[:24, "x"] = np.nan
    fit = irtlang.fit(ITEMS + "regression x ! missing=drop;", data)
    assert_same_fit(fit, irtlang.fit(ITEMS + "regression x;", data.dropna()))
    assert len(fit.persons) == 500 and "Left out for want of `x`: 25 persons." in fit.notes


def test_an_indicator_equals_one_made_by_hand(data):
    data.loc[:24, "x"] = np.nan
    fit = irtlang.fit(ITEMS + "regression x ! missing=indicator;", data)
    by_hand = data.assign(x=data.x.fillna(data.x.mean()), m=1 * data.x.isna())
    other = irtlang.fit(ITEMS + "regression x, m;", by_hand)
    np.testing.assert_allclose(
        estimates(fit, "regression[x]", "regression[missing(x)]"),
        estimates(other, "regression[x]", "regression[m]"),
        atol=1e-3,
    )
    np.testing.assert_allclose(irtlang.score(fit, data[:3]).eap, fit.persons.eap[:3], atol=1e-3)


def test_a_blank_category_becomes_a_level(data):
    data.loc[:24, "g"] = None
    model = irtlang.check(ITEMS + "regression g ! missing=indicator;", data)
    assert {"regression[g=b]", "regression[g=missing]"} <= set(model.parameters.name)


@pytest.mark.parametrize("family", ["rasch", "2pl"])
@pytest.mark.parametrize(("offset", "unit"), [(2010, 2), (50_000, 20_000), (0, 1e-6), (1e9, 1e7)])
def test_scale_and_offset_only_transform_the_estimates(data, family, offset, unit):
    spec = ITEMS + f"family {family}; regression x;"
    plain, moved = irtlang.fit(spec, data), irtlang.fit(spec, data.assign(x=offset + unit * data.x))
    assert moved.deviance == pytest.approx(plain.deviance, abs=1e-3)
    np.testing.assert_allclose(
        estimates(moved, "regression[x]") * unit, estimates(plain, "regression[x]"), rtol=1e-3
    )
    same = "variance" if family == "rasch" else "slope[q3]"
    np.testing.assert_allclose(estimates(moved, same), estimates(plain, same), rtol=1e-3)
    shift = moved.values["regression[x]"] * offset
    expected = plain.values["item[q3]"] + moved.values.get("slope[q3]", 1) * shift
    assert moved.values["item[q3]"] == pytest.approx(expected, abs=2e-3)
    np.testing.assert_allclose(moved.persons.eap - shift, plain.persons.eap, atol=2e-3)


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("regression xx;", "no column `xx`"),
        ("regression numeric(g);", "`g`"),
        ("regression q1;", "another role"),
        ("regression x ! by=g;", "population"),
        ("regression b, factor(b)*x;", "two ways"),
        ("model item + g; regression g;", "both"),
    ],
)
def test_mistakes(data, statements, message):
    with pytest.raises(irtlang.Refusal, match=message):
        irtlang.check(ITEMS + statements, data)


@pytest.mark.parametrize("n_rows", [1, 50])
def test_a_missing_code_in_data_to_score_is_refused(data, n_rows):
    new = data.head(n_rows).copy()
    new.loc[0, "x"] = -99
    with pytest.raises(irtlang.Refusal, match="-99 in `x` looks like a missing code"):
        irtlang.score(irtlang.fit(ITEMS + "regression x;", data), new)


def test_a_missing_code_is_refused_in_a_person_who_is_only_scored(data):
    data = data.assign(w=1 * (data.index > 0), x=data.x.mask(data.index == 0, -99))
    with pytest.raises(irtlang.Refusal, match="-99 in `x` looks like a missing code"):
        irtlang.check(ITEMS + "weight w; regression x;", data)


def test_a_value_that_is_valid_or_near_the_mean_is_scored(data):
    data = data.assign(iq=np.round(100 + 15 * data.x), far=data.xa.mask(data.index == 0, -99))
    data.loc[0, "iq"] = 99
    fit = irtlang.fit(ITEMS + "regression iq, far ! valid(-99);", data)
    assert irtlang.score(fit, data.head(1)).eap[0] == pytest.approx(fit.persons.eap[0], abs=1e-3)


@pytest.mark.parametrize(
    ("terms", "cautioned"), [("x*b", True), ("x*g", True), ("x, b, x*b", False), ("g, x*g", False)]
)
def test_a_product_without_its_main_effects_is_pointed_out(data, terms, cautioned):
    notes = irtlang.check(f"{ITEMS} regression {terms};", data).notes
    assert any("adds no main effects" in note for note in notes) == cautioned


def test_the_id_is_no_covariate(data):
    with pytest.raises(irtlang.Refusal, match="is the id"):
        irtlang.check(ITEMS + "id p; regression p;", data.assign(p=[f"p{i}" for i in data.index]))

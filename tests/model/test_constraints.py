"""`fix`, `equal`, `free`, `anchor`, `prior` and `start`."""

import numpy as np
import pytest

import irtlang
from tests.support import (
    assert_same_fit,
    base_data,
    by_name,
    dense_posterior,
    polytomous_data,
    responses,
    two_groups,
)

pytestmark = pytest.mark.slow

ITEMS = "items q1 to q10;"
TWO_PL = ITEMS + "family 2pl;"
GROUPS = ITEMS + "population g;"
DIF = ITEMS + "model item + g + item*g;"
TWO_DIMENSIONS = ITEMS + "dimension a ! items(q1 to q5); dimension b ! items(q6 to q10);"


@pytest.fixture(scope="module")
def rasch():
    return irtlang.fit(ITEMS, base_data())


def of_kind(fit, kind):
    return np.array([v for name, v in fit.values.items() if name.startswith(f"{kind}[")])


def freed(model):
    return " ".join(note for note in model.notes if note.startswith("Freed"))


@pytest.mark.parametrize(
    ("statements", "origin"),
    [
        ("fix item[q3] = 0.5;", lambda b: b[2] - 0.5),
        ("fix mean = 2;", lambda b: -2),
        ("constraint items;", np.mean),
        ("fix item[q1] + 3*item[q2] = 1;", lambda b: (b[0] + 3 * b[1] - 1) / 4),
        ("constraint none; fix item[q3] = 0;", lambda b: b[2]),
        ("constraint cases; free mean; fix item[q3] = 0;", lambda b: b[2]),
    ],
)
def test_one_constraint_only_moves_the_origin(rasch, statements, origin):
    fit, usual = irtlang.fit(ITEMS + statements, base_data()), of_kind(rasch, "item")
    assert (fit.deviance, fit.n_parameters) == (pytest.approx(rasch.deviance, abs=1e-3), 11)
    np.testing.assert_allclose(of_kind(fit, "item"), usual - origin(usual), atol=1e-3)
    assert fit.values["mean"] == pytest.approx(-origin(usual), abs=1e-3)


def test_slopes_that_are_equal_or_all_fixed_give_the_rasch_model(rasch):
    assert irtlang.fit(TWO_PL + "fix slope = 1;", base_data()).values["variance"] == pytest.approx(
        rasch.values["variance"], abs=1e-3
    )
    fit = irtlang.fit(TWO_PL + "equal slope;", base_data())
    assert (fit.deviance, fit.n_parameters) == (pytest.approx(rasch.deviance, abs=1e-3), 11)
    sd = rasch.values["variance"] ** 0.5
    np.testing.assert_allclose(of_kind(fit, "slope"), sd, atol=1e-3)
    np.testing.assert_allclose(fit.items.slope_se, by_name(rasch).se["variance"] / 2 / sd, 1e-2)


def test_a_model_with_nothing_free_gives_the_likelihood_of_its_values():
    spec = ITEMS + "fix item = 0.3; fix item = -1 ! items(q1 to q3); fix item[q2] = 1;"
    fit = irtlang.fit(spec + "fix mean = 0.2; fix variance = 1.44;", base_data())
    expected = dense_posterior(base_data(), [-1, 1, -1] + [0.3] * 7, mean=0.2, sd=1.2)[0]
    assert (fit.deviance, fit.n_parameters) == (pytest.approx(expected, abs=0.005), 0)


@pytest.mark.parametrize(
    ("spec", "count", "released"),
    [
        (ITEMS + "fix item[q1] = 0;", 11, "`mean` is 0"),
        (ITEMS + "fix item[q1] = 0; constraint cases;", 10, ""),
        (ITEMS + "fix item = 0 ! items(q1 to q3);", 9, "`mean` is 0"),
        (ITEMS + "equal item[q1], item[q2];", 10, ""),
        (ITEMS + "fix item[q1] - item[q2] = 1;", 10, ""),
        (ITEMS + "fix variance = 1;", 10, ""),
        (TWO_PL + "fix slope[q1] = 1;", 20, "`variance` is 1"),
        (TWO_PL + "fix slope[q1] = 0;", 19, ""),
        (TWO_PL + "equal item[q1], item[q2];", 19, ""),
        (TWO_PL + "model item + g; fix item = 0 ! items(q1 to q3);", 19, "`mean` is 0"),
        (TWO_PL + "fix slope[q1] = 2*slope[q2];", 19, ""),
        (TWO_PL + "fix variance = 4;", 20, "`variance` is 1"),
        (GROUPS + "equal variance;", 12, ""),
        (GROUPS + "equal mean@a, mean@b;", 12, ""),
        (GROUPS + "fix mean@b = 0;", 13, "`mean@a` is 0"),
        (GROUPS + "free ! items(q7), by=g;", 14, ""),
        (GROUPS + "free ! items(q7), by=g; equal item[q7], item[q7]@b;", 13, ""),
        (GROUPS + "family 2pl; free ! items(q7, q8), by=g; equal slope[q7], slope[q7]@b;", 25, ""),
        (DIF + "fix item*g[q1] = 0;", 21, "`item*g` sums to 0 over item"),
        (DIF + "fix g*item[a,q1] = 0;", 21, "`item*g` sums to 0 over item"),
        (DIF + "fix item*g = 0 ! items(q1 to q4);", 18, "`item*g` sums to 0 over item"),
        (DIF + "fix g[a] = 0.2;", 21, "`g` sums to 0"),
        (TWO_DIMENSIONS + "fix item[q1] = 0;", 13, "`mean[a]` is 0"),
        (TWO_DIMENSIONS + "fix covariance[b,a] = 0;", 12, ""),
    ],
)
def test_the_notes_say_what_fixed_values_free(spec, count, released):
    model = irtlang.check(spec, two_groups())
    assert model.n_parameters == count
    assert released in freed(model) and freed(model).count("Freed") == bool(released)


def test_a_dif_anchor_replaces_the_sum_to_zero():
    summed = irtlang.fit(DIF, two_groups())
    anchored = irtlang.fit(DIF + "fix item*g[q1] = 0;", two_groups())
    assert anchored.deviance == pytest.approx(summed.deviance, abs=1e-3)
    shift = summed.values["item*g[q1,a]"]
    expected = of_kind(summed, "item*g") - np.tile([shift, -shift], 10)
    np.testing.assert_allclose(of_kind(anchored, "item*g"), expected, atol=1e-3)
    assert anchored.values["g[a]"] == pytest.approx(summed.values["g[a]"] + shift, abs=1e-3)


def test_freeing_an_item_by_group_equals_splitting_its_column():
    data = two_groups()
    fit = irtlang.fit(GROUPS + "free ! items(q7), by=g;", data)
    split = data.assign(q7=data.q7.where(data.g == "a"), extra=data.q7.where(data.g == "b"))
    other = irtlang.fit("items q1 to q10, extra; population g;", split)
    assert fit.deviance == pytest.approx(other.deviance, abs=1e-3)
    assert fit.values["item[q7]@b"] == pytest.approx(other.values["item[extra]"], abs=1e-3)


def test_equal_groups_are_one_population():
    fit = irtlang.fit(GROUPS + "equal mean; equal variance;", two_groups())
    assert fit.deviance == pytest.approx(irtlang.fit(ITEMS, two_groups()).deviance, abs=1e-3)


def test_covariances_and_correlations():
    rng = np.random.default_rng(0)
    theta = rng.multivariate_normal([0, 0], [[2, 0.7], [0.7, 1]], 500)
    first, second = (responses(rng, x, np.linspace(-1.5, 1.5, 10)) for x in theta.T)
    data = first.iloc[:, :5].join(second.iloc[:, 5:])
    apart = irtlang.fit(TWO_DIMENSIONS + "fix covariance[a,b] = 0;", data)
    halves = [irtlang.fit(f"items {run};", data) for run in ("q1 to q5", "q6 to q10")]
    assert apart.deviance == pytest.approx(sum(half.deviance for half in halves), abs=0.01)
    v = irtlang.fit(TWO_DIMENSIONS + "fix correlation[a,b] = 0.3;", data).values
    assert v["covariance[a,b]"] == pytest.approx(0.3 * (v["variance[a]"] * v["variance[b]"]) ** 0.5)
    v = irtlang.fit(TWO_DIMENSIONS + "fix covariance = 0.3; equal variance;", data).values
    assert (v["covariance[a,b]"], v["variance[a]"]) == pytest.approx((0.3, v["variance[b]"]))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (ITEMS + "fix item[q11] = 0;", r"no parameter `item\[q11\]`"),
        (ITEMS + "fix slope[q1] = 1;", "family 2pl"),
        (ITEMS + "fix itme[q1] = 1;", "`item`"),
        (TWO_PL + "fix difficulty[q1] = 1;", "derived"),
        (ITEMS + "fix item[q1] = 0; fix item[q1] = 1;", "contradict"),
        (ITEMS + "fix item[q1] = 0; fix item[q2] = 1; equal item[q1], item[q2];", "contradict"),
        (ITEMS + "constraint cases; fix mean = 1;", "breaks the rule"),
        (ITEMS + "fix variance = -1;", "cannot be -1"),
        (ITEMS + "start variance = 0;", "cannot be 0"),
        (ITEMS + "equal item[q1];", "two parameters"),
        (ITEMS + "equal item[q1], variance;", "cannot join"),
        (ITEMS + "fix mean = 0 ! items(q1);", "for these items"),
        (ITEMS + "fix item[q1] = 0; free item[q1];", "contradict"),
        (GROUPS + "fix mean@c = 0;", "mean@c"),
        (GROUPS + "fix variance@a + variance@b = -1;", "cannot be"),
        (TWO_DIMENSIONS + "fix correlation = 1.2;", "between -1 and 1"),
        (TWO_DIMENSIONS + "fix variance = 1; fix covariance = 2;", "no population"),
        (ITEMS + "prior item ~ beta(2, 2);", "between 0 and 1"),
    ],
)
def test_mistakes(spec, message):
    with pytest.raises(irtlang.Refusal, match=message):
        irtlang.check(spec, two_groups())


@pytest.mark.parametrize(
    "family", ["rasch", "gpcm", "graded", "sequential", "nominal", "2pl", "3pl", "4pl"]
)
def test_a_fit_anchored_on_itself_keeps_its_values(tmp_path, family):
    data = base_data() if family in ("2pl", "3pl", "4pl") else polytomous_data()
    spec = f"items q1 to {data.columns[-1]}; family {family};"
    first = irtlang.fit(spec, data)
    first.save(tmp_path / "old")
    again = irtlang.fit(spec + f'anchor "{tmp_path}/old";', data)
    of_items = {name: value for name, value in first.values.items() if "[" in name}
    assert {name: again.values[name] for name in of_items} == pytest.approx(of_items, abs=1e-9)
    assert again.n_parameters == 2
    if family not in ("3pl", "4pl"):  # their priors leave the population a little to gain
        assert again.deviance == pytest.approx(first.deviance, abs=0.005)
        assert again.values == pytest.approx(first.values, abs=2e-3)


def test_only_the_trend_items_are_anchored(rasch, tmp_path):
    rasch.save(tmp_path / "old")
    data, spec = base_data(1).iloc[:, :8], f'items q1 to q8; anchor "{tmp_path}/old"'
    with pytest.raises(irtlang.Refusal, match=r"(?s)no item `q9`.*! items"):
        irtlang.check(spec + ";", data)
    table = by_name(irtlang.check(spec + "! items(trend); itemset trend = q2, q5;", data))
    expected = {name: rasch.values[name] for name in ("item[q2]", "item[q5]")}
    assert table.query("status == 'fixed'").estimate.to_dict() == expected


def test_anchors_of_another_family_are_refused(rasch, tmp_path):
    irtlang.fit(TWO_PL, base_data()).save(tmp_path / "old")
    with pytest.raises(irtlang.Refusal, match="family 2pl"):
        irtlang.check(ITEMS + f'anchor "{tmp_path}/old";', base_data())
    rasch.save(tmp_path / "rasch")
    model = irtlang.check(TWO_PL + f'anchor "{tmp_path}/rasch";', base_data())
    assert any("no slope for q1 to q10" in note for note in model.notes)


def test_partial_credit_steps_cannot_anchor_a_graded_item(tmp_path):
    irtlang.fit("items q1 to q6; family gpcm;", polytomous_data()).save(tmp_path / "old")
    with pytest.raises(irtlang.Refusal, match="calibrated as gpcm"):
        irtlang.check(f'items q1 to q6; family graded; anchor "{tmp_path}/old";', polytomous_data())


@pytest.mark.parametrize(
    "statements",
    [
        "equal item*step[q1], item*step[q2];",
        "equal item*step;",
        "dimension a ! items(q1 to q3); dimension b ! items(q4 to q6); population g;"
        "equal variance@a, variance@b;",
    ],
)
def test_equal_refuses_what_reads_like_a_pairing(statements):
    with pytest.raises(irtlang.Refusal, match="all one value"):
        irtlang.check("items q1 to q6;" + statements, polytomous_data().assign(g=two_groups().g))


def test_a_prior_on_a_fixed_value_is_pointed_out():
    notes = irtlang.check(ITEMS + "prior mean ~ normal(0, 1);", base_data()).notes
    assert "The prior on mean does nothing, as that is fixed." in notes


def test_a_prior_gives_the_mode_of_the_posterior():
    data = base_data()
    fit = irtlang.fit(ITEMS + "prior item[q1] ~ normal(0, 0.2);", data)

    def deviance(step):
        items = of_kind(fit, "item") + step * np.eye(10)[0]
        return dense_posterior(data, items, sd=fit.values["variance"] ** 0.5, n_nodes=201)[0]

    assert fit.deviance == pytest.approx(deviance(0), abs=0.005)
    slope = (deviance(1e-3) - deviance(-1e-3)) / 2e-3
    assert slope == pytest.approx(-2 * fit.values["item[q1]"] / 0.2**2, abs=0.05)
    assert "Prior: item[q1] ~ normal(0, 0.2), for q1." in fit.notes


def test_starting_values_do_not_change_the_result(rasch):
    spec = ITEMS + "start item = 3; start item[q1] = -4; start variance = 9;"
    assert_same_fit(irtlang.fit(spec, base_data()), rasch, atol=1e-3)


def test_an_anchor_fixed_in_one_group_has_no_dif_in_the_other():
    spec = "items q1 to q10; population g; model item + item*g;"
    one, both = (
        irtlang.fit(spec + f"fix {name} = 0 ! items(q1 to q3);", two_groups())
        for name in ("g*item[a]", "item*g")
    )
    assert_same_fit(one, both)
    assert one.values["item*g[q2,b]"] == 0


def test_a_fixed_sum_of_variances_is_shared_out():
    fit = irtlang.fit(
        "items q1 to q10; population g; fix variance@a + variance@b = 1;", two_groups()
    )
    assert fit.values["variance@a"] + fit.values["variance@b"] == pytest.approx(1)
    assert 0.3 < fit.values["variance@a"] < 0.7


def test_the_reference_variance_is_fixed_beside_a_free_one():
    model = irtlang.check(TWO_PL + "population g;", two_groups())
    rows = model.parameters.set_index("name")
    assert (rows.status["variance@a"], rows.estimate["variance@a"]) == ("fixed", 1)
    assert rows.status["variance@b"] == "free"


@pytest.mark.parametrize("name", ["q2", "itme[q2]"])
def test_a_misnamed_anchor_is_not_skipped(tmp_path, name):
    (tmp_path / "a.csv").write_text(f"name,estimate\nitem[q1],0\nrater[1],0\n{name},1\n")
    with pytest.raises(irtlang.Refusal, match=r"(?s)line 4 .*item\[q2\]"):
        irtlang.check(ITEMS + f'anchor "{tmp_path}/a.csv";', base_data())


@pytest.mark.parametrize("covariance", [1.5, -1.0])
def test_a_fixed_covariance_may_exceed_the_starting_variances(covariance):
    rng = np.random.default_rng(3)
    theta = rng.multivariate_normal([0, 0], [[3, covariance], [covariance, 3]], 1500)
    first, second = (responses(rng, own, np.linspace(-1.5, 1.5, 5)) for own in theta.T)
    spec = "items q1 to rq5; dimension a ! items(q1 to q5); dimension b ! items(rq1 to rq5);"
    data = first.join(second.add_prefix("r"))
    found = by_name(irtlang.fit(f"{spec} fix covariance = {covariance};", data))
    assert found.estimate["covariance[a,b]"] == pytest.approx(covariance)
    variances = found.loc[["variance[a]", "variance[b]"]]
    assert (abs(variances.estimate - 3) < 3 * variances.se).all()


def test_a_fixed_covariance_that_the_data_cannot_hold_is_named():
    with pytest.raises(irtlang.Refusal, match=r"covariance\[a,b\].* drives a correlation to 1"):
        irtlang.fit(TWO_DIMENSIONS + "fix covariance = 1.5;", base_data())


def test_the_hint_for_a_broken_sum_does_not_depend_on_a_columns_name():
    data = two_groups().rename(columns={"g": "steps_taken"})
    spec = """
        items q1 to q10; model item + steps_taken; facet steps_taken ! of=persons;
        constraint items; fix steps_taken[a] = 1; fix steps_taken[b] = 1;
    """
    with pytest.raises(irtlang.Refusal, match="breaks the rule") as refused:
        irtlang.check(spec, data)
    assert "leave one free" in str(refused.value)

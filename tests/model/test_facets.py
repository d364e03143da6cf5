"""ConQuest's terms, signs and sums to zero, against a likelihood written out by hand."""

import numpy as np
import pandas as pd
import pytest

import irtlang
from tests.judging import (
    SIX,
    TEN,
    assert_maximum,
    both_backends,
    deviance,
    fit,
    ladder,
    refused,
    says,
)
from tests.support import (
    assert_same_fit,
    base_data,
    by_name,
    polytomous_data,
    responses,
    two_groups,
)

pytestmark = pytest.mark.slow

RATERS, TASKS = ("ann", "bob", "cy"), ("q1", "q2", "q3")
WIDE, LONG = "items q1 to q3; id pid ! per=rater;", "responses x ! item=task; id pid;"
STEP_DIF = SIX + "model item - sex + item*sex + item*step + item*step*sex;"


def rated(n=300):
    """A row for each person and rater, with severities -0.5, 0 and 0.5."""
    rng = np.random.default_rng(0)
    theta, thresholds = rng.normal(size=n), np.c_[[-0.4, 0, 0.4]] + [-0.6, 0.6]
    parts = [
        responses(rng, theta - severity, thresholds).assign(pid=range(n), rater=rater)
        for rater, severity in zip(RATERS, (-0.5, 0, 0.5))
    ]
    return pd.concat(parts, ignore_index=True).assign(sex=lambda x: np.where(x.pid % 2, "f", "m"))


def melted(wide):
    long = wide.melt(["pid", "rater", "sex"], var_name="task", value_name="x")
    return long.sample(frac=1, random_state=0)


def of_raters(wide, location, steps):
    """`location` and `steps` take the values, a task and a rater."""
    marks = wide.pivot(index="pid", columns="rater", values=list(TASKS))

    def likelihood(v):
        cells = [(marks[q, r], location(v, q, r), ladder(*steps(v, q, r))) for q, r in marks]
        return deviance(cells, v["mean"], v["variance"])

    return likelihood


def additive(v, q, r):
    return v[f"item[{q}]"] + v[f"rater[{r}]"]


def shared_steps(v, q, r):
    return v["step[1]"], v["step[2]"]


def assert_sums_to_zero(result, kind, *over):
    """`over` are the positions of the factors over each of which the term sums to zero."""
    found = {
        tuple(name[len(kind) + 1 : -1].split(",")): value
        for name, value in result.values.items()
        if name.startswith(kind + "[")
    }
    assert max(map(abs, found.values())) > 1e-3
    for place in over:
        sums = {}
        for levels, value in found.items():
            others = levels[:place] + levels[place + 1 :]
            sums[others] = sums.get(others, 0) + value
        np.testing.assert_allclose(list(sums.values()), 0, atol=1e-9)


def with_sex():
    return polytomous_data(n=800).assign(sex=["f", "m"] * 400)


@both_backends
def test_a_plus_term_is_a_difficulty_and_a_minus_term_an_easiness(backend):
    data = two_groups()
    plus, minus = (fit(TEN + f"model item {s} g {s} item*g;", data, backend) for s in "+-")
    assert plus.values["g[b]"] == pytest.approx(-0.5, abs=0.15)
    assert plus.n_parameters == 10 + 1 + 9 + 1
    for name, value in plus.values.items():
        assert minus.values[name] == pytest.approx(-value if "g[" in name else value, abs=1e-4)
    assert_sums_to_zero(plus, "g", 0)
    assert_sums_to_zero(plus, "item*g", 0, 1)

    def location(v, q):
        return [v[f"item[{q}]"] + v[f"g[{g}]"] + v[f"item*g[{q},{g}]"] for g in data.g]

    assert_maximum(
        plus,
        lambda v: deviance(
            [(data[q], location(v, q), ladder(0)) for q in data.columns[:10]], 0, v["variance"]
        ),
    )


def test_constraint_items_moves_the_origin_to_the_mean_item():
    cases, items = (fit(TEN + f"constraint {c};", base_data()) for c in ("cases", "items"))
    names = [f"item[q{i}]" for i in range(1, 11)]
    centre = np.mean([cases.values[name] for name in names])
    assert (items.n_parameters, items.deviance) == (11, pytest.approx(cases.deviance, abs=0.005))
    for name in [*names, "mean"]:
        assert items.values[name] == pytest.approx(cases.values[name] - centre, abs=1e-4)
    assert list(by_name(items).status[names]) == ["free"] * 9 + ["constrained"]


def test_constraint_items_holds_in_each_dimension():
    spec = TEN + "constraint items; dimension a ! items(q1 to q5); dimension b ! items(q6 to q10);"
    values = fit(spec, base_data(sd=1.5)).values
    for first in (1, 6):
        total = sum(values[f"item[q{i}]"] for i in range(first, first + 5))
        assert total == pytest.approx(0, abs=1e-9)


def test_constraint_none_needs_fixed_values():
    refused(TEN + "constraint none;", base_data(), "not identified")
    result = fit(TEN + "constraint none; fix mean = 0;", base_data())
    assert_same_fit(result, fit(TEN, base_data()))


def test_under_cases_the_first_term_is_the_free_one():
    result = fit(WIDE + "model rater + item + step;", rated())
    assert_sums_to_zero(result, "item", 0)
    assert list(by_name(result).filter(like="rater", axis=0).status) == ["free"] * 3
    assert_maximum(result, of_raters(rated(), additive, shared_steps))


def test_item_steps_can_deviate_from_common_steps():
    data = polytomous_data()
    result, plain = fit(SIX + "model item + step + item*step;", data), fit(SIX, data)
    assert result.n_parameters == plain.n_parameters == 19
    assert_sums_to_zero(result, "step", 0)
    assert_sums_to_zero(result, "item*step", 0, 1)
    for q, k in ((q, k) for q in data for k in (1, 2, 3)):
        total = result.values[f"step[{k}]"] + result.values[f"item*step[{q},{k}]"]
        assert total == pytest.approx(plain.values[f"item*step[{q},{k}]"], abs=1e-4)


def step_dif(data):
    def cell(v, q, sex):
        location = v[f"item[{q}]"] - v[f"sex[{sex}]"] + v[f"item*sex[{q},{sex}]"]
        steps = (
            v.get(f"item*step[{q},{k}]", 0) + v.get(f"item*step*sex[{q},{k},{sex}]", 0)
            for k in (1, 2, 3)
        )
        return data[q].where(data.sex == sex), location, ladder(*steps)

    return lambda v: deviance(
        [cell(v, q, sex) for q in data.columns[:6] for sex in "fm"], 0, v["variance"]
    )


@both_backends
def test_step_dif_sums_to_zero_over_steps_and_groups(backend):
    result = fit(STEP_DIF, with_sex(), backend)
    assert result.n_parameters == 2 * 6 * 3 + 1
    assert_sums_to_zero(result, "item*step*sex", 1, 2)
    assert_maximum(result, step_dif(with_sex()))


def test_step_dif_without_common_steps_gives_each_group_its_own():
    result = fit(STEP_DIF.replace(" + item*step +", " +"), with_sex())
    assert result.n_parameters == 2 * 6 * 3 + 1
    assert_sums_to_zero(result, "item*step*sex", 1)
    assert_maximum(result, step_dif(with_sex()))


@pytest.mark.parametrize("lost", [0, 1, 3])
def test_a_group_that_lacks_a_category_has_no_step_dif_there(lost):
    data = with_sex()
    data["q6"] = data.q6.mask((data.sex == "m") & (data.q6 == lost))
    result = fit(STEP_DIF, data)
    assert result.n_parameters == 2 * 6 * 3 + 1 - 2
    own = by_name(result).filter(like="item*step*sex[q6", axis=0)
    assert list(own.status) == ["not estimable"] * 6
    assert_maximum(result, step_dif(data))


@pytest.mark.parametrize("lost", [0, 1, 3])
def test_a_group_with_its_own_steps_has_only_its_own_categories(lost):
    data = with_sex()
    data["q6"] = data.q6.mask((data.sex == "m") & (data.q6 == lost))
    result = fit(STEP_DIF.replace(" + item*step +", " +"), data)
    assert result.n_parameters == 2 * 6 * 3 + 1 - 1
    apart = data.assign(q6=data.q6.where(data.sex == "f"), q7=data.q6.where(data.sex == "m"))
    same = fit("items q1 to q6, q7; free ! items(q1 to q5), by=sex;", apart)
    assert result.deviance == pytest.approx(same.deviance, abs=0.005)


@both_backends
def test_raters_in_long_and_wide_data_give_one_fit(backend):
    data, model = rated().sample(frac=0.8, random_state=0), "model item + rater + step;"
    wide, long = fit(WIDE + model, data, backend), fit(LONG + model, melted(data), backend)
    assert_same_fit(wide, long)
    assert_maximum(wide, of_raters(data, additive, shared_steps))
    assert_sums_to_zero(wide, "rater", 0)
    assert wide.values["rater[cy]"] == pytest.approx(0.5, abs=0.15)
    first, second = (result.persons.set_index("id").sort_index() for result in (wide, long))
    pd.testing.assert_frame_equal(first, second, atol=1e-4)
    assert "eap_total" not in first


def test_raters_outside_the_model_are_alike_and_all_their_marks_count():
    data = rated()
    result = fit(WIDE + "model item + step;", data)
    assert_maximum(result, of_raters(data, lambda v, q, r: v[f"item[{q}]"], shared_steps))
    assert (result.persons.n_responses == 9).all()
    long = "responses x ! item=task; id pid ! per=rater; model item + step;"
    assert_same_fit(result, fit(long, melted(data)))
    refused(LONG + "model item + step;", melted(data), "per=rater")


def test_each_rater_can_have_steps():
    result = fit(WIDE + "model item + rater + rater*step;", rated())
    assert result.n_parameters == 3 + 2 + 3 + 1
    assert_maximum(
        result,
        of_raters(rated(), additive, lambda v, q, r: [v[f"rater*step[{r},{k}]"] for k in (1, 2)]),
    )


def test_a_rater_who_never_gives_the_top_mark_lacks_that_step():
    data = rated()
    data.loc[data.rater == "cy", list(TASKS)] = data[list(TASKS)].clip(upper=1)
    model = irtlang.check(WIDE + "model item + rater + rater*step;", data)
    assert model.n_parameters == 3 + 2 + 2 + 1
    assert list(model.parameters.query("status == 'not estimable'").name) == ["rater*step[cy,2]"]


def test_a_three_way_interaction_sums_to_zero_over_each_factor():
    data = rated()
    terms = "item + rater + sex + item*rater + item*sex + rater*sex + item*rater*sex + step"
    result = fit(WIDE + f"model {terms};", data)
    assert result.n_parameters == 3 * 3 * 2 + 1 + 1
    assert_sums_to_zero(result, "item*rater*sex", 0, 1, 2)
    assert_sums_to_zero(result, "rater*sex", 0, 1)

    def location(v, q, r):
        return [
            additive(v, q, r)
            + (v[f"sex[{s}]"] + v[f"item*rater[{q},{r}]"] + v[f"item*sex[{q},{s}]"])
            + (v[f"rater*sex[{r},{s}]"] + v[f"item*rater*sex[{q},{r},{s}]"])
            for s in data.sex[:300]
        ]

    assert_maximum(result, of_raters(data, location, shared_steps))


def test_without_a_main_effect_the_gaps_are_said_to_include_it():
    says(fit(TEN + "model item + item*g;", two_groups()), "include any overall difference")
    says(fit(TEN + "model item + g + item*g;", two_groups()), "net of their overall difference")
    assert "half" not in str(fit(TEN + "model item*g;", two_groups()))


@pytest.mark.parametrize(
    ("means", "gap"),
    [("population g; equal variance;", "mean@b"), ("regression g;", "regression[g=b]")],
)
def test_group_means_stand_in_for_the_main_effect(means, gap):
    data = two_groups()
    groups = fit(TEN + means + "model item + item*g;", data)
    facet = fit(TEN + "model item - g + item*g;", data)
    assert groups.deviance == pytest.approx(facet.deviance, abs=0.005)
    assert groups.values[gap] == pytest.approx(2 * facet.values["g[b]"], abs=1e-4)
    assert_sums_to_zero(groups, "item*g", 0, 1)
    first, second = (by_name(x).filter(like="item*g", axis=0) for x in (groups, facet))
    pd.testing.assert_frame_equal(first, second, atol=1e-4)


@pytest.mark.parametrize("sign", "+-")
def test_total_scores_keep_the_gap_that_a_facet_takes_out(sign):
    data = two_groups()
    result = fit(TEN + f"model item {sign} g;", data)
    groups = fit(TEN + "population g; equal variance;", data)
    origin = groups.values["mean@b"] / 2
    for name in ("eap", "wle"):
        totals = result.persons[f"{name}_total"]
        np.testing.assert_allclose(totals, groups.persons[name] - origin, atol=1e-3)
        np.testing.assert_allclose(irtlang.score(result, data)[f"{name}_total"], totals, atol=1e-3)
    np.testing.assert_allclose(result.persons.eap.groupby(data.g).mean(), 0, atol=1e-3)
    says(result, "`eap_total` and `wle_total` keep it")

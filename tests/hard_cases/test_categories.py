"""Constant items, empty categories, and codes that may or may not be responses."""

import numpy as np
import pandas as pd
import pytest

import irtlang
from tests.judging import (
    SIX,
    TEN,
    assert_maximum,
    both_backends,
    changed,
    deviance,
    fit,
    ladder,
    refused,
    says,
)
from tests.support import assert_same_fit, base_data, by_name, dense_posterior, polytomous_data

pytestmark = pytest.mark.slow

WITHOUT_Q4 = "items q1 to q3, q5 to q10;"
RATING_SCALE = SIX + "model item + step;"


def partial_credit(data, values, **special):
    """`special` gives the categories of the items that lack some of 0 to 3."""
    cells = [
        (
            data[q],
            values[f"item[{q}]"],
            special.get(q) or ladder(*(values[f"item*step[{q},{k}]"] for k in (1, 2, 3))),
        )
        for q in data
    ]
    return deviance(cells, variance=values["variance"])


def sprinkled(data, code, seed=1):
    return data.mask(np.random.default_rng(seed).random(data.shape) < 0.05, code)


@both_backends
@pytest.mark.parametrize("constant", [0, 1])
def test_a_constant_item_leaves_the_rest_as_without_it(constant, backend):
    data = base_data().assign(q4=constant)
    result, without = fit(TEN, data, backend), fit(WITHOUT_Q4, data, backend)
    assert_same_fit(result, without)
    assert result.n_parameters == 10
    row = by_name(result).loc["item[q4]"]
    assert row.status == "not estimable" and np.isnan(row.estimate)
    says(row.note, "no finite estimate", f"every response is {constant}")
    says(result, "Left out: q4")
    pd.testing.assert_frame_equal(result.persons, without.persons, atol=1e-4)


@pytest.mark.parametrize("more", ["constraint items;", "family 2pl;", "model item + step;"])
@pytest.mark.parametrize("constant", [0, 1, np.nan])
def test_a_constant_or_blank_item_is_outside_every_constraint(constant, more):
    data = base_data().assign(q4=constant)
    assert_same_fit(fit(TEN + more, data), fit(WITHOUT_Q4 + more, data))


@pytest.mark.parametrize("model", ["", "model item + step;"])
@pytest.mark.parametrize("constant", [0, 3])
def test_a_polytomous_item_at_one_end_is_left_out(constant, model):
    data = polytomous_data().assign(q6=constant)
    assert_same_fit(fit(SIX + model, data), fit("items q1 to q5;" + model, data))


@pytest.mark.parametrize("constant", [0, 1])
@pytest.mark.parametrize("how", ["fix", "anchor"])
def test_an_anchored_constant_item_informs_the_scores(constant, how, tmp_path):
    data, path = base_data().assign(q4=constant), tmp_path / "anchors.csv"
    path.write_text("name,estimate\nitem[q4],0.25\n")
    held = "fix item[q4] = 0.25;" if how == "fix" else f'anchor "{path.as_posix()}";'
    result = fit(TEN + held + "constraint cases;", data)
    values = result.values
    assert values["item[q4]"] == 0.25
    expected, eap, _ = dense_posterior(
        data, [values[f"item[{q}]"] for q in data], sd=values["variance"] ** 0.5
    )
    assert result.deviance == pytest.approx(expected, abs=0.005)
    np.testing.assert_allclose(result.persons.eap, eap, atol=1e-3)
    assert (result.persons.n_responses == 10).all()


@pytest.mark.parametrize("constant", [0, 1])
def test_a_constant_item_cannot_be_the_only_anchor(constant):
    refused(TEN + "fix item[q4] = 0.25;", base_data().assign(q4=constant), "no finite estimate")


@both_backends
def test_a_blank_item_keeps_later_names_and_anchors(backend):
    data, anchor = base_data().assign(q4=np.nan), "fix item[q7] = 2;"
    result = fit(TEN + anchor, data, backend)
    assert_same_fit(result, fit(WITHOUT_Q4 + anchor, data, backend))
    assert result.values["item[q7]"] == 2
    assert by_name(result).loc["item[q4]", "status"] == "not estimable"
    says(by_name(result).loc["item[q4]", "note"], "no responses")


def test_an_anchor_for_a_blank_item_changes_nothing():
    data, anchor = base_data().assign(q4=np.nan), "fix item[q7] = 2;"
    result = fit(TEN + anchor + "fix item[q4] = -3;", data)
    assert_same_fit(result, fit(WITHOUT_Q4 + anchor, data))


@pytest.mark.parametrize("spec", [SIX, RATING_SCALE, SIX + "family gpcm;", SIX + "family graded;"])
def test_categories_from_one_equal_those_from_zero(spec):
    data = polytomous_data()
    result = fit(spec, data + 1)
    assert_same_fit(result, fit(spec, data))
    assert "not estimable" not in set(result.parameters.status)
    says(result, "codes 1, 2, 3, 4 score 0, 1, 2, 3")


@both_backends
def test_right_and_wrong_as_two_and_one(backend):
    result = fit(TEN, base_data() + 1, backend)
    assert_same_fit(result, fit(TEN, base_data(), backend))
    assert result.codes.query("item == 'q1'")[["code", "score"]].values.tolist() == [
        ["1", 0],
        ["2", 1],
    ]


def test_a_scale_from_one_beside_items_from_zero():
    data = pd.concat([base_data().add_prefix("d"), polytomous_data()], axis=1)
    shifted = data.assign(**{f"q{i}": data[f"q{i}"] + 1 for i in range(1, 7)})
    assert_same_fit(fit("items dq1 to q6;", shifted), fit("items dq1 to q6;", data))


@both_backends
def test_an_empty_middle_category_keeps_the_other_scores(backend):
    data = polytomous_data()
    data["q3"] = data.q3.where(data.q3 != 1)
    result = fit(SIX, data, backend)
    assert result.n_parameters == 6 * 3 - 1 + 1
    assert [n for n in result.values if n.startswith("item*step[q3")] == [
        "item*step[q3,0-2]",
        "item*step[q3,3]",
    ]

    def likelihood(v):
        jump, last = v["item*step[q3,0-2]"], v["item*step[q3,3]"]
        return partial_credit(data, v, q3={0: (0, 0), 2: (2, jump), 3: (3, jump + last)})

    assert_maximum(result, likelihood)
    says(result, "q3: nobody is in category 1")


def test_an_empty_category_is_collapsed_only_on_request():
    data = polytomous_data()
    data["q3"] = data.q3.where(data.q3 != 1)
    collapsed = fit(SIX + "collapse (0, 1) ! items(q3);", data)
    assert_same_fit(collapsed, fit(SIX, data.assign(q3=data.q3.replace({2: 1, 3: 2}))))
    assert abs(collapsed.deviance - fit(SIX, data).deviance) > 0.1


def without_ends(first_code):
    data = polytomous_data()
    data = data.assign(q1=data.q1.clip(lower=1), q6=data.q6.clip(upper=2))
    return data, data + first_code


@pytest.mark.parametrize("first_code", [0, 1])
def test_a_rating_scale_does_not_shift_an_item_without_its_lowest_category(first_code):
    data, coded = without_ends(first_code)
    result = fit(RATING_SCALE, coded)
    assert result.n_parameters == 6 + 2 + 1

    def likelihood(v):
        steps = ladder(*(v[f"step[{k}]"] for k in (1, 2, 3)))
        return deviance([(data[q], v[f"item[{q}]"], steps) for q in data], 0, v["variance"])

    assert_maximum(result, likelihood)


@pytest.mark.parametrize("first_code", [0, 1])
def test_partial_credit_marks_an_unobserved_end_step(first_code):
    data, coded = without_ends(first_code)
    result = fit(SIX, coded)
    assert result.n_parameters == 6 * 3 - 2 + 1
    absent = result.parameters.query("status == 'not estimable'")
    assert set(absent.name) == {"item*step[q1,1]", "item*step[q6,3]"}
    assert_maximum(
        result,
        lambda v: partial_credit(
            data,
            v,
            q1=ladder(v["item*step[q1,2]"], v["item*step[q1,3]"], first=1),
            q6=ladder(v["item*step[q6,1]"], v["item*step[q6,2]"]),
        ),
    )


def test_an_undeclared_negative_code_is_refused_with_its_counts():
    data = sprinkled(base_data(), -97)
    counts = (data == -97).sum()
    refused(TEN, data, "`-97`", f"{counts.sum()} times", f"q1 ({counts.q1})", "`missing -97;`")
    assert_same_fit(fit(TEN + "missing -97;", data), fit(TEN, data.where(data >= 0)))


@pytest.mark.parametrize("code", [9, 99])
def test_an_undeclared_nine_is_refused(code):
    refused(TEN, sprinkled(base_data(), code), f"`{code}`", f"`missing {code};`", "`codes`")
    refused(TEN, changed(base_data(), "q7", 41, code), f"`{code}`", "`q7`", "row 42")


@pytest.mark.parametrize(("shift", "code"), [(0, 9), (1, 9), (1, 8), (2, 9), (3, 9), (4, 9)])
def test_a_nine_is_refused_among_polytomous_codes(shift, code):
    refused(SIX, changed(polytomous_data() + shift, "q2", 7, code), f"`{code}`", "`q2`")


def test_the_offer_to_mark_a_code_wrong_suits_codes_from_one():
    refused(TEN, changed(base_data() + 1, "q2", 7, 9), "`recode (9) (1);`")


def test_a_nine_is_refused_beside_an_item_that_reaches_nine():
    data = changed(base_data(), "q2", 7, 9).assign(essay=base_data(1).sum(axis=1))
    assert "essay" not in refused("items q1 to essay;", data, "`9`", "`q2`")


@pytest.mark.parametrize(("shift", "code"), [(0, 2), (1, 0)])
def test_a_lone_code_just_outside_the_range_is_pointed_out(shift, code):
    data = changed(base_data() + shift, "q2", 7, code)
    says(irtlang.check(TEN, data), "Needs attention", f"code {code} occurs in only 1 response (q2)")
    assert "Needs attention" not in str(irtlang.check(TEN + "codes 0, 1, 2 ! items(q2);", data))


def test_an_id_among_the_items_is_the_only_one_refused():
    assert "q1" not in refused("items q1 to pid;", base_data().assign(pid=range(500)), "`pid`")


def test_a_declared_wide_range_is_taken_as_written():
    data = changed(base_data(), "q2", [7, 8, 9], 9)
    codes = irtlang.check(TEN + "codes 0, 1, 9 ! items(q2);", data).codes
    assert codes.query("item == 'q2'").score.tolist() == [0, 1, 9]


def test_omitted_is_wrong_and_not_reached_is_missing():
    data = sprinkled(sprinkled(base_data(), 9), 6, seed=2)
    data = data.assign(pid=range(500), age=[6, 7, 9, 10] * 125, w=[6, 9] * 250)
    rest = TEN + "id pid; weight w; regression age;"
    result = fit(rest + 'recode (9) (0); missing 6 ! reason="not reached";', data)
    items = data.filter(regex="^q")
    by_hand = fit(rest, data.assign(**items.replace({9: 0, 6: np.nan})))
    assert_same_fit(result, by_hand)
    assert result.n_persons == 500
    assert list(result.persons.id) == list(map(str, range(500)))
    counts = result.codes.groupby("code")["count"].sum()
    nines, sixes = (items == 9).sum().sum(), (items == 6).sum().sum()
    assert (counts["9"], counts["6"]) == (nines, sixes)
    says(result, f"{sixes} × 6 (not reached)", f"{nines} × 9")


def test_half_points_need_declared_scores():
    whole = polytomous_data()
    data = whole.assign(q2=whole.q2 / 2)
    refused(
        SIX,
        data,
        "not a whole number",
        "`q2`",
        "score (0, 0.5, 1, 1.5) (0, 0.5, 1, 1.5) ! items(q2);",
    )
    result = fit(SIX + "score (0, 0.5, 1, 1.5) (0, 0.5, 1, 1.5) ! items(q2);", data)

    def likelihood(v):
        steps = ladder(*(v[f"item*step[q2,{k}]"] for k in (1, 2, 3)))
        return partial_credit(whole, v, q2={k: (k / 2, total) for k, total in steps.values()})

    assert_maximum(result, likelihood)


def test_whole_numbers_may_have_decimals(tmp_path):
    base_data().to_csv(path := tmp_path / "data.csv", index=False, float_format="%.1f")
    assert_same_fit(fit(TEN, path), fit(TEN, base_data().astype(int)))


@pytest.mark.parametrize("token", ["x", "1?", "-", "?", "inf"])
def test_stray_text_is_refused_until_declared(token, tmp_path):
    changed(base_data(), "q5", 41, token).to_csv(path := tmp_path / "data.csv", index=False)
    words = refused(TEN, path, f"`{token}`", "`q5`", "line 43")
    declaration = "missing " + words.partition("`missing ")[2].partition("`")[0]
    assert_same_fit(fit(TEN + declaration, path), fit(TEN, changed(base_data(), "q5", 41, np.nan)))


@pytest.mark.parametrize("token", [".", "NA", "n/a"])
def test_a_usual_missing_marker_is_a_blank(token, tmp_path):
    changed(base_data(), "q5", 41, token).to_csv(path := tmp_path / "data.csv", index=False)
    result = fit(TEN, path)
    assert_same_fit(result, fit(TEN, changed(base_data(), "q5", 41, np.nan)))
    says(result, "No response: 1 × ")

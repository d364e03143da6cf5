"""Columns and layouts that are not what the spec takes them for."""

import numpy as np
import pandas as pd
import pytest

import irtlang
from tests.judging import TEN, fit, refused, says
from tests.support import base_data, by_name, polytomous_data, two_groups

X = np.random.default_rng(1).normal(size=500)
NOT_LEVELS = {"continuous": X.round(2), "an id": [f"s{k}" for k in range(500)]}


@pytest.mark.parametrize("looks", NOT_LEVELS)
@pytest.mark.parametrize(
    "use",
    [
        "model item + x;",
        "model item + x + item*x;",
        "population x;",
        "population x; equal variance;",
        "regression factor(x);",
        "free ! items(q1), by=x;",
    ],
)
def test_a_measurement_or_an_id_gives_no_levels(use, looks):
    refused(f"{TEN}\n{use}", base_data().assign(x=NOT_LEVELS[looks]), "`x`", looks, ":2:")


@pytest.mark.parametrize("looks", NOT_LEVELS)
def test_a_measurement_or_an_id_makes_no_groups_for_a_table(looks):
    result = fit(TEN, data := base_data().assign(x=NOT_LEVELS[looks]))
    for analysis, model in [
        (irtlang.itanal, TEN),
        (irtlang.dif, TEN),
        (irtlang.group_fit, result),
        (irtlang.summarise, result),
    ]:
        with pytest.raises(
            irtlang.Refusal, match=r"`x` has \d+ different values|`x` has \d+ levels"
        ):
            analysis(model, data, by="x")


def test_a_copy_of_the_id_is_no_facet_of_long_data():
    long = base_data().reset_index().melt("index").assign(x=lambda d: d["index"] + 1000)
    refused("id index; responses value ! item=variable; model item + x;", long, "`x`", "an id")


def test_many_levels_that_persons_share_are_levels():
    data = base_data().assign(x=[f"{100 + k % 25}.1" for k in range(500)], y=np.arange(500) // 3)
    assert irtlang.check(TEN + "model item + x;", data).n_parameters == 10 + 24 + 1
    assert irtlang.check(TEN + "regression factor(y);", data).n_parameters == 10 + 166 + 1


@pytest.mark.parametrize(
    "levels",
    [
        6 + np.arange(500) % 26 / 2,
        [f"{5 + k % 6}.{1 + k % 5}" for k in range(500)],
        np.r_[:60, 60 + np.arange(440) // 10],
    ],
    ids=["ages in half years", "classes such as 5.1", "schools of one pupil"],
)
def test_a_small_sample_may_have_thin_levels(levels):
    data = base_data().assign(x=levels)[:200]
    expected = 10 + data.x.nunique()
    assert irtlang.check(TEN + "regression factor(x);", data).n_parameters == expected


def test_many_raters_may_each_mark_one_script():
    marks = polytomous_data()[:200].assign(id=np.arange(200) % 100)
    marks["rater"] = [*(f"self{k}" for k in range(100)), *(f"peer{k % 5}" for k in range(100))]
    spec = "id id ! per=rater; items q1 to q6; model item + rater + step;"
    spec += "facet rater ! of=test;"  # the peers share no script
    assert irtlang.check(spec, marks).n_persons == 100
    numbered = marks.assign(rater=np.minimum(np.arange(200), 100))
    refused(spec, numbered, "`rater`", "start each with a letter")
    assert irtlang.check(spec + "prior rater ~ normal(0, 1);", numbered).n_persons == 100


@pytest.mark.parametrize("form", ["1.2.{}", "2019-A-{}", "01-023-{:04}"])
def test_codes_with_punctuation_are_no_dates(form):
    data = base_data().assign(x=[form.format(k % 9) + "0" * 2 * (k % 2) for k in range(500)])
    assert irtlang.check(TEN + "regression x;", data).n_parameters == 10 + 17 + 1


DAYS = pd.Timestamp("2010-01-01") + pd.to_timedelta(np.arange(500) % 20, "D")


@pytest.mark.parametrize(
    "values",
    [DAYS, DAYS.strftime("%d.%m.%Y"), DAYS.strftime("%d-%b-%y"), DAYS.strftime("%d%%")],
    ids=["dates", "dotted", "with a month", "percentages"],
)
def test_dates_and_amounts_are_a_factor_only_on_request(values):
    refused(TEN + "regression x;", data := base_data().assign(x=values), "`x`", "`factor(x)`")
    assert irtlang.check(TEN + "regression factor(x);", data).n_parameters == 10 + 19 + 1


@pytest.mark.parametrize(("unit", "origin"), [(1e12, 0), (1e-12, 0), (1e3, 1.7e12)])
def test_the_unit_and_origin_of_a_covariate_change_only_its_coefficient(unit, origin):
    data = two_groups().assign(x=lambda d: X + (d.g == "b"))
    plain, moved = (
        fit(TEN + "regression x;", data.assign(x=x)) for x in (data.x, data.x * unit + origin)
    )
    assert moved.deviance == pytest.approx(plain.deviance, abs=0.005)
    rows = [
        by_name(x).loc["regression[x]", ["estimate", "se"]].astype(float) for x in (plain, moved)
    ]
    np.testing.assert_allclose(rows[1] * unit, rows[0], rtol=1e-3)


def test_new_persons_need_a_covariate_in_the_unit_of_the_fit():
    result = fit(TEN + "regression x;", data := base_data().assign(x=X))
    assert irtlang.score(result, data[:5].assign(x=3 * X.max())).eap.notna().all()
    with pytest.raises(irtlang.Refusal, match=r"(?s)`x` ran from.*5 rows.*fit's unit"):
        irtlang.score(result, data[:5].assign(x=500 + 100 * X[:5]))


def test_a_year_and_its_square_fit_as_the_centred_ones_do():
    year = (3 * X).round()
    raw, centred = (
        fit(TEN + "regression x, y;", base_data().assign(x=x, y=x**2)) for x in (2000 + year, year)
    )
    assert raw.deviance == pytest.approx(centred.deviance, abs=0.005)


@pytest.mark.parametrize(
    ("data", "parts"),
    [
        (base_data(), "q"),
        (base_data(), "q[2-4]"),
        (polytomous_data(), "q"),
        ((polytomous_data() + 1).mask(np.eye(500, 6, dtype=bool)), "q[12]"),
        (base_data()[:30].assign(q9=1), "q"),
    ],
    ids=["total", "subtotal", "polytomous", "from one, with blanks", "one class of pupils"],
)
def test_a_sum_of_items_is_no_item(data, parts):
    data = data.assign(total=data.filter(regex=parts).sum(axis=1))
    refused("items q1 to total;", data, "`total` follows from", "`q2`", "leave it out")
    refused("items q1 to total; classes 2;", data, "`total` follows from")
    with pytest.raises(irtlang.Refusal, match="`total` follows from"):
        irtlang.itanal("items q1 to total;", data)


def test_a_total_is_known_though_a_few_are_blank_or_wrong():
    data = base_data().assign(total=lambda d: d.sum(axis=1))
    data.loc[::97, "total"], data.loc[7, "total"] = np.nan, 2
    refused("items q1 to total;", data, "`total` follows from")


def test_an_item_in_two_spellings_is_refused_unless_a_person_has_both():
    long = base_data().reset_index().melt("index")
    spec, is_q3 = "id index; responses value ! item=variable;", long.variable == "q3"
    split = long.assign(variable=long.variable.mask(is_q3 & (long["index"] < 50), "Q3"))
    refused(spec, split, "`Q3`", "`q3`", "one item or two")
    assert irtlang.check(spec, long.replace({"q4": "Q3"})).n_parameters == 11


@pytest.mark.parametrize("values", [(350, 620), (-1.5, -999)])
def test_anchors_that_are_no_logits_are_refused(tmp_path, values):
    path = tmp_path / "a.csv"
    path.write_text("name,estimate\nitem[q1],{}\nitem[q9],{}\n".format(*values))
    refused(f'{TEN} anchor "{path.as_posix()}";', base_data(), "too far for logits", "line 3")
    scaled = f'{TEN} anchor "{path.as_posix()}"; score ! per_step=0.01;'
    assert irtlang.check(scaled, base_data()).n_parameters == 8 + 2


def test_the_id_is_no_weight():
    refused(TEN + "id n; weight n;", base_data().assign(n=range(1, 501)), "cannot be the weight")


def test_a_copied_item_is_named():
    says(irtlang.check("items q1 to copy;", base_data().eval("copy = q5")), "`q5` and `copy`")


def test_ranks_are_named_and_not_taken_for_a_total():
    ranks = pd.DataFrame(X[:400].reshape(-1, 4).argsort(), columns=list("abcd"))
    says(irtlang.check("items a to d; family nominal;", ranks), "follows from others")


def test_items_that_agree_by_chance_are_not_taken_for_copies():
    rare = np.eye(500, 3, dtype=int)
    data = base_data().assign(a=rare[:, 0], b=rare[:, 0], c=rare[:, 1], d=rare[:, :2].sum(axis=1))
    assert "repeats" not in str(irtlang.check("items q1 to d;", data))
    assert "repeats" not in str(irtlang.check("items q1 to q30;", base_data(n=12, n_items=30)))


def test_transposed_and_long_data_are_recognised():
    turned = base_data().T.add_prefix("p").reset_index(names="item")
    refused(TEN, turned, "values in the column `item`", "transpose")
    says(irtlang.check("items p0 to p499;", turned), "transposed")
    long = base_data().reset_index().melt("index", var_name="task")
    refused(TEN, long, "values in the column `task`", "item=task")


def test_a_reversed_rating_is_named_and_a_recode_restores_the_fit():
    data = polytomous_data() + 1
    turned = data.assign(q2=5 - data.q2)
    says(fit("items q1 to q6;", turned).notes[0], "Negative item-rest correlation: q2.")
    restored = fit("items q1 to q6; recode (1, 2, 3, 4) (4, 3, 2, 1) ! items(q2);", turned)
    assert restored.deviance == pytest.approx(fit("items q1 to q6;", data).deviance)


@pytest.mark.parametrize("n_persons", [1, 2])
def test_too_few_persons_are_sent_to_scoring(n_persons):
    refused(TEN, base_data()[:n_persons], "person", "irtlang score")

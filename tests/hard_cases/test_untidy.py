"""Untidy data that could pass for clean: each is refused, said, or equal to its clean twin."""

import re

import numpy as np
import pandas as pd
import pytest

import irtlang
from tests.support import (
    assert_same_fit,
    base_data,
    polytomous_data,
    responses,
    two_groups,
)

pytestmark = pytest.mark.slow

TEN, SIX = "items q1 to q10;", "items q1 to q6;"
LONG = "id pid; responses x ! item=task;"
RATED = SIX + "id pid ! per=rater;"
TOPICS = ["verbs", "nouns", "tenses", "articles", "plurals", "idioms"]


def fit(spec, data):
    return irtlang.fit(spec, data, backend="numpy")


def refused(spec, data, phrase):
    with pytest.raises(irtlang.Refusal, match=phrase):
        irtlang.check(spec, data)


def notes(spec, data):
    return " ".join(irtlang.check(spec, data).notes)


def long(wide):
    rows = wide.assign(pid=wide.index).melt("pid", var_name="task", value_name="x")
    return rows.sort_values("pid", kind="stable", ignore_index=True)


@pytest.fixture
def rated():
    """100 persons, each with a row for the raters A and B."""
    row = np.arange(200)
    return polytomous_data(n=200).assign(
        pid=row // 2, rater=np.resize(["A", "B"], 200), land=np.resize(list("uuvv"), 200)
    )


def with_covariate(values, codes=()):
    x = np.resize(np.array(values, float), 200)
    x[: 6 * len(codes)] = np.repeat(codes, 6)
    return base_data(n=200).assign(x=x)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (range(1, 6), [9]),
        (range(1, 8), [9]),
        (range(1, 5), [7, 8, 9]),
        (range(16, 90), [99]),
        (np.linspace(-3.3, 3.7, 150), [9]),
        (np.linspace(14, 17, 31), [-1]),
        (range(2004, 2009), [0]),
    ],
)
def test_codes_beyond_a_gap_in_a_covariate_are_refused_until_declared(values, codes):
    data, named = with_covariate(values, codes), ", ".join(map(str, codes))
    refused(TEN + "regression x;", data, f"`missing {named} ! columns")
    assert irtlang.check(f"{TEN} regression x ! valid({named});", data).n_persons == 200


@pytest.mark.parametrize(
    "values",
    [
        [0, 1, 2, 4, 8],
        [3, 5, 7, 9],
        [-1, 1],
        [-1, 0, 1],
        [-3, -1, 1, 3],
        [0, 4, 5, 6, 7, 8, 9],
        [0, 0, 0, 38, 39, 40],
        [0, *range(10, 60)],
        [*[0, 1, 2, 3, 4, 5] * 30, 9],
        [*range(60, 95), *[97, 98, 99] * 2],
        [55, 61, 66, 70, 72, 75, 78, 80, 88],
        [9, *range(12, 19)],
        [0, *range(9, 17)],
    ],
)
def test_uneven_values_of_a_covariate_are_no_codes(values):
    assert irtlang.check(TEN + "regression x;", with_covariate(values)).n_persons == 200


def test_one_person_to_score_cannot_bring_a_nine_into_a_scale_of_five():
    data = with_covariate(range(1, 6))
    result = fit(TEN + "regression x;", data)
    with pytest.raises(irtlang.Refusal, match="9 in `x` looks like a missing code"):
        irtlang.score(result, data.head(1).assign(x=9))


def test_a_child_of_nine_is_scored_from_a_fit_of_older_ones():
    data = with_covariate(range(12, 17))
    result, child = fit(TEN + "regression x;", data), data.head(1).assign(x=9)
    assert irtlang.score(result, child).eap[0] == pytest.approx(
        irtlang.score(result, child.assign(x=9.0001)).eap[0], abs=1e-3
    )


def test_nines_are_no_weight_position_or_age():
    data = with_covariate([1, 2, 3], [9997, 9998])
    refused(TEN + "weight x;", data, "looks like a missing code in 12 rows")
    refused(TEN + "model item + numeric(x);", data, "`missing 9997, 9998 ! columns")
    assert "rows with 9997 and 9998 pass" in notes(TEN + "select x > 1;", data)


def test_an_indicator_under_frequencies_equals_that_of_the_expanded_file():
    data = with_covariate([np.nan, 0, 1, 2]).assign(w=np.resize([1, 1, 1, 3], 200))
    spec, expanded = TEN + "regression x ! missing=indicator;", data.loc[data.index.repeat(data.w)]
    assert_same_fit(fit(spec + "weight w ! kind=frequency;", data), fit(spec, expanded))


def test_a_skipped_questionnaire_needs_one_indicator():
    data = with_covariate([np.nan, 0, 1, 2, 3]).assign(sex=np.resize(["f", "m"], 200))
    data["sex"] = data.sex.mask(data.x.isna())
    by_hand = data.assign(x=data.x.fillna(data.x.mean()), sex=data.sex.fillna("missing"))
    spec = TEN + "regression x, sex"
    assert_same_fit(fit(spec + " ! missing=indicator;", data), fit(spec + ";", by_hand))


def test_only_a_group_with_blanks_has_an_indicator():
    data = two_groups(n=100).assign(x=np.resize([0.0, 1, 2], 200))
    data.loc[:19, "x"] = np.nan
    result = fit(TEN + "population g; regression x ! by=g, missing=indicator;", data)
    by_hand = data.assign(x=data.x.fillna(data.x.mean()), m=1 * data.x.isna())
    other = fit(TEN + "population g; regression x ! by=g; regression m;", by_hand)
    assert result.n_parameters == other.n_parameters
    assert result.values["regression[missing(x)]@a"] == pytest.approx(
        other.values["regression[m]"], abs=1e-3
    )


def test_a_level_that_one_group_lacks_may_still_be_fixed_there():
    data = two_groups(n=100).assign(x=["w"] * 20 + ["u", "v"] * 90)
    spec = TEN + "population g; regression x ! by=g;"
    for more in ("", "fix regression[x=w]@b = 0;"):
        assert irtlang.check(spec + more, data).n_parameters == 10 + 3 + 3


@pytest.mark.parametrize(
    "use", ["select land = u;", "select land != u;", "model item + step + land ! missing=drop;"]
)
def test_a_column_filled_once_for_each_person_takes_no_rows_from_them(rated, use):
    refused(RATED + use, rated.assign(land=rated.land.where(rated.rater == "A")), "first row")


def test_blanks_after_the_first_row_may_be_given_a_meaning(rated):
    data = rated.assign(first=np.resize([1, np.nan], 200))
    spec, remedy = RATED + "select first = 1;", 'recode ("") (0) ! columns(first);'
    refused(spec, data, re.escape(remedy))
    assert_same_fit(fit(spec + remedy, data), fit(RATED, rated[::2]))


def test_ratings_without_a_rater_are_counted(rated):
    rated.loc[[1, 3, 4], "rater"] = None
    spec = RATED + "model item + step + rater ! missing=drop;"
    assert "for want of `rater`: 3 rows, first row 2." in notes(spec, rated)


def test_teams_of_raters_that_share_no_script_are_named(rated):
    spec = RATED + "model item + step + rater;"
    assert "No person links" not in notes(spec, rated)
    teams = rated.assign(rater=rated.rater + rated.land)
    refused(spec, teams, re.escape("(Au and Bu) and (Av and Bv)"))
    assert "(Au and Bu) and (Av and Bv)" in notes(spec + "facet rater ! of=test;", teams)
    assert "No person links" not in notes(spec + "fix rater[Au] = 0; fix rater[Av] = 1;", teams)


@pytest.mark.parametrize(
    "statement",
    [
        "codes 0 to 3; key (0 1 2 3 0 1){};",
        "property length = (1 2 3 4 5 6){}; model numeric(length) + step;",
        "missing 9 ! wrong; unreached 9{};",
    ],
)
def test_long_data_take_no_order_from_names_that_are_no_series(statement):
    wide = polytomous_data(n=100).set_axis(TOPICS, axis=1)
    refused(LONG + statement.format(""), long(wide), "no sure order")
    listing = statement.format(f" ! items({', '.join(TOPICS)})")
    assert irtlang.check(LONG + listing, long(wide)).n_persons == 100
    shuffled = long(polytomous_data(n=100)).sample(frac=1, random_state=0)
    assert irtlang.check(LONG + statement.format(""), shuffled).n_persons == 100


def test_a_run_in_long_data_needs_a_sure_order():
    data = long(polytomous_data(n=100).set_axis(TOPICS, axis=1))
    refused(LONG + "family gpcm ! items(nouns to plurals);", data, "name each item")


@pytest.mark.parametrize("ends", [("1", "2", "3"), ("1_a", "1_b", "2_a")])
def test_a_run_of_one_series_holds_in_rows_of_any_order(ends):
    wide = polytomous_data(n=100).set_axis([x + end for end in ends for x in "mr"], axis=1)
    model = irtlang.check(f"{LONG} drop m{ends[0]} to m{ends[2]};", long(wide))
    assert set(model.codes.item) == {f"r{end}" for end in ends}


def test_columns_sorted_as_text_lose_no_item_of_a_run():
    data = base_data(n=100, n_items=20).sort_index(axis=1)
    refused("items q1 to q20;", data, "leaves out q3, q4")
    refused("items q1 to q9; drop q1 to q5;", data, "also holds q10, q11")
    assert irtlang.check("items q1 to q9;", data).n_parameters == 21


def test_a_run_follows_a_deliberate_order():
    data = base_data(n=100)[["q1", "q3", "q5", "q2", "q4", "q6"]]
    for run, items in ("q1 to q5", ["q1", "q3", "q5"]), ("q1 to q2", ["q1", "q3", "q5", "q2"]):
        assert list(irtlang.check(f"items {run};", data).codes.item.unique()) == items


@pytest.mark.parametrize(("column", "other"), [("pid", "S{}"), ("pid", "s0{}"), ("task", "q0{}")])
def test_a_second_export_in_another_spelling_is_refused(column, other):
    data = long(polytomous_data(n=100))
    numbers = {"pid": data.pid, "task": data.task.str[1:]}[column]
    second = data.task > "q3" if column == "pid" else data.pid >= 50
    data["pid"] = data.pid.map("s{}".format)
    data.loc[second, column] = numbers[second].map(other.format)
    refused(LONG, data, "may be one")


def test_ids_that_differ_in_case_are_two_persons_if_both_took_the_test():
    data = long(polytomous_data(n=100))
    ids = np.where(data.pid % 2, "a", "A") + (data.pid // 2).astype(str)
    assert irtlang.check(LONG, data.assign(pid=ids)).n_persons == 100


def test_data_to_score_may_spell_an_item_in_two_ways():
    data = long(polytomous_data(n=100))
    result, new = fit(LONG, data), data.head(24)
    scores = irtlang.score(
        result, new.assign(task=new.task.mask(new.pid > 1, new.task.str.upper()))
    )
    np.testing.assert_allclose(scores.eap, result.persons.eap[:4], atol=1e-3)


def test_na_means_in_one_row_to_score_what_it_meant_in_the_fit():
    data = two_groups(n=100)
    data.loc[:19, "g"] = "NA"
    result = fit(TEN + "population g ! missing=group;", data)
    assert irtlang.score(result, data[:1]).eap[0] == pytest.approx(result.persons.eap[0], abs=1e-3)


def test_na_as_a_level_is_said_and_can_be_recoded():
    spec, data = TEN + "population g;", two_groups(n=100)
    assert "NA is taken as a level" in notes(spec, data.replace({"a": "NA", "b": "TX"}))
    named = spec + "recode (NA) (America) ! columns(g);"
    assert irtlang.check(named, data.replace({"a": "NA", "b": "Asia"})).n_persons == 200


def test_responses_that_the_fit_cannot_score_are_counted():
    data = two_groups(n=100)
    data.loc[data.g == "b", "q1"] = 1
    scores = irtlang.score(fit(TEN + "model item + g + item*g;", data), data.tail(2).assign(q1=0))
    assert "`item*g[q1,b]`, so responses there are not scored: 2 rows" in scores.attrs["notes"][0]


def test_absent_persons_whose_blanks_are_wrong_are_pointed_out():
    spec, data = TEN + 'missing "" ! wrong;', base_data(n=100)
    data[:7] = np.nan
    assert "scored as wrong, in 7 rows" in notes(spec, data)
    assert "Nothing but omissions" not in notes(spec + "require ! responses=1;", data)


def test_an_omitted_essay_gets_no_point_because_nobody_scored_0():
    data = base_data(n=200).replace({0: "b", 1: "a"}).assign(essay=np.resize([1, 2, 3, 9], 200))
    spec = "items q1 to essay; missing 9 ! wrong; itemset mc = q1 to q10;"
    spec += "codes a, b ! items(mc); key (a) ! items(mc);"
    refused(spec, data, r"codes 0 to 3 ! items\(essay\)")
    codes = irtlang.check(spec + "codes 0 to 3 ! items(essay);", data).codes
    assert list(codes[codes.item == "essay"].score) == [1, 2, 3, 0]


def test_the_remedy_for_omitted_essays_moves_no_other_item_of_their_scale():
    data = base_data(n=200).assign(e=np.resize([1, 2, 3, 9], 200), f=np.resize([1, 2, 3], 200))
    spec, remedy = "items q1 to f; missing 9 ! wrong;", "codes 1 to 3 ! items(e, f);"
    refused(spec, data, re.escape(remedy))
    codes = irtlang.check(spec + remedy, data).codes
    assert list(codes[codes.item == "f"].score) == [0, 1, 2]


def test_codes_for_the_options_that_reach_an_essay_give_one_error():
    data = base_data(n=100).replace({0: "b", 1: "a"}).assign(essay=np.resize([0, 1, 2], 100))
    refused("items q1 to essay; codes a, b; key (a);", data, r"`! items\(q1 to q10\)`")


@pytest.mark.parametrize(("steps", "shift"), [([-1.2, -0.4, 0.4, 1.2], 0), ([-1, 0, 1], 1)])
def test_a_rating_scale_is_not_laid_over_items_of_another_range(steps, shift):
    rng = np.random.default_rng(0)
    data = responses(rng, rng.normal(size=500), [[-1, 0, 1]] * 3 + [steps] * 3)
    data[["q4", "q5", "q6"]] += shift
    refused(SIX + "model item + step;", data, "`q1` shows only 0, 1, 2 and 3")
    assert irtlang.check(SIX + "model item + step; codes 0 to 4 ! items(q1 to q6);", data)


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("anchors") / "earlier"
    fit(SIX + "collapse (2, 3);", polytomous_data(n=200)).save(folder)
    return f'{SIX} anchor "{folder.as_posix()}";'


@pytest.mark.parametrize(
    ("statements", "phrase"),
    [
        ("collapse (0, 1);", r"`collapse \(2, 3\) ! items\(q1\);`"),
        ("collapse (2, 3); score ! per_step=0.5;", "with the scores 0, 1 and 2"),
        ("collapse (2, 3); model - item + item*step;", "the other sign"),
        ("collapse (2, 3); model item + step;", "come from another model"),
    ],
)
def test_anchors_that_would_mean_something_else_are_refused(earlier, statements, phrase):
    refused(earlier + statements, polytomous_data(n=200), phrase)


def test_anchors_suit_the_same_categories_in_other_codes(earlier):
    data = polytomous_data(n=200)
    assert irtlang.check(earlier, data.clip(upper=2)).n_parameters == 2
    assert irtlang.check(earlier + "collapse (3, 4);", data + 1).n_parameters == 2


def test_anchored_items_are_not_shifted_down_in_an_able_sample(earlier):
    data = polytomous_data(n=200).clip(upper=2).assign(new=np.resize([0, 1, 2, 3], 200))
    data[["q1", "q2"]] = data[["q1", "q2"]].clip(lower=1)
    spec = earlier.replace(SIX, "items q1, q2, new;")
    codes = irtlang.check(spec.replace('";', '" ! items(q1, q2);'), data).codes
    assert list(codes[codes.item == "q1"].score) == [1, 2]


def test_groups_without_a_finite_or_measured_mean_are_refused_by_name():
    data = two_groups(n=100)
    spec, items = TEN + "population g;", data.columns[:10]
    refused(spec, pd.concat([data, (data[items][:9] * 0).assign(g="c")]), "group `c` is in its low")
    data.loc[data.g == "b", items[5:]] = np.nan
    spec += "dimension u ! items(q1 to q5); dimension v ! items(q6 to q10);"
    refused(spec, data, "nobody in the group `b` answered")


@pytest.mark.parametrize(
    ("statements", "phrase"),
    [
        ("fix item[q1 to q3] = 0;", r"! items\(q1 to q3\)"),
        ("fix item[q1, q2] = 0;", "a name for each"),
        ('unreached "" ! by=pid;', "looks like an id"),
        ("free ! items(q1), by=grade*g;", r"`A\*` in `grade`"),
    ],
)
def test_slips_in_a_spec(statements, phrase):
    data = two_groups(n=50).assign(pid=range(100), grade=["A*", "A"] * 50)
    refused(TEN + statements, data, phrase)


def test_long_data_need_three_columns():
    refused("id pid; responses x ! item=pid;", long(base_data(n=50)), "a column each")


def test_one_rating_of_an_item_in_capitals_makes_no_item(rated):
    data = rated.melt(["pid", "rater", "land"], var_name="task", value_name="x")
    data.loc[0, "task"] = "Q1"
    refused(
        LONG + "model item + rater + step;", data.assign(x=data.x.mask(data.index == 0, 1)), "Q1"
    )


def test_a_facet_of_one_level_adds_nothing():
    data = base_data(n=100).assign(sex="f")
    result, plain = fit(TEN + "model item + sex + item*sex;", data), fit(TEN, data)
    assert (result.deviance, result.n_parameters) == (pytest.approx(plain.deviance), 11)
    assert any("single level" in note for note in result.notes)


@pytest.mark.parametrize(
    "statement", ["missing NA ! wrong;", 'recode (".") (0);', "codes 0, 1, NA;"]
)
def test_a_statement_cannot_score_a_marker_that_is_read_as_a_blank(statement):
    refused(TEN + statement, base_data(n=50), "is read as a blank")


def test_long_data_without_rows_for_omissions_are_pointed_out():
    spec, data = LONG + 'missing "" ! wrong;', long(base_data(n=50))
    assert "no row has one" in notes(spec, data[3:])
    assert "no row has one" not in notes(spec, data)


def test_a_level_to_score_cannot_slip_to_the_common_item():
    data = two_groups(n=50)
    with pytest.raises(irtlang.Refusal, match="the fit has no g `2`"):
        irtlang.score(fit(TEN + "free ! items(q3), by=g;", data), data.assign(g=2))


def test_a_design_parameter_is_not_taken_for_a_column_of_its_name(tmp_path):
    data, path = base_data(n=50), tmp_path / "design.csv"
    pd.DataFrame({"item": data.columns, "category": 1, "base": -1, "words": -1}).to_csv(
        path, index=False
    )
    refused(f'{TEN} design "{path.as_posix()}";', data.assign(words=7), "another name")

"""Each statement of preparation against the same thing done to the data beforehand, in pandas."""

import numpy as np
import pandas as pd
import pytest

import irtlang
from tests.support import assert_same_fit, base_data

ITEMS = "items q1 to q10; "
OMITTED = 'missing 9 ! reason="omitted"; '
PARTS = ["q3", "q4", "q5"]


def counts(spec, data):
    """(item, code) → count, as the model sees them."""
    return irtlang.check(spec, data).codes.set_index(["item", "code"])["count"].to_dict()


def kinds(spec, rows, **columns):
    """How many responses of each kind each of these persons has. Filler makes the items vary."""
    width = len(rows[0].split(","))
    cells = [row.split(",") for row in rows] + [list(("01" * width)[k : k + width]) for k in (0, 1)]
    data = pd.DataFrame(cells, columns=[f"q{i + 1}" for i in range(width)]).assign(**columns)
    persons = irtlang.missing_responses(f"items q1 to q{width}; {spec}", data).persons
    found = persons.drop(columns=["id", "counted"]).head(len(rows)).to_dict("records")
    return [{kind: n for kind, n in row.items() if n} for row in found]


def messy(seed=0):
    """Omissions (9), early stops, a grade, and some persons with hardly any response."""
    rng, data = np.random.default_rng(seed), base_data(seed)
    data = data.mask(rng.random(data.shape) < 0.05, 9)
    stop = np.where(rng.random(len(data)) < 0.2, rng.integers(0, 10, len(data)), 10)
    data = data.mask(np.arange(10) >= stop[:, None], 9)
    return data.assign(grade=rng.choice([11, 12], len(data), p=[0.2, 0.8]))


EVERYTHING = """items q1 to q10; select grade = 12; missing 9 ! reason="omitted", wrong;
unreached 9; combine c = q3 to q5; drop q10; require ! responses=3;"""


def by_hand(data):
    raw = data[data.grade == 12].drop(columns="grade")
    trailing = (raw == 9).iloc[:, ::-1].cummin(axis=1).iloc[:, ::-1]
    scored, answered = raw.replace(9, 0).mask(trailing), raw != 9
    scored.insert(2, "c", scored[PARTS].sum(axis=1, skipna=False))
    answered["c"] = answered[PARTS].any(axis=1) & scored["c"].notna()
    scored = scored.drop(columns=[*PARTS, "q10"])
    return scored, answered[scored.columns].sum(axis=1) >= 3


@pytest.fixture(scope="module")
def prepared():
    return irtlang.fit(EVERYTHING, messy())


def test_a_prepared_fit_equals_that_of_data_prepared_by_hand(prepared):
    scored, enough = by_hand(messy())
    plain = irtlang.fit("items q1 to q9;", scored[enough])
    assert_same_fit(prepared, plain)
    persons = prepared.persons
    assert list(prepared.items["item"]) == list(scored.columns)
    assert list(persons["id"]) == list(scored.index + 1)
    np.testing.assert_allclose(persons["wle"][enough.values], plain.persons["wle"], atol=1e-4)
    left_out = persons[~enough.values]
    assert set(left_out["note"]) == {"not scored: fewer than 3 valid responses"}
    assert left_out[["eap", "wle"]].isna().all(axis=None)


def test_check_reports_each_step_with_its_count():
    scored, enough = by_hand(messy())
    shown = " ".join(str(irtlang.check(EVERYTHING, messy())).split())
    assert f"Selected by grade = 12: {len(scored)} of 500 rows." in shown
    assert f"fewer than 3 valid responses: {(~enough).sum()} persons." in shown
    assert f"of q3 to q5; missing: {scored['c'].isna().sum()} not reached." in shown
    assert "Not reached (9 at the end of q1 to q10)" in shown
    assert "Dropped: q10." in shown


def test_a_saved_fit_prepares_new_raw_data_alike(prepared, tmp_path):
    prepared.save(tmp_path / "fit")
    scored, enough = by_hand(messy(1))
    plain = irtlang.fit("items q1 to q9;", (pair := by_hand(messy()))[0][pair[1]])
    found = irtlang.score(tmp_path / "fit", messy(1).rename(columns=str.upper))
    expected = irtlang.score(plain, scored[enough])
    np.testing.assert_allclose(found["eap"][enough.values], expected["eap"], atol=1e-4)
    assert found["eap"][~enough.values].isna().all()
    assert not any("not given" in note for note in found.attrs["notes"])


def test_scoring_data_that_lack_columns(prepared):
    everyone = irtlang.score(prepared, messy().drop(columns=["grade", "q10", *PARTS]))
    assert len(everyone) == 500
    assert "`select grade = 12` was not applied" in everyone.attrs["notes"][0]
    assert "Not in the data, and so taken as not given: c." in everyone.attrs["notes"]
    with pytest.raises(irtlang.Refusal, match="some subtasks of `c`, but not `q4`"):
        irtlang.score(prepared, messy().drop(columns="q4"))
    with pytest.raises(irtlang.Refusal, match="`7` is unknown to the fit"):
        irtlang.score(prepared, messy().assign(q4=7))


def test_long_data_are_prepared_as_wide_data_are(prepared):
    wide = messy().assign(id=np.arange(1, 501))
    long = wide.melt(["id", "grade"], var_name="task").sample(frac=1, random_state=0)
    spec = EVERYTHING.replace("items q1 to q10;", "id id; responses value ! item=task;")
    fit = irtlang.fit(spec, long)
    assert_same_fit(fit, prepared)
    np.testing.assert_allclose(irtlang.score(fit, long)["eap"], fit.persons["eap"], atol=1e-3)


def test_each_rater_has_a_combined_item_of_their_own():
    wide = base_data(n=200).assign(id=np.arange(200) // 2, rater=["a", "b"] * 100)
    long = wide.melt(["id", "rater"], var_name="task").iloc[:-1]
    spec = (
        "id id; responses value ! item=task; combine c = q9, q10; model item + item*step + rater;"
    )
    expected = (wide.q9 + wide.q10).iloc[:-1].value_counts()
    found = {code: n for (item, code), n in counts(spec, long).items() if item == "c"}
    assert found == {"": 1} | {f"{total:g}": n for total, n in expected.items()}


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("1,1,0", {"valid": 2}),
        ("1,9,1", {"valid": 1, "omitted": 1}),
        ("1,9,9", {"valid": 1, "omitted": 1}),
        ("1,,1", {"valid": 1, "blank": 1}),
        ("1,9,8", {"valid": 1, "not determinable": 1}),
        ("1,9,", {"valid": 1, "not determinable": 1}),
    ],
)
def test_a_combined_item_keeps_the_reason_of_its_subtasks(row, expected):
    spec = OMITTED + 'missing 8 ! reason="invalid"; combine c = q2, q3;'
    assert kinds(spec, [row]) == [expected]


@pytest.mark.parametrize(
    ("statement", "row", "expected"),
    [
        ("unreached 9;", "1,9,0,9,9", {"valid": 2, "omitted": 1, "not reached": 2}),
        ("unreached 9;", "1,9,,9,", {"valid": 1, "not reached": 2, "blank": 2}),
        ("unreached 9;", "1,0,1,,", {"valid": 3, "blank": 2}),
        ('unreached "";', "1,,1,,", {"valid": 2, "blank": 1, "not reached": 2}),
        ("unreached 9 ! except_first;", "1,0,9,9,9", {"valid": 2, "omitted": 1, "not reached": 2}),
        ("unreached 9 ! except_first;", "9,9,9,9,9", {"not reached": 5}),
        ("unreached 9; drop q5;", "1,0,9,9,1", {"valid": 2, "omitted": 2}),
        ("unreached 9 ! items(q1, q2);", "1,9,1,1,9", {"valid": 3, "omitted": 1, "not reached": 1}),
        ("unreached 9 ! items(q3, q1);", "9,1,1,1,1", {"valid": 4, "not reached": 1}),
    ],
)
def test_what_is_not_reached(statement, row, expected):
    assert kinds(OMITTED + statement, [row]) == [expected]


def test_blanks_by_design_are_neither_wrong_nor_unreached():
    spec = 'missing "" ! reason="omitted", wrong; unreached "" ! by=form;'
    assert kinds(spec, [",1,0,,", "1,0,,,"], form=list("aabb")) == [
        {"valid": 2, "omitted": 1, "not given": 2},
        {"valid": 2, "not reached": 1, "not given": 2},
    ]


def test_booklets_without_by_get_a_caution():
    data = base_data()
    data.loc[:249, "q7":] = np.nan
    assert any(
        "250 persons stop after q6" in x for x in irtlang.check(ITEMS + 'unreached "";', data).notes
    )


def test_wrong_is_the_lowest_category_of_any_scale():
    data = base_data() + 1
    data.loc[:19, "q1"] = 9
    codes = irtlang.check(ITEMS + "missing 9 ! wrong;", data).codes.set_index(["item", "code"])
    assert list(codes.loc["q1", "score"]) == [0, 1, 0]


@pytest.mark.parametrize(
    ("statements", "query"),
    [
        ("select age >= 15;", "age >= 15"),
        ("select age>14;select age<=16;", "14 < age <= 16"),
        ("select age < 99; missing 13 ! columns(age);", "age > 13"),
        ("select age = 13 to 14, 17.0;", "age in (13, 14, 17)"),
        ("select age > start;", "age > start"),
        ("select land == au, NA;", "land in ('AU', 'NA')"),
        ("select land != DE;", "land != 'DE'"),
        ('select land <> DE, "";', "land in ('AU', 'NA')"),
    ],
)
def test_select(statements, query):
    rng = np.random.default_rng(0)
    data = base_data().assign(
        age=rng.choice([13, 14, 15, 16, 17, np.nan], 500),
        start=rng.integers(13, 18, 500),
        land=rng.choice(["AU", "DE", "NA", ""], 500),
    )
    assert counts(ITEMS + statements, data) == counts(ITEMS, data.query(query))


def test_rows_that_are_not_selected_are_not_checked():
    data = base_data().assign(id=np.arange(500) // 2, wave=[1, 2] * 250)
    data.loc[data.wave == 2, "q1"] = 77
    assert irtlang.check(ITEMS + "id id; select wave = 1;", data).n_persons == 250


def test_a_dropped_item_may_still_be_named_anywhere(tmp_path):
    (tmp_path / "a.csv").write_text("name,estimate\nitem[q1],-1\nitem[q5],0\n")
    data = base_data().assign(q5="free text")
    spec = f"""items q1 to q10; itemset late = q5 to q10; drop q5; codes 0, 1;
    key (1, 0, 1) ! items(q4 to q6); anchor "{tmp_path / "a.csv"}";
    dimension a ! items(q1 to q5); dimension b ! items(late); family 2pl ! items(q5);
    fix item[q5] = 2; equal item[q5], item[q6], item[q7]; start item[q5] = 1;"""
    same = """items q1 to q4, q6 to q10; dimension a ! items(q1 to q4); fix item[q1] = -1;
    dimension b ! items(q6 to q10); equal item[q6], item[q7];"""
    found, expected = irtlang.check(spec, data), irtlang.check(same, data)
    pd.testing.assert_frame_equal(found.parameters, expected.parameters)
    pd.testing.assert_frame_equal(found.codes, expected.codes)


def test_values_by_position_skip_a_dropped_item():
    spec = "items q1 to q4; drop q2; property size = (1, 2, 4, 8); model numeric(size);"
    items = irtlang.check(spec, base_data()).schema.items
    assert {item.name: item.properties["size"] for item in items} == {
        "q1": "1",
        "q3": "4",
        "q4": "8",
    }


@pytest.mark.parametrize("items", ["q1 to q10", "q1, q2, c, q6 to q10", "q1 to c, q6 to q10"])
def test_a_combined_item_is_keyed_collapsed_and_scored(items):
    data = base_data()
    total = data[PARTS].sum(axis=1)
    data["q4"] = 1 - data["q4"]
    spec = f"""items {items}; combine c = q3 to q5; itemset late = c to q10; codes 0, 1;
    key (1, 0, 1) ! items(c); collapse (0, 1) ! items(c); score ! per_step=0.5, items(q4);
    dimension a ! items(q1 to q3); dimension b ! items(late);"""
    model = irtlang.check(spec, data)
    own = model.codes.query("item == 'c'")
    assert list(own["count"]) == list(total.value_counts().sort_index())
    assert list(own["score"]) == [0, 0, 0.5, 1]
    assert list(model.items["dimension"][:4]) == ["a", "a", "a, b", "b"]


def test_a_dropped_subtask_leaves_the_sum():
    data = base_data()
    same = data.assign(q3=data.q3 + data.q5).rename(columns={"q3": "c"}).drop(columns=["q4", "q5"])
    assert counts(ITEMS + "combine c = q3 to q5; drop q4;", data) == counts(ITEMS, same)


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("combine q1 = q2, q3;", "there is already an item `q1`"),
        ("combine a = q1, q2; combine b = q2, q3;", "`q2` is already a subtask of `a`"),
        ("combine a = q1, grade;", "there is no item `grade`"),
        ("combine a = q1, q2;", "the code `9` of a subtask is neither 0 nor 1"),
        ("combine a = q1, q2; recode (1, 2) (0, 1) ! items(a);", "runs before `combine`"),
        ("drop q1 to q10;", "this drops every item"),
        ("drop q11;", "there is no item `q11`"),
        ("drop q1; dimension a; dimension b ! items(q1);", "the dimension `b` is dropped"),
        ("select grade = 13;", "no row has 13; the values are 11 and 12"),
        ("select class = 1;", "there is no column `class`"),
        ("select grade > high;", "there is no number or column `high`"),
        ("unreached 9; unreached 8 ! items(q2);", "contradict each other about item `q2`"),
        ("missing 9; require ! responses=11;", "no person in the data has a response that counts"),
        ("missing 9 ! wrong; family nominal;", "no lowest category"),
    ],
)
def test_refusals_that_need_the_data(statements, message):
    with pytest.raises(irtlang.Refusal) as refused:
        irtlang.check(ITEMS + statements, messy())
    assert message in str(refused.value)


def test_simulated_subtasks_have_the_sums_of_the_model():
    spec = """items q1, s1 to s12, q2; combine c = s1 to s12; drop q2; select age > 14;
    codes a, b, c, d; key b; missing 9 ! wrong; unreached 9; fix variance = 1e-8;
    fix item = 0; fix item*step = 0;"""
    data = irtlang.simulate(spec, 6500)
    right = data.loc[:, "s1":"s12"] == "b"
    np.testing.assert_allclose(np.bincount(right.sum(axis=1)), 500, atol=4 * np.sqrt(500))
    np.testing.assert_allclose(right.mean(), 0.5, atol=0.025)
    assert irtlang.check(spec, data).n_persons == 6500


def test_without_data_a_run_counts_through_combined_items_and_letters():
    spec = "items q1 to q3; combine q2 = q2a to q2c; missing -9 ! columns(books);"
    assert list(irtlang.simulate(spec, 20)) == ["books", "q1", "q2a", "q2b", "q2c", "q3"]


def test_a_prepared_fit_simulates_raw_data(prepared):
    assert irtlang.check(EVERYTHING, irtlang.simulate(prepared, 300)).n_persons == 300
    like = irtlang.simulate(prepared, like=messy())
    assert set(like["grade"]) == {12}
    drawn, (real, enough) = by_hand(like)[0], by_hand(messy())
    np.testing.assert_array_equal(drawn["q1"].isna(), real["q1"].isna())
    assert abs(drawn["c"].mean() - real["c"][enough].mean()) < 0.25
    assert abs(np.corrcoef(drawn["q1"][enough.values], real["q1"][enough])[0, 1]) < 0.2


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (ITEMS + 'unreached "" ! by=form;', "needs booklets"),
        (ITEMS + "select end > start;", "neither can be made up"),
        (ITEMS + "regression age; select age > 1;", "do not all pass `select`"),
        ("id p; responses x ! item=i; combine c = a, b;", "in long data"),
    ],
)
def test_what_simulate_cannot_make_up(spec, message):
    with pytest.raises(irtlang.Refusal, match=message):
        irtlang.simulate(spec)

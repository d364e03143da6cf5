"""`init` on data whose true layout is known, because the test made it."""

import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from click.testing import CliRunner

import irtlang
from irtlang.cli import main
from tests.support import ROOT, SHARED, draw, needs_shared, responses

pytestmark = pytest.mark.slow

N = 400
ITEMS = [f"q{k}" for k in range(1, 13)]
KEY = "bdacbacdcabd"


class Sample:
    """Persons with an ability, and columns of every kind about them."""

    def __init__(self, seed=0, n=N):
        self.rng, self.n = np.random.default_rng(seed), n
        self.sex = self.rng.integers(0, 2, n)
        self.theta = 1.2 * self.rng.normal(size=n) + 0.4 * self.sex
        self.ids = [f"P{k:04}" for k in range(n)]

    def scored(self, count=12):
        return responses(self.rng, self.theta, np.linspace(-1.2, 1.2, count)).astype(int)

    def ratings(self, count=12, steps=(-1.5, -0.5, 0.5, 1.5)):
        thresholds = np.linspace(-0.4, 0.4, count)[:, None] + steps
        return responses(self.rng, 0.8 * self.theta, thresholds).astype(int) + 1

    def options(self, names="abcd"):
        right = self.scored()
        key = np.array(["abcd".index(x) for x in KEY])
        chosen = np.where(right, key, (key + self.rng.integers(1, 4, right.shape)) % 4)
        return pd.DataFrame(np.array(list(names))[chosen], columns=ITEMS)

    def holed(self, frame, code, share=0.04):
        return frame.astype(object).mask(self.rng.random(frame.shape) < share, code)


@pytest.fixture
def sample():
    return Sample()


def understood(data):
    """The model of the starter, once it and each line that it offers have been bound."""
    spec = irtlang.init(data)
    assert spec.needs == ()
    for offer in re.findall(r"^# ((?:population|regression|model|family) [^#]*?;)", spec, re.M):
        irtlang.check(spec + offer, data)
    return irtlang.check(spec, data)


def items(data):
    return list(understood(data).items["item"])


def categories(data, item):
    """Each code's category, or None for no response."""
    codes = understood(data).codes.query("item == @item")
    return {c: None if pd.isna(k) else int(k) for c, k in zip(codes["code"], codes["category"])}


def stated(data):
    lines = (line.split("#")[0].strip() for line in irtlang.init(data).splitlines())
    return " ".join(filter(None, lines))


@pytest.mark.parametrize("name", ["sex", "female", "Geschlecht", "kjonn", "q13_sex", "ST004D01T"])
@pytest.mark.parametrize("first", [0, 1])
def test_sex_is_no_item_wherever_it_stands(sample, name, first):
    data = sample.scored()
    data.insert(6, name, sample.sex + first)

    assert items(data) == ITEMS
    assert f"# population {name};" in irtlang.init(data)


def test_nameless_columns_are_told_by_their_codes_and_correlations(sample):
    test = sample.scored()
    background = [range(N), sample.sex, sample.sex + 1, sample.rng.integers(3, 6, N)]
    background[2] = sample.rng.integers(1, 3, N)
    data = pd.DataFrame(np.column_stack([*background, test, test.sum(axis=1)]))
    data.columns = [f"V{k}" for k in range(1, 18)]

    assert items(data) == [f"V{k}" for k in range(5, 17)]
    assert "id V1;" in stated(data)


@pytest.mark.parametrize("name", ["q13", "q13 marks", "Essay 1", "Writing"])
def test_an_open_question_after_the_options_is_an_item(sample, name):
    data, marks = sample.options(), sample.ratings(1, (-1, 0, 1))["q1"] - 1
    right = data == list(KEY)
    data = data.assign(**{name: marks}, q14=right.iloc[:, :4].sum(axis=1))
    if name == "Writing":  # only a total can tell it from the result of another test
        assert items(data) == ITEMS
        assert "Check Writing: left out" in irtlang.init(data).cautions[1]
        data["Total"] = right.sum(axis=1) + marks

    assert items(data) == [*ITEMS, name]


def test_a_background_column_named_like_the_items_is_told_by_a_total_or_by_gaps(sample):
    test, coin = sample.scored(), sample.rng.integers(0, 2, N)
    data, total = test.assign(q13=coin), test.sum(axis=1)

    assert items(data.assign(total=total)) == ITEMS
    assert items(sample.holed(test, 9).assign(q13=coin)) == ITEMS
    assert items(data.assign(total=total + coin)) == items(sample.holed(data, 9)) == [*ITEMS, "q13"]
    assert "Check q13" in irtlang.init(data).cautions[0]


@pytest.mark.parametrize("words", [("F", "T"), ("False", "True")])
def test_true_or_false_as_the_answer_given_gets_a_key(sample, words):
    right = sample.scored() | (sample.rng.random((N, 12)) < 0.5)
    key = np.arange(12) % 3 == 0
    data = pd.DataFrame(np.array(words)[1 * (right == key)], columns=ITEMS)
    found = re.search(r"key \((.*?)\)", stated(data))[1].split()

    # Guessing leaves little to go by, so part of the key stays open. None of it may be wrong.
    assert {x == words[1 * k].lower() for x, k in zip(found, key) if x != '"?"'} == {True}


@pytest.mark.parametrize("wrong", ["-", -0.25])
def test_a_minus_or_a_penalty_is_a_wrong_answer(sample, wrong):
    right = "+" if wrong == "-" else 1
    data = sample.scored().map([wrong, right].__getitem__)

    assert categories(data, "q1") == {str(wrong): 0, str(right): 1}


def test_value_labels_say_which_code_is_right(sample, tmp_path):
    data, labels = 2.0 - sample.scored(), {q: {1: "Correct", 2: "Incorrect"} for q in ITEMS}
    pyreadstat.write_sav(data, tmp_path / "a.sav", variable_value_labels=labels)

    assert categories(tmp_path / "a.sav", "q1") == {"2": 0, "1": 1}
    assert "If 1 means right" in irtlang.init(data).cautions[0]


def test_columns_sorted_as_text_are_all_items(sample):
    data = sample.scored()[sorted(ITEMS)]
    data.insert(6, "sex", sample.sex)

    assert items(data) == sorted(ITEMS)


def test_a_pretest_and_a_posttest_are_not_joined(sample):
    data = sample.scored().add_prefix("pre_").join(sample.scored().add_prefix("post_"))

    assert stated(data) == "items pre_q1 to pre_q12;"


def test_totals_grades_weights_and_times_are_no_items(sample):
    data = sample.scored()
    total, weight = data.sum(axis=1), sample.rng.lognormal(3, 0.3, N)
    data = data.assign(
        q13=data[["q1", "q3", "q5"]].sum(axis=1),
        q14=total,
        erg=total,
        mark=np.digitize(total, [3, 6, 9]),
        passed=1 * (total > 6),
        grade=sample.rng.integers(3, 5, N),
        senwgt=weight / 2,
        W_FSTUWT=weight,
        **{f"W_FSTURWT{r}": weight * sample.rng.choice([0.5, 1.5], N) for r in range(1, 9)},
        **{f"q{k}_time": sample.rng.integers(1, 9, N) for k in range(1, 13)},
        **{f"PV{k}MATH": sample.theta + sample.rng.normal(size=N) for k in range(1, 6)},
        escs=sample.rng.normal(size=N),
    )
    spec = irtlang.init(data)

    assert items(data) == ITEMS
    assert "\nweight W_FSTUWT;" in spec
    assert "# population grade;" in spec
    assert "# regression escs;" in spec
    assert "W_FSTURWT1 to W_FSTURWT8 (replicate weights" in spec.replace("\n# ", " ")


def test_a_questionnaire_beside_a_test_is_offered_and_not_joined(sample):
    data = sample.scored().join(sample.ratings(5).add_prefix("like_"))
    others = Sample(1).scored(6).add_prefix("home_")

    assert items(data.join(others)) == ITEMS
    assert "# items like_q1 to like_q5;" in irtlang.init(data)


def test_items_named_in_words_are_found_and_quoted(sample):
    names = ["I like school", "Maths is fun!", "to", "2nd try", 'the "best"', "Größe", "1"]
    data = sample.ratings(7).set_axis(names, axis=1)
    data.insert(3, "Student ID", sample.ids)
    data.insert(2, "my siblings", sample.rng.integers(1, 6, N))

    assert items(data) == names
    assert 'id "Student ID";' in stated(data)


@pytest.mark.parametrize("code", [9, 99, -1, -97, 7, "x", "-", "omitted"])
def test_missing_codes_are_declared(sample, code):
    assert categories(sample.holed(sample.scored(), code), "q1") == {
        "0": 0,
        "1": 1,
        str(code): None,
    }


@pytest.mark.parametrize("code", [0, 6, 8, 9, 99])
def test_a_missing_code_next_to_a_rating_scale_is_no_rating(sample, code):
    found = categories(sample.holed(sample.ratings(), code, 0.06), "q1")

    assert found == {"1": 0, "2": 1, "3": 2, "4": 3, "5": 4, str(code): None}


def test_nine_is_a_score_only_of_the_item_that_reaches_it(sample):
    data = sample.holed(sample.scored(), 9)
    data["q13"] = draw(sample.rng, 0.3 * sample.theta, np.linspace(-0.4, 0.4, 10))

    assert categories(data, "q1")["9"] is None
    assert categories(data, "q13")["9"] == 9


def test_a_slip_is_named(sample):
    data = sample.scored()
    data.loc[7, "q4"] = 11

    assert categories(data, "q4")["11"] is None
    assert "1 cell in q4" in irtlang.init(data)


def test_a_scale_about_zero_keeps_its_negative_codes(sample):
    data = sample.holed(sample.ratings() - 3, -9)

    assert categories(data, "q1") == {"-2": 0, "-1": 1, "0": 2, "1": 3, "2": 4, "-9": None}


def test_a_reversed_rating_is_turned(sample):
    data = sample.ratings()
    data["q3"] = 6 - data["q3"]

    assert categories(data, "q3") == {"5": 0, "4": 1, "3": 2, "2": 3, "1": 4}
    assert categories(data, "q4")["5"] == 4


def test_a_miskeyed_item_stays_and_is_named(sample):
    data = sample.scored()
    data["q3"] = 1 - data["q3"]

    assert categories(data, "q3") == {"0": 0, "1": 1}
    assert "# Check q3" in irtlang.init(data)


def test_half_points_keep_their_value(sample):
    data = sample.scored()
    data["q13"] = draw(sample.rng, 0.5 * sample.theta, [-0.5, 0.0, 0.5]) / 2

    assert list(understood(data).codes.query("item == 'q13'")["score"]) == [0, 0.5, 1, 1.5]


def test_ratings_in_words_take_their_known_order(sample):
    words = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]
    data = sample.ratings().map(lambda k: words[k - 1])

    assert categories(data, "q1") == {word.lower(): k for k, word in enumerate(words)}


def test_words_of_unknown_order_are_left_to_the_user(sample):
    data = sample.ratings().map(lambda k: ["nie", "selten", "manchmal", "oft", "immer"][k - 1])
    spec = irtlang.init(data)

    assert "the scores of the words in q1 to q12" in spec.needs[0]
    with pytest.raises(irtlang.Refusal):
        irtlang.check(spec, data)


@pytest.mark.parametrize("names", ["ABCD", "1234"])
def test_options_get_the_key_that_made_them(sample, names):
    data = sample.holed(sample.options(names), "9")
    key = " ".join(names["abcd".index(x)] for x in KEY).lower()

    assert f"key ({key});" in stated(data)
    assert items(data) == ITEMS
    assert irtlang.init(data).cautions


def test_a_key_that_the_data_leave_open_stops_the_fit(sample):
    data = sample.options()
    data["q5"] = sample.rng.choice(list("abcd"), N)
    spec = irtlang.init(data)

    assert "right answers of q5" in spec.needs[0]
    with pytest.raises(irtlang.Refusal, match="q5"):
        irtlang.check(spec, data)


@pytest.mark.parametrize("names", ["ABCD", "1234"])
def test_a_key_row_is_the_key_and_no_person(names):
    sample = Sample(n=25)
    key = [names["abcd".index(x)] for x in KEY]
    data = pd.concat([pd.DataFrame([key], columns=ITEMS), sample.options(names)])
    data.insert(0, "Name", ["KEY", *sample.ids])

    assert f"key ({' '.join(key).lower()});" in stated(data)
    assert understood(data).summary["n_persons"] == 25


def test_rows_of_question_texts_and_maxima_are_no_persons(sample):
    top = pd.DataFrame([[f"Question {k}?" for k in ITEMS], [1] * 12], columns=ITEMS)
    data = pd.concat([top, sample.scored()]).assign(id=["Number", "Max points", *sample.ids])

    assert understood(data).summary["n_persons"] == N
    assert items(data) == ITEMS


def test_of_raw_and_scored_columns_the_scored_are_taken(sample):
    raw = sample.options()
    scored = (1 * (raw == list(KEY))).add_suffix("_score")

    assert items(raw.join(scored)) == list(scored.columns)


def test_booklets_keep_all_their_items(sample):
    data, booklet = sample.scored(), np.arange(N) % 3
    data = data.mask(booklet[:, None] == np.arange(12) // 4)
    data.columns = [f"{unit}{k}" for unit in ("tree", "bus", "map") for k in range(1, 5)]

    assert items(data.assign(booklet=booklet + 1)) == list(data.columns)
    assert "booklet design" in irtlang.init(data)


@pytest.mark.parametrize("names", [("person", "item", "rater", "score"), ("a", "b", "c", "d")])
def test_long_data_with_raters(sample, names):
    person, item, rater, score = names
    marks = [
        sample.ratings(4).assign(**{person: sample.ids, rater: (np.arange(N) + k) % 7 + 1})
        for k in (0, 3)
    ]
    data = pd.concat(marks).melt([person, rater], var_name=item, value_name=score)
    data = data[list(names)].assign(sex=np.tile(sample.sex, 8))

    assert items(data) == ITEMS[:4]
    assert f"id {person}; responses {score} ! item={item};" in stated(data)
    assert f"item*step + {rater};" in stated(data)


def test_long_data_of_options(sample):
    data = sample.options().assign(id=sample.ids).melt("id", var_name="item", value_name="answer")

    assert f"key ({' '.join(KEY)});" in stated(data)
    assert items(data) == ITEMS


def test_background_columns_of_long_data_are_no_test(sample):
    background = {f"cov{k}": sample.rng.integers(0, 2, N) for k in range(3)}
    data = sample.scored().assign(id=sample.ids, **background)

    assert items(data.melt(["id", *background], var_name="item", value_name="resp")) == ITEMS


def test_a_weight_is_used_only_where_it_can_be_nothing_else(sample):
    patterns = sample.scored(5).value_counts().reset_index(name="n")
    body = sample.scored().assign(weight=sample.rng.normal(70, 9, N), height=sample.theta)

    assert "weight n ! kind=frequency;" in stated(patterns)
    assert "weight" not in stated(body)
    assert "weight" not in stated(sample.scored().assign(w3=sample.sex + 1))


def test_two_unrelated_scales_are_named_and_neither_is_reversed(sample):
    data = sample.ratings().assign(**Sample(1).ratings().iloc[:, 6:])

    assert stated(data) == "items q1 to q12;"
    assert "more than one thing" in irtlang.init(data)


def test_a_repeated_id_is_not_passed_over(sample):
    data = sample.scored().assign(id=[*sample.ids[:-1], "P0003"], sex=sample.sex)

    assert "P0003" in irtlang.init(data).needs[0]


def test_untidy_groups_are_offered_ready_for_use(sample):
    sex = np.array(["f", "m", "M", "9", None])[
        sample.rng.choice(5, N, p=[0.4, 0.4, 0.1, 0.05, 0.05])
    ]
    age = np.where(sample.rng.random(N) < 0.03, -99, sample.rng.integers(20, 60, N))
    data = sample.scored().assign(sex=sex, age=age)

    assert items(data) == ITEMS
    assert "missing 9 ! columns(sex); missing -99 ! columns(age);" in stated(data)


def test_spss_labels_and_declared_codes(sample, tmp_path):
    data = sample.holed(sample.holed(sample.scored(), 2), 3).astype(float)
    data["q13"] = sample.sex.astype(float)
    pyreadstat.write_sav(
        data,
        path := tmp_path / "data.sav",
        column_labels={"q13": "Student gender"},
        variable_value_labels={
            **{item: {2: "Omitted", 3: "Not reached"} for item in ITEMS},
            "q13": {0: "girl", 1: "boy"},
        },
        missing_ranges={item: [3] for item in ITEMS},
    )

    assert items(path) == ITEMS
    assert categories(path, "q1") == {"0": 0, "1": 1, "2": None, "3": None}
    assert "girl and boy" in irtlang.init(path)


def test_a_header_cannot_add_a_statement_or_steer_a_terminal(sample):
    data = sample.scored().assign(**{"a\nfamily 3pl;\x1b[2J": sample.sex})

    assert stated(data) == "items q1 to q12;"
    assert "\x1b" not in irtlang.init(data)


def test_a_file_without_a_test_is_refused(sample):
    data = pd.DataFrame({"id": sample.ids, "sex": sample.sex, "x": sample.theta})

    with pytest.raises(irtlang.Refusal, match="no test was found"):
        irtlang.init(data)


@pytest.mark.parametrize("path", sorted(ROOT.glob("specs/*/data.csv")), ids=lambda p: p.parent.name)
def test_the_starter_of_each_example_binds(path):
    assert irtlang.init(path).needs == ()


@needs_shared
@pytest.mark.parametrize(
    ("name", "count"),
    [("fims", 14), ("pirls", 35), ("sat12", 32), ("ratings1", 5), ("science", 4), ("read", 12)],
)
def test_published_data(name, count):
    path = SHARED / "reference" / "data" / f"{name}.csv"

    assert len(irtlang.check(irtlang.init(path), path).items) == count


def test_the_command_prints_the_spec_and_needs_no_jax():
    path = ROOT / "specs" / "science" / "data.csv"
    result = CliRunner().invoke(main, ["init", str(path)])
    code = f"import irtlang, sys; irtlang.init({str(path)!r}); sys.exit('jax' in sys.modules)"

    assert (result.exit_code, result.stdout) == (0, irtlang.init(path))
    assert "key is a guess" in result.stderr
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_out_writes_a_new_file_and_replaces_none(tmp_path):
    path, out = ROOT / "specs" / "reading" / "data.csv", tmp_path / "reading.irt"
    arguments = ["init", str(path), "--out", str(out)]

    assert CliRunner().invoke(main, arguments).exit_code == 0
    assert out.read_text("utf-8") == irtlang.init(path)
    out.write_text("# edited")
    assert CliRunner().invoke(main, arguments).exit_code == 1
    assert out.read_text() == "# edited"


def test_a_class_list_with_totals_at_its_foot(sample, tmp_path):
    data = pd.DataFrame(np.hstack([sample.scored(10), sample.ratings(2, (-1, 1)) - 1]), None, ITEMS)
    data = data.astype(dict.fromkeys(ITEMS[:10], bool))
    totals = ",".join(map(str, data.sum()))
    data.insert(0, "Name", sample.ids)
    (path := tmp_path / "a.csv").write_text(data.to_csv(index_label="Nr.") + f"Total,,{totals}\n")
    spec = irtlang.init(path)
    assert {"select Nr. != Total;", "id Nr.;", "items q1 to q12;"} <= set(spec.splitlines())
    assert spec.needs == ()


def test_long_data_with_an_item_that_nobody_answered(sample):
    wide = sample.options().assign(id=sample.ids, q13="")
    spec = irtlang.init(wide.melt("id", var_name="item", value_name="answer"))
    assert "q13" not in "".join(spec.needs)

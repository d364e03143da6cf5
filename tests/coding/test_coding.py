"""`key`, `recode`, `collapse`, `score` and `missing`, each against a file recoded by hand."""

import numpy as np
import pytest

import irtlang
from tests.judging import SIX, TEN, assert_maximum, changed, deviance, fit, ladder, refused, says
from tests.support import assert_same_fit, base_data, polytomous_data, two_groups

KEY = "a, c, d, b, a, a, c, b, d, c"


def letters():
    data, rng = base_data(), np.random.default_rng(1)
    return data.assign(
        **{
            q: np.where(data[q] == 1, right, rng.choice(sorted(set("abcd") - {right}), 500))
            for q, right in zip(data, KEY.split(", "))
        }
    )


def assert_as_by_hand(statements, data, by_hand, common=SIX):
    assert_same_fit(fit(common + statements, data), fit(common, by_hand))


def scores(statements, data, item):
    codes = irtlang.check(SIX + statements, data).codes
    return codes[codes["item"] == item].score.tolist()


def test_a_key_marks_answers_in_either_case():
    data = letters().assign(q2=letters().q2.str.upper())
    assert_as_by_hand(f"codes a, b, c, d; key ({KEY});", data, base_data(), TEN)


def test_a_key_leaves_missing_codes_and_blanks_unmarked():
    data = changed(changed(letters(), "q1", slice(0, 20), "9"), "q2", slice(0, 20), None)
    by_hand = changed(base_data(), ["q1", "q2"], slice(0, 20), np.nan)
    assert_as_by_hand(f"codes a, b, c, d; missing 9; key ({KEY});", data, by_hand, TEN)
    refused(TEN + f"codes a, b, c, d; key ({KEY});", data, "`9`", "neither")


def test_recoding_before_the_key_accepts_a_second_answer():
    by_hand = base_data().assign(q1=letters().q1.isin(["a", "b"]).astype(int))
    spec = f"codes a, b, c, d; key ({KEY}); recode (b) (a) ! items(q1);"
    assert_as_by_hand(spec, letters(), by_hand, TEN)


def test_a_key_for_one_item_overrides_the_general_one():
    by_hand = base_data().assign(q1=(letters().q1 == "b").astype(int))
    spec = f"key (b) ! items(q1); codes a, b, c, d; key ({KEY});"
    assert_as_by_hand(spec, letters(), by_hand, TEN)


def test_keyed_items_mix_with_scored_ones():
    data = polytomous_data().assign(q1=letters().q1)
    spec = "codes a, b, c, d ! items(q1); key (a) ! items(q1);"
    assert_as_by_hand(spec, data, data.assign(q1=base_data().q1))


@pytest.mark.parametrize(
    ("statements", "phrase"),
    [
        (f"key ({KEY});", "`codes`"),
        ("codes a, b, c, d; key (a, c);", "2 values for 10 items"),
        ("codes a, b, c, d; key (e);", "`e`"),
        ("codes a, b, c, d;", "`key`"),
        ("codes a, b, c, d; key (a); key (b);", "two `key` statements"),
    ],
)
def test_a_faulty_key_is_refused(statements, phrase):
    refused(TEN + statements, letters(), phrase)


def test_recode_maps_all_codes_at_once():
    data = polytomous_data()
    spec = "recode (0, 1, 2, 3) (3, 2, 1, 0) ! items(q2);"
    assert_as_by_hand(spec, data.assign(q2=3 - data.q2), data)


def test_a_reversal_that_misses_a_code_is_pointed_out():
    spec = SIX + "recode (0, 1, 2, 3) (3, 2, 1, 0) ! items(q2);"
    says(irtlang.check(spec, polytomous_data() + 1), "reorders the codes of q2")
    assert "reorders" not in str(irtlang.check(spec, polytomous_data()))


def test_recoding_a_label_that_no_row_has_is_pointed_out():
    spec = TEN + "population g; recode (a, bb) (x, y) ! columns(g);"
    says(irtlang.check(spec, two_groups()), "`recode` names bb, which no row has in g")


def test_recode_turns_words_into_categories():
    data = polytomous_data()
    words = data.map({0: "never", 1: "now and then", 2: "often", 3: "always"}.get)
    assert_as_by_hand('recode (never, "now and then", often, always) (0, 1, 2, 3);', words, data)


def test_a_missing_code_does_not_blank_what_is_recoded_to_it():
    by_hand = changed(polytomous_data(), "q3", slice(0, 50), np.nan)
    spec = "missing 0; recode (1, 2, 3, 4) (0, 1, 2, 3);"
    assert_as_by_hand(spec, (by_hand + 1).fillna(0), by_hand)


def test_missing_for_an_item_overrides_a_general_recode():
    data = changed(polytomous_data(), ["q1", "q2"], [0, 1, 2], 9)
    by_hand = data.assign(q1=data.q1.replace(9, 0), q2=data.q2.replace(9, np.nan))
    assert_as_by_hand("missing 9 ! items(q2); recode (9) (0);", data, by_hand)


def test_recode_can_mark_blanks_wrong():
    data = changed(base_data(), "q3", slice(0, 50), np.nan)
    assert_as_by_hand('recode ("") (0);', data, data.fillna(0), TEN)


def test_recode_for_an_item_overrides_the_general_one():
    data = polytomous_data()
    by_hand = data.replace({3: 2}).assign(q2=data.q2.replace({1: 0, 2: 1, 3: 2}))
    assert_as_by_hand("recode (1, 2, 3) (0, 1, 2) ! items(q2); recode (3) (2);", data, by_hand)


def test_collapse_merges_and_renumbers():
    data = polytomous_data()
    by_hand = data.assign(q2=data.q2.replace({2: 1, 3: 2}))
    assert_as_by_hand("collapse (1, 2) ! items(q2);", data, by_hand)
    assert_as_by_hand("collapse (2, 3) ! items(q2);", data + 1, by_hand)


def test_a_collapsed_item_takes_no_categories_from_longer_items():
    data = polytomous_data().assign(q2=lambda x: x.q2.clip(upper=2))
    model = irtlang.check(SIX + "collapse (1, 2) ! items(q2);", data)
    assert [name for name in model.parameters.name if "q2" in name] == ["item[q2]"]


def test_collapse_by_count_merges_only_sparse_categories():
    data = polytomous_data()
    data.loc[data.index[data.q6 == 3][4:], "q6"] = 2
    result = fit(SIX + "collapse ! below=10;", data)
    assert_same_fit(result, fit(SIX, data.assign(q6=data.q6.clip(upper=2))))
    says(result, "q6: merged 2+3")


def test_scores_multiply_the_location_but_not_the_steps():
    data = polytomous_data()
    result = fit(SIX + "score (0, 1, 2, 3) (0, 1, 3, 4) ! items(q1); score ! per_step=0.5;", data)

    def cell(v, q):
        steps = ladder(*(v[f"item*step[{q},{k}]"] for k in (1, 2, 3)))
        worth = (0, 1, 3, 4) if q == "q1" else (0, 0.5, 1, 1.5)
        return data[q], v[f"item[{q}]"], {k: (worth[k], total) for k, total in steps.values()}

    assert_maximum(result, lambda v: deviance([cell(v, q) for q in data], 0, v["variance"]))


def test_scores_can_reverse_and_merge():
    data = polytomous_data()
    spec = "score (0, 1, 2, 3) (2, 1, 1, 0) ! items(q2);"
    by_hand = data.assign(q2=data.q2.replace({2: 1, 3: 2}))
    assert_as_by_hand(spec, data.assign(q2=3 - data.q2), by_hand)


def test_each_stage_works_on_the_one_before_whatever_the_order_written():
    spec = "score ! per_step=0.5; collapse (0, 1); recode (0, 1, 2, 3) (3, 2, 1, 0);"
    assert scores(spec, polytomous_data(), "q1") == [1, 0.5, 0, 0]


def test_missing_statements_add_up():
    data = changed(changed(polytomous_data(), "q1", [0, 1], 8), ["q1", "q2"], [2, 3], 9)
    assert_as_by_hand("missing 9; missing 8 ! items(q1);", data, data.where(data < 8))
    refused(SIX + "missing 9 ! items(q1); missing 8;", data, "`9`", "`q2`")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("recode (3) (2);", "recode (3) (1);"),
        ("recode (3) (2) ! items(q1 to q3);", "recode (3) (1) ! items(q3);"),
        ("codes 0, 1, 2, 3;", "codes 0, 1, 2;"),
        ("collapse (0, 1) ! items(q1);", "collapse (1, 2) ! items(q1);"),
        ("score ! per_step=0.5;", "score ! per_step=2;"),
        ("missing 3;", "recode (3) (2);"),
    ],
)
def test_a_contradiction_shows_both_statements(first, second):
    refused(f"{SIX}\n{first}\n{second}", polytomous_data(), f"2 | {first}", f"3 | {second}")


def test_an_item_can_score_a_code_that_is_missing_elsewhere_only_by_limiting_missing():
    data = changed(polytomous_data(), ["q1", "q2"], [0, 1, 2], 9)
    refused(SIX + "missing 9; recode (9) (0) ! items(q1);", data, "contradict", "`9`")
    by_hand = data.assign(q1=data.q1.replace(9, 0), q2=data.q2.replace(9, np.nan))
    assert_as_by_hand("missing 9 ! items(q2 to q6); recode (9) (0) ! items(q1);", data, by_hand)


@pytest.mark.parametrize(
    ("statements", "phrase"),
    [
        ("collapse (0, 2) ! items(q1);", "neighbouring"),
        ("collapse (3, 4) ! items(q1);", "neighbouring"),
        ("score (0, 1, 2) (0, 1, 2) ! items(q1);", "no score"),
        ("codes 0, 1, 2;", "neither"),
        ("missing 9; recode (3) (9);", "`missing 3;`"),
        ("missing 9; score (0, 1, 2, 3, 9) (0, 1, 2, 3, 0);", "means no response"),
    ],
)
def test_coding_that_does_not_suit_the_data_is_refused(statements, phrase):
    refused(SIX + statements, polytomous_data(), phrase)


@pytest.mark.parametrize("use", ["population g", "model item + g", "regression factor(g)"])
def test_a_missing_code_for_a_column_is_a_blank_there_alone(use):
    data = two_groups().assign(g=np.repeat([2, 3], 250))
    data = changed(data, "g", slice(0, 19), 1)
    spec = TEN + "missing 1 ! columns(g);" + use
    refused(spec + ";", data, "20 rows")
    assert_same_fit(fit(spec + " ! missing=drop;", data), fit(f"{TEN}{use};", data[20:]))


def test_a_missing_code_for_a_covariate():
    data = base_data().assign(books=np.arange(500) % 7)
    spec = TEN + "missing -97 ! columns(books); regression books ! missing=drop;"
    result = fit(spec, changed(data, "books", slice(0, 19), -97))
    assert_same_fit(result, fit(TEN + "regression books;", data[20:]))


def test_a_key_written_as_one_word_is_shown_separated():
    words = refused(f"{TEN} codes a, b, c, d; key {KEY.replace(', ', '')};", letters(), f"({KEY})")
    assert words.count("error:") == 1

"""Anchors, a result folder and `fix` say what an item's categories are, whatever the file shows."""

import numpy as np
import pandas as pd
import pytest

import irtlang
from tests.judging import SIX, fit, refused, says
from tests.support import base_data, dense_posterior, polytomous_data, responses

pytestmark = pytest.mark.slow

ITEMS = [f"q{i}" for i in range(1, 7)]
LOCATIONS = np.array([-1.0, -0.6, -0.2, 0.2, 0.6, 1.0])
STEPS = [-0.9, 0.15, 0.75]
STANDARD = "fix mean = 0; fix variance = 1;"


def rows(*patterns):
    return pd.DataFrame(patterns, columns=ITEMS, dtype=float)


def values(steps, kind="item*step", items=ITEMS):
    named = {f"item[{q}]": b for q, b in zip(ITEMS, LOCATIONS) if q in items}
    owners = [f"{q}," for q in items] if kind == "item*step" else [""]
    return named | {f"{kind}[{q}{k}]": x for q in owners for k, x in enumerate(steps, 1)}


@pytest.fixture
def anchor(tmp_path):
    def statement(named):
        path = tmp_path / "bank.csv"
        pd.DataFrame(named.items(), columns=["name", "estimate"]).to_csv(path, index=False)
        return f'anchor "{path.as_posix()}";'

    return statement


@pytest.fixture(params=["anchor", "fix"])
def holding(request, anchor):
    def fixing(named):
        return "".join(f"fix {name} = {value};" for name, value in named.items())

    return anchor if request.param == "anchor" else fixing


def assert_scores(result, scores, thresholds, slopes=None):
    deviance, eap, _ = dense_posterior(scores, thresholds, slopes)
    assert result.deviance == pytest.approx(deviance, abs=0.005)
    np.testing.assert_allclose(result.persons.eap, eap, atol=1e-3)


@pytest.mark.parametrize(("code", "score"), [(0, 0), (1, 1), (2, 1)])
def test_one_person_with_all_right_or_all_wrong(holding, code, score):
    result = fit(SIX + holding(values([])) + STANDARD, rows([code] * 6))
    assert_scores(result, rows([score] * 6), LOCATIONS)


@pytest.mark.parametrize("kind", ["item*step", "step"])
@pytest.mark.parametrize("printed", [STEPS, STEPS[:2]], ids=["all steps", "without the last"])
@pytest.mark.parametrize(
    ("pattern", "first"),
    [
        ([0] * 6, 0),
        ([1] * 6, 0),
        ([3] * 6, 0),
        ([2, 3, 3, 2, 2, 3], 0),
        ([4] * 6, 1),
        ([4, 3, 2, 2, 1, 3], 1),
    ],
    ids=str,
)
def test_one_person_on_longer_items(holding, kind, printed, pattern, first):
    spec = f"{SIX} model item + {kind}; {holding(values(printed, kind))} {STANDARD}"
    assert_scores(fit(spec, rows(pattern)), rows(pattern) - first, LOCATIONS[:, None] + STEPS)


def test_listed_codes_say_where_a_table_starts(anchor):
    spec, data = SIX + anchor(values(STEPS)) + STANDARD, rows([1, 2, 3, 1, 2, 2])
    says(fit(spec, data), "The file shows no 0")
    assert_scores(fit(spec + "codes 1 to 4;", data), data - 1, LOCATIONS[:, None] + STEPS)


@pytest.mark.parametrize("pattern", [[1, 1, 1, 3, 3, 3], [1, 1, 1, 1, 2, 1], [0, 0, 0, 0, 0, 0]])
def test_items_of_two_lengths(anchor, pattern):
    named = values([], items=ITEMS[:3]) | values(STEPS, items=ITEMS[3:])
    thresholds = [*LOCATIONS[:3], *(LOCATIONS[3:, None] + STEPS)]
    assert_scores(fit(SIX + anchor(named) + STANDARD, rows(pattern)), rows(pattern), thresholds)


def test_codes_that_known_values_cannot_place_are_refused(anchor):
    refused(SIX + anchor(values([])) + STANDARD, rows([5] * 6), "show only 5", "`codes")
    named = values([], items=ITEMS[:3]) | values(STEPS, items=ITEMS[3:])
    spec, data = SIX + anchor(named) + STANDARD, rows([1, 1, 1, 4, 4, 2])
    refused(spec, data, remedy := "codes 1 to 2 ! items(q1 to q3);")
    thresholds = [*LOCATIONS[:3], *(LOCATIONS[3:, None] + STEPS)]
    assert_scores(fit(spec + remedy, data), data - 1, thresholds)


def test_anchored_slopes_keep_a_perfect_score(anchor):
    slopes = np.linspace(0.7, 1.7, 6)
    named = values([]) | {f"slope[{q}]": a for q, a in zip(ITEMS, slopes)}
    result = fit(SIX + "family 2pl;" + anchor(named) + STANDARD, data := rows([1] * 6))
    assert_scores(result, data, LOCATIONS, slopes)


@pytest.mark.parametrize("kind", ["item*step", "step"])
def test_a_partly_anchored_test_in_a_sample_without_zeros(anchor, kind):
    rng = np.random.default_rng(0)
    data = responses(rng, 3 + rng.normal(size=150), LOCATIONS[:, None] + STEPS)
    data = data[(data > 0).all(axis=1)]
    spec = f"{SIX} model item + {kind}; {anchor(values(STEPS, kind, ITEMS[:3]))}"
    result, listed = fit(spec, data), fit(spec + "codes 0 to 3;", data)
    assert result.values == pytest.approx(listed.values)
    assert abs(result.values["mean"] - 3) < 0.4


def test_an_omission_is_the_lowest_known_category(anchor):
    spec = SIX + anchor(values(STEPS)) + STANDARD + "missing 9 ! wrong;"
    result = fit(spec, rows([9, 2, 3, 1, 2, 2]))
    assert_scores(result, rows([0, 2, 3, 1, 2, 2]), LOCATIONS[:, None] + STEPS)


def test_itanal_takes_the_maximum_from_the_anchors(anchor):
    items = irtlang.itanal(SIX + anchor(values(STEPS)), rows([1] * 6, [2] * 6)).items
    assert (set(items.max_score), set(items.p)) == ({3}, {0.5})


def calibration():
    """Codes 1 to 4. Nobody has the lowest two of q1, or the second of q2."""
    data = polytomous_data(n=300) + 1
    return data.assign(q1=data.q1.clip(lower=3), q2=data.q2.replace(2, 1))


@pytest.mark.parametrize(
    "statements",
    [
        "",
        "family gpcm;",
        "family graded;",
        "family nominal;",
        "model item + step;",
        "collapse (1, 2) ! items(q3, q4);",
        "collapse ! below=70;",
        "recode (1, 2, 3, 4) (3, 2, 1, 0) ! items(q6);",
        "score ! per_step=0.5;",
    ],
)
def test_a_result_folder_anchors_one_row_as_it_scores_it(tmp_path, statements):
    earlier = fit(SIX + statements, calibration())
    earlier.save(tmp_path / "fit")
    spec = f'{SIX} {statements} anchor "{(tmp_path / "fit").as_posix()}"; fix mean = 0;'
    spec += f"fix variance = {earlier.values['variance']};"
    for pattern in ([3, 1, 1, 1, 1, 1], [3] * 6, [4] * 6, [4, 3, 2, 2, 2, 3]):
        scored, anchored = irtlang.score(earlier, rows(pattern)), fit(spec, rows(pattern))
        assert anchored.n_parameters == 0
        assert anchored.persons.eap[0] == pytest.approx(scored.eap[0], abs=1e-3)


def test_a_copied_table_keeps_an_item_that_had_only_its_upper_categories(tmp_path):
    earlier = fit(SIX, data := calibration())
    earlier.parameters.to_csv(path := tmp_path / "copy.csv", index=False)
    again = fit(f'{SIX} anchor "{path.as_posix()}";', data)
    assert (again.n_parameters, again.deviance) == (2, pytest.approx(earlier.deviance, abs=0.005))


def test_a_few_rows_cannot_lose_the_recode_of_their_calibration(tmp_path):
    fit(SIX + "recode (0, 1, 2, 3) (3, 2, 1, 0) ! items(q6);", polytomous_data(n=200)).save(
        folder := tmp_path / "fit"
    )
    spec = f'{SIX} anchor "{folder.as_posix()}"; {STANDARD}'
    refused(spec, rows([3] * 6), "`3` of `q6` was calibrated as category 0")


@pytest.fixture(scope="module")
def sample():
    rng = np.random.default_rng(1)
    return responses(rng, rng.normal(size=400), LOCATIONS[:, None] + STEPS)


@pytest.mark.parametrize("kind", ["item*step", "step"])
@pytest.mark.parametrize(
    "printed", [[-0.9, 0.2, 0.8], [-0.91, 0.15, 0.75], [-0.9000001, 0.15, 0.75]], ids=str
)
def test_steps_may_miss_a_sum_of_zero_by_their_rounding(holding, sample, kind, printed):
    named = values(printed, kind)
    result = fit(f"{SIX} model item + {kind}; {holding(named)} {STANDARD}", sample)
    assert {name: result.values[name] for name in named} == named
    assert_scores(result, sample, LOCATIONS[:, None] + printed)


def test_a_single_step_of_zero_suits_an_item_of_two_categories(anchor):
    data = rows([1, 1, 0, 1, 0, 0])
    assert_scores(fit(SIX + anchor(values([0.0])) + STANDARD, data), data, LOCATIONS)


@pytest.mark.parametrize(
    ("named", "phrase"),
    [
        (values([-0.9, 0.15, 1.25]), "sum to 0.5"),
        (values(STEPS) | {"item*step[q2,3]": 0.57}, "by 0.18"),
        (values([-0.9, 0.0, 0.4, 0.5]), "item*step[q1,4]"),
        (values([-0.5, 0.5]), "lack the step `item*step[q1,3]`"),
        (values([-0.5]), "lack the step `item*step[q1,2]`"),
    ],
    ids=["thresholds", "a slip", "too many", "too few", "too few, without the last"],
)
def test_steps_that_do_not_suit_the_items_are_refused(anchor, sample, named, phrase):
    refused(SIX + anchor(named), sample, phrase)


def test_shared_steps_that_are_too_few_are_refused(anchor, sample):
    spec = SIX + "model item + step;" + anchor(values([-0.5, 0.5], "step"))
    refused(spec, sample, "lack the step `step[3]`")


def test_a_step_of_zero_may_be_printed_for_the_lowest_category(anchor):
    named = values(STEPS) | {f"item*step[{q},0]": 0.0 for q in ITEMS}
    data = rows([2, 3, 3, 2, 2, 3])
    assert_scores(fit(SIX + anchor(named) + STANDARD, data), data, LOCATIONS[:, None] + STEPS)


def test_a_nine_beside_a_perfect_score_is_no_category(anchor):
    refused(SIX + anchor(values([])) + STANDARD, rows([1, 1, 9, 1, 1, 1]), "1 and 9", "`missing`")


def test_a_file_from_zero_moves_all_the_items_of_a_result_from_one(tmp_path):
    earlier = fit(SIX, base_data(n=200, n_items=6) + 1)
    earlier.save(tmp_path / "fit")
    data = rows([0, 1, 1, 1, 1, 1])
    result = fit(f'{SIX} anchor "{(tmp_path / "fit").as_posix()}"; {STANDARD}', data)
    assert_scores(result, data, [earlier.values[f"item[{q}]"] for q in ITEMS])


def test_known_diagnostic_items_classify_a_person_with_all_right():
    spec = SIX + "attribute a ! items(q1 to q6); family dina;"
    result = fit(spec + "fix guess = 0.4; fix slip = 0.3; fix share = 0.5;", rows([1] * 6))
    assert result.deviance == pytest.approx(-2 * np.log(0.5 * 0.7**6 + 0.5 * 0.4**6))


def test_a_hard_item_of_a_small_class_is_still_a_rating():
    data = polytomous_data(n=40).assign(q6=np.resize([1, 0, 0, 0, 0, 0, 0, 0], 40))
    assert irtlang.check(SIX + "model item + step;", data).n_parameters == 6 + 2 + 1
    marked = polytomous_data(n=100).assign(q6=np.resize([1, 0], 100))
    refused(SIX + "model item + step;", marked, "`q6` shows only 0 and 1")


def test_a_listed_category_that_the_calibration_lacked_is_estimated_anew(tmp_path):
    data, spec = polytomous_data(n=200), SIX + "codes 0 to 3;"
    fit(spec, data.assign(q1=data.q1.clip(upper=1), q2=data.q2.clip(upper=1))).save(tmp_path / "f")
    says(irtlang.check(f'{spec} anchor "{(tmp_path / "f").as_posix()}";', data), "anew: q1 and q2")


def test_the_notes_say_when_a_file_is_taken_to_start_at_1(anchor):
    model = irtlang.check(SIX + STANDARD + anchor(values([])), rows([1, 2, 1, 2, 1, 2]))
    assert any("q1 to q6 are taken to start at 1" in note for note in model.notes)

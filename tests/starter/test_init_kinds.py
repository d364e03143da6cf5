"""`init` keeps what is real, names what it leaves out, and states the sample and the traits."""

import re

import numpy as np
import pandas as pd
import pytest

import irtlang
from tests.starter.test_init import ITEMS, KEY, N, Sample, categories, items, stated, understood
from tests.support import draw


@pytest.fixture
def sample():
    return Sample()


def notices(data):
    return " ".join(irtlang.init(data).cautions)


def traits(count, correlation, n=600):
    """Ratings of five items for each trait, named a1 to a5, b1 and so on."""
    common, parts = np.random.default_rng(99).normal(size=n), []
    for k, name in enumerate("abcdefgh"[:count]):
        part = Sample(k, n)
        own = part.rng.normal(size=n)
        part.theta = 1.5 * (correlation**0.5 * common + (1 - correlation) ** 0.5 * own)
        parts.append(part.ratings(5).rename(columns=lambda q, name=name: name + q[1:]))
    return pd.concat(parts, axis=1)


def rated(sample, names, raters):
    """A row for each person and each of the arrays of `raters`."""
    rows = [sample.ratings(len(names)).set_axis(names, axis=1) - 1 for _ in raters]
    return pd.concat(own.assign(pid=sample.ids, rater=r) for own, r in zip(rows, raters))


@pytest.mark.parametrize(("lowest", "end"), [(1, 1), (0, 0), (2, 6), (3, 7)])
def test_a_rare_end_rating_that_careless_persons_chose_is_kept(sample, lowest, end):
    data = sample.ratings(steps=(-1, 0, 1)) + lowest - (end != lowest)
    data = sample.holed(data, end, 0.012)

    assert categories(data, "q1")[str(end)] == end - lowest
    assert f"Check the code {end}: it is kept" in notices(data)


def test_an_end_code_that_is_made_missing_is_announced(sample):
    assert "Check 6 under `missing`" in notices(sample.holed(sample.ratings(), 6, 0.06))


def test_the_rare_scores_of_long_essays_are_kept():
    sample = Sample(n=60)
    marks = 13 + 2 * sample.theta[:, None] + 2 * sample.rng.normal(size=(60, 4))
    data = pd.DataFrame(marks.round().clip(5, 20).astype(int), columns=ITEMS[:4])
    data.iloc[:2, 0] = 0, 1

    assert "missing" not in stated(data)
    assert items(data) == ITEMS[:4]


def test_ratings_up_to_100_are_a_test(sample):
    marks = 60 + 12 * sample.theta[:, None] + 12 * sample.rng.normal(size=(N, 5))
    data = pd.DataFrame(marks.round().clip(0, 100).astype(int), columns=ITEMS[:5])

    assert stated(data) == "items q1 to q5;"


def test_weighted_marks_are_scores(sample):
    assert categories(5 * sample.scored(), "q1").keys() == {"0", "5"}
    assert "missing" not in stated(5 * sample.scored())


@pytest.mark.parametrize("stem", ["V", "X", "q"])
def test_a_weak_numbered_item_stays_and_is_named(sample, stem):
    for data in (sample.scored(), sample.ratings()):
        data[["q1", "q7"]] = data[["q1", "q7"]].to_numpy()[sample.rng.permutation(N)]
        data.columns = [stem + name[1:] for name in ITEMS]

        assert items(data) == list(data.columns)
        assert f"Check {stem}1 and {stem}7: hardly related" in notices(data)


def test_unnumbered_items_of_different_lengths_all_stay(sample):
    steps = [1, 1, 1, 1, 3, 3, 3, 2, 2]
    columns = [draw(sample.rng, sample.theta, np.linspace(-0.5, 0.5, k)) for k in steps]

    assert items(pd.DataFrame(dict(zip("ABCDEFGHI", columns)))) == list("ABCDEFGHI")


def test_every_column_that_is_left_out_is_named_with_a_reason(sample):
    background = {f"{name}_{name}": sample.rng.integers(1, 3, N) for name in "abcdefghijkl"}
    data = sample.scored().assign(q13=sample.rng.integers(0, 60, N), note="x", **background)
    draft = irtlang.init(data).replace("\n# ", " ")
    left = " ".join(re.findall(r"Left out of the items: (.*?) \(.+?\)\.", draft))

    assert {"q13", "note", "a_a", "l_l"} <= set(re.findall(r"\w+", left))
    assert "Check q13: left out" in notices(data)


@pytest.mark.parametrize(
    "names", [["crit1", "crit2"], ["task1", "task2"], ["score1", "score2"], ["content", "style"]]
)
@pytest.mark.parametrize("top", [2, 4])
def test_two_criteria_with_a_rater_are_no_long_data(sample, names, top):
    data = rated(sample, names, [(np.arange(N) + k) % 5 for k in (0, 1)])
    data[names[1]] = data[names[1]].clip(upper=top)

    assert f"id pid ! per=rater; items {names[0]}, {names[1]};" in stated(data)
    assert "facet" not in irtlang.init(data)


@pytest.mark.parametrize("is_long", [False, True])
def test_teams_of_raters_that_nobody_links_get_the_offer_of_a_facet(sample, is_long):
    data = rated(sample, ITEMS[:3], [np.arange(N) % 2 * 2 + k for k in (0, 1)])
    if is_long:
        data = data.melt(["pid", "rater"], var_name="item", value_name="score")
    spec = irtlang.init(data)

    assert "no person links" in spec.needs[0]
    assert "facet" not in stated(data)
    assert len(irtlang.check(spec.replace("# facet rater", "facet rater", 1), data).items) == 3


@pytest.mark.parametrize("correlation", [0, 0.3])
def test_traits_that_correlate_little_are_dimensions(correlation):
    data = traits(4, correlation)
    data["b2"] = 6 - data["b2"]

    assert stated(data).count("dimension") == 4
    assert "dimension d ! items(d1 to d5);" in stated(data)
    assert re.findall(r"recode .*? ! items\((.*?)\)", stated(data)) == ["b2"]
    assert items(data) == list(data.columns)


def test_sets_of_one_trait_are_one_scale():
    assert stated(traits(4, 0.9)) == "items a1 to d5;"


def test_traits_that_cannot_be_given_dimensions_are_announced():
    unnamed = traits(4, 0.3).set_axis([f"q{k}" for k in range(1, 21)], axis=1)

    assert "more than one thing" in notices(unnamed)
    assert "more than one thing" in notices(traits(8, 0.3))


@pytest.mark.parametrize("n", [40, 400, 5000])
def test_one_trait_is_not_said_to_be_several(n):
    sample = Sample(n=n)
    wide = {f"q{k}": draw(sample.rng, 1.5 * sample.theta, [k / 5 - 3]) for k in range(1, 31)}

    assert "more than one thing" not in notices(pd.DataFrame(wide)) + notices(sample.ratings())


@pytest.mark.parametrize("wrong", [(70, 79), (0, 1)], ids=["timss", "pisa"])
def test_two_digit_codes_are_scored_by_their_first_digit(sample, wrong):
    codes = np.array([wrong, (11, 12), (20, 21)])
    opened = sample.ratings(4, (-0.5, 0.5)) - 1
    opened = opened.map(lambda score: codes[score, sample.rng.integers(2)])
    opened = sample.holed(sample.holed(opened, 99), 96, 0.02)
    chosen = sample.holed(sample.holed(sample.options("1234"), "9"), "6", 0.02)
    data = chosen.join(opened.set_axis(["q13", "q14", "q15", "q16"], axis=1))
    scores = {**dict.fromkeys(wrong, 0), 11: 1, 12: 1, 20: 2, 21: 2, 96: None, 99: None}

    assert categories(data, "q13") == {str(code): score for code, score in scores.items()}
    assert categories(data, "q1")["6"] is None
    assert len(items(data)) == 16


def test_short_sets_of_options_are_keyed_together():
    sample = Sample(n=1500)
    data = sample.options("1234")
    data.columns = [f"{name}{k}" for name in ("verbal", "maths", "space") for k in range(1, 5)]

    assert f"key ({' '.join(str('abcd'.index(x) + 1) for x in KEY)});" in stated(data)


@pytest.mark.parametrize("name", ["wgt", "weight", "observed"])
def test_the_number_beside_each_pattern_counts_persons(sample, name):
    patterns = sample.scored(5).value_counts().reset_index(name=name)

    assert f"weight {name} ! kind=frequency;" in stated(patterns)


def test_a_whole_weight_of_persons_is_a_sampling_weight(sample):
    data = sample.scored().assign(wgt=sample.rng.integers(5, 90, N))

    assert "weight wgt;" in stated(data)
    assert "kind=frequency" in notices(data)


@pytest.mark.parametrize(("zones", "halves"), [("JKZONE", "JKREP"), ("JKCZONE", "JKCREP")])
def test_jackknife_zones_are_the_sample(sample, zones, halves):
    school = np.arange(N) // 10
    design = {"TOTWGT": sample.rng.uniform(5, 9, N), zones: school // 2 + 1, halves: school % 2}
    data = sample.scored().assign(IDSCHOOL=school, **design)

    assert f"weight TOTWGT; sample ! zones={zones}, halves={halves};" in stated(data)
    assert items(data) == ITEMS


def test_replicate_weights_are_the_sample(sample):
    weight, school = sample.rng.uniform(5, 9, N), np.arange(N) // 40
    replicates = {f"rw{k + 1}": weight * (school != k) * 10 / 9 for k in range(10)}
    data = sample.scored().assign(weight=weight, **replicates)

    assert "sample ! replicates(rw1 to rw10);" in stated(data)
    assert items(data) == ITEMS


def test_schools_are_offered_as_clusters(sample):
    rows = np.arange(N)
    data = sample.scored().assign(class_id=rows // 10, school=rows // 20 % 10, country=rows // 200)
    spec = irtlang.init(data)

    assert "# sample ! clusters=school, strata=country;" in spec
    assert len(irtlang.check(spec.replace("# sample", "sample"), data).items) == 12
    assert "sample !" not in irtlang.init(sample.scored().assign(school_type=rows % 3))
    assert understood(data).summary["n_persons"] == N


def test_ratings_of_one_criterion_scale_the_raters(sample):
    data = rated(sample, ["crit1"], [(np.arange(N) + k) % 50 for k in (0, 1)])

    assert "id pid; responses crit1 ! item=rater;" in stated(data)


def test_an_empty_id_among_ratings_does_not_make_each_row_a_person(sample):
    data = rated(sample, ITEMS[:2], [(np.arange(N) + k) % 5 for k in (0, 1)]).reset_index(drop=True)
    data.loc[3, "pid"] = None
    data["q2"], data["remark"] = data["q2"].clip(lower=1), np.where(data.index % 9, None, "seen")

    assert "id pid ! per=rater; items q1, q2;" in stated(data)
    assert "pid" in irtlang.init(data).needs[0]

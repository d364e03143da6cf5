"""Groups: their labels, the items that link them, and DIF."""

import numpy as np
import pytest

import irtlang
from tests.judging import (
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
from tests.support import assert_same_fit, by_name, responses, two_groups

pytestmark = pytest.mark.slow

GROUPS = TEN + "population g;"
DIF = GROUPS + "model item + item*g;"
FIRST_FIVE, LAST_FIVE = ([f"q{i}" for i in range(k, k + 5)] for k in (1, 6))


def common_items(data):
    def likelihood(v):
        cells = [(data[q], v[f"item[{q}]"], ladder(0)) for q in FIRST_FIVE + LAST_FIVE]
        moments = ([v[f"{kind}@{g}"] for g in data.g] for kind in ("mean", "variance"))
        return deviance(cells, *moments)

    return likelihood


def booklets():
    data = two_groups()
    data.loc[data.g == "a", LAST_FIVE] = np.nan
    data.loc[data.g == "b", FIRST_FIVE] = np.nan
    return data


def shifted_item(n=2000):
    """Group b finds q5 harder by 0.8."""
    rng, difficulties = np.random.default_rng(0), np.linspace(-1.5, 1.5, 10)
    data = two_groups(n=n)
    own = responses(rng, 1 + rng.normal(size=n), difficulties + 0.8 * (np.arange(10) == 4))
    data.iloc[n:, :10] = own.to_numpy()
    return data


@both_backends
def test_a_plain_request_has_common_items_and_a_named_reference(backend):
    data = two_groups()
    result = fit(GROUPS, data, backend)
    assert result.n_parameters == 10 + 3
    assert_maximum(result, common_items(data))
    assert result.values["mean@a"] == 0
    assert result.values["mean@b"] == pytest.approx(1, abs=0.3)
    says(result, "The reference is a", "Items are common")
    assert_same_fit(result, fit(GROUPS, data[::-1], backend))


def test_another_reference_only_moves_the_origin():
    first, second = (fit(TEN + f"population g ! reference={g};", two_groups()) for g in "ab")
    assert second.deviance == pytest.approx(first.deviance, abs=0.005)
    assert second.values["mean@a"] == pytest.approx(-first.values["mean@b"], abs=1e-4)


def test_a_group_may_lack_a_common_item():
    data = changed(two_groups(), "q4", slice(250, None), np.nan)
    assert_maximum(fit(GROUPS, data), common_items(data))


@pytest.mark.parametrize(
    ("model", "gap"),
    [("population g; model item + item*g;", "mean@b"), ("model item - g + item*g;", "g[b]")],
)
def test_an_item_that_one_group_lacks_has_no_dif(model, gap):
    data = changed(two_groups(), "q4", slice(250, None), np.nan)
    result, without = fit(TEN + model, data), fit("items q1 to q3, q5 to q10;" + model, data)
    assert list(by_name(result).status[["item*g[q4,a]", "item*g[q4,b]"]]) == ["not estimable"] * 2
    assert result.n_parameters == without.n_parameters + 1
    dif = [name for name in without.values if name.startswith("item*g") and name.endswith("a]")]
    assert sum(result.values[name] for name in dif) == pytest.approx(0, abs=1e-9)
    for name in [*dif, gap]:
        assert result.values[name] == pytest.approx(without.values[name], abs=0.03)
    common = fit(TEN + model.replace(" + item*g", ""), data)
    assert irtlang.compare(common, result).df[1] == 8


def test_an_item_that_one_group_always_gets_right_has_no_dif():
    data = changed(two_groups(), "q1", slice(250, None), 1)
    result = fit(DIF, data)
    assert_same_fit(result, fit(DIF, changed(data, "q1", slice(250, None), np.nan)))
    says(result, "No finite estimate for item*g[q1,b]")


@pytest.mark.parametrize("more", ["population g;", "model item + g;", "regression g;"])
def test_unlinked_booklets_cannot_have_free_means(more):
    refused(TEN + more, booklets(), "(q1 to q5)", "(q6 to q10)", "common items", "anchor", "equ")


@pytest.mark.parametrize("more", ["", "population g; equal mean;"])
def test_unlinked_booklets_of_equivalent_groups_say_so(more):
    says(fit(TEN + more, booklets()), "(q1 to q5) and (q6 to q10)", "equivalent groups")


def test_anchors_link_booklets():
    data = booklets()
    result = fit(GROUPS + "fix item[q3] = -0.83; fix item[q8] = 0.83;", data)
    assert_maximum(result, common_items(data))
    assert "equivalent" not in str(result)


def test_a_group_of_one_is_refused_with_remedies_that_work():
    data = changed(two_groups(), "g", 301, "bb")
    refused(GROUPS, data, "`bb`", "1 person", "row 302", "recode", "`equal variance;`")
    merged = fit(GROUPS + 'recode ("bb") ("b") ! columns(g);', data)
    assert_same_fit(merged, fit(GROUPS, two_groups()))
    values = fit(GROUPS + "equal variance;", data).values
    assert values["variance@bb"] == values["variance@a"] > 0.5


@pytest.mark.parametrize("label", ["B", "b "])
def test_a_label_in_another_spelling_is_never_a_group_of_its_own(label):
    data = changed(two_groups(), "g", slice(300, 350), label)
    if label == "B":
        refused(GROUPS, data, "`B`", "`b`", "row 301")
    else:
        assert_same_fit(fit(GROUPS, data), fit(GROUPS, two_groups()))


def test_missing_labels_are_refused_dropped_or_a_group():
    data = changed(two_groups(), "g", slice(240, 259), None)
    refused(GROUPS, data, "20 rows", "row 241", "missing=drop", "missing=group")
    dropped = fit(TEN + "population g ! missing=drop;", data)
    assert_same_fit(dropped, fit(GROUPS, data.dropna()))
    assert len(dropped.persons) == 500 and dropped.persons.eap[240:260].isna().all()
    kept = fit(TEN + "population g ! missing=group;", data)
    assert_same_fit(kept, fit(GROUPS, data.fillna("missing")))


@pytest.mark.parametrize("labels", [("2", "10"), ("north", "south")])
def test_the_group_of_the_missing_comes_last_and_is_not_the_reference(labels):
    data = two_groups()
    data = changed(data.assign(g=np.repeat(labels, 250)), "g", slice(240, 259), None)
    model = irtlang.check(TEN + "population g ! missing=group;", data)
    assert [group["name"] for group in model.summary["groups"]] == [*labels, "missing"]


@pytest.mark.parametrize("spec", [DIF, TEN + "model item + g + item*g;"])
def test_dif_says_who_finds_an_item_harder_and_by_how_much(spec):
    result = fit(spec, shifted_item())
    table = by_name(result).filter(like="item*g", axis=0)
    assert len(table) == 20 and (table.se > 0).all()
    gap = 2 * table.estimate["item*g[q5,b]"]
    assert gap == pytest.approx(0.8 - 0.08, abs=0.2)
    line = next(x for x in str(result).partition("whole gap")[2].splitlines() if "q5" in x)
    assert line.split()[-3::2] == [f"{gap:.3f}", "b"]
    says(result, "half the gap", "`item*g` sums to 0 over item")


def test_items_with_dif_are_not_called_common():
    says(irtlang.check(DIF, two_groups()), "common to the groups, except through item*g")


def test_the_constrained_item_has_the_error_it_would_have_if_free():
    data = two_groups()
    assert_same_fit(fit(DIF, data), fit(DIF.replace(TEN, "items q10, q1 to q9;"), data))


def test_anchor_items_identify_dif():
    data = shifted_item()
    values = fit(GROUPS + "free ! items(q4 to q10), by=g, levels(b);", data).values
    gap = values["item[q5]@b"] - values["item[q5]"]
    assert gap == pytest.approx(0.8, abs=0.25)
    anchors = "".join(f"fix item*g[q{i},{g}] = 0;" for i in (1, 2, 3) for g in "ab")
    assert 2 * fit(DIF + anchors, data).values["item*g[q5,b]"] == pytest.approx(gap, abs=1e-3)


@pytest.mark.parametrize("spec", [GROUPS + "free ! by=g;", DIF + "constraint none;"])
def test_dif_on_every_item_needs_a_constraint(spec):
    refused(spec, two_groups(), "not identified")

"""Senate weights, shared values, anchors across cycles, the rounds of release, and the scale."""

import shutil

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.special import logit

import irtlang
from irtlang.cli import main
from irtlang.model.anchors.mapping import cycle_position
from tests.cycles import DIFFICULTIES, ITEMS, sample
from tests.support import assert_same_fit, base_data, by_name

pytestmark = pytest.mark.slow

GROUPS = ITEMS + "population country;"
SCALE = "scale ! mean=500, sd=100, cuts(400, 500), levels(low, middle, high);"
FIRST = {"AUS": 0.0, "AUT": 0.3, "DEU": 0.2, "JPN": 0.8, "MEX": -0.7}
SECOND = {"AUS": -0.3, "CHL": -0.4, "DEU": 0.5, "JPN": 0.8}
DIF = {"AUT": {3: 1.3}, "DEU": {3: 1.3}, "JPN": {6: -1.3}, "CHL": {5: 1.3}}


@pytest.fixture(scope="module")
def old():
    return sample(1, FIRST, DIF).assign(q8=1.0)


@pytest.fixture(scope="module")
def new():
    return sample(2, SECOND, {name: {**DIF.get(name, {}), 2: 0.7} for name in SECOND})


@pytest.fixture(scope="module")
def first(old, tmp_path_factory):
    fit = irtlang.fit(GROUPS + "free ! misfit;" + SCALE, old)
    fit.save(folder := tmp_path_factory.mktemp("cycles") / "first")
    return fit, folder


@pytest.fixture(scope="module")
def second(first, new):
    spec = (
        f'anchor "{first[1]}" ! items(q1 to q10), release; free ! misfit; scale ! mean=500, sd=100;'
    )
    return irtlang.fit(GROUPS + spec, new)


def pairs(fit):
    return sorted(zip(fit.released["item"], fit.released["group"]))


def refused(spec, data, *words):
    with pytest.raises(irtlang.Refusal) as raised:
        irtlang.check(spec, data)
    assert all(word in str(raised.value) for word in words), raised.value


@pytest.mark.parametrize("column", ["w", ""])
def test_senate_weights_are_weights_with_equal_totals(old, column):
    data = old.iloc[1000:6400:3].assign(w=lambda x: 1.0 + np.arange(len(x)) % 5 * bool(column))
    data["equal"] = data.w / data.groupby("country").w.transform("sum")
    senate = irtlang.fit(GROUPS + f"weight {column} ! senate;", data)
    assert_same_fit(senate, irtlang.fit(GROUPS + "weight equal;", data))
    pd.testing.assert_frame_equal(
        irtlang.group_fit(senate, data), irtlang.group_fit(senate), atol=1e-4
    )


def test_shared_levels_are_one_level_even_where_one_lacks_a_category(old):
    data = old.assign(region=old.country.replace("AUT", "DEU"))
    data.loc[data.country == "AUT", "q6"] = data.q6.clip(0, 1)
    shared = irtlang.fit(GROUPS + "free ! items(q6), by=country, levels(AUT, DEU), shared;", data)
    merged = irtlang.fit(GROUPS + "free ! items(q6), by=region, levels(DEU);", data)
    assert shared.n_parameters == merged.n_parameters
    assert shared.deviance == pytest.approx(merged.deviance, abs=0.005)
    assert shared.values["slope[q6]@AUT"] == pytest.approx(merged.values["slope[q6]@DEU"], abs=1e-3)
    assert irtlang.compare(irtlang.fit(GROUPS, data), shared).df[1] == 3


def test_planted_pairs_are_freed_and_alike_ones_share(first):
    fit, _ = first
    assert pairs(fit) == [("q3", "AUT"), ("q3", "DEU"), ("q6", "JPN")]
    assert "free ! items(q3), by=country, levels(AUT, DEU), shared;" in str(fit)
    assert fit.shares.set_index("group").share_common.to_dict() == pytest.approx(
        {"AUS": 1, "AUT": 14 / 15, "DEU": 14 / 15, "JPN": 14 / 15, "MEX": 1}
    )
    assert not irtlang.group_fit(fit).flagged.any()


def test_the_final_spec_reruns_to_the_same_fit_wherever_its_folder_is(
    first, second, old, new, tmp_path
):
    second.save(tmp_path / "second")
    moved = shutil.move(tmp_path / "second", tmp_path / "moved")
    for fit, folder, data in ((*first, old), (second, moved, new)):
        again = irtlang.fit(folder / "final.irt", data)
        assert_same_fit(fit, again, atol=5e-3)
        assert irtlang.load(folder).final_spec == fit.final_spec
        assert irtlang.check(folder / "final.irt").misfit is None


def test_anchors_carry_group_values_and_drift_is_released(first, second):
    earlier, table = first[0].values, by_name(second)
    for name in ("item[q3]@DEU", "slope[q6]@JPN", "item*step[q6,1]@JPN", "item[q3]", "item[q5]"):
        assert (table.status[name], table.estimate[name]) == ("fixed", earlier[name])
    assert set(table.status[["item[q2]", "item[q8]", "item[q5]@CHL", "item[q11]"]]) == {"free"}
    assert pairs(second) == [("q5", "CHL")]
    assert second.drift.query("drifted")[["item", "round"]].values.tolist() == [["q2", 1]]
    means = second.populations.set_index("group")["mean"].to_dict()
    assert means == pytest.approx(SECOND, abs=0.12)


def test_a_displacement_is_the_shift_that_freeing_the_anchor_gives(first, new):
    anchored = GROUPS + f'anchor "{first[1]}" ! items(q1, q4, q7, q9, q10'
    fit, earlier = irtlang.fit(anchored + ", q2);", new), first[0].values
    slope = earlier["slope[q2]"]
    freed = by_name(irtlang.fit(anchored + f"); fix slope[q2] = {slope};", new)).loc["item[q2]"]
    row = fit.drift.set_index("item").loc["q2"]
    assert row.displacement == pytest.approx(
        (freed.estimate - earlier["item[q2]"]) / slope, rel=0.06
    )
    assert row.se == pytest.approx(freed.se / slope, rel=0.1)
    assert "Drifted, but still anchored: q2." in str(fit)


@pytest.mark.parametrize("population", ["country", "country*cycle"])
def test_a_group_value_that_no_longer_fits_is_freed_from_its_anchor(first, population):
    shifts = {"AUT": DIF["AUT"], "JPN": DIF["JPN"], "CHL": {3: -1.6}}
    data = sample(4, {"AUT": 0.3, **SECOND}, shifts).assign(cycle=2018)
    spec = ITEMS + f'population {population}; anchor "{first[1]}";'
    shares = irtlang.check(spec, data).summary["shares"]
    assert [row["group"][:3] for row in shares if row["shared"]] == ["AUT", "DEU"]
    fit, cell = irtlang.fit(spec + "free ! misfit;", data), "*2018" * ("*" in population)
    assert pairs(fit) == [("q3", f"CHL{cell}"), ("q3", f"DEU{cell}")]
    assert fit.values[f"item[q3]@AUT{cell}"] == first[0].values["item[q3]@AUT"]
    freed = by_name(fit).loc[f"difficulty[q3]@DEU{cell}"]
    assert abs(freed.estimate - DIFFICULTIES[2]) < 3 * freed.se < 0.4


def test_cells_of_countries_and_cycles(tmp_path):
    means = {f"{country}*{cycle}": 0.0 for country in "ABCD" for cycle in (2015, 2018)}
    shifts = {"B*2015": {4: 1.0}, "B*2018": {4: 1.0}, "C*2015": {12: 1.1}, "D*2018": {5: -1.5}}
    data = sample(5, means, shifts, n=940)
    fit = irtlang.fit(ITEMS + "population country*cycle; free ! misfit;", data)
    assert pairs(fit) == [("q12", "C*2015"), ("q4", "B*2015"), ("q4", "B*2018"), ("q5", "D*2018")]
    assert fit.values["item[q4]@B*2015"] == fit.values["item[q4]@B*2018"]
    fit.save(tmp_path / "both")
    scored = irtlang.score(tmp_path / "both", data.assign(cycle=data.cycle + ".0"))
    np.testing.assert_allclose(scored.eap, fit.persons.eap, atol=1e-3)
    assert list(irtlang.simulate(fit, 80).columns[:3]) == ["country", "cycle", "q1"]

    # A later cycle takes after each country's latest, from the folder or from its table alone.
    shutil.copy(tmp_path / "both/parameters.csv", tmp_path / "copy.csv")
    later = data.assign(country=data.country.replace("A", "E"), cycle=2021)
    for source in ("both", "copy.csv"):
        for population, rows in (
            ("country", later.drop(columns="cycle")),
            ("country*cycle", later),
        ):
            spec = ITEMS + f'population {population}; anchor "{tmp_path / source}";'
            own = by_name(irtlang.check(spec, rows)).estimate.filter(regex=r"^item\[.*@")
            expected = {"item[q4]@B": "item[q4]@B*2018", "item[q5]@D": "item[q5]@D*2018"}
            assert own.to_dict() == pytest.approx({x: fit.values[y] for x, y in expected.items()})


def test_an_anchor_that_lacked_a_category_is_estimated_anew(old, new, tmp_path):
    spec = GROUPS + "codes 0, 1; codes 0 to 2 ! items(q6, q14);"
    irtlang.fit(spec, old.assign(q6=old.q6.clip(0, 1))).save(tmp_path / "fit")
    model = irtlang.check(spec + f'anchor "{tmp_path}/fit";', new)
    assert by_name(model).status[["item[q6]", "item[q14]"]].tolist() == ["free", "fixed"]
    assert any("estimated anew: q6" in note for note in model.notes)


def test_no_group_is_left_unlinked():
    wild = {k: 0.17 * k * (-1) ** k for k in range(1, 17)}
    fit = irtlang.fit(
        GROUPS + "free ! misfit, rmsd=0.01;", sample(6, {"A": 0, "B": 0}, {"B": wild})
    )
    assert fit.released["item"].is_unique
    assert len(fit.released) == 10  # a third of the 16 items stay
    assert any(note.startswith("Still over the RMSD limit") for note in fit.notes)


def test_the_reference_groups_have_the_stated_mean_and_sd(old):
    data = old.assign(x=old.q1 + np.arange(len(old)) % 3, w=1.0 + old.q2 + (old.country == "JPN"))
    spec = "regression x; weight w; scale ! mean=250, sd=50, reference(AUS, JPN);"
    fit = irtlang.fit(GROUPS + spec, data)
    (scale,), values, moments = fit.schema.scales, fit.values, []
    for name in ("AUS", "JPN"):
        own = data[data.country == name]
        means = scale.intercept + scale.slope * (
            values[f"mean@{name}"] + values["regression[x]"] * own.x
        )
        squares = means**2 + scale.slope**2 * values[f"variance@{name}"]
        moments.append([np.average(x, weights=own.w) for x in (means, squares)])
    mean, square = np.mean(moments, axis=0)
    assert (mean, np.sqrt(square - mean**2)) == pytest.approx((250, 50))
    assert fit.populations.mean_scaled[[0, 3]].tolist() == pytest.approx([x[0] for x in moments])


def test_a_later_cycle_keeps_the_scale(first, second, new, tmp_path):
    fit, folder = first
    assert second.schema.scales == fit.schema.scales
    shutil.copy(folder / "parameters.csv", tmp_path / "copy.csv")
    for spec in (f'anchor "{folder}";', f'anchor "{tmp_path}/copy.csv"; scale ! mean=500, sd=100;'):
        (scale,) = irtlang.fit(GROUPS + spec, new).schema.scales
        assert scale.points(np.arange(2)) == pytest.approx(
            fit.schema.scales[0].points(np.arange(2))
        )
    other = GROUPS + f'anchor "{folder}"; scale ! mean=250, sd=50'
    refused(other + ";", new, "mean 500 and SD 100", "`anew`")
    anew = irtlang.fit(other + ", anew;", new)
    assert anew.populations.mean_scaled.mean() == pytest.approx(250)
    assert any("show no change" in note for note in anew.notes)


def test_scores_come_in_logits_in_points_and_by_level(first, old):
    fit, folder = first
    (scale,), scored = fit.schema.scales, irtlang.score(folder, old.head(200), plausible=2)
    for table, name in (
        (fit.persons, "wle"),
        (irtlang.load(folder).persons, "eap"),
        (scored, "pv2"),
    ):
        points = scale.intercept + scale.slope * table[name]
        np.testing.assert_allclose(table[f"{name}_scaled"], points)
        levels = pd.cut(points, [-np.inf, 400, 500, np.inf], right=False, labels=scale.levels)
        assert table[f"{name}_level"].tolist() == levels.tolist()
    np.testing.assert_allclose(scored.eap_se_scaled, scale.slope * scored.eap_se)


def test_each_dimension_has_its_scale(old):
    spec = (
        "dimension a ! items(q1 to q7); dimension b ! items(q8 to q16); scale ! mean=500, sd=100;"
    )
    fit = irtlang.fit(ITEMS + spec + "scale ! dimension=b, intercept=10, slope=2;", old[::5])
    np.testing.assert_allclose(fit.populations.filter(like="scaled"), [[500, 100], [10, 2]])
    np.testing.assert_allclose(fit.persons.eap_scaled_b, 10 + 2 * fit.persons.eap_b)


def test_the_item_map(first, tmp_path):
    fit, folder = first
    (scale,), values = fit.schema.scales, fit.values
    for given, probability in ((None, 0.62), (0.8, 0.8)):
        row = irtlang.item_map(folder, given).set_index("item").loc["q1"]
        place = (values["item[q1]"] + logit(probability)) / values["slope[q1]"]
        assert (row.logits, row.scaled) == pytest.approx((place, scale.points(place)))
        assert row.level == scale.levels[sum(row.scaled >= cut for cut in (400, 500))]
    run = CliRunner().invoke(main, ["itemmap", str(folder), "--figure", str(tmp_path / "map.svg")])
    assert "probability 0.62" in run.stdout
    assert all(
        x in (tmp_path / "map.svg").read_text() for x in ("q6 (2)", "middle", "Score points")
    )


@pytest.mark.parametrize("weight", ["", "weight w ! senate;"])
def test_trend_and_new_items_are_compared_as_two_dimensions(first, weight):
    data = sample(7, {"AUS": 0.0, "DEU": 0.3}, DIF, n=600).assign(w=lambda x: 1 + x.index % 4)
    spec = GROUPS + weight + f'anchor "{first[1]}" ! items(q1 to q7);'
    two = irtlang.fit(
        spec + "dimension trend ! items(q1 to q7); dimension new ! items(q8 to q16);", data
    )
    row = irtlang.compare({"one": irtlang.fit(spec, data), "two": two}).iloc[1]
    assert row.correlation == pytest.approx(by_name(two).estimate.filter(like="correlation").mean())
    assert row.correlation > 0.95
    assert "design effect of 1.20" in row.note if weight else row.p > 0.01
    assert [scale.dimension for scale in two.schema.scales] == ["trend"]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("free ! misfit, by=sex;", ["no column of `population`", "population g*sex;"]),
        ("free ! misfit, levels(c);", ["there is no group `c`"]),
        ("free ! items(q1), by=g*sx;", ["did you mean `sex`"]),
        ("free ! items(q1), by=g*sex, levels(a*x);", ["there is no g*sex level `a*x`"]),
        ("free ! items(q1), by=g; free ! items(q1), by=sex;", ["what `q1` is free by"]),
        (
            "free ! items(q1), by=g*sex, levels(a*f, a*m), shared;"
            "free ! items(q1), by=g*sex, levels(a*m, b*m), shared;",
            ["which levels share `q1` with a*m"],
        ),
        ("scale ! mean=500, sd=100, reference(c);", ["there is no group `c`", "a and b"]),
    ],
)
def test_refusals(spec, words):
    data = base_data().assign(g=["a", "b"] * 250, sex=["f", "f", "m", "m"] * 125)
    refused("items q1 to q10; population g;" + spec, data, *words)


@pytest.mark.parametrize(
    ("columns", "place"),
    [(["year_group", "cycle"], 1), (["wave", "background"], 0), (["a", "b"], 1), (["a"], None)],
)
def test_the_cycle_among_crossed_columns(columns, place):
    assert cycle_position(columns) == place

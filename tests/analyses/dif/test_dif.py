"""The DIF study, against the facet models, published cases, planted gaps and plain formulas."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats

import irtlang
from irtlang import dif, fit
from irtlang.analyses.calibration.fit import estimate
from irtlang.analyses.dif.baseline import without_dif
from irtlang.analyses.inputs import read_spec
from irtlang.cli import main
from irtlang.data.reading import read_table
from irtlang.estimation.centring import choose_origin
from irtlang.estimation.start import starting_values
from irtlang.estimation.warm_start import as_starts, warmed
from irtlang.model.build import bind
from tests.support import SHARED, by_name, draw, needs_shared

pytestmark = pytest.mark.slow

ITEMS = "items q1 to q10;"
TWO = "dimension x ! items(q1 to q5); dimension y ! items(q6 to q10);"
LOCATIONS, SLOPES = np.linspace(-1.2, 1.2, 10), np.tile([0.7, 1.6], 5)
N = 2400  # from 2,048 persons on, models share their compiled kernels however the levels split

# A model with a shape of its own costs more to compile than to fit on a small sample.
dif_once, fit_once = (partial(function, backend="numpy") for function in (dif, fit))


def sample(seed=0, n=N, levels="ab", gap=0.8, impact=0.6, sd=1.0, slopes=None, steep=1.0):
    """The last level is abler by `impact`, and finds q3 harder by `gap` and q6 `steep`er."""
    rng = np.random.default_rng(seed)
    g = np.resize(list(levels), n)
    focal = g == levels[-1]
    theta = rng.normal(size=n) * np.where(focal, sd, 1) + impact * focal
    items = {}
    for i, (location, slope) in enumerate(
        zip(LOCATIONS, np.ones(10) if slopes is None else slopes)
    ):
        logits = (
            slope
            * np.where(focal & (i == 5), steep, 1)
            * (theta - location - gap * focal * (i == 2))
        )
        items[f"q{i + 1}"] = draw(rng, logits, 0.0)
    return pd.DataFrame(items, dtype=float).assign(g=g)


def items(result):
    return result.items.set_index("item")


def assert_same(first, second, tables=("models", "effects", "items"), atol=2e-3):
    for name in tables:
        pd.testing.assert_frame_equal(first.tables[name], second.tables[name], atol=atol, rtol=1e-3)


@pytest.fixture(scope="module")
def plain():
    return dif(ITEMS, sample(), "g")


def test_a_rasch_study_is_the_two_facet_models():
    data = sample().assign(q9=lambda d: d.q9 + d.q10, q10=lambda d: d.q1 * d.q2)
    spec = ITEMS + "score ! items(q9), per_step=0.5;"
    found = dif(spec, data, "g")
    fits = [fit(f"{spec} model item + item*step + g {x};", data) for x in ("", "+ item*g")]
    compared = irtlang.compare(*fits)
    for column in ("n_parameters", "deviance", "aic", "bic", "chi2", "df", "p"):
        np.testing.assert_allclose(
            *(t[column].astype(float) for t in (found.models, compared)), atol=0.01
        )
    halves = by_name(fits[1]).loc[[f"item*g[q{i},b]" for i in range(1, 11)], ["estimate", "se"]]
    np.testing.assert_allclose(found.items[["difference", "se"]], 2 * halves, atol=1e-3)
    for own, row in zip(fits, found.effects.itertuples()):
        half = by_name(own).loc["g[a]"]
        assert (row.difference, row.se) == pytest.approx((2 * half.estimate, 2 * half.se), abs=1e-3)
        assert row.d == pytest.approx(row.difference / own.values["variance"] ** 0.5, abs=1e-3)


@pytest.mark.parametrize("model", ["family 2pl;", TWO])
def test_other_studies_give_each_level_a_population(model):
    data = sample(slopes=SLOPES, sd=1.3)
    if model == TWO:
        data.loc[:, "q6":"q10"] = sample(1, impact=-0.5).loc[:, "q6":"q10"]
    found = dif(ITEMS + model, data, "g", anchor=["q1", "q10"])
    common = fit(f"{ITEMS} {model} population g;", data)
    terms = "model item + item*g; fix item*g = 0 ! items(q1, q10);"
    apart = fit(f"{ITEMS} {model} population g; {terms}", data)
    assert list(found.models.deviance[:2]) == pytest.approx(
        [common.deviance, apart.deviance], abs=0.02
    )
    assert list(found.models.n_parameters[:2]) == [common.n_parameters, apart.n_parameters]
    gap = 2 * apart.values["item*g[q3,b]"] / apart.values.get("slope[q3]", 1)
    assert items(found).difference["q3"] == pytest.approx(gap, abs=2e-3)
    if model == TWO:
        assert list(np.sign(found.effects.difference)) == [1, -1, 1, -1]
    else:
        free = fit(f"{ITEMS} {model} population g; free ! items(q2 to q9), by=g;", data)
        assert found.models.deviance[2] == pytest.approx(free.deviance, abs=0.02)
        slopes = found.slopes.set_index("item").loc["q4", ["reference_slope", "focal_slope"]]
        assert list(slopes) == pytest.approx(
            [free.values[f"slope[q4]{x}"] for x in ("", "@b")], abs=2e-3
        )


def test_the_planted_gap_is_found_whole_and_named(plain):
    found = items(plain)
    assert found.difference.sum() == pytest.approx(0, abs=1e-6)
    assert abs(found.difference["q3"] - 0.72) < 2.5 * found.se["q3"]
    assert list(found.index[found.p_adjusted < 0.05]) == ["q3"] and found.harder["q3"] == "b"
    assert found.mh_delta["q3"] < -1 and set(found.ets.drop("q3")) == {"A"}
    assert "q3 is" in str(plain).split("By g")[0] and "harder for b than for a" in str(plain)
    expected = stats.ncx2.sf(found.z**2, 1, (0.4 / found.se) ** 2)
    np.testing.assert_allclose(found.p_negligible, expected, atol=1e-9)
    ordered = found.sort_values("p")
    np.testing.assert_allclose(
        ordered.p_adjusted, (ordered.p * np.arange(10, 0, -1)).cummax().clip(upper=1)
    )


@pytest.mark.parametrize("weighted", [False, True])
def test_the_tests_hold_their_level_with_impact_and_missing_responses(weighted):
    rng, found = np.random.default_rng(5), []
    for seed in range(25):
        data = sample(seed, gap=0, impact=1.0)
        data.loc[:, "q1":"q10"] = data.loc[:, "q1":"q10"].mask(rng.random((N, 10)) < 0.15)
        data.loc[(data.g == "a") & (rng.random(N) < 0.5), ["q9", "q10"]] = np.nan
        data["w"] = rng.lognormal(0, 0.7 * weighted, N)
        found.append(dif(ITEMS + "weight w;", data, "g"))
    rows = pd.concat(result.items for result in found)
    for z in (rows.z, rows.mh_delta / rows.mh_delta_se):  # 250 values: 3 SEs of their SD are 0.14
        assert z.std() == pytest.approx(1, abs=0.14) and abs(z.mean()) < 0.1
    assert 0.01 < (rows.mh_p < 0.05).mean() < 0.09
    models = pd.concat(result.models[1:] for result in found)
    assert models.wald.mean() == pytest.approx(9, abs=2.5)
    assert models.p.isna().all() if weighted else models.p.notna().all()


def test_the_weighted_test_of_many_parameters_is_hotellings():
    data = sample().assign(w=np.random.default_rng(0).lognormal(0, 1.2, N))
    row = dif(ITEMS + "weight w;", data, "g").models.iloc[1]
    n = min(w.sum() ** 2 / (w**2).sum() for _, w in data.w.groupby(data.g))
    assert row.wald_p == pytest.approx(stats.f.sf(row.wald * (n - 8) / (9 * n), 9, n - 8))
    assert "sampling weights" in row.note and pd.isna(row.chi2)


def test_neither_a_higher_nor_a_wider_ability_passes_for_dif_with_free_slopes():
    spec, shape = ITEMS + "family 2pl;", {"n": 8000, "slopes": SLOPES, "impact": 1.0, "sd": 1.5}
    clean = dif(spec, sample(gap=0, **shape), "g")
    assert (clean.models.p[1:] > 0.01).all() and (clean.slopes.p_adjusted > 0.05).all()
    effect = clean.effects.iloc[0]
    assert abs(effect.difference - 1) < 3 * effect.se
    assert abs(effect.d - 1 / np.sqrt(1.625)) < 3 * effect.d_se
    planted = dif(spec, sample(steep=0.5, **shape), "g", anchor=["q1", "q2", "q8", "q9"])
    assert abs(items(planted).difference["q3"] - 0.8) < 3 * items(planted).se["q3"]
    assert planted.slopes.query("p_adjusted < 0.01")[["item", "steeper"]].values.tolist() == [
        ["q6", "a"]
    ]


def test_an_unusual_slope_is_not_passed_off_as_dif():
    data = sample(n=8000, gap=0, impact=1.2, slopes=[1, 1, 1, 0.3, 1, 1, 2.2, 1, 1, 1])
    assert "flatter or steeper" in str(dif(ITEMS, data, "g"))
    assert "flatter or steeper" not in str(dif(ITEMS, sample(impact=0), "g"))
    free = dif(ITEMS + "family 2pl;", data, "g", anchor=["q1", "q4", "q7"])
    assert items(free).ets["q7"] == "C" and "Nothing: no item" in str(free)
    assert "q3 is an anchor, but" in str(dif(ITEMS, sample(gap=1.2), "g", anchor=["q1", "q3"]))


@pytest.mark.parametrize(
    ("usual", "other"),
    [("family 2pl;", "fix mean = 500; fix variance = 10000;"), ("", "score ! per_step=10;")],
)
def test_differences_are_in_logits_whatever_the_unit_of_the_scale(usual, other):
    found, scaled = (dif(ITEMS + usual + unit, sample(), "g") for unit in ("", other))
    assert_same(found, scaled, ("models", "effects"))
    columns = ["difference", "se", "p", "p_negligible"]
    np.testing.assert_allclose(found.items[columns], scaled.items[columns], atol=2e-3)
    assert "Differences are in logits, each" in str(scaled)


def test_a_rasch_study_warns_of_unequal_variances(plain):
    wide = dif(ITEMS, sample(sd=2), "g")
    assert "population g;" in str(wide) and "population g;" not in str(plain)


@pytest.mark.parametrize("family", ["3pl", "4pl", "graded", "sequential", "nominal ! items(q10)"])
def test_other_families(family):
    data = sample(n=3000, gap=1.2, slopes=np.full(10, 1.3))
    if family in ("graded", "sequential"):
        data["q10"] += sample(n=3000, seed=0, gap=0, slopes=np.full(10, 0.5)).q10
    found = items(dif(f"{ITEMS} family {family};", data, "g"))
    assert found.z.idxmax() == "q3" and found.difference["q3"] > 0.8
    assert found.se.isna().sum() == family.startswith("nominal")


def test_three_levels_have_pairs_and_a_joint_test():
    found = dif(ITEMS, sample(levels="abc"), "g")
    q3 = found.items.query("item == 'q3'")
    assert list(q3.reference + q3.focal) == ["ab", "ac", "bc"]
    assert q3.difference.iloc[0] + q3.difference.iloc[2] == pytest.approx(q3.difference.iloc[1])
    assert found.joint.query("p_adjusted < 0.05").item.tolist() == ["q3"]
    assert set(found.joint.df) == {2} and found.models.df[1] == 18 and len(found.effects) == 6


def test_those_without_a_level_are_left_out_of_that_variable_only():
    data = sample().assign(h=np.resize([1, 1, 2, 2, 2, 1, 2], N).astype(float))
    data.loc[:29, "h"], data.loc[30:49, "h"], data.loc[50, "h"] = np.nan, -97, 3
    found = dif(ITEMS + "missing -97 ! columns(h);", data, ["h", "g"])
    counts = found.variables[["n_persons", "n_missing", "n_in_small_levels"]]
    assert counts.values.tolist() == [[N - 51, 50, 1], [N, 0, 0]]
    assert "3 (1 person, first on row" in " ".join(found.notes.text)
    alone = dif(ITEMS, data[51:], "h")
    pd.testing.assert_frame_equal(found.items[:10], alone.items, atol=1e-3, rtol=1e-3)


def test_items_that_a_level_never_saw_or_always_solved():
    data = sample()
    data.loc[data.g == "b", "q5"], data.loc[data.g == "b", "q1"] = np.nan, 1
    found = dif(ITEMS, data, "g")
    rows = items(found)
    assert rows.note["q5"] == "nobody in b answered it" and "highest" in rows.note["q1"]
    assert rows.harder["q1"] == "a" and "q1 is harder for a than for b" in str(found)
    assert rows.difference.count() == 8 and rows.difference.sum() == pytest.approx(0, abs=1e-6)
    assert (found.models.df[1], found.models.wald_df[1]) == (8, 7)
    facets = fit(ITEMS + "model item + g + item*g;", data)
    assert found.models.deviance[1] == pytest.approx(facets.deviance, abs=0.01)


def test_the_specs_own_dif_terms_give_way_and_name_the_anchors(plain):
    spec = ITEMS + "model item + g + item*g;"
    assert_same(dif(spec, sample(), "G"), plain)
    anchored = spec + "fix item*g = 0 ! items(q1, q2);"
    assert_same(dif(anchored, sample(), "g"), dif(ITEMS, sample(), "g", anchor=["q1", "q2"]))
    assert without_dif(read_spec(anchored), read_table(sample())) == read_spec(
        ITEMS + "model item;"
    )


def test_a_crossed_free_gives_way_to_the_study_of_one_of_its_columns():
    spec = read_spec(ITEMS + "population g*h; free ! items(q3), by=g*h;")
    assert not without_dif(spec, read_table(sample().assign(h="x")), ["h"]).frees


def test_misfit_is_freed_in_other_columns_but_not_in_the_one_studied():
    data, spec = sample(gap=2).assign(h=np.resize(list("xxy"), N)), ITEMS + "population g;"
    data.loc[:9, "h"] = None
    rounds = spec + "free ! misfit;"
    assert_same(dif(rounds, data, "g"), dif(spec, data, "g"))
    assert_same(dif(rounds, data, "h"), dif(fit(rounds, data).final_spec, data, "h"))
    assert (
        dif(rounds, data, "h").models.n_parameters[0] > dif(spec, data, "h").models.n_parameters[0]
    )


def test_groups_and_covariates_of_the_spec_stay(plain):
    assert_same(dif(ITEMS + "regression g;", sample(), "g"), plain, atol=0.01)
    data = sample().assign(h=np.resize(list("xxyyy"), N))
    data["year"] = 2000 + (data.g == "b") + np.random.default_rng(0).integers(3, size=N)
    spec = ITEMS + "population h; regression year;"
    found = dif(spec, data, "g")
    facets = fit(spec + "model item + g + item*g;", data)
    assert found.models.deviance[1] == pytest.approx(facets.deviance, abs=0.01)
    assert found.models.n_parameters[1] == facets.n_parameters
    assert found.effects.difference[1] == pytest.approx(plain.effects.difference[1], abs=0.01)
    grouped = dif(ITEMS + "population g ! reference=b;", data, "g")
    facets = fit(ITEMS + "population g; model item + item*g;", data)
    assert grouped.models.deviance[1] == pytest.approx(facets.deviance, abs=0.01)
    assert list(grouped.groups.level) == ["b", "a"]


def test_raters_stay_a_facet():
    data = sample(n=800).assign(
        id=np.arange(800) // 4 * 2 + np.arange(800) % 2, rater=np.resize(list("rrss"), 800)
    )
    spec = ITEMS + "id id ! per=rater; model item + rater"
    found = dif_once(spec + ";", data, "g")
    facets = fit_once(spec + " + g + item*g;", data)
    assert found.models.deviance[1] == pytest.approx(facets.deviance, abs=0.01)
    assert items(found).mh_delta.idxmin() == "q3"
    with pytest.raises(irtlang.Refusal, match="describes a person"):
        dif_once(spec + ";", data, "rater")


def test_frequencies_equal_the_expanded_file_and_the_unit_of_weights_does_not_matter():
    data = sample().assign(w=np.resize([1, 2, 2, 3, 1], N))
    data.loc[::7, "q4"] = np.nan
    expanded = dif(ITEMS, data.loc[data.index.repeat(data.w)], "g")
    assert_same(dif(ITEMS + "weight w ! kind=frequency;", data, "g"), expanded)
    assert_same(*(dif(ITEMS + "weight w;", data.assign(w=data.w * k), "g") for k in (1, 100)))


def test_mantel_and_liu_agresti_match_their_formulas():
    data = sample().assign(q9=lambda d: d.q9 + d.q3)
    found = items(dif(ITEMS, data, "g")).loc["q9"]
    excess = variance = ahead = behind = 0
    for _, stratum in data.groupby(data.iloc[:, :10].sum(axis=1)):
        a, b = (stratum.q9[stratum.g == level] for level in "ab")
        excess += b.sum() - len(b) * stratum.q9.mean()
        variance += np.nan_to_num(len(a) * len(b) * stratum.q9.var() / len(stratum))
        ahead += sum((a > k).sum() * (b <= k).sum() for k in (0, 1)) / len(stratum)
        behind += sum((a <= k).sum() * (b > k).sum() for k in (0, 1)) / len(stratum)
    assert (found.mh_chi2, found.mh_odds_ratio) == pytest.approx(
        (excess**2 / variance, ahead / behind)
    )


@pytest.mark.parametrize(
    ("values", "options", "words"),
    [
        ([1, 2, 2, -97], {}, "`-97` in `h`, first on row .* looks like a missing code"),
        ([1, 2, 2, 9], {}, "missing 9 ! columns"),
        (["f", "m", "99"], {}, "missing 99 ! columns"),
        ([1, 2, -1], {}, "missing -1 ! columns"),
        (["f", "m", "M"], {}, "one level or two"),
        (np.arange(N) / 7, {}, "2,400 different values"),
        (range(40), {}, "looks continuous"),
        (["x"], {}, "a comparison needs two"),
        ([1, 2], {"by": "q1"}, "is an item"),
        ([1, 2], {"by": "sex"}, "no column `sex`"),
        ([1, 2], {"anchor": "q11"}, "no item `q11`"),
        ([1, 2], {"negligible": np.nan}, "negligible size"),
    ],
)
def test_refusals(values, options, words):
    data = sample().assign(h=np.resize(values, N))
    with pytest.raises(irtlang.Refusal, match=words):
        dif(ITEMS, data, **{"by": "h"} | options)


def test_a_level_that_solves_everything_is_named():
    data = sample()
    data.loc[:11, "q1":"q10"], data.loc[:11, "g"] = 1, "z"
    with pytest.raises(irtlang.Refusal, match="is `z`, every response is in its highest"):
        dif(ITEMS, data, "g")


def test_the_command_keeps_the_results_of_the_other_variables(tmp_path, plain):
    data = sample().assign(one="x", form=np.where(np.arange(N) < N // 2, "A", "B"))
    data.loc[data.form == "A", "q1":"q5"] = data.loc[data.form == "B", "q6":"q10"] = np.nan
    data.to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "spec.irt").write_text(ITEMS)
    spec, csv, out = (str(tmp_path / name) for name in ("spec.irt", "data.csv", "out"))
    ran = CliRunner().invoke(
        main, ["dif", spec, csv, "--by", "one", "form", "--by", "g", "--out", out]
    )
    assert (
        ran.exit_code == 1 and "cannot be put on one scale" in ran.stderr and "By g" in ran.stdout
    )
    assert set(pd.read_csv(tmp_path / "out" / "items.csv").variable) == {"g"}
    ran = CliRunner().invoke(main, ["dif", "--json", "--out", out, "--by", "g", spec, csv])
    assert ran.exit_code == 0 and ran.stdout == (tmp_path / "out" / "dif.json").read_text()
    assert [row["model"] for row in json.loads(ran.stdout)["models"]] == ["main effect", "DIF"]


@pytest.mark.parametrize("rival", ["family 2pl;", TWO, "constraint items;"])
def test_a_warm_start_reaches_the_same_maximum(rival):
    data = sample(n=600, slopes=SLOPES).assign(year=lambda d: 2000 + 3 * (d.g == "b"))
    data.loc[:, "q6":"q10"] = sample(1, n=600).loc[:, "q6":"q10"]
    spec = ITEMS + "regression year;"
    bound = bind(read_spec(spec + rival), read_table(data))
    warm = replace(bound, graph=warmed(bound.graph, fit_once(spec, data).values))
    first, second = estimate(bound, "numpy"), estimate(warm, "numpy")
    assert second.deviance == pytest.approx(first.deviance, abs=0.005)
    np.testing.assert_allclose(second.values, first.values, rtol=2e-3, atol=2e-3)
    again = {str(p.key): value for p, value in zip(bound.graph.parameters, first.values)}
    origin = choose_origin(bound.graph, bound.sample)
    graph = as_starts(bound.graph, origin, warmed(bound.graph, again).warm)
    start = starting_values(graph, origin.sample)
    assert np.abs(start).max() < 5  # the year is centred
    np.testing.assert_allclose(origin.reported(start), first.values, atol=1e-8)


def reference(name):
    case = json.loads((SHARED / "reference" / "cases" / f"{name}.json").read_text())
    data = pd.read_csv(SHARED / "reference" / "data" / f"{case['dataset']}.csv")
    return case, data, f"items {', '.join(case['items'])};"


@needs_shared
@pytest.mark.parametrize("name", ["dif_interaction", "dif_partial_credit"])
def test_published_differences(name):
    case, data, spec = reference(name)
    found = dif(spec, data, case["facet"])
    assert found.models.deviance[1] == pytest.approx(case["deviance"], abs=0.01)
    assert found.models.n_parameters[1] == case["n_parameters"]
    keys = [f"effect[item={item},{case['facet']}=2]" for item in case["items"]]
    np.testing.assert_allclose(
        found.items.difference / 2, [case["estimates"][k] for k in keys], atol=1e-3
    )
    np.testing.assert_allclose(
        found.items.se / 2, [case["standard_errors"][k] for k in keys], rtol=0.01
    )
    if name == "dif_interaction":
        assert found.models.deviance[0] == pytest.approx(
            reference("dif_main")[0]["deviance"], abs=0.01
        )


@needs_shared
def test_published_mantel_haenszel():
    case, data, spec = reference("classical")
    spec += f"codes 0 to 5; key ({', '.join(map(str, case['key'].values()))});"
    found = dif(spec, data, case["group"]).items
    for name in ("mh_odds_ratio", "mh_delta", "mh_chi2"):
        np.testing.assert_allclose(found[name], case["statistics"][name], rtol=1e-6, atol=1e-6)

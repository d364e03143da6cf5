"""`itanal` and `missing_responses`, against textbook formulas in pandas and against psych."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import irtlang
from irtlang.analyses.classical.scales import fitted_items
from irtlang.cli import main
from irtlang.data.reading import read_table
from irtlang.model.build import bind
from tests.support import SHARED, base_data, needs_shared, polytomous_data, responses

ITEMS = "items q1 to q10; "
STATISTICS = ["mean", "p", "item_total", "item_rest", "upper_lower", "alpha_without"]


def alpha(data):
    k = data.shape[1]
    return k / (k - 1) * (1 - data.var().sum() / data.sum(axis=1).var())


def assert_same(first, second, tables=("summary", "items", "codes", "scores"), apart=()):
    for name in tables:
        a, b = (x.tables[name].drop(columns=list(apart), errors="ignore") for x in (first, second))
        pd.testing.assert_frame_equal(a, b, atol=1e-9)


def with_gaps(data, share=0.2, code=np.nan, seed=1):
    return data.mask(np.random.default_rng(seed).random(data.shape) < share, code)


def options(seed=0, n=500):
    """The right answer is always `a`."""
    data, rng = base_data(seed, n, sd=1.3), np.random.default_rng(seed)
    return (
        data.astype(object).where(data == 0, "a").where(data == 1, rng.choice([*"bcd"], data.shape))
    )


@needs_shared
def test_the_reference_case():
    case = json.loads((SHARED / "reference/cases/classical.json").read_text())
    spec = f"""items {", ".join(case["items"])}; codes 1 to 5; missing 0 ! reason="omitted", wrong;
    key ({", ".join(str(case["key"][item]) for item in case["items"])});"""
    found, expected = (
        irtlang.itanal(spec, SHARED / "reference/data/fims_raw.csv"),
        case["statistics"],
    )
    summary, items, codes = found.summary.iloc[0], found.items, found.codes
    assert list(codes["item"] + "=" + codes["code"]) == expected["options"]
    cuts = [found.scores.query(f"cumulative >= {share}")["score"].min() for share in (0.27, 0.73)]
    ours = {
        **{
            name: summary[name.removeprefix("total_")]
            for name in ("total_mean", "total_sd", "alpha", "sem")
        },
        **{name: items[name] for name in ("p", "item_total", "item_rest")},
        **{f"option_{x}": codes[x] for x in ("count", "point_biserial", "point_biserial_rest")},
        "alpha_if_deleted": items["alpha_without"],
        "upper_lower_d": items["upper_lower"],
        "upper_lower_cuts": cuts,
    }
    assert set(ours) == {name for name in expected if not name.startswith("mh_")} - {"options"}
    for name, values in ours.items():
        assert_allclose(values, expected[name], 0, case["tolerance"]["statistics"], err_msg=name)


def test_complete_data_give_the_textbook_values():
    raw = polytomous_data().assign(q6=lambda d: 1.0 * (d.q6 > 1))
    found = irtlang.itanal("items q1 to q6; score ! per_step=0.1, items(q1, q2);", raw, cut=5)
    data, ranges = raw * [0.1, 0.1, 1, 1, 1, 1], np.array([0.3, 0.3, 3, 3, 3, 1])
    total = data.sum(axis=1).round(9)
    low, high = np.quantile(total, [0.27, 0.73], method="inverted_cdf")
    expected = [
        data.mean(),
        data.mean() / ranges,
        data.corrwith(total),
        [data[q].corr(total - data[q]) for q in data],
        (data[total >= high].mean() - data[total <= low].mean()) / ranges,
        [alpha(data.drop(columns=q)) for q in data],
    ]
    assert_allclose(found.items[STATISTICS].T, expected)
    assert_allclose(found.items["sd"], data.std())
    z, sem = (total - total.mean()) / total.std(ddof=0), total.std() * np.sqrt(1 - alpha(data))
    assert_allclose(
        found.summary.loc[
            0, ["mean", "sd", "skewness", "kurtosis", "se_mean", "alpha", "sem"]
        ].astype(float),
        [
            total.mean(),
            total.std(),
            (z**3).mean(),
            (z**4).mean() - 3,
            total.sem(),
            alpha(data),
            sem,
        ],
    )
    assert list(found.scores["count"]) == list(total.value_counts().sort_index())
    assert_allclose(found.bands["passing"], (total >= 5).mean())
    assert_allclose(found.bands["within"], [(abs(total - 5) <= k * sem).mean() for k in (1, 1.96)])


@pytest.mark.parametrize("layout", ["wide", "long"])
def test_incomplete_data_follow_the_documented_definitions(layout):
    raw = with_gaps(with_gaps(base_data(), code=9, seed=2))
    raw.iloc[0] = [1, *[np.nan] * 9]
    data, theta = raw.replace(9, np.nan), with_gaps(base_data(3).sum(axis=1)).to_numpy()
    spec, given = ITEMS, raw
    if layout == "long":
        spec, given = "id index; responses value ! item=variable;", raw.reset_index().melt("index")
    found = irtlang.itanal(spec + "missing 9;", given, abilities=theta)
    centred = data - data.mean()
    standing, rests = centred.mean(axis=1), {q: centred.drop(columns=q).mean(axis=1) for q in data}
    assert_allclose(found.items["item_total"], data.corrwith(standing))
    assert_allclose(found.items["item_rest"], [data[q].corr(rests[q]) for q in data])

    def pooled_alpha(x):
        given = x.notna().to_numpy(float)
        products, pairs = x.fillna(0).T.to_numpy() @ x.fillna(0).to_numpy(), given.T @ given
        v = np.trace(products) / np.trace(pairs)
        c = (products.sum() - np.trace(products)) / (pairs.sum() - np.trace(pairs))
        k = given.sum() / len(x)
        return k * c / (v + (k - 1) * c)

    assert_allclose(found.summary["alpha"], pooled_alpha(centred))
    assert_allclose(
        found.items["alpha_without"], [pooled_alpha(centred.drop(columns=q)) for q in data]
    )
    assert len(found.codes) == 40
    for row in found.codes.itertuples():
        chose = 1.0 * (raw[row.item].fillna(-1) == float(row.code or -1))
        among = chose if row.code in ("", "9") else chose[data[row.item].notna()]
        own = pd.Series(theta)[chose == 1]
        assert_allclose(
            [row.count, row.share, row.point_biserial, row.point_biserial_rest],
            [chose.sum(), chose.mean(), among.corr(standing), among.corr(rests[row.item])],
        )
        assert_allclose([row.mean_ability, row.sd_ability], [own.mean(), own.std()])


def test_booklets_of_unequal_difficulty_give_the_reliability_of_a_booklet():
    rng = np.random.default_rng(0)
    data = responses(rng, rng.normal(size=20_000), [-1.0] * 10 + [1.0] * 10)
    halves = data.iloc[:10_000, :10], data.iloc[10_000:, 10:]
    found = irtlang.itanal("items q1 to q20;", pd.concat(halves))
    errors = [x.sum(axis=1).std() * np.sqrt(1 - alpha(x)) for x in halves]
    assert_allclose(found.summary["alpha"], np.mean([alpha(x) for x in halves]), atol=0.002)
    assert_allclose(found.summary["sem"], np.mean(errors), atol=0.002)
    within = [x[q].corr(x.sum(axis=1) - x[q]) for x in halves for q in x]
    assert_allclose(found.items["item_rest"], within)


def test_weights_act_as_repeated_rows():
    data = with_gaps(base_data()).assign(w=np.arange(500) % 4)
    repeated = irtlang.itanal(ITEMS, data.loc[data.index.repeat(data.w)], cut=4)
    counted = irtlang.itanal(ITEMS + "weight w ! kind=frequency;", data, cut=4)
    assert_same(counted, repeated, counted.tables)
    sampled = irtlang.itanal(ITEMS + "weight w;", data.assign(w=data.w * 1e4))
    assert_allclose(sampled.items[STATISTICS], repeated.items[STATISTICS])
    assert_allclose(sampled.codes["point_biserial"], repeated.codes["point_biserial"])
    assert list(sampled.items["n"]) == list(data[data.w > 0].count()[:10])


def test_groups_and_dimensions_equal_separate_analyses():
    data = with_gaps(base_data(), 0.05).assign(sex=["f", "m", "m", None] * 125)
    spec = ITEMS + "dimension a ! items(q1 to q6); dimension b ! items(q5 to q10);"
    found = irtlang.itanal(spec, data, by="SEX", cut=5)
    assert list(found.summary["group"].unique()) == ["f", "m", "missing"]
    assert set(found.bands["dimension"]) == {"all"}
    for dimension, items in (("b", "items q5 to q10;"), ("all", ITEMS)):
        alone = irtlang.itanal(items, data[data.sex == "m"])
        for name in ("summary", "scores", *["items", "codes"] * (dimension == "b")):
            part = found.tables[name].query(f"group == 'm' and dimension == '{dimension}'")
            pd.testing.assert_frame_equal(
                part.iloc[:, 2:].reset_index(drop=True), alone.tables[name].iloc[:, 1:]
            )


def test_ratings_of_one_item_are_averaged_and_leave_its_rest():
    ratings = polytomous_data(n=300).assign(id=np.arange(300) // 2, rater=["a", "b"] * 150)
    ratings = ratings.drop(index=range(0, 60, 2)).sample(frac=1, random_state=0)
    means = ratings.drop(columns="rater").groupby("id").mean()
    spec = "items q1 to q6; id id ! per=rater; model item + rater;"
    found = irtlang.itanal(spec, ratings)
    rests = [ratings[q].corr(ratings.id.map(means.drop(columns=q).sum(axis=1))) for q in means]
    assert_allclose(
        found.summary.loc[0, ["mean", "alpha"]].astype(float),
        [means.sum(axis=1).mean(), alpha(means)],
    )
    assert_allclose(found.items["item_rest"], rests)
    apart = irtlang.itanal(spec, ratings, facets=True).items
    assert_allclose(apart["mean"], ratings.groupby("rater")[list(means)].mean().to_numpy().ravel())
    assert list(apart["rater"]) == ["a"] * 6 + ["b"] * 6


@pytest.mark.parametrize(
    "model",
    [
        "dimension a ! items(q1 to q3); dimension b ! items(q3 to q6);",
        "id id ! per=rater; model item + rater + item*step;",
        "family nominal ! items(q1);",
    ],
)
def test_a_model_has_the_same_item_rest_correlations(model):
    data = with_gaps(polytomous_data()).assign(id=np.arange(500) // 2, rater=["a", "b"] * 250)
    spec = irtlang.check("items q1 to q6;" + model)
    bound, expected = bind(spec, read_table(data)), irtlang.itanal(spec, data).items
    for name, values in fitted_items(bound.schema, bound.encoded, bound.sample).items():
        assert_allclose(values, expected.drop_duplicates("item")[name])


def test_keyed_subtasks_have_their_own_rows_and_count_once():
    data = options()
    right = 1.0 * (data == "a")
    found = irtlang.itanal(ITEMS + "codes a, b, c, d; key a; combine c = q1 to q3;", data)
    items, rest = found.items.set_index("item"), right.iloc[:, 3:].sum(axis=1)
    assert list(items["part_of"].fillna("")[:5]) == ["", "c", "c", "c", ""]
    assert_allclose(
        items.loc["q2", ["p", "item_rest"]].astype(float), [right.q2.mean(), right.q2.corr(rest)]
    )
    assert_allclose(
        found.summary["alpha"], alpha(right.iloc[:, 3:].assign(c=right.sum(axis=1) - rest))
    )
    option = found.codes.set_index(["item", "code"]).loc["q2", "d"]
    assert option["distractor"]
    assert_allclose(option["point_biserial_rest"], rest.corr(1.0 * (data.q2 == "d")))
    assert_allclose(option["mean_ability"], right.sum(axis=1)[data.q2 == "d"].mean())


def test_a_miskey_is_flagged_with_the_likely_key_and_nothing_else_is():
    found = irtlang.itanal(ITEMS + "codes a, b, c, d; key a; key c ! items(q4);", options())
    flagged = found.items.dropna(subset="flag")
    assert flagged[["item", "key", "suggested_key"]].to_numpy().tolist() == [["q4", "c", "a"]]
    assert "q4: check the key: abler persons choose a, and the key is c." in str(found)


def test_a_weak_item_is_no_miskey_unless_a_distractor_clearly_beats_the_key():
    data = options()
    rest = (data.filter(regex="^q").drop(columns="q4") == "a").sum(axis=1)
    high = (rest.rank(method="first") > len(data) / 2).to_numpy()
    for chosen, codes in ((high, "aaaabbbbbbc"), (~high, "aaabbbbccccccc")):
        data.loc[chosen, "q4"] = np.resize(list(codes), chosen.sum())
    found = irtlang.itanal(ITEMS + "codes a, b, c, d; key a;", data)
    key, other = found.codes.query("item == 'q4'")["point_biserial_rest"][:2]
    assert 2 / len(data) ** 0.5 < other < key + 2 / len(data) ** 0.5 and key < other
    assert found.items["suggested_key"].isna().all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("spec", "data"),
    [
        ("items q1;", base_data()),
        (ITEMS, base_data().head(1)),
        (ITEMS, base_data() * 0 + 1),
        (ITEMS, base_data().assign(q1=np.nan, q2=1)),
        (ITEMS + "family nominal;", options()),
        (
            ITEMS + "constraint none; model item + g; regression x;",
            base_data().assign(g=1, x=np.nan),
        ),
    ],
)
def test_data_that_no_model_fits_are_still_described(spec, data):
    found = irtlang.itanal(spec, data)
    assert list(found.items["n"]) == list(data.count()[found.items["item"]])
    assert json.loads(found.to_json())["summary"][0]["n_items"] == found.items["mean"].count()
    assert "nan" not in str(found)
    assert len(irtlang.missing_responses(spec, data).persons) == len(data)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cut": 60}, "run from 0 to 10"),
        ({"cut": float("nan")}, "outside the totals"),
        ({"by": "sex"}, "there is no column `sex`"),
        ({"abilities": [1, 2]}, "each of the 500 persons"),
        ({"abilities": ["high"] * 500}, "each of the 500 persons"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(irtlang.Refusal, match=message):
        irtlang.itanal(ITEMS, base_data(), **arguments)


def test_the_command_saves_its_tables_and_spares_other_files(tmp_path):
    spec, data, out = tmp_path / "a.irt", tmp_path / "data.csv", tmp_path / "out"
    spec.write_text(ITEMS)
    base_data().to_csv(data, index=False)

    def run(*words):
        return CliRunner().invoke(main, ["itanal", str(spec), *map(str, words)])

    printed = run(data, "--cut", 5, "--out", out, "--json").stdout
    assert json.loads(printed) == json.loads((out / "itanal.json").read_text())
    assert_allclose(pd.read_csv(out / "items.csv")["p"], base_data().mean())
    assert "Alpha" in run(data, "--out", out).stdout
    assert not (out / "bands.csv").exists()
    assert "would be overwritten" in run(out / "scores.csv", "--out", out).stderr
    assert "not earlier results" in run(data, "--out", tmp_path).stderr
    script = f"""import sys; from irtlang.cli import main
main({["itanal", str(spec), str(data), "--out", str(out)]}, standalone_mode=False)
sys.exit("jax" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_missing_responses_by_reason_person_item_and_group():
    raw = with_gaps(with_gaps(base_data(), 0.1, 9, seed=2), 0.1)
    data = raw.assign(g=["a", "b"] * 250, w=np.arange(500) % 3)
    spec = ITEMS + 'missing 9 ! reason="omitted", wrong; weight w;'
    found, omitted = irtlang.missing_responses(spec, data, by="g"), raw == 9
    assert set(found.reasons) == {"omitted", "blank"}
    assert list(found.persons["omitted"]) == list(omitted.sum(axis=1))
    assert list(found.persons["valid"]) == list((raw < 9).sum(axis=1))
    assert list(found.persons["counted"]) == list(data.w > 0)
    own, weights = omitted[data.g == "b"], data.w[data.g == "b"]
    items = found.items.query("group == 'b' and reason == 'omitted'")
    assert items["scored_wrong"].all()
    assert list(items["count"]) == list(own[weights > 0].sum())
    assert_allclose(items["share"], np.average(own, 0, weights))
    assert_allclose(found.positions.query("group == 'b'")["omitted"], items["share"])
    summary = found.summary.set_index(["group", "reason"]).loc["b", "omitted"]
    assert_allclose(summary["mean_per_person"], np.average(own.sum(axis=1), weights=weights))
    assert_allclose(summary["persons_with_any"], np.average(own.any(axis=1), weights=weights))
    assert "omitted  wrong" in str(found)


def test_shares_of_missing_responses_leave_out_what_was_not_given():
    data = base_data().assign(form=["a", "b"] * 250)
    data.loc[data.form == "b", "q10"] = np.nan
    data.loc[:49:2, "q10"] = 9
    found = irtlang.missing_responses(ITEMS + "recode (9) (0); unreached 9 ! by=form;", data)
    last = found.positions.iloc[-1]
    assert list(last[["n", "not reached", "not given"]]) == [250, 0.1, 0.5]

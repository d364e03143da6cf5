"""`summarise`, against cases worked out by hand and plain loops over replicates and values."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats
from scipy.linalg import hadamard

import irtlang
from irtlang.cli import main
from tests.support import responses

PVS = [f"PV{k}MATH" for k in range(1, 6)]
REPLICATES = [f"W_FSTURWT{r}" for r in range(1, 17)]
CUTS, PERCENTILES = [450, 550], [10, 50, 75]


def sample(seed=0, country="A", fay=0.5, zones=12, size=15):
    """Two schools in each zone, with the names of a PISA file."""
    rng = np.random.default_rng(seed)
    school = np.repeat(np.arange(2 * zones), size)
    sex, weight = rng.choice(["f", "m"], len(school)), rng.uniform(5, 15, len(school))
    ability = 500 + 50 * rng.normal(size=2 * zones)[school] + 70 * rng.normal(size=len(school))
    data = pd.DataFrame({"CNT": country, "school": school, "sex": sex, "W_FSTUWT": weight})
    data[PVS] = (ability + 20 * (sex == "f"))[:, None] + 30 * rng.normal(size=(len(school), 5))
    signs = hadamard(16)[1 + school // 2] * (2 * (school % 2) - 1)[:, None]
    data[REPLICATES] = weight[:, None] * (1 + (1 - fay) * signs)
    return data


def statistics(x, w):
    mean = np.average(x, weights=w)
    percentiles = np.percentile(x, PERCENTILES, weights=w, method="inverted_cdf")
    shares = 100 * np.bincount(np.digitize(x, CUTS), w, 3) / w.sum()
    return np.array([mean, np.average((x - mean) ** 2, weights=w) ** 0.5, *percentiles, *shares])


def by_loops(data, replicates, factor, signs=None):
    """The estimate, and its sampling and imputation variance. `signs` gives a contrast of sexes."""
    parts = [(1, slice(None))] if signs is None else [(k, data["sex"] == s) for s, k in signs]

    def of(pv, w):
        return sum(k * statistics(data[pv][own].to_numpy(), np.asarray(w)[own]) for k, own in parts)

    full = np.array([of(pv, data["W_FSTUWT"]) for pv in PVS])
    each = [sum((of(pv, w) - x) ** 2 for w in np.transpose(replicates)) for pv, x in zip(PVS, full)]
    return full.mean(axis=0), factor * np.mean(each, axis=0), 1.2 * full.var(axis=0, ddof=1)


def summarised(*sources, **options):
    return irtlang.summarise(*sources, cuts=CUTS, percentiles=PERCENTILES, **options)


def assert_agrees(rows, expected, which=slice(None)):
    estimate, sampling, imputation = expected
    np.testing.assert_allclose(rows["estimate"], estimate, rtol=1e-10)
    total = (sampling + imputation)[which]
    np.testing.assert_allclose(rows["se"].to_numpy()[which], np.sqrt(total), rtol=1e-8)
    np.testing.assert_allclose(rows["sampling_share"].to_numpy()[which], sampling[which] / total)


def test_a_case_worked_by_hand():
    """Means 25 and 27. Each replicate mean is 2.5 or 7.5 off: (2.5² + 7.5²) / (2 × 0.5²) = 125."""
    data = pd.DataFrame({"pv1": [0, 20, 20, 60], "pv2": [2, 22, 22, 62], "weight": 2})
    data = data.assign(rep1=[3, 1, 3, 1], rep2=[3, 1, 1, 3])
    mean = irtlang.summarise(data).estimates.iloc[0]
    df = 128**2 / (125**2 / 2 + 3**2 / 1)  # the imputation variance is (1 + 1/2) × 2
    assert (mean["estimate"], mean["se"] ** 2, mean["df"]) == pytest.approx((26, 128, df))
    assert mean["upper"] == pytest.approx(26 + stats.t.ppf(0.975, df) * 128**0.5)
    assert mean["imputation_share"] == pytest.approx(3 / 128)


@pytest.mark.parametrize("fay", [0.5, 0.3, 0.0])
def test_half_samples_and_their_factor_are_recognised(fay):
    data = sample(fay=fay)
    expected = by_loops(data, data[REPLICATES].to_numpy(), 1 / (16 * (1 - fay) ** 2))
    assert_agrees(summarised(data).estimates, expected)
    renamed = data.rename(columns=lambda name: name.replace("W_FSTURWT", "z"))
    assert_agrees(summarised(renamed).estimates, expected)
    assert_agrees(summarised(renamed, replicates="z", fay=fay).estimates, expected)


def test_replicates_adjusted_for_non_response_keep_their_factor():
    data = sample()
    data[REPLICATES] *= np.random.default_rng(1).lognormal(0, 0.03, (len(data), 16))
    expected = by_loops(data, data[REPLICATES].to_numpy(), 1 / 4)
    renamed = data.rename(columns=lambda name: name.replace("W_FSTURWT", "rw"))
    assert_agrees(summarised(renamed).estimates, expected)


def jackknives(data):
    school, weight = data["school"].to_numpy()[:, None], data["W_FSTUWT"].to_numpy()[:, None]
    without = school != np.arange(24)
    paired = weight * np.where(school // 2 == np.arange(24) // 2, 2.0 * without, 1.0)
    return {
        "jk1": (weight * without * 24 / 23, 23 / 24),
        "jk2": (paired[:, ::2], 1.0),
        "both halves": (paired, 0.5),
    }


SMOOTH = [0, 1, 5, 6, 7]  # a jackknife takes the percentiles by Woodruff's method


@pytest.mark.parametrize("kind", ["jk1", "jk2", "both halves"])
def test_jackknife_columns_are_recognised(kind):
    data = sample().drop(columns=REPLICATES)
    replicates, factor = jackknives(data)[kind]
    columns = pd.DataFrame(replicates).add_prefix("SRWGT")
    found = summarised(pd.concat([data, columns], axis=1)).estimates
    assert_agrees(found, by_loops(data, replicates, factor), SMOOTH)


def test_jackknives_are_made_from_zones_or_clusters():
    data = sample().drop(columns=REPLICATES)
    made = jackknives(data)
    timss = data.assign(JKZONE=data["school"] // 2 + 1, JKREP=data["school"] % 2).rename(
        columns={"W_FSTUWT": "TOTWGT"} | {pv: f"BSMMAT0{k}" for k, pv in enumerate(PVS, 1)}
    )
    timss[[f"BSMIBM0{k}" for k in range(1, 6)]] = 3
    timss[["WGTFAC1", "WGTFAC2", "WGTADJ1", "WGTADJ2", "HOUWGT", "SENWGT"]] = 1.5
    assert_agrees(summarised(timss).estimates, by_loops(data, *made["both halves"]), SMOOTH)
    assert_agrees(summarised(data, zones="school").estimates, by_loops(data, *made["jk1"]), SMOOTH)


def test_independent_persons_have_the_errors_of_the_textbook():
    x = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)
    found = irtlang.summarise(pd.DataFrame({"pv1": x, "pv2": x}), percentiles=[50, 90], cuts=[1])
    share, density = stats.norm.cdf(1), stats.norm.pdf(stats.norm.ppf([0.5, 0.9]))
    expected = [1, 0.5**0.5, *([0.5, 0.3] / density), *[100 * (share * (1 - share)) ** 0.5] * 2]
    np.testing.assert_allclose(found.estimates["se"] * 20_000**0.5, expected, rtol=0.02)
    assert "ignore clustering" in found.cautions[0]


def test_weights_alone_give_the_variance_of_a_ratio():
    data = pd.DataFrame({"pv1": [0, 3, 6], "pv2": [0, 3, 6], "weight": [1, 2, 3]})
    mean = irtlang.summarise(data).estimates.iloc[0]
    assert (mean["estimate"], mean["se"] ** 2) == pytest.approx((4, 3 / 2 * (16 + 4 + 36) / 36))


def test_groups_share_replicates_and_countries_do_not():
    a, b = sample(0, "A"), sample(1, "B")
    both = pd.concat([b, a]).sample(frac=1, random_state=0)
    gaps = summarised(both, by="CNT", compare="sex").differences.query("CNT == 'A'")
    assert_agrees(gaps, by_loops(a, a[REPLICATES].to_numpy(), 1 / 4, [("m", 1), ("f", -1)]))
    first, second = (by_loops(own, own[REPLICATES].to_numpy(), 1 / 4) for own in (a, b))
    apart = first[0] - second[0], first[1] + second[1], first[2] + second[2]
    assert_agrees(summarised(both, compare="cnt=B").differences, apart)


def test_trends_take_the_link_error():
    a, b = sample(0), sample(1)
    found = summarised(a, b, cycles=[2021, 2024], link_error=4.0).differences
    first, second = (by_loops(own, own[REPLICATES].to_numpy(), 1 / 4) for own in (a, b))
    up, down = (
        np.mean([statistics(b[pv].to_numpy() + x, b["W_FSTUWT"]) for pv in PVS], axis=0)
        for x in (4, -4)
    )
    linking = ((up - down) / 2) ** 2
    np.testing.assert_allclose(linking[:5], [16, 0, 16, 16, 16], atol=1e-8)
    np.testing.assert_allclose(found["estimate"], second[0] - first[0])
    np.testing.assert_allclose(found["se"] ** 2, sum(first[1:]) + sum(second[1:]) + linking)
    stacked = pd.concat([a.assign(year=2021), b.assign(year=2024)])
    np.testing.assert_allclose(summarised(stacked, link_error=4.0).differences["se"], found["se"])
    without = summarised(stacked)
    assert without.differences.empty
    assert "link error" in without.cautions[0]


def test_missing_values_levels_and_lone_clusters():
    data = sample()
    data.loc[:9, PVS], data.loc[10:19, PVS], data.loc[20:29, "sex"] = 9997, np.nan, None
    found = irtlang.summarise(data, compare="sex")
    means = found.estimates.query("statistic == 'mean'").set_index("sex")
    assert (means["n"].sum(), means["n"]["missing"]) == (340, 10)
    assert np.isnan(means["se"]["missing"])  # they are all in one school
    assert set(found.differences["focal"]) == {"m"}


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (lambda d: d.drop(columns=PVS), {}, "no set of two or more plausible values"),
        (lambda d: d.assign(PV2MATH=d["PV2MATH"].shift()), {}, "only some of"),
        (lambda d: d.assign(W_FSTURWT3=d["W_FSTURWT3"].shift()), {}, "`W_FSTURWT3` is missing"),
        (lambda d: d.rename(columns={"W_FSTUWT": "stu_wgt"}), {}, "--weight stu_wgt"),
        (lambda d: d, {"weight": "none"}, "do not average to the weights"),
        (lambda d: d, {"values": "READ"}, "no domain `READ`"),
        (lambda d: d, {"by": "sx"}, "did you mean `sex`"),
        (lambda d: d, {"compare": "sex=x"}, "no level `x`"),
        (lambda d: d.assign(CNT=np.where(d["sex"] == "f", "a", "A")), {}, "one level or two"),
        (lambda d: d, {"cuts": [2, 1]}, "above the one before"),
        (lambda d: d, {"link_error": 2}, "1 link error for 1 cycle"),
        (lambda d: d.assign(cycle=d["sex"]), {"compare": "cycle"}, "without the link error"),
        (lambda d: d.drop(columns=REPLICATES), {"method": "fay"}, "no replicate weights"),
        (lambda d: d.drop(columns=REPLICATES).assign(JKZONE=1), {}, "--halves"),
    ],
)
def test_refusals(change, options, words):
    with pytest.raises(irtlang.Refusal, match=words):
        irtlang.summarise(change(sample()), **options)


def test_the_command_prints_and_saves(tmp_path):
    sample().to_csv(data := tmp_path / "pisa.csv", index=False)
    arguments = ["summarise", str(data), "--compare", "sex", "--cuts", "-2", "-1", "500"]
    printed = CliRunner().invoke(main, [*arguments, "--out", str(tmp_path / "out")]).stdout
    assert "MATH: differences by sex, in means" in printed
    as_json = CliRunner().invoke(main, [*arguments, "--json"]).stdout
    assert as_json == (tmp_path / "out/population.json").read_text()
    rows = json.loads(as_json, parse_constant=pytest.fail)["estimates"]
    saved = pd.read_csv(tmp_path / "out/estimates.csv")
    np.testing.assert_allclose(saved["estimate"], [row["estimate"] for row in rows])


def test_values_from_a_fit_keep_what_the_fit_does_not_know():
    """With six items, its own priors would halve the gap and the spread of the schools' means."""
    rng = np.random.default_rng(0)
    school, girl = np.repeat(np.arange(150), 40), rng.random(6000) < 0.5
    theta = 0.6 * rng.normal(size=150)[school] + np.where(girl, 0.4, -0.4)
    theta += np.where(girl, 0.5, 1.0) * rng.normal(size=6000)
    data = responses(rng, theta, np.linspace(-1, 1, 6)).assign(girl=girl, school=school)
    fit = irtlang.fit("items q1 to q6;", data)
    found = irtlang.summarise(fit, data, compare="girl", zones="school")
    gaps = found.differences.set_index("statistic")
    for name, statistic in (("mean", np.mean), ("sd", np.std)):
        truth = statistic(theta[girl]) - statistic(theta[~girl])
        assert gaps["estimate"][name] == pytest.approx(truth, abs=0.08)
    overall = irtlang.summarise(fit, data, zones="school").estimates.iloc[0]
    of_schools = pd.Series(theta).groupby(school).mean().sem()
    assert overall["se"] == pytest.approx(of_schools, rel=0.12)


def test_files_of_one_name_are_cycles_named_by_their_folders(tmp_path):
    paths = [tmp_path / year / "students.csv" for year in ("2018", "2022")]
    for seed, path in enumerate(paths):
        path.parent.mkdir()
        sample(seed).to_csv(path, index=False)
    trend = summarised(*paths, link_error=2).differences.iloc[0]
    assert (trend["reference"], trend["focal"]) == ("2018", "2022")


def test_points_are_not_compared_with_logits():
    logits = sample(1)
    logits[PVS] = (logits[PVS] - 500) / 100
    with pytest.raises(irtlang.Refusal, match="all cycles in score points"):
        summarised(sample(), logits, link_error=2)


def test_scores_keep_the_design_that_summarise_needs(tmp_path):
    design = sample(country="036").drop(columns=PVS)
    rng = np.random.default_rng(3)
    data = design.join(responses(rng, rng.normal(size=len(design)), [-1.0, -0.3, 0.3, 1.0]))
    data["id"] = [f"s{k}" for k in range(len(data))]
    fit = irtlang.fit("id id; items q1 to q4; select sex = f;", data)
    fit.save(tmp_path / "fit"), data.to_csv(tmp_path / "data.csv", index=False)
    paths = [str(tmp_path / name) for name in ("fit", "data.csv", "values.csv")]
    options = ["--plausible", "3", "--keep", "id", "cnt", "W_FST*", "--out", paths[2]]
    assert CliRunner().invoke(main, ["score", *paths[:2], *options]).exit_code == 0
    girls = data.query("sex == 'f'").reset_index(drop=True)
    drawn = irtlang.score(fit, data, plausible=3, keep=["cnt", "W_FST*"]).filter(regex="^pv")
    joined = girls.drop(columns="id").join(drawn)
    found, expected = (irtlang.summarise(x, by="CNT").estimates for x in (paths[2], joined))
    pd.testing.assert_frame_equal(found, expected)
    assert set(found["CNT"]) == {"036"}
    with pytest.raises(irtlang.Refusal, match="`eap` of their own"):
        irtlang.score(fit, data.assign(eap=1), keep="eap")


def test_long_data_keep_one_value_for_each_person():
    wide = responses(rng := np.random.default_rng(4), rng.normal(size=80), [-0.5, 0.0, 0.5])
    long = wide.rename_axis("pid").reset_index().melt("pid", var_name="task", value_name="mark")
    long["school"] = (long["pid"] // 10).where((long["task"] != "q1") & (long["pid"] > 0))
    fit = irtlang.fit("id pid; responses mark ! item=task;", long)
    kept = irtlang.score(fit, long, keep="school")["school"].astype(float)
    np.testing.assert_array_equal(kept, [np.nan, *np.arange(1, 80) // 10])


def test_a_group_that_never_met_a_domain_has_no_results_for_it():
    rng = np.random.default_rng(5)
    data = responses(rng, rng.normal(size=300), [-1.0, 0.0, 1.0] * 2).astype(float)
    data["form"] = np.repeat(["absent", "both", "first"], [20, 180, 100])
    data.loc[data["form"] != "both", ["q4", "q5", "q6"]] = np.nan
    data.loc[data["form"] == "absent", ["q1", "q2", "q3"]] = np.nan
    spec = "items q1 to q6; dimension a ! items(q1 to q3); dimension b ! items(q4 to q6);"
    fit = irtlang.fit(spec + "fix correlation[a,b] = 0.5;", data)
    found = irtlang.summarise(fit, data, by="form", plausible=2).estimates
    reported = set(zip(found["domain"], found["form"]))
    assert reported == {("a", "both"), ("a", "first"), ("b", "both")}

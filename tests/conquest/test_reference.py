"""`irtlang run` on real command files, against what ConQuest itself wrote."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import softmax

import irtlang
from tests.conquest_files import Show, lines_of, read_cases, read_equivalence, read_itanal
from tests.support import SHARED, needs_shared

pytestmark = [needs_shared, pytest.mark.slow]
CONQUEST = SHARED / "conquest"
CLOSE = 0.002 + 1e-9


def ran(folder, name, script="run.cqc", edit=lambda text: text):
    """Runs a copy, and gives the folder of ConQuest's results with the run."""
    shutil.copytree(CONQUEST / name, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    folder.chmod(0o755)
    (folder / script).write_text(edit((folder / script).read_text()))
    return CONQUEST / name / "expected", irtlang.run(folder / script, conquest_grid=True)


def figures(path):
    return pd.read_csv(path, index_col=0)["value"]


def assert_same_terms(ours, theirs):
    assert list(ours.terms) == list(theirs.terms)
    for a, b in zip(ours.terms.values(), theirs.terms.values()):
        labels = [*b.columns[: b.columns.get_loc("estimate")], "starred"]
        pd.testing.assert_frame_equal(a[labels], b[labels])
        assert_allclose(a[["estimate", "error"]], b[["estimate", "error"]], atol=CLOSE)
        assert_allclose(a["infit"], b["infit"], atol=0.04 + 1e-9)
        assert_allclose(a[["outfit_low", "outfit_high"]], b[["outfit_low", "outfit_high"]])


@pytest.mark.parametrize("name", ["ex2", "ex2b-2", "ex4a", "ex6a"])
def test_the_reader_reads_every_layout_of_conquests(name):
    found = Show.read(CONQUEST / "layouts" / f"{name}.shw")
    for term, table in found.terms.items():
        if "*" not in term and term != "step" and name != "ex6a":
            assert table["estimate"].sum() == pytest.approx(0, abs=0.003)
        assert table["starred"].any()
    if name == "ex4a":
        assert found.by_gin("Thresholds")["1.1.1.2"][0] == -1.976
    elif name != "ex6a":
        assert found.variances[0] == pytest.approx(2.16, abs=0.005)
        assert found.regression["CONSTANT"][0, 0] == pytest.approx(0.95, abs=0.03)
    items, codes, _ = read_itanal(CONQUEST / "layouts" / "item_rest_corr_version.itn")
    assert codes["count"].sum() == items["n"].item() == 5704


def test_keyed_rasch(tmp_path):
    expected, _ = ran(tmp_path, "keyed_rasch")
    ours, theirs = Show.read(tmp_path / "out.shw"), Show.read(expected / "ex1.shw")
    assert list(ours.sections) == list(theirs.sections)
    assert ours.deviance == pytest.approx(theirs.deviance, abs=0.01)
    for line in ("Estimation method was", "Constraint was", "Sample size", "key 1 scored as 1"):
        assert ours.summary[line] == theirs.summary[line]
    assert ours.summary["Total number of estimated parameters"] == "10"
    assert_same_terms(ours, theirs)
    below = (re.findall(r"\d+\.?\d*", x.terms["item"].attrs["below"]) for x in (ours, theirs))
    assert_allclose(*(np.array(numbers, float) for numbers in below), rtol=0.002)
    assert_allclose(ours.regression["CONSTANT"], theirs.regression["CONSTANT"], atol=CLOSE)
    assert_allclose(ours.variances, theirs.variances, atol=CLOSE)
    assert ours.variance_error == pytest.approx(theirs.variance_error, abs=CLOSE)
    assert_allclose(ours.reliabilities, theirs.reliabilities, atol=0.01)

    a, b = read_itanal(tmp_path / "out.itn"), read_itanal(expected / "ex1.itn")
    exact = ["item", "name", "n", "item_rest"]
    pd.testing.assert_frame_equal(a[0][exact], b[0][exact])
    assert_allclose(a[0]["deltas"].sum(), b[0]["deltas"].sum(), atol=0.011)
    assert_allclose(a[0]["thresholds"].sum(), b[0]["thresholds"].sum(), atol=0.011)
    pd.testing.assert_frame_equal(a[1].iloc[:, :-2], b[1].iloc[:, :-2])
    assert (abs(a[1]["mean"] - b[1]["mean"]) < 5 / np.sqrt(b[1]["count"])).all()
    assert a[2] == b[2]

    for kind in ("mle", "wle"):
        tables = (tmp_path / f"out_{kind}.eqv", expected / f"ex1_{kind}.eqv")
        assert_allclose(*map(read_equivalence, tables), atol=CLOSE)
    a, b = lines_of(tmp_path / "out.pv"), lines_of(expected / "ex1_05.pv")
    assert list(map(len, a)) == list(map(len, b)) and a[::8] == b[::8]
    assert np.abs(np.array(a[6::8], float) - np.array(b[6::8], float)).mean() < 0.05


def assert_same_cases(stem, expected):
    cases = pd.read_csv(expected, dtype={"pid": str}).query("max > 0")
    for estimator in ("wle", "mle"):
        found = read_cases(stem.with_suffix(f".{estimator}")).dropna()
        assert list(found.index) == list(cases["pid"].str.strip())
        wanted = cases[["score", "max", estimator, f"{estimator}_se"]]
        assert_allclose(found.iloc[:, 1:], wanted, atol=CLOSE)


def test_2pl_cases_at_conquests_parameters(tmp_path):
    items = pd.read_csv(CONQUEST / "rasch_2pl_v5" / "expected" / "2pl_items.csv")
    for column in ("xsi", "tau"):
        items[["item", column]].to_csv(tmp_path / column, sep=" ", header=False, index=False)

    def anchored(text):
        text = text.replace("rasch, ", "").replace(
            "itanal >> %kind%.itn", "show cases ! estimates=mle >> %kind%.mle"
        )
        return f"import anchor_parameters << xsi; import anchor_tau << tau; {text}"

    expected, _ = ran(tmp_path, "rasch_2pl_v5", edit=anchored)
    assert_same_cases(tmp_path / "scoresfree", expected / "2pl_cases.csv")


def test_rasch_and_2pl(tmp_path):
    more = "show cases ! estimates=mle >> %kind%.mle; show ! filetype=csv >> %kind%.csv; reset;"
    expected, run = ran(tmp_path, "rasch_2pl_v5", edit=lambda text: text.replace("reset;", more))
    assert [fit.n_parameters for fit in run.fits] == [13, 24]
    for kind, name in (("rasch", "rasch"), ("scoresfree", "2pl")):
        ours, summary = (
            Show.read(tmp_path / f"{kind}.shw"),
            figures(expected / f"{name}_summary.csv"),
        )
        items, table = pd.read_csv(expected / f"{name}_items.csv"), ours.terms["item"]
        assert ours.deviance == pytest.approx(summary["deviance"], abs=0.01)
        assert_allclose(table[["estimate", "error"]], items[["xsi", "xsi_quick_se"]], atol=CLOSE)
        assert_allclose(table["infit"], items["WeightedMNSQ"], atol=0.04)
        tables = dict(list(pd.read_csv(tmp_path / f"{kind}.csv").groupby("Table")))
        assert_allclose(
            tables["Reliability"][["MLE", "WLE"]], [summary[["rel_mle", "rel_wle"]]], atol=CLOSE
        )
        if kind == "rasch":
            wanted = [summary[["variance", "variance_quick_se"]]]
            assert_allclose(tables["Covariance"][["Estimate", "Error"]], wanted, atol=CLOSE)
        else:
            assert_allclose(tables["Scores"]["Error"], items["tau_quick_se"], atol=CLOSE)
            # ConQuest stopped early: plain EM, continued from its estimates, takes the steepest
            # slope from 1.997828 to 2.001737.
            assert_allclose(tables["Scores"]["Tau"], [2.001737, *items["tau"][1:]], atol=CLOSE)
    assert_same_cases(tmp_path / "rasch", expected / "rasch_cases.csv")

    items, _, closing = read_itanal(tmp_path / "rasch.itn")
    rests = pd.read_csv(expected / "rasch_itan_itemstats.csv")["item-rest"]
    assert_allclose(items["item_rest"], rests, atol=0.005)
    totals = pd.read_csv(expected / "rasch_itan_summarystats.csv").iloc[0, 1:]
    assert_allclose(list(closing["All Students"].values()), totals, atol=0.005)


@pytest.mark.parametrize("name", ["rating_scale", "partial_credit"])
def test_raters(tmp_path, name):
    expected, _ = ran(tmp_path, "raters", f"{name}.cqc")
    wanted, ours = figures(expected / f"{name}.csv"), Show.read(tmp_path / f"{name}.shw")
    assert ours.deviance == pytest.approx(wanted["deviance"], abs=1e-4)
    assert int(ours.summary["Total number of estimated parameters"]) == wanted["parameters"]
    exported = pd.read_csv(tmp_path / f"{name}_parameters.csv")
    assert_allclose(exported["Estimate"], wanted.iloc[3 : 3 + len(exported)], atol=1e-4)
    regression = [ours.regression[x][0, 0] for x in ("CONSTANT", "x")]
    assert_allclose(regression, wanted[["constant", "X"]], atol=CLOSE)


def test_generalised_partial_credit(tmp_path):
    expected, _ = ran(tmp_path, "gpcm_regression", edit=lambda text: f"{text}export tau >> t.tau;")
    wanted, ours = figures(expected / "figures.csv"), Show.read(tmp_path / "out.shw")
    assert ours.deviance == pytest.approx(wanted["deviance"], abs=1e-4)
    assert ours.regression["x"][0, 0] == pytest.approx(wanted["X"], abs=CLOSE)
    assert_allclose(np.loadtxt(tmp_path / "t.tau", usecols=1), wanted.iloc[-5:], atol=1e-4)


def test_three_dimensions_have_conquests_numbering(tmp_path):
    expected, run = ran(tmp_path, "three_dimensions")
    assert any("too coarse" in notice for notice in run.notices)
    ours, theirs = Show.read(tmp_path / "out.shw"), Show.read(expected / "pcm1_3d.shw")
    assert ours.deviance == pytest.approx(theirs.deviance - 1182.836, abs=0.5)
    for line in ("Estimation method was", "Total number of estimated parameters"):
        assert ours.summary[line] == theirs.summary[line]
    for a, b in zip(ours.terms.values(), theirs.terms.values(), strict=True):
        assert_allclose(a["estimate"], b["estimate"], atol=0.03)
        assert_allclose(a["error"], b["error"], atol=0.005)
        assert abs(a["infit"] - b["infit"]).mean() < 0.02  # ConQuest's are from random draws
    assert_allclose(ours.matrix, theirs.matrix, atol=0.06)
    assert_allclose(ours.regression["notey"], theirs.regression["notey"], atol=0.01)
    for kind, same in (("prm", slice(10)), ("reg", slice(22)), ("cov", slice(22))):
        a, b = lines_of(tmp_path / f"out.{kind}"), lines_of(expected / f"pcm1_3d.{kind}")
        assert [line[same] for line in a] == [line[same] for line in b]
    labels = [line[20:].replace("category", "step") for line in lines_of(tmp_path / "out.prm")]
    assert labels == [line[20:] for line in lines_of(expected / "pcm1_3d.prm")]


def third_wle(xsi, score):
    items = [(1, xsi[26 + i], [xsi[41 + i]]) for i in range(4)] + [(0.6, xsi[30], xsi[45:47])]

    def equation(theta):
        sums = np.zeros(3)
        for weight, location, steps in items:
            x = weight * np.arange(len(steps) + 2)
            p = softmax(x * (theta - location) - [0, *np.cumsum(steps), 0])
            sums += p @ x, p @ (x - p @ x) ** 2, p @ (x - p @ x) ** 3
        return score - sums[0] + sums[2] / (2 * sums[1])

    return brentq(equation, -5, 5)


def anchored_at_conquests(text):
    kinds = {"parameters": "prm", "reg_coefficients": "reg", "covariance": "cov"}
    return "".join(f"import anchor_{k} << expected/pcm1_3d.{x};" for k, x in kinds.items()) + text


def test_three_dimensions_at_conquests_parameters(tmp_path):
    after = "equivalence wle >> out.equ; show >> out.shw;"
    expected, _ = ran(
        tmp_path,
        "three_dimensions",
        edit=lambda text: anchored_at_conquests(text).replace("stderr=quick", "fit=no") + after,
    )
    ours, theirs = Show.read(tmp_path / "out.shw"), Show.read(expected / "pcm1_3d.shw")
    assert ours.deviance == pytest.approx(15919.63, abs=0.01)
    assert ours.terms["item"]["starred"].all() and ours.terms["item"]["error"].isna().all()
    assert_allclose(ours.reliabilities[:, :2], theirs.reliabilities[:, :2], atol=CLOSE)
    a, b = read_cases(tmp_path / "out.wle"), read_cases(expected / "pcm1_3d.wle")
    # ConQuest's errors in this file are rough: 0.80867 where its equivalence table has 0.81099.
    # It also stops short at high scores on the third dimension, and gives 9.8 three different
    # WLEs. There, Warm's equation is the judge.
    xsi, high = np.loadtxt(expected / "pcm1_3d.prm", usecols=1), b[6] > 8.5
    b.loc[high, 12] = b[6][high].map({x: third_wle(xsi, x) for x in b[6][high].unique()})
    errors = [9, 11, 13]
    assert_allclose(a[errors], b[errors], rtol=0.02)
    pd.testing.assert_frame_equal(*(x.drop(columns=errors) for x in (a, b)), atol=CLOSE, rtol=0)
    assert len(lines_of(tmp_path / "out.wle")[0]) == len(lines_of(expected / "pcm1_3d.wle")[0])
    tables = map(read_equivalence, (tmp_path / "out.equ", expected / "pcm1_3d.equ"))
    for a, b in zip(*tables, strict=True):
        assert_allclose(a, b, atol=CLOSE)

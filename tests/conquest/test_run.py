"""`irtlang run` on simulated data. Its files are judged by the formulas that define them."""

import os
import zipfile

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import logsumexp, softmax

import irtlang
from irtlang.cli import main
from irtlang.conquest.run import run as running
from tests.conquest_files import Show, lines_of, read_cases, read_equivalence, read_itanal
from tests.support import dense_posterior, exponents, responses

pytestmark = pytest.mark.slow

DEFINITIONS = """
title =A test; data a.dat; format pid 1-4 sex 6 age 8-12 responses 14-21; codes 0,1,2;
labels 1 "=SUM(A1)" ! item; labels 2 "a long name of an item" ! item; labels 1 girls ! sex;
"""
MODEL = f"{DEFINITIONS} set constraints=cases; model item + item*step;"
REPORTS = """
show ! tables=1:2:3:4:5:6:7:8:9 >> {0}.shw; show cases ! estimates=wle, pfit=yes >> {0}.wle;
show cases ! estimates=mle >> {0}.mle; show cases ! estimates=eap >> {0}.eap;
show cases ! estimates=latent >> {0}.pv; show residuals >> {0}.res;
itanal ! estimates=wle, group=sex >> {0}.itn; equivalence mle >> {0}.equ;
descriptives ! estimates=wle, group=sex >> {0}.dsc; fit >> {0}.fit; show ! tables=3 >> {0}.rel;
export parameters >> {0}.prm; export designmatrix >> {0}.des; export history >> {0}.his;
"""


def simulated():
    rng = np.random.default_rng(3)
    sex, age = rng.integers(1, 3, 400), rng.normal(size=400).round(2)
    thresholds = [[x] for x in np.linspace(-1, 1, 5)] + [[-1, 0], [0.2, -0.4], [0, 1]]
    data = responses(rng, 0.4 * age + 1.2 * rng.normal(size=400), thresholds)
    data.iloc[0], data.iloc[1], data.iloc[2], data.iloc[3, :4] = 0, data.max(), np.nan, np.nan
    return data.assign(sex=sex, age=age)


DATA = simulated()
ITEMS = DATA.filter(like="q")


def run(folder, script, **options):
    codes = ITEMS.map(lambda x: "." if np.isnan(x) else f"{x:.0f}").sum(axis=1)
    rows = zip(range(1001, 2000), DATA["sex"], DATA["age"], codes)
    (folder / "a.dat").write_text("".join("{} {} {:5.2f} {}\n".format(*row) for row in rows))
    (folder / "a.cqc").write_text(script)
    return irtlang.run(folder / "a.cqc", **options)


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    """The folder of one full run, the run, and each item's deltas and the variance."""
    folder = tmp_path_factory.mktemp("run")
    script = f"{MODEL} group sex; estimate ! stderr=quick; put >> a.cqs; {REPORTS.format('a')}"
    result = run(folder, script)
    values = result.fits[0].values
    steps = [
        [v for name, v in values.items() if f"step[{x}," in name] or [0] for x in names(result)
    ]
    deltas = [values[f"item[{x}]"] + np.array(own) for x, own in zip(names(result), steps)]
    return folder, result, deltas, values["variance"]


def names(result):
    return list(result.fits[0].items["item"])


def moments(theta, deltas):
    """The mean, variance and third central moment of an item's score."""
    p, k = softmax(exponents(theta, deltas), axis=-1), np.arange(len(deltas) + 1)
    off = k - (p @ k)[..., None]
    return np.array([p @ k, (p * off**2).sum(axis=-1), (p * off**3).sum(axis=-1)])


def solved(score, deltas, warm):
    def equation(theta):
        mean, variance, third = sum(moments(theta, own) for own in deltas)
        return score - mean + warm * third / (2 * variance)

    theta = brentq(equation, -15, 15)
    return theta, sum(moments(theta, own) for own in deltas)[1] ** -0.5


def test_the_parameter_tables(done):
    folder, result, deltas, variance = done
    shown, answered = Show.read(folder / "a.shw"), ITEMS.dropna(how="all")
    assert shown.deviance == pytest.approx(
        dense_posterior(answered, deltas, sd=variance**0.5)[0], abs=0.005
    )
    assert shown.summary["Sample size"] == "400" and shown.summary["Constraint was"] == "CASES"
    items, steps = shown.terms["item"], shown.terms["item*step"]
    assert list(items["item"][:3]) == ["=SUM(A1)", "a long name..", "3"]
    assert_allclose(items["estimate"], [own.mean() for own in deltas], atol=5e-4)
    assert list(steps["starred"]) == [False, False, True] * 3
    assert any("understate" in notice for notice in result.notices)

    theta = np.linspace(-8, 8, 401) * variance**0.5
    joint = np.tile(-(theta**2) / (2 * variance), (len(answered), 1))
    for column, own in zip(answered, deltas):
        logits = exponents(theta, own)
        table = np.vstack([(logits - logsumexp(logits, 1, keepdims=True)).T, 0 * theta])
        joint += table[answered[column].fillna(-1).astype(int)]
    for (_, row), column, own in zip(items.iterrows(), answered, deltas):
        x = answered[column].to_numpy()
        posterior, (mean, spread, _) = softmax(joint, 1)[~np.isnan(x)], moments(theta, own)
        squares = posterior * (x[~np.isnan(x), None] - mean) ** 2
        assert row["error"] == pytest.approx((posterior @ spread).sum() ** -0.5, abs=6e-4)
        assert row["infit"] == pytest.approx(squares.sum() / (posterior @ spread).sum(), abs=0.006)
        outfit, q = (squares / spread).sum(axis=1).mean(), np.sqrt(2 / len(posterior))
        assert row["outfit_t"] == pytest.approx((outfit ** (1 / 3) - 1) * 3 / q + q / 3, abs=0.06)

    assert_allclose(
        [x for x, _ in shown.by_gin("Item Parameters").values()], np.hstack(deltas), atol=5e-4
    )
    threshold, labels = shown.by_gin("Thresholds")["7.2"]
    assert labels == ["item", "7", "7"]
    assert softmax(exponents(threshold, deltas[6]))[2] == pytest.approx(0.5, abs=1e-3)


def test_case_estimates_and_their_reliability(done):
    folder, _, deltas, variance = done
    wle, mle, eap = (read_cases(folder / f"a.{kind}") for kind in ("wle", "mle", "eap"))
    for case in (0, 1, 3, 4, 5):
        own = [each for each, x in zip(deltas, ITEMS.iloc[case]) if not np.isnan(x)]
        score, most = ITEMS.iloc[case].sum(), sum(map(len, own))
        wanted = [case + 1, score, most, *solved(score, own, True)]
        assert_allclose(wle.iloc[case, :5], wanted, atol=1e-4)
        assert_allclose(
            mle.iloc[case, 3:], solved(np.clip(score, 0.3, most - 0.3), own, 0), atol=1e-4
        )
    assert wle.iloc[2, 3:].isna().all()
    _, mean, sd = dense_posterior(ITEMS, deltas, sd=variance**0.5)
    assert_allclose(eap.iloc[:, 1:], np.transpose([mean, sd, 1 - sd**2 / variance]), atol=1e-4)
    table = [[x, *solved(x, deltas, False)] for x in (0.3, *range(1, 11), 10.7)]
    assert_allclose(read_equivalence(folder / "a.equ")[0], table, atol=1e-4)

    wanted = [1 - (x[5] ** 2).mean() / x[4].var() for x in (mle, wle)]
    wanted.append(np.delete(mean, 2).var(ddof=1) / variance)
    assert_allclose(Show.read(folder / "a.rel").reliabilities, [wanted], atol=6e-4)
    assert np.isnan(Show.read(folder / "a.shw").reliabilities[0, :2]).all()

    lines = lines_of(folder / "a.pv")[:-1]
    draws = np.array([[line[12:] for line in lines[k::8]] for k in range(1, 6)], float)
    assert lines[8] == "    2  1002" and ((draws - mean) / sd).std() == pytest.approx(1, abs=0.06)
    residuals = np.loadtxt(folder / "a.res")
    assert len(residuals) == ITEMS.notna().sum().sum()
    expected = moments(wle.iloc[-1][4], deltas[-1])[0]
    assert_allclose(residuals[-1, :5], [400, 1400, 8, ITEMS.iloc[-1, -1], expected], atol=1e-4)


def test_reports_by_group(done):
    folder, *_ = done
    items, codes, closing = read_itanal(folder / "a.itn")
    assert list(closing) == ["All Students", "sex 1 (girls)", "sex 2"]
    wle = read_cases(folder / "a.wle")[4].to_numpy()
    for group, members in zip(list(closing)[1:], (DATA["sex"] == 1, DATA["sex"] == 2)):
        own, rows = ITEMS[members], codes[(codes["group"] == group) & (codes["item"] == 6)]
        assert list(rows["count"]) == list(own["q6"].value_counts().sort_index())
        assert_allclose(rows["mean"], pd.Series(wle)[members].groupby(own["q6"]).mean(), atol=0.006)
        rest = own["q6"].corr(own.sum(axis=1) - own["q6"])
        assert items.query("group == @group")["item_rest"].iloc[5] == pytest.approx(rest, abs=0.01)
        lines = lines_of(folder / "a.dsc")
        n, mean, sd, _ = map(float, lines[lines.index(f"Group: {group}") + 6].split()[2:])
        values = pd.Series(wle[members]).dropna()
        assert_allclose([n, mean, sd], [len(values), values.mean(), values.std()], atol=1e-4)


def test_get_gives_the_same_reports_without_the_data_or_a_fit(done, tmp_path, monkeypatch):
    monkeypatch.setattr(running, "solve", None)
    (tmp_path / "a.cqs").write_bytes((done[0] / "a.cqs").read_bytes())
    (tmp_path / "b.cqc").write_text(f"get << a.cqs; {REPORTS.format('a')}")
    result = irtlang.run(tmp_path / "b.cqc")
    assert len(result.files) == 14 and not result.fits
    for kind in ("wle", "mle", "prm", "des", "his"):
        assert lines_of(tmp_path / f"a.{kind}") == lines_of(done[0] / f"a.{kind}")
    ours, first = (Show.read(folder / "a.shw") for folder in (tmp_path, done[0]))
    assert ours.summary == first.summary
    pd.testing.assert_frame_equal(ours.terms["item*step"], first.terms["item*step"], atol=0.011)


@pytest.mark.parametrize("filetype", ["text", "csv"])
def test_exports_anchor_a_later_analysis(tmp_path, filetype):
    kinds = "parameters", "reg_coefficients", "covariance", "tau"
    model = (
        f"{DEFINITIONS} set constraints=cases; regression age; model item+item*step ! scoresfree;"
    )
    exports = "".join(f"export {x} ! filetype={filetype} >> {x}.out;" for x in kinds)
    imports = "".join(f"import anchor_{x} << {x}.out;" for x in kinds)
    script = f"{model} estimate; {exports} export itemscores ! filetype=csv >> scores.csv; reset;"
    first, second = run(tmp_path, f"{script} {model} {imports} estimate; show >> b.shw;").fits
    assert (first.n_parameters, second.n_parameters) == (20, 0)
    assert second.deviance == pytest.approx(first.deviance, abs=0.005)
    assert Show.read(tmp_path / "b.shw").terms["item"]["starred"].all()
    slope = first.parameters.query("name.str.startswith('slope')")["estimate"].iloc[-1]
    assert_allclose(
        pd.read_csv(tmp_path / "scores.csv")["Score"][-3:], [0, slope, 2 * slope], atol=1e-5
    )


def test_an_exported_design_gives_the_same_model(done, tmp_path):
    (tmp_path / "a.des").write_bytes((done[0] / "a.des").read_bytes())
    run(tmp_path, f"{MODEL} import designmatrix << a.des; estimate ! stderr=quick; show >> b.shw;")
    ours, first = Show.read(tmp_path / "b.shw"), Show.read(done[0] / "a.shw")
    assert ours.deviance == pytest.approx(first.deviance, abs=0.005)
    free = pd.concat(first.terms.values()).query("~starred").dropna(subset="estimate")
    assert list(ours.terms["parameter"]["parameter"]) == [f"Parameter {k}" for k in range(1, 12)]
    columns = ["estimate", "error"]
    assert_allclose(ours.terms["parameter"][columns], free[columns], atol=0.0011)


def test_a_negative_term_and_the_errors_of_constrained_levels(tmp_path):
    script = f"{DEFINITIONS} recode (2) (1); model item - sex + item*sex; estimate ! stderr=%s%;"
    result = run(tmp_path, f"dofor s=quick,empirical,none; {script} show >> %s%.shw; reset; enddo;")
    quick, empirical, none = (Show.read(path).terms for path in result.files)
    assert list(quick) == ["item", "(-)sex", "item*sex"]
    assert list(quick["item*sex"]["starred"]) == [False] * 7 + [True] * 9
    errors = quick["item"]["error"]
    assert errors.iloc[-1] == pytest.approx(np.hypot.reduce(errors[:-1]), abs=0.002)
    wanted = result.fits[1].parameters.query("name.str.startswith('item[')")["se"]
    assert_allclose(empirical["item"]["error"], wanted, atol=5e-4)
    assert "Not Applicable" in quick["(-)sex"].attrs["below"] and none["item"]["error"].isna().all()


def test_other_file_types_and_pictures(done, tmp_path):
    (tmp_path / "a.cqs").write_bytes((done[0] / "a.cqs").read_bytes())
    kinds = ["icc", "mcc", "ccc", "expected", "iinfo"]
    script = "get << a.cqs; show ! filetype=xlsx >> a.xlsx; itanal ! filetype=spss >> i.sav;"
    script += "".join(
        f"show cases ! estimates=wle, filetype={x} >> a.{x};" for x in ("csv", "spss")
    )
    script += "".join(f"plot {kind} ! gins=6, group=sex >> plots/p_;" for kind in kinds)
    script += "plot tcc >> plots/; plot tinfo >> plots/; plot wrightmap; itanal ! format=summary;"
    result = run(tmp_path, script)
    wle = read_cases(done[0] / "a.wle")[4]
    for table in (pd.read_csv(tmp_path / "a.csv"), pyreadstat.read_sav(tmp_path / "a.spss")[0]):
        assert_allclose(table["WLE_1"], wle, atol=1e-5)
    with zipfile.ZipFile(tmp_path / "a.xlsx") as book:
        assert b"=SUM(A1)" in book.read("xl/sharedStrings.xml")
        assert not any(b"<f>" in book.read(name) for name in book.namelist())
    pictures = [path for path in result.files if path.suffix == ".png"]
    wanted = [*(f"p_{kind}6" for kind in kinds), "tcc1", "tinfo1", "a_wrightmap1"]
    assert [path.stem for path in pictures] == wanted
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in pictures)
    assert "item:1 (=SUM(A1))" in result.screen


@pytest.mark.parametrize(
    ("last", "problem"),
    [
        ("show >> a.dat;", "is an input"),
        ("show >> A.CQC;", "is an input"),
        ("show >> link.dat;", "is an input"),
        ("show >> b.dat; data b.dat; estimate;", "is an input"),
        ("import init_parameters << b.prm; estimate; show >> b.prm;", "is an input"),
        ("import init_parameters << b.prm; estimate; export covariance >> b.prm;", "is an input"),
        ("import anchor_parameters << b.prm; estimate; export par >> b.prm;", "anchor every value"),
        ("show >> a.dat/a.shw;", "is a file"),
        ("show >> folder.shw;", "is a folder"),
        ("data absent.dat; estimate;", "no file `absent.dat`"),
        ("import anchor_parameters << c.prm; estimate; export parameters >> c.prm;", "no file"),
        ("export par >> c.prm; model item; import anchor_parameters << c.prm; estimate;", "9"),
        ("get << b.prm;", "system file"),
        ("plot icc ! gins=9 >> p;", "no generalised item 9"),
        ("score (0,1,2) (0,1,2) (0,1,2) ! item(1); score (0,1,2) (0,1,2) () ! item(2-4);"
         "score (0,1,2) () (0,1,2) ! item(5-8); estimate; equivalence wle;", "several dimensions"),
        ("estimate ! method=quadrature, nodes=2000000;", "2,000,000 nodes"),
    ],
)  # fmt: skip
def test_what_can_be_refused_is_refused_before_any_fit(tmp_path, monkeypatch, last, problem):
    monkeypatch.setattr(running, "solve", None)
    (tmp_path / "folder.shw").mkdir()
    (tmp_path / "b.prm").write_text("1 0.5\n")
    os.symlink("a.dat", tmp_path / "link.dat")
    with pytest.raises(irtlang.Refusal, match=problem) as refused:
        run(tmp_path, f"{MODEL} estimate; show >> first.shw; {last}", conquest_grid=True)
    assert "a.cqc:" in str(refused.value) and not (tmp_path / "first.shw").exists()


def test_the_grid_is_checked_and_can_be_used(done, tmp_path):
    assert not any(
        "grid" in notice for notice in run(tmp_path, f"{MODEL} estimate ! nodes=40;").notices
    )
    script = f"{MODEL} estimate ! nodes=5; show >> a.shw;"
    accurate, coarse = run(tmp_path, script), run(tmp_path, script, conquest_grid=True)
    assert accurate.fits[0].deviance == done[1].fits[0].deviance
    assert any("would change the deviance" in notice for notice in accurate.notices)
    shown = Show.read(tmp_path / "a.shw")
    assert shown.summary["Estimation method was"] == "Gauss-Hermite Quadrature with 5 nodes"
    assert abs(coarse.fits[0].deviance - accurate.fits[0].deviance) > 1
    huge = run(tmp_path, f"{MODEL} estimate ! method=quadrature, nodes=500000;")
    assert any("not checked" in notice for notice in huge.notices)


def test_the_commands(tmp_path, monkeypatch):
    run(tmp_path, f"{MODEL}")
    (tmp_path / "a.cqc").write_text(f"{MODEL} estimate; show ! tables=1; itanal >> a.itn;")
    (tmp_path / "a.itn").write_text("earlier")
    monkeypatch.chdir(tmp_path)
    ran = CliRunner().invoke(main, ["run", "a.cqc"])
    assert ran.exit_code == 0 and "Final Deviance" in ran.stdout and "wrote a.itn" in ran.stderr
    assert len(read_itanal(tmp_path / "a.itn")[0]) == 8
    ported = CliRunner().invoke(main, ["port", "a.cqc"])
    assert ported.exit_code == 0 and "items" in ported.stdout
    assert CliRunner().invoke(main, ["run", "absent.cqc"]).exit_code == 1

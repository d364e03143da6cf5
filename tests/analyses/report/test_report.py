"""`irtlang report`: what it flags, what it writes, and what it refuses."""

import base64
import hashlib
import json
import re
import threading
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from threadpoolctl import threadpool_info

import irtlang
from irtlang.analyses.calibration import fit as fitting
from irtlang.cli import main
from tests.support import ROOT, base_data, responses, two_groups

pytestmark = pytest.mark.slow

PANEL = ROOT / "specs/panel"
VARIABLES = ["sex", "books", "migration", "school", "age", "position"]
SMALL = "items q1 to q10;"


def run(*arguments):
    return CliRunner().invoke(main, ["report", *map(str, arguments)], catch_exceptions=False)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def panel(tmp_path_factory):
    out = tmp_path_factory.mktemp("panel") / "report"
    spec, data, rival = (PANEL / name for name in ("scaling.irt", "data.csv", "applications.irt"))
    return irtlang.report(spec, data, out, dif=VARIABLES, against=rival), out


@pytest.fixture
def small(tmp_path):
    """The arguments of a quick report. `g` has two levels, and `same` one."""
    base_data().assign(g=["a", "b"] * 250, same="x").to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "spec.irt").write_text(SMALL)
    return tmp_path / "spec.irt", tmp_path / "data.csv", "--out", tmp_path / "out"


def test_the_planted_faults_are_flagged_and_few_others(panel):
    report, _ = panel
    flags = report.flags.query("check != 'correlation'")
    miskeyed = flags.query("item == 'i7' and level >= 2")
    assert {"infit", "item_rest", "distractor"} <= set(miskeyed["check"])
    assert miskeyed.query("check == 'distractor'")["where"].tolist() == ["4"]  # the true key
    dif = flags.query("check == 'dif' and item != 'i7'")
    assert dif[["item", "where"]].to_numpy().tolist() == [["i12", "sex (harder for f than m)"]]
    assert dif["value"].item() == pytest.approx(0.8, abs=0.2)  # three standard errors
    assert flags.query("check == 'q3'")[["item", "other"]].to_numpy().tolist() == [["i21", "i22"]]
    others = flags[~flags["item"].isin(["i7", "i12", "i21"])]
    assert others["item"].nunique() <= 3 and (others["level"] == 1).all()
    assert " ".join(str(report).split()).count("slope and the levels' abilities may account") == 1
    words = f"i12: DIF in logits of {dif['value'].item():.2f} by sex (harder for f than m)."
    assert words in str(report)
    assert (
        "i7: check the key: abler persons choose 4" in str(report).split("Needs attention")[1][:60]
    )


def test_the_rivals_are_compared(panel):
    tables = panel[0].tables
    assert set(tables["models"]["model"]) == {"report's model", "free slopes", "applications"}
    assert tables["models"].set_index("model")["df"].dropna().to_dict() == {
        "applications": 9,  # 4 variances and 6 covariances for 1 variance
        "free slopes": 30,  # 31 slopes for 1 variance
    }
    assert len(tables["correlations"]) == 6 and len(tables["variances"]) == 5
    slopes = tables["items"].set_index("item")["free_slope"]
    assert slopes["i7"] < 0 and slopes.drop("i7").between(0.9, 1.6).all()


def test_the_page_stands_alone_and_every_part_is_a_file(panel):
    report, out = panel
    page = Page(out / "report.html")
    assert not {"script", "link", "iframe"} & set(page.tags)
    images = [link for link in page.links if not link.startswith("#")]
    assert [
        base64.b64decode(link.removeprefix("data:image/svg+xml;base64,")) for link in images
    ] == [(out / f"figures/{name}.svg").read_bytes() for name in report.figures]
    assert set(re.findall(r"tables/(\S+)\.csv", page.text)) == set(report.tables)
    for name, table in report.tables.items():
        assert pd.read_csv(out / f"tables/{name}.csv").shape == table.shape
    checksum = hashlib.sha256((PANEL / "data.csv").read_bytes()).hexdigest()
    order = ["What needs attention", "Table 1.", (PANEL / "scaling.irt").read_text(), checksum]
    assert sorted(order, key=page.text.index) == order
    assert str(ROOT) not in page.text and f"irtlang {irtlang.__version__}" in page.text
    pd.testing.assert_series_equal(
        irtlang.load(out / "fit").persons["wle"], report.fit.persons["wle"]
    )


@pytest.mark.parametrize(
    "name", ["essays/raters", "survey/countries", "science/nominal", "reading/within_item"]
)
def test_other_kinds_of_model(name, tmp_path):
    spec = ROOT / f"specs/{name}.irt"
    report = irtlang.report(spec, spec.parent / "data.csv", tmp_path / "out")
    assert not report.failures
    assert {"items", "reliability", "thresholds", "q3"} <= report.tables.keys()
    assert not re.search(r"\b(nan|None)\b|<NA>", Page(tmp_path / "out/report.html").text)


def test_a_test_of_nominal_items_has_curves_but_no_thresholds(tmp_path):
    data = ROOT / "specs/science/data.csv"
    report = irtlang.report("items c1 to c12; family nominal;", data, tmp_path / "out")
    assert report.figures == ["category_curves", "information"]


def test_scores_come_from_the_model_without_dif_terms():
    spec, plain, data = (
        ROOT / "specs/reading" / x for x in ("dif.irt", "partial_credit.irt", "data.csv")
    )
    report = irtlang.report(spec, data)
    pd.testing.assert_frame_equal(report.fit.persons, irtlang.fit(plain, data).persons)
    assert report.flags.query("check == 'dif'")["item"].tolist() == ["r3"]
    assert irtlang.fit(report.fit.spec_text, data).deviance == pytest.approx(report.fit.deviance)


def test_the_scores_are_those_of_fit_after_its_rounds():
    data, spec = two_groups(), f"{SMALL} population g; free ! misfit;"
    data.loc[250:, "q3"] = data.loc[250:, "q10"].to_numpy()[::-1]
    report, fit = irtlang.report(spec, data, against={"same": spec}), irtlang.fit(spec, data)
    assert "item[q3]@b" in fit.values
    pd.testing.assert_frame_equal(report.fit.persons, fit.persons)
    assert report.rivals["same"].deviance == pytest.approx(fit.deviance)
    assert report.rivals["free slopes"].deviance < fit.deviance


def test_limits_can_be_moved(small):
    assert run(*small, "--limit", "item-rest=0.95,0.9,0.99", "infit=9").exit_code == 0
    flags = pd.read_csv(small[-1] / "tables/flags.csv")
    assert flags[["check", "level", "limit"]].to_numpy().tolist() == [["item_rest", 3, 0.9]] * 10


@pytest.mark.parametrize("limit", ["infti=1.2", "infit", "infit=high", "q3=20", "dif=1,2,3,4"])
def test_a_wrong_limit_is_a_wrong_command_line(small, limit):
    result = run(*small, "--limit", limit)
    assert result.exit_code == 2 and "`" in result.stderr


def test_chance_raises_no_flags_in_a_small_sample():
    rng = np.random.default_rng(3)
    data = responses(rng, rng.normal(size=60), np.linspace(-1, 1, 10)).assign(g=["a", "b"] * 30)
    report = irtlang.report(SMALL, data, dif="g")
    assert report.dif.items["difference"].abs().max() > 0.6
    assert report.tables["q3"]["q3_adjusted"].max() > 0.2
    assert not report.flags["check"].isin(["dif", "q3"]).any()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"dif": "gg"}, "no column `gg`"),
        ({"against": "items q1 to q10; family 2lp;"}, "2lp"),
        ({"against": ["items q1 to q11;"]}, "q11"),
        ({"against": {"short": "items q1 to q9;"}}, "`short`.* does not model the same responses"),
        ({"formats": "gif"}, "no format `gif`"),
    ],
)
def test_mistakes_are_refused_before_any_fit(small, monkeypatch, options, words):
    monkeypatch.setattr(fitting, "maximise_parts", pytest.fail)
    with pytest.raises(irtlang.Refusal, match=words):
        irtlang.report(*small[:2], small[-1], **options)
    assert not small[-1].exists()


def test_items_that_depend_on_each_other_make_one_finding():
    data = base_data()
    data.loc[:349, "q5"] = data.loc[:349, "q6"] = data.loc[:349, "q4"]
    report = irtlang.report(SMALL, data)
    assert (report.flags["check"] == "q3").sum() == 3
    assert str(report).count("they depend") == 1 and "q4, q5 and q6: they depend" in str(report)


def test_real_dif_between_distant_levels_is_not_put_down_to_the_slope():
    rng, g = np.random.default_rng(0), np.resize([0, 1], 3000)
    theta = rng.normal(size=3000) + 2.2 * g - 1.1
    data = responses(rng, theta, np.linspace(-1.5, 1.5, 10)).assign(g=g)
    data["q5"] = responses(rng, theta - 0.7 * g, [0.0])["q1"]
    words = str(irtlang.report(SMALL, data, dif="g"))
    assert "DIF in logits" in words and "account" not in words


def test_a_few_heavy_weights_raise_no_q3_flags():
    weights = np.random.default_rng(0).lognormal(0, 2.5, 500)
    report = irtlang.report(f"{SMALL} weight w;", base_data().assign(w=weights))
    pairs = report.tables["q3"]
    np.testing.assert_allclose(pairs["n_effective"], weights.sum() ** 2 / (weights**2).sum())
    assert pairs["q3_adjusted"].max() > 0.2 and "q3" not in set(report.flags["check"])


def test_large_t_values_alone_share_a_line():
    limits = {"infit_t": (0.001, 0.002), "item_rest": -0.5}
    report = irtlang.report(SMALL, base_data(), limits=limits)
    assert (report.flags["level"] == 2).sum() > 5
    assert str(report).count("t of the weighted mean square") == 1


def test_an_interruption_stops_the_rivals(small):
    def interrupt(words):
        if words.startswith("item and person"):
            raise KeyboardInterrupt

    before = threading.active_count(), threadpool_info()
    with pytest.raises(KeyboardInterrupt):
        irtlang.report(*small[:2], small[-1], progress=interrupt)
    assert threading.active_count() == before[0] and not small[-1].exists()
    assert all(library in threadpool_info() for library in before[1])


def test_axes_say_logits_only_of_logits():
    points = irtlang.fit(f"{SMALL} family 2pl; fix mean = 500; fix variance = 10000;", base_data())
    for fit, label in ((points, "Ability"), (irtlang.fit(SMALL, base_data()), "Ability (logits)")):
        assert fit.plot_information().axes[0].get_xlabel() == label
        assert fit.plot_wright_map().axes[0].get_ylabel() == label
        assert label in [text.get_text() for text in fit.plot_items("q1").texts]


def test_what_cannot_be_fitted_comes_first(small, tmp_path):
    (tmp_path / "hasty.irt").write_text(f"{SMALL} family 3pl; estimate ! iterations=1;")
    result = run(*small, "--dif", "same", "g", "--against", tmp_path / "hasty.irt")
    assert result.exit_code == 3
    for text in (result.stdout, Page(small[-1] / "report.html").text.split("Table 1.")[0]):
        assert "`hasty` could not be fitted" in text and "`same` could not be fitted" in text
    assert (small[-1] / "figures/dif_g.svg").exists()


def test_a_second_run_replaces_only_its_own_files(small):
    out = small[-1]
    assert run(*small, "--dif", "g").exit_code == 0
    (out / "figures/mine.svg").write_text("mine")
    assert run(*small).exit_code == 0
    held = {path.relative_to(out).as_posix() for path in out.rglob("*") if path.is_file()}
    assert held == {"figures/mine.svg", *json.loads((out / "report.json").read_text())["files"]}
    assert not any("dif" in name for name in held)

    (out / "tables/dif_models.csv").write_text("mine")
    page = (out / "report.html").read_bytes()
    assert "dif_models.csv` is no part of the earlier report" in run(*small, "--dif", "g").stderr
    assert "is an input" in run(out / "fit/spec.irt", *small[1:]).stderr
    assert "not earlier results" in run(*small[:3], out.parent).stderr
    assert (out / "report.html").read_bytes() == page
    assert (out / "tables/dif_models.csv").read_text() == "mine"


def test_labels_stay_text(tmp_path):
    item, column = "<b>$x^$", "../<i>"
    data = base_data().rename(columns={"q2": item}).assign(**{column: ["=1+1", "<u>"] * 250})
    spec = f'title "<script>alert(1)</script>"; {SMALL} # </pre><em>'
    report = irtlang.report(spec, data, tmp_path / "out", dif=column, limits={"item_rest": 0.9})
    page = Page(tmp_path / "out/report.html")
    assert not {"script", "b", "i", "u", "em"} & set(page.tags)
    assert item in page.text and spec in page.text
    assert "'=1+1" in (tmp_path / "out/tables/dif_i_items.csv").read_text()
    for shown in (report._repr_html_(), report.fit._repr_html_()):
        assert "&lt;b&gt;$x^$" in shown and "<script" not in shown


def test_the_wright_map_names_a_group_only_where_an_item_has_its_own_values():
    spec = f"{SMALL} population g; free ! items(q3), by=g, levels(b);"
    fit = irtlang.fit(spec, base_data().assign(g=["a", "b"] * 250), backend="numpy")
    names = {label.get_text() for label in fit.plot_wright_map().axes[1].get_xticklabels()}
    assert names == {"q3 (b)", *(f"q{k + 1}" for k in range(10))}


def test_a_fit_draws_its_own_curves(tmp_path):
    fit = irtlang.fit(SMALL, base_data())
    curve = fit.plot_items("q3").axes[0].lines[0]
    theta, location = (
        curve.get_xdata(),
        np.array([fit.values[f"item[q{k + 1}]"] for k in range(10)]),
    )
    np.testing.assert_allclose(curve.get_ydata(), 1 / (1 + np.exp(location[2] - theta)), atol=1e-9)

    by_group = irtlang.fit(SMALL, base_data().assign(g=["a", "b"] * 250)).plot_items("q3", by="g")
    assert [text.get_text() for text in by_group.legends[0].get_texts()] == ["a", "b"]
    assert len(by_group.axes[0].lines) == 3

    fit.save(tmp_path / "fit")
    loaded = irtlang.load(tmp_path / "fit")
    information, errors = (axes.lines[0] for axes in loaded.plot_information().axes)
    p = 1 / (1 + np.exp(location - information.get_xdata()[:, None]))
    np.testing.assert_allclose(information.get_ydata(), (p * (1 - p)).sum(axis=1), atol=1e-9)
    np.testing.assert_allclose(errors.get_ydata(), information.get_ydata() ** -0.5)
    np.testing.assert_allclose(loaded.plot_test_curve().axes[0].lines[0].get_ydata(), p.sum(axis=1))
    with pytest.raises(irtlang.Refusal, match="needs the responses"):
        loaded.plot_items()

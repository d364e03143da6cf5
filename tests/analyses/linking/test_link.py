"""`link`, against cases worked out by hand and a plain search on the curves."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import optimize, stats
from scipy.special import softmax

import irtlang
from irtlang.cli import main
from tests.support import exponents, responses

pytestmark = pytest.mark.slow

METHODS = ["mean-mean", "mean-sigma", "haebara", "stocking-lord"]


def table(slopes, difficulties, **others):
    """`difficulties` has each item's steps. Without `slopes`, they are Rasch items."""
    values = {}
    for k, own in enumerate(map(np.atleast_1d, difficulties)):
        slope, name = 1.0 if slopes is None else slopes[k], f"q{k + 1}"
        values[f"item[{name}]"] = slope * own.mean()
        values |= {} if slopes is None else {f"slope[{name}]": slope}
        steps = slope * (own - own.mean()) if len(own) > 1 else []
        values |= {f"item*step[{name},{j}]": step for j, step in enumerate(steps, 1)}
    values |= others
    return pd.DataFrame({"name": list(values), "estimate": list(values.values())})


def constants(*arguments, **options):
    return irtlang.link(*arguments, **options).constants.set_index("method")


def test_moments_worked_by_hand():
    """Mean slopes 1 and 1.5; difficulties with means 0 and 1, and SDs in the ratio 2 to 1."""
    base, new = table([0.5, 1, 1.5], [-2, 0, 2]), table([1, 1.5, 2], [0, 1, 2])
    found = constants(base, new)[["slope", "shift"]]
    np.testing.assert_allclose(found[:2], [[1.5, -1.5], [2, -2]])


def test_the_link_error_of_rasch_items_is_the_error_of_their_mean_shift():
    shifts = np.array([0.1, 0.3, 0.2, 0.6, 0.4, 0.8])
    difficulties = np.linspace(-1, 1, 6)
    base, new = table(None, difficulties), table(None, difficulties - shifts)
    found = constants(base, new)
    assert list(found["slope"]) == [1] * 4
    assert found["shift"]["mean-mean"] == pytest.approx(0.4)
    assert found["link_error"]["mean-mean"] == pytest.approx(stats.sem(shifts))
    units = pd.DataFrame({"item": [f"Q{k}" for k in range(1, 7)], "text": list("aabbcc")})
    by_units = constants(base, new, units=units)["link_error"]["mean-mean"]
    assert by_units == pytest.approx(stats.sem([0.2, 0.4, 0.6]))
    assert constants(base, new, without=["q6", "q5"])["shift"]["mean-mean"] == pytest.approx(0.3)
    assert constants(base, new, free_slope=True)["slope"]["mean-sigma"] == pytest.approx(
        difficulties.std() / (difficulties - shifts).std()
    )


BASE = [0.8, 1.0, 1.3, 1.1, 0.7], [-1.0, 0.2, 0.9, [-0.8, 0.6], [-1.0, 0.3, 1.1]]
NEW = [1.1, 1.1, 1.7, 1.2, 1.0], [-1.3, -0.1, 0.2, [-1.1, 0.3], [-1.0, -0.2, 0.4]]
DRIFTED = NEW[0], [*NEW[1][:3], [1.4, 2.8], NEW[1][4]]  # leaving this item out moves the line far


def searched(method, kept, new):
    theta = np.linspace(-4, 4, 41)

    def curves(form, k, slope=1.0, shift=0.0):
        a, b = form[0][k] / slope, slope * np.atleast_1d(form[1][k]) + shift
        return softmax(exponents(theta, a * b, a), axis=1)

    def loss(line):
        gaps = [curves(BASE, k) - curves(new, k, *line) for k in kept]
        if method == "haebara":
            return stats.norm.pdf(theta) @ sum((gap**2).sum(axis=1) for gap in gaps)
        return stats.norm.pdf(theta) @ sum(gap @ np.arange(gap.shape[1]) for gap in gaps) ** 2

    return optimize.minimize(loss, [1, 0], method="Nelder-Mead", tol=1e-9).x


@pytest.mark.parametrize("new", [NEW, DRIFTED])
@pytest.mark.parametrize("method", METHODS[2:])
def test_curve_methods_and_their_jackknife(method, new):
    found = constants(table(*BASE), table(*new, mean=0.7), keep_drifted=True).loc[method]
    line = searched(method, range(5), new)
    np.testing.assert_allclose(found[["slope", "shift"]].astype(float), line, atol=1e-6)
    moved = [(searched(method, set(range(5)) - {k}, new) - line) @ [0.7, 1] for k in range(5)]
    assert found["link_error"] == pytest.approx(np.sqrt(4 / 5 * np.dot(moved, moved)), abs=1e-6)


def guessing(slopes, difficulties, guesses):
    return table(slopes, difficulties, **{f"guess[q{k}]": c for k, c in enumerate(guesses, 1)})


def test_curve_methods_agree_with_tam():
    """From `tam_linking_2studies` of TAM 4.3-25, on 41 normally weighted nodes over ±4."""
    found = constants(table(*BASE), table(*NEW)).loc[METHODS[2:], ["slope", "shift"]]
    np.testing.assert_allclose(found, [[1.239971, 0.492073], [1.264614, 0.482582]], atol=1e-5)
    base = guessing(BASE[0], [-1, 0.2, 0.9, -0.1, 0.4], [0.1, 0.2, 0.25, 0.15, 0.2])
    new = guessing(NEW[0], [-1.3, -0.1, 0.2, -0.4, -0.3], [0.15, 0.2, 0.2, 0.1, 0.25])
    found = constants(base, new).loc[METHODS[2:], ["slope", "shift"]]
    np.testing.assert_allclose(found, [[1.217657, 0.499886], [1.251427, 0.528674]], atol=1e-5)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    steps = [-1.0, -0.5, 0.0, 0.5, 1.0, [-1.0, 0.5], [-0.5, 1.0], [0.0, 0.3]]
    return responses(rng, rng.normal(size=1500), steps, np.linspace(1.6, 0.8, 8))


FAMILIES = (
    "items q1 to q8; family 2pl; family graded ! items(q7); family nominal ! items(q8);"
    "family 3pl ! items(q1); fix guess = 0.1; prior slope ~ flat; prior guess ~ flat;"
)


@pytest.fixture(scope="module")
def fits(data):
    """One calibration on two scales: base = (new - 1) / 2."""
    scale = "scale ! intercept=500, slope=100, cuts(450, 550);"
    moved = "fix mean = 1; fix variance = 4;"
    return irtlang.fit(FAMILIES + scale, data), irtlang.fit(FAMILIES + moved, data)


def test_every_method_finds_a_known_line_in_every_family(fits):
    link = irtlang.link(*fits)
    np.testing.assert_allclose(link.constants[["slope", "shift"]], [[0.5, -0.5]] * 4, atol=2e-3)
    np.testing.assert_allclose(link.constants["mean_points"], 500, atol=0.2)
    assert (link.method, list(link.constants["n_items"])) == ("haebara", [7, 7, 8, 7])
    assert not link.items["drift"].any()
    assert link.items["rmsd"].max() < 1e-3


def test_a_table_links_as_its_fit_does(fits):
    base, new = (fit.parameters[~fit.parameters["name"].str.contains("q8")] for fit in fits)
    found = constants(fits[0], new)[["slope", "shift"]]
    np.testing.assert_allclose(found, [[0.5, -0.5]] * 4, atol=2e-3)
    np.testing.assert_allclose(constants(base, new)[["slope", "shift"]], found, atol=1e-9)


@pytest.mark.parametrize("named", ["", "link.json"])
def test_a_link_whose_save_was_killed_is_put_back(fits, tmp_path, monkeypatch, named):
    monkeypatch.setattr("irtlang.files._SECONDS_TO_MOVE", 0)
    (link := irtlang.link(*fits[:2])).save(tmp_path)
    for part in ("old", "new"):
        (tmp_path / ".irtlang-writing-killed" / part).mkdir(parents=True)
    (tmp_path / "link.json").rename(tmp_path / ".irtlang-writing-killed/old/link.json")
    assert str(irtlang.load_link(tmp_path / named)) == str(link)


def test_a_saved_link_puts_scores_and_results_on_the_base_scale(fits, data, tmp_path):
    base, new, saved, file = (str(tmp_path / x) for x in ("base", "new", "link", "data.csv"))
    fits[0].save(base), fits[1].save(new), data.to_csv(file, index=False)
    assert "< chosen" in CliRunner().invoke(main, ["link", base, new, "--out", saved]).stdout
    as_json = CliRunner().invoke(main, ["link", base, f"{new}/parameters.csv", "--json"]).stdout
    assert json.loads(as_json) == json.loads(irtlang.load_link(saved).to_json())
    out = str(tmp_path / "scores.csv")
    CliRunner().invoke(main, ["score", new, file, "--link", saved, "--out", out])
    for name, atol in (("eap", 5e-3), ("wle_se", 5e-3), ("eap_scaled", 0.5)):
        np.testing.assert_allclose(pd.read_csv(out)[name], fits[0].persons[name], atol=atol)
    trend = irtlang.summarise(base, data, new, data, link=saved).differences
    assert (trend["estimate"].abs() < 2 * trend["se"]).all()
    assert (trend["statistic"] == "percent").sum() == 3
    with pytest.raises(irtlang.Refusal, match="not on one scale"):
        irtlang.summarise(base, data, new, data, link_error=2)
    logits = irtlang.score(base, data, plausible=2)[["pv1", "pv2"]]
    with pytest.raises(irtlang.Refusal, match="on another scale"):
        irtlang.summarise(logits, logits, link=saved)
    with pytest.raises(irtlang.Refusal, match="not the new fit"):
        irtlang.score(base, data, link=saved)


def test_each_dimension_has_its_own_line(data):
    spec = "items q1 to q8; dimension a ! items(q1 to q4); dimension b ! items(q5 to q8);"
    spec += "fix covariance[a,b] = 0;"
    base, new = (irtlang.fit(spec + more, data) for more in ("", "fix mean[b] = 0.5;"))
    link = irtlang.link(base, new)
    np.testing.assert_allclose(link.lines[["slope", "shift"]], [[1, 0], [1, -0.5]], atol=2e-3)
    scores = ["eap_a", "eap_b", "eap_se_b"]
    np.testing.assert_allclose(link.apply(new.persons)[scores], base.persons[scores], atol=3e-3)


def test_drift_is_flagged_and_sized():
    difficulties = np.linspace(-1.5, 1.5, 12)
    moved = difficulties + 0.5 + 0.8 * (np.arange(12) == 4)
    items = irtlang.link(table(None, difficulties), table(None, moved), without="q5").items
    assert list(items.query("drift")["item"]) == list(items.query("not used")["item"]) == ["q5"]
    np.testing.assert_allclose(items["displacement"], 0.8 * (np.arange(12) == 4), atol=1e-7)


RASCH = table(None, [-1, 0, 1])


@pytest.mark.parametrize(
    ("new", "options", "words"),
    [
        (RASCH.replace("q", "r", regex=True), {}, "no items to link through"),
        (RASCH.assign(status="fixed"), {}, "without `anchor`"),
        (table(None, [-1, 0, 2]).assign(status=["fixed", "fixed", "free"]), {}, "q1 and q2"),
        (RASCH, {"items": "q1"}, "1 item in 1 unit"),
        (RASCH, {"without": "q*"}, "no items are left"),
        (RASCH, {"without": "q9"}, "no common item `q9`"),
        (RASCH, {"units": "passage"}, "no file or item property `passage`"),
        (RASCH, {"units": pd.DataFrame({"item": ["q1"], "unit": [1]})}, "no unit for q2 and q3"),
        (table(None, [0, 1], **{"rater[a]": 1}), {}, r"cannot be linked with `rater\[a\]`"),
        (table(None, [0, 1], **{"item*step[q1,2]": 1}), {}, "lacks a parameter of `q1`"),
    ],
)
def test_refusals(new, options, words):
    with pytest.raises(irtlang.Refusal, match=words):
        irtlang.link(RASCH, new, **options)


def test_an_item_without_a_slope_does_not_decide_the_moments():
    slopes, places = np.array([1.0, 1.4, 0.8, 1.2]), np.array([-1.0, 0.0, 0.5, 1.5])
    base = table([*slopes, -0.02], [*places, -40.0])
    link = irtlang.link(base, table([*2 * slopes, 0.3], [*(places - 1) / 2, 3.0]))
    moments = link.constants.iloc[:2]
    np.testing.assert_allclose(moments[["slope", "shift", "n_items"]], [[2, 1, 4]] * 2)
    assert "near 0" in link.cautions[-1]


def trend_means(*sources, **options):
    found = irtlang.summarise(*sources, percentiles=(), plausible=2, **options)
    return found, found.estimates.query("statistic == 'mean'")["estimate"]


def test_three_separate_calibrations_come_onto_the_first_scale(fits, data):
    first, middle = fits
    last = irtlang.fit(FAMILIES + "fix mean = -2; fix variance = 0.25;", data)
    links = [irtlang.link(first, last), irtlang.link(middle, last)]
    found, means = trend_means(first, data, middle, data, last, data, link=links)
    np.testing.assert_allclose(means, 500, atol=4)
    np.testing.assert_allclose(found.estimates.query("statistic == 'sd'")["estimate"], 100, atol=4)
    with pytest.raises(irtlang.Refusal, match="do not join"):
        trend_means(first, data, middle, data, last, data, link=links[:1] * 2)


def test_cycles_on_one_scale_stay_there_whichever_way_the_link_runs(fits, data):
    base, new = fits
    slopes = base.parameters.query("~name.str.contains('q8')")
    other = slopes.assign(estimate=slopes["estimate"] + 0.1 * (slopes["name"] == "item[q2]"))
    errors = []
    for link in (irtlang.link(base, other), irtlang.link(other, base)):
        found, means = trend_means(base, data, base, data, link=link)
        np.testing.assert_allclose(means, 500, atol=4)
        trend = found.differences.iloc[0]
        errors.append(trend["se"] * trend["link_share"] ** 0.5)
    assert errors[0] == pytest.approx(errors[1], rel=0.15)
    _, means = trend_means(new, data, new, data, link=irtlang.link(base, new))
    np.testing.assert_allclose(means, 1, atol=0.1)


def test_a_link_lends_no_scale_to_a_fit_that_it_does_not_know(fits, data):
    concurrent = irtlang.fit(FAMILIES + "fix mean = 3;", data)
    found, means = trend_means(concurrent, data, concurrent, data, link=irtlang.link(*fits))
    np.testing.assert_allclose(means, 3, atol=0.1)
    assert "Results are in logits." in found.notes


def test_anchors_hand_a_scale_on_after_every_first_item_has_gone(data, tmp_path):
    later = data.set_axis(["q5", "q4", "q3", "x1", "x2", "x3", "x4", "x5"], axis=1)
    first = irtlang.fit("items q1 to q4; scale ! mean=500, sd=100;", data)
    first.save(tmp_path / "first")
    anchor = 'items {0}; anchor "{1}" ! items({2});'.format
    irtlang.fit(anchor("q3, q4, x1, x2", tmp_path / "first", "q3, q4"), later).save(
        tmp_path / "next"
    )
    last = irtlang.fit(anchor("x1, x2, x3, x4", tmp_path / "next", "x1, x2"), later)
    _, means = trend_means(first, data, last, later, link_error=2)
    np.testing.assert_allclose(means, [500, *last.populations["mean_scaled"]], atol=6)


def test_a_stray_blank_does_not_split_a_unit():
    names = ["Text 1", "Text\N{NO-BREAK SPACE}1", "Text 2", "Text  2"]
    units = pd.DataFrame({"item": ["q1", "q2", "q3", "q4"], "unit": names})
    forms = table([1] * 4, [-1, 0, 1, 2]), table([1] * 4, [-1, 0.2, 1, 2.3])
    assert set(irtlang.link(*forms, units=units).constants["n_units"]) == {2}


def test_a_given_scale_is_questioned_on_a_dimension_without_anchors(data, tmp_path):
    irtlang.fit("items q1 to q4; scale ! mean=500, sd=100;", data).save(tmp_path / "first")
    spec = f'items q1 to q8; anchor "{tmp_path / "first"}"; scale ! intercept=500, slope=100;'
    spec += "dimension trend ! items(q1 to q4); dimension new ! items(q5 to q8);"
    words = " ".join(str(irtlang.check(spec, data)).split())
    assert "The scale of new rests on no anchor" in words
    assert "The scale of trend rests" not in words

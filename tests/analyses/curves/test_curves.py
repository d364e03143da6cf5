"""Thresholds, information and the curves, against closed forms and data that fit."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import irtlang
from irtlang.analyses.curves import expected as curves
from irtlang.analyses.curves import observed
from tests.analyses.item_fit.test_statistics import adjacent, at_values, close, fitted
from tests.support import ROOT, base_data, draw, polytomous_data, responses, two_groups

THETA = np.array([-2.0, 0.0, 0.5, 3.0])
STANDARD = {"mean": 0.0, "variance": 1.0}


def locations(n_items):
    return {f"item[q{i + 1}]": b for i, b in enumerate(np.linspace(-1.5, 1.5, n_items))}


@pytest.fixture(scope="module")
def gpcm():
    return fitted("items q1 to q6; family gpcm;", polytomous_data(n=300))


def test_a_threshold_is_where_its_score_or_more_has_the_probability(gpcm, tmp_path):
    table = irtlang.thresholds(gpcm, 0.62)
    assert len(table) == 18
    for row in table.itertuples():
        p = adjacent(gpcm.values, row.item, row.threshold, 3)
        assert p[row.category :].sum() == pytest.approx(0.62, abs=1e-12)
    gpcm.save(tmp_path / "fit")
    pd.testing.assert_frame_equal(irtlang.thresholds(tmp_path / "fit", 0.62), table)
    pd.testing.assert_frame_equal(irtlang.information(tmp_path / "fit"), irtlang.information(gpcm))


def test_information_of_partial_credit_is_the_variance_of_the_score(gpcm):
    p = np.array([adjacent(gpcm.values, f"q{i}", THETA, 3) for i in range(1, 7)])
    mean, slopes = p @ np.arange(4), gpcm.items["slope"].to_numpy()[:, None]
    each = slopes**2 * (p @ np.arange(4) ** 2 - mean**2)
    close(irtlang.information(gpcm, THETA, per="item")["information"], each.ravel(), 1e-10)
    test = irtlang.information(gpcm, THETA, items=["q1", "Q2"])
    expected = [each[:2].sum(axis=0), each[:2].sum(axis=0) ** -0.5, mean[:2].sum(axis=0)]
    close(test[["information", "sem", "expected_score"]].T, expected, 1e-10)
    close(curves.expected_scores(gpcm.calibration, THETA)["expected"], mean.ravel(), 1e-10)
    at_wle = irtlang.information(gpcm, gpcm.persons["wle"][0])
    close(at_wle["sem"], gpcm.persons["wle_se"][0], 1e-5)
    default = irtlang.information(gpcm)["information"]
    assert default.iloc[[0, -1]].max() < 0.06 * default.max()


def test_guessing_a_falling_item_and_a_nominal_one():
    values = STANDARD | {"item[q1]": 0.6, "slope[q1]": 1.5, "guess[q1]": 0.25}
    values |= {"item[q2]": 1.0, "slope[q2]": -0.5, "slope[q3,1]": 2.0, "intercept[q3,1]": 0.0}
    spec = "items q1 to q3; family 2pl; family 3pl ! items(q1); family nominal ! items(q3);"
    bank = at_values(spec, base_data(n=60), values).bank
    close(curves.thresholds(bank)["threshold"], [(0.6 + logit(1 / 3)) / 1.5, -2.0], 1e-10)
    assert curves.thresholds(bank, 0.2)["threshold"].isna().tolist() == [True, False]
    p, nominal = 0.25 + 0.75 * expit(1.5 * THETA - 0.6), expit(2 * THETA)
    expected = [1.5**2 * (1 - p) / p * ((p - 0.25) / 0.75) ** 2, 4 * nominal * (1 - nominal)]
    close(
        curves.item_information(bank, THETA, ["q1", "q3"])["information"], np.ravel(expected), 1e-9
    )


def test_a_testlet_takes_information_away():
    values = locations(6) | {"mean[a]": 0, "mean[b]": 0, "variance[a]": 1, "variance[b]": 0.8}
    spec = "items q1 to q6; dimension a; dimension b ! items(q4 to q6), independent;"
    bank = at_values(spec, base_data(n=60), values).bank
    p = expit(THETA - np.linspace(-1.5, 1.5, 6)[:, None])
    free, bundled = np.split(p * (1 - p), 2)
    expected = free.sum(axis=0) + 1 / (0.8 + 1 / bundled.sum(axis=0))
    close(curves.information(bank, THETA)["information"], expected, 1e-10)
    close(curves.thresholds(bank)["threshold"], np.linspace(-1.5, 1.5, 6), 1e-10)


def test_facets_are_at_zero_unless_asked_for_and_freed_items_have_rows():
    fit = fitted("items q1 to q10; model item + g;", two_groups())
    own, effects = fit.items["location"].to_numpy(), [fit.values["g[a]"], fit.values["g[b]"]]
    close(irtlang.thresholds(fit)["threshold"], own, 1e-10)
    close(irtlang.thresholds(fit, by="g")["threshold"], np.add.outer(own, effects).ravel(), 1e-10)

    fit = fitted("items q1 to q10; population g; free ! items(q1), by=g, levels(b);", two_groups())
    first = irtlang.thresholds(fit).query("item == 'q1'")
    assert first["g"].fillna("").tolist() == ["", "b"]
    close(first["threshold"], [fit.values["item[q1]"], fit.values["item[q1]@b"]], 1e-10)
    test = irtlang.information(fit, 0.0).set_index("g")["expected_score"]
    rest = expit(-fit.items["location"][1:]).sum()
    close(test[["a", "b"]], rest + expit(-first["threshold"].to_numpy()), 1e-10)


def gaps(calibration, table, by=None):
    """Observed less the curve, in the standard errors that plain counts would have."""
    curve = curves.category_curves(calibration, table["theta"], by)
    both = table.merge(curve, on=["item", *[by] * bool(by), "category", "theta"])
    assert len(both) == len(table)
    p = both["probability"]
    return both.assign(z=(both["proportion"] - p) / np.sqrt(p * (1 - p) / both["n"]))


@pytest.mark.parametrize("model", ["plain", "regressed", "testlet"])
def test_observed_proportions_lie_on_the_curves(model):
    rng = np.random.default_rng(1)
    x, theta, own = rng.normal(size=(3, 4000))
    theta += 0.7 * x * (model == "regressed")
    places = np.linspace(-1.5, 1.5, 6)
    on = [theta + own * (model == "testlet" and i > 2) for i in range(6)]
    data = pd.DataFrame({f"q{i + 1}": draw(rng, on[i], places[i]) for i in range(6)}).assign(x=x)
    spec = (
        "items q1 to q6;"
        + {
            "plain": "",
            "regressed": "regression x;",
            "testlet": "dimension a; dimension b ! items(q4 to q6), independent;",
        }[model]
    )
    values = locations(6) | STANDARD | {"regression[x]": 0.7}
    values |= {f"{name}[{d}]": value for name, value in STANDARD.items() for d in "ab"}
    calibration = at_values(spec, data, values)
    table = observed.observed_categories(calibration)
    assert gaps(calibration, table)["z"].abs().max() < 2.5
    close(table.groupby(["item", "category"])["n"].sum(), 4000, 1e-6)
    means = observed.observed_scores(table)
    close((means["mean"] * means["n"]).groupby(means["item"]).sum(), data.iloc[:, :6].sum(), 1e-6)


def test_a_group_that_finds_an_item_harder_falls_below_its_curve():
    rng = np.random.default_rng(2)
    theta, second = rng.normal(size=3000), np.arange(3000) % 2
    data = responses(rng, theta, np.linspace(-1.5, 1.5, 9)).assign(g=np.where(second, "b", "a"))
    data["q5"] = draw(rng, theta - second, 0.0)
    calibration = at_values("items q1 to q9;", data, locations(9) | STANDARD)
    found = gaps(calibration, observed.observed_categories(calibration, 6, by="G"))
    mean = found.query("category == 1").groupby(["item", "g"])["z"].mean()
    assert mean[mean.abs() > 2].index.tolist() == [("q5", "b")] and mean["q5", "b"] < 0


def test_distractors_add_up_to_their_category():
    rng = np.random.default_rng(3)
    chosen = [draw(rng, theta, [-1.0, 0.0]) for theta in np.tile(rng.normal(size=500), (5, 1))]
    data = pd.DataFrame({f"q{i + 1}": np.array([*"BCA"])[x] for i, x in enumerate(chosen)})
    data.loc[:49, "q1"] = None
    fit = fitted("items q1 to q5; codes A, B, C, D; key (A, A, A, A, A);", data)
    codes = observed.observed_codes(fit.calibration, 5)
    categories = observed.observed_categories(fit.calibration, 5)
    close(
        codes.groupby(["item", "category", "bin"])["proportion"].sum(),
        categories["proportion"],
        1e-9,
    )
    first = codes.query("item == 'q1'")
    counts = (first["proportion"] * first["n"]).groupby(first["code"]).sum()
    close(counts[["a", "b", "c"]], data["q1"].value_counts()[[*"ABC"]], 1e-9)
    assert first.query("code == 'b'")["proportion"].is_monotonic_decreasing


def test_the_curve_of_a_rated_item_averages_its_raters():
    fit = fitted(ROOT / "specs/essays/raters.irt", ROOT / "specs/essays/data.csv")
    counts = irtlang.item_fit(fit, by=["item", "rater"])
    each = curves.expected_scores(fit.calibration, THETA, by="rater").merge(counts)
    sums = each.assign(total=each["expected"] * each["n"]).groupby(["item", "theta"], sort=False)
    pooled = curves.expected_scores(fit.calibration, THETA)["expected"]
    close(pooled, sums["total"].sum() / sums["n"].sum(), 1e-10)
    by_cell = curves.cell_thresholds(fit.calibration).merge(
        irtlang.thresholds(fit, by="rater"), on=["item", "rater", "category"]
    )
    assert by_cell["cell"].nunique() == len(counts)
    close(by_cell["threshold_x"], by_cell["threshold_y"], 1e-10)


def test_wrong_arguments_are_refused(gpcm):
    for call, words in [
        (lambda: irtlang.thresholds(gpcm, 62), "not between 0 and 1"),
        (lambda: irtlang.thresholds(gpcm, by="rater"), "no facet `rater`"),
        (lambda: irtlang.information(gpcm, [0, np.nan]), "finite numbers"),
        (lambda: irtlang.information(gpcm, items=["q9"]), "no item `q9`"),
        (lambda: observed.observed_categories(gpcm.calibration, 1), "from 2 to 100"),
        (lambda: observed.observed_codes(gpcm.calibration, by="sex"), "no column `sex`"),
    ]:
        with pytest.raises(irtlang.Refusal, match=words):
            call()

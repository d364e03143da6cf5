"""Flags and classical statistics where items were not given at random, or persons in clusters."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit, ndtr

import irtlang
from irtlang.analyses.classical import discrimination
from irtlang.results.flagging import dependent
from tests.analyses.item_fit.test_statistics import Dense, Z, adjacent
from tests.designs import adaptive, multistage, targeted, with_options
from tests.support import SHARED, base_data, needs_shared, polytomous_data, responses

pytestmark = pytest.mark.slow

DESIGNS = {
    "adaptive": lambda rng: adaptive(rng, rng.normal(size=1500), n_items=40, length=15),
    "short": lambda rng: adaptive(rng, rng.normal(size=3000), n_items=20, length=8, among=1),
    "multistage": lambda rng: multistage(rng, rng.normal(size=1500), size=8, n_paths=3),
    "targeted": lambda rng: targeted(rng, rng.normal(size=1500)),
    "vertical": lambda rng: targeted(rng, 1.6 * rng.normal(size=2000), n_forms=4, noise=1.2),
}
each_design = pytest.mark.parametrize("design", DESIGNS)


def drawn(design, seed=0):
    """The spec, the data, and an item that about half of the persons got."""
    data = DESIGNS[design](np.random.default_rng(seed))
    counts = data.filter(regex=r"^q\d").count()
    return f"items q1 to {counts.index[-1]};", data, (counts - len(data) / 2).abs().idxmin()


def flagged(items):
    return list(items["item"][items["flag"].fillna("").str.contains("negative|key")])


def alpha(data):
    k = data.shape[1]
    return k / (k - 1) * (1 - data.var().sum() / data.sum(axis=1).var())


@each_design
@pytest.mark.parametrize("seed", range(3))
def test_itanal_flags_the_miskeyed_item_and_no_sound_one(design, seed):
    spec, data, item = drawn(design, seed)
    options = with_options(np.random.default_rng(seed), data)
    keyed = f"{spec} codes a, b, c, d; key a;"
    assert flagged(irtlang.itanal(keyed, options).items) == []
    assert flagged(irtlang.itanal(spec, data.assign(**{item: 1 - data[item]})).items) == [item]
    wrong = irtlang.itanal(f"{keyed} key c ! items({item});", options).items
    assert flagged(wrong) == [item] and list(wrong["suggested_key"].dropna()) == ["a"]


@pytest.mark.parametrize("design", ["short", "multistage", "vertical"])
def test_the_report_and_the_fit_flag_the_miskeyed_item_and_no_sound_one(design):
    spec, data, item = drawn(design)
    spec += "population form;" * ("form" in data)
    sound = irtlang.report(spec, data)
    assert sound.flags.empty and flagged(sound.fit.items) == [] and "key" not in str(sound.fit)
    assert sound.tables["reliability"]["alpha"].isna().all()

    wrong = irtlang.report(spec, data.assign(**{item: 1 - data[item]}))
    assert set(wrong.flags["item"].dropna()) == {item} and flagged(wrong.fit.items) == [item]
    assert f"{item}: check the key" in str(wrong)
    assert f": {item}. Abler persons score lower" in wrong.fit.notes[0]


@needs_shared
@pytest.mark.parametrize("case", ["adaptive-flags", "multistage-flags"])
def test_the_shared_cases_have_no_flags(case):
    folder = SHARED / "cases" / case
    assert irtlang.report(folder / "spec.irt", folder / "data.csv").flags.empty


def test_the_paths_of_a_multistage_test_can_be_analysed_apart():
    spec, data, _ = drawn("multistage")
    data["path"] = data[["q9", "q17", "q25"]].notna().idxmax(axis=1)
    items = irtlang.itanal(spec, data, by="path").items
    assert (items["item_rest"] * items["n"] ** 0.5 < -2).any() and flagged(items) == []
    items = irtlang.itanal(spec, data.assign(q20=1 - data["q20"]), by="path").items
    assert flagged(items) == ["q20"]


def test_an_item_that_was_reversed_while_it_steered_the_test_is_found():
    rng = np.random.default_rng(0)
    data = adaptive(rng, rng.normal(size=1000), reversed_item=27)
    assert flagged(irtlang.check("items q1 to q60;", data).items) == ["q28"]


def test_a_slope_that_few_responses_leave_open_is_not_flagged():
    rng = np.random.default_rng(0)
    data = responses(rng, rng.normal(size=1000), np.append(np.linspace(-1, 1, 8), np.zeros(3)))
    data["q1"] = 1 - data["q1"]
    # Twelve responses that lean a little the wrong way, as a sound item's may by chance.
    order = data.iloc[:, 1:8].sum(axis=1).sort_values(kind="stable").index[40::80]
    data["q11"] = pd.Series([1.0, 0, 1, 1, 0, 1, 0, 0, 1, 0, 1, 0], order)
    items = irtlang.fit("items q1 to q11; family 2pl;", data).items
    assert items["slope"].iloc[-1] < 0 and flagged(items) == ["q1"]


@pytest.mark.parametrize("design", ["adaptive", "multistage"])
def test_the_expected_correlations_are_those_that_sound_items_show(design):
    spec, data, _ = drawn(design)
    options = with_options(np.random.default_rng(0), data)
    found = irtlang.itanal(f"{spec} codes a, b, c, d; key a;", options)
    n = found.items.set_index("item")["n"]
    for table, name in ((found.items, "item_ability"), (found.codes, "point_biserial_ability")):
        z = (table[name] - table[f"{name}_expected"]) * table["item"].map(n) ** 0.5
        assert abs(z.mean()) < 0.5 and z.std() < 1.2


def test_ability_is_the_posterior_mean_given_the_other_items():
    spec, data, _ = drawn("multistage")
    values = irtlang.fit(spec, data).values
    tables = {q: adjacent(values, q, Z * values["variance"] ** 0.5) for q in data}
    expected = []
    for item in ("q1", "q10", "q30"):
        others = data.drop(columns=item)
        mass = Dense(others, [tables[q] for q in others], np.exp(-(Z**2) / 2)).mass
        expected.append(data[item].corr(pd.Series(mass @ Z)))
    found = irtlang.itanal(spec, data).items["item_ability"][[0, 9, 29]]
    assert_allclose(found, expected, atol=1e-3)


def test_a_sample_of_a_large_file_keeps_all_takers_of_a_rare_item(monkeypatch):
    spec, data, _ = drawn("multistage")
    data.loc[data["q9"].dropna().index[100:], "q9"] = np.nan
    whole = irtlang.itanal(spec, data).items["item_ability"]
    monkeypatch.setattr(discrimination, "_TO_FIT", 200)
    monkeypatch.setattr(discrimination, "_TO_CORRELATE", 400)
    sampled = irtlang.itanal(spec, data).items["item_ability"]
    assert not np.allclose(sampled, whole, atol=1e-3)
    assert_allclose(sampled, whole, atol=3 / 400**0.5)
    assert sampled[8] == pytest.approx(whole[8], abs=0.02)


def test_the_numbers_of_the_scores_make_no_difference():
    data = polytomous_data().mask(np.random.default_rng(0).random((500, 6)) < 0.2)
    plain, scaled = (
        irtlang.itanal(f"items q1 to q6; {more}", data).items.filter(like="ability")
        for more in ("", "score ! per_step=0.1, items(q1, q2);")
    )
    assert_allclose(plain, scaled, atol=1e-6)


@each_design
def test_alpha_is_left_out_where_the_items_depend_on_ability(design):
    spec, data, _ = drawn(design)
    found = irtlang.itanal(spec, data, cut=5)
    assert found.summary["targeted"].all()
    assert found.summary[["alpha", "sem"]].isna().all(axis=None)
    assert found.items["alpha_without"].isna().all() and found.bands["within"].isna().all()
    assert "Abler persons answered other items" in str(found)


@pytest.mark.parametrize("n_persons", [60, 6000])
def test_alpha_stays_for_random_booklets_and_for_each_form(n_persons):
    rng = np.random.default_rng(0)
    data = targeted(rng, rng.normal(size=n_persons), noise=1e6)
    forms = [alpha(own.drop(columns="form").dropna(axis=1)) for _, own in data.groupby("form")]
    pooled = irtlang.itanal("items q1 to q32;", data).summary["alpha"].item()
    assert pooled == pytest.approx(np.mean(forms), abs=1 / n_persons**0.5)
    assert_allclose(irtlang.itanal("items q1 to q32;", data, by="form").summary["alpha"], forms)


def test_alpha_stays_where_the_less_able_omit_somewhat_more():
    data = base_data(n=20_000)
    chances = 0.2 * expit(5 - data.sum(axis=1).to_numpy()[:, None]) * np.linspace(0, 1, 10)
    gaps = data.mask(np.random.default_rng(1).random(data.shape) < chances)
    found = irtlang.itanal("items q1 to q10;", gaps).summary["alpha"].item()
    assert found == pytest.approx(alpha(data), abs=0.03)


@pytest.mark.parametrize("family", ["rasch", "2pl"])
def test_a_flat_item_of_a_linear_test_is_flagged_under_any_model(family):
    rng = np.random.default_rng(0)
    slopes = np.where(np.arange(12) == 4, 0.25, 1.0)
    data = responses(rng, rng.normal(size=1500), np.linspace(-2.5, 2.5, 12), slopes)
    report = irtlang.report(f"items q1 to q12; family {family};", data)
    assert list(report.flags.query("check == 'item_rest'")["item"]) == ["q5"]
    assert (report.tables["items"]["item_rest"] < 0.3).sum() > 5


def test_a_test_whose_items_are_all_weak_is_flagged_as_a_whole():
    report = irtlang.report("items q1 to q10;", base_data(n=1000, sd=0.4))
    assert list(report.flags["check"]) == ["reliability"]
    assert "The test: an EAP reliability of" in str(report)


def test_q3_over_the_posteriors_ignores_routing_and_finds_a_dependent_pair():
    spec, data, _ = drawn("short")
    pairs = irtlang.q3(fit := irtlang.fit(spec, data))
    assert pairs.query("n > 300")["q3_adjusted"].max() > 0.2 and not dependent(pairs, 0.2).any()

    theta = Z * fit.values["variance"] ** 0.5
    given = data.dropna(axis=1, how="all")[pd.unique(pairs[["item", "other"]].values.ravel())]
    dense = Dense(given, [adjacent(fit.values, q, theta) for q in given], np.exp(-(Z**2) / 2))
    for pair in pairs.nlargest(10, "n").itertuples():
        x, y = (dense.residuals(list(given).index(q))[0] for q in (pair.item, pair.other))
        mass = dense.mass * given[[pair.item, pair.other]].notna().all(axis=1).to_numpy()[:, None]
        exact = (mass * x * y).sum() / np.sqrt((mass * x * x).sum() * (mass * y * y).sum())
        assert pair.q3_posterior == pytest.approx(exact, abs=0.005)

    spec, data, _ = drawn("multistage")
    data.loc[::2, "q12"] = data.loc[::2, "q13"]
    pairs = irtlang.q3(irtlang.fit(spec, data))
    assert pairs[dependent(pairs, 0.2)][["item", "other"]].values.tolist() == [["q12", "q13"]]


@pytest.mark.parametrize("testlet", [False, True])
def test_q3_over_the_posteriors_centres_on_0_across_dimensions(testlet):
    rng = np.random.default_rng(0)
    u, v = 1.3 * rng.normal(size=(2, 4000))
    halves = (
        responses(rng, x, np.linspace(-1, 1, 4)) for x in (u, u + v if testlet else u / 2 + v)
    )
    data = pd.concat(halves, axis=1).set_axis([f"q{k + 1}" for k in range(8)], axis=1)
    spec = f"items q1 to q8; dimension a ! items(q1 to q{8 if testlet else 4});"
    spec += f"dimension b ! items(q5 to q8){', independent' * testlet};"
    assert irtlang.q3(irtlang.fit(spec, data))["q3_posterior"].abs().max() < 3 / 4000**0.5


def in_schools(seed, n_schools=30, size=100, n_items=12):
    """Sound over all schools, though each finds some items easier and some more erratic."""
    rng, school = np.random.default_rng(seed), np.repeat(np.arange(n_schools), size)
    theta = 0.6 * rng.normal(size=n_schools)[school] + 0.8 * rng.normal(size=len(school))
    # The schools share the logistic error, so the population follows the Rasch model exactly.
    noise = rng.normal(size=(len(school), n_items)) + rng.normal(size=(n_schools, n_items))[school]
    right = theta[:, None] - np.linspace(-1.5, 1.5, n_items) > logit(ndtr(noise / 2**0.5))
    data = pd.DataFrame(1.0 * right, columns=[f"q{k + 1}" for k in range(n_items)])
    return data.assign(school=school, w=rng.uniform(1, 3, n_schools)[school])


CLUSTERED = "items q1 to q12; weight w; sample ! clusters=school;"


def test_clusters_raise_no_more_alarms_than_chance_allows(tmp_path):
    alarms = np.zeros((2, 3))
    for seed in range(6):
        data = in_schools(seed)
        gaps = data.mask(np.outer(data.index % 10 == 0, data.columns == "q1"))
        for k, spec in enumerate(("items q1 to q12; weight w;", CLUSTERED)):
            fit = irtlang.fit(spec, data)
            alarms[k] += [
                (fit.items["infit_t"].abs() > 2).sum(),
                (irtlang.q3(fit)["p"] < 0.05 / 66).sum(),
                irtlang.itanal(spec, gaps).items["unexpected"].sum(),
            ]
    allowed = [8, 2, 2]  # the 99th percentiles for 5% of 72 items, and for 5% of 6 whole tests
    assert (alarms[0] > allowed).all() and (alarms[1] <= allowed).all()
    fit.save(tmp_path / "fit")
    for analysis in (irtlang.item_fit, irtlang.q3):
        pd.testing.assert_frame_equal(analysis(tmp_path / "fit", data), analysis(fit), atol=2e-3)


def test_errors_under_clusters_are_those_of_the_clusters_totals():
    data = in_schools(0)
    fit, weights = irtlang.fit(CLUSTERED, data), data["w"].to_numpy()

    def error(values):
        return np.sqrt(30 * np.bincount(data["school"], weights * values).var(ddof=1))

    items, theta = data.iloc[:, :12], Z * fit.values["variance"] ** 0.5
    dense = Dense(items, [adjacent(fit.values, q, theta) for q in items], np.exp(-(Z**2) / 2))
    square, variance = dense.terms(*dense.residuals(3))[:2]
    infit = (weights @ square) / (weights @ variance)
    half = 2.045 * error(square - infit * variance) / (weights @ variance)  # t on 29 df
    assert irtlang.item_fit(fit)["infit_high"][3] - 1 == pytest.approx(half, rel=0.005)

    total = items.sum(axis=1)
    expected = error(total - np.average(total, weights=weights)) / weights.sum()
    assert irtlang.itanal(CLUSTERED, data).summary["se_mean"].item() == pytest.approx(expected)


def test_faults_are_still_found_in_clusters():
    data = in_schools(0)
    data["q3"] = 1 - data["q3"]
    data.loc[data.index % 4 > 0, "q7"] = data["q8"]
    flags = irtlang.report(CLUSTERED, data).flags
    assert {"infit", "item_rest"} <= set(flags.query("item == 'q3'")["check"])
    assert flags.query("check == 'q3'")[["item", "other"]].values.tolist() == [["q7", "q8"]]

"""The sample design in fits and their tests, against a sandwich that is worked out here."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.linalg import hadamard
from scipy.special import log_expit, logsumexp

import irtlang
from irtlang.analyses.calibration.fit import estimate
from irtlang.data.reading import read_table
from irtlang.graph.design import Clustered
from irtlang.model.build import bind
from irtlang.spec import parse_spec
from tests.support import responses

pytestmark = pytest.mark.slow

ITEMS = [f"q{k}" for k in range(1, 7)]
LOCATIONS = np.linspace(-1, 1, 6)
NAMES = [*(f"item[{item}]" for item in ITEMS), "regression[track]", "variance"]
MODEL = "items q1 to q6; regression track;"


def schools(seed=0, count=24, size=15):
    """Four schools to a region and two to a zone; `track` is the school's."""
    rng = np.random.default_rng(seed)
    school = np.repeat(np.arange(count), size)
    track = rng.permutation(count)[school] % 2
    theta = 0.5 * track + 0.7 * rng.normal(size=count)[school] + rng.normal(size=len(school))
    return responses(rng, theta, LOCATIONS).assign(
        school=school,
        region=school // 4,
        track=track,
        sex=rng.choice(["f", "m"], len(school)),
        w=rng.uniform(5, 15, len(school)),
    )


def parts(data, fit, weights):
    """The inverse Hessian and the persons' weighted scores, by differences on a dense grid."""
    z, signs = np.linspace(-7, 7, 101), 2 * data[ITEMS].to_numpy()[:, :, None] - 1

    def log_likelihoods(x):
        theta = x[6] * data["track"].to_numpy()[:, None] + np.sqrt(x[7]) * z
        joint = log_expit(signs * (theta[:, None] - x[:6, None])).sum(axis=1)
        return np.asarray(weights) * logsumexp(joint - z**2 / 2, axis=1)

    def differences(function, x):
        return np.array([function(x + h) - function(x - h) for h in 1e-4 * np.eye(8)]).T / 2e-4

    x = np.array([fit.values[name] for name in NAMES])
    hessian = differences(lambda y: differences(log_likelihoods, y).sum(axis=0), x)
    return np.linalg.inv(-hessian), differences(log_likelihoods, x)


def by_clusters(scores, cluster, stratum):
    totals = pd.DataFrame(scores).groupby([np.asarray(stratum), np.asarray(cluster)]).sum()
    return sum(
        len(own) * np.cov(own.T) if len(own) > 1 else (own.T @ own).to_numpy()
        for _, own in totals.groupby(level=0)
    )


def errors(fit, names=NAMES):
    return fit.parameters.set_index("name")["se"][names].to_numpy(float)


def assert_sandwich(fit, bread, meat):
    np.testing.assert_allclose(errors(fit), np.sqrt(np.diag(bread @ meat @ bread)), rtol=2e-3)


@pytest.fixture(scope="module")
def data():
    return schools()


@pytest.fixture(scope="module")
def stratified(data):
    return irtlang.fit(MODEL + "weight w; sample ! clusters=school, strata=region;", data)


def test_clusters_within_strata(data, stratified):
    bread, scores = parts(data, stratified, data["w"])
    assert_sandwich(stratified, bread, by_clusters(scores, data["school"], data["region"]))
    assert stratified.summary["sample"]["df"] == 24 - 6
    assert "24 clusters (school) in 6 strata (region)" in str(stratified)


def test_the_errors_for_a_link_leave_out_what_all_items_share(data, stratified):
    bread, scores = parts(data, stratified, data["w"])
    covariance = (bread @ by_clusters(scores, data["school"], data["region"]) @ bread)[:6, :6]
    centring = np.eye(6) - (shares := 1 / np.diag(covariance)) / shares.sum()
    expected = np.sqrt(np.diag(centring @ covariance @ centring.T))
    found = stratified.summary["sample"]["relative_errors"]
    np.testing.assert_allclose([found[name] for name in NAMES[:6]], expected, rtol=2e-3)


def test_without_a_design_the_output_says_that_persons_are_independent(data):
    for statements in ("", "weight w;", "sample ! clusters=school; estimate ! stderr=observed;"):
        assert "persons are taken as independent" in str(irtlang.fit(MODEL + statements, data))


def test_labels_may_start_again_in_each_stratum(data, stratified):
    spec = MODEL + "weight w; sample ! clusters=school, strata=region;"
    again = irtlang.fit(spec, data.assign(school=data["school"] % 4).sample(frac=1, random_state=0))
    np.testing.assert_allclose(errors(again), errors(stratified), rtol=1e-4)


def test_a_lone_cluster_is_compared_with_the_whole_sample(data):
    data = data.assign(region=data["region"].where(data["school"] > 0, 9))
    fit = irtlang.fit(MODEL + "sample ! clusters=school, strata=region;", data)
    bread, scores = parts(data, fit, 1.0)
    assert_sandwich(fit, bread, by_clusters(scores, data["school"], data["region"]))


def test_clusters_outside_the_selection_stay_in_the_design(data):
    spec = MODEL + "sample ! clusters=school, strata=region; select school != 0, 1, 5;"
    fit = irtlang.fit(spec, data)
    bread, scores = parts(data, fit, 1.0 * ~data["school"].isin([0, 1, 5]))
    assert_sandwich(fit, bread, by_clusters(scores, data["school"], data["region"]))


def test_long_data_and_frequencies_give_what_the_plain_file_does(data):
    design, wide = (
        "regression track; sample ! clusters=school;",
        data.rename_axis("id").reset_index(),
    )
    plain = errors(irtlang.fit("items q1 to q6;" + design, data))
    long = wide.melt(["id", "school", "track"], ITEMS, "task", "mark")
    long_fit = irtlang.fit("id id; responses mark ! item=task;" + design, long)
    np.testing.assert_allclose(errors(long_fit), plain, rtol=1e-4)
    counted = data.value_counts([*ITEMS, "school", "track"]).rename("n").reset_index()
    for design in ("clusters=school", "strata=school"):
        spec = f"{MODEL} sample ! {design};"
        found = irtlang.fit(spec + "weight n ! kind=frequency;", counted)
        np.testing.assert_allclose(errors(found), errors(irtlang.fit(spec, data)), rtol=1e-4)


def jackknife(data, stratum):
    """The stratified jackknife's weights, and their factors."""
    school, stratum = data["school"].to_numpy(), np.asarray(stratum)
    of_school = pd.Series(stratum).groupby(school).first().to_numpy()
    n = np.bincount(of_school)[of_school]
    ratios = np.where(stratum[:, None] == of_school, n / (n - 1), 1.0)
    return ratios * (school[:, None] != np.arange(len(n))), (n - 1) / n


def bootstrap(data, stratum, drawn, count=200):
    """Of a stratum's n schools, `drawn` are drawn again with replacement."""
    rng, n = np.random.default_rng(1), data.groupby(stratum)["school"].nunique().max()
    times = rng.multinomial(drawn, np.full(n, 1 / n), (count, data["school"].nunique() // n))
    return times.reshape(count, -1).T[data["school"]] * n / drawn


def with_replicates(data, ratios, stem="repwt"):
    weights = pd.DataFrame(data[["w"]].to_numpy() * ratios, data.index)
    return data.join(weights.rename(columns=lambda r: f"{stem}{r + 1}").round(5))


def test_under_weight_a_fit_finds_replicates_and_zones(data, stratified):
    replicated = with_replicates(data, jackknife(data, data["region"])[0])
    found = irtlang.fit(MODEL + "weight w;", replicated)
    np.testing.assert_allclose(errors(found), errors(stratified), rtol=1e-4)
    assert found.summary["sample"]["df"] == 18
    rescaled = irtlang.fit(MODEL + "weight senwt;", replicated.assign(senwt=data["w"] / 7))
    np.testing.assert_allclose(errors(rescaled), errors(stratified), rtol=1e-4)
    equal = irtlang.fit(MODEL + "population sex; weight ! senate;", replicated)
    assert equal.summary["sample"]["df"] == 18
    declined = irtlang.fit(MODEL + "weight w; sample ! replicates=none;", replicated)
    assert declined.summary["sample"] is None

    bread, scores = parts(data, stratified, data["w"])
    paired = by_clusters(scores, data["school"], data["school"] // 2)
    zones = data.assign(JKCZONE=data["school"] // 2, JKCREP=data["school"] % 2)
    assert_sandwich(irtlang.fit(MODEL + "weight w;", zones), bread, paired)
    signs = hadamard(16)[1 + data["school"] // 2] * (2 * (data[["school"]].to_numpy() % 2) - 1)
    halves = with_replicates(data, 1 + 0.5 * signs, "z")
    assert_sandwich(irtlang.fit(MODEL + "weight w;", halves), bread, paired)


def test_the_weight_of_another_wave_is_no_replicate(data):
    fit = irtlang.fit(
        MODEL + "weight wt1;", data.assign(wt1=data["w"], wt2=data["w"], wt3=data["w"])
    )
    assert fit.summary["sample"] is None


def of_mean(data, ratios, factors):
    weights = data[["w"]].to_numpy() * ratios
    means = data["pv1"].to_numpy() @ weights / weights.sum(axis=0)
    return np.sqrt((factors * (means - np.average(data["pv1"], weights=data["w"])) ** 2).sum())


def mean_error(*sources, **options):
    return irtlang.summarise(*sources, **options).estimates["se"].iloc[0]


@pytest.fixture(scope="module")
def values(data):
    return data.drop(columns=ITEMS).assign(pv1=(x := data[ITEMS].sum(axis=1)), pv2=x)


@pytest.mark.parametrize("sizes", [[3] * 8, [4] * 6, [12, 12], [2] * 9 + [3, 3], [2, 5, 17]])
def test_stratified_jackknife_weights(values, sizes):
    stratum = np.repeat(np.arange(len(sizes)), sizes)[values["school"]]
    ratios, factors = jackknife(values, stratum)
    expected, replicated = of_mean(values, ratios, factors), with_replicates(values, ratios)
    assert mean_error(replicated) == pytest.approx(expected, rel=1e-5)
    assert mean_error(replicated, factors=factors) == pytest.approx(expected, rel=1e-5)
    made = mean_error(values.assign(stratum=stratum), clusters="school", strata="stratum")
    assert made == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(("n", "drawn"), [(2, 1), (3, 2), (4, 3), (24, 23), (4, 4), (2, 2)])
def test_bootstrap_weights(values, n, drawn):
    """Drawing all n shows (n - 1) / n of the variance, which the weights tell only roughly."""
    ratios = bootstrap(values, values["school"] // n, drawn)
    found = irtlang.summarise(with_replicates(values, ratios, "b"))
    expected = of_mean(values, ratios, drawn / (n - 1) / 199)
    assert found.estimates["se"].iloc[0] == pytest.approx(
        expected, rel=0.02 if n == drawn else 1e-5
    )
    assert any("bootstrap" in note for note in found.notes)


def test_resamples_that_miss_a_small_group_are_left_out_for_it(values):
    ratios, few = bootstrap(values, values["school"] // 24, 23), values["school"] < 3
    found = irtlang.summarise(with_replicates(values, ratios).assign(few=few), by="few").estimates
    reached = ratios[few].any(axis=0)
    expected = of_mean(values[few], ratios[few][:, reached], 200 / 199 / reached.sum())
    assert not reached.all()
    assert found.query("statistic == 'mean'")["se"].iloc[1] == pytest.approx(expected, rel=1e-5)


def test_samples_keep_their_own_factors(values):
    made = [jackknife(values, values["school"] // n) for n in (3, 12)]
    both = pd.concat(with_replicates(values, x).assign(CNT=k) for k, (x, _) in enumerate(made))
    found = irtlang.summarise(both, by="CNT").estimates.query("statistic == 'mean'")
    np.testing.assert_allclose(found["se"], [of_mean(values, *own) for own in made], rtol=1e-5)


def test_weights_of_an_unknown_kind_need_their_factor(values):
    ratios = 1 + 0.2 * np.random.default_rng(2).normal(size=(24, 40)).clip(-4)[values["school"]]
    replicated = with_replicates(values, ratios)
    with pytest.raises(irtlang.Refusal, match="--factors"):
        irtlang.summarise(replicated)
    assert mean_error(replicated, factors=0.6) == pytest.approx(of_mean(values, ratios, 0.6), 1e-5)


def test_a_saved_fit_gives_its_design_to_summarise(data, stratified, tmp_path):
    stratified.save(tmp_path / "fit")
    stated = mean_error(tmp_path / "fit", data, clusters="school", strata="region")
    assert mean_error(tmp_path / "fit", data) == stated
    with pytest.raises(irtlang.Refusal, match="needs `region`"):
        irtlang.summarise(tmp_path / "fit", data.drop(columns="region"))
    assert mean_error(tmp_path / "fit", data.drop(columns="region"), replicates="none") < stated


def test_a_design_that_the_spec_declines_stays_declined(data, tmp_path):
    zoned = data.assign(JKZONE=data["school"] // 2, JKREP=data["school"] % 2)
    irtlang.fit(MODEL + "weight w; sample ! replicates=none;", zoned).save(tmp_path / "fit")
    assert mean_error(tmp_path / "fit", zoned) == mean_error(tmp_path / "fit", data)
    assert mean_error(tmp_path / "fit", zoned, zones="JKZONE") > mean_error(tmp_path / "fit", data)


def test_summarise_says_why_its_means_are_not_the_fits(data, stratified):
    def cautions(fit, **options):
        return " ".join(irtlang.summarise(fit, data, clusters="school", **options).cautions)

    assert not cautions(stratified)
    assert not irtlang.summarise(stratified, data.rename(columns=str.upper)).cautions
    assert "`--weight w` gives the fit's" in cautions(stratified, weight="none")
    held = irtlang.fit("items q1 to q6; population track; equal mean;", data)
    assert "`--weight none` gives the fit's" in cautions(held)
    assert cautions(held, weight="none").startswith("The fit holds the means of some groups equal")
    assert not cautions(irtlang.fit("items q1 to q6; population track;", data), weight="none")


def test_persons_without_responses_count_by_their_covariates(data, stratified):
    absent = data.mask(np.outer(data["track"] == 1, data.columns.isin(ITEMS)))
    results = irtlang.summarise(stratified, absent)
    assert "180 persons without responses" in results.cautions[0]
    mean = stratified.populations["mean"][0]
    assert results.estimates["estimate"][0] == pytest.approx(mean, abs=0.1)


def test_one_schools_file_and_person_fit_need_no_design(data, stratified):
    plain, school = irtlang.fit(MODEL + "weight w;", data), data[data["school"] == 3]
    pd.testing.assert_frame_equal(*(irtlang.item_fit(f, school) for f in (stratified, plain)))
    bare = data.drop(columns=["school", "region"])
    pd.testing.assert_frame_equal(*(irtlang.person_fit(f, bare) for f in (stratified, plain)))


def test_both_backends_give_the_errors_of_the_design(data, stratified):
    by_numpy = irtlang.fit(stratified.spec_text, data, backend="numpy")
    np.testing.assert_allclose(errors(by_numpy), errors(stratified), rtol=1e-4)


def repeated(data, times=3):
    """Each person is a cluster of copies, who tell no more than the person does."""
    return data.rename_axis("pid").reset_index().loc[data.index.repeat(times)]


@pytest.mark.parametrize(
    "model",
    [
        "family 2pl; population sex; regression track;",
        "dimension a ! items(q1 to q3); dimension b ! items(q4 to q6); regression track;",
        "dimension a ! items(q1 to q3); dimension b ! items(q4 to q6); regression track, w;"
        "fix item = 0;",
        "regression track ! by=sex; population sex; fix item = 0;",
        "classes 2; regression track; estimate ! starts=2;",
    ],
)
def test_clusters_of_copies_have_the_errors_of_their_persons(data, model):
    spec = f"items q1 to q6; {model}"
    alone = irtlang.fit(spec + "estimate ! stderr=sandwich;", data).parameters["se"]
    copied = irtlang.fit(spec + "sample ! clusters=pid;", repeated(data)).parameters["se"]
    np.testing.assert_allclose(copied, alone * np.sqrt(360 / 359), rtol=2e-3)


def test_parts_that_are_fitted_apart_covary_through_their_clusters(data):
    """Each sex is a copy of the other, so their estimates correlate perfectly."""
    spec = "items q1 to q6; regression track ! by=sex; population sex; fix item = 0;"
    twice = read_table(pd.concat([data.assign(sex="f"), data.assign(sex="m")]))
    bound = bind(parse_spec(spec + "sample ! clusters=school;"), twice)
    maximum, names = estimate(bound), [str(p.key) for p in bound.graph.parameters]
    rows = maximum.jacobian[[names.index(f"regression[track]@{sex}") for sex in "fm"]]
    covariance = (rows @ maximum.covariance @ rows.T).toarray()
    np.testing.assert_allclose(covariance, covariance[0, 0], rtol=1e-6)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("regression first;", "regression[first]"),
        ("population first;", "mean@1"),
        ("population first ! reference=1;", "mean@0"),
        ("model item + first;", "first[1]"),
    ],
)
def test_a_parameter_of_one_cluster_keeps_the_error_of_its_persons(data, model, name):
    data, spec = data.assign(first=1 * (data["school"] < 3)), f"items q1 to q6; {model}"
    fit = irtlang.fit(
        spec + "sample ! clusters=school;", data.assign(school=data["school"].clip(2))
    )
    assert 1 < errors(fit, [name]) / errors(irtlang.fit(spec, data), [name]) < 1.4
    assert "One cluster alone informs" in str(fit)


def test_pooled_clusters_keep_the_expected_variance():
    """For independent values of variance 1 about their stratum's mean, that is their number."""
    stratum = np.repeat([0, 1, 2], [1, 23, 76])
    design = Clustered("", np.arange(100), stratum, 0 * stratum, np.ones(100)).within(20)
    assert design.n_totals <= 20
    assert design.variances(np.eye(100)).sum() == pytest.approx(100)
    assert design.variances(1.0 * stratum[:, None]) == pytest.approx(0)


@pytest.mark.parametrize("options", [{"strata": "region"}, {"clusters": "school"}])
def test_the_order_of_a_large_file_does_not_shrink_its_errors(options):
    """Beyond 1,000 clusters, several leave together. A thousand replicates hold an error to 2%."""
    y = np.sort(np.random.default_rng(0).normal(size=20_000))
    table = pd.DataFrame({"pv1": y, "pv2": y, "region": 1, "school": np.arange(len(y))})
    assert mean_error(table, **options) == pytest.approx(y.std() / np.sqrt(len(y)), rel=0.08)


def test_schools_of_the_same_number_in_different_samples_are_independent():
    y = np.sort(np.random.default_rng(0).normal(size=(10, 30)))
    country, school = np.indices(y.shape).reshape(2, -1)
    table = pd.DataFrame({"pv1": y.ravel(), "pv2": y.ravel(), "cnt": country, "school": school})
    expected = np.sqrt(30 * y.var(axis=1, ddof=1).sum()) / y.size
    assert mean_error(table, clusters="school", samples="cnt") == pytest.approx(expected)


def test_the_order_of_the_clusters_does_not_shrink_a_pooled_variance():
    y, everyone = np.sort(np.random.default_rng(0).normal(size=20_000)), np.zeros(20_000, int)
    design = Clustered("", np.arange(len(y)), everyone, everyone, np.ones(len(y)))
    assert design.within(2000).variances(y[:, None]) == pytest.approx(len(y) * y.var(), rel=0.12)


def test_dif_and_compare_count_clusters_of_copies_once():
    data, spec = schools(1, 40), "items q1 to q6;"
    alone = irtlang.dif(spec + "estimate ! stderr=sandwich;", data, "sex")
    copied = irtlang.dif(spec + "sample ! clusters=pid;", repeated(data), "sex")
    np.testing.assert_allclose(copied.items["z"], alone.items["z"], rtol=5e-3)
    np.testing.assert_allclose(copied.items["mh_delta_se"], alone.items["mh_delta_se"], rtol=0.04)
    np.testing.assert_allclose(copied.effects["se"], alone.effects["se"], rtol=5e-3)
    np.testing.assert_allclose(copied.models["wald"], alone.models["wald"], rtol=5e-3)
    np.testing.assert_allclose(copied.models["chi2"], alone.models["chi2"], rtol=0.05)

    models = spec, spec + "regression factor(sex);"
    alone = irtlang.compare(*(irtlang.fit(model, data) for model in models))
    fits = [irtlang.fit(model + "sample ! clusters=pid;", repeated(data)) for model in models]
    assert irtlang.compare(*fits)["chi2"][1] == pytest.approx(alone["chi2"][1], rel=0.05)
    unlike = irtlang.compare(irtlang.fit(spec, repeated(data)), fits[1])
    assert "the same sample design" in unlike["note"][1]


def test_tests_of_more_parameters_than_clusters():
    study = irtlang.dif("items q1 to q6; sample ! clusters=school;", schools(2, 4, 80), "sex")
    items, model = study.items, study.models.iloc[1]
    np.testing.assert_allclose(items["p"], 2 * stats.t.sf(items["z"].abs(), 3))
    assert (model["wald_df"], model["df"]) == (5, 5)
    assert model["wald_p"] == pytest.approx(model["p"], abs=0.01)


@pytest.mark.parametrize(
    "design",
    [
        "clusters=school, strata=region",
        "zones=zone, halves=half",
        "replicates(rw1 to rw20)",
        "replicates=rw, fay=0.3",
        "replicates(rw1 to rw20), factors=0.2",
    ],
)
def test_simulated_data_have_the_columns_of_the_design(design):
    spec = f"items q1 to q6; sample ! {design};"
    fit = irtlang.fit(spec, irtlang.simulate(spec, 400))
    assert 0.5 < fit.summary["sample"]["design_effect"] < 1.6
    assert irtlang.check(spec, irtlang.simulate(fit, 400)).n_parameters == 7


@pytest.mark.parametrize(
    ("statement", "change", "words"),
    [
        ("sample;", None, "needs the columns"),
        ("sample ! samples=region;", None, "no sample design"),
        ("sample ! clusters=schol;", None, "did you mean `school`"),
        ("sample ! clusters=q1;", None, "among the items"),
        ("sample ! clusters=school;", lambda d: d.assign(school=d["school"].shift()), "is missing"),
        ("sample ! clusters=school;", lambda d: d.assign(school=1), "one cluster"),
        ("sample ! clusters=school, method=jk1;", None, "in different ways"),
        ("sample ! zones=region, halves=school;", None, "24 values"),
        ("sample ! replicates(school, region), factors(1, 1, 1);", None, "3 factors for 2"),
        ("sample ! replicates(school, region), fay=1;", None, "under 1"),
        ("sample ! replicates(school, region);", None, "`weight COLUMN;`"),
        ("weight w;", lambda d: d.assign(JKZONE=d["region"]), "sample ! halves="),
        ("sample ! clusters=school; classes 1 to 2 ! bootstrap=19;", None, "cannot imitate"),
    ],
)
def test_refusals(data, statement, change, words):
    with pytest.raises(irtlang.Refusal, match=words):
        irtlang.fit("items q1 to q6;" + statement, change(data) if change else data)

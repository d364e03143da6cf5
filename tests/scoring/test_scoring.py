"""Each kind of score against its definition, on a dense grid or by a general optimiser."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit, log_expit, softmax

import irtlang
from tests.support import base_data, by_name, dense_posterior, draw, exponents, polytomous_data

GRID = np.linspace(-12, 12, 24_001)


def probabilities(fit, family, item, theta):
    """(nodes, categories), from the formulas of the manual."""
    values = fit.values
    if family == "nominal":
        parts = [
            values[f"slope[{item},{k}]"] * theta + values[f"intercept[{item},{k}]"]
            for k in (1, 2, 3)
        ]
        return softmax(np.column_stack([0 * theta, *parts]), axis=1)
    slope, location = values.get(f"slope[{item}]", 1.0), values[f"item[{item}]"]
    if family in ("3pl", "4pl"):
        guess, upper = values[f"guess[{item}]"], values.get(f"upper[{item}]", 1.0)
        right = guess + (upper - guess) * expit(slope * theta - location)
        return np.column_stack([1 - right, right])
    thresholds = location + np.array([values[f"item*step[{item},{k}]"] for k in (1, 2, 3)])
    if family == "graded":
        return -np.diff(expit(slope * theta[:, None] - thresholds), prepend=1, append=0)
    if family == "sequential":
        reaches = expit(slope * theta[:, None] - thresholds).cumprod(axis=1)
        return -np.diff(reaches, prepend=1, append=0)
    return softmax(exponents(theta, thresholds, slope), axis=1)


@pytest.mark.parametrize(
    "family", ["rasch", "gpcm", "graded", "sequential", "nominal", "3pl", "4pl"]
)
def test_one_dimensional_scores_meet_their_definitions(family):
    data = base_data() if family in ("3pl", "4pl") else polytomous_data()
    fit = irtlang.fit(f"items q1 to {data.columns[-1]}; family {family};", data)
    some = data.head(40).mask(np.random.default_rng(0).random((40, data.shape[1])) < 0.2)
    some.iloc[0], some.iloc[1], some.iloc[2, 1:], some.iloc[2, 0] = 0, data.max(), np.nan, 1
    scores, variance = irtlang.score(fit, some), fit.values["variance"]
    tables = {item: probabilities(fit, family, item, GRID) for item in data}
    slopes = {item: np.gradient(p, GRID, axis=0) for item, p in tables.items()}
    for (_, row), (_, ours) in zip(some.iterrows(), scores.iterrows()):
        given = row.dropna().astype(int)
        log_likelihood = sum(np.log(tables[item][:, k]) for item, k in given.items())
        information = sum((slopes[i] ** 2 / tables[i]).sum(axis=1) for i in given.index)
        warm = sum(
            (slopes[i] * np.gradient(slopes[i], GRID, axis=0) / tables[i]).sum(axis=1)
            for i in given.index
        )
        weighted = log_likelihood + np.cumsum(warm / (information + 1e-300)) * 0.001 / 2
        peaks = (
            np.flatnonzero((weighted[1:-1] > weighted[:-2]) & (weighted[1:-1] >= weighted[2:])) + 1
        )
        wle = peaks[weighted[peaks].argmax()]
        mode, ml = (log_likelihood - GRID**2 / (2 * variance)).argmax(), log_likelihood.argmax()
        assert (ours.wle, ours["map"]) == pytest.approx(GRID[[wle, mode]], abs=0.0015)
        assert ours.wle_se == pytest.approx(information[wle] ** -0.5, rel=0.002)
        assert ours.map_se == pytest.approx((information[mode] + 1 / variance) ** -0.5, rel=0.002)
        expected = GRID[ml] if abs(GRID[ml]) < 11.9 else np.sign(GRID[ml]) * np.inf
        assert ours.ml == pytest.approx(expected, abs=0.0015)
        assert ours.eap == pytest.approx(
            softmax(log_likelihood - GRID**2 / (2 * variance)) @ GRID, abs=1e-4
        )


def two_dimensional(n, seed=0):
    """Two groups, a covariate, and twelve items, of which the last two can need both dimensions."""
    rng = np.random.default_rng(seed)
    g, x = rng.integers(2, size=n), rng.normal(size=n)
    theta = (
        rng.multivariate_normal([0, 0], [[1.0, 0.6], [0.6, 1.0]], n)
        + np.outer(g, [0.8, 0.4])
        + np.outer(x, [0.5, -0.3])
    )
    loadings = np.array([[1, 0]] * 5 + [[0, 1]] * 5 + [[1, 1]] * 2)
    data = pd.DataFrame(
        {f"q{i + 1}": draw(rng, theta @ a, (i % 5 - 2) / 2) for i, a in enumerate(loadings)}
    )
    return data.assign(g=g, x=x), loadings


BETWEEN = "items q1 to q10; dimension a ! items(q1 to q5); dimension b ! items(q6 to q10);"
WITHIN = "items q1 to q12; dimension a ! items(q1 to q5, q11, q12); dimension b ! items(q6 to q12);"


def test_scores_with_shared_items_meet_their_definitions():
    data, loadings = two_dimensional(500)
    fit = irtlang.fit(WITHIN, data)
    values, scores = fit.values, irtlang.score(fit, data.head(30))
    locations = np.array([values[f"item[q{i}]"] for i in range(1, 13)])
    cross = values["covariance[a,b]"]
    prior = stats.multivariate_normal(
        cov=[[values["variance[a]"], cross], [cross, values["variance[b]"]]]
    )

    def information(theta):
        p = expit(loadings @ theta - locations)
        return (loadings.T * p * (1 - p)) @ loadings

    extras = {
        "map": prior.logpdf,
        "wle": lambda t: np.linalg.slogdet(information(t))[1] / 2,
        "ml": lambda t: 0,
    }
    for x, (_, ours) in zip(data.to_numpy()[:30, :12], scores.iterrows()):
        for name, extra in extras.items():
            best = optimize.minimize(
                lambda t, x=x, extra=extra: (
                    -log_expit((2 * x - 1) * (loadings @ t - locations)).sum() - extra(t)
                ),
                [0.0, 0.0],
                tol=1e-8,
            ).x
            found = ours[[f"{name}_a", f"{name}_b"]].to_numpy(float)
            far = np.abs(best) > 8
            assert (found[far] == np.sign(best[far]) * np.inf).all()
            if not far.any():
                np.testing.assert_allclose(found, best, atol=1e-4)
            if name == "wle":
                errors = np.sqrt(np.diag(np.linalg.inv(information(best))))
                np.testing.assert_allclose(
                    ours[["wle_se_a", "wle_se_b"]].to_numpy(float), errors, rtol=1e-3
                )


@pytest.mark.parametrize("spec", [BETWEEN, WITHIN])
def test_plausible_values_recover_the_population(spec):
    data, _ = two_dimensional(3000)
    fit = irtlang.fit(spec + "population g; regression x;", data)
    scores, values = irtlang.score(fit, data, plausible=10), fit.values
    design = np.tile(np.column_stack([1 - data.g, data.g, data.x]), (10, 1))
    drawn = np.vstack([scores[[f"pv{k}_a", f"pv{k}_b"]] for k in range(1, 11)])
    coefficients = np.linalg.lstsq(design, drawn)[0]
    expected = [
        [values[name.format(d)] for d in "ab"]
        for name in ("mean[{}]@0", "mean[{}]@1", "regression[x,{}]")
    ]
    np.testing.assert_allclose(coefficients, expected, atol=0.02)
    covariance = np.cov((drawn - design @ coefficients)[design[:, 0] == 1].T)
    names = ["variance[a]@0", "covariance[a,b]@0", "covariance[a,b]@0", "variance[b]@0"]
    np.testing.assert_allclose(covariance.ravel(), [values[name] for name in names], atol=0.04)
    truth = by_name(fit).loc[["mean[a]@1", "regression[x,a]", "correlation[a,b]@0"]]
    assert (abs(truth.estimate - [0.8, 0.5, 0.6]) < 3 * truth.se).all()

    assert scores.attrs["conditioning"] == ["g", "x"]
    one, again, other = (irtlang.score(fit, data.head(50), plausible=1, seed=s) for s in (1, 1, 2))
    pd.testing.assert_frame_equal(one, again)
    assert (one.pv1_a != other.pv1_a).all()
    assert "pv2_a" not in one


def test_plausible_values_follow_a_skewed_posterior():
    data = base_data(sd=2.0)
    fit = irtlang.fit("items q1 to q10;", data)
    scores = irtlang.score(fit, pd.DataFrame(1, range(20_000), data.columns), plausible=2)
    locations = np.array([[fit.values[f"item[{item}]"]] for item in data])
    posterior = softmax(
        log_expit(GRID - locations).sum(axis=0) - GRID**2 / (2 * fit.values["variance"])
    )
    assert (
        stats.kstest(scores.pv1, lambda x: np.interp(x, GRID, np.cumsum(posterior))).pvalue > 0.001
    )
    assert abs(np.corrcoef(scores.pv1, scores.pv2)[0, 1]) < 0.03


def test_plausible_values_of_a_testlet_model_have_its_posterior_moments():
    fit = irtlang.fit("specs/science/testlet.irt", "specs/science/data.csv")
    one = pd.read_csv("specs/science/data.csv").drop(columns="id").iloc[[0] * 10_000]
    scores = irtlang.score(fit, one.reset_index(drop=True), plausible=1)
    for name in ("science", "unit1", "unit3"):
        mean, sd = scores[[f"eap_{name}", f"eap_se_{name}"]].iloc[0]
        assert scores[f"pv1_{name}"].mean() == pytest.approx(mean, abs=4 * sd / 100)
        assert scores[f"pv1_{name}"].std() == pytest.approx(sd, rel=0.03)
    assert scores.wle_science.isna().all()


def test_many_persons_get_the_scores_of_few():
    fit = irtlang.fit("items q1 to q10;", base_data())
    data = base_data(seed=5, n=20_000)
    data = data.mask(np.random.default_rng(0).random(data.shape) < 0.3)
    many, few = irtlang.score(fit, data), irtlang.score(fit, data.tail(20))
    columns = ["eap", "eap_se", "wle", "wle_se", "map", "ml"]
    np.testing.assert_allclose(many[columns].tail(20), few[columns], atol=1e-5)
    locations = [fit.values[f"item[{item}]"] for item in data]
    _, eap, _ = dense_posterior(data.head(500), locations, sd=fit.values["variance"] ** 0.5)
    np.testing.assert_allclose(many.eap.head(500), eap, atol=1e-5)


def overlapping(statement):
    """A fit whose middle items need both dimensions, and a third of all response patterns."""
    rng = np.random.default_rng(0)
    theta = rng.normal(size=(300, 2))
    data = pd.DataFrame(
        {f"q{i + 1}": draw(rng, theta @ [i < 6, i >= 4], (i % 5 - 2) / 2) for i in range(10)}
    )
    spec = "items q1 to q10; dimension a ! items(q1 to q6); dimension b ! items(q5 to q10);"
    patterns = np.arange(0, 1024, 3)[:, None] >> np.arange(10)[::-1] & 1
    fit = irtlang.fit(spec + statement, data, backend="numpy")
    return fit, pd.DataFrame(patterns, columns=data.columns)


def test_joint_scores_follow_the_unit_of_the_scale():
    plain, *others = (
        size * irtlang.score(*overlapping(f"score ! per_step={size};")).filter(regex="^(wle|ml)")
        for size in (1, 0.01, 100)
    )
    for scaled in others:
        np.testing.assert_allclose(scaled, plain, atol=1e-3)


def test_joint_wles_under_guessing_are_roots_of_warms_equation():
    fit, patterns = overlapping("family 3pl;")
    scores, values = irtlang.score(fit, patterns), fit.values
    slopes = np.array([[values.get(f"slope[{q},{d}]", 0.0) for d in "ab"] for q in patterns])
    location, guess = (np.array([values[f"{k}[{q}]"] for q in patterns]) for k in ("item", "guess"))
    knows = expit(scores[["wle_a", "wle_b"]].to_numpy() @ slopes.T - location)
    right, rise = guess + (1 - guess) * knows, (1 - guess) * knows * (1 - knows)
    weight = rise / (right * (1 - right))
    information = np.einsum("pi,id,ie->pde", weight * rise, slopes, slopes)
    spread = np.einsum("id,pde,ie->pi", slopes, np.linalg.inv(information), slopes)
    residual = patterns.to_numpy() - right + spread * rise * (1 - 2 * knows) / 2
    np.testing.assert_allclose((weight * residual) @ slopes, 0, atol=1e-5)
    assert scores.ml_a[2] == -np.inf  # every item of the first dimension is wrong

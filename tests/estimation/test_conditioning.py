"""Conditioning: principal components, parts fitted apart, the lattice, and plausible values."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import irtlang
from irtlang import backends
from irtlang.analyses.inputs import read_spec
from irtlang.data.reading import read_table
from irtlang.estimation import submodels
from irtlang.estimation.lattice import adaptive_rule, at_level
from irtlang.graph.parts import find_parts, whole
from irtlang.model.build import bind
from irtlang.results import calibration
from tests.support import assert_same_fit, by_name, draw

pytestmark = pytest.mark.slow

DOMAINS = ("read", "maths", "science")
LOCATIONS = np.tile(np.linspace(-1.5, 1.5, 8), 3)
SLOPES = np.resize([1.0, 1.4, 1.8], 24)
BACKGROUND = "x1 to x6, books ! by=country, missing=indicator"


def survey(n, seed=0):
    """Each student misses one domain. Country B never asked x6, and x5 repeats x1."""
    rng = np.random.default_rng(seed)
    country, home = np.resize(["A", "B"], n), rng.normal(size=n)
    x = 0.7 * home[:, None] + rng.normal(size=(n, 6)) + 2 * (country == "B")[:, None]
    x[:, 4] = 3 * x[:, 0]
    sex, residual = rng.integers(2, size=n), rng.normal(size=(n, 4))
    theta = (0.6 * home + 0.5 * (country == "B"))[:, None] + np.outer(sex, [0.4, -0.3, 0.0])
    theta += 0.65 * residual[:, :1] + 0.5 * residual[:, 1:]
    data = pd.DataFrame(x, columns=[f"x{j + 1}" for j in range(6)])
    data = data.assign(country=country, sex=sex, w=rng.uniform(0.5, 2, n))
    data["books"] = np.array(["few", "some", "many"])[np.digitize(home + x[:, 1], [0, 2])]
    data.loc[country == "B", "x6"] = np.nan
    data["x2"] = data.x2.mask(rng.random(n) < 0.1)
    data["books"] = data.books.mask(rng.random(n) < 0.1)
    skipped = rng.integers(3, size=n)
    for i in range(24):
        given = draw(rng, theta[:, i // 8], LOCATIONS[i], SLOPES[i])
        data[f"q{i + 1}"] = np.where(skipped == i // 8, np.nan, given)
    return data, theta


@pytest.fixture(scope="module")
def anchored(tmp_path_factory):
    """The spec without its regression. Each domain's items come from a file of their own."""
    folder, text = tmp_path_factory.mktemp("anchors"), "items q1 to q24; family 2pl;"
    for d, name in enumerate(DOMAINS):
        own = range(8 * d, 8 * d + 8)
        rows = [f"item[q{i + 1}],{LOCATIONS[i]}" for i in own]
        rows += [f'"slope[q{i + 1},{name}]",{SLOPES[i]}' for i in own]
        (path := folder / f"{name}.csv").write_text("\n".join(["name,estimate", *rows]))
        text += f'dimension {name} ! items(q{own[0] + 1} to q{own[-1] + 1}); anchor "{path}";'
    return text + "population country; weight w;"


@pytest.fixture(scope="module")
def conditioned(anchored):
    data, theta = survey(6000)
    text = f"{anchored} regression sex ! by=country; regression {BACKGROUND}, components=0.9;"
    return irtlang.fit(text, data), data, theta


def bound_on(text, data):
    return bind(read_spec(text), read_table(data))


def test_components_are_those_of_a_plain_svd(conditioned):
    fit, data, _ = conditioned
    for row, (_, own) in zip(fit.summary["regressions"], data.groupby("country")):
        x, w = own.filter(regex="^x"), own.w.to_numpy() / own.w.sum()
        filled = x.fillna(x.mul(w, axis=0).sum() / x.notna().mul(w, axis=0).sum()).fillna(0)
        levels = pd.get_dummies(own.books.fillna("none")).drop(columns="few")
        coded = np.hstack([filled, x.isna(), levels]).astype(float)
        coded = coded[:, np.ptp(coded, axis=0) > 0]
        coded -= w @ coded
        coded /= np.sqrt(w @ coded**2)
        left, size, _ = np.linalg.svd(coded * np.sqrt(w)[:, None], full_matrices=False)
        shares = np.cumsum(size**2) / coded.shape[1]
        count = int(np.searchsorted(shares, 0.9)) + 1
        assert (row["columns"], row["components"]) == (coded.shape[1], count)
        assert row["share"] == pytest.approx(shares[count - 1])
        ours = fit.calibration.sample.covariates[own.index, 1 : 1 + count]
        expected = left[:, :count] / np.sqrt(w)[:, None]
        np.testing.assert_allclose(ours * np.sign(ours[0] * expected[0]), expected, atol=1e-5)


def test_plausible_values_recover_the_population(conditioned):
    fit, data, theta = conditioned
    scores = irtlang.score(fit, data, estimators=["eap"], plausible=10)

    def figures(values, own):
        together = np.corrcoef(np.column_stack([values[own], data.x1[own], data.sex[own]]).T)
        return np.concatenate([values[own].mean(0), values[own].std(0), together[:3].ravel()])

    for own in (data.country == "A", data.country == "B"):
        drawn = [scores[[f"pv{k + 1}_{name}" for name in DOMAINS]].to_numpy() for k in range(10)]
        found = np.mean([figures(values, own) for values in drawn], axis=0)
        # Three standard errors: 0.02, but 0.035 between domains, which only a third take together.
        between = np.append(np.zeros(6, bool), np.tile(np.arange(5) < 3, 3))
        np.testing.assert_array_less(abs(found - figures(theta, own)), np.where(between, 0.1, 0.06))


def test_a_saved_fit_scores_new_persons_alike(conditioned, tmp_path):
    fit, data, _ = conditioned
    fit.save(tmp_path / "fit")
    names = [f"eap{part}_{name}" for name in DOMAINS for part in ("", "_se")]
    for some in (data[data.country == "B"][:40], data[:1]):
        found = irtlang.score(tmp_path / "fit", some, estimators=["eap"])
        np.testing.assert_allclose(found[names], fit.persons.loc[some.index, names], atol=2e-4)
    shown = str(irtlang.load(tmp_path / "fit"))
    assert "R² science" in shown and "regression[component" not in shown
    assert "component(1)" not in shown and "regression[component(1),read]@B" in fit.values


def test_explained_variance_is_that_of_the_true_abilities(conditioned):
    fit, data, theta = conditioned
    for row, (_, own) in zip(fit.summary["regressions"], data.groupby("country")):
        design = np.column_stack([np.ones(len(own)), fit.calibration.sample.covariates[own.index]])
        predicted = design @ np.linalg.lstsq(design, theta[own.index])[0]
        expected = predicted.var(axis=0) / theta[own.index].var(axis=0)
        np.testing.assert_allclose(list(row["explained"].values()), expected, atol=0.05)


def test_fitting_apart_equals_fitting_together(anchored, monkeypatch):
    data = survey(1600)[0]
    text = f"{anchored} regression x1, sex ! by=country; fix regression[sex,read]@B = 0.3;"
    bound = bound_on(text, data)
    assert len(find_parts(bound.graph, bound.sample)) == 2
    separate = irtlang.fit(text, data)
    monkeypatch.setattr(submodels, "find_parts", lambda graph, _: [whole(graph)])
    assert_same_fit(separate, together := irtlang.fit(text, data))
    pd.testing.assert_frame_equal(separate.persons, together.persons, atol=2e-4)


@pytest.mark.parametrize("link", ["regression x3;", "equal variance[read];"])
def test_a_shared_parameter_keeps_groups_together(anchored, link):
    bound = bound_on(f"{anchored} regression x1 ! by=country; {link}", survey(300)[0])
    assert len(find_parts(bound.graph, bound.sample)) == 1


def test_the_lattice_equals_a_dense_grid(conditioned):
    fit, data, _ = conditioned
    graph, point = fit.calibration.graph, fit.calibration.point
    sample = fit.calibration.sample.take(np.arange(0, 24, 2))
    found = backends.load("jax", graph, sample, lattice=True).evaluate(point, at_level(1))
    u = np.stack(np.meshgrid(*[np.linspace(-7, 7, 57)] * 3), axis=-1).reshape(-1, 3)
    total, means = 0.0, graph.latent.means(point, sample.group, sample.covariates)
    for p, given in enumerate(data.filter(regex="^q").to_numpy()[0:24:2]):
        theta, own = means[p] + u @ graph.latent.factors(point)[0].T, np.flatnonzero(given >= 0)
        logits = theta[:, own // 8] * SLOPES[own] - LOCATIONS[own]
        prior = -(u**2).sum(axis=1) / 2
        joint = prior + (given[own] * logits - np.logaddexp(0, logits)).sum(axis=1)
        total += sample.weights[p] * (logsumexp(joint) - logsumexp(prior))
        expected = np.exp(joint - logsumexp(joint)) @ u
        np.testing.assert_allclose(found.posterior.mean[p], expected, atol=1e-6)
    assert found.log_likelihood == pytest.approx(total, abs=1e-6)


def test_derivatives_equal_those_of_the_numpy_backend():
    data = survey(200)[0].assign(q1=lambda d: d.q1 + d.q2).dropna(subset="q1")
    text = "items q1, q3 to q5, q9 to q12; family gpcm; family 3pl ! items(q9); weight w;"
    text += "dimension a ! items(q1, q3 to q5); dimension b ! items(q9 to q12); regression x1;"
    bound = bound_on(text, data)
    graph, sample = bound.graph, bound.sample
    point = np.random.default_rng(0).uniform(0.2, 0.9, len(graph.parameters))
    factorised = backends.load("jax", graph, sample, lattice=True)
    found = factorised.evaluate(point, at_level(3))
    rule, plain = (
        adaptive_rule(graph, sample, point, found.posterior, 90),
        backends.load("numpy", graph, sample),
    )
    expected = plain.evaluate(point, rule)
    assert found.log_likelihood == pytest.approx(expected.log_likelihood, rel=1e-9)
    np.testing.assert_allclose(found.gradient, expected.gradient, atol=1e-5)
    np.testing.assert_allclose(found.posterior.covariance, expected.posterior.covariance, atol=1e-5)
    own = np.ix_(*[np.isin(graph.roles, ("regression", "variance", "covariance"))] * 2)
    ours = factorised.information(point, at_level(3), sample.weights**2)
    theirs = plain.information(point, rule, sample.weights**2)
    np.testing.assert_allclose(ours.observed[own], theirs.observed[own], atol=1e-4)
    np.testing.assert_allclose(ours.score_sums[own], theirs.score_sums[own], atol=1e-4)


def test_the_lattice_gives_the_fit_of_the_general_rules(monkeypatch):
    data = survey(500)[0]
    text = "items q1 to q8; family 2pl; regression x1, sex; weight w;"
    quick = irtlang.fit(text, data)
    monkeypatch.setattr(calibration, "suits", lambda *_: False)
    general = irtlang.fit(text + "estimate ! nodes=20;", data)
    assert general.summary["integration"] != quick.summary["integration"]
    assert quick.deviance == pytest.approx(general.deviance, abs=0.005)
    ours, theirs = (by_name(fit).dropna(subset="se") for fit in (quick, general))
    # Convergence promises a hundredth of a standard error.
    np.testing.assert_array_less(abs(ours.estimate - theirs.estimate), 0.01 * theirs.se)
    np.testing.assert_allclose(ours.se, theirs.se, rtol=0.005)
    pd.testing.assert_frame_equal(
        *(fit.items[["infit", "outfit"]] for fit in (quick, general)), atol=1e-3
    )


def test_a_correlation_of_one_is_still_reached():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    theta = x + rng.normal(size=300)
    answers = {f"q{i + 1}": draw(rng, theta, 0.0) for i in range(5)}
    data = pd.DataFrame(answers | {f"q{i + 6}": answers[f"q{i + 1}"] for i in range(5)}).assign(x=x)
    text = "items q1 to q10; dimension a ! items(q1 to q5); dimension b ! items(q6 to q10);"
    fit = irtlang.fit(text + "regression x;", data)
    assert by_name(fit).loc["covariance[a,b]", "status"] == "boundary"


def test_all_components_span_the_plain_regression():
    """A constant, a repeat, and the mirror of a column that enters directly add nothing."""
    data = survey(500)[0].assign(one=1.0, word="same", girl=lambda d: 1 - d.sex)
    text = "items q1 to q8; regression sex;"
    reduced = irtlang.fit(text + "regression x1, x3, x5, one, word, girl ! components=1;", data)
    plain = irtlang.fit(text + "regression x1, x3;", data)
    assert reduced.n_parameters == plain.n_parameters
    assert reduced.deviance == pytest.approx(plain.deviance, abs=1e-3)
    nothing = irtlang.fit(text + "regression one, word ! components=0.8;", data)
    assert_same_fit(nothing, irtlang.fit(text, data))

"""`irtlang.likelihood`, against the NumPy reference, plain sums and textbook densities."""

import itertools
import operator
import re

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import irtlang
from irtlang import backends
from irtlang.analyses.inputs import read_spec
from irtlang.analyses.likelihood.bijection import onto
from irtlang.model.fitted import point_of
from tests.support import ROOT, base_data, dense_posterior, polytomous_data

pytestmark = pytest.mark.slow

SPECS = sorted(s for data in ROOT.glob("specs/*/data.csv") for s in data.parent.glob("*.irt"))


@pytest.fixture(autouse=True)
def settings_for_one_test():
    """Most programs here run once, so optimising them would only cost time."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
    jax.config.update("jax_enable_x64", False)


def nearby(f, size=0.02):
    return f.start + np.random.default_rng(0).normal(0, size, len(f.start))


def free_values(f, fit):
    graph = fit.calibration.graph
    names = [str(graph.parameters[i].key) for i in graph.constraints.free]
    return jax.jit(lambda x: jax.numpy.array(operator.itemgetter(*names)(f.values(x))))


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.stem)
def test_the_gradient_is_the_references_on_every_example(spec, monkeypatch):
    data = pd.read_csv(spec.parent / "data.csv", nrows=1500, dtype=str, keep_default_na=False)
    classes, rules, function = read_spec(spec).classes, [], backends.function
    monkeypatch.setattr(
        backends, "function", lambda *model: rules.append(model) or function(*model)
    )
    several = classes and classes.least < classes.most
    f = irtlang.likelihood(irtlang.fit(spec, data)) if several else irtlang.likelihood(spec, data)
    (graph, sample, rule), x = rules[0], nearby(f)
    value, gradient = jax.jit(jax.value_and_grad(f))(x)

    named = jax.jit(f.values)

    def point(x):
        values = named(x)
        return point_of(graph.latent, np.array([values[str(p.key)] for p in graph.parameters]))

    plain = backends.load("numpy", graph, sample).evaluate(point(x), rule)
    assert value == pytest.approx(plain.log_likelihood, rel=1e-10)
    expected = [
        plain.gradient @ (point(x + e) - point(x - e)) / 2e-5 for e in 1e-5 * np.eye(len(x))
    ]
    np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        "family gpcm;",
        "family graded; dimension a ! items(q1 to q3); dimension b ! items(q4 to q6);",
        "regression x;",
        "classes 2; estimate ! starts=3;",
    ],
)
def test_a_fit_starts_at_its_maximum(model):
    rng = np.random.default_rng(1)
    data = polytomous_data()
    data = data.assign(x=data.q1 + rng.normal(0, 3, 500), w=rng.uniform(0.5, 2, 500))
    fit = irtlang.fit(f"items q1 to q6; weight w; {model}", data)
    f = irtlang.likelihood(fit)
    value, gradient = jax.jit(jax.value_and_grad(f))(f.start)
    assert len(f.start) == fit.n_parameters
    assert -2 * value == pytest.approx(fit.deviance, abs=0.005)
    np.testing.assert_allclose(gradient, 0, atol=0.01)
    estimates = fit.parameters.set_index("name").estimate
    for name, estimate in f.values(f.start).items():
        assert estimate == pytest.approx(estimates[name], abs=2e-4), name


def test_far_from_the_maximum_it_is_still_the_integral():
    data = base_data()
    f = irtlang.likelihood("items q1 to q10; family 2pl;", data)
    values = f.values(x := nearby(f, 0.3))
    places, slopes = ([values[f"{kind}[{q}]"] for q in data] for kind in ("item", "slope"))
    deviance = dense_posterior(data, np.array(places), np.array(slopes))[0]
    assert -2 * f(x) == pytest.approx(deviance, abs=1e-4)


def test_the_hessian_gives_the_standard_errors():
    fit = irtlang.fit("items q1 to q10;", base_data())
    f = irtlang.likelihood(fit)
    slopes = np.asarray(jax.jacfwd(lambda x: f.values(x)["variance"])(f.start))
    variance = slopes @ np.linalg.solve(-jax.jit(jax.hessian(f))(f.start), slopes)
    assert variance**0.5 == pytest.approx(fit.parameters.set_index("name").se["variance"], rel=1e-4)


def test_the_log_prior_is_the_stated_density_times_the_jacobian():
    spec = """
        items q1 to q10; family 2pl; family 3pl ! items(q1 q2);
        dimension a ! items(q1 to q5); dimension b ! items(q6 to q10); free variance[b];
        fix slope[q6,b] = 1; prior slope[q3,a] ~ lognormal(0.1, 0.5); prior item[q4] ~ normal(1, 2);
        prior guess[q1] ~ beta(3, 9); prior guess[q2] ~ logitnormal(-1, 0.5);
    """
    fit = irtlang.fit(spec, base_data())
    f = irtlang.likelihood(fit)
    x = nearby(f, 0.3)
    v = {name: float(value) for name, value in f.values(x).items()}
    c = v["guess[q2]"]
    density = (
        stats.lognorm.logpdf(v["slope[q3,a]"], 0.5, scale=np.exp(0.1))
        + stats.norm.logpdf(v["item[q4]"], 1, 2)
        + stats.norm.logpdf([v["slope[q1,a]"], v["slope[q2,a]"]], 1, 2).sum()  # the 3PL's default
        + stats.beta.logpdf(v["guess[q1]"], 3, 9)
        + stats.norm.logpdf(np.log(c / (1 - c)), -1, 0.5)
        - np.log(c * (1 - c))
    )
    jacobian = np.linalg.slogdet(jax.jacfwd(free_values(f, fit))(x))[1]
    assert f.log_prior(x) == pytest.approx(density + jacobian, abs=1e-6)


@pytest.mark.parametrize("spec", ["survey/graded", "types/classes", "fractions/lcdm"])
def test_every_vector_is_a_valid_model(spec):
    path = ROOT / "specs" / f"{spec}.irt"
    f = irtlang.likelihood(path, path.parent / "data.csv")
    wild = np.random.default_rng(0).normal(0, 1.5, (5, len(f.start)))
    value, gradient = jax.jit(jax.vmap(jax.value_and_grad(lambda x: f(x) + f.log_prior(x))))(wild)
    assert np.isfinite(value).all() and np.isfinite(gradient).all()


def test_the_bijection_keeps_to_each_kind_of_bound():
    jax.config.update("jax_enable_x64", True)
    corners = np.array([[1, *x] for x in itertools.product((0, 1), repeat=2)])
    blocks = [
        ([0.0, 0.0], [[-1, 1, 0], [0, -1, 1]]),  # three rising numbers
        ([0.0, 0.0, 1.0], [[1, 0], [0, 1], [-1, -1]]),  # three shares
        ([0.0] * 4 + [1.0] * 4, np.vstack([corners, -corners])),  # an A-CDM item
        ([], np.zeros((0, 1))),
    ]
    offset = np.concatenate([constants for constants, _ in blocks])
    matrix = sparse.csr_array(sparse.block_diag([np.array(rows, float) for _, rows in blocks]))
    matrix.eliminate_zeros()
    bijection = onto(offset, matrix, np.array([0, 1, 2, 0.3, 0.3, 0.2, 0.3, 0.3, 0]))
    forward, jacobian = (
        jax.jit(lambda x: bijection(x)),
        jax.jit(jax.jacfwd(lambda x: bijection(x)[0])),
    )
    for x in np.random.default_rng(0).normal(size=(5, 9)) * ([2] * 5 + [0.4] * 4):
        z, log_jacobian = forward(x)
        assert (offset + matrix @ np.asarray(z) > 0).all()
        np.testing.assert_allclose(bijection.inverse(np.asarray(z)), x, atol=1e-7)
        assert log_jacobian == pytest.approx(np.linalg.slogdet(jacobian(x))[1], abs=1e-7)


def test_a_likelihood_without_a_finite_maximum_is_still_given():
    data = base_data(n=200).assign(q10=lambda frame: frame.q9)
    data["q8"] = data["q9"].where(data.index > 0, 1 - data["q9"])
    spec = "items q1 to q9; family 2pl;"
    with pytest.raises(irtlang.Refusal, match="no finite estimate"):
        irtlang.fit(spec, data)
    f = irtlang.likelihood(spec, data)
    assert np.isfinite(jax.grad(f)(f.start)).all()


def test_what_gives_no_one_likelihood_is_refused(tmp_path):
    fit = irtlang.fit("items q1 to q10;", base_data())
    fit.save(tmp_path / "fit")
    with pytest.raises(irtlang.Refusal, match="a spec and the data"):
        irtlang.likelihood(irtlang.load(tmp_path / "fit"))
    with pytest.raises(irtlang.Refusal, match="a spec and the data"):
        irtlang.likelihood(tmp_path / "fit", base_data())
    with pytest.raises(irtlang.Refusal, match="several models"):
        irtlang.likelihood("items q1 to q10; classes 1 to 3;", base_data())
    with pytest.raises(irtlang.Refusal, match="11 free parameters"):
        irtlang.likelihood(fit)(np.zeros(3))


def test_the_manuals_nuts_chain_agrees_with_the_normal_approximation(monkeypatch):
    pytest.importorskip("blackjax")
    jax.config.update("jax_disable_most_optimizations", False)
    monkeypatch.chdir(ROOT)
    page, names = (ROOT / "docs/likelihood.md").read_text("utf-8"), {}
    for example in re.findall(r"^```python\n(.*?)^```$", page, re.M | re.S):
        exec(example, names)

    fit, draws = names["fit"], names["draws"]
    assert -2 * names["value"] == pytest.approx(fit.deviance, abs=0.005)
    free = fit.parameters.set_index("name").query("se > 0 and status != 'derived'")
    assert len(free) == len(names["f"].start) == 20
    np.testing.assert_allclose((draws[free.index].mean() - free.estimate) / free.se, 0, atol=0.5)
    np.testing.assert_allclose(draws[free.index].std() / free.se, 1, atol=0.3)

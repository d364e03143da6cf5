"""JAX against NumPy, and derivatives against finite differences, on every example."""

import io
import itertools
import os
import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest

import irtlang
from irtlang import backends
from irtlang.analyses.inputs import read_spec
from irtlang.backends.estep.quadrature import backend as compiled
from irtlang.backends.estep.quadrature import layout
from irtlang.data.reading import read_table
from irtlang.estimation.expected_information import expected
from irtlang.estimation.integration import Integration
from irtlang.estimation.objective import Objective
from irtlang.estimation.start import starting_values
from irtlang.estimation.transforms import Coordinates
from irtlang.graph.design import Clustered
from irtlang.model.build import bind
from tests.support import ROOT, base_data

pytestmark = pytest.mark.slow

SPECS = sorted(s for data in ROOT.glob("specs/*/data.csv") for s in data.parent.glob("*.irt"))
EXAMPLES = [spec for spec in SPECS if read_spec(spec).kind == "irt"]
# Models and designs that the examples lack, each on a path of its own through the JAX backend.
EXTRA = {
    "testlets-regressed": (
        "items s1 to s6; family gpcm; population country; regression age ! by=country;"
        "dimension g; dimension a ! items(s1 to s3), independent;"
    ),
    "five-dimensions": (
        "items s1 to s6; dimension a ! items(s1 s2); dimension b ! items(s2 s3);"
        "dimension c ! items(s3 s4); dimension d ! items(s4 s5); dimension e ! items(s5 s6);"
        "fix correlation[a,c] = 0.3; equal variance[a], variance[b]; fix covariance[d,e] = 0.2;"
    ),
}


def prepared(spec, data, adaptive=None):
    """A model, a rule, and coordinates away from anything special."""
    bound = bind(read_spec(spec), read_table(data), checked=False)
    graph, sample = bound.graph, bound.sample
    coordinates = Coordinates(graph)
    x = coordinates.of(starting_values(graph, sample, 0.3))
    x += np.random.default_rng(0).normal(0, 0.03, len(x)) / np.where(
        graph.roles[graph.constraints.free] == "regression", 20, 1
    )
    point = coordinates.at(x).point
    rule = Integration(graph, sample, 0.05).rule(
        expected(graph, sample, point).precision, None, adaptive
    )
    pair = [
        Objective(graph, sample, backends.load(b, graph, sample), coordinates)
        for b in ("jax", "numpy")
    ]
    return *pair, x, rule


def example_data(spec):
    """NumPy would take minutes over all of the panel in four dimensions."""
    path = spec.parent / "data.csv"
    return pd.read_csv(path, nrows=200) if spec.parent.name == "panel" else path


def sparse_data():
    data = base_data(n=400, n_items=120)
    return data.where(np.random.default_rng(1).random(data.shape) < 0.08)


def booklet_data():
    data = base_data(n=1200, n_items=60)
    return data.where((np.arange(60) // 10 - np.arange(1200)[:, None]) % 6 < 2)


CASES = [
    *(pytest.param((s, example_data(s), None), id=s.stem) for s in EXAMPLES),
    *(
        pytest.param((s, pd.read_csv(ROOT / "specs/survey/data.csv").head(150), True), id=name)
        for name, s in EXTRA.items()
    ),
    pytest.param(("items q1 to q120; family 2pl;", sparse_data(), None), id="sparse"),
    pytest.param(("items q1 to q60; family 2pl;", booklet_data(), False), id="booklets"),
]


def survey_data(complete):
    data = pd.read_csv(ROOT / "specs/survey/data.csv").dropna().head(400)
    data["s2"] = data["s2"].clip(upper=data["s2"].min() + 1)
    for k in range(0 if complete else 3):
        data.loc[data.index[k :: 5 + k], f"s{k + 1}"] = np.nan
    return data


# Laid out as a large sample is: no padding, and no indicators for what is absent or implied.
LARGE = [
    pytest.param((f"items s1 to s6; {model}", survey_data(complete), False, True), id=name)
    for name, complete, model in [
        ("complete", True, "family gpcm; population country;"),
        (
            "complete-graded",
            True,
            "family graded; dimension g; dimension a ! items(s1 to s3), independent;",
        ),
        (
            "gaps",
            False,
            "family gpcm; regression country;"
            "dimension a ! items(s1 to s4); dimension b ! items(s4 to s6);",
        ),
    ]
]


def guessing_data(share):
    data = base_data(n=400)
    data = data.assign(q10=data.q9 + data.q10, g=data.index % 2).drop(columns="q9")
    return data.where((np.random.default_rng(1).random(data.shape) < share) | (data.columns == "g"))


GUESSING = "items q1 to q10; family gpcm; family 3pl ! items(q1 to q7);"
LARGE += [
    pytest.param((GUESSING + "population g;", guessing_data(1), False, True), id="complete-3pl"),
    pytest.param((GUESSING + "regression g;", guessing_data(0.9), False, True), id="gaps-3pl"),
]


@pytest.fixture(scope="module", params=CASES + LARGE)
def model(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param[3:]:
            patch.setattr(layout, "_FEW_RESPONSES", 0)
            patch.setattr(layout, "_MANY_RESPONSES", 0)
        yield prepared(*request.param[:3])


def test_backends_agree(model):
    fast, plain, x, rule = model
    first, second = fast.at(x, rule), plain.at(x, rule)
    assert first.value == pytest.approx(second.value, rel=1e-9)
    np.testing.assert_allclose(first.gradient, second.gradient, rtol=1e-6, atol=1e-6)
    for moment in ("mean", "covariance", "specific_variance"):
        ours, theirs = (getattr(state.evaluation.posterior, moment) for state in (first, second))
        np.testing.assert_allclose(ours, theirs, atol=1e-9)
        without_jax = getattr(fast.backend.posterior(first.position.point, rule), moment)
        np.testing.assert_allclose(without_jax, theirs, atol=1e-9)


def test_derivatives_match_finite_differences(model):
    fast, plain, x, rule = model
    state, weights = fast.at(x, rule), fast.sample.weights**2
    curvature = fast.curvature(state, weights)
    for direction in np.random.default_rng(2).normal(size=(3, len(x))):
        below, above = (fast.at(x + step * direction, rule) for step in (-1e-6, 1e-6))
        assert state.gradient @ direction == pytest.approx(
            (above.value - below.value) / 2e-6, rel=1e-5
        )
        change = (above.gradient - below.gradient) / 2e-6
        np.testing.assert_allclose(
            curvature.hessian @ direction, change, rtol=1e-5, atol=1e-6 * np.abs(change).max()
        )

    cluster, one = np.arange(len(weights)) % 7, np.zeros(7, int)
    products, totals = 0.0, np.zeros((7, len(x)))
    for persons, by_point in plain.backend.scores(state.position.point, rule):
        scores = by_point @ state.position.d_point
        products = products + (scores.T * weights[persons]) @ scores
        np.add.at(totals, cluster[persons], scores * fast.sample.weights[persons, None])
    found = fast.curvature(state, Clustered("", cluster, one, one, 1.0 + one)).meat.between
    expected = (totals - totals.mean(axis=0)) * np.sqrt(7 / 6)
    np.testing.assert_allclose(found, expected, atol=1e-9 * np.abs(expected).max())
    np.testing.assert_allclose(
        curvature.score_products, products, atol=1e-9 * np.abs(products).max()
    )


@pytest.mark.parametrize("family", ["2pl", "graded"])
def test_expansion_of_a_long_test_gives_the_exact_standard_errors(monkeypatch, family):
    data = base_data(n=3000, n_items=25)
    data = data.where(np.random.default_rng(1).random(data.shape) < 0.95)
    fast, _, x, rule = prepared(f"items q1 to q25; family {family};", data, False)
    state = fast.at(x, rule)
    exact = fast.curvature(state, None).hessian
    monkeypatch.setattr(compiled, "_LARGE_INFORMATION", 0)
    expanded = fast.curvature(state, None).hessian
    assert not np.array_equal(exact, expanded)
    np.testing.assert_allclose(
        np.diag(np.linalg.inv(expanded)), np.diag(np.linalg.inv(exact)), rtol=1e-3
    )


@pytest.mark.parametrize("degrees", [compiled._DEGREES, (4,)])
def test_expanded_scores_hold_where_many_persons_are_at_the_floor(degrees, monkeypatch):
    """Their posteriors are wide and end at a cliff, which four terms cannot follow."""
    rng = np.random.default_rng(0)
    logits = 3.5 * (rng.normal(size=(1000, 1)) - np.linspace(0.3, 1.3, 25))
    data = pd.DataFrame(1.0 * (logits > rng.logistic(size=logits.shape))).add_prefix("q")
    data = data.mask(rng.random(data.shape) < 0.02)
    spec = "items q0 to q24; family 2pl;"
    exact = irtlang.fit(spec, data).parameters.se
    monkeypatch.setattr(compiled, "_LARGE_INFORMATION", 0)
    monkeypatch.setattr(compiled, "_DEGREES", degrees)
    np.testing.assert_allclose(irtlang.fit(spec, data).parameters.se, exact, rtol=5e-4)


@pytest.mark.parametrize("backend", ["jax", "numpy"])
@pytest.mark.parametrize("family", ["rasch", "gpcm", "graded", "nominal"])
def test_probabilities_of_all_patterns_sum_to_one(family, backend):
    patterns = pd.DataFrame(
        itertools.product(range(2), range(4), range(3), range(2)), columns=list("abcd")
    )
    fast, _, x, rule = prepared(
        f"items a to d; family {family}; family 3pl ! items(d);", patterns, False
    )
    point, total = fast.coordinates.at(x).point, 0.0
    for weights in np.eye(len(patterns)):
        alone = backends.load(backend, fast.graph, replace(fast.sample, weights=weights))
        total += np.exp(alone.evaluate(point, rule).log_likelihood)
    assert total == pytest.approx(1.0, abs=1e-12)


def test_persons_sharded_over_devices_give_the_same_fit():
    spec, data = ROOT / "specs/survey/countries.irt", ROOT / "specs/survey/data.csv"
    program = (
        "import sys, jax, irtlang; assert jax.local_device_count() == 3;"
        "fit = irtlang.fit(*sys.argv[1:]); print(fit.parameters.to_json(double_precision=15))"
    )
    found = subprocess.run(
        [sys.executable, "-c", program, spec, data],
        cwd=ROOT,
        env={**os.environ, "JAX_NUM_CPU_DEVICES": "3"},
        capture_output=True,
        text=True,
    )
    assert found.returncode == 0, found.stderr
    sharded, alone = pd.read_json(io.StringIO(found.stdout)), irtlang.fit(spec, data).parameters
    for column in ("estimate", "se"):
        np.testing.assert_allclose(sharded[column], alone[column], rtol=1e-7, atol=1e-9)


def test_float64_is_not_left_switched_on():
    irtlang.fit("items q1 to q10;", base_data())
    assert jax.numpy.ones(1).dtype == np.float32


def test_the_numpy_backend_does_not_import_jax():
    program = (
        "import sys, irtlang;"
        "irtlang.fit('specs/essays/raters.irt', 'specs/essays/data.csv', backend='numpy');"
        "sys.exit('jax' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode == 0

"""The one fitter on classes and skills, where the maximum is known or can be found another way."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special

from irtlang.estimation import mml as fitter
from irtlang.estimation.mml import maximise
from irtlang.grammar.diagnostics import Refusal, refusal
from irtlang.graph.parameters import Prior
from irtlang.model.constraints.equations import Equation, solve
from irtlang.scoring.states import classify
from irtlang.spec.values import Settings
from tests.discrete_models import class_graph, sample_of, skill_graph

pytestmark = pytest.mark.slow

PAIR = [[1, 0]] * 3 + [[0, 1]] * 3 + [[1, 1]]
PROFILES = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])


def fitted(graph, sample, score_weights=None, **settings):
    return maximise(graph, sample, Settings(**settings), "numpy", score_weights)


def named(graph, values):
    return {str(parameter.key): value for parameter, value in zip(graph.parameters, values)}


def errors(found):
    jacobian = found.jacobian.toarray()
    return np.sqrt(np.abs(np.einsum("pa,ab,pb->p", jacobian, found.covariance, jacobian)))


def restricted(graph, *stated, freed=None):
    """With further equations, each ({name: weight}, value)."""
    index, old = named(graph, itertools.count()), graph.constraints
    equations = [Equation({index[name]: w for name, w in own.items()}, v) for own, v in stated]
    for i in np.setdiff1d(np.arange(len(index)), [*old.free, index.get(freed, -1)]):
        row = old.matrix[[i]]
        equations.append(
            Equation({i: 1.0, **dict(zip(old.free[row.indices], -row.data))}, old.offset[i])
        )
    return replace(graph, constraints=solve(graph.parameters, equations).constraints)


def log_likelihoods(patterns, shares, right):
    """`right` is (states, items)."""
    return np.log(np.where(patterns[:, None], right, 1 - right).prod(axis=2) @ shares)


def population(graph, shares, right, size=2000):
    """Every pattern, as often as the model expects: the maximum is then the model itself."""
    patterns = np.array(list(itertools.product((0, 1), repeat=right.shape[1])))
    counts = size * np.exp(log_likelihoods(patterns, np.array(shares), right))
    return sample_of(graph, patterns[counts > 0], counts[counts > 0])


def pair_of_skills(last):
    """Six items on one skill each, and one with these probabilities for the four profiles."""
    return np.column_stack([0.15 + 0.7 * np.repeat(PROFILES, 3, axis=1), last])


def test_four_classes_come_back_largest_first_and_the_same_each_time():
    right = np.where(special.comb(np.arange(8), np.c_[[0, 1, 2, 4]]) % 2, 0.85, 0.2)
    right[0, 2] = 1.0
    graph = class_graph([2] * 8, 4)
    sample = population(graph, [0.10, 0.45, 0.15, 0.30], right)
    found = fitted(graph, sample, starts=6)
    values = named(graph, found.values)
    shares = [values[f"share[{c}]@0"] for c in range(4)]
    np.testing.assert_allclose(shares, [0.45, 0.30, 0.15, 0.10], atol=1e-4)
    ours = [[values[f"prob[{i},1]@class{c + 1}"] for i in range(8)] for c in range(4)]
    np.testing.assert_allclose(ours, right[[1, 3, 2, 0]], atol=1e-3)
    assert len(found.starts) == 6 and found.recurred >= 2
    assert min(found.starts) == pytest.approx(found.deviance, abs=0.01)
    assert np.array_equal(fitted(graph, sample, starts=6).values, found.values)


def test_one_class_has_binomial_and_sandwich_errors_and_an_exact_boundary():
    rng, graph = np.random.default_rng(0), class_graph([2, 3], 1)
    categories = np.column_stack([rng.integers(2, size=200), rng.integers(1, 3, size=200)])
    w = rng.uniform(0.2, 1.8, 200)
    sample, p = sample_of(graph, categories, w), w @ categories[:, 0] / w.sum()
    found = fitted(graph, sample)
    assert named(graph, found.values)["prob[0,1]@class1"] == pytest.approx(p, abs=1e-5)
    assert named(graph, found.values)["prob[1,0]@class1"] == 0.0
    assert [name for name, flag in named(graph, found.boundary).items() if flag] == [
        "prob[1,0]@class1"
    ]
    assert errors(found)[0] == pytest.approx(np.sqrt(p * (1 - p) / w.sum()), rel=1e-4)
    robust = np.sqrt((w**2 * (categories[:, 0] - p) ** 2).sum()) / w.sum()
    assert errors(fitted(graph, sample, w**2))[0] == pytest.approx(robust, rel=1e-4)


def test_a_beta_prior_adds_its_counts():
    graph = class_graph([2, 2], 1)
    sample = sample_of(graph, np.array([[0, 1]] * 10 + [[0, 0]] * 10))
    found = fitted(replace(graph, priors=(Prior(1, "beta", (3.0, 5.0)),)), sample)
    assert found.values[1] == pytest.approx(2 / 26, abs=1e-5)


RIGHT = np.array([[0.9, 0.8, 0.7, 0.85, 0.6], [0.2, 0.3, 0.3, 0.1, 0.25]])


def test_fixed_and_equal_values_hold_and_pin_the_labels():
    graph = restricted(
        class_graph([2] * 5, 2),
        ({"share[0]@0": 1.0}, 0.3),
        ({"prob[1,1]@class2": 1.0, "prob[2,1]@class2": -1.0}, 0.0),
    )
    found = fitted(graph, population(graph, [0.3, 0.7], RIGHT), starts=6)
    values = named(graph, found.values)
    ours = [[values[f"prob[{i},1]@class{c + 1}"] for i in range(5)] for c in range(2)]
    np.testing.assert_allclose(ours, RIGHT, atol=1e-4)


def test_impossible_fixed_values_are_refused():
    graph = restricted(
        class_graph([2] * 5, 3), ({"share[0]@0": 1.0}, 0.7), ({"share[1]@0": 1.0}, 0.6)
    )
    with pytest.raises(Refusal, match="no valid model"):
        fitted(graph, population(graph, [0.3, 0.7], RIGHT), starts=2)


@pytest.mark.parametrize(("n_items", "n_classes"), [(3, 3), (4, 3), (2, 2)])
def test_classes_that_the_patterns_cannot_determine_are_refused(n_items, n_classes):
    """Three classes on four items pass the count of parameters, and are still not identified."""
    right = np.array([[0.8, 0.7, 0.75, 0.8], [0.2, 0.3, 0.25, 0.3], [0.8, 0.25, 0.7, 0.2]])
    graph, shares = class_graph([2] * n_items, n_classes), np.full(n_classes, 1 / n_classes)
    with pytest.raises(Refusal, match="cannot determine"):
        fitted(graph, population(graph, shares, right[:n_classes, :n_items]), starts=4)


def test_a_failed_start_does_not_end_the_run(monkeypatch):
    calls = itertools.count()

    def fails_once(*_):
        if next(calls) == 0:
            raise refusal("impossible-values", "this start went astray")

    monkeypatch.setattr(fitter.standard_errors, "check_slopes", fails_once)
    graph = class_graph([2] * 5, 2)
    found = fitted(graph, population(graph, [0.3, 0.7], RIGHT), starts=3)
    assert found.starts[0] is None and found.recurred == 2


def test_a_class_that_one_group_lacks_puts_its_logit_on_the_boundary():
    graph = class_graph([2] * 5, 2, n_covariates=1)
    mixed, pure = population(graph, [0.5, 0.5], RIGHT), population(graph, [1.0], RIGHT[:1] ** 0.7)
    patterns = np.vstack([mixed.responses.toarray()] * 2) - 1
    weights, x = np.append(mixed.weights, pure.weights), np.repeat([[0.0], [1.0]], 32, axis=0)
    found = fitted(graph, sample_of(graph, patterns, weights, covariates=x), starts=3)
    assert found.failure is None and named(graph, found.boundary)["logit[1]@class2"]


@pytest.mark.parametrize("family", ["lcdm", "acdm"])
def test_active_bounds_on_effects_match_a_general_optimiser(family):
    """The last item falls with one skill, or would need an additive probability above 1."""
    right = pair_of_skills([0.3, 0.8, 0.5, 0.6] if family == "lcdm" else [0.4, 0.9, 0.9, 1.0])
    graph = skill_graph(PAIR, [family])
    sample = population(graph, [0.3, 0.2, 0.2, 0.3], right)
    found, patterns = fitted(graph, sample), sample.responses.toarray() - 1

    def deviance(x):
        table = np.column_stack(
            [x[:12].reshape(2, 6)[np.repeat(PROFILES, 3, axis=1), np.arange(6)], x[12:16]]
        )
        return -2 * sample.weights @ log_likelihoods(patterns, x[16:] / x[16:].sum(), table) / 2000

    rises = [[-1, 1, 0, 0], [-1, 0, 1, 0], [0, -1, 0, 1], [0, 0, -1, 1]]
    kind, rows = ("ineq", rises) if family == "lcdm" else ("eq", [[1, -1, -1, 1]])
    start = np.repeat([0.2, 0.8, 0.5, 0.25], [6, 6, 4, 4])
    other = optimize.minimize(
        deviance, start, method="SLSQP", bounds=[(1e-9, 1 - 1e-9)] * 20, tol=1e-13,
        constraints={"type": kind, "fun": lambda x: rows @ x[12:16]}, options={"maxiter": 500},
    )  # fmt: skip
    assert found.deviance == pytest.approx(2000 * other.fun, abs=1e-3)
    flagged = [name for name, flag in named(graph, found.boundary).items() if flag]
    assert flagged == [str(graph.parameters[np.flatnonzero(graph.roles == "effect")[-1]].key)]


def test_a_profile_that_nobody_has_leaves_its_own_probability_undetermined():
    graph = restricted(skill_graph(PAIR, ["gdina"]), ({"share[2]@0": 1.0}, 0.0))
    found = fitted(
        graph, population(graph, [0.4, 0.3, 0, 0.3], pair_of_skills([0.2, 0.5, 0.5, 0.9]))
    )
    assert [name for name, flag in named(graph, found.undetermined).items() if flag] == [
        "prob[6,01]"
    ]
    assert named(graph, found.values)["prob[6,10]"] == pytest.approx(0.5, abs=1e-4)


def test_a_skill_that_starts_upside_down_is_turned_round():
    graph, right = skill_graph(PAIR, ["gdina"]), pair_of_skills([0.2, 0.4, 0.6, 0.9])
    index = named(graph, itertools.count())
    starts = {index[f"prob[{i},{held}]"]: 0.85 - 0.7 * held for i in range(3) for held in (0, 1)}
    found = fitted(replace(graph, starts=starts), population(graph, [0.4, 0.1, 0.2, 0.3], right))
    values = named(graph, found.values)
    assert [values[f"share[{t}]@0"] for t in range(4)] == pytest.approx(
        [0.4, 0.1, 0.2, 0.3], abs=1e-4
    )
    assert [values["prob[0,0]"], values["prob[0,1]"]] == pytest.approx([0.15, 0.85], abs=1e-4)


def test_a_mixture_recovers_its_classes_and_checks_its_integration():
    u, mass = np.polynomial.hermite_e.hermegauss(80)
    items = np.array([np.linspace(-2, 2, 7), np.linspace(1.5, -1.5, 7)])
    right = special.expit(np.multiply.outer([1.0, 2.0], u)[:, :, None] - items[:, None])
    graph, shares = class_graph([2] * 7, 2, "rasch"), np.outer([0.35, 0.65], mass / mass.sum())
    found = fitted(graph, population(graph, shares.ravel(), right.reshape(-1, 7)), starts=3)
    values = named(graph, found.values)
    assert [values[f"variance@class{c}"] for c in (1, 2)] == pytest.approx([4.0, 1.0], abs=2e-3)
    assert [values[f"item[{i},1]@class2"] for i in range(7)] == pytest.approx(items[0], abs=2e-3)
    assert found.integration_error < 0.005


def test_classes_are_ordered_when_the_first_sets_the_origin():
    u, mass = np.polynomial.hermite_e.hermegauss(80)
    items = np.array([np.linspace(-2, 2, 7), np.linspace(-2, 2, 7) * [1, 1, -1, 1, -1, -1, -1]])
    right = special.expit((u + np.c_[[1.5, 0.0]])[:, :, None] - items[:, None])
    anchors = [({f"item[{i},1]@class1": 1.0, f"item[{i},1]@class2": -1.0}, 0.0) for i in (0, 1)]
    graph = restricted(class_graph([2] * 7, 2, "rasch"), *anchors, freed="mean@class2")
    shares = np.outer([0.3, 0.7], mass / mass.sum()).ravel()
    found = fitted(graph, population(graph, shares, right.reshape(-1, 7)), starts=1)
    values = named(graph, found.values)
    assert [values["share[0]@0"], values["mean@class2"]] == pytest.approx([0.7, 1.5], abs=2e-3)


@pytest.mark.parametrize("structure", ["independent", "higher"])
def test_a_hundred_skills_are_never_enumerated_together(structure):
    rng, n, q = np.random.default_rng(5), 600, np.repeat(np.eye(100, dtype=int), 4, axis=0)
    theta = rng.normal(size=(n, 1)) * (structure == "higher")
    skills = rng.random((n, 100)) < special.expit(1.2 * theta + rng.uniform(-0.7, 0.7, 100))
    graph = skill_graph(q, ["dina"], structure)
    sample = sample_of(graph, rng.random((n, 400)) < 0.12 + 0.76 * (skills @ q.T))
    found = maximise(graph, sample, Settings(), "jax")
    own = graph.roles == "probability"
    own &= [parameter.key.kind != "prevalence" for parameter in graph.parameters]
    assert found.failure is None
    assert ((found.values - 0.12) / errors(found))[own].std() == pytest.approx(1.0, abs=0.15)
    assert ((classify(graph, sample, found.point).mastery > 0.5) == skills).mean() > 0.94


@pytest.mark.parametrize("structure", ["independent", "higher_order"])
@pytest.mark.parametrize("linked", [True, False])
def test_a_skill_is_turned_round_under_any_structure(structure, linked):
    q = np.repeat(np.eye(3, dtype=bool), 3, axis=0)
    q[2, 1] = linked
    profiles = np.array(list(itertools.product((0, 1), repeat=3)))
    u, mass = np.polynomial.hermite_e.hermegauss(60)
    masters = special.expit(1.5 * (structure == "higher_order") * u - np.c_[[1.0, 0.0, -0.5]])
    shares = np.where(profiles[:, :, None], masters, 1 - masters).prod(axis=1) @ mass / mass.sum()
    graph = skill_graph(q, ["gdina"], structure)
    sample = population(graph, shares, 0.15 + 0.7 * np.repeat(profiles, 3, axis=1))
    index = named(graph, itertools.count())
    own = [name for name in index if name[:7] in ("prob[0,", "prob[1,", "prob[2,")]
    starts = {index[name]: 0.85 - 0.7 * int(name[7]) for name in own}
    values = named(graph, fitted(replace(graph, starts=starts), sample).values)
    assert [values["prob[0,0]"], values["prob[0,1]"]] == pytest.approx([0.15, 0.85], abs=1e-3)
    upright = named(graph, fitted(graph, sample).values)
    assert values == pytest.approx(upright, abs=5e-3)

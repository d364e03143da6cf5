"""Classes and skills: JAX against NumPy, finite differences, and sums over every latent state."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import special

from irtlang import backends
from irtlang.analyses.inputs import read_spec
from irtlang.backends.estep.discrete.tables import state_shares
from irtlang.data.reading import read_table
from irtlang.estimation import discrete_start, quadrature
from irtlang.estimation.discrete import DiscreteObjective
from irtlang.estimation.transforms import Coordinates
from irtlang.graph.latent.structures import Logits, Shares
from irtlang.graph.rule import unmoved
from irtlang.model.build import bind
from irtlang.scoring import states as scoring
from irtlang.scoring.drawing import draw_posterior_states, draw_responses, draw_states
from tests.discrete_models import class_graph, sample_of, skill_graph
from tests.support import ROOT

NODES = quadrature.equally_spaced(31, 6.0)
FAMILIES = ["gdina", "lcdm", "dina", "acdm", "dino"]
JOINED = [[1, 1, 0], [0, 1, 1], [1, 1, 1], [1, 0, 1], [0, 1, 1], [1, 0, 0]]
APART = [[1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1], [0, 0, 0, 1], [0, 0, 1, 0]]
# The graph, then its groups, its covariates, and the share of responses that are missing.
MODELS = {
    "classes": (lambda: class_graph([2, 3, 4, 2], 3, n_groups=2), 2, 0, 0.2),
    "covariates": (lambda: class_graph([2, 3, 2, 2], 3, n_covariates=2), 1, 2, 0.0),
    "mixture-rasch": (lambda: class_graph([2, 3, 2, 2], 2, "rasch", n_covariates=1), 1, 1, 0.2),
    "mixture-gpcm": (lambda: class_graph([2, 3, 2, 3], 2, "gpcm", n_groups=2), 2, 0, 0.0),
    "saturated": (lambda: skill_graph(JOINED, FAMILIES, prerequisites=[(0, 1)]), 1, 0, 0.0),
    "merged": (lambda: skill_graph(JOINED, ["dina"]), 1, 0, 0.6),
    "independent": (lambda: skill_graph(APART, FAMILIES, "independent", [(1, 0)], 2), 2, 0, 0.2),
    "higher-order": (lambda: skill_graph(APART, FAMILIES, "higher", [(1, 0)], 2), 2, 0, 0.2),
    "one-block": (lambda: skill_graph(JOINED, FAMILIES, "higher"), 1, 0, 0.0),
}


def sizes_of(graph):
    sizes = np.zeros(len(graph.discrete.block_of), int)
    for block in graph.discrete.blocks:
        sizes[block.cells] = graph.cells.n_categories[block.versions[:, 0]]
    return sizes


def objectives(graph, sample):
    return (
        DiscreteObjective(graph, sample, backends.load(b, graph, sample), Coordinates(graph))
        for b in ("jax", "numpy")
    )


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    """An objective for each backend, and coordinates away from anything special."""
    build, n_groups, n_covariates, missing = MODELS[request.param]
    graph, rng, n = build(), np.random.default_rng(1), 90
    categories = rng.integers(sizes_of(graph), size=(n, len(sizes_of(graph))))
    categories[rng.random(categories.shape) < missing] = -1
    known = rng.uniform(0.3, 2, n), np.arange(n) % n_groups, rng.normal(size=(n, n_covariates))
    sample = sample_of(graph, categories, *known)
    fast, plain = objectives(graph, sample)
    x = next(discrete_start.starts(fast, 1, 0))
    bounded = np.isin(graph.roles[graph.constraints.free], ("probability", "share"))
    x = fast.bounds.nearest(x + rng.normal(0, np.where(bounded, 0.05, 0.2)), 0.03)
    return fast, plain, x, unmoved(NODES)


def enumerated(graph, sample, point, person, nodes=NODES):
    """(states of each block ..., nodes): the joint probability, by its definition."""
    discrete, u, value = graph.discrete, nodes.points[:, 0], np.append(point, 0.0)
    given, group = sample.responses[[person]].toarray()[0] - 1, sample.group[person]
    coefficients = graph.cells.coefficients(point)

    def prior(block, t):
        own = block.structure
        if isinstance(own, Shares):
            return value[own.index[group, t]]
        if isinstance(own, Logits):
            return special.softmax(np.append(1, sample.covariates[person]) @ value[own.index])[t]
        held, total = dict(zip(block.skills, block.profiles[t])), 1.0
        for k, skill in enumerate(block.skills):
            p = value[own.level[group, k]]
            if own.slope is not None:
                p = special.expit(value[own.slope[group, k]] * u - p)
            if all(held[a] for a, b in discrete.prerequisites if b == skill):
                total = total * (p if held[skill] else 1 - p)
        return total

    def answer(version, t, category):
        own = coefficients[version, : graph.cells.n_categories[version] - 1]
        if graph.cells.identity[version]:
            return np.append(1 - own.sum(), own)[category]
        logits = own[:, :1] + 0 * u
        if graph.latent.n_dimensions:
            mean, sd = value[graph.latent.mean_index[t, 0]], value[graph.latent.factor_index[t, 0]]
            logits = logits + own[:, 1:] * (mean + sd * u)
        return special.softmax(np.vstack([0 * u, logits]), axis=0)[category]

    joint = np.zeros([block.n_states for block in discrete.blocks] + [len(u)])
    for states in np.ndindex(joint.shape[:-1]):
        joint[states] = np.exp(nodes.log_weights)
        for block, t in zip(discrete.blocks, states):
            joint[states] *= prior(block, t)
            for cell, version in zip(block.cells, block.versions[:, t]):
                joint[states] *= 1.0 if given[cell] < 0 else answer(version, t, given[cell])
    return joint


def test_backends_agree(model):
    fast, plain, x, rule = model
    first, second = fast.at(x, rule), plain.at(x, rule)
    assert first.value == pytest.approx(second.value, rel=1e-9)
    np.testing.assert_allclose(first.gradient, second.gradient, rtol=1e-6, atol=1e-6)
    ours, theirs = fast.curvature(first, None).hessian, plain.curvature(second, None).hessian
    np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    "spec", ["types/classes", "types/mixture", "fractions/dina", "fractions/lcdm"]
)
def test_backends_agree_on_the_examples(spec):
    path = ROOT / "specs" / f"{spec}.irt"
    bound = bind(read_spec(path), read_table(path.parent / "data.csv"))
    fast, plain = objectives(bound.graph, bound.sample)
    x = next(discrete_start.starts(fast, 1, 0))
    first, second = fast.at(x, unmoved(NODES)), plain.at(x, unmoved(NODES))
    assert first.value == pytest.approx(second.value, rel=1e-9)
    np.testing.assert_allclose(first.gradient, second.gradient, rtol=1e-6, atol=1e-6)


def test_the_likelihood_is_the_sum_over_every_state(model):
    fast, _, x, rule = model
    state, sample = fast.at(x, rule), fast.sample
    own = [
        enumerated(fast.graph, sample, state.position.point, p).sum() for p in range(len(sample))
    ]
    assert -state.value == pytest.approx(sample.weights @ np.log(own), rel=1e-9)


def test_derivatives_match_finite_differences(model):
    fast, _, x, rule = model
    state = fast.at(x, rule)
    hessian = fast.curvature(state, None).hessian
    for direction in np.random.default_rng(2).normal(size=(3, len(x))):
        below, above = (fast.at(x + step * direction, rule) for step in (-1e-6, 1e-6))
        slope = (above.value - below.value) / 2e-6
        assert state.gradient @ direction == pytest.approx(slope, rel=1e-6)
        change = (above.gradient - below.gradient) / 2e-6
        np.testing.assert_allclose(hessian @ direction, change, atol=1e-6 * np.abs(change).max())


def alone(objective, sample, person):
    """The NumPy backend for one person, with weight 1."""
    own = replace(sample.take(np.array([person])), weights=np.ones(1))
    return backends.load("numpy", objective.graph, own)


def test_score_products_are_those_of_each_persons_gradient(model):
    fast, _, x, rule = model
    point, weights = fast.coordinates.at(x).point, fast.sample.weights**2 * (np.arange(90) < 12)
    scores = np.array(
        [alone(fast, fast.sample, p).evaluate(point, rule).gradient for p in range(12)]
    )
    products = (scores.T * weights[:12]) @ scores
    found = fast.backend.information(point, rule, weights).score_sums
    np.testing.assert_allclose(found, products, atol=1e-9 * np.abs(products).max())
    np.testing.assert_allclose(fast.backend.score_products(point, rule, weights), found)


def all_patterns(objective, copies=1):
    graph, covariates = objective.graph, objective.sample.covariates[:1]
    patterns = np.repeat(list(itertools.product(*map(range, sizes_of(graph)))), copies, axis=0)
    return sample_of(graph, patterns, covariates=np.repeat(covariates, len(patterns), axis=0))


def test_patterns_sum_to_one_and_are_drawn_as_often_as_they_should(model):
    fast, _, x, rule = model
    graph, point, sample = fast.graph, fast.coordinates.at(x).point, all_patterns(fast)
    found = (alone(fast, sample, p).evaluate(point, rule) for p in range(len(sample)))
    p = np.exp([own.log_likelihood for own in found])
    assert p.sum() == pytest.approx(1.0, abs=1e-8)

    many, rng = all_patterns(fast, 1000), np.random.default_rng(3)
    states, u = draw_states(graph, point, many.group, many.covariates, rng)
    drawn = draw_responses(graph, point, states, u, many.responses, rng).toarray() - 1
    counts = np.bincount(np.ravel_multi_index(drawn.T, sizes_of(graph)), minlength=len(p))
    assert (
        special.chdtrc(len(p) - 1, ((counts - len(many) * p) ** 2 / (len(many) * p)).sum()) > 1e-4
    )


def test_posteriors_are_those_of_every_state(model):
    fast, _, x, _ = model
    graph, sample, point = fast.graph, fast.sample, fast.coordinates.at(x).point
    found, fine = scoring.classify(graph, sample, point), quadrature.hermite(90)
    for person in range(8):
        joint = enumerated(graph, sample, point, person, fine)
        joint /= joint.sum()
        mass = joint.sum(axis=-1)
        for b, block in enumerate(graph.discrete.blocks):
            own = np.moveaxis(mass, b, 0).reshape(block.n_states, -1).sum(axis=1)
            np.testing.assert_allclose(
                found.mastery[person, block.skills], own @ block.mastery, atol=1e-7
            )
        if mass.ndim == 1:
            np.testing.assert_allclose(found.states[person], mass, atol=1e-7)
        assert mass[tuple(found.likeliest[person])] == pytest.approx(mass.max(), abs=1e-7)
        assert found.likeliest_probability[person] == pytest.approx(mass.max(), abs=1e-7)
        theta = fine.points[:, 0]
        if graph.latent.n_dimensions:
            theta = graph.latent.factors(point)[:, 0] * theta
            np.testing.assert_allclose(
                found.within[person, :, 0, 0], (joint * theta).sum(axis=1) / mass, atol=1e-7
            )
        if found.trait is not None:
            mean = (joint * theta).sum()
            sd = np.sqrt((joint * (theta - mean) ** 2).sum())
            np.testing.assert_allclose(found.trait[person, 0], [mean, sd], atol=1e-7)


def test_the_likeliest_of_many_blocks_under_a_trait_is_the_best_of_all_profiles():
    rng, graph = np.random.default_rng(6), skill_graph(np.eye(9), ["dina"], "higher")
    ranges = {"slope": (0.5, 3.0), "level": (-1.5, 1.5)}
    point = np.array([rng.uniform(*ranges.get(p.key.kind, (0.2, 0.4))) for p in graph.parameters])
    value, given = (
        {str(p.key): x for p, x in zip(graph.parameters, point)},
        rng.integers(2, size=(300, 9)),
    )
    slope, level, guess, slip = (
        np.array([value[name.format(k)] for k in range(9)])
        for name in ("slope[{}]@0", "level[{}]@0", "guess[{}]", "slip[{}]")
    )
    profiles, fine = (
        np.array(list(itertools.product((0, 1), repeat=9))),
        quadrature.equally_spaced(201, 8),
    )
    each = special.expit((2 * profiles[:, None] - 1) * (slope * fine.points - level))
    right = np.where(profiles, 1 - slip, guess)
    joint = np.where(given[:, None], right, 1 - right).prod(axis=2) * (
        each.prod(axis=2) @ np.exp(fine.log_weights)
    )
    found = scoring.classify(graph, sample_of(graph, given), point)
    assert np.array_equal(found.likeliest, profiles[joint.argmax(axis=1)])
    np.testing.assert_allclose(
        found.likeliest_probability, joint.max(axis=1) / joint.sum(axis=1), rtol=1e-6
    )


def test_posterior_draws_follow_the_joint_posterior(model):
    fast, _, x, _ = model
    graph, point, n = fast.graph, fast.coordinates.at(x).point, 4000
    mass = enumerated(graph, fast.sample, point, 1).sum(axis=-1)
    copies = fast.sample.take(np.ones(n, int))
    drawn = draw_posterior_states(graph, copies, point, np.random.default_rng(4))
    counts = np.bincount(np.ravel_multi_index(drawn.T, mass.shape), minlength=mass.size)
    p = mass.ravel() / mass.sum()
    assert (np.abs(counts - n * p) < 4.5 * np.sqrt(n * p * (1 - p)) + 2).all()


def test_without_responses_the_posterior_is_the_prior(model):
    fast, _, x, _ = model
    graph, point, some = fast.graph, fast.coordinates.at(x).point, fast.sample.take(np.arange(4))
    blank = sample_of(graph, np.full(some.responses.shape, -1), None, some.group, some.covariates)
    found = scoring.classify(graph, blank, point)
    shares = state_shares(graph, point, some.group, some.covariates)
    for block, own in zip(graph.discrete.blocks, shares):
        np.testing.assert_allclose(found.mastery[:, block.skills], own @ block.mastery, atol=1e-8)
    if len(shares) == 1:
        np.testing.assert_allclose(found.states, shares[0], atol=1e-8)

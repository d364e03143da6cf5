"""Sparse responses and thousands of parameters, against the reference and dense algebra."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit, log_expit, logsumexp, softmax

import irtlang
from irtlang import backends
from irtlang.backends.estep.factorised import lattice
from irtlang.backends.estep.factorised.interpolation import coarser
from irtlang.backends.estep.factorised.sparse import SparseBackend
from irtlang.estimation import objective
from irtlang.estimation.large_covariance import LargeCovariance
from irtlang.estimation.lattice import at_level
from irtlang.estimation.quadrature import equally_spaced
from irtlang.graph import linear
from irtlang.graph.rule import unmoved
from irtlang.graph.structured import Structured
from tests.support import by_name, draw, responses

pytestmark = pytest.mark.slow

ITEMS = "items q1 to q12;"
MARKS = "id essay; responses mark ! item=task; model item + rater + step;"


def scattered(top, n=900):
    """Each person answers about half of twelve items."""
    rng = np.random.default_rng(top)
    x, g = rng.integers(-1, 2, n), rng.integers(2, size=n)
    thresholds = np.linspace(-1, 1, 12)[:, None] + np.arange(top) - (top - 1) / 2
    theta = rng.normal(size=n) + 0.4 * x + 0.5 * g
    data = responses(rng, theta, thresholds, rng.uniform(0.9, 1.6, 12))
    data = data.mask((rng.random(data.shape) < 0.4) & (np.arange(12) > 0))
    return data.assign(x=x, g=g, w=rng.uniform(0.5, 2, n), count=rng.integers(1, 4, n))


def marks(n_raters, seed=0):
    """Two raters mark each essay on four tasks."""
    rng, n = np.random.default_rng(seed), 10 * n_raters
    essay, second, task = np.indices((n, 2, 4)).reshape(3, -1)
    rater = (essay + second * rng.integers(1, n_raters, n)[essay]) % n_raters
    advantage = rng.normal(size=n)[essay] - rng.normal(0, 0.4, n_raters)[rater] - 0.2 * task
    mark = draw(rng, advantage, [-1.0, 0.0, 1.0])
    return pd.DataFrame({"essay": essay, "rater": rater, "task": task, "mark": mark})


def as_if_large(monkeypatch):
    for module in (lattice, objective):
        monkeypatch.setattr(module, "MOST_DENSE", 3)
    monkeypatch.setattr(linear, "_FEW_COLUMNS", 3)


@pytest.mark.parametrize(
    ("top", "model"),
    [
        (1, "family 2pl; regression x;"),
        (1, "family 3pl;"),
        (2, "family graded; population g; weight w;"),
        (3, "family gpcm; fix item[q2] = 0.3; equal slope[q3], slope[q4];"),
    ],
)
def test_the_sums_are_the_references(top, model, monkeypatch):
    at = irtlang.fit(ITEMS + model, scattered(top, 300)).calibration
    graph, sample, point = at.graph, at.sample, at.point * 0.97
    rule, reference = unmoved(equally_spaced(61, 7.0)), backends.load("numpy", graph, sample)
    by_group = {
        name: getattr(rule, name).repeat(sample.n_groups, axis=0)
        for name in ("centre", "spread", "log_volume")
    }
    rule = replace(rule, **by_group)
    ours, plain = SparseBackend(graph, sample), reference.evaluate(point, rule)
    found = ours.evaluate(point, at_level(3))
    assert found.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-4)
    np.testing.assert_allclose(
        found.gradient * graph.varies, plain.gradient * graph.varies, atol=1e-3
    )
    np.testing.assert_allclose(found.posterior.mean, plain.posterior.mean, atol=1e-4)

    expected = reference.information(point, rule, sample.weights)
    dense = ours.information(point, at_level(3), sample.weights)
    as_if_large(monkeypatch)
    factored = ours.information(point, at_level(3)).observed.toarray()
    scale = graph.varies / np.sqrt(np.abs(np.diag(expected.observed)) + 1.0)
    for matrix, wanted in zip(
        (dense.observed, factored, dense.score_sums),
        (expected.observed, expected.observed, expected.score_sums),
    ):
        np.testing.assert_allclose((matrix - wanted) * np.outer(scale, scale), 0, atol=1e-3)


@pytest.mark.parametrize(
    ("spec", "data"),
    [
        (ITEMS + "constraint items;", scattered(1)),
        (ITEMS + "family 2pl; prior slope ~ lognormal(0, 0.5); regression x;", scattered(1)),
        (ITEMS + "family 3pl; population g;", scattered(1)),
        (ITEMS + "family graded; weight count ! kind=frequency;", scattered(2)),
        (ITEMS + "family gpcm; weight w;", scattered(2)),
        (ITEMS + "fix item = 0; population g; regression x ! by=g;", scattered(1)),
        (MARKS, marks(150)),
    ],
    ids=["items", "priors", "3pl", "frequencies", "sandwich", "fixed", "raters"],
)
def test_without_a_matrix_the_fit_is_the_same(spec, data, monkeypatch):
    usual = irtlang.fit(spec + "estimate ! nodes=48;", data)
    as_if_large(monkeypatch)
    large = irtlang.fit(spec, data)
    assert large.deviance == pytest.approx(usual.deviance, abs=0.005)
    np.testing.assert_allclose(by_name(large).estimate, by_name(usual).estimate, atol=3e-4)
    np.testing.assert_allclose(by_name(large).se, by_name(usual).se, rtol=4e-3)
    np.testing.assert_allclose(large.persons.eap, usual.persons.eap, atol=3e-4)
    np.testing.assert_allclose(large.items.outfit, usual.items.outfit, atol=1e-3)


def test_without_a_matrix_a_dif_study_is_the_same(monkeypatch):
    usual = irtlang.dif(ITEMS, scattered(1), "g")
    as_if_large(monkeypatch)
    large = irtlang.dif(ITEMS, scattered(1), "g")
    for name in ("models", "items"):
        numbers = (getattr(study, name).select_dtypes("number") for study in (large, usual))
        pd.testing.assert_frame_equal(*numbers, rtol=2e-3, atol=2e-3)


def test_without_a_matrix_a_slope_that_never_ends_is_still_refused(monkeypatch):
    as_if_large(monkeypatch)
    data = scattered(1).assign(q2=lambda frame: frame.q1)
    with pytest.raises(irtlang.Refusal, match=r"no finite estimate.*slope\[q[12]\]"):
        irtlang.fit(ITEMS + "family 2pl;", data)


def test_probed_variances_are_those_of_the_inverse():
    """A network of raters who sum to 0, and a few parameters that all of them share."""
    rng, size = np.random.default_rng(0), 1500
    pairs = np.column_stack([np.arange(10 * size) % size, rng.integers(size, size=10 * size)])
    columns = np.column_stack([pairs, np.full(len(pairs), size)])
    places = np.arange(len(pairs)).repeat(3), columns.ravel()
    design = sparse.csr_array((np.tile([1.0, -1.0, 0.5], len(pairs)), places))
    inner = design.T @ design + sparse.eye_array(size + 1)
    basis = sparse.eye_array(size + 1, format="lil")[:, 1:]
    basis[0, :-1] = -1.0
    basis = basis.tocsr()
    exact = np.linalg.inv((basis.T @ inner @ basis).toarray())
    covariance = LargeCovariance(Structured.of(inner).over(basis))
    found = covariance.variances(basis)
    for rows in (basis[:5], basis[:200]):
        np.testing.assert_allclose(rows @ covariance, rows @ exact, atol=1e-7)
    ratios = np.sqrt(found / (basis @ exact * basis.toarray()).sum(axis=1))
    assert np.abs(ratios - 1).max() < 4e-3 and ratios.std() < 1e-3


def test_an_items_curve_is_interpolated():
    nodes, finer = coarser(np.linspace(-3, 4, 500), 0.5)
    np.testing.assert_allclose(log_expit(nodes) @ finer.weights, log_expit(finer.nodes), atol=1e-6)


def test_more_items_than_a_matrix_could_hold():
    rng, size = np.random.default_rng(0), 16_000
    right = rng.normal(size=(60, 1)) - rng.normal(0, 0.5, size) > rng.logistic(size=(60, size))
    fit = irtlang.fit(f"items q0 to q{size - 1};", pd.DataFrame(1 * right).add_prefix("q"))
    items = by_name(fit).filter(like="item[", axis=0)
    theta, variance = np.linspace(-4, 4, 801), fit.values["variance"]
    logits = theta - items.estimate.to_numpy()[:, None]
    joint = right @ logits + log_expit(-logits).sum(axis=0) - theta**2 / variance / 2
    scale = np.log((theta[1] - theta[0]) / np.sqrt(2 * np.pi * variance))
    assert fit.deviance == pytest.approx(-2 * (logsumexp(joint, axis=1) + scale).sum(), abs=0.005)

    posterior, p = softmax(joint, axis=1), expit(logits)
    np.testing.assert_allclose(p @ posterior.sum(axis=0), right.sum(axis=0), atol=1e-3)
    # The abilities are all but known, apart from their mean, which only the population holds.
    own = 1 / (p * (1 - p) @ posterior.sum(axis=0))
    np.testing.assert_allclose(items.se, np.sqrt(own + variance / 60), rtol=2e-3)


def test_two_large_banks_that_share_no_item_are_refused_and_one_is_not():
    rng, n, size = np.random.default_rng(0), 20_000, 1500
    item = (size * rng.random((n, 1)) ** 1.5).astype(int) + np.arange(8)
    person, item = np.arange(n).repeat(8), item.ravel()
    score = 1 * (rng.normal(size=n)[person] > rng.logistic(size=len(item)))
    data = pd.DataFrame({"id": person, "item": item, "score": score, "g": person % 2})
    spec = "id id; responses score ! item=item; family 2pl; population g;"
    assert irtlang.check(spec, data).n_parameters == 2 * data["item"].nunique() + 2
    apart = data.assign(item=item + 2 * size * data["g"])
    with pytest.raises(irtlang.Refusal, match="variance"):
        irtlang.check(spec + "fix mean = 0;", apart)

"""A large sample is first searched on a part of it, which changes only the path."""

import numpy as np
import pandas as pd
import pytest

import irtlang
from irtlang.estimation import subsample_start
from tests.support import base_data

pytestmark = pytest.mark.slow

SPEC = "items q1 to q10; family 2pl;"


def fitted(data, spec=SPEC):
    said = []
    fit = irtlang.fit(spec, data, progress=said.append)
    return fit, any("subsample" in words for words in said)


@pytest.fixture(scope="module")
def data():
    return base_data(n=40_000)


def test_the_maximum_is_the_same_and_takes_fewer_passes(data, monkeypatch):
    plain, piloted = fitted(data)
    assert not piloted
    monkeypatch.setattr(subsample_start, "_LEAST_PERSONS", 0)
    quick, piloted = fitted(data)
    assert piloted
    assert quick.summary["iterations"] < plain.summary["iterations"]
    assert quick.deviance == pytest.approx(plain.deviance, abs=0.005)
    ours, theirs = (fit.parameters.dropna(subset="se") for fit in (quick, plain))
    np.testing.assert_array_less(abs(ours.estimate - theirs.estimate), 0.01 * theirs.se)
    np.testing.assert_allclose(ours.se, theirs.se, rtol=1e-4)


def test_a_part_that_would_miss_a_rare_category_is_not_used(data, monkeypatch):
    monkeypatch.setattr(subsample_start, "_LEAST_PERSONS", 0)
    able = data.index[data.sum(axis=1) >= 8][:30]
    assert not fitted(data.assign(q10=data.index.isin(able).astype(int)))[1]


def test_a_part_that_ends_at_a_correlation_of_1_gives_no_start(monkeypatch):
    """Each item has a twin on the other dimension, so the correlation would exceed 1."""
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(18_000, 1)) + rng.normal(size=(18_000, 5))
    right = np.tile(shared, 2) > rng.logistic(size=(18_000, 10))
    data = pd.DataFrame(1 * right, columns=[f"q{k}" for k in range(1, 11)])
    spec = "items q1 to q10; dimension a ! items(q1 to q5); dimension b ! items(q6 to q10);"
    plain = fitted(data, spec)[0]
    monkeypatch.setattr(subsample_start, "_LEAST_PERSONS", 0)
    again, piloted = fitted(data, spec)
    assert piloted
    assert again.summary["iterations"] == plain.summary["iterations"]
    assert again.deviance == pytest.approx(plain.deviance, abs=1e-6)

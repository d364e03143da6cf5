"""The backends' posterior means: JAX against NumPy, on each path through the kernel."""

import numpy as np
import pandas as pd
import pytest

from irtlang.analyses.item_fit.mean_squares import response_terms
from irtlang.backends.estep.quadrature import backend
from irtlang.backends.queries import Query
from tests.backends.test_backends import EXTRA, booklet_data, prepared
from tests.support import ROOT

SURVEY = pd.read_csv(ROOT / "specs/survey/data.csv").head(150)
CASES = {
    "booklets": ("items q1 to q60; family 3pl;", booklet_data(), False),
    "groups": ("items s1 to s6; family graded; population country;", SURVEY, False),
    "testlet": (
        EXTRA["testlets-regressed"].replace("regression age ! by=country;", ""),
        SURVEY,
        False,
    ),
    "adaptive": (EXTRA["testlets-regressed"], SURVEY, True),
}


def gathered(objective, point, rule, query):
    """The parts as one array, by person or group and then by cell."""
    sample, total = objective.sample, None
    for part in objective.backend.expect(point, rule, query):
        if total is None:
            n_rows = sample.n_groups if query.keep in ("cell", "node") else len(sample)
            n_cells = 1 if query.keep == "person" else sample.responses.shape[1]
            total = np.zeros((n_rows, n_cells, *part.values.shape[1:]))
        row = sample.group[part.persons] if query.keep in ("cell", "node") else part.persons
        np.add.at(total, (row, 0 if query.keep == "person" else part.cells), part.values)
    return total


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_backends_agree(case, compiled, monkeypatch):
    monkeypatch.setattr(backend, "_COMPILING", 0 if compiled else np.inf)
    fast, plain, x, rule = prepared(*CASES[case])
    sample, point, rng = fast.sample, fast.coordinates.at(x).point, np.random.default_rng(0)
    scores = np.cumsum(1 + rng.random((len(fast.graph.cells), sample.width)), axis=1)
    weights, found = rng.random((2, len(sample))), {}
    for keep in ("person", "response", "cell", "node")[: 4 - rule.adaptive]:
        query = Query(keep, response_terms, scores, weights)
        found[keep] = gathered(fast, point, rule, query)
        np.testing.assert_allclose(found[keep], gathered(plain, point, rule, query), 1e-7, 1e-10)

    np.testing.assert_allclose(found["person"].sum(axis=(3, 4)), 1.0)
    by_cell = np.einsum("jp,pcm->cjm", weights, found["response"])
    np.testing.assert_allclose(found["cell"].sum(axis=0), by_cell)
    if "node" in found:
        chose = sample.responses.toarray()[..., None] == np.arange(1, sample.width + 1)
        members = sample.group == np.c_[: sample.n_groups]
        counts = np.einsum("gp,jp,pck->gcjk", members, weights, chose)
        np.testing.assert_allclose(found["node"].sum(axis=(4, 5)), counts)

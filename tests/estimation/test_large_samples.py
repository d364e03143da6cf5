"""What binding and scoring do in batches, against plain arrays and the definitions."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import brentq
from scipy.special import expit

import irtlang
from irtlang.analyses.inputs import read_spec
from irtlang.data.reading import read_table
from irtlang.graph.arrays import distinct_rows
from irtlang.graph.sample import Sample
from irtlang.model.build import bind
from tests.judging import TEN, fit, refused, says
from tests.support import base_data, dense_posterior, responses, two_groups

SLOPES = np.array([0.4, 0.9, 1.3, -0.7, 2.2, 1.0, 0.6, 3.0, 1.1, 0.8])
LOCATIONS = np.linspace(-1.5, 1.5, 10)


def fixed(variance, slopes=SLOPES):
    """A 2PL whose every value is known."""
    values = (
        f"fix item[q{i + 1}] = {b}; fix slope[q{i + 1}] = {a};"
        for i, (a, b) in enumerate(zip(slopes, LOCATIONS))
    )
    spec = f"{TEN} family 2pl; fix mean = 0; fix variance = {variance}; {' '.join(values)}"
    return irtlang.fit(spec, base_data(n=60), backend="numpy")


@pytest.fixture(scope="module")
def many():
    """Complete rows first, then rows with omissions: both kinds of batch."""
    rng = np.random.default_rng(0)
    data = responses(rng, rng.normal(size=50_000), LOCATIONS, SLOPES)
    data = data.mask((rng.random(data.shape) < 0.2) & (np.c_[: len(data)] > 30_000))
    return data.assign(g=rng.integers(3, size=len(data)))


def test_every_response_reaches_its_cell(many):
    bound = bind(read_spec(TEN + "model item + g + item*g;"), read_table(many))
    found = bound.encoded.everyone.responses.toarray()
    for column, cell in zip(found.T, bound.encoded.cells, strict=True):
        own = many[cell.item.name].where(many.g == int(cell.levels["g"]))
        np.testing.assert_array_equal(column, own.fillna(-1) + 1)


def test_scores_of_many_meet_their_definitions(many):
    data = many.drop(columns="g")
    data.iloc[[5, -5]], data.iloc[[6, -6]] = 1.0 * (SLOPES > 0), 1.0 * (SLOPES < 0)
    data.iloc[-6:-4, 2] = np.nan
    scores = irtlang.score(fixed(1.0), data)
    assert scores.ml.iloc[[5, 6, -5, -6]].tolist() == [np.inf, -np.inf] * 2
    some = np.r_[5, 6, -5, -6, 0 : len(data) : 701]
    _, eap, sd = dense_posterior(data.iloc[some], LOCATIONS, SLOPES)
    np.testing.assert_allclose(scores.iloc[some][["eap", "eap_se"]].T, [eap, sd], atol=1e-7)
    for x, ours in zip(data.to_numpy()[some], scores.iloc[some].itertuples()):
        given = ~np.isnan(x)
        a, b, x = SLOPES[given], LOCATIONS[given], x[given]

        def equations(theta, a=a, b=b, x=x):
            p = expit(a * theta - b)
            score, information = a @ (x - p), a**2 @ (p * (1 - p))
            return score - theta, score + a**3 @ (p * (1 - p) * (1 - 2 * p)) / (2 * information)

        assert ours.map == pytest.approx(brentq(lambda t: equations(t)[0], -9, 9), abs=1e-4)
        assert equations(ours.wle - 1e-3)[1] > 0 > equations(ours.wle + 1e-3)[1]


@pytest.mark.parametrize(("variance", "steepness"), [(0.01, 12.0), (25.0, 1.0), (1.0, 6.0)])
def test_posteriors_far_out_or_narrow_are_exact(variance, steepness):
    slopes = steepness * abs(SLOPES)
    data = base_data(n=30)
    data.iloc[0], data.iloc[1] = 0.0, 1.0
    scores = irtlang.score(fixed(variance, slopes), data)
    _, eap, sd = dense_posterior(data, LOCATIONS, slopes, sd=variance**0.5, n_nodes=20_001)
    np.testing.assert_allclose(scores[["eap", "eap_se"]].T, [eap, sd], atol=1e-6)


def test_a_tally_of_many_groups_and_cells_needs_no_array_of_them_all():
    rng = np.random.default_rng(0)
    n, n_cells, n_groups = 5000, 20_000, 900
    rows = pd.DataFrame({"group": rng.integers(n_groups, size=n), "weight": rng.random(n)})
    rows = rows.assign(cell=rng.integers(50, size=n) * 400, code=rng.integers(1, 4, n, np.int8))
    chosen = sparse.csr_array((rows.code, (rows.index, rows.cell)), (n, n_cells))
    sample = Sample(chosen, 3, rows.weight.values, rows.group.values, n_groups, np.zeros((n, 0)))
    tracemalloc.start()
    tally, peak = sample.tally, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * n_groups * n_cells * 3
    expected = rows.pivot_table("weight", ["group", "cell"], "code", "sum", fill_value=0)
    assert list(zip(tally.group, tally.cell)) == list(expected.index)
    np.testing.assert_allclose(tally.counts, expected)


def test_distinct_rows_are_numbered_in_order():
    rng = np.random.default_rng(0)
    narrow, wide = rng.integers(-128, 128, 3000, np.int8), rng.choice([-(2**63), 2**63 - 1], 3000)
    index, first = distinct_rows(narrow, wide)
    _, starts, inverse = np.unique(np.c_[narrow, wide], True, True, axis=0)
    assert (index.tolist(), first.tolist()) == (inverse.tolist(), starts.tolist())


def test_a_weight_of_nines_is_refused():
    data = base_data().assign(w=np.where(np.arange(500) % 200, 1.5, 9999))
    refused(TEN + "weight w;", data, "`w` looks like a missing code", "3 rows")


def test_data_without_variation_get_their_own_remedy():
    ticks = base_data().replace(0.0, np.nan)
    refused(TEN, ticks, 'recode ("") (0);')
    refused(TEN, base_data().head(1), "more persons")
    assert irtlang.check(TEN + 'recode ("") (0);', ticks).n_persons == 500


def test_a_level_without_responses_is_named():
    data = pd.concat([two_groups(), pd.DataFrame({"g": ["c"] * 3})], ignore_index=True)
    says(fit(TEN + "population g;", data), "No group for g c")


def test_an_id_in_two_spellings_is_refused():
    data = base_data(n=50).rename_axis("pid").reset_index().melt("pid").astype({"pid": str})
    data.loc[250:, "pid"] += ".0"
    refused("id pid; responses value ! item=variable;", data, "`0` (row 1)", "`0.0` (row 251)")

"""Fit statistics and Q3 against plain sums on a dense grid."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit, softmax

import irtlang
from irtlang.analyses.inputs import read_spec
from irtlang.analyses.item_fit.infit_outfit import item_fit
from irtlang.analyses.item_fit.mean_squares import t_value
from irtlang.conquest.outputs.score_fit import row_fit
from irtlang.data.reading import read_table
from irtlang.model.build import bind
from irtlang.results.calibration import calibrated
from tests.support import ROOT, base_data, draw, exponents, polytomous_data, responses

SQUARES = ["infit", "infit_t", "outfit", "outfit_t"]
Z = np.linspace(-12, 12, 401)


def fitted(spec, data):
    return irtlang.fit(spec, data, backend="numpy")


def at_values(spec, data, values, backend="numpy"):
    bound = bind(read_spec(spec), read_table(data), checked=False)
    known = [values[str(parameter.key)] for parameter in bound.graph.parameters]
    return calibrated(bound, np.array(known), backend)


class Dense:
    """`tables` holds each column's probabilities (1 or persons, nodes, categories)."""

    def __init__(self, data, tables, prior):
        self.x = data.to_numpy(float).T
        self.tables = [np.broadcast_to(t, (len(data), *t.shape[-2:])) for t in tables]
        mass = np.tile(prior, (len(data), 1))
        for x, table in zip(self.x, self.tables):
            who = np.flatnonzero(~np.isnan(x))
            mass[who] *= table[who, :, x[who].astype(int)]
        self.mass = mass / mass.sum(axis=1, keepdims=True)

    def residuals(self, i, scores=None):
        """x - E, V and C as (persons, nodes), and 0 without a response."""
        p, answered = self.tables[i], ~np.isnan(self.x[i])
        scores = np.arange(p.shape[2]) if scores is None else np.asarray(scores)
        apart = scores - (p @ scores)[..., None]
        own = apart[np.arange(len(p)), :, np.nan_to_num(self.x[i]).astype(int)]
        return [answered[:, None] * x for x in (own, *((p * apart**n).sum(2) for n in (2, 4)))]

    def terms(self, r, v, c):
        safe = np.where(v > 0, v, 1.0)
        parts = r**2, v, c - v**2, r**2 / safe, 1.0 * (v > 0), (c - v**2) / safe**2
        return np.array([(self.mass * part).sum(axis=1) for part in parts])

    def items(self, weights=1.0):
        return np.array([squares(t, weights) for t in self.by_response()])

    def by_response(self):
        return np.array([self.terms(*self.residuals(i)) for i in range(len(self.x))])


def squares(terms, w=1.0):
    """Infit, its t, outfit and its t, from (terms, responses)."""
    a, b, c, d, n, e = (terms * np.array([w, w, w**2, w, w, w**2]).reshape(6, -1)).sum(axis=1)
    pairs = (a / b, np.sqrt(c) / b), (d / n, np.sqrt(e) / n)
    return [x for ms, q in pairs for x in (ms, cube_root_t(ms, q))]


def cube_root_t(ms, q):
    is_empty = q > 6 and q**2 > 9 * (np.cbrt(ms) - 1)
    return np.nan if is_empty else (np.cbrt(ms) - 1) * 3 / q + q / 3


def adjacent(values, item, theta, n_steps=1):
    steps = [values.get(f"item*step[{item},{k + 1}]", 0.0) for k in range(n_steps)]
    thresholds = values[f"item[{item}]"] + np.array(steps)
    return softmax(exponents(theta, thresholds, values.get(f"slope[{item}]", 1.0)), axis=-1)


def binary(p):
    return np.stack([1 - p, p], axis=-1)


def close(found, expected, tolerance=2e-3):
    np.testing.assert_allclose(np.asarray(found, float), expected, tolerance, tolerance)


@pytest.fixture(scope="module")
def partial():
    """Partial credit with gaps, a noisy item and a dependent pair."""
    data, rng = polytomous_data(n=300), np.random.default_rng(1)
    data["q6"] = data["q6"].where(rng.random(300) < 0.4, rng.integers(4, size=300))
    data["q2"] = data["q2"].where(rng.random(300) < 0.5, data["q1"])
    data = data.where((rng.random(data.shape) < 0.85) | (data.columns == "q3"))
    return data, fitted("items q1 to q6;", data)


def dense_partial(data, fit):
    theta = Z * np.sqrt(fit.values["variance"])
    tables = [adjacent(fit.values, item, theta, 3) for item in data]
    return Dense(data, tables, np.exp(-(Z**2) / 2))


def test_item_fit_is_the_sum_over_each_posterior(partial):
    data, fit = partial
    table = irtlang.item_fit(fit)
    close(table[SQUARES], dense_partial(data, fit).items())
    close(fit.items[SQUARES], table[SQUARES], 1e-12)
    assert table["n"].tolist() == data.count().tolist()
    assert table.loc[table["infit"] > table["infit_high"], "item"].tolist() == ["q6"]
    line = next(line for line in str(fit).splitlines() if line.startswith("  q6"))
    assert line.split()[-4:-2] == [f"{table['infit'][5]:.2f}", f"{table['infit_t'][5]:.1f}"]


def test_person_fit_over_the_posterior_and_at_the_wle(partial):
    data, fit = partial
    table, terms = irtlang.person_fit(fit), dense_partial(data, fit).by_response()
    close(table[SQUARES], [squares(own) for own in terms.T], 5e-3)
    wle = fit.persons["wle"].to_numpy()[:, None]
    terms = Dense(data, [adjacent(fit.values, item, wle, 3) for item in data], [1.0]).by_response()
    names = ["infit_wle", "outfit_wle"]
    close(table[names], [squares(own)[::2] for own in terms.T], 1e-9)
    close(irtlang.item_fit(fit)[names], [squares(own)[::2] for own in terms], 1e-9)


def test_q3_is_pairwise_complete_and_finds_the_dependent_pair(partial):
    data, fit = partial
    dense = dense_partial(data, fit)
    residuals = [(dense.mass * dense.residuals(i)[0]).sum(axis=1) for i in range(6)]
    matrix = pd.DataFrame(np.transpose(residuals)).where(data.notna().to_numpy()).corr().to_numpy()
    upper, pairs = np.triu_indices(6, 1), irtlang.q3(fit)
    close(pairs["q3"], matrix[upper], 1e-4)
    assert pairs["n"].tolist() == (data.notna().T @ (1 * data.notna())).to_numpy()[upper].tolist()
    assert tuple(pairs.loc[pairs["q3_adjusted"].idxmax(), ["item", "other"]]) == ("q1", "q2")
    sizes = np.abs(matrix - matrix[upper].mean()) * (1 - np.eye(6))
    close(irtlang.q3(fit, per="item")["q3_adjusted"], sizes.sum(axis=1) / 5, 1e-4)


@pytest.mark.parametrize("regressed", [False, True])
def test_rows_are_summed_within_the_person(partial, regressed):
    data, fit = partial
    x = np.random.default_rng(2).normal(size=len(data)) * regressed
    spec = "items q1 to q6;" + "regression x;" * regressed
    calibration = at_values(spec, data.assign(x=x), fit.values | {"regression[x]": 0.4})
    assert calibration.rule.adaptive == regressed
    theta = 0.4 * x[:, None] + Z * np.sqrt(fit.values["variance"])
    dense = Dense(data, [adjacent(fit.values, i, theta, 3) for i in data], np.exp(-(Z**2) / 2))
    rows = np.zeros((5, 6, 4))
    rows[0, 0], rows[1, 0, 0], rows[2, :3] = np.arange(4), 1, np.arange(4)
    rows[3, 3], rows[3, 5] = np.arange(4), -np.arange(4)
    found = row_fit(calibration, sparse.csr_array(rows.reshape(5, -1)))
    for row, scores in enumerate(rows[:4]):
        parts = np.array([dense.residuals(i, scores[i]) for i in range(6)])
        r, v, c = parts.sum(axis=0)
        terms = dense.terms(r, v, c + 3 * (v**2 - (parts[:, 1] ** 2).sum(axis=0))).sum(axis=1)
        ours = found.infit, found.infit_q, found.outfit, found.outfit_q, found.variance, found.n
        a, b, c, d, n, e = terms
        close([x[row] for x in ours], [a / b, c**0.5 / b, d / n, e**0.5 / n, b, n])
    assert found.n[4] == 0 and np.isnan(found.infit[4])


@pytest.mark.parametrize("regressed", [False, True])
@pytest.mark.parametrize("steepest", [2.0, 3.0, 4.0])
def test_the_rule_reaches_the_tails_of_steep_items(steepest, regressed):
    rng = np.random.default_rng(3)
    x, slopes = rng.normal(size=400) * regressed, np.linspace(0.8, steepest, 8)
    locations = slopes * np.tile([-0.8, 0.4], 4)
    data = responses(rng, 0.5 * x + rng.normal(size=400), locations, slopes)
    spec = "items q1 to q8; family 2pl;" + "regression x;" * regressed
    spec += "".join(f"fix slope[q{i + 1}] = {a};" for i, a in enumerate(slopes)) + "fix variance=1;"
    fit = fitted(spec, data.assign(x=x))
    theta = fit.values.get("regression[x]", 0) * x[:, None] + Z
    dense = Dense(data, [adjacent(fit.values, i, theta) for i in data], np.exp(-(Z**2) / 2))
    close(fit.items[SQUARES], dense.items(), 5e-3)
    q = np.sqrt(dense.by_response()[:, 5].sum(axis=1)) / len(data)
    close((irtlang.item_fit(fit)["outfit_high"] - 1) / 1.96, q, 5e-3)


def test_guessing_graded_and_nominal_items_in_groups():
    data = polytomous_data(n=200).iloc[:, :3].join(base_data(n=200).iloc[:, 3:6])
    group = np.arange(200) % 2
    values = {"mean@0": 0.0, "variance@0": 1.0, "mean@1": 0.5, "variance@1": 1.44}
    theta = np.where(group[:, None], 0.5 + 1.2 * Z, Z)
    tables = []
    for item in ("q1", "q2"):
        values |= {f"item[{item}]": 0.2, f"slope[{item}]": 1.3}
        values |= {f"item*step[{item},{k + 2}]": 1.0 * k for k in (-1, 0, 1)}
        reached = expit(1.3 * theta[..., None] - 0.2 - np.array([-np.inf, -1, 0, 1, np.inf]))
        tables.append(-np.diff(reached))
    values |= {f"slope[q3,{k}]": 0.5 * k for k in (1, 2, 3)}
    values |= {f"intercept[q3,{k}]": 0.0 for k in (1, 2, 3)}
    tables.append(softmax(0.5 * theta[..., None] * np.arange(4), axis=-1))
    for item in ("q4", "q5", "q6"):
        values |= {f"item[{item}]": 0.4, f"slope[{item}]": 1.5, f"guess[{item}]": 0.2}
        tables.append(binary(0.2 + 0.8 * expit(1.5 * theta - 0.4)))
    spec = """items q1 to q6; population g; family graded ! items(q1, q2);
        family nominal ! items(q3); family 3pl ! items(q4 to q6);"""
    table = item_fit(at_values(spec, data.assign(g=group), values))
    close(table[SQUARES].drop(2), np.delete(Dense(data, tables, np.exp(-(Z**2) / 2)).items(), 2, 0))
    assert table.iloc[2, 2:].isna().all() and table["n"][2] == 200


@pytest.mark.parametrize("testlet", [False, True])
def test_two_dimensions_and_a_testlet(testlet):
    data, z = base_data(n=150, n_items=6), np.linspace(-8, 8, 41)
    u, v = (axis.ravel() for axis in np.meshgrid(z, z))
    values = {f"item[q{i + 1}]": 0.3 * i - 0.8 for i in range(6)} | {"covariance[a,b]": 0.6}
    values |= {"mean[a]": 0.0, "mean[b]": 0.0, "variance[a]": 1.0, "variance[b]": 1.0}
    second = u + v if testlet else 0.6 * u + 0.8 * v
    tables = [adjacent(values, item, u if item < "q4" else second) for item in data]
    spec = f"items q1 to q6; dimension a ! items(q1 to q{6 if testlet else 3});"
    spec += f"dimension b ! items(q4 to q6){', independent' * testlet};"
    calibration, dense = (
        at_values(spec, data, values),
        Dense(data, tables, np.exp(-(u**2 + v**2) / 2)),
    )
    close(item_fit(calibration)[SQUARES], dense.items())
    r, variance, _ = np.sum([dense.residuals(i) for i in range(6)], axis=0)
    total = row_fit(calibration, sparse.csr_array(np.tile([[0.0, 1.0]], 6)))
    close(total.outfit, (dense.mass * r**2 / variance).sum(axis=1).mean())


def test_raters_have_rows_and_a_careless_one_stands_out():
    rng = np.random.default_rng(4)
    person, theta = np.repeat(np.arange(200), 2), np.repeat(rng.normal(size=200), 2)
    rater = (person + np.tile([0, 1], 200)) % 4
    seen = np.where(rater == 2, 3 * rng.normal(size=(3, 400)), theta)
    data = pd.DataFrame({f"q{i + 1}": draw(rng, seen[i], [-0.7, 0.7]) for i in range(3)})
    spec = "items q1 to q3; id p ! per=rater; model item + rater + step;"
    fit = fitted(spec, data.assign(p=person, rater=rater))
    wide = data.assign(p=person, rater=rater).pivot(index="p", columns="rater")
    values, theta = fit.values, Z * np.sqrt(fit.values["variance"])
    steps = np.array([values["step[1]"], values["step[2]"]])
    places = [values[f"item[{item}]"] + values[f"rater[{r}]"] for item, r in wide]
    tables = [softmax(exponents(theta, place + steps), axis=-1) for place in places]
    terms = Dense(wide, tables, np.exp(-(Z**2) / 2)).by_response()
    table = irtlang.item_fit(fit, by="rater")
    close(table[SQUARES], [squares(np.hstack(terms[r::4])) for r in range(4)])
    close(fit.items[SQUARES], [squares(np.hstack(own)) for own in np.split(terms, 3)])
    close(irtlang.item_fit(fit, by=["item", "rater"])[SQUARES], [squares(own) for own in terms])
    assert table["rater"][table["infit_t"].idxmax()] == "2"
    assert irtlang.q3(fit)["n"].tolist() == [200] * 3


def test_a_frequency_is_a_repeated_row(partial):
    data = partial[0].assign(w=np.arange(300) % 3)
    weighted = fitted("items q1 to q6; weight w ! kind=frequency;", data)
    plain = fitted("items q1 to q6;", data.loc[data.index.repeat(data["w"])])
    for analysis in (irtlang.item_fit, irtlang.q3):
        pd.testing.assert_frame_equal(analysis(weighted), analysis(plain), atol=1e-3)
    # A person of weight 0 is scored, and so has a fit too.
    terms = dense_partial(partial[0], weighted).by_response()
    close(irtlang.person_fit(weighted)["infit"], [squares(own)[0] for own in terms.T])


def test_sampling_weights_count_by_their_squares_in_t(partial, tmp_path):
    weights = 50 * np.random.default_rng(5).lognormal(size=300)
    data = partial[0].assign(w=weights)
    fit = fitted("items q1 to q6; weight w;", data)
    close(fit.items[SQUARES], dense_partial(partial[0], fit).items(weights))
    fit.save(tmp_path / "fit")
    for analysis in (irtlang.item_fit, irtlang.person_fit, irtlang.q3):
        pd.testing.assert_frame_equal(analysis(tmp_path / "fit", data), analysis(fit), atol=2e-3)
    with pytest.raises(irtlang.Refusal, match="a saved fit holds no responses"):
        irtlang.item_fit(tmp_path / "fit")
    with pytest.raises(irtlang.Refusal, match="the fit was weighted by it"):
        irtlang.q3(tmp_path / "fit", partial[0])


def test_persons_without_responses_change_nothing(partial):
    data, fit = partial
    spread = data.set_axis(np.arange(300) * 4 // 3).reindex(range(400))
    padded = fitted("items q1 to q6;", spread)
    for analysis in (irtlang.item_fit, irtlang.q3):
        pd.testing.assert_frame_equal(analysis(padded), analysis(fit), atol=1e-6)
    persons, blank = irtlang.person_fit(padded), spread.isna().all(axis=1)
    assert persons["id"].tolist() == list(range(1, 401))
    assert persons[blank].iloc[:, 2:].isna().all(axis=None) and not persons[blank].n_responses.any()
    close(persons[~blank][SQUARES], irtlang.person_fit(fit)[SQUARES], 1e-6)


def test_sparse_data_fit_as_they_should():
    rng = np.random.default_rng(6)
    person, item = np.repeat(np.arange(3000), 8), rng.random((3000, 200)).argsort()[:, :8].ravel()
    locations = np.linspace(-1.5, 1.5, 200)
    x = 1 * (rng.random(len(item)) < expit(rng.normal(size=3000)[person] - locations[item]))
    values = {f"item[{i}]": b for i, b in enumerate(locations)} | {"mean": 0.0, "variance": 1.0}
    data = pd.DataFrame({"p": person, "task": item, "x": x})
    table = item_fit(at_values("responses x ! item=task; id p;", data, values))
    assert table["n"].tolist() == np.bincount(item).tolist()
    assert abs(table["infit"].mean() - 1) < 0.02 and abs(table["infit_t"].mean()) < 0.2


def test_wrong_arguments_are_refused(partial):
    fit = partial[1]
    for call, words in [
        (lambda: irtlang.item_fit(fit, by="rater"), "no facet `rater`"),
        (lambda: irtlang.item_fit(fit, by=[]), "names nothing"),
        (lambda: irtlang.q3(fit, per="person"), "`pair` or `item`"),
        (lambda: irtlang.person_fit(ROOT / "specs"), "no readable fit.json"),
    ]:
        with pytest.raises(irtlang.Refusal, match=words):
            call()


def test_a_steep_item_that_fits_has_no_outfit_t_but_a_wild_response_has():
    rng = np.random.default_rng(0)
    right = np.r_[6.0, np.ones(9)] * rng.normal(size=(500, 1)) > rng.logistic(size=(500, 10))
    spec = "items q0 to q9; family 2pl; fix item = 0; fix slope = 1; fix slope[q0] = 6;"
    fit = irtlang.fit(spec, pd.DataFrame(1 * right).add_prefix("q"), backend="numpy")
    assert np.isnan(fit.items.outfit_t[0])
    assert (fit.items.outfit_t[1:].abs() < 3).all()
    assert "nan" not in str(fit).lower().split()
    np.testing.assert_allclose(t_value(np.array([8.0, 2197.0]), np.full(2, 9)), [np.nan, 7])

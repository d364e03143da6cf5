"""Chains of booklets, incomplete rating designs, anchors, and scoring from a stored fit."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import irtlang
from irtlang.cli import main
from tests.judging import both_backends
from tests.support import base_data, by_name, dense_posterior, draw, polytomous_data, responses

DIFFICULTIES = np.linspace(-1.5, 1.5, 10)
RATERS = "id p ! per=rater; items t1 to t3;"


def test_a_weak_chain_reaches_the_maximum_and_its_errors_grow():
    rng = np.random.default_rng(0)
    sizes, truth = [1500, 40, 400, 30, 200], np.tile([-0.5, 0.5, 0.0], 6)[:17]
    group = np.repeat(range(5), sizes)
    data = responses(rng, rng.normal(size=len(group)) + 0.2 * group, truth)
    offset = np.arange(17) - 3 * group[:, None]
    data = data.where((offset >= 0) & (offset < 5))
    anchors = "".join(f"fix item[q{i + 1}] = {truth[i]};" for i in range(5))
    fit = irtlang.fit(f"items q1 to q17; population g; {anchors}", data.assign(g=group))

    def deviance(values):
        thresholds = [values[f"item[{q}]"] for q in data]
        return sum(
            dense_posterior(
                data[group == g].iloc[:, 3 * g : 3 * g + 5],
                thresholds[3 * g : 3 * g + 5],
                mean=values[f"mean@{g}"],
                sd=values[f"variance@{g}"] ** 0.5,
                n_nodes=161,
            )[0]
            for g in range(5)
        )

    table, values = by_name(fit), fit.values
    assert fit.n_parameters == 12 + 10
    assert fit.deviance == pytest.approx(deviance(values), abs=0.005)
    # The slowest direction moves the whole far end of the chain at once.
    far_end = [f"item[q{i}]" for i in range(12, 18)] + ["mean@3", "mean@4"]
    for names in [far_end, *([name] for name in table.query("status == 'free'").index)]:
        up, down = (deviance(values | {n: values[n] + h for n in names}) for h in (1e-3, -1e-3))
        assert abs(up - down) / 2e-3 < 0.02, names
    errors = table.se[[f"mean@{g}" for g in range(5)]]
    assert errors.is_monotonic_increasing and errors.iloc[-1] > 5 * errors.iloc[0]


def ratings(raters_of, n=600):
    rng = np.random.default_rng(1)
    theta, severity = rng.normal(size=n), {"a": -0.5, "b": 0.0, "c": 0.5}
    data = pd.DataFrame([(p, r) for p in range(n) for r in raters_of(p)], columns=["p", "rater"])
    net = theta[data.p] - data.rater.map(severity).to_numpy()
    return data.assign(**{f"t{t + 1}": 1.0 * draw(rng, net, t - 1.0) for t in range(3)})


@both_backends
def test_an_empty_rater_and_task_cell_is_not_estimable(backend):
    data = ratings(lambda p: "abc")
    data.loc[data.rater == "c", "t3"] = np.nan
    fit = irtlang.fit(RATERS + "model item + rater + item*rater;", data, backend=backend)
    table = by_name(fit)
    assert table.status["item*rater[t3,c]"] == "not estimable"
    assert np.isnan(table.estimate["item*rater[t3,c]"]) and table.note["item*rater[t3,c]"]
    assert fit.n_parameters == 8 + 1  # one location for each cell that occurs, and the variance
    mains = table.loc[["item[t1]", "item[t2]", "item[t3]", "rater[a]", "rater[b]", "rater[c]"]]
    assert (abs(mains.estimate - [-1, 0, 1, -0.5, 0, 0.5]) < 3 * mains.se).all()


def test_one_rater_for_each_person_assumes_random_allocation():
    data = ratings(lambda p: "abc"[p % 3])
    assert "random allocation" in " ".join(
        irtlang.check(RATERS + "model item + rater;", data).notes
    )
    crossed = irtlang.check(RATERS + "model item + rater;", ratings(lambda p: "abc"))
    assert "random allocation" not in " ".join(crossed.notes)
    with pytest.raises(irtlang.Refusal, match=r"(?s)rater.*population"):
        irtlang.check(RATERS + "model item + rater; population rater;", data)


def anchor_spec(tmp_path, rows, items="q1 to q10"):
    pd.DataFrame(rows.items(), columns=["name", "estimate"]).to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "m.irt").write_text(f'items {items}; anchor "a.csv";')
    return tmp_path / "m.irt"


@both_backends
def test_anchors_match_by_name_and_free_the_mean(tmp_path, backend):
    rng = np.random.default_rng(2)
    data = responses(rng, 1 + rng.normal(size=500), DIFFICULTIES).iloc[:, ::-1]
    anchors = {f"item[q{i + 1}]": DIFFICULTIES[i] for i in (0, 4, 8)}
    fit = irtlang.fit(anchor_spec(tmp_path, anchors, "q10 to q1"), data, backend=backend)
    table = by_name(fit)
    assert {name: fit.values[name] for name in anchors} == anchors
    assert set(table.status[list(anchors)]) == {"fixed"}
    assert abs(table.estimate["mean"] - 1) < 2.5 * table.se["mean"] < 0.25
    assert fit.n_parameters == 7 + 2
    assert any("Freed" in note and "`mean`" in note for note in fit.notes)


def test_a_misspelt_anchor_is_refused(tmp_path):
    with pytest.raises(irtlang.Refusal, match=r"(?s)`qq5`.*line 3 of .*a\.csv.*q5"):
        irtlang.check(anchor_spec(tmp_path, {"item[q1]": 0, "item[qq5]": 1}), base_data())


@pytest.mark.parametrize(("steps", "named"), [([-1, 1], "q1,3"), ([-1, 0, 0.5, 0.5], "q1,4")])
def test_an_anchor_with_the_wrong_number_of_steps_is_refused(tmp_path, steps, named):
    rows = {"item[q1]": 0} | {f"item*step[q1,{k + 1}]": x for k, x in enumerate(steps)}
    with pytest.raises(irtlang.Refusal, match=named):
        irtlang.check(anchor_spec(tmp_path, rows, "q1 to q6"), polytomous_data())


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Codes 1 to 4, and nobody in the top category of q6."""
    data = polytomous_data() + 1
    data["q6"] = data.q6.clip(upper=3)
    fit = irtlang.fit("items q1 to q6;", data)
    fit.save(folder := tmp_path_factory.mktemp("stored") / "fit")
    return fit, folder, data


def test_exported_parameters_read_back_to_the_same_deviance(stored):
    fit, folder, data = stored
    again = irtlang.fit(f'items q1 to q6; anchor "{folder}/parameters.csv";', data)
    assert again.deviance == pytest.approx(fit.deviance, abs=1e-4)
    assert again.n_parameters == 2


def test_a_score_does_not_depend_on_who_else_is_in_the_file(stored):
    fit, folder, data = stored
    row = int(np.argmax((data[:50] > 1).all(axis=1)))  # alone, this row hides where codes start
    columns = ["eap", "eap_se", "wle", "wle_se"]
    alone, among = (irtlang.score(folder, part)[columns] for part in (data.iloc[[row]], data[:50]))
    np.testing.assert_allclose(alone, among.iloc[[row]], atol=1e-6)
    np.testing.assert_allclose(among, fit.persons[columns][:50], atol=1e-3)
    v = fit.values
    thresholds = [
        [v[f"item[{q}]"] + v[f"item*step[{q},{k}]"] for k in range(1, int(data[q].max()))]
        for q in data
    ]
    _, eap, sd = dense_posterior(data[:50] - 1, thresholds, sd=v["variance"] ** 0.5)
    np.testing.assert_allclose(among[["eap", "eap_se"]], np.c_[eap, sd], atol=1e-3)


@pytest.mark.parametrize("code", [4, 5, 0])
def test_an_unseen_category_is_refused_by_row_and_item(stored, tmp_path, code):
    _, folder, data = stored
    new = data[:50].copy()
    new.loc[6, "q6"] = code
    new.to_csv(tmp_path / "new.csv", index=False)
    result = CliRunner().invoke(main, ["score", str(folder), str(tmp_path / "new.csv")])
    assert (result.exit_code, result.stdout) == (1, "")
    assert "line 8" in result.stderr and "q6" in result.stderr

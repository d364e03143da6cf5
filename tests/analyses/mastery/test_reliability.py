"""The reliability of mastery, against enumeration and against CDM's figures."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import optimize, stats

import irtlang
from irtlang.analyses.mastery.agreement import kappa, pearson, polychoric
from irtlang.cli import main
from tests.support import SHARED, base_data, needs_shared

NEEDS = np.array([[1, 0, 0], [1, 0, 0], [0, 1, 0], [0, 1, 0], [0, 0, 1], [0, 0, 1], [1, 0, 1]])
ITEMS = [f"q{j + 1}" for j in range(len(NEEDS))]
GUESS, SLIP = np.linspace(0.1, 0.3, 7), np.linspace(0.25, 0.1, 7)
PROFILES = np.array(list(itertools.product((0, 1), repeat=3)))
RIGHT = np.where((PROFILES[:, None] >= NEEDS).all(axis=2), 1 - SLIP, GUESS)  # (profiles, items)
SPEC = """
items q1 to q7; weight w; family dina; structure independent;
attribute a ! items(q1, q2, q7); attribute b ! items(q3, q4); attribute c ! items(q5, q6, q7);
standard first = a, b; standard second = c;
subject maths = first, second ! cuts(1, 3), levels(low, mid, high);
mastery ! threshold=0.7;
""" + "".join(f"fix guess[{q}] = {g}; fix slip[{q}] = {s};" for q, g, s in zip(ITEMS, GUESS, SLIP))


def normal_table(rho, rows, columns):
    normal = stats.multivariate_normal(cov=[[1, rho], [rho, 1]])
    corners = [[normal.cdf([h, k]) for k in (-9, *columns, 9)] for h in (-9, *rows, 9)]
    return np.diff(np.diff(corners, axis=0), axis=1)


def plain_polychoric(table):
    table = table / table.sum()
    cuts = [stats.norm.ppf(table.sum(axis=axis).cumsum()[:-1]) for axis in (1, 0)]

    def loss(rho):
        return -(table * np.log(normal_table(rho, *cuts).clip(1e-300))).sum()

    return optimize.minimize_scalar(loss, bounds=(0, 0.999)).x


def plain_kappa(table):
    table = table / table.sum()
    chance = table.sum(axis=0) @ table.sum(axis=1)
    return (np.trace(table) - chance) / (1 - chance)


@pytest.mark.parametrize("rho", [-0.7, 0.0, 0.4, 0.97])
@pytest.mark.parametrize("cuts", [((0,), (0,)), ((-1.2,), (-0.9,)), ((-1, 0, 0.8), (-0.3, 1.1))])
def test_the_polychoric_correlation_recovers_that_of_a_cut_normal(rho, cuts):
    assert polychoric(normal_table(rho, *cuts).clip(0)) == pytest.approx(rho, abs=1e-4)


def test_tables_at_the_edges():
    assert polychoric(np.array([[5.0, 0], [2, 9]])) == 1
    assert polychoric(np.array([[0.0, 3], [2, 0]])) == -1
    constant = np.array([[7.0, 0], [0, 0]])
    assert np.isnan([polychoric(constant), pearson(constant), kappa(constant)]).all()
    assert kappa(np.array([[20.0, 5], [10, 15]])) == pytest.approx(0.4)


@pytest.fixture(scope="module")
def data():
    """A third of the students took no item on b, and those who did well weigh more."""
    rng = np.random.default_rng(3)
    answers = 1.0 * (rng.random((600, 7)) < RIGHT[rng.integers(8, size=600)])
    answers[::3, 2:4] = np.nan
    return pd.DataFrame(answers, columns=ITEMS).assign(w=1 + np.nansum(answers, axis=1))


@pytest.fixture(scope="module")
def fit(data):
    return irtlang.fit(SPEC, data)


@pytest.fixture(scope="module")
def found(fit):
    return irtlang.reliability(fit, students=400_000)


@pytest.fixture(scope="module")
def exact(fit, data):
    """For those with and without b: the chance of each original status and retested status."""
    prevalence = np.array([fit.values[f"prevalence[{skill}]"] for skill in "abc"])
    prior = np.where(PROFILES, prevalence, 1 - prevalence).prod(axis=1)

    def score(answers):
        given = answers[:, None]
        likelihood = np.where(np.isnan(given), 1, np.where(given == 1, RIGHT, 1 - RIGHT)).prod(2)
        posterior = likelihood * prior / (likelihood @ prior)[:, None]
        return likelihood, posterior, np.eye(8)[(posterior @ PROFILES >= 0.7) @ [4, 2, 1]]

    joint = {"status": np.zeros((2, 8, 8)), "posterior": np.zeros((2, 8, 8))}
    for lacks_b, rows in data.groupby(data["q3"].isna()):
        asked = rows[ITEMS].iloc[0].notna().to_numpy()
        patterns = np.full((2 ** asked.sum(), 7), np.nan)
        patterns[:, asked] = list(itertools.product((0, 1), repeat=asked.sum()))
        likelihood, _, retested = score(patterns)
        _, posterior, status = score(rows[ITEMS].to_numpy())
        for name, truth in (("status", status), ("posterior", posterior)):
            joint[name][int(lacks_b)] = (
                (status.T * rows["w"].to_numpy()) @ truth @ likelihood.T @ retested
            )
    return joint


def crossed(joint, values):
    members = np.eye(values.max() + 1)[values]
    return members.T @ joint @ members / joint.sum()


@pytest.mark.parametrize(
    ("table", "row", "values", "forms"),
    [
        ("skills", 0, PROFILES[:, 0], 2),
        ("skills", 1, PROFILES[:, 1], 1),
        ("skills", 2, PROFILES[:, 2], 2),
        ("standards", 0, PROFILES[:, :2].sum(axis=1), 2),
        ("standards", 1, PROFILES[:, 2], 2),
        ("achievement", 0, np.array([0, 1, 1, 2])[PROFILES.sum(axis=1)], 2),
    ],
)
def test_simulated_figures_match_enumeration(found, exact, table, row, values, forms):
    status, posterior = (crossed(joint[:forms].sum(axis=0), values) for joint in exact.values())
    wanted = plain_polychoric(status), np.trace(status), plain_kappa(status), np.trace(posterior)
    got = found.tables[table].loc[row, ["correlation", "correct", "kappa", "consistency"]]
    np.testing.assert_allclose(got.to_numpy(float), wanted, atol=0.004)


def test_the_subject_matches_enumeration(found, exact):
    joint, totals = exact["status"] / exact["status"].sum(), PROFILES.sum(axis=1)
    moments = np.cov([np.repeat(totals, 8), np.tile(totals, 8)], aweights=joint.sum(0).ravel())
    agreement, kappas = 0, []
    for (form, i, j), share in np.ndenumerate(joint):
        x, y = PROFILES[[i, j]][:, [0, 2] if form else [0, 1, 2]]
        agreement += share * (x == y).mean()
        if len({*x, *y}) > 1:
            kappas.append((share, plain_kappa(np.eye(2)[x].T @ np.eye(2)[y])))
    shares, kappas = np.array(kappas).T
    wanted = {
        "correlation": moments[0, 1] / np.sqrt(moments[0, 0] * moments[1, 1]),
        "student_agreement": agreement,
        "student_kappa": np.average(kappas, weights=shares),
        "share_with_kappa": shares.sum(),
    }
    assert found.subject.loc[0, list(wanted)].to_dict() == pytest.approx(wanted, abs=0.004)
    levels = crossed(joint.sum(axis=0), np.array([0, 1, 1, 2])[totals])
    np.testing.assert_allclose(found.crossing["share"], levels.ravel(), atol=0.003)


def test_accuracy_follows_the_threshold_and_the_weights_of_those_who_were_measured(
    fit, data, found
):
    took = data["q3"].notna()
    p = fit.persons["p_b"][took]
    row = found.skills.loc[1]
    assert row["n_persons"] == 400
    assert row["accuracy"] == pytest.approx(
        np.average(p.where(p >= 0.7, 1 - p), weights=data["w"][took])
    )


def test_each_standard_is_in_its_band(found):
    for row in found.bands.query("of == 'standards'").itertuples():
        assert row.kappa == found.standards["kappa"].between(row.lower, row.upper, "left").sum()
    assert found.bands.groupby("of")["correct"].sum().to_dict() == {"skills": 3, "standards": 2}


def test_the_command_gives_the_same_from_a_saved_fit(fit, data, tmp_path):
    fit.save(tmp_path / "fit")
    data.to_csv(tmp_path / "data.csv", index=False)

    def run(*options):
        words = ["reliability", tmp_path / "fit", tmp_path / "data.csv", "-n", 2000, *options]
        return CliRunner().invoke(main, list(map(str, words)))

    assert "upper bounds" in " ".join(run("--out", tmp_path / "out").stdout.split())
    saved = json.loads((tmp_path / "out" / "reliability.json").read_text())
    assert saved == json.loads(run("--json").stdout)
    assert saved["skills"] != json.loads(run("--json", "--seed", 2).stdout)["skills"]
    direct = irtlang.reliability(fit, students=2000).skills
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out" / "skills.csv"), direct, atol=1e-5)
    assert run("--out", tmp_path / "fit").exit_code == 1
    with pytest.raises(irtlang.Refusal, match="holds no responses"):
        irtlang.reliability(tmp_path / "fit")


def test_a_skill_that_nobody_took_has_no_figures(fit, data):
    found = irtlang.reliability(fit, data[data["q3"].isna()], students=500)
    assert found.skills.loc[1, ["accuracy", "tetrachoric", "kappa"]].isna().all()
    assert json.loads(found.to_json())["skills"][1]["n_persons"] == 0
    assert "these data have 200" in str(found)


def test_refusals(fit):
    with pytest.raises(irtlang.Refusal, match="simulated students"):
        irtlang.reliability(fit, students=5)
    with pytest.raises(irtlang.Refusal, match="reliability of skills"):
        irtlang.reliability(irtlang.fit("items q1 to q10;", base_data(), backend="numpy"))


@needs_shared
@pytest.mark.parametrize("name", ["dina_ecpe", "gdina_ecpe"])
def test_reference_figures(name):
    case = json.loads((SHARED / "reference" / "cases" / f"{name}.json").read_text())
    spec = f"items {', '.join(case['items'])}; family {case['family']};"
    for k, skill in enumerate(case["attributes"]):
        own = [item for item, row in case["q_matrix"].items() if row[k]]
        spec += f"attribute {skill} ! items({', '.join(own)});"
    fit = irtlang.fit(spec, SHARED / "reference" / "data" / "ecpe.csv")
    found = irtlang.reliability(fit, students=100)
    for theirs, ours in {
        "pattern_accuracy": found.subject["pattern_accuracy"],
        "attribute_accuracy": found.skills["accuracy"],
        "attribute_accuracy_map": found.skills["accuracy_map"],
        "tetrachoric_reliability": found.skills["tetrachoric"],
    }.items():
        wanted = case["statistics"][theirs]
        np.testing.assert_allclose(ours, wanted, atol=case["tolerance"]["statistics"])

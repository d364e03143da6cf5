"""`simulate`: its data follow the model, and the same spec fits them and recovers the values."""

import io

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import special

import irtlang
from irtlang.cli import main
from tests.support import by_name, exponents, polytomous_data, two_groups

pytestmark = pytest.mark.slow

ITEMS = "items q1 to q6;"
LOCATIONS = {f"item[q{i + 1}]": (i - 2.5) / 3 for i in range(6)}
SLOPES = {f"slope[q{i + 1}]": 0.8 + i / 5 for i in range(6)}
STEPS = {f"item*step[q{i + 1},{k}]": x for i in range(6) for k, x in ((1, -0.7), (2, 0.7))}
RATERS = {f"rater[{name}]": x for name, x in zip("abcde", np.linspace(-0.6, 0.6, 5))}
LONG = "id p; responses y ! item=task;"
TWO_DIMENSIONS = "dimension a ! items(q1 to q3); dimension b ! items(q4 to q6);"


def graded(theta):
    above = special.expit(1.5 * theta[:, None] - 0.3 - np.array([-0.7, 0.7]))
    return -np.diff(above, prepend=1, append=0)


@pytest.mark.parametrize(
    ("statements", "probabilities"),
    [
        ("fix item = .3;", lambda t: special.softmax(exponents(t, 0.3), 1)),
        (
            "family gpcm; start item = .3; start slope = 1.5; start item*step[q1,2] = .7;",
            lambda t: special.softmax(exponents(t, [-0.4, 1.0], 1.5), 1),
        ),
        (
            "family 3pl; fix item = .3; fix slope = 1.5; fix guess = .25;",
            lambda t: [1, 0] + [-1, 1] * (0.25 + 0.75 * special.expit(1.5 * t[:, None] - 0.3)),
        ),
        (
            "family graded; codes 0 1 2; fix item=.3; fix slope=1.5; fix item*step[q1,1]=-.7;",
            graded,
        ),
        (
            "family nominal; fix slope[q1,1] = -1; fix slope[q1,2] = 2; fix intercept = .5;",
            lambda t: special.softmax(t[:, None] * [0, -1, 2] + [0, 0.5, 0.5], 1),
        ),
    ],
)
def test_responses_follow_the_curves_of_each_family(statements, probabilities):
    data = irtlang.simulate(ITEMS + statements, 20_000, abilities=True)
    p = probabilities(data.theta.to_numpy())
    residuals = np.eye(p.shape[1])[data.q1] - p
    for weight in (np.ones(len(data)), data.theta.to_numpy()):
        assert (abs(weight @ residuals) < 4 * np.sqrt(weight**2 @ (p * (1 - p)))).all()


@pytest.mark.parametrize(
    ("spec", "values"),
    [
        (ITEMS, STEPS | {"variance": 2}),
        (ITEMS + "model item + step;", {"step[1]": -1, "step[2]": 0.2, "step[3]": 0.8}),
        (ITEMS + "family graded;", SLOPES | STEPS),
        (ITEMS + "family nominal; codes a b c;", {"slope[q1,b]": -0.5, "intercept[q2,c]": 1}),
        (ITEMS + "codes a b c d; key (a b c d a b);", {}),
        (ITEMS + "recode (1,2,3) (2,1,0);", STEPS),
        (ITEMS + "population c ! reference=NZ;", {"mean@AU": 0.5, "variance@AU": 2}),
        (ITEMS + "population c; free ! items(q1), by=c;", {"mean@A": 0, "item[q1]@B": 0.5}),
        (ITEMS + "model item + s + item*s;", {"s[f]": 0.3, "s[m]": -0.3, "item*s[q1,f]": 0.2}),
        (ITEMS + "regression x, s;", {"regression[x]": 0.5, "regression[s=m]": -0.4}),
        (ITEMS + "regression factor(k);", {"regression[k=2]": 0.5, "regression[k=3]": 1}),
        (ITEMS + TWO_DIMENSIONS, {"variance[a]": 2, "correlation[a,b]": 0.6}),
        (ITEMS + "id p ! per=rater; model item + rater;", RATERS),
        (LONG, {}),
        ("id p ! per=rater; responses y ! item=task; model task + rater;", RATERS),
    ],
)
def test_the_spec_recovers_the_values_that_it_simulated(spec, values):
    values = values if "nominal" in spec else LOCATIONS | values
    data = irtlang.simulate(spec, 2000, values=values)
    table = by_name(irtlang.fit(spec, data))
    for name, value in (data.attrs["values"] | values).items():
        assert abs(table.estimate[name] - value) <= 4 * np.nan_to_num(table.se[name]), name


def test_abilities_follow_the_population():
    values = {"mean[b]": 1, "variance[a]": 4, "covariance[a,b]": -1, "regression[x,a]": 0.5}
    spec = ITEMS + TWO_DIMENSIONS + "regression x;"
    data = irtlang.simulate(spec, 50_000, values=values, abilities=True)
    residuals = np.array([data.theta_a - 0.5 * data.x, data.theta_b])
    np.testing.assert_allclose(residuals.mean(axis=1), [0, 1], atol=0.04)
    np.testing.assert_allclose(np.cov(residuals), [[4, -1], [-1, 1]], rtol=0.04)


def test_values_left_out_keep_to_the_default_constraints():
    spec = ITEMS + "model item + s + item*s;"
    values = irtlang.simulate(spec, 5, values={"s[1]": 0.3, "item*s[q1,1]": 0.5}).attrs["values"]
    names = "s[2]", "item*s[q1,2]", "item*s[q2,1]", "item*s[q6,2]"
    assert [values[name] for name in names] == pytest.approx([-0.3, -0.5, -0.1, 0.1])


def test_a_design_gives_the_categories(tmp_path):
    rows = "".join(f"q{i},{k},{k}\n" for i in range(1, 7) for k in (1, 2))
    (tmp_path / "a.csv").write_text("item,category,ease\n" + rows)
    spec = ITEMS + f'design "{tmp_path}/a.csv"; fix design[ease] = 1; fix variance = 0;'
    shares = np.bincount(irtlang.simulate(spec, 5000).to_numpy().ravel()) / 30_000
    np.testing.assert_allclose(shares, special.softmax([0, 1, 2]), atol=0.01)


def test_wrong_answers_spread_over_the_distractors():
    data = irtlang.simulate(ITEMS + "codes a b c; key b; fix item = -2;")
    assert set(data.q1) == set("abc") and (data.q1 == "b").mean() > 0.75


def test_the_seed_decides_the_data():
    first, again, other = (irtlang.simulate(ITEMS, 50, seed=seed) for seed in (3, 3, 4))
    assert first.equals(again) and not first.equals(other) and first.shape == (50, 6)


def test_the_notes_name_values_that_were_not_given_or_not_used():
    notes = irtlang.simulate(ITEMS + "start item = 1; start mean = 2;", 5).attrs["notes"]
    assert "variance = 1" in notes[0] and "mean = 0" in notes[1]


@pytest.fixture(scope="module")
def fit():
    return irtlang.fit("items q1 to q6; family gpcm;", polytomous_data() + 1)


def test_a_fit_its_folder_and_its_values_give_the_same_data(fit, tmp_path):
    fit.save(folder := tmp_path / "fit")
    data, spec = irtlang.simulate(fit, 200), fit.spec_text + "codes 1 to 4;"
    assert set(data.q1) == {1, 2, 3, 4}
    assert data.equals(irtlang.simulate(folder, 200))
    assert data.equals(irtlang.simulate(spec, 200, values=fit.values))
    assert data.equals(irtlang.simulate(spec, 200, values=folder / "parameters.csv"))
    assert data.equals(irtlang.simulate(spec + f'anchor "{folder}";', 200))


def test_a_fit_with_a_far_covariate_gives_responses_like_its_own():
    data = two_groups()
    data["year"] = 2010 + 2 * (data.g == "b")
    drawn = irtlang.simulate(irtlang.fit("items q1 to q10; regression year;", data), 5000)
    np.testing.assert_allclose(
        drawn.filter(like="q").mean(), data.filter(like="q").mean(), atol=0.03
    )


def test_like_keeps_the_persons_and_the_missing_responses():
    like = two_groups().assign(p=[f"{k:04}" for k in range(500)], x=np.sin(range(500)))
    like.loc[:99, "q1"], like.loc[100:149, "q2"] = np.nan, 9
    spec = "id p; items q1 to q10; missing 9; population g; fix item = 0; fix mean@b = 9;"
    data = irtlang.simulate(spec, like=like)
    assert data[["p", "g", "x"]].to_numpy().tolist() == like[["p", "g", "x"]].to_numpy().tolist()
    assert data.q1.isna().equals(like.q1.isna()) and list(data.q2 == 9) == list(like.q2 == 9)
    assert data.q10[250:].mean() > 0.98 and 0.4 < data.q10[:250].mean() < 0.6


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        ("items first to last;", {}, "count upwards"),
        (LONG, {}, "nothing names the items"),
        (ITEMS, {"values": {"item[q7]": 1}}, r"item\[q7\]"),
        (ITEMS + "family 2pl;", {"values": {"difficulty[q1]": 1}}, "derived"),
        (ITEMS, {"persons": 0}, "from 1"),
        (ITEMS, {"persons": 5, "like": two_groups()}, "already set"),
        (ITEMS + "family graded; codes 0 1 2; fix item*step[q2,1] = 1;", {}, "(?s)`q2`.*rise"),
    ],
)
def test_mistakes(spec, options, message):
    with pytest.raises(irtlang.Refusal, match=message):
        irtlang.simulate(spec, **options)


def test_the_command_prints_what_the_function_returns(tmp_path):
    (spec := tmp_path / "m.irt").write_text(ITEMS + "id p; population g; regression x;")
    arguments = ["simulate", str(spec), "-n", "40", "--categories", "3", "--seed", "7"]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0 and "Nothing gives" in result.stderr
    expected = irtlang.simulate(spec, 40, categories=3, seed=7)
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(result.stdout)), expected)
    CliRunner().invoke(main, [*arguments, "--out", str(tmp_path / "d.csv")])
    assert (tmp_path / "d.csv").read_text() == result.stdout

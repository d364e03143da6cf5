"""Diagnostic models, from the spec and the Q-matrix to the saved fit."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import irtlang
from irtlang import Refusal
from tests.support import assert_same_fit, by_name

pytestmark = pytest.mark.slow

Q = np.vstack([np.eye(3, dtype=int)] * 3 + [[[1, 1, 0], [0, 1, 1], [1, 0, 1]]])
PROFILES = np.array(list(itertools.product((0, 1), repeat=3)))
SHARES = np.array([0.25, 0.05, 0.1, 0.1, 0.1, 0.05, 0.1, 0.25])
RULES = {
    "dina": lambda held, needed: 0.15 + 0.75 * (held == needed),
    "dino": lambda held, needed: 0.15 + 0.75 * (held > 0),
    "acdm": lambda held, needed: 0.15 + 0.75 * held / needed,
    "gdina": lambda held, needed: 0.15 + 0.75 * (held / needed) ** 2,
    "lcdm": lambda held, needed: expit(-1.7 + 3.8 * held / needed),
}


def spec_of(q=Q, skills="abc"):
    stated = (
        f"attribute {skill} ! items({', '.join(f'q{i + 1}' for i in np.flatnonzero(column))});"
        for skill, column in zip(skills, q.T)
    )
    return f"items q1 to q{len(q)}; {' '.join(stated)}"


def skill_data(family="dina", q=Q, mastered=None, n=2000):
    rng = np.random.default_rng(0)
    mastered = PROFILES[rng.choice(8, n, p=SHARES)] if mastered is None else mastered
    p = RULES[family](mastered @ q.T, q.sum(axis=1))
    return pd.DataFrame(1 * (rng.random(p.shape) < p), columns=[f"q{i + 1}" for i in range(len(q))])


def fit(spec, data):
    return irtlang.fit(spec, data)


def assert_recovers(found, truth):
    rows = by_name(found).loc[list(truth)]
    assert (abs(rows["estimate"] - list(truth.values())) < 4 * rows["se"]).all(), rows


@pytest.mark.parametrize("family", RULES)
def test_each_family_recovers_probabilities_shares_and_prevalence(family):
    found = fit(f"{spec_of()} family {family};", skill_data(family))
    rows = found.probabilities
    truth = [RULES[family](state.count("1"), len(state)) for state in rows["state"]]
    assert (abs(rows["estimate"] - truth) < 4 * rows["se"]).all()
    names = [f"share[{''.join(map(str, profile))}]" for profile in PROFILES]
    names += [f"prevalence[{skill}]" for skill in "abc"]
    assert_recovers(found, dict(zip(names, [*SHARES, *SHARES @ PROFILES])))


def test_mastery_follows_bayes_rule_and_is_counted_up_to_levels(tmp_path):
    data = skill_data(n=500)
    reporting = "standard s = a, b; standard t = c; mastery ! threshold=0.8;"
    reporting += "subject maths = s, t ! cuts(1, 3), levels(low, middle, high);"
    found = fit(f"{spec_of()} family dina; {reporting}", data)
    guess, slip = (found.items[name].to_numpy() for name in ("guess", "slip"))
    p = np.where(Q.sum(axis=1) == PROFILES @ Q.T, 1 - slip, guess)
    names = ["".join(map(str, profile)) for profile in PROFILES]
    joint = np.where(data.to_numpy()[:, None], p, 1 - p).prod(axis=2)
    joint *= [found.values[f"share[{name}]"] for name in names]
    mastery = joint @ PROFILES / joint.sum(axis=1, keepdims=True)
    found.save(tmp_path / "fit")
    for persons in (irtlang.load(tmp_path / "fit").persons, irtlang.score(tmp_path / "fit", data)):
        np.testing.assert_allclose(persons[["p_a", "p_b", "p_c"]], mastery, atol=1e-5)
        assert persons["profile"].tolist() == [names[k] for k in joint.argmax(axis=1)]
        assert persons["n_mastered_s"].tolist() == (mastery[:, :2] >= 0.8).sum(axis=1).tolist()
        levels = np.array(["low", "middle", "middle", "high"])[(mastery >= 0.8).sum(axis=1)]
        assert persons["level"].tolist() == levels.tolist()
    fewer = irtlang.score(found, data[["q1", "q4"]].head(1))
    blanked = irtlang.score(found, data[["q1", "q4"]].head(1).reindex(columns=data.columns))
    pd.testing.assert_frame_equal(fewer, blanked)


def test_a_higher_order_structure_is_recovered():
    rng, levels = np.random.default_rng(1), [-0.5, 0.0, 0.6]
    mastered = rng.random((3000, 3)) < expit(1.5 * rng.normal(size=(3000, 1)) - levels)
    found = fit(f"{spec_of()} family dina; structure higher_order;", skill_data(mastered=mastered))
    truth = {f"attribute[{skill}]": level for skill, level in zip("abc", levels)}
    truth |= {"slope[a]": 1.5, "prevalence[b]": 0.5, "share[111]": mastered.all(axis=1).mean()}
    assert_recovers(found, truth)


@pytest.mark.parametrize(("structure", "count"), [("saturated", 5), ("independent", 3)])
def test_no_profile_breaks_a_prerequisite(structure, count):
    mastered = np.random.default_rng(1).random((2000, 3)) < [0.7, 0.6, 0.4]
    mastered[:, 1] &= mastered[:, 0]
    spec = f"{spec_of()} prerequisite a ! of(b); structure {structure};"
    found = fit(spec, skill_data(mastered=mastered))
    assert found.n_parameters == 9 * 2 + 3 + 4 + 4 + count
    assert sorted(found.profiles["profile"]) == ["000", "001", "100", "101", "110", "111"]
    assert (found.persons["p_b"] <= found.persons["p_a"] + 1e-12).all()
    assert_recovers(found, {"prevalence[b]": 0.42, "share[101]": 0.7 * 0.4 * 0.4})


def test_groups_have_their_own_prevalence():
    rates = np.repeat([0.3, 0.7], 1000)
    mastered = np.random.default_rng(1).random((2000, 3)) < rates[:, None]
    data = skill_data(mastered=mastered).assign(g=np.where(rates > 0.5, "y", "x"))
    for structure in ("saturated", "independent"):
        found = fit(f"{spec_of()} family dina; population g; structure {structure};", data)
        assert_recovers(
            found, {"prevalence[a]@x": 0.3, "prevalence[a]@y": 0.7, "prevalence[a]": 0.5}
        )
        assert "Prevalence in each group" in str(found)


def test_a_hundred_skills_fit_as_independent_blocks():
    q = np.repeat(np.eye(100, dtype=int), 4, axis=0)
    mastered = np.random.default_rng(1).random((500, 100)) < 0.5
    spec = spec_of(q, [f"s{k}" for k in range(100)])
    found = fit(
        spec + "structure blocks; estimate ! stderr=none;", skill_data(q=q, mastered=mastered)
    )
    assert found.n_parameters == 900
    assert any("which are independent" in note for note in found.notes)
    assert ((found.persons.filter(regex="^p_s") > 0.5) == mastered).to_numpy().mean() > 0.95
    with pytest.raises(Refusal, match="more than 1,024 profiles"):
        irtlang.check(spec + "structure saturated;", skill_data(q=q, mastered=mastered))


def test_dina_is_tested_within_gdina_and_not_against_dino():
    data = skill_data(n=800)
    fits = {name: fit(f"{spec_of()} family {name};", data) for name in ("dina", "dino", "gdina")}
    row = irtlang.compare({name: fits[name] for name in ("dina", "gdina")}).iloc[1]
    assert (row["against"], row["df"]) == ("dina", 6)
    assert row["chi2"] == pytest.approx(fits["dina"].deviance - fits["gdina"].deviance)
    additive = fit(f"{spec_of()} family acdm;", data)
    assert irtlang.compare(fits["dina"], fits["dino"], additive)["p"].isna().all()


def test_parameters_are_constrained_by_name():
    stated = "fix slip[q1] = 0.1; equal guess ! items(q1 to q3); prior slip[q2] ~ beta(2, 8);"
    found = fit(f"{spec_of()} family dina; {stated} start share[111] = 0.3;", skill_data(n=500))
    assert (found.n_parameters, found.values["slip[q1]"]) == (24 + 7 - 3, 0.1)
    assert found.values["guess[q1]"] == found.values["guess[q3]"]


def with_file(folder, rows, header="item,a,b,c"):
    (folder / "q.csv").write_text("\n".join([header, *rows]))
    (folder / "spec.irt").write_text('items q1 to q12; qmatrix "q.csv"; family dina;')
    return folder / "spec.irt"


ROWS = [f"q{i + 1},{a},{b},{c}" for i, (a, b, c) in enumerate(Q)]


def test_rows_of_the_qmatrix_match_by_name(tmp_path):
    data = skill_data(n=500)
    typed = [row.upper().replace(",0", ";").replace(",1", ";x") for row in reversed(ROWS)]
    typed = [f"{row};Task number {k}" for k, row in enumerate(typed)]
    found = fit(with_file(tmp_path, typed, "Item;a;b;c;text"), data)
    assert_same_fit(found, fit(spec_of() + "family dina;", data))


@pytest.mark.parametrize(
    ("rows", "header", "message"),
    [
        ([f"{row},0" for row in ROWS], "item,a,b,c,d", "no item needs the attribute `d`"),
        ([*ROWS[:11], "q12,0,0,0"], "item,a,b,c", "q12 needs no attribute"),
        ([*ROWS[:11], "q12,1,,1"], "item,a,b,c", "has no value under `b`"),
        (ROWS[1:], "item,a,b,c", "no row for q1"),
        ([*ROWS, ROWS[0]], "item,a,b,c", "lists `q1` again on line 14"),
        ([*ROWS[:11], "q12,2,0,0"], "item,a,b,c", "line 13 .* has `2` under `a`"),
    ],
)
def test_a_faulty_qmatrix_is_refused_by_name(tmp_path, rows, header, message):
    with pytest.raises(Refusal, match=message):
        irtlang.check(with_file(tmp_path, rows, header), skill_data(n=100))


def test_profiles_that_no_item_tells_apart_share_one_parameter():
    q = np.array([[1, 0]] * 4 + [[1, 1]] * 4)
    mastered = np.random.default_rng(1).random((1500, 2)) < 0.5
    found = fit(spec_of(q, "ab") + "family dina;", skill_data(q=q, mastered=mastered))
    assert found.n_parameters == 16 + 2
    assert dict(found.profiles[["profile", "merged"]].to_numpy()) == {
        "00": "01",
        "10": "",
        "11": "",
    }
    assert_recovers(found, {"share[00]": 0.5})
    assert set(found.persons["profile"]) == {"0*", "10", "11"}
    assert found.skills["identified"].tolist() == [True, False]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (spec_of() + "prerequisite a ! of(b); prerequisite b ! of(a);", "run in a circle"),
        (spec_of() + "prerequisite a ! of(d);", "no attribute `d`"),
        (spec_of() + "subject m = a, b ! cuts(3);", "nobody can reach the cut 3"),
        (spec_of() + "drop q3, q6, q9, q11, q12;", "every item of the attribute `c` is dropped"),
        (spec_of() + "recode (1) (2) ! items(q1); codes 0 to 2;", "`q1` has the codes 0 and 2"),
        (spec_of(Q[:6]) + "structure independent;", "5 free parameters for `a`.* 3 degrees"),
        (spec_of(np.repeat(np.eye(2), 4, axis=0)) + "structure higher_order;", "4 free parameters"),
    ],
)
def test_models_that_cannot_be_fitted_are_refused(spec, message):
    with pytest.raises(Refusal, match=message):
        irtlang.check(spec, skill_data(n=100))

"""Skills correlate by default where they are too many for a share of each profile."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logsumexp

import irtlang

pytestmark = pytest.mark.slow


def skill_test(mastered, needs, seed=0):
    """DINA items, each of which `needs` some skills."""
    chances = np.column_stack([np.where(mastered[:, own].all(axis=1), 0.85, 0.2) for own in needs])
    data = pd.DataFrame(1 * (np.random.default_rng(seed).random(chances.shape) < chances))
    spec = f"items q0 to q{len(needs) - 1}; family dina;"
    for k in range(mastered.shape[1]):
        items = ", ".join(f"q{i}" for i, own in enumerate(needs) if k in own)
        spec += f"attribute s{k} ! items({items});"
    return spec, data.add_prefix("q")


def correlated(n, general, within=0.0, size=1, n_skills=12):
    """Shares of the variance: of all skills, and of each run of `size` skills."""
    rng = np.random.default_rng(1)
    sets = rng.normal(size=(n, n_skills // size)).repeat(size, axis=1)
    own = (1 - general - within) ** 0.5 * rng.normal(size=(n, n_skills))
    return general**0.5 * rng.normal(size=(n, 1)) + within**0.5 * sets + own > 0


def fitted(spec, data):
    return irtlang.fit(spec + "estimate ! starts=1;", data)


def accuracy(fit, mastered):
    return ((fit.persons.filter(regex="^p_s") > 0.5) == mastered).to_numpy().mean()


def test_skills_that_no_item_joins_inform_each_other():
    mastered = correlated(1000, 0.7)
    spec, data = skill_test(mastered, [[k] for k in range(12)] * 3)
    default, higher, apart = (
        fitted(spec + x, data) for x in ("", "structure higher_order;", "structure blocks;")
    )
    assert default.deviance == pytest.approx(higher.deviance, abs=0.005)
    assert accuracy(default, mastered) > accuracy(apart, mastered) + 0.01


def test_skills_that_items_join_keep_their_own_association():
    mastered = correlated(1000, 0.3, 0.6, size=2)
    needs = [[k] for k in range(12)] * 2 + [[k, k + 1] for k in range(0, 12, 2)] * 2
    spec, data = skill_test(mastered, needs)
    default, higher, apart = (
        fitted(spec + x, data) for x in ("", "structure higher_order;", "structure blocks;")
    )
    assert default.aic < min(higher.aic, apart.aic)
    assert accuracy(default, mastered) > accuracy(higher, mastered) + 0.01
    assert "adds to the logit" in str(default)


def test_the_likelihood_and_the_prevalence_are_those_of_all_profiles(tmp_path):
    mastered = correlated(1500, 0.5, 0.3, size=2, n_skills=6)
    needs = [[k] for k in range(6)] * 3 + [[0, 1], [2, 3], [3, 4]]
    spec, data = skill_test(mastered, needs)
    fit = fitted(spec + "structure correlated;", data)
    values, theta = fit.values, np.linspace(-8, 8, 321)
    profiles = np.array(list(itertools.product((0, 1), repeat=6)))
    logits = np.array(
        [values[f"slope[s{k}]"] * theta - values[f"attribute[s{k}]"] for k in range(6)]
    )
    logits = np.tile(logits, (len(profiles), 1, 1))
    for j, k in needs[-3:]:
        logits[:, k] += values[f"association[s{j},s{k}]"] * profiles[:, [j]]
    density = np.exp(-(theta**2) / 2)
    shares = expit(logits * (2 * profiles[..., None] - 1)).prod(axis=1) @ density / density.sum()
    right = np.column_stack(
        [
            np.where(
                profiles[:, own].all(axis=1), 1 - values[f"slip[q{i}]"], values[f"guess[q{i}]"]
            )
            for i, own in enumerate(needs)
        ]
    )
    joint = data.to_numpy() @ np.log(right).T + (1 - data.to_numpy()) @ np.log(1 - right).T
    assert fit.deviance == pytest.approx(-2 * logsumexp(joint, b=shares, axis=1).sum(), abs=0.01)
    np.testing.assert_allclose(fit.skills.prevalence, shares @ profiles, atol=1e-5)
    fit.save(tmp_path / "fit")
    np.testing.assert_allclose(
        irtlang.score(tmp_path / "fit", data).p_s3, fit.persons.p_s3, atol=1e-6
    )


def test_skills_that_can_change_places_keep_one_share_for_their_profiles():
    mastered = correlated(800, 0.6)
    spec, data = skill_test(mastered, ([[k] for k in range(10)] + [[10, 11]]) * 3)
    assert fitted(spec, data).skills.identified.tolist() == [True] * 10 + [False] * 2


def test_nobody_masters_a_skill_that_the_test_says_nothing_about():
    """Without s0, the answers do not depend on s1, which a tenth of those persons have."""
    rng = np.random.default_rng(0)
    first = rng.random(2000) < 0.5
    mastered = np.column_stack([first, rng.random(2000) < np.where(first, 0.7, 0.1)])
    fit = fitted(*skill_test(mastered, [[0], [0, 1]] * 4))
    persons = fit.persons
    assert "01" not in set(persons.mastery)
    assert ((persons.mastery.str[1] == "1") == mastered[:, 1]).mean() > 0.88
    share = (persons.mastery.str[1] == "1").mean()
    assert fit.skills.mastered[1] == pytest.approx(share)
    assert irtlang.reliability(fit, students=100).skills.mastered[1] == pytest.approx(share)


def test_nodes_are_refused_where_the_default_has_no_trait():
    spec, data = skill_test(correlated(100, 0.5, n_skills=3), [[0], [1], [2]] * 3)
    with pytest.raises(irtlang.Refusal, match="no integral for `nodes`"):
        irtlang.check(spec + "estimate ! nodes=21;", data)

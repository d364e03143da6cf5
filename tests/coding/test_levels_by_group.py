"""Under `by`, each group has the levels of a factor that it has, and its own baseline."""

import re

import numpy as np
import pandas as pd
import pytest

import irtlang
from tests.judging import TEN, fit, refused, says
from tests.support import responses

pytestmark = pytest.mark.slow

N = 360
GROUPS = TEN + "population g;"


@pytest.fixture(scope="module")
def data():
    """Each country has its own languages and schools, and `c` lacks booklet 1."""
    rng = np.random.default_rng(0)
    g, pick = np.repeat(list("abc"), N // 3), rng.integers(6, size=N)
    frame = pd.DataFrame({"g": g, "x": rng.normal(size=N), "sex": rng.choice(list("fm"), N)})
    frame["lang"] = np.select(
        [g == "a", g == "b"], [np.where(pick < 3, "de", "fr"), np.where(pick < 3, "fi", "sv")], "it"
    )
    frame["school"] = 10 * np.repeat([1, 2, 3], N // 3) + pick % 3
    frame["booklet"] = np.where(g == "c", 2 + pick % 2, 1 + pick % 3)
    theta = rng.normal(size=N) + 0.6 * frame.lang.isin(["fr", "sv"])
    return responses(rng, theta.to_numpy(), np.linspace(-1.5, 1.5, 10)).join(frame)


def by_hand(data, columns, slope=False):
    """A 0/1 column for each cell that a group has but its first, and those times `x`."""
    cell = data[columns].astype(str).agg("_".join, axis=1)
    made = {}
    for g, own in cell.groupby(data.g):
        levels = sorted(set(own))
        dummies = [1.0 * ((data.g == g) & (cell == level)) for level in levels[1:]]
        slopes = [data.x * d for d in (1.0 * (data.g == g), *dummies)] if slope else []
        made |= {f"d{len(made) + k}": d for k, d in enumerate([*dummies, *slopes])}
    return fit(f"{GROUPS} regression {', '.join(made)};", data.assign(**made))


@pytest.mark.parametrize(
    ("terms", "columns", "slope"),
    [
        ("lang", ["lang"], False),
        ("factor(school)", ["school"], False),
        ("factor(booklet)", ["booklet"], False),
        ("lang, sex, lang*sex", ["lang", "sex"], False),
        ("lang*sex", ["lang", "sex"], False),
        ("lang, x, lang*x", ["lang"], True),
    ],
)
def test_the_fit_equals_one_with_each_groups_dummies(data, terms, columns, slope):
    result = fit(f"{GROUPS} regression {terms} ! by=g;", data)
    expected = by_hand(data, columns, slope)
    assert result.n_parameters == expected.n_parameters
    assert result.deviance == pytest.approx(expected.deviance, abs=0.005)
    np.testing.assert_allclose(result.persons.eap, expected.persons.eap, atol=2e-3)


@pytest.fixture(scope="module")
def languages(data):
    return fit(GROUPS + "regression lang ! by=g;", data)


def test_each_groups_baseline_is_its_first_level_and_is_named(languages):
    coefficients = [name for name in languages.values if name.startswith("regression")]
    assert coefficients == ["regression[lang=fr]@a", "regression[lang=sv]@b"]
    says(languages, "de in a, fi in b and it in c")


def test_a_spec_may_lay_a_group_out_itself(data, languages):
    spec = GROUPS + "regression lang ! by=g; fix regression[lang=sv]@b = 0;"
    assert irtlang.check(spec, data).n_parameters == languages.n_parameters - 1
    other = fit(spec + "fix regression[lang=fr]@b = 0;", data)
    assert other.deviance == pytest.approx(languages.deviance, abs=0.005)
    assert other.values["regression[lang=fi]@b"] == pytest.approx(
        -languages.values["regression[lang=sv]@b"], abs=1e-3
    )


def test_a_saved_fit_scores_its_groups_levels_and_no_others(data, languages, tmp_path):
    languages.save(tmp_path / "fit")
    scores = irtlang.score(tmp_path / "fit", data[::50])
    np.testing.assert_allclose(scores.eap, languages.persons.eap[::50], atol=1e-3)
    for lang in ("de", "fr"):
        with pytest.raises(irtlang.Refusal, match=f"no lang `{lang}` in the group `b`"):
            irtlang.score(tmp_path / "fit", data[:1].assign(g="b", lang=lang))


def test_a_person_of_weight_zero_gets_no_other_groups_level(data):
    odd = pd.concat([data.assign(w=1), data[:1].assign(g="b", lang="fr", w=0)])
    result = fit(GROUPS + "weight w; regression lang ! by=g;", odd)
    assert np.isnan(result.persons.eap.iloc[-1]) and result.persons.eap[:-1].notna().all()


def test_a_group_may_never_have_been_asked(data):
    unasked = data.assign(x=data.x.mask(data.g == "b"), sex=data.sex.mask(data.g == "c"))
    model = irtlang.check(GROUPS + "regression x, sex ! by=g, missing=indicator;", unasked)
    names = {name for name in model.parameters.name if name.startswith("regression")}
    assert names == {
        f"regression[{x}]@{g}" for x, own in [("x", "ac"), ("sex=m", "ab")] for g in own
    }


def hinted(spec, data, *phrases):
    return "".join(re.findall(r"fix [^;]+;", refused(spec, data, *phrases)))


def test_collinear_factors_are_still_refused_and_one_round_mends_them(data):
    spec = GROUPS + "regression factor(school), twin ! by=g;"
    twins = data.assign(twin="s" + data.school.astype(str))
    assert irtlang.check(spec + hinted(spec, twins, "dependent"), twins).n_parameters == 15 + 6
    spec = GROUPS + "regression factor(school);"
    assert irtlang.check(spec + hinted(spec, data, "`! by=g`"), data).n_parameters == 15 + 6


def test_a_coefficient_needs_persons_who_answered_its_dimension(data):
    spec = TEN + "dimension u ! items(q1 to q5); dimension v ! items(q6 to q10); regression g;"
    partly = data.copy()
    partly.loc[data.g == "c", "q6":"q10"] = np.nan
    remedy = hinted(spec, partly, "among those who answered `v`")
    assert remedy == "fix regression[g=c,v] = 0;"
    assert irtlang.check(spec + remedy, partly).n_parameters == 10 + 3 + 3

"""Lowered scripts against a plain ConQuest likelihood: numbering, A matrix, maximum and count."""

import re

import numpy as np
import pandas as pd
import pytest

import irtlang
from irtlang.analyses.calibration.fit import estimate
from irtlang.conquest.lowering.model import lower
from irtlang.conquest.script.reading import read_script
from irtlang.data.reading import read_table
from irtlang.model.build import bind
from irtlang.spec import parse_spec
from irtlang.spec.printing import print_spec
from tests.lowering_support import fitted, lines, lowered, marks, n_parameters, notices
from tests.plain_conquest import Plain
from tests.support import SHARED, needs_shared

pytestmark = pytest.mark.slow

N = 160
SEX = np.arange(N) % 2 + 1
AGE = np.arange(N) // 2 % 3
WIDE = "format sex 1 age 2 responses 3-7;"
PCM = ["item", "item*step"]


def long_of(values, scores=lambda item, value: (value,), cases=None, **columns):
    """A negative value is missing."""
    rows = [
        {"case": n if cases is None else cases[n], "item": i + 1, "value": value}
        | {"scores": scores(i + 1, value)}
        | {name: own[n] for name, own in columns.items()}
        for (n, i), value in np.ndenumerate(values)
        if value >= 0
    ]
    return pd.DataFrame(rows)


def judge(found, plain, held=(), regressors=(), weights=1.0, tau=None):
    """Our estimates, by ConQuest's numbers, give our deviance and maximise the plain likelihood.

    The parameters are ξ, the coefficients, the covariances and the taus; `held` are positions
    among them. `tau` makes the B matrix.
    """
    maximum, count = fitted(found), plain.B.shape[1]
    upper = list(zip(*np.triu_indices(count)))
    groups = [
        found.xsi,
        [own for row in found.coefficients for own in row],
        [found.covariances[d][e] for d, e in upper],
        [own.parameter for own in found.taus],
    ]
    point = found.estimates([own for group in groups for own in group], maximum.values)
    y = np.column_stack([np.ones(plain.long.case.max() + 1), *regressors])

    def deviance(at):
        xsi, beta, spread, taus = np.split(at, np.cumsum([len(group) for group in groups[:3]]))
        covariance = np.zeros((count, count))
        for (d, e), value in zip(upper, spread):
            covariance[d, e] = covariance[e, d] = value
        means = y @ beta.reshape(count, -1).T
        return plain.deviance(xsi, means, covariance, tau and tau(taus), weights)

    np.testing.assert_allclose(found.design.toarray(), plain.A, atol=1e-12)
    assert deviance(point) == pytest.approx(maximum.deviance, abs=0.005)
    free = [k for k in range(len(point)) if k not in np.arange(len(point))[list(held)]]
    assert n_parameters(found) == len(free)
    for direction in np.random.default_rng(0).normal(size=(2, len(free))):
        step = np.zeros(len(point))
        step[free] = 1e-4 * direction
        assert abs(deviance(point + step) - deviance(point - step)) / 2e-4 < 0.05
    ported = irtlang.check(print_spec(found.spec), found.frame()) if not found.spec.design else None
    assert ported is None or ported.n_parameters == len(free)
    return point


def wide(folder, script, values, **files):
    data = lines(SEX, AGE, np.where(values < 0, ".", values.astype(str)))
    return lowered(folder, WIDE + script, data, **files)


@pytest.mark.parametrize(("constraint", "held"), [("items", []), ("cases", [-3])])
def test_partial_credit_with_a_regressor(tmp_path, constraint, held):
    values = marks(1, [2, 3, 4, 3, 2])
    script = f"set constraints={constraint}; regression age; group sex; model item + item*step;"
    found = wide(tmp_path, script, values)
    judge(found, Plain(long_of(values), PCM, ["item"], constraint), held, [AGE])
    assert found.spec.model.categories == "shared"
    assert found.xsi[-1].label == "item 4 category 1"


def test_rating_scale_with_unequal_categories(tmp_path):
    values = marks(2, [4, 3, 4, 2, 4])
    values[:, 4] = np.maximum(values[:, 4], 1)
    found = wide(tmp_path, "model item + step;", values)
    judge(found, Plain(long_of(values), ["item", "step"], ["item"]))
    assert [category.step for category in found.gins[4].categories] == [1, 2, 3]


def test_common_and_own_steps(tmp_path):
    values = marks(3, [4] * 5)
    found = wide(tmp_path, "model item + step + item*step;", values)
    judge(found, Plain(long_of(values), ["item", "step", "item*step"], ["item"]))


def test_own_steps_beside_common_ones_are_partial_credit_whatever_the_lengths(tmp_path):
    values = marks(3, [4, 3, 4, 2, 4])
    both, own = (wide(tmp_path, f"model item + {x}item*step;", values) for x in ("step + ", ""))
    assert n_parameters(both) == n_parameters(own)
    assert fitted(both).deviance == pytest.approx(fitted(own).deviance, abs=1e-3)


def lacking_a_category():
    values = marks(4, [4, 3, 4, 2, 3])
    values[SEX == 2, 0] = np.minimum(values[SEX == 2, 0], 2)
    return values


@pytest.mark.parametrize(
    "terms",
    [
        ["item", "-sex", "item*sex", "item*step"],
        ["item", "sex", "sex*item", "item*step*sex"],
    ],
)
def test_dif_with_a_cell_that_lacks_a_category(tmp_path, terms):
    values = lacking_a_category()
    found = wide(tmp_path, f"model {'+'.join(terms).replace('+-', '-')};", values)
    judge(found, Plain(long_of(values, sex=SEX), terms, ["item", "sex"]))
    assert found.spec.model.categories == "observed"


def test_step_dif_with_its_lower_term(tmp_path):
    terms = ["item", "-sex", "item*sex", "item*step", "item*step*sex"]
    script = "model item - sex + item*sex + item*step + item*step*sex;"
    values = marks(4, [4, 3, 4, 2, 3])
    judge(wide(tmp_path, script, values), Plain(long_of(values, sex=SEX), terms, ["item", "sex"]))
    values = lacking_a_category()
    both, own = (wide(tmp_path, x, values) for x in (script, script.replace("item*step + ", "")))
    assert n_parameters(both) == n_parameters(own)
    assert fitted(both).deviance == pytest.approx(fitted(own).deviance, abs=1e-3)


def test_a_constant_item_gets_no_number(tmp_path):
    values = marks(5, [2] * 5)
    values[:, 1] = 1
    found = wide(tmp_path, "model item;", values)
    judge(found, Plain(long_of(values), ["item"], ["item"]))
    assert [own.label for own in found.xsi] == ["item 1", "item 3", "item 4"]
    assert "Every response is the same" in notices(found)


def test_a_constant_cell_takes_no_part(tmp_path):
    values = marks(5, [2] * 5)
    values[SEX == 1, 1] = 1
    found = wide(tmp_path, "model item + sex;", values)
    judge(found, Plain(long_of(values, sex=SEX), ["item", "sex"], ["item", "sex"]))


def test_categories_without_steps_and_a_stray_code(tmp_path):
    values = marks(6, [3, 2, 2, 3, 2])
    found = wide(tmp_path, "model item;", values)
    judge(found, Plain(long_of(values), ["item"], ["item"]))
    assert "all steps are 0" in notices(found)
    values[::25, 1] = 9
    found = wide(tmp_path, "model item + item*step;", values)
    judge(found, Plain(long_of(values), PCM, ["item"]))
    assert "the code 9 has no `score`" in notices(found)


RATED = marks(7, [3] * 6)  # three criteria by two raters, the criterion varying fastest
RATERS = ["rater", "criterion", "rater*criterion", "criterion*step"]
JUDGES = np.column_stack([np.arange(N) % 3 + 1, (np.arange(N) + 1) % 3 + 1])


def rated(judges):
    parts = [long_of(RATED[:, 3 * k : 3 * k + 3], rater=judges[:, k]) for k in range(2)]
    return pd.concat(parts).rename(columns={"item": "criterion"})


def test_two_implicit_variables(tmp_path):
    script = f"format responses 1-6 ! criterion(3), rater(2); model {'+'.join(RATERS)};"
    found = lowered(tmp_path, script, lines(RATED))
    judge(found, Plain(rated(np.tile([1, 2], (N, 1))), RATERS, ["criterion", "rater"]))


@pytest.mark.parametrize("between", [" ", " / "])
def test_explicit_raters_in_two_blocks(tmp_path, between):
    first, second = lines(JUDGES[:, 0], RATED[:, :3]), lines(JUDGES[:, 1], RATED[:, 3:])
    joint = "\n" if "/" in between else ""
    data = "".join(f"{a}{joint}{b}\n" for a, b in zip(first.split(), second.split()))
    block = "rater 1 responses 2-4" if joint else "rater 5 responses 6-8"
    script = f"format rater 1 responses 2-4{between}{block} ! criterion(3);"
    found = lowered(tmp_path, script + f"model {'+'.join(RATERS)};", data)
    judge(found, Plain(rated(JUDGES), RATERS, ["criterion", "rater"]))


def test_long_data(tmp_path):
    long = rated(JUDGES)
    data = long[["case", "criterion", "rater", "value"]].to_csv(index=False)
    script = "datafile d.csv ! filetype=csv, pid=case, keeps=criterion rater, responses=value;"
    found = lowered(tmp_path, script + f"model {'+'.join(RATERS)};", data)
    judge(found, Plain(long, RATERS, ["criterion", "rater"]))


def test_a_variable_that_the_model_leaves_out_repeats_its_items(tmp_path):
    script = "format responses 1-6 ! criterion(3), rater(2); model criterion + criterion*step;"
    plain = Plain(rated(JUDGES), ["criterion", "criterion*step"], ["criterion"])
    judge(lowered(tmp_path, script, lines(RATED)), plain)
    script += "recode (0,2) (2,0) ! rater(2);"
    judge(lowered(tmp_path, script, lines(RATED[:, :3], 2 - RATED[:, 3:])), plain)


def test_a_recode_by_a_variable_outside_the_model_keeps_the_categories_common(tmp_path):
    values = marks(22, [3] * 5)
    script = "recode (0) (1) ! sex(2); regression sex; model item + item*step;"
    recoded = np.where((values == 0) & (SEX[:, None] == 2), 1, values)
    judge(wide(tmp_path, script, values), Plain(long_of(recoded), PCM, ["item"]), regressors=[SEX])


def test_scores_by_an_explicit_variable(tmp_path):
    values = marks(8, [3] * 5)
    script = "score (0,1,2) (0,.5,1) ! sex(2); model item + sex + item*step;"
    long = long_of(values, sex=SEX)
    long["scores"] = [(value / sex,) for value, sex in zip(long.value, long.sex)]
    plain = Plain(long, ["item", "sex", "item*step"], ["item", "sex"])
    judge(wide(tmp_path, script, values), plain)


def test_anchors_by_number(tmp_path):
    values = marks(9, [3, 3, 2, 3, 2])
    script = "set constraints=none; model item + item*step; import anchor_parameters << a.prm;"
    found = wide(tmp_path, script, values, a_prm="5 0.25 /* item 5; */\r\n2 -.5\r\n7 0.1\r\n")
    point = judge(found, Plain(long_of(values), PCM, ["item"], "none"), [1, 4, 6])
    assert point[[1, 4, 6]] == pytest.approx([-0.5, 0.25, 0.1])
    assert [own.number for own in found.xsi if own.anchored] == [2, 5, 7]


def test_anchors_leave_the_constraint_on(tmp_path):
    values = marks(9, [3, 3, 2, 3, 2])
    script = "model item + item*step; import anchor_parameters ! filetype=csv << a.csv;"
    found = wide(
        tmp_path, script, values, a_csv='"P","Estimate","Label"\n5,0.25," item 1"\n1,.3,x\n'
    )
    point = judge(found, Plain(long_of(values), PCM, ["item"]), [0, 4])
    assert point[[0, 4]] == pytest.approx([0.3, 0.25])
    assert "Anchors do not lift" in notices(found)


@pytest.mark.parametrize("coefficients", ["1 0 0.4\n1 1 -0.2\n", "1 1 0.4\n1 2 -0.2\n"])
def test_anchored_population(tmp_path, coefficients):
    values = marks(10, [2] * 5)
    script = """set constraints=smart; model item; regression age; import init_parameters << i.prm;
        import anchor_reg_coefficients << a.reg; import anchor_covariance << a.cov;"""
    found = wide(tmp_path, script, values, a_reg=coefficients, a_cov="1 1 1.3", i_prm="5 .2")
    point = judge(found, Plain(long_of(values), ["item"], ["item"], "cases"), [5, 6, 7], [AGE])
    assert point[5:] == pytest.approx([0.4, -0.2, 1.3])


def test_imported_design(tmp_path):
    values = marks(11, [3, 3, 2, 3, 2])
    values[SEX == 2, 0] = np.minimum(values[SEX == 2, 0], 1)
    values[SEX == 2, 2] = 1
    plain = Plain(long_of(values, sex=SEX), ["item", "sex", "step"], ["item", "sex"], "cases")
    plain.A = np.column_stack([plain.A[:, 0] + 2 * plain.A[:, 1], plain.A[:, 2:]])
    matrix = f"{plain.A.shape[1]}\n" + "\n".join(" ".join(f"{x:g}" for x in r) for r in plain.A)
    script = """set constraints=cases; model item + sex; import designmatrix << a.des;
        import anchor_parameters << a.prm;"""
    found = wide(tmp_path, script, values, a_des=matrix, a_prm="2 0.5")
    assert judge(found, plain, [1, -2])[1] == pytest.approx(0.5)


def by_gin(plain):
    return lambda taus: plain.B * np.array([[taus[plain.used.index(gin)]] for gin, _ in plain.rows])


def test_a_slope_for_each_generalised_item(tmp_path):
    values = marks(12, [3] * 5)
    script = "set constraints=cases; model item - sex + item*step ! scoresfree;"
    found = wide(tmp_path, script + "import anchor_tau << a.tau;", values, a_tau="4 1.25")
    plain = Plain(long_of(values, sex=SEX), ["item", "-sex", "item*step"], ["item", "sex"], "cases")
    point = judge(found, plain, [-12, -11, -7], tau=by_gin(plain))
    assert point[[-12, -11, -7]] == pytest.approx([0, 1, 1.25])


def test_slopes_by_two_variables(tmp_path):
    values, half = marks(13, [4] * 3, n=400), np.arange(400) // 200
    sex = np.arange(400) % 2
    script = "format sex 1 half 2 responses 3-5; model item + sex + half + step ! scoresfree;"
    long = long_of(values, sex=sex, half=half)
    plain = Plain(long, ["item", "sex", "half", "step"], ["item", "half", "sex"])
    judge(lowered(tmp_path, script, lines(sex, half, values)), plain, [-13], tau=by_gin(plain))


def test_other_units_for_slopes_keep_the_deviance(tmp_path):
    values, script = marks(12, [3] * 5), "model item + item*step ! scoresfree;"
    usual, average, anchored = (
        wide(tmp_path, script + more, values, a_cov="1 1 2.25")
        for more in ("", "set sconstraint=items;", "import anchor_covariance << a.cov;")
    )
    first, second, third = map(fitted, (usual, average, anchored))
    assert [second.deviance, third.deviance] == pytest.approx([first.deviance] * 2, abs=1e-3)
    taus = [own.parameter for own in usual.taus]
    assert usual.estimates(taus, second.values).mean() == pytest.approx(1)
    expected = usual.estimates(taus, first.values) / 1.5
    assert usual.estimates(taus, third.values) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(("constraint", "held"), [("items", [-10]), ("cases", [-11, -10])])
def test_bock(tmp_path, constraint, held):
    values = marks(14, [3, 3, 2, 3, 3])
    script = f"set constraints={constraint}; model item + item*step ! bock;"
    plain = Plain(long_of(values), PCM, ["item"], constraint)

    def scores(taus):
        own = iter(taus)
        return np.array([[next(own) if k else 0.0] for _, k in plain.rows])

    judge(wide(tmp_path, script, values), plain, held, tau=scores)


def test_bock_with_a_facet_and_scores_that_reverse_the_codes(tmp_path):
    values, terms = marks(14, [3] * 5), ["item", "-sex", "step"]
    script = "set constraints=cases; score (0,1,2) (2,1,0); model item - sex + step ! bock;"
    plain = Plain(long_of(values, sex=SEX), terms, ["item", "sex"], "cases")

    def scores(taus):
        own = iter(taus)
        return np.array([[next(own) if k else 0.0] for _, k in plain.rows])

    point = judge(wide(tmp_path, script, 2 - values), plain, [-22, -21], tau=scores)
    assert (point[-20:] > 0).all()  # no case links the sexes, and neither may come out mirrored


def test_cases_of_weight_zero_can_declare_the_categories(tmp_path):
    """The first sex never gives the first item its top category, but an added case does."""
    values, weights = marks(3, [3] * 5), np.append(0, np.ones(N - 1, int))
    values[SEX == 1, 0] = np.minimum(values[SEX == 1, 0], 1)
    values[0] = 2
    script = """format sex 1 w 2 responses 3-7; caseweight w; set skipwtzero=no;
        model item + sex + item*step;"""
    plain = Plain(long_of(values, sex=SEX), ["item", "sex", "item*step"], ["item", "sex"])
    judge(lowered(tmp_path, script, lines(SEX, weights, values)), plain, weights=weights)


def test_within_item_loadings_and_a_regressor_on_one_dimension(tmp_path):
    first, second = marks(15, [3] * 3), marks(16, [3] * 3)
    values = np.column_stack([first, second, AGE])
    values[:, 6] = np.clip(first[:, 0] + second[:, 1] - 1 + AGE - 1, 0, 2)
    script = """format sex 1 responses 2-8; set constraints=cases; regression sex(2);
        score (0,1,2) (0,1,2) () ! items(1-3); score (0,1,2) (0,0,0) (0,1,2) ! items(4-6);
        score (0,1,2) (0,.5,1) (0,1,1.5) ! item(7); model item + item*step;"""

    def scores(item, x):
        return (x, 0) if item < 4 else (0, x) if item < 7 else (x / 2, [0, 1, 1.5][x])

    plain = Plain(long_of(values, scores), PCM, ["item"], "cases")
    judge(lowered(tmp_path, script, lines(SEX, values)), plain, [14, 15, 16], [SEX])


def test_items_sum_to_zero_on_each_dimension(tmp_path):
    values = np.column_stack([marks(15, [3] * 3), marks(16, [3] * 3)])[:, [0, 3, 1, 4, 2, 5]]
    script = """format responses 1-6; model item + step;
        score (0,1,2) (0,1,2) () ! items(1,3,5); score (0,1,2) () (0,1,2) ! items(2,4,6);"""
    long = long_of(values, lambda item, x: (x, 0) if item % 2 else (0, x))
    judge(lowered(tmp_path, script, lines(values)), Plain(long, ["item", "step"], ["item"]))


def test_equal_scores_stay_apart_and_one_to_four_are_scores(tmp_path):
    values = marks(17, [4] * 5) + 1
    script = "score (1,2,3,4) (0,1,1,2) ! item(2); score (1,2,3,4) (3,2,1,0) ! item(3);"
    table = {2: [0, 1, 1, 2], 3: [3, 2, 1, 0]}
    values[:, 2] = 5 - values[:, 2]
    long = long_of(values, lambda item, x: (table[item][x - 1] if item in table else x,))
    found = wide(tmp_path, script + "model item + item*step;", values)
    judge(found, Plain(long, PCM, ["item"]))
    assert [own.scores for own in found.gins[0].categories] == [(1,), (2,), (3,), (4,)]
    assert [own.apart for own in found.spec.scores] == [True, False]


def test_keys_with_partial_credit(tmp_path):
    values = marks(18, [3, 2, 3, 2, 2])
    letters = np.array([list("cba"), list("Aax"), list("dab"), list("mdx"), list("abx")])
    raw = letters[np.arange(5), values]
    raw[::7, 4], raw[::9, 3] = "c", "9"
    values[::7, 4], values[::9, 3] = 1, -1
    script = """format responses 1-5; codes a,A,b,c,d,m; model item + item*step;
        key baadb ! 1; key axbxx ! 2; key xxxxc ! 1;"""
    found = lowered(tmp_path, script, lines(raw))
    judge(found, Plain(long_of(values), PCM, ["item"]))
    given = found.responses(found.gins[1])
    assert given.codes.labels == ("A", "a")
    assert given.categories.tolist() == given.codes.index.tolist() == values[:, 1].tolist()


def test_recodes_deletes_filters_and_weights(tmp_path):
    raw, weights = marks(19, [4] * 5), 1 + np.arange(N) % 4
    raw[::11, 0], raw[::13, 1] = 9, 8
    script = """format sex 1 age 2 w 3 responses 4-8; codes 0,1,2,3; caseweight w;
        recode (9) (0); recode (0,1,2,3) (0,0,1,2) ! item(1,5); delete ! item(3);
        dropcases 2 ! age; model item + item*step;"""
    values = np.where(raw == 9, 0, np.where(raw == 8, -1, raw))
    values[:, [0, 4]], values[:, 2] = np.maximum(values[:, [0, 4]] - 1, 0), -1
    kept = AGE != 2
    found = lowered(tmp_path, script, lines(SEX, AGE, weights, raw))
    judge(
        found,
        Plain(long_of(values[kept]), PCM, ["item"]),
        weights=weights[kept] / weights[kept].mean(),
    )
    assert [own.label for own in found.xsi[:3]] == ["item 1", "item 2", "item 4"]


@pytest.mark.parametrize(
    ("levels", "columns"),
    [
        ('("0":"1":"2")', [AGE == 1, AGE == 2]),
        ('("2":"0":"1")', [AGE == 0, AGE == 1]),
        ('("0":"1":"2") ! effect', [1 * (k == AGE) - (AGE == 0) for k in (1, 2)]),
    ],
)
def test_categorise(tmp_path, levels, columns):
    values = marks(20, [2] * 5)
    found = wide(tmp_path, f"model item; regression age sex; categorise age{levels};", values)
    judge(found, Plain(long_of(values), ["item"], ["item"]), regressors=[*columns, SEX])


@needs_shared
def test_numbering_is_that_of_a_real_export():
    folder = SHARED / "conquest/three_dimensions"
    found = lower(read_script(folder / "run.cqc").analyses[0])
    exported = re.findall(r"(\d+) .*/\* (.*) \*/", (folder / "expected/pcm1_3d.prm").read_text())
    assert [(str(x.number), x.label.replace("category", "step")) for x in found.xsi] == exported
    assert n_parameters(found) == 56


PANEL = """format pid 1-4 sex 6 responses 8-19; labels << t.lab; codes 0,1,2,3,4;
    recode (0,1,2,3,4) (0,0,1,2,3) ! item(3); recode (0,1,2,3) (0,0,0,1) ! item(6);
    recode (0,1,2,3,4) (0,0,1,1,2) ! item(9); set constraint=cases;"""
PANEL_SPEC = """id pid; items mag1 to mag12; collapse (0,1) ! items(mag3);
    collapse (0,1,2) ! items(mag6); collapse (0,1) (2,3) ! items(mag9);
    score ! per_step=0.5, items(mag3, mag6, mag9, mag12);"""


@pytest.mark.parametrize("variant", ["main", "dif", "four dimensions"])
def test_a_panel_study_script_matches_its_spec(tmp_path, variant):
    n = 400
    values = marks(21, [2, 2, 5, 2, 2, 4, 2, 2, 5, 2, 2, 4], n).astype(object)
    values[np.random.default_rng(1).random(values.shape) < 0.05] = "."
    pid, sex, gap = np.arange(1000, 1000 + n), np.arange(n) % 2, [" "] * n
    names, count = [f"mag{i}" for i in range(1, 13)], 4 if variant == "four dimensions" else 1
    model = "model item + item*step" + " - sex + item*sex" * (variant == "dif") + ";"
    script, spec = PANEL + model, PANEL_SPEC + model
    for d in range(4):
        for items, listed, scores in (
            (f"{3 * d + 1}-{3 * d + 2}", "(0,1)", "(0,1)"),
            (3 * d + 3, "(0,1,2,3)", "(0,0.5,1,1.5)"),
        ):
            lists = " ".join(scores if e == d % count else "()" for e in range(count))
            script += f"score {listed} {lists} ! item({items});"
        spec += f"dimension d{d} ! items(mag{3 * d + 1} to mag{3 * d + 3});" * (count > 1)
    labels = "===> item\n" + "".join(f"{k} {name}\n" for k, name in enumerate(names, 1))
    found = lowered(tmp_path, script, lines(pid, gap, sex, gap, values), t_lab=labels)
    data = pd.DataFrame(values.astype(str), columns=names).assign(pid=pid, sex=sex)
    theirs = bind(parse_spec(spec), read_table(data))
    # The same predictors, constraints and responses are the same likelihood at every point.
    ours = found.bound
    assert (ours.sample.responses != theirs.sample.responses).nnz == 0
    assert (ours.graph.cells.design != theirs.graph.cells.design).nnz == 0
    assert (ours.graph.constraints.matrix != theirs.graph.constraints.matrix).nnz == 0
    np.testing.assert_array_equal(ours.graph.cells.constant, theirs.graph.cells.constant)
    np.testing.assert_array_equal(ours.graph.constraints.offset, theirs.graph.constraints.offset)
    backend = "numpy" if count == 1 else "jax"
    expected = irtlang.fit(spec, data, backend=backend).deviance
    assert estimate(ours, backend).deviance == pytest.approx(expected, abs=1e-6)
    assert [own.per_step for own in found.spec.scores] == [0.5]
    assert found.spec.model.categories == "shared"

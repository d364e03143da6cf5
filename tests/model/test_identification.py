"""Over random specs and designs, the free parameters are as many as the information's rank.

The information is that of every response pattern of every booklet, so no fit and no sample enter.
"""

import itertools
import re

import numpy as np
import pandas as pd
import pytest

import irtlang
from irtlang.analyses.inputs import read_spec
from irtlang.data.reading import read_table
from irtlang.model.build import bind
from tests.support import base_data, by_name, responses

pytestmark = pytest.mark.slow

ITEMS = [f"q{k}" for k in range(1, 7)]
DIMENSIONS = [
    "",
    "dimension a ! items(q1 to q3); dimension b ! items(q4 to q6);",
    "dimension a ! items(q1 to q5); dimension b ! items(q6);",
    "dimension a ! items(q1 to q4); dimension b ! items(q3 to q6);",
    "dimension a; dimension b ! items(q4 to q6);",
    "dimension a; dimension b ! items(q4 to q6), independent;",
    "dimension a; dimension b;",
]
EXACT = 1e-6  # above the error of the grid, relative to the largest singular value
BY_SHAPE_ALONE = (
    0.02  # the most that the shape of the logistic curve tells, where nothing else does
)


def random_design(rng, n_categories):
    """Two groups, each with a few booklets, and responses that show every category."""
    parts = []
    for group in "uv":
        for _ in range(rng.integers(1, 4)):
            taken = rng.permutation(6)[: rng.choice([1, 2, 3, 4, 6], p=[0.1, 0.1, 0.2, 0.2, 0.4])]
            if rng.random() < 0.15:
                taken = np.arange(3) + 3 * rng.integers(2)
            answers = {ITEMS[k]: rng.integers(n_categories, size=120) for k in taken}
            parts.append(pd.DataFrame(answers).assign(g=group, x=np.arange(120) % 2))
    return pd.concat(parts, ignore_index=True).reindex(columns=[*ITEMS, "g", "x"])


def random_spec(rng, data):
    """Its statements name only parameters that exist."""
    family = rng.choice(["rasch", "2pl", "2pl", "graded", "nominal", "mixed"])
    model = f"items q1 to q6; {rng.choice(DIMENSIONS)}"
    model += "family 2pl ! items(q2 to q6);" if family == "mixed" else f"family {family};"
    groups = ["", "population g;", "population g;", "population g; free ! items(q2, q5), by=g;"]
    groups += ["population g; free ! by=g;", "model item + item*step + g + item*g;"]
    model += rng.choice(groups) + rng.choice(["", "", "regression x;"])
    named = [p.key for p in bind(read_spec(model), read_table(data), False).graph.parameters]

    def some(kind, count=1):
        chosen = [str(key) for key in named if key.kind == kind]
        return list(rng.permutation(chosen)[:count]) if len(chosen) >= count else None

    statements = []
    for kind in rng.choice(["slope", "slope", "variance", "mean", "item"], rng.integers(4)):
        if rng.random() < 0.5 and (one := some(kind)):
            statements.append(f"fix {one[0]} = {rng.uniform(0.6, 1.4):.3f};")
        elif rng.random() < 0.2 and kind in ("slope", "variance") and some(kind, 2):
            statements.append(f"equal {kind};")
        elif two := some(kind, 2):
            statements.append(f"equal {', '.join(two)};")
    if rng.random() < 0.25 and (one := some("covariance")):
        statements.append(f"fix {one[0].replace('covariance', 'correlation')} = 0;")
    return model + " ".join(statements)


def singular_values(bound):
    """Of the root of the information, over the free parameters at values of no special kind."""
    graph, sample, constraints = bound.graph, bound.sample, bound.graph.constraints
    cells, latent, roles = graph.cells, graph.latent, graph.roles[constraints.free]
    rng = np.random.default_rng(1)
    at = np.where(np.isin(roles, ("slope", "variance")), 1.0, 0.0) + rng.uniform(
        -0.45, 0.45, len(roles)
    )
    at[roles == "covariance"] *= 0.3
    at[roles == "step"] -= 1
    z, weights = np.polynomial.hermite_e.hermegauss(25)
    u = np.array(list(itertools.product(z, repeat=latent.n_dimensions)))
    weights = np.prod(list(itertools.product(weights, repeat=latent.n_dimensions)), axis=1)
    answered = sample.responses.toarray() > 0
    booklets = np.unique(np.column_stack([sample.group, sample.covariates, answered]), axis=0)

    def probabilities(free):
        values = np.append(constraints.offset + constraints.matrix @ free, 0.0)
        for booklet in booklets:
            g, x = int(booklet[0]), np.append(1, booklet[1 : -len(cells)])
            spread = values[latent.factor_index[g]]
            spread[0, 0] = np.sqrt(spread[0, 0])
            if len(spread) == 2:
                is_correlation = latent.factor_index[g, 1, 0] in constraints.correlations
                spread[1, 0] *= np.sqrt(spread[1, 1]) if is_correlation else 1 / spread[0, 0]
                spread[1, 1] = np.sqrt(spread[1, 1] - spread[1, 0] ** 2)
            theta = x @ values[latent.mean_index[g]] + u @ spread.T
            taken = np.flatnonzero(booklet[-len(cells) :])
            predictors = cells.coefficients(values[:-1])[taken] @ np.vstack([u[:, 0] ** 0, theta.T])
            table = np.exp(cells.table(predictors.swapaxes(0, 1), taken)).swapaxes(0, 1)
            halves = [weights[None], weights[None] ** 0]
            for k, (cell, p) in enumerate(zip(taken, table)):
                both = halves[k % 2][:, None] * p[: cells.n_categories[cell]]
                halves[k % 2] = both.reshape(-1, len(u))
            yield (halves[0] @ halves[1].T).ravel()

    columns = [np.concatenate([*probabilities(at + 1e-20j * step)]) for step in np.eye(len(at))]
    root = np.array([column.imag / np.sqrt(column.real) for column in columns])
    sizes = np.linalg.svd(root, compute_uv=False)
    return np.pad(sizes / sizes[0], (0, len(at) - len(sizes)))


def case(seed):
    rng = np.random.default_rng(seed)
    while True:
        data = random_design(rng, rng.choice([2, 2, 3]))
        try:
            spec = random_spec(rng, data)
            return spec, data, bind(read_spec(spec), read_table(data), checked=False)
        except irtlang.Refusal:  # such as facets on nominal items, or statements that contradict
            continue


def refusal_of(spec, data):
    try:
        irtlang.check(spec, data)
    except irtlang.Refusal as refused:
        return str(refused)
    return None


@pytest.mark.parametrize("first", range(0, 240, 40))
def test_a_model_is_accepted_when_its_information_has_full_rank(first):
    outcomes = []
    for seed in range(first, first + 40):
        spec, data, bound = case(seed)
        least, refused = singular_values(bound)[-1], refusal_of(spec, data)
        if refused is None:
            assert least > EXACT, spec
        elif "too few are answered together" in refused:
            assert least < BY_SHAPE_ALONE, spec
        else:
            assert least < 100 * EXACT, spec
        outcomes.append(refused is None)
    assert 10 < sum(outcomes) < 35


@pytest.mark.parametrize("first", range(0, 160, 40))
def test_the_defaults_restrict_nothing_that_the_data_can_tell(first):
    """Under `constraint none` the rank is the model's own. Locations are left out, as slopes that
    differ tie them to the origin weakly, which the defaults do not rely on."""
    compared = 0
    for seed in range(first, first + 40):
        spec, data, bound = case(seed)
        if refusal_of(spec, data) is None and not re.search(r"(fix|equal) (item|mean)", spec):
            loose = bind(read_spec(spec + "constraint none;"), read_table(data), checked=False)
            sizes = singular_values(loose)
            count = len(bound.graph.constraints.free)
            assert (sizes > BY_SHAPE_ALONE).sum() <= count <= (sizes > EXACT).sum(), spec
            compared += 1
    assert compared > 5


def waves(family, seed=0, n=1500):
    """The same five items twice, with a gain of 0.5 and an SD that grows to 1.3."""
    rng = np.random.default_rng(seed)
    theta = rng.multivariate_normal([0, 0.5], [[1, 0.8], [0.8, 1.69]], n)
    steps = np.linspace(-1, 1, 5)[:, None] + ([0] if family == "2pl" else [-0.6, 0.6])
    slopes = np.linspace(1, 1.8, 5)
    first, second = (responses(rng, x, steps, slopes) for x in theta.T)
    spec = "items aq1 to bq5; dimension s ! items(aq1 to aq5); dimension t ! items(bq1 to bq5);"
    for k in range(1, 6):
        spec += f"equal slope[aq{k}], slope[bq{k}]; equal item[aq{k}], item[bq{k}];"
        spec += f"equal item*step[aq{k},1], item*step[bq{k},1];" * (family != "2pl")
    return f"{spec} family {family};", first.add_prefix("a").join(second.add_prefix("b"))


@pytest.mark.parametrize(("family", "count"), [("2pl", 13), ("gpcm", 18)])
def test_slopes_that_tie_two_dimensions_free_only_the_second_variance(family, count):
    fit = irtlang.fit(*waves(family))
    rows = by_name(fit)
    assert (fit.n_parameters, rows.status["variance[s]"]) == (count, "fixed")
    for name, true in (("mean[t]", 0.5), ("variance[t]", 1.69)):
        assert abs(rows.estimate[name] - true) < 3 * rows.se[name] < true / 2


def test_one_slope_for_all_dimensions_is_the_rasch_model():
    spec, data = waves("2pl")
    spec = spec[: spec.index("equal")]
    equal, rasch = (irtlang.fit(spec + more, data) for more in ("family 2pl; equal slope;", ""))
    assert equal.n_parameters == rasch.n_parameters == 13
    assert equal.deviance == pytest.approx(rasch.deviance, abs=0.01)


@pytest.mark.parametrize("more", ["", "prior covariance ~ normal(0, 1);"])
def test_a_covariance_that_no_person_bears_on_is_refused_before_fitting(more):
    data = base_data()
    data.iloc[:250, :5] = data.iloc[250:, 5:] = np.nan
    spec = "items q1 to q10; dimension a ! items(q1 to q5); dimension b ! items(q6 to q10);"
    assert "no data bear on `covariance[a,b]`" in refusal_of(spec + more, data)
    assert irtlang.check(spec + "fix covariance[a,b] = 0;", data).n_parameters == 12


def test_one_person_among_thousands_can_identify_a_covariance():
    data = base_data(n=12_000)
    data.iloc[:6000, :5] = data.iloc[6000:, 5:] = np.nan
    data.iloc[7001] = 1
    spec = "items q1 to q10; dimension a ! items(q1 to q5); dimension b ! items(q6 to q10);"
    assert irtlang.check(spec + "family 2pl;", data).n_parameters == 21


def test_anchors_free_the_mean_and_leave_the_testlets_at_0():
    spec = "items q1 to q10; dimension g; fix item = 0.2;"
    spec += (
        "dimension a ! items(q1 to q5), independent; dimension b ! items(q6 to q10), independent;"
    )
    status = by_name(irtlang.check(spec, base_data())).status
    assert list(status[["mean[g]", "mean[a]", "mean[b]"]]) == ["free", "fixed", "fixed"]


def teams():
    """Raters A and B mark the first half of the essays, and C and D the rest."""
    rng = np.random.default_rng(0)
    theta = np.repeat(rng.normal(size=200), 2)
    rater = np.append(np.tile(["A", "B"], 100), np.tile(["C", "D"], 100))
    return responses(rng, theta, [[-0.5, 0.5]] * 3).assign(p=np.arange(400) // 2, rater=rater)


@pytest.mark.parametrize(
    ("statement", "accepted"),
    [
        ("", False),
        ("facet rater ! of=persons;", False),
        ("prior rater ~ normal(0, 1);", False),
        ("facet rater ! of=test;", True),
        ("equal rater[A], rater[C];", True),
        ("fix rater[A] = 0; fix rater[C] = 0.3;", True),
    ],
)
def test_unlinked_raters_need_the_spec_to_say_how_they_compare(statement, accepted):
    spec = "id p ! per=rater; items q1 to q3; model item + item*step + rater;"
    refused = refusal_of(spec + statement, teams())
    assert refused is None if accepted else "no person links" in refused


@pytest.mark.parametrize(
    ("statements", "fixed"),
    [
        ("", "123"),
        ("equal slope[q1];", "1"),
        (
            "equal slope[q1]@class1, slope[q1]@class3; equal slope[q2]@class2, slope[q2]@class3;",
            "1",
        ),
        ("equal slope[q1]@class2, slope[q2]@class2;", "123"),
        ("fix slope[q1]@class2 - slope[q2]@class2 = 0.5;", "13"),
    ],
)
def test_a_mixture_keeps_the_units_that_its_constraints_do_not_set(statements, fixed):
    model = irtlang.check("items q1 to q10; classes 3; family 2pl;" + statements, base_data())
    status = by_name(model).status
    assert "".join(c for c in "123" if status[f"variance@class{c}"] == "fixed") == fixed

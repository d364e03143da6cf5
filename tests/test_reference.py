"""Real data sets against maxima that TAM, mirt and sirt confirm. They are read from ../shared."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import irtlang
from tests.support import SHARED, by_name, needs_shared

pytestmark = [needs_shared, pytest.mark.slow]

CASES = {
    "rasch_cases": "",
    "rasch_items": "constraint items;",
    "rating_scale": "model item + step;",
    "partial_credit": "",
    "neps_half_point": "",
    "neps_gpcm": "family gpcm;",
    "twopl_lsat7": "family 2pl;",
    "gpcm": "family gpcm;",
    "dif_main": "model item + country;",
    "dif_interaction": "model item + country + item*country;",
    "dif_partial_credit": "model item + ITSEX + item*ITSEX + item*step;",
    "raters": "id idstud ! per=rater; model item + rater + item*step;",
    "multigroup_2pl": "family 2pl;",
    "multigroup_booklets": "family 2pl;",
    "multigroup_gpcm": "family gpcm;",
    "multigroup_unique_items": "family 2pl;",
    "anchored": "family 2pl;",
    "graded": "family graded;",
    "nominal": "family nominal;",
    "threepl_priors": (
        "family 3pl; prior guess ~ logitnormal(-1.4, 0.5); prior slope ~ lognormal(0, 0.5);"
    ),
    "threepl_beta": "family 3pl; prior guess ~ beta(5, 17); prior slope ~ normal(1, 1);",
    "lltm": "",
    "latent_regression": "regression female, hisei, migra;",
    "between_2d": "",
    "between_2d_gpcm": "family gpcm;",
    "between_3d": "",
    "testlet": "",
}


def parts(name):
    """`slope[q1,2]@AUT` to its kind, its levels and its group suffix."""
    kind, levels, group = re.fullmatch(r"(\w+)\[(.*)\](@.*)?", name).groups()
    return kind, levels.split(","), group or ""


def dimensions_of(case):
    found = {}
    for kind, levels, _ in map(parts, case["estimates"]):
        if kind == "slope":
            found.setdefault(levels[1], []).append(levels[0])
    return dict(sorted(found.items())) if len(found) > 1 else {}


def spec_of(case):
    lines = [f"items {', '.join(case['items'])};", CASES[case["case"]]]
    if "group" in case:
        lines += [f"population {case['group']};", f"weight {case['weight']};"]
        lines += ["estimate ! stderr=observed;"]
    for item, scores in case.get("scores", {}).items():
        lines.append(f"score ! items({item}), per_step={scores[1]};")
    for d, items in dimensions_of(case).items():
        testlet = ", independent" * (case["case"] == "testlet" and d != "1")
        lines.append(f"dimension d{d} ! items({', '.join(items)}){testlet};")
    for kind, levels, group in map(parts, case["estimates"]):
        if kind == "delta" and group:
            lines.append(f"free ! items({levels[0]}), by={case['group']}, levels({group[1:]});")
    if case["case"] == "anchored":
        lines += [f"fix {our_name(case, name)[0]} = {x};" for name, x in case["fixed"].items()]
    if "design" in case:
        lines += [f"property {p} = ({', '.join(map(str, x))});" for p, x in case["design"].items()]
        lines.append(f"model {' + '.join(f'numeric({p})' for p in case['design'])};")
    return "\n".join(lines)


def our_name(case, name):
    """Our name for a reference parameter, and the factor from our value to theirs."""
    kind, levels, group = parts(name)
    on = (lambda *d: ",".join(f"d{x}" for x in d)) if dimensions_of(case) else (lambda *d: "")
    facets = [level.partition("=") for level in levels]
    ours = {
        "delta": ("item", levels),
        "tau": ("step", levels[1:]) if case["case"] == "rating_scale" else ("item*step", levels),
        "slope": ("slope", [levels[0], on(levels[-1])]),
        "effect": ("*".join(f[0] for f in facets), [f[2] for f in facets]),
        "mean": ("mean", [on(levels[0])]),
        "cov": ("variance", [on(levels[0])])
        if len(set(levels)) == 1
        else ("covariance", [on(*levels)]),
        "beta": ("regression", [levels[0]]),
        "eta": (f"numeric({levels[0]})", []),
        "cat_slope": ("slope", levels),
        "cat_intercept": ("intercept", levels),
    }.get(kind, (kind, levels))
    inside = ",".join(filter(None, ours[1]))
    # The reference does not multiply a location by the score, as ConQuest and irtlang do.
    factor = case["scores"][levels[0]][1] if kind == "delta" and "scores" in case else 1.0
    return ours[0] + f"[{inside}]" * bool(inside) + group, factor


def is_implied(case, name):
    """Rasch slopes, the covariances of testlets and LLTM difficulties are no parameters of ours."""
    kind, levels, _ = parts(name)
    if kind == "delta":
        return "design" in case
    absent = kind == "slope" or (kind == "cov" and len(set(levels)) > 1)
    return absent and name in case["fixed"] and case["case"] != "anchored"


@pytest.fixture(
    scope="module",
    params=[
        pytest.param((name, backend), id=f"{name}-{backend}", marks=pytest.mark.xdist_group(name))
        for name in CASES
        for backend in ("jax", "numpy")
    ],
)
def fitted(request):
    name, backend = request.param
    case = json.loads((SHARED / "reference" / "cases" / f"{name}.json").read_text())
    data = SHARED / "reference" / "data" / f"{case['dataset']}.csv"
    for column, value in case.get("subset", {}).items():
        data = pd.read_csv(data).query(f"{column} == {value}")
    return case, irtlang.fit(spec_of(case), data, backend=backend)


def test_deviance_and_counts(fitted):
    case, fit = fitted
    assert (fit.n_persons, fit.n_parameters) == (case["n_persons"], case["n_parameters"])
    assert fit.deviance == pytest.approx(case["deviance"], abs=case["tolerance"]["deviance"])
    if "prior_penalty" in case:
        penalty = fit.summary["prior_penalty"]
        assert penalty == pytest.approx(case["prior_penalty"], abs=case["tolerance"]["deviance"])


def test_estimates_and_standard_errors(fitted):
    case, fit = fitted
    table, tolerance = by_name(fit), case["tolerance"]
    for name, expected in case["estimates"].items():
        if is_implied(case, name):
            continue
        ours, factor = our_name(case, name)
        row, error = table.loc[ours], case["standard_errors"].get(name)
        allowed = max(tolerance["estimates"], tolerance["estimates_in_se"] * (error or 0))
        assert factor * row.estimate == pytest.approx(expected, abs=allowed), name
        if row.status == "boundary":
            # The reference stops just short of this variance's bound, a sliver of its error away.
            assert expected < error / 10, name
        elif error:
            relative = tolerance["standard_errors_relative"]
            assert factor * row.se == pytest.approx(error, rel=relative), name


def test_scores_and_reliabilities(fitted):
    case, fit = fitted
    suffixes = [f"_d{d}" for d in dimensions_of(case)] or [""]
    ours = {f"{name}_reliability": fit.reliability[name] for name in ("eap", "wle")}
    for theirs, column in {
        "eap": "eap",
        "eap_sd": "eap_se",
        "wle": "wle",
        "wle_se": "wle_se",
    }.items():
        ours[theirs] = fit.persons[[column + suffix for suffix in suffixes]].head(20)
    for name in ours.keys() & case["statistics"].keys():
        expected, allowed = np.ravel(case["statistics"][name]), case["tolerance"]["statistics"]
        assert np.ravel(ours[name]) == pytest.approx(expected, abs=allowed, rel=allowed), name


def test_fit_dependence_and_thresholds(fitted):
    case, fit = fitted
    ours = {**irtlang.item_fit(fit), **irtlang.q3(fit)}
    for percent in (50, 62):
        ours[f"thresholds_{percent}"] = irtlang.thresholds(fit, percent / 100)["threshold"]
    if "rmsd" in case["statistics"]:
        ours |= dict(irtlang.group_fit(fit)[["rmsd", "md"]])
    elsewhere = {"eap", "eap_sd", "eap_reliability", "wle", "wle_se", "wle_reliability"}
    for name in case["statistics"].keys() - elsewhere:
        allowed = case["tolerance"]["t_values" if name.endswith("_t") else "statistics"]
        expected = pytest.approx(np.ravel(case["statistics"][name]), abs=allowed, rel=allowed)
        assert np.ravel(ours[name]) == expected, name
    for name in ("infit", "infit_t", "outfit", "outfit_t"):
        np.testing.assert_allclose(fit.items[name], ours[name], atol=1e-9)


DISCRETE = {
    "latent_class": "classes 3;",
    "latent_class_covariates": "classes 3; regression female, hisei;",
    "mixture_rasch": "classes 2; family rasch;",
    "dina_ecpe": "family dina;",
    "gdina_ecpe": "family gdina;",
    "dina_fraction": "family dina;",
}


@pytest.fixture(
    scope="module",
    params=[
        pytest.param((name, backend), id=f"{name}-{backend}", marks=pytest.mark.xdist_group(name))
        for name in DISCRETE
        for backend in ("jax", "numpy")
    ],
)
def classified(request):
    """The case, its fit, and our name for each of its classes."""
    name, backend = request.param
    case = json.loads((SHARED / "reference" / "cases" / f"{name}.json").read_text())
    spec = f"items {', '.join(case['items'])}; {DISCRETE[name]}"
    for k, skill in enumerate(case.get("attributes", ())):
        needing = [item for item, row in case["q_matrix"].items() if row[k]]
        spec += f"attribute {skill} ! items({', '.join(needing)});"
    data = SHARED / "reference" / "data" / f"{case['dataset']}.csv"
    fit = irtlang.fit(spec, data, backend=backend)
    classes = list(fit.classes["class"])
    if fit.kind == "classes":
        classes = list(fit.probabilities.groupby("state")["estimate"].mean().sort_values().index)
    return case, fit, classes


def test_discrete_deviance_and_counts(classified):
    case, fit, _ = classified
    count = 97 if case["case"] == "dina_fraction" else case["n_parameters"]
    assert (fit.n_persons, fit.n_parameters) == (case["n_persons"], count)
    assert fit.deviance == pytest.approx(case["deviance"], abs=case["tolerance"]["deviance"])


def test_discrete_estimates_and_standard_errors(classified):
    case, fit, classes = classified
    table, tolerance = by_name(fit), case["tolerance"]
    for name, expected in case["estimates"].items():
        kind, levels, group = parts(name)
        error = case.get("standard_errors", {}).get(name)
        if kind == "slope" or (kind == "class_prob" and case["case"] == "dina_fraction"):
            continue
        if kind == "class_logit":  # against another class, so only the first's errors compare
            stem = "logit" if levels[0] == "intercept" else f"regression[{levels[0]}]"
            own, base = (f"{stem}@{classes[k]}" for k in (int(levels[1]) - 1, 0))
            value = table.estimate.get(own, 0.0) - table.estimate.get(base, 0.0)
            se, status = table.se[base] if own not in table.index else None, "free"
        else:
            ours = name.replace("class_prob", "share")
            if group:
                stem = {"delta": f"item[{levels[0]}]", "mean": "mean", "cov": "variance"}[kind]
                ours = f"{stem}@{classes[int(group[1:]) - 1]}"
            elif classes:
                stem = "share" if kind == "class_prob" else f"prob[{levels[0]},1]"
                ours = f"{stem}@{classes[int(levels[-1]) - 1]}"
            value, se, status = table.loc[ours, ["estimate", "se", "status"]]
        allowed = max(tolerance["estimates"], tolerance["estimates_in_se"] * (error or 0))
        assert value == pytest.approx(expected, abs=allowed), name
        assert (status == "boundary") == (name in case.get("on_boundary", ())), name
        if error and se is not None:
            assert se == pytest.approx(error, rel=tolerance["standard_errors_relative"]), name


def test_class_and_mastery_statistics(classified):
    case, fit, classes = classified
    expected, allowed = dict(case["statistics"]), case["tolerance"]["statistics"]
    # The stored columns follow the order in which `estimates` lists the shares.
    listed = [parts(x)[1][0] for x in case["estimates"] if x.startswith("class_prob") and classes]
    states = [classes[int(k) - 1] for k in listed] or classes or case["attributes"]
    posterior = fit.persons[[f"p_{name}" for name in states]]
    ours = {"class_posterior": posterior.head(20), "mastery": posterior.head(20)}
    ours |= {"class_sizes": posterior.mean(), "relative_entropy": fit.summary.get("entropy")}
    ours |= {
        "prevalence": fit.skills["prevalence"],
        "n_distinguishable_patterns": len(fit.profiles),
    }
    if "map_pattern" in expected:
        assert fit.persons["profile"].head(20).tolist() == expected.pop("map_pattern")
        ours["pattern_accuracy"] = fit.persons["profile_probability"].mean()
    if sets := expected.pop("pattern_set_prob", None):
        shares = dict(zip(fit.profiles["profile"], fit.profiles["share"]))
        assert shares == pytest.approx(sets, abs=allowed)
    of_reliability = {"attribute_accuracy", "attribute_accuracy_map", "tetrachoric_reliability"}
    for name in expected.keys() - of_reliability:
        assert np.ravel(ours[name]) == pytest.approx(np.ravel(expected[name]), abs=allowed), name

"""`compare`: information criteria, and likelihood-ratio tests where they are valid."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from irtlang.analyses.comparison.nested_models import split_dimensions, under_weights
from irtlang.analyses.comparison.wald import Effects
from irtlang.coding.schema import Covariate, Groups, Item, Schema, Term
from irtlang.grammar.diagnostics import refusal
from irtlang.results.fit import Fit, load

FitSource = Fit | str | os.PathLike[str]

_AT_A_BOUND = re.compile(
    r"\+1 ((variance|guess|effect)(?!.* [-+]\d).* = 0|.* = -?1 as correlation"
    r"|(prob|slip|share|prevalence|mastery)(?!.* [-+]\d).* = [01])"
)
_SLOPE = re.compile(r"slope\[([^],]+),[^]]+\]")
_CONSERVATIVE = "p is conservative: the smaller model lies on a boundary of this one"
_WEIGHTED = "under sampling weights or a sample design the deviances are not chi-square"
_ACROSS_CLASSES = (
    "between numbers of classes the deviances are not chi-square; "
    "`classes 1 to 3 ! bootstrap=99;` gives a valid test"
)
# A structure of skills, and those that it contains. Slopes of 0 are no regular higher-order model.
_WITHIN = {
    "saturated": ("blocks", "independent", "higher_order", "correlated"),
    "blocks": ("independent",),
    "correlated": ("higher_order",),
}


def compare(*fits: FitSource | Mapping[str, FitSource]) -> pd.DataFrame:
    """One row for each fit, from the fewest parameters to the most.

    Give fits, their folders, or a dict from names to either. Each is tested `against` the largest
    of the others that is nested in it; where there is no valid test, `note` says why. A fit that
    splits the other's dimension gets the `correlation` between the parts, averaged over the groups.
    """
    named: list[tuple[str, Fit]] = []
    for k, given in enumerate(fits, start=1):
        if isinstance(given, Mapping):
            named += [(name, load(source)) for name, source in given.items()]
        elif isinstance(given, Fit):
            named.append((given.summary["title"] or f"fit {k}", given))
        else:
            named.append((os.fspath(given), load(given)))
    if len(named) < 2:
        raise refusal("incomplete", "a comparison needs two fits or more")
    for name, fit in named:
        fit.require_converged(f"comparison ({name})")
        if fit.summary["responses_hash"] != named[0][1].summary["responses_hash"]:
            raise refusal(
                "not-comparable",
                f"{name} ({_extent(fit)}) and {named[0][0]} ({_extent(named[0][1])}) do not model "
                "the same responses, so their deviances cannot be compared",
                hint="fit both to the same persons, items and weights, with the same categories",
            )
    named.sort(key=lambda pair: pair[1].n_parameters)
    rows = [
        {
            "fit": name,
            "n_parameters": fit.n_parameters,
            "deviance": fit.deviance,
            "aic": fit.aic,
            "bic": fit.bic,
        }
        | _test(fit, named[:k])
        for k, (name, fit) in enumerate(named)
    ]
    columns = [
        "fit",
        "n_parameters",
        "deviance",
        "aic",
        "bic",
        "against",
        "chi2",
        "df",
        "p",
        "note",
    ]
    columns += ["correlation", "correlation_se"] * any("correlation" in row for row in rows)
    return pd.DataFrame(rows, columns=columns).astype({"chi2": float, "df": "Int64", "p": float})


def _extent(fit: Fit) -> str:
    return f"{fit.n_persons:,} persons, {fit.summary['n_responses']:,} responses"


def _test(fit: Fit, others: list[tuple[str, Fit]]) -> dict[str, Any]:
    if not others:
        return {}
    nested = [(name, other) for name, other in others if _is_nested(other, fit)]
    if not nested:
        is_weighted = fit.summary["sampling_weights"] and not fit.summary.get("sample")
        why = _WEIGHTED if is_weighted else "no smaller fit is nested in it"
        if fit.schema.n_classes and all(
            x.schema.n_classes != fit.schema.n_classes for _, x in others
        ):
            why = _ACROSS_CLASSES
        return {"note": f"no test: {why}"}
    name, smaller = nested[-1]
    effects, designs = _effects(smaller, fit), [f.summary.get("sample") for f in (smaller, fit)]
    test = likelihood_ratio(
        name,
        (smaller.deviance, fit.deviance),
        fit.n_parameters - smaller.n_parameters,
        fit.summary["sampling_weights"] or any(designs),
        any(f.summary["prior_penalty"] is not None for f in (fit, smaller)),
        effects,
    )
    if any(designs) and not effects and fit.n_parameters > smaller.n_parameters:
        test = {"note": "no test: both fits need standard errors by the same sample design"}
    if "p" in test:
        test |= {"against": name, "note": _CONSERVATIVE if _is_on_boundary(smaller, fit) else None}
    figures, about_split = split_dimensions(smaller, fit)
    effect = effects.mean if effects else None
    divided = (
        f"chi2 is divided by its design effect, {effect:.2f}" if effect and "p" in test else ""
    )
    words = [test["note"], divided, under_weights(name, smaller, fit, effect), about_split]
    return test | figures | {"note": ". ".join(filter(None, words)) or None}


def _effects(smaller: Fit, larger: Fit) -> Effects | None:
    """The added parameters' design effects, from the fits' totals, after Satorra and Bentler."""
    small, large = (fit.summary.get("sample") or {} for fit in (smaller, larger))
    added = larger.n_parameters - smaller.n_parameters
    if not (added and small.get("design_effect") and large.get("design_effect")):
        return None
    if (small["design"], small["df"]) != (large["design"], large["df"]):
        return None
    df, pairs = large["df"], ((small, smaller.n_parameters), (large, larger.n_parameters))
    totals = [own["design_effect"] * count for own, count in pairs]
    # Chance alone adds total² / df to the sum of the squares.
    squares = [own["squared_effect"] * n - x**2 / df for (own, n), x in zip(pairs, totals)]
    if (gained := totals[1] - totals[0]) <= 0:  # the smaller model is far off
        return Effects(large["design_effect"], df)
    return Effects(
        gained / added, df, gained**2 / max(added * (squares[1] - squares[0]), gained**2)
    )


def likelihood_ratio(
    smaller: str,
    deviances: tuple[float, float],
    df: int,
    sampled: bool,
    with_priors: bool,
    effects: Effects | None = None,
) -> dict[str, Any]:
    """`chi2`, `df` and `p` for the model named `smaller` and a larger one, or a `note` why not.

    Persons `sampled` with weights or by a design have a test only with the `effects` of that.
    """
    chi2 = deviances[0] - deviances[1]
    for applies, why in (
        (sampled and not effects, _WEIGHTED),
        (with_priors, "with priors, the estimates do not maximise the likelihood"),
        (df == 0, f"it has as many parameters as {smaller}"),
        (
            chi2 < -0.1 - 1e-6 * deviances[1],
            f"it fits worse than {smaller}; try `estimate ! starts=10;`",
        ),
    ):
        if applies:
            return {"note": f"no test: {why}"}
    chi2 = max(chi2, 0.0)
    chi2, p = effects.test(chi2, df) if effects else (chi2, float(special.chdtrc(df, chi2)))
    return {"chi2": chi2, "df": df, "p": p}


def _is_on_boundary(smaller: Fit, larger: Fit) -> bool:
    def n_guessing(fit: Fit) -> int:
        return sum(item.family == "3pl" for item in fit.schema.items)

    if (small := smaller.schema.diagnosis) and (large := larger.schema.diagnosis):
        pairs = zip(smaller.schema.items, larger.schema.items)
        if small.prerequisites != large.prerequisites or any(
            b.family == "lcdm" and b.skills[1:] and a != b for a, b in pairs
        ):
            return True
    added = _restrictions(smaller) - _restrictions(larger)
    return (
        len(smaller.schema.dimensions) < len(larger.schema.dimensions)
        or n_guessing(smaller) < n_guessing(larger)
        or any(map(_AT_A_BOUND.fullmatch, added))
    )


def _is_nested(smaller: Fit, larger: Fit) -> bool:
    """Errs towards no: a test that is missing does less harm than one that is wrong."""
    small, large = smaller.schema, larger.schema
    items = {item.name: item for item in large.items}
    if (small.kind, small.n_classes) != (large.kind, large.n_classes):
        return False
    # In a mixture, groups differ in their shares and not in their means.
    with_means = replace(large, groups=Groups()) if large.n_classes else large
    return (
        _restrictions(larger) <= _restrictions(smaller)
        and all(_item_within(i, items[i.name], small) for i in small.items if i.name in items)
        and all(_term_within(term, small, with_means) for term in small.terms)
        and (small.design == large.design or not small.design or _is_saturated(large, small))
        and all(column in large.groups.columns for column in small.groups.columns)
        and set(small.components) <= set(large.components)
        and all(_covariate_within(covariate, large) for covariate in small.covariates)
        and _dimensions_within(small, large)
        and _shown(small) == _shown(large)
        and _skills_within(smaller, larger)
    )


def _skills_within(smaller: Fit, larger: Fit) -> bool:
    """Profiles that only the larger model tells apart leave its shares open under the smaller."""
    small, large = smaller.schema.diagnosis, larger.schema.diagnosis
    if small is None or large is None:
        return True
    merged, in_large = (
        {r["merged"] for r in f.summary["profiles"]} - {""} for f in (smaller, larger)
    )
    return (
        set(small.skills) == set(large.skills)
        and set(large.prerequisites) <= set(small.prerequisites)
        and small.structure in (large.structure, *_WITHIN.get(large.structure, ()))
        and merged <= in_large
    )


def _restrictions(fit: Fit) -> set[str]:
    """An item's only slope is the same parameter whatever its dimension is called."""
    alone = {i.name for i in fit.schema.items if len(i.dimensions) == 1 and i.family != "nominal"}

    def plain(found: re.Match[str]) -> str:
        return f"slope[{found[1]}]" if found[1] in alone else found[0]

    return {_SLOPE.sub(plain, restriction) for restriction in fit.summary["restrictions"]}


def _shown(schema: Schema) -> dict[str, tuple[int, ...]] | None:
    """Where each cell has only the categories that it showed, other cells make another model."""
    if not schema.by_cell:
        return None
    return {name: found for name, found in schema.step_sets.items() if name.startswith("shown[")}


def _item_within(small: Item, large: Item, of_small: Schema) -> bool:
    if small.own_levels and not (
        small.own_column == large.own_column
        and set(small.own_levels) <= set(large.own_levels)
        and small.own_slopes_only >= large.own_slopes_only
    ):
        return False
    for together in large.own_shared:
        own = [level for level in together if level in small.own_levels]
        if own and not set(together) <= set(small.sharing(own[0])):
            return False
    if small.skills:
        same = set(small.skills) == set(large.skills)
        if large.family in ("gdina", "lcdm") or small.family == large.family == "acdm":
            return set(small.skills) <= set(large.skills)
        return same and (small.family == large.family or len(small.skills) == 1)
    a, b = (item.family.replace("gpcm", "2pl") for item in (small, large))
    if b == "nominal":
        return a in ("rasch", "2pl", "nominal")
    count = min(len(small.coding.scores), len(large.coding.scores))
    steps, other = (np.diff(item.coding.scores[:count]) for item in (small, large))
    if a == b or (a, b) == ("rasch", "2pl"):
        # A free slope takes up a change of unit, but not in effects that the score multiplies.
        rescales = b == "2pl" and all(t.sources <= {"item", "step"} for t in of_small.terms)
        ratio = other[0] / steps[0] if rescales and steps[0] else 1.0
        same = small.coding.dimension_scores == large.coding.dimension_scores
        return bool(np.allclose(ratio * steps, other)) and same
    return (a, b) in (("rasch", "3pl"), ("2pl", "3pl"))


def _term_within(term: Term, small: Schema, large: Schema) -> bool:
    def spans(other: Term) -> bool:
        same_values = all(
            a.properties.get(f.name) == b.properties.get(f.name)
            for f in term.factors
            for a, b in zip(small.items, large.items)
            if f.source == "property" and f in other.factors
        )
        covered = (
            f in other.factors or (f.source == "property" and "item" in other.sources)
            for f in term.factors
        )
        numbers = {f for f in other.factors if f.numeric} <= set(term.factors)
        return term.has_steps == other.has_steps and all(covered) and same_values and numbers

    facets = [f for f in small.facets if any(f.name == factor.name for factor in term.factors)]
    in_large = {c.name: (c.levels, c.recode) for c in (*large.facets, *large.groups.columns)}
    if any(in_large.get(facet.name) != (facet.levels, facet.recode) for facet in facets):
        return False
    in_groups = {f.name for f in term.factors} <= {column.name for column in large.groups.columns}
    is_rasch = all(item.family == "rasch" for item in small.items)
    return any(map(spans, large.terms)) or (in_groups and is_rasch)


def _is_saturated(large: Schema, small: Schema) -> bool:
    kinds = {term.sources for term in large.terms}
    return (
        kinds >= {frozenset({"item"}), frozenset({"item", "step"})} and not small.design[0].levels
    )


def _covariate_within(covariate: Covariate, large: Schema) -> bool:
    def alike(other: Covariate) -> bool:
        same = set(map(str, other.parts)) == set(map(str, covariate.parts))
        return same and covariate.by in (None, other.by)

    grouped = {column.name for column in large.groups.columns}
    return any(map(alike, large.covariates)) or all(
        part.column in grouped for part in covariate.parts
    )


def _dimensions_within(small: Schema, large: Schema) -> bool:
    """Each dimension of the smaller model is one of the larger's, or several that then coincide."""

    def members(schema: Schema) -> list[tuple[frozenset[str], bool]]:
        return [
            (frozenset(i.name for i in schema.items if d.name in i.dimensions), d.independent)
            for d in schema.dimensions
        ]

    def within(items: frozenset[str], independent: bool) -> bool:
        free = independent or sum(not d.independent for d in small.dimensions) == 1
        if any(other == items and (free or not apart) for other, apart in members(large)):
            return True
        parts = [other for other, apart in members(large) if other < items and not apart]
        return sum(map(len, parts)) == len(items) and frozenset().union(*parts) == items

    return all(within(*dimension) for dimension in members(small))

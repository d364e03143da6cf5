"""Whether one fitted model is nested in another, judged from their schemas and constraints."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from irtlang.coding.schema import Covariate, Groups, Item, Schema, Term
from irtlang.families import ASYMPTOTES
from irtlang.results.fit import Fit

_AT_A_BOUND = re.compile(
    r"\+1 ((variance|effect)(?!.* [-+]\d).* = 0|.* = -?1 as correlation"
    + "".join(rf"|{name}(?!.* [-+]\d).* = {each.absent:g}" for name, each in ASYMPTOTES.items())
    + r"|(prob|slip|share|prevalence|mastery)(?!.* [-+]\d).* = [01])"
)
_SLOPE = re.compile(r"slope\[([^],]+),[^]]+\]")
# A structure of skills, and those that it contains. Slopes of 0 are no regular higher-order model.
_WITHIN = {
    "saturated": ("blocks", "independent", "higher_order", "correlated"),
    "blocks": ("independent",),
    "correlated": ("higher_order",),
}


def is_nested(smaller: Fit, larger: Fit) -> bool:
    """Whether the `larger` model contains the `smaller`.

    It errs towards no: a test that is missing does less harm than one that is wrong.
    """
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
        and _cell_categories(small) == _cell_categories(large)
        and _skills_within(smaller, larger)
    )


def is_on_boundary(smaller: Fit, larger: Fit) -> bool:
    """Whether the smaller model lies on a boundary of the larger, so that p is conservative."""

    def n_asymptotes(fit: Fit) -> int:
        return sum(len(item.model.asymptotes) for item in fit.schema.items)

    if (small := smaller.schema.diagnosis) and (large := larger.schema.diagnosis):
        pairs = zip(smaller.schema.items, larger.schema.items)
        if small.prerequisites != large.prerequisites or any(
            b.model.rule and b.model.rule.monotone and b.skills[1:] and a != b for a, b in pairs
        ):
            return True
    added = _restrictions(smaller) - _restrictions(larger)
    return (
        len(smaller.schema.dimensions) < len(larger.schema.dimensions)
        or n_asymptotes(smaller) < n_asymptotes(larger)
        or any(map(_AT_A_BOUND.fullmatch, added))
    )


def _skills_within(smaller: Fit, larger: Fit) -> bool:
    """Whether the structures of skills are nested.

    Profiles that only the larger model tells apart leave its shares open under the smaller.
    """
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
    """The fit's constraints. An item's only slope is named without its dimension."""
    alone = {i.name for i in fit.schema.items if len(i.dimensions) == 1 and i.model.ordered}

    def unqualified(match: re.Match[str]) -> str:
        return f"slope[{match[1]}]" if match[1] in alone else match[0]

    return {_SLOPE.sub(unqualified, restriction) for restriction in fit.summary["restrictions"]}


def _cell_categories(schema: Schema) -> dict[str, tuple[int, ...]] | None:
    """The categories of each cell, if cells have only those that they showed."""
    if not schema.by_cell:
        return None
    return {
        name: categories
        for name, categories in schema.step_sets.items()
        if name.startswith("shown[")
    }


def _item_within(small: Item, large: Item, of_small: Schema) -> bool:
    if small.own_levels and not (
        small.own_column == large.own_column
        and set(small.own_levels) <= set(large.own_levels)
        and small.own_slopes_only >= large.own_slopes_only
    ):
        return False
    for together in large.own_shared:
        specific = [level for level in together if level in small.own_levels]
        if specific and not set(together) <= set(small.sharing(specific[0])):
            return False
    a, b = small.model, large.model
    if b.rule:
        same = set(small.skills) == set(large.skills)
        if b.rule.saturated or (a == b and not b.rule.condense):
            return set(small.skills) <= set(large.skills)
        return same and (a == b or len(small.skills) == 1)
    if a != b and a not in b.special_cases:
        return False
    if a.link != b.link or not b.ordered:
        return True
    count = min(len(small.coding.scores), len(large.coding.scores))
    steps, other = (np.diff(item.coding.scores[:count]) for item in (small, large))
    # A free slope takes up a change of unit, but not in effects that the score multiplies.
    rescales = (
        b.has_slopes
        and b.link.multinomial
        and all(t.sources <= {"item", "step"} for t in of_small.terms)
    )
    ratio = other[0] / steps[0] if rescales and steps[0] else 1.0
    same = small.coding.dimension_scores == large.coding.dimension_scores
    return bool(np.allclose(ratio * steps, other)) and same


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
    is_rasch = all(not item.model.has_slopes for item in small.items)
    return any(map(spans, large.terms)) or (in_groups and is_rasch)


def _is_saturated(large: Schema, small: Schema) -> bool:
    kinds = {term.sources for term in large.terms}
    return (
        kinds >= {frozenset({"item"}), frozenset({"item", "step"})} and not small.design[0].levels
    )


def _covariate_within(covariate: Covariate, large: Schema) -> bool:
    def is_same(other: Covariate) -> bool:
        same = set(map(str, other.parts)) == set(map(str, covariate.parts))
        return same and covariate.by in (None, other.by)

    grouped = {column.name for column in large.groups.columns}
    return any(map(is_same, large.covariates)) or all(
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
        if any(
            other == items and (free or not is_independent)
            for other, is_independent in members(large)
        ):
            return True
        parts = [
            other
            for other, is_independent in members(large)
            if other < items and not is_independent
        ]
        return sum(map(len, parts)) == len(items) and frozenset().union(*parts) == items

    return all(within(*dimension) for dimension in members(small))

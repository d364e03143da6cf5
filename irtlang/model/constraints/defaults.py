"""The constraints that identify a model by default, after ConQuest's rules."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Literal

from irtlang import text
from irtlang.coding.cells import Cell, Steps, step_label
from irtlang.coding.schema import Column, Factor, Schema, Term
from irtlang.grammar.diagnostics import listed
from irtlang.graph.parameters import Parameter
from irtlang.model.constraints.equations import Equation
from irtlang.model.design import Predictors, term_parameter

Kind = Literal["cases", "items", "none"]
_Member = tuple[str, object, Parameter]  # a rule, the sum within it, and a parameter of that sum


def step_sums(
    schema: Schema, model: Predictors, cells: Sequence[Cell], steps: Sequence[Steps]
) -> list[Equation]:
    """Each set of steps sums to 0. That defines a location, so it holds under any `constraint`."""

    def members() -> Iterator[_Member]:
        for cell, cell_steps in zip(cells, steps):
            for term, categories in cell_steps.sets.items():
                for pair in itertools.pairwise(categories) if len(categories) > 2 else ():
                    parameter = term_parameter(cell, term, label := step_label(*pair))
                    yield f"`{term.kind}` sums to 0 over the steps", cell.key(term), parameter
                    for parent in filter(cell_steps.sets.__contains__, schema.parents[term]):
                        yield _over(term, parent), cell.key(parent, label), parameter

    return _sums(model, members())


def location_sums(
    schema: Schema, model: Predictors, cells: Sequence[Cell], kind: Kind
) -> list[Equation]:
    """The sums of 0 over locations, in the order that they are kept when some prove needless."""
    if kind == "none":
        return []
    categorical = [term for term in schema.location_terms if not term.has_numeric]
    anchored = {facet.name: facet for facet in schema.facets if facet.anchored}
    first = next((term for term in categorical if term.kind not in anchored), None)
    wide = {dimension.name for dimension in schema.dimensions if not dimension.nested}
    in_population = {Factor(name, "column") for name in with_own_means(schema)}

    def margins(term: Term) -> Sequence[Term]:
        parents = schema.parents[term]
        shared = Term(tuple(f for f in term.factors if f in in_population))
        if shared.factors and shared.factors != term.factors:
            # Each group's mean plays the part of its main effect.
            covered = any(set(shared.factors) <= set(parent.factors) for parent in parents)
            return parents if covered else [*parents, shared]
        return parents

    def members(term: Term) -> Iterator[_Member]:
        parents = margins(term)
        by_dimension = kind == "items" and len(wide) > 1 and _is_nested(term, cells)
        for cell in cells:
            if cell.item.model.has_category_slopes:
                continue
            parameter = term_parameter(cell, term)
            for parent in parents:
                yield _over(term, parent), cell.key(parent), parameter
            if parents or term not in categorical or (term == first and kind == "cases"):
                continue
            if by_dimension:
                for name in wide.intersection(cell.item.dimensions):
                    yield f"`{term.kind}` sums to 0 within each dimension", name, parameter
            else:
                yield f"`{term.kind}` sums to 0", None, parameter

    ordered = sorted(schema.location_terms, key=lambda term: (term == first, -len(term.factors)))
    within_items = {
        _over(term, parent)
        for term in ordered
        for parent in schema.parents[term]
        if "item" in parent.sources
    }
    return [
        _as_calibrated(model, equation, anchored[term.kind])
        if term.kind in anchored
        else replace(equation, defining=equation.rule in within_items, marginal=bool(margins(term)))
        for term in ordered
        for equation in _sums(model, members(term))
    ]


def _as_calibrated(model: Predictors, default: Equation, facet: Column) -> Equation:
    """Replaces a facet's `default` sum of 0: its known levels average what they did before.

    A few harsh raters out of the pool would otherwise count as average, and lower every score.
    """
    levels = {i: model.parameters[i].key.levels[0] for i in sorted(default.weights)}
    known = {i: x for i, x in levels.items() if text.code(x) in facet.anchored}
    mean = fmean([facet.anchored[text.code(x)] for x in known.values()] or facet.anchored.values())
    if known == levels and abs(mean) < 1e-9:
        return default
    rule = f"`{facet.name}` averages {round(mean, 3) + 0.0:g}" + (
        f" over {listed(known.values(), 6)}, as in the anchors' calibration"
        if known
        else ", as other levels did in the anchors' calibration; no level links the two"
    )
    weights = dict.fromkeys(known or levels, 1.0)
    return Equation(weights, mean * len(weights), rule=rule)


def _is_nested(term: Term, cells: Sequence[Cell]) -> bool:
    """Whether each level belongs to its own dimensions, as an item does."""
    if term.sources == {"column"}:
        return False
    pairs = {(cell.key(term), cell.item.dimensions) for cell in cells}
    return len(pairs) == len(dict(pairs))


def with_own_means(schema: Schema) -> list[str]:
    """The columns whose levels each have a mean ability, by `population` or by `regression`."""
    binary = {facet.name for facet in schema.facets if len(facet.levels) == 2}
    mains = [c.parts[0] for c in schema.covariates if len(c.parts) == 1]
    regressed = [part.column for part in mains if part.level is not None or part.column in binary]
    return [*(column.name for column in schema.groups.columns), *regressed]


def population_rules(
    schema: Schema, model: Predictors, kind: Kind
) -> tuple[list[Equation], list[Equation]]:
    """Means held at 0, and variances held at 1 where no fixed loading sets the unit."""
    latent, reference = model.latent, schema.groups.reference

    def at(index: int, value: float) -> Equation:
        return Equation(
            {int(index): 1.0}, value, rule=f"`{model.parameters[index].key}` is {value:g}"
        )

    means = [
        Equation({int(index): 1.0}, rule="the mean of each testlet is 0", defining=True)
        for index in latent.mean_index[:, 0, list(latent.specific)].ravel()
    ]
    if kind == "cases":
        means += [at(latent.mean_index[reference, 0, d], 0.0) for d in latent.primary]
    units = [
        at(latent.factor_index[reference, d, d], 1.0)
        for d in range(latent.n_dimensions)
        if kind != "none" and not model.cells.constant[:, :, 1 + d].any()
    ]
    return means, units


def _over(term: Term, parent: Term) -> str:
    summed = listed(str(factor) for factor in term.factors if factor not in parent.factors)
    return f"`{term.kind}` sums to 0 over {summed}"


def _sums(model: Predictors, members: Iterator[_Member]) -> list[Equation]:
    index = {parameter: i for i, parameter in enumerate(model.parameters)}
    sums: dict[str, dict[object, dict[int, float]]] = {}
    for rule, within, parameter in members:
        sums.setdefault(rule, {}).setdefault(within, {})[index[parameter]] = 1.0
    return [
        Equation(weights, rule=rule) for rule, by_set in sums.items() for weights in by_set.values()
    ]

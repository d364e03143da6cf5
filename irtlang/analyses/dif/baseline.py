"""A spec without its DIF terms, and the anchor items that those terms name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from irtlang import text
from irtlang.coding import names
from irtlang.coding.class_names import ANY_CLASS, split_group
from irtlang.data.table import Table
from irtlang.grammar.diagnostics import Source, Span
from irtlang.graph.arrays import distinct_rows
from irtlang.spec.values import Population, Reference, Spec, Term, Word

_OF_POPULATION = (
    "mean",
    "regression",
    "variance",
    "covariance",
    "correlation",
    "share",
    "prevalence",
)


def without_dif(spec: Spec, table: Table, by: Sequence[str] = ()) -> Spec:
    """The spec without the terms of `by`, or of any column of persons crossed with items."""
    crossed = [factors for term in _terms(spec) if "item" in (factors := _factors(spec, term))]
    columns = [c for c in table.columns if any(text.folded(c) in factors for factors in crossed)]
    return without_columns(spec, [*by, *(c for c in columns if _is_of_persons(spec, table, c))])


def without_columns(spec: Spec, columns: Iterable[str]) -> Spec:
    """The spec without these columns' terms and `free`, or statements on their parameters."""
    removed = set(map(text.folded, columns))

    def is_other(*by: Word) -> bool:
        return removed.isdisjoint(text.folded(x) for w in by for x in (w.text, *w.text.split("*")))

    frees = tuple(free for free in spec.frees if is_other(free.by))
    groups = spec.population.columns if spec.population else ()
    searched = (spec.misfit.by,) if spec.misfit and spec.misfit.by else groups
    terms = tuple(term for term in _terms(spec) if removed.isdisjoint(_factors(spec, term)))

    def stays(reference: Reference) -> bool:
        kind = [text.folded(x).removeprefix("numeric(").removesuffix(")") for x in reference.kind]
        level = split_group(reference.group, ANY_CLASS if spec.classes else ())[1]
        is_group_specific = level is not None and kind[0] not in _OF_POPULATION
        return removed.isdisjoint(kind) and not (is_group_specific and spec.frees and not frees)

    return replace(
        _with_statements(spec, stays),
        model=replace(spec.model, terms=terms) if spec.model and terms else None,
        facets=tuple(facet for facet in spec.facets if is_other(facet.column)),
        frees=frees,
        misfit=spec.misfit if is_other(*searched) else None,
    )


def without_class_regression(spec: Spec) -> Spec:
    """The spec without covariates of the classes. A level's own shares average over them."""
    spec = _with_statements(spec, lambda x: text.folded(x.kind[0]) not in ("regression", "logit"))
    return replace(spec, regressions=())


def with_population(spec: Spec, column: str) -> Spec:
    """The spec with the column among those of its groups."""
    columns = spec.population.columns if spec.population else ()
    if any(text.matches(word.text, [column]) for word in columns):
        return spec
    span = Span(Source("--by", column), 0, len(column))
    missing = spec.population.missing if spec.population else None
    population = Population((*columns, Word(column, span=span)), missing=missing, span=span)
    return replace(spec, population=population)


def _with_statements(spec: Spec, stays: Callable[[Reference], bool]) -> Spec:
    """The spec with only those statements on parameters in which every name `stays`."""
    return replace(
        spec,
        fixes=tuple(fix for fix in spec.fixes if all(stays(r) for _, r in fix.terms)),
        equals=tuple(equal for equal in spec.equals if all(map(stays, equal.parameters))),
        released=tuple(filter(stays, spec.released)),
        priors=tuple(prior for prior in spec.priors if stays(prior.parameter)),
        starts=tuple(start for start in spec.starts if stays(start.parameter)),
    )


def stated_anchors(spec: Spec, column: str, items: Sequence[str]) -> list[str]:
    """The items of `fix item*sex = 0 ! items(...)` and of `fix item*sex[q1] = 0`."""
    anchors = set[str]()
    for fix in spec.fixes:
        reference = fix.terms[0][1]
        kind = [text.folded(part) for part in reference.kind]
        if sorted(kind) == sorted(["item", text.folded(column)]) and not (
            fix.terms[1:] or fix.value
        ):
            chosen, named = names.scope(fix, items), dict(zip(kind, reference.levels))
            anchors.update(text.matches(named["item"], chosen) if "item" in named else chosen)
    return [item for item in items if item in anchors]


def _terms(spec: Spec) -> tuple[Term, ...]:
    return spec.model.terms if spec.model else ()


def _factors(spec: Spec, term: Term) -> set[str]:
    items = ("items", spec.responses and text.folded(spec.responses.item.text))
    written = (text.folded(variable.name.text) for variable in term.variables)
    return {"item" if name in items else name for name in written}


def _is_of_persons(spec: Spec, table: Table, column: str) -> bool:
    """Whether the column is constant within each person, as a sex is and a rater is not."""
    if spec.id is None:
        return True
    if any(text.matches(word.text, [column]) for word in spec.id.per):
        return False
    person = table.identities(names.named(spec.id.column, table.columns, "column"))[0]
    level = table.levels(column).index
    known = np.flatnonzero((person >= 0) & (level >= 0))
    return len(distinct_rows(person[known], level[known])[1]) == len(np.unique(person[known]))

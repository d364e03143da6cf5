"""Whose effect a facet is: the test's, which scores are net of, or the persons', which they keep.

The data settle it only for a facet that varies within persons, as raters do. For any other the
spec says it, or else the role is unstated, and no output may choose one.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from irtlang import text
from irtlang.coding.schema import Column, Note, Schema, Term
from irtlang.grammar.diagnostics import Refusal, Span, listed, refusal
from irtlang.graph.model import ModelGraph
from irtlang.model.constraints.defaults import with_own_means
from irtlang.spec.values import FacetRole, Spec


def role_of(schema: Schema, term: Term) -> FacetRole | None:
    """Whose effect a term of the model is, or None where nothing says.

    What differs from item to item, or with a facet of the test, belongs to the test.
    """
    facets = _facets_in(schema, term)
    if term.sources != {"column"} or any(map(_is_of_test, facets)):
        return "test"
    is_stated = any(facet.of for facet in facets)
    return "persons" if is_stated and not any(_is_unstated(schema, f) for f in facets) else None


def terms_of(schema: Schema, role: FacetRole | None) -> list[Term]:
    """The location terms in this role."""
    return [term for term in schema.location_terms if role_of(schema, term) == role]


def unstated(schema: Schema) -> list[str]:
    """The facets that take a difference between persons out of their scores, in no stated role."""
    of_terms = (_facets_in(schema, term) for term in schema.location_terms)
    candidates = (f for facets in of_terms if not any(map(_is_of_test, facets)) for f in facets)
    return list(dict.fromkeys(facet.name for facet in candidates if _is_unstated(schema, facet)))


def unstated_role(name: str, subject: str, span: Span | None = None, then: str = "") -> Refusal:
    """The refusal of a `subject` that depends on the role of an `unstated` facet."""
    return refusal(
        "ambiguous",
        f"{subject} on whether the effect of `{name}` belongs to the test or to the persons. Each "
        f"person has one {name}, so the data cannot tell",
        span,
        f"{_both_roles(name)}{then}",
    )


def cautions(schema: Schema) -> Iterator[Note]:
    """A caution for each facet whose role is unstated."""
    mains = {factor.name for term in terms_of(schema, None) for factor in term.factors}
    for name in unstated(schema) if schema.kind == "irt" else ():
        readings = (
            "`eap_total` and `wle_total` keep it. `eap` and `wle` are"
            if name in mains
            else "The scores are"
        )
        yield Note(
            "caution",
            f"Each person has one {name}, so its effect cannot be told from the ability of the "
            f"persons at each level. {readings} net of it, which assumes random allocation. To "
            f"choose, {_both_roles(name)}.",
        )


def in_words(schema: Schema) -> Iterator[str]:
    """What the stated roles mean for the scores."""
    for role, meaning in (
        ("test", "persons are taken as allocated at random, and scores are net of the effects"),
        ("persons", "scores and group means keep the main effects"),
    ):
        if chosen := [facet.name for facet in schema.facets if facet.of == role]:
            yield f"Facets of the {role}: {listed(chosen)}; {meaning}."


def check_roles(spec: Spec, schema: Schema, graph: ModelGraph) -> None:
    """Refuses a role that the scores of this model would not follow."""
    mains = {factor.name for t in schema.terms if t.sources == {"column"} for factor in t.factors}
    shifting = {factor.name for term in schema.location_terms for factor in term.factors}
    shifting |= {name for row in schema.design for name in row.levels}
    for facet in (facet for facet in schema.facets if facet.of and facet.levels[1:]):
        name = facet.name
        span = next((f.span for f in spec.facets if text.matches(f.column.text, [name])), None)
        if facet.of == "test" and schema.kind == "irt" and _means_differ(schema, graph, name):
            raise refusal(
                "contradiction",
                f"`{name}` is a facet of the test, but `population` or `regression` gives each of "
                "its levels a mean ability, which the scores keep",
                span,
                f"take it out there and add `+ {name}` to `model`, or say `of=persons`",
            )
        if facet.of == "test" or name in with_own_means(schema) or name not in shifting:
            continue
        if schema.kind != "irt":
            raise refusal(
                "unsupported",
                f"a model with classes or skills has no one ability that could keep `{name}`",
                span,
                f"take it out of `model`, and let it predict the class with `regression {name};`",
            )
        if name not in mains:
            raise refusal(
                "unknown-name",
                f"the model has no main effect of `{name}` for the scores to keep",
                span,
                f"add `+ {name}` to `model`, or write `population {name};`",
            )


def _means_differ(schema: Schema, graph: ModelGraph, column: str) -> bool:
    """Whether persons who differ in this column alone can have different mean abilities."""
    if all(each.name != column for each in schema.groups.columns):
        return column in with_own_means(schema)
    others = [k for k, each in enumerate(schema.groups.columns) if each.name != column]
    first: dict[tuple[str, ...], int] = {}
    cells = enumerate(schema.groups.cells)
    like = [first.setdefault(tuple(cell[k] for k in others), g) for g, cell in cells]
    index, matrix = graph.latent.mean_index[:, 0], graph.constraints.matrix
    return bool(np.any((matrix[index.ravel()] - matrix[index[like].ravel()]).data))


def _facets_in(schema: Schema, term: Term) -> list[Column]:
    names = {factor.name for factor in term.factors if factor.source == "column"}
    return [facet for facet in schema.facets if facet.name in names]


def _is_of_test(facet: Column) -> bool:
    return facet.of == "test" or (facet.of is None and not facet.of_person)


def _is_unstated(schema: Schema, facet: Column) -> bool:
    """Whether nothing gives its role. A column of `population` or `regression` is the persons'."""
    return not facet.of and len(facet.levels) > 1 and facet.name not in with_own_means(schema)


def _both_roles(name: str) -> str:
    return (
        f"write `facet {name} ! of=test;` if it is a mode, form or rater that persons were given "
        f"at random, or `facet {name} ! of=persons;` if it is a difference in ability"
    )

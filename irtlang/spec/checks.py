"""Mistakes that lie between statements and can be seen without data."""

from __future__ import annotations

from collections.abc import Iterator, Set
from dataclasses import dataclass
from itertools import islice

from irtlang.grammar.diagnostics import Diagnostic, Source, Span, suggestion
from irtlang.spec import discrete, lists
from irtlang.spec.assembly import Statements, contradictions
from irtlang.spec.formulas import repeated_terms
from irtlang.spec.lists import MAX_ERRORS
from irtlang.spec.values import Run, Scoped, Spec, Word, words_of
from irtlang.text import folded, matches


@dataclass(frozen=True, slots=True)
class Draft:
    """A spec that may hold mistakes.

    `unread` has the keywords of statements that were refused, so that nothing is reported as
    absent only because it has a mistake of its own.
    """

    spec: Spec
    statements: Statements
    unread: Set[str]
    source: Source

    def lacks(self, keyword: str) -> bool:
        """Whether the spec has no such statement, not even one with a mistake."""
        return not self.statements[keyword] and keyword not in self.unread


def mistakes(draft: Draft) -> list[Diagnostic]:
    checks = (
        contradictions(draft.statements),
        repeated_terms(term for each in draft.spec.regressions for term in each.terms),
        _responses(draft),
        _key(draft),
        _combinations(draft),
        _dimensions(draft),
        _population(draft),
        _facets(draft),
        _regression_groups(draft),
        _needing_groups(draft),
        _scales(draft),
        _item_names(draft),
        discrete.mistakes(draft.spec, draft.statements, draft.unread),
    )
    return [diagnostic for check in checks for diagnostic in islice(check, MAX_ERRORS)]


def _responses(draft: Draft) -> Iterator[Diagnostic]:
    if draft.lacks("items") and draft.lacks("responses"):
        yield Diagnostic(
            "incomplete",
            "the spec does not say where the responses are",
            Span(draft.source, 0, 0),
            "add `items q1 to q20;`, or for long data `responses rating ! item=task;`",
        )
    if (responses := draft.spec.responses) is None:
        return
    if draft.statements["items"]:
        yield Diagnostic(
            "contradiction",
            "a spec has `items` or `responses`, not both",
            responses.span,
            "keep `items` for a column for each item, or `responses` for a row for each response",
            draft.statements["items"][0].span,
        )
    if draft.lacks("id"):
        message = "`responses` needs `id`, to join the rows of each person"
        yield Diagnostic("incomplete", message, responses.span, "add `id COLUMN;`")


def _key(draft: Draft) -> Iterator[Diagnostic]:
    if draft.spec.keys and draft.lacks("codes"):
        yield Diagnostic(
            "incomplete",
            "`key` needs `codes`, or else a code for a missing response would be marked wrong",
            draft.spec.keys[0].span,
            "list the valid answers, like `codes a, b, c, d;`, and declare the rest `missing`",
        )


def _combinations(draft: Draft) -> Iterator[Diagnostic]:
    combines = draft.spec.combines
    for again, first in lists.repeats(combines, lambda each: folded(each.name.text)):
        message = f"the item `{again.name.text}` is combined twice"
        yield Diagnostic(
            "duplicate", message, again.span, "keep one of them, or rename one", first.span
        )
    sets = {folded(each.name.text): each for each in draft.statements["itemset"]}
    for each in combines:
        if same := sets.get(folded(each.name.text)):
            message = f"`{each.name.text}` is both a combined item and an item set"
            yield Diagnostic(
                "contradiction", message, each.name.span, "rename one of them", same.name.span
            )


def _dimensions(draft: Draft) -> Iterator[Diagnostic]:
    names = [dimension.name for dimension in draft.spec.dimensions]
    for again, first in lists.repeats(names, lambda name: folded(name.text)):
        message = f"the dimension `{again.text}` is declared twice"
        yield Diagnostic(
            "duplicate", message, again.span, "list all its items in one statement", first.span
        )
    if "dimension" in draft.unread:
        return
    declared = {folded(name.text): name.text for name in names}
    for name in (
        *(s.dimension for s in draft.spec.scores),
        *(s.dimension for s in draft.spec.scales),
    ):
        if name and folded(name.text) not in declared:
            hint = f"declare it with `dimension {name.span.text} ! items(...);`"
            if declared:
                hint = suggestion(name.text, list(declared.values()), "dimensions")
            yield Diagnostic(
                "unknown-name", f"there is no dimension `{name.text}`", name.span, hint
            )


def _population(draft: Draft) -> Iterator[Diagnostic]:
    model, population = draft.spec.model, draft.spec.population
    if model is None or population is None:
        return
    columns = {folded(column.text): column for column in population.columns}
    for term in model.terms:
        if len(term.variables) == 1 and (
            column := columns.get(folded(term.variables[0].name.text))
        ):
            yield Diagnostic(
                "contradiction",
                f"`{column.text}` is both a main effect and the population",
                term.span,
                "both shift the group means, so remove one; interactions with it can stay",
                column.span,
            )


def _facets(draft: Draft) -> Iterator[Diagnostic]:
    """Checks that each `facet` is in the model. Only its file tells which a design has."""
    if "model" in draft.unread or not draft.lacks("design"):
        return
    terms = draft.spec.model.terms if draft.spec.model else ()
    written = {folded(v.name.text): v.name.text for term in terms for v in term.variables}
    columns = {key: name for key, name in written.items() if key not in ("item", "items", "step")}
    for column in (facet.column for facet in draft.spec.facets):
        if folded(column.text) not in columns:
            hint = f"add it to the model, as in `model item + item*step + {column.span.text};`"
            if columns:
                hint = suggestion(column.text, list(columns.values()), "model's facets")
            yield Diagnostic(
                "unknown-name", f"the model has no facet `{column.text}`", column.span, hint
            )


def _regression_groups(draft: Draft) -> Iterator[Diagnostic]:
    if "population" in draft.unread:
        return
    population = draft.spec.population
    columns = {folded(each.text): each.text for each in population.columns} if population else {}
    for regression in draft.spec.regressions:
        if (by := regression.by) and folded(by.text) not in columns:
            hint = f"add `population {by.span.text};`"
            if columns:
                hint = suggestion(by.text, list(columns.values()), "population's columns")
            message = f"`by` needs a column of `population`, and `{by.text}` is not one"
            yield Diagnostic("incomplete", message, by.span, hint)


def _needing_groups(draft: Draft) -> Iterator[Diagnostic]:
    spec, hint = draft.spec, "add `population COLUMN;`"
    if not draft.lacks("population"):
        return
    if spec.weight and spec.weight.senate:
        yield Diagnostic(
            "incomplete", "`senate` needs the groups that count equally", spec.weight.span, hint
        )
    if spec.misfit:
        message = "`misfit` needs a population, or a gap in ability would pass for misfit"
        yield Diagnostic("incomplete", message, spec.misfit.span, hint)
    for scale in (scale for scale in spec.scales if scale.reference):
        yield Diagnostic(
            "incomplete", "`reference` names groups, and there are none", scale.span, hint
        )


def _scales(draft: Draft) -> Iterator[Diagnostic]:
    unset = [scale for scale in draft.spec.scales if scale.sd is None and scale.slope is None]
    for_all = any(scale.dimension is None for scale in draft.spec.scales if scale not in unset)
    if draft.lacks("anchor") and "scale" not in draft.unread and not for_all:
        for scale in unset:
            if scale.dimension or len(unset) == len(draft.spec.scales):
                message = "`scale` does not say what the scale is, and no `anchor` brings one"
                yield Diagnostic("incomplete", message, scale.span, "add `mean=500, sd=100`")


def _item_names(draft: Draft) -> Iterator[Diagnostic]:
    """Checks the names of items, unless a run in `items` leaves them to the data."""
    parts = [*draft.spec.items, *(x for c in draft.spec.combines for x in (c.name, *c.subtasks))]
    items = list(dict.fromkeys(part.text for part in parts if isinstance(part, Word)))
    unread = draft.unread & {"items", "itemset", "combine"}
    if len(set(draft.statements["items"])) != 1 or unread or Run in map(type, parts):
        return
    sets = [each.name.text for each in draft.statements["itemset"]]
    known: dict[str, list[str]] = {}
    for name in (every := list(dict.fromkeys([*items, *sets]))):
        known.setdefault(folded(name), []).append(name)
    for word in _named_items(draft.statements):
        if not matches(word.text, known.get(folded(word.text), [])):
            hint = suggestion(word.text, every, "items and sets" if sets else "items")
            yield Diagnostic("unknown-name", f"there is no item `{word.text}`", word.span, hint)


def _named_items(statements: Statements) -> list[Word]:
    """Each name written in `items(...)` or in an item set, once, in the order of the text."""
    scoped = [each for same in statements.values() for each in same if isinstance(each, Scoped)]
    selections = [each.items or () for each in scoped]
    selections += [each.members for each in statements["itemset"]]
    selections += [each.selection for each in statements["drop"]]
    by_start = {word.span.start: word for selection in selections for word in words_of(selection)}
    return [by_start[start] for start in sorted(by_start)]

"""Puts statements together as one `Spec`, and finds the repeats that contradict each other."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from irtlang.families import FAMILIES
from irtlang.grammar.diagnostics import Diagnostic
from irtlang.spec import lists, values
from irtlang.spec.declarations import Setting
from irtlang.spec.parameters import Released
from irtlang.spec.values import Settings, Spec, Word, Written
from irtlang.text import code, folded

# The value of each statement, filed under its keyword in the order written.
Statements = Mapping[str, Sequence[Any]]

_ONCE = (
    "title",
    "id",
    "weight",
    "sample",
    "responses",
    "items",
    "model",
    "population",
    "constraint",
    "properties",
    "design",
    "require",
    *("classes", "qmatrix", "structure", "subject", "mastery"),
)
_ONCE_FOR_ALL_ITEMS = ("codes", "key", "collapse", "family", "score")
_MERGE_HINTS = {
    "items": "list all the items in one statement",
    "sample": "give all the options in one",
    "model": "write all the terms in one statement",
    "population": "for the cells of two columns, write `population country*cycle;`",
}


def assemble(statements: Statements, text: str) -> Spec:
    """Makes one `Spec` of the statements. Of two that agree or contradict, the first is kept."""

    def first(keyword: str) -> Any:
        return next(iter(statements[keyword]), None)

    def every(keyword: str) -> tuple[Any, ...]:
        distinct: dict[Hashable, Any] = {}
        for value in statements[keyword]:
            distinct.setdefault(_meaning(value), value)
        return tuple(distinct.values())

    settings: dict[str, Any] = {each.name: each.value for each in reversed(_settings(statements))}
    released = [each for each in statements["free"] if isinstance(each, Released)]
    return Spec(
        text=text,
        title=first("title").text if statements["title"] else None,
        id=first("id"),
        items=first("items").selection if statements["items"] else (),
        responses=first("responses"),
        weight=first("weight"),
        sample=first("sample"),
        missing=every("missing"),
        codes=every("codes"),
        recodes=every("recode"),
        keys=every("key"),
        collapses=every("collapse"),
        scores=every("score"),
        families=every("family"),
        dimensions=tuple(statements["dimension"]),
        properties=every("property"),
        property_file=first("properties"),
        design=first("design"),
        model=first("model"),
        facets=every("facet"),
        population=first("population"),
        regressions=every("regression"),
        constraint=first("constraint"),
        fixes=every("fix"),
        equals=every("equal"),
        frees=tuple(each for each in every("free") if isinstance(each, values.Free)),
        released=tuple(dict.fromkeys(name for each in released for name in each.parameters)),
        anchors=every("anchor"),
        priors=every("prior"),
        starts=every("start"),
        settings=Settings(**settings),
        selects=every("select"),
        unreached=every("unreached"),
        combines=every("combine"),
        drops=every("drop"),
        require=first("require"),
        misfit=next(iter(_misfits(statements)), None),
        scales=every("scale"),
        classes=first("classes"),
        attributes=tuple(statements["attribute"]),
        qmatrix=first("qmatrix"),
        prerequisites=every("prerequisite"),
        structure=first("structure"),
        standards=tuple(statements["standard"]),
        subject=first("subject"),
        mastery=first("mastery"),
    )


def contradictions(statements: Statements) -> Iterator[Diagnostic]:
    """The statements that may be given only once, and are given again differently."""
    for keyword in _ONCE:
        for again, first in lists.repeats(statements[keyword], lambda _: None):
            if again != first:
                message = f"there are two `{keyword}` statements, and they differ"
                hint = _MERGE_HINTS.get(keyword, "keep one of them")
                yield Diagnostic("contradiction", message, again.span, hint, first.span)
    for keyword in _ONCE_FOR_ALL_ITEMS:
        unscoped = [each for each in statements[keyword] if each.items is None]
        for again, first in lists.repeats(unscoped, _dimension):
            if _meaning(again) != _meaning(first):
                message = f"two `{keyword}` statements hold for all items, and they differ"
                hint = "keep one of them, or limit one with `! items(...)`"
                yield Diagnostic("contradiction", message, again.span, hint, first.span)
    for keyword, written in (
        ("free ! misfit", _misfits(statements)),
        ("scale", statements["scale"]),
    ):
        for again, first in lists.repeats(written, _dimension):
            if again != first:
                message = f"there are two `{keyword}` statements, and they differ"
                yield Diagnostic(
                    "contradiction", message, again.span, "give all the options in one", first.span
                )
    for again, first in lists.repeats(statements["facet"], lambda each: folded(each.column.text)):
        if again.of != first.of:
            message = f"`{again.column.text}` is a facet of both the test and the persons"
            yield Diagnostic("contradiction", message, again.span, "keep one of them", first.span)
    for again, first in lists.repeats(_settings(statements), lambda setting: setting.name):
        if again != first:
            message = f"`{again.name}` is set to both {first.value} and {again.value}"
            yield Diagnostic("contradiction", message, again.span, "keep one of them", first.span)


def _settings(statements: Statements) -> list[Setting]:
    return [setting for each in statements["estimate"] for setting in each.settings]


def _misfits(statements: Statements) -> list[values.Misfit]:
    return [each for each in statements["free"] if isinstance(each, values.Misfit)]


def _dimension(value: Written) -> str | None:
    if isinstance(value, values.Score | values.Scale) and value.dimension:
        return folded(value.dimension.text)
    return None


def _meaning(value: Written) -> Hashable:
    """A key that is equal for two statements of one keyword that differ only in spelling."""
    match value:
        case values.Codes():
            return value.items, frozenset(_spelled(value.codes))
        case values.Key():
            return value.items, _spelled(value.answers)
        case values.Collapse():
            groups = frozenset(frozenset(_spelled(group)) for group in value.groups)
            return value.items, groups, value.below
        case values.Score():
            pairs = frozenset(zip(_spelled(value.codes), value.scores))
            return value.items, pairs, value.per_step, _dimension(value), value.apart
        case values.Family():
            return value.items, FAMILIES[value.name]
    return value


def _spelled(words: Sequence[Word]) -> tuple[str, ...]:
    return tuple(code(word.text) for word in words)

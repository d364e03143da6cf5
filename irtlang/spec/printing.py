"""`print_spec`: a `Spec` as tidy `.irt` text, which parses to an equal `Spec`."""

from __future__ import annotations

import os
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import chain, count
from pathlib import Path
from typing import Any

from irtlang.grammar.diagnostics import printable
from irtlang.spec import values
from irtlang.spec.spelling import cell, code_ranges, identifier, number, quoted, reference, word
from irtlang.spec.values import Run, Selection, Spec, Term, Word
from irtlang.text import folded

WIDTH = 100
_INDENT = "    "
_BREAK = "\n"  # a blank where a line may end; no name can hold one
_LONG_LIST = 30  # characters, from which a list of items that recurs gets a name

# The fields of `Spec` with their keywords, in paragraphs.
TOPICS: Sequence[Mapping[str, str]] = (
    {name: name for name in ("title", "id", "items", "responses", "weight", "sample")},
    {"selects": "select", "drops": "drop", "require": "require"},
    {
        "missing": "missing",
        "unreached": "unreached",
        "codes": "codes",
        "recodes": "recode",
        "keys": "key",
        "combines": "combine",
    },
    {"collapses": "collapse", "scores": "score"},
    {"dimensions": "dimension", "properties": "property", "property_file": "properties"},
    {
        "qmatrix": "qmatrix",
        "attributes": "attribute",
        "prerequisites": "prerequisite",
        "structure": "structure",
    },
    {"standards": "standard", "subject": "subject", "mastery": "mastery"},
    {
        "classes": "classes",
        "model": "model",
        "facets": "facet",
        "design": "design",
        "families": "family",
        "frees": "free",
        "misfit": "free",
        "population": "population",
        "regressions": "regression",
        "constraint": "constraint",
    },
    {
        "anchors": "anchor",
        "fixes": "fix",
        "equals": "equal",
        "released": "free",
        "priors": "prior",
        "starts": "start",
    },
    {"scales": "scale", "settings": "estimate"},
)
FIELDS = tuple(chain(*TOPICS))
_WHOLE = ("title", "items", "released", "settings")  # fields that are one statement


@dataclass(frozen=True, slots=True)
class Comment:
    """A comment `about` a statement's value, or the first statement in a field of `Spec`.

    It goes above the statement, or `beside` it where there is room. One that is about nothing in
    the spec comes last.
    """

    text: str
    about: object = None
    beside: bool = False


def print_spec(
    spec: Spec, *, folder: Path = Path(), header: str = "", comments: Iterable[Comment] = ()
) -> str:
    """The text of `spec`, to be saved in `folder`, under the comment `header`.

    A table that the spec holds in memory is only named: the caller writes its rows to that path.
    """
    writer = _Writer(spec, folder)
    waiting: dict[object, list[Comment]] = {}
    for comment in comments:
        waiting.setdefault(comment.about, []).append(comment)
    paragraphs = [_comment_lines(header)]
    for topic in TOPICS:
        paragraphs.append([])
        for name, keyword in topic.items():
            for value in statements(spec, name):
                attached = [*waiting.pop(name, ()), *waiting.pop(value, ())]
                lines = _commented(_wrapped(writer.statement(keyword, value)), attached)
                paragraphs[-1] += ["", *lines] if paragraphs[-1] and lines[0][0] == "#" else lines
    paragraphs[1] += [line for definition in writer.itemsets() for line in _wrapped(definition)]
    paragraphs.append([line for c in chain(*waiting.values()) for line in _comment_lines(c.text)])
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines) + "\n"


def statements(spec: Spec, name: str) -> tuple[Any, ...]:
    """The values of the statements that one field of the spec holds."""
    value = getattr(spec, name)
    if value == getattr(Spec(), name):
        return ()
    return value if isinstance(value, tuple) and name not in _WHOLE else (value,)


class _Writer:
    """Spells statements, and collects the item sets that they need."""

    def __init__(self, spec: Spec, folder: Path) -> None:
        self._folder = folder
        every = (value for name in FIELDS for value in statements(spec, name))
        scopes = [each.items for each in every if isinstance(each, values.Scoped) and each.items]
        scopes += [each.subtasks for each in spec.combines] + [d.selection for d in spec.drops]
        uses = Counter([spec.items, *scopes])
        names = [*values.words_of(chain(*uses)), *(each.name for each in spec.combines)]
        self._taken = {folded(name.text) for name in names}
        self._sets: dict[str, list[str]] = {}
        self._names: dict[Selection, str] = {}
        stems = {each.items: f"{each.name.text}_items" for each in reversed(spec.dimensions)}
        for selection, times in uses.items():
            if times > 1 and len(", ".join(map(_part, selection))) >= _LONG_LIST:
                self._names[selection] = self._define(self._items(selection), stems.get(selection))

    def statement(self, keyword: str, value: Any) -> str:
        body, spelled = self._body(keyword, value)
        options = [
            self._option(keyword, field.name, getattr(value, field.name))
            for field in (() if isinstance(value, str | tuple) else fields(value))
            if field.compare
            and field.name not in spelled
            and getattr(value, field.name) != field.default
        ]
        head = f"{keyword} {body}".rstrip()
        return f"{head}{_BREAK}! {_listed(options)};" if options else f"{head};"

    def itemsets(self) -> Iterator[str]:
        return (f"itemset {name} = {_listed(parts)};" for name, parts in self._sets.items())

    def _body(self, keyword: str, value: Any) -> tuple[str, tuple[str, ...]]:
        """What stands before the `!`, and the fields that it spells. The others are options."""
        match value:
            case str():
                return quoted(value), ()
            case tuple():
                parts = self._items(value) if keyword == "items" else map(reference, value)
                return _listed(parts), ()
            case values.Id() | values.Weight() | values.Responses() | values.Facet():
                return word(value.column.text) if value.column else "", ("column",)
            case values.File():
                return quoted(_relative(value.path, self._folder)), ("path", "rows")
            case values.Codes() | values.Missing() | values.Unreached():
                return _listed(code_ranges([code.text for code in value.codes])), ("codes",)
            case values.Recode():
                return _groups(_words(value.old), _words(value.new)), ("old", "new")
            case values.Key():
                return _groups(_words(value.answers)), ("answers",)
            case values.Select():
                listed = _listed(code_ranges([code.text for code in value.values]))
                condition = f"{identifier(value.column.text)} {value.comparison} {listed}"
                return condition, ("column", "comparison", "values")
            case values.Combine():
                subtasks = _listed(self._items(value.subtasks))
                return f"{word(value.name.text)} = {subtasks}", ("name", "subtasks")
            case values.Drop():
                return _listed(self._items(value.selection)), ("selection",)
            case values.Collapse():
                return _groups(*map(_words, value.groups)), ("groups",)
            case values.Score():
                lists = _words(value.codes), [*map(number, value.scores)]
                return _groups(*lists), ("codes", "scores")
            case values.Family():
                return value.name, ("name",)
            case values.Constraint() | values.Structure():
                return value.kind, ("kind",)
            case values.Classes():
                ends = dict.fromkeys((value.least, value.most))
                return " to ".join(map(str, ends)), ("least", "most")
            case values.Prerequisite():
                return _listed(map(_part, value.selection)), ("selection",)
            case values.Standard() | values.Subject():
                members = _listed(map(_part, value.members))
                return f"{word(value.name.text)} = {members}", ("name", "members")
            case values.Dimension() | values.Attribute():
                return word(value.name.text), ("name",)
            case values.Property():
                entries = _words(value.values)
                listed = entries[0] if len(entries) == 1 else _groups(entries)
                return f"{word(value.name.text)} = {listed}", ("name", "values")
            case values.Model():
                return _sum((term.sign, _term(term)) for term in value.terms), ("terms",)
            case values.Population():
                return "*".join(_words(value.columns)), ("columns",)
            case values.Regression():
                return _listed(map(_term, value.terms)), ("terms",)
            case values.Fix():
                total = _sum((weight, reference(each)) for weight, each in value.terms)
                return f"{total} = {number(value.value)}", ("terms", "value")
            case values.Equal():
                return _listed(map(reference, value.parameters)), ("parameters",)
            case values.Start():
                start = f"{reference(value.parameter)} = {number(value.value)}"
                return start, ("parameter", "value")
            case values.Prior():
                law = value.distribution + _groups([*map(number, value.arguments)])
                spelled = "parameter", "distribution", "arguments"
                return f"{reference(value.parameter)} ~ {law}", spelled
            case values.Free():
                return "slope" * value.slopes_only, ("slopes_only",)
            case values.Settings() | values.Require() | values.Misfit() | values.Scale():
                return "", ()
            case values.Mastery() | values.Sample():
                return "", ()
        raise TypeError(f"`{keyword}` has no printed form")

    def _option(self, keyword: str, name: str, value: Any) -> str:
        match value:
            case True:
                return name
            case (only,) if name == "per" or (keyword == "sample" and not isinstance(only, Run)):
                return f"{name}={_entry(only)}"
            case tuple() if name in ("levels", "reference"):
                return f"{name}({_listed(cell(each.text) for each in value)})"
            case tuple():
                entries = self._items(value) if name == "items" else map(_entry, value)
                return f"{name}({_listed(entries)})"
            case Word() if name == "reference" or (name == "by" and keyword == "free"):
                return f"{name}={cell(value.text)}"
            case str():
                return f"{name}={quoted(value) if name == 'reason' else word(value)}"
        return f"{name}={_entry(value)}"

    def _items(self, selection: Selection) -> list[str]:
        if selection in self._names:
            return [self._names[selection]]
        # Overlapping sets repeat an item, and only a set can say it again.
        parts: dict[str, None] = {}
        for part in map(_part, selection):
            parts[self._define([part]) if part in parts else part] = None
        return list(parts)

    def _define(self, parts: list[str], stem: str | None = None) -> str:
        wanted = [stem] if stem and stem.isidentifier() and word(stem) == stem else []
        names = chain(wanted, (f"set{k}" for k in count(1)))
        name = next(name for name in names if folded(name) not in self._taken)
        self._taken.add(folded(name))
        self._sets[name] = parts
        return name


def _words(words: Iterable[Word]) -> list[str]:
    return [word(each.text) for each in words]


def _part(part: Word | Run) -> str:
    return " to ".join(_words(values.words_of([part])))


def _entry(value: Word | Run | float) -> str:
    return _part(value) if isinstance(value, Word | Run) else number(value)


def _term(term: Term | Run) -> str:
    if isinstance(term, Run):
        return _part(term)
    names = ((each.treat_as, word(each.name.text)) for each in term.variables)
    return "*".join(f"{function}({name})" if function else name for function, name in names)


def _listed(entries: Iterable[str]) -> str:
    return f",{_BREAK}".join(entries)


def _groups(*groups: Sequence[str]) -> str:
    return _BREAK.join(f"({_listed(group)})" for group in groups if group)


def _sum(terms: Iterable[tuple[float, str]]) -> str:
    signed = (
        f"{'-' if weight < 0 else '+'} " + f"{number(abs(weight))}*" * (abs(weight) != 1) + name
        for weight, name in terms
    )
    return _BREAK.join(signed).removeprefix("+ ")


def _relative(path: Path, folder: Path) -> str:
    if path.is_relative_to(folder):
        return path.relative_to(folder).as_posix()
    return Path(path if path.is_absolute() else os.path.relpath(path, folder)).as_posix()


def _wrapped(statement: str) -> list[str]:
    """The statement in lines. Options get their own line where that keeps them together."""
    body, bang, options = statement.partition(f"{_BREAK}!")
    pieces = statement.split(_BREAK)
    if bang and len(f"{_INDENT}!{options}") <= WIDTH:
        pieces = [*body.split(_BREAK), "!" + options.replace(_BREAK, " ")]
    lines = pieces[:1]
    for piece in pieces[1:]:
        if len(lines[-1]) + len(piece) < WIDTH:
            lines[-1] += f" {piece}"
        else:
            lines.append(_INDENT + piece)
    return lines


def _commented(lines: list[str], comments: Sequence[Comment]) -> list[str]:
    texts = [_comment_lines(comment.text) for comment in comments]
    if comments and comments[-1].beside and len(texts[-1]) == 1:
        last = f"{lines[-1]}  {texts[-1][0]}"
        if len(last) <= WIDTH:
            return [*chain(*texts[:-1]), *lines[:-1], last]
    return [*chain(*texts), *lines]


def _comment_lines(text: str) -> list[str]:
    """The text as `#` lines. An indented line is a command to copy, and stays whole."""
    lines = (printable(line.expandtabs().rstrip()) for line in text.splitlines())
    wrapped = (
        [line]
        if line.startswith(" ") or not line
        else textwrap.wrap(line, WIDTH - 2, break_long_words=False, break_on_hyphens=False)
        for line in lines
    )
    return [f"# {line}".rstrip() for line in chain(*wrapped)]

"""Which items `combine` and `drop` leave, and what the spec's lists of items then mean.

A *source* is an item as the file has it: an item of the model, a subtask, or a dropped one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from irtlang import text
from irtlang.coding import names
from irtlang.coding.parameter_files import item_of
from irtlang.grammar.diagnostics import refusal
from irtlang.spec.values import (
    Attribute,
    Dimension,
    Equal,
    Fix,
    Prior,
    Property,
    Recode,
    Reference,
    Run,
    Scoped,
    Selection,
    Spec,
    Start,
    Word,
)

# The fields of `Spec` whose statements run before `combine` and `drop`, and those that run after.
_ON_SOURCES = ("missing", "codes", "recodes", "keys", "unreached")
_ON_ITEMS = (
    *("collapses", "scores", "families", "dimensions", "properties", "attributes"),
    *("fixes", "equals", "frees", "anchors", "priors", "starts"),
)


@dataclass(frozen=True)
class Composites:
    """The items that `combine` and `drop` leave. `parts` has each one's sources, `dropped` too."""

    sources: tuple[str, ...]
    parts: dict[str, tuple[str, ...]]
    dropped: tuple[str, ...] = ()

    @cached_property
    def items(self) -> list[str]:
        return [item for item in self.parts if item not in self.dropped]

    @cached_property
    def combined(self) -> dict[str, tuple[str, ...]]:
        """Each combined item's subtasks, without the dropped ones."""
        return {
            item: tuple(part for part in self.parts[item] if part not in self.dropped)
            for item in self.items
            if self.parts[item] != (item,)
        }

    @cached_property
    def _owner(self) -> dict[str, str]:
        return {name: item for item, parts in self.parts.items() for name in (item, *parts)}

    def _name(self, word: Word) -> str:
        return word.text if word.text in self._owner else names.named(word, [*self._owner], "item")

    def _run(self, run: Run, ends: tuple[str, str], among: Sequence[str]) -> list[str]:
        first, last = (Word(end, span=run.span) for end in ends)
        return names.selected((replace(run, first=first, last=last),), among, "item")

    def items_in(self, selection: Selection) -> list[str]:
        """The items that a list selects. A subtask stands for its item."""

        def part(entry: Word | Run) -> list[str]:
            if isinstance(entry, Word):
                return [self._owner[self._name(entry)]]
            first, last = (self._owner[self._name(end)] for end in (entry.first, entry.last))
            return self._run(entry, (first, last), list(self.parts))

        return list(dict.fromkeys(item for items in names.each(part, selection) for item in items))

    def sources_in(self, selection: Selection) -> list[str]:
        """The sources that a list selects. A combined item stands for its subtasks."""

        def part(entry: Word | Run) -> Sequence[str]:
            first, last = (
                self.parts.get(name, (name,)) for name in map(self._name, ends_of(entry))
            )
            if isinstance(entry, Word):
                return first
            ends = min(first, key=self.sources.index), max(last, key=self.sources.index)
            return self._run(entry, ends, self.sources)

        return [source for sources in names.each(part, selection) for source in sources]


def with_subtasks(spec: Spec, selection: Selection, columns: Sequence[str] = ()) -> Selection:
    """The list with subtasks in place of a combined item. At a run's end, a column comes first."""
    subtasks = {text.folded(each.name.text): each.subtasks for each in spec.combines}

    def spelled(part: Word | Run) -> Selection:
        if isinstance(part, Word):
            return subtasks.get(text.folded(part.text), (part,))
        first, last = ((w,) if text.matches(w.text, columns) else spelled(w) for w in ends_of(part))
        return (replace(part, first=ends_of(first[0])[0], last=ends_of(last[-1])[1]),)

    return tuple(source for part in selection for source in spelled(part))


def ends_of(part: Word | Run) -> tuple[Word, Word]:
    """The first and last name of a run; a single name is both."""
    return (part, part) if isinstance(part, Word) else (part.first, part.last)


def find_composites(spec: Spec, sources: Sequence[str]) -> Composites:
    """Applies `combine` and `drop` to the items as the file has them."""
    owner: dict[str, str] = {}
    subtasks: dict[str, tuple[str, ...]] = {}
    chosen = names.each(lambda each: names.selected(each.subtasks, sources, "item"), spec.combines)
    for statement, parts in zip(spec.combines, chosen):
        name = statement.name
        if text.matches(name.text, sources):
            hint = "give the combined item a new name, or take that one out of `items`"
            raise refusal("duplicate", f"there is already an item `{name.text}`", name.span, hint)
        for subtask in parts:
            if subtask in owner:
                message = f"`{subtask}` is already a subtask of `{owner[subtask]}`"
                raise refusal(
                    "duplicate", message, statement.span, "a response can count only once"
                )
            owner[subtask] = name.text
        subtasks[name.text] = tuple(parts)
    places = (owner.get(s, s) for s in sources if s not in owner or subtasks[owner[s]][0] == s)
    composites = Composites(tuple(sources), {item: subtasks.get(item, (item,)) for item in places})

    dropped = {source for drop in spec.drops for source in composites.sources_in(drop.selection)}
    if dropped.issuperset(sources) and spec.drops:
        raise refusal("no-responses", "this drops every item", spec.drops[-1].span, "keep some")
    emptied = [item for item, parts in subtasks.items() if dropped.issuperset(parts)]
    return replace(composites, dropped=(*(s for s in sources if s in dropped), *emptied))


def with_items_resolved(spec: Spec, composites: Composites) -> Spec:
    """The spec with each list of items spelled out, so that no later stage knows of composites."""
    if not (spec.combines or spec.drops):
        return spec
    changed: dict[str, Any] = {}
    for fields, settle in ((_ON_SOURCES, _on_sources), (_ON_ITEMS, _on_items)):
        for field in fields:
            changed[field] = tuple(
                new for old in getattr(spec, field) for new in settle(old, composites)
            )
    if spec.misfit:
        changed["misfit"] = next(_on_items(spec.misfit, composites), None)
    return replace(spec, **changed)


def _words(chosen: Sequence[str], statement: Scoped) -> Selection:
    return tuple(Word(name, span=statement.span) for name in chosen)


def _on_sources(statement: Scoped, composites: Composites) -> Iterator[Scoped]:
    """The statement with sources in its list of items."""
    if statement.items is None:
        yield statement
        return
    if isinstance(statement, Recode):
        _refuse_recoding_sums(statement, statement.items, composites)
    yield replace(statement, items=_words(composites.sources_in(statement.items), statement))


def _refuse_recoding_sums(recode: Recode, selection: Selection, composites: Composites) -> None:
    """Refuses a `recode` of a combined item's own codes, which would change its subtasks."""
    for word in (word for part in selection for word in ends_of(part)):
        for item in text.matches(word.text, list(composites.combined)):
            sums = {str(k) for k in range(len(composites.parts[item]) + 1)}
            if sums.issuperset(text.code(old.text) for old in recode.old):
                raise refusal(
                    "contradiction",
                    f"`recode` runs before `combine`, so it would change the subtasks of `{item}`",
                    recode.span,
                    "use `collapse` or `score` for the number right, or else name the subtasks",
                )


def _on_items(statement: Scoped, composites: Composites) -> Iterator[Scoped]:
    """The statement with the remaining items in its list; nothing if all were dropped."""

    def is_kept(reference: Reference) -> bool:
        return not text.matches(item_of(reference) or "", composites.dropped)

    chosen = (
        list(composites.parts) if statement.items is None else composites.items_in(statement.items)
    )
    remaining = [item for item in chosen if item not in composites.dropped]
    match statement:
        case Dimension() | Attribute() if not remaining:
            noun = type(statement).__name__.lower()
            message = f"every item of the {noun} `{statement.name.text}` is dropped"
            raise refusal("no-responses", message, statement.span, f"take the {noun} out")
        case Property() if len(statement.values) > 1:
            values = names.by_position(replace(statement, items=None), statement.values, chosen)
            remaining_values = tuple(
                value for item, value in zip(chosen, values) if item in remaining
            )
            statement = replace(statement, values=remaining_values)
        case Equal():
            parameters = tuple(filter(is_kept, statement.parameters))
            statement, remaining = (
                replace(statement, parameters=parameters),
                remaining * bool(parameters),
            )
        case Fix(terms=((_, reference),)) | Start(parameter=reference) | Prior(parameter=reference):
            remaining *= is_kept(reference)
    if remaining:
        yield replace(statement, items=statement.items and _words(remaining, statement))

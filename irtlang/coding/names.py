"""From names in a spec to columns, items and levels, and to the statement that holds for each."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TypeVar

from irtlang import text
from irtlang.grammar.diagnostics import (
    Diagnostic,
    Refusal,
    Span,
    listed,
    refusal,
    refuse_any,
    suggestion,
)
from irtlang.spec.keywords import RULES
from irtlang.spec.values import Run, Scoped, Selection, Word

Statement = TypeVar("Statement", bound=Scoped)
Thing = TypeVar("Thing")
Result = TypeVar("Result")
_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})")


def each(function: Callable[[Thing], Result], things: Iterable[Thing]) -> list[Result]:
    """Like `map`, but goes on after a refusal, so that one run reports every mistake."""
    results, mistakes = [], list[Diagnostic]()
    for thing in things:
        try:
            results.append(function(thing))
        except Refusal as refused:
            mistakes += refused.diagnostics
    refuse_any(mistakes[:20])
    return results


def named(word: Word, names: Sequence[str], noun: str) -> str:
    """The one of `names` that a word of the spec means. `noun` is for the refusal."""
    if text.folded(word.text) in RULES and not text.matches(word.text, names):
        nearest = suggestion(word.text, names, f"{noun}s")
        hint = f"if it starts a statement, put `;` before it; {nearest}"
        raise refusal("unknown-name", f"there is no {noun} `{word.text}`", word.span, hint)
    return text.find(word.text, names, noun, word.span)


def selected(selection: Selection, names: Sequence[str], noun: str) -> list[str]:
    """The names that a list selects, in the order written. One that two parts hold comes twice."""
    position = {name: i for i, name in enumerate(names)}

    def one(word: Word) -> str:
        return word.text if word.text in position else named(word, names, noun)

    def part(entry: Word | Run) -> Sequence[str]:
        if isinstance(entry, Word):
            return [one(entry)]
        first, last = (position[name] for name in each(one, (entry.first, entry.last)))
        if first > last:
            raise refusal(
                "ambiguous",
                f"`{names[first]}` comes after `{names[last]}` in the data",
                entry.span,
                f"a run follows the file's order: write `{names[last]} to {names[first]}`",
            )
        if doubt := _against_numbering(names[first : last + 1], position):
            raise refusal(
                "ambiguous",
                f"a run follows the file's order, which is that of text, so this one {doubt}",
                entry.span,
                f"name each {noun}, or put the columns in the order of their numbers",
            )
        return names[first : last + 1]

    return [name for run in each(part, selection) for name in run]


def _against_numbering(run: Sequence[str], all_names: Collection[str]) -> str | None:
    """How a run differs from what its numbers suggest, or None.

    Sorted as text, `q1 to q10` is two columns. Any other order of `all_names` is deliberate.
    """
    first, last = (_NUMBERED.fullmatch(name) for name in (run[0], run[-1]))
    if not (first and last and first[1] == last[1]):
        return None
    stem, low, high = first[1], int(first[2]), int(last[2])
    meant = [f"{stem}{k:0{len(first[2])}}" for k in range(low, min(high, low + len(all_names)) + 1)]
    if meant == list(run) or not meant or not all(name in all_names for name in meant):
        return None
    series = [name for name in all_names if (m := _NUMBERED.fullmatch(name)) and m[1] == stem]
    if series != sorted(series):
        return None
    inside = set(series).intersection(run)
    if left_out := [name for name in meant if name not in inside]:
        return f"leaves out {listed(left_out)}"
    extra = text.in_natural_order(inside.difference(meant))
    return f"also holds {listed(extra)}" if extra and len(inside) < len(series) else None


def scope(statement: Scoped, items: Sequence[str]) -> list[str]:
    """The items that a statement applies to."""
    return list(items) if statement.items is None else selected(statement.items, items, "item")


def level(label: str, levels: Sequence[str], noun: str, span: Span | None) -> str:
    """The level that a spec means. It may write `1` for a file's `1.0` or `01`."""
    same = [x for x in levels if text.cell_code(x) == text.cell_code(label)]
    return same[0] if len(same) == 1 else text.find(label, levels, noun, span)


def by_position(statement: Scoped, values: Sequence[Word], items: Sequence[str]) -> Iterator[Word]:
    """One value for each item of the statement, or one for them all."""
    chosen = scope(statement, items)
    if len(values) not in (1, len(chosen)):
        raise refusal(
            "wrong-length",
            f"this gives {len(values)} values for {len(chosen)} items",
            statement.span,
            "give one for each item, or a single one for all; `! items(...)` chooses the items",
        )
    return (values[i % len(values)] for i in range(len(chosen)))


def governing(
    statements: Sequence[Statement],
    items: Sequence[str],
    meanings: Callable[[Statement], Iterable[Result]],
) -> dict[str, tuple[Result, Statement]]:
    """Each item's meaning and statement. One with `items` overrides one without.

    `meanings` gives a statement's meaning for each of its items in turn.
    """
    by_item: dict[str, tuple[Result, Statement]] = {}

    def apply(statement: Statement) -> None:
        for item, meaning in zip(scope(statement, items), meanings(statement)):
            if item in by_item:
                earlier, other = by_item[item]
                if earlier != meaning and (other.items is None) == (statement.items is None):
                    raise contradiction(f"item `{item}`", other.span, statement.span)
            by_item[item] = meaning, statement

    each(apply, sorted(statements, key=lambda statement: statement.items is not None))
    return by_item


def contradiction(about: str, first: Span | None, second: Span | None) -> Refusal:
    """The refusal of two statements that disagree."""
    message = f"these statements contradict each other about {about}"
    return Refusal(
        Diagnostic(
            "contradiction", message, first, "keep one, or let them name different things", second
        )
    )


def run_ends(chosen: Iterable[str], all_names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """The chosen names in order, each alone or as the two ends of a run that `selected` accepts."""
    known = dict.fromkeys(all_names)
    for is_chosen, stretch in itertools.groupby(all_names, set(chosen).__contains__):
        run = list(stretch) * is_chosen
        is_run = len(run) > 2 and not _against_numbering(run, known)
        yield from [(run[0], run[-1])] if is_run else zip(run)


def runs(chosen: Iterable[str], items: Sequence[str]) -> str:
    """Items as a spec would list them: `q1 to q5, q9`."""
    parts = [" to ".join(ends) for ends in itertools.islice(run_ends(chosen, items), 13)]
    return ", ".join(parts[:12]) + (", ..." if len(parts) > 12 else "")

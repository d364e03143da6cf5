"""Reads names, codes and numbers out of the syntax tree."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Protocol, TypeVar

from irtlang.grammar.diagnostics import Diagnostic, Span, refusal, refuse_any, suggestion
from irtlang.grammar.syntax import Cell, Entry, Group, Listing, Range, Token
from irtlang.spec.values import Run, Selection, Word
from irtlang.text import code, folded

MAX_ERRORS = 20
MAX_RANGE = 1_000
MAX_EXPANSION = 1_000_000

_INTEGER = re.compile(r"[-+]?[0-9]{1,15}")


class Placed(Protocol):
    @property
    def span(self) -> Span: ...


_Thing = TypeVar("_Thing", bound=Placed)
_Text = TypeVar("_Text", bound=str)


@dataclass(slots=True)
class Allowance:
    """Bounds what ranges and item sets expand to, over the whole spec."""

    left: int = MAX_EXPANSION

    def spend(self, count: int, span: Span) -> None:
        if count > self.left:
            raise refusal(
                "too-large",
                f"the ranges and item sets of this spec expand to over {MAX_EXPANSION:,} entries",
                span,
                "use fewer or shorter ones",
            )
        self.left -= count


@dataclass(frozen=True, slots=True)
class Context:
    """What a statement is read against. Item sets are filed under their folded names."""

    folder: Path
    itemsets: Mapping[str, Selection] = field(default_factory=dict)
    allowance: Allowance = field(default_factory=Allowance)


def repeats(
    things: Iterable[_Thing], key: Callable[[_Thing], Hashable]
) -> Iterator[tuple[_Thing, _Thing]]:
    """Each thing whose key was seen before, with the first that had it."""
    seen: dict[Hashable, _Thing] = {}
    for thing in things:
        if (identity := key(thing)) in seen:
            yield thing, seen[identity]
        else:
            seen[identity] = thing


def named_once(words: Iterable[Word], message: str) -> None:
    """Refuses the first name that repeats another, in any letter case. It fills `{}`."""
    for again, _ in repeats(words, lambda word: folded(word.text)):
        raise refusal("duplicate", message.format(again.text), again.span, "name it once")


def flat(listing: Listing) -> tuple[Entry, ...]:
    """The entries of a single list, with or without its parentheses."""
    groups = [part for part in listing if isinstance(part, Group)]
    if len(groups) > 1:
        raise refusal(
            "syntax", "this statement takes a single list", groups[1].span, "join the lists"
        )
    return groups[0].entries if groups else tuple(e for e in listing if not isinstance(e, Group))


def single(entry: Entry) -> Token:
    """The one token of an entry. Refuses a range, and values joined by `*`."""
    if isinstance(entry, Range):
        raise refusal("syntax", "a range cannot stand here", entry.span, "write the values out")
    if len(entry.values) > 1:
        hint = f'separate values with commas, or write "{entry.text}" if it is one name'
        raise refusal("syntax", "`*` cannot join values here", entry.span, hint)
    return entry.values[0]


def name(token: Token) -> Word:
    if not token.text.strip():
        raise refusal(
            "syntax", "a name cannot be empty", token.span, "write the name between the quotes"
        )
    return Word(token.text, span=token.span)


def label(entry: Entry) -> Word:
    """A level of a column, or a cell of several: `AUS*2015`."""
    return Word(entry.text if isinstance(entry, Cell) else single(entry).text, span=entry.span)


def run(entry: Range) -> Run:
    return Run(name(entry.first), name(entry.last), span=entry.span)


def selection(entries: Sequence[Entry]) -> Selection:
    """Names and runs, each once."""
    parts = tuple(run(e) if isinstance(e, Range) else name(single(e)) for e in entries)
    _refuse_repeats(parts, lambda part: part, "`{}` is listed twice")
    return parts


def names(entries: Sequence[Entry]) -> tuple[Word, ...]:
    words = tuple(name(single(entry)) for entry in entries)
    _refuse_repeats(words, lambda word: word, "`{}` is listed twice")
    return words


def item_selection(entries: Sequence[Entry], context: Context) -> Selection:
    """Like `selection`, with item sets expanded."""
    return expanded(selection(entries), context)


def expanded(parts: Selection, context: Context) -> Selection:
    """The selection with each item set replaced by its members."""
    members: list[Word | Run] = []
    for part in parts:
        for end in (part.first, part.last) if isinstance(part, Run) else ():
            if folded(end.text) in context.itemsets:
                message = f"`{end.text}` is an item set, so it cannot start or end a run"
                raise refusal("syntax", message, end.span, "`to` stands between two items")
        if isinstance(part, Word) and folded(part.text) in context.itemsets:
            inside = context.itemsets[folded(part.text)]
            context.allowance.spend(len(inside), part.span)
            members.extend(inside)
        else:
            members.append(part)
    return tuple(members)


def codes(entries: Sequence[Entry], context: Context) -> tuple[Word, ...]:
    """The codes, with their ranges written out."""
    return tuple(word for entry in entries for word in _codes(entry, context))


def distinct_codes(words: tuple[Word, ...]) -> tuple[Word, ...]:
    _refuse_repeats(words, lambda word: code(word.text), "the code `{}` is listed twice")
    return words


def _codes(entry: Entry, context: Context) -> list[Word]:
    if isinstance(entry, Cell):
        return [Word(single(entry).text, span=entry.span)]
    if not all(_INTEGER.fullmatch(end.text) for end in (entry.first, entry.last)):
        message = "a range of codes runs between two whole numbers"
        raise refusal("syntax", message, entry.span, "list other codes one by one")
    first, last = int(entry.first.text), int(entry.last.text)
    count, step = abs(last - first) + 1, 1 if first <= last else -1
    if count > MAX_RANGE:
        message = f"this range holds {count:,} codes, and the limit is {MAX_RANGE:,}"
        raise refusal("too-large", message, entry.span, "list only the codes that occur")
    context.allowance.spend(count, entry.span)
    return [Word(str(value), span=entry.span) for value in range(first, last + step, step)]


def _refuse_repeats(
    parts: Sequence[_Thing], key: Callable[[_Thing], Hashable], message: str
) -> None:
    refuse_any(
        Diagnostic(
            "duplicate",
            message.format(again.text if isinstance(again, Word) else again.span.text),
            again.span,
            "list it once",
        )
        for again, _ in islice(repeats(parts, key), MAX_ERRORS)
    )


def real(value: Token | Word, what: str) -> float:
    """A finite number. `what` names it in a refusal."""
    try:
        result = float(value.text) if "_" not in value.text else math.nan
    except ValueError:
        result = math.nan
    if not math.isfinite(result):
        message = f"{what} must be a finite number, not `{value.span.text}`"
        raise refusal("invalid-value", message, value.span, "write a number such as 2, -1.5 or .25")
    return result


def whole(value: Token, what: str, least: int, most: int | None = None) -> int:
    """A whole number within bounds. `what` names it in a refusal."""
    if _INTEGER.fullmatch(value.text):
        result = int(value.text)
        if least <= result and (most is None or result <= most):
            return result
    bounds = f"from {least} to {most:,}" if most else f"of {least} or more"
    raise refusal(
        "invalid-value",
        f"{what} cannot be `{value.text}`",
        value.span,
        f"give a whole number {bounds}",
    )


def choice(value: Token, valid: Sequence[_Text], message: str, plural: str) -> _Text:
    """One of the `valid` words, in any letter case. `plural` names them in the hint."""
    for candidate in valid:
        if folded(value.text) == candidate:
            return candidate
    raise refusal("invalid-value", message, value.span, suggestion(value.text, valid, plural))

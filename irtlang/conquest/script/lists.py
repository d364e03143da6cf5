"""Values of statements: numbers, names, codes, and lists of them with ranges."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from irtlang.conquest.script.context import Command
from irtlang.conquest.script.values import Implicit, Levels, Where
from irtlang.grammar.commands import Node
from irtlang.grammar.diagnostics import refusal
from irtlang.grammar.syntax import Token, spanning
from irtlang.spec.values import Run, Word
from irtlang.text import folded, number

MAX_RANGE = 100_000
_ENTRY = 20  # what one entry of a range counts towards the expansion

Entries = Sequence[Token | Node]


def word(token: Token) -> Word:
    return Word(token.text, span=token.span)


def whole(value: Token | Word, what: str, least: int = 1, most: int = 10**9) -> int:
    """A whole number within bounds. Programs that write scripts may spell one as `1e+05`."""
    parsed = number(value.text)
    if parsed is None or not least <= parsed <= most or parsed % 1:
        hint = f"write a whole number from {least:,} to {most:,}"
        raise refusal("invalid-value", f"{what} cannot be `{value.text}`", value.span, hint)
    return int(parsed)


def plain(entries: Entries, command: Command) -> list[Token]:
    """The entries as tokens. Refuses one that has brackets or a value."""
    for entry in entries:
        if isinstance(entry, Node):
            raise command.wrong("a name or a value must stand here alone", entry.span)
    return [entry for entry in entries if isinstance(entry, Token)]


def bounds(token: Token, what: str, least: int = 0, most: int = 10**9) -> tuple[int, int]:
    """The ends of `3-7`, or of `3`."""
    ends = [Word(end, span=token.span) for end in re.findall("[0-9]+", token.text)]
    first, last = (whole(end, what, least, most) for end in (ends[0], ends[-1]))
    if first > last:
        raise refusal(
            "invalid-value", "this range runs backwards", token.span, f"write `{last}-{first}`"
        )
    return first, last


def allow(count: int, token: Token, command: Command) -> None:
    """Count the values of a range against the limits, before they are made."""
    if count > MAX_RANGE:
        message = f"this range holds {count:,} values, and the limit is {MAX_RANGE:,}"
        raise refusal("too-large", message, token.span, "check its ends")
    command.context.spend(_ENTRY * count, token.span)


def expanded(entries: Entries, command: Command) -> tuple[Word, ...]:
    """The entries with their ranges written out. `01-03` keeps its zeros."""
    words = []
    for token in plain(entries, command):
        if token.kind != "RANGE":
            words.append(word(token))
            continue
        first, last = bounds(token, "the end of a range")
        allow(last - first + 1, token, command)
        width = len(re.split("[^0-9]", token.text)[0][:20])
        words += [Word(f"{n:0{width}}", span=token.span) for n in range(first, last + 1)]
    return tuple(words)


def codes(entries: Entries, command: Command) -> tuple[Word, ...]:
    """Like `expanded`, with the words `blank` and `dot` as the codes that they name."""
    named = {"blank": " ", "dot": "."}
    spelled = [
        Token("STRING", named[token.word], token.span) if token.word in named else token
        for token in plain(entries, command)
    ]
    return expanded(spelled, command)


def distinct(words: Iterable[Word]) -> tuple[Word, ...]:
    return tuple(dict.fromkeys(words))


def runs(entries: Entries, command: Command) -> tuple[Word | Run, ...]:
    """Names, and runs `a to b`."""
    parts: list[Word | Run] = []
    tokens = iter(plain(entries, command))
    for token in tokens:
        if token.word != "to":
            parts.append(word(token))
            continue
        first, last = parts.pop() if parts else None, next(tokens, None)
        if not isinstance(first, Word) or last is None:
            raise refusal(
                "syntax", "`to` needs a name on each side", token.span, "write `first to last`"
            )
        parts.append(Run(first, word(last), span=spanning(first.span, last.span)))
    return tuple(parts)


def calls(entries: Entries, command: Command) -> list[Node]:
    """The entries as `name(values)`. Refuses any other."""
    for entry in entries:
        if not isinstance(entry, Node) or not entry.children:
            raise command.wrong("a variable with a list in brackets must stand here", entry.span)
    return [entry for entry in entries if isinstance(entry, Node)]


def where(command: Command) -> Where:
    """The selection after `!`."""
    return tuple(
        Levels(word(call.name), expanded(call.children, command), span=call.span)
        for call in calls(command.parse("!", "listing"), command)
    )


def implicit(entries: Entries, command: Command) -> tuple[Implicit, ...]:
    """Reads implicit variables, as in `item(10) rater(2)`."""
    by_name: dict[str, Implicit] = {}
    for call in calls(entries, command):
        name = folded(call.name.text)
        if len(call.children) > 1:
            raise command.wrong("an implicit variable takes its number of levels", call.span)
        if name in by_name or name == "step":
            raise refusal(
                "duplicate", f"the name `{name}` is taken", call.name.span, "choose another"
            )
        levels = whole(call.children[0], "the number of levels", most=MAX_RANGE)
        by_name[name] = Implicit(word(call.name), levels, span=call.span)
    return tuple(by_name.values())

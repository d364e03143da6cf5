"""Statements and comments as lines of a spec."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Collection, Iterable, Sequence

from irtlang.coding.names import run_ends
from irtlang.grammar.diagnostics import listed, printable
from irtlang.spec.spelling import code_ranges, identifier

_WIDTH = 96
_UNBROKEN = re.compile(r""""[^"]*"|'[^']*'| to """)
_NO_BREAK = "\0"  # a blank at which no line may break
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def comment(words: str) -> str:
    return _wrapped(printable(words), "# ", "# ")


def statement(words: str) -> str:
    return _wrapped_statement(words, "", "    ")


def offer(words: str, why: str = "") -> str:
    """A statement that holds once its `#` is taken away."""
    line = _wrapped_statement(words, "# ", "#     ")
    return f"{line:<42}  # {printable(why)}" if why else line


def runs(chosen: Collection[str], order: Sequence[str]) -> str:
    """`q1 to q5, q9` for a statement, where `order` holds all that a run would take in."""
    return ", ".join(" to ".join(map(identifier, ends)) for ends in run_ends(chosen, order))


def named(chosen: Collection[str], order: Sequence[str], most: int = 20) -> str:
    """Like `runs`, for a comment: without quotes, and cut short."""
    return listed((" to ".join(ends) for ends in run_ends(chosen, order)), most)


def scope(chosen: Collection[str], items: Sequence[str], *options: str) -> str:
    """The end of a statement about these items."""
    limit = [f"items({runs(chosen, items)})"] * (len(chosen) < len(items))
    every = ", ".join([*limit, *filter(None, options)])
    return f" ! {every};" if every else ";"


def codes(values: Iterable[str]) -> str:
    return ", ".join(code_ranges(list(values)))


def _wrapped_statement(words: str, first: str, later: str) -> str:
    safe = _CONTROL.sub(lambda match: printable(match[0]), words)
    protected = _UNBROKEN.sub(lambda match: match[0].replace(" ", _NO_BREAK), safe)
    return _wrapped(protected, first, later).replace(_NO_BREAK, " ")


def _wrapped(words: str, first: str, later: str) -> str:
    return textwrap.fill(
        words,
        _WIDTH,
        initial_indent=first,
        subsequent_indent=later,
        break_long_words=False,
        break_on_hyphens=False,
    )

"""Users' text: when two names or two codes are the same."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence

from irtlang.grammar.diagnostics import Span, refusal, suggestion

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,2})?", re.ASCII)


def folded(name: str) -> str:
    """A name without the differences that do not count: case, blanks, accent encoding."""
    return " ".join(unicodedata.normalize("NFC", name).split()).casefold()


def number(text: str) -> float | None:
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def code(text: str) -> str:
    """The one spelling of a response code: `1.0` is `1`, and `A` is `a`."""
    value = number(text)
    return folded(text) if value is None else f"{value + 0.0:.15g}"


def cell_code(text: str) -> str:
    """The one spelling of a level, which may cross columns: `AUS*2015.0` is `aus*2015`."""
    return "*".join(map(code, text.split("*")))


def in_level_order(labels: Iterable[str]) -> list[str]:
    """Sorted as numbers when all are numbers, and otherwise as text."""
    ordered = sorted(labels)
    if all(number(label) is not None for label in ordered):
        ordered.sort(key=lambda label: number(label) or 0.0)
    return ordered


def in_natural_order(labels: Iterable[str]) -> list[str]:
    """Like `in_level_order`, but `q2` comes before `q10`."""

    def parts(label: str) -> list[str]:
        return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", label)]

    ordered = in_level_order(labels)
    return ordered if all(number(x) is not None for x in ordered) else sorted(ordered, key=parts)


def matches(name: str, candidates: Sequence[str]) -> list[str]:
    """The candidate spelled exactly so, or else all that differ only in what `folded` drops."""
    if name in candidates:
        return [name]
    return [candidate for candidate in candidates if folded(candidate) == folded(name)]


def find(
    name: str, candidates: Sequence[str], noun: str, span: Span | None = None, where: str = ""
) -> str:
    """The one candidate that `name` means. `where` says what holds them, as in ` in the fit`."""
    matching = matches(name, candidates)
    if not matching:
        raise refusal(
            "unknown-name",
            f"there is no {noun} `{name}`{where}",
            span,
            suggestion(name, candidates, f"{noun}s"),
        )
    if len(matching) > 1:
        raise refusal(
            "ambiguous",
            f"`{name}` could be the {noun} `{matching[0]}` or `{matching[1]}`",
            span,
            "spell it exactly, with its letter case",
        )
    return matching[0]

"""Aligned columns and wrapped paragraphs. Users' text can hold no control characters here."""

from __future__ import annotations

import textwrap
import unicodedata
from collections.abc import Iterable, Sequence

from irtlang.grammar.diagnostics import printable

WIDTH = 100


def number(value: float | None, decimals: int = 3) -> str:
    """A number to so many decimals; empty for None and NaN, and never `-0`."""
    if value is None or value != value:
        return ""
    if value and abs(value) < 10.0 ** -(decimals + 1) and decimals > 3:
        return f"{value:.2e}"
    return f"{round(value, decimals) + 0.0:.{decimals}f}"


def p_value(p: float | None) -> str:
    return "" if p is None else "<0.0001" if p < 1e-4 else number(p, 4)


def percent(share: float | None) -> str:
    """A share as a percentage, without the sign."""
    return "" if share is None else number(100 * share, 1)


def table(
    header: Sequence[str], rows: Iterable[Sequence[str]], left: Iterable[int] = (0,)
) -> list[str]:
    """The lines of an aligned table, without its empty columns. Without rows there are none.

    The columns numbered in `left` are flush left, and the others flush right.
    """
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    if len(cells) == 1:
        return []
    filled = [c for c in range(len(header)) if any(row[c].strip() for row in cells[1:])]
    widths, flush_left = {c: max(_width(row[c]) for row in cells) for c in filled}, set(left)

    def aligned(cell: str, c: int) -> str:
        padding = " " * (widths[c] - _width(cell))
        return cell + padding if c in flush_left else padding + cell

    return ["  " + "  ".join(aligned(row[c], c) for c in filled).rstrip() for row in cells]


def paragraph(words: str, first: str = "  ") -> list[str]:
    """Wrapped lines. The first starts with `first`, and the others are indented as far."""
    indent = " " * len(first)
    return textwrap.wrap(
        printable(words),
        WIDTH,
        initial_indent=first,
        subsequent_indent=indent,
        break_on_hyphens=False,
    )


def bullets(sentences: Iterable[str]) -> list[str]:
    return [line for sentence in sentences for line in paragraph(sentence, "  - ")]


def section(title: str, lines: Sequence[str]) -> list[str]:
    """A blank line, the title and the `lines`; nothing if there are no lines."""
    return ["", printable(title), *lines] if lines else []


def _width(cell: str) -> int:
    """The columns that a terminal gives to this text."""
    if cell.isascii():
        return len(cell)
    return sum(
        2 if unicodedata.east_asian_width(c) in "WF" else not unicodedata.combining(c) for c in cell
    )

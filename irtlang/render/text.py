"""Aligned columns and wrapped paragraphs. Users' text can hold no control characters here."""

from __future__ import annotations

import textwrap
import unicodedata
from collections.abc import Iterable, Sequence

from irtlang.grammar.diagnostics import printable

WIDTH = 100


def number(value: float | None, decimals: int = 3) -> str:
    if value is None or value != value:
        return ""
    if value and abs(value) < 10.0 ** -(decimals + 1) and decimals > 3:
        return f"{value:.2e}"
    return f"{round(value, decimals) + 0.0:.{decimals}f}"


def p_value(p: float | None) -> str:
    return "" if p is None else "<0.0001" if p < 1e-4 else number(p, 4)


def table(
    header: Sequence[str], rows: Iterable[Sequence[str]], left: Iterable[int] = (0,)
) -> list[str]:
    """Columns in `left` are text, and the others numbers. Empty columns are left out."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    kept = [c for c in range(len(header)) if any(row[c].strip() for row in cells[1:])]
    widths, flush = {c: max(_width(row[c]) for row in cells) for c in kept}, set(left)

    def aligned(cell: str, c: int) -> str:
        padding = " " * (widths[c] - _width(cell))
        return cell + padding if c in flush else padding + cell

    return ["  " + "  ".join(aligned(row[c], c) for c in kept).rstrip() for row in cells]


def paragraph(words: str, first: str = "  ") -> list[str]:
    indent = " " * len(first)
    return textwrap.wrap(
        printable(words),
        WIDTH,
        initial_indent=first,
        subsequent_indent=indent,
        break_on_hyphens=False,
    )


def section(title: str, lines: Sequence[str]) -> list[str]:
    return ["", printable(title), *lines] if lines else []


def _width(cell: str) -> int:
    if cell.isascii():
        return len(cell)
    return sum(
        2 if unicodedata.east_asian_width(c) in "WF" else not unicodedata.combining(c) for c in cell
    )

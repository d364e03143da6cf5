"""What all output files share: the heading, numbers in columns, and a file's two forms."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from irtlang.conquest.lowering.values import Level
from irtlang.grammar.diagnostics import printable
from irtlang.graph.arrays import Floats, batches

RULE, DASHES, DOTS = "=" * 80, "-" * 80, "." * 80
ASTERISK = "An asterisk next to a parameter estimate indicates that it is constrained"
_DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


@dataclass(frozen=True, slots=True)
class Document:
    """The `lines` of the text file, and the same figures as `tables` for other file types.

    The lines may be an iterator, so that they cost nothing where only the tables are written.
    """

    lines: Iterable[str]
    tables: Mapping[str, pd.DataFrame]
    notices: tuple[str, ...] = ()


def dated(title: str) -> str:
    """The title line. Readers match the English names of days and months in any locale."""
    now = time.localtime()
    date = f"{_DAYS[now.tm_wday]} {_MONTHS[now.tm_mon - 1]} {time.strftime('%d %H:%M %Y', now)}"
    return f"{printable(title):<59.59}{date}"


def heading(title: str, section: str) -> list[str]:
    """A section's heading. Its form feed tells readers that covariances are in columns of nine."""
    return [f"\f{RULE}", dated(title), section, RULE]


def figure(value: float, width: int, decimals: int, absent: str = "") -> str:
    """A number in exactly `width` characters. One that is too long loses its decimals first."""
    if not math.isfinite(value):
        return absent.rjust(width)
    fitting = (f"{value:{width}.{places}f}" for places in range(decimals, -1, -1))
    return next((text for text in fitting if len(text) == width), "_BIG_".rjust(width))


def figures(rows: Floats, template: str) -> Iterator[str]:
    """Many rows through one `%` template, with `NA` for what is missing."""
    for batch in batches(len(rows), 50_000):
        yield from ((template % tuple(row)).replace("nan", " NA") for row in rows[batch].tolist())


def cut(label: str, width: int) -> str:
    """The label, shortened with `..` to at most `width` characters."""
    label = printable(label)
    return label if len(label) <= width else f"{label[: width - 2]}.."


def described(levels: Sequence[Level]) -> str:
    """Levels in words, as in `sex:1 (f) item:2 (divide)`."""
    return printable(" ".join(f"{x.variable.lower()}:{x.number} ({x.label})" for x in levels))


def numbered(levels: Sequence[Level], *step: int) -> str:
    """Levels by number, as in `1.2.3`, for the maps and the tables of thresholds."""
    return ".".join(str(number) for number in (*(level.number for level in levels), *step))

"""Signs that a file was cut short, where its reader would give what is left without a word."""

from __future__ import annotations

import mmap
import re
from collections.abc import Callable, Collection
from typing import IO

from irtlang.data.sources import Source, copied
from irtlang.grammar.diagnostics import Refusal, refusal

_RECORD = 80  # bytes, in a SAS transport file


def check_stata(source: Source) -> None:
    """Refuses a Stata file without its end mark, which versions from 13 on write."""
    with _mapped(source) as content:
        if source.starts_with(b"<stata_dta>") and content.rfind(b"</stata_dta>") < 0:
            raise _cut_short(source)


def check_transport(source: Source, widths: Collection[int], n_rows: int) -> None:
    """Refuses a SAS transport file that is cut short, or that holds several data sets.

    Blanks fill the last record. Version 8 states the number of rows, and version 5 has zeros.
    """
    with _mapped(source) as content:
        start = content.find(b"HEADER RECORD*******OBS") + _RECORD
        if content.find(b"HEADER RECORD*******MEMB", start) >= 0:  # it would be read as rows
            raise refusal(
                "ambiguous",
                f"{source.name} holds several data sets",
                hint="export the one that is meant alone",
            )
        stated = re.match(rb" *\d*", content[start - 32 : start - 17])
        is_short = stated and n_rows < int(b"0" + stated[0].strip())
        if is_short or len(content) % _RECORD or content[start + n_rows * sum(widths) :].strip():
            raise _cut_short(source)


def check_spss(
    source: Source, widths: Collection[int], n_rows: int, count: Callable[[IO[bytes]], int]
) -> None:
    """Refuses an SPSS file that leaves the number of cases open, and ends inside one.

    With a byte less than a case added, it gains a case only if it ended inside one. In a
    compressed file, zeros stand for nothing.
    """
    with copied(source.rewound()) as longer:
        longer.write(bytes(8 * sum(-(-width // 8) for width in widths) - 1))
        longer.seek(0)
        if count(longer) > n_rows:
            raise _cut_short(source)


def _mapped(source: Source) -> mmap.mmap:
    return mmap.mmap(source.file.fileno(), 0, access=mmap.ACCESS_READ)


def _cut_short(source: Source) -> Refusal:
    return refusal(
        "unreadable-file",
        f"{source.name} is cut short: its end is lost",
        hint="save or fetch it again",
    )

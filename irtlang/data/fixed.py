"""A `Table` from fixed-width text."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from irtlang.data.arrays import strings
from irtlang.data.column import Column, Index, encoded
from irtlang.data.table import Table
from irtlang.files import read_text
from irtlang.grammar.diagnostics import counted, refusal


@dataclass(frozen=True, slots=True)
class Place:
    """Columns `first` to `last`, both included, of a record's `line`. All count from 1."""

    line: int
    first: int
    last: int


def read_fixed(
    path: Path,
    name: str,
    places: Mapping[str, Place],
    n_lines: int,
    say: Callable[[str], None],
    text: str | None = None,
) -> Table:
    """The fields at `places`, in records of `n_lines` lines.

    A short line is padded with blanks, and cells keep theirs. `text` stands for a file that is not
    written yet, and is ASCII.
    """
    text = read_text(path) if text is None else text
    if not (content := text.rstrip()):
        raise refusal("malformed-data", f"{name} is empty", hint="it needs a line for each case")
    count = content.count("\n") + 1
    if (n_lacking := -count % n_lines) > text.count("\n", len(content)) - 1 and n_lacking:
        raise refusal(
            "malformed-data",
            f"{name} has {counted(count, 'line')}, but each case takes {n_lines}",
            hint="give every case all of its lines, empty ones too",
        )
    last_column = max(place.last for place in places.values())
    in_bytes = content.isascii() or _counts_bytes(content, path, name, last_column)
    if in_bytes and not content.isascii():
        say(f"{name} lines up byte by byte, so a letter such as `ä` is read as two columns.")
    encoding, unit = ("utf-8", np.uint8) if in_bytes else ("utf-32-le", np.uint32)
    characters: NDArray[Any] = np.frombuffer(
        (content + "\n" * (1 + n_lacking)).encode(encoding), unit
    )
    ends = np.flatnonzero(characters == ord("\n"))
    starts = np.append(0, ends[:-1] + 1)
    lengths = (ends - starts)[n_lines - 1 :: n_lines]  # of each record's last line
    needed = max((place.last for place in places.values() if place.line == n_lines), default=0)
    is_short = len(lengths) > 1 and lengths[-1] < needed <= lengths[:-1].min()
    if is_short and content == text:
        raise refusal(
            "unreadable-file",
            f"{name} seems cut short: it ends inside line {count}, and no other line is short",
            hint="save or fetch it again; if it is whole, put a line break at its end",
        )
    if "\t" in content:
        tabs = np.flatnonzero(characters == ord("\t"))
        lines = np.searchsorted(ends, tabs)
        if len(early := lines[tabs - starts[lines] < last_column - 1]):
            say(f"{name} has tabs, first on line {early[0] + 1}. Each is one blank column.")

    def column(place: Place) -> Column:
        rows = slice(place.line - 1, None, n_lines)
        cells = _field_characters(characters, starts[rows], ends[rows], place)
        packed = pa.Array.from_buffers(
            pa.binary(cells[0].nbytes), len(cells), [None, pa.py_buffer(cells)]
        )
        values, index = encoded(packed)
        return Column(strings([x.decode(encoding, "replace") for x in values.to_pylist()]), index)

    cells = {key: column(place) for key, place in places.items()}
    return Table(name, cells, np.arange(1, len(starts) + 1, n_lines))


def _field_characters(
    characters: NDArray[np.unsignedinteger], starts: Index, ends: Index, place: Place
) -> NDArray[np.unsignedinteger]:
    """One field of every line, padded with blanks: (lines, columns)."""
    last = max(place.first, min(place.last, int((ends - starts).max())))
    at = np.minimum(starts[:, None] + np.arange(place.first - 1, last), ends[:, None])
    cells: NDArray[np.unsignedinteger] = characters.take(at)
    cells[cells == ord("\n")] = ord(" ")
    return cells


def _counts_bytes(content: str, path: Path, name: str, last_column: int) -> bool:
    """Whether UTF-8 text is padded to widths in bytes, and not letters. Line lengths tell."""
    lines = content.split("\n")
    non_ascii = {
        k: line for k, line in enumerate(lines, 1) if not line[: last_column - 1].isascii()
    }
    if not non_ascii or next(iter(non_ascii.values())).encode() not in path.read_bytes():
        return False
    # The last line has lost its trailing blanks, so lengths count with and without them.
    usual = {len(line.rstrip()) for line in lines if line.isascii()}
    usual |= {len(line) for line in lines if line.isascii()}
    measures = (lambda line: len(line.encode())), len
    by_bytes, by_letters = (
        lengths <= usual if usual else len(lengths) == 1
        for lengths in ({measure(line) for line in non_ascii.values()} for measure in measures)
    )
    if by_bytes == by_letters:
        raise refusal(
            "ambiguous",
            f"line {min(non_ascii)} of {name} has a letter that takes several bytes, and the file "
            "does not show whether its columns count bytes or letters",
            hint="replace such letters by plain ones, so that every line has its fields in place",
        )
    return by_bytes

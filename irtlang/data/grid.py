"""A `Table` from the cells under a header: what text files and sheets have in common."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from irtlang.data.arrays import among, flags, from_numpy
from irtlang.data.building import concatenate
from irtlang.data.column import Column, Index, as_text
from irtlang.data.header import Header
from irtlang.data.table import Table, refuse_duplicates
from irtlang.grammar.diagnostics import Refusal, counted, refusal
from irtlang.text import folded, number

_MOST_PIECES = 128  # the memory of small pieces is used again, but never given back


class Block(NamedTuple):
    """Consecutive rows."""

    positions: Index
    columns: Sequence[Column]


def from_blocks(
    name: str, header: Header, blocks: Iterable[Block], unit: str, is_quoted: bool = False
) -> Table:
    """The table of these rows. Positions count in `unit`. R's header `is_quoted`."""
    where = f"on {unit} {header.position}"
    _check_names(header.names, f"{unit} {header.position} of {name}")
    block_positions, pieces = [], [list[Column]() for _ in range(header.width)]
    for block in blocks:
        block_positions.append(block.positions)
        for column_pieces, piece in zip(pieces, block.columns):
            column_pieces.append(piece)
            if len(column_pieces) > _MOST_PIECES:
                column_pieces[:] = [concatenate(column_pieces)]
    columns = [
        concatenate(pieces.pop(0)) for _ in range(header.width) if any(map(len, block_positions))
    ]
    if not (n_rows := _rows_in_use(columns)):
        raise refusal(
            "malformed-data",
            f"{name} has no data under its column names {where}",
            hint="check that the whole table was saved, with one row on each line",
        )
    if n_rows < len(columns[0]):
        columns = [column.take(slice(n_rows)) for column in columns]
    positions = np.concatenate(block_positions)[:n_rows]
    names = _column_names(columns, header, is_quoted)
    if names is None:
        raise ragged(name, header, positions[0], len(columns))
    table = Table(name, {n: c for n, c in zip(names, columns) if n}, positions, unit)
    for position, (column_name, column) in enumerate(zip(names, columns), 1):
        if column_name == "" and not _is_empty(column):
            row = column.first_row(flags(as_text(column.values).is_valid()))
            raise refusal(
                "malformed-data",
                f"column {position} of {name} has no name, "
                f"but holds `{column.text()[row].as_py()[:60]}` on {table.place(row)}",
                hint="name the column in the header, or remove it",
            )
    _refuse_repeated_header(table)
    return table


def ragged(name: str, header: Header, line: int, width: int) -> Refusal:
    named = f"the header on line {header.position} has {len(header.names)}"
    comparison = (
        named if header.width in (width, len(header.names)) else f"others have {header.width}"
    )
    hint = "name every column in the header, and put quotes around cells that hold the delimiter"
    if width < header.width:
        hint = "give the row a field for every column, empty ones too; remove it if it is a note"
    elif width == header.width == len(header.names) + 1:
        hint += "; from R, write it with `row.names = FALSE`"
    return refusal(
        "malformed-data",
        f"line {line} of {name} has {counted(width, 'field')}, but {comparison}",
        hint=hint,
    )


def _check_names(names: Sequence[str], where: str) -> None:
    filled = list(filter(None, names))
    if len(set(filled)) < len(filled) and all(number(cell) is not None for cell in filled[1:]):
        raise refusal(
            "malformed-data",
            f"{where} holds data where the column names should be",
            hint="add a first line that gives each column a name of its own",
        )
    refuse_duplicates(names, f"on {where}")


def _rows_in_use(columns: Sequence[Column]) -> int:
    """The number of rows, without the empty ones that spreadsheets save after the data."""
    for column in columns:
        if as_text(column.take(slice(-1, None)).values).null_count == 0:
            return len(column)
    end = 0
    for column in columns:
        filled = np.flatnonzero(column.by_row(flags(as_text(column.values).is_valid())))
        end = max(end, int(filled.max(initial=-1)) + 1)
    return end


def _column_names(
    columns: Sequence[Column], header: Header, is_quoted: bool
) -> list[str | None] | None:
    """A name for each column, with None for added row numbers; None if the header lacks some."""
    names = list(header.names)
    if not all(map(_is_empty, columns[len(names) :])):
        # R's write.table gives its row names no field in the header. Unquoted, they cannot be
        # told from ids under a header that has lost a name.
        from_r = is_quoted or not folded(names[0]).endswith("id")
        if not (from_r and len(columns) == len(names) + 1 and _is_key(columns[0])):
            return None
        names.insert(0, "")
    first, *rest = names + [""] * (len(columns) - len(names))
    if first or not _is_key(columns[0]):
        return [first, *rest]
    return [None if _counts_rows(columns[0]) or "id" in map(folded, rest) else "id", *rest]


def _is_empty(column: Column) -> bool:
    return bool(as_text(column.values).null_count == len(column.values))


def _is_key(column: Column) -> bool:
    """Whether no two rows hold the same, as with row names."""
    labels, index = column.labels()
    return bool(0 < len(labels) == np.count_nonzero(index >= 0))


def _counts_rows(column: Column) -> bool:
    """Whether it is just the row numbers that R starts at 1 and pandas at 0."""
    text = column.text().drop_null()
    counts = from_numpy(np.arange(len(text) + 1)).cast(pa.string())
    return bool(text.equals(counts[1:]) or text.equals(counts[:-1]))


def _refuse_repeated_header(table: Table) -> None:
    if all(number(header) is not None for header in table.columns):
        return  # a row may equal such a header by chance
    repeats = np.ones(table.n_rows, bool)
    for header, column in reversed(list(table.cells.items())):  # ids come first and are slow
        repeats &= column.by_row(flags(among(as_text(column.values), [header])))
        if not repeats.any():
            return
    raise refusal(
        "malformed-data",
        f"{table.place(int(repeats.argmax()))} of {table.name} repeats the column names",
        hint="remove that line; it is often left when files are joined",
    )

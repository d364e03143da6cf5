"""A `Table` from an Excel or OpenDocument workbook."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import dropwhile, islice
from typing import Any

import numpy as np
from python_calamine import (
    CalamineSheet,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from irtlang.data.building import from_cells, written
from irtlang.data.column import BLANKS
from irtlang.data.grid import Block, from_blocks
from irtlang.data.layout import Header, find_header
from irtlang.data.sources import Source, reading
from irtlang.data.table import Table
from irtlang.grammar.diagnostics import listed, refusal
from irtlang.text import find

_CELLS = 1 << 18  # held as Python objects at a time
Row = tuple[int, list[Any]]


def read_workbook(source: Source, expected: Sequence[str]) -> Table:
    hint = "check that it is whole, and has no password and no stray cells far from the table"
    with (
        reading(source.name, "a workbook", hint),
        CalamineWorkbook.from_filelike(source.rewound()) as workbook,
    ):
        found = []
        for name in _offered(workbook, source):
            sheet, merges = _loaded(workbook, name)
            rows = ((at, list(map(written, row))) for at, row in _rows(sheet, merges))
            if sheet.height and (header := find_header(rows, expected)):
                found.append((sheet, merges, header))
        sheet, merges, header = found[_chosen([(s.name, h) for s, _, h in found], source.name)]
        is_plain = source.part or len(found) == 1
        name = source.name if is_plain else f"{source.name}#{sheet.name}"
        table = from_blocks(name, header, _blocks(_rows(sheet, merges), header), "row")
    return replace(table, decimal_comma=None)  # for numbers that are stored as text


def _offered(workbook: CalamineWorkbook, source: Source) -> list[str]:
    if source.part:
        return [find(source.part, workbook.sheet_names, "sheet", where=" in the workbook")]
    return [
        sheet.name
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]


def _loaded(workbook: CalamineWorkbook, name: str) -> tuple[CalamineSheet, Sequence[Any]]:
    """With its merged ranges, which the library does not know for OpenDocument."""
    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:
        return workbook.get_sheet_by_name(name, load_merged_cells=False), []
    return sheet, sheet.merged_cell_ranges


def _chosen(sheets: Sequence[tuple[str, Header]], name: str) -> int:
    """The sheet with the expected columns, or where none has any, with the most columns.

    One with over half as many may be another booklet.
    """
    if not sheets:
        raise refusal(
            "malformed-data",
            f"{name} is empty",
            hint="it needs a row of column names, then the data",
        )
    counts = [header.known for _, header in sheets]
    if not any(counts):
        counts = [sum(map(bool, header.names)) for _, header in sheets]
    rivals = [k for k, count in enumerate(counts) if 2 * count > max(counts)]
    if len(rivals) > 1:
        names = [sheets[k][0] for k in rivals]
        raise refusal(
            "ambiguous",
            f"{name} has several sheets that could be meant: {listed(f'`{x}`' for x in names)}",
            hint=f'choose one, as in "{name}#{names[0]}", or join them in one sheet',
        )
    return rivals[0]


def _rows(sheet: CalamineSheet, merges: Sequence[Any]) -> Iterator[Row]:
    """A merged cell holds for all its rows, as a school's name does, but for one column only."""
    left = sheet.start[1] if sheet.start else 0
    starting: dict[int, list[tuple[int, int]]] = {}
    for (top, column), (bottom, _) in merges:
        if bottom > top and 0 <= column - left < sheet.width:
            starting.setdefault(top, []).append((column - left, bottom))
    held: list[tuple[int, int, Any]] = []
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
    for at, row in enumerate(rows):
        if starting:
            held = [merge for merge in held if merge[1] >= at]
            held += [(column, bottom, row[column]) for column, bottom in starting.get(at, ())]
            for column, _, value in held:
                row[column] = value
        yield at + 1, row


def _blocks(rows: Iterator[Row], header: Header) -> Iterator[Block]:
    def is_header(row: Row) -> bool:
        """It may be merged over two rows."""
        names = (written(cell).strip(BLANKS) for cell in row[1])
        return row[0] <= header.position or tuple(names) == header.names

    rows = dropwhile(is_header, rows)
    while batch := list(islice(rows, 1 + _CELLS // header.width)):
        positions, cells = zip(*batch)
        yield Block(np.array(positions), [from_cells(column) for column in zip(*cells)])

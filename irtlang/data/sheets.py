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

from irtlang.data.building import cell_text, from_cells
from irtlang.data.column import BLANKS
from irtlang.data.grid import Block, from_blocks
from irtlang.data.header import Header, find_header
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
        sheets = []
        for name in _candidate_sheets(workbook, source):
            sheet, merges = _load_sheet(workbook, name)
            rows = ((at, list(map(cell_text, row))) for at, row in _rows(sheet, merges))
            if sheet.height and (header := find_header(rows, expected)):
                sheets.append((sheet, merges, header))
        sheet, merges, header = sheets[
            _choose_sheet([(s.name, h) for s, _, h in sheets], source.name)
        ]
        is_obvious = source.part or len(sheets) == 1
        name = source.name if is_obvious else f"{source.name}#{sheet.name}"
        table = from_blocks(name, header, _blocks(_rows(sheet, merges), header), "row")
    return replace(table, decimal_comma=None)  # for numbers that are stored as text


def _candidate_sheets(workbook: CalamineWorkbook, source: Source) -> list[str]:
    if source.part:
        return [find(source.part, workbook.sheet_names, "sheet", where=" in the workbook")]
    return [
        sheet.name
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]


def _load_sheet(workbook: CalamineWorkbook, name: str) -> tuple[CalamineSheet, Sequence[Any]]:
    """A sheet with its merged ranges, which the library does not know for OpenDocument."""
    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:
        return workbook.get_sheet_by_name(name, load_merged_cells=False), []
    return sheet, sheet.merged_cell_ranges


def _choose_sheet(sheets: Sequence[tuple[str, Header]], name: str) -> int:
    """The sheet with the expected columns, or where none has any, with the most columns.

    One with over half as many may be another booklet.
    """
    if not sheets:
        raise refusal(
            "malformed-data",
            f"{name} is empty",
            hint="it needs a row of column names, then the data",
        )
    counts = [header.n_expected for _, header in sheets]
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
    """The numbered rows. A merged cell, such as a school's name, fills its first column."""
    left = sheet.start[1] if sheet.start else 0
    merges_by_top: dict[int, list[tuple[int, int]]] = {}
    for (top, column), (bottom, _) in merges:
        if bottom > top and 0 <= column - left < sheet.width:
            merges_by_top.setdefault(top, []).append((column - left, bottom))
    open_merges: list[tuple[int, int, Any]] = []
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
    for at, row in enumerate(rows):
        if merges_by_top:
            open_merges = [merge for merge in open_merges if merge[1] >= at]
            open_merges += [
                (column, bottom, row[column]) for column, bottom in merges_by_top.get(at, ())
            ]
            for column, _, value in open_merges:
                row[column] = value
        yield at + 1, row


def _blocks(rows: Iterator[Row], header: Header) -> Iterator[Block]:
    def is_header(row: Row) -> bool:
        """Whether the row is part of the header, which may be merged over two rows."""
        names = (cell_text(cell).strip(BLANKS) for cell in row[1])
        return row[0] <= header.position or tuple(names) == header.names

    rows = dropwhile(is_header, rows)
    while batch := list(islice(rows, 1 + _CELLS // header.width)):
        positions, cells = zip(*batch)
        yield Block(np.array(positions), [from_cells(column) for column in zip(*cells)])

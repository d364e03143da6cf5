"""Rows at the top or the foot of a file that are no persons: a key, maxima, question texts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from irtlang import text
from irtlang.coding.validation.summary_rows import KEY, end_rows, occurs_once, summary_kind
from irtlang.data.table import MISSING, Table

_EDGE = 8  # rows


@dataclass(frozen=True, slots=True)
class Aside:
    """A row that is no person: what it `holds`, and its `key` if it holds one."""

    row: int
    column: str
    label: str  # the cell by which `select` finds the row
    holds: str
    key: Mapping[str, str]


def asides(table: Table) -> list[Aside]:
    """The rows at either end of the table that are no persons."""
    rows = end_rows(table, _EDGE)
    edge = table.take(rows)
    cells = {name: [x or "" for x in edge.text(name).to_pylist()] for name in table.columns}
    set_aside = []
    for k, row in enumerate(rows.tolist()):
        for name, column in cells.items():
            holds = summary_kind(table, name, column[k]) or (k < 2 and _is_wording(cells, name, k))
            if holds and occurs_once(table, name, column[k]):
                is_key = holds == KEY
                key = {n: text.code(c[k]) for n, c in cells.items() if is_key and n != name}
                set_aside.append(Aside(row, name, column[k], holds, key))
                break
    return set_aside


def persons_of(table: Table, aside: Sequence[Aside]) -> Table:
    """The table without those rows, and without empty ones, which would pass for missing values."""
    empty = np.ones(table.n_rows, bool)
    for name in table.columns:
        empty &= table.cells[name].labels(MISSING)[1] < 0
        if not empty.any():
            break
    empty[[each.row for each in aside]] = True
    return table.take(np.flatnonzero(~empty)) if empty.any() and not empty.all() else table


def _is_wording(cells: Mapping[str, Sequence[str]], column: str, row: int) -> str:
    """Text where the rows below have numbers, as in the exports of survey tools."""

    def is_text(cell: str) -> bool:
        return len(cell) > 3 and text.number(cell) is None

    numeric = [
        n for n, values in cells.items() if any(values[2:]) and not any(map(is_text, values[2:]))
    ]
    worded = [name for name in numeric if is_text(cells[name][row])]
    is_so = len(worded) > max(2, 0.8 * len(numeric)) and column in worded
    return "the wording of the columns" if is_so else ""

"""From records to cases: `pid` joins them and orders them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from irtlang import text
from irtlang.coding.validation.missing_names import person_ids
from irtlang.conquest.lowering.files import Notify
from irtlang.conquest.lowering.records import Records
from irtlang.conquest.lowering.values import Cases
from irtlang.conquest.script.values import Analysis
from irtlang.data.table import Levels, Table
from irtlang.grammar.diagnostics import counted, refusal
from irtlang.graph.arrays import Ints


@dataclass(frozen=True, slots=True)
class CaseIndex:
    """The case of each row. Cases are numbered as they first appear, like a fit's persons."""

    of_row: Ints
    first_row: Ints
    by_pid: bool  # every case has a pid of its own


def join(analysis: Analysis, records: Records, notify: Notify) -> CaseIndex:
    """Joins the records that share a pid into cases."""
    _, first, record = np.unique(records.record, return_index=True, return_inverse=True)
    if records.pid is None:
        return CaseIndex(record, first, False)
    fields, span = records.fields, (analysis.format or analysis.datafile).span
    pid, starts = person_ids(fields, records.pid)
    of_record = pid[first][record]
    if (odd := (pid != of_record) & (pid >= 0)).any():
        raise refusal(
            "contradiction",
            f"{fields.place(int(odd.argmax()))} of {fields.name} has another pid than the line "
            "that starts its case",
            span,
            "a line may be missing; give every case all of its lines, empty ones too",
        )
    if (blank := pid[first] < 0).any():
        where = f"{counted(blank.sum(), 'record')}, first on {fields.place(first[blank][0])}"
        notify(span, f"The pid is blank in {where}. Each is a case of its own.")
    repeated = len(np.unique(pid[first][~blank])) < (~blank).sum()
    if repeated and analysis.settings.uniquepid:
        notify(span, "Some records share a pid. Under `uniquepid=yes` each is a case of its own.")
        return CaseIndex(record, first, False)
    start = np.where(of_record < 0, first[record], np.append(starts, 0)[of_record])
    first_row, case = np.unique(start, return_inverse=True)
    return CaseIndex(case, first_row, bool((pid >= 0).all()))


def in_order(records: Records, case_index: CaseIndex) -> Cases:
    """The cases in ConQuest's order: by pid as text, with the blanks that pad it."""
    persons, pid = np.arange(len(case_index.first_row)), None
    if records.pid is not None:
        column = records.fields.cells[records.pid].take(case_index.first_row)
        padded = column.values if column.index is None else column.values.take(column.index)
        order = pc.sort_indices(padded if padded.type == "string" else column.text())
        persons = order.to_numpy().astype(np.intp)
        pid = column.text().take(order).fill_null("").to_pylist()
    return Cases(persons, pid, _Variables(records.fields, case_index.first_row[persons]))


@dataclass(frozen=True, eq=False)
class _Variables(Mapping[str, Levels]):
    """The cases' explicit variables, each made on demand since there may be hundreds."""

    fields: Table
    rows: Ints

    def __getitem__(self, name: str) -> Levels:
        if not (names := text.matches(name, self.fields.columns)):
            raise KeyError(name)
        labels, index = self.fields.cells[names[0]].take(self.rows).labels()
        return sorted_levels(Levels(tuple(labels.to_pylist()), index))

    def __iter__(self) -> Iterator[str]:
        return iter(self.fields.columns)

    def __len__(self) -> int:
        return len(self.fields.columns)


def sorted_levels(levels: Levels) -> Levels:
    """The levels in sorted order, without the labels that no row has."""
    used = np.bincount(levels.index.astype(np.intp) + 1, minlength=len(levels.labels) + 1)[1:] > 0
    labels = text.in_level_order(label for label, is_used in zip(levels.labels, used) if is_used)
    position = {label: k for k, label in enumerate(labels)}
    index = np.array([*(position.get(label, -1) for label in levels.labels), -1], np.int32)
    return Levels(tuple(labels), index.take(levels.index))

"""`Records`: the data as ConQuest sees them, with a row for each block of responses."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod

import numpy as np
import pyarrow as pa

from irtlang import text
from irtlang.coding import names
from irtlang.conquest.lowering.files import Files, Notify
from irtlang.conquest.script import paths
from irtlang.conquest.script.values import Analysis, CaseFilter, Columns, DataFile, Format, Match
from irtlang.data.column import Column, narrowed
from irtlang.data.delimited import read_delimited
from irtlang.data.fixed import Place, read_fixed
from irtlang.data.reading import read_table
from irtlang.data.table import MISSING, Levels, Table
from irtlang.files import read_text
from irtlang.grammar.diagnostics import counted, listed, refusal
from irtlang.graph.arrays import Flags, Ints
from irtlang.spec.values import Run, Word, words_of

BLANK, DOT = "", "."
_MOST_ASSUMED = 10_000  # columns in a run, where there is no file to look them up in


@dataclass(frozen=True, slots=True)
class Records:
    fields: Table  # the explicit variables
    record: Ints  # (rows,): the blocks of one record have the same
    pid: str | None
    implicit: dict[str, int]  # the number of levels
    headers: tuple[str, ...]  # of the responses; a text file has none
    codes: tuple[str, ...]  # without outer blanks
    answers: Ints  # (responses of a block, rows): positions in `codes`

    def named(self, word: Word) -> str:
        """The variable that a word of the script means."""
        known = [*self.fields.columns, *self.implicit]
        singular = word.text.removesuffix("s") if not text.matches(word.text, known) else word.text
        spelling = singular if text.matches(singular, known) else word.text
        return text.find(spelling, known, "variable", word.span)

    def explicit(self, word: Word) -> str:
        """The variable that a word means, which must be one that the data hold."""
        if (name := self.named(word)) in self.implicit:
            hint = "name a variable that the data hold, in `format` or `keeps=`"
            raise refusal(
                "invalid-value", f"`{name}` is implicit, and describes no case", word.span, hint
            )
        return name

    def written(self, name: str) -> Levels:
        """An explicit variable with only its blanks left out."""
        labels, index = self.fields.cells[name].labels()
        return Levels(tuple(labels.to_pylist()), index)

    def take(self, rows: Flags) -> Records:
        if rows.all():
            return self
        fields = self.fields.take(np.flatnonzero(rows))
        return replace(self, fields=fields, record=self.record[rows], answers=self.answers[:, rows])


def read_records(analysis: Analysis, files: Files, notify: Notify) -> Records:
    """Reads the data, without the cases that `dropcases` and `keepcases` leave out."""
    datafile, form = analysis.datafile, analysis.format

    def read() -> Table:
        if form:
            generated = files.texts.get(name := datafile.file.text)
            path = paths.located(datafile.file) if generated else paths.to_read(datafile.file)
            remark = partial(notify, form.span)
            return read_fixed(path, name, _places(form), form.records, remark, generated)
        return _used_columns(analysis, _read_columns(datafile))

    table = files.data(read)
    records = _of_format(form, table) if form else _of_columns(analysis, table)
    for statement in analysis.filters:
        records = _filter_cases(records, statement, notify)
    return records


def assumed_records(analysis: Analysis) -> Records:
    """One record without responses, for a script whose data are not at hand."""
    if form := analysis.format:
        values = {key: str(k) for k, key in enumerate(_places(form))}
        values |= {_key(columns): BLANK for block in form.blocks for columns in block.responses}
        pids = (f for block in form.blocks for f in block.fields if f.name.text == "pid")
        values |= {_key(field.columns): "1" for field in pids}
    else:
        values = dict.fromkeys(_assumed_columns(list(_variables(analysis))), "1")
        values |= dict.fromkeys(_assumed_columns(analysis.datafile.responses), BLANK)
    cells = {key: Column(pa.array([value])) for key, value in values.items()}
    table = Table(analysis.datafile.file.text, cells, np.ones(1, int))
    return _of_format(form, table) if form else _of_columns(analysis, table)


def _assumed_columns(selection: Sequence[Word | Run]) -> Iterator[str]:
    for part in selection:
        if isinstance(part, Word):
            yield part.text
            continue
        first, last = (re.fullmatch(r"(.*?)(\d{1,9})", w.text) for w in (part.first, part.last))
        numbers = range(int(first[2]), int(last[2]) + 1) if first and last else range(0)
        if not (first and last and first[1] == last[1] and 0 < len(numbers) <= _MOST_ASSUMED):
            hint = "put the data file in its place, or list the columns"
            raise refusal(
                "incomplete", "only the data file can tell which columns these are", part.span, hint
            )
        yield from (first[1] + str(k).zfill(len(first[2])) for k in numbers)


def _key(columns: Columns) -> str:
    return f"{columns.record}:{columns.first}-{columns.last}"


def _places(form: Format) -> dict[str, Place]:
    every = (c for b in form.blocks for c in (*b.responses, *(f.columns for f in b.fields)))
    return {_key(c): Place(c.record, c.first, c.last) for c in every}


def _of_format(form: Format, table: Table) -> Records:
    count = len(form.blocks)
    record = np.repeat(np.arange(table.n_rows), count)
    by_name: dict[str, list[Column]] = {}
    for field in (field for block in form.blocks for field in block.fields):
        by_name.setdefault(field.name.text, []).append(table.cells[_key(field.columns)])
    offsets = [block.responses[0].record - 1 for block in form.blocks]
    fields = Table(
        table.name,
        {name: _interleaved(columns) for name, columns in by_name.items()},
        (table.positions[:, None] + offsets).ravel(),
    )
    by_position = zip(*(block.responses for block in form.blocks))
    responses = [_interleaved([table.cells[_key(c)] for c in places]) for places in by_position]
    implicit = {variable.name.text: variable.levels for variable in form.implicit}
    pid = "pid" if "pid" in by_name else None
    return Records(fields, record, pid, implicit, (), *_encode(responses, is_text=True))


def _interleaved(columns: Sequence[Column]) -> Column:
    if len(columns) == 1:
        return columns[0]
    sizes = [len(column.values) for column in columns]
    index = [
        start + column.by_row(np.arange(size))
        for start, size, column in zip(np.cumsum([0, *sizes]), sizes, columns)
    ]
    values = pa.concat_arrays([column.values for column in columns])
    return Column(values, narrowed(np.column_stack(index).ravel(), len(values)))


def _encode(responses: Sequence[Column], is_text: bool) -> tuple[tuple[str, ...], Ints]:
    """The distinct codes, and each response as a position among them."""

    def code(label: str) -> str:
        """Programs that save columns write `NA` for a blank, and `1.0` for 1."""
        if is_text or label == DOT:
            return label
        return BLANK if label in MISSING else re.sub(r"^(-?\d+)[.,]0+$", r"\1", label)

    number, rows = {BLANK: 0}, []
    for column in responses:
        labels, index = column.labels()
        positions = [number.setdefault(code(label), len(number)) for label in labels.to_pylist()]
        rows.append(narrowed(np.array([*positions, 0]), len(number)).take(index))
    return tuple(number), np.stack(rows)


def _read_columns(datafile: DataFile) -> Table:
    path, name = paths.to_read(datafile.file), datafile.file.text
    if datafile.filetype != "spss" and not datafile.header:
        return read_delimited(name, None, read_text(path))
    named = [word.text for word in words_of([*datafile.responses, *datafile.keeps])]
    return replace(read_table(path, named), name=name)


def _variables(analysis: Analysis) -> Iterator[Word | Run]:
    """All that the script may mean as columns other than responses."""
    datafile = analysis.datafile
    yield from [datafile.pid] if datafile.pid else ()
    yield from datafile.keeps
    yield from (regressor.variable for regressor in analysis.regressors)
    yield from [analysis.caseweight] if analysis.caseweight else ()
    yield from analysis.groups
    yield from (word for statement in analysis.filters for word in statement.variables)
    implicit = {"step", "item", "items", *(text.folded(v.name.text) for v in datafile.facets)}
    in_model = (word for term in analysis.model.terms for word in term.variables)
    yield from (word for word in in_model if text.folded(word.text) not in implicit)


def _selected(datafile: DataFile, table: Table, parts: Sequence[Word | Run]) -> list[str]:
    def plain(word: Word) -> Word:
        """A file without a header has the columns `v1`, `v2`, ..., or just their numbers."""
        by_number = word.text.isdigit() and not datafile.header
        name = text.find("v" * by_number + word.text, table.columns, "column", word.span)
        return replace(word, text=name)

    resolved = tuple(
        plain(p) if isinstance(p, Word) else replace(p, first=plain(p.first), last=plain(p.last))
        for p in parts
    )
    return names.selected(resolved, table.columns, "column")


def _used_columns(analysis: Analysis, table: Table) -> Table:
    parts = [*analysis.datafile.responses, *_variables(analysis)]
    used = set(_selected(analysis.datafile, table, parts))
    return replace(table, cells={name: table.cells[name] for name in table.columns if name in used})


def _of_columns(analysis: Analysis, table: Table) -> Records:
    datafile = analysis.datafile
    headers = _selected(datafile, table, datafile.responses)
    parts = list(_variables(analysis))
    others = set(_selected(datafile, table, parts))
    spelled = {
        _selected(datafile, table, [p])[0]: p.text for p in reversed(parts) if isinstance(p, Word)
    }
    fields = {
        spelled.get(name, name): table.cells[name] for name in table.columns if name in others
    }
    pid = datafile.pid.text if datafile.pid else None
    default = "response" if text.matches("item", list(fields)) else "item"
    implicit = {v.name.text: v.levels for v in datafile.facets} or {default: len(headers)}
    if prod(implicit.values()) != len(headers):
        raise refusal(
            "wrong-length",
            f"`facets` describes {counted(prod(implicit.values()), 'response')}, but `responses` "
            f"names {counted(len(headers), 'column')}",
            datafile.facets[0].span,
            "the numbers of levels must multiply to the number of responses",
        )
    answers = _encode([table.cells[name] for name in headers], is_text=False)
    record = np.arange(table.n_rows)
    return Records(replace(table, cells=fields), record, pid, implicit, tuple(headers), *answers)


def _filter_cases(records: Records, statement: CaseFilter, notify: Notify) -> Records:
    def matches(match: Match, label: str) -> bool:
        if match.kind == "number":
            return text.number(label) == text.number(match.text)
        if match.kind == "blank":
            return label == BLANK or (label in MISSING and label != DOT)
        return label == (DOT if match.kind == "dot" else match.text.strip())

    matched = np.zeros(records.fields.n_rows, bool)
    variables = [records.explicit(word) for word in statement.variables]
    for levels in map(records.written, variables):
        hits = [
            any(matches(m, label) for m in statement.values) for label in (*levels.labels, BLANK)
        ]
        matched |= np.array(hits).take(levels.index)
    command = "keepcases" if statement.keep else "dropcases"
    if not (remaining := matched == statement.keep).any():
        shown = listed(text.in_level_order(records.written(variables[0]).labels)) or "blank"
        hint = f"`{variables[0]}` is {shown}; quoted values match as text, others as numbers"
        raise refusal("no-responses", f"`{command}` leaves no case", statement.span, hint)
    if not matched.any() and any(m.kind in ("number", "text") for m in statement.values):
        notify(statement.span, f"`{command}` matches no case.")
    return records.take(remaining)

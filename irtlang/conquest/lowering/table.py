"""The table of a spec, and the statements that give its columns their roles."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from irtlang import text
from irtlang.coding.columns import rows_in_words, suspect_levels
from irtlang.conquest.lowering.cases import CaseIndex
from irtlang.conquest.lowering.coding import Coder, Treatment, spelled
from irtlang.conquest.lowering.naming import RESERVED, Namer, is_formula
from irtlang.conquest.lowering.statements import words
from irtlang.conquest.lowering.variables import Facet
from irtlang.data.column import Column, narrowed
from irtlang.data.table import Table
from irtlang.grammar.diagnostics import Span, counted, listed, refusal
from irtlang.graph.arrays import Flags, Ints, distinct_rows
from irtlang.spec.values import Facet as FacetStatement
from irtlang.spec.values import Id, Property, Recode, Responses, Spec, Word


@dataclass(frozen=True, slots=True)
class SpecTable:
    """A table, and a `spec` of its roles. `columns` names each variable, as a property too."""

    spec: Spec
    table: Table
    columns: dict[str, str]
    levels: dict[str, tuple[str, ...]]  # of each variable, as the spec names them
    answered: Flags  # (rows,)
    namer: Namer  # for further columns


def column_of(labels: Sequence[str], index: Ints) -> Column:
    """A column of these labels. An index of -1 is an empty cell."""
    values = pa.array([*labels, ""], pa.string())
    whole = Column(values, narrowed(np.where(index < 0, np.int32(len(labels)), index), len(values)))
    return whole.take(np.arange(len(index)))


def refuse_blanks(blank_rows: Mapping[str, Ints], table: Table, span: Span) -> None:
    """Refuses the rows in which a variable lacks a value, with one statement for them all."""
    if names := [name for name, rows in blank_rows.items() if len(rows)]:
        which = listed((f"`{name}`" for name in names), conjunction="or")
        rows = np.unique(np.concatenate([blank_rows[name] for name in names]))
        statement = f"dropcases blank, dot ! {', '.join(map(spelled, names))};"
        raise refusal(
            "missing-value",
            f"{which} is blank or a dot in {rows_in_words(table, rows)}",
            span,
            f"leave those cases out with `{statement}` before `estimate`, or give them a value",
        )


def valid_codes(coder: Coder, treatment: Treatment) -> Flags:
    """Which of the records' codes are valid under this treatment."""
    return np.array([code in treatment.values for code in coder.records.codes])


def tabulate(
    coder: Coder,
    treatments: Sequence[Treatment],
    spelling: Mapping[str, str],
    case_index: CaseIndex,
) -> SpecTable:
    """Builds the table, wide or long, and the statements for its id, items and facets."""
    analysis, records, layout = coder.analysis, coder.records, coder.layout
    source, span = layout.source, (analysis.format or analysis.datafile).span
    namer = Namer([*RESERVED, *(item.name for item in layout.items if not layout.is_long)])
    fields = records.fields if len(source) == records.fields.n_rows else records.fields.take(source)
    columns = {name: "item" for name in layout.of_items if len(layout.of_items) == 1}
    for name in (*fields.columns, *layout.facets):
        if name not in columns:
            columns[name] = namer("task" if text.folded(name) in ("item", "items") else name)
    levels = {name: _level_names(coder, variable) for name, variable in layout.facets.items()}
    answered = _answered(coder, treatments, fields)

    case, cells = case_index.of_row[source], dict[str, Column]()
    identifier = columns[records.pid] if records.pid and case_index.by_pid else None
    if identifier is None and (len(case_index.first_row) < len(source) or layout.is_long):
        cells[identifier := namer("case")] = Column(pa.array(case + 1))
    cells |= {columns[x]: field for x, field in fields.cells.items() if x not in layout.of_items}
    recodes = []
    for name, index in layout.index.items():
        variable, values = (
            layout.facets[name],
            [level.value for level in layout.facets[name].levels],
        )
        if len(values) == 1 and name not in layout.in_model:
            continue
        are_unsafe = len(set(map(text.code, values))) < len(values) or any(map(is_formula, values))
        old = new = _suspect_names(levels[name], index[answered])
        if new:
            advice = f"`{name}` has the level {new[0]}. If that means no value, use `dropcases`."
            coder.notify(analysis.model.span, advice)
        if variable.implicit or are_unsafe:
            cells[columns[name]] = column_of(levels[name], index)
        elif list(levels[name]) != values:
            old, new = values, list(levels[name])
        if new:  # what `recode` gives is real
            column = words([columns[name]], span)
            recodes.append(Recode(words(old, span), words(new, span), column, span=span))

    per = _varying_within_cases(coder, case, answered)
    per_columns = [columns[name] for name in per]
    repeat = _repeats(coder, treatments, [case, *(layout.index[name] for name in per)], answered)
    has_empty_repeats = len(case_index.first_row) < len(source) and not (per or layout.is_long)
    if repeat.any() or has_empty_repeats:
        per_columns.append(namer("occasion"))
        cells[per_columns[-1]] = Column(pa.array(repeat + 1))
    spec = Spec(
        id=Id(Word(identifier, span=span), words(per_columns, span), span=span)
        if identifier
        else None,
        # ConQuest takes persons as allocated at random to raters, tasks and the like.
        facets=tuple(
            FacetStatement(Word(columns[name], span=span), "test", span=span)
            for name in per
            if name in layout.in_model and not analysis.design and analysis.model.type != "bock"
        ),
        recodes=tuple(recodes),
        properties=tuple(_properties(coder, columns, levels)),
    )
    codes = [spelling[code] for code in records.codes]
    if layout.is_long:
        item, answers = np.full(len(source), -1), np.full(len(source), -1)
        for i, entry in enumerate(layout.items):
            item[entry.rows], answers[entry.rows] = i, entry.answers
        cells["item"] = column_of([entry.name for entry in layout.items], item)
        cells[response := namer("response")] = column_of(codes, answers)
        spec = replace(spec, responses=Responses(*words([response, "item"], span), span=span))
    else:
        cells |= {entry.name: column_of(codes, entry.answers) for entry in layout.items}
        spec = replace(spec, items=words((entry.name for entry in layout.items), span))
    return SpecTable(spec, replace(fields, cells=cells), columns, levels, answered, namer)


def _level_names(coder: Coder, variable: Facet) -> tuple[str, ...]:
    """The levels' labels, or their values if these serve as numbers too."""
    analysis, namer = coder.analysis, Namer()
    numeric = [regressor.variable for regressor in analysis.regressors] + [analysis.caseweight]
    if any(isinstance(w, Word) and coder.records.named(w) == variable.name for w in numeric):
        return tuple(level.value for level in variable.levels)
    return tuple(namer(level.label) for level in variable.levels)


def _suspect_names(names: Sequence[str], index: Ints) -> list[str]:
    """The levels that a spec would ask about, as missing codes. To ConQuest they are real."""
    shown = [names[k] for k in np.unique(index[index >= 0])]
    codes = suspect_levels(shown)
    return [name for name in shown if text.number(name) in codes]


def _answered(coder: Coder, treatments: Sequence[Treatment], fields: Table) -> Flags:
    """The rows with a valid response. Each must have a level of every variable."""
    layout, span = coder.layout, coder.analysis.model.span
    answered = np.zeros(fields.n_rows, bool)
    for item, treatment in zip(layout.items, treatments):
        answered[item.rows] |= valid_codes(coder, treatment).take(item.answers)
    if layout.itemless is not None:
        rows, answers = layout.itemless
        answered[rows] = np.array([*map(coder.could_be_valid, coder.records.codes)]).take(answers)
    blanks = {
        name: layout.source[answered & (variable.index[layout.source] < 0)]
        for name, variable in layout.facets.items()
        if not variable.implicit
    }
    refuse_blanks(blanks, coder.records.fields, span)
    if coder.has_data and not answered.any():
        seen = ", ".join(text.in_level_order(filter(None, coder.records.codes))[:12]) or "blanks"
        raise refusal(
            "no-responses",
            f"{fields.name} has no valid response; where they should be, it holds {seen}",
            (coder.analysis.codes or coder.analysis.format or coder.analysis.datafile).span,
            "check the columns of `responses`, and `codes`, whose letter case counts"
            + "; it lists the codes as they are after `recode`" * bool(coder.analysis.recodes),
        )
    return answered


def _varying_within_cases(coder: Coder, case: Ints, answered: Flags) -> list[str]:
    """The variables that differ among the rows of one case."""
    rows = answered if coder.has_data else np.ones(len(case), bool)
    first = np.zeros(case.max() + 1, int)
    first[case[rows]] = np.flatnonzero(rows)
    index = coder.layout.index
    return [name for name, level in index.items() if (level != level[first[case]])[rows].any()]


def _repeats(
    coder: Coder, treatments: Sequence[Treatment], keys: Sequence[Ints], answered: Flags
) -> Ints:
    """For each row, how many earlier ones have the same case, variables and (if long) item."""
    layout, repeat = coder.layout, np.zeros(len(answered), int)
    if keys[0].max() + 1 == len(answered):
        return repeat
    rows = np.flatnonzero(answered) if coder.has_data else np.arange(len(answered))
    item = np.zeros(len(answered), int)
    for i, entry in enumerate(layout.items if layout.is_long else ()):
        item[entry.rows] = i
    same, _ = distinct_rows(*(key[rows] for key in (*keys, item)))
    order = np.argsort(same, kind="stable")
    repeat[rows[order]] = np.arange(len(rows)) - np.searchsorted(same[order], same[order])
    if repeat.any() and coder.has_data:
        group = np.zeros(len(answered), int)
        group[rows] = same
        _remark_on_repeats(coder, treatments, group)
    return repeat


def _remark_on_repeats(coder: Coder, treatments: Sequence[Treatment], group: Ints) -> None:
    """Points out records of one pid that answer the same item, which is often a slip."""
    layout, records = coder.layout, coder.records
    again = np.zeros(len(group), bool)
    for item, treatment in zip(layout.items, treatments):
        rows = np.arange(len(group))[item.rows][valid_codes(coder, treatment).take(item.answers)]
        _, first, same = np.unique(group[rows], return_index=True, return_inverse=True)
        record = records.record[layout.source[rows]]
        again[rows[record != record[first][same]]] = True
    if again.any():
        rows = np.unique(layout.source[again])
        coder.notify(
            (coder.analysis.format or coder.analysis.datafile).span,
            f"{counted(len(rows), 'record')}, first on {records.fields.place(rows[0])}, will be "
            "joined to an earlier one that has the same pid and answers the same items. If they "
            "are different cases, write `set uniquepid=yes;`.",
        )


def _properties(
    coder: Coder, columns: Mapping[str, str], levels: Mapping[str, Sequence[str]]
) -> list[Property]:
    layout, span = coder.layout, coder.analysis.model.span
    return [
        Property(
            Word(columns[name], span=span),
            words((levels[name][item.levels[name]] for item in layout.items), span),
            items=words((item.name for item in layout.items), span) if layout.is_long else None,
            span=span,
        )
        for name in layout.of_items
        if name in layout.in_model and columns[name] != "item" and not coder.analysis.design
    ]

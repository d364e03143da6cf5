"""`select`: the rows of a table that meet the spec's conditions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from irtlang import text
from irtlang.coding import columns, names
from irtlang.coding.persons.long_format import refuse_first_rows_only
from irtlang.coding.schema import Column, Condition, Note, Rows
from irtlang.coding.validation.missing_codes import missing_codes
from irtlang.coding.validation.summary_rows import refuse_summaries
from irtlang.data.table import Table
from irtlang.grammar.diagnostics import counted, listed, refusal, suggestion
from irtlang.graph.arrays import Flags, Ints
from irtlang.spec.values import Select, Spec

ORDERS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}


@dataclass(frozen=True, slots=True)
class Selected:
    table: Table
    rows: Ints | None  # among those of the whole table; None without a condition
    notes: list[Note]


def conditions(spec: Spec, table: Table) -> tuple[Condition, ...]:
    def condition(statement: Select) -> Condition:
        column = columns.describe(
            spec, table, names.named(statement.column, table.columns, "column")
        )
        values = tuple(word.text for word in statement.values)
        if statement.comparison not in ORDERS or text.number(values[0]) is not None:
            return Condition(column, statement.comparison, values)
        other = names.named(statement.values[0], table.columns, "number or column")
        return Condition(column, statement.comparison, (), columns.describe(spec, table, other))

    return tuple(names.each(condition, spec.selects))


def select(table: Table, stated: Sequence[Condition], layout: Rows) -> Selected:
    """A condition on a column that the table lacks is passed over, with a note."""
    kept, applied, notes = np.ones(table.n_rows, bool), [], []
    for condition in stated:
        column, other = (_in_table(table, c) for c in (condition.column, condition.other))
        if column is None or (condition.other and other is None):
            words = f"`select {condition}` was not applied, as {table.name} lacks the column."
            notes.append(Note("caution", words))
            continue
        for own in filter(None, (column, other) if layout.joined else ()):
            refuse_first_rows_only(table, layout.id, own)
        meets, doubt = _meeting(table, replace(condition, column=column, other=other))
        kept &= meets
        applied.append(str(condition))
        if not kept.any():
            message = f"no row of {table.name} has {' and '.join(applied)}"
            raise refusal("no-responses", message, hint=doubt or "check the `select` statements")
        notes += [Note("caution", f"In `select {condition}`: {doubt}")] if doubt else []
    rows = np.flatnonzero(kept)
    table = table if kept.all() else table.take(rows)
    refuse_summaries(table)
    if not applied:
        return Selected(table, None, notes)
    words = f"Selected by {' and '.join(applied)}: {len(rows):,} of {counted(len(kept), 'row')}."
    return Selected(table, rows, [*notes, Note("coding", words)])


def _in_table(table: Table, column: Column | None) -> Column | None:
    if column is None or not text.matches(column.name, table.columns):
        return None
    return replace(column, name=text.find(column.name, table.columns, "column"))


def _meeting(table: Table, condition: Condition) -> tuple[Flags, str | None]:
    """The rows, and what looks like a slip."""
    column, values = condition.column, condition.values
    if condition.comparison in ORDERS:
        numbers = columns.numbers(table, column)
        limit = (
            columns.numbers(table, condition.other) if condition.other else text.number(values[0])
        )
        meets = ORDERS[condition.comparison](numbers, np.asarray(limit, float))
        suspects = missing_codes(numbers, real=columns.stated_values(column))
        if codes := [code for code in suspects if meets[numbers == code].any()]:
            shown, remedy = listed(f"{x:.0f}" for x in codes), columns.declaring(codes, column.name)
            return meets, f"rows with {shown} pass. If that means no value, write {remedy}."
        return meets, None
    found = columns.labels(table, column)
    held, wanted = [*map(text.code, found.labels), ""], set(map(text.code, values))
    meets = np.array([code in wanted for code in held]).take(found.index)
    doubt = None
    if idle := [value for value in values if text.code(value) not in held]:
        nearest = suggestion(idle[0], text.in_level_order(found.labels[:1000]), "values")
        doubt = f"no row has {listed(idle)}; {nearest}"
    return meets if condition.comparison == "=" else ~meets, doubt

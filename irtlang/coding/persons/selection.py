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
    """The rows that `select` leaves."""

    table: Table
    rows: Ints | None  # among those of the whole table; None without a condition
    notes: list[Note]


def conditions(spec: Spec, table: Table) -> tuple[Condition, ...]:
    """The spec's `select` statements, with their columns resolved."""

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
    """Applies the conditions. One on a column that the table lacks is skipped, with a note."""
    passing, applied, notes = np.ones(table.n_rows, bool), [], []
    for condition in stated:
        column, other = (_in_table(table, c) for c in (condition.column, condition.other))
        if column is None or (condition.other and other is None):
            words = f"`select {condition}` was not applied, as {table.name} lacks the column."
            notes.append(Note("caution", words))
            continue
        for used in filter(None, (column, other) if layout.joined else ()):
            refuse_first_rows_only(table, layout.id, used)
        meets, doubt = _matching_rows(table, replace(condition, column=column, other=other))
        passing &= meets
        applied.append(str(condition))
        if not passing.any():
            message = f"no row of {table.name} has {' and '.join(applied)}"
            raise refusal("no-responses", message, hint=doubt or "check the `select` statements")
        notes += [Note("caution", f"In `select {condition}`: {doubt}")] if doubt else []
    rows = np.flatnonzero(passing)
    table = table if passing.all() else table.take(rows)
    refuse_summaries(table)
    if not applied:
        return Selected(table, None, notes)
    words = f"Selected by {' and '.join(applied)}: {len(rows):,} of {counted(len(passing), 'row')}."
    return Selected(table, rows, [*notes, Note("coding", words)])


def _in_table(table: Table, column: Column | None) -> Column | None:
    if column is None or not text.matches(column.name, table.columns):
        return None
    return replace(column, name=text.find(column.name, table.columns, "column"))


def _matching_rows(table: Table, condition: Condition) -> tuple[Flags, str | None]:
    """The rows that meet the condition, and a doubt in words if it looks like a slip."""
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
    labelled = columns.labels(table, column)
    present, accepted = [*map(text.code, labelled.labels), ""], set(map(text.code, values))
    meets = np.array([code in accepted for code in present]).take(labelled.index)
    doubt = None
    if absent := [value for value in values if text.code(value) not in present]:
        nearest = suggestion(absent[0], text.in_level_order(labelled.labels[:1000]), "values")
        doubt = f"no row has {listed(absent)}; {nearest}"
    return meets if condition.comparison == "=" else ~meets, doubt

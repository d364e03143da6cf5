"""The groups of `population`: which there are, and who is in each."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from irtlang.coding import columns, names
from irtlang.coding.persons.identifiers import Persons
from irtlang.coding.schema import Column, Groups
from irtlang.coding.validation import column_contents
from irtlang.data.table import Levels
from irtlang.grammar.diagnostics import Span, refusal, suggestion
from irtlang.graph.arrays import Flags, Ints, distinct_rows
from irtlang.spec.values import Population


def person_levels(persons: Persons, column: Column) -> Levels:
    """Each person's label in a column. Refuses one that differs between a person's rows."""
    by_row = columns.labels(persons.table, replace(column, blank="refuse"))
    index = persons.shared(column.name, by_row.index)
    if column.blank != "level":
        return Levels(by_row.labels, index)
    with_blank = columns.labels(persons.table, column)
    position = np.array([with_blank.labels.index(label) for label in by_row.labels] + [-1])
    return Levels(
        with_blank.labels, np.where(index < 0, with_blank.index[persons.first_row], position[index])
    )


def person_positions(persons: Persons, column: Column) -> Ints:
    """Each person's position among the column's levels, as `columns.positions` gives it."""
    return columns.positions(person_levels(persons, column), column.levels)


def learn_levels(
    persons: Persons, column: Column, active: Flags, span: Span | None = None
) -> Column:
    """The column with the levels of the `active` persons. Refuses an id or a measurement."""
    by_person = person_levels(persons, column)
    column_contents.refuse_as_levels(column.name, by_person, span)
    by_row = Levels(by_person.labels, by_person.index[persons.of_row])
    return columns.with_levels(persons.table, column, by_row, active[persons.of_row])


def learn_groups(
    population: Population | None,
    group_columns: tuple[Column, ...],
    persons: Persons,
    active: Flags,
) -> Groups:
    """The groups that the `active` persons fill, and the reference among them."""
    if population is None:
        return Groups()
    learned = tuple(
        learn_levels(persons, column, active, population.span) for column in group_columns
    )
    index = np.array([person_positions(persons, c) for c in learned])
    index = index[:, active]
    cells = tuple(
        tuple(column.levels[k] for column, k in zip(learned, cell))
        for cell in index[:, distinct_rows(*index)[1]].T
    )
    groups = Groups(learned, cells)
    if (word := population.reference) is None:
        return groups
    labels = [str(name) for name in groups.names]
    return replace(
        groups, reference=labels.index(names.level(word.text, labels, "group", word.span))
    )


def group_of(groups: Groups, persons: Persons) -> Ints:
    """Each person's group, or -1 for one in none of them."""
    if not groups.columns:
        return np.zeros(len(persons), np.intp)
    index = np.array([person_positions(persons, c) for c in groups.columns])
    combination, first = distinct_rows(*index)
    number = {cell: g for g, cell in enumerate(groups.cells)}
    numbers = [
        number.get(tuple(c.levels[k] for c, k in zip(groups.columns, cell)), -1)
        if (cell >= 0).all()
        else -1
        for cell in index[:, first].T
    ]
    return np.array(numbers, np.intp)[combination]


def refuse_unknown(groups: Groups, persons: Persons, unknown: Flags) -> None:
    """Refuses the first person whose group is `unknown` to the fit."""
    if unknown.any():
        person = int(unknown.argmax())
        by_column = [person_levels(persons, column) for column in groups.columns]
        label = "*".join(levels.labels[levels.index[person]] for levels in by_column)
        raise refusal(
            "fit-mismatch",
            f"the fit has no group `{label}`, which is on "
            f"{persons.table.place(persons.first_row[person])} of {persons.table.name}",
            hint=suggestion(label, [str(name) for name in groups.names], "groups"),
        )

"""Coding and preparation in reverse: raw values that become what `simulate` has drawn."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from irtlang import text
from irtlang.coding.persons.selection import ORDERS
from irtlang.coding.schema import Coding, Column, Condition
from irtlang.grammar.diagnostics import refusal
from irtlang.graph.arrays import Flags, Ints
from irtlang.spec.values import Select


def refuse_booklets(columns: Sequence[str]) -> None:
    """Refuses to make up data that need a booklet column."""
    if columns:
        message = f"`unreached ! by={columns[0]}` needs booklets, and none can be made up"
        raise refusal("unsupported", message, hint="give a file of this shape with `--like DATA`")


def passing_values(conditions: Sequence[Condition]) -> dict[str, str]:
    """For each column of a `select`, a value that meets its conditions, if one can be found."""

    def meets(value: str, condition: Condition) -> bool:
        if condition.comparison not in ORDERS:
            is_listed = text.code(value) in map(text.code, condition.values)
            return is_listed == (condition.comparison == "=")
        number, limit = text.number(value), text.number(condition.values[0])
        order = ORDERS[condition.comparison]
        return number is not None and limit is not None and bool(order(number, limit))

    by_column = {}
    for column in {condition.column.name: condition.column for condition in conditions}.values():
        of_column = [condition for condition in conditions if condition.column.name == column.name]
        if any(condition.other for condition in of_column):
            message = f"`select` compares `{column.name}` with a column, and neither can be made up"
            raise refusal(
                "unsupported", message, hint="give a file of this shape with `--like DATA`"
            )
        values = [value for condition in of_column for value in condition.values]
        numbers = [number for value in values if (number := text.number(value)) is not None] or [0]
        near = [*(x + step for x in numbers for step in (1, -1)), sum(numbers) / len(numbers)]
        values += [f"{number:.15g}" for number in near]
        passing = [value for value in values if all(meets(value, each) for each in of_column)]
        by_column[column.name] = raw_labels(column, passing or values)[0]
    return by_column


def subtask_codes(
    subtasks: Sequence[Coding], totals: Ints, rng: np.random.Generator
) -> Iterator[tuple[int, Flags, list[str]]]:
    """Spreads each total at random. Gives a subtask's number, some of the totals, and its codes."""
    ranks = rng.permuted(np.tile(np.arange(len(subtasks)), (len(totals), 1)), axis=1)
    for k, coding in enumerate(subtasks):
        for point, codes in codes_by_category(coding).items():
            yield k, (ranks[:, k] < totals) == point, codes


def codes_by_category(coding: Coding) -> dict[int, list[str]]:
    """The codes to write for each category: only its label, where labels are codes."""
    codes: dict[int, list[str]] = {}
    for code, category in coding.categories.items():
        if code not in coding.wrong:
            codes.setdefault(category, []).append(code)
    themselves = {category: [label] for category, label in enumerate(coding.labels)}
    are_labels = all(
        coding.labels[category] in of_category for category, of_category in codes.items()
    )
    return themselves if are_labels else themselves | codes


def unbound_condition(statement: Select) -> Condition:
    """The condition of a `select`, without data to bind it to."""
    values, column = tuple(word.text for word in statement.values), Column(statement.column.text)
    with_column = statement.comparison in ORDERS and text.number(values[0]) is None
    return Condition(
        column, statement.comparison, values, Column(values[0]) if with_column else None
    )


def raw_labels(column: Column, levels: Sequence[str]) -> list[str]:
    """For each level, a label that the column's `recode` takes to it."""
    source = {new: old for old, new in column.recode.items()}
    return [source.get(level, level) for level in levels]

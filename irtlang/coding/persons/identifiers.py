"""From rows to persons: identifiers, sittings, and values that a person's rows must share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from irtlang.coding import columns
from irtlang.coding.persons.long_format import RESPELLED
from irtlang.coding.responses.answers import Answers
from irtlang.coding.schema import Column, Rows
from irtlang.coding.validation.missing_names import person_ids
from irtlang.data.arrays import to_numpy
from irtlang.data.table import Table
from irtlang.grammar.diagnostics import counted, listed, refusal
from irtlang.graph.arrays import Flags, Ints, distinct_rows


@dataclass(frozen=True, slots=True)
class Persons:
    """The persons behind a table's rows, numbered in order of first appearance."""

    table: Table
    of_row: Ints
    first_row: Ints
    selected: Ints | None = None  # the table's rows among the file's, where `select` chose some

    def __len__(self) -> int:
        return len(self.first_row)

    def any(self, rows: Flags | Ints | slice) -> Flags:
        """Flags the persons who have one of these rows."""
        flags = np.zeros(len(self), bool)
        flags[self.of_row[rows]] = True
        return flags

    def shared(self, name: str, values: np.ndarray) -> np.ndarray:
        """Each person's value. A missing one (NaN, or -1) defers to the person's other rows."""
        if len(self) == len(values):
            return values
        rows = np.flatnonzero(~np.isnan(values) if values.dtype.kind == "f" else values != -1)
        source = self.first_row.copy()
        source[self.of_row[rows[::-1]]] = rows[::-1]
        if len(differing := rows[values[rows] != values[source[self.of_row[rows]]]]):
            places = (
                self.table.place(row) for row in (source[self.of_row[differing[0]]], differing[0])
            )
            raise refusal(
                "contradiction",
                f"`{name}` describes a person, but differs between {listed(places)} of "
                f"{self.table.name}, which have one id",
                hint="correct the value; what varies within a person belongs in `model`",
            )
        return np.asarray(values[source])


@dataclass(frozen=True, slots=True)
class Sittings:
    """One pass through the test: a row of wide data, or a person's rows for one rater in long."""

    persons: Persons
    of_row: Ints | None  # None where each row is one

    @classmethod
    def of(cls, persons: Persons, rows: Rows, facets: Sequence[Column]) -> Sittings:
        """Sittings by `per`, and by all the facets if an item would otherwise recur in one."""
        if rows.item is None:
            return cls(persons, None)
        levels = {facet.name: columns.labels(persons.table, facet).index for facet in facets}
        sitting = distinct_rows(persons.of_row, *(levels[name] for name in rows.per))[0]
        if len(distinct_rows(sitting, persons.table.levels(rows.item, True).index)[1]) < len(
            sitting
        ):
            sitting = distinct_rows(sitting, *levels.values())[0]
        return cls(persons, sitting)

    def __len__(self) -> int:
        return self.persons.table.n_rows if self.of_row is None else int(self.of_row.max()) + 1

    def at(self, answers: Answers) -> Ints | slice:
        """The sitting of each of an item's answers."""
        return answers.rows if self.of_row is None else self.of_row[answers.rows]

    def by_row(self, flags: Flags) -> Flags:
        return flags if self.of_row is None else flags[self.of_row]


def find_persons(table: Table, rows: Rows, facets: tuple[Column, ...], answered: Flags) -> Persons:
    """Joins rows into persons by their id. Refuses empty, repeated and ambiguous ids."""
    everyone = np.arange(table.n_rows)
    if rows.id is None:
        return Persons(table, everyone, everyone)
    person, first_row = person_ids(table, rows.id)
    if len(nameless := np.flatnonzero((person < 0) & answered)):
        raise refusal(
            "missing-value",
            f"`{rows.id}` is empty in {counted(len(nameless), 'row')} of {table.name}, first on "
            f"{table.place(nameless[0])}",
            hint="give every row with responses an id; `NA` and `.` mean no value",
        )
    twins = _normalised_ids(table.take(first_row), rows.id) if rows.joined else None
    if len(first_row) == table.n_rows and twins is None:
        return Persons(table, everyone, everyone)
    identity = {rows.id: person}
    if rows.item:
        identity[rows.item] = table.levels(rows.item, keep_na=True).index
    if rows.joined:
        identity |= {facet.name: columns.labels(table, facet).index for facet in facets}
    checked = np.flatnonzero(answered if rows.joined else person >= 0)
    _refuse_repeats(table, rows, checked, identity)
    if twins is not None:
        clash = _may_repeat(checked, identity | {rows.id: twins[person]})
        _refuse_two_spellings(
            table.take(first_row[twins == np.bincount(twins).argmax()]), rows.id, clash
        )
    # An empty row without an id is a person of its own, so that the output keeps every row.
    if (person < 0).any():
        person, first_row = distinct_rows(np.where(person < 0, everyone, first_row[person]))
    return Persons(table, person, first_row)


def _normalised_ids(firsts: Table, column: str) -> Ints | None:
    """One number for `7`, `07` and `7.0`, which joined exports can give one person; or None."""
    spelled = pc.replace_substring_regex(pc.utf8_lower(firsts.text(column)), *RESPELLED)
    spelled = spelled.dictionary_encode()
    return to_numpy(spelled.indices) if len(spelled.dictionary) < len(spelled) else None


def _refuse_two_spellings(firsts: Table, column: str, clash: bool) -> None:
    """Refuses two spellings of one id. `a1` and `A1` pass if they `clash`, by sharing an item."""
    ids = firsts.text(column).to_pylist()
    if not clash or any(x.endswith(".0") for x in ids):
        both = listed(f"`{x}` ({firsts.place(row)})" for row, x in enumerate(ids[:2]))
        raise refusal(
            "ambiguous",
            f"`{column}` of {firsts.name} holds both {both}, which may be one person or two",
            hint="spell each person's id in one way, and give different persons different numbers",
        )


def _may_repeat(checked: Ints, identity: dict[str, Ints]) -> bool:
    """A quick test of whether two rows agree in all these columns. It has no false negatives."""
    keys = np.zeros(len(checked), np.int64)
    for values in identity.values():  # an overflow could only make rows look alike
        keys *= int(values.max()) + 2
        keys += values[checked]
    keys.sort()
    return bool((keys[1:] == keys[:-1]).any())


def _refuse_repeats(table: Table, rows: Rows, checked: Ints, identity: dict[str, Ints]) -> None:
    if not _may_repeat(checked, identity):
        return
    combination, first = distinct_rows(*(values[checked] for values in identity.values()))
    if len(first) == len(checked) or rows.id is None:
        return
    again = np.flatnonzero(first[combination] != np.arange(len(checked)))
    repeats = checked[combination == combination[again[0]]]
    same = listed(f"`{name}`" for name in identity)
    per = f"per({', '.join(rows.per)}, task)" if rows.per else "per=rater"
    raise refusal(
        "duplicate",
        f"{listed(map(table.place, repeats))} of {table.name} have the same {same} "
        f"(id `{table.text(rows.id)[int(repeats[0])]}`); in all, {counted(len(again), 'row')} "
        f"{'repeats' if len(again) == 1 else 'repeat'} an earlier one",
        hint=f"remove the repeats; if a person has a row for each rater or occasion, name that "
        f"column, as in `id {rows.id} ! {per};`, or add one that numbers the rows; if the ids "
        "start again in each school or country, put that into the id",
    )

"""The groups that a column makes for a DIF study, and who is left out of them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from irtlang import text
from irtlang.coding import columns
from irtlang.coding.persons.groups import person_levels
from irtlang.data.table import Levels
from irtlang.grammar.diagnostics import Refusal, refusal
from irtlang.graph.arrays import Floats, Ints
from irtlang.model.build import Bound

SMALLEST_LEVEL = 10
MOST_LEVELS = 100
_MOST_NUMBERS = 20  # more levels than this, all of them numbers, are a measurement


@dataclass(frozen=True, slots=True)
class Grouping:
    column: str
    levels: tuple[str, ...]  # the reference first
    sizes: Floats  # (levels,): persons, or their frequencies
    index: Ints  # (persons who calibrate,): -1 for one who is left out
    n_missing: int
    small: dict[str, tuple[int, str]]  # a level that is left out → its size, and its first place


def grouping(bound: Bound, name: str) -> Grouping:
    persons, schema = bound.encoded.persons, bound.schema
    table, first_rows = persons.table, persons.first_row[bound.calibrating]
    if name in (item.name for item in schema.items):
        hint = "name a column that describes the persons, such as their sex"
        raise refusal(
            "invalid-value", f"`{name}` is an item, so it cannot make the groups", hint=hint
        )
    column = columns.describe(bound.spec, table, name)
    found = person_levels(persons, column)
    found = Levels(found.labels, found.index[bound.calibrating])
    weights = bound.sample.weights if schema.rows.frequencies else np.ones(len(first_rows))
    counts = np.bincount(found.index + 1, weights, len(found.labels) + 1)
    size = {label: round(n) for label, n in zip(found.labels, counts[1:].tolist()) if n}
    population = [c.name for c in schema.groups.columns]
    is_declared = name in (*population, *(facet.name for facet in schema.facets))
    _refuse_continuous(name, size, is_declared)

    def place(label: str) -> str:
        return table.place(first_rows[(found.index == found.labels.index(label)).argmax()])

    ordered = columns.with_levels(
        table.take(first_rows), column, found, np.ones(len(first_rows), bool)
    ).levels
    reference = dict(zip(population, schema.groups.cells[schema.groups.reference])).get(name)
    levels = [x for x in sorted(ordered, key=lambda x: x != reference) if size[x] >= SMALLEST_LEVEL]
    return Grouping(
        name,
        tuple(levels),
        np.array([size[label] for label in levels], float),
        np.maximum(columns.positions(found, levels), -1),
        round(float(counts[0])),
        {label: (size[label], place(label)) for label in ordered if label not in levels},
    )


def _refuse_continuous(name: str, size: dict[str, int], is_declared: bool) -> None:
    def refused(reason: str, remedy: str = "") -> Refusal:
        return refusal(
            "too-large",
            f"`{name}` has {len(size):,} different values, {reason}",
            hint="DIF compares groups: cut a continuous column into a few, or merge levels with "
            f"`recode (...) (...) ! columns({name});`{remedy}",
        )

    if len(size) > MOST_LEVELS:
        raise refused(f"and the most for a DIF study is {MOST_LEVELS}")
    if is_declared or len(size) <= _MOST_NUMBERS // 2:
        return
    if 5 * sum(n for n in size.values() if n < SMALLEST_LEVEL) > sum(size.values()):
        raise refused(f"many of them with under {SMALLEST_LEVEL} persons")
    if len(size) > _MOST_NUMBERS and all(text.number(label) is not None for label in size):
        raise refused("and looks continuous", f"; if they are groups, add `population {name};`")

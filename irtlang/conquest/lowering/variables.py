"""The variables that tell responses apart, with their levels, and what `delete` leaves of them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from irtlang import text
from irtlang.coding import columns
from irtlang.coding.schema import Column
from irtlang.conquest.lowering.cases import sorted_levels
from irtlang.conquest.lowering.files import Notify
from irtlang.conquest.lowering.records import Records
from irtlang.conquest.lowering.values import Level
from irtlang.conquest.script.values import Analysis, Levels
from irtlang.grammar.diagnostics import counted, listed, refusal
from irtlang.graph.arrays import Flags, Ints
from irtlang.spec.values import Word

Labels = Mapping[str, Mapping[str, str]]
_MOST_LEVELS = 100_000


@dataclass(frozen=True)
class Facet:
    """A variable with its levels."""

    name: str
    implicit: bool
    levels: tuple[Level, ...]
    index: Ints  # the level of each response of a block if implicit, else of each row or -1

    def chosen(self, words: Iterable[Word]) -> set[int]:
        """The positions of the levels that these words name, to the letter or else as numbers."""
        known = self._positions
        matched = (known.get(w.text.strip(), known.get(text.number(w.text))) for w in words)
        return {k for k in matched if k is not None}

    @cached_property
    def _positions(self) -> dict[str | float | None, int]:
        spellings = ((level.value, text.number(level.value)) for level in self.levels)
        return {x: k for k, forms in enumerate(spellings) for x in forms if x is not None}


def labels_of(analysis: Analysis, records: Records, written: Sequence[Sequence[str]]) -> Labels:
    """The labels by variable and value, from the column headers and the script."""
    labels: dict[str, dict[str, str]] = {}
    datafile = analysis.datafile
    if datafile.columnlabels and len(records.implicit) == 1:
        (name,) = records.implicit
        labels[name] = {str(k): header for k, header in enumerate(records.headers, 1)}
    known = [*records.fields.columns, *records.implicit]
    for variable, level, label in written:
        same = text.matches(variable, known) or text.matches(variable.removesuffix("s"), known)
        name = same[0] if same else variable
        if name in records.fields.cells:
            values = records.written(name).labels
            numeric = (x for x in values if text.number(x) is not None)
            if level not in values:
                level = next((x for x in numeric if text.number(x) == text.number(level)), level)
        else:
            level = text.code(level)
        labels.setdefault(name, {})[level] = label
    return labels


def facet(records: Records, name: str, labels: Labels) -> Facet:
    if implicit := name in records.implicit:
        sizes = list(records.implicit.values())
        stride = prod(sizes[: list(records.implicit).index(name)])
        index = np.arange(prod(sizes)) // stride % records.implicit[name]
        values = tuple(str(k + 1) for k in range(records.implicit[name]))
    else:
        levels_in_data = sorted_levels(columns.labels(records.fields, Column(name)))
        values, index = levels_in_data.labels, levels_in_data.index
    if len(values) > _MOST_LEVELS:
        hint = "a continuous variable belongs in `regression`, not in `model`"
        raise refusal(
            "too-large",
            f"`{name}` has {len(values):,} levels; the most is {_MOST_LEVELS:,}",
            hint=hint,
        )
    of_values = labels.get(name, {})
    levels = tuple(Level(name, k, x, of_values.get(x, x)) for k, x in enumerate(values, 1))
    return Facet(name, implicit, levels, index)


def selected(variable: Facet, selection: Levels, notify: Notify) -> set[int]:
    """The positions of the selected levels. An unknown one is refused if implicit, else noted."""
    if absent := [word for word in selection.levels if not variable.chosen([word])]:
        problem = f"`{variable.name}` has no level {listed(word.text for word in absent)}"
        if variable.implicit:
            raise refusal(
                "unknown-name",
                problem,
                selection.span,
                f"it has {counted(len(variable.levels), 'level')}",
            )
        notify(selection.span, f"{problem}.")
    return variable.chosen(selection.levels)


def without_deleted(analysis: Analysis, records: Records, notify: Notify) -> tuple[Records, Flags]:
    """The rows that are left, and for each response of a block whether it is."""
    rows, responses = np.ones(records.fields.n_rows, bool), np.ones(len(records.answers), bool)
    for statement in analysis.deletes:
        for selection in statement.where:
            variable = facet(records, records.named(selection.variable), {})
            remaining = responses if variable.implicit else rows
            remaining &= ~np.isin(variable.index, list(selected(variable, selection, notify)))
            if not remaining.any():
                hint = "keep some levels"
                raise refusal("no-responses", "`delete` leaves no response", statement.span, hint)
    return records.take(rows), responses

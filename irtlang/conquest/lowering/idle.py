"""The numberings in which idle items take part: those that are constant, or that nobody answered.

They have no estimate, and no number in what irtlang exports. Some ConQuest builds number them all
the same, and so does a file from a calibration in which they varied.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from irtlang.conquest.lowering.numbering import Entry, Numbering, Slope, Sum
from irtlang.conquest.lowering.values import Level, label
from irtlang.graph.parameters import Constraints, Key, Parameter
from irtlang.model.constraints.defaults import Kind
from irtlang.model.constraints.equations import Equation, solve

Levels = tuple[Level, ...]
State = Literal["varies", "constant", "unanswered"]
_COUNTED: tuple[tuple[State, ...], ...] = (
    ("varies", "constant"),
    ("varies", "unanswered"),
    ("varies", "constant", "unanswered"),
)


@dataclass(frozen=True, slots=True)
class Member:
    """A generalised item that the script defines, whatever the data show of it."""

    levels: Levels
    dimensions: tuple[int, ...]
    state: State


@dataclass(frozen=True, slots=True)
class Slot:
    """What one number of an import stands for. That of an idle item has no `entry`."""

    levels: Levels
    entry: Entry | None
    is_step: bool = False

    @property
    def label(self) -> str:
        return self.entry.label if self.entry else "a step of " * self.is_step + label(self.levels)


@dataclass(frozen=True, slots=True)
class Numberings:
    """The ways to number a model. In each list of them, irtlang's own comes first."""

    members: Sequence[Member]  # in ConQuest's order
    terms: Sequence[Sequence[str]]  # none under a design matrix, whose columns are the numbers
    kind: Kind
    by_dimension: frozenset[str]  # the variables that tell items apart, and so can have dimensions
    own: Numbering
    slopes: Sequence[Slope]

    @property
    def idle(self) -> list[Member]:
        return [member for member in self.members if member.state != "varies"]

    def of_parameters(self, n_steps: Mapping[frozenset[Level], int]) -> list[list[Slot]]:
        """Each numbering of the parameters. The data cannot tell an idle item's `n_steps`."""
        numbered = {entry.key for entry in self.own.xsi}
        ours = [
            [Slot(r.levels, x, r.step is not None) for r, x in table if x and x.key in numbered]
            for table in self.own.tables
        ]
        numberings = [ours] + [
            [self._widened(t, ours[t], members, n_steps) for t in range(len(self.terms))]
            for members in (self._selections() if self.terms else ())
        ]
        return [list(itertools.chain(*terms)) for terms in numberings]

    def of_slopes(self, is_by_item: bool) -> list[list[Slot]]:
        """Each numbering of the taus. Unless they go `is_by_item`, an idle item has none."""
        shown = [member.levels for member in self.members if member.state != "unanswered"]
        ours = [Slot(shown[x.gin], x.entry, x.category is not None) for x in self.slopes]
        place = {member.levels: k for k, member in enumerate(self.members)}

        def widened(members: Sequence[Member]) -> list[Slot]:
            idle = [
                Slot(x.levels, None) for x in members if x.state != "varies" for _ in x.dimensions
            ]
            return sorted(ours + idle, key=lambda slot: place[slot.levels])

        return [ours, *map(widened, self._selections() if is_by_item else ())]

    def shifted_sums(self, anchors: Mapping[Levels, float]) -> Iterator[tuple[Sum, float]]:
        """The sums of each term in which the anchors give an idle item a value, less that value."""
        for t in (t for t, term in enumerate(self.terms) if self.idle and "step" not in term):
            entries = {row.levels: entry for row, entry in self.own.tables[t] if entry}
            # Idle rows come first, so that the solution leaves at 0 those that nothing determines.
            rows = sorted(self._rows(t, self.members), key=entries.__contains__)
            sums = self._sums(t, self.members)
            equations = [([row], anchors[row]) for row in rows if row in anchors]
            values = dict(zip(rows, _solved(rows, [*equations, *((x, 0.0) for x in sums)]).offset))
            totals = [-sum(float(values[row]) for row in x if row not in entries) for x in sums]
            for rows, total in zip(sums, totals) if any(totals) else ():
                if weights := {entries[row].key: 1.0 for row in rows if row in entries}:
                    yield weights, total

    def _selections(self) -> Iterator[list[Member]]:
        present = {member.state for member in self.members}
        for states in filter(present.issuperset, _COUNTED):
            yield [member for member in self.members if member.state in states]

    def _widened(
        self,
        t: int,
        ours: list[Slot],
        members: Sequence[Member],
        n_steps: Mapping[frozenset[Level], int],
    ) -> list[Slot]:
        """The slots of term `t`, where these members count."""
        rows = self._rows(t, members)
        idle = set(rows) - set(self._rows(t, (x for x in members if x.state == "varies")))
        if not idle:
            return ours
        if "step" in self.terms[t]:
            steps = [Slot(x, None, True) for x in idle for _ in range(n_steps.get(frozenset(x), 0))]
            return sorted(ours + steps, key=lambda slot: _order(slot.levels))
        entries = {row.levels: entry for row, entry in self.own.tables[t]}
        free = _solved(rows, ((x, 0.0) for x in self._sums(t, members))).free
        return [Slot(rows[k], entries.get(rows[k])) for k in free]

    def _rows(self, t: int, members: Iterable[Member]) -> list[Levels]:
        return sorted({_of(member.levels, self.terms[t]) for member in members}, key=_order)

    def _sums(self, t: int, members: Sequence[Member]) -> list[list[Levels]]:
        """The rows of a term without steps that sum to 0, as in `defaults.location_sums`."""
        term, plain = self.terms[t], [x for x in self.terms if "step" not in x]
        inside = [set(x) for x in plain if set(x) < set(term)]
        parents = [x for x in inside if not any(x < other for other in inside)]
        if self.kind == "none" or (self.kind == "cases" and term == plain[0] and not parents):
            return []
        pairs = dict.fromkeys((_of(x.levels, term), x.dimensions) for x in members)
        is_nested = len(pairs) == len(dict(pairs.keys())) and not self.by_dimension.isdisjoint(term)
        sums: dict[object, list[Levels]] = {}
        for row, dimensions in pairs:
            within: list[object] = [_of(row, sorted(parent)) for parent in parents]
            for key in within or (dimensions if is_nested and self.kind == "items" else [None]):
                sums.setdefault(key, []).append(row)
        return [list(dict.fromkeys(rows)) for rows in sums.values()]


def _of(levels: Levels, variables: Sequence[str]) -> Levels:
    return tuple(level for name in variables for level in levels if level.variable == name)


def _order(levels: Levels) -> list[int]:
    """The variable that is named first varies fastest."""
    return [level.number for level in reversed(levels)]


def _solved(rows: Sequence[Levels], sums: Iterable[tuple[Sequence[Levels], float]]) -> Constraints:
    index = {row: k for k, row in enumerate(rows)}
    unknowns = [Parameter(Key(label(row)), "location") for row in rows]
    equations = (
        Equation({index[row]: 1.0 for row in members}, total, rule="its term sums to 0")
        for members, total in sums
    )
    return solve(unknowns, equations).constraints

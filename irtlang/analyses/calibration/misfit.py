"""Chooses the item-group pairs that one round frees, and the groups that then share a value."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from irtlang.analyses.calibration.anchor_drift import Unit
from irtlang.analyses.item_fit.curve_gaps import estimated_cells, median_deviations
from irtlang.analyses.item_fit.group_curves import Deviations, GroupCurves, deviations
from irtlang.graph.arrays import Flags, Floats, Ints, components, distinct_rows
from irtlang.graph.parameters import Status
from irtlang.model.anchors.mapping import cycle_position
from irtlang.model.misfit_search import MisfitSearch

WITH_THE_WORST = 0.7  # a lesser misfit may only be the echo of a worse one, and waits a round
_FEWEST_LINKS, _LEAST_SHARE = 2, 1 / 3

# Item → each freed level → a number that is equal for the levels that share a value.
Freed = Mapping[str, Mapping[str, int]]


@dataclass(frozen=True, slots=True)
class Choice:
    """An item that a round frees in one level, with its fit there."""

    item: str
    level: str
    value: int  # as in `Freed`
    unanchored: tuple[Unit, ...]  # where it had own values already, the anchors that held those
    n: float
    rmsd: float
    md: float
    gap: float


def fewest_links(count: int) -> int:
    """How many of so many linking items must stay."""
    return min(count, max(_FEWEST_LINKS, math.ceil(_LEAST_SHARE * count)))


class Links:
    """The items that tie each group, and each country or cycle, to the others or to anchors."""

    def __init__(self, curves: GroupCurves) -> None:
        calibration = curves.calibration
        schema, graph, cells = calibration.schema, calibration.graph, calibration.encoded.cells
        moves = estimated_cells(calibration, graph.varies)
        is_common = np.array([cell.own_level is None for cell in cells])
        self._fixed, self._common = ~moves[curves.cell], (moves & is_common)[curves.cell]
        self._place = curves.level, calibration.item_of[curves.cell]
        self._loads = np.array(
            [
                [d.name in i.dimensions for d in schema.dimensions if not d.nested]
                for i in schema.items
            ]
        )
        by_column = (np.array(levels) for levels in zip(*schema.groups.cells))
        sides = [levels == np.unique(levels)[:, None] for levels in by_column]
        self._sides = np.vstack([np.eye(len(schema.groups.cells)), *sides])
        self._linked = np.ones(len(curves.cell), bool)
        self._initial = self._state(self._linked)

    def try_freeing(self, pairs: Flags) -> bool:
        """Frees these pairs, unless that leaves too few links or an item without a common group."""
        linked, item = self._linked & ~pairs, self._place[1]
        if (self._common & pairs).any() and not (self._common & linked)[
            item == item[pairs][0]
        ].any():
            return False
        (counts, n_parts), (initial, initial_parts) = self._state(linked), self._initial
        if n_parts > initial_parts or (counts < np.minimum(initial, self._floor)).any():
            return False
        self._linked = linked
        return True

    @cached_property
    def _floor(self) -> Floats:
        """The fewest links for each side: a share of the items that it and others both took."""
        taken = self._table(np.ones(len(self._linked), bool))
        inside, is_anchored = self._sides @ taken, self._table(self._fixed).any(axis=0)
        possible = ((inside > 0) & ((inside < taken.sum(axis=0)) | is_anchored)) * 1 @ self._loads
        return np.asarray(np.vectorize(fewest_links)(possible))

    def _table(self, pairs: Flags) -> Floats:
        table = np.zeros((self._sides.shape[1], len(self._loads)))
        table[self._place[0][pairs], self._place[1][pairs]] = 1.0
        return table

    def _state(self, linked: Flags) -> tuple[Ints, int]:
        """The links of each side on each dimension, and into how many parts the groups fall."""
        common, fixed = self._table(linked & self._common), self._table(linked & self._fixed)
        inside = self._sides @ common
        linking = ((inside > 0) & (inside < common.sum(axis=0))) | (self._sides @ fixed > 0)
        n_parts = 0
        for loads in self._loads.T:
            ties = np.column_stack([common[:, loads], fixed[:, loads].sum(axis=1)])
            n_parts += len(np.unique(components(len(ties), *np.nonzero(ties @ ties.T))))
        return linking * 1 @ self._loads, n_parts


@dataclass(frozen=True, eq=False)
class Round:
    """One round of the search for misfit. A *row* is a level of the search with an item.

    `curves` are by the population's groups.
    """

    curves: GroupCurves
    statuses: Sequence[Status]
    search: MisfitSearch
    freed: Freed  # by the earlier rounds
    anchored: Set[Unit]

    @cached_property
    def _rows(self) -> tuple[Ints, Ints, Ints]:
        """Each pair's row, and each row's level and item."""
        level = np.array(self.search.level_of)[self.curves.level]
        item = self.curves.calibration.item_of[self.curves.cell]
        row, first = distinct_rows(level, item)
        return row, level[first], item[first]

    @cached_property
    def _names(self) -> list[tuple[str, str]]:
        items, (_, level, item) = self.curves.calibration.schema.items, self._rows
        return [(items[i].name, self.search.levels[k]) for i, k in zip(item, level)]

    @cached_property
    def _pooled(self) -> Deviations:
        return deviations(self.curves, self._rows[0], len(self._names))

    @cached_property
    def _gaps(self) -> Deviations:
        """Each row's deviation from the item's median curve.

        Of two groups either could be freed. One that may not be keeps the common value, and else
        the reference does.
        """
        (row, level, _), groups = self._rows, self.curves.calibration.schema.groups
        is_reference = level == self.search.level_of[groups.reference]
        return median_deviations(
            self.curves, self.statuses, row, 2.0 * ~self._in_scope + is_reference
        )

    def _over(self, limit: float) -> Flags:
        return (self._pooled.misfits(limit) | self._gaps.misfits(limit)) & self._in_scope

    @cached_property
    def _in_scope(self) -> Flags:
        search = self.search
        return np.array([i in search.items and k in search.chosen for i, k in self._names])

    @cached_property
    def _flagged(self) -> Flags:
        return self._over(self.search.statement.rmsd)

    @cached_property
    def _is_common(self) -> Flags:
        """(rows,): some of its responses go by the item's common values."""
        of_cell = np.array(
            [cell.own_level is None for cell in self.curves.calibration.encoded.cells]
        )
        return np.bincount(self._rows[0], of_cell[self.curves.cell]) > 0

    @property
    def misfitting(self) -> list[tuple[str, str]]:
        return [self._names[r] for r in np.flatnonzero(self._flagged)]

    @property
    def typical(self) -> Flags:
        """(pairs,): all but those where an item misfits while it fits in most other groups."""
        row, _, item = self._rows
        odd = self._flagged & self._is_common
        is_minority = 2 * np.bincount(item, odd) <= np.bincount(item, self._is_common)
        return np.asarray(~(odd & is_minority[item])[row])

    def choices(self) -> list[Choice]:
        """For each item its worst group, with the others that deviate like it."""
        (_, level, item), gap = self._rows, self._gaps.rmsd
        links, chosen = Links(self.curves), dict[int, Choice]()
        worst, leader, waiting = dict[int, float](), dict[int, int](), set[int]()
        flagged = np.flatnonzero(self._flagged).tolist()
        for r in sorted(flagged, key=lambda r: -gap[r]):
            is_echo = gap[r] < WITH_THE_WORST * worst.get(level[r], 0.0)
            if is_echo and item[r] not in leader:
                waiting.add(item[r])  # or the groups that it pulled off the curve would go first
            if r in chosen or is_echo or item[r] in waiting:
                continue
            if not self._deviate_alike(r, leader.get(item[r], r)):
                continue
            if choice := self._choice(r, chosen, links):
                chosen[r] = choice
                worst.setdefault(level[r], gap[r])
                leader.setdefault(item[r], r)
                for s in self._other_cycles(r):
                    if s not in chosen and (choice := self._choice(s, chosen, links)):
                        chosen[s] = choice
        return list(chosen.values())

    def _choice(self, r: int, chosen: Mapping[int, Choice], links: Links) -> Choice | None:
        """Frees row `r`; None where nothing is left to free, or the row is needed as a link."""
        (row, _, item), (name, level) = self._rows, self._names[r]
        cells, earlier = self.curves.calibration.encoded.cells, self.freed.get(name, {})
        units = dict.fromkeys((name, cells[c].own_level) for c in self.curves.cell[row == r])
        anchored = () if self._is_common[r] else tuple(u for u in units if u in self.anchored)
        members: dict[int, list[int]] = {}
        for s in np.flatnonzero(item == item[r]).tolist():
            shared = chosen[s].value if s in chosen else earlier.get(self._names[s][1])
            if shared is not None:
                members.setdefault(shared, []).append(s)
        if self._is_common[r] or anchored:
            if not links.try_freeing(row == r):
                return None
        elif len(members.get(earlier.get(level, -1), ())) < 2:
            return None
        joins = self._is_common[r] and not self.search.statement.apart
        similar = (
            v
            for v, rows in members.items()
            if joins and all(self._deviate_alike(r, s) for s in rows)
        )
        value = next(similar, max(members, default=0) + 1)
        figures = self._pooled.n[r], self._pooled.rmsd[r], self._pooled.md[r], self._gaps.rmsd[r]
        return Choice(name, level, -1 if anchored else value, anchored, *map(float, figures))

    def _deviate_alike(self, r: int, s: int) -> bool:
        """Whether two rows' curves differ by under half the limit, where both have persons."""
        pooled = self._gaps
        weights = np.sqrt(pooled.density[r] * pooled.density[s])
        weights = weights * np.minimum(pooled.density[r], pooled.density[s])
        gap = (pooled.observed[r] - pooled.observed[s]) ** 2
        excess = (gap - 2 * (pooled.variance[r] + pooled.variance[s])).sum(axis=0) @ weights
        allowed = (self.search.statement.rmsd / 2) ** 2 * pooled.n_categories[r] * weights.sum()
        return bool(excess < allowed)

    def _other_cycles(self, r: int) -> Iterator[int]:
        """The rows of other cycles in which the same country deviates alike, if by less.

        Freeing it in one cycle and not in the other would move the country's trend.
        """
        if self.search.statement.apart or not self._is_common[r]:
            return
        columns, item = self.search.columns, self._rows[2]
        others = [k for k in range(len(columns)) if k != cycle_position(columns)]
        levels = self._names[r][1].split("*")
        for s in np.flatnonzero((item == item[r]) & self._deviates).tolist():
            is_same = all(self._names[s][1].split("*")[k] == levels[k] for k in others)
            if others and is_same and self._deviate_alike(r, s):
                yield s

    @cached_property
    def _deviates(self) -> Flags:
        return self._over(self.search.statement.rmsd / 2) & self._is_common

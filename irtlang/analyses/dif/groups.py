"""The groups that a column makes for a DIF study, and the responses of each."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from irtlang import text
from irtlang.coding import columns
from irtlang.coding.cells import item_numbers
from irtlang.coding.persons.groups import person_levels
from irtlang.coding.schema import Item
from irtlang.data.table import Levels
from irtlang.grammar.diagnostics import Refusal, refusal
from irtlang.graph.arrays import Flags, Floats, Ints, members_of, membership
from irtlang.graph.design import SampleDesign
from irtlang.graph.sample import category_counts
from irtlang.model.build import Bound

SMALLEST_LEVEL = 10
MOST_LEVELS = 100
_MOST_NUMBERS = 20  # more levels than this, all of them numbers, are a measurement


@dataclass(frozen=True, slots=True)
class Grouping:
    """The levels of one column, and the level of each person."""

    column: str
    levels: tuple[str, ...]  # the reference first
    sizes: Floats  # (levels,): persons, or their frequencies
    index: Ints  # (persons who calibrate,): -1 for one who is left out
    n_missing: int
    small: dict[str, tuple[int, str]]  # a level that is left out → its size, and its first place


@dataclass(frozen=True)
class GroupedModel:
    """A bound spec whose persons are all in a level. `anchors` are held free of DIF."""

    bound: Bound
    grouping: Grouping
    anchors: Collection[str]

    @property
    def items(self) -> Sequence[Item]:
        return self.bound.schema.items

    @property
    def design(self) -> SampleDesign | None:
        return self.bound.design

    @property
    def pairs(self) -> tuple[Ints, Ints]:
        """The reference level and the focal level of each pair."""
        reference, focal = np.triu_indices(len(self.shares), 1)
        return reference, focal

    def df(self, first: Ints, second: Ints) -> Floats:
        """The degrees of freedom of differences between these levels: the smaller level's."""
        return np.minimum(self._df[first], self._df[second])

    @cached_property
    def _df(self) -> Floats:
        """(levels,): the design's within each, or the whole design's for one inside a cluster."""
        if self.design is None:
            return np.full(len(self.shares), np.inf)
        parts = map(self.design.take, members_of(self.grouping.index, len(self.shares)))
        return np.array([part.df if np.ptp(part.clusters) else self.design.df for part in parts])

    @cached_property
    def item_of(self) -> Ints:
        """(cells,): the number of each cell's item."""
        return item_numbers(self.bound.schema, self.bound.encoded.cells)

    @cached_property
    def multipliers(self) -> Floats:
        """(cells, predictors): what a logit of difficulty takes from each predictor."""
        encoded = self.bound.encoded
        multipliers = np.zeros(self.bound.graph.cells.constant.shape[:2])
        for row, cell, steps in zip(multipliers, encoded.cells, encoded.steps):
            scores = np.take(cell.item.coding.scores, steps.categories)
            row[: len(scores) - 1] = (
                1.0 if cell.item.model.link.per_step else scores[1:] - scores[0]
            )
        return multipliers

    @cached_property
    def is_anchor(self) -> Flags:
        return np.array([item.name in self.anchors for item in self.items])

    @cached_property
    def is_ordered(self) -> Flags:
        return np.array([item.model.ordered for item in self.items])

    @cached_property
    def loads(self) -> Flags:
        """(items, dimensions): whether the item measures the dimension."""
        return np.asarray(
            self._by_item(1.0 * self.bound.graph.cells.loads[: len(self.item_of)]) > 0
        )

    @property
    def is_simple_rasch(self) -> bool:
        """Whether it is a Rasch model of one dimension."""
        return self.loads.shape[1] == 1 and all(not item.model.has_slopes for item in self.items)

    @cached_property
    def shares(self) -> Floats:
        """(levels,): each level's share of the total weight."""
        totals = np.bincount(self.grouping.index, self.bound.sample.weights)
        return np.asarray(totals / totals.sum())

    @cached_property
    def group_weights(self) -> Floats:
        """(levels, the spec's groups): the share of the total weight in each."""
        sample, weights = (
            self.bound.sample,
            np.zeros((len(self.shares), self.bound.sample.n_groups)),
        )
        np.add.at(weights, (self.grouping.index, sample.group), sample.weights)
        return np.asarray(weights / weights.sum())

    @cached_property
    def counts(self) -> Floats:
        """(cells, levels, categories): unweighted counts of responses."""
        sample, level = self.bound.sample, self.grouping.index
        counts = category_counts(sample.responses, sample.width, np.ones(len(sample)), level)
        return counts.swapaxes(0, 1)

    @cached_property
    def cell_shares(self) -> Floats:
        """(cells,): each cell's share of the responses to its item."""
        sizes = self.counts.sum(axis=(1, 2))
        return np.asarray(sizes / np.bincount(self.item_of, sizes)[self.item_of])

    @cached_property
    def answered(self) -> Floats:
        """(items, levels): the number of responses."""
        return self._by_item(self.counts.sum(axis=2))

    @cached_property
    def extreme(self) -> Ints:
        """(items, levels): 1 where every response is highest, -1 lowest. DIF is then infinite."""
        top = self.bound.graph.cells.n_categories - 1
        ends = self.counts[np.arange(len(top)), :, top], self.counts[:, :, 0]
        highest, lowest = (self._by_item(end) == self.answered for end in ends)
        unbounded = np.array(
            [item.model.ordered and not item.model.asymptotes for item in self.items]
        )
        return np.asarray((1 * highest - lowest) * (unbounded & ~self.is_anchor)[:, None])

    @cached_property
    def infinite(self) -> Flags:
        """(items, levels): the extreme levels of items that another level keeps in the model."""
        is_estimable = ((self.answered > 0) & (self.extreme == 0)).any(axis=1, keepdims=True)
        return np.asarray((self.extreme != 0) & is_estimable)

    @cached_property
    def comparable(self) -> Flags:
        """(items, levels): whether the level has a finite difficulty, as another one has."""
        finite = (self.answered > 0) & (self.extreme == 0) & self.is_ordered[:, None]
        return np.asarray(finite & (finite.sum(axis=1, keepdims=True) > 1))

    @cached_property
    def cell_pairs(self) -> tuple[Ints, Ints]:
        """The cell and the level behind each cell of the DIF models."""
        cell, level = np.nonzero(self.counts.any(axis=2) & ~self.infinite[self.item_of])
        return cell, level

    def _by_item(self, per_cell: Floats) -> Floats:
        return np.asarray(membership(self.item_of, len(self.items)).T @ per_cell)


def grouping(bound: Bound, name: str) -> Grouping:
    """Divides the persons who calibrate by the column `name`."""
    persons, schema = bound.encoded.persons, bound.schema
    table, first_rows = persons.table, persons.first_row[bound.calibrating]
    if name in (item.name for item in schema.items):
        hint = "name a column that describes the persons, such as their sex"
        raise refusal(
            "invalid-value", f"`{name}` is an item, so it cannot make the groups", hint=hint
        )
    column = columns.describe(bound.spec, table, name)
    of_everyone = person_levels(persons, column)
    observed = Levels(of_everyone.labels, of_everyone.index[bound.calibrating])
    weights = bound.sample.weights if schema.rows.frequencies else np.ones(len(first_rows))
    counts = np.bincount(observed.index + 1, weights, len(observed.labels) + 1)
    size = {label: round(n) for label, n in zip(observed.labels, counts[1:].tolist()) if n}
    population = [c.name for c in schema.groups.columns]
    is_declared = name in (*population, *(facet.name for facet in schema.facets))
    _refuse_continuous(name, size, is_declared)

    def place(label: str) -> str:
        return table.place(first_rows[(observed.index == observed.labels.index(label)).argmax()])

    ordered = columns.with_levels(
        table.take(first_rows), column, observed, np.ones(len(first_rows), bool)
    ).levels
    reference = dict(zip(population, schema.groups.cells[schema.groups.reference])).get(name)
    levels = [x for x in sorted(ordered, key=lambda x: x != reference) if size[x] >= SMALLEST_LEVEL]
    return Grouping(
        name,
        tuple(levels),
        np.array([size[label] for label in levels], float),
        np.maximum(columns.positions(observed, levels), -1),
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

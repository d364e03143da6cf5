"""Hands blocks of persons to the kernels: on every core, and sharded over every device."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from irtlang.backends.estep.quadrature.layout import Layout, block_size, blocks_of_persons, is_large
from irtlang.backends.estep.quadrature.sums import Block, Placing
from irtlang.backends.libraries import Machine
from irtlang.graph.arrays import Ints, distinct_rows, padded_size
from irtlang.graph.model import Cells
from irtlang.graph.rule import Rule
from irtlang.graph.sample import Sample
from irtlang.threads import WORKERS, in_order

Result = TypeVar("Result")

# Values in the largest array of one call: a CPU is quickest when that stays near its cache.
_CPU_VALUES = 1 << 19
_GPU_VALUES = 1 << 26
_MOST_VALUES = 1 << 23  # a block may grow to this, where a large table would otherwise dominate
_IN_TURN = 6  # times as much work for a call whose blocks run one after another
# Not powers of two, whose rows would compete for the same places in the processor's cache.
_BLOCK_SIZES = (1, 8, 16, 32, 64, 96, 136, 200, 264, 392, 520, 776, 1000, 2040, 4040)
_EVERY_SIZE = (1, *range(8, 4096, 16))
_AMPLE = 12  # blocks to a booklet, from which the shape is the same for any number of persons
# For samples of middling size, so that their models share compiled kernels.
_USUAL_BLOCK, _USUAL_CALL = 1000, 3


@dataclass(frozen=True, slots=True)
class Sizes:
    """How many values a kernel holds."""

    person: int  # for each person
    unit: int  # for each unit's table
    block: int = 0


@dataclass(frozen=True)
class Call:
    """The blocks that one call of a kernel takes."""

    source: Source
    persons: Ints  # (blocks, u, v); -1 pads
    booklet: Ints  # (blocks,)
    group: Ints  # (blocks,)

    @cached_property
    def blocks(self) -> Block:
        """Made by the thread that first runs the call, and then kept on the devices."""
        layout, cells = self.source.layout, self.source.cells
        answered = layout.answers.cells[self.booklet]
        blocks = Block(
            layout.answers.of(self.persons, self.booklet),
            self.source.weights[self.persons] * (self.persons >= 0),
            cells.link[answered],
            np.append(cells.n_categories, 1)[answered],
        )
        return self.source.machine.put(blocks)  # type: ignore[no-any-return]

    def placing(self, rule: Rule) -> Placing:
        unit = self.persons[..., 0] if rule.adaptive else self.group[:, None]
        tilt = None if rule.tilt is None else rule.tilt[self.persons]
        return Placing(rule.centre[unit], rule.spread[unit], rule.log_volume[unit], tilt)


@dataclass(frozen=True, slots=True)
class Source:
    layout: Layout
    cells: Cells
    weights: np.ndarray
    machine: Machine


class Feeder:
    """Cuts a sample into calls whose size suits the machine."""

    def __init__(self, cells: Cells, sample: Sample, layout: Layout, machine: Machine) -> None:
        self._sample, self._source = sample, Source(layout, cells, sample.weights, machine)
        self.machine = machine
        self.budget = _CPU_VALUES if machine.is_cpu else _GPU_VALUES
        self._kept: tuple[bool, int, list[Call]] | None = None

    def calls(self, adaptive: bool, sizes: Sizes, keep: bool = True) -> list[Call]:
        """The last calls to `keep` serve any later work of about their size."""
        if self._kept:
            was_adaptive, person, calls = self._kept
            suits = was_adaptive == adaptive and 0.6 <= sizes.person / person <= 1.8
            if suits and (keep or self.machine.in_turn(calls[0].persons.shape[2])):
                return calls
        label, counts = self._alike if self._has_priors and not adaptive else self._by_booklet
        size, at_once = self._shape(counts, adaptive, sizes)
        persons = blocks_of_persons(label, size)
        persons = np.pad(persons, ((0, -len(persons) % at_once), (0, 0)), constant_values=-1)
        calls = [
            Call(self._source, some, self._by_booklet[0][first], self._sample.group[first])
            for some in persons.reshape(-1, at_once, *((size, 1) if adaptive else (1, size)))
            for first in [some[:, 0, 0]]
        ]
        if keep:
            self._kept = adaptive, sizes.person, calls
        return calls

    def _shape(self, counts: Ints, adaptive: bool, sizes: Sizes) -> tuple[int, int]:
        """Persons to a block and blocks to a call, for these `counts` of persons who are alike."""
        per_person = max(sizes.person, sizes.unit * adaptive)
        per_block = sizes.block + (0 if adaptive else sizes.unit)
        overhead, n_devices = 2 * per_block / per_person + 0.5, self.machine.n_devices
        largest = max(self.budget // per_person, min(8 * overhead, _MOST_VALUES // per_person), 1)
        middling = max(2, len(counts) / 2) <= counts.sum() / _USUAL_BLOCK <= 20
        if middling and largest >= _USUAL_BLOCK and not (adaptive or self._has_priors):
            return _USUAL_BLOCK, _USUAL_CALL * n_devices

        offered = _EVERY_SIZE if is_large(self._sample) else _BLOCK_SIZES
        allowed = [size for size in offered if size <= largest]
        ample = counts.mean() >= _AMPLE * allowed[-1]
        size = allowed[-1] if ample else block_size(counts, allowed, overhead)
        room = self.budget * (_IN_TURN if self.machine.in_turn(1 if adaptive else size) else 1)
        at_once = max(1, room // (size * per_person + per_block))
        if not ample:
            n_rounds = -(-int((-(-counts // size)).sum()) // n_devices)
            at_once = padded_size(-(-n_rounds // -(-n_rounds // at_once)))
        return size, at_once * n_devices

    @property
    def _has_priors(self) -> bool:
        return bool(self._sample.covariates.shape[1])

    @cached_property
    def _by_booklet(self) -> tuple[Ints, Ints]:
        return (label := self._sample.booklets.of_person), np.bincount(label)

    @cached_property
    def _alike(self) -> tuple[Ints, Ints]:
        """Persons who share nodes have one booklet and one prior."""
        label = distinct_rows(self._by_booklet[0], self._sample.priors)[0]
        return label, np.bincount(label)

    def results(
        self, run: Callable[[Call], Result], calls: Sequence[Call]
    ) -> Iterator[tuple[Call, Result]]:
        """In order, so that sums are the same on every run.

        A call on each core does better than XLA's own threads, which split up every small step.
        """
        n_threads = WORKERS if self.machine.is_cpu else 2  # a GPU holds each call's arrays
        return zip(calls, in_order(run, calls, n_threads) if len(calls) > 1 else map(run, calls))

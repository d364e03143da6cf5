"""A backend whose persons are dealt out among the machines, since all it gives is their sum."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterator
from dataclasses import fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from irtlang.backends import Deferred, Evaluation, Information
from irtlang.backends.machines.team import Order, Team, open_here
from irtlang.backends.queries import Part, Query
from irtlang.backends.scores import ScoreWeights
from irtlang.graph.arrays import Floats, Ints
from irtlang.graph.design import SampleDesign
from irtlang.graph.model import ModelGraph
from irtlang.graph.rule import Posterior, Rule
from irtlang.graph.sample import Sample
from irtlang.graph.states import Space, space_of

_PERSON_COST = 20  # a person's posterior costs about as much as this many responses
_keys = itertools.count()


def deal(sample: Sample, count: int) -> list[Ints]:
    """Shares of about equal work, none of them empty. Only a booklet at a share's end is split."""
    order = np.argsort(sample.booklets.of_person, kind="stable")
    work = np.cumsum(sample.lengths[order] + _PERSON_COST, dtype=np.int64)
    before = np.arange(1, count)
    spare = np.searchsorted(work, before * (work[-1] / count), "right") - before
    ends = before + np.maximum.accumulate(np.clip(spare, 0, len(sample) - count))
    return [np.sort(persons) for persons in np.split(order, ends)]


class SharedBackend:
    """Stands in for the backend of this `kind`. A lattice takes a level in the place of a rule."""

    def __init__(self, team: Team, kind: str, graph: ModelGraph, sample: Sample) -> None:
        self._team, self._kind, self._graph, self._sample = team, kind, graph, sample
        self._key = next(_keys)
        self._rule: Rule | int | None = None  # the one that the machines hold
        self.sizes: dict[int, int] = {}  # as those of `Tilted`
        weakref.finalize(self, team.unused.append, self._key)

    @cached_property
    def space(self) -> Space:
        return space_of(self._graph)

    def evaluate(self, point: Floats, rule: Rule | int, *options: bool) -> Evaluation:
        sizes, sums = self._ask("evaluate", point, rule, *options)
        if isinstance(rule, int):
            self.sizes[rule] = max(sizes)
        return Deferred(float(sums[0]), sums[1:], lambda: self._posterior(point, rule))

    def information(
        self, point: Floats, rule: Rule | int, score_weights: ScoreWeights = None
    ) -> Information:
        sums = self._ask("information", point, rule, score_weights)[1]
        observed, others = np.split(sums.reshape(-1, len(point)), [len(point)])
        return Information(observed, None if score_weights is None else others)

    def score_products(self, point: Floats, rule: Rule, weights: Floats) -> Floats:
        return self._ask("score_products", point, rule, weights)[1].reshape(len(point), -1)

    def expect(self, point: Floats, rule: Rule, query: Query) -> Iterator[Part]:
        """On the first machine: a query holds a function, and may outlast the team."""
        return self._whole.expect(point, rule, query)  # type: ignore[no-any-return]

    @cached_property
    def _whole(self) -> Any:
        return open_here(self._kind, self._graph, self._sample)

    @cached_property
    def _shares(self) -> list[Ints]:
        shares = deal(self._sample, self._team.count)
        samples = map(self._sample.take, shares)
        self._team.ask(self._key, (("open", self._kind, self._graph, own) for own in samples))
        return shares

    def _posterior(self, point: Floats, rule: Rule | int) -> Posterior:
        found = self._ask("posterior", point, rule)[0]
        moments = [[getattr(own, field.name) for own in found] for field in fields(Posterior)]
        back = np.argsort(np.concatenate(self._shares), kind="stable")
        return Posterior(*(np.concatenate(parts)[back] for parts in moments))

    def _ask(
        self, method: str, point: Floats, rule: Rule | int, *others: Any
    ) -> tuple[list[Any], Floats]:
        """Arrays and designs among the `others` have an entry for each person."""

        def order(persons: Ints) -> Order:
            own = (
                x.take(persons) if isinstance(x, np.ndarray | SampleDesign) else x for x in others
            )
            return method, point, _rule_for(rule, persons) if is_new else None, *own

        with self._team.speaking:
            is_new, self._rule = rule is not self._rule, rule
            return self._team.ask(self._key, map(order, self._shares))


def _rule_for(rule: Rule | int, persons: Ints) -> Rule | int:
    if isinstance(rule, int):
        return rule
    own = persons if rule.adaptive else slice(None)
    return replace(
        rule,
        centre=rule.centre[own],
        spread=rule.spread[own],
        log_volume=rule.log_volume[own],
        tilt=None if rule.tilt is None else rule.tilt[persons],
    )

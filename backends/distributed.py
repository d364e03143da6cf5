"""A backend whose persons are dealt out among a cluster's workers, as all it gives is their sum.

Each worker runs an ordinary backend on its share. The shares' sums are added here, in the order of
the shares, so a result does not depend on which worker made it or when.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial, reduce
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np

from irtlang.backends import Backend, Evaluation, Information
from irtlang.backends.queries import Part, Query
from irtlang.backends.scores import ScoreWeights
from irtlang.cluster.workers import Result, Workers, active
from irtlang.graph.arrays import Floats, Ints
from irtlang.graph.rule import Posterior, Rule
from irtlang.graph.sample import Sample

if TYPE_CHECKING:
    from distributed import Future

Loader = Callable[[Sample], Backend]
_Spacings = dict[int, Floats]

_PERSON_COST = 20  # a person's posterior costs about as much as this many responses


def distribute(load: Loader, sample: Sample) -> Backend:
    """The backend that `load` gives: on the workers of the cluster in use, or else here."""
    workers = active.get()
    if workers is None or len(sample) < len(workers):
        return load(sample)
    return DistributedBackend(workers, load, sample)


def deal(sample: Sample, count: int) -> list[Ints]:
    """The persons of `count` shares of about equal work, none of them empty.

    Only a booklet at the end of a share is split.
    """
    order = np.argsort(sample.booklets.of_person, kind="stable")
    work = np.cumsum(sample.lengths[order] + _PERSON_COST, dtype=np.int64)
    before = np.arange(1, count)
    spare = np.searchsorted(work, before * (work[-1] / count), "right") - before
    ends = before + np.maximum.accumulate(np.clip(spare, 0, len(sample) - count))
    return [np.sort(persons) for persons in np.split(order, ends)]


class DistributedBackend(Backend):
    """Deals at its first pass. Once the cluster is out of use, as for a later Q3, it works here."""

    def __init__(self, workers: Workers, load: Loader, sample: Sample) -> None:
        self._workers, self._load, self._sample = workers, load, sample
        self._rules: tuple[Rule, list[Future[Any]]] | None = None  # the latest, and its shares
        self._spacings: Sequence[_Spacings] = [{}] * len(workers)  # so that they outlive a worker

    def __reduce__(self) -> tuple[object, ...]:
        """A worker that takes a whole search, such as one start, makes its passes by itself."""
        return self._load, (self._sample,)

    def evaluate(self, point: Floats, rule: Rule) -> Evaluation:
        if active.get() is not self._workers:
            return self._local.evaluate(point, rule)
        point = point.copy()  # the posterior is asked for later
        shares = self._ask(rule, lambda _: partial(_Share.sums, point=point))
        values, gradients, n_nodes = zip(*shares)
        posterior = partial(self.posterior, point, rule)
        return Evaluation(sum(values), reduce(np.add, gradients), posterior, max(n_nodes))

    def information(
        self, point: Floats, rule: Rule, score_weights: ScoreWeights = None
    ) -> Information:
        if active.get() is not self._workers:
            return self._local.information(point, rule, score_weights)

        def task(persons: Ints) -> Callable[..., Information]:
            weights = None if score_weights is None else score_weights.take(persons)
            return lambda share, rule: share.backend.information(point, rule, weights)

        shares = self._ask(rule, task)
        observed = reduce(add, (share.observed for share in shares))
        sums = [share.score_sums for share in shares if share.score_sums is not None]
        return Information(observed, reduce(np.add, sums) if sums else None)

    def score_products(self, point: Floats, rule: Rule, weights: Floats) -> Floats:
        if active.get() is not self._workers:
            return self._local.score_products(point, rule, weights)

        def task(persons: Ints) -> Callable[..., Floats]:
            of_share = weights[persons]
            return lambda share, rule: share.backend.score_products(point, rule, of_share)

        return reduce(np.add, self._ask(rule, task))

    def expect(self, point: Floats, rule: Rule, query: Query) -> Iterator[Part]:
        """Only sums are shared: a value for each response or person is dearer to send than find."""
        if active.get() is not self._workers or query.keep in ("response", "person"):
            yield from self._local.expect(point, rule, query)
            return

        def task(persons: Ints) -> Callable[..., list[Part]]:
            weights = None if query.weights is None else query.weights[:, persons]
            asked = replace(query, weights=weights)
            return lambda share, rule: list(share.backend.expect(point, rule, asked))

        for persons, parts in zip(self._persons, self._ask(rule, task)):
            yield from (replace(part, persons=persons[part.persons]) for part in parts)

    @cached_property
    def _local(self) -> Backend:
        return self._load(self._sample)

    @cached_property
    def _persons(self) -> list[Ints]:
        return deal(self._sample, len(self._workers))

    @cached_property
    def _shares(self) -> list[Future[Any]]:
        return self._workers.hold(_Share(self._load, self._sample.take(x)) for x in self._persons)

    def posterior(self, point: Floats, rule: Rule) -> Posterior:
        if active.get() is not self._workers:
            return self._local.posterior(point, rule)
        shares = self._ask(rule, lambda _: partial(_Share.posterior, point=point))
        back = np.argsort(np.concatenate(self._persons))
        moments = ([getattr(share, field.name) for share in shares] for field in fields(Posterior))
        return Posterior(*(np.concatenate(pieces)[back] for pieces in moments))

    def _ask(self, rule: Rule, task: Callable[[Ints], Callable[..., Result]]) -> list[Result]:
        """Runs the `task` for each share's persons, on that share and its part of the rule."""
        rules = self._rules
        if rules is None or rules[0] is not rule:
            rules = self._rules = rule, self._workers.hold(_take(rule, x) for x in self._persons)
        tasks = zip(map(task, self._persons), self._spacings)
        resumed = (partial(_Share.resume, task=x, spacings=spacings) for x, spacings in tasks)
        results, self._spacings = zip(*self._workers.call(resumed, self._shares, rules[1]))
        return list(results)


@dataclass
class _Share:
    """Some of the persons, on a worker. What it remembers only saves time."""

    load: Loader
    sample: Sample
    latest: tuple[Floats, Rule, Evaluation] | None = None

    @cached_property
    def backend(self) -> Backend:
        return self.load(self.sample)

    def resume(
        self, rule: Rule, task: Callable[..., Result], spacings: _Spacings
    ) -> tuple[Result, _Spacings]:
        """Runs a task from the spacings that the last one left, wherever that ran."""
        self.backend.spacings.clear()
        self.backend.spacings.update(spacings)
        return task(self, rule), dict(self.backend.spacings)

    def sums(self, rule: Rule, point: Floats) -> tuple[float, Floats, int]:
        evaluation = self.backend.evaluate(point, rule)
        self.latest = point, rule, evaluation
        return evaluation.log_likelihood, evaluation.gradient, evaluation.lattice_nodes

    def posterior(self, rule: Rule, point: Floats) -> Posterior:
        if (latest := self.latest) and latest[1] is rule and np.array_equal(latest[0], point):
            return latest[2].posterior
        return self.backend.posterior(point, rule)


def _take(rule: Rule, persons: Ints) -> Rule:
    """The rule for some of the persons."""
    units = persons if rule.adaptive else slice(None)
    return replace(
        rule,
        centre=rule.centre[units],
        spread=rule.spread[units],
        log_volume=rule.log_volume[units],
        tilt=None if rule.tilt is None else rule.tilt[persons],
    )

"""Feeds batches of persons to the sums of a discrete model."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from irtlang.backends import Backend, Evaluation, Information
from irtlang.backends.estep.discrete import louis
from irtlang.backends.estep.discrete.sums import Masses, Persons, masses
from irtlang.backends.estep.discrete.tables import Grid, StateSpace, Tables
from irtlang.backends.estep.quadrature.layout import arrange, block_size, blocks_of_persons
from irtlang.backends.queries import Part, Query, by_outcome
from irtlang.backends.scores import ScoreWeights
from irtlang.families.family import IMPOSSIBLE
from irtlang.graph.arrays import Floats, Ints, Sparse, Tensor, block_diagonal, padded_size
from irtlang.graph.model import ModelGraph
from irtlang.graph.rule import Posterior, Rule
from irtlang.graph.sample import Sample, indicators
from irtlang.threads import in_order, serial_blas

_CPU_VALUES, _GPU_VALUES = 1 << 18, 1 << 24  # in the largest array of one batch


class DiscreteBackend(Backend):
    """The E-step of a model with classes or skills.

    Its posteriors are `masses`, which NumPy finds. JAX is imported for derivatives only.
    """

    def __init__(self, graph: ModelGraph, sample: Sample) -> None:
        self.space, self._sample = StateSpace.of(graph), sample
        cells, space = self.space.responses.cells, self.space
        categories = cells.n_categories[space.curve_of[:, 0]], cells.width
        self._answers = arrange(sample, space.discrete.block_of, space.shape[1], *categories)
        self._on_device: tuple[Rule, tuple[Any, ...]] | None = None
        self._everyone: dict[int, tuple[Persons, int]] = {}

    def evaluate(self, point: Floats, rule: Rule) -> Evaluation:
        from irtlang.backends.estep.discrete import kernels

        value, by_value = kernels.evaluate(self.space.values(point), *self._arguments(rule))
        gradient = self.space.gradient(by_value)
        return Evaluation(float(value), gradient, lambda: self.posterior(point, rule))

    def posterior(self, point: Floats, rule: Rule) -> Posterior:
        return Posterior.without_dimensions(len(self._sample))

    def function(self, rule: Rule) -> Callable[[Tensor], Tensor]:
        from irtlang.backends.estep.discrete import kernels

        arguments = self._arguments(rule)
        return lambda point: kernels.log_likelihood(self.space.values(point), *arguments)

    def information(
        self, point: Floats, rule: Rule, score_weights: ScoreWeights = None
    ) -> Information:
        """The observed information, by Louis's identity."""
        space, tables = self.space, self.space.tables(point, rule)
        jacobians, hessian = self._derivatives(tables, self._counts(tables))
        scores = louis.Scores(space, tables, self._sample, *jacobians)
        missing, sums = scores.covariance(self.masses(tables), score_weights)
        complete = louis.of_logits(space, tables, self._sample) - hessian.toarray()
        return Information(complete - missing, sums)

    def score_products(self, point: Floats, rule: Rule, weights: Floats) -> Floats:
        space, tables = self.space, self.space.tables(point, rule)
        no_counts = np.zeros_like(tables.log_p), np.zeros_like(tables.log_prior)
        scores = louis.Scores(space, tables, self._sample, *self._derivatives(tables, no_counts)[0])
        products = scores.covariance(self.masses(tables), weights, only_means=True)[1]
        assert products is not None
        return products

    def expect(self, point: Floats, rule: Rule, query: Query) -> Iterator[Part]:
        """Answers a query with posterior means.

        A `node` is one of the cell's block; a `person` has (blocks, outer nodes, nodes).
        """
        space, sample, tables = self.space, self._sample, self.space.tables(point, rule)
        block_of, n_cells = space.discrete.block_of, len(tables.log_p)
        weights = sample.weights[None] if query.weights is None else query.weights
        statistic = by_outcome(query, np.arange(n_cells), tables.log_p) if query.statistic else None
        for persons, posterior in self.masses(tables):
            responses = sample.responses[persons]
            if query.keep == "person":
                priors = tables.log_prior[space.row(sample.group[persons[0]])]
                given = np.array([posterior.given_outer(*block) for block in enumerate(priors)])
                yield Part(persons, persons[:0], (given * posterior.outer).transpose(3, 0, 2, 1))
            elif query.keep == "response":
                assert statistic is not None
                cells, place = np.unique(responses.indices, return_inverse=True)
                means = np.empty((len(cells), *statistic.shape[1:3], len(persons)))
                for b in np.unique(block_of[cells]):
                    members = block_of[cells] == b
                    flat = statistic[cells[members]].reshape(-1, statistic.shape[3])
                    means[members] = (flat @ posterior.nodes[b]).reshape(-1, *means.shape[1:])
                person = np.repeat(np.arange(len(persons)), np.diff(responses.indptr))
                chosen = means[place, responses.data - 1, :, person]
                yield Part(persons[person], responses.indices, chosen)
            else:
                cells = np.unique(responses.indices)
                weighted = (posterior.nodes * row[persons] for row in weights)
                counts = np.stack([self._chosen(responses, x)[cells] for x in weighted], axis=1)
                if query.keep == "cell" and statistic is not None:
                    counts = np.einsum("cjkt,ckmt->cjm", counts, statistic[cells])
                yield Part(np.full(len(cells), persons[0]), cells, counts)

    def masses(self, tables: Tables) -> Iterator[tuple[Ints, Masses]]:
        """Batches of persons with their posteriors. Those of a booklet come one after another."""
        log_p, log_prior, log_weights = (
            tables.log_p,
            tables.log_prior,
            tables.grid.outer_log_weights,
        )

        def of_batch(index: Ints) -> tuple[Ints, Masses]:
            persons = self._persons(index := index[index >= 0])
            log_shares = tables.log_shares(persons.design)
            return index, masses(log_p, log_prior, log_shares, log_weights, persons)

        batches = self._batches(self._largest(tables.grid, _CPU_VALUES))
        with serial_blas():
            yield from in_order(of_batch, batches) if len(batches) > 1 else map(of_batch, batches)

    def _chosen(self, responses: Sparse, mass: Floats) -> Floats:
        """(cells, categories, nodes): how much of the (blocks, nodes, persons) mass chose each."""
        width, blocks = self.space.responses.cells.width, self.space.discrete.blocks
        counts = np.zeros((responses.shape[1], width, mass.shape[1]))
        for block, on_nodes in zip(blocks, mass):
            chosen = indicators(responses[:, block.cells] if len(blocks) > 1 else responses, width)
            counts[block.cells] = (chosen.T @ on_nodes.T).reshape(-1, *counts.shape[1:])
        return counts

    def _counts(self, tables: Tables) -> tuple[Floats, Floats]:
        """The expected counts, in the shapes of `log_p` and `log_prior`."""
        sample = self._sample
        by_log_p, by_log_prior = np.zeros_like(tables.log_p), np.zeros_like(tables.log_prior)
        for persons, posterior in self.masses(tables):
            weighted = posterior.nodes * sample.weights[persons]
            by_log_p += self._chosen(sample.responses[persons], weighted)
            by_log_prior[self.space.row(sample.group[persons[0]])] += posterior.by_log_prior
        return by_log_p, by_log_prior

    def _derivatives(
        self, tables: Tables, counts: tuple[Floats, Floats]
    ) -> tuple[list[Sparse], Sparse]:
        """The Jacobians of both kinds of curve, and the complete-data Hessian, over the point."""
        from irtlang.backends.estep.discrete import kernels

        space, grid = self.space, _padded(tables.grid)
        by_curve = space.curve_counts(counts[0]), space.factor_counts(counts[1])
        padded = tuple(
            np.pad(x, ((0, 0), (0, 0), (0, len(nodes) - x.shape[2])))
            for x, nodes in zip(by_curve, (grid.inner, grid.outer))
        )
        both = kernels.derivatives(tables.values, space.structure, grid, padded, space.links)
        jacobians, hessians = [], []
        for curves, (first, second), real in zip((space.responses, space.priors), both, by_curve):
            jacobians.append(curves.over_point(first[:, :, : real.shape[2]]))
            hessians.append(curves.source.T @ block_diagonal(second) @ curves.source)
        return jacobians, hessians[0] + hessians[1]

    def _arguments(self, rule: Rule) -> tuple[Any, ...]:
        """A kernel's arguments after the values, kept on the device while the rule lasts."""
        from irtlang.backends.xla import Devices, on_device

        if (kept := self._on_device) is None or kept[0] is not rule:
            grid = _padded(self.space.grid(rule))
            budget = _CPU_VALUES if Devices().is_cpu else _GPU_VALUES
            if (largest := self._largest(grid, budget)) not in self._everyone:
                batches = self._batches(largest)
                spare = (0, padded_size(len(batches)) - len(batches)), (0, 0)
                everyone = on_device(self._persons(np.pad(batches, spare, "edge")))
                self._everyone = {largest: (everyone, len(batches))}
            arrays = on_device((self.space.structure, grid, *self._everyone[largest]))
            kept = self._on_device = rule, (*arrays, self.space.links)
        return kept[1]

    def _largest(self, grid: Grid, budget: int) -> int:
        """The most persons that a batch may hold."""
        _, n_blocks, n_states = self.space.shape
        n_outcomes = self._answers.cells.shape[2] * self.space.responses.cells.width
        size = n_blocks * max(n_states * len(grid.inner), len(grid.outer), n_outcomes)
        return max(64, budget // size)

    def _batches(self, largest: int) -> Ints:
        """Deals each booklet's persons into (batches, v), with -1 for padding."""
        sizes = [1 << power for power in range(3, largest.bit_length())]
        booklet = self._sample.booklets.of_person
        return blocks_of_persons(booklet, block_size(np.bincount(booklet), sizes, 24.0))

    def _persons(self, index: Ints) -> Persons:
        """The data of the persons in `index`, which is (v,) or (batches, v)."""
        sample, first = self._sample, index[..., 0]
        design = sample.design(index.ravel()).reshape(*index.shape, -1)
        return Persons(
            self._answers.of(index[..., None, :], sample.booklets.of_person[first]),
            sample.weights[index] * (index >= 0),
            np.ascontiguousarray(design.mT),
            self._answers.cells[sample.booklets.of_person[first]],
            self.space.row(sample.group[first]),
        )


def _padded(grid: Grid) -> Grid:
    """Pads a grid to 24, 32, 48, 64, 96, ... points, so that a new rule rarely compiles anew."""

    def padded(points: Floats, log_weights: Floats) -> tuple[Floats, Floats]:
        if (count := len(points)) == 1:
            return points, log_weights
        spare = max(24 - count, -count % (1 << max(0, count.bit_length() - 2)))
        wider = np.pad(points, ((0, spare), (0, 0)), mode="edge")
        return wider, np.pad(log_weights, (0, spare), constant_values=IMPOSSIBLE)

    return Grid(*padded(*grid[:2]), *padded(*grid[2:]))

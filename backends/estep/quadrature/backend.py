"""Feeds blocks of persons to the kernels, and carries their results back to the parameters."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import starmap
from typing import TYPE_CHECKING, Any

import numpy as np

from irtlang.backends import Backend, Evaluation, Information
from irtlang.backends.estep.quadrature import expectations, sums
from irtlang.backends.estep.quadrature.feeding import Call, Feeder, Sizes
from irtlang.backends.estep.quadrature.layout import (
    affine_entries,
    lay_out,
    local_entries,
    varying_slots,
)
from irtlang.backends.estep.quadrature.sums import Grid, Moments, Values
from irtlang.backends.estep.quadrature.totals import Totals
from irtlang.backends.libraries import Machine, map_arrays, take
from irtlang.backends.queries import Keep, Part, Query
from irtlang.backends.scores import ScoreWeights
from irtlang.families.family import IMPOSSIBLE
from irtlang.graph.arrays import Floats, Ints, Tensor, library, padded_size, times
from irtlang.graph.design import SampleDesign
from irtlang.graph.latent.space import Latent
from irtlang.graph.model import ModelGraph
from irtlang.graph.rule import Posterior, Rule
from irtlang.graph.sample import Sample

if TYPE_CHECKING:
    from irtlang.backends.estep.quadrature.louis import BlockInformation, Options

_COMPILING = 2e8  # about as many of NumPy's simplest operations as one compilation is worth
_LARGE_INFORMATION = 2e10  # products, beyond which a long test's scores are expanded in polynomials
_DEGREES = (4, 10)
_MOST_MISSED = 5e-4  # for each person; about a bound on the standard errors' relative error
_SMALL_PASS = 1 << 20  # persons × nodes below which padding costs less than compiling again
_FEW_NODES = 64  # what a small pass is padded to
_MOST_PAIRS = 1 << 23  # of cells, times the nodes
_MOST_OUTCOMES = 56  # whose pairs cost less than any other way
_SHARERS = 32  # persons to a table, from which its pairs of cells cost less than their scores


class QuadratureBackend(Backend):
    """JAX is imported on first use, since a small job without derivatives runs on NumPy."""

    def __init__(self, graph: ModelGraph, sample: Sample) -> None:
        self._graph, self._sample = graph, sample
        self._layout = lay_out(graph, sample)

    def evaluate(self, point: Floats, rule: Rule) -> Evaluation:
        from irtlang.backends.estep.quadrature import kernels

        layout, n_primary = self._layout, len(rule.outer.points.T)
        regressed = self._sample.covariates.shape[1] > 0
        log_likelihood, by_entry, moments = 0.0, np.zeros(len(layout.constant)), []
        by_shift = np.zeros((len(self._sample) * regressed + 1, n_primary))  # the last for padding
        results = self._run(self._compiled, kernels.evaluate, point, rule)
        for call, (value, gradient, of_call) in results:
            log_likelihood += float(value.sum())
            entries = layout.coefficients[call.booklet].ravel()
            np.add.at(by_entry, entries, gradient.coefficients.ravel())
            np.add.at(by_entry, layout.affine[call.group].ravel(), gradient.affine.ravel())
            if regressed:
                by_shift[call.persons[:, :, 0]] = gradient.shift[..., :n_primary]
            moments.append((call.persons, of_call))
        gradient = layout.source.T @ by_entry + self._by_regression(by_shift[:-1])
        posterior = partial(_posterior, self._graph.latent, self._sample.group, rule, moments)
        return Evaluation(log_likelihood, gradient, posterior)

    def posterior(self, point: Floats, rule: Rule) -> Posterior:
        if (feeder := self._quickest(rule)) is not self._eager:
            return self.evaluate(point, rule).posterior  # that kernel is most likely compiled
        results = self._run(feeder, sums.posterior_moments, point, rule)
        moments = [(call.persons, of_call) for call, of_call in results]
        return _posterior(self._graph.latent, self._sample.group, rule, moments)

    def function(self, rule: Rule) -> Callable[[Tensor], Tensor]:
        """The log-likelihood on this rule, as a pure JAX function of the point."""
        from irtlang.backends.estep.quadrature import kernels

        grid, calls = self._pass(self._compiled, rule)
        parts = ((c.persons, c.booklet, c.group, c.blocks, c.placing(rule)) for c in calls)
        *everyone, blocks, placing = map_arrays(lambda *x: np.stack(x), *parts)
        call, links = Call(calls[0].source, *everyone), self._graph.cells.links
        return lambda point: kernels.log_likelihood(
            links, grid, self._values(point)(call), blocks, placing
        )

    def information(
        self, point: Floats, rule: Rule, score_weights: ScoreWeights = None
    ) -> Information:
        from irtlang.backends.estep.quadrature.louis import information

        graph, layout, values = self._graph, self._layout, self._values(point)
        slots, slot_entries, n_loadings = varying_slots(layout, graph.varies, self._sample)
        grid = _grid(rule, self._padded(rule, 32))
        weights = np.append(score_weights, 0.0) if isinstance(score_weights, np.ndarray) else None
        design = score_weights if isinstance(score_weights, SampleDesign) else None

        def run(options: Options, call: Call) -> BlockInformation:
            on_scores = None if weights is None else weights[call.persons]
            arguments = values(call), call.blocks, call.placing(rule), take(slots, call.booklet)
            options = options._replace(keeps_scores=bool(design))
            return self._compiled.machine.run(information, options, grid, *arguments, on_scores)  # type: ignore[no-any-return]

        def summed(options: Options, calls: list[Call]) -> Information | None:
            """None as soon as an expansion has missed too much."""
            totals = Totals(graph, self._sample, layout, score_weights)
            allowed = _MOST_MISSED * self._sample.weights.sum()
            results = self._compiled.results(partial(run, options), calls)
            for call, (observed, products, missed, scores) in results:
                if (allowed := allowed - missed.sum()) < 0:
                    return None
                entries = local_entries(layout, slot_entries[call.booklet], call.group)
                totals.add(observed, products, scores, entries, call.persons)
            return totals.information()

        plans = self._plans(rule, grid, slot_entries.shape[2], n_loadings)
        return next(filter(None, starmap(summed, plans)))

    def _plans(
        self, rule: Rule, grid: Grid, n_slots: int, n_loadings: int
    ) -> Iterator[tuple[Options, list[Call]]]:
        """Ways to the information, cheapest first and exact last, with calls that suit them."""
        from irtlang.backends.estep.quadrature.louis import Options

        cells, sample, answers = self._graph.cells, self._sample, self._layout.answers
        (_, n_testlets, n_cells), n_local = answers.cells.shape, self._layout.affine.shape[2]
        n_scores, n_outer = n_slots + len(affine_entries(n_local)[0]), len(grid.points)
        n_nodes = n_testlets * n_outer * len(grid.inner_points)
        flat = not (rule.adaptive or self._graph.latent.specific)
        long = n_scores > 40 and len(sample) * n_outer * n_scores**2 > _LARGE_INFORMATION
        n_tables = len(answers.cells) * (int(sample.priors.max()) // sample.n_groups + 1)
        paired = flat and len(sample) >= _SHARERS * n_tables
        if cells.multinomial.all():
            n_pairs = of_block = n_cells**2 // 2 * (answers.implied is None)
            expands = n_pairs > 0 or not paired
        else:
            n_outcomes = answers.cell.shape[2]
            n_pairs, of_block = n_outcomes**2 // 2, n_scores * n_outcomes * cells.width
            paired &= n_outcomes <= min(n_slots - 1, _MOST_OUTCOMES)
            expands = not paired

        def calls(per_person: int, per_block: int = 0) -> list[Call]:
            per_unit = n_nodes * n_cells * cells.width**2
            sizes = Sizes(per_person, per_unit, (n_testlets * n_scores) ** 2 + per_block)
            return self._compiled.calls(rule.adaptive, sizes, keep=False)

        regressed, latent = sample.covariates.shape[1] > 0, self._graph.latent
        varies = np.append(self._graph.varies, False)
        moves = regressed or varies[latent.mean_index].any() or varies[latent.factor_index].any()
        options = partial(Options, cells.links, regressed, bool(moves))
        if flat and long and n_local == 1 and expands:
            for degree in _DEGREES:
                yield options("expansion", degree), calls(degree * (n_scores + n_outer))
        if paired and n_pairs * n_outer <= _MOST_PAIRS:
            per_person = max(n_pairs, (4 + n_local) * n_outer, (4 if n_pairs else 2) * n_scores)
            yield options("pairs", n_loadings), calls(per_person, of_block * n_outer)
        by_node = calls(n_nodes * (n_scores // 4 + 1))
        at_node = by_node[0].persons.size * n_testlets * n_scores * len(rule.inner)
        most = max(1, self._compiled.budget // 4 // at_node)
        yield options("nodes", max(d for d in range(1, most + 1) if n_outer % d == 0)), by_node

    def expect(self, point: Floats, rule: Rule, query: Query) -> Iterator[Part]:
        cells, values = self._graph.cells, self._values(point)
        options = expectations.Options(cells.links, query.keep, query.statistic)
        scores = np.zeros((len(cells), cells.width)) if query.scores is None else query.scores
        weights = self._sample.weights[None] if query.weights is None else query.weights
        grid, calls = self._pass(feeder := self._quickest(rule), rule)

        def run(call: Call) -> Tensor:
            of_cells = scores[self._layout.answers.cells[call.booklet]]
            of_persons = (weights[:, call.persons] * (call.persons >= 0)).swapaxes(0, 1)
            arguments = values(call), call.blocks, call.placing(rule), of_cells, of_persons
            return feeder.machine.run(expectations.expect, options, grid, *arguments)

        for call, result in feeder.results(run, calls):
            yield from self._parts(query.keep, call, result, rule)

    def _parts(self, keep: Keep, call: Call, result: Floats, rule: Rule) -> Iterator[Part]:
        """A kernel's result, without the padding."""
        cells, n_nodes = self._layout.answers.cells[call.booklet], len(rule.outer)
        if keep == "response":
            b, s, c, u, v = np.nonzero(np.asarray(call.blocks.responses.given))
            yield Part(call.persons[b, u, v], cells[b, s, c], result[b, :, s, c, u, v])
        elif keep == "person":
            b, u, v = np.nonzero(call.persons >= 0)
            persons, strands = call.persons[b, u, v], [*range(len(self._graph.latent.specific)), 0]
            mass = result[b, :, :n_nodes, :, u, v][:, strands]
            mass[:, -1] = mass[:, -1].sum(axis=2, keepdims=True) * np.exp(rule.inner.log_weights)
            prior = (self._sample.group if rule.adaptive else self._sample.priors)[persons]
            for value in np.unique(prior):
                yield Part(persons[prior == value], persons[:0], mass[prior == value])
        else:
            b, s, c = np.nonzero((cells >= 0) & (call.persons[:, :1, :1] >= 0))
            totals = result[b, s, c, ..., :n_nodes, :] if keep == "node" else result[b, s, c]
            yield Part(call.persons[b, 0, 0], cells[b, s, c], totals)

    @cached_property
    def _compiled(self) -> Feeder:
        from irtlang.backends.xla import Devices

        devices = Devices(self._sample.responses.nnz)
        return Feeder(self._graph.cells, self._sample, self._layout, devices)

    @cached_property
    def _eager(self) -> Feeder:
        return Feeder(self._graph.cells, self._sample, self._layout, Machine())

    def _quickest(self, rule: Rule) -> Feeder:
        """NumPy, where it is done before a kernel has compiled."""
        sample, n_cells = self._sample, self._layout.answers.cells[0].size
        n_tables = len(self._layout.answers.cells) * (int(sample.priors.max()) + 1)
        per_node = (
            30 * sample.width * n_cells * min(len(sample), len(sample) * rule.adaptive or n_tables)
        )
        work = (per_node + sample.responses.nnz) * len(rule.outer) * len(rule.inner)
        return self._eager if work < _COMPILING else self._compiled

    def _run(
        self, feeder: Feeder, kernel: Callable[..., Any], point: Floats, rule: Rule
    ) -> Iterator[tuple[Call, Any]]:
        (grid, calls), values = self._pass(feeder, rule), self._values(point)
        run = partial(feeder.machine.run, kernel, self._graph.cells.links, grid)
        return feeder.results(lambda c: run(values(c), c.blocks, c.placing(rule)), calls)

    def _pass(self, feeder: Feeder, rule: Rule) -> tuple[Grid, list[Call]]:
        n_outer = len(rule.outer) if feeder is self._eager else self._padded(rule, _FEW_NODES)
        grid, answers = _grid(rule, n_outer), self._layout.answers
        n_testlets, width, n_cells = answers.row.shape[1:]
        n_nodes = n_testlets * len(grid.points) * len(grid.inner_points)
        sizes = Sizes(4 * n_nodes, n_nodes * n_cells * width)
        return grid, feeder.calls(rule.adaptive, sizes)

    def _padded(self, rule: Rule, least: int) -> int:
        """The number of nodes that a kernel takes: `least` or more, where a pass is small."""
        n_values = len(self._sample) * len(rule.inner) * _FEW_NODES
        small = not rule.adaptive and n_values <= _SMALL_PASS
        return max(padded_size(len(rule.outer)), least * small)

    def _values(self, point: Tensor) -> Callable[[Call], Values]:
        """What each call needs of the point. It is linear, and `evaluate` applies its transpose."""
        xp, layout, sample, latent = library(point), self._layout, self._sample, self._graph.latent
        entries = layout.constant + times(layout.source, point)
        shift = xp.broadcast_to(0.0, (len(sample), layout.affine.shape[2]))
        if sample.covariates.shape[1]:
            shift = latent.shifts(point, sample.group, sample.covariates)[:, list(latent.primary)]
            shift = xp.pad(shift, ((0, 0), (0, int(bool(latent.specific)))))
        return lambda call: Values(
            entries[layout.coefficients[call.booklet]],
            entries[layout.affine[call.group]],
            shift[call.persons[..., 0]],
        )

    def _by_regression(self, by_shift: Floats) -> Floats:
        sample, latent = self._sample, self._graph.latent
        gradient = np.zeros(len(self._graph.parameters) + 1)
        for g, members in enumerate(sample.members if sample.covariates.shape[1] else ()):
            index = latent.mean_index[g, 1:][:, list(latent.primary)]
            np.add.at(gradient, index, sample.covariates[members].T @ by_shift[members])
        return gradient[:-1]


def _grid(rule: Rule, n_nodes: int) -> Grid:
    spare = n_nodes - len(rule.outer)
    return Grid(
        np.pad(rule.outer.points, ((0, spare), (0, 0)), mode="edge"),
        np.pad(rule.outer.log_weights, (0, spare), constant_values=IMPOSSIBLE),
        rule.inner.points[:, 0],
        rule.inner.log_weights,
    )


def _posterior(
    latent: Latent, group: Ints, rule: Rule, result: Sequence[tuple[Ints, Moments]]
) -> Posterior:
    n_primary, n_specific = len(latent.primary), len(latent.specific)
    outer = np.empty((n_primary * (1 + n_primary), len(group) + 1))  # padding lands in the last
    inner = np.zeros((2, n_specific, len(group) + 1))
    for persons, moments in result:
        for row, entries in zip(outer, moments.outer.swapaxes(0, 1)):
            row[persons.ravel()] = entries.ravel()
        if moments.inner is not None:
            inner[:, :, persons] = np.moveaxis(moments.inner, 0, 2)[:, :n_specific]
    z, square = outer[:n_primary, :-1], outer[n_primary:, :-1].reshape(n_primary, n_primary, -1)
    unit = slice(None) if rule.adaptive or len(rule.centre) == 1 else group
    spread = np.moveaxis(rule.spread[unit], 0, 2)
    mean = np.empty((len(group), latent.n_dimensions))
    mean[:, list(latent.primary)] = rule.centre[unit] + (spread * z).sum(axis=1).T
    mean[:, list(latent.specific)] = inner[0, :, :-1].T
    half = np.einsum("da...,ab...->db...", spread, square - z[:, None] * z)
    covariance = np.einsum("db...,eb...->...de", half, spread)
    return Posterior(mean, covariance, (inner[1] - inner[0] ** 2)[:, :-1].T)

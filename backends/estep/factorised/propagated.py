"""The likelihood and its derivatives by expectation propagation, for five or more dimensions."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, partial, reduce

import numpy as np

from irtlang.backends import Evaluation, Information
from irtlang.backends.estep.factorised import linear_response, propagation
from irtlang.backends.estep.factorised.backend import FactorisedBackend
from irtlang.backends.estep.factorised.lattice import Block, TooFine, padded_length
from irtlang.backends.estep.quadrature.layout import affine_entries, lay_out
from irtlang.backends.estep.quadrature.totals import Totals
from irtlang.backends.scores import ScoreWeights
from irtlang.graph.arrays import Floats, batches
from irtlang.graph.rule import Posterior, Rule
from irtlang.threads import in_order

_BLOCK = 200  # persons, whose arrays stay in the cache


class PropagatedBackend(FactorisedBackend):
    """Level 0 has the terms of pairs of dimensions. The others add triples and quadruples.

    Each level also makes one more sweep, on finer axes.
    """

    def evaluate(self, point: Floats, rule: Rule) -> Evaluation:
        from irtlang.backends.estep.factorised.kernels import propagated

        graph, sample, latent = self._graph, self._sample, self._graph.latent
        axes = self._lattice.axes(point, rule.level)
        sweeps, beyond_pairs = 2 + rule.level, rule.level > 0
        integrand = self._lattice.integrands(point, axes, padded_length(axes))

        def run(block: Block) -> tuple[Floats, Floats, Floats, list[Floats]]:
            count = len(block.persons)
            by_person, slopes = propagated(integrand(block, _BLOCK), sweeps, beyond_pairs)
            masses = slopes.curves[..., :count] * sample.weights[block.persons]
            counts = [
                x.T @ mass[: len(a.nodes)].T for x, mass, a in zip(block.chosen, masses, axes)
            ]
            return by_person[:count], slopes.mean.T[:count], slopes.covariance.T[:count], counts

        *by_person, by_block = zip(*in_order(run, self._blocks))
        log_likelihoods, by_mean, by_covariance = map(np.concatenate, by_person)
        if not np.isfinite(log_likelihood := float(sample.weights @ log_likelihoods)):
            raise TooFine
        factors = latent.factors(point)[sample.group]
        by_factor = (by_covariance + by_covariance.mT) @ factors
        gradient = self._by_population(by_mean, by_factor)
        if graph.has_free_items:
            gradient += self._item_gradient(axes, [reduce(np.add, x) for x in zip(*by_block)])
        posterior = partial(_posterior, factors, by_mean, by_factor)
        return Evaluation(log_likelihood, gradient, posterior, sum(len(x.nodes) for x in axes))

    def posterior(self, point: Floats, rule: Rule) -> Posterior:
        return self.evaluate(point, rule).posterior

    def information(
        self, point: Floats, rule: Rule, score_weights: ScoreWeights = None
    ) -> Information:
        """That of the approximation without its terms of pairs, which change it very little."""
        from irtlang.backends.estep.factorised.item_derivatives import second_order

        graph, sample, axes = self._graph, self._sample, self._lattice.axes(point, 0)
        layout, integrand = lay_out(graph, sample), self._lattice.integrands(point, axes)
        totals, factors = Totals(graph, sample, layout, score_weights), graph.latent.factors(point)
        counts = [np.zeros_like(axis.table) for axis in axes]
        slots = [second_order(graph, axis, x)[0] for axis, x in zip(axes, counts)]
        of_items, n_nodes = np.concatenate([x.entry for x in slots]), max(len(x.T) for x in counts)
        cells = [axis.cells[x.cell] for axis, x in zip(axes, slots)]
        # Row 0 is for no response.
        tables = [np.pad(x.scores, ((0, 0), (1, 0), (0, n_nodes - len(x.scores.T)))) for x in slots]
        d, e = affine_entries(len(axes))

        def run(block: Block) -> tuple[Block, Floats, linear_response.Sums]:
            at = propagation.approximate(integrand(block, len(block.persons)), 3)
            given = sample.responses[block.persons].toarray().T
            scores = (x[np.c_[: len(x)], given[c]] for x, c in zip(tables, cells))
            factor, weights = factors[sample.group[block.persons[0]]], sample.weights[block.persons]
            regressed = sample.covariates.shape[1] > 0
            sums = linear_response.sums(at, factor, scores, weights, regressed)
            return block, propagation.marginals(at) * weights, sums

        for block, masses, sums in in_order(run, self._blocks_by_group()):
            local = np.append(of_items, layout.affine[sample.group[block.persons[0]], 0, d, e])
            totals.add_persons(sums.observed, sums.scores, local, block.persons)
            for total, chosen, mass in zip(counts, block.chosen, masses):
                total += chosen.T @ mass[: total.shape[1]].T
        for axis, total in zip(axes, counts):
            entries = axis.entries.reshape(len(axis.cells), -1)
            totals.add_matrices(-second_order(graph, axis, total)[1], entries)
        return totals.information()

    def _by_population(self, by_mean: Floats, by_factor: Floats) -> Floats:
        sample, latent = self._sample, self._graph.latent
        gradient = np.zeros(len(self._graph.parameters) + 1)  # index -1 lands in the spare
        for g, members in enumerate(sample.members):
            weights = sample.weights[members]
            of_terms = (sample.design(members).T * weights) @ by_mean[members]
            np.add.at(gradient, latent.mean_index[g], of_terms)
            np.add.at(
                gradient, latent.factor_index[g], np.tensordot(weights, by_factor[members], 1)
            )
        return gradient[:-1]

    @cached_property
    def _blocks(self) -> list[Block]:
        everyone = np.arange(len(self._sample))
        return [self._lattice.block(everyone[some]) for some in batches(len(everyone), _BLOCK)]

    def _blocks_by_group(self) -> Iterator[Block]:
        for members in self._sample.members:
            yield from (self._lattice.block(members[x]) for x in batches(len(members), _BLOCK))


def _posterior(factors: Floats, by_mean: Floats, by_factor: Floats) -> Posterior:
    """By Stein's identity, u's posterior moments are the likelihood's slopes in its prior."""
    mean = np.einsum("pde,pd->pe", factors, by_mean)
    second = np.eye(mean.shape[1]) + factors.mT @ by_factor
    return Posterior(mean, second - mean[:, :, None] * mean[:, None], mean[:, :0])

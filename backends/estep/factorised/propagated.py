"""The likelihood and its derivatives by expectation propagation, for five or more dimensions."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from irtlang.backends import Evaluation, Information
from irtlang.backends.estep.factorised import linear_response, propagation
from irtlang.backends.estep.factorised.backend import FactorisedBackend
from irtlang.backends.estep.factorised.lattice import Axis, Block, TooFine, padded_length
from irtlang.backends.estep.quadrature.layout import affine_entries, lay_out
from irtlang.backends.estep.quadrature.totals import Totals
from irtlang.backends.scores import ScoreWeights
from irtlang.graph.arrays import Floats, Ints, batches
from irtlang.graph.rule import Posterior, Rule
from irtlang.threads import in_order

_BLOCK = 200  # persons, whose arrays stay in the cache


class PropagatedBackend(FactorisedBackend):
    """Level 0 has the terms of pairs of dimensions. Higher ones add triples and quadruples."""

    def evaluate(self, point: Floats, rule: Rule) -> Evaluation:
        from irtlang.backends.estep.factorised.kernels import propagated

        graph, sample, latent = self._graph, self._sample, self._graph.latent
        axes = self._lattice.axes(point, 0)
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
            gradient += self._item_gradient(point, axes, [sum(x) for x in zip(*by_block)])
        posterior = partial(_posterior, factors, by_mean, by_factor)
        return Evaluation(log_likelihood, gradient, posterior, sum(len(x.nodes) for x in axes))

    def posterior(self, point: Floats, rule: Rule) -> Posterior:
        return self.evaluate(point, rule).posterior

    def information(
        self, point: Floats, rule: Rule, score_weights: ScoreWeights = None
    ) -> Information:
        """That of the approximation without its terms of pairs, which change it very little."""
        graph, sample, axes = self._graph, self._sample, self._lattice.axes(point, 0)
        layout, integrand = lay_out(graph, sample), self._lattice.integrands(point, axes)
        totals, factors = Totals(graph, sample, layout, score_weights), graph.latent.factors(point)
        counts = [np.zeros_like(axis.table) for axis in axes]
        entries, jacobian, _ = self._item_derivatives(point, axes, counts)
        moves = (abs(layout.source) @ graph.varies.astype(float) > 0)[entries]
        slots = [(axis.cells[c], m) for axis in axes for c, m in [np.nonzero(moves[axis.cells])]]
        of_items = np.concatenate([entries[slot] for slot in slots])
        n_nodes = max(len(axis.nodes) for axis in axes)
        jacobian = np.pad(jacobian[:, :, :n_nodes], ((0, 0), (1, 0), (0, 0), (0, 0)))  # no response
        tables = [jacobian[c, :, :, m] for c, m in slots]
        d, e = affine_entries(len(axes))

        def run(block: Block) -> tuple[Block, Floats, linear_response.Sums]:
            at = propagation.approximate(integrand(block, len(block.persons)), 3)
            given = sample.responses[block.persons].toarray().T
            scores = (x[np.c_[: len(x)], given[c]] for x, (c, _) in zip(tables, slots))
            factor, weights = factors[sample.group[block.persons[0]]], sample.weights[block.persons]
            regressed = sample.covariates.shape[1] > 0
            sums = linear_response.sums(at, factor, scores, weights, regressed)
            return block, propagation.marginals(at) * weights, sums

        for block, masses, sums in in_order(run, self._blocks_by_group()):
            local = np.append(of_items, layout.affine[sample.group[block.persons[0]], 0, d, e])
            totals.add_persons(sums.observed, sums.scores, local, block.persons)
            for total, chosen, mass in zip(counts, block.chosen, masses):
                total += chosen.T @ mass[: total.shape[1]].T
        totals.add_matrices(-self._item_derivatives(point, axes, counts)[2], entries)
        return totals.information()

    def _item_derivatives(
        self, point: Floats, axes: list[Axis], counts: list[Floats]
    ) -> tuple[Ints, Floats, Floats]:
        """Each cell's m coefficients: their entries, the table's Jacobian, the counts' Hessian."""
        from irtlang.backends.estep.factorised.kernels import twice_by_coefficients

        entries, *arguments = self._on_axes(point, axes, counts)
        jacobian, hessian = twice_by_coefficients(*arguments, self._graph.cells.links)
        return entries.reshape(len(entries), -1), jacobian, hessian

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

"""One dimension, where persons answer few of many cells, or where there are many parameters.

A pass is two products of the sparse responses with one table. The information is that of the
complete data, which is sparse, less the posterior covariance of the scores, from `expansion`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from irtlang.backends import Information
from irtlang.backends.estep.factorised import expansion
from irtlang.backends.estep.factorised.backend import FactorisedBackend
from irtlang.backends.estep.factorised.lattice import Axis, Block, Marginals, TooFine, is_structured
from irtlang.backends.scores import ScoreSums, ScoreWeights
from irtlang.graph.arrays import Floats, Ints, Sparse, block_diagonal, membership
from irtlang.graph.rule import Posterior, Rule
from irtlang.graph.structured import Structured
from irtlang.threads import in_order

_RESPONSES_AT_A_TIME = 125_000
_FEW_PARAMETERS = 16  # for each person, whose products then take less room than their factors
_AT_ENDS = 1e-6  # of a posterior, beyond which the axis is too short


class SparseBackend(FactorisedBackend):
    _interpolates = True

    def _e_step(
        self, point: Floats, axes: list[Axis], level: int, counts: Sequence[Floats]
    ) -> tuple[float, Posterior, int]:
        (axis,), sample = axes, self._sample
        means, sds = self._priors(point)
        nodes = (axis.finer or axis).nodes
        powers = np.vander(nodes - (centre := nodes.mean()), 3, increasing=True)

        def run(block: Block) -> tuple[float, Floats, Floats]:
            weights = sample.weights[block.persons]
            log_likelihoods, mass = _posteriors(block, axis, means, sds)
            moments = mass @ powers
            mass *= weights[:, None]
            counted = block.chosen[0].T @ _on_table(axis, mass) if counts else powers[:0]
            return float(weights @ log_likelihoods), moments, counted

        log_likelihood, moments = 0.0, np.empty((len(sample), 3))
        for block, (value, of_block, counted) in zip(self._blocks, in_order(run, self._blocks)):
            log_likelihood, moments[block.persons] = log_likelihood + value, of_block
            for total in counts:
                total += counted
        mean = ((moments[:, 1] + centre - means) / sds)[:, None]
        variance = (moments[:, 2] - moments[:, 1] ** 2) / sds**2
        return log_likelihood, Posterior(mean, variance[:, None, None], mean[:, :0]), len(powers)

    def information(
        self, point: Floats, rule: Rule, score_weights: ScoreWeights = None
    ) -> Information:
        from irtlang.backends.estep.factorised.item_derivatives import second_order
        from irtlang.backends.estep.factorised.kernels import by_population

        graph, sample, size = self._graph, self._sample, len(point)
        (axis,) = self._lattice.axes(point, rule.level)
        counts, nodes = np.zeros_like(axis.table), (axis.finer or axis).nodes
        posterior = self._e_step(point, [axis], rule.level, [counts])[1]
        slots, hessians = second_order(graph, axis, counts)
        varying = sparse.diags_array(1.0 * graph.varies)
        design, (means, sds) = (graph.cells.design @ varying).tocsr(), self._priors(point)
        first, second = (x[:, :, :, 0] for x in by_population(graph.latent.factors(point)))

        of_cells, of_priors = design[axis.entries.ravel()], self._of_priors() @ varying
        u, square = posterior.mean[:, 0], posterior.covariance[:, 0, 0] + posterior.mean[:, 0] ** 2
        moments = np.array([[np.ones_like(u), u], [u, square]]) * sample.weights
        of_persons = np.einsum("abp,pabef->pef", moments, second[sample.group, ..., 0, :])
        complete = -(of_cells.T @ (block_diagonal(hessians) @ of_cells))
        complete -= of_priors.T @ (block_diagonal(of_persons) @ of_priors)

        # Row s × width + k of `scores` is slot s under category k.
        scores, of_slots = slots.scores.reshape(-1, len(axis.nodes)), design[slots.entry]
        outcome = (slots.cell[:, None] * sample.width + np.arange(sample.width)).ravel()
        rows_of = membership(outcome, len(axis.table)).T.tocsr()
        is_factored = is_structured(graph) and score_weights is None
        sums = None if score_weights is None else ScoreSums(score_weights, sample.weights, size)

        def run(block: Block) -> tuple[Sparse | None, Sparse | None, Sparse | None, Floats]:
            persons, chosen = block.persons, block.chosen[0]
            curves, weights = _curves(block, axis), sample.weights[persons]
            slopes = np.gradient(curves, nodes[1] - nodes[0], axis=1) * sds[persons, None]
            mass = _normalised(curves, nodes, means[persons], sds[persons])[1]
            u = (nodes - means[persons, None]) / sds[persons, None]
            basis = expansion.polynomials(mass, u, slopes)
            (rows := sparse.csr_array(chosen) @ rows_of).sort_indices()
            by_slot = expansion.coefficients(scores, rows, _on_table(axis, basis))
            slot, lengths = rows.indices // sample.width, np.diff(rows.indptr)
            linear, quadratic = (basis @ x[:, :, None] for x in (u, u**2))
            form = first[sample.group[persons], None]
            by_prior = linear * (form[:, :, 0, 1] + form[:, :, 1, 0]) + quadratic * form[:, :, 1, 1]
            by_prior[:, 0] += form[:, 0, 0, 0]
            of_block = of_priors[(2 * persons[:, None] + [0, 1]).ravel()]

            def over_point(degrees: slice, scale: Floats) -> Sparse:
                """Each person's coefficients of these degrees, as blocks of one column."""
                values = by_slot[:, degrees] * np.repeat(scale, lengths)[:, None]
                of_prior = (by_prior[:, degrees] * scale[:, None, None]).mT
                pairs = np.arange(2 * len(persons) + 1)
                items = expansion.times(values, slot, rows.indptr, of_slots)
                return items + expansion.times(of_prior, pairs[:-1], pairs[::2], of_block)

            mean = None if sums is None else over_point(slice(1), np.ones(len(persons))).tocsr()
            spread = over_point(slice(1, None), np.sqrt(weights))
            own = expansion.within_cells(slots.cell, slot, by_slot, np.repeat(weights, lengths))
            if is_factored and len(spread.indices) > _FEW_PARAMETERS * len(persons):
                return mean, None, spread.tocsr(), own
            product = (spread.T @ spread).tocsr() if is_factored else expansion.gram(spread)
            return mean, product, None, own

        total = complete.tocsr() if is_factored else complete.toarray()
        factors = [sparse.csr_array((0, size))]
        missed = expansion.exactly_within_cells(slots, counts.reshape(axis.log_p.shape))
        for block, (mean, product, factor, own) in zip(self._blocks, in_order(run, self._blocks)):
            missed -= own
            if sums:
                sums.add(block.persons, mean)
            if product is None:
                factors.append(factor)
            else:
                total -= product
        total = total - of_slots.T @ expansion.banded(missed) @ of_slots
        if is_factored:
            return Information(Structured.of(total, sparse.vstack(factors, "csr")), None)
        return Information(total, sums.total if sums else None)

    def _marginals(self, point: Floats, axes: list[Axis]) -> Iterator[Marginals]:
        (axis,), priors = axes, self._priors(point)

        def marginals(block: Block) -> Marginals:
            return block, [(slice(None), _on_table(axis, _posteriors(block, axis, *priors)[1]))]

        return in_order(marginals, self._blocks)

    def _priors(self, point: Floats) -> tuple[Floats, Floats]:
        """Each person's mean, and SD with the sign of its factor."""
        latent, sample = self._graph.latent, self._sample
        means = latent.means(point, sample.group, sample.covariates)[:, 0]
        return means, latent.factors(point)[sample.group, 0, 0]

    def _of_priors(self) -> Sparse:
        """(persons × 2, parameters): the Jacobian of `_priors`."""
        latent, sample = self._graph.latent, self._sample
        index = np.hstack([latent.mean_index[:, :, 0], latent.factor_index[:, 0]])[sample.group]
        values = np.column_stack([sample.design(), np.ones(len(sample))])
        person, term = np.nonzero((index >= 0) & (values != 0))
        places = 2 * person + (term == index.shape[1] - 1), index[person, term]
        shape = 2 * len(sample), len(self._graph.parameters)
        return sparse.csr_array((values[person, term], places), shape)

    @cached_property
    def _blocks(self) -> list[Block]:
        """Each has enough responses to be worth a table of counts."""
        sample = self._sample
        first_cell = sample.responses.indices.take(sample.responses.indptr[:-1], mode="clip")
        order = np.lexsort((first_cell, sample.lengths))  # neighbours then share rows of the table
        size = max(_RESPONSES_AT_A_TIME, 4 * len(self._graph.cells) * sample.width)
        count = 2 * math.ceil(sample.responses.nnz / size / 2)
        shares = np.linspace(0, sample.responses.nnz, count + 1)[1:-1]
        parts = np.split(order, np.cumsum(sample.lengths[order]).searchsorted(shares))

        def block(persons: Ints) -> Block:
            (chosen,) = self._lattice.block(persons).chosen
            return Block(persons, [chosen.toarray() if _is_full(chosen) else chosen])

        return list(in_order(block, filter(len, parts)))


def _is_full(matrix: Sparse) -> bool:
    """Whether a dense product is quicker, and takes little more room."""
    return bool(matrix.nnz > 0.15 * math.prod(matrix.shape))


def _posteriors(block: Block, axis: Axis, means: Floats, sds: Floats) -> tuple[Floats, Floats]:
    nodes = (axis.finer or axis).nodes
    return _normalised(_curves(block, axis), nodes, means[block.persons], sds[block.persons])


def _curves(block: Block, axis: Axis) -> Floats:
    """(persons, nodes): the log-likelihoods given θ, on the `finer` nodes if there are any."""
    curves = block.chosen[0] @ axis.table
    return np.asarray(curves @ axis.finer.weights if axis.finer else curves)


def _on_table(axis: Axis, mass: Floats) -> Floats:
    """Weights on the table's nodes that sum any smooth curve as this mass does."""
    return mass @ axis.finer.weights.T if axis.finer else mass


def _normalised(mass: Floats, nodes: Floats, means: Floats, sds: Floats) -> tuple[Floats, Floats]:
    """The marginal log-likelihoods, and the posteriors. These overwrite the curves in `mass`."""
    centre, precision = nodes.mean(), sds**-2.0
    mean, x = means - centre, nodes - centre
    mass += np.column_stack([mean * precision, precision]) @ np.array([x, -(x**2) / 2])
    mass -= (peak := mass.max(axis=1, keepdims=True))
    np.exp(np.maximum(mass, -300.0, out=mass), out=mass)
    total = mass @ np.ones(len(x))
    mass *= (1 / total)[:, None]
    if not max(mass[:, 0].max(), mass[:, -1].max()) < _AT_ENDS:
        raise TooFine
    scale = total * (x[1] - x[0]) * np.sqrt(precision / math.tau)
    return peak[:, 0] + np.log(scale) - mean**2 * precision / 2, mass

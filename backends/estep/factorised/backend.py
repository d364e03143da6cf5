"""The likelihood and its derivatives on a `Lattice`.

With v = (1, u), the prior of θ is that of (mean, factor) @ v, and a pair (d, e) names an entry of
that affine map. A regression coefficient is the entry (d, 0) times a covariate. The log prior is
quadratic in v, so its expected counts are each person's posterior moments.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from irtlang.backends import Backend, Evaluation, Information
from irtlang.backends.estep.factorised.lattice import Axis, Block, Lattice, Marginals, Window
from irtlang.backends.queries import Part, Query, by_outcome
from irtlang.backends.scores import ScoreSums, ScoreWeights
from irtlang.graph.arrays import Floats, Ints, Sparse, batches
from irtlang.graph.design import SampleDesign
from irtlang.graph.latent.space import Latent
from irtlang.graph.model import ModelGraph
from irtlang.graph.rule import Posterior, Rule
from irtlang.graph.sample import Sample
from irtlang.threads import on_threads

_NO_MASS = 1e-40
_VALUES_AT_A_TIME = 40_000
_WIDE = 5  # a level whose windows hold the tails that an outfit depends on


class FactorisedBackend(Backend):
    """Of a rule it reads only the level. It raises `TooFine` where no lattice will do.

    Its sums are NumPy's, since their windows change in size from pass to pass.
    """

    _interpolates = False

    def __init__(self, graph: ModelGraph, sample: Sample) -> None:
        self._graph, self._sample = graph, sample
        self._lattice = Lattice(graph, sample, self._interpolates)

    @property
    def spacings(self) -> dict[int, Floats]:
        return self._lattice.spacings

    def evaluate(self, point: Floats, rule: Rule) -> Evaluation:
        graph, axes = self._graph, self._lattice.axes(point, rule.level)
        counts = [np.zeros_like(axis.table) for axis in axes if graph.has_free_items]
        log_likelihood, posterior, n_nodes = self._e_step(point, axes, rule.level, counts)
        gradient = population_gradient(graph.latent, self._sample, point, posterior)
        if counts:
            gradient += self._item_gradient(axes, counts)
        return Evaluation(log_likelihood, gradient, lambda: posterior, n_nodes)

    def posterior(self, point: Floats, rule: Rule) -> Posterior:
        return self._e_step(point, self._lattice.axes(point, rule.level), rule.level, [])[1]

    def _e_step(
        self, point: Floats, axes: list[Axis], level: int, counts: Sequence[Floats]
    ) -> tuple[float, Posterior, int]:
        """The log-likelihood, the posteriors and the most nodes. It adds to any `counts`."""
        sample, inverses = self._sample, np.linalg.inv(self._graph.latent.factors(point))
        log_likelihood, n_nodes = 0.0, 0
        second = np.empty((len(sample), len(axes) + 1, len(axes) + 1))
        for window in self._lattice.windows(point, axes, level):
            weights = sample.weights[window.persons]
            by_person, moments = window.moments(2)
            to_v = _to_standard(window, inverses[sample.group[window.persons[0]]])
            second[window.persons] = to_v @ moments @ to_v.mT
            log_likelihood += float(weights @ by_person)
            n_nodes = max(n_nodes, window.shared.size)
            for d, total in enumerate(counts):
                mass = window.marginal(d) * weights[:, None]
                total[:, window.spans[d]] += window.chosen[d].T @ mass
        mean = second[:, 0, 1:]
        covariance = second[:, 1:, 1:] - mean[:, :, None] * mean[:, None]
        return log_likelihood, Posterior(mean, covariance, mean[:, :0]), n_nodes

    def information(
        self, point: Floats, rule: Rule, score_weights: ScoreWeights = None
    ) -> Information:
        """Of the population's parameters alone, by Louis's identity."""
        from irtlang.backends.estep.factorised.kernels import by_population

        graph, sample = self._graph, self._sample
        inverses = np.linalg.inv(factors := graph.latent.factors(point))
        derivatives = list(zip(*by_population(factors)))
        observed, products = np.zeros((2, len(point) + 1, len(point) + 1))
        sums = None
        if isinstance(score_weights, SampleDesign):
            sums = ScoreSums(score_weights, sample.weights, len(point))
        windows = self._lattice.windows(point, self._lattice.axes(point, rule.level), rule.level)
        for g, of_group in itertools.groupby(
            windows, lambda window: sample.group[window.persons[0]]
        ):
            parts = ((x.persons, *_louis(x, inverses[g], *derivatives[g])) for x in of_group)
            persons, scores, curvature = map(np.concatenate, zip(*parts))
            self._add(observed, persons, curvature, sample.weights)
            if sums:
                terms = sample.design(persons)
                for d, index in enumerate(graph.latent.mean_index[g].T):
                    sums.add(persons, terms * scores[:, d, :1], index)
                of_factors = scores[:, :, 1:].reshape(len(persons), -1)
                sums.add(persons, of_factors, graph.latent.factor_index[g].ravel())
            elif isinstance(score_weights, np.ndarray):
                squares = scores[:, :, :, None, None] * scores[:, None, None]
                self._add(products, persons, squares, score_weights)
        observed, products = (
            x[:-1, :-1] * np.outer(graph.varies, graph.varies) for x in (observed, products)
        )
        if sums:
            return Information(observed, sums.total * graph.varies)
        return Information(observed, None if score_weights is None else products)

    def expect(self, point: Floats, rule: Rule, query: Query) -> Iterator[Part]:
        """Only for a query that keeps the `cell` or the `response`. It takes wide windows."""
        level = int(self._graph.latent.n_dimensions == 1)  # on one axis, finer costs little
        sample, axes = self._sample, self._lattice.axes(point, level, _WIDE)
        posteriors = self._marginals(point, axes)
        if query.keep == "response":
            statistics = [by_outcome(query, axis.cells, axis.log_p) for axis in axes]
            for block, masses in posteriors:
                parts = map(partial(_by_response, block), block.chosen, axes, statistics, masses)
                yield Part(*map(np.concatenate, zip(*parts)))
            return
        weights = sample.weights[None] if query.weights is None else query.weights
        counts = [np.zeros((len(weights), *axis.table.shape)) for axis in axes]
        for block, masses in posteriors:
            for of_axis, chosen, (span, mass) in zip(counts, block.chosen, masses):
                for total, row in zip(of_axis, weights[:, block.persons]):
                    total[:, span] += chosen.T @ (mass * row[:, None])
        for axis, total in zip(axes, counts):
            yield Part(np.zeros(len(axis.cells), int), axis.cells, _by_cell(query, axis, total))

    def _marginals(self, point: Floats, axes: list[Axis]) -> Iterator[Marginals]:
        return self._lattice.posteriors(point, axes, _WIDE)

    def _item_gradient(self, axes: list[Axis], counts: Sequence[Floats]) -> Floats:
        from irtlang.backends.estep.factorised.item_derivatives import gradient

        return np.asarray(sum(map(partial(gradient, self._graph), axes, counts)))

    def _add(self, total: Floats, persons: Ints, forms: Floats, weights: Floats) -> None:
        """Adds one group's (persons, d, e, d, e) forms, each times the person's covariates."""
        latent, terms = self._graph.latent, self._sample.design(persons)
        group = self._sample.group[persons[0]]
        means, factors = latent.mean_index[group], latent.factor_index[group].ravel()
        forms = forms * weights[persons, None, None, None, None]
        of_factors = forms[:, :, 1:, :, 1:].sum(axis=0).reshape(len(factors), -1)
        np.add.at(total, np.ix_(factors, factors), of_factors)
        for d, rows in enumerate(means.T):
            blocks = [(factors, terms.T @ forms[:, d, 0, :, 1:].reshape(len(persons), -1))]
            blocks += [(means[:, e], (terms.T * forms[:, d, 0, e, 0]) @ terms) for e in range(d)]
            for columns, block in blocks:
                np.add.at(total, np.ix_(rows, columns), block)
                np.add.at(total, np.ix_(columns, rows), block.T)
            np.add.at(total, np.ix_(rows, rows), (terms.T * forms[:, d, 0, d, 0]) @ terms)


def population_gradient(
    latent: Latent, sample: Sample, point: Floats, posterior: Posterior
) -> Floats:
    """The population's part of the gradient, with each θ held where it is."""
    from irtlang.backends.estep.factorised.kernels import by_population

    gradient = np.zeros(len(point) + 1)  # index -1 lands in the spare
    v = np.column_stack([np.ones(len(sample)), posterior.mean])
    second = v[:, :, None] * v[:, None]
    second[:, 1:, 1:] += posterior.covariance
    slopes = by_population(latent.factors(point))[0]
    for g, members in enumerate(sample.members):
        scores = np.tensordot(second[members] * sample.weights[members, None, None], slopes[g], 2)
        np.add.at(gradient, latent.mean_index[g], sample.design(members).T @ scores[:, :, 0])
        np.add.at(gradient, latent.factor_index[g], scores[:, :, 1:].sum(axis=0))
    return gradient[:-1]


def _by_cell(query: Query, axis: Axis, counts: Floats) -> Floats:
    """(cells, weightings, values), from the expected counts (weightings, outcomes, nodes)."""
    reached = np.flatnonzero(np.abs(counts.sum(axis=(0, 1))) > _NO_MASS)
    span = slice(reached[0], reached[-1] + 1) if len(reached) else slice(1)
    counts = counts.reshape(len(counts), *axis.log_p.shape)[..., span]

    def total(some: slice) -> Floats:
        statistic = by_outcome(query, axis.cells[some], axis.log_p[some, :, span])
        return np.asarray((counts[:, some].transpose(1, 2, 0, 3) @ statistic.mT).sum(axis=1))

    parts = batches(len(axis.cells), _VALUES_AT_A_TIME // counts[0, 0].size)
    return np.concatenate(list(on_threads(total, parts)))


def _by_response(
    block: Block, chosen: Sparse, axis: Axis, statistic: Floats, posterior: tuple[slice, Floats]
) -> tuple[Ints, Ints, Floats]:
    """The persons, cells and posterior means of one dimension's responses."""
    (span, mass), given = posterior, chosen.tocoo()
    cell, category = np.divmod(given.col, statistic.shape[1])
    means = statistic[cell, category, :, span] @ mass[given.row, :, None]
    return block.persons[given.row], axis.cells[cell], means[:, :, 0]


def _to_standard(window: Window, inverse: Floats) -> Floats:
    """(persons, e, e): from 1 and the window's offsets to v."""
    matrix = np.zeros((len(window.persons), len(inverse) + 1, len(inverse) + 1))
    matrix[:, 0, 0], matrix[:, 1:, 0], matrix[:, 1:, 1:] = 1.0, -window.means @ inverse.T, inverse
    return matrix


def _louis(window: Window, inverse: Floats, first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """Each person's score (d, e) and observed information (d, e, d, e).

    `first` and `second` are the group's derivatives of the log density.
    """
    to_v, count, size = _to_standard(window, inverse), len(window.persons), len(inverse) + 1
    pairs = np.einsum("pab,pcd->pacbd", to_v, to_v).reshape(count, size**2, -1)
    fourth = pairs @ window.moments(4)[1].reshape(pairs.shape) @ pairs.mT
    moments, slopes = fourth[:, 0], first.reshape(size**2, -1)
    missing = slopes.T @ (fourth - moments[:, :, None] * moments[:, None]) @ slopes
    complete = -np.tensordot(moments.reshape(count, size, size), second, 2)
    scores = (moments @ slopes).reshape(count, *first.shape[2:])
    return scores, complete - missing.reshape(complete.shape)

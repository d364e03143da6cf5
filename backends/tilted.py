"""The likelihood and its derivatives on a `Lattice`. The population's follow from moments alone.

With v = (1, u), the prior of θ is that of (mean, factor) @ v, and a pair (d, e) names an entry of
that affine map. A regression coefficient is the entry (d, 0) times a covariate.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from irtlang.backends import Evaluation, Information
from irtlang.backends.lattice import Axis, Lattice, Window
from irtlang.backends.queries import Part, Query
from irtlang.backends.scores import ScoreSums, ScoreWeights
from irtlang.graph.arrays import COMPLEX_STEP, Floats, Ints
from irtlang.graph.design import SampleDesign
from irtlang.graph.model import LatentSpace
from irtlang.graph.rule import Posterior
from irtlang.graph.sample import Sample

_WIDE = 5  # a level whose windows hold the tails that an outfit depends on


@dataclass(frozen=True)
class Tilted:
    lattice: Lattice
    sizes: dict[int, int] = field(default_factory=dict)  # the last pass's most nodes, by level

    def evaluate(self, point: Floats, level: int, of_items: bool = False) -> Evaluation:
        """The gradient is 0 for the items' parameters, unless it is to be `of_items` too."""
        graph, sample = self.lattice.graph, self.lattice.sample
        axes, inverses = self.lattice.axes(point, level), np.linalg.inv(graph.latent.factors(point))
        counts = [np.zeros((len(x.cells) * sample.width, len(x.nodes))) for x in axes]
        log_likelihood, self.sizes[level] = 0.0, 0
        second = np.empty((len(sample), len(axes) + 1, len(axes) + 1))
        for window in self.lattice.windows(point, axes, level):
            weights = sample.weights[window.persons]
            own, moments = window.moments(2)
            to_v = _to_standard(window, inverses[sample.group[window.persons[0]]])
            second[window.persons] = to_v @ moments @ to_v.mT
            log_likelihood += float(weights @ own)
            self.sizes[level] = max(self.sizes[level], window.shared.size)
            for d in range(len(axes) * of_items):
                mass = window.marginal(d) * weights[:, None]
                counts[d][:, window.spans[d]] += window.chosen[d].T @ mass

        mean = second[:, 0, 1:]
        covariance = second[:, 1:, 1:] - mean[:, :, None] * mean[:, None]
        posterior = Posterior(mean, covariance, mean[:, :0])
        gradient = by_population(graph.latent, sample, inverses, posterior, len(point))
        if of_items:
            gradient += self._by_items(axes, counts)
        return Evaluation(log_likelihood, gradient, posterior)

    def information(self, point: Floats, level: int, score_weights: ScoreWeights) -> Information:
        """Of the population's parameters alone, by Louis's identity."""
        graph, sample = self.lattice.graph, self.lattice.sample
        inverses = np.linalg.inv(graph.latent.factors(point))
        observed, products = np.zeros((2, len(point) + 1, len(point) + 1))
        sums = None
        if isinstance(score_weights, SampleDesign):
            sums = ScoreSums(score_weights, sample.weights, len(point))
        windows = self.lattice.windows(point, self.lattice.axes(point, level), level)
        for g, own in itertools.groupby(windows, lambda window: sample.group[window.persons[0]]):
            found = ((window.persons, *_louis(window, inverses[g])) for window in own)
            persons, scores, curvature = map(np.concatenate, zip(*found))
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

    def cell_sums(self, point: Floats, query: Query) -> Iterator[Part]:
        """The answer to a query that keeps the `cell`, summed over all persons."""
        assert query.statistic is not None and query.scores is not None
        level = int(self.lattice.graph.latent.n_dimensions == 1)  # on one axis, finer costs little
        sample, axes = self.lattice.sample, self.lattice.axes(point, level, _WIDE)
        weights = sample.weights[None] if query.weights is None else query.weights
        counts = [np.zeros((len(weights), x.log_p[..., 0].size, len(x.nodes))) for x in axes]
        for window in self.lattice.windows(point, axes, _WIDE):
            for d, span in enumerate(window.spans):
                if window.chosen[d].nnz:
                    mass = window.marginal(d)
                    for total, own in zip(counts[d], weights[:, window.persons]):
                        total[:, span] += window.chosen[d].T @ (mass * own[:, None])
        for axis, total in zip(axes, counts):
            scores = query.scores[axis.cells].T[:, :, None]
            tables = query.statistic(np, list(np.exp(axis.log_p)), list(scores), scores)
            by_outcome = np.array(np.broadcast_arrays(axis.log_p, *tables)[1:])
            total = total.reshape(len(weights), len(axis.cells), sample.width, -1)
            sums = np.einsum("jckq,mkcq->cjm", total, by_outcome)
            yield Part(np.zeros(len(axis.cells), int), axis.cells, sums)

    def _by_items(self, axes: list[Axis], counts: Sequence[Floats]) -> Floats:
        """The expected counts are the gradient with respect to the tables."""
        cells = self.lattice.graph.cells
        by_coefficient = np.zeros(cells.constant.shape)
        for d, (axis, total) in enumerate(zip(axes, counts)):
            total = total.reshape(len(axis.cells), cells.width, len(axis.nodes)).swapaxes(0, 1)
            for w, nudge in enumerate(1j * COMPLEX_STEP * np.eye(len(axis.predictors))):
                slope = cells.table(axis.predictors + nudge[:, None, None], axis.cells).imag
                residual = (total * slope).sum(axis=0) / COMPLEX_STEP
                by_coefficient[axis.cells, w, 0] = residual.sum(axis=1)
                by_coefficient[axis.cells, w, 1 + d] = residual @ axis.nodes
        return np.asarray(cells.design.T @ by_coefficient.ravel())

    def _add(self, total: Floats, persons: Ints, forms: Floats, weights: Floats) -> None:
        """Adds one group's (persons, d, e, d, e) forms, each times the person's covariates."""
        latent, terms = self.lattice.graph.latent, self.lattice.sample.design(persons)
        group = self.lattice.sample.group[persons[0]]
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


def by_population(
    latent: LatentSpace, sample: Sample, inverses: Floats, posterior: Posterior, size: int
) -> Floats:
    """The population's part of a gradient of this `size`. `inverses` are those of its factors."""
    gradient = np.zeros(size + 1)  # index -1 lands in the spare
    for g, (members, inverse) in enumerate(zip(sample.members, inverses)):
        weights, u = sample.weights[members], posterior.mean[members]
        weighted = u * weights[:, None]
        excess = weighted.T @ u + np.tensordot(weights, posterior.covariance[members], 1)
        excess -= weights.sum() * np.eye(len(inverse))
        np.add.at(gradient, latent.mean_index[g], sample.design(members).T @ weighted @ inverse)
        np.add.at(gradient, latent.factor_index[g], inverse.T @ excess)
    return gradient[:-1]


def _to_standard(window: Window, inverse: Floats) -> Floats:
    """(persons, e, e): from 1 and the window's offsets to v."""
    matrix = np.zeros((len(window.persons), len(inverse) + 1, len(inverse) + 1))
    matrix[:, 0, 0], matrix[:, 1:, 0], matrix[:, 1:, 1:] = 1.0, -window.means @ inverse.T, inverse
    return matrix


def _louis(window: Window, inverse: Floats) -> tuple[Floats, Floats]:
    """Each person's score (d, e) and observed information (d, e, d, e)."""
    to_v, count, size = _to_standard(window, inverse), len(window.persons), len(inverse) + 1
    pairs = np.einsum("pab,pcd->pacbd", to_v, to_v).reshape(count, size**2, -1)
    fourth = pairs @ window.moments(4)[1].reshape(pairs.shape) @ pairs.mT
    second = fourth[:, 0].reshape(count, size, size)
    rows = np.eye(size)[1:].T @ inverse  # (e, d): the inverse below a row of zeros
    to_score = np.kron(rows, np.eye(size)).T
    spread = to_score @ (fourth - fourth[:, :, :1] * fourth[:, :1]) @ to_score.T
    mixed = np.einsum("pdg,ef->pdefg", inverse.T @ second[:, 1:], rows)
    complete = np.einsum("df,peg->pdefg", inverse.T @ inverse, second)
    complete += mixed + mixed.transpose(0, 3, 4, 1, 2) - np.einsum("gd,ef->defg", rows, rows)
    scores = inverse.T @ (second - np.eye(size))[:, 1:]
    return scores, complete - spread.reshape(complete.shape)

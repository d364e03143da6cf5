"""The posterior covariance of a discrete model's complete-data scores, for Louis's identity.

At a node, a person's score is linear in a few *features* z: a constant, the covariates, and an
indicator of each outcome other than category 0. So its second moment needs only Σ mass × z z'
for each node, and no array of persons × nodes × parameters is ever made.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from irtlang.backends.estep.discrete.sums import Masses
from irtlang.backends.estep.discrete.tables import StateSpace, Tables, class_shares
from irtlang.backends.scores import ScoreSums, ScoreWeights
from irtlang.graph.arrays import Floats, Ints, Sparse, batches, block_diagonal, membership
from irtlang.graph.sample import Sample
from irtlang.threads import on_threads

_HIGHEST_DEGREE = 30
_NEGLIGIBLE = 1e-8  # of the covariance between blocks, in one more degree


class _Block:
    """One block's scores among the persons of one booklet, and their sums so far.

    `used` lists the parameters that they are for.
    """

    def __init__(self, scores: Scores, block: int, group: int, answered: Floats) -> None:
        """`answered` is the share of the persons who answered each cell."""
        space, tables, n_points = scores.space, scores.tables, len(scores.tables.grid.inner)
        self._cells = cells = np.flatnonzero((space.discrete.block_of == block) & (answered > 0))
        self._n_nodes = space.discrete.blocks[block].n_states * n_points
        self.log_prior = tables.log_prior[group, block]

        # An outcome is coded as in the responses, so 0 is no response and 1 is the baseline.
        sizes = space.responses.cells.n_categories[space.curve_of[cells, 0], None]
        codes = np.arange(space.responses.cells.width + 1)
        occurs = (codes > 1) & (codes <= sizes)
        occurs[:, 0] = answered[cells] < 1
        self._cell, self._code = np.nonzero(occurs)

        by_feature = self._by_feature(scores)
        by_prior = scores.by_prior(group, block, self._n_nodes)
        self.used = np.union1d(by_feature.indices, by_prior.indices)
        self._slopes, self._prior_slopes = by_feature[:, self.used], by_prior[:, self.used]
        n_features = by_feature.shape[0] // self._n_nodes

        entries = self._slopes.tocoo()
        node, feature = np.divmod(entries.row.astype(int), n_features)
        pairs, pair = np.unique(entries.col * n_features + feature, return_inverse=True)
        self._by_pair = np.zeros((len(pairs), self._n_nodes))
        self._by_pair[pair, node] = entries.data
        self._feature = pairs % n_features
        self._gather = membership(pairs // n_features, len(self.used)).T.tocsr()
        self._pairs = np.triu_indices(n_features)
        self._squares = np.zeros((self._n_nodes, len(self._pairs[0])))
        self._firsts = np.zeros((self._n_nodes, len(tables.grid.outer), n_features))

    def _by_feature(self, scores: Scores) -> Sparse:
        """(nodes × features, parameters): what each feature adds to the score."""
        index, jacobian = scores.space.logits, scores.of_responses
        entry = scores.entries[self._cells, :, : self._n_nodes]
        n_given = 1 if index is None else len(index)
        first = np.arange(self._n_nodes) * (n_given + len(self._cell))
        row = first + n_given + np.arange(len(self._cell))[:, None]
        answered, baseline = self._code > 0, entry[:, 0]
        parts = [
            (first, baseline, 1),
            (row, baseline[self._cell], -1),
            (row[answered], entry[self._cell[answered], self._code[answered] - 1], 1),
        ]
        rows, columns, signs = np.hstack(
            [np.reshape(np.broadcast_arrays(*p), (3, -1)) for p in parts]
        )
        shape = self._n_nodes * (n_given + len(self._cell)), jacobian.shape[0]
        slopes = sparse.csr_array((signs, (rows, columns)), shape=shape) @ jacobian
        if index is None:
            return slopes
        logits = np.full((self._n_nodes, n_given + len(self._cell)), -1)
        logits[:, :n_given] = np.repeat(index.T, len(scores.tables.grid.inner), axis=0)
        return slopes + membership(logits.ravel(), jacobian.shape[1])

    def features(self, responses: Ints, design: Floats) -> Floats:
        """The (features, persons) of (cells, persons) and a design (1 + covariates, persons)."""
        return np.concatenate([design, responses[self._cells[self._cell]] == self._code[:, None]])

    def mean(self, features: Floats, mass: Floats) -> Floats:
        """(used, persons): the scores summed against a (nodes, outer nodes, persons) mass."""
        mass = mass[: self._n_nodes]
        by_pair = self._by_pair @ (mass.sum(axis=1) if mass.shape[1] > 1 else mass[:, 0])
        by_pair *= features[self._feature]
        by_prior = self._prior_slopes.T @ mass.reshape(-1, mass.shape[2])
        return np.asarray(self._gather @ by_pair + by_prior)

    def moments(self, features: Floats, mass: Floats) -> tuple[Floats, Floats]:
        """A batch's features and their pairs, summed against the posterior mass of each node."""
        mass = mass[: self._n_nodes]
        firsts = (mass.reshape(-1, mass.shape[2]) @ features.T).reshape(self._firsts.shape)
        by_node, (left, right) = mass.sum(axis=1), self._pairs
        if self._n_nodes < len(features):
            return firsts, np.array([((features * x) @ features.T)[left, right] for x in by_node])
        parts = (features[left[some]] * features[right[some]] for some in batches(len(left), 256))
        return firsts, np.hstack([by_node @ products.T for products in parts])

    def add(self, firsts: Floats, squares: Floats) -> None:
        self._firsts += firsts
        self._squares += squares

    def second_moment(self) -> Floats:
        """(used, used): the second moment of the scores, over all that was added."""
        (left, right), n_features = self._pairs, self._firsts.shape[2]
        squares = np.empty((self._n_nodes, n_features, n_features))
        squares[:, left, right] = squares[:, right, left] = self._squares
        slopes, prior = self._slopes, self._prior_slopes
        cross = prior.T @ (block_diagonal(self._firsts) @ slopes)
        of_prior = prior.T @ sparse.diags_array(self._firsts[:, :, 0].ravel()) @ prior
        total = slopes.T @ (block_diagonal(squares) @ slopes) + cross + cross.T + of_prior
        return np.asarray(total.toarray())


@dataclass(frozen=True)
class Scores:
    """The complete-data scores of a sample, from the Jacobians of the model's curves."""

    space: StateSpace
    tables: Tables
    sample: Sample
    of_responses: Sparse  # (curves × categories × points, parameters)
    of_priors: Sparse  # (factors × 2 × outer nodes, parameters)

    @cached_property
    def entries(self) -> Ints:
        return self.space.entries(len(self.tables.grid.inner))

    def by_prior(self, group: int, block: int, n_nodes: int) -> Sparse:
        """(nodes × outer nodes, parameters): the derivatives of the log prior."""
        grid = self.tables.grid
        state = np.arange(n_nodes) // len(grid.inner)
        outcomes = self.space.outcomes[
            np.ravel_multi_index((group, block, state), self.space.shape)
        ]
        return sparse.kron(outcomes, sparse.eye_array(len(grid.outer)), "csr") @ self.of_priors

    def covariance(
        self,
        masses: Iterable[tuple[Ints, Masses]],
        score_weights: ScoreWeights,
        only_means: bool = False,
    ) -> tuple[Floats, Floats | None]:
        """The missing information, and the sums of the persons' scores.

        They are Σ weight × each person's covariance of scores, and the `ScoreSums` of their means.
        """
        space, sample, size = self.space, self.sample, self.of_responses.shape[1]
        missing, of_person = np.zeros((size, size)), sample.booklets.of_person
        sums = None if score_weights is None else ScoreSums(score_weights, sample.weights, size)
        for booklet, of_booklet in itertools.groupby(masses, lambda batch: of_person[batch[0][0]]):
            members = np.flatnonzero(of_person == booklet)
            given = sample.take(members).responses
            answered = np.bincount(given.indices, minlength=given.shape[1]) / len(members)
            group = int(space.row(sample.group[members[0]]))
            blocks = [_Block(self, b, group, answered) for b in range(space.shape[1])]
            of_batch = partial(self._of_batch, blocks, only_means)
            for persons, means, by_block, between in on_threads(of_batch, of_booklet):
                for block, (moments, square) in zip(blocks, by_block):
                    block.add(*moments)
                    missing[np.ix_(block.used, block.used)] -= square
                if between is not None:
                    missing += between
                if sums:
                    self._centre(means, persons)
                    sums.add(persons, means.T)
            for block in () if only_means else blocks:
                missing[np.ix_(block.used, block.used)] += block.second_moment()
        return missing, sums.total if sums else None

    def _of_batch(
        self, blocks: Sequence[_Block], only_means: bool, batch: tuple[Ints, Masses]
    ) -> tuple[Ints, Floats, list[tuple[tuple[Floats, Floats], Floats]], Floats | None]:
        """The persons, their mean scores, each block's sums, and the covariance between blocks."""
        (persons, posterior), sample = batch, self.sample
        weights, size = sample.weights[persons], self.of_responses.shape[1]
        responses = np.ascontiguousarray(sample.responses[persons].toarray().T)
        design = sample.design(persons).T[: None if self.space.logits is not None else 1]
        means, by_block, kept = np.zeros((size, len(persons))), [], []
        for b, block in enumerate(blocks):
            features = block.features(responses, design)
            mass = posterior.given_outer(b, block.log_prior) * posterior.outer
            means[block.used] += (mean := block.mean(features, mass))
            if not only_means:
                by_block.append((block.moments(features, mass * weights), _square(mean, weights)))
                kept.append((block, features, mass))
        if len(kept) < 2 or len(posterior.outer) == 1:
            return persons, means, by_block, None
        polynomials = _polynomials(posterior.outer, self.tables.grid.outer[:, 0])
        _add_between(between := np.zeros((size, size)), kept, polynomials, weights)
        return persons, means, by_block, between

    def _centre(self, means: Floats, persons: Ints) -> None:
        """Takes off the score of the logits' divisor, which is the same at every node."""
        if (index := self.space.logits) is not None:
            shares = class_shares(self.tables, self.sample, persons)
            design = self.sample.design(persons).T
            for term, state in zip(*np.nonzero(index >= 0)):
                means[index[term, state]] -= design[term] * shares[state]


def _add_between(
    total: Floats,
    blocks: Sequence[tuple[_Block, Floats, Floats]],
    polynomials: Iterable[Floats],
    weights: Floats,
) -> None:
    """Adds the covariance between the scores of different blocks to `total`.

    Blocks covary through the trait, and their mean scores are smooth in it.
    """
    sizes = []
    for polynomial in polynomials:
        terms = np.zeros((len(total), len(weights)))
        for block, features, mass in blocks:
            terms[block.used] += (term := block.mean(features, mass * polynomial))
            total[np.ix_(block.used, block.used)] -= _square(term, weights)
        total += (square := _square(terms, weights))
        sizes.append(np.trace(square))
        if sizes[-1] <= _NEGLIGIBLE * sizes[0]:
            break


def _polynomials(mass: Floats, points: Floats) -> Iterator[Floats]:
    """Polynomials (outer nodes, persons) of degree 1 and up, orthonormal under each posterior."""
    z, latest, previous, size = points[:, None], np.ones_like(mass), 0 * mass, np.zeros(1)
    for _ in range(min(_HIGHEST_DEGREE, len(points) - 1)):
        raised = (z - (mass * z * latest**2).sum(axis=0)) * latest - size * previous
        previous, size = latest, np.sqrt((mass * raised**2).sum(axis=0))
        latest = raised / np.where(size > 1e-6, size, np.inf)
        yield latest


def _square(scores: Floats, weights: Floats) -> Floats:
    """Σ weight × score × score', over the persons on the last axis."""
    scaled = scores * np.sqrt(weights)
    return np.asarray(scaled @ scaled.T)


def of_logits(space: StateSpace, tables: Tables, sample: Sample) -> Floats:
    """The complete-data information in the multinomial logit: the covariance of its features."""
    n_parameters = space.responses.source.shape[1]
    if (index := space.logits) is None:
        return np.zeros((n_parameters, n_parameters))
    shares, design = class_shares(tables, sample), sample.design()
    pairs = [
        [(design.T * (sample.weights * p * ((t == s) - q))) @ design for s, q in enumerate(shares)]
        for t, p in enumerate(shares)
    ]
    chosen = membership(index.T.ravel(), n_parameters)
    return np.asarray(chosen.T @ np.block(pairs) @ chosen)

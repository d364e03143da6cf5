"""The reference for normal abilities, cell by cell.

log L = Σ_persons weight · log Σ_nodes prior · Π_testlets Σ_inner prior · Π_responses P
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import logsumexp

from irtlang.backends import Evaluation
from irtlang.backends.queries import Part, Query, placed
from irtlang.backends.reference.differences import Reference
from irtlang.graph.arrays import COMPLEX_STEP, Floats, Ints, Sparse, batches
from irtlang.graph.rule import Posterior, Rule

_VALUES_AT_A_TIME = 4_000_000


@dataclass(frozen=True, slots=True)
class _Persons:
    """The results of a pass over one batch. Every array has persons on its first axis."""

    index: Ints
    log_likelihood: Floats
    scores: Floats
    posterior: Callable[[], Posterior]


@dataclass(frozen=True, slots=True)
class _Integrand:
    """A batch of persons at their nodes."""

    persons: Ints
    u: Floats  # (dimensions, 1 or persons, nodes, inner nodes)
    terms: Floats  # 1, then θ, in the same form
    log_weights: Floats
    coefficients: Floats
    answers: Sparse  # (persons, cells), CSC

    def cells(self) -> Iterator[tuple[int, Ints, Floats, tuple[Ints, Ints]]]:
        """Each cell, who answered it, its predictors, and where their responses lie."""
        answers, per_person = self.answers, self.terms.shape[1] > 1
        for cell in np.flatnonzero(np.diff(answers.indptr)).tolist():
            stored = slice(answers.indptr[cell], answers.indptr[cell + 1])
            who, category = answers.indices[stored], answers.data[stored] - 1
            at = self.terms[:, who] if per_person else self.terms
            row = np.arange(len(who)) if per_person else np.zeros_like(who)
            yield cell, who, np.tensordot(self.coefficients[cell], at, 1), (category, row)


class NormalReference(Reference):
    def evaluate(self, point: Floats, rule: Rule) -> Evaluation:
        log_likelihood, gradient, parts, order = 0.0, np.zeros(len(point)), [], []
        for persons in self._passes(point, rule):
            weights = self.sample.weights[persons.index]
            log_likelihood += float(weights @ persons.log_likelihood)
            gradient += weights @ persons.scores
            parts.append(persons.posterior())
            order.append(persons.index)
        back = np.argsort(np.concatenate(order))
        posterior = Posterior(
            np.concatenate([part.mean for part in parts])[back],
            np.concatenate([part.covariance for part in parts])[back],
            np.concatenate([part.specific_variance for part in parts])[back],
        )
        return Evaluation(log_likelihood, gradient, lambda: posterior)

    def gradient(self, point: Floats, rule: Rule) -> Floats:
        by_batch = [self.sample.weights[persons] @ x for persons, x in self.scores(point, rule)]
        return np.asarray(np.sum(by_batch, axis=0))

    def scores(self, point: Floats, rule: Rule) -> Iterator[tuple[Ints, Floats]]:
        return ((persons.index, persons.scores) for persons in self._passes(point, rule))

    def steps(self, point: Floats) -> Floats:
        index = self.graph.latent.mean_index[:, 1:].swapaxes(0, 1)
        return self.regression_steps(super().steps(point), index)

    def expect(self, point: Floats, rule: Rule, query: Query) -> Iterator[Part]:
        for at in self._batches(point, rule):
            mass = self._posterior(at, rule)[1]
            if query.keep == "person":
                yield Part(at.persons, at.persons[:0], mass.swapaxes(0, 1))
            else:
                yield Part(*map(np.concatenate, zip(*self._by_cell(at, mass, query))))

    def _by_cell(
        self, at: _Integrand, masses: Floats, query: Query
    ) -> Iterator[tuple[Ints, Ints, Floats]]:
        """The `Part` of a query's answer that comes from each cell."""
        weights = self.sample.weights[None] if query.weights is None else query.weights
        for cell, who, predictors, (category, _) in at.cells():
            persons, mass = at.persons[who], masses[self.graph.testlet[cell], who]
            chose = category == np.c_[: self.graph.cells.width]
            if query.keep == "node":
                counts = np.tensordot(weights[:, None, persons] * chose, mass, 1)
                yield persons[:1], np.array([cell]), counts[None]
                continue
            assert query.statistic is not None and query.scores is not None
            p, scores = np.exp(self._table(cell, predictors)), query.scores[cell]
            if p.shape[1] > 1:
                tables = query.statistic(np, list(p), list(scores), scores[category, None, None])
                means = np.array([(table * mass).sum(axis=(1, 2)) for table in tables]).T
            else:
                tables = query.statistic(np, list(p), list(scores), scores[:, None, None])
                by_category = np.array(np.broadcast_arrays(p[:, 0], *tables)[1:])
                means = np.tensordot(mass, by_category, ((1, 2), (2, 3)))
                means = means[np.arange(len(who)), :, category]
            if query.keep == "response":
                yield persons, np.full(len(who), cell), means
            else:
                yield persons[:1], np.array([cell]), (weights[:, persons] @ means)[None]

    def _passes(self, point: Floats, rule: Rule) -> Iterator[_Persons]:
        return (self._pass(point, rule, at) for at in self._batches(point, rule))

    def _batches(self, point: Floats, rule: Rule) -> Iterator[_Integrand]:
        """Batches of persons from one group who share their nodes, or each have their own."""
        latent, coefficients = self.graph.latent, self.graph.cells.coefficients(point)
        size = len(rule.outer) * len(rule.inner) * (latent.n_dimensions + self.graph.cells.width)
        prior = self.sample.group if rule.adaptive else self.sample.priors
        for value in np.unique(prior):
            members = np.flatnonzero(prior == value)
            for batch in batches(len(members), _VALUES_AT_A_TIME // (size + len(point))):
                persons = members[batch]
                u, theta, log_weights = placed(latent, self.sample, point, rule, persons)
                terms = np.concatenate([np.ones_like(theta[:1]), theta])
                answers = self.sample.responses[persons].tocsc()
                yield _Integrand(persons, u, terms, log_weights, coefficients, answers)

    def _table(self, cell: int, predictors: Floats) -> Floats:
        return np.asarray(self.graph.cells.table(predictors[:, None], np.array([cell]))[:, 0])

    def _posterior(self, at: _Integrand, rule: Rule) -> tuple[Floats, Floats]:
        """Log-likelihoods, and the mass (testlets + 1, persons, nodes, inner nodes)."""
        # The last testlet holds the cells that are in none.
        shape = len(self.graph.latent.specific) + 1, len(at.persons), *at.u.shape[2:]
        joint = np.zeros(shape) + rule.inner.log_weights
        for cell, who, predictors, chosen in at.cells():
            joint[self.graph.testlet[cell], who] += self._table(cell, predictors)[chosen]
        by_testlet = logsumexp(joint, axis=3) if len(rule.inner) > 1 else joint[..., 0]
        at_node = by_testlet.sum(axis=0) + at.log_weights
        log_likelihood = logsumexp(at_node, axis=1)
        mass = np.exp(joint + (at_node - log_likelihood[:, None] - by_testlet)[..., None])
        return log_likelihood, mass

    def _pass(self, point: Floats, rule: Rule, at: _Integrand) -> _Persons:
        """The log-likelihoods, scores and posteriors of one batch."""
        graph, sample, latent = self.graph, self.sample, self.graph.latent
        persons, coefficients, table = at.persons, at.coefficients, self._table
        group = sample.group[persons[0]]
        log_likelihood, mass = self._posterior(at, rule)

        scores = np.zeros((len(persons), len(point) + 1))  # index -1 lands in the spare column
        by_theta = np.zeros((len(persons), latent.n_dimensions))
        by_factor = np.zeros((len(persons), latent.n_dimensions, latent.n_dimensions))
        size = coefficients[0].size
        factors = np.concatenate([at.terms, at.u])
        for cell, who, predictors, (category, _) in at.cells():
            nudges = 1j * COMPLEX_STEP * np.eye(len(predictors))[:, :, None, None, None]
            slopes = np.array([table(cell, predictors + n).imag / COMPLEX_STEP for n in nudges])
            means = _means(slopes, factors, mass[graph.testlet[cell], who], who, category)
            by_term, by_u = np.split(means, [len(at.terms)], axis=2)
            design = graph.cells.design[cell * size : (cell + 1) * size]
            scores[who, :-1] += by_term.reshape(len(who), size) @ design
            by_theta[who] += by_term[:, :, 0] @ coefficients[cell, :, 1:]
            by_factor[who] += coefficients[cell, :, 1:].T @ by_u
        design = sample.design(persons)
        scores[:, latent.mean_index[group]] += design[:, :, None] * by_theta[:, None, :]
        scores[:, latent.factor_index[group]] += by_factor

        return _Persons(persons, log_likelihood, scores[:, :-1], partial(self._moments, mass, at.u))

    def _moments(self, mass: Floats, u: Floats) -> Posterior:
        primary, specific = list(self.graph.latent.primary), list(self.graph.latent.specific)
        testlet, u = np.full(len(u), -1), np.broadcast_to(u, (len(u), *mass.shape[1:]))
        testlet[specific] = np.arange(len(specific))
        mean = np.einsum("dpqt,dpqt->pd", mass[testlet], u)
        centred = u - mean.T[:, :, None, None]
        return Posterior(
            mean,
            np.einsum("pqt,dpqt,epqt->pde", mass[-1], centred[primary], centred[primary]),
            np.einsum("spqt,spqt->ps", mass[:-1], centred[specific] ** 2),
        )


def _means(slopes: Floats, factors: Floats, mass: Floats, who: Ints, category: Ints) -> Floats:
    """(persons, predictors, factors): posterior means of the response's slopes × each factor.

    `slopes` is (predictors, categories, 1 or persons, nodes, inner nodes).
    """
    row = np.arange(len(who))
    if factors.shape[1] > 1:
        residuals = slopes[:, category, row] * mass
        return np.asarray(np.einsum("wpqt,fpqt->pwf", residuals, factors[:, who]))
    return np.tensordot(mass, slopes * factors[:, 0], ((1, 2), (3, 4)))[row, :, category]

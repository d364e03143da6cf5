"""A linear mixed model for outcomes that are each seen with a known normal error.

A row's outcome is the sum of its effects. The variances of the random ones follow Fellner and
Schall's update for restricted maximum likelihood. The traces that it needs, and draws from the
effects' posterior, both come from solving the same equations for simulated outcomes. No inverse is
formed, so the cost is in proportion to the rows times the terms.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from irtlang.graph.arrays import Floats, Ints, Sparse, membership

FIXED_SD = 2.0  # a prior this wide only keeps the mean of a group of perfect scores finite
_FIRST_SD = 0.25
_UNSOLVED = 0.02  # standard errors, over all effects together
_MOST_STEPS = 500
_MOST_CHANGE = 4.0  # times a variance, in one update


@dataclass(frozen=True, slots=True)
class Term:
    """A term of the model: an effect for each `level`, times a `value` if there is one."""

    level: Ints  # (rows,); -1 for none
    value: Floats | None = None  # (rows,)
    variance: Ints | None = None  # (levels,): equal where they share one; None for fixed effects

    @classmethod
    def random(cls, level: Ints, value: Floats | None = None) -> Term:
        """A random term with one variance for all levels."""
        return cls(level, value, np.zeros(level.max() + 1, int))


@dataclass(frozen=True, slots=True)
class Simulation:
    """Standard normal numbers, from which some data sets are made."""

    effects: Floats  # (effects, dimensions, data sets); 0 for the fixed ones
    errors: Floats  # (rows, dimensions, data sets)


@dataclass(frozen=True)
class Effects:
    """The design and the covariances of all effects.

    Each effect is `factors[kind]` @ a standard normal vector. Fixed effects are of kind 0.
    """

    design: Sparse  # (rows, effects)
    kind: Ints  # (effects,)
    factors: Floats  # (kinds, dimensions, dimensions)

    @classmethod
    def of(cls, terms: Sequence[Term], rows: Ints, n_dimensions: int) -> Effects:
        """The effects of the terms in these rows, at their starting variances."""
        blocks, kinds, n_kinds = [], [], 1
        for term in terms:
            count, value = term.level.max() + 1, None if term.value is None else term.value[rows]
            blocks.append(membership(term.level[rows], count, value))
            kinds.append(np.zeros(count, int) if term.variance is None else n_kinds + term.variance)
            n_kinds = max(n_kinds, kinds[-1].max() + 1)
        sizes = np.where(np.arange(n_kinds) == 0, FIXED_SD, _FIRST_SD)
        factors = sizes[:, None, None] * np.eye(n_dimensions)
        return cls(sparse.hstack(blocks, format="csr"), np.concatenate(kinds), factors)

    def simulation(self, count: int, rng: np.random.Generator) -> Simulation:
        n_rows, n_effects = self.design.shape
        effects = rng.standard_normal((n_effects, self.factors.shape[1], count))
        errors = rng.standard_normal((n_rows, *effects.shape[1:]))
        return Simulation(effects * (self.kind > 0)[:, None, None], errors)

    def sums(self, standard: Floats) -> Floats:
        """Each row's sum of effects, from standardised ones (effects, dimensions, data sets)."""
        return through(self.design, times(self.factors[self.kind], standard))

    def pulls(self, precision: Floats, simulation: Simulation) -> Floats:
        """(rows, dimensions, data sets): simulated outcomes, times their `precision`."""
        errors = times(root(precision), simulation.errors)
        return np.asarray(times(precision, self.sums(simulation.effects)) + errors)

    def estimates(self, precision: Floats, pulls: Floats, start: Floats | None = None) -> Floats:
        """(effects, dimensions, data sets): the posterior means of the standard normal vectors."""
        factors, across = self.factors[self.kind], self.design.T
        blocks = factors.mT @ through(across.power(2), precision) @ factors
        lower = np.linalg.cholesky(blocks + np.eye(factors.shape[1]))
        scaling = np.linalg.inv(lower)  # to unit blocks, on which conjugate gradients are quick
        prior, scaled = scaling @ scaling.mT, factors @ scaling.mT
        right = times(scaled.mT, through(across, pulls))

        def product(flat: Floats) -> Floats:
            x = flat.reshape(right.shape)
            pulled = through(across, times(precision, through(self.design, times(scaled, x))))
            return np.ravel(times(prior, x) + times(scaled.mT, pulled))

        solved = cg(
            LinearOperator((right.size, right.size), product, dtype=float),
            right.ravel(),
            None if start is None else times(lower.mT, start).ravel(),
            rtol=0.0,
            atol=_UNSOLVED * right.shape[2] ** 0.5,
            maxiter=_MOST_STEPS,
        )[0]
        return times(scaling.mT, solved.reshape(right.shape))

    def updated(self, estimates: Floats) -> tuple[Effects, Floats]:
        """Updates the variances, so that the first data set's estimates spread as the others' do.

        The estimates come back in the new units.
        """
        by_kind, identity = membership(self.kind, len(self.factors)).T, np.eye(estimates.shape[1])
        observed, expected = (
            through(by_kind, x @ x.mT) / x.shape[2] + 1e-12 * identity
            for x in (estimates[:, :, :1], estimates[:, :, 1:])
        )
        scaling = _power(expected, -0.5)
        ratios, axes = np.linalg.eigh(scaling @ observed @ scaling)
        # The update falls short by the share of an effect that the data do not show.
        reliability = np.einsum("kdd->k", expected) / (len(identity) * by_kind.sum(axis=1)).clip(1)
        ratios = ratios.clip(1e-6) ** (1 / reliability.clip(0.5, 1))[:, None]
        ratios = ratios.clip(1 / _MOST_CHANGE, _MOST_CHANGE)
        ratios[0] = 1.0
        change = axes * np.sqrt(ratios)[:, None] @ axes.mT
        rescaled = times(np.linalg.inv(change)[self.kind], estimates)
        return replace(self, factors=self.factors @ change), rescaled


def times(matrices: Floats, columns: Floats) -> Floats:
    """The matrix product, without `@` on a stack of 1 × 1 matrices, where it is slow."""
    return matrices * columns if matrices.shape[-1] == 1 else matrices @ columns


def root(covariances: Floats) -> Floats:
    """Cholesky factors of matrices that may be singular."""
    size = 1e-9 * (1 + np.einsum("pdd->p", covariances))[:, None, None]
    return np.linalg.cholesky(covariances + size * np.eye(covariances.shape[1]))


def _power(matrices: Floats, exponent: float) -> Floats:
    sizes, axes = np.linalg.eigh(matrices)
    return np.asarray(axes * (sizes.clip(1e-12) ** exponent)[:, None] @ axes.mT)


def through(matrix: Sparse, values: Floats) -> Floats:
    """Multiplies `values` by a sparse matrix along their first axis."""
    return np.asarray(matrix @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])

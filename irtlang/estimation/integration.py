"""Chooses the integration rule from the model's structure, and moves it as the fit moves.

*Shared* nodes lie along the axes on which a group's test is most and least precise, so strongly
correlated dimensions need few. *Adaptive* nodes follow each person's posterior; they serve numeric
covariates, many dimensions, long tests and sparse data. Whichever costs less is used. Each `level`
is finer and wider than the one before.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from irtlang.estimation import quadrature
from irtlang.graph.arrays import Floats, Ints
from irtlang.graph.model import ModelGraph
from irtlang.graph.rule import NO_NODES, Nodes, Posterior, Rule
from irtlang.graph.sample import Sample, indicators, person_batches

MOST_NODES = 60_000
MOST_MOVES = 12  # of adaptive nodes, at one point
_ADAPTIVE_SIZES = {
    1: (7, 10, 14, 20, 32, 48, 80, 128, 256),
    2: (5, 8, 11, 15, 20, 28, 40, 56),
    3: (4, 6, 8, 11, 15, 22, 30),
}
_SPHERICAL_SIZES = ((3, 1), (4, 2), (5, 4), (6, 8), (7, 24), (8, 64))  # radii, copies
_TURNS = 4096
_VERY_PRECISE = 100.0  # a test's information on u, at a reliability of 0.99


@dataclass(frozen=True)
class Integration:
    """`tolerance` is the error in the deviance that level 0 aims to stay well under."""

    graph: ModelGraph
    sample: Sample
    tolerance: float
    least: int = 3  # nodes on each axis
    level: int = 0

    @property
    def exact(self) -> bool:
        """Whether there is nothing to integrate."""
        return False

    def finer(
        self, rule: Rule, precision: Floats, posterior: Posterior
    ) -> tuple[Integration, Rule | None]:
        """The next level whose rule is finer than this one, which was made for an earlier point."""
        following = replace(self, level=self.level + 1)
        found = following.rule(precision, posterior)
        if found is None or found.adaptive or rule.adaptive:
            return following, found
        if len(found.outer) < 1.2 * len(rule.outer) or len(found.inner) < len(rule.inner):
            return following.finer(rule, precision, posterior)
        return following, found

    def rule(
        self, precision: Floats, posterior: Posterior | None, adaptive: bool | None = None
    ) -> Rule | None:
        """None where this level would pass `MOST_NODES`. `precision` is that of `Expected`."""
        marginal, inner = self._split(precision)
        axes = principal_axes(marginal)
        shared = None
        if not adaptive:
            shared = quadrature.product(self._axis_rules(marginal, axes), self._reach, MOST_NODES)
        own = self._adaptive_nodes()
        if shared and (adaptive is False or not own or self._sharing_pays(shared, own)):
            n_groups, n_primary = axes.shape[:2]
            return Rule(
                shared, inner, False, np.zeros((n_groups, n_primary)), axes, np.zeros(n_groups)
            )
        if not own:
            return None
        n_primary = own.points.shape[1]
        centre, spread = np.zeros((len(self.sample), n_primary)), self._turns()
        rule = Rule(own, inner, True, centre, spread, np.zeros(len(self.sample)))
        if posterior is None:
            return rule
        return follow(rule, posterior, self.graph.latent.primary, least=1e-5)[0]

    def outgrown(self, rule: Rule, precision: Floats) -> Rule | None:
        """A new rule, where the precision has moved far from what this one was made for."""
        marginal, inner = self._split(precision)
        if rule.adaptive:
            return replace(rule, inner=inner) if _differs(len(inner), len(rule.inner)) else None
        needed = [len(axis) for axis in self._axis_rules(marginal, rule.spread)]
        held = [len(np.unique(axis)) for axis in rule.outer.points.T]
        too_few = any(need > 1.1 * have for need, have in zip(needed, held))
        too_many = len(held) > 1 and math.prod(needed) < 0.6 * math.prod(held)
        if too_few or too_many or _differs(len(inner), len(rule.inner)):
            return self.rule(precision, None)
        return None

    @property
    def _dimensions(self) -> tuple[int, int]:
        """How many are primary, and how many there are."""
        return len(self.graph.latent.primary), self.graph.latent.n_dimensions

    @property
    def _reach(self) -> float:
        """The radius beyond which the whole sample is expected to hold a negligible mass."""
        outside = min(self.tolerance / (4 * self.sample.weights.sum()), 1e-5)
        radius = math.sqrt(special.chdtri(self._dimensions[0], outside))
        return max(radius, 5.5) + 0.6 * self.level

    def _axis(self, precision: float) -> Nodes:
        # Errors vary in sign from person to person, so they add up as the root of their number.
        error = self.tolerance / (2 * math.sqrt((self.sample.weights**2).sum()))
        single = self._dimensions[1] == 1
        fineness = (1.5 if single else 1.3) ** self.level
        least = max(self.least, 20 if single else 3) + self.level
        error = min(error / 15, 1e-5) if single else min(error, 5e-4)
        return quadrature.for_precision(precision, error, self._reach, fineness, least)

    def _axis_rules(self, marginal: Floats, axes: Floats) -> list[Nodes]:
        along = np.einsum("gda,gqde,gea->agq", axes, marginal, axes)
        return [self._axis(float(precision.max())) for precision in along]

    def _split(self, precision: Floats) -> tuple[Floats, Nodes]:
        """The precision on the primary dimensions once testlets are summed out, and their rule."""
        primary, specific = list(self.graph.latent.primary), list(self.graph.latent.specific)
        own = precision[:, :, specific, specific]
        cross = precision[:, :, primary][..., specific]
        marginal = precision[:, :, primary][..., primary] - cross / (1 + own[:, :, None]) @ cross.mT
        return marginal, self._axis(float(own.max())) if specific else NO_NODES

    def _adaptive_nodes(self) -> Nodes | None:
        n_primary = len(self.graph.latent.primary)
        if n_primary not in _ADAPTIVE_SIZES:
            if self.level >= len(_SPHERICAL_SIZES):
                return None
            nodes = quadrature.spherical(n_primary, *_SPHERICAL_SIZES[self.level])
            return nodes if len(nodes) <= MOST_NODES else None
        sizes = [size for size in _ADAPTIVE_SIZES[n_primary] if size >= self.least]
        if self.level >= len(sizes):
            return None
        size = sizes[self.level]
        axis = (
            quadrature.hermite(size)
            if size < 30
            else quadrature.equally_spaced(size, 2 * size**0.4)
        )
        return quadrature.product([axis] * n_primary, 6.5 + 2 * self.level, MOST_NODES)

    def _sharing_pays(self, shared: Nodes, own: Nodes) -> bool:
        """Compares rough nanoseconds a person, for a dozen passes and the information."""
        sample, n_testlets = self.sample, max(1, len(self.graph.latent.specific))
        outcomes = sample.booklets.widest * self.graph.cells.width
        n_tables = sample.booklets.cells.shape[0]
        if sample.covariates.shape[1]:
            n_tables = min(len(sample), n_tables * (int(sample.priors.max()) + 1))
        table, information = (
            4.0 * outcomes,
            min(outcomes, 2 * sample.booklets.widest + 60) ** 2 / 1000,
        )
        on_shared = 2 * n_testlets + 0.05 * outcomes + table * max(n_tables / len(sample), 1 / 512)
        # The first adaptive rule is rarely the last, and its nodes take passes to settle.
        n_own = len(own) * (4 if own.points.shape[1] > 1 else 2)
        # On one shared dimension, a few terms stand in for all nodes in the information.
        n_terms = min(len(shared), 6) if self._dimensions[1] == 1 else len(shared)
        return bool(len(shared) * on_shared + n_terms * information < n_own * (table + information))

    def _turns(self) -> Floats:
        """Turning each person's nodes at random makes their errors cancel.

        The turn is a hash of the responses, so it does not depend on who else is in the file.
        """
        sample, n_primary = self.sample, len(self.graph.latent.primary)
        if n_primary == 1:
            return np.ones((len(sample), 1, 1))
        n_outcomes = sample.responses.shape[1] * sample.width
        keys = np.random.default_rng(0).integers(_TURNS, size=n_outcomes)
        parts = [
            indicators(sample.responses[b], sample.width) @ keys
            for b in person_batches(sample.responses)
        ]
        turn: Ints = np.concatenate(parts).astype(int) % _TURNS
        return quadrature.rotations(n_primary, _TURNS, seed=self.level)[turn]


def principal_axes(precision: Floats) -> Floats:
    """(groups, dimensions, axes): from that on which a group's test is most precise."""
    return np.asarray(np.linalg.eigh(precision.mean(axis=1))[1][:, :, ::-1])


def tolerance(graph: ModelGraph, deviance: float) -> float:
    """How far the deviance may move on a finer rule."""
    return max(0.005 if len(graph.latent.primary) <= 3 else 0.05, 1e-7 * abs(deviance))


def is_delicate(precision: Floats) -> bool:
    """Whether the Hessian needs a finer rule: as a difference, it magnifies a rule's error."""
    return bool(precision.max(initial=0) > _VERY_PRECISE)


def follow(
    rule: Rule, posterior: Posterior, primary: tuple[int, ...], least: float = 1 / 9
) -> tuple[Rule, float]:
    """An adaptive rule moved onto these posteriors, and the move's squared size in posterior SDs.

    A posterior that falls on a single node seems to have no variance, so the nodes close in by no
    more than the ratio `least` of variances at a time.
    """
    centre, inverse = posterior.mean[:, list(primary)], np.linalg.inv(rule.spread)
    ratio, axes = np.linalg.eigh(inverse @ posterior.covariance @ inverse.mT)
    ratio = np.maximum(ratio, least)
    shift = np.einsum("pde,pe->pd", inverse, centre - rule.centre)
    drift = (shift**2 + np.log(ratio) ** 2 / 4).mean(axis=1)
    spread = rule.spread @ (axes * np.sqrt(ratio)[:, None, :]) @ axes.mT
    log_volume = rule.log_volume + np.log(ratio).sum(axis=1) / 2
    moved = replace(rule, centre=centre, spread=spread, log_volume=log_volume)
    return moved, float(max(drift.mean(), drift.max() / 50))


def _differs(needed: int, held: int) -> bool:
    return needed > 1.1 * held or needed < 0.6 * held

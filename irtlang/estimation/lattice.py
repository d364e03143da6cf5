"""Lets the fitter search on a lattice, where it otherwise gives each person nodes of their own."""

from __future__ import annotations

import itertools
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from irtlang import backends
from irtlang.backends import Evaluation, Information
from irtlang.backends.lattice import Lattice, TooFine, suits
from irtlang.backends.scores import ScoreWeights
from irtlang.backends.tilted import Tilted
from irtlang.estimation.expected_information import expected
from irtlang.estimation.integration import Integration, is_delicate, tolerance
from irtlang.estimation.quadrature import NO_NODES
from irtlang.graph.arrays import Floats
from irtlang.graph.model import ModelGraph
from irtlang.graph.rule import Posterior, Rule
from irtlang.graph.sample import Sample

_LEVELS = 5
_MOST_MISSES = 4  # points of a search that the lattice could not follow


@dataclass(frozen=True, eq=False)
class Level(Rule):
    """Stands for a rule: the lattice places its nodes by itself."""

    level: int = 0


@dataclass(frozen=True)
class OnLattice(Integration):
    def rule(
        self, precision: Floats, posterior: Posterior | None, adaptive: bool | None = None
    ) -> Rule | None:
        none = np.zeros(0)
        found = Level(NO_NODES, NO_NODES, False, none, none, none, None, self.level)
        return found if self.level < _LEVELS else None

    def finer(
        self, rule: Rule, precision: Floats, posterior: Posterior
    ) -> tuple[Integration, Rule | None]:
        following = replace(self, level=self.level + 1)
        return following, following.rule(precision, posterior)

    def outgrown(self, rule: Rule, precision: Floats) -> Rule | None:
        return None


class LatticeBackend:
    """Raises `TooFine` where the search keeps heading for a population that it cannot follow."""

    def __init__(self, graph: ModelGraph, sample: Sample) -> None:
        self._graph, self._sample = graph, sample
        self._tilted = Tilted(Lattice(graph, sample))
        self._has_free_items = bool(graph.varies[graph.cells.design.indices].any())
        self._last: Evaluation | None = None
        self._reached, self._misses = -1, 0

    def n_nodes(self, rule: Rule) -> int:
        return self._tilted.sizes[_level(rule)]

    def evaluate(self, point: Floats, rule: Rule) -> Evaluation:
        try:
            self._last = self._tilted.evaluate(point, _level(rule), self._has_free_items)
        except TooFine:
            self._misses += 1
            if self._last is None or _level(rule) > self._reached or self._misses > _MOST_MISSES:
                raise
            return replace(self._last, log_likelihood=-np.inf)  # the line search turns back
        self._reached = max(self._reached, _level(rule))
        return self._last

    def information(
        self, point: Floats, rule: Rule, score_weights: ScoreWeights = None
    ) -> Information:
        if not self._has_free_items:
            return self._tilted.information(point, _level(rule), score_weights)
        # Items' scores covary in ways that moments do not give, so this one pass is adaptive,
        # on a rule that gives the lattice's deviance. Few dimensions can afford to start finer.
        graph, sample = self._graph, self._sample
        known = self._tilted.evaluate(point, _level(rule))
        general = backends.load("jax", graph, sample)
        allowed = tolerance(graph, 2 * known.log_likelihood)
        precision = expected(graph, sample, point).precision

        def rule_at(level: int) -> Rule | None:
            integration = Integration(graph, sample, allowed, level=level)
            return integration.rule(precision, known.posterior, True)

        for level in itertools.count(affordable := max(0, 3 - graph.latent.n_dimensions)):
            if (own := rule_at(level)) is None:
                raise TooFine
            missed = general.evaluate(point, own).log_likelihood - known.log_likelihood
            if 2 * abs(missed) < allowed:
                break
        own = (is_delicate(precision) and rule_at(level + max(1, affordable))) or own
        assert own is not None
        return general.information(point, own, score_weights)


def lattice_posterior(graph: ModelGraph, sample: Sample, point: Floats) -> Posterior | None:
    """Refined until no person's moments depend on the lattice; None where there is none for it."""
    n_dimensions = graph.latent.n_dimensions
    if suits(graph, sample):
        tilted, levels = Tilted(Lattice(graph, sample)), range(n_dimensions < 3, _LEVELS)
        found = (tilted.evaluate(point, level).posterior for level in levels)
        allowed = {1: 1e-6, 2: 1e-5}.get(n_dimensions, 1e-3)
        with suppress(TooFine):
            for coarse, fine in itertools.pairwise(found):
                if np.abs(fine.mean - coarse.mean).max() < allowed:
                    return fine
    return None


def adaptive_rule(
    graph: ModelGraph, sample: Sample, point: Floats, posterior: Posterior, least: int = 0
) -> Rule:
    """Nodes on posteriors that are already known, and at `least` so many."""
    precision, found = expected(graph, sample, point).precision, None
    integration = Integration(graph, sample, 0.005, level=3 if graph.latent.n_dimensions < 2 else 1)
    while found is None or len(found.outer) < least:
        if (rule := integration.rule(precision, posterior, adaptive=True)) is None:
            break
        found, integration = rule, replace(integration, level=integration.level + 1)
    assert found is not None
    return found


def _level(rule: Rule) -> int:
    assert isinstance(rule, Level)
    return rule.level

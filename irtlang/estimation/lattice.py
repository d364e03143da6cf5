"""Searches on a lattice, or by propagation, where each item measures one dimension."""

from __future__ import annotations

import itertools
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from irtlang import backends
from irtlang.backends import Backend, Evaluation, Information
from irtlang.backends.estep.factorised.lattice import TooFine, is_propagated, suits, way_to_sum
from irtlang.backends.scores import ScoreWeights
from irtlang.estimation.expected_information import precision_on_u
from irtlang.estimation.integration import Integration, is_delicate, tolerance
from irtlang.graph.arrays import Floats
from irtlang.graph.model import ModelGraph
from irtlang.graph.rule import NO_NODES, Posterior, Rule, unmoved
from irtlang.graph.sample import Sample

_LEVELS = 5
_NEXT_TERMS = 1 / 8  # of the last ones: the most found beside exact integrals
_MOST_MISSES = 4  # points of a search that the lattice could not follow


def at_level(level: int) -> Rule:
    return replace(unmoved(NO_NODES), level=level)


@dataclass(frozen=True)
class OnLattice(Integration):
    def rule(
        self, precision: Floats, posterior: Posterior | None, adaptive: bool | None = None
    ) -> Rule | None:
        return at_level(self.level) if self.level < _LEVELS else None

    def finer(
        self, rule: Rule, precision: Floats, posterior: Posterior
    ) -> tuple[Integration, Rule | None]:
        following = replace(self, level=self.level + 1)
        return following, following.rule(precision, posterior)

    def outgrown(self, rule: Rule, precision: Floats) -> Rule | None:
        return None


class LatticeSearch(Backend):
    """Raises `TooFine` where the search keeps heading for a population that it cannot follow."""

    def __init__(self, graph: ModelGraph, sample: Sample) -> None:
        self._graph, self._sample = graph, sample
        self._factorised = backends.load("jax", graph, sample, lattice=True)
        self._last: Evaluation | None = None
        self._reached, self._misses = -1, 0

    def evaluate(self, point: Floats, rule: Rule) -> Evaluation:
        try:
            self._last = self._factorised.evaluate(point, rule)
        except TooFine:
            self._misses += 1
            if self._last is None or rule.level > self._reached or self._misses > _MOST_MISSES:
                raise
            return replace(self._last, log_likelihood=-np.inf)  # the line search turns back
        self._reached = max(self._reached, rule.level)
        if is_propagated(self._graph) and rule.level > 1:
            self._check_series(point, self._last.log_likelihood)
        return self._last

    def _check_series(self, point: Floats, log_likelihood: float) -> None:
        """No level has terms beyond the quadruples, so the last ones must vouch for those."""
        last_terms = log_likelihood - self._factorised.evaluate(point, at_level(0)).log_likelihood
        if 2 * abs(last_terms) * _NEXT_TERMS > tolerance(self._graph, 2 * log_likelihood):
            raise TooFine

    def information(
        self, point: Floats, rule: Rule, score_weights: ScoreWeights = None
    ) -> Information:
        if way_to_sum(self._graph, self._sample) != "lattice" or not self._graph.has_free_items:
            return self._factorised.information(point, rule, score_weights)
        # Items' scores covary in ways that moments do not give, so this one pass is adaptive,
        # on a rule that gives the lattice's deviance. Few dimensions can afford to start finer.
        graph, sample = self._graph, self._sample
        known = self._factorised.evaluate(point, rule)
        general = backends.load("jax", graph, sample)
        allowed = tolerance(graph, 2 * known.log_likelihood)
        precision = precision_on_u(graph, sample, point)

        def rule_at(level: int) -> Rule | None:
            integration = Integration(graph, sample, allowed, level=level)
            return integration.rule(precision, known.posterior, True)

        for level in itertools.count(affordable := max(0, 3 - graph.latent.n_dimensions)):
            if (adaptive := rule_at(level)) is None:
                raise TooFine
            missed = general.evaluate(point, adaptive).log_likelihood - known.log_likelihood
            if 2 * abs(missed) < allowed:
                break
        adaptive = (is_delicate(precision) and rule_at(level + max(1, affordable))) or adaptive
        assert adaptive is not None
        return general.information(point, adaptive, score_weights)


def lattice_posterior(graph: ModelGraph, sample: Sample, point: Floats) -> Posterior | None:
    """Refined until no person's moments depend on the lattice; None where there is none for it."""
    n_dimensions = graph.latent.n_dimensions
    if suits(graph, sample):
        backend = backends.load("jax", graph, sample, lattice=True)
        levels = range(n_dimensions < 3, 2 if is_propagated(graph) else _LEVELS)
        posteriors = (backend.posterior(point, at_level(level)) for level in levels)
        allowed = {1: 1e-6, 2: 1e-5, 3: 1e-3, 4: 1e-3}.get(n_dimensions, 0.03)
        with suppress(TooFine):
            for coarse, fine in itertools.pairwise(posteriors):
                if np.abs(fine.mean - coarse.mean).max() < allowed:
                    return fine
    return None


def adaptive_rule(
    graph: ModelGraph, sample: Sample, point: Floats, posterior: Posterior, least: int = 0
) -> Rule:
    """Nodes on posteriors that are already known, and at `least` so many."""
    precision, finest = precision_on_u(graph, sample, point), None
    integration = Integration(graph, sample, 0.005, level=3 if graph.latent.n_dimensions < 2 else 1)
    while finest is None or len(finest.outer) < least:
        if (rule := integration.rule(precision, posterior, adaptive=True)) is None:
            break
        finest, integration = rule, replace(integration, level=integration.level + 1)
    assert finest is not None
    return finest

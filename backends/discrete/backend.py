"""Carries expected counts back to the point."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from irtlang.backends import BackendName, Evaluation, Information
from irtlang.backends.discrete import louis
from irtlang.backends.discrete.sums import Masses, PlainSummer, Summer
from irtlang.backends.scores import ScoreWeights
from irtlang.graph.arrays import Floats
from irtlang.graph.model import ModelGraph
from irtlang.graph.rule import Posterior, Rule
from irtlang.graph.sample import Sample
from irtlang.graph.states import Space, Tables, space_of


@dataclass(frozen=True)
class DiscreteBackend:
    """Of a rule it uses the outer nodes. Its posteriors are `masses`, and never moments."""

    space: Space
    sample: Sample
    summer: Summer

    def evaluate(self, point: Floats, rule: Rule) -> Evaluation:
        sample, tables = self.sample, self.space.tables(point, rule.outer)
        sums = self.summer.sums(tables)
        log_likelihood = sums.log_likelihood
        gradient = tables.answers.gradient(tables.answer_counts(sums.by_log_p))
        if (index := self.space.logits) is None:
            gradient += tables.gates.gradient(tables.gate_counts(sums.by_log_prior))
        else:
            shares, log_divisor = tables.of_covariates(sample.covariates)
            log_likelihood -= float(sample.weights @ log_divisor)
            excess = sums.by_tilt.reshape(*index.shape, -1).sum(axis=2)
            excess -= ((shares * sample.weights) @ sample.design()).T
            np.add.at(gradient, index[index >= 0], excess[index >= 0])
        none = np.zeros((len(sample), 0))
        return Evaluation(log_likelihood, gradient, Posterior(none, none[:, :, None], none))

    def information(
        self, point: Floats, rule: Rule, score_weights: ScoreWeights = None
    ) -> Information:
        tables = self.space.tables(point, rule.outer)
        sums = self.summer.sums(tables)
        complete = tables.answers.hessian(tables.answer_counts(sums.by_log_p))
        complete += tables.gates.hessian(tables.gate_counts(sums.by_log_prior))
        missing, products = louis.spreads(tables, self.sample, self.masses(tables), score_weights)
        observed = louis.of_logits(tables, self.sample) - complete.toarray() - missing
        return Information(observed, products)

    def score_products(self, point: Floats, rule: Rule, weights: Floats) -> Floats:
        """Those of `information`, at a fraction of its cost."""
        tables = self.space.tables(point, rule.outer)
        found = louis.spreads(tables, self.sample, self.masses(tables), weights, only_means=True)[1]
        assert found is not None
        return found

    def masses(self, tables: Tables) -> Iterator[Masses]:
        return self.summer.masses(tables)


def load_discrete(name: BackendName, graph: ModelGraph, sample: Sample) -> DiscreteBackend:
    """Imports late, so that the NumPy backend runs without JAX."""
    space = space_of(graph)
    if name == "jax":
        from irtlang.backends.compiled.states import JaxSummer

        return DiscreteBackend(space, sample, JaxSummer(space, sample))
    if name == "numpy":
        return DiscreteBackend(space, sample, PlainSummer(sample))
    raise ValueError(f"the backend is 'jax' or 'numpy', not {name!r}")

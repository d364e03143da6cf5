"""The reference's derivatives, from each person's score."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from irtlang.backends import Backend, Information
from irtlang.backends.scores import ScoreSums, ScoreWeights
from irtlang.graph.arrays import Floats, Ints
from irtlang.graph.design import SampleDesign
from irtlang.graph.model import ModelGraph
from irtlang.graph.rule import Rule
from irtlang.graph.sample import Sample


@dataclass(frozen=True)
class Reference(Backend):
    """A backend whose information is a central difference of its gradient."""

    graph: ModelGraph
    sample: Sample

    @abstractmethod
    def scores(self, point: Floats, rule: Rule) -> Iterator[tuple[Ints, Floats]]:
        """Batches of persons, with the gradient (persons, point) of each one's log-likelihood."""

    def gradient(self, point: Floats, rule: Rule) -> Floats:
        return self.evaluate(point, rule).gradient

    def information(
        self, point: Floats, rule: Rule, score_weights: ScoreWeights = None
    ) -> Information:
        observed, steps = np.zeros((len(point), len(point))), self.steps(point)
        for i in np.flatnonzero(self.graph.varies):
            step = steps[i] * (np.arange(len(point)) == i)
            below, above = (self.gradient(point + s, rule) for s in (-step, step))
            observed[i] = (below - above) / (2 * steps[i])
        observed[:, ~self.graph.varies] = 0.0
        sums = None if score_weights is None else self.score_products(point, rule, score_weights)
        return Information((observed + observed.T) / 2, sums)

    def score_products(self, point: Floats, rule: Rule, weights: Floats | SampleDesign) -> Floats:
        sums = ScoreSums(weights, self.sample.weights, len(point))
        for persons, scores in self.scores(point, rule):
            sums.add(persons, scores)
        return sums.total

    def steps(self, point: Floats) -> Floats:
        """The step of the difference in each parameter."""
        return np.full(len(point), 1e-5)

    def regression_steps(self, steps: Floats, index: Ints) -> Floats:
        """Shortens the `steps` of the coefficients (covariates, ...) of large covariates."""
        for coefficients, covariate in zip(index, self.sample.covariates.T):
            steps[coefficients[coefficients >= 0]] /= np.abs(covariate).max()
        return steps

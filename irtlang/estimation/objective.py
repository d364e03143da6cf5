"""What is minimised: minus the log-likelihood and log prior, as a function of the coordinates."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from irtlang.backends import Backend, Evaluation
from irtlang.backends.scores import ScoreWeights
from irtlang.estimation.centring import narrow_moves
from irtlang.estimation.expected_information import expected, expected_information
from irtlang.estimation.integration import MOST_MOVES, follow
from irtlang.estimation.priors import Penalty, penalty
from irtlang.estimation.sandwich import Meat, meat_of
from irtlang.estimation.transforms import Coordinates, Position
from irtlang.graph.arrays import Floats, Sparse
from irtlang.graph.design import SampleDesign
from irtlang.graph.linear import Solver, solver
from irtlang.graph.model import ModelGraph
from irtlang.graph.rule import Rule
from irtlang.graph.sample import Sample
from irtlang.graph.structured import MOST_DENSE, Structured


@dataclass(frozen=True, slots=True)
class State:
    x: Floats
    position: Position
    rule: Rule
    evaluation: Evaluation
    penalty: Penalty
    value: float
    gradient: Floats

    @property
    def deviance(self) -> float:
        return -2 * self.evaluation.log_likelihood


@dataclass(frozen=True, slots=True)
class Metric:
    """A cheap stand-in for the Hessian, and the precision that sizes the rule."""

    factored: Solver
    precision: Floats


@dataclass(frozen=True, slots=True)
class Curvature:
    hessian: Floats | Structured
    score_products: Floats | None  # for independent persons
    meat: Meat | None = None  # under a design


@dataclass(frozen=True)
class Objective:
    """Coordinates are unbounded here. `DiscreteObjective` has bounds on them."""

    graph: ModelGraph
    sample: Sample
    backend: Backend
    coordinates: Coordinates

    def off_saddle(self, state: State, direction: Floats) -> State:
        """Away from a saddle, in a direction of negative curvature that is one SE long."""
        return self.at(state.x + direction, state.rule)

    def step(self, state: State, solve: Callable[[Floats], Floats]) -> Floats:
        """To the minimum of the quadratic model whose inverse Hessian `solve` applies."""
        return -solve(state.gradient)

    def pinned(self, state: State) -> Floats:
        """(coordinates, some): an orthonormal basis of the directions that bounds hold."""
        return np.zeros((len(state.x), 0))

    def outruns_data(self, state: State) -> bool:
        """Whether empty states or endless logits explain a flat likelihood, as no model fault."""
        return False

    def guide(self, state: State, spent: int) -> Metric:
        """The metric for the next steps, after `spent` iterations; 0 while they still gain much."""
        return self.metric(state.position)

    def allows(self, position: Position) -> bool:
        if not np.isfinite(position.point).all():
            return False
        cells = self.graph.cells
        with np.errstate(invalid="ignore", divide="ignore"):
            table = cells.table(cells.coefficients(position.point)[:, :, 0].T)
        return bool(np.isfinite(table.sum() + penalty(self.graph.priors, position.values).value))

    def at(self, x: Floats, rule: Rule, position: Position | None = None) -> State:
        position = position or self.coordinates.at(x)
        evaluation = self.backend.evaluate(position.point, rule)
        prior = penalty(self.graph.priors, position.values)
        gradient = prior.gradient @ position.d_values - evaluation.gradient @ position.d_point
        value = prior.value - evaluation.log_likelihood
        return State(x, position, rule, evaluation, prior, value, gradient)

    def settled(self, state: State, roughly: bool = False) -> State:
        """The state once adaptive nodes sit on the posteriors that they give."""
        for _ in range(MOST_MOVES if state.rule.adaptive else 0):
            rule, drift = follow(state.rule, state.evaluation.posterior, self.graph.latent.primary)
            if drift < (0.05 if roughly else 0.004):
                break
            state = self.at(state.x, rule, state.position)
        return state

    def metric(self, position: Position) -> Metric:
        at = expected(self.graph, self.sample, position.point)
        matrix = expected_information(self.graph, self.sample, position.point, at)
        matrix = matrix.over(position.d_point) + self._stiffening(position)
        return Metric(solver(matrix), at.precision)

    def _stiffening(self, position: Position) -> Sparse:
        """What the priors add to a metric. At a bound, a curved coordinate would have nothing."""
        curvature = np.abs(penalty(self.graph.priors, position.values).curvature)
        curved = np.bincount(self.coordinates.curved, minlength=len(self.coordinates))
        of_priors = position.d_values.T @ sparse.diags_array(curvature) @ position.d_values
        return of_priors + sparse.diags_array(1.0 * curved)

    def curvature(self, state: State, score_weights: ScoreWeights) -> Curvature:
        d_values, d_point = state.position.d_values, state.position.d_point
        information = self.backend.information(state.position.point, state.rule, score_weights)
        observed, sums = information.observed, information.score_sums
        added = d_values.T @ sparse.diags_array(state.penalty.curvature) @ d_values
        added += self.coordinates.curvature(
            state.x, state.penalty.gradient, -state.evaluation.gradient
        )
        if isinstance(observed, Structured):
            large = observed.over(d_point) + added
            stays = len(large) > MOST_DENSE and self.graph.has_free_items
            return Curvature(large if stays else large.toarray(), None)
        hessian = d_point.T @ observed @ d_point + added
        hessian = (hessian + hessian.T) / 2
        if sums is not None and isinstance(score_weights, SampleDesign):
            contrasts = score_weights.finished(sums)
            varying = sparse.diags_array(1.0 * self.graph.varies)
            moves = (varying @ narrow_moves(self.graph, self.sample, state.position.values)).tocsr()
            return Curvature(hessian, None, meat_of(contrasts, observed, moves, d_point))
        return Curvature(hessian, None if sums is None else d_point.T @ sums @ d_point)

"""Quasi-Newton descent (L-BFGS from the expected information), with a rule that keeps up."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from irtlang.estimation.integration import Integration
from irtlang.estimation.objective import Metric, Objective, State
from irtlang.graph.arrays import Floats
from irtlang.graph.linear import Solver

_MEMORY = 30
_PATIENCE = 40  # steps that gain next to nothing, after which only the Hessian can tell why
_LONGEST_CURVED_STEP = 0.5


@dataclass(frozen=True, slots=True)
class Descent:
    state: State
    metric: Metric
    iterations: int
    step: Floats  # the one that would come next
    pairs: tuple[tuple[Floats, Floats], ...] = ()  # steps taken, and how the gradient changed
    trail: tuple[tuple[float, Floats], ...] = ()  # each iteration's deviance and values

    @property
    def decrement(self) -> float:
        """Newton's g' H⁻¹ g: the squared distance to the maximum, in standard errors."""
        return float(-self.step @ self.state.gradient)


def descend(
    objective: Objective,
    integration: Integration,
    start: Descent,
    target: float,
    limit: int,
    watch: Callable[[int, State, float], None],
    hessian: Solver | None = None,
) -> Descent:
    """Runs until the decrement is under `target`, steps stop gaining, or iteration `limit`.

    A `hessian` takes the place of the expected information, close to the maximum. `watch` is told
    the share of the way that is done, as the decrement falls by about one factor in each step.
    """
    state, metric, iterations, trail = start.state, start.metric, start.iterations, start.trail
    pairs = deque(() if hessian else start.pairs, maxlen=_MEMORY)
    refreshed = placed = state.value
    gains: deque[float] = deque(maxlen=_PATIENCE)
    decrements: list[float] = []
    while True:
        step = objective.step(state, partial(_inverse_times, hessian or metric.factored, pairs))
        crawling = len(gains) == _PATIENCE and sum(gains) < 0.01
        if -step @ state.gradient < target or iterations >= limit or crawling:
            return Descent(state, metric, iterations, step, tuple(pairs), trail)
        decrements.append(float(-step @ state.gradient))
        reached = _line_search(objective, state, step)
        if reached is None:
            if not pairs:
                return Descent(state, metric, iterations, step, (), trail)
            pairs.clear()
            continue
        moved, change = reached.x - state.x, reached.gradient - state.gradient
        if moved @ change > 0:
            pairs.append((moved, change))
        gains.append(state.value - reached.value)
        state, iterations = reached, iterations + 1
        trail += ((state.deviance, state.position.values),)
        watch(iterations, state, _share_done(decrements, target))

        # Near the maximum both the metric and the rule hold still, so that the steps can settle.
        gain = (refreshed - state.value) / objective.sample.weights.sum()
        if gain > 0.01 or (iterations % 10 == 0 and refreshed - state.value > 0.01):
            metric, refreshed = objective.guide(state, iterations * (gain <= 0.01)), state.value
            if gain > 0.1:
                pairs.clear()
            if rule := integration.outgrown(state.rule, metric.precision):
                state = objective.settled(objective.at(state.x, rule, state.position), True)
                refreshed = placed = state.value
        if placed - state.value > 0.05:
            state = objective.settled(state, roughly=True)
            placed = state.value


def _share_done(decrements: Sequence[float], target: float) -> float:
    """From the decrements before each step so far. It is 0 until three show a trend."""
    if len(decrements) < 3 or not decrements[0] > decrements[-1] > target > 0:
        return 0.0
    fallen = math.log(decrements[0] / decrements[-1]) * len(decrements) / (len(decrements) - 1)
    return fallen / math.log(decrements[0] / target)


def _inverse_times(start: Solver, pairs: Sequence[tuple[Floats, Floats]], vector: Floats) -> Floats:
    """The two-loop recursion of L-BFGS, on a vector or on the columns of a matrix."""
    shares = []
    for moved, change in reversed(pairs):
        shares.append(moved @ vector / (moved @ change))
        vector = vector - np.multiply.outer(change, shares[-1])
    vector = start.solve(vector)
    for (moved, change), share in zip(pairs, reversed(shares)):
        vector = vector + np.multiply.outer(moved, share - change @ vector / (moved @ change))
    return vector


def _line_search(objective: Objective, state: State, step: Floats) -> State | None:
    slope = float(step @ state.gradient)
    curved = objective.coordinates.curved
    reach = np.abs(step[curved]) / np.maximum(1.0, np.abs(state.x[curved]))
    length = _LONGEST_CURVED_STEP / reach.max(initial=_LONGEST_CURVED_STEP)
    rounding = 1e-13 * abs(state.value)
    for _ in range(40):
        x = state.x + length * step
        position = objective.coordinates.at(x)
        if not objective.allows(position):
            length /= 2
            continue
        trial = objective.at(x, state.rule, position)
        excess = trial.value - state.value - length * slope
        if trial.value <= state.value + 1e-4 * length * slope + rounding:
            return trial
        to_minimum = -slope * length / (2 * excess) if np.isfinite(excess) else 0.0
        length *= float(np.clip(to_minimum, 0.1, 0.5))
    return None

"""Linear equations among parameters, solved for the last parameter of each, as ConQuest does."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from irtlang.coding import names
from irtlang.coding.parameter_files import rounding_error
from irtlang.grammar.diagnostics import Span, refusal
from irtlang.graph.parameters import Constraints, Parameter


@dataclass(frozen=True, slots=True)
class Equation:
    """Σ weight × parameter = value. The user's have a `span`; others a `rule`, in words."""

    weights: Mapping[int, float]
    value: float = 0.0
    span: Span | None = None
    rule: str = ""
    defining: bool = False  # it says what an item's own value means, and so holds beside anchors
    marginal: bool = False  # it sums an interaction over one of its factors


@dataclass(frozen=True, slots=True)
class Solution:
    constraints: Constraints
    stated: frozenset[int]  # parameters whose value depends on what the user wrote


def solve(parameters: Sequence[Parameter], equations: Iterable[Equation]) -> Solution:
    """Every parameter as a linear function of the free ones. Refuses a contradiction."""
    solved: dict[int, Equation] = {}  # parameter = Σ weight × earlier parameter + value
    # The user's come first, so that their values hold exactly and any rounding falls on a rule.
    for equation in sorted(equations, key=lambda equation: equation.span is None):
        _eliminate(parameters, solved, equation)

    free = [i for i in range(len(parameters)) if i not in solved]
    rows: dict[int, dict[int, float]] = {i: {column: 1.0} for column, i in enumerate(free)}
    offset, stated = np.zeros(len(parameters)), set[int]()
    for i in sorted(solved):
        row: dict[int, float] = {}
        offset[i] = solved[i].value
        for earlier, weight in solved[i].weights.items():
            offset[i] += weight * offset[earlier]
            for column, share in rows[earlier].items():
                row[column] = row.get(column, 0.0) + weight * share
        rows[i] = {column: share for column, share in row.items() if abs(share) > 1e-12}
        if solved[i].span or not stated.isdisjoint(solved[i].weights):
            stated.add(i)
    ordered = [rows[i] for i in range(len(parameters))]
    matrix = sparse.csr_array(
        (
            np.array([share for row in ordered for share in row.values()], float),
            np.array([column for row in ordered for column in row], int),
            np.cumsum([0, *map(len, ordered)]),
        ),
        shape=(len(parameters), len(free)),
    )
    return Solution(Constraints(np.array(free, int), offset, matrix), frozenset(stated))


def _eliminate(
    parameters: Sequence[Parameter], solved: dict[int, Equation], equation: Equation
) -> None:
    """Adds an equation to those `solved`, unless it follows from them."""
    weights, value = dict(equation.weights), equation.value
    waiting, other = [-i for i in weights], None
    heapq.heapify(waiting)
    while waiting:
        last = -heapq.heappop(waiting)
        if abs(weight := weights.pop(last)) < 1e-12:
            continue
        if last not in solved:
            rest = {i: -share / weight for i, share in weights.items() if abs(share) > 1e-12}
            solved[last] = Equation(rest, value / weight, equation.span or other, equation.rule)
            return
        value, other = value - weight * solved[last].value, solved[last].span or other
        for i, share in solved[last].weights.items():
            if i not in weights:
                heapq.heappush(waiting, -i)
            weights[i] = weights.get(i, 0.0) + weight * share
    name = f"`{parameters[max(equation.weights)].key}`"
    if equation.span and abs(value) > 1e-9:
        raise names.contradiction(name, other, equation.span)
    fixed = [solved[i].value for i in equation.weights if i in solved and solved[i].span]
    if abs(value) > (
        rounding_error(fixed, len(equation.weights)) if len(equation.weights) > 1 else 1e-9
    ):
        is_steps = any(parameters[i].role == "step" for i in equation.weights)
        raise refusal(
            "impossible-values",
            f"the value fixed for {name} breaks the rule that {equation.rule}, by {abs(value):.3g}",
            other,
            "correct the values; steps are distances from the item's location, so take their mean "
            "from thresholds, and add it to the location"
            if is_steps
            else "correct the values, or leave one free; a `constraint` statement keeps such rules",
            cause="broken-sum",
        )

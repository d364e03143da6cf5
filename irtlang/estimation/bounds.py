"""The linear inequalities of a model, and steps that keep to them.

Probabilities and shares stay in [0, 1], monotone items rise, and logits that would run off stay
finite. A step solves the quadratic model under these, so a bound is reached exactly.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import linalg, sparse

from irtlang.backends.estep.discrete.tables import StateSpace
from irtlang.estimation.transforms import CURVED
from irtlang.estimation.units import units
from irtlang.graph.arrays import Flags, Floats, Ints, Sparse, Tensor, membership
from irtlang.graph.linear import factor_damped
from irtlang.graph.model import Cells, ModelGraph
from irtlang.graph.sample import Sample

LARGEST_LOGIT = 15.0
_STEEPEST = 8.0  # logits for one SD of θ: of an item within a class, or of mastery
REACHED = 1e-8
_ROUNDING = 1e-9
_LEAP = 1e-5  # from here a probability may go to 0 at once, and from above only to a tenth
_STRIDE = 1.5  # logits towards a limit in one step: the way back from too far is slow
_LEAST_GAP = 1e-6  # between graded thresholds, where a class never uses a category
_PIVOTS = 5

Solve = Callable[[Floats], Floats]  # an inverse Hessian, times a vector or a matrix
_Rows = tuple[Floats, Sparse, Literal["probability", "order", "limit"]]  # a + b @ values ≥ 0


@dataclass(frozen=True)
class Bounds:
    """Linear inequalities on the coordinates: `offset` + `matrix` @ coordinates ≥ 0."""

    offset: Floats
    matrix: Sparse
    kind: Tensor  # of each row, as in `_Rows`
    on_values: Sparse  # the same rows, over the parameters
    possible: bool  # whether the fixed values keep to the bounds that only they are in

    def slack(self, x: Floats) -> Floats:
        return np.asarray(self.offset + self.matrix @ x)

    def hold(self, x: Floats) -> bool:
        return self.possible and bool(self.slack(x).min(initial=0.0) > -_ROUNDING)

    def step(self, x: Floats, gradient: Floats, solve: Solve) -> Floats:
        """The Newton step that keeps to the bounds, and nears them no faster than is safe."""
        slack = self.slack(x)
        room = np.where((self.kind == "probability") & (slack > _LEAP), 0.9 * slack, slack)
        room = np.where(self.kind == "limit", np.minimum(slack, _STRIDE), room)
        return self._within(-solve(gradient), room, solve)

    def nearest(self, x: Floats, margin: float = 0.0) -> Floats:
        """The closest coordinates inside, by this margin if there is room for it."""
        for kept in (margin, margin / 100, 0.0):
            moved = x + self._within(0 * x, self.slack(x) - kept, lambda same: same)
            if self.slack(moved).min(initial=kept) > kept - _ROUNDING:
                break
        return moved

    def onto(self, x: Floats) -> Floats:
        """Moves the coordinates exactly onto the bounds that are as good as reached."""
        reached = np.flatnonzero((slack := self.slack(x)) < REACHED)
        return np.asarray(x - np.linalg.lstsq(self.matrix[reached].toarray(), slack[reached])[0])

    def _within(self, free: Floats, room: Floats, solve: Solve) -> Floats:
        """The step nearest to the `free` one, in the Hessian's metric, that fits into the room.

        Bounds enter once they matter, and those already reached are expected to push back.
        """
        step, rows, pulls = free, np.zeros(0, int), np.zeros((len(free), 0))
        reached, active = room < _LEAP, np.zeros(0, bool)
        while len(new := np.setdiff1d(np.flatnonzero(room + self.matrix @ step < -1e-13), rows)):
            new = new if len(rows) else np.union1d(new, np.flatnonzero(reached))
            rows, active = np.append(rows, new), np.append(active, reached[new])
            pulls = np.column_stack([pulls, solve(self.matrix[new].toarray().T)])
            matrix = self.matrix[rows]
            multipliers = _multipliers(matrix @ pulls, -room[rows] - matrix @ free, active)
            step, active = free + pulls @ multipliers, multipliers > 0
        return step


def _multipliers(gram: Floats, excess: Floats, active: Flags) -> Floats:
    """The λ ≥ 0 that minimise λ' gram λ / 2 − excess' λ, from a guess at which are positive."""
    tried = active
    for _ in range(_PIVOTS):  # swapping every wrong guess at once usually settles
        multipliers, block = np.zeros(len(excess)), gram[np.ix_(tried, tried)]
        factored = factor_damped(block)
        for _ in range(2):
            multipliers[tried] += factored.solve(excess[tried] - block @ multipliers[tried])
        wrong = np.where(tried, multipliers < 0, excess - gram @ multipliers > 1e-13)
        if not wrong.any():
            return multipliers
        tried, active = tried ^ wrong, active & ~wrong
    return _multipliers_by_nnls(gram, excess, active)


def _multipliers_by_nnls(gram: Floats, excess: Floats, active: Flags) -> Floats:
    """`_multipliers` by non-negative least squares, for bounds that depend on one another.

    It searches only among the doubtful ones.
    """
    from scipy.optimize import nnls  # slow to import, and seldom needed

    while True:
        order, n = np.argsort(~active, kind="stable"), int(active.sum())
        lower = factor_damped(gram[np.ix_(order, order)]).lower
        target, multipliers = linalg.solve_triangular(lower, excess[order], lower=True), 0 * excess
        if n < len(excess):
            multipliers[order[n:]] = nnls(lower[n:, n:].T, target[n:], maxiter=50 * len(excess))[0]
        left = target[:n] - multipliers[order[n:]] @ lower[n:, :n]
        multipliers[order[:n]] = linalg.solve_triangular(lower[:n, :n].T, left)
        if (multipliers >= 0).all():
            return multipliers
        active = active & (multipliers >= 0)


def bounds_of(graph: ModelGraph, space: StateSpace, sample: Sample) -> Bounds:
    """The bounds that the search for classes or skills keeps to."""
    return _over_coordinates(graph, list(_inequalities(graph, space, sample)))


def support(graph: ModelGraph, sample: Sample) -> Bounds:
    """The bounds within which coordinates describe a valid model of any kind, and each once."""
    constraints, every = graph.constraints, np.ones(len(graph.cells), bool)
    if graph.discrete is None:
        parts = list(_of_cells(graph.cells, every, every))
    else:
        parts = list(_inequalities(graph, StateSpace.of(graph), sample))
    parts = [rows for rows in parts if rows[2] != "limit"]

    def between(parameters: Ints, low: float, high: float = np.inf) -> None:
        chosen = membership(parameters, len(graph.parameters))
        parts.append((np.full(len(parameters), -low), chosen, "order"))
        if high < np.inf:
            parts.append((np.full(len(parameters), high), -chosen, "order"))

    logged = np.array([p.parameter for p in graph.priors if p.distribution == "lognormal"], int)
    between(logged[graph.roles[logged] == "slope"], 0.0)
    # On these rows, a free parameter stands for its curved coordinate.
    for role, ends in CURVED.items():
        between(constraints.free[graph.roles[constraints.free] == role], *ends)
    return _over_coordinates(graph, parts)


def _over_coordinates(graph: ModelGraph, parts: list[_Rows]) -> Bounds:
    """Restates rows over the parameters as `Bounds`, less those that repeat or cannot move."""
    constraints = graph.constraints
    on_values = sparse.vstack([matrix for _, matrix, _ in parts], format="csr")
    offset = np.concatenate([constant for constant, *_ in parts]) + on_values @ constraints.offset
    kind = np.concatenate([np.full(len(constant), kind) for constant, _, kind in parts])
    matrix = sparse.csr_array(on_values @ constraints.matrix)
    probe = np.random.default_rng(0).uniform(1, 2, matrix.shape[1])
    moves = abs(matrix) @ probe > 1e-12
    distinct = np.unique(np.round(offset + matrix @ probe, 11)[moves], return_index=True)[1]
    kept = np.flatnonzero(moves)[np.sort(distinct)]
    possible = bool((offset[~moves & (kind != "limit")] > -_ROUNDING).all())
    return Bounds(offset[kept], matrix[kept], kind[kept], on_values[kept], possible)


def _inequalities(graph: ModelGraph, space: StateSpace, sample: Sample) -> Iterator[_Rows]:
    """The inequalities of a discrete model.

    Those that monotonicity implies are left out, since each would slow every step.
    """
    cells, every = graph.cells, np.arange(len(graph.cells))
    low, high = space.discrete.rising.T
    links = sparse.csr_array((np.ones(len(low)), (low, high)), shape=(len(cells),) * 2)
    low, high = np.nonzero((links > 0) > (links @ links > 0))
    below, above = _step(cells, low, 0), _step(cells, high, 0)
    yield above[0] - below[0], above[1] - below[1], "order"
    yield from _of_cells(cells, ~np.isin(every, high), ~np.isin(every, low))
    factors = np.ones(len(space.priors), bool)
    is_share = (
        abs(space.priors.cells.design[:: 1 + space.priors.n_dimensions]) @ (graph.roles == "share")
        > 0
    )
    yield from _of_cells(space.priors.cells, factors, ~is_share)  # shares sum to 1
    if space.priors.n_dimensions:
        yield from _either_way(space.priors.cells.design[1::2], _STEEPEST)
    for d, unit in enumerate(units(graph)):
        for predictor in range(cells.width - 1):
            steps = np.flatnonzero(predictor + 1 < cells.n_categories)
            yield from _either_way(_step(cells, steps, predictor, 1 + d)[1] * unit, _STEEPEST)
    if space.logits is not None:
        for index, x in zip(space.logits[1:], sample.covariates.T):
            size = np.ptp(x) if np.isin(x, (x.min(), x.max())).all() else x.std()
            change = size * membership(index, len(graph.parameters))
            yield from _either_way(change, LARGEST_LOGIT)


def _of_cells(cells: Cells, lowest: Flags, highest: Flags) -> Iterator[_Rows]:
    """Lower bounds for the cells that are `lowest`, and upper ones for the `highest`."""
    left: Floats = np.ones(len(cells))  # the probability of category 0
    taken = sparse.csr_array((len(cells), cells.design.shape[1]))
    for predictor in range(cells.width - 1):
        constant, matrix = _step(cells, np.arange(len(cells)), predictor)
        exists = predictor + 1 < cells.n_categories
        chosen = np.flatnonzero(cells.identity & exists & lowest)
        yield constant[chosen], matrix[chosen], "probability"
        left, taken = left - constant, taken + matrix
        for sign, extreme in ((1, lowest), (-1, highest)):
            chosen = np.flatnonzero(~cells.identity & exists & extreme)
            yield LARGEST_LOGIT + sign * constant[chosen], sign * matrix[chosen], "limit"
        if predictor and len(chosen := np.flatnonzero(cells.decreasing & exists)):
            before = _step(cells, chosen, predictor - 1)
            gap = before[0] - constant[chosen] - _LEAST_GAP
            yield gap, before[1] - matrix[chosen], "probability"
    chosen = np.flatnonzero(cells.identity & highest)
    yield left[chosen], -taken[chosen], "probability"


def _step(cells: Cells, which: Ints, predictor: int, term: int = 0) -> tuple[Floats, Sparse]:
    """The logit or probability of one step at θ = 0, or its slope, as a constant and a matrix."""
    entries = np.ravel_multi_index((which, predictor, term), cells.constant.shape)
    constant, matrix = cells.constant.ravel()[entries], cells.design[entries]
    if predictor:
        summed, before = 1.0 * cells.multinomial[which], entries - cells.constant.shape[2]
        constant = constant - summed * cells.constant.ravel()[before]
        matrix = matrix - sparse.diags_array(summed) @ cells.design[before]
    return constant, matrix


def _either_way(matrix: Sparse, limit: float) -> Iterator[_Rows]:
    """The rows that keep `matrix` @ values within ±`limit`."""
    return ((np.full(matrix.shape[0], limit), sign * matrix, "limit") for sign in (1, -1))

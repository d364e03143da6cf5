"""Scores on one dimension, read off each person's likelihood curve.

The curves are matrix products with tables on one grid, and are interpolated between its nodes.
That costs about one pass, whatever the estimator, and finds the highest of several modes.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from irtlang.graph.arrays import Flags, Floats, Ints, batches
from irtlang.graph.model import Cells
from irtlang.scoring.responses import Batch, bend, slope
from irtlang.threads import on_threads

_ORDER = 8  # nodes of the interpolating polynomial
_LOGITS_APART = 0.6  # of nodes, wherever an item's curve bends
_MOST_NODES = 1200
_NO_INFORMATION = 1e-12
_VALUES_AT_A_TIME = 200_000
_TABLED_AT_A_TIME = 8000
_TO_POWERS = np.linalg.inv(np.vander(np.arange(_ORDER) - (_ORDER - 1) / 2))


@dataclass(frozen=True, slots=True)
class Axis:
    """Unevenly spaced nodes of θ: even in the middle, and far-reaching.

    θ = centre + core × sinh(t), at equal steps of t.
    """

    centre: float
    core: float
    step: float
    half: int

    @property
    def nodes(self) -> Floats:
        return self.theta(np.arange(2.0 * self.half + 1))

    def theta(self, position: Floats) -> Floats:
        return np.asarray(self.centre + self.core * np.sinh((position - self.half) * self.step))

    def position(self, theta: Floats) -> Floats:
        at = np.arcsinh((theta - self.centre) / self.core) / self.step + self.half
        return np.asarray(np.clip(at, 0, 2 * self.half))


@dataclass(frozen=True, slots=True)
class Curves:
    """Tables of the cells that measure one dimension; all others hold 0."""

    axis: Axis
    log_p: Floats  # (cells, categories, nodes)
    score: Floats  # the same, differentiated
    information: Floats  # (cells, 2, nodes): Σ P′² / P, and Warm's Σ P′P″ / P


def curves(cells: Cells, coefficients: Floats, dimension: int, population: Floats) -> Curves:
    """Tabulates the cells that measure one dimension.

    `population` holds the lowest and the highest θ that the priors make plausible.
    """
    measuring = np.flatnonzero(cells.loads[:, dimension])
    intercepts, loadings = coefficients[measuring, :, 0], coefficients[measuring, :, 1 + dimension]
    axis = _axis(cells, measuring, intercepts, loadings, population)
    nodes = axis.nodes
    log_p, score = np.zeros((2, len(cells), cells.width, len(nodes)))
    information = np.zeros((len(cells), 2, len(nodes)))

    def fill(some: slice) -> None:
        which, direction = measuring[some], loadings[some].T[:, :, None]
        predictors = intercepts[some].T[:, :, None] + direction * nodes
        table, first = cells.table(predictors, which), slope(cells, which, predictors, direction)
        p, second = np.exp(table), bend(cells, which, predictors, direction, direction)
        log_p[which], score[which] = table.swapaxes(0, 1), first.swapaxes(0, 1)
        information[which, 0] = (p * first**2).sum(axis=0)
        information[which, 1] = (p * first * (first**2 + second)).sum(axis=0)

    list(on_threads(fill, batches(len(measuring), _TABLED_AT_A_TIME // len(nodes))))
    return Curves(axis, log_p, score, information)


def _axis(
    cells: Cells, measuring: Ints, intercepts: Floats, loadings: Floats, population: Floats
) -> Axis:
    """An axis that is fine wherever an item's curve bends, and reaches past all thresholds."""
    adjacent = cells.multinomial[measuring, None]
    rise, offset = (np.where(adjacent, np.diff(x, prepend=0.0), x) for x in (loadings, intercepts))
    n_steps = cells.n_categories[measuring, None] - 1
    real = (np.arange(rise.shape[1]) < n_steps) & (
        np.abs(rise) > 1e-3 * np.abs(rise).max(initial=0)
    )
    if not real.any():
        return Axis(float(population.mean()), 1 + float(np.ptp(population)), 0.2, _ORDER)
    threshold = -offset[real] / rise[real]
    steepness = (np.abs(rise) * np.where(adjacent, np.sqrt(n_steps), 1.0))[real]
    centre, core = (
        float(np.average(threshold, weights=steepness**2)),
        6 / float(np.median(steepness)),
    )
    distance = np.abs(threshold - centre)
    step = (_LOGITS_APART / (steepness * np.hypot(core, distance + 3 / steepness))).min()
    reach = max((distance + 14 / np.abs(rise[real])).max(), *np.abs(population - centre))
    extent = float(np.arcsinh(reach / core))
    half = int(np.clip(np.ceil(extent / step), _ORDER, _MOST_NODES // 2))
    return Axis(centre, core, extent / half, half)


def estimates(
    tables: Curves,
    batch: Batch,
    names: tuple[str, ...],
    prior: tuple[Floats, Floats] | None = None,
    shared: tuple[Ints, Floats] | None = None,
) -> Floats:
    """(persons, estimators, 2): each of `wle`, `ml` and `map` asked for, and its standard error.

    With `shared`, the batch holds proxies, and the persons are those of a `SharedCurves` with this
    proxy and tilt. `prior` holds the means of the persons and the variances of the batch.
    """
    column, tilt = shared or (np.arange(len(batch.persons)), np.zeros(len(batch.persons)))
    score, nodes = batch.sum_chosen(tables.score), tables.axis.nodes
    both = batch.sum_answered(tables.information.reshape(-1, 2 * len(nodes)))
    information, warm_term = both[: len(nodes)], both[len(nodes) :]
    # Where less is left, rounding could turn the curve of a perfect score.
    informed: Flags = information > _NO_INFORMATION * np.maximum(information.max(axis=0), 10)
    np.maximum(information, 1e-300, out=information)
    scores = np.empty((len(column), len(names), 2))
    for k, name in enumerate(names):
        precision: Floats | float = 0.0
        equation, level, valid = score, -tilt, informed
        if name == "map" and prior is not None:
            inverse = 1 / np.maximum(prior[1], 1e-12)
            equation, precision = score - nodes[:, None] * inverse, inverse[column]
            level, valid = level - prior[0] * precision, np.ones_like(informed)
        elif name == "wle":
            equation = score + 0.5 * warm_term / information
        left, clear = _only_fall(equation, valid, column, level)
        ambiguous, end = np.flatnonzero(~clear), np.zeros(len(column))
        for some in batches(len(ambiguous), _VALUES_AT_A_TIME // len(nodes)):
            at, columns = ambiguous[some], column[ambiguous[some]]
            slopes = equation[:, columns] - level[at]
            left[at], end[at] = _highest_fall(slopes, valid[:, columns], nodes, ends=name == "ml")
        position = _root(equation, column, level, left)
        log_information = interpolate(information, position, column, logarithm=True)
        error = 1 / np.sqrt(np.exp(np.minimum(log_information, 700)) + precision + 1e-300)
        scores[:, k, 0] = np.where(end == 0, tables.axis.theta(position), end)
        scores[:, k, 1] = np.where(end == 0, error, np.abs(end))
    return scores


def _only_fall(equation: Floats, valid: Flags, column: Ints, level: Floats) -> tuple[Ints, Flags]:
    """The last node before each person's column falls to their level, and whether it stays down."""
    lowest, highest = np.where(valid, equation, np.inf), np.where(valid, equation, -np.inf)
    for k in range(1, len(equation)):  # `accumulate` is slow along this axis
        np.minimum(lowest[k - 1], lowest[k], out=lowest[k])
        np.maximum(highest[-k], highest[-k - 1], out=highest[-k - 1])
    n_nodes, n_columns = equation.shape
    at, last = column, column + (n_nodes - 2) * n_columns
    for power in reversed(range(n_nodes.bit_length())):
        tried = np.minimum(at + (n_columns << power), last)
        at = at + (tried - at) * (lowest.take(tried) > level)
    clear = (lowest.take(at) > level) & (highest.take(at + n_columns) <= level)
    return at // n_columns, clear & valid.take(at) & valid.take(at + n_columns)


def _highest_fall(slopes: Floats, valid: Flags, nodes: Floats, ends: bool) -> tuple[Ints, Floats]:
    """The node before each person's highest mode, and what stands in where there is none.

    That is 0 where there is a mode, and otherwise ±inf or NaN.
    """
    rising, slopes = slopes > 0, np.where(valid, slopes, 0.0)
    falls = rising[:-1] & ~rising[1:] & valid[:-1] & valid[1:]
    height = np.cumsum((slopes[:-1] + slopes[1:]) * np.diff(nodes)[:, None], axis=0)
    peaks = np.where(falls, np.maximum(height, np.roll(height, 1, axis=0)), -np.inf)
    end = np.where(falls.any(axis=0), 0.0, np.nan)
    if ends:
        best = np.argmax([peaks.max(axis=0), np.zeros(len(end)), height[-1]], axis=0)
        end = np.where(slopes.any(axis=0), np.array([0, -np.inf, np.inf])[best], np.nan)
    return peaks.argmax(axis=0), end


def _root(equation: Floats, column: Ints, level: Floats, left: Ints) -> Floats:
    """The position after the node `left` at which each person's column meets their level."""
    powers, middle = _window(equation, column, left)
    powers[-1] -= level
    before, after = (equation.take(k * equation.shape[1] + column) for k in (left, left + 1))
    low = left - middle
    at = low + np.clip((before - level) / np.maximum(before - after, 1e-100), 0, 1)
    for _ in range(4):
        value, derivative = powers[0] * at + powers[1], powers[0].copy()
        for power in powers[2:]:
            derivative *= at
            derivative += value
            value *= at
            value += power
        at = np.clip(at - value / np.minimum(derivative, -1e-100), low, low + 1)
    return np.asarray(at + middle)


def interpolate(curves: Floats, position: Floats, column: Ints, logarithm: bool = False) -> Floats:
    """Each person's column of `curves`, or its logarithm, at their position on the axis."""
    powers, middle = _window(curves, column, position.astype(int), logarithm)
    value, offset = powers[0], position - middle
    for power in powers[1:]:
        value *= offset
        value += power
    return np.asarray(value)


def _window(
    curves: Floats, column: Ints, left: Ints, logarithm: bool = False
) -> tuple[Floats, Floats]:
    """The polynomial through the nodes around `left`, highest power first, and its origin."""
    first = np.clip(left - (_ORDER // 2 - 1), 0, len(curves) - _ORDER)
    down, across = (stride // curves.itemsize for stride in curves.strides)
    flat, start = curves.ravel("K"), first * down + column * across
    values = np.empty((_ORDER, len(left)))
    for k, row in enumerate(values):
        flat[k * down :].take(start, out=row, mode="clip")  # the mode that needs no buffer
    return _TO_POWERS @ (np.log(values) if logarithm else values), first + (_ORDER - 1) / 2

"""What the model says along θ: thresholds, category probabilities, expected scores, information.

For an item on several dimensions, θ is the value that they all take, with any testlet at 0.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from irtlang import text
from irtlang.coding.cells import Cell
from irtlang.data.deferred import pd
from irtlang.grammar.diagnostics import refusal
from irtlang.graph.arrays import Floats, Ints, batches, membership
from irtlang.results.bank import Bank
from irtlang.results.calibration import Calibration
from irtlang.results.labels import category_rows, cell_rows, heading, repeated
from irtlang.scoring.responses import slope

_HALVINGS = 70
_SATURATED = 60.0  # logits, beyond which a curve is flat
_VALUES_AT_A_TIME = 2_000_000
_INFORMATIVE = 0.05  # of the highest information, down to which the default grid reaches


def thresholds(bank: Bank, probability: float = 0.5) -> pd.DataFrame:
    """The θ at which each score or a higher one has this probability; NaN where it never does."""
    return _thresholds(bank, probability).drop(columns="cell")


def cell_thresholds(calibration: Calibration, probability: float = 0.5) -> pd.DataFrame:
    """The `thresholds` of every cell of the data, whose number is in `cell`."""
    return _thresholds(calibration.cell_bank, probability)


def _thresholds(bank: Bank, probability: float) -> pd.DataFrame:
    if not 0 < probability < 1:
        hint = "give a proportion, such as 0.5 or 0.62"
        raise refusal(
            "invalid-value", f"the probability {probability} is not between 0 and 1", hint=hint
        )
    scores = bank.scores
    rows = [
        (c, steps.categories[of_cell.index(score)], score)
        for c, steps in enumerate(bank.steps)
        for of_cell in [scores[c, : len(steps.categories)].tolist()]
        for score in sorted(set(of_cell))[1:]
    ]
    table = pd.DataFrame(rows, columns=["cell", "category", "score"])
    table = table.astype({"cell": int, "category": int, "score": float})
    cell = table["cell"].to_numpy()
    reached = table["score"].to_numpy() <= scores[cell].T

    def above(theta: Floats) -> Floats:
        p = bank.probabilities(theta[:, None], cell)[..., 0]
        return np.asarray((p * reached).sum(axis=0) > probability)

    high = _reach(bank)[cell]
    low, at_high = -high, above(high)
    crosses = above(low) != at_high
    for _ in range(_HALVINGS):
        past = above(middle := (low + high) / 2) == at_high
        low, high = np.where(past, low, middle), np.where(past, middle, high)
    table["threshold"] = np.where(crosses, (low + high) / 2, np.nan)

    cells = [bank.cells[c] for c in cell]
    nested = {d.name: d.nested for d in bank.schema.dimensions}
    labels = {
        "item": [c.item.name for c in cells],
        "dimension": [", ".join(d for d in c.item.dimensions if not nested[d]) for c in cells],
        **{heading(name): [c.levels.get(name) for c in cells] for name in bank.facets},
    }
    return pd.concat([table[["cell"]], pd.DataFrame(labels), table.iloc[:, 1:]], axis=1)


def _reach(bank: Bank) -> Floats:
    """(cells,): a θ beyond which nothing changes any more."""
    slopes = np.abs(np.hstack([bank.slopes, np.diff(bank.slopes, axis=1)]))
    least = np.where(slopes > 1e-9, slopes, np.inf).min(axis=1)
    return np.asarray((2 * np.abs(bank.coefficients[:, :, 0]).max(axis=1) + _SATURATED) / least)


def category_curves(
    calibration: Calibration, theta: ArrayLike | None = None, by: str | None = None
) -> pd.DataFrame:
    """Each category's probability. An item's cells are averaged by their share of its responses."""
    bank, tally = calibration.cell_bank, calibration.sample.tally
    grid = _population_grid(calibration) if theta is None else _checked_grid(theta)
    rows, row = cell_rows(calibration, ["item", *[by] * (by is not None)])  # type: ignore[list-item]
    table, outcome = category_rows(calibration, rows, row)
    counts = np.bincount(tally.cell, tally.counts.sum(axis=1), len(row)) + 1e-100
    shares = np.repeat(counts / np.bincount(row, counts)[row], outcome.shape[1])
    pooling = membership(outcome.ravel(), len(table), shares).T
    size = _VALUES_AT_A_TIME // outcome.size
    tables = (
        bank.probabilities(grid[batch], np.arange(len(row))) for batch in batches(len(grid), size)
    )
    curves = np.hstack([pooling @ p.swapaxes(0, 1).reshape(outcome.size, -1) for p in tables])
    return repeated(table, theta=grid).assign(probability=curves.ravel())


def expected_scores(
    calibration: Calibration, theta: ArrayLike | None = None, by: str | None = None
) -> pd.DataFrame:
    """The expected score of each item that has scores."""
    table = category_curves(calibration, theta, by).dropna(subset="score")
    keys = [*table.columns[: list(table.columns).index("category")], "theta"]
    table = table.assign(expected=table["score"] * table["probability"])
    return table.groupby(keys, sort=False, dropna=False)["expected"].sum().reset_index()


def _population_grid(calibration: Calibration) -> Floats:
    mean, covariance = calibration.population
    primary = list(calibration.graph.latent.primary)
    reach = 3.5 * np.sqrt(np.diag(covariance))
    if not reach[primary].max() > 1e-3:
        return _test_grid(calibration.cell_bank, np.arange(len(calibration.scored)))
    return _round_grid((mean - reach)[primary].min(), (mean + reach)[primary].max())


def _round_grid(low: float, high: float) -> Floats:
    """From 50 to 130 round values that cover the range."""
    unit = 10.0 ** math.floor(math.log10((high - low) / 130))
    step = next(m * unit for m in (1, 2, 5, 10) if (high - low) / (m * unit) <= 130)
    return np.round(np.arange(math.floor(low / step), math.ceil(high / step) + 1) * step, 12)


def _checked_grid(theta: ArrayLike) -> Floats:
    try:
        grid = np.asarray(theta, float).ravel()
    except (TypeError, ValueError):
        grid = np.zeros(0)
    if not len(grid) or not np.isfinite(grid).all():
        raise refusal(
            "invalid-value",
            "`theta` must be one or more finite numbers",
            hint="leave it out for a grid",
        )
    return np.asarray(pd.unique(grid))


def information(
    bank: Bank, theta: ArrayLike | None = None, items: Sequence[str] | None = None
) -> pd.DataFrame:
    """The test's information, standard error of measurement and expected total, by dimension.

    The information is what is left once the other dimensions and the testlets are allowed for.
    """
    chosen, dimensions = _chosen_cells(bank, items), bank.schema.dimensions
    grid = _test_grid(bank, chosen) if theta is None else _checked_grid(theta)
    nested = np.array([dimension.nested for dimension in dimensions])
    units, tables = np.where(nested, bank.spreads, 1.0), []
    for levels, cells in _forms(bank, chosen):
        matrix, totals = 0.0, 0.0
        for batch, by_cell in _cell_information(bank, cells, grid):
            expected = np.einsum("kcq,ck->cq", bank.probabilities(grid, batch), bank.scores[batch])
            matrix, totals = matrix + by_cell.sum(axis=0), totals + _loads(bank, batch).T @ expected
        matrix = matrix * np.outer(units, units) + np.diag(nested * 1.0)
        for d in np.flatnonzero(~nested & _loads(bank, cells).any(axis=0)).tolist():
            net = _net_information(matrix, d)
            scored = bank.scores[cells][_loads(bank, cells)[:, d]].any()
            columns = {
                "theta": grid,
                "information": net,
                "sem": np.where(net > 0, 1 / np.sqrt(net + 1e-300), np.inf),
                "expected_score": np.asarray(totals)[d] if scored else np.nan,
            }
            tables.append(pd.DataFrame({"dimension": dimensions[d].name, **levels, **columns}))
    return pd.concat(tables, ignore_index=True)


def item_information(
    bank: Bank, theta: ArrayLike | None = None, items: Sequence[str] | None = None
) -> pd.DataFrame:
    """Each item's information on each dimension that it measures, were the others known."""
    chosen, dimensions = _chosen_cells(bank, items), bank.schema.dimensions
    grid = _test_grid(bank, chosen) if theta is None else _checked_grid(theta)
    by_cell = np.concatenate(
        [np.einsum("cqdd->cdq", x) for _, x in _cell_information(bank, chosen, grid)]
    )
    is_primary = np.array([not dimension.nested for dimension in dimensions])
    d, c = np.nonzero((_loads(bank, chosen) & is_primary).T)
    cells = [bank.cells[k] for k in chosen[c]]
    labels = {
        "dimension": [dimensions[k].name for k in d],
        **{heading(name): [cell.levels.get(name) for cell in cells] for name in bank.facets},
        "item": [cell.item.name for cell in cells],
    }
    return repeated(pd.DataFrame(labels), theta=grid).assign(information=by_cell[c, d].ravel())


def _chosen_cells(bank: Bank, items: Sequence[str] | None) -> Ints:
    names = [item.name for item in bank.schema.items]
    wanted = names if items is None else [items] if isinstance(items, str) else items
    matched = {text.find(name, names, "item", where=" in the fit") for name in wanted}
    chosen = np.flatnonzero([cell.item.name in matched for cell in bank.cells])
    if not len(chosen):
        raise refusal(
            "no-responses", "`items` names no item that was calibrated", hint="leave it out for all"
        )
    return chosen


def _loads(bank: Bank, cells: Ints) -> np.ndarray:
    names = [dimension.name for dimension in bank.schema.dimensions]
    return np.array([[name in bank.cells[c].item.dimensions for name in names] for c in cells])


def _forms(bank: Bank, chosen: Ints) -> Iterator[tuple[dict[str, str], Ints]]:
    """The test at each level of the facets by which its items differ: one cell of each item."""

    def levels_of(cell: Cell, name: str) -> Sequence[str]:
        if name in cell.levels:
            return [cell.levels[name]]
        specific = cell.item.own_levels if cell.item.own_column == name else ()
        return [level for level in levels[name] if level not in specific]

    levels = {f.name: f.levels for f in bank.schema.facets if f.name in bank.facets}
    forms: dict[tuple[str, ...], list[int]] = {x: [] for x in itertools.product(*levels.values())}
    for c in chosen.tolist():
        for context in itertools.product(*(levels_of(bank.cells[c], name) for name in levels)):
            forms[context].append(c)
    return (
        (dict(zip(map(heading, levels), context)), np.array(cells))
        for context, cells in forms.items()
        if cells
    )


def _cell_information(bank: Bank, cells: Ints, theta: Floats) -> Iterator[tuple[Ints, Floats]]:
    """Batches of cells, with their Fisher information (cells, values, dimensions, dimensions)."""
    width, n_dimensions = bank.families.width, len(bank.spreads)
    per_cell = len(theta) * n_dimensions * max(width, n_dimensions)
    for batch in batches(len(cells), _VALUES_AT_A_TIME // per_cell):
        chosen = cells[batch]
        at, directions = bank.predictors(theta, chosen), bank.coefficients[chosen, :, 1:].T
        scores = np.array([slope(bank.families, chosen, at, x[:, :, None]) for x in directions])
        p = bank.probabilities(theta, chosen)
        yield chosen, np.einsum("kcq,dkcq,ekcq->cqde", p, scores, scores)


def _net_information(matrix: Floats, d: int) -> Floats:
    """(values,): the information on dimension `d` when the others are unknown.

    It is the Schur complement, and 0 for a dimension that others can stand in for.
    """
    others = np.arange(matrix.shape[1]) != d
    cross, rest = matrix[:, others, d], matrix[:, others][:, :, others]
    shared = np.einsum("qd,qde,qe->q", cross, np.linalg.pinv(rest, hermitian=True), cross)
    left = matrix[:, d, d] - shared
    return np.where(left > 1e-9 * matrix[:, d, d], left, 0.0)


def _test_grid(bank: Bank, cells: Ints) -> Floats:
    """A grid over the range in which these cells inform, in whatever unit θ has."""
    cells = cells[:: 1 + len(cells) // 500]
    slopes, intercepts = bank.slopes[cells], bank.coefficients[cells, :, 0]
    if not (real := np.abs(slopes) > 1e-9).any():
        return _round_grid(-4.0, 4.0)
    places = -intercepts[real] / slopes[real]
    unit = 1 / np.median(np.abs(slopes).max(axis=1) + 1e-9)
    low, high = np.quantile(places, [0.1, 0.9])
    trial = np.linspace(low - 16 * unit, high + 16 * unit, 201)
    total = sum(
        np.einsum("cqdd->q", by_cell) for _, by_cell in _cell_information(bank, cells, trial)
    )
    inside = np.flatnonzero(total >= _INFORMATIVE * np.max(total))
    return _round_grid(trial[max(inside[0] - 1, 0)], trial[min(inside[-1] + 1, len(trial) - 1)])

"""`Solution`: an analysis at its estimates, which is all that any output is made from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from irtlang.analyses.curves.expected import cell_thresholds
from irtlang.analyses.item_fit.mean_squares import t_value
from irtlang.conquest.lowering.values import Lowered, Parameter, Row
from irtlang.conquest.outputs.abilities import Abilities
from irtlang.conquest.outputs.score_fit import row_fit
from irtlang.conquest.script.values import Estimator, Settings
from irtlang.grammar.diagnostics import printable
from irtlang.graph.arrays import Floats
from irtlang.results.calibration import Calibration

FIT_COLUMNS = tuple(
    f"{kind}{part}" for kind in ("Unweighted", "Weighted") for part in ("MNSQ", "Low", "High", "T")
)


@dataclass(frozen=True, slots=True)
class Estimates:
    """What an estimation found, as the plain values that `put` saves."""

    values: Sequence[float]  # in the order of the graph's parameters
    errors: dict[str, float]  # by `Parameter.name`, for those that have one
    deviance: float
    iterations: int
    method: str  # how the deviance was integrated
    ending: str  # why the iterations ended
    notices: Sequence[str] = ()
    history: Sequence[tuple[float, Sequence[float]]] = ()  # each iteration's deviance and values


@dataclass(frozen=True, eq=False)
class Solution:
    lowered: Lowered
    estimates: Estimates
    calibration: Calibration = field(repr=False)

    def value(self, parameter: Parameter) -> float:
        return sum(self.estimates.values[i] * weight for i, weight in parameter.weights.items())

    def error(self, parameter: Parameter) -> float:
        return self.estimates.errors.get(parameter.name, np.nan)

    @property
    def dimensions(self) -> list[str]:
        labels = enumerate(self.lowered.dimensions, 1)
        return [printable(label or f"Dimension {d}") for d, label in labels]

    @cached_property
    def variances(self) -> Floats:
        return np.array([self.value(row[d]) for d, row in enumerate(self.lowered.covariances)])

    @cached_property
    def abilities(self) -> Abilities:
        return Abilities(self.lowered, self.calibration)

    @cached_property
    def coefficients(self) -> Floats:
        """(cells, categories above the lowest, 1 + dimensions) of the exponents."""
        return self.calibration.graph.cells.coefficients(self.calibration.point)

    @cached_property
    def deltas(self) -> list[Floats]:
        """For each generalised item, what each category costs over the one before."""
        steps = -np.diff(self.coefficients[:, :, 0], prepend=0.0)
        return [
            steps[gin.cells[0], : len(gin.categories) - 1] if gin.cells else np.zeros(0)
            for gin in self.lowered.gins
        ]

    @cached_property
    def thresholds(self) -> list[Floats]:
        """Like `deltas`. An item on several dimensions has no single threshold, and gets NaN."""
        table = cell_thresholds(self.calibration)
        places, values = table.groupby("cell").indices, table["threshold"].to_numpy(float)
        single = self.calibration.graph.cells.loads.sum(axis=1) == 1

        def of(cells: tuple[int, ...], deltas: Floats) -> Floats:
            of_cell = values[places.get(cells[0], [])] if cells and single[cells[0]] else ()
            return np.asarray(of_cell if len(of_cell) == len(deltas) else deltas * np.nan)

        return [of(gin.cells, deltas) for gin, deltas in zip(self.lowered.gins, self.deltas)]

    def fit_of(self, row: Row) -> Floats:
        """The `FIT_COLUMNS` of a term's row, or of a row that holds one generalised item."""
        return self._fit[self._statistic(row)]

    def _statistic(self, row: Row) -> tuple[tuple[int, float], ...]:
        """The row's score for each outcome. Rows that are alike are computed once."""
        lowered, width = self.lowered, self.calibration.sample.width
        if not row.levels and row.step is None and row.parameter and row.parameter.number:
            column = self._design[[row.parameter.number - 1]]
            return tuple(zip(column.indices.tolist(), column.data.tolist()))
        gins = [lowered.gins[g] for g in row.gins]
        scores: Iterable[Iterable[tuple[int, float]]] = (
            ([(k, 1.0)] for k in row.categories)
            if row.step is not None
            else (enumerate(sum(c.scores) for c in gin.categories) for gin in gins)
        )
        return tuple(
            (cell * width + k, score)
            for gin, of_gin in zip(gins, scores)
            for k, score in of_gin
            for cell in gin.cells
            if score
        )

    @cached_property
    def _design(self) -> sparse.csr_array:
        return design_by_outcome(self.lowered)

    @cached_property
    def _fit(self) -> dict[tuple[tuple[int, float], ...], Floats]:
        lowered, sample = self.lowered, self.calibration.sample
        rows = [row for term in lowered.terms for row in term.rows]
        rows += [gin_row(g) for g in range(len(lowered.gins))]
        statistics = [
            statistic for statistic in dict.fromkeys(map(self._statistic, rows)) if statistic
        ]
        outcomes, scores = zip(*(entry for statistic in statistics for entry in statistic))
        starts = np.cumsum([0, *map(len, statistics)])
        shape = len(statistics), sample.responses.shape[1] * sample.width
        squares = row_fit(self.calibration, sparse.csr_array((scores, outcomes, starts), shape))
        # ConQuest takes the unweighted mean square for a chi-square with a degree for each case.
        unweighted = squares.outfit, np.sqrt(2 / np.where(squares.n > 0, squares.n, np.nan))
        columns = [
            column
            for square, q in (unweighted, (squares.infit, squares.infit_q))
            for column in (square, np.maximum(1 - 1.96 * q, 0), 1 + 1.96 * q, t_value(square, q))
        ]
        return {(): np.full(len(columns), np.nan), **dict(zip(statistics, np.transpose(columns)))}


@dataclass(frozen=True, slots=True)
class Job:
    """A solution, with what is in force at one output step."""

    solution: Solution
    title: str
    settings: Settings
    computed: frozenset[Estimator]  # the case estimates asked for so far, by this step too

    @property
    def lowered(self) -> Lowered:
        return self.solution.lowered

    def located(self, kind: Estimator) -> Floats:
        """(persons, dimensions): one estimate each. For `latent`, the first plausible value."""
        abilities = self.solution.abilities
        if kind == "latent":
            return abilities.plausible(self.settings)[:, :, 0]
        return abilities.estimates(kind, self.settings)[:, :, 0]


def gin_row(gin: int) -> Row:
    return Row((), None, None, (gin,))


def design_by_outcome(lowered: Lowered) -> sparse.csr_array:
    """(parameters, cells × categories): the columns of ConQuest's design matrix."""
    sample = lowered.bound.sample
    pairs = [
        (gin.first_row + k, cell * sample.width + k)
        for gin in lowered.gins
        for cell in gin.cells
        for k in range(len(gin.categories))
    ]
    shape = lowered.design.shape[0], sample.responses.shape[1] * sample.width
    spread = sparse.csr_array((np.ones(len(pairs)), tuple(zip(*pairs))), shape)
    return sparse.csr_array(lowered.design.T @ spread)

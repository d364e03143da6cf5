"""Table 3 of `show`: the regression, the covariances and the reliabilities."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from irtlang.conquest.lowering.values import Parameter
from irtlang.conquest.outputs.layout import ASTERISK, Document, cut, figure, heading
from irtlang.conquest.outputs.solution import Job, Solution
from irtlang.conquest.script.values import Estimator
from irtlang.graph.arrays import Floats

_RELIABILITIES: dict[Estimator, str] = {
    "mle": "MLE Person separation",
    "wle": "WLE Person separation",
    "eap": "EAP/PV",
}


def population(job: Job) -> Document:
    solution, lowered = job.solution, job.lowered
    computed = {"eap" if kind == "latent" else kind for kind in job.computed}
    reliabilities = {
        name: solution.abilities.reliability(kind, job.settings)
        if kind in computed
        else np.full(len(lowered.dimensions), np.nan)
        for kind, name in _RELIABILITIES.items()
    }
    lines = heading(job.title, "TABLES OF POPULATION MODEL PARAMETER ESTIMATES")
    lines += [*_regression(solution), *_covariances(solution)]
    lines += _reliabilities(solution, reliabilities)

    regression = [
        (d, name, solution.value(parameter), solution.error(parameter))
        for d, row in enumerate(lowered.coefficients, 1)
        for name, parameter in zip(_regressors(solution), row)
    ]
    covariances = [
        (d + 1, e + 1, solution.value(row[e]), solution.error(row[e]), _correlation(solution, d, e))
        for d, row in enumerate(lowered.covariances)
        for e in range(d, len(row))
    ]
    tables: dict[str, tuple[Sequence[object], list[str]]] = {
        "Regression": (regression, ["Dimension", "Regressor", "Estimate", "Error"]),
        "Covariance": (covariances, ["Dimension", "With", "Estimate", "Error", "Correlation"]),
        "Reliability": (
            [(d, *values) for d, values in enumerate(zip(*reliabilities.values()), 1)],
            ["Dimension", "MLE", "WLE", "EAP"],
        ),
    }
    return Document(lines, {k: pd.DataFrame(x, columns=names) for k, (x, names) in tables.items()})


def _regressors(solution: Solution) -> list[str]:
    return ["CONSTANT", *(name.lower() for name in solution.lowered.regressors)]


def _correlation(solution: Solution, d: int, e: int) -> float:
    scale = math.sqrt(abs(solution.variances[d] * solution.variances[e]))
    return solution.value(solution.lowered.covariances[d][e]) / scale if scale > 1e-9 else math.nan


def _starred(solution: Solution, parameter: Parameter) -> str:
    return figure(solution.value(parameter), 7, 3) + ("*" if parameter.anchored else " ")


def _bracketed(error: float) -> str:
    return f"({figure(error, 6, 3)})" if math.isfinite(error) else ""


def _regression(solution: Solution) -> Iterator[str]:
    names, coefficients = solution.dimensions, solution.lowered.coefficients
    width = 30 + 17 * len(names)
    yield from ("REGRESSION COEFFICIENTS", "")
    if len(names) == 1:
        yield from ("", "", "Regression Variable")
    else:
        yield " " * (25 + (17 * len(names) - 9) // 2) + "Dimension"
        yield " " * 25 + "-" * (17 * len(names))
        yield "Regression Variable    " + "".join(f"{cut(name, 15):>17}" for name in names)
    yield ""
    for name, row in zip(_regressors(solution), zip(*coefficients)):
        cells = (f"{_starred(solution, p)}{_bracketed(solution.error(p)):10}" for p in row)
        # Readers split these rows at blanks.
        yield f"{cut(name, 23).replace(' ', '_'):25}{''.join(cells)}".rstrip().ljust(width)
    yield from ("-" * width, ASTERISK, "=" * width)


def _covariances(solution: Solution) -> Iterator[str]:
    names, matrix = solution.dimensions, solution.lowered.covariances
    variances = [row[d] for d, row in enumerate(matrix)]
    errors = [solution.error(variance) for variance in variances]
    width = max(43, 25 + 9 * len(names))
    # Readers of the other layouts take every number on that line for a variance.
    beside = len(names) == 1 and solution.lowered.analysis.estimation.stderr == "empirical"
    yield from ("COVARIANCE/CORRELATION MATRIX", "")
    if len(names) == 1:
        yield from ("", "", "Dimension")
    else:
        yield " " * (25 + (9 * len(names) - 9) // 2) + "Dimension"
        yield " " * 25 + "-" * (9 * len(names))
        yield f"{'Dimension':21}" + "".join(f"{d + 1:9}" for d in range(len(names)))
    yield ""
    for d, name in enumerate(names):
        below = "".join(f"{figure(_correlation(solution, d, e), 7, 3, 'NA')}  " for e in range(d))
        above = "".join(f"{_starred(solution, p)} " for p in matrix[d][d + 1 :])
        yield f" {cut(name, 22):24}{below}{'':9}{above}"
    yield "-" * width
    cells = "".join(f"{_starred(solution, variance)} " for variance in variances)
    yield f"{'Variance':25}{cells}{_bracketed(errors[0]) * beside}".ljust(width)
    yield from ("-" * width, ASTERISK)
    if len(names) > 1:
        yield "Values below the diagonal are correlations and values above are covariances"
    if not beside and np.isfinite(errors).any():
        yield f"{'Errors of the variances':25}" + "  ".join(figure(e, 7, 3) for e in errors)
    elif len(names) == 1:
        yield ""
    yield "=" * width


def _reliabilities(solution: Solution, reliabilities: dict[str, Floats]) -> Iterator[str]:
    yield from (" " * 24, "RELIABILITY COEFFICIENTS", "-" * 24, " " * 24)
    for d, dimension in enumerate(solution.dimensions):
        yield from (f"Dimension: ({dimension})".ljust(80), "-" * 23)
        for name, values in reliabilities.items():
            label = f"{name} RELIABILITY:"
            yield f" {label:36}{figure(values[d], 6, 3, 'Unavailable')}".ljust(80)
        yield "-" * 24

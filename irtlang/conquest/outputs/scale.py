"""The files of `equivalence` and `descriptives`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from irtlang.conquest.outputs.abilities import moments
from irtlang.conquest.outputs.groups import with_everyone
from irtlang.conquest.outputs.layout import DASHES, DOTS, RULE, Document, dated, figure, figures
from irtlang.conquest.outputs.solution import Job
from irtlang.conquest.outputs.summary import regression_model
from irtlang.conquest.script.steps import Descriptives, Equivalence
from irtlang.grammar.diagnostics import printable
from irtlang.graph.arrays import Floats

_ESTIMATORS = {
    "latent": "plausible value",
    "eap": "expected a posteriori",
    "wle": "weighted maximum likelihood",
    "mle": "maximum likelihood",
}


def equivalence(job: Job, step: Equivalence) -> Document:
    """The table from each total score to its estimate and error, for each dimension."""
    lowered, name = job.lowered, "wle" if step.estimates == "wle" else "ml"
    lines, tables, notices = [f"\f{RULE}", dated(job.title)], [], []
    for d, dimension in enumerate(job.solution.dimensions):
        rows = job.solution.abilities.equivalence(name, d, job.settings)
        tables.append(pd.DataFrame(rows, columns=["Score", "Estimate", "Error"]))
        tables[-1].insert(0, "Dimension", d + 1)
        lines += [
            DASHES,
            f"{step.estimates.upper()} Equivalence Table for Dimension {d + 1}: ({dimension})",
            f"The regression model:  {regression_model(lowered) or 'Constant'}",
            f"The item model: {printable(lowered.analysis.model.text)}",
            *(DOTS, " Score      Estimate   Std Error", DASHES, ""),
            *figures(rows, "%10.5f %9.5f %9.5f"),
            RULE,
            "Computations assume complete data and "
            + ("scores weighted by the estimated slopes" if lowered.taus else "integer scoring"),
            RULE,
        ]
    if lowered.taus:
        notices.append("the scores of this table are weighted by the slopes, and are no raw scores")
    if not all(variable.implicit for variable in lowered.variables):
        notices.append("this table is for a response to every generalised item, at every level")
    return Document(lines, {"Equivalence": pd.concat(tables, ignore_index=True)}, tuple(notices))


def descriptives(job: Job, step: Descriptives) -> Document:
    """The mean, SD and variance of the case estimates, for everyone and in each group."""
    abilities, drawn = job.solution.abilities, step.estimates == "latent"
    values = abilities.plausible(job.settings) if drawn else job.located(step.estimates)[:, :, None]
    lines, records = [RULE, dated(job.title), "LATENT VARIABLE DESCRIPTIVE STATISTICS", RULE], []
    for group, members in with_everyone(job.lowered, step.groups).items():
        weights, names = abilities.weights * members, job.solution.dimensions
        statistics = np.array(
            [[_moments(x, weights) for x in draws] for draws in values.transpose(1, 2, 0)]
        )
        single = [
            (name, f"PV{k + 1:2}" * drawn, *statistics[d, k, :4])
            for k in range(statistics.shape[1])
            for d, name in enumerate(names)
        ]
        pooled = [
            (name, *row) for name, draws in zip(names, statistics) for row in _pooled(draws, drawn)
        ]
        lines += ["", f"Group: {group}", f"Estimator type is {_ESTIMATORS[step.estimates]}"]
        lines += [DASHES, "      Dimension    N    Mean    Std Dev  Variance", DASHES, ""]
        lines += [f"{a + b:15} {n:5.0f}{_columns(*rest)}" for a, b, n, *rest in single]
        lines += [DOTS, *(f"{f'{a} {b}':21}{_columns(*rest)}" for a, b, _, *rest in pooled), DOTS]
        records += [(group, *row) for row in single + pooled]
    columns = ["Group", "Dimension", "Statistic", "N", "Mean", "SD", "Variance"]
    return Document(lines, {"Descriptives": pd.DataFrame(records, columns=columns)})


def _columns(*values: Any) -> str:
    return "".join(f" {figure(value, 8, 5, 'NA')}" for value in values)


def _moments(values: Floats, weights: Floats) -> list[float]:
    """N; the mean, SD and variance; then the sampling variance of each of those three."""
    counted = np.isfinite(values) & (weights > 0)
    if (n := int(counted.sum())) < 2:
        return [n, values[counted].sum() if n else np.nan, *[np.nan] * 5]
    mean, variance = moments(values[counted], weights[counted])
    effective = weights[counted].sum() ** 2 / (weights[counted] ** 2).sum()
    sampling = np.array([variance, variance / 2, 2 * variance**2]) / effective
    return [n, mean, np.sqrt(variance), variance, *sampling]


def _pooled(draws: Floats, drawn: bool) -> Iterator[tuple[object, ...]]:
    """The rows that pool one dimension's (draws, `_moments`) by Rubin's rules."""
    count, mean = len(draws), draws.mean(axis=0)
    between = draws[:, 1:4].var(axis=0, ddof=1) if count > 1 else 0.0
    if drawn:
        yield "Average", *mean[:4]
    yield "Error", mean[0], *np.sqrt(mean[4:] + (1 + 1 / count) * between)

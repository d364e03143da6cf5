"""The files of `export`. Those that `import` reads need only the parameters' values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from irtlang.conquest.lowering.values import Lowered, Parameter
from irtlang.conquest.outputs.layout import Document, figures
from irtlang.conquest.outputs.show import show
from irtlang.conquest.outputs.solution import Estimates, Job
from irtlang.conquest.outputs.summary import summary_lines
from irtlang.conquest.script.steps import Export, Exported, Show
from irtlang.grammar.diagnostics import printable
from irtlang.graph.arrays import Floats

RECORDS = ("history", "logfile", "threshold")  # no `import` reads these


def export(job: Job, step: Export) -> Document:
    if step.what == "history":
        return _history(job)
    if step.what == "logfile":
        return _log(job)
    if step.what == "threshold":
        return show(job, Show(tables=(7,), span=step.span))
    return of_model(job.lowered, np.array(job.solution.estimates.values), step.what)


def of_model(lowered: Lowered, values: Floats, what: Exported) -> Document:
    """The export `what` of a model whose parameters have these values."""
    if what == "parameters":
        return _numbered(lowered, values, lowered.xsi)
    if what == "tau":
        return _numbered(lowered, values, [tau.parameter for tau in lowered.taus])
    if what == "reg_coefficients":
        table = _matrix(lowered, values, lowered.coefficients, "Dimension Regressor Estimate")
        # The constant is regressor 0 in text, and 1 in the CSV files of ConQuest 5.
        return Document(_triples(table.to_numpy() - [0, 1, 0]), {"Regression": table})
    if what == "covariance":
        table = _matrix(lowered, values, lowered.covariances, "Row Column Covariance")
        table = table[table["Row"] <= table["Column"]]
        return Document(_triples(table.to_numpy()), {"Covariance": table})
    if what == "designmatrix":
        return _design(_categories(lowered), lowered.design.toarray(), lowered.xsi)
    places, fixed, design = _scoring(lowered)
    taus = [tau.parameter for tau in lowered.taus]
    if what == "cmatrix":
        return _design(places, design, taus)
    table = places.assign(Score=fixed + design @ lowered.estimates(taus, values))
    return Document(figures(table.to_numpy(), "%10d%10d%10d %11.5f"), {"Scores": table})


def _numbered(lowered: Lowered, values: Floats, parameters: Sequence[Parameter]) -> Document:
    numbers = [parameter.number or k for k, parameter in enumerate(parameters, 1)]
    estimates, labels = lowered.estimates(parameters, values), [p.label for p in parameters]
    lines = [
        f"{number:10} {value:9.5f}   /* {printable(label).replace('*/', '* /')} */"
        for number, value, label in zip(numbers, estimates, labels)
    ]
    table = pd.DataFrame({"P": numbers, "Estimate": estimates, "Label": labels})
    return Document(lines, {"Parameters": table})


def _matrix(
    lowered: Lowered, values: Floats, matrix: Sequence[Sequence[Parameter]], columns: str
) -> pd.DataFrame:
    records = [
        (i, j, value + 0.0)
        for i, row in enumerate(matrix, 1)
        for j, value in enumerate(lowered.estimates(row, values), 1)
    ]
    return pd.DataFrame(records, columns=columns.split())


def _triples(rows: Floats) -> Iterator[str]:
    return figures(rows, "%10d%12d %11.5f")


def _categories(lowered: Lowered) -> pd.DataFrame:
    """The rows of the design matrix."""
    ends = [*(gin.first_row for gin in lowered.gins[1:]), lowered.design.shape[0]]
    rows = [
        (g.number, k + 1) for g, end in zip(lowered.gins, ends) for k in range(end - g.first_row)
    ]
    return pd.DataFrame(rows, columns=["GIN", "Category"])


def _design(places: pd.DataFrame, matrix: Floats, parameters: Sequence[Parameter]) -> Document:
    rows = figures(matrix + 0.0, " ".join(["%4.10g"] * len(parameters)))
    columns = pd.DataFrame(matrix + 0.0, columns=[parameter.label for parameter in parameters])
    return Document([str(len(parameters)), *rows], {"Design": pd.concat([places, columns], axis=1)})


def _scoring(lowered: Lowered) -> tuple[pd.DataFrame, Floats, Floats]:
    """Each category on each dimension. Its score is a fixed part, plus a design times the taus."""
    places = [
        (g, k, d)
        for g, gin in enumerate(lowered.gins)
        for k in range(len(gin.categories))
        for d in range(len(lowered.dimensions))
    ]
    row_of = {place: row for row, place in enumerate(places)}
    scores = np.array([lowered.gins[g].categories[k].scores[d] for g, k, d in places])
    fixed, design = scores.copy(), np.zeros((len(places), len(lowered.taus)))
    for column, tau in enumerate(lowered.taus):
        categories = range(len(lowered.gins[tau.gin].categories))
        rows = [row_of[tau.gin, k, tau.dimension] for k in categories]
        fixed[rows] = 0.0
        chosen = np.equal(categories, -1 if tau.category is None else tau.category)
        design[rows, column] = scores[rows] if tau.category is None else chosen
    numbers = [(lowered.gins[g].number, k + 1, d + 1) for g, k, d in places]
    return pd.DataFrame(numbers, columns=["GIN", "Category", "Dimension"]), fixed, design


def _iterations(estimates: Estimates) -> dict[int, tuple[float, Sequence[float]]]:
    """The deviance and values of each iteration, by number. The last has the reported ones."""
    return dict(enumerate(estimates.history, 1)) | {
        estimates.iterations: (estimates.deviance, estimates.values)
    }


def _log(job: Job) -> Document:
    estimates = job.solution.estimates
    parts = job.lowered.analysis.text.expandtabs().splitlines()
    for number, (deviance, _) in _iterations(estimates).items():
        parts += ["", f"Iteration = {number:4}", f"   Deviance= {deviance:13.3f}"]
    lines = [printable(line) for line in (*parts, "", *summary_lines(job), "", *estimates.notices)]
    return Document(lines, {"Log": pd.DataFrame({"Line": lines})})


def _history(job: Job) -> Document:
    lowered = job.lowered
    named = {
        f"{kind}_{i}_{j}": parameter
        for kind, matrix in (("Beta", lowered.coefficients), ("Sigma", lowered.covariances))
        for i, row in enumerate(matrix, 1)
        for j, parameter in enumerate(row, 1)
    }
    named |= {f"Xsi_{parameter.number}": parameter for parameter in lowered.xsi}
    named |= {f"Tau_{k}": tau.parameter for k, tau in enumerate(lowered.taus, 1)}
    rows = [
        (number, deviance, *lowered.estimates(list(named.values()), np.array(values)))
        for number, (deviance, values) in _iterations(job.solution.estimates).items()
    ]
    lines = [f"{number}\t" + "".join(f"{x:.5f}\t" for x in rest) for number, *rest in rows]
    table = pd.DataFrame(rows, columns=["Iteration", "LogLikelihood", *named])
    return Document(lines, {"History": table})

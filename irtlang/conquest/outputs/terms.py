"""Table 2 of `show`, with the estimated slopes, and the file of `fit`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy import special

from irtlang.conquest.lowering.values import Row, TermTable
from irtlang.conquest.outputs.layout import (
    ASTERISK,
    DASHES,
    RULE,
    Document,
    cut,
    described,
    figure,
    heading,
)
from irtlang.conquest.outputs.solution import FIT_COLUMNS, Job, Solution
from irtlang.grammar.diagnostics import printable
from irtlang.graph.arrays import Floats

_FIT_HEADER = "   MNSQ       CI        T    MNSQ       CI        T"


def term_tables(job: Job, expanded: bool = True, with_fit: bool | None = None) -> Document:
    """A table for each term. Unless `expanded`, constrained parameters are left out."""
    solution, terms = job.solution, job.lowered.terms
    with_fit = job.lowered.analysis.estimation.fit if with_fit is None else with_fit
    section = "TABLES OF RESPONSE MODEL PARAMETER ESTIMATES"
    lines, records = heading(job.title, section if terms[0].variables else "IMPORTED MODEL"), []
    for number, term in enumerate(terms, 1):
        rows = [r for r in term.rows if expanded or (r.parameter and r.parameter.number)]
        row_figures = [_figures(solution, row, with_fit) for row in rows]
        lines += [f"TERM {number}: {'(-)' * (term.sign < 0)}{term_name(term)}"]
        lines += _table(term, rows, row_figures)
        lines += [DASHES, ASTERISK, *_footnotes(solution, term), RULE]
        records += [
            (term_name(term), described(r.levels), r.step, *_number_and_status(r), *values)
            for r, values in zip(rows, row_figures)
        ]
    columns = ["Term", "Levels", "Step", "P", "Status", "Estimate", "Error", *FIT_COLUMNS]
    table = pd.DataFrame(records, columns=columns).astype({"Step": "Int64", "P": "Int64"})
    return Document(lines, {"Parameters": table})


def term_name(term: TermTable) -> str:
    return printable("*".join(term.variables).lower()) or "parameter"


def slopes(job: Job) -> Document:
    """The table of taus, in a section of its own so that readers of the others pass over it."""
    solution, gins = job.solution, job.lowered.gins
    header = f"{'GIN':>5}{'Dimension':>11}{'Category':>10}{'TAU':>10}{'ERROR':>8}   GIN Labels"
    lines, records = [*heading(job.title, "TABLES OF SCORE ESTIMATES"), header, DASHES], []
    for tau in job.lowered.taus:
        gin, fixed = gins[tau.gin], tau.parameter.anchored
        step = None if tau.category is None else gin.categories[tau.category].step
        value, error = solution.value(tau.parameter), solution.error(tau.parameter)
        records.append((gin.number, tau.dimension + 1, step, value, error, described(gin.levels)))
        lines.append(
            f"{gin.number:5}{tau.dimension + 1:11}{'all' if step is None else step:>10}"
            f"{figure(value, 10, 3)}{'*' if fixed else ' '}{figure(error, 7, 3)}"
            f"   {described(gin.levels)}"
        )
    lines += [
        DASHES,
        "Tau multiplies the latent variable alone. A starred one is anchored or at a bound",
        RULE,
    ]
    table = pd.DataFrame(records, columns=["GIN", "Dimension", "Step", "Tau", "Error", "Levels"])
    return Document(lines, {"Scores": table.astype({"Step": "Int64"})})


def _figures(solution: Solution, row: Row, with_fit: bool) -> Floats:
    values = np.full(2 + len(FIT_COLUMNS), np.nan)
    if parameter := row.parameter:
        values[0] = solution.value(parameter)
        if parameter.number or row.step is None:
            values[1] = solution.error(parameter)
    if with_fit:
        values[2:] = solution.fit_of(row)
    return values


def _number_and_status(row: Row) -> tuple[int | None, str]:
    if not (parameter := row.parameter):
        return None, ""
    unanchored = "free" if parameter.number else "constrained"
    return parameter.number, "anchored" if parameter.anchored else unanchored


def _table(term: TermTable, rows: Sequence[Row], row_figures: Sequence[Floats]) -> Iterator[str]:
    names = [cut(name.lower(), 14) for name in term.variables or ("parameter",)]
    left = 15 * len(names)
    width = max(90, 74 + left)
    yield "-" * width
    yield f"{' ' * ((left - 9) // 2) + 'VARIABLES':{left + 28}}UNWEIGHTED FIT{'':13}WEIGHTED FIT"
    yield f"{'-' * left}{'':24}{'-' * 23}   {'-' * 23}"
    centred = "".join(f"{' ' * ((14 - len(name)) // 2) + name:15}" for name in names)
    yield f"{centred}     ESTIMATE  ERROR^{_FIT_HEADER}"
    yield "-" * width
    for row, (estimate, error, *fit) in zip(rows, row_figures):
        star = "*" if _number_and_status(row)[1] in ("anchored", "constrained") else " "
        numbers = f"{figure(estimate, 9, 3)}{star}{figure(error, 7, 3)}"
        line = f" {_levels(term, row):{left + 2}}{numbers} {_fit(*fit[:4])}{_fit(*fit[4:])}"
        yield line.ljust(width)


def _levels(term: TermTable, row: Row) -> str:
    if not term.variables and row.parameter:
        return f"Parameter {row.parameter.number}"
    levels, fields = iter(row.levels), []
    for place, name in enumerate(term.variables, 1):
        if name == "step":
            fields.append(f"{row.step:7}")
        else:
            number = f"{(level := next(levels)).number:<3} "
            room = 15 - len(number) + 2 * (place == len(term.variables))
            fields.append(number + cut(level.label, room))
    return "".join(field.ljust(15) for field in fields)


def _fit(square: float, low: float, high: float, t: float) -> str:
    if np.isnan(square):
        return " " * 26
    interval = f"({figure(low, 5, 2, 'NA')},{figure(high, 5, 2, 'NA')})"
    return f"  {figure(square, 5, 2, 'NA')} {interval}{figure(t, 5, 1, 'NA')}"


def _footnotes(solution: Solution, term: TermTable) -> Iterator[str]:
    stderr = solution.lowered.analysis.estimation.stderr
    free = [r.parameter for r in term.rows if r.parameter and _number_and_status(r)[1] == "free"]
    values, errors = (np.array([of(p) for p in free]) for of in (solution.value, solution.error))
    if free and "step" not in term.variables and np.isfinite(errors).all():
        square = float(((values / errors) ** 2).sum())
        test = f"Chi-square test of parameter equality = {square:10.2f},  df = {len(free)}"
        if len(free) == 1:
            yield from ("Separation Reliability Not Applicable", test)
        else:
            separation = max(0.0, 1 - (errors**2).mean() / max(values.var(ddof=1), 1e-300))
            yield f"Separation Reliability = {separation:6.3f}"
            yield f"{test},  Sig Level = {special.chdtrc(len(free), square):.3f}"
    if stderr == "none":
        yield "^ Standard errors were not requested"
    else:
        yield f"^ {stderr.capitalize()} standard errors have been used"

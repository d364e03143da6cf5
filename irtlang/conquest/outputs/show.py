"""The file of `show`: its tables in order, and tables 7 and 8."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import pandas as pd

from irtlang.conquest.outputs import maps
from irtlang.conquest.outputs.layout import (
    DASHES,
    RULE,
    Document,
    described,
    figure,
    heading,
    numbered,
)
from irtlang.conquest.outputs.population import population
from irtlang.conquest.outputs.solution import Job
from irtlang.conquest.outputs.summary import summary
from irtlang.conquest.outputs.terms import slopes, term_tables
from irtlang.conquest.script.steps import Show
from irtlang.grammar.diagnostics import printable
from irtlang.graph.arrays import Floats


def show(job: Job, step: Show) -> Document:
    parts = [part for table in sorted(set(step.tables)) for part in _parts(job, step, table)]
    lines = [line for part in parts for line in part.lines]
    tables = {name: table for part in parts for name, table in part.tables.items()}
    return Document(lines, tables)


def _parts(job: Job, step: Show, table: int) -> Iterator[Document]:
    if table == 1:
        yield summary(job)
    elif table == 2:
        yield term_tables(job, step.expanded)
        if job.lowered.taus:
            yield slopes(job)
    elif table == 3:
        yield population(job)
    elif table == 7:
        yield _by_gin(job, "Thresholds", "Threshold", job.solution.thresholds)
    elif table == 8:
        yield _by_gin(job, "Item Parameters", "Delta Est.", job.solution.deltas)
    else:
        lines = list(_map(job, step, table))
        drawn = pd.DataFrame({"Map": [line for line in lines[2:] if not line.startswith("\f")]})
        yield Document(lines, {f"Map {table}": drawn})


def _map(job: Job, step: Show, table: int) -> Iterator[str]:
    dimensions = range(len(job.lowered.dimensions)) if table == 9 else [None]
    if table == 6:
        yield from maps.horizontal_map(job, step)
    for dimension in dimensions:
        yield from maps.term_map(job, step, dimension) if table in (4, 9) else ()
        yield from maps.threshold_map(job, step, dimension) if table in (5, 9) else ()


def _by_gin(job: Job, section: str, column: str, values: Sequence[Floats]) -> Document:
    lines = heading(job.title, f"TABLES OF GIN {section}")
    lines += [f"GIN Number  {column:20}GIN Labels", DASHES]
    records = []
    for gin, of_gin in zip(job.lowered.gins, values):
        parts = (part for x in gin.levels for part in (x.variable.lower(), x.number, x.label))
        labels = "\t" * (len(gin.levels) == 1) + "".join(f"{printable(str(p))}\t" for p in parts)
        for category, value in zip(gin.categories[1:], of_gin):
            number = numbered(gin.levels, category.step)
            lines.append(f"{number}\t{figure(value, 10, 3, 'NA')}\t{labels}")
            records.append((gin.number, described(gin.levels), category.step, value))
    table = pd.DataFrame(records, columns=["GIN", "Levels", "Step", "Estimate"])
    return Document([*lines, RULE], {f"GIN {section}": table})

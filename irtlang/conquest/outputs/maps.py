"""Tables 4, 5, 6 and 9 of `show`: cases and items on one scale, drawn in characters."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from irtlang.conquest.lowering.values import Level
from irtlang.conquest.outputs.layout import RULE, cut, described, heading, numbered
from irtlang.conquest.outputs.solution import Job
from irtlang.conquest.outputs.terms import term_name
from irtlang.conquest.script.steps import Show
from irtlang.grammar.diagnostics import printable
from irtlang.graph.arrays import Floats, Ints

_ROWS, _WIDEST = 60, 120
_CASES = {"latent": "LATENT DISTRIBUTIONS", "eap": "EAP ESTIMATES", "wle": "WLE ESTIMATES"}

Marks = Sequence[tuple[str, float]]  # a name, and its place on the scale


@dataclass(frozen=True, slots=True)
class _Scale:
    """Row `top` is the highest, and row r is centred on r × `step`."""

    step: float
    top: int
    size: int

    def rows(self, values: Floats) -> Ints:
        """The row of each value, from the top. What lies beyond the scale is put at its edge."""
        return np.asarray(np.clip(self.top - np.rint(values / self.step), 0, self.size - 1), int)

    def label(self, row: int) -> str:
        value = (self.top - row) * self.step
        unit = max(1.0, 5 * self.step)
        return f"{value:.0f}" if abs(value / unit - round(value / unit)) < 1e-6 else ""


def term_map(job: Job, step: Show, dimension: int | None = None) -> list[str]:
    """Table 4: cases beside the terms' parameters, or with `dimension` a part of table 9."""
    lowered, columns = job.lowered, {}
    for term in (term for term in lowered.terms if "step" not in term.variables):
        columns[f"{'+' if term.sign > 0 else '-'}{term_name(term)}"] = [
            (
                _name(row.levels, step) or str(row.parameter.number),
                job.solution.value(row.parameter),
            )
            for row in term.rows
            if row.parameter and (dimension is None or _loads_on(job, row.gins, dimension))
        ]
    caption = "Terms in the Model (excl Step terms)"
    return [
        *_heading(job, step, "RESPONSE MODEL PARAMETER ESTIMATES", dimension),
        *_vertical_map(job, step, dimension, caption, columns, []),
    ]


def threshold_map(job: Job, step: Show, dimension: int | None = None) -> list[str]:
    """Table 5: cases beside the thresholds, or with `dimension` a part of table 9."""
    marks = [
        (_name(gin.levels, step, *[category.step] * (len(gin.categories) > 2)), value)
        for g, (gin, values) in enumerate(zip(job.lowered.gins, job.solution.thresholds))
        for category, value in zip(gin.categories[1:], values)
        if dimension is None or _loads_on(job, [g], dimension)
    ]
    variables = "".join(f"{printable(v.name.lower())}, " for v in job.lowered.variables)
    notes = [
        "The labels for thresholds show the levels of",
        f"    {variables}and category, respectively",
    ]
    return [
        *_heading(job, step, "THRESHOLDS", dimension),
        *_vertical_map(job, step, dimension, "Generalised-Item Thresholds", {"": marks}, notes),
    ]


def horizontal_map(job: Job, step: Show) -> Iterator[str]:
    """A histogram for each dimension, then a line for each item with its thresholds numbered."""
    cases, thresholds = job.located(step.estimates or "latent"), job.solution.thresholds
    scale = _scale(cases, np.concatenate(thresholds))
    counts, each = _histograms(job, scale, cases, 10)
    labels = [scale.label(row) for row in reversed(range(scale.size))]
    axis = ""
    for place, label in enumerate(labels):
        axis = axis.ljust(place) + label if label and len(axis) < max(place, 1) else axis
    yield from heading(job.title, f"HORIZONTAL MAP OF {_kind(step)} AND THRESHOLDS")
    for name, heights in zip(job.solution.dimensions, counts):
        yield from ("", name)
        for level in range(heights.max(), 0, -1):
            yield "".join("X" if height >= level else " " for height in heights[::-1]).rstrip()
        yield from ("-" * scale.size, axis)
    yield ""
    for gin, values in zip(job.lowered.gins, thresholds):
        line = ["."] * scale.size
        for category, value in zip(gin.categories[1:], values):
            if math.isfinite(value):
                line[-1 - int(scale.rows(value))] = str(category.step)[-1]
        yield f"{''.join(line)}  {described(gin.levels)}"
    yield from (RULE, f"Each 'X' represents {each:.1f} cases", RULE)


def _kind(step: Show) -> str:
    return _CASES.get(step.estimates or "latent", "MLE ESTIMATES")


def _heading(job: Job, step: Show, what: str, dimension: int | None) -> list[str]:
    which = "" if dimension is None else f" ({job.solution.dimensions[dimension]})"
    return heading(job.title, f"MAP OF {_kind(step)} AND {what}{which}")


def _name(levels: Sequence[Level], step: Show, *category: int) -> str:
    if not step.itemlabels:
        return numbered(levels, *category)
    parts = [*(printable(level.label).replace(" ", "_") for level in levels), *map(str, category)]
    return ".".join(parts)


def _loads_on(job: Job, gins: Sequence[int], dimension: int) -> bool:
    loads = job.lowered.bound.graph.cells.loads
    return any(loads[cell, dimension] for g in gins for cell in job.lowered.gins[g].cells)


def _scale(cases: Floats, marks: Floats) -> _Scale:
    """A scale for nearly all cases, and for the marks unless they would crush the rest."""
    low, high = np.quantile([0.0, *cases[np.isfinite(cases)].tolist()], [0.001, 0.999])
    reach = max(high - low, 4.0)
    near = np.clip(marks[np.isfinite(marks)], low - reach, high + reach)
    low, high = near.min(initial=low) - 0.2, near.max(initial=high) + 0.2
    least = (high - low) / _ROWS
    step = 1 / min(10, int(1 / least)) if least < 1 else math.ceil(least)
    top = math.ceil(high / step)
    return _Scale(step, top, top - math.floor(low / step) + 1)


def _histograms(job: Job, scale: _Scale, cases: Floats, tallest: int) -> tuple[Ints, float]:
    """(dimensions, rows) of crosses, and the cases that one cross stands for."""
    weights = job.solution.abilities.weights
    counts = np.array(
        [np.bincount(scale.rows(x[k := np.isfinite(x)]), weights[k], scale.size) for x in cases.T]
    )
    each = max(1.0, float(counts.max()) / tallest)
    return np.rint(counts / each).astype(int), each


def _vertical_map(
    job: Job,
    step: Show,
    dimension: int | None,
    caption: str,
    columns: Mapping[str, Marks],
    notes: list[str],
) -> Iterator[str]:
    chosen = slice(None) if dimension is None else slice(dimension, dimension + 1)
    cases, names = (
        job.located(step.estimates or "latent")[:, chosen],
        job.solution.dimensions[chosen],
    )
    scale = _scale(cases, np.array([value for marks in columns.values() for _, value in marks]))
    tallest = 30 if len(names) == 1 else 12
    counts, each = _histograms(job, scale, cases, tallest)
    texts = [_column(scale, marks) for marks in columns.values()]
    widths = [
        max(34 // len(columns), len(name) + 2, min(_WIDEST, max(map(len, rows))))
        for name, rows in zip(columns, texts)
    ]
    left = 5 + (tallest + 1) * len(names)
    width = left + sum(widths) + len(widths)
    yield from (f"{'':{left}}{caption}", "")
    titles = [cut(name, tallest).rjust(tallest) for name in names]
    titles += [name.center(room) for name, room in zip(columns, widths)]
    yield from (f"{'':5}{' '.join(titles)}".rstrip(), "-" * width)
    for row in range(scale.size):
        cells = [("X" * heights[row]).rjust(tallest) for heights in counts]
        cells += [cut(rows[row], room).ljust(room) for rows, room in zip(texts, widths)]
        yield f"{scale.label(row):>4} {'|'.join(cells)}|"
    yield from ("=" * width, f"Each 'X' represents {each:.1f} cases", *notes)
    if any(len(text) > _WIDEST for rows in texts for text in rows):
        yield "Some parameters could not be fitted on the display"
    yield from ("", "=" * width)


def _column(scale: _Scale, marks: Marks) -> list[str]:
    rows: list[list[str]] = [[] for _ in range(scale.size)]
    for name, value in marks:
        if math.isfinite(value):
            rows[int(scale.rows(np.array(value)))].append(name)
    return [" ".join(names) for names in rows]

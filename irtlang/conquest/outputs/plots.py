"""The pictures of `plot`, as PNG files: one for each generalised item, or for each dimension."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from irtlang.analyses.classical.statistics import quantiles
from irtlang.conquest.lowering.values import Gin, Lowered
from irtlang.conquest.outputs.groups import groups_of
from irtlang.conquest.outputs.layout import described
from irtlang.conquest.outputs.solution import Job
from irtlang.conquest.script import paths
from irtlang.conquest.script.steps import Plot
from irtlang.grammar.diagnostics import refusal
from irtlang.graph.arrays import Flags, Floats

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_OF_TEST = ("tinfo", "tcc", "wrightmap")
_Y_LABELS = {"expected": "Expected score", "iinfo": "Information"}


def targets(lowered: Lowered, step: Plot, script: Path) -> dict[Path, int]:
    """Each file, with the position of its generalised item or dimension."""
    if step.kind in _OF_TEST:
        chosen = {d + 1: d for d in range(len(lowered.dimensions))}
    else:
        gins = {gin.number: g for g, gin in enumerate(lowered.gins)}
        if unknown := [number for number in step.gins if number not in gins]:
            hint = f"choose from 1 to {max(gins)}"
            raise refusal(
                "unknown-name", f"there is no generalised item {unknown[0]}", step.span, hint
            )
        chosen = {n: gins[n] for n in step.gins or gins if lowered.gins[gins[n]].cells}
    stem = paths.to_write(step.target) if step.target else script.with_name(f"{script.stem}_")
    in_folder = stem.is_dir() or (step.target and step.target.text.endswith(("/", "\\")))
    folder, start = (stem, "") if in_folder else (stem.parent, stem.name.removesuffix(".png"))
    return {folder / f"{start}{step.kind}{number}.png": at for number, at in chosen.items()}


def pictures(job: Job, step: Plot, script: Path) -> Iterator[tuple[Path, bytes]]:
    """Each file of the step, with its PNG content."""
    from irtlang.render.canvas import render

    groups = groups_of(job.lowered, step.groups, step.keep)
    for path, at in targets(job.lowered, step, script).items():
        if step.kind in _OF_TEST:
            yield path, render(_of_test(job, step, at, groups), "png")
        else:
            yield path, render(_of_item(job, step, job.lowered.gins[at], groups), "png")


def _curves(job: Job, gin: Gin, grid: Floats, along: Floats) -> tuple[Floats, Floats]:
    """The probabilities (categories, grid) at θ = grid × `along`, and the information there."""
    cell, count = gin.cells[0], len(gin.categories)
    coefficients = job.solution.coefficients[cell]
    predictors = coefficients[:, :1] + np.outer(coefficients[:, 1:] @ along, grid)
    p = np.exp(job.lowered.bound.graph.cells.table(predictors[:, None], np.array([cell])))[
        :count, 0
    ]
    loadings = np.append(0.0, coefficients[: count - 1, 1:] @ along)
    return p, loadings**2 @ p - (loadings @ p) ** 2


def _line(item: str, line: str, ability: Floats, value: Floats) -> pd.DataFrame:
    return pd.DataFrame({"item": item, "line": line, "ability": ability, "value": value})


def _of_item(job: Job, step: Plot, gin: Gin, groups: Mapping[str, Flags]) -> Figure:
    """The curves of one generalised item; on several dimensions, where they are all equal."""
    from irtlang.analyses.curves.item_figure import item_curves

    name, grid = described(gin.levels), np.linspace(step.minscale, step.maxscale, 161)
    loads = job.lowered.bound.graph.cells.loads[gin.cells[0]]
    p, information = _curves(job, gin, grid, 1.0 * loads)
    if step.kind == "iinfo":
        return item_curves(_line(name, "", grid, information), None, _Y_LABELS[step.kind])

    # Each line is the mean of a value that every category has.
    codes, unit = [category.code for category in gin.categories], np.eye(len(gin.categories))
    lines = {f"Category {code}": row for code, row in zip(codes, unit)}
    if step.kind == "expected":
        lines = {"Score": np.array([sum(category.scores) for category in gin.categories])}
    elif step.kind == "ccc":
        lines = {f"{code} or more": unit[k:].sum(axis=0) for k, code in enumerate(codes) if k}
    elif step.kind == "icc" and len(codes) == 2:
        lines = dict(list(lines.items())[1:])
    curves = [_line(name, line, grid, values @ p) for line, values in lines.items()]

    responses = job.lowered.responses(gin)
    seen = {line: values[responses.categories] for line, values in lines.items()}
    if step.kind == "mcc":
        seen = {
            f"Code {x}": 1.0 * (responses.codes.index == k)
            for k, x in enumerate(responses.codes.labels)
        }
        curves = curves[1:]
    theta = job.located(step.estimates)[responses.persons][:, loads].mean(axis=1)
    weights = job.solution.abilities.weights[responses.persons] * (responses.categories >= 0)
    members = {f"{group}: ": flags[responses.persons] for group, flags in groups.items()}
    members = members or {"": weights > 0}
    points = {
        group + line: _line(name, group + line, *_binned(theta, values, weights * among, step.bins))
        for group, among in members.items()
        for line, values in seen.items()
        if step.raw
    }
    # Points that belong to no curve of their own name get a line through them.
    curves += [line_points for line, line_points in points.items() if line not in lines]

    def shown(parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
        joined = pd.concat(parts, ignore_index=True)
        return joined[joined["ability"].between(grid[0], grid[-1])]

    observed = shown(points.values()) if points else None
    return item_curves(shown(curves), observed, _Y_LABELS.get(step.kind, "Probability"))


def _binned(theta: Floats, values: Floats, weights: Floats, bins: int) -> tuple[Floats, Floats]:
    """The mean ability and value in groups of about equal size."""
    counted = np.isfinite(theta) & (weights > 0)
    theta, values, weights = theta[counted], values[counted], weights[counted]
    which = np.searchsorted(quantiles(theta, weights, [k / bins for k in range(1, bins)]), theta)
    mass, x, y = (np.bincount(which, weights * each) for each in (1.0, theta, values))
    return x[mass > 0] / mass[mass > 0], y[mass > 0] / mass[mass > 0]


def _of_test(job: Job, step: Plot, dimension: int, groups: Mapping[str, Flags]) -> Figure:
    """The curve or map of the whole test along one dimension, with the others at 0."""
    from irtlang.analyses.curves import scale_figure

    loads = job.lowered.bound.graph.cells.loads[:, dimension]
    gins = [(g, gin) for g, gin in enumerate(job.lowered.gins) if gin.cells and loads[gin.cells[0]]]
    if step.kind == "wrightmap":
        ability, weight = job.located(step.estimates)[:, dimension], job.solution.abilities.weights
        persons = pd.DataFrame({"ability": ability, "weight": weight})
        if groups:
            persons = pd.concat([persons[among].assign(group=x) for x, among in groups.items()])
        thresholds = [
            (" ".join(level.label for level in gin.levels), threshold)
            for g, gin in gins
            for threshold in job.solution.thresholds[g]
        ]
        return scale_figure.wright_map(
            persons, pd.DataFrame(thresholds, columns=["item", "threshold"])
        )
    grid, totals = np.linspace(step.minscale, step.maxscale, 161), np.zeros((2, 161))
    for _, gin in gins:
        p, information = _curves(job, gin, grid, np.eye(len(job.lowered.dimensions))[dimension])
        totals += [[category.scores[dimension] for category in gin.categories] @ p, information]
    if step.kind == "tcc":
        return scale_figure.score_curve(_line("", "", grid, totals[0]))
    return scale_figure.information_curves(_line("", "", grid, totals[1]))

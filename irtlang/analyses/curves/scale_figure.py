"""Figures of a whole scale: the Wright map, the item map, information and the expected score."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from irtlang.render import canvas
from irtlang.render.canvas import Picture, labels, numerals, round_numbers, series, styled

MOST_NAMED_ITEMS = 48
_MOST_NAMED_GROUPS = 7
_LINE = 0.125  # inches that a name needs


@styled()
def wright_map(
    persons: pd.DataFrame,
    thresholds: pd.DataFrame,
    y_label: str = canvas.ABILITY,
    span: tuple[float, float] | None = None,
) -> Picture:
    """Persons beside items on one dimension, with the items from the easiest to the hardest.

    `persons` has `ability`, and may have `weight` and `group`. `thresholds` has `item` and
    `threshold`, an item's rows in the order of its categories. Past `MOST_NAMED_ITEMS` the items
    have no names. Thresholds outside `span` show as arrows at its edge.
    """
    persons = persons[np.isfinite(persons["ability"])]
    thresholds = thresholds[np.isfinite(thresholds["threshold"].astype(float))]
    by_item = thresholds.groupby("item", sort=False)["threshold"]
    order = by_item.mean().sort_values(kind="stable").index
    named = len(order) <= MOST_NAMED_ITEMS
    names = labels(order) if named else []
    groups = list(persons.groupby("group", sort=False)) if "group" in persons else []
    groups = groups if 1 < len(groups) <= _MOST_NAMED_GROUPS else []
    key = labels(name for name, _ in groups)
    low, high = span or map_span(persons, thresholds)

    top, height, room = 0.3 + canvas.key_height(key), 3.7, canvas.WIDTH - 2.1
    upright = canvas.extent(names) * len(names) > 0.8 * room
    figure = Picture((canvas.WIDTH, top + height + 0.3 + canvas.extent(names) * upright))
    left, right = figure.panel(0.55, top, 1.35, height), figure.panel(2.0, top, room, height)
    ticks, edges = round_numbers(low, high, 10), np.linspace(low, high, 33)
    for axes, title in ((left, "Persons"), (right, "Item thresholds")):
        axes.set(ylim=(low, high), title=title)
        axes.hlines(
            ticks, 0, 1, canvas.PALE, lw=0.5, zorder=0, transform=axes.get_yaxis_transform()
        )
    left.set_yticks(ticks, numerals(ticks))
    left.set(xticks=[], ylabel=y_label)
    right.set(yticks=[], xlim=(-0.8, len(order) - 0.2))
    right.set_xticks(range(len(names)), names, rotation=90 * upright)
    if not named:
        right.set_xlabel(f"{len(order):,} items, from the easiest to the hardest")

    def density(rows: pd.DataFrame) -> np.ndarray:
        counts = np.histogram(rows["ability"], edges, weights=rows.get("weight"))[0]
        return np.asarray(counts / max(counts.sum(), 1e-300))

    shade = canvas.PALE if groups else "#8fb8d4"
    left.stairs(density(persons), edges, orientation="horizontal", fill=True, color=shade)
    middles = (edges[1:] + edges[:-1]) / 2
    lines = [
        left.plot(density(rows), middles, **series(k, marker=""))[0]
        for k, (_, rows) in enumerate(groups)
    ]
    left.set_xlim(left.get_xlim()[1], 0)
    figure.key(lines, key)

    x, y = order.get_indexer(pd.Index(thresholds["item"])), thresholds["threshold"].to_numpy(float)
    lows, highs = (end[order].clip(low, high) for end in (by_item.min(), by_item.max()))
    right.vlines(range(len(order)), lows, highs, canvas.GREY, linewidth=0.7 if named else 0.3)
    if named:
        right.vlines(range(len(order)), low, high, canvas.PALE, linewidth=0.4, zorder=0)
    inside, size = (y >= low) & (y <= high), 4.5 if named else 2
    step = np.where(by_item.transform("size") > 1, by_item.cumcount() + 1, 0) * named * inside
    right.plot(x[inside & (step == 0)], y[inside & (step == 0)], "o", color=canvas.BLUE, ms=size)
    right.plot(x[step > 0], y[step > 0], "o", color=canvas.RED, markerfacecolor="white", ms=7.5)
    for at, value, count in zip(x[step > 0], y[step > 0], step[step > 0]):
        right.text(at, value, str(count), ha="center", va="center_baseline", fontsize=5.5)
    for beyond, edge, arrow in ((y < low, low, "v"), (y > high, high, "^")):
        if beyond.any():
            right.plot(x[beyond], [edge] * beyond.sum(), arrow, color=canvas.INK, clip_on=False)
    return figure


def map_span(persons: pd.DataFrame, thresholds: pd.DataFrame) -> tuple[float, float]:
    """The range of a Wright map: nearly all persons, and all thresholds but far outliers."""
    low, high = persons["ability"].quantile([0.001, 0.999])
    values = thresholds["threshold"].astype(float).dropna()
    bulk = float(values.quantile(0.9) - values.quantile(0.1)) if len(values) else 0.0
    reach = max((high - low) / 2, bulk) or 1.0
    near = values.clip(low - reach, high + reach)
    is_cut = (near != values).any()
    low, high = min([low, *near]), max([high, *near])
    margin = 0.02 * (high - low or 1.0) * (not is_cut)
    return float(low - margin), float(high + margin)


@styled()
def information_curves(frame: pd.DataFrame, x_label: str = canvas.ABILITY) -> Picture:
    """A test's information and the standard error that it gives, side by side.

    `frame` has `ability` and `value`, and `line` for several dimensions or groups.
    """
    figure, (left, right) = _side_by_side(frame, 2)
    errors = frame.assign(value=frame["value"].where(frame["value"] > 0) ** -0.5)
    _draw(left, frame, x_label, "Test information")
    _draw(right, errors, x_label, "Standard error of measurement")
    if (best := errors.groupby(canvas.lines_of(frame))["value"].min().median()) > 0:
        right.set_ylim(0, min(3.5 * best, right.get_ylim()[1]))
    return figure


@styled()
def score_curve(frame: pd.DataFrame, x_label: str = canvas.ABILITY) -> Picture:
    """The test characteristic curve, from a `frame` like that of `information_curves`."""
    figure, (axes,) = _side_by_side(frame, 1)
    _draw(axes, frame, x_label, "Expected total score")
    return figure


def _side_by_side(frame: pd.DataFrame, count: int) -> tuple[Picture, list[Axes]]:
    names = canvas.lines_of(frame).unique()
    key = labels(names) if 1 < len(names) <= 2 * _MOST_NAMED_GROUPS else []
    top, width = 0.12 + canvas.key_height(key), canvas.WIDTH / count
    figure = Picture((canvas.WIDTH, top + 2.65))
    figure.key([Line2D([], [], **series(k, marker="")) for k in range(len(key))], key)
    return figure, [figure.panel(0.6 + k * width, top, width - 0.75, 2.2) for k in range(count)]


def _draw(axes: Axes, frame: pd.DataFrame, x_label: str, y_label: str) -> None:
    lines = list(frame.groupby(canvas.lines_of(frame), sort=False))
    for k, (_, line) in enumerate(lines):
        crowded = len(lines) > 2 * _MOST_NAMED_GROUPS
        style = {"color": canvas.GREY, "linewidth": 0.5} if crowded else series(k, marker="")
        axes.plot(line["ability"].to_numpy(), line["value"].to_numpy(), **style)
    axes.margins(x=0)
    axes.set(xlabel=x_label, ylabel=y_label, ylim=(min(0, frame["value"].min()), None))
    axes.grid(color=canvas.PALE, linewidth=0.5)


@styled()
def item_map(
    names: Sequence[str],
    places: Sequence[float],
    cuts: Sequence[float],
    levels: Sequence[str],
    y_label: str,
) -> Picture:
    """Draws each name at its place, with those that lie close on one line.

    Outliers join the first or the last line.
    """
    at, shown = np.asarray(places, float), labels(names, 24)
    lower, upper = np.quantile(at, [0.25, 0.75])
    reach = 3 * (upper - lower) or np.inf
    inside = np.append(at[(at >= lower - reach) & (at <= upper + reach)], cuts)
    margin = 0.05 * np.ptp(inside) or 1.0
    low, high, n_lines = inside.min() - margin, inside.max() + margin, 60
    # Lines end at the cut points, so that no name stands in the wrong level.
    ends = np.array([low, *cuts, high])
    counts = np.maximum(1, np.diff(ends) / (high - low) * n_lines).astype(int)
    edges = np.unique(np.concatenate([*map(np.linspace, ends, ends[1:], counts + 1)]))
    line = (np.searchsorted(edges, at, side="right") - 1).clip(0, len(edges) - 2)
    beyond = np.where(at > high, "↑", np.where(at < low, "↓", ""))
    texts = {
        k: "   ".join(shown[i] + beyond[i] for i in np.flatnonzero(line == k)) for k in set(line)
    }
    right = 0.3 + canvas.extent(labels(levels), 8, "bold") * bool(levels)
    width = max(canvas.WIDTH - 0.8 - right, 0.4 + canvas.extent(texts.values()))
    figure = Picture((0.8 + width + right, n_lines * _LINE + 0.4))
    axes = figure.panel(0.8, 0.2, width, n_lines * _LINE)
    ticks = round_numbers(low, high, 10)
    axes.set_yticks(ticks, numerals(ticks))
    axes.set(xlim=(0, width), ylim=(low, high), xticks=[], ylabel=y_label)
    axes.spines["bottom"].set_visible(False)
    axes.plot(np.full(len(at), 0.08), at, "_", color=canvas.BLUE, markersize=7)
    for k, words in texts.items():
        axes.text(0.22, (edges[k] + edges[k + 1]) / 2, words, size=canvas.SMALL, va="center")
    for k, name in enumerate(labels(levels)):
        axes.axhspan(ends[k], ends[k + 1], color="#f0f0f0" if k % 2 else "white", zorder=0, lw=0)
        axes.text(width + 0.1, (ends[k] + ends[k + 1]) / 2, name, weight="bold", va="center")
    return figure

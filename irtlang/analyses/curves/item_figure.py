"""A small panel for each item: its curves, with what was observed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from irtlang.render import canvas
from irtlang.render.canvas import Picture, labels, numerals, round_numbers, series, styled

_ACROSS, _HEIGHT, _LEFT, _GAP = 4, 1.15, 0.55, 0.3
_KEY = {"linewidth": 2.0, "linestyle": "-", "markersize": 4}
_MOST_NAMED = 16  # more lines than this cannot be told apart


class _Line(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    is_key: bool | None  # None where the lines are not options


@styled()
def item_curves(
    curves: pd.DataFrame,
    observed: pd.DataFrame | None = None,
    y_label: str = "Probability",
    x_label: str = canvas.ABILITY,
    *,
    remarks: Mapping[str, str] | None = None,
    joined: bool = False,
    over: Picture | None = None,
) -> Picture:
    """Lines from `curves` and points from `observed`, in a panel for each item.

    Both have the columns `item`, `ability` and `value`, and `line` where an item has several:
    its categories, options or groups. `remarks` go under the items' names. `joined` lines are
    themselves observed and get markers; those whose column `key` is true are drawn bold.
    They are drawn `over` an earlier such figure if it is given, as panels are slow to make.
    """
    items, points = _by_item(curves), {} if observed is None else _by_item(observed)
    panels = *items.values(), *(points[item] for item in sorted(points))
    names = list(dict.fromkeys(name for lines in panels for name in lines if name))
    has_key = len(names) <= _MOST_NAMED
    key = labels(names) if has_key and len(names) > 1 else []

    across = min(_ACROSS, max(1, len(items)))
    width = min(3.2, (canvas.WIDTH - _LEFT) / across - _GAP)
    height, head = max(_HEIGHT, 0.7 * width), 0.42 if remarks else 0.3
    top, down = canvas.key_height(key), -(-len(items) // across)
    bottom = top + down * (head + height + 0.14)
    figure = over or Picture()
    blank = figure.blank((canvas.WIDTH, bottom + 0.28), len(items))
    left = _LEFT + (canvas.WIDTH - _LEFT - across * (width + _GAP)) / 2
    margin = 0.04 * np.ptp(curves["ability"].to_numpy()) * joined if items else 0
    span = curves["ability"].min() - margin, curves["ability"].max() + margin
    span = span if span[1] - span[0] > 1e-6 else (span[0] - 1, span[1] + 1)

    titles = canvas.fitted(items, width + _GAP - 0.08)
    for k, ((item, lines), title) in enumerate(zip(items.items(), titles)):
        x, y = left + k % across * (width + _GAP), top + k // across * (head + height + 0.14) + head
        (axes := blank[k]).set_position(figure.box(x, y, width, height))
        highest = np.fmax.reduce(np.concatenate([line.y for line in lines.values()]))
        _frame(axes, span, _top(highest, y_label == "Information"), width, height)
        figure.write(x, y - head + 0.2, title, ha="left", fontsize=8, fontweight="bold")
        if remark := (remarks or {}).get(item):
            figure.write(x, y - 0.09, labels([remark])[0], ha="left", fontsize=canvas.SMALL)
        _draw(axes, lines, points.get(item, {}), names if has_key else [], joined)

    marker = {"markerfacecolor": "white"} if points else {} if joined else {"marker": ""}
    figure.key([Line2D([], [], **series(k, **marker)) for k in range(len(key))], key)
    figure.write((canvas.WIDTH + _LEFT - _GAP) / 2, bottom + 0.15, x_label)
    figure.write(left - 0.43, (top + head + bottom - 0.14) / 2, y_label, rotation=90)
    return figure


def _draw(
    axes: Axes, lines: dict[str, _Line], points: dict[str, _Line], names: list[str], joined: bool
) -> None:
    """Draws one panel. A line is styled by its place in `names`, or is named in the panel."""
    shown = list(lines | points)
    for k, name in enumerate(shown):
        style = series(names.index(name) if name in names else k, markersize=2.6)
        if len(shown) == 1:
            style["markersize"] = 3.2
        elif not name or len(shown) > _MOST_NAMED + 1:
            style = {"color": canvas.GREY, "linewidth": 0.5 if name else 1.2, "marker": "."}
        elif name not in names:
            _name_at_peak(axes, name, (points | lines)[name], style["color"])
        if (line := lines.get(name)) is not None:
            if line.is_key is not None:
                style |= _KEY if line.is_key else {"linewidth": 0.8}
            axes.plot(line.x, line.y, **(style if joined else {**style, "marker": ""}))
        if name in points:
            # Points without a curve of their own are joined, to tell the groups apart.
            style |= {"linestyle": ""} if name in lines else {"linewidth": 0.6}
            style |= {"color": canvas.INK} if len(shown) == 1 else {"markerfacecolor": "white"}
            axes.plot(points[name].x, points[name].y, **style)


def _by_item(frame: pd.DataFrame) -> dict[str, dict[str, _Line]]:
    """Each item's lines by name, in the order of the rows."""
    rows: dict[str, dict[str, list[int]]] = {}
    for k, (item, line) in enumerate(zip(frame["item"].tolist(), canvas.lines_of(frame).tolist())):
        rows.setdefault(str(item), {}).setdefault(line, []).append(k)
    x, y = (frame[column].to_numpy(float) for column in ("ability", "value"))
    key = frame["key"].to_numpy(bool) if "key" in frame else None
    return {
        item: {
            name: _Line(x[at], y[at], None if key is None else bool(key[at].any()))
            for name, at in lines.items()
        }
        for item, lines in rows.items()
    }


def _top(highest: float, open_ended: bool) -> float:
    """The top of the y axis, which for scores and probabilities is a round number."""
    return max(1.05 * highest, 1e-3) if open_ended else max(1.0, np.ceil(2 * highest - 1e-6) / 2)


def _frame(axes: Axes, span: tuple[float, float], top: float, width: float, height: float) -> None:
    """Draws the grid and the ticks as one artist. Matplotlib's ticks would double the time."""
    (left, right), bottom = axes.set_xlim(span), axes.set_ylim(-0.04 * top, 1.04 * top)[0]
    xs, ys = round_numbers(left, right, 5), round_numbers(0, top, 3)
    dx, dy = (right - left) / (72 * width), 1.08 * top / (72 * height)  # a point
    grid = [[(left, y), (right, y)] for y in ys]
    ticks = [[(left - 2.5 * dx, y), (left, y)] for y in ys]
    ticks += [[(x, bottom - 2.5 * dy), (x, bottom)] for x in xs]
    colours = [canvas.PALE] * len(grid) + [canvas.INK] * len(ticks)
    lines = LineCollection(grid + ticks, colors=colours, linewidths=0.5, zorder=0, clip_on=False)
    axes.add_collection(lines, False)
    for x, words in zip(xs, numerals(xs)):
        axes.text(x, bottom - 4.5 * dy, words, ha="center", va="top", size=canvas.SMALL)
    for y, words in zip(ys, numerals(ys)):
        axes.text(left - 4.5 * dx, y, words, ha="right", va="center_baseline", size=canvas.SMALL)


def _name_at_peak(axes: Axes, name: str, line: _Line, colour: str) -> None:
    x, y, _ = line
    peak = int(np.argmax(np.nan_to_num(y)))
    side = "left" if peak == 0 else "right" if peak == len(x) - 1 else "center"
    box = {"facecolor": "white", "edgecolor": "none", "pad": 0.5, "alpha": 0.8}
    style = {"ha": side, "va": "top", "color": colour, "fontsize": canvas.SMALL, "bbox": box}
    axes.text(x[peak], y[peak], labels([name], 12)[0], style)

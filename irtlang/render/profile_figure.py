"""Profiles: a value for each item, joined into a line for each class or group."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from irtlang.render import canvas
from irtlang.render.canvas import Picture, labels, numerals, round_numbers, styled

_ACROSS = 4
_ROW, _GAP = 0.16, 0.25


@styled()
def profile_lines(
    frame: pd.DataFrame, x_label: str, span: tuple[float, float] | None = None, joined: bool = True
) -> Picture:
    """Draws a row for each `item`, a `line` through its `value`s, and the `panel`s side by side.

    `panel` may be absent, and so may `se`, which adds 95% intervals.
    """
    frame = frame.assign(panel=frame.get("panel", ""), se=frame.get("se", np.nan))
    items, lines, panels = (pd.Index(frame[name].unique()) for name in ("item", "line", "panel"))
    names, legend = labels(items), labels(lines, 40)
    low, high = span or _span(frame["value"])
    left, across = 0.15 + canvas.extent(names), min(_ACROSS, len(panels))
    width, height = (canvas.WIDTH - left) / across - _GAP, _ROW * (len(items) + 0.4)
    title, top = 0.2 * any(panels), canvas.key_height(legend)
    step = height + title + 0.28
    bottom = top + -(-len(panels) // across) * step
    figure = Picture((canvas.WIDTH, bottom + 0.2))
    ticks, margin = round_numbers(low, high, 10 if across == 1 else 5), 0.03 * (high - low)
    styles = [canvas.series(k) for k in range(len(lines))]
    for style in () if joined else styles:
        style["linestyle"] = ""

    for k, panel in enumerate(panels):
        x, y = left + k % across * (width + _GAP), top + title + k // across * step
        axes = figure.panel(x, y, width, height)
        axes.set(xlim=(low - margin, high + margin), ylim=(len(items) - 0.3, -0.7), yticks=[])
        axes.set_xticks(ticks, numerals(ticks))
        axes.set_title(labels([panel], int(15 * width))[0])
        axes.spines["left"].set_visible(False)
        axes.hlines(range(len(items)), low, high, canvas.PALE, linewidth=0.4, zorder=1)
        for row, name in enumerate(names if k % across == 0 else ()):
            figure.write(left - 0.06, y + _ROW * (row + 0.7), name, ha="right", size=canvas.SMALL)
        for line, style in zip(lines, styles):
            rows = frame[(frame["panel"] == panel) & (frame["line"] == line)]
            rows = rows.set_index("item").reindex(items)
            value, half = rows["value"].to_numpy(float), 1.96 * rows["se"].to_numpy(float)
            ends = (value - half).clip(low, high), (value + half).clip(low, high)
            axes.hlines(range(len(items)), *ends, style["color"], linewidth=2.5, alpha=0.3)
            axes.plot(value.clip(low, high), range(len(items)), **style, linewidth=0.9, zorder=3)
    figure.key([Line2D([], [], **style) for style in styles], legend)
    figure.write((left + canvas.WIDTH - _GAP) / 2, bottom + 0.06, x_label)
    return figure


def _span(values: pd.Series[float]) -> tuple[float, float]:
    """The range of the axis. It leaves out far outliers, which are drawn at its edge."""
    first, third = values.quantile([0.25, 0.75])
    reach = 4 * max(third - first, 0.5)
    return max(values.min(), first - reach) - 0.3, min(values.max(), third + reach) + 0.3

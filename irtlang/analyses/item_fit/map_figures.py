"""Pictures for large-scale assessment: item fit in each group, and the item map."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from irtlang.render import canvas
from irtlang.render.canvas import Picture, labels, numerals, round_numbers, styled

_LINE = 0.125  # inches that a name needs
_ABSENT = (0.85, 0.85, 0.85, 1.0)
_SHADES = {
    "rmsd": [(0, "#ffffff"), (0.25, "#fff4e0"), (0.5, "#f6b26b"), (1, "#b5400a")],
    "md": [(0, "#2f86c0"), (0.5, "#ffffff"), (1, "#d5620e")],
}


@styled()
def heat_map(table: pd.DataFrame, items: Sequence[str], statistic: str, limit: float) -> Picture:
    """`table` has `group`, `item`, the `statistic`, `flagged` and `own`."""
    groups = table["group"].unique().tolist()
    rows = pd.Index(items).get_indexer(pd.Index(table["item"]))
    columns = pd.Index(groups).get_indexer(pd.Index(table["group"]))
    values = np.full((len(items), len(groups)), np.nan)
    values[rows, columns] = table[statistic]
    down, across = labels(items, 22), labels(groups, 22)
    left, top = 0.2 + canvas.extent(down), 0.45 + canvas.extent(across)
    width, height = max(_LINE * len(groups), min(0.4 * len(groups), 5.0)), _LINE * len(items)
    figure = Picture((max(left + width + 1.0, 4.6), top + max(height, 1.5) + 0.2))
    axes, bar = (
        figure.panel(left, top, width, height),
        figure.panel(left + width + 0.2, top, 0.12, 1.5),
    )

    low, high = (0.0 if statistic == "rmsd" else -2 * limit), 2 * limit
    colours = LinearSegmentedColormap.from_list(statistic, _SHADES[statistic], 255)
    pixels = colours((np.nan_to_num(values) - low) / (high - low))
    pixels[np.isnan(values)] = _ABSENT
    axes.imshow(pixels, interpolation="none", aspect="auto")
    axes.xaxis.set_ticks_position("top")
    axes.set_xticks(range(len(groups)), across, rotation=90)
    axes.set_yticks(range(len(items)), down)
    axes.spines[:].set_visible(True)

    steps, ticks = np.linspace(0, 1, 255)[::-1, None], round_numbers(low, high)
    bar.imshow(colours(steps), aspect="auto", interpolation="none", extent=(0, 1, low, high))
    bar.yaxis.set(ticks_position="right", label_position="right")
    bar.set_yticks(ticks, numerals(ticks))
    bar.set(xticks=[], ylabel=statistic.upper(), frame_on=False)

    handles: list[Line2D | Patch] = []
    for column, marker, words in (
        ("flagged", "x", f"RMSD over {limit:g}"),
        ("own", "o", "Own values"),
    ):
        if (marked := table[column].to_numpy(bool)).any():
            style = {"color": canvas.INK, "markersize": 4, "fillstyle": "none", "label": words}
            handles += axes.plot(columns[marked], rows[marked], marker, **style)  # type: ignore[arg-type]
    handles += [Patch(color=_ABSENT, label="Not taken")] * (len(table) < values.size)
    figure.key(handles, [str(handle.get_label()) for handle in handles])
    return figure


@styled()
def item_map(
    names: Sequence[str],
    places: Sequence[float],
    cuts: Sequence[float],
    levels: Sequence[str],
    y_label: str,
) -> Picture:
    """Each name at its place, in lines of those that lie close. Outliers join the end lines."""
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

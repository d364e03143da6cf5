"""The heat maps of item fit: of each item in each group, and of Q3."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from irtlang.render import canvas
from irtlang.render.canvas import Picture, labels, styled

_LINE = 0.125  # inches that a name needs
_ABSENT = (0.85, 0.85, 0.85, 1.0)
_SHADES = {
    "rmsd": [(0, "#ffffff"), (0.25, "#fff4e0"), (0.5, "#f6b26b"), (1, "#b5400a")],
    "md": [(0, "#2f86c0"), (0.5, "#ffffff"), (1, "#d5620e")],
}


@styled()
def heat_map(table: pd.DataFrame, items: Sequence[str], statistic: str, limit: float) -> Picture:
    """Draws items by groups. `table` has `group`, `item`, the `statistic`, `flagged` and `own`."""
    groups = table["group"].unique().tolist()
    rows = pd.Index(items).get_indexer(pd.Index(table["item"]))
    columns = pd.Index(groups).get_indexer(pd.Index(table["group"]))
    values = np.full((len(items), len(groups)), np.nan)
    values[rows, columns] = table[statistic]
    down, across = labels(items, 22), labels(groups, 22)
    left, top = 0.2 + canvas.extent(down), 0.45 + canvas.extent(across)
    width, height = max(_LINE * len(groups), min(0.4 * len(groups), 5.0)), _LINE * len(items)
    figure = Picture((max(left + width + 1.0, 4.6), top + max(height, 1.5) + 0.2))
    axes = figure.panel(left, top, width, height)

    low, high = (0.0 if statistic == "rmsd" else -2 * limit), 2 * limit
    colours = LinearSegmentedColormap.from_list(statistic, _SHADES[statistic], 255)
    pixels = colours((np.nan_to_num(values) - low) / (high - low))
    pixels[np.isnan(values)] = _ABSENT
    axes.imshow(pixels, interpolation="none", aspect="auto")
    axes.xaxis.set_ticks_position("top")
    axes.set_xticks(range(len(groups)), across, rotation=90)
    axes.set_yticks(range(len(items)), down)
    axes.spines[:].set_visible(True)

    figure.colour_bar((left + width + 0.2, top, 1.5), colours, (low, high), statistic.upper())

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

"""Local dependence: the residual correlations of all pairs of items."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap

from irtlang.render import canvas
from irtlang.render.canvas import Picture, labels, styled

_MOST_LISTED = 8
_LINE = 0.115  # inches that a name needs
# Only dependence gets dark, so that it stands out in grey too.
_SHADES = [(0, "#5fa8d6"), (0.5, "#ffffff"), (0.75, "#f0963c"), (1, "#6b1d00")]


@styled()
def q3_map(
    items: Sequence[str], pairs: pd.DataFrame, limit: float = 0.2, name: str = "Posterior Q3"
) -> Picture:
    """`pairs` has `item`, `other`, `value`, and `flagged` for those to ring and to list.

    The colours run to twice the `limit`. A pair that is absent is grey.
    """
    count, index = len(items), pd.Index(items)
    columns, rows = np.sort([index.get_indexer(pd.Index(pairs[c])) for c in ("item", "other")], 0)
    values = np.full((count, count), np.nan)
    values[rows, columns] = pairs["value"]
    names, lower = labels(items, 22), np.tri(count, k=-1, dtype=bool)
    margin = 0.2 + canvas.extent(names)
    side = min(canvas.WIDTH - margin - 0.95, max(3.0, 0.2 * count))
    every = int(np.ceil(count * _LINE / side))
    left = margin + (canvas.WIDTH - margin - 0.95 - side) / 2
    figure = Picture((canvas.WIDTH, side + margin + 0.1))
    axes = figure.panel(left, 0.1, side, side)

    reach = max(2 * limit, 0.1)
    colours = LinearSegmentedColormap.from_list("q3", _SHADES, 255)
    pixels = colours(np.nan_to_num(values) / (2 * reach) + 0.5)
    pixels[np.isnan(values)], pixels[~lower] = (0.82, 0.82, 0.82, 1), 1
    axes.imshow(pixels, interpolation="none", aspect="auto")
    axes.plot([-0.5, count - 0.5], [-0.5, count - 0.5], color=canvas.PALE, linewidth=0.6)
    axes.set_xticks(range(0, count, every), names[::every], rotation=90)
    axes.set_yticks(range(0, count, every), names[::every])

    figure.colour_bar((left + side + 0.2, 0.1, 2), colours, (-reach, reach), name, 8)

    rows, columns = (at[pairs["flagged"].to_numpy(bool)] for at in (rows, columns))
    order = np.argsort(-np.abs(values[rows, columns]), kind="stable")
    ring, size = "s" if every == 1 else "o", max(5, 72 * side / count)
    axes.plot(columns, rows, ring, color=canvas.INK, markersize=size, fillstyle="none")
    lines = [
        f"{names[columns[k]]} with {names[rows[k]]}:  {values[rows[k], columns[k]]:.2f}"
        for k in order[:_MOST_LISTED]
    ]
    # The list fills the empty triangle, as far as it stays clear of the diagonal.
    fitting = int((side - canvas.extent(lines) - 0.3) / 0.14)
    if lines and fitting > 1:
        lines = [f"Over {limit:g}", *lines[: fitting - 1]]
        more = len(order) - len(lines) + 1
        for k, line in enumerate(lines + [f"and {more:,} more"] * (more > 0)):
            style = {"ha": "right", "size": canvas.SMALL, "weight": "normal" if k else "bold"}
            figure.write(left + side - 0.05, 0.17 + 0.14 * k, line, **style)
    return figure

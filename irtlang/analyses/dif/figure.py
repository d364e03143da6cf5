"""Differential item functioning: each item's difference between groups, with its interval."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from irtlang.render import canvas
from irtlang.render.canvas import Picture, labels, numerals, round_numbers, styled

ACROSS = 3
_ROW, _GAP = 0.125, 0.22


@styled()
def dif_intervals(
    frame: pd.DataFrame,
    limits: Sequence[float] = (0.4,),
    x_label: str = "Difference in difficulty (logits), with its 95% interval",
    reach: float | None = None,
    side: str = "harder for",
) -> Picture:
    """Draws a row for each item, and a panel for each pair of groups, shading the first limit.

    `frame` holds one variable's rows of `Dif.items`. An item is marked where its difference is past
    the first limit and more than chance. The axis runs to ± `reach`.
    """
    items = pd.Index(frame["item"].unique())
    names, pairs = labels(items), list(frame.groupby(["focal", "reference"], sort=False))
    reach = reach or dif_reach(frame, limits)
    left, across = 0.15 + canvas.extent(names), min(ACROSS, max(1, len(pairs)))
    width, height = (canvas.WIDTH - left) / across - _GAP, _ROW * (len(items) + 0.4)
    panels_height = -(-len(pairs) // across) * (height + 0.65)
    figure = Picture((canvas.WIDTH, panels_height + 0.27))
    ticks = round_numbers(-reach, reach, 10 if across == 1 else 6)
    variable = "".join(f"{name}: " for name in labels(frame.get("variable", [])[:1], 20))

    for k, ((focal, reference), rows) in enumerate(pairs):
        x, y = left + k % across * (width + _GAP), k // across * (height + 0.65) + 0.42
        axes = figure.panel(x, y, width, height)
        axes.set(xlim=(-reach, reach), ylim=(len(items) - 0.3, -0.7), yticks=[])
        axes.set_xticks(ticks, numerals(ticks))
        axes.spines["left"].set_visible(False)
        second, first = canvas.fitted([reference, focal], width / 2 - 0.15)
        figure.write(x + width / 2, y - 0.25, f"{variable}{side}", size=canvas.SMALL)
        figure.write(x + width / 2 - 0.08, y - 0.1, f"← {second}", ha="right", weight="bold")
        figure.write(x + width / 2 + 0.08, y - 0.1, f"{first} →", ha="left", weight="bold")
        if k % across == 0:
            for row, name in enumerate(names):
                at = y + _ROW * (row + 0.7)
                figure.write(left - 0.06, at, name, ha="right", size=canvas.SMALL)
        axes.axvspan(-limits[0], limits[0], color="#eef2f5", linewidth=0, zorder=0)
        axes.hlines(range(len(items)), -reach, reach, canvas.PALE, linewidth=0.4, zorder=1)
        outer_limits = [sign * limit for limit in limits[1:] for sign in (-1, 1)]
        axes.vlines(outer_limits, -1, len(items), canvas.GREY, "dotted", linewidth=0.6)
        axes.vlines([0], -1, len(items), canvas.GREY, linewidth=0.6)

        at_row = items.get_indexer(pd.Index(rows["item"]))
        value, half = rows["difference"].to_numpy(float), 1.96 * rows["se"].to_numpy(float)
        large = (np.abs(value) > limits[0]) & ~(rows["p_adjusted"].to_numpy(float) >= 0.05)
        inside = np.abs(value) <= reach
        colours = np.where(large, canvas.RED, canvas.BLUE).tolist()
        axes.hlines(at_row, value - half, value + half, colours, linewidth=1)
        for chosen, look in (
            (~large & inside, {"marker": "o", "color": canvas.BLUE, "markerfacecolor": "white"}),
            (large & inside, {"marker": "D", "color": canvas.RED, "markersize": 4}),
            (value < -reach, {"marker": "<", "color": canvas.RED, "markersize": 5}),
            (value > reach, {"marker": ">", "color": canvas.RED, "markersize": 5}),
        ):
            if chosen.any():
                place = value[chosen].clip(-reach, reach), at_row[chosen]
                axes.plot(*place, linestyle="", clip_on=False, zorder=3, **look)
    figure.write((left + canvas.WIDTH - _GAP) / 2, panels_height + 0.12, x_label)
    return figure


def probability_intervals(
    probabilities: pd.DataFrame, tests: pd.DataFrame, negligible: float
) -> Picture:
    """Draws one variable's rows of `Dif.probabilities`, with a row for each item and state.

    A difference is marked where it is significant itself, and so is its item's test.
    """
    is_polytomous = probabilities.groupby("item")["category"].transform("nunique") > 1
    response = ("=" + probabilities["category"]).where(is_polytomous, "")
    of_item = probabilities["item"].map(tests.set_index("item")["p_adjusted"])
    rows = probabilities.assign(
        item=probabilities["item"] + response + ", " + probabilities["state"],
        p_adjusted=np.fmax(of_item.fillna(1.0), probabilities["p"]),
    )
    label = "Difference in probability, with its 95% interval"
    reach = min(1.0, dif_reach(rows, (negligible,)))
    return dif_intervals(rows, (negligible,), label, reach, "likelier for")


def dif_reach(frame: pd.DataFrame, limits: Sequence[float]) -> float:
    """The half-width of an axis that holds every interval, but for extremely wide ones."""
    ends = frame["difference"].abs() + 1.96 * frame["se"].fillna(0)
    widest = min(ends.max(), max(3.0, 2 * ends.median())) if ends.notna().any() else 0.0
    return 1.08 * float(max(widest, *limits, 0.1))

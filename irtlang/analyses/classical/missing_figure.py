"""Missing responses along the test."""

from __future__ import annotations

import numpy as np
import pandas as pd

from irtlang.render import canvas
from irtlang.render.canvas import Picture, labels, series, styled

_MOST_NAMED = 48


@styled()
def missing_by_position(shares: pd.DataFrame) -> Picture:
    """`shares` has a row for each item, indexed by name, and a column of shares for each reason."""
    count, key = len(shares), labels(shares.columns)
    every = max(1, -(-count // _MOST_NAMED))
    names = labels(shares.index)[::every]
    top, room = 0.1 + canvas.key_height(key), canvas.WIDTH - 0.75
    upright = canvas.extent(names) * len(names) > 0.7 * room
    figure = Picture((canvas.WIDTH, top + 2.7 + max(0.1, canvas.extent(names) * upright)))
    axes = figure.panel(0.6, top, room, 2.35)
    thin = {"marker": "", "linewidth": 0.9} if count > 2 * _MOST_NAMED else {}
    lines = [
        axes.plot(np.arange(count), 100 * share.to_numpy(float), **series(k, **thin))[0]
        for k, (_, share) in enumerate(shares.items())
    ]
    figure.key(lines, key)
    axes.set_xticks(range(0, count, every), names, rotation=90 * upright)
    axes.set(xlim=(-0.7, count - 0.3), xlabel="Items in test order", ylabel="Missing (%)")
    highest = 1.06 * np.nanmax(100 * shares.to_numpy(float), initial=0.1)
    axes.set_ylim(-0.02 * highest, highest)
    axes.grid(axis="y", color=canvas.PALE, linewidth=0.5)
    return figure

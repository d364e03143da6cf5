"""Carries log-likelihood curves from widely spaced nodes to close ones.

A person who answers thousands of items has a narrow posterior, but a log-likelihood that is as
smooth as one item's. So the items are tabulated on few nodes, and only the persons on many.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from irtlang.graph.arrays import Floats

_ORDER = 12  # nodes of each polynomial. Half a logit apart, they miss an item's curve by 1e-6.


class Finer(NamedTuple):
    nodes: Floats
    weights: Floats  # (coarse nodes, nodes): a curve on the coarse ones times this is it on these


def coarser(nodes: Floats, step: float) -> tuple[Floats, Finer]:
    """Multiples of the step that surround the nodes, and Lagrange's weights from them."""
    below, offsets = np.floor(nodes / step).astype(int), np.arange(_ORDER) - _ORDER // 2 + 1
    numbers = np.arange(below[0] + offsets[0], below[-1] + offsets[-1] + 1)
    weights, place = np.zeros((len(numbers), len(nodes))), nodes / step - below
    for k in offsets:
        others = offsets[offsets != k]
        row = ((place[:, None] - others) / (k - others)).prod(axis=1)
        weights[below + k - numbers[0], np.arange(len(nodes))] = row
    return step * numbers, Finer(nodes, weights)

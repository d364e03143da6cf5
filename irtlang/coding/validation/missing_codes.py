"""The one rule for "looks like a missing code", whatever the role of the column.

A number is suspect if it is a customary code for no value, and lies apart from the column's other
values. The rule only ever asks: a value that the spec names is taken as the spec says.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from irtlang.graph.arrays import Floats

_REPEATED = (6, 7, 8, 9, 77, 88, 777, 888, 7777, 8888)
_NINES = tuple(10**digits - k for digits in range(2, 9) for k in range(1, 10))
_NEGATIVE = (*_REPEATED, *_NINES, *range(1, 6), 20, 21, 54, 55, 56, 90)
CUSTOMARY = np.array([0, *_REPEATED, *_NINES, *(-code for code in _NEGATIVE)], float)
_PILE = 5  # rows: fewer beyond a gap may be the tail of the others
SHORT = 10  # codes: a longer scale may skip some by chance
_FILLED = 10  # responses: the code after one with so many is hardly empty by chance


def missing_codes(
    values: ArrayLike, counts: ArrayLike | None = None, real: Collection[float] = ()
) -> list[float]:
    """The values that look like codes for no value, in order.

    `values` is a column, or its distinct values with their `counts`. NaN is ignored. Those that are
    known to be `real` are never suspect.
    """
    numbers = np.asarray(values, float)
    if not np.isin(numbers, candidates := np.setdiff1d(CUSTOMARY, list(real))).any():
        return []
    distinct, position = np.unique(numbers, return_inverse=True)
    sizes = np.bincount(position, None if counts is None else np.asarray(counts, float))
    present = ~np.isnan(distinct) & (sizes > 0)
    distinct, sizes = distinct[present], sizes[present]
    suspect = np.isin(distinct, candidates)
    if suspect.all() and len(distinct):  # a scale such as 7 to 9 starts nearest to 0
        suspect[np.abs(distinct).argmin()] = False
    # The scale takes in its nearest neighbour again and again, so that 7, 8 and 9 can follow 6.
    while suspect.any():
        scale = distinct[~suspect]
        gaps = np.maximum(scale[0] - distinct, distinct - scale[-1])
        nearest_first = sorted(np.flatnonzero(suspect).tolist(), key=gaps.__getitem__)
        near = (k for k in nearest_first if not _lies_apart(k, gaps[k], scale, distinct, sizes))
        if (joining := next(near, None)) is None:
            break
        suspect[joining] = False
    return list(distinct[suspect].tolist())


def _lies_apart(k: int, gap: float, scale: Floats, distinct: Floats, sizes: Floats) -> bool:
    """Whether `distinct[k]`, which is `gap` outside the values of the `scale`, is none of them."""
    value, low, high = distinct[k], scale[0], scale[-1]
    if gap <= 1 or (-6 <= value < 0 and distinct[0] == -distinct[-1]):  # -1 and 1 are a contrast
        return False
    if value < 0 <= low:
        return True
    pile = sizes[k:].sum() if value > high else sizes[: k + 1].sum()
    if 0 <= value < low:  # often a real "none" or "few", but not among years of birth
        return bool(gap > 3 * (high - low) and len(scale) > 2 and 4 * pile < sizes.sum())
    if 0 < value <= 9 and (low > 2 or len(scale) < 2):  # no scale of answers: grades 4 and 8
        return False
    step = np.diff(scale).max() if len(scale) > 1 else abs(low)
    goes_on = gap <= max(2 * step * (step > 1), (high - low) / 10)
    return not goes_on and bool(gap >= high - low or pile >= _PILE)


def outlying_codes(counts: Counter[int], everywhere: Counter[int]) -> list[float]:
    """An item's missing codes, or the few values above a break in its scores.

    Scores are consecutive, so 5 among 0 and 1, or 70 beside 10 and 20, would add empty categories.
    `counts` has its whole numbers from 0 on, and `everywhere` those of all items.
    """
    values = sorted(counts)
    for k, (low, high) in enumerate(pairwise(values), 1):
        below, above, gap = values[:k], values[k:], high - low
        if gap == 1 or len(above) > SHORT // 2:
            continue
        is_unused = any(code not in everywhere for code in range(low + 1, high))
        is_far = gap > max(low - values[0], values[-1] - high)
        others = [b - a for side in (below, above) for a, b in pairwise(side)]
        is_abrupt = len(values) <= SHORT and everywhere[low] >= _FILLED and len(above) <= k
        if (is_far and (is_unused or high in CUSTOMARY)) or (
            is_unused and is_abrupt and gap > max(others, default=1)
        ):
            return list(above)
    if values == list(range(len(values))) and len(values) <= min(_REPEATED):
        return []  # the usual case, which thousands of items can share
    return missing_codes(values, [counts[value] for value in values], real=(0,))

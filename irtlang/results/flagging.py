"""When a statistic is past a limit, and by more than chance."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import special

from irtlang.data.deferred import pd

CHANCE = 0.05
CLEARLY = 2.0  # standard errors


def critical(n_tests: int, df: float = np.inf) -> float:
    """The one-sided critical t for so many tests, by Bonferroni's correction."""
    return float(-special.stdtrit(df, CHANCE / max(1, n_tests)))


def passed(
    values: pd.Series[float], limits: Sequence[float], below: bool = False
) -> pd.Series[int]:
    """How many of the limits each value is over, or `below`."""
    gaps = values.to_numpy(float)[:, None] - np.array(limits)
    return pd.Series((gaps < 0 if below else gaps > 0).sum(axis=1), values.index)


def dependent(pairs: pd.DataFrame, limit: float) -> pd.Series[bool]:
    """Whether each pair's posterior Q3 is over the `limit`, and beyond chance.

    Among thousands of pairs that few persons took together, some pass any limit by chance.
    """
    return pairs["q3_posterior"].gt(limit) & pairs["p"].lt(CHANCE / max(1, len(pairs)))

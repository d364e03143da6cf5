"""Responses drawn as each model tells its story. It shares no code with irtlang."""

import numpy as np
import pandas as pd
from scipy.special import expit


def _frame(columns):
    return pd.DataFrame({f"q{i + 1}": column for i, column in enumerate(columns)})


def sequential_data(seed=0, n=1500, mean=0.0):
    """Each person tries an item's steps in turn, and stops at the first failure."""
    rng = np.random.default_rng(seed)
    theta = rng.normal(mean, size=(n, 1))
    slopes = 1.2, 0.8, 1.6, 1.0, 1.4
    transitions = (-1.5, 0.0, 1.0), (0.5, -1.0, 0.3), (-1.0, 0.8), (0.2,), (-2.0, -0.5, 0.0, 1.0)
    passes = (rng.random((n, len(b))) < expit(a * theta - b) for a, b in zip(slopes, transitions))
    return _frame(passed.cumprod(axis=1).sum(axis=1) for passed in passes)


def four_pl_data(seed=0, n=4000, mean=0.0):
    rng = np.random.default_rng(seed)
    theta = rng.normal(mean, size=(n, 1))
    slopes, difficulties = np.tile([2.0, 2.6, 3.0], 4), np.linspace(-1.1, 1.1, 12)
    guess, upper = np.tile([0.15, 0.25], 6), np.tile([0.8, 0.9, 0.92, 0.85], 3)
    right = guess + (upper - guess) * expit(slopes * (theta - difficulties))
    return _frame((rng.random(right.shape) < right).T.astype(int))

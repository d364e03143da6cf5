"""Relative invariance: do item curves agree for persons at the same position in their groups?

On z = (θ − the level's mean) / its SD, an item's curve has a height at z = 0 and a steepness.
Neither depends on how the levels were put on one scale, so neither depends on the anchors.
"""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import sparse

from irtlang.analyses.comparison.wald import holm, two_sided
from irtlang.analyses.dif.fitting import NestedFit
from irtlang.analyses.dif.statistics import item_slopes, level_moments, pair_rows
from irtlang.graph.arrays import Flags, Floats, Ints, Sparse, membership
from irtlang.results.flagging import CHANCE

_VERDICTS = np.array([None, "absolutely", "relatively", "both ways"])


def relative_differences(
    uniform: NestedFit, fullest: NestedFit, items: pd.DataFrame, slopes: pd.DataFrame | None
) -> pd.DataFrame:
    """Sets relative differences beside the absolute ones in `items` and `slopes`.

    `fullest` is the model with the most DIF terms.
    """
    grouped = fullest.grouped
    frame, item, a, b = pair_rows(grouped)
    reference, focal = (_curves(uniform, fullest, item, level) for level in (a, b))
    df = grouped.df(a, b)
    frame = frame.assign(absolute=items["log_odds"], absolute_p_adjusted=items["p_adjusted"])
    frame["absolute_se"] = (items["log_odds"] / items["z"]).abs()
    compared = grouped.comparable[item, a] & grouped.comparable[item, b]
    has_spread = compared & (_variances_differ(fullest, a, b) | (fullest is not uniform))
    kinds = ("relative", -1, compared), ("steepness", 1, has_spread)
    for (name, sign, tested), first, second in zip(kinds, reference, focal):
        error = fullest.estimates.errors(second[1] - first[1])
        sampled = ((second[2] - first[2]) ** 2).sum(axis=1)
        error = np.where(tested, np.sqrt(error**2 + sampled), np.nan)
        frame[name] = np.where(np.isnan(error), np.nan, sign * (second[0] - first[0]))
        frame[f"{name}_se"] = error
        frame[f"{name}_p_adjusted"] = holm(two_sided(frame[name].to_numpy() / error, df))

    keys, absolutely = ["item", "reference", "focal"], frame["absolute_p_adjusted"] < CHANCE
    if slopes is not None:
        steeper = pd.MultiIndex.from_frame(slopes[slopes["p_adjusted"] < CHANCE][keys])
        absolutely |= pd.MultiIndex.from_frame(frame[keys]).isin(steeper)
    relatively = (frame[["relative_p_adjusted", "steepness_p_adjusted"]] < CHANCE).any(axis=1)
    return frame.assign(differs=_VERDICTS[absolutely + 2 * relatively])


def _curves(
    uniform: NestedFit, fullest: NestedFit, item: Ints, level: Ints
) -> list[tuple[Floats, Sparse, Floats]]:
    """The height of each item's curve, less what all levels share, and its steepness.

    Each is a value, its gradient, and its independent errors from the sample's covariates.
    """
    values, n_levels = fullest.maximum.values, len(fullest.grouped.shares)
    by_height = -fullest.selector(uniform.model.added[item, level])
    height, sampled, square = by_height @ values, [], np.zeros(len(item))
    by_square = 0 * by_height
    for d in fullest.model.graph.latent.primary:
        moments, by_moments, of_covariates = level_moments(fullest, d)
        mean, variance = moments[level], moments[n_levels + level]
        by_slope = item_slopes(fullest, d)[item]
        if fullest is not uniform:
            by_slope = by_slope + fullest.selector(fullest.model.added[d, item, level])
        slope = _fixed_slopes(fullest, d)[item] + by_slope @ values
        height, square = height + slope * mean, square + slope**2 * variance
        by_height = by_height + _scaled(mean, by_slope) + _scaled(slope, by_moments[level])
        by_square = by_square + _scaled(2 * slope * variance, by_slope)
        by_square = by_square + _scaled(slope**2, by_moments[n_levels + level])
        sizes, axes = np.linalg.eigh(of_covariates)
        sampled.append(slope[:, None] * (axes * np.sqrt(sizes.clip(0)))[level])
    steepness = np.sqrt(square)
    by_steepness = _scaled(0.5 / steepness.clip(1e-6), by_square)
    errors = np.hstack(sampled)
    return [(height, by_height, errors), (steepness, by_steepness, errors[:, :0])]


def _variances_differ(fit: NestedFit, a: Ints, b: Ints) -> Flags:
    """Whether the model lets these levels differ in variance, other than through covariates."""
    n_levels, is_variance = len(fit.grouped.shares), fit.model.graph.roles == "variance"
    differ = np.zeros(len(a), bool)
    for d in fit.model.graph.latent.primary:
        gradients = level_moments(fit, d)[1][n_levels:] @ sparse.diags_array(1.0 * is_variance)
        differ |= np.isfinite(fit.estimates.errors(gradients[b] - gradients[a]))
    return differ


def _fixed_slopes(fit: NestedFit, d: int) -> Floats:
    """(items,): the slope that is no parameter, as a Rasch item's."""
    grouped = fit.grouped
    unit, constant = grouped.multipliers, grouped.bound.graph.cells.constant[:, :, 1 + d]
    of_cell = (constant * unit).sum(axis=1) / (unit**2).sum(axis=1).clip(1e-12)
    members = membership(grouped.item_of, len(grouped.items))
    return np.asarray(members.T @ of_cell / members.sum(axis=0).clip(1))


def _scaled(factors: Floats, rows: Sparse) -> Sparse:
    return sparse.csr_array(sparse.diags_array(factors) @ rows)

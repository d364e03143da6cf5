"""A DIF study measured against the items that show no DIF, where the user names no anchors.

Differences that sum to 0 spread each item's DIF over the other items and the gap in ability.
Another set of items only moves the origin of the same fitted model, so nothing is fitted again.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from irtlang.analyses.calibration.misfit import fewest_links
from irtlang.analyses.comparison.wald import beyond, holm, two_sided
from irtlang.analyses.dif.fitting import NestedFit
from irtlang.analyses.dif.statistics import (
    item_slopes,
    level_moments,
    mantel_haenszel_columns,
    slope_lengths,
)
from irtlang.estimation.units import units
from irtlang.graph.arrays import Flags, Floats, Sparse
from irtlang.results.flagging import CHANCE

_MOST_ROUNDS = 12


def purified(
    main: NestedFit, dif: NestedFit, items: pd.DataFrame, effects: pd.DataFrame, negligible: float
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Adds the `purified` columns to the DIF model's tables of items and of effects."""
    grouped, primary = dif.grouped, list(dif.model.graph.latent.primary)
    first, second = grouped.pairs
    n_pairs, scale = len(first), _Scale.of(dif)

    def by_pair(table: pd.DataFrame, *names: str) -> Floats:
        return np.array([table[name].to_numpy(float).reshape(-1, n_pairs) for name in names])

    of_items, of_effects = (
        by_pair(items, "difference", "se", "z"),
        by_pair(effects, "difference", "se"),
    )
    left_out, n_tests = np.zeros(of_items.shape[1:], bool), int(items["z"].notna().sum())
    means = [level_moments(dif, d) for d in primary]
    for k, (a, b) in enumerate(zip(first.tolist(), second.tolist())):
        contrasts = dif.selector(dif.model.added[:, b]) - dif.selector(dif.model.added[:, a])
        pair = _Pair(scale, contrasts, np.isfinite(of_items[2, :, k]), grouped.df(first, second)[k])
        invariant = pair.invariant_items(of_items[1, :, k], negligible, CHANCE / max(1, n_tests))
        if not (pair.tested & ~invariant).any():
            continue
        left_out[:, k], (origin, by_origin) = pair.tested & ~invariant, pair.origin(invariant)
        of_items[:, pair.tested, k] = pair.differences(origin, by_origin)[:, pair.tested]
        for j, (moments, gradients, sampled) in enumerate(means):
            gradient = gradients[[b]] - gradients[[a]] - by_origin[[j]] * scale.unit[j]
            variance = dif.estimates.covariance(gradient)[0, 0]
            variance += sampled[a, a] + sampled[b, b] - 2 * sampled[a, b]
            difference = (moments[b] - moments[a]) / scale.unit[j] - origin[j]
            of_effects[:, j, k] = difference, np.sqrt(variance) / scale.unit[j]
    difference, se, z = of_items.reshape(3, -1)
    df = np.tile(grouped.df(first, second), len(grouped.items))
    matched = _rematched(main, np.asarray(left_out.any(axis=1)), items)
    items = items.assign(
        purified=difference,
        purified_se=se,
        purified_p_adjusted=holm(two_sided(z, df)),
        purified_p_negligible_adjusted=holm(beyond(difference, se, negligible, df)),
        **{f"purified_{name}": matched[name] for name in ("mh_delta", "mh_delta_se", "ets")},
        left_out=left_out.ravel(),
    )
    return items, effects.assign(purified=of_effects[0].ravel(), purified_se=of_effects[1].ravel())


def _rematched(main: NestedFit, left_out: Flags, items: pd.DataFrame) -> pd.DataFrame:
    """Mantel and Haenszel's second stage: the total lacks the items that any pair left out."""
    grouped = main.grouped
    loads = grouped.loads[:, list(main.model.graph.latent.primary)]
    criterion = grouped.is_anchor.copy()
    for on_dimension in loads.T:
        if (on_dimension & left_out).any() and (on_dimension & ~left_out).sum() >= fewest_links(
            on_dimension.sum()
        ):
            criterion |= on_dimension & ~left_out
    if np.array_equal(criterion, grouped.is_anchor):
        return items
    anchors = [item.name for item, in_total in zip(grouped.items, criterion) if in_total]
    return mantel_haenszel_columns(replace(grouped, anchors=anchors), main)


@dataclass(frozen=True)
class _Scale:
    """What a logit of each dimension does to the items' log odds."""

    dif: NestedFit
    unit: Floats  # (dimensions,)
    loadings: Floats  # (items, dimensions); 0 on a dimension that has anchors
    by_loadings: list[Sparse]  # their gradients
    length: Floats  # (items,)
    by_length: Sparse

    @classmethod
    def of(cls, dif: NestedFit) -> _Scale:
        grouped, primary = dif.grouped, list(dif.model.graph.latent.primary)
        unit, loads = units(grouped.bound.graph)[primary], grouped.loads[:, primary]
        slopes = [size * item_slopes(dif, d) for size, d in zip(unit, primary)]
        is_rasch = np.array([[not item.model.has_slopes] for item in grouped.items])
        fit = np.column_stack([matrix @ dif.maximum.values for matrix in slopes])
        lacks_anchors = ~loads[grouped.is_anchor].any(axis=0)
        loadings = np.where(is_rasch, loads * unit, fit) * lacks_anchors
        return cls(dif, unit, loadings, slopes, *slope_lengths(dif))


@dataclass(frozen=True)
class _Pair:
    """Two levels. An origin is what the anchors' mean DIF takes from the gap in ability."""

    scale: _Scale
    contrasts: Sparse  # (items, parameters): the differences in log odds
    tested: Flags
    df: float

    @property
    def log_odds(self) -> Floats:
        return np.asarray(self.contrasts @ self.scale.dif.maximum.values)

    def invariant_items(self, se: Floats, negligible: float, level: float) -> Flags:
        """The items whose DIF is negligible or not significant, starting from the median one."""
        loadings, length = self.scale.loadings, self.scale.length
        members = self.tested[:, None] & (loadings != 0)
        origin = np.array(list(self._medians(members)))
        tried = list[Flags]()
        for _ in range(_MOST_ROUNDS):
            size = np.abs(self.log_odds - loadings @ origin) / length
            differs = (size > negligible) & (two_sided(size / se, self.df) < level)
            invariant = self.tested.copy()
            for i in sorted(np.flatnonzero(differs & members.any(axis=1)), key=lambda i: -size[i]):
                stay = members[invariant].sum(axis=0) > [
                    fewest_links(n) for n in members.sum(axis=0)
                ]
                invariant[i] = not stay[members[i]].all()
            if any(np.array_equal(invariant, earlier) for earlier in tried):
                break
            tried.append(invariant)
            origin = self._solver(invariant) @ self.log_odds
        return invariant

    def origin(self, invariant: Flags) -> tuple[Floats, Sparse]:
        """(dimensions,): where the `invariant` items' log odds sum to 0, with its gradient."""
        solver = self._solver(invariant)
        origin = solver @ self.log_odds
        return origin, sparse.csr_array(solver) @ self._by_log_odds(origin)

    def differences(self, origin: Floats, by_origin: Sparse) -> Floats:
        """(3, items): on the ability scale, their errors, and z of the log odds."""
        scale, errors = self.scale, self.scale.dif.estimates.errors
        log_odds = self.log_odds - scale.loadings @ origin
        gradients = self._by_log_odds(origin) - sparse.csr_array(scale.loadings) @ by_origin
        difference = log_odds / scale.length
        se = errors(gradients - sparse.diags_array(difference) @ scale.by_length) / scale.length
        return np.array([difference, se, log_odds / errors(gradients)])

    def _medians(self, members: Flags) -> Iterator[float]:
        for on_dimension, loading in zip(members.T, self.scale.loadings.T):
            single = on_dimension & (members.sum(axis=1) == 1)
            yield (
                float(np.median(self.log_odds[single] / loading[single])) if single.any() else 0.0
            )

    def _solver(self, invariant: Flags) -> Floats:
        sums = (np.sign(self.scale.loadings) * invariant[:, None]).T
        return np.asarray(np.linalg.pinv(sums @ self.scale.loadings) @ sums)

    def _by_log_odds(self, origin: Floats) -> Sparse:
        """The gradient of the log odds, at a fixed origin."""
        return self.contrasts - sum(
            x * gradient for x, gradient in zip(origin, self.scale.by_loadings)
        )

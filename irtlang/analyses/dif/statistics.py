"""What the fitted models of a DIF study say: the columns of its tables."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from irtlang.analyses.comparison.wald import Effects, Estimates, beyond, holm, hotelling, two_sided
from irtlang.analyses.dif.matching import matched_statistics
from irtlang.analyses.dif.models import Nested, Split
from irtlang.estimation.mml import Maximum
from irtlang.estimation.units import units
from irtlang.graph.arrays import Floats, Ints, Sparse, membership
from irtlang.model.identification.symmetries import slope_design


@dataclass(frozen=True)
class Fitted:
    name: str
    split: Split
    model: Nested
    maximum: Maximum

    @cached_property
    def estimates(self) -> Estimates:
        assert self.maximum.covariance is not None
        return Estimates(self.maximum.values, self.maximum.jacobian, self.maximum.covariance)

    @property
    def n_parameters(self) -> int:
        return len(self.model.graph.constraints.free) + self.model.n_infinite

    def chosen(self, places: Ints) -> Sparse:
        """A row that picks each of these parameters, or 0 for the place -1."""
        return membership(places.ravel(), len(self.maximum.values))

    def test(self, places: Ints) -> tuple[float, int, float]:
        """Wald's chi-square, df and p that these (..., levels) deviations are all 0."""
        contrasts = self.chosen(places[places >= 0])
        if self.split.design:
            return self.estimates.test_in_design(contrasts, self.split.design.df)
        chi2, df = self.estimates.test(contrasts)
        if not (df and self.split.bound.has_sampling_weights):
            return chi2, df, float(special.chdtrc(df, chi2))
        level, weights = self.split.grouping.index, self.model.sample.weights
        sizes = np.bincount(level, weights) ** 2 / np.bincount(level, weights**2)  # Kish's
        sizes = sizes[np.unique(np.nonzero(places >= 0)[-1])]
        return chi2, df, hotelling(chi2, df, len(sizes), sizes.min())

    def effects(self) -> Effects | None:
        """Of the sample design, on the parameters that this model adds."""
        added = self.model.added[self.model.added >= 0]
        if self.split.design is None or not self.test(self.model.added)[1]:
            return None
        return self.estimates.effects(self.chosen(added), self.split.design.df)


def ability_effects(fitted: Fitted) -> Iterator[dict[str, Any]]:
    """The difference in mean ability for each pair of levels, and d in their pooled SD."""
    split, levels = fitted.split, fitted.split.grouping.levels
    unit = units(split.bound.graph)
    for d in fitted.model.graph.latent.primary:
        moments, covariance = _moments(fitted, d)
        for a, b in zip(*_pairs(split)):
            own = [a, b, len(levels) + a, len(levels) + b]
            shares = split.shares[[a, b]] / split.shares[[a, b]].sum()
            difference, variance = moments[b] - moments[a], shares @ moments[own[2:]]
            sd = np.sqrt(variance) if variance > 1e-5 else np.nan
            by_difference = np.array([-1.0, 1.0, 0.0, 0.0])
            by_d = (by_difference - np.append([0, 0], shares) * difference / (2 * sd**2)) / sd
            se, d_se = (
                np.sqrt(g @ covariance[np.ix_(own, own)] @ g) for g in (by_difference, by_d)
            )
            yield {
                "model": fitted.name,
                "dimension": split.bound.schema.dimensions[d].name,
                "reference": levels[a],
                "focal": levels[b],
                "difference": difference / unit[d],
                "se": se / unit[d],
                "p": float(two_sided(difference / se, split.df(a, b))),
                "d": difference / sd,
                "d_se": d_se,
            }


def _moments(fitted: Fitted, d: int) -> tuple[Floats, Floats]:
    """With their covariance."""
    moments, gradients, sampled = moments_of(fitted, d)
    covariance = fitted.estimates.covariance(gradients)
    covariance[: len(sampled), : len(sampled)] += sampled
    return moments, covariance


def moments_of(fitted: Fitted, d: int) -> tuple[Floats, Sparse, Floats]:
    """Each level's mean ability, then each one's variance, over its own groups and covariates.

    With their gradients, and the covariance that sampling the covariates adds to the means.
    """
    split, sample, latent = fitted.split, fitted.model.sample, fitted.model.graph.latent
    values, level, n_levels = fitted.maximum.values, split.grouping.index, len(split.shares)
    share = sample.weights / np.bincount(level, sample.weights)[level]
    prior = latent.means(values, sample.group, sample.covariates)[:, d]
    mean = np.bincount(level, share * prior)
    apart, own = prior - mean[level], latent.factor_index[:, d, d]
    variance = np.bincount(level, share * (apart**2 + values[own][sample.group]))

    gradients = np.zeros((2, n_levels, len(values) + 1))
    for g, (index, members) in enumerate(zip(latent.mean_index[:, :, d], sample.members)):
        terms = sample.design(members)
        of_mean, of_variance = gradients[:, level[members[0]]]
        of_mean[index] += share[members] @ terms
        of_variance[index] += 2 * (share * apart)[members] @ terms
        of_variance[own[g]] += share[members].sum()
    by_values = sparse.csr_array(gradients[:, :, :-1].reshape(2 * n_levels, -1))
    # The model takes covariates as given, but a level's mean of them is a sample's.
    return np.append(mean, variance), by_values, _of_level_means(split, apart)


def _of_level_means(split: Split, deviations: Floats) -> Floats:
    """The covariance of the levels' weighted means, from each person's deviation from theirs."""
    level, weights = split.grouping.index, split.bound.sample.weights
    terms = weights * deviations / np.bincount(level, weights)[level]
    if split.design:
        contrasts = split.design.contrasts(membership(level, len(split.shares), terms))
        return np.asarray(contrasts.T @ contrasts)
    counts = weights if split.bound.schema.rows.frequencies else 1.0
    return np.diag(np.bincount(level, terms**2 / counts))


def item_differences(main: Fitted, dif: Fitted, negligible: float) -> pd.DataFrame:
    split, values = dif.split, dif.maximum.values
    frame, item, a, b = pair_rows(split)
    both = split.comparable[item, a] & split.comparable[item, b]
    contrasts = dif.chosen(dif.model.added[item, b]) - dif.chosen(dif.model.added[item, a])
    log_odds = np.where(both, contrasts @ values, np.nan)
    z = log_odds / dif.estimates.errors(contrasts)

    length, by_length = slope_lengths(dif)
    difference = log_odds / length[item]
    gradients = contrasts - sparse.diags_array(np.nan_to_num(difference)) @ by_length[item]
    error = np.where(np.isnan(z), np.nan, dif.estimates.errors(gradients) / length[item])

    answered = (split.answered[item, a] > 0) & (split.answered[item, b] > 0)
    infinite = answered * (split.extreme[item, a] - split.extreme[item, b])
    lean = np.where(np.isnan(z), infinite, log_odds)
    df = split.df(a, b)
    p, p_negligible = two_sided(z, df), beyond(difference, error, negligible, df)
    rows = zip(np.isnan(z), item, a, b)
    notes = [_why_untested(split, *row) if untested else None for untested, *row in rows]
    frame = frame.assign(
        difference=difference,
        se=error,
        harder=frame["focal"].where(lean > 0, frame["reference"].where(lean < 0)),
        log_odds=log_odds,
        z=z,
        p=p,
        p_adjusted=holm(p),
        p_negligible=p_negligible,
        p_negligible_adjusted=holm(p_negligible),
        anchor=split.is_anchor[item],
        free_slope=np.array([x.family != "rasch" for x in split.items])[item],
        note=pd.Series(notes, dtype="str"),
    )
    return frame.join(matched_columns(split, main))


def matched_columns(split: Split, main: Fitted) -> pd.DataFrame:
    """Mantel and Haenszel's, for those of the `pair_rows` that have them."""
    first, second = _pairs(split)
    matched = dict(matched_statistics(split, main.model.graph, main.maximum.point, (first, second)))
    places = (np.array(list(matched))[:, None] * len(first) + np.arange(len(first))).ravel()
    names = next(iter(matched.values()))
    columns = {name: np.concatenate([own[name] for own in matched.values()]) for name in names}
    return pd.DataFrame(columns, places)


def slope_lengths(dif: Fitted) -> tuple[Floats, Sparse]:
    """What divides each item's log odds to give a difference in ability, with its gradient.

    A scale that is fixed to other units, such as points, is taken back to logits.
    """
    split, values = dif.split, dif.maximum.values
    unit = units(split.bound.graph)
    slopes = [unit[d] * item_slopes(dif, d) for d in dif.model.graph.latent.primary]
    is_rasch = np.array([x.family == "rasch" for x in split.items])
    length = np.linalg.norm([matrix @ values for matrix in slopes], axis=0)
    length = np.where(is_rasch | (length == 0), unit[split.loads.argmax(axis=1)], length)
    by_length: Sparse = sum(
        sparse.diags_array(matrix @ values / length) @ matrix for matrix in slopes
    )
    return length, by_length


def _why_untested(split: Split, item: int, *levels: int) -> str:
    names = split.grouping.levels
    if reason := split.bound.schema.dropped.get(split.items[item].name):
        return reason
    if not split.is_ordered[item]:
        return "it is nominal, and so neither harder nor easier for anyone"
    for level in levels:
        if not split.answered[item, level]:
            return f"nobody in {names[level]} answered it"
    for level in levels:
        if end := split.extreme[item, level]:
            which = "highest" if end > 0 else "lowest"
            return f"every response in {names[level]} is in the {which} category"
    return "anchor" if split.is_anchor[item] else "no other item can be compared with it"


def slope_differences(fitted: Fitted) -> pd.DataFrame:
    split, values, parts = fitted.split, fitted.maximum.values, []
    frame, item, a, b = pair_rows(split)
    for d in fitted.model.graph.latent.primary:
        added, common = fitted.model.added[d], item_slopes(fitted, d)[item] @ values
        reference, focal = fitted.chosen(added[item, a]), fitted.chosen(added[item, b])
        part = frame.assign(
            dimension=split.bound.schema.dimensions[d].name,
            reference_slope=common + reference @ values,
            focal_slope=common + focal @ values,
            difference=(focal - reference) @ values,
            se=fitted.estimates.errors(focal - reference),
        )
        parts.append(part[(added[item, a] >= 0) & (added[item, b] >= 0) & part["se"].notna()])
    found: pd.DataFrame = pd.concat(parts)
    z = (found["difference"] / found["se"]).to_numpy()
    is_steeper = found["focal_slope"].abs() > found["reference_slope"].abs()
    steeper = found["focal"].where(is_steeper, found["reference"])
    p = two_sided(z, split.df(a, b)[found.index])
    return found.assign(steeper=steeper, z=z, p=p, p_adjusted=holm(p))


def joint_tests(fitted: Fitted, kind: str) -> pd.DataFrame:
    """Whether an item is the same in all levels."""
    rows = []
    for item, places in zip(fitted.split.items, np.moveaxis(fitted.model.added, -2, 0)):
        chi2, df, p = fitted.test(places)
        if df:
            rows.append((item.name, kind, chi2, df, p))
    frame = pd.DataFrame(rows, columns=["item", "kind", "chi2", "df", "p"])
    return frame.assign(p_adjusted=holm(frame["p"].to_numpy(float)))


def unequal_spread(fitted: Fitted) -> float:
    """The p of a score test that the levels of a one-dimensional model share its variance."""
    sample, posterior = fitted.model.sample, fitted.maximum.posterior
    level, weights = fitted.split.grouping.index, sample.weights
    squared = weights if fitted.split.bound.schema.rows.frequencies else weights**2
    score = posterior.mean[:, 0] ** 2 + posterior.covariance[:, 0, 0] - 1
    sizes = np.bincount(level, weights)
    mean = np.bincount(level, weights * score) / sizes
    variances = np.bincount(level, squared) / sizes**2 * np.average(score**2, None, weights)
    if fitted.split.design:
        variances = np.fmax(variances, np.diag(_of_level_means(fitted.split, score - mean[level])))
    precision = 1 / (variances + 1e-16)
    chi2 = precision @ (mean - np.average(mean, None, precision)) ** 2
    return float(special.chdtrc(len(sizes) - 1, chi2))


def item_slopes(fitted: Fitted, d: int) -> Sparse:
    """(items, parameters): each item's slope as the spec has it; the mean if it has several."""
    split, cells = fitted.split, fitted.split.bound.graph.cells
    cell, parameter = slope_design(cells, d, slice(None))[:: cells.width - 1].nonzero()
    sizes = split.counts.sum(axis=(1, 2))
    shares = sizes / np.bincount(split.item_of, sizes)[split.item_of]
    shape = len(split.items), len(fitted.maximum.values)
    return sparse.csr_array((shares[cell], (split.item_of[cell], parameter)), shape=shape)


def _pairs(split: Split) -> tuple[Ints, Ints]:
    first, second = np.triu_indices(len(split.shares), 1)
    return first, second


def pair_rows(split: Split) -> tuple[pd.DataFrame, Ints, Ints, Ints]:
    """A row for each item and pair of levels, with their numbers."""
    first, second = _pairs(split)
    item, pair = np.divmod(np.arange(len(split.items) * len(first)), len(first))
    names, levels = np.array([x.name for x in split.items]), np.array(split.grouping.levels)
    a, b = first[pair], second[pair]
    frame = pd.DataFrame({"item": names[item], "reference": levels[a], "focal": levels[b]})
    return frame, item, a, b

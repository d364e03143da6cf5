"""The differences and tests of a DIF study on an ability scale."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from irtlang.analyses.comparison.wald import beyond, holm, two_sided
from irtlang.analyses.dif.fitting import NestedFit
from irtlang.analyses.dif.groups import GroupedModel
from irtlang.analyses.dif.matching import matched_statistics
from irtlang.estimation.units import units
from irtlang.graph.arrays import Floats, Ints, Sparse, membership
from irtlang.model.identification.symmetries import slope_design


def ability_effects(fit: NestedFit) -> Iterator[dict[str, Any]]:
    """The difference in mean ability for each pair of levels, and d in their pooled SD."""
    grouped, levels = fit.grouped, fit.grouped.grouping.levels
    unit = units(grouped.bound.graph)
    for d in fit.model.graph.latent.primary:
        moments, gradients, sampled = level_moments(fit, d)
        covariance = fit.estimates.covariance(gradients)
        covariance[: len(levels), : len(levels)] += sampled
        for a, b in zip(*grouped.pairs):
            pair = [a, b, len(levels) + a, len(levels) + b]
            shares = grouped.shares[[a, b]] / grouped.shares[[a, b]].sum()
            difference, variance = moments[b] - moments[a], shares @ moments[pair[2:]]
            sd = np.sqrt(variance) if variance > 1e-5 else np.nan
            by_difference = np.array([-1.0, 1.0, 0.0, 0.0])
            by_d = (by_difference - np.append([0, 0], shares) * difference / (2 * sd**2)) / sd
            se, d_se = (
                np.sqrt(g @ covariance[np.ix_(pair, pair)] @ g) for g in (by_difference, by_d)
            )
            yield {
                "model": fit.name,
                "dimension": grouped.bound.schema.dimensions[d].name,
                "reference": levels[a],
                "focal": levels[b],
                "difference": difference / unit[d],
                "se": se / unit[d],
                "p": float(two_sided(difference / se, grouped.df(a, b))),
                "d": difference / sd,
                "d_se": d_se,
            }


def level_moments(fit: NestedFit, d: int) -> tuple[Floats, Sparse, Floats]:
    """Each level's mean ability, then each one's variance, over its groups and covariates.

    With their gradients, and the covariance that sampling the covariates adds to the means.
    """
    grouped, sample, latent = fit.grouped, fit.model.sample, fit.model.graph.latent
    values, level, n_levels = fit.maximum.values, grouped.grouping.index, len(grouped.shares)
    share = sample.weights / np.bincount(level, sample.weights)[level]
    prior = latent.means(values, sample.group, sample.covariates)[:, d]
    mean = np.bincount(level, share * prior)
    deviation, variance_index = prior - mean[level], latent.factor_index[:, d, d]
    variance = np.bincount(level, share * (deviation**2 + values[variance_index][sample.group]))

    gradients = np.zeros((2, n_levels, len(values) + 1))
    for g, (index, members) in enumerate(zip(latent.mean_index[:, :, d], sample.members)):
        terms = sample.design(members)
        of_mean, of_variance = gradients[:, level[members[0]]]
        of_mean[index] += share[members] @ terms
        of_variance[index] += 2 * (share * deviation)[members] @ terms
        of_variance[variance_index[g]] += share[members].sum()
    by_values = sparse.csr_array(gradients[:, :, :-1].reshape(2 * n_levels, -1))
    # The model takes covariates as given, but a level's mean of them is a sample's.
    return np.append(mean, variance), by_values, _level_mean_covariance(grouped, deviation)


def _level_mean_covariance(grouped: GroupedModel, deviations: Floats) -> Floats:
    """The covariance of the levels' weighted means, from each person's deviation from theirs."""
    level, weights = grouped.grouping.index, grouped.bound.sample.weights
    terms = weights * deviations / np.bincount(level, weights)[level]
    if grouped.design:
        contrasts = grouped.design.contrasts(membership(level, len(grouped.shares), terms))
        return np.asarray(contrasts.T @ contrasts)
    counts = weights if grouped.bound.schema.rows.frequencies else 1.0
    return np.diag(np.bincount(level, terms**2 / counts))


def item_differences(main: NestedFit, dif: NestedFit, negligible: float) -> pd.DataFrame:
    """The rows of `Dif.items`, before purification."""
    grouped, values = dif.grouped, dif.maximum.values
    frame, item, a, b = pair_rows(grouped)
    both = grouped.comparable[item, a] & grouped.comparable[item, b]
    contrasts = dif.selector(dif.model.added[item, b]) - dif.selector(dif.model.added[item, a])
    log_odds = np.where(both, contrasts @ values, np.nan)
    z = log_odds / dif.estimates.errors(contrasts)

    length, by_length = slope_lengths(dif)
    difference = log_odds / length[item]
    gradients = contrasts - sparse.diags_array(np.nan_to_num(difference)) @ by_length[item]
    error = np.where(np.isnan(z), np.nan, dif.estimates.errors(gradients) / length[item])

    answered = (grouped.answered[item, a] > 0) & (grouped.answered[item, b] > 0)
    infinite = answered * (grouped.extreme[item, a] - grouped.extreme[item, b])
    direction = np.where(np.isnan(z), infinite, log_odds)
    df = grouped.df(a, b)
    p, p_negligible = two_sided(z, df), beyond(difference, error, negligible, df)
    rows = zip(np.isnan(z), item, a, b)
    notes = [_why_untested(grouped, *row) if untested else None for untested, *row in rows]
    frame = frame.assign(
        difference=difference,
        se=error,
        harder=frame["focal"].where(direction > 0, frame["reference"].where(direction < 0)),
        log_odds=log_odds,
        z=z,
        p=p,
        p_adjusted=holm(p),
        p_negligible=p_negligible,
        p_negligible_adjusted=holm(p_negligible),
        anchor=grouped.is_anchor[item],
        free_slope=np.array([x.model.has_slopes for x in grouped.items])[item],
        note=pd.Series(notes, dtype="str"),
    )
    return frame.join(mantel_haenszel_columns(grouped, main))


def mantel_haenszel_columns(grouped: GroupedModel, main: NestedFit) -> pd.DataFrame:
    """The Mantel-Haenszel statistics of those `pair_rows` that have them."""
    n_pairs = len(grouped.pairs[0])
    matched = dict(matched_statistics(grouped, main.model.graph, main.maximum.point))
    places = (np.array(list(matched))[:, None] * n_pairs + np.arange(n_pairs)).ravel()
    names = next(iter(matched.values()))
    columns = {
        name: np.concatenate([of_item[name] for of_item in matched.values()]) for name in names
    }
    return pd.DataFrame(columns, places)


def slope_lengths(dif: NestedFit) -> tuple[Floats, Sparse]:
    """What divides each item's log odds to give a difference in ability, with its gradient.

    A scale that is fixed to other units, such as points, is taken back to logits.
    """
    grouped, values = dif.grouped, dif.maximum.values
    unit = units(grouped.bound.graph)
    slopes = [unit[d] * item_slopes(dif, d) for d in dif.model.graph.latent.primary]
    is_rasch = np.array([not x.model.has_slopes for x in grouped.items])
    length = np.linalg.norm([matrix @ values for matrix in slopes], axis=0)
    length = np.where(is_rasch | (length == 0), unit[grouped.loads.argmax(axis=1)], length)
    by_length: Sparse = sum(
        sparse.diags_array(matrix @ values / length) @ matrix for matrix in slopes
    )
    return length, by_length


def _why_untested(grouped: GroupedModel, item: int, *levels: int) -> str:
    names = grouped.grouping.levels
    if reason := grouped.bound.schema.dropped.get(grouped.items[item].name):
        return reason
    if not grouped.is_ordered[item]:
        return "it is nominal, and so neither harder nor easier for anyone"
    for level in levels:
        if not grouped.answered[item, level]:
            return f"nobody in {names[level]} answered it"
    for level in levels:
        if end := grouped.extreme[item, level]:
            which = "highest" if end > 0 else "lowest"
            return f"every response in {names[level]} is in the {which} category"
    return "anchor" if grouped.is_anchor[item] else "no other item can be compared with it"


def slope_differences(fit: NestedFit) -> pd.DataFrame:
    """The rows of `Dif.slopes`."""
    grouped, values, parts = fit.grouped, fit.maximum.values, []
    frame, item, a, b = pair_rows(grouped)
    for d in fit.model.graph.latent.primary:
        added, common = fit.model.added[d], item_slopes(fit, d)[item] @ values
        reference, focal = fit.selector(added[item, a]), fit.selector(added[item, b])
        part = frame.assign(
            dimension=grouped.bound.schema.dimensions[d].name,
            reference_slope=common + reference @ values,
            focal_slope=common + focal @ values,
            difference=(focal - reference) @ values,
            se=fit.estimates.errors(focal - reference),
        )
        parts.append(part[(added[item, a] >= 0) & (added[item, b] >= 0) & part["se"].notna()])
    table: pd.DataFrame = pd.concat(parts)
    z = (table["difference"] / table["se"]).to_numpy()
    is_steeper = table["focal_slope"].abs() > table["reference_slope"].abs()
    steeper = table["focal"].where(is_steeper, table["reference"])
    p = two_sided(z, grouped.df(a, b)[table.index])
    return table.assign(steeper=steeper, z=z, p=p, p_adjusted=holm(p))


def joint_tests(fit: NestedFit, kind: str) -> pd.DataFrame:
    """Tests whether each item is the same in all levels."""
    rows = []
    for item, places in zip(fit.grouped.items, np.moveaxis(fit.model.added, -2, 0)):
        chi2, df, p = fit.wald_test(places)
        if df:
            rows.append((item.name, kind, chi2, df, p))
    frame = pd.DataFrame(rows, columns=["item", "kind", "chi2", "df", "p"])
    return frame.assign(p_adjusted=holm(frame["p"].to_numpy(float)))


def unequal_spread(fit: NestedFit) -> float:
    """The p of a score test that the levels of a one-dimensional model share its variance."""
    sample, posterior = fit.model.sample, fit.maximum.posterior
    level, weights = fit.grouped.grouping.index, sample.weights
    squared = weights if fit.grouped.bound.schema.rows.frequencies else weights**2
    score = posterior.mean[:, 0] ** 2 + posterior.covariance[:, 0, 0] - 1
    sizes = np.bincount(level, weights)
    mean = np.bincount(level, weights * score) / sizes
    variances = np.bincount(level, squared) / sizes**2 * np.average(score**2, None, weights)
    if fit.grouped.design:
        variances = np.fmax(
            variances, np.diag(_level_mean_covariance(fit.grouped, score - mean[level]))
        )
    precision = 1 / (variances + 1e-16)
    chi2 = precision @ (mean - np.average(mean, None, precision)) ** 2
    return float(special.chdtrc(len(sizes) - 1, chi2))


def item_slopes(fit: NestedFit, d: int) -> Sparse:
    """(items, parameters): each item's slope as the spec has it; the mean if it has several."""
    grouped, cells = fit.grouped, fit.grouped.bound.graph.cells
    cell, parameter = slope_design(cells, d, slice(None))[:: cells.width - 1].nonzero()
    shape = len(grouped.items), len(fit.maximum.values)
    return sparse.csr_array(
        (grouped.cell_shares[cell], (grouped.item_of[cell], parameter)), shape=shape
    )


def pair_rows(grouped: GroupedModel) -> tuple[pd.DataFrame, Ints, Ints, Ints]:
    """A row for each item and pair of levels, then the numbers of its item and two levels."""
    first, second = grouped.pairs
    item, pair = np.divmod(np.arange(len(grouped.items) * len(first)), len(first))
    names, levels = np.array([x.name for x in grouped.items]), np.array(grouped.grouping.levels)
    a, b = first[pair], second[pair]
    frame = pd.DataFrame({"item": names[item], "reference": levels[a], "focal": levels[b]})
    return frame, item, a, b

"""The effect sizes of a DIF study of classes or skills: differences in shares and probabilities."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from irtlang.analyses.comparison.wald import two_sided
from irtlang.analyses.dif.discrete_models import discrete_of
from irtlang.analyses.dif.fitting import NestedFit
from irtlang.analyses.dif.groups import GroupedModel
from irtlang.backends.estep.discrete.tables import state_shares
from irtlang.graph.arrays import Flags, Floats, Ints, Sparse, block_diagonal
from irtlang.graph.latent.discrete import Block
from irtlang.graph.parameters import Key
from irtlang.model.discrete.skills import digits
from irtlang.results.discrete.derived import derived_values

_N_ABILITIES = 255  # over which a class's probabilities are averaged in a mixture
_STEP = 1e-6


def membership_effects(fit: NestedFit, shifts: Ints) -> Iterator[dict[str, Any]]:
    """The rows of `Dif.effects`: differences in the share of each class or the mastery of a skill.

    `shifts` are the places of a mixture's mean abilities, as (classes, dimensions, levels).
    """
    grouped, schema, values = fit.grouped, fit.grouped.bound.schema, fit.maximum.values
    quantities = dict(_level_shares(fit))
    for c, d in np.argwhere((shifts >= 0).any(axis=2)).tolist():
        ability = schema.dimensions[d].name if schema.dimensions[1:] else "ability"
        quantities[f"{ability} in {schema.classes[c]}"] = (
            values[shifts[c, d]],
            fit.selector(shifts[c, d]),
        )
    reference, focal = grouped.pairs
    for name, (estimates, gradients) in quantities.items():
        differences = estimates[focal] - estimates[reference]
        errors = fit.estimates.errors(gradients[focal] - gradients[reference])
        p = two_sided(differences / errors, grouped.df(reference, focal))
        for k, (a, b) in enumerate(zip(reference, focal)):
            pair = {"reference": grouped.grouping.levels[a], "focal": grouped.grouping.levels[b]}
            figures = {"difference": differences[k], "se": errors[k], "p": p[k]}
            yield {"model": fit.name, "dimension": name, **pair, **figures}


def _level_shares(fit: NestedFit) -> Iterator[tuple[str, tuple[Floats, Sparse]]]:
    """For each class or skill, its share in each level and the gradients of those."""
    bound, maximum = fit.grouped.bound, fit.maximum
    schema, parameters, count = bound.schema, bound.graph.parameters, len(bound.graph.parameters)
    derived = derived_values(bound, maximum.values[:count], maximum.boundary[:count])
    known = {key: (value, gradient) for key, value, gradient in derived}
    known |= {p.key: (maximum.values[i], {i: 1.0}) for i, p in enumerate(parameters)}
    weights = fit.grouped.group_weights / fit.grouped.shares[:, None]
    for name in schema.diagnosis.skills if schema.diagnosis else schema.classes:
        shares, gradients = (
            np.zeros(weights.shape[1]),
            np.zeros((weights.shape[1], len(maximum.values))),
        )
        for g, group in enumerate(map(str, schema.groups.names)):
            key = (
                Key("prevalence", (name,), group)
                if schema.diagnosis
                else Key("share", (group,), name)
            )
            shares[g], gradient = known[key]
            gradients[g, list(gradient)] = list(gradient.values())
        yield name, (weights @ shares, sparse.csr_array(weights @ gradients))


def probability_differences(fit: NestedFit) -> pd.DataFrame:
    """The rows of `Dif.probabilities`, with those of a binary item's 0, where `is_listed` is false.

    An item with several cells, as under raters, is described by the one with the most responses.
    """
    grouped = fit.grouped
    graph, n_groups = grouped.bound.graph, grouped.bound.sample.n_groups
    point = fit.maximum.point[: len(graph.parameters)]
    in_groups = state_shares(graph, point, np.arange(n_groups), np.zeros((n_groups, 0)))
    in_levels = [grouped.group_weights @ x / grouped.shares[:, None] for x in in_groups]
    tested, abilities = np.flatnonzero((fit.model.added >= 0).any(axis=(0, 2))), _abilities(fit)
    parts = (x for i in tested.tolist() for x in _item_differences(fit, i, in_levels, abilities))
    return pd.concat(parts, ignore_index=True)


def _item_differences(
    fit: NestedFit, item: int, block_shares: Sequence[Floats], abilities: Floats
) -> Iterator[pd.DataFrame]:
    """An item's rows for each pair of levels. Each block's shares are (levels, states)."""
    grouped, base = fit.grouped, fit.grouped.bound.graph
    cell = int(np.argmax(grouped.cell_shares * (grouped.item_of == item)))
    number = discrete_of(base).block_of[cell]
    block = discrete_of(base).blocks[number]
    of_state = block.versions[np.searchsorted(block.cells, cell)]
    versions, first, version_of = np.unique(of_state, return_index=True, return_inverse=True)
    shares = block_shares[number] @ np.eye(len(versions))[version_of]
    terms = abilities[first] if base.latent.n_dimensions else abilities
    curves = {
        level: _mean_probabilities(fit, versions + level * len(base.cells), terms)
        for level in np.flatnonzero((fit.model.added[:, item] >= 0).any(axis=0)).tolist()
    }
    labels = np.take(
        grouped.items[item].coding.labels, grouped.bound.encoded.steps[cell].categories
    )
    state, category = np.indices((len(versions), len(labels))).reshape(2, -1)
    rows = state * base.cells.width + category
    names = np.array(_state_names(grouped, item, block, version_of))
    for a, b in itertools.combinations(curves, 2):
        (p_a, by_a), (p_b, by_b) = curves[a], curves[b]
        gradients = (by_b - by_a)[rows]
        difference = np.where(_is_determined(fit, gradients), (p_b - p_a)[rows], np.nan)
        se = np.where(np.isnan(difference), np.nan, fit.estimates.errors(gradients))
        yield pd.DataFrame(
            {
                "item": grouped.items[item].name,
                "state": names[state],
                "category": labels[category],
                "is_listed": (category > 0) | (len(labels) > 2),
                "reference": grouped.grouping.levels[a],
                "focal": grouped.grouping.levels[b],
                "share": shares[[a, b]].mean(axis=0)[state],
                "reference_probability": p_a[rows],
                "focal_probability": p_b[rows],
                "difference": difference,
                "se": se,
                "p": two_sided(difference / se, grouped.df(np.array(a), np.array(b))),
            }
        )


def unsigned_areas(probabilities: pd.DataFrame) -> pd.Series[float]:
    """By item, the mean absolute difference in probability, for the pair that differs most.

    States count by their shares. Over an item's categories, the differences count by half each.
    """
    weighted = probabilities["share"] * probabilities["difference"].abs() / 2
    by_pair = weighted.groupby([probabilities[x] for x in ("item", "reference", "focal")]).sum()
    return by_pair.groupby(level="item").max()


def falling_items(probabilities: pd.DataFrame) -> list[str]:
    """The items that some level solves less often with all of their skills than with none."""
    rows = probabilities[probabilities["is_listed"] & probabilities["difference"].notna()]
    indexed = rows.set_index(["item", "reference", "focal"])
    lowest, highest = (
        indexed[indexed["state"].str.fullmatch(x)].filter(like="_probability")
        for x in ("0+|not all", "1+|any")
    )
    falls = (highest - lowest < 0).any(axis=1)
    return list(falls[falls].index.unique("item"))


def _abilities(fit: NestedFit) -> Floats:
    """(classes, 1 + dimensions, points): 1 and equally likely θ. Without a θ, a single 1."""
    latent, point = fit.grouped.bound.graph.latent, fit.maximum.point
    if not latent.n_dimensions:
        return np.ones((1, 1, 1))
    from scipy.stats import qmc  # slow to import

    uniform = qmc.Halton(latent.n_dimensions, scramble=False).random(_N_ABILITIES + 1)[1:]
    theta = latent.regression(point).mT + latent.factors(point) @ special.ndtri(uniform).T
    return np.concatenate([np.ones_like(theta[:, :1]), theta], axis=1)


def _mean_probabilities(fit: NestedFit, versions: Ints, terms: Floats) -> tuple[Floats, Sparse]:
    """(versions × categories,), averaged over the points of `terms`, and their gradients."""
    cells = fit.model.graph.cells
    coefficients = cells.coefficients(fit.maximum.point)[versions]

    def at(change: Floats | float) -> Floats:
        predictors = np.moveaxis((coefficients + change) @ terms, 1, 0)
        return np.asarray(np.exp(cells.table(predictors, versions)).mean(axis=2).T)

    size = coefficients[0].size
    steps = _STEP * np.eye(size).reshape(size, *coefficients.shape[1:])
    slopes = np.stack([(at(step) - at(-step)) / (2 * _STEP) for step in steps], axis=2)
    return at(0.0).ravel(), block_diagonal(slopes) @ cells.take(versions).design


def _is_determined(fit: NestedFit, gradients: Sparse) -> Flags:
    """Whether each function stays put among the values that fit equally well."""
    assert fit.maximum.flat is not None
    return np.asarray(np.abs(gradients @ fit.maximum.flat).sum(axis=1) < 1e-3)


def _state_names(grouped: GroupedModel, item: int, block: Block, version_of: Ints) -> list[str]:
    """For each of the item's versions, its class, or its pattern of the item's skills."""
    schema, count = grouped.bound.schema, int(version_of.max()) + 1
    if schema.diagnosis is None:
        return [schema.classes[int(np.argmax(version_of == v))] for v in range(count)]
    skills = [schema.diagnosis.skills[k] for k in block.skills]
    needed = np.asarray(block.profiles)[:, [skills.index(x) for x in grouped.items[item].skills]]
    of_profile = version_of if block.state is None else version_of[block.state]
    patterns = (np.unique(needed[of_profile == v], axis=0) for v in range(count))
    return [
        digits(x[0]) if len(x) == 1 else "any" if x.all(axis=1).any() else "not all"
        for x in patterns
    ]

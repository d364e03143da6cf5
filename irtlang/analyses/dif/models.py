"""The nested models of a DIF study, each built on the graph of the one before.

A facet's main effect shifts every item alike, which is no shift of ability once slopes or
dimensions differ. So the levels get populations of their own, inside whatever groups and covariates
the spec has. For a Rasch model of one dimension that is the same as `+ sex`.

Sums over levels are weighted by their sizes. The spec's own parameters then keep their meaning, and
the misfit of a fixed item is not taken for DIF.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
from scipy import linalg, sparse

from irtlang.analyses.dif.fitting import NestedModel
from irtlang.analyses.dif.groups import GroupedModel
from irtlang.grammar.diagnostics import refusal
from irtlang.graph.arrays import Flags, Floats, Ints, Sparse, distinct_rows, membership
from irtlang.graph.linear import null_space
from irtlang.graph.model import Cells, ModelGraph
from irtlang.graph.parameters import Key, Parameter, Prior, Role
from irtlang.graph.sample import Sample
from irtlang.model.constraints.equations import Equation
from irtlang.model.constraints.extension import Extension
from irtlang.model.design import Predictors
from irtlang.model.identification.symmetries import Symmetries, slope_design

MIN_FOR_COVARIANCE = 50  # persons for each dimension, from which a level has its own covariance
MIN_FOR_SLOPES = 100  # persons
ASYMPTOTE_PRIOR_SD = 2.0  # without a prior, a level that scores below chance has infinite DIF


def main_model(grouped: GroupedModel) -> tuple[NestedModel, dict[int, int]]:
    """The model in which each level has its own ability.

    With it comes a map from each new parameter to the one that it is a copy of.
    """
    base, sample, grouping = grouped.bound.graph, grouped.bound.sample, grouped.grouping
    for label, ends, seen in zip(grouping.levels, grouped.extreme.T, grouped.answered.T > 0):
        if abs(ends.sum()) == seen.sum():
            raise refusal(
                "no-finite-estimate",
                f"where `{grouping.column}` is `{label}`, every response is in its "
                f"{'highest' if ends.sum() > 0 else 'lowest'} category, so ability has no estimate",
                hint="merge the level into another, or declare it `missing`",
            )
    group, first = distinct_rows(sample.group, grouping.index)
    of_spec, level = sample.group[first], grouping.index[first]
    sample = replace(sample, group=group, n_groups=len(first))
    means, factors = base.latent.mean_index[of_spec], base.latent.factor_index[of_spec]
    extension, copies = Extension(base), dict[int, int]()

    def copy(index: Ints, at: tuple[int, ...], *sum_of: int) -> None:
        source = base.parameters[index[at]]
        name = "*".join(filter(None, (source.key.group, grouping.levels[level[at[0]]])))
        place = extension.add(replace(source, key=replace(source.key, group=name)), *sum_of)
        copies[place], index[at] = int(index[at]), place

    shifts = np.full((base.latent.n_dimensions, len(grouped.shares)), -1)
    for d in base.latent.primary:
        key = Key(grouping.column, base.parameters[means[0, 0, d]].key.levels)
        shifts[d] = add_level_deviations(
            extension, grouped, Parameter(key, "mean"), grouped.shares > 0
        )
    for g, d in np.ndindex(len(first), len(shifts)):
        parts = means[g, 0, d], shifts[d, level[g]]
        copy(means, (g, 0, d), *(int(place) for place in parts if place >= 0))

    # One level in each group keeps the spec's covariance, and with it the unit of the scale.
    sizes = np.bincount(group, sample.weights if grouped.bound.schema.rows.frequencies else None)
    has_covariance = (sizes >= MIN_FOR_COVARIANCE * len(base.latent.primary)) & (
        not grouped.is_simple_rasch
    )
    order = np.lexsort((np.where(has_covariance, level, len(sample) + 1 / sizes), of_spec))
    references = order[np.unique(of_spec[order], return_index=True)[1]]
    moves = np.diff(base.constraints.matrix.indptr) > 0
    for g, d, e in np.argwhere(factors >= 0).tolist():
        if g not in references:
            source = factors[g, d, e]
            is_free = has_covariance[g] and d in base.latent.primary and (d == e or moves[source])
            copy(factors, (g, d, e), *[source] * (not is_free))

    latent = replace(base.latent, mean_index=means, factor_index=factors)
    graph = replace(extension.graph(), latent=latent)
    if redundant := [
        eq for d in latent.primary for eq in _redundant_shifts(graph, sample, d, shifts[d])
    ]:
        extension.equations += redundant
        graph = replace(extension.graph(), latent=latent)
    _check_link(grouped, graph, sample, "`model` has another facet that tells them apart")
    return NestedModel(graph, sample, shifts), copies


def dif_model(grouped: GroupedModel, main: NestedModel) -> NestedModel:
    """The model in which each item has a difficulty in each level. `added` is (items, levels)."""
    cell, level = grouped.cell_pairs
    by_level = main.graph.cells.take(cell)
    extension = Extension(replace(main.graph, cells=by_level))
    varied = grouped.comparable & ~grouped.is_anchor[:, None]
    added = add_item_deviations(extension, grouped, varied, "location", ())
    for d in main.graph.latent.primary:
        if not (grouped.is_anchor & grouped.loads[:, d]).any():
            extension.equations += zero_sums(added[grouped.loads[:, d]])
    places = {0: (added[grouped.item_of[cell], level], -grouped.multipliers[cell])}
    graph = extension.graph(_design(by_level, places, len(extension)))

    number = np.full(grouped.counts.shape[:2], -1, np.int32)
    number[cell, level] = np.arange(len(cell))
    observed = main.sample.responses.tocoo()
    column = number[observed.col, grouped.grouping.index[observed.row]]
    finite = column >= 0  # at an infinite difficulty a response is certain, and says nothing
    entries = observed.data[finite], (observed.row[finite], column[finite])
    responses = sparse.csr_array(entries, shape=(len(main.sample), len(cell)))
    sample = replace(main.sample, responses=responses)
    _check_link(grouped, graph, sample, "a level has no response to any anchor item")
    return NestedModel(graph, sample, added, int(grouped.infinite.sum()))


def slope_model(grouped: GroupedModel, dif: NestedModel) -> NestedModel | None:
    """The model in which each free slope differs too. `added` is (dimensions, items, levels).

    A level's variance and its slopes stretch the scale alike. Anchors and slopes that are not free
    tell them apart, or else the rule that the levels have the same mean slope.
    """
    base, cells, (cell, level) = grouped.bound.graph, dif.graph.cells, grouped.cell_pairs
    unshared = (
        np.bincount(base.constraints.matrix.indices, minlength=len(base.constraints.free)) == 1
    )
    free_parameters = base.constraints.free[unshared]
    large = grouped.comparable & (grouped.grouping.sizes >= MIN_FOR_SLOPES)
    extension, places = Extension(dif.graph), {}
    added = np.full((base.latent.n_dimensions, *large.shape), -1)
    for d in base.latent.primary:
        slopes = np.intersect1d(slope_design(base.cells, d, slice(None)).indices, free_parameters)
        free_items = {base.parameters[i].item for i in slopes}
        is_free = np.array([item.name in free_items for item in grouped.items]) & ~grouped.is_anchor
        varied = large & (is_free & (large.sum(axis=1) > 1))[:, None]
        added[d] = add_item_deviations(extension, grouped, varied, "slope", (str(d),))
        if not (
            grouped.loads[:, d] & ~is_free & grouped.is_ordered & grouped.comparable.any(1)
        ).any():
            extension.equations += zero_sums(added[d])
        scores = slope_design(cells, d, slice(None)).sum(axis=1).reshape(len(cell), -1)
        places[1 + d] = added[d, grouped.item_of[cell], level], scores
    graph = extension.graph(_design(cells, places, len(extension)))
    if len(graph.constraints.free) == len(dif.graph.constraints.free):
        return None
    graph = replace(graph, starts=dict.fromkeys(added[added >= 0].tolist(), 0.0))
    return replace(dif, graph=graph, added=added)


def add_level_deviations(
    extension: Extension, grouped: GroupedModel, template: Parameter, chosen: Flags
) -> Ints:
    """Adds a deviation for each chosen level. The largest is last, as it is solved for."""
    places = np.full(len(chosen), -1)
    order = [k for k in np.argsort(grouped.shares, kind="stable") if chosen[k]]
    for k in order:
        key = replace(template.key, group=grouped.grouping.levels[k])
        places[k] = extension.add(replace(template, key=key))
    if order:
        extension.equations.append(Equation({int(places[k]): grouped.shares[k] for k in order}))
    return places


def add_item_deviations(
    extension: Extension, grouped: GroupedModel, varied: Flags, role: Role, levels: tuple[str, ...]
) -> Ints:
    """Adds a deviation for each `varied` item and level, and gives their places in that shape."""
    kind = f"{'slope' if role == 'slope' else 'item'}*{grouped.grouping.column}"
    places = np.full(varied.shape, -1)
    for i, item in enumerate(grouped.items):
        template = Parameter(Key(kind, (item.name, *levels)), role, item.name)
        places[i] = add_level_deviations(extension, grouped, template, varied[i])
        for place in places[i, varied[i]].tolist() if item.model.asymptotes else ():
            extension.priors.append(Prior(place, "normal", (0.0, ASYMPTOTE_PRIOR_SD)))
    return places


def zero_sums(places: Ints) -> Iterable[Equation]:
    """Equations that make each level's deviations sum to 0 over the items."""
    members = (column[column >= 0].tolist() for column in places.T)
    return [Equation(dict.fromkeys(parameters, 1.0)) for parameters in members if parameters]


def _design(cells: Cells, places: Mapping[int, tuple[Ints, Floats]], width: int) -> Sparse:
    """The design matrix of the new parameters.

    `places` has, for each term of (1, θ), each cell's parameter and its multiplier in each
    predictor.
    """
    index, weights = np.full(cells.constant.shape, -1), np.zeros(cells.constant.shape)
    for term, (parameter, multipliers) in places.items():
        index[:, :, term] = np.where(multipliers != 0, parameter[:, None], -1)
        weights[:, :, term] = multipliers
    return membership(index.ravel(), width, weights.ravel())


def _redundant_shifts(graph: ModelGraph, sample: Sample, d: int, shifts: Ints) -> list[Equation]:
    """Holds at 0 the shifts between levels that the spec's groups and covariates already allow."""
    index, matrix = graph.latent.mean_index[:, :, d], graph.constraints.matrix
    used = np.unique(matrix[index[index >= 0]].indices)
    moves = matrix[:, used]
    gram = np.zeros((len(used) + 1,) * 2)  # the last is the origin, which the items can take up
    for parameters, members in zip(index, sample.members):
        terms = sample.design(members)
        effects = np.column_stack([moves[parameters].toarray(), np.arange(len(parameters)) == 0])
        gram += effects.T @ (terms.T @ terms) @ effects
    directions = moves[shifts] @ null_space(gram)[:-1]
    basis = linalg.orth(directions, 1e-7).T if np.abs(directions).sum() > 1e-7 else ()
    return [Equation(dict(zip(shifts.tolist(), direction))) for direction in basis]


def _check_link(grouped: GroupedModel, graph: ModelGraph, sample: Sample, other_cause: str) -> None:
    """Refuses levels whose difference in ability the responses do not determine."""
    design = Symmetries(Predictors(graph.parameters, graph.cells, graph.latent), sample)
    null = design.null_space(graph.constraints, slopes_alike=True)
    if np.ptp(null[graph.latent.mean_index[:, 0]], axis=0).max(initial=0) > 1e-6:
        raise refusal(
            "not-linked",
            f"the levels of `{grouped.grouping.column}` cannot be put on one scale: they share no "
            f"item in some dimension, or {other_cause}",
            hint="compare only levels that took common items",
        )

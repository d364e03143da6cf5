"""Refuses covariates whose coefficients the data cannot tell apart, or from a mean."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from irtlang.backends.estep.factorised.lattice import is_structured
from irtlang.coding.schema import Schema
from irtlang.grammar.diagnostics import Refusal, listed, refusal
from irtlang.graph.arrays import Flags, Floats, Ints, distinct_rows, membership
from irtlang.graph.linear import null_space
from irtlang.graph.model import ModelGraph
from irtlang.graph.parameters import Key
from irtlang.graph.parts import MOST_TOGETHER, Submodel, find_parts, submodel, whole
from irtlang.graph.sample import Sample

_WITHIN_GROUPS = " within each group"


def refuse_collinear(
    schema: Schema, graph: ModelGraph, sample: Sample, facet_levels: Mapping[str, Ints]
) -> None:
    """Refuses covariates that are linearly dependent.

    Only what varies within a group, or a level of a facet, with a mean of its own counts.
    `facet_levels` holds each person's position among a facet's levels.
    """
    if not schema.covariates:
        return
    own_mean = np.isin(graph.latent.mean_index[:, 0, graph.latent.primary], graph.constraints.free)
    strata = {"": np.zeros(len(sample), int)}
    if sample.n_groups > 1 and (own_mean.sum(axis=0) >= sample.n_groups - 1).all():
        # What is independent within the groups is so over all of them too.
        within = dependent_within(graph, sample, sample.group)
        strata = strata | {_WITHIN_GROUPS: sample.group} if within else {}
    varying = {graph.parameters[i].key.kind for i in graph.constraints.free}
    for facet in schema.facets:
        if facet.of_person and facet.name in varying:
            where = f" within each {facet.name}, which has an effect in `model`"
            strata[where] = facet_levels[facet.name] + 1
    numeric = {column.name for column in schema.covariate_columns if column.numeric}
    for where, stratum in strata.items():
        if dependences := _dependences(graph, sample, stratum):
            raise _collinear(dependences, where, numeric, schema)


def _collinear(
    dependences: Sequence[Sequence[Key]], where: str, numeric: Collection[str], schema: Schema
) -> Refusal:
    """Names the first dependence, with a remedy for them all."""
    involved, last = dependences[0], dependences[0][-1]
    labels = list(dict.fromkeys(f"`{Key(key.levels[0], (), key.group)}`" for key in involved))
    spare = [keys[-1] for keys in dependences]
    # The coefficients of all dimensions go together, unless only some persons answered one.
    count = Counter((key.levels[0], key.group) for key in spare)
    wide = sum(not dimension.nested for dimension in schema.dimensions)
    spare = [
        replace(key, levels=key.levels[:1]) if count[key.levels[0], key.group] == wide else key
        for key in spare
    ]
    if spare[0].levels[1:]:
        where += f" among those who answered `{spare[0].levels[1]}`"
    fixes = list(dict.fromkeys(f"fix {key} = 0;" for key in spare))
    which = "these coefficients" if fixes[1:] else "this one coefficient"
    hint = f"leave {which} out with `{' '.join(fixes)}`"
    if last.group is None and last.levels[0] in numeric and not spare[0].levels[1:]:
        hint = f"take `{last.levels[0]}` out of `regression`; the constant is always there"
    elif last.group is None and where == _WITHIN_GROUPS and len(involved) > 1:
        by = schema.groups.columns[0].name
        hint = f"if each group has levels of its own, add `! by={by}`; or {hint}"
    return refusal(
        "collinear",
        f"the covariate {labels[0]} is constant{where}"
        if len(labels) == 1
        else f"the covariates {listed(labels, 12)} are linearly dependent{where}",
        hint=hint,
    )


def centred(covariates: Floats, stratum: Ints) -> Floats:
    """The covariates less their stratum's means. A column that is constant in each is exactly 0."""
    totals = membership(stratum, stratum.max() + 1).T @ covariates
    rest = covariates - (totals / np.maximum(np.bincount(stratum), 1)[:, None])[stratum]
    rest[:, np.abs(rest).max(axis=0) <= 1e-10 * np.abs(covariates).max(axis=0)] = 0.0
    return np.asarray(rest)


def dependent_within(graph: ModelGraph, sample: Sample, stratum: Ints) -> list[Key]:
    """Coefficients that can change together, as constraints allow, and move only whole strata."""
    return next(iter(_dependences(graph, sample, stratum)), [])


def _dependences(graph: ModelGraph, sample: Sample, stratum: Ints) -> list[list[Key]]:
    """Every dependent set. The last of each is in no other, so fixing those ends them all."""
    parts = find_parts(graph, sample)
    is_dense = ~(graph.in_cells & is_structured(graph))[graph.constraints.free]
    if (largest := max(is_dense[part.free].sum() for part in parts)) > MOST_TOGETHER:
        raise refusal(
            "too-large",
            f"{largest:,} parameters would have to be fitted together, and the most is "
            f"{MOST_TOGETHER:,}",
            hint="`anchor` every item and give each `regression` a `by`, so that each group is "
            "fitted apart; or keep fewer `components`",
        )
    by_part = np.zeros(sample.n_groups, int)
    for k, part in enumerate(parts):
        by_part[part.groups] = k
    if len(distinct_rows(stratum, by_part[sample.group])[1]) > len(distinct_rows(stratum)[1]):
        # A stratum that spans parts can only move as a whole if it can do so in each of them.
        if not any(_dependent(submodel(graph, sample, part), stratum) for part in parts):
            return []
        if len(graph.constraints.free) <= MOST_TOGETHER:
            parts = [whole(graph)]
    return [keys for part in parts for keys in _dependent(submodel(graph, sample, part), stratum)]


def _dependent(model: Submodel, stratum: Ints) -> list[list[Key]]:
    """The dependent sets of one submodel.

    A coefficient meets only the persons who answered an item of its dimension.
    """
    graph, sample, stratum = model.graph, model.sample, stratum[model.persons]
    if not sample.covariates.shape[1]:
        return []
    coefficients = np.flatnonzero(graph.roles == "regression")
    gram = np.zeros((len(coefficients),) * 2)
    for d in graph.latent.primary:
        within = _centred_among(sample, stratum, graph.cells.loads[:, d])
        for who, index in zip(sample.members, graph.latent.mean_index[:, 1:, d]):
            members = within[who][:, index >= 0]
            at = np.searchsorted(coefficients, index[index >= 0])
            gram[np.ix_(at, at)] += members.T @ members
    free = np.setdiff1d(coefficients, [prior.parameter for prior in graph.priors])
    moves = graph.constraints.matrix[coefficients][:, np.isin(graph.constraints.free, free)]
    moving = (moves @ null_space(moves.T @ gram @ moves)) != 0
    is_shared = moving.sum(axis=1) > 1
    sets = (sorted(np.flatnonzero(column), key=lambda k: not is_shared[k]) for column in moving.T)
    return [[graph.parameters[i].key for i in coefficients[members]] for members in sets]


def _centred_among(sample: Sample, stratum: Ints, cells: Flags) -> Floats:
    """The covariates of those who answered one of these cells, and 0 for the others."""
    if cells.all():
        return centred(sample.covariates, stratum)
    answered, within = sample.responses @ cells.astype(float) > 0, np.zeros_like(sample.covariates)
    if answered.any():
        within[answered] = centred(sample.covariates[answered], stratum[answered])
    return within

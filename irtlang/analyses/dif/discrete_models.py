"""The nested models of a DIF study of latent classes, a mixture or skills.

As on an ability scale, a level's values are deviations from the spec's own, which are their
weighted mean. So the spec's constraints and priors keep their meaning, and the misfit of a fixed
item is not taken for DIF.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from irtlang.analyses.dif.fitting import NestedFit, NestedModel
from irtlang.analyses.dif.groups import GroupedModel
from irtlang.analyses.dif.models import add_item_deviations, add_level_deviations, zero_sums
from irtlang.graph.arrays import Flags, Floats, Ints, Sparse, membership
from irtlang.graph.latent.discrete import Discrete
from irtlang.graph.latent.structures import Shares
from irtlang.graph.model import ModelGraph
from irtlang.graph.parameters import Key, Parameter
from irtlang.model.constraints.equations import Equation
from irtlang.model.constraints.extension import Extension


def discrete_of(graph: ModelGraph) -> Discrete:
    assert graph.discrete is not None
    return graph.discrete


def with_level_abilities(grouped: GroupedModel, values: Floats) -> tuple[NestedModel, Floats]:
    """A mixture in which each level has its own mean ability in each class, and a start for it.

    Each class becomes a state for each level, in which the other levels have no share. `added` is
    (classes, dimensions, levels).
    """
    base, sample, levels = grouped.bound.graph, grouped.bound.sample, grouped.grouping.levels
    block, latent, extension = discrete_of(base).blocks[0], base.latent, Extension(base)
    assert isinstance(block.structure, Shares)
    shifts = np.full((block.n_states, latent.n_dimensions, len(levels)), -1)
    means = np.repeat(latent.mean_index[:, 0, :, None], len(levels), axis=2)
    start = list(values)
    for c, d in np.ndindex(shifts.shape[:2]):
        if d not in latent.primary:
            continue
        mean = base.parameters[common := int(means[c, d, 0])]
        shift = Parameter(Key(grouped.grouping.column, (str(mean.key),)), "effect")
        shifts[c, d] = add_level_deviations(extension, grouped, shift, grouped.shares > 0)
        for k, level in enumerate(levels):
            key = replace(mean.key, group=f"{mean.key.group}*{level}")
            means[c, d, k] = extension.add(replace(mean, key=key), common, int(shifts[c, d, k]))
        start += [0.0] * len(levels) + [values[common]] * len(levels)
    nobody = extension.add(Parameter(Key("share", ("nobody",)), "share"))
    extension.equations.append(Equation({nobody: 1.0}))

    # Largest first, since the fitter would otherwise search again to put them in that order.
    sizes = values[block.structure.index].T @ grouped.group_weights.T
    of_class, of_level = np.divmod(np.argsort(-sizes.ravel(), kind="stable"), len(levels))
    is_in_level = grouped.group_weights.argmax(axis=0)[:, None] == of_level
    shares = Shares(np.where(is_in_level, block.structure.index[:, of_class], nobody))
    block = replace(block, versions=block.versions[:, of_class], structure=shares)
    latent = replace(
        latent,
        mean_index=means[of_class, :, of_level][:, None],
        factor_index=latent.factor_index[of_class],
        discrete=Discrete((block,)),
    )
    graph = replace(extension.graph(), latent=latent)
    return NestedModel(graph, sample, shifts), np.array(start)


def dif_starts(main: NestedFit) -> list[Floats | None]:
    """The main effect model's values, and a second start for the DIF model.

    Large DIF can empty a class or profile of one level, and a search does not refill it. So skills
    also start afresh. Classes keep their items, which label them, and start from equal groups.
    """
    bound, values = main.grouped.bound, main.maximum.values
    if bound.schema.diagnosis:
        return [values, None]
    structure, pooled = discrete_of(bound.graph).blocks[0].structure, values.copy()
    assert isinstance(structure, Shares)
    pooled[structure.index] = main.grouped.group_weights.sum(axis=0) @ values[structure.index]
    return [values, pooled]


def dif_model(grouped: GroupedModel, main: NestedModel, in_sum: Flags) -> NestedModel:
    """The model in which each item has its own values in each level.

    `added` is (an item's values, items, levels). In a mixture those values are a location in each
    class, and where there are no anchors, the deviations of the items `in_sum` sum to 0.
    """
    is_mixture = grouped.bound.schema.kind == "mixture"
    extension = Extension(_repeated_by_level(main.graph, len(grouped.shares)))
    directions = _locations(grouped) if is_mixture else _item_parameters(grouped)
    added = np.array(
        [
            add_item_deviations(extension, grouped, _varied(grouped, x), "effect", (str(k),))
            for k, x in enumerate(directions)
        ]
    )
    for d in main.graph.latent.primary:
        if not (grouped.is_anchor & grouped.loads[:, d]).any():
            for of_class in added:
                extension.equations += zero_sums(of_class[grouped.loads[:, d] & in_sum])
    design = [
        sum(x @ membership(places, len(extension)) for x, places in zip(directions, of_level))
        for of_level in np.moveaxis(added, 2, 0)
    ]
    graph = extension.graph(sparse.vstack(design, format="csr"))

    responses, n_cells = main.sample.responses, len(grouped.item_of)
    level = np.repeat(grouped.grouping.index, np.diff(responses.indptr))
    columns = (responses.indices + n_cells * level).astype(responses.indices.dtype)
    shape = len(main.sample), n_cells * len(grouped.shares)
    responses = sparse.csr_array((responses.data, columns, responses.indptr), shape=shape)
    return NestedModel(graph, replace(main.sample, responses=responses), added)


def without_deviations(model: NestedModel, places: Ints) -> NestedModel:
    """The model with these parameters at 0. It has the same shape, and so needs no compiling."""
    equations = [Equation({place: 1.0}) for place in places[places >= 0].tolist()]
    return replace(model, graph=Extension(model.graph, equations=equations).graph())


def _repeated_by_level(graph: ModelGraph, n_levels: int) -> ModelGraph:
    """The graph with all of its cells and their versions once for each level, in turn."""
    cells, discrete, level = graph.cells, discrete_of(graph), np.arange(n_levels)
    n_cells = len(discrete.block_of)

    def repeated(index: Ints, count: int) -> Ints:
        return np.concatenate([index + count * k for k in level])

    blocks = tuple(
        replace(b, cells=repeated(b.cells, n_cells), versions=repeated(b.versions, len(cells)))
        for b in discrete.blocks
    )
    by_level = cells.take(repeated(np.arange(len(cells)), 0))
    discrete = replace(discrete, blocks=blocks, rising=repeated(discrete.rising, len(cells)))
    return replace(graph, cells=by_level, latent=replace(graph.latent, discrete=discrete))


def _item_parameters(grouped: GroupedModel) -> list[Sparse]:
    """For each k, (coefficients, items): what each item's kth parameter adds to its versions."""
    graph = grouped.bound.graph
    of_item: dict[str | None, list[int]] = {item.name: [] for item in grouped.items}
    for place in np.unique(graph.cells.design.indices).tolist():
        of_item[graph.parameters[place].item].append(place)
    index = np.full((max(map(len, of_item.values())), len(of_item)), -1)
    for i, places in enumerate(of_item.values()):
        index[: len(places), i] = places
    return [graph.cells.design @ membership(kth, len(graph.parameters)).T for kth in index]


def _locations(grouped: GroupedModel) -> list[Sparse]:
    """For each class, (coefficients, items): what a logit of an item's difficulty adds there."""
    graph, n_cells = grouped.bound.graph, len(grouped.item_of)
    multipliers = grouped.multipliers[:n_cells] * grouped.is_ordered[grouped.item_of, None]
    directions = []
    for versions in discrete_of(graph).blocks[0].versions.T:
        item, weights = np.full(graph.cells.constant.shape, -1), np.zeros_like(graph.cells.constant)
        item[versions, :, 0] = np.where(multipliers != 0, grouped.item_of[:, None], -1)
        weights[versions, :, 0] = -multipliers
        directions.append(membership(item.ravel(), len(grouped.items), weights.ravel()))
    return directions


def _varied(grouped: GroupedModel, direction: Sparse) -> Flags:
    """(items, levels): where the level and another one have responses that this value bears on."""
    graph = grouped.bound.graph
    answered = np.zeros((len(graph.cells), len(grouped.shares)))
    for block in discrete_of(graph).blocks:
        np.add.at(answered, block.versions, grouped.counts[block.cells].sum(axis=2)[:, None])
    shown = abs(direction).T @ np.repeat(answered, graph.cells.constant[0].size, axis=0) > 0
    return np.asarray(shown & ((shown.sum(axis=1) > 1) & ~grouped.is_anchor)[:, None])

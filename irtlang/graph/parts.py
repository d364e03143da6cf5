"""Parts of a model that share no free parameter, each as a model of its own."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from irtlang.graph.arrays import Ints, components
from irtlang.graph.latent.space import Latent
from irtlang.graph.model import Cells, ModelGraph
from irtlang.graph.parameters import Constraints
from irtlang.graph.sample import Sample

MOST_TOGETHER = 15_000  # parameters in one dense matrix


@dataclass(frozen=True, slots=True)
class Part:
    """Some groups, and the free parameters that only their likelihood depends on."""

    groups: Ints
    free: Ints  # positions in `constraints.free`


@dataclass(frozen=True, slots=True)
class Submodel:
    """A part as a model and a sample of its own."""

    graph: ModelGraph
    sample: Sample
    parameters: Ints  # their numbers in the whole model
    persons: Ints


def whole(graph: ModelGraph) -> Part:
    """The one part that holds everything."""
    return Part(np.arange(graph.latent.n_groups), np.arange(len(graph.constraints.free)))


def find_parts(graph: ModelGraph, sample: Sample) -> list[Part]:
    """Splits the groups into the most parts that share no free parameter."""
    latent, tally, n_groups = graph.latent, sample.tally, sample.n_groups
    free, moves = graph.constraints.free, graph.constraints.matrix.tocoo()
    if n_groups == 1:
        return [whole(graph)]
    # The things linked are the groups, then the cells, then the parameters.
    first = n_groups + len(graph.cells)
    entries = graph.cells.design.tocoo()
    cell, parameter = (x[graph.varies[entries.col]] for x in (entries.row, entries.col))
    cell = cell // graph.cells.constant[0].size
    moving = np.isin(tally.cell, cell)
    index = np.hstack([x.reshape(n_groups, -1) for x in (latent.mean_index, latent.factor_index)])
    group, place = np.nonzero(np.append(graph.varies, False)[index])
    links = (
        (tally.group[moving], n_groups + tally.cell[moving]),
        (n_groups + cell, first + parameter),
        (group, first + index[group, place]),
        (first + moves.row, first + free[moves.col]),
    )
    label = components(first + len(graph.parameters), *map(np.concatenate, zip(*links)))
    of_group, of_free = label[:n_groups], label[first + free]
    if (of_free >= n_groups).any() or not sample.group_sizes.all():
        return [whole(graph)]
    return [
        Part(np.flatnonzero(of_group == k), np.flatnonzero(of_free == k))
        for k in np.unique(of_group)
    ]


def submodel(graph: ModelGraph, sample: Sample, part: Part) -> Submodel:
    """The model of one part, without the cells, covariates and parameters that it does not use."""
    if graph.discrete or len(part.groups) == sample.n_groups:
        return Submodel(graph, sample, np.arange(len(graph.parameters)), np.arange(len(sample)))
    cells, latent, constraints = graph.cells, graph.latent, graph.constraints
    taken = np.unique(sample.tally.cell[np.isin(sample.tally.group, part.groups)])
    design = cells.design[np.arange(cells.constant.size).reshape(len(cells), -1)[taken].ravel()]
    means, factors = latent.mean_index[part.groups], latent.factor_index[part.groups]
    terms = np.flatnonzero((means >= 0).any(axis=(0, 2)))
    moves = constraints.matrix[:, part.free]
    used = design.indices, means[means >= 0], factors[factors >= 0], moves.tocoo().row
    kept = np.unique(np.concatenate(used))
    number = np.full(len(graph.parameters) + 1, -1)
    number[kept] = np.arange(len(kept))

    reduced = ModelGraph(
        tuple(graph.parameters[i] for i in kept),
        Cells(cells.link[taken], cells.n_categories[taken], cells.constant[taken], design[:, kept]),
        Latent(number[means[:, terms]], number[factors], latent.specific),
        Constraints(
            number[constraints.free[part.free]],
            constraints.offset[kept],
            moves[kept],
            frozenset(int(number[i]) for i in constraints.correlations if number[i] >= 0),
        ),
        tuple(
            replace(prior, parameter=int(number[prior.parameter]))
            for prior in graph.priors
            if number[prior.parameter] >= 0
        ),
        {int(number[i]): value for i, value in graph.starts.items() if number[i] >= 0},
        None if graph.warm is None else graph.warm[kept],
    )
    persons = np.flatnonzero(np.isin(sample.group, part.groups))
    members = Sample(
        sample.responses[persons][:, taken],
        sample.width,
        sample.weights[persons],
        np.searchsorted(part.groups, sample.group[persons]),
        len(part.groups),
        sample.covariates[persons][:, terms[1:] - 1],
    )
    return Submodel(reduced, members, kept, persons)

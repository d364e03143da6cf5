"""Each person's posterior over classes or skills."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from irtlang.backends.estep.discrete.backend import DiscreteBackend
from irtlang.backends.estep.discrete.sums import Masses
from irtlang.backends.estep.discrete.tables import StateSpace, Tables
from irtlang.estimation import quadrature
from irtlang.estimation.discrete import precision_of, probes
from irtlang.estimation.integration import principal_axes
from irtlang.graph.arrays import Floats, Ints
from irtlang.graph.model import ModelGraph
from irtlang.graph.rule import NO_NODES, Rule, unmoved
from irtlang.graph.sample import Sample

_QUANTILES = (0.5, 0.3, 0.7, 0.12, 0.88, 0.02, 0.98)
_TURNS = 3
# By dimensions: the error of a rule, its reach, its fewest nodes, and the least precision assumed.
_FINENESS = {1: (1e-9, 7.0, 41, 8.0), 2: (1e-7, 6.5, 11, 2.0), 3: (1e-5, 6.0, 7, 1.0)}
_ROUGHEST = 1e-3, 5.5, 4, 0.5


@dataclass(frozen=True, slots=True)
class Classification:
    """Each person's posterior over classes or skills, and what follows from it.

    Within a state that merges profiles, each profile counts as equally likely.
    """

    states: Floats | None  # (persons, states), where the model has one block
    mastery: Floats  # (persons, skills)
    shown: Floats  # the same, from the states in all of whose profiles the skill is mastered
    likeliest: Ints | None  # (persons, blocks): the states that are most probable together
    likeliest_probability: Floats | None  # (persons,)
    trait: Floats | None  # (persons, dimensions, 2): θ's mean and SD, in a mixture or above skills
    within: Floats | None  # (persons, classes, dimensions, 2): the same in each class of a mixture


def classify(
    graph: ModelGraph, sample: Sample, point: Floats, likeliest: bool = True, states: bool = True
) -> Classification:
    """Finds each person's posterior probabilities of states and of mastery.

    A person's result does not depend on the others, and without responses it is the prior.
    """
    space, tables, posteriors = masses(graph, sample, point)
    n, (_, n_blocks, n_states), grid = len(sample), space.shape, tables.grid
    masters, mastery = _mastery_matrix(space), np.empty((n, space.discrete.n_skills))
    result = Classification(
        np.empty((n, n_states)) if states and n_blocks == 1 else None,
        mastery,
        np.empty_like(mastery) if (masters.data % 1).any() else mastery,
        np.empty((n, n_blocks), np.int16) if likeliest else None,
        np.empty(n) if likeliest else None,
        np.empty((n, space.n_dimensions, 2)) if space.n_dimensions else None,
        np.empty((n, n_states, space.n_dimensions, 2)) if graph.latent.n_dimensions else None,
    )
    theta = graph.latent.at_nodes(point, grid.inner)
    for persons, posterior in posteriors:
        at_points = posterior.nodes.reshape(n_blocks, n_states, len(grid.inner), len(persons))
        mass = at_points.sum(axis=2) if len(grid.inner) > 1 else at_points[:, :, 0]
        result.mastery[persons] = np.minimum(masters @ mass.reshape(-1, len(persons)), 1.0).T
        if result.shown is not mastery:
            result.shown[persons] = (masters.floor() @ mass.reshape(-1, len(persons))).T
        if result.states is not None:
            result.states[persons] = mass[0].T
        if result.likeliest is not None and result.likeliest_probability is not None:
            group = int(space.row(sample.group[persons[0]]))
            best, probability = _likeliest(posterior, mass, tables, group)
            result.likeliest[persons], result.likeliest_probability[persons] = best.T, probability
        if result.trait is not None and result.within is not None:
            result.trait[persons] = _moments(np.concatenate(theta), posterior.nodes[0])
            result.within[persons] = np.stack(list(map(_moments, theta, at_points[0])), axis=1)
        elif result.trait is not None:
            result.trait[persons] = _moments(grid.outer, posterior.outer)
    return result


def masses(
    graph: ModelGraph, sample: Sample, point: Floats
) -> tuple[StateSpace, Tables, Iterator[tuple[Ints, Masses]]]:
    """Batches of persons with their posteriors, on the nodes of the `fine_rule`."""
    space = StateSpace.of(graph)
    tables = space.tables(point, fine_rule(space, point))
    return space, tables, DiscreteBackend(graph, sample).masses(tables) if len(sample) else iter(())


def fine_rule(space: StateSpace, point: Floats) -> Rule:
    """Nodes that are fine enough for a person who answered every cell."""
    if not (size := space.n_dimensions):
        return unmoved(NO_NODES)
    coarse = unmoved(quadrature.equally_spaced(41, 4.0)) if size == 1 else probes(size)
    precision = precision_of(space, point, coarse, np.ones(len(space.curve_of)))
    axes, (error, reach, fewest, least) = (
        principal_axes(precision)[0],
        _FINENESS.get(size, _ROUGHEST),
    )
    along = np.einsum("da,qde,ea->aq", axes, precision[0], axes).max(axis=1).clip(least)
    rules = [quadrature.for_precision(x, error, reach, 1.0, fewest) for x in along]
    nodes = quadrature.product(rules, reach, sys.maxsize)
    assert nodes is not None
    return unmoved(nodes, axes)


def _mastery_matrix(space: StateSpace) -> sparse.csr_array:
    """(skills, blocks × states): the share of each state's profiles that master each skill."""
    mastery = np.zeros((space.discrete.n_skills, *space.shape[1:]))
    for b, block in enumerate(space.discrete.blocks):
        mastery[block.skills, b, : block.n_states] = block.mastery.T
    return sparse.csr_array(mastery.reshape(len(mastery), space.shape[1] * space.shape[2]))


def _moments(theta: Floats, mass: Floats) -> Floats:
    """The mean and SD (persons, dimensions, 2) of θ (nodes, dimensions) under (nodes, persons).

    NaN where a class is beyond all doubt.
    """
    total = mass.sum(axis=0)
    mass = mass / np.where(total > 1e-280, total, np.nan)
    centred = theta - (centre := theta.mean(axis=0))
    mean, square = mass.T @ centred, mass.T @ centred**2
    return np.stack([centre + mean, np.sqrt(np.abs(square - mean**2))], axis=2)


def _likeliest(batch: Masses, mass: Floats, tables: Tables, group: int) -> tuple[Ints, Floats]:
    """The states (blocks, persons) that are most probable together, and their probability.

    Blocks that a trait joins have too many profiles to list. From several places on the trait, the
    best states and the trait's posterior given them are found in turn, which never loses.
    """
    best = mass.argmax(axis=1)
    if len(mass) == 1 or len(batch.outer) == 1:
        return best, mass.max(axis=1).prod(axis=0)
    log_prior, log_l = tables.by_state[group], np.log(batch.likelihood + 1e-300)
    flat, states = log_prior.reshape(-1, len(batch.outer)), np.c_[: mass.shape[1]]
    mode = batch.outer.argmax(axis=0)
    at_mode = np.log((np.exp(log_prior)[:, :, mode] * batch.likelihood).sum(axis=1)).sum(axis=0)
    log_total = at_mode + tables.grid.outer_log_weights[mode] - np.log(batch.outer.max(axis=0))
    below, highest = np.cumsum(batch.outer, axis=0), np.full(len(mode), -np.inf)
    for quantile in _QUANTILES:
        expected = log_prior[:, :, (below < quantile).sum(axis=0)]
        for _ in range(_TURNS):
            tried = _highest(log_l + expected)
            chosen = (tried[:, None] == states).reshape(len(flat), -1).astype(float)
            joint = flat.T @ chosen + tables.grid.outer_log_weights[:, None]
            trait = np.exp(joint - (peak := joint.max(axis=0)))
            log_joint = np.einsum("ap,ap->p", chosen, log_l.reshape(chosen.shape))
            log_joint += peak + np.log(total := trait.sum(axis=0))
            best, highest = (
                np.where(log_joint > highest, tried, best),
                np.maximum(log_joint, highest),
            )
            expected = (flat @ (trait / total)).reshape(log_l.shape)
    return best, np.exp(highest - log_total)


def _highest(values: Floats) -> Ints:
    """`argmax` on the middle axis, where NumPy's is slow for two entries."""
    return (values[:, 1] > values[:, 0]).astype(int) if values.shape[1] == 2 else values.argmax(1)

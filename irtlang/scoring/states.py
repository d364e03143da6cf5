"""Each person's posterior over classes or skills."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from irtlang.backends import BackendName
from irtlang.backends.discrete.backend import load_discrete
from irtlang.backends.discrete.sums import Masses
from irtlang.estimation import quadrature
from irtlang.estimation.discrete import precision_of
from irtlang.graph.arrays import Floats, Ints
from irtlang.graph.model import ModelGraph
from irtlang.graph.sample import Sample
from irtlang.graph.states import NO_TRAIT, Space, Tables, space_of
from irtlang.threads import serial_blas

_FEW_VALUES = 5_000_000  # the NumPy backend has finished these before JAX has been imported
_QUANTILES = (0.5, 0.3, 0.7, 0.12, 0.88, 0.02, 0.98)
_TURNS = 3
_PROBES = quadrature.equally_spaced(41, 4.0)


@dataclass(frozen=True, slots=True)
class Classification:
    """Within a state that merges profiles, each profile counts as equally likely."""

    states: Floats | None  # (persons, states), where the model has one block
    mastery: Floats  # (persons, skills)
    shown: Floats  # the same, from the states in all of whose profiles the skill is mastered
    likeliest: Ints | None  # (persons, blocks): the states that are most probable together
    likeliest_probability: Floats | None  # (persons,)
    trait: Floats | None  # (persons, 2): the mean and SD of θ, in a mixture or above the skills
    within: Floats | None  # (persons, classes, 2): the same given each class of a mixture


def classify(
    graph: ModelGraph,
    sample: Sample,
    point: Floats,
    backend: BackendName = "jax",
    likeliest: bool = True,
    states: bool = True,
) -> Classification:
    """A person's result does not depend on the others, and without responses it is the prior."""
    tables, posteriors = masses(graph, sample, point, backend)
    space, n = tables.space, len(sample)
    _, n_blocks, n_states = space.shape
    holds, mastery = _holds(space), np.empty((n, space.discrete.n_skills))
    found = Classification(
        np.empty((n, n_states)) if states and n_blocks == 1 else None,
        mastery,
        np.empty_like(mastery) if (holds.data % 1).any() else mastery,
        np.empty((n, n_blocks), np.int16) if likeliest else None,
        np.empty(n) if likeliest else None,
        np.empty((n, 2)) if space.has_trait else None,
        np.empty((n, n_states, 2)) if space.answers.sloped else None,
    )
    for batch in posteriors:
        persons = batch.persons
        at_points = batch.nodes.reshape(n_blocks, n_states, tables.n_points, len(persons))
        mass = at_points.sum(axis=2) if tables.n_points > 1 else at_points[:, :, 0]
        found.mastery[persons] = np.minimum(holds @ mass.reshape(-1, len(persons)), 1.0).T
        if found.shown is not mastery:
            found.shown[persons] = (holds.floor() @ mass.reshape(-1, len(persons))).T
        if found.states is not None:
            found.states[persons] = mass[0].T
        if found.likeliest is not None and found.likeliest_probability is not None:
            group = int(space.row(sample.group[persons[0]]))
            best, probability = _likeliest(batch, mass, tables, group)
            found.likeliest[persons], found.likeliest_probability[persons] = best.T, probability
        if found.trait is not None and found.within is not None:
            mean, sd = graph.latent.regression(point)[:, 0], graph.latent.factors(point)[:, 0]
            theta = mean + sd * tables.answers.u
            found.trait[persons] = _moments(theta.ravel(), batch.nodes[0])
            found.within[persons] = np.stack(list(map(_moments, theta, at_points[0])), axis=1)
        elif found.trait is not None:
            found.trait[persons] = _moments(tables.gates.u, batch.outer)
    return found


def masses(
    graph: ModelGraph, sample: Sample, point: Floats, backend: BackendName = "jax"
) -> tuple[Tables, Iterator[Masses]]:
    """On nodes that are fine enough for a person who answered every cell."""
    space, nodes = space_of(graph), NO_TRAIT
    if space.has_trait:
        probed = space.tables(point, _PROBES)
        precision = max(precision_of(probed, np.ones(len(space.curve_of))), 8.0)
        nodes = quadrature.for_precision(precision, 1e-9, 7.0, 1.0, 41)
    tables = space.tables(point, nodes)
    if not len(sample):
        return tables, iter(())
    small = len(sample) * tables.log_prior[0].size + sample.responses.nnz < _FEW_VALUES
    found = load_discrete("numpy" if small else backend, graph, sample).masses(tables)
    return tables, _on_one_thread(found)


def _on_one_thread(batches: Iterator[Masses]) -> Iterator[Masses]:
    """While they are used, idle BLAS threads would spin on the cores that XLA needs."""
    with serial_blas():
        yield from batches


def _holds(space: Space) -> sparse.csr_array:
    """(skills, blocks × states)."""
    holds = np.zeros((space.discrete.n_skills, *space.shape[1:]))
    for b, block in enumerate(space.discrete.blocks):
        holds[block.skills, b, : block.n_states] = block.mastery.T
    return sparse.csr_array(holds.reshape(len(holds), space.shape[1] * space.shape[2]))


def _moments(theta: Floats, mass: Floats) -> Floats:
    """(persons, 2), from (nodes,) and (nodes, persons). NaN where a class is beyond all doubt."""
    total = mass.sum(axis=0)
    mass = mass / np.where(total > 1e-280, total, np.nan)
    mean = theta @ mass
    return np.column_stack([mean, np.sqrt(((theta[:, None] - mean) ** 2 * mass).sum(axis=0))])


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
    log_total = at_mode + tables.outer[mode] - np.log(batch.outer.max(axis=0))
    below, highest = np.cumsum(batch.outer, axis=0), np.full(len(mode), -np.inf)
    for quantile in _QUANTILES:
        expected = log_prior[:, :, (below < quantile).sum(axis=0)]
        for _ in range(_TURNS):
            tried = _highest(log_l + expected)
            chosen = (tried[:, None] == states).reshape(len(flat), -1).astype(float)
            joint = flat.T @ chosen + tables.outer[:, None]
            trait = np.exp(joint - (peak := joint.max(axis=0)))
            own = np.einsum("ap,ap->p", chosen, log_l.reshape(chosen.shape))
            own += peak + np.log(total := trait.sum(axis=0))
            best, highest = np.where(own > highest, tried, best), np.maximum(own, highest)
            expected = (flat @ (trait / total)).reshape(log_l.shape)
    return best, np.exp(highest - log_total)


def _highest(values: Floats) -> Ints:
    """`argmax` on the middle axis, where NumPy's own is slow for two entries."""
    return (values[:, 1] > values[:, 0]).astype(int) if values.shape[1] == 2 else values.argmax(1)

"""Draws classes or skills, from the prior or from posteriors, and responses given them."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from irtlang.backends.estep.discrete.tables import StateSpace
from irtlang.graph.arrays import Floats, Ints, Sparse, batches
from irtlang.graph.model import ModelGraph
from irtlang.graph.rule import Nodes, unmoved
from irtlang.graph.sample import Sample, person_batches
from irtlang.scoring.states import masses

_VALUES_AT_A_TIME = 1_000_000


def draw_states(
    graph: ModelGraph, point: Floats, group: Ints, covariates: Floats, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    """Draws each person's states and trait from the prior.

    States are (persons, blocks), and the standard normal u is (persons, dimensions; at least one).
    """
    space = StateSpace.of(graph)
    u = rng.standard_normal((len(group), max(1, space.n_dimensions)))
    states = np.empty((len(group), space.shape[1]), np.int16)
    for batch in batches(len(group), _VALUES_AT_A_TIME // int(np.prod(space.shape))):
        count = len(u[batch])
        tables = space.tables(point, unmoved(Nodes(u[batch], np.zeros(count))))
        design = np.column_stack([np.ones(count), covariates[batch]])
        if (log_shares := tables.log_shares(design.T)) is not None:
            shares = np.exp(log_shares)[None]
        else:
            node = np.arange(count) * space.priors.n_dimensions
            shares = np.moveaxis(np.exp(tables.by_state)[space.row(group[batch]), :, :, node], 0, 2)
        states[batch] = _choose(shares.swapaxes(0, 1), rng).T
    return states, u


def draw_posterior_states(
    graph: ModelGraph, sample: Sample, point: Floats, rng: np.random.Generator
) -> Ints:
    """Draws states (persons, blocks) from each person's joint posterior."""
    space, tables, posteriors = masses(graph, sample, point)
    states = np.empty((len(sample), space.shape[1]), np.int16)
    for persons, posterior in posteriors:
        mass = posterior.nodes
        if len(posterior.outer) > 1:
            prior = np.exp(tables.log_prior[space.row(sample.group[persons[0]])])
            mass = posterior.likelihood * prior[:, :, _choose(posterior.outer, rng)]
        states[persons] = _choose(mass.swapaxes(0, 1), rng).T // len(tables.grid.inner)
    return states


def draw_responses(
    graph: ModelGraph,
    point: Floats,
    states: Ints,
    u: Floats | None,
    asked: Sparse,
    rng: np.random.Generator,
) -> Sparse:
    """Draws responses, coded as a sample's, where `asked` (persons, cells; CSR) has an entry."""
    space, codes = StateSpace.of(graph), np.empty(asked.nnz, np.int8)
    cells, latent = space.responses.cells, graph.latent
    coefficients = cells.coefficients(point)
    at_zero = np.exp(cells.table(coefficients[:, :, 0].T))
    if latent.n_dimensions:
        assert u is not None
        mean, factor = (
            latent.regression(point)[states[:, 0], 0],
            latent.factors(point)[states[:, 0]],
        )
        terms = np.column_stack([np.ones(len(u)), mean + np.einsum("pde,pe->pd", factor, u)])
    for batch in person_batches(asked):
        stored = slice(asked.indptr[batch.start], asked.indptr[batch.stop])
        lengths = np.diff(asked.indptr[batch.start : batch.stop + 1])
        person, cell = np.repeat(np.arange(batch.start, batch.stop), lengths), asked.indices[stored]
        curve = space.curve_of[cell, states[person, space.discrete.block_of[cell]]]
        if latent.n_dimensions:
            predictors = np.einsum("rwf,rf->wr", coefficients[curve], terms[person])
            p = np.exp(cells.table(predictors, curve))
        else:
            p = at_zero.take(curve, axis=1)
        codes[stored] = _choose(p, rng) + 1
    return sparse.csr_array((codes, asked.indices, asked.indptr), shape=asked.shape)


def _choose(shares: Floats, rng: np.random.Generator) -> Ints:
    """Draws an index on the first axis, in proportion to the shares."""
    left = rng.random(shares.shape[1:]) * shares.sum(axis=0)
    chosen = np.zeros(left.shape, np.int16)
    for share in shares[:-1]:
        left -= share
        chosen += left >= 0
    return chosen

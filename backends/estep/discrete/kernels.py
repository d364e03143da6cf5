"""The log-likelihood of a discrete model, and the derivatives of its tables.

A single call loops over all persons, since a pass over a few classes costs less than a dispatch.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from irtlang.backends import seam
from irtlang.backends.compile_cache import cached_jit
from irtlang.backends.estep.discrete.sums import Persons, masses
from irtlang.backends.estep.discrete.tables import Grid, Structure, Tables, Values
from irtlang.backends.estep.quadrature.sums import counts
from irtlang.backends.libraries import take
from irtlang.backends.xla import in_float64
from irtlang.graph.arrays import Tensor


class _Logarithms(NamedTuple):
    """The tables that the E-step reads, and the shapes of the counts that it gives."""

    log_p: Array
    log_prior: Array
    log_shares: Array | None  # (batches, states, v)


def _e_step(
    tables: _Logarithms, data: tuple[Array, Persons, int]
) -> tuple[Array, _Logarithms, None]:
    """The log-likelihood and the expected counts, summed over all batches."""
    log_weights, everyone, n_batches = data

    def add(batch: Array, totals: tuple[Array, _Logarithms]) -> tuple[Array, _Logarithms]:
        (total, (by_log_p, by_log_prior, by_share)), persons = totals, take(everyone, batch)
        posterior = masses(*tables[:2], take(tables.log_shares, batch), log_weights, persons)
        mass = posterior.nodes * persons.weights
        chose = jnp.stack(counts(persons.responses, mass[:, None, :, None]), axis=2)
        if by_share is not None:
            by_class = mass.reshape(by_share.shape[1], -1, mass.shape[2]).sum(axis=1)
            by_share = by_share.at[batch].set(by_class)
        return total + persons.weights @ posterior.log_likelihood, _Logarithms(
            by_log_p.at[persons.cells].add(chose[:, :, :, 0, :, 0]),
            by_log_prior.at[persons.group].add(posterior.by_log_prior),
            by_share,
        )

    zeros = jnp.zeros(()), jax.tree.map(jnp.zeros_like, tables)
    total, expected = jax.lax.fori_loop(0, n_batches, add, zeros)
    return total, expected, None


def log_likelihood(
    values: Values, structure: Structure, grid: Grid, everyone: Persons, n_batches: int, links: Any
) -> Array:
    """The marginal log-likelihood, as a function that JAX can differentiate.

    `everyone` has batches on its first axis, of which those past `n_batches` are padding.
    """
    tables = Tables(values, structure, grid, links)
    logarithms = _Logarithms(tables.log_p, tables.log_prior, tables.log_shares(everyone.design))
    data = grid.outer_log_weights, *jax.tree.map(jnp.asarray, (everyone, n_batches))
    return seam.marginal(_e_step)(logarithms, data)[0]


@in_float64
@cached_jit("links")
def evaluate(
    values: Values, structure: Structure, grid: Grid, everyone: Persons, n_batches: int, links: Any
) -> tuple[Array, Values]:
    """The log-likelihood and its gradient."""
    return jax.value_and_grad(log_likelihood)(values, structure, grid, everyone, n_batches, links)


@in_float64
@cached_jit("links", "brief")
def derivatives(
    values: Values,
    structure: Structure,
    grid: Grid,
    counts: tuple[Tensor, ...],
    links: Any,
    brief: bool = True,
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """The `seam.local_derivatives` of the response curves, and of the priors' factors."""
    tables = Tables(values, structure, grid, links)
    return (
        seam.local_derivatives(tables.of_responses, values.responses, counts[0]),
        seam.local_derivatives(tables.of_priors, values.priors, counts[1]),
    )

"""The seam between a model's tables and an E-step.

Tables hold log-probabilities at the nodes: of each category, and of the node itself. They are a
plain function of the parameters. An E-step takes them to the marginal log-likelihood and the
expected counts. By Fisher's identity those counts are the gradient with respect to the tables, so
JAX differentiates the tables and never the sums.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

Tables = TypeVar("Tables")  # a pytree of arrays; the counts have the same shapes
Data = TypeVar("Data")
Extra = TypeVar("Extra")


def marginal(
    e_step: Callable[[Tables, Data], tuple[Array, Tables, Extra]],
) -> Callable[[Tables, Data], tuple[Array, Extra]]:
    """Makes an E-step into a log-likelihood that JAX can differentiate in the tables."""

    def forward(tables: Tables, data: Data) -> tuple[tuple[Array, Extra], Tables]:
        log_likelihood, counts, extra = e_step(tables, data)
        return (log_likelihood, extra), counts

    def backward(counts: Tables, cotangents: tuple[Array, Any]) -> tuple[Tables, None]:
        return jax.tree.map(lambda count: cotangents[0] * count, counts), None

    function = jax.custom_vjp(lambda tables, data: forward(tables, data)[0])
    function.defvjp(forward, backward)
    return function


def local_derivatives(
    table: Callable[[Array], Array], values: Array, counts: Array
) -> tuple[Array, Array]:
    """What Louis's identity needs of a table whose row r depends only on `values[r]`.

    That is its Jacobian (rows, ..., m), and the Hessian (rows, m, m) of Σ counts × table.
    """

    def with_gradient(values: Array) -> tuple[Array, Array]:
        entries, pull_back = jax.vjp(table, values)
        return entries, pull_back(counts)[0]

    def along(direction: Array) -> Any:
        return jax.jvp(with_gradient, (values,), (jnp.broadcast_to(direction, values.shape),))[1]

    return jax.vmap(along, out_axes=-1)(jnp.eye(values.shape[1]))  # type: ignore[no-any-return]

"""What JAX differentiates: the item curves, the population's density, and the propagation."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import Array

from irtlang.backends.compile_cache import cached_jit
from irtlang.backends.curves import Shapes, at_theta
from irtlang.backends.estep.factorised.propagation import Integrand, approximate, log_integral
from irtlang.backends.seam import local_derivatives
from irtlang.backends.xla import in_float64
from irtlang.families.family import Link
from irtlang.graph.arrays import Tensor


@in_float64
@cached_jit("links")
def by_coefficients(
    coefficients: Tensor, theta: Tensor, shapes: Shapes, counts: Tensor, links: tuple[Link, ...]
) -> Array:
    """The gradient of the log-likelihood, from the expected counts of an `at_theta` table."""
    pull_back = jax.vjp(lambda x: at_theta(x, theta, shapes, links), coefficients)[1]
    return pull_back(counts)[0]  # type: ignore[no-any-return]


@in_float64
@cached_jit("links")
def twice_by_coefficients(
    coefficients: Tensor, theta: Tensor, shapes: Shapes, counts: Tensor, links: tuple[Link, ...]
) -> tuple[Array, Array]:
    """The `local_derivatives` of an `at_theta` table, in each cell's coefficients."""

    def table(values: Array) -> Tensor:
        return at_theta(values.reshape(coefficients.shape), theta, shapes, links)

    return local_derivatives(table, coefficients.reshape(len(coefficients), -1), counts)


@in_float64
@cached_jit("n_sweeps", "beyond_pairs")
def propagated(integrand: Integrand, n_sweeps: int, beyond_pairs: bool) -> tuple[Array, Integrand]:
    """Each person's log-likelihood, and its gradient. That in the curves is their posterior."""

    def by_person(*tables: Array) -> Tensor:
        return log_integral(
            approximate(Integrand(integrand.nodes, *tables), n_sweeps), beyond_pairs
        )

    values, pull_back = jax.vjp(by_person, *integrand[1:])
    return values, Integrand(None, *pull_back(jnp.ones_like(values)))


def _log_density(affine: Array, factor: Array) -> Array:
    """The matrix A for which v'Av is the log density at θ = factor @ u, where v = (1, u).

    The density is normal, with the mean affine[:, 0] and the Cholesky factor affine[:, 1:].
    """
    diagonal, below = jnp.diag(affine[:, 1:]), jnp.tril(affine[:, 1:], -1)
    deviation, standardised = jnp.column_stack([-affine[:, 0], factor]), jnp.zeros_like(affine)
    for _ in diagonal:  # forward substitution; a call to LAPACK could not be kept on disk
        standardised = (deviation - below @ standardised) / diagonal[:, None]
    form = -standardised.T @ standardised / 2
    return form.at[0, 0].add(-jnp.log(diagonal**2).sum() / 2)


@in_float64
@cached_jit("brief")
def by_population(factors: Tensor, brief: bool = True) -> tuple[Array, Array]:
    """Each group's derivatives of `_log_density`: (v, v, d, e), and (v, v, d, e, d, e)."""

    def first(affine: Array, factor: Array) -> tuple[Array, Array]:
        return (jax.jacfwd(_log_density)(affine, factor),) * 2

    affine = jnp.pad(factors, ((0, 0), (0, 0), (1, 0)))
    second, slopes = jax.vmap(jax.jacfwd(first, has_aux=True))(affine, factors)
    return slopes, second

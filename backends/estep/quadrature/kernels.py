"""The log-likelihood of a block of persons, and its gradient. Axes are those of `sums`."""

from __future__ import annotations

from typing import Any

import jax
from jax import Array

from irtlang.backends import seam
from irtlang.backends.estep.quadrature import sums
from irtlang.backends.estep.quadrature.sums import Block, Grid, Moments, Placing, Values
from irtlang.backends.xla import over_blocks
from irtlang.families.family import Link


def _e_step(
    log_p: list[Array], data: tuple[Array, Block, Placing, Grid]
) -> tuple[Array, list[Array], Moments]:
    _, block, _, grid = data
    log_likelihood, outer, mass = sums.masses(log_p, *data)
    counts = sums.counts(block.responses, mass * block.weights)
    return (block.weights * log_likelihood).sum(), counts, sums.moments(outer, mass, grid)


def evaluate(
    links: tuple[Link, ...], grid: Grid, values: Values, block: Block, placing: Placing
) -> tuple[Array, Values, Moments]:
    """The log-likelihood, its gradient, and the posterior moments."""

    def log_likelihood(values: Values) -> tuple[Array, Moments]:
        at = sums.integrand(values, placing, grid)
        log_p = sums.family(block, links)(at.predictors)
        return seam.marginal(_e_step)(log_p, (at.log_weights, block, placing, grid))

    (value, moments), gradient = jax.value_and_grad(log_likelihood, has_aux=True)(values)
    return value, gradient, moments


def log_likelihood(
    links: tuple[Link, ...], grid: Grid, values: Values, blocks: Block, placing: Placing
) -> Array:
    """Over (calls, blocks). Each block is differentiated at once, so that no table is kept."""

    def in_turn(values: Values, data: tuple[Block, Placing]) -> tuple[Array, Values, None]:
        def one(call: tuple[Any, ...]) -> Any:
            return over_blocks(evaluate, links, grid, call)[:2]

        value, gradient = jax.lax.map(one, (values, *data))
        return value.sum(), gradient, None

    return seam.marginal(in_turn)(values, (blocks, placing))[0]

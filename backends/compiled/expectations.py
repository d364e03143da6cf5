"""Posterior means for one block of persons, reduced before they leave. Axes are as in `kernels`."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from irtlang.backends.compile_cache import cached_jit
from irtlang.backends.compiled import kernels
from irtlang.backends.compiled.kernels import Block, Grid, Placing, Values
from irtlang.backends.queries import Keep, Statistic
from irtlang.families.family import Link
from irtlang.graph.arrays import Tensor


class Options(NamedTuple):
    links: tuple[Link, ...]
    keep: Keep
    statistic: Statistic | None


def _expect(
    options: Options,
    values: Values,
    block: Block,
    placing: Placing,
    scores: Array,
    weights: Array,
    grid: Grid,
) -> Array:
    """`scores` is (s, c, k) and `weights` (j, u, v). The statistic has m values.

    Gives (s, q, t, u, v) by person, (s, c, j, k, q, t) by node, (m, s, c, u, v) by response, and
    (s, c, j, m) by cell.
    """
    at = kernels.integrand(values, placing, grid)
    log_p = kernels.family(block, options.links)(at.predictors)
    mass = kernels.masses(log_p, at.log_weights, block, placing, grid)[2]
    responses = block.responses.given

    def counts() -> Array:
        """(j, k, s, c, q, t)."""
        found = [kernels.counts(block.responses, mass * w, in_tails=True) for w in weights]
        return jnp.array(found)[..., 0]

    if options.keep == "person":
        return mass
    if options.keep == "node":
        return jnp.moveaxis(counts(), (2, 3), (0, 1))
    assert options.statistic is not None
    own = jnp.moveaxis(scores, 2, 0)[..., None, None, None]
    p = [kernels.whole(jnp.exp(x)) for x in log_p]
    statistic = partial(options.statistic, jnp, p, list(own))

    if responses.shape[3] == 1:
        given = kernels.chosen(responses, list(own[..., None]))[..., 0]
        sums = [(table * mass[:, None, ..., 0]).sum(axis=(2, 3)) for table in statistic(given)]
        means = jnp.where(responses > 0, jnp.stack(sums)[..., None], 0.0)
        if options.keep == "response":
            return means
        totals = means.reshape(-1, weights[0].size) @ weights.reshape(len(weights), -1).T
        return jnp.moveaxis(totals.reshape(*means.shape[:3], -1), 0, 3)

    tables = jnp.stack(jnp.broadcast_arrays(own, *statistic(own))[1:])[..., 0]  # (m, k, s, c, q, t)
    if options.keep == "cell":
        return jnp.moveaxis((counts()[:, None] * tables).sum(axis=(2, 5, 6)), (2, 3), (0, 1))
    by_outcome = jnp.moveaxis(tables, 2, 0)
    at_nodes = mass.reshape(len(mass), -1, mass.shape[-1])
    means = by_outcome.reshape(len(mass), -1, at_nodes.shape[1]) @ at_nodes
    means = jnp.moveaxis(means.reshape(*by_outcome.shape[:4], 1, -1), 0, 2)
    picked = [jnp.where(responses == k + 1, means[:, k], 0.0) for k in range(len(log_p))]
    return sum(picked[1:], picked[0])


@cached_jit("options")
def expect(
    values: Values,
    blocks: Block,
    placing: Placing,
    scores: Tensor,
    weights: Tensor,
    grid: Grid,
    options: Options,
) -> Array:
    kernel = partial(_expect, options)
    return kernels.over_blocks(kernel, grid, values, blocks, placing, scores, weights)  # type: ignore[no-any-return]

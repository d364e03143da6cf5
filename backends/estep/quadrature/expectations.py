"""Posterior means for one block of persons, reduced before they leave. Axes are as in `sums`."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from irtlang.backends.estep.quadrature import sums
from irtlang.backends.estep.quadrature.sums import Block, Grid, Placing, Values
from irtlang.backends.libraries import barrier
from irtlang.backends.queries import Keep, Statistic
from irtlang.families.family import Link
from irtlang.graph.arrays import Tensor, library


class Options(NamedTuple):
    links: tuple[Link, ...]
    keep: Keep
    statistic: Statistic | None


def expect(
    options: Options,
    grid: Grid,
    values: Values,
    block: Block,
    placing: Placing,
    scores: Tensor,
    weights: Tensor,
) -> Tensor:
    """`scores` is (s, c, k) and `weights` (j, u, v). The statistic has m values.

    Gives (s, q, t, u, v) by person, (s, c, j, k, q, t) by node, (m, s, c, u, v) by response, and
    (s, c, j, m) by cell.
    """
    xp, at = library(scores), sums.integrand(values, placing, grid)
    log_p = sums.family(block, options.links)(at.predictors)
    mass = sums.masses(log_p, at.log_weights, block, placing, grid)[2]
    responses = block.responses.given

    def counts() -> Tensor:
        """(j, k, s, c, q, t)."""
        by_weighting = [sums.counts(block.responses, mass * w, in_tails=True) for w in weights]
        return xp.array(by_weighting)[..., 0]

    if options.keep == "person":
        return mass
    if options.keep == "node":
        return xp.moveaxis(counts(), (2, 3), (0, 1))
    assert options.statistic is not None
    by_category = xp.moveaxis(scores, 2, 0)[..., None, None, None]
    p = [barrier(xp.exp(x)) for x in log_p]
    statistic = partial(options.statistic, xp, p, list(by_category))

    if responses.shape[3] == 1:
        given = sums.chosen(responses, list(by_category[..., None]))[..., 0]
        totals = [(table * mass[:, None, ..., 0]).sum(axis=(2, 3)) for table in statistic(given)]
        means = xp.where(responses > 0, xp.stack(totals)[..., None], 0.0)
        if options.keep == "response":
            return means
        totals = means.reshape(-1, weights[0].size) @ weights.reshape(len(weights), -1).T
        return xp.moveaxis(totals.reshape(*means.shape[:3], -1), 0, 3)

    tables = xp.stack(xp.broadcast_arrays(by_category, *statistic(by_category))[1:])[
        ..., 0
    ]  # (m, k, s, c, q, t)
    if options.keep == "cell":
        return xp.moveaxis((counts()[:, None] * tables).sum(axis=(2, 5, 6)), (2, 3), (0, 1))
    by_outcome = xp.moveaxis(tables, 2, 0)
    at_nodes = mass.reshape(len(mass), -1, mass.shape[-1])
    means = by_outcome.reshape(len(mass), -1, at_nodes.shape[1]) @ at_nodes
    means = xp.moveaxis(means.reshape(*by_outcome.shape[:4], 1, -1), 0, 2)
    picked = [xp.where(responses == k + 1, means[:, k], 0.0) for k in range(len(log_p))]
    return sum(picked[1:], picked[0])

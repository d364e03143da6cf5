"""The observed information of one block, by Louis's identity.

    information = E[−∂² complete log-likelihood] − Cov[complete score]

Both are over each person's posterior, on the nodes of the likelihood itself, so the result is the
Hessian of what was maximised. Axes are those of `sums`, and m runs over a testlet's local
parameters: its slots n (the coefficients that can vary), then its entries of the affine map.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from irtlang.backends.estep.quadrature import score_covariance, sums
from irtlang.backends.estep.quadrature.layout import Form, Slots, affine_entries
from irtlang.backends.estep.quadrature.score_covariance import Scores
from irtlang.backends.estep.quadrature.sums import Block, Grid, Integrand, Placing, Values
from irtlang.families.family import Link
from irtlang.graph.arrays import Tensor


class Options(NamedTuple):
    links: tuple[Link, ...]
    regressed: bool
    of_population: bool  # whether any of its parameters can vary
    way: Literal["nodes", "expansion", "pairs"]  # to the covariance of the scores
    size: int  # that way's stride, degree or number of loadings
    keeps_scores: bool = False


class BlockInformation(NamedTuple):
    observed: Form
    score_products: Form | None
    missed: Tensor  # by an expansion, in units where a person's information is about 1
    scores: Tensor | None = None  # (s, m, u, v): each person's


def information(
    options: Options,
    grid: Grid,
    values: Values,
    block: Block,
    placing: Placing,
    slots: Slots,
    score_weights: Array | None,
) -> BlockInformation:
    """The observed information, and the products of the persons' scores."""
    at = sums.integrand(values, placing, grid)
    family = sums.family(block, options.links)
    loadings = values.coefficients[..., 1:]
    likelihood = sums.chosen_sum(block.responses, family(at.predictors))
    _, outer, inner = sums.posterior(likelihood, at.log_weights, grid)
    counts = sums.counts(block.responses, (outer * block.weights)[:, None] * inner)

    def residuals(predictors: list[Array]) -> list[Array]:
        return list(jax.vjp(family, predictors)[1](counts)[0])

    _, first = _jacobian(family, at.predictors)
    residual, second = _jacobian(residuals, at.predictors)
    complete = _complete(at, loadings, slots, jnp.stack(residual, 1), jnp.stack(second, 3), options)

    scores = _scores(at, loadings, slots, block, first, options)
    missed, adjacent = jnp.zeros(()), all(link.multinomial for link in options.links)
    if options.way == "pairs":
        by_cells = partial(score_covariance.among_cells, n_loadings=options.size)
        among = by_cells if adjacent else score_covariance.among_outcomes
        mean, spread = score_covariance.by_pairs(
            scores, outer, block.weights, among, options.of_population
        )
    elif options.way == "expansion":
        mean, spread, missed = score_covariance.by_expansion(
            scores, outer, block.weights, options.size, adjacent
        )
        missed *= values.affine[0, 0, 1] ** 2
    else:
        mean, spread = score_covariance.over_nodes(
            scores, outer, inner, block.weights, options.size
        )
    observed = jax.tree.map(lambda a, b: -a - b, spread, score_covariance.side_by_side(complete))
    if score_weights is None:
        return BlockInformation(observed, None, missed, mean if options.keeps_scores else None)
    return BlockInformation(
        observed, score_covariance.square(scores, mean * jnp.sqrt(score_weights)), missed
    )


def _jacobian(
    function: Callable[[list[Array]], list[Array]], predictors: list[Array]
) -> tuple[list[Array], list[Array]]:
    """The results, and their derivatives (s, c, w, q, t, u) in their own predictors."""
    results, linear = jax.linearize(function, predictors)
    shape = (len(predictors), *predictors[0].shape)
    directions = [
        jnp.broadcast_to(row.reshape(-1, 1, 1, 1, 1, 1), shape) for row in jnp.eye(shape[0])
    ]
    return results, jax.vmap(linear, out_axes=2)(directions)


def _scores(
    at: Integrand, loadings: Array, slots: Slots, block: Block, first: list[Array], options: Options
) -> Scores:
    s = jnp.arange(len(loadings))[:, None]
    table = [x[s, slots.cell, slots.predictor] * at.terms[s, slots.term] for x in first]

    def by_theta(loading: Array) -> Tensor:
        along = [(x * loading[..., None, None, None]).sum(axis=2) for x in first]
        return sums.chosen_sum(block.responses, along)

    slopes = [by_theta(loading) for loading in jnp.unstack(loadings, axis=3)]
    return Scores(at, block.responses, slots, table, slopes, options.regressed)


def _complete(
    at: Integrand,
    loadings: Array,
    slots: Slots,
    residual: Array,
    curvature: Array,
    options: Options,
) -> Form:
    """The expected complete-data Hessian of each testlet: (s, m, m), and (s, u, d, m).

    `residual` is (s, w, c, q, t, u) and `curvature` (s, c, w, w, q, t, u).
    """
    s = jnp.arange(len(loadings))[:, None]
    n_testlets, n_local = len(loadings), loadings.shape[-1]
    d, e = affine_entries(n_local)
    curved = curvature[s, slots.cell, slots.predictor] * at.terms[s, slots.term][:, :, None]
    slot_residual = residual[s, slots.predictor, slots.cell]
    is_loading = slots.term[..., None] == jnp.arange(1, n_local + 1)

    def moments(x: Array, basis: Array) -> Array:
        """The sums over nodes and units of x times each of a basis (s, f, q, t, u)."""
        flat = basis.reshape(n_testlets, basis.shape[1], -1)
        return (x.reshape(n_testlets, -1, flat.shape[2]) @ flat.mT).reshape(*x.shape[:-3], -1)

    # Slots meet only the slots of their own cell.
    by_term = jnp.moveaxis(moments(curved, at.terms), 1, 3)
    same_cell = slots.cell[:, :, None] == slots.cell[:, None, :]
    slot_slot = jnp.where(same_cell, by_term[s, slots.predictor, slots.term], 0.0)

    # A loading multiplies θ, so the pair of it and the affine map has a first-order term too.
    def slot_theta(curved: Array, residual: Array) -> Array:
        second_order = loadings[s, slots.cell].mT @ curved
        return jnp.add(second_order, is_loading[..., None] * residual[:, :, None])

    standard = jnp.broadcast_to(at.standard, at.terms.shape)
    slot_affine = slot_theta(moments(curved, standard), moments(slot_residual, standard))[
        :, :, d, e
    ]
    pairs = jnp.einsum("scwd,scxg->sdgcwx", loadings, loadings).reshape(n_testlets, n_local**2, -1)
    theta_theta = pairs @ curvature.reshape(n_testlets, pairs.shape[2], -1)
    theta_affine = theta_theta.reshape(n_testlets, n_local, n_local, *at.terms.shape[2:])[:, :, d]
    theta_affine *= at.standard[e]
    affine_affine = jnp.moveaxis(moments(theta_affine, standard), 2, 3)[:, d, e]
    matrix = jnp.block([[slot_slot, slot_affine], [slot_affine.mT, affine_affine]])
    if not options.regressed:
        return Form(matrix, None)
    slot_mean = slot_theta(curved.sum(axis=(-3, -2)), slot_residual.sum(axis=(-3, -2)))
    rows = [jnp.einsum("sndu->sudn", slot_mean), jnp.einsum("sdmqtu->sudm", theta_affine)]
    return Form(matrix, jnp.concat(rows, axis=-1))

"""The marginal likelihood of one block of persons, and its derivatives.

A block holds U units of V persons, and each unit has its own nodes: (1, many) under a shared
rule, where sums over responses are matrix products, and (many, 1) under an adaptive one. Its cells
lie in S testlets of C cells, with one testlet where the model has none.

Axes: s testlet, c cell, k category, w predictor, u unit, v person, q outer node, t inner node,
d local dimension (the primary ones, then the testlet's own), f and e a constant and then those.

Persons come last and every product is a plain `@`. XLA's CPU code is several times slower on any
other order, because it transposes the largest arrays.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from irtlang.backends.compile_cache import cached_jit
from irtlang.families import log_probabilities
from irtlang.families.family import Link
from irtlang.graph.arrays import Tensor
from irtlang.graph.rule import place

_spec: Callable[..., PartitionSpec] = PartitionSpec  # its constructor has no types
_SHORT = 32  # XLA uses vector instructions only on few axes, of which the last is longer


class Grid(NamedTuple):
    points: Tensor  # (q, primary dimensions)
    log_weights: Tensor  # (q,)
    inner_points: Tensor  # (t,)
    inner_log_weights: Tensor  # (t,)


class Responses(NamedTuple):
    """A block's responses, and the outcomes o that get a row of indicators: those that exist.

    Where no response is missing, the lowest category is `implied` and needs no row.
    """

    given: Tensor  # (s, c, u, v): the category + 1, or 0 for no response
    cell: Tensor  # (s, o)
    code: Tensor  # (s, o): the category + 1, or -1 for padding
    row: Tensor  # (s, k, c): the outcome, or the number of outcomes where there is none
    implied: Tensor | None  # (s, c): false for padding


class Block(NamedTuple):
    """What stays the same from pass to pass."""

    responses: Responses
    weights: Tensor  # (u, v); 0 for padding
    link: Tensor  # (s, c)
    n_categories: Tensor  # (s, c)


class Placing(NamedTuple):
    """Where a rule puts each unit's nodes."""

    centre: Tensor  # (u, primary dimensions)
    spread: Tensor  # (u, primary dimensions, primary dimensions)
    log_volume: Tensor  # (u,)
    tilt: Tensor | None  # (u, v, primary dimensions)


class Values(NamedTuple):
    """What the parameters set: θ = affine @ (1, u) + shift."""

    coefficients: Tensor  # (s, c, w, f)
    affine: Tensor  # (s, d, e)
    shift: Tensor  # (u, d): the covariates' part of the mean


class Moments(NamedTuple):
    """Posterior means of the grid's points, and then of their products."""

    outer: Tensor  # (primary dimensions and their pairs, u × v)
    inner: Tensor | None  # (2, s, u, v)


class Integrand(NamedTuple):
    standard: Array  # (e, q, t, u): 1, then u
    terms: Array  # (s, f, q, t, u): 1, then θ
    predictors: list[Array]  # w of (s, c, q, t, u)
    log_weights: Array  # (q, u)


@jax.custom_vjp
def product(left: Array, right: Array) -> Array:
    """`left @ right`, whose reverse derivative transposes the factors and never the result."""
    return left @ right


product.defvjp(lambda a, b: (a @ b, (a, b)), lambda ab, g: (g @ ab[1].mT, ab[0].mT @ g))


def whole(values: Array) -> Array:
    """Has XLA finish these values, where it would redo them in each use, or out of order."""
    return jax.lax.optimization_barrier(values)  # type: ignore[no-any-return,no-untyped-call]


class _Arrays:
    """`jax.numpy` for the families, whose categories all use the same costly logarithm."""

    def __getattr__(self, name: str) -> Any:
        return getattr(jnp, name)

    def log(self, values: Array) -> Array:
        return whole(jnp.log(values))


def integrand(values: Values, placing: Placing, grid: Grid) -> Integrand:
    moves = placing.centre, placing.spread, placing.log_volume
    outer, log_weights = place(jnp, grid.points, grid.log_weights, *moves)
    n_testlets, n_cells, n_predictors, n_terms = values.coefficients.shape
    shape = len(grid.points), len(grid.inner_points), len(placing.centre)
    rows = [1.0, *outer[:, :, None], grid.inner_points[:, None]][:n_terms]
    standard = jnp.stack([jnp.broadcast_to(row, shape) for row in rows])
    theta = product(values.affine.reshape(-1, n_terms), standard.reshape(n_terms, -1))
    theta = theta.reshape(n_testlets, -1, *shape) + values.shift.T[:, None, None]
    terms = jnp.concat([jnp.ones_like(theta[:, :1]), theta], axis=1)
    coefficients = jnp.swapaxes(values.coefficients, 1, 2).reshape(n_testlets, -1, n_terms)
    predictors = product(coefficients, terms.reshape(n_testlets, n_terms, -1))
    predictors = predictors.reshape(n_testlets, n_predictors, n_cells, *shape)
    return Integrand(standard, terms, list(jnp.unstack(predictors, axis=1)), log_weights)


def family(block: Block, links: tuple[Link, ...]) -> Callable[[Sequence[Array]], list[Array]]:
    def table(predictors: Sequence[Array]) -> list[Array]:
        shape = predictors[0].shape
        link, n_categories = (x[:, :, None, None, None] for x in (block.link, block.n_categories))
        if shape[3] == 1 and math.prod(shape[2:]) >= _SHORT:
            return log_probabilities(_Arrays(), predictors, link, n_categories, links)
        link, n_categories, *flat = (
            whole(jnp.broadcast_to(x, shape).ravel()) for x in (link, n_categories, *predictors)
        )
        found = log_probabilities(_Arrays(), flat, link, n_categories, links)
        return [whole(x).reshape(shape) for x in found]

    return table


def chosen(given: Array, table: Sequence[Array]) -> Array:
    """k of (s, c, q, t, u, v or 1) to each response's entry, or 0 for no response."""
    picked = jnp.zeros(())
    for k, entries in enumerate(table):
        picked = jnp.where(given[:, :, None, None] == k + 1, entries, picked)
    return picked


def chosen_sum(responses: Responses, table: Sequence[Array]) -> Array:
    """k of (s, c, q, t, u) to (s, q, t, u, v): the sum over each person's responses."""
    n_testlets, n_cells, *nodes = table[0].shape
    if responses.given.shape[3] == 1:
        picked = chosen(responses.given, [entries[..., None] for entries in table])
        total = jnp.ones((n_testlets, 1, n_cells)) @ picked.reshape(n_testlets, n_cells, -1)
        return total.reshape(n_testlets, *nodes, 1)
    entries = jnp.stack(table, axis=1).reshape(n_testlets, len(table), n_cells, -1)
    base = jnp.zeros(())
    if responses.implied is not None:
        base = jnp.where(responses.implied[..., None], entries[:, 0], 0.0).sum(axis=1)[..., None]
        entries -= entries[:, :1]
    by_outcome = whole(whole(entries)[_testlets(entries), responses.code - 1, responses.cell])
    return (whole(by_outcome.mT @ indicators(responses)) + base).reshape(n_testlets, *nodes, -1)


def counts(responses: Responses, mass: Array, in_tails: bool = False) -> list[Array]:
    """k of (s, c, q, t, u): how much of the `mass` (s, q, t, u, v) chose each category.

    An implied count is a difference, which loses the tiny counts that matter `in_tails`.
    """
    n_testlets, width, n_cells = responses.row.shape
    if responses.given.shape[3] == 1:
        given = responses.given[:, :, None, None, :, 0]
        return [jnp.where(given == k + 1, mass[:, None, ..., 0], 0.0) for k in range(width)]
    flat = mass.reshape(n_testlets, -1, mass.shape[-1])
    by_outcome = jnp.pad(indicators(responses) @ flat.mT, ((0, 0), (0, 1), (0, 0)))
    found = list(jnp.unstack(by_outcome[_testlets(flat)[..., None], responses.row], axis=1))
    if responses.implied is not None and in_tails:
        found[0] = jnp.asarray(responses.given[:, :, 0] == 1, float) @ flat.mT
    elif responses.implied is not None:
        rest = flat.sum(axis=2)[:, None] - sum(found[1:])
        found[0] = jnp.where(responses.implied[..., None], rest, 0.0)
    return [x.reshape(n_testlets, n_cells, *mass.shape[1:4]) for x in found]


def indicators(responses: Responses) -> Array:
    """(s, o, v)."""
    given = responses.given[_testlets(responses.cell), responses.cell, 0]
    return jnp.asarray(given == responses.code[..., None], float)


def _testlets(like: Array) -> Array:
    return jnp.arange(len(like))[:, None]


def posterior(likelihood: Array, log_weights: Array, grid: Grid) -> tuple[Array, Array, Array]:
    """Log-likelihoods (u, v), P(q | responses) (q, u, v), and P(t | q, responses)."""
    if len(grid.inner_points) == 1:
        joint, inner = likelihood[0, :, 0], jnp.ones_like(likelihood)
    else:
        by_testlet, inner = normalised(likelihood + grid.inner_log_weights[:, None, None])
        joint = by_testlet.sum(axis=0)
    return *normalised(joint + log_weights[..., None]), inner


def normalised(log_mass: Array) -> tuple[Array, Array]:
    """The logarithm of the total over the third axis from the end, and the shares."""
    *leading, n_nodes, n_units, n_persons = log_mass.shape
    if leading:  # XLA uses no vector instructions on so many axes
        log_mass = whole(log_mass.reshape(-1, n_nodes, n_units * n_persons))
    axis = 1 if leading else 0
    peak = log_mass.max(axis=axis, keepdims=True)
    mass = jnp.exp(log_mass - peak)
    total = mass.sum(axis=axis, keepdims=True)
    log_total = (peak + jnp.log(total)).reshape(*leading, n_units, n_persons)
    return log_total, (mass * (1 / total)).reshape(*leading, n_nodes, n_units, n_persons)


def masses(
    log_p: Sequence[Array], log_weights: Array, block: Block, placing: Placing, grid: Grid
) -> tuple[Array, Array, Array]:
    """As `posterior`, from the table and with P(q, t | responses) last."""
    likelihood = chosen_sum(block.responses, log_p)
    if placing.tilt is not None:
        likelihood = likelihood.at[0].add(
            jnp.einsum("qd,uvd->quv", grid.points, placing.tilt)[:, None]
        )
    log_likelihood, outer, inner = posterior(likelihood, log_weights, grid)
    return log_likelihood, outer, outer[:, None] * inner


def _evaluate(
    links: tuple[Link, ...], values: Values, block: Block, placing: Placing, grid: Grid
) -> tuple[Array, Values, Moments]:
    def table(values: Values) -> tuple[list[Array], Array]:
        at = integrand(values, placing, grid)
        return family(block, links)(at.predictors), at.log_weights

    # The expected counts are the gradient with respect to the table, and autodiff does the rest.
    log_p, pull_back, log_weights = jax.vjp(table, values, has_aux=True)
    log_likelihood, outer, mass = masses(log_p, log_weights, block, placing, grid)
    (gradient,) = pull_back(counts(block.responses, mass * block.weights))
    return (block.weights * log_likelihood).sum(), gradient, _moments(outer, mass, grid)


def _moments(outer: Array, mass: Array, grid: Grid) -> Moments:
    z, t = grid.points.T, grid.inner_points
    powers = jnp.concat([z, (z[:, None] * z).reshape(-1, len(outer))])
    inner = (
        jnp.einsum("stuv,jt->jsuv", mass.sum(axis=1), jnp.stack([t, t**2])) if len(t) > 1 else None
    )
    return Moments((powers @ outer.reshape(len(outer), -1)), inner)


@cached_jit("links")
def evaluate(
    values: Values, blocks: Block, placing: Placing, grid: Grid, links: tuple[Link, ...]
) -> tuple[Array, Values, Moments]:
    """Log-likelihood, gradient and posterior moments for each of several blocks."""
    return over_blocks(partial(_evaluate, links), grid, values, blocks, placing)  # type: ignore[no-any-return]


def by_blocks() -> NamedSharding:
    """Splits the first axis among this machine's devices."""
    return NamedSharding(Mesh(np.array(jax.local_devices()), "blocks"), _spec("blocks"))


def in_turn(n_sharing: int) -> bool:
    """Whether the blocks of a call run one after another, each within the processor's cache."""
    return n_sharing >= 128 and jax.default_backend() == "cpu"


def over_blocks(kernel: Callable[..., Any], grid: Grid, *arguments: Any) -> Any:
    """`kernel(*block's arguments, grid)` for each block, on the device that holds it."""

    def on_device(grid: Grid, arguments: tuple[Any, ...]) -> Any:
        n_blocks, *shape = arguments[1].weights.shape
        if n_blocks == 1:
            found = kernel(*jax.tree.map(lambda x: x[0], arguments), grid)
            return jax.tree.map(lambda x: x[None], found)
        if in_turn(shape[1]):
            return jax.lax.map(lambda own: kernel(*own, grid), arguments)
        return jax.vmap(lambda own: kernel(*own, grid))(arguments)

    if jax.local_device_count() == 1:
        return on_device(grid, arguments)
    mesh, split = by_blocks().mesh, by_blocks().spec
    specs = _spec(), split
    sharded = jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)
    return sharded(grid, arguments)

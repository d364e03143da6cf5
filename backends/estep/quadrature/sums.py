"""The tables and the E-step of one block of persons, for NumPy and JAX alike.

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
from typing import NamedTuple

from irtlang.backends.libraries import barrier, for_families, product
from irtlang.families import log_probabilities
from irtlang.families.family import Link
from irtlang.graph.arrays import Tensor, library, put
from irtlang.graph.rule import place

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
    standard: Tensor  # (e, q, t, u): 1, then u
    terms: Tensor  # (s, f, q, t, u): 1, then θ
    predictors: list[Tensor]  # w of (s, c, q, t, u)
    log_weights: Tensor  # (q, u)


def integrand(values: Values, placing: Placing, grid: Grid) -> Integrand:
    xp = library(values.coefficients)
    moves = placing.centre, placing.spread, placing.log_volume
    outer, log_weights = place(xp, grid.points, grid.log_weights, *moves)
    n_testlets, n_cells, n_predictors, n_terms = values.coefficients.shape
    shape = len(grid.points), len(grid.inner_points), len(placing.centre)
    rows = [1.0, *outer[:, :, None], grid.inner_points[:, None]][:n_terms]
    standard = xp.stack([xp.broadcast_to(row, shape) for row in rows])
    theta = product(values.affine.reshape(-1, n_terms), standard.reshape(n_terms, -1))
    theta = theta.reshape(n_testlets, -1, *shape) + values.shift.T[:, None, None]
    terms = xp.concat([xp.ones_like(theta[:, :1]), theta], axis=1)
    coefficients = xp.swapaxes(values.coefficients, 1, 2).reshape(n_testlets, -1, n_terms)
    predictors = product(coefficients, terms.reshape(n_testlets, n_terms, -1))
    predictors = predictors.reshape(n_testlets, n_predictors, n_cells, *shape)
    return Integrand(standard, terms, list(xp.unstack(predictors, axis=1)), log_weights)


def family(block: Block, links: tuple[Link, ...]) -> Callable[[Sequence[Tensor]], list[Tensor]]:
    def table(predictors: Sequence[Tensor]) -> list[Tensor]:
        xp, shape = for_families(predictors[0]), predictors[0].shape
        link, n_categories = (x[:, :, None, None, None] for x in (block.link, block.n_categories))
        if shape[3] == 1 and math.prod(shape[2:]) >= _SHORT:
            return log_probabilities(xp, predictors, link, n_categories, links)
        link, n_categories, *flat = (
            barrier(xp.broadcast_to(x, shape).ravel()) for x in (link, n_categories, *predictors)
        )
        log_p = log_probabilities(xp, flat, link, n_categories, links)
        return [barrier(x).reshape(shape) for x in log_p]

    return table


def chosen(given: Tensor, table: Sequence[Tensor]) -> Tensor:
    """k of (s, c, q, t, u, v or 1) to each response's entry, or 0 for no response."""
    xp = library(table[0])
    picked = xp.zeros(())
    for k, entries in enumerate(table):
        picked = xp.where(given[:, :, None, None] == k + 1, entries, picked)
    return picked


def chosen_sum(responses: Responses, table: Sequence[Tensor]) -> Tensor:
    """k of (s, c, q, t, u) to (s, q, t, u, v): the sum over each person's responses."""
    xp, (n_testlets, n_cells, *nodes) = library(table[0]), table[0].shape
    if responses.given.shape[3] == 1:
        picked = chosen(responses.given, [entries[..., None] for entries in table])
        total = xp.ones((n_testlets, 1, n_cells)) @ picked.reshape(n_testlets, n_cells, -1)
        return total.reshape(n_testlets, *nodes, 1)
    entries = xp.stack(table, axis=1).reshape(n_testlets, len(table), n_cells, -1)
    base = xp.zeros(())
    if responses.implied is not None:
        base = xp.where(responses.implied[..., None], entries[:, 0], 0.0).sum(axis=1)[..., None]
        entries = entries - entries[:, :1]
    by_outcome = barrier(barrier(entries)[_testlets(entries), responses.code - 1, responses.cell])
    return (barrier(by_outcome.mT @ indicators(responses)) + base).reshape(n_testlets, *nodes, -1)


def counts(responses: Responses, mass: Tensor, in_tails: bool = False) -> list[Tensor]:
    """k of (s, c, q, t, u): how much of the `mass` (s, q, t, u, v) chose each category.

    An implied count is a difference, which loses the tiny counts that matter `in_tails`.
    """
    xp, (n_testlets, width, n_cells) = library(mass), responses.row.shape
    if responses.given.shape[3] == 1:
        given = responses.given[:, :, None, None, :, 0]
        return [xp.where(given == k + 1, mass[:, None, ..., 0], 0.0) for k in range(width)]
    flat = mass.reshape(n_testlets, -1, mass.shape[-1])
    by_outcome = xp.pad(indicators(responses) @ flat.mT, ((0, 0), (0, 1), (0, 0)))
    chose = list(xp.unstack(by_outcome[_testlets(flat)[..., None], responses.row], axis=1))
    if responses.implied is not None and in_tails:
        chose[0] = xp.asarray(responses.given[:, :, 0] == 1, float) @ flat.mT
    elif responses.implied is not None:
        rest = flat.sum(axis=2)[:, None] - sum(chose[1:])
        chose[0] = xp.where(responses.implied[..., None], rest, 0.0)
    return [x.reshape(n_testlets, n_cells, *mass.shape[1:4]) for x in chose]


def indicators(responses: Responses) -> Tensor:
    """(s, o, v)."""
    given = responses.given[_testlets(responses.cell), responses.cell, 0]
    return library(given).asarray(given == responses.code[..., None], float)


def _testlets(like: Tensor) -> Tensor:
    return library(like).arange(len(like))[:, None]


def posterior(likelihood: Tensor, log_weights: Tensor, grid: Grid) -> tuple[Tensor, Tensor, Tensor]:
    """Log-likelihoods (u, v), P(q | responses) (q, u, v), and P(t | q, responses)."""
    if len(grid.inner_points) == 1:
        joint, inner = likelihood[0, :, 0], library(likelihood).ones_like(likelihood)
    else:
        by_testlet, inner = normalised(likelihood + grid.inner_log_weights[:, None, None])
        joint = by_testlet.sum(axis=0)
    return *normalised(joint + log_weights[..., None]), inner


def normalised(log_mass: Tensor) -> tuple[Tensor, Tensor]:
    """The logarithm of the total over the third axis from the end, and the shares."""
    xp, (*leading, n_nodes, n_units, n_persons) = library(log_mass), log_mass.shape
    if leading:  # XLA uses no vector instructions on so many axes
        log_mass = barrier(log_mass.reshape(-1, n_nodes, n_units * n_persons))
    axis = 1 if leading else 0
    peak = log_mass.max(axis=axis, keepdims=True)
    mass = xp.exp(log_mass - peak)
    total = mass.sum(axis=axis, keepdims=True)
    log_total = (peak + xp.log(total)).reshape(*leading, n_units, n_persons)
    return log_total, (mass * (1 / total)).reshape(*leading, n_nodes, n_units, n_persons)


def masses(
    log_p: Sequence[Tensor], log_weights: Tensor, block: Block, placing: Placing, grid: Grid
) -> tuple[Tensor, Tensor, Tensor]:
    """As `posterior`, from the table and with P(q, t | responses) last."""
    likelihood = chosen_sum(block.responses, log_p)
    if placing.tilt is not None:
        tilt = library(likelihood).einsum("qd,uvd->quv", grid.points, placing.tilt)
        likelihood = put(likelihood, 0, likelihood[0] + tilt[:, None])
    log_likelihood, outer, inner = posterior(likelihood, log_weights, grid)
    return log_likelihood, outer, outer[:, None] * inner


def moments(outer: Tensor, mass: Tensor, grid: Grid) -> Moments:
    xp, z, t = library(outer), grid.points.T, grid.inner_points
    powers = xp.concat([z, (z[:, None] * z).reshape(-1, len(outer))])
    inner = None
    if len(t) > 1:
        inner = xp.einsum("stuv,jt->jsuv", mass.sum(axis=1), xp.stack([t, t**2]))
    return Moments(powers @ outer.reshape(len(outer), -1), inner)


def posterior_moments(
    links: tuple[Link, ...], grid: Grid, values: Values, block: Block, placing: Placing
) -> Moments:
    at = integrand(values, placing, grid)
    log_p = family(block, links)(at.predictors)
    return moments(*masses(log_p, at.log_weights, block, placing, grid)[1:], grid)

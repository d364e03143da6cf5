"""The posterior mean and covariance of the complete-data scores, summed over a block's persons.

There are several ways, and the backend takes the cheapest that the model allows. Each returns the
means (s, m, u, v) and the covariance. Axes are those of `louis`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from irtlang.backends.estep.quadrature import sums
from irtlang.backends.estep.quadrature.layout import Form, Slots, affine_entries
from irtlang.backends.estep.quadrature.sums import Integrand, Responses
from irtlang.backends.xla import barrier
from irtlang.graph.arrays import Tensor


class Scores(NamedTuple):
    """The complete-data scores at each node."""

    at: Integrand
    responses: Responses
    slots: Slots
    table: list[Array]  # k of (s, n, q, t, u): a slot's score, given the response to its cell
    by_theta: list[Array]  # d of (s, q, t, u, v)
    regressed: bool

    @property
    def given(self) -> Array:
        """(s, n, u, v): the response to each slot's cell."""
        own = jnp.arange(len(self.slots.cell))[:, None], self.slots.cell
        return jnp.asarray(self.responses.given)[own]

    @property
    def by_affine(self) -> Array:
        """(s, entries, q, t, u, v)."""
        entries = zip(*affine_entries(len(self.by_theta)))
        return jnp.stack([self.by_theta[d] * self.at.standard[e][..., None] for d, e in entries], 1)


# From the posterior (q, v) and the weights to the slots' means (n, v) and their covariance.
Among = Callable[[Scores, Array, Array], tuple[Array, Array]]


def over_nodes(
    scores: Scores, outer: Array, inner: Array, weights: Array, stride: int
) -> tuple[Array, Form]:
    """For any model: the plain sum, `stride` outer nodes at a time."""
    responses, by_affine, squared = scores.given, scores.by_affine, partial(square, scores)

    def some_nodes(first: Array) -> tuple[Array, Form]:
        def cut(x: Array, axis: int) -> Array:
            return jax.lax.dynamic_slice_in_dim(x, first, stride, axis)

        mass, given = cut(outer, 0), cut(inner, 1)
        by_slot = sums.chosen(responses, [cut(x, 2)[..., None] for x in scores.table])
        at_nodes = jnp.concat([by_slot, cut(by_affine, 2)], axis=1)
        given_outer = (at_nodes * given[:, None]).sum(axis=3)
        squares = squared(given_outer * jnp.sqrt(mass * weights))
        if given.shape[2] > 1:  # given the outer node, testlets vary independently
            root = jnp.sqrt((mass * weights)[:, None] * given)[:, None]
            within = jax.vmap(squared)(((at_nodes - given_outer[:, :, :, None]) * root)[:, None])
            squares = jax.tree.map(jnp.add, squares, side_by_side(within))
        return (given_outer * mass).sum(axis=2), squares

    firsts = jnp.arange(0, len(outer), stride)
    zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(some_nodes, firsts[0]))
    (total, squares), _ = jax.lax.scan(
        lambda so_far, first: (jax.tree.map(jnp.add, so_far, some_nodes(first)), None), zero, firsts
    )
    return total, jax.tree.map(jnp.subtract, squares, squared(total * jnp.sqrt(weights)))


def by_expansion(
    scores: Scores, outer: Array, weights: Array, degree: int, adjacent: bool
) -> tuple[Array, Form, Array]:
    """For one dimension on shared nodes: the scores' coefficients on orthonormal polynomials.

    The first is their mean, and the squares of the others sum to their covariance. Scores are
    smooth and a long test's posterior is narrow, so a few terms replace all nodes. That fails
    at a test's floor or ceiling, so the last result is the variance that they miss in the scores
    of the population's mean and SD, which pool those of all items.
    """
    given, by_affine = scores.given[0, :, 0], scores.by_affine[0, :, :, 0, 0]
    tables = [x[0, :, :, 0, 0] for x in scores.table]

    def coefficients(basis: Array) -> Array:
        if adjacent:
            lowest, step = _adjacent_parts(scores, basis)
            by_slot = lowest + step
        else:
            by_slot = reduce(
                jnp.add, (jnp.where(given == k + 1, x @ basis, 0.0) for k, x in enumerate(tables))
            )
        return jnp.concat([by_slot, (by_affine * basis).sum(axis=1)])[None, :, None]

    mean, *others = map(
        coefficients, _polynomials(outer[:, 0], scores.at.standard[1, :, 0], degree)
    )
    squares = [square(scores, term * jnp.sqrt(weights)) for term in others]
    kept = reduce(jnp.add, (term[0, -len(by_affine) :, 0] ** 2 for term in (mean, *others)))
    missed = abs((by_affine**2 * outer[:, 0]).sum(axis=1) - kept) * weights
    return mean, jax.tree.map(lambda *parts: sum(parts), *squares), missed.sum()


def by_pairs(
    scores: Scores, outer: Array, weights: Array, among: Among, of_population: bool
) -> tuple[Array, Form]:
    """For shared nodes, without testlets. It is exact.

    The affine map's rows are left at 0 unless they are needed `of_population`.
    """
    posterior, n_local = outer[:, 0], len(scores.by_theta)
    mean, matrix = among(scores, posterior, weights[0])
    if not of_population:
        spare = 0, len(affine_entries(n_local)[0])
        return jnp.pad(mean, (spare, (0, 0)))[None, :, None], Form(jnp.pad(matrix, spare), None)
    affine_mean, products = _with_affine(scores, posterior, weights[0])
    mean = jnp.concat([mean, affine_mean])
    columns = products - mean @ (affine_mean * weights[0]).T
    matrix = jnp.block([[matrix, columns[: len(matrix)]], [columns.T]])
    mean_rows = columns.T[None, :n_local] if scores.regressed else None
    return mean[None, :, None], Form(matrix, mean_rows)


def among_cells(
    scores: Scores, posterior: Array, weights: Array, n_loadings: int
) -> tuple[Array, Array]:
    """For the adjacent link.

    The lowest category's score is the same curve for all who answered a cell, so the products of
    two such curves need only the posterior mass of those who answered both.
    """
    slots, complete = Slots(*(x[0] for x in scores.slots)), scores.responses.implied is not None
    mass, curves = posterior * weights, scores.table[0][0, :, :, 0, 0]
    lowest, step = _adjacent_parts(scores, posterior)
    if complete:
        matrix = curves @ (jnp.diag(mass.sum(axis=1)) - mass @ posterior.T) @ curves.T
    else:
        answered = (scores.responses.given[0, :, 0] > 0).astype(float)
        both, pair = _pair_masses(answered, mass)
        both = both[pair[slots.cell[:, None], slots.cell]]
        matrix = (both * curves[:, None] * curves).sum(axis=2) - (lowest * weights) @ lowest.T

    # The step up from the lowest category varies with θ only in the slot of a loading.
    picked = (scores.given[0, :, 0] == slots.predictor[:, None] + 2)[:n_loadings] * weights
    for d, theta in enumerate(scores.at.terms[0, 1:, :, 0] if n_loadings else ()):
        centred = posterior * (theta - theta.T @ posterior)
        with_lowest, with_step = _adjacent_parts(scores, centred)
        own = jnp.where(slots.term[:n_loadings, None] == d + 1, picked, 0.0)
        half = own @ centred.T @ curves.T if complete else own @ with_lowest.T
        half = half.at[:, :n_loadings].add(own @ with_step[:n_loadings].T / 2)
        half = jnp.pad(half, ((0, len(curves) - n_loadings), (0, 0)))
        matrix += half + half.T
    return lowest + step, matrix


def among_outcomes(scores: Scores, posterior: Array, weights: Array) -> tuple[Array, Array]:
    """For any link. It pays where a cell has more slots than outcomes, as under the 3PL."""
    ones, complete = sums.indicators(scores.responses)[0], scores.responses.implied is not None
    rows = jnp.asarray(scores.responses.row)[0][:, scores.slots.cell[0]]
    tables = [x[0, :, :, 0, 0] for x in scores.table]
    if complete:  # everyone has the lowest category's curve, and the others are steps from it
        steps = (x - tables[0] for x in tables[1:])
        tables[1:] = (x * (row < len(ones))[:, None] for x, row in zip(steps, rows[1:]))
    ones = jnp.pad(ones, ((0, 1), (0, 0)), constant_values=float(complete))
    both, pair = _pair_masses(ones, posterior * weights)
    half = reduce(jnp.add, (both[pair[row]] * x[:, None] for x, row in zip(tables, rows)))
    half = barrier(half)
    products = reduce(jnp.add, ((half[:, row] * x).sum(axis=2) for x, row in zip(tables, rows)))
    mean = reduce(jnp.add, (ones[row] * (x @ posterior) for x, row in zip(tables, rows)))
    return mean, products - (mean * weights) @ mean.T


def _pair_masses(ones: Array, mass: Array) -> tuple[Array, Array]:
    """(pairs, q): the mass of those who have both of two rows of `ones`; and each pair's place."""
    first, second = np.triu_indices(len(ones))
    pair = np.zeros((len(ones),) * 2, np.int32)
    pair[first, second] = pair[second, first] = np.arange(len(first))
    return (ones[first] * ones[second]) @ mass.T, jnp.asarray(pair)


def _with_affine(scores: Scores, posterior: Array, weights: Array) -> tuple[Array, Array]:
    """The means (entries, v) of the affine map's scores, and their products (m, entries)."""
    standard, by_theta = scores.at.standard[:, :, 0, 0], [x[0, :, 0, 0] for x in scores.by_theta]
    (d, e), mass = affine_entries(len(by_theta)), posterior * weights

    def with_slots(slope: Array) -> Tensor:
        counts = sums.counts(scores.responses, (mass * slope)[None, :, None, None])
        by_category = (x[0, scores.slots.cell[0]] * y[0] for x, y in zip(counts, scores.table))
        return reduce(jnp.add, by_category)[..., 0, 0]

    slot_affine = (standard @ jnp.stack([with_slots(x) for x in by_theta]).mT)[d, e].T
    at_node = jnp.array([[(mass * x * y).sum(axis=1) for x in by_theta] for y in by_theta])
    affine_affine = (at_node[d[:, None], d] * standard[e, None] * standard[e]).sum(axis=2)
    mean = jnp.stack([standard @ (posterior * x) for x in by_theta])[d, e]
    return mean, jnp.concat([slot_affine, affine_affine])


def _adjacent_parts(scores: Scores, basis: Array) -> tuple[Array, Array]:
    """Two (n, v) that sum to the slots' scores on a basis (q, v), under the adjacent link.

    A score there is that of the lowest category, plus the slot's term (1 or θ) for those who chose
    the category of its predictor.
    """
    given, slots = scores.given[0, :, 0], Slots(*(x[0] for x in scores.slots))
    terms = scores.at.terms[0, :, :, 0, 0] @ basis
    return (
        jnp.where(given > 0, scores.table[0][0, :, :, 0, 0] @ basis, 0.0),
        jnp.where(given == slots.predictor[:, None] + 2, terms[slots.term], 0.0),
    )


def _polynomials(mass: Array, z: Array, degree: int) -> list[Array]:
    """Each (q, v): a person's posterior times one of its own orthonormal polynomials."""
    found, previous, size = [jnp.ones_like(mass)], jnp.zeros_like(mass), jnp.zeros(())
    for _ in range(degree):
        raised = (z - (mass * z * found[-1] ** 2).sum(axis=0)) * found[-1] - size * previous
        previous, size = found[-1], jnp.sqrt((mass * raised**2).sum(axis=0))
        found.append(raised * jnp.where(size > 1e-6, 1 / size, 0.0))
    return [mass * polynomial for polynomial in found]


def square(scores: Scores, values: Array) -> Form:
    """Σ value × value' over the trailing axes of (s, m, ..., u, v)."""
    n_testlets, n_own, *_, n_units, n_persons = values.shape
    flat = barrier(values.reshape(n_testlets * n_own, -1))
    if not scores.regressed:
        return Form(flat @ flat.T, None)
    by_unit = flat.reshape(n_testlets, n_own, -1, n_units, n_persons)
    first_mean = scores.slots.cell.shape[1]
    rows = [
        (by_unit * by_unit[:, first_mean + d].sum(axis=0)).sum(axis=(2, 4)).reshape(-1, n_units).T
        for d in range(len(scores.by_theta))
    ]
    return Form(flat @ flat.T, jnp.stack(rows, axis=1))


def side_by_side(own: Form) -> Form:
    n_testlets, n_own, _ = own.matrix.shape
    matrix = jnp.eye(n_testlets)[:, None, :, None] * own.matrix[:, :, None, :]
    rows = own.mean_rows
    if rows is not None:
        rows = jnp.moveaxis(rows, 0, 2).reshape(*rows.shape[1:3], -1)
    return Form(matrix.reshape(n_testlets * n_own, -1), rows)

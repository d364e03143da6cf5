"""Gives classes their stated order, and skills and traits their direction, at the same fit."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from irtlang.backends.estep.discrete.tables import state_shares
from irtlang.estimation.discrete import DiscreteObjective
from irtlang.estimation.discrete_start import least_squares
from irtlang.graph.arrays import Flags, Floats, Ints, Sparse, membership
from irtlang.graph.latent.discrete import Block
from irtlang.graph.latent.structures import Logits, Shares, Skills
from irtlang.graph.model import ModelGraph


def relabelled(objective: DiscreteObjective, point: Floats, values: Floats) -> Floats | None:
    """Coordinates with classes from largest to smallest, skills upright and slopes mostly above 0.

    None where that holds already. Constraints may allow only something near; a search from there
    reaches the same deviance only if the labels were arbitrary.
    """
    graph, space, sample = objective.graph, objective.space, objective.sample
    constraints = graph.constraints
    if space.discrete.n_skills:
        matrix, change = _turning(graph, space.discrete.blocks, values)
    else:
        shares = sample.weights @ state_shares(graph, point, sample.group, sample.covariates)[0]
        matrix, change = _reordering(graph, values, np.argsort(-shares.round(6), kind="stable"))
    if np.abs(change).max() < 1e-12:
        return None
    moved = values + constraints.matrix @ least_squares(matrix @ constraints.matrix, change)
    if (moved[graph.roles == "variance"] < 0).any():
        return None
    return objective.bounds.nearest(objective.coordinates.of(moved))


def _turning(graph: ModelGraph, blocks: Sequence[Block], values: Floats) -> tuple[Sparse, Floats]:
    """A linear description of a diagnostic model, and how turning skills upright changes it."""
    right = graph.cells.coefficients(values)[:, 0, 0]
    wanted_right, wanted = right.copy(), values.copy()
    of_structure, slopes = np.zeros(len(values), bool), np.zeros(len(values), bool)
    for block in blocks:
        turned, order = _upright(block, right)
        wanted_right[block.versions] = right[block.versions[:, order]]
        if isinstance(prior := block.structure, Shares):
            wanted[prior.index] = values[prior.index[:, order]]
            of_structure[prior.index] = True
            continue
        assert isinstance(prior, Skills)
        effects = () if prior.effects is None else prior.effects.T
        for (source, target), effect in zip(prior.pairs, effects):
            wanted[prior.level[:, target]] -= turned[source] * values[effect]
            wanted[effect] *= -1 if turned[source] != turned[target] else 1
            of_structure[effect] = True
        level = prior.level[:, turned]
        wanted[level] = (prior.slope is None) - wanted[level]
        of_structure[prior.level] = True
        if prior.slope is not None:
            wanted[prior.slope[:, turned]] = -values[prior.slope[:, turned]]
            slopes[prior.slope] = True
    if wanted[slopes].sum() < 0:
        wanted[slopes] *= -1
    others = np.flatnonzero(of_structure | slopes)
    matrix = sparse.vstack([graph.cells.design, membership(others, len(values))], format="csr")
    return matrix, np.append(wanted_right - right, (wanted - values)[others])


def _upright(block: Block, right: Floats) -> tuple[Flags, Ints]:
    """The skills that make their items harder on the whole, and the states once they are turned.

    A skill stays where prerequisites or merged profiles already say which way is mastery.
    """
    profiles = np.asarray(block.profiles)
    state = np.arange(len(profiles)) if block.state is None else block.state
    state_of = dict(zip((profile.tobytes() for profile in profiles), state))
    easiness = right[block.versions].sum(axis=0)[state]
    turned, order = easiness @ (2 * profiles - 1) < 0, np.arange(block.n_states)
    for k in np.flatnonzero(turned):
        mirrored = profiles ^ (np.arange(len(turned)) == k)
        opposite = np.array([state_of.get(profile.tobytes(), -1) for profile in mirrored])
        swap = opposite[np.unique(state, return_index=True)[1]]
        turned[k] = (opposite >= 0).all() and np.array_equal(swap[state], opposite)
        order = order[swap] if turned[k] else order
    return turned, order


def _reordering(graph: ModelGraph, values: Floats, order: Ints) -> tuple[Sparse, Floats]:
    """A linear description of the first block's states, and how this order of them changes it."""
    assert graph.discrete is not None
    versions = graph.discrete.blocks[0].versions[:, order]
    loadings = graph.cells.coefficients(values)[versions][..., 1:]
    stated = graph.cells.constant[versions][..., 1:].any(axis=(0, 2), keepdims=True)
    sign = np.where((loadings.sum(axis=(0, 2), keepdims=True) < 0) & ~stated, -1.0, 1.0)
    constant, matrix = _described(graph, order, loadings, sign)
    wanted = constant + matrix @ values
    constant, matrix = _described(graph, np.sort(order), loadings * sign, np.abs(sign))
    return matrix, wanted - constant - matrix @ values


def _described(
    graph: ModelGraph, order: Ints, loadings: Floats, sign: Floats
) -> tuple[Floats, Sparse]:
    """A linear description of the classes in this order, with loadings times their `sign`.

    It is constant + matrix @ values. Predictors are taken at the class's mean θ, so it does not
    matter which class sets the origin.
    """
    assert graph.discrete is not None
    cells, latent, block = graph.cells, graph.latent, graph.discrete.blocks[0]

    def chosen(index: Ints, weights: Floats | None = None) -> Sparse:
        flat = None if weights is None else weights.ravel()
        return membership(index.ravel(), len(graph.parameters), flat)

    entries = np.arange(cells.constant.size).reshape(cells.constant.shape)[block.versions[:, order]]
    constants = [cells.constant.ravel()[entries[..., 0].ravel()]]
    parts = [cells.design[entries[..., 0].ravel()]]
    for d in range(latent.n_dimensions):
        means = np.broadcast_to(latent.mean_index[order, :, d], loadings.shape[:3])
        parts[0] += chosen(means, loadings[..., d])
    if latent.n_dimensions:
        signs, slopes = np.broadcast_to(sign, loadings.shape).ravel(), entries[..., 1:].ravel()
        constants.append(signs * cells.constant.ravel()[slopes])
        parts.append(sparse.diags_array(signs) @ cells.design[slopes])
        parts.append(chosen(latent.factor_index[order], sign[0].mT * sign[0]))
    assert isinstance(block.structure, Shares | Logits)
    index = block.structure.index[:, order]
    parts.append(chosen(index))
    if isinstance(block.structure, Logits):
        parts[-1] -= chosen(np.broadcast_to(index[:, :1], index.shape))
    matrix, constant = sparse.vstack(parts, format="csr"), np.concatenate(constants)
    return np.pad(constant, (0, matrix.shape[0] - len(constant))), matrix

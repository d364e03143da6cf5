"""The tables of a model with classes or skills, for NumPy and JAX alike.

    L = Σ_outer weight · Π_blocks Σ_nodes prior[node | outer] · Π_responses P[category | node]

A block's nodes are its states, or in a mixture its classes × the points of their abilities. The
outer nodes are the points of a higher-order trait; all other models have one.

A state's prior is a product of `PriorFactors`, so one kind of curve serves responses and priors.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from irtlang.backends.curves import ONE, ZERO, Curves, Shapes, at_nodes
from irtlang.families import LINKS
from irtlang.families.categorical import IDENTITY
from irtlang.families.family import IMPOSSIBLE, Link
from irtlang.families.partial_credit import MULTINOMIAL
from irtlang.graph.arrays import Floats, Ints, Tensor, distinct_rows, library, membership
from irtlang.graph.latent.discrete import Discrete
from irtlang.graph.latent.space import gathered
from irtlang.graph.latent.structures import Logits
from irtlang.graph.model import Cells, ModelGraph
from irtlang.graph.rule import Nodes, Rule
from irtlang.graph.sample import Sample

_NO_FACTOR, _NO_STATE = -1, -2  # in `factors_of`


class Grid(NamedTuple):
    """The standard normal nodes of a model. Without a trait there is one, of no dimensions."""

    inner: Tensor  # (points, dimensions): the abilities of a mixture
    inner_log_weights: Tensor
    outer: Tensor  # (outer nodes, 0 or 1): the higher-order trait
    outer_log_weights: Tensor


class Structure(NamedTuple):
    """The shapes and indices of the tables, which stay the same from pass to pass."""

    responses: Shapes
    priors: Shapes
    curve_of: Tensor  # (cells, states)
    factors_of: Tensor  # (groups, blocks, states, some): 2 × each factor + its outcome


class Values(NamedTuple):
    """The coefficients of the curves and the logits, which are linear in the point."""

    responses: Tensor  # (curves, m)
    priors: Tensor  # (factors, m)
    logits: Tensor | None  # (1 + covariates, states)


@dataclass(frozen=True)
class Tables:
    """The log-probabilities of responses and of states, at some values and on one grid."""

    values: Values
    structure: Structure
    grid: Grid
    links: tuple[tuple[Link, ...], tuple[Link, ...]]  # of the responses, and of the priors

    def of_responses(self, values: Tensor) -> Tensor:
        """Log-probabilities (curves, categories, points)."""
        return at_nodes(values, self.grid.inner, self.structure.responses, self.links[0])

    def of_priors(self, values: Tensor) -> Tensor:
        """Log-probabilities (factors, 2, outer nodes)."""
        return at_nodes(values, self.grid.outer, self.structure.priors, self.links[1])

    @cached_property
    def log_p(self) -> Tensor:
        """(cells, categories, nodes): the log-probability of each response."""
        return by_cell(self.of_responses(self.values.responses), self.structure.curve_of)

    @cached_property
    def by_state(self) -> Tensor:
        """(groups, blocks, states, outer nodes): the log prior, but for the `logits`."""
        xp, n_outer = library(self.values.priors), len(self.grid.outer)
        table = self.of_priors(self.values.priors).reshape(-1, n_outer)
        padded = xp.concat([table, xp.full((1, n_outer), IMPOSSIBLE), xp.zeros((1, n_outer))])
        return padded[self.structure.factors_of].sum(axis=3)

    @cached_property
    def log_prior(self) -> Tensor:
        """(groups, blocks, nodes, outer nodes): `by_state`, spread over a mixture's points."""
        by_point = self.by_state[:, :, :, None] + self.grid.inner_log_weights[:, None]
        return by_point.reshape(*by_point.shape[:2], -1, len(self.grid.outer))

    def log_shares(self, design: Tensor) -> Tensor | None:
        """Each person's log prior (..., states, persons), or None without `logits`.

        The design is (..., 1 + covariates, persons).
        """
        if self.values.logits is None:
            return None
        xp, logits = library(self.values.logits), self.values.logits.T @ design
        logits = logits - xp.ceil(logits.max(axis=-2, keepdims=True))  # a shift with no derivative
        return logits - xp.log(xp.exp(logits).sum(axis=-2, keepdims=True))


def by_cell(by_curve: Tensor, curve_of: Tensor) -> Tensor:
    """Rearranges (curves, categories, points) as (cells, categories, nodes)."""
    return by_curve[curve_of].swapaxes(1, 2).reshape(len(curve_of), by_curve.shape[1], -1)


@dataclass(frozen=True)
class StateSpace:
    """A discrete model as curves. Blocks are padded to one size, with impossible states."""

    discrete: Discrete
    responses: Curves  # one for each version of each cell, and in a mixture for each class
    curve_of: Ints
    priors: Curves
    factors_of: Ints
    logits: Ints | None  # (1 + covariates, states)

    @classmethod
    def of(cls, graph: ModelGraph) -> StateSpace:
        assert graph.discrete is not None
        first = graph.discrete.blocks[0].structure
        logits = first.index if isinstance(first, Logits) else None
        return cls(graph.discrete, *_response_curves(graph), *_prior_curves(graph), logits)

    @property
    def n_dimensions(self) -> int:
        """The dimensions of a mixture's abilities, or of the trait above the skills."""
        return self.responses.n_dimensions + self.priors.n_dimensions

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of groups, blocks and states."""
        return tuple(self.factors_of.shape[:3])

    @property
    def structure(self) -> Structure:
        return Structure(self.responses.shapes, self.priors.shapes, self.curve_of, self.factors_of)

    @property
    def links(self) -> tuple[tuple[Link, ...], tuple[Link, ...]]:
        return self.responses.cells.links, self.priors.cells.links

    def row(self, group: Ints) -> Ints:
        """The row of the prior that serves each of these groups of the sample."""
        return group * (self.shape[0] > 1)

    def values(self, point: Tensor) -> Values:
        logits = None if self.logits is None else gathered(point, self.logits)
        return Values(self.responses.values(point), self.priors.values(point), logits)

    def gradient(self, by_value: Values) -> Floats:
        """The gradient over the point, from that over the values: the transpose of `values`."""
        gradient = by_value.responses.ravel() @ self.responses.source
        gradient += by_value.priors.ravel() @ self.priors.source
        if self.logits is not None and by_value.logits is not None:
            np.add.at(gradient, self.logits[self.logits >= 0], by_value.logits[self.logits >= 0])
        return np.asarray(gradient)

    def grid(self, rule: Rule) -> Grid:
        trait = rule.outer.points @ rule.spread[0].T, rule.outer.log_weights
        none = np.zeros((1, 0)), np.zeros(1)
        inner, outer = (trait if x.n_dimensions else none for x in (self.responses, self.priors))
        return Grid(*inner, *outer)

    def tables(self, point: Floats, rule: Rule) -> Tables:
        return Tables(self.values(point), self.structure, self.grid(rule), self.links)

    def entries(self, n_points: int) -> Ints:
        """(cells, categories, nodes): the place of each of `log_p` in the curves' own table."""
        shape = len(self.responses), self.responses.cells.width, n_points
        return np.asarray(by_cell(np.arange(np.prod(shape)).reshape(shape), self.curve_of))

    def curve_counts(self, counts: Floats) -> Floats:
        """Sums counts in the shape of `log_p` to (curves, categories, points)."""
        n_points = counts.shape[2] // self.shape[2]
        totals = np.bincount(self.entries(n_points).ravel(), counts.ravel())
        return np.asarray(totals, float).reshape(len(self.responses), -1, n_points)

    def factor_counts(self, mass: Floats) -> Floats:
        """Sums a mass in the shape of `log_prior` to (factors, 2, outer nodes)."""
        by_state = mass.reshape(self.outcomes.shape[0], -1, mass.shape[3]).sum(axis=1)
        return np.asarray((self.outcomes.T @ by_state).reshape(-1, 2, mass.shape[3]))

    @cached_property
    def outcomes(self) -> sparse.csr_array:
        """(groups × blocks × states, factors × 2): `factors_of` as a matrix of indicators."""
        flat = self.factors_of.reshape(-1, self.factors_of.shape[3])
        state, place = np.nonzero(flat >= 0)
        entries = np.ones(len(state)), (state, flat[state, place])
        return sparse.csr_array(entries, shape=(len(flat), 2 * len(self.priors)))


def state_shares(graph: ModelGraph, point: Floats, group: Ints, covariates: Floats) -> list[Floats]:
    """The prior (persons, states) of each block, with any trait integrated out."""
    space, u = StateSpace.of(graph), np.linspace(-8, 8, 201)[:, None]
    trait = Nodes(u, -(u[:, 0] ** 2) / 2) if space.priors.n_dimensions else Nodes(u[:1, :0], u[100])
    grid = Grid(None, None, trait.points, trait.log_weights)
    tables = Tables(space.values(point), space.structure, grid, space.links)
    design = np.column_stack([np.ones(len(covariates)), covariates])
    if (log_shares := tables.log_shares(design.T)) is not None:
        return [np.exp(log_shares.T)]
    shares = np.exp(tables.by_state) @ np.exp(trait.log_weights)
    shares /= shares.sum(axis=2, keepdims=True)
    blocks = enumerate(space.discrete.blocks)
    return [shares[space.row(group), b, : block.n_states] for b, block in blocks]


def class_shares(tables: Tables, sample: Sample, persons: Ints | slice = slice(None)) -> Floats:
    """The prior (states, persons) of classes that are regressed on covariates."""
    return np.asarray(np.exp(np.asarray(tables.log_shares(sample.design(persons).T))))


def _response_curves(graph: ModelGraph) -> tuple[Curves, Ints]:
    """The distinct response curves, and the one of each (cell, state)."""
    discrete, cells, latent = graph.discrete, graph.cells, graph.latent
    assert discrete is not None
    versions = np.zeros((len(discrete.block_of), discrete.n_states), int)
    for block in discrete.blocks:
        versions[block.cells] = block.versions[:, :1]
        versions[block.cells, : block.n_states] = block.versions
    cell, state = np.indices(versions.shape).reshape(2, -1)
    curve, first = distinct_rows(cell, state if latent.n_dimensions else versions.ravel())
    population = latent.affine_index[state[first] * bool(latent.n_dimensions)]
    return Curves(cells.take(versions.ravel()[first]), population), curve.reshape(versions.shape)


def _prior_curves(graph: ModelGraph) -> tuple[Curves, Ints]:
    """The curves of the priors' factors, and the `factors_of` each state."""
    discrete = graph.discrete
    assert discrete is not None
    blocks = [block.prior_factors(discrete.prerequisites) for block in discrete.blocks]
    n_groups = max(len(factors.level) for factors in blocks)
    most = max(factors.of_state.shape[1] for factors in blocks)
    factors_of = np.full((n_groups, len(blocks), discrete.n_states, most), _NO_FACTOR)
    levels, slopes, raised, effects, count = [], [], [], [], 0
    for b, factors in enumerate(blocks):
        n_states, size = factors.of_state.shape
        factors_of[:, b, n_states:, 0] = _NO_STATE
        for g in range(n_groups):
            numbered = np.where(factors.of_state < 0, _NO_FACTOR, 2 * count + factors.of_state)
            factors_of[g, b, :n_states, :size] = numbered
            levels.append(factors.level[g % len(factors.level)])
            slopes.append(factors.slope[g % len(factors.level)])
            raised.append(count + factors.raised)
            effects.append(factors.effects[g % len(factors.effects)])
            count += factors.level.shape[1]
    level, slope, factor, effect = map(np.concatenate, (levels, slopes, raised, effects))

    n_terms = 1 + discrete.higher_order
    index = np.column_stack([level, slope])[:, :n_terms].ravel()
    signs = np.column_stack([np.where(slope >= 0, -1.0, 1.0), np.ones(count)])[:, :n_terms].ravel()
    link = np.where(slope >= 0, LINKS.index(MULTINOMIAL), LINKS.index(IDENTITY))
    design = membership(index, len(graph.parameters), signs)
    design += sparse.csr_array((np.ones(len(effect)), (n_terms * factor, effect)), design.shape)
    cells = Cells(link, np.full(count, 2), np.zeros((count, 1, n_terms)), design)
    standard = np.tile([ZERO, ONE][:n_terms], (count, n_terms - 1, 1))
    return Curves(cells, standard), factors_of

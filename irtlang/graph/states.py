"""The tables of a discrete model: all that its sums over persons need to know.

    L = Σ_outer weight · Π_blocks Σ_nodes prior[outer, node] · Π_responses P[category | node]

A block's *nodes* are its states, or in a mixture its classes × the points of the trait. The
*outer* nodes are the points of a higher-order trait; all other models have one.

A state's prior is a product of probabilities too, of the *gates* that it passes: its own share,
or for each skill, mastering it or not. So one kind of curve serves responses and priors alike.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from irtlang.families import LINKS
from irtlang.families.categorical import IDENTITY
from irtlang.families.family import IMPOSSIBLE
from irtlang.families.partial_credit import MULTINOMIAL
from irtlang.graph.arrays import Floats, Ints, Sparse, distinct_rows, membership
from irtlang.graph.curves import ONE, ZERO, Curves, Traced
from irtlang.graph.discrete import Block, Discrete, Logits, Shares, Skills
from irtlang.graph.model import Cells, ModelGraph
from irtlang.graph.rule import Nodes

NO_TRAIT = Nodes(np.zeros((1, 1)), np.zeros(1))


@dataclass(frozen=True)
class Space:
    """Blocks are padded to one number of states, with states that are impossible."""

    discrete: Discrete
    answers: Curves  # one for each version of each cell, and in a mixture for each class
    curve_of: Ints  # (cells, states)
    gates: Curves
    passes: Sparse  # (groups × blocks × states, gates × 2): which way each state goes
    logits: Ints | None  # (1 + covariates, states)

    @property
    def has_trait(self) -> bool:
        return self.answers.sloped or self.gates.sloped

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        """Groups, blocks and states."""
        n_blocks, n_states = len(self.discrete.blocks), self.discrete.n_states
        return self.passes.shape[0] // (n_blocks * n_states), n_blocks, n_states

    @cached_property
    def padding(self) -> Floats:
        """(blocks, states)."""
        sizes = np.array([block.n_states for block in self.discrete.blocks])
        return np.where(np.arange(self.discrete.n_states) < sizes[:, None], 0.0, IMPOSSIBLE)

    def row(self, group: Ints) -> Ints:
        """The row of the prior that serves each of these groups of the sample."""
        return group * (self.shape[0] > 1)

    def tables(self, point: Floats, nodes: Nodes) -> Tables:
        u = nodes.points[:, 0]
        logits = None if self.logits is None else np.append(point, 0.0)[self.logits]
        return Tables(self, nodes, self.answers.at(point, u), self.gates.at(point, u), logits)


@dataclass(frozen=True)
class Tables:
    space: Space
    trait: Nodes
    answers: Traced
    gates: Traced
    logits: Floats | None  # (1 + covariates, states)

    @property
    def n_points(self) -> int:
        """A state's nodes."""
        return len(self.answers.u)

    @property
    def outer(self) -> Floats:
        """The log weights of the outer nodes."""
        return self.trait.log_weights if self.space.gates.sloped else np.zeros(1)

    @cached_property
    def entry(self) -> Ints:
        """(cells, categories, nodes): places in the flattened `answers.log_p`."""
        width = self.answers.log_p.shape[2]
        node = self.space.curve_of[:, :, None] * self.n_points + np.arange(self.n_points)
        return np.asarray(node.reshape(len(node), 1, -1) * width + np.arange(width)[:, None])

    @cached_property
    def log_p(self) -> Floats:
        """(cells, categories, nodes)."""
        return self.answers.log_p.ravel()[self.entry]

    @cached_property
    def by_state(self) -> Floats:
        """(groups, blocks, states, outer nodes): the log prior, but for the `logits`."""
        passed = self.space.passes @ self.gates.log_p.mT.reshape(-1, len(self.outer))
        return np.asarray(passed.reshape(*self.space.shape, -1) + self.space.padding[:, :, None])

    @cached_property
    def log_prior(self) -> Floats:
        """(groups, blocks, nodes, outer nodes)."""
        within = self.trait.log_weights if self.space.answers.sloped else np.zeros(1)
        spread = self.by_state[:, :, :, None] + within[:, None]
        return spread.reshape(*spread.shape[:2], -1, len(self.outer))

    @cached_property
    def tilt(self) -> Floats | None:
        """(1 + covariates, nodes): the logits, which are not yet normalised."""
        return None if self.logits is None else np.repeat(self.logits, self.n_points, axis=1)

    def of_covariates(self, covariates: Floats) -> tuple[Floats, Floats]:
        """What the logits give: shares (states, persons), and the logarithm of their divisor."""
        assert self.logits is not None
        logits = self.logits[0, :, None] + self.logits[1:].T @ covariates.T
        odds = np.exp(logits - (peak := logits.max(axis=0)))
        return odds / (total := odds.sum(axis=0)), peak + np.log(total)

    def answer_counts(self, counts: Floats) -> Floats:
        """From the shape of `log_p` to that of `answers.log_p`."""
        table = self.answers.log_p
        totals = np.bincount(self.entry.ravel(), counts.ravel(), table.size)
        return np.asarray(totals, float).reshape(table.shape)

    def gate_counts(self, mass: Floats) -> Floats:
        """From the shape of `log_prior` to that of `gates.log_p`."""
        by_state = mass.reshape(-1, self.n_points, len(self.outer)).sum(axis=1)
        return np.asarray((self.space.passes.T @ by_state).reshape(-1, 2, len(self.outer)).mT)


def space_of(graph: ModelGraph) -> Space:
    assert graph.discrete is not None
    first = graph.discrete.blocks[0].structure
    logits = first.index if isinstance(first, Logits) else None
    return Space(graph.discrete, *_answers(graph), *_gates(graph), logits)


def state_shares(graph: ModelGraph, point: Floats, group: Ints, covariates: Floats) -> list[Floats]:
    """For each block (persons, states): the prior, with any trait integrated out."""
    space, u = space_of(graph), np.linspace(-8, 8, 201)
    weights = np.exp(-(u**2) / 2)
    tables = space.tables(point, Nodes(u[:, None], np.log(weights / weights.sum())))
    if space.logits is not None:
        return [tables.of_covariates(covariates)[0].T]
    shares = np.exp(tables.by_state) @ np.exp(tables.outer)
    shares /= shares.sum(axis=2, keepdims=True)
    blocks = enumerate(space.discrete.blocks)
    return [shares[space.row(group), b, : block.n_states] for b, block in blocks]


def _answers(graph: ModelGraph) -> tuple[Curves, Ints]:
    discrete, cells, latent = graph.discrete, graph.cells, graph.latent
    assert discrete is not None
    versions = np.zeros((len(discrete.block_of), discrete.n_states), int)
    for block in discrete.blocks:
        versions[block.cells] = block.versions[:, :1]
        versions[block.cells, : block.n_states] = block.versions
    cell, state = np.indices(versions.shape).reshape(2, -1)
    curve, first = distinct_rows(cell, state if latent.n_dimensions else versions.ravel())
    version, size = versions.ravel()[first], cells.constant[0].size
    design = cells.design[(version[:, None] * size + np.arange(size)).ravel()]
    own = Cells(cells.link[version], cells.n_categories[version], cells.constant[version], design)
    mean = sd = np.full(len(version), ZERO)
    if latent.n_dimensions:
        mean, sd = latent.mean_index[state[first], 0, 0], latent.factor_index[state[first], 0, 0]
    return Curves(own, mean, sd), curve.reshape(versions.shape)


def _gates(graph: ModelGraph) -> tuple[Curves, Sparse]:
    discrete = graph.discrete
    assert discrete is not None
    own = [_own_gates(block, discrete) for block in discrete.blocks]
    n_groups, n_states, n_blocks = max(len(level) for level, *_ in own), discrete.n_states, len(own)
    levels, slopes, rows, columns, gates, effects, count = [], [], [], [], [], [], 0
    for b, (level, slope, (state, gate, way), (raised, effect)) in enumerate(own):
        for g in range(n_groups):
            levels.append(level[g % len(level)])
            slopes.append(slope[g % len(level)])
            rows.append((g * n_blocks + b) * n_states + state)
            columns.append(2 * (count + gate) + way)
            gates.append(count + raised)
            effects.append(effect[g % len(effect)])
            count += level.shape[1]
    level, slope, row, column = map(np.concatenate, (levels, slopes, rows, columns))
    shape = n_groups * n_blocks * n_states, 2 * count
    passes = sparse.csr_array((np.ones(len(row)), (row, column)), shape=shape)

    n_terms = 1 + discrete.higher_order
    index = np.column_stack([level, slope])[:, :n_terms].ravel()
    signs = np.column_stack([np.where(slope >= 0, -1.0, 1.0), np.ones(count)])[:, :n_terms].ravel()
    link = np.where(slope >= 0, LINKS.index(MULTINOMIAL), LINKS.index(IDENTITY))
    design = membership(index, len(graph.parameters), signs)
    raised, effect = np.concatenate(gates), np.concatenate(effects)
    design += sparse.csr_array((np.ones(len(effect)), (n_terms * raised, effect)), design.shape)
    cells = Cells(link, np.full(count, 2), np.zeros((count, 1, n_terms)), design)
    return Curves(cells, np.full(count, ZERO), np.full(count, ONE)), passes


class _Gates(NamedTuple):
    """Those of one block."""

    level: Ints  # (groups, gates)
    slope: Ints  # (groups, gates)
    passages: tuple[Ints, Ints, Ints]  # the state, gate and way of each
    effects: tuple[Ints, Ints] = (np.zeros(0, int), np.zeros((1, 0), int))  # gates; (groups, those)


def _own_gates(block: Block, discrete: Discrete) -> _Gates:
    structure, states = block.structure, np.arange(block.n_states)
    if isinstance(structure, Shares):
        passages = states, states, 0 * states + 1
        return _Gates(structure.index, np.full_like(structure.index, ZERO), passages)
    if isinstance(structure, Skills):
        return _skill_gates(block, structure, discrete)
    unpassed = np.full((1, 1), ZERO)  # logits need no gate, and one spares every table being empty
    return _Gates(unpassed, unpassed, (states[:0], states[:0], states[:0]))


def _skill_gates(block: Block, structure: Skills, discrete: Discrete) -> _Gates:
    """A skill has a gate for each pattern of the skills that have an effect on it."""
    mastered = block.mastery > 0.5
    place = {skill: k for k, skill in enumerate(block.skills.tolist())}
    reached = np.ones_like(mastered)
    for earlier, later in discrete.prerequisites:
        if later in place:
            reached[:, place[later]] &= mastered[:, place[earlier]]
    state, skill = np.nonzero(reached)
    source, target = np.array(structure.pairs, int).reshape(-1, 2).T
    acting = mastered[state][:, source] & (skill[:, None] == target)
    gate, first = distinct_rows(skill, *acting.T.astype(int))
    slope = np.full_like(structure.level, ZERO) if structure.slope is None else structure.slope
    passages = state, gate, mastered[state, skill].astype(int)
    gates = _Gates(structure.level[:, skill[first]], slope[:, skill[first]], passages)
    if structure.effects is None:
        return gates
    raised, pair = np.nonzero(acting[first])
    return gates._replace(effects=(raised, structure.effects[:, pair]))

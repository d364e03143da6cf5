"""Discrete latent variables: classes, and profiles of skills.

A person is in one *state* of each *block*, and blocks are independent given one standard normal
trait u, where the model has a trait at all. Each cell belongs to one block, and has a *version*
for each of its states. `graph.cells` holds the versions, and the sample's columns are the cells.

- Latent classes: one block, whose states are the classes.
- Mixture IRT: the same block, and θ = mean[class] + factor[class] @ u.
- Diagnostic models: the states are profiles.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from irtlang.graph.arrays import Flags, Floats, Ints
from irtlang.graph.latent.profiles import Prerequisites
from irtlang.graph.latent.structures import Logits, PriorFactors, Shares, Skills


@dataclass(frozen=True)
class Block:
    """One discrete variable, and the cells that depend on it.

    Classes have no `skills`, `profiles` or `state`.
    """

    cells: Ints  # (its cells,): columns of the sample
    versions: Ints  # (its cells, states): rows of `graph.cells`, which states may share
    structure: Shares | Logits | Skills
    skills: Ints = field(default_factory=lambda: np.zeros(0, int))  # among all of the model's
    profiles: Flags | None = None  # (profiles, its skills): all that the prerequisites allow
    state: Ints | None = None  # (profiles,): the state of each, where some are merged

    @property
    def n_states(self) -> int:
        return int(self.versions.shape[1])

    @cached_property
    def mastery(self) -> Floats:
        """(states, its skills): 0 or 1, or the mean over the profiles that a state merges."""
        if self.profiles is None:
            return np.zeros((self.n_states, 0))
        if self.state is None:
            return self.profiles.astype(float)
        totals = np.zeros((self.n_states, len(self.skills)))
        np.add.at(totals, self.state, self.profiles)
        return np.asarray(totals / np.bincount(self.state)[:, None])

    def prior_factors(self, prerequisites: Prerequisites) -> PriorFactors:
        return self.structure.factors(self.skills, self.mastery, prerequisites)


@dataclass(frozen=True)
class Discrete:
    """The blocks of a model, and the order among its skills and its versions.

    In each row of `rising`, the second version's predictor is at least the first's.
    """

    blocks: tuple[Block, ...]
    rising: Ints = field(default_factory=lambda: np.zeros((0, 2), int))
    prerequisites: tuple[tuple[int, int], ...] = ()  # (the earlier skill, the one that needs it)

    @property
    def n_skills(self) -> int:
        return sum(len(block.skills) for block in self.blocks)

    @property
    def n_states(self) -> int:
        """The number of states of the largest block."""
        return max(block.n_states for block in self.blocks)

    @property
    def higher_order(self) -> bool:
        structures = (block.structure for block in self.blocks)
        return any(isinstance(s, Skills) and s.slope is not None for s in structures)

    @cached_property
    def block_of(self) -> Ints:
        """(cells,): the block of each."""
        block_of = np.zeros(sum(len(block.cells) for block in self.blocks), int)
        for b, block in enumerate(self.blocks):
            block_of[block.cells] = b
        return block_of

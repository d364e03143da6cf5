"""Discrete latent spaces: classes, and profiles of skills.

A person is in one *state* of each *block*, and blocks are independent given one standard normal
trait u, where the model has a trait at all. Each cell belongs to one block, and has a *version*
for each of its states. `graph.cells` holds the versions, and the sample's columns are the cells.

- Latent classes: one block, whose states are the classes. `graph.latent` is `NO_DIMENSIONS`.
- Mixture IRT: the same block, and `graph.latent` has a population for each class (not for each
  group of the sample): θ = mean[class] + factor[class] @ u.
- Diagnostic models: the states are profiles, and `graph.latent` is `NO_DIMENSIONS`.

Probabilities and shares are parameters on their own scale. Whatever must sum to 1 says so in
`graph.constraints`, and the fitter keeps every probability and share inside [0, 1].
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from irtlang.graph.arrays import Flags, Floats, Ints, components, distinct_rows


@dataclass(frozen=True, slots=True)
class PriorFactors:
    """A block's prior, as a product of the probabilities of yes-or-no outcomes.

    Without a slope (-1), `level` is the probability of yes. With one, its logit is
    slope × u − level, plus the `effects` on the factors that are `raised`.
    """

    level: Ints  # (groups, factors)
    slope: Ints  # (groups, factors)
    of_state: Ints  # (states, some): 2 × each factor of the state, + 1 for yes; -1 pads
    raised: Ints = field(default_factory=lambda: np.zeros(0, int))
    effects: Ints = field(default_factory=lambda: np.zeros((1, 0), int))  # (groups, those raised)


Prerequisites = Sequence[tuple[int, int]]  # the earlier skill, and the one that needs it


@dataclass(frozen=True, slots=True)
class Shares:
    """Each state's share is a parameter: classes, or the saturated structure of skills."""

    index: Ints  # (groups, states); groups may name the same parameters

    def factors(self, block: Block, prerequisites: Prerequisites) -> PriorFactors:
        of_state = 2 * np.arange(block.n_states)[:, None] + 1
        return PriorFactors(self.index, np.full_like(self.index, -1), of_state)


@dataclass(frozen=True, slots=True)
class Logits:
    """A multinomial logit on (1, the sample's covariates). Its block must be the only one."""

    index: Ints  # (1 + covariates, states); -1 for the constant 0, as in the reference class

    def factors(self, block: Block, prerequisites: Prerequisites) -> PriorFactors:
        """Each person has shares of their own, so no state uses the one factor."""
        unused = np.full((1, 1), -1)
        return PriorFactors(unused, unused, np.full((block.n_states, 1), -1))


@dataclass(frozen=True, slots=True)
class Skills:
    """Each skill is mastered by itself, once its prerequisites are. No profiles may be merged.

    Without `slope`, `level` is the probability of mastery: the independent structure. With it,
    the logit of mastery is slope × u − level: the higher-order structure. Each of the `pairs` adds
    its `effects` to the logit of its second skill, for those who master its first.
    """

    level: Ints  # (groups, the block's skills)
    slope: Ints | None = None  # (groups, the block's skills)
    pairs: tuple[tuple[int, int], ...] = ()  # of the block's skills; they run in no circle
    effects: Ints | None = None  # (groups, pairs)

    def factors(self, block: Block, prerequisites: Prerequisites) -> PriorFactors:
        """A skill has a factor for each pattern of the skills that have an effect on it."""
        mastered = block.mastery > 0.5
        place = {skill: k for k, skill in enumerate(block.skills.tolist())}
        reached = np.ones_like(mastered)
        for earlier, later in prerequisites:
            if later in place:
                reached[:, place[later]] &= mastered[:, place[earlier]]
        state, skill = np.nonzero(reached)
        source, target = np.array(self.pairs, int).reshape(-1, 2).T
        acting = mastered[state][:, source] & (skill[:, None] == target)
        factor, first = distinct_rows(skill, *acting.T.astype(int))
        of_state = np.full(mastered.shape, -1)
        of_state[state, skill] = 2 * factor + mastered[state, skill]
        slope = np.full_like(self.level, -1) if self.slope is None else self.slope
        factors = self.level[:, skill[first]], slope[:, skill[first]], of_state
        if self.effects is None:
            return PriorFactors(*factors)
        raised, pair = np.nonzero(acting[first])
        return PriorFactors(*factors, raised, self.effects[:, pair])


@dataclass(frozen=True)
class Block:
    """Classes have no `skills`, `profiles` or `state`."""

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


@dataclass(frozen=True)
class Discrete:
    """In each row of `rising`, the second version's predictor is at least the first's."""

    blocks: tuple[Block, ...]
    rising: Ints = field(default_factory=lambda: np.zeros((0, 2), int))
    prerequisites: tuple[tuple[int, int], ...] = ()  # (the earlier skill, the one that needs it)

    @property
    def n_skills(self) -> int:
        return sum(len(block.skills) for block in self.blocks)

    @property
    def n_states(self) -> int:
        """Of the largest block."""
        return max(block.n_states for block in self.blocks)

    @property
    def higher_order(self) -> bool:
        structures = (block.structure for block in self.blocks)
        return any(isinstance(s, Skills) and s.slope is not None for s in structures)

    @cached_property
    def block_of(self) -> Ints:
        """(cells,)."""
        found = np.zeros(sum(len(block.cells) for block in self.blocks), int)
        for b, block in enumerate(self.blocks):
            found[block.cells] = b
        return found


def linked_skills(needs: Flags, prerequisites: Sequence[tuple[int, int]] = ()) -> list[Ints]:
    """The smallest blocks: skills that a row of `needs` (cells, skills) or a prerequisite joins."""
    cell, skill = np.nonzero(needs)
    earlier, later = np.array(prerequisites, int).reshape(-1, 2).T
    left, right = np.append(needs.argmax(axis=1)[cell], earlier), np.append(skill, later)
    label = components(needs.shape[1], left, right)
    return [np.flatnonzero(label == first) for first in np.unique(label)]


def allowed_profiles(
    skills: Ints, prerequisites: Sequence[tuple[int, int]], most: int
) -> Flags | None:
    """(profiles, these skills), the first skill changing fastest; None if there are over `most`."""
    place = {skill: k for k, skill in enumerate(skills.tolist())}
    before = np.eye(len(skills), dtype=bool)
    for earlier, later in prerequisites:
        if later in place:
            before[place[earlier], place[later]] = True
    for k in range(len(skills)):
        before |= before[:, [k]] & before[k]
    profiles = np.zeros((1, 0), bool)
    for k in range(len(skills)):
        lacking = profiles[~profiles[:, before[k, :k]].any(axis=1)]
        having = profiles[profiles[:, before[:k, k]].all(axis=1)]
        new = np.repeat([False, True], [len(lacking), len(having)])
        profiles = np.column_stack([np.vstack([lacking, having]), new])
        if len(profiles) > most:
            return None
    return profiles


def merged(versions: Ints) -> tuple[Ints, Ints]:
    """From (cells, profiles) to (cells, states) and each profile's state, in order of appearance.

    Profiles are merged where every cell has one version for them.
    """
    state, first = distinct_rows(*versions)
    return versions[:, np.sort(first)], np.argsort(np.argsort(first))[state]

"""Structural models: the prior probabilities of the states of one block.

Each turns its block's `skills` and `mastery` (states, skills) into `PriorFactors`, the one form
that backends compute with. Probabilities and shares are parameters on their own scale. Whatever
must sum to 1 says so in `graph.constraints`, and the fitter keeps each of them inside [0, 1].
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from irtlang.graph.arrays import Floats, Ints, distinct_rows
from irtlang.graph.latent.profiles import Prerequisites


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


@dataclass(frozen=True, slots=True)
class Shares:
    """A prior with a parameter for each state: classes, or the saturated structure of skills."""

    index: Ints  # (groups, states); groups may name the same parameters

    def factors(self, skills: Ints, mastery: Floats, prerequisites: Prerequisites) -> PriorFactors:
        of_state = 2 * np.arange(len(mastery))[:, None] + 1
        return PriorFactors(self.index, np.full_like(self.index, -1), of_state)


@dataclass(frozen=True, slots=True)
class Logits:
    """A multinomial logit on (1, the sample's covariates). Its block must be the only one."""

    index: Ints  # (1 + covariates, states); -1 for the constant 0, as in the reference class

    def factors(self, skills: Ints, mastery: Floats, prerequisites: Prerequisites) -> PriorFactors:
        """Each person has shares of their own, so no state uses the one factor."""
        unused = np.full((1, 1), -1)
        return PriorFactors(unused, unused, np.full((len(mastery), 1), -1))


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

    def factors(self, skills: Ints, mastery: Floats, prerequisites: Prerequisites) -> PriorFactors:
        """One factor for each skill and each pattern of the skills that have an effect on it."""
        mastered = mastery > 0.5
        place = {skill: k for k, skill in enumerate(skills.tolist())}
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

"""Profiles of skills: which skills form a block, which profiles it has, and which are merged."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from irtlang.graph.arrays import Flags, Ints, components, distinct_rows

Prerequisites = Sequence[tuple[int, int]]  # the earlier skill, and the one that needs it


def linked_skills(needs: Flags, prerequisites: Prerequisites = ()) -> list[Ints]:
    """The smallest blocks: skills that a row of `needs` (cells, skills) or a prerequisite joins."""
    cell, skill = np.nonzero(needs)
    earlier, later = np.array(prerequisites, int).reshape(-1, 2).T
    left, right = np.append(needs.argmax(axis=1)[cell], earlier), np.append(skill, later)
    label = components(needs.shape[1], left, right)
    return [np.flatnonzero(label == first) for first in np.unique(label)]


def allowed_profiles(skills: Ints, prerequisites: Prerequisites, most: int) -> Flags | None:
    """The (profiles, skills) that the prerequisites allow, or None if there are over `most`.

    The first skill changes fastest.
    """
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
    """Merges the profiles for which every cell has one version.

    From (cells, profiles), it gives (cells, states) and each profile's state, in order of
    appearance.
    """
    state, first = distinct_rows(*versions)
    return versions[:, np.sort(first)], np.argsort(np.argsort(first))[state]

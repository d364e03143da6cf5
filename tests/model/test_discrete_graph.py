"""Blocks, profiles and merged states, against counts that can be made on paper."""

import itertools

import numpy as np

from irtlang.graph.latent.profiles import allowed_profiles, linked_skills
from tests.discrete_models import class_graph, skill_graph


def test_classes_count_their_free_parameters():
    graph = class_graph([2, 2, 3], 2)
    assert len(graph.constraints.free) == 2 * (1 + 1 + 2) + 1
    assert graph.discrete.blocks[0].versions.shape == (3, 2)


def test_a_skill_never_measured_alone_merges_profiles():
    block = skill_graph([[1, 0], [1, 1]], ["dina"]).discrete.blocks[0]
    assert block.profiles.tolist() == [[0, 0], [1, 0], [0, 1], [1, 1]]
    assert block.state.tolist() == [0, 1, 0, 2]
    assert block.mastery.tolist() == [[0, 0.5], [1, 0], [1, 1]]


def test_blocks_follow_items_and_prerequisites():
    needs = np.array([[1, 0, 1, 0, 0], [0, 1, 0, 0, 0], [0, 0, 0, 1, 0], [0, 0, 0, 0, 1]], bool)
    blocks = linked_skills(needs, [(4, 1)])
    assert [block.tolist() for block in blocks] == [[0, 2], [1, 4], [3]]


def test_allowed_profiles_are_those_that_break_no_prerequisite():
    prerequisites = [(0, 4), (4, 1), (3, 1)]
    found = allowed_profiles(np.arange(5), prerequisites, 100)
    every = itertools.product([False, True], repeat=5)
    allowed = [list(p) for p in every if all(p[a] >= p[b] for a, b in prerequisites)]
    assert sorted(found.tolist()) == allowed
    assert len(allowed_profiles(np.arange(60), [(k, k + 1) for k in range(59)], 99)) == 61
    assert allowed_profiles(np.arange(60), [], 4096) is None

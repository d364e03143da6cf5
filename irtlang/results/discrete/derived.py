"""What follows from the parameters of a model with classes or skills, with its gradient."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from scipy import special

from irtlang.backends.estep.discrete.tables import state_shares
from irtlang.coding.schema import Diagnosis
from irtlang.graph.arrays import Flags, Floats, Ints
from irtlang.graph.latent.discrete import Block, Discrete
from irtlang.graph.latent.structures import Logits, Shares, Skills
from irtlang.graph.model import ModelGraph
from irtlang.graph.parameters import Key
from irtlang.model.build import Bound
from irtlang.model.discrete.skills import digits

Derived = tuple[Key, float, Mapping[int, float]]  # with its gradient in the parameters
_MOST_LISTED = 64  # profiles whose shares are derived, where they are no parameters
_STEP = 1e-6


def derived_values(bound: Bound, values: Floats, boundary: Flags) -> Iterator[Derived]:
    """Shares, odds ratios, probabilities and prevalences, where these are no parameters."""
    graph, diagnosis = bound.graph, bound.schema.diagnosis
    assert graph.discrete is not None
    known = {parameter.key for parameter in graph.parameters}
    if diagnosis:
        derived = [
            *_probabilities(bound, diagnosis, values),
            *_prevalence(bound, diagnosis, values),
        ]
    elif isinstance(structure := graph.discrete.blocks[0].structure, Logits):
        derived = list(_shares_from_logits(bound, structure.index, values, boundary))
    else:
        assert isinstance(structure, Shares)
        derived = list(_shares_from_groups(bound, structure.index, values, boundary))
    return (entry for entry in derived if entry[0] not in known)


def _shares_from_logits(
    bound: Bound, index: Ints, values: Floats, boundary: Flags
) -> Iterator[Derived]:
    """Each class's share, as the mean of the persons' priors, and the odds ratios."""
    sample, classes = bound.sample, bound.schema.classes
    x = sample.design()
    p = special.softmax(x @ np.append(values, 0.0)[index], axis=1)
    weights = sample.weights / sample.weights.sum()
    for c, name in enumerate(classes):
        gradient = (x.T * (weights * p[:, c])) @ (np.eye(len(classes))[c] - p)
        by_parameter = dict(zip(index[:, 1:].ravel().tolist(), gradient[:, 1:].ravel()))
        yield Key("share", (), name), float(weights @ p[:, c]), by_parameter
    for i in index[1:, 1:].ravel().tolist():
        ratio = math.exp(values[i]) if values[i] < 700 else math.inf
        key = replace(bound.graph.parameters[i].key, kind="odds_ratio")
        yield key, ratio, {} if boundary[i] or ratio > 1e100 else {i: ratio}


def _shares_from_groups(
    bound: Bound, index: Ints, values: Floats, boundary: Flags
) -> Iterator[Derived]:
    """Each class's share over all groups, and each group's odds ratios."""
    groups, classes = bound.schema.groups, bound.schema.classes
    sizes = bound.sample.group_sizes / bound.sample.group_sizes.sum()
    for name, of_class in zip(classes, index.T):
        yield (
            Key("share", (), name),
            float(sizes @ values[of_class]),
            dict(zip(of_class.tolist(), sizes)),
        )
    for g in (g for g in range(len(index)) if g != groups.reference):
        label = "*".join(f"{c.name}={level}" for c, level in zip(groups.columns, groups.cells[g]))
        for c, name in enumerate(classes[1:], start=1):
            corners = index[[g, groups.reference, g, groups.reference], [c, 0, 0, c]]
            if (values[corners] > 0).all() and not boundary[corners].any():
                powers = np.array([1, 1, -1, -1])
                ratio = float(np.prod(values[corners] ** powers))
                gradient = dict(zip(corners.tolist(), ratio * powers / values[corners]))
                yield Key("odds_ratio", (label,), name), ratio, gradient


def _probabilities(bound: Bound, diagnosis: Diagnosis, values: Floats) -> Iterator[Derived]:
    """The probability of a right answer, for each pattern of an A-CDM or LCDM item's skills."""
    graph, cells = bound.graph, bound.encoded.cells
    assert graph.discrete is not None
    predictors, seen = graph.cells.coefficients(values)[:, 0, 0], set()
    for block in graph.discrete.blocks:
        skills = [diagnosis.skills[k] for k in block.skills]
        for c, versions in zip(block.cells, block.versions):
            item, level = cells[c].item, cells[c].own_level
            if not (item.model.rule and item.model.rule.of_effects) or (item.name, level) in seen:
                continue
            seen.add((item.name, level))
            mastered = block.mastery[:, [skills.index(skill) for skill in item.skills]] > 0.5
            for version, state in zip(*np.unique(versions, return_index=True)):
                p, slope, row = float(predictors[version]), 1.0, graph.cells.design[[version]]
                if not item.model.link.identity:
                    p = float(special.expit(p))
                    slope = p * (1 - p)
                gradient = dict(zip(row.indices.tolist(), slope * row.data))
                key = Key("prob", (item.name, digits(mastered[state])), level)
                yield key, min(max(p, 0), 1), gradient


def _prevalence(bound: Bound, diagnosis: Diagnosis, values: Floats) -> Iterator[Derived]:
    """Each skill's prevalence in each group and overall, and the shares of a few profiles."""
    graph, groups = bound.graph, bound.schema.groups.names
    assert graph.discrete is not None
    sizes, blocks = bound.sample.group_sizes / bound.sample.group_sizes.sum(), graph.discrete.blocks
    structures = [block.structure for block in blocks]
    for block in blocks:
        shares, index, gradients = _shares(graph, block, values, len(groups))
        for k, skill in enumerate(block.skills):
            key, mastery = Key("prevalence", (diagnosis.skills[skill],)), block.mastery[:, k]
            by_group, slopes = shares @ mastery, gradients @ mastery
            for g, group in enumerate(groups if groups[1:] else ()):
                yield (
                    replace(key, group=group),
                    by_group[g],
                    dict(zip(index[g].tolist(), slopes[g])),
                )
            weighted = (slopes * sizes[:, None]).ravel()
            yield key, float(sizes @ by_group), dict(zip(index.ravel().tolist(), weighted))
    is_small = math.prod(block.n_states for block in blocks) <= _MOST_LISTED
    if is_small and all(isinstance(x, Skills) and not x.pairs for x in structures):
        yield from _profiles(graph, values, groups)


def _indices(structure: Shares | Logits | Skills) -> Ints:
    if not isinstance(structure, Skills):
        return structure.index
    return np.hstack(
        [x for x in (structure.level, structure.slope, structure.effects) if x is not None]
    )


def _shares(
    graph: ModelGraph, block: Block, values: Floats, n_groups: int
) -> tuple[Floats, Ints, Floats]:
    """Shares (groups, states), their parameters (groups, k) and slopes (groups, k, states)."""
    assert graph.discrete is not None
    index = _indices(block.structure)
    if isinstance(block.structure, Shares):
        identity = np.broadcast_to(np.eye(block.n_states), (*index.shape, block.n_states))
        return values[index], index, identity
    if index.shape[1] == 1:
        return (
            np.hstack([1 - values[index], values[index]]),
            index,
            np.tile([-1, 1.0], (n_groups, 1, 1)),
        )
    alone = replace(block, cells=np.arange(len(block.cells)))
    discrete = Discrete((alone,), prerequisites=graph.discrete.prerequisites)
    small = replace(graph, latent=replace(graph.latent, discrete=discrete))

    def at(point: Floats) -> Floats:
        return state_shares(small, point, np.arange(n_groups), np.zeros((n_groups, 0)))[0]

    shares, slopes = at(values), []
    for column in index.T:
        step = np.where(values[column] > 0.5, -_STEP, _STEP)  # a probability stays in its range
        moved = values.copy()
        moved[column] += step
        slopes.append((at(moved) - shares) / step[:, None])
    return shares, index, np.stack(slopes, axis=1)


def _profiles(
    graph: ModelGraph, values: Floats, groups: tuple[str | None, ...]
) -> Iterator[Derived]:
    """The share of each profile of all the skills, from the blocks joined as one."""
    assert graph.discrete is not None
    blocks = graph.discrete.blocks
    states = np.indices([block.n_states for block in reversed(blocks)]).reshape(len(blocks), -1)[
        ::-1
    ]
    skills = np.concatenate([block.skills for block in blocks])
    profiles = np.hstack([block.mastery[state] > 0.5 for block, state in zip(blocks, states)])
    parts = [block.structure for block in blocks if isinstance(block.structure, Skills)]
    slopes = [part.slope for part in parts if part.slope is not None]
    structure = Skills(np.hstack([x.level for x in parts]), np.hstack(slopes) if slopes else None)
    joined = Block(np.arange(1), np.zeros((1, len(profiles)), int), structure, skills, profiles)
    shares, index, gradients = _shares(graph, joined, values, len(groups))
    for g, group in enumerate(groups):
        for t, profile in enumerate(profiles[:, np.argsort(skills)]):
            gradient = dict(zip(index[g].tolist(), gradients[g, :, t]))
            yield Key("share", (digits(profile),), group), shares[g, t], gradient

"""The parameters of a diagnostic model: those of its items, and of the structure of its skills."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from irtlang.coding.cells import Cell
from irtlang.coding.schema import Diagnosis, Item, Schema
from irtlang.graph.arrays import Flags, Ints, distinct_rows
from irtlang.graph.latent.discrete import Block, Discrete
from irtlang.graph.latent.profiles import merged
from irtlang.graph.latent.structures import Shares, Skills
from irtlang.graph.parameters import Key, Role
from irtlang.model.discrete.builder import Builder, States, in_item_order
from irtlang.model.discrete.q_matrix import (
    MOST_SHARES,
    numbered_prerequisites,
    skill_blocks,
    skill_pairs,
    used_items,
)
from irtlang.spec.values import WITH_TRAIT


def diagnostic_states(schema: Schema, diagnosis: Diagnosis, cells: Sequence[Cell]) -> States:
    """The model of these cells. Its states follow from the schema, and are alike for any data."""
    builder, rising, blocks = Builder(), list[tuple[int, int]](), []
    sets = skill_blocks(schema)
    places = {
        diagnosis.skills[skill]: (k, place)
        for k, (skills, _) in enumerate(sets)
        for place, skill in enumerate(skills)
    }

    def block_of(item: Item) -> int:
        return places[item.skills[0]][0]

    def versions_of(target: Builder, cell: Cell, rises: list[tuple[int, int]]) -> Ints:
        profiles = np.asarray(sets[block_of(cell.item)][1])
        mastered = profiles[:, [places[skill][1] for skill in cell.item.skills]]
        return _item_versions(target, cell, mastered, rises)

    of_cell = {c: versions_of(builder, cells[c], rising) for c in in_item_order(schema, cells)}
    of_item = {cells[c].item.name: versions for c, versions in of_cell.items()}
    patterns: list[list[Ints]] = [[] for _ in sets]
    for item in used_items(schema):
        if item.name not in of_item:  # these data lack it, but it tells profiles apart
            of_item[item.name] = versions_of(Builder(), Cell(item, {}), [])
        patterns[block_of(item)].append(of_item[item.name])
    cell_block = np.array([block_of(cell.item) for cell in cells])
    # Two sets cannot show the trait apart from their own associations, so the larger has none.
    by_size = sorted(range(len(sets)), key=lambda k: -len(sets[k][0]))
    paired = by_size[len(sets) < 3 :] if diagnosis.structure == "correlated" else []
    for k, (skills, profiles) in enumerate(sets):
        assert profiles is not None
        named, members = [diagnosis.skills[j] for j in skills], np.flatnonzero(cell_block == k)
        rows = [of_cell[c] for c in members.tolist()]
        versions = np.reshape(rows, (-1, len(profiles))).astype(int)
        state = merged(np.array(patterns[k]))[1]
        is_saturated = {
            "saturated": True,
            "blocks": len(named) > 1,
            "correlated": len(profiles) <= MOST_SHARES and _has_twins(profiles, state),
        }.get(diagnosis.structure, False)
        if is_saturated:
            first = np.unique(state, return_index=True)[1]
            shares = _profile_shares(builder, schema, named[: len(sets) > 1], profiles[first])
            blocks.append(Block(members, versions[:, first], shares, skills, profiles, state))
        else:
            pairs = skill_pairs(schema, named, profiles, state) if k in paired else ()
            structure = _skill_structure(builder, schema, diagnosis, named, pairs)
            blocks.append(Block(members, versions, structure, skills, profiles))
    rises = np.array(list(dict.fromkeys(rising)), int).reshape(-1, 2)
    return builder.states(Discrete(tuple(blocks), rises, numbered_prerequisites(diagnosis)))


def _has_twins(profiles: Flags, state: Ints) -> bool:
    """Whether two skills can change places in every profile, and no item would show it."""
    if state.max() + 1 == len(state):
        return False
    state_of = {profile.tobytes(): s for profile, s in zip(profiles, state)}
    for j, k in itertools.combinations(range(profiles.shape[1]), 2):
        swapped = profiles.copy()
        swapped[:, [j, k]] = profiles[:, [k, j]]
        if all(state_of.get(row.tobytes()) == s for row, s in zip(swapped, state)):
            return True
    return False


def _item_versions(
    builder: Builder, cell: Cell, mastery: Flags, rising: list[tuple[int, int]]
) -> Ints:
    """The cell's version for each row of `mastery`, which is (profiles, the item's skills)."""
    item, rule = cell.item, cell.item.model.rule
    assert rule is not None
    role: Role = "effect" if rule.of_effects else "probability"
    mastery = rule.condense(mastery) if rule.condense else mastery
    pattern, first = distinct_rows(*mastery.T.astype(int))
    patterns = [tuple(np.flatnonzero(row).tolist()) for row in mastery[first]]
    ordered = sorted(patterns, key=lambda mastered: (len(mastered), mastered))

    def parameter(kind: str, *levels: str) -> int:
        return builder.add(role, Key(kind, (item.name, *levels), cell.own_level), item.name)

    def version(mastered: tuple[int, ...]) -> int:
        weights = rule.predictor(item.skills, mastered, ordered).items()
        predictor = {parameter(*name) if name else None: weight for name, weight in weights}
        return builder.version(item.model.link, predictor)

    of_pattern = {mastered: version(mastered) for mastered in ordered}
    for high in ordered if rule.monotone else ():
        lower = itertools.combinations(high, len(high) - 1) if high else ()
        rising += [(of_pattern[low], of_pattern[high]) for low in lower if low in of_pattern]
    return np.asarray(np.array([of_pattern[mastered] for mastered in patterns])[pattern])


def _profile_shares(
    builder: Builder, schema: Schema, block: Sequence[str], profiles: Flags
) -> Shares:
    rows = [
        [
            builder.add("share", Key("share", (*block, digits(profile)), group))
            for profile in profiles
        ]
        for group in schema.groups.names
    ]
    for row in rows:
        builder.sum_to_one(row, "the shares of the profiles")
    return Shares(np.array(rows))


def _skill_structure(
    builder: Builder,
    schema: Schema,
    diagnosis: Diagnosis,
    skills: Sequence[str],
    pairs: tuple[tuple[int, int], ...],
) -> Skills:
    def index(role: Role, kinds: Sequence[str]) -> Ints:
        named = list(zip(kinds, skills))
        groups = schema.groups.names
        return np.array(
            [[builder.add(role, Key(kind, (x,), g)) for kind, x in named] for g in groups]
        )

    if diagnosis.structure in WITH_TRAIT:
        count, groups = len(skills), schema.groups.names
        level, slope = index("location", ["attribute"] * count), index("slope", ["slope"] * count)
        keys = [[Key("association", (skills[j], skills[k]), g) for j, k in pairs] for g in groups]
        effects = np.array([[builder.add("location", key) for key in row] for row in keys], int)
        return Skills(level, slope, pairs, effects if pairs else None)
    later = {skill for _, skill in diagnosis.prerequisites}
    return Skills(index("probability", ["mastery" if x in later else "prevalence" for x in skills]))


def digits(profile: Sequence[bool] | Flags) -> str:
    """A profile as it is printed, such as `1010`."""
    return "".join("01"[int(mastered)] for mastered in profile)

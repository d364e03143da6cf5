"""From cells to the named parameters and the versions of a model with classes or skills."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from irtlang.coding.cells import Cell, Steps
from irtlang.coding.schema import Diagnosis, Groups, Item, Schema
from irtlang.families import LINKS
from irtlang.families.categorical import IDENTITY
from irtlang.families.family import Link
from irtlang.families.partial_credit import MULTINOMIAL
from irtlang.graph.arrays import Flags, Ints, distinct_rows
from irtlang.graph.discrete import Block, Discrete, Logits, Shares, Skills, merged
from irtlang.graph.model import NO_DIMENSIONS, Cells, LatentSpace
from irtlang.graph.parameters import Key, Parameter, Role
from irtlang.model.constraints.equations import Equation
from irtlang.model.design import Predictors, predictors
from irtlang.model.discrete.q_matrix import (
    MOST_SHARES,
    numbered_prerequisites,
    skill_blocks,
    skill_pairs,
    used_items,
)
from irtlang.spec.values import WITH_TRAIT

_Sum = Mapping[int | None, float]  # a predictor: parameter → weight, and None for a constant
_Version = tuple[Link, tuple[tuple[tuple[int | None, float], ...], ...]]


@dataclass(frozen=True, slots=True)
class States:
    """A mixture's first parameters are those of `within`, once for each class."""

    model: Predictors
    discrete: Discrete
    sums: list[Equation]  # of probabilities, to 1
    within: Predictors | None = None


@dataclass
class _Builder:
    index: dict[Parameter, int] = field(default_factory=dict)
    versions: dict[_Version, int] = field(default_factory=dict)
    sums: list[Equation] = field(default_factory=list)

    def add(self, role: Role, key: Key, item: str | None = None) -> int:
        return self.index.setdefault(Parameter(key, role, item), len(self.index))

    def sum_to_one(self, parameters: Sequence[int], what: str) -> None:
        self.sums.append(Equation(dict.fromkeys(parameters, 1.0), 1.0, rule=f"{what} sum to 1"))

    def version(self, link: Link, *sums: _Sum) -> int:
        version = link, tuple(tuple(own.items()) for own in sums)
        return self.versions.setdefault(version, len(self.versions))

    def states(self, discrete: Discrete) -> States:
        sizes = np.array([len(sums) + 1 for _, sums in self.versions])
        constant = np.zeros((len(sizes), sizes.max() - 1, 1))
        design = sparse.dok_array((constant.size, len(self.index)))
        for v, (_, sums) in enumerate(self.versions):
            for w, terms in enumerate(sums):
                for parameter, weight in terms:
                    if parameter is None:
                        constant[v, w] = weight
                    else:
                        design[v * constant.shape[1] + w, parameter] = weight
        cells = Cells(
            np.array([LINKS.index(link) for link, _ in self.versions]),
            sizes,
            constant,
            design.tocsr(),
        )
        return States(Predictors(tuple(self.index), cells, NO_DIMENSIONS), discrete, self.sums)


def states(schema: Schema, cells: Sequence[Cell], steps: Sequence[Steps]) -> States:
    if schema.diagnosis:
        return _diagnostic(schema, schema.diagnosis, cells)
    return (_mixture if schema.kind == "mixture" else _classes)(schema, cells, steps)


def one_class(schema: Schema) -> Schema:
    """The item response model that holds within each class of a mixture."""
    return replace(schema, n_classes=0, groups=Groups(), covariate_columns=(), covariates=())


def digits(profile: Sequence[bool] | Flags) -> str:
    return "".join("01"[int(held)] for held in profile)


def _classes(schema: Schema, cells: Sequence[Cell], steps: Sequence[Steps]) -> States:
    b = _Builder()

    def version(item: Item, categories: Sequence[int], name: str) -> int:
        """Of two categories, only the upper has a parameter."""
        labels = [item.coding.labels[k] for k in categories[len(categories) == 2 :]]
        own = [b.add("probability", Key("prob", (item.name, x), name), item.name) for x in labels]
        if len(own) > 1:
            b.sum_to_one(own, "an item's probabilities in a class")
        above: list[_Sum] = [{i: 1.0} for i in own[len(own) > 1 :]]
        return b.version(IDENTITY, *above)

    categories = {cell.item.name: (cell.item, own.categories) for cell, own in zip(cells, steps)}
    of_item = {name: [version(*own, c) for c in schema.classes] for name, own in categories.items()}
    versions = np.array([of_item[cell.item.name] for cell in cells])
    return b.states(Discrete((Block(np.arange(len(cells)), versions, _membership(b, schema)),)))


def _membership(b: _Builder, schema: Schema) -> Shares | Logits:
    if schema.covariates and schema.n_classes > 1:
        keys = [Key("logit"), *(Key("regression", (str(x),)) for x in schema.covariates)]
        rows = [
            [b.add("effect", replace(key, group=c)) for c in schema.classes[1:]] for key in keys
        ]
        return Logits(np.array([[-1, *row] for row in rows]))
    levels = [() if group is None else (group,) for group in schema.groups.names]
    rows = [[b.add("share", Key("share", own, c)) for c in schema.classes] for own in levels]
    for row in rows:
        b.sum_to_one(row, "the shares of the classes")
    return Shares(np.array(rows))


def _mixture(schema: Schema, cells: Sequence[Cell], steps: Sequence[Steps]) -> States:
    within, b, count = predictors(one_class(schema), cells, steps), _Builder(), schema.n_classes
    for name, parameter in itertools.product(schema.classes, within.parameters):
        b.add(parameter.role, replace(parameter.key, group=name), parameter.item)
    versions = np.arange(count * len(cells)).reshape(count, -1).T
    discrete = Discrete((Block(np.arange(len(cells)), versions, _membership(b, schema)),))
    own, first = within.cells, len(within.parameters) * np.arange(count)[:, None, None]
    design = sparse.csr_array(sparse.block_diag([own.design] * count))
    design.resize(design.shape[0], len(b.index))
    link, sizes = np.tile(own.link, count), np.tile(own.n_categories, count)
    constant = np.tile(own.constant, (count, 1, 1))
    latent = LatentSpace(first + within.latent.mean_index, first + within.latent.factor_index)
    model = Predictors(tuple(b.index), Cells(link, sizes, constant, design), latent)
    return States(model, discrete, b.sums, within)


def _diagnostic(schema: Schema, diagnosis: Diagnosis, cells: Sequence[Cell]) -> States:
    """The states follow from the schema's items, and so are the same for any data."""
    b, rising, blocks = _Builder(), list[tuple[int, int]](), []
    found = skill_blocks(schema)
    places = {
        diagnosis.skills[skill]: (k, place)
        for k, (own, _) in enumerate(found)
        for place, skill in enumerate(own)
    }
    members: list[dict[str, Ints]] = [{} for _ in found]
    for item in used_items(schema):
        k = places[item.skills[0]][0]
        held = np.asarray(found[k][1])[:, [places[skill][1] for skill in item.skills]]
        members[k][item.name] = _item_versions(b, item, held, rising)
    # Two sets cannot show the trait apart from their own associations, so the larger has none.
    by_size = sorted(range(len(found)), key=lambda k: -len(found[k][0]))
    paired = by_size[len(found) < 3 :] if diagnosis.structure == "correlated" else []
    for k, ((skills, profiles), of_item) in enumerate(zip(found, members)):
        assert profiles is not None
        named = [diagnosis.skills[skill] for skill in skills]
        versions, state = np.array(list(of_item.values())), None
        structure: Shares | Skills
        fewer, merging = merged(versions)
        is_saturated = {
            "saturated": True,
            "blocks": len(named) > 1,
            "correlated": len(profiles) <= MOST_SHARES and _has_twins(profiles, merging),
        }.get(diagnosis.structure, False)
        if is_saturated:
            versions, state = fewer, merging
            first = profiles[np.unique(state, return_index=True)[1]]
            structure = _profile_shares(b, schema, named[: len(found) > 1], first)
        else:
            pairs = skill_pairs(schema, named, profiles, merging) if k in paired else ()
            structure = _skill_structure(b, schema, diagnosis, named, pairs)
        row = {name: i for i, name in enumerate(of_item)}
        own = np.flatnonzero([cell.item.name in row for cell in cells])
        versions = versions[[row[cells[c].item.name] for c in own.tolist()]]
        blocks.append(Block(own, versions, structure, skills, profiles, state))
    rises = np.array(rising, int).reshape(-1, 2)
    return b.states(Discrete(tuple(blocks), rises, numbered_prerequisites(diagnosis)))


def _has_twins(profiles: Flags, state: Ints) -> bool:
    """Whether two skills can change places in every profile, and no item would show it."""
    state_of = {profile.tobytes(): own for profile, own in zip(profiles, state)}
    for j, k in itertools.combinations(
        range(profiles.shape[1] * (state.max() + 1 < len(state))), 2
    ):
        swapped = profiles.copy()
        swapped[:, [j, k]] = profiles[:, [k, j]]
        if all(state_of.get(row.tobytes()) == own for row, own in zip(swapped, state)):
            return True
    return False


def _item_versions(b: _Builder, item: Item, held: Flags, rising: list[tuple[int, int]]) -> Ints:
    """The version for each row of `held`, which is (profiles, the item's skills)."""

    def own(role: Role, kind: str, *levels: str) -> int:
        return b.add(role, Key(kind, (item.name, *levels)), item.name)

    if item.family in ("dina", "dino"):
        lacking = b.version(IDENTITY, {own("probability", "guess"): 1.0})
        able = b.version(IDENTITY, {None: 1.0, own("probability", "slip"): -1.0})
        return np.where((np.all if item.family == "dina" else np.any)(held, axis=1), able, lacking)
    pattern, first = distinct_rows(*held.T.astype(int))
    patterns = [tuple(np.flatnonzero(row).tolist()) for row in held[first]]
    ordered = sorted(patterns, key=lambda had: (len(had), had))
    # Only the patterns that prerequisites allow have an interaction, so that each is identified.
    sets = [(), *((k,) for k in range(len(item.skills)))] if item.family == "acdm" else ordered

    def effect(skills: tuple[int, ...]) -> int:
        label = "*".join(item.skills[k] for k in skills)
        return own("effect", "effect", label) if skills else own("effect", "intercept")

    def version(had: tuple[int, ...]) -> int:
        if item.family == "gdina":
            label = digits([k in had for k in range(len(item.skills))])
            return b.version(IDENTITY, {own("probability", "prob", label): 1.0})
        link = IDENTITY if item.family == "acdm" else MULTINOMIAL
        return b.version(link, {effect(s): 1.0 for s in sets if set(s) <= set(had)})

    of_pattern = {had: version(had) for had in ordered}
    for high in ordered if item.family == "lcdm" else ():
        lower = itertools.combinations(high, len(high) - 1) if high else ()
        rising += [(of_pattern[low], of_pattern[high]) for low in lower if low in of_pattern]
    return np.asarray(np.array([of_pattern[had] for had in patterns])[pattern])


def _profile_shares(b: _Builder, schema: Schema, block: Sequence[str], profiles: Flags) -> Shares:
    rows = [
        [b.add("share", Key("share", (*block, digits(profile)), group)) for profile in profiles]
        for group in schema.groups.names
    ]
    for row in rows:
        b.sum_to_one(row, "the shares of the profiles")
    return Shares(np.array(rows))


def _skill_structure(
    b: _Builder,
    schema: Schema,
    diagnosis: Diagnosis,
    skills: Sequence[str],
    pairs: tuple[tuple[int, int], ...],
) -> Skills:
    def index(role: Role, kinds: Sequence[str]) -> Ints:
        named = list(zip(kinds, skills))
        groups = schema.groups.names
        return np.array([[b.add(role, Key(kind, (x,), g)) for kind, x in named] for g in groups])

    if diagnosis.structure in WITH_TRAIT:
        count, groups = len(skills), schema.groups.names
        level, slope = index("location", ["attribute"] * count), index("slope", ["slope"] * count)
        keys = [[Key("association", (skills[j], skills[k]), g) for j, k in pairs] for g in groups]
        effects = np.array([[b.add("location", key) for key in row] for row in keys], int)
        return Skills(level, slope, pairs, effects if pairs else None)
    later = {skill for _, skill in diagnosis.prerequisites}
    return Skills(index("probability", ["mastery" if x in later else "prevalence" for x in skills]))

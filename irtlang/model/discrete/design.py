"""From cells to the parameters of a model with classes or skills, and its predictors by state."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from irtlang.coding.cells import Cell, Steps
from irtlang.coding.schema import Covariate, Diagnosis, Groups, Item, Part, Schema
from irtlang.families import LINKS
from irtlang.families.categorical import CATEGORICAL, IDENTITY
from irtlang.families.family import Link
from irtlang.graph.arrays import Flags, Ints, distinct_rows
from irtlang.graph.discrete import Block, Discrete, Logits, Shares, Skills, merged
from irtlang.graph.model import NO_DIMENSIONS, Cells, LatentSpace
from irtlang.graph.parameters import Key, Parameter, Role
from irtlang.model.constraints.equations import Equation
from irtlang.model.design import Predictors, predictors
from irtlang.model.discrete.class_names import join_group
from irtlang.model.discrete.q_matrix import (
    MOST_SHARES,
    numbered_prerequisites,
    skill_blocks,
    skill_pairs,
    used_items,
)
from irtlang.spec.values import WITH_TRAIT, Spec

_Sum = Mapping[int | None, float]  # a predictor: parameter → weight, and None for a constant
_Version = tuple[Link, tuple[tuple[tuple[int | None, float], ...], ...]]


@dataclass(frozen=True, slots=True)
class States:
    """The parameters and predictors of a model with classes or skills, before any constraint."""

    model: Predictors
    discrete: Discrete
    sums: list[Equation]  # of probabilities, to 1
    within: Predictors | None = None  # a mixture's items once, with each class as a group
    of_class: Ints | None = None  # (classes, parameters of `within`): their places in `model`


@dataclass
class _Builder:
    index: dict[Parameter, int] = field(default_factory=dict)
    versions: dict[_Version, int] = field(default_factory=dict)
    sums: dict[int, Equation] = field(default_factory=dict)  # by the first parameter

    def add(self, role: Role, key: Key, item: str | None = None) -> int:
        return self.index.setdefault(Parameter(key, role, item), len(self.index))

    def sum_to_one(self, parameters: Sequence[int], what: str) -> None:
        equation = Equation(dict.fromkeys(parameters, 1.0), 1.0, rule=f"{what} sum to 1")
        self.sums[parameters[0]] = equation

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
        return States(
            Predictors(tuple(self.index), cells, NO_DIMENSIONS), discrete, [*self.sums.values()]
        )


def with_latent_states(spec: Spec, schema: Schema) -> Schema:
    """The schema as one of classes or skills. `with_skills` adds those once the items are known."""
    if spec.kind == "diagnostic":
        return replace(schema, diagnosis=Diagnosis(()))
    if spec.classes is None:
        return schema
    schema = replace(schema, n_classes=spec.classes.least)
    if spec.kind == "classes":
        items = tuple(replace(item, family=CATEGORICAL.name) for item in schema.items)
        schema = replace(schema, items=items)
    return _groups_as_covariates(schema) if schema.covariates and schema.groups.columns else schema


def _groups_as_covariates(schema: Schema) -> Schema:
    """Beside covariates, the groups predict the class as indicators, in the same logit."""
    groups = schema.groups
    columns = {column.name: column for column in groups.columns}
    cells = [cell for g, cell in enumerate(groups.cells) if g != groups.reference]
    covariates = [Covariate(tuple(map(Part, columns, cell))) for cell in cells]
    for covariate in schema.covariates:
        if (by := covariate.by) is None:
            covariates.append(Covariate(covariate.parts))
            continue
        present = (cell for g, cell in enumerate(groups.cells) if g not in covariate.absent)
        levels = {dict(zip(columns, cell))[by] for cell in present}
        indicators = (Part(by, level) for level in columns[by].levels if level in levels)
        covariates += [Covariate((*covariate.parts, indicator)) for indicator in indicators]
    columns |= {column.name: column for column in schema.covariate_columns}
    return replace(schema, covariates=tuple(covariates), covariate_columns=tuple(columns.values()))


def states(schema: Schema, cells: Sequence[Cell], steps: Sequence[Steps]) -> States:
    if schema.diagnosis:
        return _diagnostic(schema, schema.diagnosis, cells)
    return (_mixture if schema.kind == "mixture" else _classes)(schema, cells, steps)


def classes_as_groups(schema: Schema, reference: int = 0) -> Schema:
    """The item response model of a mixture, as if each person's class were a known group."""
    groups = Groups(cells=tuple((name,) for name in schema.classes), reference=reference)
    return replace(schema, n_classes=0, groups=groups, covariate_columns=(), covariates=())


def _in_item_order(schema: Schema, cells: Sequence[Cell]) -> list[int]:
    """The cells' positions by item, with its common values before those of any level."""
    rank = {item.name: i for i, item in enumerate(schema.items)}

    def place(c: int) -> tuple[int, int]:
        item, level = cells[c].item, cells[c].own_level
        return rank[item.name], -1 if level is None else item.own_levels.index(level)

    return sorted(range(len(cells)), key=place)


def digits(profile: Sequence[bool] | Flags) -> str:
    return "".join("01"[int(held)] for held in profile)


def _classes(schema: Schema, cells: Sequence[Cell], steps: Sequence[Steps]) -> States:
    b = _Builder()

    def version(item: Item, categories: Sequence[int], group: str | None) -> int:
        """Of two categories, only the upper has a parameter."""
        labels = [item.coding.labels[k] for k in categories[len(categories) == 2 :]]
        index = [
            b.add("probability", Key("prob", (item.name, x), group), item.name) for x in labels
        ]
        if len(index) > 1:
            b.sum_to_one(index, "an item's probabilities in a class")
        above: list[_Sum] = [{i: 1.0} for i in index[len(index) > 1 :]]
        return b.version(IDENTITY, *above)

    versions = np.empty((len(cells), schema.n_classes), int)
    for c in _in_item_order(schema, cells):
        groups = (join_group(name, cells[c].own_level) for name in schema.classes)
        versions[c] = [version(cells[c].item, steps[c].categories, group) for group in groups]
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
    """Each class has its own copy of the items, and the population of one group."""
    within, b, count = (
        predictors(classes_as_groups(schema), cells, steps),
        _Builder(),
        schema.n_classes,
    )
    n_of_items = int(within.latent.mean_index.min())

    def copied(name: str) -> Iterator[int]:
        for p in within.parameters[:n_of_items]:
            yield b.add(p.role, replace(p.key, group=join_group(name, p.key.group)), p.item)

    of_items = [list(copied(name)) for name in schema.classes]
    of_population = [b.add(p.role, p.key) for p in within.parameters[n_of_items:]]
    of_class = np.array([[*row, *of_population] for row in of_items])
    versions = np.arange(count * len(cells)).reshape(count, -1).T
    discrete = Discrete((Block(np.arange(len(cells)), versions, _membership(b, schema)),))

    design = sparse.csr_array(sparse.block_diag([within.cells.design[:, :n_of_items]] * count))
    design.resize(design.shape[0], len(b.index))
    link, sizes = np.tile(within.cells.link, count), np.tile(within.cells.n_categories, count)
    constant = np.tile(within.cells.constant, (count, 1, 1))
    place = np.append(of_class[0], -1)
    latent = LatentSpace(place[within.latent.mean_index], place[within.latent.factor_index])
    model = Predictors(tuple(b.index), Cells(link, sizes, constant, design), latent)
    return States(model, discrete, [*b.sums.values()], within, of_class)


def _diagnostic(schema: Schema, diagnosis: Diagnosis, cells: Sequence[Cell]) -> States:
    """The states follow from the schema's items, and so are the same for any data."""
    b, rising, blocks = _Builder(), list[tuple[int, int]](), []
    sets = skill_blocks(schema)
    places = {
        diagnosis.skills[skill]: (k, place)
        for k, (skills, _) in enumerate(sets)
        for place, skill in enumerate(skills)
    }

    def block_of(item: Item) -> int:
        return places[item.skills[0]][0]

    def versions_of(builder: _Builder, cell: Cell, rises: list[tuple[int, int]]) -> Ints:
        profiles = np.asarray(sets[block_of(cell.item)][1])
        mastered = profiles[:, [places[skill][1] for skill in cell.item.skills]]
        return _item_versions(builder, cell, mastered, rises)

    of_cell = {c: versions_of(b, cells[c], rising) for c in _in_item_order(schema, cells)}
    of_item = {cells[c].item.name: versions for c, versions in of_cell.items()}
    patterns: list[list[Ints]] = [[] for _ in sets]
    for item in used_items(schema):
        if item.name not in of_item:  # these data lack it, but it tells profiles apart
            of_item[item.name] = versions_of(_Builder(), Cell(item, {}), [])
        patterns[block_of(item)].append(of_item[item.name])
    cell_block = np.array([block_of(cell.item) for cell in cells])
    # Two sets cannot show the trait apart from their own associations, so the larger has none.
    by_size = sorted(range(len(sets)), key=lambda k: -len(sets[k][0]))
    paired = by_size[len(sets) < 3 :] if diagnosis.structure == "correlated" else []
    for k, (skills, profiles) in enumerate(sets):
        assert profiles is not None
        named, members = [diagnosis.skills[j] for j in skills], np.flatnonzero(cell_block == k)
        versions = np.reshape([of_cell[c] for c in members.tolist()], (-1, len(profiles))).astype(
            int
        )
        state = merged(np.array(patterns[k]))[1]
        is_saturated = {
            "saturated": True,
            "blocks": len(named) > 1,
            "correlated": len(profiles) <= MOST_SHARES and _has_twins(profiles, state),
        }.get(diagnosis.structure, False)
        if is_saturated:
            first = np.unique(state, return_index=True)[1]
            shares = _profile_shares(b, schema, named[: len(sets) > 1], profiles[first])
            blocks.append(Block(members, versions[:, first], shares, skills, profiles, state))
        else:
            pairs = skill_pairs(schema, named, profiles, state) if k in paired else ()
            structure = _skill_structure(b, schema, diagnosis, named, pairs)
            blocks.append(Block(members, versions, structure, skills, profiles))
    rises = np.array(list(dict.fromkeys(rising)), int).reshape(-1, 2)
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


def _item_versions(b: _Builder, cell: Cell, mastery: Flags, rising: list[tuple[int, int]]) -> Ints:
    """The cell's version for each row of `mastery`, which is (profiles, the item's skills)."""
    item, rule = cell.item, cell.item.model.rule
    assert rule is not None
    role: Role = "effect" if rule.of_effects else "probability"
    mastery = rule.condense(mastery) if rule.condense else mastery
    pattern, first = distinct_rows(*mastery.T.astype(int))
    patterns = [tuple(np.flatnonzero(row).tolist()) for row in mastery[first]]
    ordered = sorted(patterns, key=lambda mastered: (len(mastered), mastered))

    def parameter(kind: str, *levels: str) -> int:
        return b.add(role, Key(kind, (item.name, *levels), cell.own_level), item.name)

    def version(mastered: tuple[int, ...]) -> int:
        weights = rule.predictor(item.skills, mastered, ordered).items()
        predictor = {parameter(*name) if name else None: weight for name, weight in weights}
        return b.version(item.model.link, predictor)

    of_pattern = {mastered: version(mastered) for mastered in ordered}
    for high in ordered if rule.monotone else ():
        lower = itertools.combinations(high, len(high) - 1) if high else ()
        rising += [(of_pattern[low], of_pattern[high]) for low in lower if low in of_pattern]
    return np.asarray(np.array([of_pattern[mastered] for mastered in patterns])[pattern])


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

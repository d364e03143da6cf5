"""Under `regression ! by`, each group has the levels that it has, and its own baseline."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from irtlang import text
from irtlang.coding.persons.groups import group_of, person_positions
from irtlang.coding.persons.identifiers import Persons
from irtlang.coding.schema import Column, Covariate, Groups
from irtlang.graph.arrays import Flags, Floats, Ints, distinct_rows
from irtlang.spec.values import Reference


def groups_by_level(groups: Groups, by: str | None) -> dict[str | None, tuple[int, ...]]:
    """For each level of `by`, the groups that share its regression."""
    sets: dict[str | None, list[int]] = {}
    for g, cell in enumerate(groups.cells):
        sets.setdefault(by and cell[[c.name for c in groups.columns].index(by)], []).append(g)
    return {level: tuple(members) for level, members in sets.items()}


def within_groups(
    covariate_columns: Sequence[Column],
    covariates: Sequence[Covariate],
    groups: Groups,
    persons: Persons,
    numbers: Mapping[str, Floats],
    active: Flags,
    fixed: Sequence[Reference],
) -> tuple[tuple[Column, ...], tuple[Covariate, ...]]:
    """The factors with each group's levels, and the covariates with the groups that lack them.

    Where a coefficient that would be left out is `fixed`, the spec lays that group out itself, and
    all that it fixes stay.
    """
    if not any(covariate.by for covariate in covariates):
        return tuple(covariate_columns), tuple(covariates)
    used = {part.column for c in covariates if c.by for part in c.parts}
    factors = {c.name: c for c in covariate_columns if c.name in used and not c.numeric}
    position = {x: person_positions(persons, c) for x, c in factors.items()}
    group = np.where(active, group_of(groups, persons), -1)
    absent = [set(covariate.absent) for covariate in covariates]
    levels_in = {name: [set(c.levels) for _ in groups.cells] for name, c in factors.items()}
    for by in dict.fromkeys(c.by for c in covariates if c.by):
        chosen = {j: covariate for j, covariate in enumerate(covariates) if covariate.by == by}
        for level, members in groups_by_level(groups, by).items():
            rows = np.flatnonzero(np.isin(group, members))
            positions = {name: at[rows] for name, at in position.items()}
            for name in factors.keys() & {p.column for c in chosen.values() for p in c.parts}:
                levels = {factors[name].levels[k] for k in np.unique(positions[name])}
                for g in members:
                    levels_in[name][g] &= levels
            unasked = {name for name, values in numbers.items() if np.isnan(values[rows]).all()}
            free = {j: c for j, c in chosen.items() if not _is_fixed(c, level, fixed)}
            needless = _redundant(chosen, factors, positions, unasked)
            if not free.keys() >= set(needless):
                needless = _redundant(free, factors, positions, unasked)
            for j in needless:
                absent[j].update(members)

    def with_groups(column: Column) -> Column:
        sets = levels_in.get(column.name, ())
        if all(len(present) == len(column.levels) for present in sets):
            return column
        by_group = tuple(tuple(x for x in column.levels if x in present) for present in sets)
        return replace(column, by_group=by_group)

    lacking = (
        replace(c, absent=tuple(sorted(lacking_groups)))
        for c, lacking_groups in zip(covariates, absent)
    )
    return tuple(map(with_groups, covariate_columns)), tuple(lacking)


def _is_fixed(covariate: Covariate, level: str | None, fixed: Sequence[Reference]) -> bool:
    return any(
        [text.code(name) for name in reference.levels[:1]] == [text.code(str(covariate))]
        and text.cell_code(reference.group or level or "") == text.cell_code(level or "")
        for reference in fixed
    )


def _redundant(
    covariates: Mapping[int, Covariate],
    factors: Mapping[str, Column],
    level_of: Mapping[str, Ints],
    unasked: Collection[str],
) -> list[int]:
    """The covariates that a group's levels leave no room for, or that nobody there was asked.

    A term is compared only with the terms inside it, so that two collinear ones are still refused.
    """
    terms: dict[frozenset[str], list[int]] = {}
    needless = []
    for j, covariate in covariates.items():
        if any(part.column in unasked for part in covariate.parts):
            needless.append(j)
        elif not covariate.parts[0].indicates_missing:
            terms.setdefault(frozenset(part.column for part in covariate.parts), []).append(j)
    for term, positions in terms.items():
        if not (crossed := sorted(term & factors.keys())):
            continue
        cells = distinct_rows(*(level_of[name] for name in crossed))[1]
        at = {name: level_of[name][cells] for name in crossed}

        def indicator(j: int, at: Mapping[str, Ints] = at, size: int = len(cells)) -> Floats:
            parts = (part for part in covariates[j].parts if part.level is not None)
            holds = [at[p.column] == factors[p.column].levels.index(p.level or "") for p in parts]
            return np.asarray(np.prod([np.ones(size), *holds], axis=0))

        numeric = term - factors.keys()
        lower = [indicator(j) for other, js in terms.items() if numeric <= other < term for j in js]
        lower += [] if numeric else [np.ones(len(cells))]  # the group's mean
        # From the last level down, so that what is left over as the baseline is the first.
        is_new = _are_independent([*lower, *map(indicator, reversed(positions))])[len(lower) :]
        needless += [j for j, adds in zip(reversed(positions), is_new) if not adds]
    return needless


def _are_independent(indicators: Sequence[Floats]) -> list[bool]:
    """For each vector, whether it is linearly independent of those before it."""
    basis, adds = np.zeros((0, len(indicators[0]))), []
    for indicator in indicators:
        rest = indicator - (basis @ indicator) @ basis
        adds.append(bool((size := np.linalg.norm(rest)) > 1e-6))
        basis = np.vstack([basis, rest / size]) if adds[-1] else basis
    return adds


def in_foreign_level(column: Column, persons: Persons, group: Ints) -> Flags:
    """The persons in a level of this factor that the fit knows only from other groups."""
    if not column.by_group:
        return np.zeros(len(persons), bool)
    has = np.array([np.isin(column.levels, levels) for levels in column.by_group])
    position = person_positions(persons, column)
    return np.asarray((group >= 0) & (position >= 0) & ~has[group, position.clip(0)])

"""ConQuest's parameters: their order, their numbers, the A matrix, and the rows of its tables."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from scipy import sparse

from irtlang.coding.cells import step_label
from irtlang.coding.schema import Term
from irtlang.conquest.lowering.values import Gin, Level, Row, label
from irtlang.grammar.diagnostics import Span, refusal
from irtlang.graph.arrays import Floats, Sparse
from irtlang.graph.parameters import Key, Parameter
from irtlang.model.build import Bound
from irtlang.model.constraints import defaults
from irtlang.model.constraints.equations import Equation, solve
from irtlang.model.design import Predictors, dimension_levels
from irtlang.text import code

Name = TypeVar("Name")
Sum = Mapping[Key, float]  # of parameters of the fit


@dataclass(frozen=True, slots=True)
class Entry:
    """One of ConQuest's parameters, as a sum of those of the fit."""

    key: Key
    label: str
    sum: Sum


@dataclass(frozen=True, slots=True)
class Slope:
    """An estimated score: of a generalised item on a dimension, or of one of its categories."""

    entry: Entry
    gin: int
    dimension: int
    category: int | None = None
    twins: tuple[Key, ...] = ()  # further names of the one slope


@dataclass(frozen=True, slots=True)
class Numbering:
    tables: list[list[tuple[Row, Entry | None]]]  # for each term; the rows lack their parameters
    xsi: list[Entry]
    design: Sparse
    shares: Sparse  # (the entries of the tables, xsi): a constrained one is a sum of others


def number_terms(
    bound: Bound, gins: Sequence[Gin], terms: Sequence[Sequence[str]], kind: defaults.Kind
) -> Numbering:
    """Numbers the parameters of the terms, and builds ConQuest's A matrix.

    A constraint is solved for its last parameter in ConQuest's order, which has no number.
    """
    schema, encoded, graph = bound.schema, bound.encoded, bound.graph
    tables = [
        list(_rows(bound, gins, term, variables)) for term, variables in zip(schema.terms, terms)
    ]
    entries = {entry.key: entry for table in tables for _, entry in table if entry}
    position = {parameter.key: i for i, parameter in enumerate(graph.parameters)}
    order = [position[key] for key in entries]
    order += sorted(set(position.values()) - set(order))
    model = Predictors(tuple(graph.parameters[i] for i in order), graph.cells, graph.latent)
    equations = defaults.step_sums(schema, model, encoded.cells, encoded.steps)
    equations += defaults.location_sums(schema, model, encoded.cells, kind)
    solved = solve(model.parameters, equations).constraints
    free = solved.free[solved.free < len(entries)]
    design = _intercepts(bound, gins)[:, order] @ solved.matrix[:, : len(free)]
    design.eliminate_zeros()
    xsi = [entries[model.parameters[i].key] for i in free]
    return Numbering(tables, xsi, design, solved.matrix[: len(entries), : len(free)])


def number_design(blocks: Sequence[Floats], gins: Sequence[Gin], names: Sequence[str]) -> Numbering:
    """Numbers the columns of an imported design, which `names` names in the spec."""
    keys = [Key("design", (name,)) for name in names]
    xsi = [Entry(key, f"Parameter {k}", {key: 1.0}) for k, key in enumerate(keys, 1)]
    blocks = [block if gin.cells else np.zeros((1, len(names))) for gin, block in zip(gins, blocks)]
    touched = np.array([(block != block[0]).any(axis=0) for block in blocks]).T
    rows = [
        Row((), None, None, tuple(np.flatnonzero(of_parameter).tolist()))
        for of_parameter in touched
    ]
    design, shares = sparse.csr_array(np.vstack(blocks)), sparse.eye_array(len(xsi), format="csr")
    return Numbering([list(zip(rows, xsi))], xsi, design, shares)


def _intercepts(bound: Bound, gins: Sequence[Gin]) -> Sparse:
    """(the categories of every gin, the fit's parameters): what each adds to the exponent."""
    cells = bound.graph.cells
    _, n_predictors, n_terms = cells.constant.shape
    zero = cells.design.shape[0]
    rows = [
        (gin.cells[0] * n_predictors + k - 1) * n_terms if k and gin.cells else zero
        for gin in gins
        for k in range(len(gin.categories))
    ]
    padding = sparse.csr_array((1, cells.design.shape[1]))
    return sparse.vstack([cells.design, padding], format="csr")[rows]


def _rows(
    bound: Bound, gins: Sequence[Gin], term: Term, variables: Sequence[str]
) -> Iterator[tuple[Row, Entry | None]]:
    """A term's rows. The step varies fastest, and then the variable that is named first."""
    cells, steps = bound.encoded.cells, bound.encoded.steps
    members: dict[tuple[Level, ...], list[int]] = {}
    for g, gin in enumerate(gins):
        if gin.cells and (not term.has_steps or len(steps[gin.cells[0]].sets.get(term, ())) > 2):
            by_variable = {level.variable: level for level in gin.levels}
            members.setdefault(tuple(by_variable[x] for x in variables if x != "step"), []).append(
                g
            )
    for levels in sorted(members, key=lambda row: [level.number for level in reversed(row)]):
        covered = members[levels]
        longest = max((gins[g] for g in covered), key=lambda gin: len(gin.categories))
        cell = cells[longest.cells[0]]
        if not term.has_steps:
            key = cell.key(term, "")
            yield Row(levels, None, None, tuple(covered)), Entry(key, label(levels), {key: 1.0})
            continue
        pairs = itertools.pairwise(steps[longest.cells[0]].sets[term])
        keys = [None, *(cell.key(term, step_label(*pair)) for pair in pairs)]
        for k, (category, step_key) in enumerate(zip(longest.categories, keys)):
            having = tuple(g for g in covered if k < len(gins[g].categories))
            named = f"{label(levels)} category {category.step}".lstrip()
            row = Row(levels, category.step, None, having, (k,) * len(having))
            yield row, Entry(step_key, named, {step_key: 1.0}) if step_key else None


def _loadings(bound: Bound, gins: Sequence[Gin]) -> Iterator[tuple[int, Gin, int, tuple[str, ...]]]:
    """Each generalised item with each of its dimensions, and the levels that name that one."""
    schema = bound.schema
    for g, gin in enumerate(gins):
        for d, dimension in enumerate(schema.dimensions if gin.cells else ()):
            if dimension.name in bound.encoded.cells[gin.cells[0]].item.dimensions:
                yield g, gin, d, dimension_levels(schema, dimension.name)


def slopes(bound: Bound, gins: Sequence[Gin]) -> list[Slope]:
    """The taus of a `scoresfree` model, in ConQuest's order."""
    entries = []
    for g, gin, d, levels in _loadings(bound, gins):
        cells = (bound.encoded.cells[c] for c in gin.cells)
        key, *twins = dict.fromkeys(
            Key("slope", (c.item.name, *levels), c.own_level) for c in cells
        )
        entries.append(Slope(Entry(key, label(gin.levels), {key: 1.0}), g, d, None, tuple(twins)))
    return entries


def category_slopes(bound: Bound, gins: Sequence[Gin], spelling: Mapping[str, str]) -> list[Slope]:
    """The taus of a `bock` model, in ConQuest's order."""
    entries = []
    for g, gin, d, levels in _loadings(bound, gins):
        item = bound.encoded.cells[gin.cells[0]].item.name
        for k, category in enumerate(gin.categories[1:], 1):
            key = Key("slope", (item, code(spelling[category.code]), *levels))
            words = f"{label(gin.levels)} category {category.step}"
            entries.append(Slope(Entry(key, words, {key: 1.0}), g, d, k))
    return entries


def as_nominal(
    numbering: Numbering,
    bound: Bound,
    gins: Sequence[Gin],
    spelling: Mapping[str, str],
    span: Span,
) -> tuple[Numbering, list[Sum]]:
    """The parameters as sums of nominal items' intercepts, and the sums of those that are 0.

    The intercepts are A·ξ. Solved for ξ, the equations that are left over tie them together.
    """
    places = [(gin, k) for gin in gins if gin.cells for k in range(1, len(gin.categories))]
    cells, count = bound.encoded.cells, len(places)
    keys = [
        Key("intercept", (cells[gin.cells[0]].item.name, code(spelling[gin.categories[k].code])))
        for gin, k in places
    ]
    design = numbering.design[[gin.first_row + k for gin, k in places]]
    design -= numbering.design[[gin.first_row for gin, _ in places]]
    unknowns = [Parameter(key, "intercept") for key in (*keys, *(x.key for x in numbering.xsi))]
    rows = _sums(sparse.hstack([-sparse.eye_array(count), design]), range(len(unknowns)))
    solved = solve(unknowns, map(Equation, rows)).constraints
    if solved.free.max() >= count:
        undetermined = numbering.xsi[solved.free.max() - count].label
        raise refusal(
            "not-identified",
            f"under `bock` the model must determine `{undetermined}` without the help of anchors",
            span,
            "write `set constraints=cases;`, or take a term or a column of the design out",
        )
    free = [keys[i] for i in solved.free]
    sums = _sums(numbering.shares @ solved.matrix[count:], free)
    tables = [
        [(row, entry and replace(entry, sum=next(sums))) for row, entry in table]
        for table in numbering.tables
    ]
    entries = {entry.key: entry for table in tables for _, entry in table if entry}
    ties: list[Sum] = [
        {key: 1.0, **others}
        for key, others in zip(keys, _sums(-solved.matrix[:count], free))
        if key not in others
    ]
    return replace(numbering, tables=tables, xsi=[entries[x.key] for x in numbering.xsi]), ties


def _sums(matrix: Sparse, names: Sequence[Name]) -> Iterator[dict[Name, float]]:
    """Each row, by the names of its columns."""
    rows = matrix.tolil()
    for columns, weights in zip(rows.rows, rows.data):
        yield {names[j]: w for j, w in zip(columns, weights) if abs(w) > 1e-12}

"""Coded responses in the form that classical statistics take, one scale at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from irtlang import text
from irtlang.analyses.classical.discrimination import discrimination
from irtlang.analyses.classical.statistics import Responses, item_rests
from irtlang.coding import columns
from irtlang.coding.encoding import Encoded
from irtlang.coding.reading import CodedTable, counted_rows
from irtlang.coding.responses.answers import BLANK, Answers, response_matrix
from irtlang.coding.schema import Coding, Dimension, Schema
from irtlang.graph.arrays import Flags, Floats, Ints, Sparse, distinct_rows
from irtlang.graph.design import SampleDesign
from irtlang.graph.sample import Sample
from irtlang.model.build import Bound
from irtlang.results.flagging import CLEARLY

# Where three in four item-rest correlations are over this, totals order persons well enough for a
# reversed item's to be negative. Without such a one, the usual fit is then spared the screening.
_TELLING = 0.15


@dataclass(frozen=True, slots=True)
class Line:
    """An item or a subtask, as `Responses` numbers it."""

    name: str
    part_of: str | None
    coding: Coding
    codes: tuple[str, ...]  # by their numbers; the last is the blank
    scores: tuple[float, ...]  # of the categories in its range; none for a nominal item
    levels: Mapping[str, str]  # of the facets, for a generalised item

    def score(self, code: str) -> float:
        category = self.coding.categories.get(code, len(self.scores))
        return self.scores[category] if category < len(self.scores) else np.nan


def scales(dimensions: Sequence[Dimension]) -> list[str]:
    """The dimensions that have a total of their own. A testlet has none."""
    return [dimension.name for dimension in dimensions if not dimension.nested]


def classical_figures(bound: Bound) -> dict[str, Floats]:
    """The classical columns of a model's table of items, with each item's `direction`."""
    data = bound.schema, bound.encoded, bound.sample
    rests = fitted_items(*data)
    return rests | {"direction": directions(*data, bound.design, rests)}


def fitted_items(schema: Schema, encoded: Encoded, sample: Sample) -> dict[str, Floats]:
    """`item_rests` for each item of a model, within its first dimension."""
    statistics: dict[str, Floats] = {}
    for members, responses in _fitted_scales(schema, encoded, sample):
        for column, values in item_rests(responses).items():
            statistics[column] = np.where(members, values, statistics.get(column, values))
    return statistics


def directions(
    schema: Schema,
    encoded: Encoded,
    sample: Sample,
    design: SampleDesign | None,
    rests: Mapping[str, Floats],
) -> Floats:
    """For each item, -1 if abler persons score lower, and 1 if screening shows them higher.

    `rests` is what `fitted_items` gave.
    """
    rest, signs = rests["item_rest"], np.zeros(len(schema.items))
    z = rest * np.sqrt(rests["n"])
    if not (rest < 0).any() and (rest > _TELLING).sum() >= 3 * (rest <= _TELLING).sum():
        return signs
    for members, responses in _fitted_scales(schema, encoded, sample):
        if responses.is_complete:
            signs[members] = np.where(z < -CLEARLY * responses.design_effect**0.5, -1, 0)[members]
        elif screened := discrimination(responses, design):
            signs[members] = np.where(screened.reversed, -1, screened.lines.observed > 0)[members]
    return signs


def _fitted_scales(
    schema: Schema, encoded: Encoded, sample: Sample
) -> Iterator[tuple[Flags, Responses]]:
    """Each scale's items and its scores, the first scale last."""
    number = {item.name: i for i, item in enumerate(schema.items)}
    line = np.array([number[cell.item.name] for cell in encoded.cells])
    responses = Responses(
        sample.responses,
        np.full((len(line), sample.width), np.nan),
        np.ones((len(line), sample.width), bool),
        line,
        np.arange(len(number)),
        sample.weights,
        schema.rows.frequencies,
        any(not facet.of_person for facet in schema.facets),
    )
    for name in reversed(scales(schema.dimensions)):
        scores = responses.scores.copy()
        for c, (cell, steps) in enumerate(zip(encoded.cells, encoded.steps)):
            if name in cell.item.dimensions and not cell.item.model.has_category_slopes:
                on_scale = cell.item.coding.dimension_scores.get(name, cell.item.coding.scores)
                scores[c, : len(steps.categories)] = [on_scale[k] for k in steps.categories]
        members = np.array([name in item.dimensions for item in schema.items])
        yield members, replace(responses, scores=scores)


def raw_responses(
    read: CodedTable, dimension: str | None, facets: bool
) -> tuple[list[Line], Responses]:
    """Everyone's raw codes on a dimension's items and their subtasks, or on all the items.

    With `facets`, an item has a line for each combination of their levels.
    """
    lines = list(_lines(read, dimension))
    answers = {**read.observed.answers, **read.subtasks}
    combinations, combination = _combinations(read, facets)
    counted, width = counted_rows(read) & (combination >= 0), max(len(line.codes) for line in lines)
    lines = [
        replace(x, codes=(*x.codes[:-1], *[BLANK] * (width + 1 - len(x.codes)))) for x in lines
    ]
    # In wide data the blanks can be left to follow from the rest, and in booklets most are blanks.
    persons = read.persons
    implied = read.rows.item is None and len(persons) == len(counted) and not combinations[0]
    numbers = [{code: k for k, code in enumerate(line.codes)} for line in lines]
    for line, number in zip(lines, numbers):
        if implied and BLANK in line.coding.missing:
            del number[BLANK]

    def entries(of_subtasks: bool) -> Sparse:
        """Separately, since in long data a combined item shares a row with a subtask."""
        by_line: list[Answers | None] = [
            answers[line.name] if bool(line.part_of) == of_subtasks else None for line in lines
        ]
        return response_matrix(by_line, numbers, counted)

    by_row = entries(False) + entries(True) if any(x.part_of for x in lines) else entries(False)
    position = {line.name: k for k, line in enumerate(lines)}
    item = np.array([position[line.part_of or line.name] for line in lines])
    scores = np.array([[line.score(code) for code in line.codes] for line in lines])
    valid = np.array([[code not in line.coding.missing for code in line.codes] for line in lines])
    count, cells = len(combinations), by_row.indices
    if count > 1:
        cells = cells + len(lines) * np.repeat(combination, np.diff(by_row.indptr))
    by_row = sparse.csr_array(
        (by_row.data, cells, by_row.indptr), (len(counted), count * len(lines))
    )
    responses = Responses(
        _by_person(by_row, persons.of_row, len(persons)),
        np.tile(scores, (count, 1)),
        np.tile(valid, (count, 1)),
        np.arange(count * len(lines)),
        (item + len(lines) * np.c_[:count]).ravel(),
        read.weights,
        read.rows.frequencies,
        len(persons) < len(counted) and bool(read.facets),
        implied,
    )
    return [replace(line, levels=levels) for levels in combinations for line in lines], responses


def _lines(read: CodedTable, dimension: str | None) -> Iterator[Line]:
    def codes(answers: Answers) -> tuple[str, ...]:
        shown = [code for code in dict.fromkeys(answers.codes) if code]
        numbers = text.in_level_order(code for code in shown if text.number(code) is not None)
        return (*numbers, *sorted(set(shown) - set(numbers), key=lambda c: (c[0] == "(", c)), BLANK)

    for item, coding in read.codings.items():
        if dimension is not None and dimension not in read.dimensions_of[item]:
            continue
        scores = coding.dimension_scores.get(dimension or "", coding.scores)
        if not read.families[item].ordered:
            scores = ()
        elif not coding.stated:  # its categories run as far as those of the longest item
            shown = (coding.categories.get(code, 0) for code in read.observed.counts[item])
            scores = scores[: max([1, *shown]) + 1]
        yield Line(item, None, coding, codes(read.observed.answers[item]), scores, {})
        for name in read.preparation.combined.get(item, ()) if dimension is not None else ():
            of_subtask = read.preparation.codings[name]
            yield Line(name, item, of_subtask, codes(read.subtasks[name]), of_subtask.scores, {})


def _combinations(read: CodedTable, facets: bool) -> tuple[list[dict[str, str]], Ints]:
    """The combinations of the facets' levels, and each row's; -1 where a level is missing."""
    table = read.persons.table
    used = {f.name for term in read.terms for f in term.factors if facets and not f.numeric}
    levels, index = {}, []
    for facet in (facet for facet in read.facets if facet.name in used):
        labels = columns.labels(table, facet)
        levels[facet.name] = columns.with_levels(table, facet, labels, labels.index >= 0).levels
        index.append(columns.positions(labels, levels[facet.name]))
    if not index:
        return [{}], np.zeros(table.n_rows, np.int8)
    known = (np.array(index) >= 0).all(axis=0)
    combination, rows = np.full(table.n_rows, -1), np.array(index)[:, known]
    combination[known], first = distinct_rows(*rows)
    return [
        {name: names[k] for (name, names), k in zip(levels.items(), row)}
        for row in rows[:, first].T
    ], combination


def _by_person(by_row: Sparse, person: Ints, n_persons: int) -> Sparse:
    """Gathers each person's rows. Two ratings of one item stay two entries."""
    if n_persons == len(person):
        return by_row
    ordered = by_row[np.argsort(person, kind="stable")]
    starts = ordered.indptr[np.append(0, np.cumsum(np.bincount(person)))]
    return sparse.csr_array((ordered.data, ordered.indices, starts), (n_persons, by_row.shape[1]))

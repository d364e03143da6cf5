"""Codes a table by a schema: the one path for calibration data and for new data."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from irtlang import text
from irtlang.coding import columns, names
from irtlang.coding.cells import Cell, Steps, find_cells, is_used, renumbered, steps_of
from irtlang.coding.persons import group_baselines
from irtlang.coding.persons.covariates import person_numbers
from irtlang.coding.persons.groups import group_of, person_levels, refuse_unknown
from irtlang.coding.persons.identifiers import Persons, find_persons
from irtlang.coding.persons.long_format import refuse_first_rows_only
from irtlang.coding.persons.principal_components import covariate_matrix
from irtlang.coding.persons.selection import select
from irtlang.coding.responses.answers import Answers, answered_rows, read_answers, response_matrix
from irtlang.coding.responses.codes import ObservedCodes, in_known_codes
from irtlang.coding.responses.preparation import prepare
from irtlang.coding.schema import Coding, Column, Note, Rows, Schema
from irtlang.coding.validation.missing_names import names_in
from irtlang.data import column as data_column
from irtlang.data.arrays import strings
from irtlang.data.table import Levels, Table
from irtlang.grammar.diagnostics import counted, listed, refusal, refuse_any
from irtlang.graph.arrays import Flags, Floats, Ints, Sparse
from irtlang.graph.sample import Sample


@dataclass(frozen=True, slots=True)
class Inclusion:
    """Which rows count, and who is left out for a missing value or for too few responses."""

    rows: Flags  # (rows,): the responses count
    lacking: dict[str, Flags]  # column → (persons,): those without a value
    too_few: Flags  # (persons,): those whom `require` leaves out
    notes: list[Note]  # on the rows that are left out, of persons who stay


@dataclass(frozen=True, slots=True)
class Encoded:
    """A table coded by a schema: its persons, the cells in use, and the responses as numbers."""

    persons: Persons
    cells: list[Cell]
    steps: list[Steps]
    by_row: Sparse  # (rows, cells)
    everyone: Sample
    has_prior: Flags  # (persons,): their group and covariates are known
    levels: dict[str, Levels]  # of each facet, by row
    lacking: dict[str, Flags]
    too_few: Flags
    notes: tuple[Note, ...] = ()  # what preparing did to new data


def inclusion(
    persons: Persons,
    layout: Rows,
    answered: Flags,
    facets: Sequence[Column],
    group_columns: Sequence[Column],
    covariate_columns: Sequence[Column],
    numbers: Mapping[str, Floats],
    required: Flags,
    too_few: Flags,
) -> Inclusion:
    """Applies each column's `missing` option. It refuses only for persons who are `required`."""
    table, rows, lacking, notes = persons.table, answered.copy(), {}, []
    for facet in facets:
        if layout.joined:
            refuse_first_rows_only(table, layout.id, facet)
        blank = (columns.labels(persons.table, facet).index < 0) & answered
        if facet.blank == "refuse" and (blank & required[persons.of_row]).any():
            raise columns.missing_refusal(table, facet, np.flatnonzero(blank), "model", "level")
        rows &= ~blank
        lacking[facet.name] = persons.any(blank) & ~persons.any(rows)
        if len(lost := np.flatnonzero(blank & ~lacking[facet.name][persons.of_row])):
            words = f"Left out for want of `{facet.name}`: {counted(len(lost), 'row')}"
            notes.append(Note("coding", f"{words}, first {table.place(lost[0])}."))
    for in_role, statement, keep in (
        (group_columns, "population", "group"),
        (covariate_columns, "regression", "indicator"),
    ):
        for column in in_role:
            if column.numeric:
                blank = np.isnan(numbers[column.name]) & (column.blank != "level")
            else:
                blank = person_levels(persons, column).index < 0
            if column.blank == "refuse" and (blank & required).any():
                raise columns.missing_refusal(
                    table, column, persons.first_row[blank & required], statement, keep
                )
            rows &= ~blank[persons.of_row]
            lacking[column.name] = blank & persons.any(answered)
    return Inclusion(
        rows, {name: flags for name, flags in lacking.items() if flags.any()}, too_few, notes
    )


def by_person(persons: Persons, by_row: Sparse) -> Sparse:
    """Responses by row, joined into one row for each person."""
    if len(persons) == by_row.shape[0]:
        return by_row
    person = np.repeat(persons.of_row.astype(by_row.indices.dtype), np.diff(by_row.indptr))
    shape = len(persons), by_row.shape[1]
    return sparse.csr_array((by_row.data, (person, by_row.indices)), shape=shape)


def assemble(
    schema: Schema,
    persons: Persons,
    by_cell: tuple[Sequence[Cell], Sparse],
    levels: dict[str, Ints],
    population: tuple[Ints, Floats],
    weights: Floats,
    included: Inclusion,
) -> tuple[Encoded, tuple[int, Cell, int] | None]:
    """Builds the `Encoded` from the cells that the schema uses.

    Also returns the first response, as (row, cell, category), in a category that the fit lacks.
    """
    (cells, by_row), (group, covariates) = by_cell, population
    steps = [steps_of(schema, cell) if is_used(schema, cell) else None for cell in cells]
    steps = [s if s and len(s.categories) > 1 else None for s in steps]
    by_row, unseen = renumbered(by_row, [s.categories if s else None for s in steps])
    has_prior = (group >= 0) & ~np.isnan(covariates).any(axis=1)
    for left_out in (*included.lacking.values(), included.too_few):
        has_prior &= ~left_out
    used_steps = [s for s in steps if s]
    width = max([2, *(len(s.categories) for s in used_steps)])
    width = max([width, *(2 + len(c.item.model.asymptotes) for c, s in zip(cells, steps) if s)])
    sample = Sample(
        by_person(persons, by_row),
        width,
        weights,
        np.maximum(group, 0),
        len(schema.groups.cells),
        covariates if has_prior.all() else np.nan_to_num(covariates),
    )
    used_cells = [cell for cell, s in zip(cells, steps) if s]
    labelled = {facet.name: Levels(facet.levels, levels[facet.name]) for facet in schema.facets}
    encoded = Encoded(
        persons,
        used_cells,
        used_steps,
        by_row,
        sample,
        has_prior,
        labelled,
        included.lacking,
        included.too_few,
    )
    return encoded, unseen and (unseen[0], cells[unseen[1]], unseen[2])


def encode(schema: Schema, table: Table, any_category: bool = False) -> Encoded:
    """Codes new data. Items may be absent, but whatever the fit has never seen is refused.

    With `any_category`, only the presence of a response counts, as for a design to simulate on.
    """
    selected = select(table, schema.preparation.conditions, schema.rows)
    table = _with_fit_names(schema, selected.table)
    if schema.rows.id not in table.columns:
        schema = replace(schema, rows=replace(schema.rows, id=None))
    items, sources = {item.name: item for item in schema.items}, schema.source_codings
    present_items = (name for name in sources if schema.rows.item or name in table.columns)
    raw = read_answers(table, schema.rows, {name: name for name in present_items})
    unused = {*schema.dropped, *schema.preparation.dropped}
    if raw.keys() <= unused:
        hint = f"they are {listed(sources)}"
        raise refusal("fit-mismatch", f"{table.name} has none of the fit's items", hint=hint)
    known = sources | {name: item.coding for name, item in items.items()}
    raw = in_known_codes(table, schema.rows.response, raw, known)
    missing = {name: coding.missing for name, coding in known.items()}
    answered = answered_rows(raw, missing, table.n_rows)
    persons = find_persons(table, schema.rows, schema.facets, answered)
    persons = replace(persons, selected=selected.rows)
    prepared = prepare(schema.preparation, raw, known, persons, (schema.rows, schema.facets))
    answers = {name: a for name, a in prepared.answers.items() if name not in unused}
    _refuse_unknown_codes(table, prepared.subtasks | answers, known)

    answered = answered_rows(answers, missing, table.n_rows) & ~prepared.too_few[persons.of_row]
    numbers = person_numbers(persons, schema.covariate_columns)
    groups, responded = schema.groups, persons.any(answered)
    included = inclusion(
        persons,
        schema.rows,
        answered,
        [part for facet in schema.facets for part in facet.parts],
        groups.columns,
        schema.covariate_columns,
        numbers,
        responded,
        prepared.too_few,
    )
    schema = replace(
        schema, facets=tuple(_widened(schema, persons, f, included.rows) for f in schema.facets)
    )
    levels = {f.name: columns.row_positions(persons.table, f) for f in schema.facets}
    active, group = persons.any(included.rows), group_of(groups, persons)
    refuse_unknown(groups, persons, active & (group < 0))
    for column in schema.covariate_columns:
        if not column.numeric:
            columns.refuse_new_level(persons.table, column, included.rows)
            _refuse_foreign_level(schema, persons, column, np.where(active, group, -1))
    covariates = covariate_matrix(schema, persons, numbers, group)

    coded = response_matrix(
        [answers.get(name) for name in items],
        [i.coding.categories for i in schema.items],
        included.rows,
    )
    by_cell = cells, by_row = find_cells(schema, coded, list(levels.values()))
    if any_category:
        by_row.data = np.array([steps_of(schema, c).categories[0] + 1 for c in cells], np.int8)[
            by_row.indices
        ]
    encoded, unseen = assemble(
        schema, persons, by_cell, levels, (group, covariates), np.ones(len(persons)), included
    )
    if unseen:
        row, cell, category = unseen
        raise refusal(
            "fit-mismatch",
            f"{table.place(row)} of {table.name} has category {cell.item.coding.labels[category]} "
            f"of `{cell.item.name}`, which the calibration never saw",
            hint="correct it or leave the cell empty, or fit again with this person included",
        )
    notes = *selected.notes, *prepared.notes, *included.notes, *_unused(schema, table, *by_cell)
    return replace(encoded, notes=notes)


def _refuse_foreign_level(schema: Schema, persons: Persons, column: Column, group: Ints) -> None:
    if (foreign := group_baselines.in_foreign_level(column, persons, group)).any():
        person, levels = int(foreign.argmax()), person_levels(persons, column)
        raise refusal(
            "fit-mismatch",
            f"the fit has no {column.name} `{levels.labels[levels.index[person]]}` in the group "
            f"`{schema.groups.names[group[person]]}`, as on "
            f"{persons.table.place(persons.first_row[person])} of {persons.table.name}",
            hint=f"its levels there are {listed(column.by_group[group[person]], 12)}; correct the "
            "row, or fit again with this person included",
        )


def _unused(schema: Schema, table: Table, cells: Sequence[Cell], by_row: Sparse) -> list[Note]:
    """A caution on responses where a rater or a group had no finite estimate."""
    is_unused = np.array([not is_used(schema, cell) for cell in cells], float)
    if not is_unused.any() or not len(rows := np.flatnonzero(by_row @ is_unused)):
        return []
    keys = (
        c.key(term) for c in itertools.compress(cells, is_unused) for term in schema.location_terms
    )
    named = listed(dict.fromkeys(f"`{key}`" for key in keys if str(key) in schema.extreme))
    words = f"The fit has no finite {named}, so responses there are not scored"
    return [Note("caution", f"{words}: {counted(len(rows), 'row')}, first {table.place(rows[0])}.")]


def _refuse_unknown_codes(
    table: Table, answers: Mapping[str, Answers], known: Mapping[str, Coding]
) -> None:
    observed = ObservedCodes.of(table, answers)
    unknown = [
        (name, code)
        for name, counts in observed.counts.items()
        for code in counts
        if code not in known[name].categories and code not in known[name].missing
    ]
    hint = "correct it or leave the cell empty; to give it a meaning, declare it and fit again"
    refuse_any(observed.complaints(unknown, "is unknown to the fit", hint))


def _with_fit_names(schema: Schema, table: Table) -> Table:
    """The table with headers and items spelled as in the fit. Wide data need no id."""
    rows = schema.rows
    used = (*schema.facets, *schema.groups.columns, *schema.covariate_columns)
    used += tuple(part.booklet for part in schema.preparation.timed if part.booklet)
    needed = [name for c in used for name in c.sources] + [
        x for x in (rows.response, rows.item) if x
    ]
    optional = list(schema.source_codings) if rows.item is None else []
    (needed if rows.joined else optional).extend([rows.id] if rows.id else [])
    kept_names = needed + [name for name in optional if text.matches(name, table.columns)]
    headers = names.each(lambda name: text.find(name, table.columns, "column"), kept_names)
    table = replace(table, cells={x: table.cells[header] for x, header in zip(kept_names, headers)})
    if rows.item is None:
        return table
    known = list(schema.source_codings)
    labelled = names_in(table, rows.item, known)
    items = [text.find(x, known, "item", where=" in the fit") for x in labelled.labels]
    if items == list(labelled.labels):
        return table
    cells = data_column.Column(
        strings([*items, ""]), np.where(labelled.index < 0, len(items), labelled.index)
    )
    return replace(table, cells={**table.cells, rows.item: cells})


def _widened(schema: Schema, persons: Persons, facet: Column, rows: Flags) -> Column:
    """The facet with any new levels. They are refused where a parameter depends on the level."""
    in_terms = any(f.name == facet.name and not f.numeric for t in schema.terms for f in t.factors)
    is_freed = any(item.own_column == facet.name for item in schema.items)
    if in_terms or is_freed or any(facet.name in row.levels for row in schema.design):
        columns.refuse_new_level(persons.table, facet, rows)
        return facet
    known = {text.cell_code(level) for level in facet.levels}
    labelled = columns.labels(persons.table, facet)
    present = text.in_level_order(
        labelled.labels[k] for k in np.unique(labelled.index[rows]) if k >= 0
    )
    return replace(
        facet, levels=(*facet.levels, *(x for x in present if text.cell_code(x) not in known))
    )

"""Reads who gave which responses, and each column that the spec names. It needs no model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from irtlang import text
from irtlang.coding import columns, item_structure, names, roles
from irtlang.coding.encoding import Inclusion, inclusion
from irtlang.coding.persons import long_format, selection
from irtlang.coding.persons.covariates import Formula, person_numbers, read_formula
from irtlang.coding.persons.groups import learn_levels, person_levels
from irtlang.coding.persons.identifiers import Persons, find_persons
from irtlang.coding.persons.weights import read_weights, senate_weights
from irtlang.coding.responses.answers import BLANK, Answers, answered_rows, read_answers
from irtlang.coding.responses.categories import codings
from irtlang.coding.responses.codes import ObservedCodes, recodings, unanswered
from irtlang.coding.responses.composites import find_composites, with_items_resolved
from irtlang.coding.responses.known_categories import KnownCategories, known_categories
from irtlang.coding.responses.not_reached import timed_parts
from irtlang.coding.responses.preparation import combined_recoding, prepare, source_codings
from irtlang.coding.schema import (
    Coding,
    Column,
    DesignRow,
    Dimension,
    Note,
    Preparation,
    Rows,
    Term,
)
from irtlang.data.table import Levels, Table
from irtlang.families.family import Family
from irtlang.families.partial_credit import NOMINAL
from irtlang.grammar.diagnostics import counted, refusal
from irtlang.graph.arrays import Flags, Floats, distinct_rows
from irtlang.spec.values import Spec

MOST_GROUPS = 1000


@dataclass(frozen=True, slots=True)
class CodedTable:
    """A table as its spec reads it: the coded responses, the persons, and the items' structure."""

    spec: Spec  # with its lists of items resolved
    rows: Rows
    preparation: Preparation
    persons: Persons  # of the selected rows
    included: Inclusion
    weights: Floats  # (persons,): 0 for those who do not count
    row_counts: Floats  # (rows,): how many persons each one counts as
    observed: ObservedCodes  # the items, once prepared
    subtasks: dict[str, Answers]
    codings: dict[str, Coding]
    known: dict[str, KnownCategories]
    with_codes: frozenset[str]  # the items whose codes the spec lists
    families: dict[str, Family]
    dimensions: tuple[Dimension, ...]
    dimensions_of: dict[str, tuple[str, ...]]
    properties: dict[str, dict[str, str]]
    terms: tuple[Term, ...]
    design: tuple[DesignRow, ...]
    facets: tuple[Column, ...]
    group_columns: tuple[Column, ...]
    formula: Formula
    numbers: dict[str, Floats]  # the numeric covariates of each person
    notes: list[Note]


def read_responses(spec: Spec, table: Table, for_model: bool = True) -> CodedTable:
    """Reads a table by a spec. A missing facet, group or covariate is refused only `for_model`."""
    # The items, and the role of each other column.
    rows, item_columns = roles.rows_and_items(spec, table)
    conditions = selection.conditions(spec, table)
    selected = selection.select(table, conditions, rows)
    table = selected.table
    raw_answers = read_answers(table, rows, {name: name for name in item_columns})
    if rows.item:
        long_format.refuse_unclear_order(spec, raw_answers)
    composites = find_composites(spec, list(raw_answers))
    spec, items = with_items_resolved(spec, composites), composites.items
    families = item_structure.families(spec, items)
    dimensions, dimensions_of = item_structure.dimensions(spec, items)
    properties = item_structure.properties(spec, items)
    terms = item_structure.terms(spec, table, properties, items)
    design = item_structure.design(spec.design, table, items)
    facets = roles.facets(spec, table, rows, terms, design)
    group_columns = roles.group_columns(spec, table)
    formula = read_formula(spec, table)
    grouping = *facets, *group_columns
    roles.refuse_double_roles(spec, rows, item_columns, terms, grouping, formula.columns)

    # From the codes in the file to the answers to the items.
    raw = ObservedCodes.of(table, raw_answers)
    timed, recoded = timed_parts(spec, raw, recodings(spec, raw, composites.dropped))
    preparation = Preparation(
        composites.sources if spec.combines or spec.drops else (),
        conditions,
        timed,
        composites.combined,
        composites.dropped,
        source_codings(composites, raw, recoded),
        spec.require.responses if spec.require else 0,
    )
    for item, subtasks in composites.combined.items():
        recoded[item] = combined_recoding([preparation.codings[name] for name in subtasks])
    missing = {name: recoding.missing for name, recoding in recoded.items()}
    persons = find_persons(table, rows, facets, answered_rows(raw_answers, missing, table.n_rows))
    persons = replace(persons, selected=selected.rows)
    prepared = prepare(preparation, raw_answers, recoded, persons, (rows, facets))
    answers = {item: prepared.answers[item] for item in items}
    counts = {
        i: raw.counts[i] if a is raw_answers.get(i) else a.counts() for i, a in answers.items()
    }
    observed = ObservedCodes(table, answers, counts)

    def heeded(used: Sequence[Column]) -> list[Column]:
        parts = (part for column in used for part in column.parts)
        return [column for column in parts if for_model or column.blank == "drop"]

    # Who counts, and for how much.
    answered = answered_rows(answers, missing, table.n_rows)
    usable = answered & ~prepared.too_few[persons.of_row]
    weights = read_weights(persons, rows.weight, rows.frequencies, persons.any(usable))
    numbers = person_numbers(persons, heeded(formula.columns))
    by_role = heeded(facets), heeded(group_columns), heeded(formula.columns)
    included = inclusion(persons, rows, usable, *by_role, numbers, weights > 0, prepared.too_few)
    weights = weights * persons.any(included.rows)
    if not (active := weights > 0).any():
        hint = "check `missing`, the weights, and any `require` or `missing=drop`"
        raise refusal(
            "no-responses", f"no person in {table.name} has a response that counts", hint=hint
        )
    if rows.senate:
        group, _ = distinct_rows(*(person_levels(persons, c).index for c in group_columns))
        weights = senate_weights(weights, group)
    row_counts = (weights if rows.frequencies else 1.0 * active)[persons.of_row] * included.rows

    # The categories, from the answers of those who count.
    if (row_counts != answered).any():
        counts = {item: a.counts(row_counts) for item, a in answers.items()}
    for item in items if spec.kind == "classes" else ():
        if any(text.number(value) is None for value in recoded[item].values.values()):
            families[item] = NOMINAL  # classes need no order of categories
    share_steps = any(term.has_steps and "item" not in term.sources for term in terms)
    known = known_categories(spec, items, terms, properties)
    listed = {item for item in items if recoded[item].complete}
    listed |= {item for s in spec.scores if s.codes for item in names.scope(s, items)}
    coded, notes = codings(
        spec, observed, {i: recoded[i] for i in items}, counts, families, known, share_steps
    )
    notes += _all_omitted(observed, coded, persons, row_counts > 0, rows)
    notes += _absent_rows(observed, coded, persons) if rows.item else []
    return CodedTable(
        spec,
        rows,
        preparation,
        persons,
        included,
        weights,
        row_counts,
        observed,
        prepared.subtasks,
        coded,
        known,
        frozenset(listed),
        families,
        dimensions,
        dimensions_of,
        properties,
        terms,
        design,
        facets,
        group_columns,
        formula,
        numbers,
        [*selected.notes, *prepared.notes, *included.notes, *notes],
    )


def _all_omitted(
    observed: ObservedCodes,
    coded: Mapping[str, Coding],
    persons: Persons,
    in_use: Flags,
    rows: Rows,
) -> list[Note]:
    """Cautions on rows of nothing but omissions scored as wrong: an absentee seems to fail all."""
    if not any(coding.wrong for coding in coded.values()):
        return []
    no_response = {item: unanswered(coding) for item, coding in coded.items()}
    responded = answered_rows(observed.answers, no_response, len(in_use))
    responded = persons.any(responded)[persons.of_row] if rows.item else responded
    if not len(empty := np.flatnonzero(in_use & ~responded)):
        return []
    remedy = "delete those rows" if rows.per else "write `require ! responses=1;`"
    words = (
        f"Nothing but omissions, all scored as wrong, in {counted(len(empty), 'row')}, first "
        f"{persons.table.place(empty[0])}. If the test was not taken or not marked there, {remedy}."
    )
    return [Note("caution", words)]


def _absent_rows(
    observed: ObservedCodes, coded: Mapping[str, Coding], persons: Persons
) -> list[Note]:
    """Cautions where blanks are scored but long data have no row for an omission."""
    scoring = [item for item, coding in coded.items() if BLANK in coding.wrong]
    if not scoring or any(counts[BLANK] for counts in observed.counts.values()):
        return []
    if all(persons.any(observed.answers[item].rows).all() for item in scoring):
        return []
    words = (
        "The spec scores blanks, but no row has one. An item without a row counts as not given; "
        "if it was omitted, add a row with an empty response."
    )
    return [Note("caution", words)]


def counted_rows(read: CodedTable) -> Flags:
    """The rows of the persons who count, with their empty ones but none that `model` drops."""
    missing = {item: coding.missing for item, coding in read.codings.items()}
    answered = answered_rows(read.observed.answers, missing, len(read.row_counts))
    return np.asarray((read.weights > 0)[read.persons.of_row] & (read.included.rows | ~answered))


def split(read: CodedTable, by: str | None) -> Levels:
    """The persons' levels of `by`, or a single level without it. Missing values make a level."""
    persons = read.persons
    if by is None:
        return Levels(("",), np.zeros(len(persons), np.int8))
    name = text.find(by, persons.table.columns, "column", where=f" in {persons.table.name}")
    column = columns.describe(read.spec, persons.table, name, "level")
    labelled = person_levels(persons, column)
    if len(labelled.labels) > MOST_GROUPS:
        raise refusal(
            "too-large",
            f"`{name}` has {len(labelled.labels):,} levels, and the most is {MOST_GROUPS:,}",
            hint="name a column that sorts the persons into groups",
        )
    levels = learn_levels(persons, column, np.ones(len(persons), bool)).levels
    return Levels(levels, columns.positions(labelled, levels))

"""Learns a schema from the calibration data, and encodes those data with it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from irtlang import text
from irtlang.coding import columns, limits, names, roles
from irtlang.coding.cells import find_cells
from irtlang.coding.encoding import Encoded, assemble
from irtlang.coding.persons.covariates import learn_covariates, lone_products
from irtlang.coding.persons.group_baselines import within_groups
from irtlang.coding.persons.groups import group_of, learn_groups, person_levels
from irtlang.coding.persons.identifiers import Persons
from irtlang.coding.persons.principal_components import covariate_matrix, with_components
from irtlang.coding.reading import CodedTable, read_responses
from irtlang.coding.responses.answers import response_matrix
from irtlang.coding.responses.known_categories import about_last_steps, refuse_surplus_steps
from irtlang.coding.schema import Column, Components, Groups, Item, Note, Schema
from irtlang.data.table import Table
from irtlang.grammar.diagnostics import counted, listed, refusal
from irtlang.graph.arrays import Flags, Ints
from irtlang.graph.sample import category_counts
from irtlang.model import estimable, group_parameters
from irtlang.model.anchors import mapping
from irtlang.model.anchors.reading import Anchors, read_anchors, with_effects
from irtlang.model.constraints import statements
from irtlang.model.discrete import q_matrix
from irtlang.model.discrete.design import with_latent_states
from irtlang.model.estimable import Stated
from irtlang.spec.values import Spec, span_of


@dataclass(frozen=True, slots=True)
class Learned:
    """The schema of some calibration data, and those data encoded by it."""

    spec: Spec  # with its lists of items resolved
    schema: Schema
    encoded: Encoded
    code_counts: Mapping[str, Counter[str]]
    anchors: list[Anchors]
    notes: list[Note]


def learn_schema(spec: Spec, table: Table) -> Learned:
    """Reads a table by a spec, and settles its levels, groups, covariates, anchors and steps."""
    read = read_responses(spec, table)
    spec, persons, included, weights = read.spec, read.persons, read.included, read.weights
    table, answers, coded = persons.table, read.observed.answers, read.codings
    calibrating = included.rows & (weights > 0)[persons.of_row]

    # The levels of the columns, and those in which items have parameters of their own.
    schema, reduced = _initial_schema(read, calibrating)
    schema = with_latent_states(spec, schema)
    anchors = names.each(lambda file: read_anchors(schema, file, not spec.constraint), spec.anchors)
    schema, anchors = _with_own_levels(spec, schema, anchors, persons, calibrating)
    schema = with_effects(schema, anchors)
    facets = schema.facets
    _refuse_unsupported(spec, schema)

    # The responses by cell.
    levels = {f.name: columns.row_positions(table, f) for f in facets}
    group = group_of(schema.groups, persons)
    schema = with_components(schema, reduced, persons, read.numbers, group, weights)
    covariates = covariate_matrix(schema, persons, read.numbers, group)
    scorable = included.rows & ((group >= 0) & ~np.isnan(covariates).any(axis=1))[persons.of_row]
    for position in levels.values():  # only a person of weight 0 can be in an unknown level
        scorable &= position >= 0
    categories = [coded[item].categories for item in answers]
    by_item = response_matrix(list(answers.values()), categories, scorable)
    cells, by_row = find_cells(schema, by_item, list(levels.values()))
    limits.check_cells(spec, schema, cells)

    # The categories and locations that those responses can estimate.
    width = max(2, int(by_row.data.max(initial=0)))
    cell_counts = group_parameters.pooled(cells, category_counts(by_row, width, read.row_counts)[0])
    refuse_surplus_steps(read.known, cells, cell_counts, read.with_codes)
    anchors = [
        mapping.usable(file, schema, cells, cell_counts, read.known, read.with_codes)
        for file in anchors
    ]
    pinned = statements.constrained_patterns(spec, schema)
    pinned += [p for file in anchors for p, _ in file.values]
    schema = estimable.settle_categories(
        schema, cells, cell_counts, Stated(pinned, read.known, read.with_codes), span_of(spec.model)
    )
    if spec.kind == "diagnostic":
        schema = q_matrix.with_skills(spec, schema)
        with_skills = {item.name: item for item in schema.items}
        cells = [replace(cell, item=with_skills[cell.item.name]) for cell in cells]
    encoded, unseen = assemble(
        schema, persons, (cells, by_row), levels, (group, covariates), weights, included
    )

    beyond = _uncoded_answers(read) + ([(unseen[0], unseen[1].item.name)] if unseen else [])
    notes = [
        *read.notes,
        *about_last_steps(read.known, coded),
        *(note for file in anchors for note in file.notes),
        *columns.unused_recodes(spec, table),
        *columns.file_notes(table, (*facets, *schema.groups.columns, *schema.covariate_columns)),
        *_ineffective_statements(spec, schema, read.properties.keys() - schema.items[0].properties),
        *lone_products(read.formula, schema.groups),
        *_empty_groups(schema.groups, persons, included.rows),
        *_unscored(persons, beyond, included.rows & ~scorable),
    ]
    code_counts = (
        {item: a.counts(weights[persons.of_row]) for item, a in answers.items()}
        if read.rows.frequencies
        else read.observed.counts
    )
    return Learned(spec, schema, encoded, code_counts, anchors, notes)


def _initial_schema(read: CodedTable, calibrating: Flags) -> tuple[Schema, tuple[Components, ...]]:
    """The items, facets, groups and direct covariates, and the covariates still to be reduced."""
    spec, persons, numbers, active = read.spec, read.persons, read.numbers, read.weights > 0
    facets = tuple(_with_levels(persons, facet, calibrating) for facet in read.facets)
    groups = learn_groups(spec.population, read.group_columns, persons, active)
    counts = read.weights if read.rows.frequencies else 1.0 * active
    regressors, direct, reduced = learn_covariates(read.formula, groups, persons, numbers, counts)
    in_terms = {f.name for term in read.terms for f in term.factors if f.source == "property"}

    def item(name: str) -> Item:
        properties = {p: values[name] for p, values in read.properties.items() if p in in_terms}
        family, dimensions = read.families[name].name, read.dimensions_of[name]
        return Item(name, family, dimensions, properties, read.codings[name])

    schema = Schema(
        read.rows,
        tuple(map(item, read.observed.answers)),
        read.dimensions,
        read.terms,
        facets,
        groups,
        regressors,
        direct,
        read.design,
        by_cell=spec.model is not None and spec.model.categories == "observed",
        preparation=read.preparation,
    )
    limits.check_schema(spec, schema)
    fixed = [r for fix in spec.fixes for _, r in fix.terms if text.matches("regression", r.kind)]
    regressors, direct = within_groups(regressors, direct, groups, persons, numbers, active, fixed)
    return replace(schema, covariate_columns=regressors, covariates=direct), reduced


def _with_own_levels(
    spec: Spec, schema: Schema, anchors: Sequence[Anchors], persons: Persons, calibrating: Flags
) -> tuple[Schema, list[Anchors]]:
    """Gives the items the group-specific levels that `free` states and that the anchors bring."""
    table, facets = persons.table, {facet.name: facet for facet in schema.facets}
    known = {column.name: column for column in schema.groups.columns} | facets

    def facet_of(written: Sequence[str]) -> Column | None:
        headers = [next(iter(text.matches(name, table.columns)), "") for name in written]
        if all(headers) and "*".join(headers) not in facets:
            parts = [known.get(x) or columns.describe(spec, table, x, "level") for x in headers]
            column = Column("*".join(headers), crossed=tuple(parts)) if parts[1:] else parts[0]
            facets[column.name] = _with_levels(persons, column, calibrating)
        return facets.get("*".join(headers))

    stated = [(f, facets["*".join(roles.crossed_names(f.by, table.columns))]) for f in spec.frees]
    mappings = [mapping.group_mappings(file, schema, stated, facet_of) for file in anchors]
    named = {x for f in spec.frees for x in names.scope(f, schema.item_names)}
    carried = [list(mapping.freeings_for(*x, named, facet_of)) for x in zip(anchors, mappings)]
    items = group_parameters.with_own_levels(
        schema, [*stated, *(x for freeings in carried for x in freeings)]
    )
    anchors = [
        replace(a, frees=tuple(free for free, _ in freeings))
        for a, freeings in zip(anchors, carried)
    ]
    used = {*(facet.name for facet in schema.facets), *(item.own_column for item in items)}
    schema = replace(schema, items=items, facets=tuple(facets[x] for x in facets if x in used))
    return schema, [mapping.regrouped(*pair, schema) for pair in zip(anchors, mappings)]


def _empty_groups(groups: Groups, persons: Persons, answered: Flags) -> Iterator[Note]:
    """Cautions on levels that make no group, as nobody's responses count there."""
    responded = persons.any(answered)
    for column in groups.columns:
        labelled = person_levels(persons, column)
        level, width = labelled.index + 1, len(labelled.labels) + 1
        sizes, responding = (np.bincount(level, w, width)[1:] for w in (None, responded))
        if empty := [labelled.labels[k] for k in np.flatnonzero((sizes > 0) & (responding == 0))]:
            where = f"{column.name} {listed(empty)}"
            yield Note("caution", f"No group for {where}: nobody there has a response that counts.")


def _uncoded_answers(read: CodedTable) -> list[tuple[int, str]]:
    """The first row and the item of each code that has no category, and is not missing."""
    return [
        (read.observed.answers[item].first_row(code), item)
        for item, coding in read.codings.items()
        for code in read.observed.counts[item]
        if code not in coding.missing and code not in coding.categories
    ]


def _unscored(persons: Persons, beyond: Sequence[tuple[int, str]], rows: Flags) -> list[Note]:
    """Cautions on persons of weight 0 in categories or levels that have no parameter."""
    notes = []
    if beyond:
        row, item = min(beyond)
        words = (
            "Persons who are not counted reach categories that nobody else does, as in "
            f"{item} on {persons.table.place(row)}. Such responses are left out of their scores."
        )
        notes.append(Note("caution", words, "uncounted-category"))
    if rows.any():
        words = (
            "In a group or level that has weight 0 throughout, and so not scored: "
            f"{counted(rows.sum(), 'row')}, first {persons.table.place(int(rows.argmax()))}."
        )
        notes.append(Note("caution", words))
    return notes


def _with_levels(persons: Persons, facet: Column, calibrating: Flags) -> Column:
    labelled = columns.labels(persons.table, facet)
    index, person = labelled.index[calibrating], persons.of_row[calibrating]
    one_level: Ints = np.zeros(len(persons), index.dtype)
    one_level[person] = index
    learned = columns.with_levels(persons.table, facet, labelled, calibrating)
    return replace(learned, of_person=bool((one_level[person] == index).all()))


def _refuse_unsupported(spec: Spec, schema: Schema) -> None:
    where = span_of(spec.model)
    freeing = next((statement.span for statement in (*spec.frees, *spec.anchors)), None)
    for item in schema.items:
        if item.model.has_category_slopes and any(
            "column" in term.sources for term in schema.terms
        ):
            raise refusal(
                "unsupported",
                f"`{item.name}` is nominal, so it has no order of categories for a facet to shift",
                where,
                "compare groups with `population`, and with `free` for single items",
            )
        if item.own_slopes_only and not (item.model.has_slopes and item.model.ordered):
            message = f"`{item.name}` is {item.family}, and has no single slope to free"
            raise refusal("unsupported", message, freeing, "limit this with `! items(...)`")
        if item.own_levels and not group_parameters.can_be_freed(schema, item):
            message = f"`{item.name}` has no parameter of its own to free"
            raise refusal("unsupported", message, freeing, "add `item` to `model`")


def _ineffective_statements(spec: Spec, schema: Schema, unused: Collection[str]) -> Iterator[Note]:
    """Cautions on item properties, facets and terms that have no effect."""
    stated = [statement.name.text for statement in spec.properties]
    unused = [name for name in unused if text.folded(name) != "unit"]  # it serves link errors
    any_used = any(item.properties for item in schema.items)
    if ignored := sorted(name for name in unused if not any_used or text.matches(name, stated)):
        yield Note("caution", f"No term of `model` uses the item property {listed(ignored)}.")
    in_terms = {f.name for term in schema.terms for f in term.factors if not f.numeric}
    in_terms -= {facet.name for facet in schema.facets if facet.anchored}
    for facet in (f for f in schema.facets if len(f.levels) == 1 and f.name in in_terms):
        words = f"The facet `{facet.name}` has the single level `{facet.levels[0]}`"
        yield Note("caution", f"{words}, so it adds nothing to the model.", "single-level")
    if spec.model and all(item.model.has_category_slopes for item in schema.items):
        words = "`model` has no effect: nominal items have their own intercepts in place of terms."
        yield Note("caution", words)

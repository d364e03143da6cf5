"""Where the parts of a saved `Schema` do not fit together, as after an edit by hand."""

from __future__ import annotations

import base64
from collections.abc import Iterator

from irtlang.coding.schema import Coding, Column, Components, Covariate, Diagnosis, Schema

Checks = Iterator[tuple[str, bool]]  # a place in the JSON, and whether it agrees with the rest


def first_conflict(schema: Schema) -> str | None:
    """The first place that names what is not there, or has the wrong length."""
    parts = _layout, _items, _preparation, _regression
    return next((place for part in parts for place, holds in part(schema) if not holds), None)


def _layout(schema: Schema) -> Checks:
    groups, rows, facets = schema.groups, schema.rows, {x.name for x in schema.facets}
    yield "rows.response", rows.item is None or rows.response is not None
    yield "dimensions", any(not dimension.nested for dimension in schema.dimensions)
    yield "n_classes", schema.n_classes >= 0
    yield "groups.reference", 0 <= groups.reference < len(groups.cells)
    yield "groups.columns", all(len(cell) == len(groups.columns) for cell in groups.cells)
    yield "groups.columns", not any(column.numeric for column in groups.columns)
    for t, term in enumerate(schema.terms):
        for f, factor in enumerate(term.factors):
            known = {"column": facets, "item": {"item"}, "step": {"step"}}.get(factor.source)
            yield f"terms[{t}].factors[{f}].name", known is None or factor.name in known
    if schema.diagnosis:
        yield from _diagnosis(schema.diagnosis)


def _diagnosis(diagnosis: Diagnosis) -> Checks:
    skills = set(diagnosis.skills)
    yield "diagnosis.prerequisites", all(map(skills.issuperset, diagnosis.prerequisites))
    yield "diagnosis.standards", all(map(skills.issuperset, diagnosis.standards.values()))
    yield "diagnosis.subject_skills", skills.issuperset(diagnosis.subject_skills)
    yield "diagnosis.levels", not diagnosis.cuts or len(diagnosis.levels) > len(diagnosis.cuts)


def _items(schema: Schema) -> Checks:
    dimensions, facets = {x.name for x in schema.dimensions}, {x.name for x in schema.facets}
    yield "items", bool(schema.items)
    for i, item in enumerate(schema.items):
        yield f"items[{i}].coding", _is_whole(item.coding)
        yield f"items[{i}].dimensions", dimensions.issuperset(item.dimensions)
        yield f"items[{i}].own_column", item.own_column is None or item.own_column in facets
        if schema.diagnosis:
            yield f"items[{i}].skills", set() < set(item.skills) <= set(schema.diagnosis.skills)


def _is_whole(coding: Coding) -> bool:
    count = len(coding.labels)
    lengths = {len(x) for x in (coding.scores, *coding.dimension_scores.values())}
    return lengths == {count} and all(0 <= k < count for k in coding.categories.values())


def _preparation(schema: Schema) -> Checks:
    preparation, items = schema.preparation, set(schema.item_names)
    coded = items | preparation.codings.keys()
    yield "preparation.sources", coded.issuperset(preparation.sources)
    for name, coding in preparation.codings.items():
        yield f"preparation.codings.{name}", _is_whole(coding)
    for name, subtasks in preparation.combined.items():
        yield f"preparation.combined.{name}", name in items and set() < set(subtasks) <= coded


def _regression(schema: Schema) -> Checks:
    for c, column in enumerate(schema.covariate_columns):
        yield f"covariate_columns[{c}].extent", len(column.extent) in (0, 2)
    columns = {column.name: column for column in schema.covariate_columns}
    grouping = {None, *(column.name for column in schema.groups.columns)}
    for j, covariate in enumerate(schema.covariates):
        yield f"covariates[{j}].by", covariate.by in grouping
        yield f"covariates[{j}].parts", bool(covariate.component) or _is_known(covariate, columns)
    for r, reduced in enumerate(schema.components):
        yield f"components[{r}].columns", all(_is_known(x, columns) for x in reduced.columns)
        yield f"components[{r}].projections", _projects(reduced, len(schema.groups.cells))
    n_components = sum(bool(covariate.component) for covariate in schema.covariates)
    yield "covariates", n_components == sum(reduced.most for reduced in schema.components)


def _is_known(covariate: Covariate, columns: dict[str, Column]) -> bool:
    """Whether it is made of numeric columns, and of levels that the others have."""
    return bool(covariate.parts) and all(
        (column := columns.get(part.column)) is not None
        and (part.level in column.levels or (part.level is None and column.numeric))
        for part in covariate.parts
    )


def _projects(reduced: Components, n_groups: int) -> bool:
    """Whether each projection's arrays have the sizes of its groups and columns."""
    try:
        return all(
            set() < set(x.groups) <= set(range(n_groups))
            and set(x.varying) <= set(range(len(reduced.columns)))
            and len(base64.b64decode(x.centres)) == 8 * len(x.groups) * len(x.varying)
            and len(base64.b64decode(x.loadings)) == 4 * len(x.varying) * x.count
            for x in reduced.projections
        )
    except ValueError:
        return False

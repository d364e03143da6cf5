"""Refuses a model that is too large, at the first stage that shows it. See docs/limits.md."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from irtlang.coding.cells import Cell
from irtlang.coding.schema import Schema
from irtlang.grammar.diagnostics import Span, refusal
from irtlang.graph.parameters import Key, Parameter
from irtlang.graph.parts import MOST_PARAMETERS
from irtlang.spec.values import Spec, span_of

MOST_ITEM_COLUMNS = MOST_PARAMETERS
MOST_DIMENSIONS = 200  # with testlets; memory grows with their cube
MOST_ATTRIBUTES = 1000
MOST_COEFFICIENTS = 1_000_000  # of all groups and dimensions
_FEWER = "an id or a continuous column is no facet; otherwise, leave out an interaction"


def check_count(count: int, most: int, plural: str, span: Span | None, hint: str) -> None:
    if count > most:
        raise refusal(
            "too-large", f"there are {count:,} {plural}, and the most is {most:,}", span, hint
        )


def check_schema(spec: Spec, schema: Schema) -> None:
    """Refuses too many dimensions or regression coefficients."""
    if spec.dimensions:
        hint = "fit them in smaller sets, or `combine` each testlet's items into one"
        where = spec.dimensions[-1].span
        check_count(len(schema.dimensions), MOST_DIMENSIONS, "dimensions and testlets", where, hint)
    if spec.regressions:
        sizes = {column.name: len(column.levels) for column in schema.groups.columns}
        count = len(schema.dimensions) * sum(sizes.get(c.by or "", 1) for c in schema.covariates)
        hint = "take out `by`, or fit the groups in smaller sets"
        check_count(count, MOST_COEFFICIENTS, "coefficients", spec.regressions[0].span, hint)


def check_cells(spec: Spec, schema: Schema, cells: Sequence[Cell]) -> None:
    """Refuses a term with far too many levels. Some may yet prove not estimable."""
    for term in schema.location_terms if len(cells) > 2 * MOST_PARAMETERS else ():
        keys: set[Key] = set()
        for cell in cells:
            keys.add(cell.key(term))
            if len(keys) > 2 * MOST_PARAMETERS:
                raise refusal(
                    "too-large",
                    f"`{term.kind}` has over {2 * MOST_PARAMETERS:,} parameters, and the most for "
                    f"the model is {MOST_PARAMETERS:,}",
                    span_of(spec.model),
                    _FEWER,
                )


def check_size(spec: Spec, parameters: Sequence[Parameter]) -> None:
    """Refuses too many parameters. Groups' coefficients count later, within each submodel."""
    parameters = [p for p in parameters if p.role != "regression" or p.key.group is None]
    if len(parameters) > MOST_PARAMETERS:
        kind, count = Counter(parameter.key.kind for parameter in parameters).most_common(1)[0]
        by_cause = {
            "mean": "merge small groups, or fit them in smaller sets",
            "item*step": "`collapse` sparse categories, or share the steps: `model item + step;`",
        }
        smaller = spec.classes and "ask for fewer classes, or use fewer items"
        raise refusal(
            "too-large",
            f"the model has {len(parameters):,} parameters, {count:,} of them in `{kind}`, and the "
            f"most is {MOST_PARAMETERS:,}",
            span_of(spec.classes or (spec.population if kind == "mean" else spec.model)),
            smaller or by_cause.get(kind, _FEWER),
        )

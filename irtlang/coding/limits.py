"""Refuses a model that is too large, at the first stage that shows it. See docs/limits.md."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from irtlang.coding.cells import Cell
from irtlang.coding.schema import Schema
from irtlang.grammar.diagnostics import Span, refusal
from irtlang.graph.parameters import Key, Parameter
from irtlang.graph.parts import MOST_TOGETHER
from irtlang.spec.values import Spec, span_of

MOST_PARAMETERS = 250_000  # where their information needs no dense matrix
MOST_ITEM_COLUMNS = 100_000
_FEW_GROUPS = 200
MOST_DIMENSIONS = 200  # with testlets; memory grows with their cube
MOST_ATTRIBUTES = 1000
MOST_COEFFICIENTS = 1_000_000  # of all groups and dimensions
_FEWER = "leave out an interaction, or fit some of the items and `anchor` the others to them"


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
    most, words, remedy = _most_parameters(spec, schema)
    for term in schema.location_terms if len(cells) > 2 * most else ():
        keys: set[Key] = set()
        for cell in cells:
            keys.add(cell.key(term))
            if len(keys) > 2 * most:
                message = f"`{term.kind}` has over {2 * most:,} parameters, and {words}"
                raise refusal("too-large", message, span_of(spec.model), remedy)


def check_size(spec: Spec, schema: Schema, parameters: Sequence[Parameter]) -> None:
    """Refuses too many parameters. Groups' coefficients count later, within each submodel."""
    parameters = [p for p in parameters if p.role != "regression" or p.key.group is None]
    most, words, remedy = _most_parameters(spec, schema)
    if len(parameters) > most:
        kind, count = Counter(parameter.key.kind for parameter in parameters).most_common(1)[0]
        if kind == "item*step" and not spec.classes:
            remedy += "; or `collapse` sparse categories, or share the steps: `model item + step;`"
        raise refusal(
            "too-large",
            f"the model has {len(parameters):,} parameters, {count:,} of them in `{kind}`, and "
            + words,
            span_of(spec.classes or (spec.population if kind == "mean" else spec.model)),
            remedy,
        )


def _most_parameters(spec: Spec, schema: Schema) -> tuple[int, str, str]:
    """The limit, the same in words, and a remedy. It is low where a dense matrix is needed."""
    is_sampled = schema.rows.sampling or (spec.weight and not schema.rows.frequencies)
    obstacles = (
        (spec.classes, "with classes", "ask for fewer classes, or use fewer items"),
        (spec.kind != "irt", "with skills", "fit the items in smaller sets"),
        (len(schema.dimensions) > 1, "with several dimensions", "fit each dimension alone"),
        (
            len(schema.groups.cells) > _FEW_GROUPS,
            f"with over {_FEW_GROUPS} groups",
            "merge small groups, or fit them in smaller sets",
        ),
        (spec.settings.nodes, "with `nodes`", "leave that option out"),
        (
            (spec.settings.stderr or (is_sampled and "sandwich")) == "sandwich",
            "with sandwich errors",
            "write `estimate ! stderr=none;`, or `stderr=observed` for errors that ignore the "
            "sampling",
        ),
    )
    for applies, where, remedy in obstacles:
        if applies:
            return MOST_TOGETHER, f"{where} the most is {MOST_TOGETHER:,}", remedy
    return MOST_PARAMETERS, f"the most is {MOST_PARAMETERS:,}", _FEWER

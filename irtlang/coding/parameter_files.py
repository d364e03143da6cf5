"""Reads a table of parameter values, such as `parameters.csv`, and the parts of their names."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence

import numpy as np

from irtlang import text
from irtlang.coding.schema import SCALE_ROWS, Schema
from irtlang.coding.schema_json import read_schema
from irtlang.data.reading import read_rows, read_table
from irtlang.data.table import Table
from irtlang.families import ASYMPTOTES, STEP_LOCATIONS
from irtlang.grammar.diagnostics import Source, Span, refusal
from irtlang.spec.values import File, ModelKind, Reference

_NAME = re.compile(r"(?P<kind>[^\[\]@]+)(?:\[(?P<levels>.*)\])?(?:@(?P<group>.+))?", re.DOTALL)
OF_POPULATION = ("mean", "regression", "variance", "covariance", "correlation")
OF_ONE_ITEM = ("slope", *ASYMPTOTES, "intercept")
OF_STATES = ("prob", "slip", "effect")  # of one item, in a class or a pattern of skills
_OF_CLASSES = ("share", "logit", "odds_ratio")
_OF_SKILLS = ("share", "prevalence", "mastery", "attribute", "slope", "association")
DERIVED = ("difficulty", *STEP_LOCATIONS)
_DECIMALS = (1, 2, 3)  # of a printed table; a finer one is given as much room as the last
_NO_ESTIMATES = ("not estimable", "derived")
_DERIVED_FROM = {"difficulty": "item", "correlation": "covariance"}
_DERIVED_FROM |= dict.fromkeys(STEP_LOCATIONS, "item")

Value = tuple[Reference, float, str]  # with its place in the file


def anchor_table(file: File) -> Table:
    """The table of an `anchor`: a file, or the `parameters.csv` of a result folder."""
    if file.rows is not None:
        return read_rows(file.path, file.rows)
    path = file.path / "parameters.csv" if file.path.is_dir() else file.path
    return read_table(path, ["name", "estimate"])


def earlier_schema(file: File) -> Schema | None:
    """The schema of the result that a file belongs to, if it lies in one."""
    folder = file.path if file.path.is_dir() else file.path.parent
    is_result = file.rows is None and (file.path.is_dir() or file.path.name == "parameters.csv")
    return read_schema(folder) if is_result and (folder / "model.json").is_file() else None


def read_values(table: Table, span: Span | None) -> list[Value]:
    """The rows of a table like `parameters.csv`, but for values that follow from other rows."""
    return estimates_among(rows_with_status(table, span))


def item_rows(file: File, model: ModelKind) -> list[tuple[Reference, float]]:
    """The file's values, with NaN for each step that it lists as not estimable."""
    rows = without_structure(rows_with_status(anchor_table(file), file.span), model)
    lacked = [r for (r, _, _), status in rows if status == "not estimable" and "step" in r.kind]
    return [*((r, value) for r, value, _ in estimates_among(rows)), *((r, np.nan) for r in lacked)]


def without_structure(
    rows: Sequence[tuple[Value, str]], model: ModelKind
) -> list[tuple[Value, str]]:
    """Drops the rows on how common the classes or skills are, which new data estimate anew."""
    kinds = {"irt": (), "diagnostic": _OF_SKILLS}.get(model, _OF_CLASSES)
    return [(value, status) for value, status in rows if text.folded(value[0].kind[0]) not in kinds]


def estimates_among(rows: Sequence[tuple[Value, str]]) -> list[Value]:
    """The item and population parameters that have a value, and follow from no others."""
    estimated = (value for value, status in rows if status not in _NO_ESTIMATES)
    return _without_derived([value for value in estimated if value[0].kind[0] not in SCALE_ROWS])


def rows_with_status(table: Table, span: Span | None) -> list[tuple[Value, str]]:
    """Each row's value, with what its `status` column says."""
    name, estimate = (
        text.find(column, table.columns, "column", span, f" in {table.name}")
        for column in ("name", "estimate")
    )
    statuses = [table.text(c).to_pylist() for c in text.matches("status", table.columns)]
    remarks = [table.text(c).to_pylist() for c in text.matches("note", table.columns)]
    result = []
    rows = zip(table.text(name).to_pylist(), table.numbers(estimate))
    for row, (written, value) in enumerate(rows):
        status, parts = statuses[0][row] if statuses else "", _NAME.fullmatch(written or "")
        if status == "boundary" and remarks and remarks[0][row]:
            status = "undetermined"  # other values fitted as well
        may_be_empty = status in _NO_ESTIMATES or (not written and np.isnan(value))
        origin = f", which is on {table.place(row)} of {table.name}"
        if (np.isnan(value) or not parts) and not may_be_empty:
            hint = "each row needs a name such as `item[q3]`, and an estimate"
            subject = f"`{written}`" if written else "a row without a name"
            raise refusal(
                "unknown-name", f"{subject} is no parameter with a value{origin}", span, hint
            )
        if parts:
            kind = tuple(part.strip() for part in parts["kind"].split("*"))
            levels = tuple(x.strip() for x in next(csv.reader([parts["levels"] or ""]), []))
            where = span or Span(Source(table.name, written), 0, len(written))
            reference = Reference(kind, levels, parts["group"], span=where)
            result.append(((reference, float(value), origin), status))
    return result


def _without_derived(values: Sequence[Value]) -> list[Value]:
    """Drops the values that follow from others. One without its source stays, to be checked."""

    def identity(reference: Reference, kind: str) -> tuple[object, ...]:
        return kind, reference.levels[: 1 if kind == "item" else 2], reference.group

    present = {identity(r, kind_of(r)) for r, _, _ in values}
    return [
        (r, value, origin)
        for r, value, origin in values
        if not (source := _DERIVED_FROM.get(text.folded(r.kind[0])))
        or identity(r, source) not in present
    ]


def kind_of(reference: Reference) -> str:
    """A name without its levels and group, folded: `item*step`."""
    return text.folded("*".join(reference.kind))


def item_of(reference: Reference) -> str | None:
    """The item that a parameter's name holds, if any."""
    kind = [text.folded(part) for part in reference.kind if not part.startswith("numeric(")]
    if kind and kind[0] in (*OF_ONE_ITEM, *DERIVED, *OF_STATES):
        kind = ["item"]
    return dict(zip(kind, reference.levels)).get("item")


def rounding_error(values: Sequence[float], count: int) -> float:
    """How far the sum of `count` values can be off, if they are printed as these are."""
    exact = (d for d in _DECIMALS if np.allclose(values, np.round(values, d), 0, 1e-9))
    return max(count // 2 * 10.0 ** -next(exact, _DECIMALS[-1]), count * 1e-3) + 1e-9

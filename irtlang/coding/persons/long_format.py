"""What data with several rows for a person can leave unclear: who, which item, in what order."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields

import numpy as np

from irtlang import text
from irtlang.coding import names
from irtlang.coding.responses.answers import Answers
from irtlang.coding.schema import Column
from irtlang.coding.validation.missing_names import person_ids
from irtlang.data.table import Table
from irtlang.grammar.diagnostics import listed, refusal
from irtlang.spec.values import Key, Property, Run, Spec, Unreached, Written

# What two exports of one name differ in, besides case: `007` and `7.0` for `7`.
RESPELLED = r"(^|[^\d.])0+(\d)|\.0$", r"\1\2"
_COUNTER = re.compile(r"\d+_?[a-z]?\b|\b[a-z]$")


def refuse_first_rows_only(table: Table, id_column: str | None, column: Column) -> None:
    """Refuses a column that is filled only in each person's first row.

    Merged cells give such a column. Read row by row, it would part a person from their rows.
    """
    name, id_header = column.name, text.matches(id_column or "", table.columns)
    filled = table.levels(name, True, keep_declared=True).index >= 0
    if not id_header or "" in column.recode or filled.all():
        return
    person, first = person_ids(table, id_header[0])
    several = first[np.bincount(person + 1, minlength=len(first) + 1)[1:] > 1]
    if filled[first].sum() == filled[person >= 0].sum() and 2 * filled[several].sum() > len(
        several
    ):
        raise refusal(
            "ambiguous",
            f"`{name}` of {table.name} is filled only in each person's first row, such as "
            f"{table.place(several[filled[several]][0])}",
            hint="give it a value in every row; if the blanks are meant, name them, as in "
            f'`recode ("") (0) ! columns({name});`',
        )


def refuse_unclear_order(spec: Spec, answers: Mapping[str, Answers]) -> None:
    """Refuses a statement that depends on the order of items, where that is in doubt.

    Long data order their items by name. Only in a series such as `q1`, `q2` is that sure.
    """
    by_name = list(answers)
    by_row = sorted(answers, key=lambda item: answers[item].row(0))
    for written, run in _order_uses(spec, by_name):
        meant, other = (_between(run, items) for items in (by_name, by_row))
        if meant != other and len({_COUNTER.sub("", text.folded(x)) for x in meant}) > 1:
            raise refusal(
                "ambiguous",
                f"long data give their items no sure order: by name it is {listed(meant, 4)}, and "
                f"in the rows {listed(other, 4)}",
                written.span,
                "name each item of this run"
                if run
                else "list the items in their order, with `! items(...)`",
            )


def _order_uses(spec: Spec, items: Sequence[str]) -> Iterator[tuple[Written, Run | None]]:
    """The runs of items, and the statements that go through all items in turn."""
    for value in (getattr(spec, field.name) for field in fields(spec)):
        for statement in value if isinstance(value, tuple) else (value,):
            match statement:
                case (
                    Key(answers=(_, _, *_), items=None)
                    | Property(values=(_, _, *_), items=None)
                    | Unreached(items=None)
                ):
                    yield statement, None
            for field in ("items", "subtasks", "selection"):
                for run in (x for x in getattr(statement, field, None) or () if isinstance(x, Run)):
                    if all(text.matches(end.text, items) for end in (run.first, run.last)):
                        yield run, run


def _between(run: Run | None, items: list[str]) -> list[str]:
    if run is None:
        return items
    first, last = sorted(items.index(names.named(x, items, "item")) for x in (run.first, run.last))
    return items[first : last + 1]

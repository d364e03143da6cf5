"""The files of `import`: numbered values, and design matrices."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from irtlang import text
from irtlang.conquest.lowering.files import Files, Notify
from irtlang.conquest.lowering.values import Gin
from irtlang.conquest.script.values import Import
from irtlang.data.delimited import read_delimited
from irtlang.data.table import Table
from irtlang.grammar.diagnostics import Refusal, counted, refusal
from irtlang.graph.arrays import Floats

_LAYOUTS = {
    "parameters": "number value",
    "tau": "number value",
    "reg_coefficients": "dimension regressor value",
    "covariance": "row column value",
}
_VALUES = ("estimate", "covariance", "value", "xsi", "tau")
_NUMBERS = {"p": 0, "number": 0, "dimension": 1, "row": 1, "regressor": 2, "column": 2}


@dataclass(frozen=True, slots=True)
class Value:
    """One line of an import: the numbers that name a parameter, and its value."""

    numbers: tuple[int, ...]
    value: float
    place: str
    comment: str = ""


def read_values(statement: Import, files: Files, notify: Notify) -> list[Value]:
    """Reads an import of numbered values, as text or CSV.

    Starting values change no result, so a first run may lack those that it is to export.
    """
    if statement.is_start and not files.text(statement.file, may_lack=True).strip():
        notify(
            statement.span, f"`{statement.file.text}` is empty or not there, so it starts nothing."
        )
        return []
    layout = _LAYOUTS[statement.what.partition("_")[2]]
    width, name = len(layout.split()), statement.file.text
    hint = f"each line holds `{layout}`, and perhaps a `/* comment */`"
    if table := _table(statement, files):
        stated = [c for c in table.columns if text.folded(c) in _VALUES]
        others = [c for c in table.columns if c not in stated]
        # Columns of known names may come in any order.
        others.sort(key=lambda c: _NUMBERS.get(text.folded(c), len(_NUMBERS)))
        chosen = [*others[: width - 1], *(stated or others[width - 1 :])[:1]]
        if len(chosen) < width:
            raise refusal(
                "wrong-length",
                f"{name} has only {counted(len(chosen), 'column')}",
                statement.span,
                hint,
            )
        rows = np.column_stack([table.numbers(column) for column in chosen]).tolist()
        lines = list(zip(table.positions.tolist(), rows))
        labels = (table.text(c).to_pylist() for c in others if text.folded(c) == "label")
        comments = dict(zip(table.positions.tolist(), next(labels, ())))
    else:
        lines, comments = list(_lines(statement, files)), _comments(files.text(statement.file))
        comments = {k: comments.get(k) for k, numbers in lines if len(numbers) == width}
        if all(len(numbers) % width == 0 for _, numbers in lines):
            lines = [(k, x[i : i + width]) for k, x in lines for i in range(0, len(x), width)]
    for line, numbers in lines:
        is_whole = all(x % 1 == 0 for x in numbers[:-1])
        if len(numbers) != width or not is_whole or np.isnan(numbers[-1]):
            raise refusal(
                "malformed-data", f"line {line} of {name} is not `{layout}`", statement.span, hint
            )
    if not lines:
        raise refusal("malformed-data", f"{name} holds no values", statement.span, hint)
    return [
        Value(tuple(map(int, x[:-1])), x[-1], f"line {k} of {name}", comments.get(k) or "")
        for k, x in lines
    ]


def read_design(statement: Import, files: Files, gins: Sequence[Gin]) -> list[Floats]:
    """Reads a design matrix as one (categories, parameters) block for each generalised item."""
    name = statement.file.text
    if table := _table(statement, files):
        columns = [c for c in table.columns if text.folded(c) not in ("gin", "category")]
        matrix = np.column_stack([np.nan_to_num(table.numbers(column)) for column in columns])
    else:
        count, *entries = [x for _, numbers in _lines(statement, files) for x in numbers] or [0]
        if count < 1 or count % 1 or len(entries) % count:
            hint = "the first line is the number of parameters, and each row has that many entries"
            raise refusal(
                "wrong-length", f"{name} is no matrix of {count:g} columns", statement.span, hint
            )
        matrix = np.reshape(entries, (-1, int(count)))
    n_categories = np.array([len(gin.categories) for gin in gins])
    # An item that does not vary may have a row or none, and short items may be padded.
    for sizes in (
        n_categories,
        np.where(n_categories > 1, n_categories, 0),
        np.full(len(n_categories), n_categories.max()),
    ):
        if sizes.sum() == len(matrix):
            blocks = np.split(matrix, np.cumsum(sizes)[:-1])
            return [block[:size] for block, size in zip(blocks, n_categories)]
    raise refusal(
        "wrong-length",
        f"{name} has {counted(len(matrix), 'row')}, but the data show {n_categories.sum():,} "
        f"categories in {counted(len(gins), 'generalised item')}",
        statement.span,
        "give a row to each category that occurs, the lowest too; `export designmatrix` from a run "
        "without this import shows the rows",
    )


def _comments(content: str) -> dict[int, str | None]:
    """The first comment of each line, by the line's number."""
    matches = (re.search(r"/\*(.*?)\*/", line) for line in content.split("\n"))
    return {k: match[1] for k, match in enumerate(matches, 1) if match}


def _without_comments(statement: Import, files: Files) -> str:
    def blank(comment: re.Match[str]) -> str:
        return "\n" * comment[0].count("\n") or " "

    return re.sub(r"/\*.*?(\*/|\Z)", blank, files.text(statement.file), flags=re.DOTALL)


def _table(statement: Import, files: Files) -> Table | None:
    """The file as CSV, if it starts with a header."""
    first = _without_comments(statement, files).strip().partition("\n")[0]
    if not re.search(r"[A-Za-z]{2}.*[,;\t]|[,;\t].*[A-Za-z]{2}", first):
        return None
    return read_delimited(statement.file.text, _VALUES, files.text(statement.file))


def _lines(statement: Import, files: Files) -> Iterator[tuple[int, list[float]]]:
    for k, line in enumerate(_without_comments(statement, files).split("\n"), 1):
        # A comma separates numbers, unless something else does and it stands among digits.
        parts = re.split(r"[\s;]+|,(?=\s|$)", line.strip())
        parts = [part for part in (parts if len(parts) > 1 else line.split(",")) if part.strip()]
        numbers = [text.number(part) for part in parts]
        if None in numbers:
            raise _no_number(statement, parts[numbers.index(None)], k)
        if parts:
            yield k, [x for x in numbers if x is not None]


def _no_number(statement: Import, word: str, line: int) -> Refusal:
    return refusal(
        "malformed-data",
        f"`{word[:40]}` on line {line} of {statement.file.text} is not a number",
        statement.span,
        "put anything else between `/*` and `*/`",
    )

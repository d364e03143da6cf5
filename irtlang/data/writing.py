"""Tables as CSV that programs read back exactly and spreadsheets open safely."""

from __future__ import annotations

import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from irtlang.data.arrays import from_numpy, only, strings, to_numpy
from irtlang.data.deferred import pd
from irtlang.threads import in_order

Columns = Mapping[str, Any]  # lists, or NumPy, Arrow or pandas arrays, of one length

_CELLS = 1 << 17  # that one thread formats at a time
_FEWEST_ROWS = 1 << 12  # at a time, or the calls for each column would cost more than its cells
_FORMULA = r"^'*[=+\-@\t\r]"  # apostrophes of its own get one more, so the guard can be undone
GUARDED = f"^'({_FORMULA[1:]})"
_SIGNED_NUMBER = r"^[-+]((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|inf)$"
_EMPTY, _COMMA, _NEWLINE, _APOSTROPHE, _QUOTE = strings(["", ",", "\n", "'", '"'])


def as_frame(columns: Columns) -> pd.DataFrame:
    """A DataFrame of the columns. Arrow's integers become those of pandas that can be missing."""

    def converted(values: Any) -> Any:
        if not isinstance(values, pa.Array):
            return values
        if pa.types.is_dictionary(values.type):
            labels = pd.Index(values.dictionary.to_pylist())
            return pd.Categorical.from_codes(to_numpy(values.indices, -1).copy(), labels)
        if pa.types.is_integer(values.type):
            return pd.Int64Dtype().__from_arrow__(values)  # type: ignore[attr-defined]
        return pd.array(values, dtype=pd.StringDtype("pyarrow", np.nan))

    return pd.DataFrame({name: converted(values) for name, values in columns.items()}, copy=False)


def csv_bytes(table: pd.DataFrame | Columns) -> bytes:
    """CSV in UTF-8, without the index. Missing values are empty; quotes appear where needed."""
    whole = io.BytesIO()  # `join` would hold all the pieces beside it
    whole.writelines(csv_pieces(table))
    return whole.getvalue()


def csv_pieces(table: pd.DataFrame | Columns) -> Iterator[bytes]:
    """`csv_bytes` a few rows at a time, with the next ones being formatted meanwhile."""
    if not (columns := [_sliceable(column) for _, column in table.items()]):
        return
    names = strings([str(name) for name in table])
    yield _lines([names[at : at + 1] for at in range(len(names))])
    step = max(_FEWEST_ROWS, _CELLS // len(columns))
    starts = range(0, len(columns[0]), step)
    yield from in_order(_lines, ([cells[at : at + step] for cells in columns] for at in starts))


def unguarded(text: pd.Series[str]) -> pd.Series[str]:
    """Text from `csv_bytes`, without the apostrophe that kept a spreadsheet from running it."""
    return text.str.replace(GUARDED, r"\1", regex=True)


def _sliceable(column: Any) -> Any:
    """An Arrow array, or NumPy's numbers as they are."""
    if isinstance(column, list):
        return _from_list(column)
    if isinstance(column, np.ndarray) and column.dtype.kind in "iuf":
        return column
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        try:
            values = pa.array(column, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # mixed types
            values = None
        if values is None or pa.types.is_nested(values.type):
            words = pd.Series(column).astype(object).map(str, na_action="ignore")
            values = pa.array(words, from_pandas=True)
        column = values
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _from_list(values: list[Any]) -> pa.Array:
    """An array of plain values, as JSON has them."""
    is_present = from_numpy(np.array([value is not None for value in values], bool))
    if all(isinstance(value, int | float | None) for value in values):
        return only(from_numpy(np.array([False if x is None else x for x in values])), is_present)
    return only(strings([str(value) for value in values]), is_present)


def _lines(columns: Sequence[Any]) -> bytes:
    # A row that is one empty cell would be taken for a blank line.
    empty = '""' if len(columns) == 1 else ""
    lines = pc.binary_join_element_wise(
        *map(_cells, columns), _COMMA, null_handling="replace", null_replacement=empty
    )
    whole = pa.ListArray.from_arrays(from_numpy(np.array([0, len(lines)], np.int32)), lines)
    return b"".join([pc.binary_join(whole, _NEWLINE)[0].as_buffer(), b"\n"])


def _cells(values: Any) -> pa.Array:
    values = from_numpy(values) if isinstance(values, np.ndarray) else values
    if pa.types.is_dictionary(values.type) and 0 < len(values.dictionary) < len(values):
        return _cells(values.dictionary.cast(pa.string())).take(values.indices)
    text = values.cast(pa.string())
    if pa.types.is_floating(values.type):
        return only(text, pc.invert(nan)) if (nan := pc.is_nan(values)).true_count else text
    if pa.types.is_integer(values.type) or not pc.ascii_is_alnum(text).false_count:
        return text
    if (formula := pc.match_substring_regex(text, _FORMULA)).true_count:
        formula = pc.and_not(formula, pc.match_substring_regex(text, _SIGNED_NUMBER))
        text = pc.if_else(formula, pc.binary_join_element_wise(_APOSTROPHE, text, _EMPTY), text)
    if (special := pc.match_substring_regex(text, r'[",\n\r]')).true_count:
        doubled = pc.replace_substring(text, '"', '""')
        text = pc.if_else(
            special, pc.binary_join_element_wise(_QUOTE, doubled, _QUOTE, _EMPTY), text
        )
    return only(text, pc.not_equal(text, _EMPTY))

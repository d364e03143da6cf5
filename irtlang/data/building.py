"""Columns from what the readers deliver, in about a byte for each response."""

from __future__ import annotations

import datetime
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from irtlang.data.arrays import from_numpy, only, strings
from irtlang.data.column import Column, Index, as_text, encoded, narrowed, recoded

_CHARACTERS = strings(["", *map(chr, range(1, 128))])
_SAMPLE = 256  # cells that show whether a column's values repeat


def from_text(text: pa.Array) -> Column:
    """A piece of a column, for `concatenate`, from text that has no nulls."""
    _, offsets, data = text.buffers()
    starts = np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset)
    lengths = starts[1:] - starts[:-1]
    if starts[0] == starts[-1] or lengths.max() > 1:
        return _compact(text)
    # Most responses are one character. Their bytes serve as the index, with no hashing.
    cells = np.frombuffer(data, np.int8, starts[-1])
    if starts[-1] - starts[0] == len(text):
        return Column(_CHARACTERS, cells[starts[0] :].copy())
    return Column(_CHARACTERS, cells.take(starts[:-1], mode="clip") * lengths.astype(np.int8))


def from_arrow(values: pa.Array | pa.ChunkedArray) -> Column:
    """A column from an array of any type. Booleans are 0 and 1, and categories their labels."""
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks() if values.num_chunks else pa.nulls(0, values.type)
    kind = values.type
    if pa.types.is_dictionary(kind):
        return from_arrow(values.dictionary_decode())
    if pa.types.is_floating(kind):  # Arrow keeps NaN apart from null
        values = values if kind == pa.float32() else values.cast(pa.float64())
        return _compact(only(values, pc.invert(pc.is_nan(values))))
    if pa.types.is_integer(kind) or kind == pa.bool_():
        return _compact(values.cast(pa.int8()) if kind == pa.bool_() else values)
    if kind in (pa.string(), pa.large_string(), pa.string_view()) or pa.types.is_decimal(kind):
        return _compact(values.cast(pa.string()))
    return _compact(strings([cell_text(value) for value in values.to_pylist()]))


def from_cells(cells: Sequence[Any]) -> Column:
    distinct, index = distinct_cells(cells)
    return Column(from_values(distinct), index)


def from_values(values: Sequence[Any]) -> pa.Array:
    """An array of Python values: numbers if they all are, and else text."""
    is_number = [type(value) in (float, int) for value in values]
    if not any(is_number) or not all(n or x in (None, "") for n, x in zip(is_number, values)):
        return strings([cell_text(value) for value in values])
    numbers = np.array([None if value == "" else value for value in values], float)
    return only(from_numpy(numbers), from_numpy(~np.isnan(numbers)))


def distinct_cells(cells: Sequence[Any]) -> tuple[list[Any], Index]:
    positions: dict[Any, int] = defaultdict(count().__next__)
    try:
        index = np.fromiter(map(positions.__getitem__, cells), np.int32, len(cells))
    except TypeError:  # an error cell or a list has no hash
        return distinct_cells([cell_text(cell) for cell in cells])
    return list(positions), narrowed(index, len(positions))


def cell_text(value: Any) -> str:
    """A Python value as a CSV file would have it."""
    if isinstance(value, str) or value is None:
        return value or ""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if is_whole or isinstance(value, bool | np.bool_) else value)


def concatenate(pieces: Sequence[Column]) -> Column:
    """One column from its consecutive pieces, in which a value need not be in any row."""
    indices = (np.arange(len(piece)) if piece.index is None else piece.index for piece in pieces)
    if all(piece.values is _CHARACTERS for piece in pieces):
        return Column(_CHARACTERS, np.concatenate(list(indices))).take(slice(None))
    parts = [piece.values for piece in pieces]
    if len({part.type for part in parts}) > 1:
        parts = [as_text(part) for part in parts]
    values = pa.concat_arrays(parts)
    if all(piece.index is None for piece in pieces):
        return Column(values)
    values, codes = encoded(values)
    piece_codes = np.split(codes, np.cumsum([len(part) for part in parts[:-1]], dtype=int))
    return Column(values, np.concatenate(list(map(recoded, piece_codes, indices)))).take(
        slice(None)
    )


def _compact(values: pa.Array) -> Column:
    """A column of distinct values and an index, unless few repeat, as with ids and weights."""
    sample = values[:_SAMPLE]
    return Column(values) if 2 * len(sample.unique()) > len(sample) else Column(*encoded(values))

"""`Column`: the cells of one column, held so that work is done once per distinct value."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from irtlang.data.arrays import among, floats, from_numpy, only, to_numpy

Index = NDArray[np.signedinteger]
T = TypeVar("T", bound=np.generic)

# With the no-break and invisible spaces that come along when text is pasted.
BLANKS = " \t\n\r\v\f\xa0\u2002\u2003\u2007\u2009\u200b\u200e\u200f\u202f\u2060\u3000\ufeff"


@dataclass(frozen=True, slots=True)
class Codebook:
    """What an SPSS, Stata or SAS file says about a column. Codes are spelled by `text.code`."""

    title: str = ""  # the variable label
    labels: Mapping[str, str] = field(default_factory=dict)  # code → value label
    missing: Mapping[str, str] = field(default_factory=dict)  # declared missing code → reason


@dataclass(frozen=True, slots=True, eq=False)
class Column:
    """Row `r` holds `values[index[r]]`, or `values[r]` where there is no index.

    The values are an Arrow array of text or numbers. They may repeat or be null, and each one
    is in some row. One that the file declares missing is null, so that it cannot count by
    oversight; `declared` has its code at the same position.
    """

    values: pa.Array
    index: Index | None = None
    declared: pa.Array | None = None
    codebook: Codebook = field(default_factory=Codebook)

    def __len__(self) -> int:
        return len(self.values if self.index is None else self.index)

    def by_row(self, per_value: NDArray[T]) -> NDArray[T]:
        return per_value if self.index is None else per_value.take(self.index)

    def first_row(self, per_value: NDArray[np.bool_]) -> int:
        return int(self.by_row(per_value).argmax())

    def labels(
        self, missing: tuple[str, ...] = (), keep_declared: bool = False
    ) -> tuple[pa.Array, Index]:
        """The distinct labels, and each row's position among them or -1."""
        values, index = encoded(self.values) if self.index is None else (self.values, self.index)
        text = as_text(values, missing)
        if keep_declared and self.declared is not None:
            text = pc.coalesce(self.declared, text)
        distinct = text.dictionary_encode()
        codes = narrowed(to_numpy(distinct.indices, -1), len(distinct.dictionary))
        return distinct.dictionary, recoded(codes, index)

    def text(self) -> pa.Array:
        text = as_text(self.values)
        return text if self.index is None else text.take(from_numpy(self.index))

    def take(self, rows: Index | slice) -> Column:
        if self.index is None:
            chosen = from_numpy(np.arange(len(self))[rows])
            return replace(self, values=self.values.take(chosen))
        index = self.index[rows]
        if (used := _is_used(index, len(self.values))).all():
            return replace(self, index=index)
        mask = from_numpy(used)
        return Column(
            self.values.filter(mask),
            recoded(narrowed(used.cumsum() - 1, len(used)), index, used),
            self.declared and self.declared.filter(mask),
            self.codebook,
        )


def _is_used(index: Index, count: int) -> NDArray[np.bool_]:
    used = np.zeros(count, bool)
    if index.itemsize == 1 and len(index):  # searching bytes is many times quicker
        data, low, high = index.tobytes(), int(index.min()), int(index.max())
        used[low : high + 1] = [k in data for k in range(low, high + 1)]
    else:
        used[index] = True
    return used


def recoded(codes: Index, index: Index, used: NDArray[np.bool_] | None = None) -> Index:
    """`codes[index]`. Where that only shifts the `used` positions, it is quick or a mere view."""
    shifts = codes - np.arange(len(codes))
    shifts = shifts if used is None else shifts[used]
    if codes.dtype != index.dtype or not len(shifts) or shifts.min() != shifts.max():
        return codes.take(index)
    shifted: Index = index + int(shifts[0]) if shifts[0] else index.view()
    shifted.flags.writeable = bool(shifts[0])
    return shifted


def narrowed(index: NDArray[Any], count: int) -> Index:
    """Positions among `count` things, or -1, in the smallest type that holds them."""
    return index.astype(np.min_scalar_type(-max(count, 1)))


def encoded(values: pa.Array) -> tuple[pa.Array, Index]:
    """The distinct values, null among them, and the position of each value."""
    distinct = values.dictionary_encode(null_encoding="encode")
    return distinct.dictionary, narrowed(to_numpy(distinct.indices), len(distinct.dictionary))


def as_text(values: pa.Array, missing: tuple[str, ...] = ()) -> pa.Array:
    """Values as text without outer blanks; null where that is empty or one of `missing`."""
    if pa.types.is_floating(values.type):
        # Arrow would write a long id as 1.23456789012e+11.
        numbers = floats(values)
        whole = from_numpy((np.floor(numbers) == numbers) & (np.abs(numbers) < 2.0**63))
        digits = only(values, whole).cast(pa.int64(), safe=False).cast(pa.string())
        return pc.coalesce(digits, values.cast(pa.string()))
    text = pc.utf8_trim(values.cast(pa.string()), BLANKS)
    return only(text, pc.invert(among(text, ["", *missing])))

"""Between Arrow, NumPy and Python.

Arrow's own conversions import pandas: `pa.array`, `to_numpy`, and any compute function that is
given a Python value. That takes longer than reading most files, so these go through the buffers.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


def from_numpy(values: NDArray[Any]) -> pa.Array:
    """An Arrow array of these numbers or flags."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values.ravel()
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(data)])


def to_numpy(values: pa.Array, fill: float = 0) -> NDArray[Any]:
    """The numbers, with `fill` for null. The result may be a read-only view."""
    if values.null_count:
        values = values.fill_null(from_numpy(np.array([fill])).cast(values.type)[0])
    return np.from_dlpack(values)


def floats(values: pa.Array) -> NDArray[np.float64]:
    return to_numpy(values.cast(pa.float64(), safe=False), np.nan)


def flags(mask: pa.Array) -> NDArray[np.bool_]:
    return to_numpy(mask.cast(pa.uint8())).astype(bool)


def strings(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode(errors="backslashreplace") for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def among(text: pa.Array, wanted: Sequence[str]) -> pa.Array:
    return pc.is_in(text, strings(wanted))


def only(values: pa.Array, mask: pa.Array) -> pa.Array:
    """The values, and null wherever the mask does not hold."""
    return pc.if_else(mask, values, pa.nulls(1, values.type)[0])

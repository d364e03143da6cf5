"""A `Table` from a pandas DataFrame."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from irtlang.data.arrays import strings
from irtlang.data.building import cell_text, from_arrow
from irtlang.data.column import BLANKS, Column, narrowed
from irtlang.data.table import Table, deferred_table


def read_frame(frame: pd.DataFrame) -> Table:
    """The columns, after any named levels of the index that are not columns too."""
    columns = [(_name(label), series) for label, series in frame.items()]
    names = [name for name, _ in columns]
    index = [
        (_name(label), pd.Series(frame.index.get_level_values(level)))
        for level, label in enumerate(frame.index.names)
        if label is not None and _name(label) not in ["", *names]
    ]
    columns = [*index, *columns]
    names = [name for name, _ in columns]
    return deferred_table("the data", names, len(frame), "row", lambda k: _column(columns[k][1]))


def _name(label: object) -> str:
    parts = label if isinstance(label, tuple) else (label,)
    return "_".join(filter(None, (_label(part).strip(BLANKS) for part in parts)))


def _column(series: pd.Series[Any]) -> Column:
    if isinstance(series.dtype, pd.SparseDtype):
        series = pd.Series(np.asarray(series))
    if series.dtype.kind in "iufb" or isinstance(series.dtype, pd.StringDtype):
        return from_arrow(pa.array(series, from_pandas=True))
    try:
        index, distinct = pd.factorize(series, use_na_sentinel=False)
    except (TypeError, NotImplementedError):  # lists or dicts, perhaps in a column nobody uses
        return _column(series.map(str, na_action="ignore"))
    labels = strings([_label(value) for value in distinct])
    return Column(labels, narrowed(index, len(labels)))


def _label(value: Any) -> str:
    return "" if pd.isna(value) is True else cell_text(value)

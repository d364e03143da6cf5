"""`NA` and its like in columns of names: ids, items and levels. They mean no value there too."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from irtlang.data.arrays import among
from irtlang.data.column import as_text
from irtlang.data.table import MISSING, Levels, Table
from irtlang.graph.arrays import Ints


def among_capitals(labels: Collection[str]) -> bool:
    """Whether all are two capital letters. `NA` is then one of them, as Namibia is."""
    return all(len(label) == 2 and label.isalpha() and label.isupper() for label in labels)


def names_in(table: Table, column: str, known: Collection[str] = ()) -> Levels:
    """A column's names. Those `known` from a fit or a spec decide whether `NA` is one."""
    levels = table.levels(column, keep_na=True)
    if "NA" not in levels.labels:
        return levels
    is_name = "NA" in known if known else len(levels.labels) > 1 and among_capitals(levels.labels)
    return levels if is_name else table.levels(column)


def person_ids(table: Table, column: str) -> tuple[Ints, Ints]:
    """Each row's person in order of first appearance (-1 without an id), and their first rows."""
    person, first = table.identities(column)
    values = table.cells[column].values
    if not pa.types.is_string(values.type) or not among(as_text(values), MISSING).true_count:
        return person, first
    is_named = names_in(table, column).index[first] >= 0
    return np.append(np.where(is_named, is_named.cumsum() - 1, -1), -1)[person], first[is_named]

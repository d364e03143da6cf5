"""A summary of each column: its codes counted over all rows, and its cells in a sample of them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from irtlang import text
from irtlang.data import decimals
from irtlang.data.column import Codebook
from irtlang.data.table import MISSING, Table
from irtlang.graph.arrays import Floats, Ints
from irtlang.starter import vocabulary

_MOST_CODES = 200


@dataclass(frozen=True, slots=True, eq=False)
class Profile:
    name: str
    codebook: Codebook
    role: vocabulary.Role | None  # what the name suggests
    labels: Mapping[str, int]  # as written, with their rows; empty where there are too many
    numbers: Floats  # of each distinct label; NaN for text
    sizes: Ints  # the rows of each distinct label
    sample: Ints  # positions among the distinct labels; -1 is an empty cell
    n_rows: int
    n_declared: int = 0  # of the blanks, those with a code that the file declares missing

    @property
    def counts(self) -> dict[str, int]:
        """The rows by code, so that `A` and `a` count together."""
        by_code: dict[str, int] = {}
        for label, count in self.labels.items():
            if count:
                code = text.code(label)
                by_code[code] = by_code.get(code, 0) + count
        return by_code

    @property
    def n_distinct(self) -> int:
        return len(self.sizes)

    @property
    def n_blank(self) -> int:
        return self.n_rows - int(self.sizes.sum())

    @property
    def is_numeric(self) -> bool:
        return bool(self.n_distinct and np.isfinite(self.numbers).all())

    @property
    def has_fractions(self) -> bool:
        return bool((self.numbers % 1 > 0).any())

    def sampled(self, values: Mapping[str, float] | None = None) -> Floats:
        """The sample's numbers, or the `values` of its codes; NaN for all else."""
        if values is None:
            return np.append(self.numbers, np.nan)[self.sample]
        known = [values.get(text.code(label), np.nan) for label in self.labels]
        return np.array([*known, np.nan])[self.sample]


def sample_of(count: int, width: int) -> Ints:
    """Rows to look at: the same for the same file, and random since booklets come in cycles."""
    size = int(np.clip(2_000_000 // max(width, 1), 3_000, 10_000))
    return np.sort(np.random.default_rng(1).choice(count, min(count, size), replace=False))


def profile(table: Table, name: str, rows: Ints) -> Profile:
    labels, index = table.cells[name].labels(MISSING)
    sizes = np.bincount(index.astype(np.intp) + 1, minlength=len(labels) + 1)[1:]
    few = dict(zip(labels.to_pylist(), sizes.tolist())) if len(labels) <= _MOST_CODES else {}
    numbers, codebook = decimals.parsed(labels), table.codebook(name)
    numbers = np.where(np.abs(numbers) < 1e100, numbers, np.nan)  # so that squares stay finite
    role = vocabulary.role(name, codebook.title)
    coded = table.cells[name].labels(MISSING, keep_declared=True)[1] if codebook.missing else index
    n_declared = int(np.count_nonzero(coded >= 0) - sizes.sum())
    return Profile(name, codebook, role, few, numbers, sizes, index[rows], table.n_rows, n_declared)


def profiles(table: Table) -> list[Profile]:
    rows = sample_of(table.n_rows, len(table.columns))
    return [profile(table, name, rows) for name in table.columns]


def repeats(table: Table, columns: Sequence[Profile]) -> int:
    """How many rows agree with an earlier one in all of these columns."""
    combined = np.zeros(table.n_rows, np.uint64)
    for column in columns:
        index = table.cells[column.name].labels(MISSING)[1].astype(np.int64) + 1
        combined = combined * np.uint64(column.n_distinct + 1) + index.astype(np.uint64)
    combined.sort()
    return int(np.count_nonzero(combined[1:] == combined[:-1]))


def is_key(table: Table, columns: Sequence[Profile]) -> bool:
    """Whether no two rows agree in these columns, where chance alone would give many that do."""
    combinations = math.prod(column.n_distinct for column in columns)
    return table.n_rows**2 > 20 * combinations and not repeats(table, columns)

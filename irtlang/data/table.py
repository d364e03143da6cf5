"""`Table`: a user's data as named columns of text, whatever it was read from."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from irtlang.data import decimals
from irtlang.data.arrays import flags, floats, to_numpy
from irtlang.data.column import BLANKS, Codebook, Column, Index, as_text
from irtlang.grammar.diagnostics import Diagnostic, Refusal, counted, listed, refusal, refuse_any

MISSING = ("NA", "N/A", "n/a", "NaN", "nan", "#N/A", "#NULL!", ".")
MOST_ROWS = 200_000_000  # of a file that states their number, which may be all that is in it


@dataclass(frozen=True, slots=True)
class Levels:
    """A column as its distinct values. Row `r` holds `labels[index[r]]`; -1 is an empty cell."""

    labels: tuple[str, ...]
    index: NDArray[np.signedinteger]


class _DeferredColumns(Mapping[str, Column]):
    """Columns that are made when first used: a survey file has many that no spec names."""

    def __init__(self, names: Iterable[str], make: Callable[[str], Column]) -> None:
        self._columns: dict[str, Column | None] = dict.fromkeys(names)
        self._make = make

    def __getitem__(self, name: str) -> Column:
        if (column := self._columns[name]) is None:
            column = self._columns[name] = self._make(name)
        return column

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)


@dataclass(frozen=True, slots=True, eq=False)
class Table:
    name: str
    cells: Mapping[str, Column] = field(repr=False)
    positions: Index = field(repr=False)  # (rows,) the number by which the user knows each row
    unit: str = "line"  # what the positions count
    decimal_comma: bool | None = False  # whether `1,234` is more likely a fraction; None if unknown

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.cells)

    @property
    def n_rows(self) -> int:
        return len(self.positions)

    def place(self, row: int) -> str:
        """How a message names a row."""
        return f"{self.unit} {self.positions[row]}"

    def codebook(self, column: str) -> Codebook:
        return self.cells[column].codebook

    def levels(self, column: str, keep_na: bool = False, keep_declared: bool = False) -> Levels:
        """The labels present, as written.

        With `keep_na`, `NA` is one of them: Namibia. With `keep_declared`, so are the codes that
        the file declares missing.
        """
        missing = tuple(marker for marker in MISSING if not (keep_na and marker == "NA"))
        labels, index = self.cells[column].labels(missing, keep_declared)
        return _merge_accents(labels.to_pylist(), index)

    def numbers(self, column: str) -> NDArray[np.float64]:
        """A finite number for each row, or NaN where it is missing."""
        cells = self.cells[column]
        is_text = pa.types.is_string(cells.values.type)
        has_points = self.decimal_comma is False or not is_text
        with suppress(pa.ArrowInvalid):  # most columns are plain numbers throughout
            if has_points and np.isfinite(numbers := floats(cells.values)).all():
                return np.array(cells.by_row(numbers))
        values = as_text(cells.values, MISSING) if is_text else cells.values
        numbers = decimals.parsed(values) if is_text else floats(values)
        if (wrong := flags(values.is_valid()) & ~np.isfinite(numbers)).any():
            hint = "write a plain number without units or thousands separators, or leave it empty"
            raise self._refusal(column, wrong, "is not a finite number", hint)
        others = (other.values for other in self.cells.values())
        if is_text and (unclear := decimals.ambiguous(values, self.decimal_comma, others)).any():
            hint = "save the column without thousands separators, or with other than 3 decimals"
            raise self._refusal(column, unclear, "could have decimals or thousands", hint)
        return np.array(cells.by_row(numbers))

    def text(self, column: str) -> pa.Array:
        """Each row's cell as written; null where it is empty."""
        return self.cells[column].text()

    def identities(self, column: str) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Each row's value numbered in order of first appearance (-1 if empty), and first rows."""
        values = self.cells[column].values
        if pa.types.is_floating(values.type):
            self._refuse_rounded(column)
        elif len(values) == self.n_rows and _are_distinct_integers(values):
            return np.arange(self.n_rows), np.arange(self.n_rows)
        labels, index = self.cells[column].labels()
        first = np.full(len(labels) + 1, self.n_rows)  # the last slot takes the empty cells
        np.minimum.at(first, index, np.arange(self.n_rows))
        order = np.argsort(first[:-1], kind="stable")
        rank = np.full(len(first), -1)
        rank[order] = np.arange(len(order))
        return rank[index], first[order]

    def take(self, rows: NDArray[np.integer]) -> Table:
        """These rows, still named by their places in the whole."""
        index = np.arange(self.n_rows)[rows]
        cells = _DeferredColumns(self.cells, lambda name: self.cells[name].take(index))
        return replace(self, cells=cells, positions=self.positions[index])

    def _refuse_rounded(self, column: str) -> None:
        """Refuses floating-point ids so long that they have lost their last digits."""
        values = self.cells[column].values
        exact = 2.0 ** (24 if values.type == pa.float32() else 53)
        if (rounded := np.abs(floats(values)) > exact).any():
            hint = "store the column as text, starting again from where the ids are still whole"
            raise self._refusal(column, rounded, "is too long to be exact as a number", hint)

    def _refusal(self, column: str, values: NDArray[np.bool_], fault: str, hint: str) -> Refusal:
        rows = np.flatnonzero(self.cells[column].by_row(values))
        value = self.text(column)[rows[0]].as_py()
        others = f" (and so in {counted(len(rows) - 1, 'more row')})" if len(rows) > 1 else ""
        where = f"column `{column}` on {self.place(rows[0])} of {self.name}"
        return refusal("not-a-number", f"`{value[:60]}` in {where} {fault}{others}", hint=hint)


def deferred_table(
    name: str, names: Sequence[str], n_rows: int, unit: str, make: Callable[[int], Column]
) -> Table:
    """A table whose columns `make` reads, by position, when they are first used."""
    if not (names and n_rows):
        lacking = "columns" if n_rows else f"{unit}s"
        raise refusal(
            "malformed-data", f"{name} has no {lacking}", hint="check how it was filtered"
        )
    if n_rows > MOST_ROWS:
        message = f"{name} has {n_rows:,} {unit}s, and the most is {MOST_ROWS:,}"
        raise refusal("too-large", message, hint="fit a sample, and then `score` the rest in parts")
    names = [column.strip(BLANKS) for column in names]
    refuse_duplicates(names, f"of {name}")
    if "" in names:
        message = f"column {names.index('') + 1} of {name} has no name"
        raise refusal("malformed-data", message, hint="name it, or drop it")
    position = {column: k for k, column in enumerate(names)}
    cells = _DeferredColumns(names, lambda column: make(position[column]))
    return Table(name, cells, np.arange(1, n_rows + 1), unit)


def refuse_duplicates(names: Sequence[str], where: str) -> None:
    positions: dict[str, list[int]] = {}
    for position, name in enumerate(names, 1):
        positions.setdefault(name, []).append(position)
    refuse_any(
        Diagnostic(
            "duplicate",
            f"columns {listed(places)} {where} have the same name, `{name}`",
            hint="give each column a name of its own, or remove the copy",
        )
        for name, places in positions.items()
        if name and len(places) > 1
    )


def _are_distinct_integers(values: pa.Array) -> bool:
    """Whether they are distinct integers: sorting numbers is quicker than hashing text."""
    with suppress(pa.ArrowInvalid):
        ordered = np.sort(to_numpy(values.cast(pa.int64())))
        return not values.null_count and bool((ordered[1:] != ordered[:-1]).all())
    return False


def _merge_accents(labels: Sequence[str], index: Index) -> Levels:
    """Merges labels whose accents are one character or two, under the first spelling."""
    if all(map(str.isascii, labels)):
        return Levels(tuple(labels), index)
    first: dict[str, int] = {}
    same = [first.setdefault(unicodedata.normalize("NFC", x), k) for k, x in enumerate(labels)]
    distinct, position = np.unique(same, return_inverse=True)
    renumbered = np.append(position, -1).astype(index.dtype)
    return Levels(tuple(labels[k] for k in distinct), renumbered.take(index))

"""The response cells of a file, wide or long, as codes and then as categories."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from irtlang import text
from irtlang.coding.schema import Rows
from irtlang.coding.validation.missing_names import names_in
from irtlang.data.column import narrowed
from irtlang.data.table import Table
from irtlang.grammar.diagnostics import counted, listed, refusal
from irtlang.graph.arrays import Flags, Floats, Ints, Sparse, batches, members_of
from irtlang.graph.sample import IN_CACHE

BLANK = ""
_FEW_CODES = 8  # up to here, comparing with each one is quicker than looking entries up
_ROWS_AT_A_TIME = 20_000


@dataclass(frozen=True)
class Answers:
    """One item's responses. `index` picks from `codes`, whose last is `BLANK`, for the `rows`."""

    codes: tuple[str, ...]
    index: Ints
    rows: Ints | slice

    @cached_property
    def sizes(self) -> Ints:
        """How often each of `codes` occurs."""
        if len(self.codes) > _FEW_CODES:
            return np.roll(np.bincount(self.index.astype(np.intp) + 1, None, len(self.codes)), -1)
        written = [np.count_nonzero(self.index == k) for k in range(len(self.codes) - 1)]
        return np.array([*written, len(self.index) - sum(written)])

    def counts(self, row_weights: Floats | None = None) -> Counter[str]:
        """The weighted count of each code that occurs."""
        counts = self.sizes
        if row_weights is not None:
            weights = row_weights[self.rows]
            weighted = np.flatnonzero(weights != 1)
            position = self.index[weighted].astype(np.intp) % len(self.codes)
            counts = counts + np.bincount(position, weights[weighted] - 1, len(self.codes))
        totals: Counter[str] = Counter()
        for code, count in zip(self.codes, counts.tolist()):
            totals[code] += round(count)
        return +totals

    def first_row(self, code: str) -> int:
        return self.row(int(np.array([c == code for c in self.codes])[self.index].argmax()))

    def row(self, at: int) -> int:
        """The file's row of an entry. Entries are in the order of the rows."""
        return at if isinstance(self.rows, slice) else int(self.rows[at])

    def numbers(self, categories: Mapping[str, int]) -> Ints:
        """For each of `codes`, the category + 1, or 0 if it has none."""
        return np.array([categories.get(c, -1) + 1 for c in self.codes], _dtype_for([categories]))

    def mapped(self, categories: Mapping[str, int]) -> Ints:
        """The `numbers` of the entries."""
        return _looked_up(self.numbers(categories), self.index)

    def among(self, codes: Collection[str]) -> Flags:
        """Flags the entries that have one of these codes."""
        chosen = np.array([code in codes for code in self.codes], np.int8)
        return _looked_up(chosen, self.index).view(bool)

    def marked(self, where: Flags, code: str) -> Answers:
        """A copy with this code in the entries `where`."""
        index = narrowed(self.index, len(self.codes) + 1)
        index[where] = len(self.codes) - 1
        return Answers((*self.codes[:-1], code, BLANK), index, self.rows)


def mark(reason: str, wrong: bool = False) -> str:
    """The code for a missing response that the file does not mark as such."""
    return BLANK if reason == "blank" and not wrong else f"({reason}{', wrong' * wrong})"


def _looked_up(values: Ints, index: Ints) -> Ints:
    """`values[index]`, where only -1 picks the last."""
    if len(values) > _FEW_CODES:
        return values.take(index)
    result = np.zeros(len(index), values.dtype)
    for k, value in zip([*range(len(values) - 1), -1], values):
        if value:
            result += (index == k).view(np.int8) * value
    return result


def _dtype_for(categories: Sequence[Mapping[str, int]]) -> np.dtype[np.signedinteger]:
    """The smallest integer type that holds these categories."""
    return np.min_scalar_type(-2 - max(max(numbers.values(), default=0) for numbers in categories))


def read_answers(table: Table, rows: Rows, columns: Mapping[str, str]) -> dict[str, Answers]:
    """Each item's answers.

    `columns` gives each item's header in wide data. Long data name their own items, which a fit may
    know.
    """

    def codes(labels: Sequence[str]) -> tuple[str, ...]:
        return (*map(text.code, labels), BLANK)

    if rows.response is None or rows.item is None:
        labelled = {
            item: table.levels(column, keep_declared=True) for item, column in columns.items()
        }
        return {i: Answers(codes(x.labels), x.index, slice(None)) for i, x in labelled.items()}
    item = names_in(table, rows.item, columns)
    response = table.levels(rows.response, keep_declared=True)
    if len(nameless := np.flatnonzero((item.index < 0) & (response.index >= 0))):
        raise refusal(
            "malformed-data",
            f"`{rows.item}` of {table.name} names no item for "
            f"{counted(len(nameless), 'response')}: {listed(map(table.place, nameless.tolist()))}",
            hint="fill in the item, or delete the row; `NA` and `.` mean no value",
        )
    parts = members_of(narrowed(item.index, len(item.labels) + 1) + 1, len(item.labels) + 1)
    rows_of, response_codes = dict(zip(item.labels, parts[1:])), codes(response.labels)
    return {
        name: Answers(response_codes, response.index[rows_of[name]], rows_of[name])
        for name in text.in_natural_order(item.labels)
    }


def answered_rows(
    answers: Mapping[str, Answers], missing: Mapping[str, Mapping[str, str]], n_rows: int
) -> Flags:
    """Flags the rows with any code that is not `missing`."""
    answered = np.zeros(n_rows, bool)
    for item, item_answers in answers.items():
        answered[item_answers.rows] |= ~item_answers.among(missing[item])
        if isinstance(item_answers.rows, slice) and answered.all():
            break
    return answered


def response_matrix(
    answers: Sequence[Answers | None], categories: Sequence[Mapping[str, int]], in_use: Flags
) -> Sparse:
    """(rows, items): the category + 1, for the rows `in_use`."""
    shape, kind = (len(in_use), len(answers)), _dtype_for(categories)
    present = [(i, column) for i, column in enumerate(answers) if column is not None]
    if not all(isinstance(column.rows, slice) for _, column in present):  # at most one in a row
        values, items = np.zeros(len(in_use), kind), np.zeros(len(in_use), np.int32)
        for i, column in present:
            values[column.rows], items[column.rows] = column.mapped(categories[i]), i
        used, starts = in_use & (values > 0), np.zeros(len(in_use) + 1, np.int32)
        np.cumsum(used, out=starts[1:])
        return sparse.csr_array((values[used], items[used], starts), shape=shape)
    numbered = [(i, column, column.numbers(categories[i])) for i, column in present]
    most = sum(int(column.sizes @ (numbers > 0)) for _, column, numbers in numbered)
    starts = np.zeros(len(in_use) + 1, np.int32 if most < 2**31 else np.int64)
    values, items = np.empty(most, kind), np.empty(most, starts.dtype)
    size = 1 + IN_CACHE // len(answers)
    item_of = np.tile(np.arange(len(answers), dtype=starts.dtype), size)
    for rows in batches(len(in_use), _ROWS_AT_A_TIME):
        by_item = np.zeros((len(answers), rows.stop - rows.start), kind)
        for i, column, numbers in numbered:
            by_item[i] = _looked_up(numbers, column.index[rows])
        by_item[:, np.flatnonzero(~in_use[rows])] = 0
        for part in batches(by_item.shape[1], size):
            flat, first = by_item[:, part].T.ravel(), rows.start + part.start
            ends = np.arange(len(answers), len(flat) + 1, len(answers))
            filled = item_of[: len(flat)]
            if np.count_nonzero(flat) < len(flat):
                at = np.flatnonzero(flat != 0)
                flat, filled, ends = flat.take(at), filled.take(at), np.searchsorted(at, ends)
            entries = slice(starts[first], starts[first] + len(flat))
            values[entries], items[entries] = flat, filled
            starts[first + 1 : first + 1 + len(ends)] = entries.start + ends
    return sparse.csr_array((values[: starts[-1]], items[: starts[-1]], starts), shape=shape)

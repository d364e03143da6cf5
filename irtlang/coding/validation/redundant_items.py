"""Items that add no response of their own: totals, copies, and second spellings of a name."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from irtlang import text
from irtlang.coding.cells import Cell, Steps, item_numbers
from irtlang.coding.persons.long_format import RESPELLED
from irtlang.coding.schema import Item, Note, Schema
from irtlang.grammar.diagnostics import Refusal, Span, listed, refusal
from irtlang.graph.arrays import Floats, Ints, Sparse, membership
from irtlang.graph.linear import null_space
from irtlang.spec.values import Spec, span_of
from irtlang.threads import serial_blas

# Dependence among items is looked for in this much of the data, and believed on this evidence.
_PERSONS, _PER_ITEM, _MOST_ITEMS, _MOST_CELLS, _LEAST_VARYING = 500, 4, 600, 5000, 20


def dependent_items(
    names: Sequence[str], responses: Sparse, values: Floats, item_of: Ints, span: Span | None
) -> Iterator[Note]:
    """Refuses an item that is a total of others, and points out any other that follows from them.

    That can be meant: a copy makes a response count twice, and the last of some ranks is no sum.
    `values` is (cells, categories): the codes as a spreadsheet would add them.
    """
    if len(names) > _MOST_ITEMS or len(values) > _MOST_CELLS:
        return
    responses = responses[:: max(1, responses.shape[0] // (_PERSONS + _PER_ITEM * len(names)))]
    item, scores = item_of[responses.indices], values[responses.indices, responses.data - 1]
    parts = np.nan_to_num(scores), item, responses.indptr
    codes = sparse.csr_array(parts, shape=(responses.shape[0], len(names))).toarray()
    names, spread = [f"`{name}`" for name in names], codes.std(axis=0)
    # A total of all the others may have been left blank or corrected in a few rows.
    if len(names) > 4 and len(np.unique(widest := codes[:, spread.argmax()])) > 4:
        rest = codes.sum(axis=1) - widest
        # What is left is not 0 if everyone solved some item, as that takes no part in a fit.
        left = (widest - rest)[(rest > 0) & (rest < rest.max())]
        agreeing = np.unique(left, return_counts=True)[1].max(initial=0)
        if agreeing > max(0.9 * len(left), _LEAST_VARYING / 2):
            raise _total(names, int(spread.argmax()), span)

    # An item that hardly varies can follow others by chance, as all can among few persons.
    counts = np.zeros((len(names), values.shape[1]), int)
    np.add.at(counts, (item, responses.data - 1), ~np.isnan(scores))
    varying = np.flatnonzero(counts.sum(axis=1) - counts.max(axis=1) >= _LEAST_VARYING)
    if len(codes) < len(varying) + 2 * _LEAST_VARYING:
        return
    centred = codes[:, varying] - codes[:, varying].mean(axis=0)
    with serial_blas():  # waking more would take far longer than this
        combinations = null_space(centred.T @ centred).T
    tied = []
    for weights in combinations:
        involved = varying[weights != 0]
        named, sizes = [names[i] for i in involved], np.count_nonzero(counts[involved], axis=1)
        if len(named) > 2 and (sizes == sizes.max()).sum() == 1:  # it has more values than a part
            raise _total(named, int(sizes.argmax()), span)
        tied += [listed(named, 4)] * (len(named) > 1)
    if tied:
        yield Note(
            "caution",
            f"One item repeats another, or follows from others, for every person: "
            f"{'; '.join(tied[:6])}{'; ...' * (len(tied) > 6)}. That response counts twice, which "
            "distorts the variance and the reliability. Unless that is meant, `drop` one.",
        )


def dependent_cells(
    spec: Spec, schema: Schema, cells: Sequence[Cell], steps: Sequence[Steps], responses: Sparse
) -> Iterator[Note]:
    """`dependent_items` for the responses of a model."""
    if len(cells) > _MOST_CELLS:
        return
    values = np.zeros((len(cells), int(responses.data.max(initial=0))))
    for row, cell, cell_steps in zip(values, cells, steps):
        for position, k in enumerate(cell_steps.categories[: len(row)]):
            value = text.number(cell.item.coding.labels[k])
            row[position] = k if value is None else value
    items, item_of = schema.item_names, item_numbers(schema, cells)
    where = span_of(next(iter(spec.items), None))
    yield from dependent_items(items, responses, values, item_of, where)


def _total(names: Sequence[str], total: int, span: Span | None) -> Refusal:
    parts = listed([*names[:total], *names[total + 1 :]], 3)
    return refusal(
        "suspect-data",
        f"{names[total]} follows from {parts}, as a total score does, so it is no response of its "
        "own",
        span,
        "leave it out of `items`; a run takes every column between its ends",
    )


def refuse_two_spellings(schema: Schema, cells: Sequence[Cell], responses: Sparse) -> None:
    """Refuses two spellings of one item in long data. `a` and `A` pass if one sitting has both."""
    sittings: dict[tuple[str, ...], int] = {}

    def responses_to(item: Item) -> Sparse:
        """(persons, the levels of the facets)"""
        sitting_of = [
            sittings.setdefault((*c.levels.values(),), len(sittings))
            if c.item.name == item.name
            else -1
            for c in cells
        ]
        return responses @ membership(np.array(sitting_of), len(cells))

    by_spelling: dict[str, Item] = {}
    for item in schema.items if schema.rows.item else ():
        if (
            other := by_spelling.setdefault(re.sub(*RESPELLED, text.folded(item.name)), item)
        ) is not item:
            first, second = responses_to(other), responses_to(item)
            if first.sum() and second.sum() and not first.multiply(second).sum():
                raise refusal(
                    "ambiguous",
                    f"`{schema.rows.item}` holds both `{other.name}` and `{item.name}`, which may "
                    "be one item or two",
                    hint="spell them alike in the data, or give them different names",
                )

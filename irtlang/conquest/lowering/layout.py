"""`Layout`: which responses make one item of the spec, and which make one row of its table.

One variable usually gives the items, and the others become columns. A variable by which the coding
differs must tell items apart too, since a spec codes item by item. The table is wide unless an
explicit variable is among those.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from irtlang import text
from irtlang.conquest.lowering.naming import Namer
from irtlang.conquest.lowering.records import Records
from irtlang.conquest.lowering.variables import Facet, Labels, facet
from irtlang.conquest.script.values import Analysis, Recode, Score
from irtlang.grammar.diagnostics import counted, refusal
from irtlang.graph.arrays import Flags, Ints, distinct_rows, members_of


@dataclass(frozen=True, slots=True)
class Item:
    name: str
    levels: dict[str, int]  # of each variable that tells items apart
    position: int  # of one of its responses in a block
    rows: Ints | slice  # of the table
    answers: Ints  # for those rows: positions in `Records.codes`


@dataclass(frozen=True, slots=True)
class Layout:
    facets: dict[str, Facet]
    in_model: tuple[str, ...]
    of_items: tuple[str, ...]  # the variables that tell items apart
    items: tuple[Item, ...]
    source: Ints  # for each row of the table: its row of the records
    index: dict[str, Ints]  # for each row of the table: its level of every other variable
    itemless: tuple[Ints, Ints] | None  # in a long table: the rows of no item, and their answers

    @property
    def is_long(self) -> bool:
        return self.itemless is not None


def model_terms(analysis: Analysis, records: Records) -> list[tuple[str, ...]]:
    """The variables of each term of `model`, as the records name them."""
    return [
        tuple("step" if w.text == "step" else records.named(w) for w in term.variables)
        for term in analysis.model.terms
    ]


def lay_out(analysis: Analysis, records: Records, undeleted: Flags, labels: Labels) -> Layout:
    """Divides the responses into items and rows. `undeleted` marks those of a block that count."""
    terms = model_terms(analysis, records)
    in_model = tuple(dict.fromkeys(name for term in terms for name in term if name != "step"))
    coding: list[Recode | Score] = [*analysis.recodes, *analysis.scores]
    selecting = [records.named(part.variable) for s in coding for part in s.where]
    every = dict.fromkeys([*records.implicit, *in_model, *selecting])
    facets = {name: facet(records, name, labels) for name in every}
    distinguishing = [
        _main_variable(records, terms, in_model),
        *selecting,
        *_keyed_by(analysis, records),
        *(in_model if analysis.design or analysis.model.type == "bock" else ()),
    ]
    of_items = tuple(dict.fromkeys(distinguishing))
    is_long = not all(facets[name].implicit for name in of_items)

    # The responses of a block, as (columns of the table, rows that the block becomes).
    positions = np.flatnonzero(undeleted)
    column = np.zeros(len(positions), int)
    if not is_long:
        across = [facets[name].index[positions] for name in records.implicit if name in of_items]
        column = distinct_rows(*reversed(across))[0]
    grid = positions[np.argsort(column, kind="stable")].reshape(column.max() + 1, -1)
    n_rows = records.fields.n_rows
    source, position = np.repeat(np.arange(n_rows), grid.shape[1]), np.tile(grid[0], n_rows)
    index = {name: f.index[position if f.implicit else source] for name, f in facets.items()}
    answers = [records.answers[positions_of_item].T.ravel() for positions_of_item in grid]

    namer = Namer(["item", *records.fields.columns, *(x for x in facets if x not in of_items)])

    def item(levels: Sequence[int], at: int, rows: Ints | slice, item_answers: Ints) -> Item:
        chosen = dict(zip(of_items, map(int, levels)))
        return Item(namer(_name(records, facets, chosen, at)), chosen, int(at), rows, item_answers)

    itemless = None
    if is_long:
        number, first = distinct_rows(*(index[name] for name in of_items))
        parts = members_of(number, len(first))
        levels = np.array([index[name][first] for name in of_items]).T
        long_items = [
            item(item_levels, position[row], rows, answers[0][rows])
            for item_levels, row, rows in zip(levels, first, parts)
            if (item_levels >= 0).all()
        ]
        by_name = {entry.name: entry for entry in long_items}
        items = [by_name[name] for name in text.in_natural_order(by_name)]
        rest = np.flatnonzero(levels.min(axis=1)[number] < 0)
        itemless = rest, answers[0][rest]
    else:
        items = [
            item([facets[name].index[at] for name in of_items], at, slice(None), item_answers)
            for at, item_answers in zip(grid[:, 0], answers)
        ]
    others = {name: of_rows for name, of_rows in index.items() if name not in of_items}
    return Layout(facets, in_model, of_items, tuple(items), source, others, itemless)


def _main_variable(
    records: Records, terms: Sequence[Sequence[str]], in_model: Sequence[str]
) -> str:
    """The variable that a reader would call the item."""
    stepped = {name for term in terms if "step" in term and len(term) == 2 for name in term}

    def merit(name: str) -> tuple[bool, ...]:
        word = text.folded(name)
        is_judge = word.startswith(("rater", "judge", "marker", "coder", "scorer"))
        return word in ("item", "items"), name in records.implicit, not is_judge, name in stepped

    return max(in_model, key=merit, default=next(iter(records.implicit)))


def _keyed_by(analysis: Analysis, records: Records) -> list[str]:
    """The implicit variables along which some key changes."""
    for key in analysis.keys:
        if len(key.answers) != len(records.answers):
            raise refusal(
                "wrong-length",
                f"this key has {counted(len(key.answers), 'answer')} for "
                f"{counted(len(records.answers), 'response')}",
                key.span,
                "give one for each response; `x` fills a place that has none",
            )
    shape = [len(analysis.keys), *reversed(records.implicit.values())]
    keys = np.array([[w.text.strip() for w in key.answers] for key in analysis.keys]).reshape(shape)
    return [
        name
        for axis, name in enumerate(records.implicit, 1)
        if (keys != keys.take([0], axis=-axis)).any()
    ]


def _name(records: Records, facets: dict[str, Facet], levels: dict[str, int], at: int) -> str:
    """An item's name: that of its column where it has one, so that the spec suits the file."""
    if records.headers and levels.keys() == records.implicit.keys():
        return records.headers[at]
    parts = (facets[name].levels[k] for name, k in levels.items())
    return "_".join(
        level.variable + level.label if text.number(level.label) is not None else level.label
        for level in parts
    )

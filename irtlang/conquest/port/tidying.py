"""A lowered spec as a person would write it: runs of items, and many anchors in a file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from irtlang.coding import names
from irtlang.data.table import Table
from irtlang.grammar.diagnostics import Refusal
from irtlang.model.build import Bound, bind
from irtlang.model.constraints.references import Finder, pattern
from irtlang.spec.printing import FIELDS
from irtlang.spec.spelling import number
from irtlang.spec.values import File, Run, Scoped, Selection, Spec, Word

_MOST_FIXES = 8  # more than these go to a file


def with_runs(spec: Spec, columns: Sequence[str], items: Sequence[str]) -> Spec:
    """The spec with neighbouring names written as `first to last`.

    The `items` statement follows the order of `columns`, and the others that of `items`.
    """

    def shortened(value: object) -> object:
        if isinstance(value, Scoped) and value.items:
            return replace(value, items=_runs(value.items, items))
        return tuple(map(shortened, value)) if isinstance(value, tuple) else value

    changed = {name: shortened(getattr(spec, name)) for name in FIELDS}
    return replace(spec, **changed | {"items": _runs(spec.items, columns)})  # type: ignore[arg-type]


def _runs(selection: Selection, order: Sequence[str]) -> Selection:
    position = {name: k for k, name in enumerate(order)}

    def stretch(numbered: tuple[int, Word | Run]) -> object:
        k, part = numbered
        return position[part.text] - k if isinstance(part, Word) and part.text in position else part

    def parts() -> Iterator[Word | Run]:
        for _, neighbours in groupby(enumerate(selection), stretch):
            first, *rest = (part for _, part in neighbours)
            words = {word.text: word for word in (first, *rest) if isinstance(word, Word)}
            if len(words) < 3:
                yield from (first, *rest)
                continue
            for low, *high in names.run_ends(words, order):
                yield Run(words[low], words[high[0]], span=first.span) if high else words[low]

    return tuple(parts())


def with_anchor_file(bound: Bound, table: Table, path: Path) -> Spec:
    """The spec, with its items' fixed values as the rows of an `anchor` file if they are many.

    Such a file gives all the steps of an item, also the last one, which ConQuest leaves implied.
    An item that is only partly anchored keeps its `fix` statements.
    """
    spec, graph = bound.spec, bound.graph
    parameters, varies, finder = graph.parameters, graph.varies, Finder(graph.parameters)
    steps = [i for i, parameter in enumerate(parameters) if parameter.role == "step"]
    open_items = {parameters[i].item for i in steps if varies[i]} - {None}
    moved = {}
    for fix in spec.fixes:
        matched = finder.find(pattern(bound.schema, fix.terms[0][1], fix))
        if len(fix.terms) == len(matched) == 1:
            parameter = parameters[matched[0]]
            if parameter.item not in open_items and (
                parameter.item or parameter.key.kind == "design"
            ):
                moved[fix] = matched[0]
    if len(moved) <= _MOST_FIXES:
        return spec
    anchored = {parameters[i].item for i in moved.values()} - {None}
    values = {
        i: round(graph.constraints.offset[i], 12) for i in steps if parameters[i].item in anchored
    }
    values |= {i: fix.value for fix, i in moved.items()}
    rows = [(str(parameters[i].key), number(values[i])) for i in sorted(values)]
    file = File(path, (("name", "estimate"), *rows), span=next(iter(moved)).span)
    short = replace(spec, fixes=tuple(f for f in spec.fixes if f not in moved), anchors=(file,))
    return short if constrains_alike(short, table, bound) else spec


def constrains_alike(spec: Spec, table: Table, bound: Bound) -> bool:
    """Whether `spec` has the parameters and constraints of `bound`.

    It may not: `anchor` has rules of its own for facets and groups, and so have runs in long data.
    """
    try:
        graph = bind(spec, table, checked=False).graph
    except Refusal:
        return False
    new, old = graph.constraints, bound.graph.constraints
    return (
        graph.parameters == bound.graph.parameters
        and np.array_equal(new.free, old.free)
        and np.allclose(new.offset, old.offset, rtol=0, atol=1e-9)
        and np.allclose((new.matrix - old.matrix).data, 0)
    )

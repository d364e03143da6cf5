"""Long data: one response a row, with columns for the person, the item and perhaps a rater."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from irtlang import text
from irtlang.data.table import MISSING, Table
from irtlang.graph.arrays import distinct_rows
from irtlang.starter import answers
from irtlang.starter.answers import Item
from irtlang.starter.profiles import Profile, is_key, repeats, sample_of

_MOST_COLUMNS = 6  # among which roles are sought without the help of names
_MOST_ITEMS = 3_000


@dataclass(frozen=True, slots=True)
class Long:
    """The columns that have the roles of long data."""

    id: Profile
    item: Profile
    response: Profile
    facet: Profile | None  # what tells apart a person's responses to one item


def find_long(table: Table, profiles: Sequence[Profile], by_name: bool) -> Long | None:
    """Finds the roles of long data. `by_name` asks that the item's and response's names say so."""
    varied = [p for p in profiles if 1 < p.n_distinct <= table.n_rows / 2]
    readable = [(p, read) for p in varied if (read := answers.as_item(p))]
    named = [(p, item) for p, item in readable if p.role == "score"]
    unnamed = [] if by_name else [(p, item) for p, item in readable if p.role is None][-1:]
    if not (named or unnamed):
        return None
    # Of the option chosen and its score, the score needs no key.
    response = min(named or unnamed, key=lambda x: (x[1].form != "points", len(x[1].values)))[0]
    keys = [p for p in varied if p is not response and not p.has_fractions]
    free = [] if by_name else [p for p in keys if p.role is None][:_MOST_COLUMNS]
    persons = [p for p in keys if p.role == "id"] or [p for p in keys if p.role is None]
    person = max(persons, key=lambda p: p.n_distinct, default=None)
    items = [p for p in keys if p.role == "item" and p is not person]
    raters = [p for p in keys if p.role == "rater"]
    if person and raters and not repeats(table, [person, raters[0]]):
        free = []  # no further column is needed to tell the rows apart
    items = items or [p for p in free if p is not person]
    if not items and not by_name:  # one task, so that the raters are all there is to scale
        items, raters = raters, []
    if person is None or not items:
        return None
    if raters and repeats(table, [person, *items, raters[0]]) < repeats(table, [person, *items]):
        keys = [raters[0]]

    def tell_rows_apart(columns: Sequence[Profile]) -> bool:
        """Without a name to go by, it must be more than chance."""
        return not repeats(table, columns) if named or columns[1].role else is_key(table, columns)

    for item in items:
        if tell_rows_apart([person, item]):
            return Long(person, item, response, next(iter(raters), None))
    others = [p for p in keys if p is not person and p.role in (None, "rater", "item", "group")]
    for item, facet in combinations(dict.fromkeys([*items, *others[:_MOST_COLUMNS]]), 2):
        if item in items and tell_rows_apart([person, item, facet]):
            return Long(person, item, response, facet)
    is_named = items[0].role == "item" and response.role == "score"
    return Long(person, items[0], response, next(iter(raters), None)) if is_named else None


def items_of(table: Table, long: Long) -> list[Item]:
    """Each item as if it were a column, whose rows are the persons at each level of the facet."""
    named = table.levels(long.item.name, keep_na=True)
    response, whole = long.response, answers.as_item(long.response)
    assert whole is not None
    if len(named.labels) > _MOST_ITEMS:  # too many to look at one by one
        return answers.vetted([whole])
    index = table.cells[response.name].labels(MISSING)[1]
    who = [table.identities(p.name)[0] for p in (long.id, long.facet) if p is not None]
    sitting, first = distinct_rows(*who)
    sampled = sample_of(len(first), len(named.labels))
    slot = np.full(len(first), -1)
    slot[sampled] = np.arange(len(sampled))
    rows = np.flatnonzero((slot[sitting] >= 0) & (named.index >= 0))
    cells = np.full((len(named.labels), len(sampled)), -1, np.int16)
    cells[named.index[rows], slot[sitting[rows]]] = index[rows]
    width = response.n_distinct + 1
    pairs = (named.index.astype(np.intp) + 1) * width + index + 1
    counts = np.bincount(pairs, minlength=(len(cells) + 1) * width).reshape(-1, width)[1:]

    def item(name: str, k: int) -> Item:
        sizes = counts[k, 1:]
        labels = dict(zip(response.labels, sizes.tolist()))
        profile = replace(response, name=name, labels=labels, sizes=sizes, sample=cells[k])
        profile = replace(
            profile, n_rows=counts[k].sum(), n_declared=response.n_declared // len(cells)
        )
        shown = profile.counts
        return Item(profile, whole.form, {c: x for c, x in whole.values.items() if c in shown})

    position = {name: k for k, name in enumerate(named.labels)}
    items = [item(name, position[name]) for name in text.in_natural_order(named.labels)]
    return answers.with_ends_judged(answers.keyed(answers.vetted(items), {}))

"""Carries the anchors' group-specific parameters over to the groups that the new data have."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from irtlang import text
from irtlang.coding import names
from irtlang.coding.cells import Cell, step_ends
from irtlang.coding.responses.known_categories import Held
from irtlang.coding.schema import Column, Item, Note, Schema
from irtlang.grammar.diagnostics import counted, listed
from irtlang.graph.arrays import Floats
from irtlang.model.anchors.reading import Anchors
from irtlang.model.constraints.references import Pattern
from irtlang.model.group_parameters import Freeing
from irtlang.spec.values import Free, Word

FacetOf = Callable[[Sequence[str]], Column | None]  # None where the data lack such a column
_OF_TIME = re.compile("cycle|year|wave|(?<!g)round|time|occasion", re.IGNORECASE)


def time_place(columns: Sequence[str | None]) -> int | None:
    """Which of the crossed columns tells cycles apart: the last named so, or else the last."""
    named = [k for k, name in enumerate(columns) if _OF_TIME.search(name or "")]
    return max(named, default=len(columns) - 1 if len(columns) > 1 else None)


@dataclass(frozen=True, slots=True)
class Origin:
    """How an item differed between the groups of the earlier result."""

    columns: tuple[str | None, ...]  # as the new data name them; None for one that they lack
    time: int | None  # the place of the cycle among them
    cells: Mapping[tuple[str, ...], str | None]  # each group in order, and its label if it was own

    def label_for(self, levels: Mapping[str, str]) -> str | None:
        """A cycle that the earlier result lacks takes after the group's latest one there."""
        if any(column and column not in levels for column in self.columns):
            return None
        wanted = tuple(column and text.code(levels[column]) for column in self.columns)
        same = [
            cell
            for cell in self.cells
            if all(a == b or k == self.time for k, (a, b) in enumerate(zip(cell, wanted)))
        ]
        return self.cells[next((c for c in same if c == wanted), same[-1])] if same else None


def origins(
    anchors: Anchors, schema: Schema, freeings: Sequence[Freeing], facet_of: FacetOf
) -> dict[str, Origin]:
    labels: dict[str, dict[str, None]] = {}
    for wanted in (*(p for p, _ in anchors.values), *anchors.unestimated):
        if wanted.owner and wanted.group is not None:
            labels.setdefault(wanted.owner, {})[wanted.group] = None
    items, found = [item.name for item in schema.items], {}
    for item, own in labels.items():
        if facet := _earlier_facet(anchors.earlier, item):
            every, written = facet.levels, list(facet.sources)
            columns = [new.name if (new := facet_of([name])) else None for name in written]
            time = time_place(written)
        else:
            width = len(_parts(next(iter(own))))
            every = tuple(group for group in anchors.groups if len(_parts(group)) == width)
            stated = [by for free, by in freeings if item in names.scope(free, items)]
            columns = _guessed_columns([*every, *own], stated, schema.groups.columns)
            time = time_place(columns) if every else None
        mine = {_parts(label): label for label in labels[item]}
        cells = map(_parts, text.in_natural_order({*every, *labels[item]}))
        own_in = {cell: mine.get(cell) for cell in cells}
        if time is not None and (cycles := facet_of([columns[time] or ""])):
            is_known = {cell[time] for cell in own_in} & {*map(text.code, cycles.levels)}
            columns[time] = columns[time] if is_known else None  # new cycles are all alike
        found[item] = Origin(tuple(columns), time, own_in)
    return found


def _parts(label: str) -> tuple[str, ...]:
    return tuple(map(text.code, label.split("*")))


def _earlier_facet(earlier: Schema | None, name: str) -> Column | None:
    items = {item.name: item for item in earlier.items} if earlier else {}
    if earlier is None or not (found := text.matches(name, list(items))):
        return None
    return next((f for f in earlier.facets if f.name == items[found[0]].own_column), None)


def _guessed_columns(
    labels: Sequence[str], stated: Sequence[Column], of_groups: Sequence[Column]
) -> list[str | None]:
    """A bare table does not name its columns, so the spec's are matched to its labels."""
    places = list(zip(*map(_parts, labels)))
    for crossed in (*(facet.sources for facet in stated), [column.name for column in of_groups]):
        if len(crossed) == len(places):
            return list(crossed)
    return [
        next((c.name for c in of_groups if {*map(text.code, c.levels)} & {*levels}), None)
        for levels in places
    ]


def freeings_for(
    anchors: Anchors, found: Mapping[str, Origin], stated: Set[str], facet_of: FacetOf
) -> Iterator[Freeing]:
    """The `free` statements that the earlier result implies for these data.

    Levels with equal values share them again, but for the items that the spec has `stated` itself.
    """
    span = anchors.file.span
    values: dict[tuple[str | None, str | None], tuple[float, ...]] = {}
    for wanted, value in anchors.values:
        values[wanted.owner, wanted.group] = (*values.get((wanted.owner, wanted.group), ()), value)
    every = [*(p for p, _ in anchors.values), *anchors.unestimated]
    located = {p.owner for p in every if p.group and p.kind != "slope"}
    for item, origin in found.items():
        columns = [column for column in origin.columns if column]
        if not (columns and (facet := facet_of(columns))):
            continue
        sets: dict[object, list[Word]] = {}
        for level in facet.levels:
            if label := origin.label_for(facet.cell(level)):
                same = level if item in stated else values.get((item, label), level)
                sets.setdefault(same, []).append(Word(level, span=span))
        by, chosen = Word(facet.name, span=span), (Word(item, span=span),)
        for own in sets.values():
            kind = item not in located, len(own) > 1
            yield Free(by, tuple(own), *kind, items=chosen, span=span), facet


def regrouped(anchors: Anchors, found: Mapping[str, Origin], schema: Schema) -> Anchors:
    """With each value under the name that its group has in these data."""
    facets = {facet.name: facet for facet in schema.facets}
    goes_to: dict[tuple[str | None, str | None], list[str | None]] = {}
    for item in (item for item in schema.items if item.name in found):
        goes_to[item.name, None] = []
        goes_to.setdefault((item.name, found[item.name].label_for({})), []).append(None)
        for level in item.own_levels:
            if label := found[item.name].label_for(facets[item.own_column or ""].cell(level)):
                goes_to.setdefault((item.name, label), []).append(level)

    def renamed(wanted: Pattern) -> list[Pattern]:
        if wanted.owner not in found:
            return [wanted]
        return [replace(wanted, group=x) for x in goes_to.get((wanted.owner, wanted.group), ())]

    pairs = {(p.owner, p.group) for p, _ in anchors.values if p.owner and p.group}
    kept, left = (sorted(pair for pair in pairs if (pair in goes_to) == x) for x in (True, False))
    sentences = [
        f"{counted(len(own), 'group-specific value')} of `{anchors.name}` {fate}: "
        f"{listed(f'{item}@{group}' for item, group in own)}."
        for own, fate in ((kept, "carried over"), (left, "for no group of these data"))
        if own
    ]
    return replace(
        anchors,
        values=[(new, value) for old, value in anchors.values for new in renamed(old)],
        unestimated=[new for old in anchors.unestimated for new in renamed(old)],
        notes=[*anchors.notes, *(Note("constraint", words) for words in sentences)],
    )


def usable(
    anchors: Anchors,
    schema: Schema,
    cells: Sequence[Cell],
    counts: Floats,
    known: Mapping[str, Held],
    with_codes: Set[str],
) -> Anchors:
    """Without the values that no response needs, or that lack a category which is now reached."""
    seen: dict[tuple[str | None, str | None], set[int]] = {}
    for cell, own in zip(cells, counts):
        for group in {cell.own, cell.own_location} if own.any() else ():
            seen.setdefault((cell.item.name, group), set()).update(own.nonzero()[0].tolist())
    places = {
        term.kind: term.place("step")
        for term in schema.step_terms
        if term.sources == {"item", "step"}
    }

    def steps(patterns: Sequence[Pattern]) -> dict[tuple[str | None, str | None], list[str]]:
        labels: dict[tuple[str | None, str | None], list[str]] = {}
        for p in (p for p in patterns if p.kind in places):
            labels.setdefault((p.owner, p.group), []).append(p.levels[places[p.kind]] or "")
        return labels

    held, lacked = steps([p for p, _ in anchors.values]), steps(anchors.unestimated)
    items: dict[str | None, Item] = {item.name: item for item in schema.items}

    def calibrated(unit: tuple[str | None, str | None]) -> Set[int]:
        item, group = unit
        pair = known[item].pair if item and item in known and group is None else None
        return pair or _joined(held.get(unit) or {"1"} - {*lacked.get(unit, ())})

    def was_empty(unit: tuple[str | None, str | None]) -> bool:
        """Whether the earlier data may have lacked a category that the table does not mention."""
        item = unit[0] or ""
        earlier = known[item].earlier if item in known and item in with_codes else None
        is_listed = earlier is not None and max(seen[unit]) < len(earlier.labels)
        return is_listed or any("-" in label for label in held.get(unit, ()))

    outgrown = {
        (p.owner, p.group): None
        for p, _ in anchors.values
        if (unit := (p.owner, p.group)) in seen and p.kind != "slope" and places
        if unit in lacked or p.group or was_empty(unit)
        if items[p.owner].family != "nominal"
        if not seen[unit] <= calibrated(unit)
    }

    def stays(wanted: Pattern) -> bool:
        unit = wanted.owner, wanted.group
        is_needed = unit in seen or wanted.owner is None or not items[wanted.owner].own_levels
        return is_needed and unit not in outgrown

    anew = listed("@".join(filter(None, unit)) for unit in outgrown)
    words = (
        f"Not anchored, and so estimated anew: {anew}. These data reach a category that the "
        "earlier ones did not, which changes every step."
    )
    values = [(wanted, value) for wanted, value in anchors.values if stays(wanted)]
    notes = [*anchors.notes, *[Note("caution", words)] * bool(outgrown)]
    return replace(anchors, values=values, notes=notes)


def _joined(labels: Sequence[str] | set[str]) -> set[int]:
    """The categories at the ends of these steps."""
    return {k for label in labels for k in step_ends(label)}

"""Carries the anchors' group-specific parameters over to the groups that the new data have."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from irtlang import text
from irtlang.coding import names
from irtlang.coding.cells import Cell, step_ends
from irtlang.coding.responses.known_categories import KnownCategories
from irtlang.coding.schema import Column, Item, Note, Schema
from irtlang.grammar.diagnostics import counted, listed
from irtlang.graph.arrays import Floats
from irtlang.model.anchors.reading import Anchors
from irtlang.model.constraints.references import Pattern
from irtlang.model.group_parameters import Freeing
from irtlang.spec.values import Free, Word

FacetOf = Callable[[Sequence[str]], Column | None]  # None where the data lack such a column
_OF_TIME = re.compile("cycle|year|wave|(?<!g)round|time|occasion", re.IGNORECASE)


def cycle_position(columns: Sequence[str | None]) -> int | None:
    """Which of the crossed columns tells cycles apart: the last named so, or else the last."""
    named = [k for k, name in enumerate(columns) if _OF_TIME.search(name or "")]
    return max(named, default=len(columns) - 1 if len(columns) > 1 else None)


@dataclass(frozen=True, slots=True)
class GroupMapping:
    """How an item differed between the groups of the earlier result."""

    columns: tuple[str | None, ...]  # as the new data name them; None for one that they lack
    time: int | None  # the place of the cycle among them
    cells: Mapping[tuple[str, ...], str | None]  # each group in order, and its label if it was own

    def label_for(self, levels: Mapping[str, str]) -> str | None:
        """The earlier group whose values these levels take, or None for the common ones.

        A cycle that the earlier result lacks takes after the group's latest one there.
        """
        if any(column and column not in levels for column in self.columns):
            return None
        target = tuple(column and text.code(levels[column]) for column in self.columns)
        same = [
            cell
            for cell in self.cells
            if all(a == b or k == self.time for k, (a, b) in enumerate(zip(cell, target)))
        ]
        return self.cells[next((c for c in same if c == target), same[-1])] if same else None


def group_mappings(
    anchors: Anchors, schema: Schema, freeings: Sequence[Freeing], facet_of: FacetOf
) -> dict[str, GroupMapping]:
    """The `GroupMapping` of each item that has group-specific anchors."""
    labels: dict[str, dict[str, None]] = {}
    for pattern in (*(p for p, _ in anchors.values), *anchors.unestimated):
        if pattern.owner and pattern.group is not None:
            labels.setdefault(pattern.owner, {})[pattern.group] = None
    items, by_item = schema.item_names, {}
    for item, specific in labels.items():
        if facet := _earlier_facet(anchors.earlier, item):
            all_labels, written = facet.levels, list(facet.sources)
            columns = [new.name if (new := facet_of([name])) else None for name in written]
            time = cycle_position(written)
        else:
            width = len(_parts(next(iter(specific))))
            all_labels = tuple(group for group in anchors.groups if len(_parts(group)) == width)
            stated = [by for free, by in freeings if item in names.scope(free, items)]
            columns = _guessed_columns([*all_labels, *specific], stated, schema.groups.columns)
            time = cycle_position(columns) if all_labels else None
        label_of = {_parts(label): label for label in labels[item]}
        cells = map(_parts, text.in_natural_order({*all_labels, *labels[item]}))
        label_in = {cell: label_of.get(cell) for cell in cells}
        if time is not None and (cycles := facet_of([columns[time] or ""])):
            is_known = {cell[time] for cell in label_in} & {*map(text.code, cycles.levels)}
            columns[time] = columns[time] if is_known else None  # new cycles are all alike
        by_item[item] = GroupMapping(tuple(columns), time, label_in)
    return by_item


def _parts(label: str) -> tuple[str, ...]:
    return tuple(map(text.code, label.split("*")))


def _earlier_facet(earlier: Schema | None, name: str) -> Column | None:
    """The column by which an item had group-specific parameters in the earlier result."""
    items = {item.name: item for item in earlier.items} if earlier else {}
    if earlier is None or not (matched := text.matches(name, list(items))):
        return None
    return next((f for f in earlier.facets if f.name == items[matched[0]].own_column), None)


def _guessed_columns(
    labels: Sequence[str], stated: Sequence[Column], group_columns: Sequence[Column]
) -> list[str | None]:
    """The spec's columns that suit the labels of a bare table, which does not name them."""
    places = list(zip(*map(_parts, labels)))
    for crossed in (
        *(facet.sources for facet in stated),
        [column.name for column in group_columns],
    ):
        if len(crossed) == len(places):
            return list(crossed)
    return [
        next((c.name for c in group_columns if {*map(text.code, c.levels)} & {*levels}), None)
        for levels in places
    ]


def freeings_for(
    anchors: Anchors, item_origins: Mapping[str, GroupMapping], stated: Set[str], facet_of: FacetOf
) -> Iterator[Freeing]:
    """The `free` statements that the earlier result implies for these data.

    Levels with equal values share them again, but for the items that the spec has `stated` itself.
    """
    span = anchors.file.span
    values: dict[tuple[str | None, str | None], tuple[float, ...]] = {}
    for pattern, value in anchors.values:
        values[pattern.owner, pattern.group] = (
            *values.get((pattern.owner, pattern.group), ()),
            value,
        )
    patterns = [*(p for p, _ in anchors.values), *anchors.unestimated]
    located = {p.owner for p in patterns if p.group and p.kind != "slope"}
    for item, origin in item_origins.items():
        columns = [column for column in origin.columns if column]
        if not (columns and (facet := facet_of(columns))):
            continue
        sets: dict[object, list[Word]] = {}
        for level in facet.levels:
            if label := origin.label_for(facet.cell(level)):
                same = level if item in stated else values.get((item, label), level)
                sets.setdefault(same, []).append(Word(level, span=span))
        by, chosen = Word(facet.name, span=span), (Word(item, span=span),)
        for levels in sets.values():
            kind = item not in located, len(levels) > 1
            yield Free(by, tuple(levels), *kind, items=chosen, span=span), facet


def regrouped(
    anchors: Anchors, item_origins: Mapping[str, GroupMapping], schema: Schema
) -> Anchors:
    """The anchors with each value under the name that its group has in these data."""
    facets = {facet.name: facet for facet in schema.facets}
    goes_to: dict[tuple[str | None, str | None], list[str | None]] = {}
    for item in (item for item in schema.items if item.name in item_origins):
        goes_to[item.name, None] = []
        goes_to.setdefault((item.name, item_origins[item.name].label_for({})), []).append(None)
        for level in item.own_levels:
            if label := item_origins[item.name].label_for(
                facets[item.own_column or ""].cell(level)
            ):
                goes_to.setdefault((item.name, label), []).append(level)

    def renamed(pattern: Pattern) -> list[Pattern]:
        if pattern.owner not in item_origins:
            return [pattern]
        return [replace(pattern, group=x) for x in goes_to.get((pattern.owner, pattern.group), ())]

    pairs = {(p.owner, p.group) for p, _ in anchors.values if p.owner and p.group}
    carried, left = (
        sorted(pair for pair in pairs if (pair in goes_to) == x) for x in (True, False)
    )
    sentences = [
        f"{counted(len(members), 'group-specific value')} of `{anchors.name}` {fate}: "
        f"{listed(f'{item}@{group}' for item, group in members)}."
        for members, fate in ((carried, "carried over"), (left, "for no group of these data"))
        if members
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
    known: Mapping[str, KnownCategories],
    with_codes: Set[str],
) -> Anchors:
    """The anchors but those that no response needs, or that lack a category now reached."""
    reached: dict[tuple[str | None, str | None], set[int]] = {}
    for cell, cell_counts in zip(cells, counts):
        for group in {cell.own_level, cell.own_location} if cell_counts.any() else ():
            reached.setdefault((cell.item.name, group), set()).update(
                cell_counts.nonzero()[0].tolist()
            )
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

    anchored_steps, unestimated_steps = (
        steps([p for p, _ in anchors.values]),
        steps(anchors.unestimated),
    )
    items: dict[str | None, Item] = {item.name: item for item in schema.items}

    def calibrated(unit: tuple[str | None, str | None]) -> Set[int]:
        item, group = unit
        pair = known[item].pair if item and item in known and group is None else None
        return pair or _joined(
            anchored_steps.get(unit) or {"1"} - {*unestimated_steps.get(unit, ())}
        )

    def was_empty(unit: tuple[str | None, str | None]) -> bool:
        """Whether the earlier data may have lacked a category that the table does not mention."""
        item = unit[0] or ""
        earlier = known[item].earlier if item in known and item in with_codes else None
        is_listed = earlier is not None and max(reached[unit]) < len(earlier.labels)
        return is_listed or any("-" in label for label in anchored_steps.get(unit, ()))

    outgrown = {
        (p.owner, p.group): None
        for p, _ in anchors.values
        if (unit := (p.owner, p.group)) in reached and p.kind != "slope" and places
        if unit in unestimated_steps or p.group or was_empty(unit)
        if not items[p.owner].model.has_category_slopes
        if not reached[unit] <= calibrated(unit)
    }

    def stays(pattern: Pattern) -> bool:
        unit = pattern.owner, pattern.group
        is_needed = unit in reached or pattern.owner is None or not items[pattern.owner].own_levels
        return is_needed and unit not in outgrown

    anew = listed("@".join(filter(None, unit)) for unit in outgrown)
    words = (
        f"Not anchored, and so estimated anew: {anew}. These data reach a category that the "
        "earlier ones did not, which changes every step."
    )
    values = [(pattern, value) for pattern, value in anchors.values if stays(pattern)]
    notes = [*anchors.notes, *[Note("caution", words)] * bool(outgrown)]
    return replace(anchors, values=values, notes=notes)


def _joined(labels: Sequence[str] | set[str]) -> set[int]:
    """The categories at the ends of these steps."""
    return {k for label in labels for k in step_ends(label)}

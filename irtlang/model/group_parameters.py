"""`free`: the levels in which an item has parameters of its own, and which of them share those."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from irtlang.coding import names
from irtlang.coding.cells import Cell
from irtlang.coding.class_names import split_group
from irtlang.coding.schema import Column, Groups, Item, Schema
from irtlang.grammar.diagnostics import Span
from irtlang.graph.arrays import Floats
from irtlang.graph.parameters import Parameter
from irtlang.model.constraints.equations import Equation
from irtlang.spec.values import Free

SHARING = "levels share a value"
Freeing = tuple[Free, Column]  # with the facet that it goes by


def can_be_freed(schema: Schema, item: Item) -> bool:
    """Whether the item has any parameter that is its alone. A Rasch item needs a term for that."""
    is_rasch = item.model.has_terms and not item.model.has_slopes
    return not is_rasch or any("item" in term.sources for term in schema.terms)


def with_own_levels(schema: Schema, freeings: Sequence[Freeing]) -> tuple[Item, ...]:
    """The items, each with the levels in which `free` gives it parameters of its own."""
    items = schema.item_names
    by_item: dict[str, list[tuple[Free, Column, list[str]]]] = {}
    for free, facet in freeings:
        chosen = _levels(free, facet, schema.groups)
        for item in names.scope(free, items):
            by_item.setdefault(item, []).append((free, facet, chosen))
    return tuple(_freed(i, by_item[i.name]) if i.name in by_item else i for i in schema.items)


def _levels(free: Free, facet: Column, groups: Groups) -> list[str]:
    """The levels that a `free` names, or else all but the reference."""
    if free.levels:
        noun = f"{facet.name} level"
        return [names.level(w.text, facet.levels, noun, w.span) for w in free.levels]
    cell = dict(zip((c.name for c in groups.columns), groups.cells[groups.reference]))
    is_grouping = all(name in cell for name in facet.sources)
    reference = "*".join(cell[name] for name in facet.sources) if is_grouping else facet.levels[0]
    return [level for level in facet.levels if level != reference]


def _freed(item: Item, freeings: Sequence[tuple[Free, Column, list[str]]]) -> Item:
    """The item freed by its finest facet. There a country is its cycles, sharing one value."""
    freeings = sorted(freeings, key=lambda claim: (len(claim[1].sources), claim[0].shared))
    last, finest, _ = freeings[-1]
    value_of: dict[str, tuple[frozenset[str], Free, Column]] = {}
    for free, facet, chosen in freeings:
        if free.slopes_only != last.slopes_only or not {*facet.sources} <= {*finest.sources}:
            raise names.contradiction(f"what `{item.name}` is free by", free.span, last.span)
        inside: dict[str, list[str]] = {}
        for level in finest.levels:
            inside.setdefault(_within(finest.cell(level), facet), []).append(level)
        for together in [chosen] if free.shared else [[level] for level in chosen]:
            members = frozenset(x for level in together for x in inside.get(level, ()))
            for level in members:
                others, earlier, by = value_of.get(level, (members, free, facet))
                is_rival = len(by.sources) == len(facet.sources) and len(others) > 1
                if is_rival and others != members and (earlier.shared or by != facet):
                    about = f"which levels share `{item.name}` with {level}"
                    raise names.contradiction(about, earlier.span, free.span)
                value_of[level] = members, free, facet
    sets: dict[frozenset[str], list[str]] = {}
    for level in filter(value_of.__contains__, finest.levels):
        sets.setdefault(value_of[level][0], []).append(level)
    return replace(
        item,
        own_column=finest.name,
        own_levels=tuple(filter(value_of.__contains__, finest.levels)),
        own_slopes_only=last.slopes_only,
        own_shared=tuple(tuple(levels) for levels in sets.values() if len(levels) > 1),
    )


def _within(cell: Mapping[str, str], facet: Column) -> str:
    return "*".join(cell[name] for name in facet.sources)


def pooled(cells: Sequence[Cell], counts: Floats) -> Floats:
    """The cells' counts, summed over the levels that share a value and so their categories."""
    members: dict[tuple[object, ...], list[int]] = {}
    for c, cell in enumerate(cells):
        if (level := cell.own_location) is not None:
            others = (x for name, x in cell.levels.items() if name != cell.item.own_column)
            members.setdefault((cell.item.name, cell.item.sharing(level), *others), []).append(c)
    counts = counts.copy()
    for positions in members.values():
        counts[positions] = counts[positions].sum(axis=0)
    return counts


def shared_values(
    schema: Schema, parameters: Sequence[Parameter], span: Span | None
) -> Iterator[Equation]:
    """The equations that give levels which share a value equal parameters."""
    items = {item.name: item for item in schema.items if item.own_shared}
    first: dict[tuple[object, ...], int] = {}
    classes = schema.classes
    for i, parameter in enumerate(parameters):
        key = parameter.key
        latent_class, level = split_group(key.group, classes)
        if parameter.item in items and level is not None:
            together = latent_class, items[parameter.item].sharing(level)
            if first.setdefault(same := (key.kind, key.levels, together), i) != i:
                yield Equation({i: 1.0, first[same]: -1.0}, 0.0, span, SHARING)

"""What anchors and `fix` say about the categories of an item, before any response is looked at."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from irtlang import text
from irtlang.coding import item_structure, names
from irtlang.coding.cells import Cell, step_ends
from irtlang.coding.class_names import ANY_CLASS, split_group
from irtlang.coding.parameter_files import (
    OF_POPULATION,
    earlier_schema,
    item_of,
    item_rows,
    kind_of,
    rounding_error,
)
from irtlang.coding.schema import Coding, Item, Note, Schema, Term
from irtlang.grammar.diagnostics import Span, listed, refusal
from irtlang.graph.arrays import Floats
from irtlang.spec.values import Reference, Spec

_DUE = 20  # responses: a category that would get so many is not empty by chance


@dataclass(frozen=True, slots=True)
class KnownCategories:
    """What the parameters of known value say about an item's categories, which count from 0."""

    span: Span
    kinds: frozenset[str] = frozenset()  # of its parameters that are known
    count: int = 2  # the categories that it has at least
    is_whole: bool = False  # it is anchored with all its steps, and so has no more
    steps: dict[int, float] = field(default_factory=dict)  # by the category that each leads to
    # By the kind of a step term: categories that exist, though no step that is given names them.
    implied: dict[str, frozenset[int]] = field(default_factory=dict)
    pair: frozenset[int] = frozenset()  # the categories of an anchored item without steps
    named: frozenset[str] = frozenset()  # the codes that an unordered item's parameters name
    earlier: Coding | None = None  # where the anchors lie in their result folder


@dataclass(frozen=True, slots=True)
class _KnownValue:
    """One fixed or anchored value; NaN for a step that an earlier result could not estimate."""

    reference: Reference
    value: float
    scope: Sequence[str]


@dataclass(frozen=True, slots=True)
class _StepSet:
    """The steps that one term gives an item. With all of them, the sum is 0."""

    term: Term
    group: str | None
    item: str
    values: dict[tuple[int, ...], float]  # by the two categories that a step joins

    @property
    def given(self) -> list[float]:
        return [value for value in self.values.values() if not np.isnan(value)]

    @property
    def top(self) -> int:
        return max(high for _, high in self.values)

    @property
    def stops_early(self) -> bool:
        """Whether the steps run from the first, and need one more to sum to 0."""
        values = self.given
        return len(values) == self.top and abs(sum(values)) > rounding_error(values, len(values))


def known_categories(
    spec: Spec,
    items: Sequence[str],
    terms: Sequence[Term],
    properties: Mapping[str, Mapping[str, str]],
) -> dict[str, KnownCategories]:
    """What `fix` and `anchor` say of each item. Wrong names are left for a later stage."""
    if spec.model and spec.model.categories == "observed":
        return {}
    known_items: dict[str, KnownCategories] = {}
    fixed = [
        _KnownValue(fix.terms[0][1], fix.value / (fix.terms[0][0] or 1), names.scope(fix, items))
        for fix in spec.fixes
        if len(fix.terms) == 1
    ]
    if fixed:
        known_items |= _described(fixed, items, terms, properties, known_items)
    for file in spec.anchors:
        scope, earlier = names.scope(file, items), earlier_schema(file)
        classes = ANY_CLASS if spec.classes else ()  # which all have the same categories
        anchored = [
            _KnownValue(replace(name, group=split_group(name.group, classes)[1]), value, scope)
            for name, value in item_rows(file, spec.kind)
        ]
        known_items |= _described(anchored, items, terms, properties, known_items)
        if spec.kind == "classes":
            known_items |= _categorical(anchored, items, known_items, earlier)
        for item in _located(anchored, items) if not spec.design else ():
            known_items[item] = _anchored(known_items[item], item, terms, earlier)
    for name, top in item_structure.top_categories(
        spec.design if known_items else None, items
    ).items():
        if name in known_items:
            known_items[name] = replace(
                known_items[name], count=max(known_items[name].count, top + 1)
            )
    return known_items


def _categorical(
    anchors: Sequence[_KnownValue],
    items: Sequence[str],
    so_far: Mapping[str, KnownCategories],
    earlier: Schema | None,
) -> dict[str, KnownCategories]:
    """The anchored items of latent classes, with the codes that they have probabilities for."""
    codes: dict[str, set[str]] = {}
    for anchor in (anchor for anchor in anchors if kind_of(anchor.reference) == "prob"):
        for item in _items_of(anchor, items):
            codes.setdefault(item, set()).update(map(text.code, anchor.reference.levels[1:2]))
    known_items = {item: replace(so_far[item], named=frozenset(x)) for item, x in codes.items()}
    for before in earlier.items if earlier else ():
        for item in text.matches(before.name, list(codes)):
            known_items[item] = _anchored(known_items[item], item, (), earlier)
    return known_items


def _items_of(value: _KnownValue, items: Sequence[str]) -> Sequence[str]:
    """The items that a value is about."""
    if (written := item_of(value.reference)) is None:
        return value.scope
    return [item for item in text.matches(written, items) if item in value.scope]


def _located(values: Sequence[_KnownValue], items: Sequence[str]) -> list[str]:
    """The items whose location is among the values."""
    located = (value for value in values if kind_of(value.reference) in ("item", "intercept"))
    return list(dict.fromkeys(item for value in located for item in _items_of(value, items)))


def _described(
    entries: Sequence[_KnownValue],
    items: Sequence[str],
    terms: Sequence[Term],
    properties: Mapping[str, Mapping[str, str]],
    so_far: Mapping[str, KnownCategories],
) -> dict[str, KnownCategories]:
    """The items that these values are about, added to what is known of them `so_far`."""
    known_items: dict[str, KnownCategories] = {}
    for entry in entries:
        if kind_of(entry.reference) not in OF_POPULATION and not np.isnan(entry.value):
            is_nominal = kind_of(entry.reference) in ("intercept", "slope")
            codes = set(map(text.code, entry.reference.levels[1:2] * is_nominal))
            for item in _items_of(entry, items):
                known = (
                    known_items.get(item)
                    or so_far.get(item)
                    or KnownCategories(entry.reference.span)
                )
                kinds = known.kinds | {kind_of(entry.reference)}
                known_items[item] = replace(known, kinds=kinds, named=known.named | codes)
    step_sets = list(_step_sets(entries, items, terms, properties))
    # A table prints all its sets alike. One that is off among whole ones has a wrong value.
    omits_last = 2 * sum(step_set.stops_early for step_set in step_sets) > len(step_sets)
    for step_set in step_sets:
        top, steps = step_set.top, {high: x for (_, high), x in step_set.values.items()}
        if is_short := omits_last and step_set.stops_early:
            top, steps = top + 1, steps | {top + 1: -sum(step_set.given)}
        if (item := step_set.item) in known_items:
            known = known_items[item] = replace(
                known_items[item], count=max(known_items[item].count, top + 1)
            )
            if step_set.group is None:
                total = {k: known.steps.get(k, 0.0) + value for k, value in steps.items()}
                implied = known.implied | {step_set.term.kind: frozenset([top] * is_short)}
                known_items[item] = replace(known, steps=known.steps | total, implied=implied)
    return known_items


def _step_sets(
    entries: Sequence[_KnownValue],
    items: Sequence[str],
    terms: Sequence[Term],
    properties: Mapping[str, Mapping[str, str]],
) -> Iterator[_StepSet]:
    """The sets of steps among the values. Those of facets only refine others, and are left out."""
    by_factors = {
        frozenset(text.folded(str(factor)) for factor in term.factors): term
        for term in terms
        if term.has_steps and "column" not in term.sources
    }
    step_sets: dict[tuple[Term, str | None, str], dict[tuple[int, ...], float]] = {}
    for entry in entries:
        factors = list(map(text.folded, entry.reference.kind))
        levels = dict(zip(factors, entry.reference.levels))
        term, ends = by_factors.get(frozenset(factors)), step_ends(levels.get("step", ""))
        if term is None or not ends or ends[0] < 0:
            continue
        level_of = {f.name: levels.get(text.folded(f.name)) for f in term.factors}
        for item in _items_of(entry, items):
            if all(
                level is None or text.code(level) == text.code(properties[name][item])
                for name, level in level_of.items()
                if name in properties
            ):
                step_sets.setdefault((term, entry.reference.group, item), {})[ends] = entry.value
    for (term, group, item), values in step_sets.items():
        yield _StepSet(term, group, item, values)


def _anchored(
    known: KnownCategories, name: str, terms: Sequence[Term], earlier: Schema | None
) -> KnownCategories:
    """What follows for an item whose location is anchored: it brings all the steps that it has."""
    earlier_items = {text.folded(item.name): item for item in earlier.items} if earlier else {}
    before = earlier_items.get(text.folded(name))
    known = replace(known, earlier=before.coding if before else None)
    sources = [term.sources for term in terms if term.has_steps and "column" not in term.sources]
    has_steps = not np.isnan(list(known.steps.values())).all()
    if before and earlier and not before.model.ordered:
        present = earlier.step_sets.get(Cell(before, {}).stepless_key, ())
        return replace(known, named=frozenset(before.coding.labels[k] for k in present))
    if any("item" not in of_term for of_term in sources):
        return replace(known, is_whole=has_steps and any("item" in of_term for of_term in sources))
    if has_steps:
        return replace(known, is_whole=True)
    lowest = next(k for k in range(known.count) if k + 1 not in known.steps)
    pair = _earlier_categories(earlier, before) if earlier and before else ()
    pair = pair if len(pair) == 2 else (lowest, lowest + 1)
    return replace(known, is_whole=True, pair=frozenset(pair), count=max(known.count, pair[1] + 1))


def _earlier_categories(earlier: Schema, item: Item) -> tuple[int, ...]:
    cell = Cell(item, {})
    sets = [str(cell.key(t)) for t in earlier.step_terms if t.sources == {"item", "step"}]
    return next(filter(None, map(earlier.step_sets.get, [*sets, cell.stepless_key])), ())


def about_last_steps(
    known_items: Mapping[str, KnownCategories], codings: Mapping[str, Coding]
) -> list[Note]:
    """A note on the items whose last step follows from those given."""
    items = list(codings)
    by_count: dict[int, list[str]] = {}
    for item, known in known_items.items():
        if any(known.implied.values()) and len(codings[item].scores) == known.count:
            by_count.setdefault(known.count, []).append(item)
    words = listed(
        f"{n} categories for {names.runs(members, items)}" for n, members in by_count.items()
    )
    words = f"Steps sum to 0, so the last follows from those given: {words}."
    return [Note("constraint", words)] if by_count else []


def refuse_surplus_steps(
    known_items: Mapping[str, KnownCategories],
    cells: Sequence[Cell],
    counts: Floats,
    with_codes: Collection[str],
) -> None:
    """Refuses a step to a category that no item shows, where that step itself would fill it.

    Whatever the abilities, n[k + 1] / n[k] ≥ n[k] / n[k - 1] × exp(step[k] - step[k + 1]) in
    expectation. For a graded item that holds with 1 in the place of the first ratio.
    """
    reached = int(np.flatnonzero(counts.any(axis=0)).max(initial=0))
    for cell, n in zip(cells, counts):
        if (item := cell.item).name not in known_items or item.name in with_codes:
            continue
        known = known_items[item.name]
        rise = known.steps.get(reached + 1, np.nan) - known.steps.get(reached, np.nan)
        ratio = min(1.0, n[reached] / n[reached - 1]) if n[reached - 1] else 0.0
        if n[reached] * ratio > _DUE * np.exp(np.minimum(rise, 50)):
            labels, kind = item.coding.labels, next(reversed(known.implied))
            levels = f"{item.name}," * ("item" in kind.split("*")) + str(reached + 1)
            cause = f"the known values include `{kind}[{levels}]`"
            if any(reached + 1 in implied for implied in known.implied.values()):
                total = -known.steps[reached + 1]
                cause = f"the known steps sum to {total:.3g}, so they need `{kind}[{levels}]` too"
            raise refusal(
                "suspected-missing-code",
                f"{cause}, but no item has a response in that category, though `{item.name}` has "
                f"{n[reached]:,.0f} just below it",
                known.span,
                "code the item as it was calibrated, with steps that sum to 0; if nobody reached "
                f"that category, write `codes {labels[0]} to {labels[known.count - 1]} "
                f"! items({item.name});`",
            )

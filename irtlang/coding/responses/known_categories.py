"""What anchors and `fix` say about the categories of an item, before any response is looked at."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from irtlang import text
from irtlang.coding import item_structure, names
from irtlang.coding.cells import Cell, step_ends
from irtlang.coding.schema import Coding, Item, Note, Schema, Term
from irtlang.grammar.diagnostics import Span, listed, refusal
from irtlang.graph.arrays import Floats
from irtlang.model.anchors import reading
from irtlang.model.constraints.equations import rounding
from irtlang.spec.values import Reference, Spec

_DUE = 20  # responses: a category that would get so many is not empty by chance


@dataclass(frozen=True, slots=True)
class Held:
    """An item with a parameter of known value. Categories count from 0."""

    span: Span
    kinds: frozenset[str] = frozenset()  # of its parameters that are known
    count: int = 2  # the categories that it has at least
    is_whole: bool = False  # it is anchored with all its steps, and so has no more
    steps: dict[int, float] = field(default_factory=dict)  # by the category that each leads to
    # By the kind of a step term: categories that exist, though no step that is given names them.
    implied: dict[str, frozenset[int]] = field(default_factory=dict)
    pair: frozenset[int] = frozenset()  # the categories of an anchored item without steps
    named: frozenset[str] = frozenset()  # the codes that a nominal item's parameters name
    earlier: Coding | None = None  # where the anchors lie in their result folder


@dataclass(frozen=True, slots=True)
class _Given:
    """One value. It is NaN for a step that an earlier result lists as not estimable."""

    reference: Reference
    value: float
    scope: Sequence[str]


@dataclass(frozen=True, slots=True)
class _Ladder:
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
        given = self.given
        return len(given) == self.top and abs(sum(given)) > rounding(given, len(given))


def held_items(
    spec: Spec,
    items: Sequence[str],
    terms: Sequence[Term],
    properties: Mapping[str, Mapping[str, str]],
) -> dict[str, Held]:
    """Mistakes in the names are left for the stage that matches them with parameters."""
    if spec.model and spec.model.categories == "observed":
        return {}
    held: dict[str, Held] = {}
    fixed = [
        _Given(fix.terms[0][1], fix.value / (fix.terms[0][0] or 1), names.scope(fix, items))
        for fix in spec.fixes
        if len(fix.terms) == 1
    ]
    if fixed:
        held |= _described(fixed, items, terms, properties, held)
    for file in spec.anchors:
        scope, earlier = names.scope(file, items), reading.earlier_schema(file)
        given = [_Given(*row, scope) for row in reading.item_rows(file)]
        held |= _described(given, items, terms, properties, held)
        for item in _located(given, items) if not spec.design else ():
            held[item] = _anchored(held[item], item, terms, earlier)
    for name, top in item_structure.top_categories(spec.design if held else None, items).items():
        if name in held:
            held[name] = replace(held[name], count=max(held[name].count, top + 1))
    return held


def _kind(reference: Reference) -> str:
    return text.folded("*".join(reference.kind))


def _owners(given: _Given, items: Sequence[str]) -> Sequence[str]:
    if (written := reading.item_of(given.reference)) is None:
        return given.scope
    return [item for item in text.matches(written, items) if item in given.scope]


def _located(given: Sequence[_Given], items: Sequence[str]) -> list[str]:
    located = (own for own in given if _kind(own.reference) in ("item", "intercept"))
    return list(dict.fromkeys(item for own in located for item in _owners(own, items)))


def _described(
    given: Sequence[_Given],
    items: Sequence[str],
    terms: Sequence[Term],
    properties: Mapping[str, Mapping[str, str]],
    so_far: Mapping[str, Held],
) -> dict[str, Held]:
    """The items that these values are about, with what is known of them `so_far`."""
    held: dict[str, Held] = {}
    for own in given:
        if _kind(own.reference) not in reading.OF_POPULATION and not np.isnan(own.value):
            is_nominal = _kind(own.reference) in ("intercept", "slope")
            codes = set(map(text.code, own.reference.levels[1:2] * is_nominal))
            for item in _owners(own, items):
                known = held.get(item) or so_far.get(item) or Held(own.reference.span)
                kinds = known.kinds | {_kind(own.reference)}
                held[item] = replace(known, kinds=kinds, named=known.named | codes)
    ladders = list(_ladders(given, items, terms, properties))
    # A table prints all its sets alike. One that is off among whole ones has a wrong value.
    omits_last = 2 * sum(ladder.stops_early for ladder in ladders) > len(ladders)
    for ladder in ladders:
        top, steps = ladder.top, {high: x for (_, high), x in ladder.values.items()}
        if is_short := omits_last and ladder.stops_early:
            top, steps = top + 1, steps | {top + 1: -sum(ladder.given)}
        if (item := ladder.item) in held:
            known = held[item] = replace(held[item], count=max(held[item].count, top + 1))
            if ladder.group is None:
                total = {k: known.steps.get(k, 0.0) + value for k, value in steps.items()}
                implied = known.implied | {ladder.term.kind: frozenset([top] * is_short)}
                held[item] = replace(known, steps=known.steps | total, implied=implied)
    return held


def _ladders(
    given: Sequence[_Given],
    items: Sequence[str],
    terms: Sequence[Term],
    properties: Mapping[str, Mapping[str, str]],
) -> Iterator[_Ladder]:
    """Those of facets only refine the others, and are left out."""
    by_factors = {
        frozenset(text.folded(str(factor)) for factor in term.factors): term
        for term in terms
        if term.has_steps and "column" not in term.sources
    }
    ladders: dict[tuple[Term, str | None, str], dict[tuple[int, ...], float]] = {}
    for own in given:
        factors = list(map(text.folded, own.reference.kind))
        levels = dict(zip(factors, own.reference.levels))
        term, ends = by_factors.get(frozenset(factors)), step_ends(levels.get("step", ""))
        if term is None or not ends or ends[0] < 0:
            continue
        wanted = {f.name: levels.get(text.folded(f.name)) for f in term.factors}
        for item in _owners(own, items):
            if all(
                level is None or text.code(level) == text.code(properties[name][item])
                for name, level in wanted.items()
                if name in properties
            ):
                ladders.setdefault((term, own.reference.group, item), {})[ends] = own.value
    for (term, group, item), values in ladders.items():
        yield _Ladder(term, group, item, values)


def _anchored(held: Held, name: str, terms: Sequence[Term], earlier: Schema | None) -> Held:
    """An item whose location is anchored brings all the steps that are its own."""
    known = {text.folded(item.name): item for item in earlier.items} if earlier else {}
    then = known.get(text.folded(name))
    held = replace(held, earlier=then.coding if then else None)
    sources = [term.sources for term in terms if term.has_steps and "column" not in term.sources]
    has_steps = not np.isnan(list(held.steps.values())).all()
    if then and earlier and then.family == "nominal":
        shown = earlier.step_sets.get(Cell(then, {}).own_set, ())
        return replace(held, named=frozenset(then.coding.labels[k] for k in shown))
    if any("item" not in own for own in sources):
        return replace(held, is_whole=has_steps and any("item" in own for own in sources))
    if has_steps:
        return replace(held, is_whole=True)
    lowest = next(k for k in range(held.count) if k + 1 not in held.steps)
    pair = _earlier_categories(earlier, then) if earlier and then else ()
    pair = pair if len(pair) == 2 else (lowest, lowest + 1)
    return replace(held, is_whole=True, pair=frozenset(pair), count=max(held.count, pair[1] + 1))


def _earlier_categories(earlier: Schema, item: Item) -> tuple[int, ...]:
    cell = Cell(item, {})
    sets = [str(cell.key(t)) for t in earlier.step_terms if t.sources == {"item", "step"}]
    return next(filter(None, map(earlier.step_sets.get, [*sets, cell.own_set])), ())


def about_last_steps(held: Mapping[str, Held], codings: Mapping[str, Coding]) -> list[Note]:
    items = list(codings)
    by_count: dict[int, list[str]] = {}
    for item, own in held.items():
        if any(own.implied.values()) and len(codings[item].scores) == own.count:
            by_count.setdefault(own.count, []).append(item)
    words = listed(f"{n} categories for {names.runs(own, items)}" for n, own in by_count.items())
    words = f"Steps sum to 0, so the last follows from those given: {words}."
    return [Note("constraint", words)] if by_count else []


def refuse_surplus_steps(
    held: Mapping[str, Held], cells: Sequence[Cell], counts: Floats, with_codes: Collection[str]
) -> None:
    """Refuses a step to a category that no item shows, where that step itself would fill it.

    Whatever the abilities, n[k + 1] / n[k] ≥ n[k] / n[k - 1] × exp(step[k] - step[k + 1]) in
    expectation. For a graded item that holds with 1 in the place of the first ratio.
    """
    reached = int(np.flatnonzero(counts.any(axis=0)).max(initial=0))
    for cell, n in zip(cells, counts):
        if (item := cell.item).name not in held or item.name in with_codes:
            continue
        own = held[item.name]
        rise = own.steps.get(reached + 1, np.nan) - own.steps.get(reached, np.nan)
        ratio = min(1.0, n[reached] / n[reached - 1]) if n[reached - 1] else 0.0
        if n[reached] * ratio > _DUE * np.exp(np.minimum(rise, 50)):
            labels, kind = item.coding.labels, next(reversed(own.implied))
            levels = f"{item.name}," * ("item" in kind.split("*")) + str(reached + 1)
            cause = f"the known values include `{kind}[{levels}]`"
            if any(reached + 1 in implied for implied in own.implied.values()):
                total = -own.steps[reached + 1]
                cause = f"the known steps sum to {total:.3g}, so they need `{kind}[{levels}]` too"
            raise refusal(
                "suspected-missing-code",
                f"{cause}, but no item has a response in that category, though `{item.name}` has "
                f"{n[reached]:,.0f} just below it",
                own.span,
                "code the item as it was calibrated, with steps that sum to 0; if nobody reached "
                f"that category, write `codes {labels[0]} to {labels[own.count - 1]} "
                f"! items({item.name});`",
            )

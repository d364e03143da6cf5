"""Learns from the counts which categories exist, and which locations have no finite estimate."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from irtlang.coding import names
from irtlang.coding.cells import (
    ANY_STEP,
    Cell,
    design_rows,
    is_used,
    step_ends,
    steps_of,
    term_applies,
)
from irtlang.coding.responses.known_categories import KnownCategories
from irtlang.coding.schema import Schema, Term
from irtlang.grammar.diagnostics import Span, listed, refusal
from irtlang.graph.arrays import Floats
from irtlang.graph.parameters import Key, Parameter
from irtlang.model.constraints.references import Finder, Pattern

_FILLED = 5  # responses that an empty category would be expected to have

Observed = Sequence[tuple[Cell, frozenset[int]]]


@dataclass(frozen=True)
class Stated:
    """What holds whatever the data show."""

    pinned: Sequence[Pattern]  # the parameters that a value or a prior holds
    known: Mapping[str, KnownCategories]
    with_codes: Collection[str]  # the items whose codes the spec lists

    @cached_property
    def _owners(self) -> set[str | None]:
        return {pattern.owner for pattern in self.pinned}

    def categories(self, cell: Cell, seen: frozenset[int], term: Term | None = None) -> set[int]:
        """The categories `seen`, and those that the known values imply without naming them."""
        item = cell.item
        if (known := self.known.get(item.name)) is None or cell.own_location is not None:
            return set(seen)
        if item.model.has_category_slopes:
            return {*seen, *(range(len(item.coding.labels)) if known.named else ())}
        if item.model.of_classes:
            named = {k for k, code in enumerate(item.coding.labels) if code in known.named}
            return set(_at_least_two(named | seen) if named else seen)
        if rule := item.model.rule:
            return {*seen, *((0, 1) if known.kinds.issuperset(rule.kinds) else ())}
        # A table cannot show that its two categories had an empty one between them.
        has_gap = known.earlier is None and len(seen) == 2 and max(seen) - min(seen) > 1
        pair = known.pair if item.name in self._owners and not has_gap else ()
        last = known.implied.get(term.kind if term else "", ())
        implied = {*pair, *(k for k in last if k > max(seen))}
        return {*seen, *implied.intersection(range(len(item.coding.scores)))}


def settle_categories(
    schema: Schema,
    cells: Sequence[Cell],
    counts: Floats,
    stated: Stated,
    model: Span | None,
) -> Schema:
    """The schema with its sets of steps, and with the items and levels that take no part."""
    observed = [
        (c, frozenset(np.flatnonzero(n).tolist())) for c, n in zip(cells, counts) if n.any()
    ]
    answered = {cell.item.name for cell, _ in observed}
    dropped = {
        item.name: "it has no responses" for item in schema.items if item.name not in answered
    }
    seen: dict[str, set[int]] = {}
    for cell, categories in observed:
        seen.setdefault(cell.item.name, set()).update(categories)
    for item in (item for item in schema.items if item.name in seen and not item.has_terms):
        if len(stated.categories(Cell(item, {}), frozenset(seen[item.name]))) == 1:
            dropped[item.name] = "every response is the same"
    schema = replace(schema, dropped=dropped)
    if schema.kind == "classes":  # a category that a group lacks has a probability there, of 0
        observed = [
            (
                cell,
                frozenset(stated.categories(Cell(cell.item, {}), frozenset(seen[cell.item.name]))),
            )
            for cell, _ in observed
        ]
    by_cell: dict[str, tuple[int, ...]] = {}
    if schema.by_cell:
        sets = [cell.observed_key(schema) for cell, _ in observed]
        for name, (_, ks) in zip(sets, observed):
            by_cell[name] = tuple(sorted(ks.union(by_cell.get(name, ()))))
        pooled = ((cell, frozenset(by_cell[name])) for name, (cell, _) in zip(sets, observed))
        observed = [(cell, ks) for cell, ks in pooled if len(ks) > 1]
    while True:  # leaving out one level can leave another with nothing but extreme responses
        observed = [(cell, categories) for cell, categories in observed if is_used(schema, cell)]
        schema = _with_step_sets(schema, observed, stated)
        extremes = (
            _extremes(schema, term, observed, stated.pinned) for term in schema.location_terms
        )
        if not (extreme := next(filter(None, extremes), None)):
            break
        schema = replace(schema, extreme=schema.extreme | extreme)
    left = {cell.item.name for cell, _ in observed}
    extreme_items = {
        item.name: "it has no finite estimate, as "
        + (
            f"every response is {item.coding.labels[min(seen[item.name])]}"
            if len(seen[item.name]) == 1
            else "its responses are extreme at every level"
        )
        for item in schema.items
        if item.name not in left and item.name not in dropped
    }
    schema = replace(schema, step_sets=schema.step_sets | by_cell)
    _check_steps(schema, observed, dict(zip(map(id, cells), counts)), stated.with_codes, model)
    return replace(schema, dropped=dropped | extreme_items)


def _with_step_sets(schema: Schema, observed: Observed, stated: Stated) -> Schema:
    schema = replace(schema, step_sets={})
    for term in schema.step_terms:
        if schema.by_cell:
            schema = replace(schema, step_sets=schema.step_sets | _longest(schema, term, observed))
            continue
        members: dict[Key, list[tuple[Collection[int], tuple[int, ...]]]] = {}
        for cell, categories in observed:
            if term_applies(schema, cell, steps := steps_of(schema, cell), term):
                known = (
                    categories
                    if "column" in term.sources
                    else stated.categories(cell, categories, term)
                )
                members.setdefault(cell.key(term), []).append((known, steps.categories))
        named = _named_categories(term, list(members), stated.pinned)
        sets = {}
        for key, group in members.items():
            possible = set().union(*(known for _, known in group))
            present = set().union(*(seen for seen, _ in group)) | (named.get(key, set()) & possible)
            if not schema.parents[term] or present == possible or "column" not in term.sources:
                sets[str(key)] = _at_least_two(present)
        schema = replace(schema, step_sets=schema.step_sets | sets)
    unstepped: dict[str, set[int]] = {}
    for cell, categories in observed:
        if not steps_of(schema, cell).sets:
            designed = {row.category for row in design_rows(schema, cell)}
            designed &= set(range(len(cell.item.coding.scores)))
            unstepped.setdefault(cell.stepless_key, set()).update(
                stated.categories(cell, categories), designed
            )
    sets = {name: _at_least_two(present) for name, present in unstepped.items()}
    return replace(schema, step_sets=schema.step_sets | sets)


def _longest(schema: Schema, term: Term, observed: Observed) -> dict[str, tuple[int, ...]]:
    """Each set's categories under `by_cell`. One as long as a lower term's is named as that is."""
    sets: dict[str, tuple[int, ...]] = {}
    for cell, seen in observed:
        name = str(cell.key(term))
        if not cell.item.model.has_category_slopes and len(seen) > len(sets.get(name, ())):
            lower = (schema.step_sets[str(cell.key(parent))] for parent in schema.parents[term])
            sets[name] = next((x for x in lower if len(x) == len(seen)), tuple(sorted(seen)))
    return sets


def _at_least_two(categories: set[int]) -> tuple[int, ...]:
    """The categories, with a neighbour for a lone one: a constant item still had a choice."""
    only = min(categories)
    return tuple(sorted(categories if len(categories) > 1 else {only, only - 1 if only else 1}))


def _named_categories(
    term: Term, sets: Sequence[Key], pinned: Sequence[Pattern]
) -> dict[Key, set[int]]:
    """For each set, the categories that its fixed steps join, observed or not."""
    place = term.place("step")
    finder = _finder(term, sets)
    named: dict[Key, set[int]] = {}
    for pattern in pinned:
        if pattern.kind == term.kind and (ends := step_ends(pattern.levels[place] or "")):
            levels = (*pattern.levels[:place], ANY_STEP, *pattern.levels[place + 1 :])
            for i in finder.find(replace(pattern, levels=levels)):
                named.setdefault(sets[i], set()).update(ends)
    return named


def _finder(term: Term, keys: Iterable[Key]) -> Finder:
    place = term.place("item") if "item" in term.sources else None
    return Finder(
        [Parameter(k, "location", None if place is None else k.levels[place]) for k in keys]
    )


def _extremes(
    schema: Schema, term: Term, observed: Observed, pinned: Sequence[Pattern]
) -> dict[str, str]:
    """The term's free levels whose responses are all lowest or all highest, with the reasons."""
    if term.has_numeric:
        return {}
    ends: dict[Key, set[str]] = {}
    for cell, seen in observed:
        if not cell.item.model.has_category_slopes:
            end = "mixed"
            if len(seen) == 1:
                possible = steps_of(schema, cell).categories
                end = {possible[0]: "lowest", possible[-1]: "highest"}.get(min(seen), end)
            ends.setdefault(cell.key(term), set()).add(end)
    extreme = [key for key, at_ends in ends.items() if at_ends in ({"lowest"}, {"highest"})]
    finder = _finder(term, extreme)
    fixed = {
        extreme[i] for pattern in pinned if pattern.kind == term.kind for i in finder.find(pattern)
    }
    return {
        str(key): f"no finite estimate, as every response is in its {min(ends[key])} category"
        for key in extreme
        if key not in fixed
    }


def _check_steps(
    schema: Schema,
    observed: Observed,
    counts: dict[int, Floats],
    with_codes: Collection[str],
    model: Span | None,
) -> None:
    """Refuses steps that cannot suit an item, rather than fit a model that nobody meant."""
    items = schema.item_names
    bare, short, totals = [], {}, dict[str, Floats]()
    for cell, _ in observed:
        item, steps = cell.item, steps_of(schema, cell)
        totals[item.name] = totals.get(item.name, 0) + counts[id(cell)]
        if item.model.asymptotes and len(steps.categories) > 2:
            raise refusal(
                "wrong-categories",
                f"`{item.name}` has {len(steps.categories)} categories, but "
                f"{item.model.title} items have two",
                hint=f"write `family gpcm ! items({item.name});`, or recode it",
            )
        if item.model.diagnostic and steps.categories != (0, 1):
            codes = listed(item.coding.labels[k] for k in steps.categories)
            raise refusal(
                "wrong-categories",
                f"`{item.name}` has the codes {codes}, but `{item.family}` items are 0 or 1",
                hint="score it so with `key` or `recode`",
            )
        if item.model.link.per_step and design_rows(schema, cell):
            raise refusal(
                "unsupported",
                f"`{item.name}` is {item.family}, and a design cannot give its thresholds",
            )
        is_short = any(categories != steps.categories for categories in steps.sets.values())
        if item.model.link.per_step and schema.by_cell and is_short:
            message = f"`{item.name}` is {item.family}, so it cannot share steps by their position"
            raise refusal("unsupported", message, model, "take out `categories=observed`")
        free = not item.has_terms or design_rows(schema, cell)
        if len(steps.categories) > 2 and not steps.sets and not free:
            bare.append(item.name)
        for term, categories in steps.sets.items():
            if "item" not in term.sources and len(categories) > 2 and not schema.by_cell:
                short[item.name] = item, term, categories
    if bare:
        raise refusal(
            "incomplete",
            f"{names.runs(bare, items)}: more than two categories, but the model gives no steps",
            model,
            "add `item*step` (partial credit) or `step` (rating scale) to `model`",
        )
    sharing: dict[tuple[int, ...], list[str]] = {}
    for name, (_, _, categories) in short.items():
        sharing.setdefault(categories, []).append(name)
    shorter = set[str]()
    for categories, members in sharing.items():
        table = np.array([totals[name] for name in members])
        shorter.update(
            _stopping_short(members, table[:, [k for k in categories if k < table.shape[1]]])
        )
    for name, (item, term, categories) in short.items():
        # One list of codes for the whole test does not say that it has no 0/1 items.
        is_settled = item.coding.stated or (name in with_codes and totals[name][2:].any())
        is_doubtful = name in shorter and not is_settled
        if categories[-1] >= len(item.coding.scores) or is_doubtful:
            codes = listed(item.coding.labels[k] for k in np.flatnonzero(totals[name]))
            may_share = totals[name][2:].any() and not (item.coding.stated or name in with_codes)
            one_scale = "if all items have one scale, list its `codes` once for all; or else "
            raise refusal(
                "wrong-categories",
                f"`{name}` shows only {codes}, but shares `{term.kind}` with items of "
                f"{categories[-1] + 1} categories",
                model,
                f"{one_scale if may_share else ''}give its own range with `codes ... ! "
                f"items({name});` (a 0/1 item then takes no steps); for scales of different "
                "lengths, use `item*step`, or a `property` that tells them apart",
                cause="unequal-categories",
            )


def _stopping_short(items: Sequence[str], counts: Floats) -> Iterator[str]:
    """Items that seem to be on a shorter scale: the shared steps would fill an end that they lack.

    Under shared steps, n[k + 1] × n[k - 1] / n[k]² is about the same for all items. A single item
    makes no scale of its own, unless it is one of right and wrong.
    """
    for rising in (counts, counts[:, ::-1]):
        for k in range(1, counts.shape[1] - 1):
            below, at, above = rising[:, k - 1 : k + 2].T
            if (full := (below > 0) & (at > 0) & (above > 0)).any():
                expected = np.median((above * below)[full] / at[full] ** 2) * at**2 / (below + 1)
                is_due = expected > np.maximum(_FILLED, 0.02 * counts.sum(axis=1))
                stops = is_due & ~rising[:, k + 1 :].any(axis=1)
                if stops.sum() > 1 or (k == 1 and rising is counts):
                    yield from itertools.compress(items, stops)

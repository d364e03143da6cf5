"""Resolves item sets, which may name each other in any order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from irtlang.grammar.diagnostics import Diagnostic, Refusal, listed
from irtlang.spec import lists
from irtlang.spec.declarations import ItemSet
from irtlang.spec.lists import Context
from irtlang.spec.values import Selection, Word
from irtlang.text import folded


def resolve(sets: Sequence[ItemSet], context: Context) -> tuple[Context, list[Diagnostic]]:
    """The context with every set expanded. A set that cannot be is left empty."""
    by_name = {folded(each.name.text): each for each in reversed(sets)}
    mistakes = [
        Diagnostic(
            "duplicate",
            f"the item set `{again.name.text}` is defined twice",
            again.span,
            "keep one definition, or rename a set",
            first.span,
        )
        for again, first in lists.repeats(sets, lambda each: folded(each.name.text))
        if again.members != first.members
    ]
    uses = {
        name: [folded(part.text) for part in each.members if isinstance(part, Word)]
        for name, each in reversed(by_name.items())
    }
    resolved: dict[str, Selection] = dict.fromkeys(by_name, ())
    context = replace(context, itemsets=resolved)
    try:
        for name in TopologicalSorter(uses).static_order():
            if name in by_name:
                resolved[name] = lists.expanded(by_name[name].members, context)
    except CycleError as error:
        mistakes.append(_cycle([by_name[name] for name in error.args[1][1:]]))
    except Refusal as refused:
        mistakes.extend(refused.diagnostics)
    return context, mistakes


def _cycle(sets: list[ItemSet]) -> Diagnostic:
    first, *others = sorted(sets, key=lambda each: each.span.start)
    through = f", through {listed(f'`{each.name.text}`' for each in others)}" if others else ""
    return Diagnostic(
        "contradiction",
        f"the item set `{first.name.text}` contains itself{through}",
        first.span,
        "list the items themselves, and give no set the name of an item",
        others[0].span if others else None,
    )

"""Matches the lines of an import to parameters, by their numbers and checked by their comments."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from irtlang import text
from irtlang.conquest.lowering.files import Notify
from irtlang.conquest.lowering.idle import Member, Slot
from irtlang.conquest.lowering.imports import Value
from irtlang.conquest.lowering.values import Level, label
from irtlang.grammar.diagnostics import Refusal, Span, listed, refusal

_STEP = re.compile(r"\b(?:step|category) \d+\b")


@dataclass(frozen=True, slots=True)
class CommentMatch:
    """A comment that names a part of the model. Several parts can have one label."""

    named: Collection[frozenset[Level]]
    is_step: bool
    is_firm: bool  # a bare `item 7` may be left from the numbers of another test

    def agrees(self, slot: Slot) -> bool:
        return frozenset(slot.levels) in self.named and slot.is_step >= self.is_step


def match_comments(
    values: Sequence[Value], members: Sequence[Member], terms: Iterable[Sequence[str]]
) -> dict[Value, CommentMatch]:
    """What each value's comment names: as `export` writes it, or by a number or a label alone."""
    rows = {
        frozenset(level for level in member.levels if level.variable in term)
        for term in (terms if any(value.comment for value in values) else ())
        for member in members
    }
    by_label: dict[str, set[frozenset[Level]]] = {}
    otherwise: dict[str, set[frozenset[Level]]] = {}
    for row in rows:
        for order in itertools.permutations(row):
            labelled = _normalised([label(order)])
            by_label.setdefault(labelled, set()).add(row)
            numbered = _normalised(f"{level.variable} {level.value}" for level in order)
            otherwise.setdefault(numbered, set()).add(row)
            if _labelled([row]):
                otherwise.setdefault(_normalised(level.label for level in order), set()).add(row)
    read = {}
    for value in (value for value in values if value.comment.strip()):
        name = _normalised([value.comment])
        if is_step := name not in by_label and bool(_STEP.search(name)):
            name = _normalised([_STEP.sub("", name)])
        if named := by_label.get(name) or otherwise.get(name):
            is_firm = is_step or any(_normalised([x.label]) in name for x in _labelled(named))
            read[value] = CommentMatch(named, is_step, is_firm)
    return read


def steps_named(read: Mapping[Value, CommentMatch]) -> Counter[frozenset[Level]]:
    """How many steps the comments give to each row."""
    return Counter(row for match in read.values() if match.is_step for row in match.named)


def chosen_numbering(
    numberings: Sequence[Sequence[Slot]],
    values: Sequence[Value],
    read: Mapping[Value, CommentMatch],
    idle: Sequence[Member],
    span: Span,
    notify: Notify,
) -> Sequence[Slot]:
    """The numbering that the file follows. Refuses a doubt, or a comment against them all."""
    possible = [x for x in numberings if all(0 < v.numbers[0] <= len(x) for v in values)]
    if not possible:
        return max(numberings, key=len)  # the caller refuses the number that does not exist

    def against(slots: Sequence[Slot]) -> list[Value]:
        return [v for v, match in read.items() if not match.agrees(slots[v.numbers[0] - 1])]

    def rivals(among: Sequence[Sequence[Slot]], value: Value) -> list[Slot]:
        first, *others = (slots[value.numbers[0] - 1] for slots in among)
        return [first, *(slot for slot in others if slot != first)][:2]

    if agreeing := [slots for slots in possible if not against(slots)]:
        for value in values:
            if len(meanings := rivals(agreeing, value)) > 1:
                raise _ambiguity(value, meanings, idle, span)
        return agreeing[0]
    slots = min(possible, key=lambda slots: len(against(slots)))
    firm = [v for v in against(slots) if read[v].is_firm]
    value = (firm or against(slots))[0]
    problem = (
        f"{value.place} says `{value.comment.strip()}`, but in these data parameter "
        f"{value.numbers[0]} is {slots[value.numbers[0] - 1].label}"
    )
    if firm or any(rivals(possible, each)[1:] for each in values):
        hint = (
            "correct the numbers, or remove the comments that are wrong. The numbers follow the "
            "items and categories that the data show; `export parameters` from a run without this "
            "import lists them"
        )
        raise refusal("anchor-mismatch", problem, span, hint)
    notify(span, f"{problem}. The number holds, as in ConQuest.")
    return slots


def _ambiguity(
    value: Value, meanings: Sequence[Slot], idle: Sequence[Member], span: Span
) -> Refusal:
    first, second = (slot.label for slot in meanings)
    names = listed(label(member.levels) for member in idle)
    return refusal(
        "ambiguous",
        f"parameter {value.numbers[0]} on {value.place} is {first} or {second}, since some builds "
        f"of ConQuest give no number to what has no estimate: {names}",
        span,
        f"say which on that line, as in `/* {replace(meanings[1], is_step=False).label} */`",
    )


def _normalised(words: Iterable[str]) -> str:
    return text.folded(" ".join(words))


def _labelled(rows: Iterable[frozenset[Level]]) -> list[Level]:
    return [level for row in rows for level in row if text.number(level.label) is None]

"""`unreached`: tells omissions from items that a person did not reach, or was not given."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from irtlang.coding import columns, names
from irtlang.coding.persons.identifiers import Sittings
from irtlang.coding.responses.answers import BLANK, Answers, mark
from irtlang.coding.responses.codes import AnyCoding, ObservedCodes, Recoding, codes_of, unanswered
from irtlang.coding.schema import Column, Note, TimedPart
from irtlang.coding.validation import column_contents
from irtlang.grammar.diagnostics import counted, listed, refusal
from irtlang.graph.arrays import Flags, Ints
from irtlang.spec.values import Spec, Unreached

NOT_REACHED, NOT_GIVEN = "not reached", "not given"


def timed_parts(
    spec: Spec, observed: ObservedCodes, recoded: Mapping[str, Recoding]
) -> tuple[tuple[TimedPart, ...], dict[str, Recoding]]:
    """The `unreached` statements, and the recodings with the codes that they make."""
    sources, table, statement_of = list(observed.answers), observed.table, dict[str, Unreached]()
    recoded, parts = dict(recoded), []
    for statement in spec.unreached:
        items = tuple(dict.fromkeys(names.scope(statement, sources)))
        part = TimedPart(items, codes_of(statement.codes), statement.except_first)
        if statement.by:
            name = names.named(statement.by, table.columns, "column")
            part = _with_booklets(part, columns.describe(spec, table, name), observed, recoded)
        reasons = {mark(r): r for r in (NOT_REACHED, *[NOT_GIVEN] * bool(statement.by))}
        for item in items:
            if statement_of.setdefault(item, statement) is not statement:
                raise names.contradiction(f"item `{item}`", statement_of[item].span, statement.span)
            recoded[item] = replace(recoded[item], missing=recoded[item].missing | reasons)
        parts.append(part)
    return tuple(parts), recoded


def _with_booklets(
    part: TimedPart, column: Column, observed: ObservedCodes, recoded: Mapping[str, Recoding]
) -> TimedPart:
    """The part with the items that each booklet lacks.

    An item was given in a booklet if anyone answered it, or has a code for omitting it.
    """
    labelled = columns.labels(observed.table, column)
    column_contents.refuse_as_levels(column.name, labelled, None)
    column = columns.with_levels(observed.table, column, labelled, labelled.index >= 0)
    booklet = columns.positions(labelled, column.levels)
    administered = np.zeros((len(column.levels) + 1, len(part.items)), bool)
    for i, item in enumerate(part.items):
        unseen = {BLANK, *unanswered(recoded[item]).keys() - set(part.codes)}
        administered[
            booklet[observed.answers[item].rows][~observed.answers[item].among(unseen)], i
        ] = True
    not_given = {
        level: tuple(item for item, was in zip(part.items, row) if not was)
        for level, row in zip(column.levels, administered.tolist())
    }
    return replace(part, booklet=column, not_given=not_given)


def mark_unreached(
    part: TimedPart, sources: dict[str, Answers], known: Mapping[str, AnyCoding], sittings: Sittings
) -> list[Note]:
    """Marks the responses in `sources` that were not reached or not given, in place."""
    items, n_not_given = [item for item in part.items if item in sources], 0
    last = np.full(len(sittings), -1, np.int32)  # the position of the last response
    for position, item in enumerate(items):
        responded = ~sources[item].among({*unanswered(known[item]), *part.codes})
        at = sittings.at(sources[item])
        last[responded if isinstance(at, slice) else at[responded]] = position
    if part.booklet:
        booklet = _booklets(part.booklet, sittings, last >= 0)
        for item in items:
            lacks = np.array([*(item in part.not_given[x] for x in part.booklet.levels), True])
            absent = lacks[booklet[sources[item].rows]] & sources[item].among({BLANK, *part.codes})
            sources[item] = sources[item].marked(absent, mark(NOT_GIVEN))
            n_not_given += int(absent.sum())

    lengths = np.zeros(len(sittings), np.int32)
    spared = (last >= 0) & part.except_first
    for position, item in enumerate(items):
        at = sittings.at(sources[item])
        trailing = sources[item].among(part.codes) & (last[at] < position)
        unreached = trailing & ~spared[at]
        spared[at] &= ~trailing
        lengths[at] += unreached
        sources[item] = sources[item].marked(unreached, mark(NOT_REACHED))

    who = sittings.persons.any(sittings.by_row(lengths > 0))
    codes = listed(code or "blank" for code in part.codes)
    words = f"Not reached ({codes} at the end of {names.runs(items, list(sources))}"
    words += f"{', except the first' * part.except_first}): "
    words += f"{counted(lengths.sum(), 'response')} of {counted(who.sum(), 'person')}."
    if part.booklet:
        words += f" Not given, by {part.booklet.name}: {counted(n_not_given, 'response')}."
    return [Note("coding", words), *_booklet_caution(part, items, last)]


def _booklets(column: Column, sittings: Sittings, responded: Flags) -> Ints:
    """Each row's booklet; -1 only where there is no response to need one."""
    table = sittings.persons.table
    labelled = columns.labels(table, column)
    booklet = columns.positions(labelled, column.levels)
    rows = sittings.by_row(responded)
    if (blank := rows & (booklet == -1)).any():
        message = (
            f"`{column.name}` is missing in {columns.rows_in_words(table, np.flatnonzero(blank))}"
        )
        raise refusal(
            "missing-value", message, hint="fill it in; `unreached` needs it to know what was given"
        )
    columns.refuse_new_level(table, column, rows)
    return booklet.clip(-1)


def _booklet_caution(part: TimedPart, items: Sequence[str], last: Ints) -> list[Note]:
    """Cautions where many persons stop at one item, as at the end of a booklet."""
    if part.booklet or BLANK not in part.codes or len(items) < 3:
        return []
    stops = np.bincount(last[last >= 0], minlength=len(items))
    position = int(stops[:-1].argmax())
    if stops[position] < max(10, 0.1 * stops.sum(), 5 * stops[position + 1 : -1].max(initial=0)):
        return []
    words = (
        f"{counted(stops[position], 'person')} stop after {items[position]}, and their blanks are "
        "taken as not reached. If a booklet ends there, write `unreached ... ! by=COLUMN;`."
    )
    return [Note("caution", words)] * (position < len(items) - 2)

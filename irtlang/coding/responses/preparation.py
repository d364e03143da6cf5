"""`unreached`, `combine`, `drop` and `require`: from the answers in a file to those of the items.

Calibration data and new data both come through `prepare`. What it finds becomes a code of its own,
such as `(not reached)`, so that later stages treat it as they do any missing code.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from irtlang.coding import names
from irtlang.coding.persons.identifiers import Persons, Sittings
from irtlang.coding.responses.answers import BLANK, Answers, mark
from irtlang.coding.responses.codes import AnyCoding, ObservedCodes, Recoding, unanswered
from irtlang.coding.responses.composites import Composites
from irtlang.coding.responses.not_reached import mark_unreached
from irtlang.coding.schema import Coding, Column, Note, Preparation, Rows
from irtlang.data.column import narrowed
from irtlang.grammar.diagnostics import counted, listed, refusal, refuse_any
from irtlang.graph.arrays import Flags, Ints

NOT_DETERMINABLE = "not determinable"


@dataclass(frozen=True, slots=True)
class Prepared:
    """The answers once `unreached`, `combine` and `drop` have run, and whom `require` drops."""

    answers: dict[str, Answers]  # of the items
    subtasks: dict[str, Answers]
    too_few: Flags  # (persons,)
    notes: list[Note]


def source_codings(
    composites: Composites, observed: ObservedCodes, recoded: Mapping[str, Recoding]
) -> dict[str, Coding]:
    """The codings of subtasks, which are wrong or right, and of dropped items."""
    codings, invalid = {}, []
    for name in (name for name in composites.sources if name in composites.dropped):
        codings[name] = Coding({}, recoded[name].missing, (), ())
    for name in (name for subtasks in composites.combined.values() for name in subtasks):
        recoding = recoded[name]
        unseen = {} if recoding.complete else {c: c for c in "01" if c not in unanswered(recoding)}
        values = unseen | dict.fromkeys(recoding.wrong, "0") | recoding.values
        points = {code: int(value) for code, value in values.items() if value in ("0", "1")}
        invalid += [
            (name, code) for code in observed.counts[name] if code in values.keys() - points
        ]
        codings[name] = Coding(
            points, recoding.missing, (0.0, 1.0), ("0", "1"), {}, True, recoding.wrong
        )
    hint = "give the subtasks a `key` or `recode` them; if it means no response, `missing {code};`"
    refuse_any(observed.complaints(invalid, "of a subtask is neither 0 nor 1", hint))
    return codings


def combined_recoding(subtasks: Sequence[Coding]) -> Recoding:
    """The codes of a combined item: each number right, and each reason for having none."""
    sums = {str(k): str(k) for k in range(len(subtasks) + 1)}
    missing = [reason for subtask in subtasks for reason in subtask.missing.values()]
    wrong = [reason for subtask in subtasks for reason in subtask.wrong.values()]
    return Recoding(
        sums,
        {mark(reason): reason for reason in ("blank", *missing, NOT_DETERMINABLE)},
        frozenset(sums),
        complete=True,
        stated=True,
        wrong={mark(r, True): r for r in (*wrong, NOT_DETERMINABLE) if wrong},
    )


def prepare(
    preparation: Preparation,
    raw: Mapping[str, Answers],
    known: Mapping[str, AnyCoding],
    persons: Persons,
    layout: tuple[Rows, Sequence[Column]],
) -> Prepared:
    """Runs the four statements. `raw` has the data's sources, and `known` combined items too."""
    sources, notes = dict(raw), []
    joins = preparation.timed or preparation.combined
    sittings = Sittings.of(persons, *layout) if joins else Sittings(persons, None)
    for part in preparation.timed:
        notes += mark_unreached(part, sources, known, sittings)
    answers = {name: source for name, source in sources.items() if name not in preparation.codings}
    subtasks: dict[str, Answers] = {}
    for item, parts in preparation.combined.items():
        if present := {name: sources[name] for name in parts if name in sources}:
            if len(present) < len(parts) and sittings.of_row is None:
                lacking = listed(f"`{name}`" for name in parts if name not in present)
                message = f"{persons.table.name} has some subtasks of `{item}`, but not {lacking}"
                raise refusal(
                    "missing-value", message, hint="give all of the item's columns, or none"
                )
            scored = [(sources.get(name), preparation.codings[name]) for name in parts]
            answers[item], subtasks = _combined(scored, sittings), subtasks | present
    notes += _item_notes(preparation, answers, known)

    too_few = np.zeros(len(persons), bool)
    if least := preparation.least_responses:
        valid = np.zeros(persons.table.n_rows, np.int32)
        for item, item_answers in answers.items():
            valid[item_answers.rows] += ~item_answers.among(unanswered(known[item]))
        too_few = np.bincount(persons.of_row, valid, len(persons)) < least
        words = f"Left out for {too_few_words(least)}: {counted(too_few.sum(), 'person')}."
        notes.append(Note("coding", words))
    return Prepared(answers, subtasks, too_few, notes)


def too_few_words(least: int) -> str:
    return f"fewer than {counted(least, 'valid response')}"


def _combined(subtasks: Sequence[tuple[Answers | None, Coding]], sittings: Sittings) -> Answers:
    """The number right.

    In long data, an absent row is a blank, and the item takes the row of its first subtask.
    """
    recoding = combined_recoding([coding for _, coding in subtasks])
    codes = (*recoding.values, *recoding.wrong, *filter(None, recoding.missing), BLANK)
    number = {code: k for k, code in enumerate(codes)}
    right, n_unanswered = np.zeros((2, len(sittings)), np.int16)
    missing, wrong = np.zeros((2, len(sittings)), np.int16)  # numbers of codes, or 0 for none
    row = np.full(len(sittings) * (sittings.of_row is not None), -1)

    def by_sitting(answers: Answers | None, values: Mapping[str, int], absent: int = 0) -> Ints:
        numbers = np.full(len(sittings), absent, np.int16)
        if answers is not None:
            numbers[sittings.at(answers)] = answers.mapped(values) - 1
        return numbers.clip(0)

    def agreed(so_far: Ints, new: Ints, mixed: int) -> Ints:
        return np.where((so_far == 0) | (so_far == new), new, np.where(new == 0, so_far, mixed))

    for answers, coding in reversed(subtasks):
        if answers is not None and not isinstance(answers.rows, slice):
            order = np.argsort(
                ~answers.among(coding.missing)
            )  # a response overwrites an empty twin
            answers = Answers(answers.codes, answers.index[order], answers.rows[order])
            row[sittings.at(answers)] = answers.rows
        right += by_sitting(answers, coding.categories)
        reasons = {code: number[mark(reason)] for code, reason in coding.missing.items()}
        reason = by_sitting(answers, reasons, number[BLANK])
        missing = agreed(missing, reason, number[mark(NOT_DETERMINABLE)])
        if coding.wrong:
            reason = by_sitting(
                answers, {c: number[mark(r, True)] for c, r in coding.wrong.items()}
            )
            wrong = agreed(wrong, reason, number[mark(NOT_DETERMINABLE, True)])
            n_unanswered += reason > 0
    all_wrong = (n_unanswered == len(subtasks)) & (right == 0)
    index = np.where(missing > 0, missing, np.where(all_wrong, wrong, right))
    index = narrowed(np.where(index == number[BLANK], -1, index), len(codes))
    if sittings.of_row is None:
        return Answers(codes, index, slice(None))
    order = np.flatnonzero(row >= 0)[np.argsort(row[row >= 0])]
    return Answers(codes, index[order], row[order])


def _item_notes(
    preparation: Preparation, answers: Mapping[str, Answers], known: Mapping[str, AnyCoding]
) -> list[Note]:
    sentences = []
    for item, subtasks in preparation.combined.items():
        if item in answers:
            counts, reasons = answers[item].counts(), known[item].missing
            missing = [f"{counts[code]:,} {reasons[code]}" for code in reasons if counts[code]]
            sentences.append(
                f"{item} is the number right of {names.runs(subtasks, preparation.sources)}"
                f"{f'; missing: {listed(missing)}' if missing else ''}."
            )
    if dropped := [name for name in preparation.dropped if name in preparation.sources]:
        sentences.append(f"Dropped: {names.runs(dropped, preparation.sources)}.")
    return [Note("coding", sentence) for sentence in sentences]

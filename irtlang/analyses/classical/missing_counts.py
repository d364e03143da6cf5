"""Counts of missing responses, by reason."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from irtlang.coding.persons.identifiers import Persons
from irtlang.coding.responses.answers import Answers
from irtlang.coding.responses.codes import unanswered
from irtlang.coding.schema import Coding
from irtlang.graph.arrays import Floats, Ints


@dataclass(frozen=True, slots=True)
class Tallies:
    """The last axis is the kind of response: valid, and then each of the `reasons`."""

    reasons: tuple[str, ...]
    scored_wrong: tuple[bool, ...]  # for each reason
    by_person: Ints  # (persons, kinds)
    by_item: Floats  # (weightings, groups, items, kinds)


def tally(
    answers: Mapping[str, Answers],
    codings: Mapping[str, Coding],
    persons: Persons,
    groups: tuple[Ints, int],
    row_weights: Floats,
) -> Tallies:
    """`groups` is each person's group and their number, and `row_weights` is (weightings, rows).

    A reason that is scored wrong only in part is two kinds.
    """
    kinds: dict[tuple[str, bool], int] = {}
    kind_of: dict[str, dict[str, int]] = {}
    for item, given in answers.items():
        shown, coding = given.counts(), codings[item]
        kind_of[item] = {
            code: kinds.setdefault((reason, code in coding.wrong), len(kinds))
            for code, reason in unanswered(coding).items()
            if shown[code]
        }
    (group, n_groups), n_kinds = groups, len(kinds) + 1
    by_row = np.zeros((n_kinds, persons.table.n_rows), np.int32)
    by_item = np.zeros((len(row_weights), n_groups, len(answers), n_kinds))
    first = group[persons.of_row].astype(np.intp) * n_kinds
    for i, (item, given) in enumerate(answers.items()):
        kind = given.mapped(kind_of[item])
        for k in {0, *(number + 1 for number in kind_of[item].values())}:
            by_row[k, given.rows] += kind == k
        for totals, weights in zip(by_item, row_weights):
            found = np.bincount(first[given.rows] + kind, weights[given.rows], n_groups * n_kinds)
            totals[:, i] = found.reshape(n_groups, n_kinds)
    by_person = np.array([np.bincount(persons.of_row, own, len(persons)) for own in by_row], int).T
    in_part = {reason for reason, wrong in kinds if not wrong}
    reasons = [f"{r}, scored wrong" if wrong and r in in_part else r for r, wrong in kinds]
    return Tallies(tuple(reasons), tuple(wrong for _, wrong in kinds), by_person, by_item)

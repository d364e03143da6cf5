"""`missing_responses`: what is missing, why, where in the test and for whom."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from irtlang.analyses.classical.result import MissingResponses, stacked
from irtlang.analyses.inputs import DataSource, SpecSource, named_columns, read_spec
from irtlang.coding.persons.identifiers import Persons
from irtlang.coding.reading import counted_rows, read_responses, split
from irtlang.coding.responses.answers import Answers
from irtlang.coding.responses.codes import unanswered
from irtlang.coding.responses.not_reached import NOT_GIVEN
from irtlang.coding.schema import Coding
from irtlang.data.reading import read_table
from irtlang.data.writing import as_frame
from irtlang.graph.arrays import Floats, Ints, ratio
from irtlang.results.labels import person_ids

_RESERVED = ("id", "group", "counted", "valid", "position", "item", "n")


def missing_responses(
    spec: SpecSource, data: DataSource, by: str | None = None
) -> MissingResponses:
    """Missing responses by reason, for each person and item, and for each level of `by`.

    No model is fitted. Omissions that are scored wrong are counted too.
    """
    parsed = read_spec(spec)
    read = read_responses(parsed, read_table(data, named_columns(parsed)), for_model=False)
    persons, weights, groups = read.persons, read.weights, split(read, by)
    head_counts = weights if read.rows.frequencies else 1.0 * (weights > 0)
    row_weights = np.array([head_counts, weights])[:, persons.of_row] * counted_rows(read)
    grouping = groups.index, len(groups.labels)
    tallies = _count(read.observed.answers, read.codings, persons, grouping, row_weights)
    reasons = [
        f"{reason} (missing)" if reason in _RESERVED else reason for reason in tallies.reasons
    ]

    parts = {}
    for g, label in enumerate(groups.labels):
        if (members := np.flatnonzero((groups.index == g) & (weights > 0))).size:
            by_person = tallies.by_person[members], weights[members], head_counts[members].sum()
            parts[label] = _tables(tallies, reasons, list(read.codings), g, *by_person)
    person_table = as_frame({"id": person_ids(persons, read.rows)})
    if by is not None:
        person_table["group"] = pd.Categorical.from_codes(groups.index, pd.Index(groups.labels))
    person_table["counted"] = weights > 0
    person_table[["valid", *reasons]] = tallies.by_person
    return MissingResponses(
        **stacked(parts, "group" if by is not None else None),
        persons=person_table,
        reasons=tuple(reasons),
        notes=tuple(note.text for note in read.notes),
    )


def _tables(
    tallies: _Counts,
    reasons: list[str],
    items: list[str],
    group: int,
    by_person: Ints,
    weights: Floats,
    n_persons: float,
) -> dict[str, pd.DataFrame]:
    """One group's tables. Shares are of the responses asked for, but `not given` is of all."""
    counts, mass = tallies.by_item[0, group].round().astype(int), tallies.by_item[1, group]
    asked = np.array([True, *(reason != NOT_GIVEN for reason in reasons)])

    def shares(mass: Floats) -> Floats:
        of_asked, of_all = mass[:, asked].sum(axis=1), mass.sum(axis=1)
        return ratio(mass, np.where(asked, of_asked[:, None], of_all[:, None]))

    by_item, missing = shares(mass), by_person[:, 1:]
    mean = weights @ missing / weights.sum()
    variance = weights @ (missing - mean) ** 2 / weights.sum() * ratio(n_persons, n_persons - 1)
    kinds = pd.DataFrame({"reason": reasons, "scored_wrong": tallies.scored_wrong})
    kinds = kinds.astype({"reason": "str", "scored_wrong": bool})
    places = pd.DataFrame({"item": items, "position": np.arange(1, len(items) + 1)})
    positions = places[["position", "item"]].assign(n=counts[:, asked].sum(axis=1))
    positions[["valid", *reasons]] = by_item
    return {
        "summary": kinds.assign(
            count=counts.sum(axis=0)[1:],
            share=shares(mass.sum(axis=0, keepdims=True))[0, 1:],
            mean_per_person=mean,
            sd_per_person=np.sqrt(variance),
            persons_with_any=weights @ (missing > 0) / weights.sum(),
        ),
        "items": places.merge(kinds, how="cross").assign(
            count=counts[:, 1:].ravel(), share=by_item[:, 1:].ravel()
        ),
        "positions": positions,
    }


@dataclass(frozen=True, slots=True)
class _Counts:
    """Counts of responses. The last axis is the kind: valid, and then each of the `reasons`."""

    reasons: tuple[str, ...]
    scored_wrong: tuple[bool, ...]  # for each reason
    by_person: Ints  # (persons, kinds)
    by_item: Floats  # (weightings, groups, items, kinds)


def _count(
    answers: Mapping[str, Answers],
    codings: Mapping[str, Coding],
    persons: Persons,
    groups: tuple[Ints, int],
    row_weights: Floats,
) -> _Counts:
    """Counts the responses of each kind. A reason that is scored wrong in part is two kinds.

    `groups` is each person's group and their number, and `row_weights` is (weightings, rows).
    """
    kinds: dict[tuple[str, bool], int] = {}
    kind_of: dict[str, dict[str, int]] = {}
    for item, responses in answers.items():
        counts, coding = responses.counts(), codings[item]
        kind_of[item] = {
            code: kinds.setdefault((reason, code in coding.wrong), len(kinds))
            for code, reason in unanswered(coding).items()
            if counts[code]
        }
    (group, n_groups), n_kinds = groups, len(kinds) + 1
    by_row = np.zeros((n_kinds, persons.table.n_rows), np.int32)
    by_item = np.zeros((len(row_weights), n_groups, len(answers), n_kinds))
    first = group[persons.of_row].astype(np.intp) * n_kinds
    for i, (item, responses) in enumerate(answers.items()):
        kind = responses.mapped(kind_of[item])
        for k in {0, *(number + 1 for number in kind_of[item].values())}:
            by_row[k, responses.rows] += kind == k
        for totals, weights in zip(by_item, row_weights):
            sums = np.bincount(
                first[responses.rows] + kind, weights[responses.rows], n_groups * n_kinds
            )
            totals[:, i] = sums.reshape(n_groups, n_kinds)
    by_person = np.array(
        [np.bincount(persons.of_row, of_kind, len(persons)) for of_kind in by_row], int
    ).T
    in_part = {reason for reason, wrong in kinds if not wrong}
    reasons = [f"{r}, scored wrong" if wrong and r in in_part else r for r, wrong in kinds]
    return _Counts(tuple(reasons), tuple(wrong for _, wrong in kinds), by_person, by_item)

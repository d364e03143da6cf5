"""`missing_responses`: what is missing, why, where in the test and for whom."""

from __future__ import annotations

import numpy as np
import pandas as pd

from irtlang.analyses.classical.missing_counts import Tallies, tally
from irtlang.analyses.classical.result import MissingResponses, stacked
from irtlang.analyses.inputs import DataSource, SpecSource, named_columns, read_spec
from irtlang.coding.responses.not_reached import NOT_GIVEN
from irtlang.coding.responses.reading import counted_rows, read_responses, split
from irtlang.data.reading import read_table
from irtlang.data.writing import as_frame
from irtlang.graph.arrays import Floats, Ints, ratio
from irtlang.results.labels import person_ids

_TAKEN = ("id", "group", "counted", "valid", "position", "item", "n")


def missing_responses(
    spec: SpecSource, data: DataSource, by: str | None = None
) -> MissingResponses:
    """Missing responses by reason, for each person and item, and for each level of `by`.

    No model is fitted. Omissions that are scored wrong are counted too.
    """
    parsed = read_spec(spec)
    read = read_responses(parsed, read_table(data, named_columns(parsed)), for_model=False)
    persons, weights, groups = read.persons, read.weights, split(read, by)
    heads = weights if read.rows.frequencies else 1.0 * (weights > 0)
    row_weights = np.array([heads, weights])[:, persons.of_row] * counted_rows(read)
    grouping = groups.index, len(groups.labels)
    found = tally(read.seen.answers, read.codings, persons, grouping, row_weights)
    reasons = [f"{reason} (missing)" if reason in _TAKEN else reason for reason in found.reasons]

    parts = {}
    for g, label in enumerate(groups.labels):
        if (members := np.flatnonzero((groups.index == g) & (weights > 0))).size:
            by_person = found.by_person[members], weights[members], heads[members].sum()
            parts[label] = _tables(found, reasons, list(read.codings), g, *by_person)
    each = as_frame({"id": person_ids(persons, read.rows)})
    if by is not None:
        each["group"] = pd.Categorical.from_codes(groups.index, pd.Index(groups.labels))
    each["counted"] = weights > 0
    each[["valid", *reasons]] = found.by_person
    return MissingResponses(
        **stacked(parts, "group" if by is not None else None),
        persons=each,
        reasons=tuple(reasons),
        notes=tuple(note.text for note in read.notes),
    )


def _tables(
    found: Tallies,
    reasons: list[str],
    items: list[str],
    group: int,
    by_person: Ints,
    weights: Floats,
    n_persons: float,
) -> dict[str, pd.DataFrame]:
    """Shares are of the responses that were asked for, but that of `not given` is of all."""
    counts, mass = found.by_item[0, group].round().astype(int), found.by_item[1, group]
    asked = np.array([True, *(reason != NOT_GIVEN for reason in reasons)])

    def shares(mass: Floats) -> Floats:
        of_asked, of_all = mass[:, asked].sum(axis=1), mass.sum(axis=1)
        return ratio(mass, np.where(asked, of_asked[:, None], of_all[:, None]))

    by_item, missing = shares(mass), by_person[:, 1:]
    mean = weights @ missing / weights.sum()
    variance = weights @ (missing - mean) ** 2 / weights.sum() * ratio(n_persons, n_persons - 1)
    kinds = pd.DataFrame({"reason": reasons, "scored_wrong": found.scored_wrong})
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

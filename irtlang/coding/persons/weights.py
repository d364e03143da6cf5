"""`weight`: each person's sampling weight or frequency."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from irtlang.coding import columns
from irtlang.coding.persons.identifiers import Persons
from irtlang.coding.schema import Column, Rows
from irtlang.coding.validation.missing_codes import missing_codes
from irtlang.grammar.diagnostics import refusal
from irtlang.graph.arrays import Flags, Floats, Ints
from irtlang.graph.sample import Sample


def read_weights(
    persons: Persons, column: Column | None, frequencies: bool, active: Flags
) -> Floats:
    """Each person's weight as in the file, and 0 for those who are not `active`."""
    if column is None:
        return active.astype(float)
    weights = np.where(
        active, persons.shared(column.name, columns.numbers(persons.table, column)), 0
    )
    problems = [
        (
            np.isnan(weights),
            "is missing",
            "give it a weight; 0 scores a person without counting them",
        ),
        (weights < 0, "is negative", "correct it; 0 scores a person without counting them"),
        (
            frequencies & (weights != np.round(weights)),
            "is not a whole number",
            "frequencies are counts; for sampling weights, leave out `kind=frequency`",
        ),
    ]
    for wrong, problem, hint in problems:
        if wrong.any():
            where = columns.rows_in_words(persons.table, persons.first_row[wrong])
            raise refusal(
                "not-a-number", f"the weight `{column.name}` {problem} in {where}", hint=hint
            )
    # Weights follow no scale of answers, so 9 may well stand beside 1 and 2; counts have no top.
    real = (*range(10), *columns.stated_values(column))
    if not frequencies and (codes := missing_codes(weights[weights > 0], real=real)):
        where = columns.rows_in_words(persons.table, persons.first_row[np.isin(weights, codes)])
        raise refusal(
            "suspected-missing-code",
            f"the weight `{column.name}` looks like a missing code in {where}",
            hint=f"give it a weight, or 0; or {columns.confirming(codes, column.name)}",
        )
    return weights


def senate_weights(weights: Floats, group: Ints) -> Floats:
    """The weights rescaled to the same total in each group."""
    totals = np.bincount(group, weights)
    return weights / np.where(totals > 0, totals, 1.0)[group]


def with_likelihood_weights(rows: Rows, sample: Sample) -> Sample:
    """The sample with the likelihood's weights: frequencies as they are, others with mean 1."""
    if rows.frequencies:
        return sample
    weights = senate_weights(sample.weights, sample.group) if rows.senate else sample.weights
    weights = weights / weights.max()  # their sum could overflow
    return replace(sample, weights=weights / weights.mean())

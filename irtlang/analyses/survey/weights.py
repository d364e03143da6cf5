"""A survey file as `summarise` needs it: its weights, its design and its independent samples."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from irtlang import text
from irtlang.coding.persons import design_columns, sample_design
from irtlang.coding.persons.design_columns import (
    NONE,
    DesignOptions,
    Wording,
    column_named,
    known_columns,
)
from irtlang.coding.persons.groups import person_levels
from irtlang.coding.persons.identifiers import Persons
from irtlang.coding.persons.weights import read_weights
from irtlang.coding.schema import MISSING_LEVEL, Column, Rows, Sampling
from irtlang.data.table import Levels, Table
from irtlang.grammar.diagnostics import listed, refusal
from irtlang.graph.arrays import Flags, Floats, Ints, distinct_rows
from irtlang.graph.design import SampleDesign

_SAY = Wording(in_spec=False)


@dataclass(frozen=True)
class Design:
    """The weights and the sample design of one file."""

    weight: Column | None
    weights: Floats  # (persons,); 0 for those who do not count
    frequencies: bool
    sample: Ints  # (persons,): different samples were drawn independently
    words: list[str]
    plan: SampleDesign | None  # None for independent persons


def levels_of(persons: Persons, column: Column) -> Levels:
    """Each person's level, if only `missing`. Spellings of one number, as `1` and `1.0`, merge."""
    levels = person_levels(persons, column)
    labels = [
        text.code(label) if label.endswith(".0") and text.number(label) is not None else label
        for label in (*levels.labels, MISSING_LEVEL)
    ]
    first: dict[str, int] = {}
    same = np.array([first.setdefault(text.code(label), k) for k, label in enumerate(labels)])
    for k, label in enumerate(levels.labels):
        if same[k] != k and text.number(label) is None:
            place = persons.table.place(persons.first_row[(levels.index == k).argmax()])
            raise refusal(
                "ambiguous",
                f"`{column.name}` holds both `{labels[same[k]]}` and `{label}` ({place} of "
                f"{persons.table.name}), which may be one level or two",
                hint="spell them alike, or rename one",
            )
    return Levels(tuple(labels), same[levels.index])


def read_design(
    persons: Persons,
    choices: DesignOptions,
    active: Flags,
    cycle: Ints,
    rows: Rows,
    items: Collection[str],
    whole: Table | None = None,
) -> Design:
    """Reads a file's weights and design.

    `rows` and `items` are those of a fit, if there is one, and `whole` precedes its `select`.
    """
    table = persons.table
    weight = _weight_column(table, choices.weight, rows, items)
    frequencies = rows.frequencies and is_same_weight(weight, rows.weight)
    weights = read_weights(persons, weight, frequencies, active)
    if not weights.any():
        raise refusal(
            "no-responses", f"nobody in {table.name} has both a score and a weight above 0"
        )
    words = [f"Weights: {weight.name}." if weight else "No weights."]

    countries = known_columns(table, design_columns.SAMPLES)[:1]
    if rows.sampling and rows.sampling.stated and not choices.names_design:
        columns: Sampling | None = _of_fit(table, rows.sampling, choices, weight)
    else:
        columns = design_columns.find_sampling(
            table, choices, weight, items, countries, Column, _SAY
        )
    named_samples = [
        Column(column_named(table, x))
        for x in design_columns.stated_or_default(choices.samples, countries)
    ]
    samples = columns.samples if columns else named_samples
    sample = distinct_rows(cycle, *(levels_of(persons, column).index for column in samples))[0]
    if samples and sample.any():
        words.append(f"Each {' and '.join(c.name for c in samples)} is an independent sample.")
    if columns is None:
        return Design(weight, weights, frequencies, sample, words, None)
    plan = sample_design.read_design(columns, persons, weights, frequencies, _SAY, whole, cycle)
    words.append(f"Sample design: {plan.words}.")
    return Design(weight, weights, frequencies, sample, words, plan)


def _of_fit(
    table: Table, stated: Sampling, choices: DesignOptions, weight: Column | None
) -> Sampling | None:
    """The design that the fit's spec states, under the options that add to it."""
    wanted = [name for name in stated.columns if not (stated.weight and name == stated.weight.name)]
    if lacking := [name for name in wanted if not text.matches(name, table.columns)]:
        raise refusal(
            "unknown-name",
            f"the fit's sample design needs `{lacking[0]}`, which {table.name} lacks",
            hint=f"name this file's design, as with `--clusters`, or say `--replicates {NONE}`",
        )
    described = {
        text.folded(c.name): c for c in (*stated.samples, *stated.strata, *stated.clusters)
    }
    clusters, strata = ([c.name for c in columns] for columns in (stated.clusters, stated.strata))
    choices = replace(
        choices, samples=choices.samples or [c.name for c in stated.samples] or [NONE]
    )
    if stated.paired:
        choices = replace(choices, zones=strata[0], halves=choices.halves or clusters[0])
    elif not stated.replicates:
        choices = replace(choices, clusters=clusters, strata=strata)
    elif choices.method or choices.fay is not None or choices.factors:
        choices = replace(choices, replicates=stated.replicates)
    else:
        replication = {
            name: getattr(stated, name) for name in ("replicates", "method", "fay", "factors")
        }
        choices = replace(choices, **replication)

    def describe(name: str) -> Column:
        return replace(described.get(text.folded(name), Column(name)), name=name)

    return design_columns.find_sampling(table, choices, weight, (), (), describe, _SAY)


def is_same_weight(first: Column | None, second: Column | None) -> bool:
    """Whether both name one column, which a file may spell in other case than the fit did."""
    return (first and text.folded(first.name)) == (second and text.folded(second.name))


def _weight_column(
    table: Table, stated: str | None, rows: Rows, items: Collection[str]
) -> Column | None:
    if stated is not None and text.folded(stated) == NONE:
        return None
    of_fit = rows.weight.name if rows.weight else None
    if name := stated or of_fit or next(iter(known_columns(table, design_columns.WEIGHTS)), None):
        name = column_named(table, name)
        if rows.weight and is_same_weight(Column(name), rows.weight):
            return replace(rows.weight, name=name)
        return Column(name)
    families = design_columns.numbered_series([c for c in table.columns if c not in set(items)])
    numbered = {name for family in families.values() for name in family}
    looks_like_weight = design_columns.LIKE_WEIGHT.search
    if candidates := [
        c for c in table.columns if looks_like_weight(c.lower()) and c not in numbered
    ]:
        raise refusal(
            "ambiguous",
            f"{listed(f'`{c}`' for c in candidates)} in {table.name} may be a sampling weight",
            hint=f"say which to use, as in `--weight {candidates[0]}`, or `--weight {NONE}`",
        )
    return None

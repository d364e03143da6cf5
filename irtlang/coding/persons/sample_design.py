"""Reads how the persons were sampled, from the columns of the design."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from irtlang import text
from irtlang.coding import columns
from irtlang.coding.persons.design_columns import NONE, Wording, wording_of
from irtlang.coding.persons.identifiers import Persons
from irtlang.coding.persons.weights import read_weights
from irtlang.coding.schema import Column, Rows, Sampling
from irtlang.data.table import Table
from irtlang.grammar.diagnostics import counted, listed, refusal
from irtlang.graph.arrays import Flags, Floats, Ints, batches, distinct_rows, members_of
from irtlang.graph.design import Clustered, Replicated, SampleDesign
from irtlang.graph.replication import Method, factors_of, recognised
from irtlang.spec.values import METHODS, Spec

_JACKKNIVES = ("jk1", "jk2", "jkn")


def design_of(
    spec: Spec, rows: Rows, persons: Persons, weights: Floats, whole: Table | None = None
) -> SampleDesign | None:
    """The design of a spec's persons, or None if they are independent.

    Those whose `weights` are 0 do not count. `whole` is the table before any `select`.
    """
    if rows.sampling is None:
        return None
    return read_design(rows.sampling, persons, weights, rows.frequencies, wording_of(spec), whole)


def design_in(rows: Rows, persons: Persons, weights: Floats, whole: Table) -> SampleDesign | None:
    """A fit's design in other data, whose `persons` have only the columns of the model.

    The persons of a single cluster, as when one school's file is checked, are independent in it.
    """
    if rows.sampling is None:
        return None
    table = whole if persons.selected is None else whole.take(persons.selected)
    headers = {name: text.matches(name, table.columns) for name in rows.sampling.columns}
    if lacking := [name for name, matched in headers.items() if not matched]:
        if not rows.sampling.stated:
            return None
        raise refusal(
            "unknown-name",
            f"the fit's sample design needs `{lacking[0]}`, which {table.name} lacks",
            hint="add the column, or use a fit without `sample`",
        )

    def renamed(source: Table) -> Table:
        return replace(
            source, cells={name: source.cells[matched[0]] for name, matched in headers.items()}
        )

    persons, wording = replace(persons, table=renamed(table)), Wording(in_spec=True)
    units = (*rows.sampling.samples, *rows.sampling.strata, *rows.sampling.clusters)
    if rows.sampling.clusters and not any(np.ptp(_codes(persons.table, c)) for c in units):
        return None
    return read_design(rows.sampling, persons, weights, rows.frequencies, wording, renamed(whole))


def read_design(
    sampling: Sampling,
    persons: Persons,
    weights: Floats,
    frequencies: bool,
    wording: Wording,
    whole: Table | None = None,
    cycle: Ints | None = None,
) -> SampleDesign:
    """Reads the design's columns. Persons of different `cycle`s are in independent samples."""
    cycle = np.zeros(len(persons), int) if cycle is None else cycle
    if sampling.replicates:
        return _replicated(sampling, persons, weights > 0, cycle, wording)
    whole = None if np.ptp(cycle) else whole
    return _clustered(sampling, persons, weights, frequencies, cycle, wording, whole)


def _codes(table: Table, column: Column) -> Ints:
    """(rows,): -1 where missing. Spellings of one number, as `1` and `1.0`, are one code."""
    labelled = columns.labels(table, column)
    codes = [text.code(x) if x.endswith(".0") or len(x) < 15 else x for x in labelled.labels]
    rank = {code: k for k, code in enumerate(text.in_level_order(set(codes)))}
    return np.array([*map(rank.get, codes), -1], int).take(labelled.index)


def _clustered(
    sampling: Sampling,
    persons: Persons,
    weights: Floats,
    frequencies: bool,
    cycle: Ints,
    wording: Wording,
    whole: Table | None,
) -> Clustered:
    """A design of clusters within strata.

    Clusters in which nobody counts, or nobody is selected, are still part of the sample.
    """
    table, selected = persons.table, np.arange(persons.table.n_rows)
    if whole is not None and persons.selected is not None:
        table, selected = whole, persons.selected
    unselected = np.setdiff1d(np.arange(table.n_rows), selected, assume_unique=True)
    if not sampling.clusters and len(persons) < len(selected):
        unselected = unselected[:0]  # the rows of long data are not persons
    is_counted = np.append(weights > 0, np.zeros(len(unselected), bool))

    def codes(column: Column, needed: bool = True) -> Ints:
        by_row = _codes(table, column)
        values = np.append(persons.shared(column.name, by_row[selected]), by_row[unselected])
        if needed and (lacking := (values < 0) & is_counted).any():
            where = columns.rows_in_words(persons.table, persons.first_row[lacking[: len(persons)]])
            hint = "fill it in, or weight them 0"
            if wording.in_spec:
                hint = f'fill it in, or leave them out with `select {column.name} != "";`'
            raise wording.refusal("missing-value", f"`{column.name}` is missing in {where}", hint)
        return values

    samples = [
        np.pad(cycle, (0, len(unselected)), "edge"),
        *(codes(c, False) for c in sampling.samples),
    ]
    strata = [codes(column) for column in sampling.strata]
    units = [codes(column) for column in sampling.clusters] or [np.arange(len(is_counted))]
    placed = np.flatnonzero(np.all([values >= 0 for values in (*strata, *units)], axis=0))
    sample = distinct_rows(*(values[placed] for values in samples))[0]
    stratum = distinct_rows(sample, *(values[placed] for values in strata))[0]
    if sampling.paired:  # a zone has two halves, even where one holds nobody
        half = _halves(sampling, units[0][placed], is_counted[placed], wording)
        unit, first = 2 * stratum + half, np.repeat(distinct_rows(stratum)[1], 2)
    else:
        unit, first = distinct_rows(stratum, *(values[placed] for values in units))
    cluster = np.full(len(is_counted), unit[is_counted[placed].argmax()])
    cluster[placed] = unit
    copies = np.ones(len(first))
    if frequencies and not sampling.clusters:
        copies[cluster[is_counted]] = weights[weights > 0]
    if copies[np.unique(cluster[is_counted])].sum() < 2:
        raise wording.refusal(
            "too-few-persons",
            f"everyone who counts in {table.name} is in one cluster, so there is no sampling error "
            "to estimate",
            "name the units of which several were drawn, such as classes",
        )
    words = _clustered_words(sampling, stratum[first], copies)
    return Clustered(words, cluster[: len(persons)], stratum[first], sample[first], copies)


def _halves(sampling: Sampling, codes: Ints, is_counted: Flags, wording: Wording) -> Ints:
    if len(two := np.unique(codes[is_counted])) != 2:
        name = sampling.clusters[0].name
        hint = (
            f"it needs two; for any number, name it with {wording.option('clusters')} and the zones"
        )
        raise wording.refusal(
            "invalid-value",
            f"`{name}` has {counted(len(two), 'value')}",
            f"{hint} with {wording.option('strata')}",
        )
    return np.asarray(codes == two[1], int)


def _clustered_words(sampling: Sampling, stratum: Ints, copies: Floats) -> str:
    def of(used: Sequence[Column]) -> str:
        return listed(column.name for column in used)

    sizes, layers = np.bincount(stratum, copies), (*sampling.samples, *sampling.strata)
    if sampling.paired:
        return f"{counted(len(sizes), 'jackknife zone')} ({of((*layers, *sampling.clusters))})"
    words = (
        f"{len(stratum):,} clusters ({of(sampling.clusters)})" if sampling.clusters else "persons"
    )
    if len(sizes) > 1 and layers:
        words += f" in {len(sizes):,} strata ({of(layers)})"
    if lone := int((sizes == 1).sum()):
        words += f", {lone:,} of them with a single one, which is compared with the whole sample"
    return words


def _replicated(
    sampling: Sampling, persons: Persons, is_counted: Flags, cycle: Ints, wording: Wording
) -> Replicated:
    names = sampling.replicates
    changes = _changes(sampling, persons, is_counted, wording)
    codes = (persons.shared(c.name, _codes(persons.table, c)) for c in sampling.samples)
    sample = distinct_rows(cycle, *codes)[0]
    members = [rows[is_counted[rows]] for rows in members_of(sample, int(sample.max()) + 1)]

    def of_sample(rows: Ints) -> Floats:
        return changes if len(rows) == len(changes) else changes[rows]

    detected = [recognised(of_sample(rows)) for rows in members]
    factors, words = np.zeros((len(members), len(names))), [""] * len(members)
    methods = [] if sampling.factors else _methods(sampling, detected, wording)
    for s, rows in enumerate(members):
        if sampling.factors:
            words[s], factors[s] = "the stated factors", sampling.factors
        elif len(rows):
            words[s], factors[s] = factors_of(of_sample(rows), methods[s])
    by = listed(dict.fromkeys(filter(None, words)))
    within = (
        f", in each {listed(c.name for c in sampling.samples)}"
        if sample.any() and sampling.samples
        else ""
    )
    return Replicated(
        f"replicate weights {names[0]} to {names[-1]}{within}, by {by}",
        changes,
        sample,
        factors,
        tuple(words),
        any(method is None or method.name in _JACKKNIVES for method in methods or detected),
    )


def _changes(sampling: Sampling, persons: Persons, is_counted: Flags, wording: Wording) -> Floats:
    """(persons, replicates): each weight's relative change; 0 for those who do not count."""
    names, full = sampling.replicates, read_weights(persons, sampling.weight, False, is_counted)
    changes, divisor = np.empty((len(persons), len(names))), np.where(full > 0, full, 1.0)
    for batch in batches(len(names), 8):
        replicates = [
            read_weights(persons, Column(name), False, is_counted) for name in names[batch]
        ]
        changes[:, batch] = np.transpose((replicates - full) / divisor)
    ratios = 1 + changes.mean(axis=1)[is_counted]
    if not 0.75 < np.median(ratios) < 1.33 or (ratios > 2.3).mean() > 0.05:
        raise wording.refusal(
            "suspect-data",
            f"`{names[0]}` to `{names[-1]}` in {persons.table.name} look like replicate weights, "
            "but they do not average to the weights in use",
            f"name their weight with {wording.option('weight')}, or say "
            f"{wording.option('replicates', NONE)}",
        )
    return changes


def _methods(
    sampling: Sampling, detected: Sequence[Method | None], wording: Wording
) -> list[Method]:
    """Each sample's method of replication: the user's, or else the one that its weights show."""
    distinct, names = set(filter(None, detected)), sampling.replicates
    if name := sampling.method or ("fay" if sampling.fay is not None else None):
        fays = [method.fay for method in distinct if method.name == "fay"]
        fay = sampling.fay if sampling.fay is not None else fays[0] if len(fays) == 1 else 0.5
        return [Method(name, fay * (name == "fay"))] * len(detected)
    if text.folded(names[0]).startswith("w_fst") and not distinct:
        distinct = {Method("fay", 0.5)}
    if len(distinct) == 1 or None not in detected:
        return [method or next(iter(distinct)) for method in detected]
    raise wording.refusal(
        "ambiguous",
        f"`{names[0]}` to `{names[-1]}` show no known method of replication"
        + " in some of the samples" * bool(distinct),
        f"give {wording.option('method')} ({', '.join(METHODS)}), and for Fay's, "
        f"{wording.option('fay')}; or the factor of the squared deviations, with "
        f"{wording.option('factors')}",
    )

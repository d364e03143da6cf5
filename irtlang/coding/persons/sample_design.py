"""Reads how the persons were sampled, from the columns of the design."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from irtlang import text
from irtlang.coding import columns
from irtlang.coding.persons.design_columns import NONE, Wording, wording_of
from irtlang.coding.persons.identifiers import Persons, read_weights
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
    if lacking := [name for name, found in headers.items() if not found]:
        if not rows.sampling.stated:
            return None
        raise refusal(
            "unknown-name",
            f"the fit's sample design needs `{lacking[0]}`, which {table.name} lacks",
            hint="add the column, or use a fit without `sample`",
        )

    def renamed(own: Table) -> Table:
        return replace(own, cells={name: own.cells[found[0]] for name, found in headers.items()})

    persons, say = replace(persons, table=renamed(table)), Wording(in_spec=True)
    units = (*rows.sampling.samples, *rows.sampling.strata, *rows.sampling.clusters)
    if rows.sampling.clusters and not any(np.ptp(_codes(persons.table, c)) for c in units):
        return None
    return read_design(rows.sampling, persons, weights, rows.frequencies, say, renamed(whole))


def read_design(
    sampling: Sampling,
    persons: Persons,
    weights: Floats,
    frequencies: bool,
    say: Wording,
    whole: Table | None = None,
    cycle: Ints | None = None,
) -> SampleDesign:
    """Each person's `cycle` is one more thing that tells independent samples apart."""
    cycle = np.zeros(len(persons), int) if cycle is None else cycle
    if sampling.replicates:
        return _replicated(sampling, persons, weights > 0, cycle, say)
    whole = None if np.ptp(cycle) else whole
    return _clustered(sampling, persons, weights, frequencies, cycle, say, whole)


def _codes(table: Table, column: Column) -> Ints:
    """(rows,): -1 where missing. Spellings of one number, as `1` and `1.0`, are one code."""
    found = columns.labels(table, column)
    codes = [text.code(x) if x.endswith(".0") or len(x) < 15 else x for x in found.labels]
    rank = {code: k for k, code in enumerate(text.in_level_order(set(codes)))}
    return np.array([*map(rank.get, codes), -1], int).take(found.index)


def _clustered(
    sampling: Sampling,
    persons: Persons,
    weights: Floats,
    frequencies: bool,
    cycle: Ints,
    say: Wording,
    whole: Table | None,
) -> Clustered:
    """Clusters in which nobody counts, or nobody is selected, are still part of the sample."""
    table, selected = persons.table, np.arange(persons.table.n_rows)
    if whole is not None and persons.selected is not None:
        table, selected = whole, persons.selected
    unselected = np.setdiff1d(np.arange(table.n_rows), selected, assume_unique=True)
    if not sampling.clusters and len(persons) < len(selected):
        unselected = unselected[:0]  # the rows of long data are not persons
    counts = np.append(weights > 0, np.zeros(len(unselected), bool))

    def codes(column: Column, needed: bool = True) -> Ints:
        by_row = _codes(table, column)
        own = np.append(persons.shared(column.name, by_row[selected]), by_row[unselected])
        if needed and (lacking := (own < 0) & counts).any():
            where = columns.places(persons.table, persons.first_row[lacking[: len(persons)]])
            hint = "fill it in, or weight them 0"
            if say.in_spec:
                hint = f'fill it in, or leave them out with `select {column.name} != "";`'
            raise say.refusal("missing-value", f"`{column.name}` is missing in {where}", hint)
        return own

    samples = [
        np.pad(cycle, (0, len(unselected)), "edge"),
        *(codes(c, False) for c in sampling.samples),
    ]
    strata = [codes(column) for column in sampling.strata]
    units = [codes(column) for column in sampling.clusters] or [np.arange(len(counts))]
    placed = np.flatnonzero(np.all([own >= 0 for own in (*strata, *units)], axis=0))
    sample = distinct_rows(*(own[placed] for own in samples))[0]
    stratum = distinct_rows(sample, *(own[placed] for own in strata))[0]
    if sampling.paired:  # a zone has two halves, even where one holds nobody
        half = _halves(sampling, units[0][placed], counts[placed], say)
        unit, first = 2 * stratum + half, np.repeat(distinct_rows(stratum)[1], 2)
    else:
        unit, first = distinct_rows(stratum, *(own[placed] for own in units))
    cluster = np.full(len(counts), unit[counts[placed].argmax()])
    cluster[placed] = unit
    copies = np.ones(len(first))
    if frequencies and not sampling.clusters:
        copies[cluster[counts]] = weights[weights > 0]
    if copies[np.unique(cluster[counts])].sum() < 2:
        raise say.refusal(
            "too-few-persons",
            f"everyone who counts in {table.name} is in one cluster, so there is no sampling error "
            "to estimate",
            "name the units of which several were drawn, such as classes",
        )
    words = _clustered_words(sampling, stratum[first], copies)
    return Clustered(words, cluster[: len(persons)], stratum[first], sample[first], copies)


def _halves(sampling: Sampling, codes: Ints, counts: Flags, say: Wording) -> Ints:
    if len(two := np.unique(codes[counts])) != 2:
        name = sampling.clusters[0].name
        hint = f"it needs two; for any number, name it with {say.option('clusters')} and the zones"
        raise say.refusal(
            "invalid-value",
            f"`{name}` has {counted(len(two), 'value')}",
            f"{hint} with {say.option('strata')}",
        )
    return np.asarray(codes == two[1], int)


def _clustered_words(sampling: Sampling, stratum: Ints, copies: Floats) -> str:
    def of(described: Sequence[Column]) -> str:
        return listed(column.name for column in described)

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
    sampling: Sampling, persons: Persons, counts: Flags, cycle: Ints, say: Wording
) -> Replicated:
    names = sampling.replicates
    changes = _changes(sampling, persons, counts, say)
    codes = (persons.shared(c.name, _codes(persons.table, c)) for c in sampling.samples)
    sample = distinct_rows(cycle, *codes)[0]
    members = [own[counts[own]] for own in members_of(sample, int(sample.max()) + 1)]

    def of_sample(own: Ints) -> Floats:
        return changes if len(own) == len(changes) else changes[own]

    shown = [recognised(of_sample(own)) for own in members]
    factors, words = np.zeros((len(members), len(names))), [""] * len(members)
    methods = [] if sampling.factors else _methods(sampling, shown, say)
    for s, own in enumerate(members):
        if sampling.factors:
            words[s], factors[s] = "the stated factors", sampling.factors
        elif len(own):
            words[s], factors[s] = factors_of(of_sample(own), methods[s])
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
        any(method is None or method.name in _JACKKNIVES for method in methods or shown),
    )


def _changes(sampling: Sampling, persons: Persons, counts: Flags, say: Wording) -> Floats:
    """(persons, replicates); 0 for those who do not count."""
    names, full = sampling.replicates, read_weights(persons, sampling.weight, False, counts)
    changes, divisor = np.empty((len(persons), len(names))), np.where(full > 0, full, 1.0)
    for some in batches(len(names), 8):
        own = [read_weights(persons, Column(name), False, counts) for name in names[some]]
        changes[:, some] = np.transpose((own - full) / divisor)
    ratios = 1 + changes.mean(axis=1)[counts]
    if not 0.75 < np.median(ratios) < 1.33 or (ratios > 2.3).mean() > 0.05:
        raise say.refusal(
            "suspect-data",
            f"`{names[0]}` to `{names[-1]}` in {persons.table.name} look like replicate weights, "
            "but they do not average to the weights in use",
            f"name their weight with {say.option('weight')}, or say "
            f"{say.option('replicates', NONE)}",
        )
    return changes


def _methods(sampling: Sampling, shown: Sequence[Method | None], say: Wording) -> list[Method]:
    """Of each sample: the user's, or else the one that its weights show."""
    found, names = set(filter(None, shown)), sampling.replicates
    if name := sampling.method or ("fay" if sampling.fay is not None else None):
        seen = [method.fay for method in found if method.name == "fay"]
        fay = sampling.fay if sampling.fay is not None else seen[0] if len(seen) == 1 else 0.5
        return [Method(name, fay * (name == "fay"))] * len(shown)
    if text.folded(names[0]).startswith("w_fst") and not found:
        found = {Method("fay", 0.5)}
    if len(found) == 1 or None not in shown:
        return [method or next(iter(found)) for method in shown]
    raise say.refusal(
        "ambiguous",
        f"`{names[0]}` to `{names[-1]}` show no known method of replication"
        + " in some of the samples" * bool(found),
        f"give {say.option('method')} ({', '.join(METHODS)}), and for Fay's, {say.option('fay')}; "
        f"or the factor of the squared deviations, with {say.option('factors')}",
    )

"""What plausible values are conditioned on: reported groups or kept columns, and the clusters.

Nothing says whether a kept column of numbers is a measure or a code, so it enters as both. An
effect is fixed where there are persons enough, and else random, since many fixed effects would add
their noise to the variance of ability.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from irtlang import text
from irtlang.coding import columns
from irtlang.coding.cells import item_numbers
from irtlang.coding.encoding import Encoded
from irtlang.coding.persons import sample_design
from irtlang.coding.persons.design_columns import (
    SAMPLES,
    WEIGHTS,
    DesignOptions,
    Wording,
    find_sampling,
    known_columns,
)
from irtlang.coding.persons.identifiers import Persons
from irtlang.coding.schema import Column, Rows, Sampling, Schema
from irtlang.coding.validation.missing_codes import missing_codes
from irtlang.data import decimals
from irtlang.data.arrays import strings
from irtlang.data.table import Table
from irtlang.grammar.diagnostics import Refusal
from irtlang.graph.arrays import Floats, Ints, components, distinct_rows, membership
from irtlang.graph.design import Clustered, SampleDesign
from irtlang.graph.model import ModelGraph
from irtlang.graph.sample import Sample
from irtlang.results.person_table import Request, reliabilities, score_persons
from irtlang.scoring.random_effects import Term
from irtlang.scoring.reconditioning import OWN_SPREAD, Conditions

CLUSTERS = "the clusters of the sample"
_PERSONS_FOR_EACH, _MOST_FIXED = 50, 100  # fixed effects
_FEW_LEVELS = 10  # more are random, and more values of a number are cut into as many ranges
_MIN_FOR_VARIANCE = 20  # levels, below which a group's random effects share the others' variance
_PERSONS_TRIED = 10_000


@dataclass(frozen=True, slots=True)
class _Covariate:
    """A column, for each person. A missing value is a level, and NaN among the numbers."""

    level: Ints
    number: Floats

    @property
    def may_be_measure(self) -> bool:
        return bool(self.level.max() >= _FEW_LEVELS) and _varies(self.number)

    @property
    def may_be_codes(self) -> bool:
        has_fractions = self.may_be_measure and np.nan_to_num(self.number % 1).any()
        return not has_fractions and _is_shared(self.level)


def for_groups(
    sample: Sample,
    group: Ints,
    country: Ints,
    weights: Floats,
    frequencies: bool,
    design: SampleDesign | None,
) -> Conditions:
    """The conditioning model of `summarise`: a mean for each `group` in each `country`.

    The groups of the fit have means of their own, too.
    """
    region = distinct_rows(sample.group, country)[0]
    cell = distinct_rows(region, group)[0]
    terms = [Term(cell), *_random_terms(_units(design), region)]
    if frequencies:
        return Conditions(terms, cell, weights)
    return Conditions(terms, cell, 1.0 * (weights > 0), weights)


def for_columns(
    schema: Schema,
    encoded: Encoded,
    whole: Table,
    names: Sequence[str],
    model: tuple[ModelGraph, Floats],
) -> tuple[Conditions | None, list[str], list[str]]:
    """The conditioning model for these columns of the data and the fit's design.

    With the names of what is used, and of the columns that only repeat the responses.
    """
    everyone, rows, selected = encoded.everyone, schema.rows, encoded.persons.selected
    persons = replace(encoded.persons, table=whole if selected is None else whole.take(selected))
    headers, answered = persons.table.columns, everyone.lengths > 0
    weight = text.matches(rows.weight.name, headers)[:1] if rows.weight else []
    weights = np.ones(len(persons))
    if weight and rows.weight:
        by_row = columns.numbers(persons.table, replace(rows.weight, name=weight[0]))
        weights = np.nan_to_num(persons.shared(weight[0], by_row))
    sampling = rows.sampling or _design_among(persons.table, names, schema)
    units = _units_in(replace(rows, sampling=sampling), persons, weights * answered, whole)
    design = sampling.replicates if units and sampling else ()
    of_model = {c for name in (*schema.headers, *design) for c in text.matches(name, headers)}
    if rows.frequencies:  # they tell how common a pattern of responses is
        of_model.update(weight)
    covariates = {name: _read_covariate(persons, name) for name in names if name not in of_model}
    derived = _derived_from_responses(schema, encoded, covariates, model)
    covariates = {name: column for name, column in covariates.items() if name not in derived}
    if not covariates and not units:
        return None, [], derived
    covariates |= {name: _read_covariate(persons, name) for name in weight if name not in of_model}

    counts = answered * (weights if rows.frequencies else 1.0)
    terms, cell = _terms(list(covariates.values()), everyone, counts, *model)
    terms += _random_terms(units, everyone.group)
    return Conditions(terms, cell, counts), [*covariates, *[CLUSTERS] * bool(units)], derived


def _read_covariate(persons: Persons, name: str) -> _Covariate:
    levels = persons.table.levels(name, keep_na=True)
    index = persons.shared(name, levels.index)
    number = np.append(decimals.parsed(strings(list(levels.labels))), np.nan)[index]
    number[~np.isfinite(number)] = np.nan
    number[np.isin(number, missing_codes(number))] = np.nan
    # Spellings of one number are one level.
    level = distinct_rows(np.nan_to_num(number), np.where(np.isnan(number), index, -2))[0]
    return _Covariate(level, number)


def _units(design: SampleDesign | None) -> list[Ints]:
    """Each person's stratum, where that is known, and cluster."""
    strata = [design.stratum[design.cluster]] if isinstance(design, Clustered) else []
    return [*strata, design.clusters] if design else []


def _design_among(table: Table, names: Sequence[str], schema: Schema) -> Sampling | None:
    """The design that `summarise` will find among these columns, where it need not ask."""
    table = replace(table, cells={name: table.cells[name] for name in names})
    weight, countries = (known_columns(table, usual)[:1] for usual in (WEIGHTS, SAMPLES))
    with suppress(Refusal):  # the columns then count one by one, like any others
        full, say = next(map(Column, weight), None), Wording(in_spec=False)
        return find_sampling(table, DesignOptions(), full, schema.headers, countries, Column, say)
    return None


def _units_in(rows: Rows, persons: Persons, weights: Floats, whole: Table) -> list[Ints]:
    """The strata and clusters of the fit's design, if the data have its columns."""
    sampling, headers = rows.sampling, persons.table.columns
    if not sampling or not all(text.matches(name, headers) for name in sampling.columns):
        return []
    if sampling.replicates:
        rows = replace(rows, sampling=replace(sampling, factors=(1.0,)))
        return _units(sample_design.design_in(rows, persons, weights, whole))
    levels = [
        _read_covariate(persons, text.matches(column.name, headers)[0]).level
        for column in (*sampling.samples, *sampling.strata, *sampling.clusters)
    ]
    return [distinct_rows(*levels[: k + 1])[0] for k in range(len(levels))]


def _terms(
    covariates: Sequence[_Covariate],
    sample: Sample,
    counts: Floats,
    graph: ModelGraph,
    point: Floats,
) -> tuple[list[Term], Ints]:
    """The terms of the conditioning model, and the cells that have a covariance of their own."""
    group, n_persons = distinct_rows(sample.group)[0], counts.sum()
    tested = 1.0 * (sample.responses.astype(bool) @ graph.cells.loads[:, graph.latent.primary])

    def is_measured(level: Ints) -> bool:
        """Whether every level met every domain, and so can show its own mean and variance."""
        return bool((membership(level, level.max() + 1).T @ tested[:, tested.any(axis=0)]).all())

    direct = [
        Term(group),
        *(term for column in covariates for term in _direct_terms(column, is_measured)),
    ]
    costs = np.cumsum([term.level.max() + 1 for term in direct])
    n_fixed = int((costs <= min(n_persons / _PERSONS_FOR_EACH, _MOST_FIXED)).sum())
    terms = direct[:n_fixed] + [Term.random(x.level, x.value) for x in direct[n_fixed:]]
    if n_fixed and sample.covariates.shape[1]:
        prior_means = graph.latent.means(point, sample.group, sample.covariates)
        terms += _beside_regression(direct[1:n_fixed], sample, prior_means)
    if group.any():
        terms += [Term.random(group, x.value) for x in direct[:n_fixed] if x.value is not None]

    factors = sorted((column.level for column in covariates if column.may_be_codes), key=np.max)
    crossed = [*factors, *(distinct_rows(level, group)[0] for level in factors)]
    cell = nested = group
    for level in factors:  # the cells of a table, as country by sex
        cells = distinct_rows(cell, level)[0]
        if n_persons >= 2 * OWN_SPREAD * (cells.max() + 1) and is_measured(cells):
            cell = cells
    for level in reversed(factors):  # schools may be numbered within countries
        if _is_shared(cells := distinct_rows(nested, level)[0]):
            crossed.append(nested := cells)
    ranges = [_ranges(column) for column in covariates if column.may_be_measure]
    present = [term.level for term in direct if term.value is None]
    return terms + _random_terms([*crossed, cell, *ranges], group, present), cell


def _direct_terms(column: _Covariate, is_measured: Callable[[Ints], bool]) -> Iterator[Term]:
    """A mean for each of a few levels; or a slope, and a mean for those without a number."""
    if column.may_be_measure:
        everyone, is_number = np.zeros_like(column.level), ~np.isnan(column.number)
        yield Term(everyone, _standardised(column.number))
        if not is_number.all():
            yield Term(everyone, _standardised(1.0 * is_number))
    elif 0 < column.level.max() < _FEW_LEVELS:
        yield Term(column.level) if is_measured(column.level) else Term.random(column.level)


def _beside_regression(fixed: Sequence[Term], sample: Sample, prior_means: Floats) -> list[Term]:
    """What the fit's covariates predict of the new columns, and of ability.

    With these the covariates can hand over the part of their effect that was the new columns', and
    their coefficients, of which there may be thousands, need not be estimated again.
    """
    columns = [membership(x.level, x.level.max() + 1, x.value).toarray() for x in fixed]
    predicted = np.hstack([*columns, prior_means])
    for members in (members for members in sample.members if len(members)):
        x = sample.design(members)
        predicted[members] = x @ np.linalg.lstsq(x, predicted[members])[0]
        predicted[members] -= predicted[members].mean(axis=0)
    whole = np.zeros(len(sample), int)
    return [Term(whole, _standardised(x)) for x in predicted.T if x.std() > 1e-8]


def _random_terms(levels: Sequence[Ints], region: Ints, present: Sequence[Ints] = ()) -> list[Term]:
    """A term for each way of dividing the persons that is new, and does not single them out.

    Levels within one `region` have a variance of their own, as a country's schools do.
    """
    terms, seen = [], {_signature(level) for level in (*present, region)}
    for level in (distinct_rows(level)[0] for level in levels):
        if _signature(level) in seen or not _is_shared(level):
            continue
        seen.add(_signature(level))
        count = level.max() + 1
        linked = components(count + region.max() + 1, level, count + region)[:count]
        linked[np.bincount(linked)[linked] < _MIN_FOR_VARIANCE] = -1
        terms.append(Term(level, None, distinct_rows(linked)[0]))
    return terms


def _signature(level: Ints) -> int:
    """A hash of a division of the persons, however its levels are numbered."""
    number, first = distinct_rows(level)
    return hash(first[number].tobytes())


def _is_shared(level: Ints) -> bool:
    """Whether most persons share their level. A lone one's effect is that person's ability."""
    return bool((np.bincount(level)[level] > 1).mean() > 0.5)


def _varies(number: Floats) -> bool:
    return bool(np.diff(number[~np.isnan(number)]).any())


def _standardised(number: Floats) -> Floats:
    """The z-scores, with 0 for a missing number."""
    centred = np.nan_to_num(number - np.nanmean(number))
    return np.asarray(centred / centred.std())


def _ranges(column: _Covariate) -> Ints:
    """Tenths of the numbers, for a relation that is not straight, and a level for the rest."""
    cuts = np.nanquantile(column.number, np.arange(1, _FEW_LEVELS) / _FEW_LEVELS)
    return np.where(np.isnan(column.number), _FEW_LEVELS, np.searchsorted(cuts, column.number))


def _follows(level: Ints, total: Floats) -> bool:
    """Whether all who have one total have one level, among enough persons for that to tell."""
    same, first = distinct_rows(total)
    return bool(
        2 * len(first) < len(total) and np.ptp(level) and (level == level[first][same]).all()
    )


def _derived_from_responses(
    schema: Schema,
    encoded: Encoded,
    covariates: Mapping[str, _Covariate],
    model: tuple[ModelGraph, Floats],
) -> list[str]:
    """The columns that were computed from the responses, as a total, a subscore or a route is.

    The posterior knows them already, and a prior that knew them too would count the responses
    twice. They follow from the total, or from that of the items which everyone took; or the item
    scores predict them better than they could predict ability itself.
    """
    answered = np.flatnonzero(encoded.everyone.lengths > 0)
    if not covariates or not len(answered):
        return []
    tried = answered[:: 1 + len(answered) // _PERSONS_TRIED]
    responses = encoded.everyone.responses[tried].astype(float)
    common = np.bincount(responses.indices, minlength=responses.shape[1]) == len(tried)
    totals = responses.sum(axis=1) - np.diff(responses.indptr), responses @ common
    derived = [
        name for name, x in covariates.items() if any(_follows(x.level[tried], t) for t in totals)
    ]
    numbers = [
        name for name, x in covariates.items() if name not in derived and _varies(x.number[tried])
    ]
    n_items = len(schema.items)
    if not numbers or len(tried) < 3 * n_items:
        return derived
    cell = responses.indices
    responses.data -= (np.bincount(cell, responses.data) / np.bincount(cell).clip(1))[cell]
    scores = responses @ membership(item_numbers(schema, encoded.cells), n_items)
    cross = scores.T @ np.column_stack(
        [_standardised(covariates[x].number[tried]) for x in numbers]
    )
    explained = (cross * np.linalg.lstsq((scores.T @ scores).toarray(), cross)[0]).sum(axis=0)
    unexplained = (len(tried) - explained) / (len(tried) - n_items)
    least = (1 - _reliability(encoded, tried, *model)) / 2
    return derived + [name for name, left in zip(numbers, unexplained) if left < least]


def _reliability(encoded: Encoded, persons: Ints, graph: ModelGraph, point: Floats) -> float:
    """The highest reliability among these persons, who may differ more than the fit's did."""
    subset = replace(
        encoded, everyone=encoded.everyone.take(persons), has_prior=encoded.has_prior[persons]
    )
    rows = reliabilities(score_persons(graph, subset, point, Request()), np.ones(len(persons)))
    return max(value or 0.0 for row in rows for value in row.values())

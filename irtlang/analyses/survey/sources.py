"""One data file as `summarise` needs it: groups, design, and plausible values read or drawn."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from irtlang import text
from irtlang.analyses.inputs import DataSource
from irtlang.analyses.survey import weights
from irtlang.analyses.survey.conditioning import CLUSTERS, for_groups
from irtlang.analyses.survey.plausible_columns import plausible_columns, plausible_values
from irtlang.coding import columns
from irtlang.coding.encoding import Encoded, encode
from irtlang.coding.persons.covariates import refuse_new_missing_codes
from irtlang.coding.persons.design_columns import NONE, DesignOptions, column_named, known_columns
from irtlang.coding.persons.identifiers import Persons
from irtlang.coding.schema import Column, Rows
from irtlang.coding.validation import column_contents
from irtlang.coding.validation.summary_rows import refuse_summaries
from irtlang.data.reading import read_table
from irtlang.data.table import Levels, Table
from irtlang.grammar.diagnostics import Refusal, counted, listed, refusal
from irtlang.graph.arrays import Floats, Ints, distinct_rows, membership
from irtlang.model import facets
from irtlang.model.fitted import fitted_graph
from irtlang.results.facet_effects import facet_shifts
from irtlang.results.fit import Fit
from irtlang.results.person_table import Request, conditioned_values
from irtlang.spec import parse_spec

CYCLE = "cycle"
MOST_GROUPS = 5000
_YEAR = re.compile(r"(19|20)\d\d")


@dataclass(frozen=True)
class SurveyRequest:
    """What `summarise` is asked to read from each file."""

    by: Sequence[str]
    cycle: str | None
    domains: Sequence[str]
    design: DesignOptions
    plausible: int


@dataclass(frozen=True)
class SurveyFile:
    """One file's groups, design and plausible values."""

    name: str
    headings: list[str]  # the columns of `by` and then that of the cycle, as the file spells them
    groups: list[tuple[str, ...]]  # their levels
    group: Ints  # (persons,)
    design: weights.Design
    values: Mapping[str, Callable[[], Floats]]  # domain → (persons, plausible values)
    notes: list[str]
    cautions: list[str]


def read_survey_file(
    fit: Fit | None, data: DataSource, request: SurveyRequest, label: str | None, seed: int
) -> SurveyFile:
    """Reads a file's plausible values, or draws them from `fit`.

    `label` is the file's cycle. Without one, and without such a column, that is left empty.
    """
    table = file = read_table(data, fit.schema.headers if fit else ())
    if fit is None:
        refuse_summaries(table, can_select=False)
        names = plausible_columns(table, request.domains)
        persons = Persons(table, *[np.arange(table.n_rows)] * 2)
        active, rows = np.ones(len(persons), bool), Rows()
        taken = [name for columns in names.values() for name in columns]
    else:
        for name in facets.unstated(fit.schema):
            raise facets.unstated_role(name, "population results depend", then="; then fit again")
        encoded = encode(fit.schema, table)
        refuse_new_missing_codes(fit.schema, encoded.persons)
        if encoded.persons.selected is not None:
            table = table.take(encoded.persons.selected)
        persons = replace(encoded.persons, table=table)
        active, rows = encoded.has_prior, fit.schema.rows
        taken = [c for name in fit.schema.headers for c in text.matches(name, table.columns)]

    cycle = _cycle_column(table, request.cycle) if label is None else None
    of_cycle = {text.folded(name) for name in (cycle or CYCLE, request.cycle or CYCLE, CYCLE)}
    headings = [column_named(table, x) for x in request.by if text.folded(x) not in of_cycle]
    levels = [_levels(persons, name, fit) for name in headings]
    whole = Levels((label or "",), np.zeros(len(persons), int))
    levels.append(_levels(persons, cycle, fit) if cycle else whole)
    group, first = distinct_rows(*(level.index for level in levels))
    if len(first) > MOST_GROUPS:
        raise refusal(
            "too-large",
            f"{table.name} has {len(first):,} groups, and the most is {MOST_GROUPS:,}",
            hint="name fewer columns in `--by`, or columns with fewer levels",
        )
    groups = [tuple(level.labels[level.index[person]] for level in levels) for person in first]
    choices = request.design
    if fit and _declines_design(fit) and not choices.names_design:
        choices = replace(choices, replicates=[NONE])
    design = weights.read_design(persons, choices, active, levels[-1].index, rows, taken, file)

    notes = list(design.words)
    values: Mapping[str, Callable[[], Floats]]
    if fit is None:
        values = {d: partial(plausible_values, table, columns) for d, columns in names.items()}
        runs = [f"{columns[0]} to {columns[-1]}" for columns in names.values()]
        notes.append(f"Plausible values: {listed(runs, 4)}.")
    else:
        values, words = _draw(fit, encoded, group, design, request, seed)
        notes += words
        if not active.all():
            notes.append(f"Left out, as by the fit: {counted((~active).sum(), 'person')}.")
    cautions = list(_unlike_fit(fit, encoded, design)) if fit else []
    headings.append(cycle or CYCLE)
    return SurveyFile(table.name, headings, groups, group, design, values, notes, cautions)


def _declines_design(fit: Fit) -> bool:
    """Whether the spec has `sample ! replicates=none;`, the one `sample` without a design."""
    with suppress(Refusal):  # an earlier release's spec may no longer parse
        return fit.schema.rows.sampling is None and parse_spec(fit.spec_text).sample is not None
    return False


def _unlike_fit(fit: Fit, encoded: Encoded, design: weights.Design) -> Iterator[str]:
    """Why the groups' means are not the fit's, even for the fit's own data."""
    of_fit = fit.schema.rows.weight
    if not weights.is_same_weight(design.weight, of_fit):
        used, in_fit = (f"`{x.name}`" if x else "no weights" for x in (design.weight, of_fit))
        yield (
            f"These results use {used}, and the fit used {in_fit}, so its groups' means differ "
            f"from these. `--weight {of_fit.name if of_fit else NONE}` gives the fit's."
        )
    absent = int(np.count_nonzero(design.weights[encoded.everyone.lengths == 0]))
    if absent and (fit.schema.covariate_columns or facets.terms_of(fit.schema, "persons")):
        yield (
            f"These results count {counted(absent, 'person')} without responses, by their "
            "background. The fit's means are of those who responded."
        )
    primary = {dimension.name for dimension in fit.schema.dimensions if not dimension.nested}
    means = Counter(
        (*row["levels"], row["estimate"])
        for row in fit.summary["parameters"]
        if row["kind"] == "mean"
        and primary.issuperset(row["levels"])
        and row["estimate"] is not None
    )
    if max(means.values(), default=0) > 1:
        yield (
            "The fit holds the means of some groups equal. These results do not: each reported "
            "group has the mean that its responses show."
        )


def _cycle_column(table: Table, stated: str | None) -> str | None:
    """The column of the cycle. A `year` must hold calendar years, not school years."""
    if stated is not None:
        return None if text.folded(stated) == NONE else column_named(table, stated)
    years = [
        name
        for name in known_columns(table, "year")
        if all(_YEAR.fullmatch(text.code(label)) for label in table.levels(name).labels)
    ]
    return next(iter(known_columns(table, "cycle cyc") + years), None)


def _levels(persons: Persons, name: str, fit: Fit | None) -> Levels:
    """The persons' levels in a column, after the fit's `missing` and `recode`."""
    column = Column(name)
    if fit is not None:
        with suppress(Refusal):  # its statements may name columns that these data lack
            column = columns.describe(parse_spec(fit.spec_text), persons.table, name)
        for fitted in (
            *fit.schema.facets,
            *fit.schema.groups.columns,
            *fit.schema.covariate_columns,
        ):
            if text.folded(fitted.name) == text.folded(name):
                column = Column(name, fitted.missing, fitted.recode)
    levels = weights.levels_of(persons, column)
    column_contents.refuse_as_levels(name, levels, None)
    return levels


def _draw(
    fit: Fit,
    encoded: Encoded,
    group: Ints,
    design: weights.Design,
    request: SurveyRequest,
    seed: int,
) -> tuple[dict[str, Callable[[], Floats]], list[str]]:
    """Draws plausible values for each domain, and says how."""
    schema, everyone = fit.schema, encoded.everyone
    primary = [d.name for d in schema.dimensions if not d.nested]
    chosen = [
        text.find(name, primary, "dimension", where=" in the fit") for name in request.domains
    ]
    graph, point = fitted_graph(schema, encoded, fit.values)
    conditions = for_groups(
        everyone, group, design.sample, design.weights, design.frequencies, design.plan
    )
    drawn = conditioned_values(
        graph, encoded, point, conditions, Request((), request.plausible, seed)
    )
    values = np.stack(list(drawn.values()), axis=2)
    used = [c.name for c in (*schema.groups.columns, *schema.covariate_columns)]
    used += ["the groups reported", *[CLUSTERS] * (design.plan is not None)]
    words = [f"{request.plausible} plausible values were drawn, conditioned on {listed(used, 8)}."]
    if (shift := facet_shifts(schema, encoded, fit.values).kept) is not None:
        values += shift[:, :, None]
    words += facets.in_words(schema)
    # Draws for a group that never met a domain would only repeat what the model assumed.
    tally = replace(everyone, weights=design.weights, group=group, n_groups=group.max() + 1).tally
    tested = membership(tally.group, group.max() + 1, tally.counts.sum(axis=1)).T
    untested = (tested @ graph.cells.loads[tally.cell] == 0)[group]
    values[untested] = np.nan
    if untested[design.weights > 0][:, list(graph.latent.primary)].any():
        words.append("A group in which nobody answered an item of a domain has no results for it.")
    return {
        dimension.name: values[:, d].copy
        for d, dimension in enumerate(schema.dimensions)
        if dimension.name in (chosen or primary)
    }, words

"""The columns of `regression`: their kinds, their coding, and the checks that they need."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from irtlang import text
from irtlang.coding import columns, names
from irtlang.coding.persons.group_baselines import groups_by_level
from irtlang.coding.persons.groups import group_of, learn_levels, person_levels
from irtlang.coding.persons.identifiers import Persons
from irtlang.coding.schema import (
    MISSING_LEVEL,
    Column,
    Components,
    Covariate,
    Groups,
    Note,
    Part,
    Schema,
)
from irtlang.coding.validation import column_contents
from irtlang.coding.validation.missing_codes import CUSTOMARY, missing_codes
from irtlang.data.table import Table
from irtlang.grammar.diagnostics import Refusal, counted, listed, refusal
from irtlang.graph.arrays import Flags, Floats
from irtlang.spec.values import Regression, Run, Spec, Variable

MOST_COVARIATES = 2000
MOST_REDUCED = 5000  # columns that one statement turns into principal components
_STAND_INS = 21  # evenly spaced values, for those of the calibration
_RANGES = 10  # of the calibration: a new value further outside it is in another unit


@dataclass(frozen=True, slots=True)
class Formula:
    """The regression with its names resolved."""

    columns: tuple[Column, ...]
    terms: tuple[tuple[tuple[str, ...], Regression], ...]


def read_formula(spec: Spec, table: Table) -> Formula:
    """The terms of all `regression` statements, with each column taken as a number or a factor."""
    by_name: dict[str, Column] = {}
    terms: list[tuple[tuple[str, ...], Regression]] = []
    factors: set[str] = set()

    def column(name: str, treat_as: str | None, statement: Regression) -> str:
        untyped = columns.describe(spec, table, name, statement.missing)
        numeric = treat_as == "numeric" or (
            treat_as is None and _is_numeric(table, untyped, statement)
        )
        treated = replace(untyped, numeric=numeric)
        if treat_as == "factor":
            factors.add(name)
        if by_name.setdefault(name, treated) != treated:
            raise refusal(
                "contradiction",
                f"`regression` uses `{name}` in two ways",
                statement.span,
                "give it one `missing` option, and write it as `factor(...)` everywhere or nowhere",
            )
        return name

    for statement in spec.regressions:

        def variable(v: Variable, statement: Regression = statement) -> str:
            return column(names.named(v.name, table.columns, "column"), v.treat_as, statement)

        for term in statement.terms:
            if isinstance(term, Run):
                chosen = names.selected((term,), table.columns, "column")
                terms += [((column(name, None, statement),), statement) for name in chosen]
            else:
                terms.append((tuple(names.each(variable, term.variables)), statement))

    def with_valid(used: Column) -> Column:
        """`factor(x)` says that every value is a level."""
        valid = [x for term, statement in terms if used.name in term for x in statement.valid]
        if used.name in factors:
            values = map(text.number, columns.labels(table, used).labels)
            valid += np.intersect1d([x for x in values if x is not None], CUSTOMARY).tolist()
        return replace(used, valid=tuple(dict.fromkeys(valid)))

    return Formula(tuple(map(with_valid, by_name.values())), tuple(terms))


def lone_products(formula: Formula, groups: Groups) -> Iterator[Note]:
    """Cautions on products without their main effects.

    In R, `a*b` brings `a` and `b` with it. A factor's levels stand in for the absent term.
    """
    present = {frozenset(term) for term, _ in formula.terms}
    present |= {frozenset([column.name]) for column in groups.columns}
    numeric = {column.name for column in formula.columns if column.numeric}
    for term, _ in formula.terms:
        rests = [[other for other in term if other != name] for name in term if name in numeric]
        if absent := ["*".join(rest) for rest in rests if rest and frozenset(rest) not in present]:
            yield Note(
                "caution",
                f"`regression` has `{'*'.join(term)}` without {listed(f'`{x}`' for x in absent)}; "
                "`*` adds no main effects.",
            )


def _is_numeric(table: Table, column: Column, statement: Regression) -> bool:
    """Whether most labels are numbers. A few words among them are mistakes, and not levels."""
    try:
        columns.numbers(table, column)
    except Refusal:
        labels = columns.labels(table, replace(column, blank="refuse")).labels
        if 2 * sum(text.number(label) is not None for label in labels) <= len(labels):
            column_contents.refuse_as_text(column.name, labels, statement.span)
            return False
    return True


def person_numbers(persons: Persons, covariate_columns: Sequence[Column]) -> dict[str, Floats]:
    """Each numeric column's value for each person."""
    return {
        c.name: persons.shared(c.name, columns.numbers(persons.table, c))
        for c in covariate_columns
        if c.numeric
    }


def learn_covariates(
    formula: Formula,
    groups: Groups,
    persons: Persons,
    numbers: Mapping[str, Floats],
    counts: Floats,
) -> tuple[tuple[Column, ...], tuple[Covariate, ...], tuple[Components, ...]]:
    """The columns, the covariates that enter directly, and those to reduce to components.

    `counts` says how many persons each one counts as.
    """
    active, grouping = counts > 0, [column.name for column in groups.columns]
    learned = {
        c.name: replace(c, extent=_extent(numbers[c.name]))
        if c.numeric
        else learn_levels(persons, c, active, next(s.span for t, s in formula.terms if c.name in t))
        for c in formula.columns
    }
    present = {frozenset(term) for term, _ in formula.terms} | {frozenset[str]()}
    direct: list[Covariate] = []
    reduced: dict[tuple[int, float, str | None], list[Covariate]] = {}

    def by_of(statement: Regression) -> str | None:
        return names.named(statement.by, grouping, "population column") if statement.by else None

    # One indicator serves all that are missing for the same persons, and a factor's level is one.
    indicated = {
        (np.packbits(_is_blank(persons, learned[name])[active]).tobytes(), by_of(s), id(direct))
        for (name, *others), s in formula.terms
        if not (others or s.components) and MISSING_LEVEL in learned[name].levels
    }
    for term, statement in formula.terms:
        by = by_of(statement)
        covariates, most = direct, MOST_COVARIATES
        if share := statement.components:
            covariates, most = reduced.setdefault((id(statement), share, by), []), MOST_REDUCED
        choices, indicators = [], []
        for name in term:
            if not learned[name].numeric:
                # The first level is the baseline, unless the term that it stands for is absent.
                first = int(frozenset(term) - {name} in present)
                choices.append([Part(name, level) for level in learned[name].levels[first:]])
                continue
            values = numbers[name][active]
            blank = np.isnan(values)
            _refuse_missing_codes(persons, learned[name], numbers[name], statement)
            mean = 0 if blank.all() else np.average(values[~blank], weights=counts[active][~blank])
            choices.append([Part(name, fill=float(mean))])
            pattern = np.packbits(blank).tobytes(), by, id(covariates)
            if blank.any() and pattern not in indicated:
                indicated.add(pattern)
                absent = (
                    _complete_groups(groups, by, persons, active, blank) if by and not share else ()
                )
                indicators.append(Covariate((Part(name, indicates_missing=True),), by, 0, absent))
        count = int(np.prod([len(choice) for choice in choices], dtype=float))
        if (count == 0 and not share) or len(covariates) + count > most:
            raise refusal(
                "collinear",
                f"`{'*'.join(term)}` has a single level, so it explains nothing"
                if count == 0
                else f"`{'*'.join(term)}` takes the regression past {most:,} columns",
                statement.span,
                "take it out of `regression`" + ", or merge its levels" * (count > 0),
            )
        products = [Covariate(parts, by) for parts in itertools.product(*choices)]
        covariates += products[_has_baseline_cell(term, learned, present) :] + indicators
    components = (
        Components(tuple(members), share, by) for (_, share, by), members in reduced.items()
    )
    return tuple(learned.values()), tuple(direct), tuple(components)


def _is_blank(persons: Persons, column: Column) -> Flags:
    return np.asarray(person_levels(persons, replace(column, blank="refuse")).index < 0)


def _complete_groups(
    groups: Groups, by: str, persons: Persons, active: Flags, blank: Flags
) -> tuple[int, ...]:
    """The groups in whose level of `by` nobody is `blank`, which covers the `active` persons."""
    lacking = set(np.unique(group_of(groups, persons)[active][blank]).tolist())
    return tuple(
        g
        for members in groups_by_level(groups, by).values()
        if lacking.isdisjoint(members)
        for g in members
    )


def _extent(values: Floats) -> tuple[float, ...]:
    low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    return (low, high) if low < high else ()


def _has_baseline_cell(
    term: Sequence[str], by_name: Mapping[str, Column], present: set[frozenset[str]]
) -> bool:
    """Whether the term crosses factors without their main effects, so that one cell is dropped."""
    factors = {name for name in term if not by_name[name].numeric}
    within = {other for other in present if set(term) - factors <= other < set(term)}
    return len(factors) > 1 and within == {frozenset(term) - factors}


def _refuse_missing_codes(
    persons: Persons, column: Column, values: Floats, statement: Regression
) -> None:
    if codes := missing_codes(values, real=columns.stated_values(column)):
        coded, shown = np.isin(values, codes), [f"{x:.0f}" for x in codes]
        rows, others = persons.first_row[coded], values[~coded]
        raise refusal(
            "suspected-missing-code",
            f"{listed(shown)} in `{column.name}` "
            f"{'look like missing codes' if codes[1:] else 'looks like a missing code'}: the other "
            f"values lie from {np.nanmin(others):.4g} to {np.nanmax(others):.4g}. That is in "
            f"{counted(len(rows), 'row')}, first on {persons.table.place(rows[0])}",
            statement.span,
            f"write {columns.declaring(codes, column.name)}, or for real values, "
            f"add `! valid({', '.join(shown)})` here",
        )


def refuse_new_missing_codes(schema: Schema, persons: Persons) -> None:
    """Refuses covariates in new data that look like missing codes, or are in another unit.

    The data may be a single row, so the fit's range stands for the other values.
    """
    for column in (column for column in schema.covariate_columns if column.extent):
        [(name, values)] = person_numbers(persons, [column]).items()
        low, high = column.extent
        known = np.linspace(low, high, _STAND_INS)
        real = (*columns.stated_values(column), *known)
        codes = missing_codes(np.append(values, known), real=real)
        _refuse_other_unit(persons, column, np.where(np.isin(values, codes), np.nan, values))
        if codes:
            code, rows = codes[0], persons.first_row[values == codes[0]]
            raise refusal(
                "suspected-missing-code",
                f"{code:.0f} in `{name}` looks like a missing code: in the fit it ran from "
                f"{low:.4g} to {high:.4g}. It is in {columns.rows_in_words(persons.table, rows)}",
                hint=f"correct it, or fit again with `missing {code:.0f} ! columns({name});`, or "
                f"if the value is real, with `! valid({code:.0f})` on `regression`",
            )


def _refuse_other_unit(persons: Persons, column: Column, values: Floats) -> None:
    """Refuses a value so far out that the regression would carry the EAP off the scale."""
    low, high = column.extent
    far = np.maximum(low - values, values - high) > _RANGES * (high - low)
    if (far := far & ~np.isin(values, columns.stated_values(column))).any():
        raise refusal(
            "suspect-data",
            f"`{column.name}` ran from {low:.4g} to {high:.4g} in the fit, and is far outside "
            f"that, as {values[far][0]:.6g} is, in "
            f"{columns.rows_in_words(persons.table, persons.first_row[far])}",
            hint="give it in the fit's unit; if it is real, fit again with these persons, or with "
            f"`regression ... ! valid({values[far][0]:.15g})`",
        )

"""The columns of `regression`: their kinds, their coding, and the checks that they need."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from irtlang import text
from irtlang.coding import columns, names
from irtlang.coding.persons.group_baselines import sharing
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
from irtlang.graph.arrays import Flags, Floats, Ints, distinct_rows, membership
from irtlang.graph.linear import null_space
from irtlang.graph.model import ModelGraph
from irtlang.graph.parameters import Key
from irtlang.graph.parts import MOST_PARAMETERS, Submodel, find_parts, submodel, whole
from irtlang.graph.sample import Sample
from irtlang.spec.values import Regression, Run, Spec, Variable

MOST_COVARIATES = 2000
MOST_REDUCED = 5000  # columns that one statement turns into principal components
_WITHIN_GROUPS = " within each group"
_STAND_INS = 21  # evenly spaced values, for those of the calibration
_RANGES = 10  # of the calibration: a new value further outside it is in another unit


@dataclass(frozen=True, slots=True)
class Formula:
    """The regression with its names resolved."""

    columns: tuple[Column, ...]
    terms: tuple[tuple[tuple[str, ...], Regression], ...]


def read_formula(spec: Spec, table: Table) -> Formula:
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
        for members in sharing(groups, by).values()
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
                f"{low:.4g} to {high:.4g}. It is in {columns.places(persons.table, rows)}",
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
            f"{columns.places(persons.table, persons.first_row[far])}",
            hint="give it in the fit's unit; if it is real, fit again with these persons, or with "
            f"`regression ... ! valid({values[far][0]:.15g})`",
        )


def refuse_collinear(
    schema: Schema, graph: ModelGraph, sample: Sample, facet_levels: Mapping[str, Ints]
) -> None:
    """Refuses covariates that are linearly dependent.

    Only what varies within a group, or a level of a facet, with a mean of its own counts.
    `facet_levels` holds each person's position among a facet's levels.
    """
    if not schema.covariates:
        return
    own_mean = np.isin(graph.latent.mean_index[:, 0, graph.latent.primary], graph.constraints.free)
    strata = {"": np.zeros(len(sample), int)}
    if sample.n_groups > 1 and (own_mean.sum(axis=0) >= sample.n_groups - 1).all():
        # What is independent within the groups is so over all of them too.
        within = dependent_within(graph, sample, sample.group)
        strata = strata | {_WITHIN_GROUPS: sample.group} if within else {}
    varying = {graph.parameters[i].key.kind for i in graph.constraints.free}
    for facet in schema.facets:
        if facet.of_person and facet.name in varying:
            where = f" within each {facet.name}, which has an effect in `model`"
            strata[where] = facet_levels[facet.name] + 1
    numeric = {column.name for column in schema.covariate_columns if column.numeric}
    for where, stratum in strata.items():
        if dependences := _dependences(graph, sample, stratum):
            raise _collinear(dependences, where, numeric, schema)


def _collinear(
    dependences: Sequence[Sequence[Key]], where: str, numeric: Collection[str], schema: Schema
) -> Refusal:
    """Names the first dependence, with a remedy for them all."""
    involved, last = dependences[0], dependences[0][-1]
    labels = list(dict.fromkeys(f"`{Key(key.levels[0], (), key.group)}`" for key in involved))
    spare = [keys[-1] for keys in dependences]
    # The coefficients of all dimensions go together, unless only some persons answered one.
    count = Counter((key.levels[0], key.group) for key in spare)
    wide = sum(not dimension.nested for dimension in schema.dimensions)
    spare = [
        replace(key, levels=key.levels[:1]) if count[key.levels[0], key.group] == wide else key
        for key in spare
    ]
    if spare[0].levels[1:]:
        where += f" among those who answered `{spare[0].levels[1]}`"
    fixes = list(dict.fromkeys(f"fix {key} = 0;" for key in spare))
    which = "these coefficients" if fixes[1:] else "this one coefficient"
    hint = f"leave {which} out with `{' '.join(fixes)}`"
    if last.group is None and last.levels[0] in numeric and not spare[0].levels[1:]:
        hint = f"take `{last.levels[0]}` out of `regression`; the constant is always there"
    elif last.group is None and where == _WITHIN_GROUPS and len(involved) > 1:
        by = schema.groups.columns[0].name
        hint = f"if each group has levels of its own, add `! by={by}`; or {hint}"
    return refusal(
        "collinear",
        f"the covariate {labels[0]} is constant{where}"
        if len(labels) == 1
        else f"the covariates {listed(labels, 12)} are linearly dependent{where}",
        hint=hint,
    )


def centred(covariates: Floats, stratum: Ints) -> Floats:
    """The covariates less their stratum's means. A column that is constant in each is exactly 0."""
    totals = membership(stratum, stratum.max() + 1).T @ covariates
    rest = covariates - (totals / np.maximum(np.bincount(stratum), 1)[:, None])[stratum]
    rest[:, np.abs(rest).max(axis=0) <= 1e-10 * np.abs(covariates).max(axis=0)] = 0.0
    return np.asarray(rest)


def dependent_within(graph: ModelGraph, sample: Sample, stratum: Ints) -> list[Key]:
    """Coefficients that can change together, as constraints allow, and move only whole strata."""
    return next(iter(_dependences(graph, sample, stratum)), [])


def _dependences(graph: ModelGraph, sample: Sample, stratum: Ints) -> list[list[Key]]:
    """Every dependent set. The last of each is in no other, so fixing those ends them all."""
    parts = find_parts(graph, sample)
    if (largest := max(len(part.free) for part in parts)) > MOST_PARAMETERS:
        raise refusal(
            "too-large",
            f"{largest:,} parameters would have to be fitted together, and the most is "
            f"{MOST_PARAMETERS:,}",
            hint="`anchor` every item and give each `regression` a `by`, so that each group is "
            "fitted apart; or keep fewer `components`",
        )
    by_part = np.zeros(sample.n_groups, int)
    for k, part in enumerate(parts):
        by_part[part.groups] = k
    if len(distinct_rows(stratum, by_part[sample.group])[1]) > len(distinct_rows(stratum)[1]):
        # A stratum that spans parts can only move as a whole if it can do so in each of them.
        if not any(_dependent(submodel(graph, sample, part), stratum) for part in parts):
            return []
        if len(graph.constraints.free) <= MOST_PARAMETERS:
            parts = [whole(graph)]
    return [keys for part in parts for keys in _dependent(submodel(graph, sample, part), stratum)]


def _dependent(model: Submodel, stratum: Ints) -> list[list[Key]]:
    """The dependent sets of one submodel.

    A coefficient meets only the persons who answered an item of its dimension.
    """
    graph, sample, stratum = model.graph, model.sample, stratum[model.persons]
    if not sample.covariates.shape[1]:
        return []
    coefficients = np.flatnonzero(graph.roles == "regression")
    gram = np.zeros((len(coefficients),) * 2)
    for d in graph.latent.primary:
        within = _centred_among(sample, stratum, graph.cells.loads[:, d])
        for who, index in zip(sample.members, graph.latent.mean_index[:, 1:, d]):
            members = within[who][:, index >= 0]
            at = np.searchsorted(coefficients, index[index >= 0])
            gram[np.ix_(at, at)] += members.T @ members
    free = np.setdiff1d(coefficients, [prior.parameter for prior in graph.priors])
    moves = graph.constraints.matrix[coefficients][:, np.isin(graph.constraints.free, free)]
    moving = (moves @ null_space(moves.T @ gram @ moves)) != 0
    is_shared = moving.sum(axis=1) > 1
    sets = (sorted(np.flatnonzero(column), key=lambda k: not is_shared[k]) for column in moving.T)
    return [[graph.parameters[i].key for i in coefficients[members]] for members in sets]


def _centred_among(sample: Sample, stratum: Ints, cells: Flags) -> Floats:
    """The covariates of those who answered one of these cells, and 0 for the others."""
    if cells.all():
        return centred(sample.covariates, stratum)
    answered, within = sample.responses @ cells.astype(float) > 0, np.zeros_like(sample.covariates)
    if answered.any():
        within[answered] = centred(sample.covariates[answered], stratum[answered])
    return within

"""The columns that a spec names, each in its role."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from irtlang import text
from irtlang.coding import columns, limits, names
from irtlang.coding.persons.design_columns import sampling_of
from irtlang.coding.responses.composites import ends_of, with_subtasks
from irtlang.coding.schema import Column, DesignRow, Rows, Term
from irtlang.coding.validation import column_contents
from irtlang.data.table import Levels, Table
from irtlang.grammar.diagnostics import Span, refusal
from irtlang.graph.arrays import distinct_rows
from irtlang.spec.values import Missing, Recode, Spec, Word, span_of


def rows_and_items(spec: Spec, table: Table) -> tuple[Rows, list[str]]:
    """How the table's rows make persons and responses, and the columns of its items."""

    def column(word: Word) -> str:
        return names.named(word, table.columns, "column")

    weight = spec.weight.column if spec.weight else None
    written = [
        *((spec.id.column, *spec.id.per) if spec.id else ()),
        *((spec.responses.column, spec.responses.item) if spec.responses else ()),
        *((weight,) if weight else ()),
        *(spec.population.columns if spec.population else ()),
    ]
    _refuse_items_as_rows(spec, table)
    treated = [s.columns for s in _treatments(spec) if s.columns]
    items, *_ = names.each(
        lambda selection: names.selected(selection, table.columns, "column"),
        [with_subtasks(spec, spec.items, table.columns), tuple(written), *treated],
    )
    if items:
        hint = "for more, give one response in each row, with `responses`"
        limits.check_count(len(items), limits.MOST_ITEM_COLUMNS, "items", spec.items[0].span, hint)
    if twice := [name for name, count in Counter(items).items() if count > 1]:
        raise refusal(
            "duplicate",
            f"`items` holds `{twice[0]}` twice",
            spec.items[0].span,
            "list each item once",
        )
    rows = Rows(
        column(spec.id.column) if spec.id else None,
        tuple(map(column, spec.id.per)) if spec.id else (),
        column(spec.responses.column) if spec.responses else None,
        column(spec.responses.item) if spec.responses else None,
        columns.describe(spec, table, column(weight)) if weight else None,
        spec.weight is not None and spec.weight.kind == "frequency",
        spec.weight is not None and spec.weight.senate,
    )
    if rows.item and len({rows.id, rows.response, rows.item}) < 3:
        message = "the id, the response and the item need a column each"
        raise refusal(
            "incomplete", message, span_of(spec.responses), "name three different columns"
        )
    _refuse_as_columns(spec, table, rows, items)
    return replace(rows, sampling=sampling_of(spec, table, rows.weight, items)), items


def _refuse_items_as_rows(spec: Spec, table: Table) -> None:
    """Refuses transposed or long data, which name their items in a column, under `items`."""
    ends = [word for part in spec.items for word in ends_of(part)]
    if not ends or any(text.matches(word.text, table.columns) for word in (ends[0], ends[-1])):
        return
    for name in table.columns[:10]:
        labels = table.levels(name).labels
        if all(text.matches(word.text, labels) for word in (ends[0], ends[-1])):
            raise refusal(
                "incomplete",
                f"there is no column `{ends[0].text}`: the items are values in the column `{name}`",
                ends[0].span,
                "transpose the data, so that each person is a row and each item a column"
                if len(labels) == table.n_rows
                else f"for one response a row, write `responses COLUMN ! item={name};` and an `id` "
                "in the place of `items`",
            )


def _treatments(spec: Spec) -> list[Missing | Recode]:
    return [*spec.missing, *spec.recodes]


def _refuse_as_columns(spec: Spec, table: Table, rows: Rows, items: Sequence[str]) -> None:
    """Refuses `columns(...)` on items, responses or names."""
    for statement in _treatments(spec):
        chosen = names.selected(statement.columns or (), table.columns, "column")
        if among := set(chosen).intersection(items):
            problem = f"`columns` names items: {names.runs(among, items)}"
            hint = f"write `! items({names.runs(among, items)})` for those"
        elif rows.response in chosen:
            problem = f"`columns` names the responses, `{rows.response}`"
            hint = "without `columns`, the statement holds for the responses"
        elif naming := [name for name in (rows.id, rows.item) if name in chosen]:
            problem = f"`{naming[0]}` holds names, which are taken as they stand"
            hint = "change them in the data"
        else:
            continue
        raise refusal("unsupported", problem, statement.span, hint)


def facets(
    spec: Spec, table: Table, rows: Rows, terms: Sequence[Term], design: Sequence[DesignRow]
) -> tuple[Column, ...]:
    """The columns that tell an item's cells apart: those of `model`, `per`, `free` and a design."""
    factors = [factor for term in terms for factor in term.factors if factor.source == "column"]
    freeing = ["*".join(crossed_names(free.by, table.columns)) for free in spec.frees]
    facet_names = [
        *(f.name for f in factors),
        *rows.per,
        *freeing,
        *(design[0].levels if design else ()),
    ]
    in_population = {column.name: column for column in group_columns(spec, table)}
    role = {
        names.named(stated.column, table.columns, "column"): stated.of for stated in spec.facets
    }

    def facet(name: str) -> Column:
        if name not in table.columns:
            return Column(name, crossed=tuple(map(facet, name.split("*"))))
        numeric = {factor.numeric for factor in factors if factor.name == name}
        if len(numeric) > 1:
            message = f"the model uses `{name}` both as a number and as a facet"
            raise refusal("contradiction", message, span_of(spec.model), "choose one")
        described = columns.describe(spec, table, name, spec.model.missing if spec.model else None)
        return replace(
            in_population.get(name, described), numeric=True in numeric, of=role.get(name)
        )

    by_name = {name: facet(name) for name in dict.fromkeys(facet_names)}
    # Levels whose values are given, or held by a prior, need no persons to estimate them.
    references = [named for fix in spec.fixes for _, named in fix.terms]
    references += [prior.parameter for prior in spec.priors]
    stated_kinds = {text.folded(x) for named in references for x in named.kind}
    spans = {name: span_of(free) for name, free in zip(freeing, spec.frees)}
    spans |= {f.name: span_of(spec.model) for f in factors if not f.numeric}
    for name, span in spans.items():
        if not spec.anchors and text.folded(name) not in stated_kinds:
            _refuse_as_facet(table, rows, by_name[name], span)
    return tuple(by_name.values())


def _refuse_as_facet(table: Table, rows: Rows, facet: Column, span: Span | None) -> None:
    labelled = columns.labels(table, facet)
    if len(labelled.labels) > column_contents.FEW_LEVELS and facet.name != rows.id:
        if rows.id:  # a person counts once at each level
            once = distinct_rows(table.identities(rows.id)[0], labelled.index)[1]
            labelled = Levels(labelled.labels, labelled.index[once])
        column_contents.refuse_as_levels(facet.name, labelled, span)


def crossed_names(word: Word, known: Sequence[str]) -> list[str]:
    """The columns of a `by`: one, or several as in `country*cycle`."""
    parts = [word.text] if text.matches(word.text, known) else word.text.split("*")
    matched = [names.named(replace(word, text=part), known, "column") for part in parts]
    if len(set(matched)) < len(matched):
        raise refusal("duplicate", f"`{word.text}` names a column twice", word.span, "name it once")
    return matched


def group_columns(spec: Spec, table: Table) -> tuple[Column, ...]:
    """The columns of `population`."""
    if (population := spec.population) is None:
        return ()
    selected = names.selected(population.columns, table.columns, "column")
    return tuple(columns.describe(spec, table, name, population.missing) for name in selected)


def refuse_double_roles(
    spec: Spec,
    rows: Rows,
    items: Sequence[str],
    terms: Sequence[Term],
    grouping: Sequence[Column],
    covariates: Sequence[Column],
) -> None:
    """Refuses a column in two roles that exclude each other, such as item and covariate."""
    others = {
        rows.id,
        rows.weight and rows.weight.name,
        *(rows.sampling.columns if rows.sampling else ()),
        *(name for c in (*grouping, *covariates) for name in c.sources),
    }
    if both := [item for item in items if item in others]:
        raise refusal(
            "contradiction",
            f"`{both[0]}` is among the items, but the spec gives it another role too",
            spec.items[0].span,
            "a run takes every column between its ends; leave this one out",
        )
    if rows.id in {column.name for column in (*grouping, *covariates)}:
        where = span_of(spec.id)
        raise refusal(
            "contradiction",
            f"`{rows.id}` is the id, so it can be no facet, group or covariate",
            where,
            "take it out",
        )
    if rows.weight and rows.weight.name == rows.id:
        message = f"`{rows.id}` is the id, so it cannot be the weight"
        raise refusal(
            "contradiction", message, span_of(spec.weight), "name the column of the weights"
        )
    mains = {
        term.factors[0].name
        for term in terms
        if term.sources == {"column"} and not term.factors[1:]
    }
    if twice := [column.name for column in covariates if column.name in mains]:
        raise refusal(
            "contradiction",
            f"`{twice[0]}` is both a main effect in `model` and a covariate; both shift ability",
            spec.regressions[0].span,
            "keep one of the two",
        )

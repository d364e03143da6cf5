"""`model` as the terms, families and design of a spec."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from irtlang.conquest.lowering.coding import Coder, Treatment
from irtlang.conquest.lowering.constraints import fix
from irtlang.conquest.lowering.gins import Tally, needs_observed
from irtlang.conquest.lowering.layout import model_terms
from irtlang.conquest.lowering.numbering import Sum
from irtlang.conquest.lowering.statements import loaded, words
from irtlang.conquest.lowering.table import SpecTable, column_of
from irtlang.conquest.lowering.values import Gin
from irtlang.conquest.script.values import Import
from irtlang.data.table import Table
from irtlang.grammar.diagnostics import Span, listed, refusal
from irtlang.graph.arrays import Floats
from irtlang.graph.parameters import Key
from irtlang.model.build import Bound
from irtlang.spec.values import Family, File, Free, Model, Spec, Term, Variable, Word


def _term(names: Sequence[str], span: Span, sign: int = 1) -> Term:
    variables = tuple(Variable(word, span=span) for word in words(names, span))
    return Term(variables, 1 if sign > 0 else -1, span=span)


def with_model(
    spec: Spec, coder: Coder, treatments: Sequence[Treatment], spec_table: SpecTable, tally: Tally
) -> Spec:
    """The spec with its terms and family. `bock` and imported designs start as partial credit."""
    analysis, model = coder.analysis, coder.analysis.model
    span, variables = model.span, model_terms(analysis, coder.records)
    if model.type == "scoresfree":
        is_binary = all(len(treatment.shown) <= 2 for treatment in treatments)
        spec = replace(spec, families=(Family("2pl" if is_binary else "gpcm", span=span),))
    if analysis.design:
        names = [["item"], ["item", "step"]]
        return replace(
            spec, model=Model(tuple(_term(term_names, span) for term_names in names), span=span)
        )
    terms = [
        _term([spec_table.columns.get(name, name) for name in term_names], term.span, term.sign)
        for term_names, term in zip(variables, model.terms)
    ]
    sets = [set(term_names) for term_names in variables]
    observed = needs_observed(coder, treatments, tally.gins, sets)
    has_steps = any("step" in term_names for term_names in sets)
    if not coder.has_data:
        observed = has_steps and any(
            term_names - {"step"} != {*coder.layout.of_items} for term_names in sets
        )
    if {"step"} in sets and len({len(gin.values) for gin in tally.gins} - {1}) > 1:
        coder.notify(span, "The items share `step`, but show different numbers of categories.")
    if not has_steps and (long := [gin for gin in tally.gins if len(gin.values) > 2]):
        items = dict.fromkeys(coder.layout.items[gin.items[0]].name for gin in long)
        coder.notify(
            span,
            f"{listed(items)}: more than two categories, but no term has `step`, so all steps are "
            "0. For partial credit, add `item*step`; for stray codes, write `codes`.",
        )
        terms, observed = [*terms, _term(["step"], span)], True
        spec = replace(spec, fixes=(fix({Key("step"): 1.0}, 0.0, span),))
    categories = "observed" if observed else "shared"
    return replace(spec, model=Model(tuple(terms), categories=categories, span=span))  # type: ignore[arg-type]


def with_slopes_by_cell(
    spec: Spec, table: Table, coder: Coder, spec_table: SpecTable, tally: Tally
) -> tuple[Spec, Table]:
    """The spec and table in which each generalised item has a slope of its own."""
    layout, span = coder.layout, coder.analysis.model.span
    names = [name for name in layout.in_model if name in layout.index]
    if coder.analysis.model.type != "scoresfree" or not names:
        return spec, table
    column = spec_table.columns[names[0]]
    if names[1:]:
        first = np.unique(tally.context, return_index=True)[1]
        labels = [
            "*".join(spec_table.levels[name][layout.index[name][row]] for name in names)
            for row in first
        ]
        blank = np.any([layout.index[name] < 0 for name in names], axis=0)
        column = spec_table.namer("_".join(spec_table.columns[name] for name in names))
        cells = column_of(labels, np.where(blank, -1, tally.context))
        table = replace(table, cells={**table.cells, column: cells})
    return replace(spec, frees=(Free(Word(column, span=span), slopes_only=True, span=span),)), table


def check_model(coder: Coder, treatments: Sequence[Treatment], kind: str) -> None:
    """Refuses the combinations of model, coding and constraints that have no meaning here."""
    analysis, model = coder.analysis, coder.analysis.model
    within = [item.name for item, t in zip(coder.layout.items, treatments) if loaded(t)[1:]]
    if within and kind == "items" and not analysis.design:
        raise refusal(
            "unsupported",
            f"`{within[0]}` loads on several dimensions, so the items of each cannot sum to 0",
            analysis.settings.spans.get("constraints", model.span),
            "write `set constraints=cases;`, or import a design matrix",
        )
    layout, is_bock = coder.layout, model.type == "bock"
    if (analysis.design or is_bock) and (apart := sorted({*layout.of_items} - {*layout.in_model})):
        what = "the rows of the design" if analysis.design else "the generalised items"
        rows = ", and give each of its levels rows of its own" if analysis.design else ""
        raise refusal(
            "contradiction",
            f"the coding differs by `{apart[0]}`, which {what} do not tell apart",
            model.span,
            f"add `{apart[0]}` to `model`{rows}",
        )
    if is_bock and analysis.settings.sconstraint == "items":
        hint = "write `set sconstraint=cases;`"
        raise refusal(
            "unsupported", "`bock` is not supported with `sconstraint=items`", model.span, hint
        )


def as_nominal_spec(spec: Spec, ties: Sequence[Sum], span: Span) -> Spec:
    """The spec with nominal items, which have no terms: `ties` says what the terms implied."""
    return replace(
        spec,
        model=None,
        design=None,
        properties=(),
        scores=(),
        families=(Family("nominal", span=span),),
        fixes=tuple(fix(weights, 0.0, span) for weights in ties),
    )


def with_design(
    spec: Spec,
    statement: Import,
    blocks: Sequence[Floats],
    bound: Bound,
    gins: Sequence[Gin],
    spec_table: SpecTable,
) -> tuple[Spec, list[str]]:
    """The spec, and the names of the parameters. Each generalised item is one of its items."""
    count = max(block.shape[1] for block in blocks)
    names = [spec_table.namer(f"p{k + 1}") for k in range(count)]
    rows: dict[tuple[str, int], tuple[str, ...]] = {}
    for gin, block in zip(gins, blocks):
        for c in gin.cells:
            item = bound.encoded.cells[c].item.name
            for k, entries in zip(bound.encoded.steps[c].categories, block.tolist()):
                rows[item, k] = (item, str(k), *(f"{x + 0.0:.15g}" for x in entries))
    path, span = Path(statement.file.text.replace("\\", "/")), statement.span
    design = File(path, (("item", "category", *names), *rows.values()), span=span)
    return replace(spec, model=None, design=design), names

"""The model as understood, and what became of each person and item, in words."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from irtlang.coding import names
from irtlang.coding.encoding import Encoded
from irtlang.coding.schema import Column, Covariate, Groups, Note, Schema
from irtlang.grammar.diagnostics import counted, listed
from irtlang.graph.arrays import Ints
from irtlang.model import facets


def about(schema: Schema, encoded: Encoded, calibrating: Ints) -> list[Note]:
    """The notes on the model, on the coding of its data, and on what is left out."""
    return [
        *(Note("model", words) for words in _model(schema)),
        *(Note("coding", words, "empty-category") for words in _empty_categories(schema, encoded)),
        *(Note("coding", words) for words in _coding(schema, encoded, calibrating)),
        *(Note("caution", words) for words in _cautions(schema)),
        *facets.cautions(schema),
    ]


def model_name(schema: Schema) -> str:
    """The model in a few words, for a heading."""
    if schema.diagnosis:
        families = dict.fromkeys(item.model.title for item in schema.items)
        return f"{listed(families)}, {counted(len(schema.diagnosis.skills), 'attribute')}"
    classes = counted(schema.n_classes, "latent class", "latent classes")
    mixture = f"{formula(schema)}, in {classes}"
    return {"classes": classes, "mixture": mixture}.get(schema.kind, formula(schema))


def formula(schema: Schema) -> str:
    """The terms as `model` would state them."""
    parts = [f"{'+' if term.sign > 0 else '-'} {term.kind}" for term in schema.terms]
    return " ".join([*parts, *["+ design"] * bool(schema.design)]).removeprefix("+ ")


def _model(schema: Schema) -> Iterator[str]:
    items = schema.item_names
    families: dict[str, list[str]] = {}
    specific: dict[tuple[str, str | None, tuple[str, ...]], list[str]] = {}
    for item in schema.items:
        families.setdefault(item.model.title, []).append(item.name)
        if item.own_levels:
            what = "slopes" if item.own_slopes_only else "parameters"
            alone = tuple(x for x in item.own_levels if len(item.sharing(x)) == 1)
            for levels in filter(None, (alone, *item.own_shared)):
                kind = f"Own {what}" if levels is alone else f"One set of {what} for all"
                specific.setdefault((kind, item.own_column, levels), []).append(item.name)
    if formula(schema):
        by_class = ", each with its own values in each class" * bool(schema.n_classes)
        yield f"Terms: {formula(schema)}{by_class}."
    if schema.by_cell:
        yield "An item has only the categories that it shows, at each level of the facets."
    parts = (f"{names.runs(members, items)} ({family})" for family, members in families.items())
    yield f"Items: {'; '.join(parts)}."
    for dimension in schema.dimensions if len(schema.dimensions) > 1 else ():
        members = names.runs(
            (i.name for i in schema.items if dimension.name in i.dimensions), items
        )
        kind = " (a testlet)" if dimension.nested else " (independent)" * dimension.independent
        yield f"Dimension {dimension.name}{kind}: {members}."
    for facet in schema.facets:
        if not facet.numeric and not {*facet.sources} <= {c.name for c in schema.groups.columns}:
            yield f"Levels of {facet.name}: {listed(facet.levels, 12)}."
    yield from facets.in_words(schema)
    if (groups := schema.groups).columns:
        grouping = [column.name for column in groups.columns]
        differing = [t.kind for t in schema.terms if any(f.name in grouping for f in t.factors)]
        exceptions = [*(f"through {kind}" for kind in differing), *["as follows"] * bool(specific)]
        yield (
            f"Groups by {'*'.join(grouping)}: {listed(groups.names, 12)}. The reference is "
            f"{groups.names[groups.reference]}. Items are common to the groups"
            f"{f', except {listed(exceptions)}' if exceptions else ''}."
        )
    for (what, by, levels), freed in specific.items():
        yield f"{what} where {by} is {listed(levels)}: {names.runs(freed, items)}."
    yield from _regression(schema)
    if schema.rows.senate:
        source = f"{schema.rows.weight.name}, rescaled to " if schema.rows.weight else ""
        yield f"Weights: {source}senate weights of mean 1, by which each group counts equally."
    elif weight := schema.rows.weight:
        yield f"Weights: {weight.name}, " + (
            "as frequencies."
            if schema.rows.frequencies
            else "as sampling weights, rescaled to mean 1."
        )


def _regression(schema: Schema) -> Iterator[str]:
    def within(by: str | None) -> str:
        if schema.n_classes:
            return "The class is regressed, by logits against class1, on"
        return f"Latent regression{f' within each {by}' if by else ''} on"

    direct = [covariate for covariate in schema.covariates if not covariate.component]
    for by in dict.fromkeys(covariate.by for covariate in direct):
        used = (c for c in direct if c.by == by and len(c.absent) < len(schema.groups.cells))
        yield f"{within(by)} {listed(used, 12) or 'nothing that varies there'}."
    named = {part.column for covariate in direct for part in covariate.parts}
    named -= {column.name for column in schema.groups.columns if schema.n_classes}
    for column in schema.covariate_columns:
        if column.levels and column.name in named:
            yield _baselines(column, direct, schema.groups)
    for reduced in schema.components:
        variables = dict.fromkeys(part.column for c in reduced.columns for part in c.parts)
        least = min(projection.count for projection in reduced.projections)
        yield (
            f"{within(reduced.by)} {f'{least:,} to ' * (least < reduced.most)}"
            f"{counted(reduced.most, 'principal component')}, for {100 * reduced.share:.4g}% of "
            f"the variance of {counted(len(reduced.columns), 'standardised column')} from "
            f"{listed(variables, 8) or 'variables that do not vary'}."
        )


def _baselines(column: Column, covariates: Sequence[Covariate], groups: Groups) -> str:
    """Names the baseline of a factor, or that of each group where they differ."""
    main = [c for c in covariates if [part.column for part in c.parts] == [column.name]]
    baselines: dict[str, list[str]] = {}
    for g, (name, levels) in enumerate(zip(groups.names, column.by_group)):
        estimated = {c.parts[0].level for c in main if g not in c.absent}
        if first := next((level for level in levels if level not in estimated), None):
            baselines.setdefault(first, []).append(str(name))
    if baselines.keys() <= {column.levels[0]}:
        return f"The baseline of {column.name} is {column.levels[0]}."
    each = listed(
        (f"{level} in {listed(group_names, 4)}" for level, group_names in baselines.items()), 12
    )
    return f"Each group has its own levels of {column.name}. The baseline is {each}."


def _empty_categories(schema: Schema, encoded: Encoded) -> Iterator[str]:
    gaps: dict[tuple[str, ...], list[str]] = {}
    for cell, steps in zip(encoded.cells, encoded.steps):
        labels = cell.item.coding.labels
        for low, high in itertools.pairwise(steps.categories):
            if high > low + 1 and cell.item.has_terms:
                gaps.setdefault(labels[low : high + 1], []).append(cell.item.name)
    for (below, *empty, above), members in gaps.items():
        yield (
            f"{names.runs(members, schema.item_names)}: nobody is in category "
            f"{listed(empty, 3)}. The others keep their scores, and one step leads from {below} "
            f"to {above}."
        )


def _coding(schema: Schema, encoded: Encoded, calibrating: Ints) -> Iterator[str]:
    everyone = encoded.everyone
    lacking = encoded.too_few.copy()
    for column, who in encoded.lacking.items():
        yield f"Left out for want of `{column}`: {counted((who & ~lacking).sum(), 'person')}."
        lacking |= who
    if n_empty := int(((everyone.lengths == 0) & ~lacking).sum()):
        yield f"Without a usable response, and so not counted: {counted(n_empty, 'person')}."
    if unweighted := int((everyone.lengths > 0).sum()) - len(calibrating):
        yield f"Of weight 0, and so scored but not counted: {counted(unweighted, 'person')}."


def _cautions(schema: Schema) -> Iterator[str]:
    by_reason: dict[str, list[str]] = {}
    for item, reason in schema.dropped.items():
        by_reason.setdefault(reason, []).append(item)
    for reason, members in by_reason.items():
        yield f"Left out: {names.runs(members, schema.item_names)}; {reason}."
    dropped = tuple(f"item[{item}]" for item in schema.dropped)
    if extreme := [name for name in schema.extreme if name not in dropped]:
        yield (
            f"No finite estimate for {listed(extreme)}: the responses there are all lowest, all "
            "highest or all alike. They tell nothing about ability, and are left out."
        )

"""What `free ! misfit` and `anchor ! release` may do, settled before anything is fitted."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from irtlang import text
from irtlang.coding import names
from irtlang.coding.schema import Note, Schema
from irtlang.grammar.diagnostics import listed, refusal
from irtlang.model.group_parameters import can_be_freed
from irtlang.spec.values import Misfit, Spec


@dataclass(frozen=True, slots=True)
class MisfitSearch:
    """The item-group pairs among which misfit is sought."""

    statement: Misfit
    columns: tuple[str, ...]
    levels: tuple[str, ...]  # of those columns, crossed
    level_of: tuple[int, ...]  # for each group of the population
    chosen: frozenset[str]  # the levels that may be freed
    items: frozenset[str]


def search_of(spec: Spec, schema: Schema) -> MisfitSearch | None:
    """The search of `free ! misfit`, if any. `spec` has its lists of items resolved."""
    if (statement := spec.misfit) is None:
        return None
    columns = grouping = [column.name for column in schema.groups.columns]
    if (by := statement.by) is not None:
        parts = [by.text] if text.matches(by.text, grouping) else by.text.split("*")
        if unknown := [part for part in parts if not text.matches(part, grouping)]:
            raise refusal(
                "incomplete",
                f"`{unknown[0]}` is no column of `population`, so its gaps in ability would be "
                "misfit",
                by.span,
                f"write `population {'*'.join([*grouping, unknown[0]])};`",
            )
        columns = [name for name in grouping if any(text.matches(x, [name]) for x in parts)]
    labels = ["*".join(cell[grouping.index(c)] for c in columns) for cell in schema.groups.cells]
    levels = tuple(dict.fromkeys(labels))
    chosen = [names.level(word.text, levels, "group", word.span) for word in statement.levels]
    scope = names.scope(statement, schema.item_names)
    facets = {facet.name: {*facet.sources} for facet in schema.facets}
    items = frozenset(
        item.name
        for item in schema.items
        for freed_by in [facets.get(item.own_column or "", set())]
        if item.name in scope and can_be_freed(schema, item) and not item.own_slopes_only
        if freed_by <= {*columns} or freed_by >= {*columns}
    )
    if not items:
        message = "none of these items has parameters of its own that could be freed by group"
        raise refusal(
            "unsupported",
            message,
            statement.span,
            "add `item` to `model`, or check the other `free`s",
        )
    level_of = tuple(map(levels.index, labels))
    return MisfitSearch(
        statement, tuple(columns), levels, level_of, frozenset(chosen or levels), items
    )


def about(spec: Spec, schema: Schema, search: MisfitSearch | None) -> Iterator[Note]:
    """Notes on the criteria for drift and for misfit."""
    for file in spec.anchors:
        displaced = f"is displaced by over {file.displacement:g} logits or " * (
            schema.kind == "irt"
        )
        yield Note(
            "model",
            f"An anchor of `{file.path.name}` has drifted if it {displaced}"
            f"has an RMSD over {file.rmsd:g}, beyond chance. "
            + ("Such anchors are freed in rounds." if file.release else "It is then flagged."),
        )
    if search is not None:
        items = names.runs(search.items, schema.item_names)
        by = "*".join(search.columns)
        where = listed(x for x in search.levels if x in search.chosen)
        yield Note(
            "model",
            f"Misfit: {items} get their own parameters, in rounds, where {by} is {where} "
            f"and their RMSD there is over {search.statement.rmsd:g}, beyond chance, from the "
            "fitted curve or from that of most groups."
            + " Groups that deviate alike share them."
            * (not search.statement.apart),
        )

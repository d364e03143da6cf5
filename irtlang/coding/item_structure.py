"""What a spec says about its items: families, dimensions, properties, terms and design."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import repeat

import numpy as np

from irtlang import text
from irtlang.coding import names
from irtlang.coding.cells import Cell, design_rows
from irtlang.coding.schema import DesignRow, Dimension, Factor, Schema, Term
from irtlang.coding.validation.missing_names import names_in
from irtlang.data.reading import read_rows, read_table
from irtlang.data.table import Table
from irtlang.families import FAMILIES
from irtlang.families.diagnostic import GDINA
from irtlang.families.family import Family
from irtlang.families.partial_credit import RASCH
from irtlang.grammar.diagnostics import Span, listed, refusal, suggestion
from irtlang.spec.values import File, Property, Spec, Variable

ONLY_DIMENSION = "ability"
MOST_CORRELATED = 12
_ITEM, _STEP = Factor("item", "item"), Factor("step", "step")


def families(spec: Spec, items: Sequence[str]) -> dict[str, Family]:
    """Each item's family, as stated or by default."""
    stated = names.governing(spec.families, items, lambda s: repeat(FAMILIES[s.name]))
    default = GDINA if spec.kind == "diagnostic" else RASCH
    return {item: FAMILIES[stated[item][1].name] if item in stated else default for item in items}


def dimensions(
    spec: Spec, items: Sequence[str]
) -> tuple[tuple[Dimension, ...], dict[str, tuple[str, ...]]]:
    """The dimensions, and those of each item."""
    if not spec.dimensions:
        return (Dimension(ONLY_DIMENSION),), dict.fromkeys(items, (ONLY_DIMENSION,))
    scopes = names.each(lambda d: set(names.scope(d, items)), spec.dimensions)
    members = {d.name.text: chosen for d, chosen in zip(spec.dimensions, scopes)}
    of_item = {item: tuple(d for d in members if item in members[d]) for item in items}
    if outside := [item for item in items if not of_item[item]]:
        raise refusal(
            "incomplete",
            f"{names.runs(outside, items)} {'is' if len(outside) == 1 else 'are'} in no dimension",
            spec.dimensions[-1].span,
            "add each item to a `dimension`, or take it out of `items`",
        )
    by_name, taken = {}, set[str]()
    for d in sorted(spec.dimensions, key=lambda d: len(members[d.name.text])):
        d_items = members[d.name.text]
        within = all(any(len(members[e]) > len(d_items) for e in of_item[item]) for item in d_items)
        nested = d.independent and within and not d_items & taken
        taken |= d_items if nested else set()
        by_name[d.name.text] = Dimension(d.name.text, d.independent, nested)
    if (count := sum(not d.nested for d in by_name.values())) > MOST_CORRELATED:
        raise refusal(
            "too-large",
            f"{count} dimensions would have to be integrated together; the most is "
            f"{MOST_CORRELATED}",
            spec.dimensions[-1].span,
            "fit them in smaller sets; testlets marked `! independent` do not count",
            cause="too-many-dimensions",
        )
    return tuple(by_name[name] for name in members), of_item


def properties(spec: Spec, items: Sequence[str]) -> dict[str, dict[str, str]]:
    """Property → item → value. The spec's own statements override the file."""
    values_of: dict[str, dict[str, str]] = {}
    if spec.property_file:
        table, listed_items = item_table(spec.property_file, items)
        for row, item in enumerate(listed_items):
            if item is not None and listed_items.index(item) < row:
                raise refusal(
                    "duplicate",
                    f"{table.name} lists `{item}` again on {table.place(row)}",
                    spec.property_file.span,
                    "keep one row for each item",
                )
        for name in table.columns:
            values = zip(listed_items, cells_of(table, name))
            if text.folded(name) != "item":
                values_of[name] = {item: value for item, value in values if item and value}
    by_name: dict[str, list[Property]] = {}
    for statement in spec.properties:
        known = text.matches(statement.name.text, [*values_of, *by_name])
        by_name.setdefault(known[0] if known else statement.name.text, []).append(statement)
    for name, statements in by_name.items():
        stated = names.governing(statements, items, lambda s: names.by_position(s, s.values, items))
        values_of[name] = values_of.get(name, {}) | {
            item: word.text for item, (word, _) in stated.items()
        }
    return values_of


def cells_of(table: Table, column: str, known: Sequence[str] = ()) -> list[str]:
    """A column of names as text, with "" where it is empty."""
    labelled = names_in(table, column, known)
    return [(*labelled.labels, "")[k] for k in labelled.index]


def item_table(file: File, items: Sequence[str] | None) -> tuple[Table, list[str | None]]:
    """The table and each row's item; None for one that the spec does not use."""
    table = (
        read_table(file.path, ["item"]) if file.rows is None else read_rows(file.path, file.rows)
    )
    if not (column := text.matches("item", table.columns)):
        raise refusal(
            "unknown-name", f"{table.name} has no column `item`", file.span, "name the first one so"
        )
    named = cells_of(table, column[0], items or ())
    known = list(filter(None, named)) if items is None else items
    return table, [next(iter(text.matches(x, known)), None) for x in named]


def terms(
    spec: Spec, table: Table, item_properties: Mapping[str, Mapping[str, str]], items: Sequence[str]
) -> tuple[Term, ...]:
    """The terms of `model`, or the default ones, with each factor traced to its source."""
    if spec.model is None:
        termless = spec.design or spec.kind in ("classes", "diagnostic")
        return () if termless else (Term((_ITEM,)), Term((_ITEM, _STEP)))
    item_column = spec.responses and text.folded(spec.responses.item.text)

    def factor(variable: Variable) -> Factor:
        word, numeric = variable.name, variable.treat_as == "numeric"
        if text.folded(word.text) in ("item", "items", "step", item_column):
            if numeric:
                raise refusal(
                    "not-a-number", f"`{word.text}` is not a number", word.span, "use a `property`"
                )
            return _STEP if text.folded(word.text) == "step" else _ITEM
        as_property, as_column = (
            text.matches(word.text, x) for x in (list(item_properties), table.columns)
        )
        if as_property and as_column:
            raise refusal(
                "ambiguous",
                f"`{word.text}` is both an item property and a column of the data",
                word.span,
                "rename one of them",
            )
        if as_property:
            _check_property(
                as_property[0], item_properties[as_property[0]], items, numeric, word.span
            )
            return Factor(as_property[0], "property", numeric)
        if not as_column:
            raise refusal(
                "unknown-name",
                f"the model uses `{word.text}`, which is no column and no item property",
                word.span,
                suggestion(word.text, ["item", "step", *item_properties, *table.columns], "facets"),
            )
        return Factor(names.named(word, table.columns, "column"), "column", numeric)

    return tuple(
        names.each(lambda t: Term(tuple(names.each(factor, t.variables)), t.sign), spec.model.terms)
    )


def _check_property(
    name: str, values: Mapping[str, str], items: Sequence[str], numeric: bool, span: Span
) -> None:
    if lacking := [item for item in items if item not in values]:
        hint = f"give one with `property {name} = ... ! items(...);`, or in the file"
        raise refusal(
            "incomplete", f"there is no `{name}` for {names.runs(lacking, items)}", span, hint
        )
    spelling: dict[str, str] = {}
    for item, value in values.items():
        if numeric and text.number(value) is None:
            raise refusal(
                "not-a-number",
                f"the `{name}` of `{item}` is `{value}`, not a number",
                span,
                "correct it",
            )
        if not numeric and (other := spelling.setdefault(text.code(value), value)) != value:
            raise refusal(
                "ambiguous",
                f"`{name}` holds both `{other}` and `{value}`",
                span,
                "spell them alike",
            )


def design(file: File | None, data: Table, items: Sequence[str]) -> tuple[DesignRow, ...]:
    """The rows of an imported design matrix.

    Columns that the data have too are facets; all others but two are parameters.
    """
    if file is None:
        return ()
    table, listed_items = item_table(file, items)
    rest = [c for c in table.columns if text.folded(c) not in ("item", "category")]
    facets = {
        matched[0]: cells_of(table, c)
        for c in rest
        if (matched := text.matches(c, data.columns)) and matched[0] not in items
    }
    for name, cells in facets.items():
        entries = {text.code(cell) for cell in cells if (text.number(cell) or 0) < 0}
        if entries and entries.isdisjoint(map(text.code, data.levels(name).labels)):
            message = f"`{name}` is a column of the data too, so {table.name} makes it a facet"
            raise refusal(
                "contradiction", message, file.span, "if it is a parameter, give it another name"
            )
    weights = {
        c: np.nan_to_num(table.numbers(c)) for c in rest if not text.matches(c, list(facets))
    }
    rows: dict[object, DesignRow] = {}
    for r, (item, category) in enumerate(zip(listed_items, _categories(file, table))):
        if item is None:
            continue
        levels = {facet: text.code(cells[r]) for facet, cells in facets.items()}
        nonzero = {name: float(values[r]) for name, values in weights.items() if values[r]}
        if (place := (item, category, *levels.values())) in rows:
            message = f"{table.name} has category {category} of `{item}` again on {table.place(r)}"
            raise refusal(
                "duplicate", message, file.span, "keep one row for each item and category"
            )
        rows[place] = DesignRow(item, category, levels, nonzero)
    if not any(row.weights for row in rows.values()):
        hint = "give a row for each item and category, and a column for each parameter"
        raise refusal(
            "incomplete", f"{table.name} has no entry for any item of the spec", file.span, hint
        )
    if empty := [f"`{name}`" for name, values in weights.items() if not values.any()]:
        message = f"{table.name} has nothing but zeros under {listed(empty)}"
        raise refusal(
            "not-identified",
            message,
            file.span,
            "take out the columns that are no parameters",
            cause="empty-column",
        )
    return tuple(rows.values())


def top_categories(file: File | None, items: Sequence[str]) -> dict[str | None, int]:
    """The highest category that a design gives each item."""
    tops: dict[str | None, int] = {}
    if file is not None:
        table, listed_items = item_table(file, items)
        for item, category in zip(listed_items, _categories(file, table)):
            if item is not None:
                tops[item] = max(tops.get(item, 1), category)
    return tops


def _categories(file: File, table: Table) -> list[int]:
    column = text.find("category", table.columns, f"column in {table.name} named", file.span)
    numbers = table.numbers(column)
    if (wrong := ~(numbers >= 0) | (numbers != np.round(numbers))).any():
        raise refusal(
            "malformed-data",
            f"the category on {table.place(int(wrong.argmax()))} of {table.name} is not one of "
            "0, 1, 2, ...",
            file.span,
            "number each item's categories from 0",
        )
    return [int(number) for number in numbers]


def check_design(file: File | None, schema: Schema, cells: Sequence[Cell]) -> None:
    """Refuses a cell without rows, which would lie at 0, and a row for no category."""
    if file is None:
        return
    for cell in cells:
        item, rows = cell.item, design_rows(schema, cell)
        count = len(item.coding.scores)
        if beyond := [row.category for row in rows if row.category >= count]:
            raise refusal(
                "wrong-categories",
                f"the design has a category {beyond[0]} for `{item.name}`, whose categories are "
                f"0 to {count - 1}",
                file.span,
                "number them from 0 whatever their codes; list in `codes` any that nobody reached",
            )
        if rows and item.model.has_category_slopes:
            message = f"`{item.name}` is nominal, and has its own intercepts in place of a design"
            raise refusal("unsupported", message, file.span, "take its rows out of the file")
        if not rows and not schema.terms and not item.model.has_category_slopes:
            facets = schema.design[0].levels
            where = listed(f"{name} is {cell.levels[name]}" for name in facets)
            raise refusal(
                "incomplete",
                f"the design has no rows for `{item.name}`{f' where {where}' if facets else ''}",
                file.span,
                "add them; a row of zeros is allowed",
            )

"""The leading columns of the tables: which item, which level of a facet, which person."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from irtlang import text
from irtlang.coding import columns
from irtlang.coding.persons.groups import learn_levels, person_levels
from irtlang.coding.persons.identifiers import Persons
from irtlang.coding.schema import Column, Rows
from irtlang.data.arrays import from_numpy
from irtlang.data.deferred import pd
from irtlang.grammar.diagnostics import refusal
from irtlang.graph.arrays import Ints, distinct_rows
from irtlang.results.bank import facets_named
from irtlang.results.calibration import Calibration

MOST_LEVELS = 200
_RESERVED = {"cell", "dimension", "category", "label", "code", "score", "bin", "theta", "n", "mean"}


def cell_rows(calibration: Calibration, by: str | Sequence[str]) -> tuple[pd.DataFrame, Ints]:
    """The combinations of `item` and facets that occur, and each cell's row among them.

    Items alone are all listed. A cell that several levels of a facet share has none of them.
    """
    schema, cells = calibration.schema, calibration.encoded.cells
    levels = {"item": [item.name for item in schema.items]}
    levels |= {facet.name: list(facet.levels) for facet in schema.facets}
    names = facets_named(schema, by, also=["item"])
    if not names:
        raise refusal(
            "incomplete", "`by` names nothing", hint="name `item` or a facet, or leave `by` out"
        )
    if names == ["item"]:
        return pd.DataFrame({"item": levels["item"]}), calibration.item_of
    positions = {}
    for name in names:
        number = {level: k for k, level in enumerate(levels[name])}
        of_cell = [
            cell.item.name if name == "item" else cell.levels.get(name, "") for cell in cells
        ]
        positions[name] = np.array([number.get(level, len(number)) for level in of_cell])
    row, first = distinct_rows(*positions.values())
    labels = {
        heading(n): np.array([*levels[n], None], object)[at[first]] for n, at in positions.items()
    }
    return pd.DataFrame(labels), row


def cell_categories(calibration: Calibration) -> Ints:
    """(cells, positions): the item's category at each position of a cell, or -1."""
    category = np.full(calibration.scores.shape, -1)
    for c, steps in enumerate(calibration.encoded.steps):
        category[c, : len(steps.categories)] = steps.categories
    return category


def category_rows(
    calibration: Calibration, rows: pd.DataFrame, row: Ints
) -> tuple[pd.DataFrame, Ints]:
    """Each of the `cell_rows` with its categories, and the new row of each (cell, position)."""
    encoded, category = calibration.encoded, cell_categories(calibration)
    cell, position = np.nonzero(category >= 0)
    outcome = np.full(category.shape, -1)
    outcome[cell, position], first = distinct_rows(row[cell], category[cell, position])
    cell, position = cell[first], position[first]
    items = [encoded.cells[c].item for c in cell]
    table = rows.iloc[row[cell]].reset_index(drop=True).assign(category=category[cell, position])
    table["label"] = [item.coding.labels[k] for item, k in zip(items, table["category"])]
    nominal = [not item.model.ordered for item in items]
    return table.assign(
        score=np.where(nominal, np.nan, calibration.scores[cell, position])
    ), outcome


def repeated(table: pd.DataFrame, **along: np.ndarray) -> pd.DataFrame:
    """Each row once for each of the values of a new column."""
    ((name, values),) = along.items()
    longer = table.iloc[np.repeat(np.arange(len(table)), len(values))].reset_index(drop=True)
    return longer.assign(**{name: np.tile(values, len(table))})


def person_groups(calibration: Calibration, by: str | None) -> tuple[str | None, list[str], Ints]:
    """The heading of a column that describes persons, its levels, and each person's, or -1."""
    schema, persons = calibration.schema, calibration.encoded.persons
    if by is None:
        return None, [""], np.zeros(len(calibration.sample), int)
    name = text.find(by, persons.table.columns, "column")
    described = (*schema.facets, *schema.groups.columns, *schema.covariate_columns)
    column = next((c for c in described if c.name == name), Column(name))
    counted = np.zeros(len(persons), bool)
    counted[calibration.calibrating] = True
    levels = learn_levels(persons, column, counted).levels
    if not 0 < len(levels) <= MOST_LEVELS:
        hint = f"choose a column with 1 to {MOST_LEVELS}"
        raise refusal("too-large", f"`{name}` has {len(levels):,} levels", hint=hint)
    level = columns.positions(person_levels(persons, column), levels)
    return heading(name), list(levels), level[calibration.calibrating].astype(int)


def heading(column: str) -> str:
    """The heading of a user's column, changed where a table has such a column already."""
    return f"{column}_level" if column in _RESERVED else column


def person_ids(persons: Persons, rows: Rows) -> object:
    """The persons' ids, or else the numbers of their rows in the file."""
    if rows.id not in persons.table.columns:
        return np.arange(1, len(persons) + 1) if persons.selected is None else persons.selected + 1
    return persons.table.text(str(rows.id)).take(from_numpy(persons.first_row))

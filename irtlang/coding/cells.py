"""Cells, each an item with one level of every facet: their names, categories and responses."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from irtlang import text
from irtlang.coding.schema import DesignRow, Item, Schema, Term
from irtlang.grammar.diagnostics import listed, refusal
from irtlang.graph.arrays import Ints, Sparse, batches, distinct_rows, stored
from irtlang.graph.parameters import Key
from irtlang.graph.sample import IN_CACHE, outcomes, person_batches

ANY_STEP = "*"
MOST_CELLS = 600_000


@dataclass(frozen=True, slots=True)
class Cell:
    """An item at one level of each facet: the unit that has response probabilities."""

    item: Item
    levels: dict[str, str]  # facet column → level

    @property
    def own_level(self) -> str | None:
        """The cell's level, if the item has group-specific parameters there."""
        level = self.levels.get(self.item.own_column or "")
        return level if level in self.item.own_levels else None

    @property
    def own_location(self) -> str | None:
        """As `own_level`, but None where only the slopes are group-specific."""
        return None if self.item.own_slopes_only else self.own_level

    def key(self, term: Term, step: str = ANY_STEP) -> Key:
        """The name of the term's parameter for this cell."""
        levels = tuple(
            step if f.source == "step" else self._value(f.source, f.name)
            for f in term.factors
            if not f.numeric
        )
        return Key(term.kind, levels, self.own_location if "item" in term.sources else None)

    def multiplier(self, term: Term) -> float:
        """The term's sign, times its numeric factors."""
        product = float(term.sign)
        for factor in term.factors:
            if factor.numeric:
                product *= text.number(self._value(factor.source, factor.name)) or 0.0
        return product

    @property
    def stepless_key(self) -> str:
        """Its key in `Schema.step_sets` where no step term gives it categories."""
        return str(Key("categories", (self.item.name,), self.own_location))

    def observed_key(self, schema: Schema) -> str:
        """Its key in `step_sets` under `by_cell`, shared with cells that are modelled alike."""
        factors = dict.fromkeys(f for t in schema.terms for f in t.factors if f.source != "step")
        levels = [self._value(factor.source, factor.name) for factor in factors]
        if schema.design or self.item.model.has_category_slopes:
            levels += [self.item.name, *self.levels.values()]
        coding = "|".join(self.item.coding.labels)
        return str(Key("shown", (*levels, coding), self.own_level))

    def _value(self, source: str, name: str) -> str:
        if source == "item":
            return self.item.name
        return self.item.properties[name] if source == "property" else self.levels[name]


@dataclass(frozen=True, slots=True)
class Steps:
    """The categories that a cell can take, and the sets of steps that apply to it."""

    categories: tuple[int, ...]
    sets: dict[Term, tuple[int, ...]]


def step_label(low: int, high: int) -> str:
    """A step's name: the category that it leads to, or both ends where it skips an empty one."""
    return str(high) if high == low + 1 else f"{low}-{high}"


def step_ends(label: str) -> tuple[int, ...]:
    """The inverse of `step_label`; nothing for other text."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+)", label)
    return (int(match[1] or int(match[2]) - 1), int(match[2])) if match else ()


def item_numbers(schema: Schema, cells: Sequence[Cell]) -> Ints:
    """The position of each cell's item in the schema."""
    number = {item.name: i for i, item in enumerate(schema.items)}
    return np.array([number[cell.item.name] for cell in cells])


def term_applies(schema: Schema, cell: Cell, steps: Steps, term: Term) -> bool:
    """Whether a step term applies to the cell, given the lower-order `steps` that do."""
    coding = cell.item.coding
    if cell.item.model.has_category_slopes or (coding.stated and len(coding.scores) == 2):
        return False
    return all(parent in steps.sets for parent in schema.parents[term])


def steps_of(schema: Schema, cell: Cell) -> Steps:
    """The cell's categories and sets of steps.

    The lowest step terms say which categories exist. A higher term refines them only where its set
    has them all. An item that lacks some keeps its own set, without the lower terms.
    """
    if schema.by_cell:
        return _steps_by_position(schema, cell)
    everything = tuple(range(len(cell.item.coding.scores)))
    steps = Steps(schema.step_sets.get(cell.stepless_key, everything), {})
    for term in schema.step_terms:
        categories = schema.step_sets.get(str(cell.key(term)))
        if categories is None or not term_applies(schema, cell, steps, term):
            continue
        if not schema.parents[term] or categories == steps.categories:
            steps = Steps(
                tuple(k for k in steps.categories if k in categories),
                {**steps.sets, term: categories},
            )
        elif "column" not in term.sources:
            steps = Steps(categories, {term: categories})
    return steps


def _steps_by_position(schema: Schema, cell: Cell) -> Steps:
    """`steps_of` under `categories=observed`.

    A set is that of its longest cell. One shorter than a lower term's takes that one's place.
    """
    sets: dict[Term, tuple[int, ...]] = {}
    for term in schema.step_terms if not cell.item.model.has_category_slopes else ():
        if (categories := schema.step_sets.get(str(cell.key(term)))) is not None:
            if any(sets.get(parent, categories) != categories for parent in schema.parents[term]):
                sets = {t: ks for t, ks in sets.items() if not set(t.factors) < set(term.factors)}
            sets[term] = categories
    # A cell that the calibration never met has the categories that all of its sets have.
    possible = schema.step_sets.get(cell.stepless_key, range(len(cell.item.coding.scores)))
    shared = tuple(k for k in possible if all(k in ks for ks in sets.values()))
    return Steps(schema.step_sets.get(cell.observed_key(schema), shared), sets)


def design_rows(schema: Schema, cell: Cell) -> list[DesignRow]:
    """The rows of the imported design matrix that apply to the cell."""
    return [
        row
        for row in schema.design_of.get(cell.item.name, ())
        if all(text.code(cell.levels[facet]) == level for facet, level in row.levels.items())
    ]


def is_used(schema: Schema, cell: Cell) -> bool:
    """Whether the cell is modelled. One at an infinite location says nothing about ability."""
    if cell.item.name in schema.dropped:
        return False
    if not schema.extreme or cell.item.model.has_category_slopes:
        return True
    return not any(str(cell.key(term)) in schema.extreme for term in schema.location_terms)


def find_cells(
    schema: Schema, ratings: Sparse, levels: Sequence[Ints]
) -> tuple[list[Cell], Sparse]:
    """The cells that occur, and `ratings` (rows, items) as (rows, cells).

    `levels` holds each row's position among each facet's levels.
    """
    if not levels:
        return [Cell(item, {}) for item in schema.items], ratings
    context, first = distinct_rows(*levels)
    parts = person_batches(ratings, IN_CACHE)

    def pairs_in(rows: slice) -> Ints:
        """For each of these rows' responses, its context and item as one number."""
        lengths = np.diff(ratings.indptr[rows.start : rows.stop + 1])
        items = ratings.indices[stored(ratings, rows)]
        return np.asarray(np.repeat(context[rows] * len(schema.items), lengths) + items)

    n_pairs = len(first) * len(schema.items)
    if is_tabled := n_pairs <= 4 * ratings.nnz:
        occurs = np.zeros(n_pairs, bool)
        for rows in parts:
            occurs[pairs_in(rows)] = True
        pairs = np.flatnonzero(occurs)
    else:
        pairs = np.unique(pairs_in(slice(0, len(context))))
    if len(pairs) > MOST_CELLS:
        sizes = listed(f"`{facet.name}` ({len(facet.levels):,} levels)" for facet in schema.facets)
        raise refusal(
            "too-large",
            f"the items meet {sizes} in {len(pairs):,} ways, and the most is {MOST_CELLS:,}",
            hint="fit the levels of a facet in smaller sets, or leave a facet out",
        )

    # A column that only `free` uses need not split the cells that have nothing of their own.
    in_terms = {f.name for term in schema.terms for f in term.factors if f.source == "column"}
    in_terms |= {facet for row in schema.design for facet in row.levels}
    labels = [
        [facet.levels[k] for k in at[first].clip(0)] for facet, at in zip(schema.facets, levels)
    ]
    number: dict[tuple[object, ...], int] = {}
    cells, cell_of = list[Cell](), list[int]()
    for row, i in zip(*(x.tolist() for x in np.divmod(pairs, len(schema.items)))):
        item = schema.items[i]
        cell_levels = {
            facet.name: label[row]
            for facet, label in zip(schema.facets, labels)
            if schema.rows.joined
            or facet.name in in_terms
            or (facet.name == item.own_column and label[row] in item.own_levels)
        }
        cell_of.append(number.setdefault((i, *cell_levels.items()), len(number)))
        if len(number) > len(cells):
            cells.append(Cell(item, cell_levels))
    table = np.zeros(n_pairs if is_tabled else len(pairs), ratings.indices.dtype)
    table[pairs if is_tabled else slice(None)] = cell_of
    indices = np.empty_like(ratings.indices)
    for rows in parts:
        row_pairs = pairs_in(rows)
        indices[stored(ratings, rows)] = table.take(
            row_pairs if is_tabled else pairs.searchsorted(row_pairs)
        )
    shape = ratings.shape[0], len(cells)
    return cells, sparse.csr_array((ratings.data, indices, ratings.indptr), shape=shape)


def renumbered(
    responses: Sparse, categories: Sequence[tuple[int, ...] | None]
) -> tuple[Sparse, tuple[int, int, int] | None]:
    """Keeps the cells that have `categories`, and numbers those without gaps.

    A response in none of them is left out; the first comes back as (row, cell, category).
    """
    width = int(responses.data.max(initial=1))
    position = np.zeros((len(categories), width), np.int8)
    for cell, ks in enumerate(categories):
        within = [k for k in ks or () if k < width]
        position[cell, within] = np.arange(1, len(within) + 1)
    is_kept = np.array([ks is not None for ks in categories], bool)
    if is_kept.all() and (position == np.arange(1, width + 1)).all():
        return responses, None
    values = np.empty(responses.nnz, np.int8)
    for entries in batches(responses.nnz, IN_CACHE):
        values[entries] = position.take(outcomes(responses, width, entries))
    if is_kept.all() and np.count_nonzero(values) == len(values):
        return sparse.csr_array(
            (values, responses.indices, responses.indptr), responses.shape
        ), None
    unseen, lost = None, np.flatnonzero(values == 0)
    if len(lost := lost[is_kept[responses.indices[lost]]]):
        row = int(np.searchsorted(responses.indptr, lost[0], side="right")) - 1
        unseen = row, int(responses.indices[lost[0]]), int(responses.data[lost[0]]) - 1
    cell = np.maximum(np.cumsum(is_kept) - 1, 0).astype(responses.indices.dtype)[responses.indices]
    shape = responses.shape[0], max(1, int(is_kept.sum()))
    result = sparse.csr_array((values, cell, responses.indptr.copy()), shape=shape)
    result.eliminate_zeros()
    return result, unseen

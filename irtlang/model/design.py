"""From cells to their named parameters, and to predictors that are linear in those.

The exponent of a category is score × (Σ slope·θ − location − facet effects) − the steps up to it.
Under a link with a logit for each step, that is the same with a score of 1 and only the one step.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from irtlang import text
from irtlang.coding.cells import Cell, Steps, design_rows, step_label
from irtlang.coding.schema import Schema, Term
from irtlang.families import ASYMPTOTES, LINKS
from irtlang.graph.arrays import Ints
from irtlang.graph.latent.space import Latent
from irtlang.graph.model import Cells
from irtlang.graph.parameters import Key, Parameter, Role

# A parameter (None for a constant), the predictor, the term of (1, θ), and the multiplier.
Entry = tuple[Parameter | None, int, int, float]


@dataclass(frozen=True, slots=True)
class Predictors:
    """A model before its constraints: the parameters, and how cells and population use them."""

    parameters: tuple[Parameter, ...]
    cells: Cells
    latent: Latent


def predictors(schema: Schema, cells: Sequence[Cell], steps: Sequence[Steps]) -> Predictors:
    """Names the parameters of an item response model, and builds its design matrix."""
    schema.require_abilities("this analysis")
    number: dict[Parameter | None, int] = {None: -1}
    entries, latest, at = [], None, -1
    for c, (model_cell, cell_steps) in enumerate(zip(cells, steps)):
        for parameter, w, f, multiplier in _entries(schema, model_cell, cell_steps):
            if parameter is not latest:  # one serves several entries in a row, and is slow to hash
                latest, at = parameter, number.setdefault(parameter, len(number) - 1)
            entries.append((c, at, w, f, multiplier))
    named = list(filter(None, number))
    of_cells = in_listing_order(schema, named)
    of_population, latent = _latent_space(schema, len(of_cells))
    column = {parameter: i for i, parameter in enumerate(of_cells)}

    families = [cell.item.model for cell in cells]
    link = np.array([LINKS.index(family.link) for family in families], np.int32)
    n_categories = np.array([len(cell_steps.categories) for cell_steps in steps])
    n_predictors = max(n_categories.max() - 1, 1 + max(len(f.asymptotes) for f in families))
    constant = np.zeros((len(cells), n_predictors, 1 + len(schema.dimensions)))
    *positions, values = np.array(entries).T
    cell, numbers, predictor, term = np.array(positions, int)
    rows = np.asarray(np.ravel_multi_index((cell, predictor, term), constant.shape))
    columns = np.array([*(column[p] for p in named), -1])[numbers]
    np.add.at(constant.ravel(), rows[columns < 0], values[columns < 0])
    free = columns >= 0
    shape = constant.size, len(of_cells) + len(of_population)
    design = sparse.csr_array((values[free], (rows[free], columns[free])), shape=shape)
    design.eliminate_zeros()
    return Predictors(
        (*of_cells, *of_population), Cells(link, n_categories, constant, design), latent
    )


def term_parameter(cell: Cell, term: Term, step: str = "") -> Parameter:
    """The parameter that a term gives a cell."""
    role: Role = "step" if term.has_steps else "location"
    return Parameter(cell.key(term, step), role, cell.item.name if "item" in term.sources else None)


def dimension_levels(schema: Schema, *dimensions: str) -> tuple[str, ...]:
    """The dimensions as levels of a parameter's name: none if the model has only one."""
    return dimensions if len(schema.dimensions) > 1 else ()


def _entries(schema: Schema, cell: Cell, steps: Steps) -> Iterator[Entry]:
    """What each parameter adds to the predictors of one cell."""
    item, coding = cell.item, cell.item.coding
    base, *others = steps.categories
    per_step = item.model.link.per_step
    loadings = [
        (1 + d, x.name) for d, x in enumerate(schema.dimensions) if x.name in item.dimensions
    ]

    def item_parameter(kind: Role, *levels: str) -> Parameter:
        group = cell.own_level if kind == "slope" else cell.own_location
        return Parameter(Key(kind, (item.name, *levels), group), kind, item.name)

    if item.model.has_category_slopes:
        for w, k in enumerate(others):
            yield item_parameter("intercept", coding.labels[k]), w, 0, 1.0
            for term, name in loadings:
                yield (
                    item_parameter("slope", coding.labels[k], *dimension_levels(schema, name)),
                    w,
                    term,
                    1.0,
                )
        return
    for w, asymptote in enumerate(item.model.asymptotes, 1):
        key = Key(asymptote.name, (item.name,), cell.own_location)
        yield Parameter(key, "asymptote", item.name), w, 0, 1.0
    for term, name in loadings:
        scores = coding.dimension_scores.get(name, coding.scores)
        slope = (
            item_parameter("slope", *dimension_levels(schema, name))
            if item.model.has_slopes
            else None
        )
        for w, k in enumerate(others):
            yield slope, w, term, 1.0 if per_step else scores[k] - scores[base]
    for effect in schema.location_terms:
        parameter, multiplier = term_parameter(cell, effect), cell.multiplier(effect)
        for w, k in enumerate(others):
            score = 1.0 if per_step else coding.scores[k] - coding.scores[base]
            yield parameter, w, 0, -multiplier * score
    for effect, categories in steps.sets.items():
        pairs = itertools.pairwise(categories) if len(categories) > 2 else ()
        for place, (low, high) in enumerate(pairs):
            parameter = term_parameter(cell, effect, step_label(low, high))
            for w, k in enumerate(others):
                applies = k == high if per_step else base < high <= k
                if schema.by_cell and not per_step:
                    # Steps go by position, and a short cell's own steps sum to 0 too.
                    applies = place <= w and (k != others[-1] or len(categories) == w + 2)
                yield parameter, w, 0, -cell.multiplier(effect) * applies
    for row in design_rows(schema, cell):
        for name, weight in row.weights.items():
            for w, k in enumerate(others):
                share = (row.category == k) - (row.category == base)
                yield Parameter(Key("design", (name,)), "location"), w, 0, weight * share


def in_listing_order(schema: Schema, parameters: Sequence[Parameter]) -> list[Parameter]:
    """Sorts parameters: terms as the model has them, then slopes and the like, each by level."""
    kinds = [term.kind for term in schema.terms] + ["design", "slope", "intercept", *ASYMPTOTES]
    levels = {
        "item": schema.item_names,
        "design": list(dict.fromkeys(name for row in schema.design for name in row.weights)),
        **{facet.name: list(facet.levels) for facet in schema.facets},
        **{
            name: text.in_level_order({item.properties[name] for item in schema.items})
            for name in schema.items[0].properties
        },
    }
    rank = {name: {level: k for k, level in enumerate(ordered)} for name, ordered in levels.items()}
    factors = {t.kind: [f.name for f in t.factors if not f.numeric] for t in schema.terms}
    factors["design"] = ["design"]
    groups = {level: k for facet in schema.facets for k, level in enumerate(facet.levels)}

    def place(parameter: Parameter) -> tuple[object, ...]:
        key = parameter.key
        pairs = list(zip(factors.get(key.kind, ["item"]), key.levels))
        step = [int(level.rpartition("-")[2]) for name, level in pairs if name == "step"]
        others = [rank[name][level] for name, level in pairs if name != "step"]
        return kinds.index(key.kind), others, -1 if key.group is None else groups[key.group], step

    return sorted(parameters, key=place)


def _latent_space(schema: Schema, first: int) -> tuple[list[Parameter], Latent]:
    """The population's parameters, numbered from `first`.

    Covariances come entry by entry across groups, the order in which `Coordinates` works.
    """
    groups, dimensions = schema.groups, schema.dimensions
    index: dict[Parameter, int] = {}

    def number(kind: Role, levels: tuple[str, ...], group: str | None) -> int:
        return index.setdefault(Parameter(Key(kind, levels, group), kind), first + len(index))

    shape = len(groups.cells), 1 + len(schema.covariates), len(dimensions)
    mean_index: Ints = np.full(shape, -1)
    factor_index: Ints = np.full((shape[0], shape[2], shape[2]), -1)
    everywhere = list(itertools.product(enumerate(dimensions), enumerate(groups.names)))
    for (d, dimension), (g, group) in everywhere:
        mean_index[g, 0, d] = number("mean", dimension_levels(schema, dimension.name), group)
    columns = [column.name for column in groups.columns]
    for (d, dimension), (g, _) in everywhere:
        for j, covariate in enumerate(schema.covariates if not dimension.nested else (), start=1):
            if g in covariate.absent:
                continue
            by = covariate.by and groups.cells[g][columns.index(covariate.by)]
            levels = str(covariate), *dimension_levels(schema, dimension.name)
            mean_index[g, j, d] = number("regression", levels, by)
    for (d, dimension), (g, group) in everywhere:
        factor_index[g, d, d] = number("variance", dimension_levels(schema, dimension.name), group)
    for d, e in np.transpose(np.tril_indices(len(dimensions), -1)).tolist():
        if not (dimensions[d].independent or dimensions[e].independent):
            for g, group in enumerate(groups.names):
                pair = dimensions[e].name, dimensions[d].name
                factor_index[g, d, e] = number("covariance", pair, group)
    specific = tuple(d for d, dimension in enumerate(dimensions) if dimension.nested)
    return list(index), Latent(mean_index, factor_index, specific)

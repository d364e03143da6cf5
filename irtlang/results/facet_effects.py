"""What the main effects of facets are worth to each person, on the scale of ability."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from irtlang.coding.cells import Cell
from irtlang.coding.encoding import Encoded
from irtlang.coding.schema import Schema, Term
from irtlang.graph.arrays import Floats, distinct_rows
from irtlang.graph.model import ModelGraph
from irtlang.graph.parameters import Key
from irtlang.model.design import dimension_levels
from irtlang.model.facets import terms_of


@dataclass(frozen=True, slots=True)
class Shifts:
    """(persons, dimensions), to be added to the model's θ, which is net of every facet."""

    kept: Floats | None  # by the facets of the persons
    unstated: Floats | None  # by those that may be either's

    def applied(self, scores: Mapping[str, Floats]) -> dict[str, Floats]:
        """The scores as reported, with `<name>_total` beside each where a role is unstated."""
        reported, estimates = dict(scores), [name for name in scores if not name.endswith("_se")]
        if self.kept is not None:
            reported |= {name: scores[name] + self.kept for name in estimates}
        if self.unstated is not None:
            reported |= {f"{name}_total": reported[name] + self.unstated for name in estimates}
        return reported


def facet_shifts(schema: Schema, encoded: Encoded, values: Mapping[str, float]) -> Shifts:
    """Each person's shifts, from a fit's estimates by name in `values`."""

    def shift(terms: Sequence[Term]) -> Floats | None:
        if not terms:
            return None
        return -np.outer(_difficulties(schema, encoded, terms, values), _per_logit(schema, values))

    return Shifts(shift(terms_of(schema, "persons")), shift(terms_of(schema, None)))


def named_values(graph: ModelGraph, point: Floats) -> dict[str, float]:
    """The point by its parameters' names. For items and facets, those are the estimates."""
    return {str(parameter.key): x for parameter, x in zip(graph.parameters, point.tolist())}


def _difficulties(
    schema: Schema, encoded: Encoded, terms: Sequence[Term], values: Mapping[str, float]
) -> Floats:
    """(persons,): the sum of these terms, averaged over each person's responses."""
    used = list(dict.fromkeys(factor.name for term in terms for factor in term.factors))
    levels = [encoded.levels[name] for name in used]
    combination, first = distinct_rows(*(each.index for each in levels))

    def difficulty(row: int) -> float:
        if any(each.index[row] < 0 for each in levels):
            return np.nan
        labels = {name: each.labels[each.index[row]] for name, each in zip(used, levels)}
        cell = Cell(schema.items[0], labels)
        return sum(cell.multiplier(t) * values.get(str(cell.key(t)), np.nan) for t in terms)

    of_row = np.array([difficulty(row) for row in first.tolist()])[combination]
    persons, lengths = encoded.persons, np.diff(encoded.by_row.indptr)
    answered = np.flatnonzero(lengths)
    sums = np.bincount(persons.of_row[answered], (of_row * lengths)[answered], len(persons))
    counts = encoded.everyone.lengths
    return np.where(counts > 0, sums / counts.clip(1), of_row[persons.first_row])


def _per_logit(schema: Schema, values: Mapping[str, float]) -> Floats:
    """(dimensions,): the shift of θ that comes closest to making every item a logit easier.

    With free slopes no shift does so exactly. It rests on all the items of the fit, so that a
    person's score does not depend on which of them a file holds.
    """
    items = [i for i in schema.items if i.has_terms and i.name not in schema.dropped]
    loadings, steps = np.zeros((len(items), len(schema.dimensions))), np.ones(len(items))
    for i, item in enumerate(items):
        coding, per_step = item.coding, item.model.link.per_step
        steps[i] = 1.0 if per_step else coding.scores[1] - coding.scores[0]
        for d, dimension in enumerate(schema.dimensions):
            if dimension.name in item.dimensions and not dimension.nested:
                key = Key("slope", (item.name, *dimension_levels(schema, dimension.name)))
                scores = coding.dimension_scores.get(dimension.name, coding.scores)
                slope = values.get(str(key), 0.0) if item.model.has_slopes else 1.0
                loadings[i, d] = slope * (1.0 if per_step else scores[1] - scores[0])
    return np.asarray(np.linalg.lstsq(loadings, steps)[0])

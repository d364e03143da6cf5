"""Looks along the profile over the spread of ability for a better maximum.

Where responses decide which item comes next, everyone gets about half right. A wide population on
items far apart then fits nearly as well as a narrow one on items alike, and there can be a maximum
for each. Random starts seldom cross from one to the other, since all items have to move together.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from irtlang.estimation.lbfgs import Descent
from irtlang.estimation.objective import Objective, State
from irtlang.estimation.search import Checked, Search
from irtlang.estimation.standard_errors import exceeds
from irtlang.estimation.units import rises
from irtlang.grammar.diagnostics import Refusal
from irtlang.graph.arrays import Floats, distinct_rows
from irtlang.graph.model import ModelGraph
from irtlang.graph.parameters import Prior
from irtlang.graph.sample import Sample

_RESPONSES_INSPECTED = 200_000
_SELECTIVE = 0.05  # of `_selection`: booklets and omissions give about 0, adaptive tests over 0.3
_RIDGE = 0.2  # observed over expected curvature; it is under 0.06 where there are two maxima
_SDS = (1.6, 0.9, 0.45, 0.2)  # at which ability is held, relative to the usual start
_NEAR = 20.0  # in deviance, a held fit that may lie beside a better maximum
_AS_GOOD = 6.63  # in deviance: chi-square on one degree of freedom, at 1%
_HELD_WITHIN = 0.01  # the SD of the priors that hold, relative to the value
_ROUGH = 0.02  # the decrement at which the maxima are compared


def best_along_profile(search: Search, start: Floats, first: Checked) -> tuple[Checked, str | None]:
    """The `first` maximum, unless it lies on a ridge that has a higher one.

    With it comes a caution, if a very different spread fits about as well.
    """
    objective = search.objective
    if _selection(objective.sample) < _SELECTIVE or not _is_on_ridge(objective, first.descent):
        return first, None
    best, tried = first, [first.descent.state]
    for k, held in enumerate(_held_fits(search, start)):
        tried.append(held.state)
        if k and 2 * (held.state.value - _value(best)) > _NEAR:
            continue
        with suppress(Refusal):
            freed = replace(search, pilot=None, label="from another spread, ")
            integration, rough = freed.explore(held.state.x, _ROUGH)
            tried.append(rough.state)
            if rough.state.value < _value(best) - _ROUGH:
                best = min(best, freed.finish(integration, rough), key=_value)
    return best, _about_rivals(objective.graph, best.descent.state, tried)


def _about_rivals(graph: ModelGraph, best: State, tried: Sequence[State]) -> str | None:
    """A caution, if SDs of ability that differ more than twofold fit about equally well."""

    def spread(state: State) -> float:
        point = state.position.point
        in_logits = rises(graph, point)[:, 0] @ graph.latent.factors(point)
        return float(np.sqrt((in_logits**2).sum(axis=2).mean()))

    close = [spread(x) for x in (best, *tried) if x.deviance < best.deviance + _AS_GOOD]
    if max(close) <= 2 * min(close):
        return None
    return (
        "The responses chose the items, and so barely tell the spread of ability from that of the "
        f"items: SDs of {min(close):.2f} and of {max(close):.2f} logits fit about equally well, "
        "whatever the standard errors say. `anchor` some items, or `fix` the variance."
    )


def _value(checked: Checked) -> float:
    return checked.descent.state.value


def _selection(sample: Sample) -> float:
    """The share of the variance in persons' other responses that lies between a cell's takers."""
    some = slice(None, None, 1 + sample.responses.nnz // _RESPONSES_INSPECTED)
    given, group = sample.responses[some], sample.group[some]
    person = np.repeat(np.arange(given.shape[0]), np.diff(given.indptr))
    taken = distinct_rows(group[person], given.indices)[0]
    counts = np.bincount(taken)
    residual = given.data - (np.bincount(taken, given.data) / counts)[taken]
    others = np.bincount(person, residual)[person] - residual
    between = (np.bincount(taken, others) ** 2 / counts).sum() / (others @ others + 1e-100)
    return float(between - len(counts) / len(others))  # less what chance gives


def _is_on_ridge(objective: Objective, descent: Descent) -> bool:
    """Whether some direction is far flatter than it would be if items were given at random."""
    hessian = objective.curvature(descent.state, None).hessian
    return not exceeds(hessian, descent.metric.factored, _RIDGE)


def _held_fits(search: Search, start: Floats) -> Iterator[Descent]:
    """Fits the model with the spread of ability held at each of `_SDS` in turn.

    Free slopes carry the spread, and otherwise variances do.
    """
    objective, graph = search.objective, search.objective.graph
    coordinates, free = objective.coordinates, graph.constraints.free
    power = np.select([graph.roles == "slope", graph.roles == "variance"], [1, 2])
    for index in np.einsum("gdd->dg", graph.latent.factor_index):
        power[index] *= np.isin(index, free).all()
    scaled = free[power[free] > 0]
    usual = coordinates.at(start).values
    values = usual.copy()
    for sd in _SDS if len(scaled) else ():
        values[scaled] = usual[scaled] * sd ** power[scaled]
        holds = [
            Prior(i, "normal", (values[i], _HELD_WITHIN * abs(values[i]) + 1e-9)) for i in scaled
        ]
        priors = *(p for p in graph.priors if not power[p.parameter]), *holds
        holding = replace(objective, graph=replace(graph, priors=priors))
        with suppress(Refusal):
            held = replace(search, objective=holding, pilot=None, label="along the profile, ")
            descent = held.explore(coordinates.of(values), 10 * _ROUGH)[1]
            values = descent.state.position.values.copy()
            yield descent

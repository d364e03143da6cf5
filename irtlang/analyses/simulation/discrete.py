"""What `simulate` does differently for classes and skills: neutral values, and the draws."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from irtlang.coding.class_names import split_group
from irtlang.coding.encoding import Encoded
from irtlang.coding.schema import Schema
from irtlang.data.table import Table
from irtlang.grammar.diagnostics import refusal
from irtlang.graph.arrays import Floats, Ints
from irtlang.graph.latent.discrete import Block
from irtlang.graph.model import ModelGraph
from irtlang.graph.parameters import Key, Parameter
from irtlang.model.build import Bound, bind
from irtlang.model.discrete.design import states
from irtlang.scoring.drawing import draw_responses, draw_states
from irtlang.spec.values import Spec

_LOW, _HIGH = 0.2, 0.8  # the chance of a right answer without any of the skills, and with all
_DERIVED = ("odds_ratio", "prevalence", "share", "prob")  # in some models; in others, parameters


def without_derived(spec: Spec, table: Table) -> Spec:
    """Drops the fixed values that follow from a complete set of the others, as in a fit."""
    named = [(fix.terms[0][1], fix) for fix in spec.fixes]
    if spec.kind == "irt" or not any(r.kind[0] in _DERIVED for r, _ in named):
        return spec
    known = {p.key for p in bind(replace(spec, fixes=()), table, checked=False).graph.parameters}
    keyed = [(Key("*".join(r.kind), r.levels, r.group), fix) for r, fix in named]
    if not known <= {key for key, _ in keyed}:
        return spec
    fixes = (fix for key, fix in keyed if key in known or key.kind not in _DERIVED)
    return replace(spec, fixes=tuple(fixes))


def with_neutral_states(bound: Bound, usual: Floats) -> Floats:
    """Values under which classes and skills differ. Shares that are not given fill up to 1."""
    graph, schema = bound.graph, bound.schema
    items = {item.name: item for item in schema.items}

    def neutral(parameter: Parameter, value: float) -> float:
        key, item = parameter.key, items.get(parameter.item or "")
        if item is None or item.has_terms or item.model.has_category_slopes:
            return 0.5 if parameter.role in ("share", "probability") else value
        if item.model.of_classes:  # the first class is the highest on every item
            latent_class, _ = split_group(key.group, schema.classes)
            height = 1 - 2 * schema.classes.index(str(latent_class)) / max(1, schema.n_classes - 1)
            place = item.coding.labels.index(key.levels[1]) / (len(item.coding.labels) - 1)
            return float(special.expit(special.logit(_HIGH) * height * (2 * place - 1)))
        low, high = (_LOW, _HIGH) if item.model.link.identity else special.logit([_LOW, _HIGH])
        step = (high - low) / len(item.skills)
        if key.kind == "effect":
            return float(step * (key.levels[1] in item.skills))
        return float(low + (step * key.levels[1].count("1") if key.kind == "prob" else 0))

    values = np.array([neutral(*pair) for pair in zip(graph.parameters, usual)])
    is_given = ~graph.varies
    values[is_given] = graph.constraints.offset[is_given]
    values[list(graph.starts)], is_given[list(graph.starts)] = list(graph.starts.values()), True
    for equation in states(schema, bound.encoded.cells, bound.encoded.steps).sums:
        summed = np.array(list(equation.weights))
        if len(rest := summed[~is_given[summed]]):
            values[rest] *= (1 - values[summed[is_given[summed]]].sum()) / values[rest].sum()
    return values


def check_probabilities(bound: Bound, values: Floats) -> None:
    """Refuses values that give no probabilities."""
    graph = bound.graph
    assert graph.discrete is not None
    hint = "each lies from 0 to 1, and those of one item or one set of shares sum to 1"
    outside = np.isin(graph.roles, ("share", "probability")) & (np.abs(values - 0.5) > 0.5 + 1e-9)
    for i in np.flatnonzero(outside):
        message = f"these values make `{graph.parameters[i].key}` {values[i]:g}, no probability"
        raise refusal("impossible-values", message, hint=hint)
    constants = graph.cells.coefficients(values)[:, :, 0]
    impossible = graph.cells.identity & (np.abs(constants[:, 0] - 0.5) > 0.5 + 1e-9)
    real = np.arange(1, constants.shape[1]) < graph.cells.n_categories[:, None] - 1
    unordered = graph.cells.decreasing & (real & (np.diff(constants) >= 0)).any(1)
    for block in graph.discrete.blocks:
        for c in block.cells[(impossible | unordered)[block.versions].any(axis=1)]:
            raise refusal(
                "impossible-values",
                f"these values give `{bound.encoded.cells[c].item.name}` no probabilities",
                hint="under `acdm` the intercept and effects must add up to between 0 and 1, and "
                "the steps of a graded item must rise",
            )


def draw(
    schema: Schema, graph: ModelGraph, encoded: Encoded, point: Floats, rng: np.random.Generator
) -> tuple[Ints, dict[str, Ints | Floats]]:
    """The position of each response in `by_row`, and each row's true class, skills and θ."""
    assert graph.discrete is not None
    everyone, of_row = encoded.everyone, encoded.persons.of_row
    drawn_states, u = draw_states(graph, point, everyone.group, everyone.covariates, rng)
    drawn = draw_responses(graph, point, drawn_states[of_row], u[of_row], encoded.by_row, rng)
    true: dict[str, Ints | Floats] = {}
    if schema.diagnosis:
        mastered = np.empty((len(drawn_states), graph.discrete.n_skills), np.int8)
        for block, state in zip(graph.discrete.blocks, drawn_states.T):
            mastered[:, block.skills] = np.asarray(block.profiles)[_profile_in(block, state, rng)]
        true |= {f"true_{x}": values for x, values in zip(schema.diagnosis.skills, mastered.T)}
        true |= {"theta": u[:, 0]} if graph.discrete.higher_order else {}
    else:
        true["true_class"] = drawn_states[:, 0] + 1
    if schema.kind == "mixture":
        latent, of_class = graph.latent, drawn_states[:, 0]
        theta = latent.regression(point)[of_class, 0]
        theta += np.einsum("pde,pe->pd", latent.factors(point)[of_class], u)
        names = [f"theta_{dimension.name}" for dimension in schema.dimensions]
        true |= dict(zip(names if names[1:] else ["theta"], theta.T))
    return drawn.data - 1, {name: values[of_row] for name, values in true.items()}


def _profile_in(block: Block, state: Ints, rng: np.random.Generator) -> Ints:
    """Draws a profile for each state. Those that a state merges are equally likely."""
    if block.state is None:
        return state
    sizes = np.bincount(block.state)
    place = (np.cumsum(sizes) - sizes)[state] + rng.integers(sizes[state])
    return np.asarray(np.argsort(block.state, kind="stable")[place])

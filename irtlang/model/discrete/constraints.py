"""The constraints of latent classes, mixtures and diagnostic models."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from irtlang.coding.encoding import Encoded
from irtlang.coding.limits import check_size
from irtlang.coding.schema import Note, Schema
from irtlang.grammar.diagnostics import listed, refusal
from irtlang.graph.arrays import Ints
from irtlang.graph.model import ModelGraph
from irtlang.graph.parameters import Status
from irtlang.model.anchors.reading import Anchors
from irtlang.model.constraints import defaults, statements
from irtlang.model.constraints.combining import (
    Constrained,
    Defaults,
    about_statements,
    spelled,
    still_needed,
)
from irtlang.model.constraints.equations import Equation, solve
from irtlang.model.constraints.references import Finder
from irtlang.model.discrete import q_matrix
from irtlang.model.discrete.anchors import check_categories, check_skills
from irtlang.model.discrete.builder import States
from irtlang.model.discrete.design import classes_as_groups, states
from irtlang.model.discrete.identification import mixture_symmetries
from irtlang.model.group_parameters import SHARING
from irtlang.spec.values import Spec


def constrain(
    spec: Spec, schema: Schema, encoded: Encoded, anchors: Sequence[Anchors] = ()
) -> Constrained:
    """The graph of a model with classes or skills, under the stated and the default constraints."""
    built = states(schema, encoded.cells, encoded.steps)
    parameters = built.model.parameters
    check_size(spec, schema, parameters)
    for table in anchors:
        anchored = [name for name, _ in table.values]
        if schema.kind == "classes":
            check_categories(parameters, anchored)
        elif schema.diagnosis and table.earlier:
            check_skills(schema, table.earlier, anchored, table.file.span)
    finder = Finder(parameters, schema.classes, schema.diagnosis is not None)
    values = [value for table in anchors for value in table.values]
    restrictions = statements.restrictions(spec, schema, finder, values)
    stated = restrictions.equations
    lifted = statements.released(spec, schema, finder, stated)
    usual = needed = _mixture_defaults(spec, schema, built, encoded)
    if usual.every and stated and not spec.constraint:
        needed = still_needed(usual, restrictions, mixture_symmetries(schema, built.model, encoded))
    active = [eq for eq in needed.every if lifted.isdisjoint(eq.weights)] + built.sums
    in_use = set(map(id, active))
    freed = [eq for eq in usual.every if id(eq) not in in_use]
    constraints = solve(parameters, stated + active).constraints
    constraints = replace(constraints, correlations=restrictions.correlations)
    priors, notes = statements.priors(spec, schema, finder, constraints)
    cells, latent = built.model.cells, built.model.latent
    starts = statements.starts(spec, schema, finder)
    graph = ModelGraph(parameters, cells, latent, constraints, priors, starts)
    statements.check_possible(graph, stated)
    _check_sums(graph, built.sums, stated)

    sentences = [
        f"{rule[0].upper()}{rule[1:]}." for rule in dict.fromkeys(eq.rule for eq in active)
    ]
    sentences += [
        f"Freed, as the spec says or implies: the default that {eq.rule}." for eq in freed
    ]
    if latent.discrete and len(latent.discrete.rising):
        sentences.append("Under LCDM, mastering a further skill never makes an item harder.")
    notes = [Note("constraint", words) for words in (*sentences, *about_statements(spec))] + notes
    free, moves = set(constraints.free.tolist()), np.diff(constraints.matrix.indptr) > 0
    statuses: list[Status] = [
        "free" if i in free else "constrained" if moves[i] else "fixed" for i in range(len(moves))
    ]
    binding = (eq for eq in stated if eq.rule != SHARING)  # the schema holds those
    written = sorted(spelled(eq, parameters, restrictions.correlations) for eq in binding)
    return Constrained(graph, tuple(statuses), notes, tuple(written), tuple(freed))


def _mixture_defaults(spec: Spec, schema: Schema, built: States, encoded: Encoded) -> Defaults:
    """The defaults of an item response model, once for each class."""
    result = Defaults([], [], [])
    if built.within is None or built.of_class is None:
        return result
    within, kind = built.within, spec.constraint.kind if spec.constraint else "cases"
    grouped = classes_as_groups(schema)
    steps = defaults.step_sums(grouped, within, encoded.cells, encoded.steps)
    sums = defaults.location_sums(grouped, within, encoded.cells, kind)

    def moved(equations: list[Equation], place: Ints, words: str = "") -> Iterator[Equation]:
        for eq in equations:
            weights = {int(place[i]): weight for i, weight in eq.weights.items()}
            yield replace(eq, weights=weights, rule=eq.rule + words)

    for place in built.of_class:
        result.steps.extend(moved(steps, place, " in each class"))
        result.origins.extend(moved(sums, place, " in each class"))
    for c, place in enumerate(built.of_class):
        means, units = defaults.population_rules(classes_as_groups(schema, c), within, kind)
        result.origins.extend(moved([eq for eq in means if not (c and eq.defining)], place))
        result.units.extend(moved(units, place))
    return result


def _check_sums(graph: ModelGraph, sums: Sequence[Equation], stated: Sequence[Equation]) -> None:
    """Refuses fixed probabilities that leave less than 0 for the others."""
    spans, offset = {i: eq.span for eq in stated for i in eq.weights}, graph.constraints.offset
    for eq in sums:
        fixed = [i for i in eq.weights if i in spans and not graph.varies[i]]
        # A whole set may miss 1 by its rounding, which an item's first category takes up.
        is_whole = len(fixed) == len(eq.weights) and graph.roles[fixed[0]] == "probability"
        if offset[fixed[is_whole:]].sum() > 1 + 1e-9:
            message = f"the fixed values add up to {offset[fixed].sum():g}, but {eq.rule}"
            raise refusal("impossible-values", message, spans[fixed[-1]], "correct the values")


def _without_common_items(schema: Schema) -> list[str]:
    """The levels in which every item has parameters of its own."""
    items = q_matrix.used_items(schema)
    if any(item.own_slopes_only or item.own_column != items[0].own_column for item in items):
        return []
    return [x for x in items[0].own_levels if all(x in item.own_levels for item in items)]


def about(spec: Spec, schema: Schema, graph: ModelGraph) -> Iterator[Note]:
    """The notes on a model with classes or skills."""
    is_tied = spec.anchors or spec.fixes or spec.equals
    if schema.n_classes > 1 and not is_tied and (unlinked := _without_common_items(schema)):
        yield Note(
            "caution",
            f"No item is common to {listed(unlinked)} and the others, so nothing says which of "
            "their classes go together. Compare the fit, and not the classes' values or shares.",
        )
    if spec.classes and spec.classes.least < spec.classes.most:
        words = f"This is the smallest model. `fit` tries up to {spec.classes.most} classes"
        yield Note("model", f"{words}, and keeps the fit with the lowest BIC.")
    if schema.diagnosis is None:
        return
    yield from q_matrix.about(schema)
    assert graph.discrete is not None
    blocks = [b for b in graph.discrete.blocks if b.state is not None and b.n_states < len(b.state)]
    if blocks:
        undetermined = [k for b in blocks for k in b.skills[(b.mastery % 1 > 0).any(axis=0)]]
        yield Note(
            "caution",
            f"The items tell only {sum(b.n_states for b in blocks):,} sets apart among "
            f"{sum(len(np.asarray(b.state)) for b in blocks):,} profiles. Each set has one share, "
            "which is split equally for the prevalence and the probability of "
            f"{listed((schema.diagnosis.skills[k] for k in undetermined), 12)}; nobody is "
            "reported as a master on the strength of that split. An item that needs only that "
            "attribute would settle it.",
        )

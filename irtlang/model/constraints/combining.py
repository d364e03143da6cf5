"""Joins the user's constraints with the default ones, which give way where they are not needed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from irtlang.coding.cells import Cell, Steps
from irtlang.coding.limits import check_size
from irtlang.coding.schema import Note, Schema
from irtlang.grammar.diagnostics import counted, listed
from irtlang.graph.arrays import Floats
from irtlang.graph.model import ModelGraph
from irtlang.graph.parameters import ADDITIVE, Constraints, Parameter, Status
from irtlang.model.constraints import defaults, statements
from irtlang.model.constraints.equations import Equation, solve
from irtlang.model.constraints.references import Finder, Pattern
from irtlang.model.constraints.statements import Restrictions
from irtlang.model.group_parameters import SHARING
from irtlang.model.identification.symmetries import Symmetries
from irtlang.spec.values import Spec

_MOST_QUOTED = 20
_NO_INTERCEPT = (
    "No term gives the items a common level, so a mean of 0 restricts this model instead of "
    "only placing its scale. `free mean;` gives it an intercept."
)


@dataclass(frozen=True, slots=True)
class Constrained:
    """A graph with its constraints, and what they make of each parameter."""

    graph: ModelGraph
    statuses: tuple[Status, ...]
    notes: list[Note]
    restrictions: tuple[str, ...]  # the equations that bind, spelled so that fits can be compared
    freed: tuple[Equation, ...]  # the default equations that are not in use


@dataclass(frozen=True, slots=True)
class Defaults:
    """The default equations, by what they set."""

    steps: list[Equation]  # these define what a location means, and never give way
    origins: list[Equation]
    units: list[Equation]

    @property
    def every(self) -> list[Equation]:
        return [*self.steps, *self.origins, *self.units]


def constrain(
    spec: Spec,
    schema: Schema,
    cells: tuple[Sequence[Cell], Sequence[Steps]],
    symmetries: Symmetries,
    anchors: Sequence[tuple[Pattern, float]],
) -> Constrained:
    """The graph of an item response model under the stated and the default constraints."""
    model = symmetries.model
    parameters, finder = model.parameters, Finder(model.parameters)
    check_size(spec, schema, parameters)
    stated = statements.restrictions(spec, schema, finder, anchors)
    lifted = statements.released(spec, schema, finder, stated.equations)
    kind = spec.constraint.kind if spec.constraint else "cases"
    means, units = defaults.population_rules(schema, model, kind)
    origins = defaults.location_sums(schema, model, cells[0], kind) + means
    default = Defaults(defaults.step_sums(schema, model, *cells), origins, units)
    needed = still_needed(default, stated, symmetries)
    in_force = default if spec.constraint else needed
    active = [eq for eq in in_force.every if lifted.isdisjoint(eq.weights)]

    solution = solve(parameters, stated.equations + active)
    constraints = replace(solution.constraints, correlations=stated.correlations)
    priors, prior_notes = statements.priors(spec, schema, finder, constraints)
    starts = statements.starts(spec, schema, finder)
    graph = ModelGraph(parameters, model.cells, model.latent, constraints, priors, starts)
    statements.check_possible(graph, stated.equations)

    free, moves = set(constraints.free.tolist()), np.diff(constraints.matrix.indptr) > 0
    interactions = schema.interactions

    def status(i: int) -> Status:
        if moves[i]:
            return "free" if i in free else "constrained"
        forced = i not in solution.stated and parameters[i].key.kind in interactions
        return "not estimable" if forced else "fixed"

    in_use = set(map(id, active))
    freed = tuple(
        eq for eq in default.every if id(eq) not in in_use and not _holds(eq, constraints)
    )
    replaced = [eq for eq in units if eq not in needed.units]
    binding = _binding_scales(parameters, stated.equations, replaced, active)
    binding += _binding_locations(schema, stated.equations, default, active, symmetries)
    binding = [eq for eq in binding if eq.rule != SHARING]  # the schema holds those
    sentences = [
        *_about_defaults(default, freed, lifted),
        *_about_direction(schema, graph),
        *about_statements(spec),
    ]
    notes = [Note("constraint", sentence) for sentence in sentences] + prior_notes
    if not (spec.constraint or _has_intercept(schema)) and any(eq in means for eq in binding):
        notes.append(Note("caution", _NO_INTERCEPT))
    written = sorted(spelled(eq, parameters, stated.correlations) for eq in binding)
    statuses = tuple(map(status, range(len(parameters))))
    return Constrained(graph, statuses, notes, tuple(written), freed)


def still_needed(default: Defaults, restrictions: Restrictions, symmetries: Symmetries) -> Defaults:
    """The defaults without those whose work the stated equations already do."""
    if not (stated := restrictions.equations):
        return default
    model, origins = symmetries.model, default.origins
    pinned = {i for eq in stated if len(eq.weights) == 1 for i in eq.weights}
    defining = [eq for eq in origins if eq.defining and not pinned.issuperset(eq.weights)]
    alone = solve(model.parameters, stated + default.steps + defining).constraints
    if any(_is_additive(eq, model.parameters) for eq in stated):
        unstated = solve(model.parameters, default.steps + defining).constraints
        before, after = (
            _needed(origins, symmetries.null_space(c, slopes_alike=True)) for c in (unstated, alone)
        )
        eased = {origins[i].rule for i in before - after}
        origins = [
            eq
            for i, eq in enumerate(origins)
            if i in after
            or not (pinned.issuperset(eq.weights) or (eq.rule in eased and not eq.defining))
        ]
    return Defaults(default.steps, origins, _units_needed(default.units, restrictions, symmetries))


def _units_needed(
    units: list[Equation], restrictions: Restrictions, symmetries: Symmetries
) -> list[Equation]:
    """The default units that the stated slopes and variances leave something to set.

    A covariance of 0.3 is meant as a restriction in those units, and so takes the place of none.
    """
    parameters, correlations = symmetries.model.parameters, restrictions.correlations

    def counts(eq: Equation) -> bool:
        if parameters[first := min(eq.weights)].role == "covariance":
            return first in correlations or (len(eq.weights) == 1 and not eq.value)
        return parameters[first].role in ("slope", "variance")

    if not (units and (stated := list(filter(counts, restrictions.equations)))):
        return units
    alone = replace(solve(parameters, stated).constraints, correlations=correlations)
    return [units[k] for k in sorted(_needed(units, symmetries.scale_null_space(alone)))]


def _binding_scales(
    parameters: Sequence[Parameter],
    stated: list[Equation],
    replaced: list[Equation],
    active: list[Equation],
) -> list[Equation]:
    """The equations that restrict the model; none if they only choose the `replaced` units."""
    scaling = [eq for eq in stated if not _is_additive(eq, parameters)]
    scaling += [eq for eq in replaced if any(eq is other for other in active)]
    return scaling if len(scaling) > len(replaced) else []


def _binding_locations(
    schema: Schema,
    stated: list[Equation],
    default: Defaults,
    active: list[Equation],
    symmetries: Symmetries,
) -> list[Equation]:
    """The equations that restrict the model, where others only choose an origin."""
    model, in_use = symmetries.model, set(map(id, active))
    additive = [eq for eq in stated if _is_additive(eq, model.parameters)]
    if not additive and _has_intercept(schema):
        return []
    origins = [eq for eq in default.origins if id(eq) in in_use]
    unstated = solve(model.parameters, default.steps).constraints
    left = solve(model.parameters, default.steps + additive + origins).constraints.free
    if len(unstated.free) - len(left) <= symmetries.null_space(unstated).shape[1]:
        return []
    needed = _needed(additive + origins, symmetries.null_space(unstated, slopes_alike=True))
    # Sums in two directions always hold one that follows from the rest.
    spare = [eq for i, eq in enumerate(origins, len(additive)) if i not in needed]
    return additive + [eq for eq in spare if not eq.marginal]


def _has_intercept(schema: Schema) -> bool:
    return any(not term.has_numeric for term in schema.location_terms)


def _is_additive(equation: Equation, parameters: Sequence[Parameter]) -> bool:
    return any(parameters[i].role in ADDITIVE for i in equation.weights)


def _needed(equations: Sequence[Equation], null: Floats) -> set[int]:
    """The equations that each remove one of the directions that leave the model unchanged."""
    basis, needed = np.linalg.qr(null)[0], set()
    for i, equation in enumerate(equations):
        along = np.array(list(equation.weights.values())) @ basis[list(equation.weights)]
        if (size := np.linalg.norm(along)) > 1e-6:
            basis = basis - np.outer(basis @ along, along / size**2)
            needed.add(i)
    return needed


def _holds(equation: Equation, constraints: Constraints) -> bool:
    index, weights = list(equation.weights), np.array(list(equation.weights.values()))
    misses = [weights @ constraints.offset[index] - equation.value]
    return np.allclose(np.append(misses, weights @ constraints.matrix[index]), 0)


def spelled(
    equation: Equation, parameters: Sequence[Parameter], correlations: frozenset[int]
) -> str:
    """An equation as text, by which the constraints of two fits can be compared."""
    terms = (f"{weight:+.9g} {parameters[i].key}" for i, weight in sorted(equation.weights.items()))
    scale = "" if correlations.isdisjoint(equation.weights) else " as correlation"
    return f"{' '.join(terms)} = {equation.value:.9g}{scale}"


def _about_defaults(
    default: Defaults, freed: Sequence[Equation], lifted: set[int]
) -> Iterator[str]:
    for rule, count in Counter(equation.rule for equation in default.every).items():
        if not (of_rule := [equation for equation in freed if equation.rule == rule]):
            yield f"{rule[0].upper()}{rule[1:]}."
            continue
        asked = any(not lifted.isdisjoint(eq.weights) for eq in of_rule)
        why = "as `free` asks" if asked else "as the stated values take its place"
        share = f" in {len(of_rule)} of {count} cases" * (len(of_rule) < count)
        yield f"Freed{share}, {why}: the default that {rule}."


def _about_direction(schema: Schema, graph: ModelGraph) -> Iterator[str]:
    """Says which way a dimension points where no fixed loading keeps it from being mirrored."""
    n_dimensions = graph.latent.n_dimensions
    loadings = graph.cells.coefficients(graph.constraints.offset)[:, :, 1:]
    mirrored = [
        d.name for d, on_dimension in zip(schema.dimensions, loadings.T) if not on_dimension.any()
    ]
    if mirrored and graph.varies[graph.roles == "slope"].any():
        subject = "The scale" if n_dimensions == 1 else f"The scale of {listed(mirrored)}"
        yield f"{subject} points the way in which its slopes have a positive sum."


def about_statements(spec: Spec) -> Iterator[str]:
    """The `fix` and `equal` statements, quoted."""
    written = sorted((*spec.fixes, *spec.equals), key=lambda statement: statement.span.start)
    for statement in written[:_MOST_QUOTED]:
        yield f"As stated: {' '.join(statement.span.text.split()).rstrip(';')}."
    if rest := written[_MOST_QUOTED:]:
        yield f"And {counted(len(rest), 'more statement')} of `fix` or `equal`."

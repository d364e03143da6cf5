"""The table of parameters: estimates, derived values, and standard errors by the delta method."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TypedDict

import numpy as np
from scipy import sparse

from irtlang.coding.parameter_files import OF_POPULATION
from irtlang.estimation.mml import Maximum
from irtlang.estimation.sandwich import variances
from irtlang.graph.arrays import Flags, Floats, Sparse
from irtlang.graph.parameters import Key, Status
from irtlang.model.build import Bound
from irtlang.model.design import in_listing_order
from irtlang.results.discrete.derived import Derived, derived_values

UNDETERMINED = "the data leave the value open, and others fit equally well"


class ParameterRow(TypedDict):
    name: str
    estimate: float | None
    se: float | None
    status: Status
    kind: str
    levels: list[str]
    group: str | None
    note: str | None


def parameter_rows(bound: Bound, maximum: Maximum | None) -> list[ParameterRow]:
    """A row for each parameter and derived value. Without a maximum, most have no value."""
    graph = bound.graph
    values = graph.constraints.offset if maximum is None else maximum.values
    derived = list(_derived(bound, values, maximum.boundary)) if maximum else []
    if maximum and graph.discrete:
        derived += derived_values(bound, values, maximum.boundary)
    errors = np.full(len(values) + len(derived), np.nan)
    boundary = np.zeros(len(values), bool) if maximum is None else maximum.boundary
    if maximum is not None and maximum.covariance is not None:
        errors = _errors(maximum, derived)

    rows = {}
    for i, (parameter, status) in enumerate(zip(graph.parameters, bound.statuses)):
        status = "boundary" if boundary[i] else status
        value, note = float(values[i]), bound.absent.get(parameter)
        if maximum and maximum.undetermined is not None and maximum.undetermined[i]:
            note = UNDETERMINED
        if status == "fixed" and i in graph.constraints.correlations:
            status, note = "constrained", "its correlation is fixed"
        if status == "boundary" and parameter.role != "covariance" and not graph.discrete:
            value = float(round(value))
        known = status == "fixed" or (maximum is not None and status != "not estimable")
        error = errors[i] if status in ("free", "constrained") else math.nan
        rows[parameter] = parameter_row(
            parameter.key, value if known else math.nan, error, status, note
        )
    for parameter, reason in bound.absent.items():
        rows.setdefault(
            parameter, parameter_row(parameter.key, math.nan, math.nan, "not estimable", reason)
        )

    of_items = [p for p in rows if p.key.kind not in OF_POPULATION and not graph.discrete]
    ordered = [rows.pop(p) for p in in_listing_order(bound.schema, of_items)] + list(rows.values())
    for (key, value, gradient), error in zip(derived, errors[len(values) :]):
        settled = error < 1e-9 or (boundary[list(gradient)].any() and not graph.discrete)
        note = UNDETERMINED if maximum and _is_undetermined(maximum, gradient, error) else None
        error = math.nan if settled or note else error
        ordered.append(parameter_row(key, value, error, "derived", note))
    return ordered


def parameter_row(
    key: Key, value: float, error: float, status: Status, note: str | None
) -> ParameterRow:
    return {
        "name": str(key),
        "estimate": value + 0.0 if math.isfinite(value) else None,
        "se": float(error) if math.isfinite(error) and error > 0 else None,
        "status": status,
        "kind": key.kind,
        "levels": list(key.levels),
        "group": key.group,
        "note": note,
    }


def _is_undetermined(maximum: Maximum, gradient: Mapping[int, float], error: float) -> bool:
    """Whether a derived value moves, by a twentieth of its error, where the likelihood is flat."""
    if maximum.flat is None:
        return False
    change = np.array(list(gradient.values())) @ maximum.flat[list(gradient)]
    return bool(np.linalg.norm(change) > np.fmax(0.05 * error, 1e-4))


def _errors(maximum: Maximum, derived: list[Derived]) -> Floats:
    count = len(maximum.values)
    rows = [*({i: 1.0} for i in range(count)), *(gradient for _, _, gradient in derived)]
    return delta_errors(maximum, _gradient_matrix(rows, count))


def _gradient_matrix(gradients: Sequence[Mapping[int, float]], count: int) -> Sparse:
    columns = [i for row in gradients for i in row]
    slopes = [x for row in gradients for x in row.values()]
    starts = np.cumsum([0, *map(len, gradients)])
    return sparse.csr_array((slopes, columns, starts), (len(gradients), count))


def delta_errors(maximum: Maximum, gradients: Sparse) -> Floats:
    """The standard errors of functions with these (functions, parameters) gradients."""
    jacobian = sparse.csr_array(gradients.tocsr() @ maximum.jacobian)
    return np.asarray(np.sqrt(np.abs(variances(maximum.covariance, jacobian))))


def relative_errors(bound: Bound, maximum: Maximum) -> dict[str, float]:
    """The standard errors of the difficulties, net of the shift and stretch that they share.

    A link takes those out, and in a clustered sample they are most of the error.
    """
    assert maximum.covariance is not None
    values, items = maximum.values, {item.name: item for item in bound.schema.items}
    locations = [(p.key, values[i], {i: 1.0}) for i, p in enumerate(bound.graph.parameters)]
    by_scale: dict[tuple[str, ...], list[Derived]] = {}
    for key, value, gradient in (*locations, *_derived(bound, values, maximum.boundary)):
        item = items.get(key.levels[0]) if key.levels and key.group is None else None
        if item and key.kind == ("difficulty" if item.model.has_slopes else "item"):
            by_scale.setdefault((key.kind, *item.dimensions), []).append((key, value, gradient))
    errors: dict[str, float] = {}
    for (kind, *_), members in by_scale.items():
        keys, difficulties, gradients = zip(*members)
        moves = _gradient_matrix(gradients, len(values)) @ maximum.jacobian
        covariance = moves @ (moves @ maximum.covariance).T
        covariance = covariance.toarray() if sparse.issparse(covariance) else covariance
        line = np.vander(difficulties, 1 + (kind == "difficulty"))
        # Anchors hold the scale themselves, and too few items leave nothing beside the line.
        if len(keys) > line.shape[1] and (diagonal := np.diag(covariance)).min() > 1e-16:
            roots = diagonal**-0.5
            residual_maker = np.eye(len(keys)) - line @ (
                np.linalg.pinv(line * roots[:, None]) * roots
            )
            errors |= dict(
                zip(
                    map(str, keys),
                    np.sqrt(abs((residual_maker @ covariance * residual_maker).sum(1))).tolist(),
                )
            )
    return errors


def _derived(bound: Bound, values: Floats, boundary: Flags) -> Iterator[Derived]:
    """Difficulties, the thresholds of graded items and correlations, each with its gradient."""
    index = {parameter.key: i for i, parameter in enumerate(bound.graph.parameters)}
    items = {item.name: item for item in bound.schema.items}
    location = next((t for t in bound.schema.terms if t.kind == "item"), None)
    steps = {t.kind: t for t in bound.schema.step_terms if t.sources == {"item", "step"}}
    for key, i in index.items():
        item = items.get(bound.graph.parameters[i].item or "")
        at = index.get(Key("item", (item.name,), key.group)) if item else None
        if item and location and at is not None:
            item_location = location.sign * values[at]
            if key.kind == "slope" and len(item.dimensions) == 1 and values[i]:
                gradient = {at: location.sign / values[i], i: -item_location / values[i] ** 2}
                yield (
                    Key("difficulty", (item.name,), key.group),
                    item_location / values[i],
                    gradient,
                )
            elif (
                key.kind in steps
                and (name := item.model.step_location)
                and len(bound.schema.step_terms) == 1
            ):
                sign, label = steps[key.kind].sign, key.levels[key.kind.startswith("item")]
                threshold = Key(name, (item.name, label), key.group)
                yield threshold, item_location + sign * values[i], {at: location.sign, i: sign}
        elif key.kind == "covariance":
            a, b = (index[Key("variance", (name,), key.group)] for name in key.levels)
            if (scale := math.sqrt(abs(values[a] * values[b]))) and not boundary[[a, b]].any():
                r = float(np.clip(values[i] / scale, -1, 1))
                gradient = {i: 1 / scale, a: -r / (2 * values[a]), b: -r / (2 * values[b])}
                yield Key("correlation", key.levels, key.group), r, gradient

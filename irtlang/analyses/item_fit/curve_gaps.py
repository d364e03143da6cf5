"""How far an item's curve in a group lies from the curve that it has in most groups.

The fitted curve is no fair standard. It moves towards a group that deviates, halfway if there are
two, and that group's mean moves towards its deviating items. So each group gets a curve of its own,
by one step of Fisher scoring on its expected counts. The standard is the median of those curves,
and each group's origin is set by the median of its items: a median polish of groups by items.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from irtlang.analyses.item_fit.group_curves import Deviations, GroupCurves, deviations
from irtlang.graph.arrays import Flags, Floats, Ints, distinct_rows, members_of, membership
from irtlang.graph.parameters import Status
from irtlang.results.calibration import Calibration
from irtlang.scoring.responses import slope

_FULL_WEIGHT = 100  # responses, from which a group counts in a median like any larger one
_SWEEPS = 4


@dataclass(frozen=True, slots=True)
class _FisherStep:
    """One Fisher step for each *member*: the pairs of one row that go by the same values.

    Members that go by the same values form a *set*. Steps are in coordinates in which the set's
    information is the identity, and the last one of `score` and `information` is a shift along θ.
    """

    directions: Floats  # (pairs, predictors, intercept and slope, coordinates)
    score: Floats  # (pairs, coordinates + 1)
    information: Floats  # (pairs, coordinates + 1, coordinates + 1)
    to_curve: Floats  # as `information`: from a step to its mean square in the curves


def median_deviations(
    curves: GroupCurves, statuses: Sequence[Status], row: Ints, precedence: Floats
) -> Deviations:
    """As `deviations`, but from the median curve. What the `statuses` call fixed stays as it is.

    Of two rows the one with the higher `precedence` is the standard, and among more it breaks ties.
    """
    calibration = curves.calibration
    cells = calibration.encoded.cells
    labels = [
        (c.item.name, *(() if c.own_level is None else c.item.sharing(c.own_level))) for c in cells
    ]
    number = {label: k for k, label in enumerate(dict.fromkeys(labels))}
    of_set = np.unique([number[labels[c]] for c in curves.cell.tolist()], return_inverse=True)[1]
    if calibration.graph.discrete:
        return _from_median_proportions(curves, statuses, row, precedence, of_set)
    member, first = distinct_rows(row, of_set)
    by_member, sets = membership(member, len(first)).T, of_set[first]
    directions = _directions(calibration, statuses)[curves.cell]
    is_compared = (np.bincount(sets) > 1)[of_set]
    # An item ties a group to the others if they share it, or if its values are fixed.
    ties = is_compared | ~directions.any(axis=(1, 2, 3))
    step = _fisher_step(curves, of_set, directions * is_compared[:, None, None, None])

    def summed(values: Floats) -> Floats:
        return np.asarray(by_member @ values.reshape(len(row), -1)).reshape(-1, *values.shape[1:])

    inverse = np.linalg.pinv(summed(step.information[:, :-1, :-1]), 1e-9, hermitian=True)
    weights = _median_weights(summed(curves.sizes[:, 0]), precedence[row[first]], sets)
    origin, can_move = _origins(curves, statuses)
    cross, size = step.information[:, -1, :-1], step.information[:, -1, -1] + 1e-100
    shift: Floats = np.zeros(len(row))
    for sweep in range(_SWEEPS + 1):
        steps = (inverse @ summed(step.score[:, :-1] - cross * shift[:, None])[..., None])[..., 0]
        median = np.column_stack([weighted_medians(x, weights, sets) for x in steps.T])[of_set]
        if sweep < _SWEEPS:
            displaced = (step.score[:, -1] - (cross * median).sum(axis=1)) / size
            shift = (
                weighted_medians(displaced, np.sqrt(size) * ties, origin)[origin] * ties * can_move
            )

    bank, takers = calibration.cell_bank, curves.counts.sum(axis=1, keepdims=True)
    at = bank.predictors(curves.theta, curves.cell)

    def change(direction: Floats) -> Floats:
        return curves.model * slope(bank.families, curves.cell, at, direction).swapaxes(0, 1)

    intercepts, slopes = np.einsum("pwtc,pc->twp", step.directions, median)[..., None]
    moved = change((bank.slopes[curves.cell] * shift[:, None]).T[..., None])
    centred = replace(curves, counts=curves.counts - takers * moved)
    standard = curves.model + change(intercepts + slopes * curves.theta)
    pooled = deviations(centred, row, len(precedence), standard=standard)

    # A median varies about as the mean of its members does, with π / 2 for several.
    effect = summed(curves.sizes[:, 1]) / (summed(takers.sum(axis=(1, 2))) + 1e-100)
    effect *= pooled.design_effect[row[first]]
    shares = weights / np.bincount(sets, weights)[sets]
    spreads = inverse * (effect * shares**2 * np.where(shares < 1, np.pi / 2, 1.0))[:, None, None]
    of_sets = membership(sets, sets.max() + 1).T @ spreads.reshape(len(sets), -1)
    variance = (of_sets[of_set] * step.to_curve[:, :-1, :-1].reshape(len(row), -1)).sum(axis=1)
    of_origin = np.pi / 2 * effect[member] / (np.bincount(origin, size * ties)[origin] + 1e-100)
    variance += of_origin * step.to_curve[:, -1, -1] * ties * can_move
    mean_variance = np.bincount(row, variance * curves.sizes[:, 0]) / np.bincount(
        row, curves.sizes[:, 0]
    )
    return replace(pooled, expected_variance=mean_variance)


def _from_median_proportions(
    curves: GroupCurves, statuses: Sequence[Status], row: Ints, precedence: Floats, of_set: Ints
) -> Deviations:
    """`median_deviations` for classes or skills: with no origin, and a median in each bin."""
    takers, p = curves.counts.sum(axis=1, keepdims=True), curves.model
    is_estimated = estimated_cells(curves.calibration, np.array(statuses) != "fixed")[curves.cell]
    is_compared = ((np.bincount(of_set) > 1)[of_set] & is_estimated)[:, None, None]
    # One more person who answers as the model says keeps an empty bin at the model.
    gaps = is_compared * (curves.counts - takers * p) / (takers + 1)
    weights = _median_weights(curves.sizes[:, 0], precedence[row], of_set)
    medians = [weighted_medians(x, weights, of_set) for x in gaps.reshape(len(row), -1).T]
    standard = p + np.transpose(medians)[of_set].reshape(p.shape)
    pooled = deviations(curves, row, len(precedence), standard=standard)

    shares = weights / np.bincount(of_set, weights)[of_set]
    effect = shares**2 * np.where(shares < 1, np.pi / 2, 1.0) * pooled.design_effect[row]
    of_gaps = (
        is_compared * curves.squares.sum(axis=1, keepdims=True) * p * (1 - p) / (takers + 1) ** 2
    )
    of_sets = membership(of_set, of_set.max() + 1).T @ (effect[:, None] * of_gaps.sum(axis=1))
    variance = (
        np.einsum("pb,pb->p", of_sets[of_set], pooled.density[row]) / pooled.n_categories[row]
    )
    n = curves.sizes[:, 0]
    return replace(pooled, expected_variance=np.bincount(row, variance * n) / np.bincount(row, n))


def estimated_cells(calibration: Calibration, is_estimated: Flags) -> Flags:
    """(cells,): whether any of these parameters moves the cell, in any class or state."""
    graph = calibration.graph
    moved = (abs(graph.cells.design) @ is_estimated).reshape(len(graph.cells), -1).any(axis=1)
    if graph.discrete is None:
        return np.asarray(moved)
    of_cell = np.zeros(len(graph.discrete.block_of), bool)
    for block in graph.discrete.blocks:
        of_cell[block.cells] = moved[block.versions].any(axis=1)
    return of_cell


def weighted_medians(values: Floats, weights: Floats, group: Ints) -> Floats:
    """The weighted median of each group's values; 0 for a group without weight."""
    order, totals = np.lexsort((values, group)), np.bincount(group, weights)
    place = np.cumsum(weights[order]).searchsorted(totals.cumsum() - totals / 2)
    return np.where(totals > 0, values[order][place.clip(max=len(order) - 1)], 0.0)


def _median_weights(n: Floats, precedence: Floats, sets: Ints) -> Floats:
    """(members,): their weights in the median of their set."""
    rank = precedence + n / (1 + n.max())
    highest = np.full(sets.max() + 1, -np.inf)
    np.maximum.at(highest, sets, rank)
    weights = np.minimum(n / _FULL_WEIGHT, 1.0) * (1 + 1e-3 * rank)
    return np.asarray(np.where(np.bincount(sets)[sets] == 2, rank == highest[sets], weights))


def _origins(curves: GroupCurves, statuses: Sequence[Status]) -> tuple[Ints, Flags]:
    """For each pair: its level and dimension as one number, and whether their origin may move.

    It may not where the spec holds the groups' means together, as the items then did not set them.
    """
    graph = curves.calibration.graph
    primary, means = np.array(graph.latent.primary), graph.latent.mean_index[:, 0]
    dimension = graph.cells.loads[curves.cell][:, primary].argmax(axis=1)
    n_free = (np.array(statuses)[means[:, primary]] == "free").sum(axis=0)
    return distinct_rows(curves.level, dimension)[0], n_free[dimension] >= len(means) - 1


def _fisher_step(curves: GroupCurves, of_set: Ints, by_parameter: Floats) -> _FisherStep:
    """The score and the information of each pair, in its set's whitened coordinates."""
    bank, n_pairs, count = curves.calibration.cell_bank, len(of_set), by_parameter.shape[3]
    directions = np.zeros_like(by_parameter)
    score, information = np.zeros((n_pairs, count + 1)), np.zeros((n_pairs, count + 1, count + 1))
    to_curve = np.zeros_like(information)
    for pairs in members_of(of_set, of_set.max() + 1):
        cell, theta, counts = curves.cell[pairs], curves.theta[pairs], curves.counts[pairs]
        used = np.flatnonzero(by_parameter[pairs].any(axis=(0, 1, 2)))
        along = np.stack([bank.slopes[cell], 0 * bank.slopes[cell]], axis=2)[..., None]
        moves = np.concatenate([by_parameter[pairs][..., used], along], axis=3)
        intercepts, slopes = moves.transpose(2, 1, 0, 3)[..., None]
        at = bank.predictors(theta, cell)[:, :, None]
        scores = slope(bank.families, cell, at, intercepts + slopes * theta[:, None])
        scores = scores.transpose(1, 2, 0, 3).reshape(len(pairs), len(used) + 1, -1)
        p, takers = curves.model[pairs], counts.sum(axis=1, keepdims=True)
        fisher = (scores * (takers * p).reshape(len(pairs), 1, -1)) @ scores.mT

        values, vectors = np.linalg.eigh(fisher[:, :-1, :-1].sum(axis=0))
        is_real = values > 1e-9 * values.max(initial=0.0)  # steps that sum to 0 have one too many
        basis = np.zeros((len(used) + 1, count + 1))
        basis[:-1, : is_real.sum()] = vectors[:, is_real] / np.sqrt(values[is_real])
        basis[-1, -1] = 1.0
        directions[pairs] = moves @ basis[:, :-1]
        score[pairs] = (scores @ counts.reshape(len(pairs), -1, 1))[..., 0] @ basis
        information[pairs] = basis.T @ fisher @ basis
        density = curves.density[pairs] / curves.density[pairs].sum(axis=1, keepdims=True)
        weights = p**2 * density[:, None] / bank.families.n_categories[cell, None, None]
        squares = (scores * weights.reshape(len(pairs), 1, -1)) @ scores.mT
        to_curve[pairs] = basis.T @ squares @ basis
    return _FisherStep(directions, score, information, to_curve)


def _directions(calibration: Calibration, statuses: Sequence[Status]) -> Floats:
    """(cells, predictors, intercept and slope, parameters): each item parameter's effect.

    A parameter has the same place whichever group it belongs to.
    """
    graph, places = calibration.graph, dict[str | None, dict[object, int]]()
    terms, place = calibration.schema.terms, np.zeros(len(graph.parameters), int)
    of_facets = {t.kind for t in terms if any(f.source == "column" for f in t.factors)}
    # Asymptotes are too weakly determined for one step; location and slope can stand in for them.
    kinds = [
        p.item and p.key.kind not in of_facets and p.role != "asymptote" for p in graph.parameters
    ]
    is_stepped = np.isin(statuses, ("free", "constrained")) & np.array(kinds, bool)
    for i in np.flatnonzero(is_stepped).tolist():
        key, of_item = graph.parameters[i].key, places.setdefault(graph.parameters[i].item, {})
        place[i] = of_item.setdefault((key.kind, key.levels), len(of_item))
    entries, shape = graph.cells.design.tocoo(), graph.cells.constant.shape
    cell, predictor, term = np.unravel_index(entries.row, shape)
    used = is_stepped[entries.col] & ~np.isin(term - 1, graph.latent.specific)
    directions = np.zeros((*shape[:2], 2, place.max() + 1))
    index = cell, predictor, np.minimum(term, 1), place[entries.col]
    np.add.at(directions, tuple(x[used] for x in index), entries.data[used])
    return directions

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

from irtlang.analyses.item_fit.group_curves import Deviations, Traces, deviations
from irtlang.graph.arrays import Flags, Floats, Ints, distinct_rows, members_of, membership
from irtlang.graph.parameters import Status
from irtlang.results.calibration import Calibration
from irtlang.scoring.responses import slope

_FULL_VOICE = 100  # responses, from which a group counts in a median like any larger one
_SWEEPS = 4


@dataclass(frozen=True, slots=True)
class _Curves:
    """One Fisher step for each *member*: the pairs of one row that go by the same values.

    Members that go by the same values form a *set*. Steps are in coordinates in which the set's
    information is the identity, and the last one of `score` and `information` is a shift along θ.
    """

    directions: Floats  # (pairs, predictors, intercept and slope, coordinates)
    score: Floats  # (pairs, coordinates + 1)
    information: Floats  # (pairs, coordinates + 1, coordinates + 1)
    reach: Floats  # as `information`: from a step to its mean square in the curves


def gaps(found: Traces, statuses: Sequence[Status], row: Ints, precedence: Floats) -> Deviations:
    """As `deviations`, but from the median curve. What the `statuses` call fixed stays as it is.

    Of two rows the one with the higher `precedence` is the standard, and among more it breaks ties.
    """
    calibration = found.calibration
    cells = calibration.encoded.cells
    labels = [(c.item.name, *(() if c.own is None else c.item.sharing(c.own))) for c in cells]
    number = {label: k for k, label in enumerate(dict.fromkeys(labels))}
    of_set = np.unique([number[labels[c]] for c in found.cell.tolist()], return_inverse=True)[1]
    member, first = distinct_rows(row, of_set)
    by_member, sets = membership(member, len(first)).T, of_set[first]
    directions = _directions(calibration, statuses)[found.cell]
    is_compared = (np.bincount(sets) > 1)[of_set]
    # An item ties a group to the others if they share it, or if its values are fixed.
    ties = is_compared | ~directions.any(axis=(1, 2, 3))
    curves = _curves(found, of_set, directions * is_compared[:, None, None, None])

    def summed(values: Floats) -> Floats:
        return np.asarray(by_member @ values.reshape(len(row), -1)).reshape(-1, *values.shape[1:])

    inverse = np.linalg.pinv(summed(curves.information[:, :-1, :-1]), 1e-9, hermitian=True)
    voices = _voices(summed(found.sizes[:, 0]), precedence[row[first]], sets)
    side, is_movable = _sides(found, statuses)
    cross, size = curves.information[:, -1, :-1], curves.information[:, -1, -1] + 1e-100
    shift: Floats = np.zeros(len(row))
    for sweep in range(_SWEEPS + 1):
        steps = (inverse @ summed(curves.score[:, :-1] - cross * shift[:, None])[..., None])[..., 0]
        median = np.column_stack([weighted_medians(x, voices, sets) for x in steps.T])[of_set]
        if sweep < _SWEEPS:
            displaced = (curves.score[:, -1] - (cross * median).sum(axis=1)) / size
            shift = (
                weighted_medians(displaced, np.sqrt(size) * ties, side)[side] * ties * is_movable
            )

    bank, takers = calibration.cell_bank, found.counts.sum(axis=1, keepdims=True)
    at = bank.predictors(found.theta, found.cell)

    def change(direction: Floats) -> Floats:
        return found.model * slope(bank.families, found.cell, at, direction).swapaxes(0, 1)

    intercepts, slopes = np.einsum("pwtc,pc->twp", curves.directions, median)[..., None]
    moved = change((bank.slopes[found.cell] * shift[:, None]).T[..., None])
    centred = replace(found, counts=found.counts - takers * moved)
    standard = found.model + change(intercepts + slopes * found.theta)
    pooled = deviations(centred, row, len(precedence), standard=standard)

    # A median varies about as the mean of its members does, with π / 2 for several.
    effect = summed(found.sizes[:, 1]) / (summed(takers.sum(axis=(1, 2))) + 1e-100)
    effect *= pooled.effect[row[first]]
    shares = voices / np.bincount(sets, voices)[sets]
    spreads = inverse * (effect * shares**2 * np.where(shares < 1, np.pi / 2, 1.0))[:, None, None]
    of_sets = membership(sets, sets.max() + 1).T @ spreads.reshape(len(sets), -1)
    variance = (of_sets[of_set] * curves.reach[:, :-1, :-1].reshape(len(row), -1)).sum(axis=1)
    of_origin = np.pi / 2 * effect[member] / (np.bincount(side, size * ties)[side] + 1e-100)
    variance += of_origin * curves.reach[:, -1, -1] * ties * is_movable
    doubt = np.bincount(row, variance * found.sizes[:, 0]) / np.bincount(row, found.sizes[:, 0])
    return replace(pooled, doubt=doubt)


def weighted_medians(values: Floats, weights: Floats, group: Ints) -> Floats:
    """For each group, its least value with half of its weight at or below; 0 without weight."""
    order, totals = np.lexsort((values, group)), np.bincount(group, weights)
    place = np.cumsum(weights[order]).searchsorted(totals.cumsum() - totals / 2)
    return np.where(totals > 0, values[order][place.clip(max=len(order) - 1)], 0.0)


def _voices(n: Floats, precedence: Floats, sets: Ints) -> Floats:
    """(members,): their weights in the median of their set."""
    rank = precedence + n / (1 + n.max())
    highest = np.full(sets.max() + 1, -np.inf)
    np.maximum.at(highest, sets, rank)
    voices = np.minimum(n / _FULL_VOICE, 1.0) * (1 + 1e-3 * rank)
    return np.asarray(np.where(np.bincount(sets)[sets] == 2, rank == highest[sets], voices))


def _sides(found: Traces, statuses: Sequence[Status]) -> tuple[Ints, Flags]:
    """For each pair: its level and dimension as one number, and whether their origin may move.

    It may not where the spec holds the groups' means together, as the items then did not set them.
    """
    graph = found.calibration.graph
    wide, means = np.array(graph.latent.primary), graph.latent.mean_index[:, 0]
    dimension = graph.cells.loads[found.cell][:, wide].argmax(axis=1)
    n_free = (np.array(statuses)[means[:, wide]] == "free").sum(axis=0)
    return distinct_rows(found.level, dimension)[0], n_free[dimension] >= len(means) - 1


def _curves(found: Traces, of_set: Ints, by_parameter: Floats) -> _Curves:
    bank, n_pairs, count = found.calibration.cell_bank, len(of_set), by_parameter.shape[3]
    directions = np.zeros_like(by_parameter)
    score, information = np.zeros((n_pairs, count + 1)), np.zeros((n_pairs, count + 1, count + 1))
    reach = np.zeros_like(information)
    for pairs in members_of(of_set, of_set.max() + 1):
        cell, theta, counts = found.cell[pairs], found.theta[pairs], found.counts[pairs]
        used = np.flatnonzero(by_parameter[pairs].any(axis=(0, 1, 2)))
        along = np.stack([bank.slopes[cell], 0 * bank.slopes[cell]], axis=2)[..., None]
        own = np.concatenate([by_parameter[pairs][..., used], along], axis=3)
        intercepts, slopes = own.transpose(2, 1, 0, 3)[..., None]
        at = bank.predictors(theta, cell)[:, :, None]
        scores = slope(bank.families, cell, at, intercepts + slopes * theta[:, None])
        scores = scores.transpose(1, 2, 0, 3).reshape(len(pairs), len(used) + 1, -1)
        p, takers = found.model[pairs], counts.sum(axis=1, keepdims=True)
        fisher = (scores * (takers * p).reshape(len(pairs), 1, -1)) @ scores.mT

        values, vectors = np.linalg.eigh(fisher[:, :-1, :-1].sum(axis=0))
        is_real = values > 1e-9 * values.max(initial=0.0)  # steps that sum to 0 have one too many
        basis = np.zeros((len(used) + 1, count + 1))
        basis[:-1, : is_real.sum()] = vectors[:, is_real] / np.sqrt(values[is_real])
        basis[-1, -1] = 1.0
        directions[pairs] = own @ basis[:, :-1]
        score[pairs] = (scores @ counts.reshape(len(pairs), -1, 1))[..., 0] @ basis
        information[pairs] = basis.T @ fisher @ basis
        density = found.density[pairs] / found.density[pairs].sum(axis=1, keepdims=True)
        weights = p**2 * density[:, None] / bank.families.n_categories[cell, None, None]
        squares = (scores * weights.reshape(len(pairs), 1, -1)) @ scores.mT
        reach[pairs] = basis.T @ squares @ basis
    return _Curves(directions, score, information, reach)


def _directions(calibration: Calibration, statuses: Sequence[Status]) -> Floats:
    """(cells, predictors, intercept and slope, parameters): what its item's parameters do.

    A parameter has the same place whichever group it belongs to.
    """
    graph, places = calibration.graph, dict[str | None, dict[object, int]]()
    terms, place = calibration.schema.terms, np.zeros(len(graph.parameters), int)
    of_facets = {t.kind for t in terms if any(f.source == "column" for f in t.factors)}
    # Guessing is too weakly determined for one step, and location and slope can stand in for it.
    kinds = [p.item and p.key.kind not in of_facets and p.role != "guess" for p in graph.parameters]
    is_own = np.isin(statuses, ("free", "constrained")) & np.array(kinds, bool)
    for i in np.flatnonzero(is_own).tolist():
        key, of_item = graph.parameters[i].key, places.setdefault(graph.parameters[i].item, {})
        place[i] = of_item.setdefault((key.kind, key.levels), len(of_item))
    entries, shape = graph.cells.design.tocoo(), graph.cells.constant.shape
    cell, predictor, term = np.unravel_index(entries.row, shape)
    kept = is_own[entries.col] & ~np.isin(term - 1, graph.latent.specific)
    directions = np.zeros((*shape[:2], 2, place.max() + 1))
    index = cell, predictor, np.minimum(term, 1), place[entries.col]
    np.add.at(directions, tuple(x[kept] for x in index), entries.data[kept])
    return directions

"""The check of anchors: how far each lies from the curve that these data show."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from irtlang.analyses.item_fit.group_curves import BY_CHANCE, Traces, deviations
from irtlang.graph.arrays import Flags, Floats, Ints, Sparse, distinct_rows, membership
from irtlang.model.anchors.reading import Anchors
from irtlang.scoring.responses import slope
from irtlang.spec.values import File

Unit = tuple[str, str | None]  # an item, and the level whose own parameters these are
_BEYOND_CHANCE = -special.ndtri(BY_CHANCE / 2)
_STEPS = 12
_LONGEST_STEP = 1.0  # in units of the item's own slope


@dataclass(frozen=True, slots=True)
class Drift:
    """A positive `displacement` says that the item is now harder than its anchor."""

    unit: Unit
    file: File
    n: float
    rmsd: float
    md: float
    displacement: float
    se: float
    severity: float  # over 1 for an anchor that has drifted, and else 0


def anchored_units(anchors: Sequence[Anchors]) -> dict[Unit, File]:
    return {(p.owner, p.group): own.file for own in anchors for p, _ in own.values if p.owner}


def drifts(found: Traces, anchors: Sequence[Anchors], heeded: Flags | None = None) -> list[Drift]:
    """`found` is by the population's groups, and only its `heeded` pairs count."""
    files, cells = anchored_units(anchors), found.calibration.encoded.cells
    of_cell = [(cell.item.name, cell.own) for cell in cells]
    place = {item.name: k for k, item in enumerate(found.calibration.schema.items)}
    units = sorted(files.keys() & of_cell, key=lambda unit: (place[unit[0]], unit[1] or ""))
    if not units:
        return []
    number = {unit: k for k, unit in enumerate(units)}
    row = np.array([number.get(unit, -1) for unit in of_cell])[found.cell]
    row = row if heeded is None else np.where(heeded, row, -1)
    pooled = deviations(found, row, len(units), of_takers=True)
    displacement, se = _displacements(found, row, len(units))
    se = se * np.sqrt(pooled.effect)
    rmsd, beyond_noise = pooled.rmsd, pooled.misfits(0.0)
    chance = _BEYOND_CHANCE * se * np.sqrt(pooled.allowance)
    moved = np.where(np.abs(displacement) > chance, np.abs(displacement), 0.0)
    result = []
    for k, unit in enumerate(units):
        file = files[unit]
        severity = max(moved[k] / file.displacement, rmsd[k] * beyond_noise[k] / file.rmsd)
        figures = pooled.n[k], rmsd[k], pooled.md[k], displacement[k], se[k]
        result.append(Drift(unit, file, *map(float, (*figures, severity * (severity > 1)))))
    return result


def _displacements(found: Traces, row: Ints, n_rows: int) -> tuple[Floats, Floats]:
    """The shift along θ that each anchor would take if it alone were freed, and its error.

    The shift that fits the expected counts falls short of that, since the anchor has drawn the
    groups' means along by its share of what holds them. It is enlarged by that share.
    """
    bank, taken = found.calibration.cell_bank, np.flatnonzero(row >= 0)
    cell, counts = found.cell[taken], found.counts[taken].swapaxes(0, 1)
    by_row, direction = membership(row[taken], n_rows).T, bank.slopes[cell].T[:, :, None]
    longest = np.full(n_rows, np.inf)
    np.minimum.at(longest, row[taken], _LONGEST_STEP / (np.abs(bank.slopes[cell][:, 0]) + 1e-9))
    shift = np.zeros(n_rows)
    for _ in range(_STEPS):
        theta = found.theta[taken] - shift[row[taken], None]
        scores = slope(bank.families, cell, bank.predictors(theta, cell), direction)
        p = bank.probabilities(theta, cell)
        information = (counts.sum(axis=0) * p * scores**2).sum(axis=(0, 2))
        total = by_row @ information + 1e-100
        step = np.clip(-(by_row @ (counts * scores).sum(axis=(0, 2))) / total, -longest, longest)
        shift += step
        if np.abs(step).max() < 1e-4:
            break
    kept = _kept_information(found, row, information, n_rows)
    kept = np.where(kept > 1e-6 * total, kept, np.nan)  # a lone anchor cannot be checked
    kept[_runs_off(counts, scores, by_row)] = np.nan
    design_effect = by_row @ found.sizes[taken, 1] / (by_row @ counts.sum(axis=(0, 2)) + 1e-100)
    return shift * total / kept, np.sqrt(design_effect / kept)


def _runs_off(counts: Floats, scores: Floats, by_row: Sparse) -> Flags:
    """Where every response pulls the shift the same way, as when all are right, none is finite."""
    up, down = (by_row @ (sign * counts * scores > 0).sum(axis=(0, 2)) for sign in (1, -1))
    return np.asarray((up == 0) | (down == 0))


def _kept_information(found: Traces, row: Ints, information: Floats, n_rows: int) -> Floats:
    """What is left for each anchor's shift once the means and the free items can follow it."""
    calibration, taken = found.calibration, row >= 0
    bank, free = calibration.cell_bank, np.flatnonzero(~taken)
    at, direction = bank.predictors(found.theta[free], found.cell[free]), bank.slopes[found.cell]
    scores = slope(bank.families, found.cell[free], at, direction[free].T[:, :, None])
    weight = np.zeros(len(row))
    weight[taken] = information
    weight[free] = np.einsum(
        "pb,pkb,kpb->p", found.counts[free].sum(1), found.model[free], scores**2
    )

    # Pairs that are not anchored move with their item, or alone where they have their own values.
    is_own = np.array([cell.own is not None for cell in calibration.encoded.cells])[found.cell]
    column = np.where(taken, row, n_rows + calibration.item_of[found.cell])
    weight[is_own & ~taken] = 0.0
    loads = calibration.graph.cells.loads[found.cell][:, list(calibration.graph.latent.primary)]
    mean, first = distinct_rows(found.level, loads.argmax(axis=1))
    table = np.zeros((len(first), n_rows + len(calibration.schema.items)))
    np.add.at(table, (mean, column), weight)
    matrix = np.diag(table.sum(axis=0)) - table.T @ (table / (table.sum(1)[:, None] + 1e-100))
    cross, others = matrix[n_rows:, :n_rows], matrix[n_rows:, n_rows:]
    followed = np.linalg.pinv(others, 1e-10, hermitian=True) @ cross
    return np.asarray(np.diag(matrix)[:n_rows] - (cross * followed).sum(axis=0))

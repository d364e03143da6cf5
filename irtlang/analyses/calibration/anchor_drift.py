"""The check of anchors: how far each lies from the curve that these data show."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from irtlang.analyses.item_fit.group_curves import FALSE_ALARMS, GroupCurves, deviations
from irtlang.coding.schema import Note
from irtlang.grammar.diagnostics import listed
from irtlang.graph.arrays import Flags, Floats, Ints, Sparse, distinct_rows, membership
from irtlang.model.anchors.reading import Anchors
from irtlang.results.item_table import Row, plain
from irtlang.scoring.responses import slope
from irtlang.spec.values import File

Unit = tuple[str, str | None]  # an item, and the level whose own parameters these are
_BEYOND_CHANCE = -special.ndtri(FALSE_ALARMS / 2)
_STEPS = 12
_LONGEST_STEP = 1.0  # in units of the item's own slope


@dataclass(frozen=True, slots=True)
class Drift:
    """The check of one anchor. A positive `displacement` says that the item is now harder."""

    unit: Unit
    file: File
    n: float
    rmsd: float
    md: float
    displacement: float
    se: float
    severity: float  # over 1 for an anchor that has drifted, and else 0


def anchored_units(anchors: Sequence[Anchors]) -> dict[Unit, File]:
    """The anchored items, each with the file that anchors it."""
    return {(p.owner, p.group): table.file for table in anchors for p, _ in table.values if p.owner}


def drifts(
    curves: GroupCurves, anchors: Sequence[Anchors], included: Flags | None = None
) -> list[Drift]:
    """Checks each anchor against the population's `curves`, or only their `included` pairs."""
    files, cells = anchored_units(anchors), curves.calibration.encoded.cells
    unit_of_cell = [(cell.item.name, cell.own_level) for cell in cells]
    place = {item.name: k for k, item in enumerate(curves.calibration.schema.items)}
    units = sorted(files.keys() & unit_of_cell, key=lambda unit: (place[unit[0]], unit[1] or ""))
    if not units:
        return []
    number = {unit: k for k, unit in enumerate(units)}
    row = np.array([number.get(unit, -1) for unit in unit_of_cell])[curves.cell]
    row = row if included is None else np.where(included, row, -1)
    pooled = deviations(curves, row, len(units), of_takers=True)
    displacement = se = np.full(len(units), np.nan)  # classes and skills have no θ to shift along
    if curves.calibration.graph.discrete is None:
        displacement, se = _displacements(curves, row, len(units))
    se = se * np.sqrt(pooled.design_effect)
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


def _displacements(curves: GroupCurves, row: Ints, n_rows: int) -> tuple[Floats, Floats]:
    """The shift along θ that each anchor would take if it alone were freed, and its error.

    The shift that fits the expected counts falls short of that, since the anchor has drawn the
    groups' means along by its share of what holds them. It is enlarged by that share.
    """
    bank, anchored = curves.calibration.cell_bank, np.flatnonzero(row >= 0)
    cell, counts = curves.cell[anchored], curves.counts[anchored].swapaxes(0, 1)
    by_row, direction = membership(row[anchored], n_rows).T, bank.slopes[cell].T[:, :, None]
    longest = np.full(n_rows, np.inf)
    np.minimum.at(longest, row[anchored], _LONGEST_STEP / (np.abs(bank.slopes[cell][:, 0]) + 1e-9))
    shift = np.zeros(n_rows)
    for _ in range(_STEPS):
        theta = curves.theta[anchored] - shift[row[anchored], None]
        scores = slope(bank.families, cell, bank.predictors(theta, cell), direction)
        p = bank.probabilities(theta, cell)
        information = (counts.sum(axis=0) * p * scores**2).sum(axis=(0, 2))
        total = by_row @ information + 1e-100
        step = np.clip(-(by_row @ (counts * scores).sum(axis=(0, 2))) / total, -longest, longest)
        shift += step
        if np.abs(step).max() < 1e-4:
            break
    net = _net_information(curves, row, information, n_rows)
    net = np.where(net > 1e-6 * total, net, np.nan)  # a lone anchor cannot be checked
    net[_runs_off(counts, scores, by_row)] = np.nan
    design_effect = by_row @ curves.sizes[anchored, 1] / (by_row @ counts.sum(axis=(0, 2)) + 1e-100)
    return shift * total / net, np.sqrt(design_effect / net)


def _runs_off(counts: Floats, scores: Floats, by_row: Sparse) -> Flags:
    """Whether a shift is infinite: every response pulls it one way, as when all are right."""
    up, down = (by_row @ (sign * counts * scores > 0).sum(axis=(0, 2)) for sign in (1, -1))
    return np.asarray((up == 0) | (down == 0))


def _net_information(curves: GroupCurves, row: Ints, information: Floats, n_rows: int) -> Floats:
    """The information on each anchor's shift, net of the means and the free items."""
    calibration, anchored = curves.calibration, row >= 0
    bank, free = calibration.cell_bank, np.flatnonzero(~anchored)
    at, direction = bank.predictors(curves.theta[free], curves.cell[free]), bank.slopes[curves.cell]
    scores = slope(bank.families, curves.cell[free], at, direction[free].T[:, :, None])
    weight = np.zeros(len(row))
    weight[anchored] = information
    weight[free] = np.einsum(
        "pb,pkb,kpb->p", curves.counts[free].sum(1), curves.model[free], scores**2
    )

    # Pairs that are not anchored move with their item, or alone where they have their own values.
    is_specific = np.array([cell.own_level is not None for cell in calibration.encoded.cells])[
        curves.cell
    ]
    column = np.where(anchored, row, n_rows + calibration.item_of[curves.cell])
    weight[is_specific & ~anchored] = 0.0
    loads = calibration.graph.cells.loads[curves.cell][:, list(calibration.graph.latent.primary)]
    mean, first = distinct_rows(curves.level, loads.argmax(axis=1))
    table = np.zeros((len(first), n_rows + len(calibration.schema.items)))
    np.add.at(table, (mean, column), weight)
    matrix = np.diag(table.sum(axis=0)) - table.T @ (table / (table.sum(1)[:, None] + 1e-100))
    cross, others = matrix[n_rows:, :n_rows], matrix[n_rows:, n_rows:]
    followed = np.linalg.pinv(others, 1e-10, hermitian=True) @ cross
    return np.asarray(np.diag(matrix)[:n_rows] - (cross * followed).sum(axis=0))


def drift_row(drift: Drift, released_in: int | None = None) -> Row:
    figures = ("rmsd", "md", "displacement", "se")
    return {
        "item": drift.unit[0],
        "group": drift.unit[1],
        "n": round(drift.n),
        **{name: plain(getattr(drift, name)) for name in figures},
        "drifted": drift.severity > 0,
        "round": released_in,
    }


def drift_cautions(rows: Sequence[Row], releasing: bool) -> Iterator[Note]:
    def named(chosen: Sequence[Row]) -> str:
        return listed(("@".join(filter(None, (r["item"], r["group"]))) for r in chosen), 12)

    if released := [row for row in rows if row["round"]]:
        yield Note("caution", f"Drifted, and so released and estimated anew: {named(released)}.")
    if held := [row for row in rows if row["drifted"] and not row["round"]]:
        why = (
            "They were not to be released, or too few anchors would be left to hold the scale."
            if releasing
            else "They pull the scale along; `anchor ... ! release` frees them."
        )
        yield Note("caution", f"Drifted, but still anchored: {named(held)}. {why}")

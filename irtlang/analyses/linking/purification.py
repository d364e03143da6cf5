"""Which common items of two calibrations have drifted, judged by a line that they do not move."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from irtlang.analyses.calibration.misfit import fewest_links
from irtlang.analyses.linking.constants import CommonItems
from irtlang.graph.arrays import Flags, Floats, Ints
from irtlang.results.flagging import CHANCE
from irtlang.spec.values import DISPLACEMENT_LIMIT, RMSD_LIMIT

_MOST_ROUNDS = 12
_FEWEST_ITEMS = 3  # for a line that still holds without any one of them


@dataclass(frozen=True)
class DriftScreen:
    """Judges the drift of common items, which are the last axis. An unknown error is NaN."""

    common: CommonItems
    difficulties: Floats  # (base and new, items): each item's mean one
    errors: Floats  # of those
    shapes: Floats  # (base and new, estimate and error, parameters, items): slope, steps, and so on

    def displacements(self, line: Floats) -> tuple[Floats, Floats]:
        """Each item's change in difficulty on the base scale, and its standard error."""
        change = line[0] * self.difficulties[1] + line[1] - self.difficulties[0]
        se = np.sqrt(np.nansum((self.errors * [[1.0], [line[0]]]) ** 2, axis=0))
        located = self.common.located
        return np.where(located, change, np.nan), np.where(located & (se > 0), se, np.nan)

    def drifting(self, method: str, offered: Flags, unit: Ints) -> tuple[Flags, Flags]:
        """The items that drift, and those of the `offered` ones that a link should rest on.

        It starts from medians, since several items that drift alike draw any other line to
        themselves and hide. An item that the first lines wronged comes back in a later round.
        """
        line, scatter, tried = self._median_line(offered), 0.0, list[Flags]()
        for _ in range(_MOST_ROUNDS):
            severity = self._severity(line, scatter)
            retained = _without_worst(severity, offered, unit)
            if any(np.array_equal(retained, earlier) for earlier in tried):
                break
            tried.append(retained)
            if np.isnan(line := self.common.take(retained).constants(method)).any():
                return severity > 0, offered
            scatter = self._scatter(line, retained & self.common.located)
        return severity > 0, retained

    def _scatter(self, line: Floats, items: Flags) -> float:
        """How far one more item like these could be displaced, apart from its sampling error."""
        moved, se = (np.nan_to_num(x[items]) for x in self.displacements(line))
        if (df := len(moved) - 1 - self.common.free_slope) < 1:
            return 0.0
        # By the method of moments, in which imprecise items count for little.
        weights = 1 / se**2 if se.all() else np.ones(len(se))
        excess = weights @ moved**2 - df * se.all()
        variance = max(0.0, excess) / (weights.sum() * df / len(moved))
        return float(-special.stdtrit(df, self._tail) * np.sqrt(variance))

    def _median_line(self, offered: Flags) -> Floats:
        used, common = offered & self.common.located, self.common
        if not used.any():
            return common.take(offered).constants("haebara")
        base, new = self.difficulties[:, used]
        slope, ratios = 1.0, common.new.slopes[used] / common.base.slopes[used]
        if common.free_slope and np.ptp(ratios):
            slope = float(np.median(ratios))
        elif common.free_slope:  # Rasch items show it by their difficulties alone: Theil and Sen's
            rises, runs = base[:, None] - base, new[:, None] - new
            slope = float(np.median(rises[runs > 0] / runs[runs > 0])) if runs.any() else 1.0
        slope = slope if slope > 0 else 1.0
        return np.array([slope, np.median(base - slope * new)])

    def _severity(self, line: Floats, scatter: float) -> Floats:
        """For an item that has drifted, how many times its limit it is off; else 0.

        Chance includes the `scatter` of the other items. That is what the link error measures, and
        cutting into it would make the error look smaller and the line less precise.
        """
        moved, se = self.displacements(line)
        is_displaced = np.abs(moved) > np.hypot(self._critical * np.nan_to_num(se), scatter)
        size = np.where(is_displaced, np.abs(moved) / DISPLACEMENT_LIMIT, 0.0)
        distance = self.common.distances(line) / RMSD_LIMIT
        severity = np.fmax(size, distance * (is_displaced | self._is_reshaped(line[0])))
        return np.where(severity > 1, severity, 0.0)

    def _is_reshaped(self, slope: float) -> Flags:
        """Whether a slope, step or asymptote differs beyond chance, or has no standard error."""
        (base, base_se), (new, new_se) = self.shapes
        units = np.where(np.arange(len(base)) == 0, slope, 1.0)[:, None]
        se = np.sqrt(np.nansum([base_se**2, (new_se / units) ** 2], axis=0))
        differs = (se > 0) & (np.abs(new / units - base) > self._critical * se)
        return np.asarray(differs.any(axis=0) | np.isnan(self.errors).all(axis=0))

    @property
    def _tail(self) -> float:
        return CHANCE / 2 / int(self.difficulties.shape[1])

    @property
    def _critical(self) -> float:
        return float(-special.ndtri(self._tail))


def _without_worst(severity: Floats, offered: Flags, unit: Ints) -> Flags:
    """Leaves out the drifting items, worst first, while enough items and two units stay."""
    retained, fewest = offered.copy(), max(_FEWEST_ITEMS, fewest_links(int(offered.sum())))
    for k in np.argsort(-severity)[: np.count_nonzero(severity)]:
        others = retained & (np.arange(len(retained)) != k)
        if others.sum() >= fewest and np.ptp(unit[others]):
            retained = others
    return retained

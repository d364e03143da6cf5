"""`Scale`: the reporting scale of one dimension, as it is saved with a fit."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from irtlang.graph.arrays import Floats, Ints

RESPONSE_PROBABILITY = 0.62
SCALE_ROWS = "scale_intercept", "scale_slope"  # its names in `parameters.csv`


@dataclass(frozen=True, slots=True)
class Scale:
    """Score points = `intercept` + `slope` × logits. An SD or an error takes the slope alone."""

    dimension: str
    intercept: float
    slope: float
    cuts: tuple[float, ...] = ()  # in score points, rising
    levels: tuple[str, ...] = ()  # one more than the cuts, or none
    probability: float = RESPONSE_PROBABILITY  # at which items are located
    standard: tuple[float, ...] = ()  # the mean and SD that first set it; none if it was given

    def points(self, logits: Floats) -> Floats:
        return self.intercept + self.slope * logits

    def level_of(self, points: Floats) -> Ints:
        """Positions in `levels`, and -1 for NaN. A cut point belongs to the level above it."""
        return np.where(np.isnan(points), -1, np.searchsorted(self.cuts, points, side="right"))

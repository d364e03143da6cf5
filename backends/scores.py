"""What the sandwich needs of the persons' scores: their squares, or their totals in a design."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from irtlang.graph.arrays import Floats, Ints, Sparse
from irtlang.graph.design import SampleDesign

# A weight for each independent person's squared score, or the design that sums the scores.
ScoreWeights: TypeAlias = "Floats | SampleDesign | None"


class ScoreSums:
    """Adds batches of scores into `total`: (point, point), or (the design's totals, point)."""

    def __init__(self, wanted: Floats | SampleDesign, weights: Floats, size: int) -> None:
        self._wanted, self._weights = wanted, weights
        self.total = np.zeros((wanted.n_totals if isinstance(wanted, SampleDesign) else size, size))

    def add(self, persons: Ints, scores: Floats | Sparse, columns: Ints | None = None) -> None:
        """`scores` is (persons, point). A design may take only some `columns`; -1 is none."""
        if not isinstance(self._wanted, SampleDesign):
            scaled = scores * np.sqrt(self._wanted[persons, None])
            self.total += scaled.T @ scaled
            return
        rows, sums = self._wanted.sums(persons, scores * self._weights[persons, None])
        if columns is None:
            self.total[rows] += sums
        else:
            np.add.at(self.total, np.ix_(rows, columns[columns >= 0]), sums[:, columns >= 0])

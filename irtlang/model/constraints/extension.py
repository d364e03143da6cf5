"""Adds parameters and equations to a graph whose own parameters keep their places."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from irtlang.graph.arrays import Sparse
from irtlang.graph.model import ModelGraph
from irtlang.graph.parameters import Parameter, Prior
from irtlang.model.constraints.equations import Equation, solve


@dataclass
class Extension:
    """The parameters, equations and priors to add to a `base` graph."""

    base: ModelGraph
    parameters: list[Parameter] = field(default_factory=list)
    equations: list[Equation] = field(default_factory=list)
    priors: list[Prior] = field(default_factory=list)
    correlations: set[int] = field(default_factory=set)

    def __len__(self) -> int:
        return len(self.base.parameters) + len(self.parameters)

    def add(self, parameter: Parameter, *sum_of: int) -> int:
        """The place of a new parameter: a free one, or one that equals the sum of others."""
        place = len(self)
        self.parameters.append(parameter)
        if sum_of:
            self.equations.append(Equation({place: 1.0} | dict.fromkeys(sum_of, -1.0)))
            if sum_of[0] in self.base.constraints.correlations:
                self.correlations.add(place)
        return place

    def graph(self, design: Sparse | None = None) -> ModelGraph:
        """The extended graph. `design` says what the new parameters add to the cells."""
        base, constraints = self.base, self.base.constraints
        rows = constraints.matrix.tolil()
        existing = [
            Equation(
                {i: 1.0}
                | dict(zip(constraints.free[rows.rows[i]].tolist(), np.negative(rows.data[i]))),
                float(constraints.offset[i]),
            )
            for i in np.setdiff1d(np.arange(len(base.parameters)), constraints.free).tolist()
        ]
        parameters = (*base.parameters, *self.parameters)
        solved = solve(parameters, existing + self.equations).constraints
        widened = sparse.csr_array(base.cells.design, copy=True)
        widened.resize(widened.shape[0], len(parameters))
        return replace(
            base,
            parameters=parameters,
            cells=replace(base.cells, design=widened if design is None else widened + design),
            constraints=replace(solved, correlations=constraints.correlations | self.correlations),
            priors=(*base.priors, *self.priors),
            warm=None,
        )

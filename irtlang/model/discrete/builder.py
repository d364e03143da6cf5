"""Collects the parameters of classes or skills, and the version of each cell in each state."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from irtlang.coding.cells import Cell
from irtlang.coding.schema import Schema
from irtlang.families import LINKS
from irtlang.families.family import Link
from irtlang.graph.arrays import Ints
from irtlang.graph.latent.discrete import Discrete
from irtlang.graph.latent.space import NO_DIMENSIONS
from irtlang.graph.model import Cells
from irtlang.graph.parameters import Key, Parameter, Role
from irtlang.model.constraints.equations import Equation
from irtlang.model.design import Predictors

Predictor = Mapping[int | None, float]  # parameter → weight, and None for a constant
_Version = tuple[Link, tuple[tuple[tuple[int | None, float], ...], ...]]


@dataclass(frozen=True, slots=True)
class States:
    """The parameters and predictors of a model with classes or skills, before any constraint."""

    model: Predictors
    sums: list[Equation]  # of probabilities, to 1
    within: Predictors | None = None  # a mixture's items once, with each class as a group
    of_class: Ints | None = None  # (classes, parameters of `within`): their places in `model`


@dataclass
class Builder:
    """Numbers parameters and versions as they are first added; equal ones are one."""

    index: dict[Parameter, int] = field(default_factory=dict)
    versions: dict[_Version, int] = field(default_factory=dict)
    sums: dict[int, Equation] = field(default_factory=dict)  # by the first parameter

    def add(self, role: Role, key: Key, item: str | None = None) -> int:
        return self.index.setdefault(Parameter(key, role, item), len(self.index))

    def sum_to_one(self, parameters: Sequence[int], what: str) -> None:
        equation = Equation(dict.fromkeys(parameters, 1.0), 1.0, rule=f"{what} sum to 1")
        self.sums[parameters[0]] = equation

    def version(self, link: Link, *predictors: Predictor) -> int:
        version = link, tuple(tuple(weights.items()) for weights in predictors)
        return self.versions.setdefault(version, len(self.versions))

    def states(self, discrete: Discrete) -> States:
        sizes = np.array([len(predictors) + 1 for _, predictors in self.versions])
        constant = np.zeros((len(sizes), sizes.max() - 1, 1))
        design = sparse.dok_array((constant.size, len(self.index)))
        for v, (_, predictors) in enumerate(self.versions):
            for w, terms in enumerate(predictors):
                for parameter, weight in terms:
                    if parameter is None:
                        constant[v, w] = weight
                    else:
                        design[v * constant.shape[1] + w, parameter] = weight
        cells = Cells(
            np.array([LINKS.index(link) for link, _ in self.versions]),
            sizes,
            constant,
            design.tocsr(),
        )
        latent = replace(NO_DIMENSIONS, discrete=discrete)
        return States(Predictors(tuple(self.index), cells, latent), [*self.sums.values()])


def in_item_order(schema: Schema, cells: Sequence[Cell]) -> list[int]:
    """The cells' positions by item, with its common values before those of any level."""
    rank = {item.name: i for i, item in enumerate(schema.items)}

    def place(c: int) -> tuple[int, int]:
        item, level = cells[c].item, cells[c].own_level
        return rank[item.name], -1 if level is None else item.own_levels.index(level)

    return sorted(range(len(cells)), key=place)

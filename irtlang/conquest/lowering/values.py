"""`Lowered`: a ConQuest analysis as a spec and a table, and the way back to ConQuest's terms.

A *cell* is a position in `bound.encoded.cells`, and a *person* one in `bound.encoded.everyone`.
Positions count from 0, and whatever is called a `number` is ConQuest's and counts from 1.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from irtlang.conquest.script.values import Analysis, Notice
from irtlang.data.table import Levels, Table
from irtlang.graph.arrays import Floats, Ints, Sparse
from irtlang.model.build import Bound
from irtlang.spec.values import Spec

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, slots=True)
class Level:
    """A variable's level. `value` is its number if implicit, or else what the data hold."""

    variable: str
    number: int
    value: str
    label: str  # the value, where the script gives no label


def label(levels: Iterable[Level]) -> str:
    """Levels as `export` and the notices name them: `rater Amy item Q7`."""
    return " ".join(f"{level.variable} {level.label}" for level in levels)


@dataclass(frozen=True, slots=True)
class Variable:
    """A variable of `model`. Deleted levels are absent, and the others keep their numbers."""

    name: str
    implicit: bool
    levels: tuple[Level, ...]


@dataclass(frozen=True, slots=True)
class Category:
    """A category. ConQuest's tables number it `step`: 1 for the lowest if nobody scored 0."""

    step: int
    code: str  # after `recode` and `key`
    scores: tuple[float, ...]  # the script's, on each dimension; estimated slopes multiply them


@dataclass(frozen=True, slots=True)
class Gin:
    """A generalised item. Its `categories` are those that it shows, in the order of its cells'.

    It has several `cells` where a case can respond to it more than once, and they share every
    parameter. It has none where it shows one category only, and then takes no part in the model.
    """

    number: int
    levels: tuple[Level, ...]  # one for each of `Lowered.variables`
    cells: tuple[int, ...]
    categories: tuple[Category, ...]
    first_row: int  # of its categories in `Lowered.design`


@dataclass(frozen=True, slots=True)
class Responses:
    """The valid responses to one generalised item. A person can occur more than once."""

    persons: Ints
    codes: Levels  # as in the file, before `recode` and `key`, and sorted
    categories: Ints  # positions in `Gin.categories`; -1 for one shown only by cases of weight 0


@dataclass(frozen=True, slots=True)
class Parameter:
    """One of ConQuest's parameters: Σ weight × value, over positions in `bound.graph.parameters`.

    But for `bock` models that is a single value, and `name` is its name in the fit.
    """

    name: str
    weights: Mapping[int, float]
    label: str  # as `export` writes it: `item Q7`, `item Q7 category 1`
    number: int | None = None  # None where it is constrained, or of the population
    anchored: bool = False  # by an import; in the population, also by a constraint


@dataclass(frozen=True, slots=True)
class Row:
    """A printed row of a term. The row of a step term's lowest category has no `parameter`."""

    levels: tuple[Level, ...]  # in the term's order, without `step`
    step: int | None
    parameter: Parameter | None
    gins: tuple[int, ...]  # positions in `Lowered.gins`
    categories: tuple[int, ...] = ()  # in a step row: its position in each gin's categories


@dataclass(frozen=True, slots=True)
class TermTable:
    """The rows of one term. An imported design has one table, with a row for each parameter."""

    variables: tuple[str, ...]  # as written, with `step`
    sign: int
    rows: tuple[Row, ...]


@dataclass(frozen=True, slots=True)
class Tau:
    """An estimated slope, or under `bock` the estimated score of one `category`."""

    parameter: Parameter
    gin: int
    dimension: int
    category: int | None = None


@dataclass(frozen=True, slots=True)
class Cases:
    """The cases that are kept, in ConQuest's order: position + 1 is the sequence number."""

    persons: Ints
    pid: Sequence[str] | None  # without outer blanks
    variables: Mapping[str, Levels]  # each explicit one, from the case's first record; sorted

    def __len__(self) -> int:
        return len(self.persons)


@dataclass(frozen=True, slots=True)
class Outline:
    """What can be said of an analysis without its data. The notices say what needs them."""

    spec: Spec
    notices: tuple[Notice, ...]


@dataclass(frozen=True, eq=False)
class Lowered:
    """An analysis bound to its data. Show its `notices`: `bound.notes` advise on specs."""

    analysis: Analysis
    table: Table
    bound: Bound
    constraints: str  # in force: `items`, `cases` or `none`
    cases: Cases
    labels: Mapping[str, Mapping[str, str]]  # any variable → value → the script's label
    variables: tuple[Variable, ...]  # the explicit ones first, each kind in the order of `model`
    dimensions: tuple[str | None, ...]  # their labels, in the graph's order
    regressors: tuple[str, ...]  # the columns of `bound.sample.covariates`, without the constant
    gins: tuple[Gin, ...]
    terms: tuple[TermTable, ...]
    xsi: tuple[Parameter, ...]  # those with a number, in its order; anchored ones too
    taus: tuple[Tau, ...]
    n_held: int  # of the taus, those that are `anchored` because they reach a bound
    coefficients: tuple[tuple[Parameter, ...], ...]  # [dimension][constant, then regressors]
    covariances: tuple[tuple[Parameter, ...], ...]  # [dimension][dimension]
    design: Sparse  # the A matrix: (the categories of every gin, xsi)
    responses: Callable[[Gin], Responses]
    stored: Callable[[], dict[str, str]]  # with which `lower` needs none of the analysis's files
    notices: tuple[Notice, ...]

    @property
    def spec(self) -> Spec:
        return self.bound.spec

    def frame(self) -> pd.DataFrame:
        """The table as text, with a null for each empty cell."""
        import pyarrow as pa

        return pa.table({name: self.table.text(name) for name in self.table.columns}).to_pandas()  # type: ignore[no-any-return]

    def readout(self, parameters: Sequence[Parameter]) -> Sparse:
        """The matrix that takes the fit's values, or their jacobian, to these parameters'."""
        matrix = sparse.dok_array((len(parameters), len(self.bound.graph.parameters)))
        for row, parameter in enumerate(parameters):
            for column, weight in parameter.weights.items():
                matrix[row, column] = weight
        return matrix.tocsr()

    def estimates(self, parameters: Sequence[Parameter], values: Floats) -> Floats:
        return np.asarray(self.readout(parameters) @ values)

"""`Schema`: all that a spec learned from its data, so that new data get the same treatment.

It is saved with a fit, field by field. A change here is a change of the stored format.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from irtlang.families import FAMILIES
from irtlang.families.family import Family
from irtlang.grammar.diagnostics import refusal
from irtlang.graph.arrays import Floats, Ints
from irtlang.spec.values import (
    Comparison,
    FacetRole,
    ModelKind,
    StructureName,
)

Source = Literal["item", "step", "property", "column"]
MISSING_LEVEL = "missing"
RESPONSE_PROBABILITY = 0.62
SCALE_ROWS = "scale_intercept", "scale_slope"  # the names of a `Scale` in `parameters.csv`
MODEL_NAMES = {
    "classes": "latent class analysis",
    "mixture": "a mixture",
    "diagnostic": "a diagnostic model",
}


@dataclass(frozen=True, slots=True)
class Note:
    """A decision made for the user, in words."""

    topic: Literal["coding", "model", "constraint", "caution"]
    text: str
    # Set on the notes that other code picks out.
    code: Literal["empty-category", "single-level", "uncounted-category", "unlinked"] | None = None


@dataclass(frozen=True, slots=True)
class Column:
    """A column that describes a person or a rating. `blank` is what becomes of a missing value."""

    name: str
    missing: tuple[str, ...] = ()
    recode: dict[str, str] = field(default_factory=dict)
    blank: Literal["refuse", "drop", "level"] = "refuse"
    numeric: bool = False
    levels: tuple[str, ...] = ()
    of_person: bool = False  # a facet with one level for each person, as sex has
    valid: tuple[float, ...] = ()  # values of a covariate that only look like missing codes
    extent: tuple[float, ...] = ()  # a covariate's least and greatest value in the calibration
    crossed: tuple[Column, ...] = ()  # the columns whose cells are its levels: `country*cycle`
    by_group: tuple[tuple[str, ...], ...] = ()  # under `regression ! by`: the levels in each group
    of: FacetRole | None = None  # whose effect a facet is, where the spec says so
    anchored: dict[str, float] = field(default_factory=dict)  # its levels' effects in the anchors

    @property
    def parts(self) -> tuple[Column, ...]:
        """The columns that it crosses, or else itself."""
        return self.crossed or (self,)

    @property
    def sources(self) -> tuple[str, ...]:
        """The columns of the data that it is read from."""
        return tuple(column.name for column in self.parts)

    def cell(self, level: str) -> dict[str, str]:
        """The level of each source column within a crossed level."""
        return dict(zip(self.sources, level.split("*", len(self.sources) - 1)))


@dataclass(frozen=True, slots=True)
class Sampling:
    """The columns of a sample design: replicate weights, or else clusters within strata."""

    stated: bool  # by the user, and not found by the columns' names
    samples: tuple[Column, ...] = ()  # their cells were drawn independently
    clusters: tuple[Column, ...] = ()  # without any, each person is one
    strata: tuple[Column, ...] = ()
    paired: bool = False  # the strata are jackknife zones, and the clusters their halves
    replicates: tuple[str, ...] = ()
    weight: Column | None = None  # the full weight that the replicates vary
    method: str | None = None
    fay: float | None = None
    factors: tuple[float, ...] = ()

    @property
    def columns(self) -> list[str]:
        """The names of all the design's columns."""
        named = (*self.samples, *self.strata, *self.clusters, *filter(None, [self.weight]))
        return [*(column.name for column in named), *self.replicates]


@dataclass(frozen=True, slots=True)
class Rows:
    """How the rows of a file make persons and responses."""

    id: str | None = None
    per: tuple[str, ...] = ()
    response: str | None = None  # with `item`, the columns of long data
    item: str | None = None
    weight: Column | None = None
    frequencies: bool = False
    senate: bool = False  # each group of the population counts equally
    sampling: Sampling | None = None

    @property
    def joined(self) -> bool:
        """Whether a person may have several rows."""
        return bool(self.per or self.item)


@dataclass(frozen=True, slots=True)
class Coding:
    """From the codes in a file to numbered categories. A number need not have been observed."""

    categories: dict[str, int]
    missing: dict[str, str]  # code → reason
    scores: tuple[float, ...]  # of each category
    labels: tuple[str, ...]  # of each category: its code after recoding
    dimension_scores: dict[str, tuple[float, ...]] = field(default_factory=dict)
    stated: bool = False  # the spec gives this very item's range
    wrong: dict[str, str] = field(default_factory=dict)  # code → reason: no response, yet scored


@dataclass(frozen=True, slots=True)
class Condition:
    """One `select`. It compares with `values`, or else with the `other` column."""

    column: Column
    comparison: Comparison
    values: tuple[str, ...]
    other: Column | None = None

    def __str__(self) -> str:
        values = ", ".join(value or '""' for value in self.values)
        return f"{self.column.name} {self.comparison} {self.other.name if self.other else values}"


@dataclass(frozen=True, slots=True)
class TimedPart:
    """One `unreached`: its `codes` mean not reached at the end of these `items`."""

    items: tuple[str, ...]
    codes: tuple[str, ...]
    except_first: bool = False
    booklet: Column | None = None
    not_given: dict[str, tuple[str, ...]] = field(default_factory=dict)  # booklet → items


@dataclass(frozen=True, slots=True)
class Preparation:
    """From the responses in a file to those of the items."""

    sources: tuple[str, ...] = ()  # the items as the file has them, if any is combined or dropped
    conditions: tuple[Condition, ...] = ()
    timed: tuple[TimedPart, ...] = ()
    combined: dict[str, tuple[str, ...]] = field(default_factory=dict)  # item → subtasks in use
    dropped: tuple[str, ...] = ()  # by `drop`: items, subtasks, and the items that they made
    codings: dict[str, Coding] = field(default_factory=dict)  # of the sources that are no items
    least_responses: int = 0


@dataclass(frozen=True, slots=True)
class Item:
    """In the `own_levels` of the column `own_column`, the item has parameters of its own."""

    name: str
    family: str
    dimensions: tuple[str, ...]
    properties: dict[str, str]
    coding: Coding
    own_column: str | None = None
    own_levels: tuple[str, ...] = ()
    own_slopes_only: bool = False
    own_shared: tuple[tuple[str, ...], ...] = ()  # sets of those levels with one value
    skills: tuple[str, ...] = ()  # its row of the Q-matrix

    def __post_init__(self) -> None:
        if self.family not in FAMILIES:  # in a saved fit
            raise ValueError(f"there is no family `{self.family}`")

    @property
    def model(self) -> Family:
        """The family that `family` names."""
        return FAMILIES[self.family]

    @property
    def has_terms(self) -> bool:
        return self.model.has_terms

    def sharing(self, level: str) -> tuple[str, ...]:
        """The levels that have this one's value, itself among them."""
        return next((levels for levels in self.own_shared if level in levels), (level,))


@dataclass(frozen=True, slots=True)
class Factor:
    """One variable of a term."""

    name: str
    source: Source
    numeric: bool = False

    def __str__(self) -> str:
        return f"numeric({self.name})" if self.numeric else self.name


@dataclass(frozen=True)
class Term:
    """One additive part of the model: `item`, `item*step`, `- group*item`."""

    factors: tuple[Factor, ...]
    sign: int = 1

    def __hash__(self) -> int:
        return hash(self.kind)

    @cached_property
    def kind(self) -> str:
        """The term as written, which starts the name of each of its parameters."""
        return "*".join(map(str, self.factors))

    @cached_property
    def sources(self) -> frozenset[Source]:
        """Where its factors' levels come from: the item, the step, a property or a column."""
        return frozenset(factor.source for factor in self.factors)

    @property
    def has_steps(self) -> bool:
        return "step" in self.sources

    @property
    def has_numeric(self) -> bool:
        return any(factor.numeric for factor in self.factors)

    def place(self, source: Source) -> int:
        """Where the item or the step stands among the levels of a parameter's name."""
        return [factor.source for factor in self.factors if not factor.numeric].index(source)


@dataclass(frozen=True, slots=True)
class Dimension:
    """A `nested` dimension is a testlet: independent, and its items measure a wider one too."""

    name: str
    independent: bool = False
    nested: bool = False


@dataclass(frozen=True, slots=True)
class Part:
    """A factor of a covariate: a number, the indicator of a `level`, or that of a missing value."""

    column: str
    level: str | None = None
    indicates_missing: bool = False
    fill: float = 0.0  # stands in for a missing number

    def __str__(self) -> str:
        if self.indicates_missing:
            return f"missing({self.column})"
        return self.column if self.level is None else f"{self.column}={self.level}"


@dataclass(frozen=True, slots=True)
class Covariate:
    """With `by`, each level of that population column has its own coefficient."""

    parts: tuple[Part, ...]
    by: str | None = None
    component: int = 0  # from 1, for a principal component, which has no parts
    absent: tuple[int, ...] = ()  # the groups that keep fewer components, or need no indicator

    def __str__(self) -> str:
        return f"component({self.component})" if self.component else "*".join(map(str, self.parts))


@dataclass(frozen=True, slots=True)
class Projection:
    """The principal components of some groups. Arrays are little-endian floats in base 64."""

    groups: tuple[int, ...]
    count: int
    share: float  # of the standardised columns' variance
    varying: tuple[int, ...]  # the columns that are not constant there
    centres: str  # (groups, varying), of 8 bytes
    loadings: str  # (varying, count), of 4 bytes: they give components of variance 1


@dataclass(frozen=True, slots=True)
class Components:
    """What one `regression` with `components` reduces, and how."""

    columns: tuple[Covariate, ...]
    share: float
    by: str | None = None
    projections: tuple[Projection, ...] = ()

    @property
    def most(self) -> int:
        """The most components that any group keeps."""
        return max((projection.count for projection in self.projections), default=0)


@dataclass(frozen=True, slots=True)
class Groups:
    """The cells of the population columns; one cell with no levels where there are none."""

    columns: tuple[Column, ...] = ()
    cells: tuple[tuple[str, ...], ...] = ((),)
    reference: int = 0

    @property
    def names(self) -> tuple[str | None, ...]:
        """Each group's levels joined by `*`; None for the only group of a single population."""
        return tuple("*".join(cell) if cell else None for cell in self.cells)


@dataclass(frozen=True, slots=True)
class DesignRow:
    """What an imported design matrix adds to the exponent of one category."""

    item: str
    category: int
    levels: dict[str, str]
    weights: dict[str, float]


@dataclass(frozen=True, slots=True)
class Scale:
    """The reporting scale of one dimension: score points = `intercept` + `slope` × logits."""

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


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """The skills of a diagnostic model, and how their mastery is reported.

    The structure `blocks` is saturated within each set of linked skills, and the sets are
    independent. `correlated` is higher-order, with associations within those sets.
    """

    skills: tuple[str, ...]
    structure: StructureName = "saturated"
    prerequisites: tuple[tuple[str, str], ...] = ()  # (the earlier skill, the one that needs it)
    threshold: float = 0.5  # a skill is reported as mastered from this probability on
    standards: dict[str, tuple[str, ...]] = field(default_factory=dict)  # name → its skills
    subject: str | None = None
    subject_skills: tuple[str, ...] = ()  # all of them, unless `subject` chooses
    cuts: tuple[int, ...] = ()  # the mastered `subject_skills` at which each higher level starts
    levels: tuple[str, ...] = ()  # one more than the cuts, or none
    on_evidence: bool = False  # no mastery is credited from profiles that items cannot tell apart


@dataclass(frozen=True)
class Schema:
    """All that a spec learned from its calibration data."""

    rows: Rows
    items: tuple[Item, ...]
    dimensions: tuple[Dimension, ...]
    terms: tuple[Term, ...]
    facets: tuple[Column, ...]  # the columns that tell an item's cells apart
    groups: Groups
    covariate_columns: tuple[Column, ...]
    covariates: tuple[Covariate, ...]
    design: tuple[DesignRow, ...] = ()
    step_sets: dict[str, tuple[int, ...]] = field(default_factory=dict)  # name → its categories
    extreme: dict[str, str] = field(default_factory=dict)  # name → why it has no finite estimate
    dropped: dict[str, str] = field(default_factory=dict)  # item → why it takes no part
    by_cell: bool = False  # each cell has only the categories that it showed
    preparation: Preparation = field(default_factory=Preparation)
    scales: tuple[Scale, ...] = ()  # of the dimensions that have one
    components: tuple[Components, ...] = ()  # their covariates come last, in this order
    n_classes: int = 0
    diagnosis: Diagnosis | None = None

    @property
    def kind(self) -> ModelKind:
        if not self.n_classes:
            return "diagnostic" if self.diagnosis else "irt"
        return "classes" if self.items[0].model.of_classes else "mixture"

    @property
    def item_names(self) -> list[str]:
        return [item.name for item in self.items]

    @property
    def classes(self) -> list[str]:
        return [f"class{c + 1}" for c in range(self.n_classes)]

    def require_abilities(self, analysis: str) -> None:
        """Refuses the `analysis` unless all persons lie on one continuous scale."""
        if self.kind != "irt":
            raise refusal(
                "unsupported",
                f"{analysis} cannot be had from {MODEL_NAMES[self.kind]}, which has no single "
                "ability scale",
                hint="fit an item response model for that: one without `classes` or attributes",
            )

    @property
    def covariate_parts(self) -> list[Part]:
        """The parts of all covariates, with those behind principal components."""
        reduced = (column for components in self.components for column in components.columns)
        return [part for covariate in (*self.covariates, *reduced) for part in covariate.parts]

    @property
    def source_codings(self) -> dict[str, Coding]:
        """The coding of each item as a file has it: subtasks and dropped ones too."""
        codings = {item.name: item.coding for item in self.items} | self.preparation.codings
        return {name: codings[name] for name in self.preparation.sources or codings}

    @property
    def headers(self) -> list[str]:
        """The columns by which data for this schema can be recognised."""
        responses = [self.rows.response, self.rows.item] if self.rows.item else self.source_codings
        return [name for name in (self.rows.id, *responses) if name]

    @cached_property
    def location_terms(self) -> list[Term]:
        """The terms without steps. Lower orders come first, here and in `step_terms`."""
        return sorted((t for t in self.terms if not t.has_steps), key=lambda t: len(t.factors))

    @cached_property
    def step_terms(self) -> list[Term]:
        return sorted((t for t in self.terms if t.has_steps), key=lambda t: len(t.factors))

    @cached_property
    def parents(self) -> dict[Term, list[Term]]:
        """The largest terms that each term contains, among those with or without steps like it."""

        def inside(term: Term, terms: Iterable[Term]) -> list[Term]:
            return [
                t
                for t in terms
                if t.has_steps == term.has_steps and set(t.factors) < set(term.factors)
            ]

        below = {term: inside(term, self.terms) for term in self.terms}
        return {
            term: [t for t in lower if not any(t in below[other] for other in lower)]
            for term, lower in below.items()
        }

    @property
    def interactions(self) -> set[str]:
        """The kinds of the terms that contain another term of the model."""
        return {term.kind for term in self.terms if self.parents[term]}

    @cached_property
    def design_of(self) -> dict[str, list[DesignRow]]:
        """The rows of the imported design, by item."""
        rows: dict[str, list[DesignRow]] = {}
        for row in self.design:
            rows.setdefault(row.item, []).append(row)
        return rows

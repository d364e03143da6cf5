"""`Spec`: what a model means before it meets data.

Every value knows where it was written, but its position is no part of its meaning.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from irtlang.grammar.diagnostics import Span

StructureName = Literal["saturated", "independent", "higher_order", "blocks", "correlated"]
WITH_TRAIT = "higher_order", "correlated"  # the structures in which a trait joins the skills
ModelKind = Literal["irt", "classes", "mixture", "diagnostic"]
Distribution = Literal["normal", "lognormal", "logitnormal", "beta", "flat"]
FacetRole = Literal["test", "persons"]
Comparison = Literal["=", "!=", "<", "<=", ">", ">="]

METHODS = ("fay", "brr", "jk1", "jk2", "jkn", "bootstrap")  # of making replicate weights
RMSD_LIMIT = 0.12
DISPLACEMENT_LIMIT = 0.3  # logits


@dataclass(frozen=True, slots=True, kw_only=True)
class Written:
    """Anything that knows where it was written."""

    span: Span = field(compare=False, repr=False)


def span_of(written: Written | None) -> Span | None:
    return written.span if written else None


@dataclass(frozen=True, slots=True)
class Word(Written):
    """A name or a code as the user spelled it, without quotes."""

    text: str


@dataclass(frozen=True, slots=True)
class Run(Written):
    """`first to last`: columns in file order."""

    first: Word
    last: Word


Selection = tuple[Word | Run, ...]


def words_of(selection: Iterable[Word | Run]) -> list[Word]:
    """The names that are written in a selection: of a run, its two ends."""
    ends = ((part.first, part.last) if isinstance(part, Run) else (part,) for part in selection)
    return [word for pair in ends for word in pair]


@dataclass(frozen=True, slots=True, kw_only=True)
class Scoped(Written):
    """A statement that `! items(...)` can limit. Item sets are already expanded."""

    items: Selection | None = None


@dataclass(frozen=True, slots=True)
class File(Scoped):
    """`anchor`, `properties` or `design`, with the path resolved against the spec's folder.

    A table that was made in memory has its `rows`, the header first, and `path` only names it.
    An anchor has drifted if it is beyond `rmsd` or `displacement`; `release` then frees it.
    """

    path: Path
    rows: tuple[tuple[str, ...], ...] | None = field(default=None, repr=False)
    release: bool = False
    rmsd: float = RMSD_LIMIT
    displacement: float = DISPLACEMENT_LIMIT


@dataclass(frozen=True, slots=True)
class Id(Written):
    column: Word
    per: tuple[Word, ...] = ()


@dataclass(frozen=True, slots=True)
class Weight(Written):
    """`weight w;`. Under `senate` each group counts equally, and the column may be absent."""

    column: Word | None
    kind: Literal["sampling", "frequency"] = "sampling"
    senate: bool = False


@dataclass(frozen=True, slots=True)
class Sample(Written):
    """How the persons were drawn: `sample ! clusters=school, strata=region;`"""

    clusters: Selection = ()
    strata: Selection = ()
    replicates: Selection = ()
    method: str | None = None
    fay: float | None = None
    factors: tuple[float, ...] = ()
    zones: Word | None = None
    halves: Word | None = None
    samples: Selection = ()


@dataclass(frozen=True, slots=True)
class Responses(Written):
    """Long data: `column` holds the response, and `item` names the item that it answers."""

    column: Word
    item: Word


@dataclass(frozen=True, slots=True)
class Codes(Scoped):
    codes: tuple[Word, ...]


@dataclass(frozen=True, slots=True)
class Missing(Scoped):
    """`missing 9;`. With `columns`, it holds for those columns and for no item."""

    codes: tuple[Word, ...]
    reason: str | None = None
    columns: Selection | None = None
    wrong: bool = False  # it keeps its reason, and is scored in the lowest category


@dataclass(frozen=True, slots=True)
class Recode(Scoped):
    """`recode (0,1,2) (0,0,1);`. With `columns`, it holds for those and for no item."""

    old: tuple[Word, ...]
    new: tuple[Word, ...]
    columns: Selection | None = None


@dataclass(frozen=True, slots=True)
class Key(Scoped):
    """One right answer for each item, or a single one for them all."""

    answers: tuple[Word, ...]


@dataclass(frozen=True, slots=True)
class Select(Written):
    """`select country = AUS, DEU;`. An order such as `<` has one value: a number or a column."""

    column: Word
    comparison: Comparison
    values: tuple[Word, ...]


@dataclass(frozen=True, slots=True)
class Unreached(Scoped):
    """`unreached 9, "" ! by=booklet, except_first;`"""

    codes: tuple[Word, ...]
    by: Word | None = None
    except_first: bool = False


@dataclass(frozen=True, slots=True)
class Combine(Written):
    """`combine c1 = c1a to c1d;`"""

    name: Word
    subtasks: Selection


@dataclass(frozen=True, slots=True)
class Drop(Written):
    """`drop q7, q9;`"""

    selection: Selection


@dataclass(frozen=True, slots=True)
class Require(Written):
    """`require ! responses=3;`"""

    responses: int


@dataclass(frozen=True, slots=True)
class Collapse(Scoped):
    """Either `groups` of codes to merge, or the count `below` which a category is merged."""

    groups: tuple[tuple[Word, ...], ...] = ()
    below: int | None = None


@dataclass(frozen=True, slots=True)
class Score(Scoped):
    """Either `scores` for `codes`, or `per_step`. Codes of one score merge unless kept `apart`."""

    codes: tuple[Word, ...] = ()
    scores: tuple[float, ...] = ()
    per_step: float | None = None
    dimension: Word | None = None
    apart: bool = False


@dataclass(frozen=True, slots=True)
class Family(Scoped):
    name: str


@dataclass(frozen=True, slots=True)
class Dimension(Scoped):
    name: Word
    independent: bool = False


@dataclass(frozen=True, slots=True)
class Property(Scoped):
    """One value for each item, or a single one for them all."""

    name: Word
    values: tuple[Word, ...]


@dataclass(frozen=True, slots=True)
class Variable(Written):
    """A factor of a term: `sex`, `numeric(length)` or `factor(school)`."""

    name: Word
    treat_as: Literal["numeric", "factor"] | None = None


@dataclass(frozen=True, slots=True)
class Term(Written):
    """One additive part of a model or regression: `item`, `item*step`, `- sex*item`."""

    variables: tuple[Variable, ...]
    sign: Literal[1, -1] = 1


@dataclass(frozen=True, slots=True)
class Model(Written):
    """`model item + sex;`. Rows without a facet's level are refused, unless `missing` is set."""

    terms: tuple[Term, ...]
    missing: Literal["drop", "level"] | None = None
    categories: Literal["shared", "observed"] = "shared"  # `observed`: cell by cell, as in ConQuest


@dataclass(frozen=True, slots=True)
class Facet(Written):
    """`facet mode ! of=test;`: whether the column's effect is the instrument's or the persons'."""

    column: Word
    of: FacetRole


@dataclass(frozen=True, slots=True)
class Population(Written):
    columns: tuple[Word, ...]
    reference: Word | None = None
    missing: Literal["drop", "group"] | None = None


@dataclass(frozen=True, slots=True)
class Regression(Written):
    """`regression age;`. `valid` lists values that look like missing codes but are real."""

    terms: tuple[Term | Run, ...]
    by: Word | None = None
    missing: Literal["drop", "indicator"] | None = None
    valid: tuple[float, ...] = ()
    components: float | None = None  # the share of variance that principal components keep


@dataclass(frozen=True, slots=True)
class Constraint(Written):
    kind: Literal["cases", "items", "none"]


@dataclass(frozen=True, slots=True)
class Reference(Written):
    """`item*step[q3,1]@AUS`. Levels left off the end, and a group left off, match any."""

    kind: tuple[str, ...]
    levels: tuple[str, ...] = ()
    group: str | None = None


@dataclass(frozen=True, slots=True)
class Fix(Scoped):
    """Σ coefficient × parameter = value. A single reference fixes each parameter it matches."""

    terms: tuple[tuple[float, Reference], ...]
    value: float


@dataclass(frozen=True, slots=True)
class Equal(Scoped):
    parameters: tuple[Reference, ...]


@dataclass(frozen=True, slots=True)
class Start(Scoped):
    parameter: Reference
    value: float


@dataclass(frozen=True, slots=True)
class Prior(Scoped):
    parameter: Reference
    distribution: Distribution
    arguments: tuple[float, ...] = ()


@dataclass(frozen=True, slots=True)
class Free(Scoped):
    """`free ! items(q7), by=country, levels(DEU)`. No levels means all but the reference.

    `by` may cross columns, as `country*cycle`. The levels have one value together if `shared`.
    """

    by: Word
    levels: tuple[Word, ...] = ()
    slopes_only: bool = False  # `free slope ! by=sex`
    shared: bool = False


@dataclass(frozen=True, slots=True)
class Misfit(Scoped):
    """`free ! misfit`: frees the items where they misfit, by default in the population's groups."""

    misfit: bool
    rmsd: float = RMSD_LIMIT
    by: Word | None = None
    levels: tuple[Word, ...] = ()
    apart: bool = False  # groups that deviate alike still get a value each


@dataclass(frozen=True, slots=True)
class Scale(Written):
    """By `mean` and `sd`, by `intercept` and `slope`, or with neither as the anchors have it."""

    mean: float | None = None
    sd: float | None = None
    reference: tuple[Word, ...] = ()
    anew: bool = False  # in place of the anchors' scale
    intercept: float | None = None
    slope: float | None = None
    dimension: Word | None = None
    cuts: tuple[float, ...] = ()
    levels: tuple[Word, ...] = ()
    probability: float | None = None


@dataclass(frozen=True, slots=True)
class Classes(Written):
    """`classes 1 to 5 ! bootstrap=99;`"""

    least: int
    most: int
    bootstrap: int | None = None


@dataclass(frozen=True, slots=True)
class Attribute(Scoped):
    name: Word


@dataclass(frozen=True, slots=True)
class Prerequisite(Written):
    """`prerequisite count ! of(add);`. Runs follow the order of the attributes."""

    selection: Selection
    of: Selection


@dataclass(frozen=True, slots=True)
class Structure(Written):
    kind: StructureName


@dataclass(frozen=True, slots=True)
class Standard(Written):
    """`standard fractions = borrow, simplify;`"""

    name: Word
    members: Selection


@dataclass(frozen=True, slots=True)
class Subject(Written):
    """Of standards, or of attributes where there are none. A cut counts mastered attributes."""

    name: Word
    members: Selection
    cuts: tuple[float, ...] = ()
    levels: tuple[Word, ...] = ()


@dataclass(frozen=True, slots=True)
class Mastery(Written):
    threshold: float


@dataclass(frozen=True, slots=True)
class Settings:
    """The options of `estimate`. By default `stderr` is the sandwich under weights or a design."""

    nodes: int | None = None
    iterations: int = 1000
    starts: int | None = None  # by default, as many as the kind of model needs
    seed: int = 1
    stderr: Literal["observed", "sandwich", "none"] | None = None


@dataclass(frozen=True, slots=True)
class Spec:
    """The statements of a model, by kind. Exactly one of `items` and `responses` is given."""

    text: str = field(default="", compare=False, repr=False)
    title: str | None = None
    id: Id | None = None
    items: Selection = ()
    responses: Responses | None = None
    weight: Weight | None = None
    sample: Sample | None = None
    missing: tuple[Missing, ...] = ()
    codes: tuple[Codes, ...] = ()
    recodes: tuple[Recode, ...] = ()
    keys: tuple[Key, ...] = ()
    collapses: tuple[Collapse, ...] = ()
    scores: tuple[Score, ...] = ()
    families: tuple[Family, ...] = ()
    dimensions: tuple[Dimension, ...] = ()
    properties: tuple[Property, ...] = ()
    property_file: File | None = None
    design: File | None = None
    model: Model | None = None
    facets: tuple[Facet, ...] = ()
    population: Population | None = None
    regressions: tuple[Regression, ...] = ()
    constraint: Constraint | None = None
    fixes: tuple[Fix, ...] = ()
    equals: tuple[Equal, ...] = ()
    frees: tuple[Free, ...] = ()
    released: tuple[Reference, ...] = ()  # `free mean;` lifts a default constraint
    anchors: tuple[File, ...] = ()
    priors: tuple[Prior, ...] = ()
    starts: tuple[Start, ...] = ()
    settings: Settings = Settings()
    selects: tuple[Select, ...] = ()
    unreached: tuple[Unreached, ...] = ()
    combines: tuple[Combine, ...] = ()
    drops: tuple[Drop, ...] = ()
    require: Require | None = None
    misfit: Misfit | None = None
    scales: tuple[Scale, ...] = ()
    classes: Classes | None = None
    attributes: tuple[Attribute, ...] = ()
    qmatrix: File | None = None
    prerequisites: tuple[Prerequisite, ...] = ()
    structure: Structure | None = None
    standards: tuple[Standard, ...] = ()
    subject: Subject | None = None
    mastery: Mastery | None = None

    @property
    def kind(self) -> ModelKind:
        if self.classes is None:
            return "diagnostic" if self.attributes or self.qmatrix else "irt"
        has_ability = self.model or self.families or self.dimensions or self.design
        return "mixture" if has_ability else "classes"

"""`Analysis`: what a ConQuest command file defines, before it meets data.

Tokens, loops and submitted files are already expanded, names of commands and options are in their
one full spelling, and ConQuest's defaults are filled in. A variable is spelled everywhere as
`format`, `keeps=` or `facets=` declares it, so `Items(1)` arrives as `item`. Only the variables of
a CSV or SPSS file that are declared nowhere, or within `a to b`, stay as they were typed.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

from irtlang.grammar.diagnostics import Span, printable
from irtlang.spec.values import Run, Word, Written

DEFAULT_TITLE = "ConQuest: Generalised Item Response Modelling Software"

Estimator = Literal["latent", "eap", "wle", "mle"]  # `latent` means plausible values


@dataclass(frozen=True, slots=True)
class FileName(Written):
    """A file that the script names. Open `paths.to_read(name)` or `paths.to_write(name)`.

    `text` is the name as ConQuest echoes it, and `folder` is the folder in force at its statement.
    """

    text: str
    folder: Path


@dataclass(frozen=True, slots=True, kw_only=True)
class Choices:
    """Named values with defaults. `spans` has the place of each field that the script sets."""

    spans: Mapping[str, Span] = field(default_factory=dict, compare=False, repr=False)

    def over(self, earlier: Self) -> Self:
        """The `earlier` values, but for those that are set here."""
        changes = {name: getattr(self, name) for name in self.spans}
        return replace(earlier, **changes, spans={**earlier.spans, **self.spans})


# Data


@dataclass(frozen=True, slots=True)
class Implicit(Written):
    """A variable whose level follows from a response's position. The first named varies fastest."""

    name: Word
    levels: int


@dataclass(frozen=True, slots=True)
class DataFile(Written):
    """The fields after `filetype` describe CSV and SPSS files; a text file has a `Format`."""

    file: FileName
    filetype: Literal["text", "csv", "spss"] = "text"
    responses: tuple[Word | Run, ...] = ()
    pid: Word | None = None
    keeps: tuple[Word | Run, ...] = ()
    facets: tuple[Implicit, ...] = ()  # none means `item`, with a level for each response
    header: bool = True
    columnlabels: bool = False
    width: int = 1  # the characters that a key gives to each response


@dataclass(frozen=True, slots=True)
class Columns(Written):
    """Columns `first` to `last`, both included, of a case's line `record`. All count from 1."""

    first: int
    last: int
    record: int = 1


@dataclass(frozen=True, slots=True)
class Field(Written):
    """An explicit variable. The case identifier is named `pid`, in lower case."""

    name: Word
    columns: Columns


@dataclass(frozen=True, slots=True)
class Block(Written):
    """One `responses`: the columns of each single response, and the variables that go with them.

    Every block has as many responses as the others, and one field for each explicit variable.
    """

    responses: tuple[Columns, ...]
    fields: tuple[Field, ...]


@dataclass(frozen=True, slots=True)
class Format(Written):
    """`implicit` is never empty, and its levels multiply to the responses of one block."""

    text: str  # as ConQuest echoes it
    blocks: tuple[Block, ...]
    implicit: tuple[Implicit, ...]
    records: int = 1  # lines for each case


@dataclass(frozen=True, slots=True)
class Label(Written):
    """`variable` is `dimension` for a dimension; `level` is a number, or an explicit value."""

    variable: Word
    level: Word
    text: str


# Coding. A code is a `Word`: a quoted one keeps its blanks, and `blank` and `dot` are " " and ".".


@dataclass(frozen=True, slots=True)
class Levels(Written):
    """`items(1-4, 9)`, with its ranges expanded. The levels of an implicit variable are numbers."""

    variable: Word
    levels: tuple[Word, ...]


Where = tuple[Levels, ...]  # each variable at most once; empty means everywhere


@dataclass(frozen=True, slots=True)
class Codes(Written):
    codes: tuple[Word, ...]


@dataclass(frozen=True, slots=True)
class Key(Written):
    """One answer for each response of a block. A response that matches becomes `value`."""

    text: str  # as ConQuest echoes it
    answers: tuple[Word, ...]
    value: Word


@dataclass(frozen=True, slots=True)
class Recode(Written):
    old: tuple[Word, ...]
    new: tuple[Word, ...]
    where: Where = ()


@dataclass(frozen=True, slots=True)
class Score(Written):
    """For each dimension, a score for each code or none at all.

    Every `Score` of an analysis has the same number of dimensions.
    """

    codes: tuple[Word, ...]
    scores: tuple[tuple[float, ...], ...]
    where: Where = ()


@dataclass(frozen=True, slots=True)
class Delete(Written):
    where: Where


@dataclass(frozen=True, slots=True)
class Match(Written):
    """A value to look for. An unquoted number matches as a number, and anything else as text."""

    kind: Literal["number", "text", "blank", "dot"]
    text: str


@dataclass(frozen=True, slots=True)
class CaseFilter(Written):
    """`keepcases` or `dropcases`, for the cases with one of the values in one of the variables."""

    keep: bool
    values: tuple[Match, ...]
    variables: tuple[Word, ...]


# The model


@dataclass(frozen=True, slots=True)
class Regressor(Written):
    """A `Run` remains only for CSV and SPSS files. No `dimensions` means all; they count from 1."""

    variable: Word | Run
    dimensions: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Categorise(Written):
    """`school(3)` arrives with the levels 1, 2 and 3."""

    variable: Word
    levels: tuple[Word, ...]
    coding: Literal["dummy", "effect"] = "dummy"


@dataclass(frozen=True, slots=True)
class Term(Written):
    """Variables in the order written. The keyword is spelled `step`."""

    variables: tuple[Word, ...]
    sign: Literal[1, -1] = 1


@dataclass(frozen=True, slots=True)
class Model(Written):
    text: str  # as ConQuest echoes it: in lower case, without blanks or options
    terms: tuple[Term, ...]
    type: Literal["rasch", "scoresfree", "bock"] = "rasch"
    positivescores: bool = False


Imported = Literal[
    "anchor_parameters",
    "init_parameters",
    "anchor_reg_coefficients",
    "init_reg_coefficients",
    "anchor_covariance",
    "init_covariance",
    "anchor_tau",
    "init_tau",
    "designmatrix",
]


@dataclass(frozen=True, slots=True)
class Import(Written):
    what: Imported
    file: FileName
    filetype: Literal["text", "csv"] = "text"

    @property
    def is_start(self) -> bool:
        return self.what.startswith("init")


@dataclass(frozen=True, slots=True)
class Settings(Choices):
    """The values of `set`. `constraints` is None by default, which acts as `items`."""

    constraints: Literal["items", "cases", "none", "smart"] | None = None
    sconstraint: Literal["cases", "items", "none"] = "cases"
    respmiss: Literal["both", "blank", "dot", "none"] = "both"
    key_default: str = "0"
    uniquepid: bool = False
    skipwtzero: bool = True
    n_plausible: int = 5
    seed: int = 2
    zero_perfect: float = 0.3
    scoresmax: float = 5.0
    mle_max: float = 15.0
    addextension: bool = True  # already applied to every target
    # The rest steer ConQuest's own algorithms, and are kept for the summary to echo.
    p_nodes: int = 2000
    f_nodes: int = 2000
    iterlimit: int = 100
    innerloops: int = 10


@dataclass(frozen=True, slots=True)
class Estimation(Choices):
    """The options of `estimate`. With regressors the default method is `quadrature`."""

    method: Literal["gauss", "quadrature", "montecarlo"] = "gauss"
    nodes: int = 15  # for each dimension; for `montecarlo` in all, and then 1000 by default
    minnode: float = -6.0
    maxnode: float = 6.0
    convergence: float = 0.0001
    deviancechange: float = 0.0001
    iterations: int = 1000
    stderr: Literal["empirical", "quick", "none"] = "empirical"  # `full` arrives as `empirical`
    fit: bool = True
    abilities: tuple[Estimator, ...] = ()  # the case estimates to compute at once


@dataclass(frozen=True, slots=True, kw_only=True)
class Analysis(Written):
    """Every definition in force at an `estimate`, which is its span. Lists are in script order.

    `reading.read_analysis(text, folder)` gives an equal analysis again, which is how to store one.
    """

    text: str = field(compare=False, repr=False)  # its statements, expanded, `estimate` last
    folder: Path  # of the script
    title: str | None = None
    datafile: DataFile
    format: Format | None = None  # given if and only if the data file is text
    labels: tuple[Label | FileName, ...] = ()  # `labels.read_labels(analysis)` reads the files
    codes: Codes | None = None
    keys: tuple[Key, ...] = ()
    recodes: tuple[Recode, ...] = ()
    scores: tuple[Score, ...] = ()
    deletes: tuple[Delete, ...] = ()
    filters: tuple[CaseFilter, ...] = ()
    caseweight: Word | None = None
    groups: tuple[Word, ...] = ()
    regressors: tuple[Regressor, ...] = ()
    categorised: tuple[Categorise, ...] = ()
    model: Model
    imports: tuple[Import, ...] = ()  # at most one of each kind
    settings: Settings = Settings()
    estimation: Estimation = Estimation()

    @property
    def dimensions(self) -> int:
        return len(self.scores[0].scores) if self.scores else 1

    @property
    def design(self) -> Import | None:
        return next((each for each in self.imports if each.what == "designmatrix"), None)

    @property
    def implicit(self) -> tuple[Implicit, ...]:
        """Empty only for a CSV or SPSS file without `facets=`."""
        return self.format.implicit if self.format else self.datafile.facets


@dataclass(frozen=True, slots=True)
class Notice(Written):
    """Something in the script that has no effect here. It prints as one line."""

    message: str

    def __str__(self) -> str:
        return printable(f"{self.span.source.name}:{self.span.line}: {self.message}")

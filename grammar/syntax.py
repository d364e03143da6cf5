"""The syntax tree: the shape of a statement, before any word in it has a meaning."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from irtlang.grammar.diagnostics import Span

Shape = Literal[
    "SINGLE",
    "OPTIONAL",
    "LISTING",
    "DEFINITION",
    "CONDITION",
    "FORMULA",
    "PREDICTORS",
    "REFERENCES",
    "EQUATION",
    "ASSIGNMENT",
    "PRIOR",
    "SETTINGS",
]
Body = TypeVar("Body", covariant=True)


@dataclass(frozen=True, slots=True)
class Form:
    """What the parser needs to know about a keyword."""

    shape: Shape
    example: str
    options: frozenset[str] = frozenset()
    lists_codes: bool = False


@dataclass(frozen=True, slots=True)
class Token:
    """A token. `kind` is a terminal of the grammar, or a fault. `text` has no quotes."""

    kind: str
    text: str
    span: Span

    @property
    def is_value(self) -> bool:
        return self.kind in ("WORD", "NUMBER", "STRING")

    @property
    def word(self) -> str | None:
        """The keyword or option name that this token could be."""
        return self.text.casefold() if self.kind == "WORD" else None

    def touches(self, following: Token) -> bool:
        return self.span.end == following.span.start


@dataclass(frozen=True, slots=True)
class Cell:
    """One value, or several crossed: `AUS*2015`."""

    values: tuple[Token, ...]
    span: Span

    @property
    def text(self) -> str:
        return "*".join(value.text for value in self.values)


@dataclass(frozen=True, slots=True)
class Range:
    first: Token
    last: Token
    span: Span


Entry = Cell | Range


@dataclass(frozen=True, slots=True)
class Group:
    """A list in parentheses."""

    entries: tuple[Entry, ...]
    span: Span


Listing = tuple[Entry, ...] | tuple[Group, ...]


@dataclass(frozen=True, slots=True)
class Definition:
    name: Token
    listing: Listing


@dataclass(frozen=True, slots=True)
class Condition:
    column: Token
    comparison: Token
    listing: Listing


@dataclass(frozen=True, slots=True)
class Option:
    """`name`, `name=a`, `name(a, b)` or `name=(a, b)`."""

    name: Token
    entries: tuple[Entry, ...]
    span: Span


@dataclass(frozen=True, slots=True)
class Call:
    function: Token
    argument: Token
    span: Span


@dataclass(frozen=True, slots=True)
class Product:
    factors: tuple[Token | Call, ...]
    span: Span
    sign: Literal[1, -1] = 1


@dataclass(frozen=True, slots=True)
class Parameter:
    """A parameter's name: `kind[levels]@group`."""

    kind: tuple[Token | Call, ...]
    levels: tuple[Token, ...]
    group: Cell | None
    span: Span


@dataclass(frozen=True, slots=True)
class Summand:
    """A number, a parameter, or their product."""

    number: Token | None
    parameter: Parameter | None
    sign: Literal[1, -1] = 1


@dataclass(frozen=True, slots=True)
class Equation:
    left: tuple[Summand, ...]
    right: tuple[Summand, ...]


@dataclass(frozen=True, slots=True)
class Assignment:
    parameter: Parameter
    number: Token


@dataclass(frozen=True, slots=True)
class Distributed:
    """`parameter ~ distribution(arguments)`."""

    parameter: Parameter
    distribution: Token
    arguments: Group | None


@dataclass(frozen=True, slots=True)
class Statement(Generic[Body]):
    keyword: Token
    body: Body
    options: tuple[Option, ...]
    span: Span

    @property
    def name(self) -> str:
        return self.keyword.text.casefold()

    @property
    def option_spans(self) -> dict[str, Span]:
        """Where each option is written, by its name."""
        return {option.name.text.casefold(): option.span for option in self.options}


def spanning(first: Span, last: Span) -> Span:
    """From the start of `first` to the end of `last`."""
    return Span(first.source, first.start, last.end)

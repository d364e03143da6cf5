"""Errors as values: what is wrong, where, and what to do next."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

# The kinds of mistake. Programs act on these, never on the wording of a message.
Code = Literal[
    "syntax",
    "incomplete",
    "invalid-value",
    "unknown-name",
    "ambiguous",
    "duplicate",
    "contradiction",
    "wrong-length",
    "unsupported",
    "too-large",
    "unreadable-file",
    "malformed-data",
    "unwritable-file",
    "would-overwrite",
    "missing-value",
    "not-a-number",
    "undeclared-code",
    "suspected-missing-code",
    "suspect-data",
    "no-responses",
    "no-usable-item",
    "too-few-persons",
    "wrong-categories",
    "not-identified",
    "not-linked",
    "collinear",
    "no-finite-estimate",
    "impossible-values",
    "overwhelming-prior",
    "fit-mismatch",
    "anchor-mismatch",
    "not-comparable",
    "not-converged",
    "needs-data",
    "cluster-failure",
]
# Which of its several causes lies behind a code, where each has its own remedy. A hint speaks the
# syntax of a spec, so another front end words its advice from these.
Cause = Literal[
    "broken-sum",
    "design-column",
    "empty-column",
    "empty-dimension",
    "endless-slope",
    "endless-variance",
    "no-common-steps",
    "no-constraint",
    "no-unit",
    "rotation",
    "small-sample",
    "sparse-steps",
    "too-few-items",
    "too-many-categories",
    "too-many-dimensions",
    "too-many-slopes",
    "unequal-categories",
]

_SHOWN = 100  # characters of a long line, on either side of a mistake


@dataclass(frozen=True, slots=True)
class Source:
    name: str
    text: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class Span:
    """The characters `start` to `end` of a source."""

    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    def excerpt(self) -> list[str]:
        """The place, the span's first line, and carets under the span."""
        line = re.sub(r"\s", " ", self.source.text.split("\n")[self.line - 1])
        before, after = line[: self.column - 1], line[self.column - 1 :]
        before = before if len(before) <= _SHOWN else "..." + before[-_SHOWN // 2 :]
        after = after if len(after) <= _SHOWN else after[:_SHOWN] + "..."
        carets = "^" * max(1, min(self.end - self.start, len(after)))
        return [
            f"{self.source.name}:{self.line}:{self.column}",
            f"{self.line} | {before}{after}",
            f"{' ' * len(str(self.line))} | {' ' * len(printable(before))}{carets}",
        ]


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """One mistake. `also` is the second place where two statements contradict each other."""

    code: Code
    message: str
    span: Span | None = None
    hint: str | None = None
    also: Span | None = None
    cause: Cause | None = None

    def __str__(self) -> str:
        details = [line for span in (self.span, self.also) if span for line in span.excerpt()]
        if self.hint:
            details.append(f"hint: {self.hint}")
        return "\n  ".join(map(printable, [f"error: {self.message}", *details]))


class Refusal(ValueError):
    """The spec or the data cannot give a correct result. Holds every mistake that was found."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))


def refusal(
    code: Code,
    message: str,
    span: Span | None = None,
    hint: str | None = None,
    cause: Cause | None = None,
) -> Refusal:
    """The `Refusal` of a single mistake."""
    return Refusal(Diagnostic(code, message, span, hint, cause=cause))


def refuse_any(diagnostics: Iterable[Diagnostic]) -> None:
    """Raises one `Refusal` with these mistakes, each once, if there are any."""
    if distinct := tuple(dict.fromkeys(diagnostics)):
        raise Refusal(*distinct)


def printable(text: str) -> str:
    """Users' text with control characters spelled out, so that it cannot steer a terminal."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    )


def listed(things: Iterable[object], most: int = 6, conjunction: str = "and") -> str:
    """`a, b and c`, cut short after `most` things."""
    words = [str(thing) for thing in things]
    if len(words) > most + 1:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(count: float, noun: str, plural: str | None = None) -> str:
    """`1 item`, or `1,200 items`."""
    return f"{count:,.0f} {noun if count == 1 else plural or noun + 's'}"


def did_you_mean(name: str, valid: Sequence[str]) -> str | None:
    """A hint with the nearest valid name, if any is near."""
    by_folded = {candidate.casefold(): candidate for candidate in valid}
    if close := difflib.get_close_matches(name.casefold(), by_folded, n=1):
        return f"did you mean `{by_folded[close[0]]}`?"
    return None


def suggestion(name: str, valid: Sequence[str], plural: str) -> str:
    """A hint with the nearest valid name, or with the valid ones where none is near."""
    choices = f"the {plural} are {listed(valid, 12)}" if valid else f"there are no {plural}"
    return did_you_mean(name, valid) or choices

"""The wording of syntax errors."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from irtlang.grammar.diagnostics import Diagnostic, Span
from irtlang.grammar.scanner import MAX_TOKEN_LENGTH
from irtlang.grammar.syntax import Form, Token, spanning

_CLOSERS = {"OPEN": "CLOSE", "_OPEN_LEVELS": "CLOSE_LEVELS"}
_OPERATORS = ("PLUS", "MINUS", "_STAR", "_TILDE", "_AT", "_EQUALS", "COMPARISON")
_ONE_VALUE = ("SINGLE", "OPTIONAL")
_LIST_SHAPES = (*_ONE_VALUE, "LISTING", "DEFINITION")
_LONGEST_SHOWN = 60


@dataclass(frozen=True, slots=True)
class Failure:
    """A statement whose token at `index` fits no rule. Past the last token, it ends too soon."""

    tokens: Sequence[Token]
    index: int
    form: Form

    def near(self, offset: int) -> Token:
        """The token this far from the failure, or an empty one beyond the statement."""
        if 0 <= self.index + offset < len(self.tokens):
            return self.tokens[self.index + offset]
        return Token("END", "", _just_after(self.tokens[-1]))

    @property
    def keyword(self) -> str:
        return self.tokens[0].text.casefold()

    @property
    def in_options(self) -> bool:
        return any(token.kind == "_BANG" for token in self.tokens[: self.index])

    @property
    def usage(self) -> str:
        return f"write it like `{self.form.example}`"


def explain(failure: Failure) -> Diagnostic:
    """The most specific account of the failure."""
    for account in (_fault, _bracket, _options, _number, _colon, _unquoted, _ends_early):
        if diagnostic := account(failure):
            return diagnostic
    token = failure.near(0)
    keyword = f"`{failure.keyword}`"
    where = f"the options of {keyword}" if failure.in_options else f"this {keyword} statement"
    return Diagnostic(
        "syntax",
        f"{_shown(token)} cannot follow {_shown(failure.near(-1))} in {where}",
        token.span,
        _remedy(failure),
    )


def _remedy(failure: Failure) -> str:
    before, token = failure.near(-1), failure.near(0)
    if before.kind == token.kind == "_COMMA":
        return "remove one of them"
    if failure.in_options:
        return "an option is written `name=value` or `name(a, b)`"
    match failure.form.shape, token.kind:
        case "FORMULA", "WORD" | "STRING" | "_COMMA":
            return "join terms with `+` or `-`, and cross variables with `*`"
        case "PREDICTORS", "MINUS":
            return "list the predictors without signs; each coefficient finds its own"
        case "EQUATION", "_STAR" if failure.near(1).kind == "NUMBER":
            return "put the number first, as in `2*slope[q1]`"
        case "CONDITION", _:
            return f"give each condition its own `select`, and {failure.usage}"
    return failure.usage


def missing_semicolon(last: Token, following: Token | None) -> Diagnostic:
    """The mistake of no `;` after `last`, which `following` or the end of the text follows."""
    hint = "end every statement with `;`"
    if following is None:
        return Diagnostic(
            "syntax", "a `;` is missing after the last statement", _just_after(last), hint
        )
    return Diagnostic(
        "syntax",
        f"a `;` is missing before `{following.text}`",
        _just_after(last),
        f"{hint}; if `{following.text}` is a name or a code here, put it in quotes",
    )


def bad_start(token: Token) -> Diagnostic:
    """The mistake of a statement that starts with this token."""
    hint = "a statement starts with a keyword, such as `items` or `model`"
    if token.kind == "_BANG":
        hint = "options belong to the statement before them: remove the `;` before this `!`"
    elif token.text in ("/", "%", "*"):
        hint = "a comment is written `# ...` or `/* ... */`"
    return fault(token) or Diagnostic(
        "syntax", f"a statement cannot start with {_shown(token)}", token.span, hint
    )


def fault(token: Token) -> Diagnostic | None:
    """What is wrong with a token in itself."""
    opening = Span(token.span.source, token.span.start, token.span.start + 1)
    match token.kind:
        case "UNCLOSED_COMMENT":
            if "*/" in token.text[2:]:
                hint = "end it with `*/` first; one comment cannot hold another"
                return Diagnostic(
                    "syntax", "this comment is not closed before the next `/*`", token.span, hint
                )
            return Diagnostic(
                "syntax", "this comment is never closed", token.span, "end it with `*/`"
            )
        case "UNCLOSED_QUOTE":
            hint = "add the closing quote on the same line"
            if token.text[0] in "'’":
                hint += ', or put a name with an apostrophe in double quotes: "O\'Brien"'
            return Diagnostic("syntax", "this quote is never closed", opening, hint)
        case "TOO_LONG":
            return Diagnostic(
                "too-large",
                f"this name or text has more than {MAX_TOKEN_LENGTH:,} characters",
                opening,
                "shorten it",
            )
    return None


def _fault(failure: Failure) -> Diagnostic | None:
    return next(filter(None, map(fault, failure.tokens)), None)


def _bracket(failure: Failure) -> Diagnostic | None:
    """The first bracket without a partner, unless something else went wrong before it."""
    opened: list[Token] = []
    for token in failure.tokens:
        if token.kind in _CLOSERS:
            opened.append(token)
        elif opened and token.kind == _CLOSERS[opened[-1].kind]:
            opened.pop()
        elif token is failure.near(0) and token.kind in _CLOSERS.values() and not opened:
            opener = "(" if token.text == ")" else "["
            hint = f"remove it, or add the `{opener}`"
            return Diagnostic("syntax", f"this `{token.text}` closes nothing", token.span, hint)
    if opened and opened[0].span.start <= failure.near(0).span.start:
        closer = ")" if opened[0].text == "(" else "]"
        hint = f"add the `{closer}`"
        return Diagnostic(
            "syntax", f"this `{opened[0].text}` is never closed", opened[0].span, hint
        )
    return None


def _options(failure: Failure) -> Diagnostic | None:
    before, token = failure.near(-1), failure.near(0)
    if failure.in_options:
        if token.kind == "_BANG":
            hint = "write `!` once, and separate the options with commas"
            return Diagnostic("syntax", "this statement has a second `!`", token.span, hint)
        if before.kind == "_EQUALS" and token.kind in ("END", "_COMMA"):
            name = failure.near(-2)
            return Diagnostic(
                "syntax", f"the option `{name.text}` has no value", name.span, failure.usage
            )
        return None
    for name, after in zip(failure.tokens[1 : failure.index + 1], failure.tokens[2:]):
        if name.word in failure.form.options and after.kind in ("_EQUALS", "OPEN"):
            return Diagnostic(
                "syntax",
                f"`{name.text}` is an option, so it must come after a `!`",
                name.span,
                failure.usage,
            )
    return None


def _number(failure: Failure) -> Diagnostic | None:
    """`0,5` for a half, and `0-4` or `0:4` for a range."""
    for offset in (0, -1):
        first, mark, last = (failure.near(offset + step) for step in (-1, 0, 1))
        if not (first.kind == last.kind == "NUMBER"):
            continue
        span = spanning(first.span, last.span)
        if mark.text == "," and first.touches(mark) and mark.touches(last):
            hint = f"write `{first.text}.{last.text}`"
            return Diagnostic("syntax", "a number takes a decimal point, not a comma", span, hint)
        if mark.text in ("-", ":") and offset == 0:
            hint = f'write `{first.text} to {last.text}`, or "{span.text}" for a single code'
            return Diagnostic(
                "syntax", f"a range is written with `to`, not `{mark.text}`", span, hint
            )
        if mark.text == "/" and failure.form.shape not in _ONE_VALUE:
            return Diagnostic(
                "syntax", "a number cannot be a fraction", span, "write it as a decimal"
            )
    return None


def _colon(failure: Failure) -> Diagnostic | None:
    first, mark, last = failure.near(-1), failure.near(0), failure.near(1)
    if mark.text != ":" or not (first.is_value and last.is_value):
        return None
    if failure.form.shape in _LIST_SHAPES or failure.in_options:
        return None
    hint = f"write `{first.span.text}*{last.span.text}`"
    return Diagnostic("syntax", "an interaction is written with `*`, not `:`", mark.span, hint)


def _unquoted(failure: Failure) -> Diagnostic | None:
    """Punctuation or blanks inside what is meant as one name."""
    before, token = failure.near(-1), failure.near(0)
    if failure.form.shape in _ONE_VALUE and before.is_value and not failure.in_options:
        several = token.is_value or token.kind in ("_COMMA", "_TO", "PLUS")
        if several:
            hint = f"quote a name or text that holds blanks; {failure.usage}"
            return Diagnostic(
                "syntax", f"`{failure.keyword}` takes a single value", token.span, hint
            )
    if failure.form.shape == "CONDITION" and token.text in "<>":
        return None
    listing = failure.form.shape in _LIST_SHAPES or failure.in_options
    foreign = token.kind in ("STRAY", "MINUS") or (
        listing and token.kind in ("_OPEN_LEVELS", "_AT")
    )
    if not foreign or not token.span.text.isprintable():
        return None
    span = _touching(failure)
    if span == token.span:
        return None
    if len(token.span.text) > 1 or before.kind == "STRING":
        hint = "separate names with a comma or a blank, or put one pair of quotes around the whole"
        return Diagnostic("syntax", "this runs into the name before it", token.span, hint)
    hint = f'write "{span.text}"'
    if re.fullmatch(r"(\D+)\d+[-:]\1\d+", span.text):
        hint += f", or `{before.text} to {failure.near(1).text}` for a run of columns"
    return Diagnostic("syntax", f"a name that holds `{token.text}` must be quoted", span, hint)


def _touching(failure: Failure) -> Span:
    """The stretch of would-be name around the failure."""

    def joins(offset: int, step: int) -> bool:
        here, there = failure.near(offset), failure.near(offset + step)
        inner = ("STRAY", "MINUS", "_OPEN_LEVELS", "LEVEL", "CLOSE_LEVELS", "_AT")
        touching = here.touches(there) or there.touches(here)
        return touching and (there.is_value or there.kind in inner)

    first = last = 0
    while first > -_LONGEST_SHOWN and joins(first, -1):
        first -= 1
    while last < _LONGEST_SHOWN and joins(last, 1):
        last += 1
    if first == 0 and failure.near(0).kind == "MINUS":
        return failure.near(0).span
    return spanning(failure.near(first).span, failure.near(last).span)


def _ends_early(failure: Failure) -> Diagnostic | None:
    before, token = failure.near(-1), failure.near(0)
    if token.kind in _CLOSERS.values() and before.kind in _CLOSERS:
        span = spanning(before.span, token.span)
        return Diagnostic("syntax", "there is nothing between these brackets", span, failure.usage)
    if token.kind not in ("END", "_BANG", "CLOSE", "CLOSE_LEVELS"):
        return None
    if before.kind in (*_OPERATORS, "_TO", "_COMMA", "_BANG"):
        message = f"something is missing after this `{before.text}`"
        return Diagnostic("syntax", message, before.span, failure.usage)
    if token.kind in ("END", "_BANG"):
        message = f"this `{failure.keyword}` statement is incomplete"
        return Diagnostic("syntax", message, _just_after(before), failure.usage)
    return None


def _just_after(token: Token) -> Span:
    return Span(token.span.source, token.span.end, token.span.end)


def _shown(token: Token) -> str:
    text = token.span.text
    if len(text) == 1 and not text.isprintable():
        return f"the character U+{ord(text):04X} {unicodedata.name(text, '')}".strip()
    return f"`{text[:_LONGEST_SHOWN]}`"

"""Text to tokens. Nothing is refused here: a fault becomes a token that no rule accepts."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from irtlang.grammar.diagnostics import Source, Span
from irtlang.grammar.syntax import Shape, Token, spanning

MAX_TOKEN_LENGTH = 1_000

# What word processors and typeset pages make of a minus and of quotes.
_MINUSES = "\N{MINUS SIGN}\N{EN DASH}\N{EM DASH}\N{HYPHEN}\N{NON-BREAKING HYPHEN}"
_QUOTES = "\"'“”„‘’‚«»"
_BLANKS = r"\s\u200b\ufeff"
# Whatever is not ASCII counts as a letter, since `\w` leaves out combining accents.
_LETTER = rf"[^\x00-\x2d/:-@\[-^`{{-\x9f{_BLANKS}{_MINUSES}{_QUOTES}\ud800-\udfff]"
PLAIN_MINUS = str.maketrans(dict.fromkeys(_MINUSES, "-"))

_ANYWHERE = {
    # A comment that ran on to the end of the next one would hide the statements between them.
    "SKIP": rf"[{_BLANKS}]+|#[^\n\v\u2028\u2029]*|/\*(?s:(?![\s;]/\*).)*?\*/",
    "UNCLOSED_COMMENT": r"/\*(?s:.*)",
    # A word processor may have curled only one quote of a pair.
    "STRING": r""""[^"\n]*"|'[^'\n]*'|["“”„][^"“”\n]*["“”]|['‘’‚][^'‘’\n]*['‘’]"""
    r"|«[^«»\n]*»|»[^«»\n]*«",
    "UNCLOSED_QUOTE": rf"[{_QUOTES}][^;\n]*",
}
_OUTSIDE = {
    "NUMBER": rf"(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+{_MINUSES}]?[0-9]++)?(?!{_LETTER})",
    "WORD": rf"{_LETTER}+",
}
_INSIDE = {"LEVEL": r"[^,\[\];\n]+"}
_MARKS = {
    "+": "PLUS",
    "-": "MINUS",
    "(": "OPEN",
    ")": "CLOSE",
    "[": "_OPEN_LEVELS",
    "]": "CLOSE_LEVELS",
    ",": "_COMMA",
    "*": "_STAR",
    "=": "_EQUALS",
    "~": "_TILDE",
    "@": "_AT",
    "!": "_BANG",
    ";": "END",
}
_COMPARISONS = {mark: mark for mark in ("=", "!=", "<", "<=", ">", ">=")}
_COMPARISONS |= {"==": "=", "<>": "!=", "≠": "!=", "≤": "<=", "≥": ">="}


def _pattern(kinds: dict[str, str]) -> re.Pattern[str]:
    every = _ANYWHERE | kinds | {"MARK": "."}
    return re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in every.items()))


_PLAIN, _LEVELS = _pattern(_OUTSIDE), _pattern(_INSIDE)


def scan(source: Source) -> Iterator[Token]:
    """The tokens of the source, without blanks and comments."""
    position, in_levels, wants_level = 0, False, False
    while match := (_LEVELS if wants_level else _PLAIN).match(source.text, position):
        position = match.end()
        if match.lastgroup != "SKIP":
            token = _token(match, source)
            yield token
            continues = in_levels and token.kind in ("LEVEL", "STRING", "_COMMA")
            in_levels = continues or token.kind == "_OPEN_LEVELS"
            wants_level = in_levels and token.kind in ("_OPEN_LEVELS", "_COMMA")


def _token(match: re.Match[str], source: Source) -> Token:
    kind, written = match.lastgroup or "MARK", match.group().rstrip()
    text = written[1:-1] if kind == "STRING" else written.translate(PLAIN_MINUS)
    if written.startswith("«"):
        text = text.strip()  # French sets a blank inside its quotes
    if kind == "MARK":
        kind = _MARKS.get(text, "STRAY")
    elif len(text) > MAX_TOKEN_LENGTH and not kind.startswith("UNCLOSED"):
        kind = "TOO_LONG"
    return Token(kind, text, Span(source, match.start(), match.start() + len(written)))


def in_context(tokens: Sequence[Token], shape: Shape) -> list[Token]:
    """A statement's tokens, with those settled whose kind depends on their neighbours."""
    settled = [replace(tokens[0], kind=shape)]
    arithmetic = shape in ("FORMULA", "PREDICTORS", "EQUATION")
    index = 1
    while index < len(tokens):
        before, token = settled[-1], tokens[index]
        after = tokens[index + 1] if index + 1 < len(tokens) else None
        arithmetic = arithmetic and token.kind != "_BANG"
        if shape == "CONDITION" and index == 2 and (marks := _comparison(tokens[2:4])):
            span = spanning(token.span, marks[-1].span)
            token = Token("COMPARISON", _COMPARISONS[span.text], span)
            index += len(marks) - 1
        elif after and _signs_a_number(before, token, after, arithmetic):
            token = Token("NUMBER", token.text + after.text, spanning(token.span, after.span))
            index += 1
        elif token.word == "to" and _joins_a_range(before, after):
            token = replace(token, kind="_TO")
        elif _splits_a_name(before, token, after) and (token.is_value or shape == "FORMULA"):
            token = replace(token, kind="STRAY")
        settled.append(token)
        index += 1
    return settled


def _comparison(tokens: Sequence[Token]) -> Sequence[Token]:
    """Those of these two tokens that spell a comparison."""
    if spanning(tokens[0].span, tokens[-1].span).text in _COMPARISONS:
        return tokens
    return tokens[:1] if tokens[0].span.text in _COMPARISONS else ()


def _signs_a_number(before: Token, token: Token, after: Token, arithmetic: bool) -> bool:
    if token.kind not in ("PLUS", "MINUS") or after.kind != "NUMBER" or not token.touches(after):
        return False
    follows_operand = before.is_value or before.kind in ("CLOSE", "CLOSE_LEVELS")
    return not (follows_operand and (arithmetic or before.touches(token)))


def _joins_a_range(before: Token, after: Token | None) -> bool:
    """Between commas, or alone, `to` is a name like any other."""
    return before.is_value or (after is not None and after.is_value)


def _splits_a_name(before: Token, token: Token, after: Token | None) -> bool:
    """`a"b"` is not two names, and `q-1` is not a subtraction, although `item-sex` is."""
    if not (before.is_value and before.touches(token)):
        return False
    hyphen = token.kind == "MINUS" and after is not None and token.touches(after)
    return token.is_value or (hyphen and after is not None and after.span.text[0].isdigit())

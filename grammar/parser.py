"""Text to statements. Each is parsed alone, so that one mistake does not hide the next."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from irtlang.grammar import messages
from irtlang.grammar.builder import build
from irtlang.grammar.diagnostics import Diagnostic, Source, Span, refusal
from irtlang.grammar.scanner import in_context, scan
from irtlang.grammar.syntax import Form, Statement, Token

# A keyword without a form is reserved: it starts a statement, which is reported as `Unknown`.
Forms = Mapping[str, Form | None]

_SPLITS_TRIED = 3
_NESTING = {"OPEN": 1, "_OPEN_LEVELS": 1, "CLOSE": -1, "CLOSE_LEVELS": -1}


@dataclass(frozen=True, slots=True)
class Unknown:
    """A statement that starts with a word that has no form."""

    keyword: Token


@dataclass(frozen=True, slots=True)
class Mistake:
    """`hides` holds the keywords of statements that may have been lost with this mistake."""

    diagnostic: Diagnostic
    hides: frozenset[str] = frozenset()


Parsed = Statement[Any] | Unknown | Mistake


def source_of(text: str, name: str) -> Source:
    """The text as an editor shows it, so that lines and columns agree with the user's."""
    source = Source(name, text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))
    if source.text.startswith("{\\rtf"):
        raise refusal(
            "unreadable-file",
            "this is Rich Text Format",
            Span(source, 0, 5),
            "save the file as plain text",
        )
    return source


def parse(source: Source, forms: Forms) -> Iterator[Parsed]:
    """Each statement of the source, or in its place the mistake that spoils it."""
    pending: list[Token] = []
    for token in scan(source):
        if token.kind == "END":
            yield from _statements(pending, forms)
            pending = []
        elif token.kind == "UNCLOSED_COMMENT":
            yield Mistake(messages.bad_start(token), frozenset(forms))
            return
        else:
            pending.append(token)
    last = None
    for last in _statements(pending, forms):
        yield last
    if isinstance(last, Statement):
        yield Mistake(messages.missing_semicolon(pending[-1], None))


def _statements(tokens: Sequence[Token], forms: Forms) -> Iterator[Parsed]:
    """What stands between two semicolons: one statement, unless a `;` was forgotten."""
    while tokens:
        end = _evident_end(tokens, forms)
        parsed = _statement(tokens[:end], forms)
        if isinstance(parsed, Mistake) and (repair := _repairing_end(tokens[:end], parsed, forms)):
            end, parsed = repair, _statement(tokens[:repair], forms)
        yield parsed
        if end < len(tokens) and isinstance(parsed, Statement):
            yield Mistake(messages.missing_semicolon(tokens[end - 1], tokens[end]))
        tokens = tokens[end:]


def _statement(tokens: Sequence[Token], forms: Forms) -> Parsed:
    keyword = tokens[0]
    if keyword.word is None:
        diagnostic = messages.bad_start(keyword)
    elif (form := forms.get(keyword.word)) is None:
        return Unknown(keyword)
    else:
        settled = in_context(tokens, form.shape)
        built = build(settled)
        if isinstance(built, Statement):
            return built
        diagnostic = messages.explain(messages.Failure(settled, built, form))
    return Mistake(diagnostic, frozenset(forms).intersection(token.word for token in tokens))


def _possible_starts(tokens: Sequence[Token], forms: Forms) -> Iterator[tuple[int, bool]]:
    """The keywords that stand where a statement could start, and whether a `!` precedes each."""
    depth, in_options = 0, False
    for index in range(2, len(tokens) - 1):
        before, token, after = tokens[index - 1 : index + 2]
        depth += _NESTING.get(before.kind, 0)
        in_options = in_options or before.kind == "_BANG"
        could_end = before.is_value or before.kind in ("CLOSE", "CLOSE_LEVELS")
        could_open = after.is_value or after.kind in ("OPEN", "MINUS", "_BANG")
        in_range = "to" in (before.word, after.word)
        if token.word in forms and depth <= 0 and could_end and could_open and not in_range:
            yield index, in_options


def _evident_end(tokens: Sequence[Token], forms: Forms) -> int:
    """Where the next statement plainly starts, even if a list could swallow its words."""
    form = forms.get(tokens[0].word or "")
    for index, in_options in _possible_starts(tokens, forms):
        before, token, after = tokens[index - 1 : index + 2]
        if form and in_options:
            evident = token.word not in form.options or after.kind != "OPEN"
        elif form and token.word in form.options and after.kind == "OPEN":
            evident = False
        else:
            starts_line = _breaks_line(before, token) and not _breaks_line(token, after)
            aligned = starts_line and token.span.column <= tokens[0].span.column
            evident = aligned or (form is not None and form.lists_codes)
        if evident:
            return index
    return len(tokens)


def _repairing_end(tokens: Sequence[Token], mistake: Mistake, forms: Forms) -> int | None:
    """A place where a `;` would turn one bad statement into a good one and the start of another."""
    form = forms.get(tokens[0].word or "")
    failed_at = mistake.diagnostic.span.start if mistake.diagnostic.span else 0
    starts = [
        index
        for index, _ in _possible_starts(tokens, forms)
        if tokens[index].span.start <= failed_at
        and not (form and tokens[index].word in form.options and tokens[index + 1].kind == "OPEN")
    ]
    for index in reversed(starts[-_SPLITS_TRIED:]):
        rest = tokens[index:]
        halves = (tokens[:index], rest[: _evident_end(rest, forms)])
        if not any(isinstance(_statement(half, forms), Mistake) for half in halves):
            return index
    return None


def _breaks_line(first: Token, second: Token) -> bool:
    return "\n" in first.span.source.text[first.span.end : second.span.start]

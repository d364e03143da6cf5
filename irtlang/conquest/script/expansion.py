"""From command files to the commands that they run, with tokens, loops and `submit` worked out."""

from __future__ import annotations

import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from irtlang.conquest.script import lists, names, paths
from irtlang.conquest.script.context import Command, Context, Stop
from irtlang.conquest.script.steps import Comment
from irtlang.conquest.script.table import FORMS, Status
from irtlang.files import read_text
from irtlang.grammar import commands
from irtlang.grammar.commands import Mark, Passage
from irtlang.grammar.diagnostics import Refusal, Source, Span, did_you_mean, refusal
from irtlang.grammar.parser import source_of
from irtlang.grammar.scanner import PLAIN_MINUS
from irtlang.grammar.syntax import Token

MAX_LENGTH = 1_000_000  # characters of one file, or of one statement with its tokens replaced
MAX_STATEMENTS = 50_000
MAX_DEPTH = 20  # of loops and submitted files together

_TOKEN = re.compile(r"%(\w+)%")
_ASSIGNMENT = re.compile(r"(\w+)\s*=")
_LINE_START = re.compile(r"(?<=[^\s,!=+*(/-])[^\S\n]*+\n\s*+([A-Za-z]++)(?![\w.]|\s*=)")
_BLOCKS = ("doif", "for", "if", "while")
_MARKS: dict[str, Mark] = {"a": "", "!": "!", "<": "<<", ">": ">>"}


def _predefined() -> dict[str, str]:
    return {
        "date": time.strftime("%Y-%m-%d"),
        "platform": {"win32": "Windows", "darwin": "Mac"}.get(sys.platform, "Linux"),
        "process": str(os.getpid()),
        "tempdir": tempfile.gettempdir(),
    }


@dataclass(slots=True)
class Expansion:
    """Hands each command that is not its own to `obey`, in the order in which they run."""

    context: Context
    obey: Callable[[Command], None]
    tokens: dict[str, str] = field(default_factory=_predefined)
    loops: list[tuple[str, str]] = field(default_factory=list)  # token and value, outermost first
    comments: dict[Span, Comment] = field(default_factory=dict)
    sources: list[Path] = field(default_factory=list)
    reading: list[str] = field(default_factory=list)  # the files that are open, by real path
    count: int = 0
    repeats: int = 1
    quits: bool = False

    def run_file(self, path: Path) -> None:
        self.sources.append(path)
        text = read_text(path)
        self.reading.append(os.path.realpath(path))
        try:
            self.run_text(text, str(path))
        finally:
            self.reading.pop()

    def run_text(self, text: str, name: str) -> None:
        if len(text) > MAX_LENGTH:
            raise refusal(
                "too-large",
                f"the script is longer than the limit of {MAX_LENGTH:,} characters",
                Span(Source(name, text[:80]), 0, 0),
                "check that this file is the script and not the data",
            )
        source = source_of(text, name)
        self.context.spend(len(text), Span(source, 0, 0))
        statements, comments = commands.split(source)
        if not statements and len(self.reading) <= 1:
            raise refusal(
                "incomplete", "the script has no statements", Span(source, 0, 0), "check the file"
            )
        self.comments |= {span: Comment(span.text[2:-2].strip(), span=span) for span in comments}
        self._run(statements)

    def forget_tokens(self) -> None:
        self.tokens = _predefined() | dict(self.loops)

    def _run(self, statements: Sequence[Passage]) -> None:
        rest = iter(statements)
        for statement in rest:
            self._count(statement.span)
            body = self._body(statement, rest) if _name(statement) == "dofor" else None
            with self.context.collecting(), _blaming_a_semicolon(statement):
                command = self._command(statement)
                if command and body is not None:
                    self._loop(command, body)
                elif command:
                    self._do(command)

    def _count(self, span: Span, ahead: int = 0) -> None:
        self.count += 1
        if max(self.count, ahead) > MAX_STATEMENTS:
            message = f"the script runs more than the limit of {MAX_STATEMENTS:,} statements"
            raise self.context.stop("too-large", message, span, "shorten its loops, or split it")
        if len(self.loops) + len(self.reading) > MAX_DEPTH:
            message = f"loops and submitted files are nested more than {MAX_DEPTH} deep"
            raise self.context.stop("too-large", message, span, "nest fewer of them")

    def _body(self, opening: Passage, rest: Iterator[Passage]) -> list[Passage]:
        depth, body = 1, list[Passage]()
        for statement in rest:
            depth += {"dofor": 1, "enddo": -1}.get(_name(statement), 0)
            if depth == 0:
                with self.context.collecting(), _blaming_a_semicolon(statement):
                    self._command(statement)
                return body
            body.append(statement)
        raise self.context.stop(
            "syntax", "this loop is never closed", opening.span, "end it with `enddo;`"
        )

    def _command(self, written: Passage) -> Command | None:
        statement = self._substitute(written)
        self.context.spend(len(statement.text), written.span)
        if not statement.text:
            return None
        keyword, rest = commands.keyword(statement)
        if _name(statement) in _BLOCKS:  # what follows cannot be read without it
            with self.context.collecting():
                names.resolve(keyword, "")
            raise Stop
        known = names.resolve(keyword, "")
        takes_any = known.status == Status.NO_EFFECT or known.name in ("codes", "let", "dofor")
        inner = _next_command(statement)
        if takes_any and inner and (lost := names.missing_semicolon(inner)):
            raise lost
        if known.status == Status.NO_EFFECT:
            _, arrow, target = rest.text.rpartition(">>")
            place = rest.part(len(rest.text) - len(target + arrow))
            parts = commands.parts(place) if arrow else {}
            Command(known.name, statement, parts, "", self.context).skip(known.name, known.note)
            return None
        allowed, example = FORMS[known.name]
        parts = commands.parts(rest) if allowed != "text" else {"": rest} if rest.text else {}
        command = Command(known.name, statement, parts, example, self.context)
        for mark, part in parts.items():
            if allowed != "text" and mark not in map(_MARKS.get, allowed):
                what = f"`{mark}`" if mark else "argument"
                raise command.wrong(f"`{known.name}` takes no {what}", part.span)
        if known.name == "title" and inner:
            message = f"`{inner.text}` is part of the title, as no `;` comes before it"
            self.context.notice(message, statement.span)
        return command

    def _substitute(self, statement: Passage) -> Passage:
        length = len(statement.text)

        def value(match: re.Match[str]) -> str:
            nonlocal length
            replacement, place = (
                self.tokens.get(match[1].casefold()),
                statement.place(*match.span()),
            )
            if replacement is None and _name(statement) not in ("title", "labels", "print"):
                near = did_you_mean(match[1][:100], list(self.tokens))
                hint = near or f"add `let {match[1]} = ...;` before it"
                raise refusal("incomplete", f"the token `{match[0]}` has no value", place, hint)
            if replacement is None:
                self.context.notice(f"`{match[0]}` has no value, and stays as it is", place)
                return match[0]
            if (length := length + len(replacement)) > MAX_LENGTH:
                message = f"this statement expands to more than {MAX_LENGTH:,} characters"
                raise self.context.stop("too-large", message, place, "shorten its tokens")
            return replacement

        return statement.replaced(_TOKEN, value)

    def _do(self, command: Command) -> None:
        if command.name == "quit":
            self.quits = True
            raise Stop
        if command.name in ("dofor", "enddo"):
            raise command.wrong(f"this `{command.name}` belongs to no loop")
        if command.name == "submit":
            self._submit(command)
        elif command.name == "let" and not command.parts:
            command.skip("let", "it names no token")
        elif command.name == "let":
            name, value = _assignment(command)
            self.tokens[name] = value.token().text
        else:
            self.obey(command)

    def _submit(self, command: Command) -> None:
        name = command.input("", "<<")
        path = paths.to_read(name)
        if os.path.realpath(path) in self.reading:
            message = f"`{name.text}` submits itself, directly or through another file"
            raise self.context.stop("contradiction", message, name.span, "remove this `submit`")
        self.run_file(path)

    def _loop(self, command: Command, body: Sequence[Passage]) -> None:
        name, listing = _assignment(command)
        values = [value for piece in _pieces(listing) for value in _values(piece, command)]
        if not values:
            raise command.wrong("`dofor` needs the values of its token")
        outer, self.repeats = self.repeats, self.repeats * len(values)
        self._count(command.span, ahead=self.repeats * (len(body) + 1))
        for value in values:
            self.tokens[name] = value
            self.loops.append((name, value))
            self._run(body)
            self.loops.pop()
        self.repeats = outer


def _name(statement: Passage) -> str:
    meanings = names.meanings(commands.keyword(statement)[0].text, "")
    return meanings[0].name if len(meanings) == 1 else ""


def _assignment(command: Command) -> tuple[str, Passage]:
    text = command.needs("", "a token and its value")
    if not (match := _ASSIGNMENT.match(text.text)):
        raise command.wrong("a token's name and `=` must stand here", text.span)
    if ";" in text.text or "/*" in text.text:
        raise refusal(
            "syntax", "a token cannot hold `;` or `/*`", text.span, "use `submit` for statements"
        )
    return match[1].casefold(), text.part(match.end())


def _pieces(listing: Passage) -> Iterator[Passage]:
    """Splits a loop's values, at commas if any. They are raw text, and may be paths or terms."""
    bare = r"[^,\s][^,]*" if "," in listing.text else r"[0-9]++\s*+-\s*+[0-9]++(?!\S)|\S+"
    matches = re.finditer(f'["“„][^"“”]*["“”]|{bare}', listing.text.translate(PLAIN_MINUS))
    return (listing.part(*match.span()) for match in matches)


def _values(piece: Passage, command: Command) -> list[str]:
    if re.fullmatch(r"[0-9]+\s*-\s*[0-9]+", piece.text.translate(PLAIN_MINUS)):
        return [x.text for x in lists.expanded([Token("RANGE", piece.text, piece.span)], command)]
    return [piece.token().text]


def _next_command(statement: Passage) -> Token | None:
    """The first word of a later line, if that line seems to start another command."""
    for match in _LINE_START.finditer(statement.text):
        if match[1].casefold() in names.spellings(""):
            return statement.part(*match.span(1)).token()
    return None


@contextmanager
def _blaming_a_semicolon(statement: Passage) -> Iterator[None]:
    """Reports a mistake at or after a line that starts like a command as a forgotten `;`."""
    try:
        yield
    except Refusal as refused:
        inner, place = _next_command(statement), refused.diagnostics[0].span
        if inner and place and place.source is statement.source and place.end > inner.span.start:
            raise names.missing_semicolon(inner) or refused from None
        raise

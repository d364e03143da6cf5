"""What every statement is read with: the folder, the limits, and the notices and errors so far."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

from irtlang.conquest.script import paths
from irtlang.conquest.script.values import FileName, Notice
from irtlang.grammar import commands
from irtlang.grammar.commands import Mark, Passage, Rule
from irtlang.grammar.diagnostics import Code, Diagnostic, Refusal, Span, refusal
from irtlang.spec.lists import MAX_ERRORS

MAX_EXPANSION = 20_000_000  # characters, once loops, tokens and ranges are written out
MAX_PATH = 1_000
_LOOKUP = 100  # what looking for one folder or file counts towards the expansion


class Stop(Exception):
    """Nothing after this point is read."""


@dataclass(slots=True)
class Context:
    folder: Path
    notices: dict[tuple[Span, str], Notice] = field(default_factory=dict)
    errors: dict[Span | None, Diagnostic] = field(default_factory=dict)  # a loop repeats none
    unwritten: dict[str, Span] = field(default_factory=dict)  # files of skipped statements
    foreign: dict[str, FileName] = field(default_factory=dict)  # by where they lead here
    failures: int = 0
    spent: int = 0

    def notice(self, message: str, span: Span) -> None:
        self.notices.setdefault((span, message), Notice(message, span=span))

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Keep a refusal for the end, and go on after the block."""
        try:
            yield
        except Refusal as refused:
            self.failures += 1
            for diagnostic in refused.diagnostics:
                self.errors.setdefault(diagnostic.span, diagnostic)
            if len(self.errors) >= MAX_ERRORS:
                raise Stop from None

    def stop(self, code: Code, message: str, span: Span, hint: str) -> Stop:
        """Records a mistake after which nothing more can be read."""
        self.errors[span] = Diagnostic(code, message, span, hint)
        return Stop()

    def spend(self, characters: int, span: Span) -> None:
        """Counts characters against the limit on what a script may expand to."""
        self.spent += characters
        if self.spent > MAX_EXPANSION:
            message = f"the script expands to more than the limit of {MAX_EXPANSION:,} characters"
            raise self.stop("too-large", message, span, "shorten its loops and ranges, or split it")


@dataclass(frozen=True, slots=True)
class Command:
    """One statement with its tokens replaced, cut into parts. `name` is in its full spelling."""

    name: str
    whole: Passage
    parts: dict[Mark, Passage]
    example: str
    context: Context

    @property
    def span(self) -> Span:
        return self.whole.span

    def parse(self, mark: Mark, rule: Rule) -> tuple[Any, ...]:
        return commands.parse(rule, self.parts[mark], self.example) if mark in self.parts else ()

    def wrong(self, message: str, span: Span | None = None) -> Refusal:
        """A syntax error, with the command's example as its hint."""
        return refusal("syntax", message, span or self.span, f"write it like `{self.example}`")

    def needs(self, mark: Mark, what: str) -> Passage:
        """The part after `mark`, which must be there."""
        if mark not in self.parts:
            raise self.wrong(f"`{self.name}` needs {what}")
        return self.parts[mark]

    def input(self, *marks: Mark, extension: str = "") -> FileName:
        """The file to read, named in the one part of `marks` that is there."""
        name = self._file(marks, extension)
        if skipped := self.context.unwritten.get(self._trace(name, paths.located(name))):
            message = f"`{name.text}` comes from a statement whose file irtlang does not write"
            hint = "make the file first (`irtlang simulate` makes data), and remove that statement"
            raise Refusal(Diagnostic("unsupported", message, name.span, hint, skipped))
        return name

    def output(self, extension: str) -> FileName:
        """The file to write. A name without an extension gets this one."""
        name = self._file(["", ">>"] if self.name == "put" else [">>"], extension)
        self.context.unwritten.pop(self._trace(name, paths.to_write(name)), None)
        return name

    def folder(self) -> FileName:
        return self._file([""], "")

    def skip(self, what: str, why: str) -> None:
        """Say that `what` has no effect, and remember that its file does not come about."""
        lost = ""
        if target := self.parts.get(">>"):
            name = self._file([">>"], "")
            lost = f", and `{name.text}` is not written"
            for each in (name, self._file([">>"], ".txt")):
                self.context.unwritten[_key(paths.to_write(each))] = target.span
        self.context.notice(f"`{what}` has no effect{lost}: {why}", self.span)

    def _file(self, marks: Sequence[Mark], extension: str) -> FileName:
        present = [mark for mark in marks if mark in self.parts]
        if len(present) > 1:
            raise self.wrong(f"`{self.name}` takes one file", self.parts[present[1]].span)
        token = self.needs((present or marks)[0], "a file name").token()
        text = token.text
        if not text.strip() or len(text) > MAX_PATH or re.search('[\0-\x1f"“”<>]', text):
            raise self.wrong("this is not a file name", token.span)
        self.context.spend(_LOOKUP * len(re.split(r"[\\/]", text)), token.span)
        text += "" if PureWindowsPath(text).suffix else extension
        return FileName(text, self.context.folder, span=token.span)

    def _trace(self, name: FileName, path: Path) -> str:
        """The key of a file here. Refuses two files of another machine that would become one."""
        if paths.is_foreign(name):
            first = self.context.foreign.setdefault(_key(path), name)
            if PureWindowsPath(first.text) != PureWindowsPath(name.text):
                message = f"`{name.text}` and `{first.text}` would be the same file here"
                hint = "make their folders beside the script, or write paths relative to it"
                raise Refusal(Diagnostic("duplicate", message, name.span, hint, first.span))
            folder = PureWindowsPath(name.text).parent
            message = f"the folder `{folder}` is not here, so `{path.parent}` is used"
            if all(message != earlier for _, earlier in self.context.notices):
                self.context.notice(message, name.span)
        return _key(path)


def _key(path: Path) -> str:
    return os.path.abspath(path).casefold()

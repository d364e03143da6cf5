"""The syntax of ConQuest command files: statements, their parts, and the trees of those parts."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import lark

from irtlang.grammar.diagnostics import Source, Span, refusal
from irtlang.grammar.scanner import MAX_TOKEN_LENGTH, PLAIN_MINUS
from irtlang.grammar.syntax import Token, spanning

Rule = Literal["listing", "lists", "options", "formula", "layout"]
Mark = Literal["", "!", "<<", ">>"]  # what a part of a command follows; the argument follows none

# Titles hold stray quotes, so a quote shields a mark only where it stands round a whole value.
_QUOTED = r'(?<![^\s=(,:<>!])["“„][^"“”\n]*+["“”](?![^\s),:;!<>])'
_BREAKS = re.compile(rf"{_QUOTED}|;|/\*(?s:.*?)(?:\*/|\Z)")
_MARKS = re.compile(rf"{_QUOTED}|!|<<|>>")
_KEYWORD = re.compile(r"\w+|\S+")
_INVISIBLE = str.maketrans("\ufeff\u200b", "  ")


@dataclass(frozen=True, slots=True)
class Passage:
    """Text that knows where it was written, even after tokens in it were replaced.

    Text from offset `i` to offset `j` came from `starts[i]` to `ends[j]` of the source.
    """

    text: str
    source: Source
    starts: Sequence[int]
    ends: Sequence[int]

    @classmethod
    def of(cls, source: Source, text: str) -> Passage:
        return cls(text, source, range(len(text) + 1), range(len(text) + 1))

    @property
    def span(self) -> Span:
        return self.place(0, len(self.text))

    def place(self, start: int, end: int) -> Span:
        return Span(self.source, self.starts[start], max(self.starts[start], self.ends[end]))

    def part(self, start: int, end: int | None = None) -> Passage:
        """A slice, without its outer blanks."""
        text = self.text[start:end]
        start += len(text) - len(text.lstrip()) if text.strip() else 0
        text = text.strip()
        offsets = slice(start, start + len(text) + 1)
        return Passage(text, self.source, self.starts[offsets], self.ends[offsets])

    def replaced(self, pattern: re.Pattern[str], by: Callable[[re.Match[str]], str]) -> Passage:
        """Each replacement points to the whole of what it replaced."""
        texts, starts, ends, done = [], list[int](), [self.ends[0]], 0
        for match in pattern.finditer(self.text):
            new, (start, end) = by(match), match.span()
            texts += [self.text[done:start], new]
            starts += [*self.starts[done:start], *[self.starts[start]] * len(new)]
            ends += [*self.ends[done + 1 : start + 1], *[self.ends[end]] * len(new)]
            done = end
        if not texts:
            return self
        starts += self.starts[done:]
        ends += self.ends[done + 1 :]
        return Passage("".join(texts) + self.text[done:], self.source, starts, ends).part(0)

    def token(self) -> Token:
        """All of it as one value, without the quotes round it."""
        quoted = re.fullmatch(r"""["“”„][^"“”]*["“”]|'[^']*'|[‘‚].*[‘’]""", self.text)
        kind, text = ("STRING", self.text[1:-1]) if quoted else ("WORD", self.text)
        return Token(kind, text, self.span)


@dataclass(frozen=True, slots=True)
class Node:
    """A `call`, `setting` or `field`: a name with its values. A `group`, `product` or `rest` has
    no name of its own, so `name` is its first token."""

    kind: str
    name: Token
    children: tuple[Any, ...]
    span: Span


def split(source: Source) -> tuple[list[Passage], list[Span]]:
    """The statements, with blanks in the place of comments, and the comments."""
    text = source.text.translate(_INVISIBLE)
    pieces, comments, ends, done = [], [], [], 0
    for match in _BREAKS.finditer(text):
        if match.group() == ";":
            ends.append(match.start())
        elif match.group().startswith("/*"):
            if not match.group()[2:].endswith("*/"):
                opening = Span(source, match.start(), match.start() + 2)
                raise refusal("syntax", "this comment is never closed", opening, "end it with `*/`")
            comments.append(Span(source, *match.span()))
            pieces += [text[done : match.start()], re.sub(r".", " ", match.group())]
            done = match.end()
    whole = Passage.of(source, "".join(pieces) + text[done:])
    statements = (whole.part(after + 1, end) for after, end in zip([-1, *ends], [*ends, None]))
    return [statement for statement in statements if statement.text], comments


def keyword(statement: Passage) -> tuple[Token, Passage]:
    """The first word, and the rest."""
    end = match.end() if (match := _KEYWORD.match(statement.text)) else 0
    return Token("WORD", statement.text[:end], statement.place(0, end)), statement.part(end)


def parts(rest: Passage) -> dict[Mark, Passage]:
    """What follows the keyword, cut at `!`, `<<` and `>>`. An empty part is left out."""
    marks = [match for match in _MARKS.finditer(rest.text) if match.group()[0] in "!<>"]
    by_mark: dict[Any, Passage] = {"": rest.part(0, marks[0].start() if marks else None)}
    for mark, end in zip(marks, [*(each.start() for each in marks[1:]), None]):
        place, sign = rest.place(*mark.span()), mark.group()
        if sign in by_mark:
            hint = "separate options with commas" if sign == "!" else "name one file"
            raise refusal("syntax", f"a statement can have only one `{sign}`", place, hint)
        by_mark[sign] = rest.part(mark.end(), end)
        if sign != "!" and not by_mark[sign].text:
            raise refusal("syntax", f"a file name must follow `{sign}`", place, "name the file")
    return {mark: part for mark, part in by_mark.items() if part.text}


def parse(rule: Rule, passage: Passage, example: str) -> tuple[Any, ...]:
    """The `Token`s and `Node`s of one part. `example` shows the command written well."""
    try:
        tree = _grammar().parse(passage.text.translate(PLAIN_MINUS), start=rule)
    except lark.UnexpectedInput as error:
        at, text = error.pos_in_stream or 0, passage.text
        if isinstance(error, lark.UnexpectedToken) and error.token.type == "$END":
            unclosed = text.count("(") > text.count(")")
            at = text.rindex("(") if unclosed else max(len(text) - 1, 0)
            message = "this bracket is never closed" if unclosed else "the statement ends too soon"
            place = passage.place(at, min(at + 1, len(text)))
        else:
            word = re.split(r"(?<=.)\b|\s", text[at : at + 40], maxsplit=1)[0]
            unclosed = word[0] in '"“”„' and not re.search('["“”]', text[at + 1 :])
            message = "this quote is never closed" if unclosed else f"`{word}` cannot stand here"
            place = passage.place(at, at + (1 if unclosed else len(word)))
        raise refusal("syntax", message, place, f"write it like `{example}`") from None
    return tuple(_built(child, passage) for child in tree.children)


def _built(tree: lark.Tree[lark.Token] | lark.Token, passage: Passage) -> Token | Node:
    if isinstance(tree, lark.Token):
        written = passage.text[tree.start_pos : tree.end_pos]  # a name or a text keeps its dashes
        text = written[1:-1] if tree.type == "STRING" else written if tree[0].isalpha() else tree[:]
        place = passage.place(tree.start_pos or 0, tree.end_pos or 0)
        if len(text) > MAX_TOKEN_LENGTH:
            message = f"this value has more than {MAX_TOKEN_LENGTH:,} characters"
            raise refusal("too-large", message, place, "separate values with commas or blanks")
        return Token(tree.type, text, place)
    children: list[Any] = [_built(child, passage) for child in tree.children]
    span = spanning(children[0].span, children[-1].span)
    if tree.data in ("group", "product", "rest"):
        inner = children[1:-1] if tree.data == "group" else children
        return Node(str(tree.data), children[0], tuple(inner), span)
    name, *values = children
    if values and values[0].kind == "group":
        values = values[0].children
    return Node(str(tree.data), name, tuple(values), span)


@cache
def _grammar() -> lark.Lark:
    text = Path(__file__).with_name("cqc.lark").read_text(encoding="utf-8")
    starts = ["listing", "lists", "options", "formula", "layout"]
    return lark.Lark(text, start=starts, parser="lalr")

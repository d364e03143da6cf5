"""`format`: where the variables and the responses stand in a fixed-width file."""

from __future__ import annotations

import math
from collections.abc import Iterator

from irtlang.conquest.script import lists
from irtlang.conquest.script.context import Command
from irtlang.conquest.script.values import Block, Columns, Field, Format, Implicit
from irtlang.grammar import commands
from irtlang.grammar.commands import Node
from irtlang.grammar.diagnostics import Diagnostic, Refusal, counted, refusal
from irtlang.grammar.syntax import Token
from irtlang.spec.values import Word
from irtlang.text import folded

MAX_COLUMN = 1_000_000
_RESPONSES = ("responses", "response")
_SHORT = ("resp", "respo", "respon", "respons")  # a variable, if the full word is there too


def read_format(command: Command) -> Format:
    command.needs("", "the columns of the responses")
    entries = command.parse("", "layout")
    named = {folded(entry.name.text) for entry in entries if isinstance(entry, Node)}
    keyword = _RESPONSES if named.intersection(_RESPONSES) else _SHORT
    record, last = 1, entries[0]
    responses: list[tuple[Node, tuple[Columns, ...]]] = []
    fields: dict[str, list[Field]] = {}
    for entry in entries:
        last = entry if entry.kind == "field" else last
        if isinstance(entry, Token):
            record += 1
        elif entry.kind == "rest":
            if not responses or responses[-1][0] is not last:
                raise command.wrong("only `responses` can go on after `/`", entry.span)
            begun, columns = responses.pop()
            responses.append((begun, (*columns, *_responses(entry, record, command))))
        elif (name := folded(entry.name.text)) in keyword:
            responses.append((entry, tuple(_responses(entry, record, command))))
        else:
            same = fields.setdefault(name, [])
            text = same[0].name.text if same else "pid" if name == "pid" else entry.name.text
            same += _fields(entry, Word(text, span=entry.name.span), record)
    if not responses:
        raise command.wrong("`format` does not say where the `responses` are")
    implicit = _implicit(command, responses)
    for name in ("step", *(folded(variable.name.text) for variable in implicit)):
        if name in fields and (name != "item" or "!" in command.parts):
            raise refusal(
                "duplicate", f"the name `{name}` is taken", fields[name][0].span, "choose another"
            )
    command.context.spend(len(fields) * len(responses), command.span)
    by_block = [_for_each_block(same, len(responses)) for same in fields.values()]
    blocks = tuple(
        Block(columns, tuple(each[index] for each in by_block), span=entry.span)
        for index, (entry, columns) in enumerate(responses)
    )
    if "item" in fields and "!" not in command.parts:
        # Long data name the item in a column, which leaves the responses' own variable unnamed.
        position = Word("responses", span=implicit[0].span)
        implicit = (Implicit(position, implicit[0].levels, span=position.span),)
    text = " ".join(commands.keyword(command.whole)[1].text.split())
    return Format(text, blocks, implicit, record, span=command.span)


def _responses(entry: Node, record: int, command: Command) -> Iterator[Columns]:
    """The columns of each response. A width holds for the ranges back to the width before."""
    widths = [token for token in entry.children if token.kind == "WIDTH"]
    if widths and entry.children[-1] is not widths[-1]:
        hint = f"write `{widths[-1].text}` or `(a1)` after them"
        raise refusal(
            "syntax", "the width of these responses is not clear", entry.children[-1].span, hint
        )
    width, ranges = 1, []
    for token in reversed(entry.children):
        if token.kind == "WIDTH":
            width, _ = lists.bounds(token, "a width", 1, MAX_COLUMN)
        else:
            ranges.append((token, width))
    for token, width in reversed(ranges):
        first, last = lists.bounds(token, "a column", 1, MAX_COLUMN)
        if (last - first + 1) % width:
            message = f"{counted(last - first + 1, 'column')} cannot hold responses {width} wide"
            raise refusal("wrong-length", message, token.span, "a range includes both its ends")
        lists.allow((last - first + 1) // width, token, command)
        for start in range(first, last + 1, width):
            yield Columns(start, start + width - 1, record, span=token.span)


def _fields(entry: Node, name: Word, record: int) -> list[Field]:
    """The occurrences of a variable, one for each range."""
    fields: list[Field] = []
    for token in entry.children:
        first, last = lists.bounds(token, "a column", 1, MAX_COLUMN)
        if token.kind == "COLUMNS":
            fields.append(
                Field(name, Columns(first, last, record, span=token.span), span=entry.span)
            )
        elif first != fields[-1].columns.last - fields[-1].columns.first + 1:
            hint = "give the variable its own columns for each `responses`"
            raise refusal(
                "syntax", "only `responses` can be cut into several values", token.span, hint
            )
    return fields


def _for_each_block(same: list[Field], blocks: int) -> list[Field]:
    if len(same) == blocks:
        return same
    if len(same) == 1 or same[0].name.text == "pid":  # each line may repeat the identifier
        return same[:1] * blocks
    raise refusal(
        "wrong-length",
        f"`{same[0].name.text}` has {len(same)} places, and the responses have {blocks}",
        same[-1].span,
        "give it once, or once for each `responses`",
    )


def _implicit(
    command: Command, responses: list[tuple[Node, tuple[Columns, ...]]]
) -> tuple[Implicit, ...]:
    first, count = responses[0][0], len(responses[0][1])
    for entry, columns in responses:
        if len(columns) != count:
            message = f"this block has {counted(len(columns), 'response')}, and the first {count:,}"
            hint = (
                "each `responses` repeats the same items; write it once for other items, as in "
                "`responses 1-20, 31-40`, or `responses 1-80 / 1-40` across lines"
            )
            raise Refusal(Diagnostic("wrong-length", message, entry.span, hint, first.span))
    implicit = lists.implicit(command.parse("!", "listing"), command)
    if implicit and math.prod(variable.levels for variable in implicit) != count:
        raise refusal(
            "wrong-length",
            f"these levels do not multiply to the {counted(count, 'response')} of a block",
            command.parts["!"].span,
            "correct the levels or the columns",
        )
    return implicit or (Implicit(Word("item", span=first.span), count, span=first.span),)

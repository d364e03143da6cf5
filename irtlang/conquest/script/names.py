"""From a name as typed to its row of the table: any case, and any unambiguous start."""

from __future__ import annotations

from collections import defaultdict
from functools import cache
from typing import NamedTuple

from irtlang.conquest.script.table import TABLE, Status
from irtlang.grammar.diagnostics import Refusal, Span, listed, refusal, suggestion
from irtlang.grammar.syntax import Token
from irtlang.spec.values import Word

ANY_OTHER = "*"


class Known(NamedTuple):
    name: str
    status: Status
    note: str


def spellings(scope: str) -> dict[str, Known]:
    """The commands (``), or the arguments (`show`), options (`show!`) or values (`show!tables`)."""
    return _scopes().get(scope, {})


def meanings(text: str, scope: str) -> list[Known]:
    """What a name may mean: a listed spelling or its plural, or else each name that starts so."""
    known, typed = spellings(scope), text.casefold()
    if exact := known.get(typed) or known.get(typed.removesuffix("s")):
        return [exact]
    begun = [name for name in known if typed and name.startswith(typed)]
    return list(dict.fromkeys(known[name] for name in begun or known.keys() & {ANY_OTHER}))


def resolve(token: Token, scope: str) -> Known:
    """The one meaning of `token`, unless that is refused."""
    command, bang, option = scope.partition("!")
    candidates = meanings(token.text, scope)
    if len(candidates) > 1:
        choices = listed((f"`{each.name}`" for each in candidates), conjunction="or")
        raise refusal(
            "ambiguous", f"`{token.text}` could be {choices}", token.span, "write more of the name"
        )
    if not candidates:
        noun = "value" if option else "option" if bang else "argument" if command else "command"
        owner = f"`{option or command}` has" if command else "there is"
        valid = list(dict.fromkeys(each.name for each in spellings(scope).values()))
        hint = suggestion(token.text[:100], valid, f"{noun}s")
        raise refusal("unknown-name", f"{owner} no {noun} `{token.text[:100]}`", token.span, hint)
    if candidates[0].status == Status.REFUSED:
        raise refusal(
            "unsupported",
            f"`{full_name(candidates[0], scope)}` is not supported",
            token.span,
            candidates[0].note,
        )
    return candidates[0]


def missing_semicolon(following: Word | Token) -> Refusal | None:
    """The refusal for a word that cannot belong to its statement, if it looks like the next one."""
    source, start = following.span.source, following.span.start
    if following.text.casefold() not in spellings(""):
        return None
    end = len(source.text[:start].rstrip())
    if "\n" not in source.text[end:start]:
        return None
    message = f"a `;` is missing before `{following.text}`"
    return refusal("syntax", message, Span(source, end - 1, end), "end each statement with `;`")


def full_name(known: Known, scope: str) -> str:
    """The name as a message gives it: `show cases`, or `method=jml`."""
    command, bang, option = scope.partition("!")
    if option:
        return f"{option}={known.name}"
    return known.name if bang else f"{command} {known.name}".strip()


@cache
def _scopes() -> dict[str, dict[str, Known]]:
    scopes: dict[str, dict[str, Known]] = defaultdict(dict)

    def add(scope: str, spelled: str, status: Status, note: str) -> str:
        first, *_ = every = spelled.split("|")
        for spelling in every:
            scopes[scope].setdefault(spelling, Known(first, status, note))
        return first

    for spelled, rows in TABLE.items():
        command = add("", spelled, rows[0].status, rows[0].note)
        for names, status, note in rows:
            for entry in names.split():
                name, _, values = entry.removeprefix("!").partition("=")
                scope = command + "!" * entry.startswith("!")
                name = add(scope, name, Status.SUPPORTED if values else status, note)
                for value in values.split(",") if values else ():
                    add(scope + name, value, status, note)
    return dict(scopes)

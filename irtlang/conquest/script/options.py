"""`name=value` options to the fields of a value, with a notice for each that has no effect."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import fields
from typing import Any

from irtlang.conquest.script import lists, names
from irtlang.conquest.script.context import Command
from irtlang.conquest.script.table import Status
from irtlang.grammar.commands import Mark, Node
from irtlang.grammar.diagnostics import Diagnostic, Refusal, Span, listed, refusal, refuse_any
from irtlang.grammar.syntax import Token, spanning
from irtlang.spec.lists import real
from irtlang.spec.values import Word

Reader = Callable[[Node, Command], Any]

_FIELDS = {"group": "groups", "zero/perfect": "zero_perfect"}
_BOOLEANS = dict.fromkeys(["yes", "y", "true", "on", "1"], True)
_BOOLEANS |= dict.fromkeys(["no", "n", "false", "off", "0"], False)


def read(
    command: Command, into: type, mark: Mark = "!", bare: str | None = None
) -> tuple[dict[str, Any], dict[str, Span]]:
    """The fields of `into` that the options give, and their places.

    A value of the option `bare` may stand without its name, as in `model item ! scoresfree`.
    """
    wanted = {field.name for field in fields(into)}
    values: dict[str, Any] = {}
    spans: dict[str, Span] = {}
    idle: dict[str, list[str]] = defaultdict(list)
    mistakes: list[Diagnostic] = []
    for setting in _settings(command, mark, bare):
        try:
            known = names.resolve(setting.name, scope := f"{command.name}!")
            name, value = _FIELDS.get(known.name, known.name), None
            if name == "directory":
                raise refusal(
                    "unsupported",
                    "`directory` needs a `set` of its own",
                    setting.span,
                    "use `chdir`",
                )
            if not setting.children:
                raise command.wrong(f"`{known.name}` needs a value", setting.span)
            if names.spellings(scope + known.name):
                known = names.resolve(_one(setting, command), scope := scope + known.name)
                value = known.name if known.status == Status.SUPPORTED else None
            elif name in wanted:
                value = _READERS[name](setting, command)
            elif lost := _inner_statement(setting):
                raise lost
            elif known.status == Status.SUPPORTED:
                idle["it belongs to another kind of output"].append(f"`{known.name}`")
            if known.status == Status.NO_EFFECT:
                is_listed = known.name != names.ANY_OTHER
                shown = names.full_name(known, scope) if is_listed else setting.name.text
                idle[known.note].append(f"`{shown}`")
            if value is not None and name in wanted:
                if values.setdefault(name, value) != value:
                    message = f"`{setting.name.text}` is given two values"
                    raise Refusal(
                        Diagnostic("duplicate", message, setting.span, "keep one", spans[name])
                    )
                spans[name] = setting.span
        except Refusal as refused:
            mistakes += refused.diagnostics
    refuse_any(mistakes)
    for note, options in idle.items():
        verb = "has" if len(options) == 1 else "have"
        command.context.notice(f"{listed(options)} {verb} no effect: {note}", command.span)
    return values, spans


def _settings(command: Command, mark: Mark, bare: str | None) -> list[Node]:
    settings: list[tuple[Token, list[Token | Node]]] = []
    for entry in command.parse(mark, "options"):
        name = entry.name if isinstance(entry, Node) else entry
        if entry.kind == "setting":
            settings.append((name, list(entry.children)))
        elif bare and entry is name and names.meanings(name.text, f"{command.name}!{bare}"):
            settings.append((Token("WORD", bare, name.span), [name]))
        elif settings and _continues(settings[-1][0], name, command):
            settings[-1][1].append(entry)
        else:
            settings.append((name, list(entry.children) if isinstance(entry, Node) else []))
    return [
        Node("setting", name, tuple(values), spanning(name.span, [name, *values][-1].span))
        for name, values in settings
    ]


def _continues(option: Token, value: Token, command: Command) -> bool:
    """Whether a value after a comma still belongs to the option before, as in `keeps=age, sex`."""
    if value.kind != "WORD" or not value.text[0].isalpha():
        return True
    scope = f"{command.name}!"
    is_list = any(known.name in _LISTS for known in names.meanings(option.text, scope))
    return is_list and value.word not in names.spellings(scope)


def _inner_statement(setting: Node) -> Refusal | None:
    """The refusal for a missing `;`, if an unread option has swallowed the next statement."""
    words = (each.name if isinstance(each, Node) else each for each in setting.children[1:])
    return next(filter(None, map(names.missing_semicolon, words)), None)


def _one(setting: Node, command: Command) -> Token:
    first, *more = lists.plain(setting.children, command)
    if more:
        hint = "separate options with commas, and write decimals with a point"
        raise refusal("syntax", f"`{setting.name.text}` takes one value", setting.span, hint)
    return first


def _boolean(setting: Node, command: Command) -> bool:
    token = _one(setting, command)
    if token.text.casefold() not in _BOOLEANS:
        message = f"`{setting.name.text}` cannot be `{token.text}`"
        raise refusal("invalid-value", message, token.span, "write `yes` or `no`")
    return _BOOLEANS[token.text.casefold()]


def _whole(least: int = 1, most: int = 10**9) -> Reader:
    return lambda setting, command: lists.whole(
        _one(setting, command), f"`{setting.name.text}`", least, most
    )


def _seed(setting: Node, command: Command) -> int:
    token = _one(setting, command)
    return int(time.time()) if token.word == "date" else lists.whole(token, "`seed`", 0, 2**32 - 1)


def _real(valid: Callable[[float], bool] = lambda _: True, hint: str = "") -> Reader:
    def reader(setting: Node, command: Command) -> float:
        token = _one(setting, command)
        if not valid(value := real(token, f"`{setting.name.text}`")):
            raise refusal(
                "invalid-value", f"`{setting.name.text}` cannot be `{token.text}`", token.span, hint
            )
        return value

    return reader


def _listed(setting: Node, command: Command) -> Iterator[Word]:
    """The values of a list option; none for `all`."""
    words = lists.distinct(lists.expanded(setting.children, command))
    if [word.text.casefold() for word in words] != ["all"]:
        yield from words


def _tables(setting: Node, command: Command) -> tuple[int, ...]:
    words = list(_listed(setting, command))
    if others := [word for word in words if word.text != "10"]:
        if others != words:
            command.context.notice("table 10 is not written: there are tables 1 to 9", setting.span)
        words = others
    chosen = (lists.whole(word, "a table", most=9) for word in words)
    return tuple(sorted(chosen)) or tuple(range(1, 10))


_LISTS: dict[str, Reader] = {
    "responses": lambda setting, command: lists.runs(setting.children, command),
    "keeps": lambda setting, command: lists.runs(setting.children, command),
    "facets": lambda setting, command: lists.implicit(setting.children, command),
    "tables": _tables,
    "gins": lambda *given: tuple(lists.whole(word, "an item") for word in _listed(*given)),
    "keep": lambda *given: tuple(_listed(*given)),
}
_NOT_NEGATIVE = _real(lambda value: value >= 0, "write a number that is not negative")
_READERS: dict[str, Reader] = defaultdict(
    lambda: _boolean,
    _LISTS,
    groups=lambda *given: tuple(word for word in _listed(*given) if word.text.casefold() != "by"),
    pid=lambda *given: lists.word(_one(*given)),
    key_default=lambda *given: _one(*given).text,
    zero_perfect=_real(lambda value: 0 < value < 1, "write a number between 0 and 1"),
    seed=_seed,
    n_plausible=_whole(most=1000),
    bins=_whole(most=1000),
    width=_whole(most=1000),
    nodes=_whole(),
    npersons=_whole(most=1_000_000),
    nitems=_whole(most=1000),
    **dict.fromkeys(["iterations", "iterlimit", "innerloops", "p_nodes", "f_nodes"], _whole(0)),
    **dict.fromkeys(["minnode", "maxnode", "minscale", "maxscale"], _real()),
    **dict.fromkeys(["convergence", "deviancechange"], _NOT_NEGATIVE),
    **dict.fromkeys(["scoresmax", "mle_max"], _real(lambda x: x > 0, "write a positive number")),
)

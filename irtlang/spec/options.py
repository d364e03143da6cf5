"""What follows `!`: a reader for each kind of option value."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from irtlang.grammar.diagnostics import Diagnostic, Refusal, did_you_mean, refusal, suggestion
from irtlang.grammar.syntax import Cell, Entry, Option, Range, Statement, Token
from irtlang.spec import lists
from irtlang.spec.lists import MAX_ERRORS, Context
from irtlang.spec.values import Selection, Word

Reader = Callable[[Option, Context], object]
# Values by option name. The names are those of the fields in `values`, so they pass as keywords.
Options = Mapping[str, Any]

ALIASES = {"item": "items", "column": "columns"}
_EXCLUSIVE = ("items", "columns")


def read(
    statement: Statement[Any], readers: Mapping[str, Reader], context: Context
) -> tuple[Options, list[Diagnostic]]:
    """The options that could be read, and what is wrong with the others."""
    written: dict[str, Option] = {}
    values: dict[str, object] = {}
    mistakes: list[Diagnostic] = []
    for option in statement.options:
        key = option.name.text.casefold()
        key = key if key in readers else ALIASES.get(key, key)
        try:
            if key not in readers:
                raise _unknown(option, statement.name, list(readers))
            if written.setdefault(key, option) is not option:
                message = f"the option `{key}` is given twice"
                raise refusal(
                    "duplicate", message, option.span, "give it once, with all that it should hold"
                )
            values[key] = readers[key](option, context)
        except Refusal as refused:
            mistakes.extend(refused.diagnostics)
        if len(mistakes) >= MAX_ERRORS:
            break
    if all(key in written for key in _EXCLUSIVE):
        message = "`items` and `columns` cannot limit the same statement"
        hint = f"write one `{statement.name}` statement for each"
        mistakes.append(Diagnostic("contradiction", message, written["columns"].span, hint))
    return values, mistakes


def _unknown(option: Option, keyword: str, valid: list[str]) -> Refusal:
    if not valid:
        return refusal(
            "syntax", f"`{keyword}` takes no options", option.span, "remove the `!` and the rest"
        )
    hint = suggestion(option.name.text, valid, "options")
    if len(valid) == 1 and not did_you_mean(option.name.text, valid):
        hint = f"its only option is `{valid[0]}`"
    return refusal(
        "unknown-name", f"`{keyword}` has no option `{option.name.text}`", option.name.span, hint
    )


def _what(option: Option) -> str:
    return f"`{option.name.text.casefold()}`"


def _several(option: Option) -> tuple[Entry, ...]:
    if not option.entries:
        hint = f"write `{option.name.text}(...)`"
        raise refusal("syntax", f"the option {_what(option)} needs a list", option.span, hint)
    return option.entries


def _one(option: Option) -> Entry:
    if len(option.entries) != 1:
        hint = f"write `{option.name.text}=...`, and quote a value that holds blanks"
        raise refusal("syntax", f"the option {_what(option)} needs one value", option.span, hint)
    return option.entries[0]


def _token(option: Option) -> Token:
    return lists.single(_one(option))


def items(option: Option, context: Context) -> Selection:
    return lists.item_selection(_several(option), context)


def columns(option: Option, _: Context) -> Selection:
    return lists.selection(_several(option))


def crossed(option: Option, _: Context) -> tuple[Word, ...]:
    """Columns whose cells are meant: `country*school`, or `(country, school)`."""
    parts = (e.values if isinstance(e, Cell) else [lists.single(e)] for e in _several(option))
    return tuple(dict.fromkeys(lists.name(token) for tokens in parts for token in tokens))


def name(option: Option, _: Context) -> Word:
    return lists.name(_token(option))


def names(option: Option, _: Context) -> tuple[Word, ...]:
    return lists.names(_several(option))


def text(option: Option, _: Context) -> str:
    return _token(option).text


def label(option: Option, _: Context) -> Word:
    return lists.label(_one(option))


def labels(option: Option, context: Context) -> tuple[Word, ...]:
    return tuple(
        word
        for entry in _several(option)
        for word in (
            lists.codes([entry], context) if isinstance(entry, Range) else [lists.label(entry)]
        )
    )


def numbers(option: Option, context: Context) -> tuple[float, ...]:
    what = f"a value in {_what(option)}"
    return tuple(lists.real(word, what) for word in lists.codes(_several(option), context))


def positive(option: Option, _: Context) -> float:
    token = _token(option)
    if (value := lists.real(token, _what(option))) <= 0:
        message = f"{_what(option)} cannot be `{token.text}`"
        raise refusal("invalid-value", message, token.span, "give a number above 0")
    return value


def real(option: Option, _: Context) -> float:
    return lists.real(_token(option), _what(option))


def share(whole: bool) -> Reader:
    """A proportion above 0, which may be 1 if `whole`."""

    def reader(option: Option, context: Context) -> float:
        if not 0 < (value := real(option, context)) <= 1 or (value == 1 and not whole):
            hint = "give a proportion between 0 and 1"
            hint += f", such as {value / 100:g}" * (1 < value < 100)
            raise refusal(
                "invalid-value", f"{_what(option)} cannot be `{value:g}`", _token(option).span, hint
            )
        return value

    return reader


def flag(option: Option, _: Context) -> bool:
    if option.entries:
        hint = f"write just {_what(option)}, or leave it out"
        raise refusal("syntax", f"the option {_what(option)} takes no value", option.span, hint)
    return True


def whole(least: int, most: int | None = None) -> Reader:
    return lambda option, _: lists.whole(_token(option), _what(option), least, most)


def choice(*valid: str) -> Reader:
    def reader(option: Option, _: Context) -> str:
        token = _token(option)
        return lists.choice(token, valid, f"{_what(option)} cannot be `{token.text}`", "choices")

    return reader

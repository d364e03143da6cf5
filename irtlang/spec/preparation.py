"""Statements that prepare the data: `select`, `unreached`, `combine`, `drop` and `require`."""

from __future__ import annotations

from typing import cast

from irtlang.grammar.diagnostics import refusal
from irtlang.grammar.syntax import Condition, Definition, Listing, Statement
from irtlang.spec import lists
from irtlang.spec.lists import Context
from irtlang.spec.options import Options
from irtlang.spec.values import Combine, Comparison, Drop, Require, Select, Unreached, Word


def select(statement: Statement[Condition], options: Options, context: Context) -> Select:
    body = statement.body
    comparison = cast(Comparison, body.comparison.text)
    values = lists.codes(lists.flat(body.listing), context)
    if comparison not in ("=", "!=") and (len(values) > 1 or not values[0].text.strip()):
        raise refusal(
            "invalid-value",
            f"`{comparison}` compares with one number or one column",
            values[-1].span,
            "write one `select` for each comparison; only `=` and `!=` take a list",
        )
    return Select(lists.name(body.column), comparison, values, span=statement.span)


def unreached(statement: Statement[Listing], options: Options, context: Context) -> Unreached:
    if not statement.body:
        raise refusal(
            "incomplete",
            "`unreached` needs the codes of an omission, to tell it from an item not given",
            statement.span,
            'write it like `unreached 9;`, or `unreached "";` where an omission is a blank',
        )
    codes = lists.distinct_codes(lists.codes(lists.flat(statement.body), context))
    return Unreached(codes, span=statement.span, **options)


def combine(statement: Statement[Definition], options: Options, context: Context) -> Combine:
    written = lists.selection(lists.flat(statement.body.listing))
    subtasks = lists.expanded(written, context)
    if len(subtasks) == 1 and isinstance(subtasks[0], Word):
        hint = "write it like `combine c1 = c1a to c1d;`"
        raise refusal("incomplete", "`combine` needs at least 2 subtasks", written[0].span, hint)
    return Combine(lists.name(statement.body.name), subtasks, span=statement.span)


def drop(statement: Statement[Listing], options: Options, context: Context) -> Drop:
    if not statement.body:
        hint = "write it like `drop q7, q9;`"
        raise refusal("incomplete", "`drop` needs the items to take out", statement.span, hint)
    return Drop(lists.item_selection(lists.flat(statement.body), context), span=statement.span)


def require(statement: Statement[tuple[()]], options: Options, _: Context) -> Require:
    if "responses" not in options:
        message = "`require` needs the least number of valid responses"
        raise refusal(
            "incomplete", message, statement.span, "write it like `require ! responses=3;`"
        )
    return Require(span=statement.span, **options)

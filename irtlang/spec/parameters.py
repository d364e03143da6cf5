"""Statements about parameters by name: `fix`, `equal`, `free`, `start` and `prior`."""

from __future__ import annotations

import math
from dataclasses import dataclass

from irtlang.grammar.diagnostics import counted, refusal
from irtlang.grammar.syntax import (
    Assignment,
    Call,
    Distributed,
    Equation,
    Parameter,
    Statement,
    Token,
)
from irtlang.spec import lists
from irtlang.spec.formulas import variable
from irtlang.spec.lists import Context
from irtlang.spec.options import Options
from irtlang.spec.values import (
    Distribution,
    Equal,
    Fix,
    Free,
    Misfit,
    Prior,
    Reference,
    Start,
    Written,
)
from irtlang.text import folded

_ARGUMENTS: dict[Distribution, tuple[str, ...]] = {
    "normal": ("mean", "sd"),
    "lognormal": ("mean", "sd"),
    "logitnormal": ("mean", "sd"),
    "beta": ("a", "b"),
    "flat": (),
}


@dataclass(frozen=True, slots=True)
class Released(Written):
    """`free mean, variance;`"""

    parameters: tuple[Reference, ...]


def fix(statement: Statement[Equation], options: Options, _: Context) -> Fix:
    terms: list[tuple[float, Reference]] = []
    value = 0.0
    for side, summands in ((1, statement.body.left), (-1, statement.body.right)):
        for each in summands:
            size = side * each.sign * (lists.real(each.number, "this") if each.number else 1.0)
            if each.parameter is None:
                value -= size
            elif size == 0:
                message = "a parameter times 0 takes no part in the equation"
                raise refusal("invalid-value", message, each.parameter.span, "remove this term")
            else:
                terms.append((size, _reference(each.parameter)))
    if not terms:
        hint = "write it like `fix item[q3] = 0.5;`"
        raise refusal("incomplete", "this equation names no parameter", statement.span, hint)
    _distinct(tuple(reference for _size, reference in terms))
    if len(terms) == 1:
        terms, value = [(1.0, terms[0][1])], value / terms[0][0] + 0.0
    if not math.isfinite(value):
        raise refusal(
            "invalid-value",
            "the numbers in this equation are too large",
            statement.span,
            "rescale them",
        )
    return Fix(tuple(terms), value, span=statement.span, **options)


def equal(statement: Statement[tuple[Parameter, ...]], options: Options, _: Context) -> Equal:
    if not statement.body:
        hint = "write it like `equal slope[q1], slope[q2];`"
        raise refusal(
            "incomplete", "`equal` needs the parameters that share a value", statement.span, hint
        )
    return Equal(_distinct(tuple(map(_reference, statement.body))), span=statement.span, **options)


def free(
    statement: Statement[tuple[Parameter, ...]], options: Options, _: Context
) -> Free | Misfit | Released:
    hint = "write `free ! items(q7), by=country;` for items, or `free mean;` for a parameter"
    slopes_only = [folded(parameter.span.text) for parameter in statement.body] == ["slope"]
    if statement.body and statement.options and not slopes_only:
        message = "`free` takes parameters or options, not both"
        raise refusal("contradiction", message, statement.options[0].span, hint)
    if statement.body and not statement.options:
        return Released(_distinct(tuple(map(_reference, statement.body))), span=statement.span)
    spans = statement.option_spans
    if "misfit" in spans:
        if slopes_only or "shared" in spans:
            raise refusal(
                "contradiction",
                "`misfit` frees whole items, and finds for itself which groups share a value",
                spans.get("shared", statement.span),
                "write `free ! misfit;`",
            )
        return Misfit(span=statement.span, **{**options, "misfit": True})
    for name in (name for name in ("rmsd", "apart") if name in spans):
        raise refusal(
            "incomplete",
            f"`{name}` needs `misfit`",
            spans[name],
            "write `free ! misfit, rmsd=0.12;`",
        )
    if "by" not in options:
        message = "`free` needs `by`, the column whose groups get their own item parameters"
        raise refusal("incomplete", message, statement.span, hint)
    return Free(slopes_only=slopes_only, span=statement.span, **options)


def start(statement: Statement[Assignment], options: Options, _: Context) -> Start:
    value = lists.real(statement.body.number, "a starting value")
    return Start(_reference(statement.body.parameter), value, span=statement.span, **options)


def prior(statement: Statement[Distributed], options: Options, _: Context) -> Prior:
    body = statement.body
    parameter, distribution = _reference(body.parameter), _distribution(body.distribution)
    names = _ARGUMENTS[distribution]
    written = [lists.single(entry) for entry in body.arguments.entries] if body.arguments else []
    if len(written) != len(names):
        usage = f"{distribution}({', '.join(names)})" if names else distribution
        raise refusal(
            "invalid-value",
            f"`{distribution}` takes {counted(len(names), 'argument')}, not {len(written)}",
            (body.arguments or body.distribution).span,
            f"write `{usage}`",
        )
    arguments = tuple(_argument(name, token) for name, token in zip(names, written))
    return Prior(parameter, distribution, arguments, span=statement.span, **options)


def _distribution(token: Token) -> Distribution:
    if folded(token.text) == "logit_normal":
        return "logitnormal"
    message = f"there is no distribution `{token.text}`"
    return lists.choice(token, list(_ARGUMENTS), message, "distributions")


def _argument(name: str, token: Token) -> float:
    value = lists.real(token, "an argument of a prior")
    if name == "sd" and value <= 0:
        message = f"the standard deviation of a prior cannot be `{token.text}`"
        raise refusal(
            "invalid-value",
            message,
            token.span,
            "give a number above 0, or use `fix` to hold a value",
        )
    if name in _ARGUMENTS["beta"] and value < 1:
        hint = "give 1 or more: below that the density is infinite at an end, and has no maximum"
        raise refusal(
            "invalid-value", f"an argument of `beta` cannot be `{token.text}`", token.span, hint
        )
    return value


def _reference(parameter: Parameter) -> Reference:
    return Reference(
        tuple(map(_kind, parameter.kind)),
        tuple(level.text for level in parameter.levels),
        parameter.group.text if parameter.group else None,
        span=parameter.span,
    )


def _kind(factor: Token | Call) -> str:
    if isinstance(factor, Call) and factor.function.word not in ("numeric", "factor"):
        hint = f"write `{factor.function.text}[{factor.argument.span.text}]`"
        raise refusal(
            "syntax", "the levels of a parameter go in square brackets", factor.span, hint
        )
    read = variable(factor)
    return f"{read.treat_as}({read.name.text})" if read.treat_as else read.name.text


def _distinct(references: tuple[Reference, ...]) -> tuple[Reference, ...]:
    for again, _ in lists.repeats(references, lambda reference: reference):
        message = f"`{again.span.text}` is named twice in this statement"
        raise refusal("duplicate", message, again.span, "name it once")
    return references

"""`model` and `regression`: sums of terms."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from itertools import islice
from typing import Literal

from irtlang.grammar.diagnostics import Diagnostic, refusal, refuse_any
from irtlang.grammar.syntax import Call, Product, Range, Statement, Token
from irtlang.spec import lists
from irtlang.spec.lists import MAX_ERRORS, Context
from irtlang.spec.options import Options
from irtlang.spec.values import Model, Regression, Run, Term, Variable
from irtlang.text import folded

_FUNCTIONS: tuple[Literal["numeric", "factor"], ...] = ("numeric", "factor")


def model(statement: Statement[tuple[Product, ...]], options: Options, _: Context) -> Model:
    terms = tuple(map(_term, statement.body))
    refuse_any(islice(repeated_terms(terms), MAX_ERRORS))
    return Model(terms, span=statement.span, **options)


def regression(
    statement: Statement[tuple[Product | Range, ...]], options: Options, _: Context
) -> Regression:
    terms = tuple(lists.run(t) if isinstance(t, Range) else _term(t) for t in statement.body)
    return Regression(terms, span=statement.span, **options)


def variable(factor: Token | Call) -> Variable:
    if isinstance(factor, Token):
        return Variable(lists.name(factor), span=factor.span)
    message = f"there is no function `{factor.function.text}`"
    function = lists.choice(factor.function, _FUNCTIONS, message, "functions")
    return Variable(lists.name(factor.argument), function, span=factor.span)


def repeated_terms(terms: Iterable[Term | Run]) -> Iterator[Diagnostic]:
    for again, first in lists.repeats(terms, _identity):
        hint = "keep one of them"
        if folded(again.span.text) != folded(first.span.text):
            hint = f"it is the same as `{first.span.text}`; {hint}"
        yield Diagnostic(
            "duplicate",
            f"the term `{again.span.text}` is given twice",
            again.span,
            hint,
            first.span,
        )


def _term(product: Product) -> Term:
    variables = tuple(map(variable, product.factors))
    for again, _ in lists.repeats(variables, lambda each: folded(each.name.text)):
        hint = "name it once; the square of a number needs its own column"
        raise refusal(
            "duplicate", f"`{again.name.text}` occurs twice in one term", again.span, hint
        )
    return Term(variables, product.sign, span=product.span)


def _identity(term: Term | Run) -> Hashable:
    if isinstance(term, Run):
        return term
    return frozenset((folded(each.name.text), each.treat_as) for each in term.variables)

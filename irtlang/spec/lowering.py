"""Text to `Spec`: parse, read each statement by its rule, assemble, check."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from irtlang.grammar.diagnostics import Diagnostic, Refusal, Source, Span, refusal, refuse_any
from irtlang.grammar.parser import Mistake, Unknown, parse, source_of
from irtlang.grammar.syntax import Statement
from irtlang.spec import checks, itemsets, options
from irtlang.spec.assembly import assemble
from irtlang.spec.keywords import FORMS, RULES, unknown_keyword
from irtlang.spec.lists import MAX_ERRORS, Context
from irtlang.spec.values import Spec, Written

MAX_SPEC_LENGTH = 5_000_000


@dataclass(slots=True)
class _Problems:
    """The mistakes so far, and the keywords of the statements that were lost to them."""

    diagnostics: list[Diagnostic] = field(default_factory=list)
    unread: set[str] = field(default_factory=set)

    def add(self, diagnostics: Iterable[Diagnostic], unread: Iterable[str] = ()) -> None:
        self.diagnostics.extend(diagnostics)
        self.unread.update(unread)


def parse_spec(text: str, name: str = "<spec>", folder: Path = Path()) -> Spec:
    """The meaning of `.irt` text. Messages call it `name`, and files are found from `folder`.

    Raises `Refusal` with the first `MAX_ERRORS` mistakes in the order of the text.
    """
    if len(text) > MAX_SPEC_LENGTH:
        raise refusal(
            "too-large",
            f"the spec is longer than the limit of {MAX_SPEC_LENGTH:,} characters",
            Span(source_of(text[:80], name), 0, 0),
            "check that this file is the spec and not the data",
        )
    source, problems = source_of(text, name), _Problems()
    parsed = _parsed(source, problems)

    sets = _lowered([each for each in parsed if each.name == "itemset"], Context(folder), problems)
    context, mistakes = itemsets.resolve(sets["itemset"], Context(folder))
    problems.add(mistakes, ["itemset"] if mistakes else [])
    statements = _lowered([each for each in parsed if each.name != "itemset"], context, problems)
    statements["itemset"] = sets["itemset"]

    spec = assemble(statements, text)
    problems.add(checks.mistakes(checks.Draft(spec, statements, problems.unread, source)))
    in_order = sorted(dict.fromkeys(problems.diagnostics), key=_start)
    refuse_any(in_order[:MAX_ERRORS])
    return spec


def _parsed(source: Source, problems: _Problems) -> list[Statement[Any]]:
    statements: list[Statement[Any]] = []
    for parsed in parse(source, FORMS):
        if isinstance(parsed, Mistake):
            problems.add([parsed.diagnostic], parsed.hides)
        elif isinstance(parsed, Unknown):
            diagnostic, meant = unknown_keyword(parsed.keyword)
            problems.add([diagnostic], meant)
        else:
            statements.append(parsed)
        if len(problems.diagnostics) >= MAX_ERRORS:
            problems.add([], RULES)
            break
    return statements


def _lowered(
    statements: list[Statement[Any]], context: Context, problems: _Problems
) -> dict[str, list[Any]]:
    by_keyword: dict[str, list[Any]] = {keyword: [] for keyword in RULES}
    limit = len(problems.diagnostics) + MAX_ERRORS
    for statement in statements:
        try:
            by_keyword[statement.name].append(_value(statement, context))
        except Refusal as refused:
            problems.add(refused.diagnostics, [statement.name])
        if len(problems.diagnostics) >= limit:
            problems.add([], RULES)
            break
    return by_keyword


def _value(statement: Statement[Any], context: Context) -> Written:
    rule = RULES[statement.name]
    option_values, mistakes = options.read(statement, rule.readers, context)
    try:
        value = rule.handler(statement, option_values, context)
    except Refusal as refused:
        # What the statement as a whole lacks may be just the option that was misspelled.
        of_body = [
            each for each in refused.diagnostics if not mistakes or each.span != statement.span
        ]
        raise Refusal(*of_body, *mistakes) from None
    refuse_any(mistakes)
    return value


def _start(diagnostic: Diagnostic) -> int:
    return diagnostic.span.start if diagnostic.span else 0

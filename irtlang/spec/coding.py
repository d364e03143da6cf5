"""Statements that turn the codes in a file into scores."""

from __future__ import annotations

from irtlang.grammar.diagnostics import counted, refusal
from irtlang.grammar.syntax import Group, Listing, Statement
from irtlang.spec import lists
from irtlang.spec.lists import Context
from irtlang.spec.options import Options
from irtlang.spec.values import Codes, Collapse, Key, Missing, Recode, Score, Word
from irtlang.text import code


def codes(statement: Statement[Listing], options: Options, context: Context) -> Codes:
    valid = lists.distinct_codes(_listed(statement, context, "codes 0, 1, 2;"))
    return Codes(valid, span=statement.span, **options)


def missing(statement: Statement[Listing], options: Options, context: Context) -> Missing:
    # A code may be named on its own and again within a range.
    distinct = {code(word.text): word for word in _listed(statement, context, "missing 9, -97;")}
    if "wrong" in options and "columns" in options:
        message = "`wrong` scores a response, and `columns` holds no responses"
        raise refusal("contradiction", message, statement.span, "remove `wrong`")
    return Missing(tuple(distinct.values()), span=statement.span, **options)


def key(statement: Statement[Listing], options: Options, context: Context) -> Key:
    return Key(_listed(statement, context, "key (a, c, d);"), span=statement.span, **options)


def recode(statement: Statement[Listing], options: Options, context: Context) -> Recode:
    old, new = _paired(statement, context, "new code", "`recode (0,1,2) (0,0,1);`")
    return Recode(old, new, span=statement.span, **options)


def score(statement: Statement[Listing], options: Options, context: Context) -> Score:
    if "per_step" in options:
        _refuse_lists(statement, "per_step")
        return Score(span=statement.span, **options)
    usage = "`score (0,1,2) (0,.5,1);` or `score ! per_step=0.5;`"
    scored, written = _paired(statement, context, "score", usage)
    scores = tuple(lists.real(word, "a score") for word in written)
    return Score(scored, scores, span=statement.span, **options)


def collapse(statement: Statement[Listing], options: Options, context: Context) -> Collapse:
    if "below" in options:
        _refuse_lists(statement, "below")
        return Collapse(span=statement.span, **options)
    if not (written := _groups(statement)):
        raise refusal(
            "incomplete",
            "`collapse` needs the categories to merge, in parentheses, or a count",
            statement.span,
            "write it like `collapse (0,1) (3,4);` or `collapse ! below=20;`",
        )
    groups = tuple(lists.codes(group.entries, context) for group in written)
    for group, members in zip(written, groups):
        if len(members) < 2:
            hint = "list the categories to merge; the others stay as they are"
            raise refusal("incomplete", "a group to merge needs at least 2 codes", group.span, hint)
    lists.distinct_codes(tuple(word for group in groups for word in group))
    return Collapse(groups, span=statement.span, **options)


def _listed(statement: Statement[Listing], context: Context, example: str) -> tuple[Word, ...]:
    if not statement.body:
        hint = f"write it like `{example}`"
        raise refusal(
            "incomplete", f"`{statement.name}` needs at least one code", statement.span, hint
        )
    return lists.codes(lists.flat(statement.body), context)


def _groups(statement: Statement[Listing]) -> list[Group]:
    return [part for part in statement.body if isinstance(part, Group)]


def _paired(
    statement: Statement[Listing], context: Context, noun: str, usage: str
) -> tuple[tuple[Word, ...], tuple[Word, ...]]:
    """Distinct codes, and a value for each."""
    groups = _groups(statement)
    if len(groups) != 2:
        hint = f"write it like {usage}"
        if statement.name == "score" and len(groups) > 2:
            hint = "give each dimension its own statement: `score (0,1) (0,1) ! dimension=maths;`"
        message = f"`{statement.name}` needs two lists in parentheses: the codes, and their {noun}s"
        raise refusal("wrong-length", message, statement.span, hint)
    old, new = (lists.codes(group.entries, context) for group in groups)
    if len(old) != len(new):
        raise refusal(
            "wrong-length",
            f"this gives {counted(len(new), noun)} for {counted(len(old), 'code')}",
            groups[1].span,
            f"give one {noun} for each code, and write decimals with a point",
        )
    return lists.distinct_codes(old), new


def _refuse_lists(statement: Statement[Listing], option: str) -> None:
    if statement.body:
        message = f"`{statement.name}` takes lists of codes or `{option}`, not both"
        raise refusal("contradiction", message, statement.body[0].span, "remove one of them")

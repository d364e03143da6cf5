"""Statements about latent classes and skills, and what cannot stand beside them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Set
from itertools import pairwise
from typing import Any, get_args

from irtlang.families import FAMILIES
from irtlang.grammar.diagnostics import Diagnostic, counted, listed, refusal
from irtlang.grammar.syntax import Cell, Definition, Listing, Range, Statement
from irtlang.spec import lists, values
from irtlang.spec.lists import Context
from irtlang.spec.options import Options
from irtlang.spec.values import Spec, StructureName
from irtlang.text import folded

MOST_CLASSES = 30
_OF_SKILLS = ("prerequisite", "structure", "standard", "subject", "mastery")
_OF_ABILITY = ("constraint", "score", "property", "properties")
_MAKE_A_MIXTURE = ("model", "family", "dimension", "design")
_DIAGNOSTIC = [name for name, family in FAMILIES.items() if family.diagnostic]


def classes(statement: Statement[Listing], options: Options, _: Context) -> values.Classes:
    entries = lists.flat(statement.body)
    if len(entries) != 1:
        hint = "write `classes 3;`, or `classes 1 to 5;` to compare several"
        raise refusal(
            "invalid-value", "`classes` needs one number, or one range", statement.span, hint
        )
    entry = entries[0]
    ends = (entry.first, entry.last) if isinstance(entry, Range) else (lists.single(entry),) * 2
    least, most = (lists.whole(end, "the number of classes", 1, MOST_CLASSES) for end in ends)
    if least > most:
        raise refusal(
            "invalid-value", "this range runs backwards", entry.span, f"write `{most} to {least}`"
        )
    if "bootstrap" in options and least == most:
        hint = f"write `classes {max(1, most - 1)} to {max(2, most)}`"
        message = "the bootstrap test compares numbers of classes, and this gives only one"
        raise refusal("incomplete", message, entry.span, hint)
    return values.Classes(least, most, span=statement.span, **options)


def attribute(statement: Statement[Cell], options: Options, _: Context) -> values.Attribute:
    name = lists.name(lists.single(statement.body))
    return values.Attribute(name, span=statement.span, **options)


def prerequisite(
    statement: Statement[Listing], options: Options, _: Context
) -> values.Prerequisite:
    if not statement.body or "of" not in options:
        message = "`prerequisite` needs the earlier attributes, and `of` for those that need them"
        raise refusal(
            "incomplete", message, statement.span, "write it like `prerequisite count ! of(add);`"
        )
    earlier = lists.selection(lists.flat(statement.body))
    return values.Prerequisite(earlier, span=statement.span, **options)


def structure(statement: Statement[Cell], options: Options, _: Context) -> values.Structure:
    token = lists.single(statement.body)
    if folded(token.text) == "higher-order":
        return values.Structure("higher_order", span=statement.span)
    valid: tuple[StructureName, ...] = get_args(StructureName)
    kind = lists.choice(token, valid, f"there is no structure `{token.text}`", "structures")
    return values.Structure(kind, span=statement.span)


def standard(statement: Statement[Definition], options: Options, _: Context) -> values.Standard:
    members = lists.selection(lists.flat(statement.body.listing))
    return values.Standard(lists.name(statement.body.name), members, span=statement.span)


def subject(statement: Statement[Definition], options: Options, _: Context) -> values.Subject:
    cuts, levels = options.get("cuts", ()), options.get("levels", ())
    if any(cut != int(cut) for cut in cuts) or any(a >= b for a, b in pairwise((0, *cuts))):
        hint = "give the number of mastered skills at which each level above the lowest starts"
        raise refusal(
            "invalid-value", "`cuts` needs rising whole numbers above 0", statement.span, hint
        )
    if levels and (len(levels) != len(cuts) + 1 or not cuts):
        message = f"there are {counted(len(levels), 'level')} for {counted(len(cuts), 'cut')}"
        raise refusal(
            "wrong-length", message, statement.span, "give a cut between each level and the next"
        )
    lists.named_once(levels, "the level `{}` is named twice")
    members = lists.selection(lists.flat(statement.body.listing))
    return values.Subject(lists.name(statement.body.name), members, span=statement.span, **options)


def mastery(statement: Statement[tuple[()]], options: Options, _: Context) -> values.Mastery:
    if not options.get("threshold", 1) < 1:
        message = "`mastery` needs a `threshold` between 0 and 1"
        raise refusal(
            "incomplete", message, statement.span, "write it like `mastery ! threshold=0.8;`"
        )
    return values.Mastery(span=statement.span, **options)


def mistakes(
    spec: Spec, statements: Mapping[str, Sequence[Any]], unread: Set[str]
) -> Iterator[Diagnostic]:
    if unread & {"classes", "attribute", "qmatrix", *_MAKE_A_MIXTURE}:
        return
    for keyword, noun in (("attribute", "items"), ("standard", "attributes")):
        names = [each.name for each in statements[keyword]]
        for again, first in lists.repeats(names, lambda name: folded(name.text)):
            message = f"the {keyword} `{again.text}` is declared twice"
            yield Diagnostic(
                "duplicate", message, again.span, f"list all its {noun} at once", first.span
            )
    skills = [*statements["attribute"], *statements["qmatrix"]]
    if not skills:
        needy = [(f"`{keyword}`", each) for keyword in _OF_SKILLS for each in statements[keyword]]
        needy += [(f"`{f.name}`", f) for f in spec.families if f.name in _DIAGNOSTIC]
        for what, each in needy:
            hint = 'add `qmatrix "q.csv";`, or `attribute NAME ! items(...);` for each skill'
            yield Diagnostic(
                "incomplete", f"{what} needs attributes, and the spec has none", each.span, hint
            )
    if skills and spec.classes:
        message = "a spec has `classes` or attributes, not both"
        yield Diagnostic(
            "contradiction",
            message,
            spec.classes.span,
            "keep one of the two models",
            skills[0].span,
        )
    elif skills or spec.classes:
        yield from _unsupported(spec, statements)


def _unsupported(spec: Spec, statements: Mapping[str, Sequence[Any]]) -> Iterator[Diagnostic]:
    model = "a mixture"
    barred = {"scale": "take it out; there is no single ability to report on a scale"}
    if spec.kind == "diagnostic":
        model = "a diagnostic model"
        barred |= dict.fromkeys((*_OF_ABILITY, "model", "dimension", "design"), "take it out")
        barred["regression"] = "`population COLUMN;` gives each group its own shares of profiles"
    elif spec.kind == "classes":
        model = "latent class analysis"
        barred |= dict.fromkeys(_OF_ABILITY, "take it out, or add `family rasch;` for a mixture")
    for keyword, hint in barred.items():
        for each in statements[keyword][:1]:
            yield Diagnostic("unsupported", f"`{keyword}` has no place in {model}", each.span, hint)
    if spec.classes and spec.classes.least < spec.classes.most:
        for each in [*spec.anchors, *filter(None, [spec.misfit])][:1]:
            message = "`anchor` and `free ! misfit` need one number of classes"
            hint = "write the number that the items were calibrated with, or choose one first"
            yield Diagnostic("contradiction", message, spec.classes.span, hint, each.span)
    for reference in spec.released if spec.kind != "mixture" else ():
        yield Diagnostic(
            "unsupported",
            f"{model} has no default for `free` to lift",
            reference.span,
            "take it out",
        )
    of_abilities = [family for family in spec.families if family.name not in _DIAGNOSTIC]
    for family in of_abilities if spec.kind == "diagnostic" else ():
        message = f"the family `{family.name}` has no place in {model}"
        yield Diagnostic(
            "unsupported", message, family.span, f"its families are {listed(_DIAGNOSTIC)}"
        )
    higher_order = spec.kind == "diagnostic" and (
        not spec.structure or spec.structure.kind in values.WITH_TRAIT
    )
    for setting in (setting for each in statements["estimate"] for setting in each.settings):
        if setting.name == "nodes" and spec.kind != "mixture" and not higher_order:
            yield Diagnostic(
                "unsupported", f"{model} has no integral for `nodes`", setting.span, "take it out"
            )
    for regression in (
        each for each in spec.regressions if each.components and each.by and spec.classes
    ):
        yield Diagnostic(
            "unsupported",
            f"in {model}, all groups have the same `components`",
            regression.span,
            "take `by` out",
        )
    if spec.classes and spec.classes.most == 1 and spec.regressions:
        message = "with one class, `regression` has nothing to predict"
        yield Diagnostic(
            "unsupported", message, spec.regressions[0].span, "take it out, or ask for more classes"
        )

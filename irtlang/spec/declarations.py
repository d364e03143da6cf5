"""Statements that name columns, files and the parts of the model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from irtlang.families import FAMILIES
from irtlang.grammar.diagnostics import refusal
from irtlang.grammar.syntax import Cell, Definition, Listing, Statement
from irtlang.spec import lists, values
from irtlang.spec.lists import Context
from irtlang.spec.options import Options
from irtlang.spec.values import Selection, Word, Written
from irtlang.text import folded

_RASCH_MODELS = {
    "1pl": "write `family rasch;`",
    "pcm": "the partial credit model is `family rasch; model item + item*step;`, the default",
    "rsm": "the rating scale model is `family rasch; model item + step;`",
}
_CONSTRAINTS: tuple[Literal["cases", "items", "none"], ...] = ("cases", "items", "none")


@dataclass(frozen=True, slots=True)
class Title(Written):
    text: str


@dataclass(frozen=True, slots=True)
class Items(Written):
    selection: Selection


@dataclass(frozen=True, slots=True)
class ItemSet(Written):
    """Its members may still name other sets."""

    name: Word
    members: Selection


@dataclass(frozen=True, slots=True)
class Setting(Written):
    name: str
    value: int | str


@dataclass(frozen=True, slots=True)
class Estimate(Written):
    settings: tuple[Setting, ...]


def title(statement: Statement[Cell], options: Options, _: Context) -> Title:
    return Title(lists.single(statement.body).text, span=statement.span)


def person_id(statement: Statement[Cell], options: Options, _: Context) -> values.Id:
    column = _name(statement)
    for word in options.get("per", ()):
        if word == column:
            hint = "`per` names what tells one person's rows apart, such as the rater"
            raise refusal("duplicate", f"`{word.text}` is already the id", word.span, hint)
    return values.Id(column, span=statement.span, **options)


def weight(statement: Statement[Cell | tuple[()]], options: Options, _: Context) -> values.Weight:
    column = lists.name(lists.single(statement.body)) if isinstance(statement.body, Cell) else None
    if column is None and "senate" not in options:
        hint = "write `weight COLUMN;`, or `weight ! senate;` to let each group count equally"
        raise refusal("incomplete", "`weight` needs a column", statement.span, hint)
    if "senate" in options and options.get("kind") == "frequency":
        message = "senate weights are rescaled, so they cannot be frequencies"
        raise refusal(
            "contradiction", message, statement.options[-1].span, "leave one of the two options out"
        )
    return values.Weight(column, span=statement.span, **options)


def sample(statement: Statement[tuple[()]], options: Options, _: Context) -> values.Sample:
    spans = statement.option_spans
    if not options:
        hint = "write it like `sample ! clusters=school;` or `sample ! replicates(rw1 to rw80);`"
        raise refusal(
            "incomplete", "`sample` needs the columns of the design", statement.span, hint
        )
    if not 0 <= options.get("fay", 0) < 1:
        hint = "give a number that is at least 0 and under 1"
        raise refusal("invalid-value", f"`fay` cannot be `{options['fay']:g}`", spans["fay"], hint)
    if (factors := options.get("factors")) and (min(factors) < 0 or not any(factors)):
        hint = "give what multiplies each replicate's squared deviation"
        raise refusal(
            "invalid-value", "`factors` cannot be negative, or all 0", spans["factors"], hint
        )
    return values.Sample(span=statement.span, **options)


def responses(statement: Statement[Cell], options: Options, _: Context) -> values.Responses:
    if "item" not in options:
        message = "`responses` needs the column that says which item each row answers"
        hint = f"write `responses {statement.body.span.text} ! item=COLUMN;`"
        raise refusal("incomplete", message, statement.span, hint)
    return values.Responses(_name(statement), span=statement.span, **options)


def items(statement: Statement[Listing], options: Options, context: Context) -> Items:
    if not statement.body:
        hint = "write it like `items q1 to q20, extra;`"
        raise refusal("incomplete", "`items` needs the response columns", statement.span, hint)
    return Items(lists.item_selection(lists.flat(statement.body), context), span=statement.span)


def itemset(statement: Statement[Definition], options: Options, _: Context) -> ItemSet:
    members = lists.selection(lists.flat(statement.body.listing))
    return ItemSet(lists.name(statement.body.name), members, span=statement.span)


def item_property(
    statement: Statement[Definition], options: Options, context: Context
) -> values.Property:
    listed = lists.codes(lists.flat(statement.body.listing), context)
    return values.Property(lists.name(statement.body.name), listed, span=statement.span, **options)


def file(statement: Statement[Cell], options: Options, context: Context) -> values.File:
    written = _name(statement)
    if "\0" in written.text:
        raise refusal(
            "invalid-value", "this is not a file name", written.span, "remove the control character"
        )
    path = context.folder / written.text.replace("\\", "/")
    return values.File(path, span=statement.span, **options)


def family(statement: Statement[Cell], options: Options, _: Context) -> values.Family:
    token = lists.single(statement.body)
    valid = [name for name, each in FAMILIES.items() if not each.of_classes]
    message = f"there is no family `{token.text}`"
    if folded(token.text) in _RASCH_MODELS:
        raise refusal("unknown-name", message, token.span, _RASCH_MODELS[folded(token.text)])
    name = lists.choice(token, valid, message, "families")
    return values.Family(name, span=statement.span, **options)


def facet(statement: Statement[Cell], options: Options, _: Context) -> values.Facet:
    if "of" not in options:
        name = statement.body.span.text
        hint = f"write `facet {name} ! of=test;` or `facet {name} ! of=persons;`"
        raise refusal(
            "incomplete", "`facet` needs to say whose effect this is", statement.span, hint
        )
    return values.Facet(_name(statement), span=statement.span, **options)


def dimension(statement: Statement[Cell], options: Options, _: Context) -> values.Dimension:
    return values.Dimension(_name(statement), span=statement.span, **options)


def population(statement: Statement[Cell], options: Options, _: Context) -> values.Population:
    columns = tuple(map(lists.name, statement.body.values))
    lists.named_once(columns, "`{}` occurs twice in the population")
    return values.Population(columns, span=statement.span, **options)


def constraint(statement: Statement[Cell], options: Options, _: Context) -> values.Constraint:
    token = lists.single(statement.body)
    kind = lists.choice(token, _CONSTRAINTS, f"there is no constraint `{token.text}`", "choices")
    return values.Constraint(kind, span=statement.span)


def estimate(statement: Statement[tuple[()]], options: Options, _: Context) -> Estimate:
    spans = statement.option_spans
    settings = tuple(Setting(name, value, span=spans[name]) for name, value in options.items())
    return Estimate(settings, span=statement.span)


def _name(statement: Statement[Cell]) -> Word:
    return lists.name(lists.single(statement.body))

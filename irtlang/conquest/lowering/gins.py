"""The generalised items: each combination of the model's variables that has responses."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from irtlang import text
from irtlang.conquest.lowering.cases import sorted_levels
from irtlang.conquest.lowering.coding import Coder, Treatment
from irtlang.conquest.lowering.idle import Member, State
from irtlang.conquest.lowering.layout import Layout
from irtlang.conquest.lowering.statements import loaded
from irtlang.conquest.lowering.table import SpecTable, valid_codes
from irtlang.conquest.lowering.values import Category, Gin, Level, Responses, label
from irtlang.data.table import Levels
from irtlang.grammar.diagnostics import Span, refusal
from irtlang.graph.arrays import Flags, Ints, distinct_rows
from irtlang.model.build import Bound


@dataclass(frozen=True, slots=True)
class ObservedGin:
    """A generalised item, before there is a model."""

    levels: dict[str, int]  # of the model's variables
    context: int  # its combination of those that are columns
    items: list[int] = field(default_factory=list)
    values: set[str] = field(default_factory=set)


@dataclass(frozen=True, slots=True)
class Tally:
    gins: list[ObservedGin]  # in ConQuest's order
    context: Ints  # of each row of the table


def pooled(coder: Coder, treatments: Sequence[Treatment]) -> list[Treatment]:
    """The treatments, with common categories for items that the model does not tell apart."""
    layout, pooled_treatments = coder.layout, list(treatments)
    unmodelled = [name for name in layout.of_items if name not in layout.in_model]
    members: dict[tuple[int, ...], list[int]] = {}
    for i, item in enumerate(layout.items if unmodelled else ()):
        levels = (k for name, k in item.levels.items() if name not in unmodelled)
        members.setdefault(tuple(levels), []).append(i)
    for items in members.values():
        shown = {(x, treatments[i].scores[x]) for i in items for x in treatments[i].shown}
        if len(scores := dict(sorted(shown))) < len(shown):
            raise refusal(
                "contradiction",
                f"the scores of one generalised item differ by `{unmodelled[0]}`, which is not in "
                "the model",
                coder.analysis.model.span,
                f"add `{unmodelled[0]}` to `model`, or score its levels alike",
            )
        for i in items:
            pooled_treatments[i] = replace(
                pooled_treatments[i], shown=frozenset(scores), scores=scores, is_pooled=True
            )
    return pooled_treatments


def tally(coder: Coder, treatments: Sequence[Treatment], counts: Flags) -> Tally:
    """Finds the generalised items, and the values that each shows in the rows that `counts`."""
    layout, codes = coder.layout, coder.records.codes
    columns = [name for name in layout.in_model if name in layout.index]
    context, first = distinct_rows(
        np.zeros(len(counts), int), *map(layout.index.__getitem__, columns)
    )
    gins: dict[tuple[int, ...], ObservedGin] = {}
    for i, (item, treatment) in enumerate(zip(layout.items, treatments)):
        pairs = item.answers if len(first) == 1 else context[item.rows] * len(codes) + item.answers
        shown = np.flatnonzero(np.bincount(pairs[counts[item.rows]]))
        for c, k in zip(*(x.tolist() for x in np.divmod(shown, len(codes)))):
            if codes[k] in treatment.values:
                all_levels = item.levels | {
                    name: int(layout.index[name][first[c]]) for name in columns
                }
                levels = {name: all_levels[name] for name in layout.in_model}
                gin = gins.setdefault(tuple(levels.values()), ObservedGin(levels, c))
                gin.items.extend([i] * (i not in gin.items))
                gin.values.add(treatment.values[codes[k]])
    return Tally(_in_order(layout, gins.values()), context)


def fastest_first(layout: Layout) -> list[str]:
    """The variables as the label of a generalised item has them: the explicit ones first."""
    return sorted(layout.in_model, key=lambda name: layout.facets[name].implicit)


def _in_order(layout: Layout, gins: Iterable[ObservedGin]) -> list[ObservedGin]:
    slowest = fastest_first(layout)[::-1]
    return sorted(gins, key=lambda gin: [gin.levels[name] for name in slowest])


def _levels(layout: Layout, gin: ObservedGin) -> tuple[Level, ...]:
    return tuple(layout.facets[name].levels[gin.levels[name]] for name in fastest_first(layout))


def members(
    layout: Layout,
    treatments: Sequence[Treatment],
    tallied: Sequence[ObservedGin],
    gins: Sequence[Gin],
) -> list[Member]:
    """The generalised items, and those that the items without a valid response would have."""
    states: dict[tuple[Level, ...], State] = {
        gin.levels: "varies" if gin.cells else "constant" for gin in gins
    }
    answered = {i for gin in tallied for i in gin.items}
    others = [name for name in layout.in_model if name not in layout.of_items]
    contexts = {tuple(gin.levels[name] for name in others): gin for gin in tallied}
    unanswered = [
        ObservedGin(gin.levels | item.levels, gin.context, [i])
        for i, item in enumerate(layout.items)
        if i not in answered
        for gin in contexts.values()
    ]
    every = {_levels(layout, gin): gin for gin in _in_order(layout, [*unanswered, *tallied])}
    return [
        Member(levels, tuple(loaded(treatments[gin.items[0]])), states.get(levels, "unanswered"))
        for levels, gin in every.items()
    ]


def needs_observed(
    coder: Coder,
    treatments: Sequence[Treatment],
    gins: Sequence[ObservedGin],
    terms: Sequence[set[str]],
) -> bool:
    """Whether categories by generalised item give another model than a spec's usual rule."""
    main = {*coder.layout.of_items}
    is_plain = main in terms and all(term - {"step"} == main for term in terms)
    if not is_plain and any(len(gin.values) < 2 or gin.items[1:] for gin in gins):
        return True

    def coding(i: int) -> object:
        return frozenset(treatments[i].values.values()), frozenset(treatments[i].scores.items())

    kinds: dict[object, set[object]] = {}
    for gin in gins:
        sharing = [
            (k, *(gin.levels[x] for x in t - {"step"})) for k, t in enumerate(terms) if "step" in t
        ]
        for i in gin.items:
            for key in (i, *sharing):
                kinds.setdefault(key, set()).add((frozenset(gin.values), coding(i)))
    return any(len(codings) > 1 for codings in kinds.values())


def with_cells(
    coder: Coder,
    treatments: Sequence[Treatment],
    observed: Sequence[ObservedGin],
    spec_table: SpecTable,
    bound: Bound,
) -> tuple[Gin, ...]:
    """The generalised items, each with its cells in the bound model."""
    layout = coder.layout
    columns = [name for name in layout.in_model if name in layout.index]
    cells: dict[tuple[str, ...], list[int]] = {}
    for c, cell in enumerate(bound.encoded.cells):
        place = [text.code(cell.levels[spec_table.columns[name]]) for name in columns]
        cells.setdefault((cell.item.name, *place), []).append(c)
    gins, row = list[Gin](), 0
    for number, gin in enumerate(observed, 1):
        place = [text.code(spec_table.levels[name][gin.levels[name]]) for name in columns]
        gin_cells = [c for i in gin.items for c in cells.get((layout.items[i].name, *place), ())]
        categories = _categories(treatments[gin.items[0]], gin)
        gins.append(Gin(number, _levels(layout, gin), tuple(gin_cells), categories, row))
        row += len(categories)
        if not coder.analysis.settings.skipwtzero and len(categories) > 1:
            _check_categories(gins[-1], bound, coder.analysis.settings.spans["skipwtzero"])
    return tuple(gins)


def _check_categories(gin: Gin, bound: Bound, span: Span) -> None:
    """Refuses a category that only cases of weight 0 show, which no fit can estimate."""
    if {len(bound.encoded.steps[c].categories) for c in gin.cells} != {len(gin.categories)}:
        raise refusal(
            "wrong-categories",
            f"only cases of weight 0 show some category of {label(gin.levels)}, so it has no "
            "estimate",
            span,
            "write `set skipwtzero=yes;`, or merge the category with another by `recode`",
        )


def _categories(treatment: Treatment, gin: ObservedGin) -> tuple[Category, ...]:
    """The categories in the order of their scores, as a spec has them."""
    scores = treatment.scores
    order = sorted(text.in_level_order(gin.values), key=scores.__getitem__)
    steps = [int(value) if value.isdecimal() else -1 for value in order]
    if steps[0] < 0 or steps != sorted(set(steps)):
        steps = list(range(len(order)))
    return tuple(Category(step, value, scores[value]) for step, value in zip(steps, order))


def response_reader(
    coder: Coder, treatments: Sequence[Treatment], tallied: Tally, case: Ints
) -> Callable[[Gin], Responses]:
    """A function that gives the valid responses to a generalised item."""
    codes, everyone = coder.records.codes, np.arange(len(case))

    def responses(gin: Gin) -> Responses:
        observed, parts = tallied.gins[gin.number - 1], []
        position = {category.code: k for k, category in enumerate(gin.categories)}
        for i in observed.items:
            item, values = coder.layout.items[i], treatments[i].values
            valid = valid_codes(coder, treatments[i]).take(item.answers)
            valid &= tallied.context[item.rows] == observed.context
            category = np.array([position.get(values.get(code, ""), -1) for code in codes])
            answers = item.answers[valid]
            parts.append((case[everyone[item.rows][valid]], answers, category.take(answers)))
        persons, answers, categories = map(np.concatenate, zip(*parts))
        return Responses(persons, sorted_levels(Levels(codes, answers)), categories)

    return responses

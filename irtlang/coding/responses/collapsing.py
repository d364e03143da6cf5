"""`collapse` and `score`: merges numbered categories, and gives them their scores."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import repeat

from irtlang.coding import names
from irtlang.coding.responses.codes import codes_of
from irtlang.coding.schema import Coding, Note
from irtlang.families.family import Family
from irtlang.grammar.diagnostics import listed, refusal
from irtlang.spec.values import Collapse, Score, Spec

Scorings = Mapping[str | None, Score]  # by dimension; None is the item's own score


def collapsed(
    item: str,
    coding: Coding,
    statement: Collapse,
    used: Counter[str],
    ranged: bool,
    note: Callable[[Note], None],
) -> Coding:
    """Applies `collapse`. Unless the item is `ranged`, labels above its top are other items'."""
    known = {*used, *(code for group in statement.groups for code in codes_of(group))}
    top = max((k for k, label in enumerate(coding.labels) if label in known), default=0)
    labels = coding.labels if statement.groups and ranged else coding.labels[: top + 1]
    merged = [[label] for label in labels]
    for group in statement.groups:
        codes = codes_of(group)
        at = [k for k, members in enumerate(merged) if members[0] in codes]
        if len(at) < len(codes) or at[-1] - at[0] >= len(at):
            raise refusal(
                "invalid-value",
                f"{listed(codes)} are not neighbouring categories of `{item}`",
                group[0].span,
                f"its categories are {listed(labels, 12)}; `recode` can merge any codes",
            )
        merged[at[0] : at[-1] + 1] = [[merged[k][0] for k in at]]
    while statement.below is not None and len(merged) > 2:
        sizes = [sum(used[label] for label in members) for members in merged]
        rarest = min(range(len(sizes)), key=sizes.__getitem__)
        if sizes[rarest] >= statement.below:
            break
        beside = min(
            (k for k in (rarest - 1, rarest + 1) if 0 <= k < len(sizes)), key=sizes.__getitem__
        )
        low = min(rarest, beside)
        merged[low : low + 2] = [merged[low] + merged[low + 1]]
    if statement.below is not None and len(merged) < len(labels):
        groups = listed("+".join(members) for members in merged if len(members) > 1)
        note(Note("coding", f"{item}: merged {groups}, as a category had under {statement.below}."))
    number = {label: k for k, members in enumerate(merged) for label in members}
    return replace(
        coding,
        categories={
            code: number[coding.labels[k]]
            for code, k in coding.categories.items()
            if coding.labels[k] in number
        },
        scores=tuple(map(float, range(max(2, len(merged))))),
        labels=tuple(map(str, range(max(2, len(merged))))),
        stated=coding.stated or len(merged) == 2 < len(labels),
    )


def merged_as(coding: Coding, earlier: Coding) -> Coding:
    """The coding with the merges of an earlier calibration, whatever today's counts are."""
    numbers = range(len(earlier.labels))
    return replace(
        coding,
        categories={c: k for c, k in earlier.categories.items() if c not in earlier.wrong},
        scores=tuple(map(float, numbers)),
        labels=tuple(map(str, numbers)),
    )


def score_statements(spec: Spec, items: Sequence[str]) -> dict[str, dict[str | None, Score]]:
    """Each item's `score` statements, by dimension."""
    dimensions = [dimension.name.text for dimension in spec.dimensions]
    by_dimension: dict[str | None, list[Score]] = {}
    for s in spec.scores:
        name = names.named(s.dimension, dimensions, "dimension") if s.dimension else None
        by_dimension.setdefault(name, []).append(s)
    scorings: dict[str, dict[str | None, Score]] = {item: {} for item in items}
    for dimension, statements in by_dimension.items():
        stated = names.governing(
            statements,
            items,
            lambda s: repeat((dict(zip(codes_of(s.codes), s.scores)), s.per_step, s.apart)),
        )
        for item, (_, statement) in stated.items():
            scorings[item][dimension] = statement
    return scorings


def scored(
    item: str, coding: Coding, scorings: Scorings, family: Family, counts: Counter[str]
) -> Coding:
    """Applies `score`: orders the categories by their scores, and merges those of one score.

    With the option `apart` they make an ordered partition: one score, and a step for each.
    """
    if not scorings:
        return coding
    observed = {k for code, k in coding.categories.items() if counts[code]}
    table: dict[str | None, dict[int, float]] = {}
    for dimension, statement in scorings.items():
        stated = dict(zip(codes_of(statement.codes), statement.scores))
        if statement.per_step is not None:
            stated = {label: k * statement.per_step for k, label in enumerate(coding.labels)}
        table[dimension] = {k: stated[x] for k, x in enumerate(coding.labels) if x in stated}
        if lacking := sorted(observed - table[dimension].keys()):
            raise refusal(
                "wrong-categories",
                f"category {coding.labels[lacking[0]]} of `{item}` has no score",
                statement.span,
                "list every category, as numbered after `recode`, `key` and `collapse`",
            )
    item_scores = table.pop(None, None)
    if item_scores is None:
        item_scores = (
            next(iter(table.values())) if len(table) == 1 else dict(enumerate(coding.scores))
        )
    listed_in_all = [k for k in item_scores if all(k in scores for scores in table.values())]
    is_partition = any(statement.apart for statement in scorings.values())
    profile = {
        k: (item_scores[k], *(x[k] for x in table.values()), k * is_partition)
        for k in listed_in_all
    }
    order = sorted(set(profile.values()))
    statement = next(iter(scorings.values()))
    if len({scores[:-1] for scores in order}) < 2:
        raise refusal(
            "wrong-categories",
            f"every category of `{item}` has one score",
            statement.span,
            "drop the item",
        )
    is_unscored = family.link.per_step or not family.ordered
    if is_unscored and (table or any(p[0] != k for k, p in enumerate(order))):
        raise refusal(
            "unsupported",
            f"`{item}` is {family.name}, and that family has no category scores",
            statement.span,
            "limit this statement with `! items(...)`; `recode` merges or reorders categories",
        )
    label_of = {profile[k]: coding.labels[k] for k in reversed(listed_in_all)}
    return replace(
        coding,
        categories={
            c: order.index(profile[k]) for c, k in coding.categories.items() if k in profile
        },
        scores=tuple(p[0] for p in order),
        labels=tuple(label_of[p] for p in order),
        dimension_scores={str(d): tuple(p[1 + i] for p in order) for i, d in enumerate(table)},
        stated=coding.stated or bool(statement.codes and len(order) == 2),
    )

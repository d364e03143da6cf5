"""The statements that turn the items' codes into scores, each with the reason for it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import compress
from typing import TypeVar

import numpy as np

from irtlang import text
from irtlang.coding.validation.missing_codes import CUSTOMARY
from irtlang.grammar.diagnostics import counted, listed
from irtlang.spec.spelling import number, quoted, word
from irtlang.starter import association
from irtlang.starter.answers import Item, says_missing, scores_of
from irtlang.starter.wording import codes, comment, named, offer, scope, statement

Shared = TypeVar("Shared", bound=Hashable)
UNKNOWN = "?"  # no valid code, so a spec that still has it is refused with the item's name
SEVERAL_TRAITS = "Check the items: they seem to measure more than one thing. See `dimension`."


def coding(
    items: Sequence[Item],
    has_key_row: bool,
    doubtful: Sequence[str],
    scales: Sequence[Sequence[str]],
) -> tuple[list[list[str]], list[str]]:
    """Paragraphs of a spec, and its doubts. The key leaves room for the `doubtful` columns.

    An item is judged within its own of the `scales`, where there are several.
    """
    order = [item.name for item in items]
    against, weak = list[Item](), list[Item]()
    for scale in [[item for item in items if item.name in names] for names in scales or [order]]:
        r, error = association.item_rest(scores := scores_of(scale), turning=False)
        against += compress(scale, r / error < -association.CLEAR)
        weak += compress(scale, association.are_weak(*association.item_rest(scores)))
    turned = {i.name for i in against if i.form == "ratings" or _is_rating(i)}
    # Words that all the items share are ratings, and else the text of the option chosen.
    worded = [item for item in items if item.form == "words"]
    unordered = worded if len({c for item in worded for c in item.values}) <= 8 else []
    keyed = [i for i in items if i.form in ("options", "words") and i.values and i not in unordered]
    points = [item for item in items if item.form == "points" and item.values]
    paragraphs = [
        list(_missing(items, order)),
        list(_keys(keyed, [*order, *doubtful], has_key_row)),
        list(_digits([item for item in items if item.form == "digits"], order)),
        list(_ratings([item for item in items if item.form == "ratings"], order, turned)),
        list(_unordered(unordered, order)),
        list(_points(points, order, turned)),
    ]
    weak = [item for item in weak if item not in against]
    doubts = list(_doubts(items, [item for item in against if item.name not in turned], weak))
    if not scales and association.has_second_trait(scores_of(items)):
        doubts.append(SEVERAL_TRAITS)
    return paragraphs, [*([] if any(needs(items)) else doubts), *_doubtful_codes(items)]


def _doubts(items: Sequence[Item], against: Sequence[Item], weak: Sequence[Item]) -> Iterator[str]:
    order = [item.name for item in items]
    if names := [item.name for item in against if not item.better_key]:
        yield (
            f"Check {named(names, order)}: persons who score high there score low on the other "
            "items, as after a wrong key."
        )
    if names := [item.name for item in weak if not item.better_key]:
        yield (
            f"Check {named(names, order)}: hardly related to the other items. If a column is "
            "no item, take it out of `items`."
        )
    if len({item.span for item in items}) == len(items) > 1:
        yield "Check the items: no two have the same codes, so they may be no test at all."
    if all(item.form == "points" and item.span == (1, 2) for item in items):
        yield "Check the codes: 2 scores higher than 1. If 1 means right, add `recode (2) (0);`."


def _doubtful_codes(items: Sequence[Item]) -> Iterator[str]:
    """The codes that could as well be categories as mean no response."""
    order = [item.name for item in items]
    doubted = {
        code: why for item in items for code, why in item.doubts.items() if code in item.values
    }
    for code in text.in_level_order(doubted):
        names = [item.name for item in items if code in item.doubts and code in item.values]
        yield (
            f"Check the code {code}: it is kept, although {doubted[code]}. If it means no "
            f"response, add `missing {word(code)}{scope(names, order)}`"
        )
    if dropped := {c for item in items for c in item.missing if not says_missing(item.profile, c)}:
        shown = listed(map(word, text.in_level_order(dropped)), 10)
        yield f"Check {shown} under `missing`: if a code is a response, take its line out."


def needs(items: Sequence[Item]) -> Iterator[str]:
    """What the user must supply, as the file does not tell it."""
    order = [item.name for item in items]
    if unsure := [i.name for i in items if i.form == "options" and i.values and not i.certain]:
        yield f'the right answers of {named(unsure, order)}: replace each "?" in `key`'
    if worded := [item.name for item in items if item.form == "words"]:
        yield f'the scores of the words in {named(worded, order)}: replace each "?"'


def _is_rating(item: Item) -> bool:
    return item.form == "points" and len(item.values) > 2 and _is_whole(item)


def _is_whole(item: Item) -> bool:
    return all(x % 1 == 0 for x in item.values.values())


def _names_by(items: Sequence[Item], feature: Callable[[Item], Shared]) -> dict[Shared, list[str]]:
    groups: dict[Shared, list[str]] = defaultdict(list)
    for item in items:
        groups[feature(item)].append(item.name)
    return groups


def _missing(items: Sequence[Item], order: Sequence[str]) -> Iterator[str]:
    holders: dict[str, list[Item]] = defaultdict(list)
    for item in items:
        for code in item.missing:
            holders[code].append(item)
    declared = {c: why for item in items for c, why in item.profile.codebook.missing.items()}
    if declared:
        shown = listed((f"{c} ({declared[c]})" for c in text.in_level_order(declared)), 10)
        yield comment(f"The file itself declares these codes missing: {shown}.")
    if penalties := [code for code in holders if (x := text.number(code) or 0) < 0 and x % 1]:
        yield comment("A fraction of a point taken off is a wrong answer.")
        yield _recode(penalties, ["0"] * len(penalties), list(order), order)
    holders = {code: holding for code, holding in holders.items() if code not in penalties}
    if holders:
        yield comment("Taken to mean no response, since they lie outside the items' scale.")
    for code in text.in_level_order(holders):
        holding = holders[code]
        is_valid_elsewhere = any(code in item.values for item in items)
        count = sum(item.profile.counts[code] for item in holding)
        label, value = holding[0].profile.codebook.labels.get(code), text.number(code)
        where = [item.name for item in holding] if is_valid_elsewhere else order
        reason = f"reason={quoted(label)}" if label and label.isprintable() else ""
        line = statement(f"missing {word(code)}{scope(where, order, reason)}")
        remark = counted(count, "cell")
        if why := next((item.doubts[code] for item in holding if code in item.doubts), ""):
            remark += f": {why}"
        if count <= 5 and value not in CUSTOMARY and not says_missing(holding[0].profile, code):
            names = named([item.name for item in holding], order)
            remark = f"{counted(count, 'cell')} in {names}; if a slip, correct the data"
        yield f"{line:<42}  {comment(remark)}"
    if holders or declared:
        yield comment("These are not scored. For omissions that count as wrong, add `! wrong`.")
    cells = sum(item.profile.n_rows for item in items)
    blank = sum(item.profile.n_blank - item.profile.n_declared for item in items)
    if blank and not _only_marks_right(items):
        amount = f"{blank / cells:.0%} of the cells are" if blank > cells / 50 else "Some cells are"
        why = "as in a booklet design" if blank > cells / 5 else "and so not scored"
        yield comment(f"{amount} empty. They are taken as not given, {why}.")
        if blank <= cells / 5 and not declared:
            yield offer('missing "" ! wrong;', "to score them as wrong")


def _keys(items: Sequence[Item], order: Sequence[str], has_key_row: bool) -> Iterator[str]:
    if not items:
        return
    names = [item.name for item in items]
    sure = [item.certain and item.form == "options" for item in items]
    if has_key_row and all(sure):
        yield comment("The cells hold the option chosen, and the key is the file's own.")
    else:
        yield comment(
            "The cells hold the option chosen, and no single row has the key. CHECK THIS KEY "
            "against the test's own: it is a guess, made of the options that the abler choose."
        )

    def alphabet(item: Item) -> str:
        return "numbers" if text.number(item.codes[0]) is not None else item.form

    for kind, members in _names_by(items, alphabet).items():
        if kind == "words":
            for options, same_options in _names_by(
                [i for i in items if i.name in members], _sorted
            ).items():
                yield statement(f"codes {codes(options)}{scope(same_options, order)}")
        else:
            options = tuple(
                sorted({c for item in items if item.name in members for c in item.values})
            )
            yield statement(f"codes {codes(options)}{scope(members, order)}")
    key = [item.key if ok and item.key else UNKNOWN for item, ok in zip(items, sure)]
    yield statement(f"key ({' '.join(map(word, key))}){scope(names, order)}")
    for item in items:
        if item.better_key:
            yield comment(f"Check {item.name}: the abler choose {item.better_key}, not {item.key}.")
    if unsure := [f"{item.key} for {item.name}" for item, ok in zip(items, sure) if not ok]:
        yield comment(f"The data leave the rest open. The likeliest are {listed(unsure, 200)}.")


def _sorted(item: Item) -> tuple[str, ...]:
    return tuple(sorted(item.values))


def _recode(old: Sequence[str], new: Sequence[str], names: list[str], order: Sequence[str]) -> str:
    lists = (f"({', '.join(map(word, side))})" for side in (old, new))
    return statement(f"recode {' '.join(lists)}{scope(names, order)}")


def _digits(items: Sequence[Item], order: Sequence[str]) -> Iterator[str]:
    if items:
        credits = {code: x for item in items for code, x in item.values.items()}
        old = text.in_level_order(credits)
        yield comment("Two-digit codes: the first digit is the score, and a first 7 means wrong.")
        yield _recode(old, [number(credits[c]) for c in old], [i.name for i in items], order)


def _reversal_comment(turned: Sequence[str], order: Sequence[str]) -> str:
    names = named(turned, order)
    return comment(f"Reversed, since the answers run against those of most items: {names}.")


def _ratings(items: Sequence[Item], order: Sequence[str], turned: set[str]) -> Iterator[str]:
    scales: list[dict[str, float]] = []
    members: list[list[Item]] = []
    for item in sorted(items, key=lambda item: -len(item.values)):
        at = next((k for k, s in enumerate(scales) if item.values.items() & s.items()), None)
        if at is None:
            scales.append(dict(item.values))
            members.append([item])
        else:
            scales[at] |= item.values
            members[at].append(item)
    for scale, on_scale in zip(scales, members):
        words, steps = sorted(scale, key=scale.__getitem__), sorted(set(scale.values()))
        for is_turned, names in sorted(
            _names_by(on_scale, lambda item: item.name in turned).items()
        ):
            rising = steps[::-1] if is_turned else steps
            yield (
                _reversal_comment(names, order)
                if is_turned
                else comment("Words, scored in this order.")
            )
            yield _recode(words, [str(rising.index(scale[w])) for w in words], names, order)


def _unordered(items: Sequence[Item], order: Sequence[str]) -> Iterator[str]:
    if items:
        words = sorted({code for item in items for code in item.values})
        yield comment("Give each of these answers its score, counting from 0.")
        yield _recode(words, [UNKNOWN] * len(words), [item.name for item in items], order)


def _points(items: Sequence[Item], order: Sequence[str], turned: set[str]) -> Iterator[str]:
    whole = [item for item in items if _is_whole(item)]
    if _only_marks_right(items):
        yield comment("Only right answers are marked, so an empty cell is taken as wrong.")
        yield _recode([""], ["0"], [item.name for item in items], order)
    elif whole:
        yield from _whole_points(whole, order)
    if halves := [item for item in items if not _is_whole(item)]:
        yield comment("Fractions of a point keep their value.")
    for values, names in _names_by(halves, lambda item: item.codes).items():
        scores = f"({', '.join(values)})"
        yield statement(f"score {scores} {scores}{scope(names, order)}")
    spans = [item.span for item in whole if len(item.values) > 2]

    def scale(item: Item) -> tuple[float, float]:
        """An item may lack an end of its scale, which is reversed as a whole."""
        wider = [s for s in spans if s[0] <= item.span[0] and item.span[1] <= s[1]]
        return item.span if spans.count(item.span) > 2 else max(wider, key=spans.count)

    for (low, high), names in _names_by(
        [item for item in whole if item.name in turned], scale
    ).items():
        yield _reversal_comment(names, order)
        yield _recode(_between(low, high), _between(low, high)[::-1], names, order)


def _only_marks_right(items: Sequence[Item]) -> bool:
    has_blanks = any(item.profile.n_blank for item in items)
    return has_blanks and all(item.codes == ("1",) for item in items)


def _between(low: float, high: float) -> list[str]:
    return [number(x) for x in np.arange(low, high + 1)]


def _whole_points(items: Sequence[Item], order: Sequence[str]) -> Iterator[str]:
    pooled = sorted({x for item in items for x in item.values.values()})
    low, high = pooled[0], pooled[-1]
    subject = "The codes" if len(items) == len(order) else "The other items' codes"
    yield comment(f"{subject} run from {number(low)} to {number(high)}, and are taken as scores.")
    if low == 1 and 2 < high < 7 and len(items) == len(order):
        yield comment("If they are the options of multiple-choice items, they need a `key`.")
    # Negative codes, and those that lie apart, are refused unless they are listed.
    if low < 0:
        spans = {(low, high): [item.name for item in items]}
    else:
        gapped = [
            i
            for i in items
            if len(i.values) <= i.span[1] - i.span[0] and i.doubts.keys() & i.values
        ]
        spans = _names_by(gapped, lambda item: item.span)
    for (_, top), names in spans.items():
        if low < top:
            yield statement(f"codes {codes(_between(low, top))}{scope(names, order)}")

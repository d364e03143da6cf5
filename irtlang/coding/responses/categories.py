"""The second half of coding: from recoded values to numbered categories.

A value that the spec does not declare is taken as a category only where nothing else is plausible.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import repeat

from irtlang import text
from irtlang.coding import names
from irtlang.coding.responses.category_ranges import (
    calibrated_codes,
    item_ranges,
    known_origins,
    whole,
)
from irtlang.coding.responses.codes import ObservedCodes, Recoding, codes_of, unanswered
from irtlang.coding.responses.collapsing import collapsed, merged_as, score_statements, scored
from irtlang.coding.responses.known_categories import KnownCategories
from irtlang.coding.schema import Coding, Note
from irtlang.coding.validation.missing_codes import SHORT, missing_codes, outlying_codes
from irtlang.families.family import Family
from irtlang.grammar.diagnostics import Diagnostic, counted, refusal, refuse_any
from irtlang.spec.values import Collapse, Score, Spec

MOST_CATEGORIES = 101
_MOST_SCORES_SUGGESTED = 21
_RARE = 0.001  # of all responses


def codings(
    spec: Spec,
    observed: ObservedCodes,
    recodings: Mapping[str, Recoding],
    counts: Mapping[str, Counter[str]],
    families: Mapping[str, Family],
    known: Mapping[str, KnownCategories],
    share_steps: bool,
) -> tuple[dict[str, Coding], list[Note]]:
    """Each item's `Coding`. `counts` are of those who calibrate; `observed` has everyone's."""
    items = list(recodings)
    scorings = score_statements(spec, items)
    collapses = names.governing(spec.collapses, items, lambda s: repeat((s.groups, s.below)))
    # A list of scores declares its codes, unless `collapse` renumbers them first.
    listing = {
        item: next((s for s in scorings[item].values() if s.codes), None)
        for item in items
        if item not in collapses
    }
    unlisted = {i: recodings[i] for i in items if not listing.get(i)}
    ordered = {i: recoding for i, recoding in unlisted.items() if families[i].ordered}
    # The anchors of latent classes name codes, where others count the categories from 0.
    named = {i: known[i].named for i in known if spec.kind == "classes" and known[i].named}
    calibrated = {
        i: _before_merging(known[i], recoding, collapses[i][1] if i in collapses else None)
        for i, recoding in ordered.items()
        if i in known and i not in named and not recoding.complete
    }
    _refuse_undeclared(observed, unlisted, families, calibrated)
    used = {item: _by_value(recodings[item], counts[item]) for item in items}

    def numbers(item: str, present: Counter[str]) -> set[int]:
        anchored = () if item in collapses else named.get(item, ())
        values = map(whole, (*present, *recodings[item].declared, *anchored))
        return {value for value in values if value is not None}

    all_values = {
        i: numbers(i, _by_value(recoding, observed.counts[i]))
        for i, recoding in ordered.items()
        if calibrated and not recoding.complete
    }
    origins, notes = known_origins({i: known[i] for i in calibrated}, calibrated, all_values)
    known_ranges = {
        i: range(origin, origin + (len(calibrated[i]) if i in collapses else known[i].count))
        for i, origin in origins.items()
    }
    whole_ranges = {i for i in known_ranges if known[i].is_whole}
    ranges = item_ranges(
        {i: numbers(i, used[i]) for i in ordered},
        {i for i, recoding in ordered.items() if recoding.complete},
        known_ranges,
        whole_ranges,
        share_steps,
        MOST_CATEGORIES,
    )
    _refuse_scoring_missing(listing, recodings)
    _refuse_unclear_lowest(ranges, recodings, counts, known_ranges.keys())
    guessed = {item: recoding for item, recoding in ordered.items() if item not in known_ranges}
    notes += [*_rare_ends(guessed, used), *_partial_reversals(ordered, observed)]
    lists = {i: tuple(map(str, ranges[i])) for i, recoding in ordered.items() if recoding.complete}
    lists |= {i: codes_of(statement.codes) for i, statement in listing.items() if statement}
    own_range = _with_own_range(lists, recodings) | whole_ranges

    def coding(item: str) -> Coding:
        recoding = recodings[item]
        if statement := listing.get(item):
            labels = codes_of(statement.codes)
        elif item in ranges:
            labels = tuple(map(str, ranges[item]))
        else:
            labels = _nominal_labels(item, recoding, used[item], known.get(item))
        if len(labels) > MOST_CATEGORIES:
            raise refusal(
                "too-large",
                f"`{item}` would have {len(labels):,} categories, and the most is "
                f"{MOST_CATEGORIES}",
                hint="if it is no item, take it out of `items`; if it is, `recode` it",
                cause="too-many-categories",
            )
        number = {label: k for k, label in enumerate(labels)}
        categories = {c: number[v] for c, v in recoding.values.items() if v in number}
        scores = tuple(map(float, range(len(labels))))
        result = Coding(categories, recoding.missing, scores, labels, stated=item in own_range)
        lowest = [code for code in recoding.wrong if code not in recoding.values]
        if lowest and not families[item].ordered:
            raise refusal(
                "unsupported",
                f"`{item}` is nominal, so it has no lowest category for `missing ... ! wrong`",
                hint="limit that statement with `! items(...)`, or make the code a category",
            )
        earlier = known[item].earlier if item in known else None
        frequencies = [c for c in observed.counts[item] if c in recoding.values]
        is_by_count = item in collapses and collapses[item][1].below is not None
        if earlier and is_by_count and earlier.categories.keys() >= set(frequencies):
            result = merged_as(result, earlier)
        elif item in collapses:
            ranged = recoding.complete or share_steps or item in known_ranges
            sizes = used[item] + Counter({labels[0]: sum(counts[item][c] for c in lowest)})
            result = collapsed(item, result, collapses[item][1], sizes, ranged, notes.append)
        elif earlier and item in origins and origins[item] == calibrated[item].start:
            _refuse_other_meaning(item, frequencies, result, known[item])
        if statement and (unscored := [(item, c) for c in frequencies if c not in categories]):
            hint = "give it a score, or write `missing {code};`"
            complaints = observed.complaints(unscored, "has no score", hint)
            refuse_any(replace(complaint, span=statement.span) for complaint in complaints)
        result = scored(item, result, scorings[item], families[item], counts[item])
        categories = result.categories | dict.fromkeys(lowest, 0)
        return replace(result, categories=categories, wrong=recoding.wrong)

    return dict(zip(items, names.each(coding, items))), notes


def _before_merging(known: KnownCategories, recoding: Recoding, collapse: Collapse | None) -> range:
    """The values of an anchored item before `collapse`, whose result its parameters count."""
    codes = calibrated_codes(known)
    if collapse is None:
        return codes
    count = len(codes) + sum(len(group) - 1 for group in collapse.groups)
    earlier = known.earlier.categories if known.earlier else {}
    values = {
        value: k
        for code, k in earlier.items()
        if code not in recoding.wrong
        if (value := whole(recoding.values.get(code, code))) is not None
    }
    first = min(values) - values[min(values)] if values else 0
    return range(first, max(first + count, max(values, default=0) + 1))


def _with_own_range(
    lists: Mapping[str, tuple[str, ...]], recodings: Mapping[str, Recoding]
) -> set[str]:
    """The items that are known to run as far as their list of codes, however it was scoped.

    Where all have a list, the commonest is the test's alphabet, of which an item may use less.
    """
    marked = {item for item, recoding in recodings.items() if recoding.stated}
    sizes = Counter(codes for item, codes in lists.items() if item not in marked)
    alphabet, count = sizes.most_common(1)[0] if sizes else ((), 0)
    is_alphabet = len(lists) == len(recodings) and len(alphabet) > 2 and count > 1
    return marked | {item for item, codes in lists.items() if not is_alphabet or codes != alphabet}


def _nominal_labels(
    item: str, recoding: Recoding, used: Counter[str], known: KnownCategories | None
) -> tuple[str, ...]:
    """A nominal item's categories. Its parameters name all but the first, which `codes` can add."""
    if known is None or not known.named:
        return tuple(text.in_level_order(used))
    labels = text.in_level_order({*used, *known.named})
    names_all = "prob" in known.kinds and len(known.named) > 1
    if known.earlier is None and labels[0] in known.named and not names_all:
        if not (others := recoding.declared - known.named):
            raise refusal(
                "wrong-categories",
                f"nobody chose the first category of `{item}`, which its parameters do not name",
                known.span,
                f"list all its codes, with `codes ... ! items({item});`",
            )
        labels = text.in_level_order({*labels, text.in_level_order(others)[0]})
    return tuple(labels)


def _refuse_other_meaning(
    item: str, present: Sequence[str], now: Coding, known: KnownCategories
) -> None:
    """Refuses a code whose category differs from the calibration's.

    A few responses cannot show whether the file has been recoded as the earlier spec did.
    """
    earlier = known.earlier.categories if known.earlier else {}
    unchanged = [code for code in present if now.labels[now.categories[code]] == code]
    moved = [
        code
        for code in unchanged
        if earlier.get(code, now.categories[code]) != now.categories[code]
    ]
    if moved and len(present) < len(set(earlier.values())):
        raise refusal(
            "fit-mismatch",
            f"the code `{moved[0]}` of `{item}` was calibrated as category {earlier[moved[0]]}, "
            f"and would be category {now.categories[moved[0]]} here",
            known.span,
            "give it the same `recode` or `collapse` as then; if the file is recoded already, list "
            "its `codes`",
        )


def _by_value(recoding: Recoding, counts: Counter[str]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for code, value in recoding.values.items():
        totals[value] += counts[code]
    return +totals


def _refuse_undeclared(
    observed: ObservedCodes,
    recodings: Mapping[str, Recoding],
    families: Mapping[str, Family],
    calibrated: Mapping[str, range],
) -> None:
    """Refuses undeclared codes that are words, fractions, negative or far from the others."""
    present = [
        (item, code, recoding.values[code])
        for item, recoding in recodings.items()
        for code in observed.counts[item]
        if code in recoding.values
    ]
    wholes = {item: Counter[int]() for item in recodings}
    for item, code, value in present:
        if (number := whole(value)) is not None and number >= 0:
            wholes[item][number] += observed.counts[item][code]
    everywhere = sum(wholes.values(), Counter[int]())
    suspects = missing_codes(list(everywhere), list(everywhere.values()), real=(0,))
    suspect_in = {
        item: {*suspects, *outlying_codes(frequencies, everywhere)}
        for item, frequencies in wholes.items()
    }
    wrong = 1 if sorted(everywhere)[:2] == [1, 2] else 0
    words, fractions, negatives, distant = (list[tuple[str, str]]() for _ in range(4))
    for item, code, value in present:
        number = whole(value)
        declared = value in recodings[item].declared or number in calibrated.get(item, ())
        if number is None and not families[item].ordered and (declared or not wholes[item]):
            continue
        if number is None:
            (words if text.number(value) is None else fractions).append((item, code))
        elif number < 0 and not declared:
            negatives.append((item, code))
        elif not declared and number in suspect_in[item]:
            distant.append((item, code))
    missing = "if it means no response, write `missing {code};`"
    refuse_any(
        [
            *observed.complaints(
                words,
                "is not a number",
                f"correct the cell; {missing}. Answers need `codes` and a `key`, and ratings in "
                "words a `recode`",
            ),
            *_fraction_complaints(observed, recodings, fractions),
            *observed.complaints(
                negatives, "is negative", f"{missing}; if it is a category, list it in `codes`"
            ),
            *observed.complaints(
                distant,
                "lies apart from the other codes",
                f"{missing}; to mark it wrong, `recode ({{code}}) ({wrong});`; "
                "if it is a category, list the categories in `codes`",
            ),
        ]
    )


def _fraction_complaints(
    observed: ObservedCodes, recodings: Mapping[str, Recoding], fractions: Sequence[tuple[str, str]]
) -> list[Diagnostic]:
    """A diagnostic for each set of fractional scores, with the statement that would declare it."""
    by_scores: dict[tuple[str, ...], list[tuple[str, str]]] = {}
    for item, code in dict(reversed(fractions)).items():
        values = _by_value(recodings[item], observed.counts[item])
        numbers = text.in_level_order(x for x in values if text.number(x) is not None)
        by_scores.setdefault(tuple(numbers), []).append((item, code))
    complaints = []
    for scores, pairs in list(reversed(by_scores.items()))[:5]:
        items = names.runs((item for item, _ in pairs), list(observed.answers))
        hint = f"if these are its scores, write `score ({', '.join(scores)}) "
        hint += f"({', '.join(scores)}) ! items({items});`"
        if len(scores) > _MOST_SCORES_SUGGESTED:
            hint = "if it is no item, take it out of `items`; if it is, `recode` it"
        complaints += observed.complaints(pairs[-1:], "is not a whole number", hint)
    return complaints


def _refuse_scoring_missing(
    listing: Mapping[str, Score | None], recodings: Mapping[str, Recoding]
) -> None:
    for statement in dict.fromkeys(filter(None, listing.values())):
        governed = [recodings[item] for item, other in listing.items() if other is statement]
        for code in codes_of(statement.codes):
            if all(code in unanswered(r) and code not in r.values.values() for r in governed):
                raise refusal(
                    "contradiction",
                    f"this scores the code `{code}`, which means no response",
                    statement.span,
                    "take it out of `score`, or out of `missing`",
                )


def _refuse_unclear_lowest(
    ranges: Mapping[str, range],
    recodings: Mapping[str, Recoding],
    counts: Mapping[str, Counter[str]],
    known: Collection[str],
) -> None:
    """Refuses `missing ... ! wrong` where an item may start at 0 or at 1, as an essay may."""
    lowest = min((codes.start for codes in ranges.values()), default=0)
    for item, codes in ((item, codes) for item, codes in ranges.items() if item not in known):
        recoding = recodings[item]
        scored_wrong = [c for c in recoding.wrong if c not in recoding.values and counts[item][c]]
        if scored_wrong and codes.start == 1 and lowest == 0 and not recoding.complete:
            # Stated for one item alone, a range would move where the others of its scale start.
            scale = [i for i in ranges if ranges[i] == codes and not recodings[i].complete]
            rest = f"to {codes[-1]} ! items({names.runs(scale, list(recodings))});"
            raise refusal(
                "ambiguous",
                f"`{item}` shows no 0 but other items do, so `missing ... ! wrong` could score it "
                "0 or 1",
                hint=f"say where it starts: `codes 0 {rest}`, or `codes 1 {rest}`",
            )


def _rare_ends(
    recodings: Mapping[str, Recoding], used: Mapping[str, Counter[str]]
) -> Iterator[Note]:
    """Cautions on a rare first or last code, such as one 2 in a test of 0 and 1."""
    totals: Counter[str] = Counter()
    for item in recodings:
        totals.update(used[item])
    ordered = text.in_level_order(totals)
    for value in dict.fromkeys(ordered[:1] + ordered[-1:]) if len(ordered) <= SHORT else ():
        items = [i for i, r in recodings.items() if used[i][value] and value not in r.declared]
        if items and totals[value] < min(5, _RARE * totals.total()):
            yield Note(
                "caution",
                f"The code {value} occurs in only {counted(totals[value], 'response')} "
                f"({names.runs(items, list(used))}), and is taken as a category. If it is a slip "
                f"or means no response, write `missing {value};`; `codes` confirms it.",
            )


def _partial_reversals(
    recodings: Mapping[str, Recoding], observed: ObservedCodes
) -> Iterator[Note]:
    """Cautions on a reversal that misses an end, as of 0 to 3 where the file runs from 1 to 4."""
    affected = []
    for item, recoding in recodings.items():
        moved = {code: value for code, value in recoding.values.items() if code != value}
        if moved and moved.keys() == set(moved.values()):
            present = recoding.values.keys() & observed.counts[item].keys()
            first, *_, last = text.in_level_order({*moved, *present})
            affected += [item] * (first not in moved or last not in moved)
    if affected:
        yield Note(
            "caution",
            f"`recode` reorders the codes of {names.runs(affected, list(observed.answers))}, but "
            "leaves the lowest or the highest where it was. Check that it lists them all.",
        )

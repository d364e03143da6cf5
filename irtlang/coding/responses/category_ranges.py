"""The codes that each ordered item can take, and so which of them is its category 0.

The spec's list comes first, then what anchors and `fix` say, and only then what the file shows.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from irtlang import text
from irtlang.coding import names
from irtlang.coding.responses.known_categories import KnownCategories
from irtlang.coding.schema import Note
from irtlang.grammar.diagnostics import Refusal, listed, refusal

Values = Mapping[str, Collection[int]]  # of each item, after `recode`


def whole(value: str) -> int | None:
    """The value as an integer, or None."""
    number = text.number(value)
    return int(number) if number is not None and number == int(number) else None


def calibrated_codes(known: KnownCategories) -> range:
    """The item's codes in the earlier result. A bare table numbers them from 0."""
    labels = known.earlier.labels if known.earlier else ()
    first = (whole(labels[0]) or 0) if labels else 0
    return range(first, first + max(known.count, len(labels)))


def known_origins(
    known: Mapping[str, KnownCategories], calibrated: Mapping[str, range], values: Values
) -> tuple[dict[str, int], list[Note]]:
    """The code of category 0, for the items whose `known` parameters settle it.

    `values` has the items whose codes the spec does not list. Items of one length go together.
    """
    scales: dict[tuple[range, bool], list[str]] = {}
    for item in (item for item in known if item in values):
        scales.setdefault((calibrated[item], known[item].earlier is None), []).append(item)
    present_in = {
        key: {x for item in members for x in values[item]} for key, members in scales.items()
    }
    # A table does not say whether its file was coded from 0 or from 1. Its top code does.
    from_one = {
        (codes, is_table)
        for (codes, is_table), present in present_in.items()
        if is_table and len(codes) in present and present <= set(range(1, len(codes) + 1))
    }
    origins, unproven, shifted = dict[str, int](), list[str](), list[str]()
    for key, members in scales.items():
        (codes, is_table), present = key, present_in[key]
        # Items that may be on the same scale show where it starts: 0/1 items do not, for ratings.
        peers = [
            x for item, x in values.items() if item not in members and max(x, default=0) >= 2
        ] + [x for x in values.values() if len(codes) == 2]
        has_zero = 0 in present or any(0 in x for x in peers)
        is_whole = any(known[item].is_whole for item in members)
        if key in from_one:
            shifted += [] if has_zero else members
        elif present <= set(codes) or codes.start == min(present):
            starts_at_one = (1 in x and max(x) >= len(codes) for x in peers)
            if is_table and present and not has_zero and (from_one or any(starts_at_one)):
                if is_whole:
                    raise _unclear(members, present, known, values, range(1, len(codes) + 1))
                continue
            origins |= {item: codes.start for item in members if set(values[item]) <= set(codes)}
            if is_table and present and not any(0 in x for x in values.values()):
                unproven += members
        else:
            count = max(known[item].count for item in members)
            distinct = present if is_whole else {x for each in values.values() for x in each}
            # A file that shows a whole scale in other codes says by itself where that starts.
            if len(distinct) < count or (
                is_whole and max(distinct) - min(distinct) >= len(distinct) == count
            ):
                raise _unclear(members, present, known, values, codes)
    readings = (
        (unproven, "as the known values number them, from 0. If they start at 1"),
        (shifted, "to start at 1, as they reach one past the known categories. If not"),
    )
    notes = [
        Note(
            "coding",
            f"The file shows no 0, so the codes of {names.runs(items, list(values))} are taken "
            f"{how}, list them in `codes`.",
        )
        for items, how in readings
        if items
    ]
    return origins | dict.fromkeys(shifted, 1), notes


def _unclear(
    members: Sequence[str],
    present: Collection[int],
    known: Mapping[str, KnownCategories],
    values: Values,
    example: range,
) -> Refusal:
    items, first = names.runs(members, list(values)), known[members[0]]
    return refusal(
        "ambiguous",
        f"the responses to {items} show only {listed(sorted(present))}, which leaves open which of "
        f"the {first.count} known categories each is",
        first.span,
        f"list all the codes, as in `codes {example[0]} to {example[-1]} ! items({items});`, and "
        "declare any that mean no response with `missing`",
    )


def item_ranges(
    values: Values,
    complete: Collection[str],
    known: Mapping[str, range],
    anchored: Collection[str],
    share_steps: bool,
    most: int,
) -> dict[str, range]:
    """The range of codes of each item.

    `complete` items have all their codes among the `values`, and `anchored` ones in `known`. The
    others start where the test starts, so that an easy item is not shifted down. Several that end
    on one code and all start higher are a scale of their own, such as 1 to 4 among 0/1 items.
    """
    unstated = [
        {*codes, *known.get(item, ())} for item, codes in values.items() if item not in complete
    ]
    unstated = [codes for codes in unstated if codes]
    varied = [codes for codes in unstated if len(codes) > 1] or unstated
    lowest, highest = min(map(min, varied), default=0), max(map(max, varied), default=1)
    starts: dict[int, list[int]] = {}
    for each in varied:
        starts.setdefault(max(each), []).append(min(each))
    first_of_several = {end: min(own) for end, own in starts.items() if len(own) > 1}
    result = {}
    for item, present in values.items():
        low, high, codes = lowest, highest, {*present, *known.get(item, ())}
        if (item in complete or item in anchored) and codes:
            low, high = min(codes), max(codes)
        elif len(codes) > 1 and not share_steps and max(codes) in first_of_several:
            low = min(first_of_several[max(codes)], max(lowest, 1))
            high = max(codes) if low > lowest else high  # or shifted codes would suit anchors
        low = min([low, *codes])
        high = min(high, low + most - 1)  # only the item that is too wide is refused
        result[item] = range(low, max(high, low + 1, *codes) + 1)
    return result

"""The codes that each ordered item can take, and so which of them is its category 0.

The spec's list comes first, then what anchors and `fix` say, and only then what the file shows.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from irtlang import text
from irtlang.coding import names
from irtlang.coding.responses.known_categories import Held
from irtlang.coding.schema import Note
from irtlang.grammar.diagnostics import Refusal, listed, refusal

Values = Mapping[str, Collection[int]]  # of each item, after `recode`


def whole(value: str) -> int | None:
    number = text.number(value)
    return int(number) if number is not None and number == int(number) else None


def calibrated_codes(held: Held) -> range:
    """As the earlier result had them; a bare table numbers them from 0."""
    labels = held.earlier.labels if held.earlier else ()
    first = (whole(labels[0]) or 0) if labels else 0
    return range(first, first + max(held.count, len(labels)))


def known_origins(
    held: Mapping[str, Held], calibrated: Mapping[str, range], values: Values
) -> tuple[dict[str, int], list[Note]]:
    """The code of category 0, for the `held` items where the known values settle it.

    `values` has the items whose codes the spec does not list. Items of one length go together.
    """
    scales: dict[tuple[range, bool], list[str]] = {}
    for item in (item for item in held if item in values):
        scales.setdefault((calibrated[item], held[item].earlier is None), []).append(item)
    shown = {key: {x for item in own for x in values[item]} for key, own in scales.items()}
    # A table does not say whether its file was coded from 0 or from 1. Its top code does.
    from_one = {
        (codes, is_table)
        for (codes, is_table), own in shown.items()
        if is_table and len(codes) in own and own <= set(range(1, len(codes) + 1))
    }
    origins, unproven, shifted = dict[str, int](), list[str](), list[str]()
    for key, members in scales.items():
        (codes, is_table), own = key, shown[key]
        # Items that may be on the same scale show where it starts: 0/1 items do not, for ratings.
        peers = [
            x for item, x in values.items() if item not in members and max(x, default=0) >= 2
        ] + [x for x in values.values() if len(codes) == 2]
        has_zero = 0 in own or any(0 in x for x in peers)
        is_whole = any(held[item].is_whole for item in members)
        if key in from_one:
            shifted += [] if has_zero else members
        elif own <= set(codes) or codes.start == min(own):
            starts_at_one = (1 in x and max(x) >= len(codes) for x in peers)
            if is_table and own and not has_zero and (from_one or any(starts_at_one)):
                if is_whole:
                    raise _unclear(members, own, held, values, range(1, len(codes) + 1))
                continue
            origins |= {item: codes.start for item in members if set(values[item]) <= set(codes)}
            if is_table and own and not any(0 in x for x in values.values()):
                unproven += members
        else:
            count = max(held[item].count for item in members)
            seen = own if is_whole else {x for each in values.values() for x in each}
            # A file that shows a whole scale in other codes says by itself where that starts.
            if len(seen) < count or (is_whole and max(seen) - min(seen) >= len(seen) == count):
                raise _unclear(members, own, held, values, codes)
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
    shown: Collection[int],
    held: Mapping[str, Held],
    values: Values,
    example: range,
) -> Refusal:
    items, first = names.runs(members, list(values)), held[members[0]]
    return refusal(
        "ambiguous",
        f"the responses to {items} show only {listed(sorted(shown))}, which leaves open which of "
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
    """`complete` items have all their codes among the `values`, and `anchored` ones in `known`.

    The others start where the test starts, so that an easy item is not shifted down. Several that
    end on one code and all start higher are a scale of their own, such as 1 to 4 among 0/1 items.
    """
    unstated = [
        {*own, *known.get(item, ())} for item, own in values.items() if item not in complete
    ]
    unstated = [own for own in unstated if own]
    varied = [own for own in unstated if len(own) > 1] or unstated
    lowest, highest = min(map(min, varied), default=0), max(map(max, varied), default=1)
    starts: dict[int, list[int]] = {}
    for each in varied:
        starts.setdefault(max(each), []).append(min(each))
    result = {}
    for item, shown in values.items():
        low, high, own = lowest, highest, {*shown, *known.get(item, ())}
        if (item in complete or item in anchored) and own:
            low, high = min(own), max(own)
        elif len(own) > 1 and not share_steps and len(starts[max(own)]) > 1:
            low = min(min(starts[max(own)]), max(lowest, 1))
            high = max(own) if low > lowest else high  # or shifted codes would suit anchors
        low = min([low, *own])
        high = min(high, low + most - 1)  # only the item that is too wide is refused
        result[item] = range(low, max(high, low + 1, *own) + 1)
    return result

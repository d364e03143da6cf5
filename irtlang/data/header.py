"""Finding the header among the first rows of a text file or a sheet."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from irtlang.data.column import BLANKS
from irtlang.text import folded, number

SAMPLE = 60  # rows


@dataclass(frozen=True, slots=True)
class Header:
    position: int  # its line or row, from 1
    names: tuple[str, ...]  # with "" for a column that has none
    width: int  # how many fields a row has
    n_expected: int  # how many of the names were expected


def find_header(
    rows: Iterable[tuple[int, Sequence[str]]], expected: Sequence[str]
) -> Header | None:
    """The header among these (position, cells), or None if they are all empty."""
    cleaned = ((at, [cell.strip(BLANKS) for cell in row]) for at, row in rows)
    sample = list(islice((pair for pair in cleaned if any(pair[1])), SAMPLE))
    if not sample:
        return None
    wanted = frozenset(map(folded, expected))
    at = _header_row([cells for _, cells in sample], wanted)
    position, names = sample[at]
    width = _width(names, Counter(len(cells) for _, cells in sample[at + 1 :]))
    return Header(position, tuple(names), width, _count_expected(names, wanted))


def _header_row(rows: Sequence[Sequence[str]], wanted: frozenset[str]) -> int:
    """The first row, unless a later one shows that it is a title."""
    usual = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    in_use = _count_filled(
        [any(cells) for cells in zip(*(row for row in rows if len(row) == usual))]
    )
    at, known = 0, _count_expected(rows[0], wanted)
    for position, row in enumerate(rows[1 : SAMPLE // 2], 1):
        best = rows[at]
        # R leaves the first name empty.
        is_whole = _count_filled(best) + (not best[0] and len(best) == usual) >= in_use
        if is_whole and known == len(wanted):
            break
        if (hits := _count_expected(row, wanted)) > known and (
            hits > 1 or not is_whole or usual == 1
        ):
            at, known = position, hits
        elif hits == known and not is_whole and _is_more_like_header(row, best):
            at = position
    return at


def _is_more_like_header(row: Sequence[str], other: Sequence[str]) -> bool:
    if _count_filled(row) <= _count_filled(other) or (row[0] and number(row[0]) is not None):
        return False
    if _count_filled(other) == 1:
        return _is_words(row) or len(set(row)) > 2
    # A row of the same length that is half filled is a header that lacks some names.
    return _is_words(row) and (
        len(other) != len(row) or 2 * _count_filled(other) < _count_filled(row)
    )


def _width(names: Sequence[str], widths: Counter[int]) -> int:
    """The header's width, unless the rows agree on another that has an explanation."""
    if len(widths) != 1:
        return len(names)
    (width,) = widths
    return len(names) if any(names[width:]) else width


def _is_words(row: Sequence[str]) -> bool:
    return all(number(cell) is None for cell in row)


def _count_filled(row: Sequence[object]) -> int:
    return sum(map(bool, row))


def _count_expected(row: Sequence[str], wanted: frozenset[str]) -> int:
    return len(wanted.intersection(map(folded, set(row)))) if wanted else 0

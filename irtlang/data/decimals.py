"""Numbers from text, with a decimal point or a decimal comma."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from irtlang.data.arrays import flags, floats, only

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def parsed(text: pa.Array) -> NDArray[np.float64]:
    """The numbers, with NaN for what is null or not a number."""
    try:
        numbers = text.cast(pa.float64())
    except pa.ArrowInvalid:
        text = pc.replace_substring(pc.replace_substring(text, ",", "."), "\N{MINUS SIGN}", "-")
        numbers = only(text, pc.match_substring_regex(text, _NUMBER)).cast(pa.float64())
    return np.array(floats(numbers))


def ambiguous(
    text: pa.Array, decimal_comma: bool | None, others: Iterable[pa.Array]
) -> NDArray[np.bool_]:
    """The numbers such as `1,234` whose mark may separate thousands.

    The other numbers of the column settle it where they can, and else `decimal_comma` does:
    whether the file's layout is that of a country which writes them, or None if unknown. The
    `others` are the table's columns.
    """
    commas = flags(pc.match_substring(text, ","))
    if decimal_comma is False and not commas.any():
        return commas
    points = flags(pc.match_substring(text, "."))
    grouped = flags(pc.match_substring_regex(text, r"^[-+−]?[1-9]\d{0,2}[.,]\d{3}$"))
    comma_shown, point_shown = (commas & ~grouped).any(), (points & ~grouped).any()
    if commas.any():
        settled = not point_shown and (comma_shown or (decimal_comma and not points.any()))
        return grouped & (points if settled else commas | points)
    # `987` beside `1.234` is how a spreadsheet groups thousands there.
    has_whole = (flags(text.is_valid()) & ~points).any()
    if point_shown or has_whole or not grouped.any():
        return grouped & (not point_shown)
    texts = (values for values in others if pa.types.is_string(values.type))
    return grouped & any(pc.match_substring_regex(x, r"^-?\d+,\d+$").true_count for x in texts)

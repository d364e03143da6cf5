r"""The quotation marks of R's `write.table`, which writes `\"` in a cell where CSV has `""`.

R leaves every other backslash as it is, so a parser's escape character would drop those. No sample
is judged either: text is R's where it is malformed as CSV, and well formed with that escape.
"""

from __future__ import annotations

import re

ESCAPED = '\\"'
_OPENS, _CLOSES = r'(?<![^\t;,| \n\ufeff])"', r'"(?![^\t;,| \n])'
_CSV = re.compile(rf'(?:[^"]++|{_OPENS}(?:[^"]++|"")*+{_CLOSES})*+')
_CELL_OF_R = re.compile(rf'{_OPENS}((?:\\"|[^"\\]++|\\)*){_CLOSES}')


def has_escapes(text: str) -> bool:
    """Whether lines that may end inside a cell cannot be read without the escape."""
    return ESCAPED in text and not (_CSV.fullmatch(text) or _CSV.fullmatch(f'{text}"'))


def as_csv(text: str) -> str:
    """Whole rows, with the marks that R has escaped doubled."""
    if ESCAPED not in text or _CSV.fullmatch(text):
        return text
    doubled = _CELL_OF_R.sub(lambda cell: '"' + cell[1].replace(ESCAPED, '""') + '"', text)
    return doubled if _CSV.fullmatch(doubled) else text

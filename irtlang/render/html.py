"""Tables as HTML, for notebooks and for the report. Users' text stays text."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from html import escape
from typing import Any

from irtlang.data.deferred import pd
from irtlang.grammar.diagnostics import counted, printable
from irtlang.render.text import number

_NOTEBOOK_ROWS = 300


def notebook(title: str, tables: Mapping[str, pd.DataFrame], notes: Iterable[str] = ()) -> str:
    """What a result's `_repr_html_` returns: a title, notes, and each table under its caption."""
    parts = [f"<h4>{_text(title)}</h4>", *(f"<p>{_text(note)}</p>" for note in notes)]
    for caption, frame in tables.items():
        if not frame.empty:
            parts += [f"<h5>{_text(caption)}</h5>", table(frame.head(_NOTEBOOK_ROWS))]
        if len(frame) > _NOTEBOOK_ROWS:
            parts.append(f"<p>and {counted(len(frame) - _NOTEBOOK_ROWS, 'more row')}</p>")
    return "\n".join(["<div>", *parts, "</div>"])


def table(
    frame: pd.DataFrame,
    headings: Mapping[str, str] | None = None,
    marks: Mapping[str, Iterable[int]] | None = None,
    decimals: Mapping[str, int] | None = None,
) -> str:
    """A `<table>` without the empty columns. `marks` has each cell's flag level, 0 for none."""
    head, columns = [], []
    for key, values in frame.items():
        name, numeric = str(key), values.dtype.kind in "iuf"
        cells = _cells(name, values, (decimals or {}).get(name, 3))
        if not any(cells):
            continue
        kind = "number" if numeric else "words"
        levels = (marks or {}).get(name, [0] * len(cells))
        head.append(f'<th class="{kind}">{_text((headings or {}).get(name, name))}</th>')
        columns.append(
            [
                f'<td class="{kind}{f" flag{level}" if level else ""}">{_text(cell)}</td>'
                for cell, level in zip(cells, levels)
            ]
        )
    body = "\n".join(f"<tr>{''.join(row)}</tr>" for row in zip(*columns))
    return f"<table>\n<thead><tr>{''.join(head)}</tr></thead>\n<tbody>\n{body}\n</tbody>\n</table>"


def _cells(name: str, values: pd.Series[Any], decimals: int) -> list[str]:
    is_p = "p" in name.split("_")

    def cell(value: object) -> str:
        if isinstance(value, bool):
            return "yes" * value
        if isinstance(value, int):
            return str(value) if name == "id" else f"{value:,}"
        if isinstance(value, float):
            small = is_p and value < 0.001
            return "<0.001" if small else number(value, decimals).replace("-", "\N{MINUS SIGN}")
        return str(value)

    return [
        "" if is_missing else cell(value)
        for value, is_missing in zip(values.tolist(), values.isna())
    ]


def _text(words: str) -> str:
    return escape(printable(words))

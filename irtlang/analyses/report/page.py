"""The report as one HTML file, which needs neither a network nor scripts."""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping
from importlib import resources
from typing import Any

import jinja2
import pandas as pd
from markupsafe import Markup, escape

from irtlang.analyses.report.blocks import Listing
from irtlang.analyses.report.headings import DECIMALS, heading
from irtlang.grammar.diagnostics import printable
from irtlang.render import html

_MOST_ROWS = 1000


def page(pictures: Mapping[str, bytes], **content: Any) -> str:
    """`pictures` are the figures as SVG. As images they can run nothing and share no ids."""
    folder = resources.files(__package__)
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (folder / name).read_text("utf-8")),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["with_code"] = _with_code
    environment.filters["kind"] = lambda block: type(block).__name__
    encoded = {name: base64.b64encode(svg).decode() for name, svg in pictures.items()}
    return environment.get_template("page.html").render(content, pictures=encoded, table=_table)


def _with_code(words: str) -> Markup:
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(printable(words)))))


def _table(listing: Listing) -> tuple[Markup, str]:
    """The table, and what was cut from one too long for a page: never a flagged row first."""
    frame, cut = listing.frame.drop(columns=list(listing.hidden), errors="ignore"), ""
    if len(frame) > _MOST_ROWS:
        level = sum(listing.marks.values(), pd.Series(0, frame.index))
        kept = level[level > 0] if level.any() else level
        kept = kept.sort_values(ascending=False, kind="stable").head(_MOST_ROWS // 4)
        which = "the most flagged" if level.any() else "the first"
        cut = f"Of {len(frame):,} rows, {which} {len(kept):,} are shown; the file has all."
        frame = frame[frame.index.isin(kept.index)]
    headings = {str(column): heading(str(column)) for column in frame}
    marks = {column: own[frame.index] for column, own in listing.marks.items()}
    return Markup(html.table(frame, headings, marks, DECIMALS)), cut

"""A document as the bytes of a text file, a CSV file, an Excel workbook or an SPSS file."""

from __future__ import annotations

import io
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from irtlang.conquest.outputs.layout import Document
from irtlang.conquest.script.steps import Output
from irtlang.data.writing import csv_bytes
from irtlang.grammar.diagnostics import Span, refusal

MOST_SHEET_ROWS, _MOST_SHEET_COLUMNS = 1_048_575, 16_384


def content(document: Document, step: Output) -> bytes:
    """The document in the step's file type. On the screen a binary type becomes CSV."""
    if step.filetype == "text":
        return "\n".join([*document.lines, ""]).encode()
    if step.filetype == "excel" and step.target:
        return _workbook(document.tables, step.span)
    table = _stacked(document.tables)
    return _spss(table) if step.filetype == "spss" and step.target else csv_bytes(table)


def check_sheet(n_rows: int, n_columns: int, span: Span) -> None:
    """Refuses a table that is too large for an Excel sheet."""
    if n_rows > MOST_SHEET_ROWS or n_columns > _MOST_SHEET_COLUMNS:
        raise refusal(
            "too-large",
            f"{n_rows:,} rows and {n_columns:,} columns do not fit on an Excel sheet",
            span,
            "write `filetype=csv`",
        )


def _stacked(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Several tables become one, with each row's table named in the first column."""
    if len(tables) == 1:
        return next(iter(tables.values()))
    return pd.concat(tables, names=["Table"]).reset_index(level=0).reset_index(drop=True)


def _workbook(tables: Mapping[str, pd.DataFrame], span: Span) -> bytes:
    as_text = {"options": {"strings_to_formulas": False, "strings_to_urls": False}}
    for table in tables.values():
        check_sheet(*table.shape, span)
    with pd.ExcelWriter(file := io.BytesIO(), engine="xlsxwriter", engine_kwargs=as_text) as book:
        for name, table in tables.items():
            table.to_excel(book, sheet_name=name, index=False, freeze_panes=(1, 0))
    return file.getvalue()


def _spss(table: pd.DataFrame) -> bytes:
    """The table as an SPSS file. A header that is no valid name stays whole in the label."""
    import pyreadstat

    names: dict[str, str] = {}
    for k, header in enumerate(table.columns, 1):
        name = re.sub(r"\W+", "_", header, flags=re.ASCII).strip("_")[:50]
        reserved = re.match(r"\d|(all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with|)$", name.lower())
        name = f"v{k}_{name}".strip("_") if reserved or name.lower() in names else name
        names[name.lower()] = name
    with tempfile.TemporaryDirectory() as folder:
        path, labels = Path(folder) / "table.sav", [header[:120] for header in table.columns]
        pyreadstat.write_sav(table.set_axis(list(names.values()), axis=1), path, "", labels)
        return path.read_bytes()

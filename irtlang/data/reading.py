"""`read_table`: the one way in for users' data."""

from __future__ import annotations

import os
import re
import sys
from codecs import BOM_UTF8
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from irtlang.data.building import from_cells
from irtlang.data.delimited import read_text_file
from irtlang.data.parquet import read_arrow, read_parquet
from irtlang.data.sources import ZIP, Source, open_source
from irtlang.data.table import Table, deferred_table
from irtlang.grammar.diagnostics import refusal

if TYPE_CHECKING:
    import pandas as pd

_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_MARKUP = (b"<table", b"<html", b"<!doctype", b"<?xml")  # many systems export these as `.xls`
# How files start, so that they are known on standard input and under any name.
_LABELLED = {"sav": (b"$FL2", b"$FL3"), "dta": (b"<stata_dta>",)}
_LABELLED_ENDINGS = (".sav", ".por", ".dta", ".sas7bdat", ".xpt")
# Endings, what such a file is, and how to make a CSV file of it.
_OTHER_FORMATS = (
    (".numbers", "a Numbers file", "use File > Export To > CSV"),
    (".rds .rda .rdata", "an R file", 'run `write.csv(data, "data.csv", row.names = FALSE)`'),
    (".feather .arrow", "an Arrow file", 'run `pandas.read_feather(file).to_csv("data.csv")`'),
    (".json .jsonl", "a JSON file", 'load it in pandas and run `frame.to_csv("data.csv")`'),
    (".7z .rar .tar .tgz", "an archive", "unpack it"),
)


def read_table(
    data: str | os.PathLike[str] | pd.DataFrame | Table, expected: Sequence[str] = ()
) -> Table:
    """The table of a path, `-` or a DataFrame. `expected` names help find the header and sheet."""
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        if (name := os.fspath(data)) != "-" and os.path.isdir(os.path.expanduser(name)):
            from irtlang.data.dataset import read_dataset

            return read_dataset(name)
        _refuse_other_formats(name)
        return _read_source(open_source(name), expected)
    # Whoever passes a DataFrame has already paid for pandas.
    if "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame):
        from irtlang.data.frames import read_frame

        return read_frame(data)
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):
        return read_arrow(data)
    raise refusal(
        "invalid-value",
        f"the data must be a file name or a pandas DataFrame, not `{type(data).__name__}`",
        hint="convert it with `pandas.DataFrame(data)`, and name its columns",
    )


def read_rows(name: Path, rows: Sequence[Sequence[str]]) -> Table:
    """A table held in memory, with its header in the first row."""
    names, *body = rows
    return deferred_table(
        str(name), names, len(body), "row", lambda k: from_cells([row[k] for row in body])
    )


def _read_source(source: Source, expected: Sequence[str]) -> Table:
    if source.starts_with(ZIP, _OLD_EXCEL):
        from irtlang.data.sheets import read_workbook

        return read_workbook(source, expected)
    if source.starts_with(b"PAR1\x15") or source.ending == ".parquet":
        return read_parquet(source)
    forms = [form for form, starts in _LABELLED.items() if source.starts_with(*starts)]
    if forms or source.ending in _LABELLED_ENDINGS:
        from irtlang.data.labelled import read_labelled

        return read_labelled(source, forms[0] if forms else source.ending[1:])
    if source.rewound().read(256).lstrip(BOM_UTF8 + b" \t\r\n").lower().startswith(_MARKUP):
        raise refusal(
            "unreadable-file",
            f"{source.name} is a web page or an XML file, whatever its name says",
            hint="open it in a spreadsheet program, and save it as `.xlsx`",
        )
    return read_text_file(source, expected)


def _refuse_other_formats(name: str) -> None:
    ending = Path(re.sub(r"\.(gz|bz2|xz|zst)$", "", name.lower())).suffix
    for endings, kind, how in _OTHER_FORMATS:
        if ending in endings.split():
            raise refusal(
                "unreadable-file",
                f"{name} is {kind}, which irtlang cannot read",
                hint=f"to get a CSV file, {how}",
            )

"""What the public functions take: a spec as a path or text, and data as a path or a DataFrame."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from irtlang.files import read_text
from irtlang.grammar.diagnostics import refusal
from irtlang.spec import parse_spec
from irtlang.spec.values import Run, Spec
from irtlang.text import matches

if TYPE_CHECKING:
    import pandas as pd

    from irtlang.data.table import Table

SpecSource: TypeAlias = "str | os.PathLike[str] | Spec"
DataSource: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | Table"
_DATA_ENDINGS = ".csv .tsv .xlsx .xls .ods .sav .zsav .dta .sas7bdat .parquet .gz .zip"


def read_spec(source: SpecSource) -> Spec:
    """Parses a spec from its path or its text.

    A string is the spec itself if it names no file, and is blank or has a `;` or a line break.
    """
    if isinstance(source, Spec):
        return source
    if isinstance(source, str) and re.search(r"[;\n]|^\s*$", source) and not os.path.isfile(source):
        return parse_spec(source)
    if Path(source).suffix.lower() in _DATA_ENDINGS.split():
        raise refusal(
            "invalid-value",
            f"{source} is a data file, where a spec belongs",
            hint=f"give the spec first and then the data; `irtlang init {source}` drafts a spec",
        )
    return parse_spec(read_text(Path(source)), os.fspath(source), Path(source).parent)


def named_columns(spec: Spec) -> list[str]:
    """Some headers that the data must have, by which a header row is told from a title."""
    words = [
        w
        for part in spec.items
        for w in ((part.first, part.last) if isinstance(part, Run) else (part,))
    ]
    words += [spec.id.column] if spec.id else []
    words += [spec.responses.column, spec.responses.item] if spec.responses else []
    combined = [each.name.text for each in spec.combines]
    return [word.text for word in words if not matches(word.text, combined)]

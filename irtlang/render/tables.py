"""A result that is a few tables and notes, saved as one JSON file and a CSV file for each table."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

import irtlang
from irtlang.data.writing import csv_bytes
from irtlang.grammar.diagnostics import printable
from irtlang.render import html, outputs

FORMAT = 1


def records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    """The rows as plain values, with None for what is empty."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def plain(settings: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> dict[str, Any]:
    """What the JSON file of a result holds."""
    rows = {name: records(table) for name, table in tables.items()}
    return {"format": FORMAT, "irtlang": irtlang.__version__, **settings, **rows}


def content(
    kind: outputs.Folder, json_text: str, tables: Mapping[str, pd.DataFrame]
) -> dict[str, bytes]:
    """The JSON file and the CSV files of a result, by name."""
    files = {f"{name}.csv": csv_bytes(table) for name, table in tables.items()}
    return files | {kind.marker: f"{json_text}\n".encode()}


@dataclass(frozen=True, eq=False, repr=False)
class Tabular:
    """A subclass adds its tables as fields. `FOLDER` is how it is saved."""

    FOLDER: ClassVar[outputs.Folder]
    title: str
    cautions: list[str]
    notes: list[str]

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {name: x for name, x in vars(self).items() if isinstance(x, pd.DataFrame)}

    @property
    def summary(self) -> dict[str, Any]:
        """Everything as plain values, with None for what is empty."""
        return plain(vars(self), self.tables)

    def to_json(self) -> str:
        return json.dumps(self.summary, indent=1, allow_nan=False)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes all of the files or nothing."""
        self.FOLDER.write(Path(folder), content(self.FOLDER, self.to_json(), self.tables))

    def _repr_html_(self) -> str:
        tables = {name.capitalize(): table for name, table in self.tables.items()}
        return html.notebook(self.title, tables, [*self.cautions, *self.notes])

    def __repr__(self) -> str:
        return printable(f"<{self.title}>")

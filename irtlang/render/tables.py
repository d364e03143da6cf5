"""A result that is a few tables and notes, saved as one JSON file and a CSV file for each table."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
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
    """The rows as dicts of Python values, with None for what is empty."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


class Result:
    """Saves and shows a dataclass whose fields are tables and settings.

    A field `spec_text` is saved as the copy of the spec, and the other settings in the JSON file.
    """

    FOLDER: ClassVar[outputs.Folder]
    SAVES_EMPTY_TABLES: ClassVar[bool] = True

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {name: x for name, x in vars(self).items() if isinstance(x, pd.DataFrame)}

    def to_dict(self) -> dict[str, Any]:
        """The content of the JSON file, with None for what is empty."""
        settings = {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in vars(self).items()
            if name != "spec_text" and not isinstance(value, pd.DataFrame)
        }
        rows = {name: records(table) for name, table in self.tables.items()}
        return {"format": FORMAT, "irtlang": irtlang.__version__, **settings, **rows}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=1, allow_nan=False)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the JSON file and the tables as CSV files: all of them or nothing."""
        self.FOLDER.write(Path(folder), self._files())

    def _files(self) -> dict[str, bytes]:
        tables = {name: x for name, x in self.tables.items() if len(x) or self.SAVES_EMPTY_TABLES}
        files = {f"{name}.csv": csv_bytes(table) for name, table in tables.items()}
        files[self.FOLDER.marker] = f"{self.to_json()}\n".encode()
        if (spec_text := vars(self).get("spec_text")) is not None:
            files[outputs.SPEC] = spec_text.encode()
        return files

    def _heading(self) -> tuple[str, Sequence[str]]:
        """The title and the notes that a notebook shows above the tables."""
        raise NotImplementedError

    def _repr_html_(self) -> str:
        title, notes = self._heading()
        tables = {name.capitalize(): table for name, table in self.tables.items()}
        return html.notebook(title, tables, notes)


@dataclass(frozen=True, eq=False, repr=False)
class Tabular(Result):
    """A result with a title, cautions and notes. A subclass adds its tables as fields."""

    title: str
    cautions: list[str]
    notes: list[str]

    @property
    def summary(self) -> dict[str, Any]:
        return self.to_dict()

    def _heading(self) -> tuple[str, Sequence[str]]:
        return self.title, [*self.cautions, *self.notes]

    def __repr__(self) -> str:
        return printable(f"<{self.title}>")

"""`Reliability`: the tables of `irtlang reliability`. docs/reliability.md describes each column."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from irtlang.analyses.mastery.text import reliability
from irtlang.render import html, outputs
from irtlang.render import tables as tabular

_TABLES = ("skills", "standards", "bands", "subject", "achievement", "crossing")
_SETTINGS = ("title", "n_persons", "students", "seed", "threshold")


@dataclass(frozen=True, eq=False, repr=False)
class Reliability:
    """Printing it gives the text of `irtlang reliability`."""

    skills: pd.DataFrame
    standards: pd.DataFrame
    bands: pd.DataFrame  # how many skills and standards have a figure in each band of .05
    subject: pd.DataFrame  # one row
    achievement: pd.DataFrame  # one row, where the subject has cuts
    crossing: pd.DataFrame  # the original achievement level by that of the retest
    title: str | None
    n_persons: int
    students: int
    seed: int
    threshold: float
    notes: tuple[str, ...]

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {name: getattr(self, name) for name in _TABLES}

    @property
    def summary(self) -> dict[str, Any]:
        """Everything as plain values, with None for what is not defined."""
        settings = {name: getattr(self, name) for name in _SETTINGS}
        return tabular.plain(settings | {"notes": list(self.notes)}, self.tables)

    def to_json(self) -> str:
        return json.dumps(self.summary, indent=1, allow_nan=False)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes `reliability.json` and a CSV file for each table that has rows, or nothing."""
        filled = {name: table for name, table in self.tables.items() if len(table)}
        content = tabular.content(outputs.RELIABILITY, self.to_json(), filled)
        outputs.RELIABILITY.write(Path(folder), content)

    def _repr_html_(self) -> str:
        tables = {name.capitalize(): table for name, table in self.tables.items()}
        return html.notebook("Reliability", tables, self.notes)

    def __str__(self) -> str:
        return reliability(self.summary)

    def __repr__(self) -> str:
        return f"<Reliability: {len(self.skills)} skills, {self.students:,} simulated students>"

"""The results of `itanal` and `missing_responses`. docs/classical.md describes every column."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from irtlang.analyses.classical.text import item_analysis, missing_summary
from irtlang.render import html, outputs
from irtlang.render import tables as tabular

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TABLES = ("summary", "items", "codes", "scores", "bands")


@dataclass(frozen=True, eq=False, repr=False)
class ItemAnalysis:
    """Printing it gives the text of `irtlang itanal`."""

    summary: pd.DataFrame  # the total score and its reliability
    items: pd.DataFrame  # items, each followed by its subtasks
    codes: pd.DataFrame  # each raw code of each of those
    scores: pd.DataFrame  # the distribution of the total
    bands: pd.DataFrame  # around the cut score, if there is one
    notes: tuple[str, ...]
    cautions: tuple[str, ...]  # about the coding; `items` has the flags
    title: str | None
    by: str | None
    has_abilities: bool  # or else `mean_ability` is the mean total
    spec_text: str

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {name: getattr(self, name) for name in _TABLES}

    def _plain(self) -> dict[str, Any]:
        settings = {
            "title": self.title,
            "by": self.by,
            "has_abilities": self.has_abilities,
            "notes": list(self.notes),
            "cautions": list(self.cautions),
        }
        return tabular.plain(settings, self.tables)

    def to_json(self) -> str:
        return json.dumps(self._plain(), indent=1, allow_nan=False)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes `itanal.json`, the spec and a CSV file for each table with rows, or nothing."""
        filled = {name: table for name, table in self.tables.items() if len(table)}
        content = tabular.content(outputs.ITANAL, self.to_json(), filled)
        outputs.ITANAL.write(Path(folder), content | {outputs.SPEC: self.spec_text.encode()})

    def __str__(self) -> str:
        return item_analysis(self._plain())

    def __repr__(self) -> str:
        return f"<ItemAnalysis: {', '.join(self.tables)}>"

    def _repr_html_(self) -> str:
        tables = {name.capitalize(): table for name, table in self.tables.items()}
        return html.notebook(self.title or "Item analysis", tables, self.cautions + self.notes)


@dataclass(frozen=True, eq=False, repr=False)
class MissingResponses:
    summary: pd.DataFrame  # a row for each reason
    items: pd.DataFrame  # a row for each item and reason
    positions: pd.DataFrame  # a row for each item, and a column of shares for each reason
    persons: pd.DataFrame  # a row for each person, and a column of counts for each reason
    reasons: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {name: getattr(self, name) for name in ("summary", "items", "positions", "persons")}

    def plot(self) -> Figure:
        """The share of each reason along the test, with a line for each group."""
        from irtlang.analyses.classical.missing_figure import missing_by_position

        shares = self.positions.set_index("item")
        parts = shares.groupby("group", sort=False) if "group" in shares else [(None, shares)]
        lines = [
            part[list(self.reasons)].add_suffix("" if group is None else f" ({group!s})")
            for group, part in parts
        ]
        return missing_by_position(pd.concat(lines, axis=1))

    def __str__(self) -> str:
        return missing_summary(tabular.records(self.summary), self.notes)

    def __repr__(self) -> str:
        return f"<MissingResponses: {', '.join(self.tables)}>"

    def _repr_html_(self) -> str:
        tables = {"Reasons": self.summary, "Shares by item": self.positions}
        return html.notebook("Missing responses", tables, self.notes)


def stacked(
    parts: Mapping[str, Mapping[str, pd.DataFrame]], column: str | None
) -> dict[str, pd.DataFrame]:
    """Tables of one name joined, with their part's name in a first `column`, if there is one."""
    found: dict[str, dict[str, pd.DataFrame]] = {}
    for label, tables in parts.items():
        for name, table in tables.items():
            found.setdefault(name, {})[label] = table
    return {
        name: pd.concat(own, names=[column]).reset_index(0, drop=not column).reset_index(drop=True)
        for name, own in found.items()
    }

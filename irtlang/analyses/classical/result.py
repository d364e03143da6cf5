"""The results of `itanal` and `missing_responses`. docs/classical.md describes every column."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from irtlang.analyses.classical.text import item_analysis, missing_summary
from irtlang.render import html, outputs
from irtlang.render.tables import Result, records

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class ItemAnalysis(Result):
    """Printing it gives the text of `irtlang itanal`."""

    FOLDER = outputs.ITANAL
    SAVES_EMPTY_TABLES = False
    summary: pd.DataFrame  # the total score and its reliability
    items: pd.DataFrame  # items, each followed by its subtasks
    codes: pd.DataFrame  # each raw code of each of those
    scores: pd.DataFrame  # the distribution of the total
    bands: pd.DataFrame  # around the cut score, if there is one
    title: str | None
    by: str | None
    has_abilities: bool  # or else `mean_ability` is the mean total
    notes: tuple[str, ...]
    cautions: tuple[str, ...]  # about the coding; `items` has the flags
    spec_text: str

    def _heading(self) -> tuple[str, Sequence[str]]:
        return self.title or "Item analysis", self.cautions + self.notes

    def __str__(self) -> str:
        return item_analysis(self.to_dict())

    def __repr__(self) -> str:
        return f"<ItemAnalysis: {', '.join(self.tables)}>"


@dataclass(frozen=True, eq=False, repr=False)
class MissingResponses:
    """The tables of `missing_responses`. Printing it gives the summary."""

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
        return missing_summary(records(self.summary), self.notes)

    def __repr__(self) -> str:
        return f"<MissingResponses: {', '.join(self.tables)}>"

    def _repr_html_(self) -> str:
        tables = {"Reasons": self.summary, "Shares by item": self.positions}
        return html.notebook("Missing responses", tables, self.notes)


def stacked(
    parts: Mapping[str, Mapping[str, pd.DataFrame]], column: str | None
) -> dict[str, pd.DataFrame]:
    """Joins the tables of one name, with their part's label in a first `column` if given."""
    by_name: dict[str, dict[str, pd.DataFrame]] = {}
    for label, tables in parts.items():
        for name, table in tables.items():
            by_name.setdefault(name, {})[label] = table
    return {
        name: pd.concat(by_part, names=[column])
        .reset_index(0, drop=not column)
        .reset_index(drop=True)
        for name, by_part in by_name.items()
    }

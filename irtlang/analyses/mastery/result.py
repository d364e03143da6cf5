"""`Reliability`: the tables of `irtlang reliability`. docs/reliability.md describes each column."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from irtlang.analyses.mastery.text import reliability_text
from irtlang.render import outputs
from irtlang.render.tables import Result


@dataclass(frozen=True, eq=False, repr=False)
class Reliability(Result):
    """Printing it gives the text of `irtlang reliability`."""

    FOLDER = outputs.RELIABILITY
    SAVES_EMPTY_TABLES = False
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
    def summary(self) -> dict[str, Any]:
        return self.to_dict()

    def _heading(self) -> tuple[str, Sequence[str]]:
        return "Reliability", self.notes

    def __str__(self) -> str:
        return reliability_text(self.summary)

    def __repr__(self) -> str:
        return f"<Reliability: {len(self.skills)} skills, {self.students:,} simulated students>"

"""`Population`: the tables of `summarise`. docs/population.md describes every column."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from irtlang.analyses.survey.text import population_text
from irtlang.render import outputs
from irtlang.render.tables import Tabular


@dataclass(frozen=True, eq=False, repr=False)
class Population(Tabular):
    """Printing it gives the text of `irtlang summarise`."""

    FOLDER = outputs.POPULATION
    by: list[str]  # the columns that name a group
    estimates: pd.DataFrame  # a row for each domain, group and statistic
    differences: pd.DataFrame  # the same for pairs: the `focal` level less the `reference`

    def __str__(self) -> str:
        return population_text(self.summary)

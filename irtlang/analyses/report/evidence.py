"""Every analysis that a report rests on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from irtlang.analyses.classical.result import ItemAnalysis, MissingResponses
from irtlang.analyses.dif.result import Dif
from irtlang.analyses.report.rival_models import FREE_SLOPES, Rivals
from irtlang.results.calibration import Calibration
from irtlang.results.fit import Fit


@dataclass(frozen=True, eq=False)
class Evidence:
    fit: Fit
    calibration: Calibration
    classical: ItemAnalysis
    missing: MissingResponses
    item_fit: pd.DataFrame
    facet_fit: Mapping[str, pd.DataFrame]  # for raters and the like, each named in `level`
    person_fit: pd.DataFrame
    q3: pd.DataFrame
    dif: Dif | None
    rivals: Rivals

    @property
    def items(self) -> list[str]:
        """The names of the items that were calibrated."""
        schema = self.fit.schema
        return [item.name for item in schema.items if item.name not in schema.dropped]

    @property
    def classical_items(self) -> pd.DataFrame:
        """The classical statistics. An item on several dimensions is judged against the first."""
        return self.classical.items.drop_duplicates("item")

    @property
    def is_targeted(self) -> bool:
        """Whether who answered which item depends on ability."""
        return bool(self.classical.summary["targeted"].any())

    @property
    def options(self) -> pd.DataFrame:
        """The valid codes of the items that have distractors."""
        codes = self.classical.codes.drop_duplicates(["item", "code"])
        chosen = codes["item"].isin(codes["item"][codes["distractor"]])
        return codes[chosen & codes["missing"].isna() & codes["part_of"].isna()]

    @property
    def free_slopes(self) -> pd.DataFrame:
        """By Rasch item: the `estimate` and `se` of its slope on its first dimension, once free."""
        freed = self.rivals.fits.get(FREE_SLOPES)
        first = {i.name: i.dimensions[:1] for i in self.fit.schema.items if not i.model.has_slopes}
        chosen = {
            item: row
            for row in (freed.summary["parameters"] if freed else ())
            if row["kind"] == "slope" and not row["group"] and (item := row["levels"][0]) in first
            if tuple(row["levels"][1:]) in ((), first[item])
        }
        return pd.DataFrame(chosen.values(), list(chosen), ["estimate", "se"]).astype(float)

    @property
    def weights(self) -> pd.Series[float]:
        """The weight of each row of `fit.persons`; 0 for those who do not count."""
        weights = np.zeros(len(self.fit.persons))
        weights[self.calibration.calibrating] = self.calibration.sample.weights
        return pd.Series(weights)


def population(fits: Mapping[str, Fit], kind: str) -> pd.DataFrame:
    """Each model's variances or correlations."""
    rows = [
        (name, row["group"], *[*row["levels"], None, None][:2], row["estimate"], row["se"])
        for name, fit in fits.items()
        for row in fit.summary["parameters"]
        if row["kind"] == kind
        and not (kind == "correlation" and _is_fixed_at_zero(fit, row["levels"]))
    ]
    table = pd.DataFrame(rows, columns=["model", "group", "dimension", "other", kind, "se"])
    return table.astype({kind: float, "se": float})


def _is_fixed_at_zero(fit: Fit, dimensions: list[str]) -> bool:
    return any(d.independent and d.name in dimensions for d in fit.schema.dimensions)

"""`group_fit` and `item_map`: how the items fit in each group, and where they lie on the scale."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import pandas as pd

from irtlang.analyses.inputs import DataSource
from irtlang.analyses.item_fit import rmsd
from irtlang.analyses.item_fit.item_fit import FitSource, calibration_of
from irtlang.grammar.diagnostics import refusal
from irtlang.results.fit import load
from irtlang.spec.values import RMSD_LIMIT
from irtlang.threads import serial_blas

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def group_fit(
    fit: FitSource,
    data: DataSource | None = None,
    *,
    by: str | Sequence[str] | None = None,
    limit: float = RMSD_LIMIT,
) -> pd.DataFrame:
    """The RMSD and MD of each item in each group that took it.

    `fit` is a `Fit` or its folder; a saved one needs `data`. The groups are the population's, or
    the levels of the columns `by`. `gap` is the RMSD from the curve that the item has in most
    groups, and `noise` the RMSD that sampling alone would give. A pair is `flagged` if its `rmsd`
    or its `gap` is over `limit`, beyond chance.
    """
    if not 0 < limit < 1:
        raise refusal(
            "invalid-value",
            f"the limit {limit} is not between 0 and 1",
            hint="the usual one is 0.12",
        )
    calibration = calibration_of(fit := load(fit), data)
    known = {row["name"]: row["status"] for row in fit.summary["parameters"]}
    statuses = [known.get(str(own.key), "not estimable") for own in calibration.graph.parameters]
    columns = [by] if isinstance(by, str) else by or ()
    with serial_blas():
        return rmsd.group_fit(calibration, statuses, columns, limit)


def plot_group_fit(table: pd.DataFrame, statistic: Literal["rmsd", "md"] = "rmsd") -> Figure:
    """The heat map of a table from `group_fit`, or of some of its rows."""
    from irtlang.analyses.item_fit import maps

    return maps.heat_map(table, statistic)


def item_map(fit: FitSource, probability: float | None = None) -> pd.DataFrame:
    """Where each score of each item is reached, in logits, in points and by proficiency level.

    `probability` is by default that of the fit's `scale`, or else 0.62.
    """
    return load(fit).item_map(probability)

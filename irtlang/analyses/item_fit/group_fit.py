"""`group_fit`: the RMSD and MD of each item in each group."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from irtlang import text
from irtlang.analyses.inputs import DataSource
from irtlang.analyses.item_fit.curve_gaps import median_deviations
from irtlang.analyses.item_fit.group_curves import deviations, group_curves
from irtlang.analyses.item_fit.item_fit import calibration_of
from irtlang.grammar.diagnostics import refusal
from irtlang.graph.arrays import Ints, distinct_rows, membership
from irtlang.graph.parameters import Status
from irtlang.results.calibration import Calibration
from irtlang.results.fit import FitSource, load
from irtlang.results.labels import MOST_LEVELS, person_groups
from irtlang.spec.values import RMSD_LIMIT
from irtlang.threads import serial_blas

if TYPE_CHECKING:
    from matplotlib.figure import Figure
_EVERYONE = "all"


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
    status_of = {row["name"]: row["status"] for row in fit.summary["parameters"]}
    statuses = [status_of.get(str(p.key), "not estimable") for p in calibration.graph.parameters]
    columns = [by] if isinstance(by, str) else by or ()
    with serial_blas():
        return _table(calibration, statuses, columns, limit)


def plot_group_fit(table: pd.DataFrame, statistic: Literal["rmsd", "md"] = "rmsd") -> Figure:
    """The heat map of a table from `group_fit`, or of some of its rows."""
    from irtlang.analyses.item_fit.figures import heat_map

    if statistic not in ("rmsd", "md"):
        raise refusal("invalid-value", f"the statistic is `rmsd` or `md`, not `{statistic}`")
    return heat_map(table, table.attrs["items"], statistic, table.attrs["limit"])


def _table(
    calibration: Calibration, statuses: Sequence[Status], by: Sequence[str], limit: float
) -> pd.DataFrame:
    """One row for each group and each item that it took. Without `by`, the population's groups."""
    name, levels, level = _groups(calibration, by)
    curves, items = group_curves(calibration, level, len(levels)), calibration.schema.items
    item = calibration.item_of[curves.cell]
    row, first = distinct_rows(curves.level, item)
    pooled = deviations(curves, row, len(first))
    reference = 0 if by else calibration.schema.groups.reference
    from_median = median_deviations(curves, statuses, row, 1.0 * (curves.level[first] == reference))
    is_common = np.array([cell.own_level is None for cell in calibration.encoded.cells])[
        curves.cell
    ]
    table = pd.DataFrame(
        {
            "group": pd.array(levels, "str")[curves.level[first]],
            "item": [items[i].name for i in item[first]],
            "n": pooled.n.round().astype(np.int64),
            "rmsd": pooled.rmsd,
            "md": pooled.md,
            "noise": pooled.noise,
            "gap": from_median.rmsd,
            "own": membership(row, len(first)).T @ is_common == 0,
            "flagged": pooled.misfits(limit) | from_median.misfits(limit),
        }
    )
    order = [items[i].name for i in np.unique(item)]
    table.attrs = {"by": name, "limit": limit, "items": order}
    return table


def _groups(calibration: Calibration, by: Sequence[str]) -> tuple[str, list[str], Ints]:
    """The name of the grouping, its levels, and each person's level or -1."""
    if not by:
        groups = calibration.schema.groups
        name = "*".join(column.name for column in groups.columns)
        return name, [label or _EVERYONE for label in groups.names], calibration.sample.group
    headers = calibration.encoded.persons.table.columns
    columns = [
        x for name in by for x in ([name] if text.matches(name, headers) else name.split("*"))
    ]
    by_column = [person_groups(calibration, name) for name in columns]
    combination, first = distinct_rows(*(level for _, _, level in by_column))
    is_complete = np.all([level[first] >= 0 for _, _, level in by_column], axis=0)
    labels = [
        "*".join(levels[level[p]] for _, levels, level in by_column) for p in first[is_complete]
    ]
    if not 0 < len(labels) <= 5 * MOST_LEVELS:
        hint = f"choose columns that make 1 to {5 * MOST_LEVELS:,}"
        raise refusal("too-large", f"`{'*'.join(columns)}` makes {len(labels):,} groups", hint=hint)
    return (
        "*".join(columns),
        labels,
        np.where(is_complete, is_complete.cumsum() - 1, -1)[combination],
    )

"""The text of `irtlang groupfit`."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from itertools import groupby

from irtlang.grammar.diagnostics import counted
from irtlang.render.text import number, paragraph, section, table
from irtlang.results.text.estimates import Row


def group_fit_text(rows: Sequence[Row], by: str, limit: float) -> str:
    """An overview of each group, and the pairs that are flagged."""
    overview = []
    for group, run in groupby(rows, lambda row: row["group"]):
        of_group = list(run)
        sizes = sorted(row["rmsd"] for row in of_group)
        median = statistics.median(sizes)
        counts = (str(sum(row[name] for row in of_group)) for name in ("own", "flagged"))
        overview.append([group, str(len(of_group)), number(median), number(sizes[-1]), *counts])
    header = [by or "group", "items", "median RMSD", "highest", "with own values", "flagged"]
    flagged = sorted((row for row in rows if row["flagged"]), key=lambda row: -row["gap"])
    figures = "rmsd", "md", "gap", "noise"
    lines = [
        [r["item"], r["group"], f"{r['n']:,}", *(number(r[x]) for x in figures)] for r in flagged
    ]
    listing = table(["item", by or "group", "n", "RMSD", "MD", "gap", "noise"], lines, (0, 1))
    listing += paragraph(
        "MD is positive where the item is easier for the group than the model says. The gap is "
        "the RMSD from the curve that the item has in most groups, or of two in the reference."
    )
    chance = sum(row["rmsd"] > limit and not row["flagged"] for row in rows)
    words = f"Over {limit:g} too, but not beyond chance at their size: {counted(chance, 'pair')}."
    return "\n".join(
        [
            "Item fit in each group",
            *table(header, overview),
            *section(
                f"RMSD or gap over {limit:g}",
                listing if flagged else paragraph("No pair is flagged."),
            ),
            *(paragraph(words) if chance else []),
        ]
    )

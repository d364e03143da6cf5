"""The text of `irtlang compare`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from irtlang.render.text import number, p_value, paragraph, table


def comparison(rows: Sequence[Mapping[str, Any]]) -> str:
    """The table and the notes, from the records of `compare`."""
    best = {name: min(row[name] for row in rows) for name in ("aic", "bic")}
    lines = [
        [
            row["fit"],
            f"{row['n_parameters']:,}",
            number(row["deviance"]),
            *(number(row[name]) + ("<" if row[name] == best[name] else " ") for name in best),
            row["against"] or "",
            number(row["chi2"]),
            "" if row["df"] is None else str(row["df"]),
            p_value(row["p"]),
        ]
        for row in rows
    ]
    header = ["fit", "parameters", "deviance", "AIC ", "BIC ", "against", "chi-square", "df", "p"]
    notes = [
        line for row in rows if row["note"] for line in paragraph(f"{row['fit']}: {row['note']}.")
    ]
    return "\n".join([*table(header, lines, (0, 5)), "", "  < lowest", *notes])

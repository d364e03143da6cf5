"""Rows that are no persons, known by their label: a key, full marks, totals or means."""

from __future__ import annotations

import re

import numpy as np
import pyarrow.compute as pc

from irtlang import text
from irtlang.data.arrays import among
from irtlang.data.table import Table
from irtlang.grammar.diagnostics import refusal
from irtlang.graph.arrays import Ints

KEY = "the key"
_LABELS = {
    KEY: r"(answer|scoring)?keys?|correct|(correct|right)(answers?|responses?)|answers|solutions?"
    r"|l(ö|oe?)sung(en)?|schl(ü|ue?)ssel|corrig[eé]|clave",
    "a summary": r"max(imum)?(points?|scores?|marks?|punkte)?|(points|marks)(possible|available)"
    r"|outof|min(imum)?|mean|average|median|sd|(grand)?totals?|sum|pvalue"
    r"|summe|gesamt(ergebnis)?|mittelwert|durchschnitt|moyenne|promedio|totale|totaal",
}
_NAMES_TOO = frozenset({"max", "min", "sd", "sum"})  # of persons or of states


def end_rows(table: Table, depth: int) -> Ints:
    """The first and the last rows."""
    rows = np.unique(np.r_[:depth, table.n_rows - depth : table.n_rows])
    return rows[(rows >= 0) & (rows < table.n_rows)]


def occurs_once(table: Table, column: str, label: str) -> bool:
    """Whether the label occurs just once in the column."""
    return bool(among(table.text(column), [label]).true_count == 1)


def summary_kind(table: Table, column: str, label: str) -> str:
    """What the row with this cell holds, or nothing for a person. `average` is also a rating."""
    word = re.sub(r"[\W_]", "", text.folded(label))
    holds = next((holds for holds, known in _LABELS.items() if re.fullmatch(known, word)), "")
    if not holds or not occurs_once(table, column, label):
        return ""
    if word in _NAMES_TOO:
        numbered = pc.match_substring_regex(table.text(column), r"\d").true_count
        return holds if 2 * numbered >= table.n_rows else ""
    return holds


def refuse_summaries(table: Table, can_select: bool = True) -> None:
    """Refuses a key or a total among the first or last two rows, which would pass for a person."""
    rows = end_rows(table, 2)
    edge = table.take(rows)
    for k, row in enumerate(rows.tolist() if table.n_rows > 2 else ()):
        cells = ((name, edge.text(name)[k].as_py()) for name in table.columns[:3])
        name, label = next((cell for cell in cells if cell[1]), ("", ""))
        if holds := summary_kind(table, name, label):
            selecting = f', or leave it out with `select "{name}" != "{label}";`' * can_select
            raise refusal(
                "malformed-data",
                f"{table.place(row)} of {table.name} starts with `{label}`, so it seems to hold "
                f"{holds} and no person",
                hint=f"remove it{selecting}; if it is a person, change that cell or move the row "
                "among the others",
            )

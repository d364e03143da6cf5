"""The text of `irtlang link`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from irtlang.grammar.diagnostics import counted, printable
from irtlang.render.text import bullets, number, paragraph, section, table

Row = Mapping[str, Any]


def link_text(summary: Row) -> str:
    lines = [printable(summary["title"])]
    for line in summary["lines"]:
        constants, items = (
            [row for row in summary[name] if row["dimension"] == line["dimension"]]
            for name in ("constants", "items")
        )
        of = f" of {line['dimension']}" if line["dimension"] else ""
        lines += section(f"Link{of}", _constants(constants, summary["method"]))
        lines += section(f"Common items{of}, on the base scale", _items(items))
    return "\n".join([*lines, *remarks(summary)])


def remarks(summary: Row) -> list[str]:
    """The sections of cautions and notes."""
    return [
        *section("Cautions", bullets(summary["cautions"])),
        *section("Notes", bullets(summary["notes"])),
    ]


def _constants(rows: Sequence[Row], method: str) -> list[str]:
    chosen = next(row for row in rows if row["method"] == method)
    lines = [*paragraph(f"{_line(chosen)}."), "", *_methods(rows, chosen)]
    if chosen.get("other_slope") is None:
        return lines
    others = [{**row, **{x: row[f"other_{x}"] for x in row if f"other_{x}" in row}} for row in rows]
    other = others[rows.index(chosen)]
    words = "With" if other["n_items"] >= chosen["n_items"] else "Without"
    words += f" the drifted items it would be {_line(other)}."
    return [*lines, "", *paragraph(words), "", *_methods(others, None)]


def _line(row: Row) -> str:
    words = (
        f"base = {number(row['slope'], 4)} * new {'-' if row['shift'] < 0 else '+'} "
        f"{number(abs(row['shift']), 4)}, from {counted(round(row['n_items']), 'item')}"
    )
    if row["n_units"] < row["n_items"]:
        words += f" in {row['n_units']:.0f} units"
    words += f". Link error: {number(row['link_error'])} logits"
    if row["link_error_points"] is not None:
        words += f", or {number(row['link_error_points'], 2)} score points"
    return words


def _methods(rows: Sequence[Row], chosen: Row | None) -> list[str]:
    cells = [
        [
            row["method"],
            *(number(row[name], 4) for name in ("slope", "shift")),
            *(number(row[name]) for name in ("mean", "sd", "link_error")),
            number(row["mean_points"], 1),
            number(row["link_error_points"], 2),
            "< chosen" if row is chosen else "not defined" if row["slope"] is None else "",
        ]
        for row in rows
    ]
    header = ["method", "slope", "shift", "new mean", "new SD", "link error"]
    header += ["mean, points", "error, points", ""]
    return table(header, cells, (0, 8))


def _items(rows: Sequence[Row]) -> list[str]:
    slopes = any(row["base_slope"] != row["linked_slope"] for row in rows)
    shown = ["base_difficulty", "linked_difficulty", "displacement", "se"]
    cells = [
        [
            row["item"],
            row["levels"] or "",
            "" if row["unit"] in (None, row["item"]) else row["unit"],
            *(number(row[name]) for name in shown),
            *(number(row[name]) * slopes for name in ("base_slope", "linked_slope")),
            number(row["rmsd"]),
            ", ".join(["drift"] * row["drift"] + ["not used"] * (not row["used"])),
        ]
        for row in rows
    ]
    header = ["item", "at", "unit", "base", "new", "displacement", "se", "base slope", "new slope"]
    return table([*header, "RMSD", ""], cells, (0, 1, 2, 10))

"""The sections of `irtlang fit` on anchors, freed pairs and the reporting scale."""

from __future__ import annotations

from collections.abc import Sequence

from irtlang.coding.schema import Scale, Schema
from irtlang.grammar.diagnostics import counted, listed, printable
from irtlang.model.facets import terms_of
from irtlang.model.reporting_scale import formula
from irtlang.render.text import number, paragraph, section, table
from irtlang.results.text.estimates import Row

_MOST_ROWS = 60


def fit_sections(summary: Row, schema: Schema) -> list[str]:
    return [
        *_drift(summary.get("drift", ())),
        *_released(summary),
        *_shares(summary.get("shares", ())),
        *(line for scale in schema.scales for line in _scale(scale, summary, schema)),
        *_group_means(summary, schema),
    ]


def _drift(rows: Sequence[Row]) -> list[str]:
    def fate(row: Row) -> str:
        return f"released in round {row['round']}" if row["round"] else "drifted" * row["drifted"]

    ranked = sorted(rows, key=lambda row: (not row["drifted"], -abs(row["displacement"] or 0)))
    is_long = len(rows) > _MOST_ROWS
    shown = ranked[: max(20, sum(row["drifted"] for row in rows))] if is_long else rows
    figures = "rmsd", "md", "displacement", "se"
    lines = [
        [r["item"], r["group"] or "", f"{r['n']:,}", *(number(r[x]) for x in figures), fate(r)]
        for r in shown
    ]
    words = (
        "A displacement is in logits, and positive where the item is now harder than its anchor."
    )
    if not any(row["displacement"] is not None for row in rows):
        words = "MD is positive where the item is now easier than its anchor."
    words += " A released item has the figures of its last round as an anchor." * any(
        row["round"] for row in rows
    )
    words += f" These are the largest of {len(rows):,}; drift.csv has them all." * is_long
    header = ["item", "group", "n", "RMSD", "MD", "displacement", "se", ""]
    listing = table(header, lines, (0, 1, 7)) + paragraph(words)
    return section("Drift of the anchors", listing if rows else [])


def _released(summary: Row) -> list[str]:
    if (rows := summary.get("released")) is None:
        return []
    if not rows:
        return section("Freed for misfit", paragraph("No item-group pair was freed."))
    lines = [
        [
            *(r["item"], r["group"], str(r["round"]), f"{r['n']:,}"),
            *(number(r.get(x)) for x in ("rmsd", "md", "gap")),
            "had its own anchor" * r["was_anchored"],
        ]
        for r in rows
    ]
    listing = table(["item", "group", "round", "n", "RMSD", "MD", "gap", ""], lines, (0, 1, 7))
    words = (
        f"{counted(len(rows), 'item-group pair')} in {counted(rows[-1]['round'], 'round')}; "
        "released.csv has each with its fit before. The gap is the RMSD from the curve of most "
        "groups. final.irt in the result folder is the whole final model, with these statements "
        "in place of `misfit`:"
    )
    statements = [f"    {printable(x)}" for own in summary["statements"] for x in own.split("\n")]
    shown = listing if len(rows) <= _MOST_ROWS else []
    return section("Freed for misfit", [*shown, *paragraph(words), *statements])


def _shares(rows: Sequence[Row]) -> list[str]:
    counts = "items", "common", "shared", "unique"
    lines = [[r["group"], *(str(r[x]) for x in counts), f"{r['share_common']:.0%}"] for r in rows]
    header = ["group", *counts, "share common"]
    return section("Items with common parameters", table(header, lines) if rows else [])


def _group_means(summary: Row, schema: Schema) -> list[str]:
    """Where facets make them differ from the parameter `mean`, and no reporting scale has them."""
    scaled, several = {scale.dimension for scale in schema.scales}, len(schema.dimensions) > 1
    rows = [row for row in summary.get("populations", ()) if row["dimension"] not in scaled]
    has_totals = any(row["group"] and "sd_total" in row for row in rows)
    if not (has_totals or (rows and terms_of(schema, "persons"))):
        return []
    header, lines = _moments(rows, "", "logits", 3)
    labels = ([row["group"] or "", row["dimension"] * several] for row in rows)
    lines = [[*label, *line] for label, line in zip(labels, lines)]
    listing = table(["group", "dimension", *header], lines, (0, 1)) + _about_totals(rows, schema)
    return section(
        "Ability in each group" if rows[0]["group"] else "Ability of all persons", listing
    )


def _moments(
    rows: Sequence[Row], suffix: str, unit: str, decimals: int
) -> tuple[list[str], list[list[str]]]:
    """The headings and cells of the means and SDs in one unit, with `_total` ones if there are."""
    names = {"mean": "mean", "sd": "SD", "mean_total": "total mean", "sd_total": "total SD"}
    shown = [name for name in names if name in rows[0]]
    lines = [[number(row[name + suffix], decimals) for name in shown] for row in rows]
    return [f"{names[name]} ({unit})" for name in shown], lines


def _about_totals(rows: Sequence[Row], schema: Schema) -> list[str]:
    facets = dict.fromkeys(term.kind for term in terms_of(schema, None))
    words = f"The totals keep the effect of {listed(facets)}, and the others are net of it."
    return paragraph(words) if "sd_total" in rows[0] else []


def _scale(scale: Scale, summary: Row, schema: Schema) -> list[str]:
    rows = [row for row in summary["populations"] if row["dimension"] == scale.dimension]
    in_points, points = _moments(rows, "_scaled", "points", 1 if scale.slope > 20 else 3)
    in_logits, logits = _moments(rows, "", "logits", 3)
    lines = [[row["group"] or "", *x, *y[:2]] for row, x, y in zip(rows, points, logits)]
    header = ["group", *in_points, *in_logits[:2]]
    words = f"Here {formula(scale)}. All other tables are in logits, and so are the columns of "
    words += "persons.csv that lack `_scaled`."
    title = "Reporting scale" + f" of {scale.dimension}" * (len(schema.dimensions) > 1)
    return section(title, table(header, lines) + _about_totals(rows, schema) + paragraph(words))

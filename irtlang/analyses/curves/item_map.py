"""The item map: where each score of each item lies on the reporting scale, as table and text."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from irtlang.analyses.curves.expected import thresholds
from irtlang.coding.schema import RESPONSE_PROBABILITY, Schema
from irtlang.data.deferred import pd
from irtlang.render.text import number, section, table
from irtlang.results.bank import Bank
from irtlang.results.reporting_scale import levels_of
from irtlang.results.text.estimates import Row

_COLUMNS = ("item", "dimension", "score", "probability", "logits", "scaled", "level")


def item_map(bank: Bank, probability: float | None = None) -> pd.DataFrame:
    """Where each score of each item is reached with that probability, from the hardest down."""
    scales, parts = {scale.dimension: scale for scale in bank.schema.scales}, []
    by_scale = {name: scale.probability for name, scale in scales.items() if probability is None}
    default = RESPONSE_PROBABILITY if probability is None else probability
    tables = {p: thresholds(bank, p) for p in {default, *by_scale.values()}}
    for name in _in_order(tables[default]["dimension"].unique().tolist(), bank.schema):
        table = tables[chosen := by_scale.get(name, default)].rename(
            columns={"threshold": "logits"}
        )
        table = table[table["dimension"] == name].drop(columns="category")
        table.insert(table.shape[1] - 1, "probability", chosen)
        if scale := scales.get(name):
            table["scaled"] = scale.points(table["logits"].to_numpy())
            if scale.cuts:
                table["level"] = levels_of(scale, table["scaled"].to_numpy()).astype(object)
        parts.append(table.sort_values("logits", ascending=False, kind="stable"))
    return pd.concat(
        parts or [tables[default].rename(columns={"threshold": "logits"})], ignore_index=True
    )


def _in_order(blends: Sequence[str], schema: Schema) -> list[str]:
    """Sorts names of dimensions as the schema does, and blends of several last."""
    place = {dimension.name: d for d, dimension in enumerate(schema.dimensions)}
    return sorted(blends, key=lambda name: place.get(name, len(place)))


def item_map_text(rows: Sequence[Row], schema: Schema) -> str:
    lines, facets = list[str](), [name for name in rows[0] if name not in _COLUMNS] if rows else []
    for name, run in groupby(rows, lambda row: row["dimension"]):
        of_dimension = list(run)
        cells = [
            [
                *(r.get("level") or "", number(r.get("scaled"), 1)),
                *(number(r["logits"]) or "never", r["item"], f"{r['score']:g}"),
                *(r[facet] or "" for facet in facets),
            ]
            for r in of_dimension
        ]
        header = ["level", "points", "logits", "item", "score", *facets]
        title = "Item map" + f" of {name}" * (len(schema.dimensions) > 1)
        probability = of_dimension[0]["probability"]
        title += f": where each score, or a higher one, has probability {probability:g}"
        lines += section(title, table(header, cells, (0, 3, *range(5, len(header)))))
    return "\n".join(lines[1:]) or "No item has scores to locate."

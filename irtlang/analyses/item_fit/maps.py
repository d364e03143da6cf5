"""The heat map of item fit and the item map, arranged for `figures`. Import it late."""

from __future__ import annotations

import pandas as pd
from matplotlib.figure import Figure

from irtlang import text
from irtlang.analyses.item_fit import map_figures
from irtlang.coding.schema import Schema
from irtlang.grammar.diagnostics import refusal
from irtlang.results.labels import heading


def heat_map(table: pd.DataFrame, statistic: str) -> Figure:
    if statistic not in ("rmsd", "md"):
        raise refusal("invalid-value", f"the statistic is `rmsd` or `md`, not `{statistic}`")
    return map_figures.heat_map(table, table.attrs["items"], statistic, table.attrs["limit"])


def item_map(table: pd.DataFrame, schema: Schema, dimension: str | None) -> Figure:
    """Of the items' common values, or for an item that has none, of its groups' own."""
    known = [own.name for own in schema.dimensions if not own.nested]
    name = known[0] if dimension is None else text.find(dimension, known, "dimension")
    table = table[table["dimension"] == name].dropna(subset="logits")
    if table.empty:
        raise refusal(
            "unsupported",
            f"no item of `{name}` alone has a location",
            hint="try another probability",
        )
    facets = table[[heading(f.name) for f in schema.facets if heading(f.name) in table]]
    is_own = facets.notna().any(axis=1)
    table = table[~is_own | is_own.groupby(table["item"]).transform("all")]
    stepped = table.groupby("item")["score"].transform("nunique") > 1
    names = [
        item + f" ({score:g})" * has_steps + "".join(f" @{x}" for x in facets.loc[row].dropna())
        for row, item, score, has_steps in zip(table.index, table["item"], table["score"], stepped)
    ]
    scale = next((own for own in schema.scales if own.dimension == name), None)
    unit = "Score points" if scale else "Logits"
    label = f"{unit} at a response probability of {table['probability'].iloc[0]:g}"
    cuts, levels = (scale.cuts, scale.levels) if scale else ((), ())
    places = table["scaled" if scale else "logits"].tolist()
    return map_figures.item_map(names, places, cuts, levels, label)

"""The profile plot of a model with classes or skills. Import it late."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from irtlang import text
from irtlang.coding.class_names import split_group
from irtlang.grammar.diagnostics import refusal
from irtlang.render.profile_figure import profile_lines
from irtlang.results.discrete.tables import groups_as_items
from irtlang.results.fit import Fit


@dataclass(frozen=True, eq=False)
class Profiles:
    """The data of a profile plot."""

    rows: pd.DataFrame  # as `profile_lines` takes them, and `of`: the item behind each row
    label: str
    span: tuple[float, float] | None = (0, 1)
    joined: bool = True

    @property
    def items(self) -> list[str]:
        return list(self.rows["of"].unique())

    def draw(self, items: str | Sequence[str] | None = None) -> Figure:
        wanted = [items] if isinstance(items, str) else self.items if items is None else items
        chosen = [text.find(item, self.items, "item") for item in wanted]
        if not chosen:
            hint = "`Fit.parameters` has the values of each class"
            raise refusal("unsupported", "no item has a parameter of its own to draw", hint=hint)
        rows = self.rows[self.rows["of"].isin(chosen)]
        return profile_lines(rows, f"{self.label}, with its 95% interval", self.span, self.joined)


def profiles_of(fit: Fit) -> Profiles:
    if fit.kind == "irt":
        hint = "`plot_items` draws the items of an item response model"
        raise refusal("unsupported", "a profile plot needs classes or skills", hint=hint)
    fit.require_converged("figures")
    if fit.kind == "diagnostic":
        return _of_skills(fit)
    names = {row["class"]: f"{row['class']} ({row['share']:.0%})" for row in fit.summary["classes"]}
    return (_of_classes if fit.kind == "classes" else _of_mixture)(fit, names)


def _probabilities(fit: Fit) -> pd.DataFrame:
    table = fit.probabilities.dropna(subset="estimate")
    return groups_as_items(table.assign(of=table["item"], value=table["estimate"]))


def _of_classes(fit: Fit, names: dict[str, str]) -> Profiles:
    """A binary item has one row, for its upper category, and any other one for each category."""
    table = _probabilities(fit)
    is_binary = table["category"].nunique() == 1
    name = table["item"] if is_binary else table["item"] + " = " + table["category"]
    rows = table.assign(item=name)
    label = (
        f"Probability of the response {table['category'].iloc[0]}" if is_binary else "Probability"
    )
    return Profiles(rows.assign(line=table["state"].map(names)), label)


def _of_mixture(fit: Fit, names: dict[str, str]) -> Profiles:
    """The difficulties; or the locations, where some item has no slope or several."""
    estimated = [row for row in fit.summary["parameters"] if row["estimate"] is not None]
    counts = Counter(row["kind"] for row in estimated)
    kind = "difficulty" if counts["difficulty"] >= counts["item"] else "item"
    rows = [
        (r["levels"][0], r["levels"][0], group, names[str(name)], r["estimate"], r["se"] or np.nan)
        for r in estimated
        if r["kind"] == kind
        for name, group in [split_group(r["group"], names)]
    ]
    table = pd.DataFrame(rows, columns=["of", "item", "group", "line", "value", "se"])
    label = "Location" if kind == "item" and counts["slope"] else "Difficulty"
    return Profiles(groups_as_items(table), f"{label} within the class (logits)", None)


def _of_skills(fit: Fit) -> Profiles:
    table = _probabilities(fit)
    ends = {"0+": "With none of the item's skills", "1+": "With all of them"}
    parts = [table[table["state"].str.fullmatch(end)].assign(line=x) for end, x in ends.items()]
    rows = pd.concat(parts, ignore_index=True)
    return Profiles(rows, "Probability of a right answer", joined=False)

"""The figures of a fit: arranges its statistics and has them drawn. It imports matplotlib."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from irtlang import text
from irtlang.analyses.curves import expected, observed, scale_figure
from irtlang.analyses.curves.item_figure import item_curves
from irtlang.analyses.item_fit.q3_figure import q3_map
from irtlang.coding.schema import Schema
from irtlang.estimation.units import typical
from irtlang.grammar.diagnostics import refusal
from irtlang.render.canvas import Picture
from irtlang.results.bank import Bank
from irtlang.results.calibration import Calibration
from irtlang.results.facet_effects import facet_shifts, named_values
from irtlang.results.flagging import dependent
from irtlang.results.labels import heading

_BINS = 10
_SMOOTH, _MOST_DRAWS = 30_000, 30  # plausible values in a histogram, and of one person
_FEWEST = 5  # responses behind a point, unless the item has few in every bin


@dataclass(frozen=True)
class ItemPlots:
    """Draws item curves. Each kind's table is computed once, for any number of figures."""

    calibration: Calibration
    by: str | None = None

    def draw(
        self,
        kind: str,
        items: str | Sequence[str] | None = None,
        remarks: Mapping[str, str] | None = None,
        over: Picture | None = None,
    ) -> Figure:
        kind = text.find(kind, list(_KINDS), "kind")
        lines, points = getattr(self, f"_{kind}")
        every = [item.name for item in self.calibration.schema.items]
        wanted = [items] if isinstance(items, str) else every if items is None else items
        chosen = dict.fromkeys(text.find(item, every, "item") for item in wanted)
        place = lines["item"].map({item: k for k, item in enumerate(chosen)}).dropna()
        if place.empty:
            hint = "a nominal item has `categories`, and an item that is not estimable has none"
            raise refusal(
                "unsupported", f"these items have no curves of the kind `{kind}`", hint=hint
            )
        lines = lines.loc[place.sort_values(kind="stable").index]
        points = None if points is None else points[points["item"].isin(chosen)]
        label = ability_label(self.calibration.bank)
        return item_curves(
            lines, points, _KINDS[kind], label, remarks=remarks, joined=kind == "codes", over=over
        )

    @cached_property
    def _observed(self) -> pd.DataFrame:
        return _well_filled(observed.observed_categories(self.calibration, _BINS, self.by))

    @cached_property
    def _grid(self) -> np.ndarray | None:
        """A little beyond the outer groups of persons, if they differ at all."""
        low, high = self._observed["theta"].min(), self._observed["theta"].max()
        margin = 0.2 * (high - low)
        return np.linspace(low - margin, high + margin, 41) if margin > 1e-3 else None

    @cached_property
    def _expected(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        lines = expected.expected_scores(self.calibration, self._grid, self._facet)
        points = observed.observed_scores(self._observed)
        return self._lines(lines, "expected"), self._lines(points, "mean")

    @cached_property
    def _categories(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        lines = expected.category_curves(self.calibration, self._grid, self._facet)
        return (
            self._lines(_by_score(lines), "probability", "name"),
            self._lines(_by_score(self._observed), "proportion", "name"),
        )

    @cached_property
    def _codes(self) -> tuple[pd.DataFrame, None]:
        points = _well_filled(observed.observed_codes(self.calibration, _BINS, self.by))
        points = points.assign(code=points["code"].replace("", "blank"))
        highest = points.groupby("item")["score"].transform("max")
        return self._lines(points, "proportion", "code").assign(
            key=points["score"] == highest
        ), None

    @cached_property
    def _information(self) -> tuple[pd.DataFrame, None]:
        table = expected.item_information(self.calibration.bank, self._grid)
        lines = _line_names(table, list(table.columns.drop(["item", "theta", "information"])))
        return table.assign(ability=table["theta"], value=table["information"], line=lines), None

    @property
    def _facet(self) -> str | None:
        """The model has a curve for each level only of a column that is a facet."""
        facets = [facet.name for facet in self.calibration.schema.facets]
        return next(iter(text.matches(self.by, facets)), None) if self.by else None

    def _lines(self, frame: pd.DataFrame, value: str, *names: str) -> pd.DataFrame:
        by = (
            [str(frame.columns[1])]
            if self.by and frame.columns[1] not in ("category", "theta")
            else []
        )
        line = _line_names(frame, [*by, *names], always=True)
        columns = {"item": frame["item"], "line": line, "ability": frame["theta"]}
        return pd.DataFrame({**columns, "value": frame[value]}).dropna(subset="value")


_KINDS = {
    "expected": "Expected score",
    "categories": "Probability",
    "codes": "Proportion",
    "information": "Information",
}


def wright_map(calibration: Calibration, dimension: str | None) -> Figure:
    names = [each.name for each in calibration.schema.dimensions]
    name = text.find(dimension, names, "dimension") if dimension else names[0]
    label = ability_label(calibration.bank, name)
    return scale_figure.wright_map(*persons_and_thresholds(calibration, name), label)


def persons_and_thresholds(
    calibration: Calibration, name: str
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The two sides of a Wright map. The persons are plausible values, for the true spread."""
    schema, sample = calibration.schema, calibration.sample
    d = [each.name for each in schema.dimensions].index(name)
    draws = min(_MOST_DRAWS, -(-_SMOOTH // len(sample)))
    column = "*".join(each.name for each in schema.groups.columns)
    groups = np.array([f"{column} {group}" for group in schema.groups.names])
    abilities = calibration.scorer.plausible(draws, 1)[:, d]
    values = named_values(calibration.graph, calibration.point)
    if (shift := facet_shifts(schema, calibration.encoded, values).kept) is not None:
        abilities += shift[calibration.calibrating, d, None]
    persons = pd.DataFrame(
        {
            "ability": abilities.ravel(),
            "weight": sample.weights.repeat(draws),
            "group": groups[sample.group.repeat(draws)],
        }
    )
    thresholds = expected.thresholds(calibration.bank).astype({"item": str})
    thresholds = thresholds[thresholds["dimension"] == name]
    levels = _line_names(thresholds, list(thresholds.columns[2:-3]), always=True)
    split = (levels.groupby(thresholds["item"]).transform("nunique") > 1) & (levels != "")
    item = thresholds["item"].mask(split, thresholds["item"] + " (" + levels + ")")
    return persons.iloc[np.argsort(sample.group.repeat(draws), kind="stable")], thresholds.assign(
        item=item
    )


def ability_label(bank: Bank, name: str = "Ability") -> str:
    """The label of θ's axis. A scale in other units, as by a variance of 100², has no logits."""
    names = [dimension.name for dimension in bank.schema.dimensions]
    rises = bank.coefficients[:, 0, 1 + names.index(name)] if name in names else bank.slopes[:, 0]
    spread = bank.spreads[names.index(name) if name in names else 0]
    in_logits = typical(rises) == 1 or typical(np.array([spread])) == 1
    return (name if len(names) > 1 else "Ability") + " (logits)" * in_logits


def information(bank: Bank) -> Figure:
    return scale_figure.information_curves(_test_curves(bank, "information"), ability_label(bank))


def score_curve(bank: Bank) -> Figure:
    return scale_figure.score_curve(_test_curves(bank, "expected_score"), ability_label(bank))


def q3(schema: Schema, pairs: pd.DataFrame, limit: float) -> Figure:
    items = [item.name for item in schema.items if item.name not in schema.dropped]
    return q3_map(
        items, pairs.assign(value=pairs["q3_posterior"], flagged=dependent(pairs, limit)), limit
    )


def _test_curves(bank: Bank, value: str) -> pd.DataFrame:
    table = expected.information(bank)
    line = _line_names(table, list(table.columns[: list(table).index("theta")]))
    return pd.DataFrame({"ability": table["theta"], "value": table[value], "line": line})


def _well_filled(bins: pd.DataFrame) -> pd.DataFrame:
    """The bins that hold enough responses for a point."""
    return bins[bins["n"] >= (bins.groupby("item")["n"].transform("max") / 4).clip(upper=_FEWEST)]


def _by_score(frame: pd.DataFrame) -> pd.DataFrame:
    """Adds a `name`: an ordered category's number, as for steps, and else its code."""
    number = "Category " + frame["category"].astype(str)
    return frame.assign(name=number.where(frame["score"].notna(), frame["label"]))


def _line_names(
    frame: pd.DataFrame, columns: Sequence[str], always: bool = False
) -> pd.Series[str]:
    """Each row's name from these columns, of which only those that vary count unless `always`."""
    name = pd.Series("", frame.index, dtype=str)
    for column in columns:
        if always or frame[column].nunique(dropna=False) > 1:
            name = name + ", " + frame[column].astype(str).fillna("")
    return name.str.strip(", ")


def item_map(table: pd.DataFrame, schema: Schema, dimension: str | None) -> Figure:
    """Draws the items' common values, or the groups' values of an item that has no common one."""
    known = [each.name for each in schema.dimensions if not each.nested]
    name = known[0] if dimension is None else text.find(dimension, known, "dimension")
    table = table[table["dimension"] == name].dropna(subset="logits")
    if table.empty:
        raise refusal(
            "unsupported",
            f"no item of `{name}` alone has a location",
            hint="try another probability",
        )
    facets = table[[heading(f.name) for f in schema.facets if heading(f.name) in table]]
    is_specific = facets.notna().any(axis=1)
    table = table[~is_specific | is_specific.groupby(table["item"]).transform("all")]
    is_polytomous = table.groupby("item")["score"].transform("nunique") > 1
    names = [
        item + f" ({score:g})" * has_steps + "".join(f" @{x}" for x in facets.loc[row].dropna())
        for row, item, score, has_steps in zip(
            table.index, table["item"], table["score"], is_polytomous
        )
    ]
    scale = next((each for each in schema.scales if each.dimension == name), None)
    unit = "Score points" if scale else "Logits"
    label = f"{unit} at a response probability of {table['probability'].iloc[0]:g}"
    cuts, levels = (scale.cuts, scale.levels) if scale else ((), ())
    places = table["scaled" if scale else "logits"].tolist()
    return scale_figure.item_map(names, places, cuts, levels, label)

"""The sections about single items: their parameters and fit, their steps and their distractors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import pandas as pd

from irtlang import text
from irtlang.analyses.classical.text import TARGETED
from irtlang.analyses.curves import expected
from irtlang.analyses.curves.plots import ItemPlots
from irtlang.analyses.item_fit.q3 import q3_items
from irtlang.analyses.report.blocks import Block, Drawing, Listing, file_names, sheets
from irtlang.analyses.report.evidence import Evidence
from irtlang.analyses.report.flags import levels
from irtlang.analyses.report.limits import Limits
from irtlang.families import ASYMPTOTES, STEP_LOCATIONS
from irtlang.grammar.diagnostics import listed
from irtlang.results.fit import Fit

_MOST_SLOPES = 3
_PANELS = 16  # on a page
_IN_ITEM_TABLE = ("item", "slope", *ASYMPTOTES, "difficulty")
_OF_POPULATION = ("mean", "variance", "covariance", "correlation", "regression")
_FIT_NOTE = (
    "WMNSQ and UMNSQ are the weighted (infit) and unweighted (outfit) mean squares, averaged over "
    "each person's posterior. They are 1 on average where the model fits, and higher where "
    "responses are more erratic than it expects."
)
_ABILITY_NOTE = (
    "The correlation with ability uses the person's other items, and holds however those were "
    "chosen. The expected one is that of a sound item among the same persons."
)
_WITH_ABILITY = ["item_ability", "item_ability_expected", "unexpected"]
_INTERVALS = [f"{fit}_{end}" for fit in ("infit", "outfit") for end in ("low", "high", "wle")]


def parameters(evidence: Evidence, limits: Limits, plots: ItemPlots) -> Iterator[Block]:
    table = _item_table(evidence)
    marks = {check: levels(check, table, limits) for check in ("infit", "infit_t", "item_rest")}
    note = f"p is the proportion correct, or the mean over the range. {_FIT_NOTE}"
    if table["free_slope"].notna().any():
        note += (
            " The free slope is the item's in the model that frees all slopes; the Rasch model "
            "takes them to be equal."
        )
    hidden = [*_INTERVALS, "free_slope_se", "unexpected", *_constant(table, "family", "dimension")]
    if evidence.is_targeted:
        note += f" {_ABILITY_NOTE}"
        hidden.append("item_rest")
        marks["item_ability"] = marks.pop("item_rest")
    else:
        hidden += _WITH_ABILITY
    # The slopes of many dimensions have no room side by side, and go with the further parameters.
    schema = evidence.fit.schema
    moved = {"slope"} if len(schema.dimensions) > _MOST_SLOPES else set()
    hidden += [column for column in table.columns if column.split("_")[0] in moved]
    yield Listing("items", "Item parameters and fit", table, note, hidden, marks)

    for name, word in file_names(evidence.facet_fit).items():
        table = evidence.facet_fit[name]
        marks = {check: levels(check, table, limits) for check in ("infit", "infit_t")}
        yield Listing(f"fit_{word}", f"Fit of each {name}", table, _FIT_NOTE, _INTERVALS, marks)
    shown = {
        *_IN_ITEM_TABLE,
        *_OF_POPULATION,
        *STEP_LOCATIONS,
        *(t.kind for t in schema.step_terms),
    }
    nominal = {item.name for item in schema.items if not item.model.ordered}
    further = [
        row["kind"] not in shown - moved
        or (row["kind"] in _IN_ITEM_TABLE and bool(row["group"] or row["levels"][0] in nominal))
        for row in evidence.fit.summary["parameters"]
    ]
    yield Listing("further_parameters", "Further parameters", evidence.fit.parameters[further])

    table = evidence.classical.items
    yield Listing(
        "classical_items",
        "Classical item statistics",
        table,
        "The upper-lower index is the difference in p between the highest and lowest 27% of "
        f"persons. A subtask is set against the total of the other items. {_ABILITY_NOTE}"
        + f" {TARGETED}"
        * evidence.is_targeted,
        ["unexpected", *_constant(table, "dimension")],
        {"item_rest": levels("item_rest", table, limits) * table["part_of"].isna()},
    )
    fit = evidence.item_fit.dropna(subset="infit")
    remarks = {row["item"]: f"WMNSQ {row['infit']:.2f}" for row in fit.to_dict("records")}
    ordered = [item for item in evidence.items if item not in nominal]
    caption = "Expected scores (lines) and the mean scores of groups of like ability (points)"
    yield from _drawings("item_curves", caption, plots, "expected", ordered, remarks)


def steps(evidence: Evidence, plots: ItemPlots) -> Iterator[Block]:
    bank = evidence.calibration.bank
    note = "A step is named by the category that it leads to, and counts from the item's location."
    table = _step_table(evidence.fit)
    yield Listing("steps", "Step parameters", table, note, _constant(table, "term"))

    thresholds = expected.thresholds(bank).drop(columns="score")
    keys = [column for column in thresholds if column not in ("category", "threshold")]
    wide = thresholds.set_index([*keys, "category"])["threshold"].unstack().add_prefix("threshold ")
    wide = thresholds[keys].drop_duplicates().merge(wide.reset_index(), on=keys)
    note = "The ability at which a person is as likely as not to reach that category."
    yield Listing("thresholds", "Thurstonian thresholds", wide, note, _constant(wide, "dimension"))

    longer = {
        cell.item.name
        for cell, cell_steps in zip(bank.cells, bank.steps)
        if len(cell_steps.categories) > 2 or not cell.item.model.ordered
    }
    caption = "Category probabilities (lines) and observed proportions (points)"
    chosen = [item for item in evidence.items if item in longer]
    yield from _drawings("category_curves", caption, plots, "categories", chosen)


def distractors(evidence: Evidence, limits: Limits, plots: ItemPlots) -> Iterator[Block]:
    options = evidence.options
    table = options.drop(columns=["dimension", "part_of", "missing", "share", "distractor"])
    yield Listing(
        "distractors",
        "The options of multiple-choice items",
        table,
        "Abler persons should avoid a distractor, so that its correlation with the total is "
        f"negative. {_ABILITY_NOTE} The mean abilities are of weighted likelihood estimates.",
        ["unexpected"],
        {"point_biserial": levels("distractor", options, limits)},
    )
    keys = options[~options["distractor"]].groupby("item")["code"].agg(listed)
    remarks = {str(item): f"key {key}" for item, key in keys.items()}
    caption = "The proportion that chose each option in groups of like ability; the key is bold"
    chosen = [item for item in evidence.items if item in set(options["item"])]
    yield from _drawings("distractor_curves", caption, plots, "codes", chosen, remarks)


def _item_table(evidence: Evidence) -> pd.DataFrame:
    items, fit = evidence.fit.items, evidence.item_fit.drop(columns="n")
    estimates = items.filter(regex=f"^(location|slope|{'|'.join(ASYMPTOTES)}|difficulty)")
    classical = evidence.classical_items.set_index("item")
    table = items[["item", "family", "dimension", "n"]].assign(p=items["item"].map(classical["p"]))
    table = table.join(estimates).merge(fit, how="left", on="item")
    slopes = evidence.free_slopes
    added = {
        **{name: classical[name] for name in ("item_rest", *_WITH_ABILITY)},
        "free_slope": slopes["estimate"],
        "free_slope_se": slopes["se"],
        "mean_abs_q3": q3_items(evidence.q3).set_index("item")["q3_posterior"],
    }
    return table.assign(**{name: table["item"].map(values) for name, values in added.items()})


def _step_table(fit: Fit) -> pd.DataFrame:
    """A row for each set of steps."""
    at = {t.kind: [f.source for f in t.factors].index("step") for t in fit.schema.step_terms}
    sets: dict[tuple[str, str, str | None], dict[str, float | None]] = {}
    for row in fit.summary["parameters"]:
        if row["kind"] in at:
            others = list(row["levels"])
            step = f"step_{others.pop(at[row['kind']])}"
            columns = sets.setdefault((row["kind"], ", ".join(others), row["group"]), {})
            columns |= {step: row["estimate"], f"{step}_se": row["se"]}
    values = pd.DataFrame(sets.values(), dtype=float)
    labels = pd.DataFrame(list(sets), columns=["term", "item", "group"])
    return labels.join(values[text.in_natural_order(values.columns)]) if sets else labels


def _constant(table: pd.DataFrame, *columns: str) -> list[str]:
    return [column for column in columns if table[column].nunique() < 2]


def _drawings(
    name: str,
    caption: str,
    plots: ItemPlots,
    kind: str,
    items: Sequence[str],
    remarks: Mapping[str, str] | None = None,
) -> Iterator[Drawing]:
    for ending, shown in sheets(items, _PANELS).items():
        which = f": {shown[0]} to {shown[-1]}" if ending else ""
        draw = partial(plots.draw, kind, shown, remarks)
        yield Drawing(name + ending, f"{caption}{which}.", draw, is_sheet=True)

"""The sections that set the report's model against others: DIF, and the rival models."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import pandas as pd

from irtlang.analyses.dif.figure import ACROSS, dif_intervals, dif_reach
from irtlang.analyses.dif.result import as_purified
from irtlang.analyses.report.blocks import (
    Block,
    Drawing,
    Heading,
    Listing,
    Notes,
    file_names,
    sheets,
)
from irtlang.analyses.report.evidence import Evidence, population
from irtlang.analyses.report.flags import levels
from irtlang.analyses.report.limits import Limits
from irtlang.analyses.report.rival_models import BASE, FREE_SLOPES

_ROWS = 60  # items in a figure
_MOST_FIGURES = 12  # for one variable
_MOST_COLUMNS = 12
_DETAILS = (
    "variable harder log_odds z p p_negligible mh_odds_ratio mh_delta_se mh_chi2 mh_p free_slope "
    "purified_p_negligible_adjusted purified_mh_delta purified_mh_delta_se left_out"
)
_PURIFIED = ["purified", "purified_se", "purified_p_adjusted", "purified_ets"]


def differential(evidence: Evidence, limits: Limits) -> Iterator[Block]:
    if (dif := evidence.dif) is None:
        return
    yield Notes([f"No results for {name}: {why}." for name, why in dif.failures.items()], True)
    sizes = (
        dif.groups["level"] + " (" + dif.groups["n_persons"].map("{:,}".format).astype(str) + ")"
    )
    named = sizes.groupby(dif.groups["variable"]).agg(", ".join)
    table = dif.variables.assign(levels=dif.variables["variable"].map(named))
    note = "Persons who are missing on a variable are left out of its analysis only."
    yield Listing("dif_variables", "The groups", table, note, ["n_levels", "failure"])
    note = "Each model is tested against the one above it. Lower AIC and BIC are better."
    wald = ["wald", "wald_df", "wald_p"] * bool(dif.models["chi2"].notna().any())
    yield Listing("dif_models", "Models with and without DIF", dif.models, note, wald)
    note = "The focal level's mean less the reference's, in logits and as Cohen's d."
    single = ["dimension"] * (len(evidence.fit.schema.dimensions) == 1)
    idle = ["purified", "purified_se"] * (not dif.items["left_out"].any())
    yield Listing("dif_effects", "Differences in ability", dif.effects, note, [*single, *idle])
    yield Notes(list(dif.notes["text"][dif.notes["topic"] == "method"].unique()))
    yield from _overview(as_purified(dif.items), limits)

    for name, word in file_names(dif.items["variable"].unique()).items():
        items, joint, slopes = (
            table[table["variable"] == name] for table in (dif.items, dif.joint, dif.slopes)
        )
        yield Heading(f"By {name}")
        yield Notes(list(dif.notes.query("topic == 'caution' and variable == @name")["text"]))
        yield from _intervals(f"dif_{word}", name, as_purified(items), limits)
        moved = bool(items["left_out"].any())
        yield Listing(
            f"dif_{word}_items",
            f"Differences in difficulty by {name}",
            items,
            "A positive difference means that the focal level finds the item harder. The p-values "
            f"test it against 0 and against {dif.negligible:g} logits, with Holm's adjustment. "
            "ETS classes run from A (negligible) to C (large)."
            + " Purified differences are measured against the items that show no DIF; the flags "
            "and figures rest on them." * moved,
            [*_DETAILS.split(), *_PURIFIED * (not moved)],
            {"purified" if moved else "difference": levels("dif", items, limits)},
        )
        yield Listing(f"dif_{word}_joint", "Each item's test over all levels", joint, on_page=False)
        hidden = [*single, "variable", "steeper", "z", "p"]
        yield Listing(f"dif_{word}_slopes", f"Differences in slope by {name}", slopes, "", hidden)


def rivals(evidence: Evidence, limits: Limits) -> Iterator[Block]:
    fitted = evidence.rivals
    yield Notes([f"No results for {name}: {why}." for name, why in fitted.failures.items()], True)
    if not fitted.fits:
        return
    table = fitted.comparison(evidence.fit).rename(columns={"fit": "model"})
    best = {name: table["model"].iloc[table[name].argmin()] for name in ("aic", "bic")}
    note = f"The lowest AIC is that of `{best['aic']}`, and the lowest BIC that of `{best['bic']}`."
    yield Listing("models", "Model comparison", table, note, ["note"])
    lines = [
        f"{row['model']}: {row['note']}." for row in table.dropna(subset="note").to_dict("records")
    ]
    for name, fit in fitted.fits.items():
        cautions = [n["text"] for n in fit.summary["notes"] if n["topic"] == "caution"]
        lines += [f"{name}: {words}" for words in cautions if words not in evidence.fit.notes]
    yield Notes(lines)

    fits = {name: fit for name, fit in fitted.fits.items() if name != FREE_SLOPES}
    if fits:
        table = population({BASE: evidence.fit, **fits}, "variance").drop(columns="other")
        yield Listing("variances", "Variances", table, "With a regression, they are residual.")
        table = population(fits, "correlation")
        marks = {"correlation": levels("correlation", table, limits)}
        note = "Dimensions that correlate nearly 1 are hardly worth telling apart."
        yield Listing("correlations", "Correlations between dimensions", table, note, marks=marks)


def _overview(items: pd.DataFrame, limits: Limits) -> Iterator[Listing]:
    """All variables side by side, where there are several and they fit across a page."""
    pair = items["variable"] + ": " + items["focal"] + "\N{MINUS SIGN}" + items["reference"]
    if 1 < pair.nunique() <= _MOST_COLUMNS:
        rows = items.assign(pair=pair, level=levels("dif", items, limits))
        wide = rows.pivot(index="item", columns="pair").reindex(items["item"].unique())
        table = wide["difference"][pair.unique()].reset_index().rename_axis(columns=None)
        level = wide["level"].fillna(0).astype(int).reset_index(drop=True)
        marks = {column: level[column] for column in pair.unique()}
        note = "In logits. A positive value means that the first level finds the item harder."
        if items["left_out"].any():
            note += " These are purified: measured against the items that show no DIF."
        yield Listing("dif_overview", "Differences in difficulty", table, note, marks=marks)


def _intervals(stem: str, name: str, items: pd.DataFrame, limits: Limits) -> Iterator[Drawing]:
    """With many levels, the pairs with the largest differences are drawn."""
    pair = items.groupby(["reference", "focal"], sort=False).ngroup()
    parts = list(sheets(list(items["item"].unique()), _ROWS).values())
    largest = items["difference"].abs().groupby(pair).max().sort_values(ascending=False)
    drawn = sorted(largest.index[: ACROSS * max(1, _MOST_FIGURES // len(parts))])
    reach = dif_reach(items[pair.isin(drawn)], limits["dif"])
    chosen = [
        items[pair.isin(drawn[at : at + ACROSS]) & items["item"].isin(part)]
        for at in range(0, len(drawn), ACROSS)
        for part in parts
    ]
    caption = (
        f"DIF by {name}. The band is ±{limits['dif'][0]:g} logits, and diamonds mark the "
        "differences that are flagged."
    )
    if len(drawn) < len(largest):
        caption += (
            f" Of {len(largest):,} pairs of levels, the {len(drawn)} that differ most are drawn."
        )
    for k, rows in enumerate(chosen, start=1):
        draw = partial(dif_intervals, rows, limits["dif"], reach=reach)
        yield Drawing(stem + f"_{k:02}" * (len(chosen) > 1), caption, draw)

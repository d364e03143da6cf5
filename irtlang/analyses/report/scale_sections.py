"""The sections about the sample and the test as a whole."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from irtlang.analyses.classical.text import TARGETED
from irtlang.analyses.curves import expected, plots, scale_figure
from irtlang.analyses.report.blocks import Block, Drawing, Listing, Notes, file_names, sheets
from irtlang.analyses.report.evidence import Evidence
from irtlang.analyses.report.flags import levels
from irtlang.analyses.report.limits import Limits
from irtlang.grammar.diagnostics import counted, listed
from irtlang.results.text.overview import standard_errors

_LARGEST_PAIRS = 10


def sample(evidence: Evidence) -> Iterator[Block]:
    fit, summary = evidence.fit, evidence.fit.summary
    left_out = fit.persons["note"][evidence.weights == 0].astype(str).replace("", "weight 0")
    counts = {"In the data, after any selection": len(fit.persons)}
    counts |= {str(why).capitalize(): n for why, n in left_out.value_counts().items()}
    is_counted = fit.schema.rows.frequencies
    counts["Calibrated, by their frequencies" if is_counted else "Calibrated"] = fit.n_persons
    counts |= {f"of whom in {g['name']}": g["n_persons"] for g in summary["groups"] if g["name"]}
    yield Listing("sample", "The sample", pd.DataFrame(counts.items(), columns=["persons", "n"]))
    notes = [note for note in summary["notes"] if note["topic"] != "caution"]
    lines = [f"Sample design: {summary['sample']['design']}."] if summary.get("sample") else []
    lines += [f"Standard errors: {standard_errors(summary)}."]
    yield Notes(lines + [n["text"] for n in sorted(notes, key=lambda n: n["topic"] != "coding")])
    yield Listing("codes", "What became of each code of each item", fit.codes, on_page=False)


def missing(evidence: Evidence) -> Iterator[Block]:
    result = evidence.missing
    if not result.summary["count"].any():
        yield Notes(["No response is missing."])
        return
    note = "Shares leave out the items that are marked `not given`."
    if result.summary.query("reason == 'blank'")["count"].any():
        note += ' With booklets, `unreached "" ! by=booklet;` marks the blanks that are by design.'
    yield Listing("missing_reasons", "Missing responses by reason", result.summary, note)
    yield Drawing("missing_by_position", "Missing responses along the test.", result.plot)
    yield Listing("missing_items", "Shares of valid and missing responses", result.positions, note)
    yield Listing("missing_persons", "Each person's counts", result.persons, on_page=False)


def person_fit(evidence: Evidence) -> Iterator[Block]:
    rows = []
    for name, label in (("infit", "Weighted (infit)"), ("outfit", "Unweighted (outfit)")):
        table = evidence.person_fit.assign(weight=evidence.weights).dropna(subset=name)
        if table["weight"].any():
            value, t = table[name], table[f"{name}_t"]
            mean = partial(np.average, weights=table["weight"])
            spread = np.sqrt(mean((value - mean(value)) ** 2))
            rows.append((label, mean(value), spread, mean(value > 1.5), mean(t > 2), mean(t < -2)))
    columns = ["mean square", "mean", "sd", "share_over", "share_erratic", "share_predictable"]
    note = (
        "A high t marks erratic responses, as from careless work or guessing, and a low t "
        "responses that are more orderly than the model expects."
    )
    yield Listing("person_fit_summary", "Person fit", pd.DataFrame(rows, columns=columns), note)
    if rows:
        yield Listing("person_fit", "Each person's fit", evidence.person_fit, on_page=False)


def reliability(evidence: Evidence) -> Iterator[Block]:
    fit, calibration = evidence.fit, evidence.calibration
    classical = evidence.classical.summary.set_index("dimension")
    table = fit.reliability.join(classical[["alpha", "mean", "sd", "sem"]], on="dimension")
    table = table.rename(columns={"mean": "total_mean", "sd": "total_sd"})
    single = ["dimension"] * (len(table) == 1)
    note = (
        "The EAP reliability is the variance of the EAPs over that plus the mean posterior "
        "variance. SEM is the standard error of measurement of the total score."
    )
    note += f" {TARGETED}" * evidence.is_targeted
    yield Listing("reliability", "Reliability", table, note, single)
    kinds = ("mean", "variance", "covariance", "correlation", "regression")
    table = fit.parameters[[row["kind"] in kinds for row in fit.summary["parameters"]]]
    yield Listing("population", "The population", table)

    names = [d.name for d in fit.schema.dimensions if not d.nested]
    maps = {name: plots.persons_and_thresholds(calibration, name) for name in names}
    maps = {name: pair for name, pair in maps.items() if pair[1]["threshold"].notna().any()}
    table = pd.DataFrame([{"dimension": name} | _targeting(*pair) for name, pair in maps.items()])
    note = "The persons are represented by plausible values, here and in the Wright map."
    yield Listing("targeting", "Targeting: persons against thresholds", table, note, single)
    for name, word in file_names(maps).items():
        label = plots.ability_label(calibration.bank, name)
        yield from _wright_maps(f"_{word}" * (len(names) > 1), label, *maps[name])
    if nominal := [item.name for item in fit.schema.items if not item.model.ordered]:
        yield Notes([f"Nominal items have no thresholds, and are in no map: {listed(nominal)}."])

    caption = "Test information, and the standard error with one response to every item."
    answered = np.average(calibration.sample.lengths, weights=calibration.sample.weights)
    if answered < 0.9 * len(evidence.items):
        caption += f" Persons gave {answered:.0f} responses on average, so their errors are larger."
    yield Drawing("information", caption, fit.plot_information)
    table = expected.information(calibration.bank)
    yield Listing("information", "The values of these curves", table, on_page=False)


def dependence(evidence: Evidence, limits: Limits) -> Iterator[Block]:
    pairs = evidence.q3.dropna(subset="q3")
    if pairs.empty:
        return
    marks = levels("q3", evidence.q3, limits)[pairs.index]
    order = pairs.assign(level=marks).sort_values(["level", "q3_posterior"], ascending=False).index
    top = order[: max(_LARGEST_PAIRS, (marks > 0).sum())]
    note = (
        "Q3 correlates two items' residuals. It is slightly negative where they are independent, "
        f"so the adjusted Q3 has the mean of all {counted(len(pairs), 'pair')} taken off. The "
        "posterior Q3 is 0 on average for independent items however they were chosen, and so "
        "decides the flags."
    )
    hidden, marked = ["n_effective", "q3_wle", "q3_wle_adjusted", "p"], {"q3_posterior": marks[top]}
    yield Listing("q3_largest", "The most dependent pairs", pairs.loc[top], note, hidden, marked)
    yield Listing("q3", "All pairs", evidence.q3, on_page=False)
    caption = (
        "Posterior Q3 of each pair of items. Grey pairs have none; a long test names only some."
    )
    yield Drawing(
        "q3", caption, partial(plots.q3, evidence.fit.schema, evidence.q3, limits["q3"][0])
    )


def _targeting(persons: pd.DataFrame, thresholds: pd.DataFrame) -> dict[str, float]:
    ability, locations = persons["ability"], thresholds["threshold"]
    locations, mean = (
        locations[np.isfinite(locations)],
        partial(np.average, weights=persons["weight"]),
    )
    return {
        "person_mean": mean(ability),
        "person_sd": np.sqrt(mean((ability - mean(ability)) ** 2)),
        "threshold_mean": locations.mean(),
        "lowest": locations.min(),
        "highest": locations.max(),
        "share_below": mean(ability < locations.min()),
        "share_above": mean(ability > locations.max()),
    }


def _wright_maps(
    ending: str, label: str, persons: pd.DataFrame, thresholds: pd.DataFrame
) -> Iterator[Drawing]:
    """A long test gets a map of all its items, and then maps that have room for their names."""
    span = scale_figure.map_span(persons, thresholds)
    order = list(thresholds.groupby("item", sort=False)["threshold"].mean().sort_values().index)

    def draw(items: Sequence[str]) -> Figure:
        return scale_figure.wright_map(
            persons, thresholds[thresholds["item"].isin(items)], label, span
        )

    caption = (
        "Wright map. A person level with a threshold is as likely as not to reach it; an item "
        "with several has them numbered."
    )
    yield Drawing(f"wright_map{ending}", caption, partial(draw, order))
    for part, items in sheets(order, scale_figure.MOST_NAMED_ITEMS).items():
        if part:
            first = order.index(items[0])
            caption = f"The same, for items {first + 1} to {first + len(items)} by difficulty."
            yield Drawing(f"wright_map{ending}{part}", caption, partial(draw, items))

"""The sections of a report on classes or skills."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial

import pandas as pd

from irtlang.analyses.dif.discrete_text import AREA
from irtlang.analyses.mastery.result import Reliability
from irtlang.analyses.mastery.text import LEGEND
from irtlang.analyses.report.blocks import Block, Drawing, Listing, Notes, file_names, sheets
from irtlang.analyses.report.evidence import Evidence
from irtlang.results.discrete.figures import profiles_of
from irtlang.results.discrete.tables import groups_as_items
from irtlang.results.fit import Fit

Marks = Mapping[str, "pd.Series[int]"]  # column → each flag's level

_ROWS = 48  # in a figure
_LARGEST_PROFILES = 20


def enumeration(fit: Fit) -> Iterator[Block]:
    table = fit.enumeration.astype(dict.fromkeys(("recurred", "starts", "replicates"), "Int64"))
    note = (
        "The rest of this report is about the number of classes with the lowest BIC. `Recurred` "
        "counts the starts that reached the best maximum."
    )
    yield Listing("enumeration", "How many classes?", table, note)


def classes(fit: Fit, marks: Marks) -> Iterator[Block]:
    if fit.classes.empty:
        return
    starts, entropy = fit.summary["starts"], fit.summary["entropy"]
    note = f"The classes are numbered {fit.summary['class_order']}. "
    note += f"{starts['recurred']} of {starts['tried']} starts reached this maximum."
    if entropy is not None:
        note += f" The entropy is {entropy:.3f}, where 1 means that everyone's class is certain."
    yield Listing("classes", "The classes", fit.classes, note, marks=marks)
    yield from _profile_plots(fit, "The profile of each class.")
    note = "The odds of each class against the first, with 95% intervals."
    yield Listing("odds_ratios", "What predicts the class", fit.odds_ratios, note)


def items(fit: Fit, ends: pd.DataFrame, marks: Marks) -> Iterator[Block]:
    table = groups_as_items(fit.probabilities)
    if fit.kind == "diagnostic":
        note = "The chance of a right answer with none and with all of the item's skills."
        yield Listing(
            "items", "How well each item tells masters from others", ends, note, marks=marks
        )
        yield from _profile_plots(fit, note)
        note = "A state has a digit for each of the item's skills: 1 where it is mastered."
        yield Listing("probabilities", "The chance of a right answer", table, note, ["category"])
    elif fit.kind == "classes":
        wide = _by_class(table, ["item", "category"], "state")
        yield Listing("items", "The probability of each response", wide)
    else:
        rows = pd.DataFrame(fit.summary["parameters"]).astype({"estimate": float, "se": float})
        rows = rows[rows["group"].isin(fit.schema.classes)]
        rows = rows[~rows["kind"].isin(("share", "logit", "regression", "odds_ratio"))]
        wide = _by_class(rows.assign(name=rows["name"].str.rpartition("@")[0]), ["name"], "group")
        yield Listing("items", "The parameters within each class", wide)
    yield Listing("parameters", "All parameters", fit.parameters, on_page=False)


def item_fit(evidence: Evidence, marks: Marks) -> Iterator[Block]:
    table = evidence.item_fit.drop(columns="beyond_chance")
    hidden = [column for column in table.columns if column.endswith(("_low", "_high"))]
    note = "The RMSD sets the proportions that the posteriors give against the model's."
    if evidence.fit.kind != "mixture":
        note += (
            " An item with a free probability for each class or pattern of skills has mean squares "
            "of 1 whatever the responses. Its misfit shows in Q3, and under skills in the RMSD."
        )
    yield Listing("item_fit", "Fit of each item", table, note, hidden, marks)


def mastery(fit: Fit) -> Iterator[Block]:
    if (diagnosis := fit.schema.diagnosis) is None:
        return
    note = (
        "The prevalence is the model's share of masters, and `Mastered` the share of persons whose "
        f"probability reaches {diagnosis.threshold:g}."
    )
    yield Listing("skills", "The skills", fit.skills, note)
    table = pd.DataFrame(fit.summary["levels"])
    yield Listing("levels", "Achievement levels", table, "A level starts `From` so many skills.")
    largest = fit.profiles.sort_values("share", ascending=False).head(_LARGEST_PROFILES)
    if fit.profiles["block"].isna().all():
        note = f"The digits are, in order: {', '.join(diagnosis.skills)}."
        yield Listing("profiles_largest", "The commonest profiles", largest, note)
    yield Listing("profiles", "All profiles", fit.profiles, on_page=False)


def reliability(result: Reliability | None, marks: Marks) -> Iterator[Block]:
    if result is None:
        return
    yield Notes([f"{result.students:,} retests were simulated.", *result.notes, *LEGEND])
    hidden = ["n_simulated", "accuracy_map"]
    yield Listing("reliability", "Reliability of the skills", result.skills, "", hidden, marks)
    yield Listing("reliability_standards", "Of the standards", result.standards, "", hidden)
    caption = "How many have a figure in each band"
    yield Listing("reliability_bands", caption, result.bands)
    note = "The correlation is Pearson's, of the number of skills mastered."
    yield Listing("reliability_subject", "Of the subject", result.subject, note, hidden)
    yield Listing("reliability_levels", "Of the achievement levels", result.achievement, "", hidden)
    caption = "The original level by that of the retest"
    yield Listing("reliability_crossing", caption, result.crossing, on_page=False)


def differential(evidence: Evidence) -> Iterator[Block]:
    if (dif := evidence.dif) is None:
        return
    yield Notes([f"No results for {name}: {why}." for name, why in dif.failures.items()], True)
    yield Listing("dif_groups", "The groups", dif.groups)
    yield Listing("dif_models", "Models with and without DIF", dif.models)
    note = "The focal level's share of a class, or of a skill's masters, less the reference's."
    effects = dif.effects.drop(columns=["d", "d_se", "purified", "purified_se"])
    yield Listing("dif_effects", "Differences in shares", effects, note)
    yield Notes([AREA, *dif.notes["text"].unique()])
    note = "The adjusted p is Holm's, of the likelihood ratio where there is one."
    yield Listing("dif_item_tests", "Each item's test", dif.item_tests, note, ["left_out"])
    for name, word in file_names(dif.item_tests["variable"].unique()).items():
        yield Drawing(f"dif_{word}", f"DIF by {name}.", partial(dif.plot, name))
    yield Listing("dif_probabilities", "All differences", dif.probabilities, on_page=False)


def _profile_plots(fit: Fit, caption: str) -> Iterator[Drawing]:
    profiles = profiles_of(fit)
    each = profiles.rows["item"].nunique() / max(1, len(profiles.items))
    for part, shown in sheets(profiles.items, max(4, int(_ROWS / max(each, 1)))).items():
        yield Drawing(f"profiles{part}", caption, partial(profiles.draw, shown))


def _by_class(rows: pd.DataFrame, keys: list[str], state: str) -> pd.DataFrame:
    """A column of estimates and one of errors for each class."""
    parts = [
        of_class.set_index(keys)[["estimate", "se"]].set_axis([name, f"{name}_se"], axis=1)
        for name, of_class in rows.groupby(state, sort=False)
    ]
    return pd.concat(parts, axis=1).reset_index()

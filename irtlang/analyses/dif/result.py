"""`Dif`: the tables of a DIF study. docs/dif.md describes every column."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from irtlang import text
from irtlang.analyses.dif.text import PURIFIED, dif_text
from irtlang.grammar.diagnostics import listed, printable, refusal
from irtlang.render import outputs
from irtlang.render.tables import Result
from irtlang.spec.values import Spec

if TYPE_CHECKING:
    from irtlang.render.canvas import Picture

Rows = Iterator[tuple[str, Mapping[Any, Any]]]  # each with the name of its table

# Every table starts with `variable`. A difference is the `focal` level's less the `reference`'s.
_COLUMNS = {
    "variables": "n_levels n_persons n_missing n_in_small_levels failure",
    "groups": "level n_persons",
    "models": "model n_parameters deviance aic bic chi2 df p wald wald_df wald_p note",
    "effects": "model dimension reference focal difference se p d d_se purified purified_se",
    "items": "item reference focal difference se harder log_odds z p p_adjusted p_negligible "
    "p_negligible_adjusted mh_odds_ratio mh_delta mh_delta_se mh_chi2 mh_p mh_smd ets anchor "
    "free_slope note purified purified_se purified_p_adjusted purified_p_negligible_adjusted "
    "purified_mh_delta purified_mh_delta_se purified_ets left_out",
    "joint": "item kind chi2 df p p_adjusted",
    "slopes": "item dimension reference focal reference_slope focal_slope difference se steeper "
    "z p p_adjusted",
    "notes": "topic text",
}
_OPTIONAL = {
    "item_tests": "item area chi2 df p wald wald_df wald_p p_adjusted anchor left_out note",
    "probabilities": "item state category reference focal share reference_probability "
    "focal_probability difference se p",
    "relative": "item reference focal absolute absolute_se absolute_p_adjusted relative "
    "relative_se relative_p_adjusted steepness steepness_se steepness_p_adjusted differs",
    "enumeration": "level n_classes n_parameters deviance aic bic smallest",
    "class_models": "model n_parameters deviance aic bic chi2 df p note",
    "classes": "class level overall share share_within distance",
    "odds_ratios": "class reference focal odds_ratio se lower upper p",
    "profiles": "level class item value",
}
_COLUMNS |= _OPTIONAL
_TEXT = (
    "variable failure level model note dimension reference focal item harder ets kind steeper "
    "topic text differs purified_ets state category"
)
_COUNTS = "n_levels n_persons n_missing n_in_small_levels n_parameters df wald_df n_classes class"
_TYPES = {
    **dict.fromkeys(_TEXT.split(), "str"),
    **dict.fromkeys(_COUNTS.split(), "Int64"),
    "anchor": "bool",
    "free_slope": "bool",
    "left_out": "bool",
}
PROFILES = "profiles.svg"


def caution(words: str) -> tuple[str, dict[str, str]]:
    return "notes", {"topic": "caution", "text": words}


def rows_of(name: str, table: pd.DataFrame) -> Rows:
    return ((name, row) for row in table.to_dict("records"))


def as_purified(items: pd.DataFrame) -> pd.DataFrame:
    """Rows of `Dif.items`, with the purified differences in the place of the usual ones."""
    side = items["focal"].where(items["purified"] > 0, items["reference"])
    return items.assign(
        difference=items["purified"],
        harder=side.where(items["purified_se"].notna(), items["harder"]),
        **{x: items[f"purified_{x}"] for x in PURIFIED},
    )


@dataclass(frozen=True, eq=False, repr=False)
class Dif(Result):
    """Printing it gives the text of `irtlang dif`. Each table holds all the variables."""

    FOLDER = outputs.DIF
    variables: pd.DataFrame  # who was analysed; `failure` says why a variable has no results
    groups: pd.DataFrame  # the levels, the reference first
    models: pd.DataFrame  # `main effect`, `DIF` and `slope DIF`, each tested against the one before
    effects: pd.DataFrame  # ability, for each pair of levels, in the first two models
    items: pd.DataFrame  # difficulty, for each item and pair of levels: the whole gap
    joint: pd.DataFrame  # each item over all levels, where there are more than two
    slopes: pd.DataFrame  # where slopes are free
    notes: pd.DataFrame  # the topic is `caution` or `method`
    item_tests: pd.DataFrame  # for classes or skills, in place of `items`, `joint` and `slopes`
    probabilities: pd.DataFrame  # beside those: by item, class or pattern, category and pair
    relative: pd.DataFrame  # with `relative`: absolute beside relative differences
    enumeration: pd.DataFrame  # with `classes`, like the next four; no `level` means everyone
    class_models: pd.DataFrame  # whether the levels have the same shares, and the same classes
    classes: pd.DataFrame  # each class's share in each level
    odds_ratios: pd.DataFrame  # class regressed on level
    profiles: pd.DataFrame  # each level's own classes, numbered as everyone's are
    title: str | None
    negligible: float
    converged: bool  # false if that is why a variable has no results
    spec_text: str

    @classmethod
    def of(
        cls, rows: Mapping[str, Sequence[Mapping[str, Any]]], spec: Spec, negligible: float
    ) -> Dif:
        """Builds the tables from their records. What a record lacks is empty."""
        tables = {}
        for name, words in _COLUMNS.items():
            types = {c: _TYPES.get(c, "float") for c in ("variable", *words.split())}
            tables[name] = pd.DataFrame(rows.get(name, []), columns=list(types)).astype(types)
        converged = all(row.get("code") != "not-converged" for row in rows["variables"])
        return cls(
            **tables,
            negligible=negligible,
            converged=converged,
            title=spec.title,
            spec_text=spec.text,
        )

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {name: getattr(self, name) for name in _COLUMNS}
        return {
            name: table for name, table in tables.items() if len(table) or name not in _OPTIONAL
        }

    @property
    def failures(self) -> dict[str, str]:
        """The variables that have no results, and why."""
        failed = self.variables.dropna(subset="failure")
        return dict(zip(failed["variable"], failed["failure"]))

    @property
    def summary(self) -> dict[str, Any]:
        return self.to_dict()

    def plot(self, variable: str | None = None) -> Picture:
        """Each purified difference, or each in probability, for this variable or else the first."""
        from irtlang.analyses.dif.figure import dif_intervals, probability_intervals

        if len(self.item_tests):
            rows, tests = (_of_variable(x, variable) for x in (self.probabilities, self.item_tests))
            return probability_intervals(rows, tests, self.negligible)
        rows = as_purified(_of_variable(self.items, variable))
        return dif_intervals(rows, (self.negligible,))

    def plot_profiles(self, variable: str | None = None) -> Picture:
        """A panel for each class, with its profile in everyone and within each level."""
        from irtlang.render.profile_figure import profile_lines

        if self.profiles.empty:
            raise refusal(
                "unsupported", "this study has no classes", hint="ask for them, as with `classes=2`"
            )
        rows = _of_variable(self.profiles, variable)
        line = (rows["variable"] + " " + rows["level"]).fillna("everyone")
        rows = rows.assign(line=line, panel="Class " + rows["class"].astype(str))
        return profile_lines(rows, "Expected share of the item's score", (0, 1))

    def _files(self) -> dict[str, bytes]:
        files = super()._files()
        if len(self.profiles):
            from irtlang.render.canvas import render

            files[PROFILES] = render(self.plot_profiles())
        return files

    def _heading(self) -> tuple[str, Sequence[str]]:
        cautions = self.notes[self.notes["topic"] == "caution"]
        notes = [f"{name}: {words}" for name, words in zip(cautions["variable"], cautions["text"])]
        return f"DIF by {listed(self.variables['variable'])}", notes

    def __str__(self) -> str:
        return dif_text(self.summary)

    def __repr__(self) -> str:
        return printable(f"<Dif: by {', '.join(self.variables['variable'])}>")


def _of_variable(table: pd.DataFrame, variable: str | None) -> pd.DataFrame:
    """The rows of this variable, or else of the first."""
    analysed = table["variable"].unique().tolist()
    chosen = analysed[0] if variable is None else text.find(variable, analysed, "variable")
    return table[table["variable"] == chosen]

"""The report on latent classes, a mixture or a diagnostic model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from irtlang.analyses.calibration import fit as fitting
from irtlang.analyses.classical.itanal import itanal
from irtlang.analyses.classical.missing_responses import missing_responses
from irtlang.analyses.dif.dif import NEGLIGIBLE_AREA, study
from irtlang.analyses.dif.discrete_text import is_flagged
from irtlang.analyses.dif.fitting import Options
from irtlang.analyses.item_fit.group_curves import deviations, group_curves
from irtlang.analyses.item_fit.infit_outfit import item_fit, person_fit
from irtlang.analyses.item_fit.q3 import q3_pairs
from irtlang.analyses.mastery.reliability import reliability
from irtlang.analyses.mastery.result import Reliability
from irtlang.analyses.report.blocks import Block
from irtlang.analyses.report.evidence import Evidence
from irtlang.analyses.report.flags import Finding, levels
from irtlang.analyses.report.limits import DEFAULTS, Limits
from irtlang.analyses.report.result import Report, Source
from irtlang.analyses.report.rival_models import Rivals, bind_rivals
from irtlang.coding.schema import MODEL_NAMES
from irtlang.data.table import Table
from irtlang.estimation.search import Progress
from irtlang.grammar.diagnostics import refusal
from irtlang.model.build import bind
from irtlang.results.calibration import Calibration
from irtlang.results.discrete.tables import groups_as_items
from irtlang.results.flagging import passed
from irtlang.spec.values import Spec

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Rules of thumb, from the mildest on. Each is named as the column that it looks at.
_OF_CLASSES = {"share": (0.05, 0.02), "mean_posterior": (0.8, 0.7)}
_OF_SKILLS = {"discrimination": (0.3, 0.15), "accuracy": (0.8, 0.7)}
# These are flagged over their limits, and only beyond chance.
_OF_ITEMS = {"infit": DEFAULTS["infit"], "rmsd": (0.05, 0.10), "q3": DEFAULTS["q3"]}
_PHRASES = {
    "infit": "weighted mean square {:.2f}",
    "rmsd": "an RMSD of {:.3f} from the model's probabilities",
    "q3": "they depend on each other, with a Q3 of {:.2f}",
    "share": "a share of only {:.3f}",
    "mean_posterior": "those put in it belong with a mean probability of only {:.2f}",
    "discrimination": "mastery changes the chance of a right answer by only {:.2f}",
    "accuracy": "the reported status is right for only {:.1%}",
}


def refuse_limits(spec: Spec, limits: Limits) -> None:
    if any(limits.get(name) != DEFAULTS[name] for name in DEFAULTS.keys() - _OF_ITEMS):
        raise refusal(
            "unsupported",
            "limits other than `infit` and `q3` need a single ability scale, which "
            f"{MODEL_NAMES[spec.kind]} lacks",
            hint="leave the option out",
        )


def discrete_report(
    spec: Spec,
    table: Table,
    others: Mapping[str, Spec],
    chosen: Limits,
    dif_columns: Sequence[str],
    source: Source,
    inputs: Sequence[Path],
    say: Progress,
) -> DiscreteReport:
    if others:
        bind_rivals(others, table, bind(spec, table))  # refuses before anything is fitted
    dif = study(spec, table, dif_columns, Options(NEGLIGIBLE_AREA, say)) if dif_columns else None
    fit, rivals = fitting.fit(spec, table, progress=say), Rivals()
    for name, rival in others.items():
        with rivals.noting_failure(name):
            rivals.fits[name] = fitting.fit(rival, table, progress=say)
    assert fit.calibration is not None
    say("item and person statistics")
    calibration, of_data = fit.calibration, (itanal(spec, table), missing_responses(spec, table))
    items, persons, pairs = _item_fit(calibration), person_fit(calibration), q3_pairs(calibration)
    evidence = Evidence(fit, calibration, *of_data, items, {}, persons, pairs, dif, rivals)
    specs = {"The spec": spec.text} | {f"The rival {x}": rival.text for x, rival in others.items()}
    retested = reliability(fit, progress=say) if fit.kind == "diagnostic" else None
    limits = (_OF_SKILLS if retested else _OF_CLASSES) | _OF_ITEMS
    limits |= {name: chosen[name] for name in _OF_ITEMS if name in chosen}
    return DiscreteReport(evidence, limits, specs, source, inputs, retested)


def _item_fit(calibration: Calibration) -> pd.DataFrame:
    """`item_fit`, and whether each item's RMSD is beyond chance."""
    curves = group_curves(calibration, np.zeros(len(calibration.sample), int), 1)
    table = item_fit(calibration).drop(columns=["infit_wle", "outfit_wle"])
    pooled = deviations(curves, calibration.item_of[curves.cell], len(table))
    return table.assign(beyond_chance=pooled.misfits(0.0))


@dataclass(frozen=True, eq=False, repr=False)
class DiscreteReport(Report):
    """A report without the statistics that need a single ability."""

    reliability: Reliability | None = None

    @cached_property
    def flags(self) -> pd.DataFrame:
        """A row for each statistic past a limit; `item` names the item, pair, class or skill."""
        rows = [
            (check, level, name, value, self.limits[check][level - 1])
            for check, table in self._checked.items()
            for name, value, level in zip(table.iloc[:, 0], table[check], self._levels(check))
            if level
        ]
        table = pd.DataFrame(rows, columns=["check", "level", "item", "value", "limit"])
        return table.sort_values("level", ascending=False, kind="stable", ignore_index=True)

    def plot(self, name: str = "profiles") -> Figure:
        return super().plot(name)

    @cached_property
    def _checked(self) -> dict[str, pd.DataFrame]:
        """The table that each check looks at."""
        pairs = self.evidence.q3
        pairs = pairs.assign(
            item=pairs["item"] + " with " + pairs["other"], q3=pairs["q3_posterior"]
        )
        of_items = {"infit": self.evidence.item_fit, "rmsd": self.evidence.item_fit, "q3": pairs}
        if self.reliability is None:
            classes = self.fit.classes.astype({"mean_posterior": float})
            return dict.fromkeys(_OF_CLASSES, classes) | of_items
        table = groups_as_items(self.fit.probabilities).astype({"estimate": float})
        none, every = (
            table[table["state"].str.fullmatch(end)].set_index("item")["estimate"]
            for end in ("0+", "1+")
        )
        skills = {item.name: ", ".join(item.skills) for item in self.fit.schema.items}
        ends = pd.DataFrame(
            {
                "skills": [skills.get(x) or skills[x.rpartition(" @")[0]] for x in none.index],
                "none": none,
                "all": every,
            },
            none.index,
        )
        ends = ends.assign(discrimination=every - none).reset_index()
        return {"discrimination": ends, "accuracy": self.reliability.skills} | of_items

    def _levels(self, check: str) -> pd.Series[int]:
        table = self._checked[check]
        if check == "rmsd":
            return passed(table[check], self.limits[check], False) * table["beyond_chance"]
        if check in _OF_ITEMS:
            return levels(check, table, self.limits)
        return passed(table[check], self.limits[check], True)

    @cached_property
    def _findings(self) -> list[Finding]:
        findings = [
            Finding(row["level"], row["item"], _PHRASES[row["check"]].format(row["value"]) + ".")
            for row in self.flags.to_dict("records")
        ]
        if dif := self.dif:
            findings += [
                Finding(2, x["item"], f"DIF by {x['variable']}, of {x['area']:.2f} in probability.")
                for x in dif.summary.get("item_tests", ())
                if is_flagged(x, dif.negligible)
            ]
        cautions = (note for note in self.fit.summary["notes"] if note["topic"] == "caution")
        findings += [Finding(2, "Model", note["text"]) for note in cautions]
        return sorted(findings, key=lambda finding: -finding.level)

    def _parts(self) -> dict[str, Iterable[Block]]:
        from irtlang.analyses.report import discrete_sections as states
        from irtlang.analyses.report import model_sections as models
        from irtlang.analyses.report import scale_sections as scale

        fit, marks = self.fit, {check: self._levels(check) for check in self._checked}
        ends = self._checked.get("discrimination", pd.DataFrame())

        def of(*checks: str) -> dict[str, pd.Series[int]]:
            return {check: marks[check] for check in checks if check in marks}

        return {
            "Sample and preparation": scale.sample(self.evidence),
            "Missing responses": scale.missing(self.evidence),
            "Number of classes": states.enumeration(fit),
            "Classes and their profiles": states.classes(fit, of(*_OF_CLASSES)),
            "Item parameters": states.items(fit, ends, of("discrimination")),
            "Item fit": states.item_fit(self.evidence, of("infit", "rmsd")),
            "Person fit": scale.person_fit(self.evidence),
            "Mastery": states.mastery(fit),
            "Reliability": states.reliability(self.reliability, of("accuracy")),
            "Differential item functioning": states.differential(self.evidence),
            "Rival models": models.rivals(self.evidence, DEFAULTS),
            "Local dependence": scale.dependence(self.evidence, self.limits),
        }

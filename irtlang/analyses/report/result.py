"""`Report`: a scaling report, to read in a terminal or a notebook, or to save."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import pandas as pd

import irtlang
from irtlang import text
from irtlang.analyses.dif.result import Dif
from irtlang.analyses.report.blocks import Block, Drawing, Listing, Notes, Section
from irtlang.analyses.report.evidence import Evidence
from irtlang.analyses.report.flags import Finding, findings, flag_table, unfitted
from irtlang.analyses.report.limits import Limits, checked_formats
from irtlang.analyses.report.rival_models import FREE_SLOPES
from irtlang.data.writing import csv_bytes
from irtlang.estimation.search import Progress
from irtlang.grammar.diagnostics import counted, printable
from irtlang.progress import Countdown
from irtlang.render import html, outputs
from irtlang.render.tables import FORMAT
from irtlang.render.text import bullets, paragraph, section
from irtlang.results.fit import Fit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PAGE = "report.html"
_MOST_FINDINGS = 30
_Kind = TypeVar("_Kind", Listing, Drawing)
_CHECKS = {
    "infit": "Weighted mean square over the limit, with t over 2",
    "infit_t": "Its t over the limit, in either direction",
    "item_rest": "Item-rest correlation under the limit",
    "of_expected": "For that flag, the correlation with ability must be under this share of a "
    "sound item's among the same persons, and lower by more than chance",
    "distractor": "A distractor's correlation with the total over the limit, and that with "
    "ability too, by more than chance on a sound item",
    "dif": "DIF over the limit in logits, with an adjusted p under 0.05",
    "q3": "Posterior Q3 over the limit, and more than chance among all pairs",
    "reliability": "EAP reliability under the limit",
    "correlation": "Correlation between a rival's dimensions under the limit",
    "rmsd": "RMSD of an item over the limit, and more than chance",
    "share": "A class's share under the limit",
    "mean_posterior": "Mean probability of a class, among those put in it, under the limit",
    "discrimination": "What its skills add to the chance of a right answer, under the limit",
    "accuracy": "Classification accuracy of a skill under the limit",
}


@dataclass(frozen=True, slots=True)
class Source:
    name: str
    checksum: str  # SHA-256


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """Printing it gives what needs attention."""

    evidence: Evidence
    limits: Limits
    specs: Mapping[str, str]  # heading → text
    source: Source
    inputs: Sequence[Path]  # the files that were read

    @property
    def fit(self) -> Fit:
        """The model without DIF terms, whose `persons` are the scores to use."""
        return self.evidence.fit

    @property
    def dif(self) -> Dif | None:
        return self.evidence.dif

    @property
    def rivals(self) -> Mapping[str, Fit]:
        return self.evidence.rivals.fits

    @property
    def failures(self) -> dict[str, str]:
        """The rival models and DIF variables that could not be fitted, and why."""
        return {**self.evidence.rivals.failures, **(self.dif.failures if self.dif else {})}

    @property
    def converged(self) -> bool:
        """False if a DIF model or a rival that the user named did not converge."""
        unconverged = self.evidence.rivals.unconverged - {FREE_SLOPES}
        return not unconverged and (self.dif is None or self.dif.converged)

    @cached_property
    def flags(self) -> pd.DataFrame:
        """A row for each statistic past a limit; `level` counts the limits that it has passed."""
        return flag_table(self.evidence, self.limits)

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        frames = {block.name: block.frame for block in (*self._blocks(Listing), self._limits)}
        return {"flags": self.flags} | {k: v.reset_index(drop=True) for k, v in frames.items()}

    @property
    def figures(self) -> list[str]:
        """The names that `plot` takes."""
        return [block.name for block in self._blocks(Drawing)]

    def plot(self, name: str = "wright_map") -> Figure:
        drawings = {block.name: block for block in self._blocks(Drawing)}
        name = next(
            (
                candidate
                for candidate in drawings
                if candidate.startswith(name) and name not in drawings
            ),
            name,
        )
        return drawings[text.find(name, list(drawings), "figure")].draw()

    def save(
        self,
        out: str | os.PathLike[str],
        formats: str | Sequence[str] = (),
        progress: Progress | None = None,
    ) -> Path:
        """Writes the whole folder or nothing, and gives the page's path.

        Figures are written as SVG, and in the further `formats`: `pdf` or `png`.
        """
        return self.write(Path(out), self.pictures(formats, progress or (lambda _: None)))

    def pictures(self, formats: str | Sequence[str], say: Progress) -> dict[str, bytes]:
        """The figures' files, by their paths in the folder."""
        from irtlang.render.canvas import Picture, render, styled

        kinds, content = checked_formats(formats), dict[str, bytes]()
        with styled():
            sheet = Picture()
        countdown = Countdown()
        for k, block in enumerate(drawings := list(self._blocks(Drawing)), start=1):
            say(f"drawing figure {countdown.step(k, len(drawings))}")
            figure = block.draw(over=sheet) if block.is_sheet else block.draw()
            content |= {f"figures/{block.name}.{kind}": render(figure, kind) for kind in kinds}
        return content

    def write(self, out: Path, pictures: Mapping[str, bytes]) -> Path:
        """`save`, with the `pictures` already drawn."""
        from irtlang.analyses.report.page import page

        content = dict(pictures)
        content[PAGE] = page(
            {name: pictures[f"figures/{name}.svg"] for name in self.figures},
            title=self._title,
            size=self.fit.size,
            failures=unfitted(self.evidence),
            findings=self._findings[:_MOST_FINDINGS],
            more=self._more,
            sections=self._sections,
            limits=self._limits,
            specs=self.specs,
            version=irtlang.__version__,
            source=self.source,
        ).encode()
        content |= {f"tables/{name}.csv": csv_bytes(table) for name, table in self.tables.items()}
        content |= {f"fit/{name}": file for name, file in self.fit.to_files().items()}
        about = {"data": asdict(self.source), "limits": self.limits, "failures": self.failures}
        files = [*content, outputs.REPORT.marker]
        listing = {"format": FORMAT, "irtlang": irtlang.__version__, **about, "files": files}
        content[outputs.REPORT.marker] = f"{json.dumps(listing, indent=1)}\n".encode()
        outputs.REPORT.write(out, content, self.inputs)
        return out / PAGE

    def __str__(self) -> str:
        lines = [
            line
            for finding in self._findings[:_MOST_FINDINGS]
            for line in paragraph(
                f"{finding.subject}: {finding.words}", f"  {'!' * finding.level:<4}"
            )
        ]
        lines += paragraph(self._more if lines else "No statistic is past its limit.")
        return "\n".join(
            [
                printable(self._title),
                f"  {self.fit.size}",
                *section("NOT FITTED", bullets(self._unfitted)),
                *section("Needs attention", lines),
            ]
        )

    def __repr__(self) -> str:
        return f"<Report: {self.fit.size}, {counted(len(self.flags), 'flag')}>"

    def _repr_html_(self) -> str:
        rows = [("!" * finding.level, finding.subject, finding.words) for finding in self._findings]
        tables = {"Needs attention": pd.DataFrame(rows, columns=["level", "about", "finding"])}
        for block in self._blocks(Listing):
            if block.name in ("items", "reliability", "dif_models", "models"):
                tables[block.caption] = block.frame.drop(
                    columns=list(block.hidden), errors="ignore"
                )
        return html.notebook(self._title, tables, [f"{self.fit.size}.", *self._unfitted])

    @property
    def _unfitted(self) -> list[str]:
        return [f"{finding.subject} {finding.words}" for finding in unfitted(self.evidence)]

    @property
    def _title(self) -> str:
        return str(self.fit.summary["title"] or self.fit.summary["model"])

    @cached_property
    def _findings(self) -> list[Finding]:
        return findings(self.evidence, self.flags, self.limits)

    @property
    def _more(self) -> str:
        count = len(self._findings) - _MOST_FINDINGS
        return f"And {count:,} more, none graver than these." if count > 0 else ""

    @property
    def _limits(self) -> Listing:
        rows = [
            (check, _CHECKS[check], ", ".join(f"{limit:g}" for limit in limits))
            for check, limits in self.limits.items()
        ]
        table = pd.DataFrame(rows, columns=["check", "flags", "limits"])
        return Listing("limits", "The limits", table, "A flag is a reason to look, not a verdict.")

    @cached_property
    def _sections(self) -> list[Section]:
        parts = self._parts().items()
        sections = (Section(title, list(filter(_has_content, blocks))) for title, blocks in parts)
        return [each for each in sections if each.blocks]

    def _parts(self) -> dict[str, Iterable[Block]]:
        from irtlang.analyses.curves.plots import ItemPlots
        from irtlang.analyses.report import item_sections as items
        from irtlang.analyses.report import model_sections as models
        from irtlang.analyses.report import scale_sections as scale

        evidence, limits, plots = self.evidence, self.limits, ItemPlots(self.evidence.calibration)
        return {
            "Sample and preparation": scale.sample(evidence),
            "Missing responses": scale.missing(evidence),
            "Item parameters and fit": items.parameters(evidence, limits, plots),
            "Steps and thresholds": items.steps(evidence, plots),
            "Distractors": items.distractors(evidence, limits, plots),
            "Person fit": scale.person_fit(evidence),
            "Reliability and targeting": scale.reliability(evidence),
            "Differential item functioning": models.differential(evidence, limits),
            "Rival models": models.rivals(evidence, limits),
            "Local dependence": scale.dependence(evidence, limits),
        }

    def _blocks(self, kind: type[_Kind]) -> Iterator[_Kind]:
        return (b for each in self._sections for b in each.blocks if isinstance(b, kind))


def _has_content(block: Block) -> bool:
    if isinstance(block, Listing):
        return not block.frame.empty
    return not isinstance(block, Notes) or bool(block.lines)

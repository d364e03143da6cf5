"""The analyses of a script, lowered for `port`, with what earlier ones hand on to them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from irtlang.conquest.bounds import maximised
from irtlang.conquest.generating import generated
from irtlang.conquest.lowering.model import lower, outline
from irtlang.conquest.lowering.values import Lowered, Outline
from irtlang.conquest.outputs import exports, filetypes
from irtlang.conquest.script import paths, steps
from irtlang.conquest.script.steps import Export, Output, Script
from irtlang.conquest.script.values import Analysis, FileName, Notice
from irtlang.grammar.diagnostics import Refusal
from irtlang.graph.arrays import Floats
from irtlang.results.fit import NotConverged
from irtlang.text import folded


@dataclass(eq=False)
class Job:
    """One `estimate`. Without its files there is only an `Outline` of it."""

    analysis: Analysis
    model: Lowered | Outline
    notices: list[Notice]
    carried: list[Notice]  # where fixed values came from, if from a fit
    outputs: list[Output] = field(default_factory=list)

    @cached_property
    def inputs(self) -> list[Path]:
        """The data file comes first."""
        return [paths.located(name) for name in _inputs(self.analysis)]

    @cached_property
    def estimates(self) -> Floats:
        assert isinstance(self.model, Lowered)
        return maximised(self.model)[1].values


def jobs_of(script: Script) -> list[Job]:
    """Lowers each `estimate` of the script, and gives it the output steps that follow it."""
    jobs: list[Job] = []
    current: Job | None = None  # after `get` of another script's file, none
    saved: dict[str, Job | None] = {}
    exported: dict[str, tuple[Export, Job]] = {}
    drawn: dict[str, steps.Generate] = {}
    for step in script.steps:
        if isinstance(step, steps.Estimate):
            data = drawn.get(_identity(step.analysis.datafile.file))
            jobs.append(current := _job(step.analysis, exported, data))
        elif isinstance(step, steps.Generate):
            drawn[_identity(step.file)] = step
        elif isinstance(step, steps.Put):
            saved[_identity(step.file)] = current
        elif isinstance(step, steps.Get):
            current = saved.get(_identity(step.file))
        elif current:
            current.outputs.append(step)
            if isinstance(step, Export) and step.target and step.what not in exports.RECORDS:
                exported[_identity(step.target)] = step, current
    return jobs


def _job(
    analysis: Analysis, exported: dict[str, tuple[Export, Job]], data: steps.Generate | None
) -> Job:
    starts = [each for each in analysis.imports if each.is_start]
    words = "starting values are left out, as irtlang finds its own"
    notices = [Notice(words, span=each.span) for each in starts]
    used = replace(analysis, imports=tuple(x for x in analysis.imports if x not in starts))
    from_exports = {
        x: exported[key] for x in used.imports if (key := _identity(x.file)) in exported
    }
    absent = [x.file for x, (_, job) in from_exports.items() if isinstance(job.model, Outline)]
    if not data and not paths.located(used.datafile.file).exists():
        absent = [used.datafile.file]
    if absent:
        lost = [x for x in used.labels if isinstance(x, FileName) and not paths.located(x).exists()]
        sketch = outline(replace(used, labels=tuple(x for x in used.labels if x not in lost)))
        again = "is not there. Port again with it in place"
        notices = [
            Notice(
                f"`{absent[0].text}` {again}, for the data and a checked spec.", span=absent[0].span
            ),
            *(Notice(f"`{name.text}` {again}, for the names.", span=name.span) for name in lost),
        ]
        return Job(analysis, sketch, [*notices, *sketch.notices], [])
    texts, carried = {used.datafile.file.text: generated(data)} if data else {}, []
    for statement, (export, job) in from_exports.items():
        assert isinstance(job.model, Lowered)
        document = exports.of_model(job.model, job.estimates, export.what)
        texts[statement.file.text] = filetypes.content(document, export).decode(errors="replace")
        words = (
            f"`{statement.file.text}` comes from the `estimate` on line {job.analysis.span.line}, "
            "which was fitted for it. Its values will not follow later changes to that model."
        )
        carried.append(Notice(words, span=statement.span))
    lowered = lower(used, texts)
    if lowered.taus:  # only a fit can tell which of them reach a bound
        with suppress(Refusal, NotConverged):  # fitting the ported spec will say the same
            unbounded, lowered = lowered, maximised(lowered)[0]
            carried += [x for x in lowered.notices if x not in unbounded.notices]
    return Job(analysis, lowered, [*notices, *carried, *lowered.notices], carried)


def _inputs(analysis: Analysis) -> Iterator[FileName]:
    yield analysis.datafile.file
    yield from (name for name in analysis.labels if isinstance(name, FileName))
    yield from (statement.file for statement in analysis.imports)


def _identity(name: FileName) -> str:
    return folded(str(paths.to_write(name).resolve()))

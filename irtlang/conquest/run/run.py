"""`run`: carries out a ConQuest command file, and writes the files that it names."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from irtlang.analyses.calibration.fit import conclude
from irtlang.conquest.generating import generated
from irtlang.conquest.lowering.model import lower
from irtlang.conquest.lowering.values import Lowered
from irtlang.conquest.outputs import cases, exports, filetypes, plots, scale, show, system, terms
from irtlang.conquest.outputs.itanal import itanal
from irtlang.conquest.outputs.layout import Document
from irtlang.conquest.outputs.solution import Job, Solution
from irtlang.conquest.run import overwriting
from irtlang.conquest.run.rehearsal import rehearse
from irtlang.conquest.script import paths, steps
from irtlang.conquest.script.reading import read_script
from irtlang.conquest.script.steps import Script
from irtlang.conquest.script.values import DEFAULT_TITLE, Estimator, Notice
from irtlang.conquest.solving import solve
from irtlang.estimation.search import Progress
from irtlang.grammar.diagnostics import printable
from irtlang.results.calibration import calibrated
from irtlang.results.fit import Fit


@dataclass(frozen=True, slots=True)
class Event:
    """One thing that a run has just given: a `file`, a `notice`, `screen` text or a `fit`."""

    file: Path | None = None
    notice: str | None = None
    screen: str | None = None
    fit: Callable[[], Fit] | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class Run:
    """`screen` is the output of the statements without `>>`."""

    files: tuple[Path, ...]
    notices: tuple[str, ...]
    screen: str = field(repr=False)
    _fits: tuple[Callable[[], Fit], ...] = field(repr=False)

    @cached_property
    def fits(self) -> tuple[Fit, ...]:
        """One for each `estimate`. Their standard errors are never the quick ones."""
        return tuple(make() for make in self._fits)


def run(
    path: str | os.PathLike[str], conquest_grid: bool = False, *, progress: Progress | None = None
) -> Run:
    """Runs a ConQuest command file unchanged, and writes the files that it names for output.

    With `conquest_grid` it integrates on the grid that the script names, and not accurately.
    Raises `Refusal`, before any fitting where the script or its files are at fault.
    """
    done = list(events(path, conquest_grid, progress))
    return Run(
        tuple(dict.fromkeys(event.file for event in done if event.file)),
        tuple(event.notice for event in done if event.notice),
        "".join(event.screen or "" for event in done),
        tuple(event.fit for event in done if event.fit),
    )


def events(
    path: str | os.PathLike[str], conquest_grid: bool = False, progress: Progress | None = None
) -> Iterator[Event]:
    """`run`, step by step. A loop does not repeat a notice."""
    seen_notices = set()
    for event in _steps(read_script(Path(path)), conquest_grid, progress or (lambda _: None)):
        if event.notice not in seen_notices:
            yield event
        seen_notices |= {event.notice} - {None}


def _steps(script: Script, conquest_grid: bool, say: Progress) -> Iterator[Event]:
    say("reading the data")
    plan = rehearse(script, conquest_grid)
    yield from _notices(*script.notices, *plan.notices)
    if len(script.steps) == len(script.analyses):
        yield Event(notice="the script asks for no output; `estimate; show;` prints the results")
    for number, step in enumerate(script.steps):
        ready = plan.ready.pop(number, None)
        if isinstance(step, steps.Estimate):
            lowered = ready if isinstance(ready, Lowered) else lower(step.analysis)
            yield from _notices(*lowered.notices)
            solution, maximum = solve(lowered, conquest_grid, say)
            computed = frozenset(step.analysis.estimation.abilities)
            yield from _notices(*solution.lowered.notices, *solution.estimates.notices)
            yield Event(fit=partial(conclude, solution.lowered.bound, maximum))
        elif isinstance(step, steps.Get):
            saved = ready if isinstance(ready, system.Saved) else system.get(step.file)
            fitted = calibrated(saved.lowered.bound, np.array(saved.estimates.values))
            solution, computed = Solution(saved.lowered, saved.estimates, fitted), saved.computed
        elif isinstance(step, steps.Generate):
            yield from _write(paths.to_write(step.file), generated(step).encode(), step)
        elif isinstance(step, steps.Put):
            yield from _write(paths.to_write(step.file), system.put(solution, computed), step)
        else:
            say(f"line {step.span.line}")
            analysis, computed = solution.lowered.analysis, computed | _case_estimators(step)
            title = step.title or analysis.title or DEFAULT_TITLE
            job = Job(solution, title, step.settings.over(analysis.settings), computed)
            yield from _output(job, step, script.sources[0])
    if script.quits:
        _close_log(script)


def _close_log(script: Script) -> None:
    """Ends each log with `quit;`, which programs that start ConQuest take for a finished run."""
    outputs = (step for step in script.steps if isinstance(step, steps.Output))
    last = {paths.to_write(step.target): step for step in outputs if step.target}
    for path, step in last.items():
        is_log = isinstance(step, steps.Export) and step.what == "logfile"
        if is_log and step.filetype == "text" and path.is_file():
            overwriting.append(path, b"quit;\n", step)


def _case_estimators(step: steps.Output) -> set[Estimator]:
    """The case estimates that a step computes. From then on, `show` has their reliability."""
    if isinstance(step, steps.Equivalence | steps.Export | steps.ItemFit):
        return set()
    return {getattr(step, "estimates", None) or "latent"}


def _output(job: Job, step: steps.Output, script: Path) -> Iterator[Event]:
    if isinstance(step, steps.Plot):
        for path, picture in plots.pictures(job, step, script):
            yield from _write(path, picture, step)
        return
    document = _document(job, step)
    content = filetypes.content(document, step)
    yield from _notices(*(Notice(words, span=step.span) for words in document.notices))
    if step.target:
        yield from _write(paths.to_write(step.target), content, step)
    else:
        parts = re.split(r"([\t\n])", content.decode().replace("\f", ""))
        yield Event(screen="".join(x if x in ("\t", "\n") else printable(x) for x in parts))


def _document(job: Job, step: steps.Output) -> Document:
    match step:
        case steps.Show():
            return show.show(job, step)
        case steps.ShowCases():
            return cases.show_cases(job, step)
        case steps.ShowResiduals():
            return cases.show_residuals(job, step)
        case steps.Itanal():
            return itanal(job, step)
        case steps.Equivalence():
            return scale.equivalence(job, step)
        case steps.Descriptives():
            return scale.descriptives(job, step)
        case steps.Export():
            return exports.export(job, step)
        case _:
            return terms.term_tables(job, with_fit=True)


def _write(path: Path, content: bytes, step: overwriting.Writer) -> Iterator[Event]:
    if copy := overwriting.write(path, content, step):
        yield Event(notice=printable(f"the earlier `{path.name}` is kept as `{copy.name}`"))
    yield Event(file=path)


def _notices(*notices: Notice | str) -> Iterator[Event]:
    return (Event(notice=str(notice)) for notice in notices)

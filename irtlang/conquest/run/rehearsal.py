"""A rehearsal of a script, so that whatever can be refused is refused before any fitting."""

from __future__ import annotations

import itertools
import os
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path

from irtlang import files
from irtlang.conquest.generating import generated
from irtlang.conquest.lowering.model import lower
from irtlang.conquest.lowering.values import Lowered
from irtlang.conquest.outputs import exports, filetypes, plots, system
from irtlang.conquest.outputs.groups import groups_of
from irtlang.conquest.run.overwriting import Writer, is_in_the_way
from irtlang.conquest.script import paths, steps, values
from irtlang.conquest.script.steps import Script
from irtlang.conquest.script.values import Analysis, FileName, Notice
from irtlang.conquest.solving import check_grid
from irtlang.estimation.start import starting_values
from irtlang.estimation.transforms import Coordinates
from irtlang.grammar.diagnostics import Diagnostic, Refusal, Span, refusal

_ELSEWHERE = "send the output to another name"
_MOST_CACHED = 30_000_000  # responses; the analyses beyond them read their data again in their turn


@dataclass
class Plan:
    """`ready` holds, by the number of a step, what an `estimate` or a `get` has already read."""

    ready: dict[int, Lowered | system.Saved] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)


@dataclass
class _FileUsage:
    """What the run has read and written so far, by the identity of each file."""

    inputs: dict[Hashable, Span | None] = field(default_factory=dict)
    written: dict[Hashable, tuple[Writer, Lowered | None]] = field(default_factory=dict)
    unread: set[Hashable] = field(default_factory=set)
    imported: dict[Hashable, values.Import] = field(default_factory=dict)
    in_the_way: dict[Path, Span] = field(default_factory=dict)

    def read(self, name: FileName) -> None:
        key = _identity(paths.to_write(name))
        if key in self.written:
            raise _overwritten(name.text, self.written[key][0].span, name.span)
        self.inputs[_identity(paths.to_read(name))] = name.span

    def take(self, statement: values.Import) -> None:
        """Records an import. Starting values are no input to keep: a restart exports over them."""
        key = _identity(paths.located(statement.file))
        self.imported[key] = statement
        if key in self.written or not statement.is_start:
            self.read(statement.file)

    def made(self, name: FileName) -> tuple[Writer | None, Lowered | None]:
        """The earlier step that writes this file, if any, and its analysis."""
        self.unread.discard(key := _identity(paths.to_write(name)))
        return self.written.get(key, (None, None))

    def write(self, path: Path, step: Writer, lowered: Lowered | None) -> bool:
        """Records an output. Returns whether it replaces one of this run that nothing has read."""
        taken = self.imported.get(key := _identity(path))
        renews = taken and isinstance(step, steps.Export) and taken.what.endswith(step.what)
        if key in self.inputs:
            hint = f"{_ELSEWHERE}, or the next run would anchor every value that this one estimates"
            raise _overwritten(
                path.name, step.span, self.inputs[key], hint if renews else _ELSEWHERE
            )
        if taken and not renews:
            raise _overwritten(path.name, step.span, taken.file.span)
        try:
            files.check_file(path)
        except Refusal as refused:
            raise Refusal(replace(refused.diagnostics[0], span=step.span)) from None
        if key in self.written:
            self._refuse_mixing(path, step, self.written[key][0])
        elif not renews and is_in_the_way(path, step):
            self.in_the_way[path] = step.span
        lost = key in self.unread
        self.unread.add(key)
        self.written[key] = step, lowered
        return lost

    def _refuse_mixing(self, path: Path, step: Writer, earlier: Writer) -> None:
        if isinstance(earlier, steps.Generate) != isinstance(step, steps.Generate):
            message = f"`{path.name}` would hold both generated data and a result"
            raise Refusal(Diagnostic("contradiction", message, step.span, _ELSEWHERE, earlier.span))


def rehearse(script: Script, conquest_grid: bool) -> Plan:
    """Goes through the steps without fitting, and refuses whatever would fail or lose a file."""
    for analysis in script.analyses if conquest_grid else ():
        check_grid(analysis)
    plan, usage, n_responses = Plan(), _FileUsage(dict.fromkeys(map(_identity, script.sources))), 0
    for number, step in enumerate(script.steps):
        loaded: Lowered | system.Saved | None
        if isinstance(step, steps.Estimate):
            lowered, is_final = _lower_ahead(step.analysis, usage)
            loaded = lowered if is_final else None
        elif isinstance(step, steps.Generate):
            loaded = None
            usage.write(paths.to_write(step.file), step, None)
        elif isinstance(step, steps.Get):
            maker, earlier = usage.made(step.file)
            if isinstance(maker, steps.Put) and earlier:
                loaded, lowered = None, earlier
            else:
                usage.read(step.file)
                lowered = (loaded := system.get(step.file)).lowered
        else:
            loaded = None
            plan.notices += _check_output(step, lowered, usage, script.sources[0])
        if loaded and (n_responses < _MOST_CACHED):
            plan.ready[number] = loaded
            n_responses += lowered.bound.encoded.everyone.responses.nnz
    # Last, as "an input of this run" says more, and all at once, as a script has many outputs.
    if usage.in_the_way:
        raise Refusal(*itertools.starmap(_foreign_file, usage.in_the_way.items()))
    return plan


def _lower_ahead(analysis: Analysis, usage: _FileUsage) -> tuple[Lowered, bool]:
    """Lowers an analysis before its turn, and says whether the result is final.

    It is not if it reads files that earlier steps will write: starting values stand in for them.
    """
    pending, data = {}, analysis.datafile.file
    if isinstance(maker := usage.made(data)[0], steps.Generate) and analysis.format:
        pending[data.text] = generated(maker)
    else:
        usage.read(data)
    for name in analysis.labels:
        if isinstance(name, FileName):
            usage.read(name)
    for imported in analysis.imports:
        maker, earlier = usage.made(imported.file)
        if isinstance(maker, steps.Export) and earlier and _is_importable(maker):
            graph = earlier.bound.graph
            coordinates = Coordinates(graph)
            start = coordinates.of(starting_values(graph, earlier.bound.sample, 0.0))
            document = exports.of_model(earlier, coordinates.at(start).values, maker.what)
            pending[imported.file.text] = filetypes.content(document, maker).decode()
        else:
            usage.take(imported)
    return lower(analysis, pending), not pending


def _is_importable(step: steps.Export) -> bool:
    return step.what not in exports.RECORDS and step.filetype in ("text", "csv")


def _check_output(
    step: steps.Output | steps.Put, lowered: Lowered, usage: _FileUsage, script: Path
) -> list[Notice]:
    """Checks an output step and records its files. Returns the notices about them."""
    name, remarks = step.file if isinstance(step, steps.Put) else step.target, []
    targets = [paths.to_write(name)] if name else []
    if isinstance(step, steps.Plot):
        targets = list(plots.targets(lowered, step, script))
        groups_of(lowered, step.groups, step.keep)
    elif isinstance(step, steps.Itanal | steps.Descriptives):
        groups_of(lowered, step.groups)
    elif isinstance(step, steps.Equivalence):
        if (lowered.bound.graph.cells.loads.sum(axis=1) > 1).any():
            raise refusal(
                "unsupported",
                "with items on several dimensions, no score stands for one estimate",
                step.span,
                "remove `equivalence`; `show cases` gives each case's estimates",
            )
    elif isinstance(step, steps.ShowCases) and step.filetype == "excel":
        filetypes.check_sheet(len(lowered.cases), 1, step.span)
    elif isinstance(step, steps.ShowResiduals) and step.filetype == "excel":
        filetypes.check_sheet(lowered.bound.encoded.everyone.responses.nnz, 6, step.span)
    if replaced := [path for path in targets if usage.write(path, step, lowered)]:
        remarks.append(f"this replaces `{replaced[0].name}`, which an earlier statement writes")
    if isinstance(step, steps.Output) and step.filetype == "excel":
        remarks += [
            f"`{path.name}` is a workbook in the .xlsx format, whatever its name says"
            for path in targets
            if path.suffix.lower() != ".xlsx"
        ]
    return [Notice(words, span=step.span) for words in remarks]


def _identity(path: Path) -> Hashable:
    """A key that is equal for two names of one file, even if it is yet to be written."""
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path).casefold()
    return status.st_dev, status.st_ino


def _foreign_file(path: Path, writing: Span) -> Diagnostic:
    message = f"`{path.name}` is not an earlier output that irtlang knows, and would be replaced"
    return Diagnostic(
        "would-overwrite", message, writing, f"{_ELSEWHERE}, or remove the file if it is not needed"
    )


def _overwritten(name: str, writing: Span, reading: Span | None, hint: str = _ELSEWHERE) -> Refusal:
    message = f"`{name}` is an input of this run, and would be overwritten"
    return Refusal(Diagnostic("would-overwrite", message, writing, hint, reading))

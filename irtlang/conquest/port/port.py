"""`port`: a ConQuest command file as specs to maintain, with their data as CSV."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from irtlang import files
from irtlang.conquest.lowering.values import Lowered
from irtlang.conquest.port import added_comments, script_comments, tidying
from irtlang.conquest.port.jobs import Job, jobs_of
from irtlang.conquest.script import paths, steps
from irtlang.conquest.script.reading import read_script
from irtlang.data.writing import csv_bytes
from irtlang.grammar.diagnostics import listed, refusal
from irtlang.grammar.scanner import MAX_TOKEN_LENGTH
from irtlang.spec.printing import print_spec
from irtlang.spec.values import Spec, Word
from irtlang.text import folded

LEDGER = ".ported.json"  # the digest of each file as it was written


@dataclass(frozen=True, slots=True)
class Ported:
    """`specs` has the text of each spec by its file name, and `data` the name of its data file."""

    specs: Mapping[str, str] = field(repr=False)
    data: Mapping[str, str]
    written: tuple[Path, ...]
    notices: tuple[str, ...]

    @property
    def text(self) -> str:
        return "\n\n".join(self.specs.values())


@dataclass
class _Data:
    """One CSV file, and the analyses that use it. It has no `frame` where the data are absent."""

    jobs: list[Job]
    frame: pd.DataFrame | None
    name: str = ""


def port(path: str | os.PathLike[str], out: str | os.PathLike[str] | None = None) -> Ported:
    """Turns each analysis of a ConQuest command file into a spec, and its data into a CSV file.

    They are written in the folder `out`, all or nothing. A file that is there already is replaced
    only if an earlier `port` wrote it and nobody has changed it since.
    """
    script = read_script(source := Path(path))
    if not script.analyses:
        hint = "port the command file that defines and estimates the model"
        raise refusal(
            "incomplete",
            f"{source.name} has no `estimate`, so there is no model to port",
            hint=hint,
        )
    jobs, stem = jobs_of(script), _slug(source.stem) or "model"
    names = dict(zip(jobs, _names(stem, jobs)))
    taken = {folded(path.name) for job in jobs for path in job.inputs}
    shared = _shared_data(jobs)
    for data in shared:
        data.name = _csv_name(names[data.jobs[0]] if shared[1:] else stem, taken)
    spans = [[*script_comments.definitions(j.analysis), *(s.span for s in j.outputs)] for j in jobs]
    specs, data_names, tables = {}, {}, {d.name: d.frame for d in shared if d.frame is not None}
    for job, remarks in zip(jobs, script_comments.remarks_by_analysis(script, spans)):
        name, data = names[job], next(data for data in shared if job in data.jobs)
        spec = _tidied(job, data, name, taken)
        for file in filter(None, (spec.design, *spec.anchors)):
            header, *rows = file.rows or ()
            tables[file.path.name] = pd.DataFrame(rows, columns=list(header))
        opening = [remark.text for remark in remarks if remark.opens]
        comments = [
            *script_comments.placed([r for r in remarks if not r.opens], spec, job.analysis),
            *added_comments.comments(job, spec),
        ]
        top = "\n\n".join([*opening, added_comments.header(source.name, job, name, data.name)])
        specs[f"{name}.irt"] = print_spec(spec, header=top, comments=comments)
        data_names[f"{name}.irt"] = data.name
    notices = [*map(str, script.notices), *(str(x) for job in jobs for x in job.notices)]
    written: tuple[Path, ...] = ()
    if out is not None:
        contents = {name: text.encode() for name, text in specs.items()}
        contents |= {name: csv_bytes(table) for name, table in tables.items()}
        inputs = [*script.sources, *(path for job in jobs for path in job.inputs)]
        written = _write(Path(out).expanduser(), contents, inputs)
    elif tables or len(specs) > 1:
        notices.append(f"nothing was written; `--out DIR` writes {listed([*specs, *tables])}")
    return Ported(specs, data_names, written, tuple(dict.fromkeys(notices)))


def _slug(text: str) -> str:
    return re.sub(r"[^\w.]+", "-", text).strip("-.")[:60]


def _names(stem: str, jobs: Sequence[Job]) -> list[str]:
    """Names the analyses by the first trait in which all differ: output, title, data or model."""
    if len(jobs) == 1:
        return [stem]

    def traits(job: Job) -> list[str]:
        analysis = job.analysis
        targets = sorted(job.outputs, key=lambda step: not isinstance(step, steps.Show))
        shown = next((paths.to_write(step.target).stem for step in targets if step.target), "")
        data, model = job.inputs[0].stem, analysis.model
        return [shown, (analysis.title or "").lower(), data, model.type, model.text]

    for trait in zip(*(map(_slug, traits(job)) for job in jobs)):
        names = [x if folded(x).startswith(folded(stem)) else f"{stem}-{x}" for x in trait]
        if all(trait) and len(set(map(folded, names))) == len(jobs):
            return names
    return [f"{stem}-{k}" for k in range(1, len(jobs) + 1)]


def _csv_name(stem: str, taken: set[str]) -> str:
    """A name that no input has, so that the script's own folder can take the result."""
    while folded(f"{stem}.csv") in taken:
        stem += "-ported"
    taken.add(folded(f"{stem}.csv"))
    return f"{stem}.csv"


def _shared_data(jobs: Sequence[Job]) -> list[_Data]:
    """The data files. Analyses share one if they have the same rows, and agree on its columns."""
    shared: list[_Data] = []
    for job in jobs:
        frame = job.model.frame() if isinstance(job.model, Lowered) else None
        for data in (data for data in shared if data.jobs[0].inputs[0] == job.inputs[0]):
            if frame is None or data.frame is None:
                data.jobs.append(job)
                break
            if _agree(data, job, frame):
                data.jobs.append(job)
                data.frame = data.frame.join(frame.loc[:, ~frame.columns.isin(data.frame.columns)])
                break
        else:
            shared.append(_Data([job], frame))
    return shared


def _agree(data: _Data, job: Job, frame: pd.DataFrame) -> bool:
    first, other = data.jobs[0].model, data.frame
    assert isinstance(first, Lowered) and isinstance(job.model, Lowered) and other is not None
    names = {*frame.columns, *other.columns}
    # A column would be taken for a property or a design's parameter of the same name.
    specs = [each.model.spec for each in (*data.jobs, job)]
    reserved = {folded(p.name.text) for spec in specs for p in spec.properties}
    reserved |= {
        folded(x) for s in specs if s.design and s.design.rows for x in s.design.rows[0][2:]
    }
    common = frame.columns.intersection(other.columns)
    return (
        first.table.positions.tolist() == job.model.table.positions.tolist()
        and len(set(map(folded, names)) - reserved) == len(names)
        and 2 * len(common) > min(frame.shape[1], other.shape[1])
        and frame[common].equals(other[common])
    )


def _tidied(job: Job, data: _Data, name: str, taken: set[str]) -> Spec:
    spec = job.model.spec
    items = [part.text for part in spec.items if isinstance(part, Word)]
    columns: Sequence[str] = ()  # without the data, the list says which columns they must have
    if isinstance(job.model, Lowered) and data.frame is not None:
        bound, columns = job.model.bound, list(data.frame.columns)
        items = [item.name for item in bound.schema.items]
        anchors = Path(_csv_name(f"{name}-anchors", taken))
        spec = tidying.with_anchor_file(bound, job.model.table, anchors)
    if spec.design:
        path = Path(_csv_name(f"{name}-design", taken))
        spec = replace(spec, design=replace(spec.design, path=path))
    title = " ".join((spec.title or "").split())[:MAX_TOKEN_LENGTH]
    title = title.replace('"', "'") if "'" in title else title
    spec = replace(spec, title=title or None)
    short = tidying.with_runs(spec, columns, items)
    if isinstance(job.model, Lowered) and spec.responses and short != spec:
        return short if tidying.constrains_alike(short, job.model.table, job.model.bound) else spec
    return short


def _write(folder: Path, contents: Mapping[str, bytes], inputs: Sequence[Path]) -> tuple[Path, ...]:
    files.recover(folder)
    try:
        ledger = dict(json.loads((folder / LEDGER).read_bytes()))
    except (OSError, ValueError, TypeError):
        ledger = {}
    for name, content in contents.items():
        files.check_file(target := folder / name)
        if not os.path.lexists(target):
            continue
        if target.exists() and any(path.exists() and target.samefile(path) for path in inputs):
            hint = "choose another `--out`"
            raise refusal(
                "would-overwrite", f"{target} is an input, and would be overwritten", hint=hint
            )
        if _digest_of(target) not in (ledger.get(name, ""), files.digest(content)):
            cause = "has been edited since it was ported" if name in ledger else "is there already"
            hint = "move or remove it, or choose another `--out`"
            raise refusal("would-overwrite", f"{target} {cause}, and would be lost", hint=hint)
    ledger |= {name: files.digest(content) for name, content in contents.items()}
    files.write_folder(folder, {**contents, LEDGER: json.dumps(ledger, indent=1).encode()})
    return tuple(folder / name for name in contents)


def _digest_of(path: Path) -> str | None:
    try:
        return files.digest(path.read_bytes()) if path.is_file() else None
    except OSError:
        return None

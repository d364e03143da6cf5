"""The comments that `port` adds to a spec: how to use it, and what it cannot show."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from irtlang.conquest.lowering.values import Lowered
from irtlang.conquest.port.jobs import Job
from irtlang.conquest.script import steps, values
from irtlang.grammar.diagnostics import listed
from irtlang.spec.printing import Comment
from irtlang.spec.values import Spec
from irtlang.text import folded

_ONLY_IN_SCRIPTS = {steps.Equivalence: "equivalence", steps.Descriptives: "descriptives"}


def header(script: str, job: Job, name: str, data: str) -> str:
    """The command that fits the spec, and those that stand in for the script's output."""
    pair, fit, data = (shlex.join(x) for x in ([f"{name}.irt", data], [name], [data]))
    commands = {f"fit {pair} --out {fit}": {"show": None}}
    for step in job.outputs:
        replaces, command = None, next(iter(commands))
        match step:
            case steps.ShowCases(estimates="latent"):
                draws = step.settings.over(job.analysis.settings).n_plausible
                replaces, command = "plausible values", f"score {fit} {data} --plausible {draws}"
            case steps.ShowCases(estimates="mle"):
                replaces, command = "MLEs", f"score {fit} {data} --estimator ml"
            case steps.ShowCases():
                replaces = "show cases"
            case steps.Export():
                replaces = "export"
            case steps.Itanal():
                by = "".join(f" --by {shlex.quote(word.text)}" for word in step.groups[:1])
                replaces, command = "itanal", f"itanal {pair}{by}"
            case steps.Plot():
                replaces, command = "plot", f"report {pair} --out {shlex.quote(name + '-report')}"
            case steps.Equivalence() | steps.Descriptives() | steps.ShowResiduals():
                replaces = _ONLY_IN_SCRIPTS.get(type(step), "show residuals")
                command = f"run {shlex.quote(script)}"
        commands.setdefault(command, {}).update({replaces: None} if replaces else {})
    lines = [
        f"  irtlang {command}  # {', '.join(replaced)}" for command, replaced in commands.items()
    ]
    return "\n".join([f"Ported from {script}. In place of its output commands:", *lines])


def comments(job: Job, spec: Spec) -> Iterator[Comment]:
    """Says what is left to do, what was renamed, and where fixed values came from."""
    rows, analysis = "id" if spec.id else "items", job.analysis
    if isinstance(job.model, Lowered):
        yield from (Comment(words, rows) for words in _left_out(analysis))
    else:
        for notice in job.notices:
            source = " ".join(notice.span.text.split()).removesuffix(";")
            yield Comment(f"TO DO, for `{source}`: {notice.message}", rows)
    if spec.model:
        written = (word.text for term in analysis.model.terms for word in term.variables)
        ported = (each.name.text for term in spec.model.terms for each in term.variables)
        renamed = {old: new for old, new in zip(written, ported) if folded(old) != folded(new)}
        for old, new in renamed.items():
            yield Comment(f"`{new}` is the script's `{old}`.", spec.model)
    ties = [x for x in spec.fixes if x.terms[1:] and x.span == analysis.model.span]
    if ties and analysis.model.type == "bock":
        yield Comment(f"What `model {analysis.model.text}` and its constraints imply.", ties[0])
    for note in job.carried:
        every = (*spec.anchors, *spec.fixes, spec.design)
        sources = (each for each in every if each and each.span == note.span)
        yield Comment(note.message, next(sources, "anchors"))


def _left_out(analysis: values.Analysis) -> Iterator[str]:
    """Says which cases and levels the ported data lack."""
    for each in analysis.filters:
        names = " or ".join(word.text for word in each.variables)
        matches = " or ".join(x.kind if x.kind in ("blank", "dot") else x.text for x in each.values)
        verb = "hold only" if each.keep else "lack"
        yield f"The data {verb} the cases whose {names} is {matches}."
    for selection in (levels for statement in analysis.deletes for levels in statement.where):
        deleted = listed((word.text for word in selection.levels), 20)
        yield f"The data lack {selection.variable.text} {deleted}, which the script deletes."

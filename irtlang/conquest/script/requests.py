"""The statements that ask for output, each read into its step."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from irtlang.conquest.script import options, steps
from irtlang.conquest.script import values as v
from irtlang.conquest.script.context import Command
from irtlang.conquest.script.definitions import argument
from irtlang.grammar.diagnostics import refusal

OUTPUTS: dict[str, type[steps.Request]] = {
    "show": steps.Show,
    "itanal": steps.Itanal,
    "equivalence": steps.Equivalence,
    "descriptives": steps.Descriptives,
    "export": steps.Export,
    "plot": steps.Plot,
    "fit": steps.ItemFit,
}
_SHOWN: dict[str, type[steps.Request]] = {
    "parameters": steps.Show,
    "cases": steps.ShowCases,
    "residuals": steps.ShowResiduals,
}
# The field that a command's argument fills, and the argument's default.
_ARGUMENTS = {
    "show": ("shown", "parameters"),
    "equivalence": ("estimates", "wle"),
    "export": ("what", None),
    "plot": ("kind", None),
}
_EXTENSIONS = {"text": ".txt", "csv": ".csv", "spss": ".sav", "excel": ".xlsx"}


def read_output(command: Command, title: str | None, settings: v.Settings) -> steps.Request | None:
    """Reads an output step; None, after a notice, for a kind that is not written."""
    if command.name == "fit" and (design := command.parts.get("<<") or command.parts.get("")):
        hint = "`fit >> file;` gives the fit of each parameter"
        raise refusal(
            "unsupported", "`fit` with a design of its own is not supported", design.span, hint
        )
    kind, fields = OUTPUTS[command.name], dict[str, Any]()
    if command.name in _ARGUMENTS:
        name, default = _ARGUMENTS[command.name]
        if not (known := argument(command, default)):
            return None
        fields[name] = known.name
    kind = _SHOWN.get(fields.pop("shown", ""), kind)
    chosen, spans = options.read(command, kind)
    if "" in command.parts and any(fields.get(name, x) != x for name, x in chosen.items()):
        raise command.wrong("the argument and `estimates=` disagree", spans["estimates"])
    fields |= chosen
    if fields.get("estimates") == "none":
        del fields["estimates"]
    step = kind(**fields, title=title, settings=settings, span=command.span)
    if isinstance(step, steps.Plot) and step.minscale >= step.maxscale:
        place = spans.get("maxscale") or spans["minscale"]
        raise refusal(
            "invalid-value",
            "`minscale` must be below `maxscale`",
            place,
            "the defaults are -5 and 5",
        )
    if ">>" not in command.parts and kind is not steps.Export and step.filetype in ("text", "csv"):
        return step
    extension = "" if kind is steps.Plot else _EXTENSIONS[step.filetype]
    return replace(step, target=command.output(extension if settings.addextension else ""))

"""The definitions in force at an `estimate`, checked against each other and made an `Analysis`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from irtlang.conquest.script import labels, options
from irtlang.conquest.script import values as v
from irtlang.conquest.script.context import Command, Context
from irtlang.conquest.script.variables import Variables
from irtlang.grammar.diagnostics import Diagnostic, Refusal, Span, counted, refusal
from irtlang.spec.values import Word
from irtlang.text import folded

_Value = TypeVar("_Value")
_ABILITIES = {"yes": ("mle", "wle", "eap", "latent"), "no": ()}
_NEEDED = {"datafile": "datafile test.dat;", "model": "model item;"}
_CHECK = 50  # what checking one definition again counts towards the expansion


@dataclass(frozen=True, slots=True, eq=False)
class Definition:
    """A statement that defines part of an analysis, with the value read from it."""

    name: str
    value: Any
    text: str
    span: Span

    @property
    def slot(self) -> str | None:
        """What a later definition must share to replace this one. Those without a slot add up."""
        if self.name == "import":
            return f"import {self.value.what}"
        single = ("datafile", "format", "codes", "caseweight", "group", "regression", "model")
        return self.name if self.name in single else None


def title(definitions: Sequence[Definition]) -> str | None:
    return next((each.value for each in reversed(definitions) if each.name == "title"), "") or None


def settings(definitions: Iterable[Definition]) -> v.Settings:
    """The `set` statements merged, the later over the earlier."""
    merged = v.Settings()
    for each in definitions:
        merged = each.value.over(merged) if each.name == "set" else merged
    return merged


def estimation(command: Command) -> v.Estimation:
    """Reads the options of `estimate`."""
    values, spans = options.read(command, v.Estimation)
    if "abilities" in values:
        values["abilities"] = _ABILITIES.get(values["abilities"], (values["abilities"],))
    if values.get("method") == "montecarlo":
        values.setdefault("nodes", 1000)
    chosen = v.Estimation(**values, spans=spans)
    if chosen.minnode >= chosen.maxnode:
        place = spans.get("maxnode") or spans["minnode"]
        raise refusal(
            "invalid-value", "`minnode` must be below `maxnode`", place, "the defaults are -6 and 6"
        )
    return chosen


def assemble(definitions: Sequence[Definition], folder: Path, context: Context) -> v.Analysis:
    """Checks the definitions against each other, and makes them an `Analysis`.

    The last definition is the `estimate`. Lesser mistakes are collected, not raised.
    """
    text = "".join(f"{each.text};\n" for each in definitions)
    estimate = definitions[-1]
    context.spend(len(text) + _CHECK * len(definitions), estimate.span)
    latest = {each.name: each.value for each in definitions}
    for name, example in _NEEDED.items():
        if name not in latest:
            message = f"there is no `{name}` before this `estimate`"
            raise refusal(
                "incomplete", message, estimate.span, f"add one like `{example}`; `reset` clears it"
            )
    datafile: v.DataFile = latest["datafile"]
    layout = _layout(definitions, datafile, context)
    variables = Variables.of(datafile, layout)

    def every(*names: str) -> list[Any]:
        return [each.value for each in definitions if each.name in names]

    def checked(check: Callable[[Any], _Value], values: Iterable[Any]) -> tuple[_Value, ...]:
        accepted = []
        for value in values:
            with context.collecting():
                accepted.append(check(value))
        return tuple(accepted)

    def placed(each: Any) -> Any:
        context.spend(sum(len(x.levels) for x in each.where), each.span)
        return replace(each, where=variables.where(each.where))

    def term(each: v.Term) -> v.Term:
        return replace(each, variables=tuple(map(variables.factor, each.variables)))

    def case_filter(each: v.CaseFilter) -> v.CaseFilter:
        return replace(each, variables=tuple(map(variables.explicit, each.variables)))

    def regressor(each: v.Regressor) -> list[v.Regressor]:
        if max(each.dimensions, default=1) > dimensions:
            hint = f"the lists of `score` give {counted(dimensions, 'dimension')}"
            raise refusal(
                "unknown-name", f"there is no dimension {max(each.dimensions)}", each.span, hint
            )
        return [replace(each, variable=variable) for variable in variables.run(each.variable)]

    def categorise(each: v.Categorise) -> v.Categorise:
        return replace(each, variable=variables.explicit(each.variable))

    dimensions = _dimensions(every("score"))
    runs = checked(regressor, latest.get("regression", ()))
    regressors = tuple(dict.fromkeys(each for run in runs for each in run))
    categorised = checked(
        categorise, (each for statement in every("categorise") for each in statement)
    )
    weights = checked(variables.explicit, filter(None, [latest.get("caseweight")]))
    return v.Analysis(
        span=estimate.span,
        text=text,
        folder=folder,
        title=title(definitions),
        datafile=datafile,
        format=layout,
        labels=tuple(filter(None, (_label(each, variables, context) for each in every("labels")))),
        codes=latest.get("codes"),
        keys=checked(lambda key: _split_key(key, datafile, layout), every("key")),
        recodes=checked(placed, every("recode")),
        scores=checked(placed, every("score")),
        deletes=checked(placed, every("delete")),
        filters=checked(case_filter, every("keepcases", "dropcases")),
        caseweight=weights[0] if weights else None,
        groups=tuple(dict.fromkeys(checked(variables.explicit, latest.get("group", ())))),
        regressors=regressors,
        categorised=_in_use(categorised, regressors, context),
        model=replace(latest["model"], terms=checked(term, latest["model"].terms)),
        imports=tuple(every("import")),
        settings=settings(definitions),
        estimation=_with_regressors(estimate.value, context) if regressors else estimate.value,
    )


def _layout(
    definitions: Sequence[Definition], datafile: v.DataFile, context: Context
) -> v.Format | None:
    described = [each for each in definitions if each.name in ("datafile", "format")]
    layout: v.Format | None = next((x.value for x in described if x.name == "format"), None)
    if datafile.filetype == "text":
        if layout is None:
            hint = "add one like `format responses 1-20;`, or `! filetype=csv, responses=q1 to q20`"
            raise refusal("incomplete", "no `format` describes this file", datafile.file.span, hint)
        return layout
    if layout and described[-1].name == "format":
        hint = "remove it, and name the columns with `responses=`, `pid=` and `keeps=`"
        raise refusal(
            "contradiction", "`format` cannot describe a CSV or SPSS file", layout.span, hint
        )
    if layout:
        context.notice("the earlier `format` has no effect on a CSV or SPSS file", datafile.span)
    return None


def _dimensions(scores: Sequence[v.Score]) -> int:
    count = len(scores[0].scores) if scores else 1
    for score in scores:
        if len(score.scores) != count:
            message = f"this `score` has {counted(len(score.scores), 'dimension')}, not {count}"
            hint = "give each `score` a list for every dimension; `()` means no loading"
            raise Refusal(Diagnostic("wrong-length", message, score.span, hint, scores[0].span))
    return count


def _split_key(key: v.Key, datafile: v.DataFile, layout: v.Format | None) -> v.Key:
    """Cuts a key into one answer for each response. Unquoted blanks and commas are ignored."""
    (written,) = key.answers
    is_quoted = written.text != key.text
    pieces = [written.text] if is_quoted else re.findall(r"[^\s,]+", written.text)
    text = "".join(pieces)
    if layout:
        widths = [each.last - each.first + 1 for each in layout.blocks[0].responses]
    elif "," in written.text and not is_quoted:
        widths = list(map(len, pieces))
    else:
        widths = [datafile.width] * -(-len(text) // datafile.width)
    if is_quoted or len(pieces) != len(widths):
        if len(text) != sum(widths):
            message = f"this key has {counted(len(text), 'character')}"
            hint = f"the {counted(len(widths), 'response')} take {sum(widths):,}; `x` fills a gap"
            raise refusal("wrong-length", message, written.span, hint)
        characters = iter(text)
        pieces = ["".join(next(characters) for _ in range(width)) for width in widths]
    answers = tuple(Word(piece, span=written.span) for piece in pieces)
    return replace(key, text=text, answers=answers)


def _label(
    entry: v.Label | v.FileName, variables: Variables, context: Context
) -> v.Label | v.FileName | None:
    if isinstance(entry, v.FileName):
        return entry
    if (declared := labels.settled(entry, variables)) or variables.is_open:
        return declared or entry
    message = f"this label has no effect: there is no variable `{entry.variable.text}`"
    context.notice(message, entry.span)
    return None


def _in_use(
    categorised: Sequence[v.Categorise], regressors: Sequence[v.Regressor], context: Context
) -> tuple[v.Categorise, ...]:
    used = {folded(x.variable.text) if isinstance(x.variable, Word) else None for x in regressors}
    by_variable = {}
    for each in categorised:
        if folded(each.variable.text) in used or None in used:
            by_variable[folded(each.variable.text)] = each
        else:
            message = f"`categorise` has no effect: `{each.variable.text}` is not a regressor"
            context.notice(message, each.span)
    return tuple(by_variable.values())


def _with_regressors(chosen: v.Estimation, context: Context) -> v.Estimation:
    if chosen.method != "gauss":
        return chosen
    if "method" in chosen.spans:
        message = "`method=gauss` is read as `quadrature`, which ConQuest needs with regressors"
        context.notice(message, chosen.spans["method"])
    return replace(chosen, method="quadrature")

"""The statements that define an analysis, each read alone. `assembly` puts them together."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from irtlang.conquest.script import labels, lists, names, options
from irtlang.conquest.script import values as v
from irtlang.conquest.script.context import Command
from irtlang.conquest.script.formats import read_format
from irtlang.conquest.script.table import Status
from irtlang.grammar.commands import Mark, Node
from irtlang.grammar.diagnostics import Diagnostic, Refusal, counted, refusal
from irtlang.grammar.scanner import PLAIN_MINUS
from irtlang.grammar.syntax import Token
from irtlang.spec.lists import real
from irtlang.spec.values import Word
from irtlang.text import folded, number

MAX_DIMENSIONS = 100


def argument(command: Command, default: str | None = None) -> names.Known | None:
    """The word that says what to import, export, show or plot; None if that has no effect."""
    if default and "" not in command.parts:
        return names.spellings(command.name)[default]
    command.needs("", "an argument")
    words = lists.plain(command.parse("", "listing"), command)
    if len(words) != 1:
        raise command.wrong(f"`{command.name}` takes one argument", command.parts[""].span)
    known = names.resolve(words[0], command.name)
    if known.status == Status.NO_EFFECT:
        command.skip(names.full_name(known, command.name), known.note)
        return None
    return known


def _title(command: Command) -> str:
    lines = command.parts[""].text.split("\n") if command.parts else []
    return " ".join(filter(None, map(str.strip, lines)))


def _datafile(command: Command) -> v.DataFile:
    is_named = "" in command.parts or "<<" in command.parts
    file = command.input("", "<<") if is_named else command.input(">>")
    if is_named and ">>" in command.parts:
        command.skip("datafile >>", "the data are read where they are")
    chosen, spans = options.read(command, v.DataFile)
    if "responses" in chosen:
        chosen.setdefault("filetype", "spss" if file.text.lower().endswith(".sav") else "csv")
    if chosen.get("filetype", "text") == "text":
        for name in (name for name in spans if name != "filetype"):
            hint = "add `filetype=csv` and `responses=`, or describe a text file with `format`"
            raise refusal(
                "contradiction", f"`{name}` is an option for CSV and SPSS files", spans[name], hint
            )
    elif "responses" not in chosen:
        hint = "name their columns, as in `responses=q1 to q20`"
        raise refusal(
            "incomplete", "`datafile` does not say where the responses are", command.span, hint
        )
    return v.DataFile(file, **chosen, span=command.span)


def _labels(command: Command) -> v.Label | v.FileName:
    if "<<" in command.parts and len(command.parts) == 1:
        return command.input("<<")
    if "<<" in command.parts:
        raise command.wrong("`labels` takes either a file, or a level with its label")
    line = command.needs("", "a level and its label")
    variable = command.needs("!", "the variable, after `!`").token()
    if len(variable.text.split()) != 1:
        raise command.wrong("`labels` takes one variable", variable.span)
    return labels.label(lists.word(variable), line)


def _codes(command: Command) -> v.Codes:
    if not (codes := lists.codes(command.parse("", "listing"), command)):
        raise command.wrong("`codes` needs the valid responses")
    return v.Codes(lists.distinct(codes), span=command.span)


def _key(command: Command) -> v.Key:
    """The key stays in one piece until the width of a response is known."""
    text = command.needs("", "the right answers")
    value, *more = lists.codes(command.parse("!", "listing"), command) or [
        Word("1", span=text.span)
    ]
    if more:
        raise command.wrong("a key gives one value", command.parts["!"].span)
    return v.Key(text.text, (lists.word(text.token()),), value, span=command.span)


def _paired(command: Command) -> tuple[tuple[Word, ...], list[tuple[Word, ...]]]:
    """A list of codes, and the lists that give a value to each of them."""
    groups: tuple[Node, ...] = command.parse("", "lists")
    if len(groups) < 2 or not groups[0].children:
        raise command.wrong(f"`{command.name}` needs a list of codes and a list of new values")
    old, *others = (lists.codes(group.children, command) for group in groups)
    for group, new in zip(groups[1:], others):
        if len(new) != len(old) and (new or command.name == "recode"):
            message = f"this list has {counted(len(new), 'value')} for {counted(len(old), 'code')}"
            raise refusal(
                "wrong-length", message, group.span, 'give one for each code; a blank is `" "`'
            )
    rows: dict[Word, tuple[Word, ...]] = {}
    for code, *row in zip(old, *filter(None, others)):
        if rows.setdefault(code, tuple(row)) != tuple(row):
            raise refusal(
                "duplicate",
                f"the code `{code.text}` is given two values",
                code.span,
                "list it once",
            )
    columns = iter(zip(*rows.values()))
    return tuple(rows), [new and next(columns) for new in others]


def _recode(command: Command) -> v.Recode:
    old, (new, *more) = _paired(command)
    if more:
        raise command.wrong("`recode` takes two lists", command.parts[""].span)
    return v.Recode(old, new, lists.where(command), span=command.span)


def _score(command: Command) -> v.Score:
    codes, others = _paired(command)
    if len(others) > MAX_DIMENSIONS:
        raise command.wrong(f"there can be at most {MAX_DIMENSIONS} dimensions")
    scores = tuple(tuple(real(score, "a score") for score in each) for each in others)
    return v.Score(codes, scores, lists.where(command), span=command.span)


def _delete(command: Command) -> v.Delete:
    if not (where := lists.where(command)):
        raise command.wrong("`delete` needs the levels to remove, after `!`")
    return v.Delete(where, span=command.span)


def _variables(command: Command, mark: Mark = "") -> tuple[Word, ...]:
    return tuple(map(lists.word, lists.plain(command.parse(mark, "listing"), command)))


def _filter(command: Command) -> v.CaseFilter:
    values = []
    for token in lists.plain(command.parse("", "listing"), command):
        for value in lists.codes([token], command):
            kind: Any = {"": "blank", ".": "dot"}.get(value.text.strip(), "text")
            if token.kind != "STRING" and number(value.text) is not None:
                kind = "number"
            values.append(v.Match(kind, value.text, span=value.span))
    if not values or not (variables := _variables(command, "!")):
        raise command.wrong(f"`{command.name}` needs values, and their variable after `!`")
    return v.CaseFilter(command.name == "keepcases", tuple(values), variables, span=command.span)


def _caseweight(command: Command) -> Word | None:
    weight, *more = _variables(command) or [None]
    if more:
        raise command.wrong("`caseweight` takes one variable", command.parts[""].span)
    return weight


def _regression(command: Command) -> tuple[v.Regressor, ...]:
    """The dimensions after the last name of a run hold for the whole run."""
    entries = command.parse("", "listing")
    tokens = [entry.name if isinstance(entry, Node) else entry for entry in entries]
    position, regressors = 0, []
    for variable in lists.runs(tokens, command):
        parts = entries[
            position : (position := position + (1 if isinstance(variable, Word) else 3))
        ]
        lists.plain(parts[:-1], command)
        listed = lists.expanded(parts[-1].children, command) if isinstance(parts[-1], Node) else ()
        dimensions = {lists.whole(each, "a dimension", most=MAX_DIMENSIONS) for each in listed}
        regressors.append(v.Regressor(variable, tuple(sorted(dimensions)), span=variable.span))
    return tuple(regressors)


def _categorise(command: Command) -> tuple[v.Categorise, ...]:
    command.needs("", "a variable with its levels")
    chosen, _ = options.read(command, v.Categorise, bare="coding")
    statements = []
    for call in lists.calls(command.parse("", "listing"), command):
        levels = lists.distinct(lists.expanded(call.children, command))
        if len(levels) == 1:
            count = lists.whole(levels[0], "the number of levels", 2, lists.MAX_RANGE)
            levels = lists.expanded([Token("RANGE", f"1-{count}", levels[0].span)], command)
        statements.append(v.Categorise(lists.word(call.name), levels, **chosen, span=call.span))
    return tuple(statements)


def _model(command: Command) -> v.Model:
    text = command.needs("", "its terms").text
    entries = command.parse("", "formula")
    terms: dict[frozenset[str], v.Term] = {}
    for before, entry in zip([None, *entries], entries):
        if isinstance(entry, Node):
            variables = tuple(map(lists.word, entry.children))
            term = v.Term(variables, -1 if before and before.text != "+" else 1, span=entry.span)
            crossed = frozenset(folded(variable.text) for variable in variables)
            if len(crossed) < len(variables):
                raise refusal(
                    "invalid-value",
                    "this term crosses a variable with itself",
                    term.span,
                    "name it once",
                )
            if (first := terms.setdefault(crossed, term)) is not term:
                message = "the model has this term twice"
                raise Refusal(Diagnostic("duplicate", message, term.span, "keep one", first.span))
    chosen, _ = options.read(command, v.Model, bare="type")
    echo = "".join(text.split()).lower().translate(PLAIN_MINUS)
    return v.Model(echo, tuple(terms.values()), **chosen, span=command.span)


def _import(command: Command) -> v.Import | None:
    if not (known := argument(command)):
        return None
    what: Any = known.name
    chosen, _ = options.read(command, v.Import)
    return v.Import(what, command.input("<<"), **chosen, span=command.span)


def _set(command: Command) -> v.Settings:
    if len(command.parts) != 1:
        raise command.wrong("`set` takes one list of `name=value`")
    chosen, spans = options.read(command, v.Settings, next(iter(command.parts)))
    return v.Settings(**chosen, spans=spans)


READERS: dict[str, Callable[[Command], Any]] = {
    "title": _title,
    "datafile": _datafile,
    "format": read_format,
    "labels": _labels,
    "codes": _codes,
    "key": _key,
    "recode": _recode,
    "score": _score,
    "delete": _delete,
    "keepcases": _filter,
    "dropcases": _filter,
    "caseweight": _caseweight,
    "group": _variables,
    "regression": _regression,
    "categorise": _categorise,
    "model": _model,
    "import": _import,
    "set": _set,
}

"""Labels of levels, from statements and from files."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from irtlang.conquest.script import lists, paths
from irtlang.conquest.script.values import Analysis, FileName, Label
from irtlang.conquest.script.variables import Variables
from irtlang.files import read_text
from irtlang.grammar.commands import Passage
from irtlang.grammar.diagnostics import Source, refusal
from irtlang.grammar.scanner import MAX_TOKEN_LENGTH
from irtlang.spec.values import Word
from irtlang.text import folded, number

_LEVEL = re.compile(r"""("[^"]*"|'[^']*'|[^\s,;]+)\s*[,;]?|""")
_HEADING = re.compile(r"=+\s*>")
_COMMENT = re.compile(r"(?m)^[ \t]*/\*(?s:.*?)\*/|/\*[^\n]*?\*/")


def read_labels(analysis: Analysis) -> tuple[Label, ...]:
    """One label for each level that has any: the last that is given, inline or in a file."""
    variables = Variables.of(analysis.datafile, analysis.format)
    by_level: dict[tuple[str, str], Label] = {}
    for entry in analysis.labels:
        for each in [entry] if isinstance(entry, Label) else _from_file(entry):
            each = settled(each, variables) or each
            by_level[folded(each.variable.text), each.level.text] = each
    return tuple(by_level.values())


def label(variable: Word, line: Passage) -> Label:
    """Reads a level and its label, as in `3 "word problem"`."""
    match = _LEVEL.match(line.text)
    assert match
    level, text = line.part(0, max(match.end(1), 0)).token(), line.part(match.end()).token()
    if not 0 < len(level.text) <= MAX_TOKEN_LENGTH:
        raise refusal(
            "syntax", "a label must follow its level", line.span, 'write `3 "word problem"`'
        )
    shown = " ".join(text.text.split()) or level.text
    return Label(variable, lists.word(level), shown, span=line.span)


def settled(written: Label, variables: Variables) -> Label | None:
    """The label with its variable as declared and its level as a plain number, if declared."""
    variable, level = variables.declared(written.variable), written.level
    if not variable and folded(written.variable.text) in ("dimension", "dimensions"):
        variable = replace(written.variable, text="dimension")
    if not variable:
        return None
    if variable.text in ("dimension", *variables.levels) and number(level.text) is not None:
        level = replace(level, text=f"{number(level.text):.15g}")
    return replace(written, variable=variable, level=level)


def _from_file(name: FileName) -> Iterator[Label]:
    source = Source(name.text, read_text(paths.to_read(name)))
    text = _COMMENT.sub(lambda comment: re.sub(".", " ", comment.group()), source.text)
    whole, variable = Passage.of(source, text), None
    for match in re.finditer(r"[^\s,;].*", text):
        line = whole.part(*match.span())
        if heading := _HEADING.match(line.text):
            named = line.part(heading.end(), len(line.text.rstrip(",; \t")))
            variable = lists.word(named.token())
        elif variable:
            yield label(variable, line)
        else:
            hint = "start the file with a line like `===> item`"
            raise refusal("syntax", "this label belongs to no variable", line.span, hint)

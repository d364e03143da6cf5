"""Carries a script's comments over to the statements of its ported specs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace

from irtlang.conquest.script.steps import Script
from irtlang.conquest.script.values import Analysis, Recode, Score
from irtlang.grammar.diagnostics import Span
from irtlang.spec.printing import Comment, statements
from irtlang.spec.values import Spec, Written

# By the start of a command's name, the fields of a spec that may hold what it said.
_SPEC_FIELDS = {
    "tit": ("title",),
    "cod": ("codes",),
    "key": ("keys", "recodes", "codes"),
    "rec": ("recodes", "missing", "codes"),
    "sco": ("scores", "dimensions", "model"),
    "reg": ("regressions", "model"),
    "cat": ("regressions", "model"),
    "cas": ("weight",),
    "set": ("constraint",),
    "imp": ("anchors", "fixes", "design", "constraint"),
    "mod": ("model", "design", "families"),
    **dict.fromkeys(("dat", "for", "lab", "del", "dro", "kee"), ("id", "items", "responses")),
}
_PREAMBLE = ("let", "dof", "sub", "exe", "res")  # commands that lead up to an analysis
_RULE = " \t*-=#_~/"  # what a box or a ruled line is drawn with


@dataclass(frozen=True, slots=True)
class Remark:
    """A comment, with the `statement` that it stands above, within or `beside`."""

    text: str
    statement: Span
    words: str  # of the statement, on one line
    beside: bool
    opens: bool  # it introduces the script or an analysis


def remarks_by_analysis(script: Script, spans: Sequence[Sequence[Span]]) -> list[list[Remark]]:
    """Deals the script's comments to the analyses, whose statements lie at `spans`.

    A comment that belongs to no analysis goes with the next one.
    """
    by_analysis: list[list[Remark]] = [[] for _ in spans]
    for remark in _remarks(script):
        place = remark.statement
        starts = [{s.start for s in places if s.source == place.source} for places in spans]
        every = set[int]().union(*starts)
        following = [start for start in every if start >= place.start]
        start = min(following) if following else max(every, default=None)
        for remarks, analysis_starts in zip(by_analysis, starts):
            if start in analysis_starts or start is None:
                remarks.append(remark)
    return by_analysis


def definitions(analysis: Analysis) -> Iterator[Span]:
    """The places of the statements that are in force."""
    yield from (analysis.span, *analysis.settings.spans.values())
    for field in fields(analysis):
        value = getattr(analysis, field.name)
        parts = value if isinstance(value, tuple) else (value,)
        yield from (part.span for part in parts if isinstance(part, Written))


def placed(remarks: Sequence[Remark], spec: Spec, analysis: Analysis) -> Iterator[Comment]:
    """The remarks as comments on the spec's statements.

    Where the spec has nothing of a statement, its comment comes last and quotes it.
    """
    for remark in remarks:
        about = _target(remark, spec, analysis)
        if about is None and remark.words:
            yield Comment(f"At `{remark.words}`: {remark.text}")
        elif remark.beside and (selection := _merged_selection(remark, analysis)):
            yield Comment(f"{selection}: {remark.text}", about)
        else:
            yield Comment(remark.text, about, remark.beside)


def _target(remark: Remark, spec: Spec, analysis: Analysis) -> object:
    """The statement of the spec, or else the field, that a remark is about."""
    names = [
        name for name in _SPEC_FIELDS.get(remark.words[:3].lower(), ()) if statements(spec, name)
    ]
    places = [remark.statement, *(twin.span for twin in _twins(remark, analysis))]
    for place in places:
        for value in (value for name in names for value in statements(spec, name)):
            if isinstance(value, Written) and _within(value.span, place):
                return value
    return names[0] if names else None


def _twins(remark: Remark, analysis: Analysis) -> list[Recode | Score]:
    """The statements that differ from the remark's only in their items. They become one."""
    scoped: list[Recode | Score] = [*analysis.recodes, *analysis.scores]
    unscoped = [replace(s, where=()) for s in scoped if _within(s.span, remark.statement)]
    return [s for s in scoped if replace(s, where=()) in unscoped]


def _merged_selection(remark: Remark, analysis: Analysis) -> str:
    return remark.words.partition("!")[2].strip() if _twins(remark, analysis)[1:] else ""


def _within(span: Span, statement: Span) -> bool:
    return statement.start <= span.start < statement.end and span.source == statement.source


def _remarks(script: Script) -> Iterator[Remark]:
    for source in dict.fromkeys(comment.span.source for comment in script.comments):
        comments = [comment for comment in script.comments if comment.span.source == source]
        letters = list(source.text)
        for span in (comment.span for comment in comments):
            letters[span.start : span.end] = re.sub(r"[^\n]", " ", span.text)
        code = "".join(letters) + "\n;"
        for comment in comments:
            start, end = comment.span.start, comment.span.end
            before = code[code.rfind("\n", 0, start) + 1 : start].rstrip()
            trails = before.endswith(";") and not code[end : code.index("\n", end)].strip()
            last = code.rindex(";", 0, start) if trails else code.index(";", end)
            first = code.rfind(";", 0, last) + 1
            if text := _without_frame(comment.text):
                words = " ".join(code[first:last].split())
                opens = words.lower().startswith(_PREAMBLE) or not code[:start].strip()
                yield Remark(text, Span(source, first, last), words, bool(before), opens)


def _without_frame(text: str) -> str:
    """The text without the box or the ruled lines around it."""
    lines = (
        re.sub(r"^\s*(\*+|[-=#_~]{3,})|(\*+|[-=#_~]{3,})\s*$", "", x) for x in text.split("\n")
    )
    return "\n".join(line.strip() for line in lines if line.strip(_RULE))

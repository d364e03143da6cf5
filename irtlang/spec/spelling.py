"""Names, codes and numbers as `.irt` text. The scanner itself says which need quotes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby

from irtlang.grammar.diagnostics import Source, refusal
from irtlang.grammar.scanner import MAX_TOKEN_LENGTH, scan
from irtlang.spec.lists import MAX_RANGE
from irtlang.spec.values import Reference

_CALL = re.compile(r"(numeric|factor)\((.*\S.*)\)")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")
_SHORTEST_RANGE = 5


def quoted(text: str) -> str:
    """The text in the kind of quotes that it does not hold."""
    mark = "'" if '"' in text else '"'
    if mark in text or "\n" in text or "\r" in text or len(text) > MAX_TOKEN_LENGTH:
        raise refusal(
            "invalid-value",
            f"a spec cannot spell `{text[:60]}`",
            hint=f"keep it on one line, within {MAX_TOKEN_LENGTH:,} characters, and with one kind "
            "of quotation mark at most",
        )
    return f"{mark}{text}{mark}"


@lru_cache(maxsize=4096)
def word(text: str) -> str:
    """A name or a code, quoted only where it must be."""
    unsigned = text[1:] if text.startswith(("-", "+")) else text
    plain = _is_identifier(text) or _scanned(unsigned) == [("NUMBER", unsigned)]
    return text if plain else quoted(text)


def identifier(text: str) -> str:
    """A name in a place where a number would be read as something else."""
    return text if _is_identifier(text) else quoted(text)


def cell(text: str) -> str:
    """A level, or a cell of several: `AUS*2015`."""
    return "*".join(map(word, text.split("*")))


def number(value: float) -> str:
    """The shortest text that reads back as the same number."""
    return repr(float(value) + 0.0).removesuffix(".0")


def code_ranges(codes: Sequence[str]) -> list[str]:
    """The codes in their order, with long rising stretches as `first to last`."""

    def stretch(place: int) -> tuple[object, ...]:
        if not _INTEGER.fullmatch(codes[place]):
            return (place,)
        return int(codes[place]) - place, place // MAX_RANGE

    stretches = ([codes[k] for k in places] for _, places in groupby(range(len(codes)), stretch))
    return [
        entry
        for run in stretches
        for entry in ([f"{run[0]} to {run[-1]}"] if len(run) >= _SHORTEST_RANGE else map(word, run))
    ]


def reference(parameter: Reference) -> str:
    """A parameter's name, as in `item*step[q3,1]@AUS`."""
    kind = "*".join(map(_kind, parameter.kind))
    levels = f"[{','.join(map(_level, parameter.levels))}]" if parameter.levels else ""
    return kind + levels + ("" if parameter.group is None else f"@{cell(parameter.group)}")


def _kind(text: str) -> str:
    if call := _CALL.fullmatch(text):
        return f"{call[1]}({word(call[2])})"
    return identifier(text)


def _level(text: str) -> str:
    is_plain = "\r" not in text and _scanned(f"[{text}]")[1:-1] == [("LEVEL", text)]
    return text if is_plain else quoted(text)


def _is_identifier(text: str) -> bool:
    return _scanned(text) == [("WORD", text)] and text.casefold() != "to"


def _scanned(text: str) -> list[tuple[str, str]]:
    return [(token.kind, token.text) for token in scan(Source("", text))]

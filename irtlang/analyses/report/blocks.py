"""What a report is made of: sections of notes, tables and figures."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Notes:
    lines: Sequence[str]
    urgent: bool = False


@dataclass(frozen=True)
class Heading:
    words: str


@dataclass(frozen=True)
class Listing:
    """A table. The file `name`.csv has all of it, and the page all but the `hidden` columns."""

    name: str
    caption: str
    frame: pd.DataFrame
    note: str = ""
    hidden: Sequence[str] = ()
    marks: Mapping[str, pd.Series[int]] = field(default_factory=dict)  # column → each flag's level
    on_page: bool = True  # rows about single persons stay off a page that gets passed around


@dataclass(frozen=True)
class Drawing:
    name: str
    caption: str
    draw: Callable[..., Figure]
    is_sheet: bool = False  # of item panels, and so can be drawn `over` the sheet before it


Block = Notes | Heading | Listing | Drawing


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def sheets(things: Sequence[str], most: int) -> dict[str, Sequence[str]]:
    """Runs of `most` things or fewer, evenly filled, each under the ending of its file's name."""
    count = -(-len(things) // most)
    size = min(most, -(-len(things) // (4 * count)) * 4) if count else 0
    return {
        f"_{k + 1:0{len(str(count))}}" * (count > 1): things[k * size : (k + 1) * size]
        for k in range(count)
    }


def file_names(names: Iterable[str]) -> dict[str, str]:
    """For each of the user's names, a part of a file's name that is safe on every system."""
    words: dict[str, str] = {}
    for k, name in enumerate(names, start=1):
        ascii_name = (
            unicodedata.normalize("NFKD", name.casefold()).encode("ascii", "ignore").decode()
        )
        word = "-".join(re.findall("[a-z0-9]+", ascii_name))[:40]
        while not word or word in words.values():
            word = f"{word}-{k}".lstrip("-")
        words[name] = word
    return words

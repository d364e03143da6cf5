"""The report's folder. `report.json` lists what irtlang wrote, and nothing else is replaced."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

import irtlang
from irtlang.render.outputs import REPORT

FORMAT = 1
PAGE = "report.html"
check = REPORT.check


def write(
    folder: Path, content: Mapping[str, bytes], about: Mapping[str, object], inputs: Iterable[Path]
) -> None:
    names = [*content, REPORT.marker]
    listing = {"format": FORMAT, "irtlang": irtlang.__version__, **about, "files": names}
    listed = f"{json.dumps(listing, indent=1)}\n".encode()
    REPORT.write(folder, {**content, REPORT.marker: listed}, inputs)

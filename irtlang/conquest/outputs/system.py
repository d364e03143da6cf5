"""The file of `put` and `get`: a zip archive of the statements, their files and the estimates.

It holds only JSON, so opening one runs nothing. Every later release must read it.
"""

from __future__ import annotations

import dataclasses
import io
import json
import zipfile
import zlib
from collections.abc import Collection
from dataclasses import dataclass

import irtlang
from irtlang.conquest.lowering.model import lower
from irtlang.conquest.lowering.values import Lowered
from irtlang.conquest.outputs.solution import Estimates, Solution
from irtlang.conquest.script import paths
from irtlang.conquest.script.reading import read_analysis
from irtlang.conquest.script.values import Estimator, FileName
from irtlang.grammar.diagnostics import refusal

_FORMAT, _ENTRY = 1, "irtlang.json"
_DAMAGE = (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True, slots=True)
class Saved:
    lowered: Lowered
    estimates: Estimates
    computed: frozenset[Estimator]


def put(solution: Solution, computed: Collection[Estimator]) -> bytes:
    """The content of the system file for a solution."""
    lowered = solution.lowered
    state = {
        "format": _FORMAT,
        "irtlang": irtlang.__version__,
        "statements": lowered.analysis.text,
        "files": lowered.stored(),
        "parameters": _names(lowered),
        "estimates": dataclasses.asdict(solution.estimates),
        "computed": sorted(computed),
    }
    with zipfile.ZipFile(
        file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1
    ) as zipped:
        zipped.writestr(_ENTRY, json.dumps(state, allow_nan=False))
    return file.getvalue()


def get(name: FileName) -> Saved:
    """Reads a system file, and lowers its analysis again from the files stored in it."""
    path, again = paths.to_read(name), "run the script that made it again, with `irtlang run`"
    try:
        with zipfile.ZipFile(path) as zipped:
            state = json.loads(zipped.read(_ENTRY))
        newer, release = state["format"] > _FORMAT, state["irtlang"]
        if not newer:
            text, files, names = (state[key] for key in ("statements", "files", "parameters"))
            estimates, computed = Estimates(**state["estimates"]), frozenset(state["computed"])
    except _DAMAGE:
        raise refusal(
            "unreadable-file",
            f"`{name.text}` is not a whole system file of irtlang's; ConQuest's own cannot be read",
            name.span,
            again,
        ) from None
    if newer:
        raise refusal(
            "unreadable-file",
            f"`{name.text}` has a newer format",
            name.span,
            f"install irtlang {release}",
        )
    lowered = lower(read_analysis(text, path.parent), files)
    if _names(lowered) != names or len(estimates.values) != len(names):
        raise refusal(
            "unreadable-file",
            f"the estimates in `{name.text}` do not match its model",
            name.span,
            again,
        )
    return Saved(lowered, estimates, computed)


def _names(lowered: Lowered) -> list[str]:
    return [str(parameter.key) for parameter in lowered.bound.graph.parameters]

"""What the outputs of a script may replace, beyond the rule that they spare the run's inputs.

A file that `run` wrote is in the manifest, and is simply replaced. One that resembles a result,
such as ConQuest's own, is first copied aside. Any other may be data, and is refused. So nothing is
lost where the resemblance deceives.
"""

from __future__ import annotations

import itertools
import os
import re
from pathlib import Path

from irtlang import files
from irtlang.conquest.generating import generated
from irtlang.conquest.script import steps
from irtlang.render import outputs

Writer = steps.Output | steps.Put | steps.Generate

# Endings that only results have. Parameter files are also written by hand, so theirs do not count.
_ENDINGS = r"\.(shw|itn|wle|mle|eap|pvl?|equ|eqv|dsc|log|his|mat|cqs|png)"
_HEADING = rb"\s*={20}"
_FIGURES = rb"[ \t]*\d+[ \t][^\n]*\d\.\d{5}(?!\d)|[ \t]*1\b[^\n]*\n +1 +-?\d+\.\d\d\s"
_HEADER = (
    rb"SeqNum,|GIN,|Iteration,|Table,|P,Estimate|Row,Column|Term,Levels|Setting,Value"
    rb"|Dimension,(Regressor|Score)|Group,(GIN|Dimension)"
)


def is_in_the_way(path: Path, step: Writer) -> bool:
    """Whether `path` holds a file that must stay as it is."""
    try:
        earlier = _foreign_content(path, step)
    except OSError:
        return True
    if not earlier:
        return False
    if isinstance(step, steps.Generate):  # real data look just like its own
        return earlier != generated(step).encode()
    return not (re.fullmatch(_ENDINGS, path.suffix.lower()) or _starts_alike(earlier, step))


def write(path: Path, content: bytes, step: Writer) -> Path | None:
    """Gives the copy, if it made one, of an earlier file that the manifest does not list."""
    copy = None
    if (earlier := _foreign_content(path, step)) not in (b"", content):
        names = (path.with_name(f"{path.name}.bak{k if k > 1 else ''}") for k in itertools.count(1))
        files.write_file(copy := next(itertools.filterfalse(os.path.lexists, names)), earlier)
    outputs.write_listed(path, content, _kind(step))
    return copy


def append(path: Path, content: bytes, step: Writer) -> None:
    """To the file that `step` has written."""
    outputs.write_listed(path, path.read_bytes() + content, _kind(step))


def _kind(step: Writer) -> str:
    """Generated data and exports are inputs to be, which no other statement may replace."""
    if isinstance(step, steps.Generate):
        return "generate"
    return "export" if isinstance(step, steps.Export) else "run"


def _foreign_content(path: Path, step: Writer) -> bytes:
    earlier = outputs.earlier_content(path)
    return b"" if outputs.is_listed(path, earlier, _kind(step)) else earlier


def _starts_alike(earlier: bytes, step: Writer) -> bool:
    if not isinstance(step, steps.Output):
        return False
    is_csv = step.filetype == "csv" or getattr(step, "format", None) == "export"
    if is_csv and re.match(_HEADER, earlier[:99].replace(b'"', b"")):
        return True
    is_listing = isinstance(step, steps.ShowCases | steps.ShowResiduals | steps.Export)
    return bool(re.match(_HEADING, earlier) or (is_listing and re.match(_FIGURES, earlier[:4096])))

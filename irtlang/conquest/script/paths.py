"""Where a file name of a script leads. Scripts come from Windows, and often from another machine.

An earlier analysis may write a file that a later one reads, so ask at the time of use.
"""

from __future__ import annotations

import os
from pathlib import Path, PureWindowsPath

from irtlang.conquest.script.values import FileName
from irtlang.grammar.diagnostics import did_you_mean, listed, refusal
from irtlang.text import folded, matches

_DEPTH = 12  # how much of another machine's path may have come along with the script


def to_read(name: FileName) -> Path:
    """The file that `name` means, which exists."""
    path = located(name)
    if not os.path.exists(path):
        guess = did_you_mean(path.name, _entries(path.parent))
        hint = guess or f"put it at `{path}`, or correct the name"
        raise refusal("unreadable-file", f"there is no file `{name.text}`", name.span, hint)
    if os.path.isdir(path):
        raise refusal(
            "unreadable-file",
            f"`{name.text}` is a folder, not a file",
            name.span,
            "name a file inside it",
        )
    return path


def located(name: FileName) -> Path:
    """Where the file is, or else where it would be written."""
    return next((place for place in _places(name) if os.path.exists(place)), to_write(name))


def to_write(name: FileName) -> Path:
    """Where the file would be written: the likeliest place whose folder exists."""
    places = _places(name)
    return next((place for place in places if os.path.isdir(place.parent)), places[-1])


def is_foreign(name: FileName) -> bool:
    """Whether it starts from a drive or a root, and leads into a folder that is not here."""
    path = Path(name.text.replace("\\", "/"))
    if not path.is_absolute():
        return bool(PureWindowsPath(name.text).anchor)
    # Below a folder like /home/ann, a missing folder is one to make.
    return not os.path.isdir(_ignoring_case(Path(*path.parent.parts[:3]), name))


def _places(name: FileName) -> list[Path]:
    """Where the name may lead, the likeliest first. Names are matched ignoring case.

    `C:\\study\\out\\a.shw` is `out/a.shw` in the script's folder or its parent, if that is called
    `study`. Failing that it is `study/out/a.shw`, `out/a.shw` or `a.shw` beside the script.
    """
    if not is_foreign(name):
        written = os.path.expanduser(name.text.replace("\\", "/"))
        return [_ignoring_case(name.folder / written, name)]
    parts = [part for part in PureWindowsPath(name.text).parts[1:] if part != ".."] or [""]
    parts, here = parts[-_DEPTH:], Path(os.path.abspath(name.folder))
    copies = [
        folder.joinpath(*parts[i + 1 :])
        for folder in (here, here.parent)
        for i in reversed(range(len(parts) - 1))
        if folded(parts[i]) == folded(folder.name)
    ]
    tails = [name.folder.joinpath(*parts[i:]) for i in range(len(parts))]
    return [_ignoring_case(place, name) for place in copies + tails]


def _ignoring_case(path: Path, name: FileName) -> Path:
    if os.path.exists(path):
        return path
    resolved = Path(path.anchor)
    for part in path.parts[bool(path.anchor) :]:
        twins = [] if os.path.exists(resolved / part) else matches(part, _entries(resolved))
        if len(twins) > 1:
            raise refusal(
                "ambiguous",
                f"`{part}` could be {listed(f'`{twin}`' for twin in twins)}",
                name.span,
                "spell it exactly, with its letter case",
            )
        resolved /= twins[0] if twins else part
    return resolved


def _entries(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []

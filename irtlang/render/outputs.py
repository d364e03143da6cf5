"""What a result may replace: files that irtlang wrote, and that this run has not read."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from irtlang import files
from irtlang.grammar.diagnostics import refusal
from irtlang.spec.values import Spec

SPEC = "spec.irt"
FINAL = "final.irt", "final-anchors.csv", "final-design.csv", "final-properties.csv"
FINAL_HEADER = "The final model, with the outcome of `misfit` and `release` written out."
MANIFEST = ".irtlang-outputs"  # beside files that stand alone, which have no room for a mark


@dataclass(frozen=True, slots=True)
class Folder:
    """One kind of result folder. Its JSON file, the `marker`, shows which `parts` were written.

    Every other file there is the user's, even if another result of the kind would have its name.
    """

    marker: str
    parts: Callable[[Mapping[str, Any], Path], Iterable[str]]
    noun: str = "result"

    def summary(self, folder: Path) -> dict[str, Any] | None:
        """The marker's content, if irtlang wrote it."""
        files.recover(folder.expanduser())
        try:
            saved = json.loads((folder.expanduser() / self.marker).read_bytes())
        except (OSError, ValueError, RecursionError):
            return None
        return saved if isinstance(saved, dict) and saved.keys() >= {"format", "irtlang"} else None

    def is_in(self, folder: Path) -> bool:
        return self.summary(folder) is not None

    def written_in(self, folder: Path) -> set[str]:
        """The names of the files of the result in `folder`, if it holds one."""
        summary = self.summary(folder)
        return {self.marker, *self.parts(summary, folder.expanduser())} if summary else set()

    def check(self, folder: Path, inputs: Iterable[object] = ()) -> None:
        """Refuses what can be known to stand in the way before anything is computed."""
        files.check_folder(folder)
        if not files.resolved(folder).exists():
            return
        with files.locked(folder):  # so as not to see another run's result half in place
            earlier, is_empty = self.written_in(folder), files.is_empty_folder(folder)
        if not (earlier or is_empty):
            raise refusal(
                "would-overwrite",
                f"`{folder}` holds files that are not earlier results",
                hint=f"name a new folder, such as `{folder / 'results'}`",
            )
        # The copy of the spec may be the spec: it is written again as it is.
        refuse_overwriting((folder / name for name in earlier - {SPEC}), inputs)

    def write(
        self, folder: Path, content: Mapping[str, files.Content], inputs: Iterable[object] = ()
    ) -> None:
        """Writes all of `content` or nothing, in the place of an earlier result of this kind."""
        self.check(folder, inputs := tuple(inputs))
        files.write_folder(folder, content, partial(self._replaced, folder, content.keys(), inputs))

    def _replaced(self, folder: Path, names: Set[str], inputs: Iterable[object]) -> set[str]:
        """The files of the earlier result, or a refusal if these `names` would take any other."""
        self.check(folder, inputs)
        earlier = self.written_in(folder)
        for name in sorted(names - earlier):
            if os.path.lexists(folder.expanduser() / name):
                raise refusal(
                    "would-overwrite",
                    f"`{folder / name}` is no part of the earlier {self.noun}, "
                    "and would be replaced",
                    hint="move or rename it, or choose another folder",
                )
        return earlier


def _fit_parts(summary: Mapping[str, Any], folder: Path) -> Iterator[str]:
    yield from ("model.json", SPEC, "parameters.csv", "items.csv", "codes.csv")
    states = "classes", "probabilities", "odds_ratios", "skills", "profiles", "enumeration"
    keys = {"persons": "converged", "item_map": "scales"}
    keys |= {name: name for name in ("drift", "released", "shares", *states)}
    yield from (f"{name}.csv" for name, key in keys.items() if summary.get(key))
    with suppress(OSError):
        if FINAL_HEADER.encode() in (final := (folder / FINAL[0]).read_bytes()):
            yield from (FINAL[0], *(name for name in FINAL[1:] if f'"{name}"'.encode() in final))


def _tables(summary: Mapping[str, Any]) -> Iterator[str]:
    """The file of each table that has rows."""
    for name, rows in summary.items():
        if isinstance(rows, list) and rows and isinstance(rows[0], dict):
            yield f"{name}.csv"


def _dif_parts(summary: Mapping[str, Any], _: Path) -> Iterator[str]:
    yield from (f"{name}.csv" for name, rows in summary.items() if isinstance(rows, list))
    yield from (SPEC, "profiles.svg") if summary.get("profiles") else (SPEC,)


def _listed(summary: Mapping[str, Any], _: Path) -> Iterable[str]:
    return map(str, names) if isinstance(names := summary.get("files"), list) else ()


FIT = Folder("fit.json", _fit_parts)
DIF = Folder("dif.json", _dif_parts)
ITANAL = Folder("itanal.json", lambda summary, _: (SPEC, *_tables(summary)))
RELIABILITY = Folder("reliability.json", lambda summary, _: _tables(summary))
LINK = Folder("link.json", lambda *_: ("constants.csv", "items.csv", "lines.csv"))
POPULATION = Folder("population.json", lambda *_: ("estimates.csv", "differences.csv"))
REPORT = Folder("report.json", _listed, "report")


def paths_of(*sources: object) -> tuple[Path, ...]:
    """The files behind specs, data, and saved fits and links. Text and DataFrames have none."""
    from irtlang.data.sources import file_of

    def paths(source: object) -> Iterator[Path]:
        if isinstance(source, Spec):
            named = (*source.anchors, source.property_file, source.design, source.qmatrix)
            yield from paths_of(*(file.path for file in named if file))
        elif isinstance(source, str | os.PathLike):
            source = "/dev/stdin" if os.fspath(source) == "-" else source  # as in `- < data.csv`
            if os.path.isdir(path := Path(os.path.expanduser(source)).absolute()):
                yield from (path / name for kind in (FIT, LINK) for name in kind.written_in(path))
            elif os.path.isfile(path := file_of(path)):
                yield path

    return tuple(path for source in sources for path in paths(source))


def refuse_overwriting(outputs: Iterable[Path | None], inputs: Iterable[object]) -> None:
    """Refuses an output that is the file behind one of the `inputs`, under whatever name."""
    read = [path for path in paths_of(*inputs) if path.exists()]
    for output in filter(None, outputs):
        if (target := output.expanduser()).is_file() and any(map(target.samefile, read)):
            hint = "copy it elsewhere first, or choose another place for the output"
            raise refusal(
                "would-overwrite", f"{output} is an input, and would be overwritten", hint=hint
            )


def write_files(contents: Mapping[Path, bytes], *, by_header: bool = True) -> None:
    """Writes files that stand alone, each in the place of nothing or of an earlier output.

    An earlier output is known from the manifest. A table that it does not list is known
    `by_header`, unless real data could have the same header.
    """
    for path, content in contents.items():
        files.check_file(path)
        if not _is_replaceable(path.expanduser(), content, by_header and _is_table(content)):
            message = f"`{path}` is not an earlier output that irtlang knows, and would be replaced"
            raise refusal("would-overwrite", message, hint="remove it, or choose another name")
    for path, content in contents.items():
        write_listed(path, content)


def _is_table(content: bytes) -> bool:
    return not content.startswith((b"<?xml", b"%PDF", b"\x89PNG"))


def _is_replaceable(path: Path, content: bytes, by_header: bool) -> bool:
    try:
        earlier = earlier_content(path)
    except OSError:
        return False
    if earlier in (b"", content):
        return True
    header = content[: content.find(b"\n") + 1]
    return (by_header and earlier.startswith(header)) or is_listed(path, earlier)


def earlier_content(path: Path) -> bytes:
    """What writing to `path` would destroy."""
    return path.read_bytes() if path.exists() and not files.is_stream(path) else b""


def write_listed(path: Path, content: bytes, kind: str = "result") -> None:
    """Writes a file, and lists it in its folder's manifest as an output of this `kind`."""
    files.write_file(path, content)
    if files.is_stream(path):
        return
    manifest, line = _listing(path, content, kind)
    # Runs may share a folder, so lines are only appended. An unlisted file is merely refused later.
    with suppress(OSError):
        if not (manifest.is_symlink() or _has_line(manifest, line)):
            with manifest.open("ab") as file:
                file.write(line)


def is_listed(path: Path, content: bytes, kind: str = "result") -> bool:
    """Whether irtlang wrote this very content under this name, as an output of this `kind`."""
    return _has_line(*_listing(path, content, kind))


def _listing(path: Path, content: bytes, kind: str) -> tuple[Path, bytes]:
    """The manifest beside a file, and the file's line in it."""
    target = files.resolved(path)
    line = f"{files.digest(content)} {kind} {target.name}\n"
    return target.with_name(MANIFEST), os.fsencode(line)


def _has_line(manifest: Path, line: bytes) -> bool:
    with suppress(OSError):
        return line in manifest.read_bytes().replace(b"\r\n", b"\n")  # git may change the endings
    return False

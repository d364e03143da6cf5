"""Reading text files, and writing results so that a failure leaves the earlier ones whole.

Everything is written to a hidden scratch folder, flushed to disk, and then renamed into its place.
No portable call swaps two folders, and a user's files must stay where they are. So the files of a
folder change places in three steps, while it is locked:

1. The earlier files go to the scratch folder's `old`. In each place stands a link, which leads
   through the one link `shown` to `old`.
2. The scratch folder's `new` is renamed `committed`, and `shown` is pointed at that.
3. Those files move out, over the links.

Whatever stops that, `_settle` undoes it before step 2 and completes it after. Until then the places
show one whole result, or on a system without links a part of one.
"""

from __future__ import annotations

import codecs
import hashlib
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from irtlang.grammar.diagnostics import Refusal, refusal

Content = bytes | Iterable[bytes]  # a large file comes in pieces

ENCODINGS = "UTF-8, UTF-16 or Windows-1252"
_WRITING = "check permissions and free space, close programs that hold it, or choose another place"
_SCRATCH = ".irtlang-writing-"
_OLD, _NEW, _COMMITTED, _SHOWN, _SPARE = "old", "new", "committed", "shown", "spare"
_SECONDS_TO_MOVE = 2.0  # far more than a live run needs for the three steps
_SECONDS_TO_WRITE = 24 * 3600
_locked_folder: ContextVar[Path | None] = ContextVar("locked_folder", default=None)


def read_text(path: Path) -> str:
    """The text of a file, with `\\n` for every line ending."""
    try:
        content = Path(os.path.expanduser(path)).read_bytes()
        text = content.decode(detect_encoding(content))
    except OSError as error:
        raise unreadable(path, error) from None
    except UnicodeError:
        text = None
    if text is None or "\0" in text:
        hint = "save it as plain text in UTF-8"
        raise refusal("unreadable-file", f"`{path}` is not text in {ENCODINGS}", hint=hint)
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.lstrip("\ufeff").removesuffix("\x1a")  # DOS programs end a file with Ctrl-Z


def detect_encoding(content: bytes) -> str:
    """UTF-16 after its byte-order mark; else UTF-8 if the bytes are valid; else Windows-1252."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    try:
        content.decode("utf-8")
    except UnicodeError:
        return "utf-8" if content.startswith(codecs.BOM_UTF8) else "cp1252"
    return "utf-8"


def unreadable(path: Path | str, error: OSError) -> Refusal:
    """The refusal of a file that cannot be opened."""
    if os.path.isdir(os.path.expanduser(path)):
        message, hint = f"`{path}` is a folder, not a file", "name a file inside it"
    else:
        message = f"cannot read `{path}`: {_cause(error)}"
        hint = "check the file's name, its folder and its permissions"
    return refusal("unreadable-file", message, hint=hint)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def resolved(path: Path) -> Path:
    """Where `path` leads, so that a link is written through and not replaced."""
    return Path(os.path.realpath(os.path.expanduser(path)))


def is_stream(path: Path) -> bool:
    """Whether this is a pipe, a device or standard output: written to, and never replaced."""
    return _is_standard_output(path) or (path.exists() and not path.is_file() and not path.is_dir())


def is_empty_folder(path: Path) -> bool:
    """Whether it holds only what a file manager, git or a killed run may leave in an empty one."""
    with _writing(path):
        return all(
            entry.name.startswith(_SCRATCH)
            or (entry.is_file() and entry.name.startswith((".", "Thumbs.db", "desktop.ini")))
            for entry in resolved(path).iterdir()
        )


def check_file(path: Path) -> None:
    """Refuses a place that `write_file` could not write to."""
    with _writing(path):
        if (target := resolved(path)).is_dir():
            hint = "name a file inside it"
            raise refusal("unwritable-file", f"`{path}` is a folder, not a file", hint=hint)
        if not is_stream(path):
            _check_access(path, target)
            _check_access(path, target.parent)


def check_folder(path: Path) -> None:
    """Refuses a place that `write_folder` could not write to."""
    with _writing(path):
        if os.path.lexists(target := resolved(path)) and not target.is_dir():
            hint = "choose another name"
            raise refusal("unwritable-file", f"`{path}` is a file, not a folder", hint=hint)
        _check_access(path, target)


def write_file(path: Path, content: bytes) -> None:
    """Writes all of `content` or nothing."""
    check_file(path)
    with _writing(path):
        if is_stream(path):
            # Opened anew, a redirected output would lose its place, and what `>>` was to keep.
            with open(os.dup(1) if _is_standard_output(path) else path, "wb") as stream:
                stream.write(content)
            return
        with _scratch((target := resolved(path)).parent) as scratch:
            _store(scratch / _NEW, {target.name: content}, target.parent)
            os.replace(scratch / _NEW / target.name, target)


def write_folder(
    path: Path, files: Mapping[str, Content], stale: Callable[[], Collection[str]] = tuple
) -> None:
    """Writes all of `files` into a folder or nothing, and removes the `stale` ones with that.

    No other file in the folder is touched. Runs take turns, and `stale` is called in this one's.
    """
    check_folder(path)
    folder = resolved(path)
    with _writing(path), _scratch(folder if folder.exists() else folder.parent) as draft:
        for name in files:
            if obstacle := _obstacle(folder, name):
                message = f"`{obstacle}` is in the way of a result"
                raise refusal("would-overwrite", message, hint="move or rename it")
        _store(draft / _NEW, files, folder)
        if not folder.exists():
            try:
                os.rename(draft / _NEW, folder)
                return
            except OSError:
                if not folder.is_dir():  # or else another run was first
                    raise
        with locked(folder), _scratch(folder) as scratch:
            earlier = [x for x in stale() if os.path.lexists(folder / x)]
            os.rename(draft / _NEW, scratch / _NEW)
            _set_aside(scratch, [x for x in {*files, *earlier} if not _obstacle(folder, x)])
            os.rename(scratch / _NEW, scratch / _COMMITTED)


def recover(folder: Path) -> None:
    """Settles and removes the scratch folders that killed runs have left in `folder`."""
    with suppress(OSError):
        for scratch in [x for x in folder.glob(f"{_SCRATCH}*") if not x.is_symlink()]:
            with suppress(OSError), ExitStack() as stack:
                if (scratch / _OLD).exists():
                    stack.enter_context(locked(folder))
                    if scratch.exists():  # its run is dead, or beyond the reach of the lock
                        time.sleep(_SECONDS_TO_MOVE)
                elif time.time() - scratch.stat().st_mtime < _SECONDS_TO_WRITE:
                    continue
                # Under another name it is ours alone, even if its run is only stalled.
                _settle(scratch.rename(folder / f"{_SCRATCH}{os.urandom(8).hex()}"))


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Waits for the folder's lock, where the system has one. It ends with its process."""
    folder = resolved(folder)
    with ExitStack() as stack:
        if sys.platform != "win32" and _locked_folder.get() != folder:
            import fcntl

            with suppress(OSError):
                stack.callback(os.close, handle := os.open(folder, os.O_RDONLY))
                fcntl.flock(handle, fcntl.LOCK_EX)
            stack.callback(_locked_folder.reset, _locked_folder.set(folder))
        yield


@contextmanager
def _scratch(parent: Path) -> Iterator[Path]:
    """A temporary folder in `parent`, from which renaming is atomic."""
    parent.mkdir(parents=True, exist_ok=True)
    recover(parent)
    scratch = Path(tempfile.mkdtemp(prefix=_SCRATCH, dir=parent))
    try:
        yield scratch
    finally:
        try:
            _settle(scratch)
        except KeyboardInterrupt:  # it must not leave files missing
            _settle(scratch)
            raise


def _set_aside(scratch: Path, names: Collection[str]) -> None:
    """Takes the earlier files to `old`, and leaves links in the places where the system has any."""
    folder, old = scratch.parent, scratch / _OLD
    _make_parents(old, names)
    _make_parents(folder, names)
    if sys.platform != "win32":  # which cannot rename one link to a folder over another
        with suppress(OSError):
            shutil.copymode(folder, scratch)  # others read through it
            (scratch / _SHOWN).symlink_to(_OLD)
    has_links = (scratch / _SHOWN).is_symlink()
    for name in names:
        if has_links:
            with suppress(OSError):
                os.link(folder / name, old / name, follow_symlinks=False)
        if os.path.lexists(folder / name) and not os.path.lexists(old / name):
            os.rename(folder / name, old / name)
        if has_links:
            _point(folder / name, scratch / _SHOWN / name, scratch)


def _point(link: Path, target: Path, scratch: Path) -> None:
    """Puts a link to `target` in this place, in one step."""
    (spare := scratch / _SPARE).unlink(missing_ok=True)
    spare.symlink_to(os.path.relpath(target, link.parent))
    os.replace(spare, link)


def _settle(scratch: Path) -> None:
    """Fills the places with the committed files, or else with the old ones, and clears up."""
    source, folder = scratch / (_OLD if (scratch / _NEW).exists() else _COMMITTED), scratch.parent
    if (scratch / _OLD).exists():
        if (scratch / _SHOWN).is_symlink():
            _point(scratch / _SHOWN, source, scratch)
        parts = (scratch / part for part in (_OLD, _NEW, _COMMITTED))
        paths = ((x, x.relative_to(part)) for part in parts for x in part.rglob("*"))
        for name in {name for x, name in paths if x.is_symlink() or x.is_file()}:
            is_link = (place := folder / name).is_symlink() and _SCRATCH in os.readlink(place)
            if os.path.lexists(source / name) and (is_link or not os.path.lexists(place)):
                _make_parents(folder, [name])
                os.replace(source / name, place)
            elif is_link:
                os.replace(place, scratch / _SPARE)  # which fails if another run has taken over
    _flush_folder(folder)  # before the earlier files are deleted
    with suppress(OSError):  # an interrupt can still raise one, and the result is in place
        shutil.rmtree(scratch, ignore_errors=True)


def _store(draft: Path, files: Mapping[str, Content], folder: Path) -> None:
    """Writes the files in `draft`, with the permissions of those in `folder` that they replace."""
    parents = _make_parents(draft, files)
    for name, content in files.items():
        with (draft / name).open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())  # some drives report only here that they are full
        with suppress(OSError):
            shutil.copymode(folder / name, draft / name)
    for parent in parents:
        _flush_folder(parent)


def _make_parents(root: Path, names: Iterable[str | Path]) -> list[Path]:
    """Makes `root` and the folders of these files in it, but never a folder above it."""
    parents = sorted({root, *(root / parent for name in names for parent in Path(name).parents)})
    for parent in parents:
        parent.mkdir(exist_ok=True)
    return parents


def _flush_folder(folder: Path) -> None:
    with suppress(OSError):  # not every system can
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


def _obstacle(folder: Path, name: str) -> Path | None:
    """What keeps `name` from being a file inside `folder`: a folder, or a file or link above it."""
    if Path(name).is_absolute() or (folder / name).is_dir():
        return folder / name
    parents = (folder / parent for parent in Path(name).parents)
    return next((x for x in parents if x.is_file() or resolved(x) != x), None)


def _check_access(path: Path, target: Path) -> None:
    """The target, or else the nearest folder above it that exists, must be writable."""
    place = next(x for x in (target, *target.parents) if os.path.lexists(x))
    if place != target and not place.is_dir():
        message = f"cannot write `{path}`: `{place}` is a file"
        raise refusal("unwritable-file", message, hint="choose another place")
    if not os.access(place, os.W_OK):
        message = f"cannot write `{path}`: `{place}` is read-only"
        hint = "change its permissions, or choose another place"
        raise refusal("unwritable-file", message, hint=hint)


def _is_standard_output(path: Path) -> bool:
    """`/dev/stdout` leads to a plain file where the shell has redirected it to one."""
    return path.as_posix() in ("/dev/stdout", "/dev/fd/1")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"cannot write `{path}`: {_cause(error)}"
        raise refusal("unwritable-file", message, hint=_WRITING) from None


def _cause(error: OSError) -> str:
    return (error.strerror or str(error)).lower()

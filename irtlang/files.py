"""Reading text files, and writing results so that a failure leaves the earlier ones whole.

Everything is written to a scratch folder beside its place, flushed to disk, and then renamed.
"""

from __future__ import annotations

import ctypes
import errno
import hashlib
import math
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from irtlang.grammar.diagnostics import refusal

Content = bytes | Iterable[bytes]  # a large file comes in pieces

ENCODINGS = "UTF-8, UTF-16 or Windows-1252"
_WRITING = "check permissions and free space, close programs that hold it, or choose another place"
_SCRATCH = ".irtlang-writing-"
_ASIDE = "aside"  # in a scratch folder: what belongs beside it, should its place be empty
_DUE = "due"  # the same, for new files once the earlier ones are aside
_AT_FDCWD, _EXCHANGE = -100, 2  # the flag is the same on Linux and macOS


def read_text(path: Path) -> str:
    """The text of a file, with `\\n` for every line ending."""
    with _refusing("read", path, "check the file's name, its folder and its permissions"):
        if os.path.isdir(source := os.path.expanduser(path)):
            raise refusal(
                "unreadable-file", f"`{path}` is a folder, not a file", hint="name a file inside it"
            )
        content = Path(source).read_bytes()
    found = encoding(content)
    if found is None or "\0" in (text := content.decode(found)):
        raise refusal(
            "unreadable-file",
            f"`{path}` is not text in {ENCODINGS}",
            hint="save it as plain text in UTF-8",
        )
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.lstrip("\ufeff").removesuffix("\x1a")  # DOS programs end a file with Ctrl-Z


def encoding(content: bytes) -> str | None:
    """The one of `ENCODINGS` in which these bytes are text."""
    import charset_normalizer

    # Tables do not look like prose, so the library gets no sample on which to judge plausibility.
    best = charset_normalizer.from_bytes(
        content,
        steps=1,
        chunk_size=0,
        threshold=math.inf,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        preemptive_behaviour=False,
    ).best()
    return None if best is None else best.encoding


def check_folder(path: Path, is_ours: Callable[[Path], bool]) -> None:
    """Refuse a place that `write_folder` could not write to, or should not replace."""
    with _refusing("write", path):
        tidy((target := _resolved(path)).parent)
        inside = f"name a new folder, such as `{path / 'results'}`"
        if target.is_dir():
            # Renaming it would strand the user's shell in a deleted folder.
            if Path.cwd().is_relative_to(target):
                raise refusal(
                    "unwritable-file",
                    f"the results cannot replace `{path}`: you are in it",
                    hint=inside,
                )
            if os.path.ismount(target):
                raise refusal(
                    "unwritable-file", f"the results cannot replace the drive `{path}`", hint=inside
                )
            if not all(map(_is_clutter, target.iterdir())) and not is_ours(target):
                raise refusal(
                    "would-overwrite",
                    f"`{path}` holds files that are not earlier results",
                    hint=inside,
                )
        elif os.path.lexists(target):
            raise refusal(
                "unwritable-file", f"`{path}` is a file, not a folder", hint="choose another name"
            )
        _check_access(path, target)


def _is_clutter(path: Path) -> bool:
    """What a file manager or git needs in a folder that looks empty. It is kept like any file."""
    return path.is_file() and (path.name[0] == "." or path.name in ("Thumbs.db", "desktop.ini"))


def write_folder(
    path: Path,
    files: Mapping[str, Content],
    is_ours: Callable[[Path], bool],
    *,
    stale: Collection[str] = (),
) -> None:
    """Write all of `files` or nothing.

    Whatever else the folder holds is kept, except the `stale` names: files that an earlier
    result had, and that would pass for a part of this one.
    """
    check_folder(path, is_ours)
    with _refusing("write", path), _scratch((target := _resolved(path)).parent) as scratch:
        _store(new := scratch / "new", files)
        if not target.exists():
            os.rename(new, target)
            return
        mirrored = list(_mirror(target, new, {target / name for name in stale}))
        if not _exchanged(new, target):
            (scratch / _ASIDE).mkdir()
            os.rename(target, scratch / _ASIDE / target.name)
            os.rename(new, target)
            return
        for folder in mirrored:  # the user's own folders return, as a program may be in one
            _exchanged(new / folder.relative_to(target), folder)


def check_file(path: Path) -> None:
    """Refuse a place that `write_file` could not write to."""
    with _refusing("write", path):
        if (target := _resolved(path)).is_dir():
            raise refusal(
                "unwritable-file", f"`{path}` is a folder, not a file", hint="name a file inside it"
            )
        if not is_stream(path):
            _check_access(path, target)


def is_stream(path: Path) -> bool:
    """A pipe, a device or standard output is written to, and never replaced."""
    return _is_standard_output(path) or (path.exists() and not path.is_file() and not path.is_dir())


def _is_standard_output(path: Path) -> bool:
    """`/dev/stdout` leads to a plain file where the shell has redirected it to one."""
    return path.as_posix() in ("/dev/stdout", "/dev/fd/1")


def write_file(path: Path, content: bytes) -> None:
    """Write all of `content` or nothing."""
    check_file(path)
    if is_stream(path):
        # Opened anew, a redirected output would lose its place, and what `>>` was to keep.
        with (
            _refusing("write", path),
            open(os.dup(1) if _is_standard_output(path) else path, "wb") as stream,
        ):
            stream.write(content)
    else:
        write_files((target := _resolved(path)).parent, {target.name: content}, path)


def write_files(folder: Path, files: Mapping[str, bytes], shown: Path | None = None) -> None:
    """Write all of `files` or nothing, in a folder that stays in place: the user may be in it.

    The earlier files all leave before any new one comes. So a kill can leave some missing, until
    `tidy` fills their places, but never an old one beside a new one.
    """
    for name in files:
        check_file(folder / name)
    with _refusing("write", shown or folder), _scratch(target := _resolved(folder)) as scratch:
        _store(new := scratch / "new", files)
        (scratch / _ASIDE).mkdir()
        for name in (name for name in files if (target / name).exists()):
            shutil.copymode(target / name, new / name)
            if len(files) > 1:
                os.rename(target / name, scratch / _ASIDE / name)
        os.rename(new, scratch / _DUE)
        for name in files:
            os.replace(scratch / _DUE / name, target / name)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def tidy(parent: Path) -> None:
    """Clears away the scratch folders of killed runs, and puts back what one had set aside."""
    with suppress(OSError):
        for scratch in (x for x in parent.glob(f"{_SCRATCH}*") if not x.is_symlink()):
            with suppress(OSError), _locked(scratch) as is_free:
                if is_free or time.time() - scratch.stat().st_mtime > 24 * 3600:
                    _clear(scratch)


@contextmanager
def _refusing(verb: str, path: Path, hint: str = _WRITING) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = (error.strerror or str(error)).lower()
        raise refusal("unwritable-file", f"cannot {verb} `{path}`: {cause}", hint=hint) from None


def _resolved(path: Path) -> Path:
    """Where `path` leads, so that a link is written through and not replaced."""
    return Path(os.path.realpath(os.path.expanduser(path)))


def _check_access(path: Path, target: Path) -> None:
    parent = next(folder for folder in target.parents if os.path.lexists(folder))
    if not parent.is_dir():
        raise refusal(
            "unwritable-file",
            f"cannot write `{path}`: `{parent}` is a file",
            hint="choose another place",
        )
    for place in (parent, target):
        if place.exists() and not os.access(place, os.W_OK):
            raise refusal(
                "unwritable-file",
                f"cannot write `{path}`: `{place}` is read-only",
                hint="change its permissions, or choose another place",
            )


@contextmanager
def _scratch(parent: Path) -> Iterator[Path]:
    """A temporary folder in `parent`, from which renaming is atomic."""
    parent.mkdir(parents=True, exist_ok=True)
    tidy(parent)
    while True:
        scratch = Path(tempfile.mkdtemp(prefix=_SCRATCH, dir=parent))
        with _locked(scratch, wait=True):
            if not scratch.exists():  # another run tidied it away before it was locked
                continue
            try:
                yield scratch
            finally:
                _clear(scratch)
            return


def _clear(scratch: Path) -> None:
    is_undone = (scratch / "new").exists()  # it never took the place
    for each in (scratch / (_ASIDE if is_undone else _DUE)).glob("*"):
        if each.is_dir() or not (scratch.parent / each.name).exists():
            os.replace(each, scratch.parent / each.name)
    _flush_folder(scratch.parent)  # before the earlier result is deleted
    for folder, _, _ in os.walk(scratch):
        with suppress(OSError):
            os.chmod(folder, 0o700)
    with suppress(OSError):  # an interrupt can still raise one, and the result is in place
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def _locked(folder: Path, *, wait: bool = False) -> Iterator[bool]:
    """Whether the lock was got. It ends with the process, however that ends."""
    with ExitStack() as stack:
        got = False
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                stack.callback(os.close, handle := os.open(folder, os.O_RDONLY))
                fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                got = True
        yield got


def _store(folder: Path, files: Mapping[str, Content]) -> None:
    folder.mkdir()
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())  # some drives report only here that they are full
    for each in {folder, *((folder / name).parent for name in files)}:
        _flush_folder(each)


def _flush_folder(folder: Path) -> None:
    with suppress(OSError), ExitStack() as stack:  # not every system can
        stack.callback(os.close, handle := os.open(folder, os.O_RDONLY))
        os.fsync(handle)


def _mirror(folder: Path, new: Path, stale: Collection[Path]) -> Iterator[Path]:
    """Gives `new` what else `folder` holds, and yields the folders that are wholly the user's."""
    for entry in folder.iterdir():
        twin, is_folder = new / entry.name, entry.is_dir() and not entry.is_symlink()
        if os.path.ismount(entry) or (twin.exists() and is_folder != twin.is_dir()):
            raise refusal(
                "would-overwrite", f"`{entry}` is in the way of a result", hint="move or rename it"
            )
        if is_folder:
            is_shared = twin.exists() or any(name.is_relative_to(entry) for name in stale)
            twin.mkdir(exist_ok=True)
            inner = list(_mirror(entry, twin, stale))
            yield from inner if is_shared else [entry]
        elif not twin.exists() and entry not in stale:
            _link(entry, twin)
    shutil.copymode(folder, new)
    _flush_folder(new)


def _link(file: Path, twin: Path) -> None:
    """A second name for the file, or a copy on a drive that has no such links."""
    try:
        os.link(file, twin, follow_symlinks=False)
    except (OSError, NotImplementedError) as error:
        if getattr(error, "errno", None) == errno.EXDEV:
            raise
        shutil.copy2(file, twin, follow_symlinks=False)


def _exchanged(first: Path, second: Path) -> bool:
    """Swaps two folders in one step, if the system and the drive can. `os` has no such call."""
    if sys.platform == "win32":
        return False
    libc, a, b = ctypes.CDLL(None), os.fsencode(first), os.fsencode(second)
    if hasattr(libc, "renameat2"):
        return not libc.renameat2(_AT_FDCWD, a, _AT_FDCWD, b, _EXCHANGE)
    return hasattr(libc, "renamex_np") and not libc.renamex_np(a, b, _EXCHANGE)

"""Where a table's bytes are: in a file, on standard input, or packed in either."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import IO, Any
from zipfile import ZipFile, ZipInfo

from irtlang.files import unreadable
from irtlang.grammar.diagnostics import Refusal, listed, refusal
from irtlang.text import find

MOST_UNPACKED = 4_000_000_000  # bytes
# Tables shrink some 5 to 50 times. What grows far more is refused long before it is that large.
MOST_GROWTH, ANY_GROWTH_UP_TO = 200, 200_000_000
ZIP = b"PK\x03\x04"
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_TABLE_ENDINGS = (
    ".csv .tsv .tab .sav .zsav .por .dta .sas7bdat .xpt .parquet .xlsx .xlsm .xlsb .xls .ods"
)


@dataclass(frozen=True, eq=False)
class Source:
    """An open file that can seek. It is closed once no table can want more columns from it."""

    name: str  # for messages
    ending: str  # of the unpacked file, in lower case
    file: IO[bytes]
    part: str | None = None  # what follows `#`

    def __post_init__(self) -> None:
        weakref.finalize(self, self.file.close)

    def rewound(self) -> IO[bytes]:
        self.file.seek(0)
        return self.file

    def starts_with(self, *signatures: bytes) -> bool:
        return self.rewound().read(16).startswith(signatures)


def file_of(path: str | os.PathLike[str]) -> Path:
    """The file that is read: `data.xlsx` for `data.xlsx#Sheet2`."""
    name = os.path.expanduser(path)
    cuts = [at for at in range(len(name), 0, -1) if name[at : at + 1] in ("", "#")]
    return Path(next((name[:at] for at in cuts if os.path.isfile(name[:at])), name))


def open_source(name: str) -> Source:
    """Opens a file or `-`, and unpacks it if it is compressed or a zip file but no workbook."""
    source = _open(name)
    with reading(source.name, "an archive"):
        if source.starts_with(ZIP):
            source = _unzipped(source)
        elif (stream := _decompressing(source)) is not None:
            ending = Path(file_of(name).stem).suffix.lower()
            source = Source(source.name, ending, _unpacked(stream, source), source.part)
        if source.starts_with(ZIP):  # a workbook, which its reader unpacks
            with ZipFile(source.rewound()) as workbook:
                _check_size(sum(entry.file_size for entry in workbook.infolist()), source)
    return source


@contextmanager
def reading(name: str, kind: str, hint: str = "save or fetch it again") -> Iterator[None]:
    """Turns any error of a library into a refusal: they raise many kinds on a damaged file."""
    try:
        yield
    except (Refusal, MemoryError):
        raise
    except Exception as error:
        cause = (getattr(error, "strerror", None) or str(error)).partition("\n")[0][:200]
        raise refusal(
            "unreadable-file", f"cannot read {name} as {kind}: {cause}", hint=hint
        ) from None


def _open(name: str) -> Source:
    try:
        if name == "-":
            spooled = _standard_input(sys.stdin)
            return Source("standard input", "", open(os.dup(spooled.file.fileno()), "rb"))
        file: IO[bytes] = open(path := file_of(name), "rb")  # noqa: SIM115
        if not file.seekable():
            with file:
                return Source(name, path.suffix.lower(), copied(file))
    except OSError as error:
        raise unreadable(name, error) from None
    part = os.path.normpath(os.path.expanduser(name)).removeprefix(os.path.normpath(path))
    return Source(name, path.suffix.lower(), file, part[1:] or None)


@lru_cache(maxsize=1)
def _standard_input(stream: Any) -> Source:
    """A copy of standard input, cached since a command may want the table twice."""
    if stream is None or stream.isatty():
        hint = "pipe the table into the command, or name its file in place of `-`"
        raise refusal("unreadable-file", "nothing is on standard input", hint=hint)
    binary = stream.buffer if hasattr(stream, "buffer") else io.BytesIO(stream.read().encode())
    return Source("standard input", "", copied(binary))


def copied(stream: IO[bytes]) -> IO[bytes]:
    """A copy in a temporary file, which has no name and so does not outlive the process."""
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    shutil.copyfileobj(stream, copy)
    copy.flush()
    return copy


def _decompressing(source: Source) -> Any:
    if source.starts_with(b"\x1f\x8b"):
        return gzip.open(source.rewound())
    if source.starts_with(*(b"BZh%d1AY&SY" % level for level in range(1, 10))):
        return bz2.open(source.rewound())
    if source.starts_with(b"\xfd7zXZ\0"):
        return lzma.open(source.rewound())
    if source.starts_with(b"\x28\xb5\x2f\xfd"):
        import pyarrow as pa

        return pa.CompressedInputStream(source.rewound(), "zstd")
    return None


def _unpacked(stream: IO[bytes], source: Source) -> IO[bytes]:
    """The stream in a temporary file, so that no large or refused table takes the memory."""
    with stream, ExitStack() as unless_whole:
        copy = unless_whole.enter_context(tempfile.TemporaryFile())
        while block := stream.read(1 << 20):
            _check_size(copy.tell() + len(block), source)
            copy.write(block)
        copy.flush()
        unless_whole.pop_all()
    return copy


def _check_size(unpacked: int, source: Source) -> None:
    packed = os.fstat(source.file.fileno()).st_size
    if unpacked > (most := min(MOST_UNPACKED, max(ANY_GROWTH_UP_TO, MOST_GROWTH * packed))):
        raise refusal(
            "too-large",
            f"{source.name} unpacks to more than {most / 1e6:,.0f} MB, the most for a file of its "
            "size",
            hint="if it really is a table, give it as a CSV file that is not compressed",
        )


def _unzipped(source: Source) -> Source:
    with ZipFile(source.rewound()) as archive:
        if _WORKBOOK_PARTS.intersection(archive.namelist()):
            return source
        wanted, _, sheet = (source.part or "").partition("#")
        entry = _entry(archive, source.name, wanted)
        _check_size(entry.file_size, source)
        ending = PurePosixPath(entry.filename).suffix.lower()
        return Source(source.name, ending, _unpacked(archive.open(entry), source), sheet or None)


def _entry(archive: ZipFile, name: str, wanted: str) -> ZipInfo:
    """The one table, among whatever else is packed with it."""
    paths = [PurePosixPath(entry.filename) for entry in archive.infolist() if not entry.is_dir()]
    paths = [path for path in paths if not path.name.startswith(".")]
    if wanted:
        return archive.getinfo(find(wanted, list(map(str, paths)), "file", where=" in the archive"))
    tables = [path for path in paths if path.suffix.lower() in _TABLE_ENDINGS.split()] or paths
    if not tables:
        raise refusal(
            "unreadable-file", f"{name} is an empty archive", hint="pack the table into it"
        )
    if len(tables) > 1:
        raise refusal(
            "ambiguous",
            f"{name} holds several files: {listed(f'`{path}`' for path in tables)}",
            hint=f'choose one, as in "{name}#{tables[0]}"',
        )
    return archive.getinfo(str(tables[0]))

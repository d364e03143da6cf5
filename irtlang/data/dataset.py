"""A `Table` from a Parquet data set: a folder whose files hold the rows between them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
from pyarrow.parquet import ParquetFile, read_metadata

from irtlang.cluster.workers import Workers, active
from irtlang.data.arrays import strings
from irtlang.data.building import concatenate, from_arrow
from irtlang.data.column import Column
from irtlang.data.sources import reading
from irtlang.data.table import Table, deferred_table, refuse_duplicates
from irtlang.grammar.diagnostics import listed, refusal
from irtlang.text import in_natural_order

_HIDDEN = (".", "_")  # how writers begin the names of their checksums and markers
_NO_KEY = "__HIVE_DEFAULT_PARTITION__"
_HINT = "name one file, or a folder that holds only Parquet files and that every worker can read"


@dataclass(frozen=True)
class _File:
    name: str  # for messages
    path: Path
    keys: dict[str, str]  # the columns that its folders stand for, as in `country=NO`
    stamp: tuple[int, int]

    def __reduce__(self) -> tuple[object, ...]:
        return _File, (self.name, self.path, self.keys, self.stamp)

    @cached_property
    def metadata(self) -> Any:
        with reading(self.name, "a Parquet file", _HINT):
            return read_metadata(self.path)

    @cached_property
    def stored(self) -> list[str]:
        return list(self.metadata.schema.to_arrow_schema().names)

    @property
    def columns(self) -> list[str]:
        return [*self.stored, *(key for key in self.keys if key not in self.stored)]

    def column(self, name: str) -> Column:
        """Opens the file anew, as a data set can have more than a process may keep open."""
        if name not in self.stored:
            return Column(strings([self.keys[name]]), np.zeros(self.metadata.num_rows, np.int8))
        with reading(self.name, "a Parquet file", _HINT):
            if _stamp(self.path) != self.stamp:
                message = f"{self.name} has changed since the data set was opened"
                raise refusal("unreadable-file", message, hint="start again")
            with ParquetFile(self.path, metadata=self.metadata) as file:
                return from_arrow(file.read([name], use_threads=False)[name])


def read_dataset(name: str) -> Table:
    """The files' rows, in the order of their names. Only the columns that are used are read.

    On a cluster each worker reads its own files, and sends about a byte for each response.
    """
    with reading(name, "a Parquet data set", _HINT):
        files = [file for file in _files(name) if file.metadata.num_rows]
    if not files:
        raise refusal("unreadable-file", f"`{name}` is a folder that holds no data", hint=_HINT)
    names = files[0].columns
    for file in files:
        refuse_duplicates(file.stored, f"of {file.name}")
        if unshared := sorted(set(names) ^ set(file.columns)):
            raise refusal(
                "malformed-data",
                f"only one of {files[0].name} and {file.name} has {listed(unshared)}",
                hint="give every file the same columns, with empty cells where they do not apply",
            )

    @cache
    def held_by(workers: Workers) -> list[Any]:
        ends = np.linspace(0, len(files), min(len(files), len(workers)) + 1).astype(int)
        return workers.hold(files[start:stop] for start, stop in pairwise(ends))

    def column(position: int) -> Column:
        read = partial(_pieces, names[position])
        if (workers := active.get()) is None:
            return concatenate(read(files))
        held = held_by(workers)
        return concatenate([x for pieces in workers.call([read] * len(held), held) for x in pieces])

    n_rows = sum(file.metadata.num_rows for file in files)
    return deferred_table(name, names, n_rows, "row", column)


def _pieces(column: str, files: Sequence[_File]) -> list[Column]:
    return [file.column(column) for file in files]


def _files(name: str, keys: dict[str, str] | None = None) -> Iterator[_File]:
    folder = Path(name).expanduser().absolute()
    for entry in in_natural_order(x for x in os.listdir(folder) if not x.startswith(_HIDDEN)):
        path, shown = folder / entry, os.path.join(name, entry)
        key, equals, value = map(unquote, entry.partition("="))
        if path.is_dir():
            named = {key: "" if value == _NO_KEY else value} if equals else {}
            yield from _files(shown, (keys or {}) | named)
        else:
            yield _File(shown, path, keys or {}, _stamp(path))


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns

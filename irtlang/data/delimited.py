"""A `Table` from a CSV file or one of its relatives, read block by block."""

from __future__ import annotations

import csv
import io
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from irtlang.data import quoting
from irtlang.data.building import from_cells, from_text
from irtlang.data.column import BLANKS, Column
from irtlang.data.grid import Block, from_blocks, ragged
from irtlang.data.layout import SAMPLE, Header, find_header
from irtlang.data.sources import Source
from irtlang.data.table import Table
from irtlang.data.writing import GUARDED
from irtlang.files import ENCODINGS, detect_encoding
from irtlang.grammar.diagnostics import Refusal, listed, printable, refusal
from irtlang.text import folded
from irtlang.threads import WORKERS, in_order

_BLOCK = 1 << 20  # characters that one thread parses at a time, for every hundred columns
_THREADS = min(WORKERS, 4)  # more would only wait for the one that decodes
_LONGEST_LINE = 10_000_000
_DELIMITERS = "\t;,| "
_NO_DELIMITER = "\x1f"  # for a file of one column
_DECLARATION = re.compile(r'\s*"?sep=([\t -/:-@|~^])"?[,;\t ]*\n', re.IGNORECASE)
_FOREIGN = r"[A-Za-z]{0,15}[^\x00-\x7f][A-Za-z\x80-\uffff]{0,15}"
_log = logging.getLogger("irtlang")


def read_text_file(source: Source, expected: Sequence[str]) -> Table:
    """What follows `#` in its name is its encoding."""
    name, stated = source.name, source.part
    try:
        stream = io.TextIOWrapper(source.rewound(), stated or _encoding(source))
    except UnicodeError:
        raise _not_text(name) from None
    except LookupError:
        raise refusal(
            "unreadable-file",
            f"there is no file `{name}`, and `{stated}` is no encoding",
            hint="what follows `#` is a sheet, a file in a zip archive, or for a text file an "
            "encoding such as `windows-1251`",
        ) from None
    try:
        return _read(name, stream, expected)
    except UnicodeError:
        raise _not_text(name, stated) from None
    finally:
        stream.detach()


def read_delimited(name: str, expected: Sequence[str] | None, content: str) -> Table:
    """With None for `expected` there is no header, and the columns are `v1`, `v2` and so on."""
    return _read(name, io.StringIO(content), expected)


def _encoding(source: Source) -> str:
    """Only the first block that is not all ASCII can tell."""
    file = source.rewound()
    while (block := file.read(_BLOCK)) and block.isascii():
        pass
    block += file.readline(_LONGEST_LINE)
    file.seek(0)
    encoding = detect_encoding(block)
    if encoding == "cp1252" and b"\0" not in block:
        # Labels are too short for any library to tell one code page from another.
        words = dict.fromkeys(re.findall(_FOREIGN, block.decode(encoding)))
        shown = listed(f"`{word}`" for word in islice(words, 3))
        _log.warning(
            printable(
                f"{source.name} is not UTF-8, and is read as Windows-1252: {shown}. If those "
                f'letters are wrong, name its encoding, as in "{source.name}#windows-1250".'
            )
        )
    return encoding


def _not_text(name: str, stated: str | None = None) -> Refusal:
    return refusal(
        "unreadable-file",
        f"`{name}` is not text in {stated or ENCODINGS}",
        hint="save it as `CSV UTF-8`, or name its encoding after the file, as in "
        '"data.csv#shift-jis"',
    )


def _read(name: str, stream: IO[str], expected: Sequence[str] | None) -> Table:
    text = _block(name, stream, _BLOCK).lstrip("\ufeff")
    if declared := _DECLARATION.match(text):
        text = "\n" * declared[0].count("\n") + text[declared.end() :]
    parser = _Parser(name, declared[1] if declared else _delimiter(name, text, expected or ()))
    header = find_header(parser.rows(_lines(text), 1), expected or ())
    if header is None:
        raise refusal(
            "malformed-data",
            f"{name} is empty",
            hint="it needs a line of column names, then the data",
        )
    if len(header.names) == 1:  # so any comma below it is a decimal one
        parser, header = _Parser(name, _NO_DELIMITER), replace(header, width=1)
    if expected is None:
        names = tuple(f"v{k + 1}" for k in range(len(header.names)))
        header, above = Header(0, names, len(names), 0), []
    else:
        above = [*islice(_lines(text), header.position - 1), *parser.record(text, header.position)]

    def blocks(text: str, line: int) -> Iterator[tuple[str, int]]:
        size = _BLOCK * min(1 + header.width // 100, 16)
        text += _block(name, stream, size - _BLOCK)
        while text or (text := _block(name, stream, size)):
            yield text, line
            text, line = "", line + text.count("\n")

    rows = blocks(text[sum(map(len, above)) :], len(above) + 1)
    parsed = in_order(lambda part: parser.block(*part, header), rows, _THREADS)
    is_quoted = "".join(above[header.position - 1 :]).startswith('"')
    table = from_blocks(name, header, parsed, "line", is_quoted)
    pa.default_memory_pool().release_unused()
    cells = {re.sub(GUARDED, r"\1", own): _unguarded(x) for own, x in table.cells.items()}
    return replace(table, cells=cells, decimal_comma=parser.delimiter == ";")


def _unguarded(column: Column) -> Column:
    """Without the apostrophe by which our own CSV files keep text from running as a formula."""
    if not pc.starts_with(column.values, "'").true_count:
        return column
    return replace(column, values=pc.replace_substring_regex(column.values, GUARDED, r"\1"))


def _block(name: str, stream: IO[str], size: int) -> str:
    """Whole lines, and whole cells where one in quotes spans lines."""
    parts = [stream.read(size), stream.readline(_LONGEST_LINE)]
    is_quoted = any('"' in part for part in parts)
    is_escaped = is_quoted and quoting.has_escapes("".join(parts))

    def count(part: str) -> int:
        return part.count('"') - (part.count(quoting.ESCAPED) if is_escaped else 0)

    n_quotes = sum(map(count, parts)) if is_quoted else 0
    while n_quotes % 2 and parts[-1].endswith("\n") and len(parts) < 1000:
        parts.append(stream.readline(_LONGEST_LINE))
        n_quotes += count(parts[-1])
    if "\0" in (text := "".join(parts)):
        raise _not_text(name)
    if len(parts[-1]) == _LONGEST_LINE:
        raise refusal(
            "too-large",
            f"{name} has a line of more than {_LONGEST_LINE:,} characters",
            hint="check that it is a table, with one row on each line",
        )
    text = text.removesuffix("\x1a")  # DOS programs end a file with Ctrl-Z
    return quoting.as_csv(text) if is_quoted else text


def _lines(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r"[^\n]+\n?|\n", text))


def _delimiter(name: str, text: str, expected: Sequence[str]) -> str:
    """The library chooses among the marks of the header, as far as the expected names show it."""
    lines = [line.strip(" \n") for line in islice(filter(str.strip, _lines(text)), SAMPLE // 2)]
    names = "|".join(re.escape(folded(x)) for x in expected[:SAMPLE])
    wanted = re.compile(rf"(?<!\w)(?:{names})(?!\w)")  # `\b` would miss `No.`
    hits = [len(set(wanted.findall(line.casefold()))) for line in lines]
    headers = [k for k, count in enumerate(hits) if count == max(hits) > 1]
    sample = "\n".join(lines[max(headers, default=0) :])
    marked = "".join(lines[k] for k in headers) or sample
    if len(present := [mark for mark in _DELIMITERS if mark in marked]) < 2:
        return "".join(present) or _NO_DELIMITER
    import clevercsv  # slow to load, and needless where there is no choice

    dialect = clevercsv.Detector().detect(sample, delimiters=present)
    if dialect is None:
        raise refusal(
            "ambiguous",
            f"the columns of {name} could be separated by any of {listed(map(repr, present))}",
            hint="add a first line that says which, such as `sep=;`",
        )
    return dialect.delimiter or _NO_DELIMITER


@dataclass(frozen=True, slots=True)
class _Parser:
    name: str
    delimiter: str

    def block(self, text: str, line: int, header: Header) -> Block:
        """Arrow is quick, but knows no line numbers. They follow where each line is one row."""
        data, is_quoted = text.rstrip("\n").encode(), '"' in text
        # To Arrow, a quote after a blank is part of the cell, and the file's end closes one.
        is_odd = is_quoted and (
            data.rpartition(b"\n")[2].count(b'"') % 2 or (self.delimiter != " " and b' "' in data)
        )
        with suppress(pa.ArrowInvalid):  # the slow way finds the cause
            if header.width > 1 and not is_odd:
                columns = self._columns(data, header.width, is_quoted)
                if (count := len(columns[0])) == _count_lines(data):
                    return Block(np.arange(line, line + count), list(map(from_text, columns)))
        lines, rows = [], []
        for at, row in self.rows(_lines(text), line):
            if (len(row) != header.width or len(row) == 1) and not "".join(row).strip(BLANKS):
                continue
            if len(row) != header.width:
                raise ragged(self.name, header, at, len(row))
            lines.append(at)
            rows.append(row)
        return Block(np.array(lines, int), [from_cells(cells) for cells in zip(*rows)])

    def rows(self, lines: Iterable[str], line: int) -> Iterator[tuple[int, list[str]]]:
        """Each row with the line on which it starts."""
        return ((at, row) for at, row, _ in self._records(lines, line))

    def record(self, text: str, line: int) -> list[str]:
        """The lines of the row that starts on this one."""
        return next(self._records(islice(_lines(text), line - 1, None), line))[2]

    def _records(
        self, lines: Iterable[str], line: int
    ) -> Iterator[tuple[int, list[str], list[str]]]:
        taken: list[str] = []

        def taking() -> Iterator[str]:
            for own in lines:
                taken.append(own)
                yield own
            taken.append("")  # only a cell that is still open gets here

        try:
            for row in self._reader(taking()):
                if len(taken) > 1:  # a stray quote must not swallow rows
                    next(self._reader(map(self._unpadded, taken), strict=True))
                yield line, row, taken.copy()
                line += len(taken)
                taken.clear()
        except csv.Error:
            long = f"a cell of more than {csv.field_size_limit():,} characters"
            fault = "a quotation mark that is never closed" if '"' in taken[0] else long
            hint = "close a quotation mark at the end of its cell, or remove it"
            raise refusal(
                "malformed-data", f"line {line} of {self.name} has {fault}", hint=hint
            ) from None

    def _reader(self, lines: Iterable[str], strict: bool = False) -> Iterator[list[str]]:
        padded = self.delimiter != " "
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=padded, strict=strict)

    def _unpadded(self, line: str) -> str:
        return line if self.delimiter == " " else line.replace(" ", "")

    def _columns(self, data: bytes, width: int, is_quoted: bool) -> list[pa.Array]:
        names = [str(position) for position in range(width)]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(delimiter=self.delimiter, quote_char=is_quoted and '"'),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.string())
            ),
        )
        return [column.chunk(0) for column in table.combine_chunks().columns]


def _count_lines(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))) + 1

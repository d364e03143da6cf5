"""A `Table` from a CSV file or one of its relatives, read block by block.

Arrow parses a block in which each line is one whole row. It knows no line numbers, so the `csv`
module reads the rest: the header, blank lines, cells that span lines, and faults.
"""

from __future__ import annotations

import csv
import io
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from irtlang.data import quoting
from irtlang.data.building import from_cells, from_text
from irtlang.data.column import BLANKS, Column
from irtlang.data.grid import Block, from_blocks, ragged
from irtlang.data.header import SAMPLE, Header, find_header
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
    """The table in a text file, whose encoding may follow `#` in its name."""
    name, stated = source.name, source.part
    try:
        encoding = stated or _encoding(source)
        stream = io.TextIOWrapper(source.rewound(), encoding)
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
    """The table in a string. If `expected` is None it has no header: columns are `v1`, `v2`..."""
    return _read(name, io.StringIO(content), expected)


def _encoding(source: Source) -> str:
    """The encoding of the first block that is not all ASCII."""
    file = source.rewound()
    while (block := file.read(_BLOCK)) and block.isascii():
        pass
    block += file.readline(_LONGEST_LINE)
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


class _Row(NamedTuple):
    line: int  # on which it starts
    cells: list[str]
    text: str


def _read(name: str, stream: IO[str], expected: Sequence[str] | None) -> Table:
    text = _next_block(name, stream, _BLOCK).lstrip("\ufeff")
    if declared := _DECLARATION.match(text):
        text = "\n" * declared[0].count("\n") + text[declared.end() :]
    delimiter = declared[1] if declared else _delimiter(name, text, expected or ())
    first_rows = ((row.line, row.cells) for row in _rows(name, text, delimiter))
    header = find_header(first_rows, expected or ())
    if header is None:
        raise refusal(
            "malformed-data",
            f"{name} is empty",
            hint="it needs a line of column names, then the data",
        )
    if len(header.names) == 1:  # so any comma below it is a decimal one
        delimiter, header = _NO_DELIMITER, replace(header, width=1)
    if expected is None:
        names = tuple(f"v{k + 1}" for k in range(len(header.names)))
        header, title, header_text = Header(0, names, len(names), 0), "", ""
    else:
        title = "".join(islice(io.StringIO(text), header.position - 1))
        header_text = next(_rows(name, text[len(title) :], delimiter, header.position)).text

    def blocks(text: str, line: int) -> Iterator[tuple[str, int]]:
        size = _BLOCK * min(1 + header.width // 100, 16)
        text += _next_block(name, stream, size - _BLOCK)
        while text or (text := _next_block(name, stream, size)):
            yield text, line
            text, line = "", line + text.count("\n")

    def parse(block: tuple[str, int]) -> Block:
        text, line = block
        regular = _regular_block(text, delimiter, line, header.width)
        return regular or _irregular_block(name, _rows(name, text, delimiter, line), header)

    above = title + header_text
    parsed = in_order(parse, blocks(text[len(above) :], above.count("\n") + 1), _THREADS)
    table = from_blocks(name, header, parsed, "line", is_quoted=header_text.startswith('"'))
    pa.default_memory_pool().release_unused()
    cells = {re.sub(GUARDED, r"\1", key): _unguarded(column) for key, column in table.cells.items()}
    return replace(table, cells=cells, decimal_comma=delimiter == ";")


def _unguarded(column: Column) -> Column:
    """The column without the apostrophes by which our CSV files guard text like a formula."""
    if not pc.starts_with(column.values, "'").true_count:
        return column
    return replace(column, values=pc.replace_substring_regex(column.values, GUARDED, r"\1"))


def _next_block(name: str, stream: IO[str], size: int) -> str:
    """The next `size` characters or so, up to the end of a row, in CSV's own quoting."""
    parts = [stream.read(size), stream.readline(_LONGEST_LINE)]
    is_quoted = any('"' in part for part in parts)
    is_escaped = is_quoted and quoting.has_escapes("".join(parts))

    def count_quotes(part: str) -> int:
        return part.count('"') - (part.count(quoting.ESCAPED) if is_escaped else 0)

    n_quotes = sum(map(count_quotes, parts)) if is_quoted else 0
    while n_quotes % 2 and parts[-1].endswith("\n") and len(parts) < 1000:
        parts.append(stream.readline(_LONGEST_LINE))
        n_quotes += count_quotes(parts[-1])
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


def _delimiter(name: str, text: str, expected: Sequence[str]) -> str:
    """The delimiter, which CleverCSV chooses if the lines with expected names hold several."""
    filled = filter(str.strip, io.StringIO(text))
    lines = [line.strip(" \n") for line in islice(filled, SAMPLE // 2)]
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


def _regular_block(text: str, delimiter: str, line: int, width: int) -> Block | None:
    """The rows from `line` on, if each line is one row of `width` cells."""
    data, has_quotes = text.rstrip("\n").encode(), '"' in text
    # To Arrow, the file's end closes a quote, and one after a blank is part of the cell.
    is_open = has_quotes and data.rpartition(b"\n")[2].count(b'"') % 2
    is_padded = has_quotes and delimiter != " " and b' "' in data
    if width == 1 or is_open or is_padded:
        return None
    names = [str(position) for position in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(delimiter=delimiter, quote_char=has_quotes and '"'),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.string())
            ),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1:
        return None
    columns = [from_text(column.chunk(0)) for column in table.combine_chunks().columns]
    return Block(np.arange(line, line + len(table)), columns)


def _irregular_block(name: str, rows: Iterator[_Row], header: Header) -> Block:
    """The rows without blank lines. A short or long one is refused."""
    lines, body = [], []
    for line, cells, _ in rows:
        if len(cells) == header.width > 1 or "".join(cells).strip(BLANKS):
            if len(cells) != header.width:
                raise ragged(name, header, line, len(cells))
            lines.append(line)
            body.append(cells)
    return Block(np.array(lines, int), [from_cells(column) for column in zip(*body)])


def _rows(name: str, text: str, delimiter: str, line: int = 1) -> Iterator[_Row]:
    """The rows of a text that starts on this `line`."""
    text += "\n\n"  # so that a cell which is still open at the end spans lines
    stream, start, may_pad = io.StringIO(text), 0, delimiter != " "
    try:
        for cells in csv.reader(stream, delimiter=delimiter, skipinitialspace=may_pad):
            row = _Row(line, cells, text[start : stream.tell()])
            if (n_lines := row.text.count("\n")) > 1:  # a stray quote must not swallow rows
                unpadded = row.text.replace(" ", "") if may_pad else row.text
                next(csv.reader(io.StringIO(unpadded), delimiter=delimiter, strict=True))
            yield row
            line, start = line + n_lines, stream.tell()
    except csv.Error:
        fault = f"a cell of more than {csv.field_size_limit():,} characters"
        if '"' in text[start:].partition("\n")[0]:
            fault = "a quotation mark that is never closed"
        hint = "close a quotation mark at the end of its cell, or remove it"
        raise refusal("malformed-data", f"line {line} of {name} has {fault}", hint=hint) from None

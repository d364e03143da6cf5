"""A `Table` from SPSS, Stata or SAS: values, with their labels and declared missing codes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import IO, Any

import pyarrow as pa
import pyreadstat

from irtlang import text
from irtlang.data import truncation
from irtlang.data.arrays import among, only, strings
from irtlang.data.building import cell_text, distinct_cells, from_values
from irtlang.data.column import Codebook, Column
from irtlang.data.sources import Source, reading
from irtlang.data.table import Table, deferred_table

_CELLS = 16_000_000  # read in one pass over the file; each is a Python object until then
_WIDEST_RANGE = 100  # whole numbers; of a wider range, only those that occur or have a label count


def _parse(form: str, file: IO[bytes], **options: Any) -> Any:
    """What `read_por` and `read_xport` call. They would give blanks for declared missing codes."""
    return pyreadstat.pyreadstat.parser_entry_point(file, form, **options)


_READERS = {
    "sav": ("an SPSS file", pyreadstat.read_sav),
    "por": ("an SPSS file", partial(_parse, "por")),
    "dta": ("a Stata file", pyreadstat.read_dta),
    "sas7bdat": ("a SAS file", pyreadstat.read_sas7bdat),
    "xpt": ("a SAS file", partial(_parse, "xport")),
}


def read_labelled(source: Source, form: str) -> Table:
    """The table in a file of this `form`. Neighbouring columns are read together, on first use."""
    kind, reader = _READERS[form]
    encoding = {"encoding": source.part} if source.part and form != "por" else {}
    hint = (
        "check that it was copied whole and has no password; if its text is the cause, name the "
        'encoding after `#`, as in "data.dta#utf-8"'
    )

    def read(file: IO[bytes], **options: Any) -> tuple[dict[str, list[Any]], Any]:
        with reading(source.name, kind, hint):
            parsed: tuple[dict[str, list[Any]], Any] = reader(
                file,
                output_format="dict",
                disable_datetime_conversion=True,
                user_missing=True,
                **encoding,
                **options,
            )
            return parsed

    def count(file: IO[bytes]) -> int:
        return sum(map(len, read(file, usecols=names[:1])[0].values()))

    metadata = read(source.rewound(), metadataonly=True)[1]
    names, widths = list(metadata.column_names), metadata.variable_storage_width.values()
    n_rows = metadata.number_rows or count(source.rewound())  # some files leave it open
    if form == "dta":
        truncation.check_stata(source)
    elif form == "xpt":
        truncation.check_transport(source, widths, n_rows)
    elif form == "sav" and not metadata.number_rows:
        truncation.check_spss(source, widths, n_rows, count)
    size, columns = max(1, _CELLS // max(n_rows, 1)), dict[str, Column]()

    def column(position: int) -> Column:
        if names[position] not in columns:
            first = position - position % size
            cells, metadata = read(source.rewound(), usecols=names[first : first + size])
            columns.update({name: _column(cells.pop(name), name, metadata) for name in list(cells)})
        return columns[names[position]]

    return deferred_table(source.name, names, n_rows, "case", column)


def _column(cells: Sequence[Any], name: str, metadata: Any) -> Column:
    kind = metadata.readstat_variable_types[name]

    def is_tag(value: Any) -> bool:
        """Stata's `.a` to `.z` and SAS's `.A` come as letters among the numbers."""
        return isinstance(value, str) and kind != "string"

    def code(value: Any) -> str:
        return text.code("." * is_tag(value) + cell_text(value))

    ranges = [(each["lo"], each["hi"]) for each in metadata.missing_ranges.get(name, ())]
    labelled = metadata.variable_value_labels.get(name, {})
    distinct, index = distinct_cells(cells)
    missing = [
        value
        for value in dict.fromkeys([*_codes_in(ranges), *labelled, *distinct])
        if is_tag(value) or (value is not None and any(a <= value <= b for a, b in ranges))
    ]
    labels = {code(value): label.strip() for value, label in labelled.items()}
    reasons = {key: labels.get(key) or "missing" for key in map(code, missing) if key}
    codebook = Codebook((metadata.column_names_to_labels[name] or "").strip(), labels, reasons)
    missing_set = set(missing)
    values = from_values([None if value in missing_set else value for value in distinct])
    if kind == "float" and values.type == pa.float64():  # so that 0.1 stays 0.1
        values = values.cast(pa.float32())
    codes = strings([code(value) if value in missing_set else "" for value in distinct])
    declared = only(codes, among(codes, list(reasons))) if reasons else None
    return Column(values, index, declared, codebook)


def _codes_in(ranges: Sequence[tuple[Any, Any]]) -> list[Any]:
    """The codes in narrow ranges, present or not: a saved fit must know them in a CSV file too."""
    codes = []
    for low, high in ranges:
        if low == high:
            codes.append(low)
        elif high - low <= _WIDEST_RANGE:
            codes += range(math.ceil(low), math.floor(high) + 1)
    return codes

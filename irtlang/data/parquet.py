"""A `Table` from Parquet, or from anything that is an Arrow table."""

from __future__ import annotations

import pyarrow as pa

from irtlang.data.building import from_arrow
from irtlang.data.column import Column
from irtlang.data.sources import Source, reading
from irtlang.data.table import Table, deferred_table


def read_parquet(source: Source) -> Table:
    """The table in a Parquet file. Only the columns that are used are read."""
    from pyarrow.parquet import ParquetFile

    with reading(source.name, "a Parquet file"):
        file = ParquetFile(source.rewound())
        names, n_rows = file.schema_arrow.names, file.metadata.num_rows

    def column(position: int) -> Column:
        with reading(source.name, "a Parquet file"):
            return from_arrow(file.read([names[position]], use_threads=False)[names[position]])

    return deferred_table(source.name, names, n_rows, "row", column)


def read_arrow(data: object) -> Table:
    """The table of an object that exports Arrow, such as a Polars DataFrame."""
    table = pa.table(data)
    names = table.column_names
    return deferred_table("the data", names, len(table), "row", lambda k: from_arrow(table[k]))

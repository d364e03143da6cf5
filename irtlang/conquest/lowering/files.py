"""`Files`: all that an analysis reads, kept so that it can be lowered again without the disk."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from irtlang.conquest.script import paths
from irtlang.conquest.script.labels import read_labels
from irtlang.conquest.script.values import Analysis, FileName
from irtlang.data.column import Column, encoded
from irtlang.data.table import Table
from irtlang.files import read_text
from irtlang.grammar.diagnostics import Span

Notify = Callable[[Span, str], None]  # gives a notice
# No file name of a script holds these brackets.
_DATA, _LABELS, _HELD, _RANKED = "<data>", "<labels>", "<held>", "<ranked>"
_CHECKED = "<checked>"


@dataclass
class Files:
    """The texts that an analysis has read, by name, and its data table."""

    texts: dict[str, str]
    tables: list[Table] = field(default_factory=list)

    def text(self, name: FileName, may_lack: bool = False) -> str:
        if name.text not in self.texts:
            lacks = may_lack and not paths.located(name).exists()
            self.texts[name.text] = "" if lacks else read_text(paths.to_read(name))
        return self.texts[name.text]

    def labels(self, analysis: Analysis) -> list[list[str]]:
        """The script's labels, each as a variable, a level and its label."""
        if _LABELS not in self.texts:
            rows = [(x.variable.text, x.level.text, x.text) for x in read_labels(analysis)]
            self.texts[_LABELS] = json.dumps(rows)
        return list(json.loads(self.texts[_LABELS]))

    @property
    def held(self) -> dict[int, float]:
        """The bound at which a fit holds an estimated score, by the score's number."""
        return dict(json.loads(self.texts.get(_HELD, "[]")))

    def holding(self, bounds: Mapping[int, float]) -> Files:
        return Files({**self.texts, _HELD: json.dumps([*self.held.items(), *bounds.items()])})

    def data(self, read: Callable[[], Table]) -> Table:
        self.tables.append(_unpacked(self.texts[_DATA]) if _DATA in self.texts else read())
        return self.tables[0]

    @property
    def ranks_by_score(self) -> bool:
        """False for a saved `bock` model without the mark: it follows the order of the codes."""
        return _DATA not in self.texts or _RANKED in self.texts

    @property
    def is_early(self) -> bool:
        """Whether this is a saved model that took `items` as the default, and one numbering."""
        return _DATA in self.texts and _CHECKED not in self.texts

    def stored(self) -> dict[str, str]:
        """Everything as text, for a system file or for lowering again."""
        marks = {_RANKED: self.ranks_by_score, _CHECKED: not self.is_early}
        return {
            **self.texts,
            **{mark: "" for mark, holds in marks.items() if holds},
            _DATA: _packed(self.tables[0]),
        }


def _packed(table: Table) -> str:
    columns = {
        name: cells.values if cells.index is None else cells.values.take(cells.index)
        for name, cells in table.cells.items()
    }
    about = {"about": json.dumps([table.name, table.unit, table.decimal_comma])}
    arrow = pa.table([table.positions, *columns.values()], ["", *columns], metadata=about)
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(sink, arrow.schema, options=options) as writer:
        writer.write_table(arrow)
    return base64.b64encode(sink.getvalue()).decode()


def _unpacked(text: str) -> Table:
    arrow = pa.ipc.open_stream(base64.b64decode(text)).read_all()
    arrow.validate(full=True)
    name, unit, decimal_comma = json.loads(arrow.schema.metadata[b"about"])
    cells = {key: Column(*encoded(arrow[key].combine_chunks())) for key in arrow.column_names[1:]}
    return Table(name, cells, arrow[0].to_numpy(), unit, decimal_comma)

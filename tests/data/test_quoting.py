"""Cells with quotation marks and backslashes, as R's `write.table` and as CSV spell them."""

import itertools

import pytest

from irtlang.data import delimited
from irtlang.data.reading import read_table

CELLS = [
    'S "3"',
    '5 ft 3"',
    'said "no", left',
    '12" ruler',
    '3", 4"',
    '"',
    '""',
    "a\\b",
    "C:\\dir\\",
    "\\\\server\\d",
    'x\\"y',
    'two\nlines "z',
]
ESCAPES = {"write.table": '\\"', "write.csv": '""'}


def read_back(folder, cells, escape, delimiter=",", row_names=False):
    def quoted(cell):
        return '"' + cell.replace('"', escape) + '"'

    rows = [[quoted("q1"), quoted("name"), quoted("q2")]]
    rows += [[quoted(f"r{k}")] * row_names + ["1", quoted(x), "0"] for k, x in enumerate(cells)]
    (path := folder / "d.csv").write_text("".join(delimiter.join(row) + "\n" for row in rows))
    return read_table(path, ["q1", "q2"]).text("name").to_pylist()


@pytest.mark.parametrize("delimiter", [",", ";", "\t", " "])
@pytest.mark.parametrize("escape", ESCAPES.values(), ids=ESCAPES)
def test_every_cell_comes_back_as_it_was(tmp_path, escape, delimiter):
    alone = ([x, "plain"][::way] for x in CELLS for way in (1, -1))
    for cells in (*alone, *map(list, itertools.permutations(CELLS, 2)), CELLS):
        assert read_back(tmp_path, cells, escape, delimiter, delimiter == " ") == cells


@pytest.mark.parametrize("escape", ESCAPES.values(), ids=ESCAPES)
def test_marks_may_first_occur_late_and_at_the_end_of_a_block(tmp_path, monkeypatch, escape):
    cells = ["plain"] * 80 + CELLS * 5
    for size in range(300, 340):
        monkeypatch.setattr(delimited, "_BLOCK", size)
        assert read_back(tmp_path, cells, escape) == cells


def test_backslashes_outside_quotes_stay(tmp_path):
    (path := tmp_path / "d.csv").write_text('name,q1\nC:\\dir\\,1\n5\\",0\n"a\\",1\n')
    assert read_table(path).text("name").to_pylist() == ["C:\\dir\\", '5\\"', "a\\"]

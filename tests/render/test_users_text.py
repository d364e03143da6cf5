"""Names and labels that look like markup, formulas or terminal commands stay text."""

import csv
import io
import re
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

import irtlang
from irtlang.cli import main
from tests.support import two_groups

STEERING = re.compile("[\x1b\x9b\u202e]")


def odd(name):
    return f"=<zz>&{name}\x1b[2J\x9b\u202e$\\x{{$"


def printed(*arguments, status=0):
    """With `color`, click leaves escape sequences in, as it does on a terminal."""
    result = CliRunner().invoke(main, arguments, color=True, catch_exceptions=False)
    assert result.exit_code == status, result.output
    assert not STEERING.search(result.output)
    return result.output


def assert_files_are_inert(folder):
    paths = [path for path in Path(folder).rglob("*") if path.suffix in (".csv", ".svg", ".html")]
    assert paths
    for path in paths:
        content = path.read_text("utf-8")
        if path.suffix == ".csv":
            cells = (cell for row in csv.reader(io.StringIO(content)) for cell in row)
            assert not any(cell.startswith("=") for cell in cells), path
        else:
            assert "<zz>" not in content and not STEERING.search(content), path
        if path.suffix == ".svg":
            ElementTree.fromstring(content)


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = two_groups().assign(id=range(500), q1=lambda d: 1 - d.q1)
    frame = frame.assign(g=frame.g.map(odd), id=frame.id.map(odd)).rename(columns=odd)
    frame.to_csv("data.csv", index=False)
    t, i, first, last, g = (f'"{odd(x)}"' for x in ("title", "id", "q1", "q10", "g"))
    spec = f"title {t}; id {i}; items {first} to {last}; population {g};"
    Path("m.irt").write_text(spec, "utf-8")
    return frame


def test_in_the_terminal_in_tables_and_in_figures(data):
    assert "\\x1b[2J" in printed("fit", "m.irt", "data.csv", "--out", "out/fit")
    printed("check", "m.irt", "data.csv")
    printed("itanal", "m.irt", "data.csv", "--by", odd("g"), "--out", "out/itanal")
    printed("link", "out/fit", "out/fit", "--out", "out/link")
    printed("groupfit", "out/fit", "data.csv", "--out", "out/g.csv", "--figure", "out/g.svg")
    printed("itemmap", "out/fit", "--out", "out/map.csv")
    printed("fit", "m.irt", odd("absent"), status=1)
    assert_files_are_inert("out")
    assert "$\\x{$" in "".join(ElementTree.parse("out/g.svg").getroot().itertext())
    assert "<zz>" not in irtlang.load("out/fit")._repr_html_()


def test_in_the_report(data):
    printed("report", "m.irt", "data.csv", "--out", "out")
    assert_files_are_inert("out")
    assert "=&lt;zz&gt;&amp;title" in Path("out/report.html").read_text("utf-8")


def test_ids_and_headers_come_back_from_our_own_files(data):
    printed("fit", "m.irt", "data.csv", "--out", "out/fit")
    printed("simulate", "out/fit", "--like", "data.csv", "--out", "out/again.csv")
    assert_files_are_inert("out")
    ids = list(data[odd("id")])
    assert list(irtlang.load("out/fit").persons.id) == ids
    assert list(irtlang.score("out/fit", "out/again.csv").id) == ids


def test_in_the_outputs_of_a_command_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ids = ["=1+1", "{=1+1}", "a\x1b[2J", *map(str, range(497))]
    rows = two_groups().filter(like="q").astype(int).astype(str).sum(axis=1)
    Path("d.dat").write_text("".join(f"{i:8}{row}\n" for i, row in zip(ids, rows)))
    Path("d.lab").write_text("===> item\n1 =A1\n2 {=A1}\n3 b\x1b[2J\n")
    Path("job.cqc").write_text(
        "datafile d.dat; format pid 1-8 responses 9-18; labels << d.lab; model item; estimate;"
        "show; show ! filetype=excel >> show.xlsx;"
        "show cases ! estimates=wle, filetype=csv >> c.csv;"
        "show cases ! estimates=wle, filetype=excel >> cases.xlsx;"
    )
    printed("run", "job.cqc")
    printed("port", "job.cqc")
    printed("port", "job.cqc", "--out", "ported")
    assert_files_are_inert(".")
    for name, text in (("show.xlsx", "{=A1}"), ("cases.xlsx", "{=1+1}")):
        with zipfile.ZipFile(name) as book:
            assert not any(re.search(b"<f[ >]", book.read(part)) for part in book.namelist())
            assert text in book.read("xl/sharedStrings.xml").decode()

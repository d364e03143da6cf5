"""Archives, workbooks, Parquet, SPSS and Stata all give the table of a CSV file."""

import bz2
import datetime
import gzip
import io
import lzma
import struct
import subprocess
import sys
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlsxwriter

from irtlang.data import sources
from irtlang.data.fixed import Place, read_fixed
from irtlang.data.reading import read_table
from irtlang.grammar.diagnostics import Refusal

IDS = ["007", "1e5", "123456789012345678"]
FRAME = pd.DataFrame({"id": IDS, "q1": [1, np.nan, 0], "w": [0.1 + 0.2, 1.234, 2]})
CELLS = {"id": IDS, "q1": ["1", None, "0"], "w": ["0.30000000000000004", "1.234", "2"]}
CSV = b"id,q1,w\n007,1,0.30000000000000004\n1e5,,1.234\n123456789012345678,0,2\n"
ROWS = [["id", "q1"], ["a", 1], ["b", 0]]


def cells(table):
    return {name: table.text(name).to_pylist() for name in table.columns}


def zipped(members):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def workbook(path, sheets, finish=lambda sheet: None):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd.mm.yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for k, row in enumerate(rows):
                sheet.write_row(k, 0, row)
        finish(sheet)
    return path


PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
    "zip": lambda content: zipped({"d/a.csv": content, "README.txt": "", "__MACOSX/._a.csv": ""}),
}
WRITERS = {
    "sav": pyreadstat.write_sav,
    "zsav": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    "dta": pyreadstat.write_dta,
    "xpt": pyreadstat.write_xport,
    "parquet": pd.DataFrame.to_parquet,
}


@pytest.mark.parametrize("ending", PACKERS)
def test_compressed_files(tmp_path, monkeypatch, ending):
    (path := tmp_path / f"data.csv.{ending}").write_bytes(packed := PACKERS[ending](CSV))
    assert cells(read_table(path)) == CELLS
    path.write_bytes(packed[:-25])
    with pytest.raises(Refusal, match="cannot read"):
        read_table(path)
    monkeypatch.setattr(sources, "ANY_GROWTH_UP_TO", 100_000)
    path.write_bytes(PACKERS[ending](b"1,0\n" * 100_000))
    with pytest.raises(Refusal, match="unpacks to more than"):
        read_table(path)


def test_a_workbook_has_the_same_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MOST_UNPACKED", 5000)
    with pytest.raises(Refusal, match="unpacks to more than"):
        read_table(workbook(tmp_path / "a.xlsx", {"a": ROWS}))


def test_one_of_several_files_in_an_archive_is_chosen_by_name(tmp_path):
    (path := tmp_path / "a#1.zip").write_bytes(zipped({"a.csv": "x,y\n1,2", "b.csv": CSV}))
    with pytest.raises(Refusal, match=r'a#1.zip#a.csv"'):
        read_table(path)
    assert cells(read_table(f"{path}#b.csv")) == CELLS
    assert sources.file_of(f"{path}#b.csv") == path


@pytest.mark.parametrize("ending", WRITERS)
def test_typed_formats_keep_ids_and_numbers_exact(tmp_path, ending):
    WRITERS[ending](FRAME, path := tmp_path / f"data.{ending}")
    assert cells(read_table(path)) == CELLS
    (packed := tmp_path / "data.zip").write_bytes(zipped({path.name: path.read_bytes()}))
    assert cells(read_table(packed)) == CELLS
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(Refusal, match="cannot read"):
        read_table(path)


def read_though_cut(path, lost):
    """The numbers of bytes, among these, that the file can lose without being refused."""
    whole, found = path.read_bytes(), []
    assert cells(read_table(path))
    for count in lost:
        path.write_bytes(whole[:-count])
        with suppress(Refusal):
            cells(read_table(path))
            found.append(count)
    return found


TEN = pd.DataFrame(np.arange(30.0).reshape(10, 3), columns=["a", "b", "c"])  # 24 bytes a row


@pytest.mark.parametrize(("version", "unseen"), [(5, [240]), (8, [])])
def test_a_cut_transport_file_is_read_only_where_a_row_and_a_record_end(tmp_path, version, unseen):
    pyreadstat.write_xport(pd.concat([TEN, TEN]), tmp_path / "a.xpt", file_format_version=version)
    assert read_though_cut(tmp_path / "a.xpt", range(4, 480, 4)) == unseen


def test_a_second_data_set_in_a_transport_file_is_not_read_as_rows(tmp_path):
    pyreadstat.write_xport(TEN, path := tmp_path / "a.xpt", file_format_version=5)
    path.write_bytes(path.read_bytes() + path.read_bytes()[240:])
    with pytest.raises(Refusal, match="several data sets"):
        read_table(path)


def test_a_cut_spss_file_without_a_count_is_read_only_where_a_case_ends(tmp_path):
    pyreadstat.write_sav(TEN, path := tmp_path / "a.sav")
    content, record = bytearray(path.read_bytes()), struct.pack("=4i", 7, 16, 8, 2)
    at = content.index(record) + 24
    content[80:84], content[at : at + 8] = b"\xff" * 4, b"\xff" * 8  # both counts are -1
    path.write_bytes(content)
    assert read_though_cut(path, range(1, 60)) == [24, 48]


def test_a_stata_file_cut_in_its_value_labels_is_refused(tmp_path):
    pyreadstat.write_dta(TEN, tmp_path / "a.dta", variable_value_labels={"a": {9: "omitted"}})
    assert read_though_cut(tmp_path / "a.dta", range(1, 200, 7)) == []


def test_fixed_width_data_that_end_inside_a_line_are_refused(tmp_path):
    def read(content):
        (tmp_path / "a").write_text(content)
        return cells(read_fixed(tmp_path / "a", "a", {"q": Place(1, 3, 3)}, 1, print))["q"]

    assert read("101\n110\n10\n") == ["1", "0", None]
    assert read("101\n11\n10") == ["1", None, None]
    with pytest.raises(Refusal, match="ends inside line 3"):
        read("101\n110\n10")


def test_transport_and_portable_files_keep_their_missing_codes(tmp_path):
    frame = pd.DataFrame({"Q": [1, np.nan]})
    pyreadstat.write_xport(frame, xpt := tmp_path / "a.xpt")
    xpt.write_bytes(xpt.read_bytes().replace(b"." + bytes(7), b"A" + bytes(7)))
    assert read_table(xpt).levels("Q", keep_declared=True).labels == ("1", ".a")
    pyreadstat.write_por(frame.fillna(9), por := tmp_path / "a.por")
    text = "".join(por.read_text().splitlines()).replace("/F1/9/", "/89/F1/9/")  # 8 declares one
    por.write_text("\n".join(text[k : k + 80] for k in range(0, len(text), 80)))
    assert read_table(por).codebook("Q").missing == {"9": "missing"}


@pytest.mark.parametrize("ending", ["sav", "dta", "parquet"])
def test_standard_input_can_be_read_twice_in_any_format(tmp_path, monkeypatch, ending):
    WRITERS[ending](FRAME, path := tmp_path / "data")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    first, second = read_table("-"), read_table("-")
    assert cells(first) == cells(second) == CELLS


def test_columns_of_spss_files_are_read_in_groups(tmp_path, monkeypatch):
    monkeypatch.setattr("irtlang.data.labelled._CELLS", 6)
    pyreadstat.write_sav(
        FRAME,
        tmp_path / "a.sav",
        column_labels={"q1": "Sums"},
        missing_ranges={"id": ["1e5"], "w": [{"lo": 1.5, "hi": np.inf}]},
    )
    table = read_table(tmp_path / "a.sav").take(np.array([2, 1]))
    assert cells(table) == {"id": [IDS[2], None], "q1": ["0", None], "w": [None, "1.234"]}
    assert (table.codebook("q1").title, table.codebook("w").missing) == ("Sums", {"2": "missing"})


def test_arrow_types(tmp_path):
    columns = {
        "id": pa.array([123456789012345678, 2**63 + 1], pa.uint64()),
        "right": pa.array([True, None]),
        "group": pa.array(["007", "b"]).dictionary_encode(),
        "day": pa.array([datetime.date(2020, 1, 2), None]),
        "half": pa.array([0.1, np.nan], pa.float32()),
        "none": pa.nulls(2),
        "list": pa.array([[1], [2]]),
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=1)
    for source in tmp_path / "a.parquet", pa.table(columns):
        assert list(cells(read_table(source)).values()) == [
            ["123456789012345678", "9223372036854775809"],
            ["1", None],
            ["007", "b"],
            ["2020-01-02", None],
            ["0.1", None],
            [None, None],
            ["[1]", "[2]"],
        ]


def test_an_id_that_lost_digits_as_a_number_is_refused(tmp_path):
    path = workbook(tmp_path / "a.xlsx", {"a": [*ROWS[:1], [7, 1], [123456789012345678, 0]]})
    with pytest.raises(Refusal, match=r"row 3 .* too long to be exact"):
        read_table(path).identities("id")


def test_a_sheet_as_people_keep_it(tmp_path):
    def finish(sheet):
        sheet.merge_range("B2:F2", "Reading, spring", None)
        sheet.merge_range("C5:C6", "North", None)
        sheet.write_formula("D7", "=1/0", None, "#DIV/0!")
        sheet.write_formula("E6", "=NA()", None, "#N/A")
        sheet.write("B12", " ")

    rows = [
        *[[]] * 3,
        [None, " id", "school", "q1", 2, "day"],
        [None, "007", None, 1.0, True, datetime.date(2020, 1, 2)],
        [None, 123456789012345, None, "1", None, None],
        [None, 8, "South", None, False, datetime.datetime(2020, 1, 2, 9, 30)],
    ]
    table = read_table(workbook(tmp_path / "a.xlsx", {"empty": [], "data": rows}, finish))
    assert cells(table) == {
        "id": ["007", "123456789012345", "8"],
        "school": ["North", "North", "South"],
        "q1": ["1", "1", "#DIV/0!"],
        "2": ["1", "#N/A", "0"],
        "day": ["2020-01-02", None, "2020-01-02 09:30:00"],
    }
    assert table.place(2) == "row 7"


def test_the_sheet_is_chosen_by_the_expected_columns_or_by_name(tmp_path):
    sheets = {"Items": [["item", "key"], ["q1", "a"]], "Wave 1": ROWS}
    path = workbook(tmp_path / "a.xlsx", sheets)
    assert read_table(path, ["id", "q1"]).columns == ("id", "q1")
    assert read_table(path, ["item"]).columns == ("item", "key")
    workbook(path, sheets | {"Wave 2": ROWS[:2]})
    with pytest.raises(Refusal, match=r'`Wave 1` and `Wave 2`\n.*a.xlsx#Wave 1"'):
        read_table(path, ["id", "q1"])
    assert read_table(f"{path}#wave 2").n_rows == 1
    with pytest.raises(Refusal, match="no sheet `Wave 3`"):
        read_table(f"{path}#Wave 3")


def test_without_expected_columns_a_sheet_of_notes_is_passed_over(tmp_path):
    path = workbook(tmp_path / "a.xlsx", {"Notes": [["9 = left out"], ["x = absent"]], "A": ROWS})
    assert read_table(path).columns == ("id", "q1")


@pytest.mark.parametrize(
    ("encoding", "label"),
    [("windows-1250", "Łódź"), ("cp1251", "Омск"), ("gbk", "北京"), ("shift-jis", "表能")],
)
def test_a_stated_encoding(tmp_path, caplog, encoding, label):
    (tmp_path / "a.csv").write_bytes(content := f"id;town\n1;{label}\n".encode(encoding))
    (tmp_path / "a.gz").write_bytes(gzip.compress(content))
    for name in "a.csv", "a.gz":
        assert cells(read_table(f"{tmp_path / name}#{encoding}"))["town"] == [label]
    assert not caplog.text
    with pytest.raises(Refusal, match="is not text in utf-8"):
        read_table(f"{tmp_path}/a.csv#utf-8")
    with pytest.raises(Refusal, match="`Sheet1` is no encoding"):
        read_table(f"{tmp_path}/a.csv#Sheet1")


def test_an_assumed_code_page_is_told_with_its_letters(tmp_path, caplog):
    (path := tmp_path / "a.csv").write_bytes("id;town\n1;Plzeň\n".encode())
    read_table(path)
    assert not caplog.text
    path.write_bytes("id;town\n1;Plzeň\n".encode("cp1250"))
    read_table(path)
    assert "read as Windows-1252: `Plzeò`" in caplog.text


def test_an_old_stata_file_in_a_stated_encoding(tmp_path):
    stored = "Омск".encode("cp1251").decode("latin-1")  # which is all that pandas writes there
    pd.DataFrame({"town": [stored]}).to_stata(tmp_path / "a.dta", version=114)
    assert cells(read_table(f"{tmp_path}/a.dta#windows-1251"))["town"] == ["Омск"]


def test_an_opendocument_sheet(tmp_path):
    def cell(value):
        kind = '"string"' if isinstance(value, str) else f'"float" office:value="{value}"'
        content = f"<text:p>{value}</text:p>"
        return f"<table:table-cell office:value-type={kind}>{content}</table:table-cell>"

    rows = "".join(f"<table:table-row>{''.join(map(cell, r))}</table:table-row>" for r in ROWS)
    members = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest:manifest/>",
        "content.xml": f'<table:table table:name="a">{rows}</table:table>',
    }
    (tmp_path / "a.ods").write_bytes(zipped(members))
    assert cells(read_table(tmp_path / "a.ods")) == {"id": ["a", "b"], "q1": ["1", "0"]}


def test_reading_imports_no_pandas(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"A title\n" + CSV)
    pyreadstat.write_sav(FRAME, tmp_path / "a.sav", missing_ranges={"q1": [0]})
    FRAME.to_parquet(tmp_path / "a.parquet")
    FRAME.to_excel(tmp_path / "a.xlsx", index=False)
    program = """if True:
        import sys
        from irtlang.data.reading import read_table
        for table in map(read_table, sys.argv[1:]):
            table = table.take([0, 1])
            table.levels("q1"), table.numbers("q1"), table.identities("id"), table.text("id")
        assert "pandas" not in sys.modules"""
    subprocess.run([sys.executable, "-c", program, *tmp_path.iterdir()], check=True)

import numpy as np
import pandas as pd
import pytest

from irtlang.data.reading import read_table
from irtlang.data.writing import csv_bytes
from irtlang.files import read_text
from irtlang.grammar.diagnostics import Refusal

CLEAN = "id,né,q2\np1,1,0\np2,,1\np3,0,2\n"
CELLS = {"id": ["p1", "p2", "p3"], "né": ["1", None, "0"], "q2": ["0", "1", "2"]}


@pytest.fixture
def read(tmp_path):
    def read(content, expected=(), name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, expected)

    return read


def labels(table, column, **options):
    levels = table.levels(column, **options)
    return [levels.labels[at] if at >= 0 else None for at in levels.index]


def cells(table):
    return {column: labels(table, column) for column in table.columns}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text", ["", "é", "größe", "José,Zoë\n", "€ “x” – ñ", "×÷..¶", "# coding: cp1252\né", "ÿ Ø"]
)
def test_short_texts_decode(tmp_path, text, encoding):
    (tmp_path / "a").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a") == text


def test_valid_utf8_is_always_read_as_utf8(tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(200):
        text = "".join(map(chr, rng.integers(32, rng.choice([256, 0x500, 0xD000]), 6)))
        (tmp_path / "a").write_bytes(text.encode())
        assert read_text(tmp_path / "a") == text


def test_what_is_not_a_text_file_is_refused(tmp_path):
    (tmp_path / "binary").write_bytes(b"PK\3\4\0\0")
    for name, cause in [("absent", "no such file"), (".", "a folder"), ("binary", "not text")]:
        with pytest.raises(Refusal, match=cause):
            read_text(tmp_path / name)


@pytest.mark.parametrize("expected", [(), ("ID", "q2", "absent")])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        *(CLEAN.replace(",", mark) for mark in ";\t|"),
        *(CLEAN.replace("\n", end) for end in ["\r\n", "\r", "\r\r\n", "\n\n", "\n \n", ",,\n"]),
        *(CLEAN.encode(encoding) for encoding in ["utf-8-sig", "utf-16", "cp1252"]),
        *(title + CLEAN for title in ["\n\n", "Reading\n", "Reading,,\n,,\n", "Test, wave 2\n"]),
        "Test, wave 2\nsaved today\n\n" + CLEAN.replace(",", ";"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN + ',,\n\n"","",""\n',
        CLEAN.replace(",", " ,\xa0"),
        "id,né,q2,\np1,1,0\np2,,1\np3,0,2\n",
        "id,né,q2\np1,1,0,\np2,,1,\np3,0,2,\n",
        ",id,né,q2\n0,p1,1,0\n1,p2,,1\n2,p3,0,2\n",
        '"id", "né", "q2"\n "p1", "1" , "0"\n"p2", "", "1"\n"p3", "0", "2"\n',
        '"","id","né","q2"\n"1","p1",1,0\n"4","p2",NA,1\n"7","p3",0,2\n',
        '"","né","q2"\n"p1",1,0\n"p2",NA,1\n"p3",0,2\n',
        '"id" "né" "q2"\n"1" "p1" 1 0\n"2" "p2" NA 1\n"3" "p3" 0 2\n',
        "né\tq2\np1\t1\t0\np2\tNA\t1\np3\t0\t2\n",
    ],
)
def test_forms_of_one_table_read_alike(read, content, expected):
    assert cells(read(content, expected)) == CELLS


def test_expected_names_find_a_header_under_a_full_row(read):
    assert cells(read("Pupil,First,Second\n" + CLEAN, ["id", "q2"])) == CELLS


@pytest.mark.parametrize("corner", ["item", ""])
def test_expected_names_among_the_data_do_not_move_the_header(read, corner):
    table = read(f"{corner},add,carry\nq1,1,0\nq2,1,1\n", ["q1", "q2"])
    assert labels(table, table.columns[0]) == ["q1", "q2"]


@pytest.mark.parametrize(
    ("content", "result"),
    [
        ("q1\n1\n\n \n0\n", {"q1": ["1", "0"]}),
        ("my weight\n1,5\n2\n", {"my weight": ["1,5", "2"]}),
        ("w\n1,5\n2,5\n", {"w": ["1,5", "2,5"]}),
        ("1,2\n1,2\n0,1\n", {"1": ["1", "0"], "2": ["2", "1"]}),
        ("id,1,2\np1,A,B\n", {"id": ["p1"], "1": ["A"], "2": ["B"]}),
        ("a,b\n1,0\n,\n0,1\n,\n", {"a": ["1", None, "0"], "b": ["0", None, "1"]}),
        ("a\tb\n1\t0\n\t\n\n0\t1\n", {"a": ["1", None, "0"], "b": ["0", None, "1"]}),
        ("a;w, kg\n1;1,5\n", {"a": ["1"], "w, kg": ["1,5"]}),
        ('a,"b\nc"\n5" disk,"say ""x"", ""y"""\n', {"a": ['5" disk'], "b\nc": ['say "x", "y"']}),
    ],
)
def test_unusual_tables(read, content, result):
    assert cells(read(content)) == result


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (" \n,,\n", "is empty"),
        ("a\n\xa0", "no data"),
        ("a,b", "no data"),
        ("a,b\n,\n", "no data under its column names on line 1"),
        ("a,b,c\n1,0,1\n\n1,0\n", "line 4 .* 2 fields, but the header on line 1 has 3"),
        ("a,b,c\n1,0\n1,0,1\n", "line 2 .* 2 fields"),
        ("a,b\n1,0\n1,0,1\n", "line 3 .* 3 fields"),
        ("id,name\np1,Ann\np2,Lee,Jr\n", "line 3 .* 3 fields"),
        ("id,w,a\n1,1,5,0\n2,2,5,1\n", "line 2 .* 4 fields"),
        ("id,a,a\n1,0,2\n", "columns 2 and 3 on line 1 .* `a`"),
        ("1,0,1\n2,1,1\n", "line 1 .* where the column names should be"),
        ("a,,c\n1,,1\n1,7,1\n", "column 2 .* no name, but holds `7` on line 3"),
        ("id,a,,\np1,x,y,z\np2,u,v,w\n", "column 3 .* no name"),
        ("a,b\n1,0\n\ufeffa,b\n0,1\n", "line 3 .* repeats the column names"),
        ('a,b\n1,"x\n2,y\n3,z\n', "line 2 .* never closed"),
        ('a,b\n1,"x\n2,y\n3,"z\n4,w\n', "line 2 .* never closed"),
        ("id\ta\n1\t7\t0\n2\t8\t1\n", "row.names = FALSE"),
        ("<HTML><table><tr><td>id</td></tr></table>", "is a web page"),
    ],
)
def test_faulty_files_are_refused_by_place(read, content, message):
    with pytest.raises(Refusal, match=message):
        read(content)


@pytest.mark.parametrize("ending", ["rds", "JSON", "tar.gz"])
def test_other_formats_are_refused_with_the_way_to_export(read, ending):
    with pytest.raises(Refusal, match="to get a CSV file"):
        read(b"\0", name=f"data.{ending}")


def test_a_name_that_ends_in_a_point_shows_the_delimiter(tmp_path):
    (tmp_path / "a.txt").write_text('"Student no." x 1 2\n1-a 7,5 0 1\n2-a 9,25 1 2\n')
    table = read_table(tmp_path / "a.txt", ["Student no.", "1", "2"])
    assert table.numbers("x").tolist() == [7.5, 9.25]


def test_places_are_true_lines_also_after_take(read):
    table = read('Title\n\nid,note\n1,"two\n\nlines"\n\n2,x\n3,y\n')
    assert [table.place(row) for row in range(3)] == ["line 4", "line 8", "line 9"]
    part = table.take(np.array([2, 0]))
    assert (part.n_rows, part.place(0)) == (2, "line 9")
    assert labels(part, "note") == ["y", "two\n\nlines"]
    assert "x" not in part.levels("note").labels


def test_labels_stay_as_written_except_missing_markers(read):
    written = ["007", "1.0", " 007 ", "NA", "N/A", "NaN", "#N/A", "#NULL!", ".", "", "x"]
    table = read("a,b\n" + "".join(f"{cell},1\n" for cell in written))
    assert table.levels("a").labels == ("007", "1.0", "x")
    assert table.levels("a").index.tolist() == [0, 1, 0, *[-1] * 7, 2]
    assert table.levels("a", keep_na=True).labels == ("007", "1.0", "NA", "x")
    assert table.text("a").to_pylist() == [cell.strip() or None for cell in written]


@pytest.mark.parametrize(("count", "dtype"), [(128, np.int8), (129, np.int16)])
def test_levels_use_the_smallest_type(count, dtype):
    index = read_table(pd.DataFrame({"a": range(count)})).levels("a").index
    assert (index.dtype, index[-1]) == (dtype, count - 1)


def test_identities_follow_first_appearance(read):
    table = read("id,a\nb,1\n,1\nNA,1\n b,1\n01,1\n1,1\n")
    assert [part.tolist() for part in table.identities("id")] == [[0, -1, 1, 0, 2, 3], [0, 2, 4, 5]]
    part = table.take(np.array([5, 3, 0]))
    assert [part.tolist() for part in part.identities("id")] == [[0, 1, 1], [0, 1]]


def test_a_file_parsed_in_many_blocks(read, monkeypatch):
    monkeypatch.setattr("irtlang.data.delimited._BLOCK", 256)
    table = read("id,a\n" + "".join(f"p{row},{row // 400}\n" for row in range(1000)))
    assert labels(table, "id") == [f"p{row}" for row in range(1000)]
    assert table.numbers("a").tolist() == [row // 400 for row in range(1000)]


def weights(read, mark, written):
    return read(f"id{mark}w\n" + "".join(f'1{mark}"{cell}"\n' for cell in written)).numbers("w")


@pytest.mark.parametrize(
    ("mark", "written", "values"),
    [
        (",", ["1.234", "NA", "+2", "−.5", "1e-300"], [1.234, np.nan, 2, -0.5, 1e-300]),
        (";", ["1,234", "2"], [1.234, 2]),
        (";", ["1.234", "0.5", "2"], [1.234, 0.5, 2]),
        (",", ["1,234", "0,5"], [1.234, 0.5]),
    ],
)
def test_numbers(read, mark, written, values):
    np.testing.assert_array_equal(weights(read, mark, written), values)


@pytest.mark.parametrize(
    ("mark", "written"),
    [
        *((",", ["2", cell]) for cell in ["x", "inf", "1e999", "1,234", "1,234.5", "1 234", "5%"]),
        (";", ["1,5", "1.234"]),
        (";", ["1.5", "1,234"]),
        (";", ["987", "1.234"]),
    ],
)
def test_doubtful_numbers_are_refused(read, mark, written):
    with pytest.raises(Refusal, match=f"`{written[1]}` in column `w` on line 3"):
        weights(read, mark, written)


@pytest.mark.parametrize(
    "values",
    [
        [1.0, np.nan, -0.0],
        [True, None, False],
        ["1 ", None, 0.0],
        [1, pd.NA, "0"],
        pd.Categorical([1.0, None, 0.0], categories=[0.0, 1.0, 2.0]),
        pd.arrays.SparseArray([1.0, np.nan, 0.0]),
        np.array([1, np.nan, 0], np.float16),
        *(
            pd.array([1, None, 0], kind)
            for kind in ["Int8", "Float32", "boolean", "int64[pyarrow]"]
        ),
        pd.array(["1", "NA", "0"], "string"),
    ],
)
def test_frame_types_read_alike(values):
    frame = pd.DataFrame({7: values})
    before = frame.copy()
    table = read_table(frame)
    assert cells(table) == {"7": ["1", None, "0"]}
    assert len(table.levels("7").labels) == 2
    np.testing.assert_array_equal(table.numbers("7"), [1, np.nan, 0])
    pd.testing.assert_frame_equal(frame, before)


def test_frames_keep_precision_and_a_named_index():
    frame = pd.DataFrame(
        {"w": [0.1 + 0.2, np.inf], "list": [[1], [2]], "day": pd.to_datetime(["2020", None])},
        index=pd.Index([123456789012345.0, 2.0], name="id"),
    )
    table = read_table(frame)
    assert (table.name, table.columns) == ("the data", ("id", "w", "list", "day"))
    assert table.text("id").to_pylist() == ["123456789012345", "2"]
    assert table.take(np.array([0])).numbers("w").tolist() == [0.1 + 0.2]
    with pytest.raises(Refusal, match="`inf` in column `w` on row 2"):
        table.numbers("w")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame([[1, 0]], columns=["a", "a "]), "columns 1 and 2 .* `a`"),
        (pd.DataFrame({"a": []}), "no rows"),
        (np.zeros((2, 2)), "not `ndarray`"),
    ],
)
def test_faulty_frames_are_refused(data, message):
    with pytest.raises(Refusal, match=message):
        read_table(data)


def test_two_encodings_of_an_accent_are_one_label(read):
    table = read("g,q\nK\u00f6ln,1\nKo\u0308ln,0\n,1\nWien,0\n")
    assert labels(table, "g") == ["K\u00f6ln", "K\u00f6ln", None, "Wien"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_what_comes_only_in_a_late_block(read, monkeypatch, encoding):
    monkeypatch.setattr("irtlang.data.delimited._BLOCK", 64)
    monkeypatch.setattr("irtlang.data.grid._MOST_PIECES", 5)
    notes = [*"ab" * 100, "", "Zoë", *["two\nlines"] * 40, *map(str, range(300))]
    text = "id,note\n" + "".join(f'{k},"{note}"\n' for k, note in enumerate(notes))
    table = read((text + "\n,\n" * 50).encode(encoding))
    assert table.text("note").to_pylist() == [note or None for note in notes]
    assert table.place(len(notes) - 1) == f"line {len(notes) + 41}"


def test_our_own_files_are_read_back_as_they_were(read):
    columns = {"id": ["=x", "'-a", "'b"], "-q1": ["-1", "@c", "0"]}
    assert cells(read(csv_bytes(pd.DataFrame(columns)))) == columns


def test_points_group_thousands_where_another_column_has_decimal_commas(read):
    assert read("income;w\n1.200;1\n2.350;2\n").numbers("income").tolist() == [1.2, 2.35]
    with pytest.raises(Refusal, match="decimals or thousands"):
        read("income;w\n1.200;1,5\n2.350;2\n").numbers("income")


def test_expected_names_tell_the_delimiter_from_marks_in_titles_and_cells(read):
    content = "Test, wave 2\nid;name\np1;O'Neil, Bo\np2;Lee, Ann\np3;van der Berg, Jo\n"
    assert labels(read(content, ["ID", "name"]), "name")[1] == "Lee, Ann"

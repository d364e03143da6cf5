"""A folder of Parquet files is one table."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import irtlang
from irtlang.data.reading import read_table
from tests.support import ROOT, assert_same_fit, base_data


def write(folder, **files):
    for name, columns in files.items():
        pd.DataFrame(columns).to_parquet(folder / name)


def test_files_come_in_natural_order_whatever_their_types(tmp_path):
    write(
        tmp_path,
        part10={"x": ["3"], "id": ["d"]},
        part2={"id": ["b", "c"], "x": [np.nan, 2.5]},
        part1={"id": ["a"], "x": [1]},
        part3={"id": [], "x": []},
    )
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / ".part1.crc").touch()
    table = read_table(tmp_path)
    assert table.text("id").to_pylist() == ["a", "b", "c", "d"]
    np.testing.assert_array_equal(table.numbers("x"), [1, np.nan, 2.5, 3])


def test_subfolders_are_columns(tmp_path):
    frame = pd.DataFrame({"x": [1, 2, 3], "land": ["007", "a/b c", None], "year": ["1", "1", "2"]})
    frame.to_parquet(tmp_path, partition_cols=["land", "year"])
    table = read_table(tmp_path)
    rows = zip(*(table.text(name).to_pylist() for name in ("x", "land", "year")))
    assert set(rows) == {("1", "007", "1"), ("2", "a/b c", "1"), ("3", None, "2")}


def test_a_data_set_fits_as_its_rows_do_and_without_pandas(tmp_path):
    data, spec = base_data(), "items q1 to q10;"
    write(tmp_path, a=data[:1], b=data[1:300].astype(float), c=data[300:].astype(bool))
    fits = (irtlang.fit(spec, source, backend="numpy") for source in (tmp_path, data))
    assert_same_fit(*fits, atol=1e-12)
    code = f"import irtlang, sys; irtlang.check({spec!r}, {str(tmp_path)!r}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert "pyarrow.parquet" in loaded and not {"pandas", "distributed"} & set(loaded)


def test_what_is_not_one_table_is_refused(tmp_path):
    with pytest.raises(irtlang.Refusal, match="holds no data"):
        read_table(tmp_path)
    write(tmp_path, a={"x": [1], "y": [1]}, b={"x": [1]})
    with pytest.raises(irtlang.Refusal, match=r"only one of .*a and .*b has y"):
        read_table(tmp_path)
    (tmp_path / "b").write_text("x,y\n1,1\n")
    with pytest.raises(irtlang.Refusal, match=r"cannot read .*b as a Parquet file"):
        read_table(tmp_path)


def test_a_file_that_changes_between_columns_is_refused(tmp_path):
    write(tmp_path, a={"x": [1]})
    table = read_table(tmp_path)
    write(tmp_path, a={"x": [1, 2, 3]})
    with pytest.raises(irtlang.Refusal, match="has changed"):
        table.numbers("x")

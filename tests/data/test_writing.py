import numpy as np
import pandas as pd

from irtlang.data.writing import csv_bytes


def test_csv_cells():
    frame = pd.DataFrame(
        {
            "id": ["é", 'a "b", c', None],
            "x": [np.inf, -np.inf, np.nan],
            "n": pd.array([-1, None, 3], "Int64"),
            "kind": pd.Categorical(["b", None, "two\nlines"]),
            0: [1, "a", None],
        },
        index=[7, 8, 9],
    )
    text = 'id,x,n,kind,0\né,inf,-1,b,1\n"a ""b"", c",-inf,,,a\n,,3,"two\nlines",\n'
    assert csv_bytes(frame).decode() == text
    assert csv_bytes(frame[:0]) == b"id,x,n,kind,0\n"


def test_floats_round_trip():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=70_000) * 10.0 ** rng.integers(-30, 30, 70_000)})
    frame.loc[5, "x"] = np.nan
    back = [float(line.strip(b'"') or "nan") for line in csv_bytes(frame).splitlines()[1:]]
    np.testing.assert_array_equal(back, frame["x"])


def test_formulas_stay_text():
    frame = pd.DataFrame({"=a": ["=1+1", "+x", "-1-2", "@a", "\tx", "-1.5", "+2", "a=b"]})
    lines = ["'=a", "'=1+1", "'+x", "'-1-2", "'@a", "'\tx", "-1.5", "+2", "a=b"]
    assert csv_bytes(frame).decode().splitlines() == lines

"""A missing id, item or level is missing, however the file marks it."""

import numpy as np
import pandas as pd
import pytest

import irtlang
from tests.judging import TEN, changed, fit, refused
from tests.support import assert_same_fit, base_data

LONG = "id pid; responses x ! item=task;"
markers = pytest.mark.parametrize("marker", ["NA", ".", "#N/A", "NaN", ""])


def wide():
    return base_data(n=60).assign(pid=[f"s{k}" for k in range(60)])


def long():
    return wide().melt("pid", var_name="task", value_name="x")


@markers
@pytest.mark.parametrize("spelled", [str.lower, str.upper])
def test_a_response_without_an_item_is_refused_with_its_rows(marker, spelled):
    data = long().query("task != 'q10'").assign(task=lambda d: d.task.map(spelled))
    marked = changed(data, "task", [3, 70], marker)
    refused(LONG, marked, "names no item for 2 responses", "row 4", "row 71")
    with pytest.raises(irtlang.Refusal, match="names no item"):
        irtlang.score(fit(LONG, data), marked.loc[[3]])


@markers
@pytest.mark.parametrize(("spec", "data"), [(LONG, long()), (TEN + "id pid;", wide())])
@pytest.mark.parametrize("rows", [[3], [3, 8]])
def test_a_response_without_an_id_is_refused(marker, spec, data, rows):
    refused(spec, changed(data, "pid", rows, marker), "`pid` is empty", "row 4")


@markers
def test_rows_with_nothing_but_markers_do_no_harm(marker):
    empty = pd.DataFrame({"pid": marker, "task": marker, "x": [np.nan] * 3})
    assert_same_fit(fit(LONG, pd.concat([long(), empty])), fit(LONG, long()))


def test_na_is_no_rater_among_numbered_ones():
    data = long().assign(rater=np.resize(["R1", "R2", "R1", "NA", "R2", "R1", "R2"], 600))
    refused(LONG + "model item + rater;", data, "`rater` is missing in 86 rows")


def test_na_is_no_property(tmp_path):
    path, formats = tmp_path / "items.csv", [*["mc", "open"] * 4, "mc", "NA"]
    pd.DataFrame({"item": base_data().columns, "format": formats}).to_csv(path, index=False)
    refused(f'{TEN} properties "{path.as_posix()}"; model format;', wide(), "no `format` for q10")


def test_na_is_an_item_among_codes_of_two_capitals():
    data = long().replace({f"q{k + 1}": f"{letter}A" for k, letter in enumerate("BCDEFGHKNP")})
    result = fit(LONG, data)
    assert result.deviance == pytest.approx(fit(LONG, long()).deviance)
    assert irtlang.score(result, data[data.task == "NA"][:1]).n_responses[0] == 1

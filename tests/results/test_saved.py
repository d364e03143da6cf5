"""Every later release must open the results in `tests/saved/`, which are never rewritten.

Each folder holds a fit, and `new.csv`: the first rows of the data that it was fitted to.
"""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import irtlang
from tests.support import ROOT

SAVED = ROOT / "tests/saved"
FITS = sorted(path.parent for path in SAVED.glob("*/*/fit.json"))
each_fit = pytest.mark.parametrize("folder", FITS, ids=lambda path: path.name)


def entries(value, place=()):
    """Each plain value inside some JSON, with its place."""
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from entries(part, (*place, key))
    elif place != ("sha256",):
        yield place, value


@each_fit
def test_a_saved_fit_opens_whole(folder, tmp_path):
    fit, stored = irtlang.load(folder), json.loads((folder / "fit.json").read_text("utf-8"))
    assert f"{stored['deviance']:.3f}" in str(fit)
    fit.save(tmp_path / "again")
    assert (
        json.loads((tmp_path / "again/fit.json").read_text("utf-8")).items()
        >= {key: value for key, value in stored.items() if key != "format"}.items()
    )
    models = (json.loads((x / "model.json").read_bytes()) for x in (folder, tmp_path / "again"))
    first, second = (set(entries(model)) for model in models)
    assert first <= second
    for path in set(folder.glob("*.csv")) - {folder / "new.csv"}:
        table = pd.read_csv(path)
        again = pd.read_csv(tmp_path / "again" / path.name)
        pd.testing.assert_frame_equal(again[table.columns], table)


@each_fit
def test_a_saved_fit_scores_as_it_did(folder):
    scored, persons = irtlang.score(folder, folder / "new.csv"), irtlang.load(folder).persons
    columns = persons.select_dtypes("number").columns
    assert len(scored) >= 10 and len(columns) > 2
    pd.testing.assert_frame_equal(scored[columns], persons[columns][: len(scored)], atol=0.02)


def test_a_saved_fit_keeps_its_declared_codes_and_the_extent_of_its_covariates():
    new = pd.read_csv((folder := SAVED / "format-1/declared") / "new.csv")
    pd.testing.assert_frame_equal(
        irtlang.score(folder, new.replace(-94, -91)),
        irtlang.score(folder, new.replace(9, 0).mask(new.isin([-94, 99]))),
    )
    with pytest.raises(irtlang.Refusal, match="`age` ran from 14 to 17"):
        irtlang.score(folder, new.assign(age=186))


def test_a_saved_system_file_gives_its_tables_again(tmp_path):
    shutil.copy(SAVED / "format-1/maths.cqs", tmp_path)
    (tmp_path / "job.cqc").write_text("get << maths.cqs; export parameters >> again.prm;")
    irtlang.run(tmp_path / "job.cqc")
    assert (tmp_path / "again.prm").read_text() == (SAVED / "format-1/maths.prm").read_text()


def test_a_later_format_is_refused_with_the_release_that_wrote_it(tmp_path):
    folder = shutil.copytree(FITS[0], tmp_path / "fit")
    summary = json.loads((folder / "fit.json").read_text("utf-8"))
    (folder / "fit.json").write_text(json.dumps(summary | {"format": 99, "irtlang": "9.0"}))
    with pytest.raises(irtlang.Refusal, match=r"(?s)format 99.*install irtlang 9\.0"):
        irtlang.load(folder)


@pytest.mark.parametrize("content", [None, "", '{"rows": 1}'])
def test_a_damaged_folder_is_refused(content, tmp_path):
    folder = shutil.copytree(FITS[0], tmp_path / "fit")
    (folder / "model.json").unlink()
    if content is not None:
        (folder / "model.json").write_text(content)
    with pytest.raises(irtlang.Refusal, match="damaged"):
        irtlang.load(folder)


def edited(name, place, value, tmp_path):
    """A copy of a fit that has no checksum, with one entry of its model.json changed."""
    folder = shutil.copytree(SAVED / "format-1" / name, tmp_path / "fit")
    part = model = json.loads((folder / "model.json").read_bytes())
    model.pop("sha256", None)
    for key in place[:-1]:
        part = part[key]
    part[place[-1]] = value
    (folder / "model.json").write_text(json.dumps(model))
    return folder


@pytest.mark.parametrize(
    ("place", "value", "what"),
    [
        (("items", 0, "coding", "categories", "1"), 2, "codes for `s1`"),
        (("items", 0, "coding", "scores", 1), 2.5, "codes for `s1`"),
        (("items", 0, "family"), "3pl", "items"),
        (("groups", "cells", 0), ["DEU"], "groups"),
        (("scales", 0, "intercept"), 0, "reporting scales"),
    ],
)
def test_a_model_that_contradicts_its_fit_is_refused(place, value, what, tmp_path):
    with pytest.raises(irtlang.Refusal, match=f"model.json have different {what}"):
        irtlang.load(edited("groups", place, value, tmp_path))


@pytest.mark.parametrize(
    ("name", "place", "value", "named"),
    [
        ("raters", ("rows", "response"), None, "rows.response"),
        ("raters", ("terms", 1, "factors", 0, "name"), "judge", "terms[1].factors[0].name"),
        ("families", ("items", 1, "coding", "labels"), [], "items[1].coding"),
        ("dimensions", ("dimensions", 0, "name"), "find", "items[0].dimensions"),
        ("dimensions", ("covariates", 0, "parts", 0, "level"), "x", "covariates[0].parts"),
        ("declared", ("covariate_columns", 0, "extent"), [14], "covariate_columns[0].extent"),
        ("groups", ("groups", "reference"), 9, "groups.reference"),
        ("groups", ("covariates", 0, "by"), "school", "covariates[0].by"),
        ("groups", ("components", 0, "projections", 0, "count"), 9, "components[0].projections"),
        ("prepared", ("preparation", "combined", "i3"), [], "preparation.combined.i3"),
        ("skills", ("items", 2, "skills"), ["add"], "items[2].skills"),
        ("skills", ("diagnosis", "levels"), [], "diagnosis.levels"),
        ("classes", ("n_classes",), -1, "n_classes"),
    ],
)
def test_an_edit_that_conflicts_with_the_rest_is_refused_by_its_place(
    name, place, value, named, tmp_path
):
    with pytest.raises(irtlang.Refusal, match=re.escape(f"model.json: `{named}`")):
        irtlang.load(edited(name, place, value, tmp_path))


def test_saves_at_the_same_time_leave_one_whole_fit(tmp_path):
    fits = [irtlang.load(SAVED / "format-1" / name) for name in ("raters", "groups", "skills")]
    alone = [fit.to_files() for fit in fits]
    for attempt in range(5):
        folder = tmp_path / str(attempt)
        with ThreadPoolExecutor(len(fits)) as pool:
            list(pool.map(lambda fit, folder=folder: fit.save(folder), fits * 3))
        assert {path.name: path.read_bytes() for path in folder.iterdir()} in alone


def test_a_field_of_a_later_release_is_not_silently_dropped(tmp_path):
    with pytest.raises(irtlang.Refusal, match="this release does not know"):
        irtlang.load(edited("groups", ("items", 0, "coding", "reversed"), True, tmp_path))


def test_an_entry_of_the_wrong_type_is_refused_by_its_place(tmp_path):
    with pytest.raises(irtlang.Refusal, match=r"model\.json.*items\[2\]\.name"):
        irtlang.load(edited("groups", ("items", 2, "name"), 3, tmp_path))


def test_a_folder_opens_after_windows_programs_have_saved_its_files(tmp_path):
    (fit := irtlang.load(SAVED / "format-1/skills")).save(folder := tmp_path / "fit")
    for path in folder.iterdir():
        text = path.read_text("utf-8").replace("\n", "\r\n")
        path.write_bytes((text.rstrip() if path.suffix == ".csv" else text).encode("utf-8-sig"))
    assert irtlang.load(folder).spec_text == fit.spec_text
    pd.testing.assert_frame_equal(irtlang.load(folder).persons, fit.persons)
    pd.read_csv(folder / "persons.csv").to_csv(folder / "persons.csv", index=False)  # 0011 is 11
    with pytest.raises(irtlang.Refusal, match=r"persons\.csv; a spreadsheet"):
        irtlang.load(folder).persons.head()


def test_a_users_file_with_the_name_of_an_optional_table_is_never_lost(tmp_path):
    plain, scaled = (irtlang.load(SAVED / "format-1" / name) for name in ("raters", "groups"))
    plain.save(folder := tmp_path / "fit")
    (folder / "item_map.csv").write_text("mine")
    plain.save(folder)
    with pytest.raises(irtlang.Refusal, match="would be replaced"):
        scaled.save(folder)
    assert (folder / "item_map.csv").read_text() == "mine"

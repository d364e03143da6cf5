"""What each command may replace: its own earlier files, and no input or file of the user's."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

import irtlang
from irtlang.render import outputs
from tests.judging import TEN, run, says
from tests.support import ROOT, two_groups

SAVED = ROOT / "tests/saved/format-1"
SKILLS = SAVED / "skills"
# Each with a file that this result lacks, though others of its kind may have it.
FOLDERS = {
    "fit": (["fit", "m.irt", "d.csv", "--backend", "numpy"], outputs.FIT, "final.irt"),
    "dif": (["dif", "m.irt", "d.csv", "--by", "g"], outputs.DIF, "profiles.csv"),
    "itanal": (["itanal", "m.irt", "d.csv"], outputs.ITANAL, "bands.csv"),
    "reliability": (
        ["reliability", SKILLS, SKILLS / "new.csv", "-n", 100],
        outputs.RELIABILITY,
        "notes.csv",
    ),
    "link": (["link", "fit", "fit"], outputs.LINK, "notes.csv"),
    "summarise": (["summarise", "pv.csv"], outputs.POPULATION, "by.csv"),
}
FILES = {
    "score": ["score", "fit", "d.csv", "--out", "x.csv"],
    "simulate": ["simulate", "fit", "-n", 20, "--out", "x.csv"],
    "groupfit": ["groupfit", "fit", "d.csv", "--by", "g", "--out", "x.csv"],
    "itemmap": ["itemmap", "fit", "--out", "x.csv"],
    "figure": ["itemmap", "fit", "--figure", "x.svg"],
}


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.fixture(scope="module")
def fitted():
    return irtlang.fit(TEN, two_groups(), backend="numpy")


@pytest.fixture(autouse=True)
def project(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.irt").write_text(TEN)
    two_groups().to_csv("d.csv", index=False)
    Path("pv.csv").write_text("pv1,pv2\n" + "".join(f"{k},{k + k % 3}\n" for k in range(40)))
    fitted.save("fit")


@pytest.mark.parametrize(("command", "kind", "optional"), FOLDERS.values(), ids=FOLDERS)
def test_a_folder_knows_its_own_files_and_keeps_all_others(command, kind, optional):
    assert run(*command, "--out", "out").exit_code == 0
    first = contents("out")
    assert kind.written_in(Path("out")) == set(first) and optional not in first
    Path("out", optional).write_text("mine")
    assert run(*command, "--out", "out").exit_code == 0
    assert contents("out") == first | {optional: b"mine"}

    Path("own").mkdir()
    Path("own", kind.marker).write_text('{"mine": 1}')
    says(run(*command, "--out", "own").stderr, "not earlier results")
    assert contents("own") == {kind.marker: b'{"mine": 1}'}


def test_an_optional_table_replaces_only_an_earlier_one():
    plain = ["itanal", "m.irt", "d.csv", "--out", "out"]
    run(*plain, "--cut", 5)
    assert Path("out/bands.csv").exists()
    run(*plain)
    assert not Path("out/bands.csv").exists()
    Path("out/bands.csv").write_text("mine")
    before = contents("out")
    says(run(*plain, "--cut", 5).stderr, "bands.csv` is no part of the earlier result")
    assert contents("out") == before


@pytest.mark.parametrize("earlier", sorted(SAVED.glob("*/")), ids=lambda path: path.name)
def test_a_folder_of_the_first_release_is_replaced_whole(earlier, fitted):
    fitted.save(shutil.copytree(earlier, "out"))
    assert contents("out") == contents("fit") | {"new.csv": (earlier / "new.csv").read_bytes()}


def test_a_users_final_spec_is_no_part_of_a_saved_fit():
    Path("fit/final.irt").write_text("items q1 to q5;")
    assert irtlang.load("fit").final_spec == TEN


@pytest.mark.parametrize("anchor", ["fit", "fit/parameters.csv", "fit/../alias.csv"])
def test_a_fit_does_not_replace_its_anchors(anchor):
    Path("alias.csv").symlink_to("fit/parameters.csv")
    Path("m.irt").write_text(spec := f'{TEN} anchor "{anchor}";')
    before = contents("fit")
    says(run("fit", "m.irt", "d.csv", "--out", "./fit/").stderr, "is an input")
    with pytest.raises(irtlang.Refusal, match="is an input"):
        irtlang.fit(spec, "d.csv", backend="numpy").save("fit")
    assert contents("fit") == before


def test_a_fit_can_be_repeated_from_the_copy_of_its_spec():
    assert run("fit", "fit/spec.irt", "d.csv", "--out", "fit", "--backend", "numpy").exit_code == 0
    assert Path("fit/spec.irt").read_text() == TEN


@pytest.mark.parametrize("command", FILES.values(), ids=FILES)
def test_a_single_file_replaces_only_an_earlier_output(command):
    (out := Path(command[-1])).write_bytes(mine := Path("d.csv").read_bytes())
    says(run(*command).stderr, "not an earlier output")
    assert out.read_bytes() == mine
    out.unlink()
    assert run("simulate", "fit", "-n", 5, "--out", out).exit_code == 0
    simulated = out.read_bytes()
    assert run(*command).exit_code == 0
    assert out.read_bytes() != simulated


def test_edited_scores_are_known_by_their_header_and_simulated_data_are_not():
    for name in ("score", "simulate"):
        run(*FILES[name][:-1], f"{name}.csv")
        with open(f"{name}.csv", "a") as file:
            file.write("1\n")
    assert run(*FILES["score"][:-1], "score.csv").exit_code == 0
    assert run(*FILES["simulate"][:-1], "simulate.csv").exit_code == 1


def test_simulated_data_are_known_in_a_copy_of_their_folder_and_not_under_another_name():
    simulate = FILES["simulate"][:-1]
    run(*simulate, "a/x.csv", "--seed", 1)
    shutil.copytree("a", "b")
    shutil.copy("b/x.csv", "b/kept.csv")
    assert [run(*simulate, x, "--seed", 2).exit_code for x in ("b/x.csv", "b/kept.csv")] == [0, 1]


def test_a_result_can_replace_the_one_in_the_current_folder(monkeypatch):
    monkeypatch.chdir("fit")
    irtlang.load(SAVED / "raters").save(".")
    assert irtlang.load(".").deviance == irtlang.load(SAVED / "raters").deviance


def test_standard_output_is_written_where_it_stands(capfd):
    os.write(1, b"before\n")
    assert run(*FILES["simulate"][:-1], "/dev/stdout").exit_code == 0
    before, header, *rows = capfd.readouterr().out.splitlines()
    assert before == "before" and "q10" in header and len(rows) == 20


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_standard_output_that_is_cut_short_is_an_error(unbuffered):
    pytest.importorskip("resource")
    program = (
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20));"
        "from irtlang.cli import run; run()"
    )
    settings = os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONPATH": str(ROOT)}
    with open("printed.txt", "w") as file:
        command = [sys.executable, "-B", "-c", program, "check", "m.irt"]
        done = subprocess.run(command, stdout=file, stderr=subprocess.PIPE, env=settings, text=True)
    assert done.returncode == 1
    says(done.stderr, "the disk is full")


def test_what_looks_empty_is_written_to(fitted):
    Path("out").mkdir()
    for name in ("out/.DS_Store", "out/Thumbs.db", "empty.irt"):
        Path(name).touch()
    fitted.save("out")
    assert contents("out") == contents("fit") | {".DS_Store": b"", "Thumbs.db": b""}
    assert [run("init", "d.csv", "--out", "empty.irt").exit_code for _ in range(2)] == [0, 1]


@pytest.mark.parametrize("out", ["x.csv", "fit/../x.csv", "alias.csv", "fit/persons.csv"])
def test_an_earlier_output_is_not_replaced_while_it_is_an_input(out):
    run(*FILES["simulate"])
    Path("alias.csv").symlink_to("x.csv")
    before = Path(out).read_bytes()
    says(run("score", "fit", "x.csv", "--out", out).stderr, "is an input")
    assert Path(out).read_bytes() == before


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/stdin to lead to the file")
def test_a_file_behind_standard_input_is_an_input():
    before = os.dup(0)
    with open("d.csv") as file:
        os.dup2(file.fileno(), 0)
    try:
        with pytest.raises(irtlang.Refusal, match="is an input"):
            outputs.refuse_overwriting([Path("d.csv")], [Path("-")])
    finally:
        os.dup2(before, 0)
        os.close(before)


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("RESOURCE_EXHAUSTED: no memory")])
def test_a_fit_that_runs_out_of_memory_is_refused_and_replaces_nothing(error, monkeypatch):
    monkeypatch.setattr(irtlang, "fit", Mock(side_effect=error))
    before = contents("fit")
    says(run("fit", "m.irt", "d.csv", "--out", "fit", "--backend", "numpy").stderr, "out of memory")
    assert contents("fit") == before


def test_a_saved_fit_is_plain_text():
    for name, content in contents("fit").items():
        assert Path(name).suffix in (".json", ".csv", ".irt")
        assert content.decode().replace("\n", "").isprintable()


DAMAGE = {
    "gone": lambda content: None,
    "empty": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "cut at a line": lambda content: content[: content.rfind(b"\n", 0, len(content) // 2) + 1],
    "zeros": lambda content: content[:-200] + bytes(200),
    "semicolons": lambda content: content.replace(b",", b";"),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
@pytest.mark.parametrize("name", ["fit.json", "model.json", "persons.csv"])
def test_a_damaged_file_is_refused_by_name(name, damage):
    content = damage((path := Path("fit", name)).read_bytes())
    path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises(irtlang.Refusal, match=f"damaged.*{name}"):
        irtlang.load("fit").persons.head()


def test_files_of_two_fits_or_a_lost_entry_are_refused():
    summary = json.loads(Path("fit/fit.json").read_text())
    del summary["parameters"][3]["estimate"]
    Path("fit/fit.json").write_text(json.dumps(summary))
    says(run("score", "fit", "d.csv").stderr, "damaged", "`estimate`", "parameters[3]")
    shutil.copy(SAVED / "raters/fit.json", "fit")
    says(run("score", "fit", "d.csv").stderr, "damaged", "different items")


def test_a_link_that_has_lost_an_entry_is_refused():
    irtlang.link("fit", "fit").save("link")
    saved = json.loads((path := Path("link/link.json")).read_text())
    del saved["lines"][0]["shift"]
    path.write_text(json.dumps(saved))
    says(run("score", "fit", "d.csv", "--link", "link").stderr, "link.json", "`shift`", "lines[0]")


def test_an_edited_model_is_refused_and_a_reformatted_one_is_not():
    model = json.loads((path := Path("fit/model.json")).read_text())
    path.write_text(json.dumps(model, indent=4))
    assert run("score", "fit", "d.csv").exit_code == 0
    model["items"][0]["coding"]["categories"]["1"] = 8
    path.write_text(json.dumps(model))
    says(run("score", "fit", "d.csv").stderr, "model.json has been changed")


def test_an_entry_that_only_the_tables_need_is_refused_when_they_are_printed():
    summary = json.loads(Path("fit/fit.json").read_text())
    summary["items"][0]["outfit"] = "1,02"
    Path("fit/fit.json").write_text(json.dumps(summary))
    with pytest.raises(irtlang.Refusal, match=r"damaged: fit\.json"):
        str(irtlang.load("fit"))


def test_a_loaded_fit_never_gives_the_persons_of_a_later_one():
    loaded = irtlang.load("fit")
    irtlang.load(SAVED / "raters").save("fit")
    with pytest.raises(irtlang.Refusal, match="no longer holds"):
        loaded.persons.head()

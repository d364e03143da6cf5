"""No statement of a script destroys a file of the user's, whether the run reads it or not."""

import os
import shutil

import pandas as pd
import pytest

import irtlang
from tests.judging import says
from tests.lowering_support import lines, marks
from tests.support import SHARED, needs_shared

MODEL = "datafile d.dat; format responses 1-4; model item; estimate;"
WRITERS = [
    "generate ! nitems=4, npersons=20",
    "show",
    "show ! filetype=excel",
    "show cases ! estimates=wle",
    "show cases ! filetype=csv",
    "show cases ! filetype=spss",
    "show residuals",
    "itanal",
    "equivalence wle",
    "descriptives",
    "fit",
    "export parameters",
    "export logfile",
    "export covariance ! filetype=csv",
    "put",
]
USERS = {
    "other.dat": lines(marks(2, [2] * 4, n=20)),
    "other.txt": "1 0 1 1 0\n2 1 1 0 0\n",
    "other.csv": pd.DataFrame({"Group": [1, 2], "q1": [0, 1]}).to_csv(index=False),
    "other.lab": "===> item\n1 add\n",
    "other.prm": "1 -0.5 /* item add */\n",
    "other.cqc": MODEL,
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / "work").mkdir()
    (folder / "d.dat").write_text(lines(marks(1, [2] * 4)))
    monkeypatch.chdir(folder)
    return folder


def run(folder, script):
    (folder / "s.cqc").write_text(script)
    return irtlang.run("s.cqc")


def contents(folder):
    paths = (path for path in folder.iterdir() if path.name not in ("s.cqc", ".irtlang-outputs"))
    return {path.name: path.read_bytes() for path in paths}


@pytest.mark.parametrize("writer", WRITERS)
def test_files_that_the_run_does_not_read_are_refused_too(folder, writer):
    for name, content in USERS.items():
        (folder / name).write_text(content)
    before = contents(folder)
    outputs = "".join(f"{writer} >> {name};\n" for name in USERS)
    with pytest.raises(irtlang.Refusal) as refused:
        run(folder, f"{MODEL} show >> first.shw; {outputs}")
    says(refused.value, *(f"`{name}` is not an earlier output" for name in USERS))
    assert contents(folder) == before


def test_generate_spares_the_data_that_the_script_goes_on_to_read(folder):
    before = contents(folder)
    with pytest.raises(irtlang.Refusal, match=r"`d\.dat` is not an earlier output"):
        run(folder, f"generate ! nitems=4, npersons=160 >> d.dat; {MODEL}")
    assert contents(folder) == before


def test_a_script_replaces_what_it_wrote_before(folder):
    outputs = "".join(f"{writer} >> out{k}.txt;\n" for k, writer in enumerate(WRITERS))
    run(folder, f"{MODEL} {outputs} quit;")
    first = contents(folder)
    (folder / "d.dat").write_text(lines(marks(5, [2] * 4)))
    run(folder, f"set seed=7; {MODEL} {outputs} quit;")
    assert contents(folder).keys() == first.keys()
    assert all(content != first[name] for name, content in contents(folder).items())


def test_what_a_run_wrote_as_an_input_is_no_place_for_another_result(folder):
    run(folder, f"generate >> sim.dat; {MODEL} export parameters >> a.prm;")
    shutil.copy2("a.prm", "bank.anc")
    for statement in (
        "show >> sim.dat",
        "show >> a.prm",
        "itanal >> bank.anc",
        "generate >> a.prm",
    ):
        with pytest.raises(irtlang.Refusal, match="not an earlier output"):
            run(folder, f"{MODEL} {statement};")
    with pytest.raises(irtlang.Refusal, match="both generated data and a result"):
        run(folder, f"generate >> new.dat; {MODEL} show >> new.dat;")


def test_a_result_from_elsewhere_is_kept_beside_the_new_one(folder):
    (folder / "a.shw.bak").write_text("older")
    (folder / "a.shw").write_text("ConQuest's own")
    done = run(folder, f"{MODEL} show >> a.shw;")
    assert "the earlier `a.shw` is kept as `a.shw.bak2`" in done.notices
    kept = {name: x for name, x in contents(folder).items() if "bak" in name}
    assert kept == {"a.shw.bak": b"older", "a.shw.bak2": b"ConQuest's own"}
    assert "SUMMARY" in (folder / "a.shw").read_text()


def test_results_without_a_manifest_do_not_stop_a_script(folder):
    writers = [x for x in WRITERS if not x.endswith(("excel", "spss", "logfile", "put"))]
    script = MODEL + "".join(
        f"{x} >> out{k}.txt;\n" for k, x in enumerate([*writers, "show cases"])
    )
    run(folder, script)
    os.remove(".irtlang-outputs")
    assert len(run(folder, script).files) == len(writers) + 1


@needs_shared
@pytest.mark.parametrize(
    ("statement", "name"),
    [
        ("show", "three_dimensions/expected/pcm1_3d.shw"),
        ("show cases", "three_dimensions/expected/pcm1_3d.wle"),
        ("show cases", "keyed_rasch/expected/ex1_05.pv"),
        ("export parameters", "three_dimensions/expected/pcm1_3d.prm"),
        ("export parameters", "layouts/version_5/pcm_parameters.txt"),
        ("export covariance", "three_dimensions/expected/pcm1_3d.cov"),
        ("export history", "layouts/version_5/pcm_history.tsv"),
        ("export designmatrix ! filetype=csv", "layouts/version_5/pcm_designmatrix.csv"),
    ],
)
def test_conquests_own_results_are_known_under_any_name(folder, statement, name):
    (folder / "out.txt").write_bytes(theirs := (SHARED / "conquest" / name).read_bytes())
    run(folder, f"{MODEL} {statement} >> out.txt;")
    assert (folder / "out.txt.bak").read_bytes() == theirs

"""The commands as a user runs them."""

import io
import json
import os
import pty
import subprocess
import sys

import pandas as pd
import pytest
from click.testing import CliRunner

import irtlang
from irtlang.cli import main
from tests.support import ROOT, base_data

pytestmark = pytest.mark.slow

EXAMPLES = sorted(s for data in ROOT.glob("specs/*/data.csv") for s in data.parent.glob("*.irt"))
SPEC, DATA = ROOT / "specs/reading/partial_credit.irt", ROOT / "specs/reading/data.csv"


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize("spec", EXAMPLES, ids=lambda path: path.stem)
def test_every_example_is_checked_fitted_and_scored(spec, tmp_path):
    data = spec.parent / "data.csv"
    if spec.parent.name == "panel" and spec.stem != "scaling":  # four dimensions take a while
        pd.read_csv(data, nrows=1000, dtype=str).to_csv(data := tmp_path / "some.csv", index=False)
    checked, fitted = run("check", spec, data), run("fit", spec, data, "--out", tmp_path / "fit")
    assert (checked.exit_code, fitted.exit_code, fitted.stderr) == (0, 0, "")
    saved = irtlang.load(tmp_path / "fit")
    if saved.enumeration.empty:
        assert checked.stdout.splitlines()[1].split() == fitted.stdout.splitlines()[1].split()
    assert f"{saved}\n" == fitted.stdout
    drawn = ("--plausible", int(saved.kind == "irt"))
    scored = pd.read_csv(io.StringIO(run("score", tmp_path / "fit", data, *drawn).stdout))
    columns = [c for c in saved.persons if c.startswith(("eap", "wle", "n_", "p_"))]
    pd.testing.assert_frame_equal(
        scored[columns], saved.persons[columns], atol=2e-3, check_dtype=False
    )
    left_out = scored["note"].astype(str).str.startswith("not scored: fewer than")
    assert scored.filter(like="pv1").notna().all(axis=1).equals(~left_out)


def test_json_is_strict_and_the_same_from_run_to_run(tmp_path):
    first, second = (
        run("fit", SPEC, DATA, "--json", "--out", tmp_path / "a"),
        run("fit", SPEC, DATA, "--json"),
    )
    assert first.stdout == second.stdout == (tmp_path / "a/fit.json").read_text()
    summary = json.loads(first.stdout, parse_constant=pytest.fail)
    assert (summary["format"], summary["converged"], summary["n_persons"]) == (1, True, 1200)
    assert summary["aic"] == pytest.approx(summary["deviance"] + 2 * summary["n_parameters"])
    assert {"name", "estimate", "se", "status"} <= summary["parameters"][0].keys()
    assert str(ROOT) not in first.stdout
    assert (tmp_path / "a/spec.irt").read_text() == SPEC.read_text()


def test_a_refusal_exits_with_1_and_writes_nothing(tmp_path):
    (tmp_path / "bad.irt").write_text("items r1 to r14;")
    result = run("fit", tmp_path / "bad.irt", DATA, "--out", tmp_path / "out")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "missing -97;" in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "arguments", [["fit"], ["fit", SPEC, DATA, "--backend", "torch"], ["compare", "one"], ["fitt"]]
)
def test_a_wrong_command_line_exits_with_2(arguments):
    assert run(*arguments).exit_code == 2


def test_no_output_replaces_an_input(tmp_path):
    assert run("fit", SPEC, DATA, "--out", tmp_path / "fit").exit_code == 0
    (tmp_path / "new.csv").write_bytes(DATA.read_bytes())
    for out in (tmp_path / "new.csv", tmp_path / "fit/persons.csv"):
        before = out.read_bytes()
        assert run("score", tmp_path / "fit", tmp_path / "new.csv", "--out", out).exit_code == 1
        assert out.read_bytes() == before
    assert run("fit", SPEC, DATA, "--out", tmp_path).exit_code == 1


def test_names_cannot_steer_a_terminal_or_a_spreadsheet(tmp_path):
    data = base_data().rename(columns={"q2": "=1+1", "q3": "\x1b[2J"})
    data.assign(id=["=cmd()", "''=x", "007", *range(497)]).to_csv(
        tmp_path / "data.csv", index=False
    )
    (tmp_path / "spec.irt").write_text("id id; items q1 to q10;")
    result = run("fit", tmp_path / "spec.irt", tmp_path / "data.csv", "--out", tmp_path / "fit")
    assert "\\x1b[2J" in result.stdout
    assert "\n'=1+1," in (tmp_path / "fit/items.csv").read_text()
    assert "\n'=cmd()," in (tmp_path / "fit/persons.csv").read_text()
    assert list(irtlang.load(tmp_path / "fit").persons.id[:3]) == ["=cmd()", "'=x", "007"]


@pytest.mark.parametrize("arguments", [["--help"], ["fit", "--help"], ["check", str(SPEC)]])
def test_light_commands_import_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "irtlang", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert imported.isdisjoint({"jax", "pandas", "numpy"})


def test_a_terminal_shows_progress():
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "irtlang", "fit", SPEC, DATA]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, cwd=ROOT, check=True)
    assert b"iteration 1, deviance" in os.read(screen, 65536)
    os.close(screen)
    os.close(terminal)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no device that is always full")
def test_output_to_a_full_disk_is_refused():
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "irtlang", "check", SPEC]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert done.returncode == 1
    assert done.stderr.startswith("error: cannot write the output")

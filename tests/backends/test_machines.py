"""Several machines, as processes on loopback."""

import io
import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import sparse

import irtlang
from irtlang.backends.machines.link import Link, LinkError, Place
from irtlang.backends.machines.shares import deal
from irtlang.backends.machines.team import Team
from irtlang.backends.machines.wire import decode, encode
from irtlang.cli import main
from irtlang.graph.sample import Sample
from tests.support import ROOT, assert_same_fit, base_data, dense_posterior, two_groups

PATIENCE = 300  # seconds; only a hang comes near it
RASCH = "items q1 to q10;"


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def second_machine(port):
    """The command as srun would start it. Neither of its files exists."""
    environment = os.environ | {
        "IRTLANG_COORDINATOR": f"127.0.0.1:{port}",
        "SLURM_STEP_NUM_TASKS": "2",
        "SLURM_PROCID": "1",
    }
    command = [sys.executable, "-m", "irtlang", "fit", "no.irt", "no.csv", "--wait", str(PATIENCE)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=environment, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def as_first(port, *arguments, wait=PATIENCE):
    place = "--coordinator", f"127.0.0.1:{port}", "--machines", 2, "--rank", 0, "--wait", wait
    return CliRunner().invoke(main, [*map(str, (*arguments, *place))], catch_exceptions=False)


@pytest.fixture
def files(tmp_path):
    (tmp_path / "model.irt").write_text(RASCH)
    base_data().to_csv(tmp_path / "data.csv", index=False)
    return tmp_path / "model.irt", tmp_path / "data.csv"


def test_two_machines_give_the_results_of_one(port):
    rng = np.random.default_rng(1)
    data = two_groups().assign(w=rng.uniform(0.5, 2, 500), x=rng.normal(size=500))
    data = data.assign(school=np.arange(500) % 20)
    data = data.sample(frac=1, random_state=rng)  # so that dealing by booklet reorders the persons
    anchors = "".join(f"fix item[q{i + 1}] = {x};" for i, x in enumerate(np.arange(10) / 3 - 1.5))
    models = [
        (RASCH, "jax"),
        (RASCH + "population g; weight w;", "numpy"),  # the sandwich, and a group on each machine
        (RASCH + "population g; sample ! clusters=school;", "jax"),  # clusters on both
        (RASCH + "regression x; estimate ! nodes=12;", "jax"),  # adaptive nodes
        (RASCH + "regression x;", "jax"),  # the lattice
        (RASCH + "classes 2; regression x; estimate ! starts=1;", "numpy"),
        (RASCH + anchors + "population g; regression x ! by=g;", "jax"),  # in separate parts
    ]
    notices = []
    with second_machine(port) as second:
        with irtlang.machines(f"127.0.0.1:{port}", 2, 0, wait=PATIENCE, notice=notices.append):
            fits = [irtlang.fit(spec, data, backend=backend) for spec, backend in models]
            passes = irtlang.backends._teams[0].passes
            tables = [fit.persons for fit in fits]
        printed, said = second.communicate(timeout=PATIENCE)
    assert (second.returncode, printed) == (0, "")
    assert "alone fitted the separate parts" in notices[-1]
    assert passes > sum(json.loads(fit.to_json())["iterations"] for fit in fits[:-1])
    assert f"made {passes} passes over 250 persons. The machine of rank 0 has the result" in said

    for (spec, backend), fit, persons in zip(models, fits, tables):
        alone = irtlang.fit(spec, data, backend=backend)
        assert_same_fit(fit, alone, atol=1e-6)
        pd.testing.assert_frame_equal(persons, alone.persons, atol=1e-5)
    values = fits[0].values
    items = [values[f"item[q{i}]"] for i in range(1, 11)]
    deviance = dense_posterior(data.iloc[:, :10], items, sd=values["variance"] ** 0.5)[0]
    assert fits[0].deviance == pytest.approx(deviance, abs=0.005)
    assert len(irtlang.q3(fits[0]))  # a result outlasts the link


def test_a_refusal_on_the_first_machine_ends_the_others_cleanly(port, files):
    files[0].write_text("itmes q1 to q10;")
    with second_machine(port) as second:
        result = as_first(port, "fit", *files)
        said = second.communicate(timeout=PATIENCE)[1]
    assert result.exit_code == 1 and "itmes" in result.stderr
    assert second.returncode == 0 and said.endswith("ended with an error, which it prints.\n")


def test_a_machine_killed_midway_is_a_clear_error(port, files, tmp_path, monkeypatch, capfd):
    ask = Team.ask
    with second_machine(port) as second:

        def ask_after_a_kill(team, *order):
            if team.passes == 2:
                second.kill()
                second.wait()
            return ask(team, *order)

        monkeypatch.setattr(Team, "ask", ask_after_a_kill)
        result = as_first(port, "fit", *files, "--backend", "numpy", "--out", tmp_path / "out")
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.splitlines()[2].startswith("error: lost the machine of rank 1")
    assert capfd.readouterr() == ("", "")  # nothing from C++
    assert sorted(tmp_path.iterdir()) == sorted(files)


def test_a_machine_that_never_starts_is_a_clear_error(port, files):
    result = as_first(port, "fit", *files, wait=1)
    assert result.exit_code == 1
    assert f"the 2 machines did not all meet at 127.0.0.1:{port} within 1 s" in result.stderr


def test_parcels_reach_only_their_machine_and_other_versions_are_refused(port):
    long, addend = np.random.default_rng(0).bytes(2_500_001), np.arange(1_100_000.0)

    def machine(rank):
        with closing(Link(Place("127.0.0.1", port, 2, rank, PATIENCE))) as link:
            heard = link.exchange({1 - rank: b"short" if rank else long}, addend * (1 + rank))
            with pytest.raises(LinkError, match=r"0 has irtlang 1\.0 .* 1 has irtlang 1\.1 "):
                Team(link).greet(f"1.{rank}")
            return heard

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(machine, range(2))
    assert first[0] == [b"", b"short"] and second[0] == [long, b""]
    assert np.array_equal(first[1], 3 * addend) and np.array_equal(second[1], 3 * addend)


def test_a_port_in_use_is_refused(files):
    with socket.create_server(("127.0.0.1", 0)) as server:
        result = as_first(server.getsockname()[1], "fit", *files)
    assert result.exit_code == 1 and "cannot listen at 127.0.0.1:" in result.stderr


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("--machines 2 --rank 0", 2, "need `--coordinator HOST:PORT`"),
        ("--coordinator 127.0.0.1 --machines 2 --rank 0", 1, "is not HOST:PORT"),
        ("--coordinator 127.0.0.1:7700 --machines 2", 1, "the rank of this one"),
        ("--coordinator 127.0.0.1:7700 --machines 2 --rank 2", 1, "no rank 2 among 2 machines"),
    ],
)
def test_options_that_name_no_machine_are_refused(files, options, status, words):
    result = CliRunner().invoke(main, ["fit", *map(str, files), *options.split()])
    assert result.exit_code == status and words in result.stderr


@pytest.mark.parametrize("lengths", [[5] * 12, [1, 1, 1, 900], [900, 1, 1, 1], [1, 900, 1, 1, 1]])
def test_everyone_is_dealt_once_and_no_share_is_empty(lengths):
    n = len(lengths)
    responses = sparse.csr_array((np.arange(900) < np.c_[lengths]).astype(np.int8))
    shares = deal(Sample(responses, 2, np.ones(n), np.zeros(n, int), 1, np.zeros((n, 0))), 4)
    assert sorted(np.concatenate(shares)) == list(range(n))
    assert min(map(len, shares)) == n // 4


def test_no_pickle_crosses_the_wire():
    objects = np.array([print], object)
    with pytest.raises(ValueError, match="allow_pickle"):
        encode(objects)
    np.save(pickled := io.BytesIO(), objects)
    with pytest.raises(ValueError, match="allow_pickle"):
        decode(b'["array"]\n' + pickled.getvalue())

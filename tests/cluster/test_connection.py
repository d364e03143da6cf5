"""Which clusters are accepted. Nothing here connects beyond the clusters that it starts."""

import json
import shutil
import socket
import subprocess
import sys
from unittest.mock import Mock

import dask.config
import distributed
import psutil
import pytest
from click.testing import CliRunner

import irtlang
from irtlang.cli import main
from irtlang.cluster import workers
from tests.cluster.local import every_worker_working, local_cluster
from tests.support import base_data

pytestmark = pytest.mark.slow

RASCH = "items q1 to q10;"


@pytest.fixture
def files(tmp_path):
    (tmp_path / "model.irt").write_text(RASCH)
    base_data().to_csv(tmp_path / "data.csv", index=False)
    return str(tmp_path / "model.irt"), str(tmp_path / "data.csv")


@pytest.fixture
def network(monkeypatch):
    """Stands in for Dask's client and for sockets, and records any use of them."""
    network = Mock()
    network.Client.side_effect = OSError("nobody there")
    monkeypatch.setattr(distributed, "Client", network.Client)
    monkeypatch.setattr(socket, "getaddrinfo", network.getaddrinfo)
    monkeypatch.setattr(socket.socket, "connect", network.connect)
    return network


def refusal_of(cluster, **options):
    with pytest.raises(irtlang.Refusal) as refused, irtlang.machines(cluster, **options):
        irtlang.fit(RASCH, base_data(), backend="numpy")
    return str(refused.value)


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("tcp://192.0.2.1:8786", "is not encrypted"),
        ("node1.invalid:8786", "is not encrypted"),
        ("ws://[2001:db8::1]:8786", "is not encrypted"),
        ("127.0.0.1.invalid:8786", "is not encrypted"),
        ("localhost.invalid:8786", "is not encrypted"),
        ("0.0.0.0:8786", "is not encrypted"),
        ("tcp://127.0.0.1:1@node1.invalid:8786", "is not the address"),
        ("tls://node1.invalid", "is not the address"),
        ("127.0.0.1:0", "is not the address"),
        ("", "is not the address"),
        ("tls://node1.invalid:8786", "needs certificates"),
    ],
)
def test_an_address_is_refused_before_any_connection(network, address, words):
    assert words in refusal_of(address)
    assert not network.mock_calls


@pytest.mark.parametrize(
    ("options", "address"),
    [
        ("--cluster localhost:8786", "tcp://localhost:8786"),
        ("--cluster tcp://[::1]:8786", "tcp://[::1]:8786"),
        ("--cluster 192.0.2.1:8786 --allow-unencrypted", "tcp://192.0.2.1:8786"),
    ],
)
def test_loopback_or_the_users_word_lets_dask_connect(network, files, options, address):
    result = CliRunner().invoke(main, ["fit", *files, *options.split()])
    assert result.exit_code == 1 and f"cannot connect to {address}: nobody there" in result.stderr
    assert network.Client.call_args.args == (address,)


@pytest.mark.parametrize("command", ["fit a b", "dif a b --by g", "report a b --out c", "run a"])
def test_each_command_that_fits_takes_a_cluster(network, command):
    result = CliRunner().invoke(main, command.split(), env={"IRTLANG_CLUSTER": "192.0.2.1:8786"})
    assert result.exit_code == 1 and "is not encrypted" in result.stderr
    result = CliRunner().invoke(main, [*command.split(), "--workers", "2"])
    assert result.exit_code == 2 and "need `--cluster ADDRESS`" in result.stderr
    assert not network.mock_calls


def test_without_dask_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "`cluster` extra" in refusal_of("127.0.0.1:8786")


def test_distant_workers_of_a_scheduler_on_loopback_are_refused(client, monkeypatch):
    monkeypatch.setattr(client, "nthreads", lambda: {"tcp://192.0.2.1:4000": 1})
    monkeypatch.setattr(client, "submit", submit := Mock())
    assert "tcp://192.0.2.1:4000 is not encrypted" in refusal_of(client)
    assert not submit.called


def test_a_worker_with_other_code_is_refused(client, monkeypatch):
    monkeypatch.setattr(workers, "_installation", lambda: "an older irtlang")
    assert "this machine has an older irtlang, but a worker has" in refusal_of(client)


def test_workers_without_irtlang_are_named(client):
    def hide():
        sys.modules["hidden"], sys.modules["irtlang"] = sys.modules.get("irtlang"), None

    def restore():
        del sys.modules["irtlang"]
        if module := sys.modules.pop("hidden"):
            sys.modules["irtlang"] = module

    addresses = sorted(client.run(hide))
    try:
        refused = refusal_of(client)
    finally:
        client.run(restore)
    assert "irtlang is not installed for" in refused and all(x in refused for x in addresses)


def test_irtlang_listens_on_no_port(client):
    def ports():
        return {x.laddr for x in psutil.Process().net_connections() if x.status == "LISTEN"}

    before, during = ports(), []
    with irtlang.machines(client.scheduler.address):
        irtlang.fit(RASCH, base_data(), backend="numpy", progress=lambda _: during.append(ports()))
    assert during and all(now <= before for now in during)


def test_a_lost_scheduler_is_a_clear_error():
    def stop(words):
        if words.startswith("iteration 2"):
            client.cluster.sync(client.cluster.scheduler.close)

    with (
        dask.config.set({"distributed.comm.timeouts.connect": "3s"}),  # also to connect again
        local_cluster(n_workers=1, processes=False, protocol="tcp") as client,
        pytest.raises(irtlang.Refusal, match="lost the cluster's scheduler"),
        irtlang.machines(client),
    ):
        irtlang.fit(RASCH, base_data(), backend="numpy", progress=stop)


def tls_settings(folder, name):
    """Dask's, for a new certificate that is its own authority."""
    cert, key = str(folder / f"{name}.pem"), str(folder / f"{name}.key")
    request = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-days",
        "1",
        "-subj",
        "/CN=test",
    ]
    subprocess.run([*request, "-keyout", key, "-out", cert], check=True, capture_output=True)
    settings = {"ca-file": cert}
    for role in ("scheduler", "worker", "client"):
        settings |= {f"{role}.cert": cert, f"{role}.key": key}
    return {f"distributed.comm.tls.{name}": value for name, value in settings.items()}


@pytest.mark.skipif(not shutil.which("openssl"), reason="makes its certificates with openssl")
def test_the_command_takes_dasks_certificates(files, tmp_path):
    command = ["fit", *files, "--json", "--backend", "numpy"]
    alone = json.loads(CliRunner().invoke(main, command).stdout)
    with (
        dask.config.set(tls_settings(tmp_path, "ours")),
        local_cluster(n_workers=2, processes=False, protocol="tls") as client,
    ):
        command += ["--cluster", client.scheduler.address, "--workers", "2"]
        assert client.scheduler.address.startswith("tls://127.0.0.1:")
        with every_worker_working(client, alone["iterations"]):
            result = CliRunner().invoke(main, command, catch_exceptions=False)
        with dask.config.set(tls_settings(tmp_path, "others")):
            stranger = CliRunner().invoke(main, command, catch_exceptions=False)
    assert json.loads(result.stdout)["deviance"] == pytest.approx(alone["deviance"], abs=1e-6)
    assert stranger.exit_code == 1 and "cannot connect to tls://" in stranger.stderr

"""`machines`: joins a Dask cluster, unless responses would cross a network unencrypted."""

from __future__ import annotations

import ipaddress
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from typing import TYPE_CHECKING

from irtlang.cluster.workers import ClusterError, Workers, active
from irtlang.grammar.diagnostics import counted, listed, refusal

if TYPE_CHECKING:
    from distributed import Client

_ADDRESS = re.compile(r"(?:(\w+)://)?(\[[\w:.]+\]|[\w.-]+):(\d{1,5})", re.ASCII)
_PRIVATE_SCHEMES = ("tls://", "wss://", "inproc://")
# Dask would advise scattering a large share, which it could then not compute again.
_SETTINGS = {"distributed.admin.large-graph-warning-threshold": sys.maxsize}


def _to_stderr(words: str) -> None:
    print(words, file=sys.stderr, flush=True)


@contextmanager
def machines(
    cluster: Client | str,
    *,
    workers: int = 1,
    allow_unencrypted: bool = False,
    notice: Callable[[str], None] = _to_stderr,
) -> Iterator[Client]:
    """Runs the fits in this block on a Dask cluster, given as a client or a scheduler's address.

    >>> with irtlang.machines("tls://node1:8786", workers=4):
    ...     irtlang.fit("model.irt", "responses.csv").save("results")

    It waits until at least so many `workers` have joined, and uses all that have. An address takes
    its certificates from Dask's configuration. Raises `Refusal` for a cluster beyond this machine
    that lacks TLS, unless you `allow_unencrypted`, and if the scheduler is lost.
    """
    if not find_spec("distributed"):
        hint = "install irtlang with its `cluster` extra, on every machine"
        raise refusal("cluster-failure", "a cluster needs Dask, which is not installed", hint=hint)
    import dask.config

    if not isinstance(workers, int) or workers < 1:
        raise refusal("invalid-value", f"cannot wait for {workers} workers", hint="give 1 or more")
    check = (lambda *_: None) if allow_unencrypted else _refuse_unencrypted
    address = _with_scheme(cluster) if isinstance(cluster, str) else _address_of(cluster)
    check(address)
    connection = _connected(address) if isinstance(cluster, str) else nullcontext(cluster)
    with connection as client, dask.config.set(_SETTINGS):
        while len(addresses := tuple(sorted(client.nthreads()))) < workers:
            wanted = counted(workers, "worker")
            notice(f"Waiting for {wanted} at {address}; it has {len(addresses)}.")
            client.wait_for_workers(workers)
        # A scheduler that is reached on loopback may listen more widely, and have distant workers.
        check(client.scheduler_info()["address"], *addresses)
        _require_irtlang(client)
        previous = active.set(Workers(client, addresses))
        try:
            yield client
        except ClusterError as error:
            raise refusal("cluster-failure", error.args[0], hint=error.args[1]) from None
        finally:
            active.reset(previous)


def _require_irtlang(client: Client) -> None:
    """A worker that cannot unpickle a task shuts down, so this asks without naming our code."""

    def has_irtlang() -> bool:
        return find_spec("irtlang") is not None

    answers = {"the scheduler": client.run_on_scheduler(has_irtlang)}
    answers |= client.run(has_irtlang, on_error="ignore")
    if lacking := [machine for machine, has in answers.items() if not has]:
        message = f"irtlang is not installed for {listed(lacking)}"
        raise refusal("cluster-failure", message, hint="install the same version on every machine")


def _with_scheme(address: str) -> str:
    """Given anything less than an address, Dask might start a cluster of its own."""
    parts = _ADDRESS.fullmatch(address)
    if not parts or not 0 < int(parts[3]) < 65536:
        raise refusal(
            "invalid-value",
            f"`{address}` is not the address of a Dask scheduler",
            hint="give its protocol, host and port, as in `tls://node1:8786`",
        )
    return f"{parts[1] or 'tcp'}://{parts[2]}:{parts[3]}"


def _address_of(client: Client) -> str:
    from distributed import Client

    if not isinstance(client, Client) or client.asynchronous or client.scheduler is None:
        raise refusal(
            "invalid-value",
            "the cluster must be an address, or a Dask `Client` that is open and not asynchronous",
            hint="pass `distributed.Client(cluster)`",
        )
    return str(client.scheduler.address)


def _refuse_unencrypted(*addresses: str) -> None:
    for address in addresses:
        if not (address.startswith(_PRIVATE_SCHEMES) or _is_loopback(address)):
            raise refusal(
                "cluster-failure",
                f"{address} is not encrypted, so responses could be read on the network",
                hint="start the cluster with TLS and give its `tls://` address; on a network that "
                "you trust, add `--allow-unencrypted` (in Python, `allow_unencrypted=True`)",
            )


def _is_loopback(address: str) -> bool:
    """By the text alone: what a name resolves to can change before Dask connects."""
    host = parts[2].strip("[]") if (parts := _ADDRESS.fullmatch(address)) else ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _connected(address: str) -> Client:
    from distributed import Client, Security

    tls_hint = "check `ca-file`, `client.cert` and `client.key` under Dask's `distributed.comm.tls`"
    is_tls = address.startswith(_PRIVATE_SCHEMES)
    try:
        security = Security()
        has_certificates = security.get_connection_args("client")["ssl_context"] is not None
    except (OSError, ValueError) as error:
        message = f"cannot use Dask's TLS settings: {error}"
        raise refusal("cluster-failure", message, hint=tls_hint) from None
    if is_tls and not has_certificates:
        message = f"{address} needs certificates, and Dask's configuration names none"
        raise refusal("cluster-failure", message, hint=tls_hint)
    try:
        return Client(address, security=security, set_as_default=False, direct_to_workers=False)
    except (OSError, RuntimeError, ValueError) as error:
        hint = "check that the scheduler is running at that address" + f", and {tls_hint}" * is_tls
        message = f"cannot connect to {address}: {error.__cause__ or error}"
        raise refusal("cluster-failure", message, hint=hint) from None

"""The options that run a command on a Dask cluster."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

import irtlang


def on_cluster(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options, and runs the command within `irtlang.machines` if they name a cluster."""

    @click.option(
        "--cluster",
        metavar="ADDRESS",
        envvar="IRTLANG_CLUSTER",
        help="Use the workers of this Dask scheduler, as in tls://node1:8786.",
    )
    @click.option(
        "--workers", type=click.IntRange(1), metavar="N", help="Wait until the cluster has so many."
    )
    @click.option("--allow-unencrypted", is_flag=True, help="Accept a cluster that lacks TLS.")
    @wraps(command)
    def run(
        cluster: str | None, workers: int | None, allow_unencrypted: bool, **options: Any
    ) -> None:
        if cluster is not None:
            with irtlang.machines(
                cluster, workers=workers or 1, allow_unencrypted=allow_unencrypted
            ):
                command(**options)
        elif workers or allow_unencrypted:
            raise click.UsageError("`--workers` and `--allow-unencrypted` need `--cluster ADDRESS`")
        else:
            command(**options)

    return run

"""`irtlang dif`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import irtlang
from irtlang.cli.cluster import on_cluster
from irtlang.cli.support import (
    NOT_CONVERGED,
    PATH,
    REFUSED,
    TABLES_OUT,
    ListingCommand,
    check_out,
    deliver,
    progress_line,
)
from irtlang.grammar.diagnostics import printable
from irtlang.render import outputs


@click.command(cls=ListingCommand)
@click.argument("spec", type=PATH)
@click.argument("data", type=PATH)
@click.option(
    "--by", multiple=True, required=True, metavar="COLUMN ...", help="The columns of the groups."
)
@click.option(
    "--anchor",
    multiple=True,
    metavar="ITEM ...",
    help="Items taken to be free of DIF.  [default: all are, on average]",
)
@click.option(
    "--negligible",
    type=click.FloatRange(0),
    metavar="SIZE",
    help="Smaller differences do not matter.  [default: 0.4 logits; with classes or skills, a "
    "probability of 0.05]",
)
@click.option(
    "--classes",
    type=click.IntRange(2),
    metavar="N",
    help="Are the groups homogeneous? Fit N latent classes to everyone, and within each.",
)
@click.option("--mixture", is_flag=True, help="Keep the spec's ability within those classes.")
@click.option(
    "--relative", is_flag=True, help="Also compare items at equal positions within the groups."
)
@TABLES_OUT
@click.option("--json", "as_json", is_flag=True, help="Print dif.json instead of the tables.")
@on_cluster
def dif(spec: Path, data: Path, out: Path | None, as_json: bool, **options: Any) -> None:
    """Test each item for differences between groups of equal ability, class or skills."""
    parsed = irtlang.check(spec)
    check_out(out, outputs.DIF, [spec, parsed, data])
    with progress_line() as progress:
        result = irtlang.dif(parsed, data, progress=progress, **options)
    deliver(result, out, as_json)
    for name, reason in result.failures.items():
        click.echo(printable(f"error: no results for `{name}`: {reason}"), err=True)
    if result.failures:
        raise click.exceptions.Exit(REFUSED if result.converged else NOT_CONVERGED)


COMMANDS = (dif,)

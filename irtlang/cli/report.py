"""`irtlang report`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import irtlang
from irtlang.analyses.report import limits
from irtlang.cli.cluster import on_cluster
from irtlang.cli.support import NOT_CONVERGED, PATH, REFUSED, ListingCommand, progress_line
from irtlang.grammar.diagnostics import Refusal, printable


def _limits(_: click.Context, __: click.Parameter, arguments: tuple[str, ...]) -> limits.Limits:
    words = (word.partition("=") for word in arguments)
    try:
        return limits.with_defaults({name: values.split(",") for name, _, values in words})
    except Refusal as refused:
        first = refused.diagnostics[0]
        raise click.BadParameter(printable(f"{first.message}; {first.hint}")) from None


_DEFAULTS = " ".join(f"{name}={limits.spelled(own)}" for name, own in limits.DEFAULTS.items())


@click.command(cls=ListingCommand)
@click.argument("spec", type=PATH)
@click.argument("data", type=PATH)
@click.option("--out", type=PATH, required=True, metavar="DIR", help="Save it in this folder.")
@click.option("--dif", multiple=True, metavar="COLUMN ...", help="Study DIF by these columns.")
@click.option("--against", type=PATH, multiple=True, metavar="SPEC ...", help="Rival models.")
@click.option(
    "--limit",
    "limits",
    multiple=True,
    callback=_limits,
    metavar="NAME=VALUES ...",
    help=f"Other limits for the flags.  [default: {_DEFAULTS}]",
)
@click.option(
    "--figures",
    "formats",
    type=click.Choice(limits.FORMATS),
    multiple=True,
    help="Save the figures in these formats too, beside SVG.",
)
@on_cluster
def report(spec: Path, data: Path, out: Path, **options: Any) -> None:
    """Write the whole scaling report: one HTML page, with its tables and figures as files."""
    from irtlang.analyses.report.result import PAGE
    from irtlang.analyses.report.rival_models import FREE_SLOPES

    with progress_line() as progress:
        result = irtlang.report(spec, data, out, progress=progress, **options)
    click.echo(f"{result}\n\n{printable(f'The report is {out / PAGE}')}")
    click.echo(printable(f"The scores are {out / 'fit' / 'persons.csv'}"))
    if result.failures.keys() - {FREE_SLOPES}:
        raise click.exceptions.Exit(REFUSED if result.converged else NOT_CONVERGED)


COMMANDS = (report,)

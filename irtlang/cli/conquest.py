"""The commands for ConQuest command files: `run` and `port`."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

import click

import irtlang
from irtlang.cli.cluster import on_cluster
from irtlang.cli.support import PATH, progress_line
from irtlang.grammar.diagnostics import printable


@click.command()
@click.argument("script", type=PATH, metavar="FILE.cqc")
@click.option(
    "--conquest-grid",
    is_flag=True,
    help="Integrate on the grid that the script names, to match ConQuest digit for digit.",
)
@on_cluster
def run(script: Path, conquest_grid: bool) -> None:
    """Run a ConQuest command file and write the files that it names."""
    from irtlang.conquest.run.run import events

    with progress_line() as progress:
        for event in events(script, conquest_grid, progress):
            if progress:
                progress("")
            if event.screen:
                click.echo(event.screen, nl=False)
            elif event.notice:
                click.echo(event.notice, err=True)
            elif event.file:
                click.echo(_wrote(event.file), err=True)


@click.command()
@click.argument("script", type=PATH, metavar="FILE.cqc")
@click.option("--out", type=PATH, metavar="DIR", help="Write the spec and the data in this folder.")
def port(script: Path, out: Path | None) -> None:
    """Turn a ConQuest command file into a spec and a CSV file."""
    ported = irtlang.port(script, out)
    for notice in ported.notices:
        click.echo(printable(notice), err=True)
    if out is None:
        click.echo(ported.text, nl=False)
    for path in ported.written:
        click.echo(_wrote(path))


def _wrote(path: Path) -> str:
    with suppress(ValueError):
        path = Path(os.path.abspath(path)).relative_to(Path.cwd())
    return printable(f"wrote {path}")


COMMANDS = (run, port)

"""The command `init`."""

from __future__ import annotations

import os
from pathlib import Path

import click

import irtlang
from irtlang import files
from irtlang.cli.support import PATH
from irtlang.grammar.diagnostics import printable, refusal


@click.command()
@click.argument("data", type=PATH)
@click.option("--out", type=PATH, metavar="FILE", help="Write the spec to this new file.")
def init(data: Path, out: Path | None) -> None:
    """Print a commented starter spec for a data file."""
    if out is not None and _holds_anything(out.expanduser()):
        hint = "choose another `--out`, or delete that file if nothing in it is needed"
        raise refusal(
            "would-overwrite", f"{out} exists already, and `init` replaces no file", hint=hint
        )
    starter = irtlang.init(data)
    if out is None:
        click.echo(str(starter), nl=False)
    else:
        files.write_file(out, starter.encode())
    for notice in (*(f"To do before it fits: {x}." for x in starter.needs), *starter.cautions):
        click.echo(printable(notice), err=True)


def _holds_anything(path: Path) -> bool:
    return os.path.isfile(path) and not files.is_stream(path) and path.stat().st_size > 0


COMMANDS = (init,)

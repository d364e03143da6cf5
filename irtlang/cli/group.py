"""The group of all commands, and what becomes of the errors that they raise."""

from __future__ import annotations

import errno
from typing import Any

import click

import irtlang
from irtlang.cli import (
    assessment,
    conquest,
    dif,
    endings,
    init,
    itanal,
    models,
    population,
    reliability,
    report,
)
from irtlang.cli.support import NOT_CONVERGED, REFUSED
from irtlang.grammar.diagnostics import Refusal, printable, refusal

_PARTS = init, models, itanal, dif, report, reliability, assessment, population, conquest
_DISK_FULL = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


class _Commands(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Lists the commands with their whole summaries, which Click would cut short."""
        rows = [
            (name, command.get_short_help_str(200))
            for name, command in sorted(self.commands.items())
        ]
        with formatter.section("Commands"):
            formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Refusal as refused:
            click.echo(refused, err=True)
        except click.UsageError as wrong:
            lines = map(printable, wrong.format_message().split("\n"))
            raise click.UsageError("\n".join(lines), wrong.ctx) from None
        except click.exceptions.Exit:
            raise  # before `NotConverged` is looked up, which is slow to import
        except (KeyboardInterrupt, Exception) as error:
            if last_words := endings.last_words(error):
                click.echo(last_words, err=True)
            elif isinstance(error, OSError) and error.errno in _DISK_FULL:
                message = "cannot write the output: the disk is full"
                hint = "free some space, or send it elsewhere"
                click.echo(refusal("unwritable-file", message, hint=hint), err=True)
            elif isinstance(error, RuntimeError) and isinstance(error, irtlang.NotConverged):
                click.echo(printable(f"error: {error}"), err=True)
                raise click.exceptions.Exit(NOT_CONVERGED) from None
            else:
                raise
        raise click.exceptions.Exit(REFUSED)


@click.group(
    cls=_Commands,
    commands=[c for part in _PARTS for c in part.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(irtlang.__version__, prog_name="irtlang")
def main() -> None:
    """Item response models from a short spec and a data file.

    To start: `irtlang init DATA --out SPEC`, then `irtlang fit SPEC DATA`.
    """

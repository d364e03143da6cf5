"""What the commands have in common. Importing it loads neither JAX nor pandas."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import click

from irtlang.grammar.diagnostics import printable
from irtlang.render import outputs

if TYPE_CHECKING:
    import pandas as pd

    from irtlang.data.writing import Columns

REFUSED, NOT_CONVERGED = 1, 3
PATH = click.Path(path_type=Path, readable=False)
SEED = click.option("--seed", type=click.IntRange(0), default=1, show_default=True)
TABLES_OUT = click.option("--out", type=PATH, metavar="DIR", help="Save the tables in this folder.")
CSV_OUT = click.option(
    "--out", type=PATH, metavar="FILE", help="Write the CSV here instead of printing it."
)


class ListingCommand(click.Command):
    """Each option that can be repeated takes a list too: `--by sex books`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = {o: p for p in self.params if isinstance(p, click.Option) for o in p.opts}
        spare = sum(isinstance(p, click.Argument) for p in self.params)
        listed: list[tuple[int, str]] = []  # the places of values that lack their option
        listing, expects_value = None, False
        for place, word in enumerate(args):
            name, equals, _ = word.partition("=")
            if expects_value:
                expects_value = False
            elif word == "--":
                spare -= len(args) - place - 1
                break
            elif word.startswith("-") and not (listing and word[1:2] in set("0123456789.")):
                option = options.get(name)
                listing = name if option and option.multiple else None
                expects_value = bool(option and not option.is_flag and not equals)
            elif listing:
                listed.append((place, listing))
            else:
                spare -= 1
        # In `--by sex SPEC DATA`, the last words are the arguments.
        option_of = dict(listed[: max(0, len(listed) - max(0, spare))])
        spelled = [f"{option_of[k]}={w}" if k in option_of else w for k, w in enumerate(args)]
        return super().parse_args(ctx, spelled)


class _Result(Protocol):
    def save(self, folder: Path) -> None: ...
    def to_json(self) -> str: ...


def check_out(out: Path | None, kind: outputs.Folder, inputs: Iterable[object]) -> None:
    """Refuses, before any work, an `--out` folder that cannot take the result."""
    if out is not None:
        kind.check(out, inputs)


def deliver(result: _Result, out: Path | None, as_json: bool) -> None:
    """Saves the result if asked to, and prints it."""
    if out is not None:
        result.save(out)
    click.echo(result.to_json() if as_json else result)


def write_csv(
    table: pd.DataFrame | Columns, notes: Iterable[str], out: Path | None, by_header: bool = True
) -> None:
    """Prints the notes as notices, and writes the table to `out` or to standard output."""
    from irtlang.data.writing import csv_bytes, csv_pieces

    for note in notes:
        click.echo(printable(note), err=True)
    if out is not None:
        outputs.write_files({out: csv_bytes(table)}, by_header=by_header)
        return
    for piece in csv_pieces(table):
        if sys.stdout.isatty():
            click.echo("\n".join(map(printable, piece.decode().split("\n"))), nl=False)
        else:
            click.echo(piece, nl=False)


@contextmanager
def progress_line(first: str = "") -> Iterator[Callable[[str], None] | None]:
    """One line that rewrites itself, on a terminal only."""

    def show(words: str) -> None:
        click.echo(f"\r\x1b[K{printable(words)}", err=True, nl=False)

    if not sys.stderr.isatty():
        yield None
        return
    try:
        show(first)
        yield show
    finally:
        show("")

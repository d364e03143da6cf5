"""`irtlang reliability`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import irtlang
from irtlang.cli.support import PATH, SEED, TABLES_OUT, check_out, deliver, progress_line
from irtlang.render import outputs


@click.command()
@click.argument("fit_dir", type=PATH)
@click.argument("data", type=PATH)
@click.option(
    "-n",
    "--students",
    type=click.IntRange(1),
    default=100_000,
    show_default=True,
    help="How many retests to simulate.",
)
@SEED
@TABLES_OUT
@click.option("--json", "as_json", is_flag=True, help="Print reliability.json instead.")
def reliability(fit_dir: Path, data: Path, out: Path | None, as_json: bool, **options: Any) -> None:
    """Give the reliability of mastery for skills, standards and the subject."""
    check_out(out, outputs.RELIABILITY, [data, fit_dir])
    with progress_line() as progress:
        result = irtlang.reliability(fit_dir, data, progress=progress, **options)
    deliver(result, out, as_json)


COMMANDS = (reliability,)

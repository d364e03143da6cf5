"""The command `itanal`."""

from __future__ import annotations

from pathlib import Path

import click

import irtlang
from irtlang.cli.support import PATH, TABLES_OUT, check_out, deliver
from irtlang.render import outputs


@click.command()
@click.argument("spec", type=PATH)
@click.argument("data", type=PATH)
@click.option("--by", metavar="COLUMN", help="Analyse each level of this column apart.")
@click.option("--cut", type=float, metavar="SCORE", help="The least total that passes.")
@TABLES_OUT
@click.option("--json", "as_json", is_flag=True, help="Print itanal.json instead of the tables.")
def itanal(
    spec: Path, data: Path, by: str | None, cut: float | None, out: Path | None, as_json: bool
) -> None:
    """Classical item and test analysis, with no model fitted."""
    parsed = irtlang.check(spec)
    check_out(out, outputs.ITANAL, [spec, parsed, data])
    result = irtlang.itanal(parsed, data, by=by, cut=cut)
    deliver(result, out, as_json)


COMMANDS = (itanal,)

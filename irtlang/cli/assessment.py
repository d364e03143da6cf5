"""`irtlang groupfit` and `irtlang itemmap`."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

import irtlang
from irtlang import files
from irtlang.cli.support import PATH, ListingCommand
from irtlang.render import outputs
from irtlang.spec.values import RMSD_LIMIT

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_PROPORTION = click.FloatRange(0, 1, min_open=True, max_open=True)


def _picture(_context: click.Context, _option: click.Parameter, path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in (".svg", ".pdf", ".png"):
        raise click.BadParameter("the name must end in .svg, .pdf or .png")
    return path


_OUT = click.option("--out", type=PATH, metavar="FILE", help="Save the whole table as CSV.")
_FIGURE = click.option(
    "--figure", type=PATH, metavar="FILE", callback=_picture, help="Draw it, as SVG, PDF or PNG."
)
_JSON = click.option("--json", "as_json", is_flag=True, help="Print the rows as JSON.")


@click.command(cls=ListingCommand)
@click.argument("fit_dir", type=PATH)
@click.argument("data", type=PATH)
@click.option(
    "--by", multiple=True, metavar="COLUMN ...", help="The groups.  [default: the population's]"
)
@click.option("--limit", type=_PROPORTION, default=RMSD_LIMIT, help="Of the RMSD.  [default: 0.12]")
@click.option(
    "--statistic", type=click.Choice(["rmsd", "md"]), default="rmsd", help="What the figure shows."
)
@_OUT
@_FIGURE
@_JSON
def groupfit(
    fit_dir: Path,
    data: Path,
    out: Path | None,
    figure: Path | None,
    as_json: bool,
    statistic: Literal["rmsd", "md"],
    **options: Any,
) -> None:
    """Show how each item fits in each group: RMSD and MD."""
    from irtlang.analyses.item_fit.text import group_fit_text

    _check_outputs(out, figure, [fit_dir, data])
    table = irtlang.group_fit(fit_dir, data, **options)
    rows = _saved(table, out, figure, lambda: irtlang.plot_group_fit(table, statistic))
    words = table.attrs["by"], table.attrs["limit"]
    click.echo(json.dumps(rows, indent=1) if as_json else group_fit_text(rows, *words))


@click.command()
@click.argument("fit_dir", type=PATH)
@click.option(
    "--probability", type=_PROPORTION, help="Of the response.  [default: the scale's, or 0.62]"
)
@click.option("--dimension", metavar="NAME", help="For the figure.  [default: the first]")
@_OUT
@_FIGURE
@_JSON
def itemmap(
    fit_dir: Path,
    probability: float | None,
    dimension: str | None,
    out: Path | None,
    figure: Path | None,
    as_json: bool,
) -> None:
    """Show where the items lie on the reporting scale, by proficiency level."""
    from irtlang.analyses.curves.item_map import item_map_text

    _check_outputs(out, figure, [fit_dir])
    fit = irtlang.load(fit_dir)
    rows = _saved(
        fit.item_map(probability), out, figure, lambda: fit.plot_item_map(dimension, probability)
    )
    click.echo(json.dumps(rows, indent=1) if as_json else item_map_text(rows, fit.schema))


def _check_outputs(out: Path | None, figure: Path | None, inputs: list[Path | None]) -> None:
    if out and figure and out.resolve() == figure.resolve():
        raise click.UsageError("--out and --figure name the same file")
    outputs.refuse_overwriting([out, figure], inputs)
    for path in filter(None, (out, figure)):
        files.check_file(path)


def _saved(
    table: pd.DataFrame, out: Path | None, figure: Path | None, draw: Callable[[], Figure]
) -> list[Any]:
    """Writes the files once both are made, and gives the rows as plain values."""
    from irtlang.data.writing import csv_bytes
    from irtlang.render.tables import records

    content = {out: csv_bytes(table)} if out else {}
    if figure:
        from irtlang.render.canvas import render

        content[figure] = render(draw(), figure.suffix.lower()[1:])  # type: ignore[arg-type]
    outputs.write_files(content)
    return records(table)


COMMANDS = (groupfit, itemmap)

"""The commands `link` and `summarise`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

import irtlang
from irtlang.cli.support import (
    PATH,
    SEED,
    TABLES_OUT,
    ListingCommand,
    check_out,
    deliver,
    progress_line,
)
from irtlang.render import outputs
from irtlang.spec.values import METHODS

F = TypeVar("F", bound=Callable[..., Any])
_JSON = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of the tables.")


def _listed(name: str, metavar: str, words: str, kind: Any = str) -> Callable[[F], F]:
    return click.option(name, multiple=True, type=kind, metavar=f"{metavar} ...", help=words)


@click.command(cls=ListingCommand)
@click.argument("base", type=PATH)
@click.argument("new", type=PATH)
@click.option(
    "--method",
    type=click.Choice(["mean-mean", "mean-sigma", "haebara", "stocking-lord"], False),
    help="The one to use; all are shown.  [default: stocking-lord]",
)
@_listed("--items", "ITEM", "Link through these only; `*` matches anything.")
@_listed("--without", "ITEM", "Leave these out of the link.")
@click.option("--keep-drifted", is_flag=True, help="Link through the items that drift, too.")
@click.option(
    "--units",
    metavar="PROPERTY|FILE",
    help="The units of the jackknife.  [default: the property `unit`, or else items]",
)
@click.option(
    "--free-slope/--fixed-slope",
    default=None,
    help="Estimate the slope, or keep it 1.  [default: 1 for Rasch items]",
)
@TABLES_OUT
@_JSON
def link(base: Path, new: Path, out: Path | None, as_json: bool, **options: Any) -> None:
    """Link a new calibration to the scale of a base one, with the link error.

    BASE and NEW are folders of fits, or tables like their parameters.csv.
    """
    check_out(out, outputs.LINK, [base, new, options["units"] and Path(options["units"])])
    deliver(irtlang.link(base, new, **options), out, as_json)


@click.command(cls=ListingCommand)
@click.argument("sources", type=PATH, nargs=-1, required=True, metavar="[FIT_DIR] DATA ...")
@_listed("--by", "COLUMN", "The columns of the groups.")
@_listed("--compare", "COLUMN[=LEVEL]", "Differences between its levels, or from this one.")
@_listed("--percentiles", "P", "From 0 to 100.  [default: 10 25 50 75 90]", float)
@_listed("--cuts", "SCORE", "The lower ends of the levels.  [default: the fit's]", float)
@_listed("--values", "NAME", "Domains, or the columns of plausible values.  [default: all]")
@click.option(
    "--plausible",
    type=click.IntRange(2, 100),
    default=10,
    show_default=True,
    metavar="N",
    help="How many values to draw from a fit.",
)
@click.option("--weight", metavar="COLUMN", help="The sampling weight, or `none`.")
@_listed("--clusters", "COLUMN", "The units that were sampled whole, such as schools.")
@_listed("--strata", "COLUMN", "The strata within which they were sampled.")
@_listed("--replicates", "NAME", "The replicate weights, the start of their names, or `none`.")
@click.option(
    "--method",
    type=click.Choice(METHODS, False),
    help="How the replicates were made.  [default: as their weights show]",
)
@click.option("--fay", type=click.FloatRange(0, 1, max_open=True), help="Fay's factor.")
@_listed("--factors", "C", "Of the replicates' squared deviations: one, or one for each.", float)
@click.option("--zones", metavar="COLUMN", help="Jackknife zones; alone, the clusters for JK1.")
@click.option("--halves", metavar="COLUMN", help="The half of its zone that a person is in.")
@_listed("--samples", "COLUMN", "Levels that were sampled independently.  [default: the country]")
@click.option("--cycle", metavar="COLUMN", help="The column of the cycles.")
@_listed("--cycles", "LABEL", "The cycle of each data file.  [default: its name]")
@_listed("--link", "DIR", "The saved link from the last cycle to each earlier one.", PATH)
@_listed("--link-error", "POINTS", "Or else the link error to each earlier cycle.", float)
@SEED
@TABLES_OUT
@_JSON
def summarise(sources: tuple[Path, ...], out: Path | None, as_json: bool, **options: Any) -> None:
    """Means, SDs, percentiles, levels and trends, over plausible values and replicate weights.

    A data file after a saved fit has responses, from which the values are drawn. Without a fit it
    has the values. Several data files are several cycles.
    """
    check_out(out, outputs.POPULATION, [*sources, *options["link"]])
    options["percentiles"] = options["percentiles"] or None
    with progress_line() as progress:
        result = irtlang.summarise(*sources, progress=progress, **options)
    deliver(result, out, as_json)


COMMANDS = (link, summarise)

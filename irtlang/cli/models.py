"""The commands that fit a model and use it: `fit`, `check`, `score`, `simulate` and `compare`."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal

import click

import irtlang
from irtlang.cli.cluster import on_cluster
from irtlang.cli.support import (
    CSV_OUT,
    PATH,
    SEED,
    ListingCommand,
    check_out,
    deliver,
    progress_line,
    write_csv,
)
from irtlang.grammar.diagnostics import printable
from irtlang.render import outputs


@click.command()
@click.argument("spec", type=PATH)
@click.argument("data", type=PATH)
@click.option("--out", type=PATH, metavar="DIR", help="Save the results in this folder.")
@click.option("--json", "as_json", is_flag=True, help="Print fit.json instead of the tables.")
@click.option("--backend", type=click.Choice(["jax", "numpy"]), default="jax", show_default=True)
@on_cluster
def fit(
    spec: Path, data: Path, out: Path | None, as_json: bool, backend: Literal["jax", "numpy"]
) -> None:
    """Fit a model and print its tables.

    DATA is a CSV, Excel, SPSS, Stata, SAS or Parquet file, or - for standard input.
    """
    from irtlang.cli.starting import started

    parsed = irtlang.check(spec)
    check_out(out, outputs.FIT, [spec, parsed, data])
    try:
        with (
            progress_line("reading the data") as progress,
            started(spec, parsed, data, backend == "jax") as table,
        ):
            result = irtlang.fit(parsed, table, backend=backend, progress=progress)
    except irtlang.NotConverged as stopped:
        result = stopped.fit
    deliver(result, out, as_json)
    if not result.converged:
        raise irtlang.NotConverged(result)


@click.command()
@click.argument("spec", type=PATH)
@click.argument("data", type=PATH, required=False)
def check(spec: Path, data: Path | None) -> None:
    """Find mistakes without fitting; with data, print the model as understood."""
    if data is None:
        irtlang.check(spec)
        more = "Give the data as well to check names, codes and constraints."
        click.echo(printable(f"No mistakes in {spec}. {more}"))
    else:
        click.echo(irtlang.check(spec, data))


@click.command(cls=ListingCommand)
@click.argument("fit_dir", type=PATH)
@click.argument("data", type=PATH)
@click.option("--plausible", type=click.IntRange(0), default=0, metavar="N", help="Add pv1 to pvN.")
@click.option(
    "--estimator",
    "estimators",
    type=click.Choice(["eap", "wle", "map", "ml"]),
    multiple=True,
    callback=lambda _context, _option, chosen: chosen or None,
    help="Give only this one; repeat it for several.",
)
@click.option("--link", type=PATH, metavar="DIR", help="Put the scores on this link's base scale.")
@click.option(
    "--keep",
    multiple=True,
    metavar="COLUMN ...",
    help="Copy these, and condition plausible values on them; `*` is anything.",
)
@SEED
@CSV_OUT
def score(fit_dir: Path, data: Path, out: Path | None, **options: Any) -> None:
    """Score new persons from a saved fit, as CSV."""
    from irtlang.analyses.calibration.score import score_columns

    outputs.refuse_overwriting([out], [data, fit_dir, options["link"]])
    columns, attrs = score_columns(fit_dir, data, **options)
    write_csv(columns, attrs["notes"], out)


@click.command()
@click.argument("model", type=PATH, metavar="SPEC|FIT_DIR")
@click.option("-n", "--persons", type=click.IntRange(1), help="How many.  [default: 1000]")
@click.option("--values", type=PATH, metavar="FILE", help="Parameter values, as in parameters.csv.")
@click.option(
    "--like", type=PATH, metavar="DATA", help="Keep this file's persons and missing responses."
)
@click.option(
    "--categories",
    type=click.IntRange(2),
    help="For items whose codes nothing states.  [default: 2]",
)
@click.option("--abilities", is_flag=True, help="Add each person's true ability.")
@SEED
@CSV_OUT
def simulate(model: Path, out: Path | None, **options: Any) -> None:
    """Draw data from a spec with given values, or from a saved fit, as CSV."""
    outputs.refuse_overwriting([out], [model, options["values"], options["like"]])
    table = irtlang.simulate(model, **options)
    notes, table.attrs = table.attrs["notes"], {}  # pandas would copy them for every column
    write_csv(table, notes, out, by_header=False)


@click.command()
@click.argument("fit_dirs", type=PATH, nargs=-1, required=True, metavar="FIT_DIR FIT_DIR ...")
@click.option("--json", "as_json", is_flag=True, help="Print the rows as JSON.")
def compare(fit_dirs: tuple[Path, ...], as_json: bool) -> None:
    """Compare saved fits: deviance, AIC, BIC and likelihood-ratio tests."""
    import json

    from irtlang.analyses.comparison.text import comparison
    from irtlang.render.tables import records

    if len(fit_dirs) < 2:
        raise click.UsageError("give two result folders or more")
    rows = records(irtlang.compare(*fit_dirs))
    click.echo(json.dumps(rows, indent=1) if as_json else comparison(rows))


COMMANDS = (fit, check, score, simulate, compare)

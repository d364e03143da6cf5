"""`report`: every analysis of a scaling report, from one reading of the data."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import pandas as pd

from irtlang import text
from irtlang.analyses.calibration.fit import conclude, estimate, final_model
from irtlang.analyses.classical.itanal import item_analysis_of
from irtlang.analyses.classical.missing_responses import missing_responses
from irtlang.analyses.dif.baseline import without_dif
from irtlang.analyses.dif.dif import study
from irtlang.analyses.dif.fitting import Options
from irtlang.analyses.dif.result import Dif
from irtlang.analyses.inputs import DataSource, SpecSource, named_columns, read_spec
from irtlang.analyses.item_fit.infit_outfit import item_fit, person_fit
from irtlang.analyses.item_fit.q3 import q3_pairs
from irtlang.analyses.report import discrete, rival_models
from irtlang.analyses.report.evidence import Evidence
from irtlang.analyses.report.limits import GivenLimits, checked_formats, with_defaults
from irtlang.analyses.report.result import Report, Source
from irtlang.data.reading import read_table
from irtlang.data.table import Table
from irtlang.data.writing import csv_bytes
from irtlang.estimation.search import Progress
from irtlang.model.build import bind
from irtlang.render import outputs
from irtlang.results.fit import Fit
from irtlang.results.labels import heading
from irtlang.spec.printing import print_spec
from irtlang.spec.values import Spec


def report(
    spec: SpecSource,
    data: DataSource,
    out: str | os.PathLike[str] | None = None,
    *,
    dif: str | Sequence[str] = (),
    against: SpecSource | rival_models.Against = (),
    limits: GivenLimits | None = None,
    formats: str | Sequence[str] = (),
    progress: Progress | None = None,
) -> Report:
    """Makes the whole scaling report, and saves it in the folder `out` if there is one.

    `dif` names columns to study, and `against` rival specs, in a list or by name in a dict.
    `limits` changes those of the flags, as in `{"infit": (1.2, 1.3), "q3": 0.25}`. Mistakes are
    refused before anything is fitted. What cannot be fitted is in the result's `failures`.
    """
    say, chosen = progress or (lambda _: None), with_defaults(limits)
    checked_formats(formats)
    against = [against] if isinstance(against, str | os.PathLike | Spec) else against
    written, others = read_spec(spec), rival_models.read_rivals(against)
    sources = [spec, data, *(against.values() if isinstance(against, Mapping) else against)]
    inputs = list(outputs.paths_of(*sources, written, *others.values()))
    if out is not None:
        outputs.REPORT.check(Path(out), inputs)

    say("reading the data")
    table = read_table(data, named_columns(written))
    source = _source(data, table)
    columns = [dif] if isinstance(dif, str) else list(dif)
    if written.kind != "irt":
        discrete.refuse_limits(written, chosen)
        discrete_result = discrete.discrete_report(
            written, table, others, chosen, columns, source, inputs, say
        )
        if out is not None:
            discrete_result.save(out, formats, say)
        return discrete_result
    baseline = without_dif(written, table, columns)
    specs = {"The spec": written.text}
    if baseline != written:
        columns += _dif_columns(written, baseline, table)
        baseline = replace(baseline, text=print_spec(baseline))
        specs["The spec without DIF terms, which gives the scores"] = baseline.text
    bound = bind(baseline, table)
    specs |= {f"The rival {name}": rival.text for name, rival in others.items()}

    with rival_models.BackgroundFits(
        rival_models.bind_rivals(others, table, bound), table
    ) as fitting:

        @cache
        def base() -> Fit:
            final, outcome = final_model(baseline, table, say=say)
            fit = conclude(final, estimate(final, say=say), say=say, outcome=outcome)
            fitting.start(final, fit)
            return fit

        studied, least = None, chosen["dif"][0]
        if columns:
            studied = study(written, table, columns, Options(least, say), base=base)
        fit = base()
        say("item and person statistics")
        evidence = _evidence(fit, baseline, table, studied)
        result = Report(evidence, chosen, specs, source, inputs)
        # No figure shows a rival, so all can be drawn while those are still being fitted.
        pictures = {} if out is None else result.pictures(formats, say)
        result = replace(result, evidence=replace(evidence, rivals=fitting.results(say)))
    if out is not None:
        say("writing")
        result.write(Path(out), pictures)
    return result


def _evidence(fit: Fit, spec: Spec, table: Table, studied: Dif | None) -> Evidence:
    """Runs every analysis but the rival models."""
    calibration = fit.calibration
    assert calibration is not None
    names = [f"wle_{dimension.name}" for dimension in fit.schema.dimensions]
    abilities = fit.persons[names if len(names) > 1 else ["wle"]]
    factors = (factor for term in fit.schema.terms for factor in term.factors)
    facets = dict.fromkeys(f.name for f in factors if f.source == "column" and not f.numeric)
    return Evidence(
        fit,
        calibration,
        item_analysis_of(spec, table, abilities=abilities, screens_complete=True),
        missing_responses(spec, table),
        item_fit(calibration),
        {x: item_fit(calibration, x).rename(columns={heading(x): "level"}) for x in facets},
        person_fit(calibration),
        q3_pairs(calibration),
        studied,
        rival_models.Rivals(),
    )


def _dif_columns(written: Spec, baseline: Spec, table: Table) -> list[str]:
    """The columns whose DIF terms were taken out of the spec. They are studied in their stead."""

    def factors(spec: Spec) -> set[str]:
        terms = spec.model.terms if spec.model else ()
        words = [variable.name for term in terms for variable in term.variables]
        return {text.folded(word.text) for word in (*words, *(free.by for free in spec.frees))}

    removed = factors(written) - factors(baseline) - {"item", "step"}
    return [column for column in table.columns if text.folded(column) in removed]


def _source(data: DataSource, table: Table) -> Source:
    """The data's name and checksum: of a file's bytes, or of other data as CSV text."""
    if (path := rival_models.path_of(data)) and path.is_file():
        with path.open("rb") as file:
            return Source(path.name, hashlib.file_digest(file, "sha256").hexdigest())
    cells = pd.DataFrame({column: table.text(column).to_pandas() for column in table.columns})
    return Source(Path(table.name).name, hashlib.sha256(csv_bytes(cells)).hexdigest())

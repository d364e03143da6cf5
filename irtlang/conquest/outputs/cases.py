"""The files of `show cases` and `show residuals`. As text they have no header."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from irtlang.analyses.item_fit.infit_outfit import person_fit
from irtlang.conquest.lowering.values import Cases
from irtlang.conquest.outputs.layout import Document, figures
from irtlang.conquest.outputs.solution import Job
from irtlang.conquest.script.steps import ShowCases, ShowResiduals
from irtlang.grammar.diagnostics import counted, printable
from irtlang.graph.arrays import Floats, Ints, batches
from irtlang.scoring.modes import Joint
from irtlang.scoring.responses import Batch

_WIDE = " %9.5f "  # as `%10.5f `, but a blank stays in front of the longest number too


def show_cases(job: Job, step: ShowCases) -> Document:
    """One row for each case: its estimates and their errors, or its plausible values."""
    cases, abilities = job.lowered.cases, job.solution.abilities
    estimates = abilities.estimates(step.estimates, job.settings)[cases.persons]
    extra = {name: values[cases.persons] for name, values in _optional_columns(job, step)}
    name, notices = step.estimates.upper(), []
    if step.estimates in ("wle", "mle"):
        totals = _by_dimension(["Score", "Maximum"], abilities.totals[cases.persons])
        columns = totals | _by_dimension([name, f"{name}Error"], estimates) | extra
        template = " %9.2f " * len(totals) + _WIDE * (len(columns) - len(totals))
        lines = _lines(cases, 7, columns, template)
        if lacking := np.isnan(estimates).any(axis=(1, 2)).sum():
            notices.append(f"no {name} on some dimension for {counted(lacking, 'case')}: see `NA`")
    elif step.estimates == "eap":
        variances = np.where(job.solution.variances > 1e-9, job.solution.variances, np.nan)
        estimates = np.dstack([estimates, 1 - estimates[:, :, 1] ** 2 / variances])
        columns = _by_dimension(["EAP", "PosteriorSD", "Reliability"], estimates) | extra
        lines = _lines(cases, 5, columns, _WIDE * len(columns))
    else:
        draws = abilities.plausible(job.settings)[cases.persons]
        columns = _by_dimension([f"PV{k + 1}" for k in range(draws.shape[2])], draws)
        columns |= _by_dimension(["EAP", "PosteriorSD"], estimates) | extra
        lines = _plausible(_lines(cases, 5, extra, _WIDE * len(extra)), draws, estimates)
    table = pd.DataFrame(_identities(cases, np.arange(len(cases))) | columns)
    return Document(lines, {"Cases": table}, tuple(notices))


def show_residuals(job: Job, step: ShowResiduals) -> Document:
    """One row for each response: its score, and what the case's estimate makes expected."""
    cases, cells = job.lowered.cases, job.lowered.bound.graph.cells
    responses = job.lowered.bound.encoded.everyone.responses[cases.persons]
    theta = job.located(step.estimates)[cases.persons]
    scores = np.nan_to_num(job.solution.abilities.scores.sum(axis=2))
    joint, expected = Joint(cells, job.solution.coefficients), []
    for b in batches(len(cases), 4096):
        batch = Batch(cases.persons[b], responses[b])
        which = batch.responses.indices
        p = np.exp(cells.table(joint.predictors(batch, np.nan_to_num(theta[b])), which))
        unknown = (np.isnan(theta[b])[batch.owner] & cells.loads[which]).any(axis=1)
        expected.append(np.where(unknown, np.nan, (p * scores[which].T).sum(axis=0)))
    gin = np.zeros(len(cells), int)
    for each in job.lowered.gins:
        gin[list(each.cells)] = each.number
    case = np.repeat(np.arange(len(cases)), np.diff(responses.indptr))
    order = np.lexsort([gin[responses.indices], case])
    columns = {
        "GIN": gin[responses.indices][order],
        "Observed": (observed := scores[responses.indices, responses.data - 1][order]),
        "Expected": (mean := np.concatenate(expected)[order]),
        "Residual": observed - mean,
    }
    lines = _lines(cases, 7, columns, " %5d %9.2f " + _WIDE * 2, case.tolist())
    return Document(lines, {"Residuals": pd.DataFrame(_identities(cases, case) | columns)})


def _optional_columns(job: Job, step: ShowCases) -> Iterator[tuple[str, Floats]]:
    if step.pfit:
        yield "PersonFit", person_fit(job.solution.calibration)["infit_wle"].to_numpy(float)
    if step.regressors:
        encoded = job.lowered.bound.encoded
        covariates = np.where(encoded.has_prior, encoded.everyone.covariates.T, np.nan)
        yield from zip(job.lowered.regressors, covariates)


def _by_dimension(names: Sequence[str], values: Floats) -> dict[str, Floats]:
    """(cases, dimensions, names) as columns, dimension by dimension."""
    return {
        f"{name}_{d + 1}": values[:, d, k]
        for d in range(values.shape[1])
        for k, name in enumerate(names)
    }


def _identities(cases: Cases, chosen: Ints) -> dict[str, object]:
    pid = {} if cases.pid is None else {"PID": pd.array(list(cases.pid), "str")[chosen]}
    return {"SeqNum": chosen + 1, **pid}


def _lines(
    cases: Cases,
    width: int,
    columns: dict[str, Floats],
    template: str,
    chosen: Sequence[int] | None = None,
) -> Iterator[str]:
    """The sequence number in `width` columns, the pid and the figures; by default of each case."""
    starts = [f"{number:{width}}" for number in range(1, len(cases) + 1)]
    if cases.pid is not None:
        pids = [printable(pid) or "NA" for pid in cases.pid]
        longest = max(map(len, pids))
        starts = [f"{start}  {pid:>{longest}}" for start, pid in zip(starts, pids)]
    ends = figures(np.column_stack([*columns.values()]), template) if columns else None
    picked = starts if chosen is None else (starts[case] for case in chosen)
    yield from map(str.__add__, picked, ends or itertools.repeat(""))


def _plausible(firsts: Iterator[str], draws: Floats, posterior: Floats) -> Iterator[str]:
    _, n_dimensions, count = draws.shape
    template = [f"{k + 1:4}{'':8}" + " %5.2f" * n_dimensions for k in range(count)]
    template += [_WIDE * n_dimensions] * 2
    rows = np.dstack([draws, posterior]).mT.reshape(len(draws), -1)
    yield from map("{}\n{}".format, firsts, figures(rows, "\n".join(template)))

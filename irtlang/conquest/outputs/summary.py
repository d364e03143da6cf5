"""Table 1 of `show`. Readers split each line at its one colon."""

from __future__ import annotations

import pandas as pd

from irtlang import __version__
from irtlang.conquest.lowering.values import Lowered
from irtlang.conquest.outputs.layout import RULE, Document, heading
from irtlang.conquest.outputs.solution import Job
from irtlang.grammar.diagnostics import printable


def summary(job: Job) -> Document:
    lines = [printable(line) for line in summary_lines(job)]
    pairs = [[part.strip() for part in line.partition(":")[::2]] for line in lines if line]
    return Document(
        [*heading(job.title, "SUMMARY OF THE ESTIMATION"), "", *lines, RULE],
        {"Summary": pd.DataFrame(pairs, columns=["Setting", "Value"])},
    )


def regression_model(lowered: Lowered) -> str:
    return printable(" ".join(lowered.regressors).lower())


def summary_lines(job: Job) -> list[str]:
    lowered, estimates, settings = job.lowered, job.solution.estimates, job.settings
    analysis = lowered.analysis
    options, weight = analysis.estimation, analysis.caseweight
    layout = analysis.format.text if analysis.format else analysis.datafile.filetype
    groups = " ".join(group.text.lower() for group in analysis.groups)
    n_estimated = len(lowered.bound.graph.constraints.free) + lowered.n_held
    lines = [
        f"Estimation method was: {estimates.method}",
        "Assumed population distribution was: Gaussian",
        f"Constraint was: {(analysis.settings.constraints or 'default').upper()}",
        f"The Data File: {analysis.datafile.file.text}",
        f"The format:  {layout}",
        f"Case weights: {weight.text.lower()}" if weight else "No case weights",
        f"The regression model:  {regression_model(lowered)}",
        f"Grouping Variables:  {groups}",
        f"The item model: {analysis.model.text}",
        "Slopes are estimated" if lowered.taus else "Slopes are fixed",
        f"Sample size: {len(lowered.cases)}",
        f"Final Deviance: {estimates.deviance:14.5f}",
        f"Total number of estimated parameters: {n_estimated}",
        f"The number of iterations: {estimates.iterations}",
        f"Termination criteria:  Max iterations={options.iterations}, "
        f"Parameter Change= {options.convergence:.5f}",
        f"                       Deviance Change= {options.deviancechange:.5f}",
        f"Iterations terminated because {estimates.ending}",
        f"Random number generation seed: {settings.seed:10.5f}",
        f"Number of nodes used when drawing PVs: {settings.p_nodes}",
        f"Number of nodes used when computing fit: {settings.f_nodes}",
        f"Number of plausible values to draw: {settings.n_plausible}",
        f"Maximum number of iterations without a deviance improvement: {settings.iterlimit}",
        f"Maximum number of Newton steps in M-step: {settings.innerloops}",
        f"Value for obtaining finite MLEs for zero/perfects: {settings.zero_perfect:10.5f}",
        f"Estimated by: irtlang {__version__}",
        "The criteria, the EM limits and the nodes for PVs and fit are echoed, and were not used",
        "",
        *(f"key {k} scored as {x.value.text}: {x.text}" for k, x in enumerate(analysis.keys, 1)),
    ]
    return [line.rstrip() for line in lines]

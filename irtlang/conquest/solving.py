"""`estimate`: the fit, accurately or on the script's own grid, and what to say about it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from irtlang.conquest.bounds import maximised
from irtlang.conquest.lowering.values import Lowered
from irtlang.conquest.outputs.errors import standard_errors
from irtlang.conquest.outputs.solution import Estimates, Solution
from irtlang.conquest.script.values import Analysis, Notice
from irtlang.estimation.fixed_grid import MOST_GRID_NODES, FixedGrid, grid_effect, on_grid
from irtlang.estimation.integration import tolerance
from irtlang.estimation.mml import Maximum
from irtlang.estimation.search import Progress
from irtlang.grammar.diagnostics import listed, refusal
from irtlang.results.calibration import Calibration

_CONVERGED = "the convergence criteria were reached"
_VISIBLE_SHIFT = 0.002  # of an estimate that is printed with three decimals
_CHEAP = 30_000_000  # cases × nodes, for which one more pass takes no time to speak of


def grid_of(analysis: Analysis) -> FixedGrid | None:
    """The grid that the script names; None for Monte Carlo nodes, which cannot be drawn again."""
    asked = analysis.estimation
    if asked.method == "montecarlo":
        return None
    method = "quadrature" if analysis.regressors else asked.method
    return FixedGrid(method, asked.nodes, asked.minnode, asked.maxnode)


def check_grid(analysis: Analysis) -> None:
    if (grid := grid_of(analysis)) and (size := grid.nodes**analysis.dimensions) > MOST_GRID_NODES:
        raise refusal(
            "too-large",
            f"this grid has {size:,} nodes, and `--conquest-grid` takes up to {MOST_GRID_NODES:,}",
            analysis.estimation.spans.get("nodes", analysis.span),
            "ask for fewer `nodes`, or leave `--conquest-grid` out and integrate accurately",
        )


def solve(lowered: Lowered, conquest_grid: bool, say: Progress) -> tuple[Solution, Maximum]:
    """Fits an analysis, and gathers what its outputs need and what to tell the user."""
    lowered, maximum = maximised(lowered, say)
    analysis, bound, grid = lowered.analysis, lowered.bound, grid_of(lowered.analysis)
    method, ending, remarks = _accurate_method(maximum), _CONVERGED, []
    if grid is None:
        remarks.append("Monte Carlo nodes cannot be reproduced, so the integration is irtlang's")
    elif conquest_grid:
        say("moving to the script's grid")
        maximum, settled = on_grid(bound.graph, bound.sample, maximum, grid, "jax")
        method = _grid_method(grid, analysis.dimensions)
        if not settled:
            ending = "the deviance was no longer improving"
            remarks.append(
                "this grid is too coarse for the estimates to settle, so those with its best "
                "deviance are reported; raise `nodes`, or leave `--conquest-grid` out"
            )
    else:
        say("checking the script's grid")
        remarks += _about_grid(lowered, maximum, grid)
    remarks += _about_estimates(lowered, maximum)

    at_maximum = maximum.point, maximum.rule, maximum.posterior
    fitted = Calibration(
        bound.schema, bound.encoded, bound.graph, bound.sample, bound.calibrating, *at_maximum
    )
    notices = [str(Notice(words, span=analysis.span)) for words in remarks]
    values, errors = maximum.values.tolist(), standard_errors(lowered, maximum, fitted)
    history = [(deviance, iterate.tolist()) for deviance, iterate in maximum.history]
    estimates = Estimates(
        values, errors, maximum.deviance, maximum.iterations, method, ending, notices, history
    )
    return Solution(lowered, estimates, fitted), maximum


def _accurate_method(maximum: Maximum) -> str:
    kind, each = ("Adaptive", " for each case") if maximum.rule.adaptive else ("Automatic", "")
    return f"{kind} Quadrature with {len(maximum.rule.outer)} nodes{each}, checked on a finer rule"


def _grid_method(grid: FixedGrid, n_dimensions: int) -> str:
    size = f"Quadrature with {grid.nodes**n_dimensions} nodes"
    if grid.method == "gauss":
        return f"Gauss-Hermite {size}"
    return f"Bock-Aitken {size} and node range ({grid.low:.3f},{grid.high:.3f})"


def _about_grid(lowered: Lowered, maximum: Maximum, grid: FixedGrid) -> Iterator[str]:
    graph, sample = lowered.bound.graph, lowered.bound.sample
    size = grid.nodes**lowered.analysis.dimensions
    named = f"the script's grid ({grid.method}, {size:,} nodes)"
    # The fit took some tens of passes, and a node of a case's own costs ten shared ones.
    affordable = len(maximum.rule.outer) * (100 if maximum.rule.adaptive else 10)
    if size > min(MOST_GRID_NODES, max(affordable, _CHEAP / len(sample))):
        yield f"the integration is irtlang's; {named} is large, and its effect was not checked"
        return
    effect = grid_effect(graph, sample, maximum, grid, "jax")
    shift, unseen = np.abs(effect.shift), 2 * tolerance(graph, maximum.deviance)
    if not np.isfinite(effect.deviance + shift.sum()):
        yield f"{named} cannot integrate this model; these results are the accurate ones"
    elif abs(effect.deviance) > unseen or shift.max() > _VISIBLE_SHIFT:
        moved = f" and `{graph.parameters[int(shift.argmax())].key}` by {shift.max():.3f}"
        yield (
            f"{named} would change the deviance by about {effect.deviance:+.2f}"
            f"{f'{moved}, to first order' * bool(shift.max() > _VISIBLE_SHIFT)}; these results are "
            "the accurate ones, and `--conquest-grid` gives ConQuest's"
        )


def _about_estimates(lowered: Lowered, maximum: Maximum) -> Iterator[str]:
    asked, graph = lowered.analysis.estimation, lowered.bound.graph
    criteria = [x for x in ("iterations", "convergence", "deviancechange") if x in asked.spans]
    if criteria:
        yield f"irtlang converges fully, and does not use {listed(f'`{x}`' for x in criteria)}"
    if asked.stderr == "quick":
        yield (
            "quick standard errors ignore the covariances between parameters and mostly "
            "understate the uncertainty; `stderr=empirical` takes no longer here"
        )
    elif asked.stderr == "empirical" and lowered.bound.has_sampling_weights:
        yield "with case weights, the empirical standard errors are sandwich estimates"
    if names := [f"`{graph.parameters[i].key}`" for i in np.flatnonzero(maximum.boundary)]:
        yield f"on a boundary, and so without a standard error: {listed(names)}"

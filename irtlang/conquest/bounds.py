"""Fits an analysis within ConQuest's bounds on estimated scores: `scoresmax`, `positivescores`."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from irtlang.analyses.calibration.fit import conclude, estimate
from irtlang.conquest.lowering.advice import in_conquest_terms
from irtlang.conquest.lowering.model import holding
from irtlang.conquest.lowering.values import Lowered
from irtlang.estimation.mml import Maximum
from irtlang.estimation.search import Progress
from irtlang.grammar.diagnostics import Refusal

_MOST_WATCHED = 60  # iterations, within which a score that has no finite estimate passes its bound


def maximised(lowered: Lowered, say: Progress = lambda _: None) -> tuple[Lowered, Maximum]:
    """Fits the analysis, holding each score that passes a bound there. Returns both."""
    while True:
        with in_conquest_terms(lowered.analysis):
            maximum = _search(lowered, say)
        if not (exceeded := _exceeded_bounds(lowered, maximum)):
            break
        lowered = holding(lowered, exceeded)
    if maximum.failure:
        conclude(lowered.bound, maximum)  # raises `NotConverged`, with where the search stopped
    return lowered, maximum


def _search(lowered: Lowered, say: Progress) -> Maximum:
    """The maximum or, if a score grows without end, the first iterate beyond a bound."""
    bound, spec = lowered.bound, lowered.spec
    try:
        return estimate(bound, say=say)
    except Refusal as refused:
        is_endless = lowered.taus and refused.diagnostics[0].code == "no-finite-estimate"
        for limit in range(2, _MOST_WATCHED, 2) if is_endless else ():
            stopped_early = replace(spec, settings=replace(spec.settings, iterations=limit))
            if _exceeded_bounds(
                lowered, maximum := estimate(replace(bound, spec=stopped_early), say=say)
            ):
                return maximum
        raise


def _exceeded_bounds(lowered: Lowered, maximum: Maximum) -> dict[int, float]:
    """The bounds to hold scores at, by the score's number.

    Only the scores that are furthest out are held, since they may have drawn others along.
    """
    analysis = lowered.analysis
    free = [tau.parameter for tau in lowered.taus if not tau.parameter.anchored]
    scores = lowered.estimates(free, maximum.values)
    lowest = 0.0 if analysis.model.positivescores else -np.inf
    inside = np.clip(scores, lowest, analysis.settings.scoresmax)
    excess = np.abs(scores - inside)
    furthest = np.flatnonzero(excess > max(excess.max(initial=0.0) / 2, 1e-6))
    return {free[k].number or 0: float(inside[k]) for k in furthest}

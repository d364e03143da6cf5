"""The maximum within ConQuest's bounds on estimated scores: `scoresmax` and `positivescores`."""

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
    """The analysis with each score that passes a bound held there, and its maximum."""
    while True:
        with in_conquest_terms(lowered.analysis):
            maximum = _searched(lowered, say)
        if not (passed := _passed(lowered, maximum)):
            break
        lowered = holding(lowered, passed)
    if maximum.failure:
        conclude(lowered.bound, maximum)  # raises `NotConverged`, with where the search stopped
    return lowered, maximum


def _searched(lowered: Lowered, say: Progress) -> Maximum:
    """Where a score grows without end, the search as far as the first that passes its bound."""
    bound, spec = lowered.bound, lowered.spec
    try:
        return estimate(bound, say=say)
    except Refusal as refused:
        is_endless = lowered.taus and refused.diagnostics[0].code == "no-finite-estimate"
        for limit in range(2, _MOST_WATCHED, 2) if is_endless else ():
            short = replace(spec, settings=replace(spec.settings, iterations=limit))
            if _passed(lowered, found := estimate(replace(bound, spec=short), say=say)):
                return found
        raise


def _passed(lowered: Lowered, maximum: Maximum) -> dict[int, float]:
    """Bounds by the number of the score. Only the furthest, which may have drawn others along."""
    analysis = lowered.analysis
    free = [tau.parameter for tau in lowered.taus if not tau.parameter.anchored]
    found = lowered.estimates(free, maximum.values)
    lowest = 0.0 if analysis.model.positivescores else -np.inf
    inside = np.clip(found, lowest, analysis.settings.scoresmax)
    excess = np.abs(found - inside)
    furthest = np.flatnonzero(excess > max(excess.max(initial=0.0) / 2, 1e-6))
    return {free[k].number or 0: float(inside[k]) for k in furthest}

"""Refuses fixed effects for items or raters that each have only a few responses.

Each estimate takes up some of its own responses' noise, so the rest seem to follow ability more
closely than they do. More items do not help: this is Neyman and Scott's incidental parameter bias.
"""

from __future__ import annotations

from collections import Counter

import numpy as np

from irtlang.coding.schema import Note
from irtlang.grammar.diagnostics import refusal
from irtlang.graph.model import ModelGraph
from irtlang.graph.sample import Sample
from irtlang.spec.values import Spec, span_of

_BIAS = 2.7  # over the responses for each location: the variance's relative bias, in simulations
_REFUSED, _MENTIONED = 0.15, 0.05


def check_responses_per_location(spec: Spec, graph: ModelGraph, sample: Sample) -> list[Note]:
    """Cautions on, or refuses, too few responses for each location.

    A bias within twice the sampling error of a variance is the small sample's, and passes.
    """
    free = np.setdiff1d(graph.constraints.free, [prior.parameter for prior in graph.priors])
    kinds = Counter(graph.parameters[i].key.kind for i in free[graph.roles[free] == "location"])
    if not (kinds and np.isin(graph.roles[graph.constraints.free], ("variance", "slope")).any()):
        return []
    each = float(sample.weights @ sample.lengths) / kinds.total()
    if (bias := _BIAS / each) <= max(_MENTIONED, 2 * np.sqrt(2 / sample.weights.sum())):
        return []
    term = kinds.most_common(1)[0][0]
    fault = f"there are only {each:.0f} responses for each `{term}` parameter"
    if bias < _REFUSED:
        return [
            Note("caution", f"As {fault}, the variance of ability is about {bias:.0%} too high.")
        ]
    raise refusal(
        "too-few-persons",
        f"{fault}, so fixed effects would overstate the spread of ability and the reliability",
        span_of(spec.model),
        f"such data need `random {term};`, which irtlang does not have yet. Keep those with many "
        f"responses, `anchor` them, or state their spread, as in `prior {term} ~ normal(0, 1);"
        + " free mean;" * (term == "item")
        + "`",
    )

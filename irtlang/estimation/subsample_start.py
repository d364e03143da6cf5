"""A random part of a large sample, on which the search comes close for little cost."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from irtlang.graph.arrays import Floats
from irtlang.graph.latent.space import Latent
from irtlang.graph.model import ModelGraph
from irtlang.graph.sample import Sample

_SHARE = 12  # one person in this many
_LEAST_PERSONS = 400_000  # on one dimension
_PER_DIMENSION, _PER_TESTLET = 10, 5  # about what these multiply the cost of a pass by
_LEAST_IN_PART = 1500
_PER_PARAMETER, _PER_BOOKLET, _PER_CATEGORY = 30, 500, 10  # the least that the part must hold
_LEAST_LEFT = 0.2  # of a dimension's SD, given the earlier ones


def pilot_sample(graph: ModelGraph, sample: Sample) -> Sample | None:
    """Weighted up to the whole. None where it would save little, or miss a rare category."""
    latent, count = graph.latent, len(sample) // _SHARE
    cost = _PER_DIMENSION ** (len(latent.primary) - 1) * max(1, _PER_TESTLET * len(latent.specific))
    needed = _PER_PARAMETER * len(graph.constraints.free), _LEAST_IN_PART
    if len(sample) * cost < _LEAST_PERSONS or count < max(needed):
        return None
    if count < _PER_BOOKLET * sample.booklets.cells.shape[0]:
        return None
    if "asymptote" in graph.roles:  # asymptotes are so vague in a part that its curvature misleads
        return None
    chosen = np.random.default_rng(0).choice(len(sample), count, replace=False, shuffle=False)
    part = sample.take(np.sort(chosen))
    part = replace(part, weights=part.weights * (sample.weights.sum() / part.weights.sum()))
    whole, own = sample.tally.counts, part.tally.counts
    typical = part.weights.mean()
    if whole.shape != own.shape or ((whole > 0) & (own < _PER_CATEGORY * typical)).any():
        return None
    return part


def is_inside(latent: Latent, point: Floats) -> bool:
    """Whether correlations keep clear of 1, where a search that starts can stay stuck."""
    primary = list(latent.primary)
    rows = latent.factors(point)[:, primary]
    left = np.abs(rows[:, range(len(primary)), primary])
    return bool((left > _LEAST_LEFT * np.sqrt((rows**2).sum(axis=2))).all())

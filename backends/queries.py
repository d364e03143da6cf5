"""What a backend can be asked about the posteriors, and where their nodes lie."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from irtlang.graph.arrays import Floats, Ints, Tensor
from irtlang.graph.latent.space import Latent
from irtlang.graph.rule import Rule, place
from irtlang.graph.sample import Sample

Keep = Literal["cell", "node", "response", "person"]

# (xp, each category's probability, each category's score, the score of the response) to several
# values. It works entry by entry on arrays that broadcast, and is compiled once for each function.
Statistic = Callable[[Any, Sequence[Tensor], Sequence[Tensor], Tensor], Sequence[Tensor]]


@dataclass(frozen=True, slots=True)
class Query:
    """`keep` says what is not summed over, and so what one entry of a `Part` holds.

    - `response`: (values,), the posterior mean of the statistic for one person and cell.
    - `cell`: (weightings, values), the same summed over some persons.
    - `node`: (weightings, categories, nodes, inner nodes), the expected counts of one cell's
      categories among some persons. They must share their nodes.
    - `person`: (testlets + 1, nodes, inner nodes), one person's posterior jointly with each
      testlet, and last with none.
    """

    keep: Keep
    statistic: Statistic | None = None
    scores: Floats | None = None  # (cells, categories)
    weights: Floats | None = None  # (weightings, persons); the sample's own if none


@dataclass(frozen=True, slots=True)
class Part:
    """Some entries of an answer. No person is split between parts.

    A sum is over persons of one group, and names one of them. Where the `person` is kept there are
    no cells, and the whole part is of one group and, under a shared rule, of one prior.
    """

    persons: Ints
    cells: Ints
    values: Floats


def by_outcome(query: Query, cells: Ints, log_p: Floats) -> Floats:
    """From these cells' (cells, categories, nodes) to the statistic for each possible response.

    That is (cells, categories, values, nodes).
    """
    assert query.statistic is not None and query.scores is not None
    scores, p = query.scores[cells].T[:, :, None], np.exp(log_p).swapaxes(0, 1)
    tables = np.broadcast_arrays(p, *query.statistic(np, list(p), list(scores), scores))[1:]
    return np.ascontiguousarray(np.transpose(tables, (2, 1, 0, 3)))


def placed(
    latent: Latent, sample: Sample, point: Floats, rule: Rule, persons: Ints
) -> tuple[Floats, Floats, Floats]:
    """u and θ as (dimensions, 1 or persons, nodes, inner nodes), and the nodes' log weights.

    The persons are of one group and, under a shared rule, of one prior.
    """
    group = sample.group[persons[0]]
    own = persons if rule.adaptive else persons[:1]
    unit = persons if rule.adaptive else [group]
    moves = rule.centre[unit], rule.spread[unit], rule.log_volume[unit]
    outer, log_weights = place(np, rule.outer.points, rule.outer.log_weights, *moves)
    outer, log_weights = outer.mT, log_weights.T
    if rule.tilt is not None:
        log_weights = log_weights + rule.tilt[persons] @ rule.outer.points.T
    u = np.empty((latent.n_dimensions, *outer.shape[1:], len(rule.inner)))
    u[list(latent.primary)], u[list(latent.specific)] = outer[..., None], rule.inner.points[:, 0]
    mean = latent.means(point, sample.group[own], sample.covariates[own])
    theta = mean.T[:, :, None, None] + np.tensordot(latent.factors(point)[group], u, 1)
    return u, theta, log_weights

"""An integration rule over the standardised latent space, and what a pass over it yields."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from irtlang.graph.arrays import Floats, Tensor


@dataclass(frozen=True, slots=True)
class Nodes:
    """A rule for the standard normal distribution."""

    points: Floats  # (nodes, dimensions)
    log_weights: Floats  # (nodes,)

    def __len__(self) -> int:
        return len(self.log_weights)


NO_NODES = Nodes(np.zeros((1, 1)), np.zeros(1))


@dataclass(frozen=True, eq=False)
class Rule:
    """`outer` nodes, moved to u = centre + spread @ point, for each group or for each person.

    `inner` is the rule for each specific dimension: a single node where there is none.
    A `tilt` adds tilt @ point to each person's log weights. It serves grids that stay where they
    are while the persons' priors differ, and the information does not allow for it.
    """

    outer: Nodes
    inner: Nodes
    adaptive: bool  # the first axis below holds persons if so, and groups if not
    centre: Floats  # (groups or persons, primary dimensions)
    spread: Floats  # (groups or persons, primary dimensions, primary dimensions)
    log_volume: Floats  # (groups or persons,): log |det spread|
    tilt: Floats | None = None  # (persons, primary dimensions)
    level: int = 0  # of refinement, for a lattice, which places its nodes by itself


@dataclass(frozen=True, slots=True)
class Posterior:
    """Each person's posterior moments of u."""

    mean: Floats  # (persons, dimensions)
    covariance: Floats  # (persons, primary dimensions, primary dimensions)
    specific_variance: Floats  # (persons, specific dimensions)

    @classmethod
    def without_dimensions(cls, n_persons: int) -> Posterior:
        """For classes and skills, whose posteriors are not summed up by moments."""
        return cls(none := np.zeros((n_persons, 0)), none[:, :, None], none)


def unmoved(nodes: Nodes, axes: Floats | None = None) -> Rule:
    """The same nodes for everyone, along these `axes`, in a model with one group."""
    size = nodes.points.shape[1]
    spread = np.eye(size) if axes is None else axes
    return Rule(nodes, NO_NODES, False, np.zeros((1, size)), spread[None], np.zeros(1))


def place(
    xp: Any, points: Tensor, log_weights: Tensor, centre: Tensor, spread: Tensor, log_volume: Tensor
) -> tuple[Tensor, Tensor]:
    """Nodes (dimensions, nodes, units) and their log weights (nodes, units) after the move."""
    u = centre.T[:, None, :] + points @ xp.transpose(spread, (1, 2, 0))
    density_ratio = ((points**2).sum(axis=1)[:, None] - sum(row**2 for row in u)) / 2
    return u, log_weights[:, None] + log_volume + density_ratio

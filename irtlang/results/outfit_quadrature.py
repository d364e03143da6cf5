"""A rule that is wide enough for outfit.

Dividing by an item's variance multiplies a posterior by about exp(|slope × θ|). That moves its mass
outwards by slope × SD standard deviations, which for a steep item is past the likelihood's nodes.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from irtlang.estimation import quadrature
from irtlang.estimation.integration import MOST_NODES
from irtlang.estimation.units import rises
from irtlang.graph.arrays import Floats
from irtlang.graph.model import ModelGraph
from irtlang.graph.rule import Nodes, Rule

_MARGIN = 3.5  # SDs that the nodes reach past the moved mass
_STEEPEST = 8.0
_MOST_ON_AXIS = {1: 40, 2: 12, 3: 6}  # adaptive nodes that the tails alone may ask for


def widened(graph: ModelGraph, point: Floats, rule: Rule) -> Rule:
    """The rule itself where the items are of ordinary steepness."""
    primary, specific = list(graph.latent.primary), list(graph.latent.specific)
    slopes = np.unique(rises(graph, point).reshape(-1, graph.latent.n_dimensions), axis=0)
    on_u = slopes @ graph.latent.factors(point)  # (groups, slopes, dimensions)
    pull = min(float(np.linalg.norm(on_u[..., primary], axis=2).max()), _STEEPEST)
    own = min(float(np.abs(on_u[..., specific]).max(initial=0.0)), _STEEPEST)
    inner = _extended(rule.inner, own + _MARGIN) if specific else rule.inner
    outer = _more_nodes(rule, pull) if rule.adaptive else _extended(rule.outer, pull + _MARGIN)
    unchanged = outer is rule.outer and inner is rule.inner
    return rule if unchanged else replace(rule, outer=outer, inner=inner)


def _more_nodes(rule: Rule, pull: float) -> Nodes:
    if (n_axes := rule.outer.points.shape[1]) not in _MOST_ON_AXIS:
        return rule.outer
    # The widest posteriors are those of extreme scores, whose far side falls only as the prior.
    spread = math.exp(float(rule.log_volume.max()) / n_axes)
    size = min(math.ceil(2 + 4 * pull * spread + pull**2 / spread / 2), _MOST_ON_AXIS[n_axes])
    if size**n_axes <= len(rule.outer):
        return rule.outer
    return quadrature.product([quadrature.hermite(size)] * n_axes, np.inf, MOST_NODES) or rule.outer


def _extended(nodes: Nodes, reach: float) -> Nodes:
    """A product rule, with its equally spaced axes carried on to `reach`."""
    axes, longer = [], False
    for points in map(np.unique, nodes.points.T):
        steps = np.diff(points)
        if len(points) <= 3 or np.ptp(steps) > 1e-9:
            axes.append(quadrature.hermite(len(points)))
            continue
        more = max(0, math.ceil((reach - points[-1]) / steps[0] - 0.5))
        axes.append(quadrature.equally_spaced(len(points) + 2 * more, points[-1] + more * steps[0]))
        longer |= more > 0
    radius = max(reach + 0.5, float(np.linalg.norm(nodes.points, axis=1).max()))
    return (quadrature.product(axes, radius, MOST_NODES) if longer else None) or nodes

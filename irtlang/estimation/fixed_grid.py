"""The estimates that ConQuest's EM algorithm reaches on a grid that is given, not chosen.

Its M-step takes the population from the posterior moments, as if the grid were exact. Its fixed
point is therefore a root of that score, and only close to a maximum of the grid's likelihood.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.special import logsumexp

from irtlang import backends
from irtlang.backends import Backend, BackendName, Evaluation
from irtlang.backends.estep.factorised.backend import population_gradient
from irtlang.estimation import quadrature
from irtlang.estimation.mml import Maximum
from irtlang.estimation.objective import Objective, State
from irtlang.estimation.transforms import Coordinates
from irtlang.graph.arrays import Floats, batches
from irtlang.graph.linear import Solver
from irtlang.graph.model import ModelGraph
from irtlang.graph.rule import Nodes, Rule, unmoved
from irtlang.graph.sample import Sample

MOST_GRID_NODES = 1_000_000
_MOST_PASSES = 60
_MEMORY = 10
_PATIENCE = 8  # passes that come no nearer to a fixed point
_SETTLED = 1e-12  # the squared step left, in standard errors
_NEAR = 1e-6  # the same, where rounding lets it fall no further
_MOST_HERMITE = 300  # the weights of more nodes underflow
_LONGEST_STEP = 0.25


@dataclass(frozen=True, slots=True)
class FixedGrid:
    """One of ConQuest's grids.

    `gauss`: Gauss-Hermite nodes that follow the population. `quadrature`: from `low` to `high`.

    The model has one population and no testlets; under `gauss`, no covariates either.
    """

    method: Literal["gauss", "quadrature"]
    nodes: int  # on each dimension
    low: float = -6.0
    high: float = 6.0


@dataclass(frozen=True, slots=True)
class GridEffect:
    """What a grid does to an accurate maximum, to first order."""

    deviance: float  # on the grid, less the accurate one
    shift: Floats  # of each parameter


def grid_effect(
    graph: ModelGraph, sample: Sample, maximum: Maximum, grid: FixedGrid, backend: BackendName
) -> GridEffect:
    """How far this grid would move the deviance and the estimates, from a single pass."""
    _, state, metric = _begin(graph, sample, maximum, grid, backend)
    step = -metric.solve(state.gradient)
    return GridEffect(state.deviance - maximum.deviance, state.position.d_values @ step)


def on_grid(
    graph: ModelGraph, sample: Sample, maximum: Maximum, grid: FixedGrid, backend: BackendName
) -> tuple[Maximum, bool]:
    """The fixed point next to an accurate maximum, and whether it was reached.

    A grid that is too coarse may have none. The best deviance met is then kept, as in ConQuest.
    Standard errors and posteriors stay those of the accurate rule.
    """
    objective, state, metric = _begin(graph, sample, maximum, grid, backend)
    best = nearest = state
    iterates, steps, distances = list[Floats](), list[Floats](), list[float]()
    for _ in range(_MOST_PASSES):
        if not np.isfinite(state.value + state.gradient.sum()):
            break
        step = -metric.solve(state.gradient)
        distances.append(-float(step @ state.gradient))
        best = state if state.value < best.value else best
        nearest = state if distances[-1] == min(distances) else nearest
        if distances[-1] < _SETTLED or min(distances) < min(distances[-_PATIENCE:]):
            break
        iterates, steps = [*iterates[-_MEMORY:], state.x], [*steps[-_MEMORY:], step]
        move = _anderson(np.array(iterates), np.array(steps))
        move *= _LONGEST_STEP / max(np.abs(move).max(), _LONGEST_STEP)
        with np.errstate(all="ignore"):
            state = objective.at(state.x + move, state.rule)
    best = nearest if (settled := min(distances, default=np.inf) < _NEAR) else best
    values, point = best.position.values, best.position.point
    accurate = backends.load(backend, graph, sample).evaluate(point, maximum.rule)
    moved = replace(
        maximum,
        values=values,
        point=point,
        deviance=best.deviance,
        posterior=accurate.posterior,
        integration_error=abs(best.deviance + 2 * accurate.log_likelihood),
    )
    return moved, settled


def _anderson(iterates: Floats, steps: Floats) -> Floats:
    """Anderson's acceleration: the move that earlier (iterations, coordinates) steps lead to."""
    changes = np.diff(steps, axis=0)
    shares = np.linalg.lstsq(changes.T, steps[-1], rcond=1e-10)[0]
    return np.asarray(steps[-1] - shares @ (np.diff(iterates, axis=0) + changes))


def _begin(
    graph: ModelGraph, sample: Sample, maximum: Maximum, grid: FixedGrid, backend: BackendName
) -> tuple[Objective, State, Solver]:
    """The objective on the grid, with its state and its metric at the accurate maximum."""
    objective = Objective(graph, sample, _OnGrid(graph, sample, grid, backend), Coordinates(graph))
    with np.errstate(all="ignore"):
        state = objective.at(objective.coordinates.of(maximum.values), maximum.rule)
    return objective, state, objective.metric(state.position).factored


@dataclass(frozen=True)
class _OnGrid(Backend):
    """A backend that places its own nodes, and whose gradient is the score that EM solves."""

    graph: ModelGraph
    sample: Sample
    grid: FixedGrid
    name: BackendName

    def evaluate(self, point: Floats, rule: Rule) -> Evaluation:
        latent, sample = self.graph.latent, self.sample
        means = latent.means(point, sample.group, sample.covariates)
        factor = latent.factors(point)[0]
        inverse = np.linalg.pinv(factor)
        fixed, log_totals = self._rule(means, factor, inverse)

        # With mean 0 and factor 1 the backend's u is θ itself.
        at_identity = np.append(point, 0.0)
        at_identity[latent.mean_index] = 0.0
        at_identity[latent.factor_index] = np.eye(len(factor))
        on_theta = self._items.evaluate(at_identity[:-1], fixed)

        u, covariance = (on_theta.posterior.mean - means) @ inverse.T, on_theta.posterior.covariance
        standard = replace(on_theta.posterior, mean=u, covariance=inverse @ covariance @ inverse.T)
        gradient = np.append(on_theta.gradient, 0.0)
        gradient[latent.mean_index] = gradient[latent.factor_index] = 0.0
        gradient[:-1] += population_gradient(latent, sample, point, standard)
        log_likelihood = on_theta.log_likelihood - float(sample.weights @ log_totals)
        return Evaluation(log_likelihood, gradient[:-1], on_theta.find_posterior)

    def information(self, *_: object, **__: object) -> backends.Information:
        raise NotImplementedError("standard errors come from the accurate rule")

    def _rule(self, means: Floats, factor: Floats, inverse: Floats) -> tuple[Rule, Floats]:
        """Nodes for θ, and the logarithm of what each person's weights add up to."""
        grid, n_dimensions = self.grid, len(factor)
        gauss = grid.method == "gauss"
        even = Nodes(np.linspace(grid.low, grid.high, grid.nodes)[:, None], np.zeros(grid.nodes))
        axis = quadrature.hermite(min(grid.nodes, _MOST_HERMITE)) if gauss else even
        nodes = quadrature.product([axis] * n_dimensions, np.inf, MOST_GRID_NODES)
        assert nodes is not None
        centre = means.mean(axis=0)
        tilt, log_totals = None, np.zeros(len(means))
        if gauss:
            nodes = Nodes(centre + nodes.points @ factor.T, nodes.log_weights)
        else:
            nodes = Nodes(
                nodes.points, -(((nodes.points - centre) @ inverse.T) ** 2).sum(axis=1) / 2
            )
            tilt = (means - centre) @ inverse.T @ inverse
            distinct, which = np.unique(tilt, axis=0, return_inverse=True)
            parts = batches(len(distinct), 1 + 4_000_000 // len(nodes))
            totals = [logsumexp(nodes.log_weights + distinct[b] @ nodes.points.T, 1) for b in parts]
            log_totals = np.concatenate(totals)[which]
        return replace(unmoved(nodes), tilt=tilt), log_totals

    @cached_property
    def _items(self) -> Backend:
        latent = replace(self.graph.latent, mean_index=self.graph.latent.mean_index[:, :1])
        sample = replace(self.sample, covariates=self.sample.covariates[:, :0])
        return backends.load(self.name, replace(self.graph, latent=latent), sample)

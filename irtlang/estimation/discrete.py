"""What the one fitter needs to know about classes and skills: their metric, bounds and nodes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import linalg, sparse

from irtlang import backends
from irtlang.backends import BackendName
from irtlang.backends.curves import Curves
from irtlang.backends.estep.discrete import louis
from irtlang.backends.estep.discrete.tables import StateSpace, Tables, class_shares
from irtlang.estimation import quadrature
from irtlang.estimation.bounds import LARGEST_LOGIT, REACHED, Bounds, Solve, bounds_of
from irtlang.estimation.integration import Integration, principal_axes
from irtlang.estimation.objective import Metric, Objective, State
from irtlang.estimation.transforms import Coordinates, Position
from irtlang.graph.arrays import Flags, Floats, Sparse
from irtlang.graph.linear import factor_damped, null_space
from irtlang.graph.model import ModelGraph
from irtlang.graph.rule import NO_NODES, Posterior, Rule, unmoved
from irtlang.graph.sample import Sample

_MOST_POINTS = 20_000
_DAMPING = 0.02  # of the complete-data information, added to the products of scores
_EMPTY = 1e-6  # the share of a cell's responses, below which a version has none


@dataclass(frozen=True)
class TraitIntegration(Integration):
    """Chooses nodes that everyone shares, for a mixture's abilities or a higher-order trait."""

    @property
    def exact(self) -> bool:
        return not self._dimensions[0]

    def rule(
        self, precision: Floats, posterior: Posterior | None, adaptive: bool | None = None
    ) -> Rule | None:
        if self.exact:
            return unmoved(NO_NODES)
        axes = principal_axes(precision)
        nodes = quadrature.product(self._axis_rules(precision, axes), self._reach, _MOST_POINTS)
        return None if nodes is None else unmoved(nodes, axes[0])

    def outgrown(self, rule: Rule, precision: Floats) -> Rule | None:
        needed = self.rule(precision, None)
        return needed if needed and len(needed.outer) > 1.1 * len(rule.outer) else None

    @property
    def _dimensions(self) -> tuple[int, int]:
        assert self.graph.discrete is not None
        return (self.graph.latent.n_dimensions + self.graph.discrete.higher_order,) * 2


@cache
def probes(n_dimensions: int) -> Rule:
    """A coarse rule, for what only steers the search."""
    axis = quadrature.hermite({1: 11, 2: 5}.get(n_dimensions, 3))
    nodes = quadrature.product([axis] * n_dimensions, 3.0 if n_dimensions > 3 else 9.0, 10**6)
    assert nodes is not None
    return unmoved(nodes)


def precision_of(space: StateSpace, point: Floats, rule: Rule, answered: Floats) -> Floats:
    """(1, some, dimensions, dimensions): the information on u, at the rule's nodes in each class.

    Each cell is `answered` this often.
    """
    grid, size = space.grid(rule), space.n_dimensions
    if space.responses.n_dimensions:
        by_class = space.responses.information_on_u(point, grid.inner)[space.curve_of]
        return np.tensordot(answered, by_class, 1).reshape(1, -1, size, size)
    if not size:
        return np.zeros((1, 1, 0, 0))
    by_factor = space.priors.information_on_u(point, grid.outer)[:, :, 0, 0]
    by_state = (space.outcomes @ by_factor.repeat(2, axis=0)).reshape(*space.shape, -1)
    steepest = np.abs(space.priors.cells.coefficients(point)[:, 0, 1]).max()
    most = by_state.max(axis=2).sum(axis=1).mean(axis=0).max()
    return np.full((1, 1, 1, 1), max(most, steepest**2 / 2))


@dataclass(frozen=True)
class DiscreteObjective(Objective):
    """The objective of a model with classes or skills, within its linear bounds."""

    @cached_property
    def space(self) -> StateSpace:
        return StateSpace.of(self.graph)

    @cached_property
    def bounds(self) -> Bounds:
        return bounds_of(self.graph, self.space, self.sample)

    def allows(self, position: Position) -> bool:
        free = position.values[self.graph.constraints.free]  # no bound is on a curved coordinate
        return self.bounds.hold(free) and super().allows(position)

    def off_saddle(self, state: State, direction: Floats) -> State:
        """Steps away from a saddle point along this direction.

        It takes the best of several lengths, since one SE of an extreme logit is far too long.
        """
        direction = direction * min(1.0, LARGEST_LOGIT / np.abs(direction).max())
        lengths = np.outer([1, -1], 0.6 ** np.arange(8)).ravel()
        tried = (self.bounds.nearest(state.x + length * direction) for length in lengths)
        states = (self.at(x, state.rule) for x in tried if self.allows(self.coordinates.at(x)))
        return min(states, key=lambda moved: moved.value, default=state)

    def step(self, state: State, solve: Solve) -> Floats:
        return self.bounds.step(state.x, state.gradient, solve)

    def metric(self, position: Position) -> Metric:
        """The complete-data information, with which a step is nearly one of EM."""
        return self._metric(position, *self._complete(position))

    def guide(self, state: State, spent: int) -> Metric:
        """The products of persons' scores, once the passes so far have cost as much as they do.

        Unlike the complete-data information, they know how uncertain the states are.
        """
        position = state.position
        complete, precision = self._complete(position)
        if 2 * spent * self._pass_size(state.rule) < max(1, len(state.x) ** 2):
            return self._metric(position, complete, precision)
        products = self.backend.score_products(position.point, state.rule, self.sample.weights)
        matrix = position.d_point.T @ products @ position.d_point + _DAMPING * complete
        return self._metric(position, matrix, precision)

    def _metric(self, position: Position, matrix: Floats, precision: Floats) -> Metric:
        return Metric(factor_damped(matrix + self._stiffening(position)), precision)

    def pinned(self, state: State) -> Floats:
        """An orthonormal basis of the directions held by bounds, or that no response can show."""
        reached = self.bounds.matrix[np.flatnonzero(self.bounds.slack(state.x) < REACHED)]
        directions = np.column_stack([reached.toarray().T, self.unreached(state)])
        return np.asarray(linalg.orth(directions, 1e-10) if directions.size else directions)

    def outruns_data(self, state: State) -> bool:
        """Whether a logit has run to its limit, or no response can show some parameter."""
        limits = self.bounds.slack(state.x)[self.bounds.kind == "limit"]
        return bool((limits < REACHED).any() or self.unreached(state).size)

    def held(self, state: State) -> tuple[Flags, Flags]:
        """The parameters that bounds settle, and those of states that nobody is in."""
        matrix, pinned = self.graph.constraints.matrix, self.pinned(state)
        size = matrix.multiply(matrix).sum(axis=1)
        settled = (size > 0) & (((matrix @ pinned) ** 2).sum(axis=1) > (1 - 1e-9) * size)
        # A bound on a sum of effects settles none of them, and is shown on the last.
        summed = (size > 0) & ~settled & ~np.isin(self.graph.roles, ("probability", "share"))
        for row in np.flatnonzero(self.bounds.slack(state.x) < REACHED):
            bound = self.bounds.on_values[[row]]
            terms = np.sort(bound.indices[summed[bound.indices] & (bound.data != 0)])
            settled[terms[-1:]] = True
        return settled, np.abs(matrix @ self.unreached(state)).sum(axis=1) > 1e-9

    def snapped(self, state: State, settled: Flags, curved: Flags) -> tuple[Floats, Floats]:
        """Values and point, exactly on the linear bounds and on those of `curved` coordinates."""
        exact = self.coordinates.at(self.bounds.onto(state.x))
        whole = np.round(exact.values) + 0.0
        on_bound = curved | (settled & (np.abs(exact.values - whole) < 1e-7))
        return np.where(on_bound, whole, exact.values), np.where(on_bound, whole, exact.point)

    def unreached(self, state: State) -> Floats:
        """(coordinates, some): directions that move only what no response can show.

        These are versions for profiles with no share, and slopes where a class answers all alike.
        """
        space, n_free = self.space, len(state.x)
        if not (space.discrete.n_skills or space.n_dimensions):
            return np.zeros((n_free, 0))
        tables = space.tables(state.position.point, probes(space.n_dimensions))
        counts = self._counts(tables)[0]
        totals = np.zeros(len(counts))
        totals[space.curve_of] = self._answered.sum(axis=0)[:, None]
        empty = np.zeros(space.responses.cells.constant.shape, bool)
        if space.discrete.n_skills:
            empty[counts.sum(axis=(1, 2)) < _EMPTY * totals] = True
        else:
            unusual = np.sort(counts.sum(axis=2))[:, :-1].sum(axis=1)
            empty[unusual < 10 * _EMPTY * totals, :, 1:] = True
        design = space.responses.cells.design @ self.graph.constraints.matrix
        touched = np.unique(design[np.flatnonzero(empty)].indices)
        sharing = np.flatnonzero(abs(design[:, touched]).sum(axis=1))
        touched = np.unique(design[sharing].indices)  # an interaction can make up for an effect
        others = design[np.flatnonzero(~empty)][:, touched]
        basis = null_space((others.T @ others).toarray())
        directions = np.zeros((n_free, basis.shape[1]))
        directions[touched] = basis / np.linalg.norm(basis, axis=0)
        return directions

    def _pass_size(self, rule: Rule) -> int:
        """The entries of the tables that a pass reads for each person."""
        space, grid = self.space, self.space.grid(rule)
        per_node = len(space.curve_of) * space.responses.cells.width
        return space.shape[2] * len(grid.inner) * (per_node + space.shape[1] * len(grid.outer))

    def _complete(self, position: Position) -> tuple[Floats, Floats]:
        """The complete-data information that the model expects, and the precision on u."""
        space, point, rule = self.space, position.point, probes(self.space.n_dimensions)
        tables = space.tables(point, rule)
        responses, priors = self._counts(tables)
        matrix = _fisher(space.responses, point, tables.grid.inner, responses)
        matrix = (matrix + _fisher(space.priors, point, tables.grid.outer, priors)).toarray()
        matrix += louis.of_logits(space, tables, self.sample)
        answered = self._answered / np.maximum(self._group_sizes, 1e-300)[:, None]
        precision = precision_of(space, point, rule, answered.max(axis=0))
        return position.d_point.T @ matrix @ position.d_point, precision

    def _counts(self, tables: Tables) -> tuple[Floats, Floats]:
        """What the model expects of each response curve, and of each factor of the priors."""
        space, prior = self.space, np.exp(tables.log_prior + tables.grid.outer_log_weights)
        if space.logits is not None:
            shares = class_shares(tables, self.sample) @ self.sample.weights
            prior *= np.repeat(shares / shares.sum(), len(tables.grid.inner))[:, None]
        at_nodes = prior.sum(axis=3)[:, space.discrete.block_of]
        counts = np.einsum("gc,gct->ct", self._answered, at_nodes)[:, None] * np.exp(tables.log_p)
        mass = self._group_sizes[:, None, None, None] * prior
        return space.curve_counts(counts), space.factor_counts(mass)

    @cached_property
    def _answered(self) -> Floats:
        """(groups of the prior, cells): the weighted number of responses."""
        space, tally = self.space, self.sample.tally
        counts = np.zeros((space.shape[0], len(space.curve_of)))
        np.add.at(counts, (space.row(tally.group), tally.cell), tally.counts.sum(axis=1))
        return counts

    @cached_property
    def _group_sizes(self) -> Floats:
        space, sample = self.space, self.sample
        return np.bincount(space.row(sample.group), sample.weights, space.shape[0]).astype(float)


def discrete_objective(graph: ModelGraph, sample: Sample, name: BackendName) -> DiscreteObjective:
    return DiscreteObjective(graph, sample, backends.load(name, graph, sample), Coordinates(graph))


def _fisher(curves: Curves, point: Floats, u: Floats, counts: Floats) -> Sparse:
    """The complete-data Fisher information of the curves, given their expected counts.

    It counts one more person, and is finite at a probability of 0, so that a step can leave it.
    """
    p, jacobian = np.exp(curves.log_p(point, u)), curves.jacobian(point, u)
    size = (counts / np.maximum(p, 1e-300)).max(axis=1, keepdims=True)
    linear = curves.cells.identity[:, None, None]
    weights = (counts + p / p.shape[2]) * np.where(linear, p / (p + 2 / (size + 20)), 1.0)
    return jacobian.T @ (sparse.diags_array(weights.ravel()) @ jacobian)

"""A population model for what plausible values are about to be analysed by.

Plausible values keep only the differences that their priors know of: a gap between unknown groups
shrinks, and so does the spread of schools, on which the standard errors rest. With the items held,
fixed and random effects are therefore added to the fit's priors, and the covariances are estimated
anew. Each plausible value gets its own draw of the effects and of the variances within the cells,
so that it carries their uncertainty.

All is in the units of the fit's prior: θ = its mean + its factor @ u.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from irtlang.grammar.diagnostics import refusal
from irtlang.graph.arrays import Floats, Ints, batches, distinct_rows, membership
from irtlang.graph.latent.space import Latent
from irtlang.graph.model import ModelGraph
from irtlang.graph.parameters import Constraints, Key, Parameter, Role
from irtlang.graph.rule import Posterior
from irtlang.graph.sample import Sample
from irtlang.scoring.posterior import Moves, posterior_of
from irtlang.scoring.random_effects import FIXED_SD, Effects, Simulation, Term, root, through, times
from irtlang.scoring.scorer import Scorer

OWN_SPREAD = 100  # persons, below which a cell shares a covariance with other small ones
_FEW_PERSONS = 30  # below which they keep the fit's
_DAMPING = 0.2
_SETTLED, _MOST_ROUNDS = 0.002, 40  # a change of the means in SDs, or of half a variance's share
_FAR = 0.3  # SDs that a prior may move before its likelihood is approximated anew
_SIMULATED_VALUES, _SIMULATIONS = 200_000, (3, 30)  # the more rows, the fewer data sets are needed
_DRAWS_AT_A_TIME = 10
_LEAST_INFORMATION = 25  # on a log SD, so that a variance which the data barely show stays bounded


@dataclass(frozen=True)
class Conditions:
    """The conditioning variables: effects on the mean, and cells that differ in covariance."""

    terms: Sequence[Term]
    cell: Ints  # each has a covariance, and lies within one group of the sample
    counts: Floats  # how many persons each one is; 0 for those who take no part
    weights: Floats | None = None  # of the sampling, which each cell's mean and covariance follow


@dataclass(frozen=True)
class Reconditioned:
    """The model with its new priors, and a scorer for the `persons` who took part.

    The scorer's moments are good enough for proposals.
    """

    graph: ModelGraph
    sample: Sample
    point: Floats
    persons: Ints
    scorer: Scorer
    moves: Moves  # of everyone


@dataclass(frozen=True)
class Priors:
    """A normal prior for each person: a mean, and the covariance of the person's cell."""

    cell: Ints  # (persons,)
    means: Floats  # (persons, dimensions)
    factors: Floats  # (cells, dimensions, dimensions)

    def model(
        self, graph: ModelGraph, sample: Sample, point: Floats
    ) -> tuple[ModelGraph, Sample, Floats]:
        """A model with these priors and the items of `graph`, with its sample and point.

        Each person's prior mean enters as covariates of coefficient 1.
        """
        n_cells, size, _ = self.factors.shape
        mean_index = np.full((n_cells, 1 + size, size), -1)
        mean_index[:, 1 + np.arange(size), np.arange(size)] = len(point)
        factor_index = len(point) + 1 + np.arange(self.factors.size).reshape(self.factors.shape)
        factor_index[:, graph.latent.factor_index[0] < 0] = -1
        longer = np.concatenate([point, [1.0], self.factors.ravel()])
        roles: list[Role] = (
            np.where(np.eye(size, dtype=bool), "variance", "covariance").ravel().tolist()
        )
        added = [Parameter(Key("prior"), "regression")]
        added += [Parameter(Key(role), role) for role in roles * n_cells]
        design = sparse.csr_array(graph.cells.design, copy=True)
        design.resize((design.shape[0], len(longer)))
        wider = ModelGraph(
            (*graph.parameters, *added),
            replace(graph.cells, design=design),
            Latent(mean_index, factor_index, graph.latent.specific),
            Constraints(np.zeros(0, int), longer, sparse.csr_array((len(longer), 0))),
        )
        return (
            wider,
            replace(sample, group=self.cell, n_groups=n_cells, covariates=self.means),
            longer,
        )


@dataclass(frozen=True)
class _Evidence:
    """Each person's likelihood of u, taken as normal: what the posterior adds to the prior."""

    precision: Floats  # (persons, primary, primary)
    pull: Floats  # (persons, primary): the precision times the most likely u

    @classmethod
    def of(cls, graph: ModelGraph, posterior: Posterior) -> _Evidence:
        mean = posterior.mean[:, list(graph.latent.primary)]
        sizes, axes = np.linalg.eigh(posterior.covariance)
        # With guessing a posterior can be wider than its prior, which no normal likelihood gives.
        precision = axes * (1 / sizes - 1).clip(0)[:, None] @ axes.mT
        return cls(precision, mean + np.einsum("pde,pe->pd", precision, mean))

    def moved(self, shift: Floats, factor: Floats) -> _Evidence:
        """The same likelihood of a new u, where the old one is `shift` + `factor` @ u."""
        pull = self.pull - np.einsum("pde,pe->pd", self.precision, shift)
        return _Evidence(factor.mT @ self.precision @ factor, np.einsum("pde,pd->pe", factor, pull))

    def within(self, projection: Floats) -> _Evidence:
        """Drops the errors of integration in the directions that nothing measured."""
        pull = np.einsum("pde,pe->pd", projection, self.pull)
        return _Evidence(times(times(projection, self.precision), projection), pull)

    def moments(self) -> tuple[Floats, Floats]:
        covariance = np.linalg.inv(self.precision + np.eye(self.pull.shape[1]))
        return np.einsum("pde,pe->pd", covariance, self.pull), covariance


def reconditioned(
    graph: ModelGraph, sample: Sample, point: Floats, conditions: Conditions, draws: int, seed: int
) -> Reconditioned:
    """Estimates the conditioning model with the items held, and draws its errors for each value."""
    latent, primary = graph.latent, list(graph.latent.primary)
    persons = np.flatnonzero((sample.lengths > 0) & (conditions.counts > 0))
    if not len(persons):
        raise refusal(
            "no-responses",
            "nobody has both a response and a weight above 0",
            hint="check the weights",
        )
    answered = replace(sample.take(persons), weights=np.ones(len(persons)))
    layout = _Layout(conditions, sample.group, persons)
    means, factors = latent.means(point, sample.group, sample.covariates), latent.factors(point)
    block = np.ix_(range(len(layout.parent)), primary, primary)
    on_theta = factors[layout.parent][block]
    together = latent.factor_index[0][np.ix_(primary, primary)] >= 0

    def model(who: Ints | slice, members: Sample) -> tuple[ModelGraph, Sample, Floats]:
        cell, moved, wider = layout.cell[who], means[who].copy(), factors[layout.parent]
        moved[:, primary] += np.einsum("pde,pe->pd", on_theta[cell], shift[layout.row[who]])
        wider[block] = on_theta @ spread
        return Priors(cell, moved, wider).model(graph, members, point)

    rng = np.random.default_rng([seed, 1])
    effects = Effects.of(conditions.terms, layout.first, len(primary))
    count = np.clip(_SIMULATED_VALUES // (len(layout.first) * len(primary)), *_SIMULATIONS)
    simulation, estimates = effects.simulation(count, rng), None
    shift: Floats = np.zeros((len(layout.first), len(primary)))  # of each row's u
    spread = np.tile(np.eye(len(primary)), (len(layout.parent), 1, 1))  # the factor of each cell
    cell, row = layout.cell[persons], layout.row[persons]
    posterior = posterior_of(graph, answered, point)
    measured = _measured(graph, answered, factors)
    evidence, taken_at = _Evidence.of(graph, posterior).within(measured), (shift, spread)
    for _ in range(_MOST_ROUNDS):
        outcomes = _Outcomes(layout, effects, evidence, spread)
        estimates, new_shift, errors = outcomes.solved(simulation, estimates)
        stretch = np.linalg.cholesky(outcomes.spread(new_shift, errors) * (together | together.T))
        change = max(np.sqrt(np.mean((new_shift - shift)[row] ** 2)), layout.largest(stretch))
        shift, spread = new_shift, spread @ stretch
        moves = np.abs((shift - taken_at[0])[row]).max(), 2 * np.abs(spread - taken_at[1]).max()
        if change < 10 * _SETTLED and max(moves) > _FAR:
            posterior, inverse = posterior_of(*model(persons, answered)), np.linalg.inv(spread)
            back = -np.einsum("pde,pe->pd", inverse[cell], shift[row])
            evidence = _Evidence.of(graph, posterior).moved(back, inverse[cell]).within(measured)
            taken_at = shift, spread
        elif change < _SETTLED:
            break
        effects, estimates = effects.updated(estimates)

    offsets, inverse = np.zeros((len(sample), latent.n_dimensions, draws)), np.linalg.inv(spread)
    for some in batches(draws, _DRAWS_AT_A_TIME):
        errors = outcomes.errors(effects.simulation(some.stop - some.start, rng), rng)
        offsets[:, primary, some] = times(inverse[layout.cell], errors[layout.row])
    widths = np.ones_like(offsets)
    widths[:, primary] = outcomes.widths(draws, rng)[layout.cell]
    mean = posterior.mean.copy()
    mean[:, primary], covariance = evidence.moved(shift[row], spread[cell]).moments()
    scorer = Scorer(*model(persons, answered), replace(posterior, mean=mean, covariance=covariance))
    return Reconditioned(*model(slice(None), sample), persons, scorer, Moves(offsets, widths))


def _measured(graph: ModelGraph, sample: Sample, factors: Floats) -> Floats:
    """(persons, d, d): the projection of u on the dimensions in which each person has responses.

    Over thousands of persons, the least error in another direction would pass for evidence.
    """
    primary = list(graph.latent.primary)
    met = sample.responses.astype(bool) @ graph.cells.loads[:, primary]
    kind, first = distinct_rows(sample.group, *met.T)
    rows = factors[sample.group[first]][:, primary][:, :, primary] * met[first, :, None]
    return np.asarray((np.linalg.pinv(rows, 1e-6) @ rows)[kind])


class _Layout:
    """Everyone's cell and row of the mixed model, and sums over the `persons` who take part.

    Persons with the same effects share a row, so the cost follows the clusters.
    """

    def __init__(self, conditions: Conditions, group: Ints, persons: Ints) -> None:
        self.cell, self.persons, terms = conditions.cell, persons, conditions.terms
        values = (term.value for term in terms if term.value is not None)
        self.row, self.first = distinct_rows(self.cell, *values, *(term.level for term in terms))
        self.parent = group[distinct_rows(self.cell)[1]]
        cell, counts, n_cells = self.cell[persons], conditions.counts[persons], len(self.parent)
        self.by_row = membership(self.row[persons], len(self.first), counts).T
        self.by_cell = membership(cell, n_cells, counts).T
        self.rows_by_cell = membership(self.cell[self.first], n_cells).T
        self.sizes = self.by_cell.sum(axis=1)
        weights = np.ones(len(cell)) if conditions.weights is None else conditions.weights[persons]
        self.weights = weights * self.sizes[cell] / (self.by_cell @ weights)[cell]  # of mean 1
        self.row_weights = self.by_row @ self.weights / self.by_row.sum(axis=1).clip(1)

        # Small cells share a covariance within their group, and those still small over all groups.
        pool = np.where(self.sizes < OWN_SPREAD, n_cells + self.parent, np.arange(n_cells))
        self.pool = np.where(np.bincount(pool, self.sizes)[pool] < OWN_SPREAD, -1, pool) + 1
        self.pool_sizes = np.bincount(self.pool, self.sizes)[self.pool]

    def pooled(self, values: Floats) -> Floats:
        """Each cell's weighted mean of (persons, d, d), over those that share its covariance."""
        sums = through(self.by_cell, self.weights[:, None, None] * values)
        pooled = through(membership(self.pool, self.pool.max() + 1).T, sums)[self.pool]
        return np.asarray(pooled / self.pool_sizes.clip(1)[:, None, None])

    def largest(self, stretch: Floats) -> float:
        """The largest change in a cell's factor. Small cells, with large errors, count for less."""
        changes = np.abs(stretch - np.eye(stretch.shape[1])).max(axis=(1, 2))
        return float((changes * np.sqrt(self.pool_sizes / 5000).clip(0, 1)).max())


class _Outcomes:
    """Each person's most likely u, as the outcome of the mixed model.

    Its error is that of the measurement, plus the person's own deviation within the cell.
    """

    def __init__(self, layout: _Layout, effects: Effects, evidence: _Evidence, spread: Floats):
        self.layout, self.effects = layout, effects
        self.row, self.factor = layout.row[layout.persons], spread[layout.cell[layout.persons]]
        identity, covariance = np.eye(spread.shape[1]), (spread @ spread.mT)
        widened = identity + times(evidence.precision, covariance[layout.cell[layout.persons]])
        both = np.concatenate([evidence.precision, evidence.pull[..., None]], axis=2)
        both = np.linalg.solve(widened, both)
        self.precision, self.pull = both[..., :-1], both[..., -1:]
        self.row_precision = through(layout.by_row, self.precision)

    def solved(self, simulation: Simulation, start: Floats | None) -> tuple[Floats, Floats, Floats]:
        """The estimates for the real and the simulated outcomes, and what they give each row.

        That is its mean, and the errors of that mean in the simulations.
        """
        layout, effects = self.layout, self.effects
        simulated = effects.pulls(self.row_precision, simulation)
        pulls = np.concatenate([through(layout.by_row, self.pull), simulated], axis=2)
        estimates = effects.estimates(self.row_precision, pulls, start)
        sums = effects.sums(estimates)
        left = self.pull - times(self.precision, sums[self.row, :, :1])
        excess = through(layout.by_cell, (layout.weights - 1)[:, None, None] * left)
        shift = sums[:, :, :1] + self._for_weights(excess)
        return estimates, shift[:, :, 0], effects.sums(simulation.effects) - sums[:, :, 1:]

    def errors(self, simulation: Simulation, rng: np.random.Generator) -> Floats:
        """(rows, dimensions, data sets): draws of what each row's mean is off by."""
        layout, effects = self.layout, self.effects
        pulls = effects.pulls(self.row_precision, simulation)
        sums = effects.sums(effects.estimates(self.row_precision, pulls))
        left = (layout.row_weights - 1)[:, None, None] * (pulls - times(self.row_precision, sums))
        within = (layout.weights - layout.row_weights[self.row]) ** 2
        noise = root(through(layout.by_cell, within[:, None, None] * self.precision))
        excess = through(layout.rows_by_cell, left)
        excess += noise @ rng.standard_normal(excess.shape)
        return np.asarray(effects.sums(simulation.effects) - sums - self._for_weights(excess))

    def spread(self, shift: Floats, errors: Floats) -> Floats:
        """(cells, d, d): the next covariance in units of the last, by a damped scoring step."""
        layout, identity = self.layout, np.eye(shift.shape[1])
        pulling = times(self.factor.mT, self.precision)
        left = times(self.factor.mT, self.pull) - times(pulling, shift[self.row, :, None])
        # The estimated effects take up a part of each residual, which is put back.
        taken = times(times(pulling, (errors @ errors.mT / errors.shape[2])[self.row]), pulling.mT)
        reliability = layout.pooled(times(pulling, self.factor))
        excess = layout.pooled(left * left.mT + taken) - reliability
        stretch = np.linalg.inv((1 - _DAMPING) * reliability + _DAMPING * identity)
        step = identity + stretch @ excess @ stretch
        extremes = np.linalg.eigvalsh(step)
        tame = (extremes[:, 0] > 0.4) & (extremes[:, -1] < 2.5)
        step = np.where(tame[:, None, None], step, identity + excess)  # the latter is EM's step
        return np.where((layout.pool_sizes < _FEW_PERSONS)[:, None, None], identity, step)

    def widths(self, count: int, rng: np.random.Generator) -> Floats:
        """(cells, d, count): draws of each standard deviation, in units of its estimate."""
        layout = self.layout
        reliability = layout.pooled(times(times(self.factor.mT, self.precision), self.factor))
        information = 2 * layout.pool_sizes[:, None] * np.einsum("cdd->cd", reliability) ** 2
        error = (information.clip(_LEAST_INFORMATION) ** -0.5)[:, :, None]
        error *= (layout.pool_sizes >= _FEW_PERSONS)[:, None, None]
        z = rng.standard_normal((layout.pool.max() + 1, reliability.shape[1], count))[layout.pool]
        return np.asarray(np.exp(error * z - error**2))

    def _for_weights(self, excess: Floats) -> Floats:
        """The move of each row's cell mean after which the cell's weighted residuals sum to 0.

        Weights inside the mixed model would pass for precision, and distort its variances.
        """
        layout, identity = self.layout, np.eye(excess.shape[1])
        precision = through(layout.by_cell, layout.weights[:, None, None] * self.precision)
        return np.linalg.solve(precision + identity / FIXED_SD**2, excess)[
            layout.cell[layout.first]
        ]

"""Observed item curves for each group, from one pass over the posteriors, and their deviations.

Each person is spread over narrow bins of ability by their posterior. The model is taken at each
bin's mean θ, so that the width of the bins matters only in the second order. Classes
and skills have `StateBins` in their place.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from irtlang.analyses.curves.observed import bin_edges, bin_shares, cell_axes, fine_rule
from irtlang.analyses.item_fit.states import StateBins
from irtlang.backends.estep.factorised.lattice import TooFine
from irtlang.backends.queries import Query, placed
from irtlang.estimation import quadrature
from irtlang.graph.arrays import Flags, Floats, Ints, Sparse, distinct_rows, membership
from irtlang.graph.rule import Rule
from irtlang.graph.sample import person_batches
from irtlang.results.calibration import Calibration
from irtlang.results.labels import cell_categories

BINS = 56
FALSE_ALARMS = 0.001  # how often an item that fits is taken for one that does not
BEYOND_NOISE = 5.0  # RMSD² over its mean by chance, which a fitting item passes 1 time in 1,000
BEYOND_ESTIMATION = (
    10.8  # the same for an estimated standard, whose error is one number: chi-square
)
_OUTER_EDGE = 4.2  # SDs from the mean
_SPACING, _REACH = 0.14, 6.65  # of shared nodes, in SDs of the group
_VALUES_AT_A_TIME = 3_000_000
_TINY = 1e-100


@dataclass(frozen=True, eq=False)
class GroupCurves:
    """Posterior counts by category and bin, for each *pair* of a level and a cell that occurs."""

    calibration: Calibration
    level: Ints  # (pairs,)
    cell: Ints  # (pairs,)
    axis: Ints  # (pairs,): equal for cells that depend on the same blend of the dimensions
    counts: Floats  # (pairs, categories, bins): weighted
    squares: Floats  # the same with each person's part squared, for the sampling variance
    sizes: Floats  # (pairs, 2): the number of persons, and the sum of their squared weights
    theta: Floats  # (pairs, bins), under an item response model
    model: Floats  # (pairs, categories, bins): the model's probabilities
    density: Floats  # (pairs, bins): the level's weight, whether or not they took the cell
    residuals: Sparse | None  # (persons, pairs), under a sample design

    def clustering(self, row: Ints, n_rows: int) -> tuple[Floats, Floats]:
        """Two factors for each row: its design effect, and an allowance for few clusters.

        The first is how much the sample design enlarges the variance of the mean residual, beyond
        what the weights do. It is large where an item is taught in some schools and not in others.
        The second is how much a squared critical value grows as the first rests on few clusters.
        """
        design, weights = self.calibration.design, self.calibration.sample.weights
        if design is None or self.residuals is None:
            return np.ones(n_rows), np.ones(n_rows)
        terms = sparse.coo_array(self.residuals @ membership(row, n_rows))
        persons, rows = terms.coords

        def total(values: Floats) -> Floats:
            return np.bincount(rows, values, n_rows) + _TINY

        means = total(weights[persons] * terms.data) / total(weights[persons])
        terms.data = weights[persons] * (terms.data - means[rows])
        effect = design.variances(terms) / total(terms.data**2 / self.calibration.counts[persons])
        n_clusters = np.bincount(
            rows[distinct_rows(rows, design.clusters[persons])[1]], None, n_rows
        )
        df = np.clip(n_clusters - 1, 1, design.df)
        wider = (special.stdtrit(df, FALSE_ALARMS / 2) / special.ndtri(FALSE_ALARMS / 2)) ** 2
        effect = np.where(n_clusters > 1, effect, 0.0)  # one school is judged as itself
        return np.maximum(effect, 1), np.maximum(effect * wider, 1) / np.maximum(effect, 1)


@dataclass(frozen=True, slots=True)
class Deviations:
    """Observed against expected proportions (rows, categories, bins), for pooled pairs."""

    n: Floats
    observed: Floats
    expected: Floats
    variance: Floats  # of `observed`, by sampling
    density: Floats  # (rows, bins), summing to 1
    n_categories: Ints
    md: Floats
    design_effect: Floats  # from `GroupCurves.clustering`; `variance` holds it already
    allowance: Floats  # for few clusters, from the same
    expected_variance: Floats | float = 0.0  # the mean square error of `expected`, if estimated

    def mean_square(self, squares: Floats) -> Floats:
        """Averages (rows, categories, bins) over the categories, and over bins by density."""
        total = np.einsum("rkb,rb->r", squares, self.density)
        return np.asarray(total / np.maximum(self.n_categories, 1))

    @property
    def rmsd(self) -> Floats:
        return np.sqrt(self.mean_square((self.observed - self.expected) ** 2))

    @property
    def noise(self) -> Floats:
        """The RMSD that sampling alone gives a curve that is right."""
        return np.sqrt(self.mean_square(self.variance))

    def misfits(self, limit: float) -> Flags:
        """Whether each row's RMSD is over the `limit`, and beyond chance."""
        chance = self.allowance * (
            BEYOND_NOISE * self.noise**2 + BEYOND_ESTIMATION * self.expected_variance
        )
        return np.asarray(self.rmsd**2 > np.maximum(limit**2, chance))


@dataclass(frozen=True, eq=False)
class _AbilityBins:
    """Narrow bins along each blend of the dimensions that some cells depend on."""

    calibration: Calibration
    axes: Floats  # (axes, dimensions)
    axis: Ints  # (cells,)
    edges: Floats  # (axes, bins - 1)
    count: int = BINS
    width: int = 2 * BINS  # of `shares`, which also hold those times θ

    @property
    def n_axes(self) -> int:
        return len(self.axes)

    def shares(self, level: Ints) -> Iterator[tuple[Ints, Floats]]:
        return _binned(self.calibration, self.axes, self.axis, self.edges, level)

    def at_middles(self, cells: Ints) -> Floats:
        """(categories, those cells, bins): the model's probabilities."""
        middles = np.array([_middles(of_axis)[0] for of_axis in self.edges])[self.axis[cells]]
        return self.calibration.cell_bank.probabilities(middles, cells)

    def curves(self, cells: Ints, density: Floats, moment: Floats) -> tuple[Floats, Floats]:
        """The mean θ in each bin, and the model there as (cells, categories, bins)."""
        theta = moment / (density + _TINY)
        return theta, self.calibration.cell_bank.probabilities(theta, cells).swapaxes(0, 1)


def _ability_bins(calibration: Calibration) -> _AbilityBins:
    axes, axis = np.unique(cell_axes(calibration), axis=0, return_inverse=True)
    edges = bin_edges(calibration, axes, np.linspace(-_OUTER_EDGE, _OUTER_EDGE, BINS - 1))
    return _AbilityBins(calibration, axes, axis, edges)


def group_curves(calibration: Calibration, level: Ints, n_levels: int) -> GroupCurves:
    """The observed curves of each level. `level` is each person's, and -1 leaves one out."""
    sample, width = calibration.sample, calibration.sample.width
    members, answered = membership(level, n_levels), sample.responses
    taken = (members[x].T.tocsr() @ (answered[x] > 0) for x in person_batches(answered))
    of_level, of_cell = np.nonzero(np.asarray(sum(batch.toarray() for batch in taken)))
    number = np.zeros((n_levels, answered.shape[1]), np.int32)
    number[of_level, of_cell] = np.arange(len(of_level))
    bins = StateBins(calibration) if calibration.graph.discrete else _ability_bins(calibration)
    axis, n_bins = bins.axis, bins.count

    sums = np.zeros((len(of_level) * width, 2 * n_bins + 2))
    totals = np.zeros((bins.n_axes, n_levels, bins.width))
    residuals = list[tuple[Floats, Ints, Ints]]()
    for persons, shares in bins.shares(level):
        weights, counts = sample.weights[persons, None], calibration.counts[persons, None]
        responses = answered[persons]
        target = number[level[persons].repeat(np.diff(responses.indptr)), responses.indices]
        if calibration.design is not None:
            values = _residuals(responses, shares, bins)
            residuals.append((values, persons.repeat(np.diff(responses.indptr)), target))
        target = target * width + (responses.data - 1)
        low, high = target.min(), target.max() + 1
        for a, on_axis in enumerate(shares):
            totals[a] += members[persons].T @ (weights * on_axis)
            parts = (axis[responses.indices] == a) * 1.0, target - low, responses.indptr
            chosen = sparse.csr_array(parts, (len(persons), high - low), copy=len(shares) > 1)
            chosen.eliminate_zeros()
            mass = weights * on_axis[:, :n_bins]
            sums[low:high] += chosen.T @ np.hstack(
                [mass, mass**2 / counts, counts, weights**2 / counts]
            )
    by_pair = sums.reshape(-1, width, sums.shape[1])
    density, moment = np.split(totals[axis[of_cell], of_level], [n_bins], axis=1)
    tallies = by_pair[..., :n_bins], by_pair[..., n_bins:-2], by_pair[..., -2:].sum(axis=1)
    curves = bins.curves(of_cell, density, moment)
    table = None
    if residuals:
        values, *places = map(np.concatenate, zip(*residuals))
        table = sparse.csr_array((values, places), (len(sample), len(of_level)))
    return GroupCurves(
        calibration, of_level, of_cell, axis[of_cell], *tallies, *curves, density, table
    )


def _residuals(responses: Sparse, shares: Floats, bins: _AbilityBins | StateBins) -> Floats:
    """For each response, its category's number less the posterior mean of that number."""
    cells, place = np.unique(responses.indices, return_inverse=True)
    p, axis = bins.at_middles(cells), bins.axis
    expected = np.tensordot(np.arange(len(p)), p, 1)
    persons = np.arange(responses.shape[0]).repeat(np.diff(responses.indptr))
    means = np.empty((responses.shape[0], len(cells)))
    for a, on_axis in enumerate(shares):
        means[:, axis[cells] == a] = on_axis[:, : bins.count] @ expected[axis[cells] == a].T
    return np.asarray(responses.data - 1 - means[persons, place])


def _rule(rule: Rule) -> Rule:
    """The rule for binning. Shared nodes are the same for a fit and for its saved copy."""
    fine = rule if rule.adaptive else fine_rule(rule, 10)
    if fine is rule or np.diff(rule.outer.points[:2, 0]) < _SPACING / 2:
        return fine
    nodes = quadrature.equally_spaced(round(2 * _REACH / _SPACING) + 1, _REACH)
    moves = 0 * rule.centre, np.ones_like(rule.spread), 0 * rule.log_volume
    return Rule(nodes, rule.inner, False, *moves) if rule.tilt is None else fine


def _binned(
    calibration: Calibration, axes: Floats, axis: Ints, edges: Floats, level: Ints
) -> Iterator[tuple[Ints, Floats]]:
    """Batches of persons with (axes, persons, 2 × bins): their bin shares, and those times θ."""
    graph, sample, rule = calibration.graph, calibration.sample, _rule(calibration.rule)
    testlet = graph.testlet[np.unique(axis, return_index=True)[1]]
    persons, shares, wanted = list[Ints](), list[Floats](), level >= 0
    # Nodes that differ between the persons of a level must not fall into bins whole: that is noise.
    binning = _smoothed if rule.adaptive else _shares
    if not rule.adaptive and (sample.covariates.shape[1] or (level != sample.group).any()):
        binning = _split if graph.latent.n_dimensions == 1 else _smoothed
    if lattice := calibration.lattice:
        with suppress(TooFine):  # whoever is left then takes the general way
            for solved, marginals in lattice.marginals(calibration.point):
                by_axis = zip(edges, (marginals[d] for d in axes.argmax(axis=1)))
                binned = [_shares(mass, nodes[None], at) for at, (nodes, mass) in by_axis]
                if (is_wanted := wanted[solved]).any():
                    yield solved[is_wanted], np.array(binned)[:, is_wanted]
                wanted[solved] = False
    for part in calibration.expect(Query("person"), rule) if wanted.any() else ():
        if not (is_wanted := wanted[part.persons]).any():
            continue
        theta = placed(graph.latent, sample, calibration.point, rule, part.persons)[1]
        along = np.tensordot(axes, theta, 1).reshape(len(axes), theta.shape[1], -1)
        masses = part.values.reshape(*part.values.shape[:2], -1)
        binned = [
            binning(masses[:, testlet[a]], at, edges[a])[is_wanted] for a, at in enumerate(along)
        ]
        persons.append(part.persons[is_wanted])
        shares.append(np.array(binned))
        if sum(batch.size for batch in shares) > _VALUES_AT_A_TIME:
            yield np.concatenate(persons), np.concatenate(shares, axis=1)
            persons, shares = [], []
    if persons:
        yield np.concatenate(persons), np.concatenate(shares, axis=1)


def _shares(mass: Floats, along: Floats, edges: Floats) -> Floats:
    return bin_shares(mass, along, edges.searchsorted(along), BINS)


def _middles(edges: Floats) -> tuple[Floats, float]:
    width = max(float(edges[1] - edges[0]), 1e-9)
    return edges[0] + width * (np.arange(BINS) - 0.5), width


def _split(mass: Floats, along: Floats, edges: Floats) -> Floats:
    """As `_shares`, but each node is divided between the two nearest bins."""
    middles, width = _middles(edges)
    parts = np.maximum(1 - np.abs(along.T.clip(*middles[[0, -1]]) - middles) / width, 0)
    return np.asarray(mass @ np.hstack([parts, parts * along.T]))


def _smoothed(mass: Floats, along: Floats, edges: Floats) -> Floats:
    """As `_shares`, but from each posterior's first four moments, by the Gram-Charlier series.

    A person's own nodes lie further apart than the bins, and would hit some and miss others.
    """
    middles, width = _middles(edges)
    mean = (mass * along).sum(axis=1, keepdims=True)
    squares = mass * (gap := along - mean) ** 2
    second, third, fourth = (x.sum(1)[:, None] for x in (squares, squares * gap, squares * gap**2))
    variance = np.maximum(second, width**2 / 4)
    z2 = (z := (middles - mean) / np.sqrt(variance)) ** 2
    series = 1 + third / variance**1.5 / 6 * z * (z2 - 3)
    series += (fourth - 3 * second**2) / variance**2 / 24 * (z2 * (z2 - 6) + 3)
    shares = np.exp((z2.min(axis=1, keepdims=True) - z2) / 2) * np.maximum(series, 0.05)
    shares /= shares.sum(axis=1, keepdims=True)
    return np.hstack([shares, shares * middles])


def deviations(
    curves: GroupCurves,
    row: Ints,
    n_rows: int,
    of_takers: bool = False,
    standard: Floats | None = None,
) -> Deviations:
    """Pools the pairs of each `row`, which are of one item; -1 leaves a pair out.

    Bins weigh as in the row's level, or else as among its `takers`. A `standard` takes the place of
    the model's probabilities as what is expected.
    """
    calibration, (_, width, _) = curves.calibration, curves.counts.shape
    category = cell_categories(calibration)
    category, size = category[curves.cell], int(category.max()) + 1
    outcome = np.where((category >= 0) & (row[:, None] >= 0), row[:, None] * size + category, -1)
    by_outcome, by_row = membership(outcome.ravel(), n_rows * size).T, membership(row, n_rows).T

    def pooled(values: Floats) -> Floats:
        flat = by_outcome @ values.reshape(len(row) * width, -1)
        return np.asarray(flat.reshape(n_rows, size, -1))

    p, takers = curves.model, curves.counts.sum(axis=1, keepdims=True)
    total = (by_row @ takers[:, 0])[:, None]
    standard = p if standard is None else standard
    observed, expected = (pooled(x) / (total + _TINY) for x in (curves.counts, takers * standard))
    density = total[:, 0] if of_takers else (by_row @ curves.density) * (total[:, 0] > _TINY**0.5)
    density = density / (density.sum(axis=1, keepdims=True) + _TINY)

    # The model's variance is too small for a rare response that did occur, and the responses' own
    # for one that did not, so each row takes the larger.
    squares = curves.squares.sum(axis=1, keepdims=True)
    by_model, by_data = (
        pooled(x) / (total + _TINY) ** 2
        for x in (squares * p * (1 - p), curves.squares * (1 - 2 * p) + squares * p**2)
    )
    is_larger = np.einsum("rkb,rb->r", by_model - by_data, density) > 0
    effect, allowance = curves.clustering(row, n_rows)
    variance = np.where(is_larger[:, None, None], by_model, by_data) * effect[:, None, None]

    present = pooled(np.ones(category.shape))[..., 0]
    scores = pooled(calibration.scores[curves.cell])[..., 0] / np.maximum(present, 1)
    ends = (np.where(present > 0, x, -np.inf).max(axis=1) for x in (scores, -scores))
    score_range = np.asarray(sum(ends))
    gap = np.einsum("rkb,rb,rk->r", observed - expected, density, scores)
    md = gap / np.where(score_range > 0, score_range, np.nan)
    n = by_row @ curves.sizes[:, 0]
    n_categories = (present > 0).sum(axis=1)
    return Deviations(n, observed, expected, variance, density, n_categories, md, effect, allowance)

"""Posteriors on equally spaced values of θ, for regressions whose items each measure one dimension.

There a person's likelihood is a product of one curve for each dimension, and their regression mean
tilts the prior by a factor for each dimension too. What is left of the prior is one array that all
persons share, so a sum over all nodes is a matrix product, and no item is evaluated for a person.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

import numpy as np

from irtlang.backends import Way
from irtlang.backends.estep.factorised.interpolation import Finer, coarser
from irtlang.backends.estep.factorised.propagation import Integrand, approximate, marginals
from irtlang.families.family import IMPOSSIBLE
from irtlang.graph.arrays import Floats, Ints, Sparse, batches, distinct_rows, membership
from irtlang.graph.model import ModelGraph
from irtlang.graph.sample import Sample, indicators
from irtlang.graph.structured import MOST_DENSE
from irtlang.threads import in_order, on_threads

MOST_DIMENSIONS = 4  # of a lattice. More are integrated by `propagation`, on the same axes.
_FEW_PRIORS = 8  # up to this many share the nodes of an ordinary rule
_MANY_RESPONSES = 100_000
_FEW_NODES = 64
_MOST_NODES = 1_500_000
_MOST_ON_AXIS = 2000
_PERSONS_AT_A_TIME = 512
_VALUES_AT_A_TIME = 400_000
_TABLED_AT_A_TIME = 16_000
_CELLS_INSPECTED = 1000
_FLOOR = -300.0  # a smaller logarithm counts as 0, which keeps products clear of subnormal numbers


class TooFine(ArithmeticError):
    """The lattice cannot follow this population, as when a correlation is close to 1."""


def separates(graph: ModelGraph) -> bool:
    """Whether the likelihood is a product of one curve for each dimension."""
    return bool(not graph.latent.specific and (graph.cells.loads.sum(axis=1) == 1).all())


def is_propagated(graph: ModelGraph) -> bool:
    return graph.latent.n_dimensions > MOST_DIMENSIONS


def is_structured(graph: ModelGraph) -> bool:
    """Whether the information is too large for a matrix, and can do without one."""
    is_line = graph.latent.n_dimensions == 1 and not graph.discrete
    return is_line and int(graph.in_cells.sum()) > MOST_DENSE


def is_sparse(graph: ModelGraph, sample: Sample) -> bool:
    """Whether one dimension has many parameters, or many responses that fall into no booklets."""
    if graph.latent.n_dimensions != 1 or not graph.has_free_items:
        return is_structured(graph)
    count = sample.responses.nnz
    scattered = count > max(_MANY_RESPONSES, 8 * len(graph.cells))
    return is_structured(graph) or (scattered and sample.booklets.cost > 8 * count)


def way_to_sum(graph: ModelGraph, sample: Sample) -> Way:
    if is_propagated(graph):
        return "propagation"
    return "sparse" if is_sparse(graph, sample) else "lattice"


def suits(graph: ModelGraph, sample: Sample) -> bool:
    """Whether the model separates, and a rule that a booklet shares would serve it badly."""
    some = sample.covariates[:: 1 + len(sample) // 2000].T
    many_priors = len(some) > 0 and len(distinct_rows(*some)[1]) > _FEW_PRIORS
    return separates(graph) and (many_priors or is_propagated(graph) or is_sparse(graph, sample))


@dataclass(frozen=True, slots=True)
class Axis:
    """One dimension's nodes, and its cells at those nodes."""

    nodes: Floats
    cells: Ints
    entries: Ints  # (cells, predictors, 2): of each intercept and loading, in `cells.constant`
    coefficients: Floats  # their values
    log_p: Floats  # (cells, categories, nodes)
    finer: Finer | None = None  # where the posteriors are much narrower than the items' curves

    @property
    def table(self) -> Floats:
        """`log_p` as (cells × categories, nodes)."""
        return self.log_p.reshape(-1, len(self.nodes))


@dataclass(frozen=True, slots=True)
class Block:
    persons: Ints
    chosen: list[Sparse]  # for each dimension, (persons, its cells × categories)


# Some persons, and for each dimension a span of its axis and their posteriors on it.
Marginals = tuple[Block, list[tuple[slice, Floats]]]


@dataclass(frozen=True, slots=True)
class Window:
    """Some persons of one group, on the nodes that their posteriors reach.

    A person's joint density at a node is exp(`log_scale`) × `shared` × each of their `curves`.
    """

    persons: Ints
    chosen: list[Sparse]
    spans: list[slice]  # of each axis
    centre: Floats
    offsets: list[Floats]  # of the nodes from the centre
    means: Floats  # (persons, dimensions): of the priors, from the centre
    shared: Floats
    curves: list[Floats]  # (persons, nodes)
    log_scale: Floats

    def moments(self, degree: int) -> tuple[Floats, Floats]:
        """Log-likelihoods, and posterior means of y ⊗ ... ⊗ y, where y is (1, offsets)."""
        powers = [x ** np.c_[: degree + 1] for x in self.offsets]
        sums = _contract(self.shared, [c[:, None] * x for c, x in zip(self.curves, powers)])
        n_axes, total = len(powers), _checked(sums[:, 0, 0])
        factors = np.array(list(itertools.product(range(n_axes + 1), repeat=degree)))
        exponents = [(factors == d + 1).sum(axis=1) for d in range(n_axes)]
        chosen = sums[:, np.ravel_multi_index(exponents, (degree + 1,) * n_axes), 0]
        shape = (-1,) + (n_axes + 1,) * degree
        return self.log_scale + np.log(total), (chosen / total[:, None]).reshape(shape)

    def marginal(self, d: int) -> Floats:
        """(persons, nodes): the posterior on one dimension."""
        others = [curve[:, None] for e, curve in enumerate(self.curves) if e != d]
        rest = _contract(np.moveaxis(self.shared, d, 0), others)[:, 0] if others else self.shared
        mass = rest * self.curves[d]
        return np.asarray(mass / _checked(mass.sum(axis=1))[:, None])


def _checked(totals: Floats) -> Floats:
    if not totals.min() > math.exp(_FLOOR + 40):
        raise TooFine
    return totals


def _contract(shared: Floats, factors: Sequence[Floats]) -> Floats:
    """Sums the last axes against (persons, k, nodes) factors: (persons, all k, the other axes)."""
    *earlier, last = factors
    flat, found = shared.reshape(-1, shared.shape[-1]).T, []
    for some in batches(len(last), max(16, _VALUES_AT_A_TIME // (flat.shape[1] * last.shape[1]))):
        count = some.stop - some.start
        sums = (last[some].reshape(-1, len(flat)) @ flat).reshape(count, last.shape[1], -1)
        for factor in reversed(earlier):
            size = sums.shape[1] * factor.shape[1]
            sums = factor[some] @ sums.reshape(count, -1, factor.shape[2]).mT
            sums = sums.reshape(count, size, -1)
        found.append(sums)
    return np.concatenate(found)


@dataclass(frozen=True)
class Lattice:
    """Each `level` is finer and wider than the one before."""

    graph: ModelGraph
    sample: Sample
    interpolates: bool = False  # whether an axis may leave the sums to a `finer` one
    spacings: dict[int, Floats] = field(default_factory=dict)  # by level

    def axes(self, point: Floats, level: int, width: int = 0) -> list[Axis]:
        """They reach as far as those of the level `width`, if that is higher."""
        cells, latent, sample = self.graph.cells, self.graph.latent, self.sample
        factors, coefficients = latent.factors(point), cells.coefficients(point)
        if not np.abs(np.einsum("gdd->gd", factors)).min() > 1e-6 * np.abs(factors).max():
            raise TooFine
        means = latent.means(point, sample.group, sample.covariates)
        reach = (_reach(max(level, width)) + 2) * np.sqrt((factors**2).sum(axis=2)).max(axis=0)
        low, high = means.min(axis=0) - reach, means.max(axis=0) + reach

        def at(d: int, nodes: Floats, chosen: Ints) -> Axis:
            places = chosen[:, None] * (cells.width - 1) + np.arange(cells.width - 1)
            entries = places[:, :, None] * (1 + latent.n_dimensions) + [0, 1 + d]
            values = coefficients.take(entries)
            log_p = np.empty((len(chosen), cells.width, len(nodes)))

            def fill(some: slice) -> None:
                intercepts, loadings = values[some].T[..., None]
                table = cells.table(intercepts + loadings * nodes, chosen[some])
                log_p[some] = table.swapaxes(0, 1)

            list(on_threads(fill, batches(len(chosen), _TABLED_AT_A_TIME // len(nodes))))
            return Axis(nodes, chosen, entries, values, log_p)

        measuring = [np.flatnonzero(loads) for loads in cells.loads.T]
        steepest = np.abs(coefficients[:, :, 1:]).max(axis=1).argmax(axis=0)
        probes = [
            at(d, x, np.append(self._answered[d][0], steepest[d]))
            for d, x in enumerate(np.linspace(low, high, 120).T)
        ]
        needed = self._spacing(probes, factors) * 0.8**level
        # The nodes stay where they are for as long as they can, so that the search can settle.
        kept = self.spacings.get(level, needed)
        steps, wide = kept if ((kept > 0.88 * needed) & (kept < 1.05 * needed)).all() else needed
        interpolates = self.interpolates and (wide > 1.5 * steps).all()
        if not ((high - low) / steps).max() < _MOST_ON_AXIS * (25 if interpolates else 1):
            raise TooFine
        self.spacings[level] = np.array([steps, wide])
        ends = zip(np.floor(low / steps), np.ceil(high / steps), steps)
        spaced = [h * np.arange(a, b + 1) for a, b, h in ends]
        if interpolates:
            nodes, finer = coarser(spaced[0], wide[0])
            return [replace(at(0, nodes, measuring[0]), finer=finer)]
        return [at(d, nodes, measuring[d]) for d, nodes in enumerate(spaced)]

    def windows(self, point: Floats, axes: Sequence[Axis], level: int) -> Iterator[Window]:
        latent, sample = self.graph.latent, self.sample
        means, factors = latent.means(point, sample.group, sample.covariates), latent.factors(point)
        log_volume = sum(math.log(x.nodes[1] - x.nodes[0]) - math.log(math.tau) / 2 for x in axes)
        for block in self._blocks:
            factor = factors[sample.group[block.persons[0]]]
            precision, centre = np.linalg.inv(factor @ factor.T), means[block.persons].mean(axis=0)
            own = means[block.persons] - centre
            tilt = own @ precision
            log_scale = log_volume - np.linalg.slogdet(factor)[1] - (tilt * own).sum(axis=1) / 2
            spans, offsets, curves = [], [], []
            for d, axis in enumerate(axes):
                curve, x = block.chosen[d] @ axis.table, axis.nodes - centre[d]
                alone = curve - (x - own[:, d, None]) ** 2 / (2 * factor[d] @ factor[d])
                height = (alone - alone.max(axis=1, keepdims=True)).max(axis=0)
                inside = np.flatnonzero(height > -(_reach(level) ** 2) / 2)
                if not len(inside):
                    raise TooFine
                spans.append(span := slice(inside[0], inside[-1] + 1))
                offsets.append(x[span])
                curves.append(curve[:, span] + tilt[:, d, None] * x[span])
            if math.prod(map(len, offsets)) > _MOST_NODES:
                raise TooFine
            mesh = np.ix_(*offsets)
            pairs = itertools.product(range(len(axes)), repeat=2)
            square = reduce(np.add, (precision[d, e] * mesh[d] * mesh[e] for d, e in pairs))
            peaks = [curve.max(axis=1, keepdims=True) for curve in curves]
            yield Window(
                *(block.persons, block.chosen, spans, centre, offsets, own, _exp(-square / 2)),
                [_exp(curve - peak) for curve, peak in zip(curves, peaks)],
                log_scale + np.sum(peaks, axis=0)[:, 0],
            )

    def integrands(
        self, point: Floats, axes: Sequence[Axis], n_nodes: int = 0
    ) -> Callable[[Block, int], Integrand]:
        """Gives a block's curves and priors, padded to `n_nodes` and to some number of persons."""
        latent, sample = self.graph.latent, self.sample
        means, factors = latent.means(point, sample.group, sample.covariates), latent.factors(point)
        covariances, n_nodes = factors @ factors.mT, max(n_nodes, *(len(x.nodes) for x in axes))
        # From the middle of each axis, so that no square of θ is large.
        middle = np.array([axis.nodes.mean() for axis in axes])
        steps = np.array([axis.nodes[1] - axis.nodes[0] for axis in axes])
        nodes = np.c_[[axis.nodes[0] for axis in axes] - middle] + np.c_[steps] * np.arange(n_nodes)

        def integrand(block: Block, size: int) -> Integrand:
            count, persons = len(block.persons), np.resize(block.persons, size)
            curves = np.full((len(axes), n_nodes, size), IMPOSSIBLE)
            for curve, axis, chosen in zip(curves, axes, block.chosen):
                curve[: len(axis.nodes), :count] = (chosen @ axis.table).T
                curve[: len(axis.nodes), count:] = 0.0
            priors = means[persons] - middle, covariances[sample.group[persons]]
            return Integrand(nodes, curves, *(np.ascontiguousarray(x.T) for x in priors))

        return integrand

    def posteriors(self, point: Floats, axes: Sequence[Axis], level: int) -> Iterator[Marginals]:
        if not is_propagated(self.graph):
            for window in self.windows(point, axes, level):
                masses = [(span, window.marginal(d)) for d, span in enumerate(window.spans)]
                yield Block(window.persons, window.chosen), masses
            return
        integrand = self.integrands(point, axes)

        def propagated(block: Block) -> Marginals:
            masses = marginals(approximate(integrand(block, len(block.persons)), 3))
            return block, [(slice(None), x[: len(axis.nodes)].T) for x, axis in zip(masses, axes)]

        yield from in_order(propagated, self._blocks)

    def marginals(self, point: Floats) -> Iterator[tuple[Ints, list[tuple[Floats, Floats]]]]:
        """Some persons, and for each dimension its nodes and their (persons, nodes) posteriors."""
        for block, masses in self.posteriors(point, axes := self.axes(point, 1), 1):
            yield block.persons, [(x.nodes[span], mass) for x, (span, mass) in zip(axes, masses)]

    def block(self, persons: Ints) -> Block:
        chosen = indicators(self.sample.responses[persons], width := self.sample.width)
        if self.graph.latent.n_dimensions == 1:
            return Block(persons, [chosen])
        columns = (np.flatnonzero(np.repeat(loads, width)) for loads in self.graph.cells.loads.T)
        return Block(persons, [chosen[:, of_dimension] for of_dimension in columns])

    def _spacing(self, probes: Sequence[Axis], factors: Floats) -> Floats:
        """Steps h that hold 2 exp(−2π² Var(Σ k·θ / h)), the error, small for all whole k.

        A second row has steps between which the cells' curves can be interpolated.
        """
        steepest, information = [], []
        for axis, (_, answered) in zip(probes, self._answered):
            apart = axis.nodes[1] - axis.nodes[0]
            by_cell = 4 * (np.diff(np.exp(axis.log_p / 2), axis=2) ** 2).sum(axis=1) / apart**2
            information.append((answered @ by_cell[:-1]).max(initial=0.0))
            steepest.append(2 * math.sqrt(by_cell.max(initial=1e-12)))
        covariance = np.linalg.inv(np.linalg.inv(factors @ factors.mT) + np.diag(information))
        sd = np.sqrt(np.einsum("gdd->gd", covariance).min(axis=0))
        least = 0.5  # where each axis is summed alone, for moments up to the sixth
        if not is_propagated(self.graph):
            k = np.array([k for k in itertools.product(range(-2, 3), repeat=len(sd)) if any(k)])
            least = np.einsum("kd,gde,ke->gk", k / sd, covariance, k / sd).min()
        bend = 1 / np.array(steepest)
        return np.array([np.minimum(1.25 * math.sqrt(least) * sd, 1.2 * bend), 0.5 * bend])

    @cached_property
    def _answered(self) -> list[tuple[Ints, Sparse]]:
        """For each dimension some cells, and how many like each were answered by some persons."""
        some = self.sample.responses[:: 1 + len(self.sample) // 200].astype(bool)
        is_answered, inspected = some.sum(axis=0) > 0, []
        for loads in self.graph.cells.loads.T:
            cells = np.flatnonzero(loads & is_answered)
            # Only long tests can do with a sample of their cells.
            stride = 1 + len(cells) // _CELLS_INSPECTED * (some.nnz > 200 * some.shape[0])
            inspected.append((cells[::stride], some[:, cells[::stride]] * float(stride)))
        return inspected

    @cached_property
    def _blocks(self) -> list[Block]:
        """Persons of one group with like totals on the same dimensions, whose windows are small."""
        sample, loads = self.sample, self.graph.cells.loads
        by_dimension, blocks = membership(loads.argmax(axis=1), loads.shape[1]), []
        for members in sample.members:
            responses = sample.responses[members]
            measured = (responses.astype(bool) @ by_dimension).toarray() > 0
            share = responses.astype(float).sum(axis=1) / np.maximum(sample.lengths[members], 1)
            order = np.lexsort((share, *measured.T))
            for batch in batches(len(members), _PERSONS_AT_A_TIME):
                blocks.append(self.block(members[order[batch]]))
        return blocks


def padded_length(axes: Sequence[Axis]) -> int:
    """One of a few numbers of nodes, so that a kernel serves for a whole search."""
    return max(_FEW_NODES, *(1 << (len(axis.nodes) - 1).bit_length() for axis in axes))


def _reach(level: int) -> float:
    """In standard deviations of a posterior."""
    return 6.0 + 0.7 * level


def _exp(logarithms: Floats) -> Floats:
    return np.asarray(np.exp(np.maximum(logarithms, _FLOOR)) * (logarithms > _FLOOR))

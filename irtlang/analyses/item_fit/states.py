"""What item fit needs from the posteriors of classes or skills.

A *node* is a state of an item's block, or in a mixture a class with one point of its abilities.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from irtlang.backends.estep.discrete.tables import StateSpace, Tables
from irtlang.backends.queries import Query
from irtlang.graph.arrays import Floats, Ints, Sparse, membership, ratio
from irtlang.graph.latent.discrete import Discrete
from irtlang.results.calibration import Calibration

_EDGES = np.linspace(-3.5, 3.5, 15)  # of the bins within a class, in its SDs
_TINY = 1e-100


@dataclass(frozen=True, eq=False)
class StateBins:
    """The bins of an observed curve: the states, or bands of ability in each class."""

    calibration: Calibration

    @property
    def axis(self) -> Ints:
        """(cells,): equal for the cells whose nodes fall into the same bins."""
        return self._axes[1]

    @property
    def count(self) -> int:
        is_mixture = self.calibration.graph.latent.n_dimensions > 0
        return _discrete(self.calibration).n_states * (1 + len(_EDGES) * is_mixture)

    @property
    def width(self) -> int:
        """Of `shares`."""
        return self.count

    @property
    def n_axes(self) -> int:
        return len(self._axes[0])

    def shares(self, level: Ints) -> Iterator[tuple[Ints, Floats]]:
        """Batches of the persons in any level, with their posteriors as (axes, persons, bins)."""
        for part in self.calibration.expect(Query("person"), self.calibration.rule):
            if (is_wanted := level[part.persons] >= 0).any():
                mass = part.values[is_wanted].sum(axis=2)
                binned = [mass[:, block] @ into for block, into in self._axes[0]]
                yield part.persons[is_wanted], np.array(binned)

    def at_middles(self, cells: Ints) -> Floats:
        """(categories, those cells, bins): the model's probabilities."""
        return self._probabilities[cells].swapaxes(0, 1)

    def curves(self, cells: Ints, density: Floats, moment: Floats) -> tuple[Floats, Floats]:
        """No θ, as the bins lie on no one scale; and the model as (cells, categories, bins)."""
        return moment, self._probabilities[cells]

    def binned(self, at_nodes: Floats) -> Floats:
        """Sums (cells, categories, nodes) into (cells, categories, bins)."""
        sums = np.zeros((*at_nodes.shape[:2], self.count))
        for a, (_, into) in enumerate(self._axes[0]):
            rows = at_nodes[self.axis == a]
            sums[self.axis == a] = (rows.reshape(-1, rows.shape[2]) @ into).reshape(
                len(rows), -1, self.count
            )
        return sums

    @cached_property
    def _tables(self) -> Tables:
        return _tables(self.calibration)

    @cached_property
    def _probabilities(self) -> Floats:
        weights = np.exp(self._tables.grid.inner_log_weights)
        weights = np.tile(weights, _discrete(self.calibration).n_states)
        joint = self.binned(np.exp(self._tables.log_p) * weights)
        return np.asarray(joint / (joint.sum(axis=1, keepdims=True) + _TINY))

    @cached_property
    def _axes(self) -> tuple[list[tuple[int, Sparse]], Ints]:
        """Each axis as its block and its (nodes, bins) indicators, and each cell's axis."""
        graph, point, discrete = (
            self.calibration.graph,
            self.calibration.point,
            _discrete(self.calibration),
        )
        if not graph.latent.n_dimensions:
            same = membership(np.arange(self.count), self.count)
            return [(b, same) for b in range(len(discrete.blocks))], discrete.block_of
        slopes = graph.cells.coefficients(point)[:, :, 1:]
        steepest = slopes[np.arange(len(slopes)), (slopes**2).sum(axis=2).argmax(axis=1)]
        on_u = np.einsum(
            "ckd,kde->cke", steepest[discrete.blocks[0].versions], graph.latent.factors(point)
        )
        length = np.linalg.norm(on_u, axis=2, keepdims=True) + _TINY
        unit = on_u / np.copysign(length, on_u.sum(axis=2, keepdims=True))
        directions, axis = np.unique(unit.round(6) + 0.0, axis=0, return_inverse=True)
        first = np.arange(discrete.n_states)[:, None] * (1 + len(_EDGES))
        bins = first + _EDGES.searchsorted(directions @ self._tables.grid.inner.T)
        return [(0, membership(of_nodes.ravel(), self.count)) for of_nodes in bins], axis


def state_rmsd(calibration: Calibration, row: Ints, n_rows: int) -> Floats:
    """The RMSD of each `row` of cells over its bins, from the expected counts of one pass."""
    bins, n_cells = StateBins(calibration), len(row)
    model = bins.at_middles(np.arange(n_cells)).swapaxes(0, 1)
    at_nodes = None
    for part in calibration.expect(Query("node"), calibration.rule):
        at_nodes = np.zeros((n_cells, *part.values.shape[2:])) if at_nodes is None else at_nodes
        at_nodes[part.cells] += part.values[:, 0]
    assert at_nodes is not None
    counts = bins.binned(at_nodes)
    takers = counts.sum(axis=1, keepdims=True)
    squares = ((counts - takers * model) ** 2 / (takers + _TINY)).sum(axis=(1, 2))
    n_categories = [len(steps.categories) for steps in calibration.encoded.steps]
    members = membership(row, n_rows).T
    return np.sqrt(ratio(members @ (squares / n_categories), members @ takers.sum(axis=(1, 2))))


def state_correlations(calibration: Calibration, first: Ints, second: Ints) -> Floats:
    """The posterior covariance of two items' expected scores, over the product of their SDs.

    Both are summed over persons. Items of different blocks covary only through the trait above.
    """
    sample, block_of = calibration.sample, _discrete(calibration).block_of
    expected = np.einsum("ck,ckt->ct", calibration.scores, np.exp(_tables(calibration).log_p))
    n_items = len(calibration.schema.items)
    covariances, spreads = np.zeros((2, n_items, n_items))
    for part in calibration.expect(Query("person"), calibration.rule):
        cells = np.unique(sample.responses[part.persons].indices)
        weights, blocks = sample.weights[part.persons], block_of[cells]
        outer = part.values[:, 0].sum(axis=2)  # (persons, outer nodes)
        joint, squares = np.empty((*outer.shape, len(cells))), np.empty((len(outer), len(cells)))
        within = np.zeros((len(cells), len(cells)))
        for b in np.unique(blocks):
            members, mass = np.flatnonzero(blocks == b), part.values[:, b].sum(axis=1)
            scores = expected[cells[members]]
            joint[..., members], squares[:, members] = (
                part.values[:, b] @ scores.T,
                mass @ scores.T**2,
            )
            within[np.ix_(members, members)] = scores * (weights @ mass) @ scores.T
        scaled = (joint * np.sqrt(weights[:, None] / (outer + _TINY))[..., None]).reshape(
            -1, len(cells)
        )
        products = np.where(blocks[:, None] == blocks, within, scaled.T @ scaled)
        means = joint.sum(axis=1)
        sd = np.sqrt((squares - means**2).clip(0))
        pair = np.ix_(*[calibration.item_of[cells]] * 2)
        np.add.at(covariances, pair, products - means.T * weights @ means)
        np.add.at(spreads, pair, sd.T * weights @ sd)
    return np.nan_to_num(ratio(covariances[first, second], spreads[first, second])).clip(-1, 1)


def _discrete(calibration: Calibration) -> Discrete:
    assert calibration.graph.discrete is not None
    return calibration.graph.discrete


def _tables(calibration: Calibration) -> Tables:
    return StateSpace.of(calibration.graph).tables(calibration.point, calibration.rule)

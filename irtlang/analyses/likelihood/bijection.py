"""A one-to-one map from all real vectors onto the inside of a set of linear inequalities.

The inequalities fall into sets that share no coordinate, and each set gets the usual transform:

- Independent ones, such as a positive variance or ordered thresholds: each slack is an exponential.
- A simplex, such as a probability or the shares of classes: the slacks are a softmax.
- Any other, such as the effects of an A-CDM item: each ray from a centre is squeezed by tanh.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import linalg, sparse

from irtlang.graph.arrays import Flags, Floats, Ints, Sparse, components, members_of, times

_EDGE = 1e-10  # a point on a bound is taken as this far inside


class _Chart(NamedTuple):
    """For one set: y = offset + matrix @ z, of which the first `n_positive` entries are above 0."""

    offset: Floats
    matrix: Floats
    n_positive: int
    is_simplex: bool  # those entries sum to less than 1


@dataclass(frozen=True)
class Bijection:
    """Goes from x to y, entry by entry or set by set, and then to z = `to_z` @ (y − `offset`)."""

    offset: Floats
    to_y: Sparse
    to_z: Sparse
    log_volume: float  # of `to_z`
    positive: Flags
    simplex: Ints  # the number of each coordinate's simplex, or -1
    squeezed: Ints  # the same for the sets that are squeezed
    gauges: Sparse  # (their inequalities, coordinates): times y, each is 1 on its bound
    gauge_set: Ints

    def __call__(self, x: Array) -> tuple[Array, Array]:
        """z, and the logarithm of the Jacobian's determinant."""
        exponentials = jnp.exp(jnp.where(self.simplex >= 0, x, 0.0))
        # The last entry, which the index -1 picks, stays 0.
        log_total = jnp.log1p(
            jax.ops.segment_sum(exponentials, self.simplex, self.simplex.max(initial=-1) + 2)
        )
        log_y = jnp.where(self.positive, x - log_total[self.simplex], 0.0)

        reach = self._reach(x)
        ratio = jnp.tanh(reach) / reach
        shrink, along_ray = ratio[self.squeezed], -2 * jnp.log(jnp.cosh(reach)) - jnp.log(ratio)

        y = jnp.where(self.positive, jnp.exp(log_y), x * shrink)
        log_jacobian = log_y.sum() - log_total.sum() + jnp.log(shrink).sum() + along_ray.sum()
        return times(self.to_z, y - self.offset), log_jacobian + self.log_volume

    def inverse(self, z: Floats) -> Floats:
        y, inside = self.offset + self.to_y @ z, self.simplex >= 0
        rest = np.append(1 - np.bincount(self.simplex[inside], y[inside]), 1.0)[self.simplex]
        reach = np.asarray(self._reach(jnp.asarray(y)))
        stretch = (np.arctanh(np.minimum(reach, 1 - _EDGE)) / reach)[self.squeezed]
        logarithms = np.log(y.clip(_EDGE) / rest.clip(_EDGE))
        return np.asarray(np.where(self.positive, logarithms, y * stretch))

    def _reach(self, y: Array) -> Array:
        """For each squeezed set, how many times as far as its nearest bound y lies; and then 0."""
        n_sets = self.squeezed.max(initial=-1) + 2
        return jax.ops.segment_max(times(self.gauges, y), self.gauge_set, n_sets).clip(1e-9)


def onto(offset: Floats, matrix: Sparse, centre: Floats) -> Bijection:
    """Onto the z for which offset + matrix @ z > 0, as it is at the `centre`."""
    size, first = len(centre), matrix.indices[matrix.indptr[:-1]]
    label = components(size, np.repeat(first, np.diff(matrix.indptr)), matrix.indices)
    shift, positive, log_volume = np.zeros(size), np.zeros(size, bool), 0.0
    simplex, squeezed = np.full(size, -1), np.full(size, -1)
    order, charts = list[int](), list[Floats]()
    for columns, rows in zip(members_of(label, size), members_of(label[first], size)):
        chart = _chart(offset[rows], matrix[rows][:, columns].toarray()) if len(rows) else None
        if chart is not None:
            shift[columns], positive[columns[: chart.n_positive]] = chart.offset, True
            simplex[columns[: chart.n_positive * chart.is_simplex]] = simplex.max() + 1
            log_volume -= np.linalg.slogdet(chart.matrix)[1]
        elif len(rows):
            shift[columns], squeezed[columns] = -centre[columns], squeezed.max() + 1
        order.extend(columns)
        charts.append(np.eye(len(columns)) if chart is None else chart.matrix)

    def whole(blocks: list[Floats]) -> Sparse:
        back = np.argsort(np.array(order, int))
        return sparse.csr_array(sparse.block_diag([np.eye(0), *blocks]))[back][:, back]

    rows = np.flatnonzero(squeezed[first] >= 0)
    gauges = sparse.diags_array(-1 / (offset + matrix @ centre)[rows]) @ matrix[rows]
    maps = whole(charts), whole([np.linalg.inv(chart) for chart in charts])
    sets = positive, simplex, squeezed, gauges, squeezed[first[rows]]
    return Bijection(shift, *maps, float(log_volume), *sets)


def _chart(offset: Floats, matrix: Floats) -> _Chart | None:
    """None unless the inequalities are independent, or those of a simplex."""
    cancelling = linalg.null_space(matrix.T)
    if is_simplex := bool(cancelling.size):
        weights = cancelling[:, 0] * np.sign(cancelling[:, 0].sum())
        if cancelling.shape[1] > 1 or weights.min() < 1e-9:
            return None
        weights /= weights @ offset  # so that the weighted slacks sum to 1
        offset, matrix = (weights * offset)[:-1], (weights[:, None] * matrix)[:-1]
    unbounded = linalg.null_space(matrix).T
    shift = np.pad(offset, (0, len(unbounded)))
    return _Chart(shift, np.vstack([matrix, unbounded]), len(matrix), is_simplex)

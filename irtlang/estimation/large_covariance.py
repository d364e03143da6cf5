"""The covariance of many thousands of estimates, without the matrix.

For the information H, any trial solution t of H t = g, and its residual r = g − H t,

    g' H⁻¹ g = 2 g't − t'H t + r' H⁻¹ r

With t from a sparse stand-in for H⁻¹, the last term is under a percent of the variance. Its part
along a few directions that move everything is exact, and the rest is estimated from random probes
(as in Sidén, Lindgren, Bolin & Villani, 2018). A function for which that is not precise enough is
solved alone.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from irtlang.graph.arrays import Floats, Sparse, batches
from irtlang.graph.linear import factor_damped
from irtlang.graph.parts import MOST_TOGETHER
from irtlang.graph.structured import Structured
from irtlang.threads import in_order

_PRECISION = 1e-3  # the sampling error allowed, relative to a standard error
_COLUMNS = 16  # that are solved together
_FIRST_BATCHES = 2
_MODES = 8
_FEW_ROWS = 64
_MOST_HELD = 100_000_000  # values of the probes


@dataclass(frozen=True, eq=False)
class LargeCovariance:
    """Stands for H⁻¹ on the right of `@`, which costs a solve for each row.

    For many rows, as in a DIF study, it forms the matrix after all if that can be held.
    """

    information: Structured
    _probes: dict[int, tuple[Floats, Floats]] = field(default_factory=dict)
    _asked: list[int] = field(default_factory=list)  # the rows of each product so far

    __array_ufunc__ = None  # so that NumPy leaves `@` to this class

    def __rmatmul__(self, rows: Floats | Sparse) -> Floats:
        self._asked.append(1 if rows.ndim == 1 else rows.shape[0])
        if sum(self._asked) > _FEW_ROWS and len(self.information) <= MOST_TOGETHER:
            return np.asarray(rows @ self._inverse)
        return self.information.solve(rows) if rows.ndim == 1 else self._times(rows)

    def diagonal(self) -> Floats:
        return self.variances(sparse.eye_array(len(self.information), format="csr"))

    def variances(self, rows: Sparse) -> Floats:
        """The diagonal of rows @ H⁻¹ @ rows'."""
        matrix = self.information
        trial = sparse.csr_array(rows @ matrix.better_inverse)
        along = rows @ self._modes - trial @ (matrix @ self._modes)
        known = 2 * (rows * trial).sum(axis=1) - matrix.forms(trial) + (along**2).sum(axis=1)
        sums, done, count = np.zeros((2, len(known))), 0, _FIRST_BATCHES
        variances, open_rows = known.copy(), np.flatnonzero(np.diff(rows.indptr))
        # Probes are doubled for as long as they cost less than solving the rows still open.
        while len(open_rows) > (count - done) * _COLUMNS:
            some = rows[open_rows]
            for left, right in in_order(self._probe, range(done, count)):
                products = (some @ left) * (some @ right)
                sums[:, open_rows] += products.sum(axis=1), (products**2).sum(axis=1)
            mean, square = sums[:, open_rows] / (count * _COLUMNS)
            variances[open_rows] = known[open_rows] + mean
            # The spread of few products is vague, so it counts as no less than a chi-square's.
            error = np.sqrt(np.maximum(square - mean**2, 2 * mean**2) / (count * _COLUMNS))
            open_rows = open_rows[~(error < 2 * _PRECISION * variances[open_rows])]
            done, count = count, 2 * count
        for some, solved in self._solved(exact := rows[open_rows]):
            variances[open_rows[some]] = (exact[some] * solved).sum(axis=1)
        return np.asarray(variances)

    @cached_property
    def _inverse(self) -> Floats:
        return factor_damped(self.information.toarray()).inverse()

    def _times(self, rows: Floats | Sparse) -> Floats:
        return np.vstack([np.zeros((0, rows.shape[1])), *(x for _, x in self._solved(rows))])

    def _solved(self, rows: Floats | Sparse) -> Iterator[tuple[slice, Floats]]:
        def solve(some: slice) -> tuple[slice, Floats]:
            return some, self.information.solve(sparse.csr_array(rows[some]).toarray().T, 1e-8).T

        return in_order(solve, batches(rows.shape[0], _COLUMNS))

    @cached_property
    def _modes(self) -> Floats:
        """Z with Z'HZ = I: the directions of least information, and the far-reaching ones."""
        matrix, root = self.information, self.information.roots[0]
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(matrix), _MODES))
        vague = matrix.solve(root @ signs, 1e-4)
        vague = matrix.solve(root @ (root.T @ vague), 1e-4)
        modes = np.column_stack([vague, self._times(matrix.far_reaching[: 4 * _MODES]).T])
        modes = matrix.roots[1] @ linalg.qr(root.T @ modes, mode="economic")[0]
        lower = np.linalg.cholesky(modes.T @ (matrix @ modes))
        return np.ascontiguousarray(linalg.solve_triangular(lower, modes.T, lower=True).T)

    def _probe(self, seed: int) -> tuple[Floats, Floats]:
        """Columns a and b for which (g'a)(g'b) has the mean r' (H⁻¹ − ZZ') r."""
        if seed in self._probes:
            return self._probes[seed]
        matrix, modes = self.information, self._modes
        signs = np.random.default_rng([1, seed]).choice([-1.0, 1.0], (len(matrix), _COLUMNS))
        right, rough = (root @ signs for root in matrix.roots)
        beside = (x - modes @ (modes.T @ (matrix @ x)) for x in (matrix.solve(right, 1e-4), rough))
        first, second = (x - matrix.better_inverse @ (matrix @ x) for x in beside)
        if 2 * first.size * seed < _MOST_HELD:
            self._probes[seed] = first, second
        return first, second

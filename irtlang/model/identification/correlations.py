"""Which slopes, variances and covariances the correlations between responses determine.

A response is taken as its cell's predictor plus noise of fixed size, as under the normal ogive.
Data then show each predictor's mean over its total SD, and the correlation of two cells that one
person answered. A change of the parameters that keeps all of these could show only in the exact
shape of the logistic curve, which no real sample tells.

The answer depends on the model and on who answered what, and never on the responses. It is the
same at almost all values, so it is found at arbitrary ones, and tolerances only absorb rounding.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from irtlang.graph.arrays import Floats, Ints, Sparse, batches, membership, rows_of
from irtlang.graph.latent.space import Latent
from irtlang.graph.linear import sparse_null_space, without_rounding
from irtlang.graph.model import Cells
from irtlang.graph.parameters import Constraints
from irtlang.graph.sample import Sample, person_batches

_VALUES_AT_A_TIME = 2_000_000
_ROWS_FOR_EACH_UNKNOWN = 4
_RESPONSES_IN_A_ROW = 6  # at first, so that long tests give sparse equations too
_MANY_UNKNOWNS = 1000


@dataclass(frozen=True)
class Correlations:
    """The correlations between responses as a function of the parameters, at given `values`."""

    cells: Cells
    latent: Latent
    sample: Sample
    values: Floats  # of all parameters; a constrained correlation stands for its covariance
    as_correlations: frozenset[int]

    def null_space(self, moves: Sparse) -> Floats:
        """(parameters, nullity): the combinations of `moves` that change no correlation.

        A few persons usually settle everything. What they leave open is tried on all the others.
        """
        rng, sample = np.random.default_rng(0), self.sample
        persons = _some_of_each_group(sample, _ROWS_FOR_EACH_UNKNOWN * (moves.shape[1] + 5), rng)
        if moves.shape[1] > _MANY_UNKNOWNS:
            persons, some = _pairs(sample.responses, persons, rng)
        else:
            some = _marked(
                _drawn(sample.responses, persons, _RESPONSES_IN_A_ROW, rng), sample.responses
            )
        rows = self._rows(some, sample.group[persons], rng)
        basis = np.asarray(moves @ sparse_null_space(without_rounding(rows, moves)))
        while basis.size:
            count = _ROWS_FOR_EACH_UNKNOWN * (basis.shape[1] + 5)
            witnesses = self._witnesses(basis @ rng.normal(size=(basis.shape[1], 1)), count, rng)
            if not len(witnesses):
                break
            persons = rng.choice(witnesses, count)
            rows = self._rows(sample.responses[persons], sample.group[persons], rng)
            left = sparse_null_space(without_rounding(rows, sparse.csr_array(basis)))
            if left.shape[1] == basis.shape[1]:
                break
            basis = without_rounding(sparse.csr_array(basis), sparse.csr_array(left)).toarray()
        return basis

    def log_sd(self, group: Ints, cell: Ints) -> Sparse:
        """(pairs, parameters): the gradient of the logarithm of each cell's total SD."""
        mix = np.broadcast_to(self._mix, (len(cell), len(self._mix)))
        variance, gradient = self._covariance(group, cell, mix, self._loading[cell])
        return sparse.diags_array(1 / (variance + self._noise)) @ gradient

    def _witnesses(self, change: Floats, enough: int, rng: np.random.Generator) -> Ints:
        """Persons whose correlations show the change."""

        def showing(responses: Sparse, group: Ints) -> Iterator[Ints]:
            for batch in person_batches(responses, self._batch):
                rows = self._rows(rows_of(responses, batch), group[batch], rng)
                yield batch.start + without_rounding(rows, sparse.csr_array(change)).nonzero()[0]

        sample, tally = self.sample, self.sample.tally
        shape = sample.n_groups, len(self.cells)
        of_groups = sparse.csr_array((np.ones(len(tally.cell)), (tally.group, tally.cell)), shape)
        witnesses = np.zeros(0, int)
        # No person can show what one who took all the cells of their group would not.
        if any(map(len, showing(of_groups, np.arange(sample.n_groups)))):
            for more in showing(sample.responses, sample.group):
                if len(witnesses := np.append(witnesses, more)) > 100 * enough:
                    break
        return witnesses

    def _rows(self, responses: Sparse, group: Ints, rng: np.random.Generator) -> Sparse:
        """(persons, parameters): the gradient of a random sum of each person's correlations."""
        parts = []
        for batch in person_batches(responses, self._batch):
            in_batch = rows_of(responses, batch)
            person = np.repeat(np.arange(in_batch.shape[0]), np.diff(in_batch.indptr))
            of_person = membership(person, in_batch.shape[0])
            cell, response_group = in_batch.indices, group[batch][person]
            mix = rng.normal(size=(len(cell), len(self._mix))) * self._mix
            loading = np.einsum("rw,rwd->rd", mix, self._loadings[cell])
            others = (of_person.T @ loading)[person] - loading
            covariance, gradient = self._covariance(response_group, cell, mix, others)
            gradient -= sparse.diags_array(covariance) @ self.log_sd(response_group, cell)
            parts.append(of_person.T @ gradient)
        return sparse.vstack(parts, format="csr")

    def _covariance(
        self, group: Ints, cell: Ints, mix: Floats, other: Floats
    ) -> tuple[Floats, Sparse]:
        """The covariance of a `mix` of each cell's predictors with `other` @ θ, and its gradient.

        The gradient is this cell's share: all of that in its slopes, and half of that in θ's.
        """
        i, j, index = self._entries
        parts = []
        covariances = np.zeros(len(cell))
        for batch in batches(len(cell), self._batch):
            loading = np.einsum("rw,rwd->rd", mix[batch], self._loadings[cell[batch]])
            entries = index[group[batch]]
            pulled = (self._spreads[entries] * other[batch, j]) @ membership(i, other.shape[1])
            covariances[batch] = (loading * pulled).sum(axis=1)
            places = self._places[cell[batch]]
            by_slopes = _sparse(mix[batch, :, None] * pulled[:, None], places, self.cells.constant)
            by_spreads = _sparse(loading[:, i] * other[batch, j] / 2, entries, self.values)
            parts.append(by_slopes @ self.cells.design + by_spreads @ self._d_spreads)
        return covariances, sparse.vstack(parts, format="csr")

    @cached_property
    def _entries(self) -> tuple[Ints, Ints, Ints]:
        """The rows and columns of θ's covariance matrix that are in use, and their parameters."""
        index = np.maximum(self.latent.factor_index, self.latent.factor_index.mT)
        i, j = np.nonzero(index[0] >= 0)
        return i, j, index[:, i, j]

    @cached_property
    def _of_correlations(self) -> tuple[Ints, Ints]:
        """The constrained correlations, and (2, those) their variances."""
        index = self.latent.factor_index
        g, i, j = np.nonzero(np.isin(index, list(self.as_correlations)))
        return index[g, i, j], np.array([index[g, i, i], index[g, j, j]])

    @cached_property
    def _spreads(self) -> Floats:
        """The values, with covariances in the place of correlations."""
        entry, variances = self._of_correlations
        spreads = self.values.copy()
        spreads[entry] *= np.sqrt(np.abs(self.values[variances].prod(axis=0)))
        return spreads

    @cached_property
    def _d_spreads(self) -> Sparse:
        (entry, variances), size = self._of_correlations, len(self.values)
        by_itself = np.ones(size)
        by_itself[entry] = np.sqrt(np.abs(self.values[variances].prod(axis=0)))
        by_variances = self._spreads[entry] / (2 * self.values[variances] + 1e-300)
        places = np.tile(entry, 2), variances.ravel()
        return sparse.diags_array(by_itself) + sparse.csr_array(
            (by_variances.ravel(), places), (size, size)
        )

    @cached_property
    def _loadings(self) -> Floats:
        """(cells, predictors, dimensions)"""
        return self.cells.coefficients(self.values)[:, :, 1:]

    @cached_property
    def _places(self) -> Ints:
        """The rows of the cells' design that give `_loadings`."""
        return np.arange(self.cells.constant.size).reshape(self.cells.constant.shape)[:, :, 1:]

    @cached_property
    def _mix(self) -> Floats:
        """Weights that make one predictor of a cell's several, and keep a long item's small."""
        return 1 / np.arange(1, self.cells.width) ** 2.1

    @cached_property
    def _loading(self) -> Floats:
        return np.asarray(self._mix @ self._loadings)

    @cached_property
    def _noise(self) -> float:
        """As large as the predictors' variance, whatever the unit of θ."""
        variances = np.abs(self.values[np.einsum("gdd->gd", self.latent.factor_index)])
        return float((self._loading**2 @ variances.mean(axis=0)).mean()) or 1.0

    @property
    def _batch(self) -> int:
        return _VALUES_AT_A_TIME // (len(self._entries[0]) + int(self.cells.constant[0].size))


def arbitrary_values(constraints: Constraints) -> Floats:
    """Values that meet the constraints, and are special in no other way."""
    free = np.random.default_rng(0).uniform(0.5, 1.5, len(constraints.free))
    return np.asarray(constraints.offset + constraints.matrix @ free)


def _sparse(entries: Floats, columns: Ints, space: Floats) -> Sparse:
    """A row for each first index, and a column for each entry of `space`."""
    starts = np.arange(len(entries) + 1) * entries[0].size
    return sparse.csr_array((entries.ravel(), columns.ravel(), starts), (len(entries), space.size))


def _some_of_each_group(sample: Sample, count: int, rng: np.random.Generator) -> Ints:
    filled = [members for members in sample.members if len(members)]
    return np.concatenate([rng.choice(members, 1 + count // len(filled)) for members in filled])


def _pairs(responses: Sparse, persons: Ints, rng: np.random.Generator) -> tuple[Ints, Sparse]:
    """Two cells each of these persons, and of some takers of every cell, however rare it is.

    Equations of two cells stay short under elimination.
    """
    by_cell = responses.tocsc()
    cells = np.flatnonzero(np.diff(by_cell.indptr)).repeat(_ROWS_FOR_EACH_UNKNOWN)
    persons = np.append(_drawn(by_cell, cells, 1, rng), persons)
    pairs = _drawn(responses, persons, 2, rng)
    pairs[: len(cells), 0] = cells
    return persons, _marked(pairs, responses)


def _drawn(matrix: Sparse, lines: Ints, count: int, rng: np.random.Generator) -> Ints:
    """(lines, count): random places of entries in these rows of a CSR, or columns of a CSC."""
    first, last = (matrix.indptr[lines + k, None] for k in (0, 1))
    return np.asarray(matrix.indices[rng.integers(first, last, (len(lines), count))])


def _marked(cells: Ints, responses: Sparse) -> Sparse:
    """As if one person had answered the cells of each row."""
    places = np.arange(len(cells)).repeat(cells.shape[1]), cells.ravel()
    return sparse.csr_array((np.ones(cells.size), places), (len(cells), responses.shape[1]))

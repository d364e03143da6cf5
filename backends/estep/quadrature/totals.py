"""Adds the blocks' local matrices, or their persons' scores, into one matrix over the point."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from irtlang.backends import Information
from irtlang.backends.estep.quadrature.layout import Form, Layout, affine_entries
from irtlang.backends.libraries import take
from irtlang.backends.scores import ScoreSums, ScoreWeights
from irtlang.graph.arrays import Floats, Ints, block_diagonal
from irtlang.graph.design import SampleDesign
from irtlang.graph.model import ModelGraph
from irtlang.graph.sample import Sample

_VALUES_HELD = 1 << 21
_FEW_ENTRIES = 3000


class Totals:
    """The sums that make up an `Information`."""

    def __init__(
        self, graph: ModelGraph, sample: Sample, layout: Layout, score_weights: ScoreWeights
    ) -> None:
        model = graph, sample, layout
        self._weights, self._n_means = score_weights, layout.affine.shape[2]
        self._observed = FormTotal(*model)
        self._products = FormTotal(*model) if isinstance(score_weights, np.ndarray) else None
        self._in_design = None
        if isinstance(score_weights, SampleDesign):
            self._in_design = DesignTotal(*model, score_weights)

    def add(
        self,
        observed: Form,
        products: Form | None,
        scores: Floats | None,
        entries: Ints,
        persons: Ints,
    ) -> None:
        """The blocks of one call. `entries` is (blocks, local parameters)."""
        self._observed.add(observed, entries, persons[:, :, 0])
        if self._products and products:
            self._products.add(products, entries, persons[:, :, 0])
        if self._in_design and scores is not None:
            self._in_design.add(scores, entries, persons)

    def add_persons(self, observed: Form, scores: Floats, entries: Ints, persons: Ints) -> None:
        """One block, from its persons' own (persons, local parameters) scores."""
        products = None
        if isinstance(self._weights, np.ndarray):
            weighted, rows = scores * self._weights[persons, None], None
            if observed.mean_rows is not None:
                means = weighted[:, -len(affine_entries(self._n_means)[0]) :][:, : self._n_means]
                rows = means[:, :, None] * scores[:, None]
            products = take(Form(weighted.T @ scores, rows), None)
        by_unit = scores.T[None, None, :, :, None]
        self.add(take(observed, None), products, by_unit, entries[None], persons[None, :, None])

    def add_matrices(self, observed: Floats, entries: Ints) -> None:
        """Blocks of information that belong to no person."""
        self._observed.add(Form(observed, None), entries, entries[:, :0])

    def information(self) -> Information:
        of_scores = self._in_design or self._products
        return Information(self._observed.matrix(), of_scores.matrix() if of_scores else None)


class FormTotal:
    """Sums over the layout's entries first, where those that vary are few enough for a matrix.

    Otherwise blocks wait until there are enough of them to make a sparse product worth its set-up.
    """

    def __init__(self, graph: ModelGraph, sample: Sample, layout: Layout) -> None:
        self._graph, self._sample, self._layout = graph, sample, layout
        self._total = np.zeros((len(graph.parameters) + 1,) * 2)  # index -1 lands in the spare
        self._waiting: list[tuple[Floats, Ints]] = []
        self._waiting_rows: list[tuple[Floats, Ints, Ints]] = []
        self._held = 0
        used = np.arange(len(layout.constant)) < graph.cells.constant.size
        used[layout.affine] = True
        self._moving = np.flatnonzero(abs(layout.source) @ graph.varies.astype(float) * used)
        count = len(self._moving)
        self._by_entry = np.zeros((count + 1) ** 2) if count <= _FEW_ENTRIES else None
        self._place = np.full(len(layout.constant), count)
        self._place[self._moving] = np.arange(count)

    def add(self, form: Form, entries: Ints, units: Ints) -> None:
        """`units` (blocks, u) names a person of each unit."""
        if self._by_entry is not None:
            place = self._place[entries]
            pairs = place[:, :, None] * (len(self._moving) + 1) + place[:, None]
            np.add.at(self._by_entry, pairs.ravel(), form.matrix.ravel())
        elif self._waiting and np.array_equal(self._waiting[-1][1], entries):
            self._waiting[-1] = self._waiting[-1][0] + form.matrix, entries
        else:
            self._waiting.append((form.matrix, entries))
            self._held += form.matrix.size
        if form.mean_rows is not None:
            self._waiting_rows.append((form.mean_rows, entries, units))
            self._held += form.mean_rows.size
        if self._held > _VALUES_HELD:
            self._flush()

    def matrix(self) -> Floats:
        self._flush()
        if self._by_entry is not None:
            source = self._layout.source[self._moving].T
            by_entry = self._by_entry.reshape(len(self._moving) + 1, -1)[:-1, :-1]
            self._total[:-1, :-1] += source @ (source @ by_entry).T
        varies = self._graph.varies
        return np.asarray(self._total[:-1, :-1] * varies * varies[:, None])

    def _flush(self) -> None:
        if self._waiting:
            matrices, entries = map(np.concatenate, zip(*self._waiting))
            source = self._layout.source[entries.ravel()]
            product = (source.T.tocsr() @ (block_diagonal(matrices) @ source)).tocoo()
            self._total[product.row, product.col] += product.data
        if self._waiting_rows:
            self._add_regression(*map(np.concatenate, zip(*self._waiting_rows)))
        self._waiting, self._waiting_rows, self._held = [], [], 0

    def _add_regression(self, rows: Floats, entries: Ints, units: Ints) -> None:
        """A coefficient's row is the row of its dimension's mean times the unit's covariate."""
        latent, (n_testlets, n_local) = self._graph.latent, self._layout.affine.shape[1:3]
        source = self._layout.source[entries.ravel()]
        group, covariates = (
            self._sample.group[units.ravel()],
            self._sample.covariates[units.ravel()],
        )
        by_affine = rows.reshape(len(group), n_local, n_testlets, -1).sum(axis=2)
        mean_mean = by_affine[:, :, -len(affine_entries(n_local)[0]) :]
        for d, dimension in enumerate(latent.primary):
            mean_other = block_diagonal(np.ascontiguousarray(rows[:, :, d])) @ source
            for g in np.unique(group):
                members = np.flatnonzero(group == g)
                x, index = covariates[members], latent.mean_index[g, 1:]
                cross = mean_other[members].T @ x
                self._total[:-1, index[:, dimension]] += cross
                self._total[index[:, dimension], :-1] += cross.T
                for e, other in enumerate(latent.primary):
                    place = np.ix_(index[:, dimension], index[:, other])
                    self._total[place] += (x.T * mean_mean[members, d, e]) @ x


class DesignTotal:
    """A design's totals of the persons' weighted scores."""

    def __init__(
        self, graph: ModelGraph, sample: Sample, layout: Layout, design: SampleDesign
    ) -> None:
        self._graph, self._sample, self._layout = graph, sample, layout
        self._sums = ScoreSums(design, sample.weights, len(graph.parameters))
        self._by_mean = np.zeros((len(sample), len(graph.latent.primary)))

    def add(self, scores: Floats, entries: Ints, persons: Ints) -> None:
        """`scores` is (blocks, s, m, u, v), and `persons` (blocks, u, v)."""
        block, u, v = np.nonzero(persons >= 0)
        if not len(block):
            return
        own, who = scores[block, :, :, u, v], persons[block, u, v]
        first_mean = own.shape[2] - len(affine_entries(self._layout.affine.shape[2])[0])
        self._by_mean[who] = own[:, :, first_mean:].sum(axis=1)[:, : self._by_mean.shape[1]]
        size, source = entries.shape[1], self._layout.source[entries.ravel()]
        places = block[:, None] * size + np.arange(size)
        parts = own.ravel(), places.ravel(), size * np.arange(len(who) + 1)
        self._sums.add(who, sparse.csr_array(parts, shape=(len(who), entries.size)) @ source)

    def matrix(self) -> Floats:
        """A coefficient's score is that of its dimension's mean times the covariate."""
        sample, latent = self._sample, self._graph.latent
        for g, members in enumerate(sample.members if sample.covariates.shape[1] else ()):
            for d, dimension in enumerate(latent.primary if len(members) else ()):
                scores = sample.covariates[members] * self._by_mean[members, d, None]
                self._sums.add(members, scores, latent.mean_index[g, 1:, dimension])
        return np.asarray(self._sums.total * self._graph.varies)

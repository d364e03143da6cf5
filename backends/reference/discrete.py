"""The reference for classes, mixtures and skills."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import logsumexp

from irtlang.backends import Evaluation
from irtlang.backends.estep.discrete.tables import StateSpace, class_shares
from irtlang.backends.reference.differences import Reference
from irtlang.graph.arrays import Floats, Ints, Sparse, batches, membership
from irtlang.graph.rule import Posterior, Rule
from irtlang.graph.sample import indicators

_VALUES_AT_A_TIME = 2_000_000


class DiscreteReference(Reference):
    def evaluate(self, point: Floats, rule: Rule) -> Evaluation:
        total, gradient = 0.0, np.zeros(len(point))
        for persons, log_likelihood, counts in self._passes(point, rule):
            total += float(self.sample.weights[persons] @ log_likelihood)
            gradient += sum(self.sample.weights[persons] @ x @ slopes for x, slopes in counts)
        return Evaluation(total, gradient, lambda: Posterior.without_dimensions(len(self.sample)))

    def scores(self, point: Floats, rule: Rule) -> Iterator[tuple[Ints, Floats]]:
        for persons, _, counts in self._passes(point, rule):
            parts = [(sparse.csr_array(x) @ slopes).toarray() for x, slopes in counts]
            yield persons, np.sum(parts, axis=0)

    def steps(self, point: Floats) -> Floats:
        """The steps of the differences: short near a probability of 0 or 1, where curves bend."""
        bounded = np.isin(self.graph.roles, ("probability", "share"))
        room = np.clip(np.minimum(point, 1 - point), 1e-8, None)
        steps = np.where(bounded, 1e-5 * room, 1e-6)
        logits = self._space.logits
        return steps if logits is None else self.regression_steps(steps, logits[1:])

    @cached_property
    def _space(self) -> StateSpace:
        return StateSpace.of(self.graph)

    def _passes(
        self, point: Floats, rule: Rule
    ) -> Iterator[tuple[Ints, Floats, list[tuple[Floats | Sparse, Sparse]]]]:
        """Persons, their log-likelihoods, and for each table their counts and its Jacobian."""
        space, sample, tables = self._space, self.sample, self._space.tables(point, rule)
        (n_cells, width, n_nodes), grid = tables.log_p.shape, tables.grid
        by_response = space.responses.jacobian(point, grid.inner)
        by_response = by_response[space.entries(len(grid.inner)).ravel()]
        by_factor = space.priors.jacobian(point, grid.outer)
        block_of = np.repeat(space.discrete.block_of, width)
        for group, members in enumerate(sample.members):
            row = int(space.row(np.array(group)))
            outcomes = space.outcomes[
                np.arange(space.outcomes.shape[0]).reshape(space.shape)[row].ravel()
            ]
            by_state = sparse.kron(outcomes, sparse.eye_array(len(grid.outer))) @ by_factor
            size = tables.log_prior[row].size + n_cells * n_nodes
            for batch in batches(len(members), _VALUES_AT_A_TIME // size):
                persons = members[batch]
                chosen = indicators(sample.responses[persons], width)
                by_cell = tables.log_p.reshape(-1, n_nodes)
                in_blocks = (np.flatnonzero(block_of == b) for b in range(space.shape[1]))
                log_l = np.array([chosen[:, rows] @ by_cell[rows] for rows in in_blocks])
                if space.logits is not None:
                    shares = class_shares(tables, sample, persons).T
                    log_l += np.repeat(np.log(shares + 1e-300), len(grid.inner), axis=1)
                joint = log_l[..., None] + tables.log_prior[row, :, None]
                by_block = logsumexp(joint, axis=2)
                at_outer = by_block.sum(axis=0) + grid.outer_log_weights
                total = logsumexp(at_outer, axis=1)
                # (blocks, persons, nodes, outer nodes)
                mass = np.exp(joint + (at_outer - total[:, None] - by_block)[:, :, None])

                person, outcome = chosen.nonzero()
                entries = (outcome[:, None] * n_nodes + np.arange(n_nodes)).ravel()
                parts = (
                    mass.sum(axis=3)[block_of[outcome], person].ravel(),
                    entries,
                    chosen.indptr * n_nodes,
                )
                by_point = mass.reshape(*mass.shape[:2], space.shape[2], -1, mass.shape[3])
                at_states = by_point.sum(axis=3)
                counts = [
                    (sparse.csr_array(parts, shape=(len(persons), by_cell.size)), by_response),
                    (at_states.swapaxes(0, 1).reshape(len(persons), -1), by_state),
                ]
                if space.logits is not None:
                    residuals = at_states[0, :, :, 0] - shares
                    by_logit = sample.design(persons)[:, :, None] * residuals[:, None]
                    logits = membership(space.logits.ravel(), len(point))
                    counts.append((by_logit.reshape(len(persons), -1), logits))
                yield persons, total, counts

"""`Scorer`: every kind of score for a sample, each by the quickest way that its model allows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from irtlang.estimation.units import units
from irtlang.graph.arrays import Floats, batches
from irtlang.graph.model import ModelGraph
from irtlang.graph.rule import Posterior
from irtlang.graph.sample import Sample
from irtlang.scoring import curves, modes
from irtlang.scoring.modes import Joint
from irtlang.scoring.posterior import Moves, draws
from irtlang.scoring.responses import Batch, over_batches
from irtlang.scoring.sufficient_statistics import batch_size, shared_curves

_PERSONS_AT_A_TIME = 8192
_IN_A_BOOKLET = 256  # about so many persons in a row have few cells between them
_VALUES_AT_A_TIME = 1_000_000


@dataclass(frozen=True)
class Scorer:
    """Scores persons who all have a response. Results are (persons, dimensions, ...)."""

    graph: ModelGraph
    sample: Sample
    point: Floats
    posterior: Posterior

    def eap(self) -> Floats:
        """The posterior mean and standard deviation."""
        latent, posterior = self.graph.latent, self.posterior
        primary, specific = list(latent.primary), list(latent.specific)
        scores = np.empty((len(self.sample), latent.n_dimensions, 2))
        for some in batches(len(scores), _PERSONS_AT_A_TIME):
            factor = self._factors.take(self.sample.group[some], axis=0)
            on_primary = factor[:, :, primary]
            variance = np.einsum(
                "pde,pef,pdf->pd", on_primary, posterior.covariance[some], on_primary
            )
            variance[:, specific] = (
                factor[:, specific, specific] ** 2 * posterior.specific_variance[some]
            )
            scores[some, :, 0] = self._means[some] + np.einsum(
                "pde,pe->pd", factor, posterior.mean[some]
            )
            scores[some, :, 1] = np.sqrt(np.abs(variance))
        return scores

    def modes(self, names: tuple[str, ...]) -> dict[str, Floats]:
        """Each of `wle`, `ml` and `map` asked for, with its standard error."""
        single = self.graph.latent.n_dimensions == 1
        by_curve = tuple(x for x in names if self._between_items and (single or x != "map"))
        scores = {name: self._jointly(name) for name in names if name not in by_curve}

        def along_curves(batch: Batch) -> Floats:
            # Only the MAP depends on the group.
            label = self.sample.group[batch.persons] * ("map" in by_curve)
            values = np.empty((len(label), len(self._curves), len(by_curve), 2))
            for sharing in shared_curves(batch, self.graph.cells, self._joint.coefficients, label):
                variance = self._factors[self.sample.group[sharing.proxies.persons], 0, 0] ** 2
                prior = self._means[batch.persons[sharing.members], 0], variance
                for d, tables in enumerate(self._curves):
                    shared = sharing.proxy, sharing.tilt[:, d]
                    values[sharing.members, d] = curves.estimates(
                        tables, sharing.proxies, by_curve, prior, shared
                    )
            return values

        if by_curve:
            together = over_batches(self.sample, batch_size(self.sample), along_curves)
            scores |= {name: together[:, :, k] for k, name in enumerate(by_curve)}
        return scores

    def plausible(self, count: int, seed: int, moves: Moves | None = None) -> Floats:
        """Draws `count` plausible values for each person."""

        def draw(batch: Batch) -> Floats:
            mean, factor = self._prior(batch)
            tables, columns = self._curves if self._between_items else [], np.arange(len(mean))
            log_curves = [_log_curves(batch, table) for table in tables]

            def log_likelihood(u: Floats) -> Floats:
                theta = mean + np.einsum("pde,pe->pd", factor, u)
                if not log_curves:
                    return self._joint.log_likelihood(batch, theta)
                along = zip(log_curves, tables, theta.T)
                return np.asarray(
                    sum(curves.interpolate(c, t.axis.position(x), columns) for c, t, x in along)
                )

            rng = np.random.default_rng([seed, batch.persons[0]])
            moments = self.posterior.mean[batch.persons], self._covariance(batch)
            u = draws(log_likelihood, *moments, count, rng, moves and moves.take(batch.persons))
            return np.asarray(mean[:, :, None] + factor @ u.mT)

        return over_batches(self.sample, 4 * self._joint_size, draw, by_group=True)

    def _covariance(self, batch: Batch) -> Floats:
        """The posterior covariance of u. With testlets it is Laplace's, which has all pairs."""
        if not self.graph.latent.specific:
            return self.posterior.covariance[batch.persons]
        mean, factor = self._prior(batch)
        theta = mean + np.einsum("pde,pe->pd", factor, self.posterior.mean[batch.persons])
        information = self._joint.equation(batch, theta, weighted=False)[1]
        return np.asarray(np.linalg.inv(factor.mT @ information @ factor + np.eye(mean.shape[1])))

    def _jointly(self, name: str) -> Floats:
        """One estimator on all dimensions at once, searched from the EAP."""
        start = self.eap()[:, :, 0]
        loads = self.graph.cells.loads
        if name != "map" and self.graph.latent.specific and (loads.sum(axis=1) > 1).all():
            return np.full((*start.shape, 2), np.nan)  # only the prior tells testlets from ability
        return over_batches(
            self.sample,
            self._joint_size,
            lambda b: modes.estimates(self._joint, b, name, start[b.persons], self._prior(b)),
        )

    def _prior(self, batch: Batch) -> tuple[Floats, Floats]:
        return self._means[batch.persons], self._factors[self.sample.group[batch.persons]]

    @property
    def _between_items(self) -> bool:
        loads = self.graph.cells.loads
        return bool((loads.sum(axis=1) <= 1).all())

    @property
    def _joint_size(self) -> int:
        per_response = max(self.graph.latent.n_dimensions, self.graph.cells.width) ** 2
        return 1 + int(_VALUES_AT_A_TIME / (per_response * self.sample.lengths.mean()))

    @cached_property
    def _joint(self) -> Joint:
        return Joint(self.graph.cells, self.graph.cells.coefficients(self.point), units(self.graph))

    @cached_property
    def _factors(self) -> Floats:
        return self.graph.latent.factors(self.point)

    @cached_property
    def _means(self) -> Floats:
        return self.graph.latent.means(self.point, self.sample.group, self.sample.covariates)

    @cached_property
    def _curves(self) -> list[curves.Curves]:
        reach = 7 * np.sqrt((self._factors**2).sum(axis=2)).max(axis=0)
        ends = np.array([self._means.min(axis=0) - reach, self._means.max(axis=0) + reach])
        return [
            curves.curves(self.graph.cells, self._joint.coefficients, d, ends[:, d])
            for d in range(self.graph.latent.n_dimensions)
        ]


def _log_curves(batch: Batch, tables: curves.Curves) -> Floats:
    """Each person's log-likelihood at the nodes, as (nodes, persons).

    A person's nodes lie side by side in memory, as draws read them.
    """
    positions = np.arange(len(batch.persons))
    log_likelihood = np.empty((tables.log_p.shape[2], len(positions)), order="F")
    for some in batches(len(positions), _IN_A_BOOKLET):
        log_likelihood[:, some] = batch.take(positions[some]).sum_chosen(tables.log_p)
    return log_likelihood

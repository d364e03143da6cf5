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
from irtlang.scoring.sufficient_statistics import alike, batch_size

_PERSONS_AT_A_TIME = 8192
_IN_A_BOOKLET = 256  # about so many persons in a row have few cells between them
_VALUES_AT_A_TIME = 1_000_000


@dataclass(frozen=True)
class Scorer:
    """Every person in `sample` has a response. Results are (persons, dimensions, ...)."""

    graph: ModelGraph
    sample: Sample
    point: Floats
    posterior: Posterior

    def eap(self) -> Floats:
        """The posterior mean and standard deviation."""
        latent, posterior = self.graph.latent, self.posterior
        primary, specific = list(latent.primary), list(latent.specific)
        found = np.empty((len(self.sample), latent.n_dimensions, 2))
        for some in batches(len(found), _PERSONS_AT_A_TIME):
            factor = self._factors.take(self.sample.group[some], axis=0)
            on_primary = factor[:, :, primary]
            variance = np.einsum(
                "pde,pef,pdf->pd", on_primary, posterior.covariance[some], on_primary
            )
            variance[:, specific] = (
                factor[:, specific, specific] ** 2 * posterior.specific_variance[some]
            )
            found[some, :, 0] = self._means[some] + np.einsum(
                "pde,pe->pd", factor, posterior.mean[some]
            )
            found[some, :, 1] = np.sqrt(np.abs(variance))
        return found

    def modes(self, names: tuple[str, ...]) -> dict[str, Floats]:
        """Each of `wle`, `ml` and `map` asked for, with its standard error."""
        single = self.graph.latent.n_dimensions == 1
        apart = tuple(name for name in names if self._between_items and (single or name != "map"))
        found = {name: self._jointly(name) for name in names if name not in apart}

        def along_curves(batch: Batch) -> Floats:
            # Only the MAP depends on the group.
            label = self.sample.group[batch.persons] * ("map" in apart)
            values = np.empty((len(label), len(self._curves), len(apart), 2))
            for some in alike(batch, self.graph.cells, self._joint.coefficients, label):
                variance = self._factors[self.sample.group[some.proxies.persons], 0, 0] ** 2
                prior = self._means[batch.persons[some.members], 0], variance
                for d, tables in enumerate(self._curves):
                    tilted = some.proxy, some.tilt[:, d]
                    values[some.members, d] = curves.estimates(
                        tables, some.proxies, apart, prior, tilted
                    )
            return values

        if apart:
            together = over_batches(self.sample, batch_size(self.sample), along_curves)
            found |= {name: together[:, :, k] for k, name in enumerate(apart)}
        return found

    def plausible(self, count: int, seed: int, moves: Moves | None = None) -> Floats:
        def draw(batch: Batch) -> Floats:
            mean, factor = self._prior(batch)
            tables, own = self._curves if self._between_items else [], np.arange(len(mean))
            log_curves = [_log_curves(batch, table) for table in tables]

            def log_likelihood(u: Floats) -> Floats:
                theta = mean + np.einsum("pde,pe->pd", factor, u)
                if not log_curves:
                    return self._joint.log_likelihood(batch, theta)
                along = zip(log_curves, tables, theta.T)
                return np.asarray(
                    sum(curves.interpolate(c, t.axis.position(x), own) for c, t, x in along)
                )

            rng = np.random.default_rng([seed, batch.persons[0]])
            moments = self.posterior.mean[batch.persons], self._spread(batch)
            u = draws(log_likelihood, *moments, count, rng, moves and moves.take(batch.persons))
            return np.asarray(mean[:, :, None] + factor @ u.mT)

        return over_batches(self.sample, 4 * self._joint_size, draw, by_group=True)

    def _spread(self, batch: Batch) -> Floats:
        """The covariance of u. With testlets it is Laplace's, which knows how they covary."""
        own = self.posterior
        if not self.graph.latent.specific:
            return own.covariance[batch.persons]
        mean, factor = self._prior(batch)
        theta = mean + np.einsum("pde,pe->pd", factor, own.mean[batch.persons])
        information = self._joint.equation(batch, theta, warm=False)[1]
        return np.asarray(np.linalg.inv(factor.mT @ information @ factor + np.eye(mean.shape[1])))

    def _jointly(self, name: str) -> Floats:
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
    """(nodes, persons), with each person's nodes side by side in memory, as draws read them."""
    positions = np.arange(len(batch.persons))
    found = np.empty((tables.log_p.shape[2], len(positions)), order="F")
    for some in batches(len(positions), _IN_A_BOOKLET):
        found[:, some] = batch.take(positions[some]).sum_chosen(tables.log_p)
    return found

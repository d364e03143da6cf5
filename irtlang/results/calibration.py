"""`Calibration`: a model at its estimates, with the data that its statistics describe."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from irtlang import backends
from irtlang.backends import BackendName
from irtlang.backends.estep.factorised.lattice import (
    Lattice,
    TooFine,
    is_propagated,
    separates,
    suits,
)
from irtlang.backends.queries import Part, Query, Statistic
from irtlang.coding.encoding import Encoded
from irtlang.coding.persons.weights import with_likelihood_weights
from irtlang.coding.schema import Schema
from irtlang.graph.arrays import Flags, Floats, Ints
from irtlang.graph.design import SampleDesign
from irtlang.graph.model import ModelGraph
from irtlang.graph.rule import Posterior, Rule
from irtlang.graph.sample import Sample, outcomes, person_batches
from irtlang.model.build import Bound
from irtlang.model.fitted import point_of
from irtlang.results.bank import Bank, bank_of, scores_of
from irtlang.results.outfit_quadrature import widened
from irtlang.scoring.modes import Joint
from irtlang.scoring.posterior import integrate
from irtlang.scoring.responses import Batch
from irtlang.scoring.scorer import Scorer

_FEW_RESPONSES = 1_000_000
_VALUES_AT_A_TIME = 120_000


@dataclass(frozen=True, eq=False)
class Calibration:
    schema: Schema
    encoded: Encoded
    graph: ModelGraph
    sample: Sample  # the persons who count; sampling weights have mean 1
    calibrating: Ints  # their numbers among everyone
    point: Floats
    rule: Rule
    posterior: Posterior
    backend: BackendName = "jax"
    design: SampleDesign | None = None  # of the `sample`; None for independent persons

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.graph, self.sample, self.point, self.posterior)

    @cached_property
    def bank(self) -> Bank:
        """The items, apart from the data."""
        names = (str(parameter.key) for parameter in self.graph.parameters)
        values = self.graph.latent.with_covariances(self.point)
        return bank_of(self.schema, dict(zip(names, values.tolist())))

    @cached_property
    def cell_bank(self) -> Bank:
        """The cells of these very data."""
        schema, encoded, cells = self.schema, self.encoded, self.graph.cells
        facets = tuple(facet.name for facet in schema.facets)
        spreads = np.sqrt(np.diag(self._covariances[schema.groups.reference]))
        found = cells, cells.coefficients(self.point), spreads
        return Bank(schema, facets, encoded.cells, encoded.steps, *found)

    @cached_property
    def population(self) -> tuple[Floats, Floats]:
        """The model's mean and covariance of θ, over all groups and covariates."""
        sample = self.sample
        means = self.graph.latent.means(self.point, sample.group, sample.covariates)
        mean = np.average(means, axis=0, weights=sample.weights)
        between = ((means - mean).T * sample.weights) @ (means - mean)
        within = np.tensordot(sample.group_sizes, self._covariances, 1)
        return mean, (between + within) / sample.weights.sum()

    @property
    def _covariances(self) -> Floats:
        factors = self.graph.latent.factors(self.point)
        return factors @ factors.mT

    @cached_property
    def wle(self) -> Floats:
        """(persons, dimensions); NaN where a person has none."""
        return self.scorer.modes(("wle",))["wle"][:, :, 0]

    @cached_property
    def scores(self) -> Floats:
        """(cells, categories); all 0 for a nominal item."""
        return scores_of(self.encoded.cells, self.encoded.steps, self.sample.width)

    @cached_property
    def scored(self) -> Flags:
        """(cells,): whether the responses differ in score, and so have residuals."""
        sizes = np.array([len(steps.categories) for steps in self.encoded.steps])
        real = np.arange(self.sample.width) < sizes[:, None]
        return np.asarray((real & (self.scores != self.scores[:, :1])).any(axis=1))

    @cached_property
    def item_of(self) -> Ints:
        """(cells,): the position of each one's item in the schema."""
        number = {item.name: i for i, item in enumerate(self.schema.items)}
        return np.array([number[cell.item.name] for cell in self.encoded.cells])

    @property
    def counts(self) -> Floats:
        """(persons,): how many persons each one stands for in a count."""
        return self.sample.weights if self.schema.rows.frequencies else np.ones(len(self.sample))

    @cached_property
    def wide_rule(self) -> Rule:
        return self.rule if self.graph.discrete else widened(self.graph, self.point, self.rule)

    @cached_property
    def lattice(self) -> Lattice | None:
        """The quicker way to each dimension's posterior, where the model allows it."""
        usable = (
            self.backend == "jax" and not self.graph.discrete and suits(self.graph, self.sample)
        )
        return Lattice(self.graph, self.sample) if usable else None

    def expect(self, query: Query, rule: Rule | None = None) -> Iterator[Part]:
        """The backend's answer, on the `wide_rule` unless another is given."""
        load = partial(backends.load, graph=self.graph, sample=self.sample)
        kept = ("cell", "response") if is_propagated(self.graph) else ("cell",)
        if rule is None and query.keep in kept and self._prefers_lattice():
            with suppress(TooFine):
                return iter(list(load("jax", lattice=True).expect(self.point, self.rule, query)))
        # The reference has no queries for classes and skills, which NumPy answers anyway.
        backend = load("jax" if self.graph.discrete else self.backend)
        return backend.expect(self.point, rule or self.wide_rule, query)

    def at_wle(self, statistic: Statistic) -> Iterator[Part]:
        """As a query by response, at each WLE, one booklet after another.

        Responses that lack a WLE are left out.
        """
        if self.graph.discrete:  # classes and skills have none
            return
        sample, cells = self.sample, self.graph.cells
        joint = Joint(cells, cells.coefficients(self.point))
        lacking, theta = ~np.isfinite(self.wle), np.nan_to_num(self.wle, posinf=0, neginf=0)
        order = np.argsort(sample.booklets.of_person, kind="stable")
        for some in person_batches(sample.responses, _VALUES_AT_A_TIME // cells.constant[0].size):
            batch = Batch(order[some], sample.responses[order[some]])
            which, persons = batch.responses.indices, batch.persons[batch.owner]
            p = np.exp(cells.table(joint.predictors(batch, theta[batch.persons]), which))
            given = self.scores.take(outcomes(batch.responses, sample.width))
            values = np.transpose(statistic(np, list(p), list(self.scores.T.take(which, 1)), given))
            if lacking[batch.persons].any():
                kept = ~(lacking[persons] & cells.loads[which]).any(axis=1)
                persons, which, values = persons[kept], which[kept], values[kept]
            yield Part(persons, which, values)

    def _prefers_lattice(self) -> bool:
        """On one dimension it beats a kernel unless many responses share their nodes."""
        graph, sample = self.graph, self.sample
        quicker = self.rule.adaptive or sample.responses.nnz <= _FEW_RESPONSES
        usable = self.backend == "jax" and graph.latent.n_dimensions == 1 and separates(graph)
        return self.lattice is not None or (quicker and usable and not graph.discrete)


def calibrated(bound: Bound, values: Floats, backend: BackendName = "jax") -> Calibration:
    """The model at known `values` of its graph's parameters."""
    point = point_of(bound.graph.latent, values)
    found = calibrated_on(bound.schema, bound.encoded, bound.graph, point, backend)
    return replace(found, design=bound.design)


def calibrated_on(
    schema: Schema, encoded: Encoded, graph: ModelGraph, point: Floats, backend: BackendName = "jax"
) -> Calibration:
    """For the persons who have a response and a weight."""
    everyone = encoded.everyone
    sample = everyone.take(counted := np.flatnonzero(everyone.weights * everyone.lengths > 0))
    sample = with_likelihood_weights(schema.rows, sample)
    found = integrate(graph, sample, point, backend)
    return Calibration(schema, encoded, graph, sample, counted, point, *found, backend)

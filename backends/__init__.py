"""From a graph and a sample to the log-likelihood, its derivatives and the posteriors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, get_args

import numpy as np

from irtlang.backends.queries import Part, Query
from irtlang.backends.scores import ScoreWeights
from irtlang.graph.arrays import Floats, Tensor
from irtlang.graph.model import ModelGraph
from irtlang.graph.rule import Posterior, Rule
from irtlang.graph.sample import Sample
from irtlang.graph.structured import Structured

BackendName = Literal["jax", "numpy"]
Way = Literal["lattice", "propagation", "sparse"]  # to sum a likelihood that separates


@dataclass(frozen=True)
class Evaluation:
    log_likelihood: float
    gradient: Floats  # with respect to the point
    find_posterior: Callable[[], Posterior]  # called late, as most passes have no use for it
    lattice_nodes: int = 0  # the most that a person had, where a lattice placed them

    @property
    def posterior(self) -> Posterior:
        # Python 3.11's `cached_property` has one lock for all instances. A client that held it
        # would wait forever for a worker in its own process.
        if "posterior" not in vars(self):
            vars(self)["posterior"] = self.find_posterior()
        return vars(self)["posterior"]  # type: ignore[no-any-return]

    def __reduce__(self) -> tuple[object, ...]:
        """It travels without the backend that made it."""
        known = partial(replace, self.posterior)
        return Evaluation, (self.log_likelihood, self.gradient, known, self.lattice_nodes)


@dataclass(frozen=True, slots=True)
class Information:
    """Both are over the point, and hold only for the entries that can vary."""

    observed: Floats | Structured  # minus the Hessian of the log-likelihood
    # Σ score weight × score × score' over persons; for a design, its totals of weight × score.
    score_sums: Floats | None


class Backend(ABC):
    """The log-likelihood of one graph on one sample."""

    @abstractmethod
    def evaluate(self, point: Floats, rule: Rule) -> Evaluation: ...

    @abstractmethod
    def information(
        self, point: Floats, rule: Rule, score_weights: ScoreWeights = None
    ) -> Information: ...

    @property
    def spacings(self) -> dict[int, Floats]:
        """By level, the steps between nodes that earlier passes chose and later ones keep to."""
        return {}

    def posterior(self, point: Floats, rule: Rule) -> Posterior:
        """That of `evaluate`. A backend may have a way that needs no derivatives."""
        return self.evaluate(point, rule).posterior

    def score_products(self, point: Floats, rule: Rule, weights: Floats) -> Floats:
        """The `score_sums` of `information`. A backend may have a cheaper way to them."""
        return np.asarray(self.information(point, rule, weights).score_sums)

    def expect(self, point: Floats, rule: Rule, query: Query) -> Iterator[Part]:
        """Posterior means, for statistics."""
        raise NotImplementedError(f"{type(self).__name__} answers no queries")


def load(name: BackendName, graph: ModelGraph, sample: Sample, lattice: bool = False) -> Backend:
    """The E-step that suits the model, on the workers of a cluster if one is in use."""
    from irtlang.backends.distributed import distribute
    from irtlang.backends.estep.factorised.lattice import way_to_sum

    if name not in get_args(BackendName):
        raise ValueError(f"the backend is 'jax' or 'numpy', not {name!r}")
    return distribute(
        partial(_load_here, name, graph, way_to_sum(graph, sample) if lattice else None), sample
    )


def function(graph: ModelGraph, sample: Sample, rule: Rule) -> Callable[[Tensor], Tensor]:
    """The log-likelihood on this rule, as a pure JAX function of the point."""
    from irtlang.backends.estep.discrete.backend import DiscreteBackend
    from irtlang.backends.estep.quadrature.backend import QuadratureBackend

    if graph.discrete:
        return DiscreteBackend(graph, sample).function(rule)
    return QuadratureBackend(graph, sample).function(rule)


def _load_here(name: BackendName, graph: ModelGraph, way: Way | None, sample: Sample) -> Backend:
    """Imports late, since each of them imports this module."""
    if name == "numpy":
        from irtlang.backends.reference.discrete import DiscreteReference
        from irtlang.backends.reference.normal import NormalReference

        return (DiscreteReference if graph.discrete else NormalReference)(graph, sample)
    from irtlang.backends.estep.discrete.backend import DiscreteBackend
    from irtlang.backends.estep.factorised.backend import FactorisedBackend
    from irtlang.backends.estep.factorised.propagated import PropagatedBackend
    from irtlang.backends.estep.factorised.sparse import SparseBackend
    from irtlang.backends.estep.quadrature.backend import QuadratureBackend

    if graph.discrete:
        return DiscreteBackend(graph, sample)
    if way:
        return {
            "lattice": FactorisedBackend,
            "propagation": PropagatedBackend,
            "sparse": SparseBackend,
        }[way](graph, sample)
    return QuadratureBackend(graph, sample)

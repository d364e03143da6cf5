"""From a graph and a sample to the log-likelihood, its derivatives and the posteriors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal, Protocol

from irtlang.backends.queries import Part, Query
from irtlang.backends.scores import ScoreWeights
from irtlang.graph.arrays import Floats
from irtlang.graph.model import ModelGraph
from irtlang.graph.rule import Posterior, Rule
from irtlang.graph.sample import Sample

BackendName = Literal["jax", "numpy"]


@dataclass(frozen=True, slots=True)
class Evaluation:
    log_likelihood: float
    gradient: Floats  # with respect to the point
    posterior: Posterior


class Deferred(Evaluation):
    """Finds its posterior when that is first read, as most passes have no use for it."""

    _posterior: Callable[[], Posterior] | Posterior

    def __init__(
        self,
        log_likelihood: float,
        gradient: Floats,
        posterior: Callable[[], Posterior] | Posterior,  # itself, from `dataclasses.replace`
    ) -> None:
        object.__setattr__(self, "log_likelihood", log_likelihood)
        object.__setattr__(self, "gradient", gradient)
        object.__setattr__(self, "_posterior", posterior)

    def __reduce__(self) -> tuple[object, ...]:
        return Evaluation, (self.log_likelihood, self.gradient, self.posterior)

    @property
    def posterior(self) -> Posterior:
        if callable(found := self._posterior):
            object.__setattr__(self, "_posterior", found := found())
        return found


@dataclass(frozen=True, slots=True)
class Information:
    """Both are over the point, and hold only for the entries that can vary."""

    observed: Floats  # minus the Hessian of the log-likelihood
    # Σ score weight × score × score' over persons; for a design, its totals of weight × score.
    score_sums: Floats | None


class Backend(Protocol):
    def evaluate(self, point: Floats, rule: Rule) -> Evaluation: ...

    def information(
        self, point: Floats, rule: Rule, score_weights: ScoreWeights = None
    ) -> Information: ...


class FullBackend(Backend, Protocol):
    """The fitter needs only a `Backend`. Statistics need posterior means as well."""

    def expect(self, point: Floats, rule: Rule, query: Query) -> Iterator[Part]: ...


def load(name: BackendName, graph: ModelGraph, sample: Sample) -> FullBackend:
    """The backend of this name, on the workers of a cluster if one is in use."""
    from irtlang.backends.distributed import distribute

    return distribute(partial(_load_here, name, graph), sample)


def _load_here(name: BackendName, graph: ModelGraph, sample: Sample) -> FullBackend:
    """Imports late, so that the NumPy backend runs without JAX."""
    if name == "jax":
        from irtlang.backends.compiled.backend import JaxBackend

        return JaxBackend(graph, sample)
    if name == "numpy":
        from irtlang.backends.reference import NumpyBackend

        return NumpyBackend(graph, sample)
    raise ValueError(f"the backend is 'jax' or 'numpy', not {name!r}")

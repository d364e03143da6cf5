"""`likelihood`: the marginal log-likelihood as a pure JAX function of one unconstrained vector."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from irtlang import backends
from irtlang.analyses.calibration.fit import estimate, final_model
from irtlang.analyses.inputs import DataSource, SpecSource, named_columns, read_spec
from irtlang.analyses.likelihood.bijection import Bijection, onto
from irtlang.data.reading import read_table
from irtlang.estimation import discrete_start
from irtlang.estimation.bounds import support
from irtlang.estimation.discrete import discrete_objective
from irtlang.estimation.expected_information import precision_on_u
from irtlang.estimation.integration import Integration, tolerance
from irtlang.estimation.objective import Objective
from irtlang.estimation.priors import log_density
from irtlang.estimation.start import starting_values
from irtlang.estimation.transforms import Coordinates
from irtlang.grammar.diagnostics import Refusal, refusal
from irtlang.graph.arrays import Floats
from irtlang.graph.model import ModelGraph
from irtlang.graph.rule import Rule
from irtlang.graph.sample import Sample
from irtlang.results.fit import Fit
from irtlang.scoring.posterior import integrate

_MARGIN = 0.05  # between a bound and the centre from which a set of coordinates is squeezed


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Call it with a vector like `start`. Every real vector stands for a valid model."""

    start: Floats = field(repr=False)
    _graph: ModelGraph = field(repr=False)
    _coordinates: Coordinates = field(repr=False)
    _bijection: Bijection = field(repr=False)
    _of_point: Callable[[Array], Array] = field(repr=False)

    def __call__(self, x: ArrayLike) -> Array:
        """The marginal log-likelihood: minus half the deviance."""
        return self._compiled[0](self._checked(x))

    def values(self, x: ArrayLike) -> dict[str, Array]:
        """The value of each of the model's parameters, by its name in `Fit.parameters`."""
        names = (str(parameter.key) for parameter in self._graph.parameters)
        return dict(zip(names, jnp.unstack(self._compiled[1](self._checked(x)))))

    def log_prior(self, x: ArrayLike) -> Array:
        """The log density of x under the spec's priors. A parameter without one is flat."""
        return self._compiled[2](self._checked(x))

    @cached_property
    def _compiled(self) -> list[Callable[[Array], Array]]:
        """Outside `jit`, JAX would otherwise compile each of their many small steps alone."""
        return [jax.jit(part) for part in (self._log_likelihood, self._values, self._log_prior)]

    def _log_likelihood(self, x: Array) -> Array:
        return self._of_point(self._coordinates.expand(self._bijection(x)[0][:, None])[1][:, 0])

    def _values(self, x: Array) -> Array:
        return jnp.asarray(self._coordinates.expand(self._bijection(x)[0][:, None])[0][:, 0])

    def _log_prior(self, x: Array) -> Array:
        # z are the fitter's coordinates. Their map to the free values is triangular, so its
        # diagonal gives the determinant.
        (z, log_jacobian), coordinates = self._bijection(x), self._coordinates
        free, curved, nudges = self._graph.constraints.free, coordinates.curved, coordinates.nudges
        batch = jnp.broadcast_to(z[:, None], nudges.shape)
        slopes = jax.jvp(lambda z: coordinates.expand(z)[0][free], (batch,), (nudges,))[1]
        log_jacobian += jnp.log(jnp.abs((slopes * nudges).sum(axis=1)[curved])).sum()
        values = coordinates.expand(z[:, None])[0][:, 0]
        return log_density(self._graph.priors, values) + log_jacobian  # type: ignore[no-any-return]

    def _checked(self, x: ArrayLike) -> Array:
        if (x := jnp.asarray(x, float)).shape != self.start.shape:
            message = (
                f"the model has {len(self.start)} free parameters, and x has the shape {x.shape}"
            )
            raise refusal(
                "wrong-length", message, hint="give one vector like `start`, or use `jax.vmap`"
            )
        return x


def likelihood(model: Fit | SpecSource, data: DataSource | None = None) -> Likelihood:
    """The log-likelihood of a fit, or of a spec on data, for `jax.jit` and `jax.grad`.

    It switches JAX to float64 for the process, as a log-likelihood needs more than seven digits.
    """
    graph, sample, values = _estimated(model, data)
    jax.config.update("jax_enable_x64", True)  # type: ignore[no-untyped-call]
    coordinates = Coordinates(graph)
    z = coordinates.of(values)
    bounds = support(graph, sample)
    bijection = onto(bounds.offset, bounds.matrix, bounds.nearest(z, _MARGIN))
    of_point = backends.function(graph, sample, _rule(graph, sample, coordinates, z))
    return Likelihood(bijection.inverse(z), graph, coordinates, bijection, of_point)


def _estimated(
    model: Fit | SpecSource, data: DataSource | None
) -> tuple[ModelGraph, Sample, Floats]:
    """The model with its estimates, at which the nodes are placed; else with starting values."""
    if isinstance(model, Fit) and model.calibration is not None and data is None:
        fitted = model.calibration
        return fitted.graph, fitted.sample, fitted.graph.latent.with_covariances(fitted.point)
    is_saved = isinstance(model, str | os.PathLike) and os.path.isdir(model)
    if isinstance(model, Fit) or is_saved or data is None:
        message = "`likelihood` needs a fit that still has its data, or else a spec and the data"
        raise refusal("needs-data", message, hint="call `irtlang.likelihood(spec, data)`")
    spec = read_spec(model)
    if spec.classes and spec.classes.least < spec.classes.most:
        hint = "state one number of classes, or pass the fit, which has chosen one"
        raise refusal("ambiguous", "this spec describes several models", spec.classes.span, hint)
    bound = final_model(spec, read_table(data, named_columns(spec)))[0]
    graph, sample = bound.graph, bound.sample
    with suppress(Refusal):  # a likelihood without a finite maximum can still be given a prior
        return graph, sample, estimate(bound, confirm=False).values
    if graph.discrete is None:
        return graph, sample, starting_values(graph, sample)
    objective = discrete_objective(graph, sample, "jax")
    first = next(discrete_start.starts(objective, 1, 0))
    return graph, sample, objective.coordinates.at(first).values


def _rule(graph: ModelGraph, sample: Sample, coordinates: Coordinates, z: Floats) -> Rule:
    """Nodes that are finer than the deviance needs at z, so that they serve around it too."""
    point = coordinates.at(z).point
    if graph.discrete is not None:
        return integrate(graph, sample, point)[0]
    objective = Objective(graph, sample, backends.load("jax", graph, sample), coordinates)
    precision, n_primary = precision_on_u(graph, sample, point), len(graph.latent.primary)
    level = max(0, 3 - graph.latent.n_dimensions)  # few dimensions can afford more
    integration, state = replace(Integration(graph, sample, 0.005), level=level), None
    rule = integration.rule(precision, None)
    while rule is not None:
        coarser, state = state, objective.settled(objective.at(z, rule))
        if coarser and abs(state.deviance - coarser.deviance) < tolerance(graph, state.deviance):
            break
        integration, rule = integration.finer(state.rule, precision, state.evaluation.posterior)
    if state is None:
        message = f"the integration over {n_primary} dimensions would need too many nodes"
        raise refusal("too-large", message, hint="fit fewer dimensions")
    return state.rule

"""Posterior moments for persons who took no part in the fit, and draws from any posterior."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from irtlang import backends
from irtlang.backends.estep.discrete.tables import StateSpace
from irtlang.backends.estep.factorised.lattice import suits
from irtlang.estimation.expected_information import precision_on_u
from irtlang.estimation.integration import MOST_MOVES, Integration, follow
from irtlang.estimation.lattice import lattice_posterior
from irtlang.grammar.diagnostics import refusal
from irtlang.graph.arrays import Floats, Ints
from irtlang.graph.model import ModelGraph
from irtlang.graph.rule import Posterior, Rule
from irtlang.graph.sample import Sample
from irtlang.scoring.line import line_posterior
from irtlang.scoring.states import fine_rule

_MANY_PERSONS = 50_000  # for these, a series of rules costs too much
_TAILS = 8  # degrees of freedom of the proposal, whose tails must outlast the posterior's


@dataclass(frozen=True, slots=True)
class Moves:
    """The prior of u for each plausible value, in place of the standard normal one."""

    means: Floats  # (persons, dimensions, draws)
    widths: Floats  # the same: standard deviations near 1

    def take(self, persons: Ints | slice) -> Moves:
        return Moves(self.means[persons], self.widths[persons])


def posterior_of(graph: ModelGraph, sample: Sample, point: Floats) -> Posterior:
    """Each person's posterior moments, by the quickest way that the model allows."""
    return _without_rules(graph, sample, point) or _on_rules(graph, sample, point, "jax")[1]


def integrate(
    graph: ModelGraph, sample: Sample, point: Floats, name: backends.BackendName = "jax"
) -> tuple[Rule, Posterior]:
    """A rule and the posteriors, refined until no person's moments depend on the nodes."""
    if graph.discrete is not None:
        return fine_rule(StateSpace.of(graph), point), Posterior.without_dimensions(len(sample))
    is_worthwhile = name == "jax" and (len(sample) > _MANY_PERSONS or suits(graph, sample))
    if is_worthwhile and (posterior := _without_rules(graph, sample, point)):
        precision = precision_on_u(graph, sample, point)
        if rule := Integration(graph, sample, 0.005, level=1).rule(precision, posterior):
            return rule, posterior
    return _on_rules(graph, sample, point, name)


def _without_rules(graph: ModelGraph, sample: Sample, point: Floats) -> Posterior | None:
    """The posteriors from a shared grid or a lattice, or None where neither serves."""
    on_line = line_posterior(graph, sample, point) if graph.latent.n_dimensions == 1 else None
    return on_line or lattice_posterior(graph, sample, point)


def _on_rules(
    graph: ModelGraph, sample: Sample, point: Floats, name: backends.BackendName
) -> tuple[Rule, Posterior]:
    """Refines the quadrature until the posterior means stop changing."""
    n_primary = len(graph.latent.primary)
    backend = backends.load(name, graph, sample)
    precision = precision_on_u(graph, sample, point)
    allowed = {1: 1e-6, 2: 1e-5, 3: 1e-3}.get(n_primary, 0.03)  # the finer rule errs far less

    def settled(rule: Rule) -> tuple[Rule, Posterior]:
        posterior = backend.posterior(point, rule)
        for _ in range(MOST_MOVES if rule.adaptive else 0):
            moved, drift = follow(rule, posterior, graph.latent.primary)
            if drift < 0.01:
                break
            rule, posterior = moved, backend.posterior(point, moved)
        return rule, posterior

    integration = Integration(graph, sample, 0.005)
    rule, previous = integration.rule(precision, None), None
    while rule is not None:
        rule, posterior = settled(rule)
        if previous and np.abs(posterior.mean - previous.mean).max() < allowed:
            return rule, posterior
        previous = posterior
        integration, rule = integration.finer(rule, precision, posterior)
    raise refusal(
        "not-converged",
        "the posteriors did not settle on the finest rule allowed",
        hint="fit fewer dimensions",
    )


def draws(
    log_likelihood: Callable[[Floats], Floats],
    mean: Floats,
    covariance: Floats,
    count: int,
    rng: np.random.Generator,
    moves: Moves | None = None,
) -> Floats:
    """Draws u (persons, count, dimensions) from each posterior, by Metropolis-Hastings.

    Proposals are independent, from a t distribution with about the posterior's moments. Most are
    accepted, so a few steps between draws leave them independent for every practical purpose.
    """
    n_persons, n_dimensions = mean.shape
    lower = np.linalg.cholesky(0.85 * covariance + 1e-12 * np.eye(n_dimensions))
    between = 4 + n_dimensions
    centre, prior, width, kept = mean, np.zeros_like(mean), np.ones_like(mean), list[Floats]()

    def log_ratio(z: Floats) -> tuple[Floats, Floats]:
        proposed = centre + np.einsum("pde,pe->pd", lower, z)
        proposal = -(_TAILS + n_dimensions) / 2 * np.log1p((z**2).sum(axis=1) / _TAILS)
        density = log_likelihood(proposed) - (((proposed - prior) / width) ** 2).sum(axis=1) / 2
        return proposed, density - proposal

    u, place, weight = mean, np.zeros_like(mean), np.full(n_persons, -np.inf)
    for k in range(count):
        if moves is not None:  # the chain moves as far as a normal posterior would
            prior, width = moves.means[:, :, k], moves.widths[:, :, k]
            centre = mean + np.einsum("pde,pe->pd", covariance, prior)
            u, weight = log_ratio(place) if k else (u, weight)
        for _ in range(between if k else 2 * between):
            z = rng.standard_normal(mean.shape) * np.sqrt(
                _TAILS / rng.chisquare(_TAILS, (n_persons, 1))
            )
            proposed, ratio = log_ratio(z)
            accepted = ratio + rng.standard_exponential(n_persons) > weight
            u = np.where(accepted[:, None], proposed, u)
            place = np.where(accepted[:, None], z, place)
            weight = np.where(accepted, ratio, weight)
        kept.append(u)
    return np.stack(kept, axis=1)

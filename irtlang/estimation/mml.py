"""The one fitter: it chooses the backend and the starts, and keeps the best search."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np

from irtlang import backends
from irtlang.backends.estep.factorised.lattice import TooFine, is_sparse, suits
from irtlang.backends.scores import ScoreWeights
from irtlang.cluster.workers import side_by_side
from irtlang.estimation import discrete_start, standard_errors
from irtlang.estimation.centring import Origin, choose_origin
from irtlang.estimation.discrete import DiscreteObjective, TraitIntegration, discrete_objective
from irtlang.estimation.integration import Integration
from irtlang.estimation.label_switching import relabelled
from irtlang.estimation.lattice import LatticeSearch, OnLattice, adaptive_rule
from irtlang.estimation.lbfgs import Descent
from irtlang.estimation.objective import Objective
from irtlang.estimation.priors import check_pull
from irtlang.estimation.profile import best_along_profile
from irtlang.estimation.sandwich import Covariance
from irtlang.estimation.search import ROUGH, Checked, Progress, Search
from irtlang.estimation.start import reoriented
from irtlang.estimation.subsample_start import pilot_sample
from irtlang.estimation.transforms import Coordinates
from irtlang.estimation.warm_start import as_starts
from irtlang.grammar.diagnostics import Refusal, refusal
from irtlang.graph.arrays import Flags, Floats, Sparse
from irtlang.graph.model import ModelGraph
from irtlang.graph.parts import MOST_TOGETHER
from irtlang.graph.rule import Posterior, Rule
from irtlang.graph.sample import Sample
from irtlang.progress import Countdown
from irtlang.spec.values import Settings

_SAME_MAXIMUM = 0.05  # in deviance


@dataclass(frozen=True, slots=True)
class Maximum:
    values: Floats
    point: Floats
    deviance: float  # on the finer rule, as is the posterior
    prior_penalty: float  # on the scale of the deviance
    posterior: Posterior
    rule: Rule
    integration_error: float | None
    iterations: int
    failure: str | None  # why it has not converged
    boundary: Flags
    jacobian: Sparse  # of the values, in the coordinates
    covariance: Covariance | None  # of the coordinates
    lattice_nodes: int = 0  # where a lattice gave the maximum; `rule` then serves what follows
    starts: tuple[float | None, ...] = ()  # classes, skills: deviance + penalty; None if failed
    undetermined: Flags | None = None  # other values fit as well; these are on the boundary too
    flat: Floats | None = None  # (values, some): changes of about an SE that leave the fit as it is
    history: tuple[tuple[float, Floats], ...] = ()  # each iteration's deviance and values
    caution: str | None = None  # that very different values fit about as well

    @property
    def recurred(self) -> int:
        """How many starts reached this maximum."""
        reached = [deviance for deviance in self.starts if deviance is not None]
        return sum(deviance < min(reached) + _SAME_MAXIMUM for deviance in reached)


def maximise(
    graph: ModelGraph,
    sample: Sample,
    settings: Settings,
    backend: backends.BackendName,
    score_weights: ScoreWeights = None,
    progress: Progress = lambda _: None,
    confirm: bool = True,
) -> Maximum:
    """`score_weights` asks for the sandwich: weights on squared scores, or a sample design.

    A fit on the way to another need not `confirm` its maximum, and then has no covariance.
    """
    origin = choose_origin(graph, sample)
    given, sample = sample, origin.sample
    coordinates = Coordinates(graph)
    if graph.discrete is not None:
        states = discrete_objective(graph, sample, backend)
        linear = discrete_start.on_probabilities(graph)
        first = discrete_objective(linear, sample, backend) if linear else states
        search = Search(states, settings, progress, confirm, TraitIntegration)
        return _among_states(states, first, search, origin, score_weights)
    is_huge = graph.in_cells.sum() > MOST_TOGETHER
    if backend == "jax" and not settings.nodes and suits(graph, sample):
        objective = Objective(graph, sample, LatticeSearch(graph, sample), coordinates)
        # The sparse information is approximate, so only the exact one may call a direction flat.
        with suppress(TooFine), _unless_flat(is_sparse(graph, sample) and not is_huge):
            search = Search(objective, settings, progress, confirm, OnLattice)
            found = _warm_or_cold(search, origin, score_weights)
            if found.failure is None or found.iterations >= settings.iterations or is_huge:
                rule = adaptive_rule(graph, given, found.point, found.posterior)
                return replace(found, rule=rule)
    if is_huge:
        raise _needs_a_matrix(backend)
    objective = Objective(graph, sample, backends.load(backend, graph, sample), coordinates)
    search = Search(objective, settings, progress, confirm)
    if part := pilot_sample(graph, sample):
        pilot = Objective(graph, part, backends.load(backend, graph, part), coordinates)
        search = replace(search, pilot=pilot)
    return _warm_or_cold(search, origin, score_weights)


@contextmanager
def _unless_flat(retried: bool) -> Iterator[None]:
    """Drops a refusal for a flat likelihood, if the fit is to be `retried` on a general rule."""
    try:
        yield
    except Refusal as refused:
        if not (retried and refused.diagnostics[0].code == "not-identified"):
            raise


def _needs_a_matrix(backend: backends.BackendName) -> Refusal:
    """For more parameters than any but the sums on shared nodes can take."""
    most = f"the most is {MOST_TOGETHER:,} parameters"
    if backend == "numpy":
        return refusal("too-large", f"with the NumPy reference {most}", hint="use the JAX backend")
    message = f"a variance is close to 0, or an item is close to a step, and then {most}"
    return refusal("too-large", message, hint="`fix` the variance, or give the slopes a `prior`")


def _warm_or_cold(search: Search, origin: Origin, score_weights: ScoreWeights) -> Maximum:
    graph, settings = search.objective.graph, search.settings
    if graph.warm is not None and (settings.starts or 1) == 1:
        with suppress(Refusal):  # whatever goes wrong must go wrong from the usual start too
            starts = search.starts(as_starts(graph, origin, graph.warm))
            if (found := _from(starts, search, origin, score_weights)).failure is None:
                return found
    return _from(search.starts(graph), search, origin, score_weights)


def _from(
    starts: list[Floats], search: Search, origin: Origin, score_weights: ScoreWeights
) -> Maximum:
    objective, graph = search.objective, search.objective.graph
    silent = replace(search, progress=lambda _: None)  # a worker cannot take the caller's

    def climb(x: Floats, report: Progress) -> Checked:
        return replace(silent, progress=report).climb(x)

    climbs = side_by_side(climb, starts, search.progress)
    best = min(climbs, key=lambda checked: checked.descent.state.value)
    best, caution = best_along_profile(search, starts[0], best)
    if (mirror := reoriented(graph, best.descent.state.position.values)) is not None:
        x = objective.coordinates.of(mirror)
        if objective.allows(objective.coordinates.at(x)):
            turned = search.climb(x)
            if turned.descent.state.value < best.descent.state.value + 0.1:
                best = turned
    maximum = _maximum(*search.confirm(best, score_weights), search, origin)
    if graph.priors and not maximum.failure:
        check_pull(graph, objective.sample, maximum.values)
    return replace(maximum, caution=caution)


def _among_states(
    objective: DiscreteObjective,
    first: DiscreteObjective,
    search: Search,
    origin: Origin,
    score_weights: ScoreWeights,
) -> Maximum:
    """Starts run on `first`, each as far as it takes to compare them. The best is finished."""
    count = search.settings.starts or discrete_start.usual_count(objective)
    best, reached, refusals = None, list[float | None](), []
    silent, countdown = replace(search, objective=first, progress=lambda _: None), Countdown()

    def explore(
        start: tuple[int, Floats], report: Progress
    ) -> tuple[Integration, Descent] | Refusal:
        label = f"start {countdown.step(start[0], count)}, " if count > 1 else ""
        try:
            return replace(silent, progress=report, label=label).explore(start[1], ROUGH)
        except Refusal as refused:
            return refused

    starts = enumerate(discrete_start.starts(first, count, search.settings.seed), 1)
    for outcome in side_by_side(explore, starts, search.progress):
        if isinstance(outcome, Refusal):
            reached.append(None)
            refusals.append(outcome)
            continue
        integration, descent = outcome
        reached.append(2 * descent.state.value)
        if best is None or descent.state.value < best[1].state.value:
            best = integration, descent
    if best is None:
        raise refusals[0]
    if first is not objective:
        start = discrete_start.on_logits(objective, best[1].state.position.values)
        best = search.explore(start, ROUGH)

    position = best[1].state.position
    if (x := relabelled(objective, position.point, position.values)) is not None:
        with suppress(Refusal):
            turned = search.explore(x, ROUGH)
            if turned[1].state.value < best[1].state.value + _SAME_MAXIMUM / 10:
                best = turned
    confirmed = search.confirm(search.finish(*best), score_weights)

    maximum, end = _maximum(*confirmed, search, origin), confirmed[0]
    state, flat = end.descent.state, objective.unreached(end.descent.state)
    settled, undetermined = objective.held(state)
    if end.flat is not None:
        moved = standard_errors.moved_by(
            objective.graph, end.flat, end.descent.metric.factored.direct
        )
        undetermined, flat = undetermined | (moved & ~settled), np.column_stack([flat, end.flat])
    values, point = objective.snapped(state, settled, maximum.boundary)
    return replace(
        maximum,
        values=values,
        point=point,
        boundary=maximum.boundary | settled | undetermined,
        starts=tuple(reached),
        undetermined=undetermined,
        flat=objective.graph.constraints.matrix @ flat,
    )


def _maximum(
    best: Checked,
    covariance: Covariance | None,
    failure: str | None,
    search: Search,
    origin: Origin,
) -> Maximum:
    graph, state = search.objective.graph, best.descent.state
    values, point = state.position.values, state.position.point
    moved = origin.reported(values) - values
    return Maximum(
        values + moved,
        point + moved,
        (best.finer or state).deviance,
        2 * state.penalty.value,
        (best.finer or state).evaluation.posterior,
        state.rule,
        abs(best.finer.deviance - state.deviance) if best.finer else None,
        best.descent.iterations,
        failure,
        standard_errors.on_boundary(graph, state),
        origin.jacobian(values) @ state.position.d_values,
        None if search.settings.stderr == "none" else covariance,
        lattice_nodes=state.evaluation.lattice_nodes,
        history=tuple((deviance, origin.reported(own)) for deviance, own in best.descent.trail),
    )

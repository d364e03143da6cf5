"""One search: descend, check the integration, then check the gradient against the Hessian."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from irtlang.backends.scores import ScoreWeights
from irtlang.estimation import standard_errors
from irtlang.estimation.integration import MOST_NODES, Integration, is_delicate, tolerance
from irtlang.estimation.large_covariance import LargeCovariance
from irtlang.estimation.lbfgs import Descent, descend
from irtlang.estimation.objective import Objective, State
from irtlang.estimation.sandwich import Covariance, sandwich
from irtlang.estimation.start import starting_values
from irtlang.estimation.subsample_start import is_inside
from irtlang.estimation.units import typical
from irtlang.grammar.diagnostics import Refusal, listed, refusal
from irtlang.graph.arrays import Floats
from irtlang.graph.linear import Iterative, Solver
from irtlang.graph.model import ModelGraph
from irtlang.graph.structured import Structured
from irtlang.progress import Countdown
from irtlang.spec.values import Settings

Progress = Callable[[str], None]

_MOST_ROUNDS = 12

_NO_MODEL = "the fixed and starting values describe no valid model"
ROUGH = 1e-4  # the decrement at which starts are compared


@dataclass(frozen=True, slots=True)
class Checked:
    """A descent whose rule has been compared with a finer one, where one could be made."""

    descent: Descent
    integration: Integration
    finer: State | None
    accurate: bool
    flat: Floats | None = None  # (coordinates, some): where the likelihood has no curvature

    @property
    def for_curvature(self) -> State:
        delicate = is_delicate(self.descent.metric.precision)
        return self.finer if self.finer and delicate else self.descent.state


@dataclass(frozen=True)
class Search:
    objective: Objective
    settings: Settings
    progress: Progress
    confirms: bool = True
    integration: type[Integration] = Integration
    label: str = ""  # of this start
    pilot: Objective | None = None  # the same on a part of the sample

    @property
    def _accepted(self) -> float:
        """The decrement that counts as converged: about 1e-5 logits, and under 0.01 of an SE."""
        return min(1e-10 * float(self.objective.sample.weights.sum()), 1e-4)

    def starts(self, graph: ModelGraph) -> list[Floats]:
        """`graph` is the objective's, but for its starting values."""
        coordinates = self.objective.coordinates

        def allowed(x: Floats) -> bool:
            return self.objective.allows(coordinates.at(x))

        tried = (coordinates.of(starting_values(graph, self.objective.sample, r)) for r in (0.7, 0))
        if (first := next(filter(allowed, tried), None)) is None:
            raise refusal(
                "impossible-values",
                _NO_MODEL,
                hint="variances must be positive, correlations possible together, graded "
                "thresholds rising, and values inside the range of their prior",
            )
        rng = np.random.default_rng(self.settings.seed)
        roles = graph.roles[graph.constraints.free]
        spread = np.where(np.isin(roles, ("slope", "variance", "covariance")), 0.4, 0.0)
        spread[roles == "slope"] *= typical(first[roles == "slope"])
        spread[roles == "asymptote"] = 0.15
        count = self.settings.starts or 1
        others = first + spread * rng.normal(size=(10 * (count - 1), len(first)))
        return [first, *filter(allowed, others)][:count]

    def climb(self, x: Floats) -> Checked:
        return self._refine(*self.explore(x))

    def finish(self, integration: Integration, rough: Descent) -> Checked:
        return self._refine(integration, self._descend(integration, rough))

    def explore(self, x: Floats, target: float = 0.0) -> tuple[Integration, Descent]:
        """A descent on rules that are not yet checked, which may stop at a wider `target`."""
        objective, (x, hessian) = self.objective, self._approached(x)
        graph, sample = objective.graph, objective.sample
        rough_deviance = float(sample.weights @ sample.lengths)
        integration = self.integration(
            graph, sample, tolerance(graph, rough_deviance), self.settings.nodes or 3
        )
        position = objective.coordinates.at(x)
        if not objective.allows(position):
            raise refusal(
                "impossible-values",
                _NO_MODEL,
                hint="probabilities and shares must lie between 0 and 1 and inside the range of "
                "their prior, and monotone items must rise with each skill",
            )
        metric = objective.metric(position)
        if (rule := integration.rule(metric.precision, None)) is None:
            raise refusal(
                "too-large",
                f"the integration would need over {MOST_NODES:,} nodes",
                hint="ask for fewer `nodes`, or leave the option out",
            )
        state = objective.settled(objective.at(x, rule, position), roughly=True)
        start = Descent(state, metric, 0, 0 * x)
        return integration, self._descend(integration, start, hessian, target)

    def _approached(self, x: Floats) -> tuple[Floats, Solver | None]:
        """The pilot's maximum and its Hessian, from which a few Newton steps finish the search."""
        if self.pilot:
            with suppress(Refusal):
                own = replace(self, objective=self.pilot, pilot=None, label="on a subsample, ")
                descent = own.explore(x, len(x) / 10)[1]
                if is_inside(self.pilot.graph.latent, descent.state.position.point):
                    hessian = self.pilot.curvature(descent.state, None).hessian
                    if factored := standard_errors.determined(hessian, descent.metric.factored):
                        return descent.state.x, factored
        return x, None

    def confirm(
        self, found: Checked, score_weights: ScoreWeights
    ) -> tuple[Checked, Covariance | None, str | None]:
        """The maximum, its covariance, and the reason if it is not one after all."""
        objective, graph = self.objective, self.objective.graph
        for _ in range(_MOST_ROUNDS):
            descent, integration = found.descent, found.integration
            state, expected = descent.state, descent.metric.factored
            if self._cut_short(descent):
                break
            if not found.accurate:
                return found, None, "the integration did not settle on the finest rule allowed"
            if not self.confirms:
                return found, None, None
            self.progress("standard errors")
            curvature = objective.curvature(found.for_curvature, score_weights)
            hessian = standard_errors.held_at_bounds(objective, state, curvature.hessian, expected)
            if not (factored := standard_errors.determined(hessian, expected)):
                standard_errors.check_covariances(graph, state)
                ratio, directions = standard_errors.flattest(hessian, expected)
                if ratio < -1e-3 and (lower := self._off_saddle(found, directions[:, 0])):
                    found = self._refine(integration, lower)
                    continue
                if isinstance(hessian, Structured) or not objective.outruns_data(state):
                    raise standard_errors.not_identified(graph, directions, expected)
                factored, directions = standard_errors.stiffened(hessian, expected.direct)
                found = replace(found, flat=directions)
            accepted = self._accepted if found.flat is None else ROUGH
            if -state.gradient @ objective.step(state, factored.solve) < accepted:
                if isinstance(factored, Iterative):
                    standard_errors.check_finite(
                        objective, large := LargeCovariance(factored.matrix)
                    )
                    return found, large, None
                covariance = standard_errors.without(objective.pinned(state), factored.inverse())
                standard_errors.check_finite(objective, covariance)
                if curvature.meat:
                    return found, sandwich(covariance, curvature.meat), None
                if (products := curvature.score_products) is not None:
                    covariance = covariance @ products @ covariance
                return found, covariance, None
            found = self._refine(integration, self._descend(integration, descent, factored))
        return found, None, self._still_moving(found.descent)

    def _off_saddle(self, found: Checked, direction: Floats) -> Descent | None:
        """None unless a descent that leaves in this direction ends lower."""
        state = found.descent.state
        if not np.isfinite((downhill := self.objective.off_saddle(state, direction)).value):
            return None
        descent = self._descend(found.integration, replace(found.descent, state=downhill))
        exact = self.objective.graph.discrete and not self.objective.outruns_data(state)
        least = self._accepted if exact else 0.01  # sums have no noise
        return descent if descent.state.value < state.value - least else None

    def _descend(
        self,
        integration: Integration,
        start: Descent,
        hessian: Solver | None = None,
        target: float = 0.0,
    ) -> Descent:
        # The decrement is only estimated here, and less well from the expected information.
        enough = self._accepted / (1.2 if hessian and self.pilot else 10)
        limits = max(target, enough), self.settings.iterations
        watch = partial(self._watch, Countdown())
        return descend(self.objective, integration, start, *limits, watch, hessian)

    def _watch(self, countdown: Countdown, iteration: int, state: State, done: float) -> None:
        standard_errors.check_slopes(self.objective.graph, state.position.point)
        left = "" if self.label else countdown.left(done)  # the starts have an estimate together
        self.progress(f"{self.label}iteration {iteration}, deviance {state.deviance:,.3f}{left}")

    def _cut_short(self, descent: Descent) -> bool:
        return descent.iterations >= self.settings.iterations and descent.decrement > self._accepted

    def _refine(self, integration: Integration, descent: Descent) -> Checked:
        """Moves to finer rules until neither the deviance nor its maximum depends on the rule."""
        objective = self.objective
        while not self._cut_short(descent):
            self.progress("checking the integration")
            state, metric = descent.state, objective.metric(descent.state.position)
            descent = replace(descent, metric=metric)
            if integration.exact:
                return Checked(descent, integration, state, True)
            following, rule = integration.finer(
                state.rule, metric.precision, state.evaluation.posterior
            )
            if rule is None:
                break
            finer = objective.settled(objective.at(state.x, rule, state.position))
            allowed = tolerance(objective.graph, state.deviance)
            change = finer.gradient - state.gradient
            displaced = change @ metric.factored.solve(change)
            if abs(finer.deviance - state.deviance) < allowed and displaced < allowed / 50:
                return Checked(descent, integration, finer, True)
            integration = following
            descent = self._descend(integration, replace(descent, state=finer))
        return Checked(descent, integration, None, False)

    def _still_moving(self, descent: Descent) -> str:
        graph = self.objective.graph
        speed = np.abs(descent.step) * np.sqrt(descent.metric.factored.diagonal())
        fastest = np.argsort(-speed, kind="stable")[: max(1, (speed > 1e-3).sum())]
        names = listed(f"`{graph.parameters[i].key}`" for i in graph.constraints.free[fastest])
        return f"after {descent.iterations} iterations these are still moving: {names}"

"""Fits one of the nested models of a DIF study, and tests it against the one before."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from irtlang.analyses.calibration.fit import estimate
from irtlang.analyses.comparison.compare import likelihood_ratio
from irtlang.analyses.comparison.wald import Effects, Estimates, hotelling
from irtlang.analyses.dif.groups import GroupedModel
from irtlang.backends import BackendName
from irtlang.estimation.mml import Maximum
from irtlang.estimation.search import Progress
from irtlang.grammar.diagnostics import refusal
from irtlang.graph.arrays import Floats, Ints, Sparse, membership
from irtlang.graph.model import ModelGraph
from irtlang.graph.sample import Sample
from irtlang.model.build import Bound


@dataclass(frozen=True, slots=True)
class Options:
    """The options of `dif` that hold for every column."""

    negligible: float
    say: Progress
    backend: BackendName = "jax"
    classes: int | None = None
    mixture: bool = False
    relative: bool = False


@dataclass(frozen=True, slots=True)
class NestedModel:
    """A model of the study, and the parameters that it adds to the one before."""

    graph: ModelGraph
    sample: Sample
    added: Ints  # the places of what sets it apart from the model before; -1 where there is none
    n_infinite: int = 0  # parameters that count, but are in no graph


@dataclass(frozen=True)
class NestedFit:
    """A nested model at its maximum."""

    name: str
    grouped: GroupedModel
    model: NestedModel
    maximum: Maximum

    @cached_property
    def estimates(self) -> Estimates:
        assert self.maximum.covariance is not None
        return Estimates(self.maximum.values, self.maximum.jacobian, self.maximum.covariance)

    @property
    def n_parameters(self) -> int:
        return len(self.model.graph.constraints.free) + self.model.n_infinite

    def selector(self, places: Ints) -> Sparse:
        """A matrix with a row that picks each of these parameters, or 0 for the place -1."""
        return membership(places.ravel(), len(self.maximum.values))

    def wald_test(self, places: Ints) -> tuple[float, int, float]:
        """Wald's chi-square, df and p that these (..., levels) deviations are all 0."""
        contrasts = self.selector(places[places >= 0])
        if self.grouped.design:
            return self.estimates.test_in_design(contrasts, self.grouped.design.df)
        chi2, df = self.estimates.test(contrasts)
        if not (df and self.grouped.bound.has_sampling_weights):
            return chi2, df, float(special.chdtrc(df, chi2))
        level, weights = self.grouped.grouping.index, self.model.sample.weights
        sizes = np.bincount(level, weights) ** 2 / np.bincount(level, weights**2)  # Kish's
        sizes = sizes[np.unique(np.nonzero(places >= 0)[-1])]
        return chi2, df, hotelling(chi2, df, len(sizes), sizes.min())

    def design_effects(self) -> Effects | None:
        """The effects of the sample design on the parameters that this model adds."""
        added = self.model.added[self.model.added >= 0]
        if self.grouped.design is None or not self.wald_test(self.model.added)[1]:
            return None
        return self.estimates.effects(self.selector(added), self.grouped.design.df)


def fit_nested(
    name: str,
    grouped: GroupedModel,
    model: NestedModel,
    start: Floats | None,
    backend: BackendName,
    say: Progress,
) -> NestedFit:
    """Fits the model from its usual start, or from `start` and 0 for the parameters after it."""
    graph = replace(model.graph, warm=None)
    if start is not None:
        warm = np.pad(start, (0, len(graph.parameters) - len(start)))
        # Stated, they keep an LCDM's search on the logits that they are.
        starts = dict(enumerate(warm.tolist())) if graph.discrete else graph.starts
        graph = replace(graph, warm=warm, starts=starts)
    bound = replace(grouped.bound, graph=graph, sample=model.sample)
    where = f"{grouped.grouping.column}, {name} model"
    maximum = estimate(bound, backend, lambda words: say(f"{where}: {words}"))
    if maximum.failure:
        raise refusal("not-converged", f"not converged in the {name} model: {maximum.failure}")
    return NestedFit(name, grouped, model, maximum)


def model_row(smaller: NestedFit | None, fit: NestedFit) -> dict[str, Any]:
    """A row of `Dif.models`, with the tests against the `smaller` model if there is one."""
    bound, deviance = fit.grouped.bound, fit.maximum.deviance
    row = {"model": fit.name, **information_criteria(deviance, fit.n_parameters, bound.n_persons)}
    if smaller is None:
        return row
    row |= wald_columns(fit)
    return row | likelihood_ratio(
        f"the {smaller.name} model",
        (smaller.maximum.deviance, deviance),
        fit.n_parameters - smaller.n_parameters,
        bound.has_sampling_weights or bound.design is not None,
        bool(fit.model.graph.priors),
        fit.design_effects(),
    )


def wald_columns(fit: NestedFit) -> dict[str, Any]:
    """Wald's test of the parameters that the model adds, unless bounds hold them all."""
    wald, df, p = fit.wald_test(fit.model.added)
    return {"wald": wald, "wald_df": df, "wald_p": p} if df else {}


def information_criteria(deviance: float, n_parameters: int, n_persons: int) -> dict[str, Any]:
    return {
        "n_parameters": n_parameters,
        "deviance": deviance,
        "aic": deviance + 2 * n_parameters,
        "bic": deviance + math.log(n_persons) * n_parameters,
    }


def with_settings(bound: Bound, **changes: Any) -> Bound:
    settings = replace(bound.spec.settings, **changes)
    return replace(bound, spec=replace(bound.spec, settings=settings))

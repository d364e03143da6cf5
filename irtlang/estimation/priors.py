"""The priors' share of the objective: minus their log density, without its constant."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from irtlang.estimation.start import slopes_on
from irtlang.grammar.diagnostics import refusal
from irtlang.graph.arrays import COMPLEX_STEP, Floats, Ints, Tensor, library
from irtlang.graph.model import ModelGraph
from irtlang.graph.parameters import Distribution, Prior
from irtlang.graph.sample import Sample

_NEGLIGIBLE = 0.1  # of the SD of ability

# Each takes the array library, the value and two arguments. `logitnormal` is a normal density on
# the logit, with no Jacobian, as in mirt.
_PENALTIES: dict[Distribution, Callable[[Any, Tensor, Floats, Floats], Tensor]] = {
    "normal": lambda xp, x, mean, sd: ((x - mean) / sd) ** 2 / 2,
    "lognormal": lambda xp, x, mean, sd: ((xp.log(x) - mean) / sd) ** 2 / 2 + xp.log(x),
    "logitnormal": lambda xp, x, mean, sd: ((xp.log(x / (1 - x)) - mean) / sd) ** 2 / 2,
    "beta": lambda xp, x, a, b: -(a - 1) * xp.log(x) - (b - 1) * xp.log(1 - x),
}
# Their second derivatives. A difference would step out of the range of a value close to its end.
_CURVATURES: dict[Distribution, Callable[[Floats, Floats, Floats], Floats]] = {
    "normal": lambda x, mean, sd: sd**-2.0,
    "lognormal": lambda x, mean, sd: ((1 + mean - np.log(x)) / sd**2 - 1) / x**2,
    "logitnormal": lambda x, mean, sd: (
        (1 + (special.logit(x) - mean) * (2 * x - 1)) / (sd * x * (1 - x)) ** 2
    ),
    "beta": lambda x, a, b: (a - 1) / x**2 + (b - 1) / (1 - x) ** 2,
}


@dataclass(frozen=True, slots=True)
class Penalty:
    """Minus the log density of the priors, with its derivatives over the values."""

    value: float  # NaN outside a prior's support
    gradient: Floats
    curvature: Floats  # the Hessian's diagonal


@np.errstate(invalid="ignore", divide="ignore")
def penalty(priors: Sequence[Prior], values: Floats) -> Penalty:
    """The `Penalty` of the priors at these values."""
    total, gradient, curvature = 0.0, np.zeros(len(values)), np.zeros(len(values))
    for distribution, index, a, b in _by_distribution(priors):
        x, function = values[index], partial(_PENALTIES[distribution], np)
        total += float(function(x, a, b).sum())
        gradient[index] = function(x + 1j * COMPLEX_STEP, a, b).imag / COMPLEX_STEP
        curvature[index] = _CURVATURES[distribution](x, a, b)
    return Penalty(total, gradient, curvature)


def log_density(priors: Sequence[Prior], values: Tensor) -> Tensor:
    """The priors as a proper density of the values: with constants, and the logit's Jacobian."""
    xp, total = library(values), 0.0
    for distribution, index, a, b in _by_distribution(priors):
        x = values[index]
        log_p = -_PENALTIES[distribution](xp, x, a, b)
        log_p -= special.betaln(a, b) if distribution == "beta" else np.log(b * np.sqrt(2 * np.pi))
        total += (log_p - xp.log(x * (1 - x)) if distribution == "logitnormal" else log_p).sum()
    return total


def _by_distribution(
    priors: Sequence[Prior],
) -> Iterator[tuple[Distribution, Ints, Floats, Floats]]:
    """Each distribution in use, with its parameters and their two arguments."""
    for distribution in _PENALTIES:
        if chosen := [prior for prior in priors if prior.distribution == distribution]:
            a, b = np.transpose([prior.arguments for prior in chosen])
            yield distribution, np.array([prior.parameter for prior in chosen]), a, b


def check_pull(graph: ModelGraph, sample: Sample, values: Floats) -> None:
    """Refuses priors on many items that outweigh the persons in setting the unit or the origin.

    At the maximum, the priors' pull on a stretch or a shift of all items balances that of the
    population. So it tells how far the abilities are from the variance or the mean that is fixed.
    """
    pull, latent = penalty(graph.priors, values).gradient, graph.latent
    is_fixed = np.diff(graph.constraints.matrix.indptr) == 0
    is_item = np.array([parameter.key.kind == "item" for parameter in graph.parameters])
    loadings = graph.cells.coefficients(values)[:, :, 1:]
    stated = graph.cells.coefficients(graph.constraints.offset)  # anchors hold the scale too
    intercepts = graph.cells.design[:: 1 + latent.n_dimensions]
    for d in latent.primary:
        slopes, variances = slopes_on(graph, d), latent.factor_index[:, d, d]
        means, loading = latent.mean_index[:, 0, d], loadings[:, :, d].ravel()
        if (n := sample.group_sizes @ is_fixed[variances]) and not stated[:, :, 1 + d].any():
            sd = np.sqrt(max(1 + pull[slopes] @ values[slopes] / n, 1e-4))
            if abs(np.log(sd)) > max(_NEGLIGIBLE, 2 / np.sqrt(2 * n)):
                name = graph.parameters[variances[is_fixed[variances]][0]].key
                raise refusal(
                    "overwhelming-prior",
                    f"the priors on the slopes outweigh the persons: abilities would have "
                    f"{sd:.2f} times the SD that `{name}` is fixed at",
                    hint="such data need `random slope;`, which irtlang does not have yet. Let "
                    f"the priors set the unit with `free {name};`, or use the Rasch model",
                )
        if (n := sample.group_sizes @ is_fixed[means]) and not (is_fixed & is_item).any():
            shift = is_item * (loading @ intercepts) / (intercepts.power(2).sum(axis=0) + 1e-300)
            distance = abs(pull @ shift) * np.sqrt(values[variances[is_fixed[means]]].mean()) / n
            if distance > max(2 * _NEGLIGIBLE, 2 / np.sqrt(n)):
                name = graph.parameters[means[is_fixed[means]][0]].key
                raise refusal(
                    "overwhelming-prior",
                    f"the priors on the items outweigh the persons: abilities would lie "
                    f"{distance:.2f} SD from where `{name}` is fixed",
                    hint=f"let the priors set the origin with `free {name};`",
                )

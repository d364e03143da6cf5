"""What the information at the maximum says: bounds reached, identification, and covariances."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
from scipy import sparse

from irtlang.estimation.large_covariance import LargeCovariance
from irtlang.estimation.objective import Objective, State
from irtlang.estimation.start import slopes_on
from irtlang.estimation.units import units
from irtlang.grammar.diagnostics import Refusal, listed, refusal
from irtlang.graph.arrays import Flags, Floats, membership
from irtlang.graph.linear import Factored, Iterative, Solver, factor, factor_damped
from irtlang.graph.model import ModelGraph
from irtlang.graph.structured import Structured, by_eigenvalues

Hessian: TypeAlias = Floats | Structured

_AT_BOUND = 3e-3  # of a curved coordinate's distance from its bound
_FLAT = 5e-5  # observed over expected information, below which the data say nothing
_STEEPEST = 40.0  # logits for one standard deviation of θ: no longer a curve but a step
_VAGUEST = 200.0  # a standard error, in logits


def on_boundary(graph: ModelGraph, state: State) -> Flags:
    """Variances of 0, asymptotes of 0 or 1, and covariances of dimensions that others determine."""
    values, latent, unit = state.position.values, graph.latent, units(graph)
    bound = np.zeros(len(values) + 1, bool)
    bound[:-1] = (graph.roles == "asymptote") & (np.minimum(values, 1 - values) < _AT_BOUND**2)
    for index, lower in zip(latent.factor_index, latent.factors(state.position.point)):
        sd = np.sqrt(np.abs(values[np.diag(index)]))
        for d in range(len(sd)):
            left = np.sqrt(np.cumsum(lower[d, ::-1] ** 2)[::-1])
            if sd[d] < _AT_BOUND * unit[d]:
                bound[index[d]] = bound[index[:, d]] = True
            elif (spent := left < _AT_BOUND * sd[d]).any():
                bound[index[d, spent.argmax() - 1 : d]] = True
    return np.asarray(bound[:-1] & (np.diff(graph.constraints.matrix.indptr) > 0))


def held_at_bounds(
    objective: Objective, state: State, hessian: Hessian, expected: Solver
) -> Hessian:
    """The Hessian, made stiff in the directions that change no value because a bound is reached."""
    curved = membership(objective.coordinates.curved, len(state.x))
    moves = sparse.diags_array(1 / objective.coordinates.units) @ state.position.d_values @ curved.T
    idle = by_eigenvalues(moves.T @ moves, lambda size: 1.0 * (size < (4 * _AT_BOUND) ** 2))
    if idle.count_nonzero():
        hessian = hessian + (curved @ expected.diagonal()).max() * (curved.T @ idle @ curved)
    if (pinned := objective.pinned(state)).size:
        assert isinstance(hessian, np.ndarray)
        on_pinned = pinned.T @ expected.direct.lower
        hessian = without(pinned, hessian) + pinned @ (on_pinned @ on_pinned.T) @ pinned.T
    return hessian


def without(pinned: Floats, matrix: Floats) -> Floats:
    """A symmetric matrix, with nothing left in these orthonormal directions."""
    for _ in range(2 * bool(pinned.size)):
        matrix = (matrix - pinned @ (pinned.T @ matrix)).T
    return matrix


def exceeds(hessian: Hessian, expected: Solver, share: float = _FLAT) -> bool:
    """Whether every direction has more than this share of its expected curvature."""
    if isinstance(hessian, Structured):
        return flattest(hessian, expected)[0] > share
    return factor(hessian - share * expected.toarray()) is not None


def determined(hessian: Hessian, expected: Solver) -> Solver | None:
    """The Hessian, ready for solving. None where the data say nothing in some direction."""
    if not exceeds(hessian, expected):
        return None
    return Iterative(hessian) if isinstance(hessian, Structured) else factor(hessian)


def flattest(hessian: Hessian, expected: Solver) -> tuple[float, Floats]:
    """The least curvature relative to the expected, and the flat directions (coordinates, some)."""
    if isinstance(hessian, Structured):
        usual = (
            expected.matrix
            if isinstance(expected, Iterative)
            else Structured.of(expected.toarray())
        )
        ratio, directions = hessian.least_ratios(usual)
    else:
        ratio, directions = np.linalg.eigh(expected.direct.whiten(hessian))
    directions = directions[:, : max(1, int((ratio < 10 * _FLAT).sum()))]
    if not isinstance(hessian, Structured):
        directions = expected.direct.unwhiten(directions)
    return float(ratio[0]), directions


def stiffened(hessian: Floats, expected: Factored) -> tuple[Factored, Floats]:
    """The Hessian with the expected curvature in its flat directions, and those directions."""
    ratio, directions = np.linalg.eigh(expected.whiten(hessian))
    flat = ratio < 10 * _FLAT
    back = expected.lower @ directions[:, flat]
    stiff = factor_damped(hessian + back * (1 - ratio[flat]) @ back.T)
    return stiff, expected.unwhiten(directions[:, flat])


def moved_by(graph: ModelGraph, directions: Floats, expected: Factored) -> Flags:
    """The parameters that these flat directions move by a twentieth of their least possible SE."""
    matrix = graph.constraints.matrix
    least = (matrix @ expected.inverse() * matrix.toarray()).sum(axis=1)
    return np.asarray(((matrix @ directions) ** 2).sum(axis=1) > 0.05**2 * least)


def not_identified(graph: ModelGraph, directions: Floats, expected: Solver) -> Refusal:
    share = np.abs(directions * np.sqrt(expected.diagonal())[:, None]).max(axis=1)
    involved = np.argsort(-share, kind="stable")[: (share > 0.05 * share.max()).sum()]
    return refusal(
        "not-identified",
        f"the data cannot determine {_names(graph, graph.constraints.free[involved])}: "
        "other values fit equally well",
        hint="`fix` one of them, make some `equal`, or simplify the model",
    )


def check_slopes(graph: ModelGraph, point: Floats) -> None:
    """Refuses a fit whose items are turning into steps, as when one item repeats another."""
    if not graph.latent.n_dimensions:
        return
    loadings = graph.cells.coefficients(point)[:, :, 1:]
    factors = graph.latent.factors(point)
    steepness = np.abs(loadings) * np.sqrt((factors**2).sum(axis=2).max(axis=0))
    steep = steepness > _STEEPEST * np.arange(1, graph.cells.width)[:, None]
    if not steep.any():
        return
    entries = np.flatnonzero(np.pad(steep, ((0, 0), (0, 0), (1, 0))))
    slopes = np.unique(graph.cells.design[entries].indices)
    if len(slopes := slopes[graph.varies[slopes]]):
        raise refusal(
            "no-finite-estimate",
            f"there is no finite estimate of {_names(graph, slopes)}: the likelihood keeps rising "
            "as the item turns into a perfect step",
            hint="look for an item that repeats or depends on another and drop one of them, "
            "or add `prior slope ~ lognormal(0, 0.5);`",
            cause="endless-slope",
        )
    mostly = 2 * steep.any(axis=1).sum(axis=0) > graph.cells.loads.sum(axis=0)
    variances = np.einsum("gdd->gd", graph.latent.factor_index)[:, mostly].ravel()
    if len(variances := variances[np.isin(variances, graph.constraints.free)]):
        raise refusal(
            "no-finite-estimate",
            f"there is no finite estimate of {_names(graph, variances)}: the responses follow "
            "ability without any error",
            hint="look for items that repeat or depend on one another, or `fix` the variance",
            cause="endless-variance",
        )


def check_covariances(graph: ModelGraph, state: State) -> None:
    """Refuses a fixed covariance that the variances can only just hold: no search turns there."""
    fixed = (np.diff(graph.constraints.matrix.indptr) == 0) & (graph.constraints.offset != 0)
    fixed[list(graph.constraints.correlations)] = False
    latent = graph.latent
    for index, lower in zip(latent.factor_index, latent.factors(state.position.point)):
        spent = np.abs(np.diag(lower)) < 10 * _AT_BOUND * np.sqrt((lower**2).sum(axis=1))
        entries = index[spent[:, None] & np.tril(index >= 0, -1)]
        if len(entries := entries[fixed[entries]]):
            raise refusal(
                "impossible-values",
                f"the value fixed for {_names(graph, entries)} drives a correlation to 1 or -1",
                hint="fix a smaller value, or the `correlation`; or use one dimension for them",
            )


def check_finite(objective: Objective, covariance: Floats | LargeCovariance) -> None:
    """Refuses estimates that stopped only because the likelihood had become flat on their way."""
    graph, sample = objective.graph, objective.sample
    if graph.discrete is not None:
        return  # bounds hold them all
    unit = np.ones(len(graph.parameters) + 1)
    unit[:-1] = abs(graph.cells.design).max(axis=0).toarray()
    per_logit = units(graph)
    for d, size in enumerate(per_logit):
        unit[slopes_on(graph, d)] *= size
    unit[graph.latent.mean_index[:, 0]] = 1 / per_logit
    if sample.covariates.shape[1]:
        if np.abs(sample.covariates.mean(axis=0) / sample.covariates.std(axis=0)).max() > 10:
            return  # the origin is far from the data, and what refers to it is rightly vague
        # Correlated covariates are vague only together, so take the range that the others leave.
        correlations = np.atleast_2d(np.corrcoef(sample.covariates.T))
        inflation = np.diag(np.linalg.pinv(correlations, hermitian=True))
        own = np.ptp(sample.covariates, axis=0) / np.sqrt(inflation)
        unit[graph.latent.mean_index[:, 1:]] = own[:, None] / per_logit
    vague = np.sqrt(np.abs(covariance.diagonal())) * unit[graph.constraints.free] > _VAGUEST
    if vague.any():
        raise refusal(
            "no-finite-estimate",
            f"there is no finite estimate of {_names(graph, graph.constraints.free[vague])}: "
            "the likelihood keeps rising without limit",
            hint="look for a level whose responses are all lowest or all highest; "
            "merge or drop it, or add a `prior`",
        )


def _names(graph: ModelGraph, indices: Iterable[int]) -> str:
    return listed((f"`{graph.parameters[i].key}`" for i in indices), 8)

"""Standard errors of ConQuest's two kinds, by the name of each parameter."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from irtlang.conquest.lowering.values import Lowered, Parameter
from irtlang.conquest.outputs.score_fit import row_fit, scores_by_cell
from irtlang.conquest.outputs.solution import design_by_outcome
from irtlang.estimation import quadrature
from irtlang.estimation.mml import Maximum
from irtlang.graph.arrays import Floats, Sparse, batches, distinct_rows
from irtlang.results.calibration import Calibration
from irtlang.results.parameter_table import delta_errors


def standard_errors(lowered: Lowered, maximum: Maximum, fitted: Calibration) -> dict[str, float]:
    """The errors of the kind that the script asks for, but for anchors and boundary values."""
    kind = lowered.analysis.estimation.stderr
    if kind == "none" or maximum.covariance is None:
        return {}
    errors = _quick(lowered, maximum, fitted) if kind == "quick" else _empirical(lowered, maximum)
    return {
        parameter.name: float(error)
        for parameter, error in errors
        if 1e-9 < error < np.inf
        and not (parameter.anchored or maximum.boundary[list(parameter.weights)].any())
    }


def _of_terms(lowered: Lowered) -> list[Parameter]:
    return [row.parameter for term in lowered.terms for row in term.rows if row.parameter]


def _empirical(lowered: Lowered, maximum: Maximum) -> Iterator[tuple[Parameter, float]]:
    population = [p for row in (*lowered.coefficients, *lowered.covariances) for p in row]
    parameters = [*_of_terms(lowered), *(tau.parameter for tau in lowered.taus), *population]
    return zip(parameters, delta_errors(maximum, lowered.readout(parameters)))


def _quick(
    lowered: Lowered, maximum: Maximum, fitted: Calibration
) -> Iterator[tuple[Parameter, float]]:
    """ConQuest's quick errors: as if θ had been observed, and each parameter were the only one."""
    free = [k for k, parameter in enumerate(lowered.xsi) if not parameter.anchored]
    if free:
        information = _variances(fitted, design_by_outcome(lowered)[free])
        yield from _with_constrained(lowered, free, 1 / np.maximum(information, 1e-300))
    yield from zip((tau.parameter for tau in lowered.taus), _slope_errors(lowered, fitted))

    sample = fitted.sample
    design = sample.design()
    scatter, n = design.T * sample.weights @ design, sample.weights.sum()
    covariance = np.array([lowered.estimates(row, maximum.values) for row in lowered.covariances])
    for d, row in enumerate(lowered.coefficients):
        used = [j for j, parameter in enumerate(row) if j == 0 or not parameter.anchored]
        inverse = np.linalg.inv(scatter[np.ix_(used, used)])
        yield from zip((row[j] for j in used), np.sqrt(covariance[d, d] * np.diag(inverse)))
        variances = (covariance[d, d] * np.diag(covariance) + covariance[d] ** 2) / n
        yield from zip(lowered.covariances[d], np.sqrt(variances))


def _variances(fitted: Calibration, rows: Sparse) -> Floats:
    """Σ Var of each row's score. It adds up over cells, which show few patterns of scores."""
    width, (row, cell, scores) = fitted.sample.width, scores_by_cell(fitted, rows)
    size = scores[np.arange(len(scores)), abs(scores).argmax(1)]
    scores /= size[:, None]
    pattern, first = distinct_rows(cell, *scores.T)
    outcomes = cell[first, None] * width + np.arange(width)
    parts = scores[first].ravel(), outcomes.ravel(), np.arange(len(first) + 1) * width
    variance = row_fit(fitted, sparse.csr_array(parts, (len(first), rows.shape[1]))).variance
    total = np.bincount(row, size**2 * np.nan_to_num(variance)[pattern], rows.shape[0])
    return total.astype(float)


def _with_constrained(
    lowered: Lowered, free: list[int], variances: Floats
) -> Iterator[tuple[Parameter, float]]:
    """The errors of the free parameters, and of their constrained sums as if independent."""
    numbered = [lowered.xsi[k] for k in free]
    yield from zip(numbered, np.sqrt(variances))
    others = [p for p in _of_terms(lowered) if not (p.number or p.anchored)]
    moves = lowered.bound.graph.constraints.matrix
    basis, targets = (lowered.readout(parameters) @ moves for parameters in (numbered, others))
    normal = splu(sparse.csc_array(basis @ basis.T + 1e-12 * sparse.eye_array(len(free))))
    for batch in batches(len(others), 500):
        shares = normal.solve((basis @ targets[batch].T).toarray())
        yield from zip(others[batch], np.sqrt(variances @ shares**2))


def _slope_errors(lowered: Lowered, fitted: Calibration) -> Iterator[float]:
    """Quick errors of the taus, from Σ E[θ² Var(score

    θ)] over normal posteriors.
    """
    if not lowered.taus:
        return
    cells, sample = fitted.graph.cells, fitted.sample
    factor = fitted.graph.latent.factors(fitted.point)[0]
    mean, covariance = fitted.scorer.eap()[:, :, 0], factor @ fitted.posterior.covariance @ factor.T
    coefficients, by_cell = cells.coefficients(fitted.point), sample.responses.tocsc()
    for tau in lowered.taus:
        gin = lowered.gins[tau.gin]
        persons, dimensions = (
            by_cell[:, list(gin.cells)].indices,
            np.flatnonzero(cells.loads[gin.cells[0]]),
        )
        axes = [quadrature.hermite(max(2, 7 - 2 * len(dimensions)))] * len(dimensions)
        nodes = quadrature.product(axes, np.inf, 1 << 20)
        assert nodes is not None
        spread = np.linalg.cholesky(
            covariance[np.ix_(persons, dimensions, dimensions)] + 1e-12 * np.eye(len(dimensions))
        )
        theta = mean[np.ix_(persons, dimensions)][:, :, None] + spread @ nodes.points.T
        terms = coefficients[gin.cells[0]]
        predictors = terms[:, :1, None] + np.einsum("wd,pdq->wpq", terms[:, 1 + dimensions], theta)
        p = np.exp(cells.table(predictors[:, None], np.array(gin.cells[:1])))[:, 0]
        x = np.zeros(len(p))
        for k, category in enumerate(gin.categories):
            x[k] = category.scores[tau.dimension] if tau.category is None else k == tau.category
        variance = np.tensordot(x**2, p, 1) - np.tensordot(x, p, 1) ** 2
        squares = theta[:, dimensions.searchsorted(tau.dimension)] ** 2 * variance
        yield max(sample.weights[persons] @ squares @ np.exp(nodes.log_weights), 1e-300) ** -0.5

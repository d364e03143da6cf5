"""Case estimates by ConQuest's definitions, each computed when an output first needs it."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import softmax

from irtlang.conquest.lowering.values import Lowered
from irtlang.conquest.script.values import Estimator, Settings
from irtlang.graph.arrays import Floats, Ints, Sparse, batches
from irtlang.graph.sample import indicators, person_batches
from irtlang.results.calibration import Calibration
from irtlang.results.person_table import Request, score_persons
from irtlang.scoring import curves
from irtlang.scoring.responses import Batch

_PERSONS_AT_A_TIME = 2048


@dataclass(frozen=True)
class _Adjusted(Batch):
    """Responses whose total score is raised by `extra`."""

    extra: Floats

    def sum_chosen(self, table: Floats) -> Floats:
        return super().sum_chosen(table) + self.extra


@dataclass(frozen=True, eq=False)
class Abilities:
    """Every result has a row for each person of `encoded.everyone`, with NaN for no estimate."""

    lowered: Lowered
    calibration: Calibration
    _cache: dict[object, Floats] = field(default_factory=dict)

    def estimates(self, kind: Estimator, settings: Settings) -> Floats:
        """(persons, dimensions, 2): the estimate and its error. For `latent` they are the EAP's."""
        name = {"latent": "eap", "mle": "ml"}.get(kind, kind)
        key = name if name == "eap" else (name, settings.zero_perfect, settings.mle_max)
        if key not in self._cache:
            scores = self._scores(Request((name,)))
            estimates = np.stack([scores[name], scores[f"{name}_se"]], axis=2)
            estimates = (
                self._adjust_extremes(estimates, settings.zero_perfect)
                if name == "ml"
                else estimates
            )
            responses = self.calibration.encoded.everyone.responses
            for d in range(estimates.shape[1] if name != "eap" and self.between_items else 0):
                estimates[:, d] = self._clip(settings.mle_max, estimates[:, d], d, responses)
            self._cache[key] = estimates
        return self._cache[key]

    def plausible(self, settings: Settings) -> Floats:
        """(persons, dimensions, draws)."""
        request = Request((), max(1, settings.n_plausible), settings.seed)
        if request not in self._cache:
            self._cache[request] = np.stack(list(self._scores(request).values()), axis=2)
        return self._cache[request]

    @cached_property
    def weights(self) -> Floats:
        """As in the fit: of mean 1, and 0 for those who took no part."""
        weights = np.zeros(len(self.calibration.encoded.everyone))
        weights[self.calibration.calibrating] = self.calibration.sample.weights
        return weights

    @cached_property
    def scores(self) -> Floats:
        """(cells, categories, dimensions): the script's scores; NaN past a cell's categories."""
        sample, lowered = self.calibration.sample, self.lowered
        table = np.full((sample.responses.shape[1], sample.width, len(lowered.dimensions)), np.nan)
        for gin in (gin for gin in lowered.gins if gin.cells):
            table[list(gin.cells), : len(gin.categories)] = [c.scores for c in gin.categories]
        return table

    @cached_property
    def totals(self) -> Floats:
        """(persons, dimensions, 2): the score, and the most that the items answered allow."""
        responses, (_, width, size) = self.calibration.encoded.everyone.responses, self.scores.shape
        most = np.broadcast_to(np.nanmax(self.scores, axis=1, keepdims=True), self.scores.shape)
        table = np.stack([self.scores, most], axis=3).reshape(-1, 2 * size)
        parts = [indicators(responses[b], width) @ table for b in person_batches(responses)]
        return np.concatenate(parts).reshape(-1, size, 2)

    @property
    def between_items(self) -> bool:
        return bool((self.calibration.graph.cells.loads.sum(axis=1) <= 1).all())

    def reliability(self, kind: Estimator, settings: Settings) -> Floats:
        """The reliability on each dimension. An EAP's includes the regressors' variance."""
        estimates, whole = self.estimates(kind, settings), np.diag(self.calibration.population[1])
        results = np.full(estimates.shape[1], np.nan)
        for d, (estimate, error) in enumerate(np.transpose(estimates, (1, 2, 0))):
            counted = np.isfinite(estimate) & (self.weights > 0)
            if counted.sum() < 2:
                continue
            spread = moments(estimate[counted], self.weights[counted])[1]
            noise = np.average(error[counted] ** 2, weights=self.weights[counted])
            part, of = (spread - noise, spread) if kind in ("wle", "mle") else (spread, whole[d])
            results[d] = np.clip(part / of, 0, 1) if of > 1e-9 else 0.0
        return results

    def equivalence(self, name: str, dimension: int, settings: Settings) -> Floats:
        """(scores, 3): each whole score of complete responses, its estimate and error."""
        loads, loadings = self.calibration.graph.cells.loads, self._loadings[:, :, dimension]
        cells = np.flatnonzero(loads[:, dimension])
        base = self.scores[cells, 0, dimension].sum() * (not self.lowered.taus)
        low, high = (base + end(loadings[cells], axis=1).sum() for end in (np.nanmin, np.nanmax))
        scores = np.arange(np.ceil(low - 1e-9), high + 1e-9) + 0.0
        if name == "ml":
            inward = min(settings.zero_perfect, (high - low) / 2)
            inside = scores[(scores > low + inward) & (scores < high - inward)]
            scores = np.unique([low + inward, *inside, high - inward])
        lowest = np.zeros((1, len(loads)), np.int8)
        lowest[0, cells] = 1
        responses = sparse.csr_array(lowest)[np.zeros(len(scores), int)]
        estimates = self._solve(name, dimension, responses, scores - base)
        estimates = self._clip(settings.mle_max, estimates, dimension, responses)
        return np.column_stack([scores, estimates])

    def _scores(self, request: Request) -> dict[str, Floats]:
        c = self.calibration
        return score_persons(c.graph, c.encoded, c.point, request, (c.calibrating, c.scorer))

    @cached_property
    def _loadings(self) -> Floats:
        """Like `scores`, but less the lowest category's, and times any estimated slope."""
        above = self.calibration.graph.cells.coefficients(self.calibration.point)[:, :, 1:]
        return np.pad(above, ((0, 0), (1, 0), (0, 0))) + 0 * self.scores

    def _adjust_extremes(self, estimates: Floats, adjustment: float) -> Floats:
        """Maximum likelihood estimates, with zero and perfect scores moved inward."""
        everyone = self.calibration.encoded.everyone
        for d in range(estimates.shape[1] if self.between_items else 0):
            extreme: Ints = np.flatnonzero(np.isinf(estimates[:, d, 0]))
            responses, loadings = everyone.responses[extreme], self._loadings[:, :, d]
            reach = (responses > 0) @ (np.nanmax(loadings, axis=1) - np.nanmin(loadings, axis=1))
            extra = -np.sign(estimates[extreme, d, 0]) * np.minimum(adjustment, reach / 2)
            estimates[extreme, d] = self._solve("ml", d, responses, extra)
        return np.where(np.isfinite(estimates), estimates, np.nan)

    def _clip(self, bound: float, estimates: Floats, dimension: int, responses: Sparse) -> Floats:
        """(rows, 2): an estimate beyond the bound moves there, and takes the error there."""
        cells, estimates = self.calibration.graph.cells, estimates.copy()
        for theta in (-bound, bound):
            if len(rows := np.flatnonzero(estimates[:, 0] / theta > 1)):
                loadings = self._loadings[:, :, dimension]
                intercepts = cells.coefficients(self.calibration.point)[:, :, 0]
                exponents = np.pad(intercepts, ((0, 0), (1, 0))) + loadings * theta
                p, x = softmax(np.nan_to_num(exponents, nan=-np.inf), 1), np.nan_to_num(loadings)
                variances = (p * (x - (p * x).sum(axis=1, keepdims=True)) ** 2).sum(axis=1)
                estimates[rows, 0], estimates[rows, 1] = (
                    theta,
                    ((responses[rows] > 0) @ variances) ** -0.5,
                )
        return estimates

    def _solve(self, name: str, dimension: int, responses: Sparse, extra: Floats) -> Floats:
        """(rows, 2): the estimate and error for these responses, with `extra` on their score."""
        cells, estimates = self.calibration.graph.cells, np.empty((len(extra), 2))
        coefficients = cells.coefficients(self.calibration.point)
        tables = curves.curves(cells, coefficients, dimension, np.zeros(2))
        for b in batches(len(extra), _PERSONS_AT_A_TIME):
            batch = _Adjusted(np.arange(b.start, b.stop), responses[b], extra[b])
            estimates[b] = curves.estimates(tables, batch, (name,))[:, 0]
        return estimates


def moments(values: Floats, weights: Floats) -> tuple[float, float]:
    """The mean, and the variance with divisor n − 1."""
    mean, n = float(np.average(values, weights=weights)), len(values)
    return mean, float(np.average((values - mean) ** 2, weights=weights)) * n / max(n - 1, 1)

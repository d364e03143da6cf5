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
    _found: dict[object, Floats] = field(default_factory=dict)

    def estimates(self, kind: Estimator, settings: Settings) -> Floats:
        """(persons, dimensions, 2): the estimate and its error. For `latent` they are the EAP's."""
        name = {"latent": "eap", "mle": "ml"}.get(kind, kind)
        key = name if name == "eap" else (name, settings.zero_perfect, settings.mle_max)
        if key not in self._found:
            scores = self._scores(Request((name,)))
            found = np.stack([scores[name], scores[f"{name}_se"]], axis=2)
            found = self._finite(found, settings.zero_perfect) if name == "ml" else found
            responses = self.calibration.encoded.everyone.responses
            for d in range(found.shape[1] if name != "eap" and self.between_items else 0):
                found[:, d] = self._within(settings.mle_max, found[:, d], d, responses)
            self._found[key] = found
        return self._found[key]

    def plausible(self, settings: Settings) -> Floats:
        """(persons, dimensions, draws)."""
        request = Request((), max(1, settings.n_plausible), settings.seed)
        if request not in self._found:
            self._found[request] = np.stack(list(self._scores(request).values()), axis=2)
        return self._found[request]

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
        """For each dimension. An EAP's is over the whole variance, the regressors' part too."""
        found, whole = self.estimates(kind, settings), np.diag(self.calibration.population[1])
        results = np.full(found.shape[1], np.nan)
        for d, (estimate, error) in enumerate(np.transpose(found, (1, 2, 0))):
            kept = np.isfinite(estimate) & (self.weights > 0)
            if kept.sum() < 2:
                continue
            spread = moments(estimate[kept], self.weights[kept])[1]
            noise = np.average(error[kept] ** 2, weights=self.weights[kept])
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
        found = self._solved(name, dimension, responses, scores - base)
        found = self._within(settings.mle_max, found, dimension, responses)
        return np.column_stack([scores, found])

    def _scores(self, request: Request) -> dict[str, Floats]:
        c = self.calibration
        return score_persons(c.graph, c.encoded, c.point, request, (c.calibrating, c.scorer))

    @cached_property
    def _loadings(self) -> Floats:
        """Like `scores`, but less the lowest category's, and times any estimated slope."""
        above = self.calibration.graph.cells.coefficients(self.calibration.point)[:, :, 1:]
        return np.pad(above, ((0, 0), (1, 0), (0, 0))) + 0 * self.scores

    def _finite(self, found: Floats, adjustment: float) -> Floats:
        """Maximum likelihood estimates, with zero and perfect scores moved inward."""
        everyone = self.calibration.encoded.everyone
        for d in range(found.shape[1] if self.between_items else 0):
            extreme: Ints = np.flatnonzero(np.isinf(found[:, d, 0]))
            responses, loadings = everyone.responses[extreme], self._loadings[:, :, d]
            reach = (responses > 0) @ (np.nanmax(loadings, axis=1) - np.nanmin(loadings, axis=1))
            extra = -np.sign(found[extreme, d, 0]) * np.minimum(adjustment, reach / 2)
            found[extreme, d] = self._solved("ml", d, responses, extra)
        return np.where(np.isfinite(found), found, np.nan)

    def _within(self, bound: float, found: Floats, dimension: int, responses: Sparse) -> Floats:
        """(rows, 2): an estimate beyond the bound moves there, and takes the error there."""
        cells, found = self.calibration.graph.cells, found.copy()
        for theta in (-bound, bound):
            if len(rows := np.flatnonzero(found[:, 0] / theta > 1)):
                loadings = self._loadings[:, :, dimension]
                intercepts = cells.coefficients(self.calibration.point)[:, :, 0]
                exponents = np.pad(intercepts, ((0, 0), (1, 0))) + loadings * theta
                p, x = softmax(np.nan_to_num(exponents, nan=-np.inf), 1), np.nan_to_num(loadings)
                variances = (p * (x - (p * x).sum(axis=1, keepdims=True)) ** 2).sum(axis=1)
                found[rows, 0], found[rows, 1] = theta, ((responses[rows] > 0) @ variances) ** -0.5
        return found

    def _solved(self, name: str, dimension: int, responses: Sparse, extra: Floats) -> Floats:
        """(rows, 2): the estimate and error for these responses, with `extra` on their score."""
        cells, found = self.calibration.graph.cells, np.empty((len(extra), 2))
        coefficients = cells.coefficients(self.calibration.point)
        tables = curves.curves(cells, coefficients, dimension, np.zeros(2))
        for b in batches(len(extra), _PERSONS_AT_A_TIME):
            batch = _Adjusted(np.arange(b.start, b.stop), responses[b], extra[b])
            found[b] = curves.estimates(tables, batch, (name,))[:, 0]
        return found


def moments(values: Floats, weights: Floats) -> tuple[float, float]:
    """The mean, and the variance with divisor n − 1."""
    mean, n = float(np.average(values, weights=weights)), len(values)
    return mean, float(np.average((values - mean) ** 2, weights=weights)) * n / max(n - 1, 1)

"""Scores on several dimensions at once, by Fisher scoring and then Newton's method."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from irtlang.graph.arrays import COMPLEX_STEP, Flags, Floats, Ints
from irtlang.graph.model import Cells
from irtlang.scoring.responses import Batch, bend

_MOST_STEPS = 100
_PLAIN_STEPS = 15  # of Fisher scoring, before Newton's method takes over
_NUDGE = 1e-4
_RUNAWAY = 30.0  # logits from where the search began


@dataclass(frozen=True)
class Joint:
    """The likelihood of responses as a function of θ on all dimensions."""

    cells: Cells
    coefficients: Floats
    units: Floats | float = 1.0  # for each dimension, the distance in θ that is about a logit

    def predictors(self, batch: Batch, theta: Floats) -> Floats:
        """The linear predictors (predictors, responses) at θ (persons, dimensions)."""
        intercepts, *loadings = self._by_term.take(batch.responses.indices, axis=2)
        at = np.repeat(theta.T, np.diff(batch.responses.indptr), axis=1)
        return np.asarray(sum((a * x for a, x in zip(loadings, at)), intercepts))

    def log_likelihood(self, batch: Batch, theta: Floats) -> Floats:
        table = self.cells.table(self.predictors(batch, theta), batch.responses.indices)
        return batch.totals(table[batch.responses.data - 1, np.arange(batch.responses.nnz)])

    def equation(self, batch: Batch, theta: Floats, weighted: bool) -> tuple[Floats, Floats]:
        """The score (persons, dimensions), with Warm's correction if asked, and the information."""
        which, predictors = batch.responses.indices, self.predictors(batch, theta)
        directions, mixes = (x.take(which, axis=-1) for x in self._directions)
        tables = [self.cells.table(predictors + 1j * COMPLEX_STEP * x, which) for x in directions]
        p, first = np.exp(tables[0].real), np.array([x.imag for x in tables]) / COMPLEX_STEP
        residual = first[:, batch.responses.data - 1, np.arange(len(which))]
        fisher = np.einsum("kr,wkr,vkr->wvr", p, first, first)
        halves = np.einsum("wvr,ver->wer", fisher, mixes)
        information = batch.totals(np.einsum("wdr,wer->der", mixes, halves))
        if weighted:
            inverse = np.linalg.pinv(information, rtol=1e-10, hermitian=True)
            halves = np.einsum("wdr,rde->wer", mixes, inverse[batch.owner])
            spread = np.einsum("wer,ver->wvr", halves, mixes)
            bias = np.einsum("wkr,wvr,vkr->kr", first, spread, first)
            for one, other in zip(directions, np.einsum("wvr,vur->wur", spread, directions)):
                size = np.abs(other).max(axis=0) + 1e-300
                bias += size * bend(self.cells, which, predictors, one, other / size)
            residual = residual + np.einsum("kr,wkr->wr", p * bias, first) / 2
        return batch.totals(np.einsum("wr,wdr->dr", residual, mixes)), information

    @cached_property
    def _by_term(self) -> Floats:
        return np.ascontiguousarray(self.coefficients.T)

    @cached_property
    def _directions(self) -> tuple[Floats, Floats]:
        """The loadings, factored as (k, predictors, cells) × (k, dimensions, cells).

        A family is differentiated once for each k: along its dimensions or its predictors,
        whichever are fewer.
        """
        loadings, loads = self._by_term[1:].swapaxes(0, 1), self.cells.loads
        count = max(1, loads.sum(axis=1).max())
        if count >= len(loadings):
            return np.repeat(np.eye(len(loadings))[:, :, None], len(loads), axis=2), loadings
        measured = np.argsort(~loads, axis=1, kind="stable")[:, :count]
        mixes = np.eye(loads.shape[1])[measured].transpose(1, 2, 0)
        return np.einsum("wdc,kdc->kwc", loadings, mixes), mixes


def estimates(
    joint: Joint, batch: Batch, name: str, start: Floats, prior: tuple[Floats, Floats]
) -> Floats:
    """(persons, dimensions, 2): the `map`, `wle` or `ml` and its standard error.

    `prior` holds each person's mean and factor. NaN marks a dimension that a person's items
    cannot tell from the others, and ±inf a likelihood that keeps rising.
    """
    identity = np.eye(start.shape[1])
    mean, factor = (
        prior
        if name == "map"
        else (0 * start, np.broadcast_to(identity * joint.units, prior[1].shape))
    )
    u = np.einsum("pde,pe->pd", np.linalg.pinv(factor, rtol=1e-8), start - mean)
    theta, covariance, precision = start.copy(), np.empty(factor.shape), np.empty(factor.shape)
    moving: Ints = np.arange(len(start))
    reach, previous = np.ones(len(start)), np.zeros_like(u)

    def equation(some: Batch, at: Floats) -> tuple[Floats, Floats]:
        factors = factor[moving]
        place = mean[moving] + np.einsum("pde,pe->pd", factors, at)
        score, information = joint.equation(some, place, weighted=name == "wle")
        return (
            np.einsum("pd,pde->pe", score, factors) - (name == "map") * at,
            factors.mT @ information @ factors + (name == "map") * identity,
        )

    for step_count in range(_MOST_STEPS):
        some = batch.take(moving)
        score, precision[moving] = equation(some, u[moving])
        covariance[moving] = _inverse(precision[moving], singular=name != "map")
        if step_count == 0:
            was_identified = _identified(covariance, precision)
        step = np.einsum("pde,pe->pd", covariance[moving], score)
        if step_count >= _PLAIN_STEPS:
            # Under guessing the information misjudges the curvature, so scoring cycles or crawls.
            falls = [score - equation(some, u[moving] + _NUDGE * axis)[0] for axis in identity]
            step = _corrected(step, covariance[moving] @ np.stack(falls, axis=2) / _NUDGE)
            turned = (step * previous[moving]).sum(axis=1) < 0
            reach[moving] = np.minimum(reach[moving] * np.where(turned, 0.5, 1.2), 1.0)
        size, previous[moving] = np.abs(step).max(axis=1), step
        u[moving] += step / np.maximum(size / reach[moving], 1.0)[:, None]
        theta = mean + np.einsum("pde,pe->pd", factor, u)
        distance = np.abs(theta - start) / joint.units
        moving = moving[(size > 1e-7) & (distance[moving].max(axis=1) < _RUNAWAY)]
        if not len(moving):
            break
    error = np.sqrt(np.abs(np.einsum("pde,pef,pdf->pd", factor, covariance, factor)))
    if name == "map":
        return np.stack([theta, error], axis=2)
    flat = (error > 50 * joint.units) | (error < 1e-3 * joint.units)
    identified = _identified(covariance, precision)
    # Steep items lose their information early.
    spent = was_identified & ~identified & (distance > _RUNAWAY / 10)
    infinite = (name == "ml") & (spent | ((distance > _RUNAWAY / 3) & flat))
    identified[moving] = False
    identified &= error < 1e5 * joint.units  # on such a plateau, rounding ends the search
    scores = np.where(identified[..., None], np.stack([theta, error], axis=2), np.nan)
    scores[infinite] = np.column_stack(
        [np.copysign(np.inf, (theta - start)[infinite]), np.full(infinite.sum(), np.inf)]
    )
    return scores


def _identified(covariance: Floats, precision: Floats) -> Flags:
    """(persons, dimensions): whether the information tells a dimension from the others."""
    return np.asarray(np.abs(np.einsum("pde,ped->pd", covariance, precision) - 1) < 1e-4)


def _corrected(step: Floats, curvature: Floats) -> Floats:
    """Newton's step, from scoring's and the curvature relative to the information.

    Where the curve bends the wrong way the step still goes uphill, so that only a mode attracts it.
    """
    ratio, axes = np.linalg.eig(curvature)
    along = np.einsum("pde,pe->pd", np.linalg.pinv(axes), step)
    ratio = np.maximum(np.abs(ratio), 1e-3)
    return np.asarray(np.einsum("pde,pe->pd", axes, along / ratio).real)


def _inverse(matrices: Floats, singular: bool) -> Floats:
    if singular:
        return np.asarray(np.linalg.pinv(matrices, rtol=1e-10, hermitian=True))
    return np.asarray(np.linalg.inv(matrices))

"""Posteriors on one dimension, from equally spaced nodes that all persons share.

A table on those nodes gives every likelihood by one matrix product, so new persons are scored
without JAX, and in a fraction of the time that a pass of the fitter would take.
"""

from __future__ import annotations

import math

import numpy as np

from irtlang.graph.arrays import Floats, batches
from irtlang.graph.model import ModelGraph
from irtlang.graph.rule import Posterior
from irtlang.graph.sample import Sample
from irtlang.scoring.curves import curves
from irtlang.scoring.responses import Batch, over_batches
from irtlang.scoring.sufficient_statistics import batch_size, shared_curves

_MOST_NODES = 1200
_VALUES_AT_A_TIME = 60_000
_MOST_RIPPLE = 1e-4  # the error of a rule on every other node; the whole rule's is its square
_MOST_AT_ENDS = 1e-10


def line_posterior(graph: ModelGraph, sample: Sample, point: Floats) -> Posterior | None:
    """Each person's posterior mean and variance, or None if no grid of a workable size will do.

    Those whom the nodes miss are done again on finer and wider ones.
    """
    means = graph.latent.means(point, sample.group, sample.covariates)[:, 0]
    factors, coefficients = graph.latent.factors(point)[:, 0, 0], graph.cells.coefficients(point)
    narrowest, widest, ends = (
        abs(factors).min(),
        abs(factors).max(),
        np.array([means.min(), means.max()]),
    )
    if not narrowest > 1e-6 * widest:
        return None
    tables = curves(graph.cells, coefficients, 0, ends)
    some = sample.responses[:: 1 + len(sample) // 200].astype(bool)
    information = (some @ tables.information[:, 0]).max()
    step = min(0.65 / math.sqrt(information + narrowest**-2), tables.axis.core * tables.axis.step)
    moments, waiting, reach = np.empty((len(sample), 2)), np.arange(len(sample)), 8 * widest
    while len(waiting):
        if not (np.ptp(ends) + 2 * reach) / step < _MOST_NODES:
            return None
        nodes = np.arange(ends[0] - reach, ends[1] + reach + step, step)
        prior = means[waiting], factors
        moments[waiting] = _moments(graph, sample.take(waiting), coefficients, prior, nodes)
        waiting, step, reach = waiting[np.isnan(moments[waiting, 0])], step / 1.6, reach * 1.5
    factor = factors[sample.group]
    mean, variance = (moments[:, 0] - means) / factor, moments[:, 1] / factor**2
    return Posterior(mean[:, None], variance[:, None, None], np.zeros((len(sample), 0)))


def _moments(
    graph: ModelGraph,
    sample: Sample,
    coefficients: Floats,
    prior: tuple[Floats, Floats],
    nodes: Floats,
) -> Floats:
    """(persons, 2): the mean and variance of θ, or NaN where these nodes do not suffice.

    `prior` holds the persons' means and the groups' factors.
    """
    intercepts, loadings = coefficients.T[:, :, :, None]
    log_p = graph.cells.table(intercepts + loadings * nodes).swapaxes(0, 1).copy()
    centre, number = nodes.mean(), np.arange(len(nodes))
    x, sign, at_ends = nodes - centre, (-1.0) ** number, number % (len(nodes) - 1) == 0
    terms, sums = np.array([x, -(x**2) / 2]), np.array([x**0, x, x**2, sign, sign * x, at_ends])

    def moments(batch: Batch) -> Floats:
        precision = prior[1][sample.group[batch.persons]] ** -2.0
        weights = np.column_stack([(prior[0][batch.persons] - centre) * precision, precision])
        totals = np.empty((len(sums), len(precision)))
        one_label = np.zeros_like(batch.persons)
        for sharing in shared_curves(batch, graph.cells, coefficients, one_label):
            log_curves = np.ascontiguousarray(sharing.proxies.sum_chosen(log_p).T)
            weights[sharing.members, 0] += sharing.tilt[:, 0]
            for part in batches(len(sharing.members), _VALUES_AT_A_TIME // len(nodes)):
                members = sharing.members[part]
                density = weights[members] @ terms
                density += log_curves.take(sharing.proxy[part], axis=0)
                density -= density.max(axis=1, keepdims=True)
                np.exp(np.maximum(density, -300.0, out=density), out=density)
                totals[:, members] = sums @ density.T
        mean, square, ripple, odd, outside = totals[1:] / totals[0]
        variance = square - mean**2
        smooth = ripple**2 * variance + (odd - mean * ripple) ** 2 < _MOST_RIPPLE**2 * variance
        settled = smooth & (abs(ripple) < _MOST_RIPPLE) & (outside < _MOST_AT_ENDS)
        return np.column_stack([np.where(settled, centre + mean, np.nan), variance])

    return over_batches(sample, batch_size(sample), moments)

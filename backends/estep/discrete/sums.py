"""The posterior of a batch of persons over a discrete model's nodes, for NumPy and JAX alike.

Axes are those of `quadrature.sums`: s is a block of states, t one of its nodes and q an outer node.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from irtlang.backends.estep.quadrature.sums import Responses, chosen_sum, normalised
from irtlang.graph.arrays import Tensor, library

_FEW_NODES = 4  # products over so few are quicker written out
_FACTORS = 4  # blocks whose likelihoods are multiplied before a logarithm is taken


class Persons(NamedTuple):
    """Some persons of one booklet, and so of one group."""

    responses: Responses
    weights: Tensor  # (v,)
    design: Tensor  # (1 + covariates, v)
    cells: Tensor  # (s, c)
    group: Tensor  # ()


class Masses(NamedTuple):
    """The posterior probabilities of a batch's nodes, and its log-likelihoods."""

    log_likelihood: Tensor  # (v,)
    outer: Tensor  # (q, v)
    nodes: Tensor  # (s, t, v)
    likelihood: Tensor  # (s, t, v), up to a factor; set only where there are outer nodes
    by_log_prior: Tensor  # (s, t, q): summed over the persons, with their weights

    def given_outer(self, block: int, log_prior: Tensor) -> Tensor:
        """(t, q, v): a block's posterior given each outer node, from its (t, q) prior."""
        if len(self.outer) == 1:
            return self.nodes[block, :, None]
        joint = library(log_prior).exp(log_prior)[:, :, None] * self.likelihood[block, :, None]
        return joint / (joint.sum(axis=0) + 1e-300)


def masses(
    log_p: Tensor,  # (cells, k, t)
    log_prior: Tensor,  # (groups, s, t, q)
    log_shares: Tensor | None,  # (states, v): each person's own prior
    log_weights: Tensor,  # (q,)
    persons: Persons,
) -> Masses:
    """The posterior of each person in a batch."""
    xp = library(log_p)
    table = xp.unstack(log_p[persons.cells][..., None, :, None], axis=2)
    log_l, log_prior = chosen_sum(persons.responses, table)[:, 0], log_prior[persons.group]
    if log_shares is not None:
        log_l = log_l + xp.repeat(log_shares, log_p.shape[2] // len(log_shares), axis=0)[:, None]
    if len(log_weights) == 1:
        by_block, nodes = normalised(log_l + log_prior[..., None])
        nodes, outer = nodes[:, :, 0], xp.ones((1, len(persons.weights)))
        counts = nodes @ persons.weights[:, None]
        return Masses(by_block.sum(axis=(0, 1)), outer, nodes, outer, counts)

    # Responses do not depend on the trait, nor priors on the person: the sums are products.
    peak, prior = log_l.max(axis=1, keepdims=True), xp.exp(log_prior)
    likelihood = xp.exp(log_l - peak)[:, :, 0]
    by_block = _times(prior.mT, likelihood) + 1e-300
    log_likelihood, outer = normalised((_log_product(by_block) + log_weights[:, None])[:, None])
    ratio = outer[:, 0] / by_block
    return Masses(
        log_likelihood[0] + peak.sum(axis=(0, 1, 2)),
        outer[:, 0],
        likelihood * (prior @ ratio),
        likelihood,
        prior * ((likelihood * persons.weights) @ ratio.mT),
    )


def _times(left: Tensor, right: Tensor) -> Tensor:
    if left.shape[2] > _FEW_NODES or isinstance(left, np.ndarray):
        return left @ right
    return sum(left[:, :, t, None] * right[:, None, t] for t in range(left.shape[2]))


def _log_product(factors: Tensor) -> Tensor:
    """The logarithm of the product over the first axis."""
    xp, spare = library(factors), -len(factors) % _FACTORS
    padded = xp.pad(factors, ((0, spare), (0, 0), (0, 0)), constant_values=1.0)
    return xp.log(math.prod(xp.split(padded, _FACTORS)) + 1e-300).sum(axis=0)

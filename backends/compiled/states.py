"""The sums over persons of a discrete model, from the kernels and the layout of all others.

Axes are those of `kernels`: s is a block of states, t one of its nodes and q an outer node. A
single call loops over all persons, since a pass over a few classes costs less than a dispatch.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from irtlang.backends.compile_cache import cached_jit
from irtlang.backends.compiled import kernels
from irtlang.backends.compiled.layout import arrange, block_size, blocks_of_persons
from irtlang.backends.discrete.sums import Masses, Sums
from irtlang.families.family import IMPOSSIBLE
from irtlang.graph.arrays import Ints, Tensor, padded_size
from irtlang.graph.sample import Sample
from irtlang.graph.states import Space, Tables

_CPU_VALUES, _GPU_VALUES = 1 << 18, 1 << 24  # in the largest array of one step
_FEW_NODES = 4  # products over so few are quicker written out
_FACTORS = 4  # blocks whose likelihoods are multiplied before a logarithm is taken


class _Persons(NamedTuple):
    responses: kernels.Responses
    weights: Tensor  # (v,)
    design: Tensor  # (1 + covariates, v)
    cells: Tensor  # (s, c)
    group: Tensor  # ()


class _Tables(NamedTuple):
    log_p: Tensor  # (cells + 1, k, t); padding cells take the last row
    log_prior: Tensor  # (groups, s, t, q)
    tilt: Tensor | None  # (1 + covariates, t)
    outer: Tensor  # (q,)


class _Found(NamedTuple):
    log_likelihood: Array  # (v,)
    outer: Array  # (q, v)
    nodes: Array  # (s, t, v)
    likelihood: Array  # (s, t, v)
    by_log_prior: Array  # (s, t, q)


def _posterior(tables: _Tables, persons: _Persons) -> _Found:
    table = jnp.unstack(tables.log_p[persons.cells][..., None, :, None], axis=2)
    log_l = kernels.chosen_sum(persons.responses, table)
    if tables.tilt is not None:
        log_l += (tables.tilt.T @ persons.design)[:, None]
    log_l, log_prior = log_l[:, 0], tables.log_prior[persons.group]
    if len(tables.outer) == 1:
        by_block, nodes = kernels.normalised(log_l + log_prior[..., None])
        nodes, outer = nodes[:, :, 0], jnp.ones((1, len(persons.weights)))
        return _Found(
            by_block.sum(axis=(0, 1)), outer, nodes, outer, nodes @ persons.weights[:, None]
        )

    # Responses do not depend on the trait, nor priors on the person: the sums are products.
    peak, prior = log_l.max(axis=1, keepdims=True), jnp.exp(log_prior)
    likelihood = jnp.exp(log_l - peak)[:, :, 0]
    by_block = _times(prior.mT, likelihood) + 1e-300
    log_likelihood, outer = kernels.normalised(
        (_log_product(by_block) + tables.outer[:, None])[:, None]
    )
    ratio = outer[:, 0] / by_block
    return _Found(
        log_likelihood[0] + peak.sum(axis=(0, 1, 2)),
        outer[:, 0],
        likelihood * (prior @ ratio),
        likelihood,
        prior * ((likelihood * persons.weights) @ ratio.mT),
    )


def _times(left: Array, right: Array) -> Array:
    if left.shape[2] > _FEW_NODES:
        return left @ right
    return sum(
        (left[:, :, t, None] * right[:, None, t] for t in range(left.shape[2])), jnp.zeros(())
    )


def _log_product(factors: Array) -> Array:
    """Over the first axis."""
    padded = jnp.pad(factors, ((0, -len(factors) % _FACTORS), (0, 0), (0, 0)), constant_values=1.0)
    parts = jnp.split(padded, _FACTORS)
    for part in parts[1:]:
        parts[0] *= part
    return jnp.log(parts[0] + 1e-300).sum(axis=0)


@cached_jit()
def _sums(tables: _Tables, everyone: _Persons, count: int) -> tuple[Array, ...]:
    def add(step: Array, totals: tuple[Array, ...]) -> tuple[Array, ...]:
        persons = jax.tree.map(lambda x: x[step], everyone)
        found = _posterior(tables, persons)
        mass = found.nodes * persons.weights
        counts = kernels.counts(persons.responses, mass[:, None, :, None])
        return (
            totals[0] + persons.weights @ found.log_likelihood,
            totals[1].at[persons.cells].add(jnp.stack(counts, axis=2)[:, :, :, 0, :, 0]),
            totals[2].at[persons.group].add(found.by_log_prior),
            totals[3] if tables.tilt is None else totals[3] + persons.design @ mass[0].T,
        )

    shapes = (), tables.log_p.shape, tables.log_prior.shape, getattr(tables.tilt, "shape", ())
    return jax.lax.fori_loop(0, count, add, tuple(map(jnp.zeros, shapes)))  # type: ignore[no-any-return]


@cached_jit()
def _masses(tables: _Tables, persons: _Persons) -> tuple[Array, ...]:
    return _posterior(tables, persons)[1:4]


class JaxSummer:
    def __init__(self, space: Space, sample: Sample) -> None:
        self._space, self._sample = space, sample
        cells = space.answers.cells
        categories = cells.n_categories[space.curve_of[:, 0]], cells.width
        self._answers = arrange(sample, space.discrete.block_of, space.shape[1], *categories)
        self._budget = _CPU_VALUES if jax.default_backend() == "cpu" else _GPU_VALUES
        self._steps: dict[int, Ints] = {}
        self._held: tuple[Ints, _Persons] | None = None

    def sums(self, tables: Tables) -> Sums:
        with jax.enable_x64(True):
            padded = self._padded(tables)
            steps = self._divided(padded)
            if self._held is None or self._held[0] is not steps:
                spare = (0, padded_size(len(steps)) - len(steps)), (0, 0)
                self._held = steps, jax.device_put(self._persons(np.pad(steps, spare, "edge")))
            found = _sums(padded, self._held[1], len(steps))
        total, by_log_p, by_log_prior, by_tilt = map(np.asarray, found)
        n_nodes, n_outer = tables.log_prior.shape[2:]
        by_tilt = by_tilt if tables.tilt is None else by_tilt[:, :n_nodes]
        return Sums(
            float(total),
            by_log_p[:-1, :, :n_nodes],
            by_log_prior[:, :, :n_nodes, :n_outer],
            by_tilt,
        )

    def masses(self, tables: Tables) -> Iterator[Masses]:
        n_nodes, n_outer = tables.log_prior.shape[2:]
        with jax.enable_x64(True):
            padded = jax.device_put(self._padded(tables))
        for some in self._divided(padded):
            with jax.enable_x64(True):  # not around the loop, whose caller runs between parts
                found = _masses(padded, self._persons(some))
            real = int((some >= 0).sum())
            outer, nodes, likelihood = (np.asarray(x)[..., :real] for x in found)
            yield Masses(some[:real], outer[:n_outer], nodes[:, :n_nodes], likelihood)

    def _padded(self, tables: Tables) -> _Tables:
        """A trait's points come in few numbers, so that a new rule rarely compiles anew."""
        n_nodes, n_outer = tables.log_prior.shape[2:]
        nodes = 0, _rounded_up(n_nodes) - n_nodes if tables.n_points > 1 else 0
        outer = 0, _rounded_up(n_outer) - n_outer if n_outer > 1 else 0
        log_p = np.zeros((len(tables.log_p) + 1, tables.log_p.shape[1], n_nodes + nodes[1]))
        log_p[:-1, :, :n_nodes] = tables.log_p
        if not (nodes[1] or outer[1]):
            return _Tables(log_p, tables.log_prior, tables.tilt, tables.outer)
        return _Tables(
            log_p,
            np.pad(tables.log_prior, ((0, 0), (0, 0), nodes, outer), constant_values=IMPOSSIBLE),
            None if tables.tilt is None else np.pad(tables.tilt, ((0, 0), nodes)),
            np.pad(tables.outer, outer, constant_values=IMPOSSIBLE),
        )

    def _divided(self, tables: _Tables) -> Ints:
        """(steps, v): persons, with -1 for padding."""
        _, n_blocks, n_nodes, n_outer = tables.log_prior.shape
        size = n_blocks * max(
            n_nodes, n_outer, self._answers.cells.shape[2] * tables.log_p.shape[1]
        )
        largest = max(64, self._budget // size)
        if largest not in self._steps:
            sizes = [1 << power for power in range(3, largest.bit_length())]
            label = self._sample.booklets.of_person
            size = block_size(np.bincount(label), sizes, 24.0)
            self._steps[largest] = blocks_of_persons(label, size)
        return self._steps[largest]

    def _persons(self, index: Ints) -> _Persons:
        """`index` is (v,) or (steps, v)."""
        sample, first = self._sample, index[..., 0]
        design = sample.design(index.ravel()).reshape(*index.shape, -1)
        return _Persons(
            self._answers.of(index[..., None, :], sample.booklets.of_person[first]),
            sample.weights[index] * (index >= 0),
            np.ascontiguousarray(design.mT),
            self._answers.cells[sample.booklets.of_person[first]],
            self._space.row(sample.group[first]),
        )


def _rounded_up(count: int) -> int:
    """To 32, 48, 64, 96, 128, ..."""
    step = 1 << max(4, count.bit_length() - 2)
    return max(32, -(-count // step) * step)

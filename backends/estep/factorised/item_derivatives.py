"""Carries expected counts on an axis back to its cells' coefficients, by JAX's derivatives.

The kernels take tiles of one shape, so they are compiled once for any items and any nodes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from irtlang.backends.curves import Shapes
from irtlang.backends.estep.factorised import kernels
from irtlang.backends.estep.factorised.lattice import Axis
from irtlang.graph.arrays import Floats, Ints, batches
from irtlang.graph.model import ModelGraph
from irtlang.threads import on_threads

_CELLS, _NODES = 128, 48  # of a tile


class Slots(NamedTuple):
    """An axis's coefficients that can vary, in the order of its cells."""

    cell: Ints  # the position among the axis's cells
    entry: Ints  # the row of `cells.design`
    scores: Floats  # (slots, categories, nodes): the derivative of each log-probability


def gradient(graph: ModelGraph, axis: Axis, counts: Floats) -> Floats:
    """Over the point. `counts` has the shape of `axis.table`."""
    by_entry, entries = np.zeros(graph.cells.constant.size), axis.entries
    for some, _, result in _over_tiles(kernels.by_coefficients, graph, axis, counts):
        by_entry[entries[some]] += result[: some.stop - some.start]
    return np.asarray(graph.cells.design.T @ by_entry)


def second_order(graph: ModelGraph, axis: Axis, counts: Floats) -> tuple[Slots, Floats]:
    """The slots, and each cell's complete-data Hessian (cells, entries, entries)."""
    entries = axis.entries.reshape(len(axis.cells), -1)
    moves = (abs(graph.cells.design) @ graph.varies.astype(float) > 0)[entries]
    cell, first = np.nonzero(moves)[0], np.append(0, np.cumsum(moves.sum(axis=1)))
    scores = np.empty((len(cell), graph.cells.width, len(axis.nodes)))
    hessian = np.zeros((*entries.shape, entries.shape[1]))
    for some, nodes, result in _over_tiles(kernels.twice_by_coefficients, graph, axis, counts):
        position, m = np.nonzero(moves[some])
        jacobian = result[0][position, :, : nodes.stop - nodes.start, m]
        scores[first[some.start] : first[some.stop], :, nodes] = jacobian
        hessian[some] += result[1][: some.stop - some.start]
    return Slots(cell, entries[moves], scores), hessian


def _over_tiles(
    kernel: Callable[..., Any], graph: ModelGraph, axis: Axis, counts: Floats
) -> Iterator[tuple[slice, slice, Any]]:
    cells = graph.cells
    counts = counts.reshape(len(axis.cells), cells.width, -1)

    def run(tile: tuple[slice, slice]) -> tuple[slice, slice, Any]:
        some, nodes = tile
        rows = np.minimum(np.arange(some.start, some.start + _CELLS), some.stop - 1)
        padded = np.zeros((_CELLS, cells.width, _NODES))
        padded[: some.stop - some.start, :, : nodes.stop - nodes.start] = counts[some, :, nodes]
        theta = np.resize(axis.nodes[nodes], (1, 1, _NODES))
        shapes = Shapes(cells.link[axis.cells[rows]], cells.n_categories[axis.cells[rows]])
        return *tile, kernel(axis.coefficients[rows], theta, shapes, padded, cells.links)

    tiles = [
        (some, nodes)
        for some in batches(len(axis.cells), _CELLS)
        for nodes in batches(len(axis.nodes), _NODES)
    ]
    return on_threads(run, tiles)

"""Finds the persons whose likelihood curves differ only by a straight line.

Under the Rasch, partial credit, 2PL, GPCM and nominal models, responses enter the log-likelihood
through their weighted total × θ. So one curve serves all who answered the same cells.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from irtlang.graph.arrays import Floats, Ints, batches, distinct_rows
from irtlang.graph.model import Cells
from irtlang.graph.sample import Sample, indicator_batches
from irtlang.scoring.responses import Batch

_PERSONS_AT_A_TIME = 16_384
_RESPONSES_AT_A_TIME = 1_000_000
_CURVES_AT_A_TIME = 2048


@dataclass(frozen=True, slots=True)
class SharedCurves:
    """Persons, and the proxies whose likelihood curves they share.

    A member's log-likelihood is that of their proxy + `tilt` @ θ + a constant.
    """

    members: Ints  # positions in the batch
    proxies: Batch
    proxy: Ints  # (members,): positions among the proxies
    tilt: Floats  # (members, dimensions)


def batch_size(sample: Sample) -> int:
    """The persons in a batch: enough for many to share a curve."""
    return min(_PERSONS_AT_A_TIME, 1 + _RESPONSES_AT_A_TIME * len(sample) // sample.responses.nnz)


def shared_curves(
    batch: Batch, cells: Cells, coefficients: Floats, label: Ints
) -> Iterator[SharedCurves]:
    """Finds a proxy for each person of the batch. Different labels have different proxies."""
    proxy = first = np.arange(len(batch.persons))
    totals = np.zeros((len(proxy), coefficients.shape[2] - 1))
    if sufficient := cells.multinomial.all():
        loadings = np.pad(coefficients[:, :, 1:], ((0, 0), (1, 0), (0, 0)))
        for some, chosen in indicator_batches(batch.responses, cells.width):
            totals[some] = chosen @ loadings.reshape(chosen.shape[1], -1)
        proxy, first = distinct_rows(label, _cells_answered(batch))
        proxy, first = distinct_rows(first[proxy])  # as in the batch, where booklets lie together
    for some in batches(len(first), _CURVES_AT_A_TIME):
        members = np.flatnonzero((some.start <= proxy) & (proxy < some.stop))
        proxies = batch.take(first[some])
        if sufficient:  # the lowest category everywhere, whose total is 0
            proxies.responses.data = np.ones_like(proxies.responses.data)
        yield SharedCurves(members, proxies, proxy[members] - some.start, totals[members])


def _cells_answered(batch: Batch) -> Ints:
    """A 64-bit hash of each person's set of cells."""
    n_persons, n_cells = batch.responses.shape
    if batch.responses.nnz == n_persons * n_cells:
        return np.zeros(n_persons, np.int8)
    keys = np.random.default_rng(0).integers(-(2**63), 2**63, n_cells)
    return np.add.reduceat(keys.take(batch.responses.indices), batch.responses.indptr[:-1])

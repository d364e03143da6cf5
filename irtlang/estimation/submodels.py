"""Fits the parts of a model that share no free parameter one by one, and joins their maxima."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
from scipy import sparse

from irtlang.backends import BackendName
from irtlang.backends.estep.factorised.lattice import is_sparse, is_structured
from irtlang.backends.scores import ScoreWeights
from irtlang.cluster.workers import side_by_side
from irtlang.estimation.lattice import adaptive_rule
from irtlang.estimation.mml import Maximum, maximise
from irtlang.estimation.sandwich import Covariance, Sandwich, joined
from irtlang.estimation.search import Progress
from irtlang.graph.arrays import Floats, Ints, Sparse, membership
from irtlang.graph.model import ModelGraph
from irtlang.graph.parts import Submodel, find_parts, submodel, whole
from irtlang.graph.rule import Posterior
from irtlang.graph.sample import Sample
from irtlang.progress import Countdown
from irtlang.spec.values import Settings
from irtlang.threads import WORKERS, serial_blas

_LARGE_SYSTEM = 1500  # free parameters, from which dense algebra is worth every core


def maximise_parts(
    graph: ModelGraph,
    sample: Sample,
    settings: Settings,
    backend: BackendName,
    score_weights: ScoreWeights = None,
    progress: Progress = lambda _: None,
    confirm: bool = True,
) -> Maximum:
    """Maximises each part's likelihood as `maximise` does, and joins the results.

    A small model without covariates is quicker in one piece, and stays so.
    """
    pays = sample.covariates.shape[1] or len(graph.constraints.free) >= _LARGE_SYSTEM
    if is_structured(graph) and score_weights is None and graph.has_free_items:
        pays = False  # it costs no more in one piece
    parts = find_parts(graph, sample) if pays and not graph.discrete else [whole(graph)]

    n_parts, is_large = len(parts), max(len(part.free) for part in parts) >= _LARGE_SYSTEM
    is_large &= not is_sparse(graph, sample) or score_weights is not None

    def tasks() -> Iterator[tuple[str, Submodel, ScoreWeights]]:
        countdown = Countdown()
        for k, part in enumerate(parts, 1):
            model = submodel(graph, sample, part)
            weights = None if score_weights is None else score_weights.take(model.persons)
            yield f"part {countdown.step(k, n_parts)}: " * (n_parts > 1), model, weights

    def fitted(
        task: tuple[str, Submodel, ScoreWeights], report: Progress
    ) -> tuple[Maximum, Ints, Ints]:
        label, model, weights = task

        def say(words: str) -> None:
            report(label + words)

        # Idle BLAS threads spin for a while, on cores that XLA or another part is about to need.
        with nullcontext() if is_large else serial_blas():
            maximum = maximise(model.graph, model.sample, settings, backend, weights, say, confirm)
        if n_parts > 1 and isinstance(maximum.covariance, Sandwich):  # it meets few clusters
            between = sparse.csr_array(maximum.covariance.between)
            maximum = replace(maximum, covariance=replace(maximum.covariance, between=between))
        return maximum, model.parameters, model.persons

    fits = list(side_by_side(fitted, tasks(), progress, 1 if is_large else WORKERS))
    if n_parts == 1:
        return fits[0][0]
    with nullcontext() if is_large else serial_blas():
        return _joined(graph, sample, *zip(*fits))


def _joined(
    graph: ModelGraph,
    sample: Sample,
    maxima: Sequence[Maximum],
    parameters: Sequence[Ints],
    persons: Sequence[Ints],
) -> Maximum:
    """The maximum of the whole model, from those of its parts.

    Parts have only fixed parameters in common, so it does not matter whose value is kept.
    """
    values, point = graph.constraints.offset.copy(), graph.constraints.offset.copy()
    boundary = np.zeros(len(values), bool)
    for part, index in zip(maxima, parameters):
        values[index], point[index], boundary[index] = part.values, part.point, part.boundary
    back = np.argsort(np.concatenate(persons))
    posterior = Posterior(
        np.concatenate([part.posterior.mean for part in maxima])[back],
        np.concatenate([part.posterior.covariance for part in maxima])[back],
        np.concatenate([part.posterior.specific_variance for part in maxima])[back],
    )
    finest = max(len(part.rule.outer) * part.rule.adaptive for part in maxima)
    errors = [x.integration_error for x in maxima if x.integration_error is not None]
    blocks = [part.covariance for part in maxima if part.covariance is not None]
    jacobians = sparse.block_diag([part.jacobian for part in maxima], format="csr")
    return replace(
        max(maxima, key=lambda part: part.lattice_nodes),
        values=values,
        point=point,
        deviance=sum(part.deviance for part in maxima),
        prior_penalty=sum(part.prior_penalty for part in maxima),
        posterior=posterior,
        rule=adaptive_rule(graph, sample, point, posterior, finest),
        integration_error=sum(errors) if len(errors) == len(maxima) else None,
        iterations=max(part.iterations for part in maxima),
        failure=next((part.failure for part in maxima if part.failure), None),
        boundary=boundary,
        jacobian=(membership(np.concatenate(parameters), len(values)).T @ jacobians).tocsr(),
        covariance=_covariance(blocks, parameters) if len(blocks) == len(maxima) else None,
    )


def _covariance(blocks: Sequence[Covariance], parameters: Sequence[Ints]) -> Covariance:
    """The covariance of all estimates. Parts share no person, so only a design relates them."""
    if designed := [block for block in blocks if isinstance(block, Sandwich)]:
        return joined(designed, parameters, _in_blocks([block.model for block in designed]))
    return _in_blocks([np.asarray(block) for block in blocks])


def _in_blocks(blocks: Sequence[Floats]) -> Sparse:
    """A block-diagonal matrix. SciPy's `block_diag` would hold several times its size."""
    sizes = [len(block) for block in blocks]
    starts = np.append(0, np.cumsum(np.repeat(sizes, sizes)))
    starts = starts.astype(np.int32 if starts[-1] < 2**31 else np.int64)
    columns = np.empty(starts[-1], starts.dtype)
    for first, size in zip(np.cumsum([0, *sizes]), sizes):
        columns[starts[first] : starts[first + size]].reshape(size, size)[:] = first + np.r_[:size]
    entries = np.concatenate([block.ravel() for block in blocks])
    return sparse.csr_array((entries, columns, starts), shape=(sum(sizes),) * 2)

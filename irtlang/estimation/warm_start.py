"""Starts a search from the estimates of a related model. Only the path changes, not the maximum."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from irtlang.estimation.centring import Origin
from irtlang.estimation.start import slopes_on
from irtlang.estimation.units import parameter_units
from irtlang.graph.arrays import Floats
from irtlang.graph.model import ModelGraph
from irtlang.graph.parameters import Key

_NEAR_BOUND = 0.01
_SPLIT_CORRELATION = 0.92  # parts of one test seldom correlate less, and the rule is then small


def warmed(graph: ModelGraph, earlier: Mapping[str, float]) -> ModelGraph:
    """The graph, to be searched from the `earlier` estimates, which are matched by name.

    A group's own value starts from the common one, a dimension's from that of a single dimension,
    and newly freed slopes from the earlier standard deviation. Dimensions that were one start
    highly correlated.
    """
    latent, constraints = graph.latent, graph.constraints
    of_dimension = [
        {*slopes_on(graph, d), *latent.mean_index[:, :, d].flat, *latent.factor_index[:, d, d]}
        for d in latent.primary
    ]
    splits = set().union(*of_dimension) if latent.n_dimensions > 1 else set()

    def find(i: int, key: Key) -> float:
        levels = (key.levels, key.levels[:-1])[: 1 + (i in splits)]
        names = (str(Key(key.kind, x, group)) for x in levels for group in (key.group, None))
        return next((earlier[name] for name in names if name in earlier), np.nan)

    values = np.array([*(find(i, p.key) for i, p in enumerate(graph.parameters)), np.nan])
    is_fixed = np.diff(constraints.matrix.indptr) == 0
    stretch = np.ones(len(values))
    for d in latent.primary:
        slopes, variances = slopes_on(graph, d), latent.factor_index[:, d, d]
        held = [i for i in variances if is_fixed[i] and values[i] * constraints.offset[i] > 1e-6]
        if held and slopes and graph.varies[slopes].all():
            sd = np.sqrt(values[held[0]] / constraints.offset[held[0]])
            plain = [i for i in slopes if len(graph.parameters[i].key.levels) == 1 + bool(splits)]
            values[plain] = np.nan_to_num(values[plain], nan=1.0)
            stretch[slopes] *= sd
            for index in (latent.mean_index.mT, latent.factor_index, latent.factor_index.mT):
                stretch[index[:, d]] /= sd
    values *= stretch
    loads = graph.cells.loads
    for index in latent.factor_index if "variance" in earlier else ():
        for i, j in zip(*np.nonzero(np.tril(index >= 0, -1))):
            if not (loads[:, i] & loads[:, j]).any():
                product = values[index[i, i]] * values[index[j, j]]
                values[index[i, j]] = _SPLIT_CORRELATION * np.sqrt(product)
    return replace(graph, warm=values[:-1])


def as_starts(graph: ModelGraph, origin: Origin, warm: Floats) -> ModelGraph:
    """Takes the `warm` values as starts where the spec states none, centred as the search is."""
    values = origin.centred(np.nan_to_num(warm))
    # A bound is a stationary point, from which no gradient leads away.
    stuck = (graph.roles == "variance") & (values < _NEAR_BOUND * parameter_units(graph))
    stuck |= (graph.roles == "asymptote") & (np.abs(values - 0.5) > 0.5 - _NEAR_BOUND)
    usable = np.flatnonzero(~np.isnan(warm) & ~stuck).tolist()
    return replace(graph, starts={**{i: float(values[i]) for i in usable}, **graph.starts})

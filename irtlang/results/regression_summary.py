"""The part of `fit.json` that sums up each group's latent regression."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from irtlang.coding.schema import Note
from irtlang.grammar.diagnostics import listed
from irtlang.graph.arrays import Floats
from irtlang.model.build import Bound
from irtlang.results.item_table import Row

_PERSONS_FOR_EACH = 10  # coefficient of a dimension; fewer, and the regression fits mostly noise


def regression_rows(bound: Bound, point: Floats, variances: Floats) -> Iterator[Row]:
    """`variances` (groups, dimensions) include what the regression explains."""
    schema, latent = bound.schema, bound.graph.latent
    residual = (latent.factors(point) ** 2).sum(axis=2)
    explained = 1 - np.divide(residual, variances, out=np.ones_like(residual), where=variances > 0)
    for g, group in enumerate(schema.groups.names if schema.covariates else ()):
        own = [p for found in schema.components for p in found.projections if g in p.groups]
        columns = sum(len(p.varying) for p in own)
        yield {
            "group": group,
            "covariates": sum(g not in covariate.absent for covariate in schema.covariates),
            "columns": columns if own else None,
            "components": sum(p.count for p in own) if own else None,
            "share": sum(p.share * len(p.varying) for p in own) / columns if columns else None,
            "explained": {
                schema.dimensions[d].name: float(explained[g, d]) for d in latent.primary
            },
        }


def cautions(bound: Bound) -> Iterator[Note]:
    schema, sample = bound.schema, bound.sample
    weights = sample.weights if schema.rows.frequencies else None
    sizes = np.bincount(sample.group, weights, sample.n_groups)
    crowded = {
        schema.groups.names[g] or "the sample": None
        for own in schema.components
        for found in own.projections
        for g in found.groups
        if sizes[list(found.groups)].sum() < _PERSONS_FOR_EACH * found.count
    }
    if crowded:
        yield Note(
            "caution",
            f"Fewer than {_PERSONS_FOR_EACH} persons for each principal component in "
            f"{listed(crowded, 12)}. The regression then fits noise, and plausible values "
            "overstate their relations with the background; lower `components`.",
        )

"""The graph of new data under known parameter values."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from scipy import sparse

from irtlang.coding.encoding import Encoded
from irtlang.coding.schema import Schema
from irtlang.grammar.diagnostics import refusal
from irtlang.graph.arrays import Floats
from irtlang.graph.latent.space import Latent
from irtlang.graph.model import ModelGraph
from irtlang.graph.parameters import Constraints
from irtlang.model.design import predictors
from irtlang.model.discrete.design import states


def fitted_graph(
    schema: Schema, encoded: Encoded, known: Mapping[str, float]
) -> tuple[ModelGraph, Floats]:
    """The graph and its point. An interaction that was not estimable is 0, as it was in the fit."""
    if not encoded.cells:
        raise refusal(
            "no-responses", f"{encoded.persons.table.name} has no responses that the fit can score"
        )
    if schema.kind == "irt":
        model = predictors(schema, encoded.cells, encoded.steps)
    else:
        model = states(schema, encoded.cells, encoded.steps).model
    interactions = schema.interactions
    for parameter in model.parameters:
        if str(parameter.key) not in known and parameter.key.kind not in interactions:
            raise refusal(
                "fit-mismatch",
                f"these data need `{parameter.key}`, and the calibration had no response for it",
                hint="leave those responses out, or fit again with them included",
            )
    values = np.array([known.get(str(parameter.key), 0.0) for parameter in model.parameters])
    constraints = Constraints(np.zeros(0, int), values, sparse.csr_array((len(values), 0)))
    graph = ModelGraph(model.parameters, model.cells, model.latent, constraints)
    return graph, point_of(model.latent, values)


def point_of(latent: Latent, values: Floats) -> Floats:
    """Puts Cholesky factors in the place of the covariances, which may be singular."""
    covariance, point = latent.factors(values), np.append(values, 0.0)
    lower = np.zeros_like(covariance)
    for d in range(latent.n_dimensions):
        left = covariance[:, d:, d] - np.einsum("gik,gk->gi", lower[:, d:], lower[:, d])
        if (left[:, 0] < -1e-8).any():
            hint = "choose correlations that are possible together"
            raise refusal(
                "impossible-values",
                "the variances and covariances describe no population",
                hint=hint,
            )
        usable = left[:, :1] > 1e-12 * covariance[:, d, d, None]
        lower[:, d:, d] = usable * left / np.sqrt(np.where(usable, left[:, :1], 1.0))
    point[latent.factor_index] = lower
    return point[:-1]

"""The reporting scale of a fit: its groups' moments, the line to score points, and the item map."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from irtlang.coding.schema import Scale, Schema
from irtlang.data.deferred import pd
from irtlang.grammar.diagnostics import refusal
from irtlang.graph.arrays import Floats, membership
from irtlang.graph.latent.space import Latent
from irtlang.graph.sample import Sample
from irtlang.model.reporting_scale import ScalePlan


def group_moments(
    latent: Latent, sample: Sample, point: Floats, shift: Floats | None = None
) -> tuple[Floats, Floats]:
    """(groups, dimensions): the means and variances of θ plus each person's `shift`.

    They include the regression's part.
    """
    means, variances = latent.regression(point)[:, 0], (latent.factors(point) ** 2).sum(axis=2)
    if shift is None and not sample.covariates.shape[1]:
        return means, variances
    by_person = latent.means(point, sample.group, sample.covariates) + (
        0 if shift is None else shift
    )
    shares = sample.weights / sample.group_sizes[sample.group]
    average = membership(sample.group, sample.n_groups, shares).T
    means = average @ by_person
    return means, variances + average @ (by_person - means[sample.group]) ** 2


def settled_scale(plan: ScalePlan, schema: Schema, moments: tuple[Floats, Floats]) -> Scale:
    """The scale with its intercept and slope, which may follow from the groups' `moments`."""
    if not plan.groups:
        return plan.scale
    d = [x.name for x in schema.dimensions].index(plan.follows or plan.scale.dimension)
    means, variances = (values[list(plan.groups), d] for values in moments)
    if (sd := float(np.sqrt(variances.mean() + means.var()))) < 1e-4:
        message = "the reference groups do not vary in ability, so no scale gives them that SD"
        raise refusal(
            "impossible-values",
            message,
            plan.span,
            "check the items, or give `intercept` and `slope`",
        )
    slope = plan.scale.standard[1] / sd
    intercept = plan.scale.standard[0] - slope * float(means.mean())
    return replace(plan.scale, intercept=intercept, slope=slope)


def levels_of(scale: Scale, points: Floats) -> pd.Categorical[str]:
    return pd.Categorical.from_codes(scale.level_of(points), pd.Index(scale.levels), ordered=True)


def scaled_columns(scale: Scale, logits: Mapping[str, Floats]) -> dict[str, object]:
    """`<name>_scaled` for each column of logits, and `<name>_level` for each score."""
    errors = {name for name in logits if name.endswith("_se")}
    points = {n: scale.slope * x if n in errors else scale.points(x) for n, x in logits.items()}
    scores = [name for name in logits if name not in errors and scale.cuts]
    return {
        **{f"{name}_scaled": values for name, values in points.items()},
        **{f"{name}_level": levels_of(scale, points[name]) for name in scores},
    }

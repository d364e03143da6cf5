"""What two nested fits show beside a likelihood-ratio test, and where there is none."""

from __future__ import annotations

import math

from irtlang.results.fit import Fit


def under_weights(name: str, smaller: Fit, larger: Fit, of_design: float | None) -> str | None:
    """Unequal weights and clusters inflate what a needless parameter gains by its design effect."""
    df = larger.n_parameters - smaller.n_parameters
    effect = of_design or (larger.summary["sampling_weights"] and larger.summary["design_effect"])
    if not (df and effect):
        return None
    gain = (smaller.deviance - larger.deviance) / effect
    prices = 2.0, math.log(larger.n_persons / effect)
    aic, bic = ("this fit" if gain > price * df else name for price in prices)
    verdict = f"both prefer {aic}" if aic == bic else f"AIC prefers {aic} and BIC {bic}"
    if of_design:
        return f"AIC and BIC take persons as independent; with that effect taken out, {verdict}"
    return (
        f"AIC and BIC lean to the larger model there; with the weights' design effect of "
        f"{effect:.2f} taken out, {verdict}. Neither allows for clustered samples"
    )


def split_dimensions(smaller: Fit, larger: Fit) -> tuple[dict[str, float | None], str | None]:
    """The lowest correlation between dimensions that are one in the smaller fit."""
    was = {item.name: set(item.dimensions) for item in smaller.schema.items}
    came_from = {
        d.name: set.intersection(
            *(was.get(i.name, set()) for i in larger.schema.items if d.name in i.dimensions)
        )
        for d in larger.schema.dimensions
    }
    found: dict[tuple[str, ...], list[tuple[float, float]]] = {}
    for row in larger.summary["parameters"]:
        if row["kind"] == "correlation" and set.intersection(*map(came_from.get, row["levels"])):  # type: ignore[arg-type]
            found.setdefault(tuple(row["levels"]), []).append((row["estimate"], row["se"] or 0.0))
    if not found or len(smaller.schema.dimensions) >= len(larger.schema.dimensions):
        return {}, None
    pair = min(found, key=lambda pair: sum(r for r, _ in found[pair]) / len(found[pair]))
    values, errors = zip(*found[pair])
    mean, se = sum(values) / len(values), math.hypot(*errors) / len(values) or None
    words = f"The correlation of {pair[0]} and {pair[1]}"
    words += ", net of the covariates," * bool(larger.schema.covariates)
    words += f" is {mean:.3f}" + (f" (se {se:.3f})" if se else "")
    words += f" on average, from {min(values):.3f} to {max(values):.3f} in the groups" * (
        len(values) > 1
    )
    return {"correlation": mean, "correlation_se": se}, f"{words}; one dimension would make it 1"

"""`compare`: information criteria, and likelihood-ratio tests where they are valid."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from typing import Any

import pandas as pd
from scipy import special

from irtlang.analyses.comparison.nesting import is_nested, is_on_boundary
from irtlang.analyses.comparison.wald import Effects
from irtlang.grammar.diagnostics import refusal
from irtlang.results.fit import Fit, FitSource, load

_COLUMNS = "fit", "n_parameters", "deviance", "aic", "bic", "against", "chi2", "df", "p", "note"
_CONSERVATIVE = "p is conservative: the smaller model lies on a boundary of this one"
_WEIGHTED = "under sampling weights or a sample design the deviances are not chi-square"
_ACROSS_CLASSES = (
    "between numbers of classes the deviances are not chi-square; "
    "`classes 1 to 3 ! bootstrap=99;` gives a valid test"
)


def compare(*fits: FitSource | Mapping[str, FitSource]) -> pd.DataFrame:
    """One row for each fit, from the fewest parameters to the most.

    Give fits, their folders, or a dict from names to either. Each is tested `against` the largest
    of the others that is nested in it; where there is no valid test, `note` says why. A fit that
    splits the other's dimension gets the `correlation` between the parts, averaged over the groups.
    """
    named: list[tuple[str, Fit]] = []
    for k, argument in enumerate(fits, start=1):
        if isinstance(argument, Mapping):
            named += [(name, load(source)) for name, source in argument.items()]
        elif isinstance(argument, Fit):
            named.append((argument.summary["title"] or f"fit {k}", argument))
        else:
            named.append((os.fspath(argument), load(argument)))
    if len(named) < 2:
        raise refusal("incomplete", "a comparison needs two fits or more")
    for name, fit in named:
        fit.require_converged(f"comparison ({name})")
        if fit.summary["responses_hash"] != named[0][1].summary["responses_hash"]:
            raise refusal(
                "not-comparable",
                f"{name} ({_extent(fit)}) and {named[0][0]} ({_extent(named[0][1])}) do not model "
                "the same responses, so their deviances cannot be compared",
                hint="fit both to the same persons, items and weights, with the same categories",
            )
    named.sort(key=lambda pair: pair[1].n_parameters)
    rows = [
        {
            "fit": name,
            "n_parameters": fit.n_parameters,
            "deviance": fit.deviance,
            "aic": fit.aic,
            "bic": fit.bic,
        }
        | _test(fit, named[:k])
        for k, (name, fit) in enumerate(named)
    ]
    columns = list(_COLUMNS)
    columns += ["correlation", "correlation_se"] * any("correlation" in row for row in rows)
    return pd.DataFrame(rows, columns=columns).astype({"chi2": float, "df": "Int64", "p": float})


def _extent(fit: Fit) -> str:
    return f"{fit.n_persons:,} persons, {fit.summary['n_responses']:,} responses"


def _test(fit: Fit, others: list[tuple[str, Fit]]) -> dict[str, Any]:
    """Tests a fit against the largest of the smaller `others` that is nested in it."""
    if not others:
        return {}
    nested = [(name, other) for name, other in others if is_nested(other, fit)]
    if not nested:
        is_weighted = fit.summary["sampling_weights"] and not fit.summary.get("sample")
        why = _WEIGHTED if is_weighted else "no smaller fit is nested in it"
        if fit.schema.n_classes and all(
            x.schema.n_classes != fit.schema.n_classes for _, x in others
        ):
            why = _ACROSS_CLASSES
        return {"note": f"no test: {why}"}
    name, smaller = nested[-1]
    effects, designs = _effects(smaller, fit), [f.summary.get("sample") for f in (smaller, fit)]
    test = likelihood_ratio(
        name,
        (smaller.deviance, fit.deviance),
        fit.n_parameters - smaller.n_parameters,
        fit.summary["sampling_weights"] or any(designs),
        any(f.summary["prior_penalty"] is not None for f in (fit, smaller)),
        effects,
    )
    if any(designs) and not effects and fit.n_parameters > smaller.n_parameters:
        test = {"note": "no test: both fits need standard errors by the same sample design"}
    if "p" in test:
        test |= {"against": name, "note": _CONSERVATIVE if is_on_boundary(smaller, fit) else None}
    figures, about_split = _split_dimensions(smaller, fit)
    effect = effects.mean if effects else None
    divided = (
        f"chi2 is divided by its design effect, {effect:.2f}" if effect and "p" in test else ""
    )
    words = [test["note"], divided, _weighted_criteria(name, smaller, fit, effect), about_split]
    return test | figures | {"note": ". ".join(filter(None, words)) or None}


def _effects(smaller: Fit, larger: Fit) -> Effects | None:
    """The added parameters' design effects, from the fits' totals, after Satorra and Bentler."""
    small, large = (fit.summary.get("sample") or {} for fit in (smaller, larger))
    added = larger.n_parameters - smaller.n_parameters
    if not (added and small.get("design_effect") and large.get("design_effect")):
        return None
    if (small["design"], small["df"]) != (large["design"], large["df"]):
        return None
    df, pairs = large["df"], ((small, smaller.n_parameters), (large, larger.n_parameters))
    totals = [design["design_effect"] * count for design, count in pairs]
    # Chance alone adds total² / df to the sum of the squares.
    squares = [design["squared_effect"] * n - x**2 / df for (design, n), x in zip(pairs, totals)]
    if (gained := totals[1] - totals[0]) <= 0:  # the smaller model is far off
        return Effects(large["design_effect"], df)
    return Effects(
        gained / added, df, gained**2 / max(added * (squares[1] - squares[0]), gained**2)
    )


def likelihood_ratio(
    smaller: str,
    deviances: tuple[float, float],
    df: int,
    sampled: bool,
    with_priors: bool,
    effects: Effects | None = None,
) -> dict[str, Any]:
    """`chi2`, `df` and `p` for the model named `smaller` and a larger one, or a `note` why not.

    Persons `sampled` with weights or by a design have a test only with the `effects` of that.
    """
    chi2 = deviances[0] - deviances[1]
    for applies, why in (
        (sampled and not effects, _WEIGHTED),
        (with_priors, "with priors, the estimates do not maximise the likelihood"),
        (df == 0, f"it has as many parameters as {smaller}"),
        (
            chi2 < -0.1 - 1e-6 * deviances[1],
            f"it fits worse than {smaller}; try `estimate ! starts=10;`",
        ),
    ):
        if applies:
            return {"note": f"no test: {why}"}
    chi2 = max(chi2, 0.0)
    chi2, p = effects.test(chi2, df) if effects else (chi2, float(special.chdtrc(df, chi2)))
    return {"chi2": chi2, "df": df, "p": p}


def _weighted_criteria(name: str, smaller: Fit, larger: Fit, of_design: float | None) -> str | None:
    """Says what AIC and BIC prefer once the design effect is taken out of the gain in fit."""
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


def _split_dimensions(smaller: Fit, larger: Fit) -> tuple[dict[str, float | None], str | None]:
    """The lowest correlation between dimensions that are one in the smaller fit."""
    in_smaller = {item.name: set(item.dimensions) for item in smaller.schema.items}
    came_from = {
        d.name: set.intersection(
            *(in_smaller.get(i.name, set()) for i in larger.schema.items if d.name in i.dimensions)
        )
        for d in larger.schema.dimensions
    }
    correlations: dict[tuple[str, ...], list[tuple[float, float]]] = {}
    for row in larger.summary["parameters"]:
        if row["kind"] == "correlation" and set.intersection(*map(came_from.get, row["levels"])):  # type: ignore[arg-type]
            correlations.setdefault(tuple(row["levels"]), []).append(
                (row["estimate"], row["se"] or 0.0)
            )
    if not correlations or len(smaller.schema.dimensions) >= len(larger.schema.dimensions):
        return {}, None
    pair = min(
        correlations,
        key=lambda pair: sum(r for r, _ in correlations[pair]) / len(correlations[pair]),
    )
    values, errors = zip(*correlations[pair])
    mean, se = sum(values) / len(values), math.hypot(*errors) / len(values) or None
    words = f"The correlation of {pair[0]} and {pair[1]}"
    words += ", net of the covariates," * bool(larger.schema.covariates)
    words += f" is {mean:.3f}" + (f" (se {se:.3f})" if se else "")
    words += f" on average, from {min(values):.3f} to {max(values):.3f} in the groups" * (
        len(values) > 1
    )
    return {"correlation": mean, "correlation_se": se}, f"{words}; one dimension would make it 1"

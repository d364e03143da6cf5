"""What a fit says about its sample design."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from scipy import special

from irtlang.binding.model import Bound
from irtlang.estimation.maximum import Maximum
from irtlang.estimation.sandwich import Sandwich
from irtlang.grammar.diagnostics import counted, listed

_FEW_DEGREES = 20  # below which 1.96 standard errors make an interval over 6% too short


def sample_row(bound: Bound, maximum: Maximum | None) -> dict[str, Any] | None:
    """The design; where it gave the errors, the mean and the mean square of its effects on them."""
    if bound.design is None:
        return None
    covariance, count = maximum and maximum.covariance, len(bound.graph.constraints.free)
    mean = square = None
    if isinstance(covariance, Sandwich) and count:
        mean, square = (covariance.effects / count).tolist()
    effects = {"design_effect": mean, "squared_effect": square}
    return {"design": bound.design.words, "df": bound.design.df, **effects}


def design_cautions(bound: Bound, maximum: Maximum | None) -> Iterator[str]:
    if not (bound.design and maximum and isinstance(maximum.covariance, Sandwich)):
        return
    df = bound.design.df
    if df < _FEW_DEGREES:
        yield (
            f"The sample design has only {counted(df, 'degree')} of freedom, so a 95% interval is "
            f"{special.stdtrit(df, 0.975):.2f} standard errors to each side."
        )
    confined = [i for i in maximum.covariance.confined if not maximum.boundary[i]]
    if named := [str(bound.graph.parameters[i].key) for i in confined]:
        yield (
            f"One cluster alone informs {listed(named)}. The standard errors there hold for that "
            "cluster, and leave out how clusters differ."
        )

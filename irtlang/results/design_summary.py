"""What a fit says about its sample design."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from scipy import special

from irtlang.estimation.mml import Maximum
from irtlang.estimation.sandwich import Sandwich
from irtlang.grammar.diagnostics import counted, listed
from irtlang.model.build import Bound
from irtlang.results.parameter_table import relative_errors

_FEW_DEGREES = 20  # below which 1.96 standard errors make an interval over 6% too short


def sample_row(bound: Bound, maximum: Maximum | None) -> dict[str, Any] | None:
    """The design. If it gave the errors: its effects' mean and mean square, and a link's errors."""
    if bound.design is None:
        return None
    row, count = (
        {"design": bound.design.words, "df": bound.design.df},
        len(bound.graph.constraints.free),
    )
    if not (maximum and count and isinstance(maximum.covariance, Sandwich)):
        return row
    mean, square = (maximum.covariance.effects / count).tolist()
    errors = relative_errors(bound, maximum) if bound.schema.kind == "irt" else {}
    return {**row, "design_effect": mean, "squared_effect": square, "relative_errors": errors}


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

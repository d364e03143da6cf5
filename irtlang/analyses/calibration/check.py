"""`check`: finds mistakes without fitting."""

from __future__ import annotations

from typing import TYPE_CHECKING, overload

from irtlang.analyses.inputs import DataSource, SpecSource, named_columns, read_spec
from irtlang.spec.values import Spec

if TYPE_CHECKING:
    from irtlang.results.fit import Model


@overload
def check(spec: SpecSource, data: None = None) -> Spec: ...
@overload
def check(spec: SpecSource, data: DataSource) -> Model: ...
def check(spec: SpecSource, data: DataSource | None = None) -> Spec | Model:
    """Raises `Refusal` on any mistake. With data, returns the model as understood."""
    parsed = read_spec(spec)
    if data is None:
        return parsed
    # Imported late: checking a spec alone needs no numerical library.
    from irtlang.analyses.classical.scales import classical_figures
    from irtlang.data.reading import read_table
    from irtlang.model.build import bind
    from irtlang.model.reporting_scale import require_roles
    from irtlang.results.fit import Model
    from irtlang.results.summary import describe

    bound = bind(parsed, read_table(data, named_columns(parsed)))
    require_roles(bound.schema, bound.scales)
    return Model(describe(bound, (classical_figures(bound), {})), bound.schema)

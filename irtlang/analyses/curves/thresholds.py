"""`thresholds`, `information` and `item_map`: the fitted items along θ. They need no data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import pandas as pd
from numpy.typing import ArrayLike

from irtlang.analyses.curves import expected
from irtlang.grammar.diagnostics import refusal
from irtlang.results.bank import Bank, bank_of
from irtlang.results.fit import FitSource, load


def thresholds(
    fit: FitSource, probability: float = 0.5, *, by: str | Sequence[str] = ()
) -> pd.DataFrame:
    """Thurstonian thresholds: the θ at which each score or a higher one has this probability.

    `fit` is a `Fit` or its folder. Facet effects are 0, except for the facets named in `by`.
    """
    return expected.thresholds(_bank(fit, by), probability)


def information(
    fit: FitSource,
    theta: ArrayLike | None = None,
    *,
    per: Literal["test", "item"] = "test",
    items: Sequence[str] | None = None,
    by: str | Sequence[str] = (),
) -> pd.DataFrame:
    """Test information with the standard error of measurement and the expected total, at `theta`.

    `per="item"` gives each item's information. `items` chooses a part of the test, as a booklet.
    """
    if per not in ("test", "item"):
        raise refusal("invalid-value", f"`per` is `test` or `item`, not `{per}`")
    function = expected.information if per == "test" else expected.item_information
    return function(_bank(fit, by), theta, items)


def _bank(source: FitSource, by: str | Sequence[str]) -> Bank:
    fit = load(source)
    fit.require_abilities("curves and thresholds")
    fit.require_converged("statistics")
    return bank_of(fit.schema, fit.values, by or ())


def item_map(fit: FitSource, probability: float | None = None) -> pd.DataFrame:
    """Where each score of each item is reached, in logits, in points and by proficiency level.

    `probability` is by default that of the fit's `scale`, or else 0.62.
    """
    return load(fit).item_map(probability)

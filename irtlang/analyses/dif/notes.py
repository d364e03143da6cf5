"""What a DIF study decided for the user, and what could mislead them, in words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from irtlang.analyses.dif.groups import SMALLEST_LEVEL, Grouping
from irtlang.analyses.dif.models import GUESSING_PRIOR_SD, OWN_SLOPES, OWN_SPREAD, Split
from irtlang.analyses.dif.statistics import Fitted, unequal_spread
from irtlang.coding import names
from irtlang.estimation.units import units
from irtlang.grammar.diagnostics import counted, listed
from irtlang.model.build import Bound

Notes = Iterator[dict[str, str]]

_FEW = 100  # persons


def about_persons(groups: Grouping) -> Notes:
    if groups.small:
        small = (
            f"{x} ({counted(n, 'person')}, first on {at})" for x, (n, at) in groups.small.items()
        )
        yield _caution(
            f"Left out, with under {SMALLEST_LEVEL} persons: {listed(small)}. Merge such a level "
            f"into another with `recode (...) (...) ! columns({groups.column});`."
        )
    if few := [f"level {x} ({n:.0f})" for x, n in zip(groups.levels, groups.sizes) if n < _FEW]:
        yield _caution(
            f"Under {_FEW} persons: {listed(few)}. Only very large DIF can show there, and the "
            "p-values are approximate."
        )


def about_models(everyone: Bound, fits: Sequence[Fitted], slope_failure: str | None) -> Notes:
    split = fits[0].split
    bound, column = split.bound, split.grouping.column
    every = [item.name for item in split.items]
    if slope_failure:
        yield _caution(f"Slope DIF could not be estimated: {slope_failure}.")
    has_own_spread = column in (c.name for c in bound.schema.groups.columns)
    if split.is_plain and not has_own_spread and unequal_spread(fits[1]) < 0.001:
        yield _caution(
            "Ability varies more in some levels than in others, which can pass for a little DIF in "
            f"the easiest and hardest items. `population {column};` gives each its own variance."
        )
    recoded = [
        own.name
        for own, usual in zip(split.items, everyone.schema.items)
        if any(usual.coding.categories.get(c, k) != k for c, k in own.coding.categories.items())
    ]
    if recoded:
        yield _caution(
            f"Without the persons who are left out, {names.runs(recoded, every)} fall into other "
            "categories. List the categories in `collapse` or `codes` to keep them."
        )
    yield from map(_method, _methods(split, len(fits) > 2))


def _methods(split: Split, has_slopes: bool) -> Iterator[str]:
    bound, every = split.bound, [item.name for item in split.items]
    primary = bound.graph.latent.primary
    loose = [d for d in primary if not (split.is_anchor & split.loads[:, d]).any()]
    if split.anchors:
        yield f"The anchor items are held free of DIF: {names.runs(split.anchors, every)}."
    if loose:
        dimensions = listed(bound.schema.dimensions[d].name for d in loose)
        within = f" within {dimensions}" if len(primary) > 1 else ""
        yield (
            f"The differences sum to 0 over the items{within}: each is relative to the rest. "
            "Purified ones need not."
        )
    for d, unit in enumerate(units(bound.graph)):
        if unit != 1 and d in primary:
            name = bound.schema.dimensions[d].name
            yield f"Differences are in logits, each of which is {unit:.3g} on the scale of {name}."
    if not split.is_plain:
        yield (
            "Each level has its own mean ability and, from "
            f"{OWN_SPREAD * len(primary)} persons, its own {'co' * (len(primary) > 1)}variance."
        )
    if any(item.family != "rasch" for item in split.items):
        yield (
            "With a free slope, the difference is that in log odds divided by the slope. The sum "
            "over items and the test against 0 use the log odds. Mantel-Haenszel ignores slopes, "
            "and can take a difference in ability for DIF; trust the model where they disagree."
        )
    if has_slopes:
        yield (
            f"Slopes are compared between levels of {OWN_SLOPES} persons or more. They are equal "
            "on average, or for anchors and fixed slopes, so that a wider spread is no slope DIF."
        )
    if any(item.family == "3pl" for item in split.items):
        yield (
            f"A level's deviations on a 3PL item have the prior normal(0, {GUESSING_PRIOR_SD:g}). "
            "Guessing is common to the levels."
        )
    if np.any(split.infinite):
        yield (
            "Where all of a level's responses to an item are extreme, its DIF is infinite. That "
            "counts in the likelihood-ratio test, but not in the sum or in the Wald tests."
        )
    if bound.design:
        yield (
            f"Standard errors and tests use the sample design: {bound.design.words}. "
            "The likelihood ratio is divided by its design effect. AIC and BIC take persons as "
            "independent, and can favour the larger model too readily."
        )
    elif bound.has_sampling_weights:
        yield (
            "Standard errors and tests are sandwich estimates, which take persons as independent. "
            "AIC and BIC come from the weighted deviance, and favour the larger model too readily."
        )


def _caution(words: str) -> dict[str, str]:
    return {"topic": "caution", "text": words}


def _method(words: str) -> dict[str, str]:
    return {"topic": "method", "text": words}

"""What a DIF study decided for the user, and what could mislead them, in words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from irtlang.analyses.dif.fitting import NestedFit
from irtlang.analyses.dif.groups import SMALLEST_LEVEL, GroupedModel, Grouping
from irtlang.analyses.dif.models import ASYMPTOTE_PRIOR_SD, MIN_FOR_COVARIANCE, MIN_FOR_SLOPES
from irtlang.analyses.dif.result import Rows, caution
from irtlang.analyses.dif.statistics import unequal_spread
from irtlang.coding import names
from irtlang.estimation.units import units
from irtlang.grammar.diagnostics import counted, listed
from irtlang.graph.arrays import Flags
from irtlang.model.build import Bound

_FEW = 100  # persons


def about_persons(groups: Grouping) -> Rows:
    if groups.small:
        small = (
            f"{x} ({counted(n, 'person')}, first on {at})" for x, (n, at) in groups.small.items()
        )
        yield caution(
            f"Left out, with under {SMALLEST_LEVEL} persons: {listed(small)}. Merge such a level "
            f"into another with `recode (...) (...) ! columns({groups.column});`."
        )
    if few := [f"level {x} ({n:.0f})" for x, n in zip(groups.levels, groups.sizes) if n < _FEW]:
        yield caution(
            f"Under {_FEW} persons: {listed(few)}. Only very large DIF can show there, and the "
            "p-values are approximate."
        )


def about_models(everyone: Bound, fits: Sequence[NestedFit], slope_failure: str | None) -> Rows:
    grouped = fits[0].grouped
    bound, column = grouped.bound, grouped.grouping.column
    all_items = [item.name for item in grouped.items]
    if slope_failure:
        yield caution(f"Slope DIF could not be estimated: {slope_failure}.")
    has_variances = column in (c.name for c in bound.schema.groups.columns)
    if grouped.is_simple_rasch and not has_variances and unequal_spread(fits[1]) < 0.001:
        yield caution(
            "Ability varies more in some levels than in others, which can pass for a little DIF in "
            f"the easiest and hardest items. `population {column};` gives each its own variance."
        )
    recoded = [
        item.name
        for item, usual in zip(grouped.items, everyone.schema.items)
        if any(usual.coding.categories.get(c, k) != k for c, k in item.coding.categories.items())
    ]
    if recoded:
        yield caution(
            f"Without the persons who are left out, {names.runs(recoded, all_items)} fall into "
            "other categories. List the categories in `collapse` or `codes` to keep them."
        )
    for words in _methods(grouped, len(fits) > 2):
        yield "notes", {"topic": "method", "text": words}


def _methods(grouped: GroupedModel, has_slopes: bool) -> Iterator[str]:
    bound, all_items = grouped.bound, [item.name for item in grouped.items]
    primary = bound.graph.latent.primary
    unanchored = [d for d in primary if not (grouped.is_anchor & grouped.loads[:, d]).any()]
    if grouped.anchors:
        yield f"The anchor items are held free of DIF: {names.runs(grouped.anchors, all_items)}."
    if unanchored:
        dimensions = listed(bound.schema.dimensions[d].name for d in unanchored)
        within = f" within {dimensions}" if len(primary) > 1 else ""
        yield (
            f"The differences sum to 0 over the items{within}: each is relative to the rest. "
            "Purified ones need not."
        )
    for d, unit in enumerate(units(bound.graph)):
        if unit != 1 and d in primary:
            name = bound.schema.dimensions[d].name
            yield f"Differences are in logits, each of which is {unit:.3g} on the scale of {name}."
    if not grouped.is_simple_rasch:
        yield (
            "Each level has its own mean ability and, from "
            f"{MIN_FOR_COVARIANCE * len(primary)} persons, its own "
            f"{'co' * (len(primary) > 1)}variance."
        )
    if any(item.model.has_slopes for item in grouped.items):
        yield (
            "With a free slope, the difference is that in log odds divided by the slope. The sum "
            "over items and the test against 0 use the log odds. Mantel-Haenszel ignores slopes, "
            "and can take a difference in ability for DIF; trust the model where they disagree."
        )
    if has_slopes:
        yield (
            f"Slopes are compared between levels of {MIN_FOR_SLOPES} persons or more. They are "
            "equal on average, or for anchors and fixed slopes, so that a wider spread is no slope "
            "DIF."
        )
    for family in dict.fromkeys(item.model for item in grouped.items if item.model.asymptotes):
        causes = " and ".join(each.cause for each in family.asymptotes).capitalize()
        yield (
            f"A level's deviations on a {family.title} item have the prior "
            f"normal(0, {ASYMPTOTE_PRIOR_SD:g}). {causes} "
            f"{'are' if family.asymptotes[1:] else 'is'} common to the levels."
        )
    if np.any(grouped.infinite):
        yield (
            "Where all of a level's responses to an item are extreme, its DIF is infinite. That "
            "counts in the likelihood-ratio test, but not in the sum or in the Wald tests."
        )
    yield from _sampling_methods(bound)


def about_discrete_models(full: NestedFit, in_sum: Flags) -> Rows:
    """The notes of a study of classes or skills. `in_sum` is that of its DIF model."""
    undetermined = full.maximum.undetermined
    assert undetermined is not None
    parameters = (full.model.graph.parameters[i] for i in np.flatnonzero(undetermined))
    if items := list(dict.fromkeys(p.item for p in parameters if p.item)):
        yield caution(
            f"The data leave some values of {listed(items)} open, as where a level has nobody in a "
            "class or profile. Those differences are empty, and the items' tests are conservative."
        )
    for words in _discrete_methods(full.grouped, in_sum):
        yield "notes", {"topic": "method", "text": words}


def _discrete_methods(grouped: GroupedModel, in_sum: Flags) -> Iterator[str]:
    all_items, kind = [item.name for item in grouped.items], grouped.bound.schema.kind
    if grouped.anchors:
        yield f"The anchor items are held free of DIF: {names.runs(grouped.anchors, all_items)}."
    if kind == "mixture":
        yield (
            "Each level has its own shares, and its own mean ability in each class. An item has a "
            "location for each class and level; variances, slopes and steps are common to the "
            "levels. Probabilities are averaged over the abilities in the class."
        )
        left_out = [name for name, is_in in zip(all_items, in_sum) if not is_in]
        if left_out or not grouped.anchors:
            others = f" but {names.runs(left_out, all_items)}" if left_out else ""
            yield f"Where there is no anchor, the differences sum to 0 over all items{others}."
    else:
        yield "Each level has its own shares, so that a difference in those is no DIF."
    if kind == "classes" and not grouped.anchors:
        yield (
            "Without anchors, the levels' classes correspond only by starting from the common "
            "ones. Anchors tie them, and make the tests more powerful."
        )
    yield from _sampling_methods(grouped.bound)


def _sampling_methods(bound: Bound) -> Iterator[str]:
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

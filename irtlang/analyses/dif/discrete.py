"""A DIF study of latent classes, a mixture or skills: its fits, tests and effect sizes.

An item has DIF if persons of different levels respond differently in the same class or profile.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from irtlang.analyses.calibration.fit import estimate
from irtlang.analyses.calibration.misfit import fewest_links
from irtlang.analyses.comparison.wald import holm
from irtlang.analyses.dif import notes
from irtlang.analyses.dif.discrete_models import (
    dif_model,
    dif_starts,
    with_level_abilities,
    without_deviations,
)
from irtlang.analyses.dif.discrete_statistics import (
    falling_items,
    membership_effects,
    probability_differences,
    unsigned_areas,
)
from irtlang.analyses.dif.fitting import (
    NestedFit,
    NestedModel,
    Options,
    fit_nested,
    model_row,
    wald_columns,
    with_settings,
)
from irtlang.analyses.dif.groups import GroupedModel
from irtlang.analyses.dif.result import Rows, caution, rows_of
from irtlang.backends import BackendName
from irtlang.cluster.workers import side_by_side
from irtlang.estimation.mml import Maximum
from irtlang.estimation.search import Progress
from irtlang.grammar.diagnostics import Refusal, listed, refusal
from irtlang.graph.arrays import Flags, Floats
from irtlang.results.flagging import CHANCE
from irtlang.threads import serial_blas

Row = dict[str, Any]

_SAME_FIT = 0.05  # in deviance
_MOST_ROUNDS = 4


def discrete_rows(grouped: GroupedModel, n_starts: int | None, options: Options) -> Rows:
    """Fits the main effect and DIF models, and one without each item's DIF, for their tables."""
    main = _main_fit(grouped, n_starts, options)
    full, in_sum = _dif_fit(main, options)
    full, tests = _tested(main, full, options)
    probabilities = probability_differences(full)
    yield from rows_of("item_tests", _item_table(full, tests, probabilities, in_sum))
    yield from rows_of("probabilities", probabilities[probabilities["is_listed"]])
    yield from (("models", model_row(*pair)) for pair in ((None, main), (main, full)))
    for fit in (main, full):
        yield from (("effects", row) for row in membership_effects(fit, main.model.added))
    if grouped.bound.schema.diagnosis and (falling := falling_items(probabilities)):
        yield caution(
            f"In some level, masters do worse than others on {listed(falling)}; check the key and "
            "the Q-matrix. Where that holds for all items of a skill, its states are reversed."
        )
    yield from notes.about_discrete_models(full, in_sum)


def _main_fit(grouped: GroupedModel, n_starts: int | None, options: Options) -> NestedFit:
    """Each level has its own shares. This is the one fit that is searched from many starts."""
    searched = with_settings(grouped.bound, starts=n_starts)
    where = f"{grouped.grouping.column}, main effect model"
    maximum = estimate(searched, options.backend, lambda words: options.say(f"{where}: {words}"))
    if maximum.failure:
        raise refusal("not-converged", f"not converged in the main effect model: {maximum.failure}")
    if grouped.bound.schema.kind == "mixture":
        model, start = with_level_abilities(grouped, maximum.values)
        return fit_nested("main effect", grouped, model, start, options.backend, options.say)
    model = NestedModel(searched.graph, searched.sample, np.zeros((0, 0, 0), int))
    return NestedFit("main effect", grouped, model, maximum)


def _dif_fit(main: NestedFit, options: Options) -> tuple[NestedFit, Flags]:
    """The DIF model, and the items whose deviations sum to 0 where a mixture needs that.

    An item's DIF would spread over the others in the sum, so the worst is left out, in turn.
    """
    grouped = main.grouped
    in_sum = np.ones(len(grouped.items), bool)
    while True:
        model = dif_model(grouped, main.model, in_sum)
        if not (model.added >= 0).any():
            hint = "compare only levels that took common items, and name fewer anchors"
            raise refusal(
                "not-linked", "no item to be tested was answered in two levels", hint=hint
            )
        fit = _best_fit(grouped, model, dif_starts(main), options)
        if grouped.bound.schema.kind != "mixture":
            return fit, in_sum
        loads = grouped.loads[:, list(model.graph.latent.primary)]
        summed = loads & ~loads[grouped.is_anchor].any(axis=0)
        can_spare = summed[in_sum].sum(axis=0) > [fewest_links(n) for n in summed.sum(axis=0)]
        candidates = in_sum & summed.any(axis=1) & ~(summed & ~can_spare).any(axis=1)
        if not (differs := candidates & _differs(fit, options.negligible)).any():
            return fit, in_sum
        size = np.abs(np.append(fit.maximum.values, 0.0)[model.added]).max(axis=(0, 2))
        in_sum[np.argmax(size * differs)] = False


def _best_fit(
    grouped: GroupedModel, model: NestedModel, starts: Sequence[Floats | None], options: Options
) -> NestedFit:
    """The DIF model from the first start, unless another leads to a better maximum."""
    fits, refusals = list[NestedFit](), list[Refusal]()
    for start in starts:
        try:
            fit = fit_nested("DIF", grouped, model, start, options.backend, options.say)
            fits += [fit] * (not fits or _is_better(fit.maximum, fits[-1].maximum))
        except Refusal as refused:
            refusals.append(refused)
    if fits:
        return fits[-1]
    if refusals[0].diagnostics[0].code != "not-identified":
        raise refusals[0]
    raise refusal(
        "not-identified",
        "the data cannot determine the items' values in each level, as where a level has nobody "
        "in some class or profile",
        hint="name anchors, merge levels, or simplify the model",
    )


def _is_better(first: Maximum, second: Maximum) -> bool:
    gain = second.deviance + second.prior_penalty - first.deviance - first.prior_penalty
    return gain > _SAME_FIT


def _differs(fit: NestedFit, negligible: float) -> Flags:
    """(items,): whether the DIF is over the negligible size, and significant or infinite."""
    added, names = np.moveaxis(fit.model.added, 1, 0), [item.name for item in fit.grouped.items]
    area = unsigned_areas(probability_differences(fit)).reindex(names).to_numpy()
    p = np.array([fit.wald_test(places)[2] for places in added])
    is_infinite = np.append(fit.maximum.boundary, False)[added].any(axis=(1, 2))
    return np.asarray((area > negligible) & ((p < CHANCE / len(names)) | is_infinite))


def _tested(main: NestedFit, full: NestedFit, options: Options) -> tuple[NestedFit, dict[int, Row]]:
    """Tests each item. Where a smaller model finds a better maximum, the DIF model starts there."""
    items = np.flatnonzero((full.model.added >= 0).any(axis=(0, 2))).tolist()
    for rounds_left in reversed(range(_MOST_ROUNDS)):
        test = partial(_item_test, full, main.maximum.values, options.backend)
        with serial_blas():
            results = list(side_by_side(test, items, options.say))
        best = min((x for _, x in results if x), key=lambda x: x.deviance, default=full.maximum)
        if not (rounds_left and _is_better(best, full.maximum)):
            break
        full = _best_fit(full.grouped, full.model, [best.values], options)
    return full, {item: row for item, (row, _) in zip(items, results)}


def _item_table(
    full: NestedFit, tests: Mapping[int, Row], probabilities: pd.DataFrame, in_sum: Flags
) -> pd.DataFrame:
    """The rows of `Dif.item_tests`."""
    grouped, names = full.grouped, [item.name for item in full.grouped.items]
    rows = [tests.get(i, {"note": _why_untested(grouped, i)}) for i in range(len(names))]
    table = pd.DataFrame(rows, columns=["chi2", "df", "p", "wald", "wald_df", "wald_p", "note"])
    return table.assign(
        item=names,
        area=unsigned_areas(probabilities).reindex(names).to_numpy(),
        p_adjusted=holm(table["p" if _has_likelihood_ratio(full) else "wald_p"].to_numpy(float)),
        anchor=grouped.is_anchor,
        left_out=~in_sum,
    )


def _has_likelihood_ratio(fit: NestedFit) -> bool:
    bound = fit.grouped.bound
    return not (fit.model.graph.priors or (bound.has_sampling_weights and not bound.design))


def _item_test(
    full: NestedFit, common: Floats, backend: BackendName, item: int, say: Progress
) -> tuple[Row, Maximum | None]:
    """Tests the DIF model against the one without DIF in this item, whose maximum comes too.

    A poor maximum would pass for DIF, so a significant one is also sought from `common`.
    """
    grouped, places = full.grouped, full.model.added[:, item]
    larger, bound = replace(full, model=replace(full.model, added=places)), grouped.bound
    if not _has_likelihood_ratio(full):
        return wald_columns(larger), None
    start = full.maximum.values.copy()
    start[places[places >= 0]] = 0.0
    name, model = f"common {grouped.items[item].name}", without_deviations(full.model, places)
    without_errors = replace(grouped, bound=with_settings(bound, stderr="none"))
    try:
        smaller = fit_nested(name, without_errors, model, start, backend, say)
    except Refusal as refused:
        return wald_columns(larger) | {"note": f"no test: {refused.diagnostics[0].message}"}, None
    if model_row(smaller, larger).get("p", 1.0) < CHANCE:
        with suppress(Refusal):
            second = fit_nested(name, without_errors, model, common, backend, say)
            smaller = second if _is_better(second.maximum, smaller.maximum) else smaller
    return model_row(smaller, larger), smaller.maximum


def _why_untested(grouped: GroupedModel, item: int) -> str:
    if reason := grouped.bound.schema.dropped.get(grouped.items[item].name):
        return reason
    if grouped.is_anchor[item]:
        return "anchor"
    if (grouped.answered[item] > 0).sum() < 2:
        return "only one level answered it"
    return "it is nominal, and so neither harder nor easier for anyone"

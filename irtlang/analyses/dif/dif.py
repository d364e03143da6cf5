"""`dif`: tests each item for differences between groups of equal ability."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from irtlang import text
from irtlang.analyses.calibration.fit import conclude, estimate, final_model
from irtlang.analyses.dif import notes, statistics
from irtlang.analyses.dif.baseline import (
    stated_anchors,
    with_population,
    without_class_regression,
    without_columns,
)
from irtlang.analyses.dif.discrete import discrete_rows
from irtlang.analyses.dif.fitting import NestedFit, Options, fit_nested, model_row, with_settings
from irtlang.analyses.dif.groups import SMALLEST_LEVEL, GroupedModel, Grouping, grouping
from irtlang.analyses.dif.homogeneity import Homogeneity, check_request
from irtlang.analyses.dif.models import dif_model, main_model, slope_model
from irtlang.analyses.dif.purification import purified
from irtlang.analyses.dif.relative_invariance import relative_differences
from irtlang.analyses.dif.result import Dif, Rows, rows_of
from irtlang.analyses.inputs import DataSource, SpecSource, named_columns, read_spec
from irtlang.backends import BackendName
from irtlang.cluster.workers import side_by_side
from irtlang.coding import names
from irtlang.coding.schema import MODEL_NAMES
from irtlang.data.reading import read_table
from irtlang.data.table import Table
from irtlang.estimation.centring import choose_origin
from irtlang.estimation.search import Progress
from irtlang.estimation.warm_start import warmed
from irtlang.grammar.diagnostics import Diagnostic, Refusal, counted, refusal, refuse_any
from irtlang.graph.arrays import Floats
from irtlang.model.build import Bound, bind
from irtlang.results.fit import Fit
from irtlang.spec.values import Spec
from irtlang.threads import serial_blas

_NEGLIGIBLE_LOGITS, NEGLIGIBLE_AREA = 0.4, 0.05

Start = Mapping[str, float]  # estimates by name
Task = tuple[Grouping, GroupedModel | Refusal]  # a column, and its model or why it has none


def dif(
    spec: SpecSource,
    data: DataSource,
    by: str | Sequence[str],
    *,
    anchor: str | Sequence[str] = (),
    negligible: float | None = None,
    classes: int | None = None,
    mixture: bool = False,
    relative: bool = False,
    backend: BackendName = "jax",
    progress: Progress | None = None,
) -> Dif:
    """Runs a DIF study for each column of `by`.

    The `anchor` items are taken to be free of DIF; without any, the items are so on average, and
    the `purified` columns measure against those that show none. Each difference is tested against 0
    and against the `negligible` size, in logits. A column that cannot be analysed is in the
    result's `failures`; if none can, that is a `Refusal`.

    With `classes`, as many latent classes are fitted to everyone and within each group; a `mixture`
    keeps an ability within each class. With `relative`, items are also compared at equal positions
    within the groups.

    In a model of classes or skills, an item is compared within each class or profile, and sizes are
    differences in probability. `negligible` is then 0.05 by default, and else 0.4.
    """
    parsed = read_spec(spec)
    table = read_table(data, named_columns(parsed))
    if negligible is None:
        negligible = _NEGLIGIBLE_LOGITS if parsed.kind == "irt" else NEGLIGIBLE_AREA
    options = Options(negligible, progress or (lambda _: None), backend, classes, mixture, relative)
    result = study(parsed, table, by, options, anchor)
    if result.models.empty:
        refuse_any(
            Diagnostic("not-converged", f"no results for `{c}`: {why}")
            for c, why in result.failures.items()
        )
    return result


def study(
    spec: Spec,
    table: Table,
    by: str | Sequence[str],
    options: Options,
    anchor: str | Sequence[str] = (),
    base: Callable[[], Fit] | None = None,
) -> Dif:
    """Runs `dif` on a table that has been read.

    `base` gives a fit of the model without DIF to start from. It is called only once the columns
    have passed their checks.
    """
    negligible, backend, say = options.negligible, options.backend, options.say
    is_discrete = spec.kind != "irt"
    if not 0 <= negligible < (1 if is_discrete else math.inf):
        example = "probability, such as 0.05" if is_discrete else "logits, such as 0.4"
        hint = f"give a difference in {example}"
        raise refusal("invalid-value", f"the negligible size cannot be {negligible:g}", hint=hint)
    if not (columns := _matching_names(by, table.columns, "column")):
        raise refusal(
            "incomplete", "a DIF study needs a column to make its groups", hint="name one, as `sex`"
        )
    baseline = without_columns(spec, columns)
    if is_discrete:
        _check_discrete(spec, options)
        baseline = without_class_regression(baseline)
    bound = final_model(baseline, table, backend, say)[0]
    check_request(bound.schema, options.classes, options.mixture)
    if bound.schema.kind in ("irt", "mixture") and not any(
        i.model.ordered for i in bound.schema.items
    ):
        raise refusal(
            "unsupported",
            "nominal items have no order of categories, so none is harder for any group",
            hint=f"`key` or `score` them; or fit `population {columns[0]};` with and without "
            f"`free ! items(...), by={columns[0]};`, and `compare` the two",
        )
    items = [item.name for item in bound.schema.items]
    anchors = _matching_names(anchor, items, "item")
    if len(anchors) == len(items):
        raise refusal(
            "no-responses", "every item is an anchor, so none is left to test", hint="name fewer"
        )
    if dropped := [item for item in anchors if item in bound.schema.dropped]:
        message = f"`{dropped[0]}` cannot be an anchor: {bound.schema.dropped[dropped[0]]}"
        raise refusal("invalid-value", message, hint="choose another item")
    groupings = names.each(lambda column: grouping(bound, column), columns)

    start = {} if is_discrete else base().values if base else _start(bound, options)
    everyone, silent = bound.without_table(), replace(options, say=lambda _: None)

    def tasks() -> Iterator[Task]:
        for groups in groupings:
            anchored = anchors or stated_anchors(spec, groups.column, items)
            try:
                yield groups, GroupedModel(*_within_levels(bound, groups), anchored)
            except Refusal as refused:
                yield groups, refused

    def rows(task: Task, report: Progress) -> list[tuple[str, Mapping[str, Any]]]:
        return list(_variable_rows(everyone, *task, start, replace(silent, say=report)))

    tables: dict[str, list[Mapping[str, Any]]] = {}
    for groups, variable_rows in zip(groupings, side_by_side(rows, tasks(), say)):
        for name, row in variable_rows:
            tables.setdefault(name, []).append({"variable": groups.column, **row})
    return Dif.of(tables, spec, negligible)


def _check_discrete(spec: Spec, options: Options) -> None:
    if spec.classes and spec.classes.least < spec.classes.most:
        hint = "choose it from the enumeration that `irtlang fit` prints"
        raise refusal(
            "incomplete", "a DIF study needs one number of classes", spec.classes.span, hint
        )
    if options.classes or options.mixture or options.relative:
        raise refusal(
            "unsupported",
            f"`--classes`, `--mixture` and `--relative` need a single ability scale, which "
            f"{MODEL_NAMES[spec.kind]} lacks",
            hint="leave them out",
        )


def _start(bound: Bound, options: Options) -> Start:
    """The estimates of the model without DIF."""
    quick = with_settings(bound, stderr="none")
    maximum = estimate(quick, options.backend, options.say, confirm=False)
    if maximum.failure:
        conclude(bound, maximum)  # raises `NotConverged`
    return {str(p.key): x for p, x in zip(bound.graph.parameters, maximum.values.tolist())}


def _matching_names(wanted: str | Sequence[str], candidates: Sequence[str], noun: str) -> list[str]:
    words = [wanted] if isinstance(wanted, str) else wanted
    return list(dict.fromkeys(names.each(lambda x: text.find(str(x), candidates, noun), words)))


def _variable_rows(
    everyone: Bound,
    groups: Grouping,
    grouped: GroupedModel | Refusal,
    start: Start,
    options: Options,
) -> Rows:
    """The study of one column. If it fails, only its groups and the reason are given."""
    for level, size in zip(groups.levels, groups.sizes):
        yield "groups", {"level": level, "n_persons": round(size)}
    yield from notes.about_persons(groups)
    row: dict[str, Any] = {
        "n_levels": len(groups.levels),
        "n_persons": round(groups.sizes.sum()),
        "n_missing": groups.n_missing,
        "n_in_small_levels": sum(size for size, _ in groups.small.values()),
    }
    try:
        if isinstance(grouped, Refusal):
            raise grouped
        if everyone.graph.discrete:
            yield from list(discrete_rows(grouped, everyone.spec.settings.starts, options))
        else:
            yield from list(_ability_rows(everyone, grouped, start, options))
    except Refusal as refused:
        row |= {"failure": _in_words(refused), "code": refused.diagnostics[0].code}
    yield "variables", row


def _within_levels(bound: Bound, groups: Grouping) -> tuple[Bound, Grouping]:
    """Binds the spec anew to the persons who are in a level."""
    while len(groups.levels) > 1 and (groups.index < 0).any():
        bound, groups = _rebound(bound.spec, bound, groups)
    if len(groups.levels) < 2:
        raise refusal(
            "too-few-persons",
            f"`{groups.column}` has {counted(len(groups.levels), 'level')} with "
            f"{SMALLEST_LEVEL} persons or more, and a comparison needs two",
        )
    if bound.graph.discrete:  # each level has its own shares
        bound, groups = _rebound(with_population(bound.spec, groups.column), bound, groups)
    is_robust = bound.spec.settings.stderr == "sandwich" or bound.has_sampling_weights
    stderr = "sandwich" if is_robust or bound.design else "observed"
    return with_settings(bound.without_table(), stderr=stderr, starts=1), groups


def _rebound(spec: Spec, bound: Bound, groups: Grouping) -> tuple[Bound, Grouping]:
    persons = bound.encoded.persons
    rows = np.flatnonzero(np.isin(persons.of_row, bound.calibrating[groups.index >= 0]))
    rebound = bind(replace(spec, selects=()), persons.table.take(rows))
    return rebound, grouping(rebound, groups.column)


def _ability_rows(everyone: Bound, grouped: GroupedModel, start: Start, options: Options) -> Rows:
    """Fits the main effect, DIF and slope DIF models, and gives their tables."""
    grouped, values = _centred(grouped, start)
    model, copies = main_model(grouped)
    values = np.append(values, np.zeros(len(model.graph.parameters) - len(values)))
    values[list(copies)] = values[list(copies.values())]
    main = fit_nested("main effect", grouped, model, values, options.backend, options.say)
    uniform = fit_nested(
        "DIF", grouped, dif_model(grouped, model), main.maximum.values, options.backend, options.say
    )
    fits, slope_failure = [main, uniform], None
    if steeper := slope_model(grouped, uniform.model):
        try:
            fits.append(
                fit_nested(
                    "slope DIF",
                    grouped,
                    steeper,
                    uniform.maximum.values,
                    options.backend,
                    options.say,
                )
            )
        except Refusal as refused:
            slope_failure = _in_words(refused)
    # Idle BLAS threads would spin through the next fit, so only large tests get any.
    with nullcontext() if len(uniform.maximum.values) > 2000 else serial_blas():
        yield from _ability_tables(fits, options)
    yield from notes.about_models(everyone, fits, slope_failure)
    if options.classes:
        bic = min(model_row(None, fit)["bic"] for fit in fits)
        yield from Homogeneity(grouped, options.classes, everyone.spec.settings, options).rows(bic)


def _centred(grouped: GroupedModel, start: Start) -> tuple[GroupedModel, Floats]:
    """Centres the covariates and the start. No difference between levels depends on the origin."""
    bound = grouped.bound
    origin, warm = choose_origin(bound.graph, bound.sample), warmed(bound.graph, start).warm
    assert warm is not None
    values = np.where(np.isnan(warm), np.nan, origin.centred(np.nan_to_num(warm)))
    bound = replace(bound, graph=replace(bound.graph, starts={}), sample=origin.sample)
    return replace(grouped, bound=bound), values


def _ability_tables(fits: Sequence[NestedFit], options: Options) -> Rows:
    main, uniform = fits[:2]
    items = statistics.item_differences(main, uniform, options.negligible)
    effects = pd.DataFrame(statistics.ability_effects(uniform))
    items, effects = purified(main, uniform, items, effects, options.negligible)
    yield from rows_of("items", items)
    slopes = statistics.slope_differences(fits[2]) if fits[2:] else None
    if slopes is not None:
        yield from rows_of("slopes", slopes)
    if options.relative:
        yield from rows_of("relative", relative_differences(uniform, fits[-1], items, slopes))
    if len(main.grouped.shares) > 2:
        for fit, kind in zip(fits[1:], ("difficulty", "slope")):
            yield from rows_of("joint", statistics.joint_tests(fit, kind))
    yield from (("models", model_row(*pair)) for pair in zip([None, *fits], fits))
    yield from (("effects", row) for row in statistics.ability_effects(main))
    yield from rows_of("effects", effects)


def _in_words(refused: Refusal) -> str:
    first = refused.diagnostics[0]
    return "; ".join(filter(None, (first.message, first.hint)))

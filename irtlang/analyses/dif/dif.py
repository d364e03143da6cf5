"""`dif`: does any item work differently for persons of equal ability in different groups?"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from irtlang import text
from irtlang.analyses.calibration.fit import conclude, estimate, final_model
from irtlang.analyses.comparison.compare import likelihood_ratio
from irtlang.analyses.dif import notes, statistics
from irtlang.analyses.dif.baseline import stated_anchors, without_columns
from irtlang.analyses.dif.groups import SMALLEST_LEVEL, Grouping, grouping
from irtlang.analyses.dif.homogeneity import Homogeneity, check_request
from irtlang.analyses.dif.models import Nested, Split, dif_model, main_model, slope_model
from irtlang.analyses.dif.purification import purified
from irtlang.analyses.dif.relative_invariance import relative_differences
from irtlang.analyses.dif.result import NOT_CONVERGED, Dif
from irtlang.analyses.dif.statistics import Fitted
from irtlang.analyses.inputs import DataSource, SpecSource, named_columns, read_spec
from irtlang.backends import BackendName
from irtlang.coding import names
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

Rows = Iterator[tuple[str, Mapping[Any, Any]]]  # each with the name of its table


def dif(
    spec: SpecSource,
    data: DataSource,
    by: str | Sequence[str],
    *,
    anchor: str | Sequence[str] = (),
    negligible: float = 0.4,
    classes: int | None = None,
    mixture: bool = False,
    relative: bool = False,
    backend: BackendName = "jax",
    progress: Progress | None = None,
) -> Dif:
    """The DIF study for each column of `by`, in turn.

    The `anchor` items are taken to be free of DIF; without any, the items are so on average,
    and the `purified` columns measure against those that show none.
    Each difference is tested against 0 and against the `negligible` size, in logits. A column that
    cannot be analysed is in the result's `failures`; if none can, that is a `Refusal`.

    With `classes`, as many latent classes are fitted to everyone and within each group; a
    `mixture` keeps an ability within each class. With `relative`, items are also compared at equal
    positions within the groups.
    """
    parsed = read_spec(spec)
    table = read_table(data, named_columns(parsed))
    options: dict[str, Any] = {"classes": classes, "mixture": mixture, "relative": relative}
    options |= {"backend": backend}
    found = study(
        parsed, table, by, anchor=anchor, negligible=negligible, progress=progress, **options
    )
    if found.models.empty:
        refuse_any(
            Diagnostic("not-converged", f"no results for `{c}`: {why}")
            for c, why in found.failures.items()
        )
    return found


def study(
    spec: Spec,
    table: Table,
    by: str | Sequence[str],
    base: Fit | Callable[[], Fit] | None = None,
    *,
    anchor: str | Sequence[str] = (),
    negligible: float = 0.4,
    classes: int | None = None,
    mixture: bool = False,
    relative: bool = False,
    backend: BackendName = "jax",
    progress: Progress | None = None,
) -> Dif:
    """`dif` on a table that has been read, starting from the `base` fit of a like model.

    A function that gives the fit is called only once the columns have passed their checks.
    """
    say = progress or (lambda _: None)
    if not 0 <= negligible < math.inf:
        hint = "give a difference in logits, such as 0.4"
        raise refusal("invalid-value", f"the negligible size cannot be {negligible:g}", hint=hint)
    if not (columns := _found(by, table.columns, "column")):
        raise refusal(
            "incomplete", "a DIF study needs a column to make its groups", hint="name one, as `sex`"
        )
    bound = final_model(without_columns(spec, columns), table, backend, say)[0]
    bound.schema.require_abilities("a DIF study")
    check_request(bound.schema, classes, mixture)
    if all(item.family == "nominal" for item in bound.schema.items):
        raise refusal(
            "unsupported",
            "nominal items have no order of categories, so none is harder for any group",
            hint=f"`key` or `score` them; or fit `population {columns[0]};` with and without "
            f"`free ! items(...), by={columns[0]};`, and `compare` the two",
        )
    items = [item.name for item in bound.schema.items]
    anchors = _found(anchor, items, "item")
    if len(anchors) == len(items):
        raise refusal(
            "no-responses", "every item is an anchor, so none is left to test", hint="name fewer"
        )
    if idle := [item for item in anchors if item in bound.schema.dropped]:
        message = f"`{idle[0]}` cannot be an anchor: {bound.schema.dropped[idle[0]]}"
        raise refusal("invalid-value", message, hint="choose another item")
    groupings = names.each(lambda column: grouping(bound, column), columns)

    if base is None:
        maximum = estimate(_settled(bound, "none"), backend, say, confirm=False)
        if maximum.failure:
            conclude(bound, maximum)  # raises `NotConverged`
        start = {str(p.key): x for p, x in zip(bound.graph.parameters, maximum.values.tolist())}
    else:
        start = (base if isinstance(base, Fit) else base()).values
    tables: dict[str, list[Mapping[str, Any]]] = {}
    for groups in groupings:
        own = anchors or stated_anchors(spec, groups.column, items)
        variable = _Variable(
            bound, groups, own, negligible, backend, say, classes, mixture, relative
        )
        for name, row in variable.rows(start):
            tables.setdefault(name, []).append({"variable": groups.column, **row})
    return Dif.of(tables, negligible, spec.title, spec.text)


def _found(given: str | Sequence[str], candidates: Sequence[str], noun: str) -> list[str]:
    words = [given] if isinstance(given, str) else given
    return list(dict.fromkeys(names.each(lambda x: text.find(str(x), candidates, noun), words)))


def _settled(bound: Bound, stderr: Any, **settings: Any) -> Bound:
    settled = replace(bound.spec.settings, stderr=stderr, **settings)
    return replace(bound, spec=replace(bound.spec, settings=settled))


@dataclass(frozen=True)
class _Variable:
    everyone: Bound
    groups: Grouping
    anchors: Sequence[str]
    negligible: float
    backend: BackendName
    say: Progress
    classes: int | None
    mixture: bool
    relative: bool

    def rows(self, start: Mapping[str, float]) -> Rows:
        groups, failure = self.groups, None
        for level, size in zip(groups.levels, groups.sizes):
            yield "groups", {"level": level, "n_persons": round(size)}
        yield from (("notes", note) for note in notes.about_persons(groups))
        try:
            yield from list(self._results(start))
        except Refusal as refused:
            failure = _in_words(refused)
        yield (
            "variables",
            {
                "n_levels": len(groups.levels),
                "n_persons": round(groups.sizes.sum()),
                "n_missing": groups.n_missing,
                "n_in_small_levels": sum(size for size, _ in groups.small.values()),
                "failure": failure,
            },
        )

    def _results(self, start: Mapping[str, float]) -> Rows:
        split, values = self._split(start)
        model, copies = main_model(split)
        values = np.append(values, np.zeros(len(model.graph.parameters) - len(values)))
        values[list(copies)] = values[list(copies.values())]
        main = self._fit("main effect", split, model, values)
        uniform = self._fit("DIF", split, dif_model(split, model), main.maximum.values)
        fits, slope_failure = [main, uniform], None
        if steeper := slope_model(split, uniform.model):
            try:
                fits.append(self._fit("slope DIF", split, steeper, uniform.maximum.values))
            except Refusal as refused:
                slope_failure = _in_words(refused)
        # Idle BLAS threads would spin through the next fit, so only large tests get any.
        with nullcontext() if len(uniform.maximum.values) > 2000 else serial_blas():
            yield from self._statistics(fits)
        yield from (("notes", n) for n in notes.about_models(self.everyone, fits, slope_failure))
        if self.classes:
            bic = min(_compared(None, fit)["bic"] for fit in fits)
            asked = self.classes, self.mixture, self.everyone.spec.settings
            yield from Homogeneity(split, *asked, self.backend, self.say).rows(bic)

    def _statistics(self, fits: Sequence[Fitted]) -> Rows:
        main, uniform = fits[:2]
        items = statistics.item_differences(main, uniform, self.negligible)
        effects = pd.DataFrame(statistics.ability_effects(uniform))
        items, effects = purified(main, uniform, items, effects, self.negligible)
        frames = [("items", items)]
        frames += [("slopes", statistics.slope_differences(fit)) for fit in fits[2:]]
        if self.relative:
            absolute = frames[0][1], dict(frames).get("slopes")
            frames.append(("relative", relative_differences(uniform, fits[-1], *absolute)))
        if len(main.split.shares) > 2:
            kinds = zip(fits[1:], ("difficulty", "slope"))
            frames += [("joint", statistics.joint_tests(*pair)) for pair in kinds]
        yield from ((name, row) for name, frame in frames for row in frame.to_dict("records"))
        yield from (("models", _compared(*pair)) for pair in zip([None, *fits], fits))
        yield from (("effects", row) for row in statistics.ability_effects(main))
        yield from (("effects", row) for row in effects.to_dict("records"))

    def _split(self, start: Mapping[str, float]) -> tuple[Split, Floats]:
        """The spec on the persons who are in a level, and its values to start from."""
        bound, groups = self.everyone, self.groups
        while len(groups.levels) > 1 and (groups.index < 0).any():
            persons = bound.encoded.persons
            rows = np.flatnonzero(np.isin(persons.of_row, bound.calibrating[groups.index >= 0]))
            bound = bind(replace(bound.spec, selects=()), persons.table.take(rows))
            groups = grouping(bound, groups.column)
        if len(groups.levels) < 2:
            raise refusal(
                "too-few-persons",
                f"`{groups.column}` has {counted(len(groups.levels), 'level')} with "
                f"{SMALLEST_LEVEL} persons or more, and a comparison needs two",
            )
        # No difference between levels depends on the origin, so the covariates stay centred.
        origin, warm = choose_origin(bound.graph, bound.sample), warmed(bound.graph, start).warm
        assert warm is not None
        values = np.where(np.isnan(warm), np.nan, origin.centred(np.nan_to_num(warm)))
        bound = replace(bound, graph=replace(bound.graph, starts={}), sample=origin.sample)
        stated = bound.spec.settings.stderr == "sandwich"
        is_robust = stated or bound.has_sampling_weights or bound.design
        bound = _settled(bound, "sandwich" if is_robust else "observed", starts=1)
        return Split(bound, groups, self.anchors), values

    def _fit(self, name: str, split: Split, model: Nested, earlier: Floats) -> Fitted:
        """Each model has the parameters of the one before, and then its own, which start at 0."""
        warm = np.pad(earlier, (0, len(model.graph.parameters) - len(earlier)))
        bound = replace(split.bound, graph=replace(model.graph, warm=warm), sample=model.sample)
        where = f"{self.groups.column}, {name} model"
        maximum = estimate(bound, self.backend, lambda words: self.say(f"{where}: {words}"))
        if maximum.failure:
            raise refusal(
                "not-converged", f"{NOT_CONVERGED} in the {name} model: {maximum.failure}"
            )
        return Fitted(name, split, model, maximum)


def _compared(smaller: Fitted | None, fit: Fitted) -> dict[str, Any]:
    bound, deviance = fit.split.bound, fit.maximum.deviance
    row = {
        "model": fit.name,
        "n_parameters": fit.n_parameters,
        "deviance": deviance,
        "aic": deviance + 2 * fit.n_parameters,
        "bic": deviance + math.log(bound.n_persons) * fit.n_parameters,
    }
    if smaller is None:
        return row
    wald, df, p = fit.test(fit.model.added)
    return (
        row
        | ({"wald": wald, "wald_df": df, "wald_p": p} if df else {})
        | likelihood_ratio(
            f"the {smaller.name} model",
            (smaller.maximum.deviance, deviance),
            fit.n_parameters - smaller.n_parameters,
            bound.has_sampling_weights or bound.design is not None,
            bool(fit.model.graph.priors),
            fit.effects(),
        )
    )


def _in_words(refused: Refusal) -> str:
    first = refused.diagnostics[0]
    return "; ".join(filter(None, (first.message, first.hint)))

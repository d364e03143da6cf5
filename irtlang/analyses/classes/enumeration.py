"""`classes 1 to 5`: a fit for each number of classes, and the parametric bootstrap between them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from irtlang.backends import BackendName
from irtlang.cluster.workers import side_by_side
from irtlang.data.table import Table
from irtlang.estimation.mml import Maximum
from irtlang.estimation.search import Progress
from irtlang.grammar.diagnostics import Refusal, counted, refusal
from irtlang.graph.sample import Sample
from irtlang.model.build import Bound, bind
from irtlang.progress import Countdown
from irtlang.results.discrete.tables import COLUMNS
from irtlang.results.fit import Fit
from irtlang.scoring.drawing import draw_responses, draw_states
from irtlang.spec.values import Classes, Spec

_MOST_DRAWN = 5_000_000  # persons in a replicate, where frequencies stand for them


@dataclass(frozen=True, slots=True)
class Fitter:
    """The two halves of `fit`, which calls this module."""

    estimate: Callable[[Bound, BackendName, Progress], Maximum]
    conclude: Callable[[Bound, Maximum, BackendName], Fit]
    backend: BackendName


def enumerate_classes(
    spec: Spec, classes: Classes, table: Table, fitter: Fitter, say: Progress
) -> Fit:
    """The fit with the lowest BIC. A larger number that cannot be fitted has a note in its row."""
    rows, fits = [], dict[int, Fit]()
    previous: tuple[Bound, Maximum] | None = None
    for count, outcome in _maxima(spec, classes, table, fitter, say):
        row: dict[str, Any] = dict.fromkeys(COLUMNS["enumeration"]) | {"classes": count}
        rows.append(row)
        smaller, previous = previous, None
        if isinstance(outcome, Refusal):
            if not fits:
                raise outcome
            row["note"] = outcome.diagnostics[0].message
            continue
        bound, maximum = outcome
        if maximum.failure and fits:
            row["note"] = f"not converged: {maximum.failure}"
            continue
        fits[count], previous = fitter.conclude(bound, maximum, fitter.backend), (bound, maximum)
        row |= _enumeration_row(fits[count])
        if classes.bootstrap and smaller:
            tell = _labelled(count, say)
            ratios = list(_bootstrap_ratios(smaller, bound, classes.bootstrap, fitter, tell))
            reached = sum(x >= smaller[1].deviance - maximum.deviance - 1e-6 for x in ratios)
            p = (1 + reached) / (1 + len(ratios)) if ratios else None
            row |= {"bootstrap_p": p, "replicates": len(ratios)}
    best = min(fits, key=lambda count: fits[count].bic)
    rows = [row | {"chosen": row["classes"] == best} for row in rows]
    return replace(fits[best], summary=fits[best].summary | {"enumeration": rows})


def _maxima(
    spec: Spec, classes: Classes, table: Table, fitter: Fitter, say: Progress
) -> Iterator[tuple[int, tuple[Bound, Maximum] | Refusal]]:
    """Each number of classes, with its model and maximum or the reason why it has none."""
    counts, bounds = range(classes.least, classes.most + 1), dict[int, Bound]()

    def tasks() -> Iterator[tuple[int, Bound | Refusal]]:
        for count in counts:
            try:
                fixed = replace(classes, least=count, most=count)
                bounds[count] = bind(replace(spec, classes=fixed), table)
                if classes.bootstrap:
                    _refuse_untestable(bounds[count], classes)
                yield count, bounds[count].without_table()
            except Refusal as refused:
                yield count, refused

    def search(task: tuple[int, Bound | Refusal], report: Progress) -> Maximum | Refusal:
        count, bound = task
        if isinstance(bound, Refusal):
            return bound
        try:
            return fitter.estimate(bound, fitter.backend, _labelled(count, report))
        except Refusal as refused:
            return refused

    for count, maximum in zip(counts, side_by_side(search, tasks(), say)):
        yield count, maximum if isinstance(maximum, Refusal) else (bounds[count], maximum)


def _labelled(count: int, say: Progress) -> Progress:
    return lambda words: say(f"{counted(count, 'class', 'classes')}, {words}")


def _enumeration_row(fit: Fit) -> dict[str, Any]:
    summary = fit.summary
    shared = "n_parameters", "deviance", "aic", "bic", "adjusted_bic", "entropy"
    return {name: summary[name] for name in shared} | {
        "smallest_class": min(row["share"] for row in summary["classes"]),
        "recurred": summary["starts"]["recurred"],
        "starts": summary["starts"]["tried"],
    }


def _refuse_untestable(bound: Bound, classes: Classes) -> None:
    weights, frequencies = bound.sample.weights, bound.schema.rows.frequencies
    for applies, why in (
        (bound.has_sampling_weights, "cannot imitate a design with sampling weights"),
        (bound.design, "cannot imitate a sample design"),
        (bound.graph.priors, "needs maximum likelihood estimates, which priors do not give"),
        (frequencies and (weights % 1).any(), "needs frequencies that are whole numbers"),
        (bound.n_persons > _MOST_DRAWN, f"draws at most {_MOST_DRAWN:,} persons"),
    ):
        if applies:
            raise refusal(
                "unsupported", f"the bootstrap test {why}", classes.span, "take out `bootstrap`"
            )


def _bootstrap_ratios(
    smaller: tuple[Bound, Maximum], larger: Bound, count: int, fitter: Fitter, say: Progress
) -> Iterator[float]:
    """Likelihood ratios on responses drawn from the smaller fit, for the same persons and items.

    Each replicate is searched from as many starts as the data were. One that fails is left out.
    """
    null, maximum = smaller
    sample, graph, point = null.sample, null.graph, maximum.point
    if null.schema.rows.frequencies:
        sample = sample.take(np.repeat(np.arange(len(sample)), sample.weights.astype(int)))
    settings = replace(null.spec.settings, stderr="none")
    rng = np.random.default_rng([settings.seed, larger.schema.n_classes])
    models = [
        replace(bound.without_table(), spec=replace(bound.spec, settings=settings))
        for bound in (null, larger)
    ]

    def replicates() -> Iterator[Sample]:
        countdown = Countdown()
        for k in range(count):
            say(f"bootstrap replicate {countdown.step(k + 1, count)}")
            states, u = draw_states(graph, point, sample.group, sample.covariates, rng)
            responses = draw_responses(graph, point, states, u, sample.responses, rng)
            yield replace(sample, responses=responses, weights=np.ones(len(sample)))

    def ratio(drawn: Sample, _: Progress) -> float | None:
        with suppress(Refusal):
            bounds = (replace(model, sample=drawn) for model in models)
            fewer, more = (fitter.estimate(x, fitter.backend, lambda _: None) for x in bounds)
            if not (fewer.failure or more.failure):
                return fewer.deviance - more.deviance
        return None

    return (x for x in side_by_side(ratio, replicates(), say) if x is not None)

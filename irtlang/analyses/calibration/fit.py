"""`fit`: from a spec and data to estimates, standard errors and scores."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from irtlang.analyses.calibration.anchor_drift import (
    anchored_units,
    drift_cautions,
    drift_row,
    drifts,
)
from irtlang.analyses.calibration.freeing import Outcome, in_rounds
from irtlang.analyses.classes.enumeration import Fitter, enumerate_classes
from irtlang.analyses.classical.scales import classical_figures
from irtlang.analyses.inputs import DataSource, SpecSource, named_columns, read_spec
from irtlang.analyses.item_fit.group_curves import group_curves
from irtlang.analyses.item_fit.infit_outfit import item_squares
from irtlang.backends import BackendName
from irtlang.backends.scores import ScoreWeights
from irtlang.coding.schema import Note
from irtlang.data.reading import read_table
from irtlang.data.table import Table
from irtlang.estimation.mml import Maximum
from irtlang.estimation.search import Progress
from irtlang.estimation.submodels import maximise_parts
from irtlang.model.build import Bound
from irtlang.model.reporting_scale import require_roles
from irtlang.render import outputs
from irtlang.results import regression_summary, scale_summary
from irtlang.results.calibration import Calibration
from irtlang.results.discrete.tables import state_columns, state_summary
from irtlang.results.facet_effects import facet_shifts, named_values
from irtlang.results.fit import Fit, NotConverged
from irtlang.results.item_table import Row
from irtlang.results.person_table import Request, person_table, reliabilities, score_persons
from irtlang.results.reporting_scale import group_moments
from irtlang.results.summary import summarise
from irtlang.spec.values import Spec
from irtlang.threads import serial_blas

_SCORES_HELD = 20_000_000  # clusters × parameters, beyond which clusters are pooled
_FEWEST_TOTALS = 10_000  # which leave a standard error within about 1%


def fit(
    spec: SpecSource,
    data: DataSource,
    *,
    backend: BackendName = "jax",
    progress: Progress | None = None,
) -> Fit:
    """Fits by marginal maximum likelihood.

    `spec` is a path or the text itself, and `data` a path or a DataFrame. `progress` is called
    with a few words at each step. Raises `Refusal` where the spec or the data cannot give a
    correct result, and `NotConverged` where the search ends short of a maximum.
    """
    parsed = read_spec(spec)
    inputs = outputs.paths_of(spec, parsed, data)
    try:
        return replace(_fit(parsed, data, backend, progress or (lambda _: None)), inputs=inputs)
    except NotConverged as stopped:
        raise NotConverged(replace(stopped.fit, inputs=inputs)) from None


def _fit(parsed: Spec, data: DataSource, backend: BackendName, say: Progress) -> Fit:
    say("reading the data")
    table = read_table(data, named_columns(parsed))
    if parsed.classes and parsed.classes.least < parsed.classes.most:
        fitter = Fitter(estimate, conclude, backend)
        return enumerate_classes(parsed, parsed.classes, table, fitter, say)
    bound, outcome = final_model(parsed, table, backend, say)
    require_roles(bound.schema, bound.scales)
    return conclude(bound, estimate(bound, backend, say), backend, say, outcome)


def final_model(
    spec: Spec, table: Table, backend: BackendName = "jax", say: Progress = lambda _: None
) -> tuple[Bound, Outcome]:
    """The spec as bound, after the rounds of its `misfit` and `release` if it has any."""

    def fitter(bound: Bound, tell: Progress) -> tuple[Maximum, Calibration]:
        maximum = estimate(bound, backend, tell, confirm=False)
        return maximum, _calibration(bound, maximum, backend)

    return in_rounds(spec, table, fitter, say)


def estimate(
    bound: Bound, backend: BackendName = "jax", say: Progress = lambda _: None, confirm: bool = True
) -> Maximum:
    graph, sample = bound.graph, bound.sample
    score_weights: ScoreWeights = None
    if confirm and _stderr(bound) == "sandwich":
        squared = sample.weights ** (1 if bound.schema.rows.frequencies else 2)
        most = max(_FEWEST_TOTALS, _SCORES_HELD // len(graph.parameters))
        score_weights = bound.design.within(most) if bound.design else squared
    say("starting")
    return maximise_parts(graph, sample, bound.spec.settings, backend, score_weights, say, confirm)


def conclude(
    bound: Bound,
    maximum: Maximum,
    backend: BackendName = "jax",
    say: Progress = lambda _: None,
    outcome: Outcome | None = None,
) -> Fit:
    """The tables and the scores at a maximum."""
    encoded, graph, outcome = bound.encoded, bound.graph, outcome or Outcome()
    calibration = _calibration(bound, maximum, backend)
    if graph.discrete:
        return _conclude_states(bound, maximum, calibration, say, outcome)
    moments = group_moments(graph.latent, bound.sample, maximum.point)
    schema, populations = scale_summary.on_scale(bound, maximum.point)

    # The other steps leave cores idle at times, and the classical figures need nothing from them.
    with serial_blas(), ThreadPoolExecutor(1) as beside:
        classical = beside.submit(classical_figures, bound)
        say("scoring")
        known = bound.calibrating, calibration.scorer
        scores = score_persons(graph, encoded, maximum.point, Request(), known)
        say("item fit")
        squares = item_squares(calibration)
        drift = [*outcome.drifted, *_drift_rows(bound, calibration)]
    weights = np.zeros(len(encoded.everyone))
    weights[bound.calibrating] = bound.sample.weights
    cautions = drift_cautions(drift, any(file.release for file in bound.spec.anchors))
    rivals = [Note("caution", maximum.caution)] if maximum.caution else []
    notes = *rivals, *bound.notes, *cautions, *regression_summary.cautions(bound)
    bound = replace(bound, schema=schema, notes=notes)
    figures = classical.result(), squares
    reported = facet_shifts(schema, encoded, named_values(graph, maximum.point)).applied(scores)
    summary = summarise(bound, maximum, _stderr(bound), reliabilities(reported, weights), figures)
    summary |= {
        "populations": populations,
        "regressions": list(regression_summary.regression_rows(bound, maximum.point, moments[1])),
        "scales": list(scale_summary.scale_rows(schema)),
        **_of_rounds(outcome, maximum, drift),
    }
    persons = person_table(schema, encoded, reported)
    return Fit(summary, schema, bound.spec.text, partial(dict, persons), calibration, outcome.files)


def _conclude_states(
    bound: Bound, maximum: Maximum, calibration: Calibration, say: Progress, outcome: Outcome
) -> Fit:
    """`conclude` for classes or skills."""
    say("scoring")
    persons = state_columns(bound.schema, bound.encoded, bound.graph, maximum.point)
    say("item fit")
    with serial_blas():
        figures = classical_figures(bound), item_squares(calibration)
        drift = [*outcome.drifted, *_drift_rows(bound, calibration)]
    cautions = drift_cautions(drift, any(file.release for file in bound.spec.anchors))
    bound = replace(bound, notes=(*bound.notes, *cautions))
    summary = summarise(bound, maximum, _stderr(bound), [], figures)
    summary = state_summary(bound, maximum, summary, persons) | _of_rounds(outcome, maximum, drift)
    return Fit(
        summary, bound.schema, bound.spec.text, partial(dict, persons), calibration, outcome.files
    )


def _of_rounds(outcome: Outcome, maximum: Maximum, drift: list[Row]) -> Row:
    return {
        "iterations": outcome.iterations + maximum.iterations,
        "drift": drift,
        "released": outcome.released,
        "statements": list(outcome.statements),
    }


def _calibration(bound: Bound, maximum: Maximum, backend: BackendName) -> Calibration:
    """Raises `NotConverged` where there is none."""
    if maximum.failure:
        summary = summarise(bound, maximum, "none", [], (classical_figures(bound), {}))
        summary = state_summary(bound, maximum, summary, None) if bound.graph.discrete else summary
        raise NotConverged(Fit(summary, bound.schema, bound.spec.text, dict))
    model = bound.schema, bound.encoded, bound.graph, bound.sample, bound.calibrating
    return Calibration(
        *model, maximum.point, maximum.rule, maximum.posterior, backend, bound.design
    )


def _drift_rows(bound: Bound, calibration: Calibration) -> list[Row]:
    if not anchored_units(bound.anchors):
        return []
    curves = group_curves(calibration, bound.sample.group, bound.sample.n_groups)
    return [drift_row(drift) for drift in drifts(curves, bound.anchors)]


def _stderr(bound: Bound) -> str:
    is_sampled = bound.has_sampling_weights or bound.design is not None
    return bound.spec.settings.stderr or ("sandwich" if is_sampled else "observed")

"""The table of persons' scores, for a fit's own data and for new data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from irtlang.coding.encoding import Encoded
from irtlang.coding.responses.preparation import too_few_words
from irtlang.coding.schema import Schema
from irtlang.data.arrays import from_numpy, strings
from irtlang.data.column import narrowed
from irtlang.data.writing import Columns
from irtlang.graph.arrays import Floats, Ints
from irtlang.graph.model import ModelGraph
from irtlang.results.labels import person_ids as person_ids
from irtlang.results.reporting_scale import scaled_columns
from irtlang.scoring.posterior import Moves, posterior_of
from irtlang.scoring.reconditioning import Conditions, reconditioned
from irtlang.scoring.scorer import Scorer
from irtlang.threads import serial_blas


@dataclass(frozen=True, slots=True)
class Request:
    """Which scores to compute."""

    estimators: tuple[str, ...] = ("eap", "wle")
    plausible: int = 0
    seed: int = 1


def score_persons(
    graph: ModelGraph,
    encoded: Encoded,
    point: Floats,
    request: Request,
    known: tuple[Ints, Scorer] | None = None,
    moves: Moves | None = None,
) -> dict[str, Floats]:
    """Each score by name, as (persons, dimensions). `known` persons have posteriors at hand."""
    everyone, latent = encoded.everyone, graph.latent
    shape = len(everyone), latent.n_dimensions
    names = [f"{name}{part}" for name in request.estimators for part in ("", "_se")]
    plausible_names = [f"pv{k + 1}" for k in range(request.plausible)]
    scores = {name: np.full(shape, np.nan) for name in names + plausible_names}

    def fill(persons: Ints, scorer: Scorer) -> None:
        estimates = scorer.modes(tuple(name for name in request.estimators if name != "eap"))
        estimates |= {"eap": scorer.eap()} if "eap" in request.estimators else {}
        rows = slice(None) if np.array_equal(persons, np.arange(shape[0])) else persons
        for name, values in estimates.items():
            scores[name][rows], scores[f"{name}_se"][rows] = values[:, :, 0], values[:, :, 1]
        if plausible_names:
            plausible = scorer.plausible(
                len(plausible_names), request.seed, moves and moves.take(rows)
            )
            for name, values in zip(plausible_names, np.moveaxis(plausible, 2, 0)):
                scores[name][rows] = values

    waiting = everyone.lengths > 0
    if known is not None:
        fill(*known)
        waiting[known[0]] = False
    if waiting.any():
        sample = everyone.take(others := np.flatnonzero(waiting))
        sample = replace(sample, weights=np.ones(len(sample)))
        fill(others, Scorer(graph, sample, point, posterior_of(graph, sample, point)))

    unanswered = np.flatnonzero((everyone.lengths == 0) & encoded.has_prior)
    mean = latent.means(point, everyone.group[unanswered], everyone.covariates[unanswered])
    factor = latent.factors(point)[everyone.group[unanswered]]
    for name in {"eap", "map"}.intersection(request.estimators):
        scores[name][unanswered], scores[f"{name}_se"][unanswered] = (
            mean,
            np.sqrt((factor**2).sum(axis=2)),
        )
    rng = np.random.default_rng(request.seed)
    for k, name in enumerate(plausible_names):
        u = rng.standard_normal(mean.shape)
        u = moves.means[unanswered, :, k] + moves.widths[unanswered, :, k] * u if moves else u
        scores[name][unanswered] = mean + np.einsum("pde,pe->pd", factor, u)
    return scores


def conditioned_values(
    graph: ModelGraph, encoded: Encoded, point: Floats, conditions: Conditions, request: Request
) -> dict[str, Floats]:
    """Plausible values whose priors know the `conditions`, as well as what the fit knew."""
    with serial_blas():  # the products are too small for threads to pay
        new = reconditioned(
            graph, encoded.everyone, point, conditions, request.plausible, request.seed
        )
    everyone, known = replace(encoded, everyone=new.sample), (new.persons, new.scorer)
    request = replace(request, estimators=())
    return score_persons(new.graph, everyone, new.point, request, known, new.moves)


def person_table(schema: Schema, encoded: Encoded, scores: Mapping[str, Floats]) -> Columns:
    """The columns of `persons.csv`, in logits and on any reporting scale."""
    persons, lengths = encoded.persons, encoded.everyone.lengths
    columns: dict[str, object] = {"id": person_ids(persons, schema.rows)}
    columns["n_responses"] = lengths.astype(np.int64)
    for d, dimension in enumerate(schema.dimensions):
        suffix = f"_{dimension.name}" if len(schema.dimensions) > 1 else ""
        logits = {name: values[:, d] for name, values in scores.items()}
        scale = next((each for each in schema.scales if each.dimension == dimension.name), None)
        reported = {**logits, **(scaled_columns(scale, logits) if scale else {})}
        columns |= {name + suffix: values for name, values in reported.items()}
    columns["note"] = person_notes(schema, encoded)
    return columns


def person_notes(schema: Schema, encoded: Encoded) -> pa.DictionaryArray:
    """Why a person is not scored, or only by the prior; empty for the others."""
    notes = ["", "no responses: from the prior alone", "not scored"]
    note = np.where(encoded.everyone.lengths > 0, 0, np.where(encoded.has_prior, 1, 2))
    for column, persons in encoded.lacking.items():
        note[persons] = len(notes)
        notes.append(f"not scored: no {column}")
    if encoded.too_few.any():
        note[encoded.too_few] = len(notes)
        notes.append(f"not scored: {too_few_words(schema.preparation.least_responses)}")
    return pa.DictionaryArray.from_arrays(from_numpy(narrowed(note, len(notes))), strings(notes))


def reliabilities(scores: Mapping[str, Floats], weights: Floats) -> list[dict[str, float | None]]:
    """The EAP and WLE reliability of each dimension, over persons with these weights."""

    def moments(name: str, d: int) -> tuple[float, float, float]:
        counted = np.isfinite(scores[name][:, d]) & (weights > 0)
        if counted.sum() < 2:
            return 0.0, 0.0, 2.0
        rows = slice(None) if counted.all() else counted
        value, error, w = scores[name][rows, d], scores[f"{name}_se"][rows, d], weights[rows]
        variance = np.average((value - np.average(value, weights=w)) ** 2, weights=w)
        return float(variance), float(np.average(error**2, weights=w)), float(w.sum())

    def one(d: int) -> dict[str, float | None]:
        (between, within, _), (observed, error, n) = moments("eap", d), moments("wle", d)
        return {
            "eap": between / (between + within) if between + within > 1e-12 else 0.0,
            "wle": 1 - error * (n - 1) / (observed * n) if observed > 1e-12 else None,
        }

    return [one(d) for d in range(scores["eap"].shape[1])]

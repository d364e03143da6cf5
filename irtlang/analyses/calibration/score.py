"""`score`: scores for new persons from a fit."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from irtlang import text
from irtlang.analyses.inputs import DataSource
from irtlang.analyses.survey.conditioning import for_columns
from irtlang.coding import names
from irtlang.coding.encoding import Encoded, encode
from irtlang.coding.persons.covariates import refuse_new_missing_codes
from irtlang.coding.persons.design_columns import columns_matching
from irtlang.coding.persons.identifiers import Persons
from irtlang.coding.schema import Schema
from irtlang.data.deferred import pd
from irtlang.data.reading import read_table
from irtlang.data.table import Table
from irtlang.data.writing import Columns, as_frame
from irtlang.grammar.diagnostics import listed, refusal
from irtlang.model.fitted import fitted_graph
from irtlang.results.discrete.tables import state_columns
from irtlang.results.facet_effects import facet_shifts
from irtlang.results.fit import FitSource, load
from irtlang.results.person_table import Request, conditioned_values, person_table, score_persons

if TYPE_CHECKING:
    from irtlang.analyses.linking.result import Link

ESTIMATORS = ("eap", "wle", "map", "ml")
MOST_PLAUSIBLE = 1000


def score(
    fit: FitSource,
    data: DataSource,
    *,
    estimators: Sequence[str] | None = None,
    plausible: int = 0,
    seed: int = 1,
    link: Link | str | os.PathLike[str] | None = None,
    keep: str | Sequence[str] = (),
) -> pd.DataFrame:
    """One row for each person, with each estimate and its error, and `plausible` values.

    `fit` is a `Fit` or its folder. The result's `attrs` hold `notes`, and `conditioning`: the
    variables whose relation with ability the plausible values keep. With a `link` that has `fit` as
    its new fit, the scores are on the base fit's scale. `keep` copies columns of the data, such as
    the groups and weights that `summarise` needs, by names that may hold `*`; plausible values are
    conditioned on them, and on the clusters of the fit's sample design.
    A model with classes or skills gives the columns of its `persons`, and only `eap`.
    """
    columns, attrs = score_columns(fit, data, estimators, plausible, seed, link, keep)
    persons = as_frame(columns)
    persons.attrs = attrs
    return persons


def score_columns(
    fit: FitSource,
    data: DataSource,
    estimators: Sequence[str] | None,
    plausible: int,
    seed: int,
    link: Link | str | os.PathLike[str] | None,
    keep: str | Sequence[str],
) -> tuple[Columns, dict[Any, Any]]:
    """The table of `score` and its `attrs`. Only `link` and `keep` need pandas to be imported."""
    asked, estimators = estimators or (), ESTIMATORS if estimators is None else estimators
    if not set(estimators) <= set(ESTIMATORS) or not 0 <= plausible <= MOST_PLAUSIBLE or seed < 0:
        raise refusal(
            "invalid-value",
            f"the estimators are {listed(ESTIMATORS)}, there are at most {MOST_PLAUSIBLE} "
            "plausible values, and the seed is not negative",
        )
    fit = load(fit)
    fit.require_converged("scores")
    schema = fit.schema
    for wanted in [f"`{x}`" for x in asked if x != "eap"] + ["plausible values"] * bool(plausible):
        schema.require_abilities(wanted)
    if link is not None:
        schema.require_abilities("linked scores")
    encoded = encode(schema, table := read_table(data, schema.headers))
    kept = _kept_columns(table, encoded.persons, [keep] if isinstance(keep, str) else keep)
    refuse_new_missing_codes(schema, encoded.persons)
    graph, point = fitted_graph(schema, encoded, fit.values)
    request = Request(tuple(dict.fromkeys(estimators)), plausible, seed)
    conditioning = [c.name for c in (*schema.groups.columns, *schema.covariate_columns)]
    conditioning += [facet.name for facet in schema.facets if facet.of_person]
    conditions, derived = None, list[str]()
    if graph.discrete:
        persons = state_columns(schema, encoded, graph, point)
    else:
        if plausible:
            conditions, used, derived = for_columns(schema, encoded, table, [*kept], (graph, point))
            conditioning += used
        if conditions is None:
            scores = score_persons(graph, encoded, point, request)
        else:  # a person's own estimates stay those of the fit, whoever else is in the file
            scores = score_persons(graph, encoded, point, replace(request, plausible=0))
            scores |= conditioned_values(graph, encoded, point, conditions, request)
        reported = facet_shifts(schema, encoded, fit.values).applied(scores)
        persons = person_table(schema, encoded, reported)
    conditioning, notes = list(dict.fromkeys(conditioning)), _notes(schema, encoded)
    if plausible:
        variables = listed(conditioning, 20) or "no other variable"
        notes.append(
            f"Plausible values are conditioned on {variables}. "
            "To analyse them by another column, name it in `--keep`."
        )
    if derived:
        notes.append(
            f"They are not conditioned on {listed(derived, 20)}. What follows from the responses "
            "is in the posterior already."
        )
    attrs: dict[Any, Any] = {"notes": notes, "conditioning": conditioning}
    if link is not None:
        from irtlang.analyses.linking.common_scale import linked_scores

        frame = as_frame(persons)
        frame.attrs = attrs
        frame = linked_scores(frame, fit, link)
        persons, attrs = {name: frame[name].array for name in frame.columns}, frame.attrs
    if text.folded(schema.rows.id or "") == "id":  # the scores have it already
        kept = {name: cells for name, cells in kept.items() if text.folded(name) != "id"}
    if clashes := [name for name in kept if text.matches(name, list(persons))]:
        hint = "rename it in the data, or leave it out of `--keep`"
        raise refusal(
            "duplicate", f"the scores have a column `{clashes[0]}` of their own", hint=hint
        )
    return {**persons, **kept}, attrs


def _kept_columns(table: Table, persons: Persons, patterns: Sequence[str]) -> dict[str, object]:
    """The columns to `keep`, as the file spells them, so that a code such as `036` stays one."""
    if not patterns:
        return {}
    table = table if persons.selected is None else table.take(persons.selected)
    kept: dict[str, object] = {}
    for name in (name for pattern in patterns for name in columns_matching(table, pattern)):
        cells = table.text(name).to_pandas().array
        if len(persons) < table.n_rows:
            index, first = table.identities(name)
            cells = cells.take(np.append(first, -1)[persons.shared(name, index)], allow_fill=True)
        kept[name] = cells
    return kept


def _notes(schema: Schema, encoded: Encoded) -> list[str]:
    items, headers = [item.name for item in schema.items], encoded.persons.table.columns
    sources = {name: schema.preparation.combined.get(name, (name,))[0] for name in items}
    absent = [name for name in items if sources[name] not in headers and name not in schema.dropped]
    notes = [note.text for note in encoded.notes]
    if absent and schema.rows.item is None:
        notes.append(f"Not in the data, and so taken as not given: {names.runs(absent, items)}.")
    if schema.scales:
        notes.append("Columns with `_scaled` are in score points, and the others in logits.")
    if schema.dropped:
        notes.append(f"Not calibrated, and so not scored: {names.runs(schema.dropped, items)}.")
    return notes

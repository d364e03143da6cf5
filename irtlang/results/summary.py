"""What `fit.json` holds: plain values, the same from run to run."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import irtlang
from irtlang.estimation.mml import Maximum
from irtlang.families import ASYMPTOTES
from irtlang.grammar.diagnostics import listed
from irtlang.model import description
from irtlang.model.build import Bound
from irtlang.results.design_summary import design_cautions, sample_row
from irtlang.results.item_table import Figures, Row, code_rows, item_cautions, item_rows
from irtlang.results.parameter_table import UNDETERMINED, ParameterRow, parameter_rows
from irtlang.results.scale_summary import scale_parameters, share_rows

FORMAT = 1
Summary = dict[str, Any]
_AT_BOUND = {
    "variance": "The responses show no differences along that dimension; consider leaving it out.",
    "covariance": "One dimension depends wholly on the others; consider one dimension for them.",
    **{name: f"The data show no {each.cause} there." for name, each in ASYMPTOTES.items()},
}


def describe(bound: Bound, figures: Figures, maximum: Maximum | None = None) -> Summary:
    """The model as understood; with a maximum, its estimates too."""
    schema, sample = bound.schema, bound.sample
    parameters = [*parameter_rows(bound, maximum), *scale_parameters(schema)]
    items = item_rows(bound, parameters, figures)
    sizes = (
        sample.group_sizes
        if schema.rows.frequencies
        else np.bincount(sample.group, None, sample.n_groups)
    )
    cautions = [("caution", words) for words in _cautions(bound, items, parameters)]
    cautions += [("caution", words) for words in design_cautions(bound, maximum)]
    return {
        "title": bound.spec.title,
        "model": description.model_name(schema),
        "kind": schema.kind,
        "n_parameters": len(bound.graph.constraints.free),
        "n_persons": bound.n_persons,
        "n_items": len(schema.items) - len(schema.dropped),
        "n_responses": sum(row["n"] for row in items),
        "sampling_weights": bound.has_sampling_weights,
        "design_effect": 1.0 if schema.rows.frequencies else float(np.mean(sample.weights**2)),
        "sample": sample_row(bound, maximum),
        "groups": [
            {"name": name, "n_persons": round(n)}
            for name, n in zip(schema.groups.names, sizes.tolist())
        ],
        "shares": list(share_rows(bound)),
        "notes": [
            {"topic": topic, "text": words}
            for topic, words in [*cautions, *((note.topic, note.text) for note in bound.notes)]
        ],
        "parameters": parameters,
        "items": items,
        "codes": code_rows(bound),
        "restrictions": list(bound.restrictions),
        "responses_hash": _responses_hash(bound),
    }


def summarise(
    bound: Bound,
    maximum: Maximum,
    stderr: str,
    reliability: Sequence[dict[str, float | None]],
    figures: Figures,
) -> Summary:
    """The content of `fit.json` that all kinds of model share."""
    described, rule = describe(bound, figures, maximum), maximum.rule
    count = described["n_parameters"]
    return {
        "format": FORMAT,
        "irtlang": irtlang.__version__,
        "converged": maximum.failure is None,
        "failure": maximum.failure,
        "deviance": maximum.deviance,
        "prior_penalty": maximum.prior_penalty if bound.graph.priors else None,
        "aic": maximum.deviance + 2 * count,
        "bic": maximum.deviance + math.log(bound.n_persons) * count,
        "iterations": maximum.iterations,
        "integration_error": maximum.integration_error,
        "integration": {
            "adaptive": rule.adaptive and not maximum.lattice_nodes,
            "nodes": maximum.lattice_nodes or len(rule.outer),
            "testlet_nodes": len(rule.inner) if bound.graph.latent.specific else None,
        },
        "stderr": stderr,
        "reliability": [
            {"dimension": dimension.name, **of_dimension}
            for dimension, of_dimension in zip(bound.schema.dimensions, reliability)
        ],
        **described,
    }


def _cautions(
    bound: Bound, items: Sequence[Row], parameters: Sequence[ParameterRow]
) -> Iterator[str]:
    yield from item_cautions(items)
    if undetermined := [row["name"] for row in parameters if row["note"] == UNDETERMINED]:
        undetermined.sort(key=lambda name: not name.startswith("prevalence"))  # the most often read
        yield f"Do not interpret {listed(undetermined)}: {UNDETERMINED}."
    for kind, meaning in _AT_BOUND.items():
        bounded = [r["name"] for r in parameters if (r["kind"], r["status"]) == (kind, "boundary")]
        if bounded and not (kind in ASYMPTOTES and bound.schema.diagnosis):
            yield f"On a boundary, and so without a standard error: {listed(bounded)}. {meaning}"


def _responses_hash(bound: Bound) -> str:
    """A hash that is equal for fits of the same responses and weights, in any order."""
    sample, encoded = bound.sample, bound.encoded
    totals: dict[tuple[str, int], float] = {}
    for cell, counts in zip(sample.tally.cell.tolist(), sample.tally.counts.tolist()):
        for category, count in zip(encoded.steps[cell].categories, counts):
            key = encoded.cells[cell].item.name, category
            totals[key] = totals.get(key, 0.0) + count
    by_item: dict[str, list[float]] = {}
    for (item, _), total in sorted(totals.items()):
        by_item.setdefault(item, []).extend([float(f"{total:.7g}")] * (total > 0))
    content = bound.n_persons, [(item, sorted(counts)) for item, counts in by_item.items()]
    return hashlib.sha256(repr(content).encode()).hexdigest()[:16]

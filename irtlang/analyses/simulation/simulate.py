"""`simulate`: data from a spec with given values, or from a fit."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import lsqr

from irtlang import text
from irtlang.analyses.inputs import DataSource, SpecSource, named_columns, read_spec
from irtlang.analyses.simulation import design, discrete, raw_codes
from irtlang.coding.encoding import Encoded, encode
from irtlang.coding.parameter_files import read_values
from irtlang.coding.reading import read_responses
from irtlang.coding.responses.categories import MOST_CATEGORIES
from irtlang.coding.schema import Schema
from irtlang.data.reading import read_table
from irtlang.data.table import Table
from irtlang.grammar.diagnostics import counted, listed, refusal
from irtlang.graph.arrays import Floats, Ints, rows_of
from irtlang.graph.model import ModelGraph
from irtlang.graph.parameters import Constraints
from irtlang.graph.sample import person_batches
from irtlang.model.build import Bound, bind
from irtlang.model.constraints.equations import Equation
from irtlang.model.fitted import fitted_graph
from irtlang.results.facet_effects import facet_shifts
from irtlang.results.fit import Fit, load
from irtlang.scoring.modes import Joint
from irtlang.scoring.responses import Batch
from irtlang.spec.values import Fix, Spec

Values = Mapping[str, float] | pd.DataFrame | str | os.PathLike[str]

_DEFAULT_PERSONS = 1000
_TEMPLATE_PERSONS = 3000  # enough for every arbitrary code to meet every level
_RESPONSES_AT_A_TIME = 30_000  # so that their probabilities stay in the processor's cache
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+|(\.[0-9]+)?e[-+]?[0-9]+)")


@dataclass(frozen=True, slots=True)
class _Truth:
    """The model to draw from."""

    schema: Schema
    values: dict[str, float]
    notes: list[str]
    blank: dict[str, str]  # columns for made-up data, which the spec names and does not use


def simulate(
    model: Fit | SpecSource,
    persons: int | None = None,
    *,
    values: Values | None = None,
    like: DataSource | None = None,
    categories: int | None = None,
    abilities: bool = False,
    seed: int = 1,
) -> pd.DataFrame:
    """Data that the model's own spec can fit.

    `model` is a fit, its folder, or a spec. A spec takes its values from `fix`, `anchor` and
    `start`, and from `values`: a dict, or a table like `parameters.csv`. The result's `attrs` hold
    all `values` used, and `notes` on those that nothing gave.

    The design is that of the data `like`, with their groups, covariates and missing responses, or
    else made up for `persons` (1,000). Items whose codes nothing states have `categories` (2).
    `abilities` adds the true θ as the column `theta`, or `theta_<dimension>`; and where the model
    has them, `true_class` or `true_<skill>`.
    """
    if like is not None and (persons is not None or categories is not None):
        raise refusal(
            "contradiction",
            "the data to imitate already set the persons and the categories",
            hint="leave those options out",
        )
    if seed < 0:
        raise refusal(
            "invalid-value", f"the seed cannot be {seed}", hint="give a whole number from 0 upwards"
        )
    if categories is not None and not 2 <= categories <= MOST_CATEGORIES:
        hint = f"give 2 to {MOST_CATEGORIES}"
        raise refusal("invalid-value", f"an item cannot have {categories:,} categories", hint=hint)
    if isinstance(model, Fit) or (not isinstance(model, Spec) and os.path.isdir(model)):
        if values is not None or categories is not None:
            hint = "to change them, simulate from its spec"
            raise refusal("contradiction", "a fit has its own values and categories", hint=hint)
        truth = _of_fit(load(model))
    else:
        truth = _of_spec(_with_values(read_spec(model), values), like, categories)

    schema, rng, is_made_up = truth.schema, np.random.default_rng(seed), like is None
    if like is None:
        count = _DEFAULT_PERSONS if persons is None else persons
        like = design.of_schema(schema, truth.blank).frame(count, rng)
    table = read_table(like, schema.headers)
    encoded = encode(schema, table, any_category=True)
    if (selected := encoded.persons.selected) is not None and len(selected) < table.n_rows:
        if is_made_up:
            hint = "give a file of this shape with `--like DATA`"
            raise refusal("unsupported", "the made-up persons do not all pass `select`", hint=hint)
        table = table.take(selected)
    graph, point = fitted_graph(schema, encoded, truth.values)
    if graph.discrete:
        drawn, true = discrete.draw(schema, graph, encoded, point, rng)
    else:
        theta = _abilities(graph, encoded, point, rng)
        drawn = _draw(graph, encoded, point, theta, rng)
        shift = facet_shifts(schema, encoded, truth.values).kept
        theta = theta if shift is None else theta + shift
        names = [f"theta_{dimension.name}" for dimension in schema.dimensions]
        true = dict(zip(names if names[1:] else ["theta"], theta.T))
    data = _filled(schema, table, encoded, drawn, rng)
    if abilities:
        data = pd.DataFrame({name: data[name] for name in data} | true)
    notes = [*truth.notes, *_design_notes(schema, encoded, is_made_up)]
    data.attrs = {"notes": notes, "values": truth.values}
    return data


def _of_fit(fit: Fit) -> _Truth:
    fit.require_converged("data")
    _refuse_long_subtasks(bool(fit.schema.rows.item and fit.schema.preparation.combined))
    return _Truth(fit.schema, fit.values, [], {})


def _refuse_long_subtasks(has_them: bool) -> None:
    if has_them:
        hint = "simulate wide data, with `items` in place of `responses`"
        raise refusal("unsupported", "subtasks cannot be simulated in long data", hint=hint)


def _of_spec(spec: Spec, like: DataSource | None, categories: int | None) -> _Truth:
    """Binds the spec to `like`, or to arbitrary data that show every category at every level."""
    _refuse_long_subtasks(bool(spec.responses and spec.combines))
    if spec.classes and spec.classes.least < spec.classes.most:
        hint = f"write one, as in `classes {spec.classes.most};`"
        raise refusal(
            "invalid-value", "data come from one number of classes", spec.classes.span, hint
        )
    blank = design.blank_columns(spec) if like is None else {}
    if like is None:
        spec = replace(spec, collapses=tuple(c for c in spec.collapses if c.below is None))
        like = _template_data(spec, design.of_spec(spec, categories))
    table = read_table(like, named_columns(spec))
    bound = bind(discrete.without_derived(spec, table), table, checked=False)
    graph = bound.graph
    values = _values(bound)
    if graph.discrete:
        discrete.check_probabilities(bound, values)
    named = {str(p.key): float(value) for p, value in zip(graph.parameters, values)}
    return _Truth(bound.schema, named, list(_value_notes(graph, values)), blank)


def _template_data(spec: Spec, plan: design.SimulationDesign) -> pd.DataFrame:
    """Arbitrary data to bind the spec to, in which each total of subtasks is as likely."""
    rng = np.random.default_rng(0)
    frame = plan.frame(max(_TEMPLATE_PERSONS, 50 * plan.most_levels), rng)
    if spec.combines:
        preparation = read_responses(replace(spec, selects=()), read_table(frame)).preparation
        for subtasks in preparation.combined.values():
            totals = rng.integers(len(subtasks) + 1, size=len(frame))
            codes = np.empty((len(frame), len(subtasks)), object)
            codings = [preparation.codings[name] for name in subtasks]
            for k, chosen, choices in raw_codes.subtask_codes(codings, totals, rng):
                codes[chosen, k] = rng.choice(choices, chosen.sum())
            frame[list(subtasks)] = codes
    return frame


def _with_values(spec: Spec, values: Values | None) -> Spec:
    """Adds the `values` as `fix` statements, so that they meet the same checks."""
    if values is None:
        return spec
    if isinstance(values, Mapping):
        values = pd.DataFrame({"name": list(values), "estimate": list(values.values())})
    rows = read_values(read_table(values, ["name", "estimate"]), None)
    fixes = [Fix(((1.0, reference),), value, span=reference.span) for reference, value, _ in rows]
    return replace(spec, fixes=(*spec.fixes, *fixes))


def _values(bound: Bound) -> Floats:
    """The true values: fixed ones, then starts as far as constraints allow, then neutral ones.

    Those keep to the default constraints where they can: `sex[f] = 0.3` gives `sex[m] = -0.3`.
    """
    graph, constraints = bound.graph, bound.graph.constraints
    wanted = _neutral(graph, bound.schema)
    if graph.discrete:
        wanted = discrete.with_neutral_states(bound, wanted)
    wanted[list(graph.starts)] = list(graph.starts.values())
    values = constraints.offset + constraints.matrix @ wanted[constraints.free]
    values = _nearest(constraints, values, bound.freed)
    values = _nearest(constraints, values, [Equation({i: 1}, x) for i, x in graph.starts.items()])

    # So far, a covariance that nothing gives holds its correlation.
    as_correlation = constraints.correlations | set(_unstated(graph))
    for index in graph.latent.factor_index:
        for d, e in zip(*np.tril_indices(len(index), -1)):
            if index[d, e] in as_correlation:
                values[index[d, e]] *= np.sqrt(values[index[d, d]] * values[index[e, e]])
    return np.asarray(values)


def _nearest(constraints: Constraints, values: Floats, equations: Sequence[Equation]) -> Floats:
    """The least change that the constraints allow and that best meets the equations."""
    weights = sparse.lil_array((len(equations), len(values)))
    for row, equation in enumerate(equations):
        weights[row, list(equation.weights)] = list(equation.weights.values())
    unmet = np.array([equation.value for equation in equations]) - weights @ values
    if not (unmet.any() and len(constraints.free)):
        return values
    change = lsqr(weights @ constraints.matrix, unmet, atol=1e-14, btol=1e-14)[0]
    return np.asarray(values + constraints.matrix @ change)


def _neutral(graph: ModelGraph, schema: Schema) -> Floats:
    """Values for what nothing gives.

    Graded steps and nominal slopes rise by 1: if they were equal, categories would merge.
    """
    values = np.array([parameter.usual_value for parameter in graph.parameters])
    values[graph.roles == "covariance"] = 0.5
    graded = {item.name for item in schema.items if item.model.link.decreasing}
    nominal = {item.name for item in schema.items if item.model.has_category_slopes}
    if len(graded) == len(schema.items):
        graded.add("")  # the steps that they share
    lowest = {term.kind: term for term in schema.step_terms if not schema.parents[term]}
    ladders: dict[object, list[int]] = {}
    for i, parameter in enumerate(graph.parameters):
        key = parameter.key
        if key.kind in lowest and (parameter.item or "") in graded:
            factors = [factor for factor in lowest[key.kind].factors if not factor.numeric]
            place = [factor.source for factor in factors].index("step")
        elif key.kind == "slope" and parameter.item in nominal:
            place = 1
        else:
            continue
        others = key.levels[:place] + key.levels[place + 1 :]
        ladders.setdefault((key.kind, others, key.group), []).append(i)
    for rungs in ladders.values():
        heights = np.arange(1.0, len(rungs) + 1)
        values[rungs] = heights - heights.mean() * (graph.roles[rungs[0]] == "step")
    return values


def _unstated(graph: ModelGraph) -> list[int]:
    """The free parameters that no starting value bears on."""
    constraints = graph.constraints
    reached = constraints.matrix[list(graph.starts)].indices if graph.starts else []
    return list(np.delete(constraints.free, reached))


def _value_notes(graph: ModelGraph, values: Floats) -> Iterator[str]:
    def shown(indices: list[int]) -> str:
        return listed(f"{graph.parameters[i].key} = {round(values[i], 3) + 0:g}" for i in indices)

    if unstated := _unstated(graph):
        yield (
            f"Nothing gives {counted(len(unstated), 'value')}, so neutral ones are used: "
            f"{shown(unstated)}."
        )
    if unmet := [i for i, start in graph.starts.items() if abs(values[i] - start) > 1e-6]:
        yield f"The constraints overrule `start`, and give {shown(unmet)}."


def _design_notes(schema: Schema, encoded: Encoded, is_made_up: bool) -> Iterator[str]:
    numeric = [column.name for column in schema.covariate_columns if column.numeric]
    if is_made_up and numeric:
        yield f"Drawn as normal with SD 1: {listed(numeric)}. `--like DATA` keeps real values."
    if schema.dropped:
        yield f"Without parameters, and so not simulated: {listed(schema.dropped)}."
    if not is_made_up:
        yield from (note.text for note in encoded.notes)
        if schema.preparation.dropped or schema.preparation.combined or encoded.too_few.any():
            yield "Responses that the model does not use stay as they were."
    for column, persons in encoded.lacking.items():
        yield (
            f"Not simulated for want of `{column}`: {counted(persons.sum(), 'person')}, whose "
            "responses stay as they were."
        )


def _abilities(
    graph: ModelGraph, encoded: Encoded, point: Floats, rng: np.random.Generator
) -> Floats:
    """Draws θ, as (rows, dimensions). The rows of one person share theirs."""
    latent, everyone = graph.latent, encoded.everyone
    means = latent.means(point, everyone.group, everyone.covariates)
    factors = latent.factors(point)[everyone.group]
    theta = means + np.einsum("pde,pe->pd", factors, rng.standard_normal(means.shape))
    return np.asarray(theta[encoded.persons.of_row])


def _draw(
    graph: ModelGraph, encoded: Encoded, point: Floats, theta: Floats, rng: np.random.Generator
) -> Ints:
    """Draws each response of `by_row`, as a position among its cell's categories."""
    joint, drawn = Joint(graph.cells, graph.cells.coefficients(point)), []
    for rows in person_batches(encoded.by_row, _RESPONSES_AT_A_TIME):
        batch = Batch(np.arange(rows.start, rows.stop), rows_of(encoded.by_row, rows))
        predictors, cells = joint.predictors(batch, theta[rows]), batch.responses.indices
        with np.errstate(invalid="ignore", divide="ignore"):
            probabilities = np.exp(graph.cells.table(predictors, cells))
        if (invalid := ~np.isfinite(probabilities).all(axis=0)).any():
            item = encoded.cells[cells[invalid.argmax()]].item.name
            hint = "the steps of a graded item must rise"
            raise refusal(
                "impossible-values", f"these values give `{item}` no probabilities", hint=hint
            )
        below = np.array(list(accumulate(probabilities)))  # `cumsum` is slow on a short axis
        drawn.append((below[:-1] < below[-1] * rng.random(len(cells))).sum(axis=0, dtype=np.int8))
    return np.concatenate(drawn)


@dataclass(frozen=True, slots=True)
class _Column:
    """A column being rewritten: each row's label by number, and -1 for a blank."""

    numbers: dict[str, int]
    index: Ints

    @classmethod
    def of(cls, table: Table, name: str) -> _Column:
        levels = table.levels(name, keep_na=True)
        return cls(
            {label: k for k, label in enumerate(levels.labels)}, levels.index.astype(np.int32)
        )

    def write(self, rows: Ints, choices: list[str], rng: np.random.Generator) -> None:
        numbers = [self.numbers.setdefault(label, len(self.numbers)) for label in choices]
        self.index[rows] = rng.choice(numbers, len(rows))

    def series(self) -> pd.Series:
        """The column, as numbers unless that would change a label, as it would the id 007."""
        labels = list(self.numbers)
        values = pd.Series([*labels, None], dtype="string")
        if all(_WHOLE.fullmatch(label) for label in labels):
            values = values.astype("Int64")
            values = values if (self.index < 0).any() else values.fillna(0).astype(int)
        elif all(_WHOLE.fullmatch(label) or _DECIMAL.fullmatch(label) for label in labels):
            values = pd.Series([*map(float, labels), np.nan])
        return values.take(self.index).reset_index(drop=True)


def _filled(
    schema: Schema, table: Table, encoded: Encoded, drawn: Ints, rng: np.random.Generator
) -> pd.DataFrame:
    """The table with the drawn responses in place of its own. Missing codes stay as they are."""
    by_row = encoded.by_row
    by_cell = sparse.csr_array((drawn + 1, by_row.indices, by_row.indptr), by_row.shape).tocsc()
    columns = {name: _Column.of(table, name) for name in table.columns}

    def column(name: str) -> _Column:
        return columns[text.find(name, table.columns, "column")]

    for c, (cell, steps) in enumerate(zip(encoded.cells, encoded.steps)):
        stored = slice(by_cell.indptr[c], by_cell.indptr[c + 1])
        rows, positions = by_cell.indices[stored], by_cell.data[stored] - 1
        codes = raw_codes.codes_by_category(cell.item.coding)
        subtasks = schema.preparation.combined.get(cell.item.name)
        for position, category in enumerate(steps.categories if len(rows) else ()):
            chosen = rows[positions == position]
            if subtasks is None:
                column(schema.rows.response or cell.item.name).write(chosen, codes[category], rng)
                continue
            totals = rng.choice([int(code) for code in codes[category]], len(chosen))
            codings = [schema.preparation.codings[name] for name in subtasks]
            for k, has_code, choices in raw_codes.subtask_codes(codings, totals, rng):
                column(subtasks[k]).write(chosen[has_code], choices, rng)
    return pd.DataFrame({name: column.series() for name, column in columns.items()})

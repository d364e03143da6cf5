"""Refuses the models with classes or skills that their design shows to be unidentified.

The information shows the rest, after the fit.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from irtlang.coding import names
from irtlang.coding.encoding import Encoded
from irtlang.coding.schema import Schema
from irtlang.grammar.diagnostics import counted, listed, refusal
from irtlang.graph.arrays import COMPLEX_STEP, Flags, Ints, Tensor, distinct_rows, members_of
from irtlang.graph.latent.discrete import Block
from irtlang.graph.latent.structures import Logits, Shares
from irtlang.graph.linear import null_space
from irtlang.graph.model import ModelGraph
from irtlang.graph.sample import Sample
from irtlang.model.design import Predictors
from irtlang.model.discrete.design import classes_as_groups
from irtlang.model.identification.collinearity import centred
from irtlang.model.identification.design_checks import Identification
from irtlang.model.identification.symmetries import Symmetries
from irtlang.spec.values import WITH_TRAIT, Spec, span_of

_MOST_PATTERNS, _MOST_DERIVATIVES = 1024, 2_000_000


@dataclass(frozen=True, slots=True)
class _Form:
    """The persons who get the same cells, where items differ between levels."""

    persons: Ints
    cells: Flags
    n_groups: int


def check_identified(
    spec: Spec, schema: Schema, graph: ModelGraph, encoded: Encoded, sample: Sample
) -> None:
    """Runs the checks that suit the model."""
    assert graph.discrete is not None
    for g in np.flatnonzero(sample.group_sizes == 0):
        message = f"the group `{schema.groups.names[g]}` has no usable response"
        raise refusal(
            "no-responses", message, span_of(spec.population), "leave it out with `select`"
        )
    _check_covariates(spec, schema, graph, sample)
    forms = _forms(encoded, sample)
    if schema.kind == "mixture":
        _check_scales(spec, schema, graph, encoded)
    if schema.diagnosis and schema.diagnosis.structure in WITH_TRAIT:
        _check_higher_order(spec, graph, sample.n_groups)
    elif not isinstance(graph.discrete.blocks[0].structure, Logits):
        names.each(
            lambda b: _check_patterns(spec, schema, graph, encoded, b, forms), graph.discrete.blocks
        )
    if schema.kind == "classes" and (excess := _rank_deficit(graph, sample, forms)):
        count = len(graph.constraints.free)
        raise refusal(
            "not-identified",
            f"the model is not identified: {counted(schema.n_classes, 'class', 'classes')} "
            f"have {count} free parameters here, of which any data can determine {count - excess}",
            span_of(spec.classes),
            "ask for fewer classes, add items, or `fix` or `equal` some parameters",
        )


def _free_in(graph: ModelGraph, parameters: Ints, alone: bool = False) -> int:
    """How many free values without a prior move these; if `alone`, and move no others."""
    constraints = graph.constraints
    chosen = np.isin(np.arange(len(graph.parameters)), parameters)
    moves = abs(constraints.matrix).T
    counted_here = (moves @ chosen > 0) & ~(alone & (moves @ ~chosen > 0))
    return int(
        (counted_here & ~np.isin(constraints.free, [p.parameter for p in graph.priors])).sum()
    )


def _check_patterns(
    spec: Spec,
    schema: Schema,
    graph: ModelGraph,
    encoded: Encoded,
    block: Block,
    forms: Sequence[_Form],
) -> None:
    """Refuses more parameters than the block's response patterns have degrees of freedom."""
    sizes = graph.cells.n_categories[block.versions[:, 0]]
    available = sum(
        form.n_groups * (math.prod(sizes[form.cells[block.cells]].tolist()) - 1) for form in forms
    )
    if available >= len(graph.parameters):
        return
    if schema.diagnosis is None:
        count = _free_in(graph, np.arange(len(graph.parameters)))
        subject, where = counted(schema.n_classes, "class", "classes"), span_of(spec.classes)
        hint = "ask for fewer classes, add items, or `fix` or `equal` some parameters"
    else:
        structure = block.structure
        index = structure.index if isinstance(structure, Shares | Logits) else structure.level
        of_items = graph.cells.design[block.versions.ravel()].indices
        count = _free_in(graph, np.append(of_items, index), alone=True)
        subject = listed(f"`{schema.diagnosis.skills[k]}`" for k in block.skills)
        where = (spec.qmatrix or spec.attributes[block.skills[0]]).span
        hint = "add items, or `fix` or `equal` some parameters"
        if len(block.skills) < len(schema.diagnosis.skills):
            hint += ", or draw on the other skills with `structure higher_order;`"
    if count > available:
        items = [encoded.cells[c].item.name for c in block.cells]
        raise refusal(
            "not-identified",
            f"the model is not identified: it has {count} free parameters for {subject}, but the "
            f"responses to {names.runs(items, [i.name for i in schema.items])} have only "
            f"{counted(available, 'degree')} of freedom",
            where,
            hint,
        )


def _check_higher_order(spec: Spec, graph: ModelGraph, n_groups: int) -> None:
    assert graph.discrete is not None
    count = _free_in(graph, np.flatnonzero(np.isin(graph.roles, ("location", "slope"))))
    available = n_groups * (math.prod(b.n_states for b in graph.discrete.blocks) - 1)
    if count > available:
        raise refusal(
            "not-identified",
            f"the higher-order structure has {count} free parameters, but the shares of the "
            f"profiles have only {counted(available, 'degree')} of freedom",
            span_of(spec.structure),
            "write `structure saturated;`, or `fix slope = 1;`",
        )


def _check_covariates(spec: Spec, schema: Schema, graph: ModelGraph, sample: Sample) -> None:
    varying = {graph.parameters[i].key.levels for i in graph.constraints.free}
    varying -= {graph.parameters[prior.parameter].key.levels for prior in graph.priors}
    used = [j for j, covariate in enumerate(schema.covariates) if (str(covariate),) in varying]
    if not used:
        return
    columns = centred(sample.covariates[:, used], np.zeros(len(sample), int))
    involved = null_space(columns.T @ columns)[:, :1].any(axis=1)
    if shown := [f"`{schema.covariates[j]}`" for j in np.array(used)[involved]]:
        raise refusal(
            "collinear",
            f"the covariates {listed(shown, 12)} are linearly dependent"
            if shown[1:]
            else f"the covariate {shown[0]} is constant",
            spec.regressions[0].span,
            f"take {shown[-1]} out of `regression`; the constant is always there",
        )


def _check_scales(spec: Spec, schema: Schema, graph: ModelGraph, encoded: Encoded) -> None:
    model = Predictors(graph.parameters, graph.cells, graph.latent)
    symmetries, count = mixture_symmetries(schema, model, encoded), schema.n_classes
    cells = encoded.cells * count
    identification = Identification(spec, classes_as_groups(schema), graph, cells, symmetries)
    identification.check_dimensions()
    identification.check_scale()


def _forms(encoded: Encoded, sample: Sample) -> list[_Form]:
    """One form for each combination of the persons' levels that gives an item its own values."""
    specific = np.flatnonzero([cell.own_level is not None for cell in encoded.cells])
    if not len(specific):
        return [_Form(np.arange(len(sample)), np.ones(len(encoded.cells), bool), sample.n_groups)]
    levels = [(encoded.cells[c].item.own_column, encoded.cells[c].own_level) for c in specific]
    in_level = np.array([[level == other for other in dict.fromkeys(levels)] for level in levels])
    answered = sample.responses.astype(bool)
    form, first = distinct_rows(*(answered[:, specific] @ in_level).T.astype(int))
    return [
        _Form(rows, answered[rows].sum(axis=0) > 0, len(np.unique(sample.group[rows])))
        for rows in members_of(form, len(first))
    ]


def mixture_symmetries(schema: Schema, model: Predictors, encoded: Encoded) -> Symmetries:
    """Those of a mixture, as if the persons were seen once in each class, as a group."""
    everyone, count = encoded.everyone, schema.n_classes
    counting = np.flatnonzero((everyone.weights > 0) & (everyone.lengths > 0))
    subsample = everyone.take(counting[:: 1 + len(counting) // 20_000])
    group = np.repeat(np.arange(count), len(subsample))
    responses = sparse.csr_array(sparse.block_diag([subsample.responses] * count))
    no_covariates = np.zeros((len(group), 0))
    return Symmetries(
        model, Sample(responses, subsample.width, np.ones(len(group)), group, count, no_covariates)
    )


def _rank_deficit(graph: ModelGraph, sample: Sample, forms: Sequence[_Form]) -> int:
    """The free parameters, less the rank of the patterns' Jacobian; 0 if it is too large to tell.

    Counting is not enough: three classes on four binary items have 14 parameters for 15 degrees of
    freedom, and yet only 13 can be known. After the fit, estimates on a boundary would hide that.
    The rank is the same at almost all values, whether or not they are probabilities.
    """
    assert graph.discrete is not None
    block, constraints, cells = graph.discrete.blocks[0], graph.constraints, graph.cells
    structure, sizes = block.structure, cells.n_categories[block.versions[:, 0]]
    assert isinstance(structure, Shares | Logits)
    free = np.flatnonzero(~np.isin(constraints.free, [prior.parameter for prior in graph.priors]))
    n_patterns = max(math.prod(sizes[form.cells].tolist()) for form in forms)
    if n_patterns > _MOST_PATTERNS or not len(free):
        return 0
    x, group = sample.covariates, sample.group
    distinct = [f.persons[distinct_rows(group[f.persons], *x[f.persons].T)[1]] for f in forms]
    if sum(map(len, distinct)) * n_patterns * len(free) > _MOST_DERIVATIVES:
        return 0
    x = (x - x.mean(axis=0)) / np.maximum(np.ptp(x, axis=0), 1e-300)

    def probabilities(moved: Tensor) -> Tensor:
        values = constraints.offset + constraints.matrix @ moved
        above = cells.constant[:, :, 0] + (cells.design @ values).reshape(len(cells), -1)
        table = np.column_stack([1 - above.sum(axis=1), above])
        of_classes, by_form = np.append(values, 0.0)[structure.index], []
        for form, persons in zip(forms, distinct):
            joint = np.ones((block.n_states, 1))
            for versions, size in zip(block.versions[form.cells], sizes[form.cells]):
                joint = (joint[:, :, None] * table[versions, None, :size]).reshape(len(joint), -1)
            if isinstance(structure, Logits):
                odds = np.exp(of_classes[0] + x[persons] @ of_classes[1:])
                by_form.append(odds / odds.sum(axis=1, keepdims=True) @ joint)
            else:
                by_form.append(of_classes[group[persons]] @ joint)
        return np.concatenate(by_form, axis=None)

    at = np.random.default_rng(0).uniform(0.05, 0.95, len(constraints.free))
    jacobian = np.array(
        [probabilities(at + 1j * COMPLEX_STEP * (np.arange(len(at)) == j)).imag for j in free]
    )
    jacobian /= np.maximum(np.abs(jacobian).max(axis=1, keepdims=True), 1e-300)
    return len(free) - int(np.linalg.matrix_rank(jacobian, rtol=1e-13))

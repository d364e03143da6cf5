"""Constraints and identification for latent classes, mixtures and diagnostic models."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from irtlang.coding import names
from irtlang.coding.encoding import Encoded
from irtlang.coding.limits import check_size
from irtlang.coding.schema import Covariate, Note, Part, Schema
from irtlang.grammar.diagnostics import counted, listed, refusal
from irtlang.graph.arrays import Ints
from irtlang.graph.discrete import Block, Logits, Shares
from irtlang.graph.linear import null_space
from irtlang.graph.model import ModelGraph
from irtlang.graph.parameters import Status
from irtlang.graph.sample import Sample
from irtlang.model.constraints import defaults, statements
from irtlang.model.constraints.combining import (
    Constrained,
    Defaults,
    about_statements,
    spelled,
    still_needed,
)
from irtlang.model.constraints.equations import Equation, solve
from irtlang.model.constraints.references import Finder
from irtlang.model.design import Predictors
from irtlang.model.discrete import q_matrix
from irtlang.model.discrete.design import States, one_class, states
from irtlang.model.identification.collinearity import centred
from irtlang.model.identification.design_checks import Identification
from irtlang.model.identification.latent_classes import undetermined
from irtlang.model.identification.symmetries import Design
from irtlang.spec.values import WITH_TRAIT, Spec, span_of


def with_classes(spec: Spec, schema: Schema) -> Schema:
    """Beside covariates, the groups predict the class as indicators, in the same logit."""
    if spec.classes is None:
        return schema
    schema, groups = replace(schema, n_classes=spec.classes.least), schema.groups
    if spec.kind == "classes":
        schema = replace(
            schema, items=tuple(replace(i, family="categorical") for i in schema.items)
        )
    if not (schema.covariates and groups.columns):
        return schema
    columns = {column.name: column for column in groups.columns}
    cells = [cell for g, cell in enumerate(groups.cells) if g != groups.reference]
    covariates = [Covariate(tuple(map(Part, columns, cell))) for cell in cells]
    for covariate in schema.covariates:
        by = covariate.by
        has = (cell for g, cell in enumerate(groups.cells) if g not in covariate.absent)
        levels = {dict(zip(columns, cell))[by] for cell in has} if by else set()
        within = [(Part(by, x),) for x in columns[by].levels if x in levels] if by else [()]
        covariates += [Covariate((*covariate.parts, *own)) for own in within]
    columns |= {column.name: column for column in schema.covariate_columns}
    return replace(schema, covariates=tuple(covariates), covariate_columns=tuple(columns.values()))


def constrain(spec: Spec, schema: Schema, encoded: Encoded) -> Constrained:
    built = states(schema, encoded.cells, encoded.steps)
    parameters = built.model.parameters
    check_size(spec, parameters)
    finder = Finder(parameters, every_group=True)
    restrictions = statements.restrictions(spec, schema, finder, ())
    stated = restrictions.equations
    lifted = statements.released(spec, schema, finder, stated)
    usual = kept = _mixture_defaults(spec, schema, built, encoded)
    if usual.every and stated and not spec.constraint:
        kept = still_needed(usual, restrictions, _classes_as_groups(schema, built.model, encoded))
    active = [eq for eq in kept.every if lifted.isdisjoint(eq.weights)] + built.sums
    in_use = set(map(id, active))
    freed = [eq for eq in usual.every if id(eq) not in in_use]
    constraints = solve(parameters, stated + active).constraints
    priors, notes = statements.priors(spec, schema, finder, constraints)
    cells, latent, starts = (
        built.model.cells,
        built.model.latent,
        statements.starts(spec, schema, finder),
    )
    graph = ModelGraph(parameters, cells, latent, constraints, priors, starts, None, built.discrete)
    statements.check_possible(graph, stated)
    _check_sums(graph, built.sums, stated)

    sentences = [
        f"{rule[0].upper()}{rule[1:]}." for rule in dict.fromkeys(eq.rule for eq in active)
    ]
    sentences += [
        f"Freed, as the spec says or implies: the default that {eq.rule}." for eq in freed
    ]
    if len(built.discrete.rising):
        sentences.append("Under LCDM, mastering a further skill never makes an item harder.")
    notes = [Note("constraint", words) for words in (*sentences, *about_statements(spec))] + notes
    free, moves = set(constraints.free.tolist()), np.diff(constraints.matrix.indptr) > 0
    statuses: list[Status] = [
        "free" if i in free else "constrained" if moves[i] else "fixed" for i in range(len(moves))
    ]
    written = sorted(spelled(eq, parameters, frozenset()) for eq in stated)
    return Constrained(graph, tuple(statuses), notes, tuple(written), tuple(freed))


def _mixture_defaults(spec: Spec, schema: Schema, built: States, encoded: Encoded) -> Defaults:
    """Each class has the usual defaults."""
    if (within := built.within) is None:
        return Defaults([], [], [])
    plain, kind = one_class(schema), spec.constraint.kind if spec.constraint else "cases"
    means, units = defaults.population_rules(plain, within, kind)

    def in_each_class(equations: list[Equation], is_sum: bool) -> list[Equation]:
        return [
            replace(
                eq,
                weights={c * len(within.parameters) + i: w for i, w in eq.weights.items()},
                rule=f"{eq.rule} in each class" if is_sum else eq.rule.replace("` ", f"@{name}` "),
            )
            for c, name in enumerate(schema.classes)
            for eq in equations
        ]

    steps = in_each_class(defaults.step_sums(plain, within, encoded.cells, encoded.steps), True)
    sums = in_each_class(defaults.location_sums(plain, within, encoded.cells, kind), True)
    return Defaults(steps, sums + in_each_class(means, False), in_each_class(units, False))


def _classes_as_groups(schema: Schema, model: Predictors, encoded: Encoded) -> Design:
    """As if some of the persons were seen in every class, each class being a group."""
    everyone, count = encoded.everyone, schema.n_classes
    counting = np.flatnonzero((everyone.weights > 0) & (everyone.lengths > 0))
    some = everyone.take(counting[:: 1 + len(counting) // 20_000])
    group = np.repeat(np.arange(count), len(some))
    responses = sparse.csr_array(sparse.block_diag([some.responses] * count))
    no_covariates = np.zeros((len(group), 0))
    return Design(
        model, Sample(responses, some.width, np.ones(len(group)), group, count, no_covariates)
    )


def _check_sums(graph: ModelGraph, sums: Sequence[Equation], stated: Sequence[Equation]) -> None:
    spans, offset = {i: eq.span for eq in stated for i in eq.weights}, graph.constraints.offset
    for eq in sums:
        held = [i for i in eq.weights if i in spans and not graph.varies[i]]
        if offset[held].sum() > 1 + 1e-9:
            message = f"the fixed values add up to {offset[held].sum():g}, but {eq.rule}"
            raise refusal("impossible-values", message, spans[held[-1]], "correct the values")


def check(spec: Spec, schema: Schema, graph: ModelGraph, encoded: Encoded, sample: Sample) -> None:
    """What the design alone shows. The information shows the rest, after the fit."""
    assert graph.discrete is not None
    for g in np.flatnonzero(sample.group_sizes == 0):
        message = f"the group `{schema.groups.names[g]}` has no usable response"
        raise refusal(
            "no-responses", message, span_of(spec.population), "leave it out with `select`"
        )
    _check_covariates(spec, schema, graph, sample)
    if schema.kind == "mixture":
        _check_scales(spec, schema, graph, encoded)
    if schema.diagnosis and schema.diagnosis.structure in WITH_TRAIT:
        _check_higher_order(spec, graph, sample.n_groups)
    elif not isinstance(graph.discrete.blocks[0].structure, Logits):
        names.each(
            lambda b: _check_patterns(spec, schema, graph, encoded, b), graph.discrete.blocks
        )
    if schema.kind == "classes" and (excess := undetermined(graph, sample)):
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
    own = np.zeros(len(graph.parameters), bool)
    own[parameters] = True
    moves = abs(constraints.matrix).T
    counted_here = (moves @ own > 0) & ~(alone & (moves @ ~own > 0))
    return int(
        (counted_here & ~np.isin(constraints.free, [p.parameter for p in graph.priors])).sum()
    )


def _check_patterns(
    spec: Spec, schema: Schema, graph: ModelGraph, encoded: Encoded, block: Block
) -> None:
    sizes = graph.cells.n_categories[block.versions[:, 0]].tolist()
    available = len(schema.groups.cells) * (math.prod(sizes) - 1)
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
    design, count = _classes_as_groups(schema, model, encoded), schema.n_classes
    groups = replace(schema.groups, cells=tuple((name,) for name in schema.classes), reference=0)
    as_groups = replace(one_class(schema), groups=groups)
    Identification(spec, as_groups, graph, encoded.cells * count, design).check_scale()


def about(spec: Spec, schema: Schema, graph: ModelGraph) -> Iterator[Note]:
    if spec.classes and spec.classes.least < spec.classes.most:
        words = f"This is the smallest model. `fit` tries up to {spec.classes.most} classes"
        yield Note("model", f"{words}, and keeps the fit with the lowest BIC.")
    if schema.diagnosis is None:
        return
    yield from q_matrix.about(schema)
    assert graph.discrete is not None
    blocks = [b for b in graph.discrete.blocks if b.state is not None and b.n_states < len(b.state)]
    if blocks:
        unsure = [k for b in blocks for k in b.skills[(b.mastery % 1 > 0).any(axis=0)]]
        yield Note(
            "caution",
            f"The items tell only {sum(b.n_states for b in blocks):,} sets apart among "
            f"{sum(len(np.asarray(b.state)) for b in blocks):,} profiles. Each set has one share, "
            "which is split equally for the prevalence and the probability of "
            f"{listed((schema.diagnosis.skills[k] for k in unsure), 12)}; nobody is reported as a "
            "master on the strength of that split. An item that needs only that attribute would "
            "settle it.",
        )

"""Says why slopes or the population are not identified, and what would settle them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from irtlang.coding.cells import Cell
from irtlang.coding.schema import Schema
from irtlang.grammar.diagnostics import Refusal, counted, listed, refusal
from irtlang.graph.arrays import Flags, Floats, Ints, members_of
from irtlang.graph.latent.discrete import Block
from irtlang.graph.latent.structures import Shares, Skills
from irtlang.graph.linear import null_space
from irtlang.graph.model import ModelGraph
from irtlang.graph.parameters import Key
from irtlang.graph.sample import Sample
from irtlang.model.identification.symmetries import Symmetries, slope_design
from irtlang.spec.values import Spec, span_of


def refuse_untouched(spec: Spec, graph: ModelGraph, sample: Sample) -> None:
    """Refuses parameters on which no data bear. Scores would rest on them, so the spec must say."""
    if not (untouched := _untouched(graph, sample)).size:
        return
    names = parameter_names(graph, untouched)
    keys = [graph.parameters[i].key for i in untouched]
    who = "nobody" if keys[0].group is None else f"nobody in the group `{keys[0].group}`"
    if keys[0].kind == "covariance":
        first, second = keys[0].levels
        raise refusal(
            "not-identified",
            f"no data bear on {names}, as {who} answered items of both `{first}` and `{second}`",
            span_of(spec.dimensions[-1]),
            f"state what is assumed, as with `fix {keys[0]} = 0;` or `equal`; or, if the "
            "items measure one ability, make them one dimension",
        )
    raise refusal(
        "not-identified",
        f"no data bear on {names}, as {who} answered an item of the "
        f"dimension `{keys[0].levels[0]}`",
        span_of(spec.population),
        "leave the group out with `select`, or hold its mean, variance and covariances "
        "there with `fix` or `equal`",
    )


def _untouched(graph: ModelGraph, sample: Sample) -> Ints:
    """The free means, variances and covariances on which no person's responses depend."""
    latent = graph.latent
    if latent.n_dimensions == 1:
        return np.zeros(0, int)
    touched = np.ones(len(graph.parameters) + 1, bool)
    touched[latent.mean_index[:, 0]] = touched[latent.factor_index] = False
    for rows in (slice(None, None, 1 + len(sample) // 5000), slice(None)):
        took = (sample.responses[rows].astype(bool) @ graph.cells.loads) * 1.0
        for g, members in enumerate(members_of(sample.group[rows], sample.n_groups)):
            both = took[members].T @ took[members] > 0
            touched[latent.mean_index[g, 0, both.diagonal()]] = True
            touched[latent.factor_index[g][both]] = True
        if (informed := abs(graph.constraints.matrix).T @ touched[:-1] > 0).all():
            break
    return np.asarray(graph.constraints.free[~informed])


def refuse_untested(
    spec: Spec, schema: Schema, graph: ModelGraph, cells: Sequence[Cell], sample: Sample
) -> None:
    """Refuses a skill that a group was never tested on, and two that nobody was tested on together,
    where the structure leaves their mastery or their association free.
    """
    assert schema.diagnosis is not None and graph.discrete is not None
    skills, constraints = schema.diagnosis.skills, graph.constraints
    needs = np.array([[skill in cell.item.skills for skill in skills] for cell in cells])
    tested = sample.responses.astype(bool) @ needs
    with_prior = [prior.parameter for prior in graph.priors]
    for (g, members), block in itertools.product(enumerate(sample.members), graph.discrete.blocks):
        took = 1.0 * tested[np.ix_(members, block.skills)]
        never_together = np.argwhere(np.triu(took.T @ took == 0)).tolist()
        for unseen in sorted(map(set, never_together), key=len):
            change = _unseen_change(graph, block, g, sorted(unseen))
            is_allowed = np.allclose(constraints.matrix @ change[constraints.free], change)
            if change.any() and is_allowed and not change[with_prior].any():
                named = [skills[block.skills[k]] for k in sorted(unseen)]
                raise _untested(spec, named, schema.groups.names[g])


def _unseen_change(graph: ModelGraph, block: Block, group: int, unseen: Sequence[int]) -> Floats:
    """A change of the group's structure that shows only in all these skills together, or 0."""
    change, structure = np.zeros(len(graph.parameters)), block.structure
    if block.n_states < 2 ** len(block.skills):  # prerequisites tie skills to each other
        return change
    if isinstance(structure, Shares):
        change[structure.index[group]] = (2 * block.mastery[:, unseen] - 1).prod(axis=1)
    elif isinstance(structure, Skills) and len(unseen) == 1:
        has_effects = any(first in unseen for first, _ in structure.pairs)
        change[structure.level[group, unseen]] = not has_effects
    return change


def _untested(spec: Spec, skills: Sequence[str], group: str | None) -> Refusal:
    who = "nobody" if group is None else f"nobody in the group `{group}`"
    if len(skills) == 1:
        return refusal(
            "not-identified",
            f"no data bear on the mastery of `{skills[0]}`, as {who} answered an item of it",
            span_of(spec.population),
            "fit that group by itself, with `select` and the items that it took; or take "
            "`population` out",
        )
    return refusal(
        "not-identified",
        f"no data bear on how `{skills[0]}` and `{skills[1]}` go together, as {who} answered "
        "items of both",
        span_of(spec.structure or spec.qmatrix or spec.attributes[-1]),
        "state what is assumed, with `structure higher_order;` or `structure independent;`",
    )


def unset_scale(
    spec: Spec, schema: Schema, graph: ModelGraph, symmetries: Symmetries, changes: Floats
) -> Refusal:
    """The refusal for `changes` (parameters, nullity) of the scale that no data could show."""
    if not (exact := symmetries.keeping_variances(graph.constraints, changes)).size:
        return _too_few_items(spec, schema, graph, moved_by(changes))
    variances = exact[graph.roles == "variance"]
    turns = exact @ null_space(variances.T @ variances)
    if not turns.size and moved_by(exact)[graph.roles == "slope"].any():
        return _no_unit(spec, schema, graph, moved_by(exact))
    return _rotation(spec, schema, graph, turns if turns.size else exact)


def moved_by(changes: Floats) -> Flags:
    """The parameters that the first of these changes moves."""
    return np.asarray(np.abs(changes[:, 0]) > 1e-6 * np.abs(changes[:, 0]).max())


def parameter_names(graph: ModelGraph, positions: Sequence[int] | Ints) -> str:
    """The first few of these parameters, for a message."""
    return listed((f"`{graph.parameters[i].key}`" for i in positions), 5)


def _slopes(graph: ModelGraph, dimension: int) -> Ints:
    return np.unique(slope_design(graph.cells, dimension, slice(None)).indices)


def _dimensions(graph: ModelGraph, moved: Flags) -> list[int]:
    """The dimensions with a slope or variance among the `moved`, then those with a covariance."""
    spreads = np.asarray(np.append(moved, False)[graph.latent.factor_index].any(axis=0))
    dimensions = range(graph.latent.n_dimensions)
    direct = [d for d in dimensions if spreads[d, d] or moved[_slopes(graph, d)].any()]
    return direct + [
        d for d in dimensions if d not in direct and (spreads[d].any() or spreads[:, d].any())
    ]


def _no_unit(spec: Spec, schema: Schema, graph: ModelGraph, moved: Flags) -> Refusal:
    variances = np.einsum("gdd->gd", graph.latent.factor_index)
    if (free := variances[schema.groups.reference][moved[variances[schema.groups.reference]]]).size:
        key = graph.parameters[free[0]].key
        return refusal(
            "not-identified",
            f"the slopes and `{key}` are all free, so nothing sets the unit of the scale",
            span_of((*spec.released, spec.constraint)[0]),
            f"add `fix {key} = 1;`, or fix one slope",
            cause="no-unit",
        )
    key = graph.parameters[variances[moved[variances]][0]].key
    return refusal(
        "not-identified",
        f"no slope links the group `{key.group}` to the reference, so `{key}` cannot be told from "
        "its slopes",
        span_of(spec.population),
        "keep some items common to the groups, or add `equal variance;`",
    )


def _rotation(spec: Spec, schema: Schema, graph: ModelGraph, turns: Floats) -> Refusal:
    loads, names = graph.cells.loads, [dimension.name for dimension in schema.dimensions]
    moved, turned = moved_by(turns), np.asarray(turns.any(axis=1))

    def marking(d: int, e: int) -> list[Key]:
        """The slope on `e` of an item that could mark `d`, and is another for each dimension."""
        items = [item.name for item in schema.items if names[d] in item.dimensions]
        slopes = (graph.parameters[i] for i in _slopes(graph, e) if turned[i])
        return [slope.key for slope in slopes if slope.item == items[d % len(items)]]

    pairs = itertools.permutations(_dimensions(graph, turned), 2)
    if nested := [(d, e) for d, e in pairs if (loads[:, d] <= loads[:, e]).all()]:
        d, e = next((pair for pair in nested if marking(*pair)), nested[0])
        hint = f"give `{names[d]}` an item of its own"
        hint += ", or make it `! independent`" * bool(turned[graph.roles == "covariance"].any())
        for key in marking(d, e)[:1]:
            hint += f", or hold the rotation, as with `fix {key} = 0;`"
        hint += f". In all, {turns.shape[1]} constraints are lacking" * (turns.shape[1] > 1)
        return refusal(
            "not-identified",
            f"the dimensions `{names[min(d, e)]}` and `{names[max(d, e)]}` can be rotated into "
            f"each other, as every item of `{names[d]}` measures `{names[e]}` too",
            spec.dimensions[d].span,
            hint,
            cause="rotation",
        )
    involved = parameter_names(graph, np.flatnonzero(moved))
    if moved.sum() == 1:
        return refusal(
            "not-identified",
            f"the model is not identified: {involved} has no effect",
            span_of(spec.fixes[0] if spec.fixes else None),
            "`fix` it too, or free the slopes or the variance that are held at 0",
        )
    return refusal(
        "not-identified",
        f"the model is not identified: no data can tell {involved} apart",
        span_of(spec.dimensions[0] if spec.dimensions else None),
        "give each dimension items of its own, or `fix` one of these",
    )


def _too_few_items(spec: Spec, schema: Schema, graph: ModelGraph, moved: Flags) -> Refusal:
    """The refusal for too few items. It blames the shortest dimension, such as a testlet of two."""
    used = [item for item in schema.items if item.name not in schema.dropped]
    counts = [sum(x.name in item.dimensions for item in used) for x in schema.dimensions]
    d = min(_dimensions(graph, moved), key=counts.__getitem__)
    name, count = schema.dimensions[d].name, counts[d]
    slopes = [i for i in _slopes(graph, d) if moved[i]]
    variances = [i for i in graph.latent.factor_index[:, d, d] if moved[i]]
    remedy = f"`fix {graph.parameters[(*slopes, *variances, moved.argmax())[0]].key} = 1;`"
    if len(slopes) == 2:
        both = ", ".join(str(graph.parameters[i].key) for i in slopes)
        remedy = "`equal slope;`" if len(schema.items) == 2 else f"`equal {both};`"
    return refusal(
        "not-identified",
        f"{f'the dimension `{name}`' if spec.dimensions else 'the test'} has "
        f"{counted(count, 'item')}, and too few are answered together to identify "
        f"{parameter_names(graph, np.flatnonzero(moved))}",
        span_of(spec.dimensions[d] if spec.dimensions else None),
        f"add items, or write {remedy}",
        cause="too-few-items",
    )

"""From cells to the parameters of a model with classes or skills, and its predictors by state."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from irtlang.coding.cells import Cell, Steps
from irtlang.coding.class_names import join_group
from irtlang.coding.schema import Covariate, Diagnosis, Groups, Item, Part, Schema
from irtlang.families.categorical import CATEGORICAL, IDENTITY
from irtlang.graph.latent.discrete import Block, Discrete
from irtlang.graph.latent.space import Latent
from irtlang.graph.latent.structures import Logits, Shares
from irtlang.graph.model import Cells
from irtlang.graph.parameters import Key
from irtlang.model.design import Predictors, predictors
from irtlang.model.discrete.builder import Builder, Predictor, States, in_item_order
from irtlang.model.discrete.skills import diagnostic_states
from irtlang.spec.values import Spec


def with_latent_states(spec: Spec, schema: Schema) -> Schema:
    """The schema as one of classes or skills. `with_skills` adds those once the items are known."""
    if spec.kind == "diagnostic":
        return replace(schema, diagnosis=Diagnosis(()))
    if spec.classes is None:
        return schema
    schema = replace(schema, n_classes=spec.classes.least)
    if spec.kind == "classes":
        items = tuple(replace(item, family=CATEGORICAL.name) for item in schema.items)
        schema = replace(schema, items=items)
    return _groups_as_covariates(schema) if spec.regressions and schema.groups.columns else schema


def _groups_as_covariates(schema: Schema) -> Schema:
    """Beside covariates, the groups predict the class as indicators, in the same logit."""
    groups = schema.groups
    columns = {column.name: column for column in groups.columns}
    cells = [cell for g, cell in enumerate(groups.cells) if g != groups.reference]
    covariates = [Covariate(tuple(map(Part, columns, cell))) for cell in cells]
    for covariate in schema.covariates:
        if (by := covariate.by) is None:
            covariates.append(Covariate(covariate.parts))
            continue
        present = (cell for g, cell in enumerate(groups.cells) if g not in covariate.absent)
        levels = {dict(zip(columns, cell))[by] for cell in present}
        indicators = (Part(by, level) for level in columns[by].levels if level in levels)
        covariates += [Covariate((*covariate.parts, indicator)) for indicator in indicators]
    columns |= {column.name: column for column in schema.covariate_columns}
    return replace(schema, covariates=tuple(covariates), covariate_columns=tuple(columns.values()))


def states(schema: Schema, cells: Sequence[Cell], steps: Sequence[Steps]) -> States:
    """The model of these cells, for any schema with classes or skills."""
    if schema.diagnosis:
        return diagnostic_states(schema, schema.diagnosis, cells)
    return (_mixture if schema.kind == "mixture" else _classes)(schema, cells, steps)


def classes_as_groups(schema: Schema, reference: int = 0) -> Schema:
    """The item response model of a mixture, as if each person's class were a known group."""
    groups = Groups(cells=tuple((name,) for name in schema.classes), reference=reference)
    return replace(schema, n_classes=0, groups=groups, covariate_columns=(), covariates=())


def _classes(schema: Schema, cells: Sequence[Cell], steps: Sequence[Steps]) -> States:
    builder = Builder()

    def version(item: Item, categories: Sequence[int], group: str | None) -> int:
        """Of two categories, only the upper has a parameter."""
        labels = [item.coding.labels[k] for k in categories[len(categories) == 2 :]]
        index = [
            builder.add("probability", Key("prob", (item.name, x), group), item.name)
            for x in labels
        ]
        if len(index) > 1:
            builder.sum_to_one(index, "an item's probabilities in a class")
        above: list[Predictor] = [{i: 1.0} for i in index[len(index) > 1 :]]
        return builder.version(IDENTITY, *above)

    versions = np.empty((len(cells), schema.n_classes), int)
    for c in in_item_order(schema, cells):
        groups = (join_group(name, cells[c].own_level) for name in schema.classes)
        versions[c] = [version(cells[c].item, steps[c].categories, group) for group in groups]
    return builder.states(
        Discrete((Block(np.arange(len(cells)), versions, _membership(builder, schema)),))
    )


def _membership(builder: Builder, schema: Schema) -> Shares | Logits:
    """The prior of the classes: shares in each group, or a logit on the covariates."""
    if schema.covariates and schema.n_classes > 1:
        keys = [Key("logit"), *(Key("regression", (str(x),)) for x in schema.covariates)]
        rows = [
            [builder.add("effect", replace(key, group=c)) for c in schema.classes[1:]]
            for key in keys
        ]
        return Logits(np.array([[-1, *row] for row in rows]))
    levels = [() if group is None else (group,) for group in schema.groups.names]
    rows = [
        [builder.add("share", Key("share", of_group, c)) for c in schema.classes]
        for of_group in levels
    ]
    for row in rows:
        builder.sum_to_one(row, "the shares of the classes")
    return Shares(np.array(rows))


def _mixture(schema: Schema, cells: Sequence[Cell], steps: Sequence[Steps]) -> States:
    """Each class has its own copy of the items, and the population of one group."""
    within = predictors(classes_as_groups(schema), cells, steps)
    builder, count = Builder(), schema.n_classes
    n_of_items = int(within.latent.mean_index.min())

    def copied(name: str) -> Iterator[int]:
        for p in within.parameters[:n_of_items]:
            yield builder.add(p.role, replace(p.key, group=join_group(name, p.key.group)), p.item)

    of_items = [list(copied(name)) for name in schema.classes]
    of_population = [builder.add(p.role, p.key) for p in within.parameters[n_of_items:]]
    of_class = np.array([[*row, *of_population] for row in of_items])
    versions = np.arange(count * len(cells)).reshape(count, -1).T
    discrete = Discrete((Block(np.arange(len(cells)), versions, _membership(builder, schema)),))

    design = sparse.csr_array(sparse.block_diag([within.cells.design[:, :n_of_items]] * count))
    design.resize(design.shape[0], len(builder.index))
    link, sizes = np.tile(within.cells.link, count), np.tile(within.cells.n_categories, count)
    constant = np.tile(within.cells.constant, (count, 1, 1))
    place = np.append(of_class[0], -1)
    means, factors = place[within.latent.mean_index], place[within.latent.factor_index]
    latent = Latent(means, factors, discrete=discrete)
    model = Predictors(tuple(builder.index), Cells(link, sizes, constant, design), latent)
    return States(model, [*builder.sums.values()], within, of_class)

"""The nested models of a DIF study, each built on the graph of the one before.

A facet's main effect shifts every item alike, which is no shift of ability once slopes or
dimensions differ. So the levels get populations of their own, inside whatever groups and covariates
the spec has. For a Rasch model of one dimension that is the same as `+ sex`.

Sums over levels are weighted by their sizes. The spec's own parameters then keep their meaning, and
the misfit of a fixed item is not taken for DIF.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from irtlang.analyses.dif.groups import Grouping
from irtlang.coding.cells import item_numbers
from irtlang.coding.schema import Item
from irtlang.grammar.diagnostics import refusal
from irtlang.graph.arrays import Flags, Floats, Ints, Sparse, distinct_rows, members_of, membership
from irtlang.graph.design import SampleDesign
from irtlang.graph.linear import null_space
from irtlang.graph.model import Cells, ModelGraph
from irtlang.graph.parameters import Key, Parameter, Prior, Role
from irtlang.graph.sample import Sample, category_counts
from irtlang.model.build import Bound
from irtlang.model.constraints.equations import Equation
from irtlang.model.constraints.extension import Extension
from irtlang.model.design import Predictors
from irtlang.model.identification.symmetries import Design, slope_design

OWN_SPREAD = 50  # persons for each dimension, from which a level has its own covariance
OWN_SLOPES = 100  # persons
GUESSING_PRIOR_SD = 2.0  # without a prior, a level that scores below chance has infinite DIF


@dataclass(frozen=True, slots=True)
class Nested:
    graph: ModelGraph
    sample: Sample
    added: Ints  # the places of what sets it apart from the model before; -1 where there is none
    n_infinite: int = 0  # parameters that count, but are in no graph


@dataclass(frozen=True)
class Split:
    """A model and its persons, all of whom are in a level. `anchors` are held free of DIF."""

    bound: Bound
    grouping: Grouping
    anchors: Collection[str]

    @property
    def items(self) -> Sequence[Item]:
        return self.bound.schema.items

    @property
    def design(self) -> SampleDesign | None:
        return self.bound.design

    def df(self, first: Ints, second: Ints) -> Floats:
        """For differences between these levels: those of the design in the smaller one."""
        return np.minimum(self._df[first], self._df[second])

    @cached_property
    def _df(self) -> Floats:
        """(levels,). One that lies within a cluster is compared by the model's variance."""
        if self.design is None:
            return np.full(len(self.shares), np.inf)
        parts = map(self.design.take, members_of(self.grouping.index, len(self.shares)))
        return np.array([part.df if np.ptp(part.clusters) else self.design.df for part in parts])

    @cached_property
    def item_of(self) -> Ints:
        """(cells,)"""
        return item_numbers(self.bound.schema, self.bound.encoded.cells)

    @cached_property
    def multipliers(self) -> Floats:
        """(cells, predictors): what a logit of difficulty takes from each predictor."""
        encoded = self.bound.encoded
        found = np.zeros(self.bound.graph.cells.constant.shape[:2])
        for row, cell, steps in zip(found, encoded.cells, encoded.steps):
            scores = np.take(cell.item.coding.scores, steps.categories)
            row[: len(scores) - 1] = 1.0 if cell.item.family == "graded" else scores[1:] - scores[0]
        return found

    @cached_property
    def is_anchor(self) -> Flags:
        return np.array([item.name in self.anchors for item in self.items])

    @cached_property
    def is_ordered(self) -> Flags:
        return np.array([item.family != "nominal" for item in self.items])

    @cached_property
    def loads(self) -> Flags:
        """(items, dimensions)"""
        return np.asarray(self._by_item(1.0 * self.bound.graph.cells.loads) > 0)

    @property
    def is_plain(self) -> bool:
        """Whether it is a Rasch model of one dimension."""
        return self.loads.shape[1] == 1 and all(item.family == "rasch" for item in self.items)

    @cached_property
    def shares(self) -> Floats:
        """(levels,)"""
        totals = np.bincount(self.grouping.index, self.bound.sample.weights)
        return np.asarray(totals / totals.sum())

    @cached_property
    def counts(self) -> Floats:
        """(cells, levels, categories)"""
        sample, level = self.bound.sample, self.grouping.index
        counts = category_counts(sample.responses, sample.width, np.ones(len(sample)), level)
        return counts.swapaxes(0, 1)

    @cached_property
    def answered(self) -> Floats:
        """(items, levels)"""
        return self._by_item(self.counts.sum(axis=2))

    @cached_property
    def extreme(self) -> Ints:
        """(items, levels): 1 where every response is highest, -1 lowest. DIF is then infinite."""
        top = self.bound.graph.cells.n_categories - 1
        ends = self.counts[np.arange(len(top)), :, top], self.counts[:, :, 0]
        highest, lowest = (self._by_item(end) == self.answered for end in ends)
        unheld = np.array([item.family not in ("3pl", "nominal") for item in self.items])
        return np.asarray((1 * highest - lowest) * (unheld & ~self.is_anchor)[:, None])

    @cached_property
    def infinite(self) -> Flags:
        """(items, levels): the extreme levels of items that another level keeps in the model."""
        is_kept = ((self.answered > 0) & (self.extreme == 0)).any(axis=1, keepdims=True)
        return np.asarray((self.extreme != 0) & is_kept)

    @cached_property
    def comparable(self) -> Flags:
        """(items, levels)"""
        finite = (self.answered > 0) & (self.extreme == 0) & self.is_ordered[:, None]
        return np.asarray(finite & (finite.sum(axis=1, keepdims=True) > 1))

    @cached_property
    def cell_pairs(self) -> tuple[Ints, Ints]:
        """The cell and the level behind each cell of the DIF models."""
        cell, level = np.nonzero(self.counts.any(axis=2) & ~self.infinite[self.item_of])
        return cell, level

    def _by_item(self, per_cell: Floats) -> Floats:
        return np.asarray(membership(self.item_of, len(self.items)).T @ per_cell)


def main_model(split: Split) -> tuple[Nested, dict[int, int]]:
    """Each level has its own ability. With the parameter that each new one is a copy of."""
    base, sample, grouping = split.bound.graph, split.bound.sample, split.grouping
    for label, ends, seen in zip(grouping.levels, split.extreme.T, split.answered.T > 0):
        if abs(ends.sum()) == seen.sum():
            raise refusal(
                "no-finite-estimate",
                f"where `{grouping.column}` is `{label}`, every response is in its "
                f"{'highest' if ends.sum() > 0 else 'lowest'} category, so ability has no estimate",
                hint="merge the level into another, or declare it `missing`",
            )
    group, first = distinct_rows(sample.group, grouping.index)
    of_spec, level = sample.group[first], grouping.index[first]
    sample = replace(sample, group=group, n_groups=len(first))
    means, factors = base.latent.mean_index[of_spec], base.latent.factor_index[of_spec]
    extension, copies = Extension(base), dict[int, int]()

    def copy(index: Ints, at: tuple[int, ...], *sum_of: int) -> None:
        source = base.parameters[index[at]]
        name = "*".join(filter(None, (source.key.group, grouping.levels[level[at[0]]])))
        place = extension.add(replace(source, key=replace(source.key, group=name)), *sum_of)
        copies[place], index[at] = int(index[at]), place

    shifts = np.full((base.latent.n_dimensions, len(split.shares)), -1)
    for d in base.latent.primary:
        key = Key(grouping.column, base.parameters[means[0, 0, d]].key.levels)
        shifts[d] = _over_levels(extension, split, Parameter(key, "mean"), split.shares > 0)
    for g, d in np.ndindex(len(first), len(shifts)):
        parts = means[g, 0, d], shifts[d, level[g]]
        copy(means, (g, 0, d), *(int(place) for place in parts if place >= 0))

    # One level in each group keeps the spec's covariance, and with it the unit of the scale.
    sizes = np.bincount(group, sample.weights if split.bound.schema.rows.frequencies else None)
    has_own = (sizes >= OWN_SPREAD * len(base.latent.primary)) & (not split.is_plain)
    order = np.lexsort((np.where(has_own, level, len(sample) + 1 / sizes), of_spec))
    keepers = order[np.unique(of_spec[order], return_index=True)[1]]
    moves = np.diff(base.constraints.matrix.indptr) > 0
    for g, d, e in np.argwhere(factors >= 0).tolist():
        if g not in keepers:
            source = factors[g, d, e]
            is_free = has_own[g] and d in base.latent.primary and (d == e or moves[source])
            copy(factors, (g, d, e), *[source] * (not is_free))

    latent = replace(base.latent, mean_index=means, factor_index=factors)
    graph = replace(extension.graph(), latent=latent)
    if needless := [eq for d in latent.primary for eq in _needless(graph, sample, d, shifts[d])]:
        extension.equations += needless
        graph = replace(extension.graph(), latent=latent)
    _check_link(split, graph, sample, "`model` has another facet that tells them apart")
    return Nested(graph, sample, shifts), copies


def dif_model(split: Split, main: Nested) -> Nested:
    """Each item has its own difficulty in each level. `added` is (items, levels)."""
    cell, level = split.cell_pairs
    cells = main.graph.cells
    rows = np.arange(cells.constant.size).reshape(cells.constant.shape)[cell].ravel()
    apart = Cells(
        cells.link[cell], cells.n_categories[cell], cells.constant[cell], cells.design[rows]
    )
    extension = Extension(replace(main.graph, cells=apart))
    varied = split.comparable & ~split.is_anchor[:, None]
    added = _over_items(extension, split, varied, "location", ())
    for d in main.graph.latent.primary:
        if not (split.is_anchor & split.loads[:, d]).any():
            extension.equations += _zero_sums(added[split.loads[:, d]])
    places = {0: (added[split.item_of[cell], level], -split.multipliers[cell])}
    graph = extension.graph(_design(apart, places, len(extension)))

    number = np.full(split.counts.shape[:2], -1, np.int32)
    number[cell, level] = np.arange(len(cell))
    given = main.sample.responses.tocoo()
    column = number[given.col, split.grouping.index[given.row]]
    kept = column >= 0  # at an infinite difficulty a response is certain, and says nothing
    entries = given.data[kept], (given.row[kept], column[kept])
    responses = sparse.csr_array(entries, shape=(len(main.sample), len(cell)))
    sample = replace(main.sample, responses=responses)
    _check_link(split, graph, sample, "a level has no response to any anchor item")
    return Nested(graph, sample, added, int(split.infinite.sum()))


def slope_model(split: Split, dif: Nested) -> Nested | None:
    """Each free slope differs between levels too. `added` is (dimensions, items, levels).

    A level's variance and its slopes stretch the scale alike. Anchors and slopes that are not free
    tell them apart, or else the rule that the levels have the same mean slope.
    """
    base, cells, (cell, level) = split.bound.graph, dif.graph.cells, split.cell_pairs
    sole = np.bincount(base.constraints.matrix.indices, minlength=len(base.constraints.free)) == 1
    own = base.constraints.free[sole]
    large = split.comparable & (split.grouping.sizes >= OWN_SLOPES)
    extension, places = Extension(dif.graph), {}
    added = np.full((base.latent.n_dimensions, *large.shape), -1)
    for d in base.latent.primary:
        slopes = np.intersect1d(slope_design(base.cells, d, slice(None)).indices, own)
        named = {base.parameters[i].item for i in slopes}
        is_free = np.array([item.name in named for item in split.items]) & ~split.is_anchor
        varied = large & (is_free & (large.sum(axis=1) > 1))[:, None]
        added[d] = _over_items(extension, split, varied, "slope", (str(d),))
        if not (split.loads[:, d] & ~is_free & split.is_ordered & split.comparable.any(1)).any():
            extension.equations += _zero_sums(added[d])
        scores = slope_design(cells, d, slice(None)).sum(axis=1).reshape(len(cell), -1)
        places[1 + d] = added[d, split.item_of[cell], level], scores
    graph = extension.graph(_design(cells, places, len(extension)))
    if len(graph.constraints.free) == len(dif.graph.constraints.free):
        return None
    graph = replace(graph, starts=dict.fromkeys(added[added >= 0].tolist(), 0.0))
    return replace(dif, graph=graph, added=added)


def _over_levels(extension: Extension, split: Split, like: Parameter, chosen: Flags) -> Ints:
    """A deviation for each chosen level. The largest is last, as it is solved for."""
    places = np.full(len(chosen), -1)
    order = [k for k in np.argsort(split.shares, kind="stable") if chosen[k]]
    for k in order:
        key = replace(like.key, group=split.grouping.levels[k])
        places[k] = extension.add(replace(like, key=key))
    if order:
        extension.equations.append(Equation({int(places[k]): split.shares[k] for k in order}))
    return places


def _over_items(
    extension: Extension, split: Split, varied: Flags, role: Role, levels: tuple[str, ...]
) -> Ints:
    kind = f"{'slope' if role == 'slope' else 'item'}*{split.grouping.column}"
    places = np.full(varied.shape, -1)
    for i, item in enumerate(split.items):
        like = Parameter(Key(kind, (item.name, *levels)), role, item.name)
        places[i] = _over_levels(extension, split, like, varied[i])
        for place in places[i, varied[i]].tolist() if item.family == "3pl" else ():
            extension.priors.append(Prior(place, "normal", (0.0, GUESSING_PRIOR_SD)))
    return places


def _zero_sums(places: Ints) -> Iterable[Equation]:
    """Over the items, for each level."""
    members = (column[column >= 0].tolist() for column in places.T)
    return [Equation(dict.fromkeys(own, 1.0)) for own in members if own]


def _design(cells: Cells, places: Mapping[int, tuple[Ints, Floats]], width: int) -> Sparse:
    """For each term of (1, θ): each cell's parameter, and its multiplier in each predictor."""
    index, weights = np.full(cells.constant.shape, -1), np.zeros(cells.constant.shape)
    for term, (parameter, multipliers) in places.items():
        index[:, :, term] = np.where(multipliers != 0, parameter[:, None], -1)
        weights[:, :, term] = multipliers
    return membership(index.ravel(), width, weights.ravel())


def _needless(graph: ModelGraph, sample: Sample, d: int, shifts: Ints) -> list[Equation]:
    """Holds at 0 the shifts between levels that the spec's groups and covariates already allow."""
    index, matrix = graph.latent.mean_index[:, :, d], graph.constraints.matrix
    used = np.unique(matrix[index[index >= 0]].indices)
    moves = matrix[:, used]
    gram = np.zeros((len(used) + 1,) * 2)  # the last is the origin, which the items can take up
    for own, members in zip(index, sample.members):
        terms = sample.design(members)
        effects = np.column_stack([moves[own].toarray(), np.arange(len(own)) == 0])
        gram += effects.T @ (terms.T @ terms) @ effects
    directions = moves[shifts] @ null_space(gram)[:-1]
    basis = linalg.orth(directions, 1e-7).T if np.abs(directions).sum() > 1e-7 else ()
    return [Equation(dict(zip(shifts.tolist(), direction))) for direction in basis]


def _check_link(split: Split, graph: ModelGraph, sample: Sample, other_cause: str) -> None:
    design = Design(Predictors(graph.parameters, graph.cells, graph.latent), sample)
    null = design.null_space(graph.constraints, slopes_alike=True)
    if np.ptp(null[graph.latent.mean_index[:, 0]], axis=0).max(initial=0) > 1e-6:
        raise refusal(
            "not-linked",
            f"the levels of `{split.grouping.column}` cannot be put on one scale: they share no "
            f"item in some dimension, or {other_cause}",
            hint="compare only levels that took common items",
        )

"""Refuses, before any fitting, the models whose design shows that they cannot be estimated."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from irtlang.coding import names
from irtlang.coding.cells import Cell, item_numbers
from irtlang.coding.schema import Column, Note, Schema
from irtlang.coding.validation.redundant_items import refuse_two_spellings
from irtlang.grammar.diagnostics import Cause, Refusal, counted, listed, refusal
from irtlang.graph.arrays import Ints, components
from irtlang.graph.model import ModelGraph
from irtlang.graph.parameters import ADDITIVE
from irtlang.model.identification.collinearity import dependent_within
from irtlang.model.identification.explaining import (
    moved_by,
    parameter_names,
    refuse_untouched,
    unset_scale,
)
from irtlang.model.identification.symmetries import Symmetries
from irtlang.spec.values import Spec, Written, span_of
from irtlang.text import folded

_SMALLEST_GROUP = 5


@dataclass(frozen=True)
class Identification:
    """The checks of a model against who answered what."""

    spec: Spec
    schema: Schema
    graph: ModelGraph
    cells: Sequence[Cell]
    symmetries: Symmetries

    def check(self) -> None:
        """Runs all the checks but that of the groups' sizes."""
        refuse_two_spellings(self.schema, self.cells, self.symmetries.sample.responses)
        self.check_dimensions()
        self.check_scale()
        self._check_extreme_groups()
        self._check_covariate_links()
        self._check_degrees_of_freedom()
        self._check_teams()

    def check_scale(self) -> None:
        """Refuses undetermined parameters. A stated prior determines one that some data touch."""
        graph, stated = self.graph, {folded(p.parameter.kind[0]) for p in self.spec.priors}
        refuse_untouched(self.spec, graph, self.symmetries.sample)
        with_prior = [p.parameter for p in graph.priors]
        with_prior = [i for i in with_prior if graph.roles[i] != "slope" or "slope" in stated]
        if not (changes := self.symmetries.undetermined(graph.constraints, with_prior)).size:
            return
        if np.isin(graph.roles[changes.any(axis=1)], ADDITIVE).any():
            raise self._confounded(np.flatnonzero(moved_by(changes)))
        raise unset_scale(self.spec, self.schema, graph, self.symmetries, changes)

    def check_dimensions(self) -> None:
        """Refuses a dimension that no usable item measures."""
        for d in np.flatnonzero(~self.graph.cells.loads.any(axis=0)).tolist():
            raise refusal(
                "no-usable-item",
                f"the dimension `{self.schema.dimensions[d].name}` has no usable item",
                span_of(self.spec.dimensions[d]),
                "take it out of the spec",
                cause="empty-dimension",
            )

    def check_group_sizes(self, place: Callable[[int], str]) -> None:
        """Refuses a group too small for its variance. `place` tells where one first occurs."""
        graph, sample, groups = self.graph, self.symmetries.sample, self.schema.groups
        weights = sample.weights if self.schema.rows.frequencies else None
        sizes = np.bincount(sample.group, weights, sample.n_groups)
        depends = graph.constraints.matrix[np.einsum("gdd->gd", graph.latent.factor_index).ravel()]
        sole = np.bincount(depends.indices, minlength=depends.shape[1]) == 1
        has_own = (abs(depends) @ sole > 0).reshape(sample.n_groups, -1).any(axis=1)
        for g in np.flatnonzero((has_own & (sizes < _SMALLEST_GROUP)) | (sizes == 0)).tolist():
            if not groups.columns:
                raise refusal(
                    "too-few-persons",
                    f"a variance needs {_SMALLEST_GROUP} persons with responses, and the data "
                    f"have {sizes[g]:.0f}",
                    hint="`irtlang score` scores a few persons from an earlier fit",
                    cause="small-sample",
                )
            column = groups.columns[0].name
            raise refusal(
                "too-few-persons",
                f"the group `{groups.names[g]}` has {counted(sizes[g], 'person')} ({place(g)}), "
                "too few for a variance of its own",
                span_of(self.spec.population),
                f'merge it into another with `recode ("{groups.cells[g][0]}") (...) ! '
                f"columns({column});`, or give all groups one variance with `equal variance;`",
            )

    def _check_extreme_groups(self) -> None:
        """Refuses a group in which everyone has full or no marks: its mean is infinite."""
        graph, sample, tally = self.graph, self.symmetries.sample, self.symmetries.sample.tally
        if sample.n_groups == 1 or graph.priors or self.spec.equals:
            return
        top = graph.cells.n_categories[tally.cell] - 1
        own_mean = np.isin(graph.latent.mean_index[:, 0], graph.constraints.free).any(axis=1)
        for word, end in (("lowest", 0 * top), ("highest", top)):
            elsewhere = (tally.counts * (np.arange(sample.width) != end[:, None])).any(axis=1)
            for g in np.flatnonzero(
                own_mean & (np.bincount(tally.group, elsewhere, sample.n_groups) == 0)
            ):
                raise refusal(
                    "no-finite-estimate",
                    f"every response of the group `{self.schema.groups.names[g]}` is in its {word} "
                    "category, so its mean has no finite estimate",
                    span_of(self.spec.population),
                    "merge it into another with `recode`, or leave it out with `select`",
                )

    def links(self) -> list[Note]:
        """Cautions on what holds the items together: few persons, or only an assumption."""
        n_persons, n_items = self.symmetries.sample.responses.shape[0], len(self.schema.items)
        notes = []
        is_estimated = any(self.graph.parameters[i].item for i in self.graph.constraints.free)
        if is_estimated and n_items > 3 * n_persons and n_persons < 100:
            words = f"{counted(n_persons, 'row')} for {n_items:,} items: are the data transposed?"
            notes.append(Note("caution", words))
        if self._unlinked:
            words = (
                f"No person links these sets of items: {self._sets_in_words(self._unlinked)}. "
                "Their common scale rests only on the assumption that equivalent groups took them."
            )
            notes.append(Note("caution", words, "unlinked"))
        for facet in self._rating_facets:
            if facet.of == "test" and len(teams := self._teams(facet)) > 1:
                words = (
                    f"No person links these sets of {facet.name}: {listed(teams)}. They are "
                    "compared as `of=test` states: persons were allocated to them at random."
                )
                notes.append(Note("model", words, "unlinked"))
        return notes

    @property
    def _rating_facets(self) -> list[Column]:
        """The facets with an effect whose level can differ within a person, as a rater does."""
        kinds = {term.kind for term in self.schema.terms}
        return [
            facet for facet in self.schema.facets if facet.name in kinds and not facet.of_person
        ]

    def _check_teams(self) -> None:
        for facet in self._rating_facets:
            if facet.of != "test" and len(teams := self._teams(facet)) > 1:
                raise refusal(
                    "not-linked",
                    f"no person links these sets of {facet.name}: {listed(teams)}, so a gap "
                    "between them could be theirs or that of the persons whom they met",
                    span_of(self.spec.model),
                    f"if persons were allocated to them at random, write `facet {facet.name} ! "
                    f"of=test;`. If not, link the sets by persons who meet both, or `fix` the "
                    f"effect of one {facet.name} in each set",
                )

    def _teams(self, facet: Column) -> list[str]:
        """The sets of levels that persons join; none if each has a level of fixed effect."""
        number = {level: k for k, level in enumerate(facet.levels)}
        level_of = np.array([number[cell.levels[facet.name]] for cell in self.cells])
        label = self._linked(level_of, len(number))
        label = components(
            len(number),
            *np.hstack([[label, np.arange(len(label))], self._equal_levels(facet, number)]),
        )
        teams: dict[int, list[str]] = {}
        for k in np.unique(level_of).tolist():
            teams.setdefault(label[k], []).append(facet.levels[k])
        constant = itertools.compress(self.graph.parameters, ~self.graph.varies)
        fixed = {p.key.levels[0] for p in constant if p.key.kind == facet.name}
        if all(fixed.intersection(team) for team in teams.values()):
            return []
        return [f"({listed(team, 4)})" for team in teams.values()]

    def _equal_levels(self, facet: Column, number: Mapping[str, int]) -> Ints:
        """(2, pairs): the positions of levels whose effects are one parameter."""
        matrix, first, pairs = self.graph.constraints.matrix, dict[int, int](), []
        for i, key in enumerate(parameter.key for parameter in self.graph.parameters):
            row = slice(matrix.indptr[i], matrix.indptr[i + 1])
            if key.kind == facet.name and matrix.data[row].tolist() == [1.0]:
                level = number[key.levels[0]]
                pairs.append((first.setdefault(matrix.indices[row][0], level), level))
        return np.array(pairs, int).reshape(-1, 2).T

    def _linked(self, of_cell: Ints, count: int) -> Ints:
        """A label for each of `count` things, shared by those that persons join."""
        responses = self.symmetries.sample.responses
        for rows in (responses[:: 1 + responses.shape[0] // 5000], responses):
            first = np.repeat(rows.indices[rows.indptr[:-1]], np.diff(rows.indptr))
            label = components(count, of_cell[first], of_cell[rows.indices])
            if not np.ptp(label[of_cell]):
                break
        return label

    @cached_property
    def _unlinked(self) -> list[list[str]]:
        """The sets of items that neither persons nor fixed values join, if there are several."""
        sets = self._item_sets(self._linked(self._item_of, len(self.schema.items)))
        if len(sets) == 1:
            return []
        fixed = {
            parameter.item
            for parameter, varies in zip(self.graph.parameters, self.graph.varies)
            if not varies and parameter.role in ("location", "intercept")
        }
        loose = [items for items in sets if fixed.isdisjoint(items)]
        anchored = [item for items in sets if not fixed.isdisjoint(items) for item in items]
        return [*[anchored] * bool(anchored), *loose] if loose else []

    def _check_covariate_links(self) -> None:
        """Refuses a covariate that only tells who took which of the unlinked sets of items."""
        spec, sample = self.spec, self.symmetries.sample
        is_tied = spec.equals or spec.priors or any(fix.terms[1:] for fix in spec.fixes)
        has_items = any(term.kind == "item" for term in self.schema.terms)
        if not self.schema.covariates or is_tied or not has_items or not self._unlinked:
            return
        number = {item: k for k, items in enumerate(self._unlinked) for item in items}
        of_cell = np.array([number[cell.item.name] for cell in self.cells])
        stratum = of_cell[sample.responses.indices[sample.responses.indptr[:-1]]]
        if involved := dependent_within(self.graph, sample, stratum):
            raise self._not_linked(listed(f"`{key}`" for key in involved), spec.regressions[0])

    def _not_linked(self, parameters: str, written: Written | None) -> Refusal:
        return refusal(
            "not-linked",
            f"no person links these sets of items: {self._sets_in_words(self._unlinked)}, so "
            f"{parameters} cannot be told from their difficulty",
            span_of(written),
            "give the groups common items, `anchor` items of each set, or assume equivalent "
            "groups by leaving that term out",
        )

    @cached_property
    def _item_of(self) -> Ints:
        return item_numbers(self.schema, self.cells)

    def _item_sets(self, label: Ints) -> list[list[str]]:
        sets: dict[int, list[str]] = {}
        for i in np.unique(self._item_of):
            sets.setdefault(label[i], []).append(self.schema.items[i].name)
        return list(sets.values())

    def _sets_in_words(self, sets: Sequence[Sequence[str]]) -> str:
        items = self.schema.item_names
        return listed(f"({names.runs(members, items)})" for members in sets)

    def _confounded(self, involved: Ints) -> Refusal:
        """The refusal for locations and means that can move together."""
        spec, tally = self.spec, self.symmetries.sample.tally
        by_kind: dict[str, list[int]] = {}
        for i in involved:
            by_kind.setdefault(self.graph.parameters[i].key.kind, []).append(i)
        n_items, n_groups = len(self.schema.items), self.symmetries.sample.n_groups
        label = components(n_items + n_groups, self._item_of[tally.cell], n_items + tally.group)
        sets = self._item_sets(label)
        if "mean" in by_kind and len(sets) > 1:
            return refusal(
                "not-linked",
                f"no group links these sets of items: {self._sets_in_words(sets)}, so "
                f"{parameter_names(self.graph, by_kind['mean'])} cannot be told from their "
                "difficulty",
                span_of(spec.population),
                "give the groups common items, `anchor` items of each set, or assume equivalent "
                "groups with `equal mean;`",
            )
        of_persons = [f.name for f in self.schema.facets if f.of_person and f.name in by_kind]
        if of_persons and "item" in by_kind and len(by_kind) == 2 and self._unlinked:
            return self._not_linked(parameter_names(self.graph, by_kind[of_persons[0]]), spec.model)
        hint = "take one of these terms out of `model`, or `fix` some of their values"
        written: Written | None = spec.model
        cause: Cause | None = None
        if spec.design and "design" in by_kind:
            hint, written = "take one of these out of the design, or `fix` it", spec.design
            cause = "design-column"
        if spec.frees and "mean" in by_kind:
            hint = "keep some items common to the groups, or add `equal mean;`"
            written = spec.frees[0]
        if spec.released or (spec.constraint and spec.constraint.kind == "none"):
            hint = "leave the default constraints in place, or `fix` or `anchor` some values"
            written, cause = (*spec.released, spec.constraint)[0], "no-constraint"
        if self.schema.step_terms[1:] and set(by_kind) <= {t.kind for t in self.schema.step_terms}:
            hint = "add the term that they share, such as `step`, to `model`"
            cause = "no-common-steps"
            if any(term.kind == "step" for term in self.schema.step_terms):
                cause = "sparse-steps"
                hint = (
                    "too few levels show the same categories for the term that they share; "
                    "collapse rare categories, or take one of these terms out of `model`"
                )
        parts = [parameter_names(self.graph, positions) for positions in by_kind.values()]
        confused = (
            " from ".join([parts[0], listed(parts[1:])]) if parts[1:] else f"{parts[0]} apart"
        )
        fault = f"no data can tell {confused}" if len(involved) > 1 else f"{parts[0]} has no effect"
        return refusal(
            "not-identified",
            f"the model is not identified: {fault}",
            span_of(written),
            hint,
            cause=cause,
        )

    def _check_degrees_of_freedom(self) -> None:
        graph, sample = self.graph, self.symmetries.sample
        free = np.setdiff1d(graph.constraints.free, [prior.parameter for prior in graph.priors])
        if len(graph.cells) <= 20 and not sample.covariates.shape[1]:
            patterns = sample.n_groups * (math.prod(graph.cells.n_categories.tolist()) - 1)
            if len(free) > patterns:
                raise refusal(
                    "not-identified",
                    f"the model has {len(free)} free parameters, but the responses have only "
                    f"{patterns} degrees of freedom",
                    hint="add items, or `fix` or `equal` some slopes or variances",
                    cause="too-many-slopes",
                )

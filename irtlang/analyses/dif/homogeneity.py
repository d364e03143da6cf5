"""Tests whether the groups of a DIF study are homogeneous, by latent classes within each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import optimize, sparse, special

from irtlang.analyses.calibration.fit import estimate
from irtlang.analyses.comparison.compare import likelihood_ratio
from irtlang.analyses.comparison.wald import Estimates, two_sided
from irtlang.analyses.dif.fitting import Options, information_criteria
from irtlang.analyses.dif.groups import GroupedModel
from irtlang.analyses.dif.result import Rows, caution
from irtlang.backends.estep.discrete.tables import StateSpace
from irtlang.coding.schema import Groups, Schema
from irtlang.estimation.mml import Maximum
from irtlang.families.categorical import CATEGORICAL
from irtlang.grammar.diagnostics import Refusal, listed, refusal
from irtlang.graph.arrays import Floats, Ints, membership
from irtlang.graph.latent.discrete import Block
from irtlang.graph.latent.structures import Shares
from irtlang.model.build import Bound
from irtlang.model.discrete import constraints
from irtlang.model.discrete.identification import check_identified
from irtlang.spec.values import Settings, Spec

MOST_CLASSES = 12
_SHARED, _BY_GROUP, _WITHIN = "same classes", "shares by group", "classes by group"


@dataclass(frozen=True)
class _Classes:
    """Classes fitted to some of the study's persons, on the `cells` that they answered."""

    bound: Bound
    maximum: Maximum
    cells: Ints

    @property
    def block(self) -> Block:
        assert self.bound.graph.discrete is not None
        return self.bound.graph.discrete.blocks[0]

    @property
    def places(self) -> Ints:
        """(groups, classes): the places of the shares among the values."""
        assert isinstance(self.block.structure, Shares)
        return self.block.structure.index

    @property
    def n_parameters(self) -> int:
        return len(self.bound.graph.constraints.free)

    @cached_property
    def probabilities(self) -> Floats:
        """(cells, classes, categories); in a mixture, over the abilities within each class."""
        space, rule = StateSpace.of(self.bound.graph), self.maximum.rule
        grid = space.grid(rule)
        log_p = space.responses.log_p(self.maximum.point, grid.inner)
        table = np.exp(log_p) @ np.exp(grid.inner_log_weights)
        padding = (0, 0), (0, 0), (0, self.bound.sample.width - table.shape[1])
        return np.pad(table[space.curve_of], padding)


@dataclass(frozen=True)
class Homogeneity:
    """The class models of one column."""

    grouped: GroupedModel
    n_classes: int
    settings: Settings
    options: Options

    def rows(self, dif_bic: float) -> Rows:
        """The tables of the class models, or a caution if they cannot be fitted.

        `dif_bic` is the lowest among the study's models of ability.
        """
        try:
            yield from list(self._rows(dif_bic))
        except Refusal as refused:
            yield caution(f"No classes could be fitted: {refused.diagnostics[0].message}.")

    def _rows(self, dif_bic: float) -> Rows:
        levels, index = self.grouped.grouping.levels, self.grouped.grouping.index
        everyone = np.arange(len(index))
        shared = self._fit(everyone, self.n_classes, "everyone")
        by_group = self._fit(everyone, self.n_classes, _BY_GROUP, shared)
        yield from self._enumeration(None, everyone, shared)
        yield from _profiles(None, shared, np.arange(self.n_classes))
        yield from _odds_ratios(
            levels,
            by_group.places[:, _aligned(shared, by_group)[0]],
            by_group.maximum,
            self.grouped,
        )
        within = {}
        for g, level in enumerate(levels):
            try:
                of_level = self._fit(members := np.flatnonzero(index == g), self.n_classes, level)
            except Refusal as refused:
                why = refused.diagnostics[0].message
                yield caution(f"No classes could be fitted within {level}: {why}.")
                of_level = None
            yield from _shares(level, g, shared, by_group, of_level)
            if of_level is not None:
                within[level] = of_level
                yield from self._enumeration(level, members, of_level)
                yield from _profiles(level, of_level, _aligned(shared, of_level)[0])
        models = {_SHARED: [shared], _BY_GROUP: [by_group]}
        models |= {_WITHIN: list(within.values())} if len(within) == len(levels) else {}
        compared = list(self._compared(models))
        yield from (("class_models", row) for row in compared)
        if dif_bic < min(row["bic"] for row in compared):
            doubt = "mere levels of ability; `--mixture` allows for that"
            doubt = "chance" if self.options.mixture else doubt
            yield caution(
                f"Ability alone explains the responses better than {self.n_classes} classes do, by "
                f"BIC, so the classes may be {doubt}."
            )
        named = [("everyone", shared), *within.items()]
        if unconfirmed := [
            name for name, fit in named if fit.maximum.recurred == 1 < len(fit.maximum.starts)
        ]:
            yield caution(
                f"The best classes of {listed(unconfirmed)} were reached from one start only; try "
                "`estimate ! starts=100;`."
            )

    def _fit(
        self, persons: Ints, n_classes: int, label: str, common: _Classes | None = None
    ) -> _Classes:
        """Fits classes on the study's coding. Given `common` ones, each level gets its shares."""
        base, grouping = self.grouped.bound, self.grouped.grouping
        sample = base.sample.take(persons)
        cells = np.unique(sample.responses.indices)
        groups = Groups(cells=tuple((x,) for x in grouping.levels)) if common else Groups()
        sample = replace(
            sample,
            responses=sparse.csr_array(sample.responses[:, cells]),
            group=grouping.index[persons] * (common is not None),
            n_groups=len(groups.cells),
            covariates=np.zeros((len(persons), 0)),
        )
        categorical = tuple(replace(item, family=CATEGORICAL.name) for item in base.schema.items)
        schema = replace(
            base.schema,
            items=base.schema.items if self.options.mixture else categorical,
            n_classes=n_classes,
            groups=groups,
            covariates=(),
            covariate_columns=(),
        )
        encoded = replace(
            base.encoded,
            cells=[base.encoded.cells[c] for c in cells],
            steps=[base.encoded.steps[c] for c in cells],
        )
        settings = replace(self.settings, nodes=None, stderr="none")
        if common:
            settings = replace(settings, starts=1, stderr=base.spec.settings.stderr)
        spec = Spec(settings=settings)
        graph = constraints.constrain(spec, schema, encoded).graph
        check_identified(spec, schema, graph, encoded, sample)
        if common:
            pooled = common.maximum.values
            shares = np.tile(pooled[common.places], sample.n_groups)
            values = np.append(pooled[: common.places.min()], shares)
            graph = replace(graph, starts=dict(enumerate(values.tolist())))
        bound = replace(base, spec=spec, schema=schema, encoded=encoded, graph=graph, sample=sample)
        bound = replace(bound, design=base.design and base.design.take(persons))
        where = f"{grouping.column}, {n_classes} classes, {label}"
        maximum = estimate(bound, self.options.backend, lambda x: self.options.say(f"{where}: {x}"))
        if maximum.failure:
            raise refusal("not-converged", f"not converged: {maximum.failure}")
        return _Classes(bound, maximum, cells)

    def _enumeration(self, level: str | None, persons: Ints, largest: _Classes) -> Rows:
        """Fits each number of classes. Within a level, weights count as for its own size."""
        base = self.grouped.bound
        n_persons = largest.bound.n_persons if base.schema.rows.frequencies else len(persons)
        scale = n_persons / largest.bound.sample.weights.sum()
        for count in range(1, self.n_classes + 1):
            fit = largest
            if count < self.n_classes:
                try:
                    fit = self._fit(persons, count, level or "everyone")
                except Refusal:
                    continue
            row = information_criteria(scale * fit.maximum.deviance, fit.n_parameters, n_persons)
            smallest = fit.maximum.values[fit.places].min()
            yield "enumeration", {"level": level, "n_classes": count, **row, "smallest": smallest}

    def _compared(self, models: dict[str, list[_Classes]]) -> Iterator[dict[str, Any]]:
        base, last = self.grouped.bound, None
        for name, fits in models.items():
            deviance, size = (
                sum(f.maximum.deviance for f in fits),
                sum(f.n_parameters for f in fits),
            )
            row = {"model": name, **information_criteria(deviance, size, base.n_persons)}
            if last is not None:
                deviances, df = (last["deviance"], deviance), size - last["n_parameters"]
                is_sampled = base.has_sampling_weights or base.design is not None
                row |= likelihood_ratio(last["model"], deviances, df, is_sampled, False)
            yield (last := row)


def check_request(schema: Schema, classes: int | None, mixture: bool) -> None:
    if classes not in range(2, MOST_CLASSES + 1) and (classes is not None or mixture):
        message = f"a study of homogeneity has from 2 to {MOST_CLASSES} classes"
        raise refusal("invalid-value", message, hint="give their number, as in `--classes 2`")
    others = any(not (item.has_terms and item.model.link.multinomial) for item in schema.items)
    if mixture and (others or schema.dimensions[1:] or schema.facets):
        message = "a mixture needs Rasch, 2PL or GPCM items on one dimension, and here no facets"
        raise refusal("unsupported", message, hint="leave out `--mixture`, or simplify the spec")


def _aligned(shared: _Classes, other: _Classes) -> tuple[Ints, Floats]:
    """For each of everyone's classes, the nearest one-to-one match in `other`, and how far it is.

    The distance is the root mean square over the items; on a binary item, of the difference in
    its probability.
    """
    gaps = shared.probabilities[np.searchsorted(shared.cells, other.cells), :, None]
    squares = ((gaps - other.probabilities[:, None]) ** 2).sum(axis=3).mean(axis=0) / 2
    classes, match = optimize.linear_sum_assignment(squares)
    return match, np.sqrt(squares[classes, match])


def _shares(
    level: str, g: int, shared: _Classes, by_group: _Classes, of_level: _Classes | None
) -> Rows:
    everyone = shared.maximum.values[shared.places[0]]
    share = by_group.maximum.values[by_group.places[g, _aligned(shared, by_group)[0]]]
    within = distance = np.full(len(share), np.nan)
    if of_level is not None:
        match, distance = _aligned(shared, of_level)
        within = of_level.maximum.values[of_level.places[0, match]]
    names = "overall", "share", "share_within", "distance"
    for c, row in enumerate(zip(everyone, share, within, distance), start=1):
        yield "classes", {"class": c, "level": level, **dict(zip(names, row))}


def _profiles(level: str | None, fit: _Classes, order: Ints) -> Rows:
    """Each item's expected share of its range of scores; of a nominal item, each probability."""
    encoded, seen = fit.bound.encoded, set[str]()
    for cell, steps, p in zip(encoded.cells, encoded.steps, fit.probabilities):
        if (item := cell.item).name in seen:
            continue
        seen.add(item.name)
        p, scores = p[order, : len(steps.categories)], np.take(item.coding.scores, steps.categories)
        if item.model.has_category_slopes or not np.ptp(scores):
            shown = {
                f"{item.name}={item.coding.labels[k]}": x for k, x in zip(steps.categories, p.T)
            }
        else:
            shown = {item.name: p @ (scores - scores.min()) / np.ptp(scores)}
        for name, values in shown.items():
            for c, value in enumerate(values.tolist(), start=1):
                yield "profiles", {"level": level, "class": c, "item": name, "value": value}


def _odds_ratios(
    levels: Sequence[str], places: Ints, maximum: Maximum, grouped: GroupedModel
) -> Rows:
    """The odds of each class against the first, in each level over those in the reference.

    With a share for each level and class, these are the multinomial logit's own.
    """
    assert maximum.covariance is not None
    values = maximum.values
    estimates = Estimates(values, maximum.jacobian, maximum.covariance)
    for g, c in np.ndindex(len(levels) - 1, places.shape[1] - 1):
        row: dict[str, Any] = {"class": c + 2, "reference": levels[0], "focal": levels[g + 1]}
        corners, signs = places[np.ix_([0, g + 1], [0, c + 1])].ravel(), np.array([1.0, -1, -1, 1])
        if values[corners].min() > 1e-8:
            gradient = membership(corners, len(values), signs / values[corners]).sum(axis=0)
            log = signs @ np.log(values[corners])
            se = estimates.errors(sparse.csr_array([gradient]))[0]
            df = grouped.df(np.array(0), np.array(g + 1))
            lower, upper = np.exp((log + special.stdtrit(df, [0.025, 0.975]) * se).clip(max=700))
            row |= {"odds_ratio": np.exp(log), "se": np.exp(log) * se}
            row |= {"lower": lower, "upper": upper, "p": float(two_sided(log / se, df))}
        yield "odds_ratios", row

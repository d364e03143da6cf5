"""Are the groups of a DIF study homogeneous? Latent classes in everyone, and within each group."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import optimize, sparse, special

from irtlang.analyses.calibration.fit import estimate
from irtlang.analyses.comparison.compare import likelihood_ratio
from irtlang.analyses.comparison.wald import Estimates, two_sided
from irtlang.analyses.dif.models import Split
from irtlang.backends import BackendName
from irtlang.coding.schema import Groups, Schema
from irtlang.estimation.mml import Maximum
from irtlang.estimation.search import Progress
from irtlang.grammar.diagnostics import Refusal, listed, refusal
from irtlang.graph.arrays import Floats, Ints, membership
from irtlang.graph.discrete import Block, Shares
from irtlang.graph.states import space_of
from irtlang.model.build import Bound
from irtlang.model.discrete import constraints
from irtlang.spec.values import Settings, Spec

Rows = Iterator[tuple[str, dict[str, Any]]]  # each with the name of its table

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
        """(groups, classes): of the shares among the values."""
        assert isinstance(self.block.structure, Shares)
        return self.block.structure.index

    @property
    def size(self) -> int:
        return len(self.bound.graph.constraints.free)

    @cached_property
    def probabilities(self) -> Floats:
        """(cells, classes, categories); in a mixture, over the abilities within each class."""
        space = space_of(self.bound.graph)
        traced = space.answers.at(self.maximum.point, np.linspace(-6, 6, 61))
        table = special.softmax(-(traced.u**2) / 2) @ np.exp(traced.log_p)
        padding = (0, 0), (0, 0), (0, self.bound.sample.width - table.shape[1])
        return np.pad(table[space.curve_of], padding)


@dataclass(frozen=True)
class Homogeneity:
    split: Split
    n_classes: int
    mixture: bool  # whether the spec's items and ability hold within each class
    settings: Settings
    backend: BackendName
    say: Progress

    def rows(self, dif_bic: float) -> Rows:
        """`dif_bic` is the lowest among the study's models of ability."""
        try:
            yield from list(self._rows(dif_bic))
        except Refusal as refused:
            yield _caution(f"No classes could be fitted: {refused.diagnostics[0].message}.")

    def _rows(self, dif_bic: float) -> Rows:
        levels, index = self.split.grouping.levels, self.split.grouping.index
        everyone = np.arange(len(index))
        shared = self._fit(everyone, self.n_classes, "everyone")
        by_group = self._fit(everyone, self.n_classes, _BY_GROUP, shared)
        yield from self._enumeration(None, everyone, shared)
        yield from _profiles(None, shared, np.arange(self.n_classes))
        yield from _odds_ratios(
            levels, by_group.places[:, _aligned(shared, by_group)[0]], by_group.maximum, self.split
        )
        within = {}
        for g, level in enumerate(levels):
            try:
                own = self._fit(members := np.flatnonzero(index == g), self.n_classes, level)
            except Refusal as refused:
                why = refused.diagnostics[0].message
                yield _caution(f"No classes could be fitted within {level}: {why}.")
                own = None
            yield from _shares(level, g, shared, by_group, own)
            if own is not None:
                within[level] = own
                yield from self._enumeration(level, members, own)
                yield from _profiles(level, own, _aligned(shared, own)[0])
        models = {_SHARED: [shared], _BY_GROUP: [by_group]}
        models |= {_WITHIN: list(within.values())} if len(within) == len(levels) else {}
        compared = list(self._compared(models))
        yield from (("class_models", row) for row in compared)
        if dif_bic < min(row["bic"] for row in compared):
            doubt = (
                "chance" if self.mixture else "mere levels of ability; `--mixture` allows for that"
            )
            yield _caution(
                f"Ability alone explains the responses better than {self.n_classes} classes do, by "
                f"BIC, so the classes may be {doubt}."
            )
        named = [("everyone", shared), *within.items()]
        if alone := [
            name for name, own in named if own.maximum.recurred == 1 < len(own.maximum.starts)
        ]:
            yield _caution(
                f"The best classes of {listed(alone)} were reached from one start only; try "
                "`estimate ! starts=100;`."
            )

    def _fit(
        self, persons: Ints, n_classes: int, label: str, common: _Classes | None = None
    ) -> _Classes:
        """On the study's own coding. Given the `common` classes, each level has its own shares."""
        base, grouping = self.split.bound, self.split.grouping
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
        plain = tuple(replace(item, family="categorical") for item in base.schema.items)
        schema = replace(
            base.schema,
            items=base.schema.items if self.mixture else plain,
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
        constraints.check(spec, schema, graph, encoded, sample)
        if common:
            own = common.maximum.values
            values = np.append(
                own[: common.places.min()], np.tile(own[common.places], sample.n_groups)
            )
            graph = replace(graph, starts=dict(enumerate(values.tolist())))
        bound = replace(base, spec=spec, schema=schema, encoded=encoded, graph=graph, sample=sample)
        bound = replace(bound, design=base.design and base.design.take(persons))
        where = f"{grouping.column}, {n_classes} classes, {label}"
        maximum = estimate(bound, self.backend, lambda words: self.say(f"{where}: {words}"))
        if maximum.failure:
            raise refusal("not-converged", f"not converged: {maximum.failure}")
        return _Classes(bound, maximum, cells)

    def _enumeration(self, level: str | None, persons: Ints, largest: _Classes) -> Rows:
        """From one class on. Within a level, sampling weights count as for its own size."""
        base = self.split.bound
        n_persons = largest.bound.n_persons if base.schema.rows.frequencies else len(persons)
        scale = n_persons / largest.bound.sample.weights.sum()
        for count in range(1, self.n_classes + 1):
            try:
                fit = (
                    largest
                    if count == self.n_classes
                    else self._fit(persons, count, level or "everyone")
                )
            except Refusal:
                continue
            row = _criteria(scale * fit.maximum.deviance, fit.size, n_persons)
            smallest = fit.maximum.values[fit.places].min()
            yield "enumeration", {"level": level, "n_classes": count, **row, "smallest": smallest}

    def _compared(self, models: dict[str, list[_Classes]]) -> Iterator[dict[str, Any]]:
        base, last = self.split.bound, None
        for name, fits in models.items():
            deviance, size = sum(f.maximum.deviance for f in fits), sum(f.size for f in fits)
            row = {"model": name, **_criteria(deviance, size, base.n_persons)}
            if last is not None:
                deviances, df = (last["deviance"], deviance), size - last["n_parameters"]
                is_sampled = base.has_sampling_weights or base.design is not None
                row |= likelihood_ratio(last["model"], deviances, df, is_sampled, False)
            yield (last := row)


def check_request(schema: Schema, classes: int | None, mixture: bool) -> None:
    if classes not in range(2, MOST_CLASSES + 1) and (classes is not None or mixture):
        message = f"a study of homogeneity has from 2 to {MOST_CLASSES} classes"
        raise refusal("invalid-value", message, hint="give their number, as in `--classes 2`")
    others = {item.family for item in schema.items} - {"rasch", "2pl", "gpcm"}
    if mixture and (others or schema.dimensions[1:] or schema.facets):
        message = "a mixture needs Rasch, 2PL or GPCM items on one dimension, and here no facets"
        raise refusal("unsupported", message, hint="leave out `--mixture`, or simplify the spec")


def _caution(words: str) -> tuple[str, dict[str, Any]]:
    return "notes", {"topic": "caution", "text": words}


def _criteria(deviance: float, size: int, n_persons: int) -> dict[str, Any]:
    return {
        "n_parameters": size,
        "deviance": deviance,
        "aic": deviance + 2 * size,
        "bic": deviance + math.log(n_persons) * size,
    }


def _aligned(shared: _Classes, own: _Classes) -> tuple[Ints, Floats]:
    """For each of everyone's classes, the nearest one-to-one match in `own`, and how far it is.

    The distance is the root mean square over the items; on a binary item, of the difference in
    its probability.
    """
    gaps = shared.probabilities[np.searchsorted(shared.cells, own.cells), :, None]
    squares = ((gaps - own.probabilities[:, None]) ** 2).sum(axis=3).mean(axis=0) / 2
    classes, match = optimize.linear_sum_assignment(squares)
    return match, np.sqrt(squares[classes, match])


def _shares(level: str, g: int, shared: _Classes, by_group: _Classes, own: _Classes | None) -> Rows:
    everyone = shared.maximum.values[shared.places[0]]
    share = by_group.maximum.values[by_group.places[g, _aligned(shared, by_group)[0]]]
    within = distance = np.full(len(share), np.nan)
    if own is not None:
        match, distance = _aligned(shared, own)
        within = own.maximum.values[own.places[0, match]]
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
        if item.family == "nominal" or not np.ptp(scores):
            shown = {
                f"{item.name}={item.coding.labels[k]}": x for k, x in zip(steps.categories, p.T)
            }
        else:
            shown = {item.name: p @ (scores - scores.min()) / np.ptp(scores)}
        for name, values in shown.items():
            for c, value in enumerate(values.tolist(), start=1):
                yield "profiles", {"level": level, "class": c, "item": name, "value": value}


def _odds_ratios(levels: Sequence[str], places: Ints, maximum: Maximum, split: Split) -> Rows:
    """Of each class against the first, in each level against the reference.

    With a share for each level and class, these are the multinomial logit's own.
    """
    assert maximum.covariance is not None
    values = maximum.values
    estimates = Estimates(values, maximum.jacobian, maximum.covariance)
    for g, c in np.ndindex(len(levels) - 1, places.shape[1] - 1):
        row: dict[str, Any] = {"class": c + 2, "reference": levels[0], "focal": levels[g + 1]}
        four, signs = places[np.ix_([0, g + 1], [0, c + 1])].ravel(), np.array([1.0, -1, -1, 1])
        if values[four].min() > 1e-8:
            gradient = membership(four, len(values), signs / values[four]).sum(axis=0)
            log, se = (
                signs @ np.log(values[four]),
                estimates.errors(sparse.csr_array([gradient]))[0],
            )
            df = split.df(np.array(0), np.array(g + 1))
            ends = np.exp((log + special.stdtrit(df, [0.025, 0.975]) * se).clip(max=700))
            row |= {
                "odds_ratio": np.exp(log),
                "se": np.exp(log) * se,
                "p": float(two_sided(log / se, df)),
            }
            row |= {"lower": ends[0], "upper": ends[1]}
        yield "odds_ratios", row

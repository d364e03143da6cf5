"""What linking needs of a calibration, whether it is a fit or a table of parameters."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from irtlang import text
from irtlang.analyses.linking.constants import Curve
from irtlang.analyses.linking.facets import Severities, severities_of
from irtlang.coding.parameter_files import OF_POPULATION, read_values
from irtlang.coding.schema import SCALE_ROWS, Scale
from irtlang.data.reading import read_table
from irtlang.families import ASYMPTOTES, FAMILIES, STEP_LOCATIONS
from irtlang.families.family import Family
from irtlang.families.partial_credit import GPCM
from irtlang.grammar.diagnostics import listed, refusal
from irtlang.graph.parameters import Key
from irtlang.model.design import dimension_levels
from irtlang.render import outputs
from irtlang.results.bank import bank_of
from irtlang.results.fit import Fit, load

CalibrationSource: TypeAlias = "Fit | str | os.PathLike[str] | pd.DataFrame"
_ROUNDING = 0.002  # of anchors that were typed with three decimals
_OF_A_TABLE = ("item", "item*step", "slope", *ASYMPTOTES)


@dataclass(frozen=True)
class CalibratedItem:
    """An item's curve and errors in one calibration."""

    name: str
    dimension: str | None  # None where it measures several
    curve: Curve
    is_rasch: bool
    is_fixed: bool
    se: float  # of its difficulty
    shape: Mapping[str, tuple[float, float]]  # its slope, steps and asymptotes, with their errors
    levels: tuple[str, ...] = ()  # of the facets that it cannot be told apart from
    properties: Mapping[str, str] = field(default_factory=dict)

    def harder_by(self, logits: float) -> CalibratedItem:
        return replace(self, curve=self.curve.harder_by(logits))


@dataclass(frozen=True)
class ItemCalibration:
    """The items and populations of a fit or of a table of parameters."""

    name: str
    items: dict[tuple[str, ...], CalibratedItem]  # by folded name and levels
    populations: dict[str, tuple[float, float]]  # dimension → mean and SD
    scales: dict[str, Scale]  # of the dimensions that have one
    has_suffixes: bool = False  # its scores' columns end in their dimension
    severities: Severities = field(default_factory=dict)

    @property
    def fingerprint(self) -> dict[str, float]:
        """A number for each item, by which this calibration's values can be recognised."""
        return {"|".join(k): float(item.curve.intercepts[0]) for k, item in self.items.items()}

    def anchored_to(self, fingerprint: Mapping[str, float]) -> list[CalibratedItem]:
        """The items that are anchored to those values. One alone only sets the origin."""
        anchored = [item for item in self._matching(fingerprint) if item.is_fixed]
        return anchored if len(anchored) > 1 else []

    def shares_scale(self, fingerprint: Mapping[str, float]) -> bool:
        """Whether this is the calibration with that fingerprint, or is anchored to it."""
        common = fingerprint.keys() & self.fingerprint.keys()
        is_same = 0 < len(common) == len(self._matching(fingerprint))
        return is_same or bool(self.anchored_to(fingerprint))

    def _matching(self, fingerprint: Mapping[str, float]) -> list[CalibratedItem]:
        pairs = zip(self.items.values(), self.fingerprint.items())
        return [
            item for item, (k, mark) in pairs if abs(fingerprint.get(k, np.inf) - mark) < _ROUNDING
        ]


def read_calibration(source: CalibrationSource, role: str) -> ItemCalibration:
    """Reads a fit, its folder or a table. A folder's `parameters.csv` stands for the folder."""
    if isinstance(source, Fit):
        return calibration_of(source, f"the {role} fit")
    if not isinstance(source, pd.DataFrame):
        path = Path(source).expanduser()
        if path.name in ("parameters.csv", "fit.json") and outputs.FIT.is_in(path.parent):
            path = path.parent
        if path.is_dir():
            return calibration_of(load(path), path.resolve().name)
    return _of_table(source, Path(source).name if not isinstance(source, pd.DataFrame) else role)


def calibration_of(fit: Fit, name: str) -> ItemCalibration:
    """The items of a fit at their common parameters, not at those that some groups have."""
    fit.require_converged("link")
    schema = fit.schema
    bank = bank_of(schema, fit.values)
    errors = {r["name"]: r["se"] for r in fit.summary["parameters"]}
    estimates = {
        text.folded(r["name"]): (r["estimate"], r["se"]) for r in fit.summary["parameters"]
    }
    # Under a sample design most of an error is that of the origin, which the link takes out.
    errors |= (fit.summary.get("sample") or {}).get("relative_errors", {})
    fixed = {r["name"] for r in fit.summary["parameters"] if r["status"] == "fixed"}
    primary = {d.name: k for k, d in enumerate(schema.dimensions) if not d.nested}
    items = {}
    for c, cell in enumerate(bank.cells):
        if cell.own_level is not None:
            continue
        item, count = cell.item, int(bank.families.n_categories[c])
        family, measured = item.model, [d for d in item.dimensions if d in primary]
        width = count - 1 + len(family.asymptotes)
        intercepts, slopes = bank.coefficients[c, :width, 0], bank.slopes[c, :width]
        kind = "difficulty" if family.has_slopes else "item"
        levels = tuple(cell.levels.values())
        dimension = dimension_levels(schema, *measured[:1])
        items[text.folded(item.name), *levels] = CalibratedItem(
            item.name,
            measured[0] if len(measured) == 1 else None,
            Curve(family.link, intercepts, slopes, bank.scores[c, :count]),
            not family.has_slopes,
            str(Key("item", (item.name,))) in fixed
            or str(Key("intercept", (item.name, item.coding.labels[-1]))) in fixed,
            errors.get(str(Key(kind, (item.name,)))) or np.nan,
            _shape_parameters(item.name, dimension, count, estimates),
            levels,
            item.properties,
        )
    scales = {scale.dimension: scale for scale in schema.scales}
    populations = {d: _population(fit, d) for d in primary}
    # A facet that the items cannot be told apart from is in their curves already.
    separable = {
        x: levels for x, levels in severities_of(fit).items() if not text.matches(x, bank.facets)
    }
    return ItemCalibration(name, items, populations, scales, len(schema.dimensions) > 1, separable)


def _shape_parameters(
    item: str, dimension: Sequence[str], n_categories: int, known: Mapping[str, Any]
) -> dict[str, tuple[float, float]]:
    """The estimate and error of an item's slope, asymptotes and steps.

    `known` has them for each folded name of a parameter.
    """
    keys = {"slope": Key("slope", (item, *dimension))}
    keys |= {name: Key(name, (item,)) for name in ASYMPTOTES}
    keys |= {str(k): Key("item*step", (item, str(k))) for k in range(1, n_categories)}
    pairs = {label: known.get(text.folded(str(key))) for label, key in keys.items()}
    return {label: (pair[0], pair[1] or np.nan) for label, pair in pairs.items() if pair}


def _population(fit: Fit, dimension: str) -> tuple[float, float]:
    """The mean and SD of the fit's groups together, each counting equally."""
    rows = [row for row in fit.summary["populations"] if row["dimension"] == dimension]
    means, variances = np.transpose([(row["mean"], row["sd"] ** 2) for row in rows])
    return float(means.mean()), float(np.sqrt(variances.mean() + means.var()))


def _family_in_table(item: str, kinds: Collection[str], names: Collection[str]) -> Family:
    """The family that an item's rows imply. Only a derived row tells what its steps mean."""
    if bounds := ASYMPTOTES.keys() & kinds:
        return next(f for f in FAMILIES.values() if bounds <= {x.name for x in f.asymptotes})
    for kind, family in STEP_LOCATIONS.items():
        if text.folded(str(Key(kind, (item, "1")))) in names:
            return family
    return GPCM


def _of_table(source: str | os.PathLike[str] | pd.DataFrame, name: str) -> ItemCalibration:
    """Reads one dimension, scored 0, 1, 2, ..."""
    table = read_table(source, ["name", "estimate"])
    values: dict[str, dict[str, dict[tuple[str, ...], float]]] = {}
    of_population: dict[str, list[float]] = {}
    for reference, value, origin in read_values(table, None):
        kind, levels = text.folded("*".join(reference.kind)), reference.levels
        if kind in OF_POPULATION and (kind == "regression" or not levels):
            of_population.setdefault(kind, []).append(value)
        elif kind not in _OF_A_TABLE or len(levels) != 1 + (kind == "item*step"):
            raise refusal(
                "unsupported",
                f"a table cannot be linked with `{Key(kind, levels)}`{origin}",
                hint=f"a table holds {listed(f'`{x}`' for x in _OF_A_TABLE)}, on one dimension; "
                "for any other model give the folder of its fit",
            )
        elif reference.group is None:
            of_kind = values.setdefault(levels[0], {}).setdefault(kind, {})
            if of_kind.setdefault(levels[1:], value) != value:
                raise refusal(
                    "duplicate",
                    f"`{Key(kind, levels)}` has a second value{origin}",
                    hint="keep one",
                )
    written = [
        text.folded(x or "") for x in table.text(text.matches("name", table.columns)[0]).to_pylist()
    ]
    listed_errors = [table.numbers(column) for column in text.matches("se", table.columns)]
    errors = dict(zip(written, listed_errors[0])) if listed_errors else {}
    estimates = dict(zip(written, table.numbers(text.matches("estimate", table.columns)[0])))
    known = {name: (estimate, errors.get(name)) for name, estimate in estimates.items()}
    statuses = [table.text(column).to_pylist() for column in text.matches("status", table.columns)]
    fixed = {
        row for by_kind in statuses for row, status in zip(written, by_kind) if status == "fixed"
    }
    items: dict[tuple[str, ...], CalibratedItem] = {}
    for item, by_kind in values.items():
        steps = [
            by_kind.get("item*step", {}).get((str(k + 1),))
            for k in range(len(by_kind.get("item*step", ())))
        ]
        if "item" not in by_kind or None in steps or len(steps) == 1:
            hint = f"it needs `item[{item}]`, and if it has steps, all of them from 1 up"
            raise refusal("missing-value", f"{table.name} lacks a parameter of `{item}`", hint=hint)
        location, slope = by_kind["item"][()], by_kind.get("slope", {(): 1.0})[()]
        places, key = location + np.array(steps or [0.0], float), text.folded(item)
        scores = np.arange(len(places) + 1.0)
        family = _family_in_table(item, by_kind, written)
        if family.asymptotes:
            bounds = [by_kind.get(x.name, {}).get((), x.absent) for x in family.asymptotes]
            intercepts, slopes = np.append(-location, bounds), np.pad([slope], (0, len(bounds)))
        elif family.link.per_step:
            intercepts, slopes = -places, np.full(len(places), slope)
        else:
            intercepts, slopes = -places.cumsum(), slope * scores[1:]
        curve = Curve(family.link, intercepts, slopes, scores)
        se = errors.get(
            text.folded(str(Key("difficulty" if "slope" in by_kind else "item", (item,))))
        )
        is_fixed = text.folded(str(Key("item", (item,)))) in fixed
        shape = _shape_parameters(item, (), len(scores), known)
        items[key,] = CalibratedItem(
            item, "", curve, "slope" not in by_kind, is_fixed, se or np.nan, shape
        )
    of_population = {} if "regression" in of_population else of_population
    means = np.array(of_population.get("mean", [0.0]))
    sd = np.sqrt(np.abs(np.mean(of_population.get("variance", [1.0]))) + means.var())
    intercept, unit = (float(estimates.get(row, np.nan)) for row in SCALE_ROWS)
    scales = {"": Scale("", intercept, unit)} if np.isfinite(intercept) and unit > 0 else {}
    return ItemCalibration(name, items, {"": (float(means.mean()), float(sd))}, scales)

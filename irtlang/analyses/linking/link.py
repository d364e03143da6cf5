"""`link`: two separate calibrations brought onto one scale through their common items."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from irtlang import text
from irtlang.analyses.linking.calibrations import (
    CalibratedItem,
    CalibrationSource,
    ItemCalibration,
    read_calibration,
)
from irtlang.analyses.linking.constants import METHODS, CommonItems, Form
from irtlang.analyses.linking.facets import facet_origin
from irtlang.analyses.linking.purification import DriftScreen
from irtlang.analyses.linking.result import Link
from irtlang.coding.persons.design_columns import column_named
from irtlang.data.reading import read_table
from irtlang.grammar.diagnostics import counted, listed, refusal
from irtlang.graph.arrays import Flags, Floats
from irtlang.spec.values import DISPLACEMENT_LIMIT, RMSD_LIMIT
from irtlang.threads import serial_blas

Pair = tuple[CalibratedItem, CalibratedItem]  # in the base calibration and in the new one
Row = dict[str, Any]
_FEW_UNITS = 5


@dataclass(frozen=True, slots=True)
class _Options:
    method: str
    free_slope: bool | None
    keep_drifted: bool


def link(
    base: CalibrationSource,
    new: CalibrationSource,
    *,
    method: str | None = None,
    items: Sequence[str] = (),
    without: Sequence[str] = (),
    units: str | os.PathLike[str] | pd.DataFrame | None = None,
    free_slope: bool | None = None,
    keep_drifted: bool = False,
) -> Link:
    """Estimates the line from the `new` calibration to the `base` one's scale, and its link error.

    Each is a fit, its folder, or a table of parameters. `items` and `without` choose among the
    common items, by names that may hold `*`. `units` is an item property, or a table with the
    columns `item` and `unit`; the default is the property `unit`, and else each item alone. The
    slope is 1 where all of the items are Rasch items, unless `free_slope` says otherwise. Items
    that have drifted are left out, unless `keep_drifted`; `constants` has both results.
    """
    first, second = read_calibration(base, "base"), read_calibration(new, "new")
    pairs, notes = _common_items(first, second)
    origin = facet_origin(first.severities, second.severities)
    pairs = [(old.harder_by(origin.base), now.harder_by(origin.new)) for old, now in pairs]
    notes += origin.notes
    names = list(dict.fromkeys(old.name for old, _ in pairs))
    chosen = _matching_items(items, names) if items else set(names)
    chosen -= _matching_items(without, names)
    if not chosen:
        raise refusal(
            "not-linked",
            "no items are left to link through",
            hint="check `--items` and `--without`",
        )
    unit_of, unit_words = _units(units, [pair for pair in pairs if pair[0].name in chosen])
    nominal = any(np.isnan(old.curve.slope) for old, _ in pairs if old.name in chosen)
    default = "haebara" if nominal else "stocking-lord"
    method = text.find((method or default).replace("_", "-"), METHODS, "method")
    options = _Options(method, free_slope, keep_drifted)

    constants, item_rows, lines = list[Row](), list[Row](), list[Row]()
    cautions = list(origin.cautions)
    for dimensions in dict.fromkeys((str(a.dimension), str(b.dimension)) for a, b in pairs):
        on_dimension = [(a, b) for a, b in pairs if (a.dimension, b.dimension) == dimensions]
        if not any(old.name in chosen for old, _ in on_dimension):
            continue
        with serial_blas():  # a jackknife is many searches over two numbers
            of_methods, of_items, line = _link_dimension(
                first, second, dimensions, on_dimension, unit_of, options
            )
        constants += of_methods
        item_rows += of_items
        lines.append(line)
        cautions += _cautions(of_items, line, keep_drifted)
    if unlinked := set(second.populations) - {line["new_dimension"] for line in lines}:
        cautions.append(f"No common items, and so no link: {listed(sorted(unlinked))}.")
    if nominal:
        notes.append("Nominal items have no scores, and take part in Haebara's method only.")
    notes.append(
        f"The link error is that of the new population's mean, by a jackknife over {unit_words}. "
        f"An item drifts if its displacement is over {DISPLACEMENT_LIMIT} logits, or its curves "
        f"differ by an RMSD over {RMSD_LIMIT}, beyond chance and the scatter of the other items."
    )
    title = f"Link of {second.name} to the scale of {first.name}"
    marks = {"base": first.fingerprint, "new": second.fingerprint}
    scales = {d * (len(first.populations) > 1): asdict(scale) for d, scale in first.scales.items()}
    tables = map(pd.DataFrame, (constants, item_rows, lines))
    return Link(title, cautions, notes, method, marks, scales, *tables)


def _common_items(base: ItemCalibration, new: ItemCalibration) -> tuple[list[Pair], list[str]]:
    """The items that can link, and why others cannot."""
    single = len(base.populations) == len(new.populations) == 1
    if anchored := base.anchored_to(new.fingerprint) or new.anchored_to(base.fingerprint):
        # Only the released items could differ, and they are the ones that drifted.
        raise refusal(
            "not-linked",
            f"{base.name} and {new.name} are anchored to the same values of "
            f"{listed(item.name for item in anchored)}, and so can show no link error",
            hint="fit the new data once more without `anchor`, and link that fit",
        )
    pairs, reasons = [], dict[str, list[str]]()
    for old, now in ((item, new.items[k]) for k, item in base.items.items() if k in new.items):
        same_steps = old.curve.link.shares_steps(now.curve.link)
        scores = [item.curve.scores - item.curve.scores[0] for item in (old, now)]
        if old.dimension is None or now.dimension is None:
            reason = "they measure several dimensions"
        elif not single and text.folded(old.dimension) != text.folded(now.dimension):
            reason = "their dimensions have other names in the two calibrations"
        elif not np.array_equal(*scores) or (not same_steps and len(scores[0]) > 2):
            reason = "their categories, scores or kinds of step differ in the two calibrations"
        else:
            pairs.append((old, now))
            continue
        reasons.setdefault(reason, []).append(old.name)
    words = [f"{listed(dict.fromkeys(names))}, as {reason}" for reason, names in reasons.items()]
    if not pairs:
        raise refusal(
            "not-linked",
            f"{base.name} and {new.name} have no items to link through"
            + "".join(f"; not {each}" for each in words),
            hint="give common items the same names, coding and dimensions in both",
        )
    return pairs, [f"Left out: {each}." for each in words]


def _matching_items(patterns: Sequence[str], names: Sequence[str]) -> set[str]:
    chosen = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        wanted = text.folded(pattern).replace("[", "[[]")
        matches = [
            x for x in names if "*" in wanted and fnmatch.fnmatchcase(text.folded(x), wanted)
        ]
        chosen.update(matches or [text.find(pattern, names, "common item")])
    return chosen


def _units(
    units: str | os.PathLike[str] | pd.DataFrame | None, pairs: Sequence[Pair]
) -> tuple[dict[str, str], str]:
    """The unit of each item in use, and words for the units."""
    properties = {old.name: {**now.properties, **old.properties} for old, now in pairs}
    known = list(dict.fromkeys(name for unit_name in properties.values() for name in unit_name))
    if units is None:
        units = next(iter(text.matches("unit", known)), "item")
    if isinstance(units, str) and text.folded(units) in ("item", "items", "none"):
        return {name: name for name in properties}, "items"
    if isinstance(units, str) and (text.matches(units, known) or not os.path.exists(units)):
        name = text.find(units, known, "file or item property")
        return {
            item: of_item[name] for item, of_item in properties.items()
        }, f"the units in `{name}`"
    table = read_table(units, ["item"])
    item = column_named(table, "item")
    others = [column for column in table.columns if column != item]
    unit = others[0] if len(others) == 1 else column_named(table, "unit")
    unit_by_item: dict[str, str] = {}
    for row, (name, of_item) in enumerate(zip(*(table.text(c).to_pylist() for c in (item, unit)))):
        of_item = of_item and " ".join(
            of_item.split()
        )  # a stray blank must not split a unit in two
        if (
            name
            and of_item
            and text.code(unit_by_item.setdefault(text.folded(name), of_item)) != text.code(of_item)
        ):
            where = f"{table.place(row)} of {table.name}"
            raise refusal(
                "duplicate",
                f"{where} gives `{name}` a second unit",
                hint="keep one row for each item",
            )
    if lacking := [name for name in properties if text.folded(name) not in unit_by_item]:
        hint = "an item that stands alone is a unit of its own"
        raise refusal(
            "missing-value", f"{table.name} gives no unit for {listed(lacking)}", hint=hint
        )
    return {name: unit_by_item[text.folded(name)] for name in properties}, f"the units in `{unit}`"


def _link_dimension(
    base: ItemCalibration,
    new: ItemCalibration,
    dimensions: tuple[str, str],
    pairs: Sequence[Pair],
    unit_of: Mapping[str, str],
    options: _Options,
) -> tuple[list[Row], list[Row], Row]:
    """The rows of one dimension in the tables of a `Link`."""
    method, free_slope = options.method, options.free_slope
    offered = np.array([old.name in unit_of for old, _ in pairs])
    if free_slope is None:
        free_slope = not all(a.is_rasch and b.is_rasch for a, b in pairs if a.name in unit_of)
    forms = (Form.of([item.curve for item in side]) for side in zip(*pairs))
    (centre, spread), (mean, sd) = base.populations[dimensions[0]], new.populations[dimensions[1]]
    all_items = CommonItems.of(next(forms), next(forms), centre, spread or 1.0, free_slope)
    labels = [text.code(unit_of.get(old.name, "")) for old, _ in pairs]
    unit, screen = np.unique(labels, return_inverse=True)[1], _drift_screen(pairs, all_items)
    drifting, sound = screen.drifting(method, offered, unit)
    scale = base.scales.get(dimensions[0])
    origin, points = (scale.intercept, scale.slope) if scale else (np.nan, np.nan)

    def solved(each: str, items: Flags) -> tuple[Row, Floats]:
        """One method's figures through these items, and the covariance of its line."""
        common = all_items.take(items)
        line, at = common.constants(each), np.array([mean, 1.0])
        covariance = common.jackknife(each, line, unit[items])
        error = np.sqrt(abs(at @ covariance @ at))
        return {
            "n_items": int(common.used(each).sum()),
            "n_units": len(set(unit[items][common.used(each)])),
            "slope": line[0],
            "shift": line[1],
            "mean": line @ at,
            "sd": line[0] * sd,
            "link_error": error,
            "mean_points": origin + points * (line @ at),
            "sd_points": points * line[0] * sd,
            "link_error_points": points * error,
        }, covariance

    used, other = (offered, sound) if options.keep_drifted else (sound, offered)
    results = {each: solved(each, used) for each in METHODS}
    chosen, covariance = results[method]
    if np.isnan(chosen["link_error"]):
        where = f" on `{dimensions[0]}`" * (len(base.populations) > 1)
        raise refusal(
            "not-linked",
            f"{counted(used.sum(), 'item')} in {counted(chosen['n_units'], 'unit')}{where} give no "
            f"{method} link with an error",
            hint="it must hold without any one unit: use more items, or another `--method`",
        )
    label = {"dimension": dimensions[0] if len(base.populations) > 1 else None}
    constants = []
    for each, (row, _) in results.items():
        second = dict.fromkeys(row, np.nan) if (used == other).all() else solved(each, other)[0]
        constants.append(label | {"method": each} | row | {f"other_{x}": second[x] for x in row})
    saved = {
        **label,
        "new_dimension": dimensions[1],
        "suffix": f"_{dimensions[1]}" * new.has_suffixes,
        "slope": chosen["slope"],
        "shift": chosen["shift"],
        "slope_variance": covariance[0, 0],
        "shift_variance": covariance[1, 1],
        "covariance": covariance[0, 1],
        "df": chosen["n_units"] - 1,
        "sd": chosen["sd"],
    }
    line = np.array([chosen["slope"], chosen["shift"]])
    rows = _item_rows(pairs, screen, line, unit_of, used, drifting)
    return constants, [label | row for row in rows], saved


def _drift_screen(pairs: Sequence[Pair], common: CommonItems) -> DriftScreen:
    sides = list(zip(*pairs))
    labels = dict.fromkeys(["slope", *(x for side in sides for item in side for x in item.shape)])
    shapes = [[[i.shape.get(x, (np.nan, np.nan)) for i in side] for x in labels] for side in sides]
    return DriftScreen(
        common,
        np.array([[item.curve.difficulty for item in side] for side in sides]),
        np.array([[item.se for item in side] for side in sides]),
        np.moveaxis(np.array(shapes, float), 3, 1),
    )


def _item_rows(
    pairs: Sequence[Pair],
    screen: DriftScreen,
    line: Floats,
    unit_of: Mapping[str, str],
    used: Flags,
    drifting: Flags,
) -> Iterator[Row]:
    (displacement, se), distances = screen.displacements(line), screen.common.distances(line)
    for k, (old, now) in enumerate(pairs):
        yield {
            "item": old.name,
            "levels": ", ".join(old.levels) or None,
            "unit": unit_of.get(old.name),
            "used": bool(used[k]),
            "base_difficulty": old.curve.difficulty,
            "new_difficulty": now.curve.difficulty,
            "linked_difficulty": line[0] * now.curve.difficulty + line[1],
            "displacement": displacement[k],
            "se": se[k],
            "base_slope": old.curve.slope,
            "linked_slope": now.curve.slope / line[0],
            "rmsd": distances[k],
            "drift": bool(drifting[k]),
        }


def _cautions(items: Sequence[Row], line: Row, keep_drifted: bool) -> Iterator[str]:
    offered = [row for row in items if row["drift"] and row["unit"] is not None]
    if left_out := list(dict.fromkeys(row["item"] for row in offered if not row["used"])):
        yield f"Drifted, and so left out of the link: {listed(left_out, 20)}."
    if still_used := list(dict.fromkeys(row["item"] for row in offered if row["used"])):
        why = "`--keep-drifted` asks" if keep_drifted else "too few items or units would be left"
        yield f"Drifted, but still in the link, as {why}: {listed(still_used, 20)}."
    flat = (r for r in items if np.isnan(r["displacement"]) and not np.isnan(r["base_slope"]))
    if names := list(dict.fromkeys(r["item"] for r in flat if r["used"])):
        yield (
            f"Left out of mean-mean and mean-sigma, as the slope is near 0 or changes its sign: "
            f"{listed(names, 20)}."
        )
    if line["df"] + 1 < _FEW_UNITS:
        where = f" of {line['dimension']}" if line["dimension"] else ""
        yield f"The link error{where} rests on {line['df'] + 1} units, and is itself uncertain."

"""Which columns hold a sample's design: those that the user names, or that the large studies do.

A column that looks like a part of the design is never passed over in silence.
"""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from irtlang import text
from irtlang.coding import columns, names
from irtlang.coding.schema import Column, Sampling
from irtlang.data.table import Table
from irtlang.grammar.diagnostics import Code, Refusal, Span, counted, listed, refusal
from irtlang.graph.arrays import Floats
from irtlang.graph.replication import Method, recognised
from irtlang.spec.values import Selection, Spec, Word

NONE = "none"
MOST_REPLICATES = 1000
WEIGHTS = "w_fstuwt totwgt totwgts origwt spfwt0 weight weights wgt wt w"
LIKE_WEIGHT = re.compile(r"wt|wgt|weight|gewicht|^w_|^w$")
SAMPLES = "cnt cntryid idcntry country cntry"
CYCLES = "cycle cyc"
# The jackknife zones of students, schools and teachers, each with the column of its halves.
ZONES = {
    "jkzone": "jkrep",
    "jkzones": "jkreps",
    "jk_zone": "jk_rep",
    "jkunit": "jkindic",
    "jkczone": "jkcrep",
    "jkzonec": "jkrepc",
    "jkzonet": "jkrept",
}
_LIKE_REPLICATE = re.compile(
    rf"{LIKE_WEIGHT.pattern}|^(rep|rep_|replicate.?|rw.?|bsw.?|boot.?)$|brr|fay|^jk"
)
_PARTS_OF_A_WEIGHT = ("wgtfac", "wgtadj")  # numbered by the stage of sampling, in TIMSS
_NUMBERED = re.compile(r"(.*?)(\d+)")
_ROWS_TRIED = 200
_FEWEST_FOR_A_FIT = 5  # fewer columns are the weights of waves or stages, unless they are named


@dataclass(frozen=True)
class DesignOptions:
    """The user's options for the design. `NONE` declines a column that would be detected."""

    weight: str | None = None
    clusters: Sequence[str] = ()
    strata: Sequence[str] = ()
    replicates: Sequence[str] = ()
    method: str | None = None
    fay: float | None = None
    factors: Sequence[float] = ()
    zones: str | None = None
    halves: str | None = None
    samples: Sequence[str] = ()

    @property
    def names_design(self) -> bool:
        return bool(self.clusters or self.strata or self.replicates or self.zones)


@dataclass(frozen=True)
class Wording:
    """How messages spell an option: as `sample` has it, or as `summarise` does."""

    in_spec: bool
    span: Span | None = None

    def option(self, name: str, value: str = "") -> str:
        """An option as the user would write it."""
        if not self.in_spec:
            return f"`--{name} {value}`" if value else f"`--{name}`"
        if name == "weight":
            return f"`weight {value or 'COLUMN'};`"
        return f"`sample ! {name}={value or '...'}`"

    def refusal(self, code: Code, message: str, hint: str) -> Refusal:
        return refusal(code, message, self.span, hint)


def wording_of(spec: Spec) -> Wording:
    return Wording(True, next((each.span for each in (spec.sample, spec.weight) if each), None))


def known_columns(table: Table, candidates: str) -> list[str]:
    """The columns that have one of these names, in the order of the names."""
    return [
        column for name in candidates.split() for column in text.matches(name, table.columns)[:1]
    ]


def column_named(table: Table, name: str) -> str:
    """The column of this name, whatever its case. Refuses if there is none."""
    return text.find(name, table.columns, "column", where=f" in {table.name}")


def columns_matching(table: Table, pattern: str) -> list[str]:
    """The columns that a name with `*` stands for, or that add a number to the name."""
    folded = text.folded(pattern)
    matched = [
        c
        for c in table.columns
        if fnmatch.fnmatchcase(text.folded(c), folded.replace("[", "[[]"))
        or re.fullmatch(rf"{re.escape(folded)}\d+", text.folded(c))
    ]
    return text.in_natural_order(matched) or [column_named(table, pattern)]


def numbered_series(headers: Sequence[str]) -> dict[str, list[str]]:
    """Columns that differ only in a last number, by prefix. 0 is the full weight, as in PIAAC."""
    by_prefix: dict[str, list[str]] = {}
    for name in headers:
        if (parts := _NUMBERED.fullmatch(name)) and text.folded(name) not in WEIGHTS.split():
            by_prefix.setdefault(text.folded(parts[1]), []).append(name)
    return {
        prefix: text.in_natural_order(series)
        for prefix, series in by_prefix.items()
        if len(series) > 1 and prefix not in _PARTS_OF_A_WEIGHT
    }


def sampling_of(
    spec: Spec, table: Table, weight: Column | None, items: Collection[str]
) -> Sampling | None:
    """What `sample` states; without it, what `summarise` would find beside the `weight`."""
    if spec.sample is None and spec.weight is None:
        return None

    def selected(selection: Selection) -> list[str]:
        if [text.folded(part.text) for part in selection if isinstance(part, Word)] == [NONE]:
            return [NONE]
        return names.selected(selection, table.columns, "column")

    choices = DesignOptions()
    if stated := spec.sample:
        first = stated.replicates[0] if len(stated.replicates) == 1 else None
        choices = DesignOptions(
            clusters=selected(stated.clusters),
            strata=selected(stated.strata),
            replicates=[first.text] if isinstance(first, Word) else selected(stated.replicates),
            method=stated.method,
            fay=stated.fay,
            factors=stated.factors,
            zones=selected((stated.zones,))[0] if stated.zones else None,
            halves=selected((stated.halves,))[0] if stated.halves else None,
            samples=selected(stated.samples),
        )
    default_samples = known_columns(table, SAMPLES)[:1] + known_columns(table, CYCLES)[:1] * (
        spec.id is None or not spec.id.per
    )
    describe = partial(columns.describe, spec, table)
    sampling = find_sampling(
        table, choices, weight, items, default_samples, describe, wording_of(spec)
    )
    if spec.sample and not (sampling or choices.replicates):
        hint = "name its `clusters`, `strata`, `replicates` or `zones`"
        raise refusal(
            "incomplete",
            f"{table.name} has no sample design with known names",
            spec.sample.span,
            hint,
        )
    return sampling and replace(sampling, stated=spec.sample is not None)


def find_sampling(
    table: Table,
    choices: DesignOptions,
    weight: Column | None,
    items: Collection[str],
    default_samples: Sequence[str],
    describe: Callable[[str], Column],
    wording: Wording,
) -> Sampling | None:
    """The design's columns, or None for independent persons.

    `items` are no part of it. Unless the user names the samples, replicates and zones start again
    at each level of the columns `default_samples`.
    """

    def described(headers: Sequence[str]) -> tuple[Column, ...]:
        return tuple(describe(column_named(table, name)) for name in headers)

    _refuse_mixed(choices, wording)
    stated = choices.names_design
    if choices.clusters or choices.strata:
        clusters, strata = described(choices.clusters), described(choices.strata)
        return Sampling(stated, described(stated_or_default(choices.samples, [])), clusters, strata)
    samples = described(stated_or_default(choices.samples, default_samples))
    replicates = [] if choices.zones else _replicates(table, choices, weight, items, wording)
    if replicates:
        if len(choices.factors) not in (0, 1, len(replicates)):
            raise wording.refusal(
                "wrong-length",
                f"there are {len(choices.factors)} factors for {len(replicates)} replicate weights",
                "give one for each, or a single one for all",
            )
        return Sampling(
            stated,
            samples,
            replicates=tuple(replicates),
            weight=_full_weight(table, replicates, weight) if weight or wording.in_spec else None,
            method=choices.method,
            fay=choices.fay,
            factors=tuple(map(float, choices.factors)),
        )
    zones = choices.zones or next(iter(known_columns(table, " ".join(ZONES)) * (not stated)), None)
    if zones is None:
        if choices.method or choices.fay is not None or choices.halves or choices.factors:
            raise wording.refusal(
                "incomplete",
                f"{table.name} has no replicate weights with a known name",
                f"name them with {wording.option('replicates')}, or the jackknife zones with "
                f"{wording.option('zones')}",
            )
        return None
    zones = column_named(table, zones)
    usual_halves = known_columns(
        table, " ".join([ZONES.get(text.folded(zones), ""), *ZONES.values()])
    )
    halves = choices.halves or next(iter(usual_halves * (choices.method != "jk1")), None)
    if choices.fay is not None or choices.method not in (None, "jk2" if halves else "jk1"):
        hint = f"{wording.option('zones')} alone gives jk1, and with {wording.option('halves')} jk2"
        raise wording.refusal(
            "contradiction", f"{choices.method or 'fay'} cannot be made from `{zones}`", hint
        )
    if halves is not None:
        return Sampling(stated, samples, described([halves]), described([zones]), paired=True)
    if choices.zones is None:
        raise wording.refusal(
            "ambiguous",
            f"{table.name} has the jackknife zones `{zones}` alone",
            f"name the column of the halves with {wording.option('halves')}, or say "
            f"{wording.option('zones', zones)} for JK1",
        )
    return Sampling(stated, samples, described([zones]))


def stated_or_default(stated: Sequence[str], default: Sequence[str]) -> list[str]:
    """The `stated` columns, or else the `default`; none if the user wrote `none`."""
    return [] if [text.folded(x) for x in stated] == [NONE] else list(stated or default)


def _refuse_mixed(choices: DesignOptions, wording: Wording) -> None:
    """Refuses options that belong to different kinds of design."""
    stated = [name for name, value in vars(choices).items() if value or value == 0]
    for options, others in (
        ("clusters strata", "replicates zones halves method fay factors"),
        ("zones halves", "factors"),
        ("factors", "method fay"),
    ):
        first, second = (
            [x for x in listing.split() if x in stated] for listing in (options, others)
        )
        if first and second:
            raise wording.refusal(
                "contradiction",
                f"`{first[0]}` and `{second[0]}` describe the design in different ways",
                "give clusters and strata; or replicates, with a method or with factors; or "
                "zones and halves",
            )
    if choices.fay and choices.method not in (None, "fay"):
        raise wording.refusal(
            "contradiction", f"{choices.method} has no Fay's factor", "leave out `fay` or `method`"
        )


def _replicates(
    table: Table,
    choices: DesignOptions,
    weight: Column | None,
    items: Collection[str],
    wording: Wording,
) -> list[str]:
    full = weight.name if weight else None
    numbered = numbered_series([c for c in table.columns if c not in set(items)])
    headers = stated_or_default(choices.replicates, [])
    if not choices.replicates:
        headers = _detected_replicates(table, numbered, weight, wording)
    elif len(headers) == 1:
        headers = numbered.get(text.folded(headers[0])) or columns_matching(table, headers[0])
        headers = [name for name in headers if name != full] or headers
    if len(headers) == 1 or len(headers) > MOST_REPLICATES:
        hint = f"give 2 to {MOST_REPLICATES:,}, or the clusters with {wording.option('clusters')}"
        raise wording.refusal(
            "invalid-value", f"there are {counted(len(headers), 'replicate weight')}", hint
        )
    return [column_named(table, name) for name in headers]


def _detected_replicates(
    table: Table, numbered: dict[str, list[str]], weight: Column | None, wording: Wording
) -> list[str]:
    """Numbered columns that are named like weights, or that average to the weight."""
    if weight and (parts := _NUMBERED.fullmatch(weight.name)):
        # Beside `wt1`, `wt2` is the weight of another wave; beside `w0`, `w1` is a replicate.
        rest = [x for x in numbered.get(text.folded(parts[1]), ()) if x != weight.name]
        numbered = numbered | {text.folded(parts[1]): rest * (int(parts[2]) == 0)}
    fewest = _FEWEST_FOR_A_FIT if wording.in_spec else 2
    if not (
        numbered := {prefix: series for prefix, series in numbered.items() if len(series) >= fewest}
    ):
        return []
    excerpt, weights = _some_rows(table, weight)
    by_name = [series for prefix, series in numbered.items() if _LIKE_REPLICATE.search(prefix)]
    # Equal weights would take ratings for replicates, and beside zones there is no need to look.
    tries_others = len(set(weights)) > 1 and not known_columns(table, " ".join(ZONES))
    others = [series for series in numbered.values() if series not in by_name and tries_others]
    fitting = [series for series in by_name if _average_to(excerpt, series, weights)]
    fitting = fitting or [series for series in others if _average_to(excerpt, series, weights)]
    if len(candidates := fitting or by_name) > 1:
        raise wording.refusal(
            "ambiguous",
            f"{listed(f'`{series[0]}`' for series in candidates)} in {table.name} each start a set "
            "of replicate weights",
            f"choose one by the start of its names, with {wording.option('replicates')}, "
            f"or `{NONE}`",
        )
    return candidates[0] if candidates else []


def _some_rows(table: Table, weight: Column | None) -> tuple[Table, Floats]:
    """Rows from all over the file, with their weights, which are above 0."""
    weights = columns.numbers(table, weight) if weight else np.ones(table.n_rows)
    counting = np.flatnonzero(weights > 0)
    rows = counting[:: 1 + len(counting) // _ROWS_TRIED]
    return table.take(rows), weights[rows]


def _ratios(table: Table, headers: Sequence[str], weights: Floats) -> Floats | None:
    """(rows, columns): each over the weight; None for columns that cannot be replicates of it."""
    try:
        first = table.numbers(headers[0])
        if (first < 0).any() or not weights.sum() / 4 < np.nansum(first) < weights.sum() * 4:
            return None
        return np.transpose([table.numbers(name) / weights for name in headers])
    except Refusal:
        return None


def _average_to(table: Table, headers: Sequence[str], weights: Floats) -> bool:
    """The mean of bootstrap weights does so only within chance, so their structure decides."""
    if (ratios := _ratios(table, headers, weights)) is None:
        return False
    near = (np.abs(ratios.mean(axis=1) - 1) < 0.1).mean() > 0.8
    return bool(near) or recognised(ratios - 1) == Method("bootstrap")


def _full_weight(table: Table, replicates: Sequence[str], weight: Column | None) -> Column | None:
    """The weight that the replicates vary. Another, such as a senate weight, varies like it."""
    for candidate in (weight, *map(Column, known_columns(table, WEIGHTS))):
        with suppress(Refusal):
            excerpt, weights = _some_rows(table, candidate)
            if _average_to(excerpt, replicates, weights):
                return candidate
    return weight

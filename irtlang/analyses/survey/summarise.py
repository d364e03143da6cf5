"""`summarise`: population results over plausible values, replicate weights and cycles."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from irtlang import text
from irtlang.analyses.inputs import DataSource
from irtlang.analyses.linking.common_scale import Reporting
from irtlang.analyses.linking.result import Link, load_link
from irtlang.analyses.survey.contrasts import (
    COLUMNS,
    Result,
    in_order,
    of_group,
    of_pair,
    pairs_of,
    table_of,
)
from irtlang.analyses.survey.replication import replicates_of
from irtlang.analyses.survey.result import Population
from irtlang.analyses.survey.sources import CYCLE, Asked, Drawn, read_drawn
from irtlang.analyses.survey.statistics import Group, Wanted
from irtlang.coding.persons.design_columns import Choices
from irtlang.grammar.diagnostics import counted, listed, refusal
from irtlang.graph.arrays import Floats, Ints, components, distinct_rows
from irtlang.results.fit import Fit, load
from irtlang.spec.values import METHODS
from irtlang.threads import serial_blas

PERCENTILES = (10, 25, 50, 75, 90)
_FEW_PERSONS = 30


def summarise(
    *sources: Fit | DataSource,
    by: str | Sequence[str] = (),
    compare: str | Sequence[str] = (),
    percentiles: Sequence[float] | None = None,
    cuts: Sequence[float] = (),
    values: str | Sequence[str] = (),
    plausible: int = 10,
    weight: str | None = None,
    clusters: str | Sequence[str] = (),
    strata: str | Sequence[str] = (),
    replicates: str | Sequence[str] = (),
    method: str | None = None,
    fay: float | None = None,
    factors: float | Sequence[float] = (),
    zones: str | None = None,
    halves: str | None = None,
    samples: str | Sequence[str] = (),
    cycle: str | None = None,
    cycles: Sequence[object] = (),
    link: Link | str | os.PathLike[str] | Sequence[Link | str | os.PathLike[str]] = (),
    link_error: float | Sequence[float] = (),
    seed: int = 1,
    progress: Callable[[str], None] | None = None,
) -> Population:
    """Means, SDs, percentiles and shares in each level, for each group and for their differences.

    `sources` are data, one for each cycle. Data that follow a fit hold responses, from which the
    plausible values are drawn; other data hold the values. Weights and replicates are found by
    their names unless they are given. docs/population.md describes the options.
    """
    say, files = progress or (lambda _: None), _paired(sources)
    wanted = np.unique(np.array(PERCENTILES if percentiles is None else _each(percentiles), float))
    _check_numbers(wanted, _each(cuts), plausible, fay, np.array(_each(factors), float), seed)
    method = method and text.find(method, METHODS, "method")
    if len(_each(cycles)) and len(_each(cycles)) != len(files):
        count = f"{counted(len(_each(cycles)), 'label')} for {counted(len(files), 'data file')}"
        raise refusal(
            "wrong-length", f"`--cycles` has {count}", hint="give one for each, in the same order"
        )
    compared = [name.partition("=")[::2] for name in _each(compare)]
    names = {text.folded(name): name for name in (*_each(by), *(name for name, _ in compared))}
    design = Choices(
        weight,
        _each(clusters),
        _each(strata),
        _each(replicates),
        method,
        fay,
        _each(factors),
        zones,
        halves,
        _each(samples),
    )
    asked = Asked(list(names.values()), cycle, _each(values), design, plausible)
    links = [load_link(each) for each in _each(link)]
    reporting = Reporting([fit for fit, _ in files], links, _each(link_error), _each(cuts))

    labels = _labels([data for _, data in files])
    results: list[Result] = []
    cautions, notes, headings = [], [], list[str]()
    for k, (fit, data) in enumerate(files):
        say("reading the data" if fit is None else "drawing plausible values")
        label = str(_each(cycles)[k]) if len(_each(cycles)) else None
        drawn = read_drawn(fit, data, asked, label, seed + k * 1_000_003)
        drawn = replace(drawn, groups=[(*g[:-1], g[-1] or labels[k]) for g in drawn.groups])
        say("summarising")
        with serial_blas():  # each group's products are too small for threads to pay
            found, warned, said = _results(drawn, k, reporting, wanted / 100, bool(compared))
        results, headings = results + found, headings or drawn.headings
        cautions.append([*drawn.cautions, *warned])
        notes.append([*drawn.notes, *said])
        del drawn  # before the next file is read

    results, order = in_order(results)
    keeps_cycle = len(order[-1]) > 1 or {text.folded(headings[-1]), CYCLE} & names.keys()
    shown = [f"{x}_group" if x in COLUMNS.split() else x for x in headings]
    shown = shown if keeps_cycle else shown[:-1]
    pairs, unlinked = pairs_of(results, headings, order, compared, reporting)
    warnings = [*_for_files(cautions, labels), *unlinked, *reporting.cautions()]
    statistics = ["mean", "sd", *(f"p{p:g}" for p in wanted)]
    return Population(
        f"Population results by {listed(shown)}" if shown else "Population results",
        [*warnings, *_cautions(results, len(shown))],
        [*_for_files(notes, labels), *reporting.notes(len(order[-1]) > 1)],
        shown,
        table_of(
            [(r, of_group(r, shown), r.pooled) for r in results], statistics, ("p", "link_share")
        ),
        table_of([of_pair(*pair, shown, order[-1]) for pair in pairs], statistics, (), shown),
    )


def _each(given: Any) -> list[Any]:
    """An option may be one value or several."""
    many = isinstance(given, list | tuple | range | np.ndarray | pd.Index | pd.Series)
    return list(given) if many else [] if given is None else [given]


def _labels(sources: Sequence[DataSource]) -> list[str]:
    """The files' names, or else their folders' or their places, whichever tell them apart."""
    places = [str(k + 1) for k in range(len(sources))]
    paths = [Path(x).absolute() if isinstance(x, str | os.PathLike) else None for x in sources]
    stems = [path.stem if path else k for path, k in zip(paths, places)]
    folders = [path.parent.name if path else k for path, k in zip(paths, places)]
    return next(
        own for own in (stems, folders, places) if len(set(map(text.code, own))) == len(own)
    )


def _paired(sources: Sequence[Fit | DataSource]) -> list[tuple[Fit | None, DataSource]]:
    """Each data file with the last fit before it."""
    files: list[tuple[Fit | None, DataSource]] = []
    fit, waiting = None, False
    for source in sources:
        is_folder = isinstance(source, str | os.PathLike) and Path(source).expanduser().is_dir()
        if not (isinstance(source, Fit) or is_folder):
            files.append((fit, source))
            waiting = False
        elif waiting:
            break
        else:
            fit, waiting = load(source), True  # type: ignore[arg-type]
            fit.require_abilities("plausible values")
            fit.require_converged("plausible values")
    if waiting or not files:
        hint = "write each fit before its data, as in `summarise FIT_DIR DATA`"
        raise refusal(
            "incomplete", "a fit needs data after it" if waiting else "there are no data", hint=hint
        )
    return files


def _check_numbers(
    percentiles: Floats,
    cuts: Sequence[float],
    plausible: int,
    fay: float | None,
    factors: Floats,
    seed: int,
) -> None:
    rising = np.isfinite(cuts).all() and (np.diff(cuts) > 0).all()
    for holds, words in (
        (((percentiles > 0) & (percentiles < 100)).all(), "percentiles lie between 0 and 100"),
        (len(percentiles) < 100 and len(cuts) < 100, "there are at most 99 percentiles or cuts"),
        (rising, "each cut point must be a number above the one before"),
        (2 <= plausible <= 100, "Rubin's rules take 2 to 100 plausible values"),
        (fay is None or 0 <= fay < 1, "Fay's factor is at least 0 and under 1"),
        (
            np.isfinite(factors).all()
            and (factors >= 0).all()
            and (factors.any() or not len(factors)),
            "the replicates' factors are not negative, nor all 0",
        ),
        (seed >= 0, "the seed is not negative"),
    ):
        if not holds:
            raise refusal("invalid-value", words, hint="correct that option, or leave it out")


def _results(
    drawn: Drawn, file: int, reporting: Reporting, shares: Floats, compared: bool
) -> tuple[list[Result], list[str], list[str]]:
    """With the file's cautions and notes."""
    design, n_groups = drawn.design, len(drawn.groups)
    counting = np.flatnonzero(design.weights)
    met = counting[distinct_rows(drawn.group[counting], design.sample[counting])[1]]
    group_of, sample_of = drawn.group[met], design.sample[met]
    block = components(n_groups + design.sample.max() + 1, group_of, n_groups + sample_of)
    members = _split(counting, drawn.group[counting])
    plans = {
        b: design.plan and replicates_of(design.plan, own)
        for b, own in _split(counting, block[drawn.group[counting]]).items()
    }
    results, cautions = [], []
    methods = dict.fromkeys(name for plan in plans.values() if plan for name in plan.names)
    notes = [f"Sampling variances are by {listed(methods)}."] if methods else []
    if not methods:
        cautions.append(
            "There is no sample design, so the standard errors are those of independent "
            "persons. They ignore clustering, and are too small if schools or classes were "
            "sampled; then name that column with `--clusters`."
        )
    for name, read in drawn.values.items():
        domain, origin, unit = reporting.domain(file, name, len(drawn.values))
        values = origin + unit * read()
        has_values = ~np.isnan(values[:, 0])
        if has_values.any():
            reporting.check_unit(domain, values, drawn.name)
        if lacking := int((~has_values[counting]).sum()):
            of = f" of {domain.name}" if domain.name else ""
            notes.append(f"Left out, without values{of}: {counted(lacking, 'person')}.")
        for g, own in members.items():
            if not len(own := own[has_values[own]]):
                continue
            group = Group(own, values[own], design.weights[own], Wanted(shares, domain.cuts))
            plan = plans[block[g]]
            found = group.replicated(plan) if plan else group.independent(design.frequencies)
            results.append(
                Result(
                    domain,
                    drawn.groups[g],
                    (file, int(block[g])),
                    frozenset(sample_of[group_of == g].tolist()),
                    round(group.total) if design.frequencies else len(own),
                    group.total,
                    found if compared else replace(found, deviations=None),
                    found.pooled(),
                    [group.link_variance(error.covariance) for error in domain.link_errors],
                )
            )
    if not results:
        raise refusal(
            "no-responses", f"nobody in {drawn.name} has both plausible values and a weight above 0"
        )
    return results, cautions, notes


def _split(persons: Ints, label: Ints) -> dict[int, Ints]:
    order = np.argsort(label, kind="stable")
    labels, starts = np.unique(label[order], return_index=True)
    return dict(zip(labels.tolist(), np.split(persons[order], starts[1:])))


def _for_files(remarks: Sequence[Sequence[str]], labels: Sequence[str]) -> list[str]:
    """What holds for all files is said once."""
    shared = [words for words in remarks[0] if all(words in own for own in remarks)]
    own = (f"{x}: {w}" for x, found in zip(labels, remarks) for w in found if w not in shared)
    return [*shared, *own]


def _cautions(results: Sequence[Result], n_shown: int) -> Iterator[str]:
    lone = [r for r in results if np.isnan(r.pooled.parts[0, 0])]
    for found, words in (
        (lone, "No standard errors for a single cluster or person"),
        ([r for r in results if r.n < _FEW_PERSONS], f"Fewer than {_FEW_PERSONS} persons"),
    ):
        if groups := dict.fromkeys(" ".join(r.levels[:n_shown]) or "all" for r in found):
            yield f"{words}: {listed(groups)}."

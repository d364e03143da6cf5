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
from irtlang.analyses.linking.common_scale import CommonScale
from irtlang.analyses.linking.result import Link, load_link
from irtlang.analyses.survey.contrasts import (
    COLUMNS,
    GroupResult,
    compared_pairs,
    group_labels,
    pair_difference,
    results_table,
    sorted_results,
)
from irtlang.analyses.survey.replication import replicates_of
from irtlang.analyses.survey.result import Population
from irtlang.analyses.survey.sources import CYCLE, SurveyFile, SurveyRequest, read_survey_file
from irtlang.analyses.survey.statistics import Group, Thresholds
from irtlang.coding.persons.design_columns import DesignOptions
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
    """Estimates means, SDs, percentiles and shares in each level, for groups and differences.

    `sources` are data, one for each cycle. Data that follow a fit hold responses, from which the
    plausible values are drawn; other data hold the values. Weights and replicates are found by
    their names unless they are given. docs/population.md describes the options.
    """
    say, files = progress or (lambda _: None), _files_with_fits(sources)
    percents = np.unique(
        np.array(PERCENTILES if percentiles is None else _as_list(percentiles), float)
    )
    _check_numbers(
        percents, _as_list(cuts), plausible, fay, np.array(_as_list(factors), float), seed
    )
    method = method and text.find(method, METHODS, "method")
    if len(_as_list(cycles)) and len(_as_list(cycles)) != len(files):
        count = f"{counted(len(_as_list(cycles)), 'label')} for {counted(len(files), 'data file')}"
        raise refusal(
            "wrong-length", f"`--cycles` has {count}", hint="give one for each, in the same order"
        )
    compared = [name.partition("=")[::2] for name in _as_list(compare)]
    names = {text.folded(name): name for name in (*_as_list(by), *(name for name, _ in compared))}
    design = DesignOptions(
        weight,
        _as_list(clusters),
        _as_list(strata),
        _as_list(replicates),
        method,
        fay,
        _as_list(factors),
        zones,
        halves,
        _as_list(samples),
    )
    request = SurveyRequest(list(names.values()), cycle, _as_list(values), design, plausible)
    links = [load_link(each) for each in _as_list(link)]
    common_scale = CommonScale(
        [fit for fit, _ in files], links, _as_list(link_error), _as_list(cuts)
    )

    labels = _labels([data for _, data in files])
    results: list[GroupResult] = []
    cautions, notes, headings = [], [], list[str]()
    for k, (fit, data) in enumerate(files):
        say("reading the data" if fit is None else "drawing plausible values")
        label = str(_as_list(cycles)[k]) if len(_as_list(cycles)) else None
        survey = read_survey_file(fit, data, request, label, seed + k * 1_000_003)
        survey = replace(survey, groups=[(*g[:-1], g[-1] or labels[k]) for g in survey.groups])
        say("summarising")
        with serial_blas():  # each group's products are too small for threads to pay
            of_file, file_cautions, file_notes = _group_results(
                survey, k, common_scale, percents / 100, bool(compared)
            )
        results, headings = results + of_file, headings or survey.headings
        cautions.append([*survey.cautions, *file_cautions])
        notes.append([*survey.notes, *file_notes])
        del survey  # before the next file is read

    results, order = sorted_results(results)
    keeps_cycle = len(order[-1]) > 1 or {text.folded(headings[-1]), CYCLE} & names.keys()
    shown = [f"{x}_group" if x in COLUMNS.split() else x for x in headings]
    shown = shown if keeps_cycle else shown[:-1]
    pairs, unlinked = compared_pairs(results, headings, order, compared, common_scale)
    warnings = [*_merged_remarks(cautions, labels), *unlinked, *common_scale.cautions()]
    statistics = ["mean", "sd", *(f"p{p:g}" for p in percents)]
    return Population(
        f"Population results by {listed(shown)}" if shown else "Population results",
        [*warnings, *_cautions(results, len(shown))],
        [*_merged_remarks(notes, labels), *common_scale.notes(len(order[-1]) > 1)],
        shown,
        results_table(
            [(r, group_labels(r, shown), r.pooled) for r in results],
            statistics,
            ("p", "link_share"),
        ),
        results_table(
            [pair_difference(*pair, shown, order[-1]) for pair in pairs], statistics, (), shown
        ),
    )


def _as_list(option: Any) -> list[Any]:
    """An option may be one value or several."""
    many = isinstance(option, list | tuple | range | np.ndarray | pd.Index | pd.Series)
    return list(option) if many else [] if option is None else [option]


def _labels(sources: Sequence[DataSource]) -> list[str]:
    """The files' names, or else their folders' or their places, whichever tell them apart."""
    places = [str(k + 1) for k in range(len(sources))]
    paths = [Path(x).absolute() if isinstance(x, str | os.PathLike) else None for x in sources]
    stems = [path.stem if path else k for path, k in zip(paths, places)]
    folders = [path.parent.name if path else k for path, k in zip(paths, places)]
    return next(
        labels
        for labels in (stems, folders, places)
        if len(set(map(text.code, labels))) == len(labels)
    )


def _files_with_fits(sources: Sequence[Fit | DataSource]) -> list[tuple[Fit | None, DataSource]]:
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


def _group_results(
    survey: SurveyFile, file: int, common_scale: CommonScale, shares: Floats, compared: bool
) -> tuple[list[GroupResult], list[str], list[str]]:
    """The results of each domain and group in one file, with its cautions and notes."""
    design, n_groups = survey.design, len(survey.groups)
    counting = np.flatnonzero(design.weights)
    first = counting[distinct_rows(survey.group[counting], design.sample[counting])[1]]
    group_of, sample_of = survey.group[first], design.sample[first]
    block = components(n_groups + design.sample.max() + 1, group_of, n_groups + sample_of)
    members = _members_by_label(counting, survey.group[counting])
    plans = {
        b: design.plan and replicates_of(design.plan, persons)
        for b, persons in _members_by_label(counting, block[survey.group[counting]]).items()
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
    for name, read in survey.values.items():
        domain, origin, unit = common_scale.domain(file, name, len(survey.values))
        values = origin + unit * read()
        has_values = ~np.isnan(values[:, 0])
        if has_values.any():
            common_scale.check_unit(domain, values, survey.name)
        if lacking := int((~has_values[counting]).sum()):
            of = f" of {domain.name}" if domain.name else ""
            notes.append(f"Left out, without values{of}: {counted(lacking, 'person')}.")
        for g, persons in members.items():
            if not len(persons := persons[has_values[persons]]):
                continue
            group = Group(
                persons, values[persons], design.weights[persons], Thresholds(shares, domain.cuts)
            )
            plan = plans[block[g]]
            estimates = group.replicated(plan) if plan else group.independent(design.frequencies)
            results.append(
                GroupResult(
                    domain,
                    survey.groups[g],
                    (file, int(block[g])),
                    frozenset(sample_of[group_of == g].tolist()),
                    round(group.total) if design.frequencies else len(persons),
                    group.total,
                    estimates if compared else replace(estimates, deviations=None),
                    estimates.pooled(),
                    [group.link_variance(error.covariance) for error in domain.link_errors],
                )
            )
    if not results:
        raise refusal(
            "no-responses",
            f"nobody in {survey.name} has both plausible values and a weight above 0",
        )
    return results, cautions, notes


def _members_by_label(persons: Ints, label: Ints) -> dict[int, Ints]:
    """The persons who have each label."""
    order = np.argsort(label, kind="stable")
    labels, starts = np.unique(label[order], return_index=True)
    return dict(zip(labels.tolist(), np.split(persons[order], starts[1:])))


def _merged_remarks(remarks: Sequence[Sequence[str]], labels: Sequence[str]) -> list[str]:
    """The remarks on each file, under its label. What holds for all is said once."""
    shared = [words for words in remarks[0] if all(words in specific for specific in remarks)]
    of_file = (
        f"{x}: {w}" for x, of_file in zip(labels, remarks) for w in of_file if w not in shared
    )
    return [*shared, *of_file]


def _cautions(results: Sequence[GroupResult], n_shown: int) -> Iterator[str]:
    lone = [r for r in results if np.isnan(r.pooled.parts[0, 0])]
    for affected, words in (
        (lone, "No standard errors for a single cluster or person"),
        ([r for r in results if r.n < _FEW_PERSONS], f"Fewer than {_FEW_PERSONS} persons"),
    ):
        if groups := dict.fromkeys(" ".join(r.levels[:n_shown]) or "all" for r in affected):
            yield f"{words}: {listed(groups)}."

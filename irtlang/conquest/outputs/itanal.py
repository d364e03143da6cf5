"""The file of `itanal`: a block for each generalised item, with a row for each raw code."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from irtlang.analyses.classical.statistics import Responses, analyse
from irtlang.conquest.lowering.values import Lowered
from irtlang.conquest.outputs.groups import EVERYONE, with_everyone
from irtlang.conquest.outputs.layout import Document, cut, dated, described, figure
from irtlang.conquest.outputs.solution import FIT_COLUMNS, Job, gin_row
from irtlang.conquest.script.steps import Itanal
from irtlang.data.writing import csv_bytes
from irtlang.graph.arrays import Flags, Floats

Record = dict[str, Any]

_RULE, _DASHES, _BLANKS = "=" * 78, "-" * 78, " " * 78
_TEST = {
    "Mean": "mean",
    "Standard Deviation": "sd",
    "Variance": "variance",
    "Skewness": "skewness",
    "Kurtosis": "kurtosis",
    "Standard error of mean": "se_mean",
    "Standard error of measurement": "sem",
    "Coefficient Alpha": "alpha",
}


def itanal(job: Job, step: Itanal) -> Document:
    responses, labels = _responses(job.lowered)
    name = "PV1" if step.estimates == "latent" else step.estimates.upper()
    lines: list[str] = []
    records: dict[str, list[Record]] = {"Items": [], "Codes": [], "Test": []}
    for group, members in with_everyone(job.lowered, step.groups).items():
        items, codes, test = _statistics(job, step, responses, labels, members, group == EVERYONE)
        lines += ["=" * 81, dated(job.title), "GENERALISED ITEM ANALYSIS", f"Group: {group}"]
        lines += ["=" * 81]
        if step.format == "traditional":
            lines += [line for pair in zip(items, codes) for line in _block(job, name, *pair)]
            lines += _closing(test)
        elif step.format == "summary":
            lines += [*_summary(items), *_closing(test)]
        for table, rows in zip(records.values(), (items, chain(*codes), [test])):
            table += [{"Group": group, **record} for record in rows]
    tables = {title: pd.DataFrame(rows) for title, rows in records.items()}
    if step.format == "export":
        both = tables["Items"].merge(tables["Codes"], on=["Group", "GIN"])
        return Document([csv_bytes(both).decode().rstrip("\n")], tables)
    return Document(lines, tables)


def _responses(lowered: Lowered) -> tuple[Responses, list[list[str]]]:
    """The responses with a line for each generalised item, and the labels of its codes.

    A code has a row for each of its scores, since one item can pool responses of several keys.
    """
    persons, numbers, labels, scores = [], [], [], []
    for gin in lowered.gins:
        answers = lowered.responses(gin)
        counted, width = answers.categories >= 0, len(gin.categories)
        pair = answers.codes.index[counted].astype(np.int32) * width + answers.categories[counted]
        occurs = np.bincount(pair) > 0
        codes, categories = np.divmod(np.flatnonzero(occurs), max(width, 1))
        persons.append(answers.persons[counted].astype(np.int32))
        numbers.append(np.cumsum(occurs, dtype=np.int16)[pair])
        labels.append([answers.codes.labels[code] for code in codes])
        scores.append([sum(gin.categories[k].scores) for k in categories])
    table = np.full((len(scores), max(map(len, scores))), np.nan)
    for row, item_scores in zip(table, scores):
        row[: len(item_scores)] = item_scores
    starts, weights = np.cumsum([0, *map(len, persons)]), lowered.bound.encoded.everyone.weights
    parts = np.concatenate(numbers), np.concatenate(persons), starts
    chosen = sparse.csc_array(parts, (len(weights), len(scores))).tocsr()
    repeats, line = not chosen.has_canonical_format, np.arange(len(scores))
    return Responses(chosen, table, ~np.isnan(table), line, line, weights, False, repeats), labels


def _statistics(
    job: Job,
    step: Itanal,
    responses: Responses,
    labels: Sequence[Sequence[str]],
    members: Flags,
    with_fit: bool,
) -> tuple[list[Record], list[list[Record]], Record]:
    """The records of each item that the members answered, of its codes, and of the test."""
    gins, solution = job.lowered.gins, job.solution
    of_members = replace(responses, weights=responses.weights * members)
    by_dimension = [analyse(of_members, abilities) for abilities in job.located(step.estimates).T]
    classical = by_dimension[0]
    r, df = classical.codes["point_biserial_rest"], classical.lines["n"][:, None] - 2
    t = r * np.sqrt(np.where((df > 0) & (abs(r) < 1), df, np.nan) / np.maximum(1 - r**2, 1e-300))
    by_code = {"Score": of_members.scores, "Count": classical.codes["count"].astype(int)}
    by_code |= {"Percent": 100 * classical.codes["share_valid"], "PtBis": r, "t": t}
    by_code["p"] = 2 * special.stdtr(np.maximum(df, 1), -abs(t))
    for d, each in enumerate(by_dimension, 1):
        by_code |= {f"Avg_{d}": each.codes["mean_ability"], f"SD_{d}": each.codes["sd_ability"]}
    with_fit = with_fit and job.lowered.analysis.estimation.fit
    items, codes = [], []
    for g in np.flatnonzero(classical.lines["n"] > 0).tolist():
        fit = dict(zip(FIT_COLUMNS, solution.fit_of(gin_row(g)))) if with_fit else {}
        items.append(
            {
                "GIN": gins[g].number,
                "Levels": described(gins[g].levels),
                "Cases": int(classical.lines["n"][g]),
                "MeanScore": classical.lines["mean"][g],
                "ItemRest": classical.lines["item_rest"][g],
                "ItemTotal": classical.lines["item_total"][g],
                "WeightedMNSQ": fit.get("WeightedMNSQ", np.nan),
                **{f"Threshold_{k}": x for k, x in enumerate(solution.thresholds[g], 1)},
                **{f"Delta_{k}": x for k, x in enumerate(solution.deltas[g], 1)},
            }
        )
        codes.append(
            [
                {"GIN": gins[g].number, "Label": label} | {n: x[g, k] for n, x in by_code.items()}
                for k, label in enumerate(labels[g])
                if by_code["Count"][g, k]
            ]
        )
    test = classical.test | {"variance": classical.test["sd"] ** 2}
    missing = 100 * (1 - test["mean_responses"] / len(gins))
    totals = {"Missing": max(missing, 0.0), "N": int(test["n_persons"])}
    return items, codes, totals | {label: test[name] for label, name in _TEST.items()}


def _values(record: Record, prefix: str) -> list[float]:
    return [value for name, value in record.items() if name.startswith(prefix)]


def _listed(values: Sequence[float] | Floats) -> str:
    if not len(values) or np.isnan(values).all():
        return "NOT AVAILABLE"
    return "".join(f" {figure(value, 5, 2, 'NA')}" for value in values)


def _block(job: Job, name: str, item: Record, codes: Sequence[Record]) -> Iterator[str]:
    title, square = f"Item {item['GIN']}", item["WeightedMNSQ"]
    fit = f"Weighted MNSQ {figure(square, 6, 2)}" if np.isfinite(square) else ""
    dimensions = range(1, len(job.lowered.dimensions) + 1)
    yield from (title, "-" * len(title), item["Levels"].ljust(80))
    rest = figure(item["ItemRest"], 6, 2, "NA")
    yield f"Cases for this item {item['Cases']:7}   Item-Rest Cor.{rest}"
    yield f"Item Threshold(s):   {_listed(_values(item, 'Threshold'))}   {fit}"
    yield f"Item Delta(s):       {_listed(_values(item, 'Delta'))}"
    abilities = "".join(f" {name}Avg:{d} {name} SD:{d}" for d in dimensions)
    header = f" Label    Score     Count   % of tot  Pt Bis     t  (p)  {abilities}   "
    yield from (_DASHES, header, _DASHES)
    for code in codes:
        label = cut(code["Label"], 6).replace(" ", "_") or "_"
        p = f"{min(code['p'], 0.999):.3f}"[1:] if np.isfinite(code["p"]) else "NA"
        means = [
            f"{figure(code[f'Avg_{d}'], 6, 2, 'NA')}{figure(code[f'SD_{d}'], 9, 2, 'NA')}   "
            for d in dimensions
        ]
        yield (
            f"   {label:6}{figure(code['Score'], 6, 2)}{code['Count']:9}"
            f"{figure(code['Percent'], 11, 2)}{figure(code['PtBis'], 8, 2, 'NA')}"
            f"{figure(code['t'], 9, 2, 'NA')}{f'({p})':6}{''.join(means)}  "
        )
    yield from (_RULE, _BLANKS)


def _summary(items: Sequence[Record]) -> Iterator[str]:
    yield f"{'Item':30}       N    Mean Item-Rest Item-Total Wghtd MNSQ  Item Delta(s)"
    yield _DASHES
    widths = {"MeanScore": 8, "ItemRest": 10, "ItemTotal": 11, "WeightedMNSQ": 11}
    for item in items:
        numbers = "".join(figure(item[name], width, 2, "NA") for name, width in widths.items())
        deltas = _listed(_values(item, "Delta"))
        yield f"{cut(item['Levels'], 30):30}{item['Cases']:8}{numbers}  {deltas}"
    yield from (_RULE, _BLANKS)


def _closing(test: Record) -> Iterator[str]:
    yield _DASHES
    yield "The following traditional statistics are only meaningful for complete "
    yield "designs and when the amount of missing data is minimal."
    yield f"In this analysis {figure(test['Missing'], 5, 2, 'NA')}%  of the data are missing."
    yield _BLANKS
    yield "The following results describe the sum of each case's scores, where"
    yield "several responses to one item count as their mean."
    yield _BLANKS
    yield f"N{test['N']:35}"
    for label in _TEST:
        yield f"{label}{figure(test[label], 36 - len(label), 2, 'NA')}"
    yield _RULE

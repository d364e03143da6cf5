"""The results of groups as tables: their order, the pairs to compare, and each pair's error."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from irtlang import text
from irtlang.analyses.linking.common_scale import Domain, Reporting
from irtlang.analyses.survey.statistics import Estimates, Pooled, inference
from irtlang.coding.schema import MISSING_LEVEL
from irtlang.grammar.diagnostics import counted, listed, refusal
from irtlang.graph.arrays import Floats

MOST_PAIRS = 50_000
COLUMNS = (
    "domain compared reference focal n total_weight statistic level estimate se df lower upper p "
    "sampling_share imputation_share link_share"
)


@dataclass(frozen=True)
class Result:
    """Of one group in one domain."""

    domain: Domain
    levels: tuple[str, ...]  # the cycle comes last
    block: tuple[int, int]  # groups of one block have the same replicates
    samples: frozenset[int]
    n: int
    total_weight: float
    estimates: Estimates
    pooled: Pooled
    link_variances: list[Floats]  # for each of the domain's link errors


def in_order(results: Sequence[Result]) -> tuple[list[Result], list[list[str]]]:
    """With one spelling of each level, and each column's levels. Cycles go file by file."""
    spelling: dict[tuple[int, str], str] = {}
    results = [
        replace(
            r,
            levels=tuple(spelling.setdefault((c, text.code(x)), x) for c, x in enumerate(r.levels)),
        )
        for r in results
    ]
    *others, _ = zip(*(r.levels for r in results))
    order = [[*text.in_level_order(set(own) - {MISSING_LEVEL}), MISSING_LEVEL] for own in others]
    by_file = (
        text.in_level_order({r.levels[-1] for r in own})
        for _, own in itertools.groupby(results, lambda r: r.block[0])
    )
    order.append(list(dict.fromkeys(label for own in by_file for label in own)))
    ranks = [{label: k for k, label in enumerate(own)} for own in order]
    domains = list(dict.fromkeys(r.domain.name for r in results))
    results.sort(
        key=lambda r: (domains.index(r.domain.name), *(k[x] for k, x in zip(ranks, r.levels)))
    )
    for one, other in itertools.pairwise(results):
        if (one.domain.name, one.levels) == (other.domain.name, other.levels):
            raise refusal(
                "duplicate",
                f"two data files both hold the group {', '.join(one.levels)}",
                hint="name their cycles with `--cycles`, or add what tells them apart to `--by`",
            )
    return results, order


def pairs_of(
    results: Sequence[Result],
    headings: Sequence[str],
    order: Sequence[Sequence[str]],
    compared: Sequence[tuple[str, str]],
    reporting: Reporting,
) -> tuple[list[tuple[int, Result, Result]], list[str]]:
    """(column, reference, focal) for each difference, and a caution if the trends are left out."""
    last, cycles, references = len(headings) - 1, order[-1], dict[int, str | None]()
    for name, level in compared:
        c = next((k for k, x in enumerate(headings) if text.matches(name, [x])), last)
        levels = {text.code(x): x for x in order[c]}
        found = level and (levels.get(text.code(level)) or text.find(level, order[c], "level"))
        references[c] = found or None
    cautions = []
    if reporting.n_links and reporting.n_links != max(len(cycles) - 1, bool(reporting.moved)):
        raise refusal(
            "wrong-length",
            f"there are {counted(reporting.n_links, 'link error')} for "
            f"{counted(len(cycles), 'cycle')} ({listed(cycles)})",
            hint="give one for each cycle before the last; `--cycle` names the cycles' column",
        )
    if reporting.n_links:
        references.setdefault(last, None)
    elif len(cycles) > 1:
        hint = "give `--link DIR` or `--link-error POINTS`, which is 0 only if no item changed"
        if last in references:
            raise refusal(
                "incomplete", "cycles cannot be compared without the link error", hint=hint
            )
        cautions.append(f"The cycles are not compared, as that needs the link error: {hint}.")

    pairs: list[tuple[int, Result, Result]] = []
    for c, reference in references.items():
        alike: dict[tuple[str, ...], list[Result]] = {}
        for r in results:
            if r.levels[c] != MISSING_LEVEL:
                alike.setdefault((r.domain.name, *r.levels[:c], *r.levels[c + 1 :]), []).append(r)
        if not reference and sum(math.comb(len(own), 2) for own in alike.values()) > MOST_PAIRS:
            hint = f"compare with one level, as in `--compare {headings[c]}={order[c][0]}`"
            raise refusal(
                "too-large", f"`{headings[c]}` makes more than {MOST_PAIRS:,} pairs", hint=hint
            )
        for own in alike.values():
            firsts = [a for a in own if a.levels[c] == reference]
            every = itertools.product(firsts, own) if reference else itertools.combinations(own, 2)
            pairs += [
                (c, a, b)
                for a, b in every
                if a is not b and (c != last or cycles[-1] in (a.levels[c], b.levels[c]))
            ]
    domains = list(dict.fromkeys(r.domain.name for r in results))
    return sorted(pairs, key=lambda pair: domains.index(pair[1].domain.name)), cautions


def of_group(result: Result, shown: Sequence[str]) -> dict[str, object]:
    return {**dict(zip(shown, result.levels)), "n": result.n, "total_weight": result.total_weight}


def of_pair(
    c: int, reference: Result, focal: Result, shown: Sequence[str], cycles: Sequence[str]
) -> tuple[Result, dict[str, object], Pooled]:
    if reference.block == focal.block and reference.samples & focal.samples:
        pooled = focal.estimates.minus(reference.estimates).pooled()
    else:
        pooled = focal.pooled.minus(reference.pooled)
    if reference.levels[-1] != focal.levels[-1]:
        earlier, later = sorted((reference, focal), key=lambda r: cycles.index(r.levels[-1]))
        k = cycles.index(earlier.levels[-1])
        pooled = pooled.linked(later.link_variances[k], later.domain.link_errors[k].df)
    labels: dict[str, object] = {**dict(zip(shown, focal.levels)), shown[c]: None}
    pair = {"compared": shown[c], "reference": reference.levels[c], "focal": focal.levels[c]}
    return focal, labels | pair, pooled


def table_of(
    rows: Sequence[tuple[Result, dict[str, object], Pooled]],
    statistics: Sequence[str],
    without: Sequence[str],
    shown: Sequence[str] = (),
) -> pd.DataFrame:
    if not rows:
        ours = [name for name in COLUMNS.split() if name not in ("n", "total_weight")]
        return pd.DataFrame(columns=[ours[0], *shown, *ours[1:]])
    labels = pd.DataFrame([{"domain": r.domain.name or None, **own} for r, own, _ in rows])
    labels = labels.loc[labels.index.repeat([len(pooled.estimate) for *_, pooled in rows])]
    levels = [level for r, *_ in rows for level in (*[None] * len(statistics), *r.domain.levels)]
    names = [x for r, *_ in rows for x in (*statistics, *["percent"] * len(r.domain.levels))]
    stacked = (np.hstack(parts) for parts in zip(*(vars(pooled).values() for *_, pooled in rows)))
    table = labels.assign(statistic=names, level=pd.array(levels, "str"), **inference(*stacked))
    if without:  # a group's own share, unlike a difference, has bounds
        bounded = table["statistic"] == "percent"
        table.loc[bounded, ["lower", "upper"]] = table.loc[bounded, ["lower", "upper"]].clip(0, 100)
    return table.drop(columns=list(without)).reset_index(drop=True)
